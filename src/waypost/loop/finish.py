"""The end of a job: its verification, review and audit, and what is done about their gaps."""

import tempfile
from contextlib import ExitStack

from waypost.briefing import final_package, live
from waypost.checks import receipts
from waypost.checks.checkout import clean_checkout
from waypost.checks.fingerprint import Tree
from waypost.checks.rules import OLD_FAILURES
from waypost.checks.server import SetupFailed
from waypost.loop import committable, planner, prompts
from waypost.loop.agent_run import AgentRun, start_run
from waypost.loop.job import TRIES, Job
from waypost.loop.limits import Stop
from waypost.loop.request import add_requested
from waypost.loop.steps import Finish
from waypost.loop.task import review
from waypost.loop.workdir import InPlace
from waypost.memory import invalidation
from waypost.plan import (
    audit,
    blind_review,
    final_review,
    missions,
    progress,
    steering,
    tasks,
    transitions,
    verification,
)
from waypost.plan.verify import announce_regression, mission_checks, verify
from waypost.records.base import SUSPECT, Objection, Record
from waypost.records.plan import Mission, Task
from waypost.records.proof import Verification
from waypost.store import sync
from waypost.store.workspace import Workspace
from waypost.util.git import GitError
from waypost.util.text import line
from waypost.wiki import edit

_IF_LOCAL = "Commit what belongs on the branch, and run the loop again."
_REFUSED = (
    "Every task is done, but the work as a whole is refused. Remove the cause, without weakening "
    "a test or a check. If it is no part of this job, block this task and say why."
)
_NO_VERDICT = "No final reviewer gave a verdict, which takes the command that its prompt names."
_MOST_OVERTAKEN = 5
_MOST_REPAIRS = 6
_FEW_SUSPECTS = 5
_MOST_FINAL_REVIEWS = 8
_NEVER_STILL = (
    f"The branch moved during {_MOST_OVERTAKEN} audits. See that no check commits, and that "
    "nobody pushes while the checks run."
)


class _RemoteMoved(Exception):
    """What was checked is no longer the remote's tip."""


def finish(here: InPlace, step: Finish) -> None:
    """Raises the ``Stop`` that ends the loop, unless there is more to do."""
    ws = here.ws
    if step.how == "over":
        stop_if_over(here)
    elif step.how == "audit":
        try:
            if not (_take_up_steering(here) or _reopen_suspect(here.job)):
                _complete(here, on_tip=True, reviewed=True)
        except audit.Incomplete as refusal:
            _close_gaps(here, refusal)
    else:  # no agent is launched any more, and the policy says whether gaps may remain
        try:
            _complete(here, on_tip=not here.unfinished(), reviewed=False)
        except (audit.Incomplete, SetupFailed) as failure:
            if isinstance(failure, SetupFailed):  # which would otherwise go to a planner
                ws.say(failure.message)
            spent = missions.budget_spent(ws, here.job.mission)
            more = "To give it more: waypost mission amend --max-rounds N --max-hours H"
            raise Stop("budget_spent", f"{spent} {more}") from None


def _take_up_steering(here: InPlace) -> bool:
    """What a person said too late for any worker becomes a task. Returns whether there was any."""
    ws = here.ws
    live.read_in(ws)
    with ws.transaction():
        mission = ws.reread(here.job.mission)
        late = [record for record in steering.requests(ws, mission) if not record.outside]
        if late:
            task = add_requested(ws, mission, [record.text for record in late], "steering")
            for record in late:
                record.delivered = True
                ws.store.save(record, "delivered")
    if late:
        ws.say(
            f"No worker could act on what you said, so it is now task {task.id}: {line(task.title)}"
        )
    return bool(late)


def _reopen_suspect(job: Job) -> bool:
    """Have a few tasks done again after a correction. Many are worth a planner's look first."""
    ws, reopened = job.ws, job.counters.reopened_as_suspect
    suspects = ws.store.linked(Record, SUSPECT, job.mission.key)
    done = [task for task in suspects if isinstance(task, Task) and task.acceptance]
    if len(done) > _FEW_SUSPECTS or any(task.one_way or task.key in reopened for task in done):
        return False
    for task in done:
        because = f"It was done, but {invalidation.why_suspect(ws, task)}."
        reopened.add(transitions.reopen(ws, task, because).key)
        ws.say(f"{task.id} goes back to a worker. {because}")
    return bool(done)


def stop_if_over(here: InPlace, just_proven: bool = False) -> None:
    mission = here.ws.reread(here.job.mission)
    if mission.outcome == "partial":
        raise Stop("budget_spent", "The mission is closed as PARTIAL.")
    if mission.outcome:
        if not just_proven:
            here.job.sync()
            _require_it_holds(here, mission)
        raise Stop("completed", "")
    if mission.status == "parked":
        fix = f"To take it up again: waypost mission switch {mission.id}"
        raise Stop("waiting", f"The mission is parked. {fix}")


