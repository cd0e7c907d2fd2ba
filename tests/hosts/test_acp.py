"""Agents that speak the Agent Client Protocol, through the real SDK. The agent is scripted."""

import json
import shlex
import subprocess

import pytest
from support import CHECKOUT
from support.scripted_agent import add_tasks

from waypost import WaypostError, hosts
from waypost.util.shell import Result

KEY = "hunter2hunter2hunter2"


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", KEY)


def agent(ending):
    script = CHECKOUT / "tests" / "support" / "scripted_acp.py"
    return "acp:" + shlex.join(["python3", str(script), json.dumps(ending)])


def test_it_does_a_job_and_its_words_and_cost_arrive(project, wp):
    add_tasks(wp, "a")
    chosen = agent({"result": {"stopReason": "end_turn"}})
    done = wp.loop(agent=chosen, model=["small"], no_review=True)
    assert (done["ending"], done["runs"], done["cost"]) == ("completed", 1, 0.25)
    assert (project.job.root / "a.txt").read_text() == "--model small"
    (transcript,) = (project.local / "logs").glob("r-*")
    assert "My key is [" in transcript.read_text() and KEY not in transcript.read_text()


@pytest.mark.parametrize(
    ("ending", "kind", "said"),
    [
        ({"result": {"stopReason": "unheard_of"}}, "crashed", "unheard_of"),
        ({"error": {"code": -32003, "message": "No more today"}}, "limited", "No more today"),
        (None, "crashed", "Out of memory"),
    ],
)
def test_how_it_ends_is_read_with_what_it_had_spent(folder, ending, kind, said):
    chosen = hosts.choose(agent(ending), None)
    command = chosen.command(hosts.Launch("worker", str(folder.root), ""))
    done = subprocess.run(command, cwd=folder.root, input="Go", capture_output=True, text=True)
    outcome = chosen.outcome(Result(done.returncode, 1, False, done.stdout, ""))
    assert (outcome.kind, outcome.cost, outcome.idle) == (kind, 0.25, False)
    assert said in outcome.detail


@pytest.mark.parametrize(
    ("end", "kind"),
    [
        ({"code": -32000}, "unusable"),
        ({"code": 401}, "unusable"),
        ({"code": 429}, "unavailable"),
        ({"code": -32004}, "unavailable"),
        ({"code": -32603}, "crashed"),
        ({"stop_reason": "max_tokens"}, "crashed"),
    ],
)
def test_an_error_before_any_answer_says_nothing_of_the_task(end, kind):
    stream = json.dumps({"type": "acp.end", **end})
    outcome = hosts.choose("acp:sh", None).outcome(Result(0, 1, False, stream, ""))
    assert (outcome.kind, outcome.idle) == (kind, True)


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("cursor", "cursor-agent is not on PATH"),
        ("copilot", "copilot is not on PATH"),
        ("goose", "goose is not on PATH"),
        ("qwen", "qwen is not on PATH"),
        ("acp:", "names no command"),
        ("acp:sh 'x", "names no command"),
    ],
)
def test_one_that_cannot_start_is_refused_by_name(name, said):
    with pytest.raises(WaypostError, match=said):
        hosts.choose(name, None)
