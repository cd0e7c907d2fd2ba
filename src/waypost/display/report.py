"""One mission as a single file with no script, no link and nothing to fetch."""

import base64
import hashlib
from importlib.resources import files

from waypost.checks import receipts
from waypost.display import graphs, logs, overview, rendering, runs
from waypost.display.visit import Page, Visit
from waypost.plan import missions
from waypost.records.memory import Note
from waypost.records.plan import Task
from waypost.store.workspace import Workspace

_TASKS, _NOTES = 500, 100


def render(ws: Workspace) -> list[bytes]:
    mission, visit = missions.current(ws), Visit(ws)
    visit.arrive()
    tasks = []
    for task in ws.store.linked(Task, "task", mission.key, _TASKS):
        receipt = receipts.latest(ws, task.check) if task.check else None
        tasks.append((visit.card(task), receipt, logs.plain(receipt.output) if receipt else ""))
    notes, note_count = visit.newest(Note, "note", _NOTES)
    style = (files("waypost.display") / "static" / "style.css").read_text("utf-8")
    page = Page(
        "report",
        mission.id,
        **overview.overview(visit).values,
        tasks=tasks,
        notes=[visit.card(note) for note in notes],
        note_count=note_count,
        dependencies=graphs.of_tasks(visit),
        evidence=graphs.of_evidence(visit),
        timeline=runs.timeline(visit).values,
        style=rendering.trusted(style),
        style_hash=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
    )
    return [rendering.render(page, visit)]
