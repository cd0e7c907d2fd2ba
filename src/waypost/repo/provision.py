"""Giving a worktree what a checkout has besides commits: dependencies, settings, submodules.

They are copies, so nothing that happens in the worktree reaches the originals. Build output is left
behind, since it would be the checkout's code and not the worktree's.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from waypost.repo import editable, nested
from waypost.repo.repository import Repository, joined, resolve, split
from waypost.store.paths import ORIGIN, STATE, Paths
from waypost.util import files, git
from waypost.util.errors import WaypostError
from waypost.util.git import GitError, Guard
from waypost.util.text import digest_of, line

INCLUDE = ".worktreeinclude"

_DEPENDENCIES = re.compile(r"node_modules|vendor|\.bundle|\.yarn|\.pnp\..+|.+\.egg-info")
_SETTINGS = re.compile(r"\.env|\.env\..+|\.envrc|\.npmrc|\.python-version|\.tool-versions")
# What a person has forbidden their agent in this project holds in its worktrees too.
_HOST_SETTINGS = (".claude/settings.local.json", "CLAUDE.local.md")
_BUILT_MODULES = (".py", ".so", ".pyd")
# The files in which installers write a project's absolute path.
_PYTHON_RECORDS = ("*.pth", "*.egg-link", "*editable*.py", "*.dist-info/direct_url.json")
_NODE_RECORDS = (".bin/*", ".modules.yaml", ".pnpm-workspace-state*.json")
_NODE_LINKS = ("*", "@*/*", ".bin/*")
_LARGEST_RECORD = 1_000_000
_LONGEST_SHEBANG = 127
_NAME_LENGTH = 40


def add_worktree(repository: str, top: str, *start: str) -> None:
    """An empty one, so that no file is written before git is known to mean this folder."""
    main = Guard(repository)
    main.run("worktree", "add", "--quiet", "--no-checkout", top, *start)
    if git.ask(repository, "config", "--get", "--bool", "extensions.worktreeConfig") == "true":
        # The shared core.worktree, as a submodule has, would then hold here too. Git, whether
        # we or an agent ran it, would take the repository's own folder for the files.
        settings = ("config", "--file", os.path.join(Paths(top).git_dir, "config.worktree"))
        main.run(*settings, "core.worktree", top)
        main.run(*settings, "core.bare", "false")


def remove_worktree(repository: str, top: str) -> None:
    shutil.rmtree(top, ignore_errors=True)
    with suppress(GitError):
        Guard(repository).run("worktree", "remove", "--force", "--force", top)


def folder_of_jobs(paths: Paths) -> str:
    """Outside the checkout, or tools would find its files by looking upwards."""
    data = os.environ.get("XDG_DATA_HOME", "")
    data = data if os.path.isabs(data) else os.path.expanduser(os.path.join("~", ".local", "share"))
    project = (
        f"{plain_name(os.path.basename(paths.origin or paths.top))}-{digest_of(paths.common)[:6]}"
    )
    return os.path.realpath(os.path.join(data, "waypost", "jobs", project.lstrip("-")))


def plain_name(text: str) -> str:
    """For a branch or a folder."""
    plain = unicodedata.normalize("NFKD", text[:200]).encode("ascii", "ignore").decode().lower()
    name = "-".join(re.findall(r"[a-z0-9]+", plain))
    return name if len(name) <= _NAME_LENGTH else name[:_NAME_LENGTH].rpartition("-")[0]


def provision(source: Paths, top: str, only_installed: bool = False) -> list[str]:
    """Copy in what the worktree lacks, and return the names. It is safe to repeat."""
    copied = _provision(Repository(source.top), Repository(top), only_installed)
    note_origin(source, top)
    return copied


def lend(source: str, target: str, names: Iterable[str]) -> list[str]:
    """Give a short-lived worktree these files. A folder may be vast, so it gets a link to that."""
    lent = []
    for name in names:
        original = os.path.join(source, name)
        if os.path.exists(original) and _is_free(target, name):
            os.makedirs(os.path.dirname(os.path.join(target, name)), exist_ok=True)
            if os.path.isdir(original):
                os.symlink(original, os.path.join(target, name))
            else:
                _copy(source, target, name)
            lent.append(name)
    return lent


def note_origin(source: Paths, top: str) -> None:
    origin = os.fsencode(source.origin or source.top)
    files.replace(os.path.join(Paths(top).git_dir, ORIGIN), [origin])


def _provision(source: Repository, tree: Repository, only_installed: bool = False) -> list[str]:
    names = [name for name in _needed(source, tree, only_installed) if _is_free(tree.top, name)]
    for name in names:
        _copy(source.top, tree.top, name)
    for path in nested.submodules(source):
        name, inner = os.fsdecode(path), source.inside(path)
        there, commit = os.path.join(tree.top, name), resolve(tree.top, f"HEAD:{name}")
        is_known = os.path.isdir(_git_folder(tree.git_directory, name)) or resolve(
            inner.top, f"{commit}^{{commit}}"
        )
        if commit and is_known and not files.names_in(there):
            _add_submodule(inner, tree, name, commit)
            names += [name, *(f"{name}/{more}" for more in _provision(inner, Repository(there)))]
    return names


def _add_submodule(original: Repository, tree: Repository, name: str, commit: str) -> None:
    """A clone of the checkout's own, which needs no network.

    Not a worktree of it: `git submodule update` in there would point the original at these files.
    """
    own, there = _git_folder(tree.git_directory, name), os.path.join(tree.top, name)
    if not os.path.isdir(own):
        _remove(draft := f"{own}.waypost-copy")
        tree.guard.run("clone", "--quiet", "--mirror", "--", original.top, draft)
        settings = ("config", "--file", os.path.join(draft, "config"))
        tree.guard.run(*settings, "--remove-section", "remote.origin")
        tree.guard.run(*settings, "core.bare", "false")
        remotes = git.ask(original.top, "config", "--get-regexp", r"^remote\.") or ""
        for key, _, value in (row.partition(" ") for row in remotes.splitlines()):
            tree.guard.run(*settings, "--add", key, value)
        os.rename(draft, own)
    os.makedirs(there, exist_ok=True)
    files.replace(os.path.join(there, ".git"), [b"gitdir: %s\n" % os.fsencode(own)])
    Guard(there).run("checkout", "--quiet", "--force", "--detach", commit)


def _git_folder(outer: str, name: str) -> str:
    """Not among the worktree's files, so that its commits outlast those."""
    return os.path.join(outer, "modules", name)


