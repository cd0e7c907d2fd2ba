"""Replies and refusals point to a command that works."""

import os
from pathlib import Path

import pytest
from support.plans import refused

from waypost.plan.leases import review_command


def test_an_acceptance_says_that_earlier_checks_are_stale(project, wp):
    for name in "abc":
        wp.task_add(
            title=name, id=name, check=f"test -f {name}", paths=["a"] if name == "a" else []
        )
    project.write("a")
    wp.task_done(id="a")
    project.write("b")
    assert "verify" not in project.cli("task", "done", "b").stdout
    project.write("c")
    said = project.cli("task", "done", "c").stdout
    assert "stale now (b). To see that they hold: waypost verify" in said


def test_whoever_worked_on_a_task_is_not_told_to_pass_it(project, wp):
    wp.task_add(title="A", id="a")
    advice = "has to review it.\nNext: waypost task review a --agent-cmd CMD\n"
    assert project.cli("task", "done", "a").stdout.endswith(advice)
    assert project.cli("task", "review", "a", "--package").stdout.endswith(advice)
    assert "a --pass" in project.cli("--as", "other", "task", "review", "a", "--package").stdout
    assert refused("wrong_status", wp.task_take, id="a").message == "a needs a review."


def test_the_reviewer_that_is_suggested_is_on_path_and_the_caller_s_host_first(monkeypatch):
    for name in ("codex", "gemini"):
        (Path.home() / name).touch(0o755)
    (Path.home() / "claude").mkdir()
    monkeypatch.setenv("PATH", f"{Path.home()}{os.pathsep}{os.environ['PATH']}")
    assert review_command("a", "gemini:1").endswith("--agent gemini")
    assert review_command("a", "claude:1").endswith("--agent codex")


def test_the_audit_lists_the_steering(project, wp):
    wp.steer(text="Keep the old names")
    project.api("agent").next()
    wp.steer(text="Add no dependency")
    project.cli("mission", "audit", code=None)
    page = (project.root / ".waypost" / "AUDIT.md").read_text("utf-8")
    first, second = page.partition("## Steering, oldest first\n\n")[2].splitlines()[:2]
    assert first.endswith("from person: Keep the old names")
    assert second.endswith("which no agent has been told: Add no dependency")


def test_the_html_report_can_be_found(folder):
    command = "waypost export --output report.html"
    assert command in folder.cli("report", code=2).stderr
    assert command in folder.cli("help", "agents").stdout


@pytest.mark.parametrize(
    ("method", "group"),
    [("note_answer", "note"), ("claim_history", "claim"), ("remind_cancel", "remind")],
)
def test_an_unknown_id_points_to_the_list_of_its_kind(wp, method, group):
    text = {"text": "Yes"} if group == "note" else {}
    error = refused("not_found", getattr(wp, method), id="none", **text)
    assert error.hint.endswith(f"waypost {group} list")


def test_all_is_no_mission(project, wp):
    assert "waypost mission list" in refused("usage", project.api(mission="all").status).hint


@pytest.mark.parametrize("wrong", [{"id": "all"}, {"id": "a b"}, {"protect": ["../x"]}])
def test_a_refused_start_makes_no_workspace(folder, wrong):
    refused("usage", folder.api().mission_start, goal="G", **wrong)
    assert not os.listdir(folder.root)
