"""Notes: what an agent or a person wants the next run to know."""

from collections.abc import Iterable

from waypost.memory import invalidation
from waypost.records.base import Record
from waypost.records.memory import Note
from waypost.store.workspace import Workspace
from waypost.util.errors import WaypostError, usage


def add(ws: Workspace, note: Note, rests_on: Iterable[str] = ()) -> list[Record]:
    """Store a note. Returns what became suspect, if it superseded another."""
    if not note.text.strip():
        raise usage("The note is empty.", 'Write it like: waypost note add finding "TEXT"')
    with ws.transaction():
        note.by_person = ws.is_person
        # A successor would be suspect from birth if it rested on what it replaces.
        invalidation.rest_on(ws, note, (key for key in rests_on if key != note.supersedes))
        if not note.supersedes:
            ws.store.add(note)
            return []
        old = ws.store.get(Note, note.supersedes)
        invalidation.require_standing(old)
        note.task = note.task or old.task
        if old.kind == note.kind == "constraint" and not old.mission:
            note.mission = old.mission
        if invalidation.needs_person(ws, old):
            note.status = "proposed"
            ws.store.add(note, "proposed")
            return []
        return supersede(ws, old, ws.store.add(note))


def supersede(ws: Workspace, old: Note, new: Note) -> list[Record]:
    return invalidation.invalidate(ws, old, "superseded", new.because, new.key)


def add_once(ws: Workspace, note: Note) -> None:
    """Add a note unless one that says the same already stands."""
    standing = ws.store.linked(Note, f"note:{note.kind}", note.mission)
    if note.text.strip() and all(other.text != note.text for other in standing):
        add(ws, note)


def answer(ws: Workspace, note: Note, text: str) -> Note:
    with ws.transaction():
        note = ws.reread(note)
        invalidation.require_standing(note)
        if note.kind != "question":
            hint = "See the open ones: waypost note list --kind question"
            raise WaypostError("wrong_kind", f"{note.id} is no question.", hint)
        if not text.strip():
            raise usage("The answer is missing.", f'Give it: waypost note answer {note.id} "TEXT"')
        changed = note.status == "answered" and note.answer != text
        if changed:
            invalidation.invalidate(ws, note, "answered anew", void=False)
        note.by_person = ws.is_person or (note.by_person and note.answer == text)
        note.status, note.answer = "answered", text
        return ws.store.save(note, "answered")
