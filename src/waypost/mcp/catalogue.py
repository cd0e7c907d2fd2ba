"""The tools' names, schemas, annotations and help, made from the operations table."""

from collections.abc import Collection
from functools import cache

import msgspec
from mcp.types import Tool, ToolAnnotations

from waypost import operations
from waypost.mcp.access import EFFECTS, WITHHELD, Effect
from waypost.util.errors import Json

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


def tool_name(name: str) -> str:
    # "mission show" keeps both its words, since "show" is a command too.
    short = name.removeprefix("mission ")
    words = name if short in operations.TABLE else short
    return "mission_" + words.replace(" ", "_").replace("-", "_")


OPERATION_OF = {tool_name(name): name for name in EFFECTS}


@cache
def tools(everything: bool) -> list[Tool]:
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
    kind = "list of " * ("items" in schema) + ("|".join(item.get("enum", ())) or item["type"])
    default = f", default {schema['default']}" if "default" in schema else ""
    return f"- {key} ({kind}{', required' * required}{default}): {schema['description']}"


def _summary(name: str) -> str:
    if name == "task review":  # its own text offers to launch an agent
        return f"Pass or reject a task that you did not work on.{_RUNS}"
    return (operations.load(name).__doc__ or "") + _RUNS * (EFFECTS[name] == "runs")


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
    kind = operations.load(name)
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
