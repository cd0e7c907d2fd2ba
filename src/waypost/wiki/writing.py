"""Writing a page, without losing another page or what someone else just added."""

import os
from itertools import count

from msgspec import Struct

from waypost.store.workspace import Workspace
from waypost.util import files
from waypost.util.errors import usage
from waypost.util.masking import mask
from waypost.wiki import folder
from waypost.wiki.page import VOCABULARY, Page, one_line, parse, slug, with_fields

_TITLE_LENGTH = 300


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
        page = folder.save(ws.paths, path, _text(ws, title, draft, old))
        _start_vocabulary(ws, page.values("capabilities") if draft.capabilities else [])
    return page, "created" if old is None else "extended" if draft.append else "replaced"


def free_path(ws: Workspace, category: str, name: str) -> str:
    """Numbered if the slug is in use, in any letter case, even by a page that cannot be read."""
    taken = {one.lower() for one in files.names_in(folder.location(ws.paths, category))}
    names = (f"{slug(name)}{f'-{number}' * (number > 1)}.md" for number in count(1))
    return f"{category}/{next(one for one in names if one not in taken)}"


def _place_for(ws: Workspace, title: str, category: str) -> tuple[str, Page | None]:
    if category == "_capabilities" or title.lower() in ("_capabilities", VOCABULARY):
        return VOCABULARY, _vocabulary(ws)
    for page in folder.read_all(ws.paths)[0]:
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
    exists = os.path.lexists(folder.location(ws.paths, VOCABULARY))
    return folder.read(ws.paths, VOCABULARY) if exists else None


def _start_vocabulary(ws: Workspace, capabilities: list[str]) -> None:
    """The first worker starts the vocabulary. After that, a new word is for lint to question."""
    if capabilities and _vocabulary(ws) is None:
        rows = ["# Capabilities", "", *(f"- {name}" for name in capabilities)]
        folder.save(ws.paths, VOCABULARY, "\n".join(rows))
