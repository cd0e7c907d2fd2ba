"""A small process that runs one command, and sees to its time limit, output and descendants.

Whoever starts a keeper may be killed at any instant; the keeper then still ends what it started.
It reads one job as a line of JSON on stdin, and answers with one line on stdout. ``base.jobs`` is
the other end.
"""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import IO, Any

from waypost.base.capture import Capture
from waypost.base.files import native

_GRACE_SECONDS = 3.0
_LAST_OUTPUT_SECONDS = 0.5
_PR_SET_CHILD_SUBREAPER = 36


class Keeper:
    def __init__(self, job: dict[str, Any], tied: bool) -> None:
        self._job = job
        self._tied = tied
        self._output = Capture(job["log"], job["tail_bytes"], job["keep"])
        self._ended = threading.Event()
        self._dismissed = threading.Event()

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: _in_background(self._dismiss))
        _adopt_orphans()
        began = time.monotonic()
        try:
            child = self._launch()
        except OSError as error:
            self._output.feed(f"{error}\n".encode())
            self._answer(127 if isinstance(error, FileNotFoundError) else 126, 0.0, False)
            return
        reader = _in_background(self._read, child.stdout)
        _in_background(self._await, child)
        if child.stdin:
            _in_background(_write, child.stdin, self._job["input"])
        if self._tied:
            _in_background(self._await_owner)
        timed_out = not self._ended.wait(self._job["timeout"])
        seconds = time.monotonic() - began
        if self._job["linger"] and child.returncode == 0:
            reader.join(_LAST_OUTPUT_SECONDS)  # it never ends while a descendant has the pipe
            self._answer(0, seconds, False, lingers=not _childless())
            self._dismissed.wait()
            _end_tree(child)
            return
        _end_tree(child)
        reader.join(_GRACE_SECONDS)
        if self._dismissed.is_set():
            self._output.finish()  # nobody waits for an answer, but the log needs its end
        else:
            self._answer(child.returncode, seconds, timed_out)

    def _launch(self) -> "subprocess.Popen[bytes]":
        command = self._job["command"]
        return subprocess.Popen(
            native(command) if isinstance(command, str) else list(map(native, command)),
            shell=isinstance(command, str),
            cwd=self._job["cwd"],
            env={name: native(value) for name, value in self._job["env"].items()},
            stdin=subprocess.DEVNULL if self._job["input"] is None else subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            process_group=None if sys.platform == "win32" else 0,
        )

    def _read(self, stream: IO[bytes]) -> None:
        while chunk := os.read(stream.fileno(), 1 << 16):
            self._output.feed(chunk)

    def _await(self, child: "subprocess.Popen[bytes]") -> None:
        child.wait()
        self._ended.set()

    def _await_owner(self) -> None:
        """Our stdin closes when the owner says so, or dies."""
        while os.read(0, 4096):
            pass
        self._dismiss()

    def _dismiss(self) -> None:
        self._dismissed.set()
        self._ended.set()

    def _answer(
        self, exit_code: int, seconds: float, timed_out: bool, lingers: bool = False
    ) -> None:
        output, output_hash = self._output.finish()
        result = {
            "exit_code": exit_code,
            "seconds": round(seconds, 3),
            "timed_out": timed_out,
            "output": output,
            "output_hash": output_hash,
            "lingers": lingers,
        }
        with suppress(OSError):
            print(json.dumps(result), flush=True)


def _in_background(function: Any, *args: Any) -> threading.Thread:
    thread = threading.Thread(target=function, args=args, daemon=True)
    thread.start()
    return thread


def _write(stream: IO[bytes], text: str) -> None:
    with suppress(OSError), stream:
        stream.write(text.encode())


def _adopt_orphans() -> None:
    """On Linux, have descendants that detach themselves stay ours, so that they can be ended."""
    if sys.platform == "linux":
        with suppress(ImportError, OSError, AttributeError):
            import ctypes

            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def _end_tree(child: "subprocess.Popen[bytes]") -> None:
    if child.returncode is not None and _childless():
        return
    from waypost.base.process_trees import descendants, end

    end(descendants, _GRACE_SECONDS)
    child.kill()
    child.wait()


def _childless() -> bool:
    if sys.platform != "linux":
        return False
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return True
    return False


if __name__ == "__main__":
    if request := sys.stdin.buffer.readline():
        Keeper(json.loads(request), tied=sys.argv[-1] == "tied").run()
    os._exit(0)
