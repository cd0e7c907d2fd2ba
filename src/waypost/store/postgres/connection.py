"""A clone's tie to its database: the connection, made again when it is lost, and the binding.

The binding is a file that names the clone's workspace. It holds no address.
"""

import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from waypost.store.local import cannot_write
from waypost.store.paths import DATABASE_URL, Paths
from waypost.util import files, sessions
from waypost.util.errors import WaypostError
from waypost.util.masking import MASK, mask
from waypost.util.text import line

if TYPE_CHECKING:
    from psycopg import Cursor

T = TypeVar("T")

FIRST_SECONDS = 3.0
"""A server that was never reached is probably not there, so that is said soon."""

# So that a server that has vanished is noticed. The URL may choose otherwise.
_DEFAULTS = {
    "connect_timeout": "4",
    "keepalives_idle": "10",
    "keepalives_interval": "3",
    "keepalives_count": "3",
    "tcp_user_timeout": "20000",
    "application_name": "waypost",
}
# A failed connection has no SQLSTATE, only words.
_REFUSALS = ("authentication failed", "no password", "does not exist", "pg_hba.conf", "invalid ")
# libpq would take a part of such a password for the host, and repeat it in its errors.
_UNESCAPED = r"://[^/@]*@[^/?]*@|://[^/]*/[^?]*@"
_ESCAPE_VALUE = (
    "Write NAME=VALUE with a name that libpq knows, and = & % and space in the value as "
    "%3D %26 %25 %20."
)

_OUTAGE_SECONDS = 15.0


class Connection:
    def __init__(self, url: str) -> None:
        self._url = url
        self._settings: dict[str, Any] = {}
        self._cursor: Cursor[Any] | None = None
        self._was_reached = False
        self._gave_up: tuple[float, WaypostError] | None = None
        self.in_transaction = False
        """False again as soon as the connection is lost, and with it any lock."""
        self.on_loss: Callable[[], None] = lambda: None

    @property
    def where(self) -> str:
        """The server and the database, without credentials."""
        given = self.prepare()
        port = f":{given['port']}" if "port" in given else ""
        return line(f"{given.get('host', 'localhost')}{port}/{given.get('dbname', '')}", 200)

    def prepare(self) -> dict[str, Any]:
        """Load the driver, and read the URL."""
        if self._settings:
            return self._settings
        try:
            import psycopg  # noqa: F401
        except ImportError:
            message = f"{DATABASE_URL} is set, but the PostgreSQL driver is not installed."
            hint = "Install Waypost with its extra: pip install 'waypost[postgres]'"
            raise WaypostError("postgres_missing", message, hint) from None
        if (given := _parse(self._url)) is None:
            raise WaypostError("bad_database_url", *_what_is_wrong(self._url))
        # Left to the database or PGCLIENTENCODING, SQL_ASCII would make all text arrive as bytes.
        self._settings = {**_DEFAULTS, **given, "client_encoding": "UTF8"}
        return self._settings

    def run(self, work: "Callable[[Cursor[Any]], T]", retry_seconds: float) -> T:
        """Do ``work``, from its start again each time that the connection is lost."""
        settings = self.prepare()
        import psycopg

        if self._gave_up and time.monotonic() - self._gave_up[0] < 0.1:
            raise WaypostError(*self._gave_up[1].args)  # one command does not wait twice
        retry_seconds = retry_seconds if self._was_reached else min(retry_seconds, FIRST_SECONDS)
        lost, pause = 0.0, 0.02
        while True:
            began, was_open = time.monotonic(), self._cursor is not None
            try:
                if self._cursor is None:
                    self._cursor = psycopg.connect(
                        autocommit=True, cursor_factory=psycopg.ClientCursor, **settings
                    ).cursor()
                    self._was_reached = True
                return work(self._cursor)
            except psycopg.Error as error:
                if self._cursor:
                    passing = self._cursor.connection.closed
                else:
                    passing = not any(words in str(error) for words in _REFUSALS)
                self.close()
                if not passing:
                    if not self._was_reached:
                        self.on_loss()
                    raise self._refused(error) from None
                if was_open and not lost:  # it may only have grown stale
                    lost = time.monotonic()
                    continue
                self.on_loss()
                lost = lost or began
                if time.monotonic() + pause - lost > retry_seconds:
                    if retry_seconds:
                        self._gave_up = time.monotonic(), self._unreachable(error)
                    raise self._unreachable(error) from None
            except BaseException:
                self.close()
                raise
            time.sleep(pause)
            pause = min(pause * 2, 1.0)

    def _unreachable(self, error: Exception) -> WaypostError:
        return WaypostError(
            "database_unreachable",
            f"The database at {self.where} cannot be reached: {self._words(error)}.",
            f"Start the server, or check {DATABASE_URL} and the network (a sandbox may have none).",
        )

    def _refused(self, error: Exception) -> WaypostError:
        if getattr(error, "sqlstate", "") == "55P03":
            message = f"Another client of {self.where} has kept the workspace locked for too long."
            return WaypostError("database_busy", message, "Run the command again.")
        message = f"The database at {self.where} refused: {self._words(error)}."
        hint = f"Check {DATABASE_URL}, and that its user may create and write tables there."
        return WaypostError("database_refused", message, hint)

    def _words(self, error: Exception) -> str:
        words = str(error).strip().partition("\n")[0].rpartition("failed: ")[2]
        for name in ("password", "sslpassword"):
            if secret := self._settings.get(name):
                words = words.replace(secret, MASK)
        return line(mask(words), 300).rstrip(".")

    def close(self) -> None:
        cursor, self._cursor, self.in_transaction = self._cursor, None, False
        if cursor:
            cursor.connection.close()


