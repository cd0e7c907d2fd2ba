"""What is known, what it rests on, and what a correction has put in doubt."""

from waypost.commands.base import Paged, across, find_any
from waypost.display import graphs
from waypost.display.visit import PAGE_SIZE, Page, Visit
from waypost.memory import invalidation
from waypost.records.base import DISCREDITED, SUSPECT, Record
from waypost.util.errors import usage

_LISTED = 10
_LISTS = {
    "suspect": SUSPECT,
    "discredited": DISCREDITED,
    "assumptions": "note:assumption",
    "questions": "note:question",
    "proposals": "note:proposal",
    "claims": "claim",
    "artifacts": "artifact",
    "notes": "note",
    "reviews": "review",
    "steering": "steering",
    "reminders": "reminder:live",
}


def evidence(visit: Visit) -> Page:
    store, ws = visit.store, visit.ws
    counts = {
        name: sum(store.count(rel, key) for key in visit.scopes) for name, rel in _LISTS.items()
    }
    values = {"counts": counts, "chosen": (chosen := visit.query.get("kind", ""))}
    if chosen:
        if chosen not in _LISTS:
            raise usage("There is no such list.", f"There are: {', '.join(_LISTS)}.")
        paged = Paged(limit=PAGE_SIZE, offset=visit.number("offset"))
        found, total = across(ws, Record, _LISTS[chosen], visit.scopes[::-1], paged, last=True)
        cards, pager = list(map(visit.card, found)), visit.pager(len(found), total)
        return Page("evidence", "Evidence", **values, cards=cards, pager=pager)
    focus = find_any(ws, visit.query["id"]) if visit.query.get("id") else None
    suspects = visit.newest(Record, SUSPECT, _LISTED)[0]
    return Page(
        "evidence",
        "Evidence",
        **values,
        focus=focus,
        drawing=graphs.of_evidence(visit, focus),
        suspects=[(visit.card(one), invalidation.why_suspect(ws, one)) for one in suspects],
        lists={
            name: list(map(visit.card, visit.newest(Record, _LISTS[name], _LISTED)[0]))
            for name in ("claims", "artifacts", "notes", "reviews")
            if counts[name]
        },
    )
