"""What an install changed, and the backups. They are kept in the user's state folder."""

import hashlib
import os
from contextlib import suppress
from os.path import basename, dirname, join

import msgspec
from msgspec import Struct

from waypost.installing.config import read
from waypost.installing.layout import Scope
from waypost.util import files


class Written(Struct):
    digest: str
    """Of the file as the install left it."""
    original: str = ""
    """The backup that undoes the install, or nothing if that is to remove the file."""
    owner: str = ""
    """The host, for a file that is Waypost's alone."""


class Record(Struct):
    files: dict[str, Written] = {}
    folders: list[str] = []
    """Those that the install made."""


def digest(data: bytes | None) -> str:
    return "" if data is None else hashlib.sha256(data).hexdigest()


def folder(scope: Scope) -> str:
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser(join("~", ".local", "state"))
    name = digest(os.fsencode(scope.project))[:16] if scope.project else "user"
    return os.path.realpath(join(state, "waypost", "installs", name))


def load(scope: Scope) -> Record:
    with suppress(OSError, msgspec.DecodeError):  # all works without one, only less exactly
        return msgspec.json.decode(read(join(folder(scope), "record.json")) or b"", type=Record)
    return Record()


def save(scope: Scope, record: Record) -> None:
    path = join(folder(scope), "record.json")
    if record.files:
        _make_folder(scope, record)
        files.replace(path, [msgspec.json.encode(record)])
    else:
        files.remove(path)


def backup_name(path: str, data: bytes) -> str:
    return f"{digest(os.fsencode(path))[:8]}-{digest(data)[:16]}-{basename(path)}"


def back_up(scope: Scope, record: Record, path: str, data: bytes) -> None:
    _make_folder(scope, record)
    files.replace(join(folder(scope), backup_name(path, data)), [data])


def backup(scope: Scope, path: str, name: str) -> bytes | None:
    """None if it is gone, or no longer what was saved."""
    data = read(join(folder(scope), name))
    return data if data is not None and backup_name(path, data) == name else None


def missing_folders(path: str) -> list[str]:
    return [] if os.path.lexists(path) else [path, *missing_folders(dirname(path))]


def _make_folder(scope: Scope, record: Record) -> None:
    record.folders += missing_folders(folder(scope))
    os.makedirs(folder(scope), mode=0o700, exist_ok=True)  # settings often hold keys
