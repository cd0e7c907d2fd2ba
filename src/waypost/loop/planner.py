"""Getting a plan that holds: the first one, its critique, and other routes when one fails."""

from waypost.checks import receipts
from waypost.checks.server import SetupFailed
from waypost.loop import prompts
from waypost.loop.agent_run import start_run
from waypost.loop.job import TRIES, Job
from waypost.loop.limits import Stop
from waypost.loop.steps import Plan
from waypost.loop.workdir import InPlace
from waypost.plan import progress, reminders, tasks
from waypost.plan.audit import Gap
from waypost.records.memory import Note
from waypost.records.plan import MEET_THE_GOAL, Critique, Task
from waypost.records.runs import Run
from waypost.repo import messages
from waypost.util.git import GitError
from waypost.util.text import line, plural

_ROUTES = 3
"""How many rejected routes to one end the planner may try before a person has to look."""


def plan_due(job: Job) -> Plan | Stop | None:
    """What the plan still needs before work on it may begin."""
    ws, mission = job.ws, job.ws.reread(job.mission)
    last = ws.store.last(Run, "run:planner", mission.key)
    if not ws.store.count("task", mission.key):
        if last and reminders.pending(ws, mission) and not reminders.fired(ws, mission, ""):
            return None  # the planner waits for something first
        if job.counters.first_plans >= TRIES:
            return Stop(
                "stalled", "The planner added no task. Add some, or give the loop a --check."
            )
        return Plan("first")
    if last and _was_cut_short(last):  # half a plan must not pass for a whole one
        if job.counters.resumed_plans >= TRIES:
            fix = "Raise --run-timeout, or have the agent exit with 0 when it is done."
            return Stop("stalled", f"No planner finished the plan. {last.outcome} {fix}")
        return Plan("resume")
    if job.counters.plan_was_steered:
        return Plan("steered")
    if mission.critique:
        return Plan("objections" if mission.critique == "objected" else "critique")
    return None


def _was_cut_short(run: Run | None) -> bool:
    return run is not None and run.failed and not run.task


def replan_due(job: Job) -> Plan | None:
    """A rejected task needs another route, and a reminder of no task is for whoever plans."""
    ws = job.ws
    for task in ws.store.each(Task, "task:unreplaced", job.mission.key):
        is_new = task.key not in job.counters.sent_to_planner
        if is_new and len(tasks.predecessors(ws, task)) + 1 < _ROUTES:
            return Plan("replace", task)
    return Plan("reminder") if reminders.fired(ws, job.mission, "") else None


def repair_due(job: Job, failure: SetupFailed) -> Plan | Stop:
    if job.counters.setup_repairs >= TRIES:
        return Stop("waiting", str(failure))
    return Plan("setup", failure=failure)


def plan(here: InPlace, step: Plan) -> None:
    counters = here.job.counters
    if step.failure:
        counters.setup_repairs += _ask(here, step.failure.assignment)
    elif step.task:
        if _ask(here, prompts.for_replacement(step.task), step.task):
            counters.sent_to_planner.add(step.task.key)
    elif step.kind == "reminder":
        _ask(here, prompts.REMINDED)
    elif step.kind == "steered":
        counters.plan_was_steered = not _ask(here, prompts.STEERED)
    elif step.kind == "critique":
        _critique(here)
    else:
        _draft(here, step)


def _draft(here: InPlace, step: Plan) -> None:
    """Make the first plan, complete it, or answer the objections to it."""
    job, ws = here.job, here.ws
    if step.kind == "first":
        _make_first_plan(here)
    else:
        objected = ws.reread(job.mission).critique == "objected"
        assignment = (
            prompts.for_objections(_objections(job)) if objected else prompts.UNFINISHED_PLAN
        )
        if _ask(here, assignment) and step.kind == "resume":
            job.counters.resumed_plans += 1
        if objected and not _was_cut_short(ws.store.last(Run, "run:planner", job.mission.key)):
            _set_critique(job, "")  # what the planner makes of them is not critiqued again
    if count := progress.unfinished(ws, job.mission):
        ws.say(f"  The plan has {plural(count, 'task')} to do.")
        job.budget.scale(count)
        ws.say(job.budget.describe())