def _parse(url: str) -> dict[str, Any] | None:
    import psycopg

    with suppress(psycopg.Error, ValueError):  # its message would quote the password
        if not re.search(_UNESCAPED, url):
            return psycopg.conninfo.conninfo_to_dict(url)
    return None


def _what_is_wrong(url: str) -> tuple[str, str]:
    """The cause and the fix. They name no parameter that could be a piece of a password."""
    address, _, query = url.partition("?")
    if "@" not in query and "://" in address and _parse(address) is not None:
        for parameter in query.split("&"):
            name = parameter.partition("=")[0]
            if _parse(f"{address}?{parameter}") is None:
                if _parse(f"{address}?{name}=true") is None:
                    message = f"PostgreSQL does not know the parameter {line(name, 60)!r}"
                    return f"{message} in {DATABASE_URL}.", "Correct it, or leave it out."
                return f"The parameter {name} in {DATABASE_URL} cannot be read.", _ESCAPE_VALUE
            if "password" in name:
                return f"{DATABASE_URL} has a bad parameter after {name}.", _ESCAPE_VALUE
    hint = (
        "Write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
        "with @ / % and space in the password as %40 %2F %25 %20."
    )
    return f"{DATABASE_URL} is not a PostgreSQL URL.", hint


def _outage_marker(url: str) -> str:
    server = re.sub(r"://.*@|\w*password *= *\S*", "", url)
    return sessions.path("database", server, "down")


def note_outage(url: str) -> None:
    sessions.write(_outage_marker(url), "")


def was_just_down(url: str) -> bool:
    return 0 <= sessions.age(_outage_marker(url)) < _OUTAGE_SECONDS


class Binding(NamedTuple):
    key: str
    name: str


def read_binding(paths: Paths) -> Binding | None:
    found = [path for path in paths.bindings() if os.path.exists(path)]
    for path in found:
        if len(words := files.read_text(path).split()) == len(Binding._fields):
            bound = Binding(*words)
            # After `git init`. The one in local/ is not put back: it would stop `git stash pop`.
            if paths.git_state and not os.path.exists(paths.bindings()[0]):
                _write_to_git_state(paths, bound)
            return bound
    if found:
        hint = "Run: waypost store disconnect --force, and then: waypost store connect"
        raise WaypostError("bad_binding", f"{found[0]} is damaged.", hint)
    return None


def write_binding(paths: Paths, bound: Binding) -> None:
    try:
        paths.folder()
        files.replace(paths.bindings()[-1], [_binding_text(bound)])
    except OSError as error:
        raise cannot_write(paths, error) from None
    if paths.git_state:
        _write_to_git_state(paths, bound)


def _write_to_git_state(paths: Paths, bound: Binding) -> None:
    with suppress(OSError):  # a read-only .git is no error
        os.makedirs(paths.git_state, exist_ok=True)
        files.replace(paths.bindings()[0], [_binding_text(bound)])


def _binding_text(bound: Binding) -> bytes:
    return f"{bound.key} {bound.name}\n".encode(errors="surrogateescape")


def remove_binding(paths: Paths) -> None:
    files.remove(*filter(os.path.exists, paths.bindings()))
