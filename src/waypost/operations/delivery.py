"""Putting unread steering into a reply or a refusal, once."""

from contextlib import suppress

from waypost.briefing import steering_rows
from waypost.operations import views
from waypost.plan import steering
from waypost.records.steering import Steering
from waypost.store.workspace import Workspace
from waypost.util.errors import Json, WaypostError


def view(ws: Workspace, record: Steering) -> Json:
    common = views.common(ws, record, record.status)
    return {**common, "text": record.text, "directive": record.directive or None}


def collect(ws: Workspace) -> tuple[Json, str]:
    """What to add to the reply's data and to its text; nothing if another call got there first."""
    records = steering_rows.batch(ws)
    # Where nothing can be written, telling it again is better than not telling it.
    with suppress(WaypostError, OSError), ws.transaction():
        records = steering_rows.batch(ws)
        steering.mark_told(ws, records)
    if not records:
        return {}, ""
    rows = [f"{steering_rows.HEADING}:", *(steering_rows.row(ws, record) for record in records)]
    if any(record not in records for record in steering.unread(ws, 1)):
        rows.append("More is waiting: waypost next")
    return {"steering": [view(ws, ws.reread(record)) for record in records]}, "\n".join(rows)
