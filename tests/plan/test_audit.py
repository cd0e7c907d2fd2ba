"""The audit, the policies and the budgets. The loop's agents are scripted."""

from pathlib import Path

import pytest
from support.plans import refused, settle
from support.scripted_agent import scripted

from waypost.store.local import LocalStore

pytestmark = pytest.mark.both_backends


def gaps(wp):
    """The audit's gaps, which are also what completion is refused for."""
    audit = wp.mission_audit()
    codes = [gap["code"] for gap in audit["gaps"]]
    assert audit["passed"] == (not codes)
    if codes:
        found = refused("mission_incomplete", wp.mission_complete).details["gaps"]
        assert codes == [gap["code"] for gap in found]
    return codes


def mapping(wp):
    return [(row["proof"], row["met"]) for row in wp.mission_audit()["mapping"]]


def verified(project, wp, name, evidence=(), **terms):
    wp.task_add(title=f"Make {name}", id=name, check=f"test -f {name}.txt", **terms)
    wp.task_take(id=name)
    project.write(f"{name}.txt", name)
    assert wp.task_done(id=name, evidence=list(evidence))["status"] == "accepted"


def rejected(project, wp, name, **terms):
    wp.task_add(title=f"Try {name}", id=name, **terms)
    project.api("maker").task_done(id=name)
    project.api("checker").task_review(id=name, reject="Too thin")


def test_the_report_says_what_is_verified_reviewed_unverified_and_dropped(project, wp):
    wp.mission_amend(criterion=["Works", "Reads well"], check=["true"])
    verified(project, wp, "code", covers=[1])
    wp.task_add(title="Prose", id="prose", covers=[2])
    wp.task_done(id="prose")
    project.api("checker").task_review(id="prose", pass_=True, summary="Read it twice")
    for name in ("chore", "extra"):
        wp.task_add(title=name, id=name)
    settle(wp, "chore")
    wp.task_drop(id="extra", because="Not needed")
    audit = wp.mission_audit()
    assert [row["evidence"] for row in audit["mapping"][:2]] == [["code"], ["prose"]]
    head, *parts = Path(audit["report"]).read_text().split("\n## ")
    assert "**PASSED: no gap.** Criteria: 1 unverified, 1 reviewed, 1 verified." in head
    sections = {part.split()[0].rstrip(":"): part for part in parts}
    assert list(sections) == ["Criteria", "What", "Unverified", "Dropped", "Reviewed", "Verified"]
    assert "chore" in sections["Unverified"]
    assert "dropped: Not needed" in sections["Dropped"]
    assert "passed by checker" in sections["Reviewed"]
    assert "Read it twice" in sections["Reviewed"]
    assert "`test -f code.txt`" in sections["Verified"]


def test_an_audit_with_a_gap_exits_1_and_can_be_written_elsewhere(project, wp):
    wp.mission_amend(check=["false"])
    project.cli("mission", "audit", "--output", "audit.md", code=1)
    report = (project.root / "audit.md").read_text()
    assert "**NOT MET: 1 gap.**" in report
    assert "its own check, which is failing" in report


def test_a_passed_audit_does_not_outlast_the_files(project, wp):
    verified(project, wp, "a")
    assert gaps(wp) == []
    (project.root / "a.txt").unlink()
    refused("mission_incomplete", wp.mission_complete)


def test_open_work_blocks_completion(project, wp):
    verified(project, wp, "a")
    wp.task_add(title="More")
    assert gaps(wp) == ["task_unfinished"]


def test_a_rejection_blocks_until_it_is_dropped(project, wp):
    verified(project, wp, "a")
    rejected(project, wp, "b")
    assert gaps(wp) == ["task_unfinished"]
    wp.task_drop(id="b", because="Not worth it")
    assert gaps(wp) == []


def test_an_unstarted_replacement_blocks_and_inherits_the_criterion(project, wp):
    wp.mission_amend(criterion=["Works"])
    rejected(project, wp, "old", covers=[1])
    wp.task_add(title="New", id="new", replaces="old", check="test -f new.txt")
    assert gaps(wp) == ["task_unfinished", "criterion_unmet"]
    project.write("new.txt")
    wp.task_done(id="new")
    assert (gaps(wp), mapping(wp)) == ([], [("unverified", True)])


def test_once_a_task_names_a_criterion_each_must_be_named(project, wp):
    wp.mission_amend(criterion=["Works", "Is fast"])
    verified(project, wp, "a", covers=[1])
    assert mapping(wp) == [("unverified", True), ("unverified", False)]
    assert "--covers 2" in refused("mission_incomplete", wp.mission_complete).message
    refused("usage", wp.task_edit, id="a", covers=[3])
    assert wp.task_edit(id="a", covers=[1, 2])["status"] == "needs_review"
    project.api("checker").task_review(id="a", pass_=True)
    assert gaps(wp) == []


