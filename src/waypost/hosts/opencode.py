"""OpenCode, run headless."""

import glob
import json
import os
import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from waypost.hosts import events
from waypost.hosts.agent import (
    BROWSER,
    BROWSER_START_SECONDS,
    SUMMARY_BYTES,
    Agent,
    ByRole,
    Launch,
    Outcome,
    browser_server,
    by_exit,
    find_program,
    limited,
)
from waypost.hosts.meter import Meter, Spent, home, total
from waypost.util.errors import Json, usage
from waypost.util.shell import Result
from waypost.util.text import line

_TITLE = "OpenCode"
_LOG_IN = "Run opencode auth login, or correct the provider's API key."
_ARGUMENTS = "run --format json"
_INLINE_SETTINGS = "OPENCODE_CONFIG_CONTENT"
_REFUSALS = ("The user rejected permission", "The user has specified a rule")
_USAGE_LIMITS = ("FreeUsageLimitError", "GoUsageLimitError", "usage_limit_reached")
_SPENT_BY_FAMILY = """
WITH RECURSIVE family(id) AS (
    SELECT ? UNION SELECT session.id FROM session JOIN family ON session.parent_id = family.id
)
SELECT total(cost),
       total(tokens_input + tokens_cache_read + tokens_cache_write),
       total(tokens_output + tokens_reasoning)
FROM session JOIN family USING (id)
"""


class _Cache(msgspec.Struct):
    read: int = 0
    write: int = 0


class _Tokens(msgspec.Struct):
    input: int = 0
    output: int = 0
    reasoning: int = 0
    cache: _Cache = msgspec.field(default_factory=_Cache)


class _State(msgspec.Struct):
    error: str = ""


class _Part(msgspec.Struct):
    id: str = ""
    text: str = ""
    synthetic: bool = False
    reason: str = ""
    cost: float = 0.0
    tokens: _Tokens = msgspec.field(default_factory=_Tokens)
    state: _State = msgspec.field(default_factory=_State)


class _Cause(msgspec.Struct, rename="camel"):
    message: str = ""
    status_code: int | None = None
    is_retryable: bool = False
    response_headers: dict[str, str] = {}
    response_body: str = ""


class _Error(msgspec.Struct):
    name: str = ""
    data: _Cause = msgspec.field(default_factory=_Cause)


class _Event(msgspec.Struct):
    type: str
    session: str = msgspec.field(name="sessionID")
    part: _Part = msgspec.field(default_factory=_Part)
    error: _Error | None = None


class _Meter(Meter):
    """It prints the steps of the main session. Only its database has those of subagents."""

    _stored = Spent()

    def read(self) -> Spent:
        for event in self._news(self._log, _Event, b'"step_start"', b'"step_finish"'):
            self._session = self._session or event.session
            if event.type == "step_finish" and event.session == self._session:
                self._note(event.part.id, _counted(event.part))
        for path in _databases() if self._session else ():
            address = f"{Path(path).absolute().as_uri()}?mode=ro"
            with (
                suppress(sqlite3.Error),  # busy, or laid out as by another version
                closing(sqlite3.connect(address, timeout=1, uri=True)) as database,
            ):
                cost, read, written = database.execute(_SPENT_BY_FAMILY, [self._session]).fetchone()
                self._stored = self._stored.at_least(Spent(cost, int(read), int(written)))
        return super().read().at_least(self._stored)


def _databases() -> list[str]:
    """Each channel of its releases has one."""
    folder = os.path.join(home("XDG_DATA_HOME", "~/.local/share"), "opencode")
    if named := os.environ.get("OPENCODE_DB"):
        return [os.path.join(folder, named)]
    return glob.glob(os.path.join(glob.escape(folder), "opencode*.db"))


def _counted(step: _Part) -> Spent:
    tokens = step.tokens
    read = tokens.input + tokens.cache.read + tokens.cache.write
    return Spent(step.cost, read, tokens.output + tokens.reasoning)


