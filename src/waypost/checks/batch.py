"""Running a command once, with its mission's server, and reading each test's result."""

import glob
import os
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Self

from msgspec import Struct

from waypost.checks import launch, results
from waypost.checks.fingerprint import Tree
from waypost.checks.results import TestResults
from waypost.records.base import Record
from waypost.records.plan import DEFAULT_TIMEOUT, Mission
from waypost.records.runs import Receipt
from waypost.store.workspace import Workspace
from waypost.util import files, shell

if TYPE_CHECKING:
    from waypost.checks.server import App


class Check(Struct):
    command: str
    subject: Record
    paths: Sequence[str] = ()
    timeout: float = DEFAULT_TIMEOUT
    compromised: bool = False
    """Protected files differ. They may lie outside the covered content, so no pass is reused."""


class CheckRun(Struct):
    receipt: Receipt
    tests: TestResults

    @classmethod
    def load(cls, ws: Workspace, receipt: Receipt) -> "CheckRun":
        return cls(receipt, results.load(ws, receipt))

    def save(self, ws: Workspace) -> Self:
        with ws.transaction():
            self.receipt.results = results.save(ws, self.receipt, self.tests)
            ws.store.add(self.receipt, self.receipt.status)
        return self


def mission_of(ws: Workspace, check: Check) -> Mission:
    """As it is now. A check of the workspace's own has a blank one."""
    mission = ws.store.lookup(check.subject.scope)
    return mission if isinstance(mission, Mission) else Mission()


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

    def run(self, check: Check, tree: Tree, fresh: bool) -> tuple[CheckRun, str]:
        """Also gives the content that the run began on, since it may have been joined."""
        from waypost.checks import probe, readers

        ws, mission, names = self._ws, mission_of(self._ws, check), tree.files

        def equip(log: str, env: dict[str, str]) -> dict[str, str]:
            if (last := results.latest_whole(ws, check.command)) and last.from_gradle:
                files.remove(*readers.gradle_reports(ws.root, names))  # or it would run no test
            return probe.variables(ws.paths, log, check.command, env, names)

        content, tests = tree.fingerprint(check.paths), TestResults()
        expects_failure = check.command.lstrip().startswith("! ")
        slot, result = self._launch(check, content, fresh, None if expects_failure else equip)
        if not expects_failure:
            log = os.path.join(ws.paths.local, "logs", slot.log)
            probed = probe.output_folder(ws.paths, log)
            sources = readers.Sources(
                ws.root, check.command, slot.began, log, probed, names, mission.junit
            )
            tests = readers.read(sources, result.passed)
            if not (result.passed or result.timed_out or tests.outcomes) and probe.may_have_broken(
                log
            ):
                slot, result = self._launch(check, content, True, None)
                tests = TestResults()
        if result.seconds < 1:
            _forget_bytecode(ws.root, names)
        receipt = Receipt(
            mission=check.subject.scope,
            subject=check.subject.key,
            command=check.command,
            exit_code=result.exit_code,
            timed_out=result.timed_out,
            seconds=result.seconds,
            output=result.output,
            output_hash=result.output_hash,
            log=slot.log,
        )
        return CheckRun(receipt, tests), slot.fingerprint

    def _launch(
        self, check: Check, content: str, fresh: bool, equip: launch.Equip | None
    ) -> tuple[launch.Slot, shell.Result]:
        ws, mission = self._ws, mission_of(self._ws, check)
        arguments = (ws, check.command, check.timeout, content, fresh)
        if not mission.serve:
            return launch.run_or_join(*arguments, equip=equip)
        from waypost.checks.server import App, Commands

        self._app = app = self._app or self._open.enter_context(App(ws))
        while True:
            server = app.ensure(Commands.of(ws, mission))
            slot, result = launch.run_or_join(*arguments, server, equip)
            # A run that we joined may have lost its server along with its caller.
            if slot.server == server and app.lasted(result.passed):
                return slot, result


def _forget_bytecode(root: str, names: Iterable[str]) -> None:
    """Python goes by whole seconds, so it would miss a second edit of a file just written."""
    sources = [name.rpartition("/") for name in names if name.endswith(".py")]
    caches = {folder: os.path.join(root, folder, "__pycache__") for folder, _, _ in sources}
    cached = {folder for folder, cache in caches.items() if os.path.isdir(cache)}
    for folder, _, name in (source for source in sources if source[0] in cached):
        with suppress(OSError):
            if os.path.getmtime(os.path.join(root, folder, name)) >= int(time.time()):
                stem = glob.escape(os.path.join(caches[folder], name.removesuffix("py")))
                files.remove(*glob.glob(f"{stem}*.pyc"))
