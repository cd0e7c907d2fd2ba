"""Blocking, dropping, rejecting and reopening tasks, and parking a mission."""

from collections.abc import Iterator
from contextlib import contextmanager

from waypost.memory import notes, runs
from waypost.plan import graph, leases, missions
from waypost.records.memory import Note
from waypost.records.plan import Mission, Review, Task
from waypost.records.runs import Receipt, Run
from waypost.store.workspace import Workspace
from waypost.util.errors import WaypostError, usage


@contextmanager
def changing(ws: Workspace, task: Task, action: str, *allowed: str) -> Iterator[Task]:
    """The task as it is now, to be changed and then saved, if its status allows."""
    with ws.transaction():
        task = ws.reread(task)
        missions.editable(ws, task.mission)
        leases.require_status(task, *allowed)
        leases.refuse_if_held_by_another(ws, task)
        yield task
        ws.store.save(task, action)


def require_reason(text: str, flag: str) -> str:
    if not text.strip():
        raise usage(f"{flag} is empty.", "Give the reason: the next run has nothing else to go on.")
    return text


def block(ws: Workspace, task: Task, because: str) -> Task:
    with changing(ws, task, "blocked", "open", "active", "needs_review") as task:
        task.blocked = require_reason(because, "--because")
        return leases.free(task)


def unblock(ws: Workspace, task: Task, step_done: bool = False) -> Task:
    """On a one-way step that waits for a person, this is their word on whether it happened."""
    leases.sweep(ws, ws.store.get(Mission, task.mission))
    with changing(ws, task, "unblocked", "open") as task:
        if step_done and not task.one_way:
            raise usage(f"{task.id} is not a one-way step.", "Leave out --step-done.")
        if not task.blocked and not step_done:
            raise WaypostError("wrong_status", f"{task.id} is not blocked.", "See: waypost status")
        if step_done:
            task.step, task.resumed = "applied", True
        elif task.step in ("uncertain", "applied") and leases.is_in_doubt(task):
            task.step = "" if task.step == "uncertain" else "begun"
        task.blocked, task.attempts, task.expiries = "", 0, 0
        return leases.free(task)


def drop(ws: Workspace, task: Task, because: str) -> list[Task]:
    """Drop a task and its unfinished descendants. Returns them all."""
    require_reason(because, "--because")
    dropped = []
    with ws.transaction():
        if ws.reread(task).status == "rejected":
            text = f"Drop the rejected {task.id}, and do not replace it"
            notes.add(ws, Note(mission=task.mission, kind="decision", text=text, because=because))
        missions.note_plan_change(ws, missions.editable(ws, task.mission))
        for other in [task, *graph.descendants(ws, task)]:
            with changing(
                ws, other, "dropped", "open", "active", "needs_review", "rejected"
            ) as other:
                _settle(other, because)
                other.status = "dropped"
            dropped.append(other)
    return dropped


def give_verdict(ws: Workspace, task: Task, passed: bool, summary: str) -> None:
    """Write the record of a review, which nothing changes afterwards."""
    review = Review(mission=task.mission, task=task.key, summary=summary, workers=task.workers)
    review.status, review.version = "passed" if passed else "rejected", task.terms().version()
    if task.submission:
        review.evidence, review.receipt = task.submission.evidence, task.submission.receipt
    task.review = ws.store.add(review, review.status).key


def reject(ws: Workspace, task: Task, gap: str) -> None:
    give_verdict(ws, task, False, gap)
    _settle(task, gap)
    task.status = "rejected"


def _settle(task: Task, because: str) -> None:
    task.because, task.blocked, task.next_step = because, "", ""
    task.lease, task.acceptance, task.regression = None, None, None
    task.waiting = False


def reopen(ws: Workspace, task: Task, because: str) -> Task:
    with changing(ws, task, "reopened", "needs_review", "accepted", "rejected", "dropped") as task:
        if task.replaced_by:
            successor = ws.id_of(task.replaced_by)
            hint = f"Work on that one: waypost show {successor}"
            raise WaypostError("wrong_status", f"{successor} has replaced {task.id}.", hint)
        if task.status == "accepted":  # that the check failed before then says nothing now
            task.seen_to_fail, task.baseline, task.base_commit = False, "", ""
        start_over(task, because)
        return task


def start_over(task: Task, because: str) -> None:
    task.because, task.attempts = because, 0
    task.acceptance, task.submission = None, None
    if not task.unmerged:
        task.checkout = ""
    leases.free(task)


def note_failure(task: Task, receipt: Receipt) -> None:
    task.failure = receipt.key
    # Any check can be made to time out, so that does not show that it tells done from not done.
    task.seen_to_fail = task.seen_to_fail or not receipt.timed_out


def set_next_step(ws: Workspace, mission: Mission, text: str) -> Task:
    task = leases.in_hand(ws, mission)
    if task is None:
        raise WaypostError(
            "no_task_in_hand",
            "A next step belongs to the task in hand, and you hold none.",
            'Take one first; or leave word for the next run: waypost checkpoint "TEXT"',
        )
    with changing(ws, task, "refined", "active") as task:
        task.next_step = text.strip()
        return task


def note_merged(ws: Workspace, task: Task) -> Task:
    with ws.transaction():
        task = ws.reread(task)
        task.unmerged = task.checkout = task.landing = ""
        task.uncommitted = False
        return ws.store.save(task, "merged")


def park(ws: Workspace, mission: Mission) -> Mission:
    """No hook renews a lease from now on, so each is paused. A loop ends its own."""
    with ws.transaction():
        mission = missions.editable(ws, mission.key)
        for task in leases.active(ws, mission):
            run = ws.store.lookup(task.lease.run) if task.lease else None
            if task.lease and not (isinstance(run, Run) and run.owner):
                task.lease.paused = True
                ws.store.save(task, "paused")
        for run in ws.store.linked(Run, "run:open", mission.key):
            if run.by_hook:
                runs.close(ws, run, "the mission was parked")
        mission.status = "parked"
        return ws.store.save(mission, "parked")
