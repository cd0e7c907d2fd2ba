"""What an agent did, read from any host's stream into one shape for ``watch`` and the dashboard.

A line is known by its shape, so a host that is started by ``--agent-cmd`` is read too. Any other
line is the agent's plain output.
"""

import json
import re
import shlex
from collections.abc import Iterable, Iterator
from difflib import unified_diff
from itertools import islice
from typing import Any, Literal

from msgspec import Struct

from waypost.util.errors import Json
from waypost.util.masking import mask
from waypost.util.text import clip, line, tail

Kind = Literal["said", "thought", "tool", "edit", "result", "failure", "image", "notice", "output"]

_TEXT_BYTES = 8_000
_COMPARED_LINES = 2_000
_ESCAPES = re.compile(r"\x1b\[[\d;?]*[A-Za-z]")
_ENCODED = re.compile(r"[A-Za-z0-9+/=]{1000,}")

_SHELLS = ("bash", "run_shell_command", "shell", "execute")
_PATHS = ("file_path", "filePath", "notebook_path", "absolute_path")
_SUBJECTS = ("pattern", "query", "url", "description", "skill", *_PATHS, "path", "dir_path")
# Events that tell nothing of the work.
_SILENT = {
    *("system", "rate_limit_event", "stream_event", "tool_progress", "result", "init"),
    *("thread.started", "turn.started", "turn.completed", "step_start", "step_finish"),
    *("acp.start", "acp.spent", "acp.end", "item.updated"),
}


class Event(Struct):
    kind: Kind
    text: str = ""
    """Words, a diff, or what a tool gave back."""
    tool: str = ""
    target: str = ""
    """The command, the file, or the other arguments."""


def plain(output: str) -> str:
    """Without colours and cursor movements. Other controls are spelled out where it is shown."""
    return _ESCAPES.sub("", output)


def events_in(rows: Iterable[str], folder: str = "") -> list[Event]:
    reader = Reader(folder)
    return [*(event for row in rows for event in reader.read(row)), *reader.flush()]


