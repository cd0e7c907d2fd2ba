"""Waypost beside Backlog.md and Task Master, on the same plan.

    python benchmarks/peers.py [--peers .peers] [--sizes 100 10000 100000]

`make peers` installs the two and runs this. Every command runs with an empty environment, a scratch
HOME and no network, so it needs Linux's ``unshare``. It exits 1 on a miss.
"""

import argparse
import json
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from harness import WAYPOST, begin, make_repository, row, run, scratch
from peer_plans import SHOWN, for_backlog, for_task_master

LEAST_LEAD_AT = {10_000: 30}
ROUNDS = {100: 7, 10_000: 3}
"""Any other size gets one, since a peer may take minutes."""
# What the answer must hold, so that a quick failure is not timed.
EXPECTED = {
    "add": "One more",
    "next": "Make feature",
    "show": f"feature {SHOWN} ",
    "search": "zebra",
}


@dataclass
class Tool:
    program: str
    load: Callable[["Tool", Path, int], None]
    commands: dict[str, list[str]]

    def call(self, root: Path, *words: str) -> tuple[float, float, bytes]:
        programs = root.parent / "bin"
        if not programs.exists():
            programs.mkdir()
            for name in ("node", "git", "sh"):
                (programs / name).symlink_to(shutil.which(name))
        settings = [f"PATH={programs}", "TASKMASTER_SKIP_AUTO_UPDATE=1", "NO_COLOR=1"]
        return run(["unshare", "-rn", "env", *settings, self.program, *words], root)

    def time(self, size: int) -> dict[str, tuple[float, float]]:
        """The median seconds and the peak megabytes of each command."""
        found = {}
        with scratch() as root:
            make_repository(root)
            self.load(self, root, size)
            for name, words in self.commands.items():
                samples = [self.call(root, *words) for _ in range(ROUNDS.get(size, 1))]
                seconds, megabytes, outputs = zip(*samples, strict=True)
                if not all(EXPECTED[name] in output.decode() for output in outputs):
                    raise SystemExit(f"{self.program} {words} answered: {outputs[0].decode()}")
                found[name] = median(seconds), max(megabytes)
        return found


def load_waypost(tool: Tool, root: Path, size: int) -> None:
    for_task_master(root.parent / "tasks.json", size)
    tool.call(root, "import", str(root.parent / "tasks.json"))


def load_backlog(tool: Tool, root: Path, size: int) -> None:
    options = ("--defaults", "--include-remote", "false", "--agent-instructions", "none")
    tool.call(root, "init", "bench", *options)
    for_backlog(root / "backlog/tasks", size)


def load_task_master(tool: Tool, root: Path, size: int) -> None:
    (root / ".taskmaster/tasks").mkdir(parents=True)
    settings = {"global": {"anonymousTelemetry": False, "defaultTag": "master"}}
    (root / ".taskmaster/config.json").write_text(json.dumps(settings))
    for_task_master(root / ".taskmaster/tasks/tasks.json", size)


def tools(programs: Path) -> list[Tool]:
    waypost = {
        "add": ["task", "add", "One more"],
        "next": ["task", "take"],
        "show": ["show", str(SHOWN)],
        "search": ["search", "zebra"],
    }
    backlog = {
        "add": ["task", "create", "One more", "--plain"],
        "next": ["task", "list", "--ready", "--plain", "--limit", "10"],
        "show": ["task", "view", str(SHOWN), "--plain"],
        "search": ["search", "zebra", "--plain"],
    }
    task_master = {
        "add": ["add-task", "--title", "One more", "--description", "One more"],
        "next": ["next"],
        "show": ["show", str(SHOWN)],
    }
    return [
        Tool(WAYPOST, load_waypost, waypost),
        Tool(str(programs / "backlog"), load_backlog, backlog),
        Tool(str(programs / "task-master"), load_task_master, task_master),
    ]


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--peers", type=Path, default=Path(".peers"), help="npm's --prefix")
    parser.add_argument("--sizes", type=int, nargs="+", default=[100, 10_000, 100_000])
    args, _ = parser.parse_known_args()
    programs = args.peers.resolve() / "node_modules/.bin"
    if not programs.is_dir():
        raise SystemExit(f"The peers are not in {args.peers}. Run: make peers")
    begin("| Tasks | Command | Waypost | Backlog.md | Task Master | Least lead | |")
    met = True
    for size in args.sizes:
        ours, *theirs = results = [tool.time(size) for tool in tools(programs)]
        for name, (seconds, _) in ours.items():
            lead = min(times[name][0] for times in theirs if name in times) / seconds
            cells = [
                "{:.2f} s, {:.0f} MB".format(*result[name]) if name in result else "none"
                for result in results
            ]
            good = lead >= LEAST_LEAD_AT.get(size, 1)
            met &= row(f"{size:,}", name, *cells, f"{lead:.0f}", met=good)
    return met


if __name__ == "__main__":
    sys.exit(not main())
