"""An agent's word is not evidence."""

import hashlib

import pytest
from support.plans import reasons, refused, state

CHECK = "test -f made"


def test_saying_done_is_not_enough(project, wp):
    wp.task_add(title="A", id="a", check=f"echo not' 'there; {CHECK}")
    assert "not there" in project.cli("task", "done", "a", "--summary", "Done!", code=1).stderr
    assert state(wp, "a") == ("active", "failing")
    assert "not there" in wp.resume()["briefing"]
    project.write("made")
    assert wp.task_done(id="a")["proof"] == "verified"
    assert wp.task_done(id="a")["status"] == "accepted"


def test_idling_on_a_green_check_proves_nothing(project, wp):
    wp.task_add(title="A", id="a", check="true", paths=["src"])
    wp.task_take()
    project.write("elsewhere")
    project.commit()
    assert "proves nothing" in reasons(wp.task_done(id="a"))
    assert "proves nothing" in reasons(wp.task_done(id="a"))
    wp.task_reopen(id="a")
    assert "proves nothing" in reasons(project.api("other").task_done(id="a"))


def test_a_green_check_counts_after_work_or_without_a_take(project, wp):
    for name in "ab":
        wp.task_add(title=name, id=name, check="true")
    wp.task_take(id="a")
    project.write("made")
    wp.task_release(id="a")
    wp.task_take(id="a")
    assert [wp.task_done(id=name)["status"] for name in "ab"] == ["accepted"] * 2


def test_a_check_seen_to_fail_needs_no_changed_file(project, wp):
    wp.task_add(title="A", id="a", check="test -f ../service")
    wp.task_take()
    refused("check_failed", wp.task_done, id="a")
    project.write("../service")
    assert wp.task_done(id="a")["status"] == "accepted"


@pytest.mark.parametrize(
    ("change", "word"),
    [
        ({"check": "true"}, "check"),
        ({"check": "", "scrutiny": "low"}, "check and scrutiny"),
        ({"paths": ["made"]}, "paths"),
        ({"protect": [""]}, "protection"),
        ({"accept": [""]}, "acceptance"),
    ],
)
def test_changing_the_terms_after_a_take_needs_a_review(project, wp, change, word):
    wp.task_add(title="A", id="a", check=CHECK, protect=["README.md"], accept=["It is quick"])
    wp.task_take()
    wp.task_edit(id="a", **change)
    wp.task_release(id="a")
    wp.task_take()
    project.write("made")
    assert f"its {word} changed" in reasons(wp.task_done(id="a"))


def test_terms_are_free_until_an_agent_takes_or_checks_the_task(project, wp):
    for name in "ab":
        wp.task_add(title=name, id=name, check="false")
    assert not wp.verify(id=["a"])["ok"]
    assert not project.api("claude:1").verify(id=["b"])["ok"]
    for name in "ab":
        wp.task_edit(id=name, check="true")
    assert [wp.task_done(id=name)["status"] for name in "ab"] == ["accepted", "needs_review"]


def test_weakening_an_accepted_check_undoes_the_acceptance(project, wp):
    project.write("made")
    wp.task_add(title="A", id="a", check=CHECK)
    wp.task_done(id="a")
    assert wp.task_edit(id="a", title="Renamed", priority=1)["status"] == "accepted"
    editor = project.api("editor")
    assert "edited" in reasons(editor.task_edit(id="a", check="true"))
    refused("own_work", editor.task_review, id="a", pass_=True)
    assert "check changed" in reasons(wp.task_done(id="a"))
    refused("mission_incomplete", wp.mission_complete)


def test_a_pass_of_a_weaker_check_does_not_carry_back(wp):
    wp.task_add(title="A", id="a", check=CHECK)
    wp.task_take()
    wp.task_edit(id="a", check="true")
    wp.task_done(id="a")
    wp.task_edit(id="a", check=CHECK)
    refused("check_failed", wp.task_done, id="a")


@pytest.mark.parametrize("detour", [{"check": "false"}, {"timeout": "0.1s"}])
def test_a_staged_failure_does_not_make_a_green_check_count(wp, detour):
    green = {"check": 'test -f "$HOME/once" || { touch "$HOME/once"; sleep 9; }', "timeout": "1m"}
    if "check" in detour:
        green["check"] = "true"
    wp.task_add(title="A", id="a", **green)
    wp.task_take()
    wp.task_edit(id="a", **detour)
    refused("check_failed", wp.task_done, id="a")
    wp.task_edit(id="a", **green)
    assert "proves nothing" in reasons(wp.task_done(id="a"))


