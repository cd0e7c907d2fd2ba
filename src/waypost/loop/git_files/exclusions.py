"""Which files stay out of every commit: secrets, very large files, and what was ignored."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property

from waypost.loop.git_files import nested
from waypost.loop.git_files.repository import (
    NO_FILE,
    SUBMODULE,
    Change,
    Repository,
    is_folder,
    joined,
    parents_of,
    split,
)
from waypost.util import git
from waypost.util.git import GitError
from waypost.util.globs import Globs
from waypost.util.masking import keys_in, secrets_in

LARGE = 10_000_000
WAS_IGNORED = "git ignored it when the job began"

_SECRET_FILES = Globs(
    [
        *(".env", ".env.*", ".env-*", "*.env", ".envrc", ".dev.vars"),
        *(".netrc", ".pgpass", ".pypirc", ".git-credentials", "*.p12", "*.pfx", "*.jks"),
        *(f"!*{word}*" for word in ("example", "sample", "template", ".dist", ".defaults")),
        *(f"!*.{ending}" for ending in ("js", "mjs", "ts", "py", "md")),
    ]
)
_KEY_BODY = re.compile(r"[A-Za-z0-9+/]{40,}")
_PLACEHOLDER = re.compile(r"EXAMPLE|[xX]{12}|(?i:your[-_])")


def is_secret_file(path: bytes) -> bool:
    return _SECRET_FILES.covers(git.decode(os.path.basename(path)).lower())


def was_ignored(repo: Repository, path: bytes) -> bool:
    places = (path, *(parent + b"/" for parent in parents_of(path)))
    return any(os.fsdecode(full_path) in (repo.policy.ignored or ()) for full_path in places)


def is_private(repo: Repository, path: bytes, data: bytes) -> bool:
    """Whether not even a ref of Waypost's should hold this."""
    return bool(_Screen(repo, git.head(repo.top)).of_file(path, True, len(data), data))


def withheld(repo: Repository, changes: Mapping[bytes, Change]) -> dict[bytes, str]:
    """Those of the uncommitted paths that no commit may hold, each with the reason."""
    screen = _Screen(repo, git.head(repo.top))
    found = {}
    for path, change in changes.items():
        full_path = repo.on_disk(path)
        if not change.kept or not repo.exists(path):
            continue
        if is_folder(full_path):
            reason = screen.of_repository(path) if change.new else ""
        else:
            size = os.lstat(full_path).st_size
            reason = screen.of_file(
                path, change.new, size, _read(full_path) if size <= LARGE else b""
            )
        if reason:
            found[path] = reason
    return found


def withheld_in(repo: Repository, parent: str, commit: str) -> dict[bytes, str]:
    """The same for what a commit adds to its parent."""
    entries = repo.differences(parent, commit)
    earlier = repo.differences(commit, parent)
    screen = _Screen(repo, parent, commit)
    blobs = {path: entry[7:] for path, entry in entries.items() if not entry.startswith(NO_FILE)}
    found = {}
    for path in [path for path in blobs if entries[path].startswith(SUBMODULE)]:
        del blobs[path]
        found[path] = screen.of_repository(path) if earlier[path].startswith(NO_FILE) else ""
    sizes = repo.read("cat-file", "--batch-check=%(objectsize)", stdin=_lines(blobs.values()))
    size_of = dict(zip(blobs, map(int, sizes.split()), strict=True))
    small = [path for path in blobs if size_of[path] <= LARGE]
    data = repo.read("cat-file", "--batch=", stdin=_lines(blobs[path] for path in small))
    contents, offset = {}, 0
    for path in small:  # each follows an empty line, and ends with a line end of its own
        contents[path] = data[offset + 1 : offset + 1 + size_of[path]]
        offset += size_of[path] + 2
    for path in blobs:
        is_new = earlier[path].startswith(NO_FILE)
        found[path] = screen.of_file(path, is_new, size_of[path], contents.get(path, b""))
    return {path: reason for path, reason in found.items() if reason}


class _Screen:
    """Judges changes to the commit ``base``, as they are in ``commit`` or else on disk."""

    def __init__(self, repo: Repository, base: str, commit: str = "") -> None:
        self._repo = repo
        self._base = base
        self._commit = commit
        self._allowed = Globs(repo.policy.allowed)
        self._secrets = secrets_in(os.environ)

    def of_file(self, path: bytes, is_new: bool, size: int, data: bytes) -> str:
        if self._allowed.covers(self._repo.name(path)):
            return ""
        reason = self._by_name_or_size(path, size) if is_new else ""
        if reason and not self._was_moved(path):
            return reason
        return "it holds a key" if any(map(self._is_new_key, self._keys(data))) else ""

    def of_repository(self, path: bytes) -> str:
        return "" if nested.is_registered(self._repo, path) else nested.REPOSITORY

    def _by_name_or_size(self, path: bytes, size: int) -> str:
        if is_secret_file(path):
            return "a file for secrets"
        if was_ignored(self._repo, path):
            return WAS_IGNORED
        if size > LARGE:
            asked = self._repo.read("check-attr", "-z", "--stdin", "filter", stdin=joined([path]))
            return "" if split(asked)[2] == b"lfs" else f"{size / 1e6:,.0f} MB"
        return ""

    def _was_moved(self, path: bytes) -> bool:
        """Leaving out one half of a rename would delete the file from the branch."""
        name = os.fsdecode(path)
        asked = (
            ("rev-parse", f"{self._commit}:{name}") if self._commit else ("hash-object", "--", name)
        )
        return bool(self._removed) and self._repo.read(*asked).strip() in self._removed

    @cached_property
    def _removed(self) -> set[bytes]:
        """The contents of the files that the same change deletes."""
        repo = self._repo
        if self._commit:
            deleted = [
                p
                for p, entry in repo.differences(self._base, self._commit).items()
                if entry.startswith(NO_FILE)
            ]
        else:
            deleted = [path for path in repo.status() if not repo.exists(path)]
        tracked = repo.entries_of(self._base) if deleted and self._base else {}
        return {tracked[path][7:] for path in deleted if path in tracked}

    def _keys(self, data: bytes) -> Iterator[str]:
        """Each as a line to search for. Code that only names a key's header holds no key."""
        # Without its zero bytes, UTF-16 has a key's characters as they are in ASCII.
        for key in keys_in(data.replace(b"\0", b"").decode(errors="replace"), self._secrets):
            if key.startswith("-----BEGIN"):
                yield from _KEY_BODY.findall(key)[-2:]
            elif not _PLACEHOLDER.search(key):
                yield max(key.splitlines(), key=len)

    def _is_new_key(self, key: str) -> bool:
        """One that the repository already has, as in a test fixture, is no secret."""
        search = ("grep", "--quiet", "--fixed-strings", "-f", "-", self._base, "--")
        try:
            self._repo.read(*search, stdin=key.encode(errors="replace"))
        except GitError:
            return True
        return False


def _read(full_path: bytes) -> bytes:
    if not os.path.islink(full_path):
        with suppress(OSError), open(full_path, "rb") as file:
            return file.read()
    return b""


def _lines(items: Iterable[bytes]) -> bytes:
    return b"".join(item + b"\n" for item in items)
