"""Which judge to ask. Only flags and the environment say, never a file that a clone could bring."""

import os
from collections.abc import Callable

from waypost.judge.backend import Backend
from waypost.util import sessions
from waypost.util.errors import WaypostError, usage
from waypost.util.text import line, parse_duration

NAMES = ("openai", "anthropic", *sessions.HOSTS)
HOW = (
    "Set WAYPOST_JUDGE_URL and WAYPOST_JUDGE_MODEL for an OpenAI-compatible server; or set "
    f"WAYPOST_JUDGE to anthropic, or to your own agent: {', '.join(sessions.HOSTS)}."
)

AgentBackend = Callable[[str, str, float], Backend]
"""Given the host's name, the model and the time limit. Hosts lie above this package."""


def configured() -> str:
    """The name of the judge that the environment asks for, if any."""
    return _variable("") or ("openai" if _variable("_URL") else "")


def backend(agent: AgentBackend, name: str = "", model: str = "") -> Backend:
    name = name or configured()
    if not name:
        raise WaypostError("no_judge", "No judge is configured.", HOW)
    if name not in NAMES:
        raise usage(f"There is no judge named {line(name, 60)!r}.", HOW)
    # What the environment says of one judge is not for another, least of all its key.
    meant = name == configured() or not (_variable("") or (name in sessions.HOSTS and configured()))
    url, key, named = (_variable(one) if meant else "" for one in ("_URL", "_KEY", "_MODEL"))
    model = model or named
    if not model.isprintable() or model.startswith("-"):
        raise usage(f"{line(model, 60)!r} does not name a model.")
    seconds = parse_duration(_variable("_TIMEOUT") or "5m", "WAYPOST_JUDGE_TIMEOUT")
    if name in sessions.HOSTS:
        return agent(name, model, seconds)
    if not (key.isascii() and key.isprintable()):
        raise usage("WAYPOST_JUDGE_KEY holds a character that no key has.", "Copy it again.")
    needed = {"MODEL": model} | ({"URL": url} if name == "openai" else {"KEY": key})
    if missing := [f"WAYPOST_JUDGE_{one}" for one, value in needed.items() if not value]:
        hint = HOW if meant else f"Those that are set are for WAYPOST_JUDGE={line(configured())}."
        raise WaypostError("no_judge", f"The {name} judge needs {' and '.join(missing)}.", hint)
    from waypost.judge.anthropic_api import Anthropic
    from waypost.judge.openai_api import OpenAI

    return (OpenAI if name == "openai" else Anthropic)(url, model, key, seconds)


def _variable(suffix: str) -> str:
    return os.environ.get(f"WAYPOST_JUDGE{suffix}", "").strip()
