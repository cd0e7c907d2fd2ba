"""What all of the loop's git work shares: listing the files, and running git on them.

In this package a path is bytes, relative to the top of the repository, and reaches git on stdin,
so that no name can be taken for an option or a pattern. A name is a path as it is shown and stored,
relative to the workspace.
"""

import hashlib
import os
import re
import shutil
import stat
import tempfile
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property, partial
from typing import NamedTuple, Self, TypeVar

from msgspec import Struct

from waypost.repo import hooks
from waypost.store.paths import STATE, Paths
from waypost.util import git, globs
from waypost.util.files import names_in
from waypost.util.git import Env, GitError, Guard
from waypost.util.text import line

T = TypeVar("T")

NO_FILE = b"000000"
SUBMODULE = b"160000"

_LOCK_SECONDS = 5.0
_FALLBACK = {"name": "Waypost", "email": "waypost@localhost"}
_UNFINISHED = {
    "rebase-merge": "rebase",
    "rebase-apply/applying": "am",
    "rebase-apply": "rebase",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "sequencer": "cherry-pick",
    "BISECT_LOG": "bisect",
}
_DELETED = "deleted"
_AGENT = re.compile(r" \(Waypost ([\w-]+)\)$")

Entries = dict[bytes, bytes]
"""For each path, its mode and object as ``update-index --index-info`` reads them."""
Leave = Mapping[str, str]
"""The uncommitted names that are not the loop's, each for as long as it has this signature."""


class Change(NamedTuple):
    kept: bool = True
    """Git is to keep a file that is found there."""
    new: bool = False
    staged: bool = False


Status = dict[bytes, Change]


class Policy(Struct):
    """What one loop holds all its working trees to."""

    allowed: list[str] = []
    """The patterns of files that the person lets it commit, whatever they hold."""
    ignored: dict[str, str] | None = None
    """What git ignored when the job began, as ``ignored_files.survey`` lists it."""
    generated: set[bytes] = set()
    """What a commit may lack, since a check or the set-up makes it, or it is a task's output."""
    left_out: dict[str, str] = {}
    """The names that were kept out of commits, and why."""
    say: Callable[[str], None] = lambda _: None
    hook_seconds: Callable[[], float] = lambda: 600.0
    heartbeat: Callable[[], None] | None = None
    sandbox: hooks.HookSandbox | None = None

    def note_left_out(self, reasons: Mapping[str, str]) -> None:
        if news := {name: reasons[name] for name in reasons.keys() - self.left_out.keys()}:
            self.left_out |= news
            self.say(f"  Left out of the commit: {describe(news)}.")


