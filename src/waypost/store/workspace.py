"""A workspace as one actor sees it. Every feature takes one of these."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import TYPE_CHECKING, TypeVar

from waypost.records.base import WORKSPACE, Record
from waypost.store.clone import CloneStore
from waypost.store.local import LocalStore
from waypost.store.paths import DATABASE_URL, Paths, clone_id, locate
from waypost.util import sessions
from waypost.util.errors import WaypostError
from waypost.util.text import iso, line, listing

if TYPE_CHECKING:
    from waypost.checks.sandbox import Sandbox
    from waypost.records.runs import Run
    from waypost.records.steering import Reminder

R = TypeVar("R", bound=Record)

_HOST_SESSIONS = {
    "CLAUDE_CODE_SESSION_ID": "claude",
    "CODEX_THREAD_ID": "codex",
    "GEMINI_SESSION_ID": "gemini",
}
# These hosts tell a shell command only that it is theirs. Their hooks know the session.
_HOST_SIGNS = {"GEMINI_CLI": "gemini", "CURSOR_AGENT": "cursor", "OPENCODE": "opencode"}
_LISTS = {
    kind: f"{kind} list"
    for kind in ("task", "mission", "note", "claim", "artifact", "relation", "friction")
} | {"reminder": "remind list"}


class Workspace:
    def __init__(self, store: LocalStore, actor: str, mission: str = "", run: str = "") -> None:
        self.store = store
        self.actor = actor
        self.mission_name = mission
        """The mission that was asked for, or nothing for the current one."""
        self.run_name = run
        """The run that a loop started this process for, if one did."""
        self._left = ""
        self.loop_key = ""
        """The run of the loop that this process is, while it is one."""
        self.sandbox: Sandbox | None = None
        """What confines the agents and commands that this process starts, while it is a loop."""
        self.say: Callable[[str], None] = lambda _: None
        """Where a long command reports its progress."""
        self.show: Callable[[str, str], None] = lambda text, style: self.say(text)
        """The same for `watch`, whose lines each have a style."""
        self.show_progress: Callable[[int, int], None] = lambda done, total: None
        """Where an import or a judge reports how much of its work is done."""
        self.heartbeat: Callable[[str], None] | None = None
        """Called often with a check's command while it runs. Raising ends a check of our own."""
        self.write_output: Callable[[Iterable[bytes]], None] | None = None
        """Where an export's bytes go as they are. Without it they are part of the reply."""

    @classmethod
    def open(cls, root: str = "", mission: str = "", actor: str = "") -> "Workspace":
        """What is not given comes from the environment. Nothing is read or made yet."""
        named_root = root or os.environ.get("WAYPOST_ROOT", "")
        return cls(
            open_store(locate(named_root or os.getcwd(), exact=bool(named_root))),
            line(actor or os.environ.get("WAYPOST_ACTOR") or _default_actor(), 100),
            mission or os.environ.get("WAYPOST_MISSION", ""),
            os.environ.get("WAYPOST_RUN", ""),
        )

    def at(self, root: str) -> "Workspace":
        """The same view with a store of its own, for another thread or another worktree."""
        other = Workspace(open_store(Paths(root)), self.actor, self.mission_name, self.run_name)
        other.store.retry_seconds = self.store.retry_seconds
        other.say, other.heartbeat, other.loop_key = self.say, self.heartbeat, self.loop_key
        other.sandbox = self.sandbox
        return other

    @contextmanager
    def rooted_at(self, root: str) -> Iterator[None]:
        """Look at the files of another worktree of this clone for a while."""
        usual, left = self.store.paths, self._left
        self.look_at(root)
        try:
            yield
        finally:
            self.store.paths, self._left = usual, left

    def look_at(self, root: str) -> None:
        """The same from now on."""
        self._left = self.typed_root
        self.store.paths = Paths(root)

    @property
    def typed_root(self) -> str:
        """The root that the caller is in, and so means by an absolute path."""
        return self._left or self.root

    @property
    def paths(self) -> Paths:
        return self.store.paths

    @property
    def root(self) -> str:
        return self.store.paths.root

    @property
    def is_person(self) -> bool:
        """Whether the actor is the user of this machine, and not one of their agents."""
        return self.actor == user_name() and not self.run_name

    @property
    def role(self) -> str:
        """What a loop started this process to be, if one did."""
        named = self.store.named(self.run_name, None, "run") if self.run_name else []
        return str(getattr(named[0], "role", "")) if named else ""

    @property
    def clone(self) -> str:
        """Which of a database's clones this is. Nothing without a database."""
        return self._identity() if self.paths.is_connected() else ""

    def is_here(self, record: "Run | Reminder") -> bool:
        """Whether its processes and files are this clone's, and not another's or a stranger's."""
        return not record.outside and (not record.clone or record.clone == self._identity())

    def _identity(self) -> str:
        return clone_id(self.paths)

    def transaction(self) -> AbstractContextManager[None]:
        if self.run_name or self.loop_key:
            return self._unless_given_up()
        return self.store.transaction(self.actor)

    @contextmanager
    def _unless_given_up(self) -> Iterator[None]:
        """Checked under the lock, so that a machine that was cut off can undo nothing."""
        store = self.store
        with store.transaction(self.actor):
            named = store.named(self.run_name, None, "run") if self.run_name else []
            loop = store.lookup(self.loop_key) if self.loop_key else None
            if any(getattr(run, "given_up", False) for run in (*named, loop)):
                message = "This machine was silent for too long, and another loop has taken over."
                raise WaypostError("taken_over", message, "End this run.")
            yield

    def timestamp(self) -> str:
        return iso(self.store.now())

    def reread(self, record: R) -> R:
        return self.store.get(type(record), record.key)

    def id_of(self, key: str) -> str:
        record = self.store.lookup(key) if key else None
        return record.id if record else ""

    def name_of(self, record: Record) -> str:
        """Its id, with as much more as tells it from a twin that a merge has brought."""
        has_twin = len(self.store.named(record.id, record.mission)) > 1
        return f"{record.id}~{record.key[:6]}" if has_twin else record.id

    def find(self, shape: type[R], name: str, *scopes: str | None) -> R:
        """The record with this id or unique prefix, in the first scope that has one."""
        for prefix in (False, True) if name else ():
            for scope in scopes or (WORKSPACE,):
                found = self.store.named(name, scope, shape.KIND, prefix)
                if len(found) > 1:
                    ids = listing([self.name_of(record) for record in found])
                    hint = "Give more of the id, or name its mission with --mission."
                    raise WaypostError("ambiguous_id", f"{name} could mean {ids}.", hint)
                if found and isinstance(found[0], shape):
                    return found[0]
        kind = shape.KIND or "record"
        hint = f"See what there is: waypost {_LISTS.get(kind, 'log')}"
        raise WaypostError("not_found", f"No {kind} has the id {line(name, 80)!r}.", hint)


def open_store(paths: Paths) -> LocalStore:
    """Every store is made here. Nothing is read, and no connection is made, until it is used."""
    if url := os.environ.get(DATABASE_URL, "").strip():
        from waypost.store.postgres.store import PostgresStore

        return PostgresStore(paths, url)
    return CloneStore(paths)


def session_actor(host: str, session: str) -> str:
    """One agent session is this one actor, through the CLI, MCP and hooks alike."""
    return f"{host}:{sessions.original(host, session)[-12:]}"


def _default_actor() -> str:
    for variable, host in _HOST_SESSIONS.items():
        if session := os.environ.get(variable):
            return session_actor(host, session)
    for variable, host in _HOST_SIGNS.items():
        if os.environ.get(variable):
            return session_actor(host, sessions.latest(host, os.getcwd()) or "session")
    return user_name()


def user_name() -> str:
    for variable in ("USER", "LOGNAME", "USERNAME"):
        if user := os.environ.get(variable):
            return user
    import getpass

    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "user"
