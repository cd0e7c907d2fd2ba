"""What the fields of a feature mean. There is no schema, so each meaning has several names.

In doubt a feature is not done: redoing work costs less than skipping it.
"""

import re
from collections.abc import Iterator
from functools import cached_property, lru_cache

from waypost.importers.model import (
    PRIORITIES,
    STATUSES,
    UNKNOWN_STATUS,
    Item,
    State,
    Warnings,
    as_bool,
    fold_key,
    fold_word,
    is_optional,
    same_field,
)
from waypost.util.errors import WaypostError
from waypost.util.text import line

Fields = dict[str, object]
NOTHING = ("", "none", "null", "n/a", "-")

# The likeliest name comes first.
_NAMES = {
    "id": "id feature_id test_id task_id key",
    "title": "title name feature feature_name summary",
    "details": "description desc details user_visible_behavior behavior",
    "passes": "passes passing passed pass",
    "finished": "done is_done completed is_completed complete is_complete verified implemented",
    "status": "status state",
    "removed": "removed cancelled canceled dropped deleted deprecated obsolete",
    "blocked": "blocked is_blocked skipped skip deferred",
    "reason": "blocked_reason block_reason blocker skip_reason",
    "accept": "steps acceptance acceptance_criteria criteria verification test_steps "
    "verification_steps success_criteria test_criteria done_when done_criteria "
    "completion_criteria exit_criteria definition_of_done",
    "optional": "optional is_optional",
    "after": "depends_on dependencies deps depends blocked_by requires prerequisites after",
    "priority": "priority prio rank tier",
}
_MEANINGS = {
    name: (rank, meaning)
    for meaning, names in _NAMES.items()
    for rank, name in enumerate(names.split())
}
_PLANNING = {"passes", "finished", "status", "accept", "after", "priority"}

_NUMBER = re.compile(r"[+-]?\d{1,30}(?:\.\d+)?")
_LARGEST_RANK = 1_000_000


class Entry:
    """An object in the file. Fields leave ``rest`` as they are understood."""

    __slots__ = ("group", "keys", "parent", "place", "rest")

    def __init__(self, fields: Fields, place: str, group: "Entry | None" = None) -> None:
        self.rest = dict(fields)
        self.place = place
        self.group = group
        self.parent: Entry | None = None
        self.keys = _layout(tuple(fields))

    def given(self, meaning: str) -> list[tuple[str, object]]:
        """The unread fields with this meaning that hold something."""
        if meaning not in self.keys:
            return []
        found = []
        for key in self.keys[meaning]:
            value = self.rest.get(key)
            if value.strip() if isinstance(value, str) else value or value == 0:
                found.append((key, value))
        return found

    def take_all(self, meaning: str) -> list[object]:
        return list(map(self.rest.pop, self.keys.get(meaning, ())))

    def take_text(self, meaning: str) -> str:
        for key, value in self.given(meaning):
            if text := scalar(value):
                del self.rest[key]
                return text
        return ""

    def is_planned(self) -> bool:
        """Whether it has a field that work has, and a catalogue of other things would not."""
        return not _PLANNING.isdisjoint(self.keys)

    def is_named(self) -> bool:
        return any(scalar(value) for _, value in self.given("title") + self.given("details"))

    def refuse_twins(self, name: str) -> None:
        if twins := self.keys.get("twins"):
            raise same_field(f"{name}, {self.place}", *twins)


def scalar(value: object) -> str:
    """Text or a number as text, with 7, 7.0 and "7" alike. Nothing for any other value."""
    if isinstance(value, str):
        return value.strip()
    return str(value).removesuffix(".0") if type(value) in (int, float) else ""


def prose(value: object) -> str:
    """Any value as text for a person to read."""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, dict):
        return "; ".join(f"{key}: {text}" for key in value if (text := prose(value[key])))
    if isinstance(value, list):
        return ", ".join(filter(None, map(prose, value)))
    return str(value).lower() if isinstance(value, bool) else scalar(value)


@lru_cache(maxsize=1024)
def _layout(keys: tuple[str, ...]) -> dict[str, list[str]]:
    """The keys for each meaning. Most entries of a file share theirs, hence the cache."""
    known: dict[str, str] = {}
    layout: dict[str, list[str]] = {}
    for key in keys:
        if (name := fold_key(key)) in _MEANINGS and known.setdefault(name, key) != key:
            layout["twins"] = [known[name], key]
    for name in sorted(known, key=_MEANINGS.__getitem__):
        layout.setdefault(_MEANINGS[name][1], []).append(known[name])
    return layout


def read_state(entry: Entry, warnings: Warnings) -> tuple[State, str]:
    """The state, and why an open feature is blocked."""
    claims = _claims(entry)
    kinds = {_kind(*claim) for claim in claims}
    if not claims:
        warnings.add("entries with no state were taken as open", entry.place)
    for _, value in raised_flags(entry, "removed"):
        kinds.add("dropped" if as_bool(value) else "blocked")
    contradicts = "done" in kinds and len(kinds - {"unknown"}) > 1
    if contradicts:
        kind = "fields contradict each other, so these were not taken as done"
        warnings.add(kind, f"{entry.place} ({_quote(claims + entry.given('removed'))})")
    if "dropped" in kinds:
        state: tuple[State, str] = "dropped", ""
    elif "unknown" in kinds:
        said = _quote([claim for claim in claims if _kind(*claim) == "unknown"])
        warnings.add(UNKNOWN_STATUS, f"{entry.place} ({said})")
        return "open", f"Unknown status in the imported file ({said})."
    elif kinds == {"done"}:
        state = "done", ""
    elif "active" in kinds and not contradicts:
        state = "active", _blocker(entry, claims)
    else:
        state = "open", _blocker(entry, claims)
    if not contradicts:
        for key, _ in claims:
            entry.rest.pop(key, None)
    return state


