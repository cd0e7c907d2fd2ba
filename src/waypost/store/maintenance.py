"""Work on the whole journal: beginning, resetting, examining, repairing and redacting it."""

import os
import shutil
from collections.abc import Iterable
from contextlib import suppress

import msgspec
from msgspec import Struct

from waypost.records.workspace import Redaction
from waypost.store import erasures, events, journal, recovery
from waypost.store.events import Event, is_understood
from waypost.store.journal import first_line
from waypost.store.local import LocalStore
from waypost.store.paths import JOURNAL, Paths
from waypost.util import files
from waypost.util.errors import WaypostError
from waypost.util.text import random_hex

_ARCHIVE = "archive"

# Besides prose, these hold what someone typed. Erasing a key or a status would break its record.
_TYPED = frozenset(
    {"applied_check", "check", "command", "doubts", "ready", "reason", "serve", "setup"}
)


def initialise(store: LocalStore, actor: str) -> bool:
    """Make the workspace unless it exists. Returns whether it was made."""
    if store.has_state():
        return False
    with store.lock():
        return not store.paths.has_state() and store.begin(first_line(1, actor, store.now()))


def reset(store: LocalStore, actor: str, purge: bool, epoch: int = 0) -> str:
    """Begin a new epoch. Returns the folder that holds the old state, unless it was purged."""
    paths = store.paths
    with store.rewriting():
        if recovery.mirror_is_read_only(paths):
            raise WaypostError(
                "not_writable",
                f"Nothing was reset: {paths.git_state} is read-only, "
                "and would bring the state back.",
                "Allow writing to that folder, or run this outside the sandbox.",
            )
        live = store.path
        ended = journal.epoch_of(live)
        store.close()
        kept_in = "" if purge else archive(paths, ended, journal.lines(live))
        recovery.rewrite(paths, live, [first_line(epoch or ended + 1, actor, store.now())])
        for name in files.names_in(paths.local):
            if name in ("logs", "beats", "checks") or name.startswith("damaged-"):
                path = os.path.join(paths.local, name)
                if not purge:
                    shutil.move(path, kept_in)
                elif os.path.isdir(path):
                    shutil.rmtree(path)
                else:
                    files.remove(path)
        for lasting in paths.log_folders()[:-1]:
            kept = os.path.join(kept_in, "logs")
            with suppress(OSError):  # there may be none
                if not purge:
                    shutil.copytree(lasting, kept, copy_function=shutil.move, dirs_exist_ok=True)
                shutil.rmtree(lasting)
        if purge:
            for folder in paths.writable_folders():
                shutil.rmtree(os.path.join(folder, _ARCHIVE), ignore_errors=True)
            clear_abandoned(store)
    return kept_in


def archive(paths: Paths, epoch: int, lines: Iterable[bytes]) -> str:
    """Keep the journal of an epoch that is over. Returns its folder."""
    parent = next(iter(paths.writable_folders()), paths.local)
    folder = os.path.join(parent, _ARCHIVE, f"{epoch}-{random_hex(4)}")
    os.makedirs(folder)
    files.replace(os.path.join(folder, JOURNAL), lines)
    return folder


def writable_archives(paths: Paths) -> list[str]:
    parents = [os.path.join(folder, _ARCHIVE) for folder in paths.writable_folders()]
    return [os.path.join(parent, name) for parent in parents for name in files.names_in(parent)]


class Findings(Struct):
    events: int = 0
    errors: list[str] = []
    shared_errors: list[str] = []
    warnings: list[str] = []


def examine(store: LocalStore) -> Findings:
    findings = Findings()
    unknown: dict[str, int] = {}
    seq = 0
    with store.lock():
        if part := store.rebuild_if_unsound():
            findings.warnings.append(
                f"{store.index_path()} was damaged in its {part}, so recent answers may have been "
                "wrong. The journal is not affected, and the index has been rebuilt from it. "
                "If this comes back, check the disk, and run: waypost index rebuild"
            )
        for number, entry in enumerate(journal.entries(store.path), 1):
            where = f"{store.path}, line {number}"
            if isinstance(entry, bytes):
                if entry.strip():
                    findings.errors.append(f"{where}: damaged; its checksum does not match")
                continue
            if entry.seq != seq + 1:
                findings.errors.append(f"{where}: write {entry.seq} comes after write {seq}")
            seq = entry.seq
            findings.events += len(entry.events)
            for event in entry.events:
                if not is_understood(event):
                    unknown[event.type] = unknown.get(event.type, 0) + 1
                elif event.id != event.expected_id():
                    findings.errors.append(f"{where}: event {event.id} has been altered")
        if not seq:
            findings.errors.append(f"{store.path} holds nothing, not even its first line")
    findings.shared_errors = [
        describe_trouble(store.paths.shared, name, seen.trouble)
        for name, seen in store.shared_troubles().items()
    ]
    findings.warnings += [
        f"{count} of type {name} come from a later release; they are kept"
        for name, count in unknown.items()
    ]
    return findings


