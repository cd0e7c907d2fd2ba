"""Noticing when what was proven stops holding."""

import pytest
from support.plans import counted, run_count, state
from support.project import Project

CHECK = counted("grep -q good code")


def accept(wp, *names, check=CHECK, **more):
    for name in names:
        wp.task_add(title=name, id=name, check=check, **more)
        assert wp.task_done(id=name)["status"] == "accepted"


def test_stale_is_worked_out_when_shown_and_holds_nothing_up(project, wp):
    project.write("code", "good")
    accept(wp, "a")
    accept(wp, "narrow", paths=["code"])
    project.commit()
    assert state(wp, "a") == ("accepted", "verified")
    extra = project.write("extra")
    assert [state(wp, name)[1] for name in ("a", "narrow")] == ["stale", "verified"]
    wp.task_add(title="B", id="b", after=["a"])
    assert wp.task_take()["id"] == "b"
    extra.unlink()
    assert state(wp, "a") == ("accepted", "verified")


def test_verify_runs_what_is_stale_and_identical_commands_once(project, wp):
    project.write("code", "good")
    accept(wp, "a", "b")
    accept(wp, "narrow", paths=["code"])
    wp.mission_amend(check=[CHECK])
    before = run_count() + 1  # for the baseline of the new criterion
    assert (wp.verify()["ok"], run_count()) == (True, before)
    project.write("code", "still good")
    assert (wp.verify()["ok"], run_count()) == (True, before + 1)
    assert wp.status()["proof"]["verified"] == 3
    assert (wp.verify(all=True)["ok"], run_count()) == (True, before + 2)


def test_a_pass_on_the_second_try_is_flaky(wp):
    accept(wp, "a", check=counted('test $(wc -l < "$HOME/runs") != 2'))
    report = wp.verify(all=True)
    assert (report["ok"], report["items"][0]["flaky"], report["reopened"]) == (True, True, [])


def test_one_failing_command_reopens_the_latest_task_only(project, wp):
    project.write("code", "good")
    accept(wp, "a", "b")
    good = project.commit()
    project.write("code", "bad")
    project.commit()
    project.write("extra")
    assert project.json("verify", code=1)["reopened"] == ["b"]
    expected = {"last_good_commit": good, "files": ["code", "extra"], "file_count": 2}
    assert wp.show(id="b")["regression"] == {**expected, "uncommitted": False}
    assert wp.verify()["reopened"] == []
    assert [state(wp, name) for name in "ab"] == [("accepted", "failing"), ("open", "failing")]
    wp.task_add(title="Urgent", priority=0)
    assert wp.task_take()["id"] == "b"
    project.write("code", "good again")
    assert wp.task_done(id="b")["regression"] is None
    assert state(wp, "a") == ("accepted", "verified")


@pytest.mark.parametrize("cleaned", [False, True])
def test_a_branch_that_never_had_the_work_only_shows_it_failing(project, wp, cleaned):
    project.git("checkout", "-qb", "feature")
    project.write("code", "good")
    accept(wp, "a")
    good = project.commit()
    project.git("checkout", "-q", "main")
    if cleaned:
        project.git("clean", "-fdxq")
    assert wp.verify()["reopened"] == []
    assert state(wp, "a") == ("accepted", "failing")
    project.git("merge", "-q", "feature")
    assert state(wp, "a") == ("accepted", "verified")
    project.write("code", "bad")
    assert wp.verify()["reopened"] == ["a"]
    expected = {"last_good_commit": good, "files": ["code"], "file_count": 1}
    assert wp.show(id="a")["regression"] == {**expected, "uncommitted": False}


def test_a_regression_in_a_submodule_is_found_on_a_later_branch(project, wp, tmp_path):
    library = Project(tmp_path / "library")
    library.write("code", "good")
    library.git("init", "-q")
    library.commit()
    project.git("-c", "protocol.file.allow=always", "submodule", "-q", "add", library.root, "lib")
    good = project.commit()
    accept(wp, "a", check="grep -q good lib/code")
    project.git("checkout", "-qb", "later")
    project.write("lib/code", "bad")
    wp.verify()
    expected = {"last_good_commit": good, "files": ["lib/code"], "file_count": 1}
    assert wp.show(id="a")["regression"] == {**expected, "uncommitted": False}


def test_a_regression_without_git_names_the_files(folder):
    wp = folder.api()
    wp.mission_start(goal="Ship")
    folder.write("code", "good")
    folder.write("other")
    accept(wp, "a")
    folder.write("code", "bad")
    assert wp.verify()["items"][0]["regression"]["files"] == ["code"]


def test_a_commit_that_never_held_the_work_is_not_called_good(project, wp):
    wp.task_add(title="Make it", id="a", check="test -f made")
    project.write("made")
    wp.task_done(id="a")
    (project.root / "made").unlink()
    assert "plus changes that were never committed" in project.cli("verify", code=1).stdout
