"""Finding the records that an operation's arguments name."""

from typing import Annotated

from waypost.operations.operation import Paged, doc
from waypost.plan import missions
from waypost.records.base import WORKSPACE, Record
from waypost.records.plan import Mission
from waypost.store.interface import R
from waypost.store.workspace import Workspace

RestsOn = Annotated[list[str], doc("A record whose correction would make this suspect.", "ID")]
RunId = Annotated[str, doc("The run that it belongs to. Default: your open one.", "ID")]


def scopes(ws: Workspace) -> list[str]:
    """The workspace's own records, and the missions that a list covers."""
    if ws.mission_name == "all":
        return [WORKSPACE, *(one.key for one in ws.store.linked(Mission, "mission", WORKSPACE))]
    return list(dict.fromkeys([WORKSPACE, missions.scope(ws)]))


def across(
    ws: Workspace, shape: type[R], rel: str, targets: list[str], paged: Paged, last: bool = False
) -> tuple[list[R], int]:
    """One page of several targets' records, taken one target after another; and their number."""
    found: list[R] = []
    total = 0
    for target in reversed(targets) if last else targets:
        if not paged.limit or len(found) < paged.limit:
            room = paged.limit and paged.limit - len(found)
            found += ws.store.linked(shape, rel, target, room, max(0, paged.offset - total), last)
        total += ws.store.count(rel, target)
    return found, total


def find(ws: Workspace, shape: type[R], name: str) -> R:
    """In the current mission, else among the workspace's own records, else in any mission."""
    near = scopes(ws)[::-1] if ws.mission_name != "all" else []
    return ws.find(shape, name, *near, None)


def find_any(ws: Workspace, name: str) -> Record:
    return find(ws, Record, name)


def keys_of(ws: Workspace, names: list[str]) -> list[str]:
    return [find_any(ws, name).key for name in names]


def exactly(ws: Workspace, shape: type[R], name: str) -> R | None:
    """The nearby record with just this id, for an ``--id`` that may as well name a new one."""
    found = (one for scope in scopes(ws)[::-1] for one in ws.store.named(name, scope, shape.KIND))
    return next((record for record in found if isinstance(record, shape)), None) if name else None
