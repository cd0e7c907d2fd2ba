"""Typed, hashed artifacts, and what a worker is handed with its task."""

import hashlib

import pytest
from support.plans import ready, refused, settle
from support.pool import ids, submit
from support.scripted_agent import add_tasks, kept, scripted

TABLE = "dose,  effect\n\t1,  0.25\n\n```\n項目 $HOME `x`\n"
# In plain text, recorded lines stand behind a bar, so that none can pose as Waypost's own.
BARRED = "\n".join(f"  | {row}" for row in TABLE.splitlines())
GUIDANCE = " ".join(f"Step {number}:  keep  `this`." for number in range(600))


def publish(project, api, name="data", text=TABLE, kind="dataset", **fields):
    project.write(f"{name}.csv", text)
    return api.artifact_publish(path=f"{name}.csv", id=name, kind=kind, **fields)


def test_what_is_published_is_typed_hashed_and_credited_to_the_task_in_hand(project, wp):
    wp.task_add(title="Measure", id="a")
    publish(project, wp, "loose", kind="notes")
    wp.task_take()
    publish(project, wp)
    (found,) = project.json("artifact", "consume", "--kind", "dataset")["items"]
    assert (found["id"], found["type"], found["task"]) == ("data", "dataset", "a")
    assert found["hash"].endswith(hashlib.sha256(TABLE.encode()).hexdigest())
    assert ids(wp.artifact_consume()) == ["loose", "data"]
    assert ids(wp.artifact_consume(task="a")) == ["data"]


@pytest.mark.parametrize("kind", [None, "", "two words"])
def test_publishing_needs_a_plain_type(wp, kind):
    refused("usage", wp.artifact_publish, path="README.md", kind=kind)


def test_a_missing_file_cannot_be_published(project, wp):
    done = project.cli("artifact", "publish", "--path", "gone.csv", "--kind", "dataset", code=None)
    assert done.returncode
    assert "gone.csv" in done.stderr
    assert ids(wp.artifact_consume()) == []


def test_a_task_waits_until_every_type_that_it_needs_stands(project, wp):
    wp.task_add(title="Plot", id="a", needs_artifact=["dataset", "style"], scrutiny="low")
    publish(project, wp)
    assert ready(wp) == []
    assert "style" in wp.next()["text"]
    refused("nothing_ready", wp.task_take)
    for call in (wp.task_take, wp.task_done):
        assert "style" in refused("not_ready", call, id="a").message
    publish(project, wp, "look", kind="style")
    assert ready(wp) == ["a"]
    wp.note_retract(id="look", because="The wrong journal's")
    assert ready(wp) == []


def test_taking_hands_over_inputs_and_guidance_word_for_word(project, wp):
    wp.task_add(title="Survey", id="first")
    publish(project, wp, "survey", "Three papers.\n", kind="notes", task="first")
    settle(wp, "first")
    publish(project, wp, description="In mg, not g")
    publish(project, wp, "other", "Unrelated", kind="notes")
    wp.task_add(title="Plot", id="a", after=["first"], needs_artifact=["dataset"], details=GUIDANCE)
    task = wp.task_take()
    assert task["details"] == GUIDANCE
    handed = {given["id"]: given["content"] for given in task["inputs"]}
    assert handed == {"data": TABLE, "survey": "Three papers.\n"}
    wp.task_release(id="a")
    text = project.cli("task", "take").stdout
    for words in (BARRED, GUIDANCE, "In mg, not g", "Three papers."):
        assert words in text


def test_a_loops_worker_is_handed_them_too(project, wp):
    publish(project, wp, description="In mg, not g")
    project.commit()
    add_tasks(wp, "a", needs_artifact=["dataset"], details=GUIDANCE)
    project.cli("loop", *scripted())
    for words in (BARRED, GUIDANCE, "In mg, not g"):
        assert words in kept("prompt.worker")


@pytest.mark.parametrize("text", ["row\n" * 5_000, "a\0b"], ids=["large", "binary"])
def test_an_input_that_cannot_be_shown_whole_is_named_and_never_cut(project, wp, text):
    publish(project, wp, text=text)
    wp.task_add(title="Plot", needs_artifact=["dataset"])
    (handed,) = wp.task_take()["inputs"]
    assert (handed["path"], handed["content"]) == ("data.csv", None)


def test_a_changed_input_is_flagged_and_not_passed_off_as_what_was_published(project, wp):
    publish(project, wp)
    project.write("data.csv", "Something else")
    assert project.json("artifact", "consume", code=1)["items"][0]["status"] == "stale"
    wp.task_add(title="Plot", needs_artifact=["dataset"])
    (handed,) = wp.task_take()["inputs"]
    assert handed["content"] is None
    assert "STALE" in handed["warning"]


def test_the_output_of_rejected_work_comes_with_its_gap(project, wp):
    submit(wp, "a")
    publish(project, wp, task="a")
    project.api("judge").task_review(id="a", reject="The units are mixed")
    wp.task_add(title="Plot", id="b", needs_artifact=["dataset"])
    assert "The units are mixed" in wp.task_take()["inputs"][0]["warning"]
    assert "The units are mixed" in project.cli("artifact", "consume").stdout


def test_retracting_an_input_makes_the_work_on_it_suspect(project, wp):
    publish(project, wp)
    wp.task_add(title="Plot", id="a", needs_artifact=["dataset"], scrutiny="low")
    wp.task_take()
    assert not wp.task_done(id="a")["suspect"]
    wp.note_retract(id="data", because="The sensor was off")
    assert wp.show(id="a")["suspect"]
