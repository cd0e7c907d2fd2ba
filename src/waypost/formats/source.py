"""A file or folder that readers look at. However many do, it is read and parsed once."""

import os
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import accumulate

from waypost.formats.doubts import Doubts
from waypost.formats.strict_json import parse_json
from waypost.util.errors import WaypostError
from waypost.util.files import names_in, read_user_text


class Source:
    def __init__(self, path: str) -> None:
        self.path = path
        self.name = os.path.basename(os.path.abspath(path))
        self.is_folder = os.path.isdir(path)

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
        """What this folder holds at a path like ``specs/*/tasks.md``, in any letter case."""
        paths = [self.path]
        for step in _fold(pattern).split("/"):
            paths = [
                os.path.normpath(os.path.join(folder, name))
                for folder in paths
                for name in names_in(folder)
                if fnmatchcase(_fold(name), step)
            ]
        return [Source(path) for path in paths]

    def find_unlinked(self, pattern: str, doubts: Doubts) -> list["Source"]:
        """Like ``find``. The folder may be a stranger's, whose link could name any private file."""
        named = ((os.path.relpath(one.path, self.path), one) for one in self.find(pattern))
        return [one for name, one in named if is_readable(self.path, name, doubts)]


def is_readable(folder: str, name: str, doubts: Doubts) -> bool:
    """Whether a path within a folder passes no link, and has a name that can be stored."""
    steps = name.replace(os.sep, "/").split("/")
    if name.encode(errors="replace").decode() != name:
        doubts.add("not read, as the name is not UTF-8", ascii(name))
    elif any(map(os.path.islink, list(accumulate(steps, os.path.join, initial=folder))[1:])):
        doubts.add("symbolic links are not followed", name)
    else:
        return True
    return False


def _fold(name: str) -> str:
    return name.lower().replace("-", "_")
