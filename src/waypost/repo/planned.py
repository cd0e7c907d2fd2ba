"""Files that a planner wrote ahead of the work, and that wait under a ref for their task."""

import os
from collections.abc import Collection, Iterator, Mapping

from waypost.repo.repository import NO_FILE, Leave, Repository, joined, resolve
from waypost.repo.shelve import shelve
from waypost.util import files, git


def hold_back(repo: Repository, ref: str, names: Collection[str], leave: Leave) -> None:
    """Save the changes to these files, and undo them."""
    others = {name: content for name, content in repo.changes().items() if name not in names}
    shelve(repo, ref, git.head(repo.top), {**leave, **others}, "Files that a plan wrote ahead")


def _entries(repo: Repository, planned: Mapping[str, str]) -> Iterator[tuple[str, bytes, bytes]]:
    """Each file's ref, path and entry."""
    for ref in filter(lambda ref: resolve(repo.top, ref), set(planned.values())):
        for path, entry in repo.differences(f"{ref}^", ref).items():
            if planned.get(repo.name(path)) == ref:
                yield ref, path, entry


def bring_in(repo: Repository, planned: Mapping[str, str]) -> None:
    """What has been written in a file since stays. So this is safe to repeat."""
    for ref, path, entry in _entries(repo, planned):
        full_path, before = os.fsdecode(repo.on_disk(path)), repo.content(f"{ref}^", path)
        now = (
            files.read_text(full_path).encode(errors="surrogateescape")
            if repo.exists(path)
            else None
        )
        if now == before and entry.startswith(NO_FILE):
            files.remove(full_path)
        elif now == before:
            with repo.scratch_index(ref) as index:
                repo.change(
                    "checkout-index", "--force", "-z", "--stdin", stdin=joined([path]), env=index
                )
        elif now and before and not os.path.islink(full_path):
            merged = repo.merge_text(now, before, repo.content(ref, path) or b"")
            with open(full_path, "wb") as file:
                file.write(merged or now)


def with_planned(root: str, commit: str, planned: Mapping[str, str]) -> str:
    """A commit of those files on top of this one."""
    repo = Repository(root)
    entries = {path: entry for _, path, entry in _entries(repo, planned)}
    return repo.private_commit(repo.tree_with(commit, entries), [commit], "With the plan's files")
