"""Refusing a stop that would leave work on a task with no record of it."""

import os

from waypost.checks.fingerprint import Tree
from waypost.hooks import session_run, wording
from waypost.hooks.dialects import Event
from waypost.memory import checkpoints
from waypost.plan import leases, steering
from waypost.records.plan import Mission, Task
from waypost.store.workspace import Workspace
from waypost.util import sessions
from waypost.util.text import epoch, listing

MOST_REFUSALS = 2
_ACCOUNTS = ("task", "note", "claim", "artifact")
_FILE_CLOCK_LAG = 0.01


def refusal(event: Event, ws: Workspace, mission: Mission) -> str:
    task = leases.in_hand(ws, mission, awake=True)
    interrupted = event.text("status") in ("aborted", "error")  # Cursor calls then too
    if task is None or interrupted or steering.work_state(ws) in ("paused", "stopped"):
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
        f"{wording.REFUSAL} You hold {task.id}, and nothing says what the changes to "
        f"{listing(changed)} are.\n"
        f"If it is finished: waypost task done {task.id}\n"
        'If not: waypost checkpoint "what is done, and what comes next"\n'
        "Then you may stop."
    )


def _unrecorded(ws: Workspace, task: Task) -> list[str]:
    """The files that changed after the session took the task, and after its last word on it."""
    said = (one.at for one in session_run.recent_events(ws) if one.kind in _ACCOUNTS)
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
