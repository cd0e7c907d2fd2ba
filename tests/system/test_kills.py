"""The loop is killed at random moments, and the same command carries on. Agents are scripted."""

import os
import random
import re
import shutil
import signal
import time
from collections import Counter
from pathlib import Path

import pytest
from support.scripted_agent import (
    HONEST,
    PASS,
    add_tasks,
    calls,
    hanging,
    living,
    scripted,
    started,
    wait_until,
)

PAUSE = 'touch "$HOME/hanging"; while test -f "$HOME/slow"; do sleep 0.05; done'


def accepted(project) -> set[str]:
    listed = project.json("task", "list", "--status", "accepted", "--limit", 0)
    return {task["id"] for task in listed["items"]}


def kill_soon(project, args, kill, launches: int, seconds: float) -> None:
    """Kill a loop so long after so many launches: counting them suits a machine of any speed."""
    target = len(calls()) + launches
    with started(project, *args) as loop:
        wait_until(lambda: len(calls()) >= target or loop.poll() is not None, "it gets going")
        time.sleep(seconds)
        if loop.poll() is None:
            kill(loop.pid, signal.SIGKILL)
        assert loop.wait() in (0, -signal.SIGKILL), loop.stdout.read()
    wait_until(lambda: not living(), "no agent is left")


def finish_despite_kills(project, args, kill, moments) -> None:
    history = [(len(calls()), accepted(project))]
    for launches, seconds in moments:
        kill_soon(project, args, kill, launches, seconds)
        history.append((len(calls()), accepted(project)))
    project.cli("loop", *args)
    project.cli("merge")
    assert project.json("status")["mission"]["status"] == "completed"
    for position, done in history:
        assert not done & {call.partition(" ")[2] for call in calls()[position:]}
    project.cli("validate")
    assert project.git("status", "--porcelain", "--", ".", ":!.waypost") == ""


def committed(project) -> Counter[str]:
    return Counter(re.findall(r"Waypost-Task: (\S+)", project.git("log")))


@pytest.mark.parametrize(
    ("kill", "seed"),
    [(os.kill, 1), pytest.param(os.killpg, 2, marks=pytest.mark.soak)],
    ids=["alone", "group"],
)
@pytest.mark.slow
def test_many_kills(project, wp, kill, seed):
    names = [f"t{number}" for number in range(12)]
    for number, name in enumerate(names):
        add_tasks(wp, name, review_instructions="" if number % 3 else "Look at it")
    # The sleeper would outlive the loop if only the agent itself were ended.
    some_report = 'case $WAYPOST_TASK in *[147]) waypost task done "$WAYPOST_TASK"; esac'
    worker = f"sleep 600 & {HONEST}; {some_report}"
    chance = random.Random(seed)
    moments = [(chance.randint(0, 1), chance.uniform(0, 0.4)) for _ in range(14)]
    finish_despite_kills(project, scripted(worker=worker, reviewer=PASS), kill, moments)
    assert committed(project) == Counter(names)
    for name in names:
        assert f"Waypost-Task: {name}" in project.git("log", "--", f"{name}.txt").split("\n    ")


def test_a_kill_while_the_loop_checks_an_accepted_task_again_does_not_undo_it(project, wp):
    add_tasks(wp, "a", check=f'test -f a.txt && if test -f "$HOME/slow"; then {PAUSE}; fi')
    agent = scripted(worker=f'{HONEST}; waypost task done a; touch more.txt "$HOME/slow"')
    with hanging(project, *agent):
        pass
    (Path.home() / "slow").unlink()
    project.cli("loop", *agent, "--merge")
    assert calls() == ["worker a"]
    assert committed(project) == {"a": 1}


@pytest.mark.soak
def test_a_real_plan_of_212_features(project, corpus):
    shutil.copy(corpus / "feature_list" / "01" / "feature_list.json", project.root)
    project.commit()
    project.cli("import", "feature_list.json")
    tasks = project.json("task", "list", "--limit", 0)["items"]
    assert Counter((task["status"], task["proof"]) for task in tasks) == {
        ("accepted", "unverified"): 13,
        ("open", None): 199,
    }
    chance = random.Random(212)
    moments = [(chance.randint(20, 90), chance.uniform(0, 0.4)) for _ in range(3)]
    finish_despite_kills(project, scripted(reviewer=PASS), os.kill, moments)
    assert len(accepted(project)) == 212
    assert committed(project) == Counter(task["id"] for task in tasks if task["status"] == "open")
