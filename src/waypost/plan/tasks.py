"""Adding, editing and replacing tasks."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from waypost.memory import invalidation, notes
from waypost.plan import graph, leases, missions
from waypost.plan.missions import note_plan_change
from waypost.records.base import WORKSPACE, Record
from waypost.records.memory import Note
from waypost.records.plan import MOST_ROLLOUT, Mission, Purpose, Scrutiny, Submission, Task, Terms
from waypost.store.workspace import Workspace
from waypost.util import globs
from waypost.util.errors import WaypostError, usage
from waypost.util.text import is_id, parse_duration, random_hex

if TYPE_CHECKING:
    from waypost.checks.protected import ProtectedFiles


class TaskFields(Struct, kw_only=True):
    """A task's fields as someone typed them. None leaves a field as it is."""

    title: str | None = None
    id: str | None = None
    details: str | None = None
    check: str | None = None
    timeout: str | None = None
    accept: list[str] | None = None
    after: list[str] | None = None
    parent: str | None = None
    priority: int | None = None
    optional: bool | None = None
    paths: list[str] | None = None
    protect: list[str] | None = None
    scrutiny: Scrutiny | None = None
    replaces: str | None = None
    rests_on: list[str] | None = None
    needs: list[str] | None = None
    needs_artifact: list[str] | None = None
    covers: list[int] | None = None
    require_evidence: list[str] | None = None
    review_instructions: str | None = None
    rollout: int | None = None
    one_way: bool | None = None
    applied_check: str | None = None


def add(ws: Workspace, mission: Mission, fields: Sequence[TaskFields]) -> list[Task]:
    """All or none. A task may name any other of the batch by its id."""
    with ws.transaction():
        mission = missions.editable(ws, mission.key)
        tasks = [
            Task(
                key=random_hex(), id=given.id or "", mission=mission.key, scrutiny=mission.scrutiny
            )
            for given in fields
        ]
        writer = _Writer(ws, mission, {task.id: task for task in tasks if task.id})
        for number, (task, given) in enumerate(zip(tasks, fields, strict=True), 1):
            try:
                writer.fill(task, given)
            except WaypostError as error:
                if len(tasks) > 1:
                    error.message = f"Task {number}: {error.message} Nothing was added."
                raise
        if any(given.replaces for given in fields):
            _add_with_replacements(ws, tasks, fields, writer.resolve)
        else:
            ws.store.add_all(tasks)
        graph.refuse_cycle(ws, might_close_cycle(tasks))
        if mission.replanning:
            note_plan_change(ws, mission)
        return tasks


def add_for_mission(
    ws: Workspace, mission: Mission, answers: Purpose, title: str, details: str, check: str = ""
) -> Task:
    """A task of Waypost's own making, which is held to all of the mission's checks."""
    check = check or next(iter(mission.checks), "")
    with ws.transaction():
        (task,) = add(ws, mission, [TaskFields(title=title, details=details, check=check)])
        task.answers = answers
        return ws.store.save(task, "edited")


def might_close_cycle(new: Sequence[Task]) -> list[Task]:
    """Tasks that only come after earlier ones cannot, which spares most plans the search."""
    order = {task.key: number for number, task in enumerate(new)}
    return [
        task
        for number, task in enumerate(new)
        if task.parent or task.replaces or any(order.get(key, -1) >= number for key in task.after)
    ]


def _add_with_replacements(
    ws: Workspace, tasks: list[Task], fields: Sequence[TaskFields], resolve: Callable[[str], Task]
) -> None:
    for task, given in zip(tasks, fields, strict=True):
        if given.replaces:
            _inherit(ws, task, resolve(given.replaces))
    for task in ws.store.add_all(tasks):
        if task.replaces:
            _hand_over(ws, task)
    tasks[:] = map(ws.reread, tasks)


def edit(ws: Workspace, task: Task, fields: TaskFields, pin_first: bool = False) -> Task:
    """With ``pin_first``, a change of terms needs a review even if no work has begun."""
    with ws.transaction():
        task = ws.reread(task)
        mission = missions.editable(ws, task.mission)
        terms, order = task.terms(), (task.after, task.parent)
        applied = task.applied_check
        asks_otherwise = applied and fields.applied_check not in (None, applied)
        if task.step and (fields.one_way is False or asks_otherwise):
            raise WaypostError(
                "one_way_begun",
                f"{task.id} is a one-way step that has begun, so its safeguards stay as they are.",
                f"See what to do: waypost show {task.id}",
            )
        if fields.optional is not None:
            _set_parts_optional(ws, task, fields.optional)
        _Writer(ws, mission, {}).fill(task, fields)
        if task.one_way and task.lease:
            task.step = task.step or "begun"
        if task.terms() != terms:
            if not task.pinned and (pin_first or _drops_violated_guard(ws, terms, task)):
                task.pinned = terms
            _terms_changed(ws, task, terms.check != task.check)
            _reconsider(ws, task)
        ws.store.save(task, "edited")
        if (task.after, task.parent) != order:
            graph.refuse_cycle(ws, [task])
        return task


