"""The content of a working tree, as each file's mode and git object id, and its fingerprints.

Using git's ids makes this quick (unchanged files need no reading) and makes committing invisible.
"""

import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from threading import Thread

import msgspec

from waypost.store.paths import STATE, Paths
from waypost.store.workspace import Workspace
from waypost.util import git, globs
from waypost.util.files import read_text
from waypost.util.globs import Globs, is_cache, read_rules
from waypost.util.text import digest_of

Manifest = dict[str, str]
Wanted = Callable[[str], bool] | None

_LARGE_FILE = 50_000_000
_SUBMODULE = b"160000"
_NAMES_PER_CALL = 200
_EVERYWHERE = ":/"


class GitStatus:
    """`git status`, which runs while the caller does other things."""

    def __init__(self, paths: Paths) -> None:
        self._listed = b""
        self._failure: Exception | None = None
        self._prefix = os.fsencode(paths.root[len(paths.top) :].strip(os.sep).replace(os.sep, "/"))
        self._thread = Thread(target=self._run, args=(paths.root,), daemon=True)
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
            if not (state == b"??" and is_cache(git.decode(from_top)))
            if not _is_state(git.decode(path := git.relative(from_top, self._prefix)))
        ]

    def uncommitted(self) -> list[str]:
        return [git.decode(path) for _, path in self._rows()]

    def unstaged(self) -> Iterator[bytes]:
        yield from (path.rstrip(b"/") for state, path in self._rows() if state[1:] != b" ")
        if self._failure:
            raise self._failure


class Tree:
    """Looks at the files once, when first asked. Make a new one to look again."""

    def __init__(self, paths: Paths, status: GitStatus | None = None) -> None:
        """A caller that needs the status anyway spares git a second walk by passing it."""
        self._paths = paths
        self._status = status
        self._fingerprints: dict[tuple[str, ...], str] = {}

    @cached_property
    def files(self) -> Manifest:
        if self._status:
            with suppress(git.GitError):
                return _status_manifest(self._paths.root, self._status.unstaged())
        return (git_manifest if self._paths.top else folder_manifest)(self._paths.root)

    @cached_property
    def commit(self) -> str:
        return git.head(self._paths.root) if self._paths.top else ""

    @cached_property
    def branch(self) -> str:
        return git.branch(self._paths.root) if self._paths.top else ""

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


def git_manifest(root: str, rules: Sequence[str] | None = None, wanted: Wanted = None) -> Manifest:
    """What git does not ignore in the whole repository, by its path from ``root``.

    Given ignore rules, it is what those alone do not ignore, and only under ``root``.
    """
    excludes = ["--exclude-standard"] if rules is None else [f"--exclude={rule}" for rule in rules]
    excludes += [f"--exclude={pattern}" for pattern in globs.CACHE_PATTERNS]
    options = ("-z", "-v", "--stage", "--modified", "--others", *excludes)
    listed = git.run(root, "ls-files", *options, "--", _EVERYWHERE if rules is None else ".")
    return _from_listing(root, listed, (), rules, wanted)


def _status_manifest(root: str, touched: Iterable[bytes]) -> Manifest:
    """The same as ``of_git``, where `git status` says which files to look at. It is read last."""
    listed = git.run(root, "ls-files", "-z", "-v", "--stage", "--", _EVERYWHERE)
    return _from_listing(root, listed, touched, None, None)


def _from_listing(
    root: str, listed: bytes, touched: Iterable[bytes], rules: Sequence[str] | None, wanted: Wanted
) -> Manifest:
    rows = (row.partition("\t") for row in git.decode(listed).split("\0")[:-1])
    manifest = {path: entry[2:-2] for entry, _, path in rows if entry[0] == "H"}
    unknown: dict[bytes, bytes] = {}
    # Any other tag means changed, or that git was told not to look. Any other mode is a submodule.
    for row in re.findall(rb"\0(?!H 1[02])([^\0]+)", b"\0" + listed):
        if row.startswith(b"?"):
            unknown[row[2:].rstrip(b"/")] = b""
        else:
            entry, raw = row.split(b"\t", 1)
            unknown[raw] = entry[2:-2]
    for raw in touched:
        unknown.setdefault(raw, manifest.get(git.decode(raw), "").encode())
    keep = _filter([*manifest, *map(git.decode, unknown)], wanted)
    for raw in unknown:
        manifest.pop(git.decode(raw), None)
    manifest |= _inspect(root, unknown, keep, rules)
    return {path: entry for path, entry in manifest.items() if keep(path)} if keep else manifest


def _list_commit(root: str, commit: str) -> bytes:
    return git.run(root, "ls-tree", "-r", "-z", "--end-of-options", commit, _EVERYWHERE)


