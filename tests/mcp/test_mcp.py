"""The MCP server, through the official client: in this process, or over stdio where it matters."""

import json
import os
import subprocess
import sys
from pathlib import Path

import anyio
import psutil
import pytest
from jsonschema import Draft202012Validator
from mcp import Client, MCPError, StdioServerParameters
from mcp.server import MCPServer
from support import PAYLOADS

import waypost
from waypost import commands
from waypost.hosts.cards import ROLE_CARDS, role_card
from waypost.mcp.server import BRIEFING, make_server
from waypost.mcp.tools import EFFECTS, LARGEST_REPLY, ToolCaller, offered_tools

pytestmark = pytest.mark.anyio
CAPTURES = sorted(PAYLOADS.glob("*/mcp-*.jsonl"))


@pytest.fixture
def anyio_backend():
    return "asyncio"


def inside(project, everything=False):
    return Client(make_server(ToolCaller(str(project.root)), everything))


def over_stdio(project, *flags):
    return Client(
        StdioServerParameters(
            command="waypost", args=["mcp", *flags], cwd=project.root, env=dict(os.environ)
        )
    )


async def call(client, tool, fails=False, meta=None, **arguments):
    named = {key.rstrip("_"): value for key, value in arguments.items()}
    result = await client.call_tool(f"mission_{tool}", named, meta=meta)
    (content,) = result.content
    assert result.is_error == fails, content.text
    assert result.structured_content is None
    return content.text


async def until(condition):
    with anyio.fail_after(60):
        while not condition():
            await anyio.sleep(0.02)


async def test_the_official_client_drives_a_whole_mission(project):
    async with over_stdio(project) as client:
        assert "mission_resume" in client.instructions
        await call(client, "start", goal="Write a greeting", check=["test -f hello"])
        await call(client, "task_add", title="Greet", id="a", check="test -f hello")
        await call(client, "task_add", title="Be polite", id="b", after=["a"], accept=["Polite"])
        assert "Greet" in await call(client, "task_take")
        assert "check_failed" in await call(client, "task_done", id="a", fails=True)
        await call(client, "note_add", kind="decision", text="Use English", because="All read it")
        await call(client, "next", text="Make the file")
        briefing = (await client.read_resource(BRIEFING)).contents[0].text
        assert "Use English" in briefing
        assert "Make the file" in await call(client, "resume")
        assert "Use English" in await call(client, "search", query="english")
        project.write("hello", "Hello, please\n")
        assert "Accepted a" in await call(client, "task_done", id="a")
        await call(client, "run", command="mission complete", fails=True)
        assert "needs a review" in await call(client, "task_done", id="b", summary="Said please")
        verdict = {"command": "task review", "arguments": {"id": "b", "pass": True}}
        await call(client, "run", **verdict, fails=True)
        await call(client, "run", **verdict, as_="reviewer")
        await call(client, "run", command="mission complete")
        assert "completed" in await call(client, "status")
    assert project.json("status")["mission"]["status"] == "completed"


@pytest.mark.parametrize("capture", CAPTURES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_what_real_hosts_sent_gets_valid_replies(project, capture):
    messages = [json.loads(row) for row in capture.read_text().splitlines()]
    # The captures call another server's tools, so one of the calls is repeated with ours.
    ours = next(message for message in messages if message["method"] == "tools/call")
    start = {"name": "mission_start", "arguments": {"goal": "Ship"}}
    messages.append({**ours, "id": "ours", "params": ours["params"] | start})
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["waypost", "mcp"], cwd=project.root, **pipes) as server:
        for message in messages:
            print(json.dumps(message), file=server.stdin, flush=True)
            if "id" not in message:
                continue
            reply = json.loads(server.stdout.readline())
            assert (reply["jsonrpc"], reply["id"]) == ("2.0", message["id"])
            if message["method"] == "subscriptions/listen":  # no list ever changes
                assert reply["error"]["code"] == -32601
                continue
            assert "result" in reply, reply
            if message["method"] == "tools/list":
                assert len(reply["result"]["tools"]) == 10
                assert len(json.dumps(reply)) < 7_000
            if message["method"] == "tools/call":
                assert reply["result"]["isError"] == (message["id"] != "ours")
        server.stdin.close()
        assert (server.stdout.read(), server.wait()) == ("", 0)
    assert project.json("status")["mission"]["status"] == "active"


