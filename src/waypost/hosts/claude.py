"""Claude Code, run headless."""

import json

import msgspec
from msgspec.structs import replace

from waypost.hosts import events
from waypost.hosts.agent import (
    BROWSER,
    SUMMARY_BYTES,
    Agent,
    ByRole,
    Launch,
    Outcome,
    browser_server,
    by_exit,
    find_program,
)
from waypost.util.shell import Result
from waypost.util.text import line

_TITLE = "Claude Code"
_LOG_IN = "Run claude and log in, or correct ANTHROPIC_API_KEY."
# Headless, it ignores a project's own list of allowed tools, and denies whatever is not named here.
_ARGUMENTS = (
    "-p --output-format stream-json --verbose "
    "--permission-mode acceptEdits --allowedTools Bash,mcp__waypost"
)


class _Block(msgspec.Struct):
    type: str = ""
    id: str = ""
    text: str = ""


class _Usage(msgspec.Struct):
    input_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    output_tokens: int | None = None


class _ModelUsage(msgspec.Struct, rename="camel"):
    input_tokens: int = 0
    cache_read_input_tokens: int = 0
    cache_creation_input_tokens: int = 0
    output_tokens: int = 0


class _Message(msgspec.Struct):
    id: str = ""
    content: list[_Block] = []
    usage: _Usage | None = None


class _Limit(msgspec.Struct, rename="camel"):
    status: str = ""
    resets_at: float | None = None


class _Denial(msgspec.Struct):
    tool_use_id: str = ""
    tool_name: str = ""


class _Event(msgspec.Struct):
    """The fields that we read, from all types of event."""

    type: str
    subtype: str = ""
    message: _Message | None = None
    error: str | None = None
    parent_tool_use_id: str | None = None
    rate_limit_info: _Limit | None = None
    is_error: bool = False
    terminal_reason: str | None = None
    api_error_status: int | None = None
    result: str | None = None
    errors: list[str] = []
    permission_denials: list[_Denial] = []
    total_cost_usd: float | None = None
    model_usage: dict[str, _ModelUsage] = msgspec.field(name="modelUsage", default={})


class Claude(Agent):
    name = "claude"
    reports_cost = True
    keep = '"assistant"'

    def __init__(self, by_role: ByRole) -> None:
        self._program = find_program("claude", _TITLE)
        self._by_role = by_role
        self.description = by_role.describe(
            f"claude {_ARGUMENTS}", "it may edit files and run any shell command without asking"
        )

    def command(self, launch: Launch) -> list[str]:
        words = [self._program, *_ARGUMENTS.split()]
        if self._by_role.browses(launch.role):
            program, *arguments = browser_server(launch)
            server = {"command": program, "args": arguments, "alwaysLoad": True}
            words[-1] += f",mcp__{BROWSER}"
            words += ["--mcp-config", json.dumps({"mcpServers": {BROWSER: server}})]
        if launch.is_wrapped:
            words += ["--settings", json.dumps({"sandbox": {"enabled": False}})]
        return words + self._by_role.flags(launch.role)

    def outcome(self, result: Result) -> Outcome:
        stream = events.read(result.output, _Event)
        if not stream:
            return events.before_any_event(result)
        end = next((event for event in reversed(stream) if event.type == "result"), None)
        outcome = by_exit(result, "")
        if end and end.is_error and result.exit_code:
            outcome = replace(_failure(end, stream), idle=_never_answered(end, stream))
        elif end and _all_denied(end, stream):
            fix = "Look for deny rules in Claude Code's settings, or allow more with --agent-arg."
            outcome = events.all_denied(_TITLE, fix)
        tokens_in, tokens_out = _tokens(end, stream)
        return replace(
            outcome,
            summary=_last_words(stream),
            cost=(end and end.total_cost_usd) or 0.0,
            tokens_in=tokens_in,
            tokens_out=tokens_out,
        )


def _blocks(stream: list[_Event], kind: str) -> list[_Block]:
    """What the model itself sent. The client words its errors as the model's messages too."""
    return [
        block
        for event in stream
        if event.type == "assistant" and event.message
        if not event.error and not event.parent_tool_use_id
        for block in event.message.content
        if block.type == kind
    ]


def _last_words(stream: list[_Event]) -> str:
    texts = _blocks(stream, "text")
    return line(texts[-1].text, SUMMARY_BYTES) if texts else ""


def _tokens(end: _Event | None, stream: list[_Event]) -> tuple[int, int]:
    """The final count covers compactions too. A run that was cut short has only its messages."""
    # A message comes as one event for each of its blocks.
    by_message = {e.message.id: e.message.usage for e in stream if e.message and e.message.usage}
    usages: list[_Usage | _ModelUsage] = [*(end.model_usage if end else by_message).values()]
    read = sum(
        count or 0
        for usage in usages
        for count in (
            usage.input_tokens,
            usage.cache_read_input_tokens,
            usage.cache_creation_input_tokens,
        )
    )
    return read, sum(usage.output_tokens or 0 for usage in usages)


def _never_answered(end: _Event, stream: list[_Event]) -> bool:
    whole = any(event.subtype == "init" for event in stream)
    answered = any(event.type == "assistant" and not event.error for event in stream)
    return whole and end.terminal_reason == "api_error" and not (answered or end.model_usage)


def _all_denied(end: _Event, stream: list[_Event]) -> bool:
    denied = {denial.tool_use_id for denial in end.permission_denials}
    whole = any(event.subtype == "init" for event in stream)
    # Denying what we did not allow, such as a web search, is no fault.
    needed = any(denial.tool_name == "Bash" for denial in end.permission_denials)
    return whole and needed and all(c.id in denied for c in _blocks(stream, "tool_use"))


def _failure(end: _Event, stream: list[_Event]) -> Outcome:
    said = line(end.result or " ".join(end.errors) or "no reason given", events.REASON_BYTES)
    detail = f"{_TITLE} stopped: {said}"
    if end.terminal_reason != "api_error":
        return Outcome("crashed", detail)
    status = end.api_error_status
    error = next((event.error for event in reversed(stream) if event.type == "assistant"), None)
    if error == "billing_error":
        return events.no_credit(detail, _TITLE)
    # After an API error, the result is the client's own text.
    if error == "authentication_failed" or said.startswith("Not logged in"):
        return Outcome("unusable", detail, _LOG_IN)
    limits = [event.rate_limit_info for event in stream if event.rate_limit_info]
    if status == 429 and limits and limits[-1].status == "rejected":
        return events.limited(detail, limits[-1].resets_at or 0.0)
    if status is None:
        return events.unavailable(detail)
    return events.by_status(status, detail, _TITLE, _LOG_IN)
