"""The readers, and choosing among them by content.

To add a format, give a module in ``readers`` the three members of ``Reader``, and list it below.
"""

import os
from typing import Protocol

from waypost.formats.checking import check
from waypost.formats.paths import is_inside
from waypost.formats.plan import Plan
from waypost.formats.readers import (
    agent_state,
    beads,
    cca_state,
    exported_ledger,
    feature_list,
    ledger,
    markdown_plan,
    mission_state,
    progress_log,
    ralph,
    task_master,
)
from waypost.formats.source import Source
from waypost.util.errors import WaypostError


class Reader(Protocol):
    @property
    def PLACES(self) -> tuple[str, ...]:
        """Where a project keeps such files or folders, as patterns for ``Source.find``."""

    def recognises(self, source: Source) -> bool:
        """Whether this file or folder is of its format, even if damaged.

        A project that merely holds such a folder is not: ``PLACES`` finds that.
        """

    def read(self, source: Source) -> list[Plan]:
        """Raises ``WaypostError`` with the place and cause; code ``not_a_plan`` if unrelated."""


READERS: tuple[Reader, ...] = (
    exported_ledger,
    agent_state,
    mission_state,
    cca_state,
    beads,
    ralph,
    task_master,
    progress_log,
    ledger,
    markdown_plan,
    feature_list,
)
"""The first to recognise something reads it, so the more exact formats come first."""

_UNRELATED = ("not_a_plan", "other_format", "empty_file", "no_file", "not_a_file")
_HINT = "See the formats that can be read: waypost import --help"


def read(path: str) -> tuple[list[Plan], list[str]]:
    """The plans in a file or a project, and why anything that looked like one was passed over."""
    source = Source(path)
    if not source.is_folder or any(reader.recognises(source) for reader in READERS):
        return _read(source), []
    plans: list[Plan] = []
    skipped: list[str] = []
    taken: list[str] = []
    places = (place for reader in READERS for place in reader.PLACES)
    found = [one for place in places for one in source.find(place)]
    # Folders first: a file that is read as part of one is not read again.
    for one in sorted(found, key=lambda one: not one.is_folder):
        real = os.path.realpath(one.path)
        if any(is_inside(real, folder) for folder in taken):
            continue
        if not is_inside(real, os.path.realpath(path)):
            skipped.append(f"Passed over: {one.path} is a link that leaves the project.")
            continue
        try:
            plans += _read(one)
            taken.append(real)
        except WaypostError as error:
            if error.code not in _UNRELATED:
                raise
            skipped.append(f"Passed over: {error.message}")
    skipped = list(dict.fromkeys(skipped))
    if not plans:
        message = " ".join([f"No plan was found in {os.path.abspath(path)}.", *skipped])
        raise WaypostError("not_a_plan", message, f"Name the file itself. {_HINT}")
    return plans, skipped


def _read(source: Source) -> list[Plan]:
    text = "" if source.is_folder else source.text  # refuses what is not text, before all else
    reader = next((reader for reader in READERS if reader.recognises(source)), None)
    if reader is None:
        if text.lstrip().startswith(("{", "[")) or source.name.lower().endswith(".json"):
            _ = source.json  # says where it is broken
        message = f"{source.path} is not a plan in any format that Waypost reads."
        raise WaypostError("not_a_plan", message, _HINT)
    plans = reader.read(source)
    for plan in plans:
        plan.source = plan.source or source.path
        check(plan)
    return plans
