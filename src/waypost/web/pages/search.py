"""Searching the records and the wiki."""

from waypost.commands.search import kinds_named, page_view
from waypost.display.visit import PAGE_SIZE, Page, Visit
from waypost.store.search import COUNTED
from waypost.wiki import page as pages
from waypost.wiki import search as searching

_KINDS = ("task", "note", "claim", "run", "artifact", "mission", "wiki")
_LONGEST_QUERY = 500


def search(visit: Visit) -> Page:
    query, kind = visit.query.get("q", "").strip()[:_LONGEST_QUERY], visit.query.get("kind", "")
    offset, kinds = visit.number("offset"), kinds_named(kind)
    found, total = searching.search(visit.ws, query, kinds, PAGE_SIZE, offset) if query else ([], 0)
    hits = [
        {
            "page": page_view(hit) if isinstance(hit, pages.Page) else None,
            "card": None if isinstance(hit, pages.Page) else visit.card(hit),
            "preview": searching.preview(hit, query),
        }
        for hit in found
    ]
    shown = {"hits": hits, "pager": visit.pager(len(hits), total), "counted": COUNTED}
    return Page("search", "Search", query=query, kind=kind, kinds=_KINDS, **shown)
