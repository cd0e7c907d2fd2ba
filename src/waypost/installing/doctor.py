"""Finds what keeps Waypost from working in a host, and says how to repair it."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from os.path import join

from waypost.installing import approvals, layout, planning, program
from waypost.installing.config import Config, read
from waypost.installing.entries import Hooks
from waypost.installing.layout import HOSTS, Scope
from waypost.installing.problem import Problem
from waypost.store import maintenance
from waypost.store.workspace import Workspace
from waypost.util.errors import WaypostError
from waypost.util.text import listing

_START_SECONDS = 20


def examine(ws: Workspace, named: list[str]) -> tuple[dict[str, list[Scope]], list[Problem]]:
    """Where each host has Waypost, and what is wrong. A host that is named has to have it."""
    here = Scope.around(ws.paths)
    scopes = list(dict.fromkeys((here, Scope())))
    places = {h: [s for s in scopes if planning.is_installed(s, h)] for h in named or HOSTS}
    installed = {host: found for host, found in places.items() if found}
    problems = [*_missing(here, named, installed), *_guarded("", _workspace(ws))]
    if not shutil.which("git"):
        cause = "git is not on PATH, so no check can be tied to a commit."
        problems.append(Problem("no_git", "", cause, "Install git."))
    calls: dict[tuple[str, ...], bool] = {}
    for host, found in installed.items():
        for scope in found:
            problems += _guarded(host, _install(scope, host, calls))
        if len(found) > 1:
            cause = "It is installed both in this project and in your own settings."
            fix = f"Keep one: waypost uninstall --host {host} --execute"
            problems.append(Problem("doubled", host, cause, fix))
        problems += _guarded(host, approvals.problems(host, found, ws.paths))
    return installed, list(dict.fromkeys(problems))


def _guarded(host: str, problems: Iterator[Problem]) -> Iterator[Problem]:
    """One unreadable file must not hide the other findings."""
    try:
        yield from problems
    except WaypostError as error:
        yield Problem(error.code, host, error.message, error.hint)
    except OSError as error:
        cause = f"{error.filename}: {error.strerror}."
        yield Problem("io_error", host, cause, "Check its permissions.")


def _missing(here: Scope, named: list[str], installed: dict[str, list[Scope]]) -> Iterator[Problem]:
    hosts = named or layout.detect(here)
    if not hosts and not installed:
        fix = f"waypost install --host {'|'.join(HOSTS)} --execute"
        yield Problem("missing", "", "Waypost is installed in no agent host.", fix)
    for host in hosts:
        if host not in installed:
            chosen = bool(installed) and not named  # the user may want it in only some
            yield Problem("missing", host, "It is not installed.", _again(here, host), chosen)


def _again(scope: Scope, host: str) -> str:
    return f"waypost install --host {host}{scope.flag} --execute"


def _install(scope: Scope, host: str, calls: dict[tuple[str, ...], bool]) -> Iterator[Problem]:
    problem = partial(Problem, host=host, fix=_again(scope, host))
    programs: list[list[str]] = []
    lacking, doubled = [], []
    for path, entries in layout.settings(scope, host, [program.NAME]).items():
        config = Config(path, read(path))
        for entry in entries:
            programs += (found := entry.programs(config))
            if isinstance(entry, Hooks):
                events = [keys[1] for keys, _ in entry.found(config)]
                lacking += [f"the {one} hook" for one in entry.handlers if one not in events]
                doubled += [one for one in entry.handlers if events.count(one) > 1]
            elif not found:
                lacking.append("the MCP server")
    for words in dict.fromkeys(map(tuple, programs)):
        if words not in calls:
            calls[words] = _starts(words)
        if not calls[words]:
            yield problem("no_command", message=f"`{' '.join(words)}` is not found, or fails.")
    # Judged by the command that it names, which may be as good as the one that we would write.
    pending = planning.install(scope, [host], next(iter(programs), [program.NAME])).pending()
    lacking += [scope.show(one.path) for one in pending if one.whole and one.before is None]
    if lacking:
        yield problem("partial", message=f"The install lacks {listing(lacking, 4)}.")
    if doubled:
        yield problem("doubled", message=f"The hook runs more than once on {listing(doubled)}.")
    if pending and not (lacking or doubled):
        paths = listing([scope.show(one.path) for one in pending], 4)
        yield problem("outdated", message=f"Outdated or edited: {paths}.")
    if host == "claude" and scope.project:
        yield from _local_copy(scope)


def _local_copy(scope: Scope) -> Iterator[Problem]:
    path = join(scope.folder("claude"), "settings.local.json")
    if Hooks({}).found(Config(path, read(path))):
        cause = f"{scope.show(path)} has Waypost's hooks as well."
        yield Problem("doubled", "claude", cause, "Remove them from that file.")


def _starts(words: tuple[str, ...]) -> bool:
    # A project's files may come from a stranger, so a program is run only if it is the user's:
    # this interpreter, or `waypost` on PATH. Any other has only to exist.
    if not (path := shutil.which(words[0])):
        return False
    if list(words) not in ([program.NAME], program.command()):
        return True
    try:
        call = [path, *words[1:], "--version"]
        done = subprocess.run(call, input=b"", capture_output=True, timeout=_START_SECONDS)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return done.returncode == 0


def database_of(ws: Workspace) -> str:
    """After ``examine``: the workspace's name and server, if the clone is connected."""
    from waypost.store.postgres.store import PostgresStore

    if isinstance(ws.store, PostgresStore) and ws.store.bound:
        with suppress(WaypostError):  # the URL is among the problems
            return f"{ws.store.bound.name} at {ws.store.database.link.where}"
    return ""


def _workspace(ws: Workspace) -> Iterator[Problem]:
    if not ws.store.has_state():
        return
    for path in (ws.paths.local, *ws.paths.journals()):
        if os.path.exists(path) and not os.access(path, os.W_OK):
            fix = "Give yourself write access to it."
            yield Problem("not_writable", "", f"{path} cannot be written.", fix)
            return
    if errors := maintenance.examine(ws.store).errors:
        fix = "See all of it, and the way to mend it: waypost validate"
        yield Problem("damaged", "", f"The workspace is damaged: {errors[0]}.", fix)
