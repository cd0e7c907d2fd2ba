"""Reminders, as a hook gives them to an agent. It never runs a condition or starts a job."""

from contextlib import suppress

from waypost.hooks import wording
from waypost.plan import reminders
from waypost.plan.reminders import note
from waypost.records.base import WORKSPACE
from waypost.records.plan import Mission
from waypost.records.steering import Reminder
from waypost.store.workspace import Workspace
from waypost.util.errors import WaypostError
from waypost.util.text import clip, epoch, size

_LEAST_ROOM = 4_000


def notice(ws: Workspace) -> None:
    with suppress(WaypostError, OSError):
        reminders.notice(ws)


def tell(ws: Workspace, mission: Mission, room: int = wording.LIMIT) -> str:
    """The notes that fit. The others wait for the next reply."""
    if room < _LEAST_ROOM or not reminders.notes_for_me(ws, mission):
        return ""
    rows: list[str] = []
    room -= size(wording.REMINDERS)
    # Where nothing can be written, telling it again is better than not telling it.
    with suppress(WaypostError, OSError), ws.transaction():
        for one in reminders.notes_for_me(ws, mission):
            text = note(ws, one)
            if rows and size(text) >= room:
                break
            rows.append(clip(text, room - 1, f"… Read the rest: waypost show {one.id}"))
            room -= size(text) + 1
            reminders.mark_delivered(ws, [one])
    return "\n".join([wording.REMINDERS, *rows]) if rows else ""


def seconds_left(ws: Workspace) -> list[float]:
    """Until each timed reminder is due."""
    watched = ws.store.linked(Reminder, "reminder:watched", WORKSPACE)
    return [epoch(one.due) - ws.store.now() for one in watched if one.due and not one.unread]
