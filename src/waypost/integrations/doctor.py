"""Finds what keeps Waypost from working in a host, and says how to repair it."""

import json
import os
import shutil
import subprocess
import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from os.path import dirname, join, realpath
from queue import Empty, SimpleQueue
from typing import IO

import psutil
from msgspec import Struct

from waypost import __version__
from waypost.checks import sandbox
from waypost.integrations.config_edit import Config, read_bytes
from waypost.integrations.host_files import (
    HOSTS,
    PROGRAM,
    Hooks,
    Scope,
    detect,
    in_hook_line,
    own_command,
    settings_of,
)
from waypost.integrations.install import (
    REVIEW_CODEX,
    TRUST_CODEX,
    TRUST_GEMINI,
    is_installed,
    plan_install,
)
from waypost.store import maintenance
from waypost.store.index import require_sqlite
from waypost.store.paths import Paths
from waypost.store.workspace import Workspace
from waypost.util import git
from waypost.util.errors import Json, WaypostError
from waypost.util.text import listing, plural

_START_SECONDS = 20

CODEX_SECONDS = 10.0


class Problem(Struct, frozen=True):
    code: str
    host: str
    """Or nothing, where it concerns none."""
    message: str
    fix: str
    minor: bool = False
    """Worth knowing, but not known to be wrong."""


def examine(ws: Workspace, named: list[str]) -> tuple[dict[str, list[Scope]], list[Problem]]:
    """Where each host has Waypost, and what is wrong. A host that is named has to have it."""
    here = Scope.around(ws.paths)
    scopes = list(dict.fromkeys((here, Scope())))
    places = {h: [s for s in scopes if is_installed(s, h)] for h in named or HOSTS}
    installed = {host: found for host, found in places.items() if found}
    problems = [*_missing(here, named, installed), *_guarded("", _workspace_problems(ws))]
    problems += [*_tool_problems(), *_sandbox_problems()]
    calls: dict[tuple[str, ...], bool] = {}
    for host, found in installed.items():
        for scope in found:
            problems += _guarded(host, _install_problems(scope, host, calls))
        if len(found) > 1:
            cause = "It is installed both in this project and in your own settings."
            fix = f"Keep one: waypost uninstall --host {host} --execute"
            problems.append(Problem("doubled", host, cause, fix))
        problems += _guarded(host, _approval_problems(host, found, ws.paths))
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


def _tool_problems() -> Iterator[Problem]:
    if not shutil.which("git"):
        cause = "git is not on PATH, so no check can be tied to a commit."
        yield Problem("no_git", "", cause, "Install git.")
    for require in (git.require_recent, require_sqlite):
        try:
            require()
        except WaypostError as error:
            yield Problem(error.code, "", error.message, error.hint)


def _sandbox_problems() -> Iterator[Problem]:
    """Only the loop needs one."""
    try:
        sandbox.available()
    except sandbox.NoSandbox as error:
        yield Problem(error.code, "", error.message, error.hint, minor=True)


def _missing(here: Scope, named: list[str], installed: dict[str, list[Scope]]) -> Iterator[Problem]:
    hosts = named or detect(here)
    if not hosts and not installed:
        fix = f"waypost install --host {'|'.join(HOSTS)} --execute"
        yield Problem("missing", "", "Waypost is installed in no agent host.", fix)
    for host in hosts:
        if host not in installed:
            chosen = bool(installed) and not named  # the user may want it in only some
            yield Problem("missing", host, "It is not installed.", _again(here, host), chosen)


def _again(scope: Scope, host: str) -> str:
    return f"waypost install --host {host}{scope.flag} --execute"


def _install_problems(
    scope: Scope, host: str, calls: dict[tuple[str, ...], bool]
) -> Iterator[Problem]:
    problem = partial(Problem, host=host, fix=_again(scope, host))
    programs: list[list[str]] = []
    lacking, doubled = [], []
    for path, entries in settings_of(scope, host, [PROGRAM]).items():
        config = Config(path, read_bytes(path))
        for entry in entries:
            programs += (found := entry.programs(config))
            if isinstance(entry, Hooks):
                events = [keys[1] for keys, _ in entry.found(config)]
                lacking += [
                    f"the {handler} hook" for handler in entry.handlers if handler not in events
                ]
                doubled += [handler for handler in entry.handlers if events.count(handler) > 1]
            elif not found:
                lacking.append("the MCP server")
    for words in dict.fromkeys(map(tuple, programs)):
        if words not in calls:
            calls[words] = _starts(words)
        if not calls[words]:
            yield problem("no_command", message=f"`{' '.join(words)}` is not found, or fails.")
    # Judged by the command that it names, which may be as good as the one that we would write.
    pending = plan_install(scope, [host], next(iter(programs), [PROGRAM])).pending()
    lacking += [
        scope.show(change.path) for change in pending if change.whole and change.before is None
    ]
    if lacking:
        yield problem("partial", message=f"The install lacks {listing(lacking, 4)}.")
    if doubled:
        yield problem("doubled", message=f"The hook runs more than once on {listing(doubled)}.")
    if pending and not (lacking or doubled):
        paths = listing([scope.show(change.path) for change in pending], 4)
        yield problem("outdated", message=f"Outdated or edited: {paths}.")
    if host == "claude" and scope.project:
        yield from _local_copy(scope)


def _local_copy(scope: Scope) -> Iterator[Problem]:
    path = join(scope.folder("claude"), "settings.local.json")
    if Hooks({}).found(Config(path, read_bytes(path))):
        cause = f"{scope.show(path)} has Waypost's hooks as well."
        yield Problem("doubled", "claude", cause, "Remove them from that file.")


