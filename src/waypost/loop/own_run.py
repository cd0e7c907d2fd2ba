"""The loop's lock, which keeps a second loop out, and its run, which says what it left."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from waypost.loop.agents import dispatch
from waypost.loop.peers import kept_up, require_no_other_loop
from waypost.memory import runs
from waypost.records.plan import Mission
from waypost.records.runs import Run
from waypost.store.interface import retry
from waypost.store.paths import checkout_id
from waypost.store.workspace import Workspace
from waypost.util import files, processes, shell
from waypost.util.errors import WaypostError
from waypost.util.text import plural, short_id

Changes = dict[str, str]
"""Uncommitted paths, each with a signature of its content."""


@contextmanager
def locked(ws: Workspace) -> Iterator[None]:
    """One lock for all workspaces of a checkout, since a loop commits from all of it."""
    paths = ws.paths
    path = os.path.join(paths.loop_folder(), "lock")
    if not (lock := files.try_lock(path)):
        holder = files.read_text(path) or "unknown"
        message = f"A loop is already at work in {paths.top or ws.root}, as process {holder}."
        raise WaypostError("loop_running", message, "Follow it with: waypost status")
    with lock:
        lock.truncate(0)
        lock.write(str(os.getpid()).encode())
        lock.flush()
        try:
            yield
        finally:
            shell.end_lingering()  # what git's hooks have left running


@contextmanager
def opened(
    ws: Workspace, mission: Mission, run: Run, made: Callable[[], Changes]
) -> Iterator[None]:
    """``run`` says how it found the checkout. ``made`` gives its own changes, at the end."""
    run.id, run.mission, run.role = short_id(Run.PREFIX), mission.key, "loop"
    run.actor, run.clone = f"loop:{run.id}", ws.clone
    run.owner, run.tree = processes.identify(os.getpid()), checkout_id(ws.paths)
    run.loop = run.actor if run.clone else ""
    ws.store.beat(run.actor)
    with ws.transaction():
        require_no_other_loop(ws, mission, run.branch)
        runs.start(ws, run)
    ws.loop_key = run.key
    try:
        with kept_up(ws, run):
            yield
    finally:
        ws.loop_key = ""
        left = made()
        with suppress(WaypostError):  # it counts as interrupted otherwise
            retry(lambda: _close(ws, run, left))


def _close(ws: Workspace, loop: Run, made: Changes) -> None:
    with ws.transaction():
        for run in ws.store.linked(Run, "run:open", loop.mission):
            if loop.loop and run.loop == loop.loop and run.key != loop.key:
                run.failed = True
                runs.close(ws, run, "The database could not be reached.", interrupted=True)
        loop = ws.reread(loop)
        loop.made = made
        if loop.status == "running":
            runs.close(ws, loop, "ended")
        else:
            ws.store.save(loop, "ended")


def close_killed(ws: Workspace, mission: Mission) -> None:
    """Close the runs of a loop that was killed here. In another clone, its beats tell."""
    for run in ws.store.linked(Run, "run:open", mission.key):
        if run.owner and ws.is_here(run) and not processes.is_running(run.owner):
            if count := dispatch.end_leftovers(run):
                left = plural(count, "leftover")
                ws.say(f"Ended {left} of run {run.id}, whose agent had outlived its loop.")
            with ws.transaction():
                if (run := ws.reread(run)).status == "running":
                    run.failed = True
                    runs.close(ws, run, "The loop was killed.", interrupted=True)
