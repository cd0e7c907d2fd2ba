"""The gate that every stored command passes before it runs.

A command is untrusted if it came from outside this clone, nobody here gave the same one, and no
person has trusted it. A setting in a tracked ``config.toml`` is untrusted until a person has.
"""

from collections.abc import Iterable, Iterator
from itertools import islice

from msgspec import Struct

from waypost.records.base import AWAITED, STRANGE_COMMAND, TRUSTED, WORKSPACE, Record
from waypost.records.plan import Mission, Task
from waypost.store import config
from waypost.store.workspace import Workspace
from waypost.util.errors import WaypostError
from waypost.util.text import clip, digest_of, exact

FIX = "Nothing was run. A person can read it, and allow it, with: waypost trust"

GLANCE = 500
"""How many records a mere mention of trust reads, however many wait."""


class UntrustedItem(Struct):
    """Something from outside that takes no effect yet."""

    kind: str
    text: str
    digest: str
    sources: list[str]


class Untrusted(WaypostError):
    def __init__(self, what: str, text: str) -> None:
        message = f"{what} came from outside this clone: {clip(exact(text), 1_000)}"
        super().__init__("untrusted", message, FIX)


def require(ws: Workspace, *commands: str) -> None:
    """Refuse unless these may run, and the wrapper that they would run in."""
    if not (commands := tuple(filter(None, commands))):
        return
    ws.store.quarantine_tracked_state()
    for command in commands:
        if ws.store.distrusts(command):
            raise Untrusted("This command", command)
    require_settings(ws, "check_wrapper")


def require_check(ws: Workspace, command: str, scope: str) -> None:
    """A check also needs the commands that serve its mission's app."""
    mission = ws.store.lookup(scope) if command and scope else None
    if isinstance(mission, Mission) and mission.serve:
        require(ws, command, mission.setup, mission.serve, mission.ready)
    else:
        require(ws, command)


def require_mission(ws: Workspace, mission: Mission) -> None:
    """Before an agent is launched: it would be told these commands, and be judged by them."""
    ws.store.quarantine_tracked_state()
    for record in awaiting(ws):
        if record.scope in (mission.key, WORKSPACE):
            require(ws, *record.commands())
    require_settings(ws, *config.RUNNABLE)


def require_settings(ws: Workspace, *names: str) -> None:
    for item in settings(ws):
        if item.sources[0] in names:
            raise Untrusted(
                f"Git tracks config.toml, so its {item.sources[0]} counts as if it", item.text
            )


def settings(ws: Workspace) -> Iterator[UntrustedItem]:
    for name, value in config.tracked_settings(ws.paths).items():
        if not ws.store.count(TRUSTED, digest := digest_of("setting", name, value)):
            yield UntrustedItem("setting", value, digest, [name])


def awaiting(ws: Workspace, thorough: bool = False) -> list[Record]:
    """The records with untrusted commands; unless ``thorough``, the first of those hinted at."""
    if not thorough and not ws.store.count(AWAITED, WORKSPACE):
        return []
    with ws.store.lock():
        ws.store.refresh()
        holders = ws.store.each(Record, STRANGE_COMMAND if thorough else AWAITED, WORKSPACE)
        waiting = (
            record for record in holders if _may_run(record) and any(_distrusted(ws, record))
        )
        found = list(islice(waiting, None if thorough else GLANCE))
        if not found:
            ws.store.dismiss(AWAITED)
    return found


def commands(ws: Workspace, records: Iterable[Record]) -> list[UntrustedItem]:
    found: dict[str, UntrustedItem] = {}
    for record in records:
        for command in dict.fromkeys(_distrusted(ws, record)):
            item = found.setdefault(
                command, UntrustedItem("command", command, digest_of(command), [])
            )
            item.sources.append(f"{record.KIND} {record.id}")
    return list(found.values())


def _distrusted(ws: Workspace, record: Record) -> Iterator[str]:
    return filter(ws.store.distrusts, record.commands())


def _may_run(record: Record) -> bool:
    """Dropping or retracting a record is the way to decline its commands."""
    given_up = isinstance(record, Task) and (record.status == "dropped" or record.replaced_by)
    return not given_up and not record.void
