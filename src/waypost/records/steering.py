"""What reaches the agents from outside their runs: steering, reminders and blind reviews."""

from collections.abc import Iterator
from typing import Literal

from waypost.records.base import WORKSPACE, Link, Part, Record, are_file_names
from waypost.util.text import digest_of

Directive = Literal["STOP", "PAUSE", "RESUME", "FINALIZE", "FINALIZE AND STOP"]

Decision = Literal["accept", "borderline", "reject"]


class Steering(Record, kw_only=True):
    """Something that a person told the agents, and who has been told it."""

    KIND = "steering"
    PREFIX = "s"
    VOUCHED = ("text", "directive")

    text: str = ""
    directive: Directive | Literal[""] = ""
    bare: bool = False
    """It is a directive with no remark, so nothing of it matters once that is lifted."""
    for_one_job: bool = False
    """As a directive it holds for its own mission, and not for the whole workspace."""
    delivered: bool = False
    """An agent has been told."""
    shown: bool = False
    """Whoever acts under the user's own name has been told."""
    awaited: list[str] = []
    """The agents that were at work when it was given, and have not been told."""
    repeats: str = ""
    """The digest of the steering from outside that it puts into effect in this clone."""

    @property
    def status(self) -> str:
        if self.outside:
            return self.void or "outside"
        return self.void or ("delivered" if self.delivered else "unread")

    def wording(self) -> str:
        """All that it would do. One from outside may hold a directive that its text does not."""
        is_said = self.directive in self.text.upper()
        return self.text if is_said else f"{self.directive}: {self.text}"

    def digest(self) -> str:
        return digest_of(self.key, self.wording())

    def links(self) -> Iterator[Link]:
        if self.repeats and not self.outside:
            yield "steering:repeats", self.repeats, 0
        if self.outside and not self.repeats and not self.void:
            yield "steering:outside", WORKSPACE, 0  # not a repeat, or clones would echo for ever
        if self.void or self.outside:
            return
        if not self.bare:
            yield "steering", self.mission, 0
        if self.directive:
            yield "steering:directive", self.mission if self.for_one_job else WORKSPACE, 0
        if not self.delivered:
            yield "steering:unread", WORKSPACE, 0
        if not self.shown:
            yield "steering:unshown", WORKSPACE, 0
        for actor in self.awaited:
            yield "steering:for", actor, 0

    def searchable(self) -> str:
        return self.text

    def headline(self) -> str:
        return self.text


class BackgroundCommand(Part, kw_only=True):
    """A long command, whose end is awaited."""

    command: str
    folder: str
    keeper: str = ""
    """The process under which it runs; nothing until it is started."""
    log: str = ""
    started_at: str = ""
    ended_at: str = ""
    exit_code: int | None = None
    """None if it vanished or was stopped, as well as while it runs."""
    seconds: float = 0.0
    output: str = ""


class Reminder(Record, kw_only=True):
    """A note for later: for a time, for when a condition passes, or for when a job ends."""

    KIND = "reminder"
    PREFIX = "rem"
    SHOWS_CLASHES = False
    VOUCHED = ("job", "until", "folder", "clone")

    text: str = ""
    task: str = ""
    due: str = ""
    every: float = 0.0
    """How often it repeats, or how often its condition is tried."""
    until: str = ""
    folder: str = ""
    """Where the condition runs."""
    clone: str = ""
    """Of the clones that share a database, the one that runs its job and its condition."""
    job: BackgroundCommand | None = None
    by_loop: bool = False
    """One of a loop's agents set it, so the note is for the loop to pass on."""

    pending: bool = True
    """It will fire, or fire again."""
    unread: bool = False
    """It has fired, and nobody has been given the note."""
    fired_at: str = ""
    fired_for: str = ""
    """The moment that it last fired for. Lateness is counted from that."""
    because: str = ""
    """Why it was cancelled."""
    stopping: bool = False
    """Processes of its job may be left, and are to be ended."""

    @property
    def status(self) -> str:
        if self.because:
            return "cancelled"
        return "due" if self.unread else "pending" if self.pending else "delivered"

    @property
    def live(self) -> bool:
        return self.pending or self.unread

    @property
    def unfinished_job(self) -> BackgroundCommand | None:
        return self.job if self.job and self.pending and not self.job.ended_at else None

    def commands(self) -> tuple[str, ...]:
        """Another clone's job or condition is for that clone to run, and needs no trust here."""
        is_ours = self.live and not self.outside
        return (self.until, self.job.command if self.job else "") if is_ours else ()

    def is_sound(self) -> bool:
        return super().is_sound() and are_file_names(self.job.log if self.job else "")

    def links(self) -> Iterator[Link]:
        yield "reminder", self.mission, 0
        if self.live:
            yield "reminder:live", self.mission, 0
        if self.live or (self.stopping and not self.outside):
            yield "reminder:watched", WORKSPACE, 0
        if self.task:
            yield "reminder:on", self.task, 0
            if self.live:
                yield "reminder:live", self.task, 0
            if self.pending:
                yield "reminder:pending", self.task, 0
            if self.status == "delivered":
                yield "reminder:delivered", self.task, self.head_clock

    def searchable(self) -> str:
        return self.text

    def headline(self) -> str:
        return self.text


class Blind(Record, kw_only=True):
    """A review of the whole deliverable by someone who saw only that and the criteria."""

    KIND = "blind"
    PREFIX = "b"
    VOUCHED = ("deliverables",)

    status: Decision | Literal["exported"] = "exported"
    deliverables: list[str] = []
    files: dict[str, str] = {}
    """The hash of each file in the package."""
    criteria: list[str] = []
    """The key of each criterion in the package."""
    self_rating: float | None = None
    ratings: list[float] = []
    weaknesses: list[str] = []
    reviewer: str = ""
    because: str = ""
    """How its rejection or calibration gap was resolved."""
    resolved_by: str = ""

    @property
    def average(self) -> float | None:
        return round(sum(self.ratings) / len(self.ratings), 2) if self.ratings else None

    @property
    def calibration_gap(self) -> float | None:
        """How much better the makers thought it than the reviewers did."""
        if self.self_rating is None or self.average is None:
            return None
        return round(self.self_rating - self.average, 1)

    def links(self) -> Iterator[Link]:
        yield "blind", self.mission, 0

    def searchable(self) -> str:
        return "\n".join([*self.weaknesses, self.because])

    def headline(self) -> str:
        rated = f", rated {self.average:g} of 10" if self.average else ""
        return f"Blind review: {self.status}{rated}"
