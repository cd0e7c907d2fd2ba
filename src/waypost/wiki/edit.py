"""Writing pages, the page that a mission leaves behind, erasing leaks, and finding faults."""

import os
import re
from collections.abc import Iterator
from itertools import count

from msgspec import Struct

from waypost.records.base import Record, status_of
from waypost.records.memory import Note
from waypost.records.plan import Mission
from waypost.store.events import ERASED
from waypost.store.paths import publish_file
from waypost.store.workspace import Workspace
from waypost.util import files, git
from waypost.util.errors import WaypostError, usage
from waypost.util.masking import mask
from waypost.util.text import epoch, line
from waypost.wiki import search
from waypost.wiki.pages import (
    VOCABULARY,
    Page,
    location,
    one_line,
    parse,
    read,
    read_all,
    save,
    scan,
    shown,
    slug,
    with_fields,
)

_TITLE_LENGTH = 300

_HEADINGS = {"lesson": "## Lessons", "decision": "## Decisions", "dead-end": "## Dead ends"}
# It says whose page this is, and what was copied before, so that a deleted line stays deleted.
_MARK = r"(?m)^<!-- waypost:(\w+)([^>]*)-->"
_PARTIAL = " (closed as PARTIAL)"

_ENCODINGS = ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")
_SHORTEST = 4

_STALE_DAYS = 183


class Draft(Struct, kw_only=True):
    title: str
    category: str
    """Nothing for wherever the page already is, or else ``methods``."""
    summary: str
    content: str
    tags: list[str]
    capabilities: list[str]
    append: bool


def write(ws: Workspace, draft: Draft) -> tuple[Page, str]:
    """The page, and whether it was created, replaced or extended."""
    title = one_line(mask(draft.title))
    if not 0 < len(title) <= _TITLE_LENGTH:
        raise usage(f"A title has 1 to {_TITLE_LENGTH} characters.", "Put the rest in --summary.")
    with ws.store.lock():
        path, old = _place_for(ws, title, draft.category)
        if draft.capabilities and not path.startswith("workers/"):
            raise usage("Only a worker's page has capabilities.", "Add: --category workers")
        page = save(ws.paths, path, _text(ws, title, draft, old), _in_loop(ws))
        _start_vocabulary(ws, page.values("capabilities") if draft.capabilities else [])
    return page, "created" if old is None else "extended" if draft.append else "replaced"


def _in_loop(ws: Workspace) -> bool:
    return bool(ws.paths.top and (ws.loop_key or ws.run_name))


def free_path(ws: Workspace, category: str, name: str) -> str:
    """Numbered if the slug is in use, in any letter case, even by a page that cannot be read."""
    taken = {name.lower() for name in files.names_in(location(ws.paths, category))}
    names = (f"{slug(name)}{f'-{number}' if number > 1 else ''}.md" for number in count(1))
    return f"{category}/{next(name for name in names if name not in taken)}"


def _place_for(ws: Workspace, title: str, category: str) -> tuple[str, Page | None]:
    if category == "_capabilities" or title.lower() in ("_capabilities", VOCABULARY):
        return VOCABULARY, _vocabulary(ws)
    for page in read_all(ws.paths)[0]:
        if one_line(page.title).casefold() == title.casefold() and category in ("", page.category):
            return page.path, page
    return free_path(ws, category or "methods", title), None


def _text(ws: Workspace, title: str, draft: Draft, old: Page | None) -> str:
    content = mask(draft.content).replace("\r\n", "\n").strip("\n")
    given = parse("new.md", content)
    fields = dict(old.fields) if old and not draft.append else {}
    if old and (draft.append or not content):
        text = f"{old.text.rstrip() or f'# {title}'}\n\n{content}"
    else:
        if content.startswith(f"# {title}\n"):  # a whole page, edited elsewhere
            content = "\n".join(given.body())
            fields |= given.fields
        text = f"# {title}\n"
    if draft.summary:
        fields = {"summary": "", **fields} | {"summary": one_line(mask(draft.summary))}
    for name, values in (("tags", draft.tags), ("capabilities", draft.capabilities)):
        if values:
            kept = old.values(name) if old and draft.append else []
            fields[name] = ", ".join(dict.fromkeys(kept + [one_line(mask(v)) for v in values]))
    head = with_fields(text, fields | {"updated": ws.timestamp()[:10]})
    return f"{head}\n{content}" if text == f"# {title}\n" else head


