"""What the loop needs from an agent, what a user can tune in it, and any shell command as one."""

import os
import re
import shlex
import shutil
import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, get_args

import msgspec

from waypost.hosts.meter import Meter, Spent
from waypost.hosts.resets import reset_time
from waypost.records.runs import Role
from waypost.store import config
from waypost.store.paths import Paths
from waypost.util.errors import WaypostError, usage
from waypost.util.masking import mask
from waypost.util.shell import Result
from waypost.util.text import line

SUMMARY_BYTES = 600
# What a shell, and the watchdog, answer for a program that is not executable or not found.
CANNOT_START = (126, 127)
# EX_TEMPFAIL, by which a command reports a usage limit.
_TRY_LATER = 75
# A limit is the last thing that an agent speaks of. Earlier, it may be the subject of the task.
_LAST_LINES, _LAST_CHARACTERS = 3, 1_000
_COLOURS = re.compile(r"\x1b\[[\d;]*[mK]")

_ROLES = get_args(Role)
_EVERY_ROLE = ""

BROWSER = "browser"
# Its first start may have to download it.
BROWSER_START_SECONDS = 120


Kind = Literal["finished", "crashed", "timed_out", "capped", "limited", "unavailable", "unusable"]


class Outcome(msgspec.Struct):
    """How the process ended. It says nothing about whether the work is done."""

    kind: Kind
    """``capped`` has spent its budget, ``limited`` met a usage limit, ``unavailable`` may pass,
    and ``unusable`` needs a person."""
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
    silent: bool = False
    """Nothing shows that the model answered. Unlike ``idle``, that does not prove it."""

    @property
    def spent(self) -> Spent:
        return Spent(self.cost, self.tokens_in, self.tokens_out)


class Launch(msgspec.Struct):
    """What a host needs to know of one run."""

    role: Role
    cwd: str
    state: str
    """The folder that Waypost writes to, which may lie outside ``cwd``."""
    is_wrapped: bool = False
    """It runs in Waypost's sandbox, inside which the host's own cannot start."""
    allowed: list[str] = []
    """What the person has opened with ``--allow-write``, so the host must not ask about it."""
    writable: list[str] | None = None
    """Instead, all the folders that the host's own sandbox is to leave open."""
    max_cost: float | None = None
    """What this run may spend, in US dollars."""
    prompt_file: str = ""
    """Where ``Agent.prompting`` has put the prompt, if stdin will not do."""


class Agent(ABC):
    """It holds nothing about a run, so threads can share one."""

    name = ""
    """The host, if it is known which."""
    description: str
    """Its name, and what the person has added."""
    reports_cost = False
    reports_tokens = True
    takes_budget = False
    """It keeps to ``Launch.max_cost`` by itself."""
    quiet_seconds = 45.0
    """How long it may be silent once it has done its part. Last words can take a while."""
    keep = ""
    """For ``Job.keep``: marks the events that ``outcome`` needs from the whole of a long run."""

    @abstractmethod
    def command(self, launch: Launch) -> str | list[str]: ...

    @abstractmethod
    def outcome(self, result: Result) -> Outcome: ...

    def environment(self, launch: Launch) -> dict[str, str]:
        return {}

    @contextmanager
    def prompting(self, launch: Launch, prompt: str) -> Iterator[str]:
        """Gives the text for stdin. It is entered before ``command``, and lasts for the run."""
        yield prompt

    def meter(self, log: str) -> Meter:
        """For a run that is about to start, and to print to this file."""
        return Meter(log)

    def own_sandbox(self, launch: Launch) -> list[str]:
        """The start of a command that runs another as the host would run the model's."""
        return []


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


def limited(detail: str, resume_at: float) -> Outcome:
    return Outcome("limited", detail, "Wait for the limit to reset.", resume_at=resume_at)


def last_line(output: str) -> str:
    return line(output.rstrip().rpartition("\n")[2], SUMMARY_BYTES)


class Tuning(msgspec.Struct):
    """The values of ``--model``, ``--agent-arg``, ``--browser`` and ``--limit-pattern``."""

    models: list[str] = []
    arguments: list[str] = []
    browser: bool = False
    limit_pattern: str | None = None

    def of_reviewers(self) -> "Tuning":
        """For another agent than the workers', which what is meant for every role may not suit."""
        models, arguments = (
            [value for value in values if value.partition("=")[0].strip() in _ROLES]
            for values in (self.models, self.arguments)
        )
        return Tuning(models, arguments, self.browser, self.limit_pattern)