def keep_submodule_commits(source: Repository, git_folder: str, ref: str) -> None:
    """Fetch what was committed in a worktree's submodules into the checkout's."""
    for path in nested.submodules(source):
        inner, own = source.inside(path), _git_folder(git_folder, os.fsdecode(path))
        if os.path.isdir(own):
            head = git.ask(source.top, f"--git-dir={own}", "rev-parse", "HEAD") or ""
            if not resolve(inner.top, f"{head}^{{commit}}"):
                inner.guard.run("fetch", "--quiet", "--no-tags", "--", own, f"+HEAD:{ref}")
            keep_submodule_commits(inner, own, ref)


def _needed(source: Repository, tree: Repository, only_installed: bool) -> list[str]:
    installed = []
    local = [name for name in _HOST_SETTINGS if os.path.isfile(os.path.join(source.top, name))]
    for name in _untracked(source):
        folder, base = os.path.split(name)
        if _DEPENDENCIES.fullmatch(base) or _is_venv(source, name):
            installed.append(name)
        elif _SETTINGS.fullmatch(base) or (
            base.endswith(_BUILT_MODULES) and _is_importable(source, folder)
        ):
            local.append(name)
    if os.path.isfile(os.path.join(source.top, INCLUDE)):
        local += _untracked(source, "--ignored", f"--exclude-from={INCLUDE}")
    local = [] if only_installed else local
    caches = [name for name in installed if name.endswith("node_modules") or _is_venv(source, name)]
    # Any other file that git would see is the person's uncommitted work.
    ignored = _ignored_in(tree, source, [name for name in installed + local if name not in caches])
    chosen = sorted({*caches, *ignored})
    return [name for name in chosen if not any(name.startswith(f"{outer}/") for outer in chosen)]


def _is_importable(source: Repository, folder: str) -> bool:
    if os.path.exists(os.path.join(source.top, folder, "__init__.py")):
        return True
    return (folder or ".") in {install.folder for install in editable.of_repository(source.paths)}


def _is_venv(source: Repository, name: str) -> bool:
    return editable.is_environment(os.path.join(source.top, name))


def _untracked(repo: Repository, *options: str) -> list[str]:
    """A folder that holds no tracked file is one name, and is not looked into."""
    listed = split(repo.read("ls-files", "--others", "--directory", "-z", *options))
    names = (os.fsdecode(path).rstrip("/") for path in listed)
    return [name for name in names if STATE not in name.split("/")]


