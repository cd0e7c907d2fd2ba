"""What the loop needs from an agent: how to start it, and how its run ended."""

import os
import shutil
from typing import Literal, Protocol

import msgspec

from waypost.records.runs import Role
from waypost.util.errors import WaypostError
from waypost.util.shell import Result
from waypost.util.text import line

SUMMARY_BYTES = 600
# What a shell, and the watchdog, answer for a program that is not executable or not found.
CANNOT_START = (126, 127)


class Outcome(msgspec.Struct):
    """How the process ended. It says nothing about whether the work is done."""

    kind: Literal["finished", "crashed", "timed_out", "limited", "unavailable", "unusable"]
    """``limited`` is a usage limit, ``unavailable`` may pass, ``unusable`` needs a person."""
    detail: str
    fix: str = ""
    summary: str = ""
    """The agent's last words."""
    cost: float = 0.0
    """In US dollars, where the host reports it."""
    tokens_in: int = 0
    """Cached ones included."""
    tokens_out: int = 0
    resume_at: float = 0.0
    """When a usage limit resets, in seconds since the epoch; 0 if the host does not say."""
    idle: bool = False
    """The host's whole stream shows that the model never answered, so nothing was done."""


class Launch(msgspec.Struct):
    """What a host needs to know of one run."""

    role: Role
    cwd: str
    state: str
    """The folder that Waypost writes to, which may lie outside ``cwd``."""


class Agent(Protocol):
    """It holds nothing about a run, so threads can share one."""

    description: str
    """What is run, and with which permissions."""
    reports_cost: bool
    sandboxed: bool
    """Whether the host confines the commands that the model runs."""
    keep: str
    """For ``Job.keep``: marks the events that ``outcome`` needs from the whole of a long run."""

    def command(self, launch: Launch) -> str | list[str]: ...

    def environment(self, launch: Launch) -> dict[str, str]: ...

    def outcome(self, result: Result) -> Outcome: ...


class AgentUnusable(WaypostError):
    """The agent cannot run until a person does something."""

    exit_code = 6


def find_program(name: str, title: str) -> str:
    if program := shutil.which(name):
        return os.path.abspath(program)  # runs start in other folders
    hint = f"Install {title} and log in, or name another agent with --agent or --agent-cmd."
    raise AgentUnusable("agent_unusable", f"{name} is not on PATH.", hint)


def by_exit(result: Result, summary: str) -> Outcome:
    """The outcome as far as the end of the process tells it."""
    code = result.exit_code
    if result.timed_out:
        detail = f"The agent was stopped at its time limit, after {result.seconds:,.0f}s."
        return Outcome("timed_out", detail, "Raise --run-timeout, or split the task.", summary)
    if code in CANNOT_START:
        detail = f"The agent could not be started (exit {code}). {last_line(result.output)}"
        return Outcome("unusable", detail.strip(), "Check that it is installed and executable.")
    if code == 0:
        return Outcome("finished", "The agent finished.", summary=summary)
    how = f"was killed by signal {-code}" if code < 0 else f"exited with code {code}"
    return Outcome("crashed", f"The agent {how}.", summary=summary)


def last_line(output: str) -> str:
    return line(output.rstrip().rpartition("\n")[2], SUMMARY_BYTES)
