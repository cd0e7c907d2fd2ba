"""Making a backup, and uniting one with the workspace."""

import os
from collections.abc import Iterable

from msgspec import Struct

from waypost.exports import page_memory
from waypost.store import erasures, events, maintenance, sync
from waypost.store.backup import Backup, encode_backup, portable
from waypost.store.events import Event
from waypost.store.paths import publish_file
from waypost.store.workspace import Workspace
from waypost.util import files
from waypost.util.errors import WaypostError
from waypost.util.text import line
from waypost.wiki import erasing, folder, importing


def render(ws: Workspace) -> Iterable[bytes]:
    with ws.store.lock():
        ws.store.refresh()
        events = ws.store.ask(lambda index: index.all_events())
        found, troubles = folder.scan(ws.paths)
        pages = {path: _content(ws, path) for path in found}
        page_memory.remember(ws.paths, pages)
    ws.store.notices += [f"Left out of the backup: {why}" for why in troubles.values()]
    if ws.mission_name not in ("", "all"):
        ws.store.notices.append("A backup holds every mission, whichever one is named.")
    return encode_backup(Backup(portable(events), pages))


def _content(ws: Workspace, path: str) -> bytes:
    with open(folder.unlinked(ws.paths, path), "rb") as file:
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
    deleted = page_memory.deleted(ws.paths, backup.pages) if is_familiar else set()
    for path, data in backup.pages.items():
        try:
            importing.check({path: ""})
            if os.path.splitdrive(path)[0] or "\0" in path:
                message = f"{line(path)} cannot be the path of a wiki page."
                raise WaypostError("bad_page", message, "Rename the file, and export again.")
            exists = os.path.lexists(folder.unlinked(ws.paths, path))
        except WaypostError as error:
            change.warnings.append(f"A page was left out: {error}")
            continue
        if path in deleted:
            change.warnings.append(
                f"{folder.shown(path)} was deleted here, and stays so. To get it back, import the "
                "backup in an empty folder and copy the page."
            )
        elif not exists:
            change.pages[path] = erasures.scrub(data, erasures.with_lines(leaks))
        elif _content(ws, path) != data:
            change.warnings.append(f"{folder.shown(path)} differs from the backup, and was kept.")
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
                os.makedirs(os.path.dirname(file := folder.unlinked(ws.paths, path)), exist_ok=True)
                publish_file(ws.paths, file, [data])
                written.append(file)
            # With the whole backup, a redaction that was interrupted last time is finished.
            sync.take_in(ws.store, backup.events if change.leaks else change.events, "import")
        except BaseException:
            files.remove(*written)
            raise
        page_memory.remember(ws.paths, backup.pages.keys() & folder.scan(ws.paths)[0].keys())
        for scope, texts in change.leaks.items():
            erasing.erase_all(ws, [one for text in texts for one in text.splitlines()], scope)
    return change
