"""The store for a process that has a database. The clone's journal and index are its replica.

Until the clone is connected this is the local store, so a process that lives long follows a
``store connect`` or ``store disconnect`` that another one makes.
"""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager

from waypost.records.base import Record
from waypost.store import config, erasures, journal, maintenance, recovery
from waypost.store.clone import CloneStore
from waypost.store.local import LocalStore, cannot_write
from waypost.store.paths import DATABASE_URL, WORKSPACE_NAME, Paths
from waypost.store.postgres import naming
from waypost.store.postgres.connection import Binding, read_binding, remove_binding, write_binding
from waypost.store.postgres.database import (
    PAGE,
    Database,
    Listed,
    continues,
    create_workspace,
    find_workspaces,
    read_beat,
)
from waypost.util.errors import WaypostError
from waypost.util.text import listing, plural


class PostgresStore(CloneStore):
    def __init__(self, paths: Paths, url: str) -> None:
        super().__init__(paths)
        self.database = Database(url, lambda: self.retry_seconds)
        self.bound: Binding | None = None
        """The workspace that the clone was connected to at the last refresh."""
        self._writing = False
        self.told_local = False

    def has_state(self) -> bool:
        if not self.paths.has_journal():
            join(self)
        return self.paths.has_state()

    def begin(self, first_line: bytes) -> bool:
        return create(self, first_line)

    def refresh(self) -> None:
        if self._draft:
            return
        if not self.has_state():
            raise nothing_to_join(self)
        if not self._locked and self.paths.is_connected():
            # Waiting for the server with the clone's lock would hang its other commands.
            self.database.run(lambda _: None)
        with self.lock():
            super().refresh()

    def read_replica(self) -> None:
        self.bound = None
        super().read_replica()

    def _follow(self) -> None:
        self.bound = bound = read_binding(self.paths)
        if bound is None:
            if not self.told_local:
                self.told_local = True
                self.notices.append(
                    f"{DATABASE_URL} is set, but this workspace is local. "
                    "To move it to the database: waypost store connect"
                )
            return
        if (name := os.environ.get(WORKSPACE_NAME) or bound.name) != bound.name:
            message = f"{WORKSPACE_NAME} is {name}, but this clone is connected to {bound.name}."
            hint = "Unset the variable, or use another clone for that workspace."
            raise WaypostError("other_workspace", message, hint)
        self._pull(bound)

    def _pull(self, bound: Binding) -> None:
        while True:
            known = self.indexer.position
            news = self.database.news(bound, known.seq, lock=self._writing)
            if known.faults or not continues(news, known):
                self.reconcile(bound)
                if self.indexer.position.faults:  # the damage is the database's own
                    return
                continue
            if news.lines:
                super()._append(b"".join(news.lines))
                self._settle_and(self._catch_up)
            if len(news.lines) < PAGE:
                return

    def reconcile(self, bound: Binding, rewritten: bool = False) -> None:
        """Unite the replica and the database, and rewrite whichever differs. Hold the lock."""
        try:
            if self._obstacle:
                raise self._obstacle
            mine = list(journal.lines(self.path))
            # A reset has already archived what it was to keep, and a repair has accepted a loss.
            keep = (lambda _: None) if rewritten else self._archive
            repaired = rewritten and not self.indexer.position.faults
            union = self.database.unite(bound, mine, repaired, keep)
            if union.outlived == "replica":
                self._archive(mine)
            if (lines := list(union.lines.values())) != mine:
                both = (journal.decode(line) or line for line in (*mine, *lines))
                erasures.scrub_logs(self.paths, both)
                self.indexer.close()
                recovery.rewrite(self.paths, self.path, lines)
        except OSError as error:
            raise cannot_write(self.paths, error, "This clone's copy is out of date") from None
        if union.added and len(union.lines) > union.added + 1:
            self.notices.append(f"The database was given {plural(union.added, 'write')} it lacked.")
        self._settle_and(self._catch_up)

    def _archive(self, lines: list[bytes]) -> None:
        folder = maintenance.archive(self.paths, journal.epoch_of(self.path), lines)
        self.notices.append(f"The workspace has been reset. What it held is archived in {folder}.")

    @contextmanager
    def transaction(self, actor: str) -> Iterator[None]:
        if self._draft:
            yield
            return
        outer = self._writing
        try:
            self.refresh()  # most of the catching up, while others can still write
            self._writing = True
            with super().transaction(actor):
                yield
        finally:
            self._writing = outer
            self.database.unlock()

    def _append(self, line: bytes) -> None:
        if self.bound is None:
            super()._append(line)
            return
        if self._obstacle:
            raise cannot_write(self.paths, self._obstacle)
        if os.path.exists(self.path) and not os.access(self.path, os.W_OK):
            raise cannot_write(self.paths, OSError(errno.EACCES, "it is read-only"))
        self.database.commit(self.bound, self.indexer.position, line)
        self.database.unlock()
        try:
            super()._append(line)
        except WaypostError as error:
            message = f"It was recorded in the database, but {self.paths.local} cannot be written."
            hint = "Do not repeat it. Free some space, or allow writing to that folder."
            raise WaypostError(error.code, message, hint) from None

    @contextmanager
    def rewriting(self) -> Iterator[None]:
        with super().rewriting():
            yield
            if self.bound:
                self._settle_and(self._catch_up)
                try:
                    self.reconcile(self.bound, rewritten=True)
                except WaypostError as error:
                    done = "It is done in this clone, whose next command tells the database."
                    message = f"{done} {error.message}"
                    raise WaypostError("not_passed_on", message, error.hint) from None

    def lookup(self, key: str) -> Record | None:
        self.database.show_progress()
        return super().lookup(key)

    def now(self) -> float:
        self.database.show_progress()
        return super().now() + (self.database.skew if self.bound else 0.0)

    def beat(self, name: str) -> None:
        if bound := self.bound:
            self.database.beat(bound, name, self.now())
        else:
            super().beat(name)

    def last_beat(self, name: str) -> float:
        if bound := self.bound:
            return self.database.run(lambda cursor: read_beat(cursor, bound.key, name))
        return super().last_beat(name)

    def close(self) -> None:
        super().close()
        if not self._locked:  # under the lock it is only the index that is being repaired
            self.database.close()


