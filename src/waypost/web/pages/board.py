"""A mission's tasks: by status, as a list, and in the order in which they depend on each other."""

from waypost.display import graphs
from waypost.display.visit import PAGE_SIZE, Card, Page, Visit
from waypost.plan import missions, progress
from waypost.records.plan import LANDING, STATUSES, Task
from waypost.util.errors import usage

_IN_COLUMN = 15
_LISTS = {"all": "task"} | {
    name: f"task:{name}" for name in ("ready", "blocked", LANDING, *STATUSES)
}


def board(visit: Visit) -> Page:
    store, key = visit.store, visit.mission.key
    counts = {name: store.count(rel, key) for name, rel in _LISTS.items()}
    if not (chosen := visit.query.get("status", "")):
        counts |= progress.counts(visit.ws, visit.mission)
        return Page("board", "Board", counts=counts, chosen="", columns=_columns(visit))
    if chosen not in _LISTS:
        raise usage("There is no such status.", f"There are: {', '.join(_LISTS)}.")
    offset, last = visit.number("offset"), chosen == "accepted"
    cards = list(map(visit.card, store.linked(Task, _LISTS[chosen], key, PAGE_SIZE, offset, last)))
    pager = visit.pager(len(cards), counts[chosen])
    return Page("board", "Board", counts=counts, chosen=chosen, cards=cards, pager=pager)


def _columns(visit: Visit) -> dict[str, list[Card]]:
    """Ready tasks lead the open ones. One whose lease has lapsed is open too."""
    store, key = visit.store, visit.mission.key
    columns: dict[str, list[Card]] = {name: [] for name in STATUSES}
    seen: set[str] = set()
    for name in ("active", "ready", "blocked", LANDING, *STATUSES):
        for task in store.linked(Task, _LISTS[name], key, _IN_COLUMN, last=name == "accepted"):
            if task.key not in seen and len(columns[task.status]) < _IN_COLUMN:
                seen.add(task.key)
                card = visit.card(task)
                card.marks += ["ready"] * (name == "ready")
                columns["active" if name == LANDING else card.marks[0]].append(card)
    return columns


def graph(visit: Visit) -> Page:
    name, total = visit.query.get("id"), visit.store.count("task", visit.mission.key)
    focus = missions.find_task(visit.ws, name) if name else None
    drawn = graphs.of_tasks(visit, focus)
    return Page("graph", "Dependencies", drawing=drawn, total=total, focus=focus)
