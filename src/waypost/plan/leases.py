"""Who holds a task, and the refusals of one that cannot be had.

A lease ends by itself, so whether it still holds is worked out when asked.
"""

import os
from contextlib import suppress

import msgspec

from waypost.memory import runs
from waypost.plan import graph, missions
from waypost.records.plan import Lease, Mission, Task
from waypost.records.runs import Run
from waypost.store.workspace import Workspace
from waypost.util import processes
from waypost.util.errors import WaypostError
from waypost.util.sessions import HOSTS
from waypost.util.text import ago, argument, epoch, line, listing

DEFAULT_SECONDS = 2 * 3600.0
EXPIRED = "its lease expired"
MOST_EXPIRIES = 3
UNCERTAIN_STEP = (
    "This one-way step was interrupted, and nothing tells whether it happened. A person decides."
)


def why_ended(ws: Workspace, task: Task) -> str:
    """Why an active task is no longer held; nothing while it is."""
    if task.status != "active" or not task.lease:
        return ""
    if task.lease.paused:
        return "its holder paused"
    if task.lease.process and not task.waiting and _has_ended(task.lease.process):
        return "its holder's session ended"
    if isinstance(run := ws.store.lookup(task.lease.run), Run):
        state = runs.state_of(ws, run)
        if state != "running":
            return f"run {run.id} {'ended' if state == 'closed' else 'was interrupted'}"
        if runs.is_alive(ws, run):
            return ""
    if task.waiting or not has_expired(ws, task):
        return ""
    beat = ws.store.last_beat(run.loop) if isinstance(run, Run) and run.loop else 0.0
    return EXPIRED if beat + task.lease.seconds <= ws.store.now() else ""


def _has_ended(process: str) -> bool:
    return processes.is_in_sight(process) and processes.is_running(process) is False


def _host_process(actor: str) -> str:
    """The outermost process of the actor's own host above this one. A session ends with it."""
    host = actor.partition(":")[0]
    if host not in HOSTS or ":" not in actor:
        return ""
    import psutil

    found = ""
    with suppress(psutil.Error):
        for parent in psutil.Process().parents():
            program, script = (*parent.cmdline(), "", "")[:2]
            is_script = os.path.basename(program) in ("node", "bun")
            if os.path.basename(script if is_script else program).removesuffix(".js") == host:
                found = processes.identify(parent.pid)
    return found


def is_predecessors(ws: Workspace, task: Task) -> bool:
    """Whether a chat holds it that nothing shows to be alive, and a chat is asking."""
    lease = task.lease
    if not lease or is_mine(ws, task) or ws.run_name:
        return False
    if not all(actor.partition(":")[0] in HOSTS for actor in (lease.holder, ws.actor)):
        return False
    return not lease.process or lease.process == _host_process(ws.actor)


def status_of(ws: Workspace, task: Task) -> str:
    return "open" if why_ended(ws, task) else task.stage


def as_it_stands(ws: Workspace, task: Task) -> Task:
    """The task, or a copy with the end of its lease carried out."""
    if not (why := why_ended(ws, task)):
        return task
    task = msgspec.structs.replace(task, expiries=task.expiries + (why == EXPIRED))
    if task.expiries >= MOST_EXPIRIES and why == EXPIRED:
        task.blocked = f"Its lease expired {task.expiries} times, last with {task.last_holder}."
    return free(task)


def active(ws: Workspace, mission: Mission) -> list[Task]:
    return ws.store.linked(Task, "task:active", mission.key)


def is_mine(ws: Workspace, task: Task) -> bool:
    return task.lease is not None and task.lease.holder == ws.actor


def in_hand(ws: Workspace, mission: Mission, awake: bool = False) -> Task | None:
    """The task that this actor took last and still holds; with ``awake``, that is not waiting."""
    held = [task for task in active(ws, mission) if is_mine(ws, task) and not why_ended(ws, task)]
    held = [task for task in held if not (awake and task.waiting)]
    return max(held, key=lambda task: task.lease.since if task.lease else "", default=None)


def sweep(ws: Workspace, mission: Mission) -> None:
    """Put on record the end of every lease that has ended."""
    if any(why_ended(ws, task) for task in active(ws, mission)):
        with ws.transaction():
            for task in active(ws, mission):
                if why_ended(ws, task):
                    ws.store.save(as_it_stands(ws, task), "lapsed")


def only_rest_is_left(task: Task) -> bool:
    """Its one-way step is known to be done, and a worker may go on from there."""
    return task.step == "applied" and task.resumed


def is_in_doubt(task: Task) -> bool:
    """Whether to hand it out again could repeat its one-way step."""
    return task.step not in ("", "waited") and not only_rest_is_left(task)


def free(task: Task) -> Task:
    """Make a task open. A one-way step that nothing can ask about then waits for a person."""
    task.status, task.lease = "open", None
    if is_in_doubt(task) and not task.applied_check and not task.blocked:
        task.step, task.blocked = "uncertain", UNCERTAIN_STEP
    return task


