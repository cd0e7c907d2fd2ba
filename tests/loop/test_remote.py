"""One loop with a git remote, to which a person pushes too. Agents are scripted."""

import os
import shlex
from pathlib import Path

import pytest
from support.databases import black_hole
from support.fleet import bare_remote, hook, machine, subjects
from support.scripted_agent import HONEST, add_tasks, calls, in_place, kept, scripted

from waypost.repo.remote import without_credentials

pytestmark = pytest.mark.system

ORIGIN = ("--remote", "origin")


@pytest.fixture
def remote(project, wp):
    return bare_remote(project)


def test_only_a_named_remote_is_used_and_it_gets_the_plan_and_each_task(project, wp, remote):
    add_tasks(wp, "a")
    project.cli("loop", *in_place())
    assert subjects(remote) == ["Begin"]
    assert project.git("for-each-ref", "refs/waypost") == ""
    planner = "touch PLAN; waypost task add 'Make b' --id b --check 'test -f b.txt' --one-way"
    project.git("switch", "-qc", "new")
    project.cli("loop", "Go further", *in_place(planner=planner), *ORIGIN)
    assert subjects(remote, "new") == ["Make b", "Plan: Go further", "Make a", "Begin"]
    assert subjects(remote) == ["Begin"]


def test_a_push_that_comes_second_is_merged_and_checked_again(project, wp, remote):
    add_tasks(wp, "a", check='test -f a.txt && ls > "$HOME/checked"')
    rival = f"""test -d "$HOME/rival" && exit; unset GIT_DIR GIT_INDEX_FILE
    git clone -q {shlex.quote(str(remote.root))} "$HOME/rival"; cd "$HOME/rival"
    touch theirs; git add .; git commit -qm Theirs; git push -q"""
    hook(project.root / ".git", "pre-push", rival)
    output = project.cli("loop", *in_place(), *ORIGIN).stdout
    assert "Another machine was first" in output
    assert "a has passed, but is not pushed yet" in output
    assert subjects(remote) == ["Make a", "Theirs", "Begin"]
    assert "theirs" in kept("checked")
    assert calls() == ["worker a"]


def test_the_mission_completes_only_on_the_remotes_tip(project, wp, remote):
    breaking = f"""git clone -q {shlex.quote(str(remote.root))} "$HOME/rival"; cd "$HOME/rival"
    git rm -q a.txt; git commit -qm Break; git push -q"""
    add_tasks(wp, "a")
    project.cli("loop", *in_place(final=f'test -d "$HOME/rival" || ({breaking})'), *ORIGIN)
    assert subjects(remote) == ["Make a", "Break", "Make a", "Begin"]


def test_a_remote_that_never_rests_does_not_keep_the_audit_going(project, wp, remote):
    project.git("clone", "-q", remote.root, Path.home() / "rival")
    push = 'cd "$HOME/rival"; git pull -q; git commit -q --allow-empty -m More; git push -q'
    add_tasks(wp, "a")
    agent = in_place(final=f"(unset GIT_COMMITTER_NAME; {push})")
    assert project.json("loop", *agent, *ORIGIN, code=3)["status"] == "active"


def test_a_spent_budget_ends_the_loop_with_half_done_work_in_the_checkout(project, wp, remote):
    add_tasks(wp, "a")
    agent = in_place(worker="touch half")[1]
    wp.loop(agent_cmd=agent, max_runs=1, here=True)
    wp.mission_amend(max_hours=1e-9)
    assert wp.loop(agent_cmd=agent, remote="origin", here=True)["ending"] == "budget_spent"
    assert (project.root / "half").exists()


def test_a_refusal_is_reported_holds_dependents_back_and_loses_nothing(project, wp, remote):
    add_tasks(wp, "a")
    add_tasks(wp, "b", after=["a"])
    guard = hook(remote.root, "pre-receive", "echo The branch is protected; exit 1")
    assert "The branch is protected" in project.cli("loop", *in_place(), *ORIGIN, code=3).stdout
    assert calls() == ["worker a"]
    guard.unlink()
    project.cli("loop", *in_place(), *ORIGIN)
    assert calls() == ["worker a", "worker b"]
    assert subjects(remote) == ["Make b", "Make a", "Begin"]


