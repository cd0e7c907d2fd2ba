"""The briefing's sections on notes, claims and artifacts, and on what has been overturned."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from waypost.briefing import rows
from waypost.briefing.layout import BACKGROUND, ESSENTIAL, RELEVANT, Item, Section
from waypost.checks.fingerprint import Tree
from waypost.records.base import DISCREDITED, SUSPECT, WORKSPACE, Record
from waypost.records.memory import Artifact, Claim, Note
from waypost.records.plan import Task
from waypost.store.interface import R
from waypost.store.workspace import Workspace
from waypost.util.text import line

if TYPE_CHECKING:
    from waypost.briefing.evidence_rows import EvidenceRows

_LOOKED_AT = 8
"""How many claims or artifacts are compared with their files."""


class Knowledge:
    def __init__(self, ws: Workspace, scope: str, tree: Tree, on_task: list[Note], budget: int):
        self._ws = ws
        self._scopes = list(dict.fromkeys([scope, WORKSPACE]))
        self._tree = tree
        self._on_task = {note.key: note for note in on_task}
        self._fetched = max(20, budget // 200)

    def constraints(self, most: int) -> Section:
        """The workspace's own first, and in the order that they were given in."""
        notes = [
            note
            for scope in reversed(self._scopes)
            for note in self._ws.store.linked(Note, "note:constraint", scope, self._fetched * 8)
        ]
        items = [Item(rows.of_note(self._ws, note, False), ESSENTIAL, most) for note in notes]
        unlisted = self._count("note:constraint") - len(notes)
        return Section("Constraints", items, "waypost note list --kind constraint", unlisted, True)

    def notes(self, title: str, group: str, tier: int = BACKGROUND) -> Section:
        """The newest notes of a group, but for those that are shown with the current task."""
        shown = {key for key, note in self._on_task.items() if note.group == group}
        notes = [one for one in self._newest(Note, f"note:{group}") if one.key not in shown]
        items = [Item(rows.of_note(self._ws, note, False), tier, 400) for note in notes]
        unlisted = max(0, self._count(f"note:{group}") - len(notes) - len(shown))
        return Section(title, items, f"waypost note list --kind {group}", unlisted)

    def overturned(self) -> list[Section]:
        """What was only retracted or superseded is not quoted: nobody should read it again."""

        def row(record: Record) -> str:
            because = line(record.falls[-1].because, 120) if record.void and record.falls else ""
            return rows.of_record(self._ws, record) + f" ({because})" * bool(because)

        log, conflicts = "waypost why --discredited", "waypost relation list"
        return [
            self._section(
                "Disproved: do not rely on these", Record, DISCREDITED, row, log, RELEVANT
            ),
            self._section(
                "Suspect: confirm or redo each", Record, SUSPECT, row, "waypost why", RELEVANT
            ),
            self._section("In conflict", Record, "relation:conflict", row, conflicts, RELEVANT),
        ]

    def artifacts_of(self, task: Task) -> list[Item]:
        made = self._ws.store.linked(Artifact, "artifact:standing", task.key, _LOOKED_AT, last=True)
        return [Item(f"Artifact {self._evidence.artifact(one)[2:]}", RELEVANT) for one in made]

    def evidence(self) -> list[Section]:
        def row(record: Record) -> str:
            if isinstance(record, Claim):
                return self._evidence.claim(record)
            if isinstance(record, Artifact):
                return self._evidence.artifact(record)
            return rows.of_record(self._ws, record)

        kinds = {
            "Claims": ("claim:standing", "waypost claim list"),
            "Artifacts": ("artifact:standing", "waypost artifact list"),
            "Open friction": ("friction:open", "waypost friction list"),
        }
        return [
            self._section(title, Record, rel, row, more, BACKGROUND, _LOOKED_AT)
            for title, (rel, more) in kinds.items()
        ]

    @cached_property
    def _evidence(self) -> "EvidenceRows":
        from waypost.briefing.evidence_rows import EvidenceRows

        return EvidenceRows(self._ws, self._tree)

    def _section(
        self,
        title: str,
        shape: type[R],
        rel: str,
        row: Callable[[R], str],
        more: str,
        tier: int,
        most: int = 0,
    ) -> Section:
        found = self._newest(shape, rel, most)
        items = [Item(row(record), tier, 400) for record in found]
        return Section(title, items, more, self._count(rel) - len(found) if found else 0)

    def _newest(self, shape: type[R], rel: str, most: int = 0) -> list[R]:
        limit, store = most or self._fetched, self._ws.store
        return [one for s in self._scopes for one in store.linked(shape, rel, s, limit, last=True)]

    def _count(self, rel: str) -> int:
        return sum(self._ws.store.count(rel, scope) for scope in self._scopes)
