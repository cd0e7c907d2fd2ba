"""One task, from open to landed. Every way of working goes through ``run_task``."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from typing import Literal

from msgspec import Struct

from waypost.checks.server import SetupFailed
from waypost.hosts.agent import CANNOT_START, Outcome, last_line
from waypost.loop import committable, prompts
from waypost.loop.agent_run import AgentRun, start_run
from waypost.loop.job import TRIES, Job, submission_key
from waypost.loop.workdir import TaskWorktree, Workdir
from waypost.plan import acceptance, leases, progress, reminders, transitions
from waypost.plan.review import require_reviewable
from waypost.plan.take import take, take_back_step
from waypost.records.plan import LANDING, Task
from waypost.repo.commit import CommitRefused
from waypost.store.interface import is_transient, retry
from waypost.store.workspace import Workspace
from waypost.util.errors import WaypostError
from waypost.util.git import GitError
from waypost.util.text import plural

CONTINUATIONS = 10
"""How many runs may stop midway through one task, in one invocation, without costing an attempt."""

# Both kinds of refusal send the task back to a worker. Only a fault of the work costs an attempt.
_FAULTS = (
    "check_failed",
    "unstable_check",
    "result_lost",
    "evidence_missing",
    "method_card",
    "conflict_unsettled",
    "breaks_check",
    "breaks_other_task",
    "not_committable",
)
_MISHAPS = ("merge_conflict", "commit_refused", "setup_failed")
# These say nothing of the work, and are for the loop to deal with.
_OUTAGES = ("disk_full", "not_writable", "taken_over", "database_unreachable")
_TAKEN_MEANWHILE = ("task_blocked", "task_held", "wrong_status", "not_ready")
_REFUSED = "Refused: "


class Attempt(Struct):
    """A worker's run on a task."""

    run: AgentRun
    before: Task
    """The task as it was before it was taken."""
    notes: str = ""
    """What the worker is told besides its task."""
    rollout: int = 0
    """How many agents try it side by side, if more than one."""
    is_taken: bool = False
    step_applied: bool = False
    """Its one-way step has already happened, so it is checked without an agent."""
    outcome: Outcome | None = None
    evidence: list[str] = []
    is_waiting: bool = False
    stopped_midway: bool = False


class Verdict(Struct, frozen=True):
    """Work is ``unfinished`` if its agent crashed and it has no check to say otherwise."""

    result: Literal["passed", "refused", "unfinished", "not checked"]
    refusal: WaypostError | None = None

    @property
    def passed(self) -> bool:
        return self.result == "passed"


def run_task(task: Task, workdir: Workdir, made: Attempt | None = None) -> None:
    """Take a task as far as it can go, from wherever its record says that it stands.

    So recovery is no second path. Work that an earlier call got accepted or sent to review, before
    a kill or a cap, has no attempt here: it is only checked again, and goes on from there.
    An attempt that is ``made`` already is that of a first run which did the job itself.
    """
    with ExitStack() as held:
        if made:
            take(made.run.ws, workdir.job.mission, task)
        is_new = task.status == "open" and not made
        with _take(task, workdir) if is_new else nullcontext(made) as attempt:
            if attempt and attempt.is_taken:
                _work(task, workdir, attempt)
            verdict = check(task, workdir, attempt)
            if verdict.passed:  # only work that passes by itself joins the queue for the branch
                held.enter_context(workdir.merge_lock())
                verdict = check(task, workdir, attempt, merge=True)
            task = settle(task, workdir, attempt, verdict)
        needs_review = verdict.passed and task.status == "needs_review"
        if needs_review and (not attempt or workdir.job.may_go_on(workdir.ws)):
            task = review(task, workdir)
        if verdict.passed and task.acceptance:
            _land(task, workdir)
        else:
            workdir.shelve(task)


