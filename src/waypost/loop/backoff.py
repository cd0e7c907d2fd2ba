"""What to do when the agent itself, rather than its work, fails."""

import threading
import time
from collections import Counter

from waypost.hosts import Outcome
from waypost.loop.endings import Stop

# The first pause, and how many failures in a row are put up with. The pause doubles each time.
_RETRIES = {
    "crashed": (0.25, 6),
    "timed_out": (0.25, 6),
    "unavailable": (15.0, 30),
    "limited": (60.0, 100),
}
_LONGEST_PAUSE = 900.0
_ENDED_BADLY = ("crashed", "timed_out")


class BackingOff(Exception):
    """No agent may be launched yet."""


class Backoff:
    """All workers share one, since a limit or an outage meets them all."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._in_a_row: Counter[str] = Counter()
        """By kind, so that a long outage does not use up the patience with crashes."""
        self._has_worked = False
        self._last_counted = 0.0
        self._resume_at = 0.0
        self.cause = ""

    @property
    def rest_left(self) -> float:
        # By the wall clock, which goes on while a laptop is shut.
        return max(0.0, self._resume_at - time.time())

    def require_rested(self) -> None:
        if self.rest_left:
            raise BackingOff

    def is_fair_try(self, outcome: Outcome, changed_files: bool) -> bool:
        """Whether a run tells anything about its task. An agent that never got going does not."""
        if outcome.kind == "crashed":
            return changed_files or (self._has_worked and self._in_a_row["crashed"] < 3)
        return outcome.kind in ("finished", "timed_out")

    def note_outcome(self, outcome: Outcome, progressed: bool, began: float) -> None:
        """Decide how long to wait before the next run, or stop. ``began`` is a monotonic time."""
        if outcome.kind == "unusable":
            raise Stop("agent_unusable", f"{outcome.detail} {outcome.fix}".strip())
        with self._lock:
            if outcome.kind == "finished" or (progressed and outcome.kind in _ENDED_BADLY):
                self._in_a_row.clear()
                self._has_worked = True
            if outcome.kind == "finished":
                return
            kind = "crashed" if outcome.kind in _ENDED_BADLY else outcome.kind
            if progressed or began > self._last_counted:  # one outage ends many runs at once
                self._in_a_row[kind] = 1 if progressed else self._in_a_row[kind] + 1
                self._last_counted = time.monotonic()
            self._back_off(outcome, self._in_a_row[kind])

    def _back_off(self, outcome: Outcome, in_a_row: int) -> None:
        first_pause, most = _RETRIES[outcome.kind]
        if in_a_row >= most:
            said = f" It last said: {outcome.summary}" if outcome.summary else ""
            reason = f"The agent failed {most} times in a row. {outcome.detail}{said}"
            raise Stop("agent_unusable", reason)
        pause = outcome.resume_at - time.time() + 1
        if pause <= 0:
            pause = min(first_pause * 2 ** max(0, in_a_row - 1), _LONGEST_PAUSE)
        if pause > self.rest_left:
            self._resume_at = time.time() + pause
            limited = outcome.kind == "limited"
            self.cause = "the usage limit to reset" if limited else "the agent to recover"
