"""Which commands an agent reaches by MCP, their schemas and help, and carrying out one call.

A command that is not listed here is out of reach.
"""

import os
import threading
from collections.abc import Callable, Collection
from functools import cache
from typing import Literal

import msgspec
from mcp.types import Tool, ToolAnnotations
from msgspec import Struct

from waypost import commands
from waypost.commands.base import as_error, build, execute, load_command
from waypost.plan.steering import FILE_ACTOR
from waypost.store.workspace import Workspace, session_actor
from waypost.util.errors import Json, UsageError, WaypostError, check_text, usage
from waypost.util.text import clip, inert, line, random_hex, size, tail

Effect = Literal["reads", "records", "asks", "replaces", "runs"]

_BY_EFFECT: dict[Effect, str] = {
    "reads": """status, resume, search, show, why, log, mission list, mission show, task list,
        note list, claim history, claim list, relation list, artifact consume, artifact list,
        friction list, wiki search, wiki lint, index search, validate, remind list, export""",
    # These add to the workspace's own state, where the journal keeps what was there before.
    "records": """init, next, mission start, task add, note add, mission replan, mission switch,
        mission reopen, mission park, task block, task unblock, task release, task heartbeat,
        note confirm, note answer, checkpoint, pause, claim add, relation add, artifact add,
        artifact publish, state summarize, state preflight, run start, run close, friction add,
        friction settle, index rebuild, index status, live read, import, share""",
    # These send text to the judge that the user configured, and record what it said.
    "asks": "judge compare, judge select, judge track",
    # These withdraw or overwrite something, or write a file that the caller names.
    "replaces": """mission amend, mission blind-review, task edit, task drop, task reopen,
        note retract, claim disprove, handoff, artifact materialize, friction report, wiki write,
        state compact-live, remind cancel, settle""",
    # A check is a shell command, which can do anything.
    "runs": """task take, task done, task review, verify, mission complete, mission audit,
        mission review,        task wait, remind add""",
}
_LISTED = {name.strip(): effect for effect, all_ in _BY_EFFECT.items() for name in all_.split(",")}
EFFECTS = {name: _LISTED[name] for name in commands.TABLE if name in _LISTED}

WITHHELD = {
    "init": ("force",),
    "validate": ("repair",),
    "task review": ("agent", "agent_cmd", "allow_write", "no_sandbox"),
    "mission review": ("agent", "agent_cmd", "allow_write", "no_sandbox"),
    "mission start": ("known_failure",),
    "mission amend": ("known_failure",),
    "export": ("output",),
}

_SEE_ALL = "mission_run with no command lists what there is."

RUN = "mission_run"

# The list is in every request to the model, so it shows only the arguments that are often used.
_EVERYDAY = {
    "resume": "",
    "status": "",
    "mission start": "goal criterion check protect id",
    "task add": "title id check accept details after paths timeout",
    "task take": "id",
    "task done": "id summary evidence",
    "note add": "kind text because task supersedes",
    "next": "text",
    "search": "query kind limit",
}
_AS = {"type": "string", "description": "A subagent's own name."}
_MISSION = {"type": "string", "description": "The mission. Default: the current one."}
_RUNS = " It can run checks, which are shell commands."

LARGEST_REPLY = 30_000
_ENDING = 2_000
_CUT = "\n[Cut here. Ask for less, with limit and offset, or use the command line.]\n"

WITHHELD |= {name: ("judge", "judge_model") for name in EFFECTS if name.startswith("judge ")}
"""The arguments that only the command line takes."""


def resolve_command(command: str) -> str:
    """The table's name for a command, spelled as in the CLI or as a tool."""
    wanted = _words(command).removeprefix("waypost ")
    for spelling in (wanted, wanted.removeprefix("mission ")):
        if name := _SPELLINGS.get(spelling):
            if name not in EFFECTS:
                hint = f"Ask the user to run it in a terminal: waypost {name}"
                raise WaypostError("not_by_mcp", f"{name} is not available by MCP.", hint)
            return name
    hint = f"Give only the command's name, and the rest in arguments. {_SEE_ALL}"
    raise usage(f"There is no command {line(command, 60)!r}.", hint)


def refuse_withheld(name: str, arguments: Json) -> None:
    if "root" in arguments:
        hint = "For another workspace, the user starts another server: waypost mcp --root DIR"
        raise WaypostError("not_by_mcp", "A call cannot choose the root.", hint)
    for argument in WITHHELD.get(name, ()):
        if argument in arguments:
            hint = "Ask the user to run it in a terminal."
            if name.endswith(" review"):
                hint = "Have a subagent review it under its own name (as), with pass or reject."
            raise WaypostError("not_by_mcp", f"{name} takes no {argument} by MCP.", hint)


def _words(command: str) -> str:
    return " ".join(command.replace("_", " ").replace("-", " ").split())


_SPELLINGS = {_words(name): name for name in commands.TABLE}


def tool_name(name: str) -> str:
    # "mission show" keeps both its words, since "show" is a command too.
    short = name.removeprefix("mission ")
    words = name if short in commands.TABLE else short
    return "mission_" + words.replace(" ", "_").replace("-", "_")


