"""The formats of ``export``. To add one, write its function and list it in ``FORMATS``."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator

import msgspec
from msgspec import Struct

from waypost.importers.json_fields import Entry, finished_flags, raised_flags
from waypost.importers.markdown import MARK, NOTE_HEADINGS, code, escape
from waypost.importers.model import fold_key
from waypost.plan import missions
from waypost.records.base import WORKSPACE
from waypost.records.memory import Note
from waypost.records.plan import DEFAULT_PRIORITY, LANDING, Mission, Task
from waypost.reports import backup
from waypost.store.workspace import Workspace
from waypost.util.errors import Json, usage
from waypost.util.text import line

_BOXES = {"accepted": "x", "dropped": "-", "superseded": "-"}
_DEEPEST = 8

_FILLS = {
    "open": "#ffffff",
    "in progress": "#cfe3ff",
    "in review": "#fff3bf",
    "blocked": "#ffd8a8",
    "accepted": "#c8ecc9",
    "rejected": "#ffc9c9",
    "superseded": "#e4e4e4",
    "dropped": "#e4e4e4",
}
# Even within quotes Mermaid acts on Markdown, HTML, "%%", "$$", "fa:" and "direction TB".
_ACTIVE = re.compile(r"[^\w .,'()/?!+=…-]|_|(?<=direction) |(?<=www)\.|(?<=^\d)[.)]", re.I)
_MOST_EDGES, _MOST_CHARACTERS = 500, 50_000

_ASIDE = "imported"
_LISTS = ("features", "feature_list", "stories", "user_stories", "tasks")
_CONTROLS = re.compile(r"[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


class MissionPlan(Struct):
    mission: Mission
    tasks: list[Task]
    notes: list[Note]
    names: dict[str, str]
    """Each task's id by its key, with as much more as tells it from a twin."""

    def named(self, keys: list[str]) -> list[str]:
        return [self.names[key] for key in keys if key in self.names]


def read_missions(ws: Workspace) -> list[MissionPlan]:
    with ws.store.lock():
        ws.store.refresh()
        every = ws.store.linked(Mission, "mission", WORKSPACE) if ws.mission_name == "all" else []
        if ws.mission_name == "all" and not every:
            raise missions.none_yet(ws)
        chosen = sorted(every, key=lambda mission: (mission.clock, mission.key)) or [
            missions.current(ws)
        ]
        return [_plan(ws, mission) for mission in chosen]


def refuse_all(ws: Workspace, what: str) -> None:
    if ws.mission_name == "all":
        raise usage(f"{what} holds one mission.", "Name it: --mission ID")


def _plan(ws: Workspace, mission: Mission) -> MissionPlan:
    tasks = ws.store.linked(Task, "task", mission.key)
    uses = Counter(task.id for task in tasks)
    names = {
        task.key: task.id if uses[task.id] == 1 else f"{task.id}~{task.key[:6]}" for task in tasks
    }
    return MissionPlan(mission, tasks, ws.store.linked(Note, "note", mission.key), names)


def plain_status(task: Task) -> str:
    """Its status in the words that other tools and people use."""
    if task.status == "open":
        return "blocked" if task.blocked else "open"
    if task.status == "rejected" and task.replaced_by:
        return "superseded"
    words = {"active": "in progress", LANDING: "in progress", "needs_review": "in review"}
    return words.get(task.stage, task.stage)


def as_markdown(ws: Workspace) -> Iterator[bytes]:
    return (f"{row}\n".encode() for row in _markdown_rows(read_missions(ws)))


def plan_as_markdown(ws: Workspace, mission: Mission) -> str:
    return "".join(f"{row}\n" for row in _markdown_rows([_plan(ws, mission)]))


