"""Exchanging events through git: writing the files in ``shared/``, and taking in others'.

A shared file is a heading and then one event to a line. It is written once.
"""

import os
import re
import sqlite3
import stat
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress

import msgspec
from msgspec import Struct

from waypost.records import PRIVATE_KINDS
from waypost.records.base import WORKSPACE
from waypost.store import config, erasures, journal, maintenance, recovery
from waypost.store.events import FORMAT, LARGEST_NUMBER, Event, Via, in_order, is_valid
from waypost.store.index import Index, Seen
from waypost.store.local import LocalStore
from waypost.store.maintenance import describe_trouble
from waypost.store.paths import Paths, publish_file, signature
from waypost.util import files
from waypost.util.errors import WaypostError
from waypost.util.text import plural, random_hex

_KEY = re.compile(rb'"([0-9a-f]{32})"')

_MOST_BYTES = 40_000_000  # git hosts refuse a file of 100 MB, and padding doubles this

_SETTLED_SECONDS = 2.0

_EVENTS_TO_A_LINE = 5_000


class Shared(Struct):
    events: int = 0
    written: list[str] = []
    removed: list[str] = []


def keep_up(store: LocalStore, leak: str = "") -> Shared:
    """Share, if this checkout has shared before. A failure undoes nothing, and is only told."""
    try:
        shared = share(store, leak) if store.paths.shared_names() else Shared()
    except (OSError, WaypostError) as error:
        cause = f"{error.strerror}." if isinstance(error, OSError) and error.strerror else error
        risk = (
            " Its files may still hold erased text." if store.count("redaction", WORKSPACE) else ""
        )
        store.notices.append(
            f"Nothing was shared in {store.paths.shared}: {cause}{risk} To try again: waypost share"
        )
        return Shared()
    if shared.written:
        store.notices.append(f"Shared {plural(shared.events, 'event')} in {store.paths.shared}.")
    return shared


def share(store: LocalStore, leak: str = "", drop_older: bool = False) -> Shared:
    """A file that holds redacted text or ``leak`` is replaced: a changed one could conflict."""
    folder = store.paths.shared
    if os.path.islink(folder) or os.path.islink(os.path.dirname(folder)):
        raise WaypostError("linked", f"{folder} is behind a link.", "Make it a plain folder.")
    with store.lock():
        store.refresh()
        marks = {name: signature(os.path.join(folder, name)) for name in store.paths.shared_names()}
        since, counted = _last_share(store, marks)
        erased, present = erasures.known_to(store), set[str]()
        result, has_epoch = Shared(), bool(counted)
        for name in marks.keys() - counted:
            batch = read_shared_file(path := os.path.join(folder, name))
            if drop_older and batch.epoch < store.epoch:
                result.removed.append(name)
            elif not (leaks := _leaks(batch, erased, leak)):
                present.update(event.id for event in batch.events)
                has_epoch |= batch.epoch == store.epoch
            elif batch.trouble:  # not all of it is in the journal, so it cannot be written anew
                with open(path, "rb") as file:
                    publish_file(store.paths, path, [erasures.scrub(file.read(), leaks)])
            else:
                result.removed.append(name)
        last, events = store.ask(lambda index: index.events_after(since))
        lacking = [e for e in events if e.id not in present and e.kind not in PRIVATE_KINDS]
        if lacking or not has_epoch:
            repeated = (not since and _has_shared(store)) or any(e.via == "shared" for e in lacking)
            rows = store.ask(lambda index: [_outgoing(index, event) for event in lacking])
            result.written = _write_shared_files(store.paths, store.epoch, rows, repeated)
            result.events = len(rows)
        files.remove(*(os.path.join(folder, name) for name in result.removed))
        _note_share(store, last, [*marks.keys() - set(result.removed)], result.written)
    return result


class SharedEvent(Event, kw_only=True, omit_defaults=True):
    needs: list[str] = []
    """The other records that its body names. It takes effect only once they are all there."""


class Batch(Struct):
    epoch: int = 0
    events: list[SharedEvent] = []
    trouble: str = ""
    incomplete: bool = False
    """Events are known to be missing from it."""


def _leaks(batch: Batch, erased: erasures.Erasures, leak: str) -> set[str]:
    found = erasures.texts_left(batch.events, erased)
    spelled = msgspec.json.encode(leak)[1:-1]
    if leak and any(spelled in bytes(event.body) for event in batch.events):
        found.add(leak)
    return found


def _outgoing(index: Index, event: Event) -> SharedEvent:
    named = {match.decode() for match in _KEY.findall(bytes(event.body))}
    needs = sorted(key for key in named - {event.record, event.scope} if index.knows(key))
    fields = {name: getattr(event, name) for name in Event.__struct_fields__ if name != "via"}
    return SharedEvent(**fields, needs=needs)


def _last_share(store: LocalStore, marks: dict[str, str]) -> tuple[int, set[str]]:
    """Up to which event these files are known to hold everything, and which files those are."""
    noted = store.ask(lambda index: index.seen(_memo(store)))
    since = int(noted.pop("").mark) if "" in noted else 0
    intact = all(marks.get(name) == seen.mark for name, seen in noted.items())
    return (since, set(noted)) if intact else (0, set())


