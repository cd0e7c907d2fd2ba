"""Assumptions, questions, the constitution, and what an agent may only propose."""

import pytest

from waypost import WaypostError
from waypost.memory import invalidation, notes
from waypost.records.memory import Note
from waypost.store.workspace import Workspace


def section(api, title):
    return api.resume()["briefing"].partition(f"\n## {title}")[2].partition("\n\n## ")[0]


def test_an_assumption_is_unconfirmed_until_confirmed(wp):
    note = wp.note_add(kind="assumption", text="Ids are unique")
    assert note["status"] == "unconfirmed"
    assert "Ids are unique" in section(wp, "Assumptions (unconfirmed)")
    assert wp.note_confirm(id=note["id"], because="Counted them")["status"] == "confirmed"
    assert section(wp, "Assumptions (unconfirmed)") == ""
    assert "Counted them" in section(wp, "Confirmed assumptions")


def test_a_decision_keeps_its_reason_and_what_it_rejected(wp):
    wp.note_add(kind="decision", text="CSV", because="Excel", rejected=["Parquet", "JSON"])
    assert "CSV Because: Excel Rejected: Parquet; JSON" in section(wp, "Decisions")


def test_a_question_shows_until_it_is_answered(project, wp):
    asked = project.api("agent").note_add(kind="question", text="Which region?")["id"]
    assert "Which region?" in project.cli("status").stdout
    with pytest.raises(WaypostError, match="answer is missing"):
        wp.note_confirm(id=asked)
    wp.note_answer(id=asked, text="Ireland")
    assert wp.status()["questions"] == []
    assert "Which region? Answer: Ireland" in section(wp, "Answered questions")
    built = wp.note_add(kind="decision", text="Use its endpoint", rests_on=[asked])["id"]
    assert wp.note_answer(id=asked, text="Ohio")["suspects"] == [built]
    with pytest.raises(WaypostError, match="only a person"):
        project.api("agent").note_answer(id=asked, text="Tokyo")


def test_a_workspace_constraint_stands_in_every_mission(wp):
    old = wp.note_add(kind="constraint", text="No new services", workspace=True)["id"]
    wp.note_add(kind="constraint", text="Only this mission")
    wp.note_add(kind="constraint", text="No new paid services", supersedes=old)
    wp.mission_start(goal="Another")
    assert section(wp, "Constraints").count("\n") == 1
    assert "No new paid services" in section(wp, "Constraints")


def test_an_agent_can_only_propose_to_change_a_persons_constraint(project, wp):
    agent = project.api("agent")
    rule = wp.note_add(kind="constraint", text="Keep the old API")["id"]
    swap = agent.note_add(kind="constraint", text="Break what you like", supersedes=rule)
    removal = agent.note_retract(id=rule, because="It is in the way")
    assert (swap["status"], removal["status"]) == ("proposed", "proposed")
    for attempt in (
        lambda: agent.note_confirm(id=swap["id"]),
        lambda: agent.relation_add(source_id=swap["id"], relation="supersedes", target_id=rule),
    ):
        with pytest.raises(WaypostError) as refusal:
            attempt()
        assert refusal.value.code == "needs_person"
    constraints = section(agent, "Constraints")
    assert ("Keep the old API" in constraints, "Break what" in constraints) == (True, False)
    assert len(wp.status()["proposals"]) == 2

    wp.note_retract(id=removal["id"])
    wp.note_confirm(id=swap["id"])
    constraints = section(agent, "Constraints")
    assert ("Keep the old API" in constraints, "Break what" in constraints) == (False, True)
    assert wp.status()["proposals"] == []
    assert agent.note_retract(id=swap["id"])["status"] == "proposed", "a person confirmed it"


def test_an_agent_may_change_its_own_constraint(project, wp):
    agent = project.api("agent")
    own = agent.note_add(kind="constraint", text="Work in small steps")["id"]
    assert agent.note_retract(id=own)["status"] == "retracted"


def test_an_agent_can_only_propose_to_change_a_persons_goal_or_criteria(project, wp):
    wp.mission_amend(criterion=["Fast", "Right"])
    proposal = project.api("agent").mission_amend(
        goal="Ship half", drop_criterion=[2], criterion=["Pretty"], because="It is hard"
    )
    before = wp.mission_show()
    assert (before["goal"], len(before["criteria"])) == ("Ship the thing", 2)
    assert "drop the criterion: Right" in project.cli("status").stdout
    wp.mission_amend(drop_criterion=[1])
    wp.note_confirm(id=proposal["id"])
    after = wp.mission_show()
    assert (after["goal"], [criterion["text"] for criterion in after["criteria"]]) == (
        "Ship half",
        ["Pretty"],
    )


def test_a_hosts_session_is_no_person(project, wp, monkeypatch):
    monkeypatch.setenv("CLAUDE_CODE_SESSION_ID", "abc")
    assert project.json("mission", "amend", "--goal", "Less")["status"] == "proposed"


def test_with_10000_notes_the_briefing_keeps_what_matters(project, wp):
    wp.note_add(kind="constraint", text="The first constraint")
    wp.task_add(title="In hand", id="a", check="true")
    wp.task_take()
    wp.next(text="The very next step")
    wp.note_add(kind="dead-end", text="The oldest dead end", because="It deadlocks")
    ws = Workspace.open(str(project.root))
    kinds = ("dead-end", "finding", "decision", "assumption", "question", "lesson")
    with ws.transaction():
        task = ws.store.named("a", None)[0]
        for number in range(10_000):
            wrong = number % 7 == 0 or number > 9_990
            text = f"{'Withdrawn' if wrong else 'Standing'} {number} " + "words " * 20
            note = Note(mission=task.mission, kind=kinds[number % 6], text=text)
            note.task = task.key if number % 5 < 2 else ""
            notes.add(ws, note)
            if wrong:
                invalidation.invalidate(ws, note, "retracted")
    wp.note_add(kind="constraint", text="The last constraint")
    text = project.cli("resume").stdout
    assert len(text.encode()) <= 8_000
    for words in ("Ship the thing", "The first constraint", "The last constraint"):
        assert words in text
    assert "The very next step" in text
    assert "The oldest dead end Because: It deadlocks" in text
    assert ("Standing 99" in text, "Withdrawn" in text) == (True, False)
