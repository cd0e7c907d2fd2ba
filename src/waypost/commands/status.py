"""Where things stand, what to do next, and the lists of tasks and events."""

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

from waypost.briefing.resume import DEFAULT_BUDGET, awaiting_trust, briefing
from waypost.checks.fingerprint import Tree
from waypost.commands import views
from waypost.commands.base import Command, Paged, Reply, across, doc, find_any, in_job_tree, scopes
from waypost.plan import graph, jobs, leases, missions, next_action, progress
from waypost.plan.next_action import Action
from waypost.plan.transitions import set_next_step
from waypost.records import KINDS
from waypost.records.base import READY, WORKSPACE, Record
from waypost.records.memory import Note
from waypost.records.plan import Mission, Task, TaskStatus
from waypost.records.runs import Run
from waypost.store.events import Event
from waypost.store.workspace import Workspace
from waypost.util.errors import Json, WaypostError, usage
from waypost.util.text import block, line, listing, plural, size

_LISTED = 10
_TO_REPLACE, _UNDER_WAY = "To replace, reopen or drop:", "Under way:"
if TYPE_CHECKING:
    from waypost.reports.status import MissionStatus

_WAITING = {
    "question": 'To answer: waypost note answer ID "TEXT"',
    "proposal": "To decide: waypost note confirm ID, or waypost note retract ID",
}

_AGENTS_WORK = ("take", "work", "plan", "regression", "replace", "land", "wait", "steering")
_NO_TASK = 'There is no task.\nNext: waypost task add "TITLE" --check "CMD"'


def action_view(action: Action) -> Json:
    task = action.task.id if action.task else None
    return {**views.pick(action, "action text command"), "task": task}


class Status(Command, kw_only=True):
    """Show which jobs are running, ready or in need of you. With just one, show that in full."""

    ON_JOB = False

    def run(self, ws: Workspace) -> Reply:
        with in_job_tree(ws, None if ws.run_name else missions.current_or_none(ws)):
            return self._report(ws, missions.current_or_bare(ws))

    def _report(self, ws: Workspace, mission: Mission) -> Reply:
        from waypost.reports.status import MissionStatus

        tree = Tree(ws.paths)
        view = views.mission(ws, mission, tree) if mission.key else None
        action, now = next_action.choose(ws, mission), MissionStatus(ws, mission, tree)
        rows = [f"Warning: {now.damage}"] if now.damage else []
        rows += [*(row for job in now.jobs for row in _job_rows(job)), ""] if now.jobs else []
        overview = list(rows)
        if view:
            status = progress.mission_status(ws, tree, mission)
            rows += [f"Mission {mission.id} ({status}): {line(mission.goal, 300)}"]
            if view["worktree"]:
                rows.append(f"Branch {mission.branch}, in {line(view['worktree'], 4_096)}")
            rows += [*views.criterion_rows(view), f"{now.progress}."]
        state = now.steering_state
        if state != "running":
            is_ending = state == "stopped" and now.job and now.job.is_alive
            rows.append(f"Work is {'to stop' if is_ending else state}, at a person's word.")
        if now.tasks["accepted"]:
            rows.append(f"Proof: {progress.proof_summary(now.proof, mission)}.")
        rows += now.whole.rows()
        if now.spent.runs:
            rows.append(f"Spent: {now.spent.describe()}.")
        whom = "you" if ws.is_person else "a person"
        rows.append(f"Needs {whom}: {now.needs_summary or 'nothing'}.")
        if stop := now.loop_stopped:
            rows += [f"  {block(stop.text)}", f"  To continue: {block(stop.command)}"]
        questions, proposals = (_waiting(ws, group, rows) for group in _WAITING)
        attention = self._attention(ws, mission.key)
        rows += _task_rows(attention, "")
        rows += [*_shared_troubles(ws), *(f"Conflict: {conflict}" for conflict in now.conflicts)]
        if now.trust_line:
            rows.append(now.trust_line)
        if now.suspects:
            rows.append(f"Suspect: {plural(now.suspects, 'record')}. See: waypost why")
        rows += _task_rows(attention, _TO_REPLACE) + _task_rows(attention, _UNDER_WAY)
        reminders, lines = _reminders(ws, mission)
        rows += lines
        if (job := now.job) and (ws.is_person or jobs.is_running(ws, mission)):
            action = Action(job.state, job.detail, job.command)
        advice = _for_person(ws, mission, action) if ws.is_person and not job else action
        rows += [advice.text] * (not job or not ws.is_person) + [f"Next: {advice.command}"]
        if ws.is_person and not ws.mission_name and _would_mislead(mission, now.jobs):
            rows = [*overview, *_shared_troubles(ws), *_beyond_jobs(now)]
        data = {
            "jobs": [job.view() for job in now.jobs],
            "mission": view,
            "tasks": now.tasks,
            "proof": now.proof,
            **now.whole.view(),
            "spent": now.spent.view() if now.spent.runs else None,
            "steering_state": state,
            "needs_you": now.needs_you,
            "loop_stopped": stop
            and {**views.pick(stop, "ending reason"), "continue": stop.command},
            "attention": [{"id": task.id, "reason": why} for task, why in attention],
            "questions": questions,
            "proposals": proposals,
            "reminders": reminders,
            "suspects": now.suspects,
            "conflicts": [
                views.pick(conflict, "kind id message fix") for conflict in now.conflicts
            ],
            "untrusted": [views.untrusted(item) for item in now.untrusted],
            "damage": now.damage or None,
            "next": action_view(action),
        }
        return Reply(data, "\n".join(rows))

    def _attention(self, ws: Workspace, mission: str) -> list[tuple[Task, str]]:
        flags = (
            "active",
            "regressed",
            "needs_review",
            "blocked",
            "unreplaced",
            "waiting",
            "landing",
        )
        found = {
            task.key: task
            for flag in flags
            for task in ws.store.linked(Task, f"task:{flag}", mission, _LISTED)
        }
        return [(task, line(_why(ws, task), 240)) for task in found.values()]


