"""Adding and editing tasks."""

import os
import re
from typing import Annotated

import msgspec

from waypost.commands import views
from waypost.commands.base import LARGEST, NEXT, PROTECT, Command, OwnId, Reply, TaskId, build, doc
from waypost.memory import runs
from waypost.plan import missions, tasks
from waypost.records.plan import Scrutiny, Task
from waypost.store.workspace import Workspace
from waypost.util.errors import WaypostError, usage
from waypost.util.text import epoch, line, listing, plural

_LISTS = (
    "accept",
    "after",
    "paths",
    "protect",
    "rests_on",
    "needs",
    "needs_artifact",
    "require_evidence",
)
_WHOLE = r"\s*([-+]?\d{1,20})(?:\.0*)?\s*"


class _Fields(Command, kw_only=True):
    check: Annotated[str | None, doc("A shell command that exits 0 once it is done.", "CMD")] = None
    timeout: Annotated[str | None, doc("The check's time limit. Default: 10m.", "TIME")] = None
    accept: Annotated[list[str] | None, doc("What must hold, in words.", "TEXT")] = None
    details: Annotated[str | None, doc("Guidance for whoever takes it.", "TEXT")] = None
    after: Annotated[list[str] | None, doc("A task that must be settled first.", "ID")] = None
    parent: Annotated[str | None, doc("The task that this is a part of.", "ID")] = None
    rests_on: Annotated[
        list[str] | None, doc("A record whose correction would make this suspect.", "ID")
    ] = None
    priority: Annotated[int | None, doc("Lower goes first. Default: 2.", "N")] = None
    optional: Annotated[
        bool | None, doc("It holds nothing up, and is handed out only by name.")
    ] = None
    paths: Annotated[list[str] | None, doc("The files its proof covers. Default: all.", "GLOB")] = (
        None
    )
    protect: Annotated[list[str] | None, doc(PROTECT, "GLOB")] = None
    scrutiny: Annotated[
        Scrutiny | None,
        doc("high always needs a review; low may be accepted with no check.", "LEVEL"),
    ] = None
    covers: Annotated[list[int] | None, doc("A criterion that it meets; 0 for none.", "N")] = None
    needs: Annotated[list[str] | None, doc("A capability that its worker needs.", "CAP")] = None
    needs_artifact: Annotated[
        list[str] | None, doc("A type of artifact that must be published first.", "TYPE")
    ] = None
    require_evidence: Annotated[
        list[str] | None, doc("A file that must come with it. Fixed once work begins.", "GLOB")
    ] = None
    review_instructions: Annotated[
        str | None, doc("What its reviewer must do. Fixed once work begins.", "TEXT")
    ] = None
    rollout: Annotated[
        int | None, doc("A loop with a judge keeps the best of so many attempts.", "N")
    ] = None
    one_way: Annotated[bool | None, doc("It cannot be undone, so it is never repeated.")] = None
    applied_check: Annotated[
        str | None, doc("A command that exits 0 if the one-way step has happened.", "CMD")
    ] = None

    def fields(self) -> tasks.TaskFields:
        if abs(self.priority or 0) > LARGEST:
            raise usage(f"--priority is out of range: it is within {LARGEST:,} of zero.")
        names = tasks.TaskFields.__struct_fields__
        return tasks.TaskFields(**{name: getattr(self, name, None) for name in names})


class TaskAdd(_Fields, kw_only=True):
    """Add a task to the mission, or many from a file."""

    POSITIONAL = ("title",)

    title: Annotated[str, doc("What is to be done.", "TITLE")] = ""
    id: OwnId = ""
    replaces: Annotated[str, doc("The rejected task whose place it takes.", "ID")] = ""
    from_: Annotated[
        str, doc("A JSON list of tasks with these flags as keys; all or none are added.", "FILE")
    ] = ""

    def run(self, ws: Workspace) -> Reply:
        mission = missions.current(ws)
        if not self.from_:
            (task,) = tasks.add(ws, mission, [self.fields()])
            covered = (
                criterion.label for criterion in mission.criteria if criterion.key in task.covers
            )
            covers = "".join(f"\nIt covers: {line(label)}" for label in covered)
            text = f"Added {task.id}: {line(task.title)}{covers}\nNext: waypost task take"
            return Reply(views.task(ws, task), text)
        if self != TaskAdd(from_=self.from_):
            raise usage("--from takes no title and no other flag.", "Put those in the file.")

        added = tasks.add(ws, mission, _read_task_file(self.from_))
        if ws.role == "planner":
            _clear_away(ws, self.from_)
        text = f"Added {plural(len(added), 'task')}: {listing([task.id for task in added], 20)}"
        items = [views.task(ws, task) for task in added]
        return Reply({"items": items, "total": len(items)}, f"{text}\nNext: waypost task take")


