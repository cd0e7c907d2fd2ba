"""Telling a title that was touched up from the title of other work."""

import re
from collections import Counter
from collections.abc import Iterator
from difflib import SequenceMatcher

from waypost.formats.plan import Item
from waypost.records.plan import Task

_MOST_COMPARISONS = 100_000
_FILLERS = frozenset({"a", "an", "the"})
_REVERSALS = frozenset({"not", "no", "never", "don", "without", "remove", "revert", "undo"})


def pairs(items: list[Item], tasks: list[Task]) -> Iterator[tuple[Item, Task]]:
    """Each item that is like one task alone, which is like no other item."""
    if len(items) * len(tasks) > _MOST_COMPARISONS:
        return
    old = [(task, _words(task.title)) for task in tasks]
    found = []
    for item in items:
        new = _words(item.title)
        for task, words in old:
            # Words added to a finished task may well be new work, which must not be born done.
            may_grow = not task.settled or item.state == "done"
            if _is_respelled(new, words) or (may_grow and _is_extended(new, words)):
                found.append((item, task))
    uses = Counter(name for item, task in found for name in (item.identity, task.key))
    yield from ((item, task) for item, task in found if uses[item.identity] == uses[task.key] == 1)


def _words(title: str) -> list[str]:
    return [word for word in re.findall(r"\w+", title.casefold()) if word not in _FILLERS]


def _is_respelled(new: list[str], old: list[str]) -> bool:
    if len(new) != len(old) or not new:
        return False
    changed = [pair for pair in zip(new, old, strict=True) if pair[0] != pair[1]]
    return len(changed) <= 1 and all(_is_typo(*pair) for pair in changed)


def _is_typo(new: str, old: str) -> bool:
    """``recieve`` and ``receive``, but not ``encode`` and ``decode``, nor ``v1`` and ``v2``."""
    if not (new + old).isalpha() or new[0] != old[0] or len(new + old) > 60:
        return False
    return sorted(new) == sorted(old) or SequenceMatcher(None, new, old).ratio() >= 0.85


def _is_extended(new: list[str], old: list[str]) -> bool:
    short, long = sorted((new, old), key=len)
    rest = iter(long)
    is_inside = len(short) >= 2 and short[0] == long[0] and all(word in rest for word in short)
    return is_inside and _REVERSALS.isdisjoint(set(long) - set(short))