async def test_a_long_check_reports_blocks_nothing_and_ends_when_cancelled(project, wp):
    pid_file = Path.home() / "pid"
    wp.task_add(title="Slow", id="slow", check=f"sleep 300 & echo $! > '{pid_file}'; wait")
    reports = []

    async def progress(seconds, total, message):
        reports.append(message)

    async with over_stdio(project, "--tools", "all") as client:
        assert len((await client.list_tools()).tools) == len(EFFECTS) + 1
        async with anyio.create_task_group() as group:
            group.start_soon(client.call_tool, "mission_task_done", {"id": "slow"}, None, progress)
            await until(lambda: reports and pid_file.exists() and pid_file.read_text())
            await call(client, "note_add", kind="finding", text="Meanwhile")
            pid = int(pid_file.read_text())
            assert psutil.pid_exists(pid)
            group.cancel_scope.cancel()
        await until(lambda: not psutil.pid_exists(pid))
        assert "sleep 300" in reports[0]
        assert wp.show(id="slow")["status"] == "active"
        assert wp.log(kind="receipt")["items"] == []
        await call(client, "task_edit", id="slow", title="Still served")


async def test_calls_at_once_are_all_recorded(project, wp):
    async with inside(project) as client, anyio.create_task_group() as group:
        for number in range(20):
            group.start_soon(client.call_tool, "mission_task_add", {"title": f"Task {number}"})
    assert wp.task_list()["total"] == 20
    assert wp.validate()["ok"]


def test_every_tool_has_a_plain_schema_and_honest_annotations():
    tools = {tool.name: tool for tool in offered_tools(True)}
    assert len(tools) == len(EFFECTS) + 1
    for tool in tools.values():
        Draft202012Validator.check_schema(tool.input_schema)
        assert not any(word in json.dumps(tool.input_schema) for word in ("anyOf", "$ref"))
    for name in ("task_done", "task_take", "task_review", "verify", "complete", "audit", "run"):
        tool = tools[f"mission_{name}"]
        hints = tool.annotations
        assert hints.destructive_hint and hints.open_world_hint and not hints.read_only_hint
        assert "shell commands" in tool.description
    assert tools["mission_resume"].annotations.read_only_hint
    assert "agent_cmd" not in tools["mission_task_review"].input_schema["properties"]


async def test_what_is_the_persons_cannot_be_reached(project, wp):
    barred = "install, uninstall, doctor, hook, mcp, trust, reset, redact, loop, demo, steer"
    names = {*barred.split(", "), "live watch", "live reveal"}
    assert not names & set(EFFECTS)
    before = wp.log()["total"]
    async with inside(project, everything=True) as client:
        for name in names & set(commands.TABLE):
            assert "not_by_mcp" in await call(client, "run", command=name, fails=True)
            assert "not_by_mcp" in await call(client, name.replace(" ", "_"), fails=True)
        for command, arguments in [
            ("init", {"force": True}),
            ("validate", {"--repair": True}),
            ("task review", {"id": "a", "agent": "none"}),
            ("task review", {"id": "a", "agent-cmd": "true"}),
            ("status", {"root": str(Path.home())}),
            ("status", {"as": " person "}),
            ("status", {"as": "live.md"}),
        ]:
            text = await call(client, "run", command=command, arguments=arguments, fails=True)
            assert "not_by_mcp" in text
        assert "not_by_mcp" in await call(client, "init", force=True, fails=True)
    assert wp.log()["total"] == before


@pytest.mark.parametrize(
    ("environment", "thread", "named", "actor"),
    [
        ({"CLAUDE_CODE_SESSION_ID": "s1"}, None, None, "claude:s1"),
        ({"GEMINI_SESSION_ID": "s2"}, None, None, "gemini:s2"),
        ({"CLAUDE_CODE_SESSION_ID": "outer"}, "s3", None, "codex:s3"),
        ({"WAYPOST_ACTOR": "worker-1"}, "s3", None, "worker-1"),
        ({"WAYPOST_ACTOR": "worker-1"}, "s3", "researcher", "researcher"),
        ({"WAYPOST_ACTOR": "person"}, None, None, "mcp:"),
        ({}, None, None, "mcp:"),
    ],
)
async def test_who_acts(project, wp, monkeypatch, environment, thread, named, actor):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    async with inside(project) as client:
        meta = {"threadId": thread} if thread else None
        await call(client, "task_add", title="One", id="a", as_=named, meta=meta)
    assert wp.log(id="a")["items"][0]["actor"].startswith(actor)


