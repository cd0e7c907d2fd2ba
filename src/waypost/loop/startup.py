"""Getting from a goal and a folder to a mission that a loop can work on."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from waypost.loop import own_run
from waypost.loop.peers import require_no_other_loop
from waypost.loop.repo.remote import branch_for
from waypost.plan import mission_terms, missions
from waypost.records.base import WORKSPACE
from waypost.records.plan import Amendment, Criterion, Mission
from waypost.store import maintenance
from waypost.store.paths import STATE
from waypost.store.workspace import Workspace
from waypost.util import git
from waypost.util.errors import usage


@contextmanager
def prepared(
    ws: Workspace,
    goal: str,
    checks: Sequence[str],
    protect: Sequence[str],
    commits: bool,
    remote: str | None = None,
) -> Iterator[Mission]:
    """The mission, with the folder locked against other loops."""
    criteria = mission_terms.criteria([], checks)
    branch = "" if remote is None else branch_for(ws.paths, remote)
    if goal:
        mission_terms.check_goal(goal)
    elif not ws.paths.has_state():
        raise usage(f"There is no mission in {ws.root}.", 'Give a goal: waypost loop "GOAL" ...')
    if commits and not ws.paths.top:
        if set(os.listdir(ws.root)) <= {STATE}:
            git.run(ws.root, "init", "--quiet")
            ws.store.relocate()
        else:
            ws.say("This folder is not in a git repository, so nothing will be committed.")
    maintenance.initialise(ws.store, ws.actor)
    with own_run.locked(ws):
        yield _mission(ws, goal, criteria, protect, branch)


def _mission(
    ws: Workspace, goal: str, criteria: list[Criterion], protect: Sequence[str], branch: str
) -> Mission:
    """The same goal means the same mission, which is how one command carries on after a kill."""
    with ws.transaction():
        mission = _with_goal(ws, goal) if goal else missions.current(ws)
        require_no_other_loop(ws, mission, branch)
        if mission is None:
            return mission_terms.start(
                ws, Mission(id=ws.mission_name, goal=goal, criteria=criteria), protect
            )
        if mission.status == "parked":
            return mission  # the loop says so, and stops
        if not ws.mission_name:
            mission = missions.switch(ws, mission)
        if {one.key for one in criteria} - {one.key for one in mission.criteria}:
            mission = mission_terms.rewrite(
                ws, missions.reopen(ws, mission), Amendment(add=criteria)
            )
            ws.store.notices.append(
                "The check was added to the mission's criteria; the earlier ones stay. "
                "To remove one: waypost mission amend --drop-criterion N"
            )
        return (
            mission_terms.equip(ws, mission, protect)
            if protect and not mission.outcome
            else mission
        )


def _with_goal(ws: Workspace, goal: str) -> Mission | None:
    every = ws.store.linked(Mission, "mission", WORKSPACE, last=True)
    if not ws.mission_name:
        return next((mission for mission in every if mission_terms.has_goal(mission, goal)), None)
    named = next((mission for mission in every if mission.id == ws.mission_name), None)
    if named and not mission_terms.has_goal(named, goal):
        raise usage(f"Mission {named.id} has another goal.", "Leave out the goal, or --mission.")
    return named