class OpenCode(Agent):
    name = "opencode"
    reports_cost = True
    keep = '"step_finish"'

    def __init__(self, by_role: ByRole) -> None:
        self._program = find_program("opencode", _TITLE)
        self._by_role = by_role
        self._settings = _inline_settings()
        self.description = by_role.describe(self.name)

    def command(self, launch: Launch) -> list[str]:
        return [self._program, *_ARGUMENTS.split(), *self._by_role.flags(launch.role)]

    def environment(self, launch: Launch) -> dict[str, str]:
        # Left alone, it ends the run at the first call that it refuses.
        added: dict[str, Json] = {"experimental": {"continue_loop_on_deny": True}}
        if self._by_role.browses(launch.role):
            server = {"type": "local", "command": browser_server(launch)}
            added["mcp"] = {BROWSER: {**server, "timeout": BROWSER_START_SECONDS * 1000}}
        if launch.allowed:
            opened = {os.path.join(folder, "*"): "allow" for folder in launch.allowed}
            added["permission"] = {"external_directory": opened}
        merged = {key: self._settings.get(key, {}) | value for key, value in added.items()}
        return {
            _INLINE_SETTINGS: json.dumps(self._settings | merged),
            "PWD": launch.cwd,  # it works there, wherever it was started
        }

    def meter(self, log: str) -> Meter:
        return _Meter(log)

    def outcome(self, result: Result) -> Outcome:
        stream = events.read(result.output, _Event)
        if not stream:
            return events.before_any_event(result)
        stream = [event for event in stream if event.session == stream[0].session]
        spent = total(_counted(event.part) for event in stream if event.type == "step_finish")
        texts = [e.part.text for e in stream if e.type == "text" and not e.part.synthetic]
        outcome = _ending(result, stream)
        if all(event.type == "error" for event in stream):
            outcome = events.unanswered(outcome, is_whole=False)  # no event marks its start
        return replace(
            outcome,
            summary=line(texts[-1], SUMMARY_BYTES) if texts else "",
            cost=spent.cost,
            tokens_in=spent.tokens_in,
            tokens_out=spent.tokens_out,
        )


def _inline_settings() -> Json:
    """What the user already passes in the variable that our settings are added to."""
    try:
        settings = json.loads(os.environ.get(_INLINE_SETTINGS) or "{}")
    except ValueError:
        settings = None
    if not isinstance(settings, dict) or not all(
        isinstance(settings.get(key, {}), dict) for key in ("mcp", "experimental", "permission")
    ):
        message = f"The loop adds to {_INLINE_SETTINGS}, which does not hold settings in JSON."
        raise usage(message, "Correct it, without comments, or move it to opencode.json.")
    return settings


def _ending(result: Result, stream: list[_Event]) -> Outcome:
    if events.gave_up(result):
        # It exits 1 after any error, even an overflow that it got past by compacting.
        for event in reversed(stream):
            if event.error:
                return _failure(event.error)
            if event.part.reason == "stop" and any(event.error for event in stream):
                return by_exit(replace(result, exit_code=0), "")
    calls = [event.part.state for event in stream if event.type == "tool_use"]
    whole = stream[0].type == "step_start"
    if result.passed and whole and calls and all(c.error.startswith(_REFUSALS) for c in calls):
        fix = "Allow bash and edit under 'permission' in opencode.json."
        return events.all_denied(_TITLE, fix)
    return by_exit(result, "")


def _failure(error: _Error) -> Outcome:
    cause = error.data
    detail = f"{_TITLE} stopped: {line(cause.message or error.name, events.REASON_BYTES)}"
    if error.name == "ProviderAuthError":
        return Outcome("unusable", detail, _LOG_IN)
    if cause.message.startswith("Model not found"):
        return Outcome("unusable", detail, "Check --model against: opencode models")
    if error.name != "APIError":  # such as a full context, a filtered answer, or a fault of its own
        return Outcome("crashed", detail)
    if "insufficient_quota" in cause.response_body:
        return events.no_credit(detail, _TITLE)
    if "usage_not_included" in cause.response_body:
        return Outcome("unusable", detail, "Change the plan, or log in with an API key.")
    wait = cause.response_headers.get("retry-after", "")
    if cause.status_code == 429 and wait.isdecimal():
        return limited(detail, time.time() + int(wait))
    if any(name in cause.response_body for name in _USAGE_LIMITS):
        return limited(detail, 0.0)
    if cause.status_code is None and cause.is_retryable:
        return events.unavailable(detail)
    return events.by_status(cause.status_code, detail, _TITLE, _LOG_IN)
