"""The git worktrees of parallel workers: making, reusing and removing them.

A worktree's HEAD is detached, and its work is kept under a ref.
"""

import os
import shutil
import threading
from collections.abc import Callable
from functools import cached_property

from waypost.records.plan import Task
from waypost.repo import exclusions, history, nested, provision
from waypost.repo.commit import commit_changes
from waypost.repo.repository import Change, Repository, resolve
from waypost.repo.safeguard import Safeguard
from waypost.repo.shelve import snapshot
from waypost.store.paths import WORKTREES, Paths
from waypost.store.workspace import Workspace
from waypost.util import files, git
from waypost.util.git import GitError, Guard
from waypost.util.text import digest_of, line, random_hex

_OWNER = "waypost-task"
# Git closes a conflict with the name of what it merged, and we always name a commit in full.
_MARKER = "^>>>>>>> [0-9a-f]{40}"
_PLAIN = ("-c", "rerere.enabled=false", "-c", "submodule.recurse=false")


class Worktree:
    def __init__(self, main: Paths, checkout: Repository, top: str) -> None:
        self._main = main
        self.checkout = checkout
        self.top = top
        self.root = main.counterpart(top)

    @cached_property
    def repo(self) -> Repository:
        self._require_sound()
        return Repository(self.root, "", self.checkout.policy)

    def safeguard(self, say: Callable[[str], None]) -> Safeguard:
        return _WorktreeSafeguard(self, say)

    def create(self, commit: str) -> None:
        """Empty, until ``assign`` has confirmed where git would write."""
        provision.add_worktree(self._main.top, self.top, "--detach", commit)

    def remove(self) -> None:
        assert os.path.dirname(self.top) == os.path.join(self._main.local, WORKTREES)
        provision.remove_worktree(self._main.top, self.top)

    def is_sound(self) -> bool:
        """Without its own link to the repository, git would act on the checkout around it."""
        self.repair()
        paths = Paths(self.top)
        return (paths.top, paths.common) == (self.top, self._main.common)

    def repair(self) -> None:
        """Rebuild it if it was deleted. What is missing must not pass for the agent's deletions.

        The link is written last, so that a kill only repeats this.
        """
        own = os.path.join(self._main.common, "worktrees", os.path.basename(self.top))
        if os.path.lexists(os.path.join(self.top, ".git")) or not os.path.isdir(own):
            return
        self._main.folder(WORKTREES)
        os.makedirs(self.root, exist_ok=True)
        guard = Guard(self.top, env={"GIT_DIR": own, "GIT_WORK_TREE": self.top})
        missing = guard.run("ls-files", "--deleted", "-z")
        guard.run("checkout-index", "--force", "-z", "--stdin", stdin=missing)
        files.replace(os.path.join(self.top, ".git"), [b"gitdir: %s\n" % os.fsencode(own)])

    def owner(self) -> tuple[str, str]:
        """The key of the task whose work is here, and the ref that keeps that work."""
        task, _, ref = files.read_text(self._in_git(_OWNER)).partition(" ")
        return task, ref

    def assign(self, task: str, ref: str, commit: str) -> None:
        """The owner is written last, so that half a checkout is never taken for work."""
        self.vacate()
        history.detach(self.repo)
        self._git("checkout", "--quiet", "--force", "--detach", commit)
        self._git("clean", "--quiet", "--force", "-d")
        provision.provision(self._main, self.top)
        os.makedirs(self.root, exist_ok=True)
        files.replace(self._in_git(_OWNER), [f"{task} {ref}".encode()])

    def vacate(self) -> None:
        files.remove(self._in_git(_OWNER))

    def save(self, message: str = "Work in progress") -> str:
        """Put the files, as they are, under the owner's ref. An unfinished merge ends."""
        self._settle()
        merged = files.read_text(self._in_git("MERGE_HEAD")).split()
        saved = snapshot(self.repo, message, merged)
        git.set_ref(self.top, self.owner()[1], saved)
        if saved != git.head(self.top):
            self._git("update-ref", "--no-deref", "HEAD", saved)
        self._git("reset", "--quiet")  # always: git merges nothing while the index lags
        return saved

    def give_up(self) -> None:
        """Save it with its ignored source, which then leaves with it, and spares the next task."""
        self._settle()
        self.repo.stage(dict.fromkeys(exclusions.new_ignored_source(self.repo), Change()))
        self.save()
        for path in nested.submodules(self.repo):
            self._give_up_submodule(path)

    def _give_up_submodule(self, path: bytes) -> None:
        """No ref keeps the work in it, so its files move out, and it is no longer checked out."""
        inner, name = self.repo.inside(path), os.fsdecode(path)
        recorded = resolve(self.top, f"{self.checkout.tip()}:{name}")
        if git.head(inner.top) == recorded and not nested.changes(self.repo, [path]):
            return
        kept = os.path.join(
            self._main.loop_folder(), "kept", os.path.basename(self.owner()[1]), name
        )
        self.repo.guard.confirm()
        os.makedirs(os.path.dirname(kept), exist_ok=True)
        shutil.move(inner.top, kept)
        os.mkdir(inner.top)
        self.repo.policy.say(f"  The attempt's files of {line(name)} are kept in {kept}")

    def _settle(self) -> None:
        """A run that was cut short is looked into first, while HEAD is as its agent left it."""
        self._require_sound()
        try:
            self.safeguard(self.repo.policy.say).end()
        except GitError as error:
            self.repo.policy.say(error.message)
        history.detach(self.repo)

    def end_unfinished(self) -> None:
        self._require_sound()
        while (action := self.repo.unfinished()) not in ("", "merge"):
            ending = ("reset", "HEAD") if action == "bisect" else ("--quit",)
            Guard(self.top).run(action, *ending, env=self.repo.identity())
            if self.repo.unfinished() == action:
                return

    def catch_up(self, tip: str) -> list[str]:
        """Merge the branch. What a person has taken off it since must not come back as our work."""
        branch = f"refs/heads/{self.checkout.guard.branch}"
        fork = git.ask(self.top, "merge-base", "--fork-point", branch, "HEAD")
        if fork and not git.is_ancestor(self.top, fork, tip):
            tree = self.repo.tree_of(tip)
            tip = self.repo.private_commit(tree, [fork, tip], "The branch, as it was rewritten")
        return self.merge(tip)

    def merge(self, commit: str) -> list[str]:
        """Bring in a commit, after a save. Returns the files in conflict, which keep both sides."""
        options = ("--quiet", "--no-edit", "--ff", "--no-gpg-sign", "--no-verify-signatures")
        try:
            self._git("merge", *options, commit, env=self.repo.identity())
        except GitError:
            conflicts = self._names("diff", "--diff-filter=U")
            if not conflicts:
                raise
            self.save("Merge, with conflicts to settle")
            return conflicts
        return []

    def marked(self, base: str) -> list[str]:
        """The files that have conflict markers of ours, which ``base`` lacks."""
        return self._names("diff", f"-G{_MARKER}", base)

    def squash(self, base: str, message: str) -> str:
        """Make the work one commit on top of ``base``, through the user's hooks."""
        self._git("reset", "--quiet", "--soft", base)
        commit = commit_changes(self.repo, message, {}) or base
        git.set_ref(self.top, self.owner()[1], commit)
        return commit

    def conclude_merge(self, base: str, merged: str, message: str) -> str:
        """The same for work that merges a commit, which has to stay a parent."""
        commit = self.repo.branch_commit(self.repo.tree_of("HEAD"), base, message, merged=merged)
        self._git("reset", "--quiet", "--soft", commit)
        git.set_ref(self.top, self.owner()[1], commit)
        return commit

    def left_out(self) -> list[str]:
        """The new files and repositories that no ref keeps and the checkout lacks, from the top."""
        raw = self.repo.raw_status()
        status = self.repo.status(raw)
        withheld = (path for path in exclusions.withheld(self.repo, status) if status[path].new)
        found = map(os.fsdecode, {*withheld, *nested.untracked(self.repo, raw)})
        return sorted(p for p in found if not os.path.lexists(os.path.join(self._main.top, p)))

    def _names(self, command: str, *args: str) -> list[str]:
        listed = self._git(command, "--name-only", "-z", "--no-ext-diff", *args, "--")
        return git.decode(listed).split("\0")[:-1]

    def _in_git(self, name: str) -> str:
        """A file in the worktree's own git folder, which no cleaning of files reaches."""
        self._require_sound()
        pointer = files.read_path(os.path.join(self.top, ".git")).removeprefix("gitdir:").strip()
        return os.path.join(self.top, pointer, name)

    def _git(self, *args: str, env: dict[str, str] | None = None) -> bytes:
        self._require_sound()
        return self.repo.change(*_PLAIN, *args, env=env)

    def _require_sound(self) -> None:
        if not self.is_sound():
            raise GitError(
                "worktree_broken",
                f"{self.top} is no longer a worktree of this repository.",
                "Take from it what you want to keep, and delete it.",
            )


