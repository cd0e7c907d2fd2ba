"""A backup: a heading, then one event or wiki page to a line, each numbered and checksummed."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain

import msgspec
from msgspec import Struct

from waypost.records import PRIVATE_KINDS
from waypost.store import journal
from waypost.store.events import FORMAT, Event, in_order, is_valid
from waypost.store.paths import JOURNAL
from waypost.util.errors import WaypostError
from waypost.util.files import encoding_of

_SAMPLE_BYTES = 64 * 1024
_OURS = re.compile(r'(?m)^[\ufeff \t]*+\{\s*+"seq":\s*+\d++,\s*+"(waypost_backup|event|tx)":')
_REFORMATTED = re.compile(r'[\[\s]*+\{[^{}]{0,100}"(waypost_backup)":')
_WIDE = re.compile(r"[^\x00-\x7f]+")
_ESCAPED = re.compile(r"\\\\|(?:\\u(?!00[0-7])[0-9a-f]{4})+")
_OTHER_COPY = "Nothing was restored. Use another copy, or export it again."
_REPAIR = (
    "Nothing was restored. To save the rest, copy it to .waypost/local/journal.jsonl in an empty "
    "folder, and there run: waypost validate --repair && waypost export --output FILE"
)


class Backup(Struct):
    events: list[Event] = []
    pages: dict[str, bytes] = {}


class _Heading(Struct):
    v: int
    events: int = 0
    pages: int = 0


class _Page(Struct, omit_defaults=True):
    path: str
    text: str = ""
    base64: bytes = b""
    """In place of the text, for a file that is not UTF-8."""


class _Line(Struct, omit_defaults=True):
    seq: int
    waypost_backup: _Heading | None = None
    event: Event | None = None
    page: _Page | None = None


def portable(events: Iterable[Event]) -> list[Event]:
    """Each once, in an order and a form that are the same in every clone."""
    unique = {event.id: event for event in events if event.kind not in PRIVATE_KINDS}.values()
    return in_order(
        msgspec.structs.replace(event, via="") if event.via else event for event in unique
    )


def encode_backup(backup: Backup) -> Iterator[bytes]:
    heading = _Heading(FORMAT, len(backup.events), len(backup.pages))
    lines = chain(
        [_Line(0, heading)],
        (_Line(0, event=event) for event in backup.events),
        (_Line(0, page=_page(path, data)) for path, data in backup.pages.items()),
    )
    for seq, line in enumerate(lines, 1):
        line.seq = seq
        yield _narrowed(journal.sealed(msgspec.json.encode(line)))


def _page(path: str, data: bytes) -> _Page:
    try:
        return _Page(path, data.decode())
    except UnicodeDecodeError:
        return _Page(path, base64=data)


def _narrowed(line: bytes) -> bytes:
    """Only ASCII is safe in a PowerShell redirect, which recodes by the console's code page."""
    if line.isascii():
        return line
    narrow = _WIDE.sub(lambda found: json.dumps(found[0])[1:-1], line.decode())
    return narrow.encode() if _widened(narrow) == line else line


def _widened(text: str) -> bytes:
    """An event's id covers the very bytes of its body, so the escapes are undone in place."""
    if "\\u" in text:
        text = _ESCAPED.sub(lambda m: m[0] if m[0] == "\\\\" else json.loads(f'"{m[0]}"'), text)
    return text.encode(errors="replace")


def find_backup(path: str) -> str:
    """The backup or journal at a path, which may be an archive's folder. Else nothing."""
    file = os.path.join(path, JOURNAL) if os.path.isdir(path) else path
    with suppress(OSError, ValueError):  # the readers of plans say what is wrong with the path
        if os.path.isfile(file) and _sniff(file)[1]:
            return file
    return ""


def _sniff(path: str) -> tuple[str, str]:
    """Its encoding, and the field that tells a backup from a journal."""
    with open(path, "rb") as file:
        sample = file.read(_SAMPLE_BYTES)
    encoding = encoding_of(sample)
    text = sample.decode(encoding, errors="replace").lstrip("\ufeff \t\r\n")
    # A later line will do if the first is damaged, but not one that a document quotes.
    found = _OURS.search(text) if '"sum"' in text.partition("\n")[0] else _OURS.match(text)
    found = found or _REFORMATTED.match(text)
    return encoding, found[1] if found else ""


def read_backup(path: str) -> Backup:
    """All of it, or a refusal that names the line. It is read a line at a time, at any size."""
    encoding, field = _sniff(path)
    with open(path, encoding=encoding, errors="replace") as file:
        stripped = ((number, text.lstrip("\ufeff").strip()) for number, text in enumerate(file, 1))
        rows = ((f"{path}, line {number}", text) for number, text in stripped if text)
        backup = _read_journal(rows) if field == "tx" else _read_lines(rows)
    return Backup(portable(backup.events), backup.pages)


def _read_lines(rows: Iterable[tuple[str, str]]) -> Backup:
    backup, heading, where = Backup(), None, ""
    for seq, (where, text) in enumerate(rows, 1):
        line = _decode(text)
        if line is None:
            raise _damaged(where, "it is cut short or altered", _OTHER_COPY)
        _check_order(where, line.seq, seq, _OTHER_COPY)
        if heading is None and (heading := line.waypost_backup) and heading.v > FORMAT:
            message = f"{where}: this backup comes from a later release."
            raise WaypostError("later_release", message, "Upgrade Waypost.")
        if line.event:
            backup.events.append(_checked(line.event, where))
        if line.page:
            backup.pages[line.page.path] = line.page.base64 or line.page.text.encode()
    found = len(backup.events) + len(backup.pages)
    if heading is None or found != heading.events + heading.pages:
        wanted = f"{heading.events + heading.pages:,}" if heading else "its"
        cause = f"the file ends here, with {found:,} of {wanted} events and pages"
        raise _damaged(where, cause, _OTHER_COPY)
    return backup


def _decode(text: str) -> _Line | None:
    data = _widened(text)
    if journal.is_sealed(data) or journal.is_sealed(data := text.encode()):
        with suppress(msgspec.DecodeError, RecursionError):
            return msgspec.json.decode(data, type=_Line)
    return None


def _read_journal(rows: Iterable[tuple[str, str]]) -> Backup:
    backup = Backup()
    for seq, (where, text) in enumerate(rows, 1):
        transaction = journal.decode(text.encode())
        if transaction is None:
            raise _damaged(where, "it is cut short or altered", _REPAIR)
        _check_order(where, transaction.seq, seq, _REPAIR)
        backup.events += [_checked(event, where) for event in transaction.events]
    return backup


def _check_order(where: str, found: int, expected: int, hint: str) -> None:
    if found != expected:
        raise _damaged(where, f"entry {found} stands where entry {expected} belongs", hint)


def _checked(event: Event, where: str) -> Event:
    if not is_valid(event):
        raise _damaged(where, "an event in it does not match its id", _OTHER_COPY)
    return event


def _damaged(where: str, cause: str, hint: str) -> WaypostError:
    return WaypostError("damaged_backup", f"{where}: {cause}.", hint)
