"""Making a backup, and uniting one with the workspace."""

import os
from collections.abc import Iterable
from contextlib import suppress

from msgspec import Struct

from waypost.importers.apply import check_pages
from waypost.store import erasures, events, maintenance, sync
from waypost.store.backup import Backup, encode_backup, portable
from waypost.store.events import Event
from waypost.store.paths import Paths, publish_file
from waypost.store.workspace import Workspace
from waypost.util import files
from waypost.util.errors import WaypostError
from waypost.util.text import digest_of, line
from waypost.wiki import edit
from waypost.wiki.pages import location, scan, shown, unlinked


def render(ws: Workspace) -> Iterable[bytes]:
    with ws.store.lock():
        ws.store.refresh()
        events = ws.store.ask(lambda index: index.all_events())
        found, troubles = scan(ws.paths)
        pages = {path: _content(ws, path) for path in found}
        _remember_pages(ws.paths, pages)
    ws.store.notices += [f"Left out of the backup: {why}" for why in troubles.values()]
    if ws.mission_name not in ("", "all"):
        ws.store.notices.append("A backup holds every mission, whichever one is named.")
    return encode_backup(Backup(portable(events), pages))


def _content(ws: Workspace, path: str) -> bytes:
    with open(unlinked(ws.paths, path), "rb") as file:
        return file.read()


class Change(Struct):
    """What a backup has that the workspace lacks."""

    events: list[Event]
    pages: dict[str, bytes] = {}
    leaks: dict[str, set[str]] = {}
    """For each mission, the texts that are still here though the backup has them erased."""
    warnings: list[str] = []


def compare(ws: Workspace, backup: Backup) -> Change:
    change, erased = Change(backup.events), erasures.Erasures()
    if ws.store.has_state():
        with ws.store.lock():
            ws.store.refresh()
            change.events = ws.store.ask(
                lambda index: [e for e in backup.events if not index.has(e)]
            )
            change.leaks = _leaks_here(ws, backup)
            erased = erasures.known_to(ws.store)
    leaks = erasures.texts_left(backup.events, erased)
    is_familiar = len(change.events) < len(backup.events)  # after a reset, all of it comes back
    deleted = _deleted_pages(ws.paths, backup.pages) if is_familiar else set()
    for path, data in backup.pages.items():
        try:
            check_pages({path: ""})
            if os.path.splitdrive(path)[0] or "\0" in path:
                message = f"{line(path)} cannot be the path of a wiki page."
                raise WaypostError("bad_page", message, "Rename the file, and export again.")
            exists = os.path.lexists(unlinked(ws.paths, path))
        except WaypostError as error:
            change.warnings.append(f"A page was left out: {error}")
            continue
        if path in deleted:
            change.warnings.append(
                f"{shown(path)} was deleted here, and stays so. To get it back, import the "
                "backup in an empty folder and copy the page."
            )
        elif not exists:
            change.pages[path] = erasures.scrub(data, erasures.with_lines(leaks))
        elif _content(ws, path) != data:
            change.warnings.append(f"{shown(path)} differs from the backup, and was kept.")
    if change.pages and erased.keys() - erasures.among(backup.events).keys():
        change.warnings.append(
            "The backup lacks a redaction made here. Its records are erased again, but a page may "
            "quote the text in other words. To be sure: waypost redact --text TEXT"
        )
    return change


def _leaks_here(ws: Workspace, backup: Backup) -> dict[str, set[str]]:
    erased, leaks = erasures.among(backup.events), dict[str, set[str]]()
    for key in {event.record for event in backup.events if event.id in erased}:
        for event in ws.store.history(key):
            if texts := events.texts_at(event, erased.get(event.id, [])):
                leaks.setdefault(event.scope, set()).update(texts)
    return leaks


def restore(ws: Workspace, backup: Backup) -> Change:
    """The events are one write. The pages go first, since they can be taken back."""
    maintenance.initialise(ws.store, ws.actor)
    with ws.store.lock():
        change, written = compare(ws, backup), []
        try:
            for path, data in change.pages.items():
                os.makedirs(os.path.dirname(file := unlinked(ws.paths, path)), exist_ok=True)
                publish_file(ws.paths, file, [data])
                written.append(file)
            # With the whole backup, a redaction that was interrupted last time is finished.
            sync.take_in(ws.store, backup.events if change.leaks else change.events, "import")
        except BaseException:
            files.remove(*written)
            raise
        _remember_pages(ws.paths, backup.pages.keys() & scan(ws.paths)[0].keys())
        for scope, texts in change.leaks.items():
            edit.erase_all(ws, [row for text in texts for row in text.splitlines()], scope)
    return change


def _remember_pages(paths: Paths, pages: Iterable[str]) -> None:
    """As digests, since a page's name may be redacted later."""
    known = _known_pages(paths)
    if new := set(map(digest_of, pages)) - known:
        with suppress(OSError):  # a backup can be made of a read-only workspace
            files.replace(_pages_file(paths), ["\n".join(sorted(known | new)).encode()])


def _deleted_pages(paths: Paths, pages: Iterable[str]) -> set[str]:
    """Those that were here and are gone. A wiki that is gone as a whole was lost, not tidied."""
    known = _known_pages(paths) if os.path.isdir(location(paths)) else set()
    were_here = (path for path in pages if digest_of(path) in known)
    return {path for path in were_here if not os.path.lexists(location(paths, path))}


def _known_pages(paths: Paths) -> set[str]:
    return set(files.read_text(_pages_file(paths)).split())


def _pages_file(paths: Paths) -> str:
    # Worktrees share the local folder, but each has a wiki of its own.
    return os.path.join(paths.local, f"pages-{digest_of(ascii(location(paths)))[:12]}")
