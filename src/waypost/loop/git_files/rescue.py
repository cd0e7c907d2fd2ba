"""Copies of a person's uncommitted files, and putting back those that a run has erased."""

import os
import shutil
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from typing import Literal

from waypost.loop.git_files import exclusions
from waypost.loop.git_files.repository import Repository, is_folder, parents_of
from waypost.util import git
from waypost.util.git import GitError

Fate = Literal["intact", "edited", "erased", "overwritten"]
"""An erased file can be put back. One that was overwritten holds something else by now."""


class Copies:
    """``base`` is the commit that was checked out when they were made."""

    def __init__(self, repo: Repository, folder: str, base: str) -> None:
        self._repo = repo
        self._folder = os.fsencode(folder)
        self._base = base

    def make(self, paths: Iterable[bytes], by_link: bool = False) -> None:
        """A link costs nothing, but guards only against deletion."""
        for path in paths:
            full_path, copy = self._repo.on_disk(path), self.path_of(path)
            if is_folder(full_path) or not self._repo.exists(path):
                continue
            os.makedirs(os.path.dirname(copy), exist_ok=True)
            with suppress(FileNotFoundError, PermissionError):
                if by_link or os.lstat(full_path).st_size > exclusions.LARGE:
                    link_or_copy(os.fsdecode(full_path), os.fsdecode(copy))
                else:
                    shutil.copy2(full_path, copy, follow_symlinks=False)

    def path_of(self, path: bytes) -> bytes:
        return os.path.join(self._folder, path)

    def fate(self, path: bytes, edits_matter: bool) -> Fate:
        full_path, copy = self._repo.on_disk(path), self.path_of(path)
        if not os.path.lexists(copy):
            return "intact"
        if not self._repo.exists(path):
            parents = map(self._repo.on_disk, parents_of(path))
            is_blocked = any(os.path.lexists(p) and not is_folder(p) for p in (*parents, full_path))
            return "overwritten" if is_blocked or is_folder(full_path) else "erased"
        if not edits_matter or os.path.samestat(os.lstat(full_path), os.lstat(copy)):
            return "intact"
        if is_folder(full_path):
            return "overwritten"
        theirs, now = _read(copy), _read(full_path)
        if now == theirs:
            return "intact"
        base = self._committed(path)
        if now == base:
            return "erased"
        made, left = _surviving(base, theirs, now)
        if left or not made:
            return "intact" if left == made else "edited"
        return "overwritten" if self._merged(path) is None else "erased"

    def put_back(self, path: bytes) -> None:
        """What the run itself wrote in the file stays."""
        full_path = self._repo.on_disk(path)
        if self._repo.exists(path) and _read(full_path) != self._committed(path):
            merged = self._merged(path)
            assert merged is not None
            with open(full_path, "wb") as file:
                file.write(merged)
            return
        os.makedirs(os.path.dirname(full_path), exist_ok=True)
        with suppress(FileNotFoundError):
            os.unlink(full_path)
        shutil.copy2(self.path_of(path), full_path, follow_symlinks=False)

    def keep(self, paths: list[bytes], ref: str, folder: str) -> dict[str, list[str]]:
        """Under ``ref``; or, if no commit may hold it, in ``folder``. Gives the names in each."""
        repo, entries, found = self._repo, {}, dict[str, list[str]]()
        for path in paths:
            copy = self.path_of(path)
            if os.lstat(copy).st_size > exclusions.LARGE or exclusions.is_private(
                repo, path, _read(copy)
            ):
                target = os.path.join(os.fsencode(folder), path)
                os.makedirs(os.path.dirname(target), exist_ok=True)
                os.replace(copy, target)
            else:
                entries[path] = _mode(copy) + repo.store(_read(copy))
            found.setdefault(ref if path in entries else folder, []).append(repo.name(path))
        if entries:
            tree = repo.tree_with(self._base, entries)
            message = "Uncommitted files, as they were before a run"
            git.set_ref(repo.top, ref, repo.private_commit(tree, [self._base], message))
        return found

    def _committed(self, path: bytes) -> bytes:
        try:
            name = f"{self._base or 'HEAD'}:{os.fsdecode(path)}"
            return self._repo.read("cat-file", "--filters", name)
        except GitError:
            return b""

    def _merged(self, path: bytes) -> bytes | None:
        full_path, copy = self._repo.on_disk(path), self.path_of(path)
        if os.path.islink(full_path) or os.path.islink(copy):
            return None
        return self._repo.merge_text(_read(full_path), self._committed(path), _read(copy))


def link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target, follow_symlinks=False)
    except (OSError, NotImplementedError):
        shutil.copy2(source, target, follow_symlinks=False)


def _surviving(base: bytes, theirs: bytes, now: bytes) -> tuple[int, int]:
    """How many lines the person had added, or else removed, and how many of those still are."""
    before, wanted, found = (
        Counter(map(bytes.strip, text.splitlines())) for text in (base, theirs, now)
    )
    for lines in (before, wanted, found):
        del lines[b""]
    if added := wanted - before:
        return added.total(), (added & (found - before)).total()
    removed = before - wanted
    return removed.total(), (removed & (before - found)).total()


def _read(full_path: bytes) -> bytes:
    if os.path.islink(full_path):
        return os.readlink(full_path)
    with open(full_path, "rb") as file:
        return file.read()


def _mode(full_path: bytes) -> bytes:
    if os.path.islink(full_path):
        return b"120000 "
    return b"100755 " if os.access(full_path, os.X_OK) else b"100644 "
