"""Codex, run headless, and in its own sandbox wherever that works."""

import glob
import json
import os
import re
import time
from contextlib import suppress
from datetime import date, datetime, timedelta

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
from waypost.hosts.meter import Meter, Spent, home
from waypost.records.runs import Role
from waypost.store import config
from waypost.util.shell import Result
from waypost.util.text import line

_TITLE = "Codex"
_LOG_IN = "Run codex login, or correct its API key."
_ARGUMENTS = "exec --json -c approval_policy=never"
# With these its sandbox is like Waypost's: an open network, and only the folders that it is given.
_AS_OURS = [
    f"sandbox_workspace_write.{name}=true"
    for name in ("network_access", "exclude_slash_tmp", "exclude_tmpdir_env_var")
]
_NO_SANDBOX = r"--yolo|--dangerously-bypass-approvals-and-sandbox|.*danger-full-access"
_SETTINGS = (
    # A login shell would replace the PATH that leads to this Waypost.
    "allow_login_shell=false",
    # MCP servers run outside the sandbox, and ours runs checks. The command line does all it does.
    'mcp_servers.waypost={command="waypost",enabled=false}',
)
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_RESET = r"[Tt]ry again at (?:(\w{3}) (\d+)\w\w, (\d{4}) )?(\d+):(\d\d)\s([AP])M"
# How its errors begin. The rest come of the task or of a fault in Codex, and count as crashes.
_TROUBLE = (
    "Reconnecting",
    "Connection failed",
    "Error while reading the server response",
    "stream disconnected",
    "request timed out",
    "rate limit exceeded",
    "Selected model is at capacity",
    "We're currently experiencing high demand",
)
_NO_CAPACITY = r"[\w -]{0,40}capacity (?:is )?unavailable"
_NO_CREDIT = ("Quota exceeded", "Your workspace is out of credits")
_OWN_BUDGET = ("budget reached", "shared rollout token budget exhausted")
_FIXES = {
    "Missing environment variable": _LOG_IN,
    "Your access token could not be": _LOG_IN,
    "Not logged in": _LOG_IN,
    "To use Codex with your ChatGPT plan": "Change the plan, or run codex login with an API key.",
    "The requested access program": "Check --model, and Codex's settings.",
    "Access blocked by Cloudflare": "Check the network or proxy that Codex connects through.",
    "codex-linux-sandbox was required": "Install Codex again.",
}


class _Error(msgspec.Struct):
    message: str = ""


class _Item(msgspec.Struct):
    type: str = ""
    text: str = ""
    status: str = ""
    error: _Error | None = None


class _Usage(msgspec.Struct):
    input_tokens: int = 0
    output_tokens: int = 0


class _Event(msgspec.Struct):
    type: str
    thread_id: str = ""
    message: str = ""
    item: _Item | None = None
    error: _Error | None = None
    usage: _Usage | None = None


class _Request(msgspec.Struct):
    session_id: str
    response_id: str
    usage: _Usage


class _Entry(msgspec.Struct):
    """A line of a thread's file, if it is about a request."""

    payload: _Request


class _Meter(Meter):
    """A subagent has a file of its own, in which it names the session that it belongs to."""

    def __init__(self, log: str) -> None:
        super().__init__(log)
        self._began = time.time() - 2  # some file systems round a file's time down

    def read(self) -> Spent:
        if not self._session:
            starts = self._news(self._log, _Event, b'"thread.started"')
            self._session = next((event.thread_id for event in starts), "")
        for path in self._files() if self._session else ():
            for entry in self._news(path, _Entry, b'"token_usage_record"'):
                request, usage = entry.payload, entry.payload.usage
                if request.session_id == self._session:
                    spent = Spent(0.0, usage.input_tokens, usage.output_tokens)
                    self._note(request.response_id, spent)
        return super().read()

    def _files(self) -> list[str]:
        """Those written to since the run began. They are filed under the day of their start."""
        folder = os.path.join(glob.escape(home("CODEX_HOME", "~/.codex")), "sessions")
        day, found = date.fromtimestamp(self._began), []
        while day <= date.today():
            for path in glob.glob(os.path.join(folder, f"{day:%Y/%m/%d}", "*.jsonl")):
                with suppress(OSError):
                    if os.path.getmtime(path) >= self._began:
                        found.append(path)
            day += timedelta(days=1)
        return found


