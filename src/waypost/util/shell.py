"""Running a command under a watchdog, the small process in ``watchdog.py``."""

import json
import os
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import IO, TYPE_CHECKING, Any, Self

import msgspec

from waypost.util import processes
from waypost.util.errors import WaypostError
from waypost.util.processes import GIT_REDIRECTS

if TYPE_CHECKING:
    from waypost.util.nursery import Nursery

# What a loop tells its agent about itself. A check must not depend on who asked for it.
_RUN_VARIABLES = {
    f"WAYPOST_{n}"
    for n in ("ROOT", "MISSION", "RUN", "ROLE", "TASK", "ACTOR", "MODEL", "CHECK_WRAPPER")
}
_CREDENTIALS = ("WAYPOST_WEBHOOK", "WAYPOST_JUDGE_KEY", "WAYPOST_DATABASE_URL")
_WITHHELD = {*_RUN_VARIABLES, *_CREDENTIALS, *GIT_REDIRECTS}

_MOST_LINGERING = 8

_lingering: deque[ExitStack] = deque()
_nurseries: list["Nursery"] = []


class Command(msgspec.Struct):
    command: str | list[str]
    """A shell command, or a program with its arguments."""
    cwd: str
    timeout: float | None
    log: str
    env: dict[str, str]
    input: str | None = None
    tail_bytes: int = 4_000
    linger: bool = False
    """After a success, let what the command started run on, until the watchdog is dismissed."""
    keep: str = ""
    """Lines that hold this text stay in the result's output, even from before its tail."""
    sandbox: Mapping[str, Any] | None = None
    """The ``confine.Rules`` that it is held to."""


class Result(msgspec.Struct):
    exit_code: int
    seconds: float
    timed_out: bool
    output: str
    output_hash: str
    lingers: bool = False
    """Something that it started may still be running."""

    @property
    def passed(self) -> bool:
        return self.exit_code == 0 and not self.timed_out


def environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if name not in _WITHHELD}
    return {**inherited, **(extra or {})}


class Watchdog:
    """A watchdog that waits for its job, so that it can be put on record before anything runs.

    Given a file to answer in, it is detached and outlives us. Otherwise it is tied to this process,
    and ends its command as soon as we die or leave the ``with`` block.
    """

    def __init__(self, answer_in: IO[bytes] | None = None) -> None:
        forked = _nurseries[-1].fork(answer_in) if _nurseries else None
        self._process = forked or subprocess.Popen(
            [
                sys.executable,
                "-P",
                "-m",
                "waypost.util.watchdog",
                "detached" if answer_in else "tied",
            ],
            stdin=subprocess.PIPE,
            stdout=answer_in or subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        self.identity = processes.identify(self._process.pid)

    def start(self, job: Command) -> None:
        assert self._process.stdin
        with suppress(BrokenPipeError):  # the missing answer reports it
            # json, unlike msgspec, carries the undecodable bytes that an environment may hold.
            self._process.stdin.write(json.dumps(msgspec.structs.asdict(job)).encode() + b"\n")
            self._process.stdin.flush()

    def result(self, heartbeat: Callable[[], None] | None = None) -> Result:
        """``heartbeat`` is called often meanwhile. If it raises, the command is ended."""
        assert self._process.stdout
        read, answers = self._process.stdout.readline, list[bytes]()
        try:
            _while_running(lambda: answers.append(read()), heartbeat)
        except BaseException:
            self._process.terminate()  # the stream cannot be closed while it is being read
            raise
        return parse_result(answers[0])

    def wait(self, heartbeat: Callable[[], None] | None = None) -> None:
        try:
            if heartbeat:
                _while_running(self._process.wait, heartbeat)
            self._process.wait()
        except BaseException:  # interrupted, or cancelled through the heartbeat
            self._process.terminate()
            raise

    def let_go(self) -> None:
        """Leave a detached watchdog to itself. One that was given no job ends."""
        threading.Thread(target=self.__exit__, daemon=True).start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for stream in (self._process.stdin, self._process.stdout):
            if stream:
                with suppress(OSError):
                    stream.close()
        self._process.wait()


@contextmanager
def quick_watchdogs() -> Iterator[None]:
    """For a process that runs many commands. Only on Linux is a fork with no exec safe."""
    with ExitStack() as stack:
        if sys.platform == "linux":
            from waypost.util.nursery import Nursery

            _nurseries.append(nursery := stack.enter_context(closing(Nursery())))
            stack.callback(_nurseries.remove, nursery)
        yield


def run_and_linger(job: Command, heartbeat: Callable[[], None] | None = None) -> Result:
    """What the command leaves running holds nothing up, and lives until ``end_lingering``."""
    with ExitStack() as stack:
        watchdog = stack.enter_context(Watchdog())
        watchdog.start(msgspec.structs.replace(job, linger=True))
        result = watchdog.result(heartbeat)
        if result.lingers:
            _lingering.append(stack.pop_all())
            end_lingering(_MOST_LINGERING)
        return result


def end_lingering(spared: int = 0) -> None:
    """All but the newest few."""
    with suppress(IndexError):  # another thread was first
        while len(_lingering) > spared:
            _lingering.popleft().close()


def _while_running(blocking: Callable[[], object], heartbeat: Callable[[], None] | None) -> None:
    """Returns the moment that the call does, which polling would not."""
    thread = threading.Thread(target=blocking, daemon=True)
    thread.start()
    while thread.is_alive():
        if heartbeat:
            heartbeat()
        thread.join(0.05)


class ResultLost(WaypostError):
    """The watchdog ended without an answer."""


def parse_result(answer: bytes) -> Result:
    try:
        return msgspec.json.decode(answer, type=Result)
    except msgspec.DecodeError:
        raise ResultLost(
            "result_lost",
            "The command's result was lost: it was stopped from outside, or the disk is full.",
            "Try again.",
        ) from None
