"""Each host's names for the same few events, and the shape of the replies that it accepts."""

import json
import os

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


def read(host: str, data: bytes) -> Event | None:
    """None for an event that is not ours to answer."""
    event = Event(host, json.loads(data.decode("utf-8-sig", errors="replace")))
    return event if event.kind and event.session and not _is_borrowed(event) else None


def _is_borrowed(event: Event) -> bool:
    """Cursor runs Claude Code's hooks as well as its own."""
    if event.host != "claude":
        return False
    in_cursor = "CURSOR_VERSION" in os.environ and "CLAUDECODE" not in os.environ
    return in_cursor or bool(event.text("cursor_version") or event.text("conversation_id"))


def reply(event: Event, text: str) -> bytes:
    """Codex drops a reply that has a key it does not know, so there are no others."""
    data: dict[str, object]
    if event.host == "cursor":
        data = {"followup_message" if event.kind == "stop" else "additional_context": text}
    elif event.kind == "stop":
        data = {"decision": "block", "reason": text}
    else:
        data = {"hookSpecificOutput": {"hookEventName": event.name, "additionalContext": text}}
    return json.dumps(data).encode() + b"\n"
