"""A second name for each page, in git's folder, where ``git clean`` does not reach.

A page that is deleted by itself stays deleted. Pages come back if the wiki's folder is gone, or if
a mark in ``local`` is gone too, as after ``git clean -x``.
"""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from os.path import join

from waypost.store.paths import STATE, Paths
from waypost.util import files
from waypost.util.errors import WaypostError
from waypost.util.text import digest_of


class Mirror:
    """It fails quietly, as in a sandbox. The next command outside then catches up."""

    def __init__(self, paths: Paths) -> None:
        self._paths = paths
        self._checkout = checkout = Paths(paths.lasting_root)
        self._wiki = join(checkout.root, STATE, "wiki")
        inner = checkout.root.removeprefix(checkout.top)
        self._folder = join(checkout.git_dir, "waypost", f"wiki-{digest_of(ascii(inner))[:12]}")
        self._mark = join(paths.local, f"wiki-{digest_of(ascii(self._wiki))[:12]}")

    def bring_back(self) -> None:
        if not self._was_cleaned():
            return
        from waypost.util import git

        with suppress(OSError, WaypostError):
            # What a branch or a stash holds would be in git's way when that comes back.
            options = ("--all", "--reflog", "--full-history", "--relative", "--name-only", "-z")
            listed = git.run(self._checkout.root, "log", *options, "--format=", "--", self._wiki)
            in_git = os.fsdecode(listed).split("\0")
            for name in self._names():
                page = join(self._wiki, name)
                is_free = not os.path.lexists(page) and os.path.realpath(page) == page
                if f"{STATE}/wiki/{name}" in in_git:
                    files.remove(join(self._folder, name))
                elif is_free:
                    _link(join(self._folder, name), page)
            self._set_mark("")

    def add(self, name: str) -> None:
        if self._checkout.top:
            with suppress(OSError):
                self._set_mark("")
                self._update([name])

    def match(self, pages: Mapping[str, os.stat_result]) -> None:
        """Given every page that there is. With no change since last time, it reads one file."""
        if not self._checkout.top or not (pages or os.path.isdir(self._folder)):
            return
        state = digest_of(ascii([(name, _version(status)) for name, status in pages.items()]))
        if files.read_text(self._mark) == state or self._was_cleaned():
            return
        with suppress(OSError):
            if os.path.isdir(self._paths.local):
                self._set_mark("")
                self._update({*pages, *self._names()})
                self._set_mark(state)

    def _was_cleaned(self) -> bool:
        if not self._checkout.top or not os.path.isdir(self._folder):
            return False
        is_intact = os.path.exists(self._mark) and os.path.isdir(self._wiki)
        return not is_intact and bool(self._names())

    def _update(self, names: Iterable[str]) -> None:
        for name in {*names, ".gitignore"}:
            page, copy = join(self._wiki, name), join(self._folder, name)
            if os.path.islink(page) or not os.path.isfile(page):
                files.remove(copy)
            elif not os.path.exists(copy) or _version(os.stat(copy)) != _version(os.stat(page)):
                files.remove(copy)
                _link(page, copy)

    def _names(self) -> list[str]:
        return [
            os.path.relpath(join(folder, name), self._folder).replace(os.sep, "/")
            for folder, _, names in os.walk(self._folder)
            for name in names
        ]

    def _set_mark(self, state: str) -> None:
        self._paths.folder()
        with open(self._mark, "w", encoding="ascii") as file:
            file.write(state)


def _version(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


def _link(source: str, target: str) -> None:
    from waypost.repo.repository import link_or_copy

    os.makedirs(os.path.dirname(target), exist_ok=True)
    link_or_copy(source, target)
