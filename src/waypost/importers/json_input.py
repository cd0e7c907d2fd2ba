"""Users' JSON, parsed strictly and read field by field, with the place and cause of any fault."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NoReturn

from waypost.importers.model import as_bool, fold_key, fold_word, same_field
from waypost.util.errors import NESTING, TEXT_BYTES, WaypostError, check_text
from waypost.util.files import position, read_user_text
from waypost.util.text import iso, line

_TOKEN = r'("(?:[^"\\]++|\\.)*+")(\s*+:)?|[\[\]{}]|[^\s,:"\[\]{}]++'

# A character takes at most four bytes, so shorter text need not be measured.
SURELY_FITS = TEXT_BYTES // 4
_LARGE = 1_000_000
_BRACKETS = bytes.maketrans(b"{}", b"[]")
_OTHER_BYTES = bytes(set(range(256)) - set(b'"[]{}'))

# Not "=======", which also underlines a heading, nor ">>>>>>>" alone, which is a deep quote.
_MARKER = re.compile(r"(?m)^(?:<{7}(?: |$)|>{7} \S)")

_KINDS = {dict: "an object", list: "a list", bool: "true or false", type(None): "null"}
_LAST_MILLISECOND = 253_402_300_799_000


def read_json(path: str) -> object:
    """A file's JSON value. Whatever a parser would have to guess at is refused."""
    return parse_json(read_user_text(path), path)


def parse_json(text: str, path: str) -> object:
    refuse_early(text, path)
    try:
        value = _DECODER.decode(text)
    except json.JSONDecodeError as error:
        refuse_conflict(path, text)
        raise _syntax_error(path, text, error) from None
    except (ValueError, RecursionError):
        _refuse_first_fault(path, text)
    # A large text has been measured already, and a row of JSON Lines seldom needs to be.
    may_be_deep = len(text) <= _LARGE and text.count("[") + text.count("{") > NESTING
    if (may_be_deep and _is_too_deep(text)) or _has_bad_escape(text):
        _refuse_first_fault(path, text)
    return value


def _syntax_error(path: str, text: str, error: json.JSONDecodeError) -> WaypostError:
    where, cause = position(path, text, error.pos), error.msg.removesuffix(" at")
    message = f"{where}: not valid JSON ({cause.removesuffix(' starting')})."
    return WaypostError("bad_json", message, _syntax_hint(text, error))


def _syntax_hint(text: str, error: json.JSONDecodeError) -> str:
    before, rest = text[: error.pos].rstrip(), text[error.pos :]
    if not rest or error.msg.startswith("Unterminated"):
        return "The file seems to be cut off. Restore its end."
    if "control character" in error.msg:
        return "Close the quotes, or write a line break as \\n and a tab as \\t."
    if "escape" in error.msg:
        return "Write each backslash twice."
    if rest.startswith(("//", "/*", "#")):
        return "JSON has no comments. Remove this one."
    if rest.startswith("```"):
        return "Remove the Markdown code fence."
    if "trailing comma" in error.msg or (before.endswith(",") and rest[0] in "]}"):
        return "Remove the comma after the last value."
    if rest[0] in "'\u2018\u2019\u201c\u201d":
        return "Use straight double quotes."
    if error.msg == "Extra data":
        return "A file holds one JSON value. Remove the rest, or put the values in one list."
    return f"Correct the text at {line(rest, 40)!r}."


def _without_repeats(pairs: list[tuple[str, object]]) -> dict[str, object]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise ValueError("a repeated key")
    return fields


def _finite(literal: str) -> float:
    if not math.isfinite(number := float(literal)):
        raise ValueError("not a finite number")
    return number


_DECODER = json.JSONDecoder(
    object_pairs_hook=_without_repeats, parse_constant=_finite, parse_float=_finite
)


