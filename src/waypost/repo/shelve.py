"""Saving the files as they are, undoing a rejected attempt, and setting files aside briefly."""

import itertools
import json
import os
import shutil
import tempfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress

from waypost.repo import exclusions, history, nested
from waypost.repo.repository import (
    NO_FILE,
    SUBMODULE,
    Change,
    Entries,
    Leave,
    Repository,
    is_folder,
    joined,
    link_or_copy,
    parents_of,
    resolve,
    split,
)
from waypost.store.workspace import Workspace
from waypost.util import files, git
from waypost.util.git import Env, GitError
from waypost.util.globs import CACHE_PATTERNS, is_cache
from waypost.util.masking import mask
from waypost.util.text import digest_of, line

# The committer's name tells a snapshot from a commit that was on the branch.
_SNAPSHOT_NAME = "Waypost snapshot"
_RULES = b".gitignore"

_LIST = "paths.json"


def snapshot(
    repo: Repository, message: str, merged: Collection[str] = (), exact: bool = False
) -> str:
    """A commit of the files as they are. No ref names it, so git prunes it in two weeks.

    Only an ``exact`` one keeps a key in a tracked file, so no ref may ever name that.
    """
    head, status = git.head(repo.top), repo.status()
    if head and not status and not merged:
        return head
    tree, _ = _tree_of_files(repo, head, status, exact)
    if head and tree == repo.tree_of(head) and not merged:
        return head
    identity = {"GIT_COMMITTER_NAME": _SNAPSHOT_NAME}
    return repo.private_commit(tree, [head, *merged], message, identity)


def shelve(
    repo: Repository,
    ref: str,
    restore_point: str,
    leave: Leave,
    message: str,
    runs: Collection[str] = (),
) -> bool:
    """Save what changed since ``restore_point``, then undo it. Says whether it saved anything.

    Of the commits made since, only those of these runs' agents are reverted. If ``ref`` already
    holds other work, ``ref-2`` is used, and so on. Every step can be repeated after a kill.
    """
    repo.require_usable()
    repo.ensure_head()
    head, base = git.head(repo.top), _base(repo, restore_point)
    branch = history.without_commits_of(repo, runs, base)
    target = _carry_over(repo, restore_point, base, branch)
    tree, undo = _attempt(repo, head, target, leave, by_worker=bool(runs))
    if undo:
        _save(repo, ref, tree, head, message)
        _restore_files(repo, undo, target)
    committed = repo.differences(head, branch)
    _restore_index(repo, target, branch, committed, leave)
    if committed:
        # As the agent's own, so that repeating this does not take it for someone else's.
        identity = repo.agent_identity(max(runs))
        revert = repo.branch_commit(branch, head, f"Revert: {message}", identity)
        repo.change("update-ref", "-m", "waypost: revert an attempt", "HEAD", revert, head)
    for path in nested.earlier_ones(repo, leave):
        if _shelve_inside(repo, path, undo.get(path), ref, leave, message):
            repo.policy.say(f"  Saved the changes in {line(repo.name(path))} there, as {ref}.")
    return bool(undo)


def _shelve_inside(
    repo: Repository, path: bytes, entry: bytes | None, ref: str, leave: Leave, message: str
) -> bool:
    """In another repository, under the same ref. ``entry`` has the commit to go back to."""
    inner, prefix = repo.inside(path), repo.name(path + b"/")
    if not (head := git.head(inner.top)):
        return False
    theirs = {name.removeprefix(prefix): leave[name] for name in leave if name.startswith(prefix)}
    saved = shelve(inner, ref, head, theirs, message)
    if entry and entry.startswith(SUBMODULE):
        if not saved:
            git.set_ref(inner.top, ref, head)
        inner.change("checkout", "--quiet", "--detach", "--no-overwrite-ignore", entry[7:].decode())
    return saved


def _tree_of_files(
    repo: Repository, head: str, changes: Mapping[bytes, Change], exact: bool = False
) -> tuple[str, set[bytes]]:
    """Also gives the new files that are withheld. Of any other, it has the text masked."""
    withheld = exclusions.withheld(repo, changes)
    absent = {path for path in withheld if changes[path].new}
    masked = set() if exact else withheld.keys() - absent
    with repo.scratch_index(head) as index:
        repo.stage({path: changes[path] for path in changes.keys() - absent - masked}, index)
        repo.set_entries({path: _masked_entry(repo, path) for path in masked}, index)
        return repo.text("write-tree", env=index), absent


