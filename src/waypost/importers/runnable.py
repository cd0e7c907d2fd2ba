"""A plan that a job runs: telling it from a specification, bringing it in, and ticking it off."""

import os
import re
import stat
from collections.abc import Callable, Container, Iterable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from waypost.importers.apply import Report, bring_in, tasks_from
from waypost.importers.markdown_plan import MARKDOWN_PLAN, is_named_as_plan
from waypost.importers.match import identify, keys_of
from waypost.importers.model import Item, Plan, Tick, Warnings
from waypost.importers.registry import READERS, anchor, read_plans
from waypost.importers.source import Source
from waypost.plan.tasks import predecessors
from waypost.records.base import WORKSPACE
from waypost.records.memory import Origin
from waypost.records.plan import Criterion, Mission, Task
from waypost.store.paths import STATE
from waypost.store.workspace import Workspace
from waypost.util import files
from waypost.util.errors import WaypostError, enforce_limit, usage
from waypost.util.text import digest_of, listing, size

_FOLDER_BYTES = 1_000_000
_MARKED = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be", "utf-8")


class RunnablePlan(Struct):
    plan: Plan
    passed_over: list[str]

    @property
    def title(self) -> str:
        """A goal for its mission."""
        source = Source(self.plan.source)
        name = source.parent.name if source.name.lower() == "tasks.md" else source.name
        return self.plan.goal.strip() or f"Finish the work in {name}"

    @property
    def specification(self) -> str:
        """The file in which spec-kit and Kiro say what the tasks beside it are for, if any."""
        source = Source(self.plan.source)
        if source.name.lower() != "tasks.md" or "spec" in self.plan.fields:
            return ""
        names = ("spec.md", "requirements.md")
        beside = (
            file for name in names for file in source.parent.find_unlinked(name, Warnings(""))
        )
        return next((file.path for file in beside if file.text_or_empty), "")

    @property
    def commands(self) -> list[str]:
        """Its checks, and those of its open items. Importing adds them, as untrusted."""
        holders: list[Criterion | Item] = [*self.plan.terms, *_work(self.plan)]
        return list(dict.fromkeys(holder.check for holder in holders if holder.check))

    @property
    def has_work(self) -> bool:
        return bool(_work(self.plan))

    def origin_in(self, ws: Workspace, missions: Container[str]) -> Origin | None:
        """Of its import into one of these missions, whatever has been done to the file since."""
        known = ws.store.linked(Origin, "origin", WORKSPACE)
        copies = [replace(origin) for origin in known if origin.mission in missions]
        origin = identify(ws, replace(self.plan, warnings=[]), copies)
        return origin if origin.key else None

    def adds_to(self, ws: Workspace, mission: Mission) -> bool:
        """Whether it has work for which the mission has no task."""
        if not (origin := self.origin_in(ws, [mission.key])):
            return self.has_work
        known = tasks_from(ws, origin)
        keys = keys_of(ws.store, self.plan, origin, known)
        return any(keys[item.identity] not in known for item in _work(self.plan))

    def import_into(self, ws: Workspace, mission: Mission) -> Report:
        """It joins the caller's transaction. The mission is changed, so read it again."""
        anchor(self.plan, ws.root)
        (report,) = bring_in(ws, [self.plan], mission)
        report.warnings = self.passed_over + report.warnings
        return report


def find_plan(path: str) -> RunnablePlan | None:
    """The plan in a file or folder. None if that only says what is wanted."""
    source = Source(path)
    try:
        plans, passed_over = read_plans(source, strict=True)
    except WaypostError as error:
        if error.code == "not_a_plan" or _is_no_known_format(source):
            return None
        raise
    plans = [plan for plan in plans if plan.home == "mission" and not plan.is_prose]
    if not plans:
        return None
    plans = list(filter(_work, plans)) or plans
    if len(plans) > 1:
        names = [f"{plan.source} {plan.identity}".strip() for plan in plans]
        hint = "Name one of them. Or import them all, and then run: waypost loop --mission ID"
        raise WaypostError("ambiguous", f"{path} holds several plans: {listing(names)}.", hint)
    if not plans[0].items:
        raise WaypostError("not_a_plan", f"{plans[0].source} is a plan with no tasks.", "Add some.")
    return RunnablePlan(plans[0], passed_over)


def _work(plan: Plan) -> list[Item]:
    return [
        item for item in plan.items if item.state not in ("done", "dropped") and not item.optional
    ]