def _make_first_plan(here: InPlace) -> None:
    job, ws = here.job, here.ws
    mission = ws.reread(job.mission)
    _set_critique(job, "due")
    counted = _ask(here, prompts.FIRST_PLAN)
    if ws.store.count("task", mission.key):
        return
    _set_critique(job, "")
    if counted and not reminders.pending(ws, mission):
        job.counters.first_plans += 1
        _add_tasks_for_checks(job, failing_only=False)


def _critique(here: InPlace) -> None:
    job = here.job
    with start_run(here, "reviewer") as run:
        run.launch(prompts.CRITIQUE, card="critic", label=" of the plan")
    count = len(_objections(job))
    job.counters.critiques += run.counts
    if run.finished:
        here.ws.say(f"  The critique has {plural(count, 'objection')}.")
    elif job.counters.critiques >= TRIES:
        here.ws.say("  Warning: no critic finished, so the plan goes on without a critique.")
    else:
        return
    _set_critique(job, "objected" if count else "")


def _objections(job: Job) -> list[Note]:
    store, key = job.ws.store, job.mission.key
    critics = {run.actor for run in store.linked(Run, "run:reviewer", key) if not run.task}
    return [note for note in store.linked(Note, "note:finding", key) if note.created_by in critics]


def _set_critique(job: Job, stage: Critique) -> None:
    with job.ws.transaction():
        mission = job.ws.reread(job.mission)
        mission.critique = stage
        job.ws.store.save(mission, "planning")


def close_gaps(here: InPlace, gaps: list[Gap]) -> None:
    job = here.job
    key = " ".join(f"{gap.code} {gap.id}" for gap in gaps)
    if job.counters.gap_plans[key] >= TRIES:
        raise Stop("stalled", "The planner did not close the audit's gaps.")
    if _ask(here, prompts.for_gaps(gaps)):
        job.counters.gap_plans[key] += 1
        if not progress.unfinished(here.ws, job.mission):
            _add_tasks_for_checks(job, failing_only=True)


def _ask(here: InPlace, assignment: str, task: Task | None = None) -> bool:
    """Run a planner in the checkout, and commit its files. Returns whether the run counts."""
    job = here.job
    job.require_room()
    if job.commits:
        assignment += prompts.for_titles(messages.recent_subjects(job.repo.top))
    if job.options.uses_worktrees:
        assignment += prompts.IN_WORKTREES
    assignment += prompts.earlier_work(here.ws, job.mission, task)
    try:
        with job.holding_checkout():
            here.setup.clear()  # it tries the set-up command itself, and needs the ports
            with start_run(here, "planner", task) as run:
                run.launch_with_reminders(assignment)
            here.put_away()
    except GitError:
        _note_unpushed(job)
        raise
    return run.counts


def _note_unpushed(job: Job) -> None:
    """To other machines, a plan without its files is half a plan."""
    ws = job.ws
    with ws.transaction():
        last = ws.store.last(Run, "run:planner", job.mission.key)
        if last and last.loop and job.remote:
            last.failed = True
            ws.store.save(last, "not pushed")


def _add_tasks_for_checks(job: Job, failing_only: bool) -> None:
    """For an agent that never calls Waypost, the mission's own checks are the plan."""
    ws, mission = job.ws, job.ws.reread(job.mission)
    for command in mission.checks:
        receipt = receipts.latest(ws, command)
        failing = receipt if receipt and not receipt.passed else None
        if command in job.counters.checks_made_tasks or (failing_only and not failing):
            continue
        job.counters.checks_made_tasks.add(command)
        title = f"{MEET_THE_GOAL}`{line(command, 100)}` passes"
        with ws.transaction():
            (task,) = tasks.add(ws, mission, [tasks.TaskFields(title=title, check=command)])
            if failing:
                task.failure, task.seen_to_fail = failing.key, True
                ws.store.save(task, "checked")
        ws.say(f"  The planner added no task, so Waypost made {task.id} from the goal: {title}")