class Repository:
    def __init__(self, root: str, branch: str | None = None, policy: Policy | None = None) -> None:
        """It changes nothing unless ``branch`` is checked out. See ``Guard``."""
        self.paths = paths = Paths(root)
        self.root, self.top, self.git_directory = root, paths.top, paths.git_dir
        self.guard = Guard(self.top, branch)
        self.policy = policy or Policy()
        self._folder = os.fsencode(root[len(self.top) :].strip(os.sep).replace(os.sep, "/"))

    def inside(self, path: bytes) -> Self:
        """The submodule or other repository at this path."""
        policy = Policy(hook_seconds=self.policy.hook_seconds, heartbeat=self.policy.heartbeat)
        policy.sandbox = self.policy.sandbox
        return type(self)(os.fsdecode(self.on_disk(path)), None, policy)

    def tip(self) -> str:
        """The commit of its own branch, whatever is checked out."""
        if git.branch(self.top) == self.guard.branch or not self.guard.branch:
            return git.head(self.top)
        return resolve(self.top, f"refs/heads/{self.guard.branch}")

    def ensure_head(self) -> None:
        if not git.head(self.top):
            first = self.branch_commit(self.tree_of(""), "", "Start")
            self.change("update-ref", "HEAD", first, "")

    def unfinished(self) -> str:
        """The git command that has stopped halfway here, if any."""
        found = (
            name for name in _UNFINISHED if os.path.exists(os.path.join(self.git_directory, name))
        )
        return _UNFINISHED.get(next(found, ""), "")

    def require_usable(self) -> None:
        """A commit of ours would conclude an unfinished command with a part of its changes."""
        if action := self.unfinished():
            undo = "reset" if action == "bisect" else "--abort"
            raise GitError(
                "git_unfinished",
                f"A git {action} is unfinished in {self.top}.",
                f"Finish it, or run: git {action} {undo}",
            )
        self.guard.confirm_branch()

    def identity(self) -> dict[str, str]:
        """Stand-ins for the parts of an identity that the user has not set."""
        known = {*self._settings, *(["user.email"] if os.environ.get("EMAIL") else [])}
        return {
            variable: value
            for role in ("author", "committer")
            for part, value in _FALLBACK.items()
            if not os.environ.get(variable := f"GIT_{role}_{part}".upper())
            if not known & {f"user.{part}", f"{role}.{part}"}
        }

    def agent_identity(self, run: str) -> dict[str, str]:
        """The variables that put a run's id on all that its agent commits or logs in git.

        Nothing else tells its commits from those that a person makes or pulls meanwhile.
        """
        committer = self._committer
        variables = {"GIT_COMMITTER_NAME": f"{committer.partition(' <')[0]} (Waypost {run})"}
        if self._signs and "user.signingkey" not in self._settings:
            # Git would look for a key under the changed name.
            number = int(os.environ.get("GIT_CONFIG_COUNT") or 0)
            if self._settings.get("gpg.format") != "ssh":
                variables["GIT_CONFIG_COUNT"] = str(number + 1)
                variables[f"GIT_CONFIG_KEY_{number}"] = "user.signingkey"
                variables[f"GIT_CONFIG_VALUE_{number}"] = committer
        return variables

    @cached_property
    def _committer(self) -> str:
        return self.text("var", "GIT_COMMITTER_IDENT", env=self.identity()).rsplit(" ", 2)[0]

    @cached_property
    def _settings(self) -> dict[str, str]:
        rows = (
            git.decode(row).partition("\n") for row in split(self.read("config", "--list", "-z"))
        )
        return {name: value for name, _, value in rows}

    @cached_property
    def _signs(self) -> bool:
        return git.ask(self.top, "config", "--get", "--bool", "commit.gpgSign") == "true"

    def has_hook(self, name: str) -> bool:
        return os.access(os.path.join(self._hooks_folder, name), os.X_OK)

    def _has_hooks(self) -> bool:
        in_folder = (name for name in names_in(self._hooks_folder) if not name.endswith(".sample"))
        return any(in_folder) or any(name.startswith("hook.") for name in self._settings)

    @cached_property
    def _hooks_folder(self) -> str:
        found = self.read("rev-parse", "--git-path", "hooks").removesuffix(b"\n")
        return os.path.join(self.top, os.fsdecode(found))

    def status(self, raw: Status | None = None) -> Status:
        """Each uncommitted path that is content. Other repositories' insides are not."""
        paths = self.raw_status() if raw is None else raw
        folders = {_cache_folder(path) for path, change in paths.items() if change.new} - {b""}
        tracked = {folder for folder in folders if resolve(self.top, f"HEAD:{os.fsdecode(folder)}")}
        environments = tuple(
            path.removesuffix(b"pyvenv.cfg")
            for path, change in paths.items()
            if change.new and path.endswith(b"/pyvenv.cfg")
        )

        def is_content(path: bytes, change: Change) -> bool:
            if not change.new:
                return change.staged or not self._lags(path)
            if path.endswith(b"/") or path.startswith(environments):
                return False
            if folder := _cache_folder(path):
                return folder in tracked and not path.endswith(b".pyc")
            return change.staged or not globs.is_cache(git.decode(path))

        return {path: change for path, change in paths.items() if is_content(path, change)}

    def changes(self) -> dict[str, str]:
        """Each uncommitted name, with a signature of its content."""
        return {self.name(path): self.signature(path) for path in self.status()}

    def fast_forward(self, commit: str) -> None:
        self.require_usable()
        # Left alone, git would replace a file that it ignores, such as the user's `.env`.
        options = ("--quiet", "--ff-only", "--no-autostash", "--no-overwrite-ignore")
        self.attended("merge", *options, commit)

    def in_the_way_of(self, commit: str) -> list[str]:
        """The untracked files that a merge would replace. Git spares only those not ignored."""
        only_new = ("diff", "--name-only", "-z", "--no-renames", "--diff-filter=A")
        added = (
            set(split(self.read(*only_new, f"HEAD...{commit}", "--")))
            - self.entries_of("HEAD").keys()
        )
        return sorted(self.name(path) for path in added if self.exists(path))

    def empty_commit(self, parent: str, message: str) -> str:
        return self.branch_commit(self.tree_of(parent), parent, message)

    def raw_status(self) -> Status:
        """An untracked repository is there too, with a slash at its end."""
        options = ("--untracked-files=all", "--no-renames", "--ignore-submodules=dirty")
        paths: Status = {}
        for row in split(self.read("status", "--porcelain", "-z", *options)):
            code, path = row[:2], row[3:]
            if path in paths:  # after `git rm --cached` it is listed again, unless it is ignored
                paths[path] = Change(staged=True)
            elif not self._is_state(path):
                is_new = code == b"??" or b"A" in code
                paths[path] = Change(code != b"D ", is_new, code[:1] not in b" ?")
        return paths

    def _lags(self, path: bytes) -> bool:
        """A pull moves a submodule's commit and not its files, and to commit those undoes it."""
        full_path = os.fsdecode(self.on_disk(path))
        if not is_folder(full_path) or not self.exists(path):
            return False
        return not git.is_ancestor(full_path, resolve(self.top, f"HEAD:{os.fsdecode(path)}"))

    def _is_state(self, path: bytes) -> bool:
        return path.startswith(os.path.join(self._folder, STATE.encode()) + b"/")

    def left_alone(self, paths: Iterable[bytes], leave: Leave) -> set[bytes]:
        named = (path for path in paths if self.name(path) in leave)
        return {path for path in named if leave[self.name(path)] == self.signature(path)}

    def name(self, path: bytes) -> str:
        return git.decode(git.relative(path, self._folder))

    def on_disk(self, path: bytes) -> bytes:
        return os.path.join(os.fsencode(self.top), path)

    def exists(self, path: bytes) -> bool:
        """As git sees it: a plain folder is no file, and nothing lies beyond a symbolic link."""
        full_path = self.on_disk(path)
        if not all(is_folder(self.on_disk(parent)) for parent in parents_of(path)):
            return False
        if is_folder(full_path):
            return os.path.exists(full_path + b"/.git") and bool(git.head(os.fsdecode(full_path)))
        return os.path.isfile(full_path) or os.path.islink(full_path)

    def signature(self, path: bytes) -> str:
        try:
            return _signature(self.on_disk(path)) if self.exists(path) else _DELETED
        except OSError:
            return "unreadable"

    def entries_of(self, tree: str) -> Entries:
        rows = (row.split(b"\t", 1) for row in split(self.read("ls-tree", "-r", "-z", tree)))
        return {path: entry[:7] + entry.split()[2] for entry, path in rows}

    def staged(self) -> Entries:
        rows = (row.split(b"\t", 1) for row in split(self.read("ls-files", "--stage", "-z")))
        return {path: entry.rpartition(b" ")[0] for entry, path in rows}

    def differences(self, source: str, target: str) -> Entries:
        """The entries that turn a tree, or the index (``--cached``), into the tree ``target``."""
        command = ("diff-index", "-R") if source == "--cached" else ("diff-tree", "-r")
        fields = split(self.read(*command, "-z", "--ignore-submodules=none", source, target, "--"))
        entries = {}
        for row, path in zip(fields[::2], fields[1::2], strict=True):
            _, mode, _, name, _ = row.split()
            entries[path] = mode + b" " + name
        return {path: entry for path, entry in entries.items() if not self._is_state(path)}

    def content(self, tree: str, path: bytes) -> bytes | None:
        try:
            return self.read("cat-file", "blob", f"{tree}:{os.fsdecode(path)}")
        except GitError:
            return None

    def merge_text(self, ours: bytes, base: bytes, theirs: bytes) -> bytes | None:
        """``ours`` with the change from ``base`` to ``theirs``; None if they conflict."""
        with tempfile.TemporaryDirectory(prefix="waypost-") as folder:
            paths = [os.path.join(folder, name) for name in ("ours", "base", "theirs")]
            for path, data in zip(paths, (ours, base, theirs), strict=True):
                with open(path, "wb") as file:
                    file.write(data)
            try:
                return self.read("merge-file", "--stdout", *paths)
            except GitError:
                return None

    def store(self, data: bytes) -> bytes:
        return self.read("hash-object", "-w", "--stdin", stdin=data).strip()

    def stage(self, paths: Mapping[bytes, Change], index: Env | None = None) -> None:
        present = {path for path, change in paths.items() if change.kept and self.exists(path)}
        self._update_index(paths.keys() - present, index, "--force-remove", "-z", "--stdin")
        self._update_index(present, index, "--add", "--replace", "-z", "--stdin")

    def set_entries(self, entries: Entries, index: Env | None = None) -> None:
        rows = [entry + b"\t" + path for path, entry in entries.items()]
        self._update_index(rows, index, "-z", "--index-info")

    def _update_index(self, rows: Collection[bytes], index: Env | None, *options: str) -> None:
        if rows and index:
            self.read("update-index", *options, stdin=joined(rows), env=index)
        elif rows:
            self.change("update-index", *options, stdin=joined(rows))

    @contextmanager
    def scratch_index(self, tree: str) -> Iterator[dict[str, str]]:
        """The environment in which git uses an index of our own, that holds ``tree``."""
        with tempfile.TemporaryDirectory(prefix="waypost-") as folder:
            path = os.path.join(folder, "index")
            # Starting from the real one spares git from reading every unchanged file.
            with suppress(FileNotFoundError):
                shutil.copy2(os.path.join(self.git_directory, "index"), path)
            index = {"GIT_INDEX_FILE": path}
            self.read("read-tree", *(("--reset", tree) if tree else ("--empty",)), env=index)
            yield index

    def tree_with(self, tree: str, entries: Entries) -> str:
        with self.scratch_index(tree) as index:
            self.set_entries(entries, index)
            return self.text("write-tree", env=index)

    def tree_of(self, commit: str) -> str:
        return self.text("rev-parse", f"{commit}^{{tree}}") if commit else self.text("mktree")

    def private_commit(
        self, tree: str, parents: Iterable[str], message: str, env: Env | None = None
    ) -> str:
        """One that no branch gets. Like a stash, it is unsigned, so saving work needs no signer."""
        options = [word for parent in parents if parent for word in ("-p", parent)]
        text = message.encode(errors="replace") + b"\n"
        return self.text(
            "commit-tree", *options, tree, stdin=text, env={**self.identity(), **(env or {})}
        )

    def branch_commit(
        self, tree: str, parent: str, message: str, env: Env | None = None, merged: str = ""
    ) -> str:
        """One for a branch, signed if the person's are. `git commit-tree` ignores that setting."""
        if not self._signs:
            return self.private_commit(tree, [parent, merged], message, env)
        options = ["-S", *(word for name in (parent, merged) if name for word in ("-p", name))]
        output = self.attended("commit-tree", *options, tree, stdin=f"{message}\n", env=env)
        return output.split()[-1]

    def read(self, *args: str, stdin: bytes = b"", env: Env | None = None) -> bytes:
        return git.run(self.top, *args, stdin=stdin, env=env)

    def text(self, *args: str, stdin: bytes = b"", env: Env | None = None) -> str:
        return git.decode(self.read(*args, stdin=stdin, env=env)).strip()

    def change(self, *args: str, stdin: bytes = b"", env: Env | None = None) -> bytes:
        return _despite_lock(lambda: self.guard.run(*args, stdin=stdin, env=env))

    def attended(self, *args: str, stdin: str = "", env: Env | None = None) -> str:
        """With the person's hooks and signer.

        Without either it needs no watchdog, and so is quicker, and is not cut short by a kill.
        """
        data, env = stdin.encode(errors="replace"), {**self.identity(), **(env or {})}
        if not self._signs and not self._has_hooks():
            return git.decode(
                self.change("-c", "maintenance.auto=false", *args, stdin=data, env=env)
            )
        seconds, text = self.policy.hook_seconds(), data.decode()
        return _despite_lock(lambda: self.with_hooks(self.guard, args, seconds, env, text))

    def with_hooks(
        self, guard: Guard, args: Iterable[str], seconds: float, env: Env, stdin: str | None = None
    ) -> str:
        """They run in the policy's sandbox, if it has one."""
        heartbeat, sandbox = self.policy.heartbeat, self.policy.sandbox
        run = partial(
            guard.run_attended, seconds=seconds, heartbeat=heartbeat, stdin=stdin, env=env
        )
        if not (sandbox and self._has_hooks() and (found := sandbox.rules(self.top, env))):
            return run(*args)
        rules, variables = found
        place = self.paths.git_state
        with hooks.stand_ins(
            self._hooks_folder, self._settings, place, rules, variables
        ) as options:
            try:
                output = run(*options, *args)
            except GitError as error:
                if note := sandbox.explain(rules, self.top, error.said):
                    error.said += f"\n{note}"
                raise
        sandbox.explain(rules, self.top, output)
        return output


