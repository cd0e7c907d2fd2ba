"""The briefing, exactly as the next agent will get it."""

from waypost.briefing.resume import DEFAULT_BUDGET
from waypost.commands.status import Resume
from waypost.display.visit import Page, Visit
from waypost.memory import inbox
from waypost.store.workspace import Workspace
from waypost.util.text import size

_NEWCOMER = "agent:next"


def briefing(visit: Visit) -> Page:
    """As an actor that has never been here, so it holds the steering that no agent has read."""
    text = Resume().run(Workspace(visit.store, _NEWCOMER, visit.mission_name)).text
    unread = inbox.file_changed(visit.ws)
    return Page(
        "briefing", "Briefing", text=text, size=size(text), budget=DEFAULT_BUDGET, unread=unread
    )
