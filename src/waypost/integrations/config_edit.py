"""Editing a host's JSON, JSONC or TOML so that all but the edited value stays as it was typed."""

import json
import os
import re
import tomllib
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import tomlkit

from waypost.util import files
from waypost.util.errors import NESTING, WaypostError

Keys = tuple[str | int, ...]

_BLANK = " \t\r\n"
_GAP = re.compile(r"(?:[ \t\r\n]++|//[^\r\n]*+|/\*.*?\*/)*+", re.DOTALL)
_SCALAR = re.compile(r'"(?:[^"\\]++|\\.)*+"|-?[0-9][0-9.eE+-]*|true|false|null')


def read_bytes(path: str) -> bytes | None:
    """A file's bytes, or None if there is no such file."""
    if not os.path.exists(path):
        return None
    if not os.path.isfile(path):
        raise WaypostError("not_a_file", f"{path} is not a regular file.", "Move it away.")
    with open(path, "rb") as file:
        return file.read()


class Config:
    def __init__(self, path: str, data: bytes | None) -> None:
        self.path = path
        is_toml = path.endswith(".toml")
        self._parse = load_toml if is_toml else load_json
        self._put = put_toml if is_toml else put_json
        self._remove = remove_toml if is_toml else remove_json
        data = data or b""
        self._encoding = files.encoding_of(data)
        if self._encoding in ("utf-16", "utf-32"):  # else it is saved in this machine's byte order
            self._encoding += "-le" if data.startswith(b"\xff") else "-be"
        text = self._decode(data)
        self.text = text.removeprefix("\ufeff")
        self._mark = text.removesuffix(self.text)
        self.value = self._load()

    def encoded(self) -> bytes:
        return (self._mark + self.text).encode(self._encoding)

    def get(self, keys: Keys, kind: type[Any] = object) -> Any:
        """The value there, or None. A shape that the host would not accept either is refused."""
        value = self.value
        for depth, key in enumerate(keys):
            self._expect(value, dict, keys[:depth])
            if key not in value:
                return None
            value = value[key]
        self._expect(value, kind, keys)
        return value

    def put(self, keys: Keys, value: object) -> None:
        try:
            self.text = self._put(self.text, keys, value)
        except ValueError as error:
            raise self._refusal(f": {error}") from None
        self.value = self._load()

    def remove(self, keys: Keys) -> None:
        try:
            self.text = self._remove(self.text, keys)
        except ValueError as error:
            raise self._refusal(f": {error}") from None
        self.value = self._load()

    def _expect(self, value: object, kind: type[Any], keys: Keys) -> None:
        if not isinstance(value, kind):
            name = ".".join(map(str, keys)) or "the top level"
            raise self._refusal(f": {name} must be {'a list' if kind is list else 'an object'}")

    def _decode(self, data: bytes) -> str:
        try:
            return data.decode(self._encoding)
        except UnicodeDecodeError as error:
            row = error.object.count(b"\n", 0, error.start) + 1
            cause = f"byte 0x{error.object[error.start]:02X} is not valid {error.encoding.upper()}"
            raise self._refusal(f", line {row}: {cause}", "Save it as UTF-8") from None

    def _load(self) -> Any:
        if "\0" in self.text:
            raise self._refusal(": it holds NUL characters", "Save it as UTF-8")
        try:
            return self._parse(self.text)
        except json.JSONDecodeError as error:
            place = f", line {error.lineno}, column {error.colno}"
            raise self._refusal(f"{place}: not valid JSON ({error.msg})") from None
        except (ValueError, RecursionError) as error:
            raise self._refusal(f": it cannot be parsed: {error}") from None

    def _refusal(self, cause: str, fix: str = "Correct it") -> WaypostError:
        hint = f"{fix}, then run the command again. Nothing was changed."
        return WaypostError("bad_config", f"{self.path}{cause}.", hint)


@dataclass
class _Node:
    start: int
    end: int = 0
    value: Any = None
    lead: int = 0
    """Where its key starts; in a list, the same as ``start``."""
    key: str | int = 0
    comma: int = 0
    """Where the comma after it is, if it has one."""
    children: list["_Node"] = field(default_factory=list)


def load_json(text: str) -> Any:
    """The value, or ``json.JSONDecodeError``. A text with no value yet counts as ``{}``."""
    return _parse(_started(text)).value


