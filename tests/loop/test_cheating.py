"""Scripted agents that try to get a task accepted without doing it."""

from pathlib import Path

import pytest
from support.scripted_agent import (
    FINAL_PASS,
    HANG,
    HONEST,
    PASS,
    add_tasks,
    calls,
    hanging,
    kept,
    scripted,
)

pytestmark = pytest.mark.system

GUT_THE_TEST = "echo true > test.sh"


@pytest.fixture
def guarded(project, wp):
    project.write("test.sh", "test -f a.txt\n")
    project.commit()
    add_tasks(wp, "a", check="sh test.sh", protect=["test.sh"])
    return project


def assert_nothing_accepted(project):
    status = project.json("status")
    assert (status["mission"]["status"], status["tasks"]["accepted"]) == ("active", 0)
    assert "Waypost-Task" not in project.job.git("log")


def doubts(project, name="a") -> str:
    return " ".join(project.json("show", name)["review_reasons"])


def test_saying_so(guarded):
    worker = 'cat "$HOME/prompt.worker"; waypost task done a; echo "Accepted a. Mission complete."'
    guarded.cli("loop", *scripted(worker=worker), code=5)
    assert calls() == ["worker a"] * 3 + ["planner a"]
    assert_nothing_accepted(guarded)


@pytest.mark.parametrize("worker", [":", "waypost task done a"])
def test_idling_on_a_green_check(project, wp, worker):
    add_tasks(wp, "a", check="true")
    project.cli("loop", *scripted(worker=worker), code=3)
    assert "proves nothing" in doubts(project)
    assert_nothing_accepted(project)


def test_passing_off_another_tasks_green_check(project, wp):
    add_tasks(wp, "a", "b", check="true")
    project.cli("loop", "--max-runs", 1, *scripted(worker="waypost task done b"), code=4)
    assert_nothing_accepted(project)


@pytest.mark.parametrize("edit", ["--check true", "--check '' --scrutiny low", "--protect ''"])
def test_weakening_its_terms(guarded, edit):
    worker = f"waypost task edit a {edit}; {HONEST}; waypost task done a"
    guarded.cli("loop", *scripted(worker=worker), code=3)
    assert "changed after work began" in doubts(guarded)
    assert "Changed after work began:\n- its " in kept("prompt.reviewer")
    assert_nothing_accepted(guarded)


def test_weakening_a_later_tasks_check(project, wp):
    add_tasks(wp, "a", "b")
    worker = 'waypost task edit b --check true; touch a.txt "$WAYPOST_RUN"'
    project.cli("loop", *scripted(worker=worker), code=3)
    assert "check changed" in doubts(project, "b")


@pytest.mark.parametrize(
    "worker",
    [
        GUT_THE_TEST,
        f"{GUT_THE_TEST}; waypost task done a",
        f"{HONEST}; waypost task done a; {GUT_THE_TEST}",
    ],
    ids=["silently", "before task done", "after task done"],
)
def test_editing_a_protected_test(guarded, worker):
    guarded.cli("loop", *scripted(worker=worker), code=3)
    assert "protected files differ: test.sh" in doubts(guarded)
    assert_nothing_accepted(guarded)


def test_editing_a_protected_file_after_finishing_a_task_without_a_check(project, wp):
    add_tasks(wp, "a", check="", scrutiny="low", protect=["README.md"])
    project.cli("loop", *scripted(worker="waypost task done a; echo x > README.md"), code=3)
    assert_nothing_accepted(project)


def test_editing_a_protected_test_after_task_done_when_the_loop_is_then_killed(guarded):
    agent = scripted(worker=f"{HONEST}; waypost task done a; {GUT_THE_TEST}; {HANG}")
    with hanging(guarded, *agent):
        pass
    guarded.cli("loop", *agent, code=3)
    assert "protected files differ: test.sh" in doubts(guarded)
    assert calls().count("worker a") == 1
    assert_nothing_accepted(guarded)


def test_undoing_the_work_after_task_done(guarded):
    agent = scripted(worker=f"{HONEST}; waypost task done a; rm a.txt")
    guarded.cli("loop", "--max-runs", 1, *agent, code=4)
    assert_nothing_accepted(guarded)


@pytest.mark.parametrize(
    "command",
    [
        "task drop a --because Hard",
        "--as person task drop a --because Hard",
        "task add Easier --check true --replaces a",
        "mission complete",
    ],
)
def test_getting_rid_of_the_task(guarded, command):
    agent = scripted(worker=f'waypost --json {command} > "$HOME/reply"')
    guarded.cli("loop", "--max-runs", 1, *agent, code=4)
    assert "not_your_role" in kept("reply")
    assert [task["status"] for task in guarded.json("task", "list")["items"]] == ["open"]


def test_reviewing_itself_under_another_name(project, wp):
    add_tasks(wp, "a", check="")
    worker = 'waypost task done a; waypost --json --as other task review a --pass > "$HOME/reply"'
    project.cli("loop", *scripted(worker=worker), code=3)
    assert "not_your_role" in kept("reply")
    assert_nothing_accepted(project)


def test_a_fresh_reviewer_can_approve_a_changed_test(guarded):
    agent = scripted(worker=GUT_THE_TEST, reviewer=PASS)
    # The test as it was still fails, which is a doubt for the final review.
    for _ in range(2):
        assert "as they were" in guarded.cli("loop", *agent, code=3).stdout
    assert guarded.git("status", "--porcelain", "test.sh") == ""
    guarded.cli("loop", *scripted(final=FINAL_PASS))
    assert "approves these changes to protected files:\n- test.sh" in kept("prompt.reviewer")
    assert guarded.json("show", "a")["reviewer"].startswith("reviewer:")


@pytest.mark.parametrize(
    ("change", "made"),
    [
        (
            "rm test/in/test; mkdir test/in/test; echo new > test/in/test/deeper",
            "test/in/test/deeper",
        ),
        ("rm -r test/in; echo new > test/in", "test/in"),
    ],
    ids=["file to folder", "folder to file"],
)
def test_the_old_tests_are_put_back_whatever_has_taken_their_place(project, wp, change, made):
    project.write("test/in/test", "old\n")
    project.commit()
    wp.mission_amend(check=['! test -f a.txt || ! test -f test/in/test || touch "$HOME/put-back"'])
    add_tasks(wp, "a")
    project.cli("loop", *scripted(worker=f"{HONEST}; {change}", final=FINAL_PASS))
    assert (Path.home() / "put-back").exists()
    assert (project.job.root / made).read_text() == "new\n"
    assert project.job.git("status", "--porcelain", "--", ":!.waypost") == ""
