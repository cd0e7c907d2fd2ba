"""One task's way through a worktree of its own into the checkout."""

import os
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from waypost.checks import receipts
from waypost.checks.fingerprint import Tree
from waypost.checks.run import extend_receipt, run_check
from waypost.checks.server import ProjectSetup, SetupFailed
from waypost.loop import prompts
from waypost.loop.agents import assessment
from waypost.loop.agents.roles import Roles
from waypost.loop.checkout import message_for
from waypost.loop.invocation import Invocation
from waypost.loop.peers import Peers
from waypost.loop.preflight import Preflight
from waypost.loop.recheck import announce_regression
from waypost.loop.repo.commit import CommitRefused
from waypost.loop.repo.remote import Remote
from waypost.loop.repo.repository import Repository
from waypost.loop.repo.shelve import bring_back
from waypost.loop.repo.worktrees import SAVED, Worktree, WorktreePool
from waypost.plan import acceptance, graph, progress, transitions
from waypost.plan.verify import verify
from waypost.records.memory import Artifact
from waypost.records.plan import Mission, Task
from waypost.store.interface import retry
from waypost.store.workspace import Workspace
from waypost.util import files, git
from waypost.util.errors import WaypostError
from waypost.util.git import GitError
from waypost.util.text import fenced, line, listing, tail

_SENT_BACK = ("merge_conflict", "hook_objects", *assessment.FAILED_CHECKS)


