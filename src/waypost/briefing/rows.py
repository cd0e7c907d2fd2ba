"""One line for each kind of record, with whatever should make a reader careful of it."""

from waypost.memory import invalidation
from waypost.records.base import Record, kind_of
from waypost.records.memory import Note
from waypost.store.workspace import Workspace
from waypost.util.text import block, line

_NOTE_LABELS = {
    "assumption": "assumption, unconfirmed",
    "confirmed": "assumption, confirmed",
    "proposal": "proposal, not in force",
    "answered": "question, answered",
}


def warning(ws: Workspace, record: Record) -> str:
    if record.void:
        return f"{line(record.void).upper()}: "
    why = invalidation.why_suspect(ws, record)
    return f"SUSPECT, as {why}: " if why else ""


def of_record(ws: Workspace, record: Record, most: int = 160) -> str:
    return (
        f"- [{record.id}] ({kind_of(record)}) {warning(ws, record)}{line(record.headline(), most)}"
    )


def of_note(ws: Workspace, note: Note, labelled: bool = True) -> str:
    label = f"({_NOTE_LABELS.get(note.group, note.group)}) " * labelled
    parts = [f"- [{note.id}] {label}{warning(ws, note)}{block(note.text)}"]
    parts += [f"Because: {block(note.because)}"] * bool(note.because)
    parts += [f"Rejected: {block('; '.join(note.rejected))}"] * bool(note.rejected)
    if note.answer:
        parts.append(
            f"{'Answer' if note.kind == 'question' else 'Confirmed'}: {block(note.answer)}"
        )
    if (note.kind == "constraint" or note.status == "answered") and not note.by_person:
        parts.append("(Imported.)" if note.extra else "(An agent's, not a person's.)")
    if note.forked_from:
        parts.append(f"(Forked from {ws.id_of(note.forked_from)}.)")
    if note.status == "proposed" and note.supersedes:
        parts.append(f"(It would supersede {ws.id_of(note.supersedes)}.)")
    return " ".join(parts)
