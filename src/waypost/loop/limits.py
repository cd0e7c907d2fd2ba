"""When the loop ends or holds back: its endings, its caps, and backing off from a failing agent."""

import threading
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from waypost.hosts import Agent, Outcome
from waypost.hosts.meter import Spent, total
from waypost.util.errors import usage
from waypost.util.text import duration, plural

Ending = Literal[
    "completed", "waiting", "asleep", "budget_spent", "stalled", "agent_unusable", "interrupted"
]
EXIT_CODES: dict[Ending, int] = {
    "completed": 0,
    "waiting": 3,
    "asleep": 3,
    "budget_spent": 4,
    "stalled": 5,
    "agent_unusable": 6,
    "interrupted": 130,
}

_LAST_COMMIT_SECONDS = 20.0
_BARREN_RUNS = 5
_RUNS_WITHOUT_ACCEPTANCE = 25

# The first pause, and how many failures in a row are put up with. The pause doubles each time.
_RETRIES = {
    "crashed": (0.25, 6),
    "timed_out": (0.25, 6),
    "unavailable": (15.0, 30),
    "limited": (60.0, 100),
}
_LONGEST_PAUSE = 900.0
_ENDED_BADLY = ("crashed", "timed_out")

POLL_SECONDS = 0.25


@dataclass
class Stop(Exception):
    """The loop ends here. It is a step that can be chosen, and is raised from within others."""

    ending: Ending
    reason: str


@dataclass(eq=False)
class Draw:
    """What one run that is under way takes of the caps on cost and tokens."""

    share: float | None = None
    """The dollars that are set aside for it, if its host takes a budget."""
    is_partial: bool = False
    """Its share is less than all that was left."""
    spent: Spent = field(default_factory=Spent)


class Spending:
    """The caps on cost and tokens. They count the runs under way, as far as those have told."""

    def __init__(self, max_cost: float | None, max_tokens: int | None) -> None:
        if not (max_cost is None or 0 < max_cost < 1e9):
            raise usage("--max-cost must be above zero.", "Give it in US dollars: --max-cost 20")
        if not (max_tokens is None or max_tokens > 0):
            raise usage("--max-tokens must be above zero.", "For example: --max-tokens 20000000")
        self._max_cost, self._max_tokens = max_cost, max_tokens
        self._lock = threading.RLock()
        self._settled = Spent()
        self._draws: list[Draw] = []
        self._least_share = 0.0
        """What a run is known to need. Less would be spent on work that is cut short."""
        self._unreported = 0
        self._stop: Stop | None = None

    @property
    def is_capped(self) -> bool:
        return bool(self._max_cost or self._max_tokens)

    def describe(self) -> list[str]:
        cost = [f"${self._max_cost:,.2f}"] if self._max_cost else []
        return cost + ([plural(self._max_tokens, "token")] if self._max_tokens else [])

    def require_reports(self, agent: Agent, who: str) -> None:
        """A cap that cannot be kept is refused, since its owner would rely on it."""
        if refusal := self._unkept(who, agent.reports_cost, agent.reports_tokens):
            raise usage(*refusal)

    def _unkept(self, who: str, has_cost: bool, has_tokens: bool) -> tuple[str, str] | None:
        neither = "Leave it out. The caps on runs and time still hold."
        if self._max_cost and not has_cost:
            fix = "Use --max-tokens N instead." if has_tokens else neither
            return f"--max-cost cannot be kept, since {who} reports no cost.", fix
        if self._max_tokens and not has_tokens:
            fix = "Use --max-cost USD instead." if has_cost else neither
            return f"--max-tokens cannot be kept, since {who} reports no tokens.", fix
        return None

    def reached(self) -> Stop | None:
        """Why the runs under way must end, if they must."""
        with self._lock:
            spent = total([self._settled, *(draw.spent for draw in self._draws)])
        if self._max_cost and spent.cost >= self._max_cost:
            return Stop("budget_spent", f"The cap of ${self._max_cost:,.2f} is reached.")
        if self._max_tokens and spent.tokens >= self._max_tokens:
            return Stop("budget_spent", f"The cap of {self.describe()[-1]} is reached.")
        return None

    def cap(self) -> Stop | None:
        """Why no further run may start, if none may."""
        return self.reached() or self._stop

    def draw(self, takes_budget: bool, at_once: int) -> Draw | None:
        """For one of so many runs side by side. None while the others hold too much of the rest."""
        with self._lock:
            draw = Draw()
            if self._max_cost and takes_budget:
                left = self._max_cost - self._settled.cost
                free = left - sum(max(d.share or 0, d.spent.cost) for d in self._draws)
                if free <= 0 or (self._draws and free < self._least_share):
                    return None
                even = free / max(1, at_once - len(self._draws))
                draw.share = min(free, max(even, self._least_share))
                draw.is_partial = draw.share < left
            self._draws.append(draw)
            return draw

    def settle(self, draw: Draw, outcome: Outcome | None) -> None:
        with self._lock:
            self._draws.remove(draw)
            self.add(draw.spent)
            self._least_share = max(self._least_share, draw.spent.cost)
            if outcome and outcome.kind == "capped":
                if draw.share and draw.is_partial:  # more is left, and the next run gets more
                    self._least_share = max(self._least_share, 2 * draw.share)
                else:
                    self._stop = Stop("budget_spent", outcome.detail)

    def add(self, spent: Spent) -> None:
        with self._lock:
            self._settled = total([self._settled, spent])

    def note_report(self, spent: Spent, finished: bool) -> None:
        """For a run in which the model worked. One that was killed may have had no time to tell."""
        refusal = self._unkept("the agent", bool(spent.cost), bool(spent.tokens))
        with self._lock:
            self._unreported = self._unreported + 1 if refusal else 0
            if refusal and (finished or self._unreported > 1):
                self._stop = Stop("agent_unusable", " ".join(refusal))


