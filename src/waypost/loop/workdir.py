"""Where a task's work is done, and how it gets from there onto the branch.

A kill may come at any point, so every method here is safe to repeat.
"""

import os
import shutil
import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Self

from waypost.checks import receipts, sandbox
from waypost.checks.fingerprint import Tree
from waypost.checks.run import extend_receipt
from waypost.checks.server import ProjectSetup, SetupFailed
from waypost.loop import peers
from waypost.loop.job import Job
from waypost.loop.limits import POLL_SECONDS
from waypost.loop.preflight import Preflight
from waypost.plan import acceptance, graph, progress, reminders, transitions
from waypost.plan.gate import Merged, check_of, has_only_old_failures
from waypost.records.memory import Artifact
from waypost.records.plan import Mission, Task
from waypost.records.runs import Run
from waypost.repo import exclusions, messages
from waypost.repo.commit import commit_changes
from waypost.repo.planned import bring_in
from waypost.repo.repository import Leave, Repository, resolve
from waypost.repo.safeguard import Safeguard
from waypost.repo.shelve import bring_back, shelve, snapshot
from waypost.store.interface import retry
from waypost.store.paths import checkout_id
from waypost.store.workspace import Workspace
from waypost.util import files, git
from waypost.util.errors import WaypostError
from waypost.util.git import GitError
from waypost.util.text import line, listing


class Workdir(ABC):
    """``ws`` is rooted where the agent and the checks run."""

    def __init__(self, job: Job, ws: Workspace, safeguard: Safeguard | None) -> None:
        self.job, self.ws, self.safeguard = job, ws, safeguard
        self.setup, self._preflight = ProjectSetup(ws, job.mission), Preflight(job, ws)

    @abstractmethod
    def restore_point(self, task: Task) -> str:
        """The commit that the files return to if this attempt is given up, where one is needed."""

    @abstractmethod
    def prepare(self, task: Task) -> list[str]:
        """Get ready for a worker. Returns the files in which it has conflicts to settle."""

    @abstractmethod
    def bring_in_planned(self, task: Task) -> None:
        """Add the files that a planner wrote for this task."""

    @abstractmethod
    def save(self) -> None:
        """Keep the worker's files, or refuse them if they could not be merged."""

    def lacking_dependency(self, task: Task) -> SetupFailed | None:
        """If the task's check has failed only for want of something that the checkout has."""
        return self._preflight.lacking(task, acceptance.last_failure(self.ws, task))

    @abstractmethod
    def merge_lock(self) -> AbstractContextManager[None]:
        """While it is held, nothing else of this loop's moves the branch."""

    @abstractmethod
    def integrate(self, task: Task) -> Merged | None:
        """Merge the branch into the work, or raise the refusal. None if it is on the branch."""

    @abstractmethod
    def note_base(self, task: Task) -> Task:
        """See to it that a reviewer's diff shows this task's work alone."""

    @abstractmethod
    def land(self, task: Task) -> None:
        """Put accepted work on the branch, push it, and record that."""

    @abstractmethod
    def shelve(self, task: Task) -> None:
        """If the task goes no further, keep its work under a ref and clear it away."""


