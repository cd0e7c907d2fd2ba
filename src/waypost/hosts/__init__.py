"""The agents that the loop can launch, one module for each host."""

import shutil
from collections.abc import Callable

from waypost.hosts.acp import PREFIX, SHORT_NAMES, Acp
from waypost.hosts.agent import Agent, AgentUnusable, ByRole, Launch, Outcome, ShellAgent, Tuning
from waypost.hosts.claude import Claude
from waypost.hosts.codex import Codex
from waypost.hosts.gemini import Gemini
from waypost.hosts.opencode import OpenCode
from waypost.util.errors import usage
from waypost.util.text import line

__all__ = ["Agent", "AgentUnusable", "Launch", "Outcome", "Tuning", "choose"]

_NAMED: dict[str, Callable[[ByRole], Agent]] = {
    "claude": Claude,
    "codex": Codex,
    "gemini": Gemini,
    "opencode": OpenCode,
}
_ANY_COMMAND = "or --agent-cmd CMD for any command that reads its prompt on stdin."
_CHOICES = f"Pass --agent {'|'.join([*_NAMED, *SHORT_NAMES])}|acp:COMMAND, {_ANY_COMMAND}"


def choose(name: str | None, command: str | None, tuning: Tuning | None = None) -> Agent:
    """The agent that ``--agent`` or ``--agent-cmd`` asks for, or else the only one on PATH."""
    by_role = ByRole(tuning or Tuning())
    if name is not None and command is not None:
        raise usage("--agent and --agent-cmd cannot be used together.", _CHOICES)
    if command is not None:
        if not command.strip():
            raise usage("--agent-cmd is empty.", _CHOICES)
        return ShellAgent(command, by_role)
    if name is None:
        name = _detect()
    if name.startswith(PREFIX) or name in SHORT_NAMES:
        return Acp(SHORT_NAMES.get(name) or name.removeprefix(PREFIX), by_role)
    if name not in _NAMED:
        raise usage(f"There is no agent named '{line(name)}'.", _CHOICES)
    return _NAMED[name](by_role)


def _detect() -> str:
    found = [name for name in _NAMED if shutil.which(name)]
    if not found:
        raise usage("No agent was chosen, and none is on PATH.", f"Install one. {_CHOICES}")
    if len(found) > 1:
        message = f"No agent was chosen, and several are on PATH: {', '.join(found)}."
        raise usage(message, f"Pass --agent {'|'.join(found)}, {_ANY_COMMAND}")
    return found[0]
