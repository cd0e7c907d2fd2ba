"""The worktrees of one checkout's loop: handing them out, and clearing them away."""

import os
import threading
from collections.abc import Callable

from waypost.loop.git_files.repository import Repository, resolve
from waypost.loop.parallel.worktree import Worktree
from waypost.records.plan import Task
from waypost.store.paths import WORKTREES, Paths
from waypost.store.workspace import Workspace
from waypost.util import git
from waypost.util.text import digest_of, random_hex

SAVED = "Work in progress"


class WorktreePool:
    """A worktree stays with its task until that is settled, and then serves the next one.

    So what a set-up command installed is there for the next task, and a job can go on running.
    """

    def __init__(self, paths: Paths, checkout: Repository) -> None:
        self._checkout = checkout
        self._paths = paths
        self._prefix = os.path.join(paths.local, WORKTREES, f"{digest_of(paths.root)[:6]}-")
        self._lock = threading.Lock()
        self._free: list[Worktree] = []
        self._owned: dict[str, Worktree] = {}
        """By the ref of the work in them."""

    def recover(self, say: Callable[[str], None]) -> None:
        """Save the work in those that an earlier loop left."""
        for worktree in self._registered():
            if not os.path.isdir(worktree.top) or not os.listdir(worktree.top):
                worktree.remove()
            elif ref := worktree.owner()[1]:
                worktree.safeguard(say).end()
                worktree.save(SAVED)
                self._owned[ref] = worktree
            else:
                worktree.remove()

    def for_task(self, task: Task) -> Worktree:
        """With the task's own work in it, or else with the checkout's latest commit."""
        top = self._paths.top
        with self._lock:
            if (worktree := self._owned.get(task.unmerged)) and worktree.is_sound():
                return worktree
            commit = resolve(top, task.unmerged) or self._checkout.tip()
            worktree = self._free.pop() if self._free else None
            if worktree is None or not worktree.is_sound():
                self._paths.folder(WORKTREES)
                worktree = Worktree(self._paths, self._checkout, self._prefix + random_hex(3))
                worktree.create(commit)
            self._owned[task.unmerged] = worktree
        worktree.assign(task.key, task.unmerged, commit)
        return worktree

    def folder_of(self, task: Task) -> str:
        worktree = self._owned.get(task.unmerged)
        return worktree.root if worktree else ""

    def give_up(self, ref: str) -> None:
        if worktree := self._owned.get(ref):
            worktree.give_up(SAVED)

    def release(self, ref: str) -> None:
        with self._lock:
            if worktree := self._owned.pop(ref, None):
                worktree.vacate()
                self._free.append(worktree)

    def clear(self, ws: Workspace) -> None:
        """Remove them all, but for those whose task still needs more than its ref holds."""
        for worktree in self._registered():
            key, ref = worktree.owner() if os.path.isdir(worktree.top) else ("", "")
            task = ws.store.lookup(key) if key else None
            if ref:
                worktree.save(SAVED)
            if isinstance(task, Task) and task.unmerged == ref and _is_needed(worktree, task):
                ws.say(f"Keeping the worktree of {task.id} until that goes on: {worktree.root}")
            else:
                if ref:  # first, or a removal that is cut short would pass for the work
                    worktree.vacate()
                worktree.remove()

    def _registered(self) -> list[Worktree]:
        if not os.path.isdir(os.path.join(self._paths.common, "worktrees")):
            return []
        rows = os.fsdecode(git.run(self._paths.top, "worktree", "list", "--porcelain")).split("\n")
        tops = (os.path.normpath(row[9:]) for row in rows if row.startswith("worktree "))
        return [
            Worktree(self._paths, self._checkout, top)
            for top in tops
            if top.startswith(self._prefix)
        ]


def _is_needed(worktree: Worktree, task: Task) -> bool:
    """A ref keeps no ignored file, such as a job's output or a screenshot, and nothing withheld."""
    is_under_way = task.waiting or task.status in ("needs_review", "accepted")
    return is_under_way or bool(worktree.left_out())
