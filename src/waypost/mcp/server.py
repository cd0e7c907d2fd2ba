"""Serving the tools, the briefing and the role cards; or mounting the tools in another server."""

import gc
import os
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any

import anyio
from anyio import from_thread, to_thread
from mcp import MCPError, types
from mcp.server import MCPServer, Server, ServerRequestContext
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.utilities.func_metadata import FuncMetadata
from mcp.server.stdio import stdio_server
from mcp.shared.message import SessionMessage
from mcp.types import CallToolResult, JSONRPCRequest, TextContent, Tool

from waypost import __version__
from waypost.hosts.cards import ROLE_CARDS, role_card
from waypost.mcp.tools import Answer, ToolCaller, offered_tools
from waypost.util.errors import Json, usage
from waypost.util.text import line

BRIEFING = "waypost://briefing"
INSTRUCTIONS = """\
Waypost keeps a long job on course across compaction and restarts. Short work needs no mission.
If there is one, call mission_resume when you start or lose your place, then repeat: \
mission_task_take, do the work, mission_task_done (which runs the task's check). Record decisions \
and dead ends with mission_note_add. Finish with mission_run, command "mission complete".
Replies name commands as `waypost task block ID --because TEXT`; that is mission_run with command \
"task block" and arguments {"id": ..., "because": ...}. A subagent gives its own name in `as`."""

Request = ServerRequestContext[Any, Any]
_Report = Callable[[float, None, str], Coroutine[Any, Any, None]]
_REPORT_SECONDS = 1.0


def serve(everything: bool, root: str, mission: str, actor: str) -> None:
    server = make_server(ToolCaller(root, mission, actor), everything)
    gc.freeze()  # what the SDK loaded stays, so no collection needs to walk it
    gc.enable()
    anyio.run(_serve_stdio, server)


def make_server(caller: ToolCaller, everything: bool) -> Server[Any]:
    tools = offered_tools(everything)

    async def list_tools(_: Request, __: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=tools)

    async def call(request: Request, params: types.CallToolRequestParams) -> types.CallToolResult:
        return _as_result(
            await _call_in_thread(caller, request, params.name, params.arguments or {})
        )

    async def read(
        request: Request, params: types.ReadResourceRequestParams
    ) -> types.ReadResourceResult:
        if params.uri != BRIEFING:
            raise MCPError(types.INVALID_PARAMS, f"The only resource is {BRIEFING}.")
        answer = await _call_in_thread(caller, request, "mission_resume", {})
        text = types.TextResourceContents(uri=BRIEFING, mime_type="text/plain", text=answer.text)
        return types.ReadResourceResult(contents=[text])

    return Server(
        "waypost",
        version=__version__,
        instructions=INSTRUCTIONS,
        on_list_tools=list_tools,
        on_call_tool=call,
        on_list_resources=_list_resources,
        on_read_resource=read,
        on_list_prompts=_list_prompts,
        on_get_prompt=_get_prompt,
    )


async def _list_resources(_: Request, __: object) -> types.ListResourcesResult:
    about = "Where the mission stands, and what to do next."
    resource = types.Resource(
        name="briefing", uri=BRIEFING, description=about, mime_type="text/plain"
    )
    return types.ListResourcesResult(resources=[resource])


async def _list_prompts(_: Request, __: object) -> types.ListPromptsResult:
    preset = types.PromptArgument(name="preset", description="full (the default) or minimal")
    return types.ListPromptsResult(
        prompts=[
            types.Prompt(name=name, description=f"Act as the mission's {name}.", arguments=[preset])
            for name in ROLE_CARDS
        ]
    )


async def _get_prompt(_: Request, params: types.GetPromptRequestParams) -> types.GetPromptResult:
    preset = (params.arguments or {}).get("preset") or "full"
    if params.name not in ROLE_CARDS:
        raise MCPError(types.INVALID_PARAMS, f"The prompts are: {', '.join(ROLE_CARDS)}.")
    if preset not in ("full", "minimal"):
        raise MCPError(types.INVALID_PARAMS, "The preset is full or minimal.")
    content = types.TextContent(type="text", text=role_card(params.name, preset))
    return types.GetPromptResult(messages=[types.PromptMessage(role="user", content=content)])


