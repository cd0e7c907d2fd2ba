"""What Waypost says, and what it takes a person to mean, is so. Agents are scripted."""

import os
import re
from pathlib import Path

import pytest
from support.scripted_agent import (
    HONEST,
    LARGE_PLAN,
    add_tasks,
    calls,
    in_place,
    kept,
    meanwhile,
    scripted,
    started,
)

OBJECT = 'waypost note add finding "The plan forgets b"'


def plan(project, **roles):
    return project.cli("loop", "Make a", "--plan-only", *scripted(**roles), code=3).stdout


def test_a_critic_that_crashed_is_asked_again(project):
    critic = f'test -e "$HOME/crashed" || {{ touch "$HOME/crashed"; exit 1; }}; {OBJECT}'
    output = plan(project, planner=LARGE_PLAN, critic=critic)
    assert calls() == ["planner", "reviewer", "reviewer", "planner"]
    assert re.findall(r"\d+ objections?", output) == ["1 objection"]


def test_a_critic_that_always_crashes_gives_no_verdict(project):
    output = plan(project, planner=LARGE_PLAN, critic="exit 1")
    assert "objections" not in output
    assert "without a critique" in output


def test_objections_outlast_planners_that_crash(project):
    planner = f'{LARGE_PLAN}; n=$(grep -c planner "$HOME/calls"); test $n != 2 -a $n != 3'
    plan(project, planner=planner, critic=OBJECT)
    assert calls().count("planner") == 4
    assert "A fresh reader objects" in kept("prompt.planner")


@pytest.mark.system
def test_resuming_a_planner_does_not_shrink_the_cap(project, wp):
    add_tasks(wp, *"abcdef")
    wp.mission_amend(check=["test -f last.txt"])
    planner = (
        'waypost task add Last --id last --check "test -f last.txt" && exit 1; '
        'touch "$HOME/resumed"'
    )
    output = project.cli("loop", *scripted(planner=planner)).stdout
    assert calls().count("planner") == 2
    assert set(re.findall(r"At most (\d+) runs", output)) == {"44"}


@pytest.mark.parametrize(
    "words",
    [
        ["loop", "-j4"],
        ["loop", "--workers4"],
        ["loop", "\u2014workers=4"],
        ["task", "add", "A", "--check", "--one-wya"],
        ["task", "add", "A", "--check", "-p1"],
        ["task", "add", "A", "--details", "-one-way"],
        ["task", "add", "A", "--check", "--priority=1"],
    ],
)
def test_a_mistyped_flag_is_never_stored(project, wp, words):
    agent = scripted() if words[0] == "loop" else []
    assert words[-1].partition("=")[0] in project.cli(*words, *agent, code=2).stderr
    assert (wp.mission_list()["total"], wp.task_list()["total"]) == (1, 0)


def test_a_text_may_still_begin_with_a_dash(project, wp):
    task = project.json("task", "add", "--force is ignored", "--details=-x", "--accept", "-5%")
    assert (task["title"], task["details"], task["accept"]) == ("--force is ignored", "-x", ["-5%"])


@pytest.fixture
def done(project, wp):
    """A task that was accepted and committed."""
    add_tasks(wp, "a")
    wp.task_take(id="a")
    project.write("a.txt")
    wp.task_done(id="a")
    project.commit()
    return project


@pytest.mark.parametrize("then", [[], ["verify"], ["verify", "a"]])
def test_a_regression_that_was_undone_is_not_failing(done, then):
    (done.root / "a.txt").unlink()
    done.cli("verify", code=1)
    assert done.json("show", "a")["proof"] == "failing"
    done.git("checkout", "a.txt")
    if then:
        done.cli(*then)
    assert "failing" not in done.cli("task", "list").stdout
    assert done.json("next")["command"] == "waypost task done a"


