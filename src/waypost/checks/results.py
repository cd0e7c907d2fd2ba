"""Each test's result in one run of a check: what they tell, and how they are stored.

A name is ``GROUP::TEST``, or dotted where the runner has it so. A group, such as a file, has a
result of its own only if its tests could not be run. It is then broken, or skipped.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable

from msgspec import Struct

from waypost.records.proof import Results
from waypost.records.runs import Receipt
from waypost.store.workspace import Workspace
from waypost.util.text import digest_of

PASSED, FAILED, BROKEN = "passed", "failed", "broken"
FLAKY, SKIPPED, GONE = "flaky", "skipped", "gone"
"""A test may also be "expected to fail" or "deselected". A flaky one passed on a retry."""

_SEPARATORS = re.compile(r"::| > |[./]")


class TestResults(Struct):
    outcomes: dict[str, str] = {}
    """Empty means unknown."""
    ended_early: bool = False
    from_gradle: bool = False

    def having(self, *outcomes: str) -> set[str]:
        return {name for name, outcome in self.outcomes.items() if outcome in outcomes}

    @property
    def passing(self) -> set[str]:
        return self.having(PASSED, FLAKY)

    @property
    def failing(self) -> set[str]:
        return self.having(FAILED, BROKEN)

    @property
    def executed(self) -> set[str]:
        return self.having(PASSED, FLAKY, FAILED, BROKEN)

    def of(self, name: str) -> str:
        return self.outcomes.get(name, GONE)


def groups_of(name: str) -> list[str]:
    return [name[: found.start()] for found in _SEPARATORS.finditer(name)]


def own_name(name: str) -> str:
    """Without its group and parameters, so that it stays the same when the test is moved."""
    plain = name.partition("[")[0]
    return re.split(r"::| > " if "::" in plain else r"\.", plain)[-1]


def named(tests: Iterable[str], names: Collection[str]) -> set[str]:
    """The tests that a person means by these names: in full, or by how they end."""
    if not names:
        return set()
    endings = "|".join(re.escape(_as_words(name)) for name in names)
    # A name stands for each of the test's parameters and subtests too.
    pattern = re.compile(rf"(?:^| )(?:{endings})(?:\[.*\])?$")
    return {
        test
        for test in tests
        if any(
            pattern.search(_as_words(form)) for form in (test, re.sub(r"(::\w+)/.*", r"\1", test))
        )
    }


def _as_words(name: str) -> str:
    return " ".join(_SEPARATORS.sub(" ", name).split())


def save(ws: Workspace, receipt: Receipt, found: TestResults) -> str:
    """Returns the record's key. Most are stored as their difference from an earlier run's."""
    if not found.outcomes and not found.ended_early:
        return ""
    record = Results(mission=receipt.mission, ended_early=found.ended_early)
    record.check, record.from_gradle = digest_of(receipt.command), found.from_gradle
    changes = found.outcomes
    if whole := latest_whole(ws, receipt.command):
        earlier = _unpacked(whole)
        difference = dict(changes.items() - earlier.items())
        difference |= dict.fromkeys(earlier.keys() - changes.keys(), GONE)
        if whole.mission == record.mission and 2 * len(difference) < len(changes):
            record.since, changes = whole.key, difference
    by_outcome = defaultdict(list)
    for name, outcome in changes.items():
        by_outcome[outcome].append(name)
    record.tests = {outcome: "\n".join(sorted(names)) for outcome, names in by_outcome.items()}
    return ws.store.add(record).key


def latest_whole(ws: Workspace, command: str) -> Results | None:
    return ws.store.last(Results, "results:whole", digest_of(command))


def load(ws: Workspace, receipt: Receipt) -> TestResults:
    record = ws.store.lookup(receipt.results) if receipt.results else None
    if not isinstance(record, Results):
        return TestResults()
    outcomes = _unpacked(ws.store.get(Results, record.since)) if record.since else {}
    outcomes |= _unpacked(record)
    kept = {name: outcome for name, outcome in outcomes.items() if outcome != GONE}
    return TestResults(kept, record.ended_early, record.from_gradle)


def _unpacked(record: Results) -> dict[str, str]:
    return {name: outcome for outcome, names in record.tests.items() for name in names.split("\n")}
