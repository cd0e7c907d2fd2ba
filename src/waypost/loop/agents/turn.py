"""One run as the person watching sees it, and as the budget counts it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from waypost.checks.fingerprint import Tree
from waypost.hosts import Outcome
from waypost.loop.agents.dispatch import Dispatch, RunSpec, dispatch
from waypost.loop.invocation import Invocation
from waypost.plan import progress, reminders
from waypost.records.plan import Mission, Task
from waypost.records.runs import Role
from waypost.store.workspace import Workspace
from waypost.util.text import line

NO_COST = "Warning: this agent reports no cost, so none is shown and --max-cost cannot stop it."


class Turn:
    def __init__(self, current: Dispatch, invocation: Invocation, task: Task | None) -> None:
        self.dispatch = current
        self.ws = current.ws
        """It acts as the run's agent would."""
        self.fair = False
        self.changed_files = False
        self._invocation = invocation
        self._task = task

    @property
    def finished(self) -> bool:
        """Whether its agent ended cleanly, so that saying nothing was its choice."""
        return self.dispatch.outcome is not None and self.dispatch.outcome.kind == "finished"

    def launch(self, spec: RunSpec) -> Outcome:
        ws, invocation, task = self.ws, self._invocation, self._task
        subject = f" on {task.id}: {line(task.title, 70)}" if task else ""
        ws.say(f"Run {invocation.budget.number_run()}: {spec.role}{subject}{spec.label}")
        before = Tree(ws.paths).fingerprint()
        seconds = invocation.budget.run_seconds()
        try:
            outcome = self.dispatch.launch(
                invocation.agent, spec, seconds, invocation.options.preset
            )
        finally:
            invocation.budget.spend(self.dispatch.outcome.cost if self.dispatch.outcome else 0)
        self.changed_files = Tree(ws.paths).fingerprint() != before
        cut_by_cap = outcome.kind == "timed_out" and invocation.budget.is_shortened(seconds)
        self.fair = not cut_by_cap and invocation.backoff.is_fair_try(outcome, self.changed_files)
        said = line(outcome.summary, 200)
        if said and not outcome.detail.endswith(f": {said}"):
            ws.say(f"  Agent: {said}")
        if outcome.kind != "finished":
            ws.say(f"  {outcome.detail}")
        elif (
            invocation.agent.reports_cost
            and not invocation.budget.cost
            and not invocation.asked["cost"]
        ):
            invocation.asked["cost"] += 1
            ws.say(NO_COST)
        return outcome

    def report(self, result: str, more: str = "", aloud: bool = True) -> None:
        """``more`` is kept for the next run on the task, and not printed."""
        self.dispatch.result = f"{self.dispatch.result} {result}\n{more}".strip()
        if aloud:
            self.ws.say(f"  {result}")


@contextmanager
def take_turn(
    ws: Workspace,
    mission: Mission,
    invocation: Invocation,
    role: Role,
    task: Task | None = None,
    restore_point: str = "",
) -> Iterator[Turn]:
    invocation.budget.claim()
    began, before = time.monotonic(), _plan_state(ws, mission)
    with dispatch(ws, mission, role, task, restore_point) as current:
        turn = Turn(current, invocation, task)
        yield turn
    after, outcome = _plan_state(ws, mission), current.outcome
    if not outcome or outcome.kind in ("limited", "unavailable"):
        invocation.budget.give_back()
    now = ws.reread(task) if task else None
    waits = now.waiting if now else role == "planner" and bool(reminders.pending(ws, mission))
    changed = turn.changed_files or (role == "planner" and after != before)
    accepted = bool(task and now and now.acceptance and now.acceptance != task.acceptance)
    if accepted or (turn.fair and not waits):
        invocation.budget.note_progress(changed, accepted, after[0])
    if outcome:
        invocation.backoff.note_outcome(outcome, changed or accepted, began)


def _plan_state(ws: Workspace, mission: Mission) -> list[int]:
    kinds = ("task", "task:dropped", "task:open")
    return [progress.passed(ws, mission), *(ws.store.count(kind, mission.key) for kind in kinds)]
