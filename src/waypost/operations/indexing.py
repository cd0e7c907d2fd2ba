"""Looking after the index, and searching it as an audit script does."""

import os

from waypost.operations.operation import Limit, Operation, Paged, Reply
from waypost.operations.searching import NOTHING, Kind, Query, hit_row, hit_view, kinds_named
from waypost.records.base import Record
from waypost.store.workspace import Workspace
from waypost.util.errors import Json
from waypost.util.text import plural
from waypost.wiki import catalogue, folder
from waypost.wiki.page import Page
from waypost.wiki.search import search


class IndexSearch(Paged, kw_only=True):
    """The same search, with JSON for scripts that audit a workspace."""

    POSITIONAL = ("query",)

    query: Query
    kind: Kind = ""
    limit: Limit = 20

    def run(self, ws: Workspace) -> Reply:
        hits, total = search(ws, self.query, kinds_named(self.kind), self.limit, self.offset)
        results = [_result(ws, hit, self.query) for hit in hits]
        rebuilt, ws.store.indexer.replaced = ws.store.indexer.replaced, False
        data = {"ok": True, "db_path": ws.store.index_path(), "query": self.query}
        data |= {"kind": self.kind or None, "rebuilt_after_error": rebuilt, "used_fts": True}
        reply = self.page(results, list(map(hit_row, results)), total, NOTHING)
        return Reply({**data, **reply.data, "results": results}, reply.text)


class IndexStatus(Operation, kw_only=True):
    """Check the index, repair it if it is damaged, and say what it holds."""

    def run(self, ws: Workspace) -> Reply:
        ws.store.rebuild_if_unsound()
        return _status(ws, "The index is current")


class IndexRebuild(Operation, kw_only=True):
    """Build the index again from the journal. It happens by itself whenever it is needed."""

    def run(self, ws: Workspace) -> Reply:
        ws.store.rebuild_index()
        if os.access(ws.paths.local, os.W_OK):
            catalogue.forget(ws.paths)
        return _status(ws, "Rebuilt the index")


def _result(ws: Workspace, hit: Record | Page, query: str) -> Json:
    view = hit_view(ws, hit, query)
    run = hit.id if view["kind"] == "run" else ws.id_of(getattr(hit, "run", ""))
    return {
        **view,
        "source_file": view.get("path") or os.path.relpath(ws.store.path, ws.root),
        "source_id": hit.id,
        "run_id": run or None,
        "timestamp": view["updated_at"],
        "category": getattr(hit, "category", "") or None,
        "path": view.get("path") or getattr(hit, "path", "") or None,
        "body_preview": view["preview"],
    }


def _status(ws: Workspace, opening: str) -> Reply:
    path, records = ws.store.index_path(), ws.store.record_count()
    pages = len(folder.scan(ws.paths)[0])
    ws.store.indexer.replaced = False
    data = {"ok": True, "db_path": path, "exists": os.path.exists(path), "fts_enabled": True}
    text = f"{opening}: {plural(records, 'record')}, and {plural(pages, 'wiki page')}."
    if damage := ws.store.damage():
        data |= {"ok": False, "error": damage, "repair_command": "waypost validate"}
    return Reply({**data, "record_count": records, "page_count": pages}, f"{text} {damage}".strip())
