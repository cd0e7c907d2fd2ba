"""Mission control's ``.mission/`` folder with its ``.memory/`` wiki, or a part of those."""

import os
import re

from waypost.formats.doubts import Doubts
from waypost.formats.entries import Entry
from waypost.formats.plan import Plan
from waypost.formats.readers.mission_state import mission_file
from waypost.formats.source import Source, is_readable
from waypost.formats.spelling import fold_key
from waypost.formats.state_folder import Folder
from waypost.formats.strict_json import parse_json
from waypost.util.errors import WaypostError

PLACES = (".mission",)

_WIKI_PARTS = ("methods", "pitfalls", "decisions", "missions", "workers", "_capabilities.md")


def recognises(source: Source) -> bool:
    if not source.is_folder:
        value = source.json_or_none
        names = set(map(fold_key, value)) if isinstance(value, dict) else set()
        is_typical = {"goals", "success_criteria", "tasks"} <= names and (
            not names.isdisjoint(("termination_policy", "journal", "current_round"))
        )
        return is_typical or (source.name.lower() == "mission.json" and _is_in_state(source, 2))
    folder = Folder(source.path, Doubts(""))
    if source.name.lower() == ".memory":
        return any(map(folder.find, _WIKI_PARTS))
    if source.name.lower() == ".mission":
        return bool(_missions(folder))
    return _is_in_state(source, 1) and bool(folder.find("mission.json"))


def _above(path: str, levels: int) -> str:
    return os.path.abspath(os.path.join(path, *[os.pardir] * levels))


def _is_in_state(source: Source, depth: int) -> bool:
    return os.path.basename(_above(source.path, depth)).lower() == ".mission"


def _missions(folder: Folder) -> list[str]:
    return list(filter(None, (folder.find("mission.json", name) for name in folder.names())))


def read(source: Source) -> list[Plan]:
    if source.is_folder and source.name.lower() == ".memory":
        return [_wiki(source.path)]
    if source.is_folder and source.name.lower() == ".mission":
        return _everything(source.path)
    depth = 1 if source.is_folder else 2
    if _is_in_state(source, depth):
        state = os.path.normpath(os.path.join(source.path, *[os.pardir] * depth))
        folder = Folder(state, Doubts(state))
        name = os.path.basename(_above(source.path, depth - 1))
        file = folder.find("mission.json", name) if source.is_folder else f"{name}/{source.name}"
        plan = _mission(folder, file)
    else:
        doubts = Doubts(source.path)
        plan = Plan("mission_control", project=_above(source.path, 1))
        mission_file.read(Entry(source.json, source.path), plan, "", doubts)
        plan.identity, plan.warnings = plan.id, doubts.warnings()
    plan.status = "active"
    return [plan]


def _everything(path: str) -> list[Plan]:
    folder = Folder(path, Doubts(path))
    plans, faults = [], []
    for name in _missions(folder):
        try:
            plans.append(_mission(folder, name))
        except WaypostError as error:
            # The tool rewrites a mission in place, so a crash tears one and leaves the others.
            faults.append(error)
            folder.doubts.add("kept as text, not read", error.message.rstrip("."))
            folder.kept[f"Unread .mission/{name}"] = folder.prose(name)
    if not plans:
        raise faults[0]
    latest = _latest(folder)
    plans.sort(key=lambda plan: latest not in (plan.id, plan.identity))
    if all(plan.status == "parked" for plan in plans):
        plans[0].status = "active"
    project = Folder(os.path.normpath(os.path.join(path, os.pardir)), folder.doubts)
    for name in sorted(os.listdir(project.path)):
        is_wanted = name.lower() in (".memory", "blind_review.md")
        if not is_wanted or not is_readable(project.path, name, folder.doubts):
            continue
        if name.lower() == ".memory":
            plans.append(_wiki(os.path.normpath(project.full(name))))
        else:
            folder.kept["blind_review.md"] = project.prose(name)
    if any(folder.kept.values()):  # these belong to no one mission
        shared = Plan("mission_control", source=path, home="workspace")
        shared.texts = folder.kept
        plans.append(shared)
    plans[0].warnings += folder.doubts.warnings()
    return plans


def _latest(folder: Folder) -> str:
    name = folder.find("latest.json")
    try:
        text = folder.text(name) or "{}"
        return Entry(parse_json(text, name), name).text("mission_id")
    except WaypostError as error:
        folder.doubts.add("not read", error.message.rstrip("."))
        return ""


def _mission(state: Folder, file: str) -> Plan:
    name, path = file.partition("/")[0], state.full(file)
    folder = Folder(state.full(name), Doubts(path))
    plan = Plan("mission_control", identity=name, source=state.path, id=name)
    plan.project = _above(state.path, 1)
    base = os.path.relpath(os.path.abspath(folder.path), plan.project)
    mission_file.read(Entry(Source(path).json, path), plan, base, folder.doubts)
    # Reports, reviews and lessons. Other evidence stays where it is.
    for page in folder.files():
        if page.lower().endswith(".md"):
            plan.texts[f"{name}/{page}"] = folder.prose(page)
    plan.warnings = folder.doubts.warnings()
    return plan


def _wiki(path: str) -> Plan:
    folder = Folder(path, Doubts(path))
    plan = Plan("mission_wiki", source=path, home="workspace")
    for name in folder.files():
        if not name.lower().endswith(".md") or re.search(r"[\\\x00-\x1f]", name):
            folder.doubts.add("not a page, and not read", name)
        elif text := folder.prose(name):
            plan.pages[name] = text
    plan.warnings = folder.doubts.warnings()
    return plan