def read_specification(path: str) -> str:
    """A file, or the documents in a folder, each under its name."""
    source = Source(path)
    if not source.is_folder:
        return source.text
    inside = source.find_unlinked("**/*", Warnings(path))
    texts = [
        f"{document.text.strip()}\n\n(End of {os.path.relpath(document.path, path)}.)"
        for document in sorted(inside, key=_reading_order)
        if document.is_markdown or document.name.lower().endswith((".txt", ".rst"))
        if document.text_or_empty
    ]
    if not texts:
        fix = "Name a file, or give the goal in words."
        raise usage(f"{path} is a folder with no plan and no document in it.", fix)
    text = "\n\n".join(texts)
    enforce_limit(f"The text in {path}", size(text), _FOLDER_BYTES, "Name one file of it.")
    return text


def _reading_order(source: Source) -> tuple[bool, int]:
    """What says what is wanted comes first, since its first line becomes the goal."""
    return not re.match("(?i)spec|requirements|prd|readme", source.name), source.path.count(os.sep)


def _is_no_known_format(source: Source) -> bool:
    """Prose may have a stray code fence, or begin with a bracket, and still be a specification."""
    if source.is_folder or source.name.lower().endswith((".json", ".jsonl")):
        return False
    reader = next((reader for reader in READERS if reader.recognises(source)), None)
    has_steps = re.search(r"(?im)^### (?:task|iteration) \S+:", source.text)
    return reader in (None, MARKDOWN_PLAN) and not (is_named_as_plan(source) or has_steps)


def _by_origin(ws: Workspace, tasks: Iterable[Task]) -> dict[str, set[str]]:
    """For each origin's key, the keys of the tasks from it that these are, or have replaced."""
    found: dict[str, set[str]] = {}
    for task in tasks:
        if first := next((own for own in (task, *predecessors(ws, task)) if own.origin), None):
            found.setdefault(first.origin, set()).add(first.key)
    return found


def tick_off(
    ws: Workspace, tasks: Iterable[Task], may_edit: Callable[[str], bool] = lambda _: True
) -> list[str]:
    """Mark tasks as done in the plans that they came from. Returns the files changed.

    A plan is read afresh, and the tasks found in it as by another import. Nothing is changed if
    either is gone. A plan that can no longer be read is a refusal.
    """
    by_file: dict[str, list[Tick]] = {}
    for key, done in _by_origin(ws, tasks).items():
        for path, tick in _ticks(ws, key, done):
            by_file.setdefault(os.path.relpath(path, ws.root).replace(os.sep, "/"), []).append(tick)
    return [
        path
        for path, ticks in by_file.items()
        if _is_projects(ws.root, path) and may_edit(path)
        if _edit(os.path.join(ws.root, path), ticks)
    ]


def _ticks(ws: Workspace, origin_key: str, done: set[str]) -> Iterator[tuple[str, Tick]]:
    origin = ws.store.lookup(origin_key)
    if not isinstance(origin, Origin) or not _is_projects(ws.root, origin.path):
        return
    source = Source(os.path.join(ws.root, origin.path))
    if not (source.is_markdown or origin.format in ("markdown", "ralphex", "backlog")):
        return
    for plan in read_plans(source)[0]:
        if digest_of(plan.identity) == origin.part:
            keys = keys_of(ws.store, plan, origin, tasks_from(ws, origin))
            for identity, ticks in plan.ticks.items():
                if keys.get(identity) in done:
                    yield from ((tick.path or plan.source, tick) for tick in ticks)


def _is_projects(root: str, path: str) -> bool:
    """An origin may come from another clone, so its path is a stranger's word."""
    if os.path.isabs(path) or not files.is_within(root, path):
        return False
    full = os.path.normpath(os.path.join(os.path.realpath(root), path))
    is_state = os.path.normpath(path).lower().split(os.sep)[0] == STATE
    return os.path.exists(full) and os.path.realpath(full) == full and not is_state


def _edit(path: str, ticks: list[Tick]) -> bool:
    with open(path, "rb") as file:
        data = file.read()
    # Named with its byte order, an encoding keeps the file's mark as a character.
    marked = (name for name in _MARKED if data.startswith("\ufeff".encode(name)))
    encoding = next(marked, None) or files.encoding_of(data)
    pieces = re.split(r"(\r\n|\r|\n)", data.decode(encoding))
    for tick in ticks:
        row = pieces[at := 2 * (tick.row - 1)]
        if found := re.search(tick.pattern, row):
            start = found.end(1) if found.lastindex else found.start()
            pieces[at] = row[:start] + tick.text + row[found.end() :]
    if (edited := "".join(pieces).encode(encoding)) != data:
        files.replace(path, [edited], stat.S_IMODE(os.stat(path).st_mode))
    return edited != data
