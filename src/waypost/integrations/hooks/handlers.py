"""What each event leads to, and the files that a session keeps.

They keep it one actor across ``/clear``, show a compaction that its host does not announce, and
hold the user's words where there is no mission (guard mode), so that a compaction cannot lose them.
"""

import json
import os
import re
from os.path import dirname, join

from waypost.integrations.hooks import database
from waypost.integrations.hooks.database import deadline
from waypost.integrations.hooks.protocol import (
    LIMIT,
    LONGEST_IDLE_SECONDS,
    REFUSAL,
    Event,
    look_at,
    mark_idle,
)
from waypost.store.paths import DATABASE_URL, STATE, Paths, locate
from waypost.util import masking, sessions
from waypost.util.text import clip, plural, size

_SECONDS = 8.0

_CLEAR_SECONDS = 60
_FILES = ("idle", "subidle", "prompts", "refusals", "lost", "tokens")

UNANNOUNCED = ("gemini", "cursor")
CERTAIN, POSSIBLE = "certain", "possible"
_SHRUNK = 0.7
_BLIND_REQUESTS = 40
_TAIL_BYTES = 256_000

_OPENING = (
    "Waypost hook: this conversation was just compacted. Check your work against what the user "
    "asked for, which follows word for word. Where they differ, the later instruction holds."
)
_CLOSING = (
    "Work that outlasts a compaction is safer in a mission. If much remains, start one: "
    'waypost mission start "GOAL"'
)
_ROOM = LIMIT - 600
_HEADING_BYTES = 30
_CUT = "\n[cut here to fit]"
_SMALLEST_PART = 200


def answer(event: Event) -> str:
    """The text for the agent: context, or the reason why it may not stop yet."""
    if event.by_subagent and event.kind != "tool":
        return ""
    with deadline(_SECONDS):
        return _from_workspace(event) if _keep_session_files(event) else ""


def _keep_session_files(event: Event) -> bool:
    """Keep the session's own files. Returns whether the event concerns the workspace too."""
    if event.kind == "end":
        _leave(event)
        return event.text("reason") != "clear"  # the next session goes on with the run
    if event.kind == "start":
        _arrive(event)
    if event.kind != "tool":
        _note_activity(event)
    if event.kind == "prompt" and not os.environ.get("WAYPOST_RUN"):
        _keep_prompt(event)
    return event.kind != "compact" or _notice_compaction(event) == CERTAIN


def _from_workspace(event: Event) -> str:
    named = os.environ.get("WAYPOST_ROOT", "")
    paths = locate(named or event.cwd, exact=bool(named))
    seen = look_at(_watched(paths))  # first, so that a write meanwhile shows next time
    lost = _loss(event)
    text, seconds = None, LONGEST_IDLE_SECONDS
    needs_briefing = bool(lost) or _begins_unbriefed(event)
    if _needs_database(paths):
        if database.is_down():
            return ""
        text, seconds = _from_store(event, paths, needs_briefing, remote=True)
        seconds = min(seconds, database.QUIET_SECONDS)
    elif paths.has_state():
        text, seconds = _from_store(event, paths, needs_briefing, remote=False)
    if text is None:
        text = _restate_prompts(event) if lost == CERTAIN else ""
    if lost:
        sessions.remove(event.file("lost"))
    if event.kind == "tool" and not text:  # after one piece of news there may be more
        mark_idle(event, seen, seconds)
    return text


def _needs_database(paths: Paths) -> bool:
    if not os.environ.get(DATABASE_URL, "").strip():
        return False

    return database.is_needed(paths)


def _from_store(
    event: Event, paths: Paths, needs_briefing: bool, remote: bool
) -> tuple[str | None, float]:
    from waypost.integrations.hooks import mission

    ws = mission.open_workspace(event, paths)
    try:
        if remote:
            database.connect(ws.store)
            if not ws.store.has_state():
                return None, LONGEST_IDLE_SECONDS
        mission.catch_up(event, ws)
        return mission.answer_on_mission(event, ws, needs_briefing), mission.quiet_seconds(ws)
    finally:
        ws.store.close()


def _loss(event: Event) -> str:
    """Whether this reply can, and should, make up for a compaction."""
    if event.kind == "start" and event.text("source") == "compact":
        return CERTAIN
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
    return watched + ([paths.mirror] if paths.mirror else [])


def _arrive(event: Event) -> None:
    sessions.sweep()
    if event.text("source") != "clear":
        return
    # The new session takes the old one's name, under which its MCP server may well go on.
    cleared = _here(event, "cleared")
    recent = sessions.age(cleared) < _CLEAR_SECONDS
    if old := sessions.read(cleared if recent else _here(event, "latest")):
        sessions.write(event.file("continues"), sessions.original(event.host, old))
    sessions.remove(cleared)
    sessions.remove(event.file("prompts"))


