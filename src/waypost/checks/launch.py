"""Running a check so that it outlives its caller, and joining one that is already under way.

Each command has a *slot*, a file with two lines: who runs it on which content, and later the
result. Callers keep the file open, so a check that cleans the tree does not lose its own result.
"""

import os
import shlex
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import IO

import msgspec

from waypost.checks import sandbox, trust
from waypost.store import config
from waypost.store.local import cannot_write
from waypost.store.paths import WORKTREES, Paths
from waypost.store.workspace import Workspace
from waypost.util import files, processes, shell
from waypost.util.confine import Rules
from waypost.util.text import digest_of, random_hex

_TRIES = 3
_DELETION_SECONDS = 0.2
_POLL_SECONDS = 0.05


class Slot(msgspec.Struct):
    keeper: str
    fingerprint: str
    """The content when the command began."""
    log: str
    server: str = ""
    """Which start of the development server it ran against."""
    began: float = 0.0


Equip = Callable[[str, dict[str, str]], dict[str, str]]
"""Called only if the command is started, with its log and variables. It gives more variables."""


def wrapped(ws: Workspace, command: str) -> str:
    """The shell command to start for a stored one. It refuses one that is not trusted."""
    trust.require(ws, command)
    return in_wrapper(ws, command)


def in_wrapper(ws: Workspace, command: str) -> str:
    """The shell command that runs ``command`` inside the project's ``check_wrapper``, if any."""
    wrapper = config.of(ws.paths).check_wrapper
    return f"{wrapper} sh -c {shlex.quote(command)}" if wrapper else command


def own_code(paths: Paths, *commands: str) -> dict[str, str]:
    """The variables with which these commands import the code of the tree that they run in."""
    # The checkout may need them, once a set-up points a shared environment at a worktree.
    if not paths.origin and not os.path.isdir(os.path.join(paths.local, WORKTREES)):
        return {}
    from waypost.checks.probe import PYTHON
    from waypost.repo import editable

    variables = editable.variables(paths, *commands)
    if editable.MOVES in variables:  # or what this tree lacks would be found in the other
        variables["PYTHONPATH"] = PYTHON + os.pathsep + variables["PYTHONPATH"]
    return variables


def run_or_join(
    ws: Workspace,
    command: str,
    timeout: float,
    fingerprint: str,
    fresh: bool,
    server: str = "",
    equip: Equip | None = None,
) -> tuple[Slot, shell.Result]:
    """With ``fresh``, a result that was already waiting is not taken."""
    # The slot is named after the wrapper too, so a run under another one is never joined.
    whole = wrapped(ws, command)
    rules, watchdog = sandbox.for_command(ws), None
    try:
        for tries_left in reversed(range(_TRIES)):
            try:
                with ws.store.lock():
                    path = os.path.join(ws.paths.folder("checks"), digest_of(ws.root, whole))
                    if not _is_joinable(path, fingerprint, fresh):
                        job = _command(ws, whole, timeout, equip, rules)
                        watchdog = _start(path, job, fingerprint, server)
                    descriptor = os.open(path, os.O_RDONLY)
                break
            except (FileNotFoundError, FileExistsError):  # someone is deleting the folder just now
                if not tries_left or watchdog:
                    raise
                time.sleep(_DELETION_SECONDS)
    except OSError as error:
        raise cannot_write(ws.paths, error) from None
    with open(descriptor, "rb") as file:
        slot = msgspec.json.decode(file.readline(), type=Slot)
        heartbeat = partial(ws.heartbeat, command) if ws.heartbeat else None
        if watchdog:
            with watchdog:
                watchdog.wait(heartbeat)
        while not watchdog and processes.is_running(slot.keeper):
            if heartbeat:
                heartbeat()
            time.sleep(_POLL_SECONDS)
        _vacate(ws, path, file)
        return slot, explained(ws, shell.parse_result(file.readline()), rules, ws.root)


def explained(ws: Workspace, result: shell.Result, rules: Rules | None, cwd: str) -> shell.Result:
    """A failure's output ends by saying so, if the sandbox has stood in its way."""
    if (note := sandbox.tell_blocked(ws, rules, cwd, result.output)) and not result.passed:
        result.output = f"{result.output.rstrip()}\n{note}\n"
    return result


def new_log(ws: Workspace, name: str = "") -> str:
    return os.path.join(ws.paths.folder("logs"), f"{name or 'check'}-{random_hex(6)}.log")


def _is_joinable(path: str, fingerprint: str, fresh: bool) -> bool:
    header, _, result = files.read_text(path).partition("\n")
    try:
        slot = msgspec.json.decode(header.encode(errors="replace"), type=Slot)
    except msgspec.DecodeError:
        return False
    if result.endswith("\n"):
        return slot.fingerprint == fingerprint and not fresh
    return bool(processes.is_running(slot.keeper))


def _command(
    ws: Workspace, command: str, timeout: float, equip: Equip | None, rules: Rules | None
) -> shell.Command:
    from waypost.checks import ports

    log = new_log(ws)
    env = shell.environment({ports.VARIABLE: str(ports.of(ws.paths))} | own_code(ws.paths, command))
    env |= equip(log, env) if equip else {}
    return sandbox.within(rules, shell.Command(command, ws.root, timeout, log, env))


def _start(path: str, command: shell.Command, fingerprint: str, server: str) -> shell.Watchdog:
    files.remove(path)
    with open(path, "ab", buffering=0) as file:
        watchdog, log = shell.Watchdog(answer_in=file), os.path.basename(command.log)
        slot = Slot(watchdog.identity, fingerprint, log, server, time.time())
        file.write(msgspec.json.encode(slot) + b"\n")
    watchdog.start(command)
    return watchdog


def _vacate(ws: Workspace, path: str, file: IO[bytes]) -> None:
    with ws.store.lock(), suppress(OSError):
        if os.path.samestat(os.fstat(file.fileno()), os.stat(path)):
            os.unlink(path)
