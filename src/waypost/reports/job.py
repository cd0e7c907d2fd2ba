"""A job's page, which is its hand-back: the evidence, the change, and what can be done with it."""

from msgspec import Struct

from waypost.briefing import changes
from waypost.checks import baseline
from waypost.checks.batch import CheckRun
from waypost.memory import runs
from waypost.plan import feed, final_review, jobs, steering
from waypost.records.plan import Mission, Task
from waypost.records.runs import Receipt, Run
from waypost.repo.repository import resolve
from waypost.reports.context import Page, PageContext
from waypost.reports.diffs import Diff
from waypost.reports.handback import HandBack, span_of
from waypost.reports.status import MissionStatus
from waypost.store.workspace import Workspace
from waypost.util.text import digest_of

_PLANNED = 200
_CHECKS = 20


class Outcome(Struct):
    """How one run of a check ended, in a few words."""

    receipt: Receipt
    tests: str


def page(context: PageContext) -> Page:
    ws, mission = context.ws, context.mission
    status = MissionStatus(ws, mission, context.tree)
    is_planned = jobs.has_plan_to_read(ws, mission)
    plan = ws.store.linked(Task, "task:open", mission.key, _PLANNED) if is_planned else []
    open_runs = ws.store.linked(Run, "run:open", mission.key, _CHECKS)
    is_there = mission.branch and ws.paths.top and resolve(ws.paths.top, span_of(ws, mission)[1])
    return Page(
        "job",
        "Job",
        status=status,
        sections=HandBack(ws, mission).sections if is_there else {},
        plan=[(context.card(task), [ws.id_of(key) for key in task.after]) for task in plan],
        at_work=[
            context.card(run) for run in open_runs if run.is_launched and runs.is_alive(ws, run)
        ],
        may_continue=feed.presence(ws.paths, mission) is not None,
        awaits_verdict=jobs.awaits_verdict(ws, mission),
        seen=version(ws, mission),
        **evidence(context, status),
    )


def evidence(context: PageContext, status: MissionStatus) -> dict[str, object]:
    """What the report shows too."""
    ws, mission = context.ws, context.mission
    return {
        "results": _before_and_after(ws, mission),
        "verified": status.whole.view(),
        "whole": diff_of(ws, mission),
    }


def version(ws: Workspace, mission: Mission) -> str:
    """It changes with whatever a person goes by to merge, approve, stop or discard a job."""
    present, asked = feed.presence(ws.paths, mission), steering.requests(ws, mission)
    if owner := jobs.loop_process(ws, mission):
        return digest_of(owner)
    tip = resolve(ws.paths.top, span_of(ws, mission)[1]) if mission.branch and ws.paths.top else ""
    last = ws.store.log([mission.key], Task.KIND, 1)[0]
    state = (mission.status, mission.outcome_of_branch, mission.goal, *mission.checks, tip)
    ids = [record.key for record in asked] + [event.id for event in last]
    return digest_of(*state, *ids, present.command + present.owner if present else "")


def diff_of(ws: Workspace, mission: Mission) -> Diff | None:
    if not (top := ws.paths.top):
        return None
    if mission.branch:
        first, last = span_of(ws, mission)
    elif start := baseline.start_of(ws, mission):
        found = final_review.latest_verification(ws, mission) if mission.outcome else None
        first, last = start.commit, found.commit if found else ""
    else:
        return None
    if not (first := resolve(top, f"{first}^{{commit}}")):
        return None
    if not last:
        return Diff("The files now, against the start", "whole", changes.since(ws.root, top, first))
    last = resolve(top, f"{last}^{{commit}}")
    return (
        Diff("The whole change", "whole", changes.of_commits(ws.root, first, last))
        if last
        else None
    )


def _before_and_after(
    ws: Workspace, mission: Mission
) -> list[tuple[str, Outcome | None, Outcome | None]]:
    found, start = final_review.latest_verification(ws, mission), baseline.start_of(ws, mission)
    receipts = (ws.store.lookup(key) for key in (found.receipts[:_CHECKS] if found else ()))
    after = {receipt.command: receipt for receipt in receipts if isinstance(receipt, Receipt)}
    return [
        (
            command,
            _outcome(baseline.stored(ws, mission, command, start)),
            _outcome(CheckRun.load(ws, after[command]) if command in after else None),
        )
        for command in list(dict.fromkeys([*mission.checks, *after]))[:_CHECKS]
    ]


def _outcome(run: CheckRun | None) -> Outcome | None:
    if not run:
        return None
    tests = run.tests
    counts = {"pass": len(tests.passing), "fail": len(tests.failing)}
    counts["not run"] = len(tests.outcomes) - sum(counts.values())
    return Outcome(run.receipt, ", ".join(f"{n:,} {word}" for word, n in counts.items() if n))
