"""Write-to-use closure: a record is only written once a fresh agent would come across it.

This renders the real briefing and runs the real commands that it names.
"""

from collections.abc import Callable
from functools import cache

from waypost.briefing import rows
from waypost.briefing.resume import briefing
from waypost.memory import runs
from waypost.operations import load
from waypost.operations.operation import build
from waypost.records.base import Record
from waypost.records.memory import Note
from waypost.records.plan import Mission
from waypost.store.workspace import Workspace
from waypost.util.errors import Json
from waypost.util.text import block

PAUSE = "pause"
_PAGE = 500
_TRACED = ("note", "claim", "artifact", "friction", "task")
_OPENING = 40


def written_in_run(ws: Workspace) -> list[Record]:
    """What still stands of what this actor recorded in its run, or else since it last paused."""
    run = runs.current(ws)
    found: dict[str, Record] = {}
    offset = 0
    while events := ws.store.log(None, "", _PAGE, offset)[0]:
        for event in events:
            mine = event.actor == ws.actor
            record = ws.store.lookup(event.record) if mine else None
            paused = event.type == "run.closed" or getattr(record, "reason", "") == PAUSE
            if event.clock <= run.clock if run else mine and paused:
                return list(found.values())[::-1]
            if record and record.KIND in _TRACED and _is_wanted_later(ws, record, event.type):
                found[record.key] = record
        offset += _PAGE
    return list(found.values())[::-1]


def _is_wanted_later(ws: Workspace, record: Record, event_type: str) -> bool:
    if record.KIND == "task":
        return event_type not in ("task.taken", "task.lapsed")
    if record.KIND == "friction":
        return any(rel == "friction:open" for rel, _, _ in record.links())
    return not record.void and getattr(record, "status", "") != "applied"


def trace(ws: Workspace, mission: Mission, records: list[Record]) -> list[Json]:
    """Where a fresh agent finds each record: ``briefing``, a command that it names, or nowhere."""
    fresh = Workspace(ws.store, "a fresh agent", mission.id)
    text, _ = briefing(fresh, mission)

    @cache
    def listed_by(command: str) -> set[str]:
        words = command.split()
        flags = {flag[2:]: value for flag, value in zip(words[3::2], words[4::2], strict=True)}
        operation = build(load(" ".join(words[1:3])), {**flags, "limit": 0})
        return {item["id"] for item in operation.run(fresh).data["items"]}

    return [
        {
            "id": record.id,
            "kind": rows.kind_of(record),
            "where": _where(ws, record, mission, text, listed_by),
        }
        for record in records
    ]


def _where(
    ws: Workspace, record: Record, mission: Mission, text: str, listed_by: Callable[[str], set[str]]
) -> str | None:
    if record.mission not in ("", mission.key):
        other = ws.id_of(record.mission)
        return f"waypost resume --mission {other}" if f"resume --mission {other}" in text else None
    opening = block(record.headline()).partition("\n")[0][:_OPENING]
    if any(record.id in row and opening in row for row in text.split("\n")):
        return "briefing"
    commands = [f"waypost {record.KIND} list"]
    if isinstance(record, Note):
        commands = [f"waypost note list --kind {record.group}"]
        commands += [f"waypost note list --task {ws.id_of(record.task)}"] * bool(record.task)
    named = (command for command in commands if f"{command}\n" in f"{text}\n")
    return next((command for command in named if record.id in listed_by(command)), None)
