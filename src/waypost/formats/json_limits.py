"""The limits on a JSON file's texts and depth."""

import json
import re
from contextlib import suppress

from waypost.util.errors import NESTING, TEXT_BYTES, WaypostError, check_text
from waypost.util.files import position

# A character takes at most four bytes, so shorter text need not be measured.
SURELY_FITS = TEXT_BYTES // 4
_LARGE = 1_000_000
_BRACKETS = bytes.maketrans(b"{}", b"[]")
_OTHER_BYTES = bytes(set(range(256)) - set(b'"[]{}'))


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
    marks = text.encode()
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
