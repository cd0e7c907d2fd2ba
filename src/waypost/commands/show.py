"""Showing any record and what it rests on; and confirming, retracting or answering it."""

import os
from importlib import import_module
from itertools import islice
from typing import Annotated

from waypost.briefing.sections import note_row, record_row
from waypost.briefing.task import task_sheet
from waypost.commands import views
from waypost.commands.base import (
    Command,
    Paged,
    Reply,
    across,
    corrected,
    doc,
    find,
    find_any,
    proposed,
    scopes,
)
from waypost.memory import invalidation, notes, relations, runs
from waypost.plan import approvals, leases
from waypost.records.base import DISCREDITED, RESTS_ON, SUSPECT, Record
from waypost.records.memory import Note
from waypost.records.plan import Mission, Task
from waypost.records.runs import Judgement, Run
from waypost.store.workspace import Workspace
from waypost.util.errors import Json, usage
from waypost.util.text import block, fenced, line, listing

_LATEST_RUNS = 5
# For each kind whose view is not in ``views``, the module of the commands that it is beside.
_VIEWED_BY = {
    "claim": "evidence",
    "artifact": "evidence",
    "relation": "evidence",
    "friction": "friction",
    "blind": "missions",
    "reminder": "reminders",
    "judgement": "judge",
}
_SHOWN_FIELDS = {
    "receipt": "command exit_code timed_out flaky seconds branch commit fingerprint "
    "output_hash output",
    "document": "text",
    "review": "workers version evidence summary",
    "steering": "text directive",
    "snapshot": "pattern files",
}

_DEEPEST_INDENT = 12

RecordId = Annotated[str, doc("A note, or any other record.", "ID")]


def view_of(ws: Workspace, record: Record) -> Json:
    """Any record as JSON."""
    if module := _VIEWED_BY.get(record.KIND):
        beside = import_module(f"{__package__}.{module}")
        view: Json = getattr(beside, f"{record.KIND}_view")(ws, record)
    elif record.KIND in ("task", "mission", "note", "run", "checkpoint"):
        view = getattr(views, record.KIND)(ws, record)
    else:
        view = views.common(ws, record, record.void or getattr(record, "status", "recorded"))
        view |= views.pick(record, _SHOWN_FIELDS.get(record.KIND, ""))
        view |= {
            name: ws.id_of(key)
            for name in ("task", "receipt")
            if (key := getattr(record, name, ""))
        }
    return view


class Show(Command, kw_only=True):
    """Show any record: a task, note, claim, artifact, run, receipt or mission."""

    POSITIONAL = ("id",)

    id: Annotated[str, doc("Its id, or a unique prefix of that.", "ID")]

    def subject(self, ws: Workspace) -> Mission | None:
        mission = ws.store.lookup(find_any(ws, self.id).scope)
        return mission if isinstance(mission, Mission) else None

    def run(self, ws: Workspace) -> Reply:
        record = find_any(ws, self.id)
        if isinstance(record, Task):
            return _show_task(ws, record)
        if isinstance(record, Mission):
            from waypost.commands.missions import describe

            return describe(ws, record)
        if isinstance(record, Judgement):
            from waypost.commands.judge import show_judgement

            return show_judgement(ws, record)
        view = view_of(ws, record)
        if log := getattr(record, "log", ""):
            kept = isinstance(record, Run) and runs.transcript(ws, record)
            view["log"] = kept or os.path.join(ws.paths.local, "logs", log)
        hidden = ["id", "kind", "status", "title", "updated_at", "run_id"]
        if isinstance(record, Run):
            hidden += ["cost", "tokens_in", "tokens_out", "log"]
        rows = [
            _labelled(name, value) for name, value in view.items() if value and name not in hidden
        ]
        status = view["status"]
        if isinstance(record, Run):
            status = runs.label(ws, record)
            rows += [f"Used: {views.used(record)}"] if record.is_accounted else []
            if record.log:
                missing = " (nothing was printed, or it was deleted)"
                rows.append(
                    _labelled("transcript", view["log"])
                    + (missing if not os.path.exists(view["log"]) else "")
                )
        return Reply(view, "\n".join([f"{record.id} ({view['kind']}, {status})", *rows]))


def _labelled(name: str, value: object) -> str:
    text = _plain(value)
    label = name.replace("_", " ").capitalize()
    return f"{label}:\n{fenced(text)}" if "\n" in text.strip() else f"{label}: {block(text)}"


def _plain(value: object) -> str:
    if isinstance(value, dict):
        return "\n".join(f"{name}: {_plain(item)}" for name, item in value.items() if item)
    return listing(list(map(str, value)), 100) if isinstance(value, list) else str(value)


