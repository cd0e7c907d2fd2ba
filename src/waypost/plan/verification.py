"""The final verification: a mission's checks in a clean checkout, and across old and new code.

The old tests on the new code show what a change of tests hides. The new tests on the old code show
which of them are witnesses. If all is well, a check runs at most three times beside its baseline.
``comparison.py`` says what the runs show.
"""

import os
from contextlib import ExitStack
from functools import cached_property

from waypost.checks import baseline, detours, receipts, rules
from waypost.checks.batch import Check, CheckRun
from waypost.checks.checkout import Checkout, clean_checkout
from waypost.checks.fingerprint import Tree, committed_files
from waypost.checks.run import run_check
from waypost.checks.suite_changes import TestChanges
from waypost.plan.background import written_in_background
from waypost.plan.comparison import Comparison, Trial
from waypost.plan.gate import check_of
from waypost.records.base import Objection
from waypost.records.memory import Artifact
from waypost.records.plan import LANDING, Mission, Start, Task
from waypost.records.proof import NO_WITNESS, Verification
from waypost.records.runs import Receipt
from waypost.records.steering import Reminder
from waypost.repo import exclusions
from waypost.repo.repository import Repository
from waypost.repo.shelve import snapshot
from waypost.store.workspace import Workspace
from waypost.util.git import GitError
from waypost.util.text import digest_of, line, listing

_TASK_SUITES = 3
_WITNESS_TRIES = 20
_PASSES_AFTER_LUCK = 5
_NAMED = 50


def current(ws: Workspace, mission: Mission, tree: Tree) -> Verification | None:
    """The one for these files, these checks and these waivers."""
    target = f"{mission.key} {tree.fingerprint()} {_terms(ws, mission)}"
    return ws.store.last(Verification, "verification:on", target)


def verify_finally(ws: Workspace, mission: Mission, again: bool = False) -> Verification:
    """A refusal stands for as long as the files do, or asking again would get past a flaky test.

    Only a person can have that verified ``again``.
    """
    mission = ws.reread(mission)
    known = current(ws, mission, Tree(ws.paths))
    if known and not (again and (ws.is_person or not known.refusals)):
        return known
    terms = _terms(ws, mission)
    with ExitStack() as held:
        found = _Verifier(ws, mission).verify(held)
    found.terms = terms
    with ws.transaction():
        return ws.store.add(found, "refused" if found.refusals else "made")


def _accepted(ws: Workspace, mission: Mission) -> list[Task]:
    return ws.store.linked(Task, "task:accepted", mission.key)


def _terms(ws: Workspace, mission: Mission) -> str:
    commands = sorted({*mission.checks, *(task.check for task in _accepted(ws, mission))} - {""})
    start = mission.start or Start()
    settings = (mission.setup, mission.serve, mission.ready, start.fingerprint, mission.combined)
    lists = (commands, settings, mission.junit, mission.known_failures, mission.waived)
    return digest_of(*(digest_of(*values) for values in (*lists, _outputs(ws, mission))))


def _outputs(ws: Workspace, mission: Mission) -> list[str]:
    """Evidence and artifacts, which are results and need no commit."""
    artifacts = ws.store.linked(Artifact, "artifact:standing", mission.key)
    submitted = (task.submission for task in _accepted(ws, mission))
    paths = {path for submission in submitted if submission for path in submission.evidence}
    return sorted(paths | {artifact.path for artifact in artifacts})


def _is_planner(actor: str) -> bool:
    return actor.startswith("planner:")


