"""Masking and erasing the free text in an event's body."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from waypost.base.masking import mask
from waypost.records.record import PROSE
from waypost.store.events import Event

ERASED = "[redacted]"
Path = list[str | int]
# These map file names to digests. A file may well be called "output", and its digest is no prose.
_BY_FILE_NAME = frozenset({"evidence", "files", "foreign", "guards", "made"})


def texts(value: Any, path: tuple[str | int, ...] = ()) -> Iterator[tuple[Path, str]]:
    """Every string in a JSON value, with its place."""
    if isinstance(value, str):
        yield list(path), value
    elif isinstance(value, dict | list):
        for step, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from texts(item, (*path, step))


def is_prose(path: Path) -> bool:
    deciding = (step in PROSE for step in path if step in PROSE or step in _BY_FILE_NAME)
    return path[0] != "unset" and next(deciding, False)


def masked(value: Any, secrets: list[str], prose: bool = False) -> Any:
    """With ``prose``, every string in it counts as prose."""
    if isinstance(value, str):
        return mask(value, secrets) if prose else value
    if isinstance(value, list):
        return [masked(item, secrets, prose) for item in value]
    if isinstance(value, dict):
        return {name: masked(item, secrets, prose or name in PROSE) for name, item in value.items()}
    return value


def texts_at(event: Event, paths: list[Path]) -> list[str]:
    found = texts(msgspec.json.decode(event.body))
    return [value for path, value in found if path in paths and value != ERASED]


def erase(event: Event, paths: list[Path]) -> Event:
    """The same event without these texts. Dropping the salt stops anyone from guessing them."""
    body = msgspec.json.decode(event.body)
    for path in paths:
        with suppress(LookupError, TypeError):
            holder = body
            for step in path[:-1]:
                holder = holder[step]
            holder[path[-1]] = ERASED
    erased = msgspec.Raw(msgspec.json.encode(body))
    return msgspec.structs.replace(event, salt="", digest=event.body_digest(), body=erased)
