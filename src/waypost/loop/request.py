"""What a person asks of the loop, and how that becomes a mission or changes one."""

from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec import Struct

from waypost.checks import trust
from waypost.plan import final_review, jobs, mission_terms, missions, progress, steering, tasks
from waypost.records.base import WORKSPACE
from waypost.records.plan import Amendment, Criterion, Document, Mission, Purpose, Task
from waypost.store.workspace import Workspace
from waypost.util.errors import usage
from waypost.util.masking import mask
from waypost.util.text import line, listing, plural

if TYPE_CHECKING:
    from waypost.importers.runnable import RunnablePlan


class Request(Struct, kw_only=True):
    goal: str = ""
    criteria: list[Criterion] = []
    protect: list[str] = []
    setup: str | None = None
    junit: list[str] = []
    known_failures: list[str] = []
    spec: Document | None = None
    is_titled_by_spec: bool = False
    issue: str = ""
    """The URL that the goal came from."""
    after: Mission | None = None
    plan: "RunnablePlan | None" = None

    def find(self, ws: Workspace) -> Mission | None:
        """The same goal means the same mission, so one command carries on after a kill."""
        ws.store.refresh()
        if not self.goal:
            return missions.current(ws)
        every = ws.store.linked(Mission, "mission", WORKSPACE, last=True)
        if not ws.mission_name:
            kept = (mission for mission in every if mission.outcome_of_branch != "discarded")
            return self._first_for(ws, list(kept))
        named = next((mission for mission in every if mission.id == ws.mission_name), None)
        if named and not self._first_for(ws, [named]):
            raise usage(
                f"Mission {named.id} has another goal.", "Leave out the goal, or --mission."
            )
        return named

    def _first_for(self, ws: Workspace, known: list[Mission]) -> Mission | None:
        """The title of a plan or an issue may be another's too, or have been edited since."""
        if self.plan:
            origin = self.plan.origin_in(ws, {mission.key for mission in known})
            return ws.store.get(Mission, origin.mission) if origin else None
        if self.issue:
            return next((mission for mission in known if mission.issue == self.issue), None)
        same = (mission for mission in known if mission_terms.has_goal(mission, self.goal))
        return next((mission for mission in same if not self._has_other_spec(ws, mission)), None)

    def _has_other_spec(self, ws: Workspace, mission: Mission) -> bool:
        """Two files may well begin alike. One that has been edited or moved is still the same."""
        known = ws.store.lookup(mission.spec) if self.is_titled_by_spec else None
        if not (self.spec and isinstance(known, Document)):
            return False
        return known.title != self.spec.title and known.text != mask(self.spec.text)

    def start(self, ws: Workspace) -> Mission:
        mission_terms.check_start(ws, self.goal, ws.mission_name, self.protect)
        with ws.transaction():
            if found := self.find(ws):  # another loop was first
                return found
            mission = Mission(id=ws.mission_name, goal=self.goal, issue=self.issue)
            mission.criteria, mission.after = self.criteria, self.after.key if self.after else ""
            if self.plan and not self.plan.has_work:
                fix = "Add a task to it, or give the goal in words."
                raise usage(f"Nothing is left to do in {self.plan.plan.source}.", fix)
            self._inherit(ws, mission)
            return self.take_in_plan(ws, mission_terms.start(ws, mission))

    def take_in_plan(self, ws: Workspace, mission: Mission) -> Mission:
        """As it is now, in the person's checkout. New work in it reopens a finished job."""
        if not self.plan:
            return mission
        with ws.transaction():
            if mission.status == "completed":
                if not self.plan.adds_to(ws, mission):
                    return mission
                mission = missions.reopen(ws, mission)
            report = self.plan.import_into(ws, mission)
        ws.store.notices += report.warnings
        if report.added or report.updated or report.vanished:
            left = plural(progress.unfinished(ws, mission), "task")
            ws.say(f"The plan in {line(report.origin.path, 200)} has {left} to do.")
        return ws.reread(mission)

    def line_up(self, ws: Workspace, mission: Mission) -> Mission:
        """For a mission that has no branch yet."""
        ahead = [self.after, *jobs.before(ws, self.after)] if self.after else []
        if not self.after or any(job.key == mission.key for job in ahead):
            raise usage(f"Mission {mission.id} would wait for itself.", "Give the new job a goal.")
        with ws.transaction():
            mission = ws.reread(mission)
            mission.after = self.after.key
            return ws.store.save(mission, "lined up")

    def _inherit(self, ws: Workspace, mission: Mission) -> None:
        """How a project is set up and checked need only be said once."""
        earlier = list(filter(lambda other: _is_trusted(ws, other), _recent(ws)))
        equipped = next((other for other in earlier if other.setup or other.serve), None)
        if equipped and self.setup is None:
            mission.setup, mission.serve, mission.ready = (
                equipped.setup,
                equipped.serve,
                equipped.ready,
            )
            ws.say(f"Using the set-up of mission {equipped.id}. To have none: --setup ''")
        # Only the checks of work that is in this checkout can be expected to pass here.
        landed = (
            other
            for other in earlier
            if other.outcome_of_branch == "merged" or other.key == mission.after
        )
        checked = next((other for other in landed if other.checks), None)
        if checked and not self.criteria:
            checks, mission.junit = checked.checks, checked.junit
            mission.criteria = mission_terms.criteria([], checks)
            named = listing([f"`{line(check)}`" for check in checks])
            ws.say(
                f"Keeping to the checks of mission {checked.id}: {named}. For others: --check CMD"
            )

    def has_work(self, ws: Workspace, mission: Mission) -> bool:
        if mission.status != "completed":
            return mission.status == "active"
        return bool(
            self._new_criteria(mission)
            or self._new_spec(ws, mission)
            or steering.requests(ws, mission)
        )

    def _new_criteria(self, mission: Mission) -> bool:
        return bool({new.key for new in self.criteria} - {known.key for known in mission.criteria})

    def _new_spec(self, ws: Workspace, mission: Mission) -> bool:
        """An issue is read once, so that a stranger's later edit changes nothing."""
        known = ws.store.lookup(mission.spec) if mission.spec else None
        if not self.spec or not isinstance(known, Document):
            return self.spec is not None
        return not self.issue and known.text != mask(self.spec.text)

    def apply(self, ws: Workspace, mission: Mission) -> Mission:
        """Call in a transaction, and where the files are, since protected ones are read."""
        if mission.status == "parked":
            return mission  # the loop says so, and stops
        if not ws.mission_name:
            mission = missions.switch(ws, mission)
        if mission.status == "completed":
            mission = _revise(
                ws, mission, [record.text for record in steering.requests(ws, mission)]
            )
        if self._new_criteria(mission):
            mission = missions.reopen(ws, mission)
            mission = mission_terms.rewrite(ws, mission, Amendment(add=self.criteria))
            ws.store.notices.append(
                "The check was added to the mission's criteria; the earlier ones stay. "
                "To remove one: waypost mission amend --drop-criterion N"
            )
        if self._new_spec(ws, mission):
            if mission.outcome:
                mission = _revise(
                    ws, mission, ["Bring the work in line with the new specification"]
                )
            spec = mission_terms.keep(ws, mission, self.spec)
            mission = mission_terms.rewrite(ws, mission, Amendment(spec=spec))
        if not mission.outcome:
            mission = mission_terms.equip(ws, mission, self.protect, self.setup, junit=self.junit)
            mission = final_review.excuse(ws, mission, self.known_failures)
        return mission


def _recent(ws: Workspace) -> list[Mission]:
    return ws.store.linked(Mission, "mission", WORKSPACE, 20, last=True)


def _is_trusted(ws: Workspace, mission: Mission) -> bool:
    """To copy a stranger's command into a record of ours would make it ours."""
    with suppress(trust.Untrusted):
        trust.require_mission(ws, mission)
        return not mission.outside and mission.by_person
    return False


def _revise(ws: Workspace, mission: Mission, requests: list[str]) -> Mission:
    if requests:
        mission = missions.reopen(ws, mission)
        task = add_requested(ws, mission, requests, "goal")
        ws.say(f"Reopened for what you asked, as task {task.id}: {line(task.title)}")
    return mission


def add_requested(ws: Workspace, mission: Mission, requests: list[str], answers: Purpose) -> Task:
    """A change to finished work is one task, and needs no planner."""
    details = "\n".join(["The work was finished, and then a person asked for this:", *requests])
    title = line(requests[0].partition("\n")[0], 300)
    return tasks.add_for_mission(ws, mission, answers, title, details)
