"""Reading when a usage limit resets, from a message that leaves no doubt about it."""

import re
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

_LEAD = r"\b(?:resets?|retry|again|available|until|wait)\b[ :-]*"
_AMOUNT = (
    r"(\d{1,7}(?:\.\d+)?) ?(days?|d|hours?|hrs?|h|minutes?|mins?|ms|m|seconds?|secs?|s)(?![a-z])"
)
_WAIT = rf"{_LEAD}(?:(?:in|after|for):? )?((?:{_AMOUNT}(?:,? (?:and )?)?)+)"
_AT = rf"{_LEAD}(?:(?:at|on|after):? )?"
_DATE = rf"{_AT}(\d{{4}}-\d\d-\d\d[T ]\d\d:\d\d(?::[\d.]+)?) ?(Z|UTC|[+-]\d\d:?\d\d)"
_CLOCK = rf"{_AT}(\d\d?)(?::(\d\d))? ?([ap]m)? \(?(UTC\b(?![+-])|[a-z]+(?:/[\w-]+)+)"
_SECONDS = {"d": 86_400, "h": 3_600, "m": 60, "s": 1}
# A limit that is said to last longer has more likely been misread.
_LONGEST = 32 * 86_400


def reset_time(message: str) -> float:
    """In seconds since the epoch, or 0. A time of day without its zone could be anybody's."""
    with suppress(ValueError, KeyError, OSError):  # no such date or zone
        moment = _after_wait(message) or _on_date(message) or _by_clock(message)
        if 0 < moment - time.time() < _LONGEST:
            return moment
    return 0.0


def _after_wait(message: str) -> float:
    if not (found := re.search(_WAIT, message, re.IGNORECASE)):
        return 0.0
    return time.time() + sum(
        float(count) * (0.001 if unit == "ms" else _SECONDS[unit[0]])
        for count, unit in re.findall(_AMOUNT, found[1].lower())
    )


def _on_date(message: str) -> float:
    if not (found := re.search(_DATE, message, re.IGNORECASE)):
        return 0.0
    return datetime.fromisoformat((found[1] + found[2]).upper().replace("UTC", "Z")).timestamp()


def _by_clock(message: str) -> float:
    found = re.search(_CLOCK, message, re.IGNORECASE)
    if not found or not (found[2] or found[3]):
        return 0.0
    hour, minute, half, zone = found.groups()
    hours = int(hour) % 12 + (12 if half.lower() == "pm" else 0) if half else int(hour)
    now = datetime.now(UTC if zone.upper() == "UTC" else ZoneInfo(zone))
    moment = now.replace(hour=hours, minute=int(minute or 0), second=0, microsecond=0)
    # A time that has only just passed means a late reset, and not tomorrow's.
    if moment < now - timedelta(hours=1):
        moment += timedelta(days=1)
    return moment.timestamp()
