"""What the everyday commands cost, as a multiple of ``python -c pass``, as a workspace grows.

    python benchmarks/commands.py [--sizes 100 10000 100000] [--rounds 31]

A workspace has ten events for each task. Each round times every command once at every size, each
beside a bare interpreter, so that a busy machine slows all alike. It also times rebuilding each
index. It exits 1 if a target is missed. It needs a POSIX system.
"""

import argparse
import json
import sys
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path
from statistics import median

from harness import BARE, WAYPOST, begin, build, give_history, row, run, scratch

# Each command, and the most that it may cost.
COMMANDS = {
    "`task add`": (["task", "add", "One more", "--check", "true", "--after", "t50"], 5),
    "`note add`": (["note", "add", "finding", "The parser keeps its byte-order mark"], 5),
    "`search parser`": (["search", "parser"], 5),
    "`search 77`": (["search", "77"], 5),
    "`search 'feature 77'`": (["search", "feature 77"], 5),
    "`task take`": (["task", "take", "--json"], 6.5),
    "`show`": (["show", "t50"], 6.5),
    "`resume`": (["resume"], 6.5),
}
EVENTS_TO_A_TASK = 10
MOST_GROWTH, MOST_MB, BRIEFING_BYTES = 1.3, 50, 8_000
REBUILD_SECONDS, REBUILD_MB = 60, 500


def rebuild(root: Path, size: int) -> bool:
    for path in root.glob(".waypost/local/index.sqlite*"):
        path.unlink()
    seconds, megabytes, output = run([WAYPOST, "--json", "log", "--limit", "1"], root)
    events = json.loads(output)["total"]
    if events < size * EVENTS_TO_A_TASK - 100:
        raise SystemExit(f"The index of {size} tasks has only {events} events.")
    met = seconds < REBUILD_SECONDS and megabytes < REBUILD_MB
    return row(f"{size:,}", f"{events:,}", f"{seconds:.1f}", f"{megabytes:.0f}", met=met)


def measure(roots: dict[int, Path], rounds: int) -> bool:
    bare, samples = [], defaultdict(list)
    for root in roots.values():  # an agent at work holds a task, which each command renews
        run([WAYPOST, "task", "take"], root)
    for _ in range(rounds):
        for name, (words, _) in COMMANDS.items():
            for size, root in roots.items():
                bare.append(run(BARE, root)[0])
                samples[name, size].append(sample := run([WAYPOST, *words], root))
                if "take" in words:
                    run([WAYPOST, "task", "release", json.loads(sample[2])["id"]], root)
    sizes = " | ".join(f"{size:,} tasks" for size in roots)
    begin(f"| Command | {sizes} | Target | Growth | Peak MB | |")
    met = True
    for name, (words, most) in COMMANDS.items():
        times = [median(seconds for seconds, _, _ in samples[name, size]) for size in roots]
        _, megabytes, outputs = zip(
            *(sample for n in roots for sample in samples[name, n]), strict=True
        )
        ratios, growth = [seconds / median(bare) for seconds in times], times[-1] / times[0]
        good = max(ratios) <= most and growth <= MOST_GROWTH and max(megabytes) < MOST_MB
        good &= words != ["resume"] or max(map(len, outputs)) <= BRIEFING_BYTES
        cells = [f"{ratio:.2f}" for ratio in ratios]
        met &= row(name, *cells, most, f"{growth:.2f}", f"{max(megabytes):.0f}", met=good)
    print(f"\n`python -c pass` took {median(bare) * 1000:.1f} ms.")
    return met


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sizes", type=int, nargs="+", default=[100, 10_000, 100_000])
    parser.add_argument("--rounds", type=int, default=31)
    args = parser.parse_args()
    begin("| Tasks | Events | Seconds to rebuild the index | Peak MB | |")
    with ExitStack() as stack:
        roots = {size: stack.enter_context(scratch()) for size in sorted(args.sizes)}
        met = True
        for size, root in roots.items():
            build(root, size)
            give_history(root, size * EVENTS_TO_A_TASK)
            met &= rebuild(root, size)
        return measure(roots, args.rounds) and met


if __name__ == "__main__":
    sys.exit(not main())
