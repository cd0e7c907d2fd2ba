"""Committing accepted changes, through the person's hooks and with their signature."""

from collections.abc import Iterable

from waypost.repo import exclusions
from waypost.repo.repository import Leave, Repository, Status
from waypost.util import git
from waypost.util.git import GitError
from waypost.util.text import fenced


class CommitRefused(GitError):
    """One of the user's hooks objects. Git's own failures have another exit code."""


def commit_changes(repo: Repository, message: str, leave: Leave) -> str:
    """Commit the changes that are not in ``leave``. Gives the commit, or "" for no change."""
    repo.require_usable()
    # Decided once: a hook that reformats the user's file does not make that file ours.
    status = repo.status()
    left = repo.left_alone(status, leave)
    before = _signatures(repo, status, left)
    if not before:
        return ""
    try:
        made = _commit_once(repo, message, status, left)
    except CommitRefused:
        if _signatures(repo, repo.status(), left) == before:
            raise
        made = ""
    # What a hook rewrote is committed too, whether it then refused or not.
    return _commit_once(repo, message, repo.status(), left) or made


def _commit_once(repo: Repository, message: str, status: Status, left: set[bytes]) -> str:
    paths = {path: change for path, change in status.items() if path not in left}
    head = git.head(repo.top)
    withheld = exclusions.withheld(repo, paths)
    repo.policy.note_left_out({repo.name(path): why for path, why in withheld.items()})
    if head and any(paths[path].staged for path in withheld):
        staged = repo.differences("--cached", head)  # or the person's next commit has them
        repo.set_entries({path: staged[path] for path in withheld.keys() & staged})
    if not (paths := {path: paths[path] for path in paths.keys() - withheld}):
        return ""
    # The real index goes first: killed after this, we leave changes that are merely staged.
    repo.stage(paths)
    with repo.scratch_index(head) as index:
        repo.stage(paths, index)
        if repo.text("write-tree", env=index) == repo.tree_of(head):
            return ""
        options = ("--quiet", "--cleanup=whitespace", "--file=-")
        try:
            repo.attended("commit", *options, stdin=message, env=index)
        except GitError as error:
            if error.status != 1:
                raise
            message = f"A git hook refused the commit.\n{fenced(error.said)}"
            raise CommitRefused("commit_refused", message, error.hint) from None
    return git.head(repo.top)


def _signatures(repo: Repository, paths: Iterable[bytes], left: set[bytes]) -> dict[bytes, str]:
    return {path: repo.signature(path) for path in paths if path not in left}
