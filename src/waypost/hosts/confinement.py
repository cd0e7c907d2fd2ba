"""One sandbox for each agent: the host's own where it is as good, and otherwise Waypost's."""

import os
import re

from waypost.checks.sandbox import Sandbox, expand
from waypost.hosts.agent import Agent, Launch
from waypost.store.paths import Paths
from waypost.util import confine
from waypost.util.errors import usage


def _xdg(name: str) -> str:
    return " ".join(f"$XDG_{kind}_HOME/{name}" for kind in ("CONFIG", "DATA", "STATE"))


# Where each host keeps its login and sessions. A refreshed token has to reach the real store.
_FOLDERS = {
    "claude": "$CLAUDE_CONFIG_DIR $XDG_STATE_HOME/claude $CLAUDE_CODE_TMPDIR",
    "codex": "$CODEX_HOME $CODEX_SQLITE_HOME",
    "gemini": "$GEMINI_CLI_HOME/.gemini",
    "opencode": _xdg("opencode"),
    "cursor": "~/.cursor $XDG_CONFIG_HOME/cursor",
    "copilot": "~/.copilot $COPILOT_HOME",
    "goose": _xdg("goose"),
    "qwen": "~/.qwen",
    "others": f"~/.aider ~/.amp {_xdg('amp')} ~/.dsh ~/.kimi ~/.kiro ~/.pi",
}
# What in those folders the person's next session would run or obey, with no sandbox.
_SETTINGS = (
    "settings.json settings.local.json config.toml opencode.json opencode.jsonc hooks.json hooks "
    "mcp.json CLAUDE.md AGENTS.md GEMINI.md agents commands prompts rules policies extensions "
    "plugin tool tools local bin"
)
_MORE_SETTINGS = (
    "$CLAUDE_CONFIG_DIR/skills $CLAUDE_CONFIG_DIR/plugins/cache $XDG_CONFIG_HOME/opencode/plugins"
)
_ALSO = "~/Library/Keychains"
_CLAUDE_SETTINGS = "~/.claude.json"


def prepare(agent: Agent, launch: Launch, sandbox: Sandbox, paths: Paths) -> confine.Rules:
    """Gives the rules that hold, and notes in the launch whose sandbox is to apply them."""
    rules = sandbox.as_folders(paths, launch.cwd)
    start = agent.own_sandbox(launch)
    # A host's own closes .git, but no other folder beneath an open one.
    is_enough = set(confine.holes(rules["paths"])) <= {os.path.join(paths.top, ".git")}
    if start and is_enough and sandbox.is_matched_by(start, paths):
        opened = (path for path, is_open in rules["paths"].items() if is_open)
        launch.writable = [p for p in opened if os.path.isdir(p) and not p.startswith("/dev/")]
        return rules
    launch.is_wrapped, launch.allowed = True, list(filter(os.path.isdir, sandbox.allowed))
    own = _own_files(agent.name)
    settings = [os.path.join(folder, name) for folder in own for name in _SETTINGS.split()]
    return sandbox.around(paths, launch.cwd, *own, closed=settings + expand(_MORE_SETTINGS))


def require_no_own_sandbox(command: str) -> None:
    """Inside ours, Codex's would run no command, and its output would not show that."""
    is_off = re.search("danger-full-access|dangerously-bypass-approvals|--yolo", command)
    if re.search(r"(?:^|[\s/])codex exec\b", command) and not is_off:
        raise usage(
            "Codex starts a sandbox of its own, which cannot be done inside Waypost's.",
            "Use --agent codex. Or add -s danger-full-access to the command, which leaves it in "
            "Waypost's sandbox alone.",
        )


def _own_files(host: str) -> list[str]:
    """A command may start any host, so it gets the folders of all that there are."""
    if host in _FOLDERS:
        found = expand(_FOLDERS[host], make=True)
    else:
        found = expand(" ".join(_FOLDERS.values()))
    return (
        found
        + expand(_ALSO)
        + (expand(_CLAUDE_SETTINGS) if host == "claude" or host not in _FOLDERS else [])
    )
