"""The workspace's own bookkeeping."""

from collections.abc import Iterator

from waypost.records.base import TRUSTED, WORKSPACE, Link, Record

Path = list[str | int]


class Workspace(Record, kw_only=True):
    """The first record of an epoch, so that even a journal with nothing else in it names one."""

    KIND = "workspace"
    PREFIX = "w"


class Binding(Record, kw_only=True):
    """The actor who wrote this works on this mission, whatever others start meanwhile."""

    KIND = "binding"
    PREFIX = "g"

    def links(self) -> Iterator[Link]:
        yield "binding", self.created_by, 0


class Mailbox(Record, kw_only=True):
    """What has been read from live.md. It holds digests, so it outlives a redaction unharmed."""

    KIND = "mailbox"
    PREFIX = "b"

    signature: str = ""
    """The state of the file and its archives when they were last read."""
    copy: str = ""
    """The mark in the file's template. Each fresh file has another."""
    marked: bool = False
    """The file still had that mark."""
    present: list[str] = []
    """The lines that the file then held."""
    seen: list[str] = []
    """Every line that it ever held, and what that followed, each as ``copy:digest``."""
    archives: list[str] = []
    """The state of each archive when it was last read."""

    def links(self) -> Iterator[Link]:
        yield "mailbox", WORKSPACE, 0
        yield "mailbox:at", self.signature, 0

    def headline(self) -> str:
        return "live.md"


class Trust(Record, kw_only=True):
    """A person was shown these things from outside the clone, and let them take effect here."""

    KIND = "trust"
    PREFIX = "y"

    digests: list[str] = []

    def links(self) -> Iterator[Link]:
        yield from ((TRUSTED, digest, 0) for digest in self.digests)


class Redaction(Record, kw_only=True):
    """Which texts were erased, so that a copy that turns up later is erased as well."""

    KIND = "redaction"
    PREFIX = "z"

    erased: dict[str, list[Path]] = {}
    """For each event's id, the places in its body."""

    def links(self) -> Iterator[Link]:
        yield "redaction", WORKSPACE, 0
