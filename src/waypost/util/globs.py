"""Path patterns with the meaning that they have in ``.gitignore``.

The pathspec library does this too, but importing it costs more than a whole command may take.
"""

import re
from collections.abc import Iterable

from waypost.util.errors import usage

EXISTING = "existing:"
"""Before a protected pattern: files that are added later do not count."""

_TOKENS = r"(?s)\\.|\[[!^]?+\]?+(?:\[:\w+:\]|\\.|[^\]])*+\]|\*+|."
_MEMBERS = r"(?s)\[:(\w+):\]|(\\?.)(?:-(\\?.))?"
# As in git, a pattern with an open bracket or a last backslash matches nothing.
_UNFINISHED = ("[", "\\")
_CLASSES = {
    "": "",
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "blank": r" \t",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r" \t\n\r",
    "upper": "A-Z",
    "xdigit": "0-9A-Fa-f",
}

CACHE_FOLDERS = (
    ".waypost",
    "__pycache__",
    ".pytest_cache",
    ".mypy_cache",
    ".ruff_cache",
    ".hypothesis",
    ".tox",
    ".nox",
    ".venv",
    "node_modules",
    ".gradle",
    ".parcel-cache",
)
_CACHE_ENDINGS = (".pyc", ".egg-info", ".DS_Store", ".coverage", ".eslintcache")
CACHE_PATTERNS = (*CACHE_FOLDERS, *(f"*{ending}" for ending in _CACHE_ENDINGS))


class Globs:
    """Patterns in order. One that names a directory covers all in it; ``!`` makes an exception."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._rules = [
            (re.compile(_translate(pattern.removeprefix("!")), re.DOTALL), pattern[0] != "!")
            for pattern in patterns
        ][::-1]

    def covers(self, path: str) -> bool:
        """Whether a relative path is covered. A directory's path ends in a slash."""
        return next((wanted for rule, wanted in self._rules if rule.match(path)), False)


def _translate(pattern: str) -> str:
    body = pattern.removesuffix("/")
    *folders, last = body.removeprefix("/").split("/")
    runs = [""] if "/" in body else ["", ""]
    for folder in folders:
        if len(folder) > 1 and not folder.strip("*"):
            runs.append("")
        else:
            runs[-1] += _segment(folder) + "/"
    runs[-1] += "(?=[^/])" + _segment(last)
    return _join(runs, "(?:[^/]*/)*") + ("/" if pattern.endswith("/") else r"(?:/|\Z)")


def _segment(segment: str) -> str:
    runs = [""]
    for token in re.findall(_TOKENS, segment):
        if token[0] == "*":
            runs.append("")
        elif token == "?":
            runs[-1] += "[^/]"
        elif token in _UNFINISHED:
            return "(?!)"
        else:
            runs[-1] += _class(token) if token[0] == "[" else re.escape(token[-1])
    return _join(runs, "[^/]*")


def _join(runs: list[str], gap: str) -> str:
    """Inner runs keep their first match. Retrying them finds no more, in exponential time."""
    first, *others = runs
    inner = "".join(f"(?>{gap}?{run})" for run in others[:-1])
    return first + inner + (gap + others[-1] if others else "")


def _class(token: str) -> str:
    negated = token[1] in "!^"
    members = ""
    for name, low, high in re.findall(_MEMBERS, token[1 + negated : -1]):
        if name not in _CLASSES:
            return "(?!)"
        members += _CLASSES[name] + re.escape(low[-1:])
        if high and high[-1] > low[-1]:
            members += "-" + re.escape(high[-1])
    return f"[^/{members}]" if negated else f"(?!/)[{members}]"


def normalise(pattern: str, root: str, flag: str, in_a_list: bool = False) -> str:
    """A pattern as a person typed it, made relative to the workspace's root.

    Only one that is read ``in_a_list`` with others can be an exception to them.
    """
    text = pattern.strip()
    if text.startswith("!") and not in_a_list:
        raise usage(
            f"{flag} {pattern!r} would match nothing: each {flag} pattern stands alone.",
            "Name the files that you mean, without an exception.",
        )
    if text in (".", "./", root):
        return "**"
    for prefix in ("./", root + "/"):
        if text.startswith(prefix):
            text = "/" + text.removeprefix(prefix)
    if not text.strip("!/") or ".." in text.split("/"):
        raise usage(f"{flag} {pattern!r} names nothing inside {root}.", "Write it like 'tests/**'.")
    if any(token in _UNFINISHED for token in re.findall(_TOKENS, text)):
        raise usage(
            f"{flag} {pattern!r} is not a valid pattern: a [ or \\ is left open.",
            "To mean the character itself, put a backslash before it.",
        )
    return re.sub("//+", "/", text)


def protected(pattern: str, root: str) -> str:
    """A ``--protect`` pattern, normalised."""
    text = pattern.strip()
    prefix = EXISTING if text.startswith(EXISTING) else ""
    return prefix + normalise(text.removeprefix(prefix), root, "--protect")


def read_rules(text: str) -> list[str]:
    """The patterns in an ignore file."""
    lines = map(_trim, text.lstrip("\ufeff").splitlines())
    return [line for line in lines if line.strip("!/") and not line.startswith("#")]


def _trim(line: str) -> str:
    """A space at the end counts only after a backslash."""
    trimmed = line.rstrip()
    return line[: len(trimmed) + 1] if trimmed.endswith("\\") else trimmed


def is_cache(path: str) -> bool:
    return any(part in CACHE_FOLDERS or part.endswith(_CACHE_ENDINGS) for part in path.split("/"))
