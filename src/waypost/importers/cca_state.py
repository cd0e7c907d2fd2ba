"""``.cca-state/``: a mission for each bound task, from its core files and supplements."""

import os
import re
from collections.abc import Iterator
from typing import get_args

import msgspec
from msgspec import Struct

from waypost.importers.markdown import Node, Outline, heading_words, labelled, parse_outline, words
from waypost.importers.markdown_plan import add_note, section_entries
from waypost.importers.model import Item, Plan, Warnings, as_bool, fold_key, ref
from waypost.importers.source import Reader, Source
from waypost.records.base import Record
from waypost.records.memory import Artifact, Note, NoteKind, Relation, Verb
from waypost.records.runs import Checkpoint
from waypost.util.errors import WaypostError
from waypost.util.text import digest_of, line

_FOLDER, _BINDINGS, _MANIFEST = ".cca-state", ".cca-bindings.json", "state-manifest.json"
_GOAL = "current-goal.md"
_CORE: dict[str, NoteKind] = {
    "confirmed-constraints.md": "constraint",
    "pending-items.md": "question",
    "decisions.md": "decision",
}
_GOAL_PARTS = {
    "current task": "goal",
    "当前任务主轴": "goal",
    "current phase": "phase",
    "当前阶段位置": "phase",
    "next step": "next",
    "next steps": "next",
    "当前下一步": "next",
}
_IN_FORCE = re.compile(
    r"(?:active |confirmed |current |pending )?(?:constraints|decisions|items?)|当前生效约束|条目|"
    r"当前有效决定|最终成果"
)
_DROPPED = re.compile(
    r"superseded|rejected|removed|dropped|resolved|"
    r"已去除|已废弃|已替代|已否决|已解决"
)
_LOG = re.compile(r"(?i)(checkpoint|record) ++(\d\S*+)")
_YES = {"是": True, "否": False}

_NAMES = {
    "id": "id, 编号",
    "text": "decision, statement, content, pending content, 待确认内容, "
    "决定, 决定内容, 约束, 约束内容",
    "basis": "basis, 依据, 决定依据, 确认依据, 理由",
    "status": "status, state, 当前状态, 状态",
    "impact": "impact, impact scope, 影响范围",
    "blocking": "blocking, blocks current progress, 是否阻塞当前推进",
    "continue_by": "continue by, provisional continuation, 若不阻塞 当前暂定如何继续",
    "source": "来源",
    "conflicts_with": "对应旧对象或冲突对象",
}
_KEYS = {name.strip(): key for key, names in _NAMES.items() for name in names.split(",")}
# What the tool writes where its user gave nothing.
_DEFAULTS = {
    "",
    "currently empty",
    "当前为空",
    "initialized",
    "fill the state root before handoff or recovery",
    "initialize ach formal state root",
    "recorded through ach record",
    "review this item before continuing if it becomes relevant",
}
_OPENING = re.compile(r'[ \t]++[\w-]++: *+"')
_QUOTED = re.compile(r'(?:[^"\\]|\\.)*+"[ \t]*+(?=\n|$)', re.S)
_BREAK = "\ue000"

_CONTEXT: dict[NoteKind, tuple[str, ...]] = {
    "finding": ("current route", "active route", "当前路线"),
    "constraint": ("active rules", "active constraints", "当前有效规则", "当前有效约束"),
    "question": ("current blockers", "blockers", "当前阻塞点"),
}
_SET_ASIDE = {"superseded": "superseded", "rejected": "retracted", "stale": "invalidated"}


def _is_cca_state(source: Source) -> bool:
    if source.name.lower() in (_FOLDER, _BINDINGS):
        return True
    folder = source if source.is_folder else source.parent
    is_own = source.is_folder or source.name.lower() in (_GOAL, _MANIFEST, *_CORE)
    is_inside = folder.parent.name.lower() == _FOLDER
    return is_inside or (is_own and bool(folder.find(_GOAL)) and bool(folder.find(_MANIFEST)))


