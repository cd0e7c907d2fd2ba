"""A folder of another tool's state. It may be a stranger's, so nothing in it leads outside it."""

import os
from collections.abc import Callable

from waypost.formats.conflicts import refuse_conflict
from waypost.formats.doubts import Doubts
from waypost.formats.entries import Entry
from waypost.formats.source import Source, is_readable
from waypost.formats.strict_json import parse_json
from waypost.util.errors import WaypostError
from waypost.util.files import names_in
from waypost.util.text import line


class Folder:
    def __init__(self, path: str, doubts: Doubts, only: str = "") -> None:
        """With ``only``, every other file in the folder is out of sight."""
        self.path = path
        self.doubts = doubts
        self.kept: dict[str, str] = {}
        """What is kept as plain text, by title."""
        self._only = only

    def names(self, inside: str = "") -> list[str]:
        """Without links, and without the locks and drafts, whose names start with a dot."""
        if self._only:
            return [] if inside else [self._only]
        try:
            found = names_in(os.path.join(self.path, inside))
        except OSError as error:
            message = f"{os.path.join(self.path, inside)} cannot be read: {error.strerror}."
            raise WaypostError("unreadable", message, "Check its permissions.") from None
        names = (f"{inside}/{one}".lstrip("/") for one in found if one[0] != ".")
        return [name for name in names if is_readable(self.path, name, self.doubts)]

    def files(self, inside: str = "") -> list[str]:
        """Those at every depth."""
        names = self.names(inside)
        for name in names:
            if os.path.isdir(self.full(name)):
                names += self.names(name)
        return sorted(name for name in names if not os.path.isdir(self.full(name)))

    def find(self, wanted: str, inside: str = "") -> str:
        """A name as it is spelled on disk; nothing if there is none."""
        found = [one for one in self.names(inside) if one.rpartition("/")[2].lower() == wanted]
        if len(found) > 1:
            message = f"{self.path} holds both {found[0]} and {found[1]}."
            raise WaypostError("ambiguous", message, "Keep one of the two.")
        return found[0] if found else ""

    def full(self, name: str) -> str:
        return os.path.join(self.path, name)

    def text(self, name: str) -> str:
        return Source(self.full(name)).text_or_empty if name else ""

    def prose(self, name: str) -> str:
        """The text of a file that the rest can do without."""
        try:
            return self.text(name)
        except WaypostError as error:
            self.doubts.add("not read", error.message.removeprefix(self.full("")).rstrip("."))
            return ""

    def each_row(self, name: str, read: Callable[[Entry], object]) -> None:
        """Read a log with one JSON object a line. A line that will not do is kept as text."""
        text, unread, read_any = self.text(name), [], False
        faults: list[WaypostError] = []
        refuse_conflict(self.full(name), text)
        for number, row in enumerate(text.split("\n"), 1):
            if not row.strip():
                continue
            place = f"{name}, line {number}"
            try:
                read(Entry(parse_json(row.lstrip("\ufeff"), place), place))
                read_any = True
            except WaypostError as error:
                cause = error.message.replace(f"{place}, line 1,", f"{place},")
                self.doubts.add("kept as text, not read", cause.rstrip("."))
                faults = faults or [WaypostError(error.code, self.full(cause), error.hint)]
                unread.append(row)
        if faults and self._only and not read_any:
            raise faults[0]
        if unread:
            self.kept[f"Unread lines of {name.lower()}"] = "\n".join(unread)


def require_schema(entry: Entry, *known: str) -> None:
    if (found := entry.text("schema_version")).lower() not in known:
        has = f"its schema_version is {line(found, 60)!r}" if found else "it has no schema_version"
        message = f"{entry.place}: {has}, where {' or '.join(filter(None, known))} is expected."
        raise WaypostError("not_a_plan", message, "It seems to be another tool's file.")