def _starts(words: tuple[str, ...]) -> bool:
    # A project's files may come from a stranger, so a program is run only if it is the user's:
    # this interpreter, or `waypost` on PATH. Any other has only to exist.
    if not (path := shutil.which(words[0])):
        return False
    if list(words) not in ([PROGRAM], own_command()):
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


def _workspace_problems(ws: Workspace) -> Iterator[Problem]:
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


def _approval_problems(host: str, scopes: list[Scope], paths: Paths) -> Iterator[Problem]:
    top = paths.top or paths.root
    if host == "claude":
        yield from _claude_switch(top)
    elif host == "gemini" and not _gemini_trusts(top):
        yield Problem("untrusted", host, f"{top} is not a trusted folder.", TRUST_GEMINI)
    elif host == "codex":
        if any(scope.project for scope in scopes) and not _codex_trusts(top):
            cause = "The project is not trusted, so its settings are ignored."
            yield Problem("untrusted", host, cause, f"{TRUST_CODEX} {REVIEW_CODEX}")
        else:
            yield from _codex_review_problems(top)


def _users(host: str, name: str) -> Config:
    path = join(Scope().folder(host), name)
    return Config(path, read_bytes(path))


def _claude_switch(top: str) -> Iterator[Problem]:
    folder = Scope(top).folder("claude")
    paths = [join(folder, "settings.local.json"), join(folder, "settings.json")]
    for path in [*paths, join(Scope().folder("claude"), "settings.json")]:
        if (off := Config(path, read_bytes(path)).get(("disableAllHooks",))) is not None:
            if off:
                fix = "Remove disableAllHooks from it."
                yield Problem("disabled", "claude", f"{path} turns all hooks off.", fix)
            return


def _codex_trusts(top: str) -> bool:
    projects = _users("codex", "config.toml").get(("projects",), dict) or {}
    levels = {
        realpath(path): entry.get("trust_level")
        for path, entry in projects.items()
        if isinstance(entry, dict)
    }
    # A linked worktree has the trust of its main checkout.
    return (levels.get(top) or levels.get(Paths(top).home)) == "trusted"


def _gemini_trusts(top: str) -> bool:
    asks = _users("gemini", "settings.json").get(("security", "folderTrust", "enabled"))
    if asks is False or os.environ.get("GEMINI_CLI_TRUST_WORKSPACE") == "true":
        return True
    rules = _users("gemini", "trustedFolders.json").get((), dict)
    for path in sorted(rules, key=len, reverse=True):
        folder = dirname(realpath(path)) if rules[path] == "TRUST_PARENT" else realpath(path)
        if join(top, "").startswith(join(folder, "")):
            return rules[path] in ("TRUST_FOLDER", "TRUST_PARENT")
    return False


def _codex_review_problems(top: str) -> Iterator[Problem]:
    codex = shutil.which("codex")
    hooks = _ask_codex(codex, top) if codex else None
    if hooks is None:
        why = "`codex app-server` gave no answer" if codex else "codex is not on PATH"
        cause = f"Whether the hooks were reviewed is unknown: {why}."
        yield Problem("review_unknown", "codex", cause, REVIEW_CODEX, minor=True)
        return
    ours = [hook for hook in hooks if in_hook_line(hook.get("command"))]
    if not ours:
        fix = "Update Codex, and check that its config.toml does not turn hooks off."
        yield Problem("disabled", "codex", "Codex loads none of Waypost's hooks.", fix)
    for status, code, cause in (
        ("untrusted", "awaiting_review", "awaiting review"),
        ("modified", "modified", "modified since the review"),
    ):
        if count := sum(hook.get("trustStatus") == status for hook in ours):
            message = f"Codex skips {plural(count, 'hook')} {cause}."
            yield Problem(code, "codex", message, REVIEW_CODEX)
    if count := sum(hook.get("enabled") is False for hook in ours):
        message = f"Codex has {plural(count, 'hook')} turned off."
        yield Problem("disabled", "codex", message, "Start codex and turn them on with /hooks.")


def _ask_codex(codex: str, top: str) -> list[Json] | None:
    client = {"name": PROGRAM, "version": __version__}
    requests = [
        {"id": 1, "method": "initialize", "params": {"clientInfo": client}},
        {"method": "initialized"},
        {"id": 2, "method": "hooks/list", "params": {"cwds": [top]}},
    ]
    answers: SimpleQueue[list[Json] | None] = SimpleQueue()
    pipe, quiet = subprocess.PIPE, subprocess.DEVNULL
    with suppress(OSError, Empty):
        child = subprocess.Popen([codex, "app-server"], stdin=pipe, stdout=pipe, stderr=quiet)
        assert child.stdin and child.stdout
        try:
            threading.Thread(target=_listen, args=(child.stdout, answers), daemon=True).start()
            # Its input stays open: at the end of it the server would leave without answering.
            child.stdin.write("".join(f"{json.dumps(request)}\n" for request in requests).encode())
            child.stdin.flush()
            return answers.get(timeout=CODEX_SECONDS)
        finally:
            _end(child)
            child.stdin.close()
    return None


def _listen(output: IO[bytes], answers: SimpleQueue[list[Json] | None]) -> None:
    with output, suppress(LookupError, TypeError):  # an error, or a shape of a later release
        for row in output:
            with suppress(ValueError, AttributeError):
                if (message := json.loads(row)).get("id") == 2:
                    answers.put([dict(hook) for hook in message["result"]["data"][0]["hooks"]])
                    return
    answers.put(None)


def _end(child: "subprocess.Popen[bytes]") -> None:
    """With its descendants, since npm's `codex` only launches the real one."""
    with suppress(psutil.Error):
        for process in psutil.Process(child.pid).children(recursive=True):
            with suppress(psutil.Error):
                process.kill()
    child.kill()
    child.wait()