def _would_mislead(mission: Mission, standings: list[jobs.Standing]) -> bool:
    """An account of one job would, if there are others or it was discarded."""
    others = any(job.mission.key != mission.key for job in standings)
    return bool(mission.branch and others) or mission.outcome_of_branch == "discarded"


def _beyond_jobs(now: "MissionStatus") -> list[str]:
    rows = [f"Conflict: {conflict}" for conflict in now.conflicts]
    rows += [now.trust_line] if now.trust_line else []
    more = "For one job in full: waypost status --mission ID"
    return [*rows, more if now.jobs else 'No job is open.\nNext: waypost loop "GOAL"']


def _job_rows(job: jobs.Standing) -> list[str]:
    return [
        f"{job.mission.id}  {job.label.upper()}  {line(job.mission.goal, 100)}",
        f"    {job.detail}",
        f"    {job.command}",
    ]


def _for_person(ws: Workspace, mission: Mission, action: Action) -> Action:
    """The next action is an agent's, and a person has a loop take it."""
    if action.action == "start":
        return Action("start", "There is no job yet.", 'waypost loop "GOAL"')
    if action.action in ("stop", "pause", "finalize"):
        return Action("resume", "Nothing starts until you say so.", "waypost steer RESUME")
    if action.action not in _AGENTS_WORK or (action.task and leases.is_mine(ws, action.task)):
        return action
    if holders := [
        task.lease.holder
        for task in leases.active(ws, mission)
        if task.lease and not leases.why_ended(ws, task)
    ]:
        return Action("wait", f"At work: {listing(holders, 3)}.", 'waypost steer "TEXT"')
    text = "No agent is at work on it. To do the next step by hand, see: waypost next"
    return Action("loop", text, jobs.to_continue(ws, mission))


def _heading(task: Task) -> str:
    """Nothing for a task that needs a person, since that heading is always there."""
    if task.blocked or task.status == "needs_review":
        return ""
    return _TO_REPLACE if task.status == "rejected" else _UNDER_WAY


