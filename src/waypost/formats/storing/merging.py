"""Applying what a source says now to a record, field by field, without overruling Waypost."""

import os
from typing import TypeVar

import msgspec

from waypost.records.base import DERIVED, Record
from waypost.store import events
from waypost.store.events import Patch
from waypost.store.interface import Store
from waypost.util.errors import Json
from waypost.util.masking import secrets_in

R = TypeVar("R", bound=Record)

ACTION = "imported"
"""Every write of an import has this action, by which its commands are known to need trust."""

_PLACE = DERIVED | {"id", "mission", "selected", "by_person"}
# Progress is one fact in several fields: if Waypost changed any, the source changes none.
_PROGRESS = frozenset(
    {"status", "acceptance", "submission", "lease", "blocked", "pinned", "void", "waiting"}
)
_WITH_PROGRESS = _PROGRESS | {"because", "next_step", "check", "paths", "scrutiny", "completed_at"}


def merge(store: Store, stored: R, wanted: R) -> tuple[R, list[str]]:
    """The record with the source's changes, and the fields in which Waypost's own prevailed."""
    current, new = _fields(stored), _fields(wanted)
    if current == new:
        return stored, []
    new = events.mask_prose(new, secrets_in(os.environ))
    imported, ours = _past(store, stored)
    kept = []
    for name in sorted(imported.keys() | new.keys()):
        if new.get(name) in (imported.get(name), current.get(name)):
            continue
        if name in ours:
            kept.append(name)
        elif events.ERASED.encode() not in msgspec.json.encode(current.get(name)):
            current[name] = new.get(name)
    place = {name: getattr(stored, name) for name in _PLACE if hasattr(stored, name)}
    fields = {name: value for name, value in current.items() if value is not None}
    return msgspec.convert(fields | place, type(stored)), kept


def as_imported(store: Store, record: R) -> R:
    """A record as its source last described it."""
    return msgspec.convert(_past(store, record)[0] | {"key": record.key}, type(record))


def has_progress(store: Store, record: Record) -> bool:
    return "status" in _past(store, record)[1]


def _fields(record: Record) -> Json:
    fields: Json = msgspec.to_builtins(record)
    return {name: value for name, value in fields.items() if name not in _PLACE}


def _past(store: Store, record: Record) -> tuple[Json, set[str]]:
    """The fields as imports left them, and the names of those that anything else has changed."""
    imported: Json = {}
    ours: set[str] = set()
    for event in store.history(record.key):
        patch = msgspec.json.decode(event.body, type=Patch)
        if event.type != f"{record.KIND}.{ACTION}":
            ours.update(patch.set, patch.add, patch.unset)
            continue
        imported |= patch.set
        imported |= {name: imported.get(name, []) + more for name, more in patch.add.items()}
        for name in patch.unset:
            imported.pop(name, None)
    if ours & _PROGRESS:
        ours |= _WITH_PROGRESS
    return {name: value for name, value in imported.items() if name not in _PLACE}, ours
