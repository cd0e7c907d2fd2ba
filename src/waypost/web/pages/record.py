"""One record: a task or run in its own way, and any other kind by its fields."""

from waypost.commands.base import find_any
from waypost.commands.show import view_of
from waypost.display import logs, overview, runs
from waypost.display.visit import Card, Page, Visit
from waypost.memory import invalidation
from waypost.memory.runs import spent_on
from waypost.plan import acceptance
from waypost.records.base import RESTS_ON, Record
from waypost.records.memory import Note
from waypost.records.plan import Mission, Task
from waypost.records.runs import Receipt, Run
from waypost.util.text import clip
from waypost.web import diffs

_LISTED = 20
_RECEIPTS = 8
_FIELD_BYTES = 70_000
_SAID_ELSEWHERE = "id kind status title mission suspect rests_on created_at created_by updated_at"


def show(visit: Visit) -> Page:
    ws = visit.ws
    record = find_any(ws, visit.query.get("id", ""))
    if isinstance(record, Mission):
        ws.mission_name = ws.name_of(record)
        visit.arrive()
        return overview.overview(visit)
    if isinstance(record, Task):
        page = _task(visit, record)
    else:
        page = _run(visit, record) if isinstance(record, Run) else _other(visit, record)
    page.values |= {
        "card": visit.card(record),
        "doubt": invalidation.why_suspect(ws, record),
        "bases": _cards(visit, record.rests_on),
        "dependents": _linked(visit, RESTS_ON, record),
        "relations": _linked(visit, "relation:of", record),
        "events": ws.store.history(record.key)[::-1][:_LISTED],
        "most_events": _LISTED,
    }
    return page


def _task(visit: Visit, task: Task) -> Page:
    ws, store = visit.ws, visit.store
    receipts = store.linked(Receipt, "receipt:of", task.key, _RECEIPTS, last=True)
    reused = store.lookup(task.submission.receipt) if task.submission else None
    if isinstance(reused, Receipt) and reused not in receipts:
        receipts = sorted([reused, *receipts], key=lambda one: -one.clock)
    attempts = store.linked(Run, "run:on", task.key, _LISTED, last=True)
    then, now = task.pinned or task.terms(), task.terms()
    return Page(
        "task",
        task.id,
        receipts=[(visit.card(one), logs.plain(one.output)) for one in receipts],
        receipt_count=max(store.count("receipt:of", task.key), len(receipts)),
        attempts=[runs.row(visit, run) for run in attempts],
        attempt_count=store.count("run:on", task.key),
        spent=spent_on(ws, task.key),
        diffs=diffs.of_task(visit, task),
        changed_terms=[
            (label, _text(getattr(then, name)), _text(getattr(now, name)))
            for name, label in acceptance.changed_terms(task).items()
        ],
        related={
            "Comes after": _cards(visit, task.after),
            "Comes before": _linked(visit, "after", task),
            "Part of": _cards(visit, [task.parent]),
            "Parts": _linked(visit, "parent", task),
            "Replaces": _cards(visit, [task.replaces]),
            "Replaced by": _cards(visit, [task.replaced_by]),
            "Reviews": _linked(visit, "review:of", task),
            "Notes": _linked(visit, "note", task),
            "Artifacts": _linked(visit, "artifact:standing", task),
            "Reminders": _linked(visit, "reminder:live", task),
        },
    )


def _run(visit: Visit, run: Run) -> Page:
    piece = logs.read(visit.ws.paths, run, visit.number("end"))
    entries = logs.entries(piece.text) if piece else []
    return Page("run", run.id, run=run, row=runs.row(visit, run), piece=piece, entries=entries)


def _other(visit: Visit, record: Record) -> Page:
    view = view_of(visit.ws, record)
    piece = logs.read(visit.ws.paths, record, visit.number("end"))
    hidden = [*_SAID_ELSEWHERE.split(), "task", *["output"] * bool(piece)]
    fields = {
        name: clip(logs.plain(_text(value)), _FIELD_BYTES)
        for name, value in view.items()
        if name not in hidden and _is_given(value)
    }
    if fields.get("text") == visit.card(record).title:
        del fields["text"]
    about = visit.card_of(getattr(record, "task", "") or getattr(record, "subject", ""))
    group = record.group if isinstance(record, Note) and not record.void else ""
    return Page("record", record.id, fields=fields, piece=piece, about=about, group=group)


def _is_given(value: object) -> bool:
    return bool(value) or type(value) in (int, float)


def _text(value: object, between: str = "\n") -> str:
    if isinstance(value, dict):
        given = ((name, item) for name, item in value.items() if _is_given(item))
        return between.join(f"{name}: {_text(item, ', ')}" for name, item in given)
    if isinstance(value, list):
        return between.join(_text(item, ", ") for item in value)
    return "yes" if value is True else str(value)


def _cards(visit: Visit, keys: list[str]) -> list[Card]:
    return list(filter(None, map(visit.card_of, keys[:_LISTED])))


def _linked(visit: Visit, rel: str, record: Record) -> list[Card]:
    found = visit.store.linked(Record, rel, record.key, _LISTED, last=True)
    return list(map(visit.card, found[::-1]))
