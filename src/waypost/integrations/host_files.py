"""Which files each host reads, what Waypost puts into them, and how it knows its own entries."""

import json
import os
import re
import shlex
import shutil
import sys
import sysconfig
from dataclasses import dataclass
from importlib import resources
from os.path import exists, expanduser, join
from typing import Any

from waypost.hosts.cards import SKILL_NAME, skill_files, subagent_files
from waypost.integrations.config_edit import Config, Keys
from waypost.store.paths import Paths
from waypost.util.errors import Json
from waypost.util.files import read_text

PROGRAM = "waypost"
# -P keeps a project's own modules from shadowing ours. With the package gone this exits 1,
# where `python FILE` would exit 2, which hosts take for "block".
_AS_MODULE = ["-P", "-m", PROGRAM]
# Gemini takes any exit code above 1 for "block", a shell's 127 for a missing program included.
_NEVER_BLOCK = "; exit 0"

HOSTS: tuple[str, ...] = ("claude", "codex", "gemini", "opencode", "cursor")
_EVENTS = {
    "claude": "SessionStart UserPromptSubmit PostToolBatch PreCompact Stop SessionEnd",
    "codex": "SessionStart UserPromptSubmit PostToolUse PreCompact Stop SessionEnd",
    "gemini": "SessionStart BeforeAgent AfterTool PreCompress AfterAgent SessionEnd",
    "cursor": "sessionStart postToolUse preCompact stop sessionEnd",
}
# Codex has the user review a hook again after any change to it, so these must stay as they are.
_HOOK_SECONDS = 30
_CODEX_END_SECONDS = 3  # the most that it allows
_VARIABLES = [f"WAYPOST_{name}" for name in ("ROOT", "MISSION", "ACTOR", "RUN", "ROLE", "TASK")]

_PLUGIN_COMMAND = re.compile(r"(?m)^(const COMMAND = )(\[.*\])")


def own_command() -> list[str]:
    """The bare word if that is this installation, since it also works on a colleague's machine."""
    schemes = (sysconfig.get_default_scheme(), sysconfig.get_preferred_scheme("user"))
    folders = [sysconfig.get_path("scripts", scheme) for scheme in schemes]
    found = shutil.which(PROGRAM)
    if found and os.path.isabs(found) and _is_this_installation(found, folders[0]):
        return [PROGRAM]
    scripts = (shutil.which(PROGRAM, path=folder) for folder in folders)
    own = next((path for path in scripts if path and _is_this_installation(path, folders[0])), "")
    return [own] if own else [sys.executable, *_AS_MODULE]


def _is_this_installation(path: str, scripts: str) -> bool:
    if os.path.dirname(os.path.realpath(path)) == os.path.realpath(scripts):
        return True
    try:  # a launcher elsewhere names the interpreter that it runs
        with open(path, "rb") as file:
            launcher = file.read(1 << 20)
    except OSError:
        return False
    return os.fsencode(os.path.join(os.path.dirname(sys.executable), "python")) in launcher


def is_ours(words: list[str]) -> bool:
    if len(words) == 1:
        return re.split(r"[/\\]", words[0])[-1].lower().removesuffix(".exe") == PROGRAM
    return words[1:] == _AS_MODULE


def hook_line(words: list[str], host: str) -> str:
    call = [*words, "hook", "--host", host]
    ending = _NEVER_BLOCK if host == "gemini" else ""
    if sys.platform != "win32":
        return shlex.join(call) + ending
    # Forward slashes and double quotes mean the same to cmd, PowerShell and Git Bash.
    path = call[0].replace("\\", "/")
    if re.search(r"[^\w/:.~-]", path):
        path = ("& " if host == "gemini" else "") + f'"{path}"'  # Gemini runs hooks in PowerShell
    return " ".join([path, *call[1:]]) + ending


def in_hook_line(line: object) -> list[str]:
    """The program in a hook line of ours. Nothing for any other, such as a user's wrapper."""
    if not isinstance(line, str):
        return []
    try:
        words = shlex.split(line.removeprefix("& ").removesuffix(_NEVER_BLOCK))
    except ValueError:
        return []
    return words[:-3] if words[-3:-1] == ["hook", "--host"] and is_ours(words[:-3]) else []


