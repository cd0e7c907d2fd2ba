"""When the loop stops short of completion: its caps, and signs that it is getting nowhere."""

import threading
import time

from waypost.loop.endings import Stop
from waypost.util.errors import usage
from waypost.util.text import duration, plural

_LAST_COMMIT_SECONDS = 20.0
_BARREN_RUNS = 5
_RUNS_WITHOUT_ACCEPTANCE = 25


class Budget:
    """All workers draw on one."""

    def __init__(
        self,
        max_runs: int | None,
        max_hours: float | None,
        run_seconds: float,
        max_cost: float | None = None,
    ) -> None:
        if (max_runs or 0) < 0 or not (max_hours is None or 0 < max_hours < 1e6):
            raise usage("--max-runs cannot be negative, and --max-hours must be above zero.")
        if not (max_cost is None or 0 < max_cost < 1e9):
            raise usage("--max-cost must be above zero.", "Give it in US dollars: --max-cost 20")
        self._given = (max_runs, max_hours)
        self._run_seconds = run_seconds
        self._began = time.monotonic()
        self._left_out = 0.0
        self._lock = threading.RLock()
        self._claimed = 0
        self._barren = 0
        self._since_acceptance = 0
        self._most_accepted = 0
        self._best_audit = -1
        self.max_cost = max_cost
        self.workers = 1
        self.interrupted = False
        """A person has asked for no further run."""
        self.runs = 0
        self.cost = 0.0
        self._tasks = 0
        self.scale(0)

    def scale(self, tasks: int) -> None:
        """Raise the caps that were not given to suit this many tasks. They never shrink."""
        self._tasks = tasks = max(tasks, self._tasks)
        max_runs, max_hours = self._given
        self.max_runs = 20 + 4 * tasks if max_runs is None else max_runs
        self.max_seconds = 3_600 * (max(12, tasks / 2) if max_hours is None else max_hours)

    def describe(self) -> str:
        cost = f", ${self.max_cost:,.2f}" if self.max_cost else ""
        return (
            f"At most {plural(self.max_runs, 'run')}{cost} and {duration(self.max_seconds)}, "
            f"with {duration(self._run_seconds)} for each run."
        )

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._began

    @property
    def counted(self) -> float:
        return self.elapsed - self._left_out

    def leave_out(self, seconds: float) -> None:
        """Time spent waiting for a person does not count."""
        self._left_out += seconds

    def note_sleep(self, seconds: float) -> None:
        """A --max-hours that was given is time on the clock. The default only caps work."""
        if self._given[1] is None:
            self.leave_out(seconds)

    def run_seconds(self) -> float:
        return max(0.1, min(self._run_seconds, self.max_seconds - self.counted))

    def hook_seconds(self) -> float:
        """As long as a run, but near the cap still enough to commit what the last run did."""
        return min(self._run_seconds, max(_LAST_COMMIT_SECONDS, self.max_seconds - self.counted))

    def is_shortened(self, seconds: float) -> bool:
        """Whether a run with this limit has less time than usual, since the cap is near."""
        return seconds < self._run_seconds

    def require_uninterrupted(self) -> None:
        if self.interrupted:
            raise Stop("interrupted", "No run was cut short.")

    def require_time(self, after_sleeping: float = 0.0) -> None:
        if self.counted + after_sleeping * (self._given[1] is not None) >= self.max_seconds:
            raise Stop("budget_spent", f"The cap of {duration(self.max_seconds)} leaves no time.")

    def require_room(self, after_sleeping: float = 0.0) -> None:
        self.require_uninterrupted()
        if self._claimed >= self.max_runs:
            raise Stop("budget_spent", f"The cap of {plural(self.max_runs, 'run')} is reached.")
        if self.max_cost and self.cost >= self.max_cost:
            raise Stop("budget_spent", f"The cap of ${self.max_cost:,.2f} is reached.")
        self.require_time(after_sleeping)
        if self._barren >= _BARREN_RUNS * self.workers:
            raise Stop("stalled", f"The last {self._barren} runs changed no file and no plan.")
        if self._since_acceptance >= _RUNS_WITHOUT_ACCEPTANCE * self.workers:
            raise Stop("stalled", f"The last {self._since_acceptance} runs got no task accepted.")

    def claim(self) -> None:
        """In one step, so that two workers cannot both have the last run."""
        with self._lock:
            self.require_room()
            self._claimed += 1

    def give_back(self) -> None:
        with self._lock:
            self._claimed -= 1

    def number_run(self) -> int:
        with self._lock:
            self.runs += 1
            return self.runs

    def spend(self, cost: float) -> None:
        with self._lock:
            self.cost += cost

    def note_progress(self, changed: bool, accepted: bool, total_accepted: int) -> None:
        """Two tasks that break each other in turn are accepted again and again, to no end."""
        with self._lock:
            self._barren = 0 if changed or accepted else self._barren + 1
            gained = accepted and total_accepted > self._most_accepted
            self._since_acceptance = 0 if gained else self._since_acceptance + 1
            self._most_accepted = max(self._most_accepted, total_accepted)

    def note_audit(self, still_accepted: int) -> None:
        """Repairing what an audit reopens is progress, if more holds than at the audit before."""
        if still_accepted > self._best_audit:
            self._best_audit = self._most_accepted = still_accepted
