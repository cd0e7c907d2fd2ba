"""A call runs in a thread, so that others go on while it waits for a check."""

import time
from collections.abc import Callable, Coroutine
from typing import Any

from anyio import from_thread, to_thread
from mcp.server import ServerRequestContext
from mcp.types import CallToolResult, TextContent

from waypost.mcp.desk import Answer, Desk
from waypost.util.errors import Json
from waypost.util.text import line

Request = ServerRequestContext[Any, Any]
_Report = Callable[[float, None, str], Coroutine[Any, Any, None]]
_REPORT_SECONDS = 1.0


async def answer(desk: Desk, request: Request | None, tool: str, arguments: Json) -> Answer:
    thread = (request.meta or {}).get("threadId") if request else None
    heartbeat = _heartbeat(request.session.report_progress if request else None)
    return await to_thread.run_sync(
        desk.answer, tool, arguments, thread if isinstance(thread, str) else "", heartbeat
    )


def result(answer: Answer) -> CallToolResult:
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
