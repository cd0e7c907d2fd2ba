"""The SQLite index: records, links and search, all derived from the journal.

It also keeps two kinds of link that depend on other records, so that asking needs no search.

A record is *held* while something that it, or an ancestor, comes after is unsettled. It is *ready*
when it is wanted, not held, and all of its children are settled.

An invalidation is inherited by all that rests on the invalidated record, however far down. A record
is *suspect* while it has inherited one that it has not cleared. That depends on the records alone,
never on the order in which their events arrived.
"""

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import cache
from itertools import chain
from typing import Any

import msgspec
from msgspec.structs import astuple

from waypost.records import shape_of
from waypost.records.base import READY, RESTS_ON, SUSPECT, Record
from waypost.store.events import Event
from waypost.store.search import SEARCH_SCHEMA, Tier, related_advice, search_rows
from waypost.util.errors import WaypostError

VERSION = 19
"""Raise this when the tables, or a record's links, amounts or search text, change: it rebuilds."""

OLDEST_SQLITE = (3, 35)
"""It brought RETURNING, and ON CONFLICT with no target."""

_USUAL_CACHE_KB, _LARGE_CACHE_KB = 2_000, 128_000
_MOST_PARAMETERS = 500

EVENT_INDEXES = {
    "events_by_record": "CREATE UNIQUE INDEX events_by_record ON events (record, clock, id)",
    "events_by_scope": "CREATE INDEX events_by_scope ON events (scope, kind)",
}
RECORD_INDEXES = {
    "records_by_key": "CREATE UNIQUE INDEX records_by_key ON records (key)",
    "records_by_id": "CREATE INDEX records_by_id ON records (id, mission)",
}

_encode = msgspec.json.encode

Entry = tuple[str, str, int, int, str]
"""A row of the links table: relation, target, rank, clock and source."""

_GATES = """
CREATE TABLE gates (key TEXT PRIMARY KEY, mission TEXT, clock INTEGER, after TEXT, parent TEXT,
    rank INTEGER, wanted INTEGER, settled INTEGER, held INTEGER, listed_rank INTEGER) WITHOUT ROWID;
CREATE INDEX gates_by_parent ON gates (parent, settled) WHERE parent != '';
"""
_CHILDREN = "SELECT key FROM gates WHERE parent = ? AND parent != ''"
_STANDING = """
SELECT mission, clock, after, rank, held, listed_rank,
    (SELECT held FROM gates WHERE key = own.parent),
    wanted AND NOT EXISTS (
        SELECT 1 FROM gates WHERE parent = own.key AND parent != '' AND settled = 0),
    EXISTS (SELECT 1 FROM gates WHERE parent = own.key AND parent != '')
FROM gates own WHERE key = ?
"""

_SUSPECTS = "CREATE TABLE doubts (key TEXT PRIMARY KEY, causes TEXT, listed INTEGER) WITHOUT ROWID;"

