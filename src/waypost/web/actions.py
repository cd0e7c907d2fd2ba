"""What the buttons do. Each names the state that the person saw, and is refused if that is past."""

import re
import shlex
import threading
from collections import defaultdict
from collections.abc import Mapping
from contextlib import nullcontext

from msgspec import Struct

from waypost.commands import detach
from waypost.commands.base import build, execute, find_any, load_command
from waypost.plan import feed, missions, steering
from waypost.records.plan import Mission
from waypost.reports import job
from waypost.store.workspace import Workspace
from waypost.util.errors import Json, WaypostError, usage
from waypost.util.masking import MASK


class _Action(Struct):
    command: str = ""
    typed: str = ""
    """The argument that takes the typed text."""
    fixed: Json = {}
    missing: str = ""
    """What to say if that text is needed, and there is none."""
    on: str = "record"
    """What the person saw: a record, the last directive, the job, or nothing that matters."""
    then_loop: bool = False


_SAY_WHAT = "Type what is missing first, since the next agent has nothing else to go on."
_ACTIONS = {
    "steer": _Action("steer", "text", missing="Type what to tell them first.", on=""),
    "pause": _Action("steer", fixed={"text": "PAUSE"}, on="directive"),
    "resume": _Action("steer", fixed={"text": "RESUME"}, on="directive"),
    "answer": _Action("note answer", "text", missing="Type your answer first."),
    "confirm": _Action("note confirm", "because"),
    "decline": _Action("note retract", "because"),
    "pass": _Action("task review", "summary", {"pass": True}),
    "reject": _Action("task review", "reject", missing=_SAY_WHAT),
    "unblock": _Action("task unblock"),
    "reopen": _Action("task reopen", "because"),
    "drop": _Action("task drop", "because", missing="Type why it is dropped first."),
    "cancel": _Action("remind cancel"),
    "merge": _Action("merge", on="job"),
    "discard": _Action("discard", on="job"),
    "stop": _Action("stop", on="job"),
    "stop-now": _Action("stop", fixed={"now": True}, on="job"),
    "continue": _Action(on="job", then_loop=True),
    "revise": _Action(
        "steer", "text", missing="Type what to change first.", on="job", then_loop=True
    ),
    "pass-job": _Action("mission review", "summary", {"pass": True}, on="job", then_loop=True),
    "reject-job": _Action("mission review", "reject", missing=_SAY_WHAT, on="job", then_loop=True),
}
_ADVICE = re.compile(r"(Next|To [\w ]+): waypost ")
_OF_THE_TERMINAL = re.compile(r"(?<!\w)--[a-z]|\bwaypost (?!trust)")

_turns: defaultdict[tuple[str, str], threading.Lock] = defaultdict(threading.Lock)


def carry_out(ws: Workspace, form: Mapping[str, str]) -> str:
    """Returns what to tell the person."""
    if not (action := _ACTIONS.get(form.get("do", ""))):
        raise usage("The dashboard has no such action.", f"It has: {', '.join(_ACTIONS)}.")
    text, name = form.get("text", "").replace("\r\n", "\n"), form.get("id", "")
    if action.missing and not text.strip():
        raise usage(action.missing)
    arguments = dict(action.fixed) | ({"id": name} if action.on == "record" else {})
    if action.typed:
        arguments[action.typed] = [text] if form["do"] == "reject-job" else text
    ws.mission_name = form.get("mission", "")
    # What runs no check is compared and done under one lock, so no command can come between.
    is_quick = action.on in ("record", "directive") and form["do"] != "pass"
    with _turns[ws.mission_name, name], ws.store.lock() if is_quick else nullcontext():
        ws.store.refresh()
        if "seen" in form and action.on and form["seen"] != _version(ws, action, name):
            message = "This has changed since you saw it, so nothing was done."
            raise WaypostError("changed", message, "Look at it as it is now.")
        words = _continuing(ws, missions.current(ws)) if action.then_loop else []
        said = []
        if action.command:
            # An agent may be working under the user's own name, and its steering must reach it.
            reply = execute(build(load_command(action.command), arguments), ws, deliver=False)
            said = [] if words else reply.text.splitlines()
    if words:
        return _start_loop(ws, words)
    return (
        "\n".join(row for row in said if not _ADVICE.match(row) and ": waypost " not in row)
        or "Done."
    )


def _version(ws: Workspace, action: _Action, name: str) -> str:
    if action.on == "record":
        return find_any(ws, name).head
    if action.on == "job":
        return job.version(ws, missions.current(ws))
    last = steering.latest_directive(ws, missions.scope(ws))
    return last.key if last else "none"


def _continuing(ws: Workspace, mission: Mission) -> list[str]:
    """The arguments of the job's last loop."""
    present = feed.presence(ws.paths, mission)
    if not present or MASK in present.command:
        message = "This job has to be started from a terminal, which is where its agent is chosen."
        raise WaypostError("no_loop", message)
    return shlex.split(present.command)[1:]


def _start_loop(ws: Workspace, words: list[str]) -> str:
    reply = detach.start(ws, [*words, "--detach"], {}, ws.root)
    if reply.data["ending"] == "detached":
        return "The job is at work again, in the background."
    headline = reply.text.partition("\n")[0]
    if reply.data["ending"] == "agent_unusable":
        raise WaypostError("agent_unusable", headline)
    return headline


def explain(error: WaypostError) -> str:
    """A hint about flags and commands is of no use beside a button."""
    return error.message if _OF_THE_TERMINAL.search(error.hint) else str(error)
