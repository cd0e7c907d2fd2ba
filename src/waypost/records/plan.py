"""The plan: missions, their tasks, and the verdicts on those."""

from collections.abc import Iterator
from typing import Literal

from waypost.records.base import (
    WORKSPACE,
    Gate,
    Link,
    Objection,
    Part,
    Record,
    are_commits,
    are_own_refs,
    by_period,
)
from waypost.util.text import digest_of, line

Scrutiny = Literal["low", "standard", "high"]
Critique = Literal["", "due", "objected"]
Purpose = Literal["", "goal", "steering", "verification", "review"]
Policy = Literal["success", "budget-or-success"]

TaskStatus = Literal["open", "active", "needs_review", "accepted", "rejected", "dropped"]
STATUSES: tuple[TaskStatus, ...] = (
    "open",
    "active",
    "needs_review",
    "accepted",
    "rejected",
    "dropped",
)
LANDING = "landing"
JOB_BRANCHES = "waypost/"
_IN_BRANCH_NAMES = "abcdefghijklmnopqrstuvwxyz0123456789-"
DEFAULT_PRIORITY = 2
DEFAULT_TIMEOUT = 600.0
MOST_ROLLOUT = 8


class Criterion(Part, kw_only=True):
    """Something that must hold at the end: in words, or as a command."""

    text: str = ""
    check: str = ""
    since: int = 0
    """The clock when it was added to a mission that had begun."""

    @property
    def key(self) -> str:
        return digest_of(self.text, self.check)

    @property
    def label(self) -> str:
        return self.text or f"`{self.check}` passes"


class Amendment(Part, kw_only=True):
    """A change to what a mission is for."""

    goal: str = ""
    spec: str = ""
    add: list[Criterion] = []
    drop: list[Criterion] = []
    policy: Policy | None = None
    max_rounds: int | None = None
    max_hours: float | None = None


class Start(Part, kw_only=True):
    """The files as they were before any work, on which the baseline is taken."""

    head: str = ""
    commit: str = ""
    """The same, or a commit on top of it with what was uncommitted. Outside git there is none."""
    fingerprint: str = ""
    files: dict[str, str] = {}
    """Outside git, each test file's digest."""
    ignored: list[str] = []
    """For work in place: what git ignored, which the checks may need."""


class Mission(Record, kw_only=True):
    KIND = "mission"
    PREFIX = "m"

    status: Literal["active", "parked", "completed"] = "active"
    goal: str = ""
    goal_digest: str = ""
    """Tells one goal from another where a secret in it was masked."""
    by_person: bool = False
    """A person set it out, so an agent can only propose to change that."""
    spec: str = ""
    """The key of a document."""
    criteria: list[Criterion] = []
    guards: dict[str, str] = {}
    """For each protected pattern, the key of the snapshot that it must match."""
    scrutiny: Scrutiny = "standard"
    setup: str = ""
    serve: str = ""
    ready: str = ""
    selected: int = 0
    """The mission with the highest number is the current one."""
    policy: Policy = "success"
    max_rounds: int = 0
    max_hours: float = 0.0
    replans: int = 0
    replanning: bool = False
    critique: Critique = ""
    """What a plan that the loop's planner made must still go through."""
    completed_at: str = ""
    commit: str = ""
    """The commit that was checked out when it was completed."""
    shortfalls: list[str] = []
    """The gaps with which it was closed when its budget ran out."""
    issue: str = ""
    """The URL of the issue that it came from."""
    start: Start | None = None
    junit: list[str] = []
    """The patterns of JUnit reports that its checks write."""
    known_failures: list[str] = []
    """The tests, as a person named them, and the checks that may fail."""
    waived: list[str] = []
    """The subjects of the refusals that a person has lifted."""

    # These are for a job that has a branch of its own.
    branch: str = ""
    base: str = ""
    """The commit that it started from."""
    target: str = ""
    """The branch that it started from."""
    after: str = ""
    """The key of the mission from whose result it starts."""
    combined: str = ""
    """The latest of the person's commits that was merged into it."""
    outcome_of_branch: Literal["", "merged", "discarded"] = ""
    tip: str = ""
    """Its last commit, once the branch is gone."""
    pull_request: str = ""

    @property
    def has_open_branch(self) -> bool:
        return bool(self.branch) and not self.outcome_of_branch

    @property
    def checks(self) -> list[str]:
        return [criterion.check for criterion in self.criteria if criterion.check]

    def headline_in_full(self) -> str:
        return self.goal.strip().partition("\n")[0].lstrip("# ")

    @property
    def outcome(self) -> Literal["success", "partial"] | None:
        return None if self.status != "completed" else "partial" if self.shortfalls else "success"

    @property
    def status_text(self) -> str:
        """Its status as people are shown it, where a partial finish must not pass for success."""
        return "closed as PARTIAL" if self.outcome == "partial" else self.status

    @property
    def scope(self) -> str:
        return self.key

    def commands(self) -> tuple[str, ...]:
        return self.setup, self.serve, self.ready, *(criterion.check for criterion in self.criteria)

    def is_sound(self) -> bool:
        name = self.branch.removeprefix(JOB_BRANCHES)
        is_ours = not self.branch or (name != self.branch and not name.strip(_IN_BRANCH_NAMES))
        start = self.start or Start()
        commits = (self.commit, self.base, self.combined, self.tip, start.head, start.commit)
        are_inside = not any(
            ".." in path.split("/") or path[:1] == "/" for path in (*self.junit, *start.ignored)
        )
        return super().is_sound() and is_ours and are_commits(*commits) and are_inside

    def links(self) -> Iterator[Link]:
        yield "mission", WORKSPACE, self.selected

    def searchable(self) -> str:
        return "\n".join([self.goal, *(criterion.label for criterion in self.criteria)])

    def headline(self) -> str:
        return line(self.goal)


