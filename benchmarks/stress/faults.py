"""The faults that need no tracing. Each function yields them in an order that the dice choose."""

import os
import random
import resource
import shlex
import time
from collections.abc import Callable, Iterator
from functools import partial
from subprocess import CompletedProcess
from typing import NamedTuple

from benchmarks.stress.index_damage import DAMAGE
from benchmarks.stress.trial import Breach, Trial

_DAY = 86_400
_JUMPS = (3_600, 3 * _DAY, 400 * _DAY, 20 * 365 * _DAY)
_JUMPING_CLOCK = """
import itertools, time
real, readings = time.time, itertools.count()
time.time = lambda: real() + {seconds} * (next(readings) >= {reading})
time.time_ns = lambda: int(time.time() * 1e9)
"""
_STINGY_WRITES = """
import os
real = os.write
os.write = lambda descriptor, data: real(descriptor, data[:{most}])
"""


class Fault(NamedTuple):
    label: str
    run: Callable[[], tuple[str, str]]
    """Brings it about and judges the result. Returns the outcome, and what the fault hit."""


Faults = Iterator[Fault]


def _shuffled(items, dice: random.Random) -> list:
    items = list(items)
    return dice.sample(items, len(items))


def _succeeds(trial: Trial, done: CompletedProcess) -> str:
    """For a fault that gives the command no reason to refuse."""
    if done.returncode:
        raise Breach(f"it fails: {done.stdout}{done.stderr[-300:]}")
    return trial.judge(done)


def _patched(trial: Trial, patch: str) -> CompletedProcess:
    python, _, _, *words = trial.command
    return trial.scratch.call(python, "-c", f"{patch}\nimport waypost.__main__", *words)


def cuts(trial: Trial, dice: random.Random) -> Faults:
    """The last write ends at each of its bytes, before the index has seen it and after."""

    def run(length: int, acknowledged: bool) -> tuple[str, str]:
        trial.restore("after" if acknowledged else "before")
        trial.scratch.journal.write_bytes(whole[: start + length])
        outcome = trial.judge(None, retry=False)
        if acknowledged and outcome != "whole":
            raise Breach("lost: the index had the write, and did not give it back")
        return outcome, "after the reply" if acknowledged else "before the reply"

    trial.restore()
    start = trial.scratch.journal.stat().st_size
    trial.restore("after")
    whole = trial.scratch.journal.read_bytes()
    for length in _shuffled(range(len(whole) - start + 1), dice):
        for acknowledged in (False, True):
            label = f"cut after {length} bytes" + (
                " of an acknowledged write" if acknowledged else ""
            )
            yield Fault(label, partial(run, length, acknowledged))


def short_writes(trial: Trial, dice: random.Random) -> Faults:
    """The kernel takes a part of a write, and then refuses the rest, or takes that too."""

    def limited(size: int) -> tuple[str, str]:
        trial.restore()
        limit = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (size, size))
        env = trial.scratch.env | {"PYTHONDONTWRITEBYTECODE": "1"}  # or it would cut a .pyc file
        done = trial.scratch.call(*trial.command, preexec_fn=limit, env=env)
        return trial.judge(done), "size limit"

    def stingy(most: int) -> tuple[str, str]:
        trial.restore()
        return _succeeds(trial, _patched(trial, _STINGY_WRITES.format(most=most))), "in pieces"

    trial.restore("after")
    end = trial.scratch.journal.stat().st_size
    while True:
        # Inside the journal's last line, anywhere before it, nowhere, and among the index's pages.
        last, earlier = end - dice.randint(1, 200), dice.randrange(end)
        for size in (last, earlier, 0, dice.randint(end, 200_000)):
            yield Fault(f"no file grows past {size} bytes", partial(limited, size))
        most = dice.randint(1, 99)
        yield Fault(f"each write takes {most} bytes", partial(stingy, most))


def corrupt_index(trial: Trial, dice: random.Random) -> Faults:
    def run(name: str, seed: float) -> tuple[str, str]:
        trial.restore()
        DAMAGE[name](next(trial.root.glob(".waypost/local/index*.sqlite")), random.Random(seed))
        return _succeeds(trial, trial.scratch.call(*trial.command)), name

    trial.restore()
    while any(trial.root.glob(".waypost/local/index*.sqlite")):
        for name in _shuffled(DAMAGE, dice):
            yield Fault(f"the index: {name}", partial(run, name, dice.random()))
            trial.restore()


def read_only(trial: Trial, dice: random.Random) -> Faults:
    """A read-only mount that only the command sees. Unlike a file mode, it stops root too."""

    def run(path: str) -> tuple[str, str]:
        trial.restore()
        script = f"""
            mount --bind {path} {path}; mount -o remount,bind,ro {path}; cd "$PWD"
            if (: > {path}/probe) 2> /dev/null; then echo "{path} can be written" >&2; exit 1; fi
            {"waypost resume > /dev/null" if trial.before else ""}
            exec {shlex.join(trial.command)}
        """
        return trial.judge(trial.scratch.call("unshare", "-rm", "sh", "-ec", script)), path

    trial.restore()
    paths = (".", ".git", ".waypost", ".waypost/local", ".waypost/shared")
    for path in _shuffled((path for path in paths if (trial.root / path).exists()), dice):
        yield Fault(f"{path} is read-only", partial(run, path))


def clock_jumps(trial: Trial, dice: random.Random) -> Faults:
    """The command's clock jumps as it starts or while it runs. For the next one it is right."""

    def run(seconds: int, reading: int) -> tuple[str, str]:
        trial.restore()
        began = time.time()
        done = _patched(trial, _JUMPING_CLOCK.format(seconds=seconds, reading=reading))
        for path in trial.root.glob(".waypost/**/*"):  # a wrong clock would have dated these
            if began <= (written := path.stat().st_mtime) <= time.time():
                os.utime(path, (written + seconds, written + seconds))
        return _succeeds(trial, done), "forwards" if seconds > 0 else "backwards"

    for size in _shuffled(_JUMPS, dice):
        for seconds in (size, -size):
            reading = dice.choice([0, dice.randint(1, 4)])
            label = f"the clock jumps {seconds:+}s at reading {reading}"
            yield Fault(label, partial(run, seconds, reading))
