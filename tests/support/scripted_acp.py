"""A SCRIPTED agent that speaks the Agent Client Protocol: scripted_acp.py ENDING

It asks before it does its task, and then ends its turn with the JSON given, or dies at null.
"""

import json
import os
import sys
from pathlib import Path


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def update(kind, **fields):
    params = {"sessionId": "s", "update": {"sessionUpdate": kind, **fields}}
    send(method="session/update", params=params)


def work():
    print('{"type": "acp.end", "stop_reason": "refusal"}', file=sys.stderr, flush=True)
    kinds = ("reject_once", "allow_always", "allow_once")
    options = [{"optionId": f"id-{kind}", "name": kind, "kind": kind} for kind in kinds]
    call = {"toolCallId": "1", "title": "touch a.txt", "kind": "execute"}
    asked = {"sessionId": "s", "toolCall": call, "options": options}
    send(id="ask", method="session/request_permission", params=asked)
    if json.loads(input())["result"]["outcome"].get("optionId") == "id-allow_once":
        Path("a.txt").write_text(" ".join(sys.argv[2:]))
    update("tool_call_update", toolCallId="1", status="completed", rawOutput="x" * 300_000)
    update("usage_update", used=9, size=99, cost={"amount": 0.25, "currency": "USD"})
    update("something_new")
    for piece in ("My key is ", *os.environ["SOME_API_KEY"]):
        update("agent_message_chunk", content={"type": "text", "text": piece})


for row in sys.stdin:
    request = json.loads(row)
    if request["method"] != "session/prompt":
        send(id=request["id"], result={"protocolVersion": 1, "sessionId": "s"})
        continue
    work()
    send(id=request["id"], **(json.loads(sys.argv[1]) or sys.exit("Out of memory")))
