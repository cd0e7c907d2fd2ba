"""live.md on disk, and the lines in it. It is created and renamed, but never written to."""

import os
import re
import stat
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress

from msgspec import Struct

from waypost.memory import inbox
from waypost.plan.steering import parse
from waypost.store.paths import STATE, Paths, git_tracks
from waypost.store.workspace import Workspace
from waypost.util import files, git
from waypost.util.errors import WaypostError
from waypost.util.masking import MASK, mask
from waypost.util.text import random_hex

# The rules cover their own file, and the drafts and lock files that editors leave.
_IGNORED = ("/.gitignore", "/live.md*", "/.live.md*", "/*#live.md*", "/STATUS.md*", "/AUDIT.md*")
_LARGEST = 1_000_000
_SETTLE_SECONDS = 0.02
_SETTLE_TRIES = 5

# Plain lines, then perhaps UTF-16, then perhaps plain lines again.
_APPENDED = re.compile(rb"(?s)((?!\xff\xfe|\xfe\xff)[^\0]*\n(?!\0))?(.*?)((?<=\n\0)[^\0]*\n)?")
# An unclosed comment is text: it must not swallow all that is typed after it.
_COMMENT = re.compile(r"<!--(?:(?!<!--).)*?-->", re.S)
# A key spans lines. One that was cut off ends with its last line of base64.
_KEY = re.compile(
    r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----"
    r"(?:(?:(?!-----).)*+-----END [A-Z ]*-----|(?:\s+[A-Za-z0-9+/=]{16,})*)",
    re.S,
)
_BULLET = re.compile(r"^(?:(?:[-*+•]|\d{1,2}[.)]|\[[ xX]\])(?:\s+|$))+")
_HEADING = re.compile(r"#{1,6}(?:\s+(.*)|$)")
_DECORATION = re.compile(r"[-=*_\s]*|(?:```|~~~)\w*")
_COLOUR = re.compile(r"\x1b\[[\d;]*+m")  # pasted or piped from a terminal
_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\x1a"))


class Content(Struct):
    data: bytes
    state: str
    settled: bool
    """Nobody was writing it just then."""


def ignored_folder(paths: Paths) -> str:
    """The folder of live.md and STATUS.md, with the rule that keeps both out of git."""
    folder = os.path.dirname(paths.local)
    os.makedirs(folder, exist_ok=True)
    path = os.path.join(folder, ".gitignore")
    if os.path.islink(path):  # a repository could aim it at any file
        return folder
    if os.path.exists(path):
        _add_rules(path, _IGNORED)
    elif _may_have_stash(paths) and _needs_exclude(paths):
        # `stash pop` will not restore our .gitignore over a new one. Git has another way.
        exclude = os.path.join(paths.common, "info", "exclude")
        with suppress(OSError):
            os.makedirs(os.path.dirname(exclude), exist_ok=True)
            _add_rules(exclude, [f"**/{STATE}{rule}" for rule in _IGNORED[1:]])
    else:
        _create(path, "".join(f"{rule}\n" for rule in _IGNORED))
    return folder


def _add_rules(path: str, rules: Sequence[str]) -> None:
    present = files.read_text(path).splitlines()
    if missing := [rule for rule in rules if rule not in present]:
        with open(path, "ab") as file:
            file.write("\n".join(["", *missing, ""]).encode())


def _may_have_stash(paths: Paths) -> bool:
    signs = (os.path.join("logs", "refs", "stash"), "reftable")
    return bool(paths.top) and any(os.path.exists(os.path.join(paths.common, s)) for s in signs)


def _needs_exclude(paths: Paths) -> bool:
    stashes = (git.ask(paths.home, "stash", "list", "--format=%H") or "").split()
    return any(is_stashed(paths, ".gitignore", stash) for stash in stashes)


def is_stashed(paths: Paths, name: str, stash: str = "refs/stash") -> bool:
    """Whether a stash holds this file of that folder. A new one would make ``stash pop`` fail.

    It asks the newest, so that a forgotten stash does not keep a file away for good.
    """
    if paths.home == paths.git_state or not _may_have_stash(paths):
        return False
    return git.ask(paths.home, "cat-file", "-e", f"{stash}^3:./{STATE}/{name}") is not None


