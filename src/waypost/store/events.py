"""Events, and folding them into records.

An event's body is a patch to one record, so any release can fold any event. The id covers the
envelope and a salted digest of the body: erasing the body's text leaves the id valid.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from operator import attrgetter
from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct

from waypost.records import KINDS, shape_of
from waypost.records.base import DECIDED, DERIVED, PROSE, Record
from waypost.util.errors import Json
from waypost.util.masking import mask
from waypost.util.text import digest, random_hex

FORMAT = 1
LARGEST_NUMBER = 2**53
Via = Literal["", "shared", "import", "merge", "copy"]
"""A ``copy`` was written here, but repeats a command from outside that is not trusted yet."""
Folded = tuple[Json, Record]

ERASED = "[redacted]"
BodyPath = list[str | int]
# These map file names to digests. A file may well be called "output", and its digest is no prose.
_BY_FILE_NAME = frozenset({"evidence", "files", "foreign", "guards", "made", "planned", "tests"})


class Event(Struct, kw_only=True, omit_defaults=True, gc=False):
    v: int
    id: str = ""
    epoch: int
    clock: int
    at: str
    actor: str
    scope: str = ""
    record: str
    type: str
    """``kind.action``. The action is a label for people; only the body changes the record."""
    follows: str = ""
    """The ids of the record's latest events that the writer had seen, with spaces between."""
    salt: str = ""
    digest: str = ""
    """Takes the salt's place once the body has been redacted."""
    via: Via = ""
    """How it reached this clone. The id does not cover it, and no other clone is believed on it."""
    body: Raw

    @property
    def kind(self) -> str:
        return self.type.partition(".")[0]

    def body_digest(self) -> str:
        return self.digest or digest(self.salt.encode() + self.body)

    def expected_id(self) -> str:
        envelope = (self.v, self.epoch, self.clock, self.at, self.actor, self.scope, self.record)
        return digest(msgspec.json.encode((*envelope, self.type, self.follows, self.body_digest())))

    def seal(self) -> "Event":
        self.salt = random_hex(12)
        self.id = self.expected_id()
        return self


class Patch(Struct, omit_defaults=True):
    set: Json = {}
    add: dict[str, list[Any]] = {}
    """Items to append to lists that lack them. Concurrent additions are all kept."""
    unset: list[str] = []


_decode_patch = msgspec.json.Decoder(Patch).decode
_ORDER = attrgetter("clock", "id")


def diff(old: Json, new: Json, together: tuple[str, ...] = ()) -> Patch:
    if not old:
        return Patch(
            {n: value for n, value in new.items() if n not in DERIVED and value is not None}
        )
    patch = Patch(unset=[name for name in old if name not in new and name not in DERIVED])
    for name, value in new.items():
        before = old.get(name, [] if isinstance(value, list) else None)
        if name in DERIVED or value == before:
            continue
        if isinstance(value, list) and isinstance(before, list) and _merged(before, value) == value:
            patch.add[name] = value[len(before) :]
        else:
            patch.set[name] = value
    if any(name in patch.set or name in patch.unset for name in together):
        restate(patch, new, together)
    return patch


def restate(patch: Patch, state: Json, names: Iterable[str]) -> None:
    for name in names:
        if name in state:
            patch.set[name] = state[name]
        elif name not in patch.unset:
            patch.unset.append(name)


def _merged(items: list[Any], more: list[Any]) -> list[Any]:
    merged = list(items)
    for item in more:
        if item not in merged:
            merged.append(item)
    return merged


def apply(before: Folded | None, event: Event) -> Folded | None:
    """The record after one more event, or None if this release cannot make sense of the event."""
    if event.v > FORMAT or (before is None) != (not event.follows):
        return None
    try:
        patch = _decode_patch(event.body)
        written = [*patch.set, *patch.add, *patch.unset]
        if not DERIVED.isdisjoint(written):
            return None
        state = before[0] | patch.set if before else patch.set
        for name, items in patch.add.items():
            state[name] = _merged(state.get(name, []), items)
        for name in patch.unset:
            state.pop(name, None)
        if not event.follows:
            state["key"], state["clock"] = event.record, event.clock
            state["created_at"], state["created_by"] = event.at, event.actor
        state["updated_at"], state["head"], state["head_clock"] = event.at, event.id, event.clock
        if "clashes" in state:
            state["clashes"] = {
                n: clash for n, clash in state["clashes"].items() if n not in written
            }
        record = msgspec.convert(state, shape_of(event.kind))
    except (msgspec.DecodeError, TypeError, RecursionError):
        return None
    if before and type(before[1]) is not type(record):
        return None
    if event.via == "shared" and not record.is_sound():
        return None
    if event.via:
        _note_origin(before[1] if before else None, (state, record), event, written)
    return state, record


def _note_origin(old: Record | None, new: Folded, event: Event, written: list[str]) -> None:
    state, record = new
    needs_vouching = not old or record.VOUCHED is None or any(n in written for n in record.VOUCHED)
    if needs_vouching and event.via in ("shared", "import"):
        state["outside"] = record.outside = True
    if event.via != "merge" and any(record.commands()):
        arrived = record.command_digests() - (old.command_digests() if old else set())
        if arrived:
            state["strange"] = record.strange = sorted(arrived.union(record.strange))


def in_order(events: Iterable[Event]) -> list[Event]:
    return sorted(events, key=_ORDER)


