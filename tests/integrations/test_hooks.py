"""The hooks, called as a host calls them."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import OUTER_ENVIRONMENT, PAYLOADS
from support.hook_session import Session, text_of

import waypost
from waypost.integrations.hooks.protocol import KINDS
from waypost.util import files, sessions

CAPTURED = [p for p in sorted(PAYLOADS.glob("*/*.json")) if not p.name.startswith("app-server")]


def logged(wp, type):
    return sum(event["type"] == type for event in wp.log(limit=0)["items"])


def kept():
    return list(Path(sessions.folder()).iterdir())


@pytest.fixture
def working(project, wp):
    """A Claude Code session that holds task ``a``."""
    session = Session(project)
    wp.task_add(title="Write it", id="a", check="test -f out.txt")
    with session.api() as api:
        api.task_take(id="a")
    return session


@pytest.mark.parametrize("path", CAPTURED, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_every_captured_payload_gets_a_valid_reply(project, wp, path):
    host = path.parent.name.removesuffix("-code")
    payload = {**json.loads(path.read_text("utf-8")), "cwd": str(project.root)}
    name = payload.get("hook_event_name")
    kind = KINDS[host].get(name)
    session = Session(project, host, payload.get("session_id", "none"))
    wp.task_add(title="Write it", id="a")
    with session.api() as api:
        api.task_take(id="a")
    wp.steer(text="Use tabs")
    project.write("half.txt")
    text = text_of(session.raw(payload), host, name)
    expected = {"start": "Ship the thing", "prompt": "Use tabs", "tool": "Use tabs", "stop": "half"}
    if kind in expected and "agent_id" not in payload:
        assert expected[kind] in text
    else:
        assert text == ""


@pytest.mark.parametrize(
    ("words", "data"),
    [
        (["hook"], "{}"),
        (["hook", "--host"], "{}"),
        (["--json", "hook", "--host", "other", "--what"], "{}"),
        (["hook", "--host=claude"], ""),
        (["hook", "--host", "codex"], "[1"),
        (["hook", "--host", "codex"], "[]"),
        (["hook", "--host", "codex"], '{"hook_event_name": "Stop", "session_id": 1}'),
        (["hook", "--host", "codex"], '{"hook_event_name":"Stop","session_id":"../x","cwd":"?"}'),
    ],
)
def test_bad_flags_and_input_are_met_with_silence(folder, words, data):
    done = folder.cli(*words, input=data)
    assert (done.stdout, done.stderr) == ("", "")


@pytest.mark.local_only("a database mends the damage")
def test_broken_state_and_a_held_lock_do_not_block(project, working):
    working.env["WAYPOST_DEBUG"] = ""
    project.write("half.txt")
    with files.locked(str(project.root)):
        assert working("tool") == ""
    for path in [*project.local.glob("*.*"), project.root / ".git/waypost/journal.jsonl"]:
        path.write_bytes(b"\xff not a journal\n")
    assert [working(kind) for kind in ("start", "tool", "stop", "end")] == [""] * 4


def test_a_bystander_is_briefed_and_leaves_no_record(project, wp):
    wp.task_add(title="Write it", id="a", check="touch ran")
    session, before = Session(project), wp.log()["total"]
    assert "waypost task take a" in session("start", source="startup")
    project.write("unrelated.txt")
    assert [session(kind) for kind in ("prompt", "tool", "stop", "end")] == [""] * 4
    assert wp.log()["total"] == before
    assert not (project.root / "ran").exists()
    session("compact"), session("tool")
    assert (logged(wp, "checkpoint.added"), logged(wp, "run.started")) == (1, 0)


def test_steering_arrives_once_and_not_at_a_subagent(project, wp, working):
    assert [working("tool"), working("tool")] == ["", ""]
    wp.steer(text="Use tabs")
    assert working("tool", agent_id="helper") == ""
    assert "Use tabs" in working("tool")
    assert working("tool") == ""
    with (project.root / ".waypost/live.md").open("a") as file:
        file.write("Keep the API\n")
    assert "Keep the API" in working("tool")
    wp.steer(text="Be brief")
    assert "Be brief" in working("start", source="resume")
    assert working("prompt", prompt="Go on") == ""


def test_long_steering_comes_in_parts(wp, working):
    wp.steer(text="長\n" * 2_400)
    wp.steer(text="Use tabs")
    assert "Read the rest: waypost show" in working("tool")
    assert "Use tabs" in working("tool")


def test_the_idle_path_loads_nothing_heavy(project, working):
    working("tool"), working("tool")
    payload = {"hook_event_name": "PostToolBatch", "session_id": working.id}
    command = [sys.executable, "-X", "importtime", "-m", "waypost", "hook", "--host", "claude"]
    report = subprocess.run(
        command, input=json.dumps(payload), cwd=project.root, text=True, capture_output=True
    ).stderr
    loaded = {row.rpartition("|")[2].strip() for row in report.partition(" site\n")[2].splitlines()}
    assert "waypost.integrations.hooks.protocol" in loaded
    assert not loaded & {"msgspec", "sqlite3", "typing", "waypost.integrations.hooks.handlers"}


@pytest.mark.local_only("it reads the beats' files")
def test_an_old_marker_renews_the_lease(project, working):
    working("tool"), working("tool")
    (beat,) = (project.local / "beats").iterdir()
    os.utime(beat, (1, 1))
    marker = Path(sessions.path("claude", working.id, "idle"))
    marker.write_text("1\0" + marker.read_text().partition("\0")[2])
    working("tool")
    assert beat.stat().st_mtime > 1


def test_compaction_checkpoints_and_briefs_again(wp, working):
    assert working("compact", trigger="auto") == ""
    text = working("start", source="compact")
    assert "(compaction)" in text and "a is in hand" in text
    assert "never closed" not in text


def test_the_end_closes_the_run_and_frees_the_task(project, wp, working):
    working("tool")
    working("end", reason="other")
    assert (logged(wp, "run.started"), logged(wp, "run.closed")) == (1, 1)
    assert "Write it" in (project.root / ".waypost/STATUS.md").read_text("utf-8")
    assert wp.task_take(id="a")["status"] == "active"
    working("start", source="resume")
    assert logged(wp, "run.started") == 1


def test_a_run_of_its_own_keeps_the_task(wp, working):
    working("tool")
    with working.api() as api:
        api.run_start(goal="Mine")
    assert wp.show(id="a")["status"] == "active"
    working("end")
    assert wp.show(id="a")["status"] == "open"


def test_clear_keeps_the_mission_and_the_task(project, wp, working):
    working("start", source="startup")
    wp.mission_start(goal="Something else", id="other")
    session = working
    for id in ("second", "third"):
        session("end", reason="clear")
        session = Session(project, id=id)
        assert "Ship the thing" in session("start", source="clear")
    for id in (working.id, "third"):  # the old MCP server, and the new shell
        env = {**os.environ, "CLAUDE_CODE_SESSION_ID": id}
        assert project.json("task", "heartbeat", "a", env=env)["status"] == "active"
    session("end", reason="other")
    assert project.json("--mission", "m", "show", "a")["status"] == "open"


@pytest.mark.parametrize(
    ("host", "variable"),
    [("codex", "CODEX_THREAD_ID"), ("gemini", "GEMINI_CLI"), ("cursor", "CURSOR_AGENT")],
)
def test_the_shell_is_the_same_actor_as_the_hook(project, wp, host, variable):
    wp.task_add(title="Write it", id="a")
    session = Session(project, host)
    session("start", source="startup")
    env = {**os.environ, variable: session.id if host == "codex" else "1"}
    project.cli("task", "take", env=env, cwd=project.write("sub/file").parent)
    project.write("half.txt")
    assert "You hold a" in session("stop")


def test_a_stop_is_refused_twice_at_most_and_only_to_the_holder(project, working):
    assert working("stop") == ""
    project.write("half.txt")
    assert Session(project, id="other")("stop") == ""
    assert [bool(working("stop", stop_hook_active=False)) for _ in range(3)] == [True, True, False]


@pytest.mark.parametrize(
    "words",
    [("checkpoint", "Half"), ("next", "The rest"), ("note", "add", "finding", "It is slow")],
)
def test_recorded_work_may_stop(project, working, words):
    project.write("half.txt")
    working("compact")  # the hook's own checkpoint says nothing
    assert "half.txt" in working("stop")
    project.cli("--as", working.actor, *words)
    assert working("stop") == ""


@pytest.mark.parametrize("word", ["STOP", "PAUSE"])
def test_a_person_s_word_allows_the_stop(project, wp, working, word):
    project.write("half.txt")
    wp.steer(text=word)
    assert working("stop") == ""


def test_in_a_loop_s_run_there_is_no_second_briefing_and_no_closing(project, wp):
    with project.api("worker") as api:
        run = api.run_start()["id"]
    session = Session(project, WAYPOST_RUN=run, WAYPOST_ACTOR="worker")
    assert session("start", source="startup") == ""
    assert "Ship the thing" in session("start", source="compact")
    session("end")
    assert wp.show(id=run)["status"] == "running"


def test_gemini_is_briefed_again_only_when_its_requests_shrink(project, wp, tmp_path):
    session, transcript = Session(project, "gemini"), tmp_path / "chat.jsonl"
    told = []
    for tokens in (50_000, 90_000, 20_000, 21_000):
        with transcript.open("a") as file:
            print(json.dumps({"type": "gemini", "tokens": {"input": tokens}}), file=file)
        session("compact", trigger="auto", transcript_path=str(transcript))
        told.append("Ship the thing" in session("tool"))
    assert told == [False, False, True, False]
    assert logged(wp, "checkpoint.added") == 1


def test_cursor_is_briefed_after_compaction_and_not_by_claude_s_hooks(project, wp):
    session = Session(project, "cursor")
    session("compact")
    assert "Ship the thing" in session("tool")
    assert Session(project, CURSOR_VERSION="3")("start") == ""


def test_guard_mode_restates_the_request_and_writes_nothing_into_the_project(folder):
    session, secret = Session(folder), "ghp_" + "a1" * 15
    request = "Port the parser.\n\n  Keep 项目 as it is."
    said = [session("start", source="startup"), session("prompt", prompt=request)]
    said += [session("prompt", prompt=f"Use {secret}"), *map(session, ("tool", "compact", "stop"))]
    assert said == [""] * 6
    text = session("start", source="compact")
    assert request in text and "Use [masked]" in text and "waypost mission start" in text
    assert not any(secret in path.read_text() or path.stat().st_mode & 0o077 for path in kept())
    session("end")
    assert kept() == list(folder.root.iterdir()) == []


def test_guard_mode_keeps_the_first_and_the_newest_within_the_limit(folder):
    session = Session(folder, "gemini")
    for number in range(6):
        session("prompt", prompt=f"<hook_context>Ours</hook_context>\n\nN{number} " + "長" * 1_200)
    session("compact", trigger="manual")
    text = session("tool")
    assert "N0 " + "長" * 1_200 in text and "N5 " + "長" * 1_200 in text
    assert "3 instructions left out" in text and "Ours" not in text


def test_old_prompts_are_swept_away(folder):
    Session(folder, id="killed")("prompt", prompt="Private")
    for path in kept():
        os.utime(path, (1, 1))
    Session(folder)("start")
    assert [path.suffix for path in kept()] == [".latest"]


def test_a_mission_that_starts_later_is_noticed(project):
    session = Session(project)
    session("tool")
    with project.api() as api:
        api.mission_start(goal="Ship the thing")
        api.steer(text="Use tabs")
    assert "Use tabs" in session("tool")


@pytest.mark.parametrize("way_back", ["switch", "reopen"])
def test_a_parked_mission_means_guard_mode(project, wp, working, way_back):
    working("prompt", prompt="Fix the typo")
    assert wp.mission_park()["status"] == "parked"
    before = wp.log()["total"]
    project.write("half.txt")
    assert [working(kind) for kind in ("start", "tool", "compact", "stop")] == [""] * 4
    assert "Fix the typo" in working("start", source="compact")
    assert wp.log()["total"] == before
    assert wp.status()["next"]["command"] == "waypost mission switch m"
    assert project.json("task", "take", code=1)["error"]["code"] == "mission_parked"
    assert "parked" in project.cli("loop", "--agent-cmd", "false", code=3).stdout
    assert project.json("mission", way_back, "m")["status"] == "active"
    assert wp.task_take()["id"] == "a"


def test_the_run_that_completes_the_mission_is_closed(project, wp, working):
    working("tool")
    project.write("out.txt")
    with working.api() as api:
        api.task_done(id="a")
        api.mission_complete()
    assert working("start", source="resume") == ""
    working("end")
    assert logged(wp, "run.closed") == 1


DRIVER = """
import { readFileSync } from "node:fs"
import { execFileSync } from "node:child_process"
import { Waypost } from "./plugin.mjs"
const hooks = await Waypost({ directory: process.cwd() })
const load = (name) => JSON.parse(readFileSync(`${process.argv[2]}/${name}.json`))
const call = async (name) => {
  const { input, output } = load(name)
  await hooks[name.replace("-mcp", "")](input, output)
  return output
}
const session = load("chat.message").input
const seen = { system: [], env: {} }
await hooks.event(load("session.created"))
await call("chat.message")
await hooks["experimental.chat.system.transform"](session, seen)
await hooks["shell.env"](session, seen)
execFileSync("waypost", ["task", "take"], { env: { ...process.env, ...seen.env } })
for (const name of ["tool.execute.after", "tool.execute.after-mcp"]) {
  execFileSync("waypost", ["steer", `Before ${name}`])
  seen[name] = JSON.stringify(await call(name))
}
await call("experimental.session.compacting")
for (const name of ["compacted", "idle", "error"]) await hooks.event(load(`session.${name}`))
for (const hook of Object.values(hooks)) await hook()
console.log(JSON.stringify(seen))
"""


@pytest.mark.parametrize("installed", [True, False])
def test_the_opencode_plugin(project, wp, tmp_path, installed):
    if not (node := shutil.which("node", path=OUTER_ENVIRONMENT["PATH"])):
        pytest.skip("Node.js is not installed")
    wp.task_add(title="Write it", id="a")
    source = (Path(waypost.__file__).parent / "integrations/hooks/opencode.js").read_text("utf-8")
    assert source.count('const COMMAND = ["waypost"]\n') == 1
    plugin = source if installed else source.replace('["waypost"]', '["removed"]')
    (tmp_path / "plugin.mjs").write_text(plugin)
    (tmp_path / "driver.mjs").write_text(DRIVER)
    command = [node, tmp_path / "driver.mjs", PAYLOADS / "opencode"]
    seen = json.loads(subprocess.check_output(command, cwd=project.root, timeout=120))
    assert ("Ship the thing" in str(seen["system"])) == installed
    for name in ("tool.execute.after", "tool.execute.after-mcp"):
        assert (f"Before {name}" in seen[name]) == installed
    assert wp.show(id="a")["status"] == ("open" if installed else "active")
