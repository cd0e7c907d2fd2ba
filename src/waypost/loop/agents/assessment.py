"""What the loop makes of a worker's run. It goes by the check, whatever the agent said or did."""

from collections.abc import Callable
from contextlib import suppress

from waypost.checks.protected import ProtectedFiles
from waypost.checks.run import Unstable, run_check
from waypost.checks.server import ProjectSetup, SetupFailed
from waypost.hosts import Outcome
from waypost.hosts.agent import CANNOT_START, last_line
from waypost.loop import committable
from waypost.loop.agents.turn import Turn
from waypost.loop.invocation import Invocation
from waypost.loop.repo.safeguard import Safeguard
from waypost.plan import acceptance, leases, reminders, transitions
from waypost.plan.progress import task_standing
from waypost.records.plan import LANDING, Mission, Task
from waypost.records.runs import Receipt
from waypost.store.interface import is_transient, retry
from waypost.store.workspace import Workspace
from waypost.util.errors import WaypostError
from waypost.util.git import GitError
from waypost.util.text import line, plural

Finish = Callable[[Workspace, Task, str], object]
"""Gets a task accepted or sent to review, given the worker's summary, or raises the refusal."""

FAILED_CHECKS = (
    "check_failed",
    "unstable_check",
    "result_lost",
    "evidence_missing",
    "method_card",
    "conflict_unsettled",
    "breaks_other_task",
    committable.CODE,
)
_REFUSED = "Refused: "
_NO_VERDICT = ("disk_full", "not_writable", "taken_over", "database_unreachable")


def finish_in_place(ws: Workspace, task: Task, summary: str) -> None:
    acceptance.finish(ws, task, summary, again=True)


class Assessor:
    def __init__(
        self,
        ws: Workspace,
        invocation: Invocation,
        setup: ProjectSetup,
        safeguard: Safeguard | None,
        finish: Finish,
    ) -> None:
        self._ws = ws
        self._invocation = invocation
        self._setup = setup
        self._finish = finish
        self._committable = (
            committable.Committable(ws, safeguard, setup)
            if safeguard and safeguard.commits
            else None
        )

    def assess(self, turn: Turn, task: Task, outcome: Outcome, before: Task | None = None) -> None:
        """``before`` is the task as the worker got it."""
        submitted = task.status in ("accepted", "needs_review")
        given_up = task.blocked or task.status in ("rejected", "dropped")
        if given_up or outcome.idle or self.still_holds(task):
            failed = False
        elif awaited := [
            one for one in reminders.pending(self._ws, self._mission(task)) if one.task == task.key
        ]:
            # A repeating reminder brings a worker back to look, so then the check has a say.
            asked_now = any(one.created_by == turn.ws.actor for one in awaited)
            if task.check and not asked_now and not reminders.has_job(self._ws, task):
                self._fails(turn, task, outcome.summary)
            failed = False
        elif task.check or submitted or task.submission or outcome.kind == "finished":
            failed = self._fails(turn, task, "" if self._handed_in(turn, task) else outcome.summary)
        else:
            failed = True
        if failed and before and _stopped_midway(turn, before, task, outcome):
            failed = not self._invocation.may_continue(task.key)
            if not failed:
                turn.report("It stopped midway and left a next step, at no cost in attempts.")
        retry(lambda: self._let_go(turn, task, failed and turn.fair))

    def still_holds(self, task: Task) -> bool:
        """Assessing anew withdraws an acceptance, and a kill just then has the work redone."""
        ws = self._ws
        if not task.acceptance or task.acceptance.reviewer:
            return False
        if ProtectedFiles(ws).violations(task.guards, self._mission(task).guards):
            return False
        if self._committable and self._committable.is_in_doubt(task):
            return False
        if not task.check:
            return True
        try:
            self._setup.prepare()
            return run_check(ws, acceptance.check_of(task)).passed
        except (SetupFailed, Unstable):
            return False

    def settle_applied_step(self, turn: Turn, task: Task) -> None:
        """The step has happened, so no agent is launched: the check passes, or a person looks."""
        ws = turn.ws
        try:
            report_standing(turn, acceptance.finish(ws, ws.reread(task)))
        except WaypostError as refusal:
            with suppress(WaypostError):
                reason = f"The one-way step has happened, and yet: {line(refusal.message, 400)}"
                with transitions.changing(ws, task, "blocked", "open", "active") as task:
                    task.blocked, task.step = reason, "applied"  # so that `task done` may finish it
                    leases.free(task)
                turn.report(task_standing(task))

    def _mission(self, task: Task) -> Mission:
        return self._ws.store.get(Mission, task.mission)

    def _handed_in(self, turn: Turn, task: Task) -> bool:
        return task.submission is not None and task.submission.by == turn.ws.actor

    def _fails(self, turn: Turn, task: Task, summary: str) -> bool:
        try:
            if task.check:
                self._setup.prepare()
            if self._committable:
                self._committable.require_of_task(task)
            retry(lambda: self._finish(turn.ws, task, summary))
        except WaypostError as refusal:
            if (
                refusal.code in _NO_VERDICT
                or is_transient(refusal)
                or isinstance(refusal, GitError)
            ):
                raise
            first, _, rest = refusal.message.partition("\n")
            if isinstance(refusal, SetupFailed):
                self._invocation.unchecked[task.key].append(refusal)
                _withdraw(turn.ws, task)
                turn.report(f"Not checked: {first}", rest)
            elif refusal.code == "check_failed":  # the briefing has its output
                turn.report(f"{_REFUSED}{first}{_complaint(turn.ws, task)}")
            else:
                if refusal.code == committable.CODE:  # its own `task done` may have passed
                    _withdraw(turn.ws, task)
                turn.report(f"{_REFUSED}{first}", rest)
            return refusal.code in FAILED_CHECKS
        return False

    def _let_go(self, turn: Turn, task: Task, failed: bool) -> None:
        ws = turn.ws
        with ws.transaction():
            task = ws.reread(task)
            if task.status == "active" and leases.is_mine(ws, task):
                leases.free(task)
            if failed and task.status == "open":
                task.attempts += 1
                if task.attempts >= self._invocation.options.max_attempts and not task.blocked:
                    transitions.reject(self._ws, task, _gap(turn, task))
            ws.store.save(task, "rejected" if task.status == "rejected" else "released")
        if failed and task.status == "rejected":  # the line above has said how it failed
            turn.report(f"{task.id} is rejected, after {plural(task.attempts, 'attempt')}.")
        elif task.status != "open" or task.blocked or task.waiting:
            report_standing(turn, task)


