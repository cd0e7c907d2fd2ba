"""The end of a job: the pinned terms, the audit, and what is done about its gaps."""

import tempfile

from waypost.checks import receipts
from waypost.checks.fingerprint import Tree
from waypost.checks.protected import ProtectedFiles
from waypost.checks.server import SetupFailed
from waypost.loop import committable, planner, prompts
from waypost.loop.agent_run import start_run
from waypost.loop.job import TRIES, Job
from waypost.loop.limits import Stop
from waypost.loop.recheck import announce_regression
from waypost.loop.steps import Finish
from waypost.loop.task import review
from waypost.loop.workdir import InPlace
from waypost.plan import audit, blind_review, missions, progress
from waypost.plan.verify import mission_checks, verify
from waypost.records.plan import Mission, Task
from waypost.store import sync
from waypost.store.workspace import Workspace
from waypost.util.git import GitError
from waypost.wiki import edit

_IF_INTENDED = "If that change is yours, or you agree with it, run the loop again."
_IF_LOCAL = "Commit what belongs on the branch, and run the loop again."
_MOST_OVERTAKEN = 5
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
        ws.say("Running every check again, and auditing the mission.")
        try:
            _complete(here, on_tip=True)
        except audit.Incomplete as refusal:
            _close_gaps(here, refusal)
    else:  # no agent is launched any more, and the policy says whether gaps may remain
        try:
            _complete(here, on_tip=not here.unfinished())
        except (audit.Incomplete, SetupFailed) as failure:
            if isinstance(failure, SetupFailed):  # which would otherwise go to a planner
                ws.say(failure.message)
            spent = missions.budget_spent(ws, here.job.mission)
            more = "To give it more: waypost mission amend --max-rounds N --max-hours H"
            raise Stop("budget_spent", f"{spent} {more}") from None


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


def _complete(here: InPlace, on_tip: bool) -> None:
    """Without ``on_tip`` half-done work is in the checkout, which thus cannot follow the remote."""
    job, ws = here.job, here.ws
    mission = ws.reread(job.mission)
    here.setup.prepare()
    guards = [task.guards for task in ws.store.linked(Task, "task:guarded", mission.key)]
    # A change that no review has passed is the audit's to report, and may yet be undone.
    unreviewed = ProtectedFiles(ws).violations(mission.guards, *guards)
    if not unreviewed and (objection := job.pinned.objection()):
        raise Stop("waiting", f"{objection} {_IF_INTENDED}")

    def confirm() -> None:
        here.require_on_branch()
        if on_tip:
            _require_committed(here, mission)
            if job.remote and not job.remote.is_in_step():
                raise _RemoteMoved

    try:
        edit.record_lessons(ws, audit.complete(ws, mission, confirm))
    except _RemoteMoved:
        job.counters.overtaken_audits += 1
        if job.counters.overtaken_audits >= _MOST_OVERTAKEN:
            raise Stop("waiting", _NEVER_STILL) from None
        ws.say("The remote's branch has moved meanwhile.")
    else:
        stop_if_over(here, just_proven=not unreviewed)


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
    if objection := here.job.pinned.objection():
        missions.reopen(ws, mission)
        raise Stop("waiting", f"{objection} {_IF_INTENDED}")


def _close_gaps(here: InPlace, refusal: audit.Incomplete) -> None:
    job, ws, gaps = here.job, here.ws, refusal.gaps
    mission = ws.reread(job.mission)
    if progress.unfinished(ws, mission):
        for task in ws.store.linked(Task, "task:regressed", mission.key):
            announce_regression(ws, task)
        job.budget.note_audit(ws.store.count("task:accepted", mission.key))
        return
    only_blind = all(gap.code.startswith("blind_review") for gap in gaps)
    if only_blind and blind_review.current(ws, mission)[1]:
        _review_blind(here, mission, gaps)
        return
    ws.say(refusal.message)
    guarded = _task_to_approve(ws, mission, gaps)
    if guarded and job.may_review(guarded):
        review(guarded, here)
    else:
        planner.close_gaps(here, gaps)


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
            run.launch(prompts.BLIND_REVIEW, folder=folder)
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
