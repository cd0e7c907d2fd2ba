"""Answering an event in a workspace that has state: briefing, steering, reminders and the stop.

A session gets a run once it takes part in the mission. No hook runs a reminder's command.
"""

import os
from collections.abc import Iterator
from contextlib import suppress

from waypost.briefing.sections import steering_batch, steering_row
from waypost.checks.fingerprint import Tree
from waypost.integrations.hooks.database import deadline
from waypost.integrations.hooks.protocol import (
    BRIEFING,
    LIMIT,
    LONGEST_IDLE_SECONDS,
    REFUSAL,
    REMINDERS,
    STEERING,
    Event,
)
from waypost.memory import checkpoints, inbox, runs
from waypost.plan import leases, missions, reminders, steering
from waypost.plan.reminders import note
from waypost.records.base import WORKSPACE
from waypost.records.plan import Mission, Task
from waypost.records.runs import Checkpoint, Run
from waypost.records.steering import Reminder, Steering
from waypost.store.events import Event as JournalEvent
from waypost.store.paths import Paths
from waypost.store.workspace import Workspace, session_actor
from waypost.util import sessions
from waypost.util.errors import WaypostError
from waypost.util.text import clip, epoch, listing, size

# After a tool call there is soon another chance.
_LOCK_SECONDS = {"tool": 1.0, "prompt": 1.0}

_LEAST_ROOM = 4_000

_RECENT_EVENTS = 200
_COMPACTION = "compaction"
_JOINED = "joined its run"
_HOUSEKEEPING = (
    *("steering.", "binding.", "mailbox.", "task.lapsed", f"task.{_JOINED}"),
    *("reminder.fired", "reminder.delivered", "reminder.job", "task.woken", "task.waiting"),
)

MOST_REFUSALS = 2
_ACCOUNTS = ("task", "note", "claim", "artifact")
_FILE_CLOCK_LAG = 0.01


def open_workspace(event: Event, paths: Paths) -> Workspace:
    actor = os.environ.get("WAYPOST_ACTOR") or session_actor(event.host, event.session)
    return Workspace.open(paths.root, actor=actor)


def catch_up(event: Event, ws: Workspace) -> None:
    with deadline(_LOCK_SECONDS.get(event.kind, 3.0)), ws.store.lock():
        pass
    ws.store.refresh()