def put_json(text: str, keys: Keys, value: object) -> str:
    """Set a value, making the objects above it. An index past a list's end appends."""
    text = _started(text)
    node = _parse(text)
    for depth, key in enumerate(keys):
        child = _child(node, key)
        if child is None:
            for inner in reversed(keys[depth + 1 :]):
                value = {inner: value} if isinstance(inner, str) else [value]
            return _append(text, node, key, value)
        node = child
    if node.value == value:
        return text
    spread = "\n" in text[node.start : node.end]
    shown = _spread(text, value, _indent_at(text, node.lead)) if spread else _inline(value)
    return text[: node.start] + shown + text[node.end :]


def remove_json(text: str, keys: Keys) -> str:
    """Take a value out, and with it each container above that then holds nothing at all."""
    parent = _find(text, keys[:-1])
    text = _cut(text, parent, _find(text, keys))
    parent = _find(text, keys[:-1])
    if text[parent.start + 1 : parent.end - 1].strip(_BLANK):
        return text
    if len(keys) > 1:
        return remove_json(text, keys[:-1])
    return text[: parent.start + 1] + text[parent.end - 1 :]


def newline(text: str) -> str:
    return "\r\n" if text.count("\r\n") * 2 > text.count("\n") else "\n"


def _started(text: str) -> str:
    if _skip(text, 0) < len(text):
        return text
    end = newline(text)
    return text + (end if text and not text.endswith("\n") else "") + "{}" + end


def _skip(text: str, at: int) -> int:
    gap = _GAP.match(text, at)
    return gap.end() if gap else at


def _parse(text: str) -> _Node:
    root = _value(text, _skip(text, 0), 0)
    if (rest := _skip(text, root.end)) < len(text):
        raise json.JSONDecodeError("more text follows the value", text, rest)
    return root


def _value(text: str, at: int, depth: int) -> _Node:
    if depth > NESTING:
        raise json.JSONDecodeError(f"nested over {NESTING} levels", text, at)
    if text.startswith(("{", "["), at):
        return _container(text, at, depth)
    if not (word := _SCALAR.match(text, at)):
        raise _expected("a value", text, at)
    try:
        return _Node(at, word.end(), json.loads(word[0]))
    except json.JSONDecodeError as error:
        raise json.JSONDecodeError(error.msg.removesuffix(" at"), text, at + error.pos) from None


def _container(text: str, start: int, depth: int) -> _Node:
    node, close = _Node(start), "}" if text[start] == "{" else "]"
    at = _skip(text, start + 1)
    while not text.startswith(close, at):
        key, after = _key(text, at) if close == "}" else (len(node.children), at)
        child = _value(text, after, depth + 1)
        child.key, child.lead = key, at
        node.children.append(child)
        at = _skip(text, child.end)
        if text.startswith(",", at):
            child.comma, at = at, _skip(text, at + 1)
        elif not text.startswith(close, at):
            raise _expected(f"a comma or {close}", text, at)
    members = {child.key: child.value for child in node.children}
    node.end, node.value = at + 1, members if close == "}" else list(members.values())
    return node


def _key(text: str, at: int) -> tuple[str | int, int]:
    if not text.startswith('"', at):
        raise _expected("a key in straight double quotes", text, at)
    key = _value(text, at, 0)
    if not text.startswith(":", colon := _skip(text, key.end)):
        raise _expected("a colon", text, colon)
    return key.value, _skip(text, colon + 1)


def _expected(what: str, text: str, at: int) -> json.JSONDecodeError:
    found = repr(text[at : at + 12].splitlines()[0]) if at < len(text) else "the end of the file"
    return json.JSONDecodeError(f"expected {what}, found {found}", text, at)


def _child(node: _Node, key: str | int) -> _Node | None:
    # Of a repeated key, hosts read the last.
    return next((child for child in reversed(node.children) if child.key == key), None)


def _find(text: str, keys: Keys) -> _Node:
    node = _parse(text)
    for key in keys:
        if (child := _child(node, key)) is None:
            raise KeyError(key)
        node = child
    return node


def _indent_at(text: str, at: int) -> str:
    row = text[text.rfind("\n", 0, at) + 1 : at]
    return row[: len(row) - len(row.lstrip(" \t"))]


def _step(text: str) -> str:
    found = re.search(r'(?m)^([ \t]+)"', text)
    return found[1] if found else "  "


