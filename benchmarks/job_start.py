"""What a job's own worktree adds to a loop, beside ``git worktree add`` and ``cp -a``.

    python benchmarks/job_start.py [--files 50000] [--megabytes 500] [--rounds 3]

The loop has one task and a scripted agent, and is timed with and without ``--here``. It exits 1 on
a miss.
"""

import argparse
import os
import sys
from pathlib import Path
from statistics import median

from harness import WAYPOST, begin, row, run, scratch

TARGET = 2
_DEPENDENCY_BYTES = 20_000
_GIT_SETTINGS = "[user]\nname = Bench\nemail = bench@example.invalid\n[gc]\nauto = 0\n"


def fill(folder: Path, count: int, size: int) -> None:
    for number in range(count):
        path = folder / f"p{number // 100}" / f"f{number}.js"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(os.urandom(size // 2).hex())


def by_hand(root: Path, place: Path) -> float:
    seconds = run(["git", "worktree", "add", "-q", "--detach", str(place)], root)[0]
    return seconds + run(["cp", "-a", "node_modules", str(place)], root)[0]


def loop(root: Path, name: str, *flags: str) -> float:
    run([WAYPOST, "mission", "start", name], root)
    run([WAYPOST, "task", "add", name, "--check", f"test -f {name}"], root)
    return run([WAYPOST, "loop", "--agent-cmd", f"touch {name}", *flags], root)[0]


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--files", type=int, default=50_000)
    parser.add_argument("--megabytes", type=int, default=500)
    parser.add_argument("--rounds", type=int, default=3)
    args, _ = parser.parse_known_args()
    begin("| Files | By hand, s | In place, s | As a job, s | Added, in times by hand | |")
    with scratch() as root:
        root.with_name(".gitconfig").write_text(_GIT_SETTINGS)
        fill(root / "src", args.files, 200)
        fill(root / "node_modules", args.megabytes * 10**6 // _DEPENDENCY_BYTES, _DEPENDENCY_BYTES)
        (root / ".gitignore").write_text("node_modules/\n")
        for words in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "Begin"]):
            run(["git", *words], root)
        # No copy is deleted between rounds, since that keeps the disk busy for minutes.
        rounds = [
            (
                by_hand(root, root.with_name(f"copy{n}")),
                loop(root, f"h{n}", "--here"),
                loop(root, f"j{n}"),
            )
            for n in range(args.rounds)
        ]
        hand, here, job = map(median, zip(*rounds, strict=True))
        added = (job - here) / hand
        cells = (f"{hand:.1f}", f"{here:.1f}", f"{job:.1f}", f"{added:.2f}")
        return row(f"{args.files:,}", *cells, met=added <= TARGET)


if __name__ == "__main__":
    sys.exit(not main())
