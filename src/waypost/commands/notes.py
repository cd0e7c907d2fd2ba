"""The commands that add and list notes."""

from typing import Annotated, Literal

from waypost.commands import views
from waypost.commands.base import (
    NEXT,
    Command,
    Paged,
    Reply,
    RestsOn,
    across,
    corrected,
    doc,
    find,
    find_any,
    keys_of,
    proposed,
    scopes,
)
from waypost.memory import notes
from waypost.plan import missions
from waypost.records.base import WORKSPACE
from waypost.records.memory import Note, NoteKind
from waypost.records.plan import Task
from waypost.store.workspace import Workspace
from waypost.util.errors import usage
from waypost.util.text import line

# These are about the work in hand. The other kinds speak for the whole mission.
_OF_A_TASK = ("finding", "dead-end")


class NoteAdd(Command, kw_only=True):
    """Record something that later runs must know. It returns in the briefing."""

    POSITIONAL = ("kind", "text")

    kind: Annotated[NoteKind, doc("What sort of note it is.", "KIND")]
    text: Annotated[str, doc("The note; for a dead end, what was tried.", "TEXT")]
    because: Annotated[str, doc("The reason for a decision, or why a route failed.", "TEXT")] = ""
    rejected: Annotated[list[str], doc("An alternative that a decision turned down.", "TEXT")] = []
    forked_from: Annotated[str, doc("The attempt from which a dead end set out.", "ID")] = ""
    task: Annotated[
        str, doc("The task that it is about; for a finding or dead end, the one in hand.", "ID")
    ] = ""
    rests_on: RestsOn = []
    supersedes: Annotated[str, doc("The note that it replaces.", "ID")] = ""
    workspace: Annotated[bool, doc("It stands for every mission, as a constitution does.")] = False

    def run(self, ws: Workspace) -> Reply:
        if self.workspace and self.task:
            raise usage("A note is about one task or the whole workspace, not both.")
        scope = WORKSPACE if self.workspace else missions.scope(ws)
        note = Note(mission=scope, kind=self.kind, text=self.text, because=self.because)
        note.rejected, note.task = self.rejected, self._task(ws, scope)
        note.forked_from = self.forked_from and find_any(ws, self.forked_from).key
        note.supersedes = self.supersedes and find(ws, Note, self.supersedes).key
        suspects = notes.add(ws, note, keys_of(ws, self.rests_on))
        view = views.note(ws, note)
        on_task = f" on {view['task']}" if note.task else ""
        text = f"Noted {note.id} ({note.kind}{on_task}): {line(note.text, 100)}"
        text += f"\nIt is suspect already: waypost why {note.id}" if view["suspect"] else ""
        if not note.supersedes:
            return Reply({**view, "suspects": []}, f"{text}\n{NEXT}")

        return (
            proposed(ws, note) if note.status == "proposed" else corrected(ws, view, text, suspects)
        )

    def _task(self, ws: Workspace, scope: str) -> str:
        if self.task:
            return missions.find_task(ws, self.task).key
        if self.kind not in _OF_A_TASK or self.supersedes:
            return ""
        active = ws.store.linked(Task, "task:active", scope)
        held = [task for task in active if task.lease and task.lease.holder == ws.actor]
        return held[0].key if len(held) == 1 else ""


class NoteList(Paged, kw_only=True):
    """List the notes that still stand, newest first."""

    kind: Annotated[
        Literal[NoteKind, "confirmed", "answered", "proposal"] | None,
        doc("Only this sort; a confirmed assumption and an answered question are apart.", "KIND"),
    ] = None
    task: Annotated[str, doc("Only those about this task.", "ID")] = ""
    all: Annotated[bool, doc("Every note, with the superseded and retracted ones.")] = False

    def run(self, ws: Workspace) -> Reply:
        from waypost.briefing.sections import note_row

        if self.all and (self.kind or self.task):
            raise usage("--all goes with neither --kind nor --task.")
        targets = [missions.find_task(ws, self.task).key] if self.task else scopes(ws)
        rel = "note:any" if self.all else f"note:{self.kind}" if self.kind else "note"
        found, total = across(ws, Note, rel, targets, self, last=True)
        items, rows = [views.note(ws, n) for n in found], [note_row(ws, n) for n in found]
        return self.page(items, rows, total, "There is no such note.")
