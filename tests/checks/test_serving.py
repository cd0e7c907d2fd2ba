"""The development server that Waypost owns. Servers are real, and agents are scripted."""

import os
import socket
import subprocess
from pathlib import Path

import pytest
from support.scripted_agent import (
    HANG,
    add_tasks,
    calls,
    hanging,
    kept,
    living,
    scripted,
    wait_until,
)

from waypost import WaypostError
from waypost.checks import ports, server
from waypost.checks.server import ProjectSetup, path_of
from waypost.plan import missions
from waypost.store.workspace import Workspace

pytestmark = pytest.mark.system

# Like most servers, it answers with the code as it was when it started.
SERVER = """
import os, socket, sys
page = open("page.txt", "rb").read()
with open(os.path.expanduser("~/starts"), "a") as starts:
    print(sys.argv[1], file=starts)
listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
while True:
    with listener.accept()[0] as client:
        if client.recv(9) == b"crash":
            sys.exit("The handler blew up")
        client.sendall(page)
"""
GET = """
import socket, sys
with socket.create_connection(("127.0.0.1", int(sys.argv[1]))) as server:
    server.sendall(sys.argv[-1].encode())
    print(server.recv(99).decode())
"""


def serve_on(wp, port="$WAYPOST_PORT", ready=True):
    wp.mission_amend(
        serve=f"SERVER=1 python3 -S server.py {port}",
        ready=(f"python3 -S get.py {port}" if ready else ""),
    )


def shows(word, port="$WAYPOST_PORT"):
    return f"python3 -S get.py {port} | grep {word}"


def starts():
    return kept("starts").split()


def refusal(call, **arguments):
    with pytest.raises(WaypostError) as caught:
        call(**arguments)
    assert caught.value.code == "setup_failed", caught.value
    return caught.value


@pytest.fixture
def app(project, wp):
    for name, text in {"server.py": SERVER, "get.py": GET, "page.txt": "old"}.items():
        project.write(name, text)
    project.commit()
    serve_on(wp, ready=False)
    yield project
    wait_until(lambda: not living("SERVER"), "every server has ended")


@pytest.fixture
def setup_in():
    opened = []

    def make(root):
        ws = Workspace.open(str(root))
        ws.store.refresh()
        opened.append((ws, ProjectSetup(ws, missions.current(ws))))
        return opened[-1][1]

    yield make
    for ws, stage in opened:
        stage.clear()
        ws.store.close()


@pytest.fixture
def fixed_port():
    with socket.create_server(("127.0.0.1", 0)) as unused:
        return unused.getsockname()[1]


def test_with_no_loop_each_command_serves_once_and_leaves_nothing(app, wp):
    wp.mission_amend(setup='echo "$WAYPOST_PORT" >> "$HOME/setups"', check=[shows("new")])
    for name in "ab":
        add_tasks(wp, name, check=shows(name))
        app.write("page.txt", "new a b")
        assert wp.task_done(id=name)["status"] == "accepted"
    before = len(starts())
    assert wp.verify(all=True)["ok"]
    assert len(starts()) == before + 1
    assert wp.mission_complete()["outcome"] == "success"
    assert set(starts()) == set(kept("setups").split())
    assert len(set(starts())) == 2, "the clean checkout has a port of its own"
    assert living("SERVER") == []


def test_a_check_that_changes_files_has_the_server_restarted(app, wp):
    add_tasks(wp, "a", check=f"echo new > page.txt; {shows('new')}")
    assert wp.task_done(id="a")["status"] == "accepted"
    assert len(starts()) == 2


def test_an_agents_own_check_meets_fresh_code_on_a_fixed_port(app, wp, fixed_port):
    serve_on(wp, fixed_port)
    add_tasks(wp, "a", check=shows("new", fixed_port))
    get = f'python3 get.py {fixed_port} >> "$HOME/seen"'
    worker = f"{get}; printf new > page.txt; waypost task done a && {get}"
    app.cli("loop", *scripted(worker=worker))
    assert kept("seen").split() == ["old", "new"]
    assert calls() == ["worker a"]


