"""Finding the mission in hand, switching between missions, and a mission's own budget."""

import os
from collections.abc import Sequence

from waypost.records.base import WORKSPACE
from waypost.records.plan import Criterion, Mission, Task
from waypost.records.workspace import Binding
from waypost.store.paths import ORIGIN, Paths, job_place
from waypost.store.workspace import Workspace
from waypost.util.errors import WaypostError, usage
from waypost.util.text import duration, epoch, plural


def current_or_none(ws: Workspace) -> Mission | None:
    """The one that was asked for, else this actor's own, else the last started or switched to."""
    if ws.mission_name == "all":
        hint = "Name one with --mission ID. To see them all: waypost mission list"
        raise usage("--mission all is for lists and exports, and this needs one mission.", hint)
    if ws.mission_name:
        return ws.find(Mission, ws.mission_name)
    latest, own = ws.store.last(Mission, "mission", WORKSPACE), _bound(ws)
    # A person who has finished one mission expects to see the next, whoever started it.
    return latest if own is None or (own.status == "completed" and ws.is_person) else own


def job_root(ws: Workspace, mission: Mission) -> str:
    """Where the mission's files are, if it has a worktree of its own that is ready for use."""
    own, top = job_place(ws.paths, mission.key) if mission.has_open_branch else ("", "")
    is_ready = own and os.path.exists(os.path.join(own, ORIGIN)) and Paths(top).git_dir == own
    return ws.paths.counterpart(top) if is_ready else ""


def _bound(ws: Workspace) -> Mission | None:
    binding = ws.store.last(Binding, "binding", ws.actor)
    mission = ws.store.lookup(binding.mission) if binding else None
    return mission if isinstance(mission, Mission) else None


def bind(ws: Workspace, mission: Mission) -> None:
    with ws.transaction():
        if (own := _bound(ws)) is None or own.key != mission.key:
            ws.store.add(Binding(mission=mission.key), "made")


def bind_on_first_write(ws: Workspace) -> None:
    """An agent stays with the mission that it began to work on."""
    if not (ws.mission_name or ws.is_person or _bound(ws)) and (mission := current_or_none(ws)):
        bind(ws, mission)


def criteria_numbered(mission: Mission, numbers: Sequence[int]) -> list[Criterion]:
    if unknown := [number for number in numbers if not 0 < number <= len(mission.criteria)]:
        raise usage(f"There is no criterion {unknown[0]}.", "See them: waypost mission show")
    return [mission.criteria[number - 1] for number in dict.fromkeys(numbers)]


def current(ws: Workspace) -> Mission:
    if mission := current_or_none(ws):
        return mission
    raise none_yet(ws)


def none_yet(ws: Workspace) -> WaypostError:
    hint = ws.store.damage() or 'Start one with: waypost mission start "GOAL"'
    return WaypostError("no_mission", "This workspace has no mission.", hint)


def current_or_bare(ws: Workspace) -> Mission:
    """With no mission, a blank one stands for the workspace, whose records are its own."""
    return current_or_none(ws) or Mission(key=WORKSPACE)


def scope(ws: Workspace) -> str:
    """Where a new record belongs: in the current mission, or else in the workspace itself."""
    return current_or_bare(ws).key


def editable(ws: Workspace, key: str) -> Mission:
    mission = ws.store.get(Mission, key)
    if mission.status == "completed":
        raise WaypostError(
            "mission_completed",
            f"Mission {mission.id} is completed, and closed to changes.",
            "Start another, or run: waypost mission reopen",
        )
    return mission


def require_unparked(mission: Mission) -> None:
    if mission.status == "parked":
        hint = f"To take it up again: waypost mission switch {mission.id}"
        raise WaypostError("mission_parked", f"Mission {mission.id} is parked.", hint)


def find_task(ws: Workspace, name: str) -> Task:
    mission = current(ws)
    try:
        return ws.find(Task, name, mission.key)
    except WaypostError as error:
        if error.code == "not_found" and (elsewhere := ws.store.named(name, None, Task.KIND)):
            other = ws.id_of(elsewhere[0].mission)
            error.hint = f"You are in mission {mission.id}. It is in another: --mission {other}"
        raise


def next_selection(ws: Workspace) -> int:
    latest = ws.store.last(Mission, "mission", WORKSPACE)
    return latest.selected + 1 if latest else 1


def switch(ws: Workspace, mission: Mission) -> Mission:
    with ws.transaction():
        mission = ws.reread(mission)
        if ws.store.last(Mission, "mission", WORKSPACE) != mission:
            mission.selected = next_selection(ws)
        if mission.status == "parked":
            mission.status = "active"
        bind(ws, mission)
        return ws.store.save(mission, "selected")


def reopen(ws: Workspace, mission: Mission) -> Mission:
    with ws.transaction():
        mission = ws.reread(mission)
        mission.status, mission.completed_at, mission.shortfalls = "active", "", []
        return ws.store.save(mission, "reopened")


def rounds_used(ws: Workspace, mission: Mission) -> int:
    """Each verdict on a task is a round, and so is each replan that changed the plan."""
    return ws.store.count("review", mission.key) + mission.replans


def budget_spent(ws: Workspace, mission: Mission) -> str:
    """Which limit has been reached; nothing while none has."""
    if mission.max_rounds and rounds_used(ws, mission) >= mission.max_rounds:
        return f"The mission's budget of {plural(mission.max_rounds, 'round')} is spent."
    if (
        mission.max_hours
        and ws.store.now() >= epoch(mission.created_at) + mission.max_hours * 3_600
    ):
        return f"The mission's budget of {duration(mission.max_hours * 3_600)} is spent."
    return ""


def allows_partial(ws: Workspace, mission: Mission) -> bool:
    return mission.policy == "budget-or-success" and bool(budget_spent(ws, mission))


def open_replan(ws: Workspace, mission: Mission) -> None:
    mission.replanning = True
    ws.store.save(mission, "replanning")


def note_plan_change(ws: Workspace, mission: Mission) -> None:
    """A replan costs its round only now, so an empty one costs nothing."""
    if mission.replanning:
        mission.replanning, mission.replans = False, mission.replans + 1
        ws.store.save(mission, "replanned")
