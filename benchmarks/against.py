"""How many times as fast this tree imports and rebuilds as an earlier commit, in one run.

    python benchmarks/against.py [COMMIT] [--tasks 100000] [--rounds 3] [--only TEXT]

The commit is exported to a scratch folder. The two take turns on the same input, and in every
other round the other goes first. The imports are those of ``importing.py``, and the journal to
rebuild from is that of ``commands.py``, with ten events for each task. Times are medians. The
target is for the clock; processor time is shown too, since a busy machine disturbs it less. It
exits 1 on a miss.
"""

import argparse
import compileall
import json
import resource
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

from commands import EVENTS_TO_A_TASK
from harness import begin, build, give_history, row, run, scratch
from importing import CASES

REPOSITORY = Path(__file__).resolve().parent.parent
TARGET = 1.5


class Sample(NamedTuple):
    seconds: float
    cpu: float
    megabytes: float
    count: int
    """How many tasks or events the command says there are."""


def export(commit: str, folder: Path) -> Path:
    archive = subprocess.check_output(["git", "archive", commit, "src"], cwd=REPOSITORY)
    subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
    compileall.compile_dir(folder, quiet=1)
    return folder / "src"


def python_with(source: Path, root: Path) -> list[str]:
    python = ["env", f"PYTHONPATH={source}", sys.executable]
    loaded = run([*python, "-c", "import waypost; print(waypost.__file__)"], root)[2].decode()
    if not loaded.startswith(str(source)):
        raise SystemExit(f"Python loads {loaded.strip()}, and not the package in {source}.")
    return python


def processor_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def timed(python: list[str], words: list[str], root: Path, counted: str) -> Sample:
    used = processor_seconds()
    seconds, megabytes, output = run([*python, "-m", "waypost", "--json", *words], root)
    return Sample(seconds, processor_seconds() - used, megabytes, json.loads(output)[counted])


def import_plan(plan: Path, python: list[str]) -> Sample:
    with scratch() as root:
        return timed(python, ["--root", str(root), "import", str(plan)], root, "added")


def rebuild(root: Path, python: list[str]) -> Sample:
    for path in root.glob(".waypost/local/index.sqlite*"):
        path.unlink()
    return timed(python, ["log", "--limit", "1"], root, "total")


def compare(
    label: str, work: Callable[[list[str]], Sample], pythons: list[list[str]], rounds: int
) -> bool:
    samples: list[list[Sample]] = [[], []]
    for number in range(rounds):
        for side in (1, 0) if number % 2 else (0, 1):
            samples[side].append(work(pythons[side]))
    if len(counts := {sample.count for side in samples for sample in side}) > 1:
        raise SystemExit(f"{label}: the two did different work, and counted {sorted(counts)}.")
    old, new = (Sample(*map(median, zip(*side, strict=True))) for side in samples)
    return row(
        label,
        f"{counts.pop():,}",
        f"{old.seconds:.1f}, {new.seconds:.1f}",
        f"{old.seconds / new.seconds:.2f}",
        f"{old.cpu:.1f}, {new.cpu:.1f}",
        f"{old.cpu / new.cpu:.2f}",
        f"{old.megabytes:.0f}, {new.megabytes:.0f}",
        met=old.seconds / new.seconds >= TARGET,
    )


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("commit", nargs="?", default="66087e7")
    parser.add_argument("--tasks", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", default="", help="the cases whose name holds this")
    args = parser.parse_args()
    print(f"Each pair gives {args.commit}, and then this tree.")
    begin("| Work | Count | Seconds | Ratio | Processor seconds | Ratio | Peak MB | |")
    met = True
    with scratch() as folder, scratch() as root:
        sources = export(args.commit, folder), REPOSITORY / "src"
        pythons = [python_with(source, root) for source in sources]
        if args.only in (label := "Rebuilding the index"):
            build(root, args.tasks)
            give_history(root, args.tasks * EVENTS_TO_A_TASK)
            met &= compare(label, partial(rebuild, root), pythons, args.rounds)
        for name, (file, make) in CASES.items():
            if args.only in (label := f"Importing: {name}"):
                (plan := folder / file).write_text(make(args.tasks), encoding="utf-8")
                met &= compare(label, partial(import_plan, plan), pythons, args.rounds)
    return met


if __name__ == "__main__":
    sys.exit(not main())
