"""What is known about agent sessions, in small private files outside every project.

The hook after each tool call reads these, so this imports next to nothing.
"""

import os
import time
import zlib

_KEPT_SECONDS = 14 * 86_400

HOSTS = ("claude", "codex", "gemini", "opencode")


def folder() -> str:
    # Not XDG_STATE_HOME: some hosts hide it from MCP servers, which must find the same files.
    return os.path.join(os.path.expanduser("~"), ".local", "state", "waypost", "sessions")


def path(host: str, subject: str, kind: str) -> str:
    """The file of one kind about a session id or a folder, whatever characters that has."""
    ending = "".join(char for char in subject[-12:] if char.isascii() and char.isalnum())
    checksum = zlib.crc32(subject.encode(errors="replace"))
    return os.path.join(folder(), f"{host}-{ending}-{checksum:08x}.{kind}")


def read(file: str) -> str:
    try:
        with open(file, "rb") as stream:
            return stream.read().decode(errors="replace")
    except OSError:
        return ""


def write(file: str, text: str) -> bool:
    """Returns whether it could. Readers see the old text or the new."""
    draft = f"{file}.{os.getpid()}"
    try:
        os.makedirs(folder(), 0o700, exist_ok=True)
        with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as stream:
            stream.write(text.encode(errors="replace"))
        os.replace(draft, file)
    except OSError:
        remove(draft)
        return False
    return True


def remove(file: str) -> None:
    try:
        os.unlink(file)
    except OSError:
        return


def age(file: str) -> float:
    try:
        return time.time() - os.path.getmtime(file)
    except OSError:
        return float("inf")


def sweep() -> None:
    """A session that was killed never cleans up after itself."""
    for name in os.listdir(folder()) if os.path.isdir(folder()) else ():
        if age(file := os.path.join(folder(), name)) > _KEPT_SECONDS:
            remove(file)


def original(host: str, session: str) -> str:
    """The session that this one continues after ``/clear``, or else itself."""
    return read(path(host, session, "continues")) or session


def latest(host: str, start: str) -> str:
    """The session last heard from in this folder or above, for hosts that tell only hooks."""
    here = os.path.realpath(start)
    while not (session := read(path(host, here, "latest"))) and here != os.path.dirname(here):
        here = os.path.dirname(here)
    return session