_list_by_id = lru_cache(maxsize=4)(_list_commit)


def commit_manifest(root: str, commit: str) -> Manifest | None:
    is_id = re.fullmatch(r"[0-9a-f]{40,}", commit)  # what a name stands for may change
    try:
        listed = (_list_by_id if is_id else _list_commit)(root, commit)
    except git.GitError:
        return None
    rows = [row.split("\t", 1) for row in git.decode(listed).split("\0")[:-1]]
    keep = _filter([path for _, path in rows], None)
    manifest = {
        path: entry[:7] + entry.rpartition(" ")[2] for entry, path in rows if not keep or keep(path)
    }
    for path in [path for path, entry in manifest.items() if entry[:6].encode() == _SUBMODULE]:
        if os.path.exists(os.path.join(root, path, ".git")):
            inner = commit_manifest(os.path.join(root, path), manifest.pop(path)[7:]) or {}
            manifest |= {f"{path}/{name}": entry for name, entry in inner.items()}
    return manifest


def folder_manifest(
    root: str, rules: Sequence[str] | None = None, wanted: Wanted = None
) -> Manifest:
    """The same without git. A very large file is known by its size and time."""
    ignore = Globs(
        [*(folder_rules(root) if rules is None else rules), ".git", *globs.CACHE_PATTERNS]
    )
    manifest = {}
    for folder, subfolders, names in os.walk(root):
        prefix = os.path.join(folder, "")[len(root) :].replace(os.sep, "/").lstrip("/")
        links = [name for name in subfolders if os.path.islink(os.path.join(folder, name))]
        subfolders[:] = [name for name in subfolders if not ignore.covers(f"{prefix}{name}/")]
        for name in names + links:
            path = git.decode(os.fsencode(prefix + name))
            if not ignore.covers(path) and (not wanted or wanted(path)):
                with suppress(FileNotFoundError):
                    manifest[path] = _describe(os.path.join(folder, name))
    return manifest


def folder_rules(root: str) -> list[str]:
    return read_rules(read_text(os.path.join(root, ".waypost", "ignore")))


def _filter(paths: list[str], wanted: Wanted) -> Wanted:
    """Whatever git tracks is content, except for the workspace's own state."""
    if STATE not in "\0".join(paths):
        return wanted
    return lambda path: not _is_state(path) and (not wanted or wanted(path))


def _is_state(path: str) -> bool:
    return path.partition("/")[0] == STATE


def _inspect(
    root: str, paths: dict[bytes, bytes], keep: Wanted, rules: Sequence[str] | None
) -> Manifest:
    """Look at the files about which git's index, given here, cannot be believed."""
    manifest: Manifest = {}
    regular: dict[bytes, str] = {}
    algorithm = ""
    for raw, indexed in paths.items():
        path, full = git.decode(raw), os.path.join(root, os.fsdecode(raw))
        try:
            mode = os.lstat(full).st_mode
        except (FileNotFoundError, NotADirectoryError):
            continue
        if stat.S_ISDIR(mode):
            if os.path.exists(os.path.join(full, ".git")):
                manifest |= _of_nested(full, path, keep, rules)
            elif indexed.startswith(_SUBMODULE):
                manifest[path] = indexed.decode()
        elif keep and not keep(path):
            continue
        elif stat.S_ISREG(mode) and os.access(full, os.R_OK):
            regular[raw] = _mode(mode)
        else:
            algorithm = algorithm or git.ask(root, "rev-parse", "--show-object-format") or "sha1"
            manifest[path] = _describe(full, algorithm)
    as_indexed = {raw: paths[raw][:6].decode() or "100644" for raw in regular}
    if (
        regular != as_indexed
        and git.ask(root, "config", "--get", "--bool", "core.fileMode") == "false"
    ):
        regular = as_indexed
    verbatim = {raw: regular.pop(raw) for raw in _keeping_line_ends(root, regular, paths)}
    return manifest | _hash_with_git(root, regular) | _hash_with_git(root, verbatim, "--no-filters")


def _of_nested(folder: str, path: str, keep: Wanted, rules: Sequence[str] | None) -> Manifest:
    """A repository inside another. Given rules, its own hide nothing that those do not."""
    files = git_manifest(folder, wanted=lambda name: not keep or keep(f"{path}/{name}"))
    if rules is not None:
        ignore = Globs(rules)
        above = git.ask(os.path.dirname(folder), "rev-parse", "--show-prefix") or ""
        inner = above + os.path.basename(folder)  # the rules hold from the top of the repository

        def counts(name: str) -> bool:
            return not ignore.covers(f"{inner}/{name}") and (not keep or keep(f"{path}/{name}"))

        files |= git_manifest(folder, [], counts)
    return {f"{path}/{name}": entry for name, entry in files.items()}


