"""Erasing leaked text from pages."""

import os

from waypost.records.base import Record
from waypost.store.events import ERASED
from waypost.store.paths import publish_file
from waypost.store.workspace import Workspace
from waypost.wiki import catalogue, folder, writing
from waypost.wiki.page import one_line, slug

_ENCODINGS = ("utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be")
_SHORTEST = 4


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
        found, troubles = folder.scan(ws.paths)
        for path in found:
            try:
                if _scrub(ws, folder.location(ws.paths, path), leaks, mark):
                    changed.append(folder.shown(_rename(ws, path, text)))
            except OSError as error:
                troubles[path] = f"{folder.shown(path)}: {error.strerror}."
        catalogue.forget(ws.paths)
    ws.store.notices += [f"This may still hold the text: {reason}" for reason in troubles.values()]
    return changed


def _scrub(ws: Workspace, file: str, leaks: list[str], mark: str) -> bool:
    """It works on bytes, so a page keeps its encoding, and one that is damaged is cleaned too."""
    with open(file, "rb") as opened:
        clean = data = opened.read()
    for encoding in (one for one in _ENCODINGS if mark.encode(one) in data):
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
    new = writing.free_path(ws, category, name[:-3].replace(slug(text), "redacted")).lstrip("/")
    os.rename(folder.location(ws.paths, path), folder.location(ws.paths, new))
    return new
