"""Getting a plan that holds: the first one, its critique, and other routes when one fails."""

from collections.abc import Iterator
from contextlib import contextmanager

from waypost.checks import baseline, receipts
from waypost.checks.fingerprint import Tree
from waypost.checks.server import SetupFailed
from waypost.loop import prompts
from waypost.loop.agent_run import AgentRun, start_run
from waypost.loop.baseline import take_baseline
from waypost.loop.job import TRIES, Job
from waypost.loop.limits import Stop
from waypost.loop.planned_work import land_plan
from waypost.loop.steps import Plan
from waypost.loop.task import Attempt, run_task
from waypost.loop.workdir import InPlace
from waypost.memory import relations
from waypost.plan import gate, progress, reminders, tasks
from waypost.plan.audit import Gap
from waypost.records.plan import Critique, Document, Start, Task
from waypost.records.runs import Run
from waypost.util.git import GitError
from waypost.util.text import line, plural, size

_ROUTES = 3
"""How many rejected routes to one end the planner may try before a person has to look."""
_LARGE_PLAN = 8
"""From so many tasks on, a mistake in the plan costs more than a critique of it."""
_LONG_SPEC = 8_000


def plan_due(job: Job) -> Plan | Stop | None:
    """What the plan still needs before work on it may begin."""
    ws, mission = job.ws, job.ws.reread(job.mission)
    last = ws.store.last(Run, "run:planner", mission.key)
    if not ws.store.count("task", mission.key):
        waits = last and reminders.pending(ws, mission) and not reminders.fired(ws, mission, "")
        return None if waits else Plan("first")
    is_plan = not ws.store.count("task:answering", mission.key)
    if is_plan and last and _was_cut_short(last):  # half a plan must not pass for a whole one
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
        _first_run(here)
    else:
        objected = ws.reread(job.mission).critique == "objected"
        assignment = prompts.OBJECTED if objected else prompts.UNFINISHED_PLAN
        if _ask(here, assignment) and step.kind == "resume":
            job.counters.resumed_plans += 1
        if objected and not _was_cut_short(ws.store.last(Run, "run:planner", job.mission.key)):
            _close_objections(job)
    is_plan = not ws.store.count("task:answering", job.mission.key)
    if is_plan and (count := progress.unfinished(ws, job.mission)):
        ws.say(f"  The plan has {plural(count, 'task')} to do.")
        job.budget.scale(count)
        ws.say(job.budget.describe())


def _first_run(here: InPlace) -> None:
    """It does a small job outright, and then that is the job's one task. Otherwise it plans."""
    job, ws = here.job, here.ws
    mission = ws.reread(job.mission)
    spec = ws.store.lookup(mission.spec) if mission.spec else None
    is_long = isinstance(spec, Document) and size(spec.text) > _LONG_SPEC
    must_plan = is_long or job.options.plan_only
    earlier = here.untidied_run("planner")
    assignment = prompts.for_first_run(
        mission, must_plan, goes_on=bool(earlier and here.has_changes())
    )
    point = here.point_before_plan()
    _set_critique(job, "due")
    with _planner(here, restore_point=point) as run:
        card = "planner" if must_plan else "starter"
        outcome = run.launch_with_reminders(assignment + _context(job, None), card=card)
        count = ws.store.count("task", mission.key)
        if count < _LARGE_PLAN and (run.finished or not count):
            _set_critique(job, "")
        if run.counts and not ws.reread(mission).checks:
            ws.say("  It recorded no check for the whole job, so that rests on the final review.")
        if count or not run.counts or reminders.pending(ws, mission):
            return
        has_work = (
            here.has_changes()
            or run.changed_files
            or Tree(ws.paths).commit != run.record.start_commit
        )
        task = _make_one_task(here, run, has_work)
        if not has_work:
            ws.say(f"  It neither did nor planned the job, so that goes to a worker as {task.id}.")
        elif run.finished and not job.options.plan_only and here.reserve(task):
            take_baseline(here)
            run_task(task, here, Attempt(run, task, outcome=outcome))


