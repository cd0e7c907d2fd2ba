"""A plan that a job runs: telling it from a specification, bringing it in, and ticking it off."""

import os
import re
import stat

from msgspec import Struct

from waypost.importers.apply import Report, bring_in, tasks_from
from waypost.importers.markdown_plan import MARKDOWN_PLAN, is_named_as_plan
from waypost.importers.match import keys_of
from waypost.importers.model import Plan, Tick
from waypost.importers.registry import READERS, anchor, read_plans
from waypost.importers.source import Source
from waypost.plan.tasks import predecessors
from waypost.records.memory import Origin
from waypost.records.plan import Mission, Task
from waypost.store.paths import STATE
from waypost.store.workspace import Workspace
from waypost.util import files
from waypost.util.errors import WaypostError
from waypost.util.text import digest_of, listing

_MARKED = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be", "utf-8")


class RunnablePlan(Struct):
    plan: Plan
    passed_over: list[str]

    @property
    def title(self) -> str:
        """A goal for its mission."""
        return self.plan.goal.strip() or f"Finish the work in {Source(self.plan.source).name}"

    @property
    def commands(self) -> list[str]:
        """The checks that it gives the whole mission. Importing adds them, as untrusted."""
        return [term.check for term in self.plan.terms if term.check]

    @property
    def has_work(self) -> bool:
        return _has_work(self.plan)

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
    plans = list(filter(_has_work, plans)) or plans
    if len(plans) > 1:
        names = [f"{plan.source} {plan.identity}".strip() for plan in plans]
        hint = "Name one of them. Or import them all, and then run: waypost loop --mission ID"
        raise WaypostError("ambiguous", f"{path} holds several plans: {listing(names)}.", hint)
    if not plans[0].items:
        raise WaypostError("not_a_plan", f"{plans[0].source} is a plan with no tasks.", "Add some.")
    return RunnablePlan(plans[0], passed_over)


def _has_work(plan: Plan) -> bool:
    return any(item.state not in ("done", "dropped") and not item.optional for item in plan.items)


def _is_no_known_format(source: Source) -> bool:
    """Prose may have a stray code fence, or begin with a bracket, and still be a specification."""
    if source.is_folder or source.name.lower().endswith((".json", ".jsonl")):
        return False
    reader = next((reader for reader in READERS if reader.recognises(source)), None)
    has_steps = re.search(r"(?im)^### (?:task|iteration) \S+:", source.text)
    return reader in (None, MARKDOWN_PLAN) and not (is_named_as_plan(source) or has_steps)


def tick_off(ws: Workspace, root: str, task: Task) -> list[str]:
    """Mark a task as done in the plan that it came from. Returns the files changed, from ``root``.

    The plan is read afresh, and the task found in it as by another import. Nothing is changed if
    either is gone. A plan that can no longer be read is a refusal.
    """
    task = next((own for own in (task, *predecessors(ws, task)) if own.origin), task)
    origin = ws.store.lookup(task.origin) if task.origin else None
    if not isinstance(origin, Origin) or not _is_projects(root, origin.path):
        return []
    source = Source(os.path.join(root, origin.path))
    if not (source.is_markdown or origin.format in ("markdown", "ralphex", "backlog")):
        return []
    by_file: dict[str, list[Tick]] = {}
    for plan in read_plans(source)[0]:
        if digest_of(plan.identity) == origin.part:
            keys = keys_of(ws.store, plan, origin, tasks_from(ws, origin))
            own = (
                ticks for identity, ticks in plan.ticks.items() if keys.get(identity) == task.key
            )
            for tick in next(own, ()):
                by_file.setdefault(os.path.relpath(tick.path or plan.source, root), []).append(tick)
    return [
        path.replace(os.sep, "/")
        for path, ticks in by_file.items()
        if _is_projects(root, path) and _edit(os.path.join(root, path), ticks)
    ]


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
