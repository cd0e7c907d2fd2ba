"""Searching records and pages, and looking after the wiki and the index."""

import os
from typing import Annotated, Literal, get_args

from waypost.commands import views
from waypost.commands.base import Command, Limit, Paged, Reply, doc
from waypost.records import KINDS
from waypost.records.base import Record, kind_of, status_of
from waypost.records.memory import NoteKind
from waypost.store.search import COUNTED
from waypost.store.workspace import Workspace
from waypost.util.errors import Json, usage
from waypost.util.files import read_user_text
from waypost.util.masking import mask
from waypost.util.text import line, plural
from waypost.wiki.pages import Page, location, scan, shown
from waypost.wiki.search import WIKI, forget_index, preview, search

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

Category = Literal["methods", "pitfalls", "decisions", "missions", "workers", "_capabilities"]


class Search(Paged, kw_only=True):
    """Search the records of every mission, and the wiki. The best match comes first."""

    POSITIONAL = ("query",)
    STATE = "optional"
    ON_JOB = False

    query: Query
    kind: Kind = ""
    limit: Limit = 20

    def run(self, ws: Workspace) -> Reply:
        if not os.path.isdir(location(ws.paths)):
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
        "path": shown(page.path),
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
    return view | {"kind": kind_of(hit), "mission": mission}


def hit_row(view: Json) -> str:
    where = f", mission {view['mission']}" if view["mission"] else ""
    name, title = line(view.get("path") or view["id"], 200), line(view["title"], 120)
    more = f"\n  | {view['preview']}" if view["preview"] not in ("", title) else ""
    status = "SUSPECT" if view.get("suspect") else line(view["status"])
    return f"{name} ({view['kind']}, {status}{where}): {title}{more}"


def kinds_named(name: str) -> list[str]:
    known = [*KINDS, *get_args(NoteKind), WIKI]
    plain = name.lower().replace("_", "-")
    if found := _OTHER_NAMES.get(plain.replace("-", "_")):
        return found
    found = [kind for kind in known if plain in (kind, f"{kind}s")]
    if name and not found:
        raise usage(f"There is no kind {line(name)!r}.", f"The kinds are: {', '.join(known)}.")
    return found


class WikiWrite(Command, kw_only=True):
    """Write a page that outlives the mission. A page with the same title is replaced."""

    POSITIONAL = ("title",)
    STATE = "optional"
    ON_JOB = False

    title: Annotated[str, doc("Its title, which also names its file.", "TITLE")]
    summary: Annotated[str, doc("What it says, in one line.", "TEXT")] = ""
    content: Annotated[str, doc("Its body in Markdown. [[slug]] links to a page.", "TEXT")] = ""
    from_: Annotated[str, doc("Read the body from this file.", "FILE")] = ""
    tag: Annotated[list[str], doc("A tag; one should be like domain:parsing.", "TAG")] = []
    category: Annotated[
        Category | None, doc("Its folder. Default: methods, for a new page.", "CATEGORY")
    ] = None
    capability: Annotated[list[str], doc("What a worker can do.", "CAP")] = []
    append: Annotated[bool, doc("Add to the end of the page, and keep the rest.")] = False

    def run(self, ws: Workspace) -> Reply:
        from waypost.wiki import edit

        if self.content and self.from_:
            raise usage("Give either --content or --from, not both.")
        if not any([self.content.strip(), self.from_, self.summary, self.tag, self.capability]):
            raise usage("There is nothing to write.", "Give --summary, and --content or --from.")
        draft = edit.Draft(
            title=self.title,
            category=self.category or ("workers" if self.capability else ""),
            summary=self.summary,
            content=read_user_text(self.from_) if self.from_ else self.content,
            tags=self.tag,
            capabilities=self.capability,
            append=self.append,
        )
        page, action = edit.write(ws, draft)
        view = {**page_view(page), "action": action, "capabilities": page.values("capabilities")}
        return Reply(
            view, f"{action.capitalize()} {line(view['path'], 300)}. Commit it to keep it."
        )


class WikiSearch(Paged, kw_only=True):
    """Search the wiki alone."""

    POSITIONAL = ("query",)
    STATE = "optional"
    ON_JOB = False

    query: Query
    domain: Annotated[str, doc("Only pages tagged domain:NAME.", "NAME")] = ""
    limit: Limit = 10

    def run(self, ws: Workspace) -> Reply:
        hits, total = search(ws, self.query, [WIKI], self.limit, self.offset, self.domain)
        items = [hit_view(ws, hit, self.query) for hit in hits]
        return self.page(items, list(map(hit_row, items)), total, NOTHING)


class WikiLint(Paged, kw_only=True):
    """Report broken links, orphans, stale pages and missing fields. It changes nothing."""

    STATE = "optional"
    ON_JOB = False

    def run(self, ws: Workspace) -> Reply:
        from waypost.wiki import edit

        problems, pages = edit.lint(ws)
        items = [
            {"code": problem.code, "path": shown(problem.path), "message": problem.message}
            for problem in self.window(problems)
        ]
        rows = [line("{path}: {code}: {message}".format_map(item), 700) for item in items]
        reply = self.page(items, rows, len(problems), f"No problem in {plural(pages, 'page')}.")
        return Reply({**reply.data, "ok": not problems, "pages": pages}, reply.text)


class IndexSearch(Paged, kw_only=True):
    """The same search, with JSON for scripts that audit a workspace."""

    POSITIONAL = ("query",)
    ON_JOB = False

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


class IndexStatus(Command, kw_only=True):
    """Check the index, repair it if it is damaged, and say what it holds."""

    ON_JOB = False

    def run(self, ws: Workspace) -> Reply:
        ws.store.rebuild_if_unsound()
        return _status(ws, "The index is current")


class IndexRebuild(Command, kw_only=True):
    """Build the index again from the journal. It happens by itself whenever it is needed."""

    ON_JOB = False

    def run(self, ws: Workspace) -> Reply:
        ws.store.rebuild_index()
        if os.access(ws.paths.local, os.W_OK):
            forget_index(ws.paths)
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
    pages = len(scan(ws.paths)[0])
    ws.store.indexer.replaced = False
    data = {"ok": True, "db_path": path, "exists": os.path.exists(path), "fts_enabled": True}
    text = f"{opening}: {plural(records, 'record')}, and {plural(pages, 'wiki page')}."
    if damage := ws.store.damage():
        data |= {"ok": False, "error": damage, "repair_command": "waypost validate"}
    return Reply({**data, "record_count": records, "page_count": pages}, f"{text} {damage}".strip())
