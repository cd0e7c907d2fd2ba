"""What is known: notes, claims, artifacts, relations, friction, and where a plan came from."""

from collections.abc import Iterator
from typing import Literal

from waypost.records.base import WORKSPACE, Link, Part, Record
from waypost.records.plan import Amendment
from waypost.util.text import digest_of

NoteKind = Literal[
    "decision", "constraint", "assumption", "dead-end", "finding", "question", "lesson"
]

AuthorStatus = Literal[
    "proposed",
    "claimed",
    "implemented",
    "tested",
    "documented",
    "disproved",
    "broken",
    "stale",
    "removed",
]

Verb = Literal[
    "supports",
    "refutes",
    "corroborates",
    "contradicts",
    "derived_from",
    "reproduces",
    "documents",
    "caused_by",
    "supersedes",
    "retracts",
    "depends_on",
    "constrains",
    "conflicts_with",
    "invalidates",
]

Category = Literal[
    "memory_loss",
    "claim_drift",
    "doc_drift",
    "verification_gap",
    "repeated_failure",
    "artifact_discovery_gap",
    "context_packing_gap",
    "roadmap_ambiguity",
    "completion_ambiguity",
    "user_control_gap",
    "state_duplication",
    "overengineering_risk",
    "other",
]
Severity = Literal["low", "medium", "high", "critical"]

BLOCKING = "release-blocking"


class Note(Record, kw_only=True):
    KIND = "note"
    PREFIX = "n"

    status: Literal["current", "confirmed", "proposed", "answered", "applied"] = "current"
    kind: NoteKind | Literal["proposal"] = "finding"
    text: str = ""
    because: str = ""
    rejected: list[str] = []
    """The alternatives that a decision turned down."""
    answer: str = ""
    task: str = ""
    forked_from: str = ""
    """The attempt from which a dead end set out."""
    supersedes: str = ""
    by_person: bool = False
    """A person wrote or confirmed it."""
    retracts: str = ""
    """A proposal to retract this note."""
    amendment: Amendment | None = None
    """A proposal to change the mission."""

    @property
    def group(self) -> str:
        """The list that it is shown in."""
        settled = {"proposed": "proposal", "answered": "answered", "confirmed": "confirmed"}
        is_moved = self.status != "confirmed" or self.kind == "assumption"
        return settled.get(self.status, self.kind) if is_moved else self.kind

    def can_be_suspect(self) -> bool:
        return not self.void and self.status != "applied"

    def commands(self) -> tuple[str, ...]:
        return tuple(criterion.check for criterion in self.amendment.add) if self.amendment else ()

    def links(self) -> Iterator[Link]:
        yield "note:any", self.mission, 0
        if not self.void and self.status != "applied":
            for target in (self.mission, self.task) if self.task else (self.mission,):
                yield "note", target, 0
                yield f"note:{self.group}", target, 0

    def searchable(self) -> str:
        return "\n".join([self.text, self.because, *self.rejected, self.answer])

    def headline(self) -> str:
        return self.text


class Revision(Part, kw_only=True):
    at: str = ""
    by: str = ""
    run: str = ""
    text: str = ""
    status: AuthorStatus = "claimed"
    source_path: str = ""
    source_kind: str = ""
    source_hash: str = ""
    command: str = ""
    last_checked_at: str = ""
    confidence: str = ""
    notes: str = ""
    evidence: dict[str, str] = {}
    """The artifacts that disproved or restored it, by key, with their hashes at the time."""
    relations: list[str] = []


class Claim(Record, kw_only=True):
    """An assertion. Revisions are only ever appended, and are numbered by their place."""

    KIND = "claim"
    PREFIX = "cl"
    VOUCHED = ("revisions",)

    revisions: list[Revision] = []

    @property
    def latest(self) -> Revision:
        return self.revisions[-1] if self.revisions else Revision()

    @property
    def status(self) -> str:
        return self.void or self.latest.status

    def commands(self) -> tuple[str, ...]:
        return tuple(revision.command for revision in self.revisions[-1:])

    def links(self) -> Iterator[Link]:
        yield "claim", self.mission, 0
        if not self.void:
            yield "claim:standing", self.mission, 0

    def searchable(self) -> str:
        return "\n".join([self.latest.text, self.latest.notes, self.latest.source_path])

    def headline(self) -> str:
        return self.latest.text


class Content(Part, kw_only=True):
    """What a file or folder held."""

    hash: str = ""
    size: int = 0
    stamp: str = ""
    """A large file's size and times, which spare reading it again while they are the same."""


