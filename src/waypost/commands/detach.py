"""Starting a loop that outlives the terminal, and hearing from it until the job has started.

The loop is the same command in a session of its own. It writes lines of JSON to a pipe: what it
says, and last its reply, its error, or that it has started.
"""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

from waypost.commands.base import Reply
from waypost.store.workspace import Workspace
from waypost.util.errors import Json, WaypostError

_PIPE = "WAYPOST_DETACHED"
_PATIENCE_SECONDS = 15.0
_NOT_SEEN = "Its agent has not been seen at work yet, so look again before you leave."


def start(
    ws: Workspace, words: list[str], variables: dict[str, str], cwd: str | None = None
) -> Reply:
    ours, theirs = os.pipe()
    null = subprocess.DEVNULL
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", "waypost", "--as", ws.actor, "--root", ws.root, *words],
        cwd=cwd,
        stdin=null,
        stdout=null,
        stderr=null,
        env=os.environ | variables | {_PIPE: str(theirs)},
        pass_fds=[theirs],
        start_new_session=True,
    )
    os.close(theirs)
    threading.Thread(target=process.wait, daemon=True).start()
    with open(ours, "rb") as pipe:
        try:
            for message in map(json.loads, pipe):
                if "say" not in message:
                    return _answer(message)
                ws.say(message["say"])
        except KeyboardInterrupt:
            process.terminate()
            raise
    message = "The loop ended before the job had started, and did not say why."
    raise WaypostError("not_started", message, "Run it without --detach, to see.")


def _answer(message: Json) -> Reply:
    if "reply" in message:
        return Reply(*message["reply"])
    error = WaypostError(*message["error"])
    error.exit_code = message["exit_code"]
    raise error


class Starter:
    """In the detached loop: whoever started it, for as long as they wait."""

    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self._pipe = open(descriptor, "wb", buffering=0)  # noqa: SIM115
        self._lock = threading.Lock()
        self.started: Callable[[], Reply] = lambda: Reply({}, "")

    @classmethod
    def find(cls) -> "Starter | None":
        """Nothing that this loop starts may take itself for detached."""
        descriptor = os.environ.pop(_PIPE, "")
        return cls(int(descriptor)) if descriptor else None

    def say(self, text: str) -> None:
        self._send({"say": text}, is_last=False)

    def wait_no_longer_than_usual(self) -> None:
        """A baseline or a silent model can take minutes."""
        timer = threading.Timer(_PATIENCE_SECONDS, self.release, [_NOT_SEEN])
        timer.daemon = True
        timer.start()

    def release(self, remark: str = "") -> None:
        started = self.started()
        self.reply(Reply(started.data, f"{remark}\n{started.text}".strip()))

    def reply(self, reply: Reply) -> None:
        self._send({"reply": [reply.data, reply.text, reply.exit_code]})

    def fail(self, error: WaypostError) -> None:
        told = [error.code, error.message, error.hint, error.details]
        self._send({"error": told, "exit_code": error.exit_code})

    def _send(self, message: Json, is_last: bool = True) -> None:
        with self._lock:
            if not self._pipe.closed:
                with suppress(OSError):  # the terminal has been closed
                    self._pipe.write(json.dumps(message).encode() + b"\n")
                if is_last:
                    self._pipe.close()