def _note_activity(event: Event) -> None:
    """Both files are written afresh, so that they do not age while the session lives."""
    sessions.write(_here(event, "latest"), event.session)
    if (first := sessions.original(event.host, event.session)) != event.session:
        sessions.write(event.file("continues"), first)


def _leave(event: Event) -> None:
    for kind in _FILES:
        sessions.remove(event.file(kind))
    if event.text("reason") == "clear":
        sessions.write(_here(event, "cleared"), event.session)
    elif sessions.read(_here(event, "latest")) == event.session:
        sessions.remove(_here(event, "latest"))


def _here(event: Event, kind: str) -> str:
    # Claude Code's `cwd` follows its shell, and returns to the project on /clear.
    project = os.environ.get("CLAUDE_PROJECT_DIR") if event.host == "claude" else ""
    return sessions.path(event.host, os.path.realpath(project or event.cwd), kind)


def _notice_compaction(event: Event) -> str:
    """How sure it is that this event means a compaction; nothing if it does not."""
    if event.host != "gemini" or event.text("trigger") == "manual":
        sessions.remove(event.file("tokens"))
        verdict = CERTAIN
    else:
        verdict = _from_tokens(event)
    if verdict and event.host in UNANNOUNCED:
        sessions.write(event.file("lost"), verdict)
        sessions.remove(event.file("idle"))
    return verdict


def _from_tokens(event: Event) -> str:
    """Gemini calls before every request. A real compression shows as a much smaller request."""
    numbers = re.fullmatch(r"(\d+) (\d+)", sessions.read(event.file("tokens")))
    before, blind = map(int, numbers.groups()) if numbers else (0, 0)
    now = _input_tokens(event.text("transcript_path"))
    blind = 0 if now else blind + 1
    sessions.write(event.file("tokens"), f"{now or before} {blind % _BLIND_REQUESTS}")
    if 0 < now < before * _SHRUNK:
        return CERTAIN
    return POSSIBLE if blind == _BLIND_REQUESTS else ""


def _input_tokens(transcript: str) -> int:
    if not os.path.isfile(transcript):
        return 0
    with open(transcript, "rb") as file:
        file.seek(max(0, os.path.getsize(transcript) - _TAIL_BYTES))
        counts = re.findall(rb'"tokens":\s*\{\s*"input":\s*(\d{1,9})', file.read())
    return int(counts[-1]) if counts else 0


def _keep_prompt(event: Event) -> None:
    # Gemini puts hooks' text before the prompt, and sends a refused stop's reason as one.
    text = re.sub(
        r"\A(?:\s*<hook_context>.*?</hook_context>)+", "", event.text("prompt"), flags=re.S
    )
    text = text.strip()
    if not text or REFUSAL in text or text in ("/compact", "/compress", "/clear"):
        return
    text = masking.mask(text[: 4 * LIMIT])
    prompts, dropped = _kept_prompts(event)
    if prompts[-1:] != [text := clip(text, _ROOM, _CUT)]:
        prompts.append(text)
    while sum(map(_cost, prompts[2:])) > _ROOM and len(prompts) > 2:  # it could never be shown
        del prompts[1]
        dropped += 1
    sessions.write(event.file("prompts"), json.dumps([prompts, dropped]))


def _restate_prompts(event: Event) -> str:
    """The first request, and as many of the newest instructions as fit."""
    prompts, dropped = _kept_prompts(event)
    if not prompts:
        return ""
    first, *later = prompts
    first = clip(first, _ROOM - min(sum(map(_cost, later)), _ROOM // 3), _CUT)
    room, shown = _ROOM - size(first), list[str]()
    while later and room >= min(_cost(later[-1]), _SMALLEST_PART):
        shown.insert(0, clip(later.pop(), room - _HEADING_BYTES, _CUT))
        room -= _cost(shown[0])
    missing = dropped + len(later)
    parts = [
        _OPENING,
        f"## Original request\n{first}",
        *([f"[{plural(missing, 'instruction')} left out here to fit]"] if missing else []),
        *(f"## Later instruction\n{text}" for text in shown),
        _CLOSING,
    ]
    return "\n\n".join(parts)


def _cost(text: str) -> int:
    return size(text) + _HEADING_BYTES


def _kept_prompts(event: Event) -> tuple[list[str], int]:
    try:
        prompts, dropped = json.loads(sessions.read(event.file("prompts")))
        return [str(text) for text in prompts], int(dropped)
    except (ValueError, TypeError):
        return [], 0
