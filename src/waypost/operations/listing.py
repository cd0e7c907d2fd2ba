"""Listing tasks, and the events of the journal."""

from contextlib import suppress
from typing import Annotated

from waypost.checks.fingerprint import Tree
from waypost.operations import views
from waypost.operations.finding import across, find_any, scopes
from waypost.operations.operation import Paged, Reply, doc
from waypost.plan import graph, leases, missions
from waypost.records import KINDS
from waypost.records.base import READY, Record
from waypost.records.plan import Mission, Status, Task
from waypost.records.runs import Run
from waypost.store.events import Event
from waypost.store.workspace import Workspace
from waypost.util.errors import Json, WaypostError, usage
from waypost.util.text import line

_NO_TASK = 'There is no task.\nNext: waypost task add "TITLE" --check "CMD"'


class TaskList(Paged, kw_only=True):
    """List the mission's tasks in the order in which they were added."""

    status: Annotated[Status | None, doc("Only those with this status.", "STATUS")] = None
    ready: Annotated[bool, doc("Only those that can be taken now, the best first.")] = False
    can: Annotated[list[str] | None, doc("With --ready: only those that these suit.", "CAP")] = None
    blocked: Annotated[bool, doc("Only the blocked ones.")] = False

    def run(self, ws: Workspace) -> Reply:
        if sum(map(bool, (self.status, self.ready, self.blocked))) > 1:
            raise usage("Give at most one of --status, --ready and --blocked.")
        if self.can is not None and not self.ready:
            raise usage("--can goes with --ready.", "Add that, or leave out --can.")
        targets = scopes(ws)[1:] if ws.mission_name == "all" else [missions.current(ws).key]
        for key in targets:  # or work whose holder is gone would be hidden
            with suppress(WaypostError):  # a workspace that cannot be written can still be read
                leases.sweep(ws, ws.store.get(Mission, key))
        flag = "blocked" if self.blocked else self.status
        rel = f"task:{flag}" if flag else "task"
        found, total = (
            self._ready(ws, targets) if self.ready else across(ws, Task, rel, targets, self)
        )
        tree = Tree(ws.paths)
        items = [views.task(ws, task, tree) for task in found]
        return self.page(
            items,
            list(map(views.task_row, items)),
            total,
            "No task matches." if flag or self.ready else _NO_TASK,
        )

    def _ready(self, ws: Workspace, targets: list[str]) -> tuple[list[Task], int]:
        if self.can is None and not any(ws.store.count("task:with-inputs", key) for key in targets):
            return across(ws, Task, READY, targets, self)
        found = [
            one
            for key in targets
            for one in graph.ready_tasks(ws, ws.store.get(Mission, key), self.can)
        ]
        return self.window(found), len(found)


class Log(Paged, kw_only=True):
    """List what has happened, newest first."""

    POSITIONAL = ("id",)

    id: Annotated[str, doc("Only the events of this record.", "ID")] = ""
    kind: Annotated[str, doc("Only those of this kind of record, such as task or run.", "KIND")] = (
        ""
    )

    def run(self, ws: Workspace) -> Reply:
        kind = self.kind.lower().removesuffix("s")
        if kind and kind not in KINDS:
            raise usage(f"There is no kind {line(kind)!r}.", f"The kinds are: {', '.join(KINDS)}.")
        if self.id:
            history = ws.store.history(find_any(ws, self.id).key)[::-1]
            history = [event for event in history if kind in ("", event.kind)]
            events, total = self.window(history), len(history)
        else:
            events, total = ws.store.log(scopes(ws), kind, self.limit, self.offset)
        items = [_event_view(ws, event) for event in events]
        usages = [_add_usage(ws, event, item) for event, item in zip(events, items, strict=True)]
        rows = [
            f"{item['at'][:19]}Z  {item['type']:<17} {item['id']}  "
            + f"[{item['void']}] " * bool(item["void"])
            + f"{line(item['title'], 70)}"
            f"  ({line(item['actor'], 40)})" + (f"  {used}" if used else "")
            for item, used in zip(items, usages, strict=True)
        ]
        return self.page(items, rows, total, "Nothing has happened yet.")


def _add_usage(ws: Workspace, event: Event, item: Json) -> str:
    """Only to the event that ends a run, so that a sum over the log counts each run once."""
    run = ws.store.lookup(event.record) if event.type in ("run.closed", "run.interrupted") else None
    if not isinstance(run, Run) or not run.is_accounted:
        return ""
    item |= {"task": ws.id_of(run.task) or None, **views.usage(run)}
    return f"on {item['task']}: " * bool(run.task) + views.used(run)


def _event_view(ws: Workspace, event: Event) -> Json:
    record = ws.store.lookup(event.record) or Record()
    return {
        "event": event.id,
        **views.pick(event, "at actor type kind"),
        "id": record.id,
        "title": record.headline(),
        "void": record.void or None,
    }
