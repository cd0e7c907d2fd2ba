"""Bringing plans into the workspace. Doing it again changes only what their source has changed."""

import os

from waypost.formats.plan import Plan
from waypost.formats.storing import origins
from waypost.formats.storing.matching import Keys, keys_of
from waypost.formats.storing.merging import ACTION
from waypost.formats.storing.writing import Meter, Report, Writer
from waypost.plan import missions
from waypost.records.base import READY, WORKSPACE
from waypost.records.memory import Origin
from waypost.records.plan import Mission, Task
from waypost.store.workspace import Workspace
from waypost.util.text import random_hex


def bring_in(ws: Workspace, plans: list[Plan]) -> list[Report]:
    """All of the plans or none. One of them becomes the current mission, unless one of them is."""
    with ws.transaction():
        was_current = missions.current_or_none(ws)
        plans = sorted(plans, key=lambda plan: plan.home != "mission")
        reports = _place(ws, plans)
        keys: dict[str, dict[str, Keys]] = {}
        show_progress = Meter(ws, sum(len(plan.items) + len(plan.records) for plan in plans))
        known = [_tasks_from(ws, report) for report in reports]
        for plan, report, tasks in zip(plans, reports, known, strict=True):
            own = keys_of(ws.store, plan, report.origin, tasks)
            keys.setdefault(plan.source, {})[plan.identity] = own
        for report, tasks in zip(reports, known, strict=True):
            Writer(ws, report, keys[report.plan.source], show_progress).write(tasks)
        if not ws.mission_name:
            _select(ws, [one for one in reports if one.plan.home == "mission"], was_current)
        return reports


def _tasks_from(ws: Workspace, report: Report) -> dict[str, Task]:
    if report.plan.home != "mission":
        return {}
    tasks = ws.store.linked(Task, "task", report.origin.mission)
    return {task.key: task for task in tasks if task.origin == report.origin.key}


def _place(ws: Workspace, plans: list[Plan]) -> list[Report]:
    """Find each plan's origin, and with that its mission, which may not exist yet."""
    current = missions.current_or_none(ws)
    known = ws.store.linked(Origin, "origin", WORKSPACE)
    named = current.key if current and ws.mission_name else ""
    has_no_plan = current and current.status == "active" and not ws.store.count("task", current.key)
    is_imported = current and any(one.mission == current.key and one.has_tasks for one in known)
    vacant = [current.key] if current and has_no_plan and not is_imported else []
    reports: list[Report] = []
    paths = [origins.path_of(ws, plan) for plan in plans]
    for plan, path in zip(plans, paths, strict=True):
        # An origin serves one plan, and never another file while its own is being read.
        taken, elsewhere = {report.origin.key for report in reports}, set(paths) - {path}
        free = [one for one in known if one.key not in taken and one.path not in elsewhere]
        others = [*(report.origin for report in reports), *reversed(known)]
        home = named or (_neighbour(path, others) if plan.home == "beside" else "")
        if home and plan.home != "workspace":
            free = [one for one in free if one.mission in (home, WORKSPACE)]
        origin = origins.identify(ws, plan, free)
        if plan.home == "beside":
            origin.mission = origin.mission or home or "".join(vacant)
        elif plan.home == "mission" and not origin.key:
            origin.has_tasks = True
            has_room = vacant and plan.status == "active"
            origin.mission = named or (vacant.pop() if has_room else random_hex())
        (ws.store.save if origin.key else ws.store.add)(origin, ACTION)
        reports.append(Report(plan, origin))
    return reports


def _neighbour(path: str, others: list[Origin]) -> str:
    folder = os.path.dirname(path)
    near = (one for one in others if one.path != path and os.path.dirname(one.path) == folder)
    return next((one.mission for one in near if one.has_tasks), "")


def _select(ws: Workspace, reports: list[Report], current: Mission | None) -> None:
    def rank(report: Report) -> tuple[bool, ...]:
        mission = ws.store.get(Mission, report.origin.mission)
        is_other = current is None or current.key != mission.key
        return mission.status != "active", is_other, not ws.store.count(READY, mission.key)

    if reports:
        mission = ws.store.get(Mission, min(reports, key=rank).origin.mission)
        if mission.status == "active" or not current or current.status != "active":
            if ws.store.last(Mission, "mission", WORKSPACE) != mission:
                mission.selected = missions.next_selection(ws)
            missions.bind(ws, ws.store.save(mission, ACTION))
