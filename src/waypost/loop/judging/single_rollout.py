"""`judge rollout`: the loop, narrowed to one rollout and the landing of its winner."""

from collections.abc import Callable, Iterator

from waypost.judge.backend import JudgeFailed
from waypost.loop.invocation import Invocation
from waypost.loop.judging.advisor import Advisor, OpenJudge, latest_rollout
from waypost.loop.limits import POLL_SECONDS, Stop
from waypost.loop.supervisor import Supervisor
from waypost.plan import leases, progress
from waypost.records.plan import Mission, Task
from waypost.records.runs import Judgement
from waypost.store.workspace import Workspace
from waypost.util.text import line


class Order(Advisor):
    """A rollout that a person asked for, whatever the task says and whether or not it had one."""

    def __init__(self, open_judge: OpenJudge, attempts: int, earlier: Judgement | None) -> None:
        super().__init__(open_judge)
        self._attempts = attempts
        self._earlier = earlier.key if earlier and earlier.status != "running" else ""

    def attempts_due(self, ws: Workspace, task: Task) -> int:
        last = latest_rollout(ws, task)
        is_due = not last or last.status == "running" or last.key == self._earlier
        return self._attempts * is_due

    def do_without_ranking(self, failure: JudgeFailed) -> None:
        failure.hint += " The attempts are kept, and the same command goes on to rank them."
        raise failure


class SingleRollout(Supervisor):
    def __init__(
        self, ws: Workspace, mission: Mission, invocation: Invocation, order: Order, task: Task
    ):
        super().__init__(ws, mission, invocation)
        self._order = order
        self._task = task

    def _steps(self) -> Iterator[Callable[[], bool]]:
        yield self._next

    def _next(self) -> bool:
        ws, workers = self._ws, self._workers
        if workers.busy:
            workers.collect(POLL_SECONDS)
            return True
        task = ws.reread(self._task)
        if task.acceptance and task.settled:
            raise Stop("completed", progress.task_standing(task))
        if (begun := self._checkout.unfinished()) and self._checkout.has_changes():
            fix = "Finish that first, with: waypost loop"
            raise Stop("waiting", f"A loop's work on {begun.id} is in your checkout. {fix}")
        if not self._is_free(task):
            raise Stop("waiting", f"Another machine's loop has {task.id}.")
        if task.acceptance:
            workers.start(task)
            return True
        if task.status == "needs_review" and self._ask_reviewer(task):
            return True
        if task.status == "open" and not task.blocked and self._order.attempts_due(ws, task):
            leases.require_unhindered(ws, task)
            return self._work(task)
        leases.refuse_if_held_by_another(ws, task)
        raise Stop("waiting", line(progress.task_standing(task), 1_000))