class Terms(Part, kw_only=True):
    """What a task is judged by. Once work has begun, only a review can change them."""

    check: str = ""
    paths: list[str] = []
    guards: dict[str, str] = {}
    scrutiny: Scrutiny = "standard"
    accept: list[str] = []
    covers: list[str] = []

    def version(self) -> str:
        # The acceptance text is left out: redacting it must not undo an acceptance.
        return digest_of(
            self.check, self.scrutiny, *self.paths, "", *sorted(self.guards), "", *self.covers
        )


class Lease(Part, kw_only=True):
    holder: str
    since: str
    seconds: float
    run: str = ""
    process: str = ""
    """The host in which its holder's session runs, if that could be told."""
    paused: bool = False
    woken: str = ""
    """When its task last stopped waiting, from which it runs anew."""


class Submission(Part, kw_only=True):
    by: str
    at: str
    summary: str = ""
    evidence: dict[str, str] = {}
    """Each file's hash, by path."""
    receipt: str = ""
    doubts: list[str] = []
    """Why it needs a review."""
    kept: list[str] = []
    """The receipts of the mission's checks on its files, which the next task is held to."""


class Acceptance(Part, kw_only=True):
    basis: Literal["checked", "reviewed", "unverified"]
    version: str
    """The version of the terms that it proved."""
    order: int
    """Later acceptances in a mission have higher numbers."""
    at: str
    reviewer: str = ""
    summary: str = ""


class Regression(Part, kw_only=True):
    last_good_commit: str = ""
    uncommitted: bool = False
    """What passed was that commit with changes that no commit holds."""
    files: list[str] = []
    file_count: int = 0

    def last_good(self) -> str:
        more = " plus changes that were never committed" if self.uncommitted else ""
        return f"{self.last_good_commit[:12]}{more}" if self.last_good_commit else ""