def join(store: PostgresStore) -> None:
    """Give a clone that has no journal the beginning of its workspace's, if there is one."""
    paths = store.paths
    if paths.is_connected():
        store.quarantine_tracked_state()  # a binding that git brought is a stranger's
        if paths.has_journal():
            return
    if (bound := read_binding(paths)) is None:
        if (listed := _find(store, naming.wanted(paths))) is None:
            return
        if naming.is_kin(paths, listed) is False:
            raise naming.unrelated(listed.name)
        bound = Binding(listed.key, listed.name)
        store.notices.append(f"Joined the workspace {bound.name} at {store.database.link.where}.")
    _seed(store, bound)


def _seed(store: PostgresStore, bound: Binding) -> None:
    paths, lines = store.paths, store.database.news(bound, 0).lines
    with store.lock():
        if not paths.has_journal():
            write_binding(paths, bound)  # first, so that the journal never looks like a local one
            try:
                recovery.begin(paths, lines)
            except OSError as error:
                raise cannot_write(paths, error) from None


def _find(store: PostgresStore, name: str) -> Listed | None:
    homes = [] if name else naming.remotes(store.paths)
    if not name and not homes:
        return None
    found = store.database.run(lambda cursor: find_workspaces(cursor, name, homes))
    if len(found) > 1:
        names = listing([listed.name for listed in found])
        message = f"The database has several workspaces of this repository: {names}."
        raise WaypostError("ambiguous_workspace", message, f"Name one in {WORKSPACE_NAME}.")
    return found[0] if found else None


