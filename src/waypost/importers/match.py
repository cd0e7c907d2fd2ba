"""Importing again: which plan and which task is which, and whose value of each field counts.

Files get edited and moved, entries renumbered and reworded, and ids reused.
"""

import filecmp
import heapq
import os
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping
from difflib import SequenceMatcher
from typing import TypeVar

import msgspec

from waypost.importers.model import Item, Plan, Warnings
from waypost.importers.source import is_inside
from waypost.records.base import DERIVED, Record
from waypost.records.memory import Origin
from waypost.records.plan import Task
from waypost.store import events
from waypost.store.events import Patch
from waypost.store.interface import Store
from waypost.store.workspace import Workspace
from waypost.util.errors import Json
from waypost.util.masking import mask, secrets_in
from waypost.util.text import digest_of, random_hex

_SAMPLE = 64

Keys = dict[str, str]
"""The key for each identity of a plan. The empty identity is its mission."""

_MOST_COMPARISONS = 100_000
_FILLERS = frozenset({"a", "an", "the"})
_REVERSALS = frozenset({"not", "no", "never", "don", "without", "remove", "revert", "undo"})

R = TypeVar("R", bound=Record)

ACTION = "imported"
"""Every write of an import has this action, by which its commands are known to need trust."""

_PLACE = DERIVED | {"id", "mission", "selected", "by_person"}
# Progress is one fact in several fields: if Waypost changed any, the source changes none.
_PROGRESS = frozenset(
    {"status", "acceptance", "submission", "lease", "blocked", "pinned", "void", "waiting"}
)
_WITH_PROGRESS = _PROGRESS | {"because", "next_step", "check", "paths", "scrutiny", "completed_at"}


def identify(ws: Workspace, plan: Plan, known: list[Origin]) -> Origin:
    """The plan's origin among those known, brought up to date; or a new one, which has no key."""
    path, part, marks = path_of(ws, plan), digest_of(plan.identity), _marks(plan)
    sample = heapq.nsmallest(_SAMPLE, marks)

    def likeness(origin: Origin) -> float:
        # A full sample speaks only for the marks up to its last.
        reach = origin.sample[-1] if len(origin.sample) == _SAMPLE else "~"
        comparable = min(len(origin.sample), sum(mark <= reach for mark in marks))
        return len(marks.intersection(origin.sample)) / max(1, comparable)

    def is_it(origin: Origin) -> bool:
        if origin.path == path:
            return not (plan.replaceable and marks and origin.sample) or likeness(origin) > 1 / 3
        old = os.path.join(ws.root, origin.path)
        if os.path.isfile(old):
            return filecmp.cmp(old, plan.source, shallow=False)
        if os.path.exists(old):
            return bool(sample) and origin.sample == sample
        return likeness(origin) > 1 / 2

    fitting = [
        origin
        for origin in known
        # An earlier release may have taken the same file for another format.
        if origin.format == plan.format or (origin.path == path and origin.has_tasks)
        if origin.part == part and is_it(origin)
    ]
    origin = max(
        fitting,
        key=lambda origin: (origin.path == path, likeness(origin), origin.clock),
        default=Origin(format=plan.format, part=part, path=path),
    )
    origin.format = plan.format
    if origin.path == path or not os.path.exists(os.path.join(ws.root, origin.path)):
        origin.path = path
    elif origin.path != path:
        plan.warnings.append(f"{plan.source} is a copy of {origin.path}, and was taken as that.")
    origin.sample = origin.sample if plan.partial and origin.sample else sample
    return origin


def path_of(ws: Workspace, plan: Plan) -> str:
    """The same for a file in the project whichever worktree or clone it is read from."""
    full = os.path.realpath(plan.source)
    roots = map(os.path.realpath, (ws.root, ws.paths.lasting_root))
    root = next((root for root in roots if is_inside(full, root)), "")
    name = os.path.relpath(full, root).replace(os.sep, "/") if root else full
    return name.encode(errors="backslashreplace").decode()