def _task_rows(attention: list[tuple[Task, str]], heading: str) -> list[str]:
    rows = [f"  {task.id}  {why}" for task, why in attention if _heading(task) == heading]
    return [heading, *rows] if heading and rows else rows


def _waiting(ws: Workspace, group: str, rows: list[str]) -> list[Json]:
    """The notes of a group that wait for a person. Their lines are added to ``rows``."""
    found, total = across(ws, Note, f"note:{group}", scopes(ws), Paged(limit=_LISTED), last=True)
    rows += [f"  {note.id}  {group}: {line(note.text, 300)}" for note in found]
    if total > len(found):
        rows.append(f"  {total - len(found):,} more: waypost note list --kind {group}")
    if found:
        rows.append(f"  {_WAITING[group]}")
    return [views.note(ws, note) for note in found]


def _shared_troubles(ws: Workspace) -> list[str]:
    return [
        f"Warning: the shared file {line(name)} {seen.trouble}. See: waypost validate"
        for name, seen in list(ws.store.shared_troubles().items())[:_LISTED]
    ]


def _reminders(ws: Workspace, mission: Mission) -> tuple[list[Json], list[str]]:
    if not ws.store.count("reminder:watched", WORKSPACE):
        return [], []
    from waypost.briefing.reminders import foremost_reminders, reminder_row
    from waypost.commands.reminders import reminder_view

    shown, more = foremost_reminders(ws, mission)
    rows = [reminder_row(ws, reminder) for reminder in shown]
    if more:
        rows.append(f"{more:,} more: waypost remind list")
    if any(reminder.unread and not reminder.task for reminder in shown) and not ws.run_name:
        rows.append("To take the notes that are due: waypost remind wait")
    return [reminder_view(ws, reminder) for reminder in shown], rows


def _why(ws: Workspace, task: Task) -> str:
    if task.stage == "landing":
        return f"passed, but not on the branch yet: {task.title}"
    if task.waiting and not task.blocked and task.status != "needs_review":
        return f"waiting: {task.title}"
    if task.lease:
        ended = leases.why_ended(ws, task)
        return f"left when {ended}" if ended else f"in hand ({task.lease.holder}): {task.title}"
    if task.blocked:
        return f"blocked: {task.blocked}"
    if task.status == "needs_review" and task.submission:
        return f"needs review: {'; '.join(task.submission.doubts)}"
    return f"rejected: {task.because}" if task.status == "rejected" else f"regressed: {task.title}"


class Resume(Command, kw_only=True):
    """Print the briefing from which a fresh agent carries on. It changes nothing."""

    DELIVERS = False
    WAKES = False

    budget: Annotated[int, doc("Its largest size.", "BYTES", least=500)] = DEFAULT_BUDGET

    def run(self, ws: Workspace) -> Reply:
        mission = missions.current_or_bare(ws)
        text, action = briefing(ws, mission, self.budget)
        data = {"briefing": text, "bytes": size(text), "next": action_view(action)}
        return Reply(
            {"mission": views.pick(mission, "id status") if mission.key else None, **data}, text
        )


class Next(Command, kw_only=True):
    """Show the one next action, or note the next step of the task in hand."""

    POSITIONAL = ("text",)

    text: Annotated[str, doc("What a fresh run should do first on this task.", "TEXT")] = ""

    def run(self, ws: Workspace) -> Reply:
        if self.text:
            set_next_step(ws, missions.current(ws), self.text)
        mission = missions.current_or_bare(ws)
        action = next_action.choose(ws, mission)
        reminders, rows = _reminders(ws, mission)
        rows += filter(None, [awaiting_trust(ws)[0]])
        text = "\n".join([*rows, block(action.text), f"Next: {action.command}"])
        return Reply(action_view(action) | ({"reminders": reminders} if reminders else {}), text)


