"""Killing a command, or failing one of its writes, at a chosen system call. strace does both."""

import random
import re
from collections import Counter, defaultdict
from functools import partial
from subprocess import CompletedProcess
from typing import NamedTuple

from benchmarks.stress.faults import Fault, Faults
from benchmarks.stress.trial import Breach, Trial

# A kill between two of these leaves the same files as a kill just before the second.
_CHANGES = "openat|p?write(64)?|f(data)?sync|f?truncate|(rename|link|unlink|mkdir)(at2?)?"
# A disk that stays broken fails all of these. Python's imports and the reply need the other two.
_LASTING = ("pwrite64", "fsync", "fdatasync", "ftruncate", "rename", "link", "unlink")
_LASTING += ("renameat", "linkat", "unlinkat")
_REPLY = "the reply"
# The first pattern that a path matches names its place in the report.
_PLACES = {
    "archive": "archive",
    r"\.git/.*journal": "second journal",
    "journal|damaged": "journal",
    r"local/index": "index",
    "shared": "shared files",
    "wiki": "wiki",
    "logs|checks": "check logs",
    _REPLY: "reply",
    "": "other state files",
}


class Point(NamedTuple):
    call: str
    nth: int
    file: str
    earlier: Counter
    """How many of each call came before it."""

    def __str__(self) -> str:
        return f"{self.call} number {self.nth} ({self.file})"


def kills(trial: Trial, dice: random.Random) -> Faults:
    for point in _spread(_points(trial), dice):
        yield Fault(f"SIGKILL at {point}", partial(_inject, trial, point, "signal=KILL", False))


def errors(trial: Trial, dice: random.Random) -> Faults:
    for point in _spread([point for point in _points(trial) if point.file != _REPLY], dice):
        error = dice.choice(["EIO", "ENOSPC"])
        lasting = dice.random() < 0.5
        label = f"{error} {'from' if lasting else 'at'} {point}"
        yield Fault(label, partial(_inject, trial, point, f"error={error}", lasting))


def _inject(trial: Trial, point: Point, effect: str, lasting: bool) -> tuple[str, str]:
    """Where it landed is read from the trace, since random keys shift SQLite's calls a little."""
    trial.restore()
    when = {point.call: str(point.nth)}
    when |= {call: f"{point.earlier[call] + 1}+" for call in _LASTING if lasting}
    done, trace = _traced(trial, *(f"--inject=?{call}:{effect}:when={when[call]}" for call in when))
    calls = [line for line in trace if line.startswith(f"{point.call}(")]
    hit = calls[point.nth - 1] if len(calls) >= point.nth else ""
    file = _file(trial, hit) if done.returncode == -9 or "INJECTED" in hit else ""
    if not file or (file == _REPLY and done.returncode != -9):
        return "missed", ""
    return trial.judge(done), next(_PLACES[place] for place in _PLACES if re.search(place, file))


def _traced(trial: Trial, *options: str) -> tuple[CompletedProcess, list[str]]:
    log = trial.scratch.folder / "trace"
    strace = ["strace", "-y", "-s0", "-o", str(log), "-e", f"trace=/^({_CHANGES}|flock)$", *options]
    if trial.case.queued:  # each attempt that does not wait fails, and the one after it waits
        strace.append("--inject=flock:error=EAGAIN:when=1+2")
    return trial.scratch.call(*strace, *trial.command), log.read_text().splitlines()


def _file(trial: Trial, line: str) -> str:
    """The project's file that a traced call changes, without its random digits; else nothing."""
    if line.startswith("write(1<"):
        return _REPLY
    line = re.sub(r"AT_FDCWD<.*?>", "", line)
    if line.startswith("flock"):
        return ""
    if line.startswith("openat") and not re.search("O_CREAT|O_WRONLY", line):
        return ""
    found = re.findall(rf'{re.escape(str(trial.root))}/([^">]*)', line)
    return re.sub(r"[0-9a-f]{8,}", "*", found[-1]) if found and "EEXIST" not in line else ""


def _points(trial: Trial) -> list[Point]:
    """Every system call by which the command changes the project, from a run with no fault."""
    trial.restore()
    done, trace = _traced(trial)
    if done.returncode:
        raise Breach(f"it fails under strace: {done.stdout}{done.stderr}")
    counts, points, unsynced = Counter(), [], set()
    for line in trace:
        call = line.partition("(")[0]
        if file := _file(trial, line):
            points.append(Point(call, counts[call] + 1, file, counts.copy()))
        counts[call] += 1
        if "write" in call and ".jsonl" in file:
            unsynced.add(file)
        elif call.endswith("sync"):
            unsynced.discard(file)
        elif file == _REPLY and unsynced:  # no kill would show this, but a loss of power would
            raise Breach(f"it replies before {unsynced} is synced")
    return points


def _spread(points: list[Point], dice: random.Random) -> list[Point]:
    """Shuffled so that each kind of call on each file has its turn: most are SQLite's pages."""
    groups = defaultdict(list)
    for point in dice.sample(points, len(points)):
        groups[point.call, point.file].append(point)
    turns = [(turn, dice.random(), call) for g in groups.values() for turn, call in enumerate(g)]
    return [call for *_, call in sorted(turns)]