@contextmanager
def _take(task: Task, workdir: Workdir) -> Iterator[Attempt]:
    """The run and its lease are on record before any agent starts, and last until the verdict."""
    job, ws = workdir.job, workdir.ws
    job.require_room()
    restore_point = workdir.restore_point(task)
    conflicts = workdir.prepare(task)
    workdir.bring_in_planned(task)
    in_worktree = isinstance(workdir, TaskWorktree)
    rollout = job.attempts_due(ws, task) if in_worktree and not conflicts else 0
    notes = prompts.for_worktree(conflicts) if in_worktree else ""
    if not rollout:
        notes += _set_up_for(task, workdir) + _advice_on(task, workdir)
    with start_run(workdir, "worker", task, restore_point, has_agent=not rollout) as run:
        attempt = Attempt(run, ws.reread(task), notes, rollout)
        try:
            take(run.ws, job.mission, task)
            attempt.is_taken = True
        except WaypostError as refusal:
            run.report(refusal.message)
            attempt.step_applied = refusal.code == "already_applied"
            if not attempt.step_applied and refusal.code not in _TAKEN_MEANWHILE:
                raise
        yield attempt


def _set_up_for(task: Task, workdir: Workdir) -> str:
    """A set-up that broke under a task's changes goes to its worker, and then to the planner."""
    failures = workdir.job.counters.setup_failures
    if len(failures[task.key]) > TRIES:
        raise failures.pop(task.key)[-1]
    try:
        workdir.setup.prepare()
    except SetupFailed as failure:
        if not failures[task.key] and not (isinstance(workdir, TaskWorktree) and task.workers):
            raise
        return f"\nRepair this first, or no check can run. {failure.message}"
    return ""


def _advice_on(task: Task, workdir: Workdir) -> str:
    if not workdir.job.open_judge:
        return ""
    from waypost.loop.rollout import advice_on  # a loop without a judge loads none of it

    return advice_on(task, workdir)


def _work(task: Task, workdir: Workdir, attempt: Attempt) -> None:
    run, before = attempt.run, attempt.before
    if attempt.rollout and isinstance(workdir, TaskWorktree):
        from waypost.loop.rollout import best_of

        attempt.outcome, attempt.evidence = best_of(attempt.rollout, task, workdir, run)
        return
    assignment = prompts.for_worker(run.ws, task) + attempt.notes
    attempt.outcome = outcome = run.launch_with_reminders(assignment, task.key)
    if task.one_way and outcome.idle:
        take_back_step(run.ws, before)
    workdir.setup.clear()  # the agent may have stopped a server, or removed what was installed
    # A worker's card tells it to leave a next step and stop when its context runs short.
    after = run.ws.reread(task)
    left_word = after.next_step not in ("", before.next_step)
    tried_to_finish = (after.failure, after.submission) != (before.failure, before.submission)
    made_progress = outcome.kind == "finished" and run.changed_files
    attempt.stopped_midway = made_progress and left_word and not tried_to_finish


def check(task: Task, workdir: Workdir, attempt: Attempt | None, merge: bool = False) -> Verdict:
    """The loop's only judge of work. It goes by the check, whatever the agent said or did.

    With ``merge``, the work is first merged with the branch, and judged on the merged files.
    """
    ws = workdir.ws
    if not merge and attempt and (verdict := _without_check(ws.reread(task), attempt)):
        return verdict
    if not attempt and ws.reread(task).status not in ("accepted", "needs_review"):
        return Verdict("not checked")  # a person has decided otherwise meanwhile
    try:
        retry(lambda: _judge(ws.reread(task), workdir, attempt, merge))
    except WaypostError as error:
        lacking = workdir.lacking_dependency(task) if "receipt" in error.details else None
        return _refusal(lacking or error, task, workdir, attempt)
    return Verdict("passed")


def _without_check(task: Task, attempt: Attempt) -> Verdict | None:
    """The verdict on a run that has left nothing to check."""
    ws, outcome = attempt.run.ws, attempt.outcome
    if attempt.step_applied:
        return None
    if not outcome or outcome.idle or task.is_given_up:
        return Verdict("not checked")
    awaited = [reminder for reminder in reminders.live(ws, task.key) if reminder.pending]
    if awaited and not task.acceptance:
        # A repeating reminder brings a worker back to look, so then the check has a say.
        attempt.is_waiting = True
        asked_now = any(reminder.created_by == ws.actor for reminder in awaited)
        has_a_say = task.check and not asked_now and not reminders.has_job(ws, task)
        return None if has_a_say else Verdict("not checked")
    if task.check or task.submission or task.acceptance or outcome.kind == "finished":
        return None
    return Verdict("unfinished")


