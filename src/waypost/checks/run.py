"""Running a check on the files in view, judging the run, and recording its receipt."""

from waypost.checks import baseline, receipts, rules, trust
from waypost.checks.batch import Batch, Check, CheckRun, mission_of
from waypost.checks.fingerprint import Tree, differences, remember_tree
from waypost.records.base import Record
from waypost.records.plan import Task
from waypost.records.runs import Receipt
from waypost.store.workspace import Workspace
from waypost.util.errors import WaypostError
from waypost.util.text import line, listing

_RESULT = (
    "status command exit_code timed_out flaky seconds output output_hash log results failing "
    "refusals"
)


class Unstable(WaypostError):
    """The check keeps changing the files that it is meant to judge."""


def run_check(
    ws: Workspace,
    check: Check,
    fresh: bool = False,
    retry: bool = False,
    batch: Batch | None = None,
) -> Receipt:
    """Reuses a pass on the same content unless ``fresh``. ``retry`` runs a failure again.

    If the mission's server fails, this raises ``setup_failed`` and leaves no receipt.
    """
    trust.require_check(ws, check.command, check.subject.scope)
    tree = Tree(ws.paths)
    known = None if fresh else earlier_pass(ws, check, tree)
    if known and _was_held_to_guards(known, check.subject):
        return known
    baseline.take(ws, [check], tree)
    if batch is None:
        with Batch(ws) as own:
            return _run(ws, own, check, tree, fresh, retry)
    return _run(ws, batch, check, tree, fresh, retry)


def run_again(ws: Workspace, check: Check, failure: Receipt) -> Receipt:
    """A second try, which tells a flaky test from a broken one."""
    with Batch(ws) as batch:
        run, tree = _run_until_steady(ws, batch, check, Tree(ws.paths), fresh=True)
    return _record(ws, check, run, tree, failure)


def earlier_pass(ws: Workspace, check: Check, tree: Tree) -> Receipt | None:
    known = receipts.on_content(ws, check.command, tree.fingerprint(check.paths))
    if not known or not known.passed:
        return None
    if known.mission == check.subject.scope:
        return known
    # Another mission's was held to another baseline, and had other known failures.
    mission = mission_of(ws, check)
    is_plain = known.exited_cleanly and not baseline.applies(mission, check.command)
    return known if is_plain else None


def _was_held_to_guards(receipt: Receipt, subject: Record) -> bool:
    """A pass on behalf of another record was not held to a task's own protected files."""
    return receipt.subject == subject.key or not (isinstance(subject, Task) and subject.guards)


def extend_receipt(ws: Workspace, receipt: Receipt, check: Check, tree: Tree) -> Receipt:
    """The same result for other paths. ``tree`` must not have changed since the command began."""
    copy = _placed(
        Receipt(**{name: getattr(receipt, name) for name in _RESULT.split()}), check, tree
    )
    if copy.passed:
        remember_tree(ws, copy.log, tree)
    with ws.transaction():
        return ws.store.add(copy, copy.status)


def _run(
    ws: Workspace, batch: Batch, check: Check, tree: Tree, fresh: bool, retry: bool
) -> Receipt:
    run, after = _run_until_steady(ws, batch, check, tree, fresh)
    failure = None
    if retry and not run.receipt.passed:
        failure = run.receipt
        run, after = _run_until_steady(ws, batch, check, after, fresh=True)
    return _record(ws, check, run, after, failure)


def _record(
    ws: Workspace, check: Check, run: CheckRun, tree: Tree, failure: Receipt | None
) -> Receipt:
    receipt = run.receipt
    if failure and receipt.passed:
        receipt.flaky, receipt.failing = True, failure.failing
    if receipt.passed and check.compromised:
        receipt.fingerprint += "+compromised"
    elif receipt.passed:
        remember_tree(ws, receipt.log, tree)
    return run.save(ws).receipt


def _run_until_steady(
    ws: Workspace, batch: Batch, check: Check, tree: Tree, fresh: bool
) -> tuple[CheckRun, Tree]:
    """A result counts only if the covered files were the same before and after."""
    changes, first = 0, tree
    while True:
        run, began_on = batch.run(check, tree, fresh)
        earlier, tree = tree, Tree(ws.paths)
        if tree.fingerprint(check.paths) == began_on:
            break
        # A run that we joined may have begun on other content, which is no fault of the check.
        changes += began_on == earlier.fingerprint(check.paths)
        if changes == 2:
            names = differences(earlier.covered(check.paths), tree.covered(check.paths))
            raise Unstable(
                "unstable_check",
                f"Files changed while `{line(check.command)}` ran, twice: {listing(names)}.",
                "Ignore what the check or server writes (.gitignore; without git, "
                ".waypost/ignore), or narrow the task with --paths.",
            )
    _placed(run.receipt, check, tree)
    mission = mission_of(ws, check)
    before = baseline.for_run(ws, mission, run, first)
    rules.judge(mission, run, before, lambda: baseline.test_changes(ws, mission, tree.files))
    return run, tree


def _placed(receipt: Receipt, check: Check, tree: Tree) -> Receipt:
    receipt.mission, receipt.subject = check.subject.scope, check.subject.key
    receipt.paths, receipt.fingerprint = list(check.paths), tree.fingerprint(check.paths)
    receipt.branch, receipt.commit = tree.branch, tree.commit
    return receipt
