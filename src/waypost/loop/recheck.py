"""Proving earlier work again: between tasks, and at the end by the terms that held at the start.

The records can be changed by anything that runs as the user, an agent included. The pinned terms
are held by the loop's own process, so that no change made during its watch lowers the bar.
"""

import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

from msgspec import Struct

from waypost.checks import receipts
from waypost.checks.fingerprint import differences
from waypost.checks.protected import ProtectedFiles
from waypost.checks.run import Check, Unstable, run_check
from waypost.checks.server import ProjectSetup
from waypost.loop.repo.shelve import set_aside
from waypost.plan import acceptance
from waypost.plan.verify import mission_checks, verify
from waypost.records.plan import Criterion, Mission, Task
from waypost.records.runs import Snapshot
from waypost.store.workspace import Workspace
from waypost.util.text import line, listing

_SHARE = 0.2


class RegressionWatch:
    """Checks accepted work again, the stalest first, in a fifth of the time."""

    def __init__(self, ws: Workspace, mission: Mission) -> None:
        self._ws = ws
        self._mission = mission
        self.is_due = True
        """It is, once before each task."""
        self._spent = 0.0
        self._queue: dict[str, str] = {}
        """For each command, a task that relies on it; the one checked longest ago comes first."""
        tasks = ws.store.linked(Task, "accepted:checked", mission.key)
        for task in sorted(tasks, key=lambda task: self._last_run(task.check)[0]):
            self.enrol(task)

    def enrol(self, task: Task) -> None:
        if task.status == "accepted" and task.check and not task.unmerged:
            self._queue.pop(task.check, None)
            self._queue[task.check] = task.key

    @contextmanager
    def charging(self) -> Iterator[None]:
        """Checks that are run again for a merge come out of the same share."""
        began = time.monotonic()
        try:
            yield
        finally:
            self._spent += time.monotonic() - began

    def recheck(self, setup: ProjectSetup, elapsed: float) -> None:
        ws = self._ws
        for command, key in list(self._queue.items()):
            if self._spent + self._last_run(command)[1] > elapsed * _SHARE:
                break
            setup.prepare()
            task = ws.store.get(Task, key)
            del self._queue[command]
            if task.status != "accepted" or not task.check:
                continue
            self.enrol(task)
            wanted = [acceptance.check_of(task)]
            with self.charging():
                (finding,) = verify(ws, ws.reread(self._mission), wanted, fresh=False)
            if finding.reopened:
                announce_regression(ws, finding.reopened)
                self.is_due = True
                return

    def _last_run(self, command: str) -> tuple[int, float]:
        receipt = receipts.latest(self._ws, command)
        return (receipt.clock, receipt.seconds) if receipt else (0, 0.0)


def announce_regression(ws: Workspace, task: Task) -> None:
    regression = task.regression
    files = listing(regression.files, 5, regression.file_count) if regression else ""
    since = f" Changed since it passed: {files}." if files else ""
    ws.say(f"Regression caught: {task.id} ({line(task.title, 60)}) fails, and is reopened.{since}")


class _Kept(Struct):
    offset: int
    size: int
    mode: int
    link: str


class PinnedTerms:
    def __init__(self, ws: Workspace, mission: Mission) -> None:
        self._ws = ws
        self._mission = mission
        self.is_outdated = True
        """A planner or a reviewer may have added terms since they were last taken."""
        self._criteria: dict[str, Criterion] = {}
        self._snapshots: dict[str, Snapshot] = {}
        self._kept: dict[str, _Kept] = {}
        self._contents = tempfile.TemporaryFile()  # noqa: SIM115 - see close()

    def close(self) -> None:
        self._contents.close()

    def take(self) -> None:
        """Pin whatever is not pinned yet, such as what a planner has just added."""
        ws, mission = self._ws, self._ws.reread(self._mission)
        self._criteria = {
            criterion.key: criterion for criterion in mission.criteria
        } | self._criteria
        self._take_files(mission.guards)
        for task in ws.store.each(Task, "task:guarded", mission.key):
            self._take_files(task.guards)

    def objection(self) -> str:
        """Why the mission is not complete by the pinned terms; nothing if it is."""
        ws, mission = self._ws, self._ws.reread(self._mission)
        standing = {criterion.key for criterion in mission.criteria}
        removed = [criterion for key, criterion in self._criteria.items() if key not in standing]
        dropped = [Check(criterion.check, mission) for criterion in removed if criterion.check]
        unmet = [criterion.label for criterion in removed if not criterion.check] + self._failing(
            dropped
        )
        if unmet:
            return f"A criterion was removed while the loop ran, and is not met: {line(unmet[0])}."
        wanted = [check for check in mission_checks(ws, mission) if check.command] + dropped
        # A new file that a check names is that check's own test, not a way around another's.
        changed = [
            path
            for path in self._changed()
            if path in self._kept or not any(path in check.command for check in wanted)
        ]
        if not changed:
            return ""
        ws.say(f"Running the checks with these protected files as they were: {listing(changed)}.")
        with set_aside(ws, changed):
            for path in changed:
                self._put_back(path)
            unmet = self._failing(wanted)
        return (
            f"Protected files changed while the loop ran: {listing(changed)}. "
            f"With them as they were, this does not hold: {line(unmet[0])}."
            if unmet
            else ""
        )

    def _take_files(self, guards: Mapping[str, str]) -> None:
        for pattern, key in guards.items():
            if pattern in self._snapshots or ProtectedFiles(self._ws).violations({pattern: key}):
                continue
            self._snapshots[pattern] = snapshot = self._ws.store.get(Snapshot, key)
            for path in snapshot.files.keys() - self._kept.keys():
                self._keep(path)

    def _keep(self, path: str) -> None:
        full_path = os.path.join(self._ws.root, path)
        offset = self._contents.seek(0, os.SEEK_END)
        if os.path.islink(full_path):
            self._kept[path] = _Kept(offset, 0, 0, os.readlink(full_path))
        elif os.path.isfile(full_path):
            with open(full_path, "rb") as file:
                shutil.copyfileobj(file, self._contents)
                self._kept[path] = _Kept(offset, file.tell(), os.stat(full_path).st_mode, "")

    def _changed(self) -> list[str]:
        protected = ProtectedFiles(self._ws)
        pairs = (
            (snapshot.files, protected.files_now(snapshot)) for snapshot in self._snapshots.values()
        )
        return sorted({path for then, now in pairs for path in differences(then, now)})

    def _put_back(self, path: str) -> None:
        if not (kept := self._kept.get(path)):
            return
        full_path = os.path.join(self._ws.root, path)
        os.makedirs(os.path.dirname(full_path), exist_ok=True)
        if kept.link:
            os.symlink(kept.link, full_path)
            return
        self._contents.seek(kept.offset)
        with open(full_path, "wb") as file:
            file.write(self._contents.read(kept.size))
        os.chmod(full_path, kept.mode)

    def _failing(self, wanted: list[Check]) -> list[str]:
        for check in {check.command: check for check in wanted}.values():
            check.compromised = True  # so that the result stands for no other content
            with suppress(Unstable):
                if run_check(self._ws, check, fresh=True).passed:
                    continue
            return [f"`{check.command}` passes"]
        return []
