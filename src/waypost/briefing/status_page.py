"""The ledger and the latest audit, kept where a person can open them."""

import os
from contextlib import suppress

from waypost.briefing import live_file
from waypost.briefing.ledger import Ledger
from waypost.records.plan import Mission
from waypost.store.workspace import Workspace
from waypost.util import files
from waypost.util.errors import WaypostError

_STATUS, _AUDIT = "STATUS.md", "AUDIT.md"
_EACH_SECTION = 40


def write(ws: Workspace, mission: Mission) -> str:
    """Returns the page's path."""
    mission = ws.reread(mission) if mission.key else mission
    return _write(ws, _STATUS, Ledger(ws, mission, _EACH_SECTION).render("Status"))


def keep_audit(ws: Workspace, page: str) -> str:
    """Returns its path; nothing if it could not be written, which changes no verdict."""
    with suppress(OSError, WaypostError):
        return _write(ws, _AUDIT, page)
    return ""


def _write(ws: Workspace, name: str, page: str) -> str:
    path = os.path.join(live_file.ignored_folder(ws.paths), name)
    if not os.path.exists(path) and live_file.is_stashed(ws.paths, name):
        message = f"{path} is in git's stash, which could not be popped over a new one."
        raise WaypostError("stashed", message, "Pop the stash, or read: waypost handoff")
    files.replace(path, [page.encode(), b"\nThis page is generated, and edits to it are lost.\n"])
    return path


def refresh(ws: Workspace, mission: Mission) -> None:
    """After a run has closed. The page is derived, so failing to write it undoes nothing."""
    with suppress(OSError, WaypostError):
        write(ws, mission)


def discard(ws: Workspace) -> bool:
    """Remove both pages. Returns whether there was a ledger."""
    status, audit = (os.path.join(os.path.dirname(ws.paths.local), n) for n in (_STATUS, _AUDIT))
    existed = os.path.exists(status)
    files.remove(status, audit)
    return existed
