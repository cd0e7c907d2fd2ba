"""Turning the new lines of live.md into steering, and starting the file afresh."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from waypost.briefing import live_file, live_news, live_text
from waypost.memory import inbox
from waypost.plan import steering
from waypost.records.base import TRUSTED, WORKSPACE
from waypost.records.workspace import Mailbox
from waypost.store.workspace import Workspace
from waypost.util import files
from waypost.util.errors import TEXT_BYTES, WaypostError
from waypost.util.text import clip, digest_of, plural


def absorb(ws: Workspace) -> bool:
    """Record the new lines. Returns whether all could be read; a notice says why not."""
    if not inbox.file_changed(ws):
        return True
    try:
        # One transaction, so that a line is on record exactly when it counts as read.
        with ws.store.transaction(steering.FILE_ACTOR):
            return _absorb(ws)
    except (WaypostError, OSError) as error:
        ws.store.notices.append(f"{inbox.live_path(ws.paths)} was not read. {error}")
        return False


def _absorb(ws: Workspace) -> bool:
    box = _mailbox(ws)
    path, archives = inbox.live_path(ws.paths), inbox.archives(ws.paths)
    rows: list[str] = []
    states = [
        state if (state := inbox.state_of(one)) in box.archives else _read(ws, box, one, rows)
        for one in archives
    ]
    own = _read(ws, box, path, rows)
    if _untrusted(ws, rows):
        message = "Git tracks it, so its lines may be someone else's."
        hint = f"Read and allow them: waypost trust. If the file is yours: git rm --cached {path}"
        raise WaypostError("live_tracked", message, hint)
    box.archives = [state for state in states if state]
    box.signature = inbox.signature([state or "" for state in (own, *states)])
    if rows:
        steering.add(ws, [clip(row, TEXT_BYTES) for row in rows])
        with suppress(OSError):  # the person may have made the file
            live_file.ignored_folder(ws.paths)
    if box.key:
        ws.store.save(box, "read")
    elif box.seen or own:
        ws.store.add(box, "read")
    return own is not None


def pass_over(ws: Workspace, archive: str) -> None:
    """Count the lines of an archive that Waypost itself has changed as read."""
    with ws.store.transaction(steering.FILE_ACTOR):
        box = _mailbox(ws)
        _read(ws, box, archive, [])
        (ws.store.save if box.key else ws.store.add)(box, "read")


def _mailbox(ws: Workspace) -> Mailbox:
    return ws.store.first(Mailbox, "mailbox", WORKSPACE) or Mailbox()


def untrusted_rows(ws: Workspace) -> list[str]:
    """The new lines of a live.md that git tracks."""
    box = _mailbox(ws)
    rows: list[str] = []
    told = len(ws.store.notices)
    _read(ws, box, inbox.live_path(ws.paths), rows)
    del ws.store.notices[told:]  # they are for whoever reads it in earnest
    return _untrusted(ws, rows)


def _untrusted(ws: Workspace, rows: list[str]) -> list[str]:
    if not rows or not live_file.is_tracked(ws.paths):
        return []
    return [row for row in rows if not ws.store.count(TRUSTED, digest_of("live", row))]


def _read(ws: Workspace, box: Mailbox, path: str, rows: list[str]) -> str | None:
    """Adds a file's new lines to ``rows``. Returns the state that was read, or None on failure."""
    try:
        content = live_file.read(path)
        text = live_text.decode(content.data)
    except FileNotFoundError:
        return ""
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else "It is not text"
        ws.store.notices.append(
            f"{path} was not read. {cause}. Save it as a UTF-8 file, or use: waypost steer TEXT"
        )
        return None
    if not content.settled:
        text = text.rpartition("\n")[0]
    archived = path != inbox.live_path(ws.paths)
    mark = live_text.copy_mark(text) or (live_file.copy_of_archive(path) if archived else "")
    if not content.settled and not text:
        return ""
    fresh, back = live_news.sift(box, [row for _, row in live_text.entries(text)], mark, archived)
    rows += fresh
    if back:
        ws.store.notices.append(
            f"{path} again holds {plural(back, 'old line')}, not sent twice. "
            "To repeat one, add it below, or use: waypost steer TEXT"
        )
    return content.state


def compact(ws: Workspace) -> tuple[str, list[str]]:
    """The archive, if there was anything to put in one, and the headings that had lines."""
    with ws.store.lock():
        path = live_file.ensure(ws)
        if not absorb(ws):
            message = f"{path} cannot be read, so it was left as it is."
            raise WaypostError("live_unreadable", message, "Mend it, or move it away.")
        text = live_text.decode(live_file.read(path).data) if os.path.exists(path) else ""
        sections = list(dict.fromkeys(heading for heading, _ in live_text.entries(text)))
        if not sections:
            return "", []
        archive = live_file.retire(ws.paths, _mailbox(ws).copy)
        absorb(ws)
    return archive, sections


@contextmanager
def staying_read(ws: Workspace, purge: bool) -> Iterator[None]:
    """Around a reset: the file is the person's and stays, but its lines must not come back."""
    with ws.store.lock():
        ws.store.refresh()
        old = ws.store.first(Mailbox, "mailbox", WORKSPACE)
        yield
        if old:
            box = Mailbox(copy=old.copy, marked=old.marked, present=old.present)
            box.seen, box.archives = old.seen, old.archives
            with ws.store.transaction(steering.FILE_ACTOR):
                ws.store.add(box, "read")
        folder = inbox.archive_folder(ws.paths)
        for name in files.names_in(folder) if purge else ():
            files.remove(os.path.join(folder, name))
