"""The state survives what an agent does with git, and every worktree sees the same one."""

import shutil
import subprocess

import pytest
from support.project import Project
from support.stores import add, ids, journal_of, start_writer

from waypost import Waypost, WaypostError

REMOVALS = {
    "clean": lambda project: project.git("clean", "-fdxq"),
    "stash": lambda project: project.git("stash", "--all"),
    "rm -rf": lambda project: shutil.rmtree(project.root / ".waypost"),
    "rm journal": lambda project: journal_of(project).unlink(),
}


@pytest.mark.parametrize("removal", REMOVALS)
@pytest.mark.local_only("a workspace in a database adds config.toml to the checkout")
def test_removed_state_comes_back_and_says_so_once(project, wp, removal):
    add(wp, "a")
    REMOVALS[removal](project)
    assert "recovered" in project.cli("task", "add", "B", "--id", "b").stderr
    assert "notices" not in wp.status()
    assert ids(wp) == ["a", "b"]
    assert wp.validate()["ok"]
    assert project.git("status", "--porcelain") == ""


def test_init_after_a_removal_recovers_instead_of_starting_afresh(project, wp):
    add(wp, "a")
    project.git("clean", "-fdxq")
    assert not wp.init()["created"]
    assert ids(wp) == ["a"]


@pytest.mark.parametrize("tracked", ["", ".waypost/local/journal.jsonl", ".waypost"])
def test_a_hard_reset_loses_nothing(project, wp, tracked):
    first = project.git("rev-parse", "HEAD")
    add(wp, "a")
    if tracked:
        project.git("add", "-f", tracked)
    project.commit()
    add(wp, "b")
    project.git("reset", "-q", "--hard")
    assert ("notices" in wp.status()) == bool(tracked)
    add(wp, "c")
    project.git("reset", "-q", "--hard", first)
    assert ids(wp) == ["a", "b", "c"]
    assert wp.validate()["ok"]


def test_stashes_pop_after_more_writes(project, wp):
    wp.task_add(title="A", id="a", check="echo no; false")
    with pytest.raises(WaypostError):
        wp.task_done(id="a")
    for name in "bc":
        project.write(name, "work")
        project.git("stash", "--all")
        add(wp, name)
        wp.task_take(id=name)
    for name in "de":
        project.git("stash", "pop")
        add(wp, name)
    assert ids(wp) == list("abcde")
    assert wp.validate()["ok"]
    assert journal_of(project).samefile(project.root / ".git/waypost/journal.jsonl")


def test_git_ignores_the_state_while_a_stash_holds_its_ignore_file(project, wp):
    project.git("stash", "--all")
    add(wp, "a")
    assert project.git("status", "--porcelain") == ""
    project.git("stash", "drop")
    wp.status()
    assert (project.local / ".gitignore").read_text() == "*\n"


def test_a_holders_commands_still_count_as_signs_of_life_after_git_clean(project, wp):
    add(wp, "a")
    first = wp.task_take(id="a")["lease_expires_at"]
    project.git("clean", "-fdxq")
    wp.status()
    assert project.api("other").show(id="a")["lease_expires_at"] > first


@pytest.mark.system
def test_git_clean_racing_with_writers(project, wp):
    writers = [start_writer(project, f"w{n}", 15) for n in range(3)]
    while any(writer.poll() is None for writer in writers):
        # git may itself complain of files that come and go.
        subprocess.run(["git", "clean", "-fdxq"], cwd=project.root, capture_output=True)
    acknowledged = [name for writer in writers for name in writer.communicate()[0].split()]
    assert [writer.returncode for writer in writers] == [0, 0, 0]
    assert sorted(ids(wp)) == sorted(acknowledged)
    assert wp.validate()["ok"]
    assert project.git("status", "--porcelain") == ""


@pytest.mark.local_only("a workspace in a database adds config.toml to the checkout")
def test_a_lost_ignore_file_is_put_back(project, wp):
    (project.local / ".gitignore").unlink()
    wp.status()
    assert project.git("status", "--porcelain") == ""


def worktree(project: Project, name: str) -> Project:
    path = project.root.parent / name
    project.git("worktree", "add", "-q", "-b", name, path)
    return Project(path)


def test_worktrees_share_the_main_checkouts_state(project, wp):
    side = worktree(project, "side")
    with side.api() as api:
        add(api, "a")
        project.git("clean", "-fdxq")
        add(api, "b")
    assert not side.local.exists()
    project.git("worktree", "remove", side.root)
    assert ids(wp) == ["a", "b"]


@pytest.mark.parametrize("layout", ["bare", "bare named .git", "separate"])
def test_worktrees_share_state_whatever_the_clones_layout(project, layout):
    beside = project.root.parent
    if layout == "separate":
        project.git("clone", "-q", "--separate-git-dir", beside / "repo", ".", beside / "one")
        first_clone = clone = Project(beside / "one")
    else:
        clone = Project(beside / ("repo" if layout == "bare" else "repo/.git"))
        project.git("clone", "-q", "--bare", ".", clone.root)
        first_clone = worktree(clone, "one")
    two = worktree(clone, "two")
    with first_clone.api() as first, two.api() as second:
        first.mission_start(goal="Ship")
        add(first, "a")
        add(second, "b")
        first.redact(id="a")
        first_clone.git("clean", "-fdxq")
        add(second, "c")
        assert ids(first) == ids(second) == ["a", "b", "c"]
        assert second.show(id="a")["title"] == "[redacted]"


def test_workspaces_in_subdirectories_stay_apart(project, monkeypatch):
    for name in ("app", "lib"):
        project.write(f"{name}/src/deep/file")
        with Waypost(project.root / name) as api:
            api.mission_start(goal=name)
            add(api, name)
    project.commit()
    side = worktree(project, "side")
    project.git("clean", "-fdxq")
    for root in (project.root, side.root):
        for name in ("app", "lib"):
            monkeypatch.chdir(root / name / "src/deep")
            with Waypost() as api:
                assert ids(api) == [name]
    assert project.json("status", code=1)["error"]["code"] == "no_workspace"


def test_a_repository_inside_a_workspace_stands_alone(project, wp):
    project.git("init", "-q", "other")
    answer = project.json("status", cwd=project.root / "other", code=1)
    assert answer["error"]["code"] == "no_workspace"


def test_no_git_at_first_and_git_init_later(folder, monkeypatch):
    deep = folder.write("a/b/file").parent
    with folder.api() as api:
        with monkeypatch.context() as patch:
            patch.setenv("PATH", "")
            patch.chdir(deep)
            api.mission_start(goal="Ship")
            with Waypost() as below:
                add(below, "a")
                assert "Task a" in below.resume()["briefing"]
        folder.git("init", "-q")
        add(api, "b")
        folder.git("clean", "-fdxq")
        assert ids(api) == ["a", "b"]


@pytest.mark.local_only("a workspace in a database adds config.toml to the checkout")
def test_init_touches_only_its_own_folders(project):
    def others():
        paths = (path for path in project.root.rglob("*") if path.is_file())
        own = (project.root / ".waypost", project.root / ".git/waypost")
        return {p: p.read_bytes() for p in paths if not any(map(p.is_relative_to, own))}

    before = others()
    assert project.json("init")["created"]
    assert others() == before
    assert project.git("status", "--porcelain") == ""
