"""Templates. Every value is escaped, and has its control and reordering marks spelled out."""

from datetime import UTC, datetime
from functools import cache

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from waypost.display.visit import Page, Visit
from waypost.util.errors import Json
from waypost.util.text import clip, duration, epoch, exact, inert, line, plural, tail

_TONES = {
    "good": "verified accepted passed completed confirmed answered applied delivered accept",
    "calm": "reviewed active running ready",
    "warn": "stale needs_review review blocked waiting unconfirmed proposed proposal question "
    "paused stopped finalizing parked partial due unread outside untrusted conflict borderline",
    "bad": "failing failed rejected reject regressed suspect interrupted disproved refuted "
    "invalidated broken",
}
_TONE_OF = {word: tone for tone, words in _TONES.items() for word in words.split()}
_LAST_SECOND = 32_503_680_000


def tone(mark: str) -> str:
    return _TONE_OF.get(mark, "plain")


def clock(instant: str | float, style: str = "%-d %b, %H:%M") -> str:
    """In this machine's time zone, which is the browser's too."""
    seconds = epoch(instant) if isinstance(instant, str) else instant
    if not 86_400 < seconds < _LAST_SECOND:
        return "at an unknown time"
    moment = datetime.fromtimestamp(seconds, UTC).astimezone()
    return moment.strftime(style.replace("%-d", str(moment.day)))


def _ago(instant: str, now: float) -> str:
    """By the minute, so that a page at rest stays still."""
    minutes = (now - epoch(instant)) // 60
    if not 0 <= minutes < 24 * 60:
        return "just now" if minutes == -1 else clock(instant)
    return f"{duration(minutes * 60)} ago" if minutes else "just now"


def _inert(value: object) -> object:
    return inert(value) if type(value) is str else value


def _diff_class(row: str) -> str:
    if row.startswith(("diff ", "new file ", "+++ ", "--- ", "index ")):
        return "file"
    return {"+": "added", "-": "removed", "@": "hunk"}.get(row[:1], "")


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("waypost.display"),
        autoescape=True,
        finalize=_inert,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= {
        "ago": _ago,
        "clip": clip,
        "clock": clock,
        "diff_class": _diff_class,
        "duration": duration,
        "exact": exact,
        "line": line,
        "number": "{:,}".format,
        "plural": plural,
        "tail": tail,
        "tone": tone,
        "words": lambda name: str(name).replace("_", " "),
    }
    return environment


def prepare() -> None:
    """Compile them all, so that no page is slow the first time."""
    for name in _environment().list_templates():
        _environment().get_template(name)


def render(page: Page, visit: Visit, reply: Json | None = None) -> bytes:
    template = _environment().get_template(f"{page.template}.html")
    html = template.render(
        page.values, v=visit, title=page.title, template=page.template, reply=reply
    )
    return html.encode(errors="backslashreplace")


def trusted(html: str) -> Markup:
    """For markup that Waypost itself made."""
    return Markup(html)