class InPlace(Workdir):
    """The job's worktree, or the person's checkout. Unless the loop commits, no file is touched.

    Whose work is in it is told by the last worker's run, until that is marked as tidied.
    """

    def __init__(self, job: Job) -> None:
        super().__init__(job, job.ws, job.safeguard)
        self._repo, self._peers = job.repo, peers.Peers(job.ws)
        self._tree = checkout_id(job.ws.paths)

    def restore_point(self, task: Task) -> str:
        if not self.job.commits:
            return ""
        if (run := self.untidied_run("worker")) and run.task == task.key:
            return self._restore_point_of(run)
        return snapshot(self._repo, f"Before {task.id}", exact=True)

    def point_before_plan(self) -> str:
        """The same for a first run, which may go on from one that was cut short."""
        if not self.job.commits:
            return ""
        if (run := self.untidied_run("planner")) and run.restore_point:
            return self._restore_point_of(run)
        return snapshot(self._repo, "Before the first run", exact=True)

    def prepare(self, task: Task) -> list[str]:
        if self.ws.paths.is_job_tree:
            self._preflight.require(task, self.setup)
        return []

    def bring_in_planned(self, task: Task) -> None:
        bring_in(self._repo, task.planned)

    def save(self) -> None:
        pass

    def merge_lock(self) -> AbstractContextManager[None]:
        return self.job.holding_checkout()

    def integrate(self, task: Task) -> Merged | None:
        return None

    def note_base(self, task: Task) -> Task:
        return task

    def land(self, task: Task) -> None:
        """The task may also be one that a person handed in, whose files are theirs to commit."""
        ws, commit, message = self.ws, "", ""
        if (run := self.untidied_run("worker")) and run.task == task.key:
            if self.job.commits:
                message = commit_message(self._repo, self.job.mission, task)
                commit = commit_changes(self._repo, message, self.foreign)
            self._note_tidied(run)
        if task.uncommitted and (task := self._note_committed(task)).settled:
            ws.say(f"  {progress.describe_status(task)}")
        self._say_committed(commit, message)
        self._publish()

    def shelve(self, task: Task) -> None:
        self.put_away()

    def put_away(self) -> None:
        """Put away the files of a worker that goes no further."""
        if self.unfinished() or self.to_commit():
            return
        job = self.job
        with job.holding_checkout():
            if run := self.untidied_run("worker"):
                self._note_tidied(run, self._put_away(run) if job.commits else "")
            for task in self.ws.store.linked(Task, "task:landing", job.mission.key):
                last = self.ws.store.last(Run, "run:on", task.key)
                if task.uncommitted and last and last.tree == self._tree:
                    self._note_committed(task)
            self._publish()

    def commit_plan(self, run: Run) -> None:
        if self.has_changes():
            self._commit(commit_message(self._repo, self.job.mission, None))
        self._note_tidied(run)
        self._publish()

    def _put_away(self, run: Run) -> str:
        """Returns the ref, if the work was shelved."""
        ws, mission = self.ws, self.job.mission
        task = ws.store.get(Task, run.task)
        if task.step:  # restoring the files could erase the only trace that the step happened
            self._commit(commit_message(self._repo, mission, task, "Unfinished one-way step: "))
            return ""
        if task.waiting and task.status == "open" and not task.blocked:  # its command may need them
            self._commit(commit_message(self._repo, mission, task, "Unfinished, and waiting: "))
            return ""
        if self._fails_only_as_before(task):
            self._commit(commit_message(self._repo, mission, task, "Unfinished: "))
            return ""
        ref = f"refs/waypost/attempts/{run.id}"
        message = f"Set aside an attempt at {task.id}: {line(task.title, 48)}"
        touched = listing(self.own_changes()) or "the files"
        run_ids = [earlier.id for earlier in ws.store.linked(Run, "run:on", task.key)]
        if shelve(self._repo, ref, self._restore_point_of(run), self.foreign, message, run_ids):
            ws.say(f"  Saved the attempt at {task.id} as {ref}, and restored {touched}.")
        return ref if resolve(ws.root, ref) else ""

    def _fails_only_as_before(self, task: Task) -> bool:
        """Such work breaks nothing and may well be right, so the job's own branch keeps it."""
        ws = self.ws
        failure = acceptance.last_failure(ws, task)
        if not (ws.paths.is_job_tree and failure and has_only_old_failures(failure)):
            return False
        is_same = failure.fingerprint == Tree(ws.paths).fingerprint()
        return is_same and task.refusals == failure.refusals and task.status != "dropped"

    def _commit(self, message: str) -> None:
        self._say_committed(commit_changes(self._repo, message, self.foreign), message)

    def _say_committed(self, commit: str, message: str) -> None:
        if commit:
            self.ws.say(f"  Committed {commit[:8]}: {message.splitlines()[0]}")

    def _note_tidied(self, run: Run, shelved: str = "") -> None:
        ws = self.ws
        with ws.transaction():
            run = ws.reread(run)
            run.tidied = True
            ws.store.save(run, "tidied")
            if shelved:
                task = ws.store.get(Task, run.task)
                task.shelved = [*task.shelved, shelved]
                ws.store.save(task, "shelved")

    def _note_committed(self, task: Task) -> Task:
        with self.ws.transaction():
            task = self.ws.reread(task)
            task.uncommitted = False
            return self.ws.store.save(task, "committed")

    def reserve(self, task: Task) -> bool:
        """With a remote, a task in the checkout runs alone: wait until no loop has work to push."""
        job, ws = self.job, self.ws
        if not job.remote:
            return True
        if not self._peers.claim(peers.ALONE):
            return False
        while self._peers.claimed_by_others():
            if job.budget.interrupted:
                return False
            time.sleep(POLL_SECONDS)
            ws.store.refresh()
        if not self.unfinished():
            job.sync()
        with ws.transaction():
            task = ws.reread(task)
            if task.status != "open" or not self._peers.is_here(task):
                return False
            task.checkout = self._tree
            ws.store.save(task, "reserved")
        return True

    def _publish(self) -> None:
        """Push what was committed here. Only then does a task that was reserved count."""
        job, ws = self.job, self.ws
        if self.unfinished() or (
            job.remote and self.untidied_run("planner") and self.has_changes()
        ):
            return
        held = ws.store.linked(Task, "task:in-checkout", job.mission.key)
        held = [task for task in held if not task.unmerged and task.checkout == self._tree]
        if job.remote and (held or not job.remote.has_seen(git.head(ws.root))):
            job.sync()
        for task in held:
            if (task := transitions.note_merged(ws, task)).acceptance:
                ws.say(f"  {progress.describe_status(task)}")
        self._peers.release(peers.ALONE)

    def untidied_task(self) -> Task | None:
        """The task whose work is in the checkout."""
        run = self.untidied_run("worker")
        return self.ws.store.get(Task, run.task) if run and not self._is_superseded(run) else None

    def unfinished(self) -> Task | None:
        """The same, if it is to go on."""
        task = self.untidied_task()
        goes_on = task and not (task.is_given_up or task.status == "accepted" or task.waiting)
        return task if goes_on else None

    def to_commit(self) -> Task | None:
        """The same, if it is accepted."""
        task = self.untidied_task()
        return task if task and task.status == "accepted" else None

    def has_changes(self) -> bool:
        return self.job.commits and bool(self.own_changes())

    def require_on_branch(self) -> None:
        if self.job.commits and git.branch(self._repo.top) != self._repo.guard.branch:
            self._repo.require_usable()

    @property
    def foreign(self) -> Leave:
        return self.safeguard.leave if self.safeguard else {}

    def own_changes(self) -> list[str]:
        """The names that a commit would hold."""
        repo = self._repo
        status = repo.status()
        left = repo.left_alone(status, self.foreign) | exclusions.withheld(repo, status).keys()
        return sorted(map(repo.name, status.keys() - left))

    def untidied_run(self, role: str) -> Run | None:
        run = self.job.last_run(role)
        if run and role == "planner" and (worker := self.job.last_run("worker")):
            run = (
                None if worker.did_job and worker.clock > run.clock else run
            )  # it went on from that
        return run if run and not run.tidied else None

    def _is_superseded(self, run: Run) -> bool:
        """Whether its task has gone to another clone since, so that these files do not count."""
        store = self.ws.store
        holder = store.get(Task, run.task).last_holder
        later = store.linked(Run, "run:on", run.task) if holder != run.actor else []
        elsewhere = (other for other in later if other.is_launched and other.tree != self._tree)
        return run.given_up or any(other.actor == holder for other in elsewhere)

    def _restore_point_of(self, run: Run) -> str:
        """Git may have pruned it."""
        known = git.ask(self.ws.root, "cat-file", "-e", run.restore_point or "none") is not None
        return run.restore_point if known else git.head(self.ws.root)


