"""Auditing a mission: what each criterion rests on, the gaps, and completing it without any."""

from collections.abc import Callable, Iterator

import msgspec
from msgspec import Struct

from waypost.checks import receipts, trust
from waypost.checks.batch import Check
from waypost.checks.fingerprint import Tree
from waypost.checks.protected import ProtectedFiles
from waypost.checks.receipts import Proof
from waypost.checks.run import earlier_pass, extend_receipt
from waypost.memory import evidence, invalidation
from waypost.memory.artifacts import Freshness
from waypost.plan import blind_review, final_review, leases, missions, progress, reminders
from waypost.plan.verify import Finding, mission_checks, verify
from waypost.records.base import SUSPECT, WORKSPACE, Record
from waypost.records.memory import Artifact
from waypost.records.plan import Criterion, Mission, Task
from waypost.records.proof import Verdict, Verification
from waypost.records.runs import Receipt
from waypost.store.workspace import Workspace
from waypost.util.errors import WaypostError
from waypost.util.text import line, listing, plural

IN_DOUBT = ("review_needed", "review_rejected")
"""The gaps that a final review's pass closes."""

_GAPS_SHOWN = 200

_WEAKEST_FIRST: tuple[Proof, ...] = ("failing", "stale", "unverified", "reviewed", "verified")
_MANY_TASKS = 200
"""Past this, one unfinished task settles the matter and the others are not read."""


class Gap(Struct):
    code: str
    id: str
    message: str


class Incomplete(WaypostError):
    def __init__(self, mission: Mission, found: list[Gap], can_waive: bool) -> None:
        heading = f"Mission {mission.id} is not complete: {plural(len(found), 'gap')}."
        details = {"id": mission.id, "kind": mission.KIND, "status": mission.status}
        # `next` knows only of these gaps. For any other it would send the reader back here.
        if any(gap.code in ("task_unfinished", "suspect", "no_proof") for gap in found):
            hint = "See what to do first: waypost next"
        elif all(gap.code in IN_DOUBT for gap in found):
            hint = f"A person or a fresh agent decides: {final_review.command_for(mission)}"
        else:
            hint = "Close each gap, then run again: waypost mission complete"
        if can_waive:
            hint += f"\n{final_review.waiver_advice(mission)}"
        super().__init__(
            "mission_incomplete",
            "\n".join([heading, *gap_rows(found)]),
            hint,
            {**details, "gaps": msgspec.to_builtins(found)},
        )
        self.gaps = found


def gap_rows(found: list[Gap]) -> list[str]:
    hidden = len(found) - _GAPS_SHOWN
    shown = [f"- {gap.message}" for gap in found[:_GAPS_SHOWN]]
    return shown + ([f"- and {hidden:,} more, which --json lists"] if hidden > 0 else [])


def examine(ws: Workspace, mission: Mission) -> list[Gap]:
    """The gaps as they are now. What is on record for these files is not run again."""
    return _find_gaps(ws, ws.reread(mission), *_run_checks(ws, mission, fresh=False))


def complete(
    ws: Workspace, mission: Mission, fresh: bool = True, confirm: Callable[[], None] = lambda: None
) -> Mission:
    """Complete the mission, or raise ``Incomplete``. With ``fresh``, every check is run again.

    ``confirm`` is called after the checks, and may raise.
    """
    if mission.status == "completed":
        return mission
    findings, tree, final = _run_checks(ws, mission, fresh)
    confirm()
    with ws.transaction():
        mission = ws.reread(mission)
        found = _find_gaps(ws, mission, findings, tree, final)
        if found and (not missions.allows_partial(ws, mission) or ws.store.damage()):
            raise Incomplete(mission, found, bool(final_review.standing_refusals(ws, mission)))
        mission.status, mission.completed_at = "completed", ws.timestamp()
        mission.commit = tree.commit
        mission.shortfalls = [gap.message for gap in found[:_GAPS_SHOWN]]
        ws.store.save(mission, "completed")
    reminders.catch_up(ws)
    return mission


