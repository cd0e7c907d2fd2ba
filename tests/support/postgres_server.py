"""A PostgreSQL server of our own, made with ``initdb`` and listening on loopback only."""

import glob
import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import psycopg

PASSWORD = "correct-horse-battery"
# Looked up on import, before each test narrows the PATH. Debian keeps these programs off it.
INITDB = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default="")
# Not TMPDIR, which a test points at a folder that only root may enter.
_SCRATCH = tempfile.gettempdir()


class Server:
    def __init__(self, durable: bool = False):
        """Unless ``durable`` it skips fsync, which only a crash of the machine would show."""
        self._folder = Path(tempfile.mkdtemp(prefix="waypost-postgres-", dir=_SCRATCH))
        self._programs = Path(INITDB).resolve().parent
        self._durable = durable
        self._numbers = itertools.count()
        self._process = None
        self._as = {"cwd": self._folder, "env": {"LANG": "C"}}
        (self._folder / "password").write_text(PASSWORD)
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            self._as |= {"user": "nobody", "extra_groups": []}
            for path in (self._folder, self._folder / "password"):
                shutil.chown(path, "nobody")
        options = "-D data -U waypost -A scram-sha-256 --pwfile password -E UTF8 --no-sync"
        subprocess.run([INITDB, *options.split()], check=True, capture_output=True, **self._as)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.start()

    def url(self) -> str:
        return f"postgresql://waypost:{PASSWORD}@127.0.0.1:{self.port}/postgres"

    def new_database(self) -> str:
        """The URL of an empty schema, which is far quicker to make than a database."""
        name = f"test{next(self._numbers)}"
        sql(self.url(), f"CREATE SCHEMA {name}")
        return f"{self.url()}?options=-csearch_path%3D{name}"

    def start(self) -> None:
        settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            "fsync": "on" if self._durable else "off",
            "max_connections": 200,
            "shared_buffers": "32MB",
        }
        options = [f"--{name}={value}" for name, value in settings.items()]
        with open(self._folder / "log", "ab") as log:
            command = [self._programs / "postgres", "-D", "data", *options]
            self._process = subprocess.Popen(command, stdout=log, stderr=log, **self._as)
        while self._process.poll() is None:
            with suppress(psycopg.OperationalError):
                psycopg.connect(self.url()).close()
                return
            time.sleep(0.02)
        raise RuntimeError((self._folder / "log").read_text())

    @contextmanager
    def frozen(self):
        """Its connections stay open, and nothing answers on them."""
        server = psutil.Process(self._process.pid)
        server.suspend()
        processes = [server, *server.children(recursive=True)]
        try:
            for process in processes:
                process.suspend()
            yield
        finally:
            for process in processes:
                process.resume()

    def kill(self) -> None:
        """As a crash would: the server and each of its own children, with no warning."""
        server = psutil.Process(self._process.pid)
        server.suspend()  # so that it starts no more of them
        children = server.children(recursive=True)
        for process in (server, *children):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self._process.wait()
        for child in children:
            with suppress(psutil.NoSuchProcess):
                while child.status() != psutil.STATUS_ZOMBIE:
                    time.sleep(0.01)

    def remove(self) -> None:
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait()
        shutil.rmtree(self._folder)


def sql(url: str, statement: str, *values) -> list[tuple]:
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement, values or None)
        return cursor.fetchall() if cursor.description else []