class Budget:
    """All workers draw on one."""

    def __init__(
        self,
        max_runs: int | None,
        max_hours: float | None,
        run_seconds: float,
        max_cost: float | None = None,
        max_tokens: int | None = None,
    ) -> None:
        if (max_runs or 0) < 0 or not (max_hours is None or 0 < max_hours < 1e6):
            raise usage("--max-runs cannot be negative, and --max-hours must be above zero.")
        self._given = (max_runs, max_hours)
        self._run_seconds = run_seconds
        self._began = time.monotonic()
        self._made = self._began
        self._left_out = 0.0
        self._lock = threading.RLock()
        self._claimed = 0
        self._barren = 0
        self._since_acceptance = 0
        self._most_accepted = 0
        self._best_audit = -1
        self.spending = Spending(max_cost, max_tokens)
        self.workers = 1
        self.interrupted = False
        """A person has asked for no further run."""
        self.runs = 0
        self._tasks = 0
        self.scale(0)

    def scale(self, tasks: int) -> None:
        """Raise the caps that were not given to suit this many tasks. They never shrink."""
        self._tasks = tasks = max(tasks, self._tasks)
        max_runs, max_hours = self._given
        self.max_runs = 20 + 4 * tasks if max_runs is None else max_runs
        self.max_seconds = 3_600 * (max(12, tasks / 2) if max_hours is None else max_hours)

    def describe(self) -> str:
        caps = ", ".join([plural(self.max_runs, "run"), *self.spending.describe()])
        return (
            f"At most {caps} and {duration(self.max_seconds)}, "
            f"with {duration(self._run_seconds)} for each run."
        )

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self._began

    @property
    def age(self) -> float:
        """Since the command was given."""
        return time.monotonic() - self._made

    def start_clock(self) -> None:
        """A job's time begins when it does, which may be hours after the command."""
        self._began = time.monotonic()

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

    def interruption(self) -> Stop | None:
        return Stop("interrupted", "No run was cut short.") if self.interrupted else None

    def out_of_time(self, after_sleeping: float = 0.0) -> Stop | None:
        sleep_counts = self._given[1] is not None
        if self.counted + (after_sleeping if sleep_counts else 0) < self.max_seconds:
            return None
        return Stop("budget_spent", f"The cap of {duration(self.max_seconds)} leaves no time.")

    def cap(self, after_sleeping: float = 0.0) -> Stop | None:
        """Why no further run may start, if none may."""
        if self.interrupted:
            return self.interruption()
        if self._claimed >= self.max_runs:
            return Stop("budget_spent", f"The cap of {plural(self.max_runs, 'run')} is reached.")
        if spent := self.spending.cap():
            return spent
        if late := self.out_of_time(after_sleeping):
            return late
        if self._barren >= _BARREN_RUNS * self.workers:
            return Stop("stalled", f"The last {self._barren} runs changed no file and no plan.")
        if self._since_acceptance >= _RUNS_WITHOUT_ACCEPTANCE * self.workers:
            return Stop("stalled", f"The last {self._since_acceptance} runs got no task accepted.")
        return None

    def claim(self) -> None:
        """In one step, so that two workers cannot both have the last run."""
        with self._lock:
            if stop := self.cap():
                raise stop
            self._claimed += 1

    def give_back(self) -> None:
        with self._lock:
            self._claimed -= 1

    def number_run(self) -> int:
        with self._lock:
            self.runs += 1
            return self.runs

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


class BackingOff(Exception):
    """No agent may be launched yet."""


class Backoff:
    """All workers share one, since a limit or an outage meets them all."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._in_a_row: Counter[str] = Counter()
        """By kind, so that a long outage does not use up the retries for crashes."""
        self._has_worked = False
        self._last_counted = 0.0
        self._resume_at = 0.0
        self.cause = ""
        self.is_after_crash = False
        self.ending: Stop | None = None
        """Set once waiting will not help."""

    @property
    def seconds_left(self) -> float:
        # By the wall clock, which goes on while a laptop is shut.
        return max(0.0, self._resume_at - time.time())

    def got_going(self, outcome: Outcome, changed_files: bool) -> bool:
        """Whether a run tells anything about its task. An agent that never got going does not."""
        if outcome.kind in _ENDED_BADLY and (outcome.idle or outcome.silent):
            return changed_files
        if outcome.kind == "crashed":
            return changed_files or (self._has_worked and self._in_a_row["crashed"] < 3)
        return outcome.kind in ("finished", "timed_out")

    def note_outcome(self, outcome: Outcome, progressed: bool, began: float) -> None:
        """Decide how long to wait before the next run, or stop. ``began`` is a monotonic time."""
        if outcome.kind == "unusable":
            self.ending = Stop("agent_unusable", f"{outcome.detail} {outcome.fix}".strip())
            return
        if outcome.kind == "capped":
            return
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
            self.ending = Stop("agent_unusable", reason)
            return
        pause = outcome.resume_at - time.time() + 1
        if pause <= 0:
            pause = min(first_pause * 2 ** max(0, in_a_row - 1), _LONGEST_PAUSE)
        if pause > self.seconds_left:
            self._resume_at = time.time() + pause
            self.is_after_crash, limited = outcome.kind == "crashed", outcome.kind == "limited"
            self.cause = "the usage limit to reset" if limited else "the agent to recover"