def is_tracked(paths: Paths) -> bool:
    return paths.is_exposed and git_tracks(paths.home, "live.md")


def ensure(ws: Workspace) -> str:
    """The file's path. Failing to make the file is only worth a notice."""
    path = inbox.live_path(ws.paths)
    try:
        ignored_folder(ws.paths)
        if not os.path.lexists(path) and is_stashed(ws.paths, "live.md"):
            ws.store.notices.append(f"{path} is in git's stash. Bring it back: git stash pop")
        else:
            create(path)
    except OSError as error:
        ws.store.notices.append(f"{path} cannot be made ({error.strerror}). Use: waypost steer")
    return path


def create(path: str) -> None:
    _create(path, inbox.TEMPLATE.format(copy=random_hex()[: inbox.COPY_LENGTH]))


def _create(path: str, text: str) -> None:
    """A link appears whole, and unlike a rename it never replaces what was saved meanwhile."""
    if os.path.lexists(path):
        return
    draft = os.path.join(os.path.dirname(path), f"live.md.{random_hex(4)}.tmp")
    try:
        with open(draft, "wb") as file:
            file.write(text.encode())
        os.link(draft, path)
    except FileExistsError:
        pass
    except OSError:  # a file system without links
        with suppress(FileExistsError), open(path, "xb") as file:
            file.write(text.encode())
    finally:
        files.remove(draft)


def read(path: str) -> Content:
    """Waits a moment for a save in progress, so that half a line does not pass for a whole one."""
    for _ in range(_SETTLE_TRIES):
        state, found = inbox.state_of(path), os.stat(path)
        if not stat.S_ISREG(found.st_mode):
            raise OSError(0, "It is not a file", path)
        if found.st_size > _LARGEST:
            raise OSError(0, f"It is larger than {_LARGEST:,} bytes", path)
        # This also outlasts the clock tick in which a second save would get the same times.
        if abs(time.time() - found.st_mtime) < _SETTLE_SECONDS:
            time.sleep(_SETTLE_SECONDS)
        with open(path, "rb") as file:
            data = file.read()
        if inbox.state_of(path) == state:
            return Content(data, state, settled=True)
    return Content(data, state, settled=False)


def retire(paths: Paths, copy: str) -> str:
    """Move the file to an archive. Whoever has it open goes on writing there, where it is read."""
    path = inbox.live_path(paths)
    if os.path.islink(path):
        raise WaypostError("live_is_link", f"{path} is a link.", "Shorten its target in an editor.")
    folder = paths.folder("live")
    archive = os.path.join(folder, f"live-{time.time_ns()}-{copy}.md")
    os.rename(path, archive)
    create(path)
    return archive


def copy_of_archive(path: str) -> str:
    return path.rpartition("-")[2].removesuffix(".md")


def decode(data: bytes) -> str:
    """Raises ValueError for what is not text."""
    text = "".join(map(files.guess_text, _pieces(data)))
    if "\0" in text:
        raise ValueError("it is not text")
    return re.sub(r"\r+\n|\r", "\n", _COLOUR.sub("", text.translate(_INVISIBLE)))


def _pieces(data: bytes) -> list[bytes]:
    """Editors, shells and PowerShell each append in an encoding of their own.

    A line is also known by its text, so what is added later must not change how it is read.
    """
    parts = _APPENDED.fullmatch(data)
    assert parts
    head, wide, tail = parts.groups(b"")
    return [*head.splitlines(keepends=True), wide, *tail.splitlines(keepends=True)]


def copy_mark(text: str) -> str:
    found = re.search(r"This is copy ([0-9a-f]+)\.\s+-->", text)
    return found[1] if found else ""


def entries(text: str) -> Iterator[tuple[str, str]]:
    """Each instruction, with the heading that it stands under."""
    heading = "Live Control"
    for row in _COMMENT.sub("", _KEY.sub(MASK, text)).split("\n"):
        row = mask(row).strip()
        if found := _HEADING.fullmatch(row):
            row = (found[1] or "").strip("# ")
            if not parse(row).bare:
                heading = row or heading
                continue
        row = _BULLET.sub("", row)
        if not _DECORATION.fullmatch(row):
            yield heading, row
