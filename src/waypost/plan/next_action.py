"""The one thing to do next."""

from msgspec import Struct

from waypost.checks.fingerprint import Tree
from waypost.memory import invalidation, runs
from waypost.plan import graph, leases, missions, progress, steering
from waypost.plan.leases import review_command
from waypost.plan.steering import LIFT, MEANINGS, latest_directive
from waypost.records.base import SUSPECT, Record
from waypost.records.plan import Mission, Task
from waypost.records.steering import Steering
from waypost.store.workspace import Workspace
from waypost.util.text import argument, line, listing


class Action(Struct):
    action: str
    text: str
    command: str
    task: Task | None = None


NO_MISSION = Action("start", "There is no mission yet.", 'waypost mission start "GOAL"')


def choose(ws: Workspace, mission: Mission) -> Action:
    return _steered(ws, mission, _planned(ws, mission))


def _planned(ws: Workspace, mission: Mission) -> Action:
    if not mission.key:
        return NO_MISSION
    if mission.status == "parked" and not runs.launched(ws):
        text = "The mission is parked. Take it up again only when the user asks for it."
        return Action("parked", text, f"waypost mission switch {mission.id}")
    if mission.status == "completed":
        lapse = progress.lapse(ws, Tree(ws.paths), mission)
        if lapse == "failing":
            text = "The mission was completed, but a check of it fails now. Reopen it to fix that."
            return Action("reopen", text, "waypost mission reopen")
        if lapse == "removed":
            text = (
                "The mission's work is not in this checkout, as after a reset or on another "
                "branch. See whether the mission holds without it."
            )
            return Action("audit", text, "waypost mission audit")
        if steering.requests(ws, mission) and mission.branch:
            text = "A person has asked for a change to the finished job."
            return Action("reopen", text, f"waypost loop --mission {mission.id}")
        if mission.outcome == "success" and ws.paths.is_job_tree:
            text = f"The mission is complete, on {mission.branch}. A person reads and merges it."
            return Action("none", text, f"waypost diff {mission.id}")
        state = "complete" if mission.outcome == "success" else mission.status_text
        text = f"The mission is {state}, and no work is left."
        return Action("none", text, "waypost mission audit")
    rules = (
        _assigned,
        _one_way,
        _out_of_budget,
        _regression,
        _in_hand,
        _landing,
        _review,
        _rejection,
        _ready,
        _waiting,
        _suspect,
        _last,
    )
    return next(action for rule in rules if (action := rule(ws, mission)))


def _named(record: Record) -> str:
    return f"{record.id} ({line(record.headline())})"


def _assigned(ws: Workspace, mission: Mission) -> Action | None:
    """A loop's agent has one job, whatever else is waiting."""
    run = runs.launched(ws)
    if run is None or run.status != "running":
        return None
    task = ws.store.get(Task, run.task) if run.task else None
    if run.role == "planner" and task is None:
        look = "task list" if ws.store.count("task", mission.key) else "mission show"
        return Action(
            "plan", "Do what your assignment asks, and then end this run.", f"waypost {look}"
        )
    if run.role == "final-reviewer":
        return _final_review()
    if task is None:
        text = "Critique the plan, and record each objection."
        return Action("review", text, 'waypost note add finding "TEXT"')
    if run.role == "reviewer":
        return _review_of(task)
    if task.status == "rejected" and run.role == "planner":
        return _replacement_of(task)
    if task.status == "active" and task.waiting:
        text = f"Nothing: {task.id} waits. End this run; a fresh one is started when it is time."
        return Action("stop", text, "exit", task)
    if task.status == "active":
        return _work_on(task)
    return Action("stop", f"Nothing: {task.id} {task.status_text}. End this run.", "exit", task)


def _one_way(ws: Workspace, mission: Mission) -> Action | None:
    for task in ws.store.each(Task, "task:begun", mission.key):
        if not leases.is_in_doubt(task) or task.waiting:
            continue
        if leases.status_of(ws, task) != "open" or (task.blocked and task.step == "begun"):
            continue
        if task.step == "applied":
            text = f"The one-way step {_named(task)} has happened. Do not repeat it; finish it."
            return Action("one-way", text, f"waypost task done {task.id}", task)
        text = f"The one-way step {_named(task)} was interrupted. Do not repeat it."
        if task.applied_check and task.step == "begun":
            text += " Taking it runs its applied-check, which tells whether it happened."
            return Action("one-way", text, graph.take_command(task), task)
        text += f" A person decides whether it happened. {leases.step_advice(task)}"
        return Action("one-way", text, f"waypost show {task.id}", task)
    return None