def _make_one_task(here: InPlace, run: AgentRun, has_work: bool) -> Task:
    """The run becomes the task's first attempt, so a later one goes on with its files."""
    ws, mission = here.ws, here.ws.reread(here.job.mission)
    start = baseline.start_of(ws, mission) or Start()
    with ws.transaction():
        task = tasks.add_for_mission(ws, mission, "goal", line(mission.headline_in_full(), 300), "")
        before = gate.last_result(ws, mission, task.check)
        task.seen_to_fail = bool(before and not before.receipt.passed)
        if has_work:
            task.baseline, task.base_commit = start.fingerprint, start.head
            record = ws.reread(run.record)
            record.task, record.did_job = task.key, True
            run.record = ws.store.save(record, "began its task")
        return ws.store.save(task, "edited")


def _critique(here: InPlace) -> None:
    job = here.job
    if here.ws.store.count("task", job.mission.key) < _LARGE_PLAN:
        _set_critique(job, "")
        return
    with start_run(here, "reviewer") as run:
        run.launch(prompts.CRITIQUE, card="critic", label=" of the plan")
    count = len(prompts.objections(job.ws, job.mission))
    job.counters.critiques += run.counts
    if run.finished:
        here.ws.say(f"  The critique has {plural(count, 'objection')}.")
    elif job.counters.critiques >= TRIES:
        here.ws.say("  Warning: no critic finished, so the plan goes on without a critique.")
    else:
        return
    _set_critique(job, "objected" if count else "")


def _close_objections(job: Job) -> None:
    """What the planner made of them is not critiqued again, and no worker need read them."""
    with job.ws.transaction():
        for note in prompts.objections(job.ws, job.mission):
            relations.set_aside(job.ws, note, "retracted", "The planner has answered it.")
        _set_critique(job, "")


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
            _add_task_for_checks(job)


def _ask(here: InPlace, assignment: str, task: Task | None = None) -> bool:
    """Run a planner in the checkout. Returns whether the run counts."""
    job = here.job
    with _planner(here, task) as run:
        run.launch_with_reminders(assignment + _context(job, task))
    return run.counts


@contextmanager
def _planner(
    here: InPlace, task: Task | None = None, restore_point: str = ""
) -> Iterator[AgentRun]:
    job = here.job
    job.require_room()
    try:
        with job.holding_checkout():
            here.setup.clear()  # it tries the set-up command itself, and needs the ports
            with start_run(here, "planner", task, restore_point) as run:
                yield run
            land_plan(here)
    except GitError:
        _note_unpushed(job)
        raise


def _context(job: Job, task: Task | None) -> str:
    in_worktrees = prompts.IN_WORKTREES if job.options.uses_worktrees else ""
    return in_worktrees + prompts.earlier_work(job.ws, job.mission, task)


def _note_unpushed(job: Job) -> None:
    """To other machines, a plan without its files is half a plan."""
    ws = job.ws
    with ws.transaction():
        last = ws.store.last(Run, "run:planner", job.mission.key)
        if last and last.loop and job.remote:
            last.failed = True
            ws.store.save(last, "not pushed")


def _add_task_for_checks(job: Job) -> None:
    """For an agent that never calls Waypost, a failing check is the plan."""
    ws, mission = job.ws, job.ws.reread(job.mission)
    for command in mission.checks:
        receipt = receipts.latest(ws, command)
        if receipt and not receipt.passed and command not in job.counters.checks_made_tasks:
            job.counters.checks_made_tasks.add(command)
            title = f"Make `{line(command, 50)}` pass"
            with ws.transaction():
                task = tasks.add_for_mission(ws, mission, "goal", title, "", command)
                task.seen_to_fail = True
                ws.store.save(task, "checked")
            ws.say(f"  The planner added no task, so Waypost made {task.id}: {title}")
            return
