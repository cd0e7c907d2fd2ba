"""Moving a workspace to a PostgreSQL database, and back."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Annotated

from waypost.operations.operation import Operation, Reply, doc, refuse_agents
from waypost.plan import leases
from waypost.records.base import WORKSPACE
from waypost.records.plan import Mission, Task
from waypost.store.paths import DATABASE_URL
from waypost.store.workspace import Workspace
from waypost.util.errors import WaypostError, usage


class Connect(Operation, kw_only=True):
    """Move the workspace to the database in WAYPOST_DATABASE_URL, for other machines to join."""

    STATE = "unused"  # it may be what repairs a connection
    ROLES = ()

    name: Annotated[str, doc("Its name there. One that exists is united with it.", "NAME")] = ""

    def run(self, ws: Workspace) -> Reply:
        from waypost.store.postgres import store
        from waypost.store.postgres.store import PostgresStore

        refuse_agents(ws)
        if not isinstance(ws.store, PostgresStore):
            hint = f"export {DATABASE_URL}=postgresql://USER:PASSWORD@HOST/DATABASE"
            raise usage(f"{DATABASE_URL} is not set.", hint)
        ws.store.told_local = True
        with _keeping_leases(ws):
            name = store.connect(ws.store, self.name)
        where = ws.store.database.link.where
        text = (
            f"Connected to the workspace {name} at {where}.\n"
            f"Commit .waypost/config.toml: a clone that has it, and {DATABASE_URL}, joins unasked."
        )
        return Reply({"workspace": name, "database": where}, text)


class Disconnect(Operation, kw_only=True):
    """Bring the workspace back into this clone, whole. The database keeps it for the others."""

    STATE = "unused"
    ROLES = ()

    force: Annotated[bool, doc("Do not ask the database: keep what this clone last saw.")] = False

    def run(self, ws: Workspace) -> Reply:
        from waypost.store.postgres import store

        refuse_agents(ws)
        if not ws.paths.is_connected():
            return Reply({"disconnected": False}, "This clone is not connected to a database.")
        with _keeping_leases(ws, ask=not self.force):
            store.disconnect(ws.store, self.force)
        text = f"The workspace is local again. Unset {DATABASE_URL}, or: waypost store connect"
        return Reply({"disconnected": True}, text)


@contextmanager
def _keeping_leases(ws: Workspace, ask: bool = True) -> Iterator[None]:
    """Beats are not events, so they do not travel with the journal."""
    alive: list[str] = []
    with suppress(WaypostError):  # the move says what is wrong, or repairs it
        if ask and ws.paths.has_journal():
            ws.store.refresh()
            alive = [
                leases.beat_name(task)
                for mission in ws.store.linked(Mission, "mission", WORKSPACE)
                for task in ws.store.linked(Task, "task:active", mission.key)
                if not leases.has_expired(ws, task)
            ]
    yield
    for name in alive:
        ws.store.beat(name)
