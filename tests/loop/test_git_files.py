"""The loop's git work, against real git."""

import itertools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from waypost.repo import repository
from waypost.repo.commit import commit_changes
from waypost.repo.repository import Repository
from waypost.repo.shelve import shelve, snapshot
from waypost.util import git as base_git
from waypost.util.git import GitError

pytestmark = pytest.mark.system

REF = "refs/waypost/attempt"
ODD_NAMES = ["-rf", "a\nb", "*", "[a].txt", ":(top)x", ":!x", 'q"\\ é', "dir/ x"]
if sys.platform == "linux":
    ODD_NAMES.append(os.fsdecode(b"bad\xff"))


def git(cwd, *args):
    done = subprocess.run(["git", *args], cwd=cwd, capture_output=True, check=True)
    return os.fsdecode(done.stdout).rstrip("\n")


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def read(root):
    paths = (path for path in root.rglob("*") if path.is_file() and ".git" not in path.parts)
    return {str(path.relative_to(root)): path.read_text() for path in paths}


def commit_all(root):
    git(root, "add", "-A")
    git(root, "commit", "-m", "by hand")
    return git(root, "rev-parse", "HEAD")


def as_agent(root, monkeypatch):
    """From now on, commits are those of the run ``r-1``."""
    for name, value in Repository(str(root)).agent_identity("r-1").items():
        monkeypatch.setenv(name, value)


def status(root):
    return git(root, "status", "--porcelain", "-uall").splitlines()


def names(root, commit):
    return set(git(root, "ls-tree", "-r", "-z", "--name-only", commit).split("\0")[:-1])


def hook(root, script):
    folder = Path(git(root, "rev-parse", "--path-format=absolute", "--git-path", "hooks"))
    write(folder, {"pre-commit": f"#!/bin/sh\n{script}\n"})
    (folder / "pre-commit").chmod(0o755)


def new_repository(path):
    path.mkdir(parents=True)
    git(path, "init")
    return path


@pytest.fixture(params=["top", "subdirectory", "linked"])
def root(request, tmp_path):
    top = new_repository(tmp_path / "repo")
    root = top / "deep" / "su[b] *" if request.param == "subdirectory" else top
    write(root, {"a.txt": "a", "b.txt": "b", "lib/c.txt": "c", ".gitignore": ".env\nbuild/\n"})
    commit_all(top)
    if request.param == "linked":
        root = tmp_path / "linked"
        git(top, "worktree", "add", root)
    return root


@pytest.fixture
def repo(root):
    return Repository(str(root))


def test_changes_lists_every_kind_but_no_cache(root, repo):
    git(root, "mv", "b.txt", "moved")
    (root / "lib/c.txt").unlink()
    write(root, {"a.txt": "2", "new/n": "", ".env": "", ".waypost/x": "", "__pycache__/y": ""})
    assert set(repo.changes()) == {"a.txt", "b.txt", "moved", "lib/c.txt", "new/n"}


def test_a_signature_follows_content_and_mode_but_not_staging(root, repo):
    write(root, {"a.txt": "2"})
    first = repo.changes()
    git(root, "add", "a.txt")
    assert repo.changes() == first
    write(root, {"a.txt": "3"})
    second = repo.changes()
    (root / "a.txt").chmod(0o755)
    assert first != second != repo.changes()


def test_commit_leaves_the_users_work_as_it_is(root, repo):
    write(root, {"a.txt": "staged", "staged": "s"})
    git(root, "add", ".")
    write(root, {"a.txt": "unstaged", "notes": "n"})
    (root / "b.txt").unlink()
    leave, before = repo.changes(), status(root)
    assert commit_changes(repo, "nothing", leave) == ""
    write(root, {"new": "n"})
    assert commit_changes(repo, "#1 work", leave) == git(root, "rev-parse", "HEAD")
    assert git(root, "show", "--relative", "--name-only", "--format=%s") == "#1 work\n\nnew"
    assert status(root) == before
    assert git(root, "show", ":./a.txt") == "staged"


def test_a_users_file_that_changed_again_is_committed(root, repo):
    write(root, {"a.txt": "mine"})
    leave = repo.changes()
    write(root, {"a.txt": "the agent's"})
    commit_changes(repo, "work", leave)
    assert git(root, "show", "HEAD:./a.txt") == "the agent's"


