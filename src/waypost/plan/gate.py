"""What a task has to keep: all that passed before it, in the mission's checks and other tasks'."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property

from msgspec import Struct

from waypost.checks import baseline, receipts, rules
from waypost.checks.batch import Check, CheckRun
from waypost.checks.fingerprint import Tree, committed_files, fingerprint_of, select
from waypost.checks.run import run_again, run_check
from waypost.records.base import Objection
from waypost.records.plan import Mission, Task
from waypost.records.runs import Receipt, Run
from waypost.store.workspace import Workspace
from waypost.util import git
from waypost.util.errors import WaypostError
from waypost.util.text import epoch, line, output_end

_FEW = 5
_FEW_SECONDS = 60.0
_SHARE = 0.2
_OVERHEAD_SECONDS = 0.1
_CONSIDERED = 200


class Merged(Struct):
    """A parallel worker's work is on top of the commit ``base``."""

    base: str
    meanwhile: list[Task]
    """The tasks that landed after it began."""


class Refused(WaypostError):
    """The work goes back. ``refusals`` are those of the reasons that a person could waive."""

    def __init__(
        self,
        code: str,
        task: Task,
        why: str,
        output: str = "",
        refusals: list[Objection] | None = None,
    ) -> None:
        super().__init__(
            code,
            f"{task.id} is not done: {why}.{output_end(output, 1_500)}",
            f"Put that right, then run again: waypost task done {task.id}",
            {"id": task.id, "kind": task.KIND, "status": task.status},
        )
        self.refusals = refusals or []


def check_of(task: Task) -> Check:
    return Check(task.check, task, task.paths, task.timeout)


def has_only_old_failures(receipt: Receipt) -> bool:
    return [refusal.code for refusal in receipt.refusals] == [rules.OLD_FAILURES]


def last_result(
    ws: Workspace, mission: Mission, command: str, but_for: str = ""
) -> CheckRun | None:
    """Of one of the mission's checks: as the last task left it, or else at the baseline."""
    for task in ws.store.linked(Task, "task:accepted", mission.key, _FEW, last=True):
        keys = task.submission.kept if task.submission and task.key != but_for else []
        for receipt in map(ws.store.lookup, keys):
            if isinstance(receipt, Receipt) and receipt.command == command and not receipt.outside:
                return CheckRun.load(ws, receipt)
    return baseline.stored(ws, mission, command, baseline.start_of(ws, mission))


