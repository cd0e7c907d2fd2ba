"""Watching a loop's recorded state from another thread, which needs a store of its own."""

import os
import time

from waypost.records.base import WORKSPACE
from waypost.records.runs import Run
from waypost.store.workspace import Workspace, open_store
from waypost.util import processes

_ASKING_SECONDS = 1.0


class Observer:
    """Make it, use it and close it in one thread."""

    def __init__(self, watched: Workspace) -> None:
        self._watched = watched
        self._process = processes.identify(os.getpid())
        self._seen: tuple[int, ...] = ()
        self.ws = self._open()

    def _open(self) -> Workspace:
        store = open_store(self._watched.paths)
        store.retry_seconds = self._watched.store.retry_seconds
        store.notices = self._watched.store.notices
        return Workspace(store, self._watched.actor)

    def has_news(self) -> bool:
        """Catch up, if anything was recorded since the last time. Otherwise it costs one stat."""
        try:
            journal = os.stat(self._watched.store.path)
        except OSError:  # not made yet, or deleted: that is for the loop to repair
            return False
        state: tuple[int, ...] = (journal.st_ino, journal.st_size, journal.st_mtime_ns)
        if self._watched.paths.is_connected():  # other machines write without touching the file
            state = (*state, int(time.monotonic() / _ASKING_SECONDS))
        if state == self._seen:
            return False
        if self.ws.paths is not self._watched.paths:  # the loop has run `git init`
            self.close()
            self.ws = self._open()
        self.ws.store.refresh()
        self._seen = state
        return True

    def loop(self) -> Run | None:
        """The record of this process's loop, while that is at work."""
        going = self.ws.store.linked(Run, "loop:open", WORKSPACE)
        return next((run for run in going if run.owner == self._process), None)

    def close(self) -> None:
        self.ws.store.close()
