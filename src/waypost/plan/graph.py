"""The order of work: what a task waits for, cycles, and which tasks a worker can have."""

from collections.abc import Collection, Iterable, Iterator

from waypost.records.base import READY
from waypost.records.memory import Artifact
from waypost.records.plan import Mission, Task
from waypost.store.workspace import Workspace
from waypost.util.errors import WaypostError
from waypost.util.text import argument, digest_of, listing

# A task starts after what it depends on has ended and its parent could start, and it ends after
# its children. So a task is two moments, and a deadlock is a cycle among those.
_Moment = tuple[str, bool]
_START, _END = False, True
_SHOWN = 40

Capabilities = Collection[str] | None
"""What a worker can do. None asks for no such match."""


def children(ws: Workspace, task: Task) -> list[Task]:
    return ws.store.linked(Task, "parent", task.key)


def descendants(ws: Workspace, task: Task) -> list[Task]:
    """The unsettled ones. Each is listed once, even where a merge has left a cycle."""
    found, seen = [task], {task.key}
    for other in found:
        new = [child for child in children(ws, other) if not (child.settled or child.key in seen)]
        seen.update(child.key for child in new)
        found += new
    return found[1:]


def dependents(ws: Workspace, task: Task) -> list[Task]:
    return ws.store.linked(Task, "after", task.key)


def waits_for(ws: Workspace, task: Task, most: int = 9) -> list[Task]:
    """The first few unsettled tasks that keep this one from being ready."""
    waiting: dict[str, Task] = {}
    for other in _prerequisites(ws, task):
        if not other.settled and (task.is_spare or not other.optional):
            waiting[other.key] = other
            if len(waiting) == most:
                break
    return list(waiting.values())


def _prerequisites(ws: Workspace, task: Task) -> Iterator[Task]:
    seen, key = set(), task.key
    while key and key not in seen:
        seen.add(key)
        ancestor = ws.store.get(Task, key)
        yield from (ws.store.get(Task, other) for other in ancestor.after)
        key = ancestor.parent
    yield from ws.store.each(Task, "parent", task.key)


def is_ready(ws: Workspace, task: Task) -> bool:
    return task.gate().wanted and not waits_for(ws, task, 1) and not missing_inputs(ws, task)


def missing_inputs(ws: Workspace, task: Task) -> list[str]:
    """The types of artifact that it needs, and of which none stands."""
    count = ws.store.count
    return [
        kind for kind in task.inputs if not count("artifact:type", digest_of(task.mission, kind))
    ]


def unblocked_by(ws: Workspace, task: Task, most: int = 50) -> list[Task]:
    """The first few tasks that are ready now that this one has settled."""
    pending = ws.store.linked(Task, "after", task.key, most)
    for other in pending:
        if len(pending) < most * 2:
            pending += ws.store.linked(Task, "parent", other.key, most)
    if task.parent:
        pending.append(ws.store.get(Task, task.parent))
    return [other for other in {task.key: task for task in pending}.values() if is_ready(ws, other)]


def refuse_cycle(ws: Workspace, changed: Iterable[Task]) -> None:
    """Call in the transaction that changed these tasks, so that a refusal undoes it."""
    if cycle := find_cycle(ws, changed):
        shown = cycle if len(cycle) <= _SHOWN else [*cycle[: _SHOWN - 2], "…", cycle[-1]]
        raise WaypostError(
            "cycle",
            f"These tasks would each wait for the next, in a cycle: {' -> '.join(shown)}",
            "Leave out one --after or --parent. (A parent waits for its children.)",
            {"cycle": cycle},
        )


def find_cycle(ws: Workspace, starts: Iterable[Task]) -> list[str]:
    """The ids on a cycle that leads through or on from these tasks, the first one repeated."""
    cleared: set[_Moment] = set()
    for task in starts:
        first = (task.key, _START)
        path = {} if first in cleared else {first: _later(ws, first)}
        while path:
            moment = next(reversed(path))
            following = next(path[moment], None)
            if following is None:
                cleared.add(path.popitem()[0])
            elif following in path:
                keys = [key for key, _ in list(path)[list(path).index(following) :]]
                ids = [ws.id_of(key) for key in dict.fromkeys(keys)]
                return [*ids, ids[0]][::-1]
            elif following not in cleared:
                path[following] = _later(ws, following)
    return []


def _later(ws: Workspace, moment: _Moment) -> Iterator[_Moment]:
    key, is_end = moment
    if is_end:
        yield from ((task.key, _START) for task in ws.store.linked(Task, "after", key))
        if isinstance(task := ws.store.lookup(key), Task) and task.parent:
            yield task.parent, _END
    else:
        yield key, _END
        yield from ((task.key, _START) for task in ws.store.linked(Task, "parent", key))


def ready_tasks(ws: Workspace, mission: Mission, can: Capabilities = None) -> Iterator[Task]:
    """The most urgent first, and then the oldest."""
    for task in ws.store.each(Task, READY, mission.key):
        if not lacking(task, can) and not missing_inputs(ws, task):
            yield task


def urgent_task(ws: Workspace, mission: Mission, can: Capabilities = None) -> Task | None:
    """An interrupted one-way step, else a regression."""
    for flag in ("task:begun", "task:regressed"):
        for task in ws.store.each(Task, flag, mission.key):
            if not lacking(task, can) and is_ready(ws, task):
                return task
    return None


def best_task(ws: Workspace, mission: Mission, can: Capabilities = None) -> Task | None:
    return urgent_task(ws, mission, can) or next(ready_tasks(ws, mission, can), None)


def lacking(task: Task, can: Capabilities) -> list[str]:
    return [] if can is None else [need for need in task.needs if need not in can]


def require_capable(task: Task, can: Capabilities) -> None:
    if missing := lacking(task, can):
        message = f"{task.id} needs a worker that can: {listing(missing)}."
        raise WaypostError("not_capable", message, f"If you can: {take_command(task)}")


def take_command(task: Task) -> str:
    return f"waypost task take {task.id}" + "".join(f" --can {argument(n)}" for n in task.needs)


def inputs(ws: Workspace, task: Task) -> list[Artifact]:
    """What stands of the types that a task needs, and of what the tasks before it published."""
    links = [("artifact:type", digest_of(task.mission, kind)) for kind in task.inputs]
    links += [("artifact:standing", key) for key in task.after]
    found = {
        artifact.key: artifact for link in links for artifact in ws.store.linked(Artifact, *link)
    }
    return [artifact for artifact in found.values() if artifact.task != task.key]


def awaiting_inputs(ws: Workspace, mission: Mission) -> tuple[Task, list[str]] | None:
    """The first task that nothing but a missing artifact holds up, with the missing types."""
    waiting = ((task, missing_inputs(ws, task)) for task in ws.store.each(Task, READY, mission.key))
    return next(((task, kinds) for task, kinds in waiting if kinds), None)
