"""Guard mode: with no mission, keep the user's words so that a compaction cannot lose them."""

import json
import re

from waypost.hooks.dialects import Event
from waypost.hooks.wording import LIMIT, REFUSAL
from waypost.util import masking, sessions
from waypost.util.text import clip, plural, size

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


def keep(event: Event) -> None:
    # Gemini puts hooks' text before the prompt, and sends a refused stop's reason as one.
    text = re.sub(
        r"\A(?:\s*<hook_context>.*?</hook_context>)+", "", event.text("prompt"), flags=re.S
    )
    text = text.strip()
    if not text or REFUSAL in text or text in ("/compact", "/compress", "/clear"):
        return
    text = masking.mask(text[: 4 * LIMIT])
    prompts, dropped = _kept(event)
    if prompts[-1:] != [text := clip(text, _ROOM, _CUT)]:
        prompts.append(text)
    while sum(map(_cost, prompts[2:])) > _ROOM and len(prompts) > 2:  # it could never be shown
        del prompts[1]
        dropped += 1
    sessions.write(event.file("prompts"), json.dumps([prompts, dropped]))


def restate(event: Event) -> str:
    """The first request, and as many of the newest instructions as fit."""
    prompts, dropped = _kept(event)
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
        *[f"[{plural(missing, 'instruction')} left out here to fit]"] * bool(missing),
        *(f"## Later instruction\n{text}" for text in shown),
        _CLOSING,
    ]
    return "\n\n".join(parts)


def _cost(text: str) -> int:
    return size(text) + _HEADING_BYTES


def _kept(event: Event) -> tuple[list[str], int]:
    try:
        prompts, dropped = json.loads(sessions.read(event.file("prompts")))
        return [str(text) for text in prompts], int(dropped)
    except (ValueError, TypeError):
        return [], 0
