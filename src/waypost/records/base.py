"""What every record has, and how it tells the store where it belongs."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, ClassVar

from msgspec import Struct

from waypost.util.text import digest_of, is_id, line

WORKSPACE = ""
"""The scope of records that belong to no mission."""

Link = tuple[str, str, int]
"""Relation, target and rank. The store lists a target's records by rank, then by age."""

READY = "task:ready"
"""The link that the store derives, from every record whose gate is open to its mission."""

RESTS_ON = "rests-on"
RESTING = "resting"
DISCREDITED = "discredited"
SUSPECT = "suspect"
"""Also derived: from each record with an uncleared invalidation beneath it, to its mission."""

CLASHING, TWIN, REORDERED = "clashing", "hint:twin", "hint:reordered"
"""To the workspace: from a record with clashes; and, as hints, from one that a merge may have given
another's id or put in a cycle."""

OWN_COMMAND, STRANGE_COMMAND = "command:own", "command:strange"
"""To a command's digest, from each record that holds it. A strange one came from outside."""

TRUSTED, AWAITED = "trusted", "hint:untrusted"
"""To the digest of what a person has trusted; and a hint, from a record that may need that."""

PERIODS = {1: 19, 60: 16, 600: 15, 3_600: 13, 86_400: 10}
"""For each length of time in seconds, how many characters of an instant name one such period."""


def by_period(name: str, mission: str, instant: str, amount: int) -> Iterator[tuple[str, str, int]]:
    """Amounts from which a chart of any span is drawn without reading a record."""
    return ((name, f"{mission} {instant[:length]}", amount) for length in PERIODS.values())


@lru_cache(maxsize=1024)
def command_digest(command: str) -> str:
    """Most tasks and receipts of a mission hold the same few commands, hence the cache."""
    return digest_of(command)


def are_commits(*values: str) -> bool:
    """Like the two below, this passes over empty values."""
    return not any(value.strip("0123456789abcdef") for value in values)


def are_own_refs(*values: str) -> bool:
    parts = (value.split("/") for value in values if value)
    return all(
        part[:2] == ["refs", "waypost"] and part[2:] and all(map(is_id, part)) for part in parts
    )


def are_file_names(*values: str) -> bool:
    return all(is_id(value) and ":" not in value for value in values if value)


class Part(Struct, kw_only=True, omit_defaults=True):
    """A value that is stored inside a record."""


class Gate(Struct, frozen=True):
    """A record's place in the order of work, from which the store derives readiness."""

    after: tuple[str, ...]
    parent: str
    rank: int
    wanted: bool
    """It could be started, if nothing else held it up."""
    settled: bool
    """Nothing has to wait for it any more."""


class Invalidation(Part, kw_only=True):
    """A correction to a record, which puts all that rests on it in doubt."""

    id: str
    how: str
    because: str = ""
    by: str = ""
    """The key of the record that brought it about."""


class Objection(Part, kw_only=True):
    """Why work is refused, or in doubt."""

    code: str
    text: str
    check: str = ""
    tests: list[str] = []

    def describe(self) -> str:
        """For a reader who is not looking at its check."""
        named = f"`{line(self.check, 200)}`"
        return line(
            self.text if named in self.text or not self.check else f"{named}: {self.text}", 3_000
        )

    @property
    def subjects(self) -> list[str]:
        """What a waiver, or a reviewer's pass, has to name."""
        return self.tests or [f"{self.code} {self.check}"]


class Rival(Part, kw_only=True):
    """One side of a clash."""

    actor: str
    at: str
    value: Any = None


