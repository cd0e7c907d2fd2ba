"""Reading the ``State`` from which the loop chooses its next step."""

from collections.abc import Iterator

from waypost.checks.server import SetupFailed
from waypost.loop import planner
from waypost.loop.finish import waiver_rows
from waypost.loop.job import Job
from waypost.loop.limits import Stop
from waypost.loop.peers import Peers
from waypost.loop.steps import State
from waypost.loop.workdir import InPlace
from waypost.loop.workers import Workers
from waypost.memory import runs
from waypost.plan import graph, leases, missions, progress, reminders, steering
from waypost.records.plan import Task
from waypost.util.text import line, listing


def read_state(here: InPlace, workers: Workers, failure: SetupFailed | None = None) -> State:
    """``failure`` is what cut the last step short."""
    job, ws = here.job, here.ws
    budget, backoff, options = job.budget, job.backoff, job.options
    mission = ws.reread(job.mission)
    state = State(
        once=options.once,
        parallel=options.uses_worktrees,
        can_merge=job.commits,
        is_over=mission.status != "active",
        ending=backoff.ending or budget.interruption(),
        mission_budget_spent=bool(missions.budget_spent(ws, mission)),
        cap=budget.cap(after_sleeping=backoff.seconds_left),
        out_of_time=budget.out_of_time(),
        backoff_seconds=backoff.seconds_left,
        backoff_cause=backoff.cause,
        busy=workers.busy,
        workers_full=workers.full,
        setup_repair=planner.repair_due(job, failure) if failure else None,
        in_checkout=here.unfinished(),
        plan_only=options.plan_only,
        to_commit=here.to_commit(),
        baseline_due=not job.counters.baselined.issuperset(mission.checks),
        repaired_in_worktree=job.counters.repaired_in_worktree,
    )
    if (given := steering.latest_directive(ws, mission.key)) and given.directive != "RESUME":
        state.directive, state.progress = given, progress.summary(progress.counts(ws, mission))
    _read_peers(state, job)
    if options.only_task:
        _read_one_task(state, here, workers, ws.store.get(Task, options.only_task))
    else:
        _read_plan(state, here, workers)
    chosen = filter(None, (state.to_resume, state.ready))
    state.rollouts_due = {task.key for task in chosen if job.attempts_due(ws, task)}
    return state


def _read_peers(state: State, job: Job) -> None:
    ws, peers = job.ws, Peers(job.ws)
    state.peer_has_lock = peers.must_stand_by()
    state.peers_at_work = bool(peers.claimed_by_others())
    work_is_left = progress.unfinished(ws, job.mission) or progress.landing(ws, job.mission)
    state.peers_may_go_on = bool(work_is_left) and peers.may_yet_go_on()
    state.peer_is_silent = state.once and any(
        runs.is_silent(ws, run, runs.SILENCE_SECONDS) for run in peers.others()
    )


def _read_plan(state: State, here: InPlace, workers: Workers) -> None:
    job, ws, can = here.job, here.ws, here.job.options.can

    def free(*flags: str) -> Iterator[Task]:
        for flag in flags:
            yield from filter(workers.is_free, ws.store.each(Task, f"task:{flag}", job.mission.key))

    if task := state.in_checkout:
        needs_review = task.status == "needs_review"
        if job.may_review(task) if needs_review else graph.is_ready(ws, task):
            state.in_hand = task
        elif needs_review and here.has_changes():
            state.undecided = Stop("waiting", _undecided([task]))
    state.plan_due, state.replan_due = planner.plan_due(job), planner.replan_due(job)
    if job.commits:
        state.to_land = next((task for task in free("unmerged") if task.acceptance), None)
    state.to_review = next(filter(job.may_review, free("needs_review")), None)
    urgent = (task for task in free("begun", "regressed") if not graph.lacking(task, can))
    state.to_resume = state.in_hand or next((t for t in urgent if graph.is_ready(ws, t)), None)
    state.ready = next(filter(workers.is_free, graph.ready_tasks(ws, job.mission, can)), None)
    if not (state.busy or state.to_land or state.to_review or state.to_resume or state.ready):
        state.awaited, state.blockers = _awaited(job), _blockers(job)


def _read_one_task(state: State, here: InPlace, workers: Workers, task: Task) -> None:
    """For `judge rollout`, which ends once that task has landed or can go no further."""
    job, ws = here.job, here.ws
    state.peers_may_go_on = False
    if state.busy:
        return
    if task.acceptance and task.settled:
        state.blockers = Stop("completed", progress.describe_status(task))
    elif state.in_checkout and here.has_changes():
        cause = f"A loop's work on {state.in_checkout.id} is in your checkout."
        state.blockers = Stop("waiting", f"{cause} Finish that first, with: waypost loop")
    elif not workers.is_free(task):
        state.blockers = Stop("waiting", f"Another machine's loop has {task.id}.")
    elif task.acceptance:
        state.to_land = task
    elif task.status == "needs_review" and job.may_review(task):
        state.to_review = task
    elif task.status == "open" and not task.blocked and job.attempts_due(ws, task):
        leases.require_unhindered(ws, task)
        state.to_resume, state.in_checkout = task, None
    else:
        leases.refuse_if_held_by_another(ws, task)
        state.blockers = Stop("waiting", line(progress.describe_status(task), 1_000))


def _awaited(job: Job) -> str:
    ws, mission = job.ws, job.mission
    if ws.store.count("task", mission.key) and not progress.unfinished(ws, mission):
        return ""
    return listing([reminders.describe(ws, due) for due in reminders.pending(ws, mission)], 3)


def _blockers(job: Job) -> Stop | None:
    """Why nothing can be started, in words for the person who has to act."""
    ws, mission = job.ws, job.mission

    def having(flag: str) -> list[Task]:
        return ws.store.linked(Task, f"task:{flag}", mission.key, 5)

    reasons = [f"{task.id} is blocked: {line(task.blocked, 300)}" for task in having("blocked")]
    reasons += [
        f"{task.id} is held by {task.lease.holder}." for task in having("active") if task.lease
    ]
    if waiting := having("needs_review"):
        reasons.append(_undecided(waiting))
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
        waiver = waiver_rows(job) if ws.store.count("task:refused", mission.key) else []
        return Stop(
            "waiting" if reasons or waiver else "stalled", "\n".join(reasons + rejected + waiver)
        )
    if progress.unfinished(ws, mission):
        return Stop("stalled", "Tasks are open, yet none can start. See: waypost validate")
    return None


def _undecided(waiting: list[Task]) -> str:
    return (
        f"No reviewer gave a verdict on {listing([task.id for task in waiting])}. "
        f'Give yours: waypost task review {waiting[0].id} --pass, or --reject "GAP"'
    )
