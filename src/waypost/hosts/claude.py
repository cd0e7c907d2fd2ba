"""Claude Code, run headless."""

import glob
import json
import os
import re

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
    limited,
)
from waypost.hosts.meter import Meter, Spent, home, total
from waypost.util.shell import Result
from waypost.util.text import line

_TITLE = "Claude Code"
_LOG_IN = "Run claude and log in, or correct ANTHROPIC_API_KEY."
# Headless, it ignores a project's own list of allowed tools, and denies whatever is not named here.
_ARGUMENTS = (
    "-p --output-format stream-json --verbose "
    "--permission-mode acceptEdits --allowedTools Bash,mcp__waypost"
)
_BUDGET = "--max-budget-usd"
# The kinds of error that only a person can mend. The others go by their status.
_FIXES = {
    "authentication_failed": _LOG_IN,
    "oauth_org_not_allowed": "Run claude and log in with an organisation that may use it.",
    "account_on_hold": "Run claude, which says how to restore the account.",
    "verification_required": "Run claude, which says how to verify the account.",
    "cloud_credential_error": "Renew the credentials of the cloud that Claude Code calls.",
    "model_not_found": "Check --model.",
}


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
    session_id: str = ""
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


class _Attachment(msgspec.Struct):
    type: str = ""
    used: float = 0.0


class _Entry(msgspec.Struct):
    """A line of a session's transcript."""

    type: str
    message: _Message | None = None
    attachment: _Attachment | None = None
    cost: float = msgspec.field(name="totalCostUSD", default=0.0)


class _Meter(Meter):
    """Its transcripts get the cost when it is told to end, and under a budget at every step."""

    _cost = 0.0
    _transcript = ""

    def read(self) -> Spent:
        if not self._session:
            starts = self._news(self._log, _Event, b'"init"')
            self._session = next((e.session_id for e in starts if e.subtype == "init"), "")
        for path in self._transcripts():
            for entry in self._news(path, _Entry, b'"usage"', b'"budget_usd"', b'"cost-state"'):
                if entry.message and entry.message.usage:
                    self._note(entry.message.id, _counted(entry.message.usage))
                elif entry.attachment and entry.attachment.type == "budget_usd":
                    self._cost = max(self._cost, entry.attachment.used)
                elif entry.type == "cost-state":
                    self._cost = max(self._cost, entry.cost)
        return replace(super().read(), cost=self._cost)

    def _transcripts(self) -> list[str]:
        """The session's, and those of its subagents."""
        if self._session and not self._transcript:
            folder = glob.escape(home("CLAUDE_CONFIG_DIR", "~/.claude"))
            pattern = os.path.join(folder, "projects", "*", f"{glob.escape(self._session)}.jsonl")
            self._transcript = next(glob.iglob(pattern), "")
        if not self._transcript:
            return []
        beside = glob.escape(self._transcript.removesuffix(".jsonl"))
        pattern = os.path.join(beside, "subagents", "**", "*.jsonl")
        return [self._transcript, *glob.glob(pattern, recursive=True)]


class Claude(Agent):
    name = "claude"
    reports_cost = True
    takes_budget = True
    keep = '"assistant"'

    def __init__(self, by_role: ByRole) -> None:
        self._program = find_program("claude", _TITLE)
        self._by_role = by_role
        self.description = by_role.describe(self.name)

    def command(self, launch: Launch) -> list[str]:
        words = [self._program, *_ARGUMENTS.split()]
        if self._by_role.browses(launch.role):
            program, *arguments = browser_server(launch)
            server = {"command": program, "args": arguments, "alwaysLoad": True}
            words[-1] += f",mcp__{BROWSER}"
            words += ["--mcp-config", json.dumps({"mcpServers": {BROWSER: server}})]
        words += [f"--add-dir={folder}" for folder in launch.allowed]
        if launch.is_wrapped:
            words += ["--settings", json.dumps({"sandbox": {"enabled": False}})]
        words += self._by_role.flags(launch.role)
        if launch.max_cost is not None:
            # The last one counts, and the user's own may be the lower.
            given = re.findall(rf"{_BUDGET}[= ](\d*\.?\d+)", " ".join(words))
            lowest = min([launch.max_cost, *map(float, given)])
            words += [_BUDGET, f"{max(lowest, 1e-6):.6f}"]
        return words

    def meter(self, log: str) -> Meter:
        return _Meter(log)

    def outcome(self, result: Result) -> Outcome:
        stream = events.read(result.output, _Event)
        if not stream:
            return events.before_any_event(result)
        end = next((event for event in reversed(stream) if event.type == "result"), None)
        outcome = by_exit(result, "")
        if end and end.is_error and result.exit_code:
            outcome = _failure(end, stream)
        elif end and _all_denied(end, stream):
            fix = "Look for deny rules in Claude Code's settings, or allow more with --agent-arg."
            outcome = events.all_denied(_TITLE, fix)
        answered = any(event.type == "assistant" and not event.error for event in stream)
        if not (answered or (end and end.model_usage)):
            has_start = any(event.subtype == "init" for event in stream)
            outcome = events.unanswered(outcome, has_start and bool(end and end.is_error))
        counted = _tokens(end, stream)
        return replace(
            outcome,
            summary=_last_words(stream),
            cost=(end and end.total_cost_usd) or 0.0,
            tokens_in=counted.tokens_in,
            tokens_out=counted.tokens_out,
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


def _tokens(end: _Event | None, stream: list[_Event]) -> Spent:
    """The final count covers compactions too. A run that was cut short has only its messages."""
    # A message comes as one event for each of its blocks.
    by_message = {e.message.id: e.message.usage for e in stream if e.message and e.message.usage}
    usages: list[_Usage | _ModelUsage] = [*(end.model_usage if end else by_message).values()]
    return total(map(_counted, usages))


def _counted(usage: _Usage | _ModelUsage) -> Spent:
    read = (usage.input_tokens, usage.cache_read_input_tokens, usage.cache_creation_input_tokens)
    return Spent(0.0, sum(count or 0 for count in read), usage.output_tokens or 0)


def _all_denied(end: _Event, stream: list[_Event]) -> bool:
    denied = {denial.tool_use_id for denial in end.permission_denials}
    whole = any(event.subtype == "init" for event in stream)
    # Denying what we did not allow, such as a web search, is no fault.
    needed = any(denial.tool_name == "Bash" for denial in end.permission_denials)
    return whole and needed and all(c.id in denied for c in _blocks(stream, "tool_use"))


def _failure(end: _Event, stream: list[_Event]) -> Outcome:
    said = line(end.result or " ".join(end.errors) or "no reason given", events.REASON_BYTES)
    detail = f"{_TITLE} stopped: {said}"
    if end.subtype == "error_max_budget_usd":
        return Outcome("capped", detail)
    if end.terminal_reason != "api_error":
        return Outcome("crashed", detail)
    status = end.api_error_status
    error = next((event.error for event in reversed(stream) if event.type == "assistant"), None)
    if error == "billing_error":
        return events.no_credit(detail, _TITLE)
    if error in _FIXES:
        return Outcome("unusable", detail, _FIXES[error])
    # After an API error, the result is the client's own text.
    if said.startswith("Not logged in"):
        return Outcome("unusable", detail, _LOG_IN)
    limits = [event.rate_limit_info for event in stream if event.rate_limit_info]
    if status == 429 and limits and limits[-1].status == "rejected":
        return limited(detail, limits[-1].resets_at or 0.0)
    if status is None and error not in ("invalid_request", "max_output_tokens"):
        return events.unavailable(detail)
    return events.by_status(status, detail, _TITLE, _LOG_IN)
