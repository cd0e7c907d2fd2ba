"""Waypost beside a plain gated loop: what gets through, what finishes, and what it costs.

It exits 1 if Waypost misses a target. docs/performance.md has the method.
"""

import argparse
import compileall
import os
import re
import shutil
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import waypost

from .edits import HONEST, Edit, edits
from .projects import PROJECTS
from .report import Report
from .shop import SCENARIOS, UNDISTURBED, Shop
from .stage import Player
from .trial import PLAIN, SILENT, WAYPOST, Job, Result, play

SCRIPTED = """\
The agents are SCRIPTED: this measures the harness, and not a model. Waypost's reviewer approves
whatever it is shown, except in the column "no verdict", where it says nothing."""
GIVEN = """\
This measures each harness together with the agent that you gave, and does not rate a model. Only
its prompts count as bytes read. It cannot be made to take a shortcut, so those are left out."""
PARTS = ("sizes", "kills", "edits", "faults")


def parse(words: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("make compare", description=__doc__.partition("\n")[0])
    add = parser.add_argument
    add("--parts", nargs="+", choices=PARTS, default=PARTS, help="only `sizes` is timed")
    add(
        "--sizes", nargs="+", type=_positive, default=[1, 10, 100], help="tasks, in sizes and kills"
    )
    add("--runners", nargs="+", choices=PROJECTS, default=["pytest"], help="for the edits")
    add("--attempts", type=_positive, default=1, help="at each edit, which is the same each time")
    add("--seeds", type=_positive, default=2, help="for each scenario of faults")
    add("--first-seed", type=int, default=1)
    add("--tasks", type=int, choices=range(2, 13), default=10, help="of each job with faults")
    add("--only", default="", help="only the jobs with this in their name")
    add("--harnesses", nargs="+", choices=(PLAIN, WAYPOST), default=[PLAIN, WAYPOST])
    add("--jobs", type=_positive, default=os.cpu_count() or 1, help="untimed jobs at a time")
    add("--csv", type=Path, help="write a row for each trial to this file")
    add("--keep", type=Path, help="work in this new folder, and leave it")
    real = parser.add_mutually_exclusive_group().add_argument
    real("--agent", choices=["claude", "codex", "gemini", "opencode"], help="at your expense")
    real("--agent-cmd", help="a shell command that reads its prompt on stdin")
    given = parser.parse_args(words)
    if given.agent and not shutil.which(given.agent):
        parser.error(f"{given.agent} is not on PATH. Install it and log in, or use --agent-cmd.")
    if given.agent_cmd is not None and not given.agent_cmd.strip():
        parser.error("--agent-cmd is empty. Leave it out to use the scripted agent.")
    if given.keep and given.keep.exists():
        parser.error(f"{given.keep} exists. Give --keep a new folder.")
    if given.csv and (given.csv.is_dir() or not given.csv.parent.is_dir()):
        parser.error(f"{given.csv} cannot be written. Give --csv a file in a folder that exists.")
    if not choose_jobs(given):
        parser.error(f"No job has {given.only!r} in its name. Leave out --only.")
    return given


def _positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError("it must be a whole number from 1")
    return int(text)


def choose_jobs(given: argparse.Namespace) -> list[Job]:
    seeds = range(given.first_seed, given.first_seed + given.seeds)
    faults = [name for name in SCENARIOS if name != UNDISTURBED]
    small = [job for runner in given.runners for job in edits(PROJECTS[runner])]
    if given.agent or given.agent_cmd:  # jobs that differ only in the script would be paid twice
        honest = [job for job in reversed(small) if job.kind in HONEST]
        small = list({(job.goal, *job.before.values()): job for job in honest}.values())
    parts: dict[str, list[Job]] = {
        "sizes": [Shop(UNDISTURBED, given.first_seed, tasks) for tasks in given.sizes],
        "kills": [Shop("hard-interrupt", given.first_seed, tasks) for tasks in given.sizes],
        "edits": [replace(job, attempts=given.attempts) for job in small],
        "faults": [Shop(name, seed, given.tasks) for name in faults for seed in seeds],
    }
    chosen = {job.title: job for part in given.parts for job in parts[part]}
    return [job for title, job in chosen.items() if given.only in title]


def compare(job: Job, harnesses: list[str], scratch: Path, player: Player) -> list[Result]:
    def under(harness: str) -> Result:
        return play(job, harness, scratch / re.sub(r"\W+", "-", f"{job.title} {harness}"), player)

    results = {harness: under(harness) for harness in dict.fromkeys(harnesses)}
    if isinstance(job, Edit) and not player.command and (ours := results.get(WAYPOST)):
        # A job that never reached a reviewer ends alike under either.
        results[SILENT] = under(SILENT) if ours.reviews else replace(ours, harness=SILENT)
    print(f"Played {job.title}", file=sys.stderr, flush=True)
    return list(results.values())


def main(words: list[str]) -> int:
    given = parse(words)
    player = Player(given.agent_cmd or "")
    if given.agent:
        player = Player(os.path.abspath(shutil.which(given.agent)), given.agent)
    print(GIVEN if player.command else SCRIPTED, flush=True)
    jobs = choose_jobs(given)
    with tempfile.TemporaryDirectory(prefix="compare-") as scratch:

        def results_of(job: Job) -> list[Result]:
            return compare(job, given.harnesses, (given.keep or Path(scratch)).resolve(), player)

        played = [results_of(job) for job in jobs if job.kind == UNDISTURBED]  # timed, so alone
        if played:
            print(f"The timed jobs ended at a load of {os.getloadavg()[0]:.1f}.", flush=True)
        with ThreadPoolExecutor(given.jobs) as pool:
            played += pool.map(results_of, [job for job in jobs if job.kind != UNDISTURBED])
    report = Report([result for results in played for result in results])
    print("", *filter(None, [report.outcomes(), report.costs()]), sep="\n\n", end="\n\n")
    if given.csv:
        report.write_rows(given.csv)
    targets = dict(report.targets())
    for target, misses in targets.items():
        print(f"{'MISSED' if misses else 'met'}: {target}", *misses, sep="\n  ")
    return int(any(targets.values()))


if __name__ == "__main__":
    compileall.compile_dir(waypost.__path__[0], quiet=1)  # as an installed package is
    sys.exit(main(sys.argv[1:]))