def take_optional(entry: Entry) -> bool:
    """By a flag of its own, or by the name of its group."""
    flags = []
    for key, value in entry.given("optional"):
        if (flag := as_bool(value)) is not None:
            flags.append(flag)
            del entry.rest[key]
    if entry.group and is_optional(scalar(entry.group.rest.get("category"))):
        return True
    return any(flags)


def raised_flags(entry: Entry, meaning: str) -> list[tuple[str, object]]:
    """The fields with this meaning that say yes, or give a reason."""
    if meaning not in entry.keys:
        return []
    return [
        (key, value)
        for key, value in entry.given(meaning)
        if as_bool(value) is not False and prose(value).lower() not in NOTHING
    ]


def finished_flags(entry: Entry) -> list[tuple[str, object]]:
    """Beside a state, "completed" may well be a date, and "verified" a later stage."""
    return [
        (key, value)
        for key, value in entry.given("finished")
        if as_bool(value) is not None and fold_key(key) not in ("verified", "implemented")
    ]


def _claims(entry: Entry) -> list[tuple[str, object]]:
    claims = entry.given("passes") + entry.given("status")
    if finished := entry.given("finished"):
        flags = [claim for claim in finished if as_bool(claim[1]) is not None]
        claims = (claims + finished_flags(entry)) or flags or finished
    if not claims and entry.group:
        return entry.group.given("passes") + entry.group.given("status")
    return claims


def _kind(key: str, value: object) -> str:
    if isinstance(value, bool):
        return "done" if value else "open"
    if (flag := as_bool(value)) is not None:
        # As a status, 1 or "on" is some tool's code, and may as well mean "begun".
        is_code = fold_key(key) in ("status", "state") and fold_word(scalar(value)) in ("1", "on")
        return "unknown" if is_code else "done" if flag else "open"
    return STATUSES.get(fold_word(value), "unknown") if isinstance(value, str) else "unknown"


def _blocker(entry: Entry, claims: list[tuple[str, object]]) -> str:
    holds = [claim for claim in claims if _kind(*claim) == "blocked"]
    holds += raised_flags(entry, "blocked") + raised_flags(entry, "removed")
    if not holds:
        return ""
    return entry.take_text("reason") or f"Held in the imported file ({_quote(holds)})."


def _quote(claims: list[tuple[str, object]]) -> str:
    return ", ".join(f"{key}: {line(prose(value))}" for key, value in claims)


def set_priorities(
    items: list[Item], entries: list[Entry], warnings: Warnings, has_known_scale: bool = False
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
                warnings.add("unknown priorities were ignored", f"{entry.place} ({prose(value)})")
                continue
            del entry.rest[key]
    ranks = _ranks(
        sorted({number for _, number in numbered}), Warnings("") if has_known_scale else warnings
    )
    for item, number in numbered:
        item.priority = ranks[number]
    if 0 < len(numbered) < len(items) and not has_known_scale:
        warnings.add("only some priorities are numbers; medium, or no priority, counts as 2")


@lru_cache(maxsize=256)
def _level(text: str) -> int | None:
    tier = re.match(r"(?:p|tier|priority)_?(\d{1,3})(?![\d.])", fold_word(text))
    return int(tier[1]) if tier else PRIORITIES.get(fold_word(text).removesuffix("_priority"))


def _ranks(numbers: list[float], warnings: Warnings) -> dict[float, int]:
    """Whole ranks stay as they are. Any others are renumbered in order."""
    whole = all(number.is_integer() and 0 <= number <= _LARGEST_RANK for number in numbers)
    weights = not whole and numbers[0] >= 0 and numbers[-1] <= 1
    if len(numbers) > 1:
        first = "highest" if weights else "lowest"
        warnings.add(f"the {first} priority number was assumed to be the most urgent")
    if whole:
        return {number: int(number) for number in numbers}
    return {number: rank for rank, number in enumerate(numbers[::-1] if weights else numbers, 1)}


def set_dependencies(
    items: list[Item], entries: list[Entry], ids: list[str], warnings: Warnings
) -> None:
    if not any("after" in entry.keys for entry in entries):
        return
    names = _Names(items, entries, ids)
    id_of = dict(zip(entries, ids, strict=True))
    for item, entry in zip(items, entries, strict=True):
        found: list[str] = []
        for key in entry.keys.get("after", ()):
            unknown = False
            for reference in _references(entry.rest[key], names):
                sibling = entry.parent and names.find(f"{id_of[entry.parent]}.{reference}")
                matches = sibling or names.find(reference)
                if len(matches) > 1:
                    raise _ambiguous(f"{warnings.name}, {entry.place}", reference)
                if matches in ([], [item.identity]):
                    kind = "dependencies that name no other entry were left out"
                    warnings.add(kind, f"{entry.place} ({reference})")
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
