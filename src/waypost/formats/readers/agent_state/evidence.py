"""The claims, artifacts and relations of ``.agent/``, and what the relations do to the rest.

Until they are stored, records have references for keys, such as ``ref("claim:retry")``.
"""

from typing import get_args

from waypost.formats.doubts import Doubts
from waypost.formats.entries import Entry
from waypost.formats.paths import Paths
from waypost.formats.plan import ref
from waypost.formats.spelling import fold_word
from waypost.formats.state_folder import require_schema
from waypost.memory import relations
from waypost.records.base import Invalidation, Record
from waypost.records.memory import Artifact, AuthorStatus, Claim, Relation, Revision, Verb
from waypost.util.text import digest_of

_STATUSES: dict[str, AuthorStatus] = {word: word for word in get_args(AuthorStatus)}
_VERBS: dict[str, Verb] = {word: word for word in get_args(Verb)}
_WITHDRAWN = ("broken", "stale", "removed")


class Evidence:
    def __init__(self, records: dict[str, Record], paths: Paths, doubts: Doubts) -> None:
        self._records = records
        self._paths = paths
        self._doubts = doubts
        self._revisions: dict[str, tuple[Claim, int]] = {}

    def read_claims(self, file: Entry) -> None:
        require_schema(file, "claims.v1", "claims.v2")
        histories: dict[str, list[tuple[float, Entry]]] = {}
        for entry in _listed(file, "claims"):
            history = histories.setdefault(entry.required("id"), [])
            history.append((entry.number("revision") or len(history) + 1, entry))
        for name, history in histories.items():
            claim = Claim(key=ref(f"claim:{name}"), id=name)
            if [number for number, _ in history] != list(range(1, len(history) + 1)):
                self._doubts.add("revisions are not 1, 2, 3..., and were put in order", name)
            for number, entry in sorted(history, key=lambda pair: pair[0]):
                alias = entry.text("revision_id") or f"{name}:r{number:.0f}"
                claim.revisions.append(self._revision(entry, name))
                if rest := entry.rest():
                    claim.extra[f"r{len(claim.revisions)}"] = rest
                self._revisions[alias] = claim, len(claim.revisions)
            self._records[claim.key] = claim

    def _revision(self, entry: Entry, name: str) -> Revision:
        word = fold_word(str(entry.peek("status") or ""))
        if word not in _STATUSES:
            self._doubts.add("unknown claim status, read as proposed", f"{name} ({word or 'none'})")
        checked = entry.text("last_checked_at")
        revision = Revision(
            at=entry.text("timestamp") or checked,
            by="import",
            run=self._run(entry),
            text=entry.required("claim"),
            status=_STATUSES.get(word, "proposed"),
            source_path=self._paths.local(entry.text("source_path")),
            source_kind=entry.text("source_kind"),
            command=entry.text("verification_command"),
            last_checked_at=checked,
            confidence=entry.text("confidence"),
            notes=entry.text("notes"),
            relations=[ref(f"relation:{one}") for one in entry.texts("evidence_relation_ids")],
        )
        entry.take("supersedes_revision_id")
        if word in _STATUSES:
            entry.take("status")
        if not revision.source_path and entry.peek("source_path"):
            entry.put_back("source_path")
        return revision

    def read_artifacts(self, file: Entry) -> None:
        require_schema(file, "artifacts.v1")
        entries: dict[str, Entry] = {}
        for entry in _listed(file, "artifacts"):
            name, written = entry.required("id"), entry.required("path")
            artifact = Artifact(
                key=ref(f"artifact:{name}"),
                id=name,
                path=self._paths.local(written),
                type=entry.text("kind") or "file",
                description=entry.text("description"),
                command=entry.text("verification_command"),
                run=self._run(entry),
            )
            if not artifact.path:
                artifact.description = f"{written}: {artifact.description}".removesuffix(": ")
            artifact.notes = entry.text("notes")
            artifact.extra = entry.rest()
            if isinstance(earlier := self._records.get(artifact.key), Artifact):
                self._doubts.add("an artifact's id repeats, and its last entry counts", name)
                history = earlier.extra.get("history")
                history = history if isinstance(history, list) else []
                history.append(entries[name].written)
                artifact.extra["history"] = history
            self._records[artifact.key], entries[name] = artifact, entry

    def read_relation(self, entry: Entry) -> None:
        require_schema(entry, "evidence_relation.v1")
        name = entry.required("id")
        if ref(f"relation:{name}") in self._records:
            raise entry.fault(f"the id {name} is already in use")
        if (verb := entry.word("relation")) not in _VERBS:
            raise entry.fault(f"there is no relation {verb!r}")
        source, target = self._end(entry.part("source")), self._end(entry.part("target"))
        if source.id == target.id and source.record is target.record:
            raise entry.fault(f"it relates {source.id} to itself")
        relation = Relation(key=ref(f"relation:{name}"), id=name, verb=_VERBS[verb])
        relation.confidence, relation.run = entry.text("confidence"), self._run(entry)
        relation.notes = entry.text("notes")
        relation.extra = entry.rest()
        self._records[relation.key] = relations.between(source, target, relation)

    def _end(self, entry: Entry) -> relations.End:
        kind, name = entry.word("type"), entry.required("id")
        if kind == "claim_revision" and name in self._revisions:
            return relations.End(*self._revisions[name])
        if record := self._records.get(ref(f"{kind}:{name}")):
            return relations.End(record)
        raise entry.fault(f"there is no {kind or 'record'} {name}")

    def _run(self, entry: Entry) -> str:
        name = entry.text("source_run_id")
        if ref(f"run:{name}") in self._records:
            return ref(f"run:{name}")
        if name:
            entry.put_back("source_run_id")
        return ""

    def settle(self) -> None:
        """The earlier tool only noted relations. Here they take effect, as Waypost's own do."""
        edges = [one for one in self._records.values() if isinstance(one, Relation)]
        # An edge can only be withdrawn by a later one, whose own fate is known by then.
        for edge in reversed(edges):
            if not edge.void and edge.verb in relations.INVALIDATING:
                self._invalidate(edge)
        for edge in edges:
            if not edge.void:
                self._support(edge)
        for claim in self._records.values():
            if isinstance(claim, Claim):
                self._settle_claim(claim)

    def _invalidate(self, edge: Relation) -> None:
        target = self._records[edge.target]
        is_outdated = _has_other_words(target, edge.target_revision)
        is_history = edge.source == edge.target  # one revision in place of another
        if not (target.void or target.KIND == "friction" or is_outdated or is_history):
            _fall(target, relations.INVALIDATING[edge.verb], edge.notes, edge.source)

    def _support(self, edge: Relation) -> None:
        ends = (relations.End(self._records[key]) for key in (edge.source, edge.target))
        dependent, basis = relations.support(edge, *ends)
        if not dependent or not basis or dependent is basis or basis.key in dependent.rests_on:
            return
        edge.added_basis = True
        dependent.rests_on.append(basis.key)
        revision = edge.source_revision if basis.key == edge.source else edge.target_revision
        if _has_other_words(basis, revision) and not basis.falls:
            basis.falls.append(Invalidation(id="reworded", how="reworded"))

    def _settle_claim(self, claim: Claim) -> None:
        disproofs = [one for one in claim.revisions if self._is_disproof(claim, one)]
        if disproofs:
            # It is the stronger word, and the one that the briefing warns of.
            claim.falls = [cause for cause in claim.falls if cause.how != "refuted"]
            _fall(claim, "disproved", disproofs[-1].notes)
            if claim.latest.status not in ("disproved", *_WITHDRAWN):
                kind = "asserted again after a disproof, which stands until you add evidence"
                self._doubts.add(kind, claim.id)
        elif claim.latest.status in _WITHDRAWN and not claim.void:
            _fall(claim, claim.latest.status, claim.latest.notes)

    def _is_disproof(self, claim: Claim, revision: Revision) -> bool:
        edges = [self._records.get(key) for key in revision.relations]
        withdrawn = (
            edges and all(edge and edge.void for edge in edges) and revision is not claim.latest
        )
        return revision.status == "disproved" and not withdrawn


def _listed(file: Entry, name: str) -> list[Entry]:
    if not isinstance(file.peek(name), list):
        raise file.fault(f"it has no list called {name}")
    return list(file.parts(name))


def _has_other_words(record: Record, revision: int) -> bool:
    """Whether the revision that is meant says something else than the claim does now."""
    if not isinstance(record, Claim) or not revision:
        return False
    return record.revisions[revision - 1].text != record.latest.text


def _fall(record: Record, how: str, because: str, by: str = "") -> None:
    record.falls.append(Invalidation(id=digest_of(how, by)[:12], how=how, because=because, by=by))
    record.void = how
