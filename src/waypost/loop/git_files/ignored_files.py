"""What git ignores in a working tree, and which of that is a job's work."""

import os
import re
from collections.abc import Iterable, Iterator
from itertools import islice

from waypost.loop.git_files.exclusions import is_secret_file, was_ignored
from waypost.loop.git_files.repository import Repository, is_folder, parents_of, split
from waypost.util import git, globs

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


def survey(repo: Repository) -> dict[bytes, str]:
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


def _overlooked(repo: Repository) -> Iterator[bytes]:
    """Tracked files whose changes git was told to ignore, as with --assume-unchanged."""
    flagged = re.findall(rb"\0[a-zS] ([^\0]+)", b"\0" + repo.read("ls-files", "-v", "-z"))
    return (path for path in flagged if os.path.isfile(repo.on_disk(path)))


def made_by_job(repo: Repository) -> list[bytes]:
    """What is new or edited since the job began, but for dependencies and caches."""
    if (known := repo.policy.ignored) is None:
        return []
    return [
        path
        for path, signature in survey(repo).items()
        if not was_ignored(repo, path) or known.get(os.fsdecode(path), "") not in ("", signature)
        if not is_transient(path) and not _is_installed(repo, path.rstrip(b"/"))
    ]


def new_source(repo: Repository, more: Iterable[bytes] = ()) -> set[bytes]:
    """Left behind by an attempt, it would let the next one pass on what no commit holds.

    ``more`` are files that git no longer ignores.
    """
    if repo.policy.ignored is None:
        return set()
    found = filter(is_source, {*made_by_job(repo), *more} - repo.policy.generated)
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