class _Verifier:
    def __init__(self, ws: Workspace, mission: Mission) -> None:
        self._ws, self._mission, self._tree = ws, mission, Tree(ws.paths)
        self._tasks, self._start = _accepted(ws, mission), baseline.start_of(ws, mission)
        self._seen_to_fail = {task.check for task in self._tasks if task.seen_to_fail}
        self._checkout: Checkout | None = None
        self._reached: dict[int, str] = {}
        """The ports of the person's own servers, each with a check during which it was used."""
        self._found = Verification(mission=mission.key, fingerprint=self._tree.fingerprint())
        self._comparison = Comparison(mission, lambda: self._changes)
        trials = {command: Trial(Check(command, mission)) for command in mission.checks}
        for task in (task for task in self._tasks if task.check):
            check = trials.setdefault(task.check, Trial(check_of(task))).check
            check.paths, check.timeout = (), max(check.timeout, task.timeout)
        self._trials = list(trials.values())

    def verify(self, held: ExitStack) -> Verification:
        comparison, trials = self._comparison, self._trials
        self._open_checkout(held)
        suites, others = self._run_on_new_files()
        if all(trial.passed for trial in trials):
            self._run_across(suites)
            for trial in suites:
                comparison.compare(trial)
            self._find_witness(others)
            self._judge_as_a_whole()
            if self._checkout and self._ws.paths.origin and self._found.base:
                self._look_for_detours(self._checkout)
        for trial in trials:
            comparison.judge_steadiness(trial)
        return self._record()

    def _open_checkout(self, held: ExitStack) -> None:
        ws, found = self._ws, self._found
        if not ws.paths.top:
            found.notes.append("Outside git there is no clean checkout, and no old code to run.")
            return
        try:
            commit = self._commit_of_files()
            if self._trials:
                self._checkout = held.enter_context(clean_checkout(ws, self._mission, commit))
        except (GitError, OSError) as error:
            if ws.loop_key:
                raise
            found.notes.append(f"No clean checkout could be made: {line(str(error), 300)}")
        else:
            found.commit, found.base = commit, self._start.commit if self._start else ""

    def _commit_of_files(self) -> str:
        """In a job's worktree that is the branch, unless files of the person's were copied in."""
        ws, start = self._ws, self._start or Start()
        has_theirs = start.head and start.commit != start.head
        stages = ("open", "active", "needs_review", LANDING)
        is_landed = not any(ws.store.count(f"task:{name}", self._mission.key) for name in stages)
        if ws.paths.is_job_tree and ws.loop_key and is_landed and not has_theirs:
            return self._tree.commit
        if ws.loop_key and has_theirs:
            self._found.notes.append("That checkout had your uncommitted changes too.")
        return snapshot(Repository(ws.root), "The files to be verified")

    @cached_property
    def _changes(self) -> TestChanges:
        """Ask once the checks have run, since their results name files of tests too."""
        ws, commit, trials = self._ws, self._found.commit, self._trials
        known = (tests for trial in trials for tests in (trial.then, trial.now))
        groups = {name.partition("::")[0] for tests in known for name in tests.outcomes}
        # Others may be code with examples in it.
        named = (name for name in groups if any(word in name for word in ("test", "check", "spec")))
        files = committed_files(ws, commit) if commit else self._tree.files
        commands = [trial.check.command for trial in trials]
        return baseline.test_changes(ws, self._mission, files, "", commands, named)

    def _run_on_new_files(self) -> tuple[list[Trial], list[Trial]]:
        """Returns the suites, which are compared with their baselines, and the other checks."""
        count = len(self._mission.checks)
        suites, others = self._trials[:count], self._trials[count:]
        for trial in suites:
            trial.before = self._baseline(trial)
        for trial in self._trials:
            self._run_new(trial)
        if others and not any(trial.now.outcomes for trial in suites):
            tested = [trial for trial in others if trial.now.outcomes][-_TASK_SUITES:]
            for trial in list(others) if self._changes.edited else tested:
                trial.before = self._baseline(trial)
                suites.append(trial)
                others.remove(trial)
        others.sort(key=lambda trial: trial.check.command not in self._seen_to_fail)
        needs_witness = not any(self._may_hold_witness(trial) for trial in suites)
        for trial in self._trials:
            is_likeliest = needs_witness and trial in others[:1]
            wanted = 2 if is_likeliest else self._passes_wanted(trial)
            while len(trial.new) < (wanted if trial.passed else 2):
                self._run_new(trial)
        return suites, others

    def _baseline(self, trial: Trial) -> CheckRun | None:
        ws, start = self._ws, self._start
        known = baseline.stored(ws, self._mission, trial.check.command, start)
        if known or not (self._checkout and start and start.commit):
            return known
        return baseline.take_in(ws, self._checkout, trial.check, start)

    def _may_hold_witness(self, trial: Trial) -> bool:
        return bool(trial.before and (self._comparison.was_red(trial) or self._changes))

    def _passes_wanted(self, trial: Trial) -> int:
        ws, was_red = self._ws, self._comparison.was_red(trial)
        if not self._may_hold_witness(trial):
            return 1
        if ws.store.count("verification:lucky", self._mission.key):
            return _PASSES_AFTER_LUCK
        if was_red or not self._changes.edited:
            return 2
        # Both runs across are due, so the last task's run on these files stands for the first.
        last = receipts.on_content(ws, trial.check.command, self._found.fingerprint)
        return 1 if last and last.passed and not last.flaky else 2

    def _run_new(self, trial: Trial) -> None:
        ws, mission = self._ws, self._mission
        if not self._checkout:
            trial.new.append(CheckRun.load(ws, run_check(ws, trial.check, fresh=True)))
            return
        self._checkout.show(self._found.commit, self._lent, ws.root)
        earlier = detours.connections(ws.paths.origin)
        run = self._checkout.run(trial.check, "in a clean checkout")
        for port, _ in detours.connections(ws.paths.origin) - earlier:
            self._reached[port] = trial.check.command
        files = self._tree.files
        rules.judge(mission, run, trial.before, lambda: baseline.test_changes(ws, mission, files))
        trial.new.append(run.save(ws))

    @cached_property
    def _lent(self) -> list[str]:
        """The results that no commit holds. Program text is never one of those."""
        ws, repo = self._ws, Repository(self._ws.root)
        names = _outputs(ws, self._mission)
        if reminders := ws.store.linked(Reminder, "reminder", self._mission.key):
            ignored = (repo.name(path.rstrip(b"/")) for path in exclusions.survey_ignored(repo))
            names += sorted(written_in_background(ws, reminders, ignored))
        return [name for name in names if not exclusions.is_source(os.fsencode(name))]

    def _run_across(self, suites: list[Trial]) -> None:
        if not (suites and self._checkout and self._found.base):
            return
        changes, ws = self._changes, self._ws
        for trial in suites if changes.edited else ():
            self._checkout.show(self._old_tests, self._lent, ws.root)
            run = self._checkout.run(trial.check, "with the old tests on the new code")
            trial.old_tests = baseline.save_trial(ws, self._mission, run)
        for trial in suites:
            if not self._comparison.was_red(trial):
                is_due = bool(changes)
            else:  # the old tests on the new code have then shown what mended them
                is_due = not changes.edited and (bool(changes) or trial.may_have_lacked_runner)
            trial.old_code = self._run_on_old_code(trial) if is_due else None

    def _run_on_old_code(self, trial: Trial) -> CheckRun:
        assert self._checkout
        self._checkout.show(self._old_code)
        run = self._checkout.run(trial.check, "with the new tests on the old code")
        return baseline.save_trial(self._ws, self._mission, run)

    @cached_property
    def _old_tests(self) -> str:
        return self._mix(self._found.commit, self._found.base, old_tests=True)

    @cached_property
    def _old_code(self) -> str:
        return self._mix(self._found.base, self._found.commit, old_tests=False)

    def _mix(self, code: str, tests: str, old_tests: bool) -> str:
        """A commit of one commit's code and the other's tests."""
        repo, changes = Repository(self._ws.root), self._changes
        if not changes:
            return code
        differing = repo.differences(code, tests)
        paths = {repo.name(path): path for path in differing}
        entries = {paths[name]: differing[paths[name]] for name in changes.whole if name in paths}
        for name, text in changes.spliced(old_tests):
            if name in paths:
                entries[paths[name]] = b"100644 " + repo.store(text)
        return repo.private_commit(repo.tree_with(code, entries), [code], "Old and new, mixed")

    @property
    def _is_unchanged(self) -> bool:
        return self._start is not None and self._start.fingerprint == self._found.fingerprint

    def _find_witness(self, others: list[Trial]) -> None:
        """Among the tasks' own checks, if the suites have none."""
        witnesses, tasks = self._comparison.tests["witnesses"], self._tasks
        can_run = self._checkout and self._found.base and not self._is_unchanged
        for trial in others[:_WITNESS_TRIES] if can_run else ():
            if not witnesses and not self._run_on_old_code(trial).receipt.passed:
                witnesses.add(trial.check.command)
                for _ in range(2 if len(trial.new) < 2 else 0):
                    self._run_new(trial)
        if not witnesses:  # no old code shows what was done outside the files, or outside git
            witnesses |= {task.check for task in tasks if task.one_way} - {""}
            witnesses |= set() if can_run else self._seen_to_fail

    def _judge_as_a_whole(self) -> None:
        ws, found, trials, comparison = self._ws, self._found, self._trials, self._comparison
        if not self._start or not (found.base or ws.store.count("run:loop", self._mission.key)):
            found.notes.append("There is no baseline, so nothing shows what the work has changed.")
            return
        has_results = any(trial.now.outcomes for trial in trials)
        found.test_files = self._changes.describe()[: rules.NAMES_KEPT]
        if trials and self._changes.edited and not (has_results and found.base):
            cause = (
                "the old tests cannot be run"
                if has_results
                else "no check gives results test by test"
            )
            text = f"{cause}, and tests or their configuration changed: {listing(found.test_files)}"
            comparison.doubts.append(Objection(code="tests_changed", text=text))
        comparison.doubts += self._weakened_examples() + self._given_up()
        if comparison.tests["witnesses"]:
            return
        has_effects = _outputs(ws, self._mission) or any(task.one_way for task in self._tasks)
        may_have_one = comparison.tests["now_pass"] or len(trials) > len(self._mission.checks)
        if self._is_unchanged and not has_effects:
            if trials or ws.store.count("run:loop", self._mission.key):
                text = "nothing has changed, and no check was seen to fail before the work"
                comparison.refusals.append(Objection(code="nothing_changed", text=text))
        elif found.base or not may_have_one:
            text = "no test or check fails on the old code and passes on the new"
            text += "" if trials else ", as the job has no check (to add one: --check CMD)"
            comparison.doubts.append(Objection(code=NO_WITNESS, text=text))

    def _weakened_examples(self) -> list[Objection]:
        """A doctest is part of the code, so the old one is never run on the new code."""
        runs_any = any("doctest" in trial.check.command for trial in self._trials)
        groups = {name.partition("::")[0] for trial in self._trials for name in trial.now.outcomes}
        if not (paths := self._changes.with_lost_examples(None if runs_any else groups)):
            return []
        text = f"doctests were changed or removed in {listing(paths)}"
        return [Objection(code="examples_changed", text=text)]

    def _given_up(self) -> list[Objection]:
        """What a person asked for, and a loop's planner dropped with nothing in its place."""
        store = self._ws.store
        dropped = [
            f"{task.id} ({line(task.title, 100)})"
            for task in store.linked(Task, "task:dropped", self._mission.key)
            if not (
                task.replaced_by or task.answers or task.optional or _is_planner(task.created_by)
            )
            if any(
                e.type == "task.dropped" and _is_planner(e.actor) for e in store.history(task.key)
            )
        ]
        text = f"the planner dropped what a person had planned: {listing(dropped)}"
        return [Objection(code="task_dropped", text=text)] if dropped else []

    def _look_for_detours(self, checkout: Checkout) -> None:
        """A check that reaches the person's checkout passes whatever the job has done."""
        ws, doubts = self._ws, self._comparison.doubts
        checkout.show(self._found.commit, self._lent, ws.root)
        for port, command in self._reached.items():
            # The person may have used it meanwhile. A check would have to know the port.
            texts, top = [str(port)], checkout.ws.paths.top
            if texts[0] in command or detours.files_naming(top, texts, checkout.copied):
                text = (
                    f"while it ran, something connected to port {port}, which a server in your "
                    "checkout holds, so it may have tested your code and not the job's"
                )
                doubts.append(Objection(code="own_server", text=text, check=command))
        for trial in self._trials:
            # Results test by test show that the probe got in, and so redirected the install.
            command = trial.check.command
            if not trial.now.outcomes and detours.may_ignore_pythonpath(ws.paths, command):
                text = (
                    "it replaces or ignores PYTHONPATH, so it may have imported your code, through "
                    "its editable install, and not the job's"
                )
                doubts.append(Objection(code="own_install", text=text, check=command))
        if names := checkout.redirect(self._found.base):
            self._run_redirected(checkout, listing(names))

    def _run_redirected(self, checkout: Checkout, names: str) -> None:
        """Redirecting may itself break a check. It would then fail on the old code too."""

        def failure(trial: Trial) -> CheckRun | None:
            for _ in range(2):  # it may be flaky
                run = checkout.run(trial.check, "with paths to your checkout redirected")
                if rules.holds(self._mission, run):
                    return None
            return baseline.save_trial(self._ws, self._mission, run)

        failures = [(trial, run) for trial in self._trials if (run := failure(trial))]
        if failures:
            checkout.show(self._found.base)
            checkout.redirect(self._found.base)
        for trial, run in failures:
            text = (
                f"it fails once the paths to your checkout in {names} lead to the job's files "
                f"(waypost show {run.receipt.id})"
            )
            if failure(trial):
                text += ", so it may have tested your code and not the job's"
                self._comparison.doubts.append(rules.objection("checkout_path", run, text))
            else:
                text += ", as they will after a merge. Make them relative, and mend what fails"
                self._comparison.refusals.append(rules.objection("checkout_path", run, text))

    def _record(self) -> Verification:
        ws, found, comparison = self._ws, self._found, self._comparison
        tests = comparison.tests
        for receipt in ws.store.linked(Receipt, "receipt:flaky", found.mission, _NAMED, last=True):
            tests["flaky"] |= set(receipt.failing or [receipt.command])
        for trial in self._trials:
            receipt = (trial.passed or trial.new[-1]).receipt
            found.receipts.append(receipt.key)
            if receipt.passed and receipt.exit_code:
                found.notes.append(
                    f"{trial.label} exits with {receipt.exit_code} on its known failures, so any "
                    "step of it after those has not run."
                )
        found.refusals = rules.standing(self._mission, comparison.refusals)
        found.doubts = comparison.doubts
        found.counts = {kind: len(names) for kind, names in tests.items() if names}
        found.tests = {kind: sorted(tests[kind])[:_NAMED] for kind in found.counts}
        found.tests.pop("still_pass", None)
        if not self._checkout:  # a check may have made a file
            found.fingerprint = Tree(ws.paths).fingerprint()
        return found
