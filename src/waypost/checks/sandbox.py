"""The sandbox of a loop's agents and commands: where they may write, and the proof that it holds.

It prevents accidents. Reading and the network stay open.
"""

import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from os.path import dirname, expanduser, join, realpath

from waypost.store import config
from waypost.store.paths import STATE, Paths
from waypost.store.workspace import Workspace
from waypost.util import confine, files, shell
from waypost.util.confine import Method, Rules
from waypost.util.errors import WaypostError, usage
from waypost.util.text import digest_of, line, listing, random_hex

ALLOW_VARIABLE = "WAYPOST_ALLOW_WRITE"

_TEMPORARY = "/tmp /var/tmp /var/folders /dev/shm $TMPDIR $XDG_RUNTIME_DIR"
_CARGO_LOCKS = "$CARGO_HOME/.package-cache $CARGO_HOME/.package-cache-mutate"
# A folder that is missing could not be made from inside, so it is made if its program is there.
_CACHES = {
    "sh": "$XDG_CACHE_HOME $XDG_STATE_HOME/waypost/sessions",
    "npm": "~/.npm",
    "pnpm": "$XDG_DATA_HOME/pnpm/store $XDG_STATE_HOME/pnpm",
    "yarn": "~/.yarn/berry",
    "bun": "~/.bun/install/cache",
    "uv": "$XDG_DATA_HOME/uv/python",
    "pipenv": "$XDG_DATA_HOME/virtualenvs",
    "hatch": "$XDG_DATA_HOME/hatch",
    "cargo": "$CARGO_HOME/registry $CARGO_HOME/git",
    "go": "$GOPATH/pkg",
    "mvn": "~/.m2",
    "gradle": "$GRADLE_USER_HOME",
    "dotnet": "~/.nuget ~/.dotnet",
    "": "~/.cache ~/.rustup ~/.pnpm-store ~/.ivy2 ~/.sbt ~/.gem ~/.bundle/cache ~/.hex ~/.mix "
    "~/.pub-cache ~/.cabal ~/.stack ~/.ccache ~/.conan2 ~/.composer/cache ~/.node-gyp "
    "~/Library/Caches ~/Library/pnpm/store ~/Library/Developer/Xcode/DerivedData "
    "$PIP_CACHE_DIR $UV_CACHE_DIR $npm_config_cache $NPM_CONFIG_CACHE $YARN_CACHE_FOLDER "
    "$PNPM_HOME/store $RUSTUP_HOME $CARGO_TARGET_DIR $GOCACHE $GOMODCACHE $CCACHE_DIR $HF_HOME "
    f"$PRE_COMMIT_HOME $CARGO_HOME/registry $CARGO_HOME/git $CARGO_HOME/advisory-db {_CARGO_LOCKS}",
}
# The programs and settings among those caches, which would later run with all the person's rights.
_RUN_LATER = (
    "$GRADLE_USER_HOME/init.d $GRADLE_USER_HOME/init.gradle $GRADLE_USER_HOME/init.gradle.kts "
    "$GRADLE_USER_HOME/gradle.properties ~/.m2/settings.xml ~/.m2/extensions.xml ~/.dotnet/tools "
    "~/.gem/bin ~/.mix/escripts ~/.pub-cache/bin ~/.cabal/bin ~/.cabal/config ~/.stack/config.yaml"
)
_CLOSED_TO_HOOKS = "config hooks info modules refs/heads refs/tags waypost waypost-loop worktrees"
_USUALLY = {
    "XDG_CACHE_HOME": "~/.cache",
    "XDG_CONFIG_HOME": "~/.config",
    "XDG_DATA_HOME": "~/.local/share",
    "XDG_STATE_HOME": "~/.local/state",
    "CARGO_HOME": "~/.cargo",
    "GOPATH": "~/go",
    "GRADLE_USER_HOME": "~/.gradle",
    "CLAUDE_CONFIG_DIR": "~/.claude",
    "CODEX_HOME": "~/.codex",
    "GEMINI_CLI_HOME": "~",
}

