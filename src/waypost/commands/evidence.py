"""The commands on claims, relations and artifacts."""

import os
import re
from typing import Annotated

from waypost.briefing.evidence import EvidenceRows
from waypost.checks.fingerprint import Tree
from waypost.commands import views
from waypost.commands.base import (
    Command,
    OwnId,
    Paged,
    Reply,
    RestsOn,
    RunId,
    across,
    corrected,
    doc,
    exactly,
    find,
    keys_of,
    scopes,
)
from waypost.memory import artifacts, claims, relations, runs
from waypost.memory.artifacts import Freshness
from waypost.memory.evidence import from_root
from waypost.memory.relations import End
from waypost.plan import approvals, leases, missions
from waypost.records import KINDS, shape_of
from waypost.records.base import Record
from waypost.records.memory import Artifact, AuthorStatus, Claim, Relation, Verb
from waypost.records.plan import Task
from waypost.store.workspace import Workspace
from waypost.util.errors import Json, WaypostError, usage
from waypost.util.safe_read import materialize
from waypost.util.text import digest_of, is_id, line

ClaimId = Annotated[str, doc("The claim.", "ID")]

EndType = Annotated[str, doc("Its kind of record, or claim_revision; only a safeguard.", "TYPE")]


def revision_view(ws: Workspace, claim: Claim, number: int) -> Json:
    revision = claim.revisions[number - 1]
    return {
        "id": claim.id,
        "revision": number,
        "revision_id": f"{claim.id}:r{number}",
        "supersedes_revision_id": f"{claim.id}:r{number - 1}" if number > 1 else "",
        "claim": revision.text,
        **views.pick(revision, "status source_path source_kind last_checked_at confidence notes"),
        "verification_command": revision.command,
        "timestamp": revision.at,
        "author": revision.by,
        "source_run_id": ws.id_of(revision.run),
        "evidence": {ws.id_of(key): content for key, content in revision.evidence.items()},
        "evidence_relation_ids": [ws.id_of(key) for key in revision.relations],
    }


def claim_view(ws: Workspace, claim: Claim, tree: Tree | None = None) -> Json:
    return {
        **revision_view(ws, claim, len(claim.revisions)),
        **views.common(ws, claim, claim.status),
        "proof": claims.proof_of(ws, tree or Tree(ws.paths), claim),
    }


class _Revising(Command, kw_only=True):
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


class ClaimAdd(_Revising, kw_only=True):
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
        data = {**claim_view(ws, claim), "appended": True, "migrated_from_claims_v1": False}
        text = f"Claim {data['revision_id']} is {claim.status}; its proof is {data['proof']}."
        if revision.command and data["proof"] != "verified" and not claim.void:
            return corrected(ws, data, text, suspects, f"Next: waypost verify {claim.id}")
        return corrected(ws, data, text, suspects)


class ClaimDisprove(_Revising, kw_only=True):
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
        data = {**claim_view(ws, claim), "appended": not existing, "existing": existing}
        data |= {"relation_ids": data["evidence_relation_ids"], "migrated_from_claims_v1": False}
        text = (
            f"{claim.id} {'was already' if existing else 'is'} disproved: {line(claim.headline())}"
        )
        return corrected(ws, data, text, suspects)


class ClaimHistory(Command, kw_only=True):
    """Show every revision of a claim, and the relations that touch it."""

    id: ClaimId

    def run(self, ws: Workspace) -> Reply:
        claim = find(ws, Claim, self.id)
        revisions = [revision_view(ws, claim, n + 1) for n in range(len(claim.revisions))]
        related = relations.around(ws, claim)
        now = claim_view(ws, claim)
        lines = [f"{claim.id} is {claim.status}; its proof is {now['proof']}."]
        lines += [
            f"r{revision['revision']}  {revision['timestamp'][:19]}Z  [{revision['status']}]  "
            + f"{line(revision['claim'], 300)}"
            + (f"  ({line(revision['notes'])})" if revision["notes"] else "")
            for revision in revisions
        ]
        data = {"claim_id": claim.id, "revision_count": len(revisions), "latest": revisions[-1]}
        data |= {
            "revisions": revisions,
            "relations": [relation_view(ws, relation) for relation in related],
        }
        return Reply({**now, **data}, "\n".join([*lines, *map(_relation_row, related)]))


