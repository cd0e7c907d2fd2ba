"""The files and folders that readers look at. They may be a stranger's, so no path leads out."""

import os
import re
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple

from waypost.importers.json_input import JsonObject, parse_json, refuse_conflict
from waypost.importers.model import Plan, Warnings
from waypost.util.errors import WaypostError
from waypost.util.files import names_in, read_user_text
from waypost.util.text import line

_DEEPEST = 3
_NOT_OWN = re.compile(
    r"(?i)\..*|node_modules|vendor|third.party|venv|target|build|dist|_?archived?|templates?"
    r"|examples?|fixtures|testdata"
)


class Source:
    def __init__(self, path: str) -> None:
        self.path = path
        self.name = os.path.basename(os.path.abspath(path))
        self.is_folder = os.path.isdir(path)

    @property
    def parent(self) -> "Source":
        return Source(os.path.normpath(os.path.join(self.path, os.pardir)))

    @property
    def is_markdown(self) -> bool:
        suffixes = (".md", ".markdown", ".mdx", ".mdown")
        return not self.is_folder and self.name.lower().endswith(suffixes)

    @cached_property
    def text(self) -> str:
        """Decoded, with plain newlines. A file that is empty, binary or too large is refused."""
        return read_user_text(self.path)

    @property
    def text_or_empty(self) -> str:
        """For a file that is one of several, and may have nothing to say."""
        try:
            return self.text
        except WaypostError as error:
            if error.code != "empty_file":
                raise
            return ""

    @cached_property
    def _parsed(self) -> object:
        try:
            return parse_json(self.text, self.path)
        except WaypostError as error:
            return error

    @property
    def json(self) -> object:
        """Its JSON value, or a refusal that names the place and the cause."""
        if isinstance(self._parsed, WaypostError):
            raise self._parsed
        return self._parsed

    @property
    def json_or_none(self) -> object:
        """For recognising: None for a folder, and for text that is not JSON."""
        return None if isinstance(self._parsed, WaypostError) else self._parsed

    def find(self, pattern: str) -> list["Source"]:
        """What this folder holds at a path like ``specs/*/tasks.md``, in any letter case.

        ``**`` stands for up to three folders of the project's own.
        """
        paths = [self.path]
        for step in _fold(pattern).split("/"):
            if step == "**":
                paths = [below for folder in paths for below in _own_folders(folder, _DEEPEST)]
                continue
            paths = [
                os.path.normpath(os.path.join(folder, name))
                for folder in paths
                for name in names_in(folder)
                if fnmatchcase(_fold(name), step)
            ]
        return [Source(path) for path in dict.fromkeys(paths)]

    def find_unlinked(self, pattern: str, warnings: Warnings) -> list["Source"]:
        """Like ``find``. The folder may be a stranger's, whose link could name any private file."""
        named = ((os.path.relpath(source.path, self.path), source) for source in self.find(pattern))
        return [source for name, source in named if is_readable(self.path, name, warnings)]


class Reader(NamedTuple):
    """One format. ``registry.READERS`` lists them all."""

    places: tuple[str, ...]
    """Where a project keeps such files or folders, as patterns for ``Source.find``."""
    recognises: Callable[[Source], bool]
    """Whether a file or folder is of this format, even if damaged. A project around it is not."""
    read: Callable[[Source], list[Plan]]
    """Raises ``WaypostError`` with the place and cause; code ``not_a_plan`` if unrelated."""


def is_readable(folder: str, name: str, warnings: Warnings) -> bool:
    """Whether a path within a folder passes no link, and has a name that can be stored."""
    steps = name.replace(os.sep, "/").split("/")
    if name.encode(errors="replace").decode() != name:
        warnings.add("not read, as the name is not UTF-8", ascii(name))
    elif any(map(os.path.islink, list(accumulate(steps, os.path.join, initial=folder))[1:])):
        warnings.add("symbolic links are not followed", name)
    else:
        return True
    return False


def _own_folders(folder: str, depth: int) -> Iterator[str]:
    try:
        with os.scandir(folder) as entries:
            names = sorted(entry.name for entry in entries if entry.is_dir(follow_symlinks=False))
    except OSError:
        return
    yield folder
    for name in names if depth else ():
        below = os.path.join(folder, name)
        # A folder with a .git of its own is a worktree or another project.
        if not _NOT_OWN.fullmatch(name) and not os.path.lexists(os.path.join(below, ".git")):
            yield from _own_folders(below, depth - 1)


def _fold(name: str) -> str:
    return name.lower().replace("-", "_")


