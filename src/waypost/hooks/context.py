"""The briefing and steering, as a hook gives them to an agent."""

from contextlib import suppress

from waypost.briefing import steering_rows
from waypost.hooks import wording
from waypost.memory import inbox
from waypost.plan import steering
from waypost.records.plan import Mission
from waypost.records.steering import Steering
from waypost.store.workspace import Workspace
from waypost.util.errors import WaypostError
from waypost.util.text import clip, size


def brief(ws: Workspace, mission: Mission, reminders: str) -> str:
    from waypost.briefing.resume import DEFAULT_BUDGET, briefing

    lead = "\n\n".join(filter(None, (reminders, wording.BRIEFING))) + "\n\n"
    budget = min(DEFAULT_BUDGET, wording.LIMIT - size(lead))
    text = clip(lead + briefing(ws, mission, budget)[0], wording.LIMIT)
    whole = [record for record in steering.unread(ws) if steering_rows.row(ws, record) in text]
    if whole:
        with suppress(WaypostError, OSError):
            steering.mark_told(ws, whole)
    return text


def news(ws: Workspace) -> str:
    if not inbox.has_unread(ws):
        return ""
    rows = _rows(ws)
    # Where nothing can be written, telling it again is better than not telling it.
    with suppress(WaypostError, OSError), ws.transaction():
        rows = _rows(ws)
        steering.mark_told(ws, [record for record, _ in rows])
    return "\n".join([wording.STEERING, *(row for _, row in rows)]) if rows else ""


def _rows(ws: Workspace) -> list[tuple[Steering, str]]:
    """As many as fit in one reply. The others wait for the next."""
    rows: list[tuple[Steering, str]] = []
    room = wording.LIMIT - size(wording.STEERING) - 1
    for record in steering_rows.batch(ws):
        row = steering_rows.row(ws, record)
        if rows and size(row) > room:
            break
        rows.append((record, clip(row, room, f"… Read the rest: waypost show {record.id}")))
        room -= size(row) + 1
    return rows