def test_a_change_that_is_only_in_the_index_is_no_commit(root, repo):
    write(root, {"gone": "x"})
    git(root, "add", "gone")
    (root / "gone").unlink()
    assert commit_changes(repo, "work", {}) == ""
    assert status(root) == []


def test_a_file_that_was_untracked_and_ignored_stays_out(root, repo):
    write(root, {".gitignore": "a.txt\n"})
    git(root, "rm", "--cached", "a.txt")
    assert "a.txt" not in names(root, commit_changes(repo, "work", {}))
    assert read(root)["a.txt"] == "a"


def test_files_outside_the_root_count_too(tmp_path):
    top = new_repository(tmp_path / "repo")
    write(top, {"out": "1", "sub/in": "1", ".gitignore": ".env\n"})
    commit_all(top)
    repo = Repository(str(top / "sub"))
    before, point = read(top), snapshot(repo, "before")
    write(top, {"out": "2", "subway": "2", "sub/in": "2", "sub/.gitignore": "x", "sub/.env": "e"})
    git(top, "add", "out")
    assert set(repo.changes()) == {"in", ".gitignore", "../out", "../subway"}
    assert shelve(repo, REF, point, {}, "attempt")
    assert (read(top), status(top)) == (before | {"sub/.env": "e"}, [])


def test_only_a_guard_runs_what_overwrites_or_deletes(root):
    write(root, {"new": "n"})
    for command in (["clean", "-f"], ["-c", "a.b=c", "reset", "--hard"], ["stash"]):
        with pytest.raises(AssertionError, match="needs a Guard"):
            base_git.run(str(root), *command)
    top = git(root, "rev-parse", "--show-toplevel")
    with pytest.raises(GitError, match="has moved from other"):
        base_git.Guard(top, "other").run("clean", "-f")
    with pytest.raises(GitError, match="would work on the files in"):
        base_git.Guard(str(root / "lib")).run("clean", "-f", ":/")
    assert (root / "new").exists()


def test_odd_names_work_everywhere(root, repo):
    before, point = read(root), snapshot(repo, "before")
    write(root, dict.fromkeys(ODD_NAMES, "1"))
    leave = repo.changes()
    assert set(leave) == {base_git.decode(os.fsencode(name)) for name in ODD_NAMES}
    assert commit_changes(repo, "nothing", leave) == ""
    assert shelve(repo, REF, point, {}, "attempt")
    assert read(root) == before
    assert names(root, REF) >= set(ODD_NAMES)
    write(root, dict.fromkeys(ODD_NAMES, "1"))
    point = commit_changes(repo, "work", {})
    write(root, dict.fromkeys(ODD_NAMES, "2"))
    assert shelve(repo, REF, point, {}, "attempt")
    assert read(root) == before | dict.fromkeys(ODD_NAMES, "1")
    assert status(root) == []


def test_an_unborn_branch_without_an_identity(tmp_path):
    (Path.home() / ".gitconfig").unlink()
    root = new_repository(tmp_path / "repo")
    repo = Repository(str(root))
    assert commit_changes(repo, "nothing", {}) == ""
    write(root, {"a": "a"})
    assert (
        names(root, snapshot(repo, "before"))
        == names(root, commit_changes(repo, "work", {}))
        == {"a"}
    )
    assert git(root, "log", "--format=%an %cn") == "Waypost Waypost"


def test_ensure_head_commits_nothing_staged(tmp_path):
    root = new_repository(tmp_path / "repo")
    write(root, {"a": "a"})
    git(root, "add", "a")
    Repository(str(root)).ensure_head()
    Repository(str(root)).ensure_head()
    assert git(root, "log", "--format=%an") == "Test"
    assert status(root) == ["A  a"]


@pytest.mark.parametrize("then", ["exit 1", "exit 0", 'git add "$file"'])
def test_what_a_hook_rewrites_is_committed(root, repo, then):
    hook(root, f'file="{root}/a.txt"; grep -q tidy "$file" && exit; echo tidy > "$file"; {then}')
    write(root, {"a.txt": "messy"})
    assert commit_changes(repo, "work", {}) == git(root, "rev-parse", "HEAD")
    assert git(root, "show", "HEAD:./a.txt") == "tidy"
    assert status(root) == []


