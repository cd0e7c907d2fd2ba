"""Imported pages. One that was changed or deleted in the wiki since stays as it is."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from waypost.formats.storing.merging import ACTION
from waypost.formats.storing.writing import Report
from waypost.store.workspace import Workspace
from waypost.util import files
from waypost.util.errors import WaypostError, enforce_limit
from waypost.util.masking import mask
from waypost.util.text import digest_of, line, size
from waypost.wiki import folder


def check(pages: dict[str, str]) -> None:
    for path, text in pages.items():
        steps = path.replace("\\", "/").split("/")
        if not path.lower().endswith(".md") or any(step[:1] in ("", ".") for step in steps):
            message = f"{line(path)} cannot be the path of a wiki page."
            raise WaypostError("bad_page", message, "Rename the file.")
        enforce_limit(path, size(text) + 1, folder.PAGE_BYTES, "Split the page.")


def changes(ws: Workspace, report: Report) -> dict[str, str]:
    """The pages to write. It notes them in the plan's origin, so call it in the transaction."""
    origin, wanted = ws.reread(report.origin), {}
    for path, text in report.plan.pages.items():
        text = mask(text).rstrip()
        new, imported = digest_of(text), origin.pages.get(path)
        if new == imported:
            continue
        exists = os.path.lexists(folder.unlinked(ws.paths, path))
        present = digest_of(folder.read(ws.paths, path).text.rstrip()) if exists else None
        if present not in (imported, new):
            report.warnings.append(f"{folder.shown(path)} differs from its source, and was kept.")
            continue
        origin.pages = origin.pages | {path: new}
        if present != new:
            wanted[path] = text
            report.added += not exists
            report.updated += exists
    ws.store.save(origin, ACTION)
    return wanted


@contextmanager
def undoable(ws: Workspace) -> Iterator[dict[str, str | None]]:
    """Yields where ``write`` notes the old texts, which come back if the block fails."""
    before: dict[str, str | None] = {}
    try:
        yield before
    except BaseException:
        for path, text in before.items():
            if text is None:
                files.remove(folder.location(ws.paths, path))
            else:
                folder.save(ws.paths, path, text)
        raise


def write(ws: Workspace, pages: dict[str, str], before: dict[str, str | None]) -> None:
    for path, text in pages.items():
        exists = os.path.lexists(folder.location(ws.paths, path))
        before.setdefault(path, folder.read(ws.paths, path).text if exists else None)
        folder.save(ws.paths, path, text)
