"""Edits JSON and JSONC as text, so that all but the edited value stays as it was typed."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from waypost.util.errors import NESTING

Keys = tuple[str | int, ...]

_BLANK = " \t\r\n"
_GAP = re.compile(r"(?:[ \t\r\n]++|//[^\r\n]*+|/\*.*?\*/)*+", re.DOTALL)
_SCALAR = re.compile(r'"(?:[^"\\]++|\\.)*+"|-?[0-9][0-9.eE+-]*|true|false|null')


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


def load(text: str) -> Any:
    """The value, or ``json.JSONDecodeError``. A text with no value yet counts as ``{}``."""
    return _parse(_started(text)).value


def put(text: str, keys: Keys, value: object) -> str:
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


def remove(text: str, keys: Keys) -> str:
    """Take a value out, and with it each container above that then holds nothing at all."""
    parent = _find(text, keys[:-1])
    text = _cut(text, parent, _find(text, keys))
    parent = _find(text, keys[:-1])
    if text[parent.start + 1 : parent.end - 1].strip(_BLANK):
        return text
    if len(keys) > 1:
        return remove(text, keys[:-1])
    return text[: parent.start + 1] + text[parent.end - 1 :]


def newline(text: str) -> str:
    return "\r\n" if text.count("\r\n") * 2 > text.count("\n") else "\n"


def _started(text: str) -> str:
    if _skip(text, 0) < len(text):
        return text
    end = newline(text)
    return text + end * bool(text and not text.endswith("\n")) + "{}" + end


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
    return text[:at] + added + "," * bool(last) + text[at:]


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
