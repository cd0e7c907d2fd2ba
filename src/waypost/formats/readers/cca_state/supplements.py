"""The optional documents of a ``.cca-state/`` task: attempts, artifacts, relations and context."""

import os
from collections.abc import Iterator
from typing import get_args

import msgspec

from waypost.formats.doubts import Doubts
from waypost.formats.markdown import notes, outline
from waypost.formats.markdown.outline import Outline
from waypost.formats.markdown.words import heading_words, words
from waypost.formats.plan import Plan, ref
from waypost.formats.readers.cca_state.entries import Entry, add_fields, field, is_default
from waypost.formats.source import Source
from waypost.formats.spelling import fold_key
from waypost.records.base import Record
from waypost.records.memory import Artifact, Note, NoteKind, Relation, Verb

_CONTEXT: dict[NoteKind, tuple[str, ...]] = {
    "finding": ("current route", "active route", "当前路线"),
    "constraint": ("active rules", "active constraints", "当前有效规则", "当前有效约束"),
    "question": ("current blockers", "blockers", "当前阻塞点"),
}
_SET_ASIDE = {"superseded": "superseded", "rejected": "retracted", "stale": "invalidated"}


def read(
    plan: Plan, root: Source, manifest: dict[str, object], core: set[str], doubts: Doubts
) -> None:
    """Each is also kept whole, since most of its fields have no counterpart here."""
    listed = manifest.get("supplemental_documents")
    roles: dict[str, tuple[str, str]] = {}
    for one in listed if isinstance(listed, list) else []:
        if isinstance(one, dict):
            said = {fold_key(key): str(value).strip().lower() for key, value in one.items()}
            path = said.get("path", "").replace("\\", "/").split(f"{root.name.lower()}/")[-1]
            roles[path.removeprefix("./")] = (
                said.get("role", ""),
                words(said.get("status", "active")),
            )
    documents = []
    for source in root.find_unlinked("*.md", doubts) + root.find_unlinked("*/*.md", doubts):
        name = os.path.relpath(source.path, root.path).replace(os.sep, "/").lower()
        role, status = roles.pop(name, (name.removesuffix(".md"), "active"))
        if name not in core and not source.is_folder and (text := source.text_or_empty):
            plan.texts[name] = text
            document = outline.parse(text, source.path)
            documents += [(role, document)] * (status == "active")
            if status != "active":
                doubts.add("documents that are not active were kept as text only", name)
    for name in roles:
        doubts.add("documents that the manifest lists were not read", name)
    reader = _Reader(plan, doubts)
    # In this order, since each may name what those before it define.
    takers = {
        "active context": reader.context,
        "branch attempt ledger": reader.attempts,
        "artifact provenance index": reader.artifacts,
        "state relation index": reader.relations,
    }
    for wanted, take in takers.items():
        for role, document in documents:
            if words(role) == wanted:
                take(document)


def _entries(document: Outline) -> Iterator[tuple[str, Entry]]:
    """Each heading with fields under it. A field that still lists its choices is unfilled."""
    for node in document.root.walk():
        if node.kind == "heading" and node.depth > 2 and node.text:
            entry = Entry(node.row)
            for child in node.children:
                add_fields(entry, child)
            entry.fields = {key: value for key, value in entry.fields.items() if value}
            if " | " not in entry.fields.get("status", ""):
                yield node.text.split()[0].strip(":`*"), entry


class _Reader:
    def __init__(self, plan: Plan, doubts: Doubts) -> None:
        self._plan, self._doubts = plan, doubts
        self._ids = {one.id: identity for identity, one in plan.records.items() if one.id}

    def _add(self, record: Record, entry: Entry) -> None:
        if record.id in self._ids:
            self._doubts.add("entries with a repeated id were kept as text only", record.id)
            return
        record.extra = dict(entry.fields)
        self._ids[record.id] = f"{record.KIND} {record.id}"
        self._plan.records[self._ids[record.id]] = record

    def context(self, document: Outline) -> None:
        """It restates the core, and never overrides it: only a kind that the core lacks is new."""
        stated = {one.kind for one in self._plan.records.values() if isinstance(one, Note)}
        for section in document.root.walk():
            name = heading_words(section.text) if section.kind == "heading" else ""
            for kind, names in _CONTEXT.items():
                for node in notes.entries(section) if name in names else ():
                    text = node.take()
                    if kind == "finding":
                        key, value = field(text)
                        value = value if key else text
                        text = value and f"{key.replace('_', ' ').capitalize() or 'Route'}: {value}"
                    if kind not in stated and not is_default(text):
                        notes.add(self._plan, Note(kind=kind, text=text))

    def attempts(self, document: Outline) -> None:
        for name, entry in _entries(document):
            question, result = entry.take("entry_question"), entry.take("result")
            status = words(entry.fields.get("status", "active"))
            is_over = status in ("rejected", "superseded")
            note = Note(
                id=name,
                kind="dead-end" if is_over else "finding",
                text=f"{question or name} ({status} attempt)" + f" Result: {result}" * bool(result),
                because=entry.take("downgrade_or_discard_reason"),
            )
            if parent := self._ids.get(entry.fields.get("parent_id", "-")):
                note.forked_from = ref(parent)
            self._add(note, entry)

    def artifacts(self, document: Outline) -> None:
        found = []
        for name, entry in _entries(document):
            if path := entry.take("path").strip("`"):
                artifact = Artifact(id=name, path=path, type=entry.take("kind") or "file")
                artifact.void = _SET_ASIDE.get(words(entry.fields.get("status", "")), "")
                terms = [(key, entry.take(key)) for key in ("valid_when", "invalid_when")]
                said = (f"{key.replace('_', ' ')}: {value}" for key, value in terms if value)
                artifact.description = "; ".join(said)
                self._add(artifact, entry)
                found.append((artifact, entry.fields.get("depends_on", "").split("\n")))
            else:
                self._doubts.add("artifacts with no path were kept as text only", name)
        for artifact, names in found:
            others = (one for one in names if one in self._ids and one != artifact.id)
            artifact.rests_on = [ref(self._ids[one]) for one in others]

    def relations(self, document: Outline) -> None:
        for name, entry in _entries(document):
            ends = [entry.fields.get(end, "").strip("`") for end in ("from", "to")]
            verb = fold_key(entry.fields.get("relation_type", ""))
            title, status = (
                f"{ends[0]} {verb} {ends[1]}",
                words(entry.fields.get("status", "active")),
            )
            record: Record
            if verb in get_args(Verb) and all(end in self._ids for end in ends):
                source, target = (self._ids[end] for end in ends)
                fields = {"verb": verb, "source": ref(source), "target": ref(target)}
                record = msgspec.convert(fields | {"id": name, "title": title}, Relation)
                old = self._plan.records[target]
                # A dead end stays in view, so that nobody tries it again.
                is_dead_end = isinstance(old, Note) and old.kind == "dead-end"
                if status == "active" and verb in ("supersedes", "invalidates") and not is_dead_end:
                    old.void = old.void or verb[:-1] + "d"
            else:
                kind = "relations with an end or a type that has no counterpart became findings"
                self._doubts.add(kind, name)
                record = Note(id=name, text=title)
            record.void = _SET_ASIDE.get(status, "")
            self._add(record, entry)
