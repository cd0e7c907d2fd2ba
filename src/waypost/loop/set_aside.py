"""Taking files out of the checkout for a moment, so that even a kill loses none."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from waypost.loop.git_files.repository import is_folder
from waypost.loop.git_files.rescue import link_or_copy
from waypost.store.workspace import Workspace
from waypost.util import files
from waypost.util.text import digest_of

_LIST = "paths.json"


@contextmanager
def set_aside(ws: Workspace, paths: list[str]) -> Iterator[None]:
    """Inside it, a file can be made at each path. Nothing is touched before it is copied."""
    folder = _folder(ws)
    bring_back(ws)
    os.makedirs(folder)
    paths = sorted({_in_the_way(ws.root, path) for path in paths})
    places = [os.path.join(ws.root, path) for path in paths]
    for number, full_path in enumerate(places):
        _copy(full_path, os.path.join(folder, str(number)))
    files.replace(os.path.join(folder, _LIST), [json.dumps(paths).encode()])
    try:
        for full_path in places:
            _remove(full_path)
        yield
    finally:
        bring_back(ws)


def bring_back(ws: Workspace) -> None:
    """Return the files that were set aside, also by a loop that was killed meanwhile."""
    folder = _folder(ws)
    listed = os.path.join(folder, _LIST)
    for number, path in enumerate(json.loads(files.read_text(listed) or "[]")):
        copy, full_path = os.path.join(folder, str(number)), os.path.join(ws.root, path)
        if os.path.lexists(copy) or not is_folder(full_path):
            _remove(full_path)
        _copy(copy, full_path)
    files.remove(listed)
    shutil.rmtree(folder, ignore_errors=True)


def _in_the_way(root: str, path: str) -> str:
    """The path itself; or the file or link that stands where one of its folders should."""
    parts = path.split("/")
    for count in range(1, len(parts)):
        full_path = os.path.join(root, *parts[:count])
        if os.path.lexists(full_path) and not is_folder(full_path):
            return "/".join(parts[:count])
    return path


def _copy(source: str, target: str) -> None:
    if is_folder(source):
        shutil.copytree(source, target, symlinks=True, copy_function=link_or_copy)
    elif os.path.lexists(source):
        os.makedirs(os.path.dirname(target), exist_ok=True)
        link_or_copy(source, target)


def _remove(full_path: str) -> None:
    if is_folder(full_path):
        shutil.rmtree(full_path)
    else:
        files.remove(full_path)


def _folder(ws: Workspace) -> str:
    # Beside the journal's mirror where there is one, since a check may run `git clean`.
    return os.path.join(ws.paths.git_state or ws.paths.local, f"aside-{digest_of(ws.root)[:12]}")
