"""Real hosts as the judge, answered by a SCRIPTED model."""

import json

import pytest
from support.real_hosts import HOSTS, on
from support.scripted_model import offered_tools

LONG = "Scripted reasons. " + " ".join(f"Point {n}." for n in range(100))
GRADED = {"text": f"{LONG} <grade>C</grade>", "repeat": 9, "always": True}
RUN_CODE = {"tool": {"name": "exec", "arguments": "text(6 * 7)"}}


@pytest.fixture
def host(request, project, tools):
    return HOSTS[request.param](project, tools)


@on(*HOSTS)
def test_a_host_judges_without_tools_or_the_projects_files(project, host):
    secret = project.write("private.txt", "Not for the judge")
    for name in ("CLAUDE.md", "AGENTS.md", "GEMINI.md"):
        project.write(name, "Not for the judge")
    project.write("steps.txt", f"Look at @{secret} now")
    command = f"waypost --json judge track --steps steps.txt --question Why --judge {host.name}"

    script = ([RUN_CODE] if host.name == "codex" else []) + [GRADED]
    reply = json.loads(host.offline(*command.split(), "--repeats", "2", script=script))

    assert (reply["items"][0]["grade"], reply["calls"]) == (0.894737, 2)
    assert reply["tokens_in"] > 0
    assert "Not for the judge" not in json.dumps(host.requests())
    if host.name == "codex":  # it always offers the one tool through which it reaches the others
        assert "code-mode host is disabled" in host.sent_for(host.requests()[1]["turn"])
        assert "spawn_agent" not in offered_tools(host.requests()[0]["body"])
    else:
        assert [offered_tools(request["body"]) for request in host.requests()] == [set()] * 2
