"""Transcripts and checks' output, read in bounded pieces from the workspace's own log folders."""

import math
import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from typing import IO

from msgspec import Struct

from waypost.records.base import Record
from waypost.reports import activity
from waypost.reports.activity import Event
from waypost.store.paths import Paths
from waypost.util.masking import mask
from waypost.util.text import clip

PIECE_BYTES = 64_000
_MOST_READ = 8_000_000
_LONGEST_LINE = 2_000_000
_LONGEST_SHOWN = 8_000


class Piece(Struct):
    text: str
    events: list[Event]
    start: int
    end: int
    size: int

    @property
    def is_stream(self) -> bool:
        return any(event.kind != "output" for event in self.events)


def lines(file: IO[bytes], end: int, has_ended: bool) -> Iterator[tuple[str | None, int]]:
    """The whole lines that begin before ``end``, with their lengths. A vast one is only None."""
    while file.tell() < end and (row := file.readline(_LONGEST_LINE)):
        length, last = len(row), row
        while len(last) == _LONGEST_LINE and not last.endswith(b"\n"):
            length += len(last := file.readline(_LONGEST_LINE))
        if not (last.endswith(b"\n") or has_ended):
            return
        yield row.decode(errors="replace") if length == len(row) else None, length


def line_start(file: IO[bytes], offset: int) -> int:
    """Where the first line begins at or after this place."""
    if offset:
        file.seek(offset - 1)
        next(lines(file, offset, has_ended=True), None)
    return file.tell() if offset else 0


def path_of(paths: Paths, record: Record) -> str:
    """Nothing if it is gone. A record from outside could name any file."""
    name = getattr(record, "log", "")
    if not name or record.outside or name != os.path.basename(name):
        return ""
    for folder in paths.log_folders():
        path = os.path.join(os.path.realpath(os.path.dirname(folder)), "logs", name)
        with suppress(OSError, ValueError):
            if os.path.realpath(path) == path and stat.S_ISREG(os.lstat(path).st_mode):
                return path
    return ""


def read(paths: Paths, record: Record, start: int | None = None, end: int = 0) -> Piece | None:
    """The piece from ``start``, or else the one that ends at ``end``, or else the last."""
    with suppress(OSError), open(path_of(paths, record), "rb") as file:
        size = file.seek(0, os.SEEK_END)
        end = min(end or size, size)
        first = file.seek(_before(file, end) if start is None else min(start, size))
        reader, events, shown = activity.Reader(), list[Event](), []
        room = math.inf if start is None else 2 * PIECE_BYTES
        for row, length in lines(file, end, has_ended=True):
            vast = activity.too_long(length)
            events += [vast] if row is None else reader.read(row)
            shown.append(vast.text if row is None else _shortened(row.removesuffix("\n")))
            if (room := room - len(shown[-1]) - 1) <= 0 or file.tell() - first > _MOST_READ:
                break
        text = mask(activity.plain("\n".join(shown)))
        return Piece(text, [*events, *reader.flush()], first, file.tell(), size)
    return None


def _before(file: IO[bytes], end: int) -> int:
    """Where a piece begins that ends there. An image takes no room, however long its line."""
    back = PIECE_BYTES
    while True:
        start = file.seek(line_start(file, max(0, end - back)))
        lengths = [length for _, length in lines(file, end, has_ended=True)]
        room, first = PIECE_BYTES, end
        while lengths and room > 0:
            first, room = first - lengths[-1], room - min(lengths.pop(), _LONGEST_SHOWN)
        if room < PIECE_BYTES // 2 or not start or back >= _MOST_READ // 2:
            return max(first, start)
        back *= 4


def _shortened(row: str) -> str:
    return clip(row, _LONGEST_SHOWN) + row[-200:] if len(row) > _LONGEST_SHOWN else row
