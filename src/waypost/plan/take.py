"""Handing a task to exactly one actor. A one-way step is never blindly repeated."""

from waypost.checks.fingerprint import Tree
from waypost.memory import invalidation, runs
from waypost.plan import graph, leases, missions
from waypost.records.plan import Mission, Task
from waypost.records.runs import Checkpoint
from waypost.store.workspace import Workspace
from waypost.util.errors import WaypostError
from waypost.util.text import line

APPLIED = "This one-way step has already happened, as its applied-check shows."
_UNKNOWN = "This one-way step may have happened. A person decides."


def take(
    ws: Workspace,
    mission: Mission,
    task: Task | None = None,
    seconds: float = leases.DEFAULT_SECONDS,
    takeover: bool = False,
    can: graph.Capabilities = None,
) -> Task:
    """Take the given task, or pick the best ready one in the same step."""
    mine = leases.in_hand(ws, mission) if runs.launched(ws) else None
    if mine and (task is None or task.key == mine.key):
        return mine  # the loop has already taken it for this run
    leases.sweep(ws, mission)
    if task and takeover and task.one_way:
        _interrupt(ws, task)
    tree = Tree(ws.paths)
    _ = tree.files, tree.commit  # ask git now, so that the lock is not held meanwhile
    with ws.transaction():
        missions.require_unparked(missions.editable(ws, mission.key))
        task = ws.reread(task) if task else graph.best_task(ws, mission, can)
        if task is None:
            unsuited = " for a worker with your --can" if graph.best_task(ws, mission) else ""
            hint = "See: waypost next"
            if spare := ws.store.first(Task, "task:optional", mission.key):
                hint += f"\nOptional work is taken only by name: {graph.take_command(spare)}"
            raise WaypostError("nothing_ready", f"No task is ready{unsuited}.", hint)
        action = "taken over" if task.lease else "taken"
        if task.lease and not takeover:
            if leases.is_mine(ws, task) and ws.store.count("reminder:live", task.key):
                return task  # its holder comes back to it after a wait
            raise leases.held(ws, task, task.lease)
        leases.require_status(task, "open", "active")
        leases.require_unhindered(ws, leases.free(task))
        graph.require_capable(task, can)
        _rest_on_inputs(ws, task)
        vouched = not task.step and bool(task.workers)  # as by `task unblock`
        leases.grant(ws, task, seconds)
        set_baseline(task, tree)
        if not task.one_way or leases.only_rest_is_left(task):
            return ws.store.save(task, action)
        from waypost.checks import trust

        # The first time too, since somebody may have done the step before it was planned.
        asks = bool(task.applied_check) and task.step != "waited"
        if asks:  # inside the transaction, so that a refusal changes nothing
            trust.require(ws, task.applied_check)
        _begin_step(ws, task, tree.commit)
        ws.store.save(task, action)
    return _ask_whether_applied(ws, task, vouched) if asks else task


def _rest_on_inputs(ws: Workspace, task: Task) -> None:
    """So that a correction of what it was handed reaches it."""
    if keys := [
        artifact.key for artifact in graph.inputs(ws, task) if artifact.type in task.inputs
    ]:
        invalidation.rest_on(ws, task, keys)


def _interrupt(ws: Workspace, task: Task) -> None:
    """Recorded apart from the take, which is then refused, so that a person can answer."""
    with ws.transaction():
        task = ws.reread(task)
        if task.lease and not task.applied_check:
            ws.store.save(leases.free(task), "taken over")


def set_baseline(task: Task, tree: Tree) -> None:
    """Only the first take counts: a later run may find the work done by one that was killed."""
    task.base_commit = task.base_commit or tree.commit
    if not task.baseline:  # by the pinned paths, since others would need a review anyway
        task.baseline = tree.fingerprint((task.pinned or task).paths)


def _begin_step(ws: Workspace, task: Task, commit: str) -> None:
    """Put on record that the step may start, in the transaction that hands it out."""
    task.resumed = task.step == "waited"
    if not task.resumed or not ws.store.count("reminder:pending", task.key):
        task.step = "begun"
    summary = f"About to start the one-way step {task.id}."
    ws.store.add(
        Checkpoint(
            mission=task.mission,
            reason="pre-one-way-step",
            summary=summary,
            task=task.key,
            commit=commit,
        )
    )


def take_back_step(ws: Workspace, before: Task) -> None:
    """Whoever the step was handed to is known to have done nothing, so it stands as it did."""
    with ws.transaction():
        task = ws.reread(before)
        if task.status == "active" and task.step == "begun" and leases.is_mine(ws, task):
            task.step, task.resumed = before.step, before.resumed
            ws.store.save(task, "not begun")


def _ask_whether_applied(ws: Workspace, task: Task, vouched: bool) -> Task:
    """Returns the task, still held, only if the step is known not to have happened.

    ``vouched``: that is known already, so it stands unless the applied-check says otherwise.
    """
    # No earlier answer will do: the step changes the world, and perhaps no file.
    from waypost.checks import launch  # slow to load, and seldom needed

    _, result = launch.run_or_join(ws, task.applied_check, task.timeout, "", fresh=True)
    answered = not result.timed_out and 0 <= result.exit_code < 126
    if not result.passed and (answered or vouched):
        return task
    with ws.transaction():
        task = ws.reread(task)
        if task.status == "active" and leases.is_mine(ws, task):
            leases.free(task)
            task.step = "applied" if answered else "uncertain"
            trouble = f"Its applied-check could not run: {line(result.output) or 'no answer'}"
            task.blocked = APPLIED if answered else f"{_UNKNOWN} {trouble}"
            ws.store.save(task, task.step)
    code = "already_applied" if answered else "task_blocked"
    raise WaypostError(code, f"{task.id}: {task.blocked}", leases.step_advice(task))
