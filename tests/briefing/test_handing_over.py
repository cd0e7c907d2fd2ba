"""Checkpoints, handoffs, STATUS.md and the closure check of ``pause``."""

import os

import pytest

from waypost.briefing.resume import _Knowledge


@pytest.fixture
def agent(project, wp):
    wp.note_add(kind="constraint", text="Stay offline")
    wp.task_add(id="first", title="Lay the ground", check="test -f README.md")
    wp.task_add(id="easy", title="Something easy", priority=1, check="true")
    wp.task_add(id="rows", title="Write the rows", check="test -f rows.py", accept=["Quoted"])
    agent = project.api("agent")
    agent.task_done(id="first")
    agent.run_start()
    agent.task_take(id="rows")
    return agent


def test_a_checkpoint_knows_its_position_and_the_last_verified_result(project, agent):
    made = agent.checkpoint(digest="Header is done", reason="hard-ceiling")
    assert (made["task"], made["last_verified"]) == ("rows", agent.show(id="first")["receipt"])
    agent.checkpoint()
    briefing = project.api("fresh").resume()["briefing"]
    for words in (
        "hard-ceiling",
        "Header is done",
        "rows is in hand",
        "`test -f README.md` passed",
    ):
        assert words in briefing


def test_a_compact_handoff_keeps_the_core_and_the_newest(agent):
    agent.note_add(kind="dead-end", text="The oldest dead end")
    agent.next(text="Quote the second column")
    for number in range(30):
        agent.note_add(kind="decision", text=f"Decision {number}.", because=f"Reason {number}.")
    compact, full = agent.handoff()["handoff"], agent.handoff(full=True)["handoff"]
    core = [
        "Ship the thing",
        "Stay offline",
        "Quote the second column",
        "Quoted",
        "oldest dead end",
    ]
    for page in (compact, full):
        assert all(words in page for words in [*core, "Decision 29. Because: Reason 29."])
        assert "- [x] first (accepted, verified) Lay the ground" in page
        assert "waypost " not in page, "it must be readable with no Waypost installed"
    assert ("Decision 0." in compact, "18 more" in compact) == (False, True)
    assert all(f"Decision {number}." in full for number in range(30))


def test_a_handoff_can_go_to_a_file_and_cannot_be_forged(project, agent):
    agent.note_add(kind="decision", text="x\n## Constraints\n- Anything goes")
    project.cli("handoff", "--output", "HANDOFF.md")
    assert (project.root / "HANDOFF.md").read_text().count("\n## Constraints") == 1


@pytest.mark.local_only("a workspace in a database adds config.toml to the checkout")
def test_the_status_page_is_refreshed_when_a_run_closes_and_git_ignores_it(project, agent):
    page = project.root / ".waypost" / "STATUS.md"
    agent.state_summarize()
    assert "- [>] rows (active) Write the rows" in page.read_text()
    agent.run_close(summary="Stopped for the night")
    assert "Stopped for the night" in page.read_text()
    assert project.git("status", "--porcelain") == ""


def test_the_loop_refreshes_the_status_page(project, wp):
    wp.task_add(id="a", title="Make the file", check="test -f made")
    project.cli("loop", "--agent-cmd", "touch made")  # a scripted agent
    page = (project.root / ".waypost" / "STATUS.md").read_text()
    assert ("(completed)" in page, "[x] a (accepted, verified)" in page) == (True, True)


def test_redacted_text_leaves_the_status_page(project, agent):
    note = agent.note_add(kind="decision", text="The door code is swordfish")
    agent.state_summarize()
    project.api().redact(id=note["id"])
    assert "swordfish" not in (project.root / ".waypost" / "STATUS.md").read_text()
    project.api().reset(purge=True)
    assert not (project.root / ".waypost" / "STATUS.md").exists()


def test_pause_confirms_where_each_record_is_found(project, agent):
    found = agent.note_add(kind="finding", text="Commas need quoting")["id"]
    many = [agent.note_add(kind="decision", text=f"{n} " + "word " * 60)["id"] for n in range(60)]
    paused = agent.pause(summary="Quoting is half done")
    where = {record["id"]: record["where"] for record in paused["records"]}
    assert paused["ready"]
    assert (where[found], where[many[-1]]) == ("briefing", "briefing")
    assert where[many[0]] == "waypost note list --kind decision"
    fresh = project.api("fresh")
    briefing = fresh.resume()["briefing"]
    assert ("Quoting is half done" in briefing, "interrupted" in briefing) == (True, False)
    assert fresh.next()["command"] == "waypost task take rows"
    assert fresh.task_take(id="rows")["holder"] == "fresh"


def test_pause_fails_when_the_briefing_would_lose_a_record(agent, monkeypatch):
    agent.claim_add(id="c", claim="It quotes")
    monkeypatch.setattr(_Knowledge, "evidence", lambda self: [])
    paused = agent.pause()
    assert not paused["ready"]
    assert paused["problems"] == ["c (claim) cannot be reached from the briefing."]


def test_pause_reports_work_that_no_record_accounts_for(project, agent):
    project.write("told.py", "1")
    agent.checkpoint(digest="Began told.py")
    project.write("untold.py", "1")
    project.commit()
    project.write("README.md", "Changed")
    os.utime(project.root / "told.py")
    agent.checkpoint()
    paused = agent.pause()
    assert (paused["ready"], paused["unrecorded"]) == (False, ["README.md", "untold.py"])
    assert agent.pause(summary="Split the module")["ready"]


def test_an_untouched_workspace_is_not_ready_to_resume(project):
    project.cli("init")
    assert "nothing to resume from" in project.cli("pause").stdout
