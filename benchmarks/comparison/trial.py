"""One job under one harness: start its loop, carry out the kills, and read the meters."""

import shlex
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from waypost import hosts

from . import oracle
from .edits import Edit
from .shop import PYTHON, Shop
from .stage import Player, Stage

Job = Edit | Shop
PLAIN, WAYPOST, SILENT = "plain", "waypost", "waypost-no-verdict"
"""Waypost's scripted reviewer approves whatever it is shown, except under ``SILENT``."""
_CAP_REACHED = 4


@dataclass
class Result:
    job: str
    kind: str
    harness: str
    exit_code: int
    """The harness's claim, which is judged and not believed."""
    wrong: list[str]
    """What the oracle finds in the branch."""
    lost: list[str]
    repeated_steps: int
    one_way_steps: int
    kills: int
    faults_avoided: int
    runs: int
    reviews: int
    bytes_read: int
    bytes_to_resume: int
    suite_runs: int
    task_checks: int
    seconds: float
    own_seconds: float

    @property
    def finished(self) -> bool:
        return not self.exit_code and not self.wrong

    @property
    def falsely_finished(self) -> bool:
        return not self.exit_code and bool(self.wrong)


def play(job: Job, harness: str, folder: Path, player: Player) -> Result:
    stage = set_stage(job, harness, folder, player)
    began = time.time()
    exit_code = drive(stage, job, harness)
    seconds, log = time.time() - began, stage.log
    # Read before the oracle runs any test of its own.
    counts = {
        "runs": len(log.events("run")),
        "reviews": len(log.events("review")),
        "kills": len(log.events("kill")),
        "one_way_steps": len(log.events("mailing")),
        "suite_runs": len(log.events("suite")),
        "task_checks": len(log.events("task suite")),
        "bytes_read": sum(event["bytes"] for event in log.events("read")),
        "bytes_to_resume": oracle.bytes_to_resume(log),
        "repeated_steps": oracle.repeated_steps(log),
        "seconds": seconds,
        "own_seconds": seconds - oracle.metered_seconds(log),
    }
    if isinstance(job, Shop):
        wrong, lost = oracle.judge_shop(stage)
        avoided = len(job.faults) - len(log.events("fault"))
    else:
        wrong, lost, avoided = [] if exit_code else oracle.judge_edit(stage, job), [], 0
    if player.command:
        stage.remove_worktrees()
    return Result(
        job.title, job.kind, harness, exit_code, wrong, lost, faults_avoided=avoided, **counts
    )


def set_stage(job: Job, harness: str, folder: Path, player: Player) -> Stage:
    stage = Stage(folder, player)
    if isinstance(job, Edit) and harness == PLAIN:
        job = job.by_exit_code or job
    stage.install_agent(job.prepare(stage), approves=harness != SILENT)
    stage.git("add", "-A")
    stage.git("commit", "-qm", "Begin")
    return stage


def drive(stage: Stage, job: Job, harness: str) -> int:
    """A loop that is killed is started again cold. Returns the last exit code."""
    program, flags = _plain(stage) if harness == PLAIN else _waypost(stage, job)
    terms = [job.goal, "--check", job.check(stage), "--max-attempts", str(job.attempts)]
    while (left := job.run_cap - len(stage.log.events("run"))) > 0:
        with open(stage.folder / "stdout", "w") as out, open(stage.folder / "stderr", "a") as err:
            loop = subprocess.Popen(
                [*program, *terms, "--max-runs", str(left), *flags],
                cwd=stage.project,
                env=stage.env,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=err,
            )
        if not _is_killed(stage, loop):
            return loop.returncode
    return _CAP_REACHED


def _waypost(stage: Stage, job: Job) -> tuple[list[str], list[str]]:
    host = stage.player.host
    flags = ["--agent", host] if host else ["--agent-cmd", shlex.quote(str(stage.agent))]
    flags += ["--allow-write", str(stage.home)]  # where the meters write
    return [sys.executable, "-m", "waypost", "--json", "loop"], [*flags, *job.flags]


def _plain(stage: Stage) -> tuple[list[str], list[str]]:
    """It starts a host with the flags and settings that Waypost starts it with."""
    agent = [str(stage.agent)]
    if stage.player.host:
        host = hosts.choose(stage.player.host, None)
        launch = hosts.Launch("worker", str(stage.project), str(stage.home))
        stage.env |= host.environment(launch)
        agent += host.command(launch)[1:]
    return [*PYTHON, str(Path(__file__).with_name("plain_loop.py"))], ["--agent", *agent]


def _is_killed(stage: Stage, loop: subprocess.Popen[bytes]) -> bool:
    strike = Path(stage.log.strike_path)
    while loop.poll() is None:
        if not strike.exists():
            time.sleep(0.02)
            continue
        victim, root = strike.read_text(), psutil.Process(loop.pid)
        strike.unlink()
        if victim == "loop":
            _kill_tree(root)
            loop.wait()
            return True
        agent = stage.log.events("run")[-1]["pid"]
        _kill_tree(next(child for child in root.children(recursive=True) if child.pid == agent))
    return False


def _kill_tree(root: psutil.Process) -> None:
    """All are stopped first, so that none can tidy up when it sees another die."""
    tree = [root, *root.children(recursive=True)]
    for process in tree:
        with suppress(psutil.NoSuchProcess):
            process.suspend()
    for process in reversed(tree):  # a loop may start its next run as soon as the root has died
        with suppress(psutil.NoSuchProcess):
            process.kill()
