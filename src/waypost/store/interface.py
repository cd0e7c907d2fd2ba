"""What features may ask of a store: records, links, search, and changes in a transaction.

A backend supplies the abstract methods. Turning changed records into events is the same for all.
"""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import TypeVar

import msgspec

from waypost.records.base import OWN_COMMAND, STRANGE_COMMAND, TRUSTED, WORKSPACE, Record
from waypost.store import events
from waypost.store.events import FORMAT, Event, Patch, Via, diff, restate
from waypost.store.search import Tier
from waypost.util.errors import WaypostError
from waypost.util.masking import may_hold_secret, secrets_in
from waypost.util.text import check_id, digest_of, iso, random_hex, short_id

R = TypeVar("R", bound=Record)

T = TypeVar("T")

_RETRIES = 5


class Draft:
    """The events of a transaction that has not been committed yet."""

    def __init__(self, actor: str, epoch: int, clock: int) -> None:
        self.actor = actor
        self.epoch = epoch
        self.clock = clock
        self.events: list[Event] = []
        self.secrets = secrets_in(os.environ)


class Store(ABC):
    def __init__(self) -> None:
        self.notices: list[str] = []
        """Things that the user should be told, such as a recovery."""
        self.writes = 0
        """How many events have been drafted through this object."""
        self.typed: set[str] = set()
        """The commands that the current command was given. Any other that it writes is a copy."""
        self._draft: Draft | None = None

    @abstractmethod
    def refresh(self) -> None:
        """See every write that has been acknowledged so far."""

    @abstractmethod
    def transaction(self, actor: str) -> AbstractContextManager[None]:
        """Exclude other writers, and store all changes or none. Inside another one, it joins that.

        Reads inside see its own changes. Never run a check or an agent inside.
        """

    @abstractmethod
    def lookup(self, key: str) -> Record | None: ...

    @abstractmethod
    def named(
        self, name: str, mission: str | None, kind: str = "", prefix: bool = False
    ) -> list[Record]:
        """The first few records with this id, in one mission or (with None) in any.

        ``ID~KEY``, with the start of a key, tells apart two records that a merge gave one id.
        """

    @abstractmethod
    def _ids_in_use(self, names: Sequence[str], mission: str) -> set[str]: ...

    @abstractmethod
    def _linked(
        self, rel: str, target: str, limit: int, offset: int, last: bool
    ) -> list[Record]: ...

    @abstractmethod
    def last_keys(self, rel: str, targets: Iterable[str]) -> dict[str, str]:
        """For each target that has this link, the key of its last record. No record is read."""

    @abstractmethod
    def count(self, rel: str, target: str) -> int:
        """How many records have this link, or the sum of this amount. It takes constant time."""

    @abstractmethod
    def dismiss(self, hint: str) -> None:
        """Forget the links of a hint that has been looked into."""

    @abstractmethod
    def _inherited_invalidations(self, key: str) -> set[str]: ...

    def suspect_causes(self, record: Record) -> list[str]:
        """The invalidations that make a record suspect, each as ``key:id``. Empty if it is not."""
        return (
            record.uncleared(self._inherited_invalidations(record.key)) if record.rests_on else []
        )

    @abstractmethod
    def search(
        self, query: str, kinds: Sequence[str] = (), limit: int = 20
    ) -> tuple[list[tuple[Tier, Record]], int]:
        """The best matches of any text, each with its tier, and the number that there are."""

    @abstractmethod
    def advice(self, title: str, more: str, limit: int) -> list[Record]:
        """The standing lessons and dead ends that bear on a subject, the best first."""

    @abstractmethod
    def history(self, key: str) -> list[Event]:
        """A record's events, oldest first."""

    @abstractmethod
    def log(
        self, scopes: list[str] | None, kind: str = "", limit: int = 0, offset: int = 0
    ) -> tuple[list[Event], int]:
        """A page of events, newest first, and the number that there are."""

    @abstractmethod
    def now(self) -> float:
        """The time by which leases are judged."""

    @abstractmethod
    def beat(self, name: str) -> None:
        """Note that a lease's holder or a loop is alive, without an event."""

    @abstractmethod
    def last_beat(self, name: str) -> float: ...

    @abstractmethod
    def damage(self) -> str:
        """A warning if stored events are known to be missing, else nothing."""

    @abstractmethod
    def close(self) -> None: ...

    def get(self, shape: type[R], key: str) -> R:
        record = self.lookup(key)
        if not isinstance(record, shape):
            raise WaypostError(
                "record_missing",
                f"A {shape.KIND} is missing: the workspace was reset, or its journal is damaged.",
                "Run: waypost validate",
            )
        return record

    def linked(
        self,
        shape: type[R],
        rel: str,
        target: str,
        limit: int = 0,
        offset: int = 0,
        last: bool = False,
    ) -> list[R]:
        """The records with this link, by rank and then age; with ``last``, from the other end."""
        found = self._linked(rel, target, limit, offset, last)
        return [record for record in found if isinstance(record, shape)]

    def first(self, shape: type[R], rel: str, target: str) -> R | None:
        return next(iter(self.linked(shape, rel, target, 1)), None)

    def last(self, shape: type[R], rel: str, target: str) -> R | None:
        return next(iter(self.linked(shape, rel, target, 1, last=True)), None)

    def each(self, shape: type[R], rel: str, target: str) -> Iterator[R]:
        """Like ``linked``, for a caller that will probably stop early."""
        offset, size = 0, 8
        while page := self.linked(shape, rel, target, size, offset):
            yield from page
            offset, size = offset + size, size * 4

    def add(self, record: R, action: str = "added") -> R:
        return self.add_all([record], action)[0]

    def add_all(self, records: list[R], action: str = "added") -> list[R]:
        """Store new records, giving each a key and an id unless it has them."""
        self._give_ids(records)
        at = iso(self.now())
        for record in records:
            record.key = record.key or random_hex()
            event = self._emit(record, action, diff({}, msgspec.to_builtins(record)), at)
            record.clock, record.created_at, record.created_by = event.clock, event.at, event.actor
        return records

    def _give_ids(self, records: list[R]) -> None:
        chosen = [record.id for record in records]
        by_mission: dict[str, list[str]] = {}
        for record in records:
            if record.id:
                check_id(record.id)
            record.id = record.id or short_id(record.PREFIX)
            by_mission.setdefault(record.mission, []).append(record.id)
        taken = {mission: self._ids_in_use(names, mission) for mission, names in by_mission.items()}
        for record, name in zip(records, chosen, strict=True):
            used = taken[record.mission]
            while record.id in used:
                if name:
                    hint = f"Choose another, or look at that one: waypost show {name}"
                    raise WaypostError("id_taken", f"The id {name} is already in use.", hint)
                record.id = short_id(record.PREFIX)
                used |= self._ids_in_use([record.id], record.mission)
            used.add(record.id)

    def save(self, record: R, action: str) -> R:
        """Store the changes made to a record that was read in this transaction."""
        stored = self.get(type(record), record.key)
        assert stored.head == record.head, "a record was changed from an outdated copy"
        if stored != record:
            old, new = msgspec.to_builtins(stored), msgspec.to_builtins(record)
            self._emit(record, action, diff(old, new, record.TOGETHER))
        return record

    def reaffirm(self, record: Record, names: list[str], action: str) -> None:
        """Write these fields again as they are, which ends a clash over them."""
        patch = Patch()
        together = record.TOGETHER if "status" in names else ()
        restate(patch, msgspec.to_builtins(record), [*names, *together])
        self._emit(record, action, patch)

    def distrusts(self, command: str) -> bool:
        """Whether it came from outside, and nobody here has given or trusted the same."""
        digest = digest_of(command)
        if not self.count(STRANGE_COMMAND, digest):
            return False
        return not self.count(OWN_COMMAND, digest) and not self.count(TRUSTED, digest)

    def _via(self, record: Record, action: str, patch: Patch) -> Via:
        """Copying a stranger's command into a record of our own must not make it ours."""
        if action == "imported":
            return "import"
        held = {command for command in record.commands() if command} - self.typed
        if not held or not self.count(STRANGE_COMMAND, WORKSPACE):
            return ""
        written = (text for _, text in events.strings_in([patch.set, patch.add]))
        return "copy" if any(map(self.distrusts, held.intersection(written))) else ""

    def _emit(self, record: Record, action: str, patch: Patch, at: str = "") -> Event:
        draft = self._draft
        assert draft, "records change only inside a transaction"
        body = msgspec.json.encode(patch)
        if may_hold_secret(body.decode(), draft.secrets):
            _mask(record, patch, draft.secrets)
            body = msgspec.json.encode(patch)
        via = self._via(record, action, patch)
        draft.clock += 1
        self.writes += 1
        event = Event(
            v=FORMAT,
            epoch=draft.epoch,
            clock=draft.clock,
            at=at or iso(self.now()),
            actor=draft.actor,
            scope=record.scope,
            record=record.key,
            type=f"{record.KIND}.{action}",
            follows=record.head,
            via=via,
            body=msgspec.Raw(body),
        ).seal()
        draft.events.append(event)
        record.head, record.head_clock, record.updated_at = event.id, event.clock, event.at
        return event


def _mask(record: Record, patch: Patch, secrets: list[str]) -> None:
    for fields in (patch.set, patch.add):
        if (masked := events.mask_prose(fields, secrets)) != fields:
            fields.update(masked)
            # The caller goes on to show its copy, which must not hold the secret either.
            clean = msgspec.convert(
                events.mask_prose(msgspec.to_builtins(record), secrets), type(record)
            )
            for name in fields:
                setattr(record, name, getattr(clean, name))


def is_transient(error: BaseException) -> bool:
    """The store itself sits out a database that is down. These it cannot decide for us."""
    codes = ("database_interrupted", "database_busy", "outcome_unknown")
    return isinstance(error, WaypostError) and error.code in codes


def retry(work: Callable[[], T]) -> T:
    """For work that reads afresh what it changes, and so can be repeated."""
    for _ in range(_RETRIES - 1):
        try:
            return work()
        except WaypostError as error:
            if not is_transient(error):
                raise
    return work()
