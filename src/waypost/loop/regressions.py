"""Re-verifying accepted work between tasks, the stalest first, in a fifth of the time."""

import time

from waypost.checks import receipts
from waypost.loop.agents.project_setup import ProjectSetup
from waypost.plan import acceptance
from waypost.plan.verify import verify
from waypost.records.plan import Mission, Task
from waypost.store.workspace import Workspace
from waypost.util.text import line, listing

_SHARE = 0.2


class RegressionWatch:
    def __init__(self, ws: Workspace, mission: Mission, setup: ProjectSetup) -> None:
        self._ws = ws
        self._mission = mission
        self._setup = setup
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

    def charge(self, seconds: float) -> None:
        """Checks that were run again for a merge come out of the same share."""
        self._spent += seconds

    def found_regression(self, elapsed: float) -> bool:
        ws = self._ws
        for command, key in list(self._queue.items()):
            if self._spent + self._last_run(command)[1] > elapsed * _SHARE:
                break
            self._setup.prepare()
            began = time.monotonic()
            task = ws.store.get(Task, key)
            del self._queue[command]
            if task.status != "accepted" or not task.check:
                continue
            self.enrol(task)
            wanted = [acceptance.check_of(task)]
            (finding,) = verify(ws, ws.reread(self._mission), wanted, fresh=False)
            self._spent += time.monotonic() - began
            if finding.reopened:
                announce(ws, finding.reopened)
                return True
        return False

    def _last_run(self, command: str) -> tuple[int, float]:
        receipt = receipts.latest(self._ws, command)
        return (receipt.clock, receipt.seconds) if receipt else (0, 0.0)


def announce(ws: Workspace, task: Task) -> None:
    regression = task.regression
    repo = listing(regression.files, 5, regression.file_count) if regression else ""
    since = f" Changed since it passed: {repo}." if repo else ""
    ws.say(f"Regression caught: {task.id} ({line(task.title, 60)}) fails, and is reopened.{since}")
