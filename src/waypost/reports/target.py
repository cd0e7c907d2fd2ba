"""Writing an export to the file that the user named."""

import os
import stat
from collections.abc import Iterable
from pathlib import PurePath

from waypost.store.paths import STATE, Paths
from waypost.store.workspace import Workspace
from waypost.util import files
from waypost.util.errors import WaypostError


def check(paths: Paths, path: str) -> str:
    """Returns the file itself, with links followed."""
    real = os.path.realpath(path)
    if _is_own(paths, real):
        message = f"{path} is among Waypost's or git's own files."
        raise WaypostError("own_file", message, f"Name a file outside {STATE} and .git.")
    if path.endswith(("/", os.sep)) or (os.path.exists(path) and not os.path.isfile(path)):
        hint = "Name a file, or leave out --output to write to standard output."
        raise WaypostError("not_a_file", f"{path} is not a regular file.", hint)
    if not os.path.isdir(folder := os.path.dirname(real)):
        raise WaypostError("no_file", f"The folder {folder} does not exist.", "Make it first.")
    return real


def _is_own(paths: Paths, real: str) -> bool:
    file, root = PurePath(real), os.path.realpath(paths.root)
    # Those of any workspace, but for the folders that this one itself lies in.
    steps = file.relative_to(root).parts if file.is_relative_to(root) else file.parts
    folders = (os.path.join(paths.root, STATE), paths.local, paths.common)
    return any(step.lower() in (STATE, ".git") for step in steps) or any(
        file.is_relative_to(os.path.realpath(folder)) for folder in folders if folder
    )


def write(path: str, chunks: Iterable[bytes]) -> None:
    """Whole or not at all. A file that was private stays so."""
    mode = stat.S_IMODE(os.stat(path).st_mode) if os.path.exists(path) else None
    try:
        files.replace(path, chunks, mode)
    except OSError as error:
        message = f"{path} cannot be written ({error.strerror}), and is as it was."
        raise WaypostError("io_error", message, "Check its folder's rights and room.") from None


def check_report(ws: Workspace, name: str, start: str = "") -> str:
    """The file itself, or nothing for standard output. A relative name is taken from ``start``."""
    if name in ("", "-"):
        return ""
    path = os.path.join(start, name)
    real = os.path.realpath(path)
    if _is_beside_the_ledger(ws, real):
        return real
    try:
        return check(ws.paths, path)
    except WaypostError as error:
        if error.code != "no_file":  # `write` makes the folder
            raise
        return real


def _is_beside_the_ledger(ws: Workspace, path: str) -> bool:
    folder, name = os.path.split(path)
    is_report = name.lower().endswith((".md", ".json")) and name.lower() != "live.md"
    return is_report and folder == os.path.realpath(os.path.join(ws.root, STATE))


def write_report(path: str, content: bytes) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    write(path, [content])