def _masked_entry(repo: Repository, path: bytes) -> bytes:
    with open(repo.on_disk(path), "rb") as file:
        text = mask(file.read().replace(b"\0", b"").decode(errors="surrogateescape"))
    mode = b"100755 " if os.access(repo.on_disk(path), os.X_OK) else b"100644 "
    return mode + repo.store(text.encode(errors="surrogateescape"))


def _carry_over(repo: Repository, point: str, base: str, branch: str) -> str:
    """The tree ``branch`` with what was uncommitted at ``point``, where it is like ``base``."""
    uncommitted, since = repo.differences(base, point), repo.differences(base, branch)
    return repo.tree_with(branch, {p: uncommitted[p] for p in uncommitted.keys() - since.keys()})


def _attempt(
    repo: Repository, head: str, target: str, leave: Leave, by_worker: bool
) -> tuple[str, Entries]:
    """A tree of the files as they are, and the entries that lead back to ``target``."""
    earlier, status = set(repo.entries_of(target)), repo.status()
    seen = {*status, *repo.differences(head, target)}
    hidden = _untracked(repo) - seen if any(map(_holds_rules, seen)) else set()
    # Which new files are the attempt's is decided by the ignore rules from before it.
    spared = _ignored_at(repo, target, earlier, (seen | hidden) - earlier, hidden - earlier)
    source = exclusions.new_ignored_source(repo, spared) if by_worker else set()
    tracked = repo.entries_of(head)
    paths = {p: Change(new=p not in tracked) for p in ((seen | hidden) - spared) | source}
    tree, absent = _tree_of_files(repo, head, paths)
    undo = repo.differences(tree, target)
    spared = (spared - source) | (absent - earlier) | repo.left_alone(undo, leave)
    spared |= {path for path in undo.keys() - seen if undo[path].startswith(SUBMODULE)}
    return tree, {path: entry for path, entry in undo.items() if path not in spared}


def _ignored_at(
    repo: Repository, point: str, earlier: set[bytes], paths: set[bytes], hidden: set[bytes]
) -> set[bytes]:
    """Which paths the rules at ``point`` ignore. Git is asked in a folder of only the rules."""
    if not paths:
        return set()
    with tempfile.TemporaryDirectory(prefix="waypost-") as name:
        folder = os.fsencode(name)
        for path in filter(_holds_rules, earlier):
            os.makedirs(os.path.dirname(os.path.join(folder, path)), exist_ok=True)
            with open(os.path.join(folder, path), "wb") as file:
                file.write(repo.content(point, path) or b"")
        for path in filter(_holds_rules, hidden):  # no snapshot has those that are ignored
            _copy_rules(repo.on_disk(path), os.path.join(folder, path))
        return _ignored(name, paths, {"GIT_DIR": repo.git_directory, "GIT_WORK_TREE": name})


def _save(repo: Repository, ref: str, tree: str, head: str, message: str) -> None:
    for name in _numbered(ref):
        held = resolve(repo.top, f"{name}^{{tree}}")
        if not held:
            git.set_ref(repo.top, name, repo.private_commit(tree, [head], message))
        if held in ("", tree):
            return


def _restore_files(repo: Repository, undo: Entries, target: str) -> None:
    added = [path for path, entry in undo.items() if entry.startswith(NO_FILE)]
    wanted = [p for p, entry in undo.items() if not entry.startswith((NO_FILE, SUBMODULE))]
    repo.guard.confirm()
    try:
        for path in added:
            _delete(repo, path)
        for path in wanted:
            _make_way(repo, path)
    except OSError as error:
        raise GitError(
            "restore_failed",
            f"The attempt is saved, but its files could not be put back: {error}",
            "Fix that and try again.",
        ) from None
    with repo.scratch_index(target) as index:
        names = joined(wanted)
        repo.change("checkout-index", "--force", "-z", "--stdin", stdin=names, env=index)


def _delete(repo: Repository, path: bytes) -> None:
    if not is_folder(repo.on_disk(path)):  # a submodule's files were not saved
        os.unlink(repo.on_disk(path))
    with suppress(OSError):
        for parent in reversed(parents_of(path)):
            if repo.name(parent) != ".":
                os.rmdir(repo.on_disk(parent))