def nothing_to_join(store: PostgresStore) -> WaypostError:
    if not (name := naming.wanted(store.paths)):
        return recovery.missing(store.paths)
    message = f"The database {store.database.link.where} has no workspace {name}."
    hint = "In the clone that has it, run: waypost store connect. To start afresh: waypost init"
    return WaypostError("no_workspace", message, hint)


def create(store: PostgresStore, first_line: bytes) -> bool:
    """False if another clone has just made it."""
    new = naming.describe(store.paths, naming.wanted(store.paths))
    listed = _register(store, new, first_line)
    if listed.key != new.key and naming.is_kin(store.paths, listed) is False:
        raise naming.unrelated(listed.name)
    _seed(store, Binding(listed.key, listed.name))
    _write_name(store, listed.name)
    store.notices.append(f"The workspace is {listed.name}, at {store.database.link.where}.")
    return listed.key == new.key


def _register(store: PostgresStore, new: Listed, first_line: bytes) -> Listed:
    store.database.run(lambda cursor: create_workspace(cursor, new, first_line))
    if (listed := _find(store, new.name)) is None:
        message = f"The workspace {new.name} was renamed or deleted in the database."
        raise WaypostError("workspace_missing", message, "Run: waypost store disconnect --force")
    return listed


def _write_name(store: PostgresStore, name: str) -> None:
    """The variable is one machine's choice, which does not replace the project's."""
    if not (os.environ.get(WORKSPACE_NAME) and config.workspace_name(store.paths)):
        config.set_workspace_name(store.paths, name)


def connect(store: PostgresStore, name: str) -> str:
    """Unite the clone's workspace with the one of this name, which is made if need be."""
    paths = store.paths
    name = name and naming.checked(name, "--name")
    if name and os.environ.get(WORKSPACE_NAME, name) not in ("", name):
        message = f"--name is {name}, but {WORKSPACE_NAME} names another workspace."
        raise WaypostError("other_workspace", message, "Unset the variable.")
    store.database.run(lambda _: None)
    with store.lock():
        store.quarantine_tracked_state()
        was = read_binding(paths)
        if was and name not in ("", was.name):
            message = f"This clone is connected to the workspace {was.name}."
            raise WaypostError("other_workspace", message, "First run: waypost store disconnect")
        name = was.name if was else name or naming.wanted(paths)
        listed = _find(store, name)
        if paths.has_state():
            store.read_replica()
            if store.damage() and not (was and listed):
                hint = "Mend it first: waypost validate"
                raise WaypostError("damaged", "A damaged journal is not moved.", hint)
            # With its old key, the workspace's other clones find it again in a new database.
            new = naming.describe(paths, name, was.key if was else "")
            listed = listed or _register(store, new, next(journal.lines(store.path)))
            if listed.key != new.key and not _belongs(store, listed):
                raise naming.unrelated(listed.name)
        elif listed is None:
            message = f"There is no workspace in {paths.root}, and none for it in the database."
            raise WaypostError("no_workspace", message, "Make one in the database: waypost init")
        elif naming.is_kin(paths, listed) is False:
            raise naming.unrelated(listed.name)
        bound = Binding(listed.key, listed.name)
        _write_name(store, bound.name)
        write_binding(paths, bound)  # from here on, any command finishes the move
        store.refresh()
    return bound.name


def _belongs(store: PostgresStore, listed: Listed) -> bool:
    """A union cannot be undone, so it takes some sign that the two are of one project."""
    if (kin := naming.is_kin(store.paths, listed)) is not None:
        return kin
    opening = store.database.news(Binding(listed.key, listed.name), 0).opening
    is_named = listed.name == config.workspace_name(store.paths)
    return is_named or opening == journal.opening(store.path)


def disconnect(store: LocalStore, force: bool) -> None:
    """The replica becomes the workspace. With ``force`` it is taken as it stands."""
    with store.lock():
        if not force:
            try:
                store.refresh()
            except WaypostError as error:
                error.hint += "\nTo go on from this clone's copy, which may be behind: add --force"
                raise
        remove_binding(store.paths)
        store.read_replica()
