from collections.abc import Iterator
from typing import Literal

from waypost.base.ids import digest_of
from waypost.base.text import line
from waypost.records.record import WORKSPACE, Link, Part, Record, are_commits

Scrutiny = Literal["low", "standard", "high"]
Critique = Literal["", "due", "objected"]
Policy = Literal["success", "budget-or-success"]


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

    @property
    def outcome(self) -> Literal["success", "partial"] | None:
        return None if self.status != "completed" else "partial" if self.shortfalls else "success"

    @property
    def standing(self) -> str:
        """Its status as people are shown it, where a partial finish must not pass for success."""
        return "closed as PARTIAL" if self.outcome == "partial" else self.status

    @property
    def scope(self) -> str:
        return self.key

    def commands(self) -> tuple[str, ...]:
        return self.setup, self.serve, self.ready, *(one.check for one in self.criteria)

    def is_sound(self) -> bool:
        return super().is_sound() and are_commits(self.commit)

    def links(self) -> Iterator[Link]:
        yield "mission", WORKSPACE, self.selected

    def searchable(self) -> str:
        return "\n".join([self.goal, *(criterion.label for criterion in self.criteria)])

    def headline(self) -> str:
        return line(self.goal)
