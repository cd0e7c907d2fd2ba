"""What the loop commits, sets aside and leaves alone. Agents are scripted."""

import pytest
from support.scripted_agent import HANG, HONEST, REJECT, add_tasks, calls, hanging, in_place, kept

pytestmark = pytest.mark.system

SPOIL = "echo spoilt > README.md; echo junk > junk.txt"


def uncommitted(project) -> list[str]:
    return project.git("status", "--porcelain", "--", ".", ":!.waypost").splitlines()


@pytest.fixture
def dirty(project, wp):
    add_tasks(wp, "a")
    project.write("mine.txt", "mine")
    return project


def test_a_dirty_tree_is_refused_until_it_is_committed(dirty):
    refusal = dirty.cli("loop", *in_place(), code=1).stderr
    for text in ("mine.txt", "Commit them", "--allow-dirty", "--no-commit"):
        assert text in refusal
    assert calls() == []
    dirty.commit()
    dirty.cli("loop", *in_place())
    assert uncommitted(dirty) == []


def test_allow_dirty_commits_around_the_users_changes(dirty):
    dirty.cli("loop", "--allow-dirty", *in_place())
    assert uncommitted(dirty) == ["?? mine.txt"]
    assert dirty.git("show", "HEAD:a.txt") == "made"


def test_no_commit_commits_nothing(dirty):
    before = dirty.git("rev-parse", "HEAD")
    dirty.cli("loop", "--no-commit", *in_place())
    assert dirty.git("rev-parse", "HEAD") == before
    assert uncommitted(dirty) == ["?? a.txt", "?? mine.txt"]


def test_an_edit_between_two_invocations_is_the_users(project, wp):
    add_tasks(wp, "a")
    project.cli("loop", "--max-runs", 1, *in_place(worker=SPOIL), code=4)
    project.write("mine.txt", "mine")
    refusal = project.cli("loop", *in_place(), code=1).stderr
    assert "mine.txt" in refusal
    assert "junk.txt" not in refusal


@pytest.mark.parametrize(
    ("ending", "code"),
    [
        pytest.param(HONEST, 5, id="rejected in review"),
        pytest.param(f"{HONEST}; git add a.txt junk.txt; git commit -qm Mine", 5, id="committed"),
        pytest.param(":", 5, id="out of attempts"),
        pytest.param('waypost task block a --because "No way"', 3, id="blocked"),
    ],
)
def test_an_attempt_that_is_given_up_is_saved_and_undone(project, wp, ending, code):
    add_tasks(wp, "a", scrutiny="high")
    add_tasks(wp, "b")
    worker = f'if [ "$WAYPOST_TASK" = a ]; then {SPOIL}; {ending}; else {HONEST}; fi'
    project.cli("loop", *in_place(worker=worker, reviewer=REJECT), code=code)
    (ref,) = project.json("show", "a")["shelved"]
    assert project.git("show", f"{ref}:junk.txt", f"{ref}:README.md") == "junk\nspoilt"
    assert project.git("ls-tree", "--name-only", "HEAD").split() == ["README.md", "b.txt"]
    assert project.git("show", "HEAD:README.md") == "A project."
    assert uncommitted(project) == []


def test_a_rejected_task_is_replaced_by_the_planner(project, wp):
    add_tasks(wp, "a", scrutiny="standard", check="false")
    planner = 'waypost task add "Another way" --id b --check "test -f b.txt" --replaces a'
    project.cli("loop", "--max-attempts", 1, *in_place(planner=planner))
    assert calls() == ["worker a", "planner a", "worker b"]
    assert "Make a" in kept("prompt.worker")


@pytest.mark.parametrize("wipe", ["git clean -fdxq", "rm -rf .waypost", "git stash -q --all"])
def test_an_agent_that_wipes_the_state_loses_nothing(project, wp, wipe):
    add_tasks(wp, "a", "b")
    worker = f'waypost note add finding "About $WAYPOST_TASK"; {wipe}; {HONEST}'
    project.cli("loop", *in_place(worker=worker))
    assert calls() == ["worker a", "worker b"]
    assert project.json("note", "list")["total"] == 2
    project.cli("validate")


def test_a_commit_that_a_hook_refuses_waits_and_is_made_later(project, wp):
    add_tasks(wp, "a")
    hook = project.write(".git/hooks/pre-commit", "#!/bin/sh\necho Not today; exit 1\n")
    hook.chmod(0o755)
    assert "Not today" in project.cli("loop", *in_place(), code=3).stdout
    assert calls() == ["worker a"] * 3
    hook.unlink()
    project.cli("loop", *in_place())
    assert calls() == ["worker a"] * 3
    assert project.git("show", "HEAD:a.txt") == "made"


def test_the_users_changes_stay_theirs_across_a_kill(dirty):
    with hanging(dirty, "--allow-dirty", *in_place(worker=f"{HONEST}; {HANG}")):
        pass
    dirty.cli("loop", "--allow-dirty", *in_place())
    assert uncommitted(dirty) == ["?? mine.txt"]


def test_nothing_is_committed_into_a_rebase_that_the_agent_left_unfinished(project, wp):
    add_tasks(wp, "a")
    worker = f"git commit -q --allow-empty -m Mine; git rebase --exec false HEAD~; {HONEST}"
    agent = in_place(worker=worker)[1]
    assert "rebase is unfinished" in wp.loop(here=True, no_sandbox=True, agent_cmd=agent)["reason"]
    project.git("rebase", "--abort")
    assert wp.loop(here=True, agent_cmd=agent)["ending"] == "completed"
    assert (project.git("show", "main:a.txt"), calls()) == ("made", ["worker a"])
