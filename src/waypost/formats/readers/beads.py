"""Reading Beads: ``issues.jsonl`` with an issue on each line, or a JSON list of issues."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

from waypost.formats.doubts import Doubts
from waypost.formats.features.fields import Entry, prose, scalar
from waypost.formats.features.order import set_priorities
from waypost.formats.features.trackers import as_list, peek, read_item, take
from waypost.formats.json_limits import SURELY_FITS, check_sizes, refuse_early
from waypost.formats.plan import Item, Plan
from waypost.formats.source import Source
from waypost.formats.spelling import fold_word
from waypost.formats.strict_json import parse_json
from waypost.util.errors import WaypostError
from waypost.util.text import line

PLACES = (".beads/issues.jsonl", ".beads/beads.jsonl", "issues.jsonl")

_OPENING = 200_000
_CONFLICT = re.compile(r"<{7}|={7}|>{7}")
_ORDERING = ("conditional_blocks", "waits_for")


def recognises(source: Source) -> bool:
    if source.is_folder:
        return False
    opening = source.text[:_OPENING]
    is_typed = bool(re.search(r'(?i)"issue[_ -]?type"\s*:', opening))
    if (data := source.json_or_none) is not None:
        first = next(iter(as_list(data)), None)
        is_alone = source.name.lower().endswith(".jsonl") and peek(first, "title") is not None
        return peek(first, "id") is not None and (is_alone or peek(first, "issue_type") is not None)
    rows = [row for row in opening.split("\n") if row.strip() and not _CONFLICT.match(row)]
    if not rows or not re.match(r'\s*\{\s*"', rows[0]):
        return is_typed and source.name.lower().endswith(".jsonl")
    return is_typed or all(f'"{name}"' in rows[0].lower() for name in ("id", "title", "priority"))


def read(source: Source) -> list[Plan]:
    doubts = Doubts(source.path)
    issues: dict[str, tuple[Item, Entry]] = {}
    plan = Plan("beads", "Close the open Beads issues")
    for place, value in _values(source):
        if peek(value, "_type") not in (None, "issue"):
            doubts.add("records that are not issues were only kept as text", place)
            plan.texts[f"{source.name}: {line(prose(value), 60)}"] = prose(value)
            continue
        issue = read_item(value, place, doubts)
        if earlier := issues.get(issue[0].id):  # what a union merge leaves
            doubts.add("of issues that appear twice, the one updated last was taken", place)
            if _is_later(earlier[0], issue[0]):
                earlier, issue = issue, earlier
            issue[0].history += [*earlier[0].history, _version(earlier[0])]
        issues[issue[0].id] = issue
    plan.items = [item for item, _ in issues.values()]
    set_priorities(
        plan.items, [entry for _, entry in issues.values()], doubts, has_known_scale=True
    )
    for item, entry in issues.values():
        _link(item, entry, doubts)
        _take_prose(item)
    plan.warnings = doubts.warnings()
    return [plan]


def _values(source: Source) -> Iterator[tuple[str, object]]:
    if (data := source.json_or_none) is not None:
        check_sizes(data, source.path)
        yield from ((f"[{index}]", value) for index, value in enumerate(as_list(data)))
        return
    refuse_early(source.text, source.path)
    for number, row in enumerate(source.text.split("\n")):
        if row := row.lstrip("\ufeff").rstrip():
            try:
                value = parse_json(row, source.path)
            except WaypostError:  # again, where the refusal names the right line
                value = parse_json("\n" * number + row, source.path)
            if len(row) > SURELY_FITS:
                check_sizes(value, f"{source.path}, line {number + 1}")
            yield f"line {number + 1}", value


def _is_later(one: Item, other: Item) -> bool:
    with suppress(ValueError, TypeError):
        first, second = (scalar(peek(item.extra, "updated_at")) for item in (one, other))
        return datetime.fromisoformat(first) > datetime.fromisoformat(second)
    return False


def _version(item: Item) -> dict[str, object]:
    return {"title": item.title, "description": item.details, "state": item.state, **item.extra}


def _link(item: Item, entry: Entry, doubts: Doubts) -> None:
    """The dependencies stay in ``extra`` too, with their kinds, authors and times."""
    for one in (one for _, value in entry.given("after") for one in as_list(value)):
        target = scalar(peek(one, "depends_on_id") or peek(one, "id") or one)
        kind = fold_word(scalar(peek(one, "type") or peek(one, "dependency_type")) or "blocks")
        if not target or scalar(peek(one, "issue_id")) not in ("", item.id):
            doubts.add("dependencies that could not be read were only kept as data", item.id)
        elif kind == "blocks":
            item.after.append(target)
        elif kind == "parent_child" and item.parent in ("", target):
            item.parent = target
        elif kind == "parent_child":
            doubts.add("second parents were only kept as data", f"{item.id} ({target})")
        elif kind in _ORDERING:
            doubts.add("conditional dependencies were only kept as data", f"{item.id} ({target})")
        elif kind not in ("related", "relates_to", "discovered_from"):
            doubts.add("other kinds of dependency were only kept as data", f"{item.id} ({kind})")


def _take_prose(item: Item) -> None:
    for name in ("design", "notes"):
        if isinstance(peek(item.extra, name), str) and (text := prose(take(item.extra, name))):
            item.details = f"{item.details}\n\n{name.capitalize()}: {text}".lstrip()
    item.history += as_list(take(item.extra, "comments"))
    if item.state == "done":
        item.summary = prose(take(item.extra, "close_reason"))
    elif item.state == "dropped":
        item.because = prose(take(item.extra, "delete_reason")) or "It was deleted in Beads."