class Record(Part, kw_only=True):
    KIND: ClassVar[str] = ""
    PREFIX: ClassVar[str] = "x"
    """What a generated id starts with."""
    TOGETHER: ClassVar[tuple[str, ...]] = ()
    """Its status and the fields that go with it. They are written as one, for merges."""
    SHOWS_CLASHES: ClassVar[bool] = True
    VOUCHED: ClassVar[tuple[str, ...] | None] = ()
    """The fields that count only if this clone wrote them. None means all."""

    id: str = ""
    """The alias that people type, unique within its mission."""
    mission: str = WORKSPACE

    rests_on: list[str] = []
    """The records that this one would be in doubt without."""
    falls: list[Invalidation] = []
    void: str = ""
    """How it ceased to stand, such as ``retracted``; nothing while it stands."""
    cleared: list[str] = []
    """The invalidations beneath it that have been looked into, each as ``key:id``."""
    still_holds: str = ""
    """Why it does, as was said when the last of those was looked into."""
    extra: dict[str, object] = {}
    """What an imported record said that no other field holds."""

    # The rest comes from the events' envelopes.
    key: str = ""
    clock: int = 0
    created_at: str = ""
    created_by: str = ""
    updated_at: str = ""
    head: str = ""
    """The ids of the events that no other follows. After a merge there may be several."""
    head_clock: int = 0
    clashes: dict[str, list[Rival]] = {}
    outside: bool = False
    """It was made outside this clone, or a field that needs vouching for was changed there."""
    strange: list[str] = []
    """The digests of the commands that it has ever been given from outside this clone."""

    @staticmethod
    def precedence(status: object) -> int:
        """Of two statuses that were set at once, the higher holds."""
        return 0

    @property
    def scope(self) -> str:
        """The mission in whose log this record's events appear."""
        return self.mission

    def links(self) -> Iterator[Link]:
        return iter(())

    def amounts(self) -> Iterator[tuple[str, str, int]]:
        """Name, target and number. The store keeps each sum, which ``count`` then gives."""
        return iter(())

    def gate(self) -> Gate | None:
        return None

    def commands(self) -> tuple[str, ...]:
        """Every field that Waypost may run. Empty ones are passed over."""
        return ()

    def is_sound(self) -> bool:
        """False if it holds what no clone writes, where it would reach git, a path or a shell."""
        return self.key.isalnum() and (not self.id or is_id(self.id))

    def command_digests(self) -> set[str]:
        return {command_digest(command) for command in self.commands() if command}

    def all_links(self) -> set[Link]:
        links = set(self.links())
        for command in filter(None, self.commands()):
            digest = command_digest(command)
            links.add((STRANGE_COMMAND if digest in self.strange else OWN_COMMAND, digest, 0))
            if digest in self.strange:
                links.add((STRANGE_COMMAND, WORKSPACE, 0))
        if self.rests_on:
            links.update((RESTS_ON, key, 0) for key in self.rests_on)
            links.add((RESTING, self.mission, 0))
        if self.clashes:
            links.add((CLASHING, WORKSPACE, 0))
        if self.void in ("disproved", "refuted", "invalidated", "broken"):
            links.add((DISCREDITED, self.mission, self.head_clock))
        return links

    def invalidation_ids(self) -> set[str]:
        return {f"{self.key}:{cause.id}" for cause in self.falls}

    def uncleared(self, inherited: set[str]) -> list[str]:
        """Which of the invalidations beneath it make it suspect. In a cycle its own come back."""
        if not self.can_be_suspect():
            return []
        return sorted(inherited.difference(self.cleared, self.invalidation_ids()))

    def can_be_suspect(self) -> bool:
        return not self.void

    def searchable(self) -> str:
        return ""

    def search_text(self) -> str:
        own = self.searchable().strip() or self.headline()
        if not self.extra:
            return own
        values: list[object] = [self.extra]
        for value in values:
            if isinstance(value, dict | list):
                values += value.values() if isinstance(value, dict) else value
        return "\n".join([own, *(value for value in values if isinstance(value, str))])

    def headline(self) -> str:
        return ""


def kind_of(record: Record) -> str:
    """A note goes by its sort, such as ``decision``."""
    return str(getattr(record, "kind", record.KIND))


def status_of(record: Record) -> str:
    """How it ceased to stand, else its own status, if its kind has one."""
    return record.void or str(getattr(record, "status", ""))


_OF_ENVELOPES = "key clock created_at created_by updated_at head head_clock"
DERIVED = frozenset(f"{_OF_ENVELOPES} clashes outside strange".split())

_OF_TASKS = (
    "title details accept check timeout paths scrutiny after parent priority blocked needs covers "
    "requires instructions inputs one_way applied_check replaced_by rollout"
)
_OF_MISSIONS = "goal spec criteria setup serve ready policy max_rounds max_hours"
DECIDED = frozenset(f"id status void text answer path command {_OF_TASKS} {_OF_MISSIONS}".split())
"""The fields that someone decides on. Where a merge sets one twice, a person is shown both."""

PROSE = frozenset(
    {
        "accept",
        "answer",
        "because",
        "blocked",
        "confidence",
        "description",
        "details",
        "extra",
        "goal",
        "impact",
        "instructions",
        "next_action",
        "next_step",
        "notes",
        "outcome",
        "output",
        "position",
        "proposed_harness_need",
        "rationale",
        "reason",
        "rejected",
        "reported",
        "root_cause_id",
        "shortfalls",
        "summary",
        "text",
        "title",
        "weaknesses",
    }
)
"""Fields, at any depth, that hold free text: masked when written, and erased by ``redact``."""