def _vocabulary(ws: Workspace) -> Page | None:
    exists = os.path.lexists(location(ws.paths, VOCABULARY))
    return read(ws.paths, VOCABULARY) if exists else None


def _start_vocabulary(ws: Workspace, capabilities: list[str]) -> None:
    """The first worker starts the vocabulary. After that, a new word is for lint to question."""
    if capabilities and _vocabulary(ws) is None:
        rows = ["# Capabilities", "", *(f"- {name}" for name in capabilities)]
        save(ws.paths, VOCABULARY, "\n".join(rows))


def record_lessons(ws: Workspace, mission: Mission) -> str | None:
    """Write the page and give its path, unless it would be empty.

    A failure is a notice: the mission is complete anyway.
    """
    try:
        with ws.store.lock():
            page = _write_lessons(ws, mission)
            return shown(page.path) if page else None
    except (WaypostError, OSError) as error:
        again = "To try again: waypost mission complete"
        ws.store.notices.append(f"The lessons page was not written: {error} {again}")
        return None


def withdrawn_lessons(ws: Workspace, page: Page) -> list[Note]:
    """The notes that a lessons page still gives, although they no longer stand."""
    mark = re.search(_MARK, page.text)
    names = re.findall(r"(?m)^- \[([\w.:-]+)\] ", page.text)
    notes = [
        record for name in names if mark for record in ws.store.named(name, mark[1], Note.KIND)
    ]
    return [note for note in notes if isinstance(note, Note) and note.void]


def _write_lessons(ws: Workspace, mission: Mission) -> Page | None:
    path, old = _own_page(ws, mission)
    text = old.text if old else _opening(mission)
    mark = re.search(_MARK, text)
    copied = dict.fromkeys(mark[2].split() if mark else ())
    rows = re.sub(_MARK, "", text).rstrip().split("\n")
    for note in withdrawn_lessons(ws, old) if old else ():
        # A line that a person has reworded is theirs, so it is only marked.
        label = f"- [{note.id}] "
        marked = f"- [{note.id}, {status_of(note)}] "
        rows = [row.replace(label, marked, 1) for row in rows if row != _row(note)]
    for kind, heading in _HEADINGS.items():
        notes = ws.store.linked(Note, f"note:{kind}", mission.key)
        fresh = [
            note for note in notes if note.id not in copied and not ws.store.suspect_causes(note)
        ]
        copied |= dict.fromkeys(note.id for note in fresh)
        _insert(rows, heading, list(map(_row, fresh)))
    if not old and not copied:
        return None
    rows += ["", f"<!-- waypost:{mission.key} {' '.join(copied)} -->"]
    fields = {"updated": mission.completed_at[:10]}
    rows[0] = rows[0].removesuffix(_PARTIAL) + (_PARTIAL if mission.outcome == "partial" else "")
    return save(ws.paths, path, with_fields("\n".join(rows), fields), _in_loop(ws))


def _own_page(ws: Workspace, mission: Mission) -> tuple[str, Page | None]:
    """Found by its mark, since an id can be used again after a reset and a page can be moved."""
    for page in read_all(ws.paths)[0]:
        if f"<!-- waypost:{mission.key} " in page.text:
            return page.path, page
    return free_path(ws, "missions", mission.id), None


def _opening(mission: Mission) -> str:
    fields = f"- summary: {one_line(mission.goal)}\n- tags: domain:missions"
    return f"# Lessons of mission {mission.id}\n\n{fields}"


def _row(note: Note) -> str:
    parts = {"Because": note.because, "Rejected": "; ".join(note.rejected)}
    more = "".join(f" {name}: {text}" for name, text in parts.items() if text)
    return one_line(f"- [{note.id}] {note.text}{more}")


def _insert(rows: list[str], heading: str, fresh: list[str]) -> None:
    if fresh and heading not in rows:
        rows += ["", heading, "", *fresh]
    elif fresh:
        start = rows.index(heading) + 1
        end = next((n for n in range(start, len(rows)) if rows[n].startswith("#")), len(rows))
        while end > start + 1 and not rows[end - 1]:
            end -= 1
        rows[end:end] = fresh


def erase(ws: Workspace, text: str, record: Record | None) -> list[str]:
    """Erase a text from every page, or a record's words from its mission's. Gives their paths."""
    leaks = record.searchable().splitlines() if record else [text, text.replace("\n", "\r\n")]
    return erase_all(ws, leaks, record.scope if record else None, text)


