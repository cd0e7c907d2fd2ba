"""The user's checkout: which changes in it are the loop's, and putting those away."""

import json
import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

from waypost.loop import own_run
from waypost.loop.committable import modified, written_by_jobs
from waypost.loop.invocation import Invocation
from waypost.loop.peers import require_no_other_loop
from waypost.loop.repo import exclusions, nested
from waypost.loop.repo.commit import commit_changes
from waypost.loop.repo.repository import Repository, resolve
from waypost.loop.repo.safeguard import Safeguard
from waypost.loop.repo.shelve import bring_back, shelve, snapshot
from waypost.plan import progress, reminders
from waypost.records.plan import Mission, Task
from waypost.records.runs import Run
from waypost.store.paths import checkout_id
from waypost.store.workspace import Workspace
from waypost.util import files as disk
from waypost.util import git
from waypost.util.errors import WaypostError
from waypost.util.git import GitError
from waypost.util.text import digest_of, epoch, line, listing

_BEAT_SLACK_SECONDS = 15


class Checkout:
    """Commits what is accepted and shelves what is not. Without commits it touches nothing."""

    def __init__(self, ws: Workspace, mission: Mission, invocation: Invocation) -> None:
        self._ws = ws
        self._mission = mission
        self._options = invocation.options
        self._commits = invocation.options.commits and bool(ws.paths.top)
        self._foreign: dict[str, str] = {}
        self._tree = checkout_id(ws.paths)
        self.repo = Repository(ws.root, policy=invocation.git_policy(ws.say))
        self.safeguard = Safeguard(self.repo, ws.say, self._commits) if ws.paths.top else None
        if self.safeguard and self._commits:
            self.repo.guard.branch = self.safeguard.pending_branch() or git.branch(ws.paths.top)

    @contextmanager
    def held(self, shared_branch: str = "") -> Iterator[None]:
        ws = self._ws
        require_no_other_loop(ws, self._mission, shared_branch)
        own_run.close_killed(ws, self._mission)
        bring_back(ws)
        if self.safeguard:
            self.repo.policy.ignored = self._ignored_before()
            if self.safeguard.pending_branch():
                self.safeguard.leave = self._find_foreign(quietly=True)
            self.safeguard.end()
            self._require_fit_to_start()
            self._foreign = self.safeguard.leave = self._without_job_output(self._find_foreign())
            self._require_clean()
            self._note_ignored()
        own = Run(foreign=self._foreign, branch=shared_branch)
        own.commits, own.checked_out = self._commits, self.repo.guard.branch or ""
        with own_run.opened(ws, self._mission, own, self._own_changes):
            if self._commits and not shared_branch:  # else the remote may have the first commit
                self.repo.ensure_head()
            try:
                yield
            except KeyboardInterrupt:
                self._look_into_last_run()
                raise

    def _look_into_last_run(self) -> None:
        """It was cut short, and the person may never start another loop."""
        try:
            if self.safeguard:
                self.safeguard.end()
        except GitError as error:
            self._ws.say(error.message)

    def _require_fit_to_start(self) -> None:
        if not self._commits:
            return
        repo, branch = self.repo, self.repo.guard.branch
        try:
            repo.guard.confirm_top()
            repo.require_usable()
        except GitError as error:
            raise WaypostError(error.code, error.message, error.hint) from None
        if not branch:
            message = f"HEAD is detached in {repo.top}, so no branch would hold the work."
            hint = "Switch to a branch, or make one: git switch -c NAME"
            raise WaypostError("detached_head", message, hint)
        last = self._last("loop")
        earlier = last.checked_out if last else ""
        tip = resolve(repo.top, f"refs/heads/{earlier}") if earlier not in ("", branch) else ""
        # A timer that starts the loop is no word from the person that the work is to move.
        if tip and (self._options.once or not git.is_ancestor(repo.top, tip)):
            raise GitError(
                "branch_changed",
                f"This mission's work is on {line(earlier)}, and {line(branch)} is checked out.",
                f"Go back: git switch {line(earlier)}. To carry on here instead, merge that "
                "branch into this one or delete it, and start the loop by hand.",
            )

    def _require_clean(self) -> None:
        """What is uncommitted inside a submodule or another repository never was in the way."""
        if not self._foreign or not self._commits or self._options.allow_dirty:
            return
        if dirty := sorted(self._foreign.keys() & self.repo.changes().keys()):
            raise WaypostError(
                "dirty_tree",
                f"No run made these uncommitted changes: {listing(dirty)}.",
                "Commit them; or pass --allow-dirty to leave them out of the loop's commits, "
                "or --no-commit to have it commit nothing.",
            )

    def require_on_branch(self) -> None:
        if self._commits and git.branch(self.repo.top) != self.repo.guard.branch:
            self.repo.require_usable()

    def _ignored_before(self) -> dict[str, str]:
        known: dict[str, str] = json.loads(disk.read_text(self._ignored_list) or "{}")
        return known

    def _note_ignored(self) -> None:
        """What git ignores is the person's, unless the attempt that is still under way made it."""
        repo, known = self.repo, self._ignored_before()
        found = exclusions.survey_ignored(repo)
        if self._untidied_task() and os.path.exists(self._ignored_list):
            ended = self._end_of(self._last("loop"))
            found = {
                path: signature
                for path, signature in found.items()
                if exclusions.is_secret_file(path) or modified(repo.top, os.fsdecode(path)) > ended
            }
        else:  # of the earlier ones, keep those that a run has exposed
            exposed = [os.fsdecode(path) for path in repo.status()] if known else []
            known = {name: "" for name in known if any(p.startswith(name) for p in exposed)}
        repo.policy.ignored = known | {os.fsdecode(path): found[path] for path in found}
        disk.replace(self._ignored_list, [json.dumps(repo.policy.ignored).encode()])

    @property
    def _ignored_list(self) -> str:
        name = f"ignored-{digest_of(self._mission.key)[:12]}.json"
        return os.path.join(self._ws.paths.loop_folder(), name)

    def _end_of(self, loop: Run | None) -> float:
        """When it can last have changed a file, by this machine's clock, as files go by that."""
        store = self._ws.store
        if loop and loop.status == "closed":
            return epoch(loop.closed_at) + time.time() - store.now()
        beat = store.last_beat(loop.actor) if loop else 0
        return beat + _BEAT_SLACK_SECONDS + time.time() - store.now() if beat else math.inf

    def _last(self, role: str) -> Run | None:
        """In this checkout. Other clones' runs are on record too, and left no files here."""
        return self._ws.store.last(Run, f"run:{role}", f"{self._mission.key} {self._tree}")

    def _changes(self) -> dict[str, str]:
        return self.repo.changes() | nested.signatures(self.repo) if self._ws.paths.top else {}

    def _own_changes(self) -> dict[str, str]:
        return dict(self._changes().items() - self._foreign.items())

    def _find_foreign(self, quietly: bool = False) -> dict[str, str]:
        changes = self._changes()
        last = self._last("loop")
        if last is None:
            return changes
        if last.status == "closed":
            return dict(changes.items() - last.made.items())
        # A killed loop left no list. What changed after its last sign of life is not its work.
        ended = self._end_of(last)
        foreign = {
            path: signature
            for path, signature in changes.items()
            if last.foreign.get(path) == signature or modified(self._ws.root, path) > ended
        }
        if (own := sorted(changes.keys() - foreign.keys())) and not quietly:
            self._ws.say(f"Taking these as the work of the loop that was killed: {listing(own)}.")
        return foreign

    def _without_job_output(self, foreign: dict[str, str]) -> dict[str, str]:
        """A long job goes on writing while no loop runs."""
        ws = self._ws
        reminders.notice(ws)
        made = written_by_jobs(ws, reminders.live(ws, self._mission.key), foreign)
        if made:
            ws.say(f"Taking these as the output of a task's job: {listing(sorted(made))}.")
        return {path: foreign[path] for path in foreign.keys() - made}

    def _untidied_task(self) -> Task | None:
        run = self._last("worker")
        if run is None or run.tidied or self._is_superseded(run):
            return None
        return self._ws.store.get(Task, run.task)

    def _is_superseded(self, run: Run) -> bool:
        """Whether its task has gone to another clone since, so that these files do not count."""
        store = self._ws.store
        holder = store.get(Task, run.task).last_holder
        later = store.linked(Run, "run:on", run.task) if holder != run.actor else []
        return run.given_up or any(
            one.actor == holder and one.is_launched and one.tree != self._tree for one in later
        )

    def unfinished(self) -> Task | None:
        """The task whose half-done work is in the tree."""
        task = self._untidied_task()
        going = task and task.status in ("open", "active", "needs_review") and not task.blocked
        return task if task and going and not task.waiting else None

    def unconfirmed(self) -> Task | None:
        """The task that the last worker got accepted, if the files it left are not put away yet."""
        task = self.uncommitted()
        return task if task and task.acceptance and not task.acceptance.reviewer else None

    def uncommitted(self) -> Task | None:
        """The accepted task whose files ``tidy`` has yet to commit."""
        task = self._untidied_task()
        return task if task and task.acceptance else None

    def has_changes(self) -> bool:
        return self._commits and bool(self._committable_changes())

    def _committable_changes(self) -> list[str]:
        status = self.repo.status()
        left = (
            self.repo.left_alone(status, self._foreign)
            | exclusions.withheld(self.repo, status).keys()
        )
        return sorted(map(self.repo.name, status.keys() - left))

    def restore_point(self, task: Task) -> str:
        """Where the files return to if this attempt is given up."""
        if not self._commits:
            return ""
        last = self._last("worker")
        if last and last.task == task.key and not last.tidied:
            return self._safe_point(last)
        return snapshot(self.repo, f"Before {task.id}", exact=True)

    def _safe_point(self, run: Run) -> str:
        """Git may have pruned it."""
        known = git.ask(self._ws.root, "cat-file", "-e", run.restore_point or "none") is not None
        return run.restore_point if known else git.head(self._ws.root)

    def tidy(self) -> None:
        """Commit or shelve what the last runs left. A kill at any point only repeats this."""
        if self.unfinished():
            return
        ws = self._ws
        for run in map(self._last, ("worker", "planner")):
            if run and not run.tidied:
                shelved = self._commits and self._put_away(run)
                with ws.transaction():
                    run = ws.reread(run)
                    run.tidied = True
                    ws.store.save(run, "tidied")
                    if shelved:
                        task = ws.store.get(Task, run.task)
                        task.shelved = [*task.shelved, shelved]
                        ws.store.save(task, "shelved")
        for task in ws.store.linked(Task, "task:landing", self._mission.key):
            if task.uncommitted and self._was_done_here(task):
                with ws.transaction():
                    task = ws.reread(task)
                    task.uncommitted = False
                    ws.store.save(task, "committed")

    def _was_done_here(self, task: Task) -> bool:
        last = self._ws.store.last(Run, "run:on", task.key)
        return last is not None and last.tree == self._tree

    def _put_away(self, run: Run) -> str:
        """Returns the ref, if the work was shelved."""
        ws = self._ws
        if message := self._commit_message(run):
            commit = commit_changes(self.repo, message, self._foreign)
            if run.role == "worker" and (task := ws.store.get(Task, run.task)).uncommitted:
                task.uncommitted = False
                if task.settled:
                    ws.say(f"  {progress.task_standing(task)}")
            if commit:
                ws.say(f"  Committed {commit[:8]}: {message.splitlines()[0]}")
            return ""
        task = ws.store.get(Task, run.task)
        ref = f"refs/waypost/attempts/{run.id}"
        message = f"Set aside an attempt at {task.id}: {line(task.title, 48)}"
        touched = listing(self._committable_changes())
        runs = [earlier.id for earlier in ws.store.linked(Run, "run:on", task.key)]
        if shelve(self.repo, ref, self._safe_point(run), self._foreign, message, runs):
            ws.say(
                f"  Saved the attempt at {task.id} as {ref}, and restored {touched or 'the files'}."
            )
        return ref if resolve(ws.root, ref) else ""

    def _commit_message(self, run: Run) -> str:
        """Nothing if its work is not to be committed."""
        if run.role == "planner":
            return f"Plan: {line(self._mission.goal, 64)}{_trailer(self._mission)}"
        task = self._ws.store.get(Task, run.task)
        if task.status == "accepted" and not self._is_superseded(run):
            return message_for(self._mission, task)
        if task.step:  # restoring the files could erase the only trace that the step happened
            return message_for(self._mission, task, "Unfinished one-way step: ")
        if task.waiting and task.status == "open" and not task.blocked:  # its job may need them
            return message_for(self._mission, task, "Unfinished, and waiting: ")
        return ""


def message_for(mission: Mission, task: Task, label: str = "") -> str:
    subject = label + line(task.title, 72 - len(label))
    return f"{subject}{_trailer(mission)}\nWaypost-Task: {task.id}"


def _trailer(mission: Mission) -> str:
    return f"\n\nWaypost-Mission: {mission.id}"
