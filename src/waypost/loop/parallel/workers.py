"""The parallel workers: a thread for each task under way, and one queue for the checkout."""

import queue
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from msgspec import Struct

from waypost.loop.invocation import Invocation
from waypost.loop.limits import BackingOff, Stop
from waypost.loop.parallel.worker import Worker
from waypost.loop.peers import Peers, new_ref
from waypost.loop.recheck import RegressionWatch
from waypost.loop.repo.remote import Remote
from waypost.loop.repo.repository import Repository, resolve
from waypost.loop.repo.worktrees import WorktreePool
from waypost.plan import reminders, transitions
from waypost.records.plan import Mission, Task
from waypost.store.workspace import Workspace
from waypost.util import git
from waypost.util.errors import WaypostError


class _Report(Struct):
    task: Task
    question: str
    branched: bool
    """Whether the task had no ref before."""
    fair: bool = False
    rechecking_seconds: float = 0.0
    error: BaseException | None = None


class Workers:
    """Only the loop's own thread calls these."""

    def __init__(
        self,
        ws: Workspace,
        mission: Mission,
        invocation: Invocation,
        checkout: Repository,
        watch: RegressionWatch,
        remote_branch: Remote | None,
    ) -> None:
        self._ws = ws
        self._mission = mission
        self._invocation = invocation
        self._watch = watch
        self._threads: dict[str, threading.Thread] = {}
        self._reports: queue.SimpleQueue[_Report] = queue.SimpleQueue()
        self._remote_branch = remote_branch
        self._peers = Peers(ws)
        self.worktrees = WorktreePool(ws.paths, checkout)
        self._checkout = checkout
        self.usable = invocation.options.commits and bool(ws.paths.top)

    @contextmanager
    def opened(self) -> Iterator[None]:
        if self.usable:
            self.worktrees.recover(self._ws.say)
        try:
            yield
        finally:
            self._invocation.halted.set()
            for thread in self._threads.values():
                thread.join()
            if self.usable:
                self.worktrees.clear(self._ws)

    @property
    def busy(self) -> bool:
        return bool(self._threads)

    @property
    def full(self) -> bool:
        return len(self._threads) >= self._invocation.options.workers

    def has_ended(self) -> bool:
        return not self._reports.empty()

    def carries(self, task: Task) -> bool:
        return task.key in self._threads

    def start(self, task: Task, question: str = "") -> None:
        """``question`` is counted as asked if a reviewer has a fair try."""
        ws = self._ws
        with ws.transaction():
            seen, task = task, ws.reread(task)
            if task.head != seen.head or not self._peers.claim(task.key):
                return  # another loop was first
            branched = not task.unmerged
            task.unmerged, task.checkout = task.unmerged or new_ref(), self._peers.own.tree
            ws.store.save(task, "branched")
        report = _Report(task, question, branched)
        thread = threading.Thread(target=self._carry, args=(report,), daemon=True)
        self._threads[task.key] = thread
        thread.start()

    def collect(self, retry_seconds: float) -> None:
        """Take in one that has ended, and raise what it raised."""
        with suppress(queue.Empty):
            report = self._reports.get(timeout=retry_seconds)
            self._threads.pop(report.task.key).join()
            self._ws.store.refresh()
            self._peers.release(report.task.key)
            self._invocation.asked[report.question] += report.fair
            self._watch.charge(report.rechecking_seconds)
            self._watch.enrol(task := self._ws.reread(report.task))
            if task.acceptance:
                del self._invocation.asked["setup"]
            elif report.branched and task.last_holder == report.task.last_holder:
                self._unbranch(task)  # no worker got to it, so nothing ties it to a worktree
            if report.error:
                raise report.error

    def drain(self) -> bool:
        """Let all finish. Returns whether any was at work. Whatever stopped one will recur."""
        was_busy = self.busy
        while self.busy:
            try:
                self.collect(1)
            except (Stop, BackingOff, WaypostError) as error:
                if isinstance(error, WaypostError):
                    self._ws.say(error.message)
        return was_busy

    def shelve_given_up(self) -> None:
        """The work of a task that goes no further stays under its ref, and frees its worktree."""
        ws = self._ws
        for task in ws.store.linked(Task, "task:unmerged", self._mission.key):
            given_up = task.blocked or task.status in ("rejected", "dropped")
            if given_up and not self.carries(task) and self._peers.is_here(task):
                reminders.catch_up(ws)  # its job must not go on writing among the next task's files
                self.worktrees.give_up(ref := task.unmerged)
                span = f"{self._checkout.tip()}...{ref}"
                changed = git.ask(ws.paths.top, "diff", "--name-only", span, "--")
                if changed == "" or not resolve(ws.root, ref):
                    self._unbranch(task)
                    continue
                with ws.transaction():
                    ws.store.save(ws.reread(task).shelve(), "shelved")
                ws.say(f"  Saved the attempt at {task.id} as {ref}.")
                self.worktrees.release(ref)

    def _unbranch(self, task: Task) -> None:
        transitions.note_merged(self._ws, task)
        self.worktrees.release(task.unmerged)
        git.delete_ref(self._ws.paths.top, task.unmerged)

    def _carry(self, report: _Report) -> None:
        """It reports whatever happens, or the loop would wait for it for ever."""
        try:
            self._carry_in(self._ws.at(self._ws.root), report)
        except BaseException as error:
            report.error = error
        self._reports.put(report)

    def _carry_in(self, main: Workspace, report: _Report) -> None:
        main.say = lambda text: self._say(report.task, text)
        main.heartbeat = self._heartbeat
        try:
            worker = Worker(
                main,
                self._mission,
                self._invocation,
                self._checkout,
                self.worktrees,
                self._remote_branch,
                report.task,
            )
            try:
                report.fair = worker.carry()
            finally:
                report.rechecking_seconds = worker.rechecking_seconds
        finally:
            self._ws.store.notices += main.store.notices
            main.store.close()

    def _say(self, task: Task, text: str) -> None:
        """An indented line belongs to the run above it, which may now be another worker's."""
        self._ws.say(f"  [{task.id}] {text.lstrip()}" if text.startswith(" ") else text)

    def _heartbeat(self, _: str) -> None:
        if self._invocation.halted.is_set():
            raise KeyboardInterrupt
