"""What every run of one invocation shares, whichever worker it belongs to."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from msgspec import Struct, field

from waypost.checks.server import SetupFailed
from waypost.hosts import Agent
from waypost.loop.limits import Backoff, Budget
from waypost.loop.repo.repository import Policy
from waypost.plan import graph
from waypost.records.plan import Task
from waypost.store.workspace import Workspace

if TYPE_CHECKING:
    from waypost.loop.judging.advisor import Advisor

DEFAULT_ATTEMPTS = 3
TRIES = 2
"""How often a planner or reviewer is asked the same thing in one invocation."""
CONTINUATIONS = 10
"""How many runs may stop midway through one task, in one invocation, without costing an attempt."""


class Options(Struct, kw_only=True):
    commits: bool = True
    allow_dirty: bool = False
    allow_commit: list[str] = []
    max_attempts: int = DEFAULT_ATTEMPTS
    can: graph.Capabilities = None
    preset: str = "full"
    workers: int = 1
    once: bool = False
    """End rather than sleep."""
    remote: str = ""
    """It may hold credentials."""

    @property
    def uses_worktrees(self) -> bool:
        """For every task. A rollout has them anyway."""
        return self.workers > 1 or bool(self.remote)


class Invocation(Struct):
    agent: Agent
    budget: Budget
    options: Options = field(default_factory=Options)
    backoff: Backoff = field(default_factory=Backoff)
    asked: Counter[str] = field(default_factory=Counter)
    """How often each question has been put to an agent that had a fair try at it."""
    unchecked: defaultdict[str, list[SetupFailed]] = field(
        default_factory=lambda: defaultdict(list)
    )
    """For each task's key, the set-up failures that have kept its work from being checked."""
    advisor: "Advisor | None" = None
    """The judge, if one is configured."""
    checkout_lock: "threading.RLock" = field(default_factory=threading.RLock)
    """Held by whoever merges into the user's checkout, or runs anything in it."""
    halted: threading.Event = field(default_factory=threading.Event)
    """Tells the parallel workers to stop at once."""

    def git_policy(self, say: Callable[[str], None]) -> Policy:
        """Ask in the loop's own thread, which signals interrupt. The others heed ``halted``."""
        own_thread = threading.get_ident()

        def heartbeat() -> None:
            if self.halted.is_set() and threading.get_ident() != own_thread:
                raise KeyboardInterrupt

        seconds = self.budget.hook_seconds
        return Policy(self.options.allow_commit, say=say, hook_seconds=seconds, heartbeat=heartbeat)

    @contextmanager
    def holding_checkout(self, heartbeat: Callable[[str], None] | None = None) -> Iterator[None]:
        """``heartbeat`` is called during the wait, and may end it by raising."""
        while not self.checkout_lock.acquire(timeout=0.1):
            if heartbeat:
                heartbeat("")
        try:
            yield
        finally:
            self.checkout_lock.release()

    def attempts_due(self, ws: Workspace, task: Task) -> int:
        """How many attempts the task's next step has, if that is a rollout."""
        return self.advisor.attempts_due(ws, task) if self.advisor else 0

    def may_mend_commit(self, task_key: str) -> bool:
        """Whether a hook's refusal goes back to a worker. One that persists is a person's."""
        self.asked[f"hook {task_key}"] += 1
        return self.asked[f"hook {task_key}"] <= TRIES

    def may_continue(self, task_key: str) -> bool:
        """Bounded, since a worker that is getting nowhere can leave a next step too."""
        self.asked[f"continue {task_key}"] += 1
        return self.asked[f"continue {task_key}"] <= CONTINUATIONS

    def require_room(self) -> None:
        self.budget.require_room()
        self.backoff.require_rested()
