"""Choosing an agent, and how each role's run is launched. No host is run."""

import json
import os
import subprocess
import tomllib

import pytest

from waypost import hosts
from waypost.hosts import Launch, Tuning
from waypost.plan.leases import review_command
from waypost.util.errors import UsageError
from waypost.util.sessions import HOSTS

ROLES = ("planner", "worker", "reviewer", "blind-reviewer")


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(*names):
        for name in names:
            (tmp_path / name).touch(0o755)

    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    return install


def launch(role="worker"):
    return Launch(role, os.getcwd(), "/state")


def launched(agent, role):
    return json.dumps([agent.command(launch(role)), agent.environment(launch(role))])


@pytest.mark.parametrize("name", HOSTS)
def test_the_only_agent_is_found(install, name):
    with pytest.raises(hosts.AgentUnusable, match="not on PATH") as caught:
        hosts.choose(name, None)
    assert caught.value.exit_code == 6
    install(name)
    agent = hosts.choose(None, None)
    assert agent.description == name
    assert review_command("a") == f"waypost task review a --agent {name}"


def test_none_or_several_agents_need_a_choice(install):
    with pytest.raises(UsageError, match="none is on PATH"):
        hosts.choose(None, None)
    install("claude", "gemini")
    with pytest.raises(UsageError, match=r"several.*--agent claude\|gemini,"):
        hosts.choose(None, None)


@pytest.mark.parametrize(
    ("name", "command"), [(None, " "), (None, ""), ("", None), ("claude", "true"), ("nobody", None)]
)
def test_a_bad_choice_never_falls_back_to_detection(install, name, command):
    install("claude")
    with pytest.raises(UsageError, match="--agent-cmd"):
        hosts.choose(name, command)


@pytest.mark.parametrize("name", HOSTS)
def test_models_and_arguments_by_role(install, name):
    install(name)
    tuning = Tuning(["reviewer=big", "small"], ["key=value", "worker=--x=1 2", "reviewer=-r"])
    agent = hosts.choose(name, None, tuning)
    endings = {
        "planner": ["--model", "small", "key=value"],
        "worker": ["--model", "small", "key=value", "--x=1 2"],
        "reviewer": ["--model", "big", "key=value", "-r"],
        "blind-reviewer": ["--model", "big", "key=value", "-r"],
    }
    for role, ending in endings.items():
        assert agent.command(launch(role))[-len(ending) :] == ending
    assert "reviewer=big" in agent.description
    assert "key=value" in agent.description


def test_a_command_gets_its_model_and_its_arguments_as_text():
    tuning = Tuning(["reviewer=a", "blind-reviewer=b"], ["$(touch x); 'y"])
    agent = hosts.choose(None, "echo $WAYPOST_MODEL\n", tuning)
    blind = launch("blind-reviewer")
    said = subprocess.check_output(agent.command(blind), shell=True, env=agent.environment(blind))
    assert said == b"b $(touch x); 'y\n"
    assert agent.environment(launch()) == {}


@pytest.mark.parametrize(
    ("tuning", "words"),
    [
        (Tuning(["wroker=big"]), "no role named 'wroker'"),
        (Tuning(["=big"]), "no role named"),
        (Tuning(["worker="]), "does not name a model"),
        (Tuning(["--yolo"]), "does not name a model"),
        (Tuning(["worker=a", "worker=b"]), "two models for the worker"),
        (Tuning([], ["wroker=--fast"]), "no role named 'wroker'"),
        (Tuning(browser=True), "--browser cannot be used with --agent-cmd"),
    ],
)
def test_bad_tuning_is_refused(tuning, words):
    with pytest.raises(UsageError, match=words):
        hosts.choose(None, "true", tuning)


@pytest.mark.parametrize("name", ["claude", "codex", "opencode"])
def test_only_workers_and_reviewers_get_the_browser(install, name):
    install(name)
    agent = hosts.choose(name, None, Tuning(browser=True))
    with pytest.raises(hosts.AgentUnusable, match=r"Install Node\.js"):
        launched(agent, "worker")
    install("npx")
    browsing = [role for role in ROLES if "@playwright/mcp" in launched(agent, role)]
    assert browsing == ["worker", "reviewer"]
    assert "playwright" not in launched(hosts.choose(name, None), "worker")


def test_gemini_says_where_to_put_a_browser(install):
    install("gemini")
    with pytest.raises(UsageError, match="mcpServers"):
        hosts.choose("gemini", None, Tuning(browser=True))


def test_a_projects_own_browser_reaches_codex_word_for_word(install, folder):
    install("codex")
    folder.write(".waypost/config.toml", """browser_command = '''serve 'a "b\\ \U0001f600' c'''""")
    agent = hosts.choose("codex", None, Tuning(browser=True))
    words = agent.command(Launch("worker", str(folder.root), "/state"))
    server = tomllib.loads(next(w for w in words if "browser" in w and "mcp_servers" in w))
    assert server["mcp_servers"]["browser"]["args"] == ['a "b\\ \U0001f600', "c"]


def test_opencode_keeps_the_users_inline_settings(install, monkeypatch):
    install("opencode", "npx")
    monkeypatch.setenv("OPENCODE_CONFIG_CONTENT", '{"model": "m", "mcp": {"mine": {}}}')
    agent = hosts.choose("opencode", None, Tuning(browser=True))
    settings = json.loads(agent.environment(launch())["OPENCODE_CONFIG_CONTENT"])
    assert (settings["model"], list(settings["mcp"])) == ("m", ["mine", "browser"])
    monkeypatch.setenv("OPENCODE_CONFIG_CONTENT", "{broken")
    with pytest.raises(UsageError, match="OPENCODE_CONFIG_CONTENT"):
        hosts.choose("opencode", None)


@pytest.mark.parametrize("argument", ["--yolo", "--sandbox=danger-full-access"])
def test_codex_is_not_called_sandboxed_once_the_user_lifts_that(install, argument):
    install("codex")
    agent = hosts.choose("codex", None, Tuning([], [f"worker={argument}"]))
    assert not agent.own_sandbox(launch()) and agent.own_sandbox(launch("planner"))
    assert "workspace-write" not in agent.command(launch())
    assert "workspace-write" in agent.command(launch("planner"))
