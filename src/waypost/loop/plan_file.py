"""The plan as a Markdown file that a person can edit before any work on it begins."""

import os
import re

from msgspec import Struct

from waypost.importers.model import Item
from waypost.plan import steering, tasks, transitions
from waypost.records.plan import DEFAULT_PRIORITY, Mission, Task
from waypost.store.workspace import Workspace
from waypost.util import files
from waypost.util.errors import WaypostError
from waypost.util.files import read_user_text
from waypost.util.text import digest_of, is_id, plural, short_id, slug

_REMOVED = "A person took it out of the plan."


class _Edits(Struct):
    added: list[Item]
    changed: list[tuple[Item, Item]]
    removed: list[Item]


def path_of(ws: Workspace, mission: Mission) -> str:
    name = mission.id if is_id(mission.id) else digest_of(mission.key)
    return os.path.join(ws.paths.local, "plans", f"{name}.md")


def write(ws: Workspace, mission: Mission) -> str:
    """Returns the text. A copy is kept, so that only what the person changes is taken up."""
    from waypost.reports.export import plan_as_markdown  # slow to load

    text, path = plan_as_markdown(ws, mission), path_of(ws, mission)
    ws.paths.folder("plans")
    for target in (f"{path}.shown", path):
        files.replace(target, [text.encode()])
    return text


def take_up(ws: Workspace, mission: Mission) -> bool:
    """Apply the person's edits. Returns whether they have steered since they saw the plan."""
    path = path_of(ws, mission)
    if not os.path.exists(shown := f"{path}.shown"):
        return False
    if os.path.exists(path) and files.read_text(path) != files.read_text(shown):
        edits = _compare(_items(shown), _items(path))
        with ws.transaction():
            _apply(ws, ws.reread(mission), edits, _items(path))
            if remarks := _remarks(shown, path):
                steering.add(ws, [f"I added this to the plan: {remarks}"], mission)
                ws.say("What you wrote beside the tasks goes to the planner, as steering.")
        counts = {
            "added": len(edits.added),
            "changed": len(edits.changed),
            "removed": len(edits.removed),
        }
        said = ", ".join(f"{plural(n, 'task')} {verb}" for verb, n in counts.items() if n)
        ws.say(f"Your version of the plan: {said or 'the same tasks'}.")
    files.remove(shown, path)
    return bool(steering.requests(ws, mission))


def _items(path: str) -> list[Item]:
    from waypost.importers.registry import read_plans  # slow to load

    plans, _ = read_plans(path)
    items = [item for plan in plans for item in plan.items]
    if not items:
        hint = "Write each task as: - [ ] TITLE. Or delete the file, to keep the plan as it was."
        raise WaypostError("not_a_plan", f"{path} has no task.", hint)
    return items


def _remarks(shown: str, edited: str) -> str:
    """The new lines that are no part of a task."""
    known, titles = set(read_user_text(shown).split("\n")), {item.title for item in _items(edited)}
    found, is_in_task = [], False
    for row in filter(str.strip, read_user_text(edited).split("\n")):
        if not row[0].isspace():
            is_in_task = bool(re.match(r"[-*+] \[.\]", row)) or row.strip("-*+ ") in titles
        if not is_in_task and row not in known:
            found.append(row.strip())
    return " ".join(found)


def _compare(before: list[Item], after: list[Item]) -> _Edits:
    old = {item.id: item for item in before}
    kept = {item.id for item in after if item.state != "dropped" or item == old.get(item.id)}
    return _Edits(
        added=[item for item in after if item.id not in old and item.state != "dropped"],
        changed=[
            (old[item.id], item)
            for item in after
            if old.get(item.id, item) != item and item.id in kept
        ],
        removed=[item for item in before if item.id not in kept],
    )


def _apply(ws: Workspace, mission: Mission, edits: _Edits, in_order: list[Item]) -> None:
    for item in edits.added:
        item.id = slug(item.id) or short_id(Task.PREFIX)
    ids = {item.identity: item.id for item in (*in_order, *edits.added)}
    if edits.added:
        tasks.add(
            ws, mission, [tasks.TaskFields(id=item.id, title=item.title) for item in edits.added]
        )
    pairs = [*edits.changed, *((Item(""), item) for item in edits.added)]
    for before, after in pairs:
        old, new = _fields(before, ids), _fields(after, ids)
        fields = tasks.TaskFields()
        for name in new:
            if new[name] != old[name]:
                setattr(fields, name, new[name])
        tasks.edit(ws, ws.find(Task, after.id, mission.key), fields)
    for item in edits.removed:
        if not (task := ws.find(Task, item.id, mission.key)).settled:
            transitions.drop(ws, task, _REMOVED)


def _fields(item: Item, ids: dict[str, str]) -> dict[str, object]:
    return {
        "title": item.title,
        "details": item.details,
        "accept": item.accept,
        "check": item.check,
        "after": [ids[identity] for identity in item.after if identity in ids],
        "parent": ids.get(item.parent, ""),
        "priority": DEFAULT_PRIORITY if item.priority is None else item.priority,
        "one_way": bool(item.fields.get("one_way")),
        "optional": item.optional,
    }
