#!/usr/bin/env python3
"""A scripted stand-in for a model API, for running real agent hosts offline.

    python3 scripted_model.py script.json --log requests.jsonl [--port 8765]

Binds 127.0.0.1 (a free port by default) and prints its base URL. Speaks Anthropic
Messages (Claude Code, OpenCode), OpenAI Responses (Codex) and Gemini generateContent.
The script is a JSON list, and each model request takes the next turn:

    {"text": "All done."}
    {"shell": "echo hi"}
    {"mcp": {"server": "state", "tool": "note", "arguments": {"text": "x"}}}
    {"tool": {"name": "Skill", "arguments": {"skill": "demo"}}}
    {"error": {"status": 429, "body": {...}, "headers": {"retry-after": "1"}}}
    {"crash": true}

A crash calls the server's ``crash`` and sends no answer. In an error, "NOW+N" as a header's value
becomes the time N seconds after the request.
Any turn may add "repeat": N (hosts retry errors) or "input_tokens": N (a large count
makes the host compact). Once the script runs out, every reply is "Script finished.".
A request that offers no tools (a title, some hosts' summaries) takes no turn
unless that turn has "always".
A turn with "if": TEXT is dropped unless its request holds that text.
Each request is logged as one line, {"at", "path", "turn", "body"}, without its headers.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import threading
import time
import uuid
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

PORT = 8765  # where offline.py serves it

Json = dict[str, Any]

TURN_KINDS = {"text", "shell", "mcp", "tool", "error", "crash"}
SIDE_TURN: Json = {"text": "Scripted summary."}
LAST_TURN: Json = {"text": "Script finished."}
INPUT_TOKENS, OUTPUT_TOKENS = 100, 10
# Each host's shell tool, and the argument that holds the command.
SHELL_TOOLS = {
    "Bash": "command",
    "bash": "command",
    "exec_command": "cmd",
    "run_shell_command": "command",
}


@dataclass(frozen=True)
class Call:
    """A tool call, named the way the requesting host names it."""

    name: str
    arguments: Json | str  # a string is the source text for a free-form tool
    namespace: str | None = None


def new_id(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex[:24]}"


def offered_tools(request: Json) -> set[str]:
    """Names of the tools that a request in any of the three dialects offers."""
    tools = list(request.get("tools") or [])
    for item in request.get("input") or []:
        if isinstance(item, dict):
            tools += item.get("tools") or []
    for tool in tools:  # grows as it goes: groups of tools are flattened
        tools += tool.get("functionDeclarations") or tool.get("tools") or []
    return {tool["name"] for tool in tools if "name" in tool}


def code_mode_call(name: str, arguments: Json) -> Call:
    """Current Codex models reach every tool through JavaScript sent to ``exec``."""
    return Call("exec", f"text(await tools.{name}({json.dumps(arguments)}));")


def resolve(turn: Json, request: Json) -> str | Call:
    """Translate a host-neutral turn into text or a call of this host's tool."""
    offered = offered_tools(request)
    if "tool" in turn:
        return Call(turn["tool"]["name"], turn["tool"].get("arguments", {}))
    if "shell" in turn:
        if "exec" in offered:
            return code_mode_call("exec_command", {"cmd": turn["shell"]})
        for name, key in SHELL_TOOLS.items():
            if name in offered:
                return Call(name, {key: turn["shell"]})
        return "Script error: the host offered no known shell tool."
    if "mcp" in turn:
        server, tool = turn["mcp"]["server"], turn["mcp"]["tool"]
        arguments = turn["mcp"].get("arguments", {})
        if "exec" in offered:
            return code_mode_call(f"mcp__{server}__{tool}", arguments)
        if "input" in request:  # Responses groups a server's tools in a namespace
            return Call(tool, arguments, namespace=f"mcp__{server}")
        for name in (f"mcp_{server}_{tool}", f"{server}_{tool}"):
            if name in offered:
                return Call(name, arguments)
        return Call(f"mcp__{server}__{tool}", arguments)
    return str(turn["text"])


def anthropic_message(reply: str | Call, model: str, tokens: int) -> Json:
    block: Json
    if isinstance(reply, Call):
        block = {"type": "tool_use", "id": new_id("toolu"), "name": reply.name}
        block["input"] = reply.arguments
    else:
        block = {"type": "text", "text": reply}
    return {
        "id": new_id("msg"),
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": [block],
        "stop_reason": "tool_use" if isinstance(reply, Call) else "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": tokens, "output_tokens": OUTPUT_TOKENS},
    }


def anthropic_events(message: Json) -> Iterator[Json]:
    block = message["content"][0]
    if block["type"] == "tool_use":
        empty = {**block, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
    else:
        empty = {**block, "text": ""}
        delta = {"type": "text_delta", "text": block["text"]}
    start: Json = {**message, "content": [], "stop_reason": None}
    end = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield {"type": "message_start", "message": start}
    yield {"type": "content_block_start", "index": 0, "content_block": empty}
    yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}
    yield {"type": "message_delta", "delta": end, "usage": message["usage"]}
    yield {"type": "message_stop"}


