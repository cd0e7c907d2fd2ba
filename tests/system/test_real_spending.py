"""Real hosts at a cap, and where their ways differ, answered by a SCRIPTED model."""

import json

import pytest
from support.real_hosts import HOSTS, on
from support.scripted_agent import add_tasks

pytestmark = [
    pytest.mark.local_only("a host's network namespace reaches no server"),
    pytest.mark.slow,
    pytest.mark.all_hosts,
]

END = {"text": "That is my part."}
HANG = {"shell": "sleep 100"}
SUBAGENTS = {
    "claude": ("Agent", {"subagent_type": "general-purpose", "run_in_background": False}),
    "opencode": ("task", {"subagent_type": "general"}),
    "gemini": ("invoke_agent", {"agent_name": "generalist"}),
}


@pytest.fixture
def host(request, folder, tools):
    return HOSTS[request.param](folder, tools)


@on(*HOSTS)
def test_a_run_is_ended_at_the_cap_on_tokens(project, wp, host):
    add_tasks(wp, "a")
    script = [{"shell": "true", "input_tokens": 50_000}, HANG | {"repeat": 9}]
    if host.name in SUBAGENTS:  # then it is the subagent that spends and hangs
        name, arguments = SUBAGENTS[host.name]
        titled = {} if host.name == "gemini" else {"description": "Help"}
        script.insert(
            0, {"tool": {"name": name, "arguments": arguments | titled | {"prompt": "Go"}}}
        )
    done = host.loop(*script, flags=["--max-tokens", "40000", "--max-attempts", "1"], code=4)
    task = project.json("show", "a")
    assert (done["runs"], task["status"], task["attempts"]) == (1, "open", 0)
    assert 50_000 <= done["tokens_in"] < 51_000
    assert bool(done["cost"]) == (host.name in ("claude", "opencode"))


@on("claude", "opencode")
def test_a_run_is_ended_at_the_cap_on_cost(project, wp, host):
    add_tasks(wp, "a")
    costly = {"shell": "true", "input_tokens": 50_000}
    done = host.loop(costly, HANG, flags=["--max-cost", "0.1", "--max-attempts", "1"], code=4)
    assert (done["runs"], project.json("show", "a")["attempts"]) == (1, 0)
    assert 0.1 < done["cost"] < 0.3


@on("claude")
def test_a_run_counts_when_its_loop_is_told_to_end(project, wp, host):
    add_tasks(wp, "a")
    loop = "waypost loop & until test -f ~/tmp/up; do sleep 0.1; done; kill $!; wait $!"
    script = [{"shell": "touch ~/tmp/up; sleep 100", "input_tokens": 50_000}]
    host.offline("sh", "-c", loop, script=script, code=130)
    assert 0.1 < project.json("show", "a")["spent"]["cost"] < 0.3


@on("claude")
def test_a_run_that_is_killed_outright_counts(project, wp, host):
    add_tasks(wp, "a")
    script = [{"shell": "true", "input_tokens": 50_000}, {"shell": "sleep 1"}, {"crash": True}]
    done = host.loop(*script, flags=["--max-cost", "5", "--max-runs", "1"], code=4)
    assert 0.1 < done["cost"] < 0.3


@on("gemini")
def test_gemini_gets_the_prompt_as_it_is_and_can_change_build_files(project, wp, host):
    project.write("property_list.txt", "Not for the prompt")
    project.commit()
    text = r"/clear the list: use @property, @generalist, a@b.c and \@x"
    add_tasks(wp, "a", check="test -f a.txt && test -f Dockerfile")
    wp.note_add(kind="constraint", text=text)
    arguments = {"file_path": "Dockerfile", "content": "FROM x\n"}
    refused = {"tool": {"name": "write_file", "arguments": arguments}}
    work = {"shell": "mkdir x && rm -rf x && echo $(echo FROM x) > Dockerfile && touch a.txt"}
    done = host.loop(refused, work, END, flags=["--no-review"])
    assert (done["ending"], done["runs"]) == ("completed", 1)
    first = host.sent_for(refused)
    assert json.dumps(text)[1:-1] in first and "Not for the prompt" not in first
    assert "make it with run_shell_command" in first and "<session_context>" in first
    assert "build configuration files" in host.sent_for(work)  # or the advice is needless


@on("gemini")
def test_gemini_works_where_its_settings_forbid_our_mode(project, wp, host):
    add_tasks(wp, "a")
    settings = json.loads((host.home / ".gemini" / "settings.json").read_text())
    settings["security"]["disableYoloMode"] = True
    host.write(".gemini/settings.json", json.dumps(settings))
    flag = "--agent-arg=--approval-mode=auto_edit"
    assert flag in host.loop(code=6)["reason"]
    assert host.loop({"shell": "touch a.txt"}, END, flags=[flag])["ending"] == "completed"


@on("gemini")
def test_geminis_spending_cap_stops_the_loop_at_once(project, wp, host):
    add_tasks(wp, "a")
    said = "Your project has exceeded its monthly spending cap."
    body = {"error": {"code": 429, "message": said, "status": "RESOURCE_EXHAUSTED"}}
    done = host.loop({"error": {"status": 429, "body": body}, "repeat": 20}, code=6)
    assert done["runs"] == 1 and "Raise the spending cap" in done["reason"]


@on("gemini")
def test_geminis_empty_answer_is_a_failure_that_costs_no_attempt(project, wp, host):
    add_tasks(wp, "a")
    host.loop({"text": "", "repeat": 20}, flags=["--max-runs", "1"], code=4)
    assert project.json("show", "a")["attempts"] == 0
    assert "empty response" in project.cli("show", "a").stdout


@on("codex")
def test_codex_without_its_plan_stops_the_loop_at_once(project, wp, host):
    add_tasks(wp, "a")
    error = {"status": 429, "body": {"error": {"type": "usage_not_included"}}}
    done = host.loop({"error": error, "repeat": 20}, code=6)
    assert done["runs"] == 1 and "Change the plan" in done["reason"]
