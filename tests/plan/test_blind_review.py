"""The whole deliverable is judged by someone who sees only that and the criteria."""

from pathlib import Path

import pytest
from support.plans import refused

CARD = "Reuse: nothing fitted.\nDowngrade: none was made.\n"


@pytest.fixture
def high(project, wp):
    """A mission that lacks only its blind review."""
    project.write("out/report.md", "First draft\n")
    project.write("method-card.md", CARD)
    wp.mission_amend(criterion=["It is clear"])
    wp.task_add(title="Write it in secret", id="write", scrutiny="high", covers=[1])
    project.api("maker").task_done(id="write", evidence=["method-card.md"])
    project.api("checker").task_review(id="write", pass_=True)
    return wp


def judge(project, decision="accept", rating=8, deliverable="out/report.md", **verdict):
    project.api("maker").mission_blind_review(deliverable=[deliverable], self_rating=8)
    return project.api("outsider").mission_blind_review(
        decision=decision, rating=[rating], **verdict
    )


def gaps(wp):
    return [gap["code"] for gap in wp.mission_audit()["gaps"]]


def test_the_package_holds_only_the_deliverable_and_the_criteria(project, high):
    project.write(".gitignore", "*.tmp\n")
    project.write("out/scratch.tmp", "Private")
    (project.root / "out" / "link.md").symlink_to(project.root / "method-card.md")
    package = Path(high.mission_blind_review(deliverable=["out"], self_rating=9.5)["path"])
    files = {str(p.relative_to(package)): p.read_text() for p in package.rglob("*") if p.is_file()}
    assert sorted(files) == ["CRITERIA.md", "deliverable/out/report.md"]
    assert files["deliverable/out/report.md"] == "First draft\n"
    assert "1. It is clear" in files["CRITERIA.md"]
    assert not any(word in files["CRITERIA.md"] for word in ("9.5", "secret", "maker", "checker"))


def test_the_whole_project_is_exported_without_waypost_or_git(high):
    files = high.mission_blind_review(deliverable=["."])["files"]
    assert sorted(files) == ["README.md", "method-card.md", "out/report.md"]


def test_what_cannot_be_a_package_is_refused(project, high):
    export = high.mission_blind_review
    refused("evidence_missing", export, deliverable=["absent.md"])
    refused("usage", export, deliverable=[str(project.write("../elsewhere.md"))])
    refused("usage", export, deliverable=[".waypost"])
    for taken in (".", "README.md", "out/package"):
        refused("usage", export, deliverable=["out"], export=str(project.root / taken))
    refused("no_package", export, decision="accept", rating=[8])


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"rating": [8]},
        {"decision": "accept"},
        {"rating": [11], "decision": "accept"},
        {"rating": [8], "decision": "accept", "self_rating": 8},
        {"deliverable": ["README.md"], "self_rating": 0},
    ],
)
def test_half_a_step_or_a_rating_out_of_range_is_refused(wp, arguments):
    refused("usage", wp.mission_blind_review, **arguments)


def test_ratings_decision_and_calibration_gap_are_recorded_once(project, high):
    high.mission_blind_review(deliverable=["out"], self_rating=8)
    record = project.api("outsider").mission_blind_review
    seen = record(decision="borderline", rating=[6, 7], weakness=["Thin"])
    assert (seen["avg_rating"], seen["n_reviews"], seen["calibration_gap"]) == (6.5, 2, 1.5)
    assert (seen["decision"], seen["reviewer"]) == ("borderline", "outsider")
    assert seen["weaknesses"] == ["Thin"]
    refused("no_package", record, decision="accept", rating=[10])


@pytest.mark.parametrize("actor", ["maker", "lead"])
def test_neither_a_worker_nor_whoever_self_rated_gives_the_verdict(project, high, actor):
    project.api("lead").mission_blind_review(deliverable=["out"], self_rating=8)
    refused("own_work", project.api(actor).mission_blind_review, decision="accept", rating=[8])


