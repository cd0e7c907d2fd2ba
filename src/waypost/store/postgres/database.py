"""One workspace's rows in the database: the tables, the lock, and what a lost connection means.

A round trip costs most, so one may carry several statements.
"""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeVar

import msgspec
from msgspec import Struct

from waypost.store import erasures, journal
from waypost.store.index import Position
from waypost.store.journal import Entry, Transaction
from waypost.store.paths import DATABASE_URL
from waypost.store.postgres.connection import Binding, Connection, note_outage
from waypost.util.errors import WaypostError
from waypost.util.text import digest_of

if TYPE_CHECKING:
    import psycopg

    Cursor = psycopg.Cursor[Any]

T = TypeVar("T")

_LINES_PER_SECOND = 1_000
"""A union is given at least this long under the lock."""

LAYOUT = 1
"""The version of these tables."""
PAGE = 2_000
SILENCE_SECONDS = 15.0
"""The server ends the session of a client that holds the lock and says nothing for so long."""

_SCHEMA = """
CREATE TABLE waypost_workspaces (
    key text PRIMARY KEY, name text UNIQUE NOT NULL, homes text[] NOT NULL,
    root_commit text NOT NULL, layout integer NOT NULL);
CREATE TABLE waypost_journal (
    workspace text REFERENCES waypost_workspaces ON DELETE CASCADE, seq bigint,
    seal bytea NOT NULL, line bytea NOT NULL, PRIMARY KEY (workspace, seq));
CREATE TABLE waypost_beats (
    workspace text REFERENCES waypost_workspaces ON DELETE CASCADE, name text,
    at double precision NOT NULL, PRIMARY KEY (workspace, name));
"""
# At this level each statement sees all that the lock's last holder wrote.
_BEGIN = """
BEGIN ISOLATION LEVEL READ COMMITTED;
SET LOCAL synchronous_commit = on;
SET LOCAL lock_timeout = '120s';
SET LOCAL idle_in_transaction_session_timeout = %(silence)s;
SET LOCAL tcp_user_timeout = %(silence)s;
"""
# Unlike FOR UPDATE, this lets a beat's foreign key through.
_LOCK = f"{_BEGIN} SELECT FROM waypost_workspaces WHERE key = %(key)s FOR NO KEY UPDATE;"
_NEWS = f"""
SELECT layout, extract(epoch FROM clock_timestamp())::float8,
    (SELECT seal FROM waypost_journal WHERE workspace = %(key)s ORDER BY seq LIMIT 1),
    (SELECT seal FROM waypost_journal WHERE workspace = %(key)s AND seq = %(seq)s),
    ARRAY(SELECT line FROM waypost_journal WHERE workspace = %(key)s AND seq > %(seq)s
        ORDER BY seq LIMIT {PAGE})
FROM waypost_workspaces WHERE key = %(key)s
"""


class News(Struct):
    """How a workspace's journal stood at one moment, to one who has read it up to some line."""

    layout: int
    now: float
    opening: bytes | None
    ending: bytes | None
    """The seal of that line."""
    lines: list[bytes]
    """A page of those after it."""
    received: float


class Union(NamedTuple):
    lines: dict[int, bytes]
    added: int = 0
    """How many transactions only the replica had."""
    outlived: Literal["", "replica", "database"] = ""
    """The side whose epoch is over."""


