"""``.cca-state/``: a mission for each bound task, from its core files and supplements."""

import os
import re

from waypost.formats.doubts import Doubts
from waypost.formats.markdown import notes, outline
from waypost.formats.markdown.outline import Node
from waypost.formats.markdown.words import heading_words, words
from waypost.formats.plan import Item, Plan, ref
from waypost.formats.readers.cca_state import supplements
from waypost.formats.readers.cca_state.entries import (
    Entry,
    entries,
    is_default,
    join_quoted,
    restore,
)
from waypost.formats.source import Source
from waypost.formats.spelling import as_bool, fold_key
from waypost.records.memory import Note, NoteKind
from waypost.records.runs import Checkpoint
from waypost.util.errors import WaypostError
from waypost.util.text import digest_of, line

PLACES = (".cca-state",)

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


def recognises(source: Source) -> bool:
    if source.name.lower() in (_FOLDER, _BINDINGS):
        return True
    folder = source if source.is_folder else Source(os.path.dirname(source.path) or ".")
    is_own = source.is_folder or source.name.lower() in (_GOAL, _MANIFEST, *_CORE)
    is_inside = _parent(folder).name.lower() == _FOLDER
    return is_inside or (is_own and bool(folder.find(_GOAL)) and bool(folder.find(_MANIFEST)))


def read(source: Source) -> list[Plan]:
    if source.name.lower() not in (_FOLDER, _BINDINGS):
        root = source if source.is_folder else _parent(source)
        return [_Task(root, root.name).read()]
    doubts = Doubts(source.path)
    plans = [_Task(root, key).read() for key, root in _roots(_parent(source), doubts).items()]
    if not plans:
        message = f"{source.path} holds no bound task."
        raise WaypostError("not_a_plan", message, "To read one anyway, name its folder.")
    plans[0].warnings += doubts.warnings()
    return plans


def _parent(source: Source) -> Source:
    return Source(os.path.normpath(os.path.join(source.path, os.pardir)))


def _roots(project: Source, doubts: Doubts) -> dict[str, Source]:
    """The bindings are the authority: a folder that they do not name is no task."""
    found = [one for state in project.find(_FOLDER) for one in state.find_unlinked("*", doubts)]
    folders = {one.name: one for one in found if one.is_folder}
    bindings = next(iter(project.find_unlinked(_BINDINGS, doubts)), None)
    if bindings is None:
        doubts.add(f"there is no {_BINDINGS}, so every folder was read as a task")
        return folders
    bound = _versioned(bindings).get("bindings")
    if not isinstance(bound, dict):
        raise _bad(bindings.path, '"bindings" is not an object')
    roots: dict[str, Source] = {}
    by_name = {name.casefold(): name for name in folders}
    for key, binding in bound.items():
        fields = {fold_key(k): v for k, v in binding.items()} if isinstance(binding, dict) else {}
        path = str(fields.get("formal_state_root", "")).replace("\\", "/")
        folder, _, name = os.path.normpath(path).replace(os.sep, "/").partition("/")
        name = name if name in folders else by_name.get(name.casefold(), "")
        if folder.lower() != _FOLDER or name not in folders:
            cause = f"{line(key)} is bound to {line(path)!r}, which is no folder of its own"
            raise _bad(bindings.path, f"{cause} in {_FOLDER}/")
        roots[key] = folders.pop(name)
    for name in folders:
        doubts.add("folders that are not bound were passed over; name one to import it", name)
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


class _Task:
    def __init__(self, root: Source, key: str) -> None:
        self._root, self._key = root, key
        self._plan = Plan("cca_state", source=root.path, id=key)
        self._plan.project = _parent(_parent(root)).path
        self._doubts = Doubts(root.path)
        self._log: list[tuple[str, str, str]] = []
        self._blockers: list[str] = []
        self._ids: dict[str, str] = {}
        self._goal: dict[str, str] = {}

    def read(self) -> Plan:
        plan, root = self._plan, self._root
        manifest = next(map(_versioned, root.find_unlinked(_MANIFEST, self._doubts)), {})
        plan.extra = {"manifest": manifest} if manifest else {}
        if not any(root.find(name) for name in (_GOAL, *_CORE)):
            message = f"{root.path} has no {_GOAL}, nor any other file of a task's state."
            raise WaypostError("not_a_plan", message, "Name the folder of a task.")
        for name in (_GOAL, *_CORE):
            self._read_core(name)
        self._supersede()
        supplements.read(plan, root, manifest, {_GOAL, _MANIFEST, *_CORE}, self._doubts)
        self._set_course()
        plan.warnings += self._doubts.warnings()
        return plan

    def _read_core(self, name: str) -> None:
        source = next(iter(self._root.find_unlinked(name, self._doubts)), None)
        text = source.text_or_empty if source else ""
        if not source or not text:
            self._doubts.add("files that are missing or empty", name)
            self._plan.partial = True  # what an earlier import found in it still stands
            return
        document = outline.parse(join_quoted(text), source.path)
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
            self._doubts.add("what was not understood was kept as searchable text", name)

    def _take_notes(self, kind: NoteKind, section: Node, is_top: bool, name: str) -> None:
        title = heading_words(section.text)
        dropped = _DROPPED.match(title) is not None
        heading = (
            "" if is_top or _IN_FORCE.fullmatch(title) or _LOG.match(section.text) else section.text
        )
        if not (dropped or is_top or _IN_FORCE.fullmatch(title)):
            # Records are appended to the file, and so may stand under any heading.
            records = [one for one in section.children if re.match(r"(?i)id *:", one.text)]
            section = Node("heading", "", section.row, children=records)
        for node in section.children:
            node.used = node.used or (node.kind == "text" and is_default(node.text))
        for entry in entries(section):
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
                self._doubts.add("neither yes nor no, so taken as blocking", place)
            self._blockers += [note.text] * (blocks is not False)
        note.extra = {key: value for key, value in entry.fields.items() if not is_default(value)}
        if note.id and note.id in self._ids:  # ids are times, and collide within a second
            note.extra["id"], note.id = note.id, ""
        if identity := notes.add(self._plan, note):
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
            old = [self._ids[one] for one in names if self._ids.get(one, identity) != identity]
            for one in old:
                records[one].void, note.supersedes = "superseded", ref(one)
            if not old:
                kind = "these supersede something that they do not name, so nothing was set aside"
                self._doubts.add(kind, note.id or note.text)

    def _set_course(self) -> None:
        plan, goal = self._plan, self._goal.get("goal", "")
        plan.goal = goal if goal.strip("`. ") != self._key else ""
        if not plan.goal:
            plan.goal = f"Continue the task {self._key}"
            self._doubts.add(f"{_GOAL} states no goal")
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
