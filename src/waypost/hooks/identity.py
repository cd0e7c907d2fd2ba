"""Keeping a session one actor, across ``/clear`` and where its commands are not told its id."""

import os

from waypost.hooks.dialects import Event
from waypost.util import sessions

_CLEAR_SECONDS = 60
_FILES = ("idle", "subidle", "prompts", "refusals", "lost", "tokens")


def arrive(event: Event) -> None:
    sessions.sweep()
    if event.text("source") != "clear":
        return
    # The new session takes the old one's name, under which its MCP server may well go on.
    cleared = _here(event, "cleared")
    recent = sessions.age(cleared) < _CLEAR_SECONDS
    if old := sessions.read(cleared if recent else _here(event, "latest")):
        sessions.write(event.file("continues"), sessions.original(event.host, old))
    sessions.remove(cleared)
    sessions.remove(event.file("prompts"))


def note_activity(event: Event) -> None:
    """Both files are written afresh, so that they do not age while the session lives."""
    sessions.write(_here(event, "latest"), event.session)
    if (first := sessions.original(event.host, event.session)) != event.session:
        sessions.write(event.file("continues"), first)


def leave(event: Event) -> None:
    for kind in _FILES:
        sessions.remove(event.file(kind))
    if event.text("reason") == "clear":
        sessions.write(_here(event, "cleared"), event.session)
    elif sessions.read(_here(event, "latest")) == event.session:
        sessions.remove(_here(event, "latest"))


def _here(event: Event, kind: str) -> str:
    # Claude Code's `cwd` follows its shell, and returns to the project on /clear.
    project = os.environ.get("CLAUDE_PROJECT_DIR") if event.host == "claude" else ""
    return sessions.path(event.host, os.path.realpath(project or event.cwd), kind)
