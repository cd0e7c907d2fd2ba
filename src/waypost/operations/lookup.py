"""Showing any record."""

import os
from importlib import import_module
from typing import Annotated

from waypost.briefing.task_sheet import sheet
from waypost.operations import views
from waypost.operations.finding import find_any
from waypost.operations.operation import Operation, Reply, doc
from waypost.plan import leases
from waypost.records.base import Record
from waypost.records.plan import Mission, Task
from waypost.records.runs import Judgement, Run
from waypost.store.workspace import Workspace
from waypost.util.errors import Json
from waypost.util.text import block, fenced, line, listing

_LATEST_RUNS = 5
_VIEWED_BY = {
    "claim": "claims",
    "artifact": "artifacts",
    "relation": "relations",
    "friction": "friction",
    "blind": "blind_review",
    "reminder": "reminding",
    "judgement": "judging",
}
_SHOWN_FIELDS = {
    "receipt": "command exit_code timed_out flaky seconds branch commit fingerprint "
    "output_hash output",
    "document": "text",
    "review": "workers version evidence summary",
    "steering": "text directive",
    "snapshot": "pattern files",
}


def view_of(ws: Workspace, record: Record) -> Json:
    """Any record as JSON. A kind with operations of its own has its ``view`` beside them."""
    if module := _VIEWED_BY.get(record.KIND):
        view: Json = import_module(f"{__package__}.{module}").view(ws, record)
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


class Show(Operation, kw_only=True):
    """Show any record: a task, note, claim, artifact, run, receipt or mission."""

    POSITIONAL = ("id",)

    id: Annotated[str, doc("Its id, or a unique prefix of that.", "ID")]

    def run(self, ws: Workspace) -> Reply:
        record = find_any(ws, self.id)
        if isinstance(record, Task):
            return _show_task(ws, record)
        if isinstance(record, Mission):
            from waypost.operations.missions import describe

            return describe(ws, record)
        if record.KIND == "judgement":
            shown: Reply = import_module(f"{__package__}.judging").show(ws, record)
            return shown
        view = view_of(ws, record)
        if log := getattr(record, "log", ""):
            view["log"] = os.path.join(ws.paths.local, "logs", log)
        hidden = ["id", "kind", "status", "title", "updated_at", "run_id"]
        hidden += ["cost", "tokens_in", "tokens_out", "log"] * isinstance(record, Run)
        rows = [_field(name, value) for name, value in view.items() if value and name not in hidden]
        status = view["status"]
        if isinstance(record, Run):
            from waypost.memory import runs

            status = runs.label(ws, record)
            rows += [f"Used: {views.used(record)}"] if record.is_accounted else []
            if record.log:
                missing = " (nothing was printed, or it was deleted)"
                rows.append(
                    _field("transcript", view["log"]) + missing * (not os.path.exists(view["log"]))
                )
        return Reply(view, "\n".join([f"{record.id} ({view['kind']}, {status})", *rows]))


def _field(name: str, value: object) -> str:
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
        "status proof holder work_receipt priority parent replaces replaced_by next_step summary"
    )
    rows = [sheet(ws, leases.as_it_stands(ws, task))]
    rows += [_field(name, view[name]) for name in shown.split() if view[name] not in (None, "")]
    rows += [f"After: {listing(view['after'], 30)}"] * bool(task.after)
    rows += [
        _field(name, view[name])
        for name in ("needs", "covers", "evidence", "receipt", "reviewer")
        if view[name]
    ]
    if task.acceptance and task.acceptance.summary:
        rows.append(_field("review", task.acceptance.summary))
    view["spent"], view["latest_runs"] = None, []
    if ws.store.count("spent:runs", task.key):
        from waypost.memory import runs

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
        view["advice"] = [one.id for one in advice]
        rows += [f"Advice {one.id}, {line(one.headline(), 300)}" for one in advice]
    return Reply(view, "\n".join(rows))