def _make_way(repo: Repository, path: bytes) -> None:
    """Rename what git would destroy to write this file: being ignored, it was not saved."""
    for part in (*parents_of(path), path):
        full_path = repo.on_disk(part)
        if os.path.lexists(full_path) and is_folder(full_path) == (part == path):
            names = _numbered(f"{os.fsdecode(full_path)}.displaced")
            os.rename(full_path, next(name for name in names if not os.path.lexists(name)))


def _restore_index(
    repo: Repository, target: str, branch: str, committed: Entries, leave: Leave
) -> None:
    staged = repo.differences("--cached", branch)
    entries = {
        path: entry
        for path, entry in repo.differences("--cached", target).items()
        if path in staged and repo.name(path) not in leave
    }
    # The user's work that the agent committed becomes uncommitted again.
    entries |= {path: entry for path, entry in committed.items() if repo.name(path) in leave}
    repo.set_entries(entries)


def _base(repo: Repository, point: str) -> str:
    """What was committed when ``point`` was made."""
    about = repo.text("rev-list", "--max-count=1", "--format=%cn%n%P%n.", point, "--")
    _, committer, parent, _ = about.split("\n")
    return (parent or repo.tree_of("")) if committer == _SNAPSHOT_NAME else point


def _untracked(repo: Repository) -> set[bytes]:
    """Ignored files too."""
    caches = (f"--exclude={pattern}" for pattern in CACHE_PATTERNS)
    listed = split(repo.read("ls-files", "--others", "-z", *caches))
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


def _copy_rules(source: bytes, target: bytes) -> None:
    with suppress(OSError):  # git, too, passes over rules that it cannot read
        os.makedirs(os.path.dirname(target), exist_ok=True)
        shutil.copyfile(source, target)


def _numbered(name: str) -> Iterator[str]:
    yield name
    yield from (f"{name}-{number}" for number in itertools.count(2))


@contextmanager
def set_aside(ws: Workspace, paths: list[str]) -> Iterator[None]:
    """Inside it, a file can be made at each path. Nothing is touched before it is copied."""
    folder = _folder(ws)
    bring_back(ws)
    os.makedirs(folder)
    paths = sorted({_in_the_way(ws.root, path) for path in paths})
    places = [os.path.join(ws.root, path) for path in paths]
    for number, full_path in enumerate(places):
        _copy(full_path, os.path.join(folder, str(number)))
    files.replace(os.path.join(folder, _LIST), [json.dumps(paths).encode()])
    try:
        for full_path in places:
            _remove(full_path)
        yield
    finally:
        bring_back(ws)


def bring_back(ws: Workspace) -> None:
    """Return the files that were set aside, also by a loop that was killed meanwhile."""
    folder = _folder(ws)
    listed = os.path.join(folder, _LIST)
    for number, path in enumerate(json.loads(files.read_text(listed) or "[]")):
        copy, full_path = os.path.join(folder, str(number)), os.path.join(ws.root, path)
        if os.path.lexists(copy) or not is_folder(full_path):
            _remove(full_path)
        _copy(copy, full_path)
    files.remove(listed)
    shutil.rmtree(folder, ignore_errors=True)


def _in_the_way(root: str, path: str) -> str:
    """The path itself; or the file or link that stands where one of its folders should."""
    parts = path.split("/")
    for count in range(1, len(parts)):
        full_path = os.path.join(root, *parts[:count])
        if os.path.lexists(full_path) and not is_folder(full_path):
            return "/".join(parts[:count])
    return path


def _copy(source: str, target: str) -> None:
    if is_folder(source):
        shutil.copytree(source, target, symlinks=True, copy_function=link_or_copy)
    elif os.path.lexists(source):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        link_or_copy(source, target)


def _remove(full_path: str) -> None:
    if is_folder(full_path):
        shutil.rmtree(full_path)
    else:
        files.remove(full_path)


def _folder(ws: Workspace) -> str:
    # Beside the journal's mirror where there is one, since a check may run `git clean`.
    return os.path.join(ws.paths.git_state or ws.paths.local, f"aside-{digest_of(ws.root)[:12]}")
