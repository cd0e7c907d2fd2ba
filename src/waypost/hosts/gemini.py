"""Gemini CLI, run headless."""

import glob
import json
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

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
    last_line,
    limited,
)
from waypost.hosts.meter import Meter, Spent, home
from waypost.hosts.resets import reset_time
from waypost.util.errors import usage
from waypost.util.shell import Result
from waypost.util.text import line

_TITLE = "Gemini CLI"
_LOG_IN = "Run gemini and log in, or correct GEMINI_API_KEY."
_ARGUMENTS = "--output-format stream-json"
# In any other mode it refuses commands that it finds risky or cannot parse, and `$(...)`.
_APPROVAL = "--approval-mode yolo"
# No mode or setting lifts this. Standing first, it also keeps a leading / from being a command.
_PREFACE = (
    "In this session, write_file and replace are refused on build files such as package.json, "
    "pyproject.toml, Cargo.toml, go.mod, Makefile and Dockerfile. When your work needs a change "
    "to one, make it with run_shell_command.\n\n"
)
_GO_ON = "Do as the message before this one says."
_FIXES = {
    41: _LOG_IN,
    42: "Check --model and --agent-arg, and that Gemini CLI is up to date.",
    44: "Mend its own sandbox, or turn that off with GEMINI_SANDBOX=false.",
    52: "Correct its settings. If they forbid YOLO mode, add --agent-arg=--approval-mode=auto_edit",
    55: "Run gemini in this folder, and trust it.",
}
# After a failed request it exits with the HTTP status, of which only the low byte arrives.
_STATUSES = {
    status % 256: status for status in (400, 401, 402, 403, 404, 408, 429, *range(499, 505))
}
_REFUSALS = ("policy_violation", "tool_not_registered")


class _Error(msgspec.Struct):
    type: str = ""
    message: str = ""


class _Stats(msgspec.Struct):
    input_tokens: int = 0
    output_tokens: int = 0
    total_tokens: int = 0


class _Event(msgspec.Struct):
    type: str
    session_id: str = ""
    status: str = ""
    severity: str = ""
    message: str = ""
    role: str = ""
    content: str = ""
    tool_name: str = ""
    error: _Error | None = None
    stats: _Stats | None = None


class _Tokens(msgspec.Struct):
    input: int = 0
    output: int = 0
    thoughts: int = 0


class _Entry(msgspec.Struct):
    """A line of a chat's file, if it is an answer of the model."""

    id: str
    tokens: _Tokens


class _Meter(Meter):
    """A chat's file is named after the session, and those of subagents are in a folder beside."""

    def read(self) -> Spent:
        if not self._session:
            starts = self._news(self._log, _Event, b'"init"')
            self._session = next((e.session_id for e in starts if e.type == "init"), "")
        for path in self._chats():
            for entry in self._news(path, _Entry, b'"tokens"'):
                tokens = entry.tokens
                self._note(entry.id, Spent(0.0, tokens.input, tokens.output + tokens.thoughts))
        return super().read()

    def _chats(self) -> list[str]:
        if not self._session:
            return []
        root, session = glob.escape(home("GEMINI_CLI_HOME", "~")), glob.escape(self._session)
        folder = os.path.join(root, ".gemini", "tmp", "*", "chats")
        names = (f"session-*-{session[:8]}.jsonl", os.path.join(session, "*.jsonl"))
        return [path for name in names for path in glob.glob(os.path.join(folder, name))]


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
        self.description = by_role.describe(self.name)

    def command(self, launch: Launch) -> list[str]:
        flags = self._by_role.flags(launch.role)
        # It refuses a second choice of mode, so the user's replaces ours.
        has_mode = any(flag.startswith(("--approval-mode", "--yolo", "-y")) for flag in flags)
        approval = "--allowed-tools=run_shell_command" if has_mode else _APPROVAL
        history = ["--session-file", launch.prompt_file] if launch.prompt_file else []
        return [self._program, *_ARGUMENTS.split(), *approval.split(), *history, *flags]

    @contextmanager
    def prompting(self, launch: Launch, prompt: str) -> Iterator[str]:
        """On stdin, `@word` becomes any file with that word in its name, and an escape stays in
        the text. A message of an earlier session reaches the model as it is."""
        prompt = _PREFACE + prompt
        if "@" not in prompt:
            yield prompt
            return
        session = {"sessionId": "waypost", "projectHash": "waypost"}
        message = {"id": "prompt", "type": "user", "content": [{"text": prompt}]}
        with tempfile.TemporaryDirectory(prefix="waypost-", ignore_cleanup_errors=True) as folder:
            launch.prompt_file = os.path.join(folder, "prompt.jsonl")
            with open(launch.prompt_file, "w", encoding="utf-8") as file:
                file.write(f"{json.dumps(session)}\n{json.dumps(message)}\n")
            yield _GO_ON

    def meter(self, log: str) -> Meter:
        return _Meter(log)

    def environment(self, launch: Launch) -> dict[str, str]:
        # It refuses to work in a folder that it was not told to trust, such as a new temporary one.
        trusting = {"GEMINI_CLI_TRUST_WORKSPACE": "true"}
        return trusting | ({"GEMINI_SANDBOX": "false"} if launch.is_wrapped else {})

    def outcome(self, result: Result) -> Outcome:
        stream = events.read(result.output, _Event)
        if events.gave_up(result) and result.exit_code in _FIXES:
            error = stream[-1].error if stream else None
            said = line(error.message, events.REASON_BYTES) if error else last_line(result.output)
            return Outcome("unusable", f"{_TITLE} stopped: {said}", _FIXES[result.exit_code])
        if not stream:
            return events.before_any_event(result)
        last = stream[-1]
        outcome = by_exit(result, "")
        answered = any(e.role == "assistant" or e.type == "tool_use" for e in stream)
        is_whole = stream[0].type == "init" and last.type == "result"
        if last.type == "result" and last.error and events.gave_up(result):
            outcome = _failure(last.error.message, _STATUSES.get(result.exit_code))
        elif result.passed and last.status == "error" and not last.error:
            # An answer that was empty, cut off or blocked ends the run, yet it exits 0.
            said = next((e.message for e in reversed(stream) if e.severity == "error"), "")
            outcome = _failure(said or "no reason given", None)
        elif result.passed and is_whole and not answered:  # as when the prompt does not fit
            outcome = Outcome("crashed", f"{_TITLE} ended without an answer from its model.")
        elif result.passed and stream[0].type == "init" and _all_denied(stream):
            fix = "Look at Gemini CLI's policies and settings, or allow more with --agent-arg."
            outcome = events.all_denied(_TITLE, fix)
        stats = last.stats or _Stats()
        return replace(
            outcome if answered else events.unanswered(outcome, is_whole),
            summary=_last_words(stream),
            tokens_in=stats.input_tokens,
            # Only the total has the model's thoughts, which are paid for as output.
            tokens_out=max(stats.output_tokens, stats.total_tokens - stats.input_tokens),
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
    if status in (429, 499, 503) and re.search(r"limit: ?0(?![\d.]*[1-9])", message):
        return Outcome(
            "unusable", detail, "The account has no quota for it. Choose another --model."
        )
    if status == 429 and ((reset := reset_time(message)) or "exhausted your" in message):
        return limited(detail, reset)
    if status == 400 and re.search("API key (?:not valid|expired)", message):
        return Outcome("unusable", detail, _LOG_IN)
    if status is None and "fetch failed" in message:
        return events.unavailable(detail)
    return events.by_status(status, detail, _TITLE, _LOG_IN)
