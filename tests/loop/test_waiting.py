"""The loop with tasks that wait: for a time, a condition or a long job. Agents are scripted."""

from pathlib import Path

import pytest
from support.scripted_agent import (
    HONEST,
    add_tasks,
    calls,
    kept,
    living,
    scripted,
    started,
    wait_until,
)

pytestmark = pytest.mark.system

JOB = 'until test -f "$HOME/go"; do sleep 0.05; done; cat train.txt > a.txt; echo Loss 0.01'
TRAIN = f"""case $WAYPOST_TASK in
a) test -f a.txt || {{ echo made > train.txt; waypost task wait a --run '{JOB}'; }} ;;
*) {HONEST} ;;
esac"""


def go():
    (Path.home() / "go").touch()


def fall_asleep(loop):
    assert any("Asleep, with no agent running" in row for row in loop.stdout)


@pytest.mark.parametrize("workers", ["1", "2"])
def test_a_long_job_outlives_its_run_and_the_loop_while_other_work_goes_on(project, wp, workers):
    add_tasks(wp, "a", "b")
    command = [*scripted(worker=TRAIN), "--workers", workers, "--max-attempts", "1"]
    with started(project, *command) as loop:
        fall_asleep(loop)
        assert sorted(calls()) == ["worker a", "worker b"]
        assert living() == []
    assert project.json("loop", *command, "--once", code=3)["ending"] == "asleep"
    go()
    project.cli("loop", *command)
    assert calls()[2:] == ["worker a"]
    assert "Loss 0.01" in kept("prompt.worker")
    assert project.job.git("show", "HEAD:a.txt") == "made"
    assert len(project.git("worktree", "list").splitlines()) == 2


def test_waiting_again_and_again_is_neither_failing_nor_stalling(project, wp):
    add_tasks(wp, "a")
    count = '$(wc -l < "$HOME/calls")'
    wait = f'waypost remind add "Look {count}" --in 0.05s'
    worker = f"if test {count} -le 6; then {wait}; else {HONEST}; fi"
    project.cli("loop", *scripted(worker=worker))
    assert calls() == ["worker a"] * 7
    assert "Look 6" in kept("prompt.worker")


def test_the_loop_wakes_when_a_condition_passes(project, wp):
    add_tasks(wp, "a")
    project.cli("task", "wait", "a", "--until", 'test -f "$HOME/go"')
    with started(project, *scripted()) as loop:
        fall_asleep(loop)
        assert calls() == []
        go()
        assert loop.wait(120) == 0


def test_a_repeating_reminder_ends_with_its_task_and_costs_no_attempt(project, wp):
    add_tasks(wp, "a")
    project.cli("remind", "add", "Look again", "--every", "1s", "--task", "a")
    worker = f'test $(wc -l < "$HOME/calls") -lt 2 || {HONEST}'
    project.cli("loop", *scripted(worker=worker), "--max-attempts", 1)
    assert calls() == ["worker a"] * 2
    assert project.json("remind", "list")["total"] == 0


def test_a_reminder_with_no_task_goes_to_the_planner_once(project, wp):
    add_tasks(wp, "a")
    wp.task_block(id="a", because="No key yet")
    project.cli("remind", "add", "The key should be here", "--in", "0.1s")
    project.cli("loop", *scripted(), code=3)
    assert calls() == ["planner"]
    assert "The key should be here" in kept("prompt.planner")


def test_a_sleeping_loop_heeds_stop_and_a_timer_does_not_lift_it(project, wp):
    add_tasks(wp, "a")
    reminder = project.json("remind", "add", "Later", "--in", "5h", "--task", "a")
    with started(project, *scripted()) as loop:
        fall_asleep(loop)
        wp.steer(text="STOP")
        wait_until(lambda: loop.poll() is not None, "the loop has stopped")
    assert loop.returncode == 3
    project.cli("remind", "cancel", reminder["id"])
    project.cli("loop", *scripted(), "--once", code=3)
    assert calls() == []


def test_a_cap_on_hours_that_was_given_also_ends_a_sleep(project, wp):
    add_tasks(wp, "a")
    project.cli("remind", "add", "Later", "--in", "5h", "--task", "a")
    project.cli("loop", *scripted(), "--max-hours", 0.0002, code=4)