class TaskList(Paged, kw_only=True):
    """List the mission's tasks in the order in which they were added."""

    status: Annotated[TaskStatus | None, doc("Only those with this status.", "STATUS")] = None
    ready: Annotated[bool, doc("Only those that can be taken now, the best first.")] = False
    can: Annotated[list[str] | None, doc("With --ready: only those that these suit.", "CAP")] = None
    blocked: Annotated[bool, doc("Only the blocked ones.")] = False
    optional: Annotated[bool, doc("Only the optional ones that nobody has begun.")] = False

    def run(self, ws: Workspace) -> Reply:
        if sum(map(bool, (self.status, self.ready, self.blocked, self.optional))) > 1:
            raise usage("Give at most one of --status, --ready, --blocked and --optional.")
        if self.can is not None and not self.ready:
            raise usage("--can goes with --ready.", "Add that, or leave out --can.")
        targets = scopes(ws)[1:] if ws.mission_name == "all" else [missions.current(ws).key]
        for key in targets:  # or work whose holder is gone would be hidden
            with suppress(WaypostError):  # a workspace that cannot be written can still be read
                leases.sweep(ws, ws.store.get(Mission, key))
        flag = "blocked" if self.blocked else "optional" if self.optional else self.status
        rel = f"task:{flag}" if flag else "task"
        found, total = (
            self._ready(ws, targets) if self.ready else across(ws, Task, rel, targets, self)
        )
        tree = Tree(ws.paths)
        items = [views.task(ws, task, tree) for task in found]
        return self.page(
            items,
            list(map(views.task_row, items)),
            total,
            "No task matches." if flag or self.ready else _NO_TASK,
        )

    def _ready(self, ws: Workspace, targets: list[str]) -> tuple[list[Task], int]:
        if self.can is None and not any(ws.store.count("task:with-inputs", key) for key in targets):
            return across(ws, Task, READY, targets, self)
        found = [
            task
            for key in targets
            for task in graph.ready_tasks(ws, ws.store.get(Mission, key), self.can)
        ]
        return self.window(found), len(found)


class Log(Paged, kw_only=True):
    """List what has happened, newest first."""

    POSITIONAL = ("id",)

    id: Annotated[str, doc("Only the events of this record.", "ID")] = ""
    kind: Annotated[str, doc("Only those of this kind of record, such as task or run.", "KIND")] = (
        ""
    )

    def run(self, ws: Workspace) -> Reply:
        kind = self.kind.lower().removesuffix("s")
        if kind and kind not in KINDS:
            raise usage(f"There is no kind {line(kind)!r}.", f"The kinds are: {', '.join(KINDS)}.")
        if self.id:
            history = ws.store.history(find_any(ws, self.id).key)[::-1]
            history = [event for event in history if kind in ("", event.kind)]
            events, total = self.window(history), len(history)
        else:
            events, total = ws.store.log(scopes(ws), kind, self.limit, self.offset)
        items = [_event_view(ws, event) for event in events]
        usages = [_add_usage(ws, event, item) for event, item in zip(events, items, strict=True)]
        rows = [
            f"{item['at'][:19]}Z  {item['type']:<17} {item['id']}  "
            + (f"[{item['void']}] " if item["void"] else "")
            + f"{line(item['title'], 70)}"
            f"  ({line(item['actor'], 40)})" + (f"  {used}" if used else "")
            for item, used in zip(items, usages, strict=True)
        ]
        return self.page(items, rows, total, "Nothing has happened yet.")


def _add_usage(ws: Workspace, event: Event, item: Json) -> str:
    """Only to the event that ends a run, so that a sum over the log counts each run once."""
    run = ws.store.lookup(event.record) if event.type in ("run.closed", "run.interrupted") else None
    if not isinstance(run, Run) or not run.is_accounted:
        return ""
    item |= {"task": ws.id_of(run.task) or None, **views.usage(run)}
    return (f"on {item['task']}: " if run.task else "") + views.used(run)


def _event_view(ws: Workspace, event: Event) -> Json:
    record = ws.store.lookup(event.record) or Record()
    return {
        "event": event.id,
        **views.pick(event, "at actor type kind"),
        "id": record.id,
        "title": record.headline(),
        "void": record.void or None,
    }
