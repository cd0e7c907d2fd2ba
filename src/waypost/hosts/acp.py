"""Any agent that speaks the Agent Client Protocol. ``acp_client.py`` does the talking."""

import os
import re
import shlex
import sys

import msgspec
from msgspec.structs import replace

from waypost.hosts import events
from waypost.hosts.agent import (
    SUMMARY_BYTES,
    Agent,
    ByRole,
    Launch,
    Outcome,
    by_exit,
    find_program,
    limited,
)
from waypost.hosts.meter import Meter, Spent
from waypost.hosts.resets import reset_time
from waypost.util.errors import usage
from waypost.util.masking import mask
from waypost.util.shell import Result
from waypost.util.text import line

PREFIX = "acp:"
SHORT_NAMES = {
    "cursor": "cursor-agent acp",
    "copilot": "copilot --acp --stdio",
    "goose": "goose acp",
    "qwen": "qwen --acp",
}

_NEEDS_LOGIN, _QUOTA_EXCEEDED, _OVERLOADED = -32000, -32003, -32004
_CUT_SHORT = {
    "max_tokens": "reached its limit of tokens",
    "max_turn_requests": "reached its limit of requests",
    "refusal": "refused to go on",
    "cancelled": "cancelled its turn",
}


class _Event(msgspec.Struct):
    type: str
    text: str = ""
    stop_reason: str = ""
    code: int | None = None
    unsuitable: str = ""
    cost: float = 0.0
    tokens_in: int = 0
    tokens_out: int = 0


class _Meter(Meter):
    def read(self) -> Spent:
        for event in self._news(self._log, _Event, b'"acp.spent"'):
            if event.type == "acp.spent":  # each is the total so far
                self._note("", Spent(event.cost, event.tokens_in, event.tokens_out))
        return super().read()


class Acp(Agent):
    reports_cost = True

    def __init__(self, command: str, by_role: ByRole) -> None:
        if by_role.tuning.browser:
            fix = "Give the agent a browser in its own settings."
            raise usage("--browser cannot be used with an ACP agent.", fix)
        try:
            program, *self._arguments = shlex.split(command)
        except ValueError:
            fix = "Write --agent 'acp:PROGRAM ARGUMENTS', and close every quote."
            raise usage(f"--agent acp:{line(mask(command), 200)} names no command.", fix) from None
        self._title = line(os.path.basename(program), 100)
        self._program = find_program(os.path.expanduser(program), self._title)
        self._by_role = by_role
        self.name = self._title.removesuffix("-agent")
        self.description = by_role.describe(command)

    def command(self, launch: Launch) -> list[str]:
        # An agent's PYTHONPATH leads to the code that it is changing, which we must not import.
        ours = [path for path in sys.path if os.path.isabs(path)]
        start = f"import sys; sys.path[:] = {ours!a}; import {__name__}_client as c; c.main()"
        agent = [self._program, *self._arguments, *self._by_role.arguments(launch.role)]
        return [sys.executable, "-I", "-c", start, self._by_role.model(launch.role), *agent]

    def environment(self, launch: Launch) -> dict[str, str]:
        return {"PWD": launch.cwd, "GEMINI_CLI_TRUST_WORKSPACE": "true"}

    def meter(self, log: str) -> Meter:
        return _Meter(log)

    def outcome(self, result: Result) -> Outcome:
        stream = events.read(result.output, _Event)
        if not stream:
            return events.before_any_event(result)
        latest = {event.type: event for event in stream}
        spent, end = latest.get("acp.spent", _Event("")), latest.get("acp.end")
        outcome = self._ending(end, latest) if end else by_exit(result, "")
        if not latest.keys() & {"acp.text", "acp.update"}:
            outcome = events.unanswered(outcome, is_whole=bool(end))
        return replace(
            outcome,
            summary=_last_words(stream),
            cost=spent.cost,
            tokens_in=spent.tokens_in,
            tokens_out=spent.tokens_out,
        )

    def _ending(self, end: _Event, latest: dict[str, _Event]) -> Outcome:
        title, log_in = self._title, f"Run {self._title} and log in, or correct its API key."
        if end.unsuitable:
            detail = f"{title} cannot be used. {line(end.unsuitable, events.REASON_BYTES)}"
            return Outcome("unusable", detail, "Check what --agent names.")
        if end.stop_reason == "end_turn":
            return Outcome("finished", "The agent finished.")
        if end.stop_reason:
            how = _CUT_SHORT.get(end.stop_reason, f"stopped: {line(end.stop_reason, 100)}")
            return Outcome("crashed", f"{title} {how}.")
        if end.code is None:
            said = line(latest.get("acp.stderr", _Event("")).text, events.REASON_BYTES)
            return Outcome("crashed", f"{title} ended before it had answered. {said}".strip())
        detail = f"{title} stopped: {line(end.text, events.REASON_BYTES)}"
        if end.code == _NEEDS_LOGIN:
            return Outcome("unusable", detail, log_in)
        if end.code == _QUOTA_EXCEEDED:
            return limited(detail, reset_time(end.text))
        if end.code == _OVERLOADED:
            return events.unavailable(detail)
        # The protocol has no code for a refused key, so agents send it as a fault of their own.
        quoted = re.search(r'"(?:status|statusCode|code)": ?([45]\d\d)\b', end.text)
        status = int(quoted[1]) if quoted and end.code < 0 else end.code
        return events.by_status(status, detail, title, log_in)


def _last_words(stream: list[_Event]) -> str:
    pieces: list[str] = []
    for event in reversed(stream):
        if event.type == "acp.text":
            pieces.append(event.text)
        elif pieces and event.type == "acp.update":
            break
    return line("".join(reversed(pieces)), SUMMARY_BYTES)
