"""The Markdown ledger that ``export`` writes.

Other Markdown is read by what its words suggest. Here only the boxes and the labelled lines count,
so that a title such as "Login (done by SSO)" comes back as it left.
"""

import re
from collections import Counter

from waypost.importers.markdown import (
    MARK,
    MARKS,
    NOTE_HEADINGS,
    Node,
    Outline,
    box_ticks,
    parse_outline,
    stage_in,
    uncode,
    unescape,
)
from waypost.importers.model import ON_HOLD, UNKNOWN_STATUS, Item, Plan, State, Warnings
from waypost.importers.source import Reader, Source
from waypost.records.memory import Note, NoteKind
from waypost.records.plan import Criterion

_ID = re.compile(r"`([^`\s]++)`(?:\s++|$)")
_ID_AND_TITLE = re.compile(rf"{_ID.pattern}(?=\S)")
_KINDS = {heading.lower(): kind for kind, heading in NOTE_HEADINGS.items()}
_STATES: dict[str, State] = {
    "in review": "needs_review",
    "rejected": "rejected",
    "accepted": "done",
}


def _is_exported_ledger(source: Source) -> bool:
    return not source.is_folder and source.text[:2_000].lstrip().startswith(MARK)


def _read_exported_ledger(source: Source) -> list[Plan]:
    document = parse_outline(source.text.replace(MARK, "", 1), source.path)
    rows = source.text.split("\n")
    titles = [node for node in document.root.children if node.kind == "heading" and node.depth == 1]
    plans = [_Reader(source, rows).mission(title) for title in titles]
    uses = Counter[str]()
    for plan in plans:
        uses[plan.id] += 1
        plan.identity = plan.id if uses[plan.id] == 1 else f"{plan.id} {uses[plan.id]}"
    outside = Node(
        "heading", "", 0, children=[n for n in document.root.children if n not in titles]
    )
    if outside.children or not plans:
        plans.append(_Reader(source, rows).mission(outside))
    return plans


