"""Telling an agent's commits from other people's, and undoing what it did to branches."""

from collections.abc import Collection, Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

from waypost.repo.repository import Entries, Repository, run_of, split
from waypost.util import git
from waypost.util.git import GitError, Guard

STASH = "refs/stash"
_LOG_ENTRIES = 500


class Commit(NamedTuple):
    id: str
    parents: tuple[str, ...]
    run: str
    """Whose agent made it, if one did."""


def commits(repo: Repository, *revisions: str) -> list[Commit]:
    """Newest first."""
    listed = repo.text("log", "--no-show-signature", "--format=%H%x00%P%x00%cn", *revisions, "--")
    rows = (row.split("\0") for row in listed.split("\n") if row)
    return [Commit(commit, tuple(parents.split()), run_of(name)) for commit, parents, name in rows]


def _log_of(repo: Repository, ref: str) -> list[tuple[str, str, str]]:
    """Each recent move of a ref, newest first: where to, by which run's agent, and how."""
    options = ("--walk-reflogs", f"--max-count={_LOG_ENTRIES}", "--no-show-signature")
    listed = git.ask(repo.top, "log", *options, "--format=%H%x00%gn%x00%gs", ref, "--") or ""
    rows = (row.split("\0") for row in listed.split("\n") if row)
    return [(commit, run_of(name), action) for commit, name, action in rows]


def without_commits_of(repo: Repository, runs: Collection[str], base: str) -> str:
    """The tree of HEAD, less what these runs have committed since ``base``.

    Where someone else has changed the same lines since, theirs stand. A history that was rewritten
    stays whole, since rewriting puts an agent's name on other people's commits.
    """
    tree = repo.tree_of("HEAD")
    since = commits(repo, f"{base}..HEAD") if git.is_ancestor(repo.top, base) else []
    own = [commit for commit in since if commit.run in runs and len(commit.parents) == 1]
    if not own:
        return tree
    touched, shared = _paths(repo, own), _paths(repo, [c for c in since if c not in own])
    back = repo.differences(tree, base)
    entries = {path: back[path] for path in (touched - shared) & back.keys()}
    for path in touched & shared:
        entries |= _unpicked(repo, path, own)
    return repo.tree_with(tree, entries)


def _paths(repo: Repository, changes: list[Commit]) -> set[bytes]:
    options = ("--stdin", "-r", "-c", "--root", "--no-commit-id", "--name-only", "-z")
    listed = "".join(f"{commit.id}\n" for commit in changes).encode()
    return set(split(repo.read("diff-tree", *options, stdin=listed)))


def _unpicked(repo: Repository, path: bytes, own: list[Commit]) -> Entries:
    text = repo.content("HEAD", path)
    for commit in own:
        after, before = repo.content(commit.id, path), repo.content(commit.parents[0], path)
        if text is not None and after is not None and before is not None:
            text = repo.merge_text(text, after, before)
    return {} if text is None else {path: repo.entries_of("HEAD")[path][:7] + repo.store(text)}


def last_own(repo: Repository, run: str) -> list[Commit]:
    """The run's commits at the tip of HEAD, down to the first that is another's or a merge."""
    own = []
    for commit in commits(repo, "--first-parent", f"--max-count={_LOG_ENTRIES}", "HEAD"):
        if commit.run != run or len(commit.parents) != 1:
            break
        own.append(commit)
    return own


def left_branch(repo: Repository, run: str, branch: str) -> bool:
    """Whether this run's agent left the branch, and nobody else has moved HEAD since."""
    for _, mover, action in _log_of(repo, "HEAD"):
        if mover != run or action.startswith(f"checkout: moving from {branch} to "):
            return mover == run
    return False


def detach(repo: Repository) -> None:
    """An agent may have put a worktree on a branch, which nothing of ours may move."""
    if git.branch(repo.top):
        Guard(repo.top).run("update-ref", "--no-deref", "HEAD", git.head(repo.top))


def go_back(repo: Repository, run: str, *destination: str) -> bool:
    """Check out ``destination``, taking along what the run changed. False if git objects.

    Its commits come along as uncommitted changes, and those of the place that it is in do not.
    """
    anywhere, own = Guard(repo.top), last_own(repo, run)
    head, branch = git.head(repo.top), git.branch(repo.top)
    anywhere.run("update-ref", "--no-deref", "HEAD", own[-1].parents[0] if own else head)
    try:
        anywhere.run("checkout", "--quiet", "--no-overwrite-ignore", *destination, "--")
    except GitError:
        if branch:
            anywhere.run("symbolic-ref", "HEAD", f"refs/heads/{branch}")
        else:
            anywhere.run("update-ref", "--no-deref", "HEAD", head)
        return False
    return True


def tips(repo: Repository) -> dict[str, str]:
    """The commit of each branch and stash."""
    listed = repo.text("for-each-ref", "--format=%(refname) %(objectname)", "refs/heads", STASH)
    found = dict(row.split(" ") for row in listed.split("\n") if row)
    if found.pop(STASH, ""):
        found |= {f"{STASH}-{commit[:8]}": commit for commit, _, _ in _log_of(repo, STASH)}
    return found


def dropped(
    repo: Repository, run: str, before: Mapping[str, str]
) -> Iterator[tuple[str, str, int]]:
    """Each ref from which the run dropped other people's commits, their tip, and their number."""
    now = tips(repo)
    for ref, old in before.items():
        if ref not in now:  # its log went with it, so who did it is not known
            suspects, kept = [old], ["--branches", "--tags", "--remotes"]
        elif now[ref] != old or ref == f"refs/heads/{repo.guard.branch}":
            suspects, kept = _left_behind(repo, run, ref, old), [ref]
        else:
            continue
        for commit in suspects:
            lost = commits(repo, commit, "--not", *kept) if _exists(repo, commit) else []
            if count := sum(not commit.run for commit in lost):
                kept = [*kept, commit]
                yield ref, commit, count


def revive(repo: Repository, ref: str, commit: str) -> bool:
    """Put back a branch or a stash that was deleted. False if its name is in use."""
    try:
        if ref.startswith(STASH):
            title = repo.text("log", "--no-show-signature", "-1", "--format=%s", commit, "--")
            Guard(repo.top).run("stash", "store", "--message", title, commit)
        else:
            Guard(repo.top).run("update-ref", "-m", "waypost: restore", ref, commit, "")
    except GitError:
        return False
    return True


def _left_behind(repo: Repository, run: str, ref: str, old: str) -> list[str]:
    """Where the ref was before each of the run's moves. Without a log, any may be the run's."""
    moves = _log_of(repo, ref)
    if not moves:
        return [old]
    found = [earlier[0] for move, earlier in pairwise(moves) if move[1] == run]
    return [*found, old] if moves[-1][1] == run else found


def _exists(repo: Repository, commit: str) -> bool:
    return git.ask(repo.top, "cat-file", "-e", commit) is not None
