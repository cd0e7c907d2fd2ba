"""Keeping an index in step with a journal. Call under the lock.

Each table is read and written once for a whole batch of events, which makes an import quick.
"""

import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from operator import itemgetter

import msgspec

from waypost.records.base import AWAITED, REORDERED, TWIN, WORKSPACE, Record
from waypost.store import journal, recovery
from waypost.store.events import Event, Folded, apply, fold, in_order
from waypost.store.index import (
    LOG,
    VERSION,
    Change,
    Entry,
    Index,
    Lists,
    Position,
    Readiness,
    affects_suspects,
    as_blob,
    decode_record,
    insert_rows,
    refresh_suspects,
    rows_among,
)
from waypost.store.search import reword, wording_of
from waypost.util import files

# A damaged page may also give SQLite a wild length, or us a value of the wrong type.
BROKEN_INDEX = (
    sqlite3.DatabaseError,
    msgspec.DecodeError,
    UnicodeDecodeError,
    MemoryError,
    TypeError,
    AttributeError,
)
_SHORT_LOG = 400_000
_left_open: list[Index] = []

Groups = dict[int, list[Event]]
"""Events, by the number of their record."""

_BATCH = 500
"""Few enough that a batch stays in the processor's cache."""
_decode_event = msgspec.json.Decoder(Event).decode


