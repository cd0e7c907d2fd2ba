"""The missions and tasks that an export shows, read at one moment."""

from collections import Counter

from msgspec import Struct

from waypost.plan import missions
from waypost.records.base import WORKSPACE
from waypost.records.memory import Note
from waypost.records.plan import LANDING, Mission, Task
from waypost.store.workspace import Workspace
from waypost.util.errors import usage


class MissionPlan(Struct):
    mission: Mission
    tasks: list[Task]
    notes: list[Note]
    names: dict[str, str]
    """Each task's id by its key, with as much more as tells it from a twin."""

    def named(self, keys: list[str]) -> list[str]:
        return [self.names[key] for key in keys if key in self.names]


def read(ws: Workspace) -> list[MissionPlan]:
    with ws.store.lock():
        ws.store.refresh()
        every = ws.store.linked(Mission, "mission", WORKSPACE) if ws.mission_name == "all" else []
        if ws.mission_name == "all" and not every:
            raise missions.none_yet(ws)
        chosen = sorted(every, key=lambda one: (one.clock, one.key)) or [missions.current(ws)]
        return [_plan(ws, mission) for mission in chosen]


def refuse_all(ws: Workspace, what: str) -> None:
    if ws.mission_name == "all":
        raise usage(f"{what} holds one mission.", "Name it: --mission ID")


def _plan(ws: Workspace, mission: Mission) -> MissionPlan:
    tasks = ws.store.linked(Task, "task", mission.key)
    uses = Counter(task.id for task in tasks)
    names = {one.key: one.id if uses[one.id] == 1 else f"{one.id}~{one.key[:6]}" for one in tasks}
    return MissionPlan(mission, tasks, ws.store.linked(Note, "note", mission.key), names)


def plain_status(task: Task) -> str:
    """Its status in the words that other tools and people use."""
    if task.status == "open":
        return "blocked" if task.blocked else "open"
    if task.status == "rejected" and task.replaced_by:
        return "superseded"
    words = {"active": "in progress", LANDING: "in progress", "needs_review": "in review"}
    return words.get(task.stage, task.stage)
