"""Operations on missions."""

import os
from typing import Annotated

from waypost.briefing import live_file
from waypost.checks.fingerprint import Tree
from waypost.memory import notes
from waypost.operations import views
from waypost.operations.operation import NEXT, PROTECT, Operation, OwnId, Paged, Reply, doc
from waypost.plan import leases, mission_terms, missions, progress
from waypost.records.base import WORKSPACE
from waypost.records.memory import Note
from waypost.records.plan import Amendment, Document, Mission, Policy, Scrutiny, Task
from waypost.store import maintenance
from waypost.store.paths import STATE
from waypost.store.workspace import Workspace
from waypost.util.errors import usage
from waypost.util.text import block, fenced, line, listing

_NO_MISSION = 'There is no mission.\nNext: waypost mission start "GOAL"'

MissionId = Annotated[str, doc("The mission's id. Default: the current one.", "ID")]


class _Charter(Operation, kw_only=True):
    spec: Annotated[str, doc("A longer specification, which is copied and kept.", "FILE")] = ""
    criterion: Annotated[list[str], doc("What must hold at the end, in words.", "TEXT")] = []
    check: Annotated[list[str], doc("A criterion as a command that must pass.", "CMD")] = []
    protect: Annotated[list[str], doc(PROTECT, "GLOB")] = []
    setup: Annotated[str | None, doc("What the loop runs before each worker.", "CMD")] = None
    serve: Annotated[
        str | None, doc("The development server, which Waypost restarts for checks.", "CMD")
    ] = None
    ready: Annotated[
        str | None, doc("Passes once the server is up ($WAYPOST_PORT is open).", "CMD")
    ] = None
    policy: Annotated[
        Policy | None,
        doc("Whether it may be closed as partial once its budget is spent. Default: success."),
    ] = None
    max_rounds: Annotated[
        int | None, doc("Its budget of verdicts and replans; 0 for none.", "N")
    ] = None
    max_hours: Annotated[
        float | None, doc("Its budget of time from its start; 0 for none.", "H")
    ] = None

    def limits(self) -> Amendment:
        if not all(0 <= (limit or 0) < 1e6 for limit in (self.max_rounds, self.max_hours)):
            raise usage("--max-rounds and --max-hours are from 0 to a million.")
        return Amendment(policy=self.policy, max_rounds=self.max_rounds, max_hours=self.max_hours)

    def document(self) -> Document | None:
        if not self.spec:
            return None
        from waypost.util.files import read_user_text

        return Document(title=os.path.basename(self.spec), text=read_user_text(self.spec))


class Start(_Charter, kw_only=True):
    """Start a mission, and make it the current one. Makes the workspace if there is none."""

    POSITIONAL = ("goal",)
    STATE = "optional"
    ROLES = ()

    goal: Annotated[str, doc("What you want done. It is kept word for word.", "GOAL")]
    id: OwnId = ""
    scrutiny: Annotated[Scrutiny, doc("The default for its tasks.", "LEVEL")] = "standard"

    def run(self, ws: Workspace) -> Reply:
        mission_terms.check_start(ws, self.goal, self.id, self.protect)
        mission = Mission(
            id=self.id, goal=self.goal, scrutiny=self.scrutiny, setup=self.setup or ""
        )
        mission_terms.set_server(mission, self.serve, self.ready)
        mission.criteria, spec = mission_terms.criteria(self.criterion, self.check), self.document()
        limits = self.limits()
        mission.policy = limits.policy or "success"
        mission.max_rounds, mission.max_hours = limits.max_rounds or 0, limits.max_hours or 0.0
        if maintenance.initialise(ws.store, ws.actor):
            ws.say(f"Made a workspace in {ws.root}.")
        live_file.ensure(ws)
        mission = mission_terms.start(ws, mission, self.protect, spec)
        view = views.mission(ws, mission)
        rows = [f"Started mission {mission.id}: {mission.headline()}", *views.criterion_rows(view)]
        rows.append('Next: waypost task add "TITLE" --check "CMD", or: waypost loop')
        return Reply(view, "\n".join(rows))


class Amend(_Charter, kw_only=True):
    """Change the mission. An agent can only propose to change what a person set out."""

    ROLES = ("planner",)

    goal: Annotated[str, doc("A new goal.", "GOAL")] = ""
    drop_criterion: Annotated[list[int], doc("Remove the criterion with this number.", "N")] = []
    because: Annotated[str, doc("The reason, for the person who decides.", "TEXT")] = ""

    def run(self, ws: Workspace) -> Reply:
        from waypost.operations.correcting import proposed
        from waypost.plan import approvals

        if self == Amend(because=self.because):
            raise usage("Nothing to change was given.")
        if self.goal:
            mission_terms.check_goal(self.goal)
        # A new goal with no new criterion would never be audited.
        texts = self.criterion or [self.goal] * bool(self.goal and not self.check)
        spec, change = self.document(), self.limits()
        change.goal, change.add = self.goal, mission_terms.criteria(texts, self.check)
        with ws.transaction():
            mission = mission_terms.equip(
                ws, missions.current(ws), self.protect, self.setup, self.serve, self.ready
            )
            change.spec = mission_terms.keep(ws, mission, spec)
            change.drop = missions.criteria_numbered(mission, self.drop_criterion)
            if change != Amendment() and (
                note := approvals.amend(ws, mission, change, self.because)
            ):
                return proposed(ws, note)
        view = views.mission(ws, ws.reread(mission))
        rows = [f"Amended mission {mission.id}.", *views.criterion_rows(view), NEXT]
        return Reply(view, "\n".join(rows))


