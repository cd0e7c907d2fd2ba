"""The runs that a job takes, what the loop adds to each, and what four workers gain.

    python benchmarks/loop.py [--tasks 40] [--files 200]

The agent is SCRIPTED. Times are of the whole command, its start and end included. It exits 1 on a
miss.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from harness import WAYPOST

TASK_SECONDS = 2
MOST_ADDED_SECONDS = 0.3
LEAST_GAIN = 3
AGENT = """echo "$WAYPOST_ROLE" >> ~/notes/runs
case $WAYPOST_ROLE in
planner) if test -f ~/plan.json; then waypost task add --from ~/plan.json; else echo made > t0; fi;;
worker) sleep {seconds}; echo made > "$WAYPOST_TASK";;
final-reviewer) waypost mission review --pass;;
esac"""


def job(
    tasks: int, files: int, workers: int = 1, seconds: int = 0, more: Sequence[str] = ()
) -> tuple[float, int]:
    """Its seconds and its runs. With no tasks, the first run does the job."""
    with tempfile.TemporaryDirectory(prefix="waypost-bench-") as home:
        root = Path(home, "project")
        root.mkdir()
        env = {"HOME": home, "PATH": os.environ["PATH"], "USER": "bench"}
        env["WAYPOST_ALLOW_WRITE"] = str(notes := Path(home, "notes"))
        notes.mkdir()

        def run(*command: str) -> None:
            subprocess.run(command, cwd=root, env=env, capture_output=True, check=True)

        Path(home, ".gitconfig").write_text("[user]\nname = B\nemail = bench@example.invalid\n")
        for number in range(files):
            (root / f"module_{number}.py").write_text(f"VALUE = {number}\n")
        plan = [
            {"id": f"t{n}", "title": f"Make {n}", "check": f"test -f t{n}"} for n in range(tasks)
        ]
        if plan:
            Path(home, "plan.json").write_text(json.dumps(plan))
        for words in (("init",), ("add", "-A"), ("commit", "-m", "Begin")):
            run("git", *words)
        flags = ["--agent-cmd", AGENT.format(seconds=seconds), "--workers", str(workers), *more]
        began = time.perf_counter()
        run(WAYPOST, "loop", "Make everything", *flags, *([] if plan else ["--check=test -f t0"]))
        return time.perf_counter() - began, len((notes / "runs").read_text().split())


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tasks", type=int, default=40)
    parser.add_argument("--files", type=int, default=200)
    given, _ = parser.parse_known_args()
    tasks, files = given.tasks, given.files
    (_, small), (seconds, runs) = job(0, files), job(tasks, files)
    alone, four = (job(tasks, files, workers, TASK_SECONDS)[0] for workers in (1, 4))
    added, gain = seconds / runs, alone / four
    results = {
        f"A small job: {small} runs (target 2)": small <= 2,
        f"A job of {tasks} tasks: {runs} runs (target {tasks + 3})": runs <= tasks + 3,
        f"Added to each run: {added:.2f} s (target 0.3)": added < MOST_ADDED_SECONDS,
        f"Four workers on tasks of {TASK_SECONDS} s: {gain:.2f} times as fast as one, "
        f"{four:.0f} s against {alone:.0f} s (target 3)": gain >= LEAST_GAIN,
    }
    for text, is_met in results.items():
        print(f"{text}: {'met' if is_met else 'MISSED'}")
    return not all(results.values())


if __name__ == "__main__":
    sys.exit(main())
