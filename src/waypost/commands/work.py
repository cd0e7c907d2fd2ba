"""The commands that take a task, hand it in, review it, or put it down unfinished."""

from typing import Annotated

from waypost.briefing import review_package
from waypost.briefing.task import (
    RELATED,
    gather_inputs,
    notes_on,
    recall,
    render_inputs,
    task_sheet,
)
from waypost.checks.fingerprint import Tree
from waypost.commands import views
from waypost.commands.base import NEXT, Command, Reply, TaskId, doc
from waypost.memory import checkpoints
from waypost.plan import (
    acceptance,
    graph,
    leases,
    missions,
    progress,
    review,
    steering,
    transitions,
)
from waypost.plan.leases import review_command
from waypost.plan.take import take
from waypost.records.plan import Task
from waypost.store.workspace import Workspace
from waypost.util.errors import Json, WaypostError, usage
from waypost.util.text import line, listing, parse_duration

Because = Annotated[str, doc("The reason, which later runs will read.", "TEXT")]
Can = Annotated[list[str], doc("A capability of yours, for tasks that need one.", "CAP")]

_NAMED = 3
_NOT_YOURS = "You worked on it, so a person or a fresh agent has to review it."


def settled_reply(ws: Workspace, task: Task, text: str) -> Reply:
    """A reply that says what became ready."""
    freed = [other.id for other in graph.unblocked_by(ws, task)] if task.settled else []
    rows = [text, *[f"Now ready: {listing(freed)}"] * bool(freed), NEXT]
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
        step += "".join([f"\n{RELATED}:"] * bool(related) + [f"\n{r.text}" for r in related])
        sheet = task_sheet(ws, task)
        text = f"Took {sheet}{handed}{step}\nWhen it is done: waypost task done {task.id}"
        more = {"inputs": inputs, "related": [one.view for one in related]}
        woken = _deliver_notes(ws, task)
        return Reply(views.task(ws, ws.reread(task) if woken else task) | more | woken, text)


def _deliver_notes(ws: Workspace, task: Task) -> Json:
    """The task's sheet has just shown them. A loop accounts for its own."""
    if ws.run_name or not ws.store.count("reminder:live", task.key):
        return {}
    from waypost.commands.reminders import reminder_view
    from waypost.plan import reminders

    due = [one for one in reminders.live(ws, task.key) if one.unread]
    reminders.mark_delivered(ws, due)
    return {"reminders": [reminder_view(ws, ws.reread(one)) for one in due]}


def _inputs(ws: Workspace, task: Task) -> tuple[list[Json], str]:
    if not graph.inputs(ws, task):
        return [], ""

    handed = gather_inputs(ws, task)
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


class TaskDone(Command, kw_only=True):
    """Have Waypost run the task's check. A pass accepts it, unless something calls for a review."""

    POSITIONAL = ("id",)
    ROLES = ("worker",)

    id: TaskId
    evidence: Annotated[list[str], doc("A file that shows the result; it is hashed.", "PATH")] = []
    summary: Annotated[str, doc("What was done.", "TEXT")] = ""
    can: Can = []

    def run(self, ws: Workspace) -> Reply:
        task = missions.find_task(ws, self.id)
        if ws.paths.is_workers_tree and (run := acceptance.attempt_at(ws, task)):
            acceptance.finish_attempt(ws, run, task, self.summary, self.evidence)
            text = f"Your attempt at {task.id} will be compared with the others."
            return Reply({**views.task(ws, task), "unblocked": []}, f"{text}\nNext: end this run")
        task = acceptance.finish(ws, task, self.summary, self.evidence, can=self.can)
        checkpoints.account_for_files(ws, Tree(ws.paths))
        if task.status == "accepted" or not task.submission:
            return _accepted(ws, task)
        if task.status == "active":
            text = f"Submitted {task.id}. The loop judges it once it is merged.\nNext: end this run"
            return Reply({**views.task(ws, task), "unblocked": []}, text)
        rows = [f"{task.id} needs a review before it is accepted:"]
        rows += [f"- {line(doubt, 1_000)}" for doubt in task.submission.doubts]
        rows += [acceptance.CARD_ADVICE] * bool(
            acceptance.card_fault(ws, task, task.submission.evidence)
        )
        ask = "end this run" if ws.run_name else review_command(task.id, ws.actor)
        rows += [_NOT_YOURS] * (not ws.run_name)
        return Reply({**views.task(ws, task), "unblocked": []}, "\n".join([*rows, f"Next: {ask}"]))


