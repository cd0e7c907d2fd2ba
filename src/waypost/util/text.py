"""Text, times and ids, as they are typed, stored and shown. Recorded text stays text."""

import os
import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from waypost.util.errors import usage

# Terminal controls, and the marks that reorder a line or break it unseen.
_UNSAFE = [*range(0x20), *range(0x7F, 0xA0), *range(0x2028, 0x202F), *range(0x2066, 0x206A)]
_ESCAPES = {
    code: f"\\x{code:02x}" if code < 0x100 else f"\\u{code:04x}"
    for code in _UNSAFE
    if chr(code) not in "\n\t"
}

_UNITS = {"d": 86_400, "h": 3_600, "m": 60, "s": 1, "": 1}
_LONGEST = 365 * 86_400

TYPE_CHECKING = False

_ALPHABET = "0123456789abcdefghjkmnpqrstvwxyz"
_LONGEST_ID = 80


def inert(text: str) -> str:
    """Spell out every character that a terminal would act on."""
    return text.replace("\r\n", "\n").translate(_ESCAPES)


def line(text: str, limit: int = 160) -> str:
    """Recorded text as one bounded line."""
    return clip(" ".join(inert(text[: limit * 8]).split()), limit)


def block(text: str) -> str:
    """Recorded text in full. Its later lines are fenced, so none can pose as a line of ours."""
    return inert(text).strip("\n").replace("\n", "\n  | ")


def fenced(text: str) -> str:
    """Recorded text on lines of its own."""
    return f"  | {block(text)}"


def output_end(output: str, limit: int) -> str:
    """The end of what a command printed, fenced, to follow a line of ours; or nothing."""
    return f"\n{fenced(tail(output, limit))}" if output.strip() else ""


def exact(text: str) -> str:
    """For a person to vet: like ``block``, but no character is dropped or left invisible."""
    shown = (c if c.isprintable() or c == "\n" else ascii(c)[1:-1] for c in text)
    return "".join(shown).replace("\n", "\n  | ")


def argument(text: str) -> str:
    """Recorded text as one word of a command that a reply suggests."""
    if text.replace("-", "").replace("_", "").isalnum():
        return text
    from shlex import quote

    return quote(line(text))


def size(text: str) -> int:
    return len(text.encode(errors="replace"))


def clip(text: str, limit: int, mark: str = "…") -> str:
    """At most ``limit`` bytes, ending in ``mark`` if anything was cut."""
    data = text.encode(errors="replace")
    if len(data) <= limit:
        return text
    room = limit - size(mark)
    return data[:room].decode(errors="ignore") + mark if room >= 0 else ""


def tail(text: str, limit: int) -> str:
    data = text.encode(errors="replace")
    if len(data) <= limit:
        return text
    return "…" + data[len(data) + 3 - limit :].decode(errors="ignore") if limit >= 3 else ""


def unlinked(text: str) -> str:
    """For GitHub or GitLab, where it would otherwise notify people or close issues."""
    references = r"(?<![\w`])@(?=\w)|#(?=\d)|\bGH-(?=\d)|/(?:issues|pull|merge_requests)/(?=\d)"
    return re.sub(references, "\\g<0>\u2060", text, flags=re.IGNORECASE)


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def listing(names: Sequence[str], most: int = 8, total: int | None = None) -> str:
    """The first few names, and a count of the others."""
    shown = [line(name) for name in names[:most]]
    hidden = (len(names) if total is None else total) - len(shown)
    return ", ".join(shown) + (f" and {hidden:,} more" if hidden > 0 else "")


def iso(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")[:-6] + "Z"


def epoch(instant: str) -> float:
    """The seconds of a stored instant. One that cannot be read counts as long ago."""
    try:
        return datetime.fromisoformat(instant).timestamp()
    except ValueError:
        return 0.0


def parse_duration(text: str, flag: str) -> float:
    compact = re.sub(r"(?<![\d.]) | (?![\d.])", "", " ".join(text.lower().split()))
    number = r"\d{1,9}(?:\.\d{1,9})?"
    if re.fullmatch(rf"{number}|(?:{number}[dhms])+", compact):
        parts = re.findall(rf"({number})([dhms]?)", compact)
        seconds: float = sum(float(amount) * _UNITS[unit] for amount, unit in parts)
        if 0 < seconds <= _LONGEST:
            return seconds
    raise usage(
        f"{flag} {text!r} is not a length of time between zero and a year.",
        "Write it like 90s, 15m, 2h or 1h30m.",
    )


def parse_instant(text: str, flag: str, now: float) -> float:
    """``14:30`` is when the local clock next shows that. ISO 8601 may leave out its zone."""
    hint = "Write it like 14:30, 2030-01-31T14:30 or 2030-01-31T14:30Z."
    try:
        if clock := re.fullmatch(r"(\d?\d):(\d\d)(?::(\d\d))?", text.strip()):
            hour, minute, second = (int(part or 0) for part in clock.groups())
            today = datetime.fromtimestamp(now)
            moment = today.replace(hour=hour, minute=minute, second=second, microsecond=0)
            seconds = (moment + timedelta(days=moment <= today)).timestamp()
        else:
            seconds = datetime.fromisoformat(text.strip()).timestamp()
    except (ValueError, OverflowError, OSError):
        raise usage(f"{flag} {text[:100]!r} is not a time.", hint) from None
    if not now < seconds <= now + _LONGEST:
        raise usage(f"{flag} {text!r} is {'past' if seconds <= now else 'over a year away'}.", hint)
    return seconds


def duration(seconds: float) -> str:
    if seconds < 10:
        return f"{max(seconds, 0):.1f}".removesuffix(".0") + "s"
    whole = round(seconds)
    for larger, smaller in ("dh", "hm", "ms"):
        count, rest = divmod(whole, _UNITS[larger])
        if count:
            rest //= _UNITS[smaller]
            return f"{count}{larger}" + (f"{rest}{smaller}" if rest else "")
    return f"{whole}s"


def ago(instant: str, now: float) -> str:
    return f"{duration(round(now - epoch(instant)))} ago"


if TYPE_CHECKING:
    from hashlib import blake2b
else:
    try:  # hashlib's own BLAKE2, without the milliseconds that loading OpenSSL takes
        from _blake2 import blake2b
    except ImportError:
        from hashlib import blake2b


def random_hex(size: int = 16) -> str:
    return os.urandom(size).hex()


def short_id(prefix: str) -> str:
    return f"{prefix}-" + "".join([_ALPHABET[byte % 32] for byte in os.urandom(6)])


def digest(data: bytes, size: int = 16) -> str:
    return blake2b(data, digest_size=size).hexdigest()


def digest_of(*parts: str) -> str:
    return digest("\0".join(parts).encode(errors="replace"))


def is_id(text: str) -> bool:
    """Ids appear unquoted in the commands that replies suggest, so they are plain words."""
    plain = text.replace(".", "").replace("_", "").replace(":", "").replace("-", "").isalnum()
    return plain and text[:1].isalnum() and len(text) <= _LONGEST_ID


def check_id(text: str) -> None:
    if not is_id(text):
        raise usage(
            f"{text[:100]!r} cannot be an id.",
            f"Start with a letter or digit; use at most {_LONGEST_ID} of those and . _ : -",
        )


def slug(text: str) -> str:
    """The nearest valid id, or nothing if the text has no letter or digit."""
    words = "".join(char if char.isalnum() or char in "._" else " " for char in text).split()
    return "-".join(words).lstrip("._-")[: _LONGEST_ID - 8]