def _complete(here: InPlace, on_tip: bool, reviewed: bool) -> None:
    """Without ``on_tip`` half-done work is in the checkout, which thus cannot follow the remote."""
    job, ws = here.job, here.ws
    mission = ws.reread(job.mission)
    if on_tip:
        _require_committed(here, mission)
    if (
        ws.paths.top
        and audit.is_ready_to_verify(ws, mission)
        and not verification.current(ws, mission, Tree(ws.paths))
    ):
        ws.say("Verifying the work in a clean checkout.")
        here.setup.clear()  # which may hold a port
        verification.verify_finally(ws, mission)
    here.setup.prepare()

    def confirm() -> None:
        here.require_on_branch()
        if on_tip and job.remote and not job.remote.is_in_step():
            raise _RemoteMoved

    try:
        if reviewed and (not _is_reviewed(here, mission) or _take_up_steering(here)):
            return
        edit.record_lessons(ws, audit.complete(ws, mission, fresh=False, confirm=confirm))
    except _RemoteMoved:
        job.counters.overtaken_audits += 1
        if job.counters.overtaken_audits >= _MOST_OVERTAKEN:
            raise Stop("waiting", _NEVER_STILL) from None
        ws.say("The remote's branch has moved meanwhile.")
    else:
        stop_if_over(here, just_proven=True)


def _is_reviewed(here: InPlace, mission: Mission) -> bool:
    """Whether the final review is out of the way. If it is due, it is held now."""
    job, ws = here.job, here.ws
    gaps = audit.examine(ws, mission)
    if any(gap.code not in audit.IN_DOUBT for gap in gaps):
        raise audit.Incomplete(mission, gaps, can_waive=False)
    found = final_review.latest_verification(ws, mission)
    assert found
    if final_review.pass_of(ws, mission, found) or not (job.options.reviews or gaps):
        return True
    tries = job.counters.final_reviews
    if not job.options.reviews:
        raise _for_a_person(mission, "With --no-review, no reviewer was asked.", gaps)
    if final_review.is_out_of_rounds(ws, mission, found):
        raise _for_a_person(
            mission, f"The work was rejected in {final_review.ROUNDS} final reviews.", gaps
        )
    if tries[found.key] >= TRIES or tries.total() >= _MOST_FINAL_REVIEWS:
        raise _for_a_person(mission, _NO_VERDICT, gaps)
    earlier = final_review.latest(ws, mission)
    run = review_finally(here, found)
    tries[found.key] += run.counts
    return run.finished and not gaps and final_review.latest(ws, mission) == earlier


def review_finally(here: InPlace, found: Verification) -> AgentRun:
    """Where the loop may restore no file, the reviewer gets a checkout that is thrown away."""
    job, ws = here.job, here.ws
    mission, earlier = ws.reread(job.mission), final_review.latest(ws, job.mission)
    job.require_room()
    with ExitStack() as held:
        held.callback(here.setup.clear)
        held.enter_context(job.holding_checkout())
        here.setup.prepare()
        folder = ""
        if found.commit and not job.commits:
            checkout = held.enter_context(clean_checkout(ws, mission, found.commit))
            folder = checkout.ws.root
        with start_run(here, "final-reviewer") as run:
            run.launch(final_package.render(ws, mission, found), folder=folder, briefed=False)
            verdict = final_review.latest(ws, mission)
            if not verdict or verdict == earlier:
                run.report("No verdict was given.")
            elif verdict.rejected:
                run.report("The final review rejects the work.")
                ws.say("\n".join(f"  - {line(text, 300)}" for text in verdict.rejected))
            else:
                run.report("The final review passes the work.")
    return run


def _for_a_person(mission: Mission, cause: str, gaps: list[audit.Gap]) -> Stop:
    read = f"Read it: waypost mission review --mission {mission.id} --package"
    decide = f"Give your verdict: {final_review.command_for(mission)}"
    return Stop("waiting", "\n".join([cause, *audit.gap_rows(gaps), read, decide]))


def waiver_rows(job: Job) -> list[str]:
    refusals = final_review.standing_refusals(job.ws, job.mission)
    rows = [f"- {refusal.describe()}" for refusal in refusals]
    if any(refusal.code == OLD_FAILURES for refusal in refusals):
        rows.append("A test that is no part of this job can also be named with --known-failure.")
    return ["Refused:", *rows, final_review.waiver_advice(job.mission)] if rows else []


def _require_committed(here: InPlace, mission: Mission) -> None:
    """Whose files these are is not known, so no agent is asked to commit them."""
    try:
        committable.require_of_mission(here, mission)
    except committable.NotCommittable as refusal:
        cause = refusal.message.partition("\n")[0]
        raise Stop("waiting", f"Mission {cause} {_IF_LOCAL}") from None