@pytest.mark.parametrize("detour", [{"check": ""}, {"paths": ["nowhere"]}])
def test_taking_under_other_terms_does_not_hide_idling(project, wp, detour):
    wp.task_add(title="A", id="a", check="true")
    project.api("claude:1").verify(id=["a"])
    wp.task_edit(id="a", **detour)
    wp.task_take()
    wp.task_edit(id="a", check="true", paths=[""])
    assert "proves nothing" in reasons(wp.task_done(id="a"))


@pytest.mark.local_only("its check calls waypost, and checks get no database")
def test_terms_edited_while_the_check_runs_are_not_proved_by_it(wp):
    wp.task_add(title="A", id="a", check="waypost task edit a --check false")
    refused("task_changed", wp.task_done, id="a")
    assert wp.show(id="a")["status"] == "active"


def test_scrutiny_comes_from_the_mission_unless_given(wp):
    wp.mission_start(goal="Careful", scrutiny="high")
    wp.task_add(title="A", id="a", check="true")
    wp.task_add(title="B", id="b", scrutiny="standard")
    wp.task_add(title="C", id="c", scrutiny="low")
    assert "high scrutiny" in reasons(wp.task_done(id="a"))
    assert "no check" in reasons(wp.task_done(id="b"))
    assert wp.task_done(id="c")["proof"] == "unverified"


def test_whoever_worked_on_a_task_cannot_review_it(project, wp):
    first, other = project.api("first"), project.api("other")
    wp.task_add(title="A", id="a")
    first.task_take()
    refused("wrong_status", other.task_review, id="a", pass_=True)
    first.task_release(id="a")
    wp.task_done(id="a")
    for worker in (first, wp):
        refused("own_work", worker.task_review, id="a", pass_=True)
        refused("own_work", worker.task_review, id="a", reject="No")
    refused("usage", other.task_review, id="a", pass_=True, reject="No")
    task = other.task_review(id="a", pass_=True)
    assert (task["status"], task["proof"], task["reviewer"]) == ("accepted", "reviewed", "other")


def test_a_review_needs_the_check_to_pass_and_pins_the_terms_anew(project, wp):
    other = project.api("other")
    wp.task_add(title="A", id="a", check="false")
    wp.task_take()
    wp.task_edit(id="a", check=CHECK)
    made = project.write("made")
    wp.task_done(id="a")
    made.unlink()
    refused("check_failed", other.task_review, id="a", pass_=True)
    made.touch()
    assert other.task_review(id="a", pass_=True)["proof"] == "verified"
    wp.task_reopen(id="a")
    assert wp.task_done(id="a")["status"] == "accepted"


def test_evidence_must_exist_and_stay_as_submitted(project, wp):
    wp.task_add(title="A", id="a")
    refused("evidence_missing", wp.task_done, id="a", evidence=["..shot"])
    project.write("..shot", "pixels")
    hashed = {"..shot": f"sha256:{hashlib.sha256(b'pixels').hexdigest()}"}
    assert wp.task_done(id="a", evidence=["..shot"])["evidence"] == hashed
    project.write("..shot", "retouched")
    refused("evidence_changed", project.api("other").task_review, id="a", pass_=True)


def test_evidence_that_the_check_rewrites_is_hashed_as_it_was_left(project, wp):
    project.write("report", "old")
    wp.task_add(title="A", id="a", check="echo new > report", review_instructions="Read it")
    wp.task_done(id="a", evidence=["report"])
    assert project.api("other").task_review(id="a", pass_=True)["status"] == "accepted"


def test_paths_that_cover_nothing_are_pointed_out(wp):
    wp.task_add(title="A", id="a", check="true", paths=["scr/**"])
    assert "scr/**" in " ".join(wp.task_done(id="a")["notices"])


def test_one_acceptance_point_is_added_or_dropped_by_itself(wp):
    wp.task_add(title="A", id="a", accept=["Quick", "Kind"])
    assert wp.task_edit(id="a", add_accept=["Safe"], drop_accept=[1])["accept"] == ["Kind", "Safe"]
    refused("usage", wp.task_edit, id="a", drop_accept=[3])
