"""Reading a progress log: free text that is kept whole, with its latest "next" as a hint."""

import re

from waypost.importers.model import Plan
from waypost.importers.source import Reader, Source
from waypost.records.runs import Checkpoint
from waypost.util.masking import mask
from waypost.util.text import clip, digest_of, tail

_NAME = re.compile(
    r"(?i)(?:.*[-_. ])?progress(?:[-_ ](?:log|notes))?\.(?:txt|log)|claude.progress.*"
)
_SESSION = re.compile(r"(?im)^[-#=*\[ ]{0,12}session[ #]{1,3}\d")
_CHECKBOX = re.compile(r"\[[ xX>]\]")
_NEXT = re.compile(
    r"(?im)^[^\w\n]{0,12}(?:\d{1,2}[.)] )?(?:(?:recommended|suggested|for|what's|up)(?: the)? )?"
    r"(?:next(?![\w.-])(?:[ \w()/'#*]{0,40}[:\uff1a]|(?: \w+){0,3}[^\w\n.]{0,12}$)"
    r"|(?:下一步|下次|后续|次のステップ|다음 단계)[^\n]{0,12}?(?:[:\uff1a]|$))"
)
_END = re.compile(r"\n[ \t]*(?:\n|#|---|===|[A-Z][\w ]{0,20}:)")
_DATE = re.compile(r"\b20\d\d-\d\d-\d\d(?:[ T]\d\d:\d\d)?")
_HINT_BYTES = 700


def _is_progress_log(source: Source) -> bool:
    """It has no shape of its own, so its name counts, or else its numbered sessions."""
    if source.is_folder or source.json_or_none is not None:
        return False
    if _NAME.fullmatch(source.name):
        return True
    is_data = source.text.lstrip().startswith(("{", "[{", "[\n"))
    return not is_data and bool(_SESSION.search(source.text)) and not _CHECKBOX.search(source.text)


def _read_progress_log(source: Source) -> list[Plan]:
    text = mask(source.text)  # before it is cut, which could hide a secret from the patterns
    hint = _next(text) or tail(text.strip(), _HINT_BYTES)
    summary = f"From {source.name}; only a hint, so where the tasks disagree, they win:\n{hint}"
    checkpoint = Checkpoint(reason="imported progress log", summary=summary)
    plan = Plan("progress_log", home="beside", texts={"Progress log": source.text})
    plan.records[f"hint {digest_of(hint)}"] = checkpoint
    return [plan]


def _next(text: str) -> str:
    found = list(_NEXT.finditer(text))
    if not found:
        return ""
    match = found.pop()
    # Some logs put the newest session first.
    while found and _date_before(text, found[-1].start()) > _date_before(text, match.start()) > "":
        match = found.pop()
    section = text[match.start() :][: _HINT_BYTES * 2]
    body = len(section) - len(section[len(match[0]) :].lstrip(" \t\n*=-"))
    end = _END.search(section, body)
    return clip(section[: end.start() if end else None].strip(), _HINT_BYTES)


def _date_before(text: str, offset: int) -> str:
    return ["", *_DATE.findall(text, max(0, offset - 3_000), offset)][-1]


PROGRESS_LOG = Reader(
    (
        "*-progress.txt",
        "claude-progress.md",
        "progress.txt",
        "ralph/progress.txt",
        ".ralph/progress.txt",
        "scripts/ralph/progress.txt",
    ),
    _is_progress_log,
    _read_progress_log,
)
