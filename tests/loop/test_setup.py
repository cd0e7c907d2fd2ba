"""The mission's set-up command, and the servers that it leaves running. Agents are scripted."""

import pytest
from support.scripted_agent import (
    HANG,
    HONEST,
    add_tasks,
    calls,
    hanging,
    kept,
    living,
    scripted,
    wait_until,
)

pytestmark = pytest.mark.system

# Like a real server, it answers with the files as they were when it started.
INIT = """
ls > "$HOME/served"
SERVER=1 sleep 600 &
echo $! > "$HOME/server"
"""
SERVER_UP = 'kill -0 "$(cat "$HOME/server")"'


@pytest.fixture
def served(project, wp):
    project.write("init.sh", INIT)
    project.commit()
    project.cli("mission", "amend", "--setup", "sh init.sh")
    return project


def test_the_server_is_up_for_the_agent_and_for_every_check(served, wp, monkeypatch):
    for name in "abc":
        add_tasks(wp, name, check=f"{SERVER_UP} && test -f {name}.txt")
    done = wp.loop(agent_cmd=scripted(worker=f"{SERVER_UP} && {HONEST}")[1])
    assert (done["ending"], done["regressed"]) == ("completed", [])
    assert calls() == ["worker a", "worker b", "worker c"]
    assert living("SERVER") == []


def test_the_check_meets_a_server_that_was_started_on_the_agents_files(served, wp):
    add_tasks(wp, "a", check='grep a.txt "$HOME/served"')
    served.cli("loop", *scripted())
    assert calls() == ["worker a"]


def test_the_server_ends_with_a_killed_loop(served, wp):
    add_tasks(wp, "a")
    with hanging(served, *scripted(worker=HANG)):
        assert living("SERVER")
    wait_until(lambda: not living("SERVER"), "the server has ended")


def test_a_failing_set_up_goes_to_the_planner_and_then_to_a_person(served, wp):
    add_tasks(wp, "a")
    served.write("init.sh", "echo No database; exit 1")
    served.commit()
    assert "No database" in served.cli("loop", *scripted(), code=3).stdout
    assert "No database" in kept("prompt.planner")
    served.cli("loop", *scripted(planner="echo true > init.sh"))
    assert calls() == ["planner"] * 3 + ["worker a"]


def test_work_that_breaks_the_set_up_is_not_accepted_until_that_is_repaired(served, wp):
    add_tasks(wp, "a")
    agent = scripted(worker=f"{HONEST}; waypost task done a; echo 'exit 1' > init.sh")
    served.cli("loop", *agent, code=3)
    assert served.json("show", "a")["status"] == "open"
    assert served.git("show", "HEAD:init.sh") == INIT.strip()
    served.cli("loop", *scripted(planner="git checkout init.sh"))


def test_a_failing_set_up_launches_no_planner_once_the_missions_budget_is_spent(project, wp):
    add_tasks(wp, "a")
    wp.mission_amend(setup="false", max_hours=1e-9)
    assert wp.loop(agent_cmd=scripted()[1])["ending"] == "budget_spent"
    assert calls() == []
