"""What shows that a job is done: each test's result, the final verification and its review."""

from collections.abc import Iterator
from typing import Literal

from waypost.records.base import Link, Objection, Record, are_commits
from waypost.util.text import plural

NO_WITNESS, CLEAN_CHECKOUT = "no_witness", "clean_checkout"


class Results(Record, kw_only=True):
    """How each test ended, in the run that a receipt is for."""

    KIND = "results"
    PREFIX = "u"
    VOUCHED = None

    check: str = ""
    """A digest of the command."""
    since: str = ""
    """The key of whole results, if this has only what differs from those."""
    tests: dict[str, str] = {}
    """For each outcome, the names that had it, one to a line."""
    ended_early: bool = False
    from_gradle: bool = False

    def links(self) -> Iterator[Link]:
        if not self.since and not self.outside:
            yield "results:whole", self.check, 0

    def headline(self) -> str:
        return "each test's result"


class Verification(Record, kw_only=True):
    """A mission's checks were run on these files in a clean checkout, and on the old code."""

    KIND = "verification"
    PREFIX = "p"
    VOUCHED = None

    fingerprint: str = ""
    terms: str = ""
    """A digest of all else that it depends on."""
    base: str = ""
    commit: str = ""
    """These hold the old files and the new, unless no clean checkout could be made."""
    receipts: list[str] = []
    """Of each check's run on the new files."""
    refusals: list[Objection] = []
    doubts: list[Objection] = []
    counts: dict[str, int] = {}
    """How many tests of each kind there are, and how many witnesses."""
    tests: dict[str, list[str]] = {}
    """The first of them."""
    test_files: list[str] = []
    """The files of tests and their configuration that differ, each with how."""
    notes: list[str] = []
    """What could not be shown, and why."""

    def is_sound(self) -> bool:
        return super().is_sound() and are_commits(self.base, self.commit)

    def links(self) -> Iterator[Link]:
        yield "verification", self.mission, 0
        if not self.outside:  # another clone's word proves nothing here
            yield "verification:on", f"{self.mission} {self.fingerprint} {self.terms}", 0
        if any(refusal.code == "lucky_pass" for refusal in self.refusals):
            yield "verification:lucky", self.mission, 0

    def headline(self) -> str:
        return f"{plural(len(self.refusals), 'refusal')}, {plural(len(self.doubts), 'doubt')}"


class Verdict(Record, kw_only=True):
    """A final review of the whole change, written once."""

    KIND = "verdict"
    PREFIX = "e"

    status: Literal["passed", "rejected"] = "rejected"
    fingerprint: str = ""
    goal: str = ""
    """A digest of the goal, specification and criteria that it was judged against."""
    doubts: list[str] = []
    """The subjects of the doubts that were before the reviewer."""
    summary: str = ""
    rejected: list[str] = []
    """The findings."""
    round: int = 0
    """How many rejections there have been in a row, with this one."""

    def links(self) -> Iterator[Link]:
        yield "verdict", self.mission, 0

    def searchable(self) -> str:
        return "\n".join([self.summary, *self.rejected])

    def headline(self) -> str:
        said = self.summary or "; ".join(self.rejected)
        return f"{self.status} by {self.created_by}" + (f": {said}" if said else "")