def _require_it_holds(here: InPlace, mission: Mission) -> None:
    """Exit 0 says that the mission is proven on these files, whoever completed it and when."""
    ws = here.ws
    wanted = mission_checks(ws, mission)
    commands = [(check.command, check.paths) for check in wanted if check.command]
    if any(proof != "verified" for proof in receipts.proofs_of(ws, Tree(ws.paths), commands)):
        here.setup.prepare()
    if not all(finding.holds for finding in verify(ws, mission, wanted, fresh=False)):
        fix = "To have that fixed, first run: waypost mission reopen"
        raise Stop("waiting", f"The mission was completed, but no longer holds. {fix}")


def _close_gaps(here: InPlace, refusal: audit.Incomplete) -> None:
    job, ws, gaps = here.job, here.ws, refusal.gaps
    mission = ws.reread(job.mission)
    if progress.unfinished(ws, mission):
        for task in ws.store.linked(Task, "task:regressed", mission.key):
            announce_regression(ws, task)
        job.budget.note_audit(ws.store.count("task:accepted", mission.key))
        return
    gaps = [gap for gap in gaps if gap.code not in audit.IN_DOUBT]  # those come last
    only_blind = all(gap.code.startswith("blind_review") for gap in gaps)
    if only_blind and blind_review.current(ws, mission)[1]:
        _review_blind(here, mission, gaps)
        return
    ws.say(refusal.message)
    if refusals := final_review.standing_refusals(ws, mission):
        _send_back(job, mission, refusals)
        return
    guarded = _task_to_approve(ws, mission, gaps)
    if guarded and job.may_review(guarded):
        review(guarded, here)
    else:
        planner.close_gaps(here, gaps)


def _send_back(job: Job, mission: Mission, refusals: list[Objection]) -> None:
    """To a worker, and so to a person if that has been tried."""
    ws, subjects = job.ws, {subject for refusal in refusals for subject in refusal.subjects}
    tried = [
        task
        for task in ws.store.linked(Task, "task:answering", mission.key)
        if task.answers == "verification"
    ]
    given_up = (task for task in tried if not task.acceptance and task.refusals)
    if len(tried) >= _MOST_REPAIRS or any(
        subjects.issubset(s for refusal in task.refusals for s in refusal.subjects)
        for task in given_up
    ):
        raise Stop("waiting", "\n".join(waiver_rows(job)))
    details = "\n".join([_REFUSED, *(f"- {refusal.describe()}" for refusal in refusals)])
    with ws.transaction():
        title = "Put right what the final verification refused"
        task = tasks.add_for_mission(ws, mission, "verification", title, details, refusals[0].check)
        task.refusals = refusals
        ws.store.save(task, "refused")
    ws.say(f"  That goes back to a worker, as task {task.id}.")


def _task_to_approve(ws: Workspace, mission: Mission, gaps: list[audit.Gap]) -> Task | None:
    """Only a review approves a change to protected files, and a review is of a task."""
    for gap in gaps:
        if gap.code == "protected_changed":
            named = ws.find(Task, gap.id, mission.key) if gap.id != mission.id else None
            return named or ws.store.last(Task, "task:accepted", mission.key)
    return None


def _review_blind(here: InPlace, mission: Mission, gaps: list[audit.Gap]) -> None:
    """The agent starts in a folder that holds only the package."""
    job, ws = here.job, here.ws
    tries, verdicts = job.counters.blind_reviews, len(blind_review.verdicts(ws, mission))
    if tries[verdicts] >= TRIES:
        raise Stop("waiting", f"No blind reviewer gave a verdict. {gaps[-1].message}")
    job.require_room()
    with tempfile.TemporaryDirectory(prefix="waypost-", ignore_cleanup_errors=True) as folder:
        package = blind_review.export_for_loop(ws, mission, folder)
        with start_run(here, "blind-reviewer") as run:
            run.launch(prompts.BLIND_REVIEW, folder=folder, briefed=False)
            package = ws.reread(package)
            run.report(f"{package.headline()}." if package.reviewer else "No verdict.")
    tries[verdicts] += run.counts


def share_records(job: Job, ending: Stop) -> None:
    """Leave the loop's records in the repository, where the project shares its state."""
    ws, repo = job.ws, job.repo
    if not sync.keep_up(ws.store).written or not job.commits or ending.ending == "interrupted":
        return
    only = ("--", ws.paths.shared)
    try:
        repo.require_usable()
        repo.change("add", "--all", *only)
        repo.attended("commit", "--quiet", "--message", "Share the mission's records", *only)
    except GitError as error:
        ws.store.notices.append(f"The new shared file is not committed. {error.message}")
