"""A SCRIPTED judge on loopback, which speaks both APIs and stands in for the model alone.

A text is as good as it says: "quality=0.8". Whichever is shown first gets ``bias`` on top.
"""

import json
import math
import re
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from waypost.judge import client
from waypost.judge.prompts import LETTERS

KEY = "plain-words-that-no-pattern-masks"


def quality(text):
    return float((re.findall(r"quality=([\d.]*\d)", text) or [0.5])[-1])


def token(text, chances=None):
    chances = chances or {text: 1}
    top = [{"token": t, "logprob": math.log(p) if p else -9999.0} for t, p in chances.items()]
    return {"token": text, "logprob": top[0]["logprob"], "bytes": None, "top_logprobs": top}


def graded(tag, grade):
    """Two neighbouring letters, whose mean is exactly the grade."""
    place = (1 - min(grade, 1)) * 19
    low = min(int(place), 18)
    chances = {LETTERS[low]: low + 1 - place, LETTERS[low + 1]: place - low}
    return [token(f"<{tag}>"), token(LETTERS[round(place)], chances), token(f"</{tag}>")]


def completion(tokens, logprobs=True, finish="stop"):
    tokens = [token(tokens)] if isinstance(tokens, str) else tokens
    choice = {
        "message": {"role": "assistant", "content": "".join(token["token"] for token in tokens)},
        "finish_reason": finish,
        "logprobs": {"content": tokens} if logprobs else None,
    }
    return {"choices": [choice], "usage": {"prompt_tokens": 10_000, "completion_tokens": 10}}


def error(status, message="No.", headers=None, **fields):
    return status, {"error": {"message": message, **fields}}, headers or {}


class ScriptedJudge(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.bias = 0.1
        self.requests = []
        self.script = []
        """What the next requests get: a body, or a status, a body and headers."""
        self.override = lambda body: None
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.server_close()

    @property
    def prompts(self):
        return [request["body"]["messages"][0]["content"] for request in self.requests]

    def answer(self, path, body):
        if planned := (self.script.pop(0) if self.script else self.override(body)):
            return planned
        prompt = body["messages"][0]["content"]
        if shown := re.findall(r"(?m)^Candidate \d: (.*)", prompt):
            first, second = map(quality, shown)
            tokens = graded("grade_1", first + self.bias) + graded("grade_2", second)
        else:
            tokens = graded("grade", quality(prompt))
        reply = completion([token("Scripted. "), *tokens], body.get("logprobs"))
        if not path.endswith("/messages"):
            return reply
        text = {"type": "text", "text": reply["choices"][0]["message"]["content"]}
        usage = {"input_tokens": 60, "cache_read_input_tokens": 9_940, "output_tokens": 10}
        blocks = [{"type": "thinking", "thinking": "<grade_1>T</grade_1>"}, text]
        return {"type": "message", "content": blocks, "stop_reason": "end_turn", "usage": usage}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append({"path": self.path, "headers": self.headers, "body": body})
        answer = self.server.answer(self.path, body)
        status, reply, headers = answer if isinstance(answer, tuple) else (200, answer, {})
        data = reply if isinstance(reply, bytes) else json.dumps(reply).encode()
        with suppress(OSError):  # the client may have given up
            self.send_response(status)
            for name, value in {"Content-Length": len(data), **headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *_):
        pass


@pytest.fixture
def judge(isolated, monkeypatch):
    server = ScriptedJudge()
    for name, value in {"URL": server.url, "MODEL": "scripted", "KEY": KEY}.items():
        monkeypatch.setenv(f"WAYPOST_JUDGE_{name}", value)
    monkeypatch.setattr(client, "FIRST_PAUSE", 0.001)
    yield server
    server.close()