def _note_share(store: LocalStore, last: int, older: list[str], new: list[str]) -> None:
    """The new files are noted as read too, so that the next command need not read them back."""
    folder = store.paths.shared
    noted = {name: Seen(signature(os.path.join(folder, name))) for name in (*older, *new)}
    with suppress(sqlite3.OperationalError):
        store.ask(lambda index: index.note_seen(_memo(store), noted | {"": Seen(str(last))}))
        read = {name: noted[name] for name in new}
        store.ask(lambda index: index.note_seen(folder, index.seen(folder) | read))
    with suppress(OSError):
        files.replace(_marker(store), [])


def _memo(store: LocalStore) -> str:
    return f"{store.paths.shared} written"


def _has_shared(store: LocalStore) -> bool:
    return os.path.exists(_marker(store))


def _marker(store: LocalStore) -> str:
    return os.path.join(store.paths.git_state or store.paths.local, "has-shared")


class _Heading(Struct, omit_defaults=True):
    waypost: int
    epoch: int
    events: int
    padding: str = ""


def read_shared_file(path: str) -> Batch:
    """Whatever is whole. A line's id covers its content, so damage to one spares the others."""
    batch, heading, bad = Batch(), None, []
    try:
        for number, line in enumerate(_lines(path), 1):
            if event := _event(line):
                batch.events.append(event)
            elif not heading and (heading := _heading(line)):
                batch.epoch = heading.epoch
            elif line:
                bad.append(number)
    except OSError as error:
        return Batch(trouble=f"cannot be read ({error.strerror})")
    if heading and heading.waypost > FORMAT:
        return Batch(trouble="comes from a later release; upgrade Waypost", incomplete=True)
    batch.epoch = batch.epoch or max((event.epoch for event in batch.events), default=0)
    batch.incomplete = len(batch.events) < heading.events if heading else False
    if bad:
        batch.trouble = f"is damaged at line {bad[0]}"
    elif batch.incomplete or not heading:
        batch.trouble = "is cut short"
    return batch


def _lines(path: str) -> Iterator[bytes]:
    if not stat.S_ISREG(os.lstat(path).st_mode):  # a link could lead anywhere
        raise OSError(0, "it is not a plain file")
    with open(path, "rb") as file:
        for line in file:
            yield line.removeprefix(b"\xef\xbb\xbf").strip()


def _event(line: bytes) -> SharedEvent | None:
    with suppress(msgspec.DecodeError, ValueError, RecursionError):
        event = msgspec.json.decode(line, type=SharedEvent)
        if is_valid(event):
            return event
    return None


def _heading(line: bytes) -> _Heading | None:
    with suppress(msgspec.DecodeError, ValueError, RecursionError):
        heading = msgspec.json.decode(line, type=_Heading)
        return heading if 0 < heading.epoch < LARGEST_NUMBER else None
    return None