def responses_events(reply: str | Call, tokens: int) -> Iterator[Json]:
    item: Json
    if isinstance(reply, Call):
        item = {"call_id": new_id("call"), "name": reply.name}
        if isinstance(reply.arguments, str):
            item |= {"type": "custom_tool_call", "input": reply.arguments}
        else:
            item |= {"type": "function_call", "arguments": json.dumps(reply.arguments)}
        if reply.namespace:
            item["namespace"] = reply.namespace
    else:
        item = {"type": "message", "id": new_id("msg"), "role": "assistant"}
        item["content"] = [{"type": "output_text", "text": reply}]
    response = {"id": new_id("resp")}
    usage = {
        "input_tokens": tokens,
        "output_tokens": OUTPUT_TOKENS,
        "total_tokens": tokens + OUTPUT_TOKENS,
    }
    yield {"type": "response.created", "response": response}
    yield {"type": "response.output_item.done", "output_index": 0, "item": item}
    yield {"type": "response.completed", "response": {**response, "usage": usage}}


def gemini_response(reply: str | Call, tokens: int) -> Json:
    part: Json
    if isinstance(reply, Call):
        part = {"functionCall": {"name": reply.name, "args": reply.arguments}}
    else:
        part = {"text": reply}
    content = {"role": "model", "parts": [part]}
    return {
        "candidates": [{"content": content, "finishReason": "STOP"}],
        "usageMetadata": {
            "promptTokenCount": tokens,
            "candidatesTokenCount": OUTPUT_TOKENS,
            "totalTokenCount": tokens + OUTPUT_TOKENS,
        },
    }


class ScriptedModel(ThreadingHTTPServer):
    """The server. In a test, run ``serve_forever`` in a thread and use ``url``."""

    def __init__(self, script: list[Json], log: Path, port: int = 0) -> None:
        for turn in script:
            if not isinstance(turn, dict) or len(TURN_KINDS & turn.keys()) != 1:
                raise ValueError(f"a turn needs one of {sorted(TURN_KINDS)}: {turn!r}")
        self._turns = deque(t for t in script for _ in range(t.get("repeat", 1)))
        self._log = log
        self._lock = threading.Lock()
        super().__init__(("127.0.0.1", port), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"

    def crash(self) -> None:
        """Whoever started the host can have it killed here."""

    def take_turn(self, path: str, request: Json) -> Json:
        """Choose the turn that answers a request, and log both."""
        with self._lock:
            if not offered_tools(request) and not (self._turns and self._turns[0].get("always")):
                turn = SIDE_TURN
            else:
                while self._turns and self._turns[0].get("if", "") not in json.dumps(request):
                    self._turns.popleft()
                turn = self._turns.popleft() if self._turns else LAST_TURN
            with self._log.open("a", encoding="utf-8") as log:
                entry = {"at": time.time(), "path": path, "turn": turn, "body": request}
                print(json.dumps(entry), file=log)
            return turn


class Handler(BaseHTTPRequestHandler):
    server: ScriptedModel

    def do_GET(self) -> None:
        self.send_failure({"status": 404})

    def do_POST(self) -> None:
        path = self.path.partition("?")[0]
        try:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        except (TypeError, ValueError):
            request = None
        if not isinstance(request, dict):
            self.send_failure({"status": 400})
        elif path.endswith(("/count_tokens", ":countTokens")):
            self.send_json({"input_tokens": INPUT_TOKENS, "totalTokens": INPUT_TOKENS})
        elif path.lower().endswith(("/messages", "/responses", "generatecontent")):
            self.play(path, request)
        else:
            self.send_failure({"status": 404})

    def play(self, path: str, request: Json) -> None:
        turn = self.server.take_turn(path, request)
        if "crash" in turn:
            self.server.crash()
            return
        if "error" in turn:
            self.send_failure(turn["error"])
            return
        reply, tokens = resolve(turn, request), turn.get("input_tokens", INPUT_TOKENS)
        if path.endswith("/responses"):
            self.send_events(*responses_events(reply, tokens))
        elif path.endswith(":streamGenerateContent"):
            self.send_events(gemini_response(reply, tokens))
        elif path.endswith(":generateContent"):
            self.send_json(gemini_response(reply, tokens))
        else:
            message = anthropic_message(reply, request.get("model", ""), tokens)
            if request.get("stream"):
                self.send_events(*anthropic_events(message))
            else:
                self.send_json(message)

    def send_failure(self, error: Json) -> None:
        status = error["status"]
        detail = {"type": "api_error", "code": status, "message": f"Scripted {status}"}
        body = error.get("body", {"type": "error", "error": detail})
        headers = {
            name: int(time.time()) + int(value[4:]) if value.startswith("NOW+") else value
            for name, value in error.get("headers", {}).items()
        }
        self.send_json(body, status, headers)

    def send_json(self, body: Json, status: int = 200, headers: Json | None = None) -> None:
        self.send(status, {"Content-Type": "application/json", **(headers or {})}, json.dumps(body))

    def send_events(self, *events: Json) -> None:
        text = ""
        for event in events:
            if "type" in event:
                text += f"event: {event['type']}\n"
            text += f"data: {json.dumps(event)}\n\n"
        self.send(200, {"Content-Type": "text/event-stream"}, text)

    def send(self, status: int, headers: Json, text: str) -> None:
        data = text.encode()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(data)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, format: str, *args: Any) -> None:
        """Stay quiet: the JSONL log is the record."""


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("script", type=Path, help="JSON list of turns")
    parser.add_argument("--log", type=Path, required=True, help="JSONL file to append to")
    parser.add_argument("--port", type=int, default=0, help="default: any free port")
    args = parser.parse_args()
    try:
        script = json.loads(args.script.read_text(encoding="utf-8"))
        server = ScriptedModel(script, args.log, args.port)
    except (OSError, ValueError) as error:
        parser.error(str(error))
    with server, contextlib.suppress(KeyboardInterrupt):
        print(server.url, flush=True)
        server.serve_forever()


if __name__ == "__main__":
    main()
