"""Taking a job's baseline before its first run, and saying what fails already."""

from waypost.checks import baseline, results, rules
from waypost.checks.batch import Check, CheckRun
from waypost.checks.checkout import not_run
from waypost.checks.fingerprint import Tree
from waypost.checks.run import run_check
from waypost.checks.server import SetupFailed
from waypost.loop.workdir import InPlace
from waypost.plan import progress
from waypost.records.plan import Mission
from waypost.repo import exclusions
from waypost.util.text import argument, line, plural


def take_baseline(here: InPlace) -> None:
    job, ws = here.job, here.ws
    mission = ws.reread(job.mission)
    start = baseline.start_of(ws, mission)
    told = job.counters.baselined
    checks = [Check(command, mission) for command in mission.checks if command not in told]
    if checks and job.budget.runs:
        ws.say(f"The work is held to: {', '.join(f'`{line(c, 100)}`' for c in mission.checks)}.")
    with job.holding_checkout():
        for check in checks if start else ():
            is_in_view = start and start.fingerprint == Tree(ws.paths).fingerprint()
            if start and is_in_view and not baseline.stored(ws, mission, check.command, start):
                _run_in_place(here, check, start.fingerprint)
        baseline.take(ws, checks, Tree(ws.paths))
    runs = [baseline.stored(ws, mission, check.command, start) for check in checks]
    told.update(mission.checks)
    if not all(runs):
        ws.say("There is no baseline: the files from before this mission's work are not known.")
    if not progress.passed(ws, mission):
        for run in filter(None, runs):
            ws.say(_describe(mission, run))
    known = {test for run in filter(None, runs) for test in run.tests.outcomes}
    for name in mission.known_failures if len(checks) == len(mission.checks) else ():
        if name not in mission.checks and not results.named(known, [name]):
            ws.say(f"Warning: --known-failure {argument(name)} names no test that the checks ran.")


def _run_in_place(here: InPlace, check: Check, fingerprint: str) -> None:
    here.setup.prepare()
    try:
        run_check(here.ws, check, fresh=True)
    except SetupFailed as failure:  # there may be no app to serve yet
        run = not_run(check, failure)
        run.receipt.trial, run.receipt.baseline = baseline.ON_OLD_CODE, fingerprint
        run.save(here.ws)
    if here.job.commits:  # no agent made these, so no task has to show that it can do without
        repo = here.job.repo
        repo.policy.generated |= {
            path.rstrip(b"/") for path in exclusions.ignored_made_by_job(repo)
        }


def _describe(mission: Mission, run: CheckRun) -> str:
    tests, receipt = run.tests, run.receipt
    lead = f"Before any work, `{line(receipt.command, 100)}`"
    count = plural(len(tests.outcomes), "test") if tests.outcomes else "no results test by test"
    if rules.holds(mission, run):
        but = ", but for known failures" if tests.failing or not receipt.exited_cleanly else ""
        return f"{lead} passes{but} ({count})."
    if not (failing := sorted(rules.unexcused(mission, tests.failing))):
        return f"{lead} fails ({count}). It must pass at the end."
    return (
        f"{lead} fails {len(failing):,} of {count}: {rules.names(failing)}. Each must pass at the "
        f"end. If one is no part of this job, add: --known-failure {argument(failing[0])}"
    )
