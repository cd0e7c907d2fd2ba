"""The briefing: what goes in, in which order, and what gives way first."""

from typing import TYPE_CHECKING

from waypost.briefing import recall, recent, steering_rows, task_sheet
from waypost.briefing.knowledge import Knowledge
from waypost.briefing.layout import (
    BACKGROUND,
    ESSENTIAL,
    GOAL,
    NEXT_ACTION,
    RELEVANT,
    Item,
    Section,
    fit,
)
from waypost.checks.fingerprint import GitStatus, Tree
from waypost.memory import inbox
from waypost.plan import leases, next_action, progress
from waypost.plan.next_action import Action
from waypost.records.base import AWAITED, WORKSPACE
from waypost.records.memory import Note
from waypost.records.plan import Mission, Task
from waypost.store.workspace import Workspace
from waypost.util.text import block, line, listing

if TYPE_CHECKING:
    from waypost.checks import trust

DEFAULT_BUDGET = 8_000
_FINISHED_SHOWN = 5


def briefing(ws: Workspace, mission: Mission, budget: int = DEFAULT_BUDGET) -> tuple[str, Action]:
    if not ws.store.count("reminder:watched", WORKSPACE):
        return _briefing(ws, mission, budget, [])
    from waypost.briefing import reminder_rows
    from waypost.plan.reminders import as_if_noticed

    with as_if_noticed(ws):
        return _briefing(ws, mission, budget, [reminder_rows.section(ws, mission)])


def _briefing(
    ws: Workspace, mission: Mission, budget: int, reminders: list[Section]
) -> tuple[str, Action]:
    status = GitStatus(ws.paths) if ws.paths.top else None
    tree = Tree(ws.paths, status)
    action = next_action.choose(ws, mission)
    task = action.task if action.action != "one-way" else leases.in_hand(ws, mission) or action.task
    on_task = task_sheet.notes_on(ws, task)[0] if task else []
    header = "# Waypost briefing"
    if mission.key:
        header += f": mission {mission.id} ({progress.standing(ws, tree, mission)})"
    related = recall.recall(ws, task, on_task) if task else []
    near = [one.note for one in related if one.note and one.note.mission in ("", mission.key)]
    known = Knowledge(ws, mission.key, tree, on_task + near, budget)
    if damage := ws.store.damage():
        header += f"\nWarning: {damage}"
    if untrusted := awaiting_trust(ws)[0]:
        header += f"\n{untrusted}"
    step = [Item(f"{action.text}\nCommand: {action.command}", NEXT_ACTION, budget // 3)]
    standing = [_progress(ws, mission, tree)] if mission.key else []  # while git is at work
    sections = [
        *(_charter(ws, mission, budget) if mission.key else ()),
        steering_rows.unread_section(ws, budget),
        known.constraints(budget // 4),
        Section("Next action", step, "waypost next", vital=True),
        *reminders,
        Section("Last run", list(recent.items(ws, mission, status)), "waypost log --kind run"),
        *(_task(ws, task, on_task, known) if task else ()),
        Section(recall.TITLE, [Item(r.text, RELEVANT) for r in related], "waypost search WORDS"),
        steering_rows.earlier_section(ws, mission),
        _blockers(ws, mission),
        known.notes("Open questions", "question", RELEVANT),
        known.notes("Proposals that wait for a person (not in force)", "proposal", RELEVANT),
        *known.overturned(),
        known.notes("Answered questions", "answered", RELEVANT),
        known.notes("Dead ends", "dead-end"),
        known.notes("Decisions", "decision"),
        known.notes("Assumptions (unconfirmed)", "assumption"),
        known.notes("Confirmed assumptions", "confirmed"),
        known.notes("Findings", "finding"),
        known.notes("Lessons", "lesson"),
        *known.evidence(),
        *standing,
    ]
    return fit(header, sections, budget - 1), action  # one byte is the newline that ends it


def awaiting_trust(ws: Workspace) -> tuple[str, list["trust.Item"]]:
    """A line about what waits for ``waypost trust``. With nothing there, this imports nothing."""
    count = ws.store.count
    steering = count("steering:outside", WORKSPACE)
    if not (
        steering or count(AWAITED, WORKSPACE) or ws.paths.config_root() or inbox.file_changed(ws)
    ):
        return "", []
    from waypost.briefing import untrusted

    items = untrusted.find(ws)
    return untrusted.summary(items) if items else "", items


def _charter(ws: Workspace, mission: Mission, budget: int) -> list[Section]:
    # Not at the start of a line, where a goal could pose as a heading.
    goal = [Item(f"Goal: {block(mission.goal)}", GOAL, budget * 11 // 20)]
    if mission.spec:
        goal.append(Item(f"Full specification: waypost show {ws.id_of(mission.spec)}", ESSENTIAL))
    if mission.setup:
        goal.append(Item(f"Set up with: {block(mission.setup)}", ESSENTIAL))
    if mission.serve:
        served = f"For checks, Waypost itself starts the server: {block(mission.serve)}"
        goal.append(Item(served, ESSENTIAL))
    if mission.guards:
        goal.append(Item(f"Protected, do not change: {listing(list(mission.guards))}", ESSENTIAL))
    criteria = [
        Item(f"{number}. {block(criterion.label)}", ESSENTIAL)
        for number, criterion in enumerate(mission.criteria, 1)
    ]
    return [
        Section("Goal", goal, "waypost mission show", vital=True),
        Section("Criteria", criteria, "waypost mission show", vital=True),
    ]


def _task(ws: Workspace, task: Task, notes: list[Note], known: Knowledge) -> list[Section]:
    items = [
        *task_sheet.terms(ws, task),
        *task_sheet.situation(ws, task),
        *known.artifacts_of(task),
    ]
    note_items = task_sheet.note_items(ws, [note for note in notes if note.group != "constraint"])
    return [
        Section("Current task", items, f"waypost show {task.id}"),
        Section("Notes on this task", note_items, f"waypost note list --task {task.id}"),
    ]


def _blockers(ws: Workspace, mission: Mission) -> Section:
    blocked = ws.store.linked(Task, "task:blocked", mission.key, 10)
    items = [
        Item(f"- {task.id} ({line(task.title, 80)}): {block(task.blocked)}", RELEVANT, 300)
        for task in blocked
    ]
    unlisted = ws.store.count("task:blocked", mission.key) - len(blocked)
    return Section("Blocked", items, "waypost task list --blocked", unlisted)


def _progress(ws: Workspace, mission: Mission, tree: Tree) -> Section:
    tally = progress.summary(progress.counts(ws, mission))
    items = [Item(f"{tally}. All of them: waypost task list", ESSENTIAL)]
    others = [
        f"{task.id} ({task.lease.holder})"
        for task in leases.active(ws, mission)
        if task.lease and not leases.is_mine(ws, task) and not leases.why_ended(ws, task)
    ]
    if others:
        items.append(Item(f"Held by others: {listing(others, 5)}", RELEVANT))
    for task in ws.store.linked(Task, "task:accepted", mission.key, _FINISHED_SHOWN, last=True):
        proof = progress.proof_of(ws, tree, task)
        items.append(Item(f"- Done ({proof}): {task.id} {line(task.title, 100)}", BACKGROUND))
    recent_missions = ws.store.linked(Mission, "mission", WORKSPACE, _FINISHED_SHOWN, last=True)
    items += [
        Item(f"Another mission is under way: waypost resume --mission {other.id}", RELEVANT)
        for other in recent_missions
        if other.key != mission.key and other.status == "active"
    ]
    return Section("Progress", items, "waypost task list")
