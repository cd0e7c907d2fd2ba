"""Whether there is any steering to deal with. Every command asks, so this imports nothing new."""

import os

from waypost.records.base import WORKSPACE
from waypost.store.paths import Paths
from waypost.store.workspace import Workspace
from waypost.util.files import names_in, read_text
from waypost.util.text import digest_of

TEMPLATE = """# Live Control

<!-- Type below, one instruction to a line, and save. Each new line reaches the agent once.
     Lines that start with # are skipped.
     Alone on a line: PAUSE, RESUME, STOP, FINALIZE, or FINALIZE AND STOP.
     This is copy {copy}. -->

"""
COPY_LENGTH = 8
_WATCHED_ARCHIVES = 200


def live_path(paths: Paths) -> str:
    return os.path.join(os.path.dirname(paths.local), "live.md")


def archive_folder(paths: Paths) -> str:
    return os.path.join(paths.local, "live")


def archives(paths: Paths) -> list[str]:
    """Earlier copies of the file, which a program that had one open may still write to."""
    folder = archive_folder(paths)
    return [os.path.join(folder, name) for name in names_in(folder)[-_WATCHED_ARCHIVES:]]


def state_of(path: str) -> str:
    try:
        found = os.stat(path)
    except FileNotFoundError:
        return ""
    except OSError:
        return "unreadable"
    return f"{found.st_ino}.{found.st_size}.{found.st_mtime_ns}.{found.st_ctime_ns}"


def signature(states: list[str]) -> str:
    return digest_of(" ".join(states))


def file_changed(ws: Workspace) -> bool:
    path = live_path(ws.paths)
    states = [state_of(file) for file in (path, *archives(ws.paths))]
    if not any(states):
        return False
    if ws.store.count("mailbox", WORKSPACE):
        return not ws.store.count("mailbox:at", signature(states))
    return len(states) > 1 or not _is_template(path, states[0])


def _is_template(path: str, state: str) -> bool:
    """A file that nobody has typed in is worth no event."""
    before, _, after = TEMPLATE.partition("{copy}")
    if f".{len(before) + COPY_LENGTH + len(after)}." not in state:
        return False
    text = read_text(path)
    return text.startswith(before) and text.endswith(after)


def queues(ws: Workspace) -> list[tuple[str, str]]:
    """The links under which steering waits for this actor."""
    if ws.is_person:
        return [("steering:unshown", WORKSPACE)]
    return [("steering:unread", WORKSPACE), ("steering:for", ws.actor)]


def has_unread(ws: Workspace) -> bool:
    return any(ws.store.count(*queue) for queue in queues(ws))