def _write_shared_files(
    paths: Paths, epoch: int, events: Iterable[SharedEvent], repeated: bool
) -> list[str]:
    """Returns the new files' names. ``repeated`` says that some events were in a file before.

    Git takes a new file that is half like a deleted one for a rename, and two renames of one file
    conflict. So such a file is padded until it is mostly unlike any other.
    """
    os.makedirs(paths.shared, exist_ok=True)
    names = []
    for lines in _parts(events):
        name = random_hex()
        size = sum(map(len, lines))
        padding = name * (size * 5 // 4 // len(name) + 4) if repeated else ""
        heading = msgspec.json.encode(_Heading(FORMAT, epoch, len(lines), padding)) + b"\n"
        names.append(f"{name}.jsonl")
        publish_file(paths, os.path.join(paths.shared, names[-1]), [heading, *lines])
    return names


def _parts(events: Iterable[SharedEvent]) -> Iterator[list[bytes]]:
    lines: list[bytes] = []
    size = 0
    for event in events:
        if size > _MOST_BYTES:
            yield lines
            lines, size = [], 0
        lines.append(msgspec.json.encode(event) + b"\n")
        size += len(lines[-1])
    yield lines


def take_in_arrivals(store: LocalStore) -> None:
    folder = store.paths.shared
    mark = signature(folder)
    seen = store.ask(lambda index: index.seen(folder))
    marks = {name: signature(os.path.join(folder, name)) for name in store.paths.shared_names()}
    changed = [name for name in marks if name not in seen or seen[name].mark != marks[name]]
    if changed:  # what was held back may now have all that it needs
        names = {*changed, *(name for name in marks if name in seen and seen[name].trouble)}
        batches = {name: read_shared_file(os.path.join(folder, name)) for name in sorted(names)}
        _take_in_batches(store, batches)
        for name, batch in batches.items():
            was_whole = name in seen and not seen[name].trouble
            seen[name] = Seen(marks[name], batch.trouble, batch.incomplete and not was_whole)
            if batch.trouble and name in changed:
                store.notices.append(describe_trouble(folder, name, batch.trouble))
    noted = {name: seen[name] for name in marks}
    # A file that arrives in the same tick of the clock would leave the folder's mark as it is.
    if mark and abs(time.time() - os.lstat(folder).st_mtime) > _SETTLED_SECONDS:
        noted[""] = Seen(mark)
    with suppress(sqlite3.OperationalError):  # a read-only index only means reading them again
        store.ask(lambda index: index.note_seen(folder, noted))


def _take_in_batches(store: LocalStore, batches: dict[str, Batch]) -> None:
    newest = max(batch.epoch for batch in batches.values())
    if newest > store.epoch:
        was_empty = store.indexer.position.seq <= 1
        archive = maintenance.reset(store, "waypost", purge=False, epoch=newest)
        store.refresh()
        if not was_empty:
            store.notices.append(
                f"The workspace was reset in another clone. What it held here is in {archive}."
            )
    # By the file's epoch, since events that a backup restored keep the one that they were made in.
    current = (batch for batch in batches.values() if batch.epoch == store.epoch)
    arrived = {shared.id: shared for batch in current for shared in batch.events}
    new = store.ask(lambda index: [shared for shared in arrived.values() if not index.has(shared)])
    held = store.ask(lambda index: _held_back(index, new))
    for batch in batches.values() if held else ():
        if count := sum(shared.id in held for shared in batch.events):
            waiting = f"has {plural(count, 'event')} waiting for records from another shared file"
            batch.trouble, batch.incomplete = batch.trouble or waiting, True
    take_in(store, [shared for shared in new if shared.id not in held], "shared")


def _held_back(index: Index, events: list[SharedEvent]) -> set[str]:
    """The events that name a record which is missing, as after a cherry-pick of a later commit."""
    begun = {shared.record for shared in events if not shared.follows}
    needing: dict[str, list[SharedEvent]] = {}
    for event in events:
        for key in filter(None, {event.record, event.scope, *event.needs}):
            needing.setdefault(key, []).append(event)
    missing = [key for key in needing if key not in begun and not index.knows(key)]
    held: set[str] = set()
    while missing:
        for event in needing.pop(missing.pop(), ()):
            held.add(event.id)
            if not event.follows:
                missing.append(event.record)
    return held


def take_in(store: LocalStore, events: Iterable[Event], via: Via) -> int:
    """Returns how many were new. A redaction reaches both ways."""
    with store.lock():
        wanted = in_order(event for event in events if event.kind not in PRIVATE_KINDS)
        arriving = erasures.among(wanted)
        erased = erasures.combined([erasures.known_to(store), arriving])
        count = 0
        # Shared files are read again after a crash. A backup is not, so it is one write.
        size = max(len(wanted), 1) if via == "import" else _EVENTS_TO_A_LINE
        for start in range(0, len(wanted), size):
            part = (_marked(event, via) for event in wanted[start : start + size])
            count += store.adopt(erasures.applied(part, erased))
        if (arriving and (count or via == "import")) or _was_interrupted(store):
            _carry_out_redactions(store)
    return count


def _marked(event: Event, via: Via) -> Event:
    fields = {name: getattr(event, name) for name in Event.__struct_fields__}
    return msgspec.structs.replace(Event(**fields), via=via)


def _was_interrupted(store: LocalStore) -> bool:
    """Whether a redaction was recorded, but its text was never taken out of the journal."""
    first = next(
        (entry for entry in journal.entries(store.path) if not isinstance(entry, bytes)), None
    )
    return first is not None and first.redactions < store.count("redaction", WORKSPACE)


def _carry_out_redactions(store: LocalStore) -> None:
    with store.rewriting():
        entries = list(journal.entries(store.path))
        erasures.scrub_logs(store.paths, entries)
        store.close()
        recovery.rewrite(store.paths, store.path, erasures.redacted(entries))
    store.refresh()


def quarantine(store: LocalStore) -> None:
    """The mirror holds what this clone wrote. The marker comes last, so a kill repeats this."""
    paths, old = store.paths, store.paths.local
    # A link could lead to another project's journal, which `share` would then publish.
    journals = [
        journal
        for journal in paths.journals()
        if os.path.realpath(journal) == journal and os.path.isfile(journal)
    ]
    store.close()
    paths.local = os.path.join(paths.git_state, "local")
    try:
        recovery.begin_from_mirror(paths)
        store.refresh()
        for path in journals:
            if journal.epoch_of(path) >= store.epoch:
                take_in(store, _valid_events(path), "shared")
        files.replace(paths.moved_marker, [])
    except OSError as error:
        paths.local = old
        message = (
            f"Git tracks {old}, and {paths.git_state} cannot take its place ({error.strerror})."
        )
        raise WaypostError("not_writable", message, "Allow writing to that folder.") from None
    paths.abandoned = old
    config.carry_over(old, paths.local)
    store.notices.append(
        f"Git tracks {old}, so it may be anyone's. Its records now count as shared ones, and this "
        f"clone keeps its state in {paths.local}. Untrack the folder, and use: waypost share"
    )


def _valid_events(path: str) -> list[Event]:
    return list(filter(is_valid, journal.events_in(journal.entries(path))))
