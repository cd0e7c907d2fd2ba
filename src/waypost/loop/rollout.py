"""A model as the loop's judge: the best of several attempts, and advice on a failing task."""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

from msgspec.structs import replace

from waypost.checks.run import Unstable
from waypost.checks.server import SetupFailed
from waypost.hosts import Outcome
from waypost.hosts.meter import Spent
from waypost.judge import criteria, prompts
from waypost.judge.client import JudgeFailed
from waypost.judge.grader import (
    Verifier,
    best_first,
    grades_of,
    is_stalled,
    note_progress,
    note_ranking,
)
from waypost.loop.agent_run import AgentRun, start_run
from waypost.loop.job import Job, latest_rollout
from waypost.loop.prompts import (
    ATTEMPT,
    CHANGE_COURSE,
    RESUMED_ATTEMPT,
    briefed,
    for_reminders,
    for_worker,
)
from waypost.loop.workdir import TaskWorktree, Workdir
from waypost.plan import acceptance, leases, reminders, steering
from waypost.records.plan import Task
from waypost.records.runs import Entry, Judgement, Receipt, Reported, Run
from waypost.repo.repository import resolve
from waypost.store.workspace import Workspace
from waypost.util import git
from waypost.util.text import line, listing, plural

_FAILED_RUNS_TO_TRACK = 2
_FAILURES_BORNE = 3
_DIFF_OPTIONS = ("--no-color", "--no-ext-diff", "--no-textconv")


def best_of(
    count: int, task: Task, workdir: TaskWorktree, run: AgentRun
) -> tuple[Outcome | None, list[str]]:
    """Leave the best attempt in ``workdir``, as if one worker had made it. ``run`` holds the task.

    Returns that worker's outcome and evidence; no outcome if the rollout has to go on later.
    """
    ws = run.ws
    run.result = "It held the task for a rollout."
    run.outcome = Outcome("finished", "")  # with no agent, it has none that could fail
    task = ws.reread(task)
    record = _make_attempts(task, workdir, ws, _on_record(workdir.ws, task, count))
    # A person may have dropped or blocked the task meanwhile.
    if not all(entry.run for entry in record.entries) or not leases.is_mine(ws, ws.reread(task)):
        return None, []
    if not record.summary:  # on record first, since the merge changes what a diff shows
        _choose(workdir.job, ws, task, record)
        with ws.transaction():
            record = ws.store.save(record, "ranked")
    run.counts, run.spent = True, Spent(record.cost, record.tokens_in, record.tokens_out)
    winner = _keep_winner(task, workdir, ws, record)
    run.report(record.summary)
    if not winner:
        return Outcome("crashed", ""), []
    run.outcome.summary = winner.summary
    named = (os.path.join(ws.root, path) for path in (winner.reported or Reported()).artifacts)
    return run.outcome, list(filter(os.path.isfile, named))


def _on_record(ws: Workspace, task: Task, count: int) -> Judgement:
    """The rollout that was interrupted, or else a new one."""
    with ws.transaction():
        record = latest_rollout(ws, task)
        if not record or record.status != "running":
            record = Judgement(mode="rollout", status="running", task=task.key)
            record.mission, record.text = task.mission, prompts.task_question(task)
            record = ws.store.add(record, "begun")
            refs = (f"refs/waypost/attempts/{record.id}-{n + 1}" for n in range(count))
            record.entries = [Entry(name=ref) for ref in refs]
            record = ws.store.save(record, "begun")
    for number, entry in enumerate(record.entries):
        if not resolve(ws.root, entry.name):  # not begun yet, or made on another machine
            record = _note_entry(ws, record, number, Entry(name=entry.name))
            git.set_ref(ws.paths.top, entry.name, git.head(ws.root))
    return record


def _note_entry(ws: Workspace, record: Judgement, number: int, entry: Entry) -> Judgement:
    with ws.transaction():
        record = ws.reread(record)
        record.entries = [*record.entries[:number], entry, *record.entries[number + 1 :]]
        return ws.store.save(record, "attempted")


def _make_attempts(task: Task, holder: TaskWorktree, ws: Workspace, record: Judgement) -> Judgement:
    job = holder.job
    left = [number for number, entry in enumerate(record.entries) if not entry.run]
    if not left:
        return record
    ws.say(f"Rollout {record.id} of {task.id}: {plural(len(left), 'attempt')} to make.")
    due = reminders.fired(ws, job.mission, task.key)
    assignment = for_worker(ws, task) + ATTEMPT + for_reminders(ws, due)
    # One briefing for all. An attempt's own would tell of the others.
    assignment = briefed(ws, job.mission, f"{assignment}\n", task)
    with ThreadPoolExecutor(job.options.attempts_at_once) as pool:
        list(pool.map(partial(_make_attempt, task, holder, record, assignment), left))
    ws.store.refresh()
    record = ws.reread(record)
    if any(record.entries[number].run for number in left):
        reminders.mark_delivered(ws, due)
    return record


def _make_attempt(
    task: Task, holder: TaskWorktree, record: Judgement, assignment: str, number: int
) -> None:
    """A fresh worker in a worktree of its own. If it never gets going, the entry stays open."""
    job, entry = holder.job, record.entries[number]
    job.stop_if_halted()
    job.require_room()
    with TaskWorktree(job, holder.main, replace(task, unmerged=entry.name)) as workdir:
        ws = workdir.ws
        if steering.work_state(ws, task.mission) != "running" or not ws.reread(task).lease:
            return
        workdir.copy_inputs(task)
        if _changes(holder.ws, entry):
            assignment += RESUMED_ATTEMPT
        workdir.setup.prepare()
        with start_run(workdir, "worker", task) as run:
            label = f" (attempt {number + 1} of {len(record.entries)})"
            run.launch(assignment, label=label, briefed=False)
            workdir.setup.clear()
            workdir.worktree.save()
            if not run.counts:
                return
            receipt, fault = _examine(task, workdir, run)
            run.report(
                f"The attempt is out: {fault}." if fault else "The attempt goes on to the judge."
            )
        workdir.setup.clear()
        _note_entry(
            ws, record, number, replace(entry, run=run.record.id, reason=fault, receipt=receipt)
        )
        job.worktrees.release(entry.name)