_LET_THROUGH = "was let through"
_PROBED = "written"
# It removes the file itself, since Waypost may be killed meanwhile.
_PROBE = f'(: > "$2") 2> /dev/null; : > "$1" && command -p rm "$1" && echo {_PROBED}'
_PROBE_SECONDS = 60.0
_FIXES = {
    "linux": "Use Linux 5.19 or later with Landlock turned on, or install bubblewrap.",
    "darwin": "Start Waypost outside any other sandbox.",
}

_DENIED = re.compile(r"(?i)permission denied|read-only file system|operation not permitted")
_IN_PATH = r"""[^'"\u2018\u2019`:\\\n]"""
_PATH = re.compile(rf"(?<![\w/.])(?:\.\.|\.git)?/(?![\s/])(?:(?! \(){_IN_PATH})+")
_NESTED = re.compile(r"\bbwrap: |sandbox_apply: ")
_MOST_DENIALS = 50


class NoSandbox(WaypostError):
    exit_code = 3


class Sandbox:
    """``allowed`` are the real paths that the person has added."""

    def __init__(self, allowed: Sequence[str] = ()) -> None:
        self.allowed = list(allowed)
        self.method: Method | None = None
        self.yields_to_wrapper = False
        """The project's ``check_wrapper`` is a sandbox too, and cannot start inside this one."""
        self.told: list[str] = []
        """What has been said of blocked writes."""
        self._for_holes: Method | None = None
        self._caches: list[str] = []
        self._proven: dict[tuple[str, ...], bool] = {}

    def establish(self, paths: Paths) -> Method:
        """Find a way that is proven to work here, or refuse."""
        if self.method:
            return self.method
        self._caches = [
            path
            for program, names in _CACHES.items()
            for path in expand(names, make=bool(program and shutil.which(program)))
        ]
        if shutil.which("cargo"):  # it could not make its locks from inside
            for path in expand(_CARGO_LOCKS):
                with suppress(OSError):
                    open(path, "ab").close()
        found = self._paths(paths)
        methods = _methods(bool(confine.holes(found)))
        rules = _first_proven(paths.root, (self._rules(way, paths, found) for way in methods))
        if wrapper := config.of(paths).check_wrapper:
            start = ["/bin/sh", "-c", f'{wrapper} "$@"', "sh"]
            tried = partial(_fault, paths.root, rules, start)
            inside = tried(is_ours=True)
            alone = inside and tried(is_ours=False)
            if alone.endswith(_LET_THROUGH):
                raise NoSandbox(
                    "no_sandbox",
                    f"The check_wrapper fails in the sandbox ({inside}), and by itself {alone}.",
                    "Remove it, open what it needs with --allow-write, or pass --no-sandbox.",
                )
            self.yields_to_wrapper = bool(inside) and not alone
        self.method = rules["method"]
        return self.method

    def allowing(self, folder: str) -> "Sandbox":
        wider = Sandbox()
        vars(wider).update(vars(self), allowed=[*self.allowed, folder])
        return wider

    def around(self, paths: Paths, *more: str, closed: Iterable[str] = ()) -> Rules:
        """For a command in this tree. ``more`` are opened too, unless they are the person's."""
        self.establish(paths)
        return self._enforced(paths, self._paths(paths, more) | self._holes(closed))

    def around_hook(self, paths: Paths, scratch: str) -> Rules:
        """Git locks a stash in the top of its folder, so that is open, with holes in it."""
        self.establish(paths)
        names = _CLOSED_TO_HOOKS + (" HEAD index" if paths.git_dir != paths.common else "")
        closed = self._holes(join(paths.common, name) for name in names.split())
        opened = dict.fromkeys(map(realpath, filter(None, (paths.common, scratch))), True)
        return self._enforced(paths, self._paths(paths) | opened | closed)

    def _enforced(self, paths: Paths, found: dict[str, bool]) -> Rules:
        """Closing holes takes a user namespace, which only the commands that have any are given."""
        method = self.establish(paths)
        if method == "Landlock" and confine.holes(found):
            if not self._for_holes:
                choices = (self._rules(way, paths, found) for way in _methods(True))
                self._for_holes = _first_proven(paths.root, choices)["method"]
            method = self._for_holes
        return self._rules(method, paths, found)

    def as_folders(self, paths: Paths, *more: str) -> Rules:
        """The same with as few holes as can be, for a sandbox that takes only a list."""
        self.establish(paths)
        return self._rules("Landlock", paths, self._paths(paths, more))

    def is_matched_by(self, start: list[str], paths: Paths) -> bool:
        """Whether another sandbox, which this command starts, passes the same proof."""
        if (key := tuple(start)) not in self._proven:
            self._proven[key] = not _fault(paths.root, self.as_folders(paths), start, is_ours=False)
        return self._proven[key]

    def gap(self, paths: Paths) -> str:
        """What a person should know that it leaves open on this system, if anything."""
        rules = self.around(paths)
        if rules["method"] != "Landlock" or not (exposed := confine.holes(rules["paths"])):
            return ""
        names = listing([line(path, 300) for path in exposed])
        return f"Without user namespaces or bubblewrap, the sandbox cannot close {names}."

    def _rules(self, method: Method, paths: Paths, found: dict[str, bool]) -> Rules:
        found = dict(found)
        if method == "Landlock":  # which would open a project that lies in a temporary folder
            closed = [path for path in found if not found[path]]
            for folder in set(expand(_TEMPORARY)) - {*self.allowed, paths.top or paths.root}:
                if found.get(folder) and any(confine.contains(folder, path) for path in closed):
                    del found[folder]
        return Rules(method=method, paths=found)

    def _holes(self, names: Iterable[str]) -> dict[str, bool]:
        """Those that are there, and that the person has not opened."""
        there = (realpath(name) for name in names if os.path.exists(name))
        allowed = dict.fromkeys(self.allowed, True)
        return {path: False for path in there if not confine.allows(allowed, path)}

    def _paths(self, paths: Paths, more: Sequence[str] = ()) -> dict[str, bool]:
        usual = [*expand(_TEMPORARY), *self._caches, *map(realpath, more)]
        own = [paths.top or paths.root, paths.folder(), _wiki(paths), *self.allowed]
        if paths.git_dir != paths.common:  # its index, so that `git restore` and `git mv` work
            own.append(paths.git_dir)
        return (
            dict.fromkeys(usual, True)
            | dict.fromkeys(map(realpath, _persons_own(paths)), False)
            | self._holes(expand(_RUN_LATER))
            | dict.fromkeys(map(realpath, filter(None, own)), True)
        )


