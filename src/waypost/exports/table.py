"""The formats of ``export``. To add one, write its function and list it here."""

import os
from collections.abc import Callable, Iterable

from msgspec import Struct

from waypost.exports import backup, feature_list, markdown, mermaid, plans
from waypost.store.workspace import Workspace
from waypost.util.errors import usage
from waypost.util.text import line


class Format(Struct, frozen=True):
    name: str
    render: Callable[[Workspace], Iterable[bytes]]
    """It reads the store before it returns, so that a slow reader of its chunks holds no lock."""
    spellings: tuple[str, ...] = ()
    endings: tuple[str, ...] = ()
    """Of the file names that ask for it."""


def _report(ws: Workspace) -> Iterable[bytes]:
    from waypost.display import report  # Jinja is slow to load

    plans.refuse_all(ws, "A report")
    return report.render(ws)


FORMATS = (
    Format("journal", backup.render, ("jsonl", "ndjson", "backup")),
    Format("markdown", markdown.render, ("md", "ledger"), (".md", ".markdown")),
    Format(
        "feature-list",
        feature_list.render,
        ("features", "feature_list.json"),
        ("feature_list.json", "feature-list.json", "features.json"),
    ),
    Format("mermaid", mermaid.render, ("mmd", "graph"), (".mmd", ".mermaid")),
    Format("html", _report, ("report",), (".html", ".htm")),
)
"""The first is the default."""


def choose(name: str, output: str) -> Format:
    if not name:
        file = os.path.basename(output).lower()
        return next((one for one in FORMATS if file.endswith(one.endings)), FORMATS[0])
    for one in FORMATS:
        if _letters(name) in map(_letters, (one.name, *one.spellings)):
            return one
    names = ", ".join(one.name for one in FORMATS)
    raise usage(f"--format is one of {names}; not {line(name, 60)!r}.")


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))
