"""One of a host's settings files, held in memory while it is edited."""

import codecs
import json
import os
from typing import Any

from waypost.installing import json_text, toml_text
from waypost.installing.json_text import Keys
from waypost.util.errors import WaypostError

# UTF-32 comes first: its little-endian mark starts with that of UTF-16.
_MARKS = {
    "utf-32-le": codecs.BOM_UTF32_LE,
    "utf-32-be": codecs.BOM_UTF32_BE,
    "utf-16-le": codecs.BOM_UTF16_LE,
    "utf-16-be": codecs.BOM_UTF16_BE,
    "utf-8": codecs.BOM_UTF8,
}


def read(path: str) -> bytes | None:
    """A file's bytes, or None if there is no such file."""
    if not os.path.exists(path):
        return None
    if not os.path.isfile(path):
        raise WaypostError("not_a_file", f"{path} is not a regular file.", "Move it away.")
    with open(path, "rb") as file:
        return file.read()


class Config:
    def __init__(self, path: str, data: bytes | None) -> None:
        self.path = path
        self._syntax = toml_text if path.endswith(".toml") else json_text
        data = data or b""
        marked = (pair for pair in _MARKS.items() if data.startswith(pair[1]))
        self._encoding, self._mark = next(marked, ("utf-8", b""))
        self.text = self._decode(data[len(self._mark) :])
        self.value = self._load()

    def encoded(self) -> bytes:
        return self._mark + self.text.encode(self._encoding)

    def get(self, keys: Keys, kind: type[Any] = object) -> Any:
        """The value there, or None. A shape that the host would not accept either is refused."""
        value = self.value
        for depth, key in enumerate(keys):
            self._expect(value, dict, keys[:depth])
            if key not in value:
                return None
            value = value[key]
        self._expect(value, kind, keys)
        return value

    def put(self, keys: Keys, value: object) -> None:
        try:
            self.text = self._syntax.put(self.text, keys, value)
        except ValueError as error:
            raise self._refusal(f": {error}") from None
        self.value = self._load()

    def remove(self, keys: Keys) -> None:
        try:
            self.text = self._syntax.remove(self.text, keys)
        except ValueError as error:
            raise self._refusal(f": {error}") from None
        self.value = self._load()

    def _expect(self, value: object, kind: type[Any], keys: Keys) -> None:
        if not isinstance(value, kind):
            name = ".".join(map(str, keys)) or "the top level"
            raise self._refusal(f": {name} must be {'a list' if kind is list else 'an object'}")

    def _decode(self, data: bytes) -> str:
        try:
            return data.decode(self._encoding)
        except UnicodeDecodeError as error:
            row = data.count(b"\n", 0, error.start) + 1
            cause = f"byte 0x{data[error.start]:02X} is not valid {self._encoding.upper()}"
            raise self._refusal(f", line {row}: {cause}", "Save it as UTF-8") from None

    def _load(self) -> Any:
        if "\0" in self.text:
            raise self._refusal(": it holds NUL characters", "Save it as UTF-8")
        try:
            return self._syntax.load(self.text)
        except json.JSONDecodeError as error:
            place = f", line {error.lineno}, column {error.colno}"
            raise self._refusal(f"{place}: not valid JSON ({error.msg})") from None
        except (ValueError, RecursionError) as error:
            raise self._refusal(f": it cannot be parsed: {error}") from None

    def _refusal(self, cause: str, fix: str = "Correct it") -> WaypostError:
        hint = f"{fix}, then run the command again. Nothing was changed."
        return WaypostError("bad_config", f"{self.path}{cause}.", hint)