def _judge(task: Task, workdir: Workdir, attempt: Attempt | None, merge: bool) -> None:
    """Get the task accepted or sent to review, or raise the refusal."""
    merged, mission = None, workdir.ws.reread(workdir.job.mission)
    if merge and not (merged := workdir.integrate(task)):
        return
    if task.check or mission.checks or workdir.ws.store.count("accepted:checked", mission.key):
        workdir.setup.prepare()
    if not merge:
        committable.require_of_task(workdir, task)
        workdir.save()
    if task.answers == "verification" and mission.serve:
        workdir.setup.clear()  # the clean checkout may need the same port
    # `finish` starts by withdrawing an acceptance, and a kill just then would have the work redone.
    accepted_by_check = task.acceptance and not task.acceptance.reviewer
    if attempt and not accepted_by_check:
        ws = attempt.run.ws
        has_summary = task.submission and task.submission.by == ws.actor
        summary = attempt.outcome.summary if attempt.outcome and not has_summary else ""
        acceptance.finish(ws, task, summary, attempt.evidence, again=True, merged=merged)
    elif merge or not task.unmerged:  # work from a worktree is confirmed once, after the merge
        acceptance.confirm(workdir.ws, task, merged)


def _refusal(error: WaypostError, task: Task, workdir: Workdir, attempt: Attempt | None) -> Verdict:
    """Raises the error if it is no verdict on the work."""
    if isinstance(error, CommitRefused):  # a hook that persists is for a person to look into
        refusals = workdir.job.counters.hook_refusals
        refusals[task.key] += 1
        is_verdict = refusals[task.key] <= TRIES and not task.one_way
    elif isinstance(error, SetupFailed):  # unless the work may have broken it, it is the planner's
        is_verdict = attempt is not None or task.uncommitted
    elif attempt:
        is_outage = error.code in _OUTAGES or is_transient(error)
        is_verdict = not is_outage and not isinstance(error, GitError)
    else:
        is_verdict = error.code in (*_FAULTS, *_MISHAPS)
    if not is_verdict:
        raise error
    return Verdict("refused", error)


def settle(task: Task, workdir: Workdir, attempt: Attempt | None, verdict: Verdict) -> Task:
    """Act on a verdict. Nothing else decides what costs an attempt, or rejects a task for that.

    A refused task is open again, with its work kept, and its next worker is told why.
    """
    job, ws, refusal = workdir.job, workdir.ws, verdict.refusal
    if isinstance(refusal, SetupFailed):
        job.counters.setup_failures[task.key].append(refusal)
    if not attempt:  # no run has just made this work, so none is to blame
        if refusal and _withdraw(ws, task, refusal.message):
            ws.say(f"  Back to a worker: {refusal.message.splitlines()[0]}")
        return ws.reread(task)
    run = attempt.run
    if not attempt.outcome and not attempt.step_applied:
        return ws.reread(task)
    if refusal and attempt.step_applied:
        _hand_out_the_rest(run, task)
    elif refusal:
        _report_refusal(run, task, refusal)
        if refusal.code in (*_FAULTS, *_MISHAPS):  # its own `task done` may have passed
            _withdraw(run.ws, task)
    failed = _costs_an_attempt(task, job, attempt, verdict)
    task = retry(lambda: _release(task, workdir, run, failed))
    if failed and task.status == "rejected":  # the line above has said how it failed
        run.report(f"{task.id} is rejected, after {plural(task.attempts, 'attempt')}.")
    elif task.status != "open" or task.blocked or task.waiting:
        _report_status(run, task)
    return task