@dataclass
class Server:
    section: str
    value: Json

    def programs(self, config: Config) -> list[list[str]]:
        """The program of each such entry of ours that the file holds."""
        entry = config.get((self.section, PROGRAM))
        if not isinstance(entry, dict):
            return []
        words = [*_as_list(entry.get("command")), *_as_list(entry.get("args"))]
        words = [str(word) for word in words]
        call = words[: words.index("mcp")] if "mcp" in words else []
        return [call] if is_ours(call) else []

    def add(self, config: Config) -> None:
        keys = (self.section, PROGRAM)
        if not (found := self.programs(config)):
            if config.get(keys) is not None:
                config.remove(keys)
            config.put(keys, self.value)
            return
        # What the user added or turned off in our entry is theirs: only the call is renewed.
        old = config.get(keys)
        flags = [*_as_list(old.get("command")), *_as_list(old.get("args"))][len(found[0]) + 1 :]
        for key, value in self.value.items():
            if key in ("command", "args"):
                config.put((*keys, key), value + flags if isinstance(value, list) else value)
            elif isinstance(value, list):
                had = _as_list(old.get(key))
                config.put((*keys, key), had + [item for item in value if item not in had])
            elif key not in old:
                config.put((*keys, key), value)

    def remove(self, config: Config) -> None:
        if self.programs(config):
            config.remove((self.section, PROGRAM))


@dataclass
class Hooks:
    handlers: dict[str, Json]
    """By event."""
    grouped: bool = True
    """Whether an event lists groups of handlers. Cursor's list the handlers themselves."""

    def programs(self, config: Config) -> list[list[str]]:
        return [in_hook_line(handler["command"]) for _, handler in self.found(config)]

    def found(self, config: Config) -> list[tuple[Keys, Json]]:
        """Our handlers and their places, under any event."""
        places: list[tuple[Keys, Any]] = []
        for event, items in (config.get(("hooks",), dict) or {}).items():
            for index, item in enumerate(items if isinstance(items, list) else []):
                places.append((("hooks", event, index), item))
                inner = item.get("hooks") if isinstance(item, dict) else None
                for position, handler in enumerate(inner if isinstance(inner, list) else []):
                    places.append((("hooks", event, index, "hooks", position), handler))
        return [
            (keys, handler)
            for keys, handler in places
            if isinstance(handler, dict) and in_hook_line(handler.get("command"))
        ]

    def add(self, config: Config) -> None:
        if not self.grouped and config.get(("version",)) is None:
            config.put(("version",), 1)
        first = {keys[1]: keys for keys, _ in reversed(self.found(config))}
        for keys, _ in reversed(self.found(config)):
            if keys[1] not in self.handlers or keys != first[keys[1]]:
                _remove_handler(config, keys)
        for event, handler in self.handlers.items():
            if event in first:  # in place, since Codex ties its review to a hook's position
                for key, value in handler.items():
                    config.put((*first[event], key), value)
            else:
                end = len(config.get(("hooks", event), list) or [])
                config.put(("hooks", event, end), {"hooks": [handler]} if self.grouped else handler)

    def remove(self, config: Config) -> None:
        found = self.found(config)
        for keys, _ in reversed(found):
            _remove_handler(config, keys)
        if found and not self.grouped and config.value == {"version": 1}:
            config.remove(("version",))


@dataclass
class WholeFile:
    text: str
    shared: bool = False
    """Whether other hosts read it too, so that it is no sign of this one."""

    def matches(self, data: bytes | None) -> bool:
        # Git may check it out with Windows' line ends.
        return data is not None and data.replace(b"\r\n", b"\n") == self.text.encode()


Setting = Server | Hooks


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _remove_handler(config: Config, keys: Keys) -> None:
    group = config.value["hooks"][keys[1]][keys[2]]
    config.remove(keys if len(keys) > 3 and len(group["hooks"]) > 1 else keys[:3])


_VARIABLES += ["WAYPOST_DATABASE_URL", "WAYPOST_WORKSPACE"]


