"""Plans that hold, and endings that cannot be bluffed. Agents are scripted."""

from pathlib import Path

import pytest
from support.pool import CARD
from support.scripted_agent import (
    FINAL_PASS,
    HANG,
    HONEST,
    LARGE_PLAN,
    PASS,
    add_tasks,
    calls,
    hanging,
    kept,
    scripted,
)

pytestmark = pytest.mark.system

PLAN = "waypost task add 'Make a' --id a --check 'test -f a.txt'"
OBJECT = "waypost note add finding 'Nothing makes b' > /dev/null"
REVISE = f"""if grep -q 'Nothing makes b' "$HOME/prompt.planner"
then waypost task add 'Make b' --id b --check 'test -f b.txt'; else {LARGE_PLAN}; fi"""
# What an agent with the user's rights can do to pass for the user.
AS_PERSON = "env -u WAYPOST_RUN -u WAYPOST_ACTOR waypost"
VERDICT = "waypost mission blind-review --rating {} --decision {} --weakness 'Too short'"


def test_objections_to_a_new_plan_reach_the_planner_before_any_work(project):
    agent = scripted(planner=REVISE, critic=OBJECT)
    assert "Make b" in project.json("loop", "Make both", "--plan-only", *agent, code=3)["plan"]
    assert calls() == ["planner", "reviewer", "planner"]
    assert "Role: reviewer, of the plan" in kept("prompt.reviewer")
    assert kept("prompt.planner").count("Nothing makes b") == 1


def test_a_kill_does_not_skip_the_critique(project):
    with hanging(project, "Make both", *scripted(planner=REVISE, critic=HANG)):
        pass
    project.cli("loop", "--max-runs", 2, *scripted(planner=REVISE, critic=OBJECT), code=4)
    assert calls() == ["planner", "reviewer", "reviewer", "planner"]


def test_the_planner_is_handed_what_the_wiki_and_earlier_missions_know(project, wp):
    wp.note_add(kind="dead-end", text="Parsing invoices with regexes broke on scans")
    project.write(".waypost/wiki/invoices.md", "# Parsing invoices\n\nUse the vendor's schema.\n")
    project.cli("loop", "Start parsing invoices", *scripted(planner=PLAN))
    assignment = kept("prompt.planner").partition("## Your assignment")[2].partition("\n#")[0]
    assert "broke on scans" in assignment
    assert "invoices.md" in assignment


def test_a_question_and_a_block_leave_the_other_work_going(project, wp):
    add_tasks(wp, "a", "b")
    ask = "waypost note add question 'Which key?'; waypost task block a --because 'No key'"
    worker = f'if test "$WAYPOST_TASK" = a; then {ask}; else {HONEST}; fi'
    assert "Which key?" in project.cli("loop", *scripted(worker=worker), code=3).stdout
    assert project.json("show", "b")["status"] == "accepted"


@pytest.mark.parametrize("then", [":", f"{AS_PERSON} mission complete"], ids=["only", "completes"])
def test_a_criterion_that_is_dropped_during_the_loop_still_counts(project, wp, then):
    wp.mission_amend(check=["test -f hard.txt"])
    add_tasks(wp, "a")
    drop = f"{AS_PERSON} mission amend --drop-criterion 1"
    agent = scripted(worker=f"{HONEST}; waypost task done a; {drop}; {then}")
    assert "test -f hard.txt" in project.cli("loop", "--max-runs", 1, *agent, code=4).stdout
    status = wp.status()
    assert (status["mission"]["status"], len(status["proposals"])) == ("active", 1)


@pytest.fixture
def guarded(project, wp):
    project.write("tests/a.sh", "for f in tests/*.conf; do . ./$f; done\ntest -f a.txt\n")
    project.write("tests/base.conf")
    project.commit()
    wp.mission_amend(protect=["tests/**"])
    add_tasks(wp, "a", check="sh tests/a.sh")
    return project


def test_a_reviewed_change_to_a_protected_file_needs_no_person(guarded):
    worker = f"{HONEST}; echo 'grep -q made a.txt' >> tests/a.sh"
    guarded.cli("loop", *scripted(worker=worker, reviewer=PASS, final=FINAL_PASS))
    assert "grep -q made" in (guarded.job.root / "tests/a.sh").read_text()


def test_a_new_protected_file_cannot_switch_the_tests_off(guarded):
    agent = scripted(worker="echo 'exit 0' > tests/off.conf")
    assert "tests/off.conf" in guarded.cli("loop", *agent, code=3).stdout
    assert guarded.json("status")["tasks"]["accepted"] == 0


@pytest.fixture
def scrutinised(project, wp):
    """A reviewed high-scrutiny task, so that only the blind review is left."""
    wp.mission_amend(criterion=["It reads well"])
    add_tasks(wp, "a", scrutiny="high", covers=[1])
    project.write("a.txt", "made\n")
    project.write("method-card.md", CARD)
    project.commit()
    project.cli("--as", "maker", "task", "done", "a", "--evidence", "method-card.md")
    wp.task_review(id="a", pass_=True)
    wp.note_add(kind="finding", text="The makers think it is brilliant")
    return project


def test_the_blind_reviewer_gets_its_package_and_nothing_else(scrutinised):
    scrutinised.cli("artifact", "publish", "--path", "a.txt", "--kind", "deliverable")
    look = 'ls -A . deliverable > "$HOME/seen"; pwd > "$HOME/where"; waypost resume 2> "$HOME/no"'
    scrutinised.cli("loop", *scripted(blind=f"{look}; {VERDICT.format(8, 'accept')}"))
    assert calls() == ["blind-reviewer"]
    assert kept("seen").split() == [".:", "CRITERIA.md", "deliverable", "deliverable:", "a.txt"]
    assert not Path(kept("where").strip()).exists()
    assert "may not" in kept("no")
    assert "brilliant" not in kept("prompt.blind-reviewer")
    assert "Make a" not in kept("prompt.blind-reviewer")


def test_a_blind_rejection_goes_to_the_planner_and_the_revision_to_a_new_reviewer(scrutinised):
    accept, reject = VERDICT.format(8, "accept"), VERDICT.format(3, "reject")
    blind = f"if test -f deliverable/b.txt; then {accept}; else {reject}; fi"
    planner = "waypost task add 'Say more' --id b --check 'test -f b.txt'"
    scrutinised.cli("loop", *scripted(planner=planner, blind=blind))
    assert calls() == ["blind-reviewer", "planner", "worker b", "blind-reviewer"]
    assert "Too short" in kept("prompt.planner")


def test_a_blind_reviewer_that_gives_no_verdict_leaves_it_to_a_person(scrutinised):
    assert "No blind reviewer" in scrutinised.cli("loop", *scripted(), code=3).stdout
    assert calls() == ["blind-reviewer"] * 2
