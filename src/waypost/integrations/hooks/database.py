"""Giving up in silence rather than making the host wait, above all for a database."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from waypost.store.paths import DATABASE_URL, WORKSPACE_NAME, Paths

if TYPE_CHECKING:
    from waypost.store.local import LocalStore

QUIET_SECONDS = 5.0
"""Other machines write without touching a file here, so the idle marker lasts only this long."""

_PROBE_SECONDS = 1.5


def is_needed(paths: Paths) -> bool:
    """A project that has nothing to do with the database does not wait for it."""
    if paths.has_journal():
        return paths.is_connected()
    from waypost.store import config

    return bool(os.environ.get(WORKSPACE_NAME) or config.workspace_name(paths))


def is_down() -> bool:
    from waypost.store.postgres.connection import was_just_down

    return was_just_down(os.environ[DATABASE_URL].strip())


def connect(store: "LocalStore") -> None:
    """Raises or ends the process unless the server answers at once, and leaves word of that."""
    from waypost.store.postgres.store import PostgresStore

    if isinstance(store, PostgresStore):
        store.retry_seconds = 0
        link = store.database.link
        link.prepare()  # loading the driver is not the server's time
        with deadline(_PROBE_SECONDS, link.on_loss):
            store.database.run(lambda _: None)


@contextmanager
def deadline(seconds: float, last_words: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Ends the process when the time is up. The store is made to survive that at any moment."""

    def give_up() -> None:
        last_words()
        os._exit(0)

    timer = threading.Timer(seconds, give_up)
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