def _out_of_budget(ws: Workspace, mission: Mission) -> Action | None:
    if not (spent := missions.budget_spent(ws, mission)) or not progress.unfinished(ws, mission):
        return None
    if missions.allows_partial(ws, mission):
        return Action("audit", f"{spent} Close it as it stands.", "waypost mission complete")
    text = f"{spent} A person decides whether to give it more."
    return Action("budget", text, "waypost mission amend --max-rounds N --max-hours H")


def _regression(ws: Workspace, mission: Mission) -> Action | None:
    for task in ws.store.each(Task, "task:regressed", mission.key):
        if task.waiting:
            continue
        lapsed = leases.why_ended(ws, task)
        if lapsed or graph.is_ready(ws, task):
            text = f"Fix the regression in {_named(task)}: its check no longer passes."
            if not progress.is_failing(ws, Tree(ws.paths), task):
                text = f"Finish {_named(task)}: it had regressed, and its check passes again."
                return Action("regression", text, f"waypost task done {task.id}", task)
            return Action("regression", text, graph.take_command(task), task)
        if leases.is_mine(ws, task):
            return _work_on(task)
    return None


def _in_hand(ws: Workspace, mission: Mission) -> Action | None:
    task = leases.in_hand(ws, mission, awake=True)
    if task and not graph.waits_for(ws, task, 1):
        return _work_on(task)
    for task in leases.active(ws, mission):
        if (why := leases.why_ended(ws, task)) and graph.is_ready(
            ws, leases.as_it_stands(ws, task)
        ):
            text = f"Pick up {_named(task)}, left unfinished when {why}.{_step(task)}"
            return Action("take", text, graph.take_command(task), task)
    return None


def _suspect_remark(ws: Workspace, task: Task) -> str:
    why = invalidation.why_suspect(ws, task)
    return f" It is SUSPECT, as {why}: drop it if it no longer makes sense." if why else ""


def _step(task: Task) -> str:
    return f" Next step: {line(task.next_step, 600)}" if task.next_step else ""


def _work_on(task: Task) -> Action:
    verb = "Fix the regression in" if task.regression else "Finish"
    once = (
        " It is a one-way step: if it may have happened, do not repeat it." if task.one_way else ""
    )
    if leases.only_rest_is_left(task):
        once = " Its one-way step is done. Do not repeat it: do only the rest."
    text = f"{verb} {_named(task)}.{once}{_step(task)}"
    return Action(
        "regression" if task.regression else "work", text, f"waypost task done {task.id}", task
    )


def _landing(ws: Workspace, mission: Mission) -> Action | None:
    task = ws.store.first(Task, "task:landing", mission.key)
    if task is None or runs.running_loop(ws):
        return None
    text = f"{_named(task)} has passed, but is not on the branch yet. The loop puts it there."
    return Action("land", text, "waypost loop", task)


def _review(ws: Workspace, mission: Mission) -> Action | None:
    task = ws.store.first(Task, "task:needs_review", mission.key)
    if task and ws.actor in task.workers:
        text = f"Get {_named(task)} reviewed by a fresh agent, or by anyone who did not work on it."
        return Action("review", text, review_command(task.id, ws.actor), task)
    return _review_of(task) if task else None


def _review_of(task: Task) -> Action:
    text = f'Review {_named(task)}. Look first; then give --pass, or --reject "GAP".'
    return Action("review", text, f"waypost task review {task.id} --package", task)


def _rejection(ws: Workspace, mission: Mission) -> Action | None:
    task = ws.store.first(Task, "task:unreplaced", mission.key)
    return _replacement_of(task) if task else None


def _replacement_of(task: Task) -> Action:
    text = f"Replace the rejected {_named(task)} with another route, reopen it, or drop it."
    command = f'waypost task add "TITLE" --check "CMD" --replaces {task.id}'
    return Action("replace", text, command, task)


def _ready(ws: Workspace, mission: Mission) -> Action | None:
    if task := next(graph.ready_tasks(ws, mission), None):
        needs = f" It needs a worker that can: {listing(task.needs)}." if task.needs else ""
        return Action(
            "take",
            f"Take {_named(task)}.{needs}{_suspect_remark(ws, task)}{_step(task)}",
            graph.take_command(task),
            task,
        )
    return None


