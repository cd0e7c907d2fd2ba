from collections.abc import Iterator
from typing import Literal

from waypost.records.record import (
    WORKSPACE,
    Link,
    Part,
    Record,
    are_commits,
    are_file_names,
    by_period,
)

Role = Literal["planner", "worker", "reviewer", "blind-reviewer"]
MICRODOLLARS = 1_000_000
_LARGEST_AMOUNT = 10**13
"""Whatever a host reports, the sums have to fit the index's integers."""


class Reported(Part, kw_only=True):
    """A run's own account of itself. Nothing in it has been checked."""

    constraints: list[str] = []
    commands: list[str] = []
    tests: list[str] = []
    files_changed: list[str] = []
    failures: list[str] = []
    claims: list[str] = []
    artifacts: list[str] = []
    next_actions: list[str] = []
    no_verification_reason: str = ""


class Run(Record, kw_only=True):
    """One stretch of work by one agent, or (with the role ``loop``) by the loop itself."""

    KIND = "run"
    PREFIX = "r"
    SHOWS_CLASHES = False
    VOUCHED = (
        *("id", "mission", "role", "task", "owner", "keeper", "tree", "in_worktree"),
        *("start_commit", "restore_point", "tidied", "foreign", "made", "checked_out"),
        *("clone", "loop", "branch", "claims", "given_up"),
    )

    status: Literal["running", "closed", "interrupted"] = "running"
    role: Role | Literal["", "loop"] = ""
    actor: str = ""
    goal: str = ""
    task: str = ""
    owner: str = ""
    """The local process without which the run cannot go on."""
    keeper: str = ""
    """The process under which its agent runs."""
    by_hook: bool = False
    """A hook opened it for a session that had not begun one itself."""
    log: str = ""
    start_commit: str = ""
    end_commit: str = ""
    restore_point: str = ""
    """A commit of the files as they were before the attempt that this run belongs to."""
    tidied: bool = False
    """Its changes have been committed or shelved."""
    commits: bool = False
    """Its loop commits what it gets accepted."""
    in_worktree: bool = False
    """It was a parallel worker's, and left nothing in the user's checkout."""
    tree: str = ""
    """Names the checkout in which its loop works."""
    clone: str = ""
    """Of the clones that share a database, the one in which its processes run."""
    loop: str = ""
    """The actor of its loop, whose beats tell other machines that it lives. Only in a database."""
    checked_out: str = ""
    """The branch on which a loop commits."""
    branch: str = ""
    """The branch that a loop shares through a remote."""
    claims: list[str] = []
    """What no other loop may take up while this one lives."""
    idle_at: str = ""
    """A digest of the tasks and loops, as they were when this loop found nothing to do."""
    given_up: bool = False
    """Another loop has taken over, so it may record nothing more."""
    foreign: dict[str, str] = {}
    """The uncommitted files that a loop found and must leave alone, with their signatures."""
    made: dict[str, str] = {}
    """The uncommitted files that its own agents left behind."""
    outcome: str = ""
    summary: str = ""
    reported: Reported | None = None
    relations: list[str] = []
    failed: bool = False
    started_at: str = ""
    """When an imported run began. Any other began when it was recorded."""
    closed_at: str = ""
    cost: float = 0.0
    """In US dollars, where its host reports that."""
    tokens_in: int = 0
    tokens_out: int = 0

    @property
    def is_launched(self) -> bool:
        """Whether it is the run of one of a loop's agents."""
        return self.role not in ("", "loop")

    @property
    def is_accounted(self) -> bool:
        """A host says what a run used only when that ends."""
        return self.is_launched and self.status != "running"

    def is_sound(self) -> bool:
        # An imported run names its commits in any way, which git must not take for an option.
        is_plain = not any(one.startswith("-") for one in (self.start_commit, self.end_commit))
        is_plain &= are_commits(self.restore_point) and are_file_names(self.log)
        return super().is_sound() and is_plain

    def amounts(self) -> Iterator[tuple[str, str, int]]:
        if not self.is_accounted:
            return
        used = {"runs": 1, "priced": self.cost > 0, "cost": self.cost * MICRODOLLARS}
        used |= {"tokens_in": self.tokens_in, "tokens_out": self.tokens_out}
        for name, reported in used.items():
            amount = round(max(0, min(reported, _LARGEST_AMOUNT)))
            for target in filter(None, (self.mission, self.task)):
                yield f"spent:{name}", target, amount
            if name in ("runs", "cost"):
                yield from by_period(f"spent:{name}", self.mission, self.closed_at, amount)

    def links(self) -> Iterator[Link]:
        # Another clone's run left no files here, and nobody here goes on with it.
        if self.role and not self.in_worktree and not self.outside:
            yield f"run:{self.role}", self.mission, 0
            yield f"run:{self.role}", f"{self.mission} {self.tree}", 0
        if self.role != "loop":
            yield "run", self.mission, 0
        if self.task:
            yield "run:on", self.task, 0
        if self.status == "running":
            yield "run:open", self.mission, 0
        if self.status == "running" and not self.outside:
            yield ("loop:open", WORKSPACE, 0) if self.role == "loop" else ("run:by", self.actor, 0)

    def searchable(self) -> str:
        if self.role == "loop":  # its reason only repeats what other records say
            return self.outcome
        said = self.reported or Reported()
        lists = (said.commands, said.tests, said.files_changed, said.failures, said.next_actions)
        return "\n".join([self.goal, self.outcome, self.summary, *map("\n".join, lists)])

    def headline(self) -> str:
        return self.goal or self.role
