"""Reminders: setting one, firing and delivering it, what that does to its task, and its words."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from waypost.memory import runs
from waypost.plan import background, graph, leases, missions
from waypost.records.base import WORKSPACE
from waypost.records.plan import Mission, Task
from waypost.records.runs import Run
from waypost.records.steering import BackgroundCommand, Reminder
from waypost.store.workspace import Workspace
from waypost.util.errors import WaypostError
from waypost.util.masking import mask
from waypost.util.text import ago, block, clip, duration, epoch, fenced, inert, iso, line, tail

_LATE_SECONDS = 5.0
_TEXT_BYTES = 3_000
_OUTPUT_BYTES = 1_500


def add(ws: Workspace, new: Reminder) -> tuple[Reminder, bool]:
    """Returns the reminder, and whether it is new: asking again joins the one that there is."""
    with ws.transaction():
        notice(ws)
        if new.mission:
            leases.sweep(ws, missions.editable(ws, new.mission))
        if new.task:
            leases.require_status(ws.store.get(Task, new.task), "open", "active")
            _put_away_notes_in_prompt(ws, new.task)
        others = [
            reminder for reminder in live(ws, new.task or new.mission) if reminder.task == new.task
        ]
        if same := next((reminder for reminder in others if _is_same(ws, reminder, new)), None):
            return same, False
        if new.job:
            _require_room_for_job(ws, new)
        new.by_loop = bool(ws.role)
        new.clone = ws.clone if new.job or new.until else ""
        ws.store.add(new, "set")
        if new.task:
            task = ws.store.get(Task, new.task)
            if task.step == "begun" and leases.is_mine(ws, task):
                task.step = "waited"
                ws.store.save(task, "waiting")
            update_task(ws, new.task)
        return new, True


def _is_same(ws: Workspace, old: Reminder, new: Reminder) -> bool:
    if old.job or new.job:  # also one that has ended, if nobody has been told how
        return bool(old.job and new.job and old.job.command == new.job.command)
    if old.until or new.until:
        return old.pending and ws.is_here(old) and old.until == new.until
    return old.pending and old.text == mask(new.text)


def _put_away_notes_in_prompt(ws: Workspace, task: str) -> None:
    """A loop's agent that asks to wait again has read the notes that it was started with."""
    if (run := runs.launched(ws)) and run.task == task:
        found = live(ws, task)
        mark_delivered(ws, [reminder for reminder in found if reminder.fired_at <= run.created_at])


def _require_room_for_job(ws: Workspace, new: Reminder) -> None:
    assert new.job
    task = ws.store.get(Task, new.task)
    leases.refuse_if_held_by_another(ws, task)
    leases.require_unhindered(ws, task)
    refuse_while_job_runs(ws, task)
    if not task.one_way:
        return
    if not task.lease:
        hint = f"Take it first: {graph.take_command(task)}"
        raise WaypostError("wrong_status", f"{task.id} is a one-way step that nobody holds.", hint)
    for old in ws.store.linked(Reminder, "reminder:on", task.key):
        if old.job and old.job.exit_code == 0 and old.job.command == new.job.command:
            raise WaypostError(
                "already_applied",
                f"{task.id} is a one-way step, and this job has already succeeded ({old.id}).",
                f"Do not repeat it. Finish with: waypost task done {task.id}",
            )


def in_view(ws: Workspace, mission: Mission) -> list[Reminder]:
    """The mission's live reminders, and those that were set when there was no mission."""
    return [
        reminder for key in dict.fromkeys((mission.key, WORKSPACE)) for reminder in live(ws, key)
    ]


def notes_for_me(ws: Workspace, mission: Mission) -> list[Reminder]:
    return [
        reminder
        for reminder in in_view(ws, mission)
        if reminder.unread and _is_for_me(ws, reminder)
    ]


