"""Operations on claims."""

from typing import Annotated

from waypost.briefing.evidence_rows import EvidenceRows
from waypost.checks.fingerprint import Tree
from waypost.memory import claims, relations, runs
from waypost.operations import relations as relation_views
from waypost.operations import views
from waypost.operations.correcting import corrected
from waypost.operations.finding import RestsOn, RunId, across, exactly, find, keys_of, scopes
from waypost.operations.operation import Operation, Paged, Reply, doc
from waypost.plan import missions
from waypost.records.memory import Artifact, AuthorStatus, Claim
from waypost.store.workspace import Workspace
from waypost.util.errors import Json, usage
from waypost.util.text import line

ClaimId = Annotated[str, doc("The claim.", "ID")]


def revision_view(ws: Workspace, claim: Claim, number: int) -> Json:
    revision = claim.revisions[number - 1]
    return {
        "id": claim.id,
        "revision": number,
        "revision_id": f"{claim.id}:r{number}",
        "supersedes_revision_id": f"{claim.id}:r{number - 1}" * (number > 1),
        "claim": revision.text,
        **views.pick(revision, "status source_path source_kind last_checked_at confidence notes"),
        "verification_command": revision.command,
        "timestamp": revision.at,
        "author": revision.by,
        "source_run_id": ws.id_of(revision.run),
        "evidence": {ws.id_of(key): content for key, content in revision.evidence.items()},
        "evidence_relation_ids": [ws.id_of(key) for key in revision.relations],
    }


def view(ws: Workspace, claim: Claim, tree: Tree | None = None) -> Json:
    return {
        **revision_view(ws, claim, len(claim.revisions)),
        **views.common(ws, claim, claim.status),
        "proof": claims.proof_of(ws, tree or Tree(ws.paths), claim),
    }


class _Revising(Operation, kw_only=True):
    run_id: RunId = ""
    verification_command: Annotated[
        str | None, doc("A command that exits 0 while the claim holds; `verify` runs it.", "CMD")
    ] = None
    last_checked_at: Annotated[str | None, doc("When you last checked it.", "TIME")] = None
    confidence: Annotated[str | None, doc("Your own word for it; it is no proof.", "TEXT")] = None
    notes: Annotated[str | None, doc("Anything else about this revision.", "TEXT")] = None

    def changes(self) -> Json:
        command = self.verification_command
        return {"command": command, **views.pick(self, "last_checked_at confidence notes")}


class Add(_Revising, kw_only=True):
    """Record a claim, or append a revision to one. A revision keeps what it does not give."""

    claim: Annotated[str | None, doc("What is asserted.", "TEXT")] = None
    id: Annotated[str, doc("An id of your own, or that of the claim to revise.", "ID")] = ""
    status: Annotated[
        AuthorStatus | None, doc("Your own word for it. Default: claimed.", "STATUS")
    ] = None
    source_path: Annotated[str | None, doc("The file that it is about.", "PATH")] = None
    source_kind: Annotated[str | None, doc("What sort of source that is.", "TEXT")] = None
    rests_on: RestsOn = []
    evidence_artifact: Annotated[
        list[str], doc("An artifact that supports it; needed to restore a disproved claim.", "ID")
    ] = []

    def run(self, ws: Workspace) -> Reply:
        with ws.transaction():
            scope = missions.scope(ws)
            claim = exactly(ws, Claim, self.id) or Claim(id=self.id, mission=scope)
            changes = self.changes() | views.pick(self, "status source_path source_kind")
            run = runs.key_for(ws, self.run_id, scope)
            revision = claims.successor(ws, claim, run, text=self.claim, **changes)
            proof = [find(ws, Artifact, name) for name in dict.fromkeys(self.evidence_artifact)]
            suspects = claims.revise(ws, claim, revision, keys_of(ws, self.rests_on), proof)
        data = {**view(ws, claim), "appended": True, "migrated_from_claims_v1": False}
        text = f"Claim {data['revision_id']} is {claim.status}; its proof is {data['proof']}."
        if revision.command and data["proof"] != "verified" and not claim.void:
            return corrected(ws, data, text, suspects, f"Next: waypost verify {claim.id}")
        return corrected(ws, data, text, suspects)


class Disprove(_Revising, kw_only=True):
    """Disprove a claim with artifacts that exist. All that rests on it becomes suspect."""

    id: ClaimId
    evidence_artifact: Annotated[list[str], doc("An artifact that refutes it.", "ID")]

    def run(self, ws: Workspace) -> Reply:
        with ws.transaction():
            claim = find(ws, Claim, self.id)
            proof = [find(ws, Artifact, name) for name in self.evidence_artifact]
            if not proof or len({artifact.key for artifact in proof}) < len(proof):
                raise usage("Give at least one --evidence-artifact, and each only once.")
            run = runs.key_for(ws, self.run_id, claim.mission)
            existing = claims.is_disproved_by(claim, proof)
            changes = self.changes() | {"confidence": self.confidence or "verified"}
            revision = claims.successor(ws, claim, run, **changes)
            suspects = [] if existing else claims.disprove(ws, claim, revision, proof)
        data = {**view(ws, claim), "appended": not existing, "existing": existing}
        data |= {"relation_ids": data["evidence_relation_ids"], "migrated_from_claims_v1": False}
        text = (
            f"{claim.id} {'was already' if existing else 'is'} disproved: {line(claim.headline())}"
        )
        return corrected(ws, data, text, suspects)


class History(Operation, kw_only=True):
    """Show every revision of a claim, and the relations that touch it."""

    id: ClaimId

    def run(self, ws: Workspace) -> Reply:
        claim = find(ws, Claim, self.id)
        revisions = [revision_view(ws, claim, n + 1) for n in range(len(claim.revisions))]
        related = relations.around(ws, claim)
        now = view(ws, claim)
        lines = [f"{claim.id} is {claim.status}; its proof is {now['proof']}."]
        lines += [
            f"r{one['revision']}  {one['timestamp'][:19]}Z  [{one['status']}]  "
            + f"{line(one['claim'], 300)}"
            + f"  ({line(one['notes'])})" * bool(one["notes"])
            for one in revisions
        ]
        data = {"claim_id": claim.id, "revision_count": len(revisions), "latest": revisions[-1]}
        data |= {
            "revisions": revisions,
            "relations": [relation_views.view(ws, one) for one in related],
        }
        return Reply({**now, **data}, "\n".join([*lines, *map(relation_views.row, related)]))


class List(Paged, kw_only=True):
    """List the claims, newest first, each with its author's status and its proof."""

    def run(self, ws: Workspace) -> Reply:
        found, total = across(ws, Claim, "claim", scopes(ws), self, last=True)
        tree = Tree(ws.paths)
        lines = list(map(EvidenceRows(ws, tree).claim, found))
        return self.page([view(ws, one, tree) for one in found], lines, total, "There is no claim.")
