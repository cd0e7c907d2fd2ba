"""Putting one case under many faults, and counting what came of them."""

import random
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from benchmarks.stress import faults, syscalls
from benchmarks.stress.cases import Case
from benchmarks.stress.trial import Breach, Trial


class Kind(NamedTuple):
    faults: Callable[[Trial, random.Random], faults.Faults]
    count: int
    """How many each case gets in a full run, if it has that many."""
    needs: str = ""
    only: str = ""
    """The one case that gets it, unless all do."""

    def suits(self, case: Case) -> bool:
        return self.only in ("", case.name) and (self.needs == "strace" or not case.queued)


KINDS = {
    "kill": Kind(syscalls.kills, 42, needs="strace"),
    "error": Kind(syscalls.errors, 12, needs="strace"),
    "short-write": Kind(faults.short_writes, 5),
    "cut": Kind(faults.cuts, 10_000, only="task add --from"),
    "index": Kind(faults.corrupt_index, 6),
    "read-only": Kind(faults.read_only, 5, needs="unshare"),
    "clock": Kind(faults.clock_jumps, 4),
}


@dataclass
class Tally:
    outcomes: Counter = field(default_factory=Counter)
    places: Counter = field(default_factory=Counter)
    violations: list[str] = field(default_factory=list)


def run(trial: Trial, kind: str, count: int, seed: int) -> Tally:
    """A fault that missed the command's writes is not counted, and another takes its turn."""
    tally = Tally()
    dice = random.Random(f"{seed} {trial.case.name} {kind}")
    try:
        for fault in KINDS[kind].faults(trial, dice):
            try:
                outcome, place = fault.run()
            except Breach as violation:
                outcome, place = "breach", "breach"
                tally.violations.append(f"{trial.case.name}: {fault.label}: {violation}")
            if outcome != "missed":
                tally.outcomes[outcome] += 1
                tally.places[place] += 1
            if tally.outcomes.total() == count:
                break
    except Breach as violation:
        tally.violations.append(f"{trial.case.name}: with no fault: {violation}")
    return tally