def answer_on_mission(event: Event, ws: Workspace, needs_briefing: bool) -> str | None:
    """None in guard mode."""
    mission = missions.current_or_none(ws)
    if mission and mission.status == "active":
        _keep_up(ws, mission)
    if has_reminders := bool(ws.store.count("reminder:watched", WORKSPACE)):
        _notice_reminders(ws)
    if mission and event.kind == "end":
        _close_run(ws, mission)  # also of a session that has just completed the mission
    if mission is None or mission.status != "active":
        if has_reminders and event.takes_context and (event.kind == "start" or not needs_briefing):
            compacted = event.text("source") == "compact"  # that reply restates the request
            return (not compacted and _due_reminders(ws, Mission())) or None
        return None
    if event.by_subagent:
        return ""
    if needs_briefing:
        due = _due_reminders(ws, mission, LIMIT // 2) if has_reminders else ""
        return _briefing(ws, mission, due)
    if event.kind == "compact":
        _checkpoint(ws, mission)
    if event.kind == "stop":
        return _refuse_stop(event, ws, mission)
    if event.kind not in ("prompt", "tool"):
        return ""
    news = _steering_news(ws)
    due = _due_reminders(ws, mission, LIMIT - size(news) - 2) if has_reminders else ""
    return "\n\n".join(filter(None, (news, due)))


def _keep_up(ws: Workspace, mission: Mission) -> None:
    with suppress(WaypostError, OSError):  # a workspace that cannot be written can still be read
        leases.renew(ws)
        if inbox.file_changed(ws):
            from waypost.briefing.live import read_in

            read_in(ws)
        _open_run_if_due(ws, mission)


def quiet_seconds(ws: Workspace) -> float:
    """How long tool calls may pass unheeded before a lease or a reminder needs attention."""
    spans = [task.lease.seconds / 3 for task in _held(ws) if task.lease]
    if ws.store.count("reminder:watched", WORKSPACE):
        spans += _seconds_to_reminders(ws)
    return min([LONGEST_IDLE_SECONDS, *spans])


def _briefing(ws: Workspace, mission: Mission, reminders: str) -> str:
    from waypost.briefing.resume import DEFAULT_BUDGET, briefing

    lead = "\n\n".join(filter(None, (reminders, BRIEFING))) + "\n\n"
    budget = min(DEFAULT_BUDGET, LIMIT - size(lead))
    with ws.rooted_at(missions.job_root(ws, mission) or ws.root):
        text = clip(lead + briefing(ws, mission, budget)[0], LIMIT)
    whole = [record for record in steering.unread(ws) if steering_row(ws, record) in text]
    if whole:
        with suppress(WaypostError, OSError):
            steering.mark_told(ws, whole)
    return text


def _steering_news(ws: Workspace) -> str:
    if not inbox.has_unread(ws):
        return ""
    rows = _steering_rows(ws)
    # Where nothing can be written, telling it again is better than not telling it.
    with suppress(WaypostError, OSError), ws.transaction():
        rows = _steering_rows(ws)
        steering.mark_told(ws, [record for record, _ in rows])
    return "\n".join([STEERING, *(row for _, row in rows)]) if rows else ""


def _steering_rows(ws: Workspace) -> list[tuple[Steering, str]]:
    """As many as fit in one reply. The others wait for the next."""
    rows: list[tuple[Steering, str]] = []
    room = LIMIT - size(STEERING) - 1
    for record in steering_batch(ws):
        row = steering_row(ws, record)
        if rows and size(row) > room:
            break
        rows.append((record, clip(row, room, f"… Read the rest: waypost show {record.id}")))
        room -= size(row) + 1
    return rows


def _notice_reminders(ws: Workspace) -> None:
    with suppress(WaypostError, OSError):
        reminders.notice(ws)


def _due_reminders(ws: Workspace, mission: Mission, room: int = LIMIT) -> str:
    """The notes that fit. The others wait for the next reply."""
    if room < _LEAST_ROOM or not reminders.notes_for_me(ws, mission):
        return ""
    rows: list[str] = []
    room -= size(REMINDERS)
    # Where nothing can be written, telling it again is better than not telling it.
    with suppress(WaypostError, OSError), ws.transaction():
        for reminder in reminders.notes_for_me(ws, mission):
            text = note(ws, reminder)
            if rows and size(text) >= room:
                break
            rows.append(clip(text, room - 1, f"… Read the rest: waypost show {reminder.id}"))
            room -= size(text) + 1
            reminders.mark_delivered(ws, [reminder])
    return "\n".join([REMINDERS, *rows]) if rows else ""


def _seconds_to_reminders(ws: Workspace) -> list[float]:
    """Until each timed reminder is due."""
    watched = ws.store.linked(Reminder, "reminder:watched", WORKSPACE)
    return [
        epoch(reminder.due) - ws.store.now()
        for reminder in watched
        if reminder.due and not reminder.unread
    ]


def _held(ws: Workspace) -> list[Task]:
    tasks = ws.store.linked(Task, "held-by", ws.actor)
    return [task for task in tasks if not leases.why_ended(ws, task)]


def _recent_events(ws: Workspace) -> Iterator[JournalEvent]:
    """What this actor has lately recorded, newest first."""
    for event in ws.store.log(None, "", _RECENT_EVENTS)[0]:
        if event.actor == ws.actor and not _is_housekeeping(ws, event):
            yield event


def _is_housekeeping(ws: Workspace, event: JournalEvent) -> bool:
    if event.kind == Checkpoint.KIND and isinstance(
        made := ws.store.lookup(event.record), Checkpoint
    ):
        return made.reason == _COMPACTION and not made.summary
    return event.type.startswith(_HOUSEKEEPING)


def _open_run_if_due(ws: Workspace, mission: Mission) -> None:
    """Open a run if one is due, and tie the session's leases to it so that they end together."""
    if ws.run_name or not _run_is_due(ws):
        return
    commit = Tree(ws.paths).commit
    with ws.transaction():
        new = Run(mission=mission.key, start_commit=commit, by_hook=True)
        run = runs.current(ws) or runs.start(ws, new)
        for task in _held(ws):
            if task.lease and not task.lease.run:
                task.lease.run = run.key
                ws.store.save(task, _JOINED)


def _run_is_due(ws: Workspace) -> bool:
    if any(task.lease and not task.lease.run for task in _held(ws)):
        return True
    if runs.current(ws):
        return False
    last = next(_recent_events(ws), None)
    return last is not None and last.kind != Run.KIND


def _checkpoint(ws: Workspace, mission: Mission) -> None:
    task = leases.in_hand(ws, mission)
    new = Checkpoint(mission=mission.key, reason=_COMPACTION)
    if task:
        new.task, new.position = task.key, f"{task.id} is in hand"
    checkpoints.add(ws, new)


def _close_run(ws: Workspace, mission: Mission) -> None:
    """A loop closes its own runs."""
    if ws.run_name or not runs.current(ws):
        return
    from waypost.briefing.ledger import refresh_status

    commit = Tree(ws.paths).commit
    with ws.transaction():
        for run in ws.store.linked(Run, "run:by", ws.actor):
            if not run.owner:
                run.end_commit = commit
                runs.close(ws, run, "the session ended")
    refresh_status(ws, mission)


def _refuse_stop(event: Event, ws: Workspace, mission: Mission) -> str:
    task = leases.in_hand(ws, mission, awake=True)
    interrupted = event.text("status") in ("aborted", "error")  # Cursor calls then too
    if (
        task is None
        or interrupted
        or steering.work_state(ws, task.mission) in ("paused", "stopped")
    ):
        return ""
    counter = event.file("refusals")
    if not (changed := _unrecorded(ws, task)):
        sessions.remove(counter)
        return ""
    # A refusal that cannot be counted could be repeated for ever.
    earlier = sessions.read(counter).split()
    if earlier.count(task.key) >= MOST_REFUSALS:
        return ""
    if not sessions.write(counter, " ".join([*earlier, task.key])):
        return ""
    return (
        f"{REFUSAL} You hold {task.id}, and nothing says what the changes to "
        f"{listing(changed)} are.\n"
        f"If it is finished: waypost task done {task.id}\n"
        'If not: waypost checkpoint "what is done, and what comes next"\n'
        "Then you may stop."
    )


def _unrecorded(ws: Workspace, task: Task) -> list[str]:
    """The files that changed after the session took the task, and after its last word on it."""
    said = (event.at for event in _recent_events(ws) if event.kind in _ACCOUNTS)
    since = epoch(next(said, task.lease.since if task.lease else task.created_at))
    if ws.paths.top or checkpoints.has_account(ws):
        names = checkpoints.unrecorded_files(ws)
    else:
        names = sorted(Tree(ws.paths).files)
    return [name for name in names if _changed_at(os.path.join(ws.root, name)) >= since]


def _changed_at(path: str) -> float:
    """For a deleted file, its folder tells."""
    while not os.path.lexists(path):
        path = os.path.dirname(path)
    found = os.lstat(path)
    return max(found.st_mtime, found.st_ctime) + _FILE_CLOCK_LAG
