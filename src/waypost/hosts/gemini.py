"""Gemini CLI, run headless."""

import re
import time

import msgspec
from msgspec.structs import replace

from waypost.hosts import events
from waypost.hosts.agent import SUMMARY_BYTES, Agent, ByRole, Launch, Outcome, by_exit, find_program
from waypost.util.errors import usage
from waypost.util.shell import Result
from waypost.util.text import line

_TITLE = "Gemini CLI"
_LOG_IN = "Run gemini and log in, or correct GEMINI_API_KEY."
_ARGUMENTS = (
    "--output-format stream-json --approval-mode auto_edit --allowed-tools run_shell_command"
)
_NO_CREDENTIALS = 41
# After a failed request it exits with the HTTP status, of which only the low byte arrives.
_STATUSES = {
    status % 256: status for status in (400, 401, 402, 403, 404, 408, 429, *range(500, 505))
}
_REFUSALS = ("policy_violation", "tool_not_registered")


class _Error(msgspec.Struct):
    type: str = ""
    message: str = ""


class _Stats(msgspec.Struct):
    input_tokens: int = 0
    output_tokens: int = 0


class _Event(msgspec.Struct):
    type: str
    role: str = ""
    content: str = ""
    tool_name: str = ""
    error: _Error | None = None
    stats: _Stats | None = None


class Gemini(Agent):
    name = "gemini"

    def __init__(self, by_role: ByRole) -> None:
        if by_role.tuning.browser:
            raise usage(
                "--browser cannot be used with Gemini CLI, which takes no server for a single run.",
                "Leave it out, and list a trusted one under mcpServers in .gemini/settings.json.",
            )
        self._program = find_program("gemini", _TITLE)
        self._by_role = by_role
        self.description = by_role.describe(
            f"gemini {_ARGUMENTS}",
            "it trusts the folder, and may edit files and run any shell command without asking",
        )

    def command(self, launch: Launch) -> list[str]:
        return [self._program, *_ARGUMENTS.split(), *self._by_role.flags(launch.role)]

    def environment(self, launch: Launch) -> dict[str, str]:
        # It refuses to work in a folder that it was not told to trust, such as a new temporary one.
        trusting = {"GEMINI_CLI_TRUST_WORKSPACE": "true"}
        return trusting | ({"GEMINI_SANDBOX": "false"} if launch.is_wrapped else {})

    def outcome(self, result: Result) -> Outcome:
        stream = events.read(result.output, _Event)
        if result.exit_code == _NO_CREDENTIALS and not result.timed_out:
            return Outcome("unusable", f"{_TITLE} has no credentials that it can use.", _LOG_IN)
        if not stream:
            return events.before_any_event(result)
        last = stream[-1]
        outcome = by_exit(result, "")
        if last.type == "result" and last.error and events.gave_up(result):
            outcome = _failure(last.error.message, _STATUSES.get(result.exit_code))
        elif result.passed and stream[0].type == "init" and _all_denied(stream):
            fix = "Look at Gemini CLI's policies and settings, or allow more with --agent-arg."
            outcome = events.all_denied(_TITLE, fix)
        stats = last.stats or _Stats()
        return replace(
            outcome,
            summary=_last_words(stream),
            tokens_in=stats.input_tokens,
            tokens_out=stats.output_tokens,
        )


def _last_words(stream: list[_Event]) -> str:
    """A reply comes in pieces, one after the other."""
    pieces: list[str] = []
    for event in reversed(stream):
        if event.type == "message" and event.role == "assistant":
            pieces.append(event.content)
        elif pieces:
            break
    return line("".join(reversed(pieces)), SUMMARY_BYTES)


def _all_denied(stream: list[_Event]) -> bool:
    errors = [event.error for event in stream if event.type == "tool_result"]
    # A tool that the model made up is not registered either.
    tried_shell = any(event.tool_name == "run_shell_command" for event in stream)
    return (
        tried_shell and bool(errors) and all(error and error.type in _REFUSALS for error in errors)
    )


def _failure(message: str, status: int | None) -> Outcome:
    detail = f"{_TITLE} stopped: {line(message, events.REASON_BYTES)}"
    if not message.startswith("[API Error: "):
        return Outcome("crashed", detail)
    if status == 429 and "exhausted your" in message:
        return events.limited(detail, _reset_time(message))
    if status == 400 and re.search("API key (?:not valid|expired)", message):
        return Outcome("unusable", detail, _LOG_IN)
    if status is None and "fetch failed" in message:
        return events.unavailable(detail)
    return events.by_status(status, detail, _TITLE, _LOG_IN)


def _reset_time(message: str) -> float:
    found = re.search(r"reset after (?=\d)(?:(\d{1,4})h)?(?:(\d{1,4})m)?(?:(\d{1,6})s)?", message)
    if not found:
        return 0.0
    hours, minutes, seconds = (int(count or 0) for count in found.groups())
    return time.time() + hours * 3600 + minutes * 60 + seconds
