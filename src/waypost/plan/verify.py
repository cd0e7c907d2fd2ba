"""Finding out whether what was proven still holds."""

from collections.abc import Iterable

from msgspec import Struct

from waypost.checks import baseline, receipts, trust
from waypost.checks.batch import Batch, Check
from waypost.checks.fingerprint import Tree
from waypost.checks.protected import ProtectedFiles
from waypost.checks.run import Unstable, earlier_pass, extend_receipt, run_check
from waypost.plan import transitions
from waypost.plan.gate import check_of, has_only_old_failures
from waypost.records.base import Record
from waypost.records.memory import Artifact, Claim
from waypost.records.plan import Mission, Task
from waypost.records.runs import Receipt
from waypost.store.workspace import Workspace
from waypost.util.errors import WaypostError
from waypost.util.text import digest_of, line, listing


class Finding(Struct):
    """What became of one check, of a task or of the mission."""

    check: Check
    receipt: Receipt | None = None
    ran: bool = False
    violations: list[str] = []
    """Protected files that differ. The check is not run then, since a pass would mislead."""
    trouble: str = ""
    """Why there is no result."""
    untrusted: bool = False
    stale: str = ""
    """What has changed in an artifact or its sources."""
    reopened: Task | None = None

    @property
    def holds(self) -> bool:
        passed = self.receipt.passed if self.receipt else not self.check.command
        return passed and not self.violations and not self.stale


def mission_checks(ws: Workspace, mission: Mission) -> list[Check]:
    """What a mission rests on: each accepted task's check or protection, and its criteria."""
    accepted = ws.store.linked(Task, "task:accepted", mission.key)
    of_tasks = [check_of(task) for task in accepted if task.check or task.guards]
    commands = mission.checks or ([""] if mission.guards else [])
    return of_tasks + [Check(command, mission) for command in commands]


def verify(
    ws: Workspace, mission: Mission, wanted: Iterable[Check], fresh: bool, partly: bool = False
) -> list[Finding]:
    """Run each command once: all of them if ``fresh``, else those whose pass has gone stale.

    An untrusted command refuses them all, unless ``partly``.
    """
    protected = ProtectedFiles(ws)
    findings = [Finding(check) for check in wanted]
    by_command: dict[str, list[Finding]] = {}
    for finding in findings:
        subject = finding.check.subject
        try:
            trust.require_check(ws, finding.check.command, subject.scope)
        except trust.Untrusted as refusal:
            if not partly:
                raise
            finding.untrusted, finding.trouble = True, f"not run. {refusal.message}"
            continue
        own = subject.guards if isinstance(subject, Task) else {}
        finding.violations = protected.violations(own, mission.guards)
        if finding.check.command and not finding.violations:
            by_command.setdefault(finding.check.command, []).append(finding)
    tree = Tree(ws.paths)
    baseline.take(ws, [Check(command, mission) for command in by_command], tree)
    with Batch(ws) as batch:
        for group in by_command.values():
            if not fresh:
                _reuse(ws, group, tree)
            if due := [finding for finding in group if not finding.receipt]:
                tree = _run(ws, batch, due, tree)
                _act_on(ws, mission, due, tree)
            if reused := [finding for finding in group if not finding.ran]:
                _act_on(ws, mission, reused, tree)
    return findings


def reopen_regressed(ws: Workspace, mission: Mission, tasks: list[Task]) -> None:
    for finding in verify(ws, mission, map(check_of, tasks), fresh=False):
        if finding.reopened:
            announce_regression(ws, finding.reopened)


def announce_regression(ws: Workspace, task: Task) -> None:
    regression = task.regression
    files = listing(regression.files, 5, regression.file_count) if regression else ""
    since = f" Changed since it passed: {files}." if files else ""
    ws.say(f"Regression caught: {task.id} ({line(task.title, 60)}) fails, and is reopened.{since}")


def _reuse(ws: Workspace, group: list[Finding], tree: Tree) -> None:
    for finding in group:
        finding.receipt = earlier_pass(ws, finding.check, tree)