def _set_parts_optional(ws: Workspace, task: Task, optional: bool) -> None:
    if ws.role not in ("", "planner"):  # or a worker could excuse itself from its task
        hint = f"Say what is wrong instead: waypost task block {task.id} --because TEXT"
        raise WaypostError("not_your_role", "In a loop, only the planner decides that.", hint)
    for part in graph.descendants(ws, task):
        part.optional = optional
        ws.store.save(part, "edited")


def _drops_violated_guard(ws: Workspace, before: Terms, task: Task) -> bool:
    """Protection holds from when it was declared, so lifting it must not approve a change."""
    from waypost.checks.protected import ProtectedFiles

    lifted = {pattern: key for pattern, key in before.guards.items() if pattern not in task.guards}
    return bool(ProtectedFiles(ws).violations(lifted))


def _terms_changed(ws: Workspace, task: Task, new_check: bool) -> None:
    if new_check:
        task.seen_to_fail, task.failure = False, ""
    if task.pinned and task.status != "accepted" and task.status != "needs_review":
        _enlist(task, ws.actor)


def _reconsider(ws: Workspace, task: Task) -> None:
    """What was submitted or accepted under other terms has to be looked at again."""
    if task.status not in ("accepted", "needs_review"):
        return
    if not task.pinned and task.acceptance:  # imported: nothing was ever proved
        task.acceptance.version = task.terms().version()
        return
    _enlist(task, ws.actor)
    task.status, task.acceptance = "needs_review", None
    task.submission = task.submission or Submission(by=ws.actor, at=ws.timestamp())
    reason = "its terms were edited after it was submitted"
    task.submission.doubts = list(dict.fromkeys([*task.submission.doubts, reason]))


def _enlist(task: Task, actor: str) -> None:
    """Count an actor among those who worked on a task, and so cannot review it."""
    if actor not in task.workers:
        task.workers = [*task.workers, actor]


def _words(typed: list[str], flag: str) -> list[str]:
    """They are compared exactly, and appear in the commands that replies suggest."""
    if odd := [word for word in typed if word and not is_id(word)]:
        raise usage(f"{flag} {odd[0][:80]!r} is not one plain word.", f"Repeat {flag} for each.")
    return [word for word in dict.fromkeys(typed) if word]


class _Writer:
    """Checks wishes and writes them into tasks."""

    def __init__(self, ws: Workspace, mission: Mission, batch: dict[str, Task]) -> None:
        self._ws = ws
        self._mission = mission
        self._batch = batch
        self._protected: ProtectedFiles | None = None

    def resolve(self, name: str) -> Task:
        return self._batch.get(name) or self._ws.find(Task, name, self._mission.key)

    def fill(self, task: Task, fields: TaskFields) -> None:
        for name in ("title", "details", "check", "applied_check", "priority", "scrutiny"):
            if (value := getattr(fields, name)) is not None:
                setattr(task, name, value.strip() if isinstance(value, str) else value)
        if not task.title:
            raise usage("A task needs a title.", 'Write it like: waypost task add "TITLE"')
        if fields.timeout is not None:
            task.timeout = parse_duration(fields.timeout, "--timeout")
        if fields.accept is not None:
            task.accept = [text for text in fields.accept if text.strip()]
        if fields.optional is not None:
            task.optional = fields.optional
        if fields.one_way is not None:
            task.one_way = fields.one_way
        task.one_way = task.one_way or bool(task.applied_check)
        if fields.rollout is not None:
            if fields.rollout and not 2 <= fields.rollout <= MOST_ROLLOUT:
                raise usage(f"--rollout must be from 2 to {MOST_ROLLOUT}, or 0 for none.")
            task.rollout = fields.rollout
        if task.one_way and task.rollout:
            raise usage("A one-way step cannot be tried several times.", "Give --rollout 0.")
        self._fill_order(task, fields)
        self._fill_demands(task, fields)
        self._fill_files(task, fields)

    def _fill_demands(self, task: Task, fields: TaskFields) -> None:
        if fields.needs is not None:
            task.needs = _words(fields.needs, "--needs")
        if fields.needs_artifact is not None:
            task.inputs = _words(fields.needs_artifact, "--needs-artifact")
        if fields.covers is not None:
            numbers = [number for number in fields.covers if number]
            task.covers = [
                criterion.key for criterion in missions.criteria_numbered(self._mission, numbers)
            ]
        plan = (task.requires, task.instructions)
        if fields.require_evidence is not None:
            task.requires = self._patterns(fields.require_evidence, "--require-evidence")
        if fields.review_instructions is not None:
            task.instructions = fields.review_instructions.strip()
        if task.pinned and plan != (task.requires, task.instructions):
            message = f"The verification plan of {task.id} was fixed when work on it began."
            hint = "If it is wrong, have the task rejected or blocked, and replace it."
            raise WaypostError("plan_fixed", message, hint)

    def _fill_order(self, task: Task, fields: TaskFields) -> None:
        if fields.after is not None:
            keys = (self._successor(name).key for name in fields.after if name)
            task.after = list(dict.fromkeys(keys))
        if fields.rests_on is not None:
            self._fill_bases(task, fields.rests_on)
        if fields.parent is not None:
            parent = self._successor(fields.parent) if fields.parent else None
            if parent and parent.settled and not task.settled and parent.key != task.parent:
                raise WaypostError(
                    "wrong_status",
                    f"{parent.id} is {parent.status}, so it cannot get unfinished children.",
                    f"Reopen it first: waypost task reopen {parent.id}",
                )
            task.parent = parent.key if parent else ""
            if parent and parent.is_spare and not task.clock and fields.optional is None:
                task.optional = True

    def _fill_bases(self, task: Task, names: list[str]) -> None:
        near = (self._mission.key, WORKSPACE, None)
        found = [
            self._batch.get(name) or self._ws.find(Record, name, *near) for name in names if name
        ]
        keys = [record.key for record in found]
        if self._ws.store.suspect_causes(task) and not set(task.rests_on) <= set(keys):
            hint = f"Redo it, or confirm it first: waypost note confirm {task.id}"
            raise WaypostError("suspect", f"{task.id} is suspect, so its bases stay.", hint)
        task.rests_on = [key for key in task.rests_on if key in keys]
        invalidation.rest_on(self._ws, task, keys)

    def _successor(self, name: str) -> Task:
        task = self.resolve(name)
        while task.replaced_by:
            task = self._ws.store.get(Task, task.replaced_by)
        return task

    def _fill_files(self, task: Task, fields: TaskFields) -> None:
        if fields.paths is not None:
            task.paths = self._patterns(fields.paths, "--paths", in_a_list=True)
        if fields.protect is not None:
            from waypost.checks.protected import ProtectedFiles

            self._protected = self._protected or ProtectedFiles(self._ws)
            patterns = [
                globs.protected(pattern, self._ws.typed_root)
                for pattern in fields.protect
                if pattern
            ]
            kept = {pattern: task.guards[pattern] for pattern in patterns if pattern in task.guards}
            new = [pattern for pattern in patterns if pattern not in kept]
            task.guards = kept | self._protected.declare(self._mission.key, new)

    def _patterns(self, typed: list[str], flag: str, in_a_list: bool = False) -> list[str]:
        return [
            globs.normalise(pattern, self._ws.typed_root, flag, in_a_list)
            for pattern in typed
            if pattern
        ]


