"""Reviews, and the replanning that follows a rejection. Reviewing agents are scripted."""

import pytest
from support.plans import ready, reasons, refused
from support.pool import CARD, ids, submit
from support.scripted_agent import PASS, REJECT, calls, kept, scripted


@pytest.fixture
def judge(project, wp):
    return project.api("judge")


def test_the_verification_plan_is_fixed_when_work_begins(wp, judge):
    wp.task_add(title="A", id="a", require_evidence=["draft.md"])
    wp.task_edit(id="a", require_evidence=["proof.md"], review_instructions="Redo step 3")
    wp.task_take()
    wp.task_release(id="a")
    for change in ({"require_evidence": [""]}, {"review_instructions": "Skim it"}):
        refused("plan_fixed", judge.task_edit, id="a", **change)
    task = wp.task_edit(id="a", title="B", review_instructions="Redo step 3")
    assert (task["require_evidence"], task["review_instructions"]) == (["proof.md"], "Redo step 3")


def test_required_evidence_and_instructions_hold_even_if_the_check_passes(project, wp):
    plan = {"require_evidence": ["out/*.csv"], "review_instructions": "Add up the rows"}
    wp.task_add(title="A", id="a", check="true", **plan)
    assert "out/*.csv" in refused("evidence_missing", wp.task_done, id="a").message
    project.write("out/sums.csv", "1")
    assert "instructions" in reasons(wp.task_done(id="a", evidence=["out/sums.csv"]))


def test_changed_evidence_passes_only_once_it_is_submitted_again(project, wp, judge):
    project.write("proof.md", "First")
    first = submit(wp, "a", ["proof.md"])["evidence"]
    project.write("proof.md", "Second")
    assert judge.task_review(id="a", package=True)["package"]["evidence"][0]["changed"]
    refused("evidence_changed", judge.task_review, id="a", pass_=True)
    assert wp.task_done(id="a", evidence=["proof.md"])["evidence"] != first
    assert judge.task_review(id="a", pass_=True)["status"] == "accepted"


def test_a_pass_writes_a_work_receipt_that_nothing_changes(project, wp, judge):
    project.write("proof.md", "First")
    evidence = submit(wp, "a", ["proof.md"])["evidence"]
    name = judge.task_review(id="a", pass_=True, summary="Redid the sums")["work_receipt"]
    receipt = wp.show(id=name)
    assert (receipt["status"], receipt["task"], receipt["created_by"]) == ("passed", "a", "judge")
    assert (receipt["evidence"], receipt["workers"]) == (evidence, ["person"])
    assert project.cli("note", "retract", name, "--because", "No", code=None).returncode
    assert wp.task_reopen(id="a")["work_receipt"] is None
    project.write("proof.md", "Second")
    wp.task_done(id="a", evidence=["proof.md"])
    assert judge.task_review(id="a", pass_=True)["work_receipt"] not in (None, name)
    assert wp.show(id=name) == receipt


def test_an_earlier_holder_cannot_review_either(project, wp, judge):
    wp.task_add(title="A", id="a")
    judge.task_take()
    wp.task_take(id="a", takeover=True)
    refused("wrong_status", project.api("third").task_review, id="a", pass_=True)
    wp.task_done(id="a")
    for verdict in ({"pass_": True}, {"reject": "Mine was better"}):
        refused("own_work", judge.task_review, id="a", **verdict)


@pytest.mark.parametrize(("verdict", "status"), [(PASS, "accepted"), (REJECT, "rejected")])
def test_a_worker_can_launch_a_fresh_reviewer(project, wp, verdict, status):
    submit(wp, "a", accept=["Every source is cited"], review_instructions="Open each link")
    task = project.json("task", "review", "a", *scripted(reviewer=verdict))
    assert (task["status"], calls()) == (status, ["reviewer a"])
    assert task["reviewer"] != "person"
    for words in ("Every source is cited", "Open each link"):
        assert words in kept("prompt.reviewer")


