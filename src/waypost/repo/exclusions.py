"""What stays out of every commit: secrets, very large files, and what git ignores."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import islice

from waypost.repo import nested
from waypost.repo.repository import (
    NO_FILE,
    SUBMODULE,
    Change,
    Repository,
    is_folder,
    joined,
    parents_of,
    split,
)
from waypost.util import git, globs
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

# No repository holds these, and every clone gets them from a tool.
_INSTALLED = {
    *globs.CACHE_FOLDERS,
    *("vendor", "deps", "Pods", "bower_components", "site-packages", "_build"),
    *(".bundle", ".dart_tool", ".pnpm-store", ".terraform", ".yarn", ".idea", ".vscode"),
}
_MADE_BY_A_TOOL = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG", "CMakeCache.txt", "build.ninja")
_OUTPUT = {"build", "dist", "out", "target", "obj", "coverage", "htmlcov", "logs", "tmp", "scratch"}
_TRANSIENT = (
    *(".log", ".pid", ".lock", ".sock", ".swp", ".tmp", "~", "-wal", "-shm", "-journal"),
    *(".o", ".a", ".d", ".so", ".obj", ".class", ".dll", ".dylib", ".tsbuildinfo"),
)
_SOURCE = {
    *("c", "cc", "cpp", "cs", "dart", "ex", "go", "h", "hpp", "java", "js", "jsx", "kt", "lua"),
    *("mjs", "php", "py", "rb", "rs", "scala", "sh", "sql", "svelte", "swift", "ts", "tsx", "vue"),
}
_MOST_FILES = 2_000
_LARGEST_TEXT = 256_000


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


def survey_ignored(repo: Repository) -> dict[bytes, str]:
    """Each ignored file, with a signature if it is a text that an agent might edit.

    A folder of dependencies, of output or of very many files is one entry, with a slash at its end.
    """
    options = ("--porcelain", "-z", "--no-renames", "--ignore-submodules=all", "--ignored=matching")
    rows = split(repo.read("status", *options, "--untracked-files=normal"))
    found = {}
    for listed in (row[3:] for row in rows if row.startswith(b"!!")):
        paths = list(islice(_walk(repo, listed.rstrip(b"/")), _MOST_FILES + 1))
        for path in paths if len(paths) <= _MOST_FILES else [listed]:
            found[path] = repo.signature(path) if _is_editable(repo, path) else ""
    return found | {path: repo.signature(path) for path in _overlooked(repo)}


def ignored_inputs(repo: Repository) -> list[str]:
    """What git ignores, but for dependencies, caches and the output of a build."""
    options = ("--others", "--ignored", "--exclude-standard", "--directory", "-z")
    paths = (path.rstrip(b"/") for path in split(repo.read("ls-files", *options)))
    kept = (path for path in paths if not is_transient(path) and not _is_installed(repo, path))
    names = (git.decode(path) for path in kept)
    return list(
        islice((name for name in names if _OUTPUT.isdisjoint(name.split("/"))), _MOST_FILES)
    )


def _overlooked(repo: Repository) -> Iterator[bytes]:
    """Tracked files whose changes git was told to ignore, as with --assume-unchanged."""
    flagged = re.findall(rb"\0[a-zS] ([^\0]+)", b"\0" + repo.read("ls-files", "-v", "-z"))
    return (path for path in flagged if os.path.isfile(repo.on_disk(path)))


def ignored_made_by_job(repo: Repository) -> list[bytes]:
    """What is new or edited since the job began, but for dependencies and caches."""
    if (known := repo.policy.ignored) is None:
        return []
    return [
        path
        for path, signature in survey_ignored(repo).items()
        if not was_ignored(repo, path) or known.get(os.fsdecode(path), "") not in ("", signature)
        if not is_transient(path) and not _is_installed(repo, path.rstrip(b"/"))
    ]


def new_ignored_source(repo: Repository, more: Iterable[bytes] = ()) -> set[bytes]:
    """Left behind by an attempt, it would let the next one pass on what no commit holds.

    ``more`` are files that git no longer ignores.
    """
    if repo.policy.ignored is None:
        return set()
    found = filter(is_source, {*ignored_made_by_job(repo), *more} - repo.policy.generated)
    return {path for path in found if not was_ignored(repo, path)}


def is_source(path: bytes) -> bool:
    """Whether it is program text, in a place where people keep that."""
    *folders, name = git.decode(path).split("/")
    is_aside = any(folder in _OUTPUT or folder.startswith(".") for folder in folders)
    return os.path.splitext(name)[1][1:] in _SOURCE and not is_aside and not name.startswith(".")


def is_transient(path: bytes) -> bool:
    return git.decode(path).endswith(_TRANSIENT) or globs.is_cache(git.decode(path))


def _walk(repo: Repository, path: bytes) -> Iterator[bytes]:
    full_path = repo.on_disk(path)
    if not is_folder(full_path):
        yield path
    elif _is_one_entry(repo, path):
        yield path + b"/"
    else:
        for name in os.listdir(full_path):
            yield from _walk(repo, path + b"/" + name)


def _is_one_entry(repo: Repository, folder: bytes) -> bool:
    full_path, name = repo.on_disk(folder), git.decode(os.path.basename(folder))
    is_closed = os.path.lexists(full_path + b"/.git") or not os.access(full_path, os.R_OK | os.X_OK)
    return is_closed or name in _OUTPUT or _is_installed(repo, folder)


def _is_installed(repo: Repository, path: bytes) -> bool:
    if not _INSTALLED.isdisjoint(git.decode(path).split("/")):
        return True
    folders = (os.fsdecode(repo.on_disk(part)) for part in (*parents_of(path), path))
    return any(os.path.exists(f"{folder}/{name}") for folder in folders for name in _MADE_BY_A_TOOL)


def _is_editable(repo: Repository, path: bytes) -> bool:
    """A file for secrets is the person's to keep, and nobody expects a commit to hold it."""
    full_path = repo.on_disk(path)
    if is_secret_file(path) or is_transient(path) or not os.path.isfile(full_path):
        return False
    try:
        with open(full_path, "rb") as file:
            data = file.read(_LARGEST_TEXT + 1)
    except OSError:
        return False
    return len(data) <= _LARGEST_TEXT and b"\0" not in data