def _markdown_rows(chosen: list[MissionPlan]) -> Iterator[str]:
    yield MARK
    for plan in chosen:
        mission = plan.mission
        yield from ("", f"# Mission `{mission.id}`", "", f"Status: {mission.status_text}")
        yield from ("", "## Goal", "", *_quoted(mission.goal, ""))
        if mission.criteria:
            yield from ("", "## Done when", "")
            for criterion in mission.criteria:
                # A criterion in words must not be read back as a "Check:" line.
                text = escape(criterion.text).replace("heck:", "heck\\:")
                yield f"- {text}" if criterion.text else f"- Check: {code(criterion.check)}"
                yield from (
                    [f"  - Check: {code(criterion.check)}"]
                    if criterion.text and criterion.check
                    else []
                )
        counts = Counter(map(plain_status, plan.tasks)).most_common()
        tally = ", ".join(f"{count:,} {status}" for status, count in counts)
        yield from ("", "## Tasks", "", f"Progress: {tally or 'no tasks yet'}")
        if plan.tasks:
            yield ""
        for task, depth in _outline(plan.tasks):
            yield from ("  " * depth + row for row in _task(task, plan, bool(depth)))
        for kind, heading in NOTE_HEADINGS.items():
            notes = [note for note in plan.notes if note.kind == kind and note.status != "proposed"]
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
    status = plain_status(task)
    yield f"- [{_BOXES.get(status, ' ')}] `{plan.names[task.key]}` {escape(task.title)}"
    is_over = task.status in ("dropped", "rejected")
    fields = {
        "Status": "" if status in ("open", "accepted") else status,
        "Because": escape(
            task.blocked if status == "blocked" else (task.because if is_over else "")
        ),
        "Proof": task.acceptance.basis if task.acceptance and status == "accepted" else "",
        "Part of": "" if is_nested else _ids(plan.named([task.parent])),
        "After": _ids(plan.named(task.after)),
        "Priority": "" if task.priority == DEFAULT_PRIORITY else str(task.priority),
        "Optional": "yes" if task.optional else "",
        "One way": "yes" if task.one_way else "",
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


def as_mermaid(ws: Workspace) -> list[bytes]:
    rows = [f"{row}\n".encode() for row in _mermaid_rows(read_missions(ws))]
    edges = sum(b"->" in row for row in rows)
    if edges > _MOST_EDGES or sum(map(len, rows)) > _MOST_CHARACTERS:
        ws.store.notices.append(
            "This graph is larger than Mermaid draws by default. "
            "Raise maxEdges and maxTextSize in its configuration."
        )
    return rows


def _mermaid_rows(chosen: list[MissionPlan]) -> Iterator[str]:
    # Nodes are numbered, since an id such as "end" would be a keyword.
    tasks = [task for plan in chosen for task in plan.tasks]
    nodes = {task.key: f"t{number}" for number, task in enumerate(tasks, 1)}
    yield "flowchart TD"
    for number, plan in enumerate(chosen, 1):
        name, goal = _mermaid_text(plan.mission.id), _mermaid_text(plan.mission.goal)
        yield f'  subgraph m{number}["{name} · {goal}"]'
        for task in plan.tasks:
            status = plain_status(task)
            label = (
                f"{_mermaid_text(plan.names[task.key])} · {_mermaid_text(task.title)}<br>{status}"
            )
            yield f'    {nodes[task.key]}["{label}"]:::{status.replace(" ", "_")}'
        yield "  end"
    for task in tasks:
        yield from (f"  {nodes[key]} --> {nodes[task.key]}" for key in task.after if key in nodes)
        if task.parent in nodes:
            yield f"  {nodes[task.key]} -. part of .-> {nodes[task.parent]}"
    used = set(map(plain_status, tasks))
    for status in filter(used.__contains__, _FILLS):
        yield f"  classDef {status.replace(' ', '_')} fill:{_FILLS[status]},color:#111111"


def _mermaid_text(text: str) -> str:
    return _ACTIVE.sub(lambda found: f"#{ord(found[0])};", line(text, 120))


def as_feature_list(ws: Workspace) -> Iterator[bytes]:
    refuse_all(ws, "A feature list")
    return _document(read_missions(ws)[0])


def _document(plan: MissionPlan) -> Iterator[bytes]:
    extra = plan.mission.extra
    lists = {
        key for key in extra if fold_key(key) in _LISTS and isinstance(extra[key], list | dict)
    }
    outer = _joined({}, extra, lists) | {"features": []} if extra else []
    start, _, end = _encode(outer).rpartition("[]")
    margin = "\n" + ("  " if extra else "")
    ranked = any(task.priority != DEFAULT_PRIORITY for task in plan.tasks)
    numbered = all(re.fullmatch(r"0|[1-9][0-9]{0,14}", name) for name in plan.names.values())
    yield f"{start}[".encode()
    for number, task in enumerate(plan.tasks):
        entry = "\n" + _encode(_feature(task, plan, ranked, int if numbered else str))
        yield (("," if number else "") + entry.replace("\n", f"{margin}  ")).encode()
    yield f"{margin if plan.tasks else ''}]{end}\n".encode()


def _encode(value: object) -> str:
    text = msgspec.json.format(msgspec.json.encode(value), indent=2).decode()
    return _CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def _feature(task: Task, plan: MissionPlan, ranked: bool, as_id: type[int | str]) -> Json:
    kept, status = Entry(task.extra, ""), plain_status(task)
    # A reader would take a "name" or "summary" for the title, unless there is one.
    title, details = ("title", "description") if kept.given("title") else ("description", "details")
    fields: Json = {"id": as_id(plan.names[task.key])}
    if "category" in task.extra:
        fields["category"] = task.extra["category"]
    fields |= {title: task.title} | ({details: task.details} if task.details else {})
    fields |= {"steps": task.accept, "passes": task.stage == "accepted"}
    if status not in ("open", "accepted"):
        fields["status"] = "failed" if status == "rejected" else status.replace(" ", "_")
    if status == "blocked":
        fields["blocked_reason"] = task.blocked
    if task.optional:
        fields["optional"] = True
    if ranked:
        fields["priority"] = task.priority
    if after := plan.named(task.after):
        fields["depends_on"] = list(map(as_id, after))
    if task.parent in plan.names:
        fields["parent"] = as_id(plan.names[task.parent])
    if task.check:
        fields["check"] = task.check
    return _joined(fields, task.extra, _misleading(kept)) if task.extra else fields


def _misleading(kept: Entry) -> set[str]:
    """Imported fields that a reader would take as today's word on the task."""
    meanings = ("passes", "status", "details", "accept", "after", "priority", "twins")
    keys = {key for meaning in meanings for key in kept.keys.get(meaning, ())}
    held = (
        flag for name in ("removed", "blocked", "optional") for flag in raised_flags(kept, name)
    )
    flags = [*held, *finished_flags(kept)]
    keys.update(key for key, _ in flags)
    return keys | {key for key in kept.rest if fold_key(key) == "features"}


def _joined(fields: Json, extra: Json, misleading: set[str]) -> Json:
    """Unknown fields go back where they were. Those that would clash are kept one level down."""
    joined, aside = dict(fields), {}
    for key, value in extra.items():
        if key in misleading or (fold_key(key) in fields and fields.get(key) != value):
            aside[key] = value
        else:
            joined[key] = value
    if aside:
        joined[_ASIDE] = aside | ({_ASIDE: joined[_ASIDE]} if _ASIDE in joined else {})
    return joined


class Format(Struct, frozen=True):
    name: str
    render: Callable[[Workspace], Iterable[bytes]]
    """It reads the store before it returns, so that a slow reader of its chunks holds no lock."""
    spellings: tuple[str, ...] = ()
    endings: tuple[str, ...] = ()
    """Of the file names that ask for it."""


def _report(ws: Workspace) -> Iterable[bytes]:
    from waypost.reports import html  # Jinja is slow to load

    refuse_all(ws, "A report")
    return html.render_report(ws)


FORMATS = (
    Format("journal", backup.render, ("jsonl", "ndjson", "backup")),
    Format("markdown", as_markdown, ("md", "ledger"), (".md", ".markdown")),
    Format(
        "feature-list",
        as_feature_list,
        ("features", "feature_list.json"),
        ("feature_list.json", "feature-list.json", "features.json"),
    ),
    Format("mermaid", as_mermaid, ("mmd", "graph"), (".mmd", ".mermaid")),
    Format("html", _report, ("report",), (".html", ".htm")),
)
"""The first is the default."""


def choose_format(name: str, output: str) -> Format:
    if not name:
        file = os.path.basename(output).lower()
        return next((known for known in FORMATS if file.endswith(known.endings)), FORMATS[0])
    for candidate in FORMATS:
        if _letters(name) in map(_letters, (candidate.name, *candidate.spellings)):
            return candidate
    names = ", ".join(known.name for known in FORMATS)
    raise usage(f"--format is one of {names}; not {line(name, 60)!r}.")


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))
