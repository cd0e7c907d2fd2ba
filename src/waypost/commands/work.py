"""The commands that take a task, or put it down unfinished."""

from typing import Annotated

from waypost.briefing.task import RELATED, notes_on, recall, task_sheet
from waypost.commands import views
from waypost.commands.base import NEXT, Command, Reply, TaskId, doc
from waypost.plan import graph, leases, missions, steering, transitions
from waypost.plan.take import take
from waypost.records.plan import Task
from waypost.store.workspace import Workspace
from waypost.util.errors import Json
from waypost.util.text import line, listing, parse_duration

Because = Annotated[str, doc("The reason, which later runs will read.", "TEXT")]
Can = Annotated[list[str], doc("A capability of yours, for tasks that need one.", "CAP")]


def settled_reply(ws: Workspace, task: Task, text: str) -> Reply:
    """A reply that says what became ready."""
    freed = [other.id for other in graph.unblocked_by(ws, task)] if task.settled else []
    rows = [text, *([f"Now ready: {listing(freed)}"] if freed and not ws.run_name else []), NEXT]
    return Reply({**views.task(ws, task), "unblocked": freed}, "\n".join(rows))


class TaskTake(Command, kw_only=True):
    """Take a task, or the best ready one. Of several callers, exactly one gets it."""

    POSITIONAL = ("id",)
    ROLES = ("worker",)
    IN_ATTEMPT = False

    id: TaskId = ""
    lease: Annotated[str, doc("How long it is held after your last command.", "TIME")] = "2h"
    can: Can = []
    takeover: Annotated[bool, doc("Take it from whoever holds it, on the record.")] = False

    def run(self, ws: Workspace) -> Reply:
        seconds = parse_duration(self.lease, "--lease")
        task = missions.find_task(ws, self.id) if self.id else None
        steering.require_leave_to_take(ws, missions.current(ws), task)
        task = take(ws, missions.current(ws), task, seconds, self.takeover, self.can)
        inputs, handed = _inputs(ws, task)
        step = f"\nNext step: {line(task.next_step, 600)}" if task.next_step else ""
        related = recall(ws, task, notes_on(ws, task)[0])
        if related:
            step += "\n".join(["", f"{RELATED}:", *(recalled.text for recalled in related)])
        if ws.paths.is_job_tree and not ws.run_name:
            step += f"\nDo it in the job's worktree, where its check runs: {line(ws.root, 4_096)}"
        sheet = task_sheet(ws, task)
        text = f"Took {sheet}{handed}{step}\nWhen it is done: waypost task done {task.id}"
        more = {"inputs": inputs, "related": [recalled.view for recalled in related]}
        woken = _deliver_notes(ws, task)
        return Reply(views.task(ws, ws.reread(task) if woken else task) | more | woken, text)


def _deliver_notes(ws: Workspace, task: Task) -> Json:
    """The task's sheet has just shown them. A loop accounts for its own."""
    if ws.run_name or not ws.store.count("reminder:live", task.key):
        return {}
    from waypost.commands.reminders import reminder_view
    from waypost.plan import reminders

    due = [reminder for reminder in reminders.live(ws, task.key) if reminder.unread]
    reminders.mark_delivered(ws, due)
    return {"reminders": [reminder_view(ws, ws.reread(reminder)) for reminder in due]}


def _inputs(ws: Workspace, task: Task) -> tuple[list[Json], str]:
    if not graph.inputs(ws, task):
        return [], ""

    from waypost.briefing.evidence import gather_inputs

    handed = gather_inputs(ws, task)
    from waypost.briefing.evidence import render_inputs

    return handed, render_inputs(handed)


class TaskHeartbeat(Command, kw_only=True):
    """Renew your lease on a task. Any other command of yours does too."""

    POSITIONAL = ("id",)

    id: TaskId
    lease: Annotated[str, doc("A new length for it.", "TIME")] = ""

    def run(self, ws: Workspace) -> Reply:
        seconds = parse_duration(self.lease, "--lease") if self.lease else None
        view = views.task(ws, leases.heartbeat(ws, missions.find_task(ws, self.id), seconds))
        text = f"You hold {view['id']} until {view['lease_expires_at']}."
        return Reply(view, f"{text}\nWhen it is done: waypost task done {view['id']}")


class TaskRelease(Command, kw_only=True):
    """Give back a task that you hold."""

    POSITIONAL = ("id",)
    IN_ATTEMPT = False

    id: TaskId

    def run(self, ws: Workspace) -> Reply:
        task = leases.release(ws, missions.find_task(ws, self.id))
        return settled_reply(ws, task, f"Released {task.id}.")


class TaskBlock(Command, kw_only=True):
    """Say that a task cannot go on, and why. It waits until it is unblocked."""

    POSITIONAL = ("id",)
    IN_ATTEMPT = False

    id: TaskId
    because: Because

    def run(self, ws: Workspace) -> Reply:
        task = transitions.block(ws, missions.find_task(ws, self.id), self.because)
        return settled_reply(ws, task, f"Blocked {task.id}: {line(task.blocked)}")


class TaskUnblock(Command, kw_only=True):
    """Let a blocked task go on. Of an interrupted one-way step, this says it did not happen."""

    POSITIONAL = ("id",)
    ROLES = ()

    id: TaskId
    step_done: Annotated[bool, doc("Its one-way step did happen: hand out only the rest.")] = False

    def run(self, ws: Workspace) -> Reply:
        task = transitions.unblock(ws, missions.find_task(ws, self.id), self.step_done)
        still = f" But: {task.blocked} {leases.step_advice(task)}" if task.blocked else ""
        return settled_reply(ws, task, f"Unblocked {task.id}.{still}")


class TaskDrop(Command, kw_only=True):
    """Give up a task and its unfinished children for good. What waited for it may go ahead."""

    POSITIONAL = ("id",)
    ROLES = ("planner",)

    id: TaskId
    because: Because

    def run(self, ws: Workspace) -> Reply:
        dropped = transitions.drop(ws, missions.find_task(ws, self.id), self.because)
        return settled_reply(ws, dropped[0], f"Dropped {listing([task.id for task in dropped])}.")


class TaskReopen(Command, kw_only=True):
    """Make a submitted, accepted, rejected or dropped task open again."""

    POSITIONAL = ("id",)
    ROLES = ("planner",)

    id: TaskId
    because: Because = ""

    def run(self, ws: Workspace) -> Reply:
        task = transitions.reopen(ws, missions.find_task(ws, self.id), self.because)
        return settled_reply(ws, task, f"Reopened {task.id}.")
