"""What makes a wiki hard to find things in, or unsafe to believe. It changes nothing."""

import os
import re
from collections.abc import Iterator

from msgspec import Struct

from waypost.records.base import status_of
from waypost.store.workspace import Workspace
from waypost.util import git
from waypost.util.text import epoch, line
from waypost.wiki import folder, lessons
from waypost.wiki.page import VOCABULARY, Page, slug

_STALE_DAYS = 183


class Problem(Struct):
    code: str
    path: str
    message: str


def examine(ws: Workspace) -> tuple[list[Problem], int]:
    """The problems, and the number of pages."""
    pages, troubles = folder.read_all(ws.paths)
    problems = [Problem("unreadable", path, reason) for path, reason in troubles.items()]
    problems += [*_links(pages, list(troubles)), *_workers(pages)]
    for page in pages:
        if not page.is_special:
            problems += [Problem(code, page.path, text) for code, text in _faults(ws, page)]
    return sorted(problems, key=lambda problem: problem.path), len(pages)


def _faults(ws: Workspace, page: Page) -> Iterator[tuple[str, str]]:
    if not page.summary:
        yield "missing-summary", "It has no summary. Add the line: - summary: TEXT"
    if len(page.domains) != 1 and not _is_daily(page):
        yield "domain-tag", f"It has {len(page.domains)} domain:NAME tags. Give it exactly one."
    if not _is_history(page) and "timeless" not in page.values("tags"):
        days = int((ws.store.now() - _last_updated(ws, page)) // 86_400)
        if days > _STALE_DAYS:
            fix = "Check it and set its updated: line, or tag it timeless or retired."
            yield "stale", f"It was last updated {days:,} days ago. {fix}"
    for note in lessons.withdrawn(ws, page) if ws.paths.has_state() else ():
        yield "withdrawn-note", f"It gives {note.id}, which is {status_of(note)}. Remove that line."


def _links(pages: list[Page], unreadable: list[str]) -> Iterator[Problem]:
    known: dict[str, set[str]] = {}
    for path in [page.path for page in pages] + unreadable:
        for name in (path, path.rpartition("/")[2]):
            known.setdefault(target(name), set()).add(path)
    reached: set[str] = set()
    for page in pages:
        for link in dict.fromkeys(page.links()):
            reached |= known.get(target(link), set()) - {page.path}
            if target(link) not in known and not page.is_special:
                message = f"[[{line(link, 80)}]] leads to no page. Correct it, or write that page."
                yield Problem("broken-link", page.path, message)
    for page in pages:
        exempt = page.is_special or _is_history(page) or "ambient" in page.values("tags")
        if page.path not in reached and not exempt:
            message = f"No page links to it. Add [[{page.id}]] to a related one."
            yield Problem("orphan", page.path, message)


def _workers(pages: list[Page]) -> Iterator[Problem]:
    vocabulary = next((page.text.lower() for page in pages if page.path == VOCABULARY), None)
    if vocabulary is None and any(page.category != "missions" for page in pages):
        message = "There is no list of capabilities. Write one: waypost wiki write _capabilities"
        yield Problem("missing-capability-vocabulary", VOCABULARY, f"{message} --content TEXT")
    for page in (one for one in pages if one.category == "workers" and not one.is_special):
        if not page.values("capabilities"):
            message = "It names no capability. Add the line: - capabilities: A, B"
            yield Problem("missing-worker-capabilities", page.path, message)
        for name in page.values("capabilities"):
            if vocabulary and not re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", vocabulary):
                message = f"{line(name, 80)} is not in {VOCABULARY}. Add it, or use a word there."
                yield Problem("unknown-capability", page.path, message)


def target(name: str) -> str:
    return "/".join(map(slug, name.lower().removesuffix(".md").split("/")))


def _is_daily(page: Page) -> bool:
    return any(re.fullmatch(r"daily:\d{4}-\d\d-\d\d", tag) for tag in page.values("tags"))


def _is_history(page: Page) -> bool:
    return page.category == "missions" or page.is_retired or _is_daily(page)


def _last_updated(ws: Workspace, page: Page) -> float:
    """A checkout gives every file a new time, so that is the last resort."""
    if stated := epoch(page.fields.get("updated", "")[:10]):
        return stated
    file = folder.location(ws.paths, page.path)
    only = ("--", f":(literal){folder.shown(page.path)}")
    unchanged = ws.paths.top and git.ask(ws.root, "status", "--porcelain", *only) == ""
    committed = unchanged and git.ask(ws.root, "log", "-1", "--format=%at", *only)
    return float(committed) if committed and committed.isdigit() else os.path.getmtime(file)