class ClaimList(Paged, kw_only=True):
    """List the claims, newest first, each with its author's status and its proof."""

    def run(self, ws: Workspace) -> Reply:
        found, total = across(ws, Claim, "claim", scopes(ws), self, last=True)
        tree = Tree(ws.paths)
        lines = list(map(EvidenceRows(ws, tree).claim, found))
        return self.page(
            [claim_view(ws, claim, tree) for claim in found], lines, total, "There is no claim."
        )


def relation_view(ws: Workspace, relation: Relation) -> Json:
    source, target = relations.ends(ws, relation)
    return {
        **views.common(ws, relation, relation.void or "current"),
        "source": {"type": source.type, "id": source.id},
        "relation": relation.verb,
        "target": {"type": target.type, "id": target.id},
        **views.pick(relation, "confidence notes"),
        "source_run_id": ws.id_of(relation.run),
    }


def _relation_row(relation: Relation) -> str:
    state = f" [{relation.void}]" if relation.void else ""
    return f"{relation.id}{state}  {line(relation.title)}  {line(relation.notes)}".rstrip()


def _end(ws: Workspace, kind: str, name: str) -> End:
    if kind not in ("", "claim_revision", *KINDS):
        raise usage(
            f"There is no type {line(kind)!r}.",
            f"The types are: claim_revision, {', '.join(KINDS)}",
        )
    numbered = re.fullmatch(r"(.+):r([1-9]\d{0,8})", name)
    if kind != "claim_revision" and (kind or not numbered or exactly(ws, Record, name)):
        return End(find(ws, shape_of(kind), name))
    claim = find(ws, Claim, numbered[1]) if numbered else None
    if not (claim and numbered and int(numbered[2]) <= len(claim.revisions)):
        hint = "Write it like CLAIM:r1. See them: waypost claim history --id CLAIM"
        raise WaypostError("not_found", f"There is no revision {line(name)!r}.", hint)
    return End(claim, int(numbered[2]))


class RelationAdd(Command, kw_only=True):
    """Relate two records. Some relations make one rest on the other, or set the target aside."""

    source_id: Annotated[str, doc("Any record, or a claim's revision as ID:r1.", "ID")]
    relation: Annotated[Verb, doc("What the source does to the target.", "RELATION")]
    target_id: Annotated[str, doc("The other record.", "ID")]
    source_type: EndType = ""
    target_type: EndType = ""
    id: OwnId = ""
    run_id: RunId = ""
    confidence: Annotated[str, doc("Your own word for it; it is no proof.", "TEXT")] = "unverified"
    notes: Annotated[str, doc("The reason.", "TEXT")] = ""

    def run(self, ws: Workspace) -> Reply:
        with ws.transaction():
            source = _end(ws, self.source_type, self.source_id)
            target = _end(ws, self.target_type, self.target_id)
            scope = missions.scope(ws)
            new = Relation(id=self.id, mission=scope, verb=self.relation, notes=self.notes)
            new.confidence, new.run = self.confidence, runs.key_for(ws, self.run_id, scope)
            twin = relations.twin(ws, relations.between(source, target, new))
            suspects = [] if twin else relations.add(ws, new)
            if not twin and new.verb in relations.INVALIDATING:
                approvals.reopen_invalidated(ws, target.record)
        data = {**relation_view(ws, twin or new), "appended": not twin, "existing": bool(twin)}
        text = f"{'Already recorded' if twin else 'Recorded'} as {_relation_row(twin or new)}"
        return corrected(ws, data, text, suspects)