def _inherit(ws: Workspace, new: Task, old: Task) -> None:
    """A replacement takes over the old task's place and every safeguard that it had."""
    if ws.role not in ("", "planner"):
        hint = f"Say what is wrong instead: waypost task block {old.id} --because TEXT"
        raise WaypostError("not_your_role", "In a loop, only the planner replaces tasks.", hint)
    old = leases.as_it_stands(ws, old)  # its last expiry may not be on record yet
    if old.status not in ("rejected", "dropped") and not old.blocked:
        raise WaypostError(
            "wrong_status",
            f"{old.id} is {old.status}; only a rejected, dropped or blocked task is replaced.",
            f"Change it instead: waypost task edit {old.id}",
        )
    new.replaces, new.answers = old.key, old.answers
    new.after = [key for key in dict.fromkeys([*old.after, *new.after]) if key != old.key]
    new.parent, new.instructions = new.parent or old.parent, new.instructions or old.instructions
    new.covers = list(dict.fromkeys([*old.covers, *new.covers]))
    new.planned = old.planned
    new.requires = new.requires or old.requires
    new.guards |= old.guards | (old.pinned.guards if old.pinned else {})
    if old.has_high_scrutiny:
        new.scrutiny = "high"
    # Once the old task has turned the check green, its earlier failure shows nothing of new work.
    new.seen_to_fail = old.seen_to_fail and new.check == old.check and not old.submission
    if old.step:
        new.one_way, new.step = True, "begun"
        new.applied_check = new.applied_check or old.applied_check
        leases.free(new)


def _hand_over(ws: Workspace, new: Task) -> None:
    """Move what waited for the old task to the new one, and pass on why the old one failed."""
    old = leases.as_it_stands(ws, ws.store.get(Task, new.replaces))
    if old.replaced_by:
        successor = ws.id_of(old.replaced_by)
        hint = f"Replace that one instead: --replaces {successor}"
        raise WaypostError("wrong_status", f"{successor} has already replaced {old.id}.", hint)
    if old.blocked:
        old.status, old.because, old.blocked = "dropped", old.blocked, ""
    old.replaced_by = new.key
    ws.store.save(old, "replaced")
    for task in graph.dependents(ws, old):
        task.after = list(dict.fromkeys(new.key if key == old.key else key for key in task.after))
        ws.store.save(task, "moved")
    for task in graph.children(ws, old):
        task.parent = new.key
        ws.store.save(task, "moved")
    text = f"Tried as {old.id}: {old.title}"
    notes.add(
        ws, Note(mission=new.mission, kind="dead-end", text=text, because=old.because, task=new.key)
    )


def predecessors(ws: Workspace, task: Task) -> list[Task]:
    """The tasks that this one stands in for, the latest first."""
    earlier: list[Task] = []
    while task.replaces:
        task = ws.store.get(Task, task.replaces)
        earlier.append(task)
    return earlier
