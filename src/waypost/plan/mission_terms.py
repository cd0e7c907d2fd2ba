"""Setting out what a mission is for: its goal, criteria, protected files and set-up."""

import hashlib
from collections.abc import Sequence

from msgspec.structs import replace

from waypost.checks.protected import ProtectedFiles
from waypost.plan import missions, progress
from waypost.records.plan import Amendment, Criterion, Document, Mission, Task
from waypost.records.runs import Snapshot
from waypost.store.workspace import Workspace
from waypost.util import globs
from waypost.util.errors import GOAL_BYTES, enforce_limit, usage
from waypost.util.masking import mask
from waypost.util.text import check_id, size


def check_goal(goal: str) -> None:
    if not goal.strip():
        raise usage("The goal is empty.", 'Write it like: waypost mission start "GOAL"')
    hint = "Keep the goal short, and put the rest in a file: --spec FILE"
    enforce_limit("The goal", size(goal), GOAL_BYTES, hint)


def check_start(ws: Workspace, goal: str, name: str, protect: Sequence[str]) -> None:
    """What can be refused before a workspace is made."""
    check_goal(goal)
    if name == "all":
        raise usage("A mission cannot be called 'all'.", "--mission all means every mission.")
    if name:
        check_id(name)
    for pattern in protect:
        globs.protected(pattern, ws.typed_root)


def criteria(texts: Sequence[str], checks: Sequence[str]) -> list[Criterion]:
    if not all(value.strip() for value in (*texts, *checks)):
        raise usage("A criterion or check is empty.", "Give it a text, or leave the flag out.")
    worded = [Criterion(text=text) for text in dict.fromkeys(texts)]
    return worded + [Criterion(check=check) for check in dict.fromkeys(checks)]


def start(
    ws: Workspace, mission: Mission, protect: Sequence[str] = (), spec: Document | None = None
) -> Mission:
    check_start(ws, mission.goal, mission.id, protect)
    with ws.transaction():
        mission.selected, mission.by_person = missions.next_selection(ws), ws.is_person
        _set_goal(mission, mission.goal)
        ws.store.add(mission, "started")
        missions.bind(ws, mission)
        rewrite(ws, mission, Amendment(spec=keep(ws, mission, spec)))
        return equip(ws, mission, protect)


def has_goal(mission: Mission, goal: str) -> bool:
    if mission.goal_digest:
        return mission.goal_digest == _digest(goal, mission.goal)
    return mission.goal == goal


def _set_goal(mission: Mission, goal: str) -> None:
    mission.goal = mask(goal)
    mission.goal_digest = _digest(goal, mission.goal) if mission.goal != goal else ""


def _digest(goal: str, masked: str) -> str:
    """Slow and short, so that it is no way to guess the secret."""
    return hashlib.pbkdf2_hmac("sha256", goal.encode(), masked.encode(), 100_000, 4).hex()


def keep(ws: Workspace, mission: Mission, spec: Document | None) -> str:
    """Store a specification, if there is one. Returns its key."""
    if spec is None:
        return ""
    spec.mission = mission.key
    return ws.store.add(spec).key


def rewrite(ws: Workspace, mission: Mission, amendment: Amendment) -> Mission:
    with ws.transaction():
        mission = missions.editable(ws, mission.key)
        dropped = {criterion.key for criterion in amendment.drop}
        kept = {
            criterion.key: criterion
            for criterion in mission.criteria
            if criterion.key not in dropped
        }
        newest = ws.store.last(Task, "task", mission.key)
        for criterion in amendment.add:
            kept.setdefault(criterion.key, replace(criterion, since=newest.clock if newest else 0))
        mission.criteria = list(kept.values())
        for name in ("policy", "max_rounds", "max_hours"):
            if (value := getattr(amendment, name)) is not None:
                setattr(mission, name, value)
        if amendment.goal:
            _set_goal(mission, amendment.goal)
        mission.spec = amendment.spec or mission.spec
        return ws.store.save(mission, "amended")


def set_server(mission: Mission, serve: str | None, ready: str | None) -> None:
    """None leaves a command as it is. Removing the server removes its ready command too."""
    if serve is not None:
        mission.serve = serve.strip()
        mission.ready = mission.ready if mission.serve else ""
    if ready is not None:
        mission.ready = ready.strip()
    if mission.ready and not mission.serve:
        raise usage("--ready tests a server, and the mission has none.", "Add: --serve CMD")


def equip(
    ws: Workspace,
    mission: Mission,
    protect: Sequence[str],
    setup: str | None = None,
    serve: str | None = None,
    ready: str | None = None,
    junit: Sequence[str] = (),
) -> Mission:
    """A pattern that is already protected keeps its snapshot: only a review renews one."""
    patterns = [globs.protected(pattern, ws.typed_root) for pattern in protect]
    with ws.transaction():
        mission = missions.editable(ws, mission.key)
        new_patterns = [pattern for pattern in patterns if pattern not in mission.guards]
        mission.guards |= ProtectedFiles(ws).declare(mission.key, new_patterns)
        if setup is not None:
            mission.setup = setup.strip()
        set_server(mission, serve, ready)
        reports = (globs.normalise(text, ws.typed_root, "--junit").lstrip("/") for text in junit)
        mission.junit = list(dict.fromkeys([*mission.junit, *reports]))
        return ws.store.save(mission, "amended")


def renew_guards(ws: Workspace, mission: Mission, patterns: dict[str, str]) -> None:
    """Take the files as they are, for all that were held to these snapshots. In a transaction."""
    protected = ProtectedFiles(ws)
    renewed = {key: protected.renew(mission.key, pattern) for key, pattern in patterns.items()}

    def renew(guards: dict[str, str]) -> dict[str, str]:
        return {pattern: renewed.get(key, key) for pattern, key in guards.items()}

    mission.guards = renew(mission.guards)
    ws.store.save(mission, "pinned")
    for key in renewed:
        for other in ws.store.linked(Task, "guarded-by", key):
            other.guards = renew(other.guards)
            if other.pinned:
                other.pinned.guards = renew(other.pinned.guards)
            ws.store.save(other, "pinned")


def renew_planners_guards(ws: Workspace, mission: Mission) -> None:
    """Until work begins, a planner may revise the files that it protected itself."""
    if progress.has_begun(ws, mission):
        return
    of_tasks = (task.guards for task in ws.store.linked(Task, "task:guarded", mission.key))
    guards = {key: pattern for one in (mission.guards, *of_tasks) for pattern, key in one.items()}
    protected = ProtectedFiles(ws)
    revised = {
        key: pattern
        for key, pattern in guards.items()
        if ws.store.get(Snapshot, key).created_by.startswith("planner:")
        if protected.violations({pattern: key})
    }
    if revised:
        with ws.transaction():
            renew_guards(ws, ws.reread(mission), revised)
