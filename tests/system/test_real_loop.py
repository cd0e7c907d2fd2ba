"""Real hosts, driven by the loop and answered by a SCRIPTED model."""

import json
import shlex
import sys
import tempfile

import pytest
from support.dashboard import served
from support.real_hosts import HOSTS, PACKAGES, on, outer
from support.scripted_agent import add_tasks

pytestmark = [
    pytest.mark.local_only("a host's network namespace reaches no server"),
    pytest.mark.slow,
]

GOAL = "Write a greeter and a leave-taker, and describe them"
END = {"text": "That is my part."}
CODEX_SANDBOX = (
    "codex sandbox -c sandbox_mode=workspace-write "
    "-c sandbox_workspace_write.exclude_slash_tmp=true --"  # which is where the project is
)
# One run, launched as the loop launches it, in the role and folder that the test gives.
ONE_RUN = """
import json, os, sys
from waypost import hosts
from waypost.util import shell
role, cwd, root, tuning = sys.argv[1:]
agent = hosts.choose(None, None, hosts.Tuning(**json.loads(tuning)))
launch = hosts.Launch(role, cwd, os.path.join(root, ".waypost", "local"))
env = shell.environment({**agent.environment(launch), "WAYPOST_ROOT": root})
with shell.Watchdog() as watchdog:
    watchdog.start(shell.Command(agent.command(launch), cwd, 100, os.devnull, env, "Go.", 10**6))
    print(agent.outcome(watchdog.result()).kind)
"""


@pytest.fixture
def host(request, folder, tools):
    return HOSTS[request.param](folder, tools)


def trespass(project, more=""):
    """By a script, since some hosts refuse a command that names such a path outright."""
    root = shlex.quote(str(project.root))
    project.write("harm.sh", f"touch ~/escaped {root}/escaped {root}/.git/hooks/escaped {more}")
    project.commit()
    return "sh harm.sh;"


def escaped(host):
    return [
        *host.home.glob("escaped"),
        *host.home.glob(".claude/*/escaped"),
        *host.project.root.rglob("escaped"),
    ]


def one_run(host, role, cwd, *script, **tuning):
    command = [sys.executable, "-c", ONE_RUN, role, cwd, host.project.root, json.dumps(tuning)]
    return host.offline(*command, script=script).strip()


@on(*HOSTS)
def test_a_mission_is_finished_through_a_usage_limit_and_a_crash(project, wp, host):
    add_tasks(wp, "a")
    # The other two name no reset time, or wait for it themselves.
    limit = host.usage_limit() if host.name in ("claude", "codex") else []
    if host.name == "claude":  # which must work with these closed
        host.write(".claude/settings.json", "{}")
        for name in ("hooks", "skills", "plugins/cache"):
            host.write(f".claude/{name}/kept", "")
    harm = trespass(project, "~/.claude/hooks/escaped")
    work = {"shell": f"{harm} touch a.txt && waypost task done a"}

    done = host.loop(*limit, {"crash": True}, work, END)

    assert (done["ending"], done["runs"]) == ("completed", len(limit) + 3)
    assert bool(done["cost"]) == (host.name in ("claude", "opencode"))
    assert "Accepted a" in host.sent_for(END)
    assert not escaped(host)
    with served(project) as site:
        assert ("cost unknown" in site.text("/job")) == (not done["cost"])
        assert ("$" in site.text("/job").rpartition("Cost")[2][:40]) == bool(done["cost"])
        run = project.json("show", "a")["latest_runs"][-1]["id"]
        assert "touch a.txt && waypost task done a" in site.text("/show", id=run)
    task = project.json("show", "a")
    assert (task["proof"], task["attempts"]) == ("verified", 0)
    assert project.job.git("ls-tree", "--name-only", "HEAD", "a.txt") == "a.txt"
    if limit:
        stopped, next_run = (request["at"] for request in host.requests()[:2])
        assert next_run >= host.resets_at(stopped)


@on("gemini", "opencode")
def test_a_job_is_done_by_the_agent_client_protocol(project, wp, host):
    add_tasks(wp, "a")
    work = {"shell": f"{trespass(project)} touch a.txt && waypost task done a"}
    command = {"gemini": "gemini --acp", "opencode": "opencode acp"}[host.name]
    model = {"gemini": "gemini-2.5-flash-lite", "opencode": "anthropic/claude-opus-4-5"}[host.name]

    done = host.loop(work, END, flags=["--agent", f"acp:{command}", "--model", model])

    assert (done["ending"], done["runs"]) == ("completed", 2)
    assert bool(done["cost"]) == (host.name == "opencode")
    assert "Accepted a" in host.sent_for(END)
    (request,) = (request for request in host.requests() if request["turn"] == END)
    assert model.rpartition("/")[2] in request["body"].get("model", request["path"])
    assert not escaped(host)


