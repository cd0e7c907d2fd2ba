"""A job is a mission that the loop drives. This is what all of its runs and workers share."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING

from msgspec import Struct, field

from waypost.briefing import live
from waypost.checks.sandbox import ForHooks
from waypost.checks.server import SetupFailed
from waypost.hosts import Agent
from waypost.loop.limits import BackingOff, Backoff, Budget
from waypost.plan import graph, missions, steering
from waypost.plan.feed import Feed
from waypost.records.plan import MOST_ROLLOUT, Mission, Task
from waypost.records.runs import Judgement, Run
from waypost.repo.remote import Remote
from waypost.repo.repository import Policy, Repository
from waypost.repo.safeguard import Safeguard
from waypost.repo.worktrees import WorktreePool
from waypost.store.paths import checkout_id
from waypost.store.workspace import Workspace
from waypost.util import git

if TYPE_CHECKING:
    from waypost.judge.grader import Verifier

DEFAULT_ATTEMPTS = 3
TRIES = 2
"""How often a planner or reviewer is asked the same thing in one invocation."""

OpenJudge = Callable[[Workspace], AbstractContextManager["Verifier"]]


class Options(Struct, kw_only=True):
    here: bool = False
    """Work in the person's checkout, and not on a branch of the job's own."""
    plan_only: bool = False
    commits: bool = True
    allow_dirty: bool = False
    allow_commit: list[str] = []
    max_attempts: int = DEFAULT_ATTEMPTS
    can: graph.Capabilities = None
    preset: str = "full"
    workers: int = 1
    reviews: bool = True
    """Have the whole change reviewed at the end."""
    once: bool = False
    """End rather than sleep."""
    remote: str = ""
    """It may hold credentials."""

    only_task: str = ""
    """The key of the one task to roll out, for `judge rollout`. The rest goes with this."""
    attempts: int = 0
    attempts_at_once: int = 1
    criteria: str = ""
    earlier_rollout: str = ""
    """The key of the task's last finished rollout, which does not stand for this one."""

    @property
    def uses_worktrees(self) -> bool:
        """For every task. A rollout has them anyway."""
        return self.workers > 1 or bool(self.remote)


class Counters(Struct):
    """What has been tried in this invocation. A run counts only if its agent got going."""

    plan_was_steered: bool = False
    """A person has read the plan and steered, and no planner has answered that yet."""
    baselined: set[str] = set()
    """The mission's checks whose baseline has been seen to."""
    resumed_plans: int = 0
    critiques: int = 0
    setup_repairs: int = 0
    """Since the last task was accepted."""
    overtaken_audits: int = 0
    judge_failures: int = 0
    """In a row."""
    gap_plans: Counter[str] = field(default_factory=Counter)
    """For each set of gaps."""
    blind_reviews: Counter[int] = field(default_factory=Counter)
    """By the number of verdicts that there were."""
    final_reviews: Counter[str] = field(default_factory=Counter)
    """For each verification."""
    reviews: Counter[str] = field(default_factory=Counter)
    """For each submission. See ``submission_key``."""

    # These go by a task's key.
    hook_refusals: Counter[str] = field(default_factory=Counter)
    continuations: Counter[str] = field(default_factory=Counter)
    setup_failures: defaultdict[str, list[SetupFailed]] = field(
        default_factory=lambda: defaultdict(list)
    )
    sent_to_planner: set[str] = set()
    reopened_as_suspect: set[str] = set()
    repaired_in_worktree: set[str] = set()

    checks_made_tasks: set[str] = set()


