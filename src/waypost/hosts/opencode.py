"""OpenCode, run headless."""

import json
import os
import time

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
)
from waypost.util.errors import Json, usage
from waypost.util.shell import Result
from waypost.util.text import line

_TITLE = "OpenCode"
_LOG_IN = "Run opencode auth login, or correct the provider's API key."
_ARGUMENTS = "run --format json"
_INLINE_SETTINGS = "OPENCODE_CONFIG_CONTENT"
_REFUSALS = ("The user rejected permission", "The user has specified a rule")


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


class _Error(msgspec.Struct):
    name: str = ""
    data: _Cause = msgspec.field(default_factory=_Cause)


class _Event(msgspec.Struct):
    type: str
    session: str = msgspec.field(name="sessionID")
    part: _Part = msgspec.field(default_factory=_Part)
    error: _Error | None = None


class OpenCode(Agent):
    name = "opencode"
    reports_cost = True
    keep = '"step_finish"'

    def __init__(self, by_role: ByRole) -> None:
        self._program = find_program("opencode", _TITLE)
        self._by_role = by_role
        self._settings = _inline_settings()
        self.description = by_role.describe(
            f"opencode {_ARGUMENTS}",
            "it may edit files and run any shell command, unless your OpenCode settings forbid "
            "it; whatever it would ask about is refused",
        )

    def command(self, launch: Launch) -> list[str]:
        return [self._program, *_ARGUMENTS.split(), *self._by_role.flags(launch.role)]

    def environment(self, launch: Launch) -> dict[str, str]:
        # Left alone, it ends the run at the first call that it refuses.
        added: dict[str, Json] = {"experimental": {"continue_loop_on_deny": True}}
        if self._by_role.browses(launch.role):
            server = {"type": "local", "command": browser_server(launch)}
            added["mcp"] = {BROWSER: {**server, "timeout": BROWSER_START_SECONDS * 1000}}
        merged = {key: self._settings.get(key, {}) | value for key, value in added.items()}
        return {
            _INLINE_SETTINGS: json.dumps(self._settings | merged),
            "PWD": launch.cwd,  # it works there, wherever it was started
        }

    def outcome(self, result: Result) -> Outcome:
        stream = events.read(result.output, _Event)
        if not stream:
            return events.before_any_event(result)
        stream = [event for event in stream if event.session == stream[0].session]
        steps = [event.part for event in stream if event.type == "step_finish"]
        texts = [e.part.text for e in stream if e.type == "text" and not e.part.synthetic]
        return replace(
            _ending(result, stream),
            summary=line(texts[-1], SUMMARY_BYTES) if texts else "",
            cost=sum((step.cost for step in steps), 0.0),
            tokens_in=sum(
                s.tokens.input + s.tokens.cache.read + s.tokens.cache.write for s in steps
            ),
            tokens_out=sum(step.tokens.output + step.tokens.reasoning for step in steps),
        )


def _inline_settings() -> Json:
    """What the user already passes in the variable that our settings are added to."""
    try:
        settings = json.loads(os.environ.get(_INLINE_SETTINGS) or "{}")
    except ValueError:
        settings = None
    if not isinstance(settings, dict) or not all(
        isinstance(settings.get(key, {}), dict) for key in ("mcp", "experimental")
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
    if error.name != "APIError":
        return Outcome("crashed", detail)
    wait = cause.response_headers.get("retry-after", "")
    if cause.status_code == 429 and wait.isdecimal():
        return events.limited(detail, time.time() + int(wait))
    if cause.status_code == 400 and "credit balance is too low" in cause.message.lower():
        return events.no_credit(detail, _TITLE)
    if cause.status_code is None and cause.is_retryable:
        return events.unavailable(detail)
    return events.by_status(cause.status_code, detail, _TITLE, _LOG_IN)
