"""A mission is complete only when everything holds at once."""

import pytest
from support.plans import counted, refused, run_count

pytestmark = pytest.mark.both_backends


def gaps(wp):
    error = refused("mission_incomplete", wp.mission_complete)
    assert all(gap["message"] in error.message for gap in error.details["gaps"])
    return sorted((gap["id"], gap["code"]) for gap in error.details["gaps"])


def test_nothing_done_is_not_complete(wp):
    assert gaps(wp) == [("m", "no_proof")]
    wp.task_add(title="A", id="a")
    wp.task_drop(id="a", because="Too hard")
    assert gaps(wp) == [("m", "no_proof")]


def test_completion_runs_every_check_again_and_closes_the_mission(project, wp):
    wp.task_add(title="A", id="a", check=counted())
    wp.mission_amend(check=[counted(), counted("test -f made")])
    project.write("made")
    wp.task_done(id="a")
    assert wp.mission_audit()["passed"]
    before = run_count()  # and the witness runs twice
    assert (wp.mission_complete()["status"], run_count()) == ("completed", before + 3)
    refused("mission_completed", wp.task_add, title="More")
    refused("mission_completed", wp.task_reopen, id="a")
    wp.mission_reopen()
    assert wp.task_add(title="More")["status"] == "open"


def test_every_gap_is_listed(project, wp):
    service, shot = project.write("../service"), project.write("../shot")
    wp.mission_amend(check=["false"])
    wp.task_add(title="Broken", id="broken", check="test -f ../service")
    wp.task_add(title="Shown", id="shown", scrutiny="low")
    unfinished = ("active", "blocked", "open", "rejected", "review")
    for name in unfinished:
        wp.task_add(title=name, id=name)
    for name in ("broken", "rejected", "review"):
        wp.task_done(id=name)
    wp.task_done(id="shown", evidence=[str(shot)])
    wp.task_take(id="active")
    wp.task_block(id="blocked", because="No key")
    project.api("other").task_review(id="rejected", reject="No")
    service.unlink()
    shot.unlink()
    expected = [(name, "task_unfinished") for name in (*unfinished, "broken")]
    expected += [
        ("broken", "check_failed"),
        ("m", "criterion_unmet"),
        ("shown", "evidence_changed"),
    ]
    assert gaps(wp) == sorted(expected)
    assert wp.status()["mission"]["status"] == "active"


def test_a_check_that_breaks_an_earlier_one_is_caught(wp):
    wp.mission_amend(check=["test -f README.md", "rm -f README.md"])
    assert gaps(wp) == [("m", "clean_checkout")]


def test_a_goal_is_kept_verbatim_within_its_limit(wp):
    goal = "  Two\nlines, 两行 "
    assert wp.mission_start(goal=goal)["goal"] == goal
    refused("usage", wp.mission_start, goal=" ")
    assert "--spec" in refused("too_large", wp.mission_start, goal="x" * 4001).hint
    assert wp.mission_list()["total"] == 2