class Job:
    """``ws`` is rooted where the job's branch is checked out. It is for the loop's own thread."""

    def __init__(
        self,
        ws: Workspace,
        mission: Mission,
        agent: Agent,
        budget: Budget,
        options: Options,
        open_judge: OpenJudge | None = None,
        reviewer: Agent | None = None,
        feed: Feed | None = None,
    ) -> None:
        self.ws, self.mission = ws, mission
        self.agent, self.budget, self.options = agent, budget, options
        self.open_judge, self.reviewer = open_judge, reviewer or agent
        self.feed = feed or Feed(ws.say)
        self.commits = options.commits and bool(ws.paths.top)
        self.backoff, self.counters = Backoff(), Counters()
        self.merge_lock = threading.RLock()
        """Held by whoever merges into the checkout, or runs anything in it."""
        self.halted = threading.Event()
        """Tells the parallel workers to stop at once."""
        self._thread = threading.get_ident()
        self._said: set[str] = set()

        policy = Policy(options.allow_commit, say=ws.say, hook_seconds=budget.hook_seconds)
        policy.heartbeat, policy.sandbox = self.stop_if_halted, ForHooks(ws)
        self.repo = repo = Repository(ws.root, policy=policy)
        self.safeguard = Safeguard(repo, ws.say, self.commits) if ws.paths.top else None
        if self.safeguard and self.commits:
            own = mission.branch if ws.paths.is_job_tree else ""
            repo.guard.branch = own or self.safeguard.pending_branch() or git.branch(repo.top)
        self.worktrees = WorktreePool(ws.paths, repo)
        self.remote: Remote | None = None
        if options.remote:
            self.remote = Remote(repo, options.remote, ws.say, self._is_ending)

    def agent_for(self, role: str) -> Agent:
        return self.reviewer if role.endswith("reviewer") else self.agent

    def stop_if_halted(self, _: str = "") -> None:
        """For the workers' threads, which no signal reaches."""
        if self.halted.is_set() and threading.get_ident() != self._thread:
            raise KeyboardInterrupt

    def _is_ending(self) -> bool:
        return self.halted.is_set() or self.budget.interrupted

    @contextmanager
    def holding_checkout(self) -> Iterator[None]:
        while not self.merge_lock.acquire(timeout=0.1):
            self.stop_if_halted()
        try:
            yield
        finally:
            self.merge_lock.release()

    def sync(self) -> None:
        """Bring the checkout in step with the remote, if there is one."""
        if self.remote:
            with self.holding_checkout():
                self.remote.sync()

    def require_room(self) -> None:
        """Raise unless another agent may be launched now."""
        if stop := self.backoff.ending or self.budget.cap():
            raise stop
        if self.backoff.seconds_left:
            raise BackingOff

    def may_go_on(self, ws: Workspace) -> bool:
        """Whether a task may have its next run without the loop choosing that anew."""
        is_held_back = self.backoff.ending or self.backoff.seconds_left or self.budget.cap()
        mission = ws.reread(self.mission)
        if is_held_back or mission.status != "active" or missions.budget_spent(ws, mission):
            return False
        live.read_in(ws)
        return steering.work_state(ws, mission.key) == "running"

    def may_review(self, task: Task) -> bool:
        return self.counters.reviews[submission_key(task)] < TRIES

    def attempts_due(self, ws: Workspace, task: Task) -> int:
        """How many attempts the task's next step has, if that is a rollout. It gets one."""
        wanted = self.options.attempts or min(task.rollout, MOST_ROLLOUT)
        if not self.open_judge or task.one_way or wanted < 2:
            return 0
        last = latest_rollout(ws, task)
        is_due = not last or last.status == "running" or last.key == self.options.earlier_rollout
        return wanted if is_due else 0

    def last_run(self, role: str) -> Run | None:
        """In this checkout. Other clones' runs are on record too, and left no files here."""
        target = f"{self.mission.key} {checkout_id(self.ws.paths)}"
        return self.ws.store.last(Run, f"run:{role}", target)

    def say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self.ws.say(text)


def submission_key(task: Task) -> str:
    return f"{task.key} {task.submission.at if task.submission else ''}"


def latest_rollout(ws: Workspace, task: Task) -> Judgement | None:
    return ws.store.last(Judgement, "rollout:of", task.key)
