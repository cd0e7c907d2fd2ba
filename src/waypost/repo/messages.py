"""Commit messages, with whole subjects in the repository's own style."""

import os
import re
import tempfile
import textwrap

from waypost.repo.repository import Repository
from waypost.util import git
from waypost.util.git import GitError
from waypost.util.text import inert, line, unlinked

_WIDTH = 72
_SAMPLE = 20
_CONVENTIONAL = re.compile(r"[a-z]+(?:\([^()]*\))?!?: ")
_TYPES = {
    "fix": r"(?:fix|repair|correct|handle|prevent|stop|avoid)\b",
    "docs": r"(?:document|describe|explain)\b|(?:\w+ ){1,2}(?:readme|docs|documentation)\b",
    "test": r"test\b|(?:add|write) (?:\w+ ){0,2}tests?\b",
    "refactor": r"(?:refactor|rename|move|extract|simplify|split)\b",
    "chore": r"(?:bump|upgrade|plan|share|unfinished|merge|tick off)\b",
}


def compose(repo: Repository, title: str, body: str, trailers: str) -> str:
    """A title that is too long for a subject is cut where a clause ends, and kept in the body."""
    title = line(unlinked(title), 2_000)
    subject = _first_clause(title)
    paragraphs = [title if subject != title.rstrip(".") else "", inert(unlinked(body)).strip()]
    rest = "".join(f"\n\n{_wrapped(text)}" for text in paragraphs if text)
    rest += f"\n\n{trailers}" if trailers else ""
    usual, conventional = _as_usual(repo, subject) + rest, _conventional(subject) + rest
    if usual != conventional and _is_refused(repo, usual) and not _is_refused(repo, conventional):
        return conventional
    return usual


def recent_subjects(top: str) -> list[str]:
    options = ("--no-show-signature", "--no-merges", f"--max-count={_SAMPLE}", "--format=%s")
    return (git.ask(top, "log", *options) or "").splitlines()


def _first_clause(title: str) -> str:
    if len(title) > _WIDTH:
        for ending in (r"[.!?] ", r"[;,] |: | \(| - | (?:so that|because|and|which|when) "):
            ends = [found.start() for found in re.finditer(ending, title[: _WIDTH + 8])]
            if ends := [end for end in ends if end > 15 and title[:end].count("`") % 2 == 0]:
                return title[: ends[-1]]
    return textwrap.shorten(title, 200, placeholder="").rstrip(".") or title[:200]


def _wrapped(text: str) -> str:
    rows = text.split("\n")
    return "\n".join(
        textwrap.fill(row, _WIDTH, break_long_words=False, break_on_hyphens=False) for row in rows
    )


def _as_usual(repo: Repository, subject: str) -> str:
    earlier = recent_subjects(repo.top)
    if sum(bool(_CONVENTIONAL.match(text)) for text in earlier) * 2 > len(earlier):
        return _conventional(subject)
    if sum(text[:1].islower() for text in earlier) * 2 > len(earlier) > 2:
        return _uncapitalised(subject)
    return subject


def _conventional(subject: str) -> str:
    if _CONVENTIONAL.match(subject):
        return subject
    kinds = (kind for kind, start in _TYPES.items() if re.match(start, subject, re.IGNORECASE))
    return f"{next(kinds, 'feat')}: {_uncapitalised(subject)}"


def _uncapitalised(subject: str) -> str:
    """A name such as README or GitHub keeps its spelling."""
    first = subject.partition(" ")[0]
    return subject[0].lower() + subject[1:] if first[1:].islower() else subject


def _is_refused(repo: Repository, message: str) -> bool:
    """A style that the history does not show yet may be demanded by a hook."""
    if not repo.has_hook("commit-msg"):
        return False
    with tempfile.TemporaryDirectory(prefix="waypost-") as folder:
        with open(path := os.path.join(folder, "COMMIT_EDITMSG"), "wb") as file:
            file.write(f"{message}\n".encode(errors="replace"))
        try:
            repo.attended("hook", "run", "commit-msg", "--", path)
        except GitError as error:
            if not error.status:
                raise
            return True
    return False