class _Reader:
    def __init__(self, source: Source, rows: list[str]) -> None:
        self._name, self._rows = source.name, rows
        self._plan, self._warnings = Plan("markdown"), Warnings(source.path)
        self._seen = Counter[str]()

    def mission(self, title: Node) -> Plan:
        plan = self._plan
        plan.id = found[1] if (found := _ID.search(title.text)) else ""
        for node in title.children:
            name = node.text.lower()
            if node.kind != "heading":
                self._status(node)
            elif name == "goal":
                plan.goal = self._quote(node)
            elif name == "done when":
                plan.fields["criteria"] = [_criterion(node) for node in _bullets(node)]
            elif name in _KINDS:
                for child in _bullets(node):
                    self._note(_KINDS[name], child)
            for child in node.children if name == "tasks" else ():
                child.used = child.kind == "text" and child.text.startswith("Progress:")
        self._tasks(title, "")
        if rest := Outline(Node("heading", "", 0, children=title.children), {}).leftovers():
            plan.texts[f"The rest of {self._name}"] = rest
            self._warnings.add("what is not a task or a note was kept as text")
        plan.warnings = self._warnings.lines()
        return plan

    def _status(self, node: Node) -> None:
        label, value = _field(node)
        if label == "status":
            node.used = True
            if value == "completed":
                self._plan.status = "completed"
            elif value != "active":  # a partial finish must not come back as a success
                self._plan.status = "parked"

    def _quote(self, holder: Node) -> str:
        """From the file's own rows, since the outline has no node for an empty line."""
        quoted = [child for child in holder.children if child.raw.lstrip().startswith(">")]
        quoted = [node for node in quoted if node.kind == "text"]
        for other in quoted:
            other.used = True
        rows = self._rows[quoted[0].row - 1 : quoted[-1].row] if quoted else []
        return "\n".join(unescape(r.strip()[1:].strip()) for r in rows if r.lstrip()[:1] == ">")

    def _identity(self, name: str) -> str:
        self._seen[name] += 1
        return name if self._seen[name] == 1 else f"{name} {self._seen[name]}"

    def _tasks(self, holder: Node, parent: str) -> None:
        for node in holder.children:
            is_task = node.mark is not None and node.text
            self._tasks(node, self._task(node, parent) if is_task else parent)

    def _task(self, node: Node, parent: str) -> str:
        # An id has a title after it. Code alone is the title.
        named, node.used = _ID_AND_TITLE.match(node.text), True
        title = unescape(node.text[named.end() :] if named else node.text)
        item = Item(self._identity(named[1] if named else f"title {title}"), parent=parent)
        item.id, item.title, item.details = named[1] if named else "", title, self._quote(node)
        said = {}
        for child in _bullets(node):
            label, value = _field(child)
            if label in ("status", "because"):
                said[label], child.used = unescape(value), True
            else:
                child.used = _take_field(item, label, value)
        self._set_state(item, node, said.get("status", "open"), said.get("because", ""))
        self._plan.items.append(item)
        self._plan.ticks[item.identity] = box_ticks([node])
        return item.identity

    def _set_state(self, item: Item, node: Node, status: str, because: str) -> None:
        box, stage = MARKS.get(node.mark or ""), _STATES.get(status.lower()) or stage_in(status)
        stage = box if box != "open" else stage
        if stage is None:
            self._warnings.add(UNKNOWN_STATUS, f"line {node.row}")
        if stage is None or stage == "blocked":
            item.blocked = because or ON_HOLD
        elif stage == "done" and box != "done":
            self._warnings.add("not ticked, though called done; left open", f"line {node.row}")
        else:
            item.state, item.because = stage, because if stage in ("dropped", "rejected") else ""
        if item.fields.get("one_way") and item.state == "active":
            item.fields["step"] = "begun"  # it may have happened, so it must not just be repeated

    def _note(self, kind: NoteKind, node: Node) -> None:
        note, node.used = Note(kind=kind, text=unescape(node.text)), True
        for child in _bullets(node):
            label, value = _field(child)
            child.used = label in ("because", "rejected", "answer")
            if label == "because":
                note.because = unescape(value)
            elif label == "rejected":
                note.rejected.append(unescape(value))
            elif label == "answer":
                note.answer, note.status = unescape(value), "answered"
        identity = self._identity(f"{kind} {note.text}")
        self._plan.records[identity] = note
        self._plan.fleeting.append(identity)


def _bullets(holder: Node) -> list[Node]:
    return [child for child in holder.children if child.kind == "item" and child.mark is None]


def _field(node: Node) -> tuple[str, str]:
    label, colon, value = node.text.partition(":")
    return label.lower() if colon else "", value.strip()


def _take_field(item: Item, label: str, value: str) -> bool:
    names = value.replace("`", " ").replace(",", " ").split()
    if label == "done when":
        item.accept.append(unescape(value))
    elif label == "after":
        item.after += names
    elif label == "part of" and len(names) == 1:
        item.parent = names[0]
    elif label == "priority" and re.fullmatch(r"-?[0-9]{1,10}", value):
        item.priority = int(value)
    elif label == "check":
        item.check = uncode(value)
    elif label == "next step":
        item.fields["next_step"] = unescape(value)
    elif label == "optional":
        item.optional = value.lower() != "no"
    elif label == "one way":
        item.fields["one_way"] = value.lower() != "no"
    else:
        return label == "proof"  # whatever it was, here it is unverified
    return True


def _criterion(node: Node) -> Criterion:
    node.used = True
    for child in _bullets(node):
        if _field(child)[0] == "check":
            child.used = True
            return Criterion(text=unescape(node.text), check=uncode(_field(child)[1]))
    if _field(node)[0] == "check":
        return Criterion(check=uncode(_field(node)[1]))
    return Criterion(text=unescape(node.text))


EXPORTED_LEDGER = Reader((), _is_exported_ledger, _read_exported_ledger)