def test_a_server_that_the_worker_broke_goes_back_to_the_worker(app, wp):
    add_tasks(wp, "a")
    done = 'touch a.txt; waypost task done a >> "$HOME/told" 2>&1; true'
    worker = f"if test -f a.txt; then git checkout page.txt; else rm page.txt; fi; {done}"
    app.cli("loop", *scripted(worker=worker))
    assert calls() == ["worker a", "worker a"]
    assert "FileNotFoundError" in kept("told")


def test_the_server_ends_with_a_killed_loop(app, wp):
    add_tasks(wp, "a")
    with hanging(app, *scripted(worker=HANG)):
        assert living("SERVER")
    wait_until(lambda: not living("SERVER"), "the server has ended")


def test_the_loop_restarts_for_an_agent_that_changed_only_ignored_files(app, wp, setup_in):
    app.git("rm", "-q", "--cached", "page.txt")
    app.write(".gitignore", "page.txt")
    add_tasks(wp, "a", check=shows("new"))
    setup_in(app.root).prepare()
    app.write("page.txt", "new")
    app.cli("task", "done", "a")


def test_a_check_that_cleans_the_tree_leaves_the_next_one_its_port(app, wp):
    wp.mission_amend(check=["git clean -qfdx", shows("old")])
    assert wp.verify()["ok"]


def test_the_loop_keeps_its_server_when_its_files_are_cleaned_away(app, wp, setup_in):
    stage = setup_in(app.root)
    stage.prepare()
    before = stage.variables()
    app.git("clean", "-qfdx")
    path_of(Workspace.open(str(app.root)), "turn")  # as the next check does
    wait_until(lambda: list(app.root.glob(".waypost/local/ports/*")), "the port is claimed again")
    add_tasks(wp, "a", check=shows("old"))
    assert wp.verify(id=["a"])["ok"]
    assert starts() == [before["WAYPOST_PORT"]]


def test_a_foreign_server_on_a_fixed_port_makes_no_check_pass(app, wp, fixed_port, setup_in):
    serve_on(wp, fixed_port)
    add_tasks(wp, "a", check=shows("old", fixed_port))
    with subprocess.Popen(["python3", "server.py", str(fixed_port)], cwd=app.root) as foreign:
        try:
            wait_until(lambda: ports.answers(fixed_port), "the foreign server answers")
            assert "before the server has started" in refusal(wp.task_done, id="a").message
            assert refusal(setup_in(app.root).prepare).cause == "port"
        finally:
            foreign.kill()


def test_a_port_that_was_taken_meanwhile_is_given_up(app, wp, setup_in):
    taken = int(setup_in(app.root).variables()["WAYPOST_PORT"])
    add_tasks(wp, "a", check=shows("old"))
    with socket.create_server(("127.0.0.1", taken)):
        assert wp.verify(id=["a"])["ok"]
    assert starts() != [str(taken)]


@pytest.mark.parametrize(
    ("commands", "said"),
    [
        ({"setup": "echo No database; false"}, "No database"),
        ({"serve": "echo Syntax error; false"}, "Syntax error"),
        (
            {
                "serve": "sleep 0.2; echo Late error; false",
                "ready": 'test -f "$HOME/once" && sleep 600; touch "$HOME/once"; false',
            },
            "Late error",
        ),
    ],
)
def test_a_failure_to_start_fails_no_task(app, wp, commands, said):
    add_tasks(wp, "a", check=shows("new"))
    add_tasks(wp, "b")
    app.write("page.txt", "new")
    wp.task_done(id="a")
    wp.mission_amend(**commands)
    app.write("b.txt")
    for call in (lambda: wp.task_done(id="b"), wp.verify, wp.mission_complete):
        (Path.home() / "once").unlink(missing_ok=True)
        assert said in refusal(call).message
    assert wp.show(id="a")["status"] == "accepted"
    journal = (app.root / ".waypost/local/journal.jsonl").read_text(encoding="utf-8")
    assert '"failed"' not in journal
    assert '"seen_to_fail":true' not in journal


