"""Trackers that keep JSON: Task Master, in which each tag is a mission, Beads and GitHub."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter

from waypost.importers.json_fields import (
    Entry,
    Fields,
    prose,
    read_state,
    scalar,
    set_priorities,
    take_optional,
)
from waypost.importers.json_input import SURELY_FITS, check_sizes, parse_json, refuse_early
from waypost.importers.json_lists import criteria, title_and_details
from waypost.importers.markdown import priority_in
from waypost.importers.model import (
    Item,
    Plan,
    State,
    Warnings,
    as_bool,
    fold_key,
    fold_word,
    is_optional,
)
from waypost.importers.source import Reader, Source
from waypost.util.errors import WaypostError
from waypost.util.text import line, listing

_DEFAULT_TAG = "master"
_OWN_FIELDS = {"test_strategy", "subtasks"}
_STOCK_TEXTS = ("Your Project Name", "Tasks generated from PRD", "Task Master", "Taskmaster")

_OPENING = 200_000
_CONFLICT = re.compile(r"<{7}|={7}|>{7}")
_ORDERING = ("conditional_blocks", "waits_for")

# In a feature list "review" is only work in progress. A tracker means that it was submitted.
_OWN_STATES: dict[str, State] = {
    "hooked": "active",
    "review": "needs_review",
    "in_review": "needs_review",
    "tombstone": "dropped",
}
_BULLET = re.compile(r"(?:[-*+\u2022]|\d+[.)])\s+(?:\[[ xX]\]\s+)?")


def _is_task_master(source: Source) -> bool:
    data = source.json_or_none
    if not isinstance(data, dict) or peek(data, "features") is not None:
        return False
    tags = [tag for tag in (data, *data.values()) if isinstance(peek(tag, "tasks"), list)]
    tasks = [task for tag in tags for task in as_list(peek(tag, "tasks")) if isinstance(task, dict)]
    names = set(map(fold_key, {key for task in tasks for key in task}))
    if "passes" in names or (tasks and "id" not in names):
        return False
    is_tagged = any(tag is peek(data, _DEFAULT_TAG) or peek(tag, "metadata") for tag in tags)
    return is_tagged or bool(names & _OWN_FIELDS) or names >= {"details", "dependencies", "status"}


def _read_task_master(source: Source) -> list[Plan]:
    data = source.json
    assert isinstance(data, dict)
    check_sizes(data, source.path)
    tags = {name: tag for name, tag in data.items() if peek(tag, "tasks") is not None}
    rest = {name: value for name, value in data.items() if name not in tags}
    plans = [_Tag(source.path, name, f"{name}.").read(tag) for name, tag in tags.items()]
    if isinstance(peek(rest, "tasks"), list):
        # Task Master itself moves an untagged list to this tag, which must not import it twice.
        name = "untagged" if _DEFAULT_TAG in tags else _DEFAULT_TAG
        plans.append(_Tag(source.path, name, "").read(rest))
    elif rest:
        plans[0].extra |= rest
        warnings = Warnings(source.path)
        for name in rest:
            warnings.add("these are not tags with tasks, and were only kept as data", name)
        plans[0].warnings += warnings.lines()
    return plans


class _Tag:
    def __init__(self, path: str, name: str, place: str) -> None:
        self._name, self._place, self._warnings = name, place, Warnings(path)
        self._items: dict[str, Item] = {}
        self._entries: list[Entry] = []
        self._children: dict[str, list[Item]] = {}

    def read(self, tag: Fields) -> Plan:
        extra = dict(tag)
        self._add(take(extra, "tasks"), f"{self._place}tasks", None)
        items = list(self._items.values())
        set_priorities(items, self._entries, self._warnings)
        named = {
            item.id: self._references(entry)
            for item, entry in zip(items, self._entries, strict=True)
        }
        for parent, siblings in self._children.items():
            self._order(siblings, parent, named)
        for item in items:
            if item.parent:
                self._inherit(item, self._items[item.parent])
        plan = Plan("task_master", self._goal(extra), items, extra, self._warnings.lines())
        plan.identity, plan.id, plan.replaceable = self._name, self._name, True
        plan.partial = self._warnings.left_out
        return plan

    def _add(self, values: object, place: str, parent: Item | None) -> None:
        if not isinstance(values, list):
            message = f"{self._warnings.name}, {line(place)} is not a list."
            raise WaypostError("bad_entry", message, "Write it as [...].")
        placed = ((f"{place}[{index}]", value) for index, value in enumerate(values))
        for item, entry in _read_each(placed, self._warnings):
            if parent:
                item.identity = item.id = f"{parent.id}.{item.id.removeprefix(f'{parent.id}.')}"
                item.parent = parent.id
            if self._items.setdefault(item.id, item) is not item:
                message = (
                    f"{self._warnings.name}, {entry.place}: the id {line(item.id)} is repeated."
                )
                raise WaypostError("duplicate_id", message, "Give each task an id of its own.")
            self._entries.append(entry)
            self._children.setdefault(item.parent, []).append(item)
            item.accept += points(take(entry.rest, "test_strategy"))
            if subtasks := take(entry.rest, "subtasks"):
                self._add(subtasks, f"{entry.place}.subtasks", item)

    def _references(self, entry: Entry) -> list[str]:
        values = [reference for value in entry.take_all("after") for reference in as_list(value)]
        for value in values:
            if isinstance(value, float) and f"{value}0" in self._items:
                why = "as numbers 1.1 and 1.10 are the same, so these may be wrong; quote them"
                self._warnings.add(why, f"{entry.place} ({value})")
        names = (name.strip() for value in values for name in prose(value).split(","))
        return list(filter(None, names))

    def _order(self, siblings: list[Item], parent: str, named: dict[str, list[str]]) -> None:
        """In a subtask a bare number is a sibling. Where it cannot be, a task was meant."""
        position = {item.id: index for index, item in enumerate(siblings)} if parent else {}
        among = {
            item.id: {
                name
                for reference in named[item.id]
                if (name := f"{parent}.{reference}") in position
            }
            for item in siblings
        }
        if any(position[earlier] >= position[name] for name in among for earlier in among[name]):
            try:
                TopologicalSorter(among).prepare()
            except CycleError:
                for name, others in among.items():
                    among[name] = {
                        earlier for earlier in others if position[earlier] < position[name]
                    }
        for item in siblings:
            for name in named[item.id]:
                if f"{parent}.{name}" in among[item.id]:
                    name = f"{parent}.{name}"
                elif parent and "." not in name and name in self._items:
                    why = "these dependencies cannot be on a sibling, and were read as on a task"
                    self._warnings.add(why, f"{item.id} ({name})")
                item.after.append(name)

    def _inherit(self, item: Item, parent: Item) -> None:
        item.priority = parent.priority if item.priority is None else item.priority
        if item.state not in ("open", "active"):
            return
        if parent.state == "dropped":
            item.state, item.because = "dropped", f"Its task {parent.id} was cancelled."
        elif parent.state == "done":
            # Task Master never offers these again, so an unattended loop should not redo them.
            why = f"in {line(self._name)}, unfinished subtasks of done tasks were left blocked"
            self._warnings.add(why, item.id)
            item.blocked = f"Unfinished in the imported file, where its task {parent.id} is done."
        elif parent.blocked:
            item.blocked = item.blocked or parent.blocked

    def _goal(self, extra: Fields) -> str:
        about = peek(extra, "metadata") or peek(extra, "meta")
        texts = (scalar(peek(about, name)) for name in ("project_name", "description"))
        stock = (*_STOCK_TEXTS, f"Tasks for {self._name} context")
        told = [text for text in texts if text and text not in stock]
        told = [text for text in told if not text.startswith("Tag created on ")]
        return ": ".join(told) or f"Finish the Task Master tasks tagged {self._name}"


TASK_MASTER = Reader(
    (
        ".taskmaster/tasks/tasks.json",
        ".taskmaster/tasks.json",
        "tasks/tasks.json",
        "tasks.json",
    ),
    _is_task_master,
    _read_task_master,
)


def _is_beads(source: Source) -> bool:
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


def _read_beads(source: Source) -> list[Plan]:
    warnings = Warnings(source.path)
    issues: dict[str, tuple[Item, Entry]] = {}
    plan = Plan("beads", "Close the open Beads issues")
    placed = []
    for place, value in _values(source):
        if peek(value, "_type") in (None, "issue"):
            placed.append((place, value))
        else:
            warnings.add("records that are not issues were only kept as text", place)
            plan.texts[f"{source.name}: {line(prose(value), 60)}"] = prose(value)
    for issue in _read_each(placed, warnings):
        if earlier := issues.get(issue[0].id):  # what a union merge leaves
            place = issue[1].place
            warnings.add("of issues that appear twice, the one updated last was taken", place)
            if _is_later(earlier[0], issue[0]):
                earlier, issue = issue, earlier
            issue[0].history += [*earlier[0].history, _version(earlier[0])]
        issues[issue[0].id] = issue
    plan.items = [item for item, _ in issues.values()]
    set_priorities(
        plan.items, [entry for _, entry in issues.values()], warnings, has_known_scale=True
    )
    for item, entry in issues.values():
        _link(item, entry, warnings)
        _take_prose(item)
    plan.warnings, plan.partial = warnings.lines(), warnings.left_out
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


def _is_later(item: Item, other: Item) -> bool:
    with suppress(ValueError, TypeError):
        first, second = (scalar(peek(item.extra, "updated_at")) for item in (item, other))
        return datetime.fromisoformat(first) > datetime.fromisoformat(second)
    return False


def _version(item: Item) -> dict[str, object]:
    return {"title": item.title, "description": item.details, "state": item.state, **item.extra}


def _link(item: Item, entry: Entry, warnings: Warnings) -> None:
    """The dependencies stay in ``extra`` too, with their kinds, authors and times."""
    for dependency in (listed for _, value in entry.given("after") for listed in as_list(value)):
        target = scalar(peek(dependency, "depends_on_id") or peek(dependency, "id") or dependency)
        kind = fold_word(
            scalar(peek(dependency, "type") or peek(dependency, "dependency_type")) or "blocks"
        )
        if not target or scalar(peek(dependency, "issue_id")) not in ("", item.id):
            warnings.add("dependencies that could not be read were only kept as data", item.id)
        elif kind == "blocks":
            item.after.append(target)
        elif kind == "parent_child" and item.parent in ("", target):
            item.parent = target
        elif kind == "parent_child":
            warnings.add("second parents were only kept as data", f"{item.id} ({target})")
        elif kind in _ORDERING:
            warnings.add("conditional dependencies were only kept as data", f"{item.id} ({target})")
        elif kind not in ("related", "relates_to", "discovered_from"):
            warnings.add("other kinds of dependency were only kept as data", f"{item.id} ({kind})")


def _take_prose(item: Item) -> None:
    for name in ("design", "notes"):
        if isinstance(peek(item.extra, name), str) and (text := prose(take(item.extra, name))):
            item.details = f"{item.details}\n\n{name.capitalize()}: {text}".lstrip()
    item.history += as_list(take(item.extra, "comments"))
    if item.state == "done":
        item.summary = prose(take(item.extra, "close_reason"))
    elif item.state == "dropped":
        item.because = prose(take(item.extra, "delete_reason")) or "It was deleted in Beads."


BEADS = Reader(
    (".beads/issues.jsonl", ".beads/beads.jsonl", "issues.jsonl"), _is_beads, _read_beads
)


def _is_github(source: Source) -> bool:
    """A feature list may number its entries too, but has its own words for their text and state."""
    data = source.json_or_none
    if data is None and not source.is_folder and source.text.startswith("{"):
        with suppress(WaypostError):  # one issue a line, as after --jq '.[]'
            data = parse_json(source.text.partition("\n")[0], source.path)
    names = {fold_key(k) for issue in as_list(data)[:20] if isinstance(issue, dict) for k in issue}
    if "number" not in names or names.isdisjoint(("title", "body")):
        return False
    return names.isdisjoint(("status", "passes", "description", "steps", "done"))


def _read_github(source: Source) -> list[Plan]:
    warnings = Warnings(source.path)
    placed = [(place, value) for place, value in _values(source) if not peek(value, "pull_request")]
    items = warnings.each(placed, lambda row: _github_issue(*row, warnings), "bad_entry")
    # gh lists the newest first, and pages that were joined may overlap.
    by_number = {item.identity: item for item in items}
    items = sorted(by_number.values(), key=lambda item: (len(item.id), item.id))
    if not any(_key_for(value, "body") for _, value in placed if isinstance(value, dict)):
        warnings.add("the issues have no text. Add body to the fields after --json")
    plan = Plan("github", "Close the open GitHub issues", items, warnings=warnings.lines())
    plan.partial = warnings.left_out
    return [plan]


def _github_issue(place: str, value: object, warnings: Warnings) -> Item:
    if not isinstance(value, dict):
        return read_item(value, place, warnings)[0]  # which says what it is instead
    rest = dict(value)
    state = take(rest, "state") or ("closed" if as_bool(take(rest, "closed")) else "open")
    known = {"id": take(rest, "number"), "title": take(rest, "title"), "status": state}
    item, _ = read_item(known | {"details": take(rest, "body")}, place, warnings)
    reason = fold_word(scalar(take(rest, "state_reason") or take(rest, "statereason")))
    if item.state == "done" and reason in ("not_planned", "duplicate"):
        item.state, item.because = "dropped", f"It was closed as {reason.replace('_', ' ')}."
    labels = [scalar(peek(label, "name") or label) for label in _nodes(take(rest, "labels"))]
    levels = [priority_in(label) for label in labels if not label.isdigit()]
    item.priority = min((level for level in levels if level is not None), default=None)
    item.optional = any(map(is_optional, labels))
    comments = [
        f"{scalar(peek(peek(comment, 'author'), 'login'))}: {scalar(peek(comment, 'body'))}"
        for comment in _nodes(take(rest, "comments"))
        if peek(comment, "body")
    ]
    home = scalar(peek(rest, "url")).rpartition("/")[0]

    def numbers(name: str) -> Iterator[str]:
        """An issue of another repository goes by its address, and so names no entry."""
        for other in _nodes(peek(rest, name)):
            url = scalar(peek(other, "url"))
            if name == "parent" or fold_word(scalar(peek(other, "state"))) != "closed":
                is_foreign = home and url and not url.startswith(f"{home}/")
                yield url if is_foreign else scalar(peek(other, "number") or other)

    item.after, item.parent = list(numbers("blocked_by")), next(numbers("parent"), "")
    item.extra = rest | {k: v for k, v in (("labels", labels), ("comments", comments)) if v}
    return item


def _nodes(value: object) -> list[object]:
    """Some of gh's lists are wrapped as GraphQL gave them."""
    nodes = peek(value, "nodes")
    return as_list(value if nodes is None else nodes)