@contextmanager
def enforced(ws: Workspace, allow_write: list[str], no_sandbox: bool) -> Iterator[None]:
    """For a command that launches agents."""
    ws.sandbox = None if no_sandbox else Sandbox(_allowed_paths(allow_write))
    try:
        yield
    finally:
        ws.sandbox = None


def _allowed_paths(given: list[str]) -> list[str]:
    """The values of ``--allow-write`` and its variable. A folder that is missing is made."""
    found = []
    for name in [*given, *filter(None, os.environ.get(ALLOW_VARIABLE, "").split(os.pathsep))]:
        if not name.strip() or "\0" in name:
            raise usage("--allow-write names no folder.", "Write --allow-write DIR.")
        found.append(path := realpath(expanduser(name)))
        try:
            if not os.path.exists(path):
                os.makedirs(path)
        except OSError as error:
            message = f"--allow-write {line(name, 300)} cannot be made: {error.strerror}."
            raise usage(message, "Name a folder that you may write to.") from None
    return list(dict.fromkeys(found))


def expand(names: str, make: bool = False) -> list[str]:
    """Real paths. One that begins with a variable is left out if that names no place."""
    found = []
    for name in names.split():
        first, slash, rest = name.partition("/")
        if first.startswith("$"):
            given = os.environ.get(first[1:], "").partition(os.pathsep)[0]
            first = given if os.path.isabs(given) else _USUALLY.get(first[1:], ".")
        if os.path.isabs(path := expanduser(first + slash + rest)):
            found.append(realpath(path))
    for path in found if make else ():
        with suppress(OSError):
            os.makedirs(path, 0o700, exist_ok=True)
    return found


