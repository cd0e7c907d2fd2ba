"""Reminders as the briefing, ``status``, ``next`` and a task's sheet show them."""

from waypost.briefing.sections import ESSENTIAL, RELEVANT, Item, Section
from waypost.plan import reminders
from waypost.plan.reminders import describe, note
from waypost.records.plan import Mission, Task
from waypost.records.steering import Reminder
from waypost.store.workspace import Workspace

_SHOWN = 10


def foremost_reminders(ws: Workspace, mission: Mission) -> tuple[list[Reminder], int]:
    """The first few, those that are due before the others; and how many more there are."""
    found = sorted(
        reminders.in_view(ws, mission), key=lambda reminder: (not reminder.unread, reminder.due)
    )
    return found[:_SHOWN], len(found[_SHOWN:])


def reminder_row(ws: Workspace, reminder: Reminder) -> str:
    """A task's note is on its sheet. Any other has no place but this."""
    return (
        note(ws, reminder)
        if reminder.unread and not reminder.task
        else f"Reminder {describe(ws, reminder)}"
    )


def reminder_section(ws: Workspace, mission: Mission) -> Section:
    shown, more = foremost_reminders(ws, mission)
    items = [
        Item(reminder_row(ws, reminder), ESSENTIAL if reminder.unread else RELEVANT)
        for reminder in shown
    ]
    return Section("Reminders", items, "waypost remind list", more)


def reminders_on_task(ws: Workspace, task: Task) -> list[str]:
    found = reminders.live(ws, task.key)
    rows = [
        note(ws, reminder) if reminder.unread else f"Waiting: {describe(ws, reminder)}"
        for reminder in found
    ]
    # Whoever was given the last note may be gone, and a job's result is needed all the same.
    last = ws.store.last(Reminder, "reminder:delivered", task.key)
    if last and not any(reminder.unread for reminder in found):
        rows.append(f"Earlier: {note(ws, last)}")
    if task.step == "waited" or (task.step == "begun" and task.resumed and task.lease):
        rows.append("This step was begun before the wait. See how it went; do not repeat it.")
    return rows
