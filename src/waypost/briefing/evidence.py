"""Claims and artifacts in a line each, and a task's inputs word for word."""

import os

from waypost.briefing.sections import warning
from waypost.checks.fingerprint import Tree
from waypost.memory import claims
from waypost.memory.artifacts import Freshness
from waypost.plan import graph
from waypost.records.memory import Artifact, Claim
from waypost.records.plan import Task
from waypost.store.workspace import Workspace
from waypost.util.errors import Json
from waypost.util.masking import mask
from waypost.util.text import block, fenced, line, size

_CONTENT_BYTES = 16_000


def artifact_warning(ws: Workspace, artifact: Artifact) -> str:
    """What a failed task published still stands, so its reader has to hear why that failed."""
    maker = ws.store.lookup(artifact.task) if artifact.task else None
    if isinstance(maker, Task) and maker.status in ("rejected", "dropped"):
        failure = f"{maker.id} was {maker.status.upper()} ({line(maker.because, 300)}): "
        return warning(ws, artifact) + failure
    return warning(ws, artifact)


class EvidenceRows:
    """Looks at the files once, and only if a row needs it."""

    def __init__(self, ws: Workspace, tree: Tree) -> None:
        self._ws = ws
        self._tree = tree
        self._freshness = Freshness(ws)

    def claim(self, claim: Claim, most: int = 300) -> str:
        proof = claims.proof_of(self._ws, self._tree, claim)
        state = f"author: {claim.latest.status}; proof: {proof}"
        return f"- [{claim.id}] ({state}) {warning(self._ws, claim)}{line(claim.headline(), most)}"

    def artifact(self, artifact: Artifact, most: int = 300) -> str:
        stale = self._freshness.why_stale(artifact)
        state = (
            f"STALE: {stale}" if stale else f"proof: {self._freshness.proof(artifact, self._tree)}"
        )
        text = line(artifact.headline(), most)
        return f"- [{artifact.id}] ({state}) {artifact_warning(self._ws, artifact)}{text}"


def gather_inputs(ws: Workspace, task: Task) -> list[Json]:
    """Text files come with their content while there is room. Any other is named, not cut."""
    freshness, room, handed = Freshness(ws), _CONTENT_BYTES, []
    for artifact in graph.inputs(ws, task):
        stale = freshness.why_stale(artifact)
        content = None if stale else _text_of(os.path.join(ws.root, artifact.path), room)
        room -= size(content or "")
        warning = artifact_warning(ws, artifact) + (f"STALE: {stale}" if stale else "")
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


def render_inputs(handed: list[Json]) -> str:
    lines = []
    for given in handed:
        facts = filter(
            None, (line(given["type"]), given["task"] and f"from {given['task']}", given["warning"])
        )
        lines.append(f"Input {given['id']} ({', '.join(facts)}): {block(given['path'])}")
        if given["description"]:
            lines.append(f"  About it: {block(given['description'])}")
        lines += [fenced(given["content"])] if given["content"] else ["  Read it there."]
    return "".join(f"\n{text}" for text in lines)