def _ignored_in(tree: Repository, source: Repository, names: list[str]) -> list[str]:
    asked = [
        os.fsencode(f"./{name}/" if os.path.isdir(os.path.join(source.top, name)) else f"./{name}")
        for name in names
        if _is_free(tree.top, name)
    ]
    with suppress(GitError):  # it exits with 1 if none is
        found = tree.read("check-ignore", "-z", "--stdin", stdin=joined(asked)) if asked else b""
        return [os.fsdecode(path).removeprefix("./").rstrip("/") for path in split(found)]
    return []


def _is_free(top: str, name: str) -> bool:
    return not os.path.lexists(os.path.join(top, name)) and files.is_within(top, name)


def _copy(source_top: str, top: str, name: str) -> None:
    """Under another name until it is whole. A link is followed, or it would lead to an original."""
    original, target = os.path.realpath(os.path.join(source_top, name)), os.path.join(top, name)
    if not os.path.isfile(original) and not os.path.isdir(original):
        return
    draft = f"{target}.waypost-copy"
    try:
        os.makedirs(os.path.dirname(target), exist_ok=True)
        _remove(draft)
        _copy_on_write(original, draft)
        if os.path.isdir(draft):
            _relocate(Path(draft), original, {original: target, source_top: top})
        os.rename(draft, target)
    except OSError as error:
        _remove(draft)
        raise WaypostError(
            "copy_failed",
            f"{line(name)} could not be copied to {top}: {line(str(error), 400)}",
            "See that the disk has room and that it can be read. Or work in place, with --here.",
        ) from None


def _copy_on_write(source: str, target: str) -> None:
    options = {"linux": "--reflink=auto", "darwin": "-c"}.get(sys.platform)
    if options and (program := shutil.which("cp", path=os.defpath)):
        done = subprocess.run([program, "-a", options, source, target], capture_output=True)
        if done.returncode:
            raise OSError(os.fsdecode(done.stderr).strip())
    elif os.path.isdir(source):
        shutil.copytree(source, target, symlinks=True)
    else:
        shutil.copy2(source, target)


def _remove(path: str) -> None:
    if os.path.isdir(path):
        shutil.rmtree(path)
    else:
        files.remove(path)


def _relocate(copy: Path, original: str, moves: dict[str, str]) -> None:
    """Make a copied environment lead to the worktree's code, as it led to the checkout's."""
    if editable.is_environment(str(copy)):
        sites = [site for pattern in editable.SITES for site in copy.glob(pattern)]
        records = [path for site in sites for path in _matching(site, _PYTHON_RECORDS)]
        records += _matching(copy, ("bin/*",))
    else:
        records = list(_matching(copy, _NODE_RECORDS))
        for link in filter(Path.is_symlink, list(_matching(copy, _NODE_LINKS))):
            _relink(link, os.path.join(original, link.relative_to(copy)), moves)
    for path in records:
        if path.is_file() and not path.is_symlink() and path.stat().st_size < _LARGEST_RECORD:
            _rewrite(path, moves)


def _matching(folder: Path, patterns: tuple[str, ...]) -> Iterator[Path]:
    """Nothing beyond a link, which may lead to an original."""
    inside = os.path.join(folder.resolve(), "")
    found = (path for pattern in patterns for path in folder.glob(pattern))
    return (path for path in found if os.path.join(path.parent.resolve(), "").startswith(inside))


def _relink(link: Path, original: str, moves: dict[str, str]) -> None:
    """A package that is linked by an absolute path, or from outside the repository."""
    written = os.readlink(link)
    meant = os.path.normpath(os.path.join(os.path.dirname(original), written))
    moved = _moved(meant, moves)
    if os.path.isabs(written) or moved == meant:
        link.unlink()
        link.symlink_to(moved)


def _rewrite(path: Path, moves: dict[str, str]) -> None:
    text = os.fsdecode(path.read_bytes())
    # A strict editable install leads to links in the build folder, which the preflight reports.
    if "\0" in text or "/build/__editable__." in text or (moved := _moved(text, moves)) == text:
        return
    first, _, rest = moved.partition("\n")
    is_new_shebang = first.startswith("#!") and not text.startswith(first)
    if is_new_shebang and (" " in first or len(first) > _LONGEST_SHEBANG):
        moved = f"#!/bin/sh\n'''exec' {shlex.quote(first[2:])} \"$0\" \"$@\"\n' '''\n{rest}"
    files.replace(str(path), [os.fsencode(moved)], path.stat().st_mode)


def _moved(text: str, moves: dict[str, str]) -> str:
    folders = "|".join(map(re.escape, moves))
    return re.sub(rf"(?:{folders})(?![\w.-])", lambda found: moves[found[0]], text)