class Task(Record, kw_only=True):
    KIND = "task"
    PREFIX = "t"
    TOGETHER = ("status", "lease", "acceptance")
    VOUCHED = ("requires", "submission", "merges")

    status: TaskStatus = "open"
    title: str = ""
    details: str = ""
    accept: list[str] = []
    check: str = ""
    timeout: float = DEFAULT_TIMEOUT
    paths: list[str] = []
    guards: dict[str, str] = {}
    """For each protected pattern, the key of the snapshot that it must match."""
    scrutiny: Scrutiny = "standard"
    covers: list[str] = []
    """The keys of the mission's criteria that it meets."""
    requires: list[str] = []
    """The evidence that must come with it. With the instructions, this is its verification plan."""
    instructions: str = ""
    needs: list[str] = []
    """The capabilities that its worker must have."""
    inputs: list[str] = []
    """The types of artifact that must have been published."""
    after: list[str] = []
    parent: str = ""
    priority: int = DEFAULT_PRIORITY
    optional: bool = False
    """No required task waits for it, and it is handed out only by name."""
    replaces: str = ""
    replaced_by: str = ""
    rollout: int = 0
    """How many attempts a loop with a judge makes at it first, to keep the best."""

    one_way: bool = False
    applied_check: str = ""
    step: Literal["", "begun", "waited", "uncertain", "applied"] = ""
    """A one-way step was handed out; then left to wait for a reminder, found to need a person's
    word, or found to have happened."""
    resumed: bool = False
    """Its holder goes on with a one-way step that had waited, and does not begin it."""

    waiting: bool = False
    """A reminder for it is pending, and none has a note to deliver."""

    blocked: str = ""
    because: str = ""
    """Why it was rejected, dropped or reopened."""
    lease: Lease | None = None
    last_holder: str = ""
    expiries: int = 0
    workers: list[str] = []
    next_step: str = ""
    pinned: Terms | None = None
    baseline: str = ""
    """The fingerprint when it was first taken."""
    base_commit: str = ""
    warned: list[str] = []
    """The invalidations beneath it when it was last taken. Doing it after those clears them."""
    seen_to_fail: bool = False
    failure: str = ""
    """The receipt of the failure that still has to be fixed."""
    refusals: list[Objection] = []
    """Why its work was last refused, where a person could waive that."""
    answers: Purpose = ""
    """What Waypost made it for. All of the mission's checks must pass for such a task."""
    planned: dict[str, str] = {}
    """A planner's files that land with this task, each with the ref that has it."""
    attempts: int = 0
    """Runs of the loop that ended without finishing it."""
    shelved: list[str] = []
    """The git refs under which unfinished attempts were saved."""
    unmerged: str = ""
    """The git ref of a parallel worker's work on it, until that is in the checkout or shelved."""
    uncommitted: bool = False
    """It was accepted in a loop's checkout, and the loop has yet to commit it."""
    checkout: str = ""
    """Names the only checkout that has its work, until that is merged and, if need be, pushed."""
    landing: str = ""
    """The commit of it that a loop last set out to push."""
    merges: str = ""
    """A commit of the person's that its work merges, and whose conflicts it settles."""
    sent: str = ""
    """The commit of unmerged work that a stopping loop last left at the remote."""
    submission: Submission | None = None
    acceptance: Acceptance | None = None
    review: str = ""
    """The latest verdict on it."""
    regression: Regression | None = None

    origin: str = ""
    """The key of the origin that it was imported from."""
    entry: str = ""
    """A digest of the identity of its entry there, unless that is its key."""

    @property
    def status_text(self) -> str:
        """Its status, as the words that follow its id in a sentence."""
        return "needs a review" if self.status == "needs_review" else f"is {self.stage}"

    @property
    def stage(self) -> str:
        """Its status as it is shown and counted. Work is accepted only once it is on the branch."""
        is_on_its_way = self.unmerged or self.uncommitted or self.checkout
        return LANDING if self.status == "accepted" and is_on_its_way else self.status

    @property
    def settled(self) -> bool:
        return self.stage in ("accepted", "dropped") or bool(self.replaced_by)

    @property
    def is_spare(self) -> bool:
        """Optional, and nobody is at it. A regression or a one-way step is always seen through."""
        is_idle = self.status in ("open", "rejected") and not (self.regression or self.step)
        return self.optional and is_idle and not self.replaced_by

    @property
    def rests_on_job(self) -> bool:
        """It is from a person's plan and has no check, so a loop holds it to the job's proof."""
        return bool(self.origin) and not (self.check or self.covers or self.one_way)

    @property
    def has_high_scrutiny(self) -> bool:
        """Lowering the scrutiny after work began does not lift this."""
        return "high" in (self.scrutiny, self.pinned and self.pinned.scrutiny)

    @property
    def is_given_up(self) -> bool:
        return bool(self.blocked) or self.status in ("rejected", "dropped")

    def shelve(self) -> "Task":
        if self.unmerged:
            self.shelved = [*self.shelved, self.unmerged]
            self.unmerged = self.checkout = self.landing = ""
        return self

    @staticmethod
    def precedence(status: object) -> int:
        return 0 if status is None else 1 if status == "active" else 2 + (status != "needs_review")

    def commands(self) -> tuple[str, ...]:
        return self.check, self.applied_check

    def is_sound(self) -> bool:
        last_good = self.regression.last_good_commit if self.regression else ""
        commits = (self.base_commit, last_good, self.landing, self.sent, self.merges)
        refs_are_ours = are_own_refs(self.unmerged, *self.shelved, *self.planned.values())
        return super().is_sound() and refs_are_ours and are_commits(*commits)

    def can_be_suspect(self) -> bool:
        return self.status not in ("dropped", "rejected")

    def terms(self) -> Terms:
        return Terms(
            check=self.check,
            paths=list(self.paths),
            guards=dict(self.guards),
            scrutiny=self.scrutiny,
            accept=list(self.accept),
            covers=list(self.covers),
        )

    def links(self) -> Iterator[Link]:
        mission, stage, is_spare = self.mission, self.stage, self.is_spare
        is_due = not (is_spare or self.settled)
        yield "task", mission, 0
        if stage == "accepted" and self.acceptance:
            yield "task:accepted", mission, self.acceptance.order
            basis = "checked" if self.check else self.acceptance.basis
            yield f"accepted:{basis}", mission, self.acceptance.order
        elif is_spare and stage == "open":
            yield "task:optional", mission, self.priority
        else:
            yield f"task:{stage}", mission, self.priority
        if is_due:
            if self.blocked:
                yield "task:blocked", mission, self.priority
            if self.waiting:
                yield "task:waiting", mission, self.priority
            if self.regression:
                yield "task:regressed", mission, self.priority
            if self.step:
                yield "task:begun", mission, self.priority
            if self.inputs:
                yield "task:with-inputs", mission, self.priority
            if stage == "rejected":
                yield "task:unreplaced", mission, self.priority
            if self.refusals:
                yield "task:refused", mission, 0
        for key in self.after:
            yield "after", key, 0
        for key in self.guards.values():
            yield "guarded-by", key, 0
        if self.guards and self.can_be_suspect():
            yield "task:guarded", mission, 0
        for key in self.covers:
            yield "covers", f"{mission} {key}", 0
            if is_due and not self.acceptance:
                yield "covers:unfinished", f"{mission} {key}", 0
        if self.covers:
            yield "task:covering", mission, 0
        if self.unmerged:
            yield "task:unmerged", mission, 0
        if self.checkout:
            yield "task:in-checkout", mission, 0
        if stage == "dropped" and not (self.replaced_by or self.origin or self.answers):
            yield "task:abandoned", mission, 0
        if self.planned:
            yield "task:planned", mission, 0
        if self.answers:
            yield "task:answering", mission, 0
        if self.has_high_scrutiny:
            yield "task:high", mission, 0
        if self.lease:
            yield "held-by", self.lease.holder, 0
        if self.parent:
            yield "parent", self.parent, 0
        if self.check:
            yield "check", digest_of(self.mission, self.check), 0

    def amounts(self) -> Iterator[tuple[str, str, int]]:
        if self.acceptance and self.stage == "accepted":
            yield from by_period("task:accepted", self.mission, self.acceptance.at, 1)

    def gate(self) -> Gate:
        wanted = self.status == "open" and not (self.blocked or self.waiting or self.is_spare)
        is_passable = self.settled or self.optional
        return Gate(tuple(self.after), self.parent, self.priority, wanted, is_passable)

    def searchable(self) -> str:
        summary = self.submission.summary if self.submission else ""
        parts = [self.title, self.details, *self.accept, self.blocked, self.because, summary]
        return "\n".join(parts)

    def headline(self) -> str:
        return self.title


class Review(Record, kw_only=True):
    """A verdict on a task, written once. That of a pass is the work's receipt."""

    KIND = "review"
    PREFIX = "v"

    status: Literal["passed", "rejected"] = "rejected"
    task: str = ""
    version: str = ""
    """The version of the terms that it judged."""
    workers: list[str] = []
    evidence: dict[str, str] = {}
    receipt: str = ""
    summary: str = ""

    def links(self) -> Iterator[Link]:
        yield "review", self.mission, 0
        yield "review:of", self.task, 0

    def searchable(self) -> str:
        return self.summary

    def headline(self) -> str:
        return f"{self.status} by {self.created_by}" + (f": {self.summary}" if self.summary else "")


class Document(Record, kw_only=True):
    """A long text kept whole, such as a mission's specification."""

    KIND = "document"
    PREFIX = "d"

    title: str = ""
    text: str = ""

    def searchable(self) -> str:
        return f"{self.title}\n{self.text}"

    def headline(self) -> str:
        return self.title
