"""A change as a page shows it: every file by name, and its lines in their language's colours."""

import os
import re
from collections.abc import Iterator
from functools import lru_cache

from markupsafe import Markup, escape
from msgspec import Struct
from pygments.lexer import Lexer
from pygments.lexers import find_lexer_class_for_filename
from pygments.token import Comment, Keyword, Name, Number, String

from waypost.briefing import changes
from waypost.briefing.changes import FileChange
from waypost.util.masking import mask
from waypost.util.text import inert

LINES_AT_ONCE = 1_000
_OPEN_BYTES = 40_000
_FILES_AT_ONCE = 300
_COLOURED_WIDTH = 400
"""A lexer can take very long over a line of minified code."""
_WIDEST = 4_000
_HUNK = re.compile(r"@@ -(\d+)\S* \+(\d+)")
_TELLS_NOTHING = ("diff --git ", "index ", "--- ", "+++ ")
_CLASSES = {Comment: "c", Keyword: "k", String: "s", Number: "n", Name.Function: "f"}
_CLASSES |= {Name.Class: "f", Name.Tag: "k", Name.Decorator: "f"}
_KINDS = {"+": "added", "-": "removed", " ": "same"}


class ShownFile(Struct):
    change: FileChange
    html: Markup | None
    """None if it is too long to be shown beside the others."""
    first: int = 0
    last: int = 0
    total: int = 0


class Diff(Struct):
    title: str
    name: str
    """What tells it from the page's other diffs, in a link."""
    changes: list[FileChange]
    is_open: bool = True

    def files(self, offset: int = 0) -> list[ShownFile]:
        """Those that fit on one page are open."""
        listed = self.changes[offset : offset + _FILES_AT_ONCE]
        shown = changes.fitting(listed, _OPEN_BYTES)
        return [
            part(change, count=len(change.patch))
            if change.name in shown
            else ShownFile(change, None)
            for change in listed
        ]

    def in_full(self) -> Iterator[ShownFile]:
        """For the report. Only as much is coloured as a page would show."""
        coloured = changes.fitting(self.changes, 10 * _OPEN_BYTES)
        for change in self.changes:
            yield part(change, 0, len(change.patch), change.name in coloured)


@lru_cache(512)
def part(
    change: FileChange, start: int = 0, count: int = LINES_AT_ONCE, colours: bool = True
) -> ShownFile:
    rows = _numbered(change.patch)
    wanted = rows[start : start + count]
    # Together, since a private key takes many lines.
    texts = mask("\n".join(text for _, _, text in wanted)).split("\n")
    if len(texts) != len(wanted):
        wanted = [(_KINDS.get(text[:1], "hunk"), 0, text) for text in texts]
    lexer = _lexer(os.path.basename(change.name)) if colours else None
    code = [inert(text[1:_WIDEST].removesuffix("\r")) for text in texts]
    html = (
        f'<span class="{kind}" data-n="{number or ""}">'
        + (str(escape(inert(text))) if kind == "hunk" else f"{escape(text[:1])}{marked}")
        + (" …" if len(text) > _WIDEST else "")
        + "\n</span>"
        for (kind, number, _), text, marked in zip(
            wanted, texts, _coloured(code, lexer), strict=False
        )
    )
    return ShownFile(change, Markup("".join(html)), start, min(start + count, len(rows)), len(rows))


@lru_cache(4)
def _numbered(patch: str) -> list[tuple[str, int, str]]:
    """Each line's kind, its number in the file that has it, and its text."""
    rows, old, new, is_in_hunk = [], 0, 0, False
    for text in patch.split("\n"):
        if found := _HUNK.match(text):
            old, new, is_in_hunk = int(found[1]), int(found[2]), True
        kind = _KINDS.get(text[:1], "hunk") if is_in_hunk else "hunk"
        if kind != "hunk":
            rows.append((kind, old if kind == "removed" else new, text))
            old, new = old + (kind != "added"), new + (kind != "removed")
        elif not text.startswith(_TELLS_NOTHING):
            rows.append((kind, 0, text))
    return rows


def _coloured(rows: list[str], lexer: Lexer | None) -> list[str]:
    """Line by line: a hunk begins anywhere, and half a string would colour all the rest."""
    return [
        "".join(_marked(token, text) for _, token, text in lexer.get_tokens_unprocessed(f"{row}\n"))
        if lexer and len(row) <= _COLOURED_WIDTH
        else str(escape(row))
        for row in rows
    ]


def _marked(token: tuple[str, ...], text: str) -> str:
    name, safe = _class_of(token), str(escape(text.removesuffix("\n")))
    return f'<i class="{name}">{safe}</i>' if name and safe else safe


@lru_cache(256)
def _class_of(token: tuple[str, ...]) -> str:
    return next((name for kind, name in _CLASSES.items() if token[: len(kind)] == kind), "")


def _lexer(name: str) -> Lexer | None:
    ending = os.path.splitext(name)[1]
    return _lexer_of(f"file{ending}" if ending else name)


@lru_cache(256)
def _lexer_of(name: str) -> Lexer | None:
    found = find_lexer_class_for_filename(name)
    return found() if found else None


def prepare() -> None:
    """Loading a language takes longer than a page may."""
    for ending in ("py", "js", "ts", "json", "md", "go", "rs", "sh", "yml", "toml", "html"):
        _lexer(f"file.{ending}")