_SCHEMA = f"""
CREATE TABLE position (state BLOB);
CREATE TABLE events (n INTEGER PRIMARY KEY, record TEXT, clock INTEGER, id TEXT, scope TEXT,
    kind TEXT, data BLOB);
{";".join(EVENT_INDEXES.values())};
CREATE TABLE records (n INTEGER PRIMARY KEY, key TEXT, kind TEXT, id TEXT, mission TEXT,
    state BLOB);
{";".join(RECORD_INDEXES.values())};
CREATE TABLE links (rel TEXT, target TEXT, rank INTEGER, clock INTEGER, source TEXT,
    PRIMARY KEY (rel, target, rank, clock, source)) WITHOUT ROWID;
CREATE TABLE tallies (rel TEXT, target TEXT, n INTEGER, PRIMARY KEY (rel, target)) WITHOUT ROWID;
CREATE TABLE seen (folder TEXT, name TEXT, mark TEXT, trouble TEXT, incomplete INTEGER,
    PRIMARY KEY (folder, name)) WITHOUT ROWID;
CREATE INDEX seen_troubled ON seen (folder) WHERE trouble != '';
{SEARCH_SCHEMA}
{_GATES}
{_SUSPECTS}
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
        self.db.execute("DELETE FROM links WHERE rel = ?", (hint,))
        self.db.execute("DELETE FROM tallies WHERE rel = ?", (hint,))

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
        query = "SELECT 1 FROM events WHERE record = ? AND clock = ? AND id = ?"
        return bool(self.db.execute(query, (event.record, event.clock, event.id)).fetchone())

    def knows(self, key: str) -> bool:
        return bool(self.db.execute("SELECT 1 FROM records WHERE key = ?", (key,)).fetchone())

    def events_after(self, number: int) -> tuple[int, list[Event]]:
        """Those that were taken in later, and the number of the last."""
        last = self.db.execute("SELECT max(n) FROM events").fetchone()[0]
        return last or 0, self._events("WHERE n > ? ORDER BY n", number)

    def get(self, key: str) -> Record | None:
        found = self._records("FROM records WHERE key = ?", key)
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
        chosen = f"WHERE rel = ? AND target = ? {order} LIMIT ? OFFSET ?"
        clauses = f"FROM links JOIN records ON key = source {chosen}"
        if offset:  # or each skipped link would fetch its record
            clauses = f"FROM (SELECT * FROM links {chosen}) JOIN records ON key = source {order}"
        return self._records(clauses, rel, target, limit or -1, offset)

    def last_keys(self, rel: str, targets: list[str]) -> dict[str, str]:
        last = "SELECT source FROM links WHERE rel = ? AND target = column1"
        last += " ORDER BY rank DESC, clock DESC, source DESC LIMIT 1"
        found: dict[str, str] = {}
        for start in range(0, len(targets), _MOST_PARAMETERS):
            some = targets[start : start + _MOST_PARAMETERS]
            query = f"SELECT column1, ({last}) FROM (VALUES {', '.join(['(?)'] * len(some))})"
            found.update(row for row in self.db.execute(query, (rel, *some)) if row[1])
        return found

    def count(self, rel: str, target: str) -> int:
        query = "SELECT n FROM tallies WHERE rel = ? AND target = ?"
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
        return self._events("WHERE record = ? ORDER BY clock, id", key)

    def all_events(self) -> list[Event]:
        return self._events("ORDER BY n")

    def log(
        self, scopes: list[str] | None, kind: str, limit: int, offset: int
    ) -> tuple[list[Event], int]:
        """Merges the newest of each scope and kind, so that it reads only what it may show."""
        newest: list[int] = []
        total = 0
        reach = offset + limit if limit else -1
        for name, count in self.db.execute("SELECT target, n FROM tallies WHERE rel = 'event'"):
            group = name.split(" ", 1)
            if (scopes is None or group[0] in scopes) and kind in ("", group[1]):
                total += count
                query = "SELECT n FROM events WHERE scope = ? AND kind = ? ORDER BY n DESC LIMIT ?"
                newest += [number for (number,) in self.db.execute(query, (*group, reach))]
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
    db: sqlite3.Connection, query: str, names: Sequence[str], *first: object
) -> Iterator[Any]:
    """The rows of a query that ends in ``IN``, for any number of names."""
    for start in range(0, len(names), _MOST_PARAMETERS):
        some = names[start : start + _MOST_PARAMETERS]
        yield from db.execute(f"{query} ({','.join('?' * len(some))})", (*first, *some))


def insert_rows(db: sqlite3.Connection, statement: str, rows: Sequence[Sequence[object]]) -> None:
    """Many to a statement where there are many, which is quicker than one at a time."""
    if not rows:
        return
    placeholders = f"({','.join('?' * len(rows[0]))})"
    step = max(1, _MOST_PARAMETERS // len(rows[0]))
    whole = len(rows) - len(rows) % step
    if whole:
        parts = ([*chain.from_iterable(rows[n : n + step])] for n in range(0, whole, step))
        db.executemany(f"{statement} VALUES {','.join([placeholders] * step)}", parts)
    db.executemany(f"{statement} VALUES {placeholders}", rows[whole:])


def note_gates(db: sqlite3.Connection, changes: list[tuple[Record | None, Record]]) -> list[str]:
    """Store the gates that changed. Returns the records whose readiness may have with them."""
    rows, affected = [], []
    for before, record in changes:
        old, new = before.gate() if before else None, record.gate()
        if new is None or new == old:
            continue
        gate = (" ".join(new.after), new.parent, new.rank, new.wanted, new.settled)
        rows.append((record.key, record.mission, record.clock, *gate))
        affected += [record.key, new.parent, old.parent if old else ""]
        if new.settled != bool(old and old.settled):
            dependents = "SELECT source FROM links WHERE rel = 'after' AND target = ?"
            affected += [key for (key,) in db.execute(dependents, (record.key,))]
    if rows:
        db.executemany(
            "INSERT INTO gates VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, 0, NULL) ON CONFLICT"
            " DO UPDATE SET after = ?4, parent = ?5, rank = ?6, wanted = ?7, settled = ?8",
            rows,
        )
    return [key for key in affected if key]


def refresh_readiness(db: sqlite3.Connection, keys: list[str]) -> tuple[list[Entry], list[Entry]]:
    """Work out readiness again. Returns the links to remove and those to add."""
    moved: dict[str, tuple[str, int, int | None, int | None]] = {}
    pending = list(dict.fromkeys(keys))[::-1]
    while pending:
        key = pending.pop()
        row = db.execute(_STANDING, (key,)).fetchone()
        if row is None:
            continue
        mission, clock, after, rank, was_held, was_listed, parent_held, is_due, has_children = row
        held = bool(parent_held or (after and not _are_settled(db, after.split())))
        listed = rank if is_due and not held else None
        if (held, listed) != (was_held, was_listed):
            update = "UPDATE gates SET held = ?, listed_rank = ? WHERE key = ?"
            db.execute(update, (held, listed, key))
            moved[key] = (mission, clock, moved[key][2] if key in moved else was_listed, listed)
        if held != was_held and has_children:
            pending += [child for (child,) in db.execute(_CHILDREN, (key,))]
    removed: list[Entry] = []
    added: list[Entry] = []
    for key, (mission, clock, first, last) in moved.items():
        for entries, at in ((removed, first), (added, last)):
            if at is not None:
                entries.append((READY, mission, at, clock, key))
    return removed, added


def _are_settled(db: sqlite3.Connection, keys: list[str]) -> bool:
    query = "SELECT 1 FROM gates WHERE key = ? AND settled"
    return all(db.execute(query, (key,)).fetchone() for key in keys)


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
    db: sqlite3.Connection, keys: list[str], get: Callable[[str], Record | None]
) -> tuple[list[Entry], list[Entry]]:
    """Work out these records and all above them again. Returns the links to remove and to add."""
    dependents = _reach(db, keys)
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
        entry = (SUSPECT, record.mission, 0, record.clock, key)
        deleted = db.execute("DELETE FROM doubts WHERE key = ? RETURNING listed", (key,))
        removed += [entry for (was_listed,) in deleted.fetchall() if was_listed]
        if causes[key]:
            listed = bool(record.uncleared(causes[key]))
            db.execute("INSERT INTO doubts VALUES (?, ?, ?)", (key, " ".join(causes[key]), listed))
            if listed:
                added.append(entry)
    return removed, added


def _reach(db: sqlite3.Connection, keys: list[str]) -> dict[str, list[str]]:
    """These records and all that rests on them, each with what rests on it directly."""
    dependents: dict[str, list[str]] = {}
    pending = list(keys)
    for key in pending:
        if key not in dependents:
            rows = db.execute(
                "SELECT source FROM links WHERE rel = ? AND target = ?", (RESTS_ON, key)
            )
            dependents[key] = [source for (source,) in rows]
            pending += dependents[key]
    return dependents