class Database:
    def __init__(self, url: str, retry_seconds: Callable[[], float]) -> None:
        self.link = Connection(url)
        self.link.on_loss = lambda: note_outage(url)
        self.skew = 0.0
        """How far the database's clock is ahead of this machine's."""
        self._retry_seconds = retry_seconds
        self._thread = threading.get_ident()
        self._spoke = 0.0
        self._side = Connection(url)
        self._side_turn = threading.Lock()

    def run(self, work: "Callable[[Cursor], T]") -> T:
        answer = self.link.run(work, self._retry_seconds())
        self._spoke = time.monotonic()
        return answer

    def news(self, bound: Binding, seq: int, lock: bool = False) -> News:
        return self.run(lambda cursor: self._news(cursor, bound, seq, lock))

    def _news(
        self, cursor: "Cursor", bound: Binding, seq: int, lock: bool, more: float = 0
    ) -> News:
        news = _read_news(cursor, bound.key, seq, lock and not self.link.in_transaction, more)
        self.link.in_transaction |= lock
        if news is None:
            raise WaypostError(
                "workspace_missing",
                f"This clone's workspace, {bound.name}, is not in the database {self.link.where}.",
                f"Check {DATABASE_URL}. To put this clone's copy there: waypost store connect",
            )
        if news.layout > LAYOUT:
            message = f"A later release of Waypost keeps the workspace {bound.name}."
            raise WaypostError("later_release", message, "Upgrade Waypost here.")
        if len(news.lines) < PAGE:  # a long answer was long on its way
            self.skew = news.now - news.received
        return news

    def show_progress(self) -> None:
        """Keep the lock through a long transaction. One that hangs does not come here."""
        is_due = time.monotonic() - self._spoke > SILENCE_SECONDS / 5
        if is_due and self.link.in_transaction and threading.get_ident() == self._thread:
            self.run(lambda cursor: cursor.execute("SELECT"))

    def unlock(self) -> None:
        if self.link.in_transaction:
            self.link.in_transaction = False
            with suppress(WaypostError):  # the lock has gone with the connection
                self.link.run(lambda cursor: cursor.execute("ROLLBACK"), 0)

    def commit(self, bound: Binding, known: Position, line: bytes) -> None:
        """Add the line that was decided on after reading up to ``known``: once, or not at all."""
        sent = False

        def attempt(cursor: "Cursor") -> None:
            nonlocal sent
            if not self.link.in_transaction:
                # Once the lock is ours again, an earlier attempt has ended one way or the other.
                news = self._news(cursor, bound, known.seq, lock=True)
                ours = journal.decode(line)
                if sent and ours and _has_transaction(cursor, bound.key, ours.tx, ours.seq):
                    return
                sent = False
                if news.lines or not continues(news, known):
                    message = "The connection to the database was lost, and others wrote meanwhile."
                    raise WaypostError("database_interrupted", message, "Run the command again.")
            sent = True
            commit_line(cursor, bound.key, known.seq + 1, line)
            self.link.in_transaction = False

        try:
            self.run(attempt)
        except WaypostError as error:
            if not sent:
                raise
            raise WaypostError(
                "outcome_unknown",
                f"It is not known whether this was recorded. {error.message}",
                "When the database is back, look before you repeat it: waypost log",
            ) from None

    def unite(
        self,
        bound: Binding,
        replica: list[bytes],
        accept_loss: bool,
        keep: Callable[[list[bytes]], object],
    ) -> Union:
        """Give the database what it lacks. If its epoch is over, ``keep`` gets its lines first."""

        def attempt(cursor: "Cursor") -> Union:
            stored = all_lines(cursor, bound.key)
            union = unite_journals(stored, replica, accept_loss)
            if union.lines == stored:  # the usual case, for which nobody has to wait
                return union
            self._news(cursor, bound, 0, True, (len(stored) + len(replica)) / _LINES_PER_SECOND)
            if (latest := all_lines(cursor, bound.key)) != stored:
                union = unite_journals(latest, replica, accept_loss)
            if union.outlived == "database":
                keep(list(latest.values()))
            commit_journal(cursor, bound.key, latest, union.lines)
            self.link.in_transaction = False
            return union

        self.unlock()
        return self.run(attempt)

    def beat(self, bound: Binding, name: str, at: float) -> None:
        """Any thread may call this. A beat that is missed is not worth waiting for."""
        # In a transaction it would be rolled back with it.
        is_free = threading.get_ident() == self._thread and not self.link.in_transaction
        with suppress(WaypostError), self._side_turn:
            link = self.link if is_free else self._side
            link.run(lambda cursor: _write_beat(cursor, bound.key, name, at), 0)

    def close(self) -> None:
        self.link.close()
        with self._side_turn:
            self._side.close()


def continues(news: News, known: Position) -> bool:
    """Whether the database's journal begins with the replica."""
    return (news.opening, news.ending) == (known.opening, known.ending)


class Listed(Struct):
    key: str
    name: str
    homes: list[str]
    """Digests of the places that its repository is cloned from."""
    root_commit: str


def _last_row(cursor: "Cursor", statements: str, values: dict[str, object]) -> Any:
    cursor.execute(statements, values)
    while cursor.nextset():
        pass
    return cursor.fetchone()


def _exist(cursor: "Cursor") -> bool:
    return bool(_last_row(cursor, "SELECT to_regclass('waypost_workspaces')", {})[0])


def find_workspaces(cursor: "Cursor", name: str, homes: list[str]) -> list[Listed]:
    """The workspace of this name or, given none, those that have one of these homes."""
    if not _exist(cursor):
        return []
    test, value = ("name = %s", name) if name else ("homes && %s::text[]", homes)
    query = f"SELECT key, name, homes, root_commit FROM waypost_workspaces WHERE {test} ORDER BY 2"
    return [Listed(*row) for row in cursor.execute(query, [value])]


def create_workspace(cursor: "Cursor", new: Listed, first_line: bytes) -> None:
    """Nothing happens if the name or the key is taken."""
    turn = "SELECT pg_advisory_xact_lock(hashtext('waypost_workspaces'))"
    cursor.execute(_BEGIN + turn, {"silence": int(SILENCE_SECONDS * 1000)})
    if not _exist(cursor):
        cursor.execute(_SCHEMA)
    cursor.execute(
        "INSERT INTO waypost_workspaces VALUES (%s, %s, %s, %s, %s) ON CONFLICT DO NOTHING",
        [new.key, new.name, new.homes, new.root_commit, LAYOUT],
    )
    if cursor.rowcount:
        commit_line(cursor, new.key, 1, first_line)
    else:
        cursor.execute("ROLLBACK")


