"""Grades that were already paid for. They are the user's, so no repository can plant one."""

import os
from contextlib import suppress
from typing import Annotated

import msgspec

from waypost.util import files
from waypost.util.text import digest_of

_Grades = list[Annotated[float, msgspec.Meta(ge=0, le=1)]]


class Cache:
    """It holds only numbers, each under a hash of the model, the whole prompt and the sample."""

    def __init__(self, identity: str, fresh: bool) -> None:
        home = os.environ.get("XDG_CACHE_HOME", "")
        home = home if os.path.isabs(home) else os.path.expanduser("~/.cache")
        self._folder = os.path.join(home, "waypost", "judge")
        self._identity = identity if os.path.isabs(home) else ""
        self._fresh = fresh

    def get(self, prompt: str, sample: int) -> list[float]:
        if self._identity and not self._fresh:
            with suppress(ValueError, msgspec.DecodeError):
                text = files.read_text(self._path(prompt, sample))
                return msgspec.json.decode(text, type=_Grades)
        return []

    def put(self, prompt: str, sample: int, grades: list[float]) -> None:
        if self._identity:
            with suppress(OSError):  # then it is only asked again
                os.makedirs(self._folder, exist_ok=True)
                files.replace(self._path(prompt, sample), [msgspec.json.encode(grades)])

    def _path(self, prompt: str, sample: int) -> str:
        return os.path.join(self._folder, digest_of(self._identity, str(sample), prompt))