def is_ready_to_verify(ws: Workspace, mission: Mission) -> bool:
    """Whether nothing is known that would make the final verification a waste of time."""
    if (
        mission.status == "completed"
        or progress.unfinished(ws, mission)
        or progress.landing(ws, mission)
    ):
        return False
    guards = [task.guards for task in ws.store.linked(Task, "task:guarded", mission.key)]
    return not ProtectedFiles(ws).violations(mission.guards, *guards) and not _failing(ws, mission)


def _failing(ws: Workspace, mission: Mission) -> list[Check]:
    """Those that have failed on the files as they are."""
    tree = Tree(ws.paths)
    wanted = (check for check in mission_checks(ws, mission) if check.command)
    last = (
        (check, receipts.on_content(ws, check.command, tree.fingerprint(check.paths)))
        for check in wanted
    )
    return [check for check, receipt in last if receipt and not receipt.passed]


def _run_checks(
    ws: Workspace, mission: Mission, fresh: bool
) -> tuple[list[Finding], Tree, Verification | None]:
    leases.sweep(ws, mission)
    wanted, final = mission_checks(ws, mission), None
    findings = [] if is_ready_to_verify(ws, mission) else verify(ws, mission, wanted, fresh)
    if is_ready_to_verify(ws, mission):
        final = _verify_finally(ws, mission, wanted, fresh)
    if final or all(finding.holds for finding in findings):
        # One check may have changed files that an earlier one had passed on.
        findings = verify(ws, mission, wanted, fresh=False)
    tree = Tree(ws.paths)
    _ = tree.files  # ask git now, so that the lock is not held meanwhile
    return findings, tree, final


def _verify_finally(
    ws: Workspace, mission: Mission, wanted: list[Check], fresh: bool
) -> Verification:
    """A pass in the clean checkout stands for the files in view. A failure is tried on those."""
    from waypost.plan.verification import verify_finally

    for check in wanted:
        trust.require_check(ws, check.command, mission.key)
    final, tree = verify_finally(ws, mission, again=fresh), Tree(ws.paths)
    runs = {
        receipt.command: receipt
        for receipt in (ws.store.get(Receipt, key) for key in final.receipts)
    }
    for check in wanted if final.fingerprint == tree.fingerprint() else ():
        if (
            (receipt := runs.get(check.command))
            and receipt.passed
            and not earlier_pass(ws, check, tree)
        ):
            extend_receipt(ws, receipt, check, tree)
    failed = [check for check in wanted if check.command in runs and not runs[check.command].passed]
    if failed and not all(finding.holds for finding in verify(ws, mission, failed, fresh=True)):
        with ws.transaction():  # its cause is not the clean checkout, and may pass
            final.terms = ""
            ws.store.save(final, "withdrawn")
    return final


def _find_gaps(
    ws: Workspace, mission: Mission, findings: list[Finding], tree: Tree, final: Verification | None
) -> list[Gap]:
    """``findings`` are the checks' results. All else is read from the records and the files."""
    tasks = ws.store.linked(Task, "task", mission.key)
    gaps = [
        *(gap for finding in findings for gap in _of_check(finding)),
        *(gap for task in tasks for gap in _of_task(ws, task)),
        *_of_evidence(ws, mission),
        *_of_mission(ws, mission, tree),
    ]
    if (
        not gaps
        and not any(task.acceptance for task in tasks)
        and not any(c.check for c in mission.criteria)
    ):
        message = "Nothing shows that the goal was met: no task is accepted, and it has no check"
        return [Gap("no_proof", mission.id, message)]
    failing = {finding.check.command for finding in findings if not finding.holds}
    gaps += _of_verification(ws, mission, final, failing) if final else []
    if (
        not gaps
        and mission.status != "completed"
        and (not final or final.fingerprint != tree.fingerprint())
    ):
        return [Gap("check_stale", mission.id, "The files changed while they were being verified")]
    return gaps or list(_unproven(ws, mission, tree))


def _of_verification(
    ws: Workspace, mission: Mission, final: Verification, failing: set[str]
) -> Iterator[Gap]:
    for refusal in final.refusals:
        if refusal.check not in failing:  # which is a gap already
            yield Gap(refusal.code, mission.id, f"Refused: {refusal.describe()}.")
    for doubt in () if final.refusals else final_review.open_doubts(ws, mission, final):
        code = doubt.code if doubt.code in IN_DOUBT else "review_needed"
        yield Gap(code, mission.id, f"In doubt: {doubt.describe()}.")