class Codex(Agent):
    name = "codex"

    def __init__(self, by_role: ByRole) -> None:
        self._program = find_program("codex", _TITLE)
        self._by_role = by_role
        self.description = by_role.describe(self.name)

    def _confines(self, role: Role) -> bool:
        return not any(re.fullmatch(_NO_SANDBOX, word) for word in self._by_role.arguments(role))

    def own_sandbox(self, launch: Launch) -> list[str]:
        if not self._confines(launch.role):
            return []
        roots = f"sandbox_workspace_write.writable_roots=[{_toml(launch.state)}]"
        settings = _flags(["sandbox_mode=workspace-write", roots, *_AS_OURS])
        return [self._program, "sandbox", *settings, "--"]

    def command(self, launch: Launch) -> list[str]:
        flags = self._by_role.flags(launch.role)
        # It refuses a second choice of sandbox, so the user's replaces ours.
        if self._confines(launch.role) and not any(
            f.startswith(("-s", "--sandbox")) for f in flags
        ):
            mode = "danger-full-access" if launch.is_wrapped else "workspace-write"
            flags = ["--sandbox", mode, *flags]
        settings = [*_SETTINGS, *(_AS_OURS if launch.writable else ())]
        if self._by_role.browses(launch.role):
            settings.append(_browser_setting(launch))
        folders = launch.writable or [launch.state]
        return [
            self._program,
            *_ARGUMENTS.split(),
            *_flags(settings),
            *(word for folder in folders for word in ("--add-dir", folder)),
            "--skip-git-repo-check",
            *flags,
        ]

    def environment(self, launch: Launch) -> dict[str, str]:
        # The checks that it runs are in its sandbox already, and no second one can start in there.
        is_in_own = self._confines(launch.role) and not launch.is_wrapped
        return {config.WRAPPER_VARIABLE: ""} if is_in_own else {}

    def meter(self, log: str) -> Meter:
        return _Meter(log)

    def outcome(self, result: Result) -> Outcome:
        stream = events.read(result.output, _Event)
        if not stream:
            return events.before_any_event(result)
        last = stream[-1]
        items = [event.item for event in stream if event.type == "item.completed" and event.item]
        outcome = by_exit(result, "")
        has_failed = last.type == "turn.failed" and events.gave_up(result)
        if has_failed and last.error:
            outcome = _failure(last.error.message)
        elif last.type == "error" and last.message.startswith("Reconnecting") and result.exit_code:
            # Without a network it tries for ever, until it is stopped.
            said = line(last.message, events.REASON_BYTES)
            outcome = events.unavailable(f"Codex could not reach its model: {said}")
        elif result.passed and stream[0].type == "thread.started" and _all_denied(items):
            fix = "Look at Codex's rules and approval settings, or allow more with --agent-arg."
            outcome = events.all_denied(_TITLE, fix)
        if not any(event.item and event.item.type != "error" for event in stream):
            outcome = events.unanswered(outcome, has_failed and stream[0].type == "thread.started")
        texts = [item.text for item in items if item.type == "agent_message"]
        usage = last.usage or _Usage()
        return replace(
            outcome,
            summary=line(texts[-1], SUMMARY_BYTES) if texts else "",
            tokens_in=usage.input_tokens,
            tokens_out=usage.output_tokens,
        )


def _flags(settings: list[str]) -> list[str]:
    return [word for setting in settings for word in ("-c", setting)]


def _toml(text: str) -> str:
    """A JSON string is TOML too, as long as it has no escaped surrogates."""
    return json.dumps(text, ensure_ascii=False)


def _browser_setting(launch: Launch) -> str:
    program, *arguments = map(_toml, browser_server(launch))
    return (
        f"mcp_servers.{BROWSER}={{command={program},args=[{','.join(arguments)}],"
        f"required=true,startup_timeout_sec={BROWSER_START_SECONDS},"
        'default_tools_approval_mode="approve"}'
    )


def _all_denied(items: list[_Item]) -> bool:
    refusals = [
        item.status == "declined"
        or bool(item.error and item.error.message.startswith("MCP tool call requires approval"))
        for item in items
        if item.type in ("command_execution", "file_change", "mcp_tool_call")
    ]
    return bool(refusals) and all(refusals)


def _failure(message: str) -> Outcome:
    """Only its wording tells the failures apart. A server's words may follow, so read the start."""
    said = message.replace("\u2019", "'")
    detail = f"Codex stopped: {line(said, events.REASON_BYTES)}"
    said = re.sub(r"^Error running remote compact task: ", "", said)
    if said.startswith("You've hit your usage limit"):
        return limited(detail, _reset_time(said))
    if said.startswith(_NO_CREDIT):
        return events.no_credit(detail, _TITLE)
    if said.startswith("You hit your spend cap"):
        return events.spending_cap(detail, _TITLE)
    if said.startswith(_OWN_BUDGET):
        return Outcome("capped", detail)
    if fix := next((fix for start, fix in _FIXES.items() if said.startswith(start)), ""):
        return Outcome("unusable", detail, fix)
    if said.endswith("reason: content_filter"):  # worded as a lost connection
        return Outcome("crashed", detail)
    if said.startswith(_TROUBLE) or re.match(_NO_CAPACITY, said):
        return events.unavailable(detail)
    status = re.match(r"(?:unexpected status|exceeded retry limit, last status:) (\d{3})", said)
    return events.by_status(int(status[1]) if status else None, detail, _TITLE, _LOG_IN)


def _reset_time(said: str) -> float:
    """Codex gives the local time without its seconds, and the date unless that is today."""
    found = re.search(_RESET, said)
    if not found:
        return 0.0
    month, day, year, hour, minute, half = found.groups()
    try:
        on = date(int(year), _MONTHS.index(month) + 1, int(day)) if month else date.today()
        hours = int(hour) % 12 + (12 if half == "P" else 0)
        return datetime(on.year, on.month, on.day, hours, int(minute)).timestamp() + 60
    except (ValueError, OverflowError):
        return 0.0
