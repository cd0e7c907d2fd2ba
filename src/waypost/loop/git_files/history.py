"""Telling an agent's commits from other people's, and undoing what it did to branches."""

from collections.abc import Collection, Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

from waypost.loop.git_files.repository import Entries, Repository, run_of, split
from waypost.util import git
from waypost.util.git import GitError, Guard

STASH = "refs/stash"
_LOG_ENTRIES = 500


class Commit(NamedTuple):
    id: str
    parents: tuple[str, ...]
    run: str
    """Whose agent made it, if one did."""


def commits(files: Repository, *revisions: str) -> list[Commit]:
    """Newest first."""
    listed = files.text("log", "--no-show-signature", "--format=%H%x00%P%x00%cn", *revisions, "--")
    rows = (row.split("\0") for row in listed.split("\n") if row)
    return [Commit(commit, tuple(parents.split()), run_of(name)) for commit, parents, name in rows]


def _log_of(files: Repository, ref: str) -> list[tuple[str, str, str]]:
    """Each recent move of a ref, newest first: where to, by which run's agent, and how."""
    options = ("--walk-reflogs", f"--max-count={_LOG_ENTRIES}", "--no-show-signature")
    listed = git.ask(files.top, "log", *options, "--format=%H%x00%gn%x00%gs", ref, "--") or ""
    rows = (row.split("\0") for row in listed.split("\n") if row)
    return [(commit, run_of(name), action) for commit, name, action in rows]


def without_commits_of(files: Repository, runs: Collection[str], base: str) -> str:
    """The tree of HEAD, less what these runs have committed since ``base``.

    Where someone else has changed the same lines since, theirs stand. A history that was rewritten
    stays whole, since rewriting puts an agent's name on other people's commits.
    """
    tree = files.tree_of("HEAD")
    since = commits(files, f"{base}..HEAD") if git.is_ancestor(files.top, base) else []
    own = [commit for commit in since if commit.run in runs and len(commit.parents) == 1]
    if not own:
        return tree
    touched, shared = _paths(files, own), _paths(files, [c for c in since if c not in own])
    back = files.differences(tree, base)
    entries = {path: back[path] for path in (touched - shared) & back.keys()}
    for path in touched & shared:
        entries |= _unpicked(files, path, own)
    return files.tree_with(tree, entries)


def _paths(files: Repository, changes: list[Commit]) -> set[bytes]:
    options = ("--stdin", "-r", "-c", "--root", "--no-commit-id", "--name-only", "-z")
    listed = "".join(f"{commit.id}\n" for commit in changes).encode()
    return set(split(files.read("diff-tree", *options, stdin=listed)))


def _unpicked(files: Repository, path: bytes, own: list[Commit]) -> Entries:
    text = files.content("HEAD", path)
    for commit in own:
        after, before = files.content(commit.id, path), files.content(commit.parents[0], path)
        if text is not None and after is not None and before is not None:
            text = files.merge_text(text, after, before)
    return {} if text is None else {path: files.files("HEAD")[path][:7] + files.store(text)}


def last_own(files: Repository, run: str) -> list[Commit]:
    """The run's commits at the tip of HEAD, down to the first that is another's or a merge."""
    own = []
    for commit in commits(files, "--first-parent", f"--max-count={_LOG_ENTRIES}", "HEAD"):
        if commit.run != run or len(commit.parents) != 1:
            break
        own.append(commit)
    return own


def left_branch(files: Repository, run: str, branch: str) -> bool:
    """Whether this run's agent left the branch, and nobody else has moved HEAD since."""
    for _, mover, action in _log_of(files, "HEAD"):
        if mover != run or action.startswith(f"checkout: moving from {branch} to "):
            return mover == run
    return False


def detach(files: Repository) -> None:
    """An agent may have put a worktree on a branch, which nothing of ours may move."""
    if git.branch(files.top):
        Guard(files.top).run("update-ref", "--no-deref", "HEAD", git.head(files.top))


def go_back(files: Repository, run: str, *destination: str) -> bool:
    """Check out ``destination``, taking along what the run changed. False if git objects.

    Its commits come along as uncommitted changes, and those of the place that it is in do not.
    """
    anywhere, own = Guard(files.top), last_own(files, run)
    head, branch = git.head(files.top), git.branch(files.top)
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


def tips(files: Repository) -> dict[str, str]:
    """The commit of each branch and stash."""
    listed = files.text("for-each-ref", "--format=%(refname) %(objectname)", "refs/heads", STASH)
    found = dict(row.split(" ") for row in listed.split("\n") if row)
    if found.pop(STASH, ""):
        found |= {f"{STASH}-{commit[:8]}": commit for commit, _, _ in _log_of(files, STASH)}
    return found


def dropped(
    files: Repository, run: str, before: Mapping[str, str]
) -> Iterator[tuple[str, str, int]]:
    """Each ref from which the run dropped other people's commits, their tip, and their number."""
    now = tips(files)
    for ref, old in before.items():
        if ref not in now:  # its log went with it, so who did it is not known
            suspects, kept = [old], ["--branches", "--tags", "--remotes"]
        elif now[ref] != old or ref == f"refs/heads/{files.guard.branch}":
            suspects, kept = _left_behind(files, run, ref, old), [ref]
        else:
            continue
        for commit in suspects:
            lost = commits(files, commit, "--not", *kept) if _exists(files, commit) else []
            if count := sum(not commit.run for commit in lost):
                kept = [*kept, commit]
                yield ref, commit, count


def revive(files: Repository, ref: str, commit: str) -> bool:
    """Put back a branch or a stash that was deleted. False if its name is in use."""
    try:
        if ref.startswith(STASH):
            title = files.text("log", "--no-show-signature", "-1", "--format=%s", commit, "--")
            Guard(files.top).run("stash", "store", "--message", title, commit)
        else:
            Guard(files.top).run("update-ref", "-m", "waypost: restore", ref, commit, "")
    except GitError:
        return False
    return True


def _left_behind(files: Repository, run: str, ref: str, old: str) -> list[str]:
    """Where the ref was before each of the run's moves. Without a log, any may be the run's."""
    moves = _log_of(files, ref)
    if not moves:
        return [old]
    found = [earlier[0] for move, earlier in pairwise(moves) if move[1] == run]
    return [*found, old] if moves[-1][1] == run else found


def _exists(files: Repository, commit: str) -> bool:
    return git.ask(files.top, "cat-file", "-e", commit) is not None