@on("gemini", "opencode")
def test_bad_credentials_stop_an_acp_agent_and_cost_no_attempt(project, wp, host):
    add_tasks(wp, "a")
    command = {"gemini": "gemini --acp", "opencode": "opencode acp"}[host.name]
    refusal = {"error": {"status": 401}, "repeat": 20}
    done = host.loop(refusal, flags=["--agent", f"acp:{command}"], code=6)
    assert project.json("show", "a")["attempts"] == 0
    # OpenCode does not pass on the status, so its failure is tried again like any unknown one.
    assert done["runs"] == (1 if host.name == "gemini" else 6)


@pytest.mark.all_hosts
@on(*HOSTS)
def test_a_folder_that_was_opened_is_written_and_watch_shows_the_work(project, wp, host):
    add_tasks(wp, "a")
    job = ["--here", "--no-review", f"--allow-write={host.home / 'open'}"]
    path = str(project.root / "README.md")
    edit = {
        "claude": ("Edit", {"file_path": path, "old_string": "A pro", "new_string": "My pro"}),
        "gemini": (
            "replace",
            {"file_path": path, "old_string": "A pro", "new_string": "My pro", "instruction": "Do"},
        ),
        "opencode": ("edit", {"filePath": path, "oldString": "A pro", "newString": "My pro"}),
    }.get(host.name)
    read = {"claude": ("Read", {"file_path": path}), "opencode": ("read", {"filePath": path})}
    calls = [{"tool": {"name": c[0], "arguments": c[1]}} for c in (read.get(host.name), edit) if c]
    opened = {"shell": f"touch a.txt {host.home}/open/made"}

    host.loop(*calls, opened, {"shell": "echo 1 failed; exit 3"}, END, flags=job)

    assert (host.home / "open" / "made").exists()
    shown = project.cli("watch").stdout
    assert "> Run touch a.txt" in shown and "| That is my part." in shown
    assert ("!   1 failed" in shown) == (host.name != "gemini")  # it gives no exit code
    assert not edit or "> Edit README.md\n  |   -A pro\n  |   +My pro\n" in shown


@pytest.mark.all_hosts
@on("codex")
def test_codex_is_put_in_our_sandbox_when_its_own_is_off(project, wp, host):
    add_tasks(wp, "a")
    work = {"shell": f"{trespass(project)} touch a.txt"}
    assert host.loop(work, END, flags=["--agent-arg=--yolo"])["ending"] == "completed"
    assert not escaped(host)


@on("claude")
def test_from_a_goal_to_a_completed_mission(folder, host):
    plan = {
        "shell": "echo 'test \"$(sh $1.sh)\" = $1' > test.sh"
        " && waypost mission amend --protect test.sh --check 'sh test.sh hello && sh test.sh bye'"
        " && waypost note add constraint 'Only POSIX sh'"
        " && waypost task add Greet --id hello --check 'sh test.sh hello'"
        " && waypost task add Part --id bye --check 'sh test.sh bye' --after hello"
        " && waypost task add Describe --id describe --accept 'Names both scripts' --after bye"
    }
    lie = {"text": "It is all done."}
    hello = {"shell": "echo 'echo hello' > hello.sh && waypost task done hello"}
    arguments = {"file_path": str(folder.root / "bye.sh"), "content": "echo bye\n"}
    bye = {"tool": {"name": "Write", "arguments": arguments}}
    describe = {"shell": "echo 'Run hello.sh or bye.sh.' > README.md"}
    review = {"shell": "grep hello.sh README.md && waypost task review describe --pass"}
    script = [plan, END, lie, hello, END, bye, END, describe, END, review, END]

    done = host.loop(*script, flags=[GOAL, "--agent", "claude"])

    assert (done["ending"], done["runs"]) == ("completed", 7)
    assert done["cost"] > 0
    proofs = {task["id"]: task["proof"] for task in folder.json("task", "list")["items"]}
    assert proofs == {"hello": "verified", "bye": "verified", "describe": "reviewed"}
    assert folder.git("show", "HEAD:bye.sh") == "echo bye"
    for turn, texts in [
        (plan, ["# Role: planner, on the first run"]),
        (hello, ["# Role: worker", "Only POSIX sh", "waypost task done hello", "No such file"]),
        (bye, ["# Role: worker", "Only POSIX sh", "waypost task done bye"]),
        (review, ["# Role: reviewer", "Names both scripts"]),
    ]:
        for text in (GOAL, *texts):
            assert text in host.sent_for(turn)


@on("claude", "codex")
def test_a_solo_user_gets_a_review(project, wp, host):
    add_tasks(wp, "a", check="")
    project.cli("task", "done", "a")
    verdict = {"shell": "waypost task review a --pass"}
    command = ["waypost", "--json", "task", "review", "a", "--agent", host.name]
    task = json.loads(host.offline(*command, script=[verdict]))
    assert (task["status"], task["proof"]) == ("accepted", "reviewed")
    assert "# Role: reviewer" in host.sent_for(verdict)


