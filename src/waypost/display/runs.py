"""Runs on one axis of time."""

from msgspec import Struct

from waypost.display.visit import PAGE_SIZE, Card, Page, Visit
from waypost.memory import runs
from waypost.records.runs import Run
from waypost.util.text import epoch


class Row(Struct):
    card: Card
    task: Card | None
    began: float
    seconds: float | None
    """Unknown for one that died without closing."""
    usage: str


def row(visit: Visit, run: Run) -> Row:
    began = epoch(run.started_at or run.created_at)
    ended = visit.now if runs.state_of(visit.ws, run) == "running" else epoch(run.closed_at)
    seconds = max(0, ended - began) if ended else None
    usage = runs.spent_by([run]).usage() if run.cost or run.tokens_in or run.tokens_out else ""
    return Row(visit.card(run), visit.card_of(run.task), began, seconds, usage)


def timeline(visit: Visit) -> Page:
    store, key = visit.store, visit.mission.key
    found = store.linked(Run, "run", key, PAGE_SIZE, visit.number("offset"), last=True)
    rows = [row(visit, run) for run in found]
    start = min((one.began for one in rows), default=0)
    end = max((one.began + (one.seconds or 0) for one in rows), default=0)
    return Page(
        "runs",
        "Runs",
        rows=rows,
        start=start,
        span=max(end - start, 0.001),
        spent=runs.spent_on(visit.ws, key),
        pager=visit.pager(len(rows), store.count("run", key)),
    )
