"""The judge against a real llama.cpp server. This tests the protocol, and no model's judgement."""

import os
import socket
import subprocess
import threading
from contextlib import closing

import httpx2
import pytest
from support import OUTER_ENVIRONMENT
from support.scripted_agent import wait_until

from waypost.judge import prompts
from waypost.judge.apis import OpenAI

pytestmark = pytest.mark.real_model

KEY = "a-key-for-the-local-server"
QUESTION = "Write a Python function that adds two numbers."
DRAFTS = ["def add(a, b): return a + b", "def add(a, b): return a - b", "Bananas are yellow."]


@pytest.fixture(scope="module")
def url(request, tmp_path_factory):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    home = tmp_path_factory.mktemp("llama")
    model = request.config.invocation_params.dir / request.config.getoption("--gguf")
    command = ["llama-server", "--model", model, "--api-key", KEY, "--seed", "1"]
    command += ["--host", "127.0.0.1", "--port", str(port), "--ctx-size", "1280", "--parallel", "1"]
    command += ["--threads", str(max(1, os.cpu_count() // 2))]
    command += ["--reverse-prompt", "\n"]  # one line: so small a model rambles on and on
    environment = {"HOME": str(home), "PATH": OUTER_ENVIRONMENT["PATH"]}

    def is_up():
        assert server.poll() is None, (home / "log").read_text()
        try:
            return httpx2.get(f"http://127.0.0.1:{port}/health", trust_env=False).is_success
        except httpx2.TransportError:
            return False

    with (
        open(home / "log", "w") as log,
        subprocess.Popen(command, env=environment, stdout=log, stderr=log) as server,
    ):
        try:
            wait_until(is_up, "llama-server answers")
            yield f"http://127.0.0.1:{port}/v1"
        finally:
            server.kill()


@pytest.fixture
def ask(folder, url, monkeypatch):
    for name, value in {"URL": url, "MODEL": "small", "KEY": KEY}.items():
        monkeypatch.setenv(f"WAYPOST_JUDGE_{name}", value)

    def ask(verb, drafts, *more, **options):
        files = [folder.write(f"{n}.py", text).name for n, text in enumerate(drafts)]
        return folder.json("judge", verb, *files, "--question", QUESTION, *more, **options)

    return ask


def assert_from_logprobs(reply):
    """The mean of two written letters would be a multiple of 1/38, and of four, of 1/76."""
    found = [item["grade"] for item in reply["items"]]
    assert all(0 < grade < 1 for grade in found)
    assert any(abs(grade * 76 - round(grade * 76)) > 1e-3 for grade in found)
    assert reply["tokens_in"] > reply["calls"] > 0


def test_a_grade_is_the_mean_over_the_servers_own_alternatives(url):
    prompt = prompts.pair_prompt(QUESTION, *DRAFTS[:2], "It is correct.", "")
    with closing(OpenAI(url, "small", KEY, 120)) as backend:
        answer = backend.go_on(prompt, prompts.lead_in("grade_1"), threading.Event())
    alternatives = answer.tokens[0].top_logprobs
    assert len(alternatives) == 20 and all(alternative.logprob < 0 for alternative in alternatives)
    assert prompts.read_continued(answer) == prompts.expectation(alternatives) is not None


def test_compare_and_then_the_cache(ask):
    reply = ask("compare", DRAFTS[:2])
    assert_from_logprobs(reply)
    again = ask("compare", DRAFTS[:2])
    assert (again["items"], again["cached"], again["calls"]) == (reply["items"], 2, 0)


def test_select(ask):
    reply = ask("select", DRAFTS)
    assert_from_logprobs(reply)
    assert reply["best"] == max(reply["items"], key=lambda item: item["score"])["name"]


def test_the_servers_refusals_are_reported(ask, monkeypatch):
    too_long = ask("compare", ["word " * 6_000, "word"], code=1)["error"]
    assert too_long["code"] == "judge_refused" and "context" in too_long["message"]
    monkeypatch.setenv("WAYPOST_JUDGE_KEY", "another-key")
    assert "WAYPOST_JUDGE_KEY" in ask("compare", DRAFTS[:2], code=1)["error"]["hint"]
