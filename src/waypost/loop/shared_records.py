"""Leaving a loop's records in the repository, where the project shares its state."""

from waypost.loop.repo.repository import Repository
from waypost.store import sync
from waypost.store.workspace import Workspace
from waypost.util.git import GitError


def share(ws: Workspace, repo: Repository, commits: bool) -> None:
    if not sync.keep_up(ws.store).written or not commits or not ws.paths.top:
        return
    only = ("--", ws.paths.shared)
    try:
        repo.require_usable()
        repo.change("add", "--all", *only)
        repo.attended("commit", "--quiet", "--message", "Share the mission's records", *only)
    except GitError as error:
        ws.store.notices.append(f"The new shared file is not committed. {error.message}")