def _persons_own(paths: Paths) -> Iterator[str]:
    from waypost.repo.provision import folder_of_jobs  # slow to load, and no use to an agent's call

    yield expanduser("~")
    if paths.top:
        yield from (paths.common, paths.origin or paths.top, folder_of_jobs(paths))
        if os.path.basename(paths.common) == ".git":
            yield dirname(paths.common)
        for name in files.names_in(worktrees := join(paths.common, "worktrees")):
            link = files.read_path(join(worktrees, name, "gitdir")).removesuffix("\n")
            if link and not Paths(top := dirname(join(worktrees, name, link))).origin:
                yield top


def _wiki(paths: Paths) -> str:
    folder = join(realpath(paths.lasting_root), STATE, "wiki")
    if realpath(folder) != folder:  # a link that git tracks may lead anywhere
        return ""
    with suppress(OSError):
        os.makedirs(folder, exist_ok=True)
    return folder


def _methods(has_holes: bool) -> list[Method]:
    if sys.platform != "linux":
        return ["Seatbelt"] if sys.platform == "darwin" else []
    if has_holes:
        return ["Landlock and mounts", "bubblewrap", "Landlock"]
    return ["Landlock", "bubblewrap"]


def available() -> Method:
    """What this system offers, tried on folders of no project. It refuses if that is nothing."""
    with tempfile.TemporaryDirectory() as inside, tempfile.TemporaryDirectory() as outside:
        paths = {realpath(inside): True, realpath(outside): False}
        choices = (Rules(method=method, paths=paths) for method in _methods(has_holes=False))
        return _first_proven(inside, choices)["method"]


def _first_proven(folder: str, choices: Iterable[Rules]) -> Rules:
    faults = []
    for rules in choices:
        if not (fault := _fault(folder, rules, [], is_ours=True)):
            return rules
        faults.append(f"{rules['method']}: {fault}")
    fix = _FIXES.get(sys.platform, "On Windows, work in WSL 2.")
    raise NoSandbox(
        "no_sandbox",
        "\n".join(["There is no sandbox to be had here, so no agent is started.", *faults]),
        f"{fix} Or let the agent write wherever you may: waypost loop --no-sandbox",
    )


def _fault(folder: str, rules: Rules, start: list[str], is_ours: bool) -> str:
    """Try a write in the folder and one outside. Gives what went wrong, or nothing."""
    exposed = confine.holes(rules["paths"]) if rules["method"] == "Landlock" else []
    closed = (
        path
        for path, is_open in rules["paths"].items()
        if not is_open and os.path.isdir(path) and os.access(path, os.W_OK)
        if not any(confine.contains(hole, path) for hole in exposed)
    )
    # With all that the person owns thrown open, there is nothing left to close.
    place = min(closed, key=lambda path: not path.endswith(".git"), default="")
    name = f".waypost-probe-{random_hex(4)}"
    inside, outside = join(folder, name), place and join(place, name)
    words = [*start, "/bin/sh", "-c", _PROBE, "sh", inside, outside]
    command = shell.Command(words, folder, _PROBE_SECONDS, os.devnull, shell.environment())
    try:
        with shell.Watchdog() as watchdog:
            watchdog.start(within(rules if is_ours else None, command))
            result = watchdog.result()
        if not result.passed or _PROBED not in result.output:
            return line(result.output, 300) or "a write that is allowed failed"
        return f"a write to {line(place, 300)} {_LET_THROUGH}" if os.path.exists(outside) else ""
    finally:
        files.remove(inside, outside)


def within(rules: Rules | None, command: shell.Command) -> shell.Command:
    command.sandbox = rules
    command.env |= variables(rules)
    return command