def test_dropping_the_task_that_covers_a_criterion_leaves_it_unmet(project, wp):
    wp.mission_amend(criterion=["Works"])
    wp.task_add(title="Hard", id="hard", covers=[1])
    verified(project, wp, "easy")
    wp.task_drop(id="hard", because="Too hard")
    assert gaps(wp) == ["criterion_unmet"]


@pytest.mark.parametrize("scrutiny", ["low", "standard"])
def test_someones_word_meets_a_criterion_only_in_a_low_scrutiny_mission(wp, scrutiny):
    wp.mission_start(goal="Tidy", criterion=["Tidy"], scrutiny=scrutiny)
    wp.task_add(title="A", id="a", covers=[1])
    settle(wp, "a")
    assert mapping(wp) == [("unverified", scrutiny == "low")]


def test_a_plan_that_names_no_criterion_stands_for_it_as_unverified(project, wp):
    wp.mission_amend(criterion=["Works"])
    verified(project, wp, "a")
    assert (gaps(wp), mapping(wp)) == ([], [("unverified", True)])
    assert "Criteria: 1 unverified" in Path(wp.mission_audit()["report"]).read_text()
    wp.task_add(title="Hard", id="hard")
    wp.task_drop(id="hard", because="Too hard")
    assert gaps(wp) == ["criterion_unmet"]


def test_a_plan_does_not_stand_for_a_later_criterion(project, wp):
    verified(project, wp, "a")
    wp.mission_amend(criterion=["Is fast"])
    wp.task_edit(id="a", title="Renamed")
    assert gaps(wp) == ["criterion_unmet"]
    verified(project, wp, "b")
    assert gaps(wp) == []


def test_an_appended_goal_is_audited(project, wp):
    verified(project, wp, "a")
    wp.mission_amend(goal="Ship the manual too")
    assert "Ship the manual too" in refused("mission_incomplete", wp.mission_complete).message


def test_suspect_evidence_blocks_until_it_is_confirmed(project, wp):
    basis = wp.note_add(kind="finding", text="The API is stable")["id"]
    verified(project, wp, "a", rests_on=[basis])
    wp.note_retract(id=basis, because="It is not")
    assert gaps(wp) == ["suspect"]
    wp.note_confirm(id="a", because="It never used that part")
    assert gaps(wp) == []


def test_changed_evidence_blocks_until_it_is_restored(project, wp):
    project.write("log.txt", "Before")
    verified(project, wp, "a", evidence=["log.txt"])
    project.write("log.txt", "After")
    assert gaps(wp) == ["evidence_changed"]
    project.write("log.txt", "Before")
    assert gaps(wp) == []


def test_a_changed_artifact_of_an_accepted_task_blocks(project, wp):
    verified(project, wp, "a")
    wp.artifact_publish(path="a.txt", kind="data", task="a")
    project.write("a.txt", "Other")
    assert gaps(wp) == ["evidence_changed"]


def test_release_blocking_friction_blocks_until_it_is_settled(project, wp):
    verified(project, wp, "a")
    wp.friction_add(description="Slow")
    assert gaps(wp) == []
    wp.friction_add(description="Loses data", id="loss", release_disposition="release-blocking")
    assert gaps(wp) == ["friction_blocking"]
    wp.friction_settle(id=["loss"], release_disposition="deferred", rationale="Only in tests")
    assert gaps(wp) == []


def test_max_hours_is_not_ignored(wp, monkeypatch):
    wp.mission_amend(max_hours=2, policy="budget-or-success", check=["false"])
    assert gaps(wp) == ["criterion_unmet"]
    now = LocalStore.now
    monkeypatch.setattr(LocalStore, "now", lambda store: now(store) + 2 * 3_600 + 1)
    assert wp.mission_complete()["outcome"] == "partial"


def test_an_empty_replan_spends_no_budget(wp):
    wp.mission_amend(max_rounds=1)
    for _ in range(3):
        assert wp.mission_replan(because="Thinking")["rounds"] == 0
    for title in ("One", "Two"):
        wp.task_add(title=title)
    assert (wp.mission_show()["rounds"], wp.mission_show()["budget_spent"]) == (1, True)


@pytest.mark.parametrize(
    "change", [{"max_rounds": 1}, {"max_hours": 0.001}, {"policy": "budget-or-success"}]
)
def test_an_agent_can_only_propose_to_change_a_persons_budget(project, wp, change):
    wp.mission_amend(max_rounds=9, max_hours=9)
    before = wp.mission_show()
    proposal = project.api("agent").mission_amend(**change)["id"]
    refused("needs_person", project.api("agent").note_confirm, id=proposal)
    assert wp.mission_show() == before
    wp.note_confirm(id=proposal)
    assert change.items() <= wp.mission_show().items()


def spend(project, wp, policy):
    wp.mission_amend(policy=policy, max_rounds=1)
    verified(project, wp, "a")
    rejected(project, wp, "b")
    project.commit()


CLOSERS = {"complete": ["mission", "complete"], "loop": ["loop", *scripted(worker="touch ran")]}


