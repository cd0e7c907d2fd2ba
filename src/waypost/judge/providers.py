"""Which judge to ask, and the user's own agent as one.

Only flags and the environment choose, never a file that a clone could bring. An agent gets one
run for each question, in an empty folder, without tools.
"""

import json
import os
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

from waypost import hosts
from waypost.hosts import events
from waypost.hosts.agent import Launch, Outcome, find_program
from waypost.judge.client import ALLOW_MORE_TIME, Backend, JudgeFailed, Transient, refused, stopped
from waypost.judge.grader import CONCURRENCY, Verifier
from waypost.judge.prompts import Answer
from waypost.store.workspace import Workspace
from waypost.util import sessions, shell
from waypost.util.errors import WaypostError, usage
from waypost.util.text import line, parse_duration

NAMES = ("openai", "anthropic", *sessions.HOSTS)
HOW = (
    "Set WAYPOST_JUDGE_URL and WAYPOST_JUDGE_MODEL for an OpenAI-compatible server; or set "
    f"WAYPOST_JUDGE to anthropic, or to your own agent: {', '.join(sessions.HOSTS)}."
)

AgentBackend = Callable[[str, str, float], Backend]
"""Given the host's name, the model and the time limit. Hosts lie above this package."""

# Codex has no switch for all its tools. As settings, names that a version lacks are no error.
_CODEX_FEATURES = (
    "shell_tool unified_exec view_image apps plugins hooks multi_agent goals browser_use "
    "computer_use image_generation sleep_tool tool_suggest unbounded_connection_retries "
    "code_mode_host"
)
_CODEX_SETTINGS = (
    "approval_policy=never",
    "agents.enabled=false",
    'web_search="disabled"',
    *(f"features.{name}=false" for name in _CODEX_FEATURES.split()),
)
_ARGUMENTS = {
    "claude": [
        *("-p", "--output-format", "stream-json", "--verbose", "--tools", ""),
        *("--safe-mode", "--strict-mcp-config", "--no-session-persistence"),
    ],
    "codex": [
        *("exec", "--json", "--sandbox", "read-only", "--skip-git-repo-check", "--ephemeral"),
        *(word for setting in _CODEX_SETTINGS for word in ("-c", setting)),
    ],
    "gemini": [
        *("--output-format", "stream-json", "--extensions", "none"),
        *("--allowed-mcp-server-names", "none"),
    ],
    "opencode": ["run", "--format", "json", "--pure", "--title", "Judge", "--agent", "judge"],
}
_GEMINI_POLICY = '[[rule]]\ntoolName = "*"\ndecision = "deny"\npriority = 999\n'
_OPENCODE_AGENT = {"judge": {"mode": "primary", "permission": {"*": "deny"}}}
_OUTPUT_BYTES = 1_000_000


def configured() -> str:
    """The name of the judge that the environment asks for, if any."""
    return _variable("") or ("openai" if _variable("_URL") else "")


def choose_backend(agent: AgentBackend, name: str = "", model: str = "") -> Backend:
    name = name or configured()
    if not name:
        raise WaypostError("no_judge", "No judge is configured.", HOW)
    if name not in NAMES:
        raise usage(f"There is no judge named {line(name, 60)!r}.", HOW)
    # What the environment says of one judge is not for another, least of all its key.
    meant = name == configured() or not (_variable("") or (name in sessions.HOSTS and configured()))
    url, key, named = (_variable(suffix) if meant else "" for suffix in ("_URL", "_KEY", "_MODEL"))
    model = model or named
    if not model.isprintable() or model.startswith("-"):
        raise usage(f"{line(model, 60)!r} does not name a model.")
    seconds = parse_duration(_variable("_TIMEOUT") or "5m", "WAYPOST_JUDGE_TIMEOUT")
    if name in sessions.HOSTS:
        return agent(name, model, seconds)
    if not (key.isascii() and key.isprintable()):
        raise usage("WAYPOST_JUDGE_KEY holds a character that no key has.", "Copy it again.")
    needed = {"MODEL": model} | ({"URL": url} if name == "openai" else {"KEY": key})
    if missing := [f"WAYPOST_JUDGE_{suffix}" for suffix, value in needed.items() if not value]:
        hint = HOW if meant else f"Those that are set are for WAYPOST_JUDGE={line(configured())}."
        raise WaypostError("no_judge", f"The {name} judge needs {' and '.join(missing)}.", hint)
    from waypost.judge.apis import Anthropic, OpenAI

    return (OpenAI if name == "openai" else Anthropic)(url, model, key, seconds)


