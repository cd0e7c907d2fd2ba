"""Carries a plan out."""

import os
import shutil
from contextlib import suppress
from os.path import dirname, join

from waypost.installing import record
from waypost.installing.config import read
from waypost.installing.planning import Change, Plan
from waypost.installing.record import Written, digest
from waypost.util import files
from waypost.util.errors import WaypostError
from waypost.util.text import random_hex


def check(plan: Plan) -> None:
    """Refuse now what would otherwise fail half way."""
    for change in plan.pending():
        folder = dirname(change.path)
        missing = record.missing_folders(folder)
        nearest = dirname(missing[-1]) if missing else folder
        if not os.path.isdir(nearest):
            raise WaypostError("not_a_folder", f"{nearest} is not a folder.", "Move it away.")
        for path in (nearest, change.path):
            if os.path.exists(path) and not os.access(path, os.W_OK):
                hint = "Make it writable, or leave its host out with --host. Nothing was changed."
                raise WaypostError("not_writable", f"{path} is read-only.", hint)


def apply(plan: Plan) -> bool:
    """Returns whether there are backups."""
    scope, kept = plan.scope, plan.record
    known = dict(kept.files)
    # The record comes first, so that an interrupted install can be undone as well.
    for change in plan.pending():
        _note(plan, change)
    if kept.files != known:
        record.save(scope, kept)
    for change in plan.pending():
        _write(change)
    for change in plan.changes.values():
        if change.leaving:
            kept.files.pop(change.path, None)
            if change.after is not None:  # the file itself is that backup now
                name = record.backup_name(change.path, change.after)
                files.remove(join(record.folder(scope), name))
    _prune(plan, known)
    return any(name != "record.json" for name in files.names_in(record.folder(scope)))


def _note(plan: Plan, change: Change) -> None:
    scope, kept, path = plan.scope, plan.record, change.path
    last = kept.files.get(path)
    if change.before is not None and not (last and last.digest == digest(change.before)):
        record.back_up(scope, kept, path, change.before)
    if change.leaving:
        return
    original = ""
    if change.original is not None:
        record.back_up(scope, kept, path, change.original)
        original = record.backup_name(path, change.original)
    kept.folders += [
        one for one in record.missing_folders(dirname(path)) if one not in kept.folders
    ]
    kept.files[path] = Written(digest(change.after), original, change.host * change.whole)


def _write(change: Change) -> None:
    path = change.path
    if read(path) != change.before:
        hint = "Close the program that writes it, then run the command again."
        raise WaypostError("changed_meanwhile", f"{path} changed just now.", hint)
    if change.after is None:
        files.remove(path)
        return
    os.makedirs(dirname(path), exist_ok=True)
    draft = f"{path}.{random_hex(4)}.tmp"
    try:
        with open(draft, "wb") as file:
            if change.before is not None:  # before the content, which may be private
                _copy_permissions(path, draft)
            file.write(change.after)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        files.remove(draft)


def _copy_permissions(source: str, target: str) -> None:
    shutil.copymode(source, target)
    status = os.stat(source)
    with suppress(OSError, AttributeError):  # only root can, and only root needs to
        os.chown(target, status.st_uid, status.st_gid)


def _prune(plan: Plan, known: dict[str, Written]) -> None:
    """Remove the empty folders that an install made. With no record, take it that it did."""
    folders = set(plan.record.folders)
    base = join(os.path.realpath(plan.scope.base), "")
    for change in plan.pending():
        path = change.path
        while change.after is None and change.path not in known and dirname(path).startswith(base):
            folders.add(path := dirname(path))
    if not plan.record.files:
        record.save(plan.scope, plan.record)
    for folder in sorted(folders, key=len, reverse=True):
        with suppress(OSError):
            os.rmdir(folder)
    if plan.record.files:
        plan.record.folders = sorted(filter(os.path.isdir, set(plan.record.folders)))
        record.save(plan.scope, plan.record)
