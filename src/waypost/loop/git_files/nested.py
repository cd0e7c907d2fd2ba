"""Submodules and other repositories inside a working tree, whose files its commits cannot hold."""

import os
import shutil

from waypost.loop.git_files.repository import (
    NO_FILE,
    SUBMODULE,
    Leave,
    Repository,
    Status,
    is_folder,
    run_of,
)
from waypost.store.paths import Paths
from waypost.util import git, globs
from waypost.util.text import random_hex

UNTRACKED = "repository"
"""The signature of an untracked one. What changes inside it has signatures of its own."""
REPOSITORY = "it is a git repository of its own"


def submodules(files: Repository) -> list[bytes]:
    """Those that are checked out."""
    if not os.path.exists(files.on_disk(b".gitmodules")):
        return []
    paths = (path for path, entry in files.staged().items() if entry.startswith(SUBMODULE))
    return [path for path in paths if _is_repository(files, path)]


def untracked(files: Repository, raw: Status | None = None) -> list[bytes]:
    """One that was staged without `git submodule add` counts. A linked worktree does not."""
    status = files.raw_status() if raw is None else raw
    new = (path.rstrip(b"/") for path, change in status.items() if change.new)
    found = (path for path in new if _is_repository(files, path))
    return [p for p in found if not is_registered(files, p) and not globs.is_cache(git.decode(p))]


def is_registered(files: Repository, path: bytes) -> bool:
    listed = git.ask(files.top, "config", "--list", "--file=.gitmodules") or ""
    return any(row.endswith(f".path={git.decode(path)}") for row in listed.splitlines())


def _is_repository(files: Repository, path: bytes) -> bool:
    folder = os.fsdecode(files.on_disk(path))
    if not is_folder(folder):
        return False
    paths = Paths(folder)
    return paths.top == folder and paths.common == paths.git_dir


def changes(files: Repository, repositories: list[bytes]) -> Status:
    """What is uncommitted inside them, at any depth."""
    found: Status = {}
    for path in repositories:
        inner = files.inside(path)
        inside = inner.status() | changes(inner, submodules(inner))
        found |= {path + b"/" + name: change for name, change in inside.items()}
    return found


def signatures(files: Repository) -> dict[str, str]:
    """Of the untracked repositories, and of what is uncommitted in those and in submodules."""
    others = untracked(files)
    inside = changes(files, submodules(files) + others)
    found = {files.name(path): files.signature(path) for path in inside}
    return found | {files.name(path + b"/"): UNTRACKED for path in others}


def new_ones(files: Repository, leave: Leave, raw: Status | None = None) -> list[bytes]:
    return [path for path in untracked(files, raw) if files.name(path + b"/") not in leave]


def earlier_ones(files: Repository, leave: Leave, raw: Status | None = None) -> list[bytes]:
    """Submodules, and the untracked repositories that were there before the loop."""
    return submodules(files) + [p for p in untracked(files, raw) if files.name(p + b"/") in leave]


def heads(files: Repository) -> dict[str, str]:
    """The commit that each submodule is at."""
    return {os.fsdecode(path): git.head(files.inside(path).top) for path in submodules(files)}


def is_published(files: Repository, path: bytes) -> bool:
    """Whether a clone could fetch the commit that a submodule is at."""
    return not files.inside(path).text("rev-list", "--max-count=1", "HEAD", "--not", "--remotes")


def absorb(files: Repository, leave: Leave, folder: str) -> dict[str, str]:
    """Make plain files of what a project generator made a repository of.

    Each .git moves into ``folder``. Returns where, by name. A clone stays as it is.
    """
    moved = {}
    for path in new_ones(files, leave):
        inner = files.inside(path)
        committers = inner.text("log", "--all", "--format=%cn").splitlines()
        has_remote = git.ask(inner.top, "config", "--get-regexp", "--local", r"^remote\.")
        if has_remote or not all(map(run_of, committers)) or not is_folder(f"{inner.top}/.git"):
            continue
        inner.guard.confirm()
        files.set_entries({path: NO_FILE + b" " + b"0" * len(files.tree_of(""))})
        os.makedirs(folder, exist_ok=True)
        target = os.path.join(folder, f"{random_hex(3)}.git")
        moved[files.name(path)] = shutil.move(inner.git_directory, target)
    return moved | (absorb(files, leave, folder) if moved else {})
