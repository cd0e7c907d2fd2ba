"""A second actor's verdict on a task."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from waypost.checks.protected import ProtectedFiles
from waypost.checks.run import run_check
from waypost.memory import evidence, runs
from waypost.plan import acceptance, leases, mission_terms, missions, transitions
from waypost.plan.gate import Gate, check_of
from waypost.records.memory import Artifact
from waypost.records.plan import Mission, Task
from waypost.store.workspace import Workspace
from waypost.util.errors import WaypostError
from waypost.util.text import listing


@contextmanager
def with_work_in_view(ws: Workspace, task: Task) -> Iterator[bool]:
    """A parallel worker's is in its own worktree. Yields whether the work is there to be seen."""
    from waypost.repo import worktrees  # slow to load

    is_elsewhere = task.unmerged and not ws.paths.is_workers_tree
    root = worktrees.root_with(ws.paths, task.unmerged) if is_elsewhere else ""
    with ws.rooted_at(root) if root else nullcontext():
        yield bool(root) or not is_elsewhere


def require_reviewable(ws: Workspace, task: Task) -> None:
    """An accepted task can be reviewed too, which is how a later change to protected files is."""
    missions.editable(ws, task.mission)
    if task.status in ("open", "active"):
        hint = f"It is submitted with: waypost task done {task.id}"
        raise WaypostError("wrong_status", f"{task.id} is {task.status}, not submitted.", hint)
    leases.require_status(task, "needs_review", "accepted")


def _require_independent(ws: Workspace, task: Task) -> None:
    require_reviewable(ws, task)
    run = runs.launched(ws)
    if ws.actor in task.workers or (run and run.actor in task.workers):
        raise WaypostError(
            "own_work",
            f"{ws.actor} worked on {task.id}, and so cannot review it.",
            f"Have a fresh agent do it (--agent NAME, or --agent-cmd CMD), or someone else: "
            f"waypost --as NAME task review {task.id} --pass",
        )
    made = ws.store.linked(Artifact, "artifact:standing", task.key)
    if any(
        artifact.created_by == ws.actor and artifact.path in _evidence(task) for artifact in made
    ):
        message = f"{ws.actor} published evidence of {task.id}, and so cannot review it."
        raise WaypostError("own_work", message, "Have someone else review it.")
    if run and run.task != task.key:
        hint = f"Review only your own task: {ws.id_of(run.task)}"
        raise WaypostError("not_your_role", f"This run was not started to review {task.id}.", hint)


def _evidence(task: Task) -> dict[str, str]:
    return task.submission.evidence if task.submission else {}


def reject(ws: Workspace, task: Task, gap: str) -> Task:
    with ws.transaction():
        task = ws.reread(task)
        _require_independent(ws, task)
        transitions.reject(ws, task, transitions.require_reason(gap, "--reject"))
        return ws.store.save(task, "rejected")


def approve(ws: Workspace, task: Task, summary: str) -> Task:
    """A review adds to the check and never replaces it: the check must pass now."""
    _require_independent(ws, task)
    _require_evidence_unchanged(ws, task)
    submitted = _evidence(task)
    acceptance.require_evidence(task, submitted)
    if fault := acceptance.card_fault(ws, task, submitted):
        raise acceptance.card_refusal(task, fault, f"The worker must: {acceptance.CARD_ADVICE}")
    _guards_to_renew(ws, task)  # refuse now, or the check's pass on those files could be reused
    _require_violations_shown(ws, task)
    receipt = run_check(ws, check_of(task)) if task.check else None
    if receipt and not receipt.passed and not Gate(ws, task).excuses(receipt):
        raise acceptance.failure(task, receipt, _rejection(task))
    _require_evidence_unchanged(ws, task)  # the check may have written it anew
    with ws.transaction():
        seen, task = task, ws.reread(task)
        _require_independent(ws, task)
        if (task.terms(), task.submission) != (seen.terms(), seen.submission):
            hint = f"Look at it again: waypost show {task.id}"
            raise WaypostError("task_changed", f"{task.id} changed during the review.", hint)
        mission = ws.store.get(Mission, task.mission)
        mission_terms.renew_guards(ws, mission, _guards_to_renew(ws, task))
        task = ws.reread(task)
        task.pinned = task.terms()
        transitions.give_verdict(ws, task, True, summary)
        return acceptance.accept(ws, task, ws.actor, summary)


def _rejection(task: Task) -> str:
    return f'Reject it: waypost task review {task.id} --reject "GAP"'


def _require_evidence_unchanged(ws: Workspace, task: Task) -> None:
    if task.submission and (changed := evidence.altered(ws.root, task.submission.evidence)):
        raise WaypostError(
            "evidence_changed",
            f"The evidence of {task.id} changed after it was submitted: {listing(changed)}.",
            f"Have it submitted again with --evidence. Or: {_rejection(task)}",
        )


def _require_violations_shown(ws: Workspace, task: Task) -> None:
    """A pass approves the protected files, so one that changed since submission is named first."""
    if task.status != "needs_review" or not task.submission:
        return
    violations = ProtectedFiles(ws, task).violations(
        task.guards, ws.store.get(Mission, task.mission).guards
    )
    reason = acceptance.violation_reason(violations)
    if not violations or reason in task.submission.doubts:
        return
    with ws.transaction():
        task = ws.reread(task)
        if task.submission:
            task.submission.doubts = [*task.submission.doubts, reason]
            ws.store.save(task, "doubted")
    hint = f"Look at them. To approve them too, run again: waypost task review {task.id} --pass"
    raise WaypostError("task_changed", f"Since {task.id} was submitted, {reason}.", hint)


def _require_no_stake(ws: Workspace, mission: Mission, snapshot: str) -> None:
    """Or a worker could approve its own change by reviewing another task."""
    of_mission = snapshot in mission.guards.values()
    rel, target = ("task", mission.key) if of_mission else ("guarded-by", snapshot)
    for other in ws.store.each(Task, rel, target):
        if ws.actor in other.workers and not other.settled:
            raise WaypostError(
                "own_work",
                f"Protected files differ, and {ws.actor} works on {other.id}, which they guard.",
                "Restore them, or have someone else review.",
            )


def _guards_to_renew(ws: Workspace, task: Task) -> dict[str, str]:
    """The pattern of each snapshot that no longer matches, if this actor may approve that."""
    protected = ProtectedFiles(ws, task)
    mission = ws.store.get(Mission, task.mission)
    guards = (*task.guards.items(), *mission.guards.items())
    violated = {key: pattern for pattern, key in guards if protected.violations({pattern: key})}
    for key in violated:
        _require_no_stake(ws, mission, key)
    return violated
