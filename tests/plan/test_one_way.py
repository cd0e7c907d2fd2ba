"""A step that cannot be undone is never blindly repeated."""

import pytest
from support.plans import refused

SENT = "test -f ../sent"


def interrupt(wp, **fields):
    wp.task_add(title="Send", id="a", check=SENT, one_way=True, **fields)
    wp.run_start()
    wp.task_take()
    wp.run_start()


def test_a_checkpoint_comes_before_the_step(wp):
    interrupt(wp)
    assert wp.log(kind="checkpoint")["total"] == 1


def test_without_an_applied_check_a_person_decides(wp):
    interrupt(wp)
    assert wp.next()["action"] == "one-way"
    refused("nothing_ready", wp.task_take)
    refused("task_blocked", wp.task_take, id="a", takeover=True)
    wp.task_unblock(id="a")
    assert wp.task_take()["status"] == "active"


def test_a_step_that_happened_is_finished_and_not_handed_out(project, wp):
    interrupt(wp, applied_check=SENT)
    project.write("../sent")
    refused("already_applied", wp.task_take)
    assert wp.next()["command"] == "waypost task done a"
    wp.task_unblock(id="a")
    refused("already_applied", wp.task_take)
    project.write("work")
    assert wp.task_done(id="a")["status"] == "accepted"


def test_a_step_that_did_not_happen_is_handed_out_again(wp):
    interrupt(wp, applied_check=SENT)
    assert wp.task_take()["status"] == "active"


@pytest.mark.parametrize("command", ["no-such-program", "sleep 60", "kill -9 $$"])
def test_an_applied_check_with_no_answer_leaves_it_to_a_person(wp, command):
    wp.task_add(title="Send", id="a", check=SENT, applied_check=command, timeout="0.5s")
    assert "A person decides" in refused("task_blocked", wp.task_take).message
    wp.task_unblock(id="a")
    assert wp.task_take()["status"] == "active"
    wp.task_release(id="a")
    assert "A person decides" in refused("task_blocked", wp.task_take).message


def test_a_step_that_happened_before_it_was_planned_is_not_handed_out(wp):
    wp.task_add(title="Send", id="a", applied_check="true")
    refused("already_applied", wp.task_take)


@pytest.mark.parametrize("applied_check", ["", SENT])
def test_a_person_can_have_the_rest_handed_out(project, wp, applied_check):
    interrupt(wp, applied_check=applied_check)
    project.write("../sent")
    wp.task_unblock(id="a", step_done=True)
    wp.task_block(id="a", because="Later")
    wp.task_unblock(id="a")
    for _ in range(2):
        wp.task_take()
        assert "step is done" in wp.next()["text"]
        assert not wp.task_release(id="a")["blocked"]
    wp.task_add(title="Plain", id="b")
    refused("usage", wp.task_unblock, id="b", step_done=True)


def test_dropping_and_reopening_a_step_that_happened_is_no_such_word(wp):
    wp.task_add(title="Send", id="a", applied_check="true")
    refused("already_applied", wp.task_take)
    wp.task_drop(id="a", because="Never")
    wp.task_reopen(id="a")
    refused("already_applied", wp.task_take)


def test_a_wrong_guess_that_it_happened_leaves_the_question_open(wp):
    interrupt(wp)
    refused("check_failed", wp.task_done, id="a")
    assert "one-way" in wp.next()["text"]
    assert wp.task_release(id="a")["blocked"]


def test_a_takeover_leaves_a_question_that_can_be_answered(project, wp):
    other = project.api("other")
    wp.task_add(title="Send", id="a", one_way=True)
    wp.task_take()
    refused("task_blocked", other.task_take, id="a", takeover=True)
    other.task_unblock(id="a")
    assert other.task_take()["holder"] == "other"


def test_a_replacement_inherits_the_question(wp):
    interrupt(wp)
    wp.task_drop(id="a", because="Another way")
    assert wp.task_add(title="Again", id="b", replaces="a")["blocked"]
    wp.task_unblock(id="b")
    assert wp.task_take()["id"] == "b"


def test_blocking_dropping_and_regressing_do_not_answer_it(project, wp):
    interrupt(wp)
    wp.task_block(id="a", because="Later")
    assert wp.task_unblock(id="a")["blocked"]
    wp.task_drop(id="a", because="Never")
    assert wp.task_reopen(id="a")["blocked"]
    sent = project.write("../sent")
    project.write("work")
    wp.task_done(id="a")
    sent.unlink()
    assert wp.verify(all=True)["reopened"] == ["a"]
    refused("task_blocked", wp.task_take, id="a")


@pytest.mark.parametrize(
    "change", [{"one_way": False}, {"applied_check": "false"}, {"applied_check": ""}]
)
def test_the_safeguards_stay_once_it_has_begun(wp, change):
    interrupt(wp, applied_check=SENT)
    refused("one_way_begun", wp.task_edit, id="a", **change)


def test_a_task_marked_one_way_while_in_hand_has_begun(wp):
    wp.task_add(title="Send", id="a")
    wp.task_take()
    wp.task_edit(id="a", one_way=True)
    assert wp.task_release(id="a")["blocked"]


def test_a_failed_check_does_not_invite_the_step_again(wp):
    wp.task_add(title="Send", id="a", check=SENT, applied_check="true")
    refused("already_applied", wp.task_take)
    assert "without repeating" in refused("check_failed", wp.task_done, id="a").hint