@pytest.mark.parametrize(("rewrite", "runs"), [(":", 1), ("echo more", 2)])
def test_a_hook_that_refuses_is_an_error(root, repo, rewrite, runs):
    hook(root, f'echo >> "$HOME/runs"; {rewrite} >> "{root}/a.txt"; echo not like this; exit 1')
    write(root, {"a.txt": "2"})
    with pytest.raises(GitError, match="not like this"):
        commit_changes(repo, "work", {})
    assert (Path.home() / "runs").read_text() == "\n" * runs


def test_an_index_lock_is_waited_for_but_never_removed(root, repo, monkeypatch):
    lock = Path(git(root, "rev-parse", "--absolute-git-dir"), "index.lock")
    lock.touch()
    write(root, {"a.txt": "2"})
    with monkeypatch.context() as patch, pytest.raises(GitError, match=r"index\.lock"):
        patch.setattr(repository, "_LOCK_SECONDS", 0)
        commit_changes(repo, "work", {})
    assert lock.exists()
    monkeypatch.setattr(repository.time, "sleep", lambda _: lock.unlink(missing_ok=True))
    assert commit_changes(repo, "work", {})


def test_an_unfinished_merge_is_not_concluded(root, repo):
    git(root, "checkout", "-b", "side")
    write(root, {"a.txt": "side"})
    commit_all(root)
    git(root, "checkout", "-")
    git(root, "merge", "--no-ff", "--no-commit", "side")
    with pytest.raises(GitError, match="git merge --abort"):
        commit_changes(repo, "work", {})


def test_nested_repositories_are_left_alone(root, repo, monkeypatch):
    as_agent(root, monkeypatch)
    for name in ("module", "nested"):
        write(new_repository(root / name), {"f": "1"})
        commit_all(root / name)
    git(root, "add", "module")
    git(root, "commit", "-m", "submodule")
    new_repository(root / "unborn")
    point = snapshot(repo, "before")
    write(root, {"module/f": "dirty", "a.txt": "2"})
    assert set(repo.changes()) == {"a.txt"}
    assert commit_changes(repo, "work", {})
    commit_all(root / "module")
    assert set(repo.changes()) == {"module"}
    assert shelve(repo, REF, point, {}, "attempt", ["r-1"])
    assert [read(root)[name] for name in ("a.txt", "module/f", "nested/f")] == ["a", "dirty", "1"]


def test_snapshot_moves_no_ref_and_keeps_the_index(root, repo):
    head = git(root, "rev-parse", "HEAD")
    assert snapshot(repo, "clean") == head
    write(root, {"a.txt": "2", "new": "n"})
    git(root, "rm", "b.txt")
    before = status(root), git(root, "show-ref")
    point = snapshot(repo, "dirty")
    assert git(root, "rev-parse", f"{point}^") == head
    assert names(root, point) == {".gitignore", "a.txt", "lib/c.txt", "new"}
    assert (status(root), git(root, "show-ref")) == before


def test_shelve_without_a_change_saves_nothing(root, repo):
    write(root, {"notes": "n"})
    assert not shelve(repo, REF, snapshot(repo, "before"), {}, "attempt")
    assert git(root, "for-each-ref", REF) == ""
    assert len(status(root)) == 1 and status(root)[0].startswith("??")


@pytest.mark.parametrize("commits", [False, True])
def test_shelve_saves_and_restores_around_the_users_work(root, repo, commits, monkeypatch):
    as_agent(root, monkeypatch)
    write(root, {"b.txt": "mine", "notes": "mine"})
    leave, point, before = repo.changes(), snapshot(repo, "before"), (read(root), status(root))
    write(root, {"a.txt": "2", "notes": "spoiled", "new/deep/n": "n"})
    git(root, "rm", "lib/c.txt")
    head = commit_all(root) if commits else git(root, "rev-parse", "HEAD")
    assert shelve(repo, REF, point, leave, "attempt", ["r-1"])
    assert (read(root), status(root)) == before
    assert not (root / "new").exists()
    assert git(root, "show", f"{REF}:./notes") == "spoiled"
    assert git(root, "rev-parse", "HEAD^" if commits else "HEAD") == head


def test_shelve_keeps_what_the_user_did_after_the_restore_point(root, repo):
    point = snapshot(repo, "before")
    write(root, {"b.txt": "mine", "notes": "mine"})
    git(root, "add", "notes")
    leave, before = repo.changes(), (read(root), status(root))
    write(root, {"a.txt": "2"})
    assert shelve(repo, REF, point, leave, "attempt")
    assert (read(root), status(root)) == before


