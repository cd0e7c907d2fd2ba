"""What a Markdown plan knows besides its tasks: decisions, constraints, questions and the like."""

import re
from collections.abc import Iterator

from waypost.formats.markdown.outline import Node
from waypost.formats.markdown.words import is_placeholder, labelled, meaning, words
from waypost.formats.plan import Item, Plan
from waypost.records.memory import Note, NoteKind
from waypost.records.plan import DEFAULT_PRIORITY
from waypost.util.text import digest_of

_KINDS: dict[str, NoteKind] = {
    "decision": "decision",
    "constraint": "constraint",
    "assumption": "assumption",
    "question": "question",
    "dead_end": "dead-end",
    "finding": "finding",
}
_DATE = re.compile(r"[\[(*]*+(\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d[\d:.]*+Z?)?)[\])*:,]*+\s++(?:- )?")
_REJECTED = re.compile(r"(?i)[;,.] *+(?:alternatives rejected|rejected alternatives): *+")
_BECAUSE = re.compile(r"(?i),? (?:rejected )?because:? |\uff0c因为")
_SUPERSEDED = re.compile(r"(?i)^~~[^~]++~~|^superseded:|[(\[]superseded\b|[-\u2014] superseded\b")
_REASON_COLUMNS = ("rationale", "reason", "why", "because", "理由", "原因")


def sections(top: list[Node]) -> Iterator[tuple[str, Node]]:
    """The headings that speak of the whole plan, with what each means."""
    for node in top:
        if node.kind == "heading" and node.mark is None and (kind := meaning(node.text)):
            yield kind, node


def take_notes(plan: Plan, top: list[Node]) -> None:
    for name, section in sections(top):
        if name in _KINDS:
            for node in entries(section):
                add(plan, _note(_KINDS[name], node))


def entries(section: Node) -> list[Node]:
    """A section's list items, rows or subsections; failing those its lines. A checkbox is work."""
    free = [
        node
        for node in section.children
        if not node.used and node.kind != "code" and node.mark is None
        if all(one.mark is None for one in node.walk())
    ]
    return [node for node in free if node.kind != "text"] or free


def add(plan: Plan, note: Note) -> str:
    """Returns its identity. One that is said twice is kept once, as it was said last."""
    if is_placeholder(note.text) or re.fullmatch(r"(?:<[^<>]++>[ ,]*+)++", note.text):
        return ""
    identity = f"{note.kind} {note.id or digest_of(words(note.text) or note.text)}"
    note.extra["format"] = plan.format
    plan.records[identity] = note
    plan.fleeting.append(identity)
    return identity


def _note(kind: NoteKind, node: Node) -> Note:
    text, note = node.take(), Note(kind=kind)
    if node.cells:
        first, *others = [(name, value) for name, value in node.cells.items() if value] or [
            ("", "")
        ]
        note.because = " ".join(value for name, value in others if words(name) in _REASON_COLUMNS)
        rest = (f"{name}: {value}" for name, value in others if words(name) not in _REASON_COLUMNS)
        text = "; ".join([first[1], *rest])
    if date := _DATE.match(text):
        note.extra["date"], text = date[1], text[date.end() :]
    states = (labelled(part.strip("-* ")) for part in re.split(r"[\n;]", text))
    said = next((words(value) for label, value in states if meaning(label) == "status"), "")
    if _SUPERSEDED.search(text) or said.startswith(("superseded", "deprecated", "rejected")):
        note.void, text = "superseded", text.replace("~~", "")
    if kind in ("decision", "dead-end") and not note.because:
        text, *rejected = _REJECTED.split(text, maxsplit=1)
        note.rejected = [one for one in rejected if not is_placeholder(one)]
        text, *because = _BECAUSE.split(text, maxsplit=1)
        note.because = "".join(because)
    if kind == "question" and text.endswith(("✓", "✅")):
        note.status = "answered"
    note.text = text.strip()
    return note


def current(items: list[Item]) -> Item | None:
    """The task in hand, else the first that can be begun."""
    unfinished = [item for item in items if item.state in ("open", "active")]
    parents = {item.parent for item in unfinished}
    leaves = [item for item in unfinished if item.identity not in parents]
    waiting = {item.identity for item in unfinished}
    return min(
        leaves,
        key=lambda item: (
            item.state != "active",
            bool(item.blocked) or not waiting.isdisjoint(item.after),
            DEFAULT_PRIORITY if item.priority is None else item.priority,
        ),
        default=None,
    )


def set_next_step(plan: Plan, text: str) -> None:
    """A next step refines a task. With none left to refine, it is one."""
    if item := current(plan.items):
        item.fields["next_step"] = text
    else:
        title, _, details = text.partition("\n")
        plan.items.append(Item(f"next {words(title)}", title=title, details=details))
