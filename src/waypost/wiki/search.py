"""One ranking of records and pages. A saved index of the pages serves until a file changes."""

import os
import sqlite3
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from typing import TypeVar

import msgspec

from waypost.records.base import Record
from waypost.store.index import VERSION
from waypost.store.paths import Paths
from waypost.store.search import (
    SEARCH_SCHEMA,
    Tier,
    Wording,
    fold_case,
    query_terms,
    reword,
    search_rows,
    stem,
)
from waypost.store.workspace import Workspace
from waypost.util import files
from waypost.util.masking import mask
from waypost.util.text import digest_of, line
from waypost.wiki.pages import Page, Troubles, location, read_all, scan

WIKI = "wiki"
_PREVIEW = 240

T = TypeVar("T")

SETTLED_SECONDS = 2.0
"""File times are coarse, so a file as young as this could change again and look the same."""
_SCHEMA = f"""
CREATE TABLE pages (n INTEGER PRIMARY KEY, page BLOB);
CREATE TABLE source (signature TEXT);
{SEARCH_SCHEMA}
"""


def search(
    ws: Workspace, query: str, kinds: Sequence[str], limit: int, offset: int = 0, domain: str = ""
) -> tuple[list[Record | Page], int]:
    """One page of the hits, and the number that there are."""
    reach = limit and offset + limit
    records: Sequence[tuple[Tier, Record | Page]] = []
    pages: Sequence[tuple[Tier, Record | Page]] = []
    record_count = page_count = 0
    if list(kinds) != [WIKI] and ws.paths.has_state():
        records, record_count = ws.store.search(query, kinds, reach)
    if (not kinds or WIKI in kinds) and os.path.lexists(location(ws.paths)):
        pages, page_count = search_pages(ws, query, domain, reach)
    stems = [stem(term) for term in query_terms(query)]

    def merit(hit: tuple[Tier, Record | Page]) -> tuple[Tier, int, int]:
        # Scores from two indexes cannot be compared, but the words that each hit holds can.
        title, text = _texts(hit[1])
        return hit[0], -_held(stems, text), -_held(stems, title)

    if pages:
        import heapq

        records = list(heapq.merge(pages, records, key=merit))
    hits = [found for _, found in records]
    return hits[offset : reach or None], record_count + page_count


def preview(found: Record | Page, query: str) -> str:
    """The line that holds most of the query, from a little before its first word."""
    if isinstance(found, Page):
        # A lessons page copies notes, which may have been withdrawn since.
        rows = [found.summary, *(found.body() if found.category != "missions" else ())]
    else:
        rows = _texts(found)[1].splitlines()
    stems = [stem(term) for term in query_terms(query)]
    best = mask(max(filter(str.strip, rows), key=lambda row: _held(stems, row), default=""))
    lowered = best.lower()
    start = min((lowered.index(stem) for stem in stems if stem in lowered), default=0)
    return line(f"…{best[start - 30 :]}" if start > 60 else best, _PREVIEW)


def _texts(found: Record | Page) -> tuple[str, str]:
    if isinstance(found, Page):
        return found.title, found.text
    return found.headline(), found.search_text()


def _held(stems: list[str], text: str) -> int:
    folded = fold_case(text)
    return sum(stem in folded for stem in stems)


def ask_index(ws: Workspace, question: Callable[[sqlite3.Connection], T]) -> T:
    """Put a question to the pages as they are now. Those that cannot be read become notices."""
    found, troubles = scan(ws.paths)
    marks = [(path, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for path, s in found.items()]
    signature = digest_of(f"{VERSION} {marks}")
    saved = os.path.join(ws.paths.local, f"wiki-{digest_of(ascii(ws.root))[:12]}.sqlite")
    with suppress(sqlite3.Error, msgspec.DecodeError, UnicodeError), closing(_open(saved)) as db:
        if db.execute("SELECT signature FROM source").fetchone() == (signature,):
            answer = question(db)
            _report(ws, troubles)
            return answer
    changed = max((max(s.st_mtime, s.st_ctime) for s in found.values()), default=0)
    settled = time.time() - changed > SETTLED_SECONDS
    pages, troubles = read_all(ws.paths)
    _report(ws, troubles)
    with closing(_build(pages, signature)) as db:
        # SQLite 3.35 cannot serialize, so there the index is built for each question.
        if settled and pages and len(pages) == len(found) and hasattr(db, "serialize"):
            with suppress(OSError):
                files.replace(saved, [db.serialize()])
        return question(db)


def search_pages(
    ws: Workspace, query: str, domain: str, limit: int
) -> tuple[list[tuple[Tier, Page]], int]:
    tags = [f"domain:{domain.lower().removeprefix('domain:').strip()}"] if domain else []

    def pages(db: sqlite3.Connection) -> tuple[list[tuple[Tier, Page]], int]:
        hits, total = search_rows(db, query, tags, limit)
        return [(tier, indexed_page(db, number)) for tier, number in hits], total

    return ask_index(ws, pages)


def indexed_page(db: sqlite3.Connection, number: int) -> Page:
    (data,) = db.execute("SELECT page FROM pages WHERE n = ?", (number,)).fetchone()
    return msgspec.json.decode(data, type=Page)


def forget_index(paths: Paths) -> None:
    names = [name for name in files.names_in(paths.local) if name.startswith("wiki-")]
    files.remove(*(os.path.join(paths.local, name) for name in names))


def _open(path: str) -> sqlite3.Connection:
    quoted = path.replace("%", "%25").replace("?", "%3f").replace("#", "%23")
    return sqlite3.connect(f"file:{quoted}?mode=ro&immutable=1", uri=True)


def _build(pages: list[Page], signature: str) -> sqlite3.Connection:
    db = sqlite3.connect(":memory:")
    db.executescript(_SCHEMA)
    db.execute("INSERT INTO source VALUES (?)", (signature,))
    for number, page in enumerate(pages):
        db.execute("INSERT INTO pages VALUES (?, ?)", (number, msgspec.json.encode(page)))
        reword(db, [(number, None, _wording(page))])
    db.commit()
    return db


def _wording(page: Page) -> Wording:
    # The title is given twice, to weigh more. Names of fields are left out: every page has them.
    fields = [value for name, value in page.fields.items() if name != "updated"]
    text = "\n".join([page.title, page.title, *fields, *page.body()])
    domains = tuple(f"domain:{domain}" for domain in page.domains)
    advises = not page.is_special and page.category != "workers"
    return Wording(text, page.id, domains, not page.is_retired, advises)


def _report(ws: Workspace, troubles: Troubles) -> None:
    notices = [f"Left out of the wiki: {reason}" for reason in list(troubles.values())[:3]]
    if len(troubles) > 3:
        notices.append("More was left out; see: waypost wiki lint")
    ws.store.notices += [notice for notice in notices if notice not in ws.store.notices]
