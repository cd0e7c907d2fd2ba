"""From the bytes of live.md, however an editor saved them, to the lines that a person typed."""

import codecs
import re
from collections.abc import Iterator

from waypost.plan.steering import parse
from waypost.util.masking import MASK, mask

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
# An unclosed comment is text: it must not swallow all that is typed after it.
_COMMENT = re.compile(r"<!--(?:(?!<!--).)*?-->", re.S)
# A key spans lines. One that was cut off ends with its last line of base64.
_KEY = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----"
    r"(?:(?:(?!-----).)*+-----END [A-Z ]*-----|(?:\s+[A-Za-z0-9+/=]{16,})*)",
    re.S,
)
_BULLET = re.compile(r"^(?:(?:[-*+•]|\d{1,2}[.)]|\[[ xX]\])(?:\s+|$))+")
_HEADING = re.compile(r"#{1,6}(?:\s+(.*)|$)")
_DECORATION = re.compile(r"[-=*_\s]*|(?:```|~~~)\w*")
_COLOUR = re.compile(r"\x1b\[[\d;]*+m")  # pasted or piped from a terminal
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\x1a"))


def decode(data: bytes) -> str:
    """Raises ValueError for what is not text."""
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), "")
    wide, ending, rest = data.rpartition(b"\n\0")
    if encoding == "utf-16" and ending and rest.endswith(b"\n") and b"\0" not in rest:
        text = (wide + ending).decode(encoding) + decode(rest)  # a shell has appended to it
    elif encoding:
        text = data.decode(encoding)
    elif b"\0" in data:
        text = _without_mark(data)
    else:
        # Line by line, since programs that append need not agree on an encoding.
        text = "".join(map(_narrow, data.splitlines(keepends=True)))
    if "\0" in text:
        raise ValueError("it is not text")
    return re.sub(r"\r+\n|\r", "\n", _COLOUR.sub("", text.translate(_INVISIBLE)))


def _narrow(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")


def _without_mark(data: bytes) -> str:
    """UTF-16, perhaps only after a UTF-8 start, which is what PowerShell's ``>>`` leaves."""
    start = data.rfind(b"\n", 0, max(0, data.index(b"\0") - 1)) + 1
    if data.count(b"\0") * 8 < len(data) - start:  # a stray NUL, which would turn all to nonsense
        raise ValueError("it is not text")
    if data.startswith(b"\0"):
        return data.decode("utf-16-be")
    return decode(data[:start]) + data[start:].decode("utf-16-le")


def copy_mark(text: str) -> str:
    found = re.search(r"This is copy ([0-9a-f]+)\.\s+-->", text)
    return found[1] if found else ""


def entries(text: str) -> Iterator[tuple[str, str]]:
    """Each instruction, with the heading that it stands under."""
    heading = "Live Control"
    for row in _COMMENT.sub("", _KEY.sub(MASK, text)).split("\n"):
        row = mask(row).strip()
        if found := _HEADING.fullmatch(row):
            row = (found[1] or "").strip("# ")
            if not parse(row).bare:
                heading = row or heading
                continue
        row = _BULLET.sub("", row)
        if not _DECORATION.fullmatch(row):
            yield heading, row
