"""Keeping one whole journal, whatever git or an agent does to the files. Call under the lock."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from os.path import basename, dirname, exists, getsize, join

from waypost.store import erasures, journal
from waypost.store.events import Event
from waypost.store.journal import Entry, Transaction, first_line, whole
from waypost.store.paths import JOURNAL, STATE, Paths
from waypost.util import files
from waypost.util.errors import WaypostError
from waypost.util.text import random_hex


def settle(place: Paths, notices: list[str], thorough: bool = False) -> str:
    """The path of the journal, after bringing back and merging in whatever it lacks.

    Unless ``thorough``, a mirror that begins and ends like the journal is not read.
    """
    found = place.journals() or [_bring_back(place, notices)]
    live = found[0]
    if thorough or len(found) > 1 or not _mirror_is_covered(place, live):
        live = unite(place, found, notices)
    if aside := journal.mend_tail(live):
        notices.append(f"A write that never finished was set aside in {aside}.")
    update_mirror(place, live)
    with suppress(OSError):  # a `git clean` that raced with a writer may have taken the .gitignore
        place.folder()
    return live


def is_as_left(place: Paths) -> bool:
    """Whether the one journal is the one that this clone has been writing."""
    found = place.journals()
    return len(found) == 1 and exists(place.mirror) and _mirror_is_covered(place, found[0])


def is_settled(place: Paths, live: str) -> bool:
    """Whether ``settle`` would find nothing to do, leaving aside a torn write."""
    names = [name for name in os.listdir(place.local) if name.startswith(("journal", ".gitignore"))]
    is_tidy = sorted(names) == [".gitignore", basename(live)] and dirname(live) == place.local
    return is_tidy and (not place.mirror or os.path.samefile(place.mirror, live))


def begin(place: Paths, lines: Iterable[bytes]) -> str:
    """Make the journal of a clone that has none. Returns its path."""
    rewrite(place, live := join(place.folder(), JOURNAL), lines)
    return live


def begin_from_mirror(place: Paths) -> None:
    """Give a new ``local`` folder a journal: all that this clone has written, if anything."""
    if not exists(place.mirror):
        begin(place, [_first_line()])
    elif not place.journals():
        _link_or_copy(place.mirror, join(place.folder(), JOURNAL))


def missing(place: Paths) -> WaypostError:
    if exists(join(place.root, STATE)):
        message = f"{join(place.root, STATE)} holds no journal: its state is missing."
        hint = f"Restore {place.local} from a backup, or start afresh with: waypost init"
        return WaypostError("state_missing", message, hint)
    hint = 'Start one with: waypost mission start "GOAL"'
    return WaypostError("no_workspace", f"There is no workspace in or above {place.root}.", hint)


def index_files(live: str) -> list[str]:
    name = basename(live).replace("journal", "index").removesuffix(".jsonl") + ".sqlite"
    return [join(dirname(live), name + ending) for ending in ("", "-wal", "-shm")]


def rewrite(place: Paths, live: str, lines: Iterable[bytes]) -> None:
    """Replace the journal. If we die before the mirror follows, the next command unites them."""
    files.replace(live, lines)
    update_mirror(place, live, anew=True)
    # Old indexes, and the drafts of writers that were killed, hold what may just have been erased.
    for folder in place.private_folders:
        for name in files.names_in(folder):
            if name.endswith(".tmp") or (name.startswith("index") and ".sqlite" in name):
                with suppress(OSError):
                    files.remove(join(folder, name))


def mirror_is_read_only(place: Paths) -> bool:
    return exists(place.mirror) and not os.access(place.vault, os.W_OK)


def update_mirror(place: Paths, live: str, anew: bool = False) -> bool:
    """Whether the mirror now holds all of the journal. A read-only ``.git`` is no error."""
    if not place.mirror:
        return False
    try:
        if anew or not exists(place.mirror):
            os.makedirs(place.vault, exist_ok=True)
            _link_or_copy(live, place.mirror)
        elif (copied := getsize(place.mirror)) < getsize(live):
            journal.append(place.mirror, b"".join(journal.lines(live, copied)))
    except OSError:
        return False
    return True


def _link_or_copy(source: str, target: str) -> None:
    draft = f"{target}.{random_hex(4)}.tmp"
    try:
        os.link(source, draft)
    except OSError:
        files.replace(target, journal.lines(source))
    else:
        os.replace(draft, target)
        files.remove(draft)  # renaming onto another name of the same file leaves both
        files.sync_directory(dirname(target))


def _bring_back(place: Paths, notices: list[str]) -> str:
    if not exists(place.mirror):
        if not place.shared_names():
            raise missing(place)
        return begin(place, [_first_line()])  # a fresh clone: its shared files are taken in next
    # A fresh name, because `git stash pop` will not restore a file over an existing one.
    live = join(place.folder(), f"journal-{random_hex(4)}.jsonl")
    _link_or_copy(place.mirror, live)
    notices.append(
        f"The journal had been removed, and was recovered whole from {place.mirror}. "
        "To start over instead: waypost reset"
    )
    return live


def _first_line() -> bytes:
    return first_line(1, "waypost", time.time())


def _mirror_is_covered(place: Paths, live: str) -> bool:
    if not exists(place.mirror) or os.path.samefile(place.mirror, live):
        return True
    size = getsize(place.mirror)
    marks = {(journal.opening(path), journal.ending(path, size)) for path in (place.mirror, live)}
    return len(marks) == 1


def unite(place: Paths, found: list[str], notices: list[str]) -> str:
    """Leave one of these journals, holding all that they and the mirror have. Returns its path."""
    copies = [*found, place.mirror] if os.path.exists(place.mirror) else found
    epochs = {path: journal.epoch_of(path) for path in copies}
    newest = max(epochs.values())
    current = {path: list(journal.entries(path)) for path in copies if epochs[path] == newest}
    writes = {path: len(whole(entries)) for path, entries in current.items()}
    fullest = sorted(current, key=lambda path: (-writes[path], len(current[path])))
    # Of equals, keep the recovered one: the other's name may still be in a stash.
    live = min(
        (path for path in found if path in current),
        key=lambda path: (-writes[path], not _is_mirrored(place, path)),
        default=found[0],
    )
    if len(found) > 1:  # an old journal comes back with old logs
        erasures.scrub_logs(place.local, (entry for copy in current.values() for entry in copy))
    merged = _union([current[path] for path in fullest])
    lines = list(erasures.redacted(merged))
    if len(found) > 1 or lines != list(journal.lines(live)):
        rewrite(place, live, lines)
    else:  # only the mirror is behind. If it is read-only it stays so, and the index must survive
        update_mirror(place, live, anew=True)
    files.remove(*(path for path in found if path != live))
    if gained := len(whole(merged)) - writes.get(live, 0):
        notices.append(f"The journal was out of date; {gained} of its writes were recovered.")
    return live


def salvage(place: Paths, live: str, indexed: list[Event], notices: list[str]) -> None:
    """Write back the events that the index took in and the journal has lost since."""
    entries = list(journal.entries(live))
    present = {event.id for event in journal.events_in(entries)}
    lost = [e for e in indexed if e.id not in present and e.id == e.expected_id()]
    # With no event in common, the index belongs to another epoch or another workspace.
    if lost and (not present or any(event.id in present for event in indexed)):
        seq = kept[-1].seq if (kept := whole(entries)) else 0
        entries.append(Transaction(seq + 1, random_hex(), lost))
        rewrite(place, live, erasures.redacted(entries))
        notices.append(f"{live} had lost {len(lost)} of its events; the index gave them back.")


def _is_mirrored(place: Paths, path: str) -> bool:
    return os.path.exists(place.mirror) and os.path.samefile(place.mirror, path)


def _union(copies: list[list[Entry]]) -> list[Entry]:
    """The first journal as it stands, followed by what only the others have."""
    merged = [entry for entry in copies[0] if not _is_torn(entry)]
    known = {entry.tx: entry.seq for entry in whole(merged)}
    seq = max(known.values(), default=0)
    for copy in copies[1:]:
        for entry in whole(copy):
            if entry.tx not in known:
                seq = entry.seq = known[entry.tx] = seq + 1
                merged.append(entry)
    return merged


def _is_torn(entry: Entry) -> bool:
    return isinstance(entry, bytes) and not entry.endswith(b"\n")
