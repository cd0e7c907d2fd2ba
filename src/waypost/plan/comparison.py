"""What the runs of a final verification show: kinds of tests, refusals and doubts.

Nothing here runs or stores anything.
"""

from collections import defaultdict
from collections.abc import Iterable

from msgspec import Struct

from waypost.checks import results, rules
from waypost.checks.batch import Check, CheckRun
from waypost.checks.results import BROKEN, FAILED, FLAKY, TestResults
from waypost.records.base import Objection
from waypost.records.plan import Mission
from waypost.records.proof import CLEAN_CHECKOUT
from waypost.util.text import line

_CANNOT_START = (126, 127)
_WHAT_IS_THERE = (
    "Such a checkout has only the committed files and the person's installed dependencies. What "
    "else it needs must be committed, declared as a dependency, made by the check or the set-up, "
    "or listed in .worktreeinclude"
)


class Trial(Struct, eq=False):
    """All runs of one command."""

    check: Check
    new: list[CheckRun] = []
    before: CheckRun | None = None
    old_tests: CheckRun | None = None
    """On the new code."""
    old_code: CheckRun | None = None
    """With the new tests."""

    @property
    def passed(self) -> CheckRun | None:
        return next((run for run in self.new if run.receipt.passed), None)

    @property
    def now(self) -> TestResults:
        return (self.passed or self.new[0]).tests

    @property
    def then(self) -> TestResults:
        return self.before.tests if self.before else TestResults()

    @property
    def restored(self) -> TestResults:
        return self.old_tests.tests if self.old_tests else TestResults()

    @property
    def may_have_lacked_runner(self) -> bool:
        """At the baseline, whose failure would then say nothing of the old code."""
        if not self.before or self.then.outcomes:
            return False
        return bool(self.now.outcomes) or self.before.receipt.exit_code in _CANNOT_START

    @property
    def label(self) -> str:
        return f"`{line(self.check.command, 200)}`"