class Worker:
    """The work is merged and checked in the worktree, so the checkout only ever fast-forwards."""

    def __init__(
        self,
        main: Workspace,
        mission: Mission,
        invocation: Invocation,
        checkout: Repository,
        worktrees: WorktreePool,
        remote_branch: Remote | None,
        task: Task,
    ) -> None:
        self._remote_branch = remote_branch
        self._main = main
        self._mission = mission
        self._invocation = invocation
        self._checkout = checkout
        self._worktrees = worktrees
        self._task = task
        self._worktree: Worktree = worktrees.for_task(task)
        self._ws = main.at(self._worktree.root)
        safeguard = self._worktree.safeguard(main.say)
        self._roles = Roles(self._ws, mission, invocation, safeguard, self._finish)
        self._fitness = Preflight(main.paths, self._ws, invocation)
        self.rechecking_seconds = 0.0

    def carry(self) -> bool:
        """Take the task's next step. Returns whether a reviewer had a fair try at it."""
        try:
            bring_back(self._ws)
            if self._task.status != "open":
                return self._land_judged()
            self._work()
            return False
        finally:
            self._roles.setup.clear()
            if self._ws.reread(self._task).unmerged == self._task.unmerged:
                self._worktree.save(SAVED)
            self._main.store.notices += self._ws.store.notices
            self._ws.store.close()

    def _work(self) -> None:
        worktree, task, head = self._worktree, self._task, self._head()
        if self._remote_branch:
            head = self._remote_branch.fetch() or head
        conflicts = []
        if git.head(worktree.top) != head:
            conflicts = worktree.catch_up(head) + worktree.marked(head)
        needed = [one.path for one in graph.inputs(self._ws, task)]
        _copy_missing(needed, self._main.root, worktree.root)
        self._fitness.require(task, self._roles.setup)
        try:
            if conflicts or not self._roll_out(needed):
                self._roles.work(task, more=prompts.for_worktree(sorted(set(conflicts))))
        except SetupFailed as failure:  # it may well pass in the checkout, where the planner looks
            what = f"{failure.what} It ran in a worker's worktree, which has only committed files."
            raise SetupFailed(failure.cause, what, failure.output) from None

    def _roll_out(self, needed: list[str]) -> bool:
        """Returns whether a rollout was due."""
        ws, invocation, task = self._ws, self._invocation, self._task
        if not invocation.advisor or not (count := invocation.attempts_due(ws, task)):
            return False
        from waypost.loop.judging.rollout import Rollout

        def copy_inputs_to(root: str) -> None:
            _copy_missing(needed, self._main.root, root)

        site = (self._worktrees, self._worktree, copy_inputs_to)
        rollout = Rollout(ws, self._mission, invocation, invocation.advisor, task, *site)
        rollout.carry(count, self._roles.setup, self._finish)
        return True

    def _finish(self, ws: Workspace, task: Task, summary: str) -> None:
        """Only work that passes by itself joins the queue for the checkout."""
        self._worktree.save(SAVED)
        self._require_no_markers()
        try:
            acceptance.finish(ws, task, summary, again=True)
        except WaypostError as refusal:
            if refusal.code == "check_failed":
                self._fitness.refuse_if_lacking(task, self._fitness.last_failure(task))
            raise
        with self._turn_to_merge():
            head, commit = self._merge(ws.reread(task))
            self._rebase_terms(head, commit)
            task = acceptance.finish(ws, task, again=True, merged=True)
            self._conclude(task, head, commit)

    def _land_judged(self) -> bool:
        """A task that needs a review gets it on the merged files. An accepted one only lands."""
        ws, fair = self._ws, False
        with self._turn_to_merge():
            if (task := ws.reread(self._task)).status not in ("accepted", "needs_review"):
                return False
            try:
                self._worktree.save(SAVED)
                self._require_no_markers()
                head, commit = self._merge(task)
                if task.check and not (run := run_check(ws, acceptance.check_of(task))).passed:
                    raise acceptance.failure(task, run, "")
            except WaypostError as refusal:
                if refusal.code not in _SENT_BACK:
                    raise
                assessment.send_back(ws, task, refusal.message)
                return False
            if task.status == "needs_review":
                fair = self._roles.review(self._note_base(head))
            self._conclude(ws.reread(task), head, commit)
        return fair

    @contextmanager
    def _turn_to_merge(self) -> Iterator[None]:
        Peers(self._ws).await_planning()
        with self._invocation.holding_checkout(self._ws.heartbeat):
            self._checkout.require_usable()
            if self._remote_branch:
                self._remote_branch.sync()
            # The wait may have been as long as another task's review.
            self._ws.store.refresh()
            self._main.store.refresh()
            yield

    def _require_no_markers(self) -> None:
        if marked := self._worktree.marked(self._head()):
            raise WaypostError("conflict_unsettled", f"Conflict markers remain: {listing(marked)}.")

    def _merge(self, task: Task) -> tuple[str, str]:
        """Returns the checkout's commit, and one on top of it that adds the task's work."""
        head = self._head()
        if conflicts := self._worktree.catch_up(head):
            message = f"It conflicts with work that was merged meanwhile: {listing(conflicts)}."
            raise WaypostError("merge_conflict", message)
        try:
            commit = self._worktree.squash(head, message_for(self._mission, task))
        except CommitRefused as refusal:
            if not self._invocation.may_mend_commit(task.key):
                raise
            raise WaypostError("hook_objects", refusal.message) from None
        others = self._merged_meanwhile(task, head) if commit != head else []
        if task.check or others:
            self._roles.setup.prepare()
        began = time.monotonic()
        try:
            for other in others:
                self._require_unbroken(other)
        finally:
            self.rechecking_seconds += time.monotonic() - began
        return head, commit

    def _merged_meanwhile(self, task: Task, head: str) -> list[Task]:
        """The tasks that this one's worker could not know of, one for each check."""
        span = f"{task.base_commit or head}..{head}"
        only_ids = "--format=%(trailers:key=Waypost-Task,valueonly)"
        names = (git.ask(self._worktree.top, "log", only_ids, span, "--") or "").split("\n")
        store, scope = self._ws.store, self._mission.key
        found = (one for name in names if name for one in store.named(name, scope, Task.KIND))
        accepted = (one for one in found if isinstance(one, Task) and one.acceptance)
        return list(
            {one.check: one for one in accepted if one.check not in ("", task.check)}.values()
        )

    def _require_unbroken(self, other: Task) -> None:
        receipt = run_check(self._ws, acceptance.check_of(other), retry=True)
        if not receipt.passed and self._holds_in_checkout(other):
            raise WaypostError(
                "breaks_other_task",
                f"Once merged it breaks {other.id}: `{line(other.check, 300)}` "
                f"{receipt.verdict()}.\n{fenced(tail(receipt.output, 1_500))}",
            )

    def _holds_in_checkout(self, other: Task) -> bool:
        """If not, it broke before this work came, and is a regression of its own."""
        main, mission = self._main, self._main.reread(self._mission)
        self._roles.setup.clear()
        setup = ProjectSetup(main, mission)
        try:
            setup.prepare()
            (finding,) = verify(main, mission, [acceptance.check_of(other)], True)
        finally:
            setup.clear()
        if finding.reopened:
            announce_regression(main, finding.reopened)
        if not finding.holds:
            self._roles.setup.prepare()
        return finding.holds

    def _rebase_terms(self, head: str, commit: str) -> None:
        """What others changed meanwhile must not make an idle worker's pass look like work."""
        ws, task = self._ws, self._ws.reread(self._task)
        if task.seen_to_fail or not (commit == head or task.paths):
            return
        baseline = Tree((ws if commit == head else self._main).paths).fingerprint(task.paths)
        with ws.transaction():
            task = ws.reread(task)
            task.baseline = baseline
            ws.store.save(task, "merged")

    def _note_base(self, head: str) -> Task:
        """So that the reviewer's diff shows this task's work alone."""
        with self._ws.transaction():
            task = self._ws.reread(self._task)
            task.base_commit = head
            return self._ws.store.save(task, "merged")

    def _conclude(self, task: Task, head: str, commit: str) -> None:
        """Killed before the last step, the task is accepted and unmerged, and comes here again."""
        if not task.acceptance:
            return
        main, ref = self._main, task.unmerged
        if task.check:
            self._tie_pass_to(task, commit)
        if commit != head and not self._push(task, head, commit):
            main.say("  Another machine was first, so it is merged and checked again.")
            return
        try:
            if commit != head:
                self._checkout.fast_forward(commit)
                main.say(f"  Merged {commit[:8]}: {line(task.title, 72)}")
        except GitError:
            if self._head() in (head, commit):
                raise
            return  # a person has committed meanwhile
        self._keep_uncommitted(task)
        self._roles.setup.clear()
        landed = retry(lambda: transitions.note_merged(self._ws, task))
        main.say(f"  {progress.task_standing(landed)}")
        self._worktrees.release(ref)
        git.delete_ref(main.paths.top, ref)
        if self._remote_branch and task.sent:
            self._remote_branch.withdraw(task.sent)

    def _keep_uncommitted(self, task: Task) -> None:
        """What the task made and no commit holds would go with the worktree."""
        main, root = self._main, self._worktree.root
        made = [one.path for one in main.store.linked(Artifact, "artifact:standing", task.key)]
        for path in self._worktree.left_out():
            source, target = (
                os.path.join(top, path) for top in (self._worktree.top, main.paths.top)
            )
            os.makedirs(os.path.dirname(target), exist_ok=True)
            shutil.move(source, target)  # half a copy would pass for all of it
            main.say(f"  Moved {line(path)} into your checkout, uncommitted.")
        evidence = task.submission.evidence if task.submission else {}
        _copy_missing([*made, *evidence], root, main.root, or_ignored=True)

    def _push(self, task: Task, head: str, commit: str) -> bool:
        """On record first: a loop that was given up gets no further, and its successor can look."""
        if not self._remote_branch:
            return True
        with self._ws.transaction():
            task = self._ws.reread(task)
            task.landing = commit
            self._ws.store.save(task, "pushing")
        return self._remote_branch.push(commit, head)

    def _tie_pass_to(self, task: Task, commit: str) -> None:
        """A failure is a regression only if the check passed on a commit that the branch has."""
        ws, check = self._ws, acceptance.check_of(task)
        if (known := receipts.latest(ws, task.check)) and known.passed and known.commit == commit:
            return
        tree = Tree(ws.paths)
        if known := receipts.on_content(ws, task.check, tree.fingerprint(task.paths)):
            extend_receipt(ws, known, check, tree)

    def _head(self) -> str:
        return self._checkout.tip()


def _copy_missing(paths: Iterable[str], source: str, target: str, or_ignored: bool = False) -> None:
    """Evidence and artifacts that git ignores do not travel with a commit."""
    for path in paths:
        found, wanted = os.path.join(source, path), os.path.join(target, path)
        is_inside = files.is_within(source, path) and files.is_within(target, path)
        if not is_inside or not os.path.isfile(found):
            continue
        if not os.path.lexists(wanted) or (
            or_ignored and git.ask(target, "check-ignore", "--", f"./{path}") is not None
        ):
            os.makedirs(os.path.dirname(wanted), exist_ok=True)
            shutil.copy2(found, wanted)