def _read_cca_state(source: Source) -> list[Plan]:
    if source.name.lower() not in (_FOLDER, _BINDINGS):
        root = source if source.is_folder else source.parent
        return [_Task(root, root.name).read()]
    warnings = Warnings(source.path)
    roots = _roots(source.parent, warnings)
    plans = warnings.each(roots, lambda key: _Task(roots[key], key).read())
    if not plans:
        message = f"{source.path} holds no bound task."
        raise WaypostError("not_a_plan", message, "To read one anyway, name its folder.")
    plans[0].warnings += warnings.lines()
    return plans


def _roots(project: Source, warnings: Warnings) -> dict[str, Source]:
    """The bindings are the authority: a folder that they do not name is no task."""
    found = [
        source for state in project.find(_FOLDER) for source in state.find_unlinked("*", warnings)
    ]
    folders = {source.name: source for source in found if source.is_folder}
    bindings = next(iter(project.find_unlinked(_BINDINGS, warnings)), None)
    if bindings is None:
        warnings.add(f"there is no {_BINDINGS}, so every folder was read as a task")
        return folders
    bound = _versioned(bindings).get("bindings")
    if not isinstance(bound, dict):
        raise _bad(bindings.path, '"bindings" is not an object')
    by_name = {name.casefold(): name for name in folders}

    def root_of(key: str) -> tuple[str, Source]:
        binding = bound[key]
        fields = {fold_key(k): v for k, v in binding.items()} if isinstance(binding, dict) else {}
        path = str(fields.get("formal_state_root", "")).replace("\\", "/")
        folder, _, name = os.path.normpath(path).replace(os.sep, "/").partition("/")
        name = name if name in folders else by_name.get(name.casefold(), "")
        if folder.lower() != _FOLDER or name not in folders:
            cause = f"{line(key)} is bound to {line(path)!r}, which is no folder of its own"
            raise _bad(bindings.path, f"{cause} in {_FOLDER}/")
        return key, folders.pop(name)

    roots = dict(warnings.each(bound, root_of))
    for name in folders:
        warnings.add("folders that are not bound were passed over; name one to import it", name)
    return roots


def _versioned(source: Source) -> dict[str, object]:
    if not isinstance(source.json, dict):
        raise _bad(source.path, "it is not a JSON object")
    fields = {fold_key(key): value for key, value in source.json.items()}
    if str(version := fields.pop("version", None)).strip() not in ("1", "1.0"):
        raise _bad(source.path, f"its version is {line(str(version), 40)}, and only 1 is known")
    return fields


def _bad(path: str, cause: str) -> WaypostError:
    return WaypostError("bad_entry", f"{path}: {cause}.", "Correct it, or restore it from git.")


class Entry(Struct):
    row: int
    fields: dict[str, str] = {}

    def take(self, key: str) -> str:
        value = self.fields.pop(key, "")
        return "" if is_default(value) else value


