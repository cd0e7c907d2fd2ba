"""The SQLite index: records, links and search, all derived from the journal.

Long keys are slow to compare and scatter the writes, so most rows refer to a number in their place.
A record is numbered when its first event arrives. The links with one relation and target are a
*list*, which has a number and a size. A sum of amounts is a list that has only a size.

It also keeps two kinds of link that depend on other records, so that asking needs no search.

A record is *held* while something that it, or an ancestor, comes after is unsettled. It is *ready*
when it is wanted, not held, and all of its children are settled.

An invalidation is inherited by all that rests on the invalidated record, however far down. A record
is *suspect* while it has inherited one that it has not cleared. That depends on the records alone,
never on the order in which their events arrived.
"""

import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import cache
from itertools import chain
from operator import itemgetter
from typing import Any

import msgspec
from msgspec.structs import astuple

from waypost.records import shape_of
from waypost.records.base import READY, RESTS_ON, SUSPECT, WORKSPACE, Gate, Record
from waypost.store.events import Event
from waypost.store.search import SEARCH_SCHEMA, Tier, related_advice, search_rows
from waypost.util.errors import WaypostError

VERSION = 20
"""Raise this when the tables, or a record's links, amounts or search text, change: it rebuilds."""

OLDEST_SQLITE = (3, 35)
"""It brought RETURNING, and ON CONFLICT with no target."""

_USUAL_CACHE_KB, _LARGE_CACHE_KB = 2_000, 128_000
_MOST_PARAMETERS = 500

_encode = msgspec.json.encode

LOG = "event"
"""The relation of the lists that events are in. Their targets are a scope, a space and a kind."""

Entry = tuple[int, int, int, str]
"""A row of the links table: list, rank, clock and source."""

_NUMBER_OF_KEY = "(SELECT record FROM keys WHERE key = ?)"
_NUMBER_OF_LIST = "(SELECT list FROM lists WHERE rel = ? AND target = ?)"

_SCHEMA = f"""
CREATE TABLE position (state BLOB);
CREATE TABLE keys (key TEXT PRIMARY KEY, record INTEGER) WITHOUT ROWID;
CREATE TABLE events (n INTEGER PRIMARY KEY, record INTEGER, clock INTEGER, id TEXT, list INTEGER,
    data BLOB);
CREATE UNIQUE INDEX events_by_record ON events (record, clock, id);
CREATE INDEX events_by_list ON events (list);
CREATE TABLE records (n INTEGER PRIMARY KEY, key TEXT, kind TEXT, id TEXT, mission TEXT,
    state BLOB);
CREATE INDEX records_by_id ON records (id, mission);
CREATE TABLE lists (list INTEGER PRIMARY KEY, rel TEXT, target TEXT, size INTEGER);
CREATE UNIQUE INDEX lists_by_name ON lists (rel, target);
CREATE TABLE links (list INTEGER, rank INTEGER, clock INTEGER, source TEXT,
    PRIMARY KEY (list, rank, clock, source)) WITHOUT ROWID;
CREATE TABLE holds (key TEXT PRIMARY KEY, held INTEGER, children INTEGER, unsettled INTEGER)
    WITHOUT ROWID;
CREATE TABLE doubts (key TEXT PRIMARY KEY, causes TEXT, listed INTEGER) WITHOUT ROWID;
CREATE TABLE seen (folder TEXT, name TEXT, mark TEXT, trouble TEXT, incomplete INTEGER,
    PRIMARY KEY (folder, name)) WITHOUT ROWID;
CREATE INDEX seen_troubled ON seen (folder) WHERE trouble != '';
{SEARCH_SCHEMA}
"""


class Position(msgspec.Struct):
    """How far into the journal the index has read, and what it met on the way."""

    version: int = VERSION
    offset: int = 0
    opening: bytes = b""
    ending: bytes = b""
    modified: int = 0
    """The journal's time stamp. A new one without new lines means that something else wrote."""
    seq: int = 0
    clock: int = 0
    epoch: int = 0
    faults: int = 0


