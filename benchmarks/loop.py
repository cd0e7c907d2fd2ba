"""What the loop adds to each run, and what four workers gain. The agent is a SCRIPTED sleep.

    python benchmarks/loop.py [--tasks 40] [--files 200]

Both figures are of the whole command, its start and final audit included. It exits 1 on a miss.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness import WAYPOST

TASK_SECONDS = 2
MOST_ADDED_SECONDS = 0.3
LEAST_GAIN = 3


def timed(tasks: int, files: int, workers: int, seconds: int) -> float:
    with tempfile.TemporaryDirectory(prefix="waypost-bench-") as home:
        root = Path(home, "project")
        root.mkdir()
        env = {"HOME": home, "PATH": os.environ["PATH"], "USER": "bench"}

        def run(*command: str) -> None:
            subprocess.run(command, cwd=root, env=env, capture_output=True, check=True)

        Path(home, ".gitconfig").write_text("[user]\nname = B\nemail = bench@example.invalid\n")
        for number in range(files):
            (root / f"module_{number}.py").write_text(f"VALUE = {number}\n")
        plan = [
            {"id": f"t{n}", "title": f"Make {n}", "check": f"test -f t{n}"} for n in range(tasks)
        ]
        Path(home, "plan.json").write_text(json.dumps(plan))
        for words in (("init",), ("add", "-A"), ("commit", "-m", "Begin")):
            run("git", *words)
        run(WAYPOST, "mission", "start", "Make everything")
        run(WAYPOST, "task", "add", "--from", f"{home}/plan.json")
        agent = f'sleep {seconds}; echo made > "$WAYPOST_TASK"'
        began = time.perf_counter()
        run(WAYPOST, "loop", "--agent-cmd", agent, "--workers", str(workers))
        return time.perf_counter() - began


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tasks", type=int, default=40)
    parser.add_argument("--files", type=int, default=200)
    given, _ = parser.parse_known_args()
    added = timed(given.tasks, given.files, 1, 0) / given.tasks
    alone, four = (timed(given.tasks, given.files, workers, TASK_SECONDS) for workers in (1, 4))
    met = [added < MOST_ADDED_SECONDS, alone / four >= LEAST_GAIN]
    words = ["met" if passed else "MISSED" for passed in met]
    print(f"An agent that takes no time: {added:.2f} s for each run (target 0.3): {words[0]}")
    print(f"Tasks of {TASK_SECONDS} s: {alone:.1f} s with one worker and {four:.1f} s with four")
    print(f"Four are {alone / four:.2f} times as fast (target 3): {words[1]}")
    return not all(met)


if __name__ == "__main__":
    sys.exit(main())