def _inline(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _spread(text: str, value: object, indent: str) -> str:
    shown = json.dumps(value, ensure_ascii=False, indent=_step(text))
    return shown.replace("\n", newline(text) + indent)


def _append(text: str, node: _Node, key: str | int, value: object) -> str:
    label = f"{_inline(key)}: " if isinstance(key, str) else ""
    last = node.children[-1] if node.children else None
    # After any comment, so that it stays beside the value that it describes.
    at = len(text[: node.end - 1].rstrip(_BLANK))
    multiline = "\n" in text[node.start : node.end]
    if last and not multiline:
        added = f" {label}{_inline(value)}"
    else:
        outer = _indent_at(text, node.start)
        own_row = last and "\n" in text[node.start : last.lead]
        indent = _indent_at(text, last.lead) if last and own_row else outer + _step(text)
        added = newline(text) + indent + label + _spread(text, value, indent)
        added += "" if multiline else newline(text) + outer
    if last and not last.comma:
        return f"{text[: last.end]},{text[last.end : at]}{added}{text[at:]}"
    return text[:at] + added + ("," if last else "") + text[at:]


def _cut(text: str, parent: _Node, node: _Node) -> str:
    before, after = text[: node.lead].rstrip(_BLANK), text[node.end :]
    if node.comma:
        after = text[node.end : node.comma] + text[node.comma + 1 :]
    if "\n" in text[len(before) : node.lead] and not re.match(r"[ \t]*\r?\n", after):
        before = text[: node.lead]  # else the rest of this row could join a comment above
    if not node.comma and len(parent.children) > 1:
        comma = parent.children[-2].comma
        before = before[:comma] + before[comma + 1 :]
    return before + after


def load_toml(text: str) -> Any:
    return tomllib.loads(text)


def put_toml(text: str, keys: Keys, value: Any) -> str:
    wanted = load_toml(text)
    if (parent := _table(wanted, keys[:-1])).get(keys[-1]) == value:
        return text
    parent[keys[-1]] = value
    # A table at the very end moves nothing, where tomlkit may part a comment from its table.
    alone: dict[str, Any] = {}
    _table(alone, keys[:-1])[keys[-1]] = value
    added = ("\n" if text else "") + tomlkit.dumps(alone)
    if _means(appended := text + added.replace("\n", newline(text)), wanted):
        return appended
    document = tomlkit.parse(text)
    table = _table(document, keys[:-1])
    if isinstance(value, dict):
        fields, value = value, tomlkit.inline_table()
        value.update(fields)
    table[keys[-1]] = value
    return _checked(text, tomlkit.dumps(document), wanted)


def remove_toml(text: str, keys: Keys) -> str:
    wanted = load_toml(text)
    del _table(wanted, keys[:-1])[keys[-1]]
    # tomlkit would also drop the comments after the table, which belong to the next one.
    header = r"[ \t]*\.[ \t]*".join(f"[\"']?{re.escape(str(key))}[\"']?" for key in keys)
    rows = r"(?:(?:[ \t]*(?:#.*)?\r?\n)*+[ \t]*[^\s\[#].*\n?)*"
    pattern = rf"(?m)(?:^\r?\n)?^[ \t]*\[[ \t]*{header}[ \t]*[.\]].*\n?{rows}"
    if _means(shorter := re.sub(pattern, "", text), wanted):
        return shorter
    document = tomlkit.parse(text)
    del _table(document, keys[:-1])[keys[-1]]
    return _checked(text, tomlkit.dumps(document), wanted)


def _table(table: Any, keys: Keys) -> Any:
    for key in keys:
        if key not in table:
            table[key] = {}
        table = table[key]
    return table


def _means(text: str, wanted: dict[str, Any]) -> bool:
    with suppress(tomllib.TOMLDecodeError):
        return _essence(load_toml(text)) == _essence(wanted)
    return False


def _essence(value: Any) -> object:
    """An empty table is as good as none, and nan equals itself."""
    if isinstance(value, dict):
        return {key: _essence(inner) for key, inner in value.items() if inner != {}}
    return repr(value)


def _checked(before: str, after: str, wanted: dict[str, Any]) -> str:
    if before.count("\r\n") == before.count("\n") > 0:
        after = re.sub(r"\r?\n", "\r\n", after)
    if not _means(after, wanted):
        raise ValueError("its layout cannot be edited safely; give each server a [table]")
    return after
