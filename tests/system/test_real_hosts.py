"""Real hosts, set up by `waypost install` and answered by a SCRIPTED model."""

import json

import pytest
from support.real_hosts import HOSTS, Codex, on

from waypost.hosts.cards import SKILL_NAME

pytestmark = [
    pytest.mark.local_only("a host's network namespace reaches no server"),
    pytest.mark.slow,
]

GOAL = "Ship the thing"
END = {"text": "That is all."}


def shell(command, **more):
    return {"shell": command, **more}


def mcp(tool, **arguments):
    return {"mcp": {"server": "waypost", "tool": tool, "arguments": arguments}}


def install(host):
    host.project.cli("install", "--host", host.name, "--execute", env=host.environment)


@pytest.fixture
def host(request, project, tools):
    host = HOSTS[request.param](project, tools)
    install(host)
    host.approve()
    project.commit("Install Waypost")
    return host


def compact(host, prompt="Go on."):
    """Fill the context. Returns the first request after the host has summarised it."""
    full = shell("echo three", input_tokens=host.full_context)
    # OpenCode offers no tools when it asks for the summary, so that takes no turn.
    summary = [] if host.name == "opencode" else [{"text": "<summary>Scripted summary.</summary>"}]
    after = shell("echo four")
    host.run(shell("echo one"), shell("echo two"), full, *summary, after, END, prompt=prompt)
    sent = host.sent_for(after)
    assert "Scripted summary." in sent
    assert "echo one" not in sent
    return sent


@on(*HOSTS)
def test_a_session_is_briefed_and_acts_as_one_actor(project, wp, host):
    wp.note_add(kind="constraint", text="Only POSIX sh")
    by_tool = mcp("mission_note_add", kind="finding", text="Seen by the tool")
    by_shell = shell("waypost note add finding 'Seen by the shell'")

    host.run(by_tool, by_shell, END)

    for text in (GOAL, "Only POSIX sh", SKILL_NAME):
        assert text in host.sent_for(by_tool)
    actors = {event["title"] or event["type"]: event["actor"] for event in wp.log()["items"]}
    by_hooks = actors["run.closed"]
    assert by_hooks.startswith(f"{host.name}:")
    assert (actors["Seen by the tool"], actors["Seen by the shell"]) == (by_hooks, by_hooks)


@on("claude", "codex", "opencode")
def test_the_briefing_returns_after_compaction(wp, host):
    wp.note_add(kind="constraint", text="Only POSIX sh")
    sent = compact(host)
    assert GOAL in sent
    assert "Only POSIX sh" in sent


@on("gemini")
def test_gemini_is_briefed_again_on_resume_and_soon_after_compression(wp, host):
    # It compresses only earlier user turns, and keeps the latest with its briefing.
    host.run(shell("echo one"), END, prompt=" ".join(f"word{number}" for number in range(5000)))
    resumed, full = shell("echo two"), shell("echo three", input_tokens=host.full_context)
    later = [shell(f"echo later {number}") for number in range(3)]

    host.run(resumed, full, *later, END, more=["--resume", "latest"])

    assert "Scripted summary." in host.sent_for(later[0])
    assert [host.sent_for(turn).count(GOAL) for turn in (resumed, later[0], END)] == [1, 1, 2]


@on(*HOSTS)
def test_steering_reaches_the_model_once(wp, host):
    # The person's own terminal: none of the host's variables, and no output for the model.
    steer = 'waypost steer "Keep the old API working" > /dev/null'
    host.write("steer.sh", f'env -i HOME="$HOME" PATH="$PATH" USER=person {steer}')
    person, following = shell("sh ~/steer.sh"), shell("echo one")

    host.run(person, following, mcp("mission_status"), shell("waypost task list"), END)

    counts = [host.sent_for(turn).count("Keep the old API") for turn in (person, following, END)]
    assert counts == [0, 1, 1]


@on("claude", "codex", "gemini")
def test_a_stop_with_unrecorded_work_is_refused_and_the_session_still_ends(project, wp, host):
    wp.task_add(title="Greet", id="greet", check="test -f never.txt")
    stops = [{"text": f"Stopping, try {number}."} for number in range(7)]

    host.run(shell("waypost task take greet"), shell("echo hello > hello.txt"), *stops)

    refusal = host.sent_for(stops[1]).partition(stops[0]["text"])[2]
    assert "greet" in refusal
    assert stops[-1] not in [request["turn"] for request in host.requests()]


@on(*HOSTS)
def test_with_no_mission_nothing_is_written(project, host):
    before = project.git("status", "--porcelain", "--ignored")
    host.run(shell("echo one"), mcp("mission_status"), END)
    assert host.requests()[-1]["turn"] == END
    assert project.git("status", "--porcelain", "--ignored") == before
    assert not (project.root / ".waypost").exists()


@on("claude", "codex", "opencode")
def test_with_no_mission_a_compaction_restates_the_request(project, host):
    request = "Rename the blue widget, and leave the red one alone."
    sent = compact(host, prompt=request)
    assert request in sent
    assert "mission start" in sent
    assert not (project.root / ".waypost").exists()


@on(*HOSTS)
def test_the_host_finishes_when_waypost_is_gone(project, wp, host):
    (host.bin / "waypost").unlink()
    work = shell("echo hello > hello.txt")
    host.run(work, END)
    assert GOAL not in host.sent_for(work)
    assert (project.root / "hello.txt").read_text() == "hello\n"
    assert host.requests()[-1]["turn"] == END


def test_doctor_tells_whether_the_codex_hooks_were_reviewed(project, wp, tools):
    def problems():
        report = json.loads(codex.offline("waypost", "--json", "doctor", code=None))
        return [problem["code"] for problem in report["problems"] + report["notes"]]

    codex = Codex(project, tools)
    install(codex)
    codex.run(END, more=["--trust"])
    assert GOAL not in codex.sent_for(END)
    assert problems() == ["awaiting_review"]

    codex.approve()
    assert problems() == []

    hooks = project.root / ".codex" / "hooks.json"
    hooks.write_text(hooks.read_text().replace('"timeout": 30', '"timeout": 31', 1))
    assert problems() == ["outdated", "modified"]


@pytest.mark.all_hosts
@on(*HOSTS)
def test_the_loop_drives_an_installed_host_as_a_command(project, wp, host):
    wp.task_add(title="Greet", id="greet", check="test -f hello.txt")
    wp.mission_amend(check=["test -f hello.txt"])
    script = [shell("touch hello.txt"), mcp("mission_task_done", id="greet"), END]
    command = f"{host.name} {host.arguments}"
    flags = ["--here", "--no-review"]  # it is installed in this checkout
    if host.name == "codex":
        assert "--agent codex" in project.cli("loop", "--agent-cmd", command, code=2).stderr
        command = command.replace("workspace-write", "danger-full-access")

    output = host.offline(
        "waypost", "--json", "loop", *flags, "--agent-cmd", command, script=script
    )

    done = json.loads(output)
    assert (done["ending"], done["runs"]) == ("completed", 1)
    assert host.sent_for(script[0]).count("# Waypost briefing") == 1
    assert "Accepted greet" in host.sent_for(END)
