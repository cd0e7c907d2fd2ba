"""Answering an event in a workspace that has state."""

import os
from contextlib import suppress

from waypost.hooks import context, idle, session_run, wording
from waypost.hooks.deadline import deadline
from waypost.hooks.dialects import Event
from waypost.memory import inbox
from waypost.plan import leases, missions
from waypost.records.base import WORKSPACE
from waypost.records.plan import Mission
from waypost.store.paths import Paths
from waypost.store.workspace import Workspace, session_actor
from waypost.util.errors import WaypostError
from waypost.util.text import size

# After a tool call there is soon another chance.
_LOCK_SECONDS = {"tool": 1.0, "prompt": 1.0}


def open_workspace(event: Event, paths: Paths) -> Workspace:
    actor = os.environ.get("WAYPOST_ACTOR") or session_actor(event.host, event.session)
    return Workspace.open(paths.root, actor=actor)


def catch_up(event: Event, ws: Workspace) -> None:
    with deadline(_LOCK_SECONDS.get(event.kind, 3.0)), ws.store.lock():
        pass
    ws.store.refresh()


def answer(event: Event, ws: Workspace, needs_briefing: bool) -> str | None:
    """None in guard mode."""
    mission = missions.current_or_none(ws)
    if mission and mission.status == "active":
        _keep_up(ws, mission)
    if has_reminders := bool(ws.store.count("reminder:watched", WORKSPACE)):
        from waypost.hooks import reminding

        reminding.notice(ws)
    if mission and event.kind == "end":
        session_run.close(ws, mission)  # also of a session that has just completed the mission
    if mission is None or mission.status != "active":
        if has_reminders and event.takes_context and (event.kind == "start" or not needs_briefing):
            compacted = event.text("source") == "compact"  # that reply restates the request
            return (not compacted and reminding.tell(ws, Mission())) or None
        return None
    if event.by_subagent:
        return ""
    if needs_briefing:
        due = reminding.tell(ws, mission, wording.LIMIT // 2) if has_reminders else ""
        return context.brief(ws, mission, due)
    if event.kind == "compact":
        session_run.checkpoint(ws, mission)
    if event.kind == "stop":
        from waypost.hooks.stopping import refusal

        return refusal(event, ws, mission)
    if event.kind not in ("prompt", "tool"):
        return ""
    news = context.news(ws)
    due = reminding.tell(ws, mission, wording.LIMIT - size(news) - 2) if has_reminders else ""
    return "\n\n".join(filter(None, (news, due)))


def _keep_up(ws: Workspace, mission: Mission) -> None:
    with suppress(WaypostError, OSError):  # a workspace that cannot be written can still be read
        leases.renew(ws)
        if inbox.file_changed(ws):
            from waypost.briefing.live import absorb

            absorb(ws)
        session_run.open_if_due(ws, mission)


def quiet_seconds(ws: Workspace) -> float:
    """How long tool calls may pass unheeded before a lease or a reminder needs attention."""
    spans = [task.lease.seconds / 3 for task in session_run.held(ws) if task.lease]
    if ws.store.count("reminder:watched", WORKSPACE):
        from waypost.hooks import reminding

        spans += reminding.seconds_left(ws)
    return min([idle.LONGEST_SECONDS, *spans])
