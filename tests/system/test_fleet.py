"""Loops in several clones, with a real database and a bare remote. Agents are scripted."""

import signal
from pathlib import Path

import pytest
from support.fleet import bare_remote, hook, machine, subjects
from support.scripted_agent import (
    HANG,
    HONEST,
    PASS,
    add_tasks,
    calls,
    hanging,
    in_place,
    kept,
    scripted,
    started,
    wait_until,
)

from waypost.loop import peers
from waypost.loop.peers import Peers, give_up, take_over
from waypost.memory import runs

pytestmark = pytest.mark.usefixtures("database")

ORIGIN = ("--remote", "origin")
ONCE = 'mkdir "$HOME/once" 2> /dev/null'


def until(name):
    """Bounded, so that a test fails where it would hang."""
    return f'n=0; until test -e "$HOME/{name}" -o $((n += 1)) = 1200; do sleep 0.05; done'


def ends_well(loop):
    output = loop.communicate(timeout=120)[0]
    assert loop.returncode == 0, output
    return output


@pytest.fixture
def remote(database, project, wp):
    project.git("add", "-A")
    project.git("commit", "-q", "--amend", "--no-edit")
    return bare_remote(project)


@pytest.fixture
def other(remote):
    return machine(remote, "other")


@pytest.fixture
def impatient(other, monkeypatch):
    """Runs a loop in the other clone that gives up a silent one within a second."""
    for name, seconds in {"BEAT": 0.1, "SILENCE": 1, "WITNESS": 0.3}.items():
        monkeypatch.setattr(runs if name == "SILENCE" else peers, f"{name}_SECONDS", seconds)
    with other.api() as api:
        yield lambda agent: api.loop(agent_cmd=agent[1], remote="origin", here=True)


def test_three_clones_plan_once_share_the_tasks_and_outlast_the_server(
    postgres, project, remote, other
):
    planner = """echo start > list.txt
    waypost task add 'Make a' --id a --check 'grep -qx a list.txt'
    waypost task add 'Make b' --id b --check 'grep -qx b list.txt'
    waypost task add 'Make c' --id c --check 'test -f c.txt' --scrutiny standard
    waypost task add 'Ship' --id d --check 'test -f d.txt' --one-way \\
        --after a --after b --after c"""
    worker = f"""touch "$HOME/began.$WAYPOST_TASK"; {until("go")}
    case $WAYPOST_TASK in
    a|b) if grep -q '^<<<' list.txt; then sed -i '/^[<=>]/d' list.txt
         else test -f list.txt && echo $WAYPOST_TASK >> list.txt; fi ;;
    c) {HONEST} ;;
    d) cat list.txt c.txt > d.txt ;;
    esac"""
    args = (*in_place(planner=planner, worker=worker), *ORIGIN)
    third = machine(remote, "third")
    with started(project, *args) as a, started(other, *args) as b, started(third, *args) as c:
        wait_until(lambda: len(list(Path.home().glob("began.*"))) == 3, "each has a task")
        postgres.kill()
        try:
            (Path.home() / "go").touch()
        finally:
            postgres.start()
        outputs = [ends_well(loop) for loop in (a, b, c)]
    assert calls().count("planner") == 1
    assert sorted(calls()[1:]) in (
        ["worker a", "worker a", "worker b", "worker c", "worker d"],
        ["worker a", "worker b", "worker b", "worker c", "worker d"],
    )
    assert sorted(subjects(remote)[1:4]) == ["Make a", "Make b", "Make c"]
    assert sorted(remote.git("show", "main:d.txt").split()) == ["a", "b", "made", "start"]
    told = [row for text in outputs for row in text.splitlines() if "Accepted this time" in row]
    assert sorted("".join(row.partition(":")[2] for row in told).replace(",", ".").split()) == [
        f"{name}." for name in "abcd"
    ]
    tip = remote.git("rev-parse", "main")
    assert {clone.git("rev-parse", "HEAD") for clone in (project, other, third)} == {tip}
    machine(remote, "fresh").cli("verify", "--all")


def test_a_second_loop_needs_the_remote_and_takes_over_from_a_killed_one(
    project, wp, remote, other, impatient
):
    add_tasks(wp, "a")
    agent = in_place(worker=f"if {ONCE}; then touch half; {HANG}; fi; {HONEST}")
    with hanging(project, *agent, *ORIGIN):
        assert "--remote origin" in other.cli("loop", *agent, code=1).stderr
        assert "Other machines" in other.cli("loop", *agent, *ORIGIN, "--once", code=3).stdout
    # Only its own clone goes by its process id, even on one machine.
    assert [copy.json("show", "a")["status"] for copy in (project, other)] == ["open", "active"]
    assert impatient(agent)["ending"] == "completed"
    assert subjects(remote) == ["Make a", "Begin"]
    assert calls() == ["worker a", "worker a"]


def test_a_loop_given_up_in_the_middle_of_a_step_still_has_its_task_taken_over(
    project, wp, remote, other, monkeypatch
):
    add_tasks(wp, "a")
    agent = in_place(worker=f"if {ONCE}; then {HANG}; fi; {HONEST}")
    with hanging(project, *agent, *ORIGIN):
        pass
    usual = take_over

    def then_give_up(ws, *args):
        """As the thread that watches them might, just after the leases were looked at."""
        usual(ws, *args)
        for silent in Peers(ws).others():
            give_up(ws, silent, silent=True)

    monkeypatch.setattr(runs, "SILENCE_SECONDS", 0)
    monkeypatch.setattr(peers, "take_over", then_give_up)
    with other.api() as api:
        ended = api.loop(agent_cmd=agent[1], remote="origin", here=True)
    assert ended["ending"] == "completed", ended["reason"]
    assert subjects(remote) == ["Make a", "Begin"]


