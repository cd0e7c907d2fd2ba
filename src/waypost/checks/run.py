"""Running a check and recording its receipt."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING, Self

from msgspec import Struct

from waypost.checks import launch, receipts, trust
from waypost.checks.fingerprint import Tree, differences, remember_tree
from waypost.records.base import Record
from waypost.records.plan import DEFAULT_TIMEOUT, Mission, Task
from waypost.records.runs import Receipt
from waypost.store.workspace import Workspace
from waypost.util import shell
from waypost.util.errors import WaypostError
from waypost.util.text import line, listing

if TYPE_CHECKING:
    from waypost.checks.server import App


class Unstable(WaypostError):
    """The check keeps changing the files that it is meant to judge."""


class Check(Struct):
    command: str
    subject: Record
    paths: Sequence[str] = ()
    timeout: float = DEFAULT_TIMEOUT
    compromised: bool = False
    """Protected files differ. They may lie outside the covered content, so no pass is reused."""


class Batch:
    """Checks that share a development server, which is started when the first one needs it."""

    def __init__(self, ws: Workspace) -> None:
        self._ws = ws
        self._open = ExitStack()
        self._app: App | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._open.close()

    def attempt(self, check: Check, content: str, fresh: bool) -> tuple[launch.Slot, shell.Result]:
        ws = self._ws
        mission = ws.store.lookup(check.subject.scope)
        if not isinstance(mission, Mission) or not mission.serve:
            return launch.run_or_join(ws, check.command, check.timeout, content, fresh)
        from waypost.checks.server import App, Commands

        self._app = app = self._app or self._open.enter_context(App(ws))
        while True:
            server = app.ensure(Commands.of(ws, mission))
            slot, result = launch.run_or_join(
                ws, check.command, check.timeout, content, fresh, server
            )
            # A run that we joined may have lost its server along with its caller.
            if slot.server == server and app.lasted(result.passed):
                return slot, result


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
    if batch is None:
        with Batch(ws) as own:
            return run_check(ws, check, fresh, retry, own)
    trust.require_check(ws, check.command, check.subject.scope)
    tree = Tree(ws.paths)
    if not fresh:
        known = receipts.on_content(ws, check.command, tree.fingerprint(check.paths))
        if known and known.passed and _may_reuse(known, check.subject):
            return known
    receipt, tree = _run_until_steady(ws, batch, check, tree, fresh)
    if retry and not receipt.passed:
        receipt, tree = _run_until_steady(ws, batch, check, tree, fresh=True)
        receipt.flaky = receipt.passed
    if receipt.passed and check.compromised:
        receipt.fingerprint += "+compromised"
    elif receipt.passed:
        remember_tree(ws, receipt.log, tree)
    with ws.transaction():
        return ws.store.add(receipt, receipt.status)


def _may_reuse(receipt: Receipt, subject: Record) -> bool:
    """A pass on behalf of another record was not held to a task's own protected files."""
    return receipt.subject == subject.key or not (isinstance(subject, Task) and subject.guards)


def extend_receipt(ws: Workspace, receipt: Receipt, check: Check, tree: Tree) -> Receipt:
    """The same result for other paths. ``tree`` must not have changed since the command began."""
    fields = ("status", "command", "exit_code", "timed_out", "flaky", "seconds", "output")
    kept = {name: getattr(receipt, name) for name in (*fields, "output_hash", "log")}
    with ws.transaction():
        return ws.store.add(_receipt(check, tree, Receipt(**kept)), receipt.status)


def _run_until_steady(
    ws: Workspace, batch: Batch, check: Check, tree: Tree, fresh: bool
) -> tuple[Receipt, Tree]:
    """A result counts only if the covered files were the same before and after."""
    changes = 0
    while True:
        before = tree.fingerprint(check.paths)
        slot, result = batch.attempt(check, before, fresh)
        earlier, tree = tree, Tree(ws.paths)
        if tree.fingerprint(check.paths) == slot.fingerprint:
            break
        # A run that we joined may have begun on other content, which is no fault of the check.
        changes += slot.fingerprint == before
        if changes == 2:
            names = differences(earlier.covered(check.paths), tree.covered(check.paths))
            raise Unstable(
                "unstable_check",
                f"Files changed while `{line(check.command)}` ran, twice: {listing(names)}.",
                "Ignore what the check or server writes (.gitignore; without git, "
                ".waypost/ignore), or narrow the task with --paths.",
            )
    receipt = Receipt(
        status="passed" if result.passed else "failed",
        command=check.command,
        exit_code=result.exit_code,
        timed_out=result.timed_out,
        seconds=result.seconds,
        output=result.output,
        output_hash=result.output_hash,
        log=slot.log,
    )
    return _receipt(check, tree, receipt), tree


def _receipt(check: Check, tree: Tree, receipt: Receipt) -> Receipt:
    receipt.mission, receipt.subject = check.subject.scope, check.subject.key
    receipt.paths, receipt.fingerprint = list(check.paths), tree.fingerprint(check.paths)
    receipt.branch, receipt.commit = tree.branch, tree.commit
    return receipt