class _Task:
    def __init__(self, root: Source, key: str) -> None:
        self._root, self._key = root, key
        self._plan = Plan("cca_state", source=root.path, id=key)
        self._plan.project = root.parent.parent.path
        self._warnings = Warnings(root.path)
        self._log: list[tuple[str, str, str]] = []
        self._blockers: list[str] = []
        self._ids: dict[str, str] = {}
        self._goal: dict[str, str] = {}

    def read(self) -> Plan:
        plan, root = self._plan, self._root
        manifest = next(map(_versioned, root.find_unlinked(_MANIFEST, self._warnings)), {})
        plan.extra = {"manifest": manifest} if manifest else {}
        if not any(root.find(name) for name in (_GOAL, *_CORE)):
            message = f"{root.path} has no {_GOAL}, nor any other file of a task's state."
            raise WaypostError("not_a_plan", message, "Name the folder of a task.")
        for name in (_GOAL, *_CORE):
            self._read_core(name)
        self._supersede()
        _read_supplements(plan, root, manifest, {_GOAL, _MANIFEST, *_CORE}, self._warnings)
        self._set_course()
        plan.warnings += self._warnings.lines()
        return plan

    def _read_core(self, name: str) -> None:
        source = next(iter(self._root.find_unlinked(name, self._warnings)), None)
        text = source.text_or_empty if source else ""
        if not source or not text:
            self._warnings.add("files that are missing or empty", name)
            self._plan.partial = True  # what an earlier import found in it still stands
            return
        document = parse_outline(join_quoted(text), source.path)
        headings = [node for node in document.root.walk() if node.kind == "heading"]
        for section in [document.root, *headings]:
            title = heading_words(section.text)
            if name in _CORE:
                is_top = section is document.root or section is document.title
                self._take_notes(_CORE[name], section, is_top, name)
            if stamp := _LOG.match(section.text):
                said = "\n".join(node.take() for node in _lines(section))
                self._log.append((stamp[2], stamp[1].lower(), restore(said)))
            elif name == _GOAL and title in _GOAL_PARTS:
                lines = (node.take() for node in _lines(section))
                said = "\n".join(text for text in lines if not is_default(text))
                self._goal[_GOAL_PARTS[title]] = said
        if rest := restore(document.leftovers()):
            self._plan.texts[f"The rest of {name}"] = rest
            self._warnings.add("what was not understood was kept as searchable text", name)

    def _take_notes(self, kind: NoteKind, section: Node, is_top: bool, name: str) -> None:
        title = heading_words(section.text)
        dropped = _DROPPED.match(title) is not None
        heading = (
            "" if is_top or _IN_FORCE.fullmatch(title) or _LOG.match(section.text) else section.text
        )
        if not (dropped or is_top or _IN_FORCE.fullmatch(title)):
            # Records are appended to the file, and so may stand under any heading.
            records = [child for child in section.children if re.match(r"(?i)id *:", child.text)]
            section = Node("heading", "", section.row, children=records)
        for node in section.children:
            node.used = node.used or (node.kind == "text" and is_default(node.text))
        for entry in _section_entries(section):
            if heading:
                entry.fields["section"] = heading
            self._add(kind, entry, dropped, f"{name}, line {entry.row}")

    def _add(self, kind: NoteKind, entry: Entry, dropped: bool, place: str) -> None:
        note = Note(kind=kind, id=entry.take("id"))
        if "text" not in entry.fields or (
            entry.fields["text"].count('"') == 1 and (entry.fields["text"].startswith('"'))
        ):
            raise _bad(f"{self._root.path}/{place}", "this entry has no text, or it is cut off")
        note.text, note.because = entry.take("text"), entry.take("basis")
        if not note.text:
            return
        status = words(entry.fields.get("status", ""))
        if dropped or _DROPPED.match(status):
            note.void = "retracted" if status.startswith(("rejected", "已否决")) else "superseded"
        elif kind != "question" and status.startswith(("pending", "待确认")):
            note.kind = "assumption"
        if kind == "question" and not note.void and (said := entry.fields.get("blocking")):
            answer = words(said).partition(" ")[0]
            blocks = _YES.get(answer, as_bool(answer))
            if blocks is None:
                self._warnings.add("neither yes nor no, so taken as blocking", place)
            if blocks is not False:
                self._blockers.append(note.text)
        note.extra = {key: value for key, value in entry.fields.items() if not is_default(value)}
        if note.id and note.id in self._ids:  # ids are times, and collide within a second
            note.extra["id"], note.id = note.id, ""
        if identity := add_note(self._plan, note):
            self._ids[note.id] = identity

    def _supersede(self) -> None:
        """A decision that replaces another names it, if at all, somewhere in its fields."""
        records = self._plan.records
        for identity, note in records.items():
            change = words(str(note.extra.get("change_type", "")))
            replaces = change.startswith(("supersede", "replace", "替换", "替代"))
            if not isinstance(note, Note) or not (replaces or "supersedes" in note.extra):
                continue
            said = note.extra.get("supersedes") or f"{note.text} {note.extra.get('affects', '')}"
            names = re.findall(r"[A-Za-z0-9-]+", str(said))
            old = [self._ids[name] for name in names if self._ids.get(name, identity) != identity]
            for earlier in old:
                records[earlier].void, note.supersedes = "superseded", ref(earlier)
            if not old:
                kind = "these supersede something that they do not name, so nothing was set aside"
                self._warnings.add(kind, note.id or note.text)

    def _set_course(self) -> None:
        plan, goal = self._plan, self._goal.get("goal", "")
        plan.goal = goal if goal.strip("`. ") != self._key else ""
        if not plan.goal:
            plan.goal = f"Continue the task {self._key}"
            self._warnings.add(f"{_GOAL} states no goal")
        for stamp, kind, text in sorted(self._log):
            checkpoint = Checkpoint(reason=f"{kind} of {stamp}", summary=text)
            plan.records[f"{kind} {digest_of(stamp, text)}"] = checkpoint
        phase = self._goal.get("phase", "")
        if phase:
            plan.extra["phase"] = phase
        if step := self._goal.get("next"):
            title, _, rest = step.partition("\n")
            details = "\n".join(filter(None, [rest, phase and f"Phase: {phase}"]))
            blocked = "An open question: " + " ".join(self._blockers) if self._blockers else ""
            plan.items = [
                Item(f"next {words(title)}", title=title, details=details, blocked=blocked)
            ]


