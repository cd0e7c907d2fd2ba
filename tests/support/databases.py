"""Clones that share a database, and a relay on loopback that stands for a bad network."""

import os
import select
import socket
import threading
from contextlib import contextmanager, suppress
from unittest import mock

from support.project import Project
from support.stores import journal_of

URL = "WAYPOST_DATABASE_URL"


def clone(project: Project, name: str = "other", commit: bool = True) -> Project:
    if commit:
        project.commit()
    project.git("clone", "-q", ".", project.root.parent / name)
    return Project(project.root.parent / name)


def repository(beside: Project, name: str) -> Project:
    """One that has nothing to do with the first."""
    other = Project(beside.root.parent / name)
    other.write("README.md", f"Another project, {name}.\n")
    other.git("init", "-q")
    other.commit(f"Begin {name}")
    return other


def given(url: str):
    """What is opened meanwhile has this database, or with nothing none."""
    return mock.patch.dict(os.environ, {URL: url})


def replica(project: Project) -> list[bytes]:
    return journal_of(project).read_bytes().splitlines(keepends=True)


@contextmanager
def black_hole():
    """The URL of a listener that never answers, and a way to count who has called it."""
    with socket.create_server(("127.0.0.1", 0), backlog=64) as listener:

        def count_callers() -> int:
            count = 0
            while select.select([listener], [], [], 0)[0]:
                listener.accept()[0].close()
                count += 1
            return count

        yield f"postgresql://waypost@127.0.0.1:{listener.getsockname()[1]}/db", count_callers


class Relay:
    """Passes traffic on to the test's own server, and can cut a connection at its commit."""

    def __init__(self, server, url: str):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._port = server.port
        self.url = url.replace(f":{server.port}/", f":{self._listener.getsockname()[1]}/")
        self._cut = None
        self.is_down = False
        threading.Thread(target=self._accept, daemon=True).start()

    def cut_next_commit(self, arrives: bool, then=lambda: None) -> None:
        """``then`` runs before the client learns of it."""
        self._cut = arrives, then

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                threading.Thread(target=self._carry, args=[client], daemon=True).start()

    def _carry(self, client: socket.socket) -> None:
        with (
            suppress(OSError),
            client,
            socket.create_connection(("127.0.0.1", self._port)) as server,
        ):
            while not self.is_down:
                source = select.select([client, server], [], [])[0][0]
                if self.is_down or not (data := source.recv(1 << 20)):
                    return
                if self._cut and b"INSERT INTO waypost_journal" in data:
                    (arrives, then), self._cut = self._cut, None
                    if arrives:
                        server.sendall(data)
                        server.recv(1 << 20)
                    server.close()
                    then()
                    return
                (server if source is client else client).sendall(data)

    def close(self) -> None:
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
