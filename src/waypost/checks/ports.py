"""Each worktree's own port. It is kept on file, so that every process there agrees on it."""

import errno
import os
import socket
import zlib
from contextlib import suppress

from waypost.store.paths import Paths
from waypost.util import files

VARIABLE = "WAYPOST_PORT"
# Below the ranges from which systems give ports to outgoing connections.
_PORTS = range(20_000, 32_000)


def of(paths: Paths) -> int:
    folder = os.path.join(paths.local, "ports")
    for name in files.names_in(folder):
        if name.isdecimal() and _is_ours(paths, os.path.join(folder, name)):
            return int(name)
    first = zlib.crc32(os.fsencode(paths.root))
    candidates = (_PORTS[(first + step) % len(_PORTS)] for step in range(len(_PORTS)))
    for port in candidates:
        if not is_taken(port) and claim(paths, port):
            return port
    raise OSError(errno.EADDRINUSE, f"No port is free for {VARIABLE}")


def free(paths: Paths) -> int:
    """The worktree's port, or a new one if something has taken that. Stop our own servers first."""
    if is_taken(port := of(paths)):
        files.remove(os.path.join(paths.local, "ports", str(port)))
        return of(paths)
    return port


def claim(paths: Paths, port: int) -> bool:
    path = os.path.join(paths.folder("ports"), str(port))
    with suppress(FileExistsError), open(path, "xb") as file:
        file.write(os.fsencode(paths.root))
    return _is_ours(paths, path)


def _is_ours(paths: Paths, path: str) -> bool:
    return files.read_path(path) == paths.root


def is_taken(port: int) -> bool:
    for family, host in (
        (socket.AF_INET, ""),
        (socket.AF_INET, "127.0.0.1"),
        (socket.AF_INET6, "::1"),
    ):
        try:
            with socket.socket(family) as probe:
                # Closed connections do not count. On Windows this option would share a live port.
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name != "nt")
                probe.bind((host, port))
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                return True
    return False


def answers(port: int) -> bool:
    with suppress(OSError), socket.create_connection(("localhost", port), timeout=1):
        return True
    return False
