"""What earlier work has to say about a task: lessons, dead ends and wiki pages."""

import os
import sqlite3

from msgspec import Struct

from waypost.briefing import rows
from waypost.records.memory import Note
from waypost.records.plan import Task
from waypost.store.paths import STATE
from waypost.store.workspace import Workspace
from waypost.util.errors import Json
from waypost.util.masking import mask
from waypost.util.text import line

TITLE = "Related, from earlier work"
_MOST, _MOST_PAGES = 5, 2


class Recalled(Struct):
    view: Json
    text: str
    note: Note | None = None


def recall(ws: Workspace, task: Task, shown: list[Note]) -> list[Recalled]:
    """``shown`` are the notes that the reader already has."""
    more = "\n".join([task.details, *task.accept])
    seen = {note.key for note in shown}
    found = ws.store.advice(task.title, more, _MOST + len(seen))
    notes = [one for one in found if isinstance(one, Note) and one.key not in seen]
    root = ws.paths.home if ws.paths.is_workers_tree else ws.root
    has_wiki = os.path.isdir(os.path.join(root, STATE, "wiki"))
    pages = _pages(ws, task.title, more, max(_MOST_PAGES, _MOST - len(notes))) if has_wiki else []
    return [_note(ws, note, task) for note in notes[: _MOST - len(pages)]] + pages


def _note(ws: Workspace, note: Note, task: Task) -> Recalled:
    mission = ws.id_of(note.mission)
    origin = f", mission {mission}" if mission and note.mission != task.mission else ""
    because = f" Because: {line(note.because, 200)}" if note.because else ""
    view = {"id": note.id, "kind": note.kind, "title": note.text, "because": note.because}
    label = f"({note.kind}{origin}) {rows.warning(ws, note)}"
    text = f"- [{note.id}] {label}{line(note.text, 300)}{because}"
    return Recalled({**view, "mission": mission or None}, text, note)


def _pages(ws: Workspace, title: str, more: str, limit: int) -> list[Recalled]:
    from waypost.store.search import related_advice
    from waypost.wiki import catalogue, folder
    from waypost.wiki.page import Page

    def matching(db: sqlite3.Connection) -> list[Page]:
        return [catalogue.page(db, number) for number in related_advice(db, title, more, limit)]

    recalled = []
    for page in catalogue.ask(ws, matching):
        path, name, summary = folder.shown(page.path), mask(page.title), mask(page.summary)
        view = {"id": page.id, "kind": "wiki", "title": name, "summary": summary, "path": path}
        about = f"{line(name, 120)}: {line(summary, 200)}".removesuffix(": ")
        recalled.append(
            Recalled({**view, "mission": None}, f"- (wiki) {about} ({line(path, 200)})")
        )
    return recalled
