"""The parallel workers: each is a thread that calls ``run_task`` with a worktree."""

import queue
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial

from msgspec import Struct

from waypost.checks.server import SetupFailed
from waypost.loop import peers
from waypost.loop.job import Job
from waypost.loop.limits import BackingOff, Stop
from waypost.loop.task import run_task
from waypost.loop.workdir import TaskWorktree, shelve_unmerged
from waypost.plan import transitions
from waypost.records.plan import Task
from waypost.util.errors import WaypostError


class _Report(Struct):
    task: Task
    branched: bool
    """Whether the task had no ref before."""
    error: BaseException | None = None


class Workers:
    """Only the loop's own thread calls these."""

    def __init__(self, job: Job) -> None:
        self._job, self._ws = job, job.ws
        self._peers = peers.Peers(job.ws)
        self._threads: dict[str, threading.Thread] = {}
        self._reports: queue.SimpleQueue[_Report] = queue.SimpleQueue()

    @contextmanager
    def opened(self) -> Iterator[None]:
        job = self._job
        self._threads, self._reports = {}, queue.SimpleQueue()
        if job.commits:
            job.worktrees.recover(self._ws.say)
        try:
            yield
        finally:
            job.halted.set()
            for thread in self._threads.values():
                thread.join()
            if job.commits:
                job.worktrees.clear(self._ws)

    @property
    def busy(self) -> bool:
        return bool(self._threads)

    @property
    def full(self) -> bool:
        return len(self._threads) >= self._job.options.workers

    def has_ended(self) -> bool:
        return not self._reports.empty()

    def is_free(self, task: Task) -> bool:
        """Whether neither one of these workers nor another clone has it."""
        return task.key not in self._threads and self._peers.is_here(task)

    def start(self, task: Task) -> None:
        ws = self._ws
        with ws.transaction():
            seen, task = task, ws.reread(task)
            if task.head != seen.head or not self._peers.claim(task.key):
                return  # another loop was first
            branched = not task.unmerged
            task.unmerged, task.checkout = task.unmerged or peers.new_ref(), self._peers.own.tree
            ws.store.save(task, "branched")
        if branched and task.regression:
            self._job.counters.repaired_in_worktree.add(task.key)
        thread = threading.Thread(target=self._run, args=(_Report(task, branched),), daemon=True)
        self._threads[task.key] = thread
        thread.start()

    def collect(self, timeout: float) -> None:
        """Take in one that has ended, and raise what it raised."""
        job, ws = self._job, self._ws
        try:
            report = self._reports.get(timeout=timeout)
        except queue.Empty:
            return
        self._threads.pop(report.task.key).join()
        ws.store.refresh()
        self._peers.release(report.task.key)
        task = ws.reread(report.task)
        is_untouched = not task.acceptance and task.last_holder == report.task.last_holder
        if report.branched and is_untouched and task.unmerged:  # so nothing ties it to a worktree
            transitions.note_merged(ws, task)
            job.worktrees.discard(task.unmerged)
        if report.error:
            raise report.error

    def drain(self) -> bool:
        """Let all finish. Returns whether any was at work. Whatever stopped one will recur."""
        was_busy = self.busy
        while self.busy:
            try:
                with suppress(Stop, BackingOff):
                    self.collect(1)
            except WaypostError as error:
                self._ws.say(error.message)
        return was_busy

    def shelve_given_up(self) -> None:
        """For tasks that were blocked, rejected or dropped while no worker had them."""
        for task in self._ws.store.linked(Task, "task:unmerged", self._job.mission.key):
            if task.is_given_up and self.is_free(task):
                shelve_unmerged(self._job, self._ws, task)

    def _run(self, report: _Report) -> None:
        """It reports whatever happens, or the loop would wait for it for ever."""
        try:
            self._run_in_worktree(report.task)
        except BaseException as error:
            report.error = error
        self._reports.put(report)

    def _run_in_worktree(self, task: Task) -> None:
        main = self._ws.at(self._ws.root)
        main.say, main.heartbeat = partial(self._say, task), self._job.stop_if_halted
        try:
            with TaskWorktree(self._job, main, task) as workdir:
                run_task(task, workdir)
        except SetupFailed as failure:  # it may well pass in the checkout, where the planner looks
            if failure.cause == "worktree":
                raise
            what = f"{failure.what} It ran in a worker's worktree."
            raise SetupFailed(failure.cause, what, failure.output) from None
        finally:
            self._ws.store.notices += main.store.notices
            main.store.close()

    def _say(self, task: Task, text: str) -> None:
        """An indented line belongs to the run above it, which may now be another worker's."""
        self._ws.say(f"  [{task.id}] {text.lstrip()}" if text.startswith(" ") else text)
