"""Why nothing can be started, in words for the person who has to act."""

import shlex

from waypost.loop.limits import Stop
from waypost.loop.repo.worktrees import WorktreePool
from waypost.plan import graph, progress, reminders
from waypost.records.plan import Mission, Task
from waypost.store.workspace import Workspace
from waypost.util.text import line, listing


def require_nothing_left(ws: Workspace, mission: Mission, worktrees: WorktreePool) -> None:
    def having(flag: str) -> list[Task]:
        return ws.store.linked(Task, f"task:{flag}", mission.key, 5)

    reasons = [f"{task.id} is blocked: {line(task.blocked, 300)}" for task in having("blocked")]
    reasons += [
        f"{task.id} is held by {task.lease.holder}." for task in having("active") if task.lease
    ]
    if waiting := having("needs_review"):
        reasons.append(undecided(waiting, worktrees.folder_of(waiting[0])))
    reasons += [
        f"{task.id} is not merged yet, which takes a loop that may commit."
        for task in having("unmerged")
        if task.acceptance
    ]
    reasons += [
        f"{task.id} was done in another clone, which has not pushed it. Run the loop there again; "
        f"or, if that clone is lost: waypost task reopen {task.id}"
        for task in having("landing")
        if not task.unmerged
    ]
    if awaiting := graph.awaiting_inputs(ws, mission):
        reasons.append(f"{awaiting[0].id} waits for an artifact: {listing(awaiting[1])}.")
    if (unsuited := graph.best_task(ws, mission)) and (tied := reminders.tied(ws, unsuited)):
        reasons.append(
            f"{unsuited.id} stays with the clone in which it waited. Run the loop there again; "
            f"or, if that clone is lost: waypost remind cancel {tied.id}"
        )
    elif unsuited:
        reasons.append(f"{unsuited.id} needs a worker that can: {listing(unsuited.needs)}.")
    rejected = [
        f"{task.id} was rejected and not replaced: {line(task.because, 300)}\n"
        f"  To try it again: waypost task reopen {task.id}. Or edit, replace or drop it."
        for task in having("unreplaced")
    ]
    if reasons or rejected:
        raise Stop("waiting" if reasons else "stalled", "\n".join(reasons + rejected))
    if progress.unfinished(ws, mission):
        raise Stop("stalled", "Tasks are open, yet none can start. See: waypost validate")


def undecided(waiting: list[Task], folder: str = "") -> str:
    where = f" --root {shlex.quote(folder)}" * bool(folder)
    return (
        f"No reviewer gave a verdict on {listing([task.id for task in waiting])}. "
        f'Give yours: waypost{where} task review {waiting[0].id} --pass, or --reject "GAP"'
    )
