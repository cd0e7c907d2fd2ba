"""Durable file writes and locks."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from io import BufferedWriter

from waypost.base.ids import random_hex


def replace(path: str, chunks: Iterable[bytes], mode: int | None = None) -> None:
    """Write a file so that a crash leaves the old content or the new, never a part."""
    draft = f"{path}.{random_hex(4)}.tmp"
    try:
        with open(draft, "wb") as file:
            if mode is not None:
                os.chmod(draft, mode)
            file.writelines(chunks)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        remove(draft)
    sync_directory(os.path.dirname(path))


def sync_directory(path: str) -> None:
    with suppress(OSError):  # Windows and some network file systems cannot
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def remove(*paths: str) -> None:
    for path in paths:
        with suppress(FileNotFoundError, NotADirectoryError):
            os.unlink(path)


def is_within(root: str, path: str) -> bool:
    """Whether a path from ``root`` stays among the project's files, once links are followed."""
    if "\0" in path:
        return False
    inside, full = (os.path.join(os.path.realpath(os.path.join(root, p)), "") for p in ("", path))
    return full.startswith(inside) and ".git" not in full[len(inside) :].lower().split(os.sep)


def names_in(directory: str) -> list[str]:
    try:
        return sorted(os.listdir(directory))
    except (FileNotFoundError, NotADirectoryError):
        return []


def read_text(path: str) -> str:
    """A small helper file's text, or nothing if it cannot be read."""
    try:
        with open(path, "rb") as file:
            return file.read().decode(errors="surrogateescape")
    except OSError:
        return ""


def read_path(path: str) -> str:
    """The same for a file that holds a path, which is decoded as file names are in this locale."""
    return os.fsdecode(read_text(path).encode(errors="surrogateescape"))


def native(text: str) -> str:
    """For another program. In an ASCII locale, Python cannot pass on an accent that it has read."""
    if sys.getfilesystemencoding() != "ascii":
        return text
    return os.fsdecode(text.encode(errors="surrogateescape"))


def try_lock(path: str) -> BufferedWriter | None:
    """The file, locked until it is closed or this process dies. None if another has it."""
    file = open(path, "ab")  # noqa: SIM115
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
        else:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        file.close()
        return None
    return file


if sys.platform == "win32":

    @contextmanager
    def locked(directory: str) -> Iterator[bool]:
        from filelock import FileLock

        # Windows cannot lock a directory, but nor can it delete a file that is held open.
        home = "waypost" if os.path.exists(os.path.join(directory, "HEAD")) else ".waypost"
        with FileLock(os.path.join(directory, home, "lock")):
            yield False

else:
    import fcntl

    @contextmanager
    def locked(directory: str) -> Iterator[bool]:
        """Lock the directory itself: it needs no write access, and dies with the process.

        Yields whether it had to wait.
        """
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                waited = False
            except BlockingIOError:
                fcntl.flock(descriptor, fcntl.LOCK_EX)
                waited = True
            yield waited
        finally:
            os.close(descriptor)