class Seen(msgspec.Struct):
    """A shared file as it was when it was last read. The folder itself has the empty name."""

    mark: str
    trouble: str = ""
    incomplete: bool = False


def require_sqlite() -> None:
    """An unfit SQLite would be taken for a damaged index, which no rebuilding mends."""
    if sqlite3.sqlite_version_info < OLDEST_SQLITE:
        fault = "is too old"
    elif not _has_fts5():
        fault = "was built without FTS5"
    else:
        return
    raise WaypostError(
        "sqlite_unfit",
        f"This Python's SQLite, {sqlite3.sqlite_version}, {fault}. "
        f"Waypost needs SQLite {OLDEST_SQLITE[0]}.{OLDEST_SQLITE[1]} or later, with FTS5.",
        "Install Waypost with a Python that brings its own SQLite, such as uv's or conda-forge's.",
    )


@cache
def _has_fts5() -> bool:
    with closing(sqlite3.connect(":memory:")) as db:
        try:
            db.execute("SELECT fts5_source_id()")
        except sqlite3.OperationalError:
            return False
    return True


class Index:
    def __init__(self, target: str, create: bool = False) -> None:
        require_sqlite()
        self.db = sqlite3.connect(target, uri=True, isolation_level=None, timeout=30)
        self._has_room = False
        try:
            # The journal is what is durable, so a commit here need not wait for the disk.
            self.db.execute("PRAGMA synchronous = NORMAL")
            # A checkpoint must, on macOS too, or a power cut could leave old pages among new ones.
            self.db.execute("PRAGMA fullfsync = ON")
            if create:  # SQLite's log would have each page written twice
                self.db.executescript(f"PRAGMA journal_mode = MEMORY; BEGIN; {_SCHEMA}")
        except sqlite3.Error:
            self.db.close()
            raise

    def position(self) -> Position:
        row = self.db.execute("SELECT state FROM position").fetchone()
        return msgspec.json.decode(row[0] if row else b"", type=Position)

    def put_in_use(self, position: Position) -> None:
        """A new index gets its position last, so that half of one is never believed."""
        self.db.commit()
        self.db.execute("PRAGMA journal_mode = WAL")
        self.db.execute("INSERT INTO position VALUES (?)", (_encode(position),))
        self._give_room_back()

    def commit(self, position: Position) -> None:
        self.db.execute("UPDATE position SET state = ?", (_encode(position),))
        self.db.commit()
        self._give_room_back()

    def _give_room_back(self) -> None:
        if self._has_room:
            self._has_room = False
            self.db.execute(f"PRAGMA cache_size = -{_USUAL_CACHE_KB}")

    def begin(self) -> None:
        if not self.db.in_transaction:
            self.db.execute("BEGIN IMMEDIATE")

    def make_room(self) -> None:
        """Keep more pages in memory until the commit, since a large write is scattered."""
        self._has_room = True
        self.db.execute(f"PRAGMA cache_size = -{_LARGE_CACHE_KB}")

    def dismiss(self, hint: str) -> None:
        self.db.execute(f"DELETE FROM links WHERE list = {_NUMBER_OF_LIST}", (hint, WORKSPACE))
        self.db.execute("UPDATE lists SET size = 0 WHERE rel = ?", (hint,))

    def seen(self, folder: str, only_notable: bool = False) -> dict[str, Seen]:
        """The notable ones are the folder itself and the files with trouble."""
        query = "SELECT name, mark, trouble, incomplete FROM seen {} WHERE folder = ?1 {}"
        itself = query.format("", "AND name = ''")
        troubled = query.format("INDEXED BY seen_troubled", "AND trouble != ''")
        query = f"{itself} UNION ALL {troubled}" if only_notable else query.format("", "")
        return {row[0]: Seen(*row[1:]) for row in self.db.execute(query, (folder,))}

    def note_seen(self, folder: str, noted: dict[str, Seen]) -> None:
        known = self.seen(folder)
        gone = [(folder, name) for name in known.keys() - noted.keys()]
        new = [(folder, n, *astuple(seen)) for n, seen in noted.items() if known.get(n) != seen]
        if gone or new:
            with self.db:
                self.db.execute("BEGIN IMMEDIATE")
                self.db.executemany("DELETE FROM seen WHERE folder = ? AND name = ?", gone)
                self.db.executemany("REPLACE INTO seen VALUES (?, ?, ?, ?, ?)", new)

    def has(self, event: Event) -> bool:
        query = f"SELECT 1 FROM events WHERE record = {_NUMBER_OF_KEY} AND clock = ? AND id = ?"
        return bool(self.db.execute(query, (event.record, event.clock, event.id)).fetchone())

    def knows(self, key: str) -> bool:
        query = f"SELECT 1 FROM records WHERE n = {_NUMBER_OF_KEY}"
        return bool(self.db.execute(query, (key,)).fetchone())

    def events_after(self, number: int) -> tuple[int, list[Event]]:
        """Those that were taken in later, and the number of the last."""
        last = self.db.execute("SELECT max(n) FROM events").fetchone()[0]
        return last or 0, self._events("WHERE n > ? ORDER BY n", number)

    def get(self, key: str) -> Record | None:
        found = self._records(f"FROM records WHERE n = {_NUMBER_OF_KEY}", key)
        return found[0] if found else None

    def named(self, name: str, mission: str | None, kind: str, prefix: bool) -> list[Record]:
        name, _, key = name.partition("~")
        return self._records(
            "FROM records WHERE id BETWEEN ?1 AND ?2 AND (?3 IS NULL OR mission = ?3)"
            " AND ?4 IN ('', kind) AND substr(key, 1, length(?5)) = ?5 ORDER BY id LIMIT 10",
            *(name, name + ("\U0010ffff" if prefix else ""), mission, kind, key),
        )

    def ids_in_use(self, names: Sequence[str], mission: str) -> set[str]:
        query = "SELECT id FROM records WHERE mission = ? AND id IN"
        return {name for (name,) in rows_among(self.db, query, names, mission)}

    def linked(self, rel: str, target: str, limit: int, offset: int, last: bool) -> list[Record]:
        way = "DESC" if last else "ASC"
        order = f"ORDER BY rank {way}, clock {way}, source {way}"
        chosen = f"WHERE list = {_NUMBER_OF_LIST} {order} LIMIT ? OFFSET ?"
        joined = "JOIN keys ON keys.key = source JOIN records ON n = record"
        clauses = f"FROM links {joined} {chosen}"
        if offset:  # or each skipped link would fetch its record
            clauses = f"FROM (SELECT * FROM links {chosen}) {joined} {order}"
        return self._records(clauses, rel, target, limit or -1, offset)

    def last_keys(self, rel: str, targets: list[str]) -> dict[str, str]:
        last = "SELECT source FROM lists JOIN links USING (list) WHERE rel = ? AND target = column1"
        last += " ORDER BY rank DESC, clock DESC, source DESC LIMIT 1"
        found: dict[str, str] = {}
        for start in range(0, len(targets), _MOST_PARAMETERS):
            some = targets[start : start + _MOST_PARAMETERS]
            query = f"SELECT column1, ({last}) FROM (VALUES {', '.join(['(?)'] * len(some))})"
            found.update(row for row in self.db.execute(query, (rel, *some)) if row[1])
        return found

    def count(self, rel: str, target: str) -> int:
        query = "SELECT size FROM lists WHERE rel = ? AND target = ?"
        row = self.db.execute(query, (rel, target)).fetchone()
        return int(row[0]) if row else 0

    def search(
        self, query: str, kinds: Sequence[str], limit: int
    ) -> tuple[list[tuple[Tier, Record]], int]:
        hits, total = search_rows(self.db, query, kinds, limit)
        return [(tier, self._numbered(number)) for tier, number in hits], total

    def advice(self, title: str, more: str, limit: int) -> list[Record]:
        if not self.db.execute("SELECT 1 FROM advice_docsize LIMIT 1").fetchone():
            return []

        return list(map(self._numbered, related_advice(self.db, title, more, limit)))

    def _numbered(self, number: int) -> Record:
        return self._records("FROM records WHERE n = ?", number)[0]

    def history(self, key: str) -> list[Event]:
        return self._events(f"WHERE record = {_NUMBER_OF_KEY} ORDER BY clock, id", key)

    def all_events(self) -> list[Event]:
        return self._events("ORDER BY n")

    def log(
        self, scopes: list[str] | None, kind: str, limit: int, offset: int
    ) -> tuple[list[Event], int]:
        """Merges the newest of each scope and kind, so that it reads only what it may show."""
        newest: list[int] = []
        total = 0
        reach = offset + limit if limit else -1
        groups = self.db.execute("SELECT list, target, size FROM lists WHERE rel = ?", (LOG,))
        for group, name, count in groups:
            its_scope, its_kind = name.split(" ", 1)
            if (scopes is None or its_scope in scopes) and kind in ("", its_kind):
                total += count
                query = "SELECT n FROM events WHERE list = ? ORDER BY n DESC LIMIT ?"
                newest += [number for (number,) in self.db.execute(query, (group, reach))]
        page = sorted(newest, reverse=True)[offset:][: limit or None]
        return [event for number in page for event in self._events("WHERE n = ?", number)], total

    def _records(self, clauses: str, *values: object) -> list[Record]:
        return [
            decode_record(*row) for row in self.db.execute(f"SELECT kind, state {clauses}", values)
        ]

    def _events(self, clauses: str, *values: object) -> list[Event]:
        rows = self.db.execute(f"SELECT data FROM events {clauses}", values)
        return [msgspec.json.decode(data, type=Event) for (data,) in rows]


