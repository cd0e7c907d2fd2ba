"""A small process that runs one command, and sees to its time limit, output and descendants.

Whoever starts a watchdog may be killed at any instant; the watchdog then still ends what it
started. It reads one job as a line of JSON on stdin, and answers with one line on stdout.
``shell.py`` is the other end.
"""

import hashlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from typing import IO, Any

from waypost.util.errors import OUTPUT_BYTES
from waypost.util.files import native
from waypost.util.masking import mask, secrets_in

_GRACE_SECONDS = 3.0
_LAST_OUTPUT_SECONDS = 0.5
_PR_SET_CHILD_SUBREAPER = 36

_LONGEST_LINE = 1_000_000
_LONGEST_SECRET = 4096
_KEPT_END = 1_000_000
_KEPT_START = OUTPUT_BYTES - _KEPT_END - 100


class Watch:
    def __init__(self, job: dict[str, Any], tied: bool) -> None:
        self._job = job
        self._tied = tied
        self._output = Capture(job["log"], job["tail_bytes"], job["keep"])
        self._ended = threading.Event()
        self._dismissed = threading.Event()

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: _in_background(self._dismiss))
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
        if rules := self._job["sandbox"]:
            from waypost.util import confine

            words = ["/bin/sh", "-c", command] if isinstance(command, str) else command
            command = confine.enter(rules, words)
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
    from waypost.util.process_trees import descendants, end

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


class Capture:
    """Past the limit, the log keeps the start and the end, and can still be followed."""

    def __init__(self, log: str, tail_bytes: int, keep: str = "") -> None:
        # Opened once, before any sandbox is entered, and so it may be deleted meanwhile.
        self._log: IO[bytes] | None = None
        with suppress(OSError):
            self._log = open(log, "ab", buffering=0)  # noqa: SIM115
        self._written = 0
        self._tail_bytes = tail_bytes
        self._mark = keep.encode()
        self._marked: list[tuple[int, bytes]] = []
        self._secrets = secrets_in(os.environ)
        self._hash = hashlib.sha256()
        self._unfinished = b""
        self._end = bytearray()
        self._total = 0
        self._lock = threading.Lock()

    def feed(self, chunk: bytes) -> None:
        with self._lock:
            self._hash.update(chunk)
            data = self._unfinished + chunk
            cut = self._forced_cut(data) if len(data) > _LONGEST_LINE else _safe_cut(data)
            self._unfinished = data[cut:]
            self._keep(data[:cut])

    def finish(self) -> tuple[str, str]:
        """The end of the output, and the hash of all of it."""
        with self._lock:
            self._keep(self._unfinished)
            self._unfinished = b""
            if self._total > OUTPUT_BYTES - 100:
                self._shorten()
            tail = self._end[-self._tail_bytes :]
            earlier = [row for offset, row in self._marked if offset < self._total - len(tail)]
            end = b"\n".join([*earlier, tail]).decode(errors="replace").replace("\0", "")
            return end, f"sha256:{self._hash.hexdigest()}"

    def _forced_cut(self, data: bytes) -> int:
        """Where to split an overlong line: the first place tried at which that changes nothing."""
        last = len(data) - _LONGEST_SECRET
        for cut in range(last, last - 4 * _LONGEST_SECRET, -509):
            left, right = data[cut - _LONGEST_SECRET : cut], data[cut : cut + _LONGEST_SECRET]
            if self._masked(left) + self._masked(right) == self._masked(left + right):
                return cut
        return len(data)

    def _masked(self, raw: bytes) -> bytes:
        return mask(raw.decode(errors="replace"), self._secrets).encode()

    def _keep(self, raw: bytes) -> None:
        data = self._masked(raw)
        self._append(data)
        if self._mark and self._mark in data:
            self._remember_marked(data)
        self._total += len(data)
        self._end += data
        del self._end[:-_KEPT_END]
        if self._written > OUTPUT_BYTES + _KEPT_END:
            self._shorten()

    def _shorten(self) -> None:
        with suppress(OSError):
            if self._log:
                self._log.truncate(_KEPT_START)
        self._written = _KEPT_START
        left_out = self._total - _KEPT_START - len(self._end)
        self._append(f"\n[{left_out:,} bytes left out]\n".encode() + self._end)

    def _remember_marked(self, data: bytes) -> None:
        offset = self._total
        for row in data.split(b"\n"):
            if self._mark in row:
                self._marked.append((offset, row))
            offset += len(row) + 1

    def _append(self, data: bytes) -> None:
        self._written += len(data)
        with suppress(OSError):  # a log that does not fit must not fail the command
            if self._log:
                self._log.write(data)


def _safe_cut(data: bytes) -> int:
    """Where the data can be split without splitting a secret: after a line, outside a key."""
    cut = data.rfind(b"\n") + 1
    key = data.rfind(b"-----BEGIN ", 0, cut)
    return key if key >= 0 and data.find(b"-----END ", key, cut) < 0 else cut


def main(tied: bool) -> None:
    _adopt_orphans()
    if request := sys.stdin.buffer.readline():
        Watch(json.loads(request), tied).run()
    os._exit(0)


if __name__ == "__main__":
    main(tied=sys.argv[-1] == "tied")
