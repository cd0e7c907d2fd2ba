"""The forms, each of which is a command of the table."""

from collections.abc import Mapping

from waypost.commands.base import build, execute, load_command
from waypost.store.workspace import Workspace
from waypost.util.errors import Json, usage

# The command, the argument that takes the typed text, and the arguments that are fixed.
_FORMS: dict[str, tuple[str, str, Json]] = {
    "steer": ("steer", "text", {}),
    "pause": ("steer", "", {"text": "PAUSE"}),
    "resume": ("steer", "", {"text": "RESUME"}),
    "answer": ("note answer", "text", {}),
    "confirm": ("note confirm", "because", {}),
    "decline": ("note retract", "because", {}),
    "pass": ("task review", "summary", {"pass": True}),
    "reject": ("task review", "reject", {}),
    "unblock": ("task unblock", "", {}),
    "cancel": ("remind cancel", "", {}),
}


def carry_out(ws: Workspace, form: Mapping[str, str]) -> str:
    """Returns the command's reply."""
    if form.get("do") not in _FORMS:
        raise usage("The dashboard has no such action.", f"It has: {', '.join(_FORMS)}.")
    name, typed, fixed = _FORMS[form["do"]]
    arguments = dict(fixed)
    if typed:
        arguments[typed] = form.get("text", "").replace("\r\n", "\n")
    if name != "steer":
        arguments["id"] = form.get("id", "")
    ws.mission_name = form.get("mission", "")
    # An agent may be working under the user's own name, and its steering must still reach it.
    return execute(build(load_command(name), arguments), ws, deliver=False).text
