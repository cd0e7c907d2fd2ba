"""Keys and words that people spell freely."""

import re
import unicodedata
from functools import lru_cache

from waypost.util.errors import WaypostError
from waypost.util.text import line

_BOOLEANS = {
    **dict.fromkeys(("true", "t", "yes", "y", "on", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "off", "0"), False),
}


def as_bool(value: object) -> bool | None:
    """Yes or no, however it is spelled. None if it is neither."""
    if isinstance(value, str):
        return _BOOLEANS.get(fold_word(value))
    return bool(value) if value in (0, 1) else None


@lru_cache(maxsize=1024)
def fold_key(key: str) -> str:
    """``dependsOn``, ``Depends on`` and ``DEPENDS-ON`` are all ``depends_on``."""
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})|[-_]", " ", key)
    return "_".join(spaced.casefold().split())


@lru_cache(maxsize=1024)
def fold_word(word: str) -> str:
    """A value from a small vocabulary: like a key, but typed more freely (``Won't fix.``)."""
    plain = unicodedata.normalize("NFKC", word).strip().rstrip(".!")
    # "-1" must not become "1".
    return plain if plain[:1] == "-" else fold_key(re.sub("['\u2019]", "", plain))


def same_field(place: str, first: str, second: str) -> WaypostError:
    message = f"{place}: {line(first)!r} and {line(second)!r} are the same field."
    return WaypostError("duplicate_key", message, "Keep one of the two.")
