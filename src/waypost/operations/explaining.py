"""Asking what a record rests on, and how it came about."""

from itertools import islice
from typing import Annotated

from waypost.briefing import rows
from waypost.memory import invalidation, relations
from waypost.operations import views
from waypost.operations.correcting import RecordId
from waypost.operations.finding import across, find_any, scopes
from waypost.operations.operation import Paged, Reply, doc
from waypost.records.base import DISCREDITED, RESTS_ON, SUSPECT, Record
from waypost.records.memory import Note
from waypost.records.plan import Task
from waypost.store.workspace import Workspace
from waypost.util.errors import Json, usage
from waypost.util.text import line

_DEEPEST_INDENT = 12


class Why(Paged, kw_only=True):
    """Show what a record rests on and how it came about. With no id, list what is suspect."""

    POSITIONAL = ("id",)

    id: RecordId = ""
    discredited: Annotated[bool, doc("List what is disproved or invalidated instead.")] = False

    def run(self, ws: Workspace) -> Reply:
        if self.id and self.discredited:
            raise usage("Give either an id or --discredited.")
        if self.id:
            return self._explain(ws, find_any(ws, self.id))
        rel = DISCREDITED if self.discredited else SUSPECT
        found, total = across(ws, Record, rel, scopes(ws), self)
        lines = [rows.of_record(ws, record) for record in found]
        return self.page([_brief(ws, record) for record in found], lines, total, "There is none.")

    def _explain(self, ws: Workspace, record: Record) -> Reply:
        end = self.offset + self.limit if self.limit else None
        beneath = list(islice(invalidation.foundations(ws, record), self.offset, end and end + 1))
        beneath, more = beneath[: self.limit or None], 0 < self.limit < len(beneath)
        causes, route = invalidation.causes(ws, record), invalidation.route(ws, record)
        falls = [(record, cause) for cause in record.falls] + causes
        related = relations.around(ws, record)
        above = ws.store.linked(Record, RESTS_ON, record.key, self.limit)
        on_task = (
            ws.store.linked(Note, "note", record.key, self.limit)
            if isinstance(record, Task)
            else []
        )
        sections = {
            "Rests on": [
                "  " * min(depth - 1, _DEEPEST_INDENT) + _row(ws, basis) for depth, basis in beneath
            ]
            + [f"- and more: add --offset {end}"] * more,
            "Corrections": [
                f"- {one.id} was {cause.how}"
                + f" by {ws.id_of(cause.by)}" * bool(cause.by)
                + f": {line(cause.because, 300)}" * bool(cause.because)
                for one, cause in falls[-(self.limit or len(falls)) :]
            ],
            "How it came about": [
                f"- {later.id} {verb} {_row(ws, earlier)[2:]}"
                for later, verb, earlier in route[-(self.limit or len(route)) :]
            ],
            "Notes on it": [rows.of_note(ws, note) for note in on_task],
            "Relations": [rows.of_record(ws, one) for one in related[: self.limit or None]],
            "Resting on it": [rows.of_record(ws, one) for one in above],
        }
        lines = [_row(ws, record)[2:]]
        lines += [row for name, found in sections.items() if found for row in (f"{name}:", *found)]
        data = {
            **_brief(ws, record),
            "rests_on": [{**_brief(ws, basis), "depth": depth} for depth, basis in beneath],
            "corrections": [
                {
                    "id": one.id,
                    "how": cause.how,
                    "because": cause.because,
                    "by": ws.id_of(cause.by) or None,
                }
                for one, cause in falls
            ],
            "route": [
                {"id": later.id, "how": verb, "earlier": _brief(ws, earlier)}
                for later, verb, earlier in route
            ],
            "relations": [_brief(ws, one) for one in related],
            "dependents": [one.id for one in above],
        }
        return Reply(data, "\n".join(lines + ["It rests on nothing."] * (len(lines) == 1)))


def _row(ws: Workspace, record: Record) -> str:
    if isinstance(record, Note):
        return rows.of_note(ws, record)
    because = getattr(record, "because", "")
    return rows.of_record(ws, record) + f" Because: {line(because, 300)}" * bool(because)


def _brief(ws: Workspace, record: Record) -> Json:
    status = record.void or getattr(record, "status", "current")
    view = views.note(ws, record) if isinstance(record, Note) else views.common(ws, record, status)
    return {name: view[name] for name in ("id", "kind", "status", "title", "suspect")}
