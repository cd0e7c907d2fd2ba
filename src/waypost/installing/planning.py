"""Works out every change in memory, so that a refusal comes before anything is written."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from os.path import realpath

from waypost.installing import layout, program, record
from waypost.installing.config import Config, read
from waypost.installing.entries import Hooks, Setting, WholeFile
from waypost.installing.layout import HOSTS, Scope
from waypost.installing.record import Record, digest
from waypost.util.errors import WaypostError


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
    record: Record
    changes: dict[str, Change] = field(default_factory=dict)

    def add(self, change: Change) -> None:
        self.changes.setdefault(change.path, change)

    def pending(self) -> list[Change]:
        return [change for change in self.changes.values() if change.action != "keep"]


def install(scope: Scope, hosts: Iterable[str], words: list[str]) -> Plan:
    plan = Plan(scope, record.load(scope))
    for host in hosts:
        for path, entries in layout.settings(scope, host, words).items():
            plan.add(_add_settings(plan, host, path, entries))
        for path, file in layout.files(scope, host, words).items():
            plan.add(_add_file(plan, host, realpath(path), file))
    for path, written in plan.record.files.items():
        if written.owner in hosts and path not in plan.changes:  # an earlier release's
            plan.add(_remove_file(plan, written.owner, path, WholeFile("")))
    return plan


def uninstall(scope: Scope, hosts: Iterable[str]) -> Plan:
    plan, words = Plan(scope, record.load(scope)), [program.NAME]
    staying = [host for host in HOSTS if host not in hosts and is_installed(scope, host)]
    needed = {realpath(path) for host in staying for path in layout.files(scope, host, words)}
    for host in hosts:
        for path, entries in layout.settings(scope, host, words).items():
            if realpath(path) in plan.record.files or _mentions_us(path):
                plan.add(_remove_settings(plan, host, path, entries))
        own = {path: WholeFile("") for path, one in plan.record.files.items() if one.owner == host}
        own |= {realpath(path): file for path, file in layout.files(scope, host, words).items()}
        for path, file in own.items():
            if path not in needed:
                plan.add(_remove_file(plan, host, path, file))
    return plan


def is_installed(scope: Scope, host: str) -> bool:
    """Whether any part is there. This needs no record, and no file has to parse."""
    with suppress(WaypostError, OSError):
        own = layout.files(scope, host, [program.NAME]).items()
        if any(file.matches(read(path)) for path, file in own if not file.shared):
            return True
    return _has_settings(scope, host)


def _has_settings(scope: Scope, host: str) -> bool:
    for path, entries in layout.settings(scope, host, [program.NAME]).items():
        try:
            if _mentions_us(path) and _holds(Config(path, read(path)), entries):
                return True
        except WaypostError:  # it names Waypost, but does not parse
            return True
        except OSError:
            continue
    return False


def _mentions_us(path: str) -> bool:
    # Without the zero bytes of wide encodings.
    return os.path.isfile(path) and program.NAME.encode() in (read(path) or b"").replace(b"\0", b"")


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
    real, now = realpath(path), read(path)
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
    now, written = read(path), plan.record.files.get(path)
    change = Change(host, path, "", now, now, whole=True, leaving=True)
    if now is None:
        return change
    if written:
        change.after = _original(plan, path)
    elif file.matches(now) or any(_has_settings(plan.scope, one) for one in _readers(plan, path)):
        change.after = None  # beside our settings, it is another release's copy
    return change


def _readers(plan: Plan, path: str) -> list[str]:
    words = [program.NAME]
    return [one for one in HOSTS if path in map(realpath, layout.files(plan.scope, one, words))]


def _original(plan: Plan, path: str) -> bytes | None:
    written = plan.record.files.get(path)
    return (
        record.backup(plan.scope, path, written.original) if written and written.original else None
    )
