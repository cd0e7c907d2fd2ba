"""Refusing a file that a merge left unfinished, of which either half would be a guess."""

import re

from waypost.util.errors import WaypostError

# Not "=======", which also underlines a heading, nor ">>>>>>>" alone, which is a deep quote.
_MARKER = re.compile(r"(?m)^(?:<{7}(?: |$)|>{7} \S)")


def refuse_conflict(path: str, text: str) -> None:
    if marker := _MARKER.search(text):
        number = text.count("\n", 0, marker.start()) + 1
        message = f"{path}, line {number}: a merge-conflict marker."
        raise WaypostError("merge_conflict", message, "Resolve the conflict first.")