def _despite_lock(call: Callable[[], T]) -> T:
    """An editor that watches the repository takes the index's lock for a moment now and then."""
    deadline = time.monotonic() + _LOCK_SECONDS
    while True:
        try:
            return call()
        except GitError as error:
            if "index.lock" not in error.said or time.monotonic() > deadline:
                raise
        time.sleep(0.1)


def resolve(cwd: str, name: str) -> str:
    """The object that a ref names; nothing if there is none."""
    return git.ask(cwd, "rev-parse", "--quiet", "--verify", "--end-of-options", name) or ""


def run_of(committer: str) -> str:
    """The run whose agent committed under this name; nothing for anyone else."""
    found = _AGENT.search(committer)
    return found[1] if found else ""


def describe(reasons: Mapping[str, str]) -> str:
    """The first few names, each with what is the matter with it."""
    shown = [f"{line(name)} ({reason})" for name, reason in sorted(reasons.items())[:8]]
    hidden = len(reasons) - len(shown)
    return ", ".join(shown) + (f" and {hidden:,} more" if hidden else "")


def _cache_folder(path: bytes) -> bytes:
    """The outermost that it is in, if any."""
    folders = (
        p for p in parents_of(path) if git.decode(os.path.basename(p)) in globs.CACHE_FOLDERS
    )
    return next(folders, b"")


def _signature(full_path: bytes) -> str:
    mode = os.lstat(full_path).st_mode
    if stat.S_ISLNK(mode):
        return f"link:{hashlib.sha256(os.readlink(full_path)).hexdigest()}"
    if stat.S_ISDIR(mode):
        return f"submodule:{git.head(os.fsdecode(full_path))}"
    with open(full_path, "rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return f"{'program' if mode & stat.S_IXUSR else 'file'}:{digest}"


def is_folder(full_path: str | bytes) -> bool:
    return os.path.isdir(full_path) and not os.path.islink(full_path)


def parents_of(path: bytes) -> list[bytes]:
    """Outermost first."""
    parts = path.split(b"/")
    return [b"/".join(parts[:count]) for count in range(1, len(parts))]


def split(data: bytes) -> list[bytes]:
    return data.split(b"\0")[:-1]


def joined(items: Iterable[bytes]) -> bytes:
    return b"".join(item + b"\0" for item in sorted(items))


def link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target, follow_symlinks=False)
    except (OSError, NotImplementedError):
        shutil.copy2(source, target, follow_symlinks=False)