@pytest.mark.parametrize(
    "script", ["echo Looks good", "waypost task review b --pass", "waypost task done a"]
)
def test_a_launched_reviewer_can_only_give_a_verdict_on_its_own_task(project, wp, script):
    submit(wp, "a")
    submit(wp, "b")
    reply = project.json("task", "review", "a", *scripted(reviewer=script), code=None)
    assert reply["error"]["code"] == "no_verdict"
    assert ids(wp.task_list(status="needs_review")) == ["a", "b"]


def test_the_package_has_all_that_a_reviewer_needs(project, wp, judge):
    wp.task_add(title="A", id="a", check="test -f strict.txt", accept=["It greets"])
    wp.task_take()
    failed = refused("check_failed", wp.task_done, id="a").details["receipt"]
    assert judge.task_review(id="a", package=True)["package"]["seen_to_fail"]
    project.write("committed.txt", "Hello\n")
    project.commit()
    project.write("README.md", "Edited\n")
    project.write("new.txt", "Untracked\n")
    wp.task_edit(id="a", check="true")
    passed = wp.task_done(id="a", summary="Trust me")["receipt"]
    package = judge.task_review(id="a", package=True)["package"]
    assert [receipt["id"] for receipt in package["receipts"]] == [passed, failed]
    assert package["changes"] == [
        {"term": "check", "before": "test -f strict.txt", "after": "true"}
    ]
    text = project.cli("task", "review", "a", "--package").stdout
    expected = ["It greets", "+Hello", "+Edited", "+Untracked", failed, "never seen to fail"]
    for words in (*expected, "from `test -f strict.txt` to `true`", "unchecked: Trust me"):
        assert words in text
    assert ".waypost" not in package["diff"]


def test_the_diff_has_work_that_began_before_the_first_commit(folder):
    folder.git("init", "-q")
    api = folder.api()
    api.mission_start(goal="Begin")
    submit(api, "a")
    folder.write("first.txt", "Hello\n")
    folder.commit()
    assert "+Hello" in api.task_review(id="a", package=True)["package"]["diff"]


@pytest.mark.parametrize("in_git", [True, False])
def test_the_package_does_not_deny_changes_that_it_cannot_see(request, in_git):
    paths = request.getfixturevalue("project" if in_git else "folder")
    api = paths.api()
    api.mission_start(goal="Write")
    api.task_add(title="A", id="a")
    paths.write("essay.md", "Words")
    if in_git:
        paths.commit()
    api.task_done(id="a")
    text = paths.cli("task", "review", "a", "--package").stdout
    assert "no change" not in text
    assert "Read the files" in text


@pytest.mark.parametrize(
    "card",
    [
        "",
        "Reuse: the standard parser.",
        "Downgrade: none.",
        "# Method card\n\n## Reuse\n\n## Downgrade\n",
        "- **Reuse:**\n- **Downgrade:**\n",
        "Reuse\n=====\nDowngrade\n=====\nNone.",
        "# Method card: reuse and downgrade\n",
        "Reuse: TODO\nDowngrade: TBD\n",
        "## Reuse\n<what you reused>\n## Downgrade\n[fill in]\n",
        "## Reuse\n<!-- Name existing\nwork here. -->\n## Downgrade\n<!-- Any downgrade? -->\n",
        "1. Reuse\n2. Downgrade\n",
    ],
)
def test_a_method_card_that_leaves_a_topic_empty_is_refused(project, wp, judge, card):
    project.write("method-card.md", card)
    assert "says nothing" in reasons(submit(wp, "a", ["method-card.md"], scrutiny="high"))
    refused("method_card", judge.task_review, id="a", pass_=True)


@pytest.mark.parametrize(
    "card",
    [
        CARD,
        "## Reuse\nThe standard parser.\n\n## Downgrades\nNone.\n",
        "I reused nothing, and there is no downgrade.",
        "## Prior art\n[Smith 2020](papers/smith.pdf)\n## Downgrade: none\n",
        "## Reuse\n### Libraries\nThe standard parser.\n## Downgrade\nN/A\n",
    ],
)
def test_a_method_card_may_take_any_form(project, wp, judge, card):
    project.write("Method_Card.txt", card)
    submit(wp, "a", ["Method_Card.txt"], scrutiny="high")
    assert judge.task_review(id="a", pass_=True)["status"] == "accepted"