def test_a_completed_mission_holds_again_once_its_files_are_back(done):
    done.cli("mission", "complete")
    (done.root / "a.txt").unlink()
    done.cli("verify", code=1)
    assert "(no longer holds)" in done.cli("status").stdout
    done.git("checkout", "a.txt")
    assert "The mission is complete" in done.cli("status").stdout


@pytest.mark.parametrize("how", ["by the loop", "uncommitted", "with no check"])
def test_a_mission_whose_work_was_reset_away_is_not_complete(project, wp, how):
    project.write("a.txt", "old")
    before = project.commit()
    add_tasks(wp, "a", check="" if how == "with no check" else "grep made a.txt", scrutiny="low")
    project.cli("loop", *in_place(), *(["--no-commit"] if how == "uncommitted" else []))
    project.git("reset", "--hard", before)
    for command in (["status"], ["resume"], ["next"]):
        output = project.cli(*command).stdout
        assert "not in this checkout" in output
        assert "is complete" not in output and "(completed)" not in output
    assert project.json("status")["mission"]["lapse"] == "removed"


def test_later_work_leaves_a_mission_complete(done):
    done.cli("mission", "complete")
    done.write("later.txt")
    done.commit()
    assert "The mission is complete" in done.cli("status").stdout


@pytest.mark.parametrize("way", ["command", "live.md"])
def test_steering_reaches_the_loop_although_another_mission_was_started(project, wp, way):
    add_tasks(wp, "a", "b", "c")
    with meanwhile(project, HONEST):
        project.cli("mission", "start", "Something for tomorrow")
        if way == "command":
            assert "mission m:" in project.cli("steer", "Use four spaces").stdout
        else:
            project.write(".waypost/live.md", "Use four spaces\n")
    assert calls()[-1] == "worker c"
    assert "Use four spaces" in kept("prompt.worker")


def test_a_persons_pause_pauses_the_loop(project, wp):
    add_tasks(wp, "a", "b")
    worker = f'{HONEST}; test $WAYPOST_TASK = b || read line < "$HOME/gate"'
    os.mkfifo(gate := Path.home() / "gate")
    with started(project, *scripted(worker=worker)) as loop:
        with gate.open("w"):
            assert "steer --mission m RESUME" in project.cli("pause").stdout
        assert any("Waiting for: waypost steer RESUME" in line for line in loop.stdout)
        assert calls() == ["worker a"]
        project.cli("steer", "RESUME")
        assert loop.wait() == 0


def test_an_agents_pause_does_not(project, wp):
    add_tasks(wp, "a")
    project.cli("loop", "--once", *scripted(worker=f"{HONEST}; waypost pause Done"))


def test_an_instruction_that_begins_with_stop_stops_nothing(project, wp):
    assert project.json("steer", "STOP using tabs")["steering_state"] == "running"


@pytest.mark.parametrize(
    "example",
    [
        "```\ntags: retired\n```",
        "~~~yaml\n- tags: retired\n# [retired]\n~~~",
        "````md\n```\ntags: retired\n```\n````",
        "- So:\n  ```\n  tags: retired\n  ```",
        "    tags: retired",
        "```\ntags: retired",
    ],
)
def test_an_example_in_code_retires_no_page(project, wp, example):
    project.write(".waypost/wiki/howto.md", f"How to put a walrus page away:\n\n{example}\n")
    project.write(".waypost/wiki/gone.md", "# Gone\n\n- tags: retired\n\nA walrus.\n")
    found = project.cli("wiki", "search", "walrus").stdout
    assert "howto.md (wiki, current)" in found and "gone.md (wiki, retired)" in found


def test_an_accent_in_a_setting_works_in_an_ascii_locale(project, wp):
    add_tasks(wp, "a", check='test "$WHO" = "$(cat who)"')
    project.write("who", "Zoë")
    project.write(".waypost/config.toml", 'check_wrapper = "env WHO=Zoë"\n')
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert project.json("task", "done", "a", env=os.environ | ascii_only)["proof"] == "verified"
