"""Which texts redactions have erased, and taking those out of events, journals and logs."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

import msgspec

from waypost.records.base import WORKSPACE
from waypost.records.workspace import Redaction
from waypost.store import journal
from waypost.store.events import ERASED, BodyPath, Event, erase, texts_at
from waypost.store.interface import Store
from waypost.store.journal import Entry, Transaction
from waypost.store.paths import Paths
from waypost.util import files

Erasures = dict[str, list[BodyPath]]
"""For each event's id, the places in its body."""

_SHORTEST = 4


def combined(many: Iterable[Erasures]) -> Erasures:
    erased: Erasures = {}
    for erasures in many:
        for target, paths in erasures.items():
            erased.setdefault(target, []).extend(paths)
    return erased


def known_to(store: Store) -> Erasures:
    return combined(
        redaction.erased for redaction in store.linked(Redaction, "redaction", WORKSPACE)
    )


def among(events: Iterable[Event]) -> Erasures:
    """What the redactions among these events erase."""
    found = []
    for event in events:
        if event.kind == "redaction":
            with suppress(KeyError, TypeError, msgspec.DecodeError):
                written = msgspec.json.decode(event.body)["set"]["erased"]
                found.append(msgspec.convert(written, Erasures))
    return combined(found)


def texts_left(events: Iterable[Event], erased: Erasures) -> set[str]:
    """The erased texts that these copies of the events still hold."""
    return {text for e in events if e.id in erased for text in texts_at(e, erased[e.id])}


def applied(events: Iterable[Event], erased: Erasures) -> list[Event]:
    return [erase(event, erased[event.id]) if event.id in erased else event for event in events]


def redacted(entries: Sequence[Entry]) -> Iterator[bytes]:
    """A journal's lines, with every redaction in it carried out."""
    events = journal.events_in(entries)
    if transactions := journal.whole(entries):
        transactions[0].redactions = sum(event.kind == "redaction" for event in events)
    return lines_without(entries, among(events))


def lines_without(entries: Iterable[Entry], erased: Erasures) -> Iterator[bytes]:
    for entry in entries:
        if isinstance(entry, Transaction):
            entry.events = applied(entry.events, erased)
            yield journal.encode(entry)
        else:
            yield entry


def scrub_logs(paths: Paths, entries: Iterable[Entry]) -> None:
    """A journal that has redactions still to carry out shows what to erase from its logs."""
    events = journal.events_in(entries)
    leaks = with_lines(texts_left(events, among(events)))
    for folder in paths.writable_folders():
        scrub_folder(folder, leaks)


def with_lines(values: Iterable[str]) -> set[str]:
    """Texts and each of their lines, since a log may hold only a part."""
    return {part for value in values for part in (value, *value.splitlines())}


def scrub_folder(folder: str, leaks: set[str]) -> None:
    """Clean the logs and damaged lines in ``local``, or in an archive of it."""
    paths = [os.path.join(folder, n) for n in files.names_in(folder) if n.startswith("damaged-")]
    for inner in (os.path.join(folder, name) for name in ("logs", "checks", "conditions")):
        paths += [os.path.join(inner, name) for name in files.names_in(inner)]
    for path in filter(_is_plain_file, paths) if leaks else ():
        with suppress(FileNotFoundError):  # a check may finish and tidy up at any moment
            with open(path, "rb") as file:
                data = file.read()
            if (clean := scrub(data, leaks)) != data:
                with open(path, "r+b") as file:  # it may have a second name, or a writer
                    file.write(clean)
                    file.truncate()


def _is_plain_file(path: str) -> bool:
    return os.path.isfile(path) and not os.path.islink(path)


def scrub(data: bytes, leaks: set[str]) -> bytes:
    import json

    for leak in sorted((leak.strip() for leak in leaks), key=len, reverse=True):
        if len(leak) >= _SHORTEST:
            # An agent's transcript is JSON, where the text is escaped in one of two ways.
            for form in {leak, json.dumps(leak)[1:-1], json.dumps(leak, ensure_ascii=False)[1:-1]}:
                data = data.replace(form.encode(), ERASED.encode())
    return data
