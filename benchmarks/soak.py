"""The loop under fire: SCRIPTED agents that crash, hang, lie and break earlier work, and kill -9.

    python benchmarks/soak.py [--tasks 200] [--workers 4] [--kills 20] [--seed 1]

The plan, the faults and the moments of the kills follow from the seed; the order in which the
workers get the processor does not. It exits 1 if anything is wrong at the end.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

WAYPOST = [sys.executable, "-m", "waypost"]
AGENT = Path(__file__).resolve().with_name("soak_agent.sh")
FAULTS = ("crash", "hang", "lie", "break")


class Soak:
    def __init__(self, folder: Path, tasks: int, seed: int) -> None:
        self.home, self.root = folder / "home", folder / "project"
        self.env = {"HOME": str(self.home), "PATH": os.environ["PATH"], "USER": "soak"}
        self.env |= {"GIT_CONFIG_NOSYSTEM": "1", "WAYPOST_ALLOW_WRITE": str(self.home)}
        self.dice = random.Random(seed)
        for path in (self.home / "fates", self.home / "routes", self.root):
            path.mkdir(parents=True)
        self.plan: list[dict] = []
        for number in range(tasks):
            self.plan.append(self._task(number))

    def _task(self, number: int) -> dict:
        dice = self.dice
        kind = "deploy" if number % 20 == 7 else "shared" if number % 10 in (2, 3) else "t"
        name = f"{kind}{number}"
        task = {"id": name, "title": f"Make {name}", "check": f"grep -qx {name} out/{name}"}
        if self.plan and dice.random() < 0.3:
            task["after"] = [dice.choice(self.plan)["id"]]
        if kind == "shared":
            task["check"] += f" && grep -qx {name} shared.txt"
        fates = [dice.choice(FAULTS) for _ in range(dice.choice([0, 0, 0, 0, 0, 1, 1, 2]))]
        if number % 5 == 0:  # so that even a small soak meets every fault
            fates = [FAULTS[number // 5 % len(FAULTS)]]
        if number % 50 == 11:
            fates = ["lie"] * 3
        if kind == "deploy":
            task |= {"one_way": True, "applied_check": f'grep -qx {name} "$HOME/deployed"'}
            fates = [dice.choice(["crash-after", "crash", "hang"])]
        fates = [f"break {dice.randint(1, 1 + number // 3)}" if f == "break" else f for f in fates]
        if dice.random() < 0.3:
            fates.append("submit")
        (self.home / "fates" / name).write_text("".join(f"{fate}\n" for fate in fates))
        route = {**task, "id": f"{name}-again", "replaces": name}
        (self.home / "routes" / f"{name}.json").write_text(json.dumps([route]))
        return task

    def call(self, *command: str) -> subprocess.CompletedProcess:
        return subprocess.run(command, cwd=self.root, env=self.env, capture_output=True, text=True)

    def ask(self, *words: str) -> dict:
        done = self.call(*WAYPOST, "--json", *words)
        if done.returncode:
            raise SystemExit(done.stdout + done.stderr)
        return json.loads(done.stdout)

    def prepare(self) -> None:
        (self.home / ".gitconfig").write_text("[user]\nname = Soak\nemail = soak@example.invalid\n")
        (self.home / "deployed").touch()
        (self.home / "plan.json").write_text(json.dumps(self.plan))
        (self.root / "shared.txt").write_text("start\n")
        for words in (("init",), ("add", "-A"), ("commit", "-m", "Begin")):
            self.call("git", *words)
        self.ask("mission", "start", "Make everything")
        self.ask("task", "add", "--from", str(self.home / "plan.json"))

    def drive(self, workers: int, kills: int, run_timeout: str) -> tuple[int, int]:
        """Returns the last exit code, and how many kills met a living loop."""
        command = [*WAYPOST, "loop", "--agent-cmd", f'sh "{AGENT}"', "--workers", str(workers)]
        command += ["--run-timeout", run_timeout, "--max-runs", str(10 * len(self.plan))]
        marks = sorted(self.dice.sample(range(1, len(self.plan)), kills))
        with open(self.home / "loop.log", "ab") as log:
            for killed, mark in enumerate([*marks, None]):
                loop = subprocess.Popen(
                    command, cwd=self.root, env=self.env, stdout=log, stderr=log
                )
                if mark:
                    while loop.poll() is None and len(self.runs()) < mark:
                        time.sleep(0.02)
                    time.sleep(self.dice.uniform(0, 1.2))
                    loop.kill()
                if (code := loop.wait()) >= 0:
                    return code, killed
        return code, kills

    def runs(self) -> list[str]:
        """The fate of each worker's run so far."""
        path = self.home / "runs"
        return [row.split()[1] for row in path.read_text().splitlines()] if path.exists() else []

    def faults(self) -> list[str]:
        """Found without Waypost's word for anything but the mission's status."""
        merged = self.call(*WAYPOST, "merge")
        found = [f"the merge fails: {merged.stderr}"] if merged.returncode else []
        found += [
            f"{t['id']} fails" for t in self.plan if self.call("sh", "-c", t["check"]).returncode
        ]
        steps = Counter((self.home / "deployed").read_text().split())
        one_way = (task["id"] for task in self.plan if task.get("one_way"))
        found += [f"{name} happened {steps[name]} times" for name in one_way if steps[name] != 1]
        if self.ask("status")["mission"]["status"] != "completed":
            found.append("the mission is not completed")
        found += self.call("git", "worktree", "list").stdout.splitlines()[1:]
        found += map(str, self.root.glob(".waypost/local/worktrees/*"))
        found += self.call("git", "status", "--porcelain", "--", ":!.waypost").stdout.splitlines()
        if "<<<<" in (self.root / "shared.txt").read_text():
            found.append("conflict markers")
        if self.call(*WAYPOST, "validate").returncode:
            found.append("validate fails")
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("HOME") == str(self.home):
                    found.append(f"a process is left: {process.cmdline()}")
        return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for flag, default in {"--tasks": 200, "--workers": 4, "--kills": 20, "--seed": 1}.items():
        parser.add_argument(flag, type=int, default=default)
    parser.add_argument("--run-timeout", default="5s", help="how long a hang lasts")
    parser.add_argument("--keep", type=Path, help="work in this new folder, and leave it")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="waypost-soak-") as scratch:
        soak = Soak((given.keep or Path(scratch)).resolve(), given.tasks, given.seed)
        soak.prepare()
        began = time.monotonic()
        code, kills = soak.drive(given.workers, given.kills, given.run_timeout)
        seconds, log = time.monotonic() - began, (soak.home / "loop.log").read_text()
        faults = ([f"the loop exited with {code}"] if code else []) + soak.faults()
        if kills < given.kills:
            faults.append(f"only {kills} kills met a running loop")
        signs = {"conflicts": "It conflicts", "regressions": "Regression", "held_back": "it breaks"}
        report = {"seconds": round(seconds), "kills": kills, "runs": Counter(soak.runs())}
        report |= {name: log.count(sign) for name, sign in signs.items()} | {"faults": faults}
        print(json.dumps(report))
        if faults:
            print(log[-6_000:], file=sys.stderr)
        return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
