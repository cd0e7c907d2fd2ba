"""Turning the new lines of live.md into steering, starting the file afresh, and erasing from it.

An editor may save the file at any moment, or bring old lines back from its buffer. So a line is
recognised by its text, and only archives are ever changed.
"""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from waypost.briefing import live_file
from waypost.memory import inbox
from waypost.plan import steering
from waypost.plan.steering import parse
from waypost.records.base import TRUSTED, WORKSPACE, Record
from waypost.records.steering import Steering
from waypost.records.workspace import Mailbox
from waypost.store import erasures
from waypost.store.workspace import Workspace
from waypost.util import files
from waypost.util.errors import TEXT_BYTES, WaypostError
from waypost.util.masking import mask
from waypost.util.text import clip, digest_of, plural


def read_in(ws: Workspace) -> bool:
    """Record the new lines. Returns whether all could be read; a notice says why not."""
    if not inbox.file_changed(ws):
        return True
    try:
        # One transaction, so that a line is on record exactly when it counts as read.
        with ws.store.transaction(steering.FILE_ACTOR):
            return _read_in(ws)
    except (WaypostError, OSError) as error:
        ws.store.notices.append(f"{inbox.live_path(ws.paths)} was not read. {error}")
        return False


def _read_in(ws: Workspace) -> bool:
    box = _mailbox(ws)
    path, archives = inbox.live_path(ws.paths), inbox.archives(ws.paths)
    rows: list[str] = []
    states = [
        state
        if (state := inbox.state_of(archive)) in box.archives
        else _read(ws, box, archive, rows)
        for archive in archives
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
        text = live_file.decode(content.data)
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
    mark = live_file.copy_mark(text) or (live_file.copy_of_archive(path) if archived else "")
    if not content.settled and not text:
        return ""
    fresh, back = _sift(box, [row for _, row in live_file.entries(text)], mark, archived)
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
        if not read_in(ws):
            message = f"{path} cannot be read, so it was left as it is."
            raise WaypostError("live_unreadable", message, "Mend it, or move it away.")
        text = live_file.decode(live_file.read(path).data) if os.path.exists(path) else ""
        sections = list(dict.fromkeys(heading for heading, _ in live_file.entries(text)))
        if not sections:
            return "", []
        archive = live_file.retire(ws.paths, _mailbox(ws).copy)
        read_in(ws)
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


def _sift(box: Mailbox, rows: list[str], mark: str, archived: bool) -> tuple[list[str], int]:
    """The new rows, and how many old ones came back. Notes all of them in the mailbox.

    A row is known by its text and by how often that occurs above it, so a repeat is new.
    """
    copy = mark or box.copy
    # A file that has lost its template could descend from any copy.
    known = {seen.partition(":")[2] for seen in box.seen if not mark or seen.startswith(f"{mark}:")}
    names, contexts = _names(rows)
    present = set(names if archived else box.present)
    if box.marked and not (mark or archived) and len(rows) == 1 and parse(rows[0]).directive:
        present = set()  # `echo PAUSE > live.md` replaces the file, whatever that held
    fresh = [at for at, name in enumerate(names) if name not in known]
    back = [at for at, name in enumerate(names) if name in known and name not in present]
    if back and copy == box.copy and not present.intersection(names[back[0] :]):
        # They are at the end, where people type. An old buffer has each in its old place. So
        # has a directive that was erased and typed again, which is likelier if it comes alone.
        lone = len(back) == 1 and bool(parse(rows[back[0]]).directive)
        if lone or contexts[back[0]] not in known:
            fresh, back = sorted(fresh + back), []
    noted = set(box.seen)
    wanted = dict.fromkeys(f"{copy}:{name}" for name in (*names, *contexts))
    box.seen = [*box.seen, *(name for name in wanted if name not in noted)]
    if not archived:
        box.copy, box.marked, box.present = copy, bool(mark), names
    return [rows[at] for at in fresh], len(back)


def _names(rows: list[str]) -> tuple[list[str], list[str]]:
    """For each row, a digest of it, and one of it together with the row above."""
    counts: Counter[str] = Counter()
    names, contexts, above = [], [], ""
    for row in (" ".join(row.split()) for row in rows):
        counts[row] += 1
        names.append(digest_of(f"{counts[row]} {row}")[:12])
        contexts.append(digest_of(f"after {above}\n{row}")[:12])
        above = row
    return names, contexts


def erase(ws: Workspace, text: str, record: Record | None) -> None:
    """Erase a text, or a line of steering. A notice says what became of the person's file."""
    leaks = erasures.with_lines([record.text if isinstance(record, Steering) else text])
    path, folder = inbox.live_path(ws.paths), inbox.archive_folder(ws.paths)
    with ws.store.lock():
        if _cleaned(path, leaks) is not None:
            ws.store.notices.append(_retire(ws, path))
        read_in(ws)
        for archive in (os.path.join(folder, name) for name in files.names_in(folder)):
            if (clean := _cleaned(archive, leaks)) is not None:
                # In place, since a program may still have it open for appending.
                with open(archive, "wb") as file:
                    file.write(clean.encode())
                pass_over(ws, archive)


def _retire(ws: Workspace, path: str) -> str:
    try:
        archive = "" if live_file.is_tracked(ws.paths) else compact(ws)[0]
    except (WaypostError, OSError):
        archive = ""
    if archive:
        return f"{path} held the text, and was started afresh. Its other lines are in {archive}."
    return f"{path} still holds the text. Remove it in an editor."


def _cleaned(path: str, leaks: set[str]) -> str | None:
    """A file's text without the leaks. None if it holds none, or is not a file of text."""
    try:
        rows = live_file.decode(live_file.read(path).data).split("\n")
    except (OSError, ValueError):
        return None
    clean = [_cleaned_row(row, leaks) for row in rows]
    return None if clean == rows else "\n".join(clean)


def _cleaned_row(row: str, leaks: set[str]) -> str:
    # A record has its line with any secret masked, so it matches only that form.
    for form in (row, mask(row)):
        if (clean := erasures.scrub(form.encode(), leaks).decode()) != form:
            return clean
    return row
