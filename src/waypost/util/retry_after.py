"""How long an HTTP server asks to be left alone, in its headers or else in its answer."""

import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress

_UNITS = {"ms": 0.001, "milli": 0.001, "s": 1, "m": 60, "h": 3_600}
_NUMBER = r"\d{1,9}(?:\.\d{1,12})?"
_AMOUNT = rf"({_NUMBER}) ?(ms|milli|s|m|h)(?:seconds?|ec(?:ond)?s?|in(?:ute)?s?|ours?)?"
# Google's "retryDelay": "17s", and Discord's "retry_after": 0.5. Both are in seconds.
_FIELD = rf'"retry(?:Delay|_after)\\?"\s*:\s*(?:\\?")?({_NUMBER})'
# OpenAI's and Groq's "try again in 1m2.5s", and Azure's "retry after 45 seconds".
_SENTENCE = rf"(?i)(?:try again|retry) (?:in|after) ((?:{_AMOUNT} ?)+)\b"
_READ_BYTES = 16_000


def retry_after(headers: Mapping[str, str], body: bytes = b"") -> float | None:
    """In seconds. The standard header may also give a date."""
    from email.utils import parsedate_to_datetime

    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        with suppress(ValueError):
            if 0 <= (seconds := float(headers.get(name, "")) * unit) < math.inf:
                return seconds
    with suppress(ValueError, OverflowError):
        due = parsedate_to_datetime(headers.get("retry-after", ""))
        return max(0.0, float(due.timestamp()) - time.time())
    text = body[:_READ_BYTES].decode(errors="replace")
    delays = [float(number) for number in re.findall(_FIELD, text)]
    for sentence in re.finditer(_SENTENCE, text):
        amounts = re.findall(_AMOUNT, sentence[1].lower())
        delays.append(sum(float(number) * _UNITS[unit] for number, unit in amounts))
    return max(delays, default=None)  # Google gives both, and rounds the field down
