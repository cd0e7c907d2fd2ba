"""Put Waypost's commands under faults, and check what each leaves. Exits 1 on any breach.

    python -m benchmarks.stress [--seed 1] [--case NAME] [--fault NAME[=COUNT]]

It needs Linux, with strace and unshare.
"""

import argparse
import multiprocessing
import os
import sys
from collections import Counter

from benchmarks.stress import campaign
from benchmarks.stress.campaign import KINDS, Tally
from benchmarks.stress.cases import CASES
from benchmarks.stress.scratch import TOOLS
from benchmarks.stress.trial import trial_of

LEAST_KILLS = 1_000
"""That many must land in a full run."""


def run_case(job: tuple[str, dict[str, int], int]) -> dict[str, Tally]:
    name, counts, seed = job
    with trial_of(CASES[name]) as trial:
        return {kind: campaign.run(trial, kind, count, seed) for kind, count in counts.items()}


def parse() -> tuple[argparse.Namespace, dict[str, int]]:
    parser = argparse.ArgumentParser("python -m benchmarks.stress", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--case", action="append", choices=CASES, metavar="NAME")
    parser.add_argument("--fault", action="append", metavar="NAME[=COUNT]", help=", ".join(KINDS))
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    given, counts = parser.parse_args(), {}
    for kind, _, count in (word.partition("=") for word in given.fault or KINDS):
        if kind not in KINDS or (count and not (count.isdecimal() and int(count))):
            parser.error(f"--fault takes one of {', '.join(KINDS)}, and perhaps =COUNT")
        if (need := KINDS[kind].needs) and need not in TOOLS:
            parser.error(f"{kind} needs {need}. Install it, or choose other faults with --fault")
        counts[kind] = int(count or KINDS[kind].count)
    return given, counts


def print_row(kind: str, tallies: list[Tally]) -> None:
    outcomes = sum((tally.outcomes for tally in tallies), Counter())
    places = sum((tally.places for tally in tallies), Counter()).most_common()
    numbers = [sum(bool(tally.outcomes) for tally in tallies), outcomes.total()]
    numbers += [outcomes[name] for name in ("whole", "absent", "unseen")]
    numbers.append(sum(len(tally.violations) for tally in tallies))
    where = ", ".join(f"{place} {count:,}" for place, count in places)
    print(f"| {kind} | {' | '.join(f'{number:,}' for number in numbers)} | {where} |")


def main() -> int:
    given, counts = parse()
    jobs = []
    for name in given.case or CASES:
        wanted = {kind: count for kind, count in counts.items() if KINDS[kind].suits(CASES[name])}
        jobs += [(name, wanted, given.seed)] if wanted else []
    jobs.sort(key=lambda job: -sum(job[1].values()))  # the longest first
    results: dict[str, list[Tally]] = {kind: [] for kind in counts}
    with multiprocessing.Pool(given.jobs) as pool:
        for tallies in pool.imap_unordered(run_case, jobs):
            for kind, tally in tallies.items():
                results[kind].append(tally)
                for violation in tally.violations:
                    print(violation, file=sys.stderr)
    print(f"Seed {given.seed}\n")
    print("| Fault | Cases | Trials | Whole | Absent | Unseen | Breaches | Where it landed |")
    print("|---" * 8 + "|")
    for kind, tallies in results.items():
        print_row(kind, tallies)
    is_full = not (given.case or given.fault)
    if is_full and sum(trials.outcomes.total() for trials in results["kill"]) < LEAST_KILLS:
        sys.exit(f"Fewer than {LEAST_KILLS:,} kills landed in a write.")
    return any(tally.violations for tallies in results.values() for tally in tallies)


if __name__ == "__main__":
    sys.exit(main())
