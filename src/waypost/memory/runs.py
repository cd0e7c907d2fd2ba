"""Runs, which are stretches of work by one agent, and what they cost."""

import os
import re
from collections.abc import Iterable

from msgspec import Struct

from waypost.records.base import WORKSPACE
from waypost.records.plan import Task
from waypost.records.runs import MICRODOLLARS, Run
from waypost.store.paths import checkout_id
from waypost.store.workspace import Workspace
from waypost.util import processes
from waypost.util.errors import Json, WaypostError
from waypost.util.text import plural

NEVER_CLOSED = "never closed"
SILENCE_SECONDS = 90.0
"""A loop that has not beaten for so long is taken for dead."""
_OWN_ERROR = r"The agent exited with code |[\w ]+ stopped: "


def start(ws: Workspace, run: Run) -> Run:
    """An actor does one thing at a time, so a run that it still has open was interrupted."""
    run.actor = run.actor or ws.actor
    with ws.transaction():
        for earlier in ws.store.linked(Run, "run:by", run.actor):
            if earlier.mission == run.mission and earlier.by_hook:
                return _take_over(ws, earlier, run)
            if earlier.mission == run.mission:
                close(ws, earlier, NEVER_CLOSED, interrupted=True)
        return ws.store.add(run, "started")


def _take_over(ws: Workspace, earlier: Run, run: Run) -> Run:
    """The session goes on under a run of its own, and keeps its tasks."""
    close(ws, earlier, "continued in the next run")
    ws.store.add(run, "started")
    for task in ws.store.linked(Task, "held-by", run.actor):
        if task.lease and task.lease.run == earlier.key:
            task.lease.run = run.key
            ws.store.save(task, "joined its run")
    return run


def close(ws: Workspace, run: Run, outcome: str, interrupted: bool = False) -> Run:
    """Close a run that was read in this transaction, along with other changes made to it."""
    # One that was given up for lost may only have been running beside another.
    if run.status != "running" and (run.status, run.outcome) != ("interrupted", NEVER_CLOSED):
        raise WaypostError(
            "run_closed", f"Run {run.id} has already ended.", "Start another: waypost run start"
        )
    run.status = "interrupted" if interrupted else "closed"
    run.outcome, run.closed_at = outcome, ws.timestamp()
    return ws.store.save(run, run.status)


def is_alive(ws: Workspace, run: Run) -> bool | None:
    """None if its process is out of sight, as it always is in another clone of the database."""
    return None if run.clone and not ws.is_here(run) else processes.is_running(run.owner)


def state_of(ws: Workspace, run: Run) -> str:
    """A run's status, counting one whose process has died as interrupted."""
    dead = run.status == "running" and run.owner and is_alive(ws, run) is False
    # A copy of this machine has its name too, and must not pass for this one before a restart.
    dead = dead and (not run.loop or processes.is_in_sight(run.owner))
    return "interrupted" if dead else run.status


def is_person(ws: Workspace) -> bool:
    """Nothing that a loop has started is one, whatever name it goes by."""
    if not ws.is_person:
        return False
    loops = ws.store.linked(Run, "loop:open", WORKSPACE)
    owners = {processes.pid_of(run.owner) for run in loops if is_alive(ws, run)}
    if not owners - {os.getpid()}:
        return True
    import psutil

    return owners.isdisjoint(parent.pid for parent in psutil.Process().parents())


def is_silent(ws: Workspace, loop: Run, seconds: float) -> bool:
    return ws.store.now() - ws.store.last_beat(loop.actor) > seconds


def running_loops(ws: Workspace) -> list[Run]:
    """In this clone or its database, the newest first."""
    return [
        run
        for run in ws.store.linked(Run, "loop:open", WORKSPACE, last=True)
        if state_of(ws, run) == "running"
        if is_alive(ws, run) or not is_silent(ws, run, SILENCE_SECONDS)
    ]


def running_loop(ws: Workspace) -> Run | None:
    """The loop at work in this checkout, or else the newest."""
    running = running_loops(ws)
    here = [run for run in running if run.tree == checkout_id(ws.paths)]
    return next(iter(here or running), None)


def label(ws: Workspace, run: Run) -> str:
    """For a reader: an agent that ended in an error of its own failed, and was not cut off."""
    state = state_of(ws, run)
    by_itself = state == "closed" or re.match(_OWN_ERROR, run.outcome)
    return "failed" if run.failed and state != "running" and by_itself else state


def transcript(ws: Workspace, run: Run) -> str:
    """The file with what its agent printed; nothing if there is none."""
    paths = (os.path.join(folder, run.log) for folder in reversed(ws.paths.log_folders()))
    return next(filter(os.path.isfile, paths), "")


def launched(ws: Workspace) -> Run | None:
    """The run for which a loop started this process."""
    found = ws.store.named(ws.run_name, None, Run.KIND) if ws.run_name else []
    return next((run for run in found if isinstance(run, Run)), None)


def current(ws: Workspace) -> Run | None:
    return launched(ws) or ws.store.last(Run, "run:by", ws.actor)


def key_for(ws: Workspace, name: str, scope: str) -> str:
    """The run that ``--run-id`` names, which must exist; else this actor's open one, if any."""
    run = ws.find(Run, name, scope, None) if name else current(ws)
    return run.key if run else ""


class Spending(Struct):
    runs: int = 0
    priced: int = 0
    """How many of the runs have a known cost."""
    cost: float = 0.0
    tokens_in: int = 0
    tokens_out: int = 0

    def view(self) -> Json:
        has_tokens = self.tokens_in or self.tokens_out or not self.runs
        return {
            "runs": self.runs,
            "cost": round(self.cost, 6) if self.priced or not self.runs else None,
            "runs_without_cost": self.runs - self.priced,
            "tokens_in": self.tokens_in if has_tokens else None,
            "tokens_out": self.tokens_out if has_tokens else None,
        }

    def price(self) -> str:
        if not self.priced:
            return "cost unknown"
        known = f"${self.cost:,.2f}" if self.cost >= 0.005 else "under $0.01"
        unknown = self.runs - self.priced
        return known + (f" plus {plural(unknown, 'run')} of unknown cost" if unknown > 0 else "")

    def tokens(self) -> str:
        if not (self.tokens_in or self.tokens_out):
            return ""
        return f"{_rounded(self.tokens_in)} tokens in, {_rounded(self.tokens_out)} out"

    def usage(self) -> str:
        return ", ".join(filter(None, (self.price(), self.tokens())))

    def describe(self) -> str:
        return f"{plural(self.runs, 'run')}, {self.usage()}"


def spent_by(runs: Iterable[Run]) -> Spending:
    ended = [run for run in runs if run.is_accounted]
    return Spending(
        len(ended),
        sum(run.cost > 0 for run in ended),
        sum(run.cost for run in ended),
        sum(run.tokens_in for run in ended),
        sum(run.tokens_out for run in ended),
    )


def spent_on(ws: Workspace, key: str) -> Spending:
    """Of a mission or a task. It takes the same time however many runs there were."""
    names = ("runs", "priced", "cost", "tokens_in", "tokens_out")
    runs, priced, cost, *tokens = (ws.store.count(f"spent:{name}", key) for name in names)
    return Spending(runs, priced, cost / MICRODOLLARS, *tokens)


def _rounded(count: int) -> str:
    if count < 10_000:
        return f"{count:,}"
    return f"{count / 1e3:.0f}k" if count < 999_500 else f"{count / 1e6:,.1f}M"
