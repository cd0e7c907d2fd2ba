"""Making any reader's plan fit to store, before anything is written."""

import os
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter

import msgspec

from waypost.formats.doubts import Doubts
from waypost.formats.json_limits import SURELY_FITS
from waypost.formats.plan import Item, Plan
from waypost.records.plan import Document
from waypost.util import masking
from waypost.util.errors import GOAL_BYTES, TEXT_BYTES, WaypostError, check_text
from waypost.util.text import clip, line, listing, size

_COMMANDS = ("check", "applied_check", "command", "verification_command", "setup", "serve", "ready")


def check(plan: Plan) -> None:
    doubts = Doubts(plan.source)
    items = _by_identity(plan)
    for item in plan.items:
        _drop_dangling(item, items, doubts)
        for text in (item.title, item.details, item.blocked, item.because, *item.accept):
            if len(text) > SURELY_FITS:
                check_text(f"{plan.source}, {_name(item)}", text)
        if item.check or item.fields:
            _check_values(f"{plan.source}, {_name(item)}", {"check": item.check, **item.fields})
    _check_order(plan, items, doubts)
    _check_values(f"{plan.source}, the mission", [plan.criteria, plan.fields])
    for record in plan.records.values():
        _check_values(f"{plan.source}, {record.KIND} {line(record.headline(), 60)}", record)
    if size(plan.goal) > GOAL_BYTES:
        doubts.add(f"the goal was cut to {GOAL_BYTES:,} bytes; all of it was kept as text")
        plan.texts[f"The goal of {os.path.basename(plan.source)}"] = plan.goal
        plan.goal = clip(plan.goal, GOAL_BYTES)
    for title, text in plan.texts.items():
        for number, piece in enumerate(_pieces(text), 1):
            name = f"{title}, part {number}" if number > 1 else title
            plan.records[f"text: {title} {number}"] = Document(title=name, text=piece)
    plan.warnings += doubts.warnings()


def _name(item: Item) -> str:
    return line(item.id or item.title, 60)


def _by_identity(plan: Plan) -> dict[str, Item]:
    items: dict[str, Item] = {}
    for item in plan.items:
        if items.setdefault(item.identity, item) is not item or item.identity in plan.records:
            message = f"{plan.source}: {_name(item)} appears twice."
            raise WaypostError("duplicate_id", message, "Give each entry an id of its own.")
    return items


def _drop_dangling(item: Item, items: dict[str, Item], doubts: Doubts) -> None:
    if item.parent and item.parent not in items:
        doubts.add("parents that name no entry were left out", f"{_name(item)} ({item.parent})")
        item.extra.setdefault("parent", item.parent)
        item.parent = ""
    if item.after:
        unknown = [other for other in item.after if other not in items or other == item.identity]
        _leave_out(item, unknown, "dependencies that name no other entry were left out", doubts)


def _leave_out(item: Item, others: list[str], why: str, doubts: Doubts) -> None:
    if others:
        doubts.add(why, f"{_name(item)} ({listing(others)})")
        item.extra.setdefault("dependencies_left_out", others)
    if others or len(item.after) > 1:
        gone = set(others)
        item.after = [other for other in dict.fromkeys(item.after) if other not in gone]


def _check_order(plan: Plan, items: dict[str, Item], doubts: Doubts) -> None:
    if not any(item.after or item.parent for item in plan.items):
        return
    spans, looks_ahead, looks_back = _spans(plan), False, False
    for item in plan.items:
        (first, last), kin = spans[item.identity], []
        for one in item.after:
            if spans[one][0] > last:
                looks_ahead = True
            elif spans[one][1] < first:
                looks_back = True
            else:  # two spans overlap only if one holds the other
                kin.append(one)
        if kin:
            why = "a parent ends after its parts, so dependencies between the two were left out"
            _leave_out(item, kin, why, doubts)
    if not (looks_ahead and looks_back):  # a cycle needs both, and most plans run one way
        return
    # As in plan.graph, a task is two moments: its start and its end.
    order: TopologicalSorter[tuple[str, bool]] = TopologicalSorter()
    for item in plan.items:
        start, end = (item.identity, False), (item.identity, True)
        order.add(end, start)
        order.add(start, *((other, True) for other in item.after))
        if item.parent:
            order.add(start, (item.parent, False))
            order.add((item.parent, True), end)
    try:
        order.prepare()
    except CycleError as error:
        raise _cycle(plan, [items[identity] for identity, _ in error.args[1]]) from None


def _spans(plan: Plan) -> dict[str, tuple[int, int]]:
    """For each item, its number in a walk of the hierarchy and that of its last descendant."""
    children: dict[str, list[str]] = {}
    for item in plan.items:
        children.setdefault(item.parent, []).append(item.identity)
    first: dict[str, int] = {}
    spans: dict[str, tuple[int, int]] = {}
    pending = children.get("", [])[::-1]
    while pending:
        if (identity := pending[-1]) in first:
            spans[pending.pop()] = first[identity], len(first) - 1
        else:
            first[identity] = len(first)
            pending += reversed(children.get(identity, ()))
    if rootless := [item for item in plan.items if item.identity not in spans]:
        raise _cycle(plan, rootless)
    return spans


def _cycle(plan: Plan, items: list[Item]) -> WaypostError:
    names = listing(list(dict.fromkeys(map(_name, items))))
    message = f"{plan.source}: these wait for each other in a cycle: {names}."
    return WaypostError("cycle", message, "Remove one of those dependencies or parents.")


def _check_values(place: str, value: object) -> None:
    """Refuse a text over the limit, and a secret in a command, which masking would break."""
    waiting: list[tuple[str, object]] = [("", msgspec.to_builtins(value))]
    for name, one in waiting:
        if isinstance(one, list):
            waiting += ((name, child) for child in one)
        elif isinstance(one, dict) and name != "extra":
            waiting += one.items()
        elif isinstance(one, str):
            if len(one) > SURELY_FITS:
                check_text(place, one)
            if one and name in _COMMANDS:
                masking.refuse_secrets(f"{place}: its {name.replace('_', ' ')}", one)


def _pieces(text: str) -> Iterator[str]:
    """Parts that each fit a record. They end with a line, and are masked before they are cut."""
    text, start = masking.mask(text), 0
    while start < len(text):
        piece = clip(text[start : start + TEXT_BYTES], TEXT_BYTES, "")
        if start + len(piece) < len(text):
            piece = piece[: piece.rfind("\n") + 1 or piece.rfind(" ") + 1 or None]
        start += len(piece)
        yield piece