class TaskWorktree(Workdir):
    """A task's own worktree. It is merged and checked there, so the checkout only fast-forwards.

    Use it in a ``with`` block, in one thread. ``main`` is that thread's view of the checkout.
    """

    def __init__(self, job: Job, main: Workspace, task: Task) -> None:
        self.main, self._task = main, task
        self.worktree = worktree = job.worktrees.for_task(task)
        super().__init__(job, main.at(worktree.root), worktree.safeguard(main.say))
        sandbox.remember(self.ws)
        self._base = self._commit = ""
        """After ``integrate``: the branch's commit, and one on top of it that adds the work."""

    def __enter__(self) -> Self:
        bring_back(self.ws)
        return self

    def __exit__(self, *_: object) -> None:
        self.setup.clear()
        if self._has_work_of(self.ws.reread(self._task)):
            self.worktree.save()
        self.main.store.notices += self.ws.store.notices
        self.ws.store.close()

    def _has_work_of(self, task: Task) -> bool:
        return task.unmerged == self._task.unmerged

    def restore_point(self, task: Task) -> str:
        return ""

    def prepare(self, task: Task) -> list[str]:
        job, worktree, conflicts = self.job, self.worktree, []
        tip = (job.remote and job.remote.fetch()) or job.repo.tip()
        if git.head(worktree.top) != tip:
            conflicts = worktree.catch_up(tip) + worktree.marked(tip)
        if task.merges and not git.is_ancestor(worktree.top, task.merges):
            conflicts += worktree.merge(task.merges)
        self.copy_inputs(task)
        self._preflight.require(task, self.setup)
        return sorted(set(conflicts))

    def bring_in_planned(self, task: Task) -> None:
        bring_in(self.worktree.repo, task.planned)

    def copy_inputs(self, task: Task) -> None:
        needed = [artifact.path for artifact in graph.inputs(self.ws, task)]
        copy_missing(needed, self.main.root, self.ws.root)

    def save(self) -> None:
        self.worktree.save()
        if marked := self.worktree.marked(self.job.repo.tip()):
            raise WaypostError("conflict_unsettled", f"Conflict markers remain: {listing(marked)}.")

    @contextmanager
    def merge_lock(self) -> Iterator[None]:
        peers.Peers(self.ws).await_planning()
        with self.job.holding_checkout():
            self.job.repo.require_usable()
            self.job.sync()
            # The wait may have been as long as another task's review.
            self.ws.store.refresh()
            self.main.store.refresh()
            yield

    def integrate(self, task: Task) -> Merged | None:
        """The work becomes one commit on the branch's tip.

        After a refusal the merged files stay here for the next worker, and the branch is as it was.
        """
        if not self._has_work_of(task):
            return None
        self._base = base = self.job.repo.tip()
        if conflicts := self.worktree.catch_up(base):
            message = f"It conflicts with work that was merged meanwhile: {listing(conflicts)}."
            raise WaypostError("merge_conflict", message)
        message = commit_message(self.worktree.repo, self.job.mission, task)
        if task.merges:
            self._commit = self.worktree.conclude_merge(base, task.merges, message)
        else:
            self._commit = self.worktree.squash(base, message)
        if task.status == "active":
            self._move_baseline(task)
        return Merged(base, self._landed_meanwhile(task) if self._commit != base else [])

    def _landed_meanwhile(self, task: Task) -> list[Task]:
        """The tasks that this one's worker could not know of, one for each check."""
        span = f"{task.base_commit or self._base}..{self._base}"
        only_ids = "--format=%(trailers:key=Waypost-Task,valueonly)"
        names = (git.ask(self.worktree.top, "log", only_ids, span, "--") or "").split("\n")
        by_check = {
            other.check: other
            for name in filter(None, names)
            for other in self.ws.store.named(name, task.mission, Task.KIND)
            if isinstance(other, Task) and other.acceptance and other.check not in ("", task.check)
        }
        return list(by_check.values())

    def _move_baseline(self, task: Task) -> None:
        """What others changed meanwhile must not make an idle worker's pass look like work."""
        ws, is_empty = self.ws, self._commit == self._base
        if task.seen_to_fail or not (is_empty or task.paths):
            return
        baseline = Tree((ws if is_empty else self.main).paths).fingerprint(task.paths)
        with ws.transaction():
            task = ws.reread(task)
            task.baseline = baseline
            ws.store.save(task, "merged")

    def note_base(self, task: Task) -> Task:
        with self.ws.transaction():
            task = self.ws.reread(task)
            task.base_commit = self._base or task.base_commit
            return self.ws.store.save(task, "merged")

    def land(self, task: Task) -> None:
        """Short of the last step the task stays accepted and unmerged, and so comes here again."""
        job, main = self.job, self.main
        if not self._has_work_of(task):
            return
        if task.check:
            self._tie_pass_to_commit(task)
        if self._commit != self._base and not (self._push(task) and self._fast_forward(task)):
            return
        self._keep_uncommitted(task)
        self.setup.clear()
        landed = retry(lambda: transitions.note_merged(self.ws, task))
        main.say(f"  {progress.describe_status(landed)}")
        job.worktrees.discard(task.unmerged)
        if job.remote and task.sent:
            job.remote.withdraw(task.sent)

    def _tie_pass_to_commit(self, task: Task) -> None:
        """A failure is a regression only if the check passed on a commit that the branch has."""
        ws, tree = self.ws, Tree(self.ws.paths)
        latest = receipts.latest(ws, task.check)
        if latest and latest.passed and latest.commit == self._commit:
            return
        if known := receipts.on_content(ws, task.check, tree.fingerprint(task.paths)):
            extend_receipt(ws, known, check_of(task), tree)

    def _push(self, task: Task) -> bool:
        """On record first: a loop that was given up gets no further, and its successor can look."""
        ws, remote = self.ws, self.job.remote
        if not remote:
            return True
        with ws.transaction():
            task = ws.reread(task)
            task.landing = self._commit
            ws.store.save(task, "pushing")
        if not (is_first := remote.push(self._commit, self._base)):
            ws.say("  Another machine was first, so it is merged and checked again.")
            ws.say(f"  {progress.describe_status(task)}")
        return is_first

    def _fast_forward(self, task: Task) -> bool:
        try:
            self.job.repo.fast_forward(self._commit)
        except GitError:
            if self.job.repo.tip() in (self._base, self._commit):
                raise
            return False  # a person has committed meanwhile
        self.ws.say(f"  Merged {self._commit[:8]}: {line(task.title, 72)}")
        return True

    def _keep_uncommitted(self, task: Task) -> None:
        """What the task made and no commit holds would go with the worktree."""
        main = self.main
        for path in self.worktree.left_out():
            target = os.path.join(main.paths.top, path)
            os.makedirs(os.path.dirname(target), exist_ok=True)
            # Moved, since half a copy would pass for all of it.
            shutil.move(os.path.join(self.worktree.top, path), target)
            main.say(f"  Moved {line(path)} into your checkout, uncommitted.")
        artifacts = main.store.linked(Artifact, "artifact:standing", task.key)
        evidence = task.submission.evidence if task.submission else {}
        made = [*(artifact.path for artifact in artifacts), *evidence]
        copy_missing(made, self.ws.root, main.root, or_ignored=True)

    def shelve(self, task: Task) -> None:
        if task.is_given_up and self._has_work_of(task):
            self.setup.clear()
            shelve_unmerged(self.job, self.main, task)