def _read_news(
    cursor: "Cursor", key: str, seq: int, lock: bool, more_seconds: float = 0
) -> News | None:
    """None if there is no such workspace. With ``lock``, a transaction is left open."""
    from psycopg.errors import UndefinedTable

    values = {"key": key, "seq": seq, "silence": int((SILENCE_SECONDS + more_seconds) * 1000)}
    try:
        row = _last_row(cursor, (_LOCK if lock else "") + _NEWS, values)
    except UndefinedTable:
        return None
    return News(row[0], row[1], row[2], row[3], row[4], time.time()) if row else None


def commit_line(cursor: "Cursor", key: str, seq: int, line: bytes) -> None:
    insert = "INSERT INTO waypost_journal VALUES (%s, %s, %s, %s); COMMIT"
    cursor.execute(insert, [key, seq, journal.ending_of(line), line])


def _has_transaction(cursor: "Cursor", key: str, tx: str, seq: int) -> bool:
    """Whether a transaction is there, at the place it was meant for or moved on by a union."""
    query = """SELECT FROM waypost_journal WHERE workspace = %s AND seq >= %s
        AND position(%s IN substring(line FOR 100)) > 0"""
    return bool(cursor.execute(query, [key, seq, f'"tx":"{tx}"'.encode()]).rowcount)


def all_lines(cursor: "Cursor", key: str) -> dict[int, bytes]:
    query = "SELECT seq, line FROM waypost_journal WHERE workspace = %s ORDER BY seq"
    return dict(cursor.execute(query, [key]))


def commit_journal(
    cursor: "Cursor", key: str, old: dict[int, bytes], new: dict[int, bytes]
) -> None:
    """Touches only the rows that differ."""
    outdated = [seq for seq, line in old.items() if new.get(seq) != line]
    delete = "DELETE FROM waypost_journal WHERE workspace = %s AND seq = ANY(%s::bigint[])"
    cursor.execute(delete, [key, outdated])
    with cursor.copy("COPY waypost_journal FROM STDIN") as copy:
        for seq, line in new.items():
            if old.get(seq) != line:
                copy.write_row((key, seq, journal.ending_of(line), line))
    cursor.execute("COMMIT")


def _write_beat(cursor: "Cursor", key: str, name: str, at: float) -> None:
    upsert = """INSERT INTO waypost_beats VALUES (%s, %s, %s)
        ON CONFLICT (workspace, name) DO UPDATE SET at = excluded.at"""
    cursor.execute(upsert, [key, digest_of(name), at])


def read_beat(cursor: "Cursor", key: str, name: str) -> float:
    query = "SELECT at FROM waypost_beats WHERE workspace = %s AND name = %s"
    row = cursor.execute(query, [key, digest_of(name)]).fetchone()
    return float(row[0]) if row else 0.0


def unite_journals(stored: dict[int, bytes], replica: list[bytes], accept_loss: bool) -> Union:
    """The database's lines keep their places, so that other replicas stay prefixes of it."""
    theirs = {seq: journal.decode(line) or line for seq, line in stored.items()}
    mine = [found for found in map(journal.decode, replica) if found]
    whole = journal.whole(theirs.values())
    if whole and _epoch(whole) > _epoch(mine):
        return Union(stored, outlived="replica" if mine else "")
    if _epoch(mine) > _epoch(whole):
        return Union(_encoded(_renumbered(mine)), outlived="database" if whole else "")
    known = {transaction.tx for transaction in whole}
    events = {event.id for transaction in whole for event in transaction.events}
    last, added = max(theirs, default=0), 0
    # If the replica is only ahead, as at the first connect, nothing happened side by side.
    diverged = not known <= {transaction.tx for transaction in mine}
    for transaction in mine:
        # The same events come under another id from git, or from an index that gave them back.
        if transaction.tx in known or events.issuperset(e.id for e in transaction.events):
            continue
        known.add(transaction.tx)
        added += 1
        if transaction.seq > last or isinstance(theirs.get(transaction.seq), Transaction):
            transaction.seq = last = last + 1
            transaction.redactions = 0
            if diverged:
                _mark_merged(transaction)
        theirs[transaction.seq] = transaction  # else it fills a gap, or replaces a damaged row
    if accept_loss:
        theirs = _renumbered(journal.whole(theirs[seq] for seq in sorted(theirs)))
    return Union(_encoded(theirs), added)


def _mark_merged(transaction: Transaction) -> None:
    """So that ``status`` looks among its events for clashes, twin ids and cycles."""
    transaction.events = [
        msgspec.structs.replace(event, via=event.via or "merge") for event in transaction.events
    ]


def _epoch(transactions: list[Transaction]) -> int:
    return next(
        (transaction.events[0].epoch for transaction in transactions if transaction.events), 0
    )


def _renumbered(transactions: list[Transaction]) -> dict[int, Entry]:
    for seq, transaction in enumerate(transactions, 1):
        transaction.seq = seq
    return {transaction.seq: transaction for transaction in transactions}


def _encoded(entries: dict[int, Entry]) -> dict[int, bytes]:
    order = sorted(entries)
    lines = erasures.redacted([entries[seq] for seq in order])
    return dict(zip(order, lines, strict=True))