def test_a_high_scrutiny_task_gates_the_mission_until_there_is_a_verdict(project, high):
    assert high.next()["action"] == "blind-review"
    high.mission_blind_review(deliverable=["out"], self_rating=8)
    assert gaps(high) == ["blind_review_missing"]
    refused("mission_incomplete", high.mission_complete)
    judge(project)
    assert high.mission_complete()["outcome"] == "success"


def test_lowering_the_scrutiny_afterwards_does_not_lift_the_gate(project, high):
    project.api("maker").task_edit(id="write", scrutiny="standard")
    assert "blind_review_missing" in gaps(high)


def test_a_rejection_does_not_satisfy_the_gate(project, high):
    judge(project, "reject", weakness=["No sources"])
    assert "No sources" in refused("mission_incomplete", high.mission_complete).message


def test_a_review_that_nothing_called_for_still_binds(project, wp):
    wp.mission_amend(check=["test -f made"])
    project.write("made")
    assert gaps(wp) == []
    judge(project, "reject", deliverable="README.md")
    assert gaps(wp) == ["blind_review_unresolved"]


@pytest.mark.parametrize(("rating", "stands"), [(6.1, False), (6, True), (10, False)])
def test_a_calibration_gap_of_two_must_be_resolved(project, high, rating, stands):
    judge(project, rating=rating)
    assert gaps(high) == (["blind_review_unresolved"] if stands else [])


def test_an_agent_answers_a_gap_but_only_a_person_overrules_a_rejection(project, high):
    maker = project.api("maker")
    judge(project, rating=5)
    refused("usage", maker.mission_blind_review, resolve=" ")
    maker.mission_blind_review(resolve="We overrated the prose")
    assert gaps(high) == []
    judge(project, "reject")
    refused("needs_person", maker.mission_blind_review, resolve="It is fine")
    high.mission_blind_review(resolve="Good enough for a draft")
    refused("nothing_to_resolve", high.mission_blind_review, resolve="Again")
    report = Path(high.mission_complete()["report"]).read_text()
    assert "Resolved by person: Good enough for a draft" in report
    assert "resolved by maker: We overrated the prose" in report


@pytest.mark.parametrize("again", ["out/report.md", "out", "README.md"])
def test_asking_again_about_the_same_files_or_others_resolves_nothing(project, high, again):
    judge(project, "reject")
    project.write("out/padding.md", "More")
    judge(project, deliverable=again)
    assert gaps(high) == ["blind_review_unresolved"]


@pytest.mark.parametrize("again", ["out/report.md", "out"])
def test_a_review_of_the_revised_deliverable_resolves_an_objection(project, high, again):
    judge(project, "reject")
    project.write("out/report.md", "Second draft\n")
    assert "blind_review_unresolved" in gaps(high)
    judge(project, deliverable=again)
    assert gaps(high) == []


def test_putting_the_rejected_files_back_brings_the_objection_back(project, high):
    judge(project, "reject")
    for text in ("Second draft\n", "First draft\n"):
        project.write("out/report.md", text)
        judge(project)
    assert gaps(high) == ["blind_review_unresolved"]


@pytest.mark.parametrize("change", ["edit", "add", "delete", "criterion"])
def test_a_changed_deliverable_or_a_new_criterion_outdates_a_review(project, high, change):
    judge(project, deliverable="out")
    project.write("unrelated.md", "No part of it")
    assert gaps(high) == []
    {
        "edit": lambda: project.write("out/report.md", "Other"),
        "add": lambda: project.write("out/more.md"),
        "delete": (project.root / "out" / "report.md").unlink,
        "criterion": lambda: high.mission_amend(check=["true"]),
    }[change]()
    assert gaps(high) == ["blind_review_missing"]


@pytest.mark.parametrize("decision", ["accept", "borderline"])
def test_only_an_accepting_review_meets_a_criterion_that_no_task_names(project, high, decision):
    high.mission_amend(criterion=["It is short"])
    judge(project, decision)
    assert gaps(high) == (["criterion_unmet"] if decision != "accept" else [])
