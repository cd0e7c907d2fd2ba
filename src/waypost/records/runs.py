"""What happened: runs, the receipts of checks, snapshots, checkpoints and a judge's opinions."""

from collections.abc import Iterator
from typing import Literal

from waypost.records.base import (
    WORKSPACE,
    Link,
    Objection,
    Part,
    Record,
    are_commits,
    are_file_names,
    are_own_refs,
    by_period,
    command_digest,
)
from waypost.util.text import digest_of, duration, listing

Role = Literal["planner", "worker", "reviewer", "final-reviewer", "blind-reviewer"]
MICRODOLLARS = 1_000_000
_LARGEST_AMOUNT = 10**13
"""Whatever a host reports, the sums have to fit the index's integers."""

Mode = Literal["compare", "select", "track", "rollout"]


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
        *("clone", "loop", "branch", "claims", "given_up", "did_job"),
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
    did_job: bool = False
    """It was the first run, and did the job itself rather than plan it."""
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
    def is_work(self) -> bool:
        return self.role == "worker" or self.did_job

    @property
    def is_accounted(self) -> bool:
        """A host says what a run used only when that ends."""
        return self.is_launched and self.status != "running"

    def is_sound(self) -> bool:
        # An imported run names its commits in any way, which git must not take for an option.
        is_plain = not any(
            commit.startswith("-") for commit in (self.start_commit, self.end_commit)
        )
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
            role = "worker" if self.is_work else self.role
            yield f"run:{role}", self.mission, 0
            yield f"run:{role}", f"{self.mission} {self.tree}", 0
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


class Receipt(Record, kw_only=True):
    """Waypost ran a command on this content, with this result."""

    KIND = "receipt"
    PREFIX = "k"
    VOUCHED = None

    status: Literal["passed", "failed"] = "failed"
    command: str = ""
    paths: list[str] = []
    exit_code: int = 0
    timed_out: bool = False
    flaky: bool = False
    seconds: float = 0.0
    output: str = ""
    output_hash: str = ""
    log: str = ""
    fingerprint: str = ""
    branch: str = ""
    commit: str = ""
    subject: str = ""
    """The key of the record on whose behalf it ran."""
    results: str = ""
    """The key of each test's result, where the runner gave those."""
    failing: list[str] = []
    """The first few tests that failed; for a flaky pass, in the try before."""
    refusals: list[Objection] = []
    """Why it failed, where the exit code does not say it all."""
    trial: str = ""
    """Where it ran, if that was not on the files in view. It then has no fingerprint."""
    baseline: str = ""
    """The fingerprint of the older files that it stands for, when later runs are compared."""

    @property
    def passed(self) -> bool:
        return self.status == "passed"

    @property
    def exited_cleanly(self) -> bool:
        return not self.exit_code and not self.timed_out

    def verdict(self) -> str:
        if self.timed_out:
            return f"timed out after {duration(self.seconds)}"
        if not self.passed:
            ending = f"failed with exit {self.exit_code}" if self.exit_code else "exits with 0"
            if self.refusals:
                said = ", and ".join(refusal.text for refusal in self.refusals)
                return f"{ending}{':' if self.exit_code else ', but'} {said}"
            return ending + (f" ({listing(self.failing, 5)})" if self.failing else "")
        if self.exit_code:
            return "passed, but for known failures"
        return "passed on a second try (flaky)" if self.flaky else "passed"

    def is_sound(self) -> bool:
        return super().is_sound() and are_commits(self.commit) and are_file_names(self.log)

    def links(self) -> Iterator[Link]:
        if self.subject:
            yield "receipt:of", self.subject, 0
        if self.outside:  # another clone's word proves nothing here
            return
        if self.baseline:
            yield "receipt:baseline", digest_of(self.mission, self.command, self.baseline), 0
        if self.trial:
            return
        yield "receipt:on", digest_of(self.command, self.fingerprint), 0
        command = command_digest(self.command)
        yield "receipt:for", command, 0
        if self.passed:
            yield "receipt:passed", command, 0
            yield "receipt:passed-in", self.mission, 0
            if self.flaky:
                yield "receipt:flaky", self.mission, 0
        else:
            yield "receipt:failed", self.key, 0

    def searchable(self) -> str:
        return f"{self.headline()}\n{self.output}"

    def headline(self) -> str:
        return f"`{self.command}` {self.verdict()}" + (f", {self.trial}" if self.trial else "")


class Snapshot(Record, kw_only=True):
    """The files under a protected pattern, as they were when it was declared or last reviewed."""

    KIND = "snapshot"
    PREFIX = "s"

    pattern: str = ""
    files: dict[str, str] = {}
    ignored: list[str] = []
    """The ignore rules of that moment. Later ones do not count."""

    def content(self) -> str:
        files = (f"{path} {entry}" for path, entry in sorted(self.files.items()))
        return digest_of(self.mission, self.pattern, *files, "", *self.ignored)

    def links(self) -> Iterator[Link]:
        yield "snapshot", self.content(), 0

    def headline(self) -> str:
        return f"protected files under {self.pattern}"


class Checkpoint(Record, kw_only=True):
    """Where the work stood at a moment worth returning to."""

    KIND = "checkpoint"
    PREFIX = "c"

    reason: str = ""
    summary: str = ""
    task: str = ""
    position: str = ""
    """What was to be done next."""
    verified: str = ""
    """The receipt of the last check that had passed."""
    commit: str = ""

    def is_sound(self) -> bool:
        return super().is_sound() and not self.commit.startswith("-")

    def links(self) -> Iterator[Link]:
        if self.void:
            return
        yield "checkpoint", self.mission, 0
        if self.summary:
            yield "checkpoint:told", self.mission, 0

    def searchable(self) -> str:
        return f"{self.summary}\n{self.position}"

    def headline(self) -> str:
        return self.summary or self.reason


class Entry(Part, kw_only=True):
    """A candidate, a step or an attempt."""

    name: str = ""
    grade: float | None = None
    score: float | None = None
    """Its standing among the others."""
    run: str = ""
    """The id of the run that finished this attempt."""
    receipt: str = ""
    reason: str = ""
    """Why the attempt is out."""


class Judgement(Record, kw_only=True):
    """A model's opinion. Nothing is accepted, rejected or proved by one."""

    KIND = "judgement"
    PREFIX = "j"
    VOUCHED = None

    status: Literal["advice", "running"] = "advice"
    """A rollout is running until its winner has been handed in."""
    mode: Mode = "compare"
    task: str = ""
    text: str = ""
    """The question."""
    model: str = ""
    entries: list[Entry] = []
    best: str = ""
    kept: str = ""
    """The attempt that a rollout went on with, which it needs even where none was the best."""
    summary: str = ""
    calls: int = 0
    cached: int = 0
    tokens_in: int = 0
    tokens_out: int = 0
    cost: float = 0.0

    def is_sound(self) -> bool:
        refs = (entry.name for entry in self.entries if self.mode == "rollout")
        return super().is_sound() and are_own_refs(self.kept, *refs)

    def links(self) -> Iterator[Link]:
        yield "judgement", self.mission, 0
        if self.task:
            yield "judgement:on", self.task, 0
        if self.mode == "rollout" and not self.outside:  # another clone's refs are not here
            yield "rollout:of", self.task, 0
            if self.status == "running":
                yield "rollout:running", self.task, 0

    def searchable(self) -> str:
        return f"{self.text}\n{self.summary}"

    def headline(self) -> str:
        return f"{self.mode}: {self.summary or 'under way'}"
