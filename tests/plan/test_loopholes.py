"""The ways around evidence, reviews, leases and storage are closed."""

import json
import subprocess

import pytest
from support.plans import counted, ready, refused, run_count, settle
from support.pool import abandon, clock, ids, submit  # noqa: F401
from support.scripted_agent import kept, scripted


def gaps(api) -> set[str]:
    return {gap["code"] for gap in api.mission_audit()["gaps"]}


def test_evidence_hashes_are_checked_again_at_review_and_at_the_audit(project, wp):
    judge = project.api("judge")
    project.write("proof.md", "True")
    submit(wp, "a", ["proof.md"])
    project.write("proof.md", "False")
    refused("evidence_changed", judge.task_review, id="a", pass_=True)
    project.write("proof.md", "True")
    judge.task_review(id="a", pass_=True)
    assert gaps(wp) == set()
    project.write("proof.md", "False")
    assert gaps(wp) == {"evidence_changed"}


def test_evidence_is_not_just_the_name_of_a_file(project, wp):
    wp.task_add(title="A", id="a", require_evidence=["out/proof.md"])
    project.write("elsewhere/proof.md", "Something else")
    for path in ("out/proof.md", "elsewhere/proof.md"):
        refused("evidence_missing", wp.task_done, id="a", evidence=[path])


def test_evidence_from_the_check_command_is_really_run(wp):
    wp.task_add(title="A", id="a", check=counted("false"))
    refused("check_failed", wp.task_done, id="a")
    assert run_count() == 1


def test_evidence_of_another_task_meets_no_criterion(project, wp):
    wp.mission_amend(criterion=["The proof holds"])
    wp.task_add(title="Prove", id="a", covers=[1])
    wp.task_drop(id="a", because="Too hard")
    submit(wp, "b", ["README.md"])
    project.api("judge").task_review(id="b", pass_=True)
    assert gaps(wp) == {"criterion_unmet"}


def test_evidence_cannot_be_a_url(wp):
    wp.task_add(title="A", id="a")
    refused("evidence_missing", wp.task_done, id="a", evidence=["https://example.invalid/proof"])


def test_evidence_on_the_blackboard_is_hashed(project, wp):
    assert wp.artifact_publish(path="README.md", kind="notes")["hash"]
    project.write("README.md", "Changed")
    assert wp.artifact_consume()["items"][0]["status"] == "stale"


def test_evidence_on_the_blackboard_names_a_real_task(wp):
    refused("not_found", wp.artifact_publish, path="README.md", kind="notes", task="nothing")


def test_review_by_the_worker_is_refused_under_the_name_that_took_the_task(project, wp):
    worker = project.api("worker-7")
    wp.task_add(title="A", id="a")
    worker.task_take()
    worker.task_done(id="a")
    refused("own_work", worker.task_review, id="a", pass_=True)


def test_review_by_a_loops_worker_is_refused_under_any_name(project, wp):
    wp.task_add(title="A", id="a")
    worker = 'waypost task done a; waypost --json --as stranger task review a --pass > "$HOME/said"'
    project.cli("loop", "--max-runs", 1, *scripted(worker=worker), code=None)
    assert json.loads(kept("said"))["error"]["code"] == "not_your_role"
    assert wp.show(id="a")["status"] == "needs_review"


def test_review_plan_cannot_be_weakened_after_submission(wp):
    submit(wp, "a", ["README.md"], require_evidence=["README.md"])
    refused("plan_fixed", wp.task_edit, id="a", require_evidence=[""])


def test_review_shows_acceptance_that_was_weakened_after_submission(project, wp):
    editor = project.api("editor")
    submit(wp, "a", accept=["All cases"])
    editor.task_edit(id="a", accept=["One case"])
    changes = wp.task_review(id="a", package=True)["package"]["changes"]
    assert changes == [{"term": "acceptance", "before": "All cases", "after": "One case"}]
    refused("own_work", editor.task_review, id="a", pass_=True)


def test_review_outcome_is_not_the_producers_word(wp):
    wp.task_add(title="A", id="a")
    assert wp.task_done(id="a", summary="success")["status"] == "needs_review"
    assert gaps(wp) == {"task_unfinished"}


def test_leases_are_checked_for_their_holder_at_submission(project, wp):
    wp.task_add(title="A", id="a")
    wp.task_take()
    refused("task_held", project.api("other").task_done, id="a")


