"""Claims and artifacts in a line each, with what Waypost itself knows of them."""

from waypost.briefing.rows import warning
from waypost.checks.fingerprint import Tree
from waypost.memory import claims
from waypost.memory.artifacts import Freshness
from waypost.records.memory import Artifact, Claim
from waypost.records.plan import Task
from waypost.store.workspace import Workspace
from waypost.util.text import line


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