def _variable(suffix: str) -> str:
    return os.environ.get(f"WAYPOST_JUDGE{suffix}", "").strip()


@contextmanager
def open_judge(
    ws: Workspace,
    name: str = "",
    model: str = "",
    repeats: int | None = None,
    at_once: int = CONCURRENCY,
    no_cache: bool = False,
) -> Iterator[Verifier]:
    """The judge that these flags, or else the environment, ask for."""
    with closing(choose_backend(AgentJudge, name, model)) as backend:
        yield Verifier(ws, backend, repeats, at_once, no_cache)


class AgentJudge:
    repeats = 4

    def __init__(self, host: str, model: str, seconds: float) -> None:
        self._host = host
        self._seconds = seconds
        try:
            self._command = [find_program(host, host), *_ARGUMENTS[host]]
        except hosts.AgentUnusable as missing:
            raise refused(missing.message, "Install it, or choose another judge.") from None
        if model:
            self._command += ["--model", model]
        self._agent = hosts.choose(host, None)
        self.name = f"{model} through {host}" if model else host
        # Its default model can change unseen, and then the cache would answer for another.
        self.identity = f"{host} {model}" if model else ""

    def ask(self, prompt: str, stop: threading.Event) -> Answer:
        def heartbeat() -> None:
            if stop.is_set():
                raise stopped()

        with (
            tempfile.TemporaryDirectory(prefix="waypost-", ignore_cleanup_errors=True) as scratch,
            shell.Watchdog() as watchdog,
        ):
            watchdog.start(self._command_for(prompt, scratch))
            result = watchdog.result(heartbeat)
        outcome = self._agent.outcome(result)
        if outcome.kind != "finished":
            raise self._failure(outcome)
        return Answer(
            _last_message(self._host, events.read(result.output, dict)),
            tokens_in=outcome.tokens_in,
            tokens_out=outcome.tokens_out,
            cost=outcome.cost,
        )

    def go_on(self, prompt: str, begun: str, stop: threading.Event) -> None:
        return None

    def close(self) -> None:
        """Nothing outlasts a call."""

    def _command_for(self, prompt: str, scratch: str) -> shell.Command:
        os.mkdir(folder := os.path.join(scratch, "empty"))
        command = self._command
        variables = self._agent.environment(Launch("reviewer", folder, scratch))
        if self._host == "gemini":
            with open(policy := os.path.join(scratch, "no-tools.toml"), "w") as file:
                file.write(_GEMINI_POLICY)
            command = [*command, "--policy", policy]
        if inline := variables.get("OPENCODE_CONFIG_CONTENT"):
            merged = json.loads(inline) | {"agent": _OPENCODE_AGENT}
            variables["OPENCODE_CONFIG_CONTENT"] = json.dumps(merged)
        return shell.Command(
            command,
            folder,
            self._seconds,
            log=os.path.join(scratch, "log"),
            env=shell.environment(variables),
            # A host attaches the file that follows an @. They occur only inside JSON strings.
            input=prompt.replace("@", "\\u0040"),
            tail_bytes=_OUTPUT_BYTES,
        )

    def _failure(self, outcome: Outcome) -> JudgeFailed:
        if outcome.kind == "unusable":
            return refused(outcome.detail, outcome.fix)
        wait = max(0, outcome.resume_at - time.time()) if outcome.resume_at else None
        failure = Transient(f"{self._host}, as the judge: {outcome.detail}", wait)
        if outcome.kind == "timed_out":
            failure.hint = ALLOW_MORE_TIME
        return failure


def _last_message(host: str, stream: list[dict[str, Any]]) -> str:
    """In full: an outcome has only its beginning, and the grades are at its end."""
    text = ""
    for event in stream:
        match host, event:
            case (
                ("claude", {"type": "result", "result": str(whole)})
                | ("codex", {"item": {"type": "agent_message", "text": str(whole)}})
                | ("opencode", {"type": "text", "part": {"text": str(whole)}})
            ):
                text = whole
            case "gemini", {"type": "message", "role": "assistant", "content": str(piece)}:
                text += piece
    return text
