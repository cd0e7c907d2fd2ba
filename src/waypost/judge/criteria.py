"""What candidates are graded by: a built-in set, a file, or a task's acceptance."""

import os
import re

import msgspec

from waypost.records.plan import Task
from waypost.util.errors import WaypostError, check_text
from waypost.util.files import read_user_text
from waypost.util.text import line

MOST = 20

SETS = {
    "overall": ["It does all that the job asks, and does it correctly."],
    "text": [
        "Coverage: it deals with every part of what was asked, within the limits that were set.",
        "Truth: its statements and reasoning are right, and it claims no more than it supports.",
        "Use: its reader could act on it as it stands.",
    ],
    "code": [
        "Cause: it solves the problem itself, and does not hide a symptom or bend to a test.",
        "Soundness: it is right for unusual input too, and breaks nothing that callers rely on.",
        "Evidence: tests or output show that it works, and would have shown if it did not.",
    ],
    "terminal": [
        "Terms: the paths, formats and limits that the job names are kept to exactly.",
        "Result: the last output shows the outcome that the job asks for.",
        "Loose ends: no error that came up along the way is left standing.",
    ],
}
_SHAPES = (
    "Give one criterion on each line; or Markdown with a '### Name' and a description for each, "
    'under "## Criteria"; or JSON such as {"name": "description"}.'
)


class Criteria(msgspec.Struct):
    """All weigh the same."""

    items: list[str]
    note: str = ""
    """What is known of the right answer."""


class _Described(msgspec.Struct):
    description: str
    name: str = ""


def choose(source: str, task: Task | None = None) -> Criteria:
    """``source`` is the name of a set, or a path. Without one, the task's acceptance serves."""
    if source in SETS:
        return Criteria(SETS[source])
    if not source:
        accept = task.accept if task else []
        return Criteria(["\n".join(accept)] if len(accept) > MOST else accept or SETS["overall"])
    if not os.path.lexists(source):
        message = f"--criteria {line(source)!r} is neither a file nor a built-in set."
        raise WaypostError("no_file", message, f"The sets are: {', '.join(SETS)}.")
    text = read_user_text(source).strip()
    check_text(source, text)
    is_json = source.lower().endswith(".json") or re.match(r'[\[{]\s*["{]', text)
    found = _from_json(text, source) if is_json else _from_markdown(text, source)
    if not 0 < len(found.items) <= MOST:
        raise _bad(source, f"it has {len(found.items)} criteria, and must have 1 to {MOST}")
    return found


def _from_json(text: str, path: str) -> Criteria:
    try:
        given = msgspec.json.decode(text, type=dict[str, str] | list[str | _Described])
    except (msgspec.DecodeError, RecursionError) as error:
        raise _bad(path, line(str(error))) from None
    if isinstance(given, dict):
        return Criteria([_described(path, *pair) for pair in given.items()])
    criteria = (_Described(item) if isinstance(item, str) else item for item in given)
    return Criteria(
        [_described(path, described.name, described.description) for described in criteria]
    )


def _from_markdown(text: str, path: str) -> Criteria:
    rows = re.sub(r"(?s)<!--.*?(?:-->|\Z)", "", text).split("\n")
    named: list[tuple[str, list[str]]] = []
    sections: dict[str, list[str]] = {"": []}
    section, body, fenced = "", sections[""], False
    for row in rows:
        fenced ^= row.lstrip().startswith(("```", "~~~"))
        heading = None if fenced else re.match(r" {0,3}(#{1,3})\s+(.*)", row)
        if not heading:
            body.append(row)
        elif len(heading[1]) < 3:
            section = " ".join(heading[2].strip("#: \t").lower().split())
            section = section if len(heading[1]) == 2 or section == "criteria" else ""
            body = sections.setdefault(section, [])
        elif section in ("", "criteria"):
            named.append((heading[2].partition("{#")[0].strip("# \t"), body := []))
    notes = (lines for title, lines in sections.items() if re.match("ground.truth", title))
    note = "\n".join(map("\n".join, notes)).strip()
    items = [_described(path, name, "\n".join(lines)) for name, lines in named]
    return Criteria(items or _listed(sections.get("criteria", sections[""])), note)


def _listed(rows: list[str]) -> list[str]:
    """One on each line. An indented line goes on with the one before."""
    items: list[str] = []
    for row in filter(str.strip, rows):
        if items and row[0].isspace() and not rows[0][:1].isspace():
            items[-1] += f" {row.strip()}"
        else:
            items.append(re.sub(r"^(?:[-*+]|\d+[.)])\s+", "", row.strip()))
    return items


def _described(path: str, name: str, description: str) -> str:
    if not description.strip():
        raise _bad(path, f"{line(name) or 'a criterion'} has no description")
    return (f"{name}: " if name else "") + description.strip()


def _bad(path: str, fault: str) -> WaypostError:
    return WaypostError("bad_file", f"{path} cannot be used as criteria: {fault}.", _SHAPES)