class Indexer:
    def __init__(self) -> None:
        self.index: Index | None = None
        self.position = Position()
        self.replaced = False
        """Whether an index was found unusable, and built again."""
        self._path = ""
        self._file: tuple[str, int] | None = None
        """The journal that the open index belongs to, and the index's inode (0 in memory)."""
        self._drafted = 0
        """How many events of an uncommitted transaction the index has taken in."""

    def catch_up(self, path: str) -> bool:
        """False if the index, left open as it is, does not fit this journal."""
        self._path = path
        if self.index is None or self._file not in (self._on_disk(), (path, 0)):
            self._open()
        assert self.index
        self.position = self.index.position()
        if self.position.version != VERSION or not self._still_holds(self.position):
            return False
        self._replay(self.index)
        return True

    def is_current(self) -> bool:
        """Whether the open index has all of the journal, so that ``catch_up`` has nothing to do."""
        assert self.index
        status, known = os.stat(self._path), self.index.position()
        if (status.st_size, status.st_mtime_ns) != (known.offset, known.modified):
            return False
        if (
            self._file != self._on_disk()
            or journal.ending(self._path, known.offset) != known.ending
        ):
            return False
        self.position = known
        return known.version == VERSION

    def including(self, drafted: Sequence[Event]) -> Index:
        """The index, with the events of the transaction under way."""
        assert self.index
        if self._drafted < len(drafted):
            apply_events(self.index, drafted[self._drafted :])
            self._drafted = len(drafted)
        return self.index

    def commit(self, line: bytes, transaction: journal.Transaction) -> None:
        """The transaction is in the journal. If the index fails now, the next reader catches up."""
        if self.index is None:
            return
        try:
            index = self.including(transaction.events)
            _advance(self.position, line, transaction)
            self.position.modified = os.stat(self._path).st_mtime_ns
            index.commit(self.position)
        except (OSError, *BROKEN_INDEX):
            self.close()

    def forget_draft(self) -> None:
        self._drafted = 0
        if self.index and self.index.db.in_transaction:
            self.index.db.rollback()

    def close_before_exit(self) -> None:
        """Closing folds SQLite's log into the index and waits for the disk, so let it add up."""
        with suppress(OSError):
            if self.index and os.path.getsize(recovery.index_files(self._path)[1]) < _SHORT_LOG:
                _left_open.append(self.index)
                self.index = None
        self.close()

    def close(self) -> None:
        if self.index:
            self.index.db.close()
        self.index, self._file, self._drafted = None, None, 0

    def _still_holds(self, known: Position) -> bool:
        """Whether the journal still begins with what the index has read."""
        marks = journal.opening(self._path), journal.ending(self._path, known.offset)
        if known.offset and marks != (known.opening, known.ending):
            return False
        status = os.stat(self._path)
        if status.st_size != known.offset or status.st_mtime_ns == known.modified:
            return True
        return self._scan().faults == known.faults

    def _scan(self) -> Position:
        position = Position()
        for line in journal.lines(self._path):
            _advance(position, line, journal.decode(line))
        return position

    def _on_disk(self) -> tuple[str, int] | None:
        with suppress(OSError):
            return self._path, os.stat(recovery.index_files(self._path)[0]).st_ino
        return None

    def _open(self, create: bool = False) -> None:
        self.close()
        path, log, _ = recovery.index_files(self._path)
        mode = "mode=rwc" if create else "mode=rw"
        if not os.access(os.path.dirname(path), os.W_OK):
            mode = "mode=ro" if os.path.exists(log) else "immutable=1"
        quoted = path.replace("%", "%25").replace("?", "%3f").replace("#", "%23")
        self.index = Index(f"file:{quoted}?{mode}", create)
        self._file = self._on_disk()

    def rebuild(self, path: str) -> None:
        self._path = path
        self.replaced = self._on_disk() is not None
        self.close()
        self.position = Position()
        try:
            files.remove(*recovery.index_files(self._path))
            self._open(create=True)
            self._fill()
        except (OSError, sqlite3.DatabaseError):  # a full or read-only disk
            self.rebuild_in_memory(path)

    def rebuild_in_memory(self, path: str) -> None:
        self.close()
        with suppress(OSError):
            files.remove(*recovery.index_files(path))
        self.read_into_memory(path)

    def read_into_memory(self, path: str, spilling: bool = False) -> None:
        """Leave the index on disk as it is. ``spilling`` lets SQLite use a temporary file too."""
        self._path = path
        self.close()
        self.position = Position()
        self.index, self._file = Index("" if spilling else ":memory:", create=True), (self._path, 0)
        self._fill()

    def _fill(self) -> None:
        assert self.index
        self.position.modified = os.stat(self._path).st_mtime_ns
        apply_events(self.index, self._unread())
        self.index.put_in_use(self.position)

    def _replay(self, index: Index) -> None:
        position, status = self.position, os.stat(self._path)
        if (status.st_size, status.st_mtime_ns) == (position.offset, position.modified):
            return
        position.modified = status.st_mtime_ns
        apply_events(index, self._unread())
        index.commit(position)

    def _unread(self) -> Iterator[Event]:
        """The events after the position, which moves on with them."""
        for line in journal.lines(self._path, self.position.offset):
            if not line.endswith(b"\n"):
                break
            transaction = journal.decode(line)
            _advance(self.position, line, transaction)
            yield from transaction.events if transaction else ()


def _advance(position: Position, line: bytes, transaction: journal.Transaction | None) -> None:
    ending = journal.ending_of(line)
    position.opening = position.opening or ending
    position.offset += len(line)
    if transaction is None:  # it may be shorter than an ending
        position.ending = journal.ending_of(position.ending + ending)
        position.faults += bool(line.strip())
        return
    position.ending = ending
    position.faults += transaction.seq != position.seq + 1
    position.seq = transaction.seq
    for event in transaction.events:
        if event.clock > position.clock:
            position.clock = event.clock
        position.epoch = position.epoch or event.epoch


def apply_events(index: Index, events: Iterable[Event]) -> None:
    """Take in events, in any order and any number of times. ``index.commit`` makes it last.

    Each record is folded once, however many of the events are its own.
    """
    index.begin()
    update = _Update(index)
    for groups in update.file(iter(events)):
        update.fold_in(groups)
    update.finish()


