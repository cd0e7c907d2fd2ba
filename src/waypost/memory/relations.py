"""Typed relations between any records, and what each does to its ends."""

from msgspec import Struct

from waypost.memory import artifacts, invalidation
from waypost.records.base import Invalidation, Record
from waypost.records.memory import Artifact, Claim, Relation
from waypost.store.workspace import Workspace
from waypost.util.errors import WaypostError, usage

_SOURCE_RESTS_ON_TARGET = ("depends_on", "derived_from", "documents")
_TARGET_RESTS_ON_SOURCE = ("supports", "constrains")
INVALIDATING = {
    "refutes": "refuted",
    "supersedes": "superseded",
    "retracts": "retracted",
    "invalidates": "invalidated",
}
# Only these stop taking effect once they are set aside.
_CORRECTABLE = ("artifact", "checkpoint", "claim", "note", "relation", "run", "steering", "task")
_INSTEAD = {
    "document": "Give the mission another: waypost mission amend --spec FILE",
    "friction": "Use: waypost friction settle --id {id} --status wontfix --rationale TEXT",
    "mission": "Use: waypost mission amend",
    "reminder": "Use: waypost remind cancel {id}",
}


class End(Struct):
    record: Record
    revision: int = 0

    @property
    def id(self) -> str:
        return f"{self.record.id}:r{self.revision}" if self.revision else self.record.id

    @property
    def type(self) -> str:
        return "claim_revision" if self.revision else self.record.KIND

    @property
    def is_latest(self) -> bool:
        claim = self.record
        return not isinstance(claim, Claim) or self.revision in (0, len(claim.revisions))


def ends(ws: Workspace, relation: Relation) -> tuple[End, End]:
    return (
        End(ws.store.get(Record, relation.source), relation.source_revision),
        End(ws.store.get(Record, relation.target), relation.target_revision),
    )


def between(source: End, target: End, relation: Relation) -> Relation:
    relation.source, relation.source_revision = source.record.key, source.revision
    relation.target, relation.target_revision = target.record.key, target.revision
    relation.title = f"{source.id} {relation.verb} {target.id}"
    return relation


def twin(ws: Workspace, new: Relation) -> Relation | None:
    """The standing relation that says the same, unless the new one has another id of its own."""
    fields = (
        "verb",
        "source",
        "source_revision",
        "target",
        "target_revision",
        "confidence",
        "notes",
    )
    for old in ws.store.linked(Relation, "relation:of", new.source):
        same = all(getattr(old, name) == getattr(new, name) for name in fields)
        if same and not old.void and new.id in ("", old.id):
            return old
    return None


def add(ws: Workspace, relation: Relation) -> list[Record]:
    """Store a relation and carry it out, in a transaction. Returns what became suspect."""
    source, target = ends(ws, relation)
    if source.id == target.id and relation.source == relation.target:
        raise usage(f"{source.id} cannot be related to itself.")
    if relation.verb in INVALIDATING:
        return _invalidate(ws, relation, source, target)
    dependent, basis = support(relation, source, target)
    if dependent and basis and dependent.key != basis.key and basis.key not in dependent.rests_on:
        relation.added_basis = True
        invalidation.rest_on(ws, dependent, [basis.key])
        ws.store.save(dependent, "related")
    ws.store.add(relation)
    if not (dependent and relation.added_basis):
        return []
    return [
        record
        for record in (dependent, *invalidation.built_on(ws, dependent))
        if ws.store.suspect_causes(record)
    ]


def support(relation: Relation, source: End, target: End) -> tuple[Record | None, Record | None]:
    """Which end rests on which, if either does."""
    if relation.verb in _SOURCE_RESTS_ON_TARGET:
        return source.record, target.record
    if relation.verb in _TARGET_RESTS_ON_SOURCE:
        return target.record, source.record
    return None, None


def _invalidate(ws: Workspace, relation: Relation, source: End, target: End) -> list[Record]:
    invalidation.require_standing(source.record)
    if isinstance(source.record, Artifact):
        artifacts.require_sound(ws, source.record)
    ws.store.add(relation)
    if target.record.void or not target.is_latest:
        return []
    return set_aside(
        ws, target.record, INVALIDATING[relation.verb], relation.notes, source.record.key
    )


def set_aside(ws: Workspace, record: Record, how: str, because: str, by: str = "") -> list[Record]:
    """Make a record fall. A task stays a task, with a status of its own."""
    if record.KIND not in _CORRECTABLE:
        hint = _INSTEAD.get(record.KIND, "It is history, and stays as it is.")
        raise WaypostError(
            "wrong_kind",
            f"The {record.KIND} {record.id} cannot be {how}.",
            hint.format(id=record.id),
        )
    if isinstance(record, Relation) and record.verb in INVALIDATING:
        _undo_invalidation(ws, record)
    if isinstance(record, Relation) and record.added_basis:
        _undo_basis(ws, record)
    return invalidation.invalidate(ws, record, how, because, by, void=record.KIND != "task")


def _undo_invalidation(ws: Workspace, relation: Relation) -> None:
    """A correction that was itself a mistake leaves nothing behind, unless another says so too."""
    target = ws.store.get(Record, relation.target)
    cause = (relation.source, INVALIDATING[relation.verb])
    if not target.falls or (target.falls[-1].by, target.falls[-1].how) != cause:
        return
    invalidation.require_authority(ws, target)
    *earlier, correction = target.falls
    rivals = (
        relation
        for relation in _others_at(ws, target, relation)
        if relation.verb in INVALIDATING
        and relation.target == target.key
        and ends(ws, relation)[1].is_latest
    )
    if target.void and (heir := next(rivals, None)):
        # The invalidation keeps its id, so that what was confirmed in spite of it stays confirmed.
        correction = Invalidation(
            id=correction.id, how=INVALIDATING[heir.verb], because=heir.notes, by=heir.source
        )
        target.falls, target.void = [*earlier, correction], correction.how
        ws.store.save(target, correction.how)
    else:
        target.falls, target.void = earlier, ""
        ws.store.save(target, "restored")


def _undo_basis(ws: Workspace, relation: Relation) -> None:
    """One end no longer rests on the other, unless another relation says that it does."""
    dependent, basis = pair = support(relation, *ends(ws, relation))
    if not (dependent and basis):
        return
    for heir in _others_at(ws, dependent, relation):
        if support(heir, *ends(ws, heir)) == pair:
            heir.added_basis = True
            ws.store.save(heir, "related")
            return
    dependent.rests_on = [key for key in dependent.rests_on if key != basis.key]
    ws.store.save(dependent, "unrelated")


def _others_at(ws: Workspace, record: Record, relation: Relation) -> list[Relation]:
    touching = ws.store.linked(Relation, "relation:of", record.key)
    return [other for other in touching if other.key != relation.key and not other.void]


def around(ws: Workspace, record: Record) -> list[Relation]:
    """The relations that touch a record, and those that touch these, oldest first."""
    found: dict[str, Relation] = {}
    keys = [record.key]
    for key in keys:
        for relation in ws.store.linked(Relation, "relation:of", key):
            if relation.key not in found:
                found[relation.key] = relation
                keys.append(relation.key)
    return sorted(found.values(), key=lambda relation: relation.clock)