def shelve_unmerged(job: Job, ws: Workspace, task: Task) -> None:
    """The work of a task that goes no further stays under its ref, and frees its worktree."""
    ws.store.refresh()
    reminders.catch_up(ws)  # its background command must not write among the next task's files
    job.worktrees.give_up(ref := task.unmerged)
    changed = git.ask(ws.paths.top, "diff", "--name-only", f"{job.repo.tip()}...{ref}", "--")
    if changed == "" or not resolve(ws.root, ref):
        transitions.note_merged(ws, task)
        job.worktrees.discard(ref)
        return
    with ws.transaction():
        ws.store.save(ws.reread(task).shelve(), "shelved")
    ws.say(f"  Saved the attempt at {task.id} as {ref}.")
    job.worktrees.release(ref)


def commit_message(repo: Repository, mission: Mission, task: Task | None, label: str = "") -> str:
    """Without a task, it is for a planner's files."""
    trailers, goal = f"Waypost-Mission: {mission.id}", mission.headline_in_full()
    if task is None:
        return messages.compose(repo, f"Plan: {goal}", "", trailers)
    summary = task.submission.summary if task.submission else ""
    return messages.compose(
        repo, label + task.title, summary, f"{trailers}\nWaypost-Task: {task.id}"
    )


def copy_missing(paths: Iterable[str], source: str, target: str, or_ignored: bool = False) -> None:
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
