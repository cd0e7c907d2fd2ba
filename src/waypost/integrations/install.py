"""Installing into hosts and uninstalling.

Every change is worked out in memory first, so that a refusal comes before anything is written.
What an install changed, and the backups, are kept in the user's state folder.
"""

import hashlib
import os
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from os.path import basename, dirname, join, realpath

import msgspec
from msgspec import Struct

from waypost.integrations.config_edit import Config, read_bytes
from waypost.integrations.host_files import (
    HOSTS,
    PROGRAM,
    Hooks,
    Scope,
    Setting,
    WholeFile,
    own_files,
    settings_of,
)
from waypost.util import files
from waypost.util.errors import WaypostError
from waypost.util.text import random_hex

TRUST_CODEX = "Start codex in this project and trust the project when it asks."
REVIEW_CODEX = 'Start codex and answer "Hooks need review", or use /hooks.'
TRUST_GEMINI = "Start gemini in this folder and trust the folder when it asks."


class Written(Struct):
    digest: str
    """Of the file as the install left it."""
    original: str = ""
    """The backup that undoes the install, or nothing if that is to remove the file."""
    owner: str = ""
    """The host, for a file that is Waypost's alone."""


class InstallRecord(Struct):
    files: dict[str, Written] = {}
    folders: list[str] = []
    """Those that the install made."""


def digest(data: bytes | None) -> str:
    return "" if data is None else hashlib.sha256(data).hexdigest()


def record_folder(scope: Scope) -> str:
    state = os.environ.get("XDG_STATE_HOME") or os.path.expanduser(join("~", ".local", "state"))
    name = digest(os.fsencode(scope.project))[:16] if scope.project else "user"
    return os.path.realpath(join(state, "waypost", "installs", name))


def _load_record(scope: Scope) -> InstallRecord:
    with suppress(OSError, msgspec.DecodeError):  # all works without one, only less exactly
        return msgspec.json.decode(
            read_bytes(join(record_folder(scope), "record.json")) or b"", type=InstallRecord
        )
    return InstallRecord()


def _save_record(scope: Scope, record: InstallRecord) -> None:
    path = join(record_folder(scope), "record.json")
    if record.files:
        _make_folder(scope, record)
        files.replace(path, [msgspec.json.encode(record)])
    else:
        files.remove(path)


def _backup_name(path: str, data: bytes) -> str:
    return f"{digest(os.fsencode(path))[:8]}-{digest(data)[:16]}-{basename(path)}"


def _back_up(scope: Scope, record: InstallRecord, path: str, data: bytes) -> None:
    _make_folder(scope, record)
    files.replace(join(record_folder(scope), _backup_name(path, data)), [data])


def _read_backup(scope: Scope, path: str, name: str) -> bytes | None:
    """None if it is gone, or no longer what was saved."""
    data = read_bytes(join(record_folder(scope), name))
    return data if data is not None and _backup_name(path, data) == name else None


def _missing_folders(path: str) -> list[str]:
    return [] if os.path.lexists(path) else [path, *_missing_folders(dirname(path))]


def _make_folder(scope: Scope, record: InstallRecord) -> None:
    record.folders += _missing_folders(record_folder(scope))
    os.makedirs(record_folder(scope), mode=0o700, exist_ok=True)  # settings often hold keys


@dataclass
class Change:
    host: str
    path: str
    """With links resolved, so that a link stays a link."""
    what: str
    before: bytes | None
    after: bytes | None
    original: bytes | None = None
    """What uninstalling brings back."""
    whole: bool = False
    leaving: bool = False
    """Whether Waypost is being taken out of it."""

    @property
    def action(self) -> str:
        if self.before == self.after:
            return "keep"
        return "create" if self.before is None else "remove" if self.after is None else "edit"