@dataclass(frozen=True)
class Scope:
    project: str = ""
    """The top of the project, or nothing for the user's own settings."""

    @classmethod
    def around(cls, paths: Paths) -> "Scope":
        top = paths.top or paths.root
        # At home, a project's folders are the user's own.
        return cls("" if top == os.path.realpath(expanduser("~")) else top)

    @property
    def base(self) -> str:
        return self.project or expanduser("~")

    @property
    def flag(self) -> str:
        return "" if self.project else " --user"

    def folder(self, host: str) -> str:
        if self.project:
            return join(self.project, f".{host}")
        if host == "opencode":
            return join(_variable("XDG_CONFIG_HOME") or join(self.base, ".config"), host)
        moved = {"claude": "CLAUDE_CONFIG_DIR", "codex": "CODEX_HOME"}.get(host)
        return (moved and _variable(moved)) or join(self.base, f".{host}")

    def show(self, path: str) -> str:
        base = join(os.path.realpath(self.base), "")
        inside = path.removeprefix(base)
        return inside if self.project or inside == path else join("~", inside)


def _variable(name: str) -> str:
    value = os.environ.get(name, "")
    return value and os.path.abspath(expanduser(value))


def detect(scope: Scope) -> list[str]:
    return [
        host
        for host in HOSTS
        if shutil.which(host)
        or (host == "cursor" and shutil.which("cursor-agent"))
        or any(os.path.isdir(scope.folder(host)) for scope in (scope, Scope()))
    ]


def settings_of(scope: Scope, host: str, words: list[str]) -> dict[str, list[Setting]]:
    """The entries in files that the user also owns, by path."""
    found: dict[str, list[Setting]] = {_server_file(scope, host): [_server(host, words)]}
    if host in _EVENTS:
        name = "hooks.json" if host in ("codex", "cursor") else "settings.json"
        found.setdefault(join(scope.folder(host), name), []).append(_hooks(host, words))
    return found


def own_files(scope: Scope, host: str, words: list[str]) -> dict[str, WholeFile]:
    """The files that are Waypost's alone, by path."""
    folder = scope.folder(host)
    skills = join(folder if host == "claude" else join(scope.base, ".agents"), "skills", SKILL_NAME)
    found = {join(skills, k): WholeFile(text, shared=True) for k, text in skill_files().items()}
    found |= {join(folder, k): WholeFile(text) for k, text in subagent_files(host).items()}
    if host == "opencode":
        found[plugin_file(scope)] = WholeFile(_plugin(words))
    return found


def plugin_file(scope: Scope) -> str:
    return join(scope.folder("opencode"), "plugins", f"{PROGRAM}.js")


def _plugin(words: list[str]) -> str:
    source = (resources.files(__package__) / "hooks" / "opencode.js").read_text(encoding="utf-8")
    return _PLUGIN_COMMAND.sub(lambda found: found[1] + json.dumps(words), source, count=1)


def _server_file(scope: Scope, host: str) -> str:
    folder = scope.folder(host)
    if host == "claude":
        own = join(_variable("CLAUDE_CONFIG_DIR") or scope.base, ".claude.json")
        return join(scope.project, ".mcp.json") if scope.project else own
    if host == "opencode":
        plain = join(scope.project or folder, "opencode.json")
        # Where there are both, keep to the one that has the entry already.
        has_entry = exists(plain) and f'"{PROGRAM}"' in read_text(plain)
        return f"{plain}c" if exists(f"{plain}c") and not has_entry else plain
    return join(folder, {"codex": "config.toml", "cursor": "mcp.json"}.get(host, "settings.json"))


def _server(host: str, words: list[str]) -> Server:
    if host == "opencode":
        return Server("mcp", {"type": "local", "command": [*words, "mcp"]})
    options: dict[str, Json] = {
        "claude": {"alwaysLoad": True},  # else the tools are missing from the first request
        # Not `required`, which would keep Codex from starting wherever Waypost is missing.
        "codex": {
            "default_tools_approval_mode": "approve",  # else calls are refused when headless
            "env_vars": _VARIABLES,  # else the server sees only HOME, PATH and the like
        },
        "gemini": {"trust": True},  # else the tools are not offered when headless
    }
    value = {"command": words[0], "args": [*words[1:], "mcp"], **options.get(host, {})}
    return Server("mcp_servers" if host == "codex" else "mcpServers", value)


def _hooks(host: str, words: list[str]) -> Hooks:
    line, events = hook_line(words, host), _EVENTS[host].split()
    if host == "cursor":
        return Hooks({event: {"command": line} for event in events}, grouped=False)
    timeout = _HOOK_SECONDS * (1000 if host == "gemini" else 1)
    handlers = {event: {"type": "command", "command": line, "timeout": timeout} for event in events}
    if host == "codex":
        handlers["SessionEnd"]["timeout"] = _CODEX_END_SECONDS
    return Hooks(handlers)
