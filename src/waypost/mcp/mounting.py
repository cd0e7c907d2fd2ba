"""Putting the mission tools into someone else's server."""

import os
from contextlib import suppress
from typing import Any

from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.utilities.func_metadata import FuncMetadata
from mcp.types import CallToolResult, Tool

from waypost.mcp import calls, catalogue
from waypost.mcp.desk import Desk
from waypost.util.errors import Json, usage


def register_mission_tools(
    server: MCPServer[Any], *, root: str | os.PathLike[str] = "", all_tools: bool = False
) -> None:
    """Add the tools of ``waypost mcp`` to ``server``, beside its own.

    Without ``root``, the workspace is found as the command line finds it.
    """
    desk, tools = Desk(os.fspath(root)), catalogue.tools(all_tools)
    if taken := [tool.name for tool in tools if server._tool_manager.get_tool(tool.name)]:
        raise usage(f"The server already has a tool called {taken[0]}.", "Rename or remove it.")
    for tool in tools:
        _mount(server, desk, tool)


class _AsGiven(FuncMetadata):
    """An operation checks its own arguments, and says better what is wrong with them."""

    def validate_arguments(self, arguments_to_validate: Json) -> Json:
        return {"arguments": arguments_to_validate}


def _mount(server: MCPServer[Any], desk: Desk, tool: Tool) -> None:
    async def call(arguments: Json, context: Context[Any, Any]) -> CallToolResult:
        request = None
        with suppress(ValueError):  # the server's own code is calling, outside any request
            request = context.request_context
        return calls.result(await calls.answer(desk, request, tool.name, arguments))

    # MCPServer takes a schema only from a function's signature, so ours is put in afterwards.
    added = server._tool_manager.add_tool(
        call, tool.name, description=tool.description, annotations=tool.annotations
    )
    added.parameters = tool.input_schema
    added.fn_metadata = _AsGiven(arg_model=added.fn_metadata.arg_model)
