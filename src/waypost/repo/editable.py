"""Python's editable installs, which name one checkout by its absolute path.

Left alone, a check in another worktree would judge that checkout's code, and not its own.
They are found by reading files: starting the environment's Python would run the project's hooks.
"""

import ast
import glob
import os
import re
import shutil
import sys
from collections.abc import Iterator
from os.path import basename, dirname, join, realpath

from msgspec import Struct

from waypost.store.paths import WORKTREES, Paths
from waypost.util.files import names_in, read_text

SITES = ("lib/python*/site-packages", "lib/python*/dist-packages", "Lib/site-packages")
MOVES = "WAYPOST_PROBE_MOVES"
"""For the probe: lines in pairs, of a folder in another tree and the same folder in this one."""
_USER_SITES = ("~/.local", "~/Library/Python/*")


class Install(Struct, frozen=True):
    environment: str
    folder: str
    """What it makes importable, from the top of the repository."""
    top: str
    """Of the tree that it points into."""
    obstacle: str = ""
    """Why no PYTHONPATH can stand in for it."""

    def within(self, top: str) -> str:
        return os.path.normpath(join(top, self.folder))


def variables(paths: Paths, *commands: str) -> dict[str, str]:
    """What makes these commands import the code of the tree that they run in."""
    moved = _moved_variables(paths)
    found = [install for install in elsewhere(paths, *commands) if not install.obstacle]
    if not found or _keeps_to_its_own(paths, found, *commands):
        return moved
    folders = {install.within(install.top): install.within(paths.top) for install in found}
    inherited = filter(None, _variable(paths, "PYTHONPATH").split(os.pathsep))
    return moved | {
        "PYTHONPATH": os.pathsep.join(dict.fromkeys([*folders.values(), *inherited])),
        MOVES: "\n".join(folder for pair in folders.items() for folder in pair),
    }


