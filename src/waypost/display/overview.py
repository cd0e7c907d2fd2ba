"""The dashboard's first page, with which the report begins too."""

from waypost.briefing import reminder_rows
from waypost.checks import receipts
from waypost.display import charts
from waypost.display.standing import Standing
from waypost.display.visit import PAGE_SIZE, Card, Page, Visit
from waypost.memory import runs
from waypost.plan import audit, leases, missions, needs, progress
from waypost.plan.reminders import state
from waypost.records.plan import Mission, Task
from waypost.records.runs import Run
from waypost.records.steering import Steering
from waypost.store.workspace import Workspace

_LISTED = 8
_RECENT = 5


def welcome() -> Page:
    return Page("welcome", "No mission yet")


def overview(visit: Visit) -> Page:
    ws, mission = visit.ws, visit.mission
    status = Standing(ws, mission, visit.tree)
    reminders, more_reminders = reminder_rows.foremost(ws, mission)
    if not (mission.key or status.needs_summary or reminders):
        return welcome()
    wanted = tasks_wanted(ws, mission)
    checks = [one.check for one in mission.criteria]
    latest = [receipts.latest(ws, check) if check else None for check in checks]
    accepted = ws.store.linked(Task, "task:accepted", mission.key, _RECENT, last=True)
    return Page(
        "overview",
        "Overview",
        status=status,
        criteria=list(zip(audit.coverage_of(ws, mission, visit.tree), latest, strict=True)),
        wanted=wanted,
        spent=status.spent,
        budget_spent=missions.budget_spent(ws, mission),
        needs={
            kind: [visit.card_of(one.key) for one in needs.of_kind(ws, mission.key, kind, _LISTED)]
            for kind in needs.KINDS
        },
        working=_working(visit),
        accepted=list(map(visit.card, accepted)),
        reminders=[(visit.card(one), state(ws, one)) for one in reminders],
        more_reminders=more_reminders,
        steering=list(map(visit.card, visit.newest(Steering, "steering", 3)[0])),
        charts=charts.of_mission(visit, wanted, status.spent),
    )


def tasks_wanted(ws: Workspace, mission: Mission) -> int:
    """All but those that were dropped, or rejected and replaced."""
    return progress.unfinished(ws, mission) + progress.passed(ws, mission)


def _working(visit: Visit) -> list[tuple[str, str, Card]]:
    """Who, since when, and on what: each open run, and each task that is held without one."""
    ws, found, covered = visit.ws, [], set()
    for run in visit.newest(Run, "run:open", PAGE_SIZE)[0]:
        if run.role != "loop" and runs.state_of(ws, run) == "running":
            covered.add(run.task)
            card = visit.card_of(run.task) or visit.card(run)
            found.append((run.actor, run.created_at, card))
    for task in ws.store.linked(Task, "task:active", visit.mission.key, PAGE_SIZE):
        if task.lease and task.key not in covered and not leases.why_ended(ws, task):
            found.append((task.lease.holder, task.lease.since, visit.card(task)))
    return found
