"""Claims: what someone asserts, kept apart from what Waypost has seen to hold."""

import os
import re
from collections.abc import Sequence

import msgspec

from waypost.checks import receipts
from waypost.checks.fingerprint import Tree
from waypost.checks.receipts import Proof
from waypost.memory import artifacts, evidence, invalidation, relations
from waypost.memory.relations import End
from waypost.records.base import Record
from waypost.records.memory import Artifact, Claim, Content, Relation, Revision, Verb
from waypost.store.workspace import Workspace
from waypost.util.errors import WaypostError, usage
from waypost.util.text import line

# An author who gives a claim one of these has withdrawn it, and may take it up again.
_WITHDRAWN = ("broken", "stale", "removed")


def successor(ws: Workspace, claim: Claim, run: str, **changes: object) -> Revision:
    """The next revision. It keeps whatever is not given, except what belonged to that moment."""
    given = {name: value for name, value in changes.items() if value is not None}
    fresh = {"notes": "", "last_checked_at": "", "confidence": "unverified"}
    fresh |= {"at": ws.timestamp(), "by": ws.actor, "run": run}
    if claim.void:
        fresh["status"] = "claimed"
    return msgspec.structs.replace(claim.latest, evidence={}, relations=[], **(fresh | given))


def revise(
    ws: Workspace,
    claim: Claim,
    revision: Revision,
    rests_on: Sequence[str] = (),
    proof: Sequence[Artifact] = (),
) -> list[Record]:
    """Append to a new or stored claim, in a transaction. Returns what became suspect."""
    _check(ws, claim, revision, bool(proof))
    before, withdrawn = claim.latest, revision.status in _WITHDRAWN
    invalidation.clear(ws, claim)
    invalidation.rest_on(ws, claim, [*rests_on, *(artifact.key for artifact in proof)])
    is_new = not claim.key
    if is_new:
        ws.store.add(claim)
    _cite(ws, End(claim, len(claim.revisions) + 1), revision, proof, "supports")
    claim.revisions = [*claim.revisions, revision]
    if withdrawn and not claim.void:
        return invalidation.invalidate(ws, claim, revision.status, revision.notes)
    if not is_new and not claim.void and revision.text != before.text:
        return invalidation.invalidate(ws, claim, "reworded", revision.notes, void=False)
    if not withdrawn or claim.void in _WITHDRAWN:
        claim.void = revision.status if withdrawn else ""
    ws.store.save(claim, "revised")
    return []


def _check(ws: Workspace, claim: Claim, revision: Revision, has_evidence: bool) -> None:
    if not revision.text.strip():
        raise usage("The claim is empty.", 'Write it like: waypost claim add --claim "TEXT"')
    if revision.status == "disproved":
        hint = "Use: waypost claim disprove --id ID --evidence-artifact ID"
        raise WaypostError("needs_evidence", "A claim is disproved only with evidence.", hint)
    if (
        claim.void not in ("", *_WITHDRAWN)
        and revision.status not in _WITHDRAWN
        and not has_evidence
    ):
        raise WaypostError(
            "needs_evidence",
            f"{claim.id} is {claim.void}, and saying otherwise does not restore it.",
            "Add --evidence-artifact ID with the new evidence, or make a new claim.",
        )
    revision.source_hash = ""
    if not revision.source_path or "://" in revision.source_path:
        return
    revision.source_path = evidence.from_root(ws.root, revision.source_path)
    if content := _source(ws, claim, revision):
        revision.source_hash = content.hash
    elif revision.status == "tested":
        message = f"The source {line(revision.source_path)} does not exist, so nothing was tested."
        raise WaypostError(
            "evidence_missing", message, "Correct the path, or use --status proposed."
        )
    elif revision.status not in ("proposed", *_WITHDRAWN):
        ws.store.notices.append(f"The source {line(revision.source_path)} does not exist.")


def _source(ws: Workspace, claim: Claim, revision: Revision) -> Content | None:
    """A source may name a place in a file, as ``a.py:12`` or ``a.md#usage`` do."""
    path = os.path.join(ws.root, revision.source_path)
    place = re.sub(r"(:\d|::|#).*", "", revision.source_path)
    path = path if os.path.exists(path) or not place else os.path.join(ws.root, place)
    return evidence.content_of(path) if evidence.may_read(ws.root, path, claim) else None


def _cite(
    ws: Workspace, end: End, revision: Revision, proof: Sequence[Artifact], verb: Verb
) -> None:
    for artifact in proof:
        content = artifacts.require_sound(ws, artifact)
        revisions = end.record.revisions if isinstance(end.record, Claim) else []
        against = (revision.evidence for revision in revisions if revision.status == "disproved")
        if verb == "supports" and any(content in hashes.values() for hashes in against):
            message = f"{artifact.id} is the evidence that disproved {end.record.id}."
            raise WaypostError("needs_evidence", message, "Restoring it takes new evidence.")
        if verb == "supports" and (
            ws.store.suspect_causes(artifact) or _is_built_on(ws, artifact, end.record)
        ):
            message = f"{artifact.id} is suspect, or rests on {end.record.id} itself."
            raise WaypostError("needs_evidence", message, "Name independent evidence.")
        revision.evidence[artifact.key] = content
        link = Relation(mission=end.record.mission, verb=verb, run=revision.run)
        link.confidence = revision.confidence
        revision.relations.append(ws.store.add(relations.between(End(artifact), end, link)).key)


def _is_built_on(ws: Workspace, artifact: Artifact, claim: Record) -> bool:
    return any(basis.key == claim.key for _, basis in invalidation.foundations(ws, artifact))


def is_disproved_by(claim: Claim, proof: Sequence[Artifact]) -> bool:
    same = set(claim.latest.evidence) == {artifact.key for artifact in proof}
    return claim.latest.status == "disproved" and same


def disprove(
    ws: Workspace, claim: Claim, revision: Revision, proof: Sequence[Artifact]
) -> list[Record]:
    revision.status = "disproved"
    revision.last_checked_at = revision.last_checked_at or revision.at
    revision.notes = revision.notes or f"Refuted by {', '.join(artifact.id for artifact in proof)}."
    _cite(ws, End(claim, len(claim.revisions)), revision, proof, "refutes")
    claim.revisions = [*claim.revisions, revision]
    return invalidation.invalidate(ws, claim, "disproved", revision.notes, proof[0].key)


def proof_of(ws: Workspace, tree: Tree, claim: Claim) -> Proof:
    """What Waypost has seen for itself, whatever status the author gave."""
    latest = claim.latest
    ran = receipts.proof_of(ws, tree, latest.command) if latest.command else "unverified"
    if claim.void:  # a command that passes does not outweigh a disproval
        return "failing" if ran == "failing" else "unverified"
    if ran == "unverified" and latest.source_hash:
        now = _source(ws, claim, latest)
        return ran if now and now.hash == latest.source_hash else "stale"
    return ran
