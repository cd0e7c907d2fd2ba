"""Keeping the user's checkout in step with the remote. Without one, none of this does anything."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from waypost.loop.invocation import Invocation
from waypost.loop.limits import POLL_SECONDS
from waypost.loop.peers import ALONE, Peers, hand_over
from waypost.loop.repo.remote import Remote
from waypost.loop.repo.repository import Repository
from waypost.memory import runs
from waypost.plan import progress, transitions
from waypost.records.plan import Mission, Task
from waypost.store.workspace import Workspace
from waypost.util import git
from waypost.util.errors import WaypostError

_NO_DATABASE = "No other machine can join this loop until the workspace is in a database."


class RemoteMoved(Exception):
    """What was checked is no longer the remote's tip."""


class RemoteSync:
    """Only the loop's own thread calls these."""

    def __init__(
        self, ws: Workspace, mission: Mission, invocation: Invocation, repo: Repository
    ) -> None:
        self._ws = ws
        self._mission = mission
        self._invocation = invocation
        self._peers = Peers(ws)
        self._repo = repo
        self._synced = ""
        remote = invocation.options.remote
        self.remote_branch = Remote(repo, remote, ws.say, self._is_ending) if remote else None
        self.branch_name = self.remote_branch.branch if self.remote_branch else ""

    def _is_ending(self) -> bool:
        return self._invocation.halted.is_set() or self._invocation.budget.interrupted

    @contextmanager
    def opened(self) -> Iterator[None]:
        ws, remote_branch = self._ws, self.remote_branch
        self._invocation.halted.clear()
        if remote_branch:
            if not remote_branch.fetch():
                self._repo.ensure_head()
            ws.say(f"Accepted work is pushed to {remote_branch.branch} at {remote_branch.name}.")
            if not ws.paths.is_connected():
                ws.say(_NO_DATABASE)
        try:
            yield
        except KeyboardInterrupt:
            remote_branch = None  # at once means at once
            raise
        finally:
            if remote_branch:
                with suppress(WaypostError):
                    hand_over(ws, remote_branch)

    def sync(self) -> None:
        if self.remote_branch:
            with self._invocation.holding_checkout():
                self.remote_branch.sync()
                self._synced = git.head(self._ws.root)

    def publish(self) -> None:
        """Push what was committed in the checkout. Only then does a task done there count."""
        ws = self._ws
        held = ws.store.linked(Task, "task:in-checkout", self._mission.key)
        held = [
            task for task in held if not task.unmerged and task.checkout == self._peers.own.tree
        ]
        if self.remote_branch and (held or not self.remote_branch.has_seen(git.head(ws.root))):
            self.sync()
        for task in held:
            if (task := transitions.note_merged(ws, task)).acceptance:
                ws.say(f"  {progress.task_standing(task)}")
        self._peers.release(ALONE)

    def reserve(self, task: Task, fresh: bool) -> bool:
        """For a task in the checkout, wait until no other loop has anything to push."""
        ws, peers = self._ws, self._peers
        if not self.remote_branch:
            return True
        if not peers.claim(ALONE):
            return False
        while peers.claimed_by_others():
            self._invocation.budget.require_uninterrupted()
            time.sleep(POLL_SECONDS)
            ws.store.refresh()
        if fresh:
            self.sync()
        with ws.transaction():
            task = ws.reread(task)
            if task.status != "open" or not peers.is_here(task):
                return False
            task.checkout = peers.own.tree
            ws.store.save(task, "reserved")
        return True

    def require_on_tip(self) -> None:
        if self.remote_branch:
            tip = self.remote_branch.fetch()
            if not tip == git.head(self._ws.root) == self._synced:
                raise RemoteMoved

    def awaits_takeover(self) -> bool:
        """Whether a loop is about to be given up, which is worth staying for."""
        silence = runs.SILENCE_SECONDS
        return any(runs.is_silent(self._ws, run, silence) for run in self._peers.others())
