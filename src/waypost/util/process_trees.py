"""Finding and ending the processes that a command left behind."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress

import psutil

_DETACHED_WATCHDOG = ["waypost.util.watchdog", "detached"]


def descendants() -> list[psutil.Process]:
    """All below this watchdog, except a check that is meant to outlive whoever asked for it."""
    below = {*psutil.Process().children(recursive=True), *in_session(os.getpid())}
    below.discard(psutil.Process())
    for process in list(below):
        with suppress(psutil.Error):
            if process.cmdline()[-2:] == _DETACHED_WATCHDOG:
                below -= {process, *process.children(recursive=True)}
    return list(below)


def in_session(leader: int) -> list[psutil.Process]:
    members = []
    if sys.platform != "win32":
        for pid in psutil.pids():
            with suppress(OSError, psutil.Error):
                if os.getsid(pid) == leader:
                    members.append(psutil.Process(pid))
    return members


def orphans(leader: int, variable: str, value: str) -> list[psutil.Process]:
    """What is left of a dead watchdog's session. The variable rules out a reused process id."""
    found = []
    for process in in_session(leader):
        with suppress(psutil.Error):
            if process.environ().get(variable) == value:
                found += [process, *process.children(recursive=True)]
    return found


def end(find: Callable[[], list[psutil.Process]], grace: float) -> None:
    """Ask the processes to stop, then kill those that remain, and any that they started since."""
    asked: set[psutil.Process] = set()
    deadline = time.monotonic() + grace
    while living := [process for process in {*find(), *asked} if _lives(process)]:
        overdue = time.monotonic() - deadline
        for process in _parents_first(living):
            with suppress(psutil.Error):
                if overdue > 0:
                    process.kill()
                elif process not in asked:
                    process.terminate()
            asked.add(process)
        if overdue > grace:  # stuck in the kernel, or not ours to end
            return
        time.sleep(0.01)


def _parents_first(processes: list[psutil.Process]) -> list[psutil.Process]:
    """A shell that saw its child end first would go on to its next command."""
    parents: dict[int, int] = {}
    for process in processes:
        with suppress(psutil.Error):
            parents[process.pid] = process.ppid()

    def depth(process: psutil.Process) -> int:
        above, pid = set(), process.pid
        while pid in parents and pid not in above:  # reused ids can form a circle
            above.add(pid)
            pid = parents[pid]
        return len(above)

    return sorted(processes, key=depth)


def _lives(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