class Comparison:
    def __init__(self, mission: Mission, changes: rules.Changes) -> None:
        self._mission, self._changes = mission, changes
        self.tests: defaultdict[str, set[str]] = defaultdict(set)
        """By kind. A check that gives no results stands for its tests."""
        self.refusals: list[Objection] = []
        self.doubts: list[Objection] = []

    def was_red(self, trial: Trial) -> bool:
        return trial.before is not None and not rules.holds(self._mission, trial.before)

    def compare(self, trial: Trial) -> None:
        """A suite that has passed, with its baseline and with the runs across."""
        if not trial.before:
            return
        tests, then, now, restored = self.tests, trial.then, trial.now, trial.restored
        changed = rules.unexcused(self._mission, restored.failing) - self._unsteady(trial)
        known = TestResults(restored.outcomes | then.outcomes)
        removed = known.executed - known.having(BROKEN) - now.executed
        if removed:  # a test that fails under its old name was more than renamed
            removed -= rules.renamed(known, now, self._changes) - changed
        tests["removed"] |= removed
        tests["changed"] |= changed - removed
        tests["now_pass"] |= now.passing - then.passing
        tests["still_pass"] |= now.passing & then.passing
        tests["known_failures"] |= now.failing
        tests["new_but_skipped"] |= now.outcomes.keys() - now.executed - known.outcomes.keys()
        tests["witnesses"] |= self._witnesses(trial, changed)
        self._object_to_changes(trial, changed, removed.difference(self._mission.waived))

    def _never_loaded(self, trial: Trial, names: Iterable[str]) -> set[str]:
        """Those that the baseline lacks because their file, or the whole program, was broken."""
        if self.was_red(trial) and not trial.then.outcomes:
            return set(names)
        broken = trial.then.having(BROKEN)
        return {name for name in names if broken and not broken.isdisjoint(results.groups_of(name))}

    def _witnesses(self, trial: Trial, changed: set[str]) -> set[str]:
        old, now = trial.old_code or trial.before, trial.now
        assert old
        absent = now.passing - old.tests.outcomes.keys() - trial.then.passing
        is_red = not rules.holds(self._mission, old)
        if trial.old_code:  # they could not be loaded, unless their names differ from run to run
            others = set(map(results.own_name, old.tests.outcomes.keys() - now.outcomes.keys()))
            absent = {name for name in absent if results.own_name(name) not in others}
        else:
            absent = self._never_loaded(trial, absent)
            if trial.old_tests:
                absent &= trial.restored.passing
                is_red &= trial.old_tests.receipt.passed
        found = (now.passing & old.tests.failing) | absent
        if not trial.old_code:  # one that was renamed since goes by its old name
            found = (found - changed) | (old.tests.having(FAILED) & trial.restored.passing)
        if trial.old_code and now.outcomes.keys() - now.executed - trial.then.outcomes.keys():
            is_red = False  # a new test that is never run may be all that fails to compile
        is_the_check = (
            is_red and not found and not rules.unexcused(self._mission, old.tests.failing)
        )
        return {trial.check.command} if is_the_check else found

    def _object_to_changes(self, trial: Trial, changed: set[str], removed: set[str]) -> None:
        run, then, label, old_tests = trial.new[0], trial.then, trial.label, trial.old_tests
        hidden = changed & removed
        if lost := (hidden & then.having(FAILED)) | self._never_loaded(trial, hidden):
            text = f"{label} leaves out what failed before: {rules.fates(lost, trial.now)}"
            self.refusals.append(rules.objection("tests_lost", run, text, lost))
        if old_tests and (changed or not (old_tests.receipt.passed or old_tests.tests.failing)):
            which = f": {rules.names(changed)}" if changed else ""
            text = (
                f"with the tests and their configuration as they were, {label} fails on the new "
                f"code{which} (waypost show {old_tests.receipt.id})"
            )
            self.doubts.append(rules.objection("old_tests_fail", run, text, changed))
        if removed := removed - lost:
            text = f"{label} runs fewer of its tests: {rules.fates(removed, trial.now)}"
            self.doubts.append(rules.objection("tests_removed", run, text, removed))
        mended = then.having(FAILED) & trial.old_code.tests.passing if trial.old_code else set()
        if hollow := (mended & trial.now.passing) - trial.restored.passing:
            text = f"with the new test files, {rules.names(hollow)} passed on the old code too"
            self.doubts.append(rules.objection("passes_on_old_code", run, text, hollow))

    def _unsteady(self, trial: Trial) -> set[str]:
        """The tests that passed only in some of the runs, or on the runner's own retry."""
        names = {name for run in trial.new for name in run.tests.having(FAILED, BROKEN, FLAKY)}
        return rules.unexcused(self._mission, names)

    def judge_steadiness(self, trial: Trial) -> None:
        """An old test may be flaky. What is to show that the work is done may not."""
        command, label = trial.check.command, trial.label
        failure = next((run for run in reversed(trial.new) if not run.receipt.passed), None)
        if failure and not trial.passed:
            receipt = failure.receipt
            text = f"in a clean checkout, {label} {receipt.verdict()} (waypost show {receipt.id})"
            failing = rules.unexcused(self._mission, failure.tests.failing)
            refusal = rules.objection(CLEAN_CHECKOUT, failure, f"{text}. {_WHAT_IS_THERE}", failing)
            self.refusals.append(refusal)
            return
        tests = self._unsteady(trial)
        lucky = tests - trial.then.passing if trial.before else set()
        is_witness = command in self.tests["witnesses"] or self.was_red(trial)
        is_lucky_check = bool(failure and is_witness and not (tests and trial.before))
        if lucky or is_lucky_check:
            text = (
                f"{rules.names(lucky) or label} passed only by luck, and did not pass in each of "
                f"{len(trial.new)} runs in a clean checkout"
            )
            self.refusals.append(rules.objection("lucky_pass", trial.new[0], text, lucky))
        elif failure or tests:
            self.tests["flaky"] |= tests or {command}
