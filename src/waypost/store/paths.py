"""Where a workspace's files are, which clone they are in, and which of them git tracks.

It reads git's own files, which is far quicker than asking git.
"""

import errno
import os
from collections.abc import Sequence
from contextlib import suppress
from os.path import basename, dirname, exists, isdir, join

from waypost.util import files
from waypost.util.errors import WaypostError
from waypost.util.files import names_in, read_path, read_text
from waypost.util.text import digest_of, random_hex

STATE = ".waypost"
JOURNAL = "journal.jsonl"
WORKTREES = "worktrees"
"""The folder in ``local`` that holds parallel workers' worktrees."""
JOB_MARKER = "waypost-job"
"""The file in a worktree's git folder that holds the key of the job that it belongs to."""
ORIGIN = "waypost-origin"
"""The file there that names the checkout from which it got its ignored files."""
DATABASE_URL = "WAYPOST_DATABASE_URL"
WORKSPACE_NAME = "WAYPOST_WORKSPACE"
_EXCLUDE = f"**/{STATE}/local/"

# In any case, since some file systems take .WAYPOST/Local for the same folder.
_WATCHED = (f":(icase){STATE}", f":(exclude){STATE}/shared/", f":(exclude){STATE}/wiki/")
_tracked_by_root: dict[str, tuple[str, list[str]]] = {}

# `local` is missing, read-only, or on another file system.
_NO_DRAFTS_THERE = (errno.ENOENT, errno.EACCES, errno.EPERM, errno.EROFS, errno.EXDEV)