def _has_bad_escape(text: str) -> bool:
    """Whether JSON spells a NUL, or half of a surrogate pair."""
    if "\\u" not in text or not re.search(r"\\u(?:0000|[dD][89a-fA-F])", text):
        return False
    escapes = r"(?i)\\(?:\\|ud[89ab]..\\ud[c-f]..|(u0000|ud[89a-f]))"
    return any(match[1] for match in re.finditer(escapes, text))


def _refuse_first_fault(path: str, text: str) -> NoReturn:
    """The parser does not say where these faults are, so a slower pass finds the place."""
    open_keys: list[set[str]] = []
    for token in re.finditer(_TOKEN, text):
        if fault := _fault(token, open_keys):
            code, cause, hint = fault
            raise WaypostError(code, f"{position(path, text, token.start())}: {cause}.", hint)
    raise WaypostError("bad_json", f"{path} cannot be read as JSON.", "Check it with a validator.")


def _fault(token: re.Match[str], open_keys: list[set[str]]) -> tuple[str, str, str] | None:
    word, string, is_key = token[0], token[1], token[2]
    if word in ("[", "{"):
        open_keys.append(set())
        if len(open_keys) > NESTING:
            return "too_deep", f"nested over the limit of {NESTING} levels", "Flatten it."
    elif word in ("]", "}"):
        open_keys.pop()
    elif not string:
        if word not in ("true", "false", "null") and not math.isfinite(float(word)):
            return "bad_json", f"{line(word, 20)} is not a finite number", "Write one, or null."
    elif _has_bad_escape(string):
        cause = "a NUL character" if "\0" in json.loads(string) else "a lone surrogate"
        return "bad_text", f"this text holds {cause}", "Remove that \\u escape."
    elif is_key:
        key = json.loads(string)
        if key in open_keys[-1]:
            return "duplicate_key", f"the key {line(key)!r} appears twice", "Keep one of the two."
        open_keys[-1].add(key)
    return None


def check_sizes(data: object, name: str) -> None:
    if _has_long_text(data):
        _check_each(data, f"{name}, ")


def refuse_early(text: str, path: str) -> None:
    """Parsing a large file takes seconds and gigabytes, so look over its raw text first."""
    if len(text) > _LARGE and re.match(r"\s*[\[{]", text):
        _refuse_long_text(text, path)
        if _is_too_deep(text):
            message = f"{path} is nested over the limit of {NESTING} levels."
            raise WaypostError("too_deep", message, "Flatten it.")


def _refuse_long_text(text: str, path: str) -> None:
    step, end = TEXT_BYTES // 2, 0
    for probe in range(0, len(text) - step, step):
        if probe >= end and text.find('"', probe, probe + step) < 0:
            start, end = text.rfind('"', 0, probe), text.find('"', probe) + 1 or len(text)
            # What lies between two strings begins with punctuation.
            if start >= 0 and not re.match(r"\s*[:,\]}]", text[start + 1 : end]):
                with suppress(ValueError):
                    value = json.loads(text[start:end])
                    check_text(f"{position(path, text, start)}: this text", value)


def _is_too_deep(text: str) -> bool:
    marks = text.encode(errors="replace")
    if b"\\" in marks:
        marks = marks.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = marks.translate(_BRACKETS, _OTHER_BYTES).replace(b'""', b"")
    if marks.count(b'"') % 2:
        return False  # broken, and the parser will say where
    marks = re.sub(rb'"[^"]*"', b"", marks)
    for _ in range(NESTING):
        if b"[" * (NESTING + 1) in marks:
            return True
        marks = marks.replace(b"[]", b"")  # each pass takes away the innermost level
    return b"[]" in marks


def _has_long_text(data: object) -> bool:
    """A quick look that spares most files the slower walk that can name the place."""
    values = [data]
    for value in values:
        if isinstance(value, str):
            if len(value) > SURELY_FITS:
                return True
        elif isinstance(value, dict):
            values += value.values()
        elif isinstance(value, list):
            values += value
    return False