def _waiting(ws: Workspace, mission: Mission) -> Action | None:
    standing = [leases.as_it_stands(ws, task) for task in leases.active(ws, mission)]
    if held := [task for task in standing if task.lease and not task.waiting]:
        if left := next((task for task in held if leases.is_predecessors(ws, task)), None):
            text = (
                f"Take over {_named(left)} from the earlier session {left.last_holder}, unless you "
                f"know that it is still at work.{_step(left)}"
            )
            return Action("take", text, f"{graph.take_command(left)} --takeover", left)
        who = listing([f"{task.id} ({task.lease.holder})" for task in held if task.lease], 3)
        text = f"Wait for {who}. If its holder is gone, or was you before a restart, take it over."
        return Action("wait", text, f"waypost task take {held[0].id} --takeover", held[0])
    lapsed = (task for task in standing if task.blocked)
    if task := ws.store.first(Task, "task:blocked", mission.key) or next(lapsed, None):
        text = f"Settle what blocks {_named(task)}: {line(task.blocked, 300)}"
        return Action("unblock", text, f"waypost task unblock {task.id}", task)
    if awaiting := graph.awaiting_inputs(ws, mission):
        task, kinds = awaiting
        text = f"Supply what {_named(task)} waits for, an artifact: {listing(kinds)}."
        command = f"waypost artifact publish --path PATH --kind {argument(kinds[0])}"
        return Action("publish", text, command, task)
    if asleep := ws.store.linked(Task, "task:waiting", mission.key, 3):
        names = listing(
            [task.id for task in asleep], 3, ws.store.count("task:waiting", mission.key)
        )
        text = f"Nothing can start until the wait of {names} is over."
        return Action("wait", text, "waypost remind wait", asleep[0])
    if task := ws.store.first(Task, "task:landing", mission.key):
        return Action("wait", f"Wait for the loop to land {_named(task)}.", "waypost status", task)
    if ws.store.count("task:open", mission.key):
        return Action("wait", "Tasks are open, yet none can start.", "waypost validate")
    return None


def _suspect(ws: Workspace, mission: Mission) -> Action | None:
    """A suspect note does not stand in the way of completion."""
    for record in ws.store.each(Record, SUSPECT, mission.key):
        if record.KIND in ("task", "claim", "artifact"):
            text = (
                f"{_named(record)} rests on something that was corrected. Redo it, or if it "
                f"still holds: waypost note confirm {record.id}"
            )
            if isinstance(record, Task):
                return Action("suspect", text, f"waypost task reopen {record.id}", record)
            return Action("suspect", text, f"waypost why {record.id}")
    return None


def _last(ws: Workspace, mission: Mission) -> Action:
    if not ws.store.count("task:accepted", mission.key):
        return _plan("Break the goal into small tasks, each with a check that fails now.")
    if ws.store.count("task:high", mission.key) or ws.store.count("blind", mission.key):
        from waypost.plan.blind_review import objections

        for _, message in objections(ws, mission):
            return Action("blind-review", message, "waypost mission blind-review --help")
    if uncovered := _uncovered(ws, mission):
        text = f"Criterion {uncovered} has no evidence. Add a task for it, or have one cover it."
        return Action("plan", text, f'waypost task add "TITLE" --covers {uncovered}')
    if ws.store.count("verification", mission.key):
        from waypost.plan import final_review

        last = final_review.latest_verification(ws, mission)
        is_current = last and not last.refusals and last.fingerprint == Tree(ws.paths).fingerprint()
        if last and is_current and final_review.open_doubts(ws, mission, last):
            return _final_review()
    text = "Every task is settled. Run all checks again and audit the mission."
    return Action("audit", text, "waypost mission complete")


def _final_review() -> Action:
    text = (
        "The whole change needs a verdict from someone who did not make it. Look first; then give "
        '--pass, or --reject "GAP".'
    )
    return Action("review", text, "waypost mission review --package")


def _uncovered(ws: Workspace, mission: Mission) -> int:
    """The number of the first criterion in words that nothing stands for; 0 if there is none."""
    if all(criterion.check for criterion in mission.criteria):
        return 0
    from waypost.plan import audit

    covered = enumerate(audit.coverage_of(ws, mission, Tree(ws.paths)), 1)
    return next(
        (
            n
            for n, coverage in covered
            if not (coverage.criterion.check or coverage.met or coverage.records)
        ),
        0,
    )


def _plan(text: str) -> Action:
    return Action("plan", text, 'waypost task add "TITLE" --check "CMD"')


def _steered(ws: Workspace, mission: Mission, action: Action) -> Action:
    """The next action, once a person has had their say."""
    last = latest_directive(ws, mission.key)
    if last and last.directive != "RESUME" and mission.status != "completed" and not ws.role:
        action = _directed(ws, mission, last, action)
    if not (unread := steering.unread(ws)):
        return action
    if all(steering.bare for steering in unread) and action.action in ("stop", "pause", "finalize"):
        return action
    ids = listing([steering.id for steering in unread], 3, steering.count_unread(ws))
    text = f"Act on the new steering ({ids}). Unless it says otherwise, then: {action.text}"
    return Action("steering", text, "waypost next", action.task)


def _directed(ws: Workspace, mission: Mission, last: Steering, action: Action) -> Action:
    task = leases.in_hand(ws, mission)
    text = f"A person said {last.directive}. {MEANINGS[last.directive]} {LIFT}"
    name = last.directive.split()[0].lower()
    if name == "finalize" and task:
        return Action(name, text, f"waypost task done {task.id}", task)
    return Action(name, text, "waypost status", task or action.task)
