"""Saving the files as they are, and putting a rejected attempt aside."""

import itertools
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress

from waypost.loop.git_files import exclusions, history, ignored_files, nested
from waypost.loop.git_files.repository import (
    NO_FILE,
    SUBMODULE,
    Change,
    Entries,
    Leave,
    Repository,
    is_folder,
    joined,
    parents_of,
    resolve,
    split,
)
from waypost.util import git
from waypost.util.git import Env, GitError
from waypost.util.globs import CACHE_PATTERNS, is_cache
from waypost.util.masking import mask
from waypost.util.text import line

# The committer's name tells a snapshot from a commit that was on the branch.
_SNAPSHOT_NAME = "Waypost snapshot"
_RULES = b".gitignore"


class Shelving(Repository):
    def snapshot(self, message: str, merged: Collection[str] = (), exact: bool = False) -> str:
        """A commit of the files as they are. No ref names it, so git prunes it in two weeks.

        Only an ``exact`` one keeps a key in a tracked file, so no ref may ever name that.
        """
        head, status = git.head(self.top), self.status()
        if head and not status and not merged:
            return head
        tree, _ = self._tree_of_files(head, status, exact)
        if head and tree == self.tree_of(head) and not merged:
            return head
        identity = {"GIT_COMMITTER_NAME": _SNAPSHOT_NAME}
        return self.private_commit(tree, [head, *merged], message, identity)

    def shelve(
        self, ref: str, restore_point: str, leave: Leave, message: str, runs: Collection[str] = ()
    ) -> bool:
        """Save what changed since ``restore_point``, then undo it. Says whether it saved anything.

        Of the commits made since, only those of these runs' agents are reverted. If ``ref`` already
        holds other work, ``ref-2`` is used, and so on. Every step can be repeated after a kill.
        """
        self.require_usable()
        self.ensure_head()
        head, base = git.head(self.top), self._base(restore_point)
        branch = history.without_commits_of(self, runs, base)
        target = self._carry_over(restore_point, base, branch)
        tree, undo = self._attempt(head, target, leave, by_worker=bool(runs))
        if undo:
            self._save(ref, tree, head, message)
            self._restore_files(undo, target)
        committed = self.differences(head, branch)
        self._restore_index(target, branch, committed, leave)
        if committed:
            # As the agent's own, so that repeating this does not take it for someone else's.
            identity = self.agent_identity(max(runs))
            revert = self.branch_commit(branch, head, f"Revert: {message}", identity)
            self.change("update-ref", "-m", "waypost: revert an attempt", "HEAD", revert, head)
        for path in nested.earlier_ones(self, leave):
            if self._shelve_inside(path, undo.get(path), ref, leave, message):
                self.policy.say(f"  Saved the changes in {line(self.name(path))} there, as {ref}.")
        return bool(undo)

    def _shelve_inside(
        self, path: bytes, entry: bytes | None, ref: str, leave: Leave, message: str
    ) -> bool:
        """In another repository, under the same ref. ``entry`` has the commit to go back to."""
        inner, prefix = self.inside(path), self.name(path + b"/")
        if not (head := git.head(inner.top)):
            return False
        theirs = {
            name.removeprefix(prefix): leave[name] for name in leave if name.startswith(prefix)
        }
        saved = inner.shelve(ref, head, theirs, message)
        if entry and entry.startswith(SUBMODULE):
            if not saved:
                git.set_ref(inner.top, ref, head)
            inner.change(
                "checkout", "--quiet", "--detach", "--no-overwrite-ignore", entry[7:].decode()
            )
        return saved

    def _tree_of_files(
        self, head: str, changes: Mapping[bytes, Change], exact: bool = False
    ) -> tuple[str, set[bytes]]:
        """Also gives the new files that are withheld. Of any other, it has the text masked."""
        withheld = exclusions.withheld(self, changes)
        absent = {path for path in withheld if changes[path].new}
        masked = set() if exact else withheld.keys() - absent
        with self.scratch_index(head) as index:
            self.stage({path: changes[path] for path in changes.keys() - absent - masked}, index)
            self.set_entries({path: self._masked_entry(path) for path in masked}, index)
            return self.text("write-tree", env=index), absent

    def _masked_entry(self, path: bytes) -> bytes:
        with open(self.on_disk(path), "rb") as file:
            text = mask(file.read().replace(b"\0", b"").decode(errors="surrogateescape"))
        mode = b"100755 " if os.access(self.on_disk(path), os.X_OK) else b"100644 "
        return mode + self.store(text.encode(errors="surrogateescape"))

    def _carry_over(self, point: str, base: str, branch: str) -> str:
        """The tree ``branch`` with what was uncommitted at ``point``, where it is like ``base``."""
        uncommitted, since = self.differences(base, point), self.differences(base, branch)
        return self.tree_with(
            branch, {p: uncommitted[p] for p in uncommitted.keys() - since.keys()}
        )

    def _attempt(
        self, head: str, target: str, leave: Leave, by_worker: bool
    ) -> tuple[str, Entries]:
        """A tree of the files as they are, and the entries that lead back to ``target``."""
        earlier, status = set(self.files(target)), self.status()
        seen = {*status, *self.differences(head, target)}
        hidden = self._untracked() - seen if any(map(_holds_rules, seen)) else set()
        # Which new files are the attempt's is decided by the ignore rules from before it.
        spared = self._ignored_at(target, earlier, (seen | hidden) - earlier, hidden - earlier)
        source = ignored_files.new_source(self, spared) if by_worker else set()
        tracked = self.files(head)
        paths = {p: Change(new=p not in tracked) for p in ((seen | hidden) - spared) | source}
        tree, absent = self._tree_of_files(head, paths)
        undo = self.differences(tree, target)
        spared = (spared - source) | (absent - earlier) | self.left_alone(undo, leave)
        spared |= {path for path in undo.keys() - seen if undo[path].startswith(SUBMODULE)}
        return tree, {path: entry for path, entry in undo.items() if path not in spared}

    def _ignored_at(
        self, point: str, earlier: set[bytes], paths: set[bytes], hidden: set[bytes]
    ) -> set[bytes]:
        """Which paths the rules at ``point`` ignore. Git is asked in a folder of only the rules."""
        if not paths:
            return set()
        with tempfile.TemporaryDirectory(prefix="waypost-") as name:
            folder = os.fsencode(name)
            for path in filter(_holds_rules, earlier):
                os.makedirs(os.path.dirname(os.path.join(folder, path)), exist_ok=True)
                with open(os.path.join(folder, path), "wb") as file:
                    file.write(self.content(point, path) or b"")
            for path in filter(_holds_rules, hidden):  # no snapshot has those that are ignored
                _copy(self.on_disk(path), os.path.join(folder, path))
            return _ignored(name, paths, {"GIT_DIR": self.git_directory, "GIT_WORK_TREE": name})

    def _save(self, ref: str, tree: str, head: str, message: str) -> None:
        for name in _numbered(ref):
            held = resolve(self.top, f"{name}^{{tree}}")
            if not held:
                git.set_ref(self.top, name, self.private_commit(tree, [head], message))
            if held in ("", tree):
                return

    def _restore_files(self, undo: Entries, target: str) -> None:
        added = [path for path, entry in undo.items() if entry.startswith(NO_FILE)]
        wanted = [p for p, entry in undo.items() if not entry.startswith((NO_FILE, SUBMODULE))]
        self.guard.confirm()
        try:
            for path in added:
                self._delete(path)
            for path in wanted:
                self._make_way(path)
        except OSError as error:
            raise GitError(
                "restore_failed",
                f"The attempt is saved, but its files could not be put back: {error}",
                "Fix that and try again.",
            ) from None
        with self.scratch_index(target) as index:
            names = joined(wanted)
            self.change("checkout-index", "--force", "-z", "--stdin", stdin=names, env=index)

    def _delete(self, path: bytes) -> None:
        if not is_folder(self.on_disk(path)):  # a submodule's files were not saved
            os.unlink(self.on_disk(path))
        with suppress(OSError):
            for parent in reversed(parents_of(path)):
                if self.name(parent) != ".":
                    os.rmdir(self.on_disk(parent))

    def _make_way(self, path: bytes) -> None:
        """Rename what git would destroy to write this file: being ignored, it was not saved."""
        for part in (*parents_of(path), path):
            full_path = self.on_disk(part)
            if os.path.lexists(full_path) and is_folder(full_path) == (part == path):
                names = _numbered(f"{os.fsdecode(full_path)}.displaced")
                os.rename(full_path, next(name for name in names if not os.path.lexists(name)))

    def _restore_index(self, target: str, branch: str, committed: Entries, leave: Leave) -> None:
        staged = self.differences("--cached", branch)
        entries = {
            path: entry
            for path, entry in self.differences("--cached", target).items()
            if path in staged and self.name(path) not in leave
        }
        # The user's work that the agent committed becomes uncommitted again.
        entries |= {path: entry for path, entry in committed.items() if self.name(path) in leave}
        self.set_entries(entries)

    def _base(self, point: str) -> str:
        """What was committed when ``point`` was made."""
        about = self.text("rev-list", "--max-count=1", "--format=%cn%n%P%n.", point, "--")
        _, committer, parent, _ = about.split("\n")
        return (parent or self.tree_of("")) if committer == _SNAPSHOT_NAME else point

    def _untracked(self) -> set[bytes]:
        """Ignored files too."""
        caches = (f"--exclude={pattern}" for pattern in CACHE_PATTERNS)
        listed = split(self.read("ls-files", "--others", "-z", *caches))
        return {p for p in listed if not p.endswith(b"/") and not is_cache(git.decode(p))}


def _ignored(folder: str, paths: set[bytes], env: Env) -> set[bytes]:
    # check-ignore fails when nothing matches, so it also gets a name that does.
    decoy = b".waypost"
    with open(os.path.join(os.fsencode(folder), _RULES), "ab") as file:
        file.write(b"\n/" + decoy + b"\n")
    names = joined(b"./" + path for path in (decoy, *paths))  # a leading colon would be magic
    found = git.run(folder, "check-ignore", "--no-index", "-z", "--stdin", stdin=names, env=env)
    return {name.removeprefix(b"./") for name in split(found)} & paths


def _holds_rules(path: bytes) -> bool:
    return os.path.basename(path) == _RULES


def _copy(source: bytes, target: bytes) -> None:
    with suppress(OSError):  # git, too, passes over rules that it cannot read
        os.makedirs(os.path.dirname(target), exist_ok=True)
        shutil.copyfile(source, target)


def _numbered(name: str) -> Iterator[str]:
    yield name
    yield from (f"{name}-{number}" for number in itertools.count(2))