GITHUB = Reader(("issues.json", "gh_issues.json", "github_issues.json"), _is_github, _read_github)


def _read_each(
    placed: Iterable[tuple[str, object]], warnings: Warnings
) -> list[tuple[Item, Entry]]:
    return warnings.each(placed, lambda row: read_item(row[1], row[0], warnings), "bad_entry")


def read_item(value: object, place: str, warnings: Warnings) -> tuple[Item, Entry]:
    """An entry's id, texts and state. The item's ``extra`` is the entry's ``rest``."""
    if not isinstance(value, dict):
        message = f"{warnings.name}, {place} is {line(prose(value), 60)!r}, not an object."
        raise WaypostError("bad_entry", message, "Remove it, or give it an id and a title.")
    entry = Entry(value, place)
    entry.refuse_twins(warnings.name)
    name, title = entry.take_text("id"), entry.take_text("title")
    details = [text for text in map(prose, entry.take_all("details")) if text and text != title]
    if not name or not (title or details):
        raise WaypostError(
            "bad_entry",
            f"{warnings.name}, {place} has no {'title' if name else 'id'}. "
            f"Its fields are: {listing([key for key in value if prose(value[key])]) or 'none'}.",
            "Give it one.",
        )
    item = Item(name, name, *title_and_details(title, details), extra=entry.rest)
    item.optional = take_optional(entry)
    item.accept = [text for accept in entry.take_all("accept") for text in points(accept)]
    said = entry.given("status")
    if len(said) == 1 and (state := _OWN_STATES.get(fold_word(prose(said[0][1])))):
        item.state = state
        del entry.rest[said[0][0]]
    else:
        item.state, item.blocked = read_state(entry, warnings)
    return item, entry


def points(value: object) -> list[str]:
    """Criteria, which are often one text with a bullet on each line."""
    if isinstance(value, str):
        rows = [row for row in value.split("\n") if row.strip()]
        if all(map(_BULLET.match, rows)):
            return list(filter(None, (_BULLET.sub("", row, 1).strip() for row in rows)))
    return criteria(value)


def _key_for(fields: Fields, name: str) -> str | None:
    """The key with this name, however it is spelled."""
    if name in fields:
        return name
    return _spellings(tuple(fields)).get(name)


@lru_cache(maxsize=1024)
def _spellings(keys: tuple[str, ...]) -> dict[str, str]:
    """Most entries of a file share their keys, hence the cache."""
    return {fold_key(key): key for key in reversed(keys)}


def peek(fields: object, name: str) -> object:
    key = _key_for(fields, name) if isinstance(fields, dict) else None
    return fields[key] if key and isinstance(fields, dict) else None


def take(fields: Fields, name: str) -> object:
    return fields.pop(key) if (key := _key_for(fields, name)) else None


def as_list(value: object) -> list[object]:
    return value if isinstance(value, list) else [] if value in (None, "") else [value]
