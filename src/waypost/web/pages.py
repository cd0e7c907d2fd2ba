"""One function for each page. It gathers a bounded amount for its template, and writes nothing."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from html import escape

from markdown_it import MarkdownIt
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

from waypost.briefing.resume import DEFAULT_BUDGET
from waypost.commands.base import Paged, across, find_any
from waypost.commands.search import kinds_named, page_view
from waypost.commands.status import Resume
from waypost.memory import inbox, invalidation, runs
from waypost.plan import missions, needs, progress
from waypost.records.base import DISCREDITED, SUSPECT, WORKSPACE, Record
from waypost.records.plan import LANDING, STATUSES, Mission, Task
from waypost.reports import charts
from waypost.reports.context import PAGE_SIZE, Card, Page, PageContext
from waypost.reports.html import trusted, welcome
from waypost.store.search import COUNTED
from waypost.store.workspace import Workspace
from waypost.util.errors import WaypostError, usage
from waypost.util.masking import mask
from waypost.util.text import inert, size
from waypost.wiki import edit, pages
from waypost.wiki import search as searching

_IN_COLUMN = 15
_TASK_LISTS = {"all": "task"} | {
    name: f"task:{name}" for name in ("ready", "blocked", LANDING, *STATUSES, "optional")
}

_EVIDENCE_LISTED = 10
_EVIDENCE_LISTS = {
    "suspect": SUSPECT,
    "discredited": DISCREDITED,
    "assumptions": "note:assumption",
    "questions": "note:question",
    "proposals": "note:proposal",
    "claims": "claim",
    "artifacts": "artifact",
    "notes": "note",
    "reviews": "review",
    "steering": "steering",
    "reminders": "reminder:live",
}

_NEWCOMER = "agent:next"

_KINDS = ("task", "note", "claim", "run", "artifact", "receipt", "mission", "wiki")
_LONGEST_QUERY = 500

_CHARACTERS_AT_ONCE = 24_000

_PAGE_LINK = re.compile(
    r"\[\[([^\[\]\n|#]{1,200})(?:#[^\[\]\n|]{0,200})?(?:\|([^\[\]\n]{1,200}))?]]"
)


def mission_list(context: PageContext) -> Page:
    ws = context.ws
    found = ws.store.linked(
        Mission, "mission", WORKSPACE, PAGE_SIZE, context.number("offset"), True
    )
    rows = [
        {
            "card": context.card(mission),
            "tasks": (tally := progress.counts(ws, mission)),
            "progress": progress.summary(tally),
            "needs": needs.summary(needs.counts(ws, mission.key)),
            "spent": runs.spent_on(ws, mission.key),
        }
        for mission in found
    ]
    pager = context.pager(len(rows), ws.store.count("mission", WORKSPACE))
    return Page("missions", "Missions", rows=rows, pager=pager) if pager.total else welcome()


def board(context: PageContext) -> Page:
    store, key = context.store, context.mission.key
    counts = {name: store.count(rel, key) for name, rel in _TASK_LISTS.items()}
    if not (chosen := context.query.get("status", "")):
        counts |= progress.counts(context.ws, context.mission)
        return Page("board", "Board", counts=counts, chosen="", columns=_columns(context))
    if chosen not in _TASK_LISTS:
        raise usage("There is no such status.", f"There are: {', '.join(_TASK_LISTS)}.")
    offset, last = context.number("offset"), chosen == "accepted"
    cards = list(
        map(context.card, store.linked(Task, _TASK_LISTS[chosen], key, PAGE_SIZE, offset, last))
    )
    pager = context.pager(len(cards), counts[chosen])
    return Page("board", "Board", counts=counts, chosen=chosen, cards=cards, pager=pager)


def _columns(context: PageContext) -> dict[str, list[Card]]:
    """Ready tasks lead the open ones. One whose lease has lapsed is open too."""
    store, key = context.store, context.mission.key
    columns: dict[str, list[Card]] = {name: [] for name in STATUSES}
    seen: set[str] = set()
    for name in ("active", "ready", "blocked", LANDING, *STATUSES, "optional"):
        for task in store.linked(Task, _TASK_LISTS[name], key, _IN_COLUMN, last=name == "accepted"):
            if task.key not in seen and len(columns[task.status]) < _IN_COLUMN:
                seen.add(task.key)
                card = context.card(task)
                if name == "ready":
                    card.marks.append("ready")
                columns["active" if name == LANDING else card.marks[0]].append(card)
    return columns


def graph(context: PageContext) -> Page:
    name, total = context.query.get("id"), context.store.count("task", context.mission.key)
    focus = missions.find_task(context.ws, name) if name else None
    drawn = charts.task_graph(context, focus)
    return Page("graph", "Dependencies", drawing=drawn, total=total, focus=focus)


def evidence_page(context: PageContext) -> Page:
    store, ws = context.store, context.ws
    counts = {
        name: sum(store.count(rel, key) for key in context.scopes)
        for name, rel in _EVIDENCE_LISTS.items()
    }
    values = {"counts": counts, "chosen": (chosen := context.query.get("kind", ""))}
    if chosen:
        if chosen not in _EVIDENCE_LISTS:
            raise usage("There is no such list.", f"There are: {', '.join(_EVIDENCE_LISTS)}.")
        paged = Paged(limit=PAGE_SIZE, offset=context.number("offset"))
        found, total = across(
            ws, Record, _EVIDENCE_LISTS[chosen], context.scopes[::-1], paged, last=True
        )
        cards, pager = list(map(context.card, found)), context.pager(len(found), total)
        return Page("evidence", "Evidence", **values, cards=cards, pager=pager)
    focus = find_any(ws, context.query["id"]) if context.query.get("id") else None
    suspects = context.newest(Record, SUSPECT, _EVIDENCE_LISTED)[0]
    return Page(
        "evidence",
        "Evidence",
        **values,
        focus=focus,
        drawing=charts.evidence_graph(context, focus),
        suspects=[
            (context.card(record), invalidation.why_suspect(ws, record)) for record in suspects
        ],
        lists={
            name: list(
                map(
                    context.card, context.newest(Record, _EVIDENCE_LISTS[name], _EVIDENCE_LISTED)[0]
                )
            )
            for name in ("claims", "artifacts", "notes", "reviews")
            if counts[name]
        },
    )


def briefing_page(context: PageContext) -> Page:
    """As an actor that has never been here, so it holds the steering that no agent has read."""
    text = Resume().run(Workspace(context.store, _NEWCOMER, context.mission_name)).text
    unread = inbox.file_changed(context.ws)
    return Page(
        "briefing", "Briefing", text=text, size=size(text), budget=DEFAULT_BUDGET, unread=unread
    )


def search_page(context: PageContext) -> Page:
    query, kind = context.query.get("q", "").strip()[:_LONGEST_QUERY], context.query.get("kind", "")
    offset, kinds = context.number("offset"), kinds_named(kind)
    found, total = (
        searching.search(context.ws, query, kinds, PAGE_SIZE, offset) if query else ([], 0)
    )
    hits = [
        {
            "page": page_view(hit) if isinstance(hit, pages.Page) else None,
            "card": None if isinstance(hit, pages.Page) else context.card(hit),
            "preview": searching.preview(hit, query),
        }
        for hit in found
    ]
    shown = {"hits": hits, "pager": context.pager(len(hits), total), "counted": COUNTED}
    return Page("search", "Search", query=query, kind=kind, kinds=_KINDS, **shown)


def wiki(context: PageContext) -> Page:
    """A page is opened only if the scan found it, so no path leads out of the folder."""
    paths = context.ws.paths
    found, troubles = pages.scan(paths)
    by_name = {path[:-3]: path for path in found}
    if name := context.query.get("path"):
        if name not in by_name:
            hint = "It may have been renamed or deleted. Wiki, in the menu, lists those there are."
            raise WaypostError("not_found", "The wiki has no such page.", hint)
        return _wiki_page(context, pages.read(paths, by_name[name]), list(found))
    listed = []
    for path in list(found)[context.number("offset") :][:PAGE_SIZE]:
        try:
            page = pages.read(paths, path)
            listed.append(page_view(page) | {"category": page.category})
        except (WaypostError, OSError) as error:
            troubles[path] = str(error)
    pager = context.pager(len(listed), len(found))
    return Page("wiki", "Wiki", pages=listed, troubles=list(troubles.values())[:5], pager=pager)


def _wiki_page(context: PageContext, page: pages.Page, by_name: list[str]) -> Page:
    @cache
    def known() -> dict[str, str]:
        short = {edit.link_target(path.rpartition("/")[2]): path for path in by_name}
        return short | {edit.link_target(path): path for path in by_name}

    def url_of(link: str) -> str:
        path = known().get(edit.link_target(link))
        return context.url("wiki", path=path[:-3]) if path else ""

    body, start = "\n".join(page.body()), context.number("from")
    end = start + _CHARACTERS_AT_ONCE
    if end < len(body):  # between paragraphs or lines, if there are any
        breaks = (
            body.rfind(mark, start + _CHARACTERS_AT_ONCE // 2, end) for mark in ("\n\n", "\n", " ")
        )
        end = next((place for place in breaks if place > 0), end)
    html = _render_markdown(mask(body[start:end]), url_of)
    view, more = page_view(page), context.again(**{"from": end}) if end < len(body) else ""
    return Page("wiki_page", view["title"], page=view, body=trusted(html), more=more)


def _render_markdown(text: str, url_of: Callable[[str], str]) -> str:
    """``url_of`` gives nothing for a page that does not exist."""
    parser, env = _parser(), {"url_of": url_of}
    tokens = parser.parse(inert(text), env)
    for token in tokens:
        token.attrs.pop("style", None)  # a table's alignment, which the policy would refuse
        token.info = ""  # a fence's language would become a class
        if token.tag == "h1":
            token.tag = "h2"
    return inert(parser.renderer.render(tokens, parser.options, env))


@cache
def _parser() -> MarkdownIt:
    parser = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
    parser.disable(["link", "image", "autolink", "reference", "html_block", "html_inline"])
    parser.inline.ruler.push("page_link", _read_link)
    parser.add_render_rule("page_link", _write_link)
    return parser


def _read_link(state: StateInline, silent: bool) -> bool:
    if not (found := _PAGE_LINK.match(state.src, state.pos, state.posMax)):
        return False
    if not silent:
        token = state.push("page_link", "", 0)
        token.content = found[2] or found[1]
        token.meta["url"] = state.env["url_of"](found[1].strip())
    state.pos = found.end()
    return True


def _write_link(_: object, tokens: Sequence[Token], number: int, *__: object) -> str:
    label, url = escape(tokens[number].content), escape(tokens[number].meta["url"])
    return f'<a href="{url}">{label}</a>' if url else f'<span class="broken">{label}</span>'
