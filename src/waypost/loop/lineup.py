"""A job that starts from another's result, and waits for that."""

import time

from waypost.plan import jobs, steering
from waypost.plan.feed import Feed
from waypost.records.plan import Mission
from waypost.repo.repository import resolve
from waypost.store.workspace import Workspace
from waypost.util import git
from waypost.util.errors import WaypostError
from waypost.util.text import line

_POLL_SECONDS = 0.5
_GRACE_SECONDS = 5.0
"""The other's loop may be about to start, or to start again."""


class NotYet(WaypostError):
    exit_code = 3


def require_prospect(ws: Workspace, earlier: Mission) -> None:
    """Refuse to wait for what nothing is bringing about."""
    if earlier.outcome_of_branch == "discarded" or earlier.outcome == "partial":
        how = earlier.outcome_of_branch or earlier.status_text
        message = f"Mission {earlier.id} was {how}, so it has no result to start from."
        raise NotYet("no_result", message, "Give the goal again, without --after.")
    if not earlier.outcome and not jobs.is_running(ws, earlier):
        message = f"Mission {earlier.id} is not done, and no loop is at work on it."
        raise NotYet("no_result", message, f"Carry it on first: {jobs.to_continue(ws, earlier)}")


def await_result(ws: Workspace, mission: Mission, feed: Feed) -> tuple[str, str]:
    """Gives the commit to start from, and the branch that the work is for in the end."""
    earlier, heeded = (
        ws.store.get(Mission, mission.after),
        steering.latest_directive(ws, mission.key),
    )
    if not _is_done(ws, earlier):
        require_prospect(ws, earlier)
        waiting = f"It starts when mission {earlier.id} is done: {line(earlier.goal, 100)}"
        ws.say(f"Mission {mission.id}: {line(mission.goal)}\n{waiting}")
        feed.wait_for(waiting)
        feed.on_start()
    last_seen = time.monotonic()
    while not _is_done(ws, earlier):
        time.sleep(_POLL_SECONDS)
        ws.store.refresh()
        earlier, last = ws.reread(earlier), steering.latest_directive(ws, mission.key)
        if last and last.directive == "STOP" and (not heeded or last.key != heeded.key):
            raise KeyboardInterrupt
        if jobs.is_running(ws, earlier):
            last_seen = time.monotonic()
        elif time.monotonic() - last_seen > _GRACE_SECONDS:
            require_prospect(ws, earlier)
    require_prospect(ws, earlier)
    feed.wait_for("")
    top, target = ws.paths.top, earlier.target or git.branch(ws.paths.top)
    # Once it is merged, perhaps squashed, its result is the branch that took it.
    holder = earlier.branch if earlier.has_open_branch else target
    return resolve(top, f"refs/heads/{holder}") or git.head(top), target


def _is_done(ws: Workspace, mission: Mission) -> bool:
    """Its loop may still be merging it."""
    return bool(mission.outcome) and not jobs.is_running(ws, mission)
