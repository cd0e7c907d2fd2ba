"""Role cards: what an agent is told about its part, before its assignment."""

from importlib.resources import files
from typing import Literal, get_args

from waypost.util.errors import WaypostError

Preset = Literal["full", "minimal"]
PRESETS: tuple[Preset, ...] = get_args(Preset)
NAMES = (
    "planner",
    "critic",
    "worker",
    "reviewer",
    "blind-reviewer",
    "captain",
    "researcher",
    "engineer",
)


def card(name: str, preset: str = "full") -> str:
    """The minimal preset is for models that do worse under long instructions."""
    for kind, value, known in (("role", name, NAMES), ("preset", preset, PRESETS)):
        if value not in known:
            raise WaypostError(
                f"unknown_{kind}", f"There is no {kind} {value!r}.", f"Use {', '.join(known)}."
            )
    return files(__package__).joinpath("cards", preset, f"{name}.md").read_text(encoding="utf-8")
