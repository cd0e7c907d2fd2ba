"""The shapes of everything that is stored.

These classes are the storage format. Events leave out values that equal a field's default, so a
field's name, type and default never change once released; add a new field instead.
"""

from functools import cache

from waypost.records.base import Record

_KINDS_BY_MODULE = {
    "memory": ("artifact", "claim", "friction", "note", "origin", "relation"),
    "plan": ("document", "mission", "review", "task"),
    "proof": ("results", "verdict", "verification"),
    "runs": ("checkpoint", "judgement", "receipt", "run", "snapshot"),
    "steering": ("blind", "reminder", "steering"),
    "workspace": ("binding", "mailbox", "redaction", "trust", "workspace"),
}
_MODULE_OF = {kind: module for module, kinds in _KINDS_BY_MODULE.items() for kind in kinds}
KINDS = tuple(sorted(_MODULE_OF))
PRIVATE_KINDS = ("binding", "mailbox", "trust", "workspace")
"""These speak of one clone. They are never shared, nor taken in."""


@cache
def shape_of(kind: str) -> type[Record]:
    """A kind's class, loaded on first use. A kind from a later release is a plain record."""
    if kind not in KINDS:
        return Record
    module, name = f"{__name__}.{_MODULE_OF[kind]}", kind.capitalize()
    shape: type[Record] = getattr(__import__(module, fromlist=[name]), name)
    return shape