def grant(ws: Workspace, task: Task, seconds: float = DEFAULT_SECONDS) -> None:
    run = runs.current(ws)
    running = run.key if run and run.status == "running" else ""
    task.status = "active"
    task.lease = Lease(holder=ws.actor, since=ws.timestamp(), seconds=seconds, run=running)
    task.lease.process = _host_process(ws.actor)
    task.pinned, task.warned = task.pinned or task.terms(), ws.store.suspect_causes(task)
    if ws.actor not in task.workers:
        task.workers = [*task.workers, ws.actor]
    task.last_holder = ws.actor


def release(ws: Workspace, task: Task) -> Task:
    with ws.transaction():
        task = ws.reread(task)
        missions.editable(ws, task.mission)
        require_status(task, "active")
        refuse_if_held_by_another(ws, task)
        return ws.store.save(free(as_it_stands(ws, task)), "released")


def heartbeat(ws: Workspace, task: Task, seconds: float | None) -> Task:
    """The command itself has renewed the lease. Only a new length has to be stored."""
    with ws.transaction():
        task = ws.reread(task)
        refuse_if_held_by_another(ws, task)
        require_status(as_it_stands(ws, task), "active")
        if task.lease and seconds:
            task.lease.seconds = seconds
        return ws.store.save(task, "renewed")


def refuse_if_held_by_another(ws: Workspace, task: Task) -> None:
    if task.lease and not is_mine(ws, task) and not why_ended(ws, task):
        raise held(ws, task, task.lease)


def held(ws: Workspace, task: Task, lease: Lease) -> WaypostError:
    message = f"{task.id} was taken by {lease.holder} {ago(lease.since, ws.store.now())}."
    if is_mine(ws, task):
        hint = f"If that was you, carry on, and finish with: waypost task done {task.id}"
    else:
        hint = f"Take another task; or, if they are gone: waypost task take {task.id} --takeover"
    return WaypostError("task_held", message, hint)


def require_status(task: Task, *allowed: str) -> None:
    if task.status not in allowed:
        hints = {
            "open": f"Take it first: waypost task take {task.id}",
            "needs_review": f"Have it reviewed: {review_command(task.id)}",
            "accepted": f"To work on it again: waypost task reopen {task.id}",
            "rejected": f'Replace it: waypost task add "TITLE" --replaces {task.id}',
            "dropped": f"To bring it back: waypost task reopen {task.id}",
        }
        hint = hints.get(task.status, f"See where it stands: waypost show {task.id}")
        raise WaypostError("wrong_status", f"{task.id} {task.status_text}.", hint)


def require_unhindered(ws: Workspace, task: Task, despite_block: bool = False) -> None:
    if task.blocked and not despite_block:
        hint = f"When that is settled: waypost task unblock {task.id}"
        raise WaypostError(
            "task_blocked",
            f"{task.id} is blocked: {line(task.blocked, 400)}",
            step_advice(task) if task.step in ("uncertain", "applied") else hint,
        )
    if waiting := graph.waits_for(ws, task):
        names = listing([f"{other.id} ({other.status})" for other in waiting])
        raise WaypostError("not_ready", f"{task.id} waits for {names}.", "See: waypost next")
    if kinds := graph.missing_inputs(ws, task):
        hint = f"Publish one: waypost artifact publish --path PATH --kind {argument(kinds[0])}"
        raise WaypostError("not_ready", f"{task.id} waits for an artifact: {listing(kinds)}.", hint)


def step_advice(task: Task) -> str:
    done, unblock = f"waypost task done {task.id}", f"waypost task unblock {task.id}"
    rest = f"To have a worker do only the rest: {unblock} --step-done"
    if task.step == "applied":
        return f"Do not repeat it. Finish with: {done}. {rest}"
    return f"If it happened: {done}. If not: {unblock}. {rest}"


def beat_name(task: Task) -> str:
    return f"{task.key} {task.lease.since if task.lease else ''}"


def expires_at(ws: Workspace, task: Task) -> float:
    if task.lease is None:
        return 0.0
    if task.waiting:
        return ws.store.now() + task.lease.seconds
    began = epoch(max(task.lease.since, task.lease.woken))
    return max(began, ws.store.last_beat(beat_name(task))) + task.lease.seconds


def has_expired(ws: Workspace, task: Task) -> bool:
    """While a lease is young its beats do not matter, and a database is not asked for them."""
    now = ws.store.now()
    if task.lease and epoch(task.lease.since) + task.lease.seconds > now:
        return False
    return expires_at(ws, task) <= now


def renew(ws: Workspace) -> None:
    """A lease that has expired stays so, whether or not anyone has noticed yet."""
    for task in ws.store.linked(Task, "held-by", ws.actor):
        if not has_expired(ws, task):
            ws.store.beat(beat_name(task))


def hosts_on_path() -> list[str]:
    """Importing shutil would cost more."""
    paths = {name: [os.path.join(folder, name) for folder in os.get_exec_path()] for name in HOSTS}
    return [
        name
        for name in HOSTS
        if any(os.path.isfile(path) and os.access(path, os.X_OK) for path in paths[name])
    ]


def review_command(task_id: str, actor: str = "") -> str:
    """With an agent on PATH, the actor's own host first."""
    found = sorted(hosts_on_path(), key=lambda name: name != actor.partition(":")[0])
    return f"waypost task review {task_id} " + (
        f"--agent {found[0]}" if found else "--agent-cmd CMD"
    )