class Gate:
    """For one look at a task's files."""

    def __init__(self, ws: Workspace, task: Task, merged: Merged | None = None) -> None:
        self._ws, self._task, self._merged = ws, task, merged
        self._mission = ws.store.get(Mission, task.mission)
        self.kept: list[Receipt] = []
        """Of the mission's checks."""
        self.regressed: list[Task] = []
        """Earlier tasks whose checks fail, with this task's work or without."""

    def result_of(self, check: Check) -> Receipt:
        """On these files a failure is not run again either, unless the mission has changed."""
        ws, mission = self._ws, self._mission
        known = receipts.on_content(ws, check.command, Tree(ws.paths).fingerprint(check.paths))
        if known and known.mission == mission.key and known.clock > mission.head_clock:
            return known
        return run_check(ws, check)

    def retried(self, own: Receipt) -> Receipt:
        """The task's own check, run once more if what fails in it had been passing."""
        is_suspect = own.command in self._mission.checks and not own.passed and not own.refusals
        if is_suspect and self._breakage(own, self._latest(own.command)):
            return run_again(self._ws, check_of(self._task), own)
        return own

    def excuses(self, own: Receipt) -> bool:
        """A suite that was red already must not hold up a task that has made a test pass."""
        if not has_only_old_failures(own):
            return False
        before, now = self._latest(own.command), CheckRun.load(self._ws, own)
        return bool(before and now.tests.passing - before.tests.passing) and not self._breakage(
            own, before
        )

    def require(self, own: Receipt | None) -> None:
        """Raises ``Refused``. ``own`` is the result of the task's own check."""
        for command in self._mission.checks:
            is_own = own and own.command == command and not own.paths
            self._require_kept(Check(command, self._mission), own if is_own else None)
        has_suite = any(receipt.results for receipt in self.kept)
        for receipt in self.kept if has_suite or not own else [own]:
            self._require_no_loss(receipt)
        for other in self._earlier_tasks(has_suite):
            self._require_unbroken(other)

    def _require_kept(self, check: Check, own: Receipt | None) -> None:
        ws, task = self._ws, self._task
        try:
            receipt = own or self.result_of(check)
        except WaypostError as error:  # there may be no app to serve yet
            before = self._latest(check.command)
            if error.code != "setup_failed" or (before and before.receipt.passed):
                raise
            return
        may_be_flaky = not own and not receipt.passed and not receipt.refusals
        if may_be_flaky and (task.answers or self._breakage(receipt, self._latest(check.command))):
            receipt = run_again(ws, check, receipt)
        self.kept.append(receipt)
        shortcuts = [found for found in receipt.refusals if found.code != rules.OLD_FAILURES]
        must_pass = task.answers and not receipt.passed and not has_only_old_failures(receipt)
        if shortcuts or must_pass:
            why = f"`{line(check.command, 300)}` {receipt.verdict()}"
            raise Refused("check_failed", task, why, receipt.output, shortcuts)
        if self._breakage(receipt, self._latest(check.command)) and (broke := self._blame(receipt)):
            why = f"it breaks `{line(check.command, 300)}`: {broke.text}"
            raise Refused("breaks_check", task, why, receipt.output)

    def _blame(self, receipt: Receipt) -> Objection | None:
        """The files may have changed between the last task and this, as when a plan adds tests."""
        latest = self._latest(receipt.command)
        if self._base:
            check = Check(receipt.command, self._mission)
            return self._breakage(
                receipt, baseline.on_commit(self._ws, check, self._base) or latest
            )
        broke, began_on = self._breakage(receipt, latest), self._task.baseline
        then = latest and (latest.receipt.baseline or latest.receipt.fingerprint)
        return broke if broke and (broke.tests or began_on in ("", then)) else None

    def _breakage(self, receipt: Receipt, before: CheckRun | None) -> Objection | None:
        if receipt.passed or not before:
            return None
        return rules.breakage(self._mission, CheckRun.load(self._ws, receipt), before)

    def _latest(self, command: str) -> CheckRun | None:
        return last_result(self._ws, self._mission, command, self._task.key)

    @cached_property
    def _base(self) -> str:
        """A commit of the files as this task found them, if there is one."""
        base, planned = self._branch_before(), self._task.planned
        if not (base and planned):
            return base
        from waypost.repo.planned import with_planned

        with suppress(git.GitError):
            return with_planned(self._ws.root, base, planned)
        return base

    def _branch_before(self) -> str:
        ws, task = self._ws, self._task
        if self._merged or not ws.paths.top:
            return self._merged.base if self._merged else ""
        runs = ws.store.linked(Run, "run:on", task.key, _FEW, last=True)
        point = next((run.restore_point for run in runs if run.is_work), "")
        if point and git.ask(ws.root, "cat-file", "-e", point) is not None:
            return point
        then = select(committed_files(ws, task.base_commit), task.paths)
        return task.base_commit if fingerprint_of(then) == task.baseline else ""

    def _require_no_loss(self, receipt: Receipt) -> None:
        """The baseline knows nothing of a task's own check, or of tests that a plan has added."""
        ws, mission = self._ws, self._mission
        start = baseline.start_of(ws, mission)
        if not (base := self._base or (start.commit if start else "")):
            return
        changes = baseline.test_changes(ws, mission, Tree(ws.paths).files, base, [receipt.command])
        now = CheckRun.load(ws, receipt)
        leaves_out = len(now.tests.executed) < len(now.tests.outcomes) or not now.tests.outcomes
        if not changes.edited or not (leaves_out or changes.loses_lines()):
            return
        check = Check(receipt.command, mission, timeout=self._task.timeout)
        if before := baseline.on_commit(ws, check, base):
            lost = rules.standing(mission, rules.losses(mission, now, before, lambda: changes))
            if lost:
                why = f"`{line(check.command, 300)}` is no proof, as {lost[0].text}"
                raise Refused("check_failed", self._task, why, refusals=lost)

    def _earlier_tasks(self, has_suite: bool) -> Iterator[Task]:
        """In a loop: all while they are few, and else the stalest, in a share of the time."""
        ws, task = self._ws, self._task
        if not (ws.run_name or ws.loop_key):
            return
        yield from (meanwhile := self._merged.meanwhile if self._merged else [])
        first = ws.store.first(Run, "run:on", task.key)
        allowance = _SHARE * (ws.store.now() - epoch(first.created_at)) if first else 0.0
        if ws.store.count("accepted:checked", task.mission) <= _FEW:
            allowance = max(allowance, _FEW_SECONDS)
        if allowance < 2 * _OVERHEAD_SECONDS:
            return
        covered = {task.check, *self._mission.checks, *(other.check for other in meanwhile)}
        accepted = ws.store.linked(Task, "accepted:checked", task.mission, _CONSIDERED, last=True)
        by_check = {
            other.check: other for other in reversed(accepted) if other.check not in covered
        }
        last = {command: receipts.latest(ws, command) or Receipt() for command in by_check}
        now = Tree(ws.paths).fingerprint()
        # Those that an earlier look at these very files has run count first.
        for command in sorted(last, key=lambda c: (last[c].fingerprint != now, last[c].clock)):
            if has_suite and last[command].results:
                continue  # its tests are among the suite's
            allowance -= last[command].seconds + _OVERHEAD_SECONDS
            if allowance < 0:
                return
            yield by_check[command]

    def _require_unbroken(self, other: Task) -> None:
        ws, check = self._ws, check_of(other)
        if (receipt := run_check(ws, check, retry=True)).passed:
            return
        if self._base:
            before = baseline.on_commit(ws, check, self._base, fresh=True)
            earlier = before.receipt if before else None
        else:
            earlier = receipts.on_content(ws, other.check, self._task.baseline)
        if not earlier or not earlier.passed:
            self.regressed.append(other)
            return
        why = f"it breaks {other.id}, as `{line(other.check, 300)}` {receipt.verdict()}"
        raise Refused("breaks_other_task", self._task, why, receipt.output)