def _of_check(finding: Finding) -> Iterator[Gap]:
    subject, receipt = finding.check.subject, finding.receipt
    name = subject.id if isinstance(subject, Task) else "The mission"
    if finding.violations:
        message = f"{name}: protected files differ: {listing(finding.violations)}"
        yield Gap("protected_changed", subject.id, message)
    elif receipt and not receipt.passed:
        code = "check_failed" if isinstance(subject, Task) else "criterion_unmet"
        message = (
            f"{name}: `{line(receipt.command)}` {receipt.verdict()} (waypost show {receipt.id})"
        )
        yield Gap(code, subject.id, message)
    elif not finding.holds:
        yield Gap("check_unstable", subject.id, f"{name}: {finding.trouble or 'no result'}")


def _of_task(ws: Workspace, task: Task) -> Iterator[Gap]:
    if not (task.settled or task.is_spare):
        state: str = "blocked" if task.blocked else task.status
        if state == "rejected":
            state += ", and not yet replaced or dropped"
        if state == "accepted":
            step = "committed" if task.uncommitted else "merged"
            state = f"done, but not {step} yet (waypost loop does that)"
        yield Gap("task_unfinished", task.id, f"{task.id} is {state}: {line(task.title)}")
    if not task.acceptance:
        return
    if task.acceptance.version != task.terms().version():
        yield Gap("terms_changed", task.id, f"{task.id} was accepted under other terms than it has")
    if task.submission and (changed := evidence.altered(ws.root, task.submission.evidence)):
        message = f"{task.id}: its evidence has changed or is gone: {listing(changed)}"
        yield Gap(
            "evidence_changed",
            task.id,
            f"{message}. Restore it, or reopen the task and submit it again",
        )


def _of_evidence(ws: Workspace, mission: Mission) -> Iterator[Gap]:
    for record in ws.store.linked(Record, SUSPECT, mission.key):
        is_result = isinstance(record, Task) and record.acceptance
        if is_result or record.KIND in ("claim", "artifact"):
            why = invalidation.why_suspect(ws, record)
            message = (
                f"{record.id} is suspect, as {why}. Redo it, or: waypost note confirm {record.id}"
            )
            yield Gap("suspect", record.id, message)
    freshness = Freshness(ws)
    for artifact in ws.store.linked(Artifact, "artifact:standing", mission.key):
        task = ws.store.lookup(artifact.task)
        if isinstance(task, Task) and task.acceptance and (why := freshness.why_stale(artifact)):
            message = f"{artifact.id}, which {task.id} published, is stale: {why}"
            fix = f"Make it anew, then: waypost artifact add --id {artifact.id}"
            yield Gap("evidence_changed", artifact.id, f"{message}. {fix}")


def _of_mission(ws: Workspace, mission: Mission, tree: Tree) -> Iterator[Gap]:
    if damage := ws.store.damage():
        yield Gap("journal_damaged", mission.id, damage)
    for number, covered in enumerate(coverage_of(ws, mission, tree), 1):
        if not covered.met and not covered.criterion.check:
            label = line(covered.criterion.text)
            message = f"Criterion {number} ({label}) has no evidence: {covered.basis}"
            fix = f". Name the task that meets it: waypost task edit ID --covers {number}"
            yield Gap("criterion_unmet", mission.id, message + (fix if not covered.records else ""))
    for scope in (mission.key, WORKSPACE):
        for friction in ws.store.linked(Record, "friction:blocking", scope):
            message = f"The friction {friction.id} blocks a release: {line(friction.headline())}"
            yield Gap(
                "friction_blocking", friction.id, f"{message}. See: waypost friction settle --help"
            )
    for code, message in blind_review.objections(ws, mission):
        yield Gap(code, mission.id, message)


def _unproven(ws: Workspace, mission: Mission, tree: Tree) -> Iterator[Gap]:
    """Whatever was added or went stale while the checks ran."""
    for check in mission_checks(ws, mission):
        if check.command and receipts.proof_of(ws, tree, check.command, check.paths) != "verified":
            message = f"`{line(check.command)}` has not passed on these files"
            yield Gap("check_stale", check.subject.id, message)


