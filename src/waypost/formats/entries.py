"""One JSON object of another tool's state, read field by field."""

import json
from collections.abc import Iterator

from waypost.formats.json_limits import SURELY_FITS
from waypost.formats.spelling import as_bool, fold_key, fold_word, same_field
from waypost.util.errors import WaypostError, check_text
from waypost.util.text import iso, line

_KINDS = {dict: "an object", list: "a list", bool: "true or false", type(None): "null"}
_LAST_MILLISECOND = 253_402_300_799_000


def kind_of(value: object) -> str:
    return _KINDS.get(type(value)) or line(json.dumps(value, ensure_ascii=False), 40)


class Entry:
    """Keys may be spelled freely. A value of the wrong kind is refused, with its place."""

    def __init__(self, value: object, place: str) -> None:
        self.place = place
        if not isinstance(value, dict):
            raise self.fault(f"expected an object, found {kind_of(value)}")
        self.written: dict[str, object] = value
        self._names: dict[str, str] = {}
        for name in value:
            if (other := self._names.setdefault(fold_key(name), name)) != name:
                raise same_field(place, other, name)
        self._unread = dict(self._names)

    def fault(self, cause: str) -> WaypostError:
        return WaypostError("bad_entry", f"{self.place}: {cause}.", "Correct or remove it.")

    def peek(self, name: str) -> object:
        """A value that still counts as not understood."""
        return self.written[self._names[name]] if name in self._names else None

    def take(self, name: str) -> object:
        self._unread.pop(name, None)
        return self.peek(name)

    def put_back(self, *names: str) -> None:
        """These fields are to be kept as written, though they were read."""
        self._unread |= {name: self._names[name] for name in names if name in self._names}

    def rest(self) -> dict[str, object]:
        return {name: self.written[name] for name in self._unread.values()}

    def text(self, name: str) -> str:
        return self._as_text(name, self.take(name))

    def required(self, name: str) -> str:
        if not (text := self.text(name)):
            raise self.fault(f"it has no {name}")
        return text

    def texts(self, name: str) -> list[str]:
        value = self.take(name)
        values = value if isinstance(value, list) else [value]
        return [text for one in values if (text := self._as_text(name, one))]

    def word(self, name: str) -> str:
        return fold_word(self.text(name))

    def flag(self, name: str) -> bool:
        value = self.take(name)
        if (flag := False if value in (None, "") else as_bool(value)) is None:
            raise self._wrong(name, "true or false", value)
        return flag

    def number(self, name: str) -> float | None:
        if not (text := self.text(name)):
            return None
        try:
            if 0 <= float(text) <= _LAST_MILLISECOND:
                return float(text)
        except ValueError:
            pass
        raise self._wrong(name, "a number, not negative", self.peek(name))

    def instant(self, name: str) -> str:
        """Milliseconds since 1970 as ISO 8601. Anything else stays as it was written."""
        text = self.text(name)
        is_count = text.isascii() and text.isdigit() and len(text) < 15
        return iso(int(text) / 1000) if is_count else text

    def part(self, name: str) -> "Entry":
        value = self.take(name)
        return Entry({} if value is None else value, f"{self.place}, {name}")

    def parts(self, name: str) -> Iterator["Entry"]:
        value = self.take(name)
        if not isinstance(value, list | None):
            raise self._wrong(name, "a list", value)
        for number, one in enumerate(value or [], 1):
            yield Entry(one, f"{self.place}, entry {number} of {name}")

    def _as_text(self, name: str, value: object) -> str:
        if isinstance(value, dict | list | bool):
            raise self._wrong(name, "text", value)
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        text = "" if value is None else str(value).strip()
        if len(text) > SURELY_FITS:
            check_text(f"{self.place}, {name}", text)
        return text

    def _wrong(self, name: str, wanted: str, value: object) -> WaypostError:
        return self.fault(f"{self._names[name]} should be {wanted}, but is {kind_of(value)}")
