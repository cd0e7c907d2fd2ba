"""Keeping one whole journal, whatever git or an agent does to the files. Call under the lock."""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from os.path import basename, dirname, exists, getsize, join

from waypost.store import erasures, journal
from waypost.store.events import Event
from waypost.store.journal import Entry, Transaction, first_line, whole
from waypost.store.paths import JOURNAL, STATE, Paths, is_writable
from waypost.util import files
from waypost.util.errors import WaypostError
from waypost.util.text import random_hex


def settle(paths: Paths, notices: list[str], thorough: bool = False) -> str:
    """The path of the journal, after bringing back and merging in whatever it lacks.

    Unless ``thorough``, a mirror that begins and ends like the journal is not read.
    """
    found = paths.journals() or [_bring_back(paths, notices)]
    live = found[0]
    if thorough or len(found) > 1 or not _mirror_is_covered(paths, live):
        live = unite(paths, found, notices)
    if aside := journal.repair_tail(live):
        notices.append(f"A write that never finished was set aside in {aside}.")
    update_mirror(paths, live)
    with suppress(OSError):  # a `git clean` that raced with a writer may have taken the .gitignore
        paths.folder()
    return live


def is_as_left(paths: Paths) -> bool:
    """Whether the one journal is the one that this clone has been writing."""
    found = paths.journals()
    return len(found) == 1 and exists(paths.mirror) and _mirror_is_covered(paths, found[0])


def is_settled(paths: Paths, live: str) -> bool:
    """Whether ``settle`` would find nothing to do, leaving aside a torn write."""
    names = [name for name in os.listdir(paths.local) if name.startswith(("journal", ".gitignore"))]
    is_tidy = sorted(names) == [".gitignore", basename(live)] and dirname(live) == paths.local
    return is_tidy and (not paths.mirror or os.path.samefile(paths.mirror, live))


def begin(paths: Paths, lines: Iterable[bytes]) -> str:
    """Make the journal of a clone that has none. Returns its path."""
    rewrite(paths, live := join(paths.folder(), JOURNAL), lines)
    return live


def begin_from_mirror(paths: Paths) -> None:
    """Give a new ``local`` folder a journal: all that this clone has written, if anything."""
    if not exists(paths.mirror):
        begin(paths, [_first_line()])
    elif not paths.journals():
        _link_or_copy(paths.mirror, join(paths.folder(), JOURNAL))


def missing(paths: Paths) -> WaypostError:
    if exists(join(paths.root, STATE)):
        message = f"{join(paths.root, STATE)} holds no journal: its state is missing."
        hint = f"Restore {paths.local} from a backup, or start afresh with: waypost init"
        return WaypostError("state_missing", message, hint)
    hint = 'Start a job: waypost loop "GOAL". Or, to work by hand: waypost mission start "GOAL"'
    return WaypostError("no_workspace", f"There is no workspace in or above {paths.root}.", hint)


def index_files(live: str) -> list[str]:
    name = basename(live).replace("journal", "index").removesuffix(".jsonl") + ".sqlite"
    return [join(dirname(live), name + ending) for ending in ("", "-wal", "-shm")]


def rewrite(paths: Paths, live: str, lines: Iterable[bytes]) -> None:
    """Replace the journal. If we die before the mirror follows, the next command unites them."""
    files.replace(live, lines)
    update_mirror(paths, live, anew=True)
    # Old indexes, and the drafts of writers that were killed, hold what may just have been erased.
    for folder in paths.private_folders:
        for name in files.names_in(folder):
            if name.endswith(".tmp") or (name.startswith("index") and ".sqlite" in name):
                with suppress(OSError):
                    files.remove(join(folder, name))


def mirror_is_read_only(paths: Paths) -> bool:
    return exists(paths.mirror) and not is_writable(paths.git_state)


def update_mirror(paths: Paths, live: str, anew: bool = False) -> bool:
    """Whether the mirror now holds all of the journal. A read-only ``.git`` is no error."""
    if not paths.mirror:
        return False
    try:
        if anew or not exists(paths.mirror):
            os.makedirs(paths.git_state, exist_ok=True)
            _link_or_copy(live, paths.mirror)
        elif (copied := getsize(paths.mirror)) < getsize(live):
            journal.append(paths.mirror, b"".join(journal.lines(live, copied)))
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


def _bring_back(paths: Paths, notices: list[str]) -> str:
    if not exists(paths.mirror):
        if not paths.shared_names():
            raise missing(paths)
        return begin(paths, [_first_line()])  # a fresh clone: its shared files are taken in next
    # A fresh name, because `git stash pop` will not restore a file over an existing one.
    live = join(paths.folder(), f"journal-{random_hex(4)}.jsonl")
    _link_or_copy(paths.mirror, live)
    notices.append(
        f"The journal had been removed, and was recovered whole from {paths.mirror}. "
        "To start over instead: waypost reset"
    )
    return live


def _first_line() -> bytes:
    return first_line(1, "waypost", time.time())


def _mirror_is_covered(paths: Paths, live: str) -> bool:
    if not exists(paths.mirror) or os.path.samefile(paths.mirror, live):
        return True
    size = getsize(paths.mirror)
    marks = {(journal.opening(path), journal.ending(path, size)) for path in (paths.mirror, live)}
    return len(marks) == 1


def unite(paths: Paths, found: list[str], notices: list[str]) -> str:
    """Leave one of these journals, holding all that they and the mirror have. Returns its path."""
    copies = [*found, paths.mirror] if os.path.exists(paths.mirror) else found
    epochs = {path: journal.epoch_of(path) for path in copies}
    newest = max(epochs.values())
    current = {path: list(journal.entries(path)) for path in copies if epochs[path] == newest}
    writes = {path: len(whole(entries)) for path, entries in current.items()}
    fullest = sorted(current, key=lambda path: (-writes[path], len(current[path])))
    # Of equals, keep the recovered one: the other's name may still be in a stash.
    live = min(
        (path for path in found if path in current),
        key=lambda path: (-writes[path], not _is_mirrored(paths, path)),
        default=found[0],
    )
    if len(found) > 1:  # an old journal comes back with old logs
        erasures.scrub_logs(paths, (entry for copy in current.values() for entry in copy))
    merged = _union([current[path] for path in fullest])
    lines = list(erasures.redacted(merged))
    if len(found) > 1 or lines != list(journal.lines(live)):
        rewrite(paths, live, lines)
    else:  # only the mirror is behind. If it is read-only it stays so, and the index must survive
        update_mirror(paths, live, anew=True)
    files.remove(*(path for path in found if path != live))
    if gained := len(whole(merged)) - writes.get(live, 0):
        notices.append(f"The journal was out of date; {gained} of its writes were recovered.")
    return live


def salvage(paths: Paths, live: str, indexed: list[Event], notices: list[str]) -> None:
    """Write back the events that the index took in and the journal has lost since."""
    entries = list(journal.entries(live))
    present = {event.id for event in journal.events_in(entries)}
    lost = [e for e in indexed if e.id not in present and e.id == e.expected_id()]
    # With no event in common, the index belongs to another epoch or another workspace.
    if lost and (not present or any(event.id in present for event in indexed)):
        seq = kept[-1].seq if (kept := whole(entries)) else 0
        entries.append(Transaction(seq + 1, random_hex(), lost))
        rewrite(paths, live, erasures.redacted(entries))
        notices.append(f"{live} had lost {len(lost)} of its events; the index gave them back.")


def _is_mirrored(paths: Paths, path: str) -> bool:
    return os.path.exists(paths.mirror) and os.path.samefile(paths.mirror, path)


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