def test_high_scrutiny_needs_a_card_even_once_lowered_and_a_published_one_will_do(
    project, wp, judge
):
    submit(wp, "a", scrutiny="high")
    wp.task_edit(id="a", scrutiny="low")
    assert "no method card" in refused("method_card", judge.task_review, id="a", pass_=True).message
    project.write("how.md", CARD)
    wp.artifact_publish(path="how.md", kind="method-card", task="a")
    assert list(wp.task_done(id="a")["evidence"]) == ["how.md"]
    assert judge.task_review(id="a", pass_=True)["status"] == "accepted"


def test_a_rejection_names_the_gap_and_holds_up_what_comes_after(wp, judge):
    submit(wp, "a")
    wp.task_add(title="B", id="b", after=["a"])
    refused("usage", judge.task_review, id="a", reject=" ")
    assert judge.task_review(id="a", reject="No control group")["because"] == "No control group"
    assert ready(wp) == []
    assert "--replaces a" in wp.next()["command"]


def test_a_replacement_takes_the_dependents_and_inherits_the_gap(project, wp, judge):
    submit(wp, "a", scrutiny="high", review_instructions="Recount")
    wp.task_add(title="B", id="b", after=["a"])
    refused("wrong_status", wp.task_add, title="Too soon", replaces="a")
    judge.task_review(id="a", reject="No control group")
    new = wp.task_add(title="With controls", id="c", replaces="a", scrutiny="low")
    assert (new["scrutiny"], new["review_instructions"]) == ("high", "Recount")
    assert (wp.show(id="b")["after"], ready(wp)) == (["c"], ["c"])
    assert wp.task_add(title="Later", after=["a"])["after"] == ["c"]
    refused("wrong_status", wp.task_add, title="Twice", replaces="a")
    (note,) = wp.note_list(kind="dead-end")["items"]
    assert note["because"] == "No control group"
    assert "No control group" in project.cli("task", "take").stdout


def test_a_second_replacement_hears_of_both_gaps(project, wp, judge):
    submit(wp, "a")
    judge.task_review(id="a", reject="No control group")
    submit(wp, "b", replaces="a")
    judge.task_review(id="b", reject="Too few samples")
    wp.task_add(title="Third try", replaces="b")
    text = project.cli("task", "take").stdout
    assert "No control group" in text
    assert "Too few samples" in text


def test_dropping_a_rejected_task_is_a_recorded_decision(wp, judge):
    submit(wp, "a")
    wp.task_add(title="B", id="b", after=["a"])
    judge.task_review(id="a", reject="No control group")
    assert wp.task_drop(id="a", because="No subjects are left")["unblocked"] == ["b"]
    (note,) = wp.note_list(kind="decision")["items"]
    assert note["because"] == "No subjects are left"


def test_evidence_that_the_check_rewrites_during_the_review_is_caught(project, wp):
    project.write("data", "one")
    wp.task_add(title="A", id="a", check="cp data report", review_instructions="Read the report")
    project.write("report", "one")
    wp.task_done(id="a", evidence=["report"])
    project.write("data", "two")
    assert (
        project.json("--as", "other", "task", "review", "a", "--pass", code=1)["error"]["code"]
        == "evidence_changed"
    )


def test_whoever_published_a_tasks_evidence_cannot_review_it(project, wp):
    wp.task_add(title="A", id="a")
    project.write("report", "findings")
    project.api("other").artifact_publish(path="report", kind="report", task="a")
    wp.task_done(id="a", evidence=["report"])
    assert (
        project.json("--as", "other", "task", "review", "a", "--pass", code=1)["error"]["code"]
        == "own_work"
    )


def test_rejected_work_is_not_accepted_as_it_stands(project, wp, judge):
    for name in "ab":
        wp.task_add(id=name, title=name, check=f"test -f {name}")
        refused("check_failed", wp.task_done, id=name)
        project.write(name)
        wp.task_done(id=name)
        judge.task_review(id=name, reject="The file is empty")
    wp.task_reopen(id="a")
    assert "its last submission was rejected" in reasons(wp.task_done(id="a"))
    wp.task_add(id="c", title="Again", check="test -f b", replaces="b")
    wp.task_take(id="c")
    assert "proves nothing" in reasons(wp.task_done(id="c"))