def _examine(task: Task, workdir: Workdir, run: AgentRun) -> tuple[str, str]:
    """The key of its receipt, and why it is out, if it is."""
    try:
        if task.check:
            workdir.setup.prepare()
        checked = acceptance.run_task_check(run.ws, task)
        receipt, violations = checked.receipt, checked.violations
    except (SetupFailed, Unstable) as error:
        return "", f"it could not be checked ({line(error.message, 300)})"
    if violations:
        return "", f"it changed protected files: {listing(violations)}"
    if not receipt:
        return "", "" if run.finished else "its agent did not finish"
    return receipt.key, "" if not checked.refusal else f"the check {receipt.verdict()}"


def _choose(job: Job, ws: Workspace, task: Task, record: Judgement) -> None:
    left = [entry for entry in record.entries if not entry.reason]
    if not left:
        record.summary = f"All {len(record.entries)} attempts are out."
        return
    winner = left[0]
    if len(left) == 1:
        record.summary = "Only one attempt was left, so the judge was not asked."
    else:
        try:
            winner = _rank(job, ws, task, record, left)
        except JudgeFailed as failure:
            if job.options.only_task:  # the ranking is what the person asked for
                failure.hint += " The attempts are kept, and the same command goes on to rank them."
                raise
            record.summary = f"The attempts were not ranked. {line(failure.message, 400)}"
    record.kept = winner.name
    record.summary += f" Kept: attempt {record.entries.index(winner) + 1}."


def _rank(job: Job, ws: Workspace, task: Task, record: Judgement, entries: list[Entry]) -> Entry:
    texts = [
        prompts.describe_attempt(
            ws.find(Run, entry.run, task.mission),
            ws.store.get(Receipt, entry.receipt) if entry.receipt else None,
            _changes(ws, entry),
        )
        for entry in entries
    ]
    by = criteria.choose(job.options.criteria, task)
    with _paid_judge(job, ws) as judge:
        scores = judge.rank(prompts.task_question(task), texts, by)
    note_ranking(record, entries, scores, judge)
    ws.say(f"  Used: {judge.usage.describe()}.")
    return entries[best_first(scores)[0]]


def _keep_winner(task: Task, workdir: TaskWorktree, ws: Workspace, record: Judgement) -> Run | None:
    """Merge it, and shelve the others. Returns its run."""
    winner = next((entry for entry in record.entries if entry.name == record.kept), None)
    others = [entry.name for entry in record.entries if entry is not winner and _changes(ws, entry)]
    if winner:
        workdir.worktree.save()
        workdir.worktree.merge(resolve(ws.root, winner.name))
        workdir.worktree.save()
    with ws.transaction():
        record, task = ws.reread(record), ws.reread(task)
        record.status = "advice"
        ws.store.save(record, "advised")
        task.shelved = [*task.shelved, *others]
        ws.store.save(task, "rolled out")
    return ws.find(Run, winner.run, task.mission) if winner else None


def _changes(ws: Workspace, entry: Entry) -> str:
    """What the attempt changed, from where it branched off this worktree's commit."""
    span = f"HEAD...{entry.name}"
    return git.decode(git.run(ws.root, "diff", *_DIFF_OPTIONS, span, "--", ":/", ":!.waypost"))


def advice_on(task: Task, workdir: Workdir) -> str:
    """What a task's next worker is told of the runs before it. A failing judge is passed over."""
    job, ws = workdir.job, workdir.ws
    if task.attempts < _FAILED_RUNS_TO_TRACK or job.counters.judge_failures >= _FAILURES_BORNE:
        return ""
    steps = prompts.task_steps(ws, task)
    known = ws.store.last(Judgement, "judgement:on", task.key)
    if not known or [entry.name for entry in known.entries] != list(steps):
        known = _track(job, ws, task, steps) if steps else None
    return CHANGE_COURSE if known and is_stalled(grades_of(known)) else ""


def _track(job: Job, ws: Workspace, task: Task, steps: dict[str, str]) -> Judgement | None:
    question = prompts.task_question(task)
    try:
        with _paid_judge(job, ws) as judge:
            grades = judge.track(question, list(steps.values()))
    except JudgeFailed as failure:
        job.counters.judge_failures += 1
        ws.say(f"  The judge gave no advice. {line(str(failure), 600)}")
        if job.counters.judge_failures == _FAILURES_BORNE:
            ws.say("  This loop will not ask it about progress again.")
        return None
    job.counters.judge_failures = 0
    judgement = Judgement(mode="track", text=question, mission=task.mission, task=task.key)
    note_progress(judgement, list(steps), grades, judge)
    ws.say(f"  {judgement.summary} Used: {judge.usage.describe()}.")
    with ws.transaction():
        return ws.store.add(judgement, "advised")


@contextmanager
def _paid_judge(job: Job, ws: Workspace) -> Iterator[Verifier]:
    assert job.open_judge
    with job.open_judge(ws) as judge:
        try:
            yield judge
        finally:
            used = judge.usage
            job.budget.spending.add(Spent(used.cost, used.tokens_in, used.tokens_out))