async def test_with_no_workspace_reads_say_so_and_write_nothing(project):
    before = sorted(project.root.rglob("*"))
    async with inside(project) as client:
        for tool in ("resume", "status", "next"):
            assert "no mission" in await call(client, tool)
        assert "no mission" in await call(client, "search", query="anything")
        assert "no mission" in (await client.read_resource(BRIEFING)).contents[0].text
        assert "mission start" in await call(client, "task_add", title="One", fails=True)
        assert sorted(project.root.rglob("*")) == before
        project.cli("mission", "start", "Begun elsewhere")
        assert "Begun elsewhere" in await call(client, "resume")


async def test_help_comes_on_demand_and_with_a_mistake(project, wp):
    async with inside(project) as client:
        listed = [row.partition(":")[0] for row in (await call(client, "run")).splitlines()]
        assert listed[:-2] == list(EFFECTS)
        for name in EFFECTS:
            assert (await call(client, "run", command=name, help=True)).startswith(f"{name}: ")
        text = await call(client, "run", command="waypost task block", fails=True)
        assert "- because (string, required)" in text
        assert "no command" in await call(client, "run", command="task block a", fails=True)
        assert "an object" in await call(client, "run", command="show", arguments="a", fails=True)
        assert "a string" in await call(client, "run", command=3, fails=True)


async def test_steering_comes_through_once_and_replies_are_bounded(project, wp):
    async with inside(project) as client:
        await call(client, "task_add", title="One", id="a")
        await call(client, "task_take")
        wp.steer(text="Use tabs")
        assert "Use tabs" in await call(client, "task_add", title="Two")
        assert "Use tabs" not in await call(client, "task_add", title="Three")
        plan = project.write("plan.json", json.dumps([{"title": "word " * 30}] * 500))
        wp.task_add(from_=str(plan))
        text = await call(client, "run", command="task list", arguments={"limit": 0})
        assert "Cut here" in text
        assert len(text.encode()) <= LARGEST_REPLY


@pytest.mark.local_only("a database adds a notice before this one")
async def test_notices_come_through(project):
    async with inside(project) as client:
        assert (await call(client, "start", goal="Ship")).startswith("Note: Made a workspace")


async def test_the_role_cards_are_prompts(project):
    async with inside(project) as client:
        assert [prompt.name for prompt in (await client.list_prompts()).prompts] == list(ROLE_CARDS)
        for arguments, preset in (({}, "full"), ({"preset": "minimal"}, "minimal")):
            (message,) = (await client.get_prompt("reviewer", arguments)).messages
            assert message.content.text == role_card("reviewer", preset)
        with pytest.raises(MCPError, match="The prompts are"):
            await client.get_prompt("nobody")


async def test_the_tools_mount_beside_another_servers_own(project, wp):
    server = MCPServer("theirs")

    @server.tool()
    def double(number: int) -> int:
        return number * 2

    waypost.register_mission_tools(server, root=project.root)
    async with Client(server) as client:
        theirs, *ours = (await client.list_tools()).tools
        assert [tool.input_schema for tool in ours] == [
            tool.input_schema for tool in offered_tools(False)
        ]
        assert (await client.call_tool(theirs.name, {"number": 2})).content[0].text == "4"
        await call(client, "task_add", title="One", id="a", check="true", as_="helper")
        assert "Accepted a" in await call(client, "task_done", id="a")
        assert "not_by_mcp" in await call(client, "run", command="reset", fails=True)
    assert "Ship the thing" in (await server.call_tool("mission_resume", {})).content[0].text
    with pytest.raises(waypost.WaypostError, match="already has"):
        waypost.register_mission_tools(server)


def test_no_other_command_loads_the_sdk():
    script = (
        "import sys, waypost.api; from waypost.cli import manual; manual.reference(); "
        "print('mcp' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