def _accepted(ws: Workspace, task: Task) -> Reply:
    tree = Tree(ws.paths)
    text = f"Accepted {task.id} ({progress.proof_of(ws, tree, task)}): {line(task.title)}"
    if not task.settled:
        text = f"Accepted {task.id} for landing. That counts once the loop has it on the branch."
    # A loop verifies between tasks by itself.
    stale = [] if ws.run_name else progress.lately_stale(ws, tree, task.mission)
    if earlier := [one.id for one in stale if one.key != task.key]:
        names = ", ".join(earlier[:_NAMED]) + " and others" * (len(earlier) > _NAMED)
        text += f"\nEarlier checks are stale now ({names}). To see that they hold: waypost verify"
    return settled_reply(ws, task, text)


class TaskReview(Command, kw_only=True):
    """Pass or reject a task that you did not work on, or have a fresh agent do it."""

    POSITIONAL = ("id",)
    ROLES = ("reviewer",)

    id: TaskId
    pass_: Annotated[bool, doc("Accept it, with its terms and protected files as they are.")] = (
        False
    )
    reject: Annotated[str | None, doc("Reject it, naming what is missing.", "GAP")] = None
    agent: Annotated[
        str | None, doc("Launch claude, codex, gemini or opencode for it.", "NAME")
    ] = None
    agent_cmd: Annotated[str | None, doc("Launch this shell command to review it.", "CMD")] = None
    summary: Annotated[str, doc("With --pass: what you checked.", "TEXT")] = ""
    package: Annotated[bool, doc("Only show what a reviewer needs: terms, receipts, diff.")] = False

    def run(self, ws: Workspace) -> Reply:
        given = [
            self.pass_,
            self.package,
            *(one is not None for one in (self.reject, self.agent, self.agent_cmd)),
        ]
        if sum(given) != 1:
            raise usage("Give exactly one of --pass, --reject, --agent, --agent-cmd and --package.")
        if self.summary and not self.pass_:
            raise usage("--summary goes with --pass.", "Say all that is missing in --reject GAP.")
        task = missions.find_task(ws, self.id)
        if self.package:
            package = review_package.gather(ws, task)
            verdict = f'Next: waypost task review {task.id} --pass, or --reject "GAP"'
            if ws.actor in task.workers:
                verdict = f"{_NOT_YOURS}\nNext: {review_command(task.id, ws.actor)}"
            return Reply(
                {**views.task(ws, task), "package": package},
                f"{review_package.render(task, package)}\n{verdict}",
            )
        if self.pass_:
            task = review.approve(ws, task, self.summary)
        elif self.reject is not None:
            task = review.reject(ws, task, self.reject)
        else:
            task = self._by_agent(ws, task)
        if task.status == "accepted":
            return _accepted(ws, task)
        return settled_reply(ws, task, f"{task.id} {task.standing}: {line(task.because, 600)}")

    def _by_agent(self, ws: Workspace, task: Task) -> Task:
        from waypost import hosts
        from waypost.checks import launch
        from waypost.loop import task as loop_task
        from waypost.loop.agent_run import DEFAULT_RUN_SECONDS
        from waypost.loop.job import Job, Options
        from waypost.loop.limits import Budget
        from waypost.loop.workdir import InPlace

        if ws.run_name:
            raise WaypostError("not_your_role", "You are the reviewer.", "Use --pass or --reject.")
        agent = hosts.choose(self.agent, self.agent_cmd)
        launch.pin_wrapper(ws)
        budget = Budget(1, None, DEFAULT_RUN_SECONDS)
        job = Job(ws, missions.current(ws), agent, budget, Options(commits=False))
        job.safeguard = None  # a loop may be at work here, and the safeguard's notes are its own
        after = loop_task.review(task, InPlace(job))
        if stop := job.backoff.ending:
            hint = "Once that is mended, run the same command again."
            raise WaypostError("agent_unusable", stop.reason, hint)
        if (after.status, after.acceptance) == (task.status, task.acceptance):
            hint = "See what it did: waypost log --kind run"
            raise WaypostError("no_verdict", f"The reviewer gave no verdict on {task.id}.", hint)
        return after
