"""What another tool's files say, in the one shape that every reader returns.

An *identity* names an item or a record within its plan. It must stay the same when the source is
edited or reordered, because a later import finds by it what the earlier one made.

A reader only translates. ``checking`` then settles ids, dangling references, cycles and limits for
all formats alike, and ``storing`` merges the plan with what Waypost already has.
"""

from typing import Literal

from msgspec import Struct

from waypost.records.base import Record

State = Literal["open", "active", "needs_review", "done", "rejected", "dropped"]
"""``done`` is accepted, unverified. Nobody here holds an ``active`` task, so it is open, with a
note that it was begun."""

REFERENCE = "\0"


def ref(identity: str, plan: str | None = None) -> str:
    """Stands for the key of an item or record: as a value or a dictionary key, at any depth.

    ``plan`` is the identity of another plan of the same source. The empty identity is the plan's
    mission. A reference to nothing is left out, with a warning.
    """
    return REFERENCE + identity + ("" if plan is None else REFERENCE + plan)


class Item(Struct):
    """A piece of work, which becomes one task."""

    identity: str
    id: str = ""
    """The source's own id. One that is not valid, or is repeated, is adjusted."""
    title: str = ""
    details: str = ""
    accept: list[str] = []
    """Prose, never commands."""
    after: list[str] = []
    """The identities of the items that come first."""
    priority: int | None = None
    """Lower is more urgent and 2 is medium. None if the source gives none."""
    state: State = "open"
    blocked: str = ""
    """Why an open item cannot be worked on."""
    extra: dict[str, object] = {}
    """Every field that was not understood, as written."""
    parent: str = ""
    """The identity of the item that it is part of."""
    because: str = ""
    """Why it was rejected or dropped."""
    summary: str = ""
    """What its worker reported, if it is done or awaits review."""
    check: str = ""
    """Only what the source means as a shell command. It does not run until it is trusted."""
    history: list[object] = []
    """What happened to it, oldest first, as text or JSON. Shown as ``extra.history``."""
    fields: dict[str, object] = {}
    """Any other fields of ``Task``, such as ``{"replaces": ref("T1")}``."""
    evidence: dict[str, str] = {}
    """If it awaits review: the files submitted, each with its hash if the source has one."""


class Plan(Struct):
    """One mission, or state that belongs to none."""

    format: str
    goal: str = ""
    """Nothing if the source names none."""
    items: list[Item] = []
    extra: dict[str, object] = {}
    warnings: list[str] = []
    """Whatever was assumed or left out, each with its file and place. See ``Doubts``."""
    identity: str = ""
    """Tells apart the plans of one source, such as the tags of one file."""
    source: str = ""
    """The file or folder that it comes from, by default the one that was read. A reader that takes
    both a folder and single files of it gives the same source and identities for either."""
    home: Literal["mission", "workspace", "beside"] = "mission"
    """A mission of its own; no mission; or that of a plan in the same folder, if there is one."""
    id: str = ""
    criteria: list[str] = []
    status: Literal["active", "parked", "completed"] = "active"
    fields: dict[str, object] = {}
    """Any other fields of ``Mission``, such as ``{"spec": ref("spec")}``."""
    records: dict[str, Record] = {}
    """Notes, claims, runs and so on, by identity, oldest first. Leave ``key`` and ``mission`` out.
    An ``id`` is kept if it is free. Unknown fields and the source's times go in ``extra``."""
    texts: dict[str, str] = {}
    """What could not be parsed, by a lasting title. It is kept whole, and can be searched."""
    pages: dict[str, str] = {}
    """Wiki pages by path, such as ``methods/testing.md``."""
    partial: bool = False
    """Only a part of the source was read, so a task that is missing has not vanished."""
    replaceable: bool = False
    """The file is overwritten for each new piece of work: other titles mean another mission."""
    by_title: bool = False
    """Most items have nothing but a title, so one that is nearly the same is the same task."""
    project: str = ""
    """The folder from which the paths in its claims and artifacts start. See ``paths``."""
    fleeting: list[str] = []
    """The identities of the records that are retracted once the source no longer has them."""
