"""What each event leads to, with a mission and without."""

import os
from os.path import dirname, join

from waypost.hooks import compaction, guard, identity, idle
from waypost.hooks.deadline import deadline
from waypost.hooks.dialects import Event
from waypost.store.paths import DATABASE_URL, STATE, Paths, locate
from waypost.util import sessions

_SECONDS = 8.0


def answer(event: Event) -> str:
    """The text for the agent: context, or the reason why it may not stop yet."""
    if event.by_subagent and event.kind != "tool":
        return ""
    with deadline(_SECONDS):
        return _from_workspace(event) if _note(event) else ""


def _note(event: Event) -> bool:
    """Keep the session's own files. Returns whether the event concerns the workspace too."""
    if event.kind == "end":
        identity.leave(event)
        return event.text("reason") != "clear"  # the next session goes on with the run
    if event.kind == "start":
        identity.arrive(event)
    if event.kind != "tool":
        identity.note_activity(event)
    if event.kind == "prompt" and not os.environ.get("WAYPOST_RUN"):
        guard.keep(event)
    return event.kind != "compact" or compaction.notice(event) == compaction.CERTAIN


def _from_workspace(event: Event) -> str:
    named = os.environ.get("WAYPOST_ROOT", "")
    paths = locate(named or event.cwd, exact=bool(named))
    seen = idle.look(_watched(paths))  # first, so that a write meanwhile shows next time
    lost = _loss(event)
    text, seconds = None, idle.LONGEST_SECONDS
    needs_briefing = bool(lost) or _begins_unbriefed(event)
    if _needs_database(paths):
        from waypost.hooks import database

        if database.is_down():
            return ""
        text, seconds = _from_store(event, paths, needs_briefing, remote=True)
        seconds = min(seconds, database.QUIET_SECONDS)
    elif paths.has_state():
        text, seconds = _from_store(event, paths, needs_briefing, remote=False)
    if text is None:
        text = guard.restate(event) if lost == compaction.CERTAIN else ""
    if lost:
        sessions.remove(event.file("lost"))
    if event.kind == "tool" and not text:  # after one piece of news there may be more
        idle.leave(event, seen, seconds)
    return text


def _needs_database(paths: Paths) -> bool:
    if not os.environ.get(DATABASE_URL, "").strip():
        return False
    from waypost.hooks import database

    return database.is_needed(paths)


def _from_store(
    event: Event, paths: Paths, needs_briefing: bool, remote: bool
) -> tuple[str | None, float]:
    from waypost.hooks import on_mission

    ws = on_mission.open_workspace(event, paths)
    try:
        if remote:
            from waypost.hooks import database

            database.connect(ws.store)
            if not ws.store.has_state():
                return None, idle.LONGEST_SECONDS
        on_mission.catch_up(event, ws)
        return on_mission.answer(event, ws, needs_briefing), on_mission.quiet_seconds(ws)
    finally:
        ws.store.close()


def _loss(event: Event) -> str:
    """Whether this reply can, and should, make up for a compaction."""
    if event.kind == "start" and event.text("source") == "compact":
        return compaction.CERTAIN
    return sessions.read(event.file("lost")) if event.takes_context else ""


def _begins_unbriefed(event: Event) -> bool:
    """A loop's prompt has the briefing in it."""
    in_prompt = os.environ.get("WAYPOST_RUN") and event.text("source") != "clear"
    return event.kind == "start" and not in_prompt


def _watched(paths: Paths) -> list[str]:
    """The files that change when anything is recorded, a job ends, or a workspace appears."""
    watched = [*(paths.journals() or [paths.local]), join(dirname(paths.local), "live.md")]
    watched += paths.job_answers()
    folder = paths.root
    while not paths.has_state() and folder != dirname(folder):
        watched.append(join(folder, STATE))
        folder = dirname(folder)
    return watched + [paths.mirror] * bool(paths.mirror)