class Replan(Operation, kw_only=True):
    """Record why the plan has to change, and see what calls for that."""

    POSITIONAL = ("because",)
    ALIASES = {"--because": "because"}
    ROLES = ("planner",)

    because: Annotated[str, doc("Why the present route will not do.", "TEXT")] = ""

    def run(self, ws: Workspace) -> Reply:
        with ws.transaction():
            mission = missions.editable(ws, missions.current(ws).key)
            leases.sweep(ws, mission)
            missions.open_replan(ws, mission)
            if reason := self.because.strip():
                notes.add(
                    ws, Note(mission=mission.key, kind="decision", text="Replan", because=reason)
                )
        flags = ("task:unreplaced", "task:blocked")
        stuck = [task for flag in flags for task in ws.store.linked(Task, flag, mission.key, 20)]
        rows = ["Replanning. It counts as a round once a task is added or dropped."]
        rows += [f"- {task.id}: {line(task.blocked or task.because, 300)}" for task in stuck]
        rows.append(
            f'Next: waypost task add "TITLE"{f" --replaces {stuck[0].id}" if stuck else ""}'
        )
        data = {**views.mission(ws, mission), "to_replace": [task.id for task in stuck]}
        return Reply(data, "\n".join(rows))


def describe(ws: Workspace, mission: Mission) -> Reply:
    tree = Tree(ws.paths)
    view, tally = views.mission(ws, mission, tree), progress.counts(ws, mission)
    standing = progress.standing(ws, tree, mission)
    rows = [f"Mission {mission.id} ({standing})", f"Goal: {block(mission.goal)}"]
    for number, criterion in enumerate(view["criteria"], 1):
        rows.append(f"Criterion {number} [{criterion['proof']}]: {block(criterion['text'])}")
    rows += [f"Protected: {listing(list(mission.guards), 100)}"] * bool(mission.guards)
    rows += [f"Set up with: {block(mission.setup)}"] * bool(mission.setup)
    rows += [f"Served with: {block(mission.serve)}"] * bool(mission.serve)
    rows += [f"Ready when: {block(mission.ready)}"] * bool(mission.ready)
    rows += [f"Not met: {block(text)}" for text in mission.shortfalls]
    if mission.max_rounds or mission.max_hours:
        hours = f", and {mission.max_hours:g} hours" * bool(mission.max_hours)
        rounds = f"{view['rounds']} of {mission.max_rounds or 'any number of'} rounds"
        rows.append(f"Budget: {rounds}{hours}; policy {mission.policy}.")
    rows.append(f"{progress.summary(tally)}.")
    if isinstance(spec := ws.store.lookup(mission.spec), Document):
        rows += [f"Specification ({line(spec.title)}):", fenced(spec.text)]
    return Reply({**view, "tasks": tally}, "\n".join(rows))


def _named(ws: Workspace, name: str) -> Mission:
    return ws.find(Mission, name) if name else missions.current(ws)


class Show(Operation, kw_only=True):
    """Show a mission's goal, criteria and specification in full."""

    POSITIONAL = ("id",)

    id: MissionId = ""

    def run(self, ws: Workspace) -> Reply:
        return describe(ws, _named(ws, self.id))


class List(Paged, kw_only=True):
    """List the missions, the current one first."""

    STATE = "optional"

    def run(self, ws: Workspace) -> Reply:
        # A project that never had a workspace has no mission. One whose state is gone is an error.
        if not ws.paths.has_state() and not os.path.exists(os.path.join(ws.root, STATE)):
            return self.page([], [], 0, _NO_MISSION)
        found = ws.store.linked(Mission, "mission", WORKSPACE, self.limit, self.offset, last=True)
        tree = Tree(ws.paths)
        items = [views.mission(ws, mission, tree) for mission in found]
        rows = [f"{one.id}  [{one.standing}]  {line(one.goal, 100)}" for one in found]
        return self.page(items, rows, ws.store.count("mission", WORKSPACE), _NO_MISSION)


class Switch(Operation, kw_only=True):
    """Make another mission the current one. A parked one is taken up again."""

    POSITIONAL = ("id",)
    ROLES = ()

    id: Annotated[str, doc("The mission's id.", "ID")]

    def run(self, ws: Workspace) -> Reply:
        mission = missions.switch(ws, ws.find(Mission, self.id))
        text = f"Switched to {mission.id}: {mission.headline()}\nNext: waypost resume"
        return Reply(views.mission(ws, mission), text)


class Park(Operation, kw_only=True):
    """Set a mission aside. Its tasks are given back, and the hooks fall silent."""

    POSITIONAL = ("id",)
    ROLES = ()

    id: MissionId = ""

    def run(self, ws: Workspace) -> Reply:
        from waypost.briefing import status_page
        from waypost.plan import transitions

        mission = transitions.park(ws, _named(ws, self.id))
        status_page.refresh(ws, mission)
        text = f"Parked {mission.id}.\nTo take it up again: waypost mission switch {mission.id}"
        return Reply(views.mission(ws, mission), text)


class Reopen(Operation, kw_only=True):
    """Open a completed mission to changes again, or take up a parked one."""

    POSITIONAL = ("id",)
    ROLES = ()

    id: MissionId = ""

    def run(self, ws: Workspace) -> Reply:
        mission = missions.reopen(ws, _named(ws, self.id))
        return Reply(views.mission(ws, mission), f"{mission.id} is active.\n{NEXT}")
