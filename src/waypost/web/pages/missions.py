"""Every mission of the workspace, newest first."""

from waypost.display import overview
from waypost.display.visit import PAGE_SIZE, Page, Visit
from waypost.memory import runs
from waypost.plan import needs
from waypost.records.base import WORKSPACE
from waypost.records.plan import Mission


def missions(visit: Visit) -> Page:
    ws = visit.ws
    found = ws.store.linked(Mission, "mission", WORKSPACE, PAGE_SIZE, visit.number("offset"), True)
    rows = [
        {
            "card": visit.card(one),
            "accepted": ws.store.count("task:accepted", one.key),
            "wanted": overview.tasks_wanted(ws, one),
            "needs": needs.summary(needs.counts(ws, one.key)),
            "spent": runs.spent_on(ws, one.key),
        }
        for one in found
    ]
    pager = visit.pager(len(rows), ws.store.count("mission", WORKSPACE))
    return (
        Page("missions", "Missions", rows=rows, pager=pager) if pager.total else overview.welcome()
    )
