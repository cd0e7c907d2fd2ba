"""A session's run: opened once it takes part in the mission, and closed when it ends."""

from collections.abc import Iterator

from waypost.checks.fingerprint import Tree
from waypost.memory import checkpoints, runs
from waypost.plan import leases
from waypost.records.plan import Mission, Task
from waypost.records.runs import Checkpoint, Run
from waypost.store.events import Event
from waypost.store.workspace import Workspace

_RECENT_EVENTS = 200
_COMPACTION = "compaction"
_JOINED = "joined its run"
_HOUSEKEEPING = (
    *("steering.", "binding.", "mailbox.", "task.lapsed", f"task.{_JOINED}"),
    *("reminder.fired", "reminder.delivered", "reminder.job", "task.woken", "task.waiting"),
)


def held(ws: Workspace) -> list[Task]:
    tasks = ws.store.linked(Task, "held-by", ws.actor)
    return [task for task in tasks if not leases.why_ended(ws, task)]


def recent_events(ws: Workspace) -> Iterator[Event]:
    """What this actor has lately recorded, newest first."""
    for event in ws.store.log(None, "", _RECENT_EVENTS)[0]:
        if event.actor == ws.actor and not _is_housekeeping(ws, event):
            yield event


def _is_housekeeping(ws: Workspace, event: Event) -> bool:
    if event.kind == Checkpoint.KIND and isinstance(
        made := ws.store.lookup(event.record), Checkpoint
    ):
        return made.reason == _COMPACTION and not made.summary
    return event.type.startswith(_HOUSEKEEPING)


def open_if_due(ws: Workspace, mission: Mission) -> None:
    """Open a run if one is due, and tie the session's leases to it so that they end together."""
    if ws.run_name or not _is_due(ws):
        return
    commit = Tree(ws.paths).commit
    with ws.transaction():
        new = Run(mission=mission.key, start_commit=commit, by_hook=True)
        run = runs.current(ws) or runs.start(ws, new)
        for task in held(ws):
            if task.lease and not task.lease.run:
                task.lease.run = run.key
                ws.store.save(task, _JOINED)


def _is_due(ws: Workspace) -> bool:
    if any(task.lease and not task.lease.run for task in held(ws)):
        return True
    if runs.current(ws):
        return False
    last = next(recent_events(ws), None)
    return last is not None and last.kind != Run.KIND


def checkpoint(ws: Workspace, mission: Mission) -> None:
    task = leases.in_hand(ws, mission)
    new = Checkpoint(mission=mission.key, reason=_COMPACTION)
    if task:
        new.task, new.position = task.key, f"{task.id} is in hand"
    checkpoints.add(ws, new)


def close(ws: Workspace, mission: Mission) -> None:
    """A loop closes its own runs."""
    if ws.run_name or not runs.current(ws):
        return
    from waypost.briefing import status_page

    commit = Tree(ws.paths).commit
    with ws.transaction():
        for run in ws.store.linked(Run, "run:by", ws.actor):
            if not run.owner:
                run.end_commit = commit
                runs.close(ws, run, "the session ended")
    status_page.refresh(ws, mission)
