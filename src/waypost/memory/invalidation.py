"""A correction, and how it reaches everything that was built on what it corrects."""

from collections.abc import Iterable, Iterator

from waypost.records.base import RESTS_ON, Invalidation, Record
from waypost.store.workspace import Workspace
from waypost.util.errors import WaypostError, usage
from waypost.util.text import listing, random_hex

# The fields by which a record names the one that came before it.
_EARLIER = {"supersedes": "superseded", "replaces": "replaced", "forked_from": "forked from"}


def rest_on(ws: Workspace, record: Record, bases: Iterable[str]) -> None:
    """Make a record rest on others. It takes on only the doubts that still hang over those."""
    new = [key for key in dict.fromkeys(bases) if key not in record.rests_on]
    if record.key in new:
        raise usage(f"{record.id} cannot rest on itself.")
    live = set(ws.store.suspect_causes(record))
    past: set[str] = set()
    for basis in filter(None, map(ws.store.lookup, new)):  # one of a batch is not stored yet
        live |= set(ws.store.suspect_causes(basis))
        past |= set(basis.cleared)
        (live if basis.void else past).update(basis.invalidation_ids())
    record.rests_on = [*record.rests_on, *new]
    record.cleared = [*record.cleared, *sorted(past - live - set(record.cleared))]


def clear(ws: Workspace, record: Record) -> None:
    """The record has been confirmed or redone. Whatever rests on it still has to be, too."""
    record.cleared = [*record.cleared, *ws.store.suspect_causes(record)]


def needs_person(ws: Workspace, record: Record) -> bool:
    """Whether this actor may only propose to change the record."""
    if record.KIND == "steering":
        return not ws.is_person and record.created_by != ws.actor
    answered = getattr(record, "status", "") == "answered"
    binding = record.KIND == "mission" or getattr(record, "kind", "") == "constraint" or answered
    return binding and getattr(record, "by_person", False) and not ws.is_person


def require_authority(ws: Workspace, record: Record) -> None:
    if needs_person(ws, record):
        raise WaypostError(
            "needs_person",
            f"A person laid down {record.id}, so only a person can change whether it stands.",
            'Ask them: waypost note add question "TEXT"',
        )


def invalidate(
    ws: Workspace, record: Record, how: str, because: str = "", by: str = "", void: bool = True
) -> list[Record]:
    """Invalidate a record that was read in this transaction. Returns all that it makes suspect.

    Without ``void`` the record stands in a new form, and what rested on the old is in doubt.
    """
    require_authority(ws, record)
    cause = Invalidation(id=random_hex(6), how=how, because=because, by=by)
    record.falls = [*record.falls, cause]
    record.void = how if void else record.void
    ws.store.save(record, how)
    return [record for record in built_on(ws, record) if record.can_be_suspect()]


def built_on(ws: Workspace, record: Record) -> list[Record]:
    """All that rests on a record, at any depth, the nearest first."""
    found, seen = [record], {record.key}
    for basis in found:
        for dependent in ws.store.linked(Record, RESTS_ON, basis.key):
            if dependent.key not in seen:
                seen.add(dependent.key)
                found.append(dependent)
    return found[1:]


def causes(ws: Workspace, record: Record) -> list[tuple[Record, Invalidation]]:
    """Why a record is suspect: each invalidated record beneath it, with the invalidation."""
    found = []
    for cause in ws.store.suspect_causes(record):
        key, _, invalidation_id = cause.partition(":")
        basis = ws.store.get(Record, key)
        found += [(basis, cause) for cause in basis.falls if cause.id == invalidation_id]
    return found


def why_suspect(ws: Workspace, record: Record, most: int = 3) -> str:
    reasons = dict.fromkeys(f"{basis.id} ({cause.how})" for basis, cause in causes(ws, record))
    return f"it rests on {listing(list(reasons), most)}" if reasons else ""


def require_standing(record: Record) -> None:
    if record.void:
        hint = f"See what became of it: waypost why {record.id}"
        raise WaypostError(
            "not_current", f"{record.id} no longer stands: it is {record.void}.", hint
        )


def foundations(ws: Workspace, record: Record) -> Iterator[tuple[int, Record]]:
    """All beneath a record with its depth, each once, and each right after what rests on it."""
    seen = {record.key}
    pending = [(1, key) for key in reversed(record.rests_on)]
    while pending:
        depth, key = pending.pop()
        if key not in seen and (basis := ws.store.lookup(key)):
            seen.add(key)
            yield depth, basis
            pending += [(depth + 1, below) for below in reversed(basis.rests_on)]


def route(ws: Workspace, record: Record) -> list[tuple[Record, str, Record]]:
    """Each step by which a record took another's place or forked from it, the oldest first."""
    steps = []
    chain, seen = [record], {record.key}
    for later in chain:
        for field, verb in _EARLIER.items():
            earlier = ws.store.lookup(getattr(later, field, ""))
            if earlier and earlier.key not in seen:
                seen.add(earlier.key)
                chain.append(earlier)
                steps.append((later, verb, earlier))
    return steps[::-1]
