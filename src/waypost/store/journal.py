"""The journal file: one checksummed transaction to a line, only ever appended to or replaced."""

import os
from collections import deque
from collections.abc import Iterable, Iterator

import msgspec

from waypost.records.workspace import Workspace
from waypost.store.events import FORMAT, Event, Patch
from waypost.util import files
from waypost.util.text import digest, iso, random_hex, short_id

_SEAL_BYTES = len(b',"sum":"0123456789abcdef"}\n')
_READ_BYTES = 65_536


class Transaction(msgspec.Struct, omit_defaults=True):
    seq: int
    """Counts up by one in each journal, so that a missing line shows."""
    tx: str
    events: list[Event]
    redactions: int = 0
    """On the first line: how many were carried out. It tells a cleaned copy from an old one."""
    line: bytes = b""
    """What it was read from. Never written."""


Entry = Transaction | bytes
"""A line of a journal: its transaction, or the line itself where it is damaged."""


class NotUndone(OSError):
    """A write failed, but may be whole in the file, since it could not be taken back either."""


class _Fields(msgspec.Struct):
    events: list[dict[str, msgspec.Raw]]


_decode_transaction = msgspec.json.Decoder(Transaction).decode


def _seal(content: bytes) -> bytes:
    return b',"sum":"%s"}\n' % digest(content, 8).encode()


def encode(transaction: Transaction) -> bytes:
    content = msgspec.json.encode(msgspec.structs.replace(transaction, line=b""))
    if transaction.line and not transaction.line.startswith(content[:-1] + b',"sum"'):
        content = _with_later_fields(content, transaction.line)
    return sealed(content)


def sealed(content: bytes) -> bytes:
    """A JSON object as a line that ends in its own checksum."""
    opened = content[:-1]
    return opened + _seal(opened)


def is_sealed(line: bytes) -> bool:
    line = _plainly_ended(line)
    return line.endswith(_seal(line[:-_SEAL_BYTES]))


def _plainly_ended(line: bytes) -> bytes:
    return line if line.endswith(b"}\n") else line.rstrip(b"\r\n") + b"\n"


def _with_later_fields(content: bytes, line: bytes) -> bytes:
    """Rewriting a line must not drop the fields that only a later release knows."""
    old, new = (msgspec.json.decode(data, type=dict[str, msgspec.Raw]) for data in (line, content))
    were, are = (msgspec.json.decode(data, type=_Fields).events for data in (line, content))
    events = [
        event | {name: was[name] for name in was if name not in Event.__struct_fields__}
        for was, event in zip(were, are, strict=True)
    ]
    later = {name: old[name] for name in old if name not in (*Transaction.__struct_fields__, "sum")}
    return msgspec.json.encode({**new, "events": events, **later})


def decode(line: bytes) -> Transaction | None:
    """None if the line is damaged."""
    line = _plainly_ended(line)
    if not line.endswith(_seal(line[:-_SEAL_BYTES])):
        return None
    try:
        transaction = _decode_transaction(line)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
    transaction.line = line
    return transaction


def lines(path: str, offset: int = 0) -> Iterator[bytes]:
    with open(path, "rb", buffering=_READ_BYTES) as file:
        file.seek(offset)
        yield from file


def entries(path: str) -> Iterator[Entry]:
    return (decode(line) or line for line in lines(path))


def whole(found: Iterable[Entry]) -> list[Transaction]:
    return [entry for entry in found if isinstance(entry, Transaction)]


def events_in(found: Iterable[Entry]) -> list[Event]:
    return [event for transaction in whole(found) for event in transaction.events]


def epoch_of(path: str) -> int:
    transactions = (decode(line) for line in lines(path))
    return next((found.events[0].epoch for found in transactions if found and found.events), 0)


def opening(path: str) -> bytes:
    """What identifies the first line, which every reset and redaction changes."""
    with open(path, "rb") as file:
        return ending_of(file.readline())


def ending(path: str, offset: int) -> bytes:
    """The bytes just before an offset. At the end of a line they identify it."""
    with open(path, "rb", buffering=0) as file:
        file.seek(max(0, offset - _SEAL_BYTES))
        return file.read(min(offset, _SEAL_BYTES))


def ending_of(line: bytes) -> bytes:
    return line[-_SEAL_BYTES:]


def append(path: str, line: bytes, unflushed: list[int] | None = None) -> bool:
    """Write a line durably, or not at all. False if the file was deleted under us.

    Given ``unflushed``, it does not wait for the disk, but adds a descriptor for ``flush`` to it.
    """
    descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | getattr(os, "O_BINARY", 0))
    try:
        size = os.fstat(descriptor).st_size
        rest = memoryview(line)
        try:
            while rest:
                rest = rest[os.write(descriptor, rest) :]
            if unflushed is None:
                files.sync(descriptor)
            else:
                unflushed.append(os.dup(descriptor))
        except OSError as error:
            try:
                os.ftruncate(descriptor, size)
            except OSError:
                # The next command sets a torn tail aside, but keeps one that lacks only its break.
                if len(rest) <= 1:
                    raise NotUndone(*error.args) from None
            raise
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    finally:
        os.close(descriptor)


def flush(unflushed: list[int]) -> None:
    """Others may have written after the line by now, so a failure cannot take it back."""
    try:
        for descriptor in unflushed:
            files.sync(descriptor)
    except OSError as error:
        raise NotUndone(*error.args) from None
    finally:
        while unflushed:
            os.close(unflushed.pop())


def repair_tail(path: str) -> str:
    """Make the file end at the end of a line. Returns where a torn write was put, if one was."""
    size = os.path.getsize(path)
    if not size or ending(path, size).endswith(b"\n"):
        return ""
    (last,) = deque(lines(path), maxlen=1)
    if decode(last):
        append(path, b"\n")
        return ""
    aside = set_aside(path, [last])
    os.truncate(path, size - len(last))
    return aside


def set_aside(path: str, damaged: list[bytes]) -> str:
    aside = os.path.join(os.path.dirname(path), f"damaged-{random_hex(4)}.txt")
    files.replace(aside, damaged)
    return aside


def first_line(epoch: int, actor: str, now: float) -> bytes:
    body = msgspec.json.encode(Patch(set={"id": short_id(Workspace.PREFIX)}))
    event = Event(
        v=FORMAT,
        epoch=epoch,
        clock=1,
        at=iso(now),
        actor=actor,
        record=random_hex(),
        type="workspace.started",
        body=msgspec.Raw(body),
    )
    return encode(Transaction(1, random_hex(), [event.seal()]))
