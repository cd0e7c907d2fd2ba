"""One holder for each task, for as long as that holder is there."""

import json
import subprocess

import pytest
from support.plans import ready, refused

pytestmark = pytest.mark.both_backends


def race(project, actors, *args):
    commands = (["waypost", "--json", "--as", actor, "task", "take", *args] for actor in actors)
    racers = [
        subprocess.Popen(command, cwd=project.root, stdout=subprocess.PIPE) for command in commands
    ]
    return [json.loads(racer.communicate()[0]) for racer in racers]


@pytest.mark.parametrize("actors", ["abcde", "aaaaa"])
def test_racers_for_one_task_have_one_winner(project, wp, actors):
    wp.task_add(title="A", id="a")
    replies = race(project, actors, "a")
    assert [reply["error"]["code"] for reply in replies if "error" in reply] == ["task_held"] * 4


def test_racers_for_any_task_each_get_their_own(project, wp):
    for name in "abc":
        wp.task_add(title=name, id=name)
    won = [reply.get("id") or reply["error"]["code"] for reply in race(project, "xxyy")]
    assert sorted(won) == ["a", "b", "c", "nothing_ready"]


def test_only_the_holder_moves_a_task_on(project, wp):
    wp.task_add(title="A", id="a")
    wp.task_take()
    other = project.api("other")
    for call in (other.task_take, other.task_done, other.task_release):
        assert "person" in refused("task_held", call, id="a").message
    for call in (other.task_block, other.task_drop):
        refused("task_held", call, id="a", because="Mine")
    assert other.next()["action"] == "wait"


def test_any_command_renews_a_lease_and_silence_ends_it(project, wp, skip_minutes):
    other = project.api("other")
    wp.task_add(title="A", id="a", scrutiny="low")
    wp.task_take(lease="10m")
    skip_minutes(8)
    wp.note_add(kind="finding", text="Still here")
    skip_minutes(8)
    refused("task_held", other.task_take, id="a")
    skip_minutes(3)
    assert other.status()["tasks"]["open"] == 1
    assert other.task_take()["holder"] == "other"
    refused("task_held", wp.task_done, id="a")


def test_a_late_holder_may_finish_what_nobody_took(wp, skip_minutes):
    wp.task_add(title="A", id="a", scrutiny="low")
    wp.task_take(lease="1m")
    skip_minutes(5)
    assert wp.task_done(id="a")["status"] == "accepted"


@pytest.mark.parametrize("scrutiny", ["low", "high"])
def test_a_former_holder_cannot_overwrite_the_work_of_the_next(project, wp, scrutiny):
    other = project.api("other")
    wp.task_add(title="A", id="a", scrutiny=scrutiny)
    wp.task_take()
    assert other.task_take(id="a", takeover=True)["holder"] == "other"
    refused("task_held", wp.task_done, id="a")
    other.task_done(id="a", summary="Theirs")
    refused("wrong_status", wp.task_done, id="a", summary="Late")
    assert wp.show(id="a")["summary"] == "Theirs"
    assert any("taken over" in event["type"] for event in wp.log(id="a")["items"])


def test_closing_a_run_gives_its_tasks_back(wp):
    wp.task_add(title="A", id="a")
    wp.run_start()
    wp.task_take()
    wp.run_close()
    assert ready(wp) == ["a"]


def test_a_new_chat_is_offered_the_task_of_one_that_may_be_gone(project, wp):
    wp.task_add(title="A", id="a")
    project.api("claude:old").task_take()
    assert "Take over a" in project.cli("--as", "claude:new", "next").stdout
    assert "Wait for a" in project.cli("--as", "someone", "next").stdout


def test_a_lease_ends_with_the_process_of_its_chat(project, wp, tmp_path):
    wp.task_add(title="A", id="a")
    host = tmp_path / "claude"  # a shell under a host's name
    host.symlink_to("/bin/sh")
    script = "waypost --as claude:old task take >/dev/null; echo taken; read line; true"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([host, "-c", script], cwd=project.root, **pipes) as chat:
        chat.stdout.readline()
        assert "Wait for a" in project.cli("--as", "claude:new", "next").stdout
    assert project.api("claude:new").task_take()["holder"] == "claude:new"