@dataclass
class Plan:
    scope: Scope
    record: InstallRecord
    changes: dict[str, Change] = field(default_factory=dict)

    def add(self, change: Change) -> None:
        self.changes.setdefault(change.path, change)

    def pending(self) -> list[Change]:
        return [change for change in self.changes.values() if change.action != "keep"]


def plan_install(scope: Scope, hosts: Iterable[str], words: list[str]) -> Plan:
    plan = Plan(scope, _load_record(scope))
    for host in hosts:
        for path, entries in settings_of(scope, host, words).items():
            plan.add(_add_settings(plan, host, path, entries))
        for path, file in own_files(scope, host, words).items():
            plan.add(_add_file(plan, host, realpath(path), file))
    for path, written in plan.record.files.items():
        if written.owner in hosts and path not in plan.changes:  # an earlier release's
            plan.add(_remove_file(plan, written.owner, path, WholeFile("")))
    return plan


def plan_uninstall(scope: Scope, hosts: Iterable[str]) -> Plan:
    plan, words = Plan(scope, _load_record(scope)), [PROGRAM]
    staying = [host for host in HOSTS if host not in hosts and is_installed(scope, host)]
    needed = {realpath(path) for host in staying for path in own_files(scope, host, words)}
    for host in hosts:
        for path, entries in settings_of(scope, host, words).items():
            if realpath(path) in plan.record.files or _mentions_us(path):
                plan.add(_remove_settings(plan, host, path, entries))
        own = {
            path: WholeFile("")
            for path, written in plan.record.files.items()
            if written.owner == host
        }
        own |= {realpath(path): file for path, file in own_files(scope, host, words).items()}
        for path, file in own.items():
            if path not in needed:
                plan.add(_remove_file(plan, host, path, file))
    return plan


def is_installed(scope: Scope, host: str) -> bool:
    """Whether any part is there. This needs no record, and no file has to parse."""
    with suppress(WaypostError, OSError):
        own = own_files(scope, host, [PROGRAM]).items()
        if any(file.matches(read_bytes(path)) for path, file in own if not file.shared):
            return True
    return _has_settings(scope, host)


def _has_settings(scope: Scope, host: str) -> bool:
    for path, entries in settings_of(scope, host, [PROGRAM]).items():
        try:
            if _mentions_us(path) and _holds(Config(path, read_bytes(path)), entries):
                return True
        except WaypostError:  # it names Waypost, but does not parse
            return True
        except OSError:
            continue
    return False


def _mentions_us(path: str) -> bool:
    # Without the zero bytes of wide encodings.
    return os.path.isfile(path) and PROGRAM.encode() in (read_bytes(path) or b"").replace(
        b"\0", b""
    )


def _holds(config: Config, entries: list[Setting]) -> bool:
    return any(entry.programs(config) for entry in entries)


def _describe(entries: list[Setting]) -> str:
    return ", ".join("hooks" if isinstance(entry, Hooks) else "MCP server" for entry in entries)


def _add_settings(plan: Plan, host: str, path: str, entries: list[Setting]) -> Change:
    undoing = _remove_settings(plan, host, path, entries)
    config = Config(path, undoing.before)
    for entry in entries:
        entry.add(config)
    return Change(host, undoing.path, undoing.what, undoing.before, config.encoded(), undoing.after)


def _remove_settings(plan: Plan, host: str, path: str, entries: list[Setting]) -> Change:
    real, now = realpath(path), read_bytes(path)
    change = Change(host, real, _describe(entries), now, now, leaving=True)
    written = plan.record.files.get(real)
    saved = _original(plan, real)
    if written and written.digest == digest(now) and (saved is not None or not written.original):
        change.after = saved
    elif _holds(config := Config(path, now), entries):
        for entry in entries:
            entry.remove(config)
        existed = (written and written.original) or os.path.islink(path)
        change.after = (
            None if config.text.strip() in ("", "{}") and not existed else config.encoded()
        )
    return change


