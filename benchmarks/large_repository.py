"""What a large repository adds to ``resume``, as a multiple of ``git status`` there.

    python benchmarks/large_repository.py [--files 50000] [--rounds 21]

Its own time is that of the same mission in a repository of 200 files. In both, accepted tasks make
it work out whether their proof is stale, and one file is changed. It exits 1 on a miss.
"""

import argparse
import sys
import time
from statistics import median

from harness import WAYPOST, begin, build, row, run, scratch

TARGET = 2


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--files", type=int, default=50_000)
    parser.add_argument("--rounds", type=int, default=21)
    args, _ = parser.parse_known_args()
    begin("| Files | `git status` ms | `resume` ms | Its own ms | Added, in `git status`es | |")
    with scratch() as small, scratch() as large:
        build(small, 100)
        build(large, 100, args.files)
        time.sleep(1)  # git reads a file again while it is as young as the index
        run(["git", "status"], large)
        timed = (
            (["git", "status"], large),
            ([WAYPOST, "resume"], large),
            ([WAYPOST, "resume"], small),
        )
        rounds = [[run(*call)[0] * 1000 for call in timed] for _ in range(args.rounds)]
    status, whole, own = map(median, zip(*rounds, strict=True))
    added = (whole - own) / status
    cells = (f"{status:.0f}", f"{whole:.0f}", f"{own:.0f}", f"{added:.2f}")
    return row(f"{args.files:,}", *cells, met=added <= TARGET)


if __name__ == "__main__":
    sys.exit(not main())
