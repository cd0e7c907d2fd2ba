"""The loop destroys nothing, and undoes only its own work. Agents are scripted."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.project import Project
from support.scripted_agent import (
    HANG,
    HONEST,
    PASS,
    add_tasks,
    calls,
    hanging,
    in_place,
    meanwhile_here,
)

pytestmark = pytest.mark.system

ANY_WORKERS = pytest.mark.parametrize("workers", [1, 2])
WRONG = "echo wrong >> wrong.txt"
ALLOW_FILES = ("-c", "protocol.file.allow=always")


def files_in(project, commit="HEAD") -> list[str]:
    return project.git("ls-tree", "-r", "--name-only", commit).split()


def subjects(project, branch="HEAD") -> list[str]:
    return project.git("log", "--format=%s", branch).splitlines()


def kept_refs(project) -> list[str]:
    return project.git("for-each-ref", "--format=%(refname)", "refs/waypost/kept").split()


def clone_of(project, name="clone") -> Project:
    project.git("clone", "-q", ".", Path.home() / name)
    return Project(Path.home() / name)


def test_workers_leave_a_submodules_repository_whole(project):
    parent = Project(Path.home() / "parent")
    project.git("init", "-q", parent.root)
    parent.git(*ALLOW_FILES, "submodule", "add", "-q", project.root, "inner")
    inner = Project(parent.root / "inner")
    inner.commit("Not pushed")
    inner.git("config", "extensions.worktreeConfig", "true")
    with inner.api() as wp:
        wp.mission_start(goal="Make files")
        add_tasks(wp, "a")
    inner.cli("loop", "--workers", 2, *in_place(worker=f"git clean -fdq; {HONEST}"))
    assert subjects(inner) == ["Make a", "Not pushed", "Begin"]
    inner.git("fsck")


def test_a_checkout_whose_git_works_elsewhere_is_refused(project, wp):
    add_tasks(wp, "a")
    original = shutil.copytree(project.root, Path.home() / "original")
    project.git("config", "core.worktree", original)
    assert "core.worktree" in project.cli("loop", *in_place(), code=None).stderr
    assert calls() == []


@pytest.mark.parametrize("agent_commits", [False, True])
@pytest.mark.parametrize("how", ["pull", "commit"])
def test_what_someone_else_commits_during_an_attempt_stays(project, wp, how, agent_commits):
    add_tasks(wp, "a")
    team = clone_of(project)
    team.write("team.txt", "theirs")
    team.commit("Theirs")
    worker = f"{WRONG}; git add wrong.txt; git commit -qm Wrong" if agent_commits else WRONG
    with meanwhile_here(project, worker, "--max-attempts", 2, code=5):
        if how == "pull":
            project.git("pull", "-q", "--no-rebase", "--no-edit", team.root)
        else:
            project.write("team.txt", "theirs")
            project.git("add", "team.txt")
            project.git("commit", "-qm", "Theirs")
    assert files_in(project) == ["README.md", "team.txt"]
    assert project.git("status", "--porcelain", ":!.waypost") == ""
    assert "Theirs" in subjects(project)


def test_of_one_file_only_the_agents_lines_are_reverted(project, wp):
    project.write("list", "1\n2\n3\n4\n5\n")
    project.commit()
    add_tasks(wp, "a")
    with meanwhile_here(
        project, "sed -i s/1/agent/ list; git commit -qam A", "--max-attempts=1", code=5
    ):
        project.write("list", "agent\n2\n3\n4\nperson\n")
        project.git("commit", "-qam", "Mine")
    assert project.git("show", "HEAD:list").split() == ["1", "2", "3", "4", "person"]
    assert project.git("status", "--porcelain", ":!.waypost") == ""


def test_what_the_agent_pulls_is_not_its_own(project, wp):
    add_tasks(wp, "a")
    team = clone_of(project)
    team.write("team.txt")
    team.commit("Theirs")
    project.cli("loop", *in_place(worker=f'git pull -q "$HOME/clone"; {WRONG}'), code=5)
    assert subjects(project) == ["Theirs", "Begin"]


def test_a_pulled_submodule_commit_is_not_undone(project, wp):
    library = clone_of(project, "library")
    project.git(*ALLOW_FILES, "submodule", "add", "-q", library.root, "lib")
    project.commit()
    add_tasks(wp, "a")
    newer = library.commit("Newer")
    with meanwhile_here(project, HONEST):
        project.git("update-index", "--cacheinfo", f"160000,{newer},lib")
        project.git("commit", "-qm", "Take the newer library")
    assert project.git("rev-parse", "HEAD:lib") == newer


@ANY_WORKERS
@pytest.mark.parametrize("switch", [["old"], ["-c", "mine"], ["--detach"]])
def test_nothing_lands_where_a_person_has_switched(project, wp, workers, switch):
    project.git("branch", "old")
    project.write("newer.txt")
    project.git("add", "newer.txt")
    project.git("commit", "-qm", "Newer")
    add_tasks(wp, "a")
    with meanwhile_here(project, HONEST, "--workers", workers, code=3) as output:
        project.git("switch", "-q", *switch)
        there = project.git("rev-parse", "HEAD", "--symbolic-full-name", "HEAD")
    assert "git switch main" in output()
    assert project.git("rev-parse", "HEAD", "--symbolic-full-name", "HEAD") == there
    assert wp.status()["tasks"]["accepted"] == 0
    project.git("switch", "-q", "main")
    project.cli("loop", "--workers", workers, *in_place())
    assert files_in(project) == ["README.md", "a.txt", "newer.txt"]


def test_a_mission_moves_only_to_a_branch_that_has_its_work(project, wp):
    project.git("branch", "old")
    add_tasks(wp, "a", "b")
    project.cli("loop", "--max-runs", 1, *in_place(), code=4)
    project.git("switch", "-q", "old")
    assert "git switch main" in project.cli("loop", *in_place(), code=3).stdout
    project.git("switch", "-qc", "feature", "main")
    project.cli("loop", "--once", *in_place(), code=3)
    project.cli("loop", *in_place())
    assert subjects(project) == ["Make b", "Make a", "Begin"]


@ANY_WORKERS
@pytest.mark.parametrize(
    "leaving",
    [
        f"git checkout -q side; {HONEST}",
        f"git checkout -q --detach; {HONEST}",
        f"git checkout -qb feature; {HONEST}; git add a.txt; git commit -qm Mine",
        f"git checkout -q --detach side; {HONEST}; git add a.txt; git commit -qm Mine",
    ],
)
def test_an_agent_that_leaves_the_branch_is_brought_back(project, wp, workers, leaving):
    project.git("switch", "-qc", "side")
    project.write("side.txt")
    side = project.commit("Side")
    project.git("switch", "-q", "main")
    add_tasks(wp, "a")
    project.cli("loop", "--workers", workers, *in_place(worker=leaving))
    assert (project.git("branch", "--show-current"), calls()) == ("main", ["worker a"])
    assert files_in(project) == ["README.md", "a.txt"]
    assert project.git("rev-parse", "side") == side


def test_so_it_is_after_a_kill(project, wp):
    add_tasks(wp, "a")
    with hanging(project, *in_place(worker=f"git checkout -qb feature; {HONEST}; {HANG}")):
        pass
    project.cli("loop", *in_place())
    assert subjects(project, "main") == ["Make a", "Begin"]
    assert subjects(project, "feature") == ["Begin"]


def test_an_agents_work_that_cannot_come_along_stops_the_loop(project, wp):
    project.git("branch", "old")
    project.write("README.md", "Newer")
    project.commit("Newer")
    add_tasks(wp, "a")
    worker = f"git checkout -q old; echo Other > README.md; {HONEST}"
    assert "from main to old" in project.cli("loop", *in_place(worker=worker), code=3).stdout
    assert (subjects(project, "old"), subjects(project, "main")[0]) == (["Begin"], "Newer")
    assert (project.root / "README.md").read_text() == "Other\n"


@pytest.mark.parametrize(
    ("command", "word"),
    [
        ("git checkout -q --detach", "detached"),
        ("git rebase --apply side", "rebase"),
        ("git rebase --merge side", "rebase"),
        ("git format-patch -1 --stdout side | git am", "git am"),
        ("git bisect start", "bisect"),
        ("git merge side", "merge"),
        ("git cherry-pick side", "cherry-pick"),
        ("git cherry-pick side~ side; git commit -qam Settled", "cherry-pick"),
    ],
)
def test_it_does_not_start_in_the_middle_of_something(project, wp, command, word):
    for branch, texts in (("side", "12"), ("main", "3")):
        project.git("checkout", "-qB", branch, "main")
        for text in texts:
            project.write("README.md", text)
            project.commit(text)
    add_tasks(wp, "a")
    subprocess.run(command, shell=True, cwd=project.root, capture_output=True)
    assert word in project.cli("loop", "--allow-dirty", *in_place(), code=1).stderr
    assert calls() == []


@pytest.fixture
def dirty(project, wp):
    project.write(".gitignore", ".env\nlocal.cfg\n")
    project.write("list", "1\n2\n3\n4\n5\n")
    project.commit()
    add_tasks(wp, "a")
    theirs = {"list": "1\n2\n3\n4\n5\nmine\n", "notes": "mine\n", ".env": "A=mine\n"}
    for name, text in (theirs | {"local.cfg": "mine\n"}).items():
        project.write(name, text)
    project.git("add", "list")
    return project


def their_work(project):
    texts = [(project.root / name).read_text() for name in ("list", "notes", ".env", "local.cfg")]
    return texts, project.git("status", "--porcelain", ":!.waypost", ":!a.txt")


@pytest.mark.parametrize(
    "wipe",
    [
        "git reset -q --hard; git clean -fdxq",
        "git stash -q --all",
        "rm list notes .env local.cfg",
        "git add -Af list notes .env; git commit -qm All",
    ],
)
def test_the_persons_files_are_put_back(dirty, wipe):
    before = their_work(dirty)
    dirty.cli("loop", "--allow-dirty", *in_place(worker=f"{wipe}; {HONEST}"))
    assert their_work(dirty) == before
    assert dirty.git("show", "--format=%P", "--name-only").split()[1:] == ["a.txt"]
    assert subjects(dirty) == ["Make a", "Work", "Begin"]


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_so_they_are_if_the_loop_is_ended_meanwhile_here(dirty, number):
    before = their_work(dirty)
    wipe = f"git reset -q --hard; git clean -fdxq; {HANG}"
    with hanging(dirty, "--allow-dirty", *in_place(worker=wipe)) as loop:
        loop.send_signal(number)
        loop.wait()
    if number == signal.SIGKILL:
        dirty.cli("loop", "--allow-dirty", *in_place())
    assert their_work(dirty) == before


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such a name")
@pytest.mark.parametrize("locale", ["C.UTF-8", "C"])
def test_so_they_are_under_any_name_and_locale(project, wp, locale):
    project.git("switch", "-qc", "zoë")
    project.write(".git/info/exclude", "*.cfg\n")
    theirs = [project.write(os.fsdecode(name), "mine") for name in (b"a\xff.cfg", "é\n".encode())]
    add_tasks(wp, "a")
    agent = in_place(worker=f"git clean -fdxq; git checkout -q --detach; {HONEST}")
    variables = {"LC_ALL": locale, "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    project.cli("loop", "--allow-dirty", *agent, env=os.environ | variables)
    assert [path.read_text() for path in theirs] == ["mine", "mine"]
    assert subjects(project, "zoë") == ["Make a", "Begin"]


def test_an_erased_edit_is_merged_with_the_agents(dirty):
    worker = f"git checkout -q HEAD list; sed -i s/1/agent/ list; {HONEST}"
    dirty.cli("loop", "--allow-dirty", *in_place(worker=worker))
    assert (dirty.root / "list").read_text().split() == ["agent", "2", "3", "4", "5", "mine"]


@pytest.mark.parametrize(
    ("mode", "harm"), [("--allow-dirty", "echo other > notes"), ("--no-commit", "rm notes")]
)
def test_what_cannot_be_put_back_is_kept_for_the_person(dirty, mode, harm):
    output = dirty.cli("loop", mode, *in_place(worker=f"{harm}; {HONEST}"), code=3).stdout
    (ref,) = kept_refs(dirty)
    assert ref in output
    assert dirty.git("show", f"{ref}:notes") == "mine"


def test_an_overwritten_secret_is_kept_out_of_git(dirty):
    agent = in_place(worker=f"echo A=stub > .env; {HONEST}")
    output = dirty.cli("loop", "--allow-dirty", *agent, code=3).stdout
    (copy,) = dirty.root.glob(".git/waypost-loop/kept/*/.env")
    assert (copy.read_text(), kept_refs(dirty)) == ("A=mine\n", [])
    assert str(copy.parent) in output


def test_an_agent_may_add_to_the_persons_file(dirty):
    dirty.cli("loop", "--allow-dirty", *in_place(worker=f"echo more >> notes; {HONEST}"))
    assert ((dirty.root / "notes").read_text(), kept_refs(dirty)) == ("mine\nmore\n", [])


@pytest.mark.parametrize(
    ("workers", "dropping"),
    [
        (1, "git reset -q --hard HEAD~2"),
        (1, "git commit -q --amend --allow-empty -m Other"),
        (2, "git update-ref refs/heads/main main~2"),
    ],
)
def test_dropped_commits_are_kept_and_the_loop_stops(project, wp, workers, dropping):
    project.commit("First")
    mine = project.commit("Second")
    add_tasks(wp, "a")
    agent = in_place(worker=f"{dropping}; {HONEST}")
    output = project.cli("loop", "--workers", workers, *agent, code=3).stdout
    (ref,) = kept_refs(project)
    assert project.git("rev-parse", ref) == mine and ref in output
    project.git("merge", "-q", "--no-edit", ref)
    project.cli("loop", "--workers", workers, *in_place())
    assert {"Second", "Make a"} <= set(subjects(project))


def test_a_secret_is_taken_back_also_from_a_run_that_dropped_commits(project, wp):
    project.commit("Mine")
    add_tasks(wp, "a")
    worker = "git reset -q --hard HEAD~; echo A=1 > .env; git add .env; git commit -qm Settings"
    project.cli("loop", *in_place(worker=worker), code=3)
    assert ".env" not in project.git("log", "--all", "--name-only")


def test_a_dropped_commit_is_kept_although_it_was_made_during_the_run(project, wp):
    add_tasks(wp, "a")
    with meanwhile_here(project, ":", code=3, then="git reset -q --hard HEAD~"):
        mine = project.commit("Mine")
    assert [project.git("rev-parse", ref) for ref in kept_refs(project)] == [mine]


def test_a_person_may_rewrite_their_own_commits(project, wp):
    project.commit("Typo")
    add_tasks(wp, "a")
    with meanwhile_here(project, HONEST):
        project.git("commit", "-q", "--amend", "--allow-empty", "-m", "Right")
    assert (subjects(project), kept_refs(project)) == (["Make a", "Right", "Begin"], [])


@ANY_WORKERS
def test_what_a_person_takes_off_the_branch_stays_off(project, wp, workers):
    project.write("mistake.txt")
    project.commit("Mistake")
    add_tasks(wp, "a")
    with meanwhile_here(project, HONEST, "--workers", workers):
        project.git("reset", "-q", "--keep", "HEAD~")
    assert files_in(project) == ["README.md", "a.txt"]


@ANY_WORKERS
def test_a_deleted_branch_or_stash_is_put_back(project, wp, workers):
    project.git("switch", "-qc", "idea")
    idea = project.commit("An idea")
    project.git("switch", "-q", "main")
    project.write("README.md", "Half done")
    project.git("stash", "-q")
    add_tasks(wp, "a")
    worker = f"git branch -qD idea; git stash clear; {HONEST}"
    project.cli("loop", "--workers", workers, *in_place(worker=worker))
    assert project.git("rev-parse", "idea") == idea
    assert project.git("show", "stash:README.md") == "Half done"


@ANY_WORKERS
@pytest.mark.parametrize("then", [":", "git add -A . ':!.waypost'; git commit -qm Edits"])
def test_a_reviewers_edits_never_land(project, wp, workers, then):
    add_tasks(wp, "a", check="", accept=["It is there"])
    reviewer = f"echo tampered > extra.txt; echo tampered > a.txt; {then}; {PASS}"
    project.cli("loop", "--workers", workers, *in_place(reviewer=reviewer))
    assert "tampered" not in project.git("log", "-p")
    assert (project.root / "a.txt").read_text() == "made\n"
    assert files_in(project) == ["README.md", "a.txt"]
    assert project.git("status", "--porcelain", ":!.waypost") == ""


def test_nor_do_a_critics(project):
    planner = 'waypost task add "Make a" --id a --check "test -f a.txt"'
    project.cli("loop", "Make a", *in_place(planner=planner, critic="touch extra.txt"))
    assert files_in(project) == ["README.md", "a.txt"]


def test_nor_those_of_a_reviewer_whose_loop_was_killed(project, wp):
    add_tasks(wp, "a", check="", accept=["It is there"])
    with hanging(project, *in_place(reviewer=f"echo tampered > a.txt; {HANG}")):
        pass
    project.cli("loop", *in_place(reviewer=PASS))
    assert project.git("show", "HEAD:a.txt") == "made"


def under_another_host_name(project, *args):
    """Only what Python is told of the name differs, so that no test needs to rename a machine."""
    script = (
        "import os, platform, runpy; real = os.uname()\n"
        "os.uname = lambda: os.uname_result((real[0], 'cafe.local', *real[2:]))\n"
        "platform.node = lambda: 'cafe.local'\n"
        "runpy.run_module('waypost', run_name='__main__')"
    )
    command = [sys.executable, "-c", script, "loop", *args]
    return subprocess.run(command, cwd=project.root, capture_output=True, text=True, timeout=120)


def test_a_second_loop_is_refused_although_the_machine_was_renamed(project, wp):
    add_tasks(wp, "a")
    agent = in_place(
        worker=f'test -e "$HOME/began" || {{ touch "$HOME/began"; {HANG}; }}; {HONEST}'
    )
    with hanging(project, *agent) as first:
        second = under_another_host_name(project, *agent)
        assert second.returncode == 1 and f"as process {first.pid}" in second.stderr
    assert under_another_host_name(project, *agent).returncode == 0


def test_two_workspaces_of_one_checkout_share_the_lock(project):
    for name in ("web", "api"):
        project.write(f"{name}/file")
    project.commit()
    for name in ("web", "api"):
        with Project(project.root / name).api() as wp:
            wp.mission_start(goal="Make files")
            add_tasks(wp, "a")
    with hanging(Project(project.root / "web"), *in_place(worker=HANG)):
        refusal = project.json(
            "loop", "--max-hours", 0.001, *in_place(), cwd=project.root / "api", code=1
        )
    assert refusal["error"]["code"] == "loop_running"