def fold(events: Iterable[Event]) -> Folded | None:
    """A record from all of its events. It never fails: what does not fit is passed over."""
    folded, applied, forked = None, [], False
    for event in in_order(events):
        if after := apply(folded, event):
            if folded and event.follows != folded[1].head:
                forked = True
            folded = after
            applied.append(event)
    if not folded or not forked:
        return folded

    return _reconcile_forks(folded, applied)


def is_valid(event: Event) -> bool:
    """Whether an event from elsewhere is as its writer sealed it, with numbers in range."""
    in_range = 0 < event.clock < LARGEST_NUMBER and 0 < event.epoch < LARGEST_NUMBER
    return in_range and event.id == event.expected_id()


def is_understood(event: Event) -> bool:
    """False for an event from a later release, which is kept but may not take full effect."""
    if event.v > FORMAT or event.kind not in KINDS:
        return False
    shape = shape_of(event.kind)
    try:
        patch = _decode_patch(event.body)
        fields = {**patch.set, **patch.add}
        msgspec.convert(fields, shape)
    except msgspec.DecodeError:
        return False
    return fields.keys() <= set(shape.__struct_fields__)


class _Write(Struct):
    bit: int
    event: Event
    patch: Patch

    def value(self, name: str) -> Any:
        return self.patch.add[name] if name in self.patch.add else self.patch.set.get(name)


def _reconcile_forks(folded: Folded, events: Sequence[Event]) -> Folded:
    """``folded`` is these events applied in order, so that the last write to a field has won."""
    shape = type(folded[1])
    heads, standing = _frontier(events)
    state = {**folded[0], "head": " ".join(heads), "clashes": {}}
    if rivals := standing.get("status") if shape.TOGETHER else None:
        standing["status"] = _settle_status(shape, state, rivals)
    for name, writes in standing.items():
        if shape.SHOWS_CLASHES and name in DECIDED and _disagree(name, writes):
            state["clashes"][name] = [
                {"actor": write.event.actor, "at": write.event.at, "value": write.value(name)}
                for write in writes
            ]
    with suppress(msgspec.ValidationError):
        return state, msgspec.convert(state, shape)
    return folded


def _frontier(events: Sequence[Event]) -> tuple[list[str], dict[str, list[_Write]]]:
    """The events that nothing follows, and for each field the writes that nothing replaced."""
    pasts: dict[str, int] = {}  # for each event, a bit for itself and for all that it knew of
    heads: dict[str, int] = {}
    standing: dict[str, list[_Write]] = {}
    for number, event in enumerate(events):
        bit, past = 1 << number, 0
        for parent in event.follows.split():
            past |= pasts.get(parent, bit - 1)  # of one that has not arrived, assume no fork
        pasts[event.id] = past | bit
        heads = {name: ids for name, ids in heads.items() if not ids & past} | {event.id: bit}
        write = _Write(bit, event, msgspec.json.decode(event.body, type=Patch))
        for name in (*write.patch.set, *write.patch.add, *write.patch.unset):
            standing[name] = [
                *(write for write in standing.get(name, ()) if not write.bit & past),
                write,
            ]
    return list(heads), standing


def _settle_status(shape: type[Record], state: Json, rivals: list[_Write]) -> list[_Write]:
    """A lease that lapses in one clone must not undo an acceptance in another."""
    highest = max(shape.precedence(write.value("status")) for write in rivals)
    foremost = [write for write in rivals if shape.precedence(write.value("status")) == highest]
    winner = foremost[-1].patch
    for name in shape.TOGETHER if len(rivals) > 1 else ():
        state.pop(name, None)
        if name in winner.set:
            state[name] = winner.set[name]
    return foremost


def _disagree(name: str, writes: list[_Write]) -> bool:
    """Additions to a list are all kept, so they never disagree with each other."""
    if all(name in write.patch.add for write in writes):
        return False
    return any(write.value(name) != writes[0].value(name) for write in writes)


def strings_in(value: Any, path: tuple[str | int, ...] = ()) -> Iterator[tuple[BodyPath, str]]:
    """Every string in a JSON value, with its place."""
    if isinstance(value, str):
        yield list(path), value
    elif isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from strings_in(item, (*path, step))


def is_prose(path: BodyPath) -> bool:
    deciding = (step in PROSE for step in path if step in PROSE or step in _BY_FILE_NAME)
    return path[0] != "unset" and next(deciding, False)


def mask_prose(value: Any, secrets: list[str], prose: bool = False) -> Any:
    """With ``prose``, every string in it counts as prose."""
    if isinstance(value, str):
        return mask(value, secrets) if prose else value
    if isinstance(value, list):
        return [mask_prose(item, secrets, prose) for item in value]
    if isinstance(value, dict):
        return {
            name: mask_prose(item, secrets, prose or name in PROSE) for name, item in value.items()
        }
    return value


def texts_at(event: Event, paths: list[BodyPath]) -> list[str]:
    found = strings_in(msgspec.json.decode(event.body))
    return [value for path, value in found if path in paths and value != ERASED]


def erase(event: Event, paths: list[BodyPath]) -> Event:
    """The same event without these texts. Dropping the salt stops anyone from guessing them."""
    body = msgspec.json.decode(event.body)
    for path in paths:
        with suppress(LookupError, TypeError):
            holder = body
            for step in path[:-1]:
                holder = holder[step]
            holder[path[-1]] = ERASED
    erased = msgspec.Raw(msgspec.json.encode(body))
    return msgspec.structs.replace(event, salt="", digest=event.body_digest(), body=erased)
