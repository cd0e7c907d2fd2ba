"""The wiki's list of pages, and one page."""

from functools import cache

from waypost.commands.search import page_view
from waypost.display import rendering
from waypost.display.visit import PAGE_SIZE, Page, Visit
from waypost.util.errors import WaypostError
from waypost.util.masking import mask
from waypost.web import markdown
from waypost.wiki import folder, lint
from waypost.wiki import page as pages

_CHARACTERS_AT_ONCE = 24_000


def wiki(visit: Visit) -> Page:
    """A page is opened only if the scan found it, so no path leads out of the folder."""
    paths = visit.ws.paths
    found, troubles = folder.scan(paths)
    by_name = {path[:-3]: path for path in found}
    if name := visit.query.get("path"):
        if name not in by_name:
            hint = "It may have been renamed or deleted. Wiki, in the menu, lists those there are."
            raise WaypostError("not_found", "The wiki has no such page.", hint)
        return _wiki_page(visit, folder.read(paths, by_name[name]), list(found))
    listed = []
    for path in list(found)[visit.number("offset") :][:PAGE_SIZE]:
        try:
            page = folder.read(paths, path)
            listed.append(page_view(page) | {"category": page.category})
        except (WaypostError, OSError) as error:
            troubles[path] = str(error)
    pager = visit.pager(len(listed), len(found))
    return Page("wiki", "Wiki", pages=listed, troubles=list(troubles.values())[:5], pager=pager)


def _wiki_page(visit: Visit, page: pages.Page, by_name: list[str]) -> Page:
    @cache
    def known() -> dict[str, str]:
        short = {lint.target(path.rpartition("/")[2]): path for path in by_name}
        return short | {lint.target(path): path for path in by_name}

    def url_of(link: str) -> str:
        path = known().get(lint.target(link))
        return visit.url("wiki", path=path[:-3]) if path else ""

    body, start = "\n".join(page.body()), visit.number("from")
    end = start + _CHARACTERS_AT_ONCE
    if end < len(body):  # between paragraphs or lines, if there are any
        breaks = (
            body.rfind(mark, start + _CHARACTERS_AT_ONCE // 2, end) for mark in ("\n\n", "\n", " ")
        )
        end = next((place for place in breaks if place > 0), end)
    html = markdown.render(mask(body[start:end]), url_of)
    view, more = page_view(page), visit.again(**{"from": end}) if end < len(body) else ""
    return Page("wiki_page", view["title"], page=view, body=rendering.trusted(html), more=more)