def test_merging_the_remote_never_overwrites_a_file_that_git_ignores(project, wp, remote):
    add_tasks(wp, "a")
    rival = machine(remote, "rival")
    rival.write(".env", "theirs")
    rival.commit()
    rival.git("push", "-q")
    project.write(".gitignore", ".env\n")
    project.commit()
    mine = project.write(".env", "mine")
    assert ".env" in wp.loop(agent_cmd=in_place()[1], remote="origin", here=True)["reason"]
    assert mine.read_text() == "mine"
    mine.unlink()
    assert wp.loop(agent_cmd=in_place()[1], remote="origin", here=True)["ending"] == "completed"


def test_a_rewritten_history_is_neither_overwritten_nor_merged(project, wp, remote):
    add_tasks(wp, "a")
    rewritten = remote.git("commit-tree", "-m", "Rewritten", "main^{tree}")
    rewrite = f"git -C {shlex.quote(str(remote.root))} update-ref refs/heads/main {rewritten}"
    done = project.cli("loop", *in_place(worker=f"{HONEST}; {rewrite}"), *ORIGIN, code=3)
    assert "was rewritten" in done.stdout
    assert subjects(remote) == ["Rewritten"]
    attempt = project.git("for-each-ref", "--format=%(refname)", "refs/waypost/attempts")
    assert project.git("show", f"{attempt}:a.txt") == "made"


def test_a_remote_that_goes_away_is_waited_for(project, wp, remote):
    add_tasks(wp, "a")
    path = shlex.quote(str(remote.root))
    agent = in_place(worker=f"{HONEST}; mv {path} {path}.away")[1]
    away = remote.root.with_name(remote.root.name + ".away")

    def say(text):
        if "Waiting for the remote" in text:
            away.rename(remote.root)

    wp._local.ws.say = say
    assert wp.loop(agent_cmd=agent, remote=str(remote.root), here=True)["ending"] == "completed"
    assert subjects(remote) == ["Make a", "Begin"]


def test_credentials_are_neither_printed_nor_stored(project, wp):
    add_tasks(wp, "a")
    with black_hole() as (url, _):
        address = url.partition("@")[2]  # a port of our own, which is closed from here on
    done = project.cli("loop", *in_place(), "--remote", f"http://hunter2@{address}", code=3)
    assert f"--remote http://{address}" in done.stdout
    assert "hunter2" not in done.stdout + done.stderr
    assert not [p for p in project.root.rglob("*") if p.is_file() and b"hunter2" in p.read_bytes()]
    assert calls() == []


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("https://me:p@ss/w@host/x.git", "https://host/x.git"),
        ("ssh://git@host/x.git", "ssh://git@host/x.git"),
        ("ssh://git:secret@host/x.git", "ssh://host/x.git"),
        ("git@host:x.git", "git@host:x.git"),
    ],
)
def test_a_url_is_shown_without_its_credentials(url, shown):
    assert without_credentials(url) == shown


@pytest.mark.parametrize(
    "flags",
    [["--remote="], ["--remote=--all"], [*ORIGIN, "--no-commit"], [*ORIGIN, "--allow-dirty"]],
)
def test_flags_that_cannot_work_are_refused(project, wp, flags):
    assert "--remote" in project.cli("loop", *in_place(), *flags, code=2).stderr


def test_a_job_pushes_its_own_branch_and_no_other(project, wp, remote):
    add_tasks(wp, "a", "b")
    project.cli("loop", *scripted(), "--remote", "../remote.git", "--workers", 2)
    assert sorted(subjects(remote, "waypost/ship-the-thing")) == ["Begin", "Make a", "Make b"]
    assert subjects(remote) == subjects(project) == ["Begin"]


def test_a_remote_with_a_relative_url_is_reached_from_the_jobs_worktree(project, wp, remote):
    project.git("remote", "set-url", "origin", os.path.relpath(remote.root, project.root))
    add_tasks(wp, "a")
    branch = wp.loop(agent_cmd="touch a.txt", remote="origin", no_review=True)["branch"]
    assert subjects(remote, branch) == ["Make a", "Begin"]
