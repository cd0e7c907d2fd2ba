"""The store on one machine: a journal that is the truth, and a SQLite index derived from it."""

import errno
import os
import sqlite3
import time
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from typing import TypeVar

from waypost.records.base import Record
from waypost.store import journal, recovery
from waypost.store.events import Event
from waypost.store.index import Index, Seen, inherited_invalidations, require_sqlite
from waypost.store.indexer import BROKEN_INDEX, Indexer
from waypost.store.interface import Draft, Store
from waypost.store.paths import DATABASE_URL, Paths, signature
from waypost.store.search import Tier
from waypost.util import files
from waypost.util.errors import NOTHING_RECORDED, WaypostError
from waypost.util.text import digest_of, random_hex

T = TypeVar("T")

_TRIES = 5


class LocalStore(Store):
    def __init__(self, paths: Paths) -> None:
        super().__init__()
        self.paths = paths
        self.path = ""
        """The journal."""
        self.indexer = Indexer()
        self.commits = 0
        self.retry_seconds = 30.0
        """For how many seconds a database that was reached, and then lost, is tried again."""
        self._locked = False
        self._unflushed: list[int] | None = None
        self._obstacle: OSError | None = None
        """Why the journal could not be put in order. Until it is, a new line may be lost."""

    @contextmanager
    def lock(self) -> Iterator[bool]:
        """Yields whether it was taken just now, after a wait."""
        if self._locked:
            yield False
            return
        require_sqlite()  # before anything is written
        with ExitStack() as stack:
            waited = False
            # The home folder too, so that a process from before `git init` is still kept out.
            for folder in (self.paths.common, self.paths.home):
                if os.path.isdir(folder):
                    waited |= stack.enter_context(files.locked(folder))
            self._locked = True
            try:
                yield waited
            finally:
                self._locked = False

    @contextmanager
    def rewriting(self) -> Iterator[None]:
        """Hold the lock to replace the journal, which is up to date and in order."""
        with self.lock():
            self.refresh()
            try:
                if self._obstacle:
                    raise self._obstacle
                yield
            except OSError as error:
                raise cannot_write(self.paths, error, "It was not finished") from None

    def relocate(self) -> None:
        """Notice a repository that was made after this store was opened."""
        if not self.paths.top:
            self.paths = Paths(self.paths.root)

    def has_state(self) -> bool:
        return self.paths.has_state()

    def begin(self, first_line: bytes) -> bool:
        """Make the journal. False if another has just done so."""
        self.quarantine_tracked_state()
        if self.paths.has_journal():
            return True
        try:
            recovery.begin(self.paths, [first_line])
        except OSError as error:
            raise cannot_write(self.paths, error) from None
        return True

    def read_replica(self) -> None:
        """Catch up with this clone's own journal, whatever a database may hold."""
        self._settle_and(self._catch_up)

    def _follow(self) -> None:
        """Catch up with the database, if the clone is connected to one."""
        if self.paths.is_connected():
            raise WaypostError(
                "database_unset",
                f"This workspace is kept in a database, but {DATABASE_URL} is not set.",
                "Set it. If that database is gone for good: waypost store disconnect --force",
            )

    def refresh(self) -> None:
        if not self._draft:
            if not self._is_current():
                self._settle_and(self._catch_up)
            self._follow()

    def _is_current(self) -> bool:
        """Whether all is as a finished write leaves it. That takes no lock to see."""
        with suppress(OSError, *BROKEN_INDEX):
            is_open = self.indexer.index is not None and self._obstacle is None
            return (
                is_open and recovery.is_settled(self.paths, self.path) and self.indexer.is_current()
            )
        return False

    def shared_troubles(self) -> dict[str, Seen]:
        if not signature(self.paths.shared):
            return {}
        seen = self.ask(lambda index: index.seen(self.paths.shared, only_notable=True))
        return {name: seen for name, seen in seen.items() if seen.trouble}

    @property
    def epoch(self) -> int:
        return self.indexer.position.epoch

    def adopt(self, events: list[Event]) -> int:
        """Store events as another store wrote them. Returns how many of them were new."""
        with self.transaction("waypost"):
            new = self.ask(lambda index: [event for event in events if not index.has(event)])
            assert self._draft
            self._draft.events += new
            self._draft.clock = max([self._draft.clock, *(event.clock for event in new)])
        return len(new)

    @abstractmethod
    def quarantine_tracked_state(self) -> None:
        """Stop believing ``local`` if git tracks anything in it."""

    def _settle_and(self, then: Callable[[], None]) -> None:
        with self.lock():
            with suppress(FileNotFoundError):
                if self.paths.is_exposed and not recovery.is_as_left(self.paths):
                    self.quarantine_tracked_state()
            for _ in range(_TRIES):
                with suppress(FileNotFoundError):  # someone is deleting the folder at this moment
                    self.path = self._settle()
                    then()
                    return
                self.close()
            # They keep at it, so work on the mirror. The next command that can links to it again.
            if not os.path.exists(self.paths.mirror):
                raise recovery.missing(self.paths)
            self.path = self.paths.mirror
            journal.repair_tail(self.path)
            then()

    def _settle(self) -> str:
        self._obstacle = None
        try:
            return recovery.settle(self.paths, self.notices)
        except FileNotFoundError:
            raise
        except FileExistsError as error:  # makedirs says this of a folder removed under it
            raise FileNotFoundError(*error.args) from None
        except OSError as error:  # nothing can be written, so read the fullest copy as it is
            self._obstacle = error
            copies = self.paths.journals() + (
                [self.paths.mirror] if os.path.exists(self.paths.mirror) else []
            )
            if not copies:
                raise
            return max(copies, key=lambda path: (journal.epoch_of(path), os.path.getsize(path)))

    def _catch_up(self) -> None:
        try:
            if self.indexer.catch_up(self.path):
                return
        except BROKEN_INDEX:
            self.indexer.rebuild(self.path)
            return
        known = self.indexer.position
        self._start_again()
        now = self.indexer.position
        if known.epoch == now.epoch and known.clock > now.clock:
            self.notices.append(f"{self.path} has lost its last writes: something cut it short.")

    def _start_again(self) -> None:
        """Rebuild the index, after taking from it what the journal has lost."""
        self.quarantine_tracked_state()  # the index may be a stranger's
        if self.indexer.index:
            try:
                if self._obstacle:
                    raise self._obstacle
                indexed = self.indexer.index.all_events()
                self.close()
                recovery.salvage(self.paths, self.path, indexed, self.notices)
            except (FileNotFoundError, *BROKEN_INDEX):
                pass
            except OSError:  # the old index may be their only copy, until the disk has room again
                self.indexer.read_into_memory(self.path)
                return
        self.indexer.rebuild(self.path)

    def rebuild_if_unsound(self) -> str:
        """Look for damage that no everyday command has met yet, in the index or in the journal.

        Returns the part of the index that was damaged, if one was. It takes as long as rebuilding.
        """
        from waypost.store.index_check import damaged_part

        with self.lock(), closing(Indexer()) as fresh:
            self.refresh()
            try:
                fresh.read_into_memory(self.path, spilling=True)
            except sqlite3.OperationalError:  # there is no room for a temporary file
                fresh.read_into_memory(self.path)
            has_new_faults = fresh.position.faults != self.indexer.position.faults
            expected = fresh.including([])
            part = "" if has_new_faults else self.ask(lambda index: damaged_part(index, expected))
            if has_new_faults or part:
                self._settle_and(self._start_again)
            return part

    def ask(self, question: Callable[[Index], T]) -> T:
        """Put a question to the index, rebuilding it if that shows it to be corrupt."""
        if self.indexer.index is None and not self._draft:
            self.refresh()
        # On a full disk a new index may fail as the old one did.
        drafted = self._draft.events if self._draft else []
        for remedy in (Indexer.rebuild, Indexer.rebuild_in_memory):
            with suppress(*BROKEN_INDEX):
                return question(self.indexer.including(drafted))
            self._settle_and(partial(self._repair, remedy))
        return question(self.indexer.including(drafted))

    def _repair(self, remedy: Callable[[Indexer, str], None]) -> None:
        remedy(self.indexer, self.path)

    @contextmanager
    def transaction(self, actor: str) -> Iterator[None]:
        if self._draft:
            yield
            return
        try:
            with self.lock() as is_busy:
                draft = self._begin_draft(actor)
                # Writers that queue wait for the disk after their turn, so one flush serves many.
                self._unflushed = [] if is_busy else None
                try:
                    yield
                    if draft.events:
                        self._commit(draft)
                finally:
                    self._draft = None
                    self.indexer.forget_draft()
        finally:
            self._flush()

    def _begin_draft(self, actor: str) -> Draft:
        self.refresh()
        position = self.indexer.position
        if not position.seq:
            raise WaypostError(
                "state_missing",
                f"{self.path} holds nothing: its state is missing.",
                "Restore it from a backup, or accept the loss: waypost validate --repair",
            )
        self._draft = Draft(actor, position.epoch, position.clock)
        return self._draft

    def _flush(self) -> None:
        unflushed, self._unflushed = self._unflushed, None
        try:
            journal.flush(unflushed or [])
        except journal.NotUndone as error:
            raise self._unknown(error) from None

    def _unknown(self, error: OSError) -> WaypostError:
        return WaypostError(
            "outcome_unknown",
            f"It is not known whether this was recorded in {self.path} ({error.strerror}).",
            "When the disk works again, look before you repeat it: waypost log",
        )

    def _commit(self, draft: Draft) -> None:
        transaction = journal.Transaction(self.indexer.position.seq + 1, random_hex(), draft.events)
        line = journal.encode(transaction)
        self._append(line)
        self.commits += 1
        self.indexer.commit(line, transaction)

    def _append(self, line: bytes) -> None:
        try:
            for tries_left in reversed(range(_TRIES)):
                if not tries_left and os.path.exists(self.paths.mirror):
                    self.path = self.paths.mirror
                if self._obstacle:
                    raise self._obstacle
                with suppress(FileNotFoundError):
                    if journal.append(self.path, line, self._unflushed):
                        recovery.update_mirror(self.paths, self.path)
                        return
                # The journal was deleted under us. The mirror may have got the line, or not.
                self._settle_and(self.close)
                if self._ends_with(line):
                    return
            raise OSError(errno.ENOENT, "it keeps being deleted")
        except journal.NotUndone as error:
            raise self._unknown(error) from None
        except OSError as error:
            raise cannot_write(self.paths, error) from None

    def _ends_with(self, line: bytes) -> bool:
        for path in (self.path, self.paths.mirror):
            with suppress(FileNotFoundError):
                return journal.ending(path, os.path.getsize(path)) == journal.ending_of(line)
        return False

    def lookup(self, key: str) -> Record | None:
        return self.ask(lambda index: index.get(key))

    def named(
        self, name: str, mission: str | None, kind: str = "", prefix: bool = False
    ) -> list[Record]:
        return self.ask(lambda index: index.named(name, mission, kind, prefix))

    def _ids_in_use(self, names: Sequence[str], mission: str) -> set[str]:
        return self.ask(lambda index: index.ids_in_use(names, mission))

    def _linked(self, rel: str, target: str, limit: int, offset: int, last: bool) -> list[Record]:
        return self.ask(lambda index: index.linked(rel, target, limit, offset, last))

    def last_keys(self, rel: str, targets: Iterable[str]) -> dict[str, str]:
        ordered = sorted(set(targets))  # so that no page is read twice
        return self.ask(lambda index: index.last_keys(rel, ordered))

    def count(self, rel: str, target: str) -> int:
        return self.ask(lambda index: index.count(rel, target))

    def dismiss(self, hint: str) -> None:
        with suppress(OSError, *BROKEN_INDEX):  # it is then only looked into again
            self.indexer.including([]).dismiss(hint)

    def _inherited_invalidations(self, key: str) -> set[str]:
        return self.ask(lambda index: inherited_invalidations(index.db, key))

    def search(
        self, query: str, kinds: Sequence[str] = (), limit: int = 20
    ) -> tuple[list[tuple[Tier, Record]], int]:
        return self.ask(lambda index: index.search(query, kinds, limit))

    def advice(self, title: str, more: str, limit: int) -> list[Record]:
        return self.ask(lambda index: index.advice(title, more, limit))

    def rebuild_index(self) -> None:
        with self.lock():
            self.indexer.rebuild(self.path)

    def index_path(self) -> str:
        return recovery.index_files(self.path)[0]

    def record_count(self) -> int:
        query = "SELECT count(*) FROM records"
        return int(self.ask(lambda index: index.db.execute(query).fetchone()[0]))

    def history(self, key: str) -> list[Event]:
        return self.ask(lambda index: index.history(key))

    def log(
        self, scopes: list[str] | None, kind: str = "", limit: int = 0, offset: int = 0
    ) -> tuple[list[Event], int]:
        return self.ask(lambda index: index.log(scopes, kind, limit, offset))

    def now(self) -> float:
        return time.time()

    def beat(self, name: str) -> None:
        with suppress(OSError):
            self.paths.folder("beats")
            open(self._beat_file(name), "ab").close()
            os.utime(self._beat_file(name))

    def last_beat(self, name: str) -> float:
        with suppress(OSError):
            return os.path.getmtime(self._beat_file(name))
        return 0.0

    def _beat_file(self, name: str) -> str:
        # A recovered journal has a fresh name. So must this, or it stops `git stash pop`.
        return os.path.join(self.paths.local, "beats", digest_of(name, os.path.basename(self.path)))

    def damage(self) -> str:
        if self.indexer.position.faults or not self.indexer.position.seq:
            return "The journal is damaged, so records may be missing. See: waypost validate"
        if any(seen.incomplete for seen in self.shared_troubles().values()):
            return "Some shared events are damaged or missing. See: waypost validate"
        return ""

    def close(self) -> None:
        self.indexer.close()


def cannot_write(paths: Paths, error: OSError, outcome: str = NOTHING_RECORDED) -> WaypostError:
    message = f"{outcome}: {paths.local} cannot be written ({error.strerror})."
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return WaypostError("disk_full", message, "Free some space and run the command again.")
    hint = "Allow writing to that folder (in a sandbox, add it to the writable ones)."
    return WaypostError("not_writable", message, hint)