def _run(ws: Workspace, batch: Batch, group: list[Finding], before: Tree) -> Tree:
    """Run one command for all that rely on it. Returns the tree as it is afterwards."""
    _ = before.files
    # On the widest content, so that the one result can stand for the narrower ones too.
    group.sort(key=lambda finding: bool(finding.check.paths))
    widest = group[0].check
    timeout = max(finding.check.timeout for finding in group)
    by_paths: dict[tuple[str, ...], Receipt] = {}
    after = before
    for finding in group:
        check, paths = finding.check, tuple(finding.check.paths)
        finding.ran = True
        try:
            if paths in by_paths:
                pass  # one receipt serves all that cover the same files
            elif by_paths and (
                not widest.paths or before.fingerprint(paths) == after.fingerprint(paths)
            ):
                by_paths[paths] = extend_receipt(ws, next(iter(by_paths.values())), check, after)
            else:
                longest = Check(check.command, check.subject, check.paths, timeout)
                by_paths[paths] = run_check(
                    ws, longest, fresh=True, retry=_was_met(check), batch=batch
                )
                after = Tree(ws.paths)
            finding.receipt = by_paths[paths]
        except Unstable as error:
            finding.trouble = str(error)
            return Tree(ws.paths)
    return after


def _was_met(check: Check) -> bool:
    """A second try tells a flake from a regression, and is wasted on work that is not done."""
    return not isinstance(check.subject, Task) or check.subject.status == "accepted"


def _act_on(ws: Workspace, mission: Mission, group: list[Finding], tree: Tree) -> None:
    failed = [
        (finding, finding.receipt)
        for finding in group
        if finding.receipt and not finding.receipt.passed
    ]
    unfinished = [finding for finding in group if not _was_met(finding.check)]
    if mission.status == "completed" or not (failed or unfinished):
        return
    has_broken = any(not has_only_old_failures(receipt) for _, receipt in failed)
    regression = receipts.find_regression(ws, tree, group[0].check.command) if has_broken else None
    with ws.transaction():
        for finding in unfinished:
            _note_result(ws, finding)
        broken = [(finding, receipt) for finding, receipt in failed if finding not in unfinished]
        if regression and broken and (task := _latest_relying(ws, mission, broken[0][1].command)):
            transitions.start_over(task, "")
            task.regression, task.base_commit = regression, ""
            task.baseline = ""  # that of the first attempt says nothing about the repair
            transitions.note_failure(task, broken[0][1])
            own = [finding for finding, _ in broken if finding.check.subject.key == task.key]
            (own[0] if own else broken[0][0]).reopened = ws.store.save(task, "regressed")


def _note_result(ws: Workspace, finding: Finding) -> None:
    task = ws.store.get(Task, finding.check.subject.key)
    if finding.receipt and task.check == finding.check.command and not task.settled:
        is_planning = ws.role in ("planner", "reviewer") or ws.is_person
        task.pinned = task.pinned or (None if is_planning else task.terms())
        if finding.receipt.passed:
            task.failure = ""
        else:
            transitions.note_failure(task, finding.receipt)
        ws.store.save(task, "checked")


def _latest_relying(ws: Workspace, mission: Mission, command: str) -> Task | None:
    """One failing command is one regression, so none is reopened while another already is."""
    relying = ws.store.linked(Task, "check", digest_of(mission.key, command))
    if any(task.regression for task in relying):
        return None
    accepted = [(task.acceptance.order, task) for task in relying if task.acceptance]
    return max(accepted, key=lambda pair: pair[0])[1] if accepted else None


def evidence_checks(ws: Workspace, scopes: list[str]) -> list[Check]:
    """The standing claims that have a command, and every standing artifact."""
    claims = (claim for key in scopes for claim in ws.store.linked(Claim, "claim:standing", key))
    made = (
        artifact
        for key in scopes
        for artifact in ws.store.linked(Artifact, "artifact:standing", key)
    )
    return [
        *(require_check(claim) for claim in claims if claim.latest.command),
        *map(require_check, made),
    ]


def require_check(record: Record) -> Check:
    if isinstance(record, Artifact):
        return Check(record.command, record)
    if isinstance(record, Claim) and record.latest.command:
        return Check(record.latest.command, record)
    if not isinstance(record, Task):
        hint = "Only tasks, and claims and artifacts with a --verification-command, have one."
        raise WaypostError("no_check", f"{record.id} has no check to run.", hint)
    if not record.check and not record.guards:
        hint = f'Give it one: waypost task edit {record.id} --check "CMD"'
        raise WaypostError("no_check", f"{record.id} has no check to run.", hint)
    return check_of(record)
