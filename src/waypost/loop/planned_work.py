"""What becomes of the files that a planner wrote, so that no commit fails a check.

A test waits for the task that makes it pass. The rest is committed, unless it breaks a check: then
it is where the first task starts from.
"""

import os
import re
from contextlib import suppress

from waypost.checks import rules
from waypost.checks.batch import Check, CheckRun
from waypost.checks.run import Unstable, run_check
from waypost.checks.server import SetupFailed
from waypost.checks.suite_changes import is_test_file
from waypost.loop.workdir import InPlace
from waypost.plan import gate, graph, mission_terms, progress
from waypost.records.plan import Mission, Task
from waypost.records.runs import Run
from waypost.repo.planned import hold_back


def land_plan(here: InPlace) -> None:
    """Until the plan is final, its files stay where the critic and the person can see them."""
    job, ws = here.job, here.ws
    run = here.untidied_run("planner")
    if not run or here.unfinished() or here.to_commit():
        return
    mission = ws.reread(job.mission)
    is_first = not progress.has_begun(ws, mission)
    is_final = ws.store.count("task", mission.key) and not (
        is_first and (mission.critique or run.failed or job.options.plan_only)
    )
    if not is_final and not (job.remote and ws.store.count("task", mission.key)):
        return
    with job.holding_checkout():
        mission_terms.renew_planners_guards(ws, mission)
        if here.has_changes() and not job.remote:  # other machines would lack the refs
            _hold_back(here, mission, run)
        here.commit_plan(run)


def _hold_back(here: InPlace, mission: Mission, run: Run) -> None:
    ws = here.ws
    waiting = ws.store.linked(Task, "task:open", mission.key)
    tests = filter(is_test_file, here.own_changes())
    owners = {name: [task for task in waiting if _is_for(name, task)] for name in tests}
    _give(here, f"{run.id}-tests", {name: found for name, found in owners.items() if found})
    first = graph.best_task(ws, mission)
    if first and (rest := here.own_changes()) and _breaks_a_check(here, mission):
        _give(here, f"{run.id}-begun", {name: [first] for name in rest})


def _is_for(path: str, task: Task) -> bool:
    """Whether the task's check names the file, or the file is named after the task."""
    stem = os.path.basename(path).partition(".")[0]
    if not stem or stem.startswith("_") or stem in ("conftest", "Makefile"):
        return False
    is_plain_word = stem.isalpha() and f"{stem}." not in task.check
    is_named = not is_plain_word and re.search(rf"(?<![\w-]){re.escape(stem)}(?![\w-])", task.check)
    return bool(is_named) or re.sub(r"^test[_-]|[_-](test|spec)$", "", stem) == task.id


def _breaks_a_check(here: InPlace, mission: Mission) -> bool:
    ws = here.ws
    with suppress(SetupFailed, Unstable):
        for command in mission.checks:
            before = gate.last_result(ws, mission, command)
            if before and (before.tests.passing or rules.holds(mission, before)):
                here.setup.prepare()
                now = CheckRun.load(ws, run_check(ws, Check(command, mission)))
                if rules.breakage(mission, now, before):
                    return True
    return False


def _give(here: InPlace, name: str, owners: dict[str, list[Task]]) -> None:
    """On record first, so that a kill only has this done again."""
    if not owners:
        return
    ws, ref = here.ws, f"refs/waypost/planned/{name}"
    with ws.transaction():
        for path, tasks in owners.items():
            for task in map(ws.reread, tasks):
                task.planned = task.planned | {path: ref}
                ws.store.save(task, "planned")
    hold_back(here.job.repo, ref, owners, here.foreign)
