"""Noticing a compaction on the hosts that announce none afterwards."""

import os
import re

from waypost.hooks.dialects import Event
from waypost.util import sessions

UNANNOUNCED = ("gemini", "cursor")
CERTAIN, POSSIBLE = "certain", "possible"
_SHRUNK = 0.7
_BLIND_REQUESTS = 40
_TAIL_BYTES = 256_000


def notice(event: Event) -> str:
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
