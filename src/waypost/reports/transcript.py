"""Transcripts and checks' output, read in bounded pieces from the workspace's own log folder."""

import json
import os
import re
import stat
from contextlib import suppress

from msgspec import Struct

from waypost.records.base import Record
from waypost.store.paths import Paths
from waypost.util.masking import mask
from waypost.util.text import clip

PIECE_BYTES = 96_000
_COLOURS = re.compile(r"\x1b\[[\d;]*[mK]")
_TELLING = "text thinking name tool tool_name command file_path content output aggregated_output"
_TELLING_KEYS = frozenset([*_TELLING.split(), "result", "message", "error"])
_ENTRY_BYTES = 4_000


class Piece(Struct):
    text: str
    start: int
    end: int
    size: int


def read(paths: Paths, record: Record, end: int = 0) -> Piece | None:
    """The piece that ends there, or else the last. A record from outside could name any file."""
    name = getattr(record, "log", "")
    if not name or record.outside or name != os.path.basename(name):
        return None
    path = os.path.join(os.path.realpath(paths.local), "logs", name)
    with suppress(OSError, ValueError):
        if os.path.realpath(path) != path or not stat.S_ISREG(os.lstat(path).st_mode):
            return None
        with open(path, "rb") as file:
            size = file.seek(0, os.SEEK_END)
            end = min(end or size, size)
            start = file.seek(max(0, end - PIECE_BYTES))
            data = file.read(end - start)
        skipped = data.find(b"\n", 0, -1) + 1 if start else 0  # begin with a whole line
        text = plain(data[skipped:].decode(errors="replace"))
        return Piece(mask(text), start + skipped, end, size)
    return None


def plain(output: str) -> str:
    return _COLOURS.sub("", output)


def entries(text: str) -> list[tuple[str, str]]:
    """A host's stream of JSON events as each one's type and words. Nothing if it is no stream."""
    found: list[tuple[str, str]] = []
    for row in filter(str.strip, text.split("\n")):
        event = None
        with suppress(ValueError, RecursionError):
            event = json.loads(row) if row.startswith("{") else None
        if event and "type" in event:
            if words := _words(event):
                found.append((clip(str(event["type"]), 40), clip(mask(words), _ENTRY_BYTES)))
        else:
            found.append(("", row))
    return found if any(label for label, _ in found) else []


def _words(event: object) -> str:
    said: list[str] = []
    pending: list[tuple[str, object]] = [("", event)]
    while pending:
        key, value = pending.pop()
        if isinstance(value, dict):
            pending += reversed(value.items())
        elif isinstance(value, list):
            pending += [(key, item) for item in reversed(value)]
        elif isinstance(value, str) and key in _TELLING_KEYS and value.strip():
            said.append(plain(value).strip())
    return "\n".join(dict.fromkeys(said))
