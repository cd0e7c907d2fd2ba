"""Erasing leaked text from live.md and its archives.

An editor may save the file at any moment, so it is archived first and only archives are changed.
"""

import os

from waypost.briefing import live, live_file, live_text
from waypost.memory import inbox
from waypost.records.base import Record
from waypost.records.steering import Steering
from waypost.store import erasures
from waypost.store.workspace import Workspace
from waypost.util import files
from waypost.util.errors import WaypostError
from waypost.util.masking import mask


def erase(ws: Workspace, text: str, record: Record | None) -> None:
    """Erase a text, or a line of steering. A notice says what became of the person's file."""
    leaks = erasures.with_lines([record.text if isinstance(record, Steering) else text])
    path, folder = inbox.live_path(ws.paths), inbox.archive_folder(ws.paths)
    with ws.store.lock():
        if _cleaned(path, leaks) is not None:
            ws.store.notices.append(_retire(ws, path))
        live.absorb(ws)
        for archive in (os.path.join(folder, name) for name in files.names_in(folder)):
            if (clean := _cleaned(archive, leaks)) is not None:
                # In place, since a program may still have it open for appending.
                with open(archive, "wb") as file:
                    file.write(clean.encode())
                live.pass_over(ws, archive)


def _retire(ws: Workspace, path: str) -> str:
    try:
        archive = "" if live_file.is_tracked(ws.paths) else live.compact(ws)[0]
    except (WaypostError, OSError):
        archive = ""
    if archive:
        return f"{path} held the text, and was started afresh. Its other lines are in {archive}."
    return f"{path} still holds the text. Remove it in an editor."


def _cleaned(path: str, leaks: set[str]) -> str | None:
    """A file's text without the leaks. None if it holds none, or is not a file of text."""
    try:
        rows = live_text.decode(live_file.read(path).data).split("\n")
    except (OSError, ValueError):
        return None
    clean = [_cleaned_row(row, leaks) for row in rows]
    return None if clean == rows else "\n".join(clean)


def _cleaned_row(row: str, leaks: set[str]) -> str:
    # A record has its line with any secret masked, so it matches only that form.
    for form in (row, mask(row)):
        if (clean := erasures.scrub(form.encode(), leaks).decode()) != form:
            return clean
    return row
