"""Artifacts: outputs that are known by their content, and by the content they were made from."""

import os
from collections.abc import Sequence

from waypost.checks import receipts
from waypost.checks.fingerprint import Tree
from waypost.checks.receipts import Proof
from waypost.memory import evidence, invalidation
from waypost.memory.evidence import may_read
from waypost.records.base import Record
from waypost.records.memory import Artifact, Content
from waypost.store.workspace import Workspace
from waypost.util.errors import WaypostError, usage
from waypost.util.text import digest_of, line


def read(ws: Workspace, path: str, what: str) -> Content:
    if content := evidence.content_of(os.path.join(ws.root, path)):
        return content
    hint = "Name a file or folder that exists."
    raise WaypostError("evidence_missing", f"The {what} {line(path)} cannot be read.", hint)


def require_readable(ws: Workspace, artifact: Artifact) -> None:
    for path in (artifact.path, *artifact.sources):
        if not may_read(ws.root, path, artifact):
            message = (
                f"{artifact.id} came from another clone, and {line(path)} is not in this project."
            )
            raise WaypostError(
                "outside_project", message, "Record the file under an id of your own."
            )


def _change(ws: Workspace, artifact: Artifact, path: str, known: Content | None) -> str:
    return evidence.change(ws.root, path, known) if may_read(ws.root, path, artifact) else "missing"


def at(ws: Workspace, path: str) -> Artifact | None:
    return ws.store.last(Artifact, "artifact:at", digest_of(path))


def put(
    ws: Workspace, artifact: Artifact, sources: Sequence[str] | None, rests_on: Sequence[str]
) -> list[Record]:
    """Store a new artifact, or a stored one anew. Returns what its change makes suspect.

    A source that is itself an artifact becomes something that this one rests on.
    """
    paths = list(artifact.sources if sources is None else dict.fromkeys(sources))
    require_readable(ws, artifact)
    if artifact.path in paths:
        raise usage(f"{line(artifact.path)} cannot be its own source.")
    before, artifact.content = artifact.content, read(ws, artifact.path, "artifact")
    # The same bytes show no sign of having been made anew.
    redone = before is not None and before.hash != artifact.content.hash
    if redone or before is None or sources is not None:
        artifact.sources = {path: read(ws, path, "source") for path in paths}
    with ws.transaction():
        if artifact.key and ws.reread(artifact).head != artifact.head:
            hint = "Run the command again."
            raise WaypostError("record_changed", f"{artifact.id} changed meanwhile.", hint)
        made_from = [source.key for path in paths if (source := at(ws, path))]
        if redone:
            invalidation.clear(ws, artifact)
        invalidation.rest_on(ws, artifact, [key for key in made_from if key != artifact.key])
        invalidation.rest_on(ws, artifact, rests_on)
        if not artifact.key:
            ws.store.add(artifact)
        elif redone:
            artifact.void = ""
            return invalidation.invalidate(ws, artifact, "changed", void=False)
        else:
            invalidation.require_standing(artifact)  # the same bytes are as wrong as they were
            ws.store.save(artifact, "renewed")
        return []


class Freshness:
    """Looks at each artifact's files once. Make a new one to look again."""

    def __init__(self, ws: Workspace) -> None:
        self._ws = ws
        self._reasons: dict[str, str] = {}

    def why_stale(self, artifact: Artifact) -> str:
        """What changed in it, in its sources, or in theirs; nothing while it is current."""
        if reason := self._own(artifact):
            return reason
        chain, seen = [artifact], {artifact.key}
        for made in chain:
            for path in made.sources:
                if (source := at(self._ws, path)) and source.key not in seen:
                    if self._sources(source):
                        return f"its source {line(path)} is stale"
                    seen.add(source.key)
                    chain.append(source)
        return ""

    def status(self, artifact: Artifact) -> str:
        return artifact.void or ("stale" if self.why_stale(artifact) else "current")

    def proof(self, artifact: Artifact, tree: Tree) -> Proof:
        ran = receipts.proof_of(self._ws, tree, artifact.command) if artifact.command else None
        return "stale" if ran != "failing" and self.why_stale(artifact) else ran or "unverified"

    def _own(self, artifact: Artifact) -> str:
        if (name := f"{artifact.key} itself") not in self._reasons:
            change = _change(self._ws, artifact, artifact.path, artifact.content)
            # One with no path, such as a web page, is never read, so nothing is known of it.
            self._reasons[name] = artifact.path and change and f"it is {change}"
        return self._reasons[name] or self._sources(artifact)

    def _sources(self, artifact: Artifact) -> str:
        if artifact.key not in self._reasons:
            changes = (
                (path, _change(self._ws, artifact, path, was))
                for path, was in artifact.sources.items()
            )
            reasons = (f"its source {line(path)} is {change}" for path, change in changes if change)
            self._reasons[artifact.key] = next(reasons, "")
        return self._reasons[artifact.key]


def require_sound(ws: Workspace, artifact: Artifact) -> str:
    """Evidence must stand, exist and be what it was when it was recorded. Returns its hash."""
    invalidation.require_standing(artifact)
    if change := _change(ws, artifact, artifact.path, artifact.content):
        raise WaypostError(
            f"evidence_{change}",
            f"The artifact {artifact.id} ({line(artifact.path)}) is {change}, so it shows nothing.",
            f"Record it as it is now: waypost artifact add --id {artifact.id}",
        )
    return artifact.content.hash if artifact.content else ""
