"""The working tree at one moment, and the fingerprints of its content."""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from threading import Thread

from waypost.base import git
from waypost.base.globs import Globs
from waypost.base.ids import digest_of
from waypost.base.ignored import is_ignored
from waypost.proof import manifest
from waypost.proof.manifest import Manifest
from waypost.store.place import Place


class GitStatus:
    """`git status`, which runs while the caller does other things."""

    def __init__(self, place: Place) -> None:
        self._listed = b""
        self._failure: Exception | None = None
        self._prefix = os.fsencode(place.root[len(place.top) :].strip(os.sep).replace(os.sep, "/"))
        self._thread = Thread(target=self._run, args=(place.root,), daemon=True)
        self._thread.start()

    def _run(self, root: str) -> None:
        try:
            self._listed = git.run(root, "status", "--porcelain", "-z", "--no-renames", "-uall")
        except (git.GitError, OSError) as error:
            self._failure = error

    def _rows(self) -> list[tuple[bytes, bytes]]:
        self._thread.join()
        rows = ((row[:2], row[3:]) for row in self._listed.split(b"\0")[:-1])
        return [
            (state, path)
            for state, from_top in rows
            if not (state == b"??" and is_ignored(git.decode(from_top)))
            if not manifest.is_state(git.decode(path := git.relative(from_top, self._prefix)))
        ]

    def uncommitted(self) -> list[str]:
        return [git.decode(path) for _, path in self._rows()]

    def unstaged(self) -> Iterator[bytes]:
        yield from (path.rstrip(b"/") for state, path in self._rows() if state[1:] != b" ")
        if self._failure:
            raise self._failure


class Tree:
    """Looks at the files once, when first asked. Make a new one to look again."""

    def __init__(self, place: Place, status: GitStatus | None = None) -> None:
        """A caller that needs the status anyway spares git a second walk by passing it."""
        self._place = place
        self._status = status
        self._fingerprints: dict[tuple[str, ...], str] = {}

    @cached_property
    def files(self) -> Manifest:
        if self._status:
            with suppress(git.GitError):
                return manifest.of_status(self._place.root, self._status.unstaged())
        return (manifest.of_git if self._place.top else manifest.of_folder)(self._place.root)

    @cached_property
    def commit(self) -> str:
        return git.head(self._place.root) if self._place.top else ""

    @cached_property
    def branch(self) -> str:
        return git.branch(self._place.root) if self._place.top else ""

    def covered(self, paths: Sequence[str]) -> Manifest:
        return select(self.files, paths)

    def fingerprint(self, paths: Sequence[str] = ()) -> str:
        key = tuple(paths)
        if key not in self._fingerprints:
            self._fingerprints[key] = fingerprint_of(self.covered(paths))
        return self._fingerprints[key]


def fingerprint_of(files: Manifest) -> str:
    rows = sorted(map(" ".join, files.items()))
    return f"blake2b:{digest_of(*rows)}"


def select(files: Manifest, paths: Sequence[str]) -> Manifest:
    if not paths:
        return files
    globs = Globs(paths)
    return {path: entry for path, entry in files.items() if globs.covers(path)}