def _check_each(value: object, paths: str) -> None:
    if isinstance(value, str):
        check_text(paths.rstrip(", "), value)
    elif isinstance(value, (dict, list)):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            step = f"[{key}]" if isinstance(key, int) else f".{key[:80]}"
            _check_each(child, paths + (step.lstrip(".") if paths[-1] == " " else step))


def refuse_conflict(path: str, text: str) -> None:
    if marker := _MARKER.search(text):
        number = text.count("\n", 0, marker.start()) + 1
        message = f"{path}, line {number}: a merge-conflict marker."
        raise WaypostError("merge_conflict", message, "Resolve the conflict first.")


def kind_of(value: object) -> str:
    return _KINDS.get(type(value)) or line(json.dumps(value, ensure_ascii=False), 40)


class JsonObject:
    """Keys may be spelled freely. A value of the wrong kind is refused, with its place."""

    def __init__(self, value: object, place: str) -> None:
        self.place = place
        if not isinstance(value, dict):
            raise self.fault(f"expected an object, found {kind_of(value)}")
        self.written: dict[str, object] = value
        self._names: dict[str, str] = {}
        for name in value:
            if (other := self._names.setdefault(fold_key(name), name)) != name:
                raise same_field(place, other, name)
        self._unread = dict(self._names)

    def fault(self, cause: str) -> WaypostError:
        return WaypostError("bad_entry", f"{self.place}: {cause}.", "Correct or remove it.")

    def peek(self, name: str) -> object:
        """A value that still counts as not understood."""
        return self.written[self._names[name]] if name in self._names else None

    def take(self, name: str) -> object:
        self._unread.pop(name, None)
        return self.peek(name)

    def put_back(self, *names: str) -> None:
        """These fields are to be kept as written, though they were read."""
        self._unread |= {name: self._names[name] for name in names if name in self._names}

    def rest(self) -> dict[str, object]:
        return {name: self.written[name] for name in self._unread.values()}

    def text(self, name: str) -> str:
        return self._as_text(name, self.take(name))

    def required(self, name: str) -> str:
        if not (text := self.text(name)):
            raise self.fault(f"it has no {name}")
        return text

    def texts(self, name: str) -> list[str]:
        value = self.take(name)
        values = value if isinstance(value, list) else [value]
        return [text for item in values if (text := self._as_text(name, item))]

    def word(self, name: str) -> str:
        return fold_word(self.text(name))

    def flag(self, name: str) -> bool:
        value = self.take(name)
        if (flag := False if value in (None, "") else as_bool(value)) is None:
            raise self._wrong(name, "true or false", value)
        return flag

    def number(self, name: str) -> float | None:
        if not (text := self.text(name)):
            return None
        try:
            if 0 <= float(text) <= _LAST_MILLISECOND:
                return float(text)
        except ValueError:
            pass
        raise self._wrong(name, "a number, not negative", self.peek(name))

    def instant(self, name: str) -> str:
        """Milliseconds since 1970 as ISO 8601. Anything else stays as it was written."""
        text = self.text(name)
        is_count = text.isascii() and text.isdigit() and len(text) < 15
        return iso(int(text) / 1000) if is_count else text

    def part(self, name: str) -> "JsonObject":
        value = self.take(name)
        return JsonObject({} if value is None else value, f"{self.place}, {name}")

    def parts(self, name: str) -> Iterator["JsonObject"]:
        value = self.take(name)
        if not isinstance(value, list | None):
            raise self._wrong(name, "a list", value)
        for number, item in enumerate(value or [], 1):
            yield JsonObject(item, f"{self.place}, entry {number} of {name}")

    def _as_text(self, name: str, value: object) -> str:
        if isinstance(value, dict | list | bool):
            raise self._wrong(name, "text", value)
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        text = "" if value is None else str(value).strip()
        if len(text) > SURELY_FITS:
            check_text(f"{self.place}, {name}", text)
        return text

    def _wrong(self, name: str, wanted: str, value: object) -> WaypostError:
        return self.fault(f"{self._names[name]} should be {wanted}, but is {kind_of(value)}")
