"""Which loops are alive: each beats on the store's clock, and gives up those that fall silent."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from waypost.loop.machines import peers
from waypost.memory import runs
from waypost.plan import leases
from waypost.records.base import WORKSPACE
from waypost.records.plan import Mission, Task
from waypost.records.runs import Run
from waypost.store.paths import checkout_id
from waypost.store.workspace import Workspace
from waypost.util import processes
from waypost.util.errors import WaypostError
from waypost.util.text import duration

BEAT_SECONDS = 2.0
WITNESS_SECONDS = 20.0
"""After an outage every loop looks silent. So a loop judges only once it has been back so long."""
_TWIN_SECONDS = 6.0


def require_no_other_loop(ws: Workspace, mission: Mission | None, branch: str = "") -> None:
    """``branch`` is the one that this loop would share through a remote."""
    tree = checkout_id(ws.paths)
    for run in ws.store.linked(Run, "loop:open", WORKSPACE):
        here = run.tree == tree
        if not here and not (mission and run.mission == mission.key):
            continue
        in_sight = runs.is_alive(ws, run)
        if in_sight and (here or not run.loop):
            message = f"A loop is already at work here, as process {processes.pid_of(run.owner)}."
            raise WaypostError("loop_running", message, "Follow it with: waypost status")
        beating = run.loop and not runs.is_silent(
            ws, run, _TWIN_SECONDS if here else runs.SILENCE_SECONDS
        )
        if runs.state_of(ws, run) != "running" or not (in_sight or beating):
            continue
        if here:
            message = "A loop is at work in this clone, or in a copy of it on another machine."
            hint = "If it has just been killed, try again. Give each machine its own `git clone`."
            raise WaypostError("loop_running", message, hint)
        if not (branch and branch == run.branch):
            raise _from_elsewhere(run, branch)


def _from_elsewhere(run: Run, branch: str) -> WaypostError:
    hint = "For several to share it, start each with a git remote: waypost loop --remote origin"
    if branch and run.branch:
        hint = f"To join it, use its branch: git switch {run.branch}"
    message = f"A loop is already at work on this mission from another clone (run {run.id})."
    hint += f"\nIf that loop was killed, try again in {duration(runs.SILENCE_SECONDS)}."
    return WaypostError("loop_running", message, hint)


@contextmanager
def kept_up(ws: Workspace, loop: Run) -> Iterator[None]:
    """Two threads, so that no wait for the store's lock holds up a beat."""
    stopped = threading.Event()

    def beat() -> None:
        while not stopped.wait(BEAT_SECONDS):
            ws.store.beat(loop.actor)

    threads: list[Callable[[], None]] = [beat]
    if loop.loop:
        threads.append(lambda: _watch_others(ws.at(ws.root), loop, stopped))
    for target in threads:
        threading.Thread(target=target, daemon=True).start()
    try:
        yield
    finally:
        stopped.set()


def _watch_others(ws: Workspace, own: Run, stopped: threading.Event) -> None:
    ws.store.retry_seconds = 0  # an outage has to be noticed here, and not sat out
    since = looked = time.monotonic()
    while not stopped.wait(BEAT_SECONDS):
        with suppress(WaypostError, OSError):
            ws.store.refresh()
            if time.monotonic() - looked > BEAT_SECONDS + WITNESS_SECONDS / 2:
                since = time.monotonic()
            looked = time.monotonic()
            for other in peers.others(ws, own):
                if runs.state_of(ws, other) != "running":
                    give_up(ws, other, silent=False)
                elif looked - since >= WITNESS_SECONDS and runs.is_silent(
                    ws, other, runs.SILENCE_SECONDS
                ):
                    give_up(ws, other, silent=True)
    ws.store.close()


def give_up(ws: Workspace, loop: Run, silent: bool) -> None:
    """Close a loop's runs, and with them its leases and claims. A silent one may yet be alive."""
    outcome = "Its machine fell silent." if silent else "The loop was killed."
    with ws.transaction():
        loop = ws.reread(loop)
        if loop.status != "running" or (
            silent and not runs.is_silent(ws, loop, runs.SILENCE_SECONDS)
        ):
            return
        for run in ws.store.linked(Run, "run:open", loop.mission):
            if run.loop == loop.actor:
                run.failed, run.given_up = True, silent
                runs.close(ws, run, outcome, interrupted=True)
                if silent:
                    _mark_step_uncertain(ws, run)
        planner = ws.store.last(Run, "run:planner", loop.mission)
        if peers.PLANNING in loop.claims and planner and planner.loop == loop.actor:
            planner.failed = True  # its files may not have been pushed
            ws.store.save(planner, "interrupted")
    ws.say(f"Taking over from the loop of run {loop.id}. {outcome}")


def _mark_step_uncertain(ws: Workspace, run: Run) -> None:
    """The step may still be under way there, so not even its applied-check can tell."""
    for task in ws.store.linked(Task, "held-by", run.actor):
        if task.step == "begun":
            task.step, task.blocked = "uncertain", leases.UNCERTAIN_STEP
            ws.store.save(leases.free(task), "interrupted")