def _marks(plan: Plan) -> set[str]:
    """Titles and descriptions count apart, so that a plan survives the rewording of either."""
    texts = {text for item in plan.items for text in (item.title, item.details)}
    if not texts:
        texts = {record.search_text() for record in plan.records.values()} | {*plan.pages.values()}
    return {digest_of(text)[:12] for text in texts if text}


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
            self._tasks = {key: as_imported(self._store, task) for key, task in self._tasks.items()}
            if not self._plan.partial:
                self._by_text(lambda entry: (mask(entry.title), _body(entry)))
            self._by_identity(lambda item, task: not self._plan.replaceable or _alike(item, task))
            if not self._plan.partial:
                self._by_text(
                    lambda entry: "" if isinstance(entry, Item) and entry.id else _body(entry)
                )
            if self._plan.by_title:
                self._by_text(lambda entry: (mask(entry.title), entry.extra.get("section")))
                self._by_wording()
        return self._matches

    def _by_wording(self) -> None:
        tasks = [self._known[key] for key, task in self._tasks.items() if task.status != "dropped"]
        warnings = Warnings(self._plan.source)
        for item, task in list(_reworded_pairs(list(self._items.values()), tasks)):
            warnings.add("taken as the same tasks, reworded", f"{task.id} (was: {task.title})")
            self._pair(item.identity, task.key)
        self._plan.warnings += warnings.lines()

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
            for name, entry in entries.items():
                sides.setdefault(text_of(entry), ([], []))[side].append(name)
        for text, (identities, keys) in sides.items():
            if text and len(identities) == len(keys) == 1:
                self._pair(identities[0], keys[0])

    def _pair(self, identity: str, key: str) -> None:
        self._matches[identity] = key
        del self._items[identity], self._tasks[key]


def _body(entry: Item | Task) -> str:
    return mask("\n".join([entry.details, *entry.accept])).strip()


def _alike(item: Item, task: Task) -> bool:
    """Whether an entry was reworded, or its id given to other work."""
    if item.details and mask(item.details) == task.details:
        return True
    new, old = (set(re.findall(r"\w+", mask(entry.title).casefold())) for entry in (item, task))
    return new <= old or old <= new or len(new & old) * 3 >= len(new | old) * 2


def _reworded_pairs(items: list[Item], tasks: list[Task]) -> Iterator[tuple[Item, Task]]:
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


def merge(store: Store, stored: R, wanted: R) -> tuple[R, list[str]]:
    """The record with the source's changes, and the fields in which Waypost's own prevailed."""
    current, new = _fields(stored), _fields(wanted)
    if current == new:
        return stored, []
    new = events.mask_prose(new, secrets_in(os.environ))
    imported, ours = _past(store, stored)
    kept = []
    for name in sorted(imported.keys() | new.keys()):
        if new.get(name) in (imported.get(name), current.get(name)):
            continue
        if name in ours:
            # A box that was ticked for work accepted here is no disagreement.
            is_echo = name == "acceptance" and new.get("status") == current.get("status")
            kept += [] if is_echo else [name]
        elif events.ERASED.encode() not in msgspec.json.encode(current.get(name)):
            current[name] = new.get(name)
    place = {name: getattr(stored, name) for name in _PLACE if hasattr(stored, name)}
    fields = {name: value for name, value in current.items() if value is not None}
    return msgspec.convert(fields | place, type(stored)), kept


def as_imported(store: Store, record: R) -> R:
    """A record as its source last described it."""
    return msgspec.convert(_past(store, record)[0] | {"key": record.key}, type(record))


def has_progress(store: Store, record: Record) -> bool:
    return "status" in _past(store, record)[1]


def _fields(record: Record) -> Json:
    fields: Json = msgspec.to_builtins(record)
    return {name: value for name, value in fields.items() if name not in _PLACE}


def _past(store: Store, record: Record) -> tuple[Json, set[str]]:
    """The fields as imports left them, and the names of those that anything else has changed."""
    imported: Json = {}
    ours: set[str] = set()
    for event in store.history(record.key):
        patch = msgspec.json.decode(event.body, type=Patch)
        if event.type != f"{record.KIND}.{ACTION}":
            ours.update(patch.set, patch.add, patch.unset)
            continue
        imported |= patch.set
        imported |= {name: imported.get(name, []) + more for name, more in patch.add.items()}
        for name in patch.unset:
            imported.pop(name, None)
    if ours & _PROGRESS:
        ours |= _WITH_PROGRESS
    return {name: value for name, value in imported.items() if name not in _PLACE}, ours