COMMAND_OF = {tool_name(name): name for name in EFFECTS}


@cache
def offered_tools(everything: bool) -> list[Tool]:
    if everything:
        return [*(_tool(name, None) for name in EFFECTS), _run_tool()]
    return [*(_tool(name, shown.split()) for name, shown in _EVERYDAY.items()), _run_tool()]


def overview() -> str:
    rows = [f"{name}: {_summary(name).partition('. ')[0].rstrip('.')}" for name in EFFECTS]
    return "\n".join([*rows, "", f"For a command's arguments: {RUN} with command and help: true"])


def command_help(name: str) -> str:
    properties, required = _arguments(name)
    rows = [_help_row(key, value, key in required) for key, value in properties.items()]
    return "\n".join([f"{name}: {_summary(name)}", *(rows or ["It takes no arguments."])])


def _help_row(key: str, schema: Json, required: bool) -> str:
    item = schema.get("items", schema)
    kind = ("list of " if "items" in schema else "") + (
        "|".join(item.get("enum", ())) or item["type"]
    )
    default = f", default {schema['default']}" if "default" in schema else ""
    return f"- {key} ({kind}{', required' if required else ''}{default}): {schema['description']}"


def _summary(name: str) -> str:
    if name == "task review":  # its own text offers to launch an agent
        return f"Pass or reject a task that you did not work on.{_RUNS}"
    if name == "mission review":
        return f"Pass or reject the whole change of a mission that you did not work on.{_RUNS}"
    return (load_command(name).__doc__ or "") + (_RUNS if EFFECTS[name] == "runs" else "")


def _tool(name: str, shown: Collection[str] | None) -> Tool:
    properties, required = _arguments(name)
    if shown is None:
        properties = {**properties, "mission": _MISSION}
    else:
        properties = {key: properties[key] for key in shown}
    schema: Json = {"type": "object", "properties": {**properties, "as": _AS}}
    return Tool(
        name=tool_name(name),
        description=_summary(name),
        input_schema=schema | ({"required": required} if required else {}),
        annotations=_annotations(EFFECTS[name]),
    )


def _run_tool() -> Tool:
    properties = {
        "command": {"type": "string", "description": "Such as: task review. None lists them all."},
        "arguments": {"type": "object", "description": 'Such as: {"id": "t1", "pass": true}'},
        "help": {"type": "boolean", "description": "Only describe the command's arguments."},
        "mission": _MISSION,
        "as": _AS,
    }
    return Tool(
        name=RUN,
        description="Run any Waypost command for agents, with all its arguments: mission complete, "
        f"verify, show, task list, task review, task block, checkpoint and more.{_RUNS}",
        input_schema={"type": "object", "properties": properties},
        annotations=_annotations("runs"),
    )


def _annotations(effect: Effect) -> ToolAnnotations:
    if effect == "reads":
        return ToolAnnotations(read_only_hint=True, open_world_hint=False)
    return ToolAnnotations(
        read_only_hint=False,
        destructive_hint=effect not in ("records", "asks"),
        open_world_hint=effect in ("runs", "asks"),
    )


@cache
def _arguments(name: str) -> tuple[Json, list[str]]:
    kind = load_command(name)
    schema = msgspec.json.schema(kind)["$defs"][kind.__name__]
    properties = {
        key: _plain(value)
        for key, value in schema["properties"].items()
        if key not in WITHHELD.get(name, ())
    }
    return properties, schema["required"]


def _plain(schema: Json) -> Json:
    """Without unions and untyped enums, which some models' APIs refuse, and without padding."""
    for choice in schema.get("anyOf", ()):
        if choice.get("type") != "null":
            schema = {**choice, **schema}
    plain = {"type": schema.get("type", "string")}
    plain |= {key: schema[key] for key in ("description", "default") if schema.get(key)}
    if "enum" in schema:
        plain["enum"] = [choice for choice in schema["enum"] if choice is not None]
    if "items" in schema:
        plain["items"] = _plain(schema["items"])
    return plain


class Answer(Struct):
    text: str
    failed: bool = False


class ToolCaller:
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
        arguments = _normalised(given)
        if tool == RUN:
            command = _take_text(arguments, "command")
            if command in ("", "help"):
                return Answer(overview())
            name, inner = resolve_command(command), arguments.pop("arguments", {})
            if not isinstance(inner, dict):
                raise usage("arguments must be an object.", 'For example: {"id": "t1"}')
            arguments |= _normalised(inner)
            if arguments.pop("help", False):
                return Answer(command_help(name))
        else:
            name = COMMAND_OF.get(tool) or resolve_command(tool)
        refuse_withheld(name, arguments)
        ws = self._open(_take_text(arguments, "mission"), _take_text(arguments, "as"), thread)
        ws.store.notices, ws.say, ws.heartbeat = notices, notices.append, heartbeat
        try:
            call = build(load_command(name), arguments)
        except UsageError as error:
            error.hint = command_help(name)
            raise
        try:
            reply = execute(call, ws)
        except WaypostError as error:
            reads = EFFECTS[name] == "reads" or (name == "next" and not arguments)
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


def _normalised(arguments: Json) -> Json:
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