class ByRole:
    """The final and blind reviewers are treated as reviewers, unless something is said of them."""

    def __init__(self, tuning: Tuning) -> None:
        self.tuning = tuning
        self._models: dict[str, str] = {}
        for value in tuning.models:
            role, model = _parse_model(value)
            if self._models.setdefault(role, model) != model:
                whom = f"the {role}" if role else "every role"
                raise usage(f"--model names two models for {whom}.", "Keep one of them.")
        self._arguments = [_parse_argument(value) for value in tuning.arguments]

    def model(self, role: Role) -> str:
        names = (role, role.rpartition("-")[2], _EVERY_ROLE)
        return next((self._models[name] for name in names if name in self._models), "")

    def arguments(self, role: Role) -> list[str]:
        has_own = any(whose == role for whose, _ in self._arguments)
        names = (_EVERY_ROLE, role if has_own else role.rpartition("-")[2])
        return [argument for whose, argument in self._arguments if whose in names]

    def flags(self, role: Role) -> list[str]:
        """The model and the extra arguments, in the spelling that all four hosts share."""
        model = self.model(role)
        return [*(["--model", model] if model else []), *self.arguments(role)]

    def browses(self, role: Role) -> bool:
        return self.tuning.browser and role in ("worker", "reviewer", "final-reviewer")

    def describe(self, name: str) -> str:
        parts = [line(mask(name), 100)]
        if self.tuning.models:
            parts.append(f"model {', '.join(self.tuning.models)}")
        if self.tuning.arguments:
            added = line(mask(shlex.join(self.tuning.arguments)), 200)
            parts.append(f"your arguments {added}")
        if self.tuning.browser:
            parts.append("a browser")
        return ", ".join(parts)


def _parse_model(value: str) -> tuple[str, str]:
    role, equals, model = (part.strip() for part in value.rpartition("="))
    if equals and role not in _ROLES:
        raise _no_such_role("--model", role)
    if not model or model.startswith("-") or not model.isprintable():
        message = f"--model '{line(value, 100)}' does not name a model."
        raise usage(message, "Write --model NAME, or --model ROLE=NAME.")
    return role, model


def _parse_argument(value: str) -> tuple[str, str]:
    role, equals, argument = value.partition("=")
    if equals and role in _ROLES:
        return role, argument
    # Hosts take arguments such as key=value, but word=--flag can only be a mistyped role.
    if equals and argument.startswith("--") and role[:1].isalpha():
        raise _no_such_role("--agent-arg", role)
    return _EVERY_ROLE, value


def _no_such_role(flag: str, role: str) -> Exception:
    message = f"{flag}: there is no role named '{line(role, 100)}'."
    return usage(message, f"The roles are {', '.join(_ROLES)}.")


def browser_server(launch: Launch) -> list[str]:
    """The project's ``browser_command``, or else Playwright's server."""
    if custom := config.of(Paths(launch.cwd)).browser_command:
        return shlex.split(custom)
    # A profile in memory lets workers browse side by side. Its files must not land in the work.
    options = ["--headless", "--isolated", "--output-dir", os.path.join(launch.state, "browser")]
    # Left alone, it looks for Google Chrome only.
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if chromium and not shutil.which("google-chrome"):
        options += ["--executable-path", chromium]
    if sys.platform == "linux" and os.geteuid() == 0:
        options.append("--no-sandbox")  # Chromium does not start as root without it
    if installed := shutil.which("playwright-mcp"):
        return [installed, *options]
    if npx := shutil.which("npx"):
        return [npx, "--yes", "@playwright/mcp", *options]
    raise AgentUnusable(
        "agent_unusable",
        "--browser needs playwright-mcp or npx, and neither is on PATH.",
        "Install Node.js, or set browser_command in .waypost/config.toml.",
    )


class ShellAgent(Agent):
    reports_tokens = False
    quiet_seconds = 20.0

    def __init__(self, command: str, by_role: ByRole) -> None:
        if by_role.tuning.browser:
            raise usage(
                "--browser cannot be used with --agent-cmd.",
                "Give the agent a browser in its own settings, or use --agent.",
            )
        self._command = command
        self._limit = _parse_limit(by_role.tuning.limit_pattern)
        self._by_role = by_role
        self.description = by_role.describe(command)

    def command(self, launch: Launch) -> str:
        arguments = self._by_role.arguments(launch.role)
        return f"{self._command.rstrip()} {shlex.join(arguments)}" if arguments else self._command

    def environment(self, launch: Launch) -> dict[str, str]:
        model = self._by_role.model(launch.role)
        return {"WAYPOST_MODEL": model} if model else {}

    def outcome(self, result: Result) -> Outcome:
        outcome = by_exit(result, last_line(result.output))
        if said := self._words_of_limit(result):
            detail = f"The agent met a usage limit: {line(said, 300)}"
            return limited(detail, reset_time(said))
        if outcome.kind == "crashed":
            said = line(outcome.summary, 200)
            outcome.detail += f" It last printed: {said}" if said else " It printed nothing."
        return outcome

    def _words_of_limit(self, result: Result) -> str:
        printed = _COLOURS.sub("", result.output.rstrip()[-_LAST_CHARACTERS:]).splitlines()
        rows = [text for row in printed if (text := line(row, _LAST_CHARACTERS))][-_LAST_LINES:]
        for number, row in enumerate(rows):
            if self._limit and self._limit.search(row):
                return " ".join(rows[number:])
        if result.exit_code == _TRY_LATER:
            return " ".join(rows) or f"it exited with code {_TRY_LATER}."
        return ""


def _parse_limit(pattern: str | None) -> re.Pattern[str] | None:
    if pattern is None:
        return None
    fix = "Give words of the agent's message, as in: --limit-pattern 'usage limit reached'"
    try:
        compiled = re.compile(pattern, re.IGNORECASE)
    except (re.error, OverflowError, RecursionError) as error:
        raise usage(f"--limit-pattern is not a regular expression: {error}.", fix) from None
    if compiled.search("") or compiled.search(" "):
        raise usage("--limit-pattern matches a blank line, so any run would be a limit.", fix)
    return compiled
