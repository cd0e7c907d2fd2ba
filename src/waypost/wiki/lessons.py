"""The page that a completed mission leaves behind."""

import re

from waypost.records.base import status_of
from waypost.records.memory import Note
from waypost.records.plan import Mission
from waypost.store.workspace import Workspace
from waypost.util.errors import WaypostError
from waypost.wiki import folder, writing
from waypost.wiki.page import Page, one_line, with_fields

_HEADINGS = {"lesson": "## Lessons", "decision": "## Decisions", "dead-end": "## Dead ends"}
# It says whose page this is, and what was copied before, so that a deleted line stays deleted.
_MARK = r"(?m)^<!-- waypost:(\w+)([^>]*)-->"
_PARTIAL = " (closed as PARTIAL)"


def record(ws: Workspace, mission: Mission) -> str | None:
    """Write the page and give its path, unless it would be empty.

    A failure is a notice: the mission is complete anyway.
    """
    try:
        with ws.store.lock():
            page = _write(ws, mission)
            return folder.shown(page.path) if page else None
    except (WaypostError, OSError) as error:
        again = "To try again: waypost mission complete"
        ws.store.notices.append(f"The lessons page was not written: {error} {again}")
        return None


def withdrawn(ws: Workspace, page: Page) -> list[Note]:
    """The notes that a lessons page still gives, although they no longer stand."""
    mark = re.search(_MARK, page.text)
    names = re.findall(r"(?m)^- \[([\w.:-]+)\] ", page.text)
    notes = [one for name in names if mark for one in ws.store.named(name, mark[1], Note.KIND)]
    return [note for note in notes if isinstance(note, Note) and note.void]


def _write(ws: Workspace, mission: Mission) -> Page | None:
    path, old = _own_page(ws, mission)
    text = old.text if old else _opening(mission)
    mark = re.search(_MARK, text)
    copied = dict.fromkeys(mark[2].split() if mark else ())
    rows = re.sub(_MARK, "", text).rstrip().split("\n")
    for note in withdrawn(ws, old) if old else ():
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
    rows[0] = rows[0].removesuffix(_PARTIAL) + _PARTIAL * (mission.outcome == "partial")
    return folder.save(ws.paths, path, with_fields("\n".join(rows), fields))


def _own_page(ws: Workspace, mission: Mission) -> tuple[str, Page | None]:
    """Found by its mark, since an id can be used again after a reset and a page can be moved."""
    for page in folder.read_all(ws.paths)[0]:
        if f"<!-- waypost:{mission.key} " in page.text:
            return page.path, page
    return writing.free_path(ws, "missions", mission.id), None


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