def test_a_machine_that_was_cut_off_accepts_and_pushes_nothing(project, wp, remote, impatient):
    add_tasks(wp, "a")
    late = 'echo late > a.txt; waypost task done a 2> "$HOME/refusal"'
    worker = f'if {ONCE}; then touch "$HOME/hanging"; {until("go")}; {late}; else {HONEST}; fi'
    agent = in_place(worker=worker)
    with hanging(project, *agent, *ORIGIN) as loop:
        loop.send_signal(signal.SIGSTOP)
        assert impatient(agent)["ending"] == "completed"
        (Path.home() / "go").touch()
        wait_until(lambda: "taken over" in kept("refusal"), "its agent is refused")
        loop.send_signal(signal.SIGCONT)
        ends_well(loop)
    assert subjects(remote) == ["Make a", "Begin"]
    assert project.git("show", "HEAD:a.txt") == "made"
    attempt = project.git("for-each-ref", "--format=%(refname)", "refs/waypost/attempts")
    assert project.git("show", f"{attempt}:a.txt") == "late"


def test_a_push_that_was_under_way_fails_once_its_task_is_taken_over(
    project, wp, remote, impatient
):
    add_tasks(wp, "a")
    hook(project.root / ".git", "pre-push", f'touch "$HOME/hanging"; {until("go")}')
    receiver = 'receive() { git receive-pack "$@"; touch "$HOME/answered"; }; receive'
    project.git("config", "remote.origin.receivepack", receiver)
    second = f'touch "$HOME/go"; {until("answered")}'
    agent = in_place(worker=f"if {ONCE}; then touch stale; else {second}; fi; {HONEST}")
    with hanging(project, *agent, *ORIGIN) as loop:
        loop.send_signal(signal.SIGSTOP)
        assert impatient(agent)["ending"] == "completed"
    assert subjects(remote) == ["Make a", "Take over a from a loop that stopped", "Begin"]
    assert (Path.home() / "answered").exists()
    assert "stale" not in remote.git("ls-tree", "main")


def test_a_task_that_a_silent_machine_had_pushed_is_not_done_again(project, wp, remote, impatient):
    add_tasks(wp, "a")
    hook(remote.root, "post-receive", f'touch "$HOME/hanging"; {until("go")}')
    agent = in_place()
    with hanging(project, *agent, *ORIGIN) as loop:
        loop.send_signal(signal.SIGSTOP)
        (Path.home() / "go").touch()
        assert impatient(agent)["ending"] == "completed"
    assert (calls(), subjects(remote)) == (["worker a"], ["Make a", "Begin"])


def test_a_one_way_step_on_a_silent_machine_is_left_to_a_person(project, wp, remote, impatient):
    add_tasks(wp, "a", one_way=True, applied_check="false")
    agent = in_place(worker=HANG)
    with hanging(project, *agent, *ORIGIN) as loop:
        loop.send_signal(signal.SIGSTOP)
        assert "A person decides" in impatient(agent)["reason"]
    assert calls() == ["worker a"]


def test_a_loop_that_stops_leaves_its_unmerged_work_to_the_others(project, wp, remote, other):
    add_tasks(wp, "a", check="")
    worker = f"if test -f half; then {HONEST}; else touch half; exit 1; fi"
    agent = in_place(worker=worker, reviewer=f"test -f a.txt && {PASS}")
    for clone in (other, project):
        clone.cli("loop", *agent, *ORIGIN, "--max-runs", 1, code=4)
        assert len(remote.git("for-each-ref", "refs/waypost").splitlines()) == 1
    other.cli("loop", *agent, *ORIGIN)
    assert calls() == ["worker a", "worker a", "reviewer a"]
    assert remote.git("show", "main:a.txt") == "made"
    assert remote.git("for-each-ref", "refs/waypost") == ""


def test_a_condition_is_tried_only_in_its_own_clone(project, wp, remote, other):
    add_tasks(wp, "a")
    wait = "waypost task wait a --until 'test -f \"$HOME/go\"'"
    agent = in_place(worker=f"if {ONCE}; then {wait}; else {HONEST}; fi")
    project.cli("loop", *agent, *ORIGIN, "--once", code=3)
    (Path.home() / "go").touch()
    assert other.json("loop", *agent, *ORIGIN, "--once", code=3)["ending"] == "asleep"
    assert not (other.local / "conditions").exists()
    project.cli("loop", *agent, *ORIGIN)
    assert calls() == ["worker a", "worker a"]


def test_another_clone_carries_a_job_on_and_merges_it(project, wp, remote, other):
    add_tasks(wp, "a", "b")
    project.commit("Not pushed")
    project.cli("loop", *scripted(), *ORIGIN, "--max-runs", 1, code=4)
    other.cli("loop", *scripted(), *ORIGIN, "--merge")
    assert subjects(other) == ["Make b", "Make a", "Not pushed", "Begin"]
    assert subjects(remote) == ["Begin"]