def decode_record(kind: str, state: bytes) -> Record:
    return msgspec.json.decode(state, type=shape_of(kind))


def rows_among(
    db: sqlite3.Connection, query: str, names: Sequence[object], *first: object
) -> Iterator[Any]:
    """The rows of a query that ends in ``IN``, for any number of names."""
    for start in range(0, len(names), _MOST_PARAMETERS):
        some = names[start : start + _MOST_PARAMETERS]
        yield from db.execute(f"{query} ({','.join('?' * len(some))})", (*first, *some))


def insert_rows(
    db: sqlite3.Connection, statement: str, rows: Sequence[Sequence[object]], ending: str = ""
) -> None:
    """Many to a statement where there are many, which is quicker than one at a time.

    Say ``OR FAIL``, or SQLite copies each page that a statement changes, to be able to undo it.
    """
    if not rows:
        return
    placeholders = f"({','.join('?' * len(rows[0]))})"
    step = max(1, _MOST_PARAMETERS // len(rows[0]))
    whole = len(rows) - len(rows) % step
    if whole:
        parts = ([*chain.from_iterable(rows[n : n + step])] for n in range(0, whole, step))
        db.executemany(f"{statement} VALUES {','.join([placeholders] * step)} {ending}", parts)
    db.executemany(f"{statement} VALUES {placeholders} {ending}", rows[whole:])


def as_blob(value: object) -> bytearray:
    """Its JSON. For ``bytes``, the sqlite3 module would first look for an adapter, each time."""
    return bytearray(_encode(value))


class Change(msgspec.Struct):
    number: int
    old: Record | None
    new: Record


class Lists(dict[tuple[str, str], int]):
    """During one update: the number of the list for any relation and target, and its links."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db, self._cursor = db, db.cursor()
        self._last_stored: int = db.execute("SELECT max(list) FROM lists").fetchone()[0] or 0
        self._last = self._last_stored
        self.growth: Counter[int] = Counter()
        """By how much the size of each list has changed."""

    def __missing__(self, name: tuple[str, str]) -> int:
        number = self._stored(name)
        if not number:
            number = self._last = self._last + 1
        self[name] = number
        return number

    def _stored(self, name: tuple[str, str]) -> int | None:
        if not self._last_stored:
            return None
        query = "SELECT list FROM lists WHERE rel = ? AND target = ?"
        row = self._cursor.execute(query, name).fetchone()
        return row[0] if row else None

    def sources(self, rel: str, target: str) -> list[str]:
        number = self.get((rel, target)) or self._stored((rel, target))
        query = "SELECT source FROM links WHERE list = ?"
        return [source for (source,) in self._db.execute(query, (number,))] if number else []

    def has(self, entry: Entry) -> bool:
        query = "SELECT 1 FROM links WHERE (list, rank, clock, source) = (?, ?, ?, ?)"
        return bool(self._db.execute(query, entry).fetchone())

    def relink(self, removed: list[Entry], added: list[Entry]) -> None:
        if removed:  # compiling a statement is a good part of a small write
            delete = "DELETE FROM links WHERE (list, rank, clock, source) = (?, ?, ?, ?)"
            self._db.executemany(delete, removed)
            self.growth.subtract(map(itemgetter(0), removed))
        # In order of list, each row goes into the page that the one before it did.
        insert_rows(self._db, "INSERT OR FAIL INTO links", sorted(added, key=itemgetter(0)))
        self.growth.update(map(itemgetter(0), added))

    def save(self) -> None:
        rows = [
            (number, rel, target, growth)
            for (rel, target), number in self.items()
            if (growth := self.growth[number]) or number > self._last_stored
        ]
        ending = "ON CONFLICT (list) DO UPDATE SET size = size + excluded.size"
        insert_rows(self._db, "INSERT OR FAIL INTO lists", rows, ending)


class _Standing(msgspec.Struct):
    """Where a record stands in the order of work. A parent that has not arrived has no gate."""

    gate: Gate | None = None
    mission: str = ""
    clock: int = 0
    # The rest is its row of the holds table. Most records have only zeros, and so no row.
    held: int = 0
    children: int = 0
    unsettled: int = 0
    """How many of the children are."""
    has_row: bool = False


class Readiness(dict[str, _Standing]):
    """During one update: the standing of any key. Each is read once and written once."""

    def __init__(self, index: Index, lists: Lists) -> None:
        self._index, self._lists = index, lists
        self._listed: dict[str, Entry | None] = {}
        """For each key whose standing has changed, its link to the ready list from before."""
        self._turned: list[str] = []
        """The records that became settled, or ceased to be."""

    def __missing__(self, key: str) -> _Standing:
        self._load({key: self._index.get(key)})
        return self[key]

    def _load(self, records: dict[str, Record | None]) -> None:
        for key, record in records.items():
            self[key] = (
                _Standing(record.gate(), record.mission, record.clock) if record else _Standing()
            )
        query = "SELECT key, held, children, unsettled FROM holds WHERE key IN"
        for key, *row in rows_among(self._index.db, query, list(records)):
            own = self[key]
            own.has_row, (own.held, own.children, own.unsettled) = True, row

    def _changing(self, key: str) -> _Standing:
        own = self[key]
        if key not in self._listed:
            self._listed[key] = self._link(key, own)
        return own

    def _link(self, key: str, own: _Standing) -> Entry | None:
        if own.held or own.unsettled or not (own.gate and own.gate.wanted):
            return None
        return self._lists[READY, own.mission], own.gate.rank, own.clock, key

    def note(self, changes: list[Change]) -> None:
        gates = [(change, gate) for change in changes if (gate := _changed_gate(change))]
        self._load({c.new.key: c.old for c, _ in gates if c.new.key not in self})
        for change, gate in gates:
            record = change.new
            own = self._changing(record.key)
            old, own.gate, own.mission, own.clock = own.gate, gate, record.mission, record.clock
            if gate.settled != (old is not None and old.settled):
                self._turned.append(record.key)
            if old and old.parent:
                self._count_child(old, -1)
            if gate.parent:
                self._count_child(gate, 1)

    def _count_child(self, gate: Gate, change: int) -> None:
        parent = self._changing(gate.parent)
        parent.children += change
        parent.unsettled += 0 if gate.settled else change

    def save(self) -> None:
        """Work out readiness again, once every record and its links are stored."""
        waiting = (key for turned in self._turned for key in self._lists.sources("after", turned))
        self._pass_on_holds([*self._listed, *waiting])
        removed, added, rows = [], [], []
        for key, before in self._listed.items():
            own = self[key]
            if (now := self._link(key, own)) != before:
                if before:
                    removed.append(before)
                if now:
                    added.append(now)
            if own.held or own.children:
                rows.append((key, own.held, own.children, own.unsettled))
            elif own.has_row:
                self._index.db.execute("DELETE FROM holds WHERE key = ?", (key,))
        self._lists.relink(removed, added)
        insert_rows(self._index.db, "REPLACE INTO holds", rows)

    def _pass_on_holds(self, keys: list[str]) -> None:
        """Depth first, which comes to an end even in a cycle of parents that a merge has made."""
        pending = keys[::-1]
        while pending:
            own = self[key := pending.pop()]
            if own.gate and (held := self._is_held(own.gate)) != own.held:
                self._changing(key).held = int(held)
                pending += self._lists.sources("parent", key) if own.children else ()

    def _is_held(self, gate: Gate) -> bool:
        for key in gate.after:
            if not ((earlier := self[key].gate) and earlier.settled):
                return True
        return bool(gate.parent and self[gate.parent].held)


def _changed_gate(change: Change) -> Gate | None:
    old, new, gate = change.old, change.new, change.new.gate()
    is_same = old and (old.gate(), old.mission, old.clock) == (gate, new.mission, new.clock)
    return None if is_same else gate


def affects_suspects(old: Record | None, new: Record) -> bool:
    return (old and _support(old)) != _support(new)


def _support(record: Record) -> object:
    if record.rests_on or record.falls:
        return record.rests_on, record.falls, record.cleared, record.can_be_suspect()
    return None


def inherited_invalidations(db: sqlite3.Connection, key: str) -> set[str]:
    row = db.execute("SELECT causes FROM doubts WHERE key = ?", (key,)).fetchone()
    return set(row[0].split()) if row else set()


def refresh_suspects(
    db: sqlite3.Connection, lists: Lists, keys: list[str], get: Callable[[str], Record | None]
) -> None:
    """Work out these records and all above them again."""
    dependents = _reach(lists, keys)
    records = {key: record for key in dependents if (record := get(key))}
    causes: dict[str, set[str]] = {key: set() for key in dependents}
    for key, record in records.items():
        for basis in record.rests_on:
            if below := records.get(basis) or get(basis):
                causes[key] |= below.invalidation_ids()
            if basis not in dependents:
                causes[key] |= inherited_invalidations(db, basis)
    pending = [key for key in reversed(causes) if causes[key]]
    while pending:
        key = pending.pop()
        for dependent in dependents[key]:
            if not causes[key] <= causes[dependent]:
                causes[dependent] |= causes[key]
                pending.append(dependent)
    removed: list[Entry] = []
    added: list[Entry] = []
    for key, record in records.items():
        entry = (lists[SUSPECT, record.mission], 0, record.clock, key)
        deleted = db.execute("DELETE FROM doubts WHERE key = ? RETURNING listed", (key,))
        removed += [entry for (was_listed,) in deleted.fetchall() if was_listed]
        if causes[key]:
            listed = bool(record.uncleared(causes[key]))
            row = (key, " ".join(sorted(causes[key])), listed)
            db.execute("INSERT INTO doubts VALUES (?, ?, ?)", row)
            if listed:
                added.append(entry)
    lists.relink(removed, added)


def _reach(lists: Lists, keys: list[str]) -> dict[str, list[str]]:
    """These records and all that rests on them, each with what rests on it directly."""
    dependents: dict[str, list[str]] = {}
    pending = list(keys)
    for key in pending:
        if key not in dependents:
            dependents[key] = lists.sources(RESTS_ON, key)
            pending += dependents[key]
    return dependents
