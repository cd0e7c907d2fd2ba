"""A change file by file, so that one large file never hides the others from a reader."""

import os
import re
from functools import lru_cache

from msgspec import Struct

from waypost.checks.suite_changes import is_test_file
from waypost.util import git
from waypost.util.files import read_text
from waypost.util.globs import is_cache
from waypost.util.masking import mask
from waypost.util.text import line, plural, size

_DIFF = ("-c", "core.quotePath=false", "diff", "--no-color", "--no-ext-diff", "--no-textconv")
_OPTIONS = ("--no-renames", "--no-relative", "--submodule=short")
_OURS_LEFT_OUT = ("--", ":/", ":(exclude).waypost")
_NEW_FILE_BYTES = 2_000_000
_FILES_LISTED = 1_000


class FileChange(Struct, frozen=True):
    name: str
    """From the top of the repository."""
    added: int
    removed: int
    patch: str
    """Not yet masked."""


def between(root: str, *span: str) -> list[FileChange]:
    """``span`` is as for `git diff`: one commit stands for that and the tracked files."""
    asked = (*_DIFF, *_OPTIONS)
    where = ("--end-of-options", *span, *_OURS_LEFT_OUT)
    listed = git.ask(root, *asked, "--numstat", "-z", *where) or ""
    patches: dict[str, str] = {}
    for part in re.split(r"(?m)^(?=diff --git )", git.ask(root, *asked, *where) or "")[1:]:
        heading = part.partition("\n")[0]  # a file that became a link has two
        patches[heading] = patches.get(heading, "") + part
    counts = (row.split("\t", 2) for row in listed.split("\0")[:-1])
    return [
        FileChange(
            name, int(added.strip("-") or 0), int(removed.strip("-") or 0), patch.rstrip("\n")
        )
        for (added, removed, name), patch in zip(counts, patches.values(), strict=False)
    ]


@lru_cache(8)
def of_commits(root: str, first: str, last: str) -> list[FileChange]:
    """Give their ids, since the answer is kept."""
    return between(root, first, last)


def since(root: str, top: str, base: str) -> list[FileChange]:
    """From a commit to the files as they are, new ones included."""
    others = ("ls-files", "-z", "--others", "--exclude-standard", "--full-name", *_OURS_LEFT_OUT)
    names = (name for name in (git.ask(root, *others) or "").split("\0") if name)
    return between(root, base) + [_new_file(top, name) for name in names if not is_cache(name)]


def _new_file(top: str, name: str) -> FileChange:
    path = os.path.join(top, name)
    is_plain = os.path.isfile(path) and not os.path.islink(path)
    text = read_text(path) if is_plain and os.path.getsize(path) <= _NEW_FILE_BYTES else "\0"
    if "\0" in text:
        return FileChange(name, 0, 0, f"new file {name}\n(not shown)")
    rows = [f"+{row}" for row in git.decode(text.encode(errors="surrogateescape")).splitlines()]
    patch = "\n".join([f"new file {name}", f"@@ -0,0 +1,{len(rows)} @@", *rows])
    return FileChange(name, len(rows), 0, patch)


def fitting(changes: list[FileChange], room: int) -> set[str]:
    """The files whose diffs fit whole into so many bytes: tests first, and then the smallest."""
    chosen = set()
    for change in sorted(changes, key=lambda each: (not is_test_file(each.name), len(each.patch))):
        if len(change.patch) <= room and size(change.patch) <= room:
            room -= size(change.patch)
            chosen.add(change.name)
    return chosen


def for_reader(changes: list[FileChange], room: int, command: str) -> tuple[str, str]:
    """What to say first if not all of it fits, and the diffs that do. ``command`` shows all."""
    shown = fitting(changes, room)
    text = mask("\n".join(change.patch for change in changes if change.name in shown))
    if len(shown) == len(changes):
        return "", text
    rows = [
        f"The change is too large to be shown whole. It has {plural(len(changes), 'file')}. "
        f"Read each that is not shown: {command} -- :/FILE"
    ]
    rows += [
        f"- {line(change.name, 300)} (+{change.added} -{change.removed})"
        + ("" if change.name in shown else " NOT SHOWN")
        for change in changes[:_FILES_LISTED]
    ]
    if changes[_FILES_LISTED:]:
        rows.append(f"- and {len(changes) - _FILES_LISTED:,} more: {command} --stat")
    return "\n".join(rows), text