def test_leases_are_checked_for_expiry_at_submission(project, wp, pass_minutes):
    wp.task_add(title="A", id="a")
    for actor in ("first", "second"):
        abandon(project.api(actor), pass_minutes, "a")
    refused("lease_lost", project.api("first").task_done, id="a")


def test_leases_that_expired_do_not_hide_a_task_from_the_ready_list(wp, pass_minutes):
    wp.task_add(title="A", id="a")
    abandon(wp, pass_minutes, "a")
    assert ready(wp) == ["a"]


def test_leases_stay_swept_when_the_take_is_refused(wp, pass_minutes):
    wp.task_add(title="A", id="a")
    wp.task_add(title="B", id="b", after=["a"])
    abandon(wp, pass_minutes, "a")
    refused("not_ready", wp.task_take, id="b")
    pass_minutes(-2)  # so that only the record can say that it expired
    assert (wp.show(id="a")["status"], wp.show(id="a")["expiries"]) == ("open", 1)


def test_leases_that_blocked_a_task_can_be_unblocked(wp, pass_minutes):
    wp.task_add(title="A", id="a")
    abandon(wp, pass_minutes, "a", 3)
    assert ready(wp) == []
    wp.task_unblock(id="a")
    assert ready(wp) == ["a"]


def test_leases_that_blocked_a_task_do_not_prevent_its_replacement(wp, pass_minutes):
    wp.task_add(title="A", id="a")
    abandon(wp, pass_minutes, "a", 3)
    wp.task_add(title="B", id="b", replaces="a")
    assert ready(wp) == ["b"]


def test_storage_loses_no_update_of_concurrent_processes(project, wp):
    wp.task_add(title="A", id="a")
    changes = {"title": "B", "details": "Gently", "check": "true", "priority": 7}
    commands = (["waypost", "task", "edit", "a", f"--{k}={v}"] for k, v in changes.items())
    editors = [subprocess.Popen(command, cwd=project.root) for command in commands]
    assert [editor.wait() for editor in editors] == [0] * 4
    assert changes.items() <= wp.show(id="a").items()


def test_storage_keeps_a_mission_whose_id_is_used_again(project, wp):
    assert project.cli("mission", "start", "Another", "--id", "m", code=None).returncode
    assert [mission["goal"] for mission in wp.mission_list()["items"]] == ["Ship the thing"]


def test_storage_refuses_a_cycle(wp):
    wp.task_add(title="A", id="a")
    wp.task_add(title="B", id="b", after=["a"])
    refused("cycle", wp.task_edit, id="a", after=["b"])
    assert ready(wp) == ["a"]


def test_storage_refuses_an_unknown_dependency_on_add(wp):
    refused("not_found", wp.task_add, title="A", after=["nothing"])
    assert ids(wp.task_list()) == []


def test_storage_journals_artifacts_and_blind_reviews(wp, tmp_path):
    wp.task_add(title="A", id="a")
    settle(wp, "a")
    artifact = wp.artifact_publish(path="README.md", kind="notes")
    blind = wp.mission_blind_review(
        deliverable=["README.md"], self_rating=7, export=str(tmp_path / "package")
    )
    assert {artifact["id"], blind["id"]} <= set(ids(wp.log()))


def test_storage_never_logs_a_failed_audit_as_passed(project, wp):
    wp.task_add(title="A", id="a", scrutiny="low")
    wp.task_done(id="a", evidence=["README.md"])
    (project.root / "README.md").unlink()
    assert gaps(wp) == {"evidence_changed"}
    assert "passed" not in json.dumps(wp.log())


@pytest.mark.parametrize("command", ["audit", "complete"])
def test_small_final_check_fails_an_unfinished_mission(project, wp, command):
    wp.task_add(title="A", id="a")
    done = project.cli("mission", command, code=None)
    assert done.returncode
    assert "a is open" in done.stdout + done.stderr


def test_small_capabilities_page_is_not_filed_under_methods(wp):
    page = wp.wiki_write(title="Skills", summary="Who can do what", category="_capabilities")
    assert "_capabilities" in page["path"]
    assert "methods" not in page["path"]


def test_small_link_targets_match_in_any_case(wp):
    wp.wiki_write(title="Parsing", summary="How")
    wp.wiki_write(title="Lexing", summary="How", content="See [[PARSING]] and [[Nowhere]].")
    broken = [item for item in wp.wiki_lint()["items"] if "link" in item["code"]]
    assert len(broken) == 1
    assert "nowhere" in broken[0]["message"].lower()
