"""Reminders, and tasks that wait for a time, a condition or a long job."""

import os
import time
from typing import Annotated

from waypost.commands import views
from waypost.commands.base import NEXT, Command, Paged, Reply, TaskId, across, doc, scopes
from waypost.memory import runs
from waypost.plan import background, leases, missions, reminders
from waypost.plan.background import last_try
from waypost.records.base import WORKSPACE
from waypost.records.plan import Mission, Task
from waypost.records.steering import BackgroundCommand, Reminder
from waypost.store.workspace import Workspace
from waypost.util.errors import Json, WaypostError, usage
from waypost.util.text import iso, line, listing, parse_duration, parse_instant, plural

Until = Annotated[str, doc("Wake when this shell command exits 0.", "CMD")]
_PAUSE_SECONDS = 0.25


def reminder_view(ws: Workspace, reminder: Reminder) -> Json:
    job = reminder.job and {
        **views.pick(reminder.job, "command exit_code seconds output"),
        "log": background.log_path(ws, reminder.job) if reminder.job.log else None,
        "started_at": reminder.job.started_at or None,
        "ended_at": reminder.job.ended_at or None,
    }
    optional = views.pick(reminder, "due every until fired_at because")
    return {
        **views.common(ws, reminder, reminder.status),
        "text": reminder.text,
        "task": ws.id_of(reminder.task) or None,
        **{name: value or None for name, value in optional.items()},
        "job": job,
    }


class RemindAdd(Command, kw_only=True):
    """Leave a note for later. Its task waits until then, and that is no failure."""

    POSITIONAL = ("text",)
    ROLES = ("planner", "worker")
    IN_ATTEMPT = False

    text: Annotated[str, doc("What to do then, for a reader who knows nothing else.", "TEXT")]
    in_: Annotated[str, doc("Wake after this long, such as 15m.", "TIME")] = ""
    at: Annotated[str, doc("Wake at this local time, such as 14:30, or ISO 8601.", "TIME")] = ""
    until: Until = ""
    every: Annotated[str, doc("Repeat this often; with --until, try this often.", "TIME")] = ""
    task: Annotated[str, doc("The task that waits; in a loop's run, its own.", "ID")] = ""

    def run(self, ws: Workspace) -> Reply:
        if not self.text.strip():
            raise usage("The reminder's text is empty.", "Say what is to be done then.")
        given = sum(map(bool, (self.in_, self.at, self.until.strip())))
        if given > 1 or not (given or self.every):
            raise usage("Give one of --in TIME, --at TIME and --until CMD.")
        new = Reminder(mission=missions.scope(ws), text=self.text, task=self._task(ws))
        new.every = parse_duration(self.every, "--every") if self.every else 0.0
        now = ws.store.now()
        if self.until.strip():
            new.until, new.folder = self.until, _working_folder(ws)
        elif self.at:
            new.due = iso(parse_instant(self.at, "--at", now))
        else:
            new.due = iso(now + (parse_duration(self.in_, "--in") if self.in_ else new.every))
        return _set(ws, new)

    def _task(self, ws: Workspace) -> str:
        if self.task:
            return _own(ws, missions.find_task(ws, self.task).key)
        run = runs.launched(ws)
        return run.task if run and run.role == "worker" else ""


class TaskWait(Command, kw_only=True):
    """Have a task wait for a long job, which outlives your run, or for a condition."""

    POSITIONAL = ("id",)
    ROLES = ("worker",)
    IN_ATTEMPT = False

    id: TaskId
    run_: Annotated[str, doc("Start this, with no time limit, and wake when it ends.", "CMD")] = ""
    until: Until = ""

    def run(self, ws: Workspace) -> Reply:
        task = missions.find_task(ws, self.id)
        new = Reminder(mission=task.mission, task=_own(ws, task.key))
        new.text = f"Carry on with {task.id}."
        if self.until.strip():
            new.until, new.folder = self.until, _working_folder(ws)
        if self.run_.strip():
            new.job = BackgroundCommand(command=self.run_, folder=ws.root)
        if not (new.until or new.job):
            hint = f'To wait for a time: waypost remind add "TEXT" --in 1h --task {task.id}'
            raise usage("Give --run CMD, --until CMD, or both.", hint)
        return _set(ws, new)


def _own(ws: Workspace, task: str) -> str:
    run = runs.launched(ws)
    if run and run.role == "worker" and task and task != run.task:
        message = (
            f"A loop's worker decides what only its own task, {ws.id_of(run.task)}, waits for."
        )
        raise WaypostError("not_your_role", message, "Leave other tasks to their workers.")
    return task


def _working_folder(ws: Workspace) -> str:
    """A caller that names the root may be anywhere."""
    here = os.path.realpath(os.getcwd())
    return here if here.startswith(os.path.join(ws.root, "")) else ws.root


def _set(ws: Workspace, new: Reminder) -> Reply:
    reminder, is_new = reminders.add(ws, new)
    in_loop = bool(ws.role)
    if not in_loop:  # a sandbox would end the job with this command, so there the loop starts it
        background.start(ws, reminder)
    reminder = ws.reread(reminder)
    rows = [f"{'Set' if is_new else 'Already set:'} {reminders.describe(ws, reminder)}"]
    if job := reminder.unfinished_job:
        rows.append(
            f"Log: {line(background.log_path(ws, job), 1_000)}"
            if job.log
            else "The loop starts the job, outside this run."
        )
        rows.append(
            "The job should write only to paths that git ignores: "
            "a loop commits and restores other files meanwhile."
        )
    elif not is_new and reminder.pending:
        rows.append(f"To change it, cancel it first: waypost remind cancel {reminder.id}")
    notes = _notes_on_own_task(ws, reminder)
    if not reminder.pending and reminder not in notes:
        notes.append(reminder)
    rows += [reminders.note(ws, reminder) for reminder in notes]
    if reminder.pending and in_loop:
        rows.append("Record the next step and end this run. A fresh one is started with the note.")
    elif reminder.pending:
        rows.append("To be woken, run as a background task: waypost remind wait")
    return Reply(reminder_view(ws, ws.reread(reminder)), "\n".join(rows))