def _is_for_me(ws: Workspace, reminder: Reminder) -> bool:
    """A note is given once, so nobody may take one that another will need."""
    if run := runs.launched(ws):  # what fired before the run began is in its prompt
        own = run.role == "worker" and reminder.task and reminder.task == run.task
        return bool(own) and reminder.fired_at > run.created_at
    task = ws.store.get(Task, reminder.task) if reminder.task else None
    if task and task.lease and not leases.why_ended(ws, task):
        return leases.is_mine(ws, task)
    if task is None and reminder.created_by == ws.actor and not ws.is_person:
        return True
    loops = ws.store.linked(Run, "loop:open", WORKSPACE)
    if reminder.by_loop or any(
        _is_running(ws, loop) and loop.mission == reminder.mission for loop in loops
    ):
        return False
    setters = ws.store.linked(Run, "run:by", reminder.created_by)
    return reminder.created_by == ws.actor or not any(_is_running(ws, run) for run in setters)


def _is_running(ws: Workspace, run: Run) -> bool:
    return runs.state_of(ws, run) == "running"


def tick(ws: Workspace, mission: Mission) -> None:
    """Start recorded jobs, try the conditions whose turn it is, and fire what is due."""
    ws.store.refresh()
    if not ws.store.count("reminder:watched", WORKSPACE):
        return
    catch_up(ws)
    awaited = [reminder for reminder in pending(ws, mission) if ws.is_here(reminder)]
    for pending_reminder in awaited:
        background.start(ws, pending_reminder)
    for pending_reminder in background.passed_conditions(
        ws, [reminder for reminder in awaited if not reminder.unfinished_job]
    ):
        with ws.transaction():
            if (pending_reminder := ws.reread(pending_reminder)).pending:
                fire(ws, pending_reminder, ws.timestamp())


def pending(ws: Workspace, mission: Mission) -> list[Reminder]:
    """Those that have not fired yet, or that repeat."""
    return [reminder for reminder in live(ws, mission.key) if reminder.pending]


def fired(ws: Workspace, mission: Mission, task_key: str) -> list[Reminder]:
    """Those of a task whose note nobody has been given; with no key, those of no task."""
    found = live(ws, task_key or mission.key)
    return [reminder for reminder in found if reminder.unread and reminder.task == task_key]


def live(ws: Workspace, key: str) -> list[Reminder]:
    """A mission's or a task's reminders that are pending, or have a note to deliver."""
    found = ws.store.linked(Reminder, "reminder:live", key)
    return [reminder for reminder in found if not _why_moot(ws, reminder)]


def tied(ws: Workspace, task: Task) -> Reminder | None:
    """A job or a condition that keeps a task with another clone of the database."""
    peers = (reminder for reminder in live(ws, task.key) if not reminder.outside)
    return next((reminder for reminder in peers if not ws.is_here(reminder)), None)


def has_job(ws: Workspace, task: Task) -> bool:
    """Whether a job of this task is recorded or running."""
    return any(reminder.unfinished_job for reminder in live(ws, task.key))


def refuse_while_job_runs(ws: Workspace, task: Task) -> None:
    for reminder in live(ws, task.key):
        if job := reminder.unfinished_job:
            hint = f"Wait for it, or end it: waypost remind cancel {reminder.id}"
            message = f"The job of {task.id} has not ended: `{line(job.command)}`."
            raise WaypostError("job_running", message, hint)


def catch_up(ws: Workspace) -> None:
    """Record what has come due, ended or become moot, and end the jobs that were cancelled."""
    notice(ws)
    for reminder in _watched(ws):
        if reminder.stopping and reminder.job and ws.is_here(reminder):
            background.stop(ws, reminder)


def notice(ws: Workspace) -> None:
    if _has_news(ws):
        with ws.transaction():
            for reminder in _watched(ws):
                _bring_up_to_date(ws, reminder)


class _UndoError(Exception):
    pass


