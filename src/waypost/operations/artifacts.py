"""Operations on artifacts."""

import os
from typing import Annotated

from waypost.briefing.evidence_rows import EvidenceRows
from waypost.checks.fingerprint import Tree
from waypost.memory import artifacts, runs
from waypost.memory.artifacts import Freshness
from waypost.memory.evidence import from_root
from waypost.operations import views
from waypost.operations.correcting import corrected
from waypost.operations.finding import RestsOn, RunId, across, exactly, find, keys_of, scopes
from waypost.operations.operation import Operation, Paged, Reply, doc
from waypost.plan import leases, missions
from waypost.records.memory import Artifact
from waypost.records.plan import Task
from waypost.store.workspace import Workspace
from waypost.util.errors import Json, usage
from waypost.util.text import digest_of, is_id, line


def view(ws: Workspace, artifact: Artifact, tree: Tree | None = None) -> Json:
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


class Add(Operation, kw_only=True):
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
        data = view(ws, artifact)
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


class Publish(Add, kw_only=True):
    """Put a typed artifact on the mission's blackboard, for the tasks that need that type."""

    kind: Annotated[str, doc("Its type, in a word, by which tasks ask for it.", "KIND")]

    def run(self, ws: Workspace) -> Reply:
        if not is_id(self.kind):
            raise usage("--kind must be one plain word.", "Tasks ask for it by that.")
        missions.editable(ws, missions.current(ws).key)
        return Add.run(self, ws)


class Consume(Paged, kw_only=True):
    """List what stands on the blackboard, as it was published. It exits 1 if any has gone stale."""

    kind: Annotated[str, doc("Only this type.", "KIND")] = ""
    task: Annotated[str, doc("Only what this task published.", "ID")] = ""

    def run(self, ws: Workspace) -> Reply:
        target = missions.find_task(ws, self.task) if self.task else missions.current(ws)
        standing = ws.store.linked(Artifact, "artifact:standing", target.key)
        found = [artifact for artifact in standing if self.kind in ("", artifact.type)]
        page, tree = self.window(found), Tree(ws.paths)
        items = [view(ws, one, tree) for one in page]
        lines = list(map(EvidenceRows(ws, tree).artifact, page))
        reply = self.page(items, lines, len(found), "Nothing like that has been published.")
        reply.exit_code = int(any(item["stale_because"] for item in items))
        return reply


class List(Paged, kw_only=True):
    """List the artifacts, newest first, and say which have gone stale."""

    def run(self, ws: Workspace) -> Reply:
        found, total = across(ws, Artifact, "artifact", scopes(ws), self, last=True)
        tree = Tree(ws.paths)
        lines = list(map(EvidenceRows(ws, tree).artifact, found))
        items = [view(ws, artifact, tree) for artifact in found]
        return self.page(items, lines, total, "There is no artifact.")


class Materialize(Operation, kw_only=True):
    """See that an artifact can be read, within a time limit, and copy it if asked."""

    id: Annotated[str, doc("The artifact.", "ID")] = ""
    path: Annotated[str, doc("Or any file or folder.", "PATH")] = ""
    stage_copy: Annotated[str, doc("Copy it to this new file.", "FILE")] = ""

    def run(self, ws: Workspace) -> Reply:
        from waypost.util.safe_read import materialize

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
        lines += [f"Copied it to {copy}."] * bool(copy and data["ok"])
        if artifact and data["ok"]:
            data["stale_because"] = stale = Freshness(ws).why_stale(artifact) or None
            lines += [f"It is stale: {stale}."] * bool(stale)
        return Reply(data, "\n".join(map(line, lines)), exit_code=int(not data["ok"]))
