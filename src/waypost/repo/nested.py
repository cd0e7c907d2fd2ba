"""Submodules and other repositories inside a working tree, whose files its commits cannot hold."""

import os
import shutil

from waypost.repo.repository import (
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


def submodules(repo: Repository) -> list[bytes]:
    """Those that are checked out."""
    if not os.path.exists(repo.on_disk(b".gitmodules")):
        return []
    paths = (path for path, entry in repo.staged().items() if entry.startswith(SUBMODULE))
    return [path for path in paths if _is_repository(repo, path)]


def untracked(repo: Repository, raw: Status | None = None) -> list[bytes]:
    """One that was staged without `git submodule add` counts. A linked worktree does not."""
    status = repo.raw_status() if raw is None else raw
    new = (path.rstrip(b"/") for path, change in status.items() if change.new)
    found = (path for path in new if _is_repository(repo, path))
    return [p for p in found if not is_registered(repo, p) and not globs.is_cache(git.decode(p))]


def is_registered(repo: Repository, path: bytes) -> bool:
    listed = git.ask(repo.top, "config", "--list", "--file=.gitmodules") or ""
    return any(row.endswith(f".path={git.decode(path)}") for row in listed.splitlines())


def _is_repository(repo: Repository, path: bytes) -> bool:
    folder = os.fsdecode(repo.on_disk(path))
    if not is_folder(folder):
        return False
    paths = Paths(folder)
    return paths.top == folder and paths.common == paths.git_dir


def changes(repo: Repository, repositories: list[bytes]) -> Status:
    """What is uncommitted inside them, at any depth."""
    found: Status = {}
    for path in repositories:
        inner = repo.inside(path)
        inside = inner.status() | changes(inner, submodules(inner))
        found |= {path + b"/" + name: change for name, change in inside.items()}
    return found


def signatures(repo: Repository) -> dict[str, str]:
    """Of the untracked repositories, and of what is uncommitted in those and in submodules."""
    others = untracked(repo)
    inside = changes(repo, submodules(repo) + others)
    found = {repo.name(path): repo.signature(path) for path in inside}
    return found | {repo.name(path + b"/"): UNTRACKED for path in others}


def new_ones(repo: Repository, leave: Leave, raw: Status | None = None) -> list[bytes]:
    return [path for path in untracked(repo, raw) if repo.name(path + b"/") not in leave]


def earlier_ones(repo: Repository, leave: Leave, raw: Status | None = None) -> list[bytes]:
    """Submodules, and the untracked repositories that were there before the loop."""
    return submodules(repo) + [p for p in untracked(repo, raw) if repo.name(p + b"/") in leave]


def heads(repo: Repository) -> dict[str, str]:
    """The commit that each submodule is at."""
    return {os.fsdecode(path): git.head(repo.inside(path).top) for path in submodules(repo)}


def is_published(repo: Repository, path: bytes) -> bool:
    """Whether a clone could fetch the commit that a submodule is at."""
    return not repo.inside(path).text("rev-list", "--max-count=1", "HEAD", "--not", "--remotes")


def flatten(repo: Repository, leave: Leave, folder: str) -> dict[str, str]:
    """Make plain files of what a project generator made a repository of.

    Each .git moves into ``folder``. Returns where, by name. A clone stays as it is.
    """
    moved = {}
    for path in new_ones(repo, leave):
        inner = repo.inside(path)
        committers = inner.text("log", "--all", "--format=%cn").splitlines()
        has_remote = git.ask(inner.top, "config", "--get-regexp", "--local", r"^remote\.")
        if has_remote or not all(map(run_of, committers)) or not is_folder(f"{inner.top}/.git"):
            continue
        inner.guard.confirm()
        repo.set_entries({path: NO_FILE + b" " + b"0" * len(repo.tree_of(""))})
        os.makedirs(folder, exist_ok=True)
        target = os.path.join(folder, f"{random_hex(3)}.git")
        moved[repo.name(path)] = shutil.move(inner.git_directory, target)
    return moved | (flatten(repo, leave, folder) if moved else {})