@contextmanager
def as_if_noticed(ws: Workspace) -> Iterator[None]:
    """For a reader that must write nothing: what is due shows as fired, and is then undone."""
    if not _has_news(ws):
        yield
        return
    writes = ws.store.writes
    with suppress(_UndoError), ws.transaction():
        notice(ws)
        yield
        raise _UndoError
    ws.store.writes = writes


def _watched(ws: Workspace) -> list[Reminder]:
    return ws.store.linked(Reminder, "reminder:watched", WORKSPACE)


def _has_news(ws: Workspace) -> bool:
    return any(
        reminder.live
        and (_why_moot(ws, reminder) or _is_due(ws, reminder) or _job_is_over(ws, reminder))
        for reminder in _watched(ws)
    )


def _why_moot(ws: Workspace, reminder: Reminder) -> str:
    task = ws.store.lookup(reminder.task) if reminder.task else None
    if isinstance(task, Task) and (task.settled or task.status == "rejected"):
        return f"{task.id} was {task.status}"
    mission = ws.store.lookup(reminder.mission) if reminder.mission else None
    completed = isinstance(mission, Mission) and mission.status == "completed"
    return "the mission was completed" if completed else ""


def _is_due(ws: Workspace, reminder: Reminder) -> bool:
    return (
        bool(reminder.pending and reminder.due and not reminder.unread)
        and epoch(reminder.due) <= ws.store.now()
    )


def _job_is_over(ws: Workspace, reminder: Reminder) -> bool:
    if not (job := reminder.unfinished_job) or not job.keeper or not ws.is_here(reminder):
        return False

    return background.is_over(ws, reminder)


def _bring_up_to_date(ws: Workspace, reminder: Reminder) -> None:
    if reminder.live and (because := _why_moot(ws, reminder)):
        cancel(ws, reminder, because)
    elif _is_due(ws, reminder):
        fire(ws, reminder, reminder.due)
    elif reminder.job and _job_is_over(ws, reminder):
        background.take_result(ws, reminder, reminder.job)
        if reminder.until and reminder.job.exit_code == 0:
            ws.store.save(reminder, "job ended")  # the condition is awaited next
        else:
            fire(ws, reminder, reminder.job.ended_at)
        if reminder.job.exit_code is None:
            _mark_step_uncertain(ws, reminder)


def fire(ws: Workspace, reminder: Reminder, moment: str) -> None:
    """Like ``cancel``, this takes a reminder that was read in the current transaction."""
    reminder.pending, reminder.unread = bool(reminder.due and reminder.every), True
    reminder.fired_at, reminder.fired_for = ws.timestamp(), moment
    ws.store.save(reminder, "fired")
    update_task(ws, reminder.task)


def cancel(ws: Workspace, reminder: Reminder, because: str) -> Reminder:
    """Its job is ended by the next ``catch_up``, since the transaction may yet be undone."""
    cut_short = bool((job := reminder.unfinished_job) and job.keeper)
    reminder.pending, reminder.unread, reminder.because = False, False, because
    reminder.stopping = reminder.stopping or cut_short
    ws.store.save(reminder, "cancelled")
    update_task(ws, reminder.task)
    if cut_short:
        _mark_step_uncertain(ws, reminder)
    return reminder


