"""What a run of a check proves, test by test, beside an earlier run."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from waypost.checks import results
from waypost.checks.batch import CheckRun
from waypost.checks.results import BROKEN, GONE, TestResults
from waypost.records.base import Objection
from waypost.records.plan import Mission
from waypost.util.text import listing, plural

if TYPE_CHECKING:
    from waypost.checks.suite_changes import TestChanges

OLD_FAILURES = "old_failures"
"""The only tests that fail did so before any work. That holds up the job, and no other task."""
NAMES_KEPT = 1_000
_FAILING_KEPT = 20

Changes = Callable[[], "TestChanges"]
"""Working them out takes git, and is seldom needed."""


def objection(code: str, run: CheckRun, text: str, tests: Iterable[str] = ()) -> Objection:
    return Objection(
        code=code, text=text, check=run.receipt.command, tests=sorted(tests)[:NAMES_KEPT]
    )


def standing(mission: Mission, objections: Iterable[Objection]) -> list[Objection]:
    waived = set(mission.waived)
    return [found for found in objections if not waived.issuperset(found.subjects)]


def unexcused(mission: Mission, tests: set[str]) -> set[str]:
    return tests.difference(mission.waived, results.named(tests, mission.known_failures))


def names(tests: Iterable[str]) -> str:
    return listing(sorted(tests), 10)


def holds(mission: Mission, run: CheckRun) -> bool:
    """By itself, apart from any baseline."""
    receipt, failing = run.receipt, run.tests.failing
    if receipt.command in mission.known_failures:
        return True
    if unexcused(mission, failing):
        return False
    is_explained = bool(failing) and not receipt.timed_out and not run.tests.ended_early
    return receipt.exited_cleanly or is_explained


def judge(mission: Mission, run: CheckRun, before: CheckRun | None, changes: Changes) -> None:
    """Give the receipt its status, and the reasons that its exit code does not show."""
    receipt = run.receipt
    receipt.failing = sorted(unexcused(mission, run.tests.failing))[:_FAILING_KEPT]
    receipt.refusals = standing(mission, _refusals(mission, run, before, changes))
    receipt.status = "passed" if holds(mission, run) and not receipt.refusals else "failed"


def _refusals(
    mission: Mission, run: CheckRun, before: CheckRun | None, changes: Changes
) -> Iterator[Objection]:
    if run.receipt.command in mission.known_failures:
        return
    is_clean, failing = run.receipt.exited_cleanly, unexcused(mission, run.tests.failing)
    was_clean = before is not None and before.receipt.exited_cleanly
    if before and failing and failing <= before.tests.failing and is_clean == was_clean:
        if not run.receipt.timed_out:
            text = f"what failed before any work still fails ({names(failing)})"
            yield objection(OLD_FAILURES, run, text, failing)
    elif is_clean and failing:
        text = f"it hides the failure of {names(failing)}"
        yield objection("hidden_failures", run, text, failing)
    if is_clean and run.tests.ended_early:
        if not (before and was_clean and before.tests.ended_early):
            yield objection("ended_early", run, "the tests ended before all of them had run")
    elif before:
        yield from losses(mission, run, before, changes)


def losses(
    mission: Mission, run: CheckRun, before: CheckRun, changes: Changes
) -> Iterator[Objection]:
    """The ways in which a run can pass by leaving out what failed."""
    then, now = before.tests, run.tests
    if then.outcomes and not now.outcomes and run.receipt.exited_cleanly:
        count = plural(len(then.outcomes), "test")
        failed = f", among them the failing {names(then.failing)}" if then.failing else ""
        text = f"it no longer reports any test, where it had {count}{failed}"
        yield objection("no_results", run, text)
        return
    lost = unexcused(mission, then.failing) - now.executed
    is_whole = holds(mission, run) or (now.failing and now.failing <= then.failing)
    if not is_whole or run.receipt.timed_out:  # a new failure may keep later tests from running
        lost = {name for name in lost if now.of(name) != GONE}
    if broken := lost & then.having(BROKEN):
        mended = {group for name in now.executed for group in results.groups_of(name)}
        lost -= {name for name in broken if name in mended or not changes().edited}
    if lost := lost and lost - renamed(then, now, changes):
        yield objection(
            "tests_lost", run, f"it leaves out what failed before: {fates(lost, now)}", lost
        )


def fates(tests: Iterable[str], now: TestResults) -> str:
    by_outcome = defaultdict(list)
    for name in tests:
        by_outcome[now.of(name)].append(name)
    return "; ".join(
        f"{names(found)} {'are' if found[1:] else 'is'} now {outcome}"
        for outcome, found in sorted(by_outcome.items())
    )


def renamed(then: TestResults, now: TestResults, changes: Changes) -> set[str]:
    """The tests that are gone only in that they go by another name, or are in another file."""
    gone = then.outcomes.keys() - now.outcomes.keys()
    new = now.executed - then.outcomes.keys()
    spare = Counter(map(results.own_name, new))
    moved = set()
    for name in sorted(gone):
        if spare[own := results.own_name(name)] > 0:
            spare[own] -= 1
            moved.add(name)
    is_matched = 0 < len(gone) - len(moved) <= spare.total()
    return gone if is_matched and not changes().loses_lines(gone | new) else moved


def breakage(mission: Mission, run: CheckRun, before: CheckRun) -> Objection | None:
    """What passed in the earlier run, and fails in this one."""
    if holds(mission, run):
        return None
    then, now = before.tests, run.tests
    failing = unexcused(mission, now.failing)
    if broken := failing & then.passing:
        text = (
            f"{names(broken)} passed before this task, and now fail{'' if len(broken) > 1 else 's'}"
        )
        return objection("breaks_tests", run, text, broken)
    is_cut_off = not now.outcomes or bool(now.having(BROKEN) - then.failing)
    if holds(mission, before) or (is_cut_off and then.passing - now.passing):
        text = "it ran the tests" if not holds(mission, before) else "it passed"
        more = f" ({names(failing)})" if failing else ""
        return objection("breaks_check", run, f"{text} before this task, and now does not{more}")
    return None
