"""Operations on relations."""

import re
from typing import Annotated

from waypost.memory import relations, runs
from waypost.memory.relations import End
from waypost.operations import views
from waypost.operations.correcting import corrected
from waypost.operations.finding import RunId, exactly, find, scopes
from waypost.operations.operation import Operation, OwnId, Paged, Reply, doc
from waypost.plan import approvals, missions
from waypost.records import KINDS, shape_of
from waypost.records.base import Record
from waypost.records.memory import Claim, Relation, Verb
from waypost.store.workspace import Workspace
from waypost.util.errors import Json, WaypostError, usage
from waypost.util.text import line

EndType = Annotated[str, doc("Its kind of record, or claim_revision; only a safeguard.", "TYPE")]


def view(ws: Workspace, relation: Relation) -> Json:
    source, target = relations.ends(ws, relation)
    return {
        **views.common(ws, relation, relation.void or "current"),
        "source": {"type": source.type, "id": source.id},
        "relation": relation.verb,
        "target": {"type": target.type, "id": target.id},
        **views.pick(relation, "confidence notes"),
        "source_run_id": ws.id_of(relation.run),
    }


def row(relation: Relation) -> str:
    state = f" [{relation.void}]" * bool(relation.void)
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


class Add(Operation, kw_only=True):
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
        data = {**view(ws, twin or new), "appended": not twin, "existing": bool(twin)}
        text = f"{'Already recorded' if twin else 'Recorded'} as {row(twin or new)}"
        return corrected(ws, data, text, suspects)


class List(Paged, kw_only=True):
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
            found = [one for one in found if not end.revision or end in relations.ends(ws, one)]
        else:
            found = [
                one for scope in scopes(ws) for one in ws.store.linked(Relation, "relation", scope)
            ]
        found = [one for one in found if self.relation in (None, one.verb)]
        page = self.window(found)
        items = [view(ws, one) for one in page]
        reply = self.page(items, list(map(row, page)), len(found), "There is no such relation.")
        reply.data |= {"count": len(found), "relations": items}
        return reply