async def _call_in_thread(
    caller: ToolCaller, request: Request | None, tool: str, arguments: Json
) -> Answer:
    thread = (request.meta or {}).get("threadId") if request else None
    heartbeat = _heartbeat(request.session.report_progress if request else None)
    return await to_thread.run_sync(
        caller.answer, tool, arguments, thread if isinstance(thread, str) else "", heartbeat
    )


def _as_result(answer: Answer) -> CallToolResult:
    """Text alone: given structured content too, Claude Code shows the model only that."""
    content = TextContent(type="text", text=answer.text)
    return CallToolResult(content=[content], is_error=answer.failed)


def _heartbeat(report: _Report | None) -> Callable[[str], None]:
    began = reported = time.monotonic()

    def heartbeat(command: str) -> None:
        nonlocal reported
        from_thread.check_cancelled()
        if report and (now := time.monotonic()) - reported >= _REPORT_SECONDS:
            reported = now
            from_thread.run(report, round(now - began, 1), None, f"Running: {line(command)}")

    return heartbeat


async def _serve_stdio(server: Server[Any]) -> None:
    relay, relayed = anyio.create_memory_object_stream[SessionMessage | Exception]()
    async with stdio_server() as (incoming, outgoing), anyio.create_task_group() as group, relay:
        group.start_soon(server.run, relayed, outgoing, server.create_initialization_options())
        async for item in incoming:
            if isinstance(item, SessionMessage) and _is_probe(item):
                await _answer_apart(server, item, outgoing.send)
            else:
                await relay.send(item)


def _is_probe(item: SessionMessage) -> bool:
    return isinstance(item.message, JSONRPCRequest) and item.message.method == "server/discover"


async def _answer_apart(
    server: Server[Any], probe: SessionMessage, send: Callable[[SessionMessage], Awaitable[None]]
) -> None:
    ask, asked = anyio.create_memory_object_stream[SessionMessage | Exception](1)
    answer, answered = anyio.create_memory_object_stream[SessionMessage](1)
    async with answered, anyio.create_task_group() as group, ask:
        group.start_soon(server.run, asked, answer, server.create_initialization_options())
        await ask.send(probe)
        await send(await answered.receive())


def register_mission_tools(
    server: MCPServer[Any], *, root: str | os.PathLike[str] = "", all_tools: bool = False
) -> None:
    """Add the tools of ``waypost mcp`` to ``server``, beside its own.

    Without ``root``, the workspace is found as the command line finds it.
    """
    caller, tools = ToolCaller(os.fspath(root)), offered_tools(all_tools)
    if taken := [tool.name for tool in tools if server._tool_manager.get_tool(tool.name)]:
        raise usage(f"The server already has a tool called {taken[0]}.", "Rename or remove it.")
    for tool in tools:
        _mount(server, caller, tool)


class _AsGiven(FuncMetadata):
    """A command checks its own arguments, and says better what is wrong with them."""

    def validate_arguments(self, arguments_to_validate: Json) -> Json:
        return {"arguments": arguments_to_validate}


def _mount(server: MCPServer[Any], caller: ToolCaller, tool: Tool) -> None:
    async def call(arguments: Json, context: Context[Any, Any]) -> CallToolResult:
        request = None
        with suppress(ValueError):  # the server's own code is calling, outside any request
            request = context.request_context
        return _as_result(await _call_in_thread(caller, request, tool.name, arguments))

    # MCPServer takes a schema only from a function's signature, so ours is put in afterwards.
    added = server._tool_manager.add_tool(
        call, tool.name, description=tool.description, annotations=tool.annotations
    )
    added.parameters = tool.input_schema
    added.fn_metadata = _AsGiven(arg_model=added.fn_metadata.arg_model)
