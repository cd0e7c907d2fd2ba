"""What the sandbox adds to a run, with its checks.

    python benchmarks/sandbox.py [--tasks 20] [--rounds 5]

The agent is SCRIPTED. The same job is timed whole with and without --no-sandbox, in turns. It exits
1 on a miss.
"""

import argparse
import statistics
import sys

from loop import job

MOST_ADDED_MS = 100


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tasks", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=5)
    given = parser.parse_args()
    met = True
    for tasks in (0, given.tasks):
        added = []
        for _ in range(given.rounds):
            (free, _), (confined, runs) = job(tasks, 200, more=["--no-sandbox"]), job(tasks, 200)
            added.append((confined - free) / runs * 1000)
        median = statistics.median(added)
        met &= median < MOST_ADDED_MS
        print(
            f"A job of {runs} runs: {median:.0f} ms added to each, from {min(added):.0f} to "
            f"{max(added):.0f} (target 100): {'met' if median < MOST_ADDED_MS else 'MISSED'}"
        )
    return not met


if __name__ == "__main__":
    sys.exit(main())
