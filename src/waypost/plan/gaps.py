"""Everything that stands between a mission and its completion."""

from collections.abc import Iterator

from msgspec import Struct

from waypost.base.text import line, listing
from waypost.memory import corrections
from waypost.memory.artifacts import Freshness
from waypost.plan import blind_review, coverage, verification
from waypost.plan.verification import Finding
from waypost.proof import evidence, receipts
from waypost.proof.tree import Tree
from waypost.records.artifact import Artifact
from waypost.records.mission import Mission
from waypost.records.record import SUSPECT, WORKSPACE, Record
from waypost.records.task import Task
from waypost.store.workspace import Workspace


class Gap(Struct):
    code: str
    id: str
    message: str


def find(ws: Workspace, mission: Mission, findings: list[Finding], tree: Tree) -> list[Gap]:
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
    return gaps or list(_unproven(ws, mission, tree))


def _of_check(finding: Finding) -> Iterator[Gap]:
    subject, receipt = finding.check.subject, finding.receipt
    name = subject.id if isinstance(subject, Task) else "The mission"
    if finding.breaches:
        message = f"{name}: protected files differ: {listing(finding.breaches)}"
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
    if not task.settled:
        state: str = "blocked" if task.blocked else task.status
        state += ", and not yet replaced or dropped" * (state == "rejected")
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
            why = corrections.why_suspect(ws, record)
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
    for number, covered in enumerate(coverage.of(ws, mission, tree), 1):
        if not covered.met and not covered.criterion.check:
            label = line(covered.criterion.text)
            message = f"Criterion {number} ({label}) has no evidence: {covered.basis}"
            fix = f". Name the task that meets it: waypost task edit ID --covers {number}"
            yield Gap("criterion_unmet", mission.id, message + fix * (not covered.records))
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
    for check in verification.everything(ws, mission):
        if check.command and receipts.proof_of(ws, tree, check.command, check.paths) != "verified":
            message = f"`{line(check.command)}` has not passed on these files"
            yield Gap("check_stale", check.subject.id, message)
