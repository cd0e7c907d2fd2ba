"""A mission's tasks as ``feature_list.json``."""

import re
from collections.abc import Iterator

import msgspec

from waypost.exports import plans
from waypost.exports.plans import MissionPlan
from waypost.formats.features.fields import Entry
from waypost.formats.features.states import finished_flags, raised_flags
from waypost.formats.spelling import fold_key
from waypost.records.plan import DEFAULT_PRIORITY, Task
from waypost.store.workspace import Workspace
from waypost.util.errors import Json

_ASIDE = "imported"
_LISTS = ("features", "feature_list", "stories", "user_stories", "tasks")
_CONTROLS = re.compile(r"[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def render(ws: Workspace) -> Iterator[bytes]:
    plans.refuse_all(ws, "A feature list")
    return _document(plans.read(ws)[0])


def _document(plan: MissionPlan) -> Iterator[bytes]:
    extra = plan.mission.extra
    lists = {
        key for key in extra if fold_key(key) in _LISTS and isinstance(extra[key], list | dict)
    }
    outer = _joined({}, extra, lists) | {"features": []} if extra else []
    start, _, end = _encode(outer).rpartition("[]")
    margin = "\n" + "  " * bool(extra)
    ranked = any(task.priority != DEFAULT_PRIORITY for task in plan.tasks)
    numbered = all(re.fullmatch(r"0|[1-9][0-9]{0,14}", name) for name in plan.names.values())
    yield f"{start}[".encode()
    for number, task in enumerate(plan.tasks):
        entry = "\n" + _encode(_feature(task, plan, ranked, int if numbered else str))
        yield ("," * bool(number) + entry.replace("\n", f"{margin}  ")).encode()
    yield f"{margin * bool(plan.tasks)}]{end}\n".encode()


def _encode(value: object) -> str:
    text = msgspec.json.format(msgspec.json.encode(value), indent=2).decode()
    return _CONTROLS.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def _feature(task: Task, plan: MissionPlan, ranked: bool, as_id: type[int | str]) -> Json:
    kept, status = Entry(task.extra, ""), plans.plain_status(task)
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
    flags = raised_flags(kept, "removed") + raised_flags(kept, "blocked") + finished_flags(kept)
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
