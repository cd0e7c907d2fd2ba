"""Missions as a Markdown ledger. ``formats.readers.exported_ledger`` reads it back."""

from collections import Counter
from collections.abc import Iterator

from waypost.exports import plans
from waypost.exports.plans import MissionPlan
from waypost.formats.markdown.escaping import MARK, NOTE_HEADINGS, code, escape
from waypost.records.memory import Note
from waypost.records.plan import DEFAULT_PRIORITY, Task
from waypost.store.workspace import Workspace

_BOXES = {"accepted": "x", "dropped": "-", "superseded": "-"}
_DEEPEST = 8


def render(ws: Workspace) -> Iterator[bytes]:
    return (f"{row}\n".encode() for row in _rows(plans.read(ws)))


def _rows(chosen: list[MissionPlan]) -> Iterator[str]:
    yield MARK
    for plan in chosen:
        mission = plan.mission
        yield from ("", f"# Mission `{mission.id}`", "", f"Status: {mission.standing}")
        yield from ("", "## Goal", "", *_quoted(mission.goal, ""))
        if mission.criteria:
            yield from ("", "## Done when", "")
            for one in mission.criteria:
                # A criterion in words must not be read back as a "Check:" line.
                text = escape(one.text).replace("heck:", "heck\\:")
                yield f"- {text}" if one.text else f"- Check: {code(one.check)}"
                yield from [f"  - Check: {code(one.check)}"] * bool(one.text and one.check)
        counts = Counter(map(plans.plain_status, plan.tasks)).most_common()
        tally = ", ".join(f"{count:,} {status}" for status, count in counts)
        yield from ("", "## Tasks", "", f"Progress: {tally or 'no tasks yet'}")
        yield from [""] * bool(plan.tasks)
        for task, depth in _outline(plan.tasks):
            yield from ("  " * depth + row for row in _task(task, plan, bool(depth)))
        for kind, heading in NOTE_HEADINGS.items():
            notes = [one for one in plan.notes if one.kind == kind and one.status != "proposed"]
            yield from ("", f"## {heading}", "") if notes else ()
            yield from (row for note in notes for row in _note(note))


def _outline(tasks: list[Task]) -> Iterator[tuple[Task, int]]:
    """Each under its parent, unless that is newer or lies too deep. So a cycle hides no task."""
    depths: dict[str, int] = {}
    children: dict[str, list[Task]] = {"": []}
    for task in tasks:
        parent = task.parent if depths.get(task.parent, _DEEPEST) < _DEEPEST else ""
        depths[task.key] = depths[parent] + 1 if parent else 0
        children.setdefault(parent, []).append(task)
    waiting = children[""][::-1]
    while waiting:
        task = waiting.pop()
        yield task, depths[task.key]
        waiting += children.get(task.key, [])[::-1]


def _task(task: Task, plan: MissionPlan, is_nested: bool) -> Iterator[str]:
    status = plans.plain_status(task)
    yield f"- [{_BOXES.get(status, ' ')}] `{plan.names[task.key]}` {escape(task.title)}"
    is_over = task.status in ("dropped", "rejected")
    fields = {
        "Status": "" if status in ("open", "accepted") else status,
        "Because": escape(task.blocked if status == "blocked" else task.because * is_over),
        "Proof": task.acceptance.basis if task.acceptance and status == "accepted" else "",
        "Part of": "" if is_nested else _ids(plan.named([task.parent])),
        "After": _ids(plan.named(task.after)),
        "Priority": "" if task.priority == DEFAULT_PRIORITY else str(task.priority),
        "One way": "yes" * task.one_way,
        "Check": task.check and code(task.check),
        "Next step": "" if task.settled else escape(task.next_step),
    }
    yield from _quoted(task.details, "  ")
    yield from (f"  - {label}: {value}" for label, value in fields.items() if value)
    yield from (f"  - Done when: {escape(text)}" for text in task.accept)


def _note(note: Note) -> Iterator[str]:
    yield f"- {escape(note.text)}"
    rejected = (("Rejected", text) for text in note.rejected)
    fields = (("Because", note.because), *rejected, ("Answer", note.answer))
    yield from (f"  - {label}: {escape(value)}" for label, value in fields if value)


def _ids(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _quoted(text: str, margin: str) -> list[str]:
    return [f"{margin}> {escape(row)}".rstrip(" ") for row in text.split("\n")] if text else []