class Reader:
    """``folder`` is where the agent worked, which is left out of paths."""

    def __init__(self, folder: str = "") -> None:
        self._prefix = f"{folder}/" if folder else ""
        self._pieces: Event | None = None
        """Some hosts send a reply word by word."""
        self._calls: dict[str, Json] = {}
        """Those under way."""

    def read(self, row: str) -> Iterator[Event]:
        if not row.strip():
            return
        try:
            found = list(self._parse(json.loads(row))) if row.startswith("{") else None
        except (ValueError, RecursionError, TypeError, LookupError, AttributeError):
            found = None
        if found is None:
            found = [Event("output", row.rstrip("\r\n").rstrip("\r").rpartition("\r")[2])]
        for event in found:
            if event.tool == "piece":
                yield from self._add_piece(event)
            else:
                yield from self.flush()
                yield from self._finished(event)

    def flush(self) -> Iterator[Event]:
        held, self._pieces = self._pieces, None
        if held:
            yield from self._finished(held)

    def _add_piece(self, piece: Event) -> Iterator[Event]:
        if self._pieces and (self._pieces.kind != piece.kind or len(self._pieces.text) > 4_000):
            yield from self.flush()
        self._pieces = self._pieces or Event(piece.kind)
        self._pieces.text += piece.text

    def _finished(self, event: Event) -> Iterator[Event]:
        text = _ENCODED.sub(lambda found: f"[{_size(len(found[0]))} of data]", event.text)
        text = plain(text).strip("\n").rstrip()
        if len(text) > _TEXT_BYTES:  # the last line of a long result says what failed
            half = _TEXT_BYTES // 2
            text = f"{clip(text, half)}\n[{_size(len(text))} in all]\n{tail(text, half)}"
        target = plain(event.target)
        if self._prefix:
            target = target.replace(self._prefix, "")
        if text or event.kind in ("tool", "edit", "failure"):
            yield Event(event.kind, mask(text), line(event.tool, 80), mask(clip(target, 2_000)))

    def _parse(self, event: Json) -> Iterator[Event]:
        match event:
            case {"type": "assistant" | "user" as speaker, "message": {"content": content}}:
                yield from _claude(speaker, content)
            case {"type": "system", "subtype": "api_retry"}:
                cause = event.get("error_status") or event.get("error")
                yield Event("notice", f"The model's service failed ({cause}). Trying again.")
            case {"type": "system", "subtype": "compact_boundary"}:
                yield Event("notice", "Its context was full, and was summarised.")
            case {"type": "item.started" | "item.completed" as moment, "item": item}:
                yield from self._codex(moment == "item.completed", item)
            case {"type": "message", "role": role, "content": text}:
                yield from [Event("said", text, "piece")] if role == "assistant" else []
            case {"type": "tool_use", "tool_name": name}:
                yield _call(name, event.get("parameters"))
            case {"type": "tool_result", "tool_id": _}:
                yield _gemini_result(event)
            case {"type": "tool_use", "part": {"tool": name, "state": state}}:
                yield from _opencode(name, state)
            case {"type": "text" | "reasoning" as kind, "part": part}:
                if not part.get("synthetic"):
                    yield Event("said" if kind == "text" else "thought", part["text"])
            case {"type": "acp.text", "text": text}:
                yield Event("said", text, "piece")
            case {"type": "acp.update", "update": update}:
                yield from self._acp(update)
            case {"type": "acp.stderr" | "acp.end", "text": text}:
                yield Event("notice", text)
            case {"type": "error" | "turn.failed" | "result", "error": dict(error)}:
                yield Event("notice", str(error.get("data", error).get("message", error)))
            case {"type": "error", "message": str(text)}:
                yield Event("notice", text)
            case {"type": str(kind)} if kind in _SILENT:
                pass
            case _:
                raise LookupError

    def _codex(self, has_ended: bool, item: Json) -> Iterator[Event]:
        is_new = self._calls.pop(item["id"], None) is None
        if not has_ended:
            self._calls[item["id"]] = {}
        failed = item.get("status") in ("failed", "declined")
        match item["type"]:
            case "agent_message" | "reasoning" as kind if has_ended:
                yield Event("said" if kind == "agent_message" else "thought", item["text"])
            case "command_execution":
                if is_new:
                    yield Event("tool", tool="Run", target=_unwrapped(item["command"]))
                if has_ended:
                    yield _result(item["aggregated_output"], failed, item.get("exit_code"))
            case "mcp_tool_call":
                if is_new:
                    yield _call(f"{item['server']}.{item['tool']}", item.get("arguments"))
                if error := item.get("error"):
                    yield Event("failure", error["message"])
                yield from _content((item.get("result") or {}).get("content", []), failed)
            case "file_change" if has_ended:  # it names the files, and not the changes
                for change in item["changes"]:
                    yield Event("edit", "", str(change["kind"]).capitalize(), change["path"])
                yield from [Event("failure", "The edit failed.")] * failed
            case "web_search" if has_ended:
                yield Event("tool", tool="Search", target=item.get("query", ""))
            case "error":
                yield Event("notice", item["message"])

    def _acp(self, update: Json) -> Iterator[Event]:
        """A call is told in several parts, and the first may not say what it is about."""
        if update["sessionUpdate"] == "agent_thought_chunk":
            yield Event("thought", update["content"].get("text", ""), "piece")
        if (key := update.get("toolCallId")) is None:
            return
        call = self._calls[key] = self._calls.get(key, {}) | update
        has_ended = call.get("status") in ("completed", "failed")
        is_vague = call.get("status") == "pending" and "rawInput" in call
        if not call.get("is_shown") and (has_ended or not is_vague):
            call["is_shown"] = True
            yield from _acp_call(call)
        if has_ended:
            del self._calls[key]
            blocks = [part["content"] for part in update.get("content") or () if "content" in part]
            raw = update.get("rawOutput")
            code = raw.get("metadata", {}).get("exit") if isinstance(raw, dict) else None
            yield from _content(blocks, call["status"] == "failed" or bool(code))


def _claude(speaker: str, content: str | list[Json]) -> Iterator[Event]:
    for block in content if isinstance(content, list) else ():
        match block["type"]:
            case "text":
                yield from [Event("said", block["text"])] * (speaker == "assistant")
            case "thinking":
                yield Event("thought", block["thinking"])
            case "tool_use":
                yield _call(block["name"], block.get("input"))
            case "tool_result":
                yield from _content(block.get("content") or "", bool(block.get("is_error")))