class _WorktreeSafeguard(Safeguard):
    def __init__(self, worktree: Worktree, say: Callable[[str], None]) -> None:
        super().__init__(worktree.repo, say, main=worktree.checkout)
        self._worktree = worktree

    def end(self, has_jobs: Callable[[], bool] = bool) -> None:
        """The agent may have deleted the worktree, or left a rebase halfway."""
        self._worktree.end_unfinished()
        super().end(has_jobs)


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
        self._free, self._owned = [], {}
        for worktree in self._registered():
            if not os.path.isdir(worktree.top) or not os.listdir(worktree.top):
                worktree.remove()
            elif ref := worktree.owner()[1]:
                worktree.safeguard(say).end()
                worktree.save()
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
            worktree.give_up()

    def release(self, ref: str) -> None:
        with self._lock:
            if worktree := self._owned.pop(ref, None):
                worktree.vacate()
                self._free.append(worktree)

    def discard(self, ref: str) -> None:
        """For work that has landed, or that there is none of."""
        self.release(ref)
        git.delete_ref(self._paths.top, ref)

    def clear(self, ws: Workspace) -> None:
        """Remove them all, but for those whose task still needs more than its ref holds."""
        for worktree in self._registered():
            key, ref = worktree.owner() if os.path.isdir(worktree.top) else ("", "")
            task = ws.store.lookup(key) if key else None
            if ref:
                worktree.save()
            if isinstance(task, Task) and task.unmerged == ref and _is_needed(worktree, task):
                ws.say(f"Keeping the worktree of {task.id} until that goes on: {worktree.root}")
            else:
                if ref:  # first, or a removal that is cut short would pass for the work
                    worktree.vacate()
                worktree.remove()

    def abandon(self) -> None:
        """Remove them all, whatever they are needed for. Their work stays under its refs."""
        for worktree in self._registered():
            if os.path.isdir(worktree.top) and worktree.owner()[1]:
                worktree.save()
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


def root_with(paths: Paths, ref: str) -> str:
    """The workspace's root in the worker's worktree that has this unmerged work, if one has."""
    folder = os.path.join(paths.local, WORKTREES)
    for top in (os.path.join(folder, name) for name in files.names_in(folder)):
        found = Paths(top)
        if found.top == top and files.read_text(os.path.join(found.git_dir, _OWNER)).endswith(
            f" {ref}"
        ):
            return paths.counterpart(top)
    return ""