class Artifact(Record, kw_only=True):
    KIND = "artifact"
    PREFIX = "a"
    VOUCHED = ("path", "sources")

    path: str = ""
    """Nothing for an imported one that lies outside the project, and so is never read."""
    type: str = "file"
    description: str = ""
    notes: str = ""
    command: str = ""
    content: Content | None = None
    sources: dict[str, Content] = {}
    """What it was made from, by path."""
    task: str = ""
    run: str = ""

    def commands(self) -> tuple[str, ...]:
        return (self.command,)

    def links(self) -> Iterator[Link]:
        yield "artifact", self.mission, 0
        if not self.void:
            yield "artifact:at", digest_of(self.path), 0
            yield "artifact:type", digest_of(self.mission, self.type), 0
            for target in (self.mission, self.task) if self.task else (self.mission,):
                yield "artifact:standing", target, 0

    def searchable(self) -> str:
        return "\n".join([self.path, self.type, self.description, self.notes])

    def headline(self) -> str:
        return ": ".join(filter(None, (self.path, self.description)))


class Relation(Record, kw_only=True):
    """A typed link between two records. What it does to them is stored in those."""

    KIND = "relation"
    PREFIX = "e"

    verb: Verb = "supports"
    source: str = ""
    source_revision: int = 0
    """Which revision of a claim is meant; 0 for the record as a whole."""
    target: str = ""
    target_revision: int = 0
    title: str = ""
    confidence: str = ""
    notes: str = ""
    run: str = ""
    added_basis: bool = False
    """It made one end rest on the other, so retracting it undoes that."""

    def links(self) -> Iterator[Link]:
        yield "relation", self.mission, 0
        yield "relation:of", self.source, 0
        yield "relation:of", self.target, 0
        if self.verb in ("contradicts", "conflicts_with") and not self.void:
            yield "relation:conflict", self.mission, 0

    def searchable(self) -> str:
        return f"{self.title}\n{self.notes}"

    def headline(self) -> str:
        return self.title


def is_fixed(status: str) -> bool:
    return status.startswith("fixed") or status in ("resolved", "closed")


class Settlement(Part, kw_only=True):
    """One decision about an item, with the values that held after it."""

    id: str = ""
    """Random, because a stored list keeps only one of two equal items."""
    at: str = ""
    by: str = ""
    run: str = ""
    previous_status: str = ""
    status: str = ""
    root_cause_id: str = ""
    release_disposition: str = ""
    verification_command: str = ""
    rationale: str = ""
    next_action: str = ""
    evidence: dict[str, str] = {}


class Friction(Record, kw_only=True):
    KIND = "friction"
    PREFIX = "f"

    status: str = "open"
    category: Category = "other"
    severity: Severity = "medium"
    description: str = ""
    impact: str = ""
    proposed_harness_need: str = ""
    notes: str = ""
    root_cause_id: str = ""
    release_disposition: str = ""
    verification_command: str = ""
    run: str = ""
    related: list[str] = []
    settlements: list[Settlement] = []

    @property
    def fixed(self) -> bool:
        return is_fixed(self.status)

    @property
    def blocking(self) -> bool:
        by_status = self.status in (BLOCKING, f"open-{BLOCKING}")
        return by_status or (self.release_disposition == BLOCKING and not self.fixed)

    @property
    def ambiguous(self) -> bool:
        """Open, and nobody has said why it happens or what it means for a release."""
        explained = self.root_cause_id or self.release_disposition
        return self.status in ("open", "observed") and not explained

    def links(self) -> Iterator[Link]:
        yield "friction", self.mission, 0
        if not self.fixed:
            yield "friction:open", self.mission, 0
        if self.blocking:
            yield "friction:blocking", self.mission, 0

    def searchable(self) -> str:
        own = (self.description, self.impact, self.proposed_harness_need, self.notes)
        reasons = (settlement.rationale for settlement in self.settlements)
        return "\n".join((*own, self.category, self.root_cause_id, *reasons))

    def headline(self) -> str:
        return self.description


class Origin(Record, kw_only=True):
    """A plan that was imported. The keys of the records that it brought derive from this one's."""

    KIND = "origin"
    PREFIX = "o"

    format: str = ""
    path: str = ""
    """Where it was last read, from the workspace's root if it is inside that."""
    part: str = ""
    """A digest of its identity among the plans of its file."""
    has_tasks: bool = False
    """It is a mission's plan, and not something kept beside that."""
    sample: list[str] = []
    """Digests of some of its entries, by which it is known after a move."""
    pages: dict[str, str] = {}
    """The digest of each wiki page as it was imported."""
    fleeting: list[str] = []
    """The records that stand only while the source has them."""

    def links(self) -> Iterator[Link]:
        yield "origin", WORKSPACE, 0

    def search_text(self) -> str:
        return ""

    def headline(self) -> str:
        return self.path