def _gemini_result(event: Json) -> Event:
    """A command that fails is a success of its tool, and only the text can tell."""
    error = (event.get("error") or {}).get("message", "")
    text = error or event.get("output") or ""
    return _result(text, bool(error) or text.startswith("Command exited with code"))


def _opencode(name: str, state: Json) -> Iterator[Event]:
    yield _call(name, state.get("input"))
    code = (state.get("metadata") or {}).get("exit")
    yield _result(state.get("error") or state.get("output", ""), "error" in state, code)
    for attached in state.get("attachments") or ():
        yield _image(attached.get("mime"), attached.get("url"))


def _acp_call(call: Json) -> Iterator[Event]:
    kind, title = call.get("kind") or "tool", call.get("title", "")
    diffs = [part for part in call.get("content") or () if part.get("type") == "diff"]
    for part in diffs:
        yield Event("edit", _diff(part.get("oldText") or "", part["newText"]), "Edit", part["path"])
    if not diffs and (arguments := call.get("rawInput")):
        yield _call(kind if kind not in ("other", "tool") else title, arguments)
    elif not diffs:
        yield Event("tool", tool="Run" if kind == "execute" else kind.capitalize(), target=title)


def _call(name: str, arguments: Any) -> Event:
    given: Json = arguments if isinstance(arguments, dict) else {}
    path = next((given[key] for key in _PATHS if isinstance(given.get(key), str)), "")
    if name.lower() in _SHELLS and isinstance(given.get("command"), str):
        return Event("tool", tool="Run", target=given["command"])
    if isinstance(patch := given.get("patchText"), str):
        return Event("edit", patch, "Edit")
    if path and isinstance(given.get("content"), str):
        return Event("edit", _diff("", given["content"]), "Write", path)
    edits = [_replacement(edit) for edit in given.get("edits", [given])] if path else []
    if any(edits):
        return Event("edit", "\n".join(edits), "Edit", path)
    name = name.removeprefix("mcp__").replace("__", ".")
    subjects = [given[key] for key in _SUBJECTS if isinstance(given.get(key), str)]
    if subjects and "." not in name and not name.startswith("mcp_"):
        return Event("tool", tool=name[:1].upper() + name[1:], target=" in ".join(subjects[:2]))
    shown = (f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in given.items())
    return Event("tool", tool=name, target=" ".join(shown))


def _replacement(edit: Json) -> str:
    old, new = (edit.get(f"{age}_string", edit.get(f"{age}String")) or "" for age in ("old", "new"))
    return _diff(old, new)


def _diff(old: str, new: str) -> str:
    if max(old.count("\n"), new.count("\n")) > _COMPARED_LINES and old:
        return f"[from {old.count(chr(10)):,} lines to {new.count(chr(10)):,}]"
    rows = islice(unified_diff(old.splitlines(), new.splitlines(), n=1, lineterm=""), 3, None)
    return "\n".join("…" if row.startswith("@@") else row for row in rows)


def _content(content: str | list[Json], failed: bool) -> Iterator[Event]:
    """What a tool gave back, as a text or as the blocks of MCP."""
    blocks: list[Json] = [{"text": content}] if isinstance(content, str) else content
    if (text := "\n".join(block.get("text", "") for block in blocks)) or failed:
        yield _result(text, failed)
    for block in blocks:
        if block.get("type") == "image":
            source = block.get("source", block)
            yield _image(source.get("media_type", source.get("mimeType")), source.get("data"))


def _result(text: str, failed: bool, code: int | None = None) -> Event:
    ending = f"\nExit code {code}" if code else ""
    return Event("failure" if failed or code else "result", text.rstrip() + ending)


def _image(kind: str | None, encoded: str | None) -> Event:
    return Event("image", f"[{kind or 'image'}, {_size(len(encoded or '') * 3 // 4)}]")


def too_long(length: int) -> Event:
    return Event("image", f"[an image or a result of {_size(length)}]")


def _size(count: int) -> str:
    if count < 1_000_000:
        return f"{count / 1e3:,.0f} kB" if count >= 1_000 else f"{count} bytes"
    return f"{count / 1e6:,.1f} MB"


def _unwrapped(command: str) -> str:
    """Codex shows each command inside its call of the shell."""
    if re.match(r"\S*sh -l?c ", command):
        try:
            return shlex.split(command)[2]
        except ValueError:
            pass
    return command
