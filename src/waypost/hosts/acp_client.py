"""A program that gives one prompt, from stdin, to an agent that speaks the Agent Client Protocol.

It prints what happens as lines of JSON, so that the loop runs and reads it like any other host.
``acp.py`` is the other end.
"""

import asyncio
import json
import os
import sys
from contextlib import suppress
from typing import Any, cast

import acp
from acp import schema
from acp.connection import StreamDirection, StreamEvent

from waypost import __version__
from waypost.util.errors import Json

_SHOWN = ("tool_call", "tool_call_update", "plan", "agent_thought_chunk")
_WRITTEN = ("outputTokens", "thoughtTokens")
_START_SECONDS = 180
_LAST_OUTPUT_SECONDS = 1


class _Unsuitable(Exception):
    """The agent cannot do what was asked, however often it is tried."""


class _NoChoiceOfModel(Exception):
    pass


def _emit(kind: str, **fields: object) -> None:
    print(json.dumps({"type": f"acp.{kind}", **fields}), flush=True)


class _Client:
    """It reads messages as they arrive, since the SDK drops whatever is newer than its types."""

    def __init__(self) -> None:
        self._unfinished_line = ""
        self._spent: dict[str, float] = {}

    async def request_permission(
        self,
        session_id: str,
        tool_call: schema.ToolCallUpdate,
        options: list[schema.PermissionOption],
        **_: object,
    ) -> schema.RequestPermissionResponse:
        """Nobody is there to ask. Once is preferred, since the agent may save an always."""
        self._show(
            tool_call.model_dump(mode="json", by_alias=True, exclude_none=True)
            | {"sessionUpdate": "tool_call"}
        )
        ids = {option.kind: option.option_id for option in reversed(options)}
        chosen = ids.get("allow_once", ids.get("allow_always"))
        return schema.RequestPermissionResponse(
            outcome=schema.DeniedOutcome(outcome="cancelled")
            if chosen is None
            else schema.AllowedOutcome(outcome="selected", option_id=chosen)
        )

    def observe(self, event: StreamEvent) -> None:
        if event.direction != StreamDirection.INCOMING:
            return
        match event.message:
            case {"params": {"update": {"sessionUpdate": "usage_update"} as update}}:
                self._count(update.get("cost"), update.get("cumulativeUsage"))
            case {"params": {"update": dict(update)}}:
                self._show(update)
            case {"result": {"stopReason": str(reason)} as result}:
                self._count(None, result.get("_meta"))
                self.end(stop_reason=reason)

    def _show(self, update: Json) -> None:
        match update:
            case {"sessionUpdate": "agent_message_chunk", "content": {"text": str(piece)}}:
                # By whole lines, or a secret that comes in pieces would not be masked.
                lines, newline, self._unfinished_line = (self._unfinished_line + piece).rpartition(
                    "\n"
                )
                if newline:
                    _emit("text", text=lines + newline)
            case {"sessionUpdate": kind} if kind in _SHOWN:
                self.flush()
                _emit("update", update=update)

    def flush(self) -> None:
        if self._unfinished_line:
            _emit("text", text=self._unfinished_line)
        self._unfinished_line = ""

    def _count(self, cost: object, usage: Json | None) -> None:
        """Both are totals so far. A cost may be in credits, or anything else but dollars."""
        match cost:
            case {"amount": int(amount) | float(amount), "currency": "USD"}:
                self._spent["cost"] = amount
        match usage:
            case {"quota": {"token_count": {"input_tokens": int(read), "output_tokens": int(out)}}}:
                self._spent |= {"tokens_in": read, "tokens_out": out}  # Gemini CLI's own
            case {"totalTokens": int(total)} if usage:
                out = min(total, sum(usage.get(key) or 0 for key in _WRITTEN))
                self._spent |= {"tokens_in": total - out, "tokens_out": out}
        if self._spent:
            _emit("spent", **self._spent)

    def end(self, **how: object) -> None:
        self.flush()
        _emit("end", **how)


async def _relay(stderr: asyncio.StreamReader) -> None:
    """Wrapped, so that nothing in it can pose as an event."""
    while True:
        with suppress(ValueError):  # a line that is longer than anyone would read
            if not (row := await stderr.readline()):
                return
            _emit("stderr", text=row.decode(errors="replace").rstrip())


async def _open_session(agent: acp.Agent, model: str) -> str:
    us = schema.Implementation(name="waypost", version=__version__)
    hello = await agent.initialize(protocol_version=acp.PROTOCOL_VERSION, client_info=us)
    if hello.protocol_version != acp.PROTOCOL_VERSION:
        raise _Unsuitable(f"It speaks version {hello.protocol_version} of the protocol.")
    session = await agent.new_session(cwd=os.getcwd())
    if model:
        choices = (option for option in session.config_options or () if option.category == "model")
        if not (choice := next(choices, None)):
            raise _NoChoiceOfModel
        try:
            await agent.set_config_option(choice.id, session.session_id, model)
        except acp.RequestError as error:
            raise _Unsuitable(f"It refuses the model {model}: {error}") from None
    return session.session_id


async def _run(command: list[str], model: str, prompt: str) -> None:
    client = _Client()
    async with acp.spawn_agent_process(
        cast(Any, client),
        *command,
        env=os.environ,  # of which it would pass on only a few, and no key
        transport_kwargs={"stderr": asyncio.subprocess.PIPE},
        observers=[client.observe],
    ) as (agent, process):
        assert process.stderr
        relay = asyncio.create_task(_relay(process.stderr))
        try:
            session = await asyncio.wait_for(_open_session(agent, model), _START_SECONDS)
            _emit("start")
            with suppress(ValueError):  # a stop reason that the SDK does not know
                await agent.prompt(session, [schema.TextContentBlock(type="text", text=prompt)])
        except acp.RequestError as error:
            details = f" {json.dumps(error.data)}" if error.data else ""
            client.end(code=error.code, text=f"{error}{details}")
        except _Unsuitable as error:
            client.end(unsuitable=str(error))
        except (TimeoutError, ValueError):
            client.end(unsuitable="It does not answer in the Agent Client Protocol.")
        except ConnectionError:
            await asyncio.wait([relay], timeout=_LAST_OUTPUT_SECONDS)
            client.end()


def main() -> None:
    model, *command = sys.argv[1:]
    prompt = sys.stdin.buffer.read().decode()
    try:
        with suppress(_NoChoiceOfModel):
            asyncio.run(_run(command, model, prompt))
            return
        asyncio.run(_run([*command, "--model", model], "", prompt))
    except OSError as error:
        _emit("end", unsuitable=f"It could not be started: {error}")