def _costs_an_attempt(task: Task, job: Job, attempt: Attempt, verdict: Verdict) -> bool:
    at_fault = (
        verdict.refusal.code in _FAULTS if verdict.refusal else verdict.result == "unfinished"
    )
    if not at_fault or not attempt.run.counts or attempt.is_waiting:
        return False
    if attempt.stopped_midway:  # bounded, since a worker that gets nowhere can leave word too
        job.counters.continuations[task.key] += 1
        if job.counters.continuations[task.key] <= CONTINUATIONS:
            attempt.run.report("It stopped midway and left a next step, at no cost in attempts.")
            return False
    return True


def _release(task: Task, workdir: Workdir, run: AgentRun, failed: bool) -> Task:
    ws = run.ws
    with ws.transaction():
        task = ws.reread(task)
        if task.status == "active" and leases.is_mine(ws, task):
            leases.free(task)  # which opens it again
        if failed and task.status == "open":
            task.attempts += 1
            if task.attempts >= workdir.job.options.max_attempts and not task.blocked:
                transitions.reject(workdir.ws, task, _why_rejected(task, run))
        return ws.store.save(task, "rejected" if task.status == "rejected" else "released")


def _withdraw(ws: Workspace, task: Task, because: str = "") -> bool:
    """Open a task that was handed in. False if it is not, as after a person's decision."""
    with ws.transaction():
        task = ws.reread(task)
        if task.status not in ("accepted", "needs_review"):
            return False
        task.because, task.acceptance = because or task.because, None
        ws.store.save(leases.free(task), "reopened")
    return True


def _hand_out_the_rest(run: AgentRun, task: Task) -> None:
    """The step is known to have happened, and the task's next worker is told so."""
    with (
        suppress(WaypostError),
        transitions.changing(run.ws, task, "unblocked", "open", "active") as task,
    ):
        task.blocked, task.step, task.resumed = "", "applied", True
        leases.free(task)
        run.report("Its check still fails, so a worker is to do only the rest.")


def review(task: Task, workdir: Workdir) -> Task:
    """Have a fresh agent pass or reject the task, on the files as they would land."""
    job, ws = workdir.job, workdir.ws
    require_reviewable(ws, task)
    job.require_room()
    task = workdir.note_base(task)
    try:
        workdir.setup.prepare()
        with start_run(workdir, "reviewer", task) as run:
            run.launch(prompts.for_reviewer(ws, task))
            after = ws.reread(task)
            if after.head == task.head:
                run.report("No verdict was given.")
            else:
                _report_status(run, after)
    finally:
        workdir.setup.clear()
    if run.counts:
        job.counters.reviews[submission_key(task)] += 1
    return after


def _land(task: Task, workdir: Workdir) -> None:
    workdir.job.counters.setup_repairs = 0
    try:
        workdir.land(task)
    except CommitRefused as error:
        settle(task, workdir, None, _refusal(error, task, workdir, None))


def _report_status(run: AgentRun, task: Task) -> None:
    """Landing says that a task is accepted, so until then that is only put on record."""
    run.report(progress.describe_status(task), aloud=task.stage != LANDING)


def _report_refusal(run: AgentRun, task: Task, refusal: WaypostError) -> None:
    first, _, rest = refusal.message.partition("\n")
    if isinstance(refusal, SetupFailed):
        run.report(f"Not checked: {first}", rest)
    elif "receipt" in refusal.details:  # the briefing has its output
        receipt = acceptance.last_failure(run.ws, task)
        # What the shell said of a check that could not start may be beyond any worker.
        said = last_line(receipt.output) if receipt and receipt.exit_code in CANNOT_START else ""
        run.report(f"{_REFUSED}{first} {said}".strip())
    else:
        run.report(f"{_REFUSED}{first}", rest)


def _why_rejected(task: Task, run: AgentRun) -> str:
    trouble = run.outcome.detail if run.outcome and not run.finished else ""
    result = run.result.removeprefix(_REFUSED).removeprefix(f"{task.id} is not done: ")
    first, newline, more = result.partition("\n")
    parts = (f"It failed {plural(task.attempts, 'attempt')}.", first, trouble)
    return " ".join(filter(None, parts)) + newline + more
