"""Which files each host reads, and what Waypost puts into them."""

import json
import os
import re
import shutil
from dataclasses import dataclass
from importlib import resources
from os.path import exists, expanduser, join

from waypost.hosts import skill, subagents
from waypost.installing import program
from waypost.installing.entries import Hooks, Server, Setting, WholeFile
from waypost.store.paths import Paths
from waypost.util.errors import Json
from waypost.util.files import read_text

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
_VARIABLES += ["WAYPOST_DATABASE_URL", "WAYPOST_WORKSPACE"]
_PLUGIN_COMMAND = re.compile(r"(?m)^(const COMMAND = )(\[.*\])")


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
        or any(os.path.isdir(one.folder(host)) for one in (scope, Scope()))
    ]


def settings(scope: Scope, host: str, words: list[str]) -> dict[str, list[Setting]]:
    """The entries in files that the user also owns, by path."""
    found: dict[str, list[Setting]] = {_server_file(scope, host): [_server(host, words)]}
    if host in _EVENTS:
        name = "hooks.json" if host in ("codex", "cursor") else "settings.json"
        found.setdefault(join(scope.folder(host), name), []).append(_hooks(host, words))
    return found


def files(scope: Scope, host: str, words: list[str]) -> dict[str, WholeFile]:
    """The files that are Waypost's alone, by path."""
    folder = scope.folder(host)
    skills = join(folder if host == "claude" else join(scope.base, ".agents"), "skills", skill.NAME)
    found = {join(skills, k): WholeFile(text, shared=True) for k, text in skill.files().items()}
    found |= {join(folder, k): WholeFile(text) for k, text in subagents.files(host).items()}
    if host == "opencode":
        found[plugin_file(scope)] = WholeFile(_plugin(words))
    return found


def plugin_file(scope: Scope) -> str:
    return join(scope.folder("opencode"), "plugins", f"{program.NAME}.js")


def _plugin(words: list[str]) -> str:
    source = (resources.files("waypost") / "hooks" / "opencode.js").read_text(encoding="utf-8")
    return _PLUGIN_COMMAND.sub(lambda found: found[1] + json.dumps(words), source, count=1)


def _server_file(scope: Scope, host: str) -> str:
    folder = scope.folder(host)
    if host == "claude":
        own = join(_variable("CLAUDE_CONFIG_DIR") or scope.base, ".claude.json")
        return join(scope.project, ".mcp.json") if scope.project else own
    if host == "opencode":
        plain = join(scope.project or folder, "opencode.json")
        # Where there are both, keep to the one that has the entry already.
        has_entry = exists(plain) and f'"{program.NAME}"' in read_text(plain)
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
    line, events = program.hook_line(words, host), _EVENTS[host].split()
    if host == "cursor":
        return Hooks({event: {"command": line} for event in events}, grouped=False)
    timeout = _HOOK_SECONDS * (1000 if host == "gemini" else 1)
    handlers = {event: {"type": "command", "command": line, "timeout": timeout} for event in events}
    if host == "codex":
        handlers["SessionEnd"]["timeout"] = _CODEX_END_SECONDS
    return Hooks(handlers)
