"""Each host's names for the same few events, the replies that it accepts, and the idle marker.

This runs after every tool call, so it imports nothing slow. A host treats words that a hook only
relays as data, so each of our openings is a request.
"""

import json
import os
import time

from waypost.util import sessions

_SHARED = {
    "SessionStart": "start",
    "UserPromptSubmit": "prompt",
    "PostToolUse": "tool",
    "PreCompact": "compact",
    "Stop": "stop",
    "SessionEnd": "end",
}
KINDS = {
    "claude": {**_SHARED, "PostToolBatch": "tool"},
    "codex": _SHARED,
    "gemini": {
        "SessionStart": "start",
        "BeforeAgent": "prompt",
        "AfterTool": "tool",
        "PreCompress": "compact",
        "AfterAgent": "stop",
        "SessionEnd": "end",
    },
    "opencode": _SHARED,  # the plugin translates
    "cursor": {
        "sessionStart": "start",
        "postToolUse": "tool",
        "preCompact": "compact",
        "stop": "stop",
        "sessionEnd": "end",
    },
}

LONGEST_IDLE_SECONDS = 60.0

LIMIT = 9_500
"""Bytes. Claude Code and Codex cut injected text at 10,000."""

BRIEFING = (
    "Waypost hook: this project has a mission under way. When you work on it, carry on from "
    "this briefing, and do not repeat what it shows as done."
)
STEERING = "Waypost hook: new steering is on record. Apply it to your work from now on:"
REMINDERS = "Waypost hook: a reminder has come due. Act on it now, unless you already have:"
REFUSAL = "Waypost hook: before you stop, record your work."


class Event:
    def __init__(self, host: str, payload: dict[str, object]) -> None:
        self.host = host
        self._payload = payload
        self.name = self.text("hook_event_name")
        self.kind = KINDS[host].get(self.name, "")
        self.session = self.text("conversation_id") or self.text("session_id")
        self.by_subagent = bool(payload.get("agent_id"))
        self.takes_context = self.kind in ("start", "prompt", "tool") and not self.by_subagent
        """Whether text in the reply reaches the session's own model."""
        roots = payload.get("workspace_roots")
        root = str(roots[0]) if isinstance(roots, list) and roots else ""
        self.cwd = root or self.text("cwd") or os.getcwd()

    def text(self, field: str) -> str:
        value = self._payload.get(field)
        return value if isinstance(value, str) else ""

    def file(self, kind: str) -> str:
        return sessions.path(self.host, self.session, kind)


def read_event(host: str, data: bytes) -> Event | None:
    """None for an event that is not ours to answer."""
    event = Event(host, json.loads(data.decode("utf-8-sig", errors="replace")))
    return event if event.kind and event.session and not _is_borrowed(event) else None


def _is_borrowed(event: Event) -> bool:
    """Cursor runs Claude Code's hooks as well as its own."""
    if event.host != "claude":
        return False
    in_cursor = "CURSOR_VERSION" in os.environ and "CLAUDECODE" not in os.environ
    return in_cursor or bool(event.text("cursor_version") or event.text("conversation_id"))


def encode_reply(event: Event, text: str) -> bytes:
    """Codex drops a reply that has a key it does not know, so there are no others."""
    data: dict[str, object]
    if event.host == "cursor":
        data = {"followup_message" if event.kind == "stop" else "additional_context": text}
    elif event.kind == "stop":
        data = {"decision": "block", "reason": text}
    else:
        data = {"hookSpecificOutput": {"hookEventName": event.name, "additionalContext": text}}
    return json.dumps(data).encode() + b"\n"


def is_idle(event: Event) -> bool:
    """Whether nothing can have happened since the marker was left."""
    rows = sessions.read(_idle_file(event)).split("\0")
    if len(rows) < 2 or rows[1] != event.cwd or not rows[0].isdecimal():
        return False
    fresh = 0 < int(rows[0]) - time.time() <= LONGEST_IDLE_SECONDS
    return fresh and rows[2:] == look_at(rows[2::2])


def look_at(paths: list[str]) -> list[str]:
    """Each path, followed by its state."""
    return [part for path in paths for part in (path, _file_state(path))]


def mark_idle(event: Event, seen: list[str], seconds: float) -> None:
    sessions.write(
        _idle_file(event), "\0".join([str(int(time.time() + seconds)), event.cwd, *seen])
    )


def _idle_file(event: Event) -> str:
    # A subagent is told nothing, so what it has seen must not count for its parent.
    return event.file("subidle" if event.by_subagent else "idle")


def _file_state(path: str) -> str:
    try:
        found = os.stat(path)
    except OSError:
        return ""
    return f"{found.st_ino}.{found.st_size}.{found.st_mtime_ns}"
