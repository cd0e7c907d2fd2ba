"""The marker that lets the hook after a tool call leave at once: the files it last saw."""

import os
import time

from waypost.hooks.dialects import Event
from waypost.util import sessions

LONGEST_SECONDS = 60.0


def holds(event: Event) -> bool:
    """Whether nothing can have happened since the marker was left."""
    rows = sessions.read(_file(event)).split("\0")
    if len(rows) < 2 or rows[1] != event.cwd or not rows[0].isdecimal():
        return False
    fresh = 0 < int(rows[0]) - time.time() <= LONGEST_SECONDS
    return fresh and rows[2:] == look(rows[2::2])


def look(paths: list[str]) -> list[str]:
    """Each path, followed by its state."""
    return [part for path in paths for part in (path, _state(path))]


def leave(event: Event, seen: list[str], seconds: float) -> None:
    sessions.write(_file(event), "\0".join([str(int(time.time() + seconds)), event.cwd, *seen]))


def _file(event: Event) -> str:
    # A subagent is told nothing, so what it has seen must not count for its parent.
    return event.file("subidle" if event.by_subagent else "idle")


def _state(path: str) -> str:
    try:
        found = os.stat(path)
    except OSError:
        return ""
    return f"{found.st_ino}.{found.st_size}.{found.st_mtime_ns}"
