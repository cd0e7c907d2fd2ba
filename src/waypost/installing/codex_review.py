"""Asks Codex whether our hooks have been reviewed. Its files hold only a hash of its own making."""

import json
import shutil
import subprocess
import threading
from collections.abc import Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import IO

import psutil

from waypost import __version__
from waypost.installing import advice, program
from waypost.installing.problem import Problem
from waypost.util.errors import Json
from waypost.util.text import plural

SECONDS = 10.0


def problems(top: str) -> Iterator[Problem]:
    codex = shutil.which("codex")
    hooks = _ask(codex, top) if codex else None
    if hooks is None:
        why = "`codex app-server` gave no answer" if codex else "codex is not on PATH"
        cause = f"Whether the hooks were reviewed is unknown: {why}."
        yield Problem("review_unknown", "codex", cause, advice.REVIEW_CODEX, minor=True)
        return
    ours = [hook for hook in hooks if program.in_hook_line(hook.get("command"))]
    if not ours:
        fix = "Update Codex, and check that its config.toml does not turn hooks off."
        yield Problem("disabled", "codex", "Codex loads none of Waypost's hooks.", fix)
    for status, code, cause in (
        ("untrusted", "awaiting_review", "awaiting review"),
        ("modified", "modified", "modified since the review"),
    ):
        if count := sum(hook.get("trustStatus") == status for hook in ours):
            message = f"Codex skips {plural(count, 'hook')} {cause}."
            yield Problem(code, "codex", message, advice.REVIEW_CODEX)
    if count := sum(hook.get("enabled") is False for hook in ours):
        message = f"Codex has {plural(count, 'hook')} turned off."
        yield Problem("disabled", "codex", message, "Start codex and turn them on with /hooks.")


def _ask(codex: str, top: str) -> list[Json] | None:
    client = {"name": program.NAME, "version": __version__}
    requests = [
        {"id": 1, "method": "initialize", "params": {"clientInfo": client}},
        {"method": "initialized"},
        {"id": 2, "method": "hooks/list", "params": {"cwds": [top]}},
    ]
    answers: SimpleQueue[list[Json] | None] = SimpleQueue()
    pipe, quiet = subprocess.PIPE, subprocess.DEVNULL
    with suppress(OSError, Empty):
        child = subprocess.Popen([codex, "app-server"], stdin=pipe, stdout=pipe, stderr=quiet)
        assert child.stdin and child.stdout
        try:
            threading.Thread(target=_listen, args=(child.stdout, answers), daemon=True).start()
            # Its input stays open: at the end of it the server would leave without answering.
            child.stdin.write("".join(f"{json.dumps(one)}\n" for one in requests).encode())
            child.stdin.flush()
            return answers.get(timeout=SECONDS)
        finally:
            _end(child)
            child.stdin.close()
    return None


def _listen(output: IO[bytes], answers: SimpleQueue[list[Json] | None]) -> None:
    with output, suppress(LookupError, TypeError):  # an error, or a shape of a later release
        for row in output:
            with suppress(ValueError, AttributeError):
                if (message := json.loads(row)).get("id") == 2:
                    answers.put([dict(hook) for hook in message["result"]["data"][0]["hooks"]])
                    return
    answers.put(None)


def _end(child: "subprocess.Popen[bytes]") -> None:
    """With its descendants, since npm's `codex` only launches the real one."""
    with suppress(psutil.Error):
        for process in psutil.Process(child.pid).children(recursive=True):
            with suppress(psutil.Error):
                process.kill()
    child.kill()
    child.wait()