@pytest.mark.parametrize(("closer", "code"), [("complete", 1), ("loop", 4)])
def test_under_success_a_spent_budget_leaves_the_mission_open(project, wp, closer, code):
    spend(project, wp, "success")
    project.cli(*CLOSERS[closer], code=code)
    assert (wp.mission_show()["status"], wp.next()["action"]) == ("active", "budget")
    assert not (project.root / "ran").exists()


@pytest.mark.parametrize("closer", CLOSERS)
def test_a_partial_finish_never_reads_as_success(project, wp, closer):
    spend(project, wp, "budget-or-success")
    wp.note_add(kind="lesson", text="Ask for more time")
    closed = 4 if CLOSERS[closer][0] == "loop" else 0  # only the loop has an exit code for it
    pages = [project.cli(*CLOSERS[closer], code=closed).stdout]
    kept = project.root / ".waypost"
    pages += [(kept / name).read_text() for name in ("AUDIT.md", "wiki/missions/m.md")]
    reads = dict.fromkeys(["status", "mission list", "mission show", "resume", "next", "show m"], 0)
    for command, code in {**reads, "handoff": 0, "mission audit": 1, "mission complete": 0}.items():
        pages.append(project.cli(*command.split(), code=code).stdout)
    for page in pages:
        assert "PARTIAL" in page
        assert not any(word in page for word in ("is complete", "Mission complete", "PASSED"))
    views = [wp.status()["mission"], wp.mission_list()["items"][0], wp.show(id="m")]
    views += [wp.mission_show(), wp.mission_audit(), project.json(*CLOSERS[closer], code=closed)]
    for view in views:
        assert (view["outcome"], len(view["shortfalls"])) == ("partial", 1)


def test_a_partial_mission_can_be_reopened_and_finished(project, wp):
    spend(project, wp, "budget-or-success")
    wp.note_add(kind="lesson", text="Ask for more time")
    page = project.root / wp.mission_complete()["lessons_page"]
    wp.mission_reopen()
    wp.task_drop(id="b", because="Not needed")
    assert wp.mission_complete()["outcome"] == "success"  # although its budget is still spent
    assert "PARTIAL" not in page.read_text() + (project.root / ".waypost/AUDIT.md").read_text()


EDITS = [
    ("task_add", {"title": "More"}),
    ("task_edit", {"id": "a", "title": "Other"}),
    ("task_take", {}),
    ("task_take", {"id": "a"}),
    ("task_done", {"id": "b"}),
    ("task_review", {"id": "a", "reject": "No"}),
    ("task_review", {"id": "a", "pass_": True}),
    ("task_block", {"id": "a", "because": "Why"}),
    ("task_unblock", {"id": "a"}),
    ("task_drop", {"id": "a", "because": "Why"}),
    ("task_reopen", {"id": "b"}),
    ("mission_amend", {"criterion": ["More"]}),
    ("mission_amend", {"max_rounds": 3}),
    ("mission_amend", {"protect": ["a.txt"]}),
    ("mission_replan", {}),
    ("mission_blind_review", {"deliverable": ["a.txt"]}),
    ("mission_blind_review", {"decision": "reject", "rating": [1]}),
    ("mission_blind_review", {"resolve": "Fine"}),
    ("artifact_publish", {"path": "a.txt", "kind": "data"}),
    ("artifact_add", {"path": "a.txt", "task": "a"}),
]


def test_a_completed_mission_refuses_every_edit_until_it_is_reopened(project, wp):
    verified(project, wp, "a")
    wp.task_add(title="B", id="b")
    wp.task_drop(id="b", because="Not needed")
    proposal = project.api("agent").mission_amend(goal="Less")["id"]
    wp.mission_complete()
    before = wp.mission_show(), wp.task_list()
    for api in (wp, project.api("agent")):
        for name, arguments in EDITS:
            refused("mission_completed", getattr(api, name), **arguments)
    refused("mission_completed", wp.note_confirm, id=proposal)
    assert (wp.mission_show(), wp.task_list()) == before
    assert wp.mission_reopen()["outcome"] is None
    assert wp.task_reopen(id="b")["status"] == "open"


def test_next_names_a_criterion_that_nothing_covers(project):
    started = project.cli("mission", "start", "Go", "--check", "true", "--criterion", "It is read")
    assert "1. [unverified] It is read" in started.stdout
    added = project.cli("task", "add", "A", "--id", "a", "--check", "true", "--covers", "2")
    assert "It covers: `true` passes" in added.stdout
    project.cli("task", "done", "a")
    assert project.json("next")["command"] == 'waypost task add "TITLE" --covers 1'


def test_a_refusal_does_not_send_the_reader_in_a_circle(wp):
    wp.mission_amend(check=["false"])
    wp.task_add(id="a", title="A", scrutiny="low")
    assert refused("mission_incomplete", wp.mission_complete).hint.endswith("waypost next")
    wp.task_done(id="a")
    assert "Close each gap" in refused("mission_incomplete", wp.mission_complete).hint