class RelationList(Paged, kw_only=True):
    """List relations, oldest first. Those of a claim include its revisions'."""

    endpoint_id: Annotated[str, doc("Only those that touch this record.", "ID")] = ""
    endpoint_type: EndType = ""
    relation: Annotated[Verb | None, doc("Only this sort.", "RELATION")] = None

    def run(self, ws: Workspace) -> Reply:
        if self.endpoint_type and not self.endpoint_id:
            raise WaypostError("no_endpoint", "--endpoint-type needs --endpoint-id.", "Add that.")
        if self.endpoint_id:
            end = _end(ws, self.endpoint_type, self.endpoint_id)
            found = ws.store.linked(Relation, "relation:of", end.record.key)
            found = [
                relation
                for relation in found
                if not end.revision or end in relations.ends(ws, relation)
            ]
        else:
            found = [
                relation
                for scope in scopes(ws)
                for relation in ws.store.linked(Relation, "relation", scope)
            ]
        found = [relation for relation in found if self.relation in (None, relation.verb)]
        page = self.window(found)
        items = [relation_view(ws, relation) for relation in page]
        reply = self.page(
            items, list(map(_relation_row, page)), len(found), "There is no such relation."
        )
        reply.data |= {"count": len(found), "relations": items}
        return reply


def artifact_view(ws: Workspace, artifact: Artifact, tree: Tree | None = None) -> Json:
    freshness, content = Freshness(ws), artifact.content
    return {
        **views.common(ws, artifact, freshness.status(artifact)),
        **views.pick(artifact, "path type description notes"),
        "proof": freshness.proof(artifact, tree or Tree(ws.paths)),
        "stale_because": freshness.why_stale(artifact) or None,
        "hash": content.hash if content else None,
        "size": content.size if content else None,
        "sources": list(artifact.sources),
        "verification_command": artifact.command,
        "task": ws.id_of(artifact.task) or None,
        "source_run_id": ws.id_of(artifact.run),
    }


class ArtifactAdd(Command, kw_only=True):
    """Record a file or folder by its hash. For a known id or path, record it as it is now."""

    path: Annotated[str, doc("The file or folder.", "PATH")] = ""
    id: Annotated[str, doc("An id of your own, or that of the artifact to renew.", "ID")] = ""
    kind: Annotated[str | None, doc("Its type, in a word. Default: file.", "KIND")] = None
    description: Annotated[str | None, doc("What it shows.", "TEXT")] = None
    source: Annotated[
        list[str] | None, doc("A path or artifact that it was made from.", "PATH")
    ] = None
    rests_on: RestsOn = []
    task: Annotated[str, doc("The task that made it. Default: the one in hand.", "ID")] = ""
    run_id: RunId = ""
    verification_command: Annotated[
        str | None, doc("A command that exits 0 while it is sound; `verify` runs it.", "CMD")
    ] = None
    notes: Annotated[str | None, doc("Anything else about it.", "TEXT")] = None

    def run(self, ws: Workspace) -> Reply:
        scope, path = missions.scope(ws), self.path and from_root(ws.root, self.path)
        known = exactly(ws, Artifact, self.id) if self.id else _known_at(ws, path)
        artifact = known or Artifact(id=self.id, mission=scope)
        artifact.path = path or artifact.path
        if not artifact.path:
            raise usage("--path must be given.")
        given = {"type": self.kind, "command": self.verification_command}
        for name, value in (given | views.pick(self, "description notes")).items():
            if value is not None:
                setattr(artifact, name, value)
        artifact.run = runs.key_for(ws, self.run_id, scope)
        artifact.task = self._task(ws) or artifact.task
        sources = (
            None if self.source is None else [_source(ws, name) for name in self.source if name]
        )
        if artifact.task:  # a finished mission's evidence is not replaced
            missions.editable(ws, ws.store.get(Task, artifact.task).mission)
        suspects = artifacts.put(ws, artifact, sources, keys_of(ws, self.rests_on))
        text = f"{'Renewed' if known else 'Recorded'} artifact {artifact.id}: {line(artifact.path)}"
        data = artifact_view(ws, artifact)
        if data["suspect"] or data["stale_because"]:
            text += f"\nIt is stale or suspect. If it holds: waypost note confirm {artifact.id}"
        return corrected(ws, data, text, suspects)

    def _task(self, ws: Workspace) -> str:
        if self.task:
            return missions.find_task(ws, self.task).key
        task = leases.in_hand(ws, missions.current_or_bare(ws))
        return task.key if task else ""