@pytest.mark.parametrize("how", ["emptied", "deleted", "committed", "forced"])
def test_shelve_keeps_files_that_the_attempt_stopped_ignoring(root, repo, how, monkeypatch):
    as_agent(root, monkeypatch)
    write(root, {".env": "private", "build/out": "o", "venv/.gitignore": "*", "venv/bin": "b"})
    before, point = read(root), snapshot(repo, "before")
    write(root, {"a.txt": "2"})
    if how == "forced":
        git(root, "add", "--force", ".env")
    elif how == "deleted":
        (root / ".gitignore").unlink()
    else:
        write(root, {".gitignore": ""})
    if how == "committed":
        commit_all(root)
    assert shelve(repo, REF, point, {}, "attempt", ["r-1"])
    assert (read(root), status(root)) == (before, [])
    assert how == "committed" or ".env" not in names(root, REF)


def test_shelve_saves_files_that_the_attempt_began_to_ignore(root, repo):
    write(root, {"notes": "mine"})
    before, point = read(root), snapshot(repo, "before")
    hidden = {"notes": "2", "a.txt": "2", "out/new": "2"}
    write(root, {".gitignore": "notes\na.txt\nout/\n", **hidden})
    git(root, "rm", "--cached", "a.txt")
    assert shelve(repo, REF, point, {}, "attempt")
    assert read(root) == before
    assert {name: git(root, "show", f"{REF}:./{name}") for name in hidden} == hidden


def test_files_folders_and_links_may_change_places(root, repo, tmp_path, monkeypatch):
    as_agent(root, monkeypatch)
    before, point = read(root), snapshot(repo, "before")
    write(tmp_path, {"elsewhere/c.txt": "not ours"})
    shutil.rmtree(root / "lib")
    (root / "lib").symlink_to(tmp_path / "elsewhere")
    (root / "a.txt").unlink()
    write(root, {"a.txt/inner": "i", "a.txt/.env": "private"})
    assert names(root, commit_changes(repo, "work", {})) == {
        ".gitignore",
        "a.txt/inner",
        "b.txt",
        "lib",
    }
    assert shelve(repo, REF, point, {}, "attempt", ["r-1"])
    assert read(root) == before | {"a.txt.displaced/.env": "private"}
    assert read(tmp_path / "elsewhere") == {"c.txt": "not ours"}
    assert status(root) == []


def test_other_work_under_the_ref_is_kept(root, repo):
    point = snapshot(repo, "before")
    for text in ("first", "second"):
        write(root, {"a.txt": text})
        assert shelve(repo, REF, point, {}, "attempt")
    assert [git(root, "show", f"{ref}:./a.txt") for ref in (REF, f"{REF}-2")] == ["first", "second"]


class Killed(BaseException):
    pass


def survives(monkeypatch, calls, action, *args):
    """Whether the action ends by itself, when it is allowed to run git only so many times."""
    real, count = base_git._execute, itertools.count()

    def run(*args, **options):
        if next(count) >= calls:
            raise Killed
        return real(*args, **options)

    with monkeypatch.context() as patch:
        patch.setattr(base_git, "_execute", run)
        try:
            action(*args)
        except Killed:
            return False
    return True


@pytest.mark.parametrize("action", [commit_changes, shelve])
def test_a_kill_between_any_two_steps_is_repaired_by_repeating(tmp_path, monkeypatch, action):
    start = new_repository(tmp_path / "start")
    write(start, {"a": "1", ".gitignore": ".env\n", ".env": "private"})
    commit_all(start)
    write(start, {"mine": "m"})
    git(start, "add", "mine")
    repo = Repository(str(start))
    leave, point, before = repo.changes(), snapshot(repo, "before"), read(start)
    write(start, {"a": "2", "new": "n", "out": "o", ".gitignore": ".env\nout\n"})
    as_agent(start, monkeypatch)
    git(start, "commit", "-m", "the agent's", "a")
    args = ("work", leave) if action is commit_changes else (REF, point, leave, "attempt", ["r-1"])
    for calls in itertools.count():
        root = shutil.copytree(start, tmp_path / str(calls))
        finished = survives(monkeypatch, calls, action, Repository(str(root)), *args)
        action(Repository(str(root)), *args)
        assert status(root) == ["A  mine"]
        assert git(root, "rev-list", "--count", "HEAD") == "3"
        if action is shelve:
            assert read(root) == before
            assert names(root, REF) >= {"new", "out"}
        if finished:
            break