def variables(rules: Rules | None) -> dict[str, str]:
    """Another temporary folder, if the usual one is closed."""
    if not rules or confine.allows(rules["paths"], realpath(os.environ.get("TMPDIR") or "/tmp")):
        return {}
    return {"TMPDIR": expand("$XDG_CACHE_HOME/waypost/tmp", make=True)[0]}


def of(ws: Workspace, paths: Paths) -> Sandbox | None:
    """A loop's own; or else the one in which a loop last worked on this worktree of Waypost's."""
    if ws.sandbox or ws.run_name or not paths.origin:
        return ws.sandbox
    allowed = files.read_text(_note(paths))
    return Sandbox(json.loads(allowed)) if allowed else None


def for_command(ws: Workspace, folder: str = "") -> Rules | None:
    """For a check, a set-up, a server or a background command."""
    paths = Paths(folder) if folder else ws.paths
    if not (sandbox := of(ws, paths)):
        return None
    rules = sandbox.around(paths)
    return None if sandbox.yields_to_wrapper else rules


class ForHooks:
    """A git hook may write where a check may, and also stage and stash as lint-staged does."""

    def __init__(self, ws: Workspace) -> None:
        self._ws = ws

    def rules(self, top: str, env: Mapping[str, str]) -> tuple[Rules, list[str]] | None:
        paths = self._ws.paths
        tree = paths if top == paths.top else Paths(top)
        if not (sandbox := of(self._ws, tree)):
            return None
        rules = sandbox.around_hook(tree, dirname(env.get("GIT_INDEX_FILE", "")))
        return rules, [f"{name}={value}" for name, value in variables(rules).items()]

    def explain(self, rules: Rules, top: str, output: str) -> str:
        return tell_blocked(self._ws, rules, top, output)


def remember(ws: Workspace) -> None:
    """So that `merge` and `verify` do not run the agent's code with more rights than the loop."""
    if not ws.paths.origin:
        return
    note, text = _note(ws.paths), json.dumps(ws.sandbox.allowed) if ws.sandbox else ""
    if files.read_text(note) != text:
        os.makedirs(dirname(note), exist_ok=True)
        files.replace(note, [text.encode()])


def _note(paths: Paths) -> str:
    return join(paths.git_state, "sandboxes", digest_of(paths.top))


def tell_blocked(ws: Workspace, rules: Rules | None, cwd: str, output: str) -> str:
    """A loop says each such thing once."""
    note = blocked(rules, cwd, output)
    if note and ws.sandbox and note not in ws.sandbox.told:
        ws.sandbox.told.append(note)
        ws.say(f"  {note}")
    return note


def blocked(rules: Rules | None, cwd: str, output: str) -> str:
    """What to tell of the writes that this output shows the sandbox to have refused, if any."""
    if not rules:
        return ""
    if _NESTED.search(output):
        return (
            "Something tried to start a sandbox of its own, which cannot be done inside Waypost's. "
            "Turn that one off, or add --no-sandbox."
        )
    named = (realpath(join(cwd, name)) for name in _denied_names(output))
    refused = [p for p in named if not confine.allows(rules["paths"], p) and _is_the_persons(p)]
    if not refused:
        return ""
    names = listing([line(path, 300) for path in dict.fromkeys(refused)])
    return (
        f"The sandbox blocked a write to {names}. "
        "If the job needs that, a person can run the loop with: --allow-write DIR"
    )


def _denied_names(output: str) -> Iterable[str]:
    """Programs name the path last on the line, or else on one of the lines just before."""
    text = output.replace("\\n", "\n")  # as it stands in a host's JSON
    for denial in list(_DENIED.finditer(text))[-_MOST_DENIALS:]:
        rest = re.split(r'\n|",', text[denial.end() : denial.end() + 500])[0]
        before = text[max(0, denial.start() - 500) : denial.start()].split("\n")[-4:]
        yield from _PATH.findall("\n".join(before) + "\n" + rest)[-1:]


def _is_the_persons(path: str) -> bool:
    """Whether the write would have worked without the sandbox."""
    while not os.path.exists(path):
        path = dirname(path)
    return os.access(path, os.W_OK)