class _Update:
    def __init__(self, index: Index) -> None:
        self._index, self._db = index, index.db
        ends = "SELECT (SELECT max(n) FROM events), (SELECT max(record) FROM events)"
        self._last_event, self._last_record = (n or 0 for n in self._db.execute(ends).fetchone())
        """The highest numbers from before this update."""
        self._lists = Lists(self._db)
        self._readiness = Readiness(index, self._lists)
        self._known: dict[str, int] = {}
        """The numbers of the records that had events before; those of the others are ``_new``."""
        self._new: dict[str, int] = {}
        self._merged: dict[int, str] = {}
        """The keys of the records that have an event from elsewhere, by number."""
        self._shaken: list[str] = []

    def file(self, events: Iterator[Event]) -> Iterator[Groups]:
        """Store all of the events. Returns the new ones in batches, each record's together."""
        batch = list(islice(events, _BATCH))
        if len(batch) == _BATCH:
            self._index.make_room()
        numbers, stored = self._store(batch)
        is_in_hand = stored == len(batch)
        while more := list(islice(events, _BATCH)):
            is_in_hand = False
            self._store(more)
        keys = sorted(self._new.items(), key=itemgetter(0))
        insert_rows(self._db, "INSERT OR FAIL INTO keys", keys)
        self._new.clear()  # in a rebuild it is the largest thing in memory
        if not is_in_hand:
            return self._read_back()
        groups: Groups = {}
        for number, event in zip(numbers, batch, strict=True):
            groups.setdefault(number, []).append(event)
        return iter([groups])

    def _store(self, events: list[Event]) -> tuple[list[int], int]:
        """Returns the number of each event's record, and how many events were not there yet."""
        known, new, lists = self._known, self._new, self._lists
        if self._last_record:
            query = "SELECT key, record FROM keys WHERE key IN"
            known.update(rows_among(self._db, query, list({event.record for event in events})))
        first = self._last_record + 1
        rows = []
        for event in events:
            number = known.get(event.record) or new.setdefault(event.record, first + len(new))
            log = lists[LOG, f"{event.scope} {event.kind}"]
            rows.append((number, event.clock, event.id, log, as_blob(event)))
        before = self._db.total_changes
        insert_rows(self._db, "INSERT OR IGNORE INTO events (record, clock, id, list, data)", rows)
        stored = self._db.total_changes - before
        if stored == len(rows):
            lists.growth.update(map(itemgetter(3), rows))
        else:
            newest = self._db.execute("SELECT list FROM events ORDER BY n DESC LIMIT ?", (stored,))
            lists.growth.update(map(itemgetter(0), newest))
        return [row[0] for row in rows], stored

    def _read_back(self) -> Iterator[Groups]:
        """The new events in batches, where they were too many to keep, or some were repeats."""
        query, known = "SELECT record, data FROM events WHERE", sorted(self._known.values())
        rows = chain(
            rows_among(self._db, f"{query} +n > ? AND record IN", known, self._last_event),
            self._db.execute(f"{query} record > ? ORDER BY record", (self._last_record,)),
        )
        groups: Groups = {}
        size = 0
        for number, data in rows:
            if number in groups:
                groups[number].append(_decode_event(data))
            else:
                if size >= _BATCH:
                    yield groups
                    groups, size = {}, 0
                groups[number] = [_decode_event(data)]
            size += 1
        yield groups

    def fold_in(self, fresh: Groups) -> None:
        changes = self._refold(fresh)
        self._relink(changes)
        wordings = [
            (change.number, wording_of(change.old) if change.old else None, wording_of(change.new))
            for change in changes
        ]
        reword(self._db, wordings)
        self._readiness.note(changes)
        self._shaken += [c.new.key for c in changes if affects_suspects(c.old, c.new)]
        # Neither clone could see a twin id or a cycle that only their merge has.
        marked = ((n, event) for n, events in fresh.items() for event in events if event.via)
        merged = {n: event.record for n, event in marked if _is_from_elsewhere(event)}
        self._merged.update(merged)
        self._leave_hints(REORDERED, [merged[n] for n in merged if any(map(_reorders, fresh[n]))])
        self._leave_hints(AWAITED, [change.new.key for change in changes if change.new.strange])

    def finish(self) -> None:
        """What depends on other records too: having a twin, being suspect, being ready."""
        self._leave_hints(TWIN, [key for n, key in self._merged.items() if self._has_twin(n)])
        refresh_suspects(self._db, self._lists, self._shaken, self._index.get)
        self._readiness.save()
        self._lists.save()

    def _refold(self, fresh: Groups) -> list[Change]:
        known = [number for number in fresh if number <= self._last_record]
        query = "SELECT n, kind, state FROM records WHERE n IN"
        stored = {row[0]: row[1:] for row in rows_among(self._db, query, known)}
        changes, placed, restated = [], [], []
        for number, events in fresh.items():
            old = None
            if number > self._last_record:
                folded = fold(events) if len(events) > 1 else apply(None, events[0])
            elif number in stored:
                kind, data = stored[number]
                old = decode_record(kind, data)
                folded = _continued((msgspec.json.decode(data), old), events)
                folded = folded or fold(self._index.history(old.key))
            else:  # a record's later events may have come before the one that makes it
                folded = fold(self._index.history(events[0].record))
            if folded is None:
                continue
            state, new = folded
            changes.append(Change(number, old, new))
            if old and new.KIND and _name(old) == _name(new):
                restated.append((as_blob(state), number))
                continue
            if old:
                self._db.execute("DELETE FROM records WHERE n = ?", (number,))
            kind = new.KIND or events[0].kind
            placed.append((number, new.key, kind, new.id, new.mission, as_blob(state)))
        insert_rows(self._db, "INSERT OR FAIL INTO records", placed)
        if restated:
            self._db.executemany("UPDATE records SET state = ? WHERE n = ?", restated)
        return changes

    def _relink(self, changes: list[Change]) -> None:
        lists = self._lists
        removed: list[Entry] = []
        added: list[Entry] = []
        for change in changes:
            old, new = change.old, change.new
            if old:
                before, after = set(self._entries(old)), set(self._entries(new))
                removed += before - after
                added += after - before
                for name, target, amount in old.amounts():
                    lists.growth[lists[name, target]] -= amount
            else:
                added += self._entries(new)
            for name, target, amount in new.amounts():
                lists.growth[lists[name, target]] += amount
        lists.relink(removed, added)

    def _entries(self, record: Record) -> list[Entry]:
        lists, clock, key = self._lists, record.clock, record.key
        return [(lists[rel, target], rank, clock, key) for rel, target, rank in record.all_links()]

    def _leave_hints(self, hint: str, keys: list[str]) -> None:
        if keys:
            entries = [(self._lists[hint, WORKSPACE], 0, 0, key) for key in keys]
            self._lists.relink([], [entry for entry in entries if not self._lists.has(entry)])

    def _has_twin(self, number: int) -> bool:
        query = "SELECT 1 FROM records a JOIN records b USING (id, mission) WHERE a.n = ?1"
        return bool(self._db.execute(f"{query} AND b.n != ?1", (number,)).fetchone())


def _continued(folded: Folded, events: list[Event]) -> Folded | None:
    """The record after these events, or None if one of them is from a fork."""
    for event in in_order(events):
        if event.follows != folded[1].head or event.clock <= folded[1].head_clock:
            return None
        folded = apply(folded, event) or folded
    return folded


def _is_from_elsewhere(event: Event) -> bool:
    """An import of a plan checks its ids and order here; a backup's were checked elsewhere."""
    is_plan = event.via == "import" and event.type.endswith(".imported") and event.kind != "mission"
    return not is_plan


def _reorders(event: Event) -> bool:
    body = bytes(event.body)
    return event.kind == "task" and (b'"after"' in body or b'"parent"' in body)


def _name(record: Record) -> tuple[str, str, str]:
    return record.KIND, record.id, record.mission
