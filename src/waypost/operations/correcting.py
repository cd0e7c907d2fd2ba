"""Confirming, retracting and answering."""

from typing import Annotated

from waypost.briefing import rows
from waypost.memory import invalidation, notes
from waypost.operations import views
from waypost.operations.finding import find, find_any
from waypost.operations.lookup import view_of
from waypost.operations.operation import NEXT, Operation, Reply, doc
from waypost.plan import approvals
from waypost.records.base import Record
from waypost.records.memory import Note
from waypost.store.workspace import Workspace
from waypost.util.errors import Json
from waypost.util.text import line, plural

RecordId = Annotated[str, doc("A note, or any other record.", "ID")]
_SUSPECTS_SHOWN = 100


def corrected(
    ws: Workspace, view: Json, text: str, suspects: list[Record], then: str = NEXT
) -> Reply:
    """A reply that lists all that a change has made suspect, or else ends with ``then``."""
    lines = [text]
    if suspects:
        lines.append(f"Now suspect: {plural(len(suspects), 'record')}.")
        lines += [
            f"- [{one.id}] ({rows.kind_of(one)}) {line(one.headline(), 100)}"
            for one in suspects[:_SUSPECTS_SHOWN]
        ]
        hidden = len(suspects) - _SUSPECTS_SHOWN
        lines += [f"- and {hidden:,} more: waypost why --limit 0"] * (hidden > 0)
        lines.append("Redo each, or if it still holds: waypost note confirm ID")
    else:
        lines.append(then)
    return Reply({**view, "suspects": [one.id for one in suspects]}, "\n".join(lines))


def proposed(ws: Workspace, proposal: Note) -> Reply:
    text = (
        f"Proposed as {proposal.id}. A person laid this down, so nothing changes until one runs: "
        f"waypost note confirm {proposal.id}"
    )
    return Reply({**views.note(ws, proposal), "suspects": []}, text)


class Confirm(Operation, kw_only=True):
    """Confirm an assumption, a suspect record that still holds, or (as a person) a proposal."""

    POSITIONAL = ("id",)

    id: RecordId
    because: Annotated[str, doc("What shows it.", "TEXT")] = ""

    def run(self, ws: Workspace) -> Reply:
        approval = approvals.confirm(ws, find_any(ws, self.id), self.because)
        record = approval.record
        text = f"Confirmed {record.id}: {line(record.headline(), 100)}"
        return corrected(ws, view_of(ws, record), text, approval.suspects)


class Retract(Operation, kw_only=True):
    """Withdraw a record, or turn down a proposal. All that rests on it becomes suspect."""

    POSITIONAL = ("id",)

    id: RecordId
    because: Annotated[str, doc("Why it no longer stands.", "TEXT")] = ""

    def run(self, ws: Workspace) -> Reply:
        approval = approvals.retract(ws, find_any(ws, self.id), self.because)
        record = approval.record
        if isinstance(record, Note) and not record.void:
            return proposed(ws, record)
        return corrected(ws, view_of(ws, record), f"Retracted {record.id}.", approval.suspects)


class Answer(Operation, kw_only=True):
    """Answer a question. The answer goes into the briefing."""

    POSITIONAL = ("id", "text")

    id: Annotated[str, doc("The question.", "ID")]
    text: Annotated[str, doc("The answer.", "TEXT")]

    def run(self, ws: Workspace) -> Reply:
        note = notes.answer(ws, find(ws, Note, self.id), self.text)
        suspects = [one for one in invalidation.built_on(ws, note) if ws.store.suspect_causes(one)]
        return corrected(ws, views.note(ws, note), f"Answered {note.id}.", suspects)
