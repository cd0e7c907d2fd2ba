"""Carrying out one call: who acts, on which workspace, and the text that goes back."""

import os
import threading
from collections.abc import Callable

from msgspec import Struct

from waypost import operations
from waypost.mcp import access, catalogue
from waypost.operations.operation import as_error, build, execute
from waypost.plan.steering import FILE_ACTOR
from waypost.store.workspace import Workspace, session_actor
from waypost.util.errors import Json, UsageError, WaypostError, check_text, usage
from waypost.util.text import clip, inert, random_hex, size, tail

LARGEST_REPLY = 30_000
_ENDING = 2_000
_CUT = "\n[Cut here. Ask for less, with limit and offset, or use the command line.]\n"


class Answer(Struct):
    text: str
    failed: bool = False


class Desk:
    """Threads may share one. ``root``, ``mission`` and ``actor`` are the server's own options."""

    def __init__(self, root: str = "", mission: str = "", actor: str = "") -> None:
        self._root, self._mission, self._actor = root and os.path.abspath(root), mission, actor
        self._anonymous = session_actor("mcp", random_hex(6))
        self._local = threading.local()

    def answer(
        self, tool: str, arguments: Json, thread: str, heartbeat: Callable[[str], None]
    ) -> Answer:
        """``thread`` is the session that Codex names in each request."""
        notices: list[str] = []
        try:
            answer = self._answer(tool, arguments, thread, heartbeat, notices)
        except Exception as problem:
            error = as_error(problem)
            answer = Answer(f"Error ({error.code}): {error.message}\n{error.hint}".strip(), True)
        text = "\n".join([*(f"Note: {notice}" for notice in notices), answer.text])
        return Answer(_bounded(inert(text).encode(errors="replace").decode()), answer.failed)

    def _answer(
        self,
        tool: str,
        given: Json,
        thread: str,
        heartbeat: Callable[[str], None],
        notices: list[str],
    ) -> Answer:
        arguments = _tidy(given)
        if tool == catalogue.RUN:
            command = _take_text(arguments, "command")
            if command in ("", "help"):
                return Answer(catalogue.overview())
            name, inner = access.resolve(command), arguments.pop("arguments", {})
            if not isinstance(inner, dict):
                raise usage("arguments must be an object.", 'For example: {"id": "t1"}')
            arguments |= _tidy(inner)
            if arguments.pop("help", False):
                return Answer(catalogue.command_help(name))
        else:
            name = catalogue.OPERATION_OF.get(tool) or access.resolve(tool)
        access.refuse_withheld(name, arguments)
        ws = self._open(_take_text(arguments, "mission"), _take_text(arguments, "as"), thread)
        ws.store.notices, ws.say, ws.heartbeat = notices, notices.append, heartbeat
        try:
            operation = build(operations.load(name), arguments)
        except UsageError as error:
            error.hint = catalogue.command_help(name)
            raise
        try:
            reply = execute(operation, ws)
        except WaypostError as error:
            reads = access.EFFECTS[name] == "reads" or (name == "next" and not arguments)
            if reads and error.code == "no_workspace":  # an ordinary state, and no failure
                return Answer(f"There is no mission in {ws.root}. mission_start begins one.")
            raise
        return Answer(reply.text, bool(reply.exit_code))

    def _open(self, mission: str, named: str, thread: str) -> Workspace:
        """The root is looked for each time, since a workspace or a repository may have appeared."""
        actor = named or self._actor or os.environ.get("WAYPOST_ACTOR", "")
        session = session_actor("codex", thread) if thread else ""
        ws = Workspace.open(self._root, mission or self._mission, actor or session)
        if _is_the_person(ws):
            if named:
                hint = "Leave out as, or give a name of your own, such as reviewer."
                raise WaypostError("not_by_mcp", f"An agent cannot act as {ws.actor}.", hint)
            ws.actor = session or self._anonymous
        # A SQLite connection belongs to one thread, and keeping it open is what makes a call quick.
        kept = getattr(self._local, "store", None)
        if kept and vars(kept.paths) == vars(ws.paths):
            ws.store = kept
        elif kept:
            kept.close()
        self._local.store = ws.store
        return ws


def _is_the_person(ws: Workspace) -> bool:
    return ws.actor in ("", FILE_ACTOR) or Workspace(ws.store, ws.actor).is_person


def _tidy(arguments: Json) -> Json:
    """Replies spell arguments as flags, and some models send null for those that they leave out."""
    return {
        key.lstrip("-").replace("-", "_"): value
        for key, value in arguments.items()
        if value is not None
    }


def _take_text(arguments: Json, key: str) -> str:
    value = arguments.pop(key, "")
    if not isinstance(value, str):
        raise usage(f"{key} must be a string.", "Put it in quotes, or leave it out.")
    check_text(key, value)
    return value


def _bounded(text: str) -> str:
    """The end is kept, since it holds the next step."""
    if size(text) <= LARGEST_REPLY:
        return text
    return clip(text, LARGEST_REPLY - _ENDING, _CUT) + tail(text, _ENDING)