def repair(store: LocalStore) -> str:
    """Accept the loss: move damaged lines aside and number the rest again. Returns where to."""
    with store.rewriting():
        store.rebuild_if_unsound()
        store.close()
        # A mirror that is a copy may still have the lines whole.
        store.path = recovery.settle(store.paths, store.notices, thorough=True)
        entries = list(journal.entries(store.path))
        damaged = [entry for entry in entries if isinstance(entry, bytes)]
        aside = journal.set_aside(store.path, damaged) if damaged else ""
        whole = {entry.tx: entry for entry in journal.whole(entries)}
        for seq, transaction in enumerate(whole.values(), 1):
            transaction.seq = seq
        lines = list(erasures.redacted([*whole.values()]))
        lines = lines or [journal.first_line(1, "waypost", store.now())]
        recovery.rewrite(store.paths, store.path, lines)
    return aside


def redact(store: LocalStore, actor: str, keys: set[str], text: str) -> int:
    """Erase the prose of these records or, given a text, every value anywhere that holds it.

    Returns the number of values erased.
    """
    paths = store.paths
    with store.rewriting():
        events = store.log(None)[0] if text else [e for key in keys for e in store.history(key)]
        erased = _to_erase(events, text)
        leaks = {text} if text else erasures.with_lines(erasures.texts_left(events, erased))
        # Logs first: once the journal is clean, a repeat would not know what to look for.
        for folder in paths.writable_folders():
            erasures.scrub_folder(folder, leaks)
        clear_abandoned(store, leaks)
        if erased:
            with store.transaction(actor):
                store.add(Redaction(erased=erased))
        store.close()
        recovery.rewrite(paths, store.path, erasures.redacted(_scrubbed(store.path, leaks)))
        if recovery.mirror_is_read_only(paths):
            store.notices.append(
                f"{paths.mirror} is read-only here and still holds the text. "
                "Run this command again where it can be written."
            )
        if text:
            _redact_archives(paths, text)
            if any(_holds(event, text) for event in store.log(None)[0]):
                store.notices.append(
                    "The text is also in an id, a name or a path, which cannot be erased. "
                    "Only this removes it: waypost reset --purge"
                )
    return sum(map(len, erased.values()))


def _to_erase(events: Iterable[Event], text: str) -> erasures.Erasures:
    return {event.id: paths for event in events if (paths := _leaking(event, text))}


def _leaking(event: Event, text: str) -> list[events.BodyPath]:
    return [
        path
        for path, value in events.strings_in(msgspec.json.decode(event.body))
        if value.strip() and value != events.ERASED and text in value
        if events.is_prose(path) or (text and _is_typed(event, path))
    ]


def _is_typed(event: Event, path: events.BodyPath) -> bool:
    field = next(step for step in reversed(path) if isinstance(step, str))
    return field in _TYPED and event.kind != "redaction"


def _holds(event: Event, text: str) -> bool:
    body = bytes(event.body).replace(events.ERASED.encode(), b"")
    return text in event.actor or msgspec.json.encode(text)[1:-1] in body


def _scrubbed(path: str, leaks: set[str]) -> list[journal.Entry]:
    return [
        erasures.scrub(entry, leaks) if isinstance(entry, bytes) else entry
        for entry in journal.entries(path)
    ]


def _redact_archives(paths: Paths, text: str) -> None:
    for folder in writable_archives(paths):
        erasures.scrub_folder(folder, {text})
        if os.path.exists(path := os.path.join(folder, JOURNAL)):
            entries = _scrubbed(path, {text})
            erased = _to_erase(journal.events_in(entries), text)
            files.replace(path, erasures.lines_without(entries, erased))


def clear_abandoned(store: LocalStore, leaks: set[str] | None = None) -> None:
    """Take erased text out of the folder that was left. Nothing reads its journal or index."""
    folder = store.paths.abandoned
    if not folder or os.path.realpath(folder) != folder:
        return
    names = [name for name in files.names_in(folder) if name.startswith(("journal", "index."))]
    try:
        # Git may have brought links to any of the user's folders.
        if leaks and not any(os.path.islink(os.path.join(folder, n)) for n in ("logs", "checks")):
            erasures.scrub_folder(folder, leaks)
        files.remove(*(os.path.join(folder, name) for name in names))
    except OSError as error:
        store.notices.append(f"{folder} may hold erased text ({error.strerror}). Delete it.")
    else:
        if names:
            store.notices.append(
                f"The unused journal and index in {folder} were deleted, since they may hold "
                "erased text. Commit that, or git will bring them back."
            )


def describe_trouble(folder: str, name: str, trouble: str) -> str:
    fix = "Merge the commits that have them" if "wait" in trouble else "Restore it from git"
    return f"{os.path.join(folder, name)} {trouble}. The rest works. {fix}, or delete it."
