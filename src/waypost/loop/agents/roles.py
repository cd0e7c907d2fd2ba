"""The runs of each role, in one working tree. Most return whether the agent had a fair try."""

import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from waypost.checks.server import ProjectSetup, SetupFailed
from waypost.hosts import Outcome
from waypost.loop import prompts
from waypost.loop.agents import assessment
from waypost.loop.agents.dispatch import RunSpec
from waypost.loop.agents.turn import Turn, take_turn
from waypost.loop.invocation import TRIES, Invocation
from waypost.loop.repo.safeguard import Safeguard
from waypost.plan import blind_review, reminders, review
from waypost.plan.take import take, take_back_step
from waypost.records.plan import Mission, Task
from waypost.records.runs import Role
from waypost.store.workspace import Workspace
from waypost.util.errors import WaypostError

TAKEN_MEANWHILE = ("task_blocked", "task_held", "wrong_status", "not_ready")
"""The refusals of a take that mean only that the task has changed since it was chosen."""


class Roles:
    def __init__(
        self,
        ws: Workspace,
        mission: Mission,
        invocation: Invocation,
        safeguard: Safeguard | None,
        finish: assessment.Finish = assessment.finish_in_place,
    ) -> None:
        self._ws = ws
        self._mission = mission
        self._invocation = invocation
        self._safeguard = safeguard
        self.setup = ProjectSetup(ws, mission)
        self._assessor = assessment.Assessor(ws, invocation, self.setup, safeguard, finish)

    def plan(self, assignment: str, task: Task | None = None) -> bool:
        self._invocation.require_room()
        self.setup.clear()  # it tries the set-up command itself, and needs the ports
        with self._turn("planner", task) as turn:
            assignment += prompts.IN_WORKTREES * self._invocation.options.uses_worktrees
            assignment += prompts.earlier_work(self._ws, self._mission, task)
            self._launch_with_notes(turn, self._served("planner", assignment), "")
        return turn.fair

    def critique(self) -> Turn:
        self._invocation.require_room()
        with self._turn("reviewer") as turn:
            spec = RunSpec("reviewer", prompts.CRITIQUE, card="critic", label=" of the plan")
            spec.safeguard = self._safeguard
            turn.launch(spec)
        return turn

    def review(self, task: Task) -> bool:
        ws = self._ws
        review.require_reviewable(ws, task)
        with self._set_up(), self._turn("reviewer", task) as turn:
            turn.launch(self._served("reviewer", prompts.for_reviewer(ws, task)))
            after = ws.reread(task)
            if after.head == task.head:
                turn.report("No verdict was given.")
            else:
                assessment.report_standing(turn, after)
        return turn.fair

    def review_blind(self) -> bool:
        """The agent starts in a folder that holds only the package, and gets no briefing."""
        ws = self._ws
        self._invocation.require_room()
        with tempfile.TemporaryDirectory(prefix="waypost-", ignore_cleanup_errors=True) as folder:
            package = blind_review.export_for_loop(ws, ws.reread(self._mission), folder)
            with self._turn("blind-reviewer") as turn:
                spec = RunSpec("blind-reviewer", prompts.BLIND_REVIEW, folder=folder)
                spec.safeguard = self._safeguard
                turn.launch(spec)
                package = ws.reread(package)
                turn.report(f"{package.headline()}." if package.reviewer else "No verdict.")
        return turn.fair

    def work(self, task: Task, restore_point: str = "", more: str = "") -> None:
        self._invocation.require_room()
        more += self._prepare_for(task)
        if advisor := self._invocation.advisor:
            more += advisor.on_route(self._ws, task, self._invocation.budget)
        with self._turn("worker", task, restore_point) as turn:
            ws, before = turn.ws, turn.ws.reread(task)
            try:
                take(ws, self._mission, task)
            except WaypostError as refusal:
                turn.report(refusal.message)
                if refusal.code == "already_applied":
                    self._assessor.settle_applied_step(turn, task)
                elif refusal.code not in TAKEN_MEANWHILE:
                    raise
                return
            spec = self._served("worker", prompts.for_worker(ws, task) + more)
            outcome = self._launch_with_notes(turn, spec, task.key)
            if task.one_way and outcome.idle:
                take_back_step(ws, before)
            self.setup.clear()  # the agent may have stopped a server, or removed what was installed
            self._assessor.assess(turn, ws.reread(task), outcome, before)

    def confirm(self, task: Task, restore_point: str) -> None:
        """Assess a task that its worker got accepted, in a run whose end no loop saw."""
        if not self._assessor.still_holds(task):
            with self._turn("worker", task, restore_point) as turn:
                self._assessor.assess(turn, task, Outcome("crashed", ""))

    def _prepare_for(self, task: Task) -> str:
        """A set-up that broke under a task's changes goes to its worker, and then the planner."""
        earlier = self._invocation.unchecked[task.key]
        if len(earlier) > TRIES:
            raise self._invocation.unchecked.pop(task.key)[-1]
        try:
            self.setup.prepare()
        except SetupFailed as failure:
            if not earlier and not (self._ws.paths.is_workers_tree and task.workers):
                raise
            return f"\nRepair this first, or no check can run. {failure.message}"
        return ""

    def _served(self, role: Role, assignment: str) -> RunSpec:
        note = self.setup.note()
        assignment += f"\n{note}" * bool(note)
        return RunSpec(
            role, assignment, variables=self.setup.variables(), safeguard=self._safeguard
        )

    def _launch_with_notes(self, turn: Turn, spec: RunSpec, task_key: str) -> Outcome:
        """A note counts as delivered only after a run that could act on it."""
        ws = self._ws
        due = reminders.fired(ws, self._mission, task_key)
        spec.assignment += prompts.for_reminders(ws, due)
        outcome = turn.launch(spec)
        if turn.fair:
            reminders.mark_delivered(ws, due)
        return outcome

    @contextmanager
    def _set_up(self) -> Iterator[None]:
        self._invocation.require_room()
        try:
            self.setup.prepare()
            yield
        finally:
            self.setup.clear()

    def _turn(
        self, role: Role, task: Task | None = None, restore_point: str = ""
    ) -> AbstractContextManager[Turn]:
        return take_turn(self._ws, self._mission, self._invocation, role, task, restore_point)