class Paths:
    """The folders of the workspace whose root, in the current worktree, is ``root``."""

    def __init__(self, root: str) -> None:
        self.root = root
        self.top, self.git_dir = _find_git(root)
        """The top of the git worktree and its own git folder, or nothing outside git."""
        self.common = _common_dir(self.git_dir) if self.git_dir else ""
        self.git_state = ""
        """Where the journal has a second name, out of reach of ``git clean``."""
        self.home = root
        """The same folder as ``root``, in the main checkout."""
        self.is_workers_tree = dirname(self.top).endswith(os.sep + join("local", WORKTREES))
        self.is_job_tree = self.common != self.git_dir and exists(join(self.git_dir, JOB_MARKER))
        if self.top:
            inner = root[len(self.top) :].strip(os.sep)
            self.git_state = join(self.common, "waypost", *(("in", inner) if inner else ()))
            state = dirname(dirname(dirname(self.top)))
            self.is_workers_tree &= self.common != self.git_dir and (
                state == self.git_state or basename(state) == STATE
            )
            if (
                self.is_workers_tree and state != self.git_state
            ):  # a submodule's .git would not tell
                self.home = dirname(state)
            elif self.common != self.git_dir:
                main = _main_checkout(self.common)
                self.home = os.path.normpath(join(main, inner)) if main else self.git_state
                if not main and self.origin:
                    self.home = Paths(self.counterpart(self.origin)).home
        self.moved_marker = join(self.git_state, "moved") if self.git_state else ""
        """It is there once git was found to track ``local``, which then moves to ``git_state``."""
        has_moved = os.path.exists(self.moved_marker)
        in_git_state = self.home == self.git_state or has_moved
        self.local = (
            join(self.git_state, "local") if in_git_state else join(self.home, STATE, "local")
        )
        self.abandoned = join(self.home, STATE, "local") if has_moved else ""
        """Where ``local`` was until then."""
        self.shared = join(self.home if self.is_workers_tree else root, STATE, "shared")
        self.mirror = join(self.git_state, JOURNAL) if self.git_state else ""

    @property
    def origin(self) -> str:
        """For a worktree of Waypost's, the top of the person's checkout."""
        return read_path(join(self.git_dir, ORIGIN)) if self.common != self.git_dir else ""

    @property
    def lasting_root(self) -> str:
        """``root`` in the person's own checkout, since a worktree of Waypost's does not last."""
        if self.origin:
            return self.counterpart(self.origin)
        return self.home if self.is_workers_tree else self.root

    def counterpart(self, top: str) -> str:
        """The same folder as ``root``, in another worktree."""
        return os.path.normpath(join(top, os.path.relpath(self.root, self.top)))

    @property
    def is_exposed(self) -> bool:
        """Whether ``local`` is in a checkout, where git could put files into it."""
        return bool(self.git_state) and dirname(self.local) != self.git_state

    @property
    def private_folders(self) -> list[str]:
        """Where this clone keeps what git never sees, with the safer from ``git clean`` first."""
        return [folder for folder in (self.git_state, self.local) if folder]

    def writable_folders(self) -> list[str]:
        return [folder for folder in self.private_folders if is_writable(folder)]

    def log_folders(self) -> list[str]:
        """A transcript has a name in each, so that it outlasts ``git clean``."""
        return [join(folder, "logs") for folder in self.private_folders]

    def loop_folder(self) -> str:
        """For what a loop keeps about this working tree, whichever workspace in it it serves."""
        is_usable = is_writable(self.git_dir)
        path = join(self.git_dir, "waypost-loop") if is_usable else self.folder("loop")
        os.makedirs(path, exist_ok=True)
        return path

    def config_root(self) -> str:
        """The checkout whose ``config.toml`` holds. A new worktree lacks an uncommitted one."""
        roots = (self.root, self.home)
        return next(
            (root for root in roots if os.path.lexists(join(root, STATE, "config.toml"))), ""
        )

    def journals(self) -> list[str]:
        return [
            join(self.local, name)
            for name in names_in(self.local)
            if name.startswith("journal") and name.endswith(".jsonl")
        ]

    def has_journal(self) -> bool:
        return os.path.exists(self.mirror) or bool(self.journals())

    def bindings(self) -> list[str]:
        """The files that tie this clone to a workspace in a database. Either is enough."""
        return [join(folder, "database") for folder in self.private_folders]

    def is_connected(self) -> bool:
        return any(map(os.path.exists, self.bindings()))

    def job_answers(self) -> list[str]:
        """The files in which long jobs leave their results."""
        folders = [join(folder, "jobs") for folder in self.private_folders]
        return [join(folder, name) for folder in folders for name in names_in(folder)]

    def has_state(self) -> bool:
        return self.has_journal() or bool(self.shared_names())

    def shared_names(self) -> list[str]:
        linked = os.path.islink(self.shared)
        return [name for name in names_in(self.shared) if name.endswith(".jsonl") and not linked]

    def folder(self, name: str = "") -> str:
        """A folder in ``local``. It is made on each use, since an agent may have removed it."""
        path = join(self.local, name)
        os.makedirs(path, exist_ok=True)
        ignore = join(self.local, ".gitignore")
        if read_text(ignore) != "*\n" and not self._excluded_instead():
            with open(ignore, "wb") as file:
                file.write(b"*\n")
        return path

    def _excluded_instead(self) -> bool:
        """A stash may hold our .gitignore, and will not pop over a new one. Git has another way."""
        signs = (join(self.common, "logs", "refs", "stash"), join(self.common, "reftable"))
        if not (os.path.exists(self.mirror) and any(map(os.path.exists, signs))):
            return False
        exclude = join(self.common, "info", "exclude")
        try:
            if _EXCLUDE not in read_text(exclude).splitlines():
                os.makedirs(dirname(exclude), exist_ok=True)
                with open(exclude, "ab") as file:
                    file.write(f"\n{_EXCLUDE}\n".encode())
        except OSError:
            return False
        return True


def signature(path: str) -> str:
    """It changes when the file does, or a folder's list of names. Empty if there is none."""
    try:
        status = os.lstat(path.rstrip(os.sep))
    except OSError:
        return ""
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns}"


def is_writable(folder: str) -> bool:
    """By trying, since ``os.access`` knows nothing of a sandbox."""
    if not hasattr(os, "O_TMPFILE"):
        return os.access(folder, os.W_OK)
    try:
        os.close(os.open(folder, os.O_TMPFILE | os.O_WRONLY))
    except OSError as error:
        return error.errno in (errno.EOPNOTSUPP, errno.ENOSPC) and os.access(folder, os.W_OK)
    return True


