"""The wiki's files: finding, reading and saving them, without ever leaving the folder."""

import os
from contextlib import suppress

from waypost.store.paths import STATE, Paths, git_tracks, publish_file
from waypost.util.errors import WaypostError, enforce_limit
from waypost.wiki.page import Page, parse

PAGE_BYTES = 2_000_000
Troubles = dict[str, str]
"""For each path that could not be read, the reason."""


def location(paths: Paths, path: str = "") -> str:
    root = paths.home if paths.is_workers_tree else paths.root  # a worker's worktree does not last
    return os.path.join(root, STATE, "wiki", *filter(None, path.split("/")))


def shown(path: str) -> str:
    """A page's path from the workspace's root."""
    return f"{STATE}/wiki/{path}"


def scan(paths: Paths) -> tuple[dict[str, os.stat_result], Troubles]:
    found: dict[str, os.stat_result] = {}
    troubles: Troubles = {}
    if os.path.islink(location(paths)) or _came_linked(paths):
        return found, {"": _linked("").message}
    folders = [""]
    for folder in folders:
        try:
            with os.scandir(location(paths, folder)) as entries:
                for entry in entries:
                    path, is_page = folder + entry.name, entry.name.lower().endswith(".md")
                    if entry.name.startswith("."):
                        continue
                    if not path.isprintable() and (safe := _spelled(path)) != path:
                        troubles[safe] = f"The name of {shown(safe)} is not UTF-8. Rename it."
                    elif entry.is_symlink():
                        troubles[path] = _linked(path).message
                    elif entry.is_dir():
                        folders.append(f"{path}/")
                    elif is_page and entry.is_file():
                        with suppress(FileNotFoundError):
                            found[path] = entry.stat()
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            troubles[folder] = f"{shown(folder)} cannot be read: {error.strerror}."
    return dict(sorted(found.items())), troubles


def read(paths: Paths, path: str) -> Page:
    from waypost.util.files import read_user_text

    file = unlinked(paths, path)
    enforce_limit(shown(path), os.path.getsize(file), PAGE_BYTES, "Split the page.")
    try:
        return parse(path, read_user_text(file))
    except WaypostError as error:
        if error.code != "empty_file":
            raise
        return parse(path, "")


def read_all(paths: Paths) -> tuple[list[Page], Troubles]:
    found, troubles = scan(paths)
    pages = []
    for path in found:
        try:
            pages.append(read(paths, path))
        except (WaypostError, OSError) as error:
            troubles[path] = _spelled(str(error))
    return pages, troubles


def save(paths: Paths, path: str, text: str) -> Page:
    data = f"{text.rstrip()}\n".encode()
    enforce_limit(shown(path), len(data), PAGE_BYTES, "Split the page.")
    file = unlinked(paths, path)
    os.makedirs(os.path.dirname(file), exist_ok=True)
    publish_file(paths, file, [data])
    return parse(path, data.decode())


def unlinked(paths: Paths, path: str) -> str:
    """A page's file. A link that came with a clone could point at any of the user's files."""
    if _came_linked(paths):
        raise _linked("")
    steps = path.split("/")
    for count in range(len(steps) + 1):
        if os.path.islink(location(paths, part := "/".join(steps[:count]))):
            raise _linked(part)
    return location(paths, path)


def _came_linked(paths: Paths) -> bool:
    """Whether the folder above is a link that git brought, and not one that the user made."""
    if not os.path.islink(state := os.path.dirname(location(paths))):
        return False

    return git_tracks(os.path.dirname(state), "wiki")


def _linked(path: str) -> WaypostError:
    message = f"{shown(path)} is a symbolic link, which the wiki does not follow."
    return WaypostError("wiki_link", message, "Put the file or folder itself there.")


def _spelled(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
