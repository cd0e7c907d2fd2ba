"""Looking after a working tree while an agent runs in it.

What the run could destroy is noted before it starts, on disk, so that the next loop can put things
right if this one is killed.
"""

import json
import os
import shutil
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from typing import Literal

import msgspec

from waypost.repo import exclusions, history, nested
from waypost.repo.repository import (
    Change,
    Leave,
    Repository,
    describe,
    is_folder,
    link_or_copy,
    parents_of,
)
from waypost.repo.shelve import shelve, snapshot
from waypost.util import files as disk
from waypost.util import git
from waypost.util.git import GitError, Guard
from waypost.util.text import line, listing, plural

_KEPT = "refs/waypost/kept"
_AGAIN = "When that is settled, run the loop again."

Fate = Literal["intact", "edited", "erased", "overwritten"]
"""An erased file can be put back. One that was overwritten holds something else by now."""


class _Before(msgspec.Struct):
    run: str
    branch: str
    head: str
    tips: dict[str, str]
    restore_point: str = ""
    """For a reviewer, whose edits are undone."""
    theirs: list[str] = []
    """The person's uncommitted files, and their files for secrets."""
    ignored: list[str] = []
    staged: dict[str, str] = {}
    submodules: dict[str, str] = {}


class Copies:
    """``base`` is the commit that was checked out when they were made."""

    def __init__(self, repo: Repository, folder: str, base: str) -> None:
        self._repo = repo
        self._folder = os.fsencode(folder)
        self._base = base

    def make(self, paths: Iterable[bytes], by_link: bool = False) -> None:
        """A link costs nothing, but guards only against deletion."""
        for path in paths:
            full_path, copy = self._repo.on_disk(path), self.path_of(path)
            if is_folder(full_path) or not self._repo.exists(path):
                continue
            os.makedirs(os.path.dirname(copy), exist_ok=True)
            with suppress(FileNotFoundError, PermissionError):
                if by_link or os.lstat(full_path).st_size > exclusions.LARGE:
                    link_or_copy(os.fsdecode(full_path), os.fsdecode(copy))
                else:
                    shutil.copy2(full_path, copy, follow_symlinks=False)

    def path_of(self, path: bytes) -> bytes:
        return os.path.join(self._folder, path)

    def fate(self, path: bytes, edits_matter: bool) -> Fate:
        full_path, copy = self._repo.on_disk(path), self.path_of(path)
        if not os.path.lexists(copy):
            return "intact"
        if not self._repo.exists(path):
            parents = map(self._repo.on_disk, parents_of(path))
            is_blocked = any(os.path.lexists(p) and not is_folder(p) for p in (*parents, full_path))
            return "overwritten" if is_blocked or is_folder(full_path) else "erased"
        if not edits_matter or os.path.samestat(os.lstat(full_path), os.lstat(copy)):
            return "intact"
        if is_folder(full_path):
            return "overwritten"
        theirs, now = _read(copy), _read(full_path)
        if now == theirs:
            return "intact"
        base = self._committed(path)
        if now == base:
            return "erased"
        made, left = _surviving(base, theirs, now)
        if left or not made:
            return "intact" if left == made else "edited"
        return "overwritten" if self._merged(path) is None else "erased"

    def put_back(self, path: bytes) -> None:
        """What the run itself wrote in the file stays."""
        full_path = self._repo.on_disk(path)
        if self._repo.exists(path) and _read(full_path) != self._committed(path):
            merged = self._merged(path)
            assert merged is not None
            with open(full_path, "wb") as file:
                file.write(merged)
            return
        os.makedirs(os.path.dirname(full_path), exist_ok=True)
        with suppress(FileNotFoundError):
            os.unlink(full_path)
        shutil.copy2(self.path_of(path), full_path, follow_symlinks=False)

    def keep(self, paths: list[bytes], ref: str, folder: str) -> dict[str, list[str]]:
        """Under ``ref``; or, if no commit may hold it, in ``folder``. Gives the names in each."""
        repo, entries, found = self._repo, {}, dict[str, list[str]]()
        for path in paths:
            copy = self.path_of(path)
            if os.lstat(copy).st_size > exclusions.LARGE or exclusions.is_private(
                repo, path, _read(copy)
            ):
                target = os.path.join(os.fsencode(folder), path)
                os.makedirs(os.path.dirname(target), exist_ok=True)
                os.replace(copy, target)
            else:
                entries[path] = _mode(copy) + repo.store(_read(copy))
            found.setdefault(ref if path in entries else folder, []).append(repo.name(path))
        if entries:
            tree = repo.tree_with(self._base, entries)
            message = "Uncommitted files, as they were before a run"
            git.set_ref(repo.top, ref, repo.private_commit(tree, [self._base], message))
        return found

    def _committed(self, path: bytes) -> bytes:
        try:
            name = f"{self._base or 'HEAD'}:{os.fsdecode(path)}"
            return self._repo.read("cat-file", "--filters", name)
        except GitError:
            return b""

    def _merged(self, path: bytes) -> bytes | None:
        full_path, copy = self._repo.on_disk(path), self.path_of(path)
        if os.path.islink(full_path) or os.path.islink(copy):
            return None
        return self._repo.merge_text(_read(full_path), self._committed(path), _read(copy))


