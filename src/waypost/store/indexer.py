"""Keeping an index in step with a journal. Call under the lock.

Each table is read and written once for a whole batch of events, which makes an import quick.
"""

import os
import sqlite3
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

import msgspec

from waypost.records.base import AWAITED, REORDERED, TWIN, WORKSPACE, Record
from waypost.store import journal, recovery
from waypost.store.events import Event, Folded, apply, fold, in_order
from waypost.store.index import (
    EVENT_INDEXES,
    RECORD_INDEXES,
    VERSION,
    Entry,
    Index,
    Position,
    affects_suspects,
    decode_record,
    insert_rows,
    note_gates,
    refresh_readiness,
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

Groups = dict[str, list[Event]]
"""Events, by the key of their record."""

_BATCH = 5_000
_MANY = 500
_encode = msgspec.json.encode
_decode_event = msgspec.json.Decoder(Event).decode

_WITHOUT_REPEATS = """
DELETE FROM events WHERE n NOT IN (SELECT min(n) FROM events GROUP BY record, clock, id)
"""
_COUNT_EVENTS = """
INSERT INTO tallies SELECT 'event', scope || ' ' || kind, count(*) FROM events GROUP BY scope, kind
"""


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
            _lazy_apply(self.index, drafted[self._drafted :])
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
        return self.scan().faults == known.faults

    def scan(self) -> Position:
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

    def read_into_memory(self, path: str) -> None:
        """Leave the index on disk as it is."""
        self._path = path
        self.close()
        self.position = Position()
        self.index, self._file = Index(":memory:", create=True), (self._path, 0)
        self._fill()

    def _fill(self) -> None:
        assert self.index
        self.position.modified = os.stat(self._path).st_mtime_ns
        fill_index(self.index, self._unread())
        self.index.put_in_use(self.position)

    def _replay(self, index: Index) -> None:
        position, status = self.position, os.stat(self._path)
        if (status.st_size, status.st_mtime_ns) == (position.offset, position.modified):
            return
        position.modified = status.st_mtime_ns
        _lazy_apply(index, self._unread())
        index.commit(position)

    def _unread(self) -> Iterator[Event]:
        """The events after the position, which moves on with them."""
        for line in journal.lines(self._path, self.position.offset):
            if not line.endswith(b"\n"):
                break
            transaction = journal.decode(line)
            _advance(self.position, line, transaction)
            yield from transaction.events if transaction else ()


def _lazy_apply(index: Index, events: Iterable[Event]) -> None:
    apply_events(index, events)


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


class _Change(msgspec.Struct):
    number: int
    old: Record | None
    new: Record


def apply_events(index: Index, events: Iterable[Event]) -> None:
    """Take in events, in any order and any number of times. ``index.commit`` makes it last.

    Each record is folded once, however many of the events are its own.
    """
    index.begin()
    work = _Update(index)
    fresh: Groups = {}
    counts: dict[str, int] = {}
    count = 0
    for count, event in enumerate(work.file(events), 1):
        counts[event.record] = counts.get(event.record, 0) + 1
        if count <= _BATCH:
            fresh.setdefault(event.record, []).append(event)
        if count == _MANY:
            index.make_room()
    for batch in [fresh] if count <= _BATCH else work.read_back(counts):
        work.fold_in(batch)
    work.finish()


class _Update:
    def __init__(self, index: Index) -> None:
        self._index, self._db = index, index.db
        self._tallies: Counter[tuple[str, str]] = Counter()
        ends = "SELECT (SELECT max(n) FROM events), (SELECT max(n) FROM records)"
        self._last_event, self._last_record = (n or 0 for n in self._db.execute(ends).fetchone())

    def file(self, events: Iterable[Event]) -> Iterator[Event]:
        """Store the events, and yield those that were not there yet."""
        insert = "INSERT OR IGNORE INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?)"
        cursor = self._db.cursor()
        for event in events:
            kind = event.kind
            row = (event.record, event.clock, event.id, event.scope, kind, _encode(event))
            if cursor.execute(insert, row).rowcount:
                self._tallies["event", f"{event.scope} {kind}"] += 1
                yield event

    def read_back(self, counts: dict[str, int]) -> Iterator[Groups]:
        """The new events of these records in batches, where they were too many to keep."""
        keys, size = [], 0
        for key, count in counts.items():
            keys.append(key)
            size += count
            if size >= _BATCH:
                yield self._events(keys, after=self._last_event)
                keys, size = [], 0
        yield self._events(keys, after=self._last_event)

    def fold_in(self, fresh: Groups) -> None:
        changes = self._refold(fresh)
        removed: list[Entry] = []
        added: list[Entry] = []
        for change in changes:
            old, new = change.old, change.new
            if old:
                before, after = set(_entries(old)), set(_entries(new))
                removed += before - after
                added += after - before
                for name, target, amount in old.amounts():
                    self._tallies[name, target] -= amount
            else:
                added += _entries(new)
            for name, target, amount in new.amounts():
                self._tallies[name, target] += amount
        self._relink(removed, added)
        wording = wording_of
        rewordings = [(c.number, wording(c.old), wording(c.new)) for c in changes]
        reword(self._db, rewordings)
        # Neither clone could see a twin id or a cycle that only their merge has.
        marked = (event for events in fresh.values() for event in events if event.via)
        merged = list({event.record: None for event in marked if _is_from_elsewhere(event)})
        self._leave_hints(REORDERED, [key for key in merged if any(map(_reorders, fresh[key]))])
        self._leave_hints(AWAITED, [change.new.key for change in changes if change.new.strange])
        shaken = [change.new.key for change in changes if affects_suspects(change.old, change.new)]
        gated = note_gates(self._db, [(change.old, change.new) for change in changes])
        self._derive(merged, shaken, gated)

    def _derive(self, merged: list[str], shaken: list[str], gated: list[str]) -> None:
        """What depends on other records too: having a twin, being suspect, being ready."""
        self._leave_hints(TWIN, filter(self._has_twin, merged))
        if shaken:
            self._relink(*refresh_suspects(self._db, shaken, self._index.get))
        self._relink(*refresh_readiness(self._db, gated))

    def finish(self) -> None:
        self._db.executemany(
            "INSERT INTO tallies VALUES (?, ?, ?) ON CONFLICT DO UPDATE SET n = n + excluded.n",
            [(*name, change) for name, change in self._tallies.items() if change],
        )

    def _refold(self, fresh: Groups) -> list[_Change]:
        known = list(fresh) if self._last_event else []
        query = "SELECT key, n, kind, state FROM records WHERE key IN"
        stored = {row[0]: row[1:] for row in rows_among(self._db, query, known)}
        # A record's later events may have come before the one that makes it.
        query = "SELECT DISTINCT record FROM events WHERE +n <= ? AND record IN"
        unmade = [key for key in known if key not in stored]
        begun = {key for (key,) in rows_among(self._db, query, unmade, self._last_event)}
        changes, placed, restated = [], [], []
        for key, events in fresh.items():
            number, old = 0, None
            if key in stored:
                number, kind, data = stored[key]
                old = decode_record(kind, data)
                folded = _continued((msgspec.json.decode(data), old), events)
                folded = folded or fold(self._events([key])[key])
            elif key in begun:
                folded = fold(self._events([key])[key])
            else:
                folded = fold(events) if len(events) > 1 else apply(None, events[0])
            if folded is None:
                continue
            if not number:
                number = self._last_record = self._last_record + 1
            state, new = folded
            changes.append(_Change(number, old, new))
            if old and new.KIND and _name(old) == _name(new):
                restated.append((_encode(state), number))
            else:
                kind = new.KIND or events[0].kind
                placed.append((number, key, kind, new.id, new.mission, _encode(state)))
        insert_rows(self._db, "REPLACE INTO records", placed)
        self._write("UPDATE records SET state = ? WHERE n = ?", restated)
        return changes

    def _leave_hints(self, hint: str, keys: Iterable[str]) -> None:
        there = "SELECT 1 FROM links WHERE (rel, target, rank, clock, source) = (?, ?, ?, ?, ?)"
        entries = ((hint, WORKSPACE, 0, 0, key) for key in keys)
        if new := [entry for entry in entries if not self._db.execute(there, entry).fetchone()]:
            self._relink([], new)

    def _has_twin(self, key: str) -> bool:
        query = "SELECT 1 FROM records a JOIN records b USING (id, mission) WHERE a.key = ?1"
        return bool(self._db.execute(f"{query} AND b.key != ?1", (key,)).fetchone())

    def _relink(self, removed: list[Entry], added: list[Entry]) -> None:
        delete = "DELETE FROM links WHERE (rel, target, rank, clock, source) = (?, ?, ?, ?, ?)"
        self._write(delete, removed)
        insert_rows(self._db, "INSERT INTO links", added)
        if removed:
            self._tallies.subtract([entry[:2] for entry in removed])
        self._tallies.update([entry[:2] for entry in added])

    def _write(self, statement: str, rows: Sequence[Sequence[object]]) -> None:
        if rows:  # compiling a statement is a good part of a small write
            self._db.executemany(statement, rows)

    def _events(self, keys: list[str], after: int = 0) -> Groups:
        groups: Groups = {key: [] for key in keys}
        query = "SELECT record, data FROM events WHERE +n > ? AND record IN"
        for key, data in rows_among(self._db, query, keys, after):
            groups[key].append(_decode_event(data))
        return groups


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


def _entries(record: Record) -> list[Entry]:
    place = (record.clock, record.key)
    return [link + place for link in record.all_links()]


def fill_index(index: Index, events: Iterable[Event]) -> None:
    index.make_room()
    index.db.execute("PRAGMA threads = 2")  # for sorting
    work = _FirstFill(index)
    for batch in work.read_back(work.file_all(events)):
        work.fold_in(batch)
    work.finish()


class _FirstFill(_Update):
    def __init__(self, index: Index) -> None:
        super().__init__(index)
        self._merged: list[str] = []
        self._shaken: list[str] = []
        self._gated: list[str] = []
        self._sorted = False
        for name in EVENT_INDEXES | RECORD_INDEXES:
            self._db.execute(f"DROP INDEX {name}")
        self._db.execute("CREATE TEMP TABLE unsorted (rel, target, rank, clock, source)")

    def file_all(self, events: Iterable[Event]) -> dict[str, int]:
        """Store the events. Returns how many each record has, the oldest record first."""
        counts: dict[str, int] = {}

        def rows() -> Iterator[tuple[object, ...]]:
            for event in events:
                counts[event.record] = counts.get(event.record, 0) + 1
                data = msgspec.json.encode(event)
                yield event.record, event.clock, event.id, event.scope, event.kind, data

        self._db.executemany("INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?)", rows())
        for statement in EVENT_INDEXES.values():
            try:
                self._db.execute(statement)
            except sqlite3.IntegrityError:  # two copies of a journal, united, may share an event
                self._db.execute(_WITHOUT_REPEATS)
                self._db.execute(statement)
        self._db.execute(_COUNT_EVENTS)
        return counts

    def finish(self) -> None:
        for statement in RECORD_INDEXES.values():
            self._db.execute(statement)
        self._db.execute("INSERT INTO links SELECT * FROM unsorted ORDER BY 1, 2, 3, 4, 5")
        self._db.execute("DROP TABLE unsorted")
        self._db.execute(
            "INSERT INTO tallies SELECT rel, target, count(*) FROM links GROUP BY 1, 2"
        )
        self._sorted = True
        super()._derive(self._merged, self._shaken, self._gated)
        super().finish()

    def _relink(self, removed: list[Entry], added: list[Entry]) -> None:
        if self._sorted:
            super()._relink(removed, added)
        else:  # each record is folded once, so none has links to lose
            insert_rows(self._db, "INSERT INTO unsorted", added)

    def _derive(self, merged: list[str], shaken: list[str], gated: list[str]) -> None:
        """It has to wait for the tables to be sorted."""
        self._merged += merged
        self._shaken += shaken
        self._gated += gated
