"""Choosing a reader by content, and making whatever it returns fit to store."""

import os
from collections.abc import Iterator
from graphlib import CycleError, TopologicalSorter

import msgspec

from waypost.importers import ledger
from waypost.importers.agent_state import AGENT_STATE
from waypost.importers.backlog import BACKLOG
from waypost.importers.cca_state import CCA_STATE
from waypost.importers.exported_ledger import EXPORTED_LEDGER
from waypost.importers.gsd import GSD
from waypost.importers.json_input import SURELY_FITS
from waypost.importers.json_lists import FEATURE_LIST, RALPH
from waypost.importers.ledger import LEDGER
from waypost.importers.markdown_plan import MARKDOWN_PLAN
from waypost.importers.mission_state import MISSION_STATE
from waypost.importers.model import Item, Plan, Warnings
from waypost.importers.source import ProjectPaths, Source, is_inside
from waypost.importers.trackers import BEADS, GITHUB, TASK_MASTER
from waypost.memory import evidence
from waypost.records.memory import Artifact, Claim
from waypost.records.plan import Document
from waypost.records.steering import Blind
from waypost.util import masking
from waypost.util.errors import GOAL_BYTES, TEXT_BYTES, WaypostError, check_text
from waypost.util.text import clip, line, listing, size

READERS = (
    EXPORTED_LEDGER,
    AGENT_STATE,
    MISSION_STATE,
    CCA_STATE,
    GITHUB,
    BEADS,
    RALPH,
    TASK_MASTER,
    BACKLOG,
    GSD,
    ledger.PROGRESS_LOG,
    LEDGER,
    MARKDOWN_PLAN,
    FEATURE_LIST,
)
"""The first to recognise something reads it, so the more exact formats come first."""

_UNRELATED = ("not_a_plan", "empty_file", "no_file", "not_a_file")
_HINT = "See the formats that can be read: waypost import --help"

_COMMANDS = ("check", "applied_check", "command", "verification_command", "setup", "serve", "ready")


def read_plans(path: str | Source, strict: bool = False) -> tuple[list[Plan], list[str]]:
    """The plans in a file or a project, and why anything that looked like one was passed over.

    A project's broken file is a refusal if nothing else can be read, or with ``strict``.
    """
    source = Source(path) if isinstance(path, str) else path
    if not source.is_folder or any(reader.recognises(source) for reader in READERS):
        return _read_source(source), []
    plans: list[Plan] = []
    skipped: list[str] = []
    taken: list[str] = []
    faults: list[WaypostError] = []
    found = [candidate for place in _places(source) for candidate in source.find(place)]
    # Folders first: a file that is read as part of one is not read again.
    for held in sorted(found, key=lambda source: not source.is_folder):
        real = os.path.realpath(held.path)
        if any(is_inside(real, folder) for folder in taken):
            continue
        if not is_inside(real, os.path.realpath(source.path)):
            skipped.append(f"Passed over: {held.path} is a link that leaves the project.")
            continue
        try:
            read = _read_source(held)
        except WaypostError as error:
            faults += [] if error.code in _UNRELATED else [error]
            skipped.append(f"Passed over: {error.message}")
            continue
        if any(plan.is_prose for plan in read):
            skipped.append(f"Passed over: {held.path} is mostly prose. To import it, name it.")
        else:
            plans += read
        taken.append(real)
    if faults and (strict or not plans):
        raise faults[0]
    skipped = list(dict.fromkeys(skipped))
    if not plans:
        message = " ".join([f"No plan was found in {os.path.abspath(source.path)}.", *skipped])
        raise WaypostError("not_a_plan", message, f"Name the file itself. {_HINT}")
    return plans, skipped


def _places(folder: Source) -> Iterator[str]:
    """The folder may itself be on the way to one, as ``docs/plans`` is."""
    for place in (place for reader in READERS for place in reader.places):
        yield place
        if rest := f"/{place}".partition(f"/{folder.name.lower()}/")[2]:
            yield rest


def _read_source(source: Source) -> list[Plan]:
    text = "" if source.is_folder else source.text  # refuses what is not text, before all else
    reader = next((reader for reader in READERS if reader.recognises(source)), None)
    if reader is None:
        if text.lstrip().startswith(("{", "[")) or source.name.lower().endswith(".json"):
            _ = source.json  # says where it is broken
        message = f"{source.path} is not a plan in any format that Waypost reads."
        raise WaypostError("not_a_plan", message, _HINT)
    plans = reader.read(source)
    for plan in plans:
        plan.source = plan.source or source.path
        check_plan(plan)
    return plans