def _lines(section: Node) -> list[Node]:
    return [node for node in section.children if node.kind != "heading" and not node.used]


CCA_STATE = Reader((".cca-state",), _is_cca_state, _read_cca_state)


def is_default(text: str) -> bool:
    return words(text) in _DEFAULTS


def join_quoted(text: str) -> str:
    """A quoted value may hold raw newlines, and so what looks like a heading or another entry."""

    def joined(found: re.Match[str]) -> str:
        return found[0].replace("\n", _BREAK) + "\n" * found[0].count("\n")

    return re.sub(rf"(?ms)^{_OPENING.pattern}{_QUOTED.pattern}", joined, text)


def restore(text: str) -> str:
    return text.replace(_BREAK, "\n")


def _field(text: str) -> tuple[str, str]:
    label, value = labelled(text.replace("\uff0c", " ", 1) if text.startswith("若") else text)
    if len(value) > 1 and value[0] == value[-1] == '"':
        value = re.sub(r'\\([\\"])', r"\1", value[1:-1])
    name = words(label)
    return _KEYS.get(name, name.replace(" ", "_")), restore(value)


def _section_entries(section: Node) -> Iterator[Entry]:
    """A record with an id, a run of labelled bullets, or a bullet of plain words."""
    run: Entry | None = None
    for node in section.children:
        if node.kind not in ("item", "text") or node.used:
            continue
        key, _ = _field(node.text)
        if key in ("id", "text"):
            # "id:" and "decision:" may also be bullets side by side.
            if run is None or key == "id" or key in run.fields:
                yield from filter(None, [run])
                run = Entry(node.row)
            add_fields(run, node)
        elif run and key and key not in run.fields and (key in _NAMES or node.kind == "text"):
            add_fields(run, node)
        elif node.kind == "item":
            yield from filter(None, [run])
            run, node.used = None, True
            entry = Entry(node.row, {"text": restore(node.text)})
            for child in node.children:
                add_fields(entry, child)
            yield entry
    yield from filter(None, [run])


def add_fields(entry: Entry, node: Node) -> None:
    key, value = _field(node.text)
    if not key or key in entry.fields:
        entry.fields["text"] = f"{entry.fields.get('text', '')}\n{restore(node.take())}".strip()
        return
    node.used, entry.fields[key] = True, value
    if key == "id" or (key == "text" and value):
        for child in node.children:
            add_fields(entry, child)
    else:
        entry.fields[key] = "\n".join([value, *(child.take() for child in node.children)]).strip()


def _read_supplements(
    plan: Plan, root: Source, manifest: dict[str, object], core: set[str], warnings: Warnings
) -> None:
    """Each is also kept whole, since most of its fields have no counterpart here."""
    listed = manifest.get("supplemental_documents")
    roles: dict[str, tuple[str, str]] = {}
    for listing in listed if isinstance(listed, list) else []:
        if isinstance(listing, dict):
            said = {fold_key(key): str(value).strip().lower() for key, value in listing.items()}
            path = said.get("path", "").replace("\\", "/").split(f"{root.name.lower()}/")[-1]
            roles[path.removeprefix("./")] = (
                said.get("role", ""),
                words(said.get("status", "active")),
            )
    documents = []
    for source in root.find_unlinked("*.md", warnings) + root.find_unlinked("*/*.md", warnings):
        name = os.path.relpath(source.path, root.path).replace(os.sep, "/").lower()
        role, status = roles.pop(name, (name.removesuffix(".md"), "active"))
        if name not in core and not source.is_folder and (text := source.text_or_empty):
            plan.texts[name] = text
            document = parse_outline(text, source.path)
            if status == "active":
                documents.append((role, document))
            if status != "active":
                warnings.add("documents that are not active were kept as text only", name)
    for name in roles:
        warnings.add("documents that the manifest lists were not read", name)
    reader = _Supplements(plan, warnings)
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