def _stopped_midway(turn: Turn, before: Task, after: Task, outcome: Outcome) -> bool:
    """As a worker's card tells it to when its context runs short. It has not met a failure."""
    left_word = after.next_step not in ("", before.next_step)
    tried_to_finish = after.failure != before.failure or after.submission != before.submission
    return outcome.kind == "finished" and turn.changed_files and left_word and not tried_to_finish


def _gap(turn: Turn, task: Task) -> str:
    ended = turn.dispatch.outcome
    trouble = ended.detail if ended and ended.kind != "finished" else ""
    result = turn.dispatch.result.removeprefix(_REFUSED).removeprefix(f"{task.id} is not done: ")
    first, newline, more = result.partition("\n")
    parts = (f"It failed {plural(task.attempts, 'attempt')}.", first, trouble)
    return " ".join(filter(None, parts)) + newline + more


def _complaint(ws: Workspace, task: Task) -> str:
    """What the shell said of a check that could not start, which may be beyond any worker."""
    key = ws.reread(task).failure
    receipt = ws.store.get(Receipt, key) if key else None
    said = last_line(receipt.output) if receipt and receipt.exit_code in CANNOT_START else ""
    return f" {said}" * bool(said)


def _withdraw(ws: Workspace, task: Task, because: str = "") -> bool:
    """Open it again. False if a person has decided otherwise meanwhile."""
    with ws.transaction():
        task = ws.reread(task)
        if task.status not in ("accepted", "needs_review"):
            return False
        task.because, task.acceptance = because or task.because, None
        ws.store.save(leases.free(task), "reopened")
    return True


def send_back(ws: Workspace, task: Task, because: str) -> None:
    """For work that passed and yet cannot be committed or merged. It costs no attempt."""
    if _withdraw(ws, task, because):
        ws.say(f"  Back to a worker: {because.splitlines()[0]}")


def report_standing(turn: Turn, task: Task) -> None:
    """Whoever lands a task says that it is accepted, so that is only put on record here."""
    lands = task.stage == LANDING or (task.acceptance and turn.dispatch.run.in_worktree)
    turn.report(task_standing(task), aloud=not lands or bool(task.landing))