def check_plan(plan: Plan) -> None:
    warnings = Warnings(plan.source)
    items = _by_identity(plan)
    for item in plan.items:
        _drop_dangling(item, items, warnings)
        if item.parent and items[item.parent].optional:
            item.optional = True
        for text in (item.title, item.details, item.blocked, item.because, *item.accept):
            if len(text) > SURELY_FITS:
                check_text(f"{plan.source}, {_name(item)}", text)
        if item.check or item.fields:
            _check_values(f"{plan.source}, {_name(item)}", {"check": item.check, **item.fields})
    _check_order(plan, items, warnings)
    _check_values(f"{plan.source}, the mission", [plan.criteria, plan.fields])
    for record in plan.records.values():
        _check_values(f"{plan.source}, {record.KIND} {line(record.headline(), 60)}", record)
    if size(plan.goal) > GOAL_BYTES:
        warnings.add(f"the goal was cut to {GOAL_BYTES:,} bytes; all of it was kept as text")
        plan.texts[f"The goal of {os.path.basename(plan.source)}"] = plan.goal
        plan.goal = clip(plan.goal, GOAL_BYTES)
    for title, text in plan.texts.items():
        for number, piece in enumerate(_pieces(text), 1):
            name = f"{title}, part {number}" if number > 1 else title
            plan.records[f"text: {title} {number}"] = Document(title=name, text=piece)
    plan.warnings += warnings.lines()


def _name(item: Item) -> str:
    return line(item.id or item.title, 60)


def _by_identity(plan: Plan) -> dict[str, Item]:
    items: dict[str, Item] = {}
    for item in plan.items:
        if items.setdefault(item.identity, item) is not item or item.identity in plan.records:
            message = f"{plan.source}: {_name(item)} appears twice."
            raise WaypostError("duplicate_id", message, "Give each entry an id of its own.")
    return items


def _drop_dangling(item: Item, items: dict[str, Item], warnings: Warnings) -> None:
    if item.parent and item.parent not in items:
        warnings.add("parents that name no entry were left out", f"{_name(item)} ({item.parent})")
        item.extra.setdefault("parent", item.parent)
        item.parent = ""
    if item.after:
        unknown = [other for other in item.after if other not in items or other == item.identity]
        _leave_out(item, unknown, "dependencies that name no other entry were left out", warnings)


def _leave_out(item: Item, others: list[str], why: str, warnings: Warnings) -> None:
    if others:
        warnings.add(why, f"{_name(item)} ({listing(others)})")
        item.extra.setdefault("dependencies_left_out", others)
    if others or len(item.after) > 1:
        gone = set(others)
        item.after = [other for other in dict.fromkeys(item.after) if other not in gone]


def _check_order(plan: Plan, items: dict[str, Item], warnings: Warnings) -> None:
    if not any(item.after or item.parent for item in plan.items):
        return
    spans, looks_ahead, looks_back = _spans(plan), False, False
    for item in plan.items:
        (first, last), kin = spans[item.identity], []
        for earlier in item.after:
            if spans[earlier][0] > last:
                looks_ahead = True
            elif spans[earlier][1] < first:
                looks_back = True
            else:  # two spans overlap only if one holds the other
                kin.append(earlier)
        if kin:
            why = "a parent ends after its parts, so dependencies between the two were left out"
            _leave_out(item, kin, why, warnings)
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
    for name, held in waiting:
        if isinstance(held, list):
            waiting += ((name, child) for child in held)
        elif isinstance(held, dict) and name != "extra":
            waiting += held.items()
        elif isinstance(held, str):
            if len(held) > SURELY_FITS:
                check_text(place, held)
            if held and name in _COMMANDS:
                masking.refuse_secrets(f"{place}: its {name.replace('_', ' ')}", held)


def _pieces(text: str) -> Iterator[str]:
    """Parts that each fit a record. They end with a line, and are masked before they are cut."""
    text, start = masking.mask(text), 0
    while start < len(text):
        piece = clip(text[start : start + TEXT_BYTES], TEXT_BYTES, "")
        if start + len(piece) < len(text):
            piece = piece[: piece.rfind("\n") + 1 or piece.rfind(" ") + 1 or None]
        start += len(piece)
        yield piece


def anchor(plan: Plan, root: str) -> None:
    """Make a plan's paths start at the workspace's root, and note what its artifacts hold."""
    if not plan.project:
        return
    warnings = Warnings(plan.source)
    paths = ProjectPaths(plan.project, root, warnings)
    for item in filter(lambda item: item.evidence, plan.items):
        submitted, item.evidence = item.evidence, {}
        for written, known in submitted.items():
            if (path := paths.local(written)) and os.path.isfile(full := os.path.join(root, path)):
                content = evidence.content_of(full)
                item.evidence[path] = known or (content.hash if content else "")
            elif path:
                warnings.add("evidence that is not a file in this project", path)
    for record in plan.records.values():
        if isinstance(record, Claim):
            for revision in record.revisions:
                revision.source_path = paths.local(revision.source_path)
        elif isinstance(record, Blind):
            record.deliverables = list(filter(None, map(paths.local, record.deliverables)))
        elif isinstance(record, Artifact) and record.path:
            written, record.path = record.path, paths.local(record.path)
            if not record.path:
                record.description = f"{written}: {record.description}"
            elif not os.path.exists(full := os.path.join(root, record.path)):
                warnings.add("artifacts that are not in this project", record.path)
            else:
                record.content = record.content or evidence.content_of(full)
    plan.warnings += warnings.lines()