def _show_task(ws: Workspace, task: Task) -> Reply:
    view = views.task(ws, task)
    shown = (
        "status proof holder work_receipt priority parent replaces replaced_by next_step summary "
        "still_holds"
    )
    rows = [task_sheet(ws, leases.as_it_stands(ws, task))]
    rows += [
        _labelled(name, view[name]) for name in shown.split() if view.get(name) not in (None, "")
    ]
    if task.after:
        rows.append(f"After: {listing(view['after'], 30)}")
    rows += [
        _labelled(name, view[name])
        for name in ("needs", "covers", "evidence", "receipt", "reviewer")
        if view[name]
    ]
    if task.acceptance and task.acceptance.summary:
        rows.append(_labelled("review", task.acceptance.summary))
    view["spent"], view["latest_runs"] = None, []
    if ws.store.count("spent:runs", task.key):
        spent = runs.spent_on(ws, task.key)
        latest = ws.store.linked(Run, "run:on", task.key, _LATEST_RUNS, last=True)[::-1]
        view["spent"], view["latest_runs"] = spent.view(), [views.run(ws, run) for run in latest]
        rows.append(f"Spent: {spent.describe()}")
        rows += [
            f"  {run.id}  {run.role}, {views.used(run)}: {line(run.outcome, 100)}"
            for run in latest
            if run.is_accounted
        ]
    view["advice"] = []
    if ws.store.count("judgement:on", task.key):
        advice = ws.store.linked(Judgement, "judgement:on", task.key, _LATEST_RUNS, last=True)[::-1]
        view["advice"] = [judgement.id for judgement in advice]
        rows += [
            f"Advice {judgement.id}, {line(judgement.headline(), 300)}" for judgement in advice
        ]
    return Reply(view, "\n".join(rows))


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
        lines = [record_row(ws, record) for record in found]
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
            + ([f"- and more: add --offset {end}"] if more else []),
            "Corrections": [
                f"- {record.id} was {cause.how}"
                + (f" by {ws.id_of(cause.by)}" if cause.by else "")
                + (f": {line(cause.because, 300)}" if cause.because else "")
                for record, cause in falls[-(self.limit or len(falls)) :]
            ],
            "How it came about": [
                f"- {later.id} {verb} {_row(ws, earlier)[2:]}"
                for later, verb, earlier in route[-(self.limit or len(route)) :]
            ],
            "Notes on it": [note_row(ws, note) for note in on_task],
            "Relations": [record_row(ws, relation) for relation in related[: self.limit or None]],
            "Resting on it": [record_row(ws, record) for record in above],
        }
        lines = [_row(ws, record)[2:]]
        lines += [row for name, found in sections.items() if found for row in (f"{name}:", *found)]
        data = {
            **_brief(ws, record),
            "rests_on": [{**_brief(ws, basis), "depth": depth} for depth, basis in beneath],
            "corrections": [
                {
                    "id": record.id,
                    "how": cause.how,
                    "because": cause.because,
                    "by": ws.id_of(cause.by) or None,
                }
                for record, cause in falls
            ],
            "route": [
                {"id": later.id, "how": verb, "earlier": _brief(ws, earlier)}
                for later, verb, earlier in route
            ],
            "relations": [_brief(ws, relation) for relation in related],
            "dependents": [record.id for record in above],
        }
        return Reply(data, "\n".join(lines + (["It rests on nothing."] if len(lines) == 1 else [])))


def _row(ws: Workspace, record: Record) -> str:
    if isinstance(record, Note):
        return note_row(ws, record)
    because = getattr(record, "because", "")
    return record_row(ws, record) + (f" Because: {line(because, 300)}" if because else "")


def _brief(ws: Workspace, record: Record) -> Json:
    status = record.void or getattr(record, "status", "current")
    view = views.note(ws, record) if isinstance(record, Note) else views.common(ws, record, status)
    return {name: view[name] for name in ("id", "kind", "status", "title", "suspect")}


class NoteConfirm(Command, kw_only=True):
    """Confirm an assumption, a suspect record that still holds, or (as a person) a proposal."""

    POSITIONAL = ("id",)

    id: RecordId
    because: Annotated[str, doc("What shows it.", "TEXT")] = ""

    def run(self, ws: Workspace) -> Reply:
        approval = approvals.confirm(ws, find_any(ws, self.id), self.because)
        record = approval.record
        text = f"Confirmed {record.id}: {line(record.headline(), 100)}"
        return corrected(ws, view_of(ws, record), text, approval.suspects)


class NoteRetract(Command, kw_only=True):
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


class NoteAnswer(Command, kw_only=True):
    """Answer a question. The answer goes into the briefing."""

    POSITIONAL = ("id", "text")

    id: Annotated[str, doc("The question.", "ID")]
    text: Annotated[str, doc("The answer.", "TEXT")]

    def run(self, ws: Workspace) -> Reply:
        note = notes.answer(ws, find(ws, Note, self.id), self.text)
        suspects = [
            record for record in invalidation.built_on(ws, note) if ws.store.suspect_causes(record)
        ]
        return corrected(ws, views.note(ws, note), f"Answered {note.id}.", suspects)
