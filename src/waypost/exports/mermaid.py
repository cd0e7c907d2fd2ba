"""Tasks, their order and their status as a Mermaid flowchart."""

import re
from collections.abc import Iterator

from waypost.exports import plans
from waypost.exports.plans import MissionPlan
from waypost.store.workspace import Workspace
from waypost.util.text import line

_FILLS = {
    "open": "#ffffff",
    "in progress": "#cfe3ff",
    "in review": "#fff3bf",
    "blocked": "#ffd8a8",
    "accepted": "#c8ecc9",
    "rejected": "#ffc9c9",
    "superseded": "#e4e4e4",
    "dropped": "#e4e4e4",
}
# Even within quotes Mermaid acts on Markdown, HTML, "%%", "$$", "fa:" and "direction TB".
_ACTIVE = re.compile(r"[^\w .,'()/?!+=…-]|_|(?<=direction) |(?<=www)\.|(?<=^\d)[.)]", re.I)
_MOST_EDGES, _MOST_CHARACTERS = 500, 50_000


def render(ws: Workspace) -> list[bytes]:
    rows = [f"{row}\n".encode() for row in _rows(plans.read(ws))]
    edges = sum(b"->" in row for row in rows)
    if edges > _MOST_EDGES or sum(map(len, rows)) > _MOST_CHARACTERS:
        ws.store.notices.append(
            "This graph is larger than Mermaid draws by default. "
            "Raise maxEdges and maxTextSize in its configuration."
        )
    return rows


def _rows(chosen: list[MissionPlan]) -> Iterator[str]:
    # Nodes are numbered, since an id such as "end" would be a keyword.
    tasks = [task for plan in chosen for task in plan.tasks]
    nodes = {task.key: f"t{number}" for number, task in enumerate(tasks, 1)}
    yield "flowchart TD"
    for number, plan in enumerate(chosen, 1):
        yield f'  subgraph m{number}["{_text(plan.mission.id)} · {_text(plan.mission.goal)}"]'
        for task in plan.tasks:
            status = plans.plain_status(task)
            label = f"{_text(plan.names[task.key])} · {_text(task.title)}<br>{status}"
            yield f'    {nodes[task.key]}["{label}"]:::{status.replace(" ", "_")}'
        yield "  end"
    for task in tasks:
        yield from (f"  {nodes[key]} --> {nodes[task.key]}" for key in task.after if key in nodes)
        if task.parent in nodes:
            yield f"  {nodes[task.key]} -. part of .-> {nodes[task.parent]}"
    used = set(map(plans.plain_status, tasks))
    for status in filter(used.__contains__, _FILLS):
        yield f"  classDef {status.replace(' ', '_')} fill:{_FILLS[status]},color:#111111"


def _text(text: str) -> str:
    return _ACTIVE.sub(lambda found: f"#{ord(found[0])};", line(text, 120))
