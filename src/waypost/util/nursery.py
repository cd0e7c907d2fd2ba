"""Watchdogs for a process that needs many. Forking one takes a tenth of the time of starting one.

The nursery is a process of one thread that has loaded all that a watchdog needs. For each request
it gets three descriptors: the watchdog's stdin, its stdout, and a pipe that closes when it ends.
"""

import os
import select
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from typing import IO


class Forked:
    """As much of a ``Popen`` as a watchdog's owner uses."""

    def __init__(self, life: IO[bytes], stdin: IO[bytes], stdout: IO[bytes] | None) -> None:
        self._life, self.stdin, self.stdout = life, stdin, stdout
        self.pid = int(life.readline())

    def wait(self) -> None:
        self._life.read()

    def terminate(self) -> None:
        ending = select.poll()
        ending.register(self._life)
        if not ending.poll(0):  # or its id may be another process's by now
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGTERM)

    def __del__(self) -> None:
        self._life.close()


class Nursery:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._requests, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
            )

    def fork(self, answer_in: IO[bytes] | None) -> Forked | None:
        """Nothing if the nursery has been killed."""
        (their_stdin, stdin), (life, their_life) = os.pipe(), os.pipe()
        stdout, their_stdout = (None, os.dup(answer_in.fileno())) if answer_in else os.pipe()
        theirs = [their_stdin, their_stdout, their_life]
        with self._lock, suppress(OSError):
            socket.send_fds(self._requests, [b"d" if answer_in else b"t"], theirs)
        for descriptor in theirs:
            os.close(descriptor)
        answers = None if stdout is None else os.fdopen(stdout, "rb")
        with suppress(ValueError):
            return Forked(os.fdopen(life, "rb", 0), os.fdopen(stdin, "wb"), answers)
        return None

    def close(self) -> None:
        self._requests.close()
        self._process.wait()


def _serve() -> None:
    from waypost.util import confine, watchdog  # noqa: F401 (loaded once, for all)

    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    requests = socket.socket(fileno=0)
    while (request := socket.recv_fds(requests, 1, 3))[0]:
        mode, (stdin, stdout, life), *_ = request
        if os.fork() == 0:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            os.setsid()
            requests.detach()
            for theirs, standard in ((stdin, 0), (stdout, 1)):
                os.dup2(theirs, standard)
                os.close(theirs)
            os.write(life, b"%d\n" % os.getpid())
            watchdog.main(tied=mode == b"t")
        for descriptor in (stdin, stdout, life):
            os.close(descriptor)
    os._exit(0)


if __name__ == "__main__":
    _serve()