def test_a_server_that_is_never_ready_is_ended_at_the_limit(app, wp, monkeypatch):
    monkeypatch.setattr(server, "READY_SECONDS", 0.3)
    wp.mission_amend(serve="SERVER=1 sleep 600", ready="echo Refused; false")
    add_tasks(wp, "a")
    message = refusal(wp.task_done, id="a").message
    assert "was not ready in 0.3 s" in message
    assert "Refused" in message


def test_a_server_that_crashes_during_a_check_is_reported_with_its_output(app, wp):
    add_tasks(wp, "a", check="python3 get.py $WAYPOST_PORT crash; sleep 0.3; false")
    assert "The handler blew up" in refusal(wp.task_done, id="a").message


def test_a_killed_command_ends_its_server_and_its_orphaned_check_is_not_believed(app, wp):
    first = 'test -f "$HOME/began" || { touch "$HOME/began"; sleep 1; }'
    add_tasks(wp, "a", check=f"{first}; {shows('new')}")
    app.write("page.txt", "new")
    with subprocess.Popen(["waypost", "task", "done", "a"], cwd=app.root) as process:
        wait_until((Path.home() / "began").exists, "the check has begun")
        process.kill()
    wait_until(lambda: not living("SERVER"), "the server has ended")
    assert wp.task_done(id="a")["status"] == "accepted"


def test_an_app_that_does_not_start_is_left_to_the_worker(app, wp, setup_in):
    (app.root / "page.txt").unlink()
    stage = setup_in(app.root)
    stage.prepare()
    assert "The server is down" in stage.note()
    assert "FileNotFoundError" in stage.note()
    app.write("page.txt", "new")
    stage.prepare()
    assert f"up at http://localhost:{stage.variables()['WAYPOST_PORT']}" in stage.note()


def test_worktrees_serve_side_by_side_and_cannot_share_a_fixed_port(app, wp, setup_in, fixed_port):
    other = app.root / ".waypost/local/worktrees/1"
    app.git("worktree", "add", "-q", "--detach", str(other))
    stages = [setup_in(app.root), setup_in(other)]
    for stage in stages:
        stage.prepare()
    assert [stage.variables()["WAYPOST_PORT"] for stage in stages] == starts()
    assert len(set(starts())) == 2
    assert "WAYPOST_PORT" not in os.environ
    serve_on(wp, fixed_port)
    stages = [setup_in(app.root), setup_in(other)]
    stages[0].prepare()
    assert refusal(stages[1].prepare).cause == "port"


@pytest.mark.parametrize("slow", ["setup", "serve"])
def test_the_heartbeat_cancels_a_long_wait(app, wp, slow):
    wp.mission_amend(**{slow: "SERVER=1 sleep 600"})
    ws = Workspace.open(str(app.root))
    ws.store.refresh()

    def heartbeat(_):
        if living("SERVER"):
            raise KeyboardInterrupt

    ws.heartbeat, stage = heartbeat, ProjectSetup(ws, missions.current(ws))
    with pytest.raises(KeyboardInterrupt):
        stage.prepare()
    stage.clear()
    ws.store.close()
    assert living("SERVER") == []


def test_the_commands_are_checked_and_can_be_removed(app, wp):
    serve_on(wp)
    for flag in ("--serve", "--ready"):
        done = app.cli("mission", "amend", flag, f"TOKEN=ghp_{'a1B2' * 9} run", code=1)
        assert f"{flag} seems to hold a secret" in done.stderr
    assert wp.mission_amend(serve="")["ready"] == ""
    assert "--serve" in app.cli("mission", "amend", "--ready", "true", code=2).stderr