def mark_delivered(ws: Workspace, reminders: Iterable[Reminder]) -> None:
    if not (reminders := list(reminders)):
        return
    with ws.transaction():
        for told in reminders:
            reminder = ws.reread(told)
            if not reminder.unread or reminder.fired_at != told.fired_at:
                continue
            reminder.unread = False
            if reminder.pending:  # the turns that went by meanwhile are not made up for
                turns = max(0, (ws.store.now() - epoch(reminder.due)) // reminder.every) + 1
                reminder.due = iso(epoch(reminder.due) + turns * reminder.every)
            ws.store.save(reminder, "delivered")
            update_task(ws, reminder.task)


def update_task(ws: Workspace, key: str) -> None:
    """A task waits while a reminder is pending, unless there is a note for it to act on."""
    if not key:
        return
    task, reminders = ws.store.get(Task, key), live(ws, key)
    waiting = bool(reminders) and not any(reminder.unread for reminder in reminders)
    if task.lease and task.waiting and not waiting:
        task.lease.woken = ws.timestamp()
    if task.step == "waited" and not reminders and task.lease and not leases.why_ended(ws, task):
        task.step, task.resumed = "begun", True
    task.waiting = waiting
    ws.store.save(task, "waiting" if waiting else "woken")


def _mark_step_uncertain(ws: Workspace, reminder: Reminder) -> None:
    """A one-way step whose job was cut off is as uncertain as any that was interrupted."""
    task = ws.store.get(Task, reminder.task)
    if task.step == "waited" and task.status in ("open", "active"):
        task.step = "begun"
        ws.store.save(task if task.lease else leases.free(task), "interrupted")


def describe(ws: Workspace, reminder: Reminder) -> str:
    """One line: what is awaited, and when."""
    task = f" for {ws.id_of(reminder.task)}" if reminder.task else ""
    return f"{reminder.id}{task}, {state(ws, reminder)}: {line(reminder.text)}"


def state(ws: Workspace, reminder: Reminder) -> str:
    now = ws.store.now()
    repeats = f", every {duration(reminder.every)}" if reminder.due and reminder.every else ""
    if reminder.because:
        return f"cancelled, as {line(reminder.because)}"
    if reminder.unread or not reminder.pending:
        return f"{'due' if reminder.unread else 'fired'} {ago(reminder.fired_for, now)}{repeats}"
    if reminder.due:
        left = duration(round(epoch(reminder.due) - now))
        return f"in {left} (at {line(reminder.due[:19])}Z){repeats}"
    if not ws.is_here(reminder):
        return f"awaited in another clone (to stop waiting: waypost remind cancel {reminder.id})"
    condition = f"`{line(reminder.until)}` passes"
    if job := reminder.unfinished_job:
        since = f"started {ago(job.started_at, now)}" if job.keeper else "not started yet"
        return f"when `{line(job.command)}` ({since}) ends" + (
            f" and {condition}" if reminder.until else ""
        )
    return f"when {condition}"


def note(ws: Workspace, reminder: Reminder) -> str:
    """What the agent is told when it has fired."""
    task = f" for {ws.id_of(reminder.task)}" if reminder.task else ""
    text = clip(block(reminder.text), _TEXT_BYTES, f"… Read the rest: waypost show {reminder.id}")
    rows = [f"Reminder {reminder.id}{task}: {text}"]
    late = ws.store.now() - epoch(reminder.fired_for)
    if reminder.unread and late > _LATE_SECONDS:
        rows.append(
            f"It was due at {line(reminder.fired_for[:19])}Z, and comes {duration(late)} late."
        )
    if reminder.due and reminder.pending:
        every = duration(reminder.every)
        rows.append(f"It repeats every {every}. To end: waypost remind cancel {reminder.id}")
    if reminder.until and (reminder.job is None or reminder.job.exit_code == 0):
        rows.append(f"Its condition passed: `{line(reminder.until, 300)}`")
    return "\n".join(rows + (_ending(ws, reminder.job) if reminder.job else []))


def _ending(ws: Workspace, job: BackgroundCommand) -> list[str]:
    if job.exit_code is None:
        how = "vanished without a result: it was killed, or the machine restarted"
    else:
        cause = f"signal {-job.exit_code}" if job.exit_code < 0 else f"exit code {job.exit_code}"
        how = f"ended with {cause} after {duration(job.seconds)}"
    log = line(os.path.join(ws.paths.local, "logs", job.log), 1_000)
    rows = [f"The job `{line(job.command, 300)}` {how}.", f"Log: {log}"]
    if job.output.strip():
        rows += ["Its output ends:", fenced(tail(inert(job.output), _OUTPUT_BYTES))]
    return rows
