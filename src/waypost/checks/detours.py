"""The ways by which a check in a clean checkout may still reach the person's own code."""

import os
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from os.path import join

from waypost.checks.probe import scripts_of
from waypost.repo import editable
from waypost.repo.repository import Repository, resolve, split
from waypost.store.paths import Paths
from waypost.util import files
from waypost.util.git import GitError

_PROSE = (".md", ".mdx", ".rst", ".adoc", ".log")
_LARGEST_COPY = 1_000_000
_LINK = b"120000"
_HOME = ("~", "$HOME", "${HOME}", "$(HOME)", '"$HOME"')
_OWN_PYTHON_PATH = re.compile(r"PYTHONPATH *:?=(?!\S*PYTHONPATH)|\bpython[\d.]* +-[A-Za-z]*[IE]")
_LISTENING = "0A"


def files_naming(top: str, texts: Collection[str], copied: Iterable[str]) -> list[str]:
    """Among the tracked files that are not prose, and the copies of ignored ones."""
    patterns, found = [word for text in texts for word in ("-e", text)], []
    with suppress(GitError):  # it exits with 1 if none does
        listed = Repository(top).read("grep", "-lIFz", "--no-color", *patterns, "--")
        found = [os.fsdecode(path) for path in split(listed)]
    for name in copied:
        if _is_own_file(top, name) and os.path.getsize(path := join(top, name)) < _LARGEST_COPY:
            content = files.read_path(path)
            found += [name] if any(text in content for text in texts) else []
    return [name for name in found if not name.lower().endswith(_PROSE)]


def _is_own_file(top: str, name: str) -> bool:
    """And so not the original, to which a link may lead."""
    path = join(top, name)
    return os.path.realpath(path) == path and os.path.isfile(path)


def redirect(paths: Paths, base: str, copied: Iterable[str]) -> list[str]:
    """Make each path to the checkout lead into this disposable tree. Gives the files changed.

    After a merge, that is the code which they lead to.
    """
    origin, top, spellings = paths.origin, paths.top, _spellings(paths.origin)
    pattern = re.compile(rf"(?<![\w.@])(?:{'|'.join(map(re.escape, spellings))})(?![\w-]|\.\w)")

    def moved(found: re.Match[str]) -> str:
        rest = re.split(r"[^\w./-]", found.string[found.end() : found.end() + 500])[0]
        if os.path.exists(top + rest) or resolve(top, f"{base}:.{rest}"):  # or the job deleted it
            return top
        # Data that git does not track is not the job's code, and "/app/login" may be a URL.
        return found[0] if os.path.exists(origin + rest) or origin.count("/") == 1 else top

    changed = []
    for name in files_naming(top, spellings, copied):
        text = files.read_path(path := join(top, name))
        if _is_own_file(top, name) and (new := pattern.sub(moved, text)) != text:
            files.replace(path, [os.fsencode(new)], os.stat(path).st_mode)
            changed.append(name)
    links = (path for path, entry in Repository(top).staged().items() if entry.startswith(_LINK))
    for name in map(os.fsdecode, links):
        target = os.readlink(path) if os.path.islink(path := join(top, name)) else ""
        if (new := pattern.sub(moved, target)) != target:
            os.unlink(path)
            os.symlink(new, path)
            changed.append(name)
    return changed


def _spellings(folder: str) -> list[str]:
    found, typed = [folder], os.environ.get("PWD", "")
    if os.path.isabs(typed) and os.path.realpath(typed) == folder:
        found.append(typed)
    home = os.path.realpath(os.path.expanduser("~"))
    if folder.startswith(join(home, "")):
        found += [name + folder.removeprefix(home) for name in (*_HOME, os.path.expanduser("~"))]
    return list(dict.fromkeys([*found, *(path.replace(" ", "\\ ") for path in found)]))


def may_ignore_pythonpath(paths: Paths, command: str) -> bool:
    """Where only that variable keeps Python from an editable install of the checkout."""
    is_set = any(map(_OWN_PYTHON_PATH.search, scripts_of(paths.root, command)))
    return is_set and editable.MOVES in editable.variables(paths, command)


def connections(checkout: str) -> set[tuple[int, int]]:
    """Each recent one to a server that was started in the checkout, as the ports at its ends.

    Only Linux tells. It lists a connection until a minute after its end.
    """
    if not checkout:
        return set()
    tables = (files.read_text(f"/proc/net/{name}").splitlines()[1:] for name in ("tcp", "tcp6"))
    rows = [row.split() for table in tables for row in table]
    ends = [(_port(row[1]), _port(row[2])) for row in rows if row[3] != _LISTENING]
    listening = {f"socket:[{row[9]}]": _port(row[1]) for row in rows if row[3] == _LISTENING}
    ports = {listening[name] for name in _open_in(checkout) if name in listening}
    pairs = [*ends, *(pair[::-1] for pair in ends)]
    return {(server, client) for server, client in pairs if server in ports}


def _port(address: str) -> int:
    return int(address.rpartition(":")[2], 16)


def _open_in(checkout: str) -> set[str]:
    """All that is held open by the processes that work among the checkout's files."""
    found = set()
    for process in filter(str.isdecimal, files.names_in("/proc")):
        with suppress(OSError):
            if files.is_within(checkout, os.readlink(f"/proc/{process}/cwd")):
                for number in files.names_in(folder := f"/proc/{process}/fd"):
                    with suppress(OSError):
                        found.add(os.readlink(join(folder, number)))
    return found