class Safeguard:
    """Unless the loop ``commits``, it changes nothing, and only keeps what was destroyed.

    For a worker's worktree, ``main`` is the checkout.
    """

    def __init__(
        self,
        repo: Repository,
        say: Callable[[str], None],
        commits: bool = True,
        main: Repository | None = None,
    ) -> None:
        self.repo = repo
        self.commits = commits
        self.leave: Leave = {}
        self._say = say
        self._restored: set[bytes] = set()
        self.main = main
        self._folder = os.path.join(repo.paths.loop_folder(), "run")
        self._kept = os.path.join((main or repo).paths.loop_folder(), "kept")

    def pending_branch(self) -> str:
        """The branch of a run that has not been looked into yet."""
        before = self._noted()
        return before.branch if before else ""

    def begin(self, run: str, read_only: bool) -> dict[str, str]:
        """Returns the variables for the run's agent."""
        repo = self.repo
        if self.commits:
            repo.require_usable()
        shutil.rmtree(self._folder, ignore_errors=True)
        os.makedirs(self._folder)
        before = _Before(run, git.branch(repo.top), git.head(repo.top), history.tips(repo))
        before.submodules = nested.heads(repo)
        if read_only and self.commits:
            before.restore_point = snapshot(repo, "Before a review", exact=True)
        if not self.main:
            self._copy_their_files(before)
        # json, unlike msgspec, carries a file name that is not UTF-8.
        with open(draft := os.path.join(self._folder, "draft"), "w", encoding="ascii") as file:
            json.dump(msgspec.structs.asdict(before), file)
        os.replace(draft, os.path.join(self._folder, "before.json"))
        return repo.agent_identity(run)

    def _copy_their_files(self, before: _Before) -> None:
        repo = self.repo
        dirty = {p for p in repo.status() if repo.name(p) in self.leave} if self.leave else set()
        listed = (name for name in repo.policy.ignored or () if not name.endswith("/"))
        ignored = {p for p in map(os.fsencode, listed) if not exclusions.is_transient(p)}
        theirs = dirty | set(filter(exclusions.is_secret_file, ignored))
        others = ignored - theirs
        copies = self._copies(before)
        copies.make(theirs)
        copies.make(others, by_link=True)
        before.theirs = list(map(os.fsdecode, theirs))
        before.ignored = list(map(os.fsdecode, others))
        staged = repo.staged() if dirty else {}
        before.staged = {os.fsdecode(path): staged[path].decode() for path in dirty & staged.keys()}

    def end(self, has_jobs: Callable[[], bool] = bool) -> None:
        """Put right what the last run did, or raise what a person has to settle."""
        if not (before := self._noted()):
            return
        self.repo.guard.confirm_top()
        troubles = [*self._keep_dropped_commits(before)]
        is_in_place = self.commits and self._return_to_branch(before)
        troubles += self._rescue_files(before, is_in_place)
        if is_in_place:
            troubles += self._take_back_commits(before)
            self._flatten_repositories()
            self._stage_moved_submodules(before)
            if before.restore_point:
                self._undo_edits(before, has_jobs())
        shutil.rmtree(self._folder)
        if troubles:
            raise GitError("work_destroyed", "\n".join([*troubles, _AGAIN]))
        if self.commits and not self.repo.unfinished():
            self.repo.guard.confirm_branch()

    def _noted(self) -> _Before | None:
        note = disk.read_text(os.path.join(self._folder, "before.json"))
        return _Before(**json.loads(note)) if note else None

    def _copies(self, before: _Before) -> Copies:
        return Copies(self.repo, os.path.join(self._folder, "files"), before.head)

    def _keep_dropped_commits(self, before: _Before) -> Iterator[str]:
        checkout = self.main or self.repo
        found = list(history.dropped(checkout, before.run, before.tips))
        for number, (ref, commit, count) in enumerate(reversed(found), 1):
            name = line(ref.removeprefix("refs/heads/"))
            if checkout.paths.is_job_tree and ref not in history.tips(checkout):
                # The person goes on working meanwhile, and most likely meant to delete it.
                git.set_ref(checkout.top, kept := f"{_KEPT}/{before.run}-{number}", commit)
                what = "A stash" if ref.startswith(history.STASH) else f"The branch {name}"
                self._say(f"  {what} was deleted during this run. Its work is kept as {kept}.")
                continue
            if history.revive(checkout, ref, commit):
                what = "A stash" if ref.startswith(history.STASH) else f"The branch {name}"
                self._say(f"  {what} was deleted with work that nothing else had. It is back.")
                continue
            git.set_ref(checkout.top, kept := f"{_KEPT}/{before.run}-{number}", commit)
            yield (
                f"Run {before.run} dropped {plural(count, 'commit')} from {name}. That work is "
                f"kept as {kept}.\nTo get it back, on that branch: git merge {kept}"
            )

    def _return_to_branch(self, before: _Before) -> bool:
        """Returns whether the tree is where the loop works. A person's switch is never undone."""
        repo, run = self.repo, before.run
        if repo.unfinished():
            return False
        if self.main:
            self._return_to_own_work(before, self.main.tip())
        elif git.branch(repo.top) != before.branch:
            if not history.left_branch(repo, run, before.branch):
                return False
            if not history.go_back(repo, run, before.branch):
                return False
            self._say(f"  The agent left {line(before.branch)}. Went back, with its changes.")
        return True

    def _return_to_own_work(self, before: _Before, tip: str) -> None:
        """A worktree's files become one commit, so another branch's must not be among them."""
        repo = self.repo
        brought = history.commits(repo, "HEAD", "--not", before.head, tip)
        if all(commit.run == before.run for commit in brought):
            history.detach(repo)
        elif history.go_back(repo, before.run, "--detach", before.head):
            self._say("  The agent took in another branch. Went back, with only its own changes.")
        else:
            ref = f"refs/waypost/attempts/{before.run}"
            git.set_ref(repo.top, ref, snapshot(repo, "Work on another branch"))
            Guard(repo.top).run("checkout", "--quiet", "--force", "--detach", before.head)
            self._say(f"  The agent worked on another branch. Saved that as {ref}, and went back.")

    def _rescue_files(self, before: _Before, may_restore: bool) -> Iterator[str]:
        repo, copies = self.repo, self._copies(before)
        theirs, ignored = (
            set(map(os.fsencode, paths)) for paths in (before.theirs, before.ignored)
        )
        fates = {path: copies.fate(path, edits_matter=path in theirs) for path in theirs | ignored}
        # An ignored file that a second run deletes too is a build's, and in the way.
        erased = {path for path in fates if fates[path] == "erased"} - (self._restored & ignored)
        if erased and may_restore:
            repo.guard.confirm()
            for path in erased:
                copies.put_back(path)
                del fates[path]
            self._restored |= erased
            self._restage(before, erased)
            names = listing(sorted(map(repo.name, erased)))
            self._say(f"  The run erased files of yours, which are now restored: {names}.")
        harmed = [path for path in fates if fates[path] != "intact"]
        is_grave = any(path in theirs and fates[path] != "edited" for path in harmed)
        ref, folder = f"{_KEPT}/{before.run}", os.path.join(self._kept, before.run)
        for where, kept in copies.keep(harmed, ref, folder).items():
            text = f"What you had in {listing(sorted(kept))} is kept in {where}"
            fix = f".\nTo get a file back: git restore --source {ref} FILE" if where == ref else ""
            if is_grave:
                yield f"Uncommitted work of yours was erased during run {before.run}. {text}{fix}"
            else:
                self._say(f"  The run changed files of yours. {text}{fix}")

    def _restage(self, before: _Before, paths: Iterable[bytes]) -> None:
        staged = {os.fsencode(path): entry.encode() for path, entry in before.staged.items()}
        self.repo.set_entries({path: staged[path] for path in paths if path in staged})

    def _take_back_commits(self, before: _Before) -> Iterator[str]:
        """Turn the agent's commits back into changes, if they hold what no commit may."""
        repo = self.repo
        if (head := git.head(repo.top)) == before.head or not before.head:
            return
        since = history.commits(repo, "--no-merges", f"{before.head}..HEAD")
        own = [commit for commit in since if commit.run == before.run]
        theirs = set(map(os.fsencode, before.theirs))
        faults: dict[bytes, str] = {}
        for commit in own:
            parent = commit.parents[0] if commit.parents else before.head
            faults |= exclusions.withheld_in(repo, parent, commit.id)
            swept_up = theirs & repo.differences(parent, commit.id).keys()
            faults |= dict.fromkeys(repo.left_alone(swept_up, self.leave), "it is yours")
        if not own or not (faults or before.restore_point):
            return
        what = describe({repo.name(path): why for path, why in faults.items()}) or "its edits"
        unpushed = history.commits(repo, f"{before.head}..HEAD", "--not", "--remotes")
        if history.last_own(repo, before.run) != own or not set(unpushed) >= set(own):
            yield (
                f"The agent of run {before.run} committed {what}. That cannot be taken back, since "
                f"it was pushed or built upon.\nSee to it: git log {before.head[:12]}.."
            )
            return
        why = "waypost: take back an agent's commits"
        repo.change("update-ref", "-m", why, "HEAD", own[-1].parents[0], head)
        staged = repo.differences("--cached", "HEAD")
        repo.set_entries({path: staged[path] for path in faults if path in staged})
        self._restage(before, faults)
        self._say(f"  Took back the agent's {plural(len(own), 'commit')}, because of {what}.")

    def _flatten_repositories(self) -> None:
        for name, place in nested.flatten(self.repo, self.leave, self._kept).items():
            self._say(f"  {line(name)} was a repository of its own. Moved its .git to {place}")

    def _stage_moved_submodules(self, before: _Before) -> None:
        """Unstaged, a move to an older commit would pass for lagging behind a pull."""
        moved = nested.heads(self.repo).items() - before.submodules.items()
        self.repo.stage(
            {os.fsencode(path): Change() for path, _ in moved if path in before.submodules}
        )

    def _undo_edits(self, before: _Before, jobs_at_work: bool) -> None:
        repo, leave = self.repo, dict(self.leave)
        if jobs_at_work:  # a task's long job may be writing any untracked file
            new = (path for path, change in repo.status().items() if change.new)
            leave |= {repo.name(path): repo.signature(path) for path in new}
        ref = f"refs/waypost/attempts/{before.run}"
        if shelve(repo, ref, before.restore_point, leave, "Set aside a reviewer's edits"):
            self._say(f"  The reviewer changed files. Saved that as {ref}, and undid it.")


def _surviving(base: bytes, theirs: bytes, now: bytes) -> tuple[int, int]:
    """How many lines the person had added, or else removed, and how many of those still are."""
    before, wanted, found = (
        Counter(map(bytes.strip, text.splitlines())) for text in (base, theirs, now)
    )
    for lines in (before, wanted, found):
        del lines[b""]
    if added := wanted - before:
        return added.total(), (added & (found - before)).total()
    removed = before - wanted
    return removed.total(), (removed & (before - found)).total()


def _read(full_path: bytes) -> bytes:
    if os.path.islink(full_path):
        return os.readlink(full_path)
    with open(full_path, "rb") as file:
        return file.read()


def _mode(full_path: bytes) -> bytes:
    if os.path.islink(full_path):
        return b"120000 "
    return b"100755 " if os.access(full_path, os.X_OK) else b"100644 "
