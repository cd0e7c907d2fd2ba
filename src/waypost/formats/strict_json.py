"""Users' JSON, parsed strictly, with the place and the cause of any fault."""

import json
import math
import re
from typing import NoReturn

from waypost.formats.conflicts import refuse_conflict
from waypost.formats.json_limits import refuse_early
from waypost.util.errors import NESTING, WaypostError
from waypost.util.files import position, read_user_text
from waypost.util.text import line

_TOKEN = r'("(?:[^"\\]++|\\.)*+")(\s*+:)?|[\[\]{}]|[^\s,:"\[\]{}]++'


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
    may_be_deep = text.count("[") + text.count("{") > NESTING  # a row of JSON Lines seldom is
    if (may_be_deep and _too_deep(value)) or _has_bad_escape(text):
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


def _too_deep(value: object) -> bool:
    level = [value]
    for _ in range(NESTING):
        level = [
            child
            for parent in level
            if isinstance(parent, (dict, list))
            for child in (parent.values() if isinstance(parent, dict) else parent)
            if isinstance(child, (dict, list))
        ]
        if not level:
            return False
    return True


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
