"""Operations on the wiki. They need no journal, so they work in a fresh clone."""

from typing import Annotated, Literal

from waypost.operations.operation import Limit, Operation, Paged, Reply, doc
from waypost.operations.searching import NOTHING, Query, hit_row, hit_view, page_view
from waypost.store.workspace import Workspace
from waypost.util.errors import usage
from waypost.util.text import line, plural
from waypost.wiki import folder
from waypost.wiki.search import WIKI, search

Category = Literal["methods", "pitfalls", "decisions", "missions", "workers", "_capabilities"]


class Write(Operation, kw_only=True):
    """Write a page that outlives the mission. A page with the same title is replaced."""

    POSITIONAL = ("title",)
    STATE = "optional"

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
        from waypost.util.files import read_user_text
        from waypost.wiki import writing

        if self.content and self.from_:
            raise usage("Give either --content or --from, not both.")
        if not any([self.content.strip(), self.from_, self.summary, self.tag, self.capability]):
            raise usage("There is nothing to write.", "Give --summary, and --content or --from.")
        draft = writing.Draft(
            title=self.title,
            category=self.category or "workers" * bool(self.capability),
            summary=self.summary,
            content=read_user_text(self.from_) if self.from_ else self.content,
            tags=self.tag,
            capabilities=self.capability,
            append=self.append,
        )
        page, action = writing.write(ws, draft)
        view = {**page_view(page), "action": action, "capabilities": page.values("capabilities")}
        return Reply(
            view, f"{action.capitalize()} {line(view['path'], 300)}. Commit it to keep it."
        )


class Search(Paged, kw_only=True):
    """Search the wiki alone."""

    POSITIONAL = ("query",)
    STATE = "optional"

    query: Query
    domain: Annotated[str, doc("Only pages tagged domain:NAME.", "NAME")] = ""
    limit: Limit = 10

    def run(self, ws: Workspace) -> Reply:
        hits, total = search(ws, self.query, [WIKI], self.limit, self.offset, self.domain)
        items = [hit_view(ws, hit, self.query) for hit in hits]
        return self.page(items, list(map(hit_row, items)), total, NOTHING)


class Lint(Paged, kw_only=True):
    """Report broken links, orphans, stale pages and missing fields. It changes nothing."""

    STATE = "optional"

    def run(self, ws: Workspace) -> Reply:
        from waypost.wiki import lint

        problems, pages = lint.examine(ws)
        items = [
            {"code": one.code, "path": folder.shown(one.path), "message": one.message}
            for one in self.window(problems)
        ]
        rows = [line("{path}: {code}: {message}".format_map(item), 700) for item in items]
        reply = self.page(items, rows, len(problems), f"No problem in {plural(pages, 'page')}.")
        return Reply({**reply.data, "ok": not problems, "pages": pages}, reply.text)