class Folder:
    def __init__(self, path: str, warnings: Warnings, only: str = "") -> None:
        """With ``only``, every other file in the folder is out of sight."""
        self.path = path
        self.warnings = warnings
        self.kept: dict[str, str] = {}
        """What is kept as plain text, by title."""
        self._only = only

    def names(self, inside: str = "") -> list[str]:
        """Without links, and without the locks and drafts, whose names start with a dot."""
        if self._only:
            return [] if inside else [self._only]
        try:
            found = names_in(os.path.join(self.path, inside))
        except OSError as error:
            message = f"{os.path.join(self.path, inside)} cannot be read: {error.strerror}."
            raise WaypostError("unreadable", message, "Check its permissions.") from None
        names = (f"{inside}/{name}".lstrip("/") for name in found if name[0] != ".")
        return [name for name in names if is_readable(self.path, name, self.warnings)]

    def files(self, inside: str = "") -> list[str]:
        """Those at every depth."""
        names = self.names(inside)
        for name in names:
            if os.path.isdir(self.full(name)):
                names += self.names(name)
        return sorted(name for name in names if not os.path.isdir(self.full(name)))

    def find(self, wanted: str, inside: str = "") -> str:
        """A name as it is spelled on disk; nothing if there is none."""
        found = [name for name in self.names(inside) if name.rpartition("/")[2].lower() == wanted]
        if len(found) > 1:
            message = f"{self.path} holds both {found[0]} and {found[1]}."
            raise WaypostError("ambiguous", message, "Keep one of the two.")
        return found[0] if found else ""

    def full(self, name: str) -> str:
        return os.path.join(self.path, name)

    def text(self, name: str) -> str:
        return Source(self.full(name)).text_or_empty if name else ""

    def prose(self, name: str) -> str:
        """The text of a file that the rest can do without."""
        try:
            return self.text(name)
        except WaypostError as error:
            self.warnings.add("not read", error.message.removeprefix(self.full("")).rstrip("."))
            return ""

    def each_row(self, name: str, read: Callable[[JsonObject], object]) -> None:
        """Read a log with one JSON object a line. A line that will not do is kept as text."""
        text, unread, read_any = self.text(name), [], False
        faults: list[WaypostError] = []
        refuse_conflict(self.full(name), text)
        for number, row in enumerate(text.split("\n"), 1):
            if not row.strip():
                continue
            place = f"{name}, line {number}"
            try:
                read(JsonObject(parse_json(row.lstrip("\ufeff"), place), place))
                read_any = True
            except WaypostError as error:
                cause = error.message.replace(f"{place}, line 1,", f"{place},")
                self.warnings.add("kept as text, not read", cause.rstrip("."))
                faults = faults or [WaypostError(error.code, self.full(cause), error.hint)]
                unread.append(row)
        if faults and self._only and not read_any:
            raise faults[0]
        if unread:
            self.kept[f"Unread lines of {name.lower()}"] = "\n".join(unread)


def require_schema(entry: JsonObject, *known: str) -> None:
    if (found := entry.text("schema_version")).lower() not in known:
        has = f"its schema_version is {line(found, 60)!r}" if found else "it has no schema_version"
        message = f"{entry.place}: {has}, where {' or '.join(filter(None, known))} is expected."
        raise WaypostError("not_a_plan", message, "It seems to be another tool's file.")


class ProjectPaths:
    """Translates the paths of one project's state."""

    def __init__(self, project: str, root: str, warnings: Warnings) -> None:
        self._project = os.path.realpath(project)
        self._root = os.path.realpath(root)
        self._warnings = warnings

    def local(self, written: str, base: str = "") -> str:
        """From the workspace's root. Nothing if it leaves the project, or passes a link."""
        if not written or "://" in written:
            return ""
        path = written.replace("\\", "/")
        full = os.path.normpath(os.path.join(self._project, base, path))
        if is_inside(full, self._project) and not re.match(r"~|[A-Za-z]:/", path):
            # State that is imported from elsewhere speaks of this project's files.
            origin = self._root if is_inside(self._project, self._root) else self._project
            local = os.path.relpath(full, origin)
            if not any(map(os.path.islink, _steps(self._root, local))):
                return local.replace(os.sep, "/")
        self._warnings.add("outside the project or behind a link, so kept only as text", written)
        return ""


def is_inside(path: str, folder: str) -> bool:
    return os.path.join(path, "").startswith(os.path.join(folder, ""))


def _steps(root: str, path: str) -> Iterator[str]:
    for step in path.split(os.sep):
        root = os.path.join(root, step)
        yield root
        if not os.path.isdir(root):
            return
