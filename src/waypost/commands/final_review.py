"""The verdict on a mission's whole change, and a person's waiver of what was refused."""

from typing import Annotated

from waypost.briefing.proof import Proof
from waypost.checks.fingerprint import Tree
from waypost.commands import views
from waypost.commands.base import Command, Reply, doc
from waypost.commands.verify import ByAgent, lone_reviewer
from waypost.plan import final_review, missions
from waypost.records.plan import Mission
from waypost.store.workspace import Workspace
from waypost.util.errors import Json, WaypostError, usage
from waypost.util.text import line, plural


def _view(ws: Workspace, mission: Mission) -> Json:
    mission = ws.reread(mission)
    return views.mission(ws, mission) | Proof(ws, mission, Tree(ws.paths)).view()


def _go_on(ws: Workspace, mission: Mission, in_a_chat: str) -> str:
    if ws.run_name:
        return "Next: end this run"
    if ws.reread(mission).outcome:
        return (
            f"Next: waypost {'merge' if mission.has_open_branch else 'mission show'} {mission.id}"
        )
    is_job = ws.store.count("run:loop", mission.key)
    return f"Next: waypost {f'loop --mission {mission.id}' if is_job else in_a_chat}"


class MissionReview(ByAgent, kw_only=True):
    """Pass or reject the whole change against the goal, or have a fresh agent do it."""

    ROLES = ("final-reviewer",)

    pass_: Annotated[bool, doc("Pass it, and so settle its doubts.")] = False
    reject: Annotated[list[str], doc("A finding, which goes back as work.", "GAP")] = []
    summary: Annotated[str, doc("With --pass: what you tried and saw.", "TEXT")] = ""
    package: Annotated[bool, doc("Only show what a reviewer needs: goal, doubts, diff.")] = False

    def run(self, ws: Workspace) -> Reply:
        launches = (self.agent is not None, self.agent_cmd is not None)
        if sum([self.pass_, bool(self.reject), self.package, *launches]) != 1:
            raise usage("Give exactly one of --pass, --reject, --agent, --agent-cmd and --package.")
        mission = missions.current(ws)
        if self.package:
            return self._package(ws, mission)
        if self.pass_:
            final_review.approve(ws, mission, self.summary)
        elif self.reject:
            final_review.reject(ws, mission, self.reject)
        else:
            self._by_agent(ws, mission)
        verdict = final_review.latest(ws, mission)
        assert verdict
        then = _go_on(ws, mission, "next" if verdict.rejected else "mission complete")
        if verdict.round >= final_review.ROUNDS and not ws.run_name:
            then = f"A person decides now: {final_review.command_for(mission)}"
        is_own = ws.run_name and self.reject
        said = f"recorded {plural(len(self.reject), 'finding')}." if is_own else verdict.headline()
        return Reply(_view(ws, mission), f"Mission {mission.id}: {line(said, 1_000)}\n{then}")

    def _package(self, ws: Workspace, mission: Mission) -> Reply:
        from waypost.briefing import final_package

        text = final_package.render(ws, mission, final_review.to_review(ws, mission))
        reply = f"{text}\nNext: {final_review.command_for(mission)}"
        return Reply(_view(ws, mission) | {"package": text}, reply)

    def _by_agent(self, ws: Workspace, mission: Mission) -> None:
        from waypost.loop.finish import review_finally

        earlier = final_review.latest(ws, mission)
        with lone_reviewer(ws, self) as here:
            review_finally(here, final_review.to_review(ws, mission))
        if final_review.latest(ws, mission) == earlier:
            hint = "See what it did: waypost log --kind run"
            raise WaypostError("no_verdict", "The reviewer gave no verdict.", hint)


class MissionWaive(Command, kw_only=True):
    """Accept what Waypost has refused, such as a failing test that was removed. For a person."""

    ROLES = ()

    def run(self, ws: Workspace) -> Reply:
        mission = missions.current(ws)
        waived = [refusal.describe() for refusal in final_review.waive(ws, mission)]
        rows = ["Waived:", *(f"- {text}" for text in waived), _go_on(ws, mission, "next")]
        return Reply(_view(ws, mission) | {"lifted": waived}, "\n".join(rows))