def _headed_entries(document: Outline) -> Iterator[tuple[str, Entry]]:
    """Each heading with fields under it. A field that still lists its choices is unfilled."""
    for node in document.root.walk():
        if node.kind == "heading" and node.depth > 2 and node.text:
            entry = Entry(node.row)
            for child in node.children:
                add_fields(entry, child)
            entry.fields = {key: value for key, value in entry.fields.items() if value}
            if " | " not in entry.fields.get("status", ""):
                yield node.text.split()[0].strip(":`*"), entry


class _Supplements:
    def __init__(self, plan: Plan, warnings: Warnings) -> None:
        self._plan, self._warnings = plan, warnings
        self._ids = {record.id: identity for identity, record in plan.records.items() if record.id}

    def _add(self, record: Record, entry: Entry) -> None:
        if record.id in self._ids:
            self._warnings.add("entries with a repeated id were kept as text only", record.id)
            return
        record.extra = dict(entry.fields)
        self._ids[record.id] = f"{record.KIND} {record.id}"
        self._plan.records[self._ids[record.id]] = record

    def context(self, document: Outline) -> None:
        """It restates the core, and never overrides it: only a kind that the core lacks is new."""
        stated = {record.kind for record in self._plan.records.values() if isinstance(record, Note)}
        for section in document.root.walk():
            name = heading_words(section.text) if section.kind == "heading" else ""
            for kind, names in _CONTEXT.items():
                for node in section_entries(section) if name in names else ():
                    text = node.take()
                    if kind == "finding":
                        key, value = _field(text)
                        value = value if key else text
                        text = value and f"{key.replace('_', ' ').capitalize() or 'Route'}: {value}"
                    if kind not in stated and not is_default(text):
                        add_note(self._plan, Note(kind=kind, text=text))

    def attempts(self, document: Outline) -> None:
        for name, entry in _headed_entries(document):
            question, result = entry.take("entry_question"), entry.take("result")
            status = words(entry.fields.get("status", "active"))
            is_over = status in ("rejected", "superseded")
            note = Note(
                id=name,
                kind="dead-end" if is_over else "finding",
                text=f"{question or name} ({status} attempt)"
                + (f" Result: {result}" if result else ""),
                because=entry.take("downgrade_or_discard_reason"),
            )
            if parent := self._ids.get(entry.fields.get("parent_id", "-")):
                note.forked_from = ref(parent)
            self._add(note, entry)

    def artifacts(self, document: Outline) -> None:
        found = []
        for name, entry in _headed_entries(document):
            if path := entry.take("path").strip("`"):
                artifact = Artifact(id=name, path=path, type=entry.take("kind") or "file")
                artifact.void = _SET_ASIDE.get(words(entry.fields.get("status", "")), "")
                terms = [(key, entry.take(key)) for key in ("valid_when", "invalid_when")]
                said = (f"{key.replace('_', ' ')}: {value}" for key, value in terms if value)
                artifact.description = "; ".join(said)
                self._add(artifact, entry)
                found.append((artifact, entry.fields.get("depends_on", "").split("\n")))
            else:
                self._warnings.add("artifacts with no path were kept as text only", name)
        for artifact, names in found:
            others = (name for name in names if name in self._ids and name != artifact.id)
            artifact.rests_on = [ref(self._ids[other]) for other in others]

    def relations(self, document: Outline) -> None:
        for name, entry in _headed_entries(document):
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
                self._warnings.add(kind, name)
                record = Note(id=name, text=title)
            record.void = _SET_ASIDE.get(status, "")
            self._add(record, entry)
