"""Reading people's text files, writing files durably, and locks."""

import errno
import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from io import BufferedWriter

from waypost.util.errors import FILE_BYTES, WaypostError, enforce_limit
from waypost.util.text import random_hex

_GUESSED = (
    "ascii utf-8 utf-8-sig utf-16 utf-16-le utf-16-be utf-32 utf-32-le utf-32-be "
    "cp1250 cp1251 cp1252 cp932 cp949 gb18030 big5hkscs"
)


def replace(path: str, chunks: Iterable[bytes], mode: int | None = None) -> None:
    """Write a file so that a crash leaves the old content or the new, never a part."""
    draft = f"{path}.{random_hex(4)}.tmp"
    try:
        with open(draft, "wb") as file:
            if mode is not None:
                os.chmod(draft, mode)
            file.writelines(chunks)
            file.flush()
            sync(file.fileno())
        os.replace(draft, path)
    finally:
        remove(draft)
    sync_directory(os.path.dirname(path))


def sync(descriptor: int) -> None:
    """Wait until a power cut cannot undo what was written.

    On macOS, fsync leaves it in the drive's cache. Only F_FULLFSYNC empties that.
    """
    if sys.platform != "win32" and (request := getattr(fcntl, "F_FULLFSYNC", None)):
        try:
            fcntl.fcntl(descriptor, request)
            return
        except OSError as error:
            # Otherwise the file system lacks the request, as SMB does.
            if error.errno in (errno.EIO, errno.ENOSPC, errno.EDQUOT):
                raise
    os.fsync(descriptor)


def sync_directory(path: str) -> None:
    with suppress(OSError):  # Windows and some network file systems cannot
        descriptor = os.open(path, os.O_RDONLY)
        try:
            sync(descriptor)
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


def read_user_text(path: str) -> str:
    """A file's text, without a byte-order mark and with every line ending as a newline."""
    text = _newlines(_decode(_read_bytes(path), path).lstrip("\ufeff"))
    if "\0" in text:
        where = position(path, text, text.index("\0"))
        raise WaypostError("bad_text", f"{where}: a NUL character.", "Name a text file without it.")
    if not text or text.isspace():
        raise WaypostError("empty_file", f"{path} is empty.", "Check that it was saved.")
    return text


def _read_bytes(path: str) -> bytes:
    try:
        # Asked before opening, because opening a pipe would wait for a writer.
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            kind = "a directory" if stat.S_ISDIR(status.st_mode) else "not a regular file"
            raise WaypostError("not_a_file", f"{path} is {kind}.", "Name a file saved on disk.")
        enforce_limit(path, status.st_size, FILE_BYTES, "A file may hold 100 MB. Split it.")
        with open(path, "rb") as file:
            return file.read()
    except (FileNotFoundError, NotADirectoryError, ValueError):
        raise WaypostError("no_file", f"{path} does not exist.", "Check the path.") from None
    except OSError as error:
        message = f"{path} cannot be read: {error.strerror}."
        raise WaypostError("unreadable", message, "Check the path and its permissions.") from None


def encoding_of(data: bytes) -> str:
    """Which form of Unicode a file is in. Its start is enough."""
    import json

    return json.detect_encoding(data)


def guess_text(data: bytes) -> str:
    """Also from a Windows code page. Only for text that is better guessed at than refused."""
    import chardet

    found = chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_GUESSED.split())
    return data.decode(found["encoding"] or "utf-8", errors="replace")


def _decode(data: bytes, path: str) -> str:
    try:
        return data.decode(encoding_of(data))
    except UnicodeDecodeError as error:
        before = _newlines(error.object[: error.start].decode(error.encoding).lstrip("\ufeff"))
        raise WaypostError(
            "bad_encoding",
            f"{position(path, before, len(before))}: byte 0x{error.object[error.start]:02X} is not "
            f"valid {error.encoding.upper()}, so the file is in another encoding or is not text.",
            "Save it as UTF-8.",
        ) from None


def _newlines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def position(path: str, text: str, offset: int) -> str:
    row, column = text.count("\n", 0, offset) + 1, offset - text.rfind("\n", 0, offset)
    return f"{path}, line {row}, column {column}"
