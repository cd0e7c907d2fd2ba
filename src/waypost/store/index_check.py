"""Finding damage in an index that SQLite still reads, by comparing it with a new one.

SQLite has no checksums, so its own check passes a changed byte inside a value. Two indexes of one
journal number their events and records alike, but not their lists.
"""

import sqlite3
from contextlib import closing
from itertools import product, zip_longest

import msgspec

from waypost.records.base import AWAITED, REORDERED, TWIN
from waypost.store.index import Index, decode_record
from waypost.store.indexer import BROKEN_INDEX

_SEARCH_TABLES = ("search", "advice")
# Hints are dismissed once they have been looked into, and the journal does not say when.
_LASTING = f"rel NOT IN ('{AWAITED}', '{REORDERED}', '{TWIN}')"
_QUERIES = {
    "events": [
        "SELECT n, record, clock, id, rel, target, data FROM events LEFT JOIN lists USING (list)"
        " ORDER BY n",
        "SELECT * FROM keys ORDER BY key",
    ],
    "links": [
        "SELECT rel, target, rank, clock, source FROM lists CROSS JOIN links USING (list)"
        f" WHERE {_LASTING} ORDER BY rel, target, rank, clock, source",
    ],
    "counts": [f"SELECT rel, target, size FROM lists WHERE size AND {_LASTING} ORDER BY 1, 2"],
    "order of work": ["SELECT * FROM holds ORDER BY key", "SELECT * FROM doubts ORDER BY key"],
    "search table": [
        query.format(table)
        for table in _SEARCH_TABLES
        for query in (
            "SELECT * FROM temp.{}_words",
            "SELECT * FROM {}_docsize ORDER BY id",
            # The totals that ranking uses. They are blank at first, and zeros once emptied.
            "SELECT rtrim(hex(block), '0') FROM {}_data WHERE id = 1",
        )
    ],
}


def damaged_part(index: Index, fresh: Index) -> str:
    """The first part in which the index is not as the fresh one is, or nothing."""
    part = "structure"
    try:
        if index.db.execute("PRAGMA integrity_check").fetchone() != ("ok",):
            return part
        for db, table in product((index.db, fresh.db), _SEARCH_TABLES):
            words = f"temp.{table}_words USING fts5vocab (main, {table}, instance)"
            db.execute(f"CREATE VIRTUAL TABLE IF NOT EXISTS {words}")
        part = "position"
        if _position(index) != _position(fresh):
            return part
        part = "records"
        if not _same_records(index, fresh):
            return part
        for part, queries in _QUERIES.items():
            if not all(_same_rows(index, fresh, query) for query in queries):
                return part
        _check_search(index.db)
    except BROKEN_INDEX:
        return part
    return ""


def _position(index: Index) -> object:
    return msgspec.structs.replace(index.position(), modified=0)


def _same_rows(index: Index, fresh: Index, query: str) -> bool:
    with closing(index.db.execute(query)) as found, closing(fresh.db.execute(query)) as wanted:
        while rows := wanted.fetchmany(500):
            if found.fetchmany(500) != rows:
                return False
        return found.fetchone() is None


def _same_records(index: Index, fresh: Index) -> bool:
    """After a merge, the order of a record's fields depends on when its events arrived."""
    query = "SELECT n, key, id, mission, kind, state FROM records ORDER BY n"
    with closing(index.db.execute(query)) as found, closing(fresh.db.execute(query)) as wanted:
        for row, expected in zip_longest(found, wanted, fillvalue=()):
            if row != expected and (
                row[:-1] != expected[:-1]
                or decode_record(*row[-2:]) != decode_record(*expected[-2:])
            ):
                return False
    return True


def _check_search(db: sqlite3.Connection) -> None:
    """Reading every word in order does not use the pages by which one word is looked up."""
    try:
        for table in _SEARCH_TABLES:
            db.execute(f"INSERT INTO {table} ({table}) VALUES ('integrity-check')")
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_READONLY:  # it counts as a write
            raise