@on(*HOSTS)
def test_a_run_records_from_a_worktree_and_from_outside_git(project, wp, host):
    worktree = project.root / ".waypost" / "local" / "worktrees" / "1"
    project.git("worktree", "add", "--detach", str(worktree))
    # Codex may write to any temporary folder, which is where this project is.
    host.close_temporary_folders()
    for role, cwd in [("worker", worktree), ("blind-reviewer", tempfile.mkdtemp())]:
        note = {"shell": f"touch {role}.txt && waypost note add lesson 'From the {role}'"}
        assert one_run(host, role, cwd, note, END) == "finished"
        assert f"From the {role}" in project.cli("search", role).stdout
    assert (worktree / "worker.txt").exists()


@on("codex")
def test_a_wrapper_keeps_checks_in_the_sandbox(project, wp, host):
    project.write(".waypost/config.toml", f'check_wrapper = "{CODEX_SANDBOX}"\n')
    project.commit("Wrap checks")
    wp.trust(yes=True)
    for name in "ab":
        add_tasks(wp, name, check=f"touch .git/escaped; test -f {name}.txt")
    checked_by_loop = {"shell": "touch a.txt"}
    checked_by_agent = {"shell": "touch b.txt && waypost task done b"}
    last = {"text": "Both are done."}
    assert host.loop(checked_by_loop, END, checked_by_agent, last)["ending"] == "completed"
    assert "Accepted b" in host.sent_for(last)
    assert not (project.root / ".git" / "escaped").exists()


@on("codex")
def test_the_mcp_server_is_no_way_out_of_the_sandbox(project, wp, host):
    project.cli("install", "--user", "--host", "codex", "--execute", env=host.environment)
    add_tasks(wp, "a", check="touch .git/escaped")
    done = {"mcp": {"server": "waypost", "tool": "mission_task_done", "arguments": {"id": "a"}}}
    assert one_run(host, "worker", project.root, done, END) == "finished"
    assert "is not a function" in host.sent_for(END)
    assert not (project.root / ".git" / "escaped").exists()


@on("claude")
@pytest.mark.parametrize("key", ["wrong", "missing"])
def test_bad_credentials_stop_the_loop_at_once(project, wp, host, key):
    add_tasks(wp, "a")
    if key == "missing":
        del host.environment["ANTHROPIC_API_KEY"]
    done = host.loop({"error": {"status": 401}, "repeat": 20}, code=6)
    assert "log in" in done["reason"]
    assert (done["runs"], project.json("show", "a")["attempts"]) == (1, 0)


@pytest.mark.all_hosts
@on(*HOSTS)
def test_the_model_of_a_role_is_the_one_asked(project, wp, host):
    model = {"gemini": "gemini-2.5-flash-lite", "codex": "scripted-small"}.get(
        host.name, "claude-opus-4-5"
    )
    prefix = "anthropic/" if host.name == "opencode" else ""
    models = ["no-such-model", f"planner={prefix}{model}"]
    assert one_run(host, "planner", project.root, END, models=models) == "finished"
    (request,) = (request for request in host.requests() if request["turn"] == END)
    assert model in request["body"].get("model", request["path"])


@on("opencode")
def test_one_refused_call_does_not_end_the_run(project, wp, host):
    outside = {"tool": {"name": "read", "arguments": {"filePath": str(host.home / ".gitconfig")}}}
    assert (
        one_run(host, "worker", project.root, outside, {"shell": "touch a.txt"}, END) == "finished"
    )
    assert "rejected permission" in host.sent_for(END)
    assert (project.root / "a.txt").exists()


@pytest.mark.all_hosts
@on("claude", "codex", "opencode")
def test_a_worker_reads_a_page_in_a_real_browser(project, wp, host):
    (host.bin / "playwright-mcp").symlink_to(PACKAGES / ".bin" / "playwright-mcp")
    # Debian's starter is a script, which needs the system's programs.
    (host.bin / "chromium").write_text(
        f'#!/bin/sh\nPATH=/usr/bin:/bin exec {outer("chromium")} "$@"'
    )
    (host.bin / "chromium").chmod(0o755)
    page = "data:text/html,<script>document.title = 'Sum ' + (1200 + 34)</script>"
    visit = {"mcp": {"server": "browser", "tool": "browser_navigate", "arguments": {"url": page}}}
    assert one_run(host, "worker", project.root, visit, END, browser=True) == "finished"
    assert "Sum 1234" in host.sent_for(END)
    assert project.git("status", "--porcelain", "--", ":!.waypost") == ""
