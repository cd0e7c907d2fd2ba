"""What the entries of Task Master and Beads have in common."""

import re
from functools import lru_cache

from waypost.formats.doubts import Doubts
from waypost.formats.features.fields import Entry, Fields, prose
from waypost.formats.features.items import criteria, title_and_details
from waypost.formats.features.states import read_state
from waypost.formats.plan import Item, State
from waypost.formats.spelling import fold_key, fold_word
from waypost.util.errors import WaypostError
from waypost.util.text import line, listing

# In a feature list "review" is only work in progress. A tracker means that it was submitted.
_OWN_STATES: dict[str, State] = {
    "hooked": "active",
    "review": "needs_review",
    "in_review": "needs_review",
    "tombstone": "dropped",
}
_BULLET = re.compile(r"(?:[-*+\u2022]|\d+[.)])\s+(?:\[[ xX]\]\s+)?")


def read_item(value: object, place: str, doubts: Doubts) -> tuple[Item, Entry]:
    """An entry's id, texts and state. The item's ``extra`` is the entry's ``rest``."""
    if not isinstance(value, dict):
        message = f"{doubts.name}, {place} is {line(prose(value), 60)!r}, not an object."
        raise WaypostError("bad_entry", message, "Remove it, or give it an id and a title.")
    entry = Entry(value, place)
    entry.refuse_twins(doubts.name)
    name, title = entry.take_text("id"), entry.take_text("title")
    details = [text for text in map(prose, entry.take_all("details")) if text and text != title]
    if not name or not (title or details):
        raise WaypostError(
            "bad_entry",
            f"{doubts.name}, {place} has no {'title' if name else 'id'}. "
            f"Its fields are: {listing([key for key in value if prose(value[key])]) or 'none'}.",
            "Give it one.",
        )
    item = Item(name, name, *title_and_details(title, details), extra=entry.rest)
    item.accept = [text for one in entry.take_all("accept") for text in points(one)]
    said = entry.given("status")
    if len(said) == 1 and (state := _OWN_STATES.get(fold_word(prose(said[0][1])))):
        item.state = state
        del entry.rest[said[0][0]]
    else:
        item.state, item.blocked = read_state(entry, doubts)
    return item, entry


def points(value: object) -> list[str]:
    """Criteria, which are often one text with a bullet on each line."""
    if isinstance(value, str):
        rows = [row for row in value.split("\n") if row.strip()]
        if all(map(_BULLET.match, rows)):
            return list(filter(None, (_BULLET.sub("", row, 1).strip() for row in rows)))
    return criteria(value)


def _key_for(fields: Fields, name: str) -> str | None:
    """The key with this name, however it is spelled."""
    if name in fields:
        return name
    return _spellings(tuple(fields)).get(name)


@lru_cache(maxsize=1024)
def _spellings(keys: tuple[str, ...]) -> dict[str, str]:
    """Most entries of a file share their keys, hence the cache."""
    return {fold_key(key): key for key in reversed(keys)}


def peek(fields: object, name: str) -> object:
    key = _key_for(fields, name) if isinstance(fields, dict) else None
    return fields[key] if key and isinstance(fields, dict) else None


def take(fields: Fields, name: str) -> object:
    return fields.pop(key) if (key := _key_for(fields, name)) else None


def as_list(value: object) -> list[object]:
    return value if isinstance(value, list) else [] if value in (None, "") else [value]
