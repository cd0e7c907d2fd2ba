"""Searching records and pages."""

import os
from typing import Annotated, get_args

from waypost.operations import views
from waypost.operations.operation import Limit, Paged, Reply, doc
from waypost.records import KINDS
from waypost.records.base import Record, status_of
from waypost.records.memory import NoteKind
from waypost.store.search import COUNTED
from waypost.store.workspace import Workspace
from waypost.util.errors import Json, usage
from waypost.util.masking import mask
from waypost.util.text import line
from waypost.wiki import folder
from waypost.wiki.page import Page
from waypost.wiki.search import WIKI, preview, search

Query = Annotated[str, doc("Words in any language, or an id. Nothing is an operator.", "QUERY")]
Kind = Annotated[str, doc("Only this kind of record or of note, or wiki.", "KIND")]

NOTHING = "Nothing matches. Try fewer or other words."
_OTHER_NAMES = {
    "markdown": [WIKI, "document"],
    "run_start": ["run"],
    "run_close": ["run"],
    "claim_revision": ["claim"],
    "evidence_relation": ["relation"],
}


class Search(Paged, kw_only=True):
    """Search the records of every mission, and the wiki. The best match comes first."""

    POSITIONAL = ("query",)
    STATE = "optional"

    query: Query
    kind: Kind = ""
    limit: Limit = 20

    def run(self, ws: Workspace) -> Reply:
        if not os.path.isdir(folder.location(ws.paths)):
            ws.store.refresh()  # a missing workspace must not look like an empty one
        hits, total = search(ws, self.query, kinds_named(self.kind), self.limit, self.offset)
        items = [hit_view(ws, hit, self.query) for hit in hits]
        reply = self.page(items, list(map(hit_row, items)), total, NOTHING)
        reply.data["total_is_exact"] = not self.limit or total < COUNTED
        if not reply.data["total_is_exact"]:
            reply.text += "\nCounting stopped there, so there may be more."
        return reply


def page_view(page: Page) -> Json:
    return {
        "id": page.id,
        "kind": WIKI,
        "status": "retired" if page.is_retired else "current",
        "title": line(mask(page.title), 400),
        "mission": None,
        "category": page.category or None,
        "path": folder.shown(page.path),
        "summary": line(mask(page.summary), 1_000),
        "tags": [mask(tag) for tag in page.values("tags")],
        "updated_at": page.fields.get("updated"),
    }


def hit_view(ws: Workspace, hit: Record | Page, query: str) -> Json:
    if isinstance(hit, Page):
        return {**page_view(hit), "preview": preview(hit, query)}
    view = views.common(ws, hit, status_of(hit) or "recorded")
    view |= {"title": line(hit.headline(), 400), "preview": preview(hit, query)}
    mission = view["mission"] if hit.scope == hit.mission else ws.id_of(hit.scope) or None
    return view | {"kind": _kind_of(hit), "mission": mission}


def hit_row(view: Json) -> str:
    where = f", mission {view['mission']}" if view["mission"] else ""
    name, title = line(view.get("path") or view["id"], 200), line(view["title"], 120)
    more = f"\n  | {view['preview']}" if view["preview"] not in ("", title) else ""
    status = "SUSPECT" if view.get("suspect") else line(view["status"])
    return f"{name} ({view['kind']}, {status}{where}): {title}{more}"


def _kind_of(record: Record) -> str:
    return str(getattr(record, "kind", "")) if record.KIND == "note" else record.KIND


def kinds_named(name: str) -> list[str]:
    known = [*KINDS, *get_args(NoteKind), WIKI]
    plain = name.lower().replace("_", "-")
    if found := _OTHER_NAMES.get(plain.replace("-", "_")):
        return found
    found = [kind for kind in known if plain in (kind, f"{kind}s")]
    if name and not found:
        raise usage(f"There is no kind {line(name)!r}.", f"The kinds are: {', '.join(known)}.")
    return found
