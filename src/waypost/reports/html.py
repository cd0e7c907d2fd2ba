"""Templates, the dashboard's first page, and the report: one file with nothing to fetch.

Every value is escaped, and has its control and reordering marks spelled out.
"""

import base64
import hashlib
import re
from functools import cache
from importlib.resources import files
from typing import cast

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from waypost.briefing.reminders import foremost_reminders
from waypost.checks import receipts
from waypost.memory import runs
from waypost.plan import audit, leases, missions, needs
from waypost.plan.reminders import state
from waypost.records.memory import Note
from waypost.records.plan import Task
from waypost.records.runs import Run
from waypost.records.steering import Steering
from waypost.reports import activity, charts, diffs, job
from waypost.reports.context import PAGE_SIZE, Card, Page, PageContext, clock, tone
from waypost.reports.status import FAILURES, MissionStatus
from waypost.store.workspace import Workspace
from waypost.util.errors import Json
from waypost.util.text import clip, duration, epoch, exact, inert, line, plural, tail

_LISTED = 8
_RECENT = 5

_TASKS, _NOTES = 500, 1_000


def _ago(instant: str, now: float) -> str:
    """By the minute, so that a page at rest stays still."""
    minutes = (now - epoch(instant)) // 60
    if not 0 <= minutes < 24 * 60:
        return "just now" if minutes == -1 else clock(instant)
    return f"{duration(minutes * 60)} ago" if minutes else "just now"


def _for_page(text: str) -> str:
    """Without its sentences that advise a command, since the page has a button."""
    return re.sub(r"\s*(?:To [a-z ]+|Waiting for|Give yours): waypost .*", "", text)


def _inert(value: object) -> object:
    return inert(value) if type(value) is str else value


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("waypost.reports"),
        autoescape=True,
        finalize=_inert,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= {
        "ago": _ago,
        "clip": clip,
        "clock": clock,
        "duration": duration,
        "exact": exact,
        "for_page": _for_page,
        "line": line,
        "number": "{:,}".format,
        "plural": plural,
        "tail": tail,
        "tone": tone,
        "words": lambda name: str(name).replace("_", " "),
    }
    return environment


def prepare() -> None:
    """Compile them all, so that no page is slow the first time."""
    for name in _environment().list_templates():
        _environment().get_template(name)
    diffs.prepare()


def render(page: Page, context: PageContext, reply: Json | None = None) -> bytes:
    template = _environment().get_template(f"{page.template}.html")
    html = template.render(
        page.values, v=context, title=page.title, template=page.template, reply=reply
    )
    return html.encode(errors="backslashreplace")


def trusted(html: str) -> Markup:
    """For markup that Waypost itself made."""
    return Markup(html)


def welcome() -> Page:
    return Page("welcome", "No mission yet")


def overview(context: PageContext) -> Page:
    ws, mission = context.ws, context.mission
    status = MissionStatus(ws, mission, context.tree)
    reminders, more_reminders = foremost_reminders(ws, mission)
    if not (mission.key or status.needs_summary or reminders):
        return welcome()
    wanted = status.tasks["total"]
    checks = [criterion.check for criterion in mission.criteria]
    latest = [receipts.latest(ws, check) if check else None for check in checks]
    accepted = ws.store.linked(Task, "task:accepted", mission.key, _RECENT, last=True)
    return Page(
        "overview",
        "Overview",
        status=status,
        criteria=list(zip(audit.coverage_of(ws, mission, context.tree), latest, strict=True)),
        wanted=wanted,
        spent=status.spent,
        budget_spent=missions.budget_spent(ws, mission),
        needs={
            kind: [
                context.card_of(need.key) for need in needs.of_kind(ws, mission.key, kind, _LISTED)
            ]
            for kind in needs.KINDS
        },
        failed={
            kind: list(map(context.card, context.newest(Task, f"task:{flag}", _LISTED)[0]))
            for kind, flag in FAILURES.items()
        },
        working=_working(context),
        accepted=list(map(context.card, accepted)),
        reminders=[(context.card(reminder), state(ws, reminder)) for reminder in reminders],
        more_reminders=more_reminders,
        steering=list(map(context.card, context.newest(Steering, "steering", 3)[0])),
        charts=charts.mission_charts(context, wanted, status.spent),
    )


def _working(context: PageContext) -> list[tuple[str, str, Card]]:
    """Who, since when, and on what: each open run, and each task that is held without one."""
    ws, found, covered = context.ws, [], set()
    for run in context.newest(Run, "run:open", PAGE_SIZE)[0]:
        if run.role != "loop" and runs.state_of(ws, run) == "running":
            covered.add(run.task)
            card = context.card_of(run.task) or context.card(run)
            found.append((run.actor, run.created_at, card))
    for task in ws.store.linked(Task, "task:active", context.mission.key, PAGE_SIZE):
        if task.lease and task.key not in covered and not leases.why_ended(ws, task):
            found.append((task.lease.holder, task.lease.since, context.card(task)))
    return found


def render_report(ws: Workspace) -> list[bytes]:
    mission, context = missions.current(ws), PageContext(ws)
    context.arrive()
    tasks = []
    for task in ws.store.linked(Task, "task", mission.key, _TASKS):
        receipt = receipts.latest(ws, task.check) if task.check else None
        tasks.append(
            (context.card(task), receipt, activity.plain(receipt.output) if receipt else "")
        )
    notes, note_count = context.newest(Note, "note", _NOTES)
    summary = overview(context).values
    style = (files("waypost.reports") / "static" / "style.css").read_text("utf-8")
    page = Page(
        "report",
        mission.id,
        **summary,
        **job.evidence(context, cast(MissionStatus, summary["status"])),
        tasks=tasks,
        notes=[context.card(note) for note in notes],
        note_count=note_count,
        dependencies=charts.task_graph(context),
        evidence=charts.evidence_graph(context),
        timeline=charts.timeline(context).values,
        style=trusted(style),
        style_hash=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
    )
    return [render(page, context)]
