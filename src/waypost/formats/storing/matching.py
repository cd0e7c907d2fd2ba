"""Which task each item became, although entries get renumbered and reworded, and ids reused."""

import re
from collections.abc import Callable, Hashable, Mapping

from waypost.formats.doubts import Doubts
from waypost.formats.plan import Item, Plan
from waypost.formats.storing import rewording
from waypost.formats.storing.merging import as_imported
from waypost.records.memory import Origin
from waypost.records.plan import Task
from waypost.store.interface import Store
from waypost.util.masking import mask
from waypost.util.text import digest_of, random_hex

Keys = dict[str, str]
"""The key for each identity of a plan. The empty identity is its mission."""


def usual_key(origin: Origin, identity: str) -> str:
    return digest_of(origin.key, identity)


def keys_of(store: Store, plan: Plan, origin: Origin, known: dict[str, Task]) -> Keys:
    keys = {identity: usual_key(origin, identity) for identity in plan.records}
    if known:
        keys |= {item.identity: usual_key(origin, item.identity) for item in plan.items}
        matches = _Matcher(store, plan, keys, known).match()
        for item in plan.items:
            if item.identity in matches:
                keys[item.identity] = matches[item.identity]
            elif keys[item.identity] in known:
                keys[item.identity] = random_hex()
    else:
        # Neighbouring keys are stored side by side, which speeds up a large first import.
        stem = random_hex(12)
        keys |= {item.identity: f"{stem}{n:08x}" for n, item in enumerate(plan.items)}
    return keys | {"": origin.mission}


class _Matcher:
    def __init__(self, store: Store, plan: Plan, usual: Keys, known: dict[str, Task]) -> None:
        self._store, self._plan, self._usual = store, plan, usual
        self._items = {item.identity: item for item in plan.items}
        self._known, self._tasks = known, dict(known)
        self._matches: Keys = {}

    def match(self) -> Keys:
        """The surest rule first. Each sees only what those before it left."""
        self._by_identity(lambda item, task: item.title == task.title)
        if self._items:
            self._tasks = {key: as_imported(self._store, one) for key, one in self._tasks.items()}
            if not self._plan.partial:
                self._by_text(lambda one: (mask(one.title), _body(one)))
            self._by_identity(lambda item, task: not self._plan.replaceable or _alike(item, task))
            if not self._plan.partial:
                self._by_text(lambda one: "" if isinstance(one, Item) and one.id else _body(one))
            if self._plan.by_title:
                self._by_text(lambda one: (mask(one.title), one.extra.get("section")))
                self._by_wording()
        return self._matches

    def _by_wording(self) -> None:
        tasks = [self._known[key] for key, one in self._tasks.items() if one.status != "dropped"]
        doubts = Doubts(self._plan.source)
        for item, task in list(rewording.pairs(list(self._items.values()), tasks)):
            doubts.add("taken as the same tasks, reworded", f"{task.id} (was: {task.title})")
            self._pair(item.identity, task.key)
        self._plan.warnings += doubts.warnings()

    def _by_identity(self, fits: Callable[[Item, Task], bool]) -> None:
        newest_first: dict[str, list[Task]] = {}
        for task in reversed(self._tasks.values()):
            newest_first.setdefault(task.entry or task.key, []).append(task)
        for item in list(self._items.values()):
            for task in newest_first.get(self._usual[item.identity], ()):
                if fits(item, task):
                    self._pair(item.identity, task.key)
                    break

    def _by_text(self, text_of: Callable[[Item | Task], Hashable]) -> None:
        """Only where one item and one task have that text."""
        sides: dict[Hashable, tuple[list[str], list[str]]] = {}
        both: list[Mapping[str, Item | Task]] = [self._items, self._tasks]
        for side, entries in enumerate(both):
            for name, one in entries.items():
                sides.setdefault(text_of(one), ([], []))[side].append(name)
        for text, (identities, keys) in sides.items():
            if text and len(identities) == len(keys) == 1:
                self._pair(identities[0], keys[0])

    def _pair(self, identity: str, key: str) -> None:
        self._matches[identity] = key
        del self._items[identity], self._tasks[key]


def _body(one: Item | Task) -> str:
    return mask("\n".join([one.details, *one.accept])).strip()


def _alike(item: Item, task: Task) -> bool:
    """Whether an entry was reworded, or its id given to other work."""
    if item.details and mask(item.details) == task.details:
        return True
    new, old = (set(re.findall(r"\w+", mask(one.title).casefold())) for one in (item, task))
    return new <= old or old <= new or len(new & old) * 3 >= len(new | old) * 2
