"""Steering as an agent reads it: in a reply, in the briefing and in a prompt."""

from waypost.briefing.layout import BACKGROUND, ESSENTIAL, GOAL, RELEVANT, Item, Section
from waypost.plan import steering
from waypost.records.base import WORKSPACE
from waypost.records.plan import Mission
from waypost.records.steering import Steering
from waypost.store.workspace import Workspace
from waypost.util.text import block, line, size

HEADING = "New steering from a person"
_MORE = "waypost log --kind steering"
_BATCH_BYTES = 6_000
_EARLIER, _EARLIER_RELEVANT = 20, 5


def row(ws: Workspace, record: Steering) -> str:
    meaning = steering.meaning(ws, record)
    author = Workspace(ws.store, record.created_by)
    by_person = author.is_person or author.actor == steering.FILE_ACTOR
    origin = "" if by_person else f" (from {line(author.actor)})"
    return f"- {record.id}{origin}: {block(record.text)}" + f"\n  {meaning}" * bool(meaning)


def batch(ws: Workspace) -> list[Steering]:
    """As much unread steering as one reply should carry. No text is cut."""
    chosen: list[Steering] = []
    room = _BATCH_BYTES
    for record in steering.unread(ws, 100):
        room -= size(record.text) + 16
        if chosen and room < 0:
            break
        chosen.append(record)
    return chosen


def unread_section(ws: Workspace, budget: int) -> Section:
    unread = steering.unread(ws)
    # Only the first may crowd out the constraints.
    items = [
        Item(
            row(ws, record),
            GOAL if not number else ESSENTIAL if number < 5 else RELEVANT,
            budget // 8,
        )
        for number, record in enumerate(unread)
    ]
    unlisted = max(0, steering.count_unread(ws) - len(items))
    return Section(HEADING, items, "waypost next", unlisted, vital=True)


def earlier_section(ws: Workspace, mission: Mission) -> Section:
    """Newest first, since the newest instruction wins."""
    scopes = dict.fromkeys((mission.key, WORKSPACE))
    fetched = [
        record
        for scope in scopes
        for record in ws.store.linked(Steering, "steering", scope, _EARLIER, last=True)
    ]
    told = [record for record in fetched if not steering.is_unread(ws, record)]
    told.sort(key=lambda record: -record.clock)
    items = [
        Item(row(ws, record), RELEVANT if number < _EARLIER_RELEVANT else BACKGROUND, 400)
        for number, record in enumerate(told)
    ]
    unlisted = sum(ws.store.count("steering", scope) for scope in scopes) - len(fetched)
    return Section("Earlier steering, newest first", items, _MORE, unlisted if told else 0)