def _moved_variables(paths: Paths) -> dict[str, str]:
    """An environment that was activated in the checkout is the copy of it in a worktree."""
    names = ("PATH", "VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "NODE_PATH")
    values = {name: _variable(paths, name) for name in names}
    return {name: value for name, value in values.items() if value != os.environ.get(name, "")}


def _variable(paths: Paths, name: str) -> str:
    origin, folders = paths.origin, os.environ.get(name, "").split(os.pathsep)
    for index, folder in enumerate(folders if origin else ()):
        if os.path.isabs(folder) and join(realpath(folder), "").startswith(join(origin, "")):
            copy = os.path.normpath(join(paths.top, os.path.relpath(realpath(folder), origin)))
            folders[index] = copy if os.path.isdir(copy) else folder
    return os.pathsep.join(folders)


def elsewhere(paths: Paths, *commands: str) -> list[Install]:
    """Those that would give the commands another tree's code."""
    return [
        install
        for install in _installs(paths, commands)
        if install.top != paths.top and (paths.origin or _workers_top(paths, install.top))
    ]


def of_repository(paths: Paths, *commands: str) -> list[Install]:
    return list(_installs(paths, commands))


def _keeps_to_its_own(paths: Paths, installs: list[Install], *commands: str) -> bool:
    """Whether the commands name an environment inside this tree, and none with these installs."""
    named = _named_environments(paths, commands)
    return bool(named & own_environments(paths)) and not leads_to(paths, installs, *commands)


def leads_to(paths: Paths, installs: list[Install], *commands: str) -> bool:
    named = _named_environments(paths, commands)
    return any(install.environment in named for install in installs)


def own_environments(paths: Paths) -> set[str]:
    return {path for path in _environments_in(paths) if path.startswith(paths.top + os.sep)}


def is_environment(path: str) -> bool:
    return any(os.path.exists(join(path, sign)) for sign in ("pyvenv.cfg", "conda-meta"))


def words_in(text: str) -> list[str]:
    """Whatever could be a program or a path, in a shell command or in its output."""
    quoted = [quoted or other for quoted, other in re.findall(r"'([^'\n]+)'|\"([^\"\n]+)\"", text)]
    bare = re.findall(r"[^\s'\"`;&|()<>=:]+", text)
    words = (word for word in dict.fromkeys([*bare, *quoted]) if "\0" not in word)
    return [os.path.expanduser(os.path.expandvars(word)) for word in words]


def _installs(paths: Paths, commands: tuple[str, ...]) -> Iterator[Install]:
    inherited = _variable(paths, "PYTHONPATH").split(os.pathsep)
    targets = [("PYTHONPATH", path, "") for path in inherited if os.path.isabs(path)]
    for environment in _environments(paths, commands):
        for pattern in SITES:
            for site in glob.glob(join(glob.escape(environment), pattern)):
                targets += [(environment, realpath(path), why) for path, why in _targets(site)]
    for environment, path, obstacle in dict.fromkeys(targets):
        if top := _top_around(paths, realpath(path), environment):
            folder = os.path.relpath(realpath(path), top)
            yield Install(environment, folder, top, obstacle or _obstacle(paths, path))


def _environments(paths: Paths, commands: tuple[str, ...]) -> list[str]:
    found = [_variable(paths, name) for name in ("VIRTUAL_ENV", "CONDA_PREFIX")]
    for folder in _variable(paths, "PATH").split(os.pathsep):
        found.append(prefix := dirname(realpath(join(paths.root, folder))))
        if basename(folder) == "shims":  # pyenv's, which lead to any of its versions
            found += glob.glob(join(glob.escape(prefix), "versions", "*"))
    found += [path for site in _USER_SITES for path in glob.glob(os.path.expanduser(site))]
    found += sorted(_environments_in(paths) | _named_environments(paths, commands))
    return list(dict.fromkeys(realpath(path) for path in found if path))


def _environments_in(paths: Paths) -> set[str]:
    found = (join(folder, name) for folder in {paths.root, paths.top} for name in names_in(folder))
    return {realpath(path) for path in found if is_environment(path)}


def _named_environments(paths: Paths, commands: tuple[str, ...]) -> set[str]:
    found, search = set(), _variable(paths, "PATH")
    for word in words_in("\n".join(commands)):
        program = join(paths.root, word) if dirname(word) else shutil.which(word, path=search)
        if program and os.path.exists(program):
            # A link may lead into an environment, as pipx's do, or out of one, as its python does.
            found |= {dirname(realpath(dirname(program))), dirname(dirname(realpath(program)))}
    return found


def _targets(site: str) -> Iterator[tuple[str, str]]:
    """The paths that a site-packages folder leads to, each with its obstacle, if it has one."""
    for name in sorted(names_in(site)):
        if name.endswith(".egg-link"):
            yield join(site, read_text(join(site, name)).partition("\n")[0].strip()), ""
        elif name.endswith(".pth"):
            for row in map(str.rstrip, read_text(join(site, name)).splitlines()):
                if row.startswith(("import ", "import\t")):
                    yield from _hooked(site, row)
                elif row and not row.startswith("#") and "\0" not in row:
                    yield join(site, row), ""


def _hooked(site: str, row: str) -> Iterator[tuple[str, str]]:
    """Only setuptools' hook is known to let PYTHONPATH go first."""
    module = re.split(r"[\s;,]+", row)[1]
    source = read_text(join(site, f"{module}.py")) if module.isidentifier() else ""
    if module.startswith("__editable__") and (mapping := _mapping(source)):
        for package, path in mapping.items():
            ending = os.sep + package.replace(".", os.sep)
            if path.endswith(ending):
                yield path.removesuffix(ending), ""
            else:
                yield path, f"its package {package} is in a folder of another name"
    else:
        for _, path in re.findall(r"(['\"])((?:/|[A-Za-z]:\\)[^'\"\n\0]+)\1", f"{row}\n{source}"):
            yield path, "it works through an import hook"


def _mapping(source: str) -> dict[str, str]:
    found = re.search(r"(?m)^MAPPING\b[^=\n]*= *(\{.*\})$", source)
    try:
        return {str(k): str(v) for k, v in ast.literal_eval(found[1] if found else "{}").items()}
    except (SyntaxError, ValueError, AttributeError):
        return {}


def _obstacle(paths: Paths, folder: str) -> str:
    if basename(folder).startswith("__editable__"):
        return "it is a strict one, made of links"
    if os.pathsep in paths.local:
        return f"the project's path has a {os.pathsep!r} in it"
    for name in sorted(names_in(folder)):
        is_module = name.endswith(".py") or os.path.exists(join(folder, name, "__init__.py"))
        if is_module and name.removesuffix(".py") in sys.stdlib_module_names:
            return f"its {name} would hide Python's own module"
    return ""


def _top_around(paths: Paths, path: str, environment: str) -> str:
    """The tree of this repository that has the path among its own files, if any."""
    top = _workers_top(paths, path)
    if not top and (other := Paths(path)).common == paths.common:
        top = other.top
    is_installed = environment.startswith(top + os.sep) and path.startswith(environment + os.sep)
    return "" if is_installed else top


def _workers_top(paths: Paths, path: str) -> str:
    """Told by its name, since it may have been removed."""
    pool = join(paths.local, WORKTREES, "")
    return pool + path.removeprefix(pool).split(os.sep)[0] if path.startswith(pool) else ""