def _notes_on_own_task(ws: Workspace, reminder: Reminder) -> list[Reminder]:
    """A task does not wait while it has a note, so its holder is given those now."""
    if not reminder.task:
        return []
    with ws.transaction():
        task = ws.store.get(Task, reminder.task)
        mission = ws.store.get(Mission, reminder.mission)
        if leases.is_mine(ws, task):
            notes = reminders.fired(ws, mission, reminder.task)
        else:
            notes = [
                other
                for other in reminders.notes_for_me(ws, mission)
                if other.task == reminder.task
            ]
        reminders.mark_delivered(ws, notes)
    return notes


class RemindList(Paged, kw_only=True):
    """List the reminders that are pending or due."""

    def run(self, ws: Workspace) -> Reply:
        found, total = across(ws, Reminder, "reminder:live", scopes(ws), self)
        rows = [reminders.describe(ws, reminder) + _last_try(ws, reminder) for reminder in found]
        return self.page(
            [reminder_view(ws, reminder) for reminder in found],
            rows,
            total,
            "No reminder is pending.",
        )


def _last_try(ws: Workspace, reminder: Reminder) -> str:
    """So that a mistyped condition can be told from one that does not hold yet."""

    if not (reminder.pending and reminder.until and (result := last_try(ws, reminder))):
        return ""
    said = line(result.output.rstrip().rpartition("\n")[2])
    how = "timed out" if result.timed_out else f"exit code {result.exit_code}"
    return f"\n  Last try: {how}. {said}".rstrip()


class RemindCancel(Command, kw_only=True):
    """Cancel a reminder, and end its job if it has one."""

    POSITIONAL = ("id",)
    ROLES = ("planner", "worker")

    id: Annotated[str, doc("The reminder's id, or a unique prefix of it.", "ID")]

    def run(self, ws: Workspace) -> Reply:
        with ws.transaction():
            reminder = ws.find(Reminder, self.id, missions.scope(ws), None)
            _own(ws, reminder.task)
            if not reminder.live:
                return Reply(
                    reminder_view(ws, reminder),
                    f"Nothing to cancel: {reminders.describe(ws, reminder)}",
                )
            had_job = bool(reminder.unfinished_job)
            reminders.cancel(ws, reminder, f"{ws.actor} asked")
        reminders.catch_up(ws)
        reminder = ws.reread(reminder)
        unreached = " Its job is out of reach here; the next command outside the sandbox ends it."
        ending = unreached if reminder.stopping else (" Its job is ended." if had_job else "")
        return Reply(reminder_view(ws, reminder), f"Cancelled {reminder.id}.{ending}\n{NEXT}")


class RemindWait(Command, kw_only=True):
    """Block until a reminder is due, and print it. As a background task, this wakes a chat."""

    ROLES = ()

    timeout: Annotated[str, doc("Give up after this long, with exit code 1.", "TIME")] = ""

    def run(self, ws: Workspace) -> Reply:
        seconds = parse_duration(self.timeout, "--timeout") if self.timeout else float("inf")
        deadline = time.monotonic() + seconds
        mission = missions.current_or_bare(ws)
        awaited: list[Reminder] = []
        while True:
            awaited = awaited or [
                reminder for reminder in reminders.in_view(ws, mission) if reminder.pending
            ]
            for scope in {mission.key: mission, WORKSPACE: Mission()}.values():
                reminders.tick(ws, scope)
            if reply := _woken(ws, mission, awaited):
                return reply
            awaited = [reminder for reminder in reminders.in_view(ws, mission) if reminder.pending]
            if not awaited:
                raise _nothing_pending(ws, mission)
            if (left := deadline - time.monotonic()) <= 0:
                message = f"Nothing came due in time; {plural(len(awaited), 'reminder')} to come."
                raise WaypostError("timed_out", message, "See: waypost remind list")
            time.sleep(min(left, _PAUSE_SECONDS))


def _nothing_pending(ws: Workspace, mission: Mission) -> WaypostError:
    others = [reminder.id for reminder in reminders.in_view(ws, mission)]
    kept = f" Due, and kept for a task's holder or the loop: {listing(others)}." if others else ""
    return WaypostError("nothing_pending", f"No reminder is pending.{kept}", "See: waypost next")


def _woken(ws: Workspace, mission: Mission, awaited: list[Reminder]) -> Reply | None:
    """A reminder for someone else ends the wait too, but its note stays for them."""
    with ws.transaction():
        mine = reminders.notes_for_me(ws, mission)
        fired = [now for old in awaited if (now := ws.reread(old)).fired_at != old.fired_at]
        due = list({reminder.key: reminder for reminder in (*mine, *fired)}.values())
        notes = [reminders.note(ws, reminder) for reminder in due]
        reminders.mark_delivered(ws, mine)
    items = [
        reminder_view(ws, ws.reread(reminder)) | {"note": text}
        for reminder, text in zip(due, notes, strict=True)
    ]
    text = "\n".join([*notes, NEXT])
    return Reply({"items": items, "total": len(items)}, text) if due else None