def locate(start: str, exact: bool) -> Paths:
    """The nearest workspace at or above a folder; failing that, the folder itself."""
    start = os.path.realpath(start)
    if not isdir(start):
        raise WaypostError("no_workspace", f"{start} is not a directory.", "Check --root.")
    folder = start
    while not exact:
        paths = Paths(folder)
        if isdir(join(folder, STATE)) or paths.has_state():
            return paths
        # A submodule belongs to the project around it; any other repository stands alone.
        if folder == dirname(folder) or (folder == paths.top and not _is_submodule(paths.common)):
            break
        folder = dirname(folder)
    return Paths(start)


def _find_git(folder: str) -> tuple[str, str]:
    while True:
        marker = join(folder, ".git")
        if os.path.exists(join(marker, "HEAD")):
            return folder, os.path.realpath(marker)
        if (pointer := read_path(marker)).startswith("gitdir:"):
            git_dir = os.path.realpath(join(folder, pointer.removeprefix("gitdir:").strip()))
            if isdir(git_dir):
                return folder, git_dir
        if folder == dirname(folder):
            return "", ""
        folder = dirname(folder)


def _common_dir(git_dir: str) -> str:
    return os.path.normpath(join(git_dir, read_text(join(git_dir, "commondir")).strip()))


def _main_checkout(common: str) -> str:
    bare = "bare=true" in read_text(join(common, "config")).replace(" ", "")
    return dirname(common) if basename(common) == ".git" and not bare else ""


def _is_submodule(common: str) -> bool:
    return join(".git", "modules", "") in common


def job_place(paths: Paths, mission: str) -> tuple[str, str]:
    """The git folder and the top of a job's worktree, which may have been deleted since."""
    worktrees = join(paths.common, "worktrees")
    for own in (join(worktrees, name) for name in (names_in(worktrees) if paths.top else ())):
        if read_text(join(own, JOB_MARKER)) == mission:
            link = read_path(join(own, "gitdir")).removesuffix("\n")
            return own, dirname(os.path.normpath(join(own, link)))
    return "", ""


def clone_id(paths: Paths) -> str:
    """The same in all its worktrees. A copy of the folder has the token, but another path."""
    return digest_of(_token(paths), paths.local)


def checkout_id(paths: Paths) -> str:
    return digest_of(_token(paths), paths.root)


def _token(paths: Paths) -> str:
    """Kept out of reach of ``git clean`` where that can be."""
    copies = [os.path.join(folder, "clone") for folder in paths.private_folders]
    known = next(filter(None, map(files.read_text, copies)), "")
    token = known or random_hex()
    for path in copies:
        if files.read_text(path):
            break
        with suppress(OSError):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            files.replace(path, [token.encode()])
            return token
    return known


def git_tracks(root: str, name: str) -> bool:
    """Also true of anything in a tracked link or submodule. Git is asked again after a pull."""
    wanted = f"{STATE}/{name}/"
    return any(path.startswith(wanted) or wanted.startswith(path) for path in _tracked_paths(root))


def _tracked_paths(root: str) -> list[str]:
    git_dir = Paths(root).git_dir
    if not git_dir or not (mark := signature(os.path.join(git_dir, "index"))):
        return []
    if root not in _tracked_by_root or _tracked_by_root[root][0] != mark:
        from waypost.util import git  # slow to load, and most commands never get here

        listed = git.decode(git.run(root, "ls-files", "-z", "--", *_WATCHED))
        _tracked_by_root[root] = mark, [f"{path.casefold()}/" for path in listed.split("\0")[:-1]]
    return _tracked_by_root[root][1]


def publish_file(paths: Paths, path: str, chunks: Sequence[bytes]) -> None:
    """Draft it in ``local``, so that a kill leaves nothing that git sees or a redaction misses."""
    draft = os.path.join(paths.local, f"{random_hex(4)}.tmp")
    try:
        files.replace(draft, chunks)
        os.replace(draft, path)
    except OSError as error:
        if error.errno not in _NO_DRAFTS_THERE:
            raise
        files.replace(path, chunks)
    finally:
        if os.path.exists(draft):
            files.remove(draft)
    files.sync_directory(os.path.dirname(path))