class TaskEdit(_Fields, kw_only=True):
    """Change a task. A list flag replaces the whole list, and "" empties a field."""

    POSITIONAL = ("id",)
    ROLES = ("planner", "worker")
    IN_ATTEMPT = False

    id: TaskId
    title: Annotated[str | None, doc("What is to be done.", "TITLE")] = None
    required: Annotated[bool, doc("It and its parts are no longer optional.")] = False
    add_accept: Annotated[list[str], doc("One more thing that must hold.", "TEXT")] = []
    drop_accept: Annotated[list[int], doc("Remove the one with this number, from 1.", "N")] = []

    def run(self, ws: Workspace) -> Reply:
        if self == TaskEdit(id=self.id):
            raise usage("Nothing to change was given.")
        fields = msgspec.structs.replace(self.fields(), id=None)
        if self.required:
            if self.optional:
                raise usage("Give --optional or --required, not both.")
            fields.optional = False
        task = missions.find_task(ws, self.id)
        with ws.transaction():
            if self.add_accept or self.drop_accept:
                fields.accept = self._accept_of(ws.reread(task))
            task = tasks.edit(ws, task, fields, pin_first=ws.role == "worker")
        rows = [f"Edited {task.id}: {line(task.title)}"]
        if fields.accept is not None:
            rows += [f"  {number}. {line(text)}" for number, text in enumerate(task.accept, 1)]
        if self.accept:
            rows.append("--accept replaced the whole list. --add-accept and --drop-accept keep it.")
        if task.pinned and task.pinned != task.terms():
            rows.append(
                "Its terms differ from when work began, so it needs a review to be accepted."
            )
        return Reply(views.task(ws, task), "\n".join([*rows, NEXT]))

    def _accept_of(self, task: Task) -> list[str]:
        points = dict(enumerate(task.accept if self.accept is None else self.accept, 1))
        if unknown := [number for number in self.drop_accept if number not in points]:
            raise usage(
                f"{task.id} has no point {unknown[0]}.", f"See them: waypost show {task.id}"
            )
        kept = (text for number, text in points.items() if number not in self.drop_accept)
        return list(dict.fromkeys([*kept, *self.add_accept]))


def _clear_away(ws: Workspace, path: str) -> None:
    """A list that a loop's planner wrote among the project's files would be committed."""
    from waypost.util import files, git

    run, full_path = runs.launched(ws), os.path.abspath(path)
    is_new = run and os.path.getmtime(full_path) >= epoch(run.created_at) - 1
    is_inside = ws.paths.top and files.is_within(ws.root, full_path)
    if is_new and is_inside and git.ask(ws.root, "ls-files", "-o", "--", full_path):
        os.unlink(full_path)
        ws.store.notices.append(f"{line(path)} is no part of the project, so it was removed.")


def _read_task_file(path: str) -> list[tasks.TaskFields]:
    from waypost.importers.json_input import read_json

    entries = read_json(path)
    example = (
        'Write it like: [{"title": "Parse", "id": "parse", "check": "make test", "after": []}]'
    )
    if not isinstance(entries, list) or not entries:
        raise WaypostError("bad_file", f"{path} does not hold a list of tasks.", example)
    fields = []
    for number, entry in enumerate(entries, 1):
        try:
            fields.append(_read_entry(entry))
        except WaypostError as error:
            code, hint = (
                ("bad_file", example) if error.code == "usage" else (error.code, error.hint)
            )
            message = f"{path}, task {number}: {error.message} Nothing was added."
            raise WaypostError(code, message, hint) from None
    return fields


def _read_entry(entry: object) -> tasks.TaskFields:
    if not isinstance(entry, dict):
        raise usage("It is not an object.")
    from waypost.importers.model import fold_key

    fields = {fold_key(key): value for key, value in entry.items() if value is not None}
    if len(fields) < sum(value is not None for value in entry.values()):
        raise usage("It has one key twice, in different spellings.")
    from waypost.importers.model import as_bool

    for name, value in fields.items():
        if name in _LISTS:
            fields[name] = [
                _as_text(item) for item in (value if isinstance(value, list) else [value])
            ]
        elif name == "covers":
            fields[name] = list(map(_as_whole, value if isinstance(value, list) else [value]))
        elif name in ("id", "parent", "replaces", "timeout"):
            fields[name] = _as_text(value)
        elif name in ("one_way", "optional") and as_bool(value) is not None:
            fields[name] = as_bool(value)
        elif name == "scrutiny" and isinstance(value, str):
            fields[name] = value.strip().lower()
        elif name in ("priority", "rollout"):
            fields[name] = _as_whole(value)
    task = build(TaskAdd, fields)
    assert isinstance(task, TaskAdd)
    if task.from_:
        raise usage("It cannot itself have a `from`.")
    if not task.title.strip():
        raise usage("It has no title.")
    return task.fields()


def _as_whole(value: object) -> object:
    return int(whole[1]) if (whole := re.fullmatch(_WHOLE, str(value))) else value


def _as_text(value: object) -> object:
    if type(value) is float and value.is_integer():
        value = int(value)
    return str(value).strip() if type(value) in (int, float, str) else value