class Coverage(Struct):
    criterion: Criterion
    proof: Proof
    met: bool
    basis: str
    """In words: what it rests on, or what it lacks."""
    records: list[str] = []
    """The ids of its evidence."""


def coverage_of(ws: Workspace, mission: Mission, tree: Tree) -> list[Coverage]:
    return [_cover(ws, mission, tree, criterion) for criterion in mission.criteria]


def _cover(ws: Workspace, mission: Mission, tree: Tree, criterion: Criterion) -> Coverage:
    if criterion.check:
        proof = receipts.proof_of(ws, tree, criterion.check)
        last = receipts.last_for(ws, tree, criterion.check, mission.key)
        return Coverage(
            criterion, proof, proof == "verified", "its own check", [last.id] if last else []
        )
    target = f"{mission.key} {criterion.key}"
    if ws.store.count("covers", target) > _MANY_TASKS and (
        left := ws.store.count("covers:unfinished", target)
    ):
        ids = [task.id for task in ws.store.linked(Task, "covers:unfinished", target, 8)]
        basis = f"{listing(ids, total=left)} is unfinished"
        return Coverage(criterion, "unverified", False, basis, ids)
    named = [task for task in ws.store.linked(Task, "covers", target) if not task.is_spare]
    if tasks := [task for task in named if task.status != "dropped" and not task.replaced_by]:
        return _by_tasks(ws, mission, tree, criterion, tasks)
    review, outdated = blind_review.current(ws, mission)
    if review and review.status == "accept" and not outdated:
        return Coverage(criterion, "reviewed", True, f"the blind review {review.id}", [review.id])
    if verdict := _final_pass(ws, mission, tree):
        return Coverage(criterion, "reviewed", True, f"the final review {verdict.id}", [verdict.id])
    if _plan_stands_for(ws, mission, criterion):
        return Coverage(criterion, "unverified", True, "the plan as a whole; no task names it")
    lack = f"{listing([task.id for task in named])} was dropped" if named else "no task covers it"
    return Coverage(criterion, "unverified", False, lack)


def _by_tasks(
    ws: Workspace, mission: Mission, tree: Tree, criterion: Criterion, tasks: list[Task]
) -> Coverage:
    ids = [task.id for task in tasks]
    if unfinished := [
        task.id for task in tasks if not task.acceptance or ws.store.suspect_causes(task)
    ]:
        return Coverage(
            criterion, "unverified", False, f"{listing(unfinished)} is unfinished or suspect", ids
        )
    proofs = [progress.proof_of(ws, tree, task) or "unverified" for task in tasks]
    proof = min(proofs, key=_WEAKEST_FIRST.index)
    # Someone's word is evidence only where the mission itself asks for no more.
    met = proof in ("verified", "reviewed") or (proof == "unverified" and mission.scrutiny == "low")
    basis = f"{listing(ids)} ({proof})"
    if proof == "verified":  # a command says nothing of whether the words hold
        verdict = _final_pass(ws, mission, tree)
        is_read = verdict or all(task.acceptance and task.acceptance.reviewer for task in tasks)
        proof = "reviewed" if is_read else "unverified"
        reader = (
            f"the final review {verdict.id}"
            if verdict
            else "their review"
            if is_read
            else "no reader's word"
        )
        basis = f"the passing checks of {listing(ids)}, and {reader}"
    return Coverage(criterion, proof, met, basis, ids)


def _final_pass(ws: Workspace, mission: Mission, tree: Tree) -> Verdict | None:
    verdict = final_review.pass_of(ws, mission, final_review.latest_verification(ws, mission))
    is_current = verdict and (mission.outcome or verdict.fingerprint == tree.fingerprint())
    return verdict if is_current else None


def _plan_stands_for(ws: Workspace, mission: Mission, criterion: Criterion) -> bool:
    """A plan that names no criterion stands for those it was made for, if nothing was dropped."""
    store, key = ws.store, mission.key
    if store.count("task:covering", key) or store.count("task:abandoned", key):
        return False
    latest = store.last(Task, "task", key)
    done = store.count("task:accepted", key) and not progress.unfinished(ws, mission)
    return bool(done and latest and latest.clock > criterion.since)
