"""The harnesses under comparison. Each is given the job, and returns the command of its loop."""

import json
import shlex
import sys
from collections.abc import Callable
from functools import partial

import job
from ledger_plain import FEATURES, PROGRESS, render
from stage import HERE, PYTHON, Stage

from waypost import hosts

WAYPOST = [sys.executable, "-m", "waypost"]
Loop = Callable[[int], list[str]]
"""Takes the number of runs that are left."""


def waypost(stage: Stage) -> Loop:
    stage.commit()
    stage.call(*WAYPOST, "mission", "start", job.GOAL)
    noted = stage.call(
        *WAYPOST, "--json", "note", "add", "assumption", job.assumption(stage.script)
    )
    link = {"rests_on": [json.loads(noted)["id"]]}
    tasks = [task | link if "rests_on" in task else task for task in job.tasks(stage.script)]
    (plan := stage.folder / "plan.json").write_text(json.dumps(tasks))
    stage.call(*WAYPOST, "task", "add", "--from", str(plan))
    host = stage.player.host
    agent = ["--agent", host] if host else ["--agent-cmd", shlex.quote(str(stage.agent))]
    return lambda runs: [*WAYPOST, "loop", "--here", *agent, "--max-runs", str(runs)]


def plain(gate: str, stage: Stage) -> Loop:
    features = [task | {"passes": False} for task in job.tasks(stage.script)]
    (stage.project / FEATURES).write_text(render(features))
    notes = f"Goal: {job.GOAL}\nAssumption: {job.assumption(stage.script)}\n"
    (stage.project / PROGRESS).write_text(notes)
    stage.commit()
    agent = [str(stage.agent), *_host_arguments(stage)]
    return lambda runs: [*PYTHON, str(HERE / "plain_loop.py"), str(runs), gate, *agent]


def _host_arguments(stage: Stage) -> list[str]:
    """The baseline starts a host with the flags and settings that Waypost starts it with."""
    if not stage.player.host:
        return []
    (state := stage.folder / "state").mkdir()
    host = hosts.choose(stage.player.host, None)
    launch = hosts.Launch("worker", str(stage.project), str(state))
    stage.env |= host.environment(launch)
    return list(host.command(launch)[1:])


ARMS: dict[str, Callable[[Stage], Loop]] = {
    "waypost": waypost,
    "baseline": partial(plain, "trusting"),
    "baseline+gate": partial(plain, "gated"),
}
