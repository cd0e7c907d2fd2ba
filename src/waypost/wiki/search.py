"""One ranking of records and pages."""

import os
from collections.abc import Sequence

from waypost.records.base import Record
from waypost.store.search import Tier, fold_case, query_terms, stem
from waypost.store.workspace import Workspace
from waypost.util.masking import mask
from waypost.util.text import line
from waypost.wiki import folder
from waypost.wiki.page import Page

WIKI = "wiki"
_PREVIEW = 240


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
    if (not kinds or WIKI in kinds) and os.path.lexists(folder.location(ws.paths)):
        from waypost.wiki import catalogue

        pages, page_count = catalogue.search(ws, query, domain, reach)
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
