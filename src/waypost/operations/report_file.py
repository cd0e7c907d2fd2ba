"""The file that ``--output`` names for a report. It must never replace the workspace's state."""

import os

from waypost.exports import target
from waypost.store.paths import STATE
from waypost.store.workspace import Workspace
from waypost.util.errors import WaypostError


def check(ws: Workspace, name: str, start: str = "") -> str:
    """The file itself, or nothing for standard output. A relative name is taken from ``start``."""
    if name in ("", "-"):
        return ""
    path = os.path.join(start, name)
    real = os.path.realpath(path)
    if _is_beside_the_ledger(ws, real):
        return real
    try:
        return target.check(ws.paths, path)
    except WaypostError as error:
        if error.code != "no_file":  # `write` makes the folder
            raise
        return real


def _is_beside_the_ledger(ws: Workspace, path: str) -> bool:
    folder, name = os.path.split(path)
    is_report = name.lower().endswith((".md", ".json")) and name.lower() != "live.md"
    return is_report and folder == os.path.realpath(os.path.join(ws.root, STATE))


def write(path: str, content: bytes) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    target.write(path, [content])