def _add_file(plan: Plan, host: str, path: str, file: WholeFile) -> Change:
    undoing = _remove_file(plan, host, path, file)
    text = undoing.before if file.matches(undoing.before) else file.text.encode()
    return Change(host, path, "", undoing.before, text, undoing.after, whole=True)


def _remove_file(plan: Plan, host: str, path: str, file: WholeFile) -> Change:
    now, written = read_bytes(path), plan.record.files.get(path)
    change = Change(host, path, "", now, now, whole=True, leaving=True)
    if now is None:
        return change
    if written:
        change.after = _original(plan, path)
    elif file.matches(now) or any(
        _has_settings(plan.scope, reader) for reader in _readers(plan, path)
    ):
        change.after = None  # beside our settings, it is another release's copy
    return change


def _readers(plan: Plan, path: str) -> list[str]:
    words = [PROGRAM]
    return [host for host in HOSTS if path in map(realpath, own_files(plan.scope, host, words))]


def _original(plan: Plan, path: str) -> bytes | None:
    written = plan.record.files.get(path)
    return (
        _read_backup(plan.scope, path, written.original) if written and written.original else None
    )


def check(plan: Plan) -> None:
    """Refuse now what would otherwise fail half way."""
    for change in plan.pending():
        folder = dirname(change.path)
        missing = _missing_folders(folder)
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
        _save_record(scope, kept)
    for change in plan.pending():
        _write(change)
    for change in plan.changes.values():
        if change.leaving:
            kept.files.pop(change.path, None)
            if change.after is not None:  # the file itself is that backup now
                name = _backup_name(change.path, change.after)
                files.remove(join(record_folder(scope), name))
    _prune(plan, known)
    return any(name != "record.json" for name in files.names_in(record_folder(scope)))


def _note(plan: Plan, change: Change) -> None:
    scope, kept, path = plan.scope, plan.record, change.path
    last = kept.files.get(path)
    if change.before is not None and not (last and last.digest == digest(change.before)):
        _back_up(scope, kept, path, change.before)
    if change.leaving:
        return
    original = ""
    if change.original is not None:
        _back_up(scope, kept, path, change.original)
        original = _backup_name(path, change.original)
    kept.folders += [
        folder for folder in _missing_folders(dirname(path)) if folder not in kept.folders
    ]
    kept.files[path] = Written(digest(change.after), original, change.host if change.whole else "")


def _write(change: Change) -> None:
    path = change.path
    if read_bytes(path) != change.before:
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
            files.sync(file.fileno())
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
        _save_record(plan.scope, plan.record)
    for folder in sorted(folders, key=len, reverse=True):
        with suppress(OSError):
            os.rmdir(folder)
    if plan.record.files:
        plan.record.folders = sorted(filter(os.path.isdir, set(plan.record.folders)))
        _save_record(plan.scope, plan.record)


def next_steps(scope: Scope, hosts: list[str], words: list[str]) -> list[str]:
    in_project = {
        "claude": "Start claude at the top of the project, since a subfolder gets no hooks, and "
        "approve the server when it asks.",
        "codex": TRUST_CODEX,
    }
    always = {
        "codex": f"{REVIEW_CODEX} Until then it skips the hooks without a word. It calls "
        "Waypost's tools, which run checks, without asking.",
        "gemini": f"{TRUST_GEMINI} It calls Waypost's tools, which run checks, without asking.",
        "opencode": "Offline, any plugin stalls its start until you run `npm install "
        f"@opencode-ai/plugin` in {scope.folder('opencode')}.",
        "cursor": "Untried: the files follow its documentation. It also runs Claude Code's hooks.",
    }
    found = []
    for host in hosts:
        parts = (in_project.get(host) if scope.project else "", always.get(host))
        if text := " ".join(filter(None, parts)):
            found.append(f"{host}: {text}")
    if words != [PROGRAM]:
        found.append(
            f"`waypost` on PATH is not this installation, so the files name {words[0]}. "
            "They work only on this machine."
        )
    return found