def erase_all(ws: Workspace, leaks: list[str], scope: str | None, text: str = "") -> list[str]:
    """From the pages that one mission wrote, or with None from all. ``text`` leaves names too."""
    leaks = [form for leak in leaks for form in (leak, one_line(leak)) if len(form) >= _SHORTEST]
    mark = "" if scope is None else f"<!-- waypost:{scope} "
    changed = []
    with ws.store.lock():
        found, troubles = scan(ws.paths)
        for path in found:
            try:
                if _scrub(ws, location(ws.paths, path), leaks, mark):
                    changed.append(shown(_rename(ws, path, text)))
            except OSError as error:
                troubles[path] = f"{shown(path)}: {error.strerror}."
        scan(ws.paths)  # so that the mirror follows
        search.forget_index(ws.paths)
    ws.store.notices += [f"This may still hold the text: {reason}" for reason in troubles.values()]
    return changed


def _scrub(ws: Workspace, file: str, leaks: list[str], mark: str) -> bool:
    """It works on bytes, so a page keeps its encoding, and one that is damaged is cleaned too."""
    with open(file, "rb") as opened:
        clean = data = opened.read()
    for encoding in (encoding for encoding in _ENCODINGS if mark.encode(encoding) in data):
        for leak in sorted(leaks, key=len, reverse=True):
            clean = clean.replace(leak.encode(encoding), ERASED.encode(encoding))
    if clean != data:
        publish_file(ws.paths, file, [clean])
    return clean != data


def _rename(ws: Workspace, path: str, text: str) -> str:
    """What was in a title is in the file's name too."""
    category, _, name = path.rpartition("/")
    if not any(map(str.isalnum, text)) or slug(text) not in name:
        return path
    new = free_path(ws, category, name[:-3].replace(slug(text), "redacted")).lstrip("/")
    os.rename(location(ws.paths, path), location(ws.paths, new))
    return new


class Problem(Struct):
    code: str
    path: str
    message: str


def lint(ws: Workspace) -> tuple[list[Problem], int]:
    """The problems, and the number of pages."""
    pages, troubles = read_all(ws.paths)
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
    for note in withdrawn_lessons(ws, page) if ws.paths.has_state() else ():
        yield "withdrawn-note", f"It gives {note.id}, which is {status_of(note)}. Remove that line."


def _links(pages: list[Page], unreadable: list[str]) -> Iterator[Problem]:
    known: dict[str, set[str]] = {}
    for path in [page.path for page in pages] + unreadable:
        for name in (path, path.rpartition("/")[2]):
            known.setdefault(link_target(name), set()).add(path)
    reached: set[str] = set()
    for page in pages:
        for link in dict.fromkeys(page.links()):
            reached |= known.get(link_target(link), set()) - {page.path}
            if link_target(link) not in known and not page.is_special:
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
    for page in (page for page in pages if page.category == "workers" and not page.is_special):
        if not page.values("capabilities"):
            message = "It names no capability. Add the line: - capabilities: A, B"
            yield Problem("missing-worker-capabilities", page.path, message)
        for name in page.values("capabilities"):
            if vocabulary and not re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", vocabulary):
                message = f"{line(name, 80)} is not in {VOCABULARY}. Add it, or use a word there."
                yield Problem("unknown-capability", page.path, message)


def link_target(name: str) -> str:
    return "/".join(map(slug, name.lower().removesuffix(".md").split("/")))


def _is_daily(page: Page) -> bool:
    return any(re.fullmatch(r"daily:\d{4}-\d\d-\d\d", tag) for tag in page.values("tags"))


def _is_history(page: Page) -> bool:
    return page.category == "missions" or page.is_retired or _is_daily(page)


def _last_updated(ws: Workspace, page: Page) -> float:
    """A checkout gives every file a new time, so that is the last resort."""
    if stated := epoch(page.fields.get("updated", "")[:10]):
        return stated
    file = location(ws.paths, page.path)
    only = ("--", f":(literal){shown(page.path)}")
    unchanged = ws.paths.top and git.ask(ws.root, "status", "--porcelain", *only) == ""
    committed = unchanged and git.ask(ws.root, "log", "-1", "--format=%at", *only)
    return float(committed) if committed and committed.isdigit() else os.path.getmtime(file)
