"""Telling whether a plan was imported before, even if its file has been edited or moved."""

import filecmp
import heapq
import os

from waypost.formats.paths import is_inside
from waypost.formats.plan import Plan
from waypost.records.memory import Origin
from waypost.store.workspace import Workspace
from waypost.util.text import digest_of

_SAMPLE = 64


def identify(ws: Workspace, plan: Plan, known: list[Origin]) -> Origin:
    """The plan's origin among those known, brought up to date; or a new one, which has no key."""
    path, part, marks = path_of(ws, plan), digest_of(plan.identity), _marks(plan)
    sample = heapq.nsmallest(_SAMPLE, marks)

    def likeness(origin: Origin) -> float:
        # A full sample speaks only for the marks up to its last.
        reach = origin.sample[-1] if len(origin.sample) == _SAMPLE else "~"
        comparable = min(len(origin.sample), sum(mark <= reach for mark in marks))
        return len(marks.intersection(origin.sample)) / max(1, comparable)

    def is_it(origin: Origin) -> bool:
        if origin.path == path:
            return not (plan.replaceable and marks and origin.sample) or likeness(origin) > 1 / 3
        old = os.path.join(ws.root, origin.path)
        if os.path.isfile(old):
            return filecmp.cmp(old, plan.source, shallow=False)
        if os.path.exists(old):
            return bool(sample) and origin.sample == sample
        return likeness(origin) > 1 / 2

    fitting = [one for one in known if (one.format, one.part) == (plan.format, part) and is_it(one)]
    origin = max(
        fitting,
        key=lambda one: (one.path == path, likeness(one), one.clock),
        default=Origin(format=plan.format, part=part, path=path),
    )
    if not os.path.exists(os.path.join(ws.root, origin.path)):
        origin.path = path
    elif origin.path != path:
        plan.warnings.append(f"{plan.source} is a copy of {origin.path}, and was taken as that.")
    origin.sample = origin.sample if plan.partial and origin.sample else sample
    return origin


def path_of(ws: Workspace, plan: Plan) -> str:
    """The same for a file in the project whichever worktree or clone it is read from."""
    full, root = os.path.realpath(plan.source), os.path.realpath(ws.root)
    name = os.path.relpath(full, root).replace(os.sep, "/") if is_inside(full, root) else full
    return name.encode(errors="backslashreplace").decode()


def _marks(plan: Plan) -> set[str]:
    """Titles and descriptions count apart, so that a plan survives the rewording of either."""
    texts = {text for item in plan.items for text in (item.title, item.details)}
    if not texts:
        texts = {record.search_text() for record in plan.records.values()} | {*plan.pages.values()}
    return {digest_of(text)[:12] for text in texts if text}
