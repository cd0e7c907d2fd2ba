"""The order of features: priorities on one scale, and dependencies as identities."""

import re
from collections.abc import Iterator
from functools import cached_property, lru_cache

from waypost.formats.doubts import Doubts
from waypost.formats.features.fields import NOTHING, Entry, prose, scalar
from waypost.formats.plan import Item
from waypost.formats.spelling import fold_word
from waypost.formats.vocabulary import PRIORITIES
from waypost.util.errors import WaypostError
from waypost.util.text import line

_NUMBER = re.compile(r"[+-]?\d{1,30}(?:\.\d+)?")
_LARGEST_RANK = 1_000_000


def set_priorities(
    items: list[Item], entries: list[Entry], doubts: Doubts, has_known_scale: bool = False
) -> None:
    """``has_known_scale``: the format defines its scale, so there is nothing to warn of."""
    numbered: list[tuple[Item, float]] = []
    for item, entry in zip(items, entries, strict=True):
        for key, value in entry.given("priority")[:1]:
            text = scalar(value)
            if _NUMBER.fullmatch(text):
                numbered.append((item, float(text)))
            elif (level := _level(text)) is not None:
                item.priority = level
            else:
                doubts.add("unknown priorities were ignored", f"{entry.place} ({prose(value)})")
                continue
            del entry.rest[key]
    ranks = _ranks(
        sorted({number for _, number in numbered}), Doubts("") if has_known_scale else doubts
    )
    for item, number in numbered:
        item.priority = ranks[number]
    if 0 < len(numbered) < len(items) and not has_known_scale:
        doubts.add("only some priorities are numbers; medium, or no priority, counts as 2")


@lru_cache(maxsize=256)
def _level(text: str) -> int | None:
    tier = re.match(r"(?:p|tier|priority)_?(\d{1,3})(?![\d.])", fold_word(text))
    return int(tier[1]) if tier else PRIORITIES.get(fold_word(text).removesuffix("_priority"))


def _ranks(numbers: list[float], doubts: Doubts) -> dict[float, int]:
    """Whole ranks stay as they are. Any others are renumbered in order."""
    whole = all(number.is_integer() and 0 <= number <= _LARGEST_RANK for number in numbers)
    weights = not whole and numbers[0] >= 0 and numbers[-1] <= 1
    if len(numbers) > 1:
        first = "highest" if weights else "lowest"
        doubts.add(f"the {first} priority number was assumed to be the most urgent")
    if whole:
        return {number: int(number) for number in numbers}
    return {number: rank for rank, number in enumerate(numbers[::-1] if weights else numbers, 1)}


def set_dependencies(
    items: list[Item], entries: list[Entry], ids: list[str], doubts: Doubts
) -> None:
    if not any("after" in entry.keys for entry in entries):
        return
    names = _Names(items, entries, ids)
    for item, entry in zip(items, entries, strict=True):
        found: list[str] = []
        for key in entry.keys.get("after", ()):
            unknown = False
            for reference in _references(entry.rest[key], names):
                matches = names.find(reference)
                if len(matches) > 1:
                    raise _ambiguous(f"{doubts.name}, {entry.place}", reference)
                if matches in ([], [item.identity]):
                    kind = "dependencies that name no other entry were left out"
                    doubts.add(kind, f"{entry.place} ({reference})")
                    unknown = True
                else:
                    found += matches
            if not unknown:
                del entry.rest[key]
        item.after = list(dict.fromkeys(found))


class _Names:
    """Identities by exact id, or failing that by anything else a writer might call an entry."""

    def __init__(self, items: list[Item], entries: list[Entry], ids: list[str]) -> None:
        self._rows = items, entries, ids
        self._exact: dict[str, list[str]] = {}
        for item, source in zip(items, ids, strict=True):
            self._exact.setdefault(source, []).append(item.identity)

    def find(self, reference: str) -> list[str]:
        return self._exact.get(reference) or self._loose.get(_loosely(reference), [])

    @cached_property
    def _loose(self) -> dict[str, list[str]]:
        loose: dict[str, list[str]] = {}
        for item, entry, source in zip(*self._rows, strict=True):
            names = [source, item.title, *(scalar(value) for _, value in entry.given("title"))]
            for name in set(map(_loosely, names)):
                loose.setdefault(name, []).append(item.identity)
        return loose


def _loosely(name: str) -> str:
    return " ".join(name.casefold().split()).lstrip("#0") or name


def _references(value: object, names: _Names) -> Iterator[str]:
    if isinstance(value, list):
        for child in value:
            yield from _references(child, names)
    elif isinstance(value, dict):
        if text := Entry(value, "").take_text("id") or prose(value):
            yield text
    elif text := prose(value):
        # A title may hold a comma, so the whole text is tried first.
        parts = [text] if names.find(text) else re.split("[,;]", text)
        for part in map(str.strip, parts):
            if part and (part.lower() not in NOTHING or names.find(part)):
                yield part


def _ambiguous(where: str, reference: str) -> WaypostError:
    message = f"{where} depends on {line(reference)!r}, which names more than one entry."
    return WaypostError("ambiguous_dependency", message, "Give each entry an id of its own.")
