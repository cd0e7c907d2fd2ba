"""What a worker is handed with a task: its inputs word for word, never a summary of them."""

import os

from waypost.briefing.evidence_rows import artifact_warning
from waypost.memory.artifacts import Freshness
from waypost.plan import graph
from waypost.records.plan import Task
from waypost.store.workspace import Workspace
from waypost.util.errors import Json
from waypost.util.masking import mask
from waypost.util.text import block, fenced, line, size

_CONTENT_BYTES = 16_000


def gather(ws: Workspace, task: Task) -> list[Json]:
    """Text files come with their content while there is room. Any other is named, not cut."""
    freshness, room, handed = Freshness(ws), _CONTENT_BYTES, []
    for artifact in graph.inputs(ws, task):
        stale = freshness.why_stale(artifact)
        content = None if stale else _text_of(os.path.join(ws.root, artifact.path), room)
        room -= size(content or "")
        warning = artifact_warning(ws, artifact) + f"STALE: {stale}" * bool(stale)
        handed.append(
            {
                "id": artifact.id,
                "type": artifact.type,
                "path": artifact.path,
                "hash": artifact.content.hash if artifact.content else None,
                "description": artifact.description,
                "task": ws.id_of(artifact.task) or None,
                "warning": warning.rstrip(": "),
                "content": content,
            }
        )
    return handed


def _text_of(path: str, room: int) -> str | None:
    try:
        if not os.path.isfile(path) or os.path.getsize(path) > room:
            return None
        with open(path, "rb") as file:
            text = file.read().decode()
    except (OSError, UnicodeDecodeError):
        return None
    return None if "\0" in text else mask(text)


def render(handed: list[Json]) -> str:
    lines = []
    for one in handed:
        facts = filter(
            None, (line(one["type"]), one["task"] and f"from {one['task']}", one["warning"])
        )
        lines.append(f"Input {one['id']} ({', '.join(facts)}): {block(one['path'])}")
        lines += [f"  About it: {block(one['description'])}"] * bool(one["description"])
        lines += [fenced(one["content"])] if one["content"] else ["  Read it there."]
    return "".join(f"\n{text}" for text in lines)
