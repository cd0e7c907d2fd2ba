"""Following a job as it goes: the loop's own lines, and between them what its agents do."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Literal

import msgspec

from waypost.plan.feed import Entry
from waypost.reports import activity, transcript
from waypost.reports.activity import Event
from waypost.util.text import inert, line, plural

Style = Literal["", "loop", "tool", "added", "removed", "failed", "faint"]
Row = tuple[str, Style]

_MOST_BEHIND = 16_000_000
"""Further behind than this, a reader skips to near the end."""
_CAUGHT_UP = 200_000
_RECENT_EVENTS = 20
_LINES = {"said": 20, "edit": 12, "failure": 8, "notice": 3, "output": 3}
_WIDEST = 400
_BRIEF = 160


class Tail:
    """The events that have come into a transcript since the last look."""

    def __init__(self, path: str, folder: str = "") -> None:
        self._path, self._reader = path, activity.Reader(folder)
        self._offset = 0

    def news(self, has_ended: bool = False) -> Iterator[Event]:
        start = self._offset
        with suppress(OSError), open(self._path, "rb") as file:
            size = file.seek(0, os.SEEK_END)
            if not 0 <= size - self._offset <= _MOST_BEHIND:  # it shrinks at its limit
                yield Event("notice", "[Some of its output is left out here.]")
                self._offset = transcript.line_start(file, max(0, size - _CAUGHT_UP))
            file.seek(self._offset)
            for row, length in transcript.lines(file, size, has_ended):
                self._offset += length
                yield from [activity.too_long(length)] if row is None else self._reader.read(row)
        if has_ended or self._offset == start:
            yield from self._reader.flush()


def rows_of(event: Event, label: str = "") -> Iterator[Row]:
    """Every row is indented and the agent's own are fenced, so none can pose as the loop's."""
    lead, rows = f"  {label}", inert(event.text.expandtabs(4)).splitlines()
    most = _LINES.get(event.kind, 0)
    hidden = [f"… {plural(len(rows) - most, 'more line')}"] * (len(rows) > most)
    if event.kind in ("tool", "edit"):
        yield f"{lead}> {event.tool} {line(event.target, _WIDEST)}".rstrip(), "tool"
    if event.kind == "edit":
        for row in rows[:most] + hidden:
            style: Style = "added" if row[:1] == "+" else "removed" if row[:1] == "-" else "faint"
            yield f"{lead}|   {row[:_WIDEST]}", style
    elif event.kind == "failure":
        for row in hidden + rows[-most:] or ["It failed."]:
            yield f"{lead}!   {row[:_WIDEST]}", "failed"
    elif event.kind == "image":
        yield f"{lead}|   {event.text}", "faint"
    elif most:
        for row in filter(str.strip, rows[:most] + hidden):
            shown = row if event.kind == "said" else row[:_WIDEST]
            yield f"{lead}| {shown}", "faint" if event.kind == "notice" else ""


def briefly(events: Iterable[Event], label: str) -> Iterator[str]:
    """One line for each."""
    for event in events:
        if rows := [text for text, _ in rows_of(event, label)]:
            yield rows[-1 if event.kind == "failure" else 0][:_BRIEF]


class Follower:
    """It begins with the runs that are under way, or else with the last one."""

    def __init__(self, feed: str, logs: list[str], is_live: bool) -> None:
        self._feed, self._logs = feed, logs
        self._is_catching_up = is_live
        self._offset = self._start()
        self._open: dict[str, tuple[Tail, str]] = {}

    def _entries(self, offset: int) -> Iterator[tuple[int, Entry]]:
        """Each with the place where the next begins."""
        with suppress(OSError), open(self._feed, "rb") as file:
            size = file.seek(0, os.SEEK_END)
            offset = file.seek(min(offset, size))  # a redaction may have shortened it
            for row, length in transcript.lines(file, size, has_ended=False):
                offset += length
                try:
                    yield offset, msgspec.json.decode(row or "", type=Entry)
                except (msgspec.DecodeError, UnicodeError):
                    yield offset, Entry("said")

    def _start(self) -> int:
        begun: dict[str, int] = {}
        here = last = 0
        for after, entry in self._entries(0):
            if entry.kind == "loop":
                begun.clear()
            if entry.kind == "run" or (entry.kind == "loop" and self._is_catching_up):
                last = here
            if entry.kind == "run":
                begun[entry.log] = here
            elif entry.kind == "end of run":
                begun.pop(entry.log, None)
            here = after
        return min(begun.values(), default=last)

    def news(self, has_ended: bool) -> Iterator[Row]:
        for self._offset, entry in self._entries(self._offset):  # noqa: B020
            if entry.kind == "run":
                self._open[entry.log] = Tail(self._find(entry.log), entry.folder), entry.label
            elif entry.kind == "end of run" and entry.log in self._open:
                yield from self._rows(*self._open.pop(entry.log), has_ended=True)
            for row in entry.text.splitlines():
                yield inert(row), "" if row.startswith(" ") else "loop"
        for tail, label in self._open.values():
            yield from self._rows(tail, label, has_ended)
        self._is_catching_up = False

    def _find(self, log: str) -> str:
        paths = [os.path.join(folder, os.path.basename(log)) for folder in self._logs]
        return next(filter(os.path.exists, paths), paths[0])

    def _rows(self, tail: Tail, label: str, has_ended: bool) -> Iterator[Row]:
        events: Iterable[Event] = tail.news(has_ended)
        if self._is_catching_up:
            events = deque((e for e in events if e.kind != "result"), maxlen=_RECENT_EVENTS)
        for event in events:
            yield from rows_of(event, label)