def _keeping_line_ends(
    root: str, regular: Iterable[bytes], indexed: dict[bytes, bytes]
) -> list[bytes]:
    """Where git guesses at line ends, a commit leaves alone a file that already had CRLF."""
    names = [raw for raw in regular if indexed[raw] and _has_crlf(root, raw)]
    found = []
    for start in range(0, len(names), _NAMES_PER_CALL):
        some = map(os.fsdecode, names[start : start + _NAMES_PER_CALL])
        listed = git.run(root, "--literal-pathspecs", "ls-files", "-z", "--eol", "--", *some)
        for row in listed.split(b"\0")[:-1]:
            facts, raw = row.split(b"\t", 1)
            in_index, _, attribute = facts.split()[:3]
            if in_index in (b"i/crlf", b"i/mixed") and attribute in (b"attr/", b"attr/text=auto"):
                found.append(raw)
    return list(dict.fromkeys(found))


def _has_crlf(root: str, raw: bytes) -> bool:
    with suppress(OSError), open(os.path.join(os.fsencode(root), raw), "rb") as file:
        return b"\r\n" in file.read(8_000)
    return False


def _hash_with_git(root: str, modes: dict[bytes, str], *options: str) -> Manifest:
    """Git applies the same line-end and other filters here as it would in a commit."""
    while modes:
        full = (os.path.join(os.fsencode(root), raw) for raw in modes)
        names = b"".join(map(_quoted, full))
        try:
            ids = git.run(root, "hash-object", *options, "--stdin-paths", stdin=names)
        except git.GitError:
            left = [raw for raw in modes if os.path.isfile(os.path.join(root, os.fsdecode(raw)))]
            if len(left) == len(modes):
                raise
            modes = {raw: modes[raw] for raw in left}  # some vanished since they were listed
        else:
            pairs = zip(modes.items(), ids.decode().split(), strict=True)
            return {git.decode(raw): f"{mode} {object_id}" for (raw, mode), object_id in pairs}
    return {}


def _quoted(path: bytes) -> bytes:
    for char, escape in ((b"\\", b"\\\\"), (b'"', b'\\"'), (b"\n", b"\\n")):
        path = path.replace(char, escape)
    return b'"%s"\n' % path


def _mode(mode: int) -> str:
    return "120000" if stat.S_ISLNK(mode) else "100755" if mode & 0o100 else "100644"


def _describe(path: str, algorithm: str = "sha1") -> str:
    import hashlib

    info = os.lstat(path)
    if stat.S_ISLNK(info.st_mode):
        content = os.fsencode(os.readlink(path))
    elif not stat.S_ISREG(info.st_mode):
        return "special"
    elif info.st_size > _LARGE_FILE or not os.access(path, os.R_OK):
        return f"{_mode(info.st_mode)} {info.st_size}@{info.st_mtime_ns}"
    else:
        with open(path, "rb") as file:
            content = file.read()
    blob = hashlib.new(algorithm, b"blob %d\0%s" % (len(content), content), usedforsecurity=False)
    return f"{_mode(info.st_mode)} {blob.hexdigest()}"


def differences(old: Manifest, new: Manifest) -> list[str]:
    return sorted({path for path, _ in old.items() ^ new.items()})


class PastTree(msgspec.Struct):
    commit: str = ""
    uncommitted: Manifest = {}
    """A deleted file has an empty entry."""

    def files(self, ws: Workspace) -> Manifest:
        merged = {**committed_files(ws, self.commit), **self.uncommitted}
        return {path: entry for path, entry in merged.items() if entry}


def committed_files(ws: Workspace, commit: str) -> Manifest:
    return (commit_manifest(ws.root, commit) if commit else None) or {}


def remember_tree(ws: Workspace, name: str, tree: Tree) -> None:
    names = differences(committed_files(ws, tree.commit), tree.files)
    past = PastTree(tree.commit, {path: tree.files.get(path, "") for path in names})
    with suppress(OSError):
        ws.paths.folder("logs")
        with open(_past_file(ws, name), "wb") as file:
            file.write(msgspec.json.encode(past))


def recall_tree(ws: Workspace, name: str) -> PastTree | None:
    with suppress(msgspec.DecodeError, UnicodeError):
        return msgspec.json.decode(read_text(_past_file(ws, name)), type=PastTree)
    return None


def _past_file(ws: Workspace, name: str) -> str:
    return os.path.join(ws.paths.local, "logs", f"{os.path.basename(name)}.files")
