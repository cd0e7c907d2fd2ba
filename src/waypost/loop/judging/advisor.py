"""The loop's use of a model as judge. It is imported only where one is configured."""

from collections.abc import Callable
from contextlib import AbstractContextManager

from waypost.judge import advice, material
from waypost.judge.backend import JudgeFailed
from waypost.judge.verifier import Verifier, is_stalled
from waypost.loop.limits import Budget
from waypost.records.plan import MOST_ROLLOUT, Task
from waypost.records.runs import Judgement
from waypost.store.workspace import Workspace
from waypost.util.text import line

OpenJudge = Callable[[Workspace], AbstractContextManager[Verifier]]

_FAILED_RUNS_TO_TRACK = 2
_FAILURES_BORNE = 3
_CHANGE_COURSE = (
    "\nA model has graded the runs on it so far, and thinks that they are going nowhere. That is "
    "only advice. Take a different approach; or, if the task cannot be done as it is, block it "
    "and say why."
)


class Advisor:
    """A judge that fails is reported, and the loop goes on without its advice."""

    criteria = ""
    at_once = 1
    """A rollout takes up one of the loop's workers."""

    def __init__(self, open_judge: OpenJudge) -> None:
        self.open_judge = open_judge
        self._failures_in_a_row = 0

    def attempts_due(self, ws: Workspace, task: Task) -> int:
        """How many attempts the task's next step has, if that is a rollout. It gets one."""
        if task.one_way or task.rollout < 2:
            return 0
        last = latest_rollout(ws, task)
        return min(task.rollout, MOST_ROLLOUT) if not last or last.status == "running" else 0

    def do_without_ranking(self, failure: JudgeFailed) -> None:
        """Called when a rollout's attempts cannot be ranked. Raising leaves it unfinished."""

    def on_route(self, ws: Workspace, task: Task, budget: Budget) -> str:
        """What the task's next worker is told of the runs before it."""
        if task.attempts < _FAILED_RUNS_TO_TRACK or self._failures_in_a_row >= _FAILURES_BORNE:
            return ""
        steps = material.steps(ws, task)
        known = ws.store.last(Judgement, "judgement:on", task.key)
        if not known or [entry.name for entry in known.entries] != list(steps):
            known = self._track(ws, task, steps, budget) if steps else None
        return _CHANGE_COURSE if known and is_stalled(advice.grades_of(known)) else ""

    def _track(
        self, ws: Workspace, task: Task, steps: dict[str, str], budget: Budget
    ) -> Judgement | None:
        question = material.question(task)
        try:
            with self.open_judge(ws) as judge:
                try:
                    grades = judge.track(question, list(steps.values()))
                finally:
                    budget.spend(judge.usage.cost)
        except JudgeFailed as failure:
            self._failures_in_a_row += 1
            ws.say(f"  The judge gave no advice. {line(str(failure), 600)}")
            if self._failures_in_a_row == _FAILURES_BORNE:
                ws.say("  This loop will not ask it about progress again.")
            return None
        self._failures_in_a_row = 0
        judgement = Judgement(mode="track", text=question, mission=task.mission, task=task.key)
        advice.note_progress(judgement, list(steps), grades, judge)
        ws.say(f"  {judgement.summary} Used: {judge.usage.describe()}.")
        with ws.transaction():
            return ws.store.add(judgement, "advised")


def latest_rollout(ws: Workspace, task: Task) -> Judgement | None:
    return ws.store.last(Judgement, "rollout:of", task.key)