def _known_at(ws: Workspace, path: str) -> Artifact | None:
    """Another mission may have recorded the same path since."""
    near, found = scopes(ws), ws.store.linked(Artifact, "artifact:at", digest_of(path))
    return next((artifact for artifact in reversed(found) if artifact.mission in near), None)


def _source(ws: Workspace, name: str) -> str:
    path = from_root(ws.root, name)
    named = None if os.path.exists(os.path.join(ws.root, path)) else exactly(ws, Artifact, name)
    return named.path if named else path


class ArtifactPublish(ArtifactAdd, kw_only=True):
    """Put a typed artifact on the mission's blackboard, for the tasks that need that type."""

    kind: Annotated[str, doc("Its type, in a word, by which tasks ask for it.", "KIND")]

    def run(self, ws: Workspace) -> Reply:
        if not is_id(self.kind):
            raise usage("--kind must be one plain word.", "Tasks ask for it by that.")
        missions.editable(ws, missions.current(ws).key)
        return ArtifactAdd.run(self, ws)


class ArtifactConsume(Paged, kw_only=True):
    """List what stands on the blackboard, as it was published. It exits 1 if any has gone stale."""

    kind: Annotated[str, doc("Only this type.", "KIND")] = ""
    task: Annotated[str, doc("Only what this task published.", "ID")] = ""

    def run(self, ws: Workspace) -> Reply:
        target = missions.find_task(ws, self.task) if self.task else missions.current(ws)
        standing = ws.store.linked(Artifact, "artifact:standing", target.key)
        found = [artifact for artifact in standing if self.kind in ("", artifact.type)]
        page, tree = self.window(found), Tree(ws.paths)
        items = [artifact_view(ws, artifact, tree) for artifact in page]
        lines = list(map(EvidenceRows(ws, tree).artifact, page))
        reply = self.page(items, lines, len(found), "Nothing like that has been published.")
        reply.exit_code = int(any(item["stale_because"] for item in items))
        return reply


class ArtifactList(Paged, kw_only=True):
    """List the artifacts, newest first, and say which have gone stale."""

    def run(self, ws: Workspace) -> Reply:
        found, total = across(ws, Artifact, "artifact", scopes(ws), self, last=True)
        tree = Tree(ws.paths)
        lines = list(map(EvidenceRows(ws, tree).artifact, found))
        items = [artifact_view(ws, artifact, tree) for artifact in found]
        return self.page(items, lines, total, "There is no artifact.")


class ArtifactMaterialize(Command, kw_only=True):
    """See that an artifact can be read, within a time limit, and copy it if asked."""

    id: Annotated[str, doc("The artifact.", "ID")] = ""
    path: Annotated[str, doc("Or any file or folder.", "PATH")] = ""
    stage_copy: Annotated[str, doc("Copy it to this new file.", "FILE")] = ""

    def run(self, ws: Workspace) -> Reply:
        if bool(self.id) == bool(self.path):
            raise usage("Give either --id or --path.")
        artifact = find(ws, Artifact, self.id) if self.id else None
        if artifact and not artifact.path:
            raise usage(f"{artifact.id} lies outside the project.", "Name it yourself: --path PATH")
        if artifact:
            artifacts.require_readable(ws, artifact)
        path = os.path.join(ws.root, artifact.path if artifact else from_root(ws.root, self.path))
        copy = self.stage_copy and os.path.join(ws.root, self.stage_copy)
        data = {"schema": "waypost.artifact-readiness.v1", **materialize(path, copy)}
        data["artifact_id"] = artifact.id if artifact else None
        lines = [f"{path} can{'' if data['read_verified'] else 'not'} be read.", *data["errors"]]
        if copy and data["ok"]:
            lines.append(f"Copied it to {copy}.")
        if artifact and data["ok"]:
            data["stale_because"] = stale = Freshness(ws).why_stale(artifact) or None
            if stale:
                lines.append(f"It is stale: {stale}.")
        return Reply(data, "\n".join(map(line, lines)), exit_code=int(not data["ok"]))
