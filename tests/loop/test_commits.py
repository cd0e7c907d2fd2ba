"""A commit holds what was checked, and no secret. Agents are scripted."""

import shutil
import signal
import subprocess
from pathlib import Path

import psutil
import pytest
from support import OUTER_ENVIRONMENT
from support.project import Project
from support.scripted_agent import (
    FINAL_PASS,
    HONEST,
    add_tasks,
    calls,
    in_place,
    kept,
    meanwhile_here,
    started,
    wait_until,
)

pytestmark = pytest.mark.system

ANY_WORKERS = pytest.mark.parametrize("workers", [1, 2])
KEY = "sk-ant-" + "a1B2c3D4" * 4
PEM = "-----BEGIN " + f"PRIVATE KEY-----\n{'MIIEvQIB' * 8}\n-----END " + "PRIVATE KEY-----\n"
LARGE = "head -c 11000000 /dev/zero >"


def files_in(project) -> list[str]:
    return project.git("ls-tree", "-r", "--name-only", "HEAD").split()


def passes_in_a_clone(project, check) -> bool:
    project.git("clone", "-q", ".", clone := Path.home() / "fresh")
    return subprocess.run(check, shell=True, cwd=clone).returncode == 0


def hook(project, script, name="pre-commit"):
    project.write(f".git/hooks/{name}", f"#!/bin/sh\n{script}\n").chmod(0o755)


@ANY_WORKERS
@pytest.mark.parametrize("name", ["node_modules/x/i.js", "a.egg-info/top", "data/.waypost/f"])
def test_a_tracked_file_counts_whatever_its_name(project, wp, workers, name):
    project.write(name, "old")
    project.commit()
    add_tasks(wp, "a", check=f"grep -q new {name}")
    project.cli("loop", "--workers", workers, *in_place(worker=f"echo new > {name}"))
    assert passes_in_a_clone(project, f"grep -q new {name}")
    project.write(name, "other")
    assert project.json("show", "a")["proof"] == "stale"


@ANY_WORKERS
def test_changes_elsewhere_in_a_monorepo_count_and_are_committed(project, workers):
    project.write("shared/api", "old")
    project.write("web/main")
    project.commit()
    web = Project(project.root / "web")
    with web.api() as wp:
        wp.mission_start(goal="Use the new API")
        add_tasks(wp, "a", check="grep -q new ../shared/api")
    web.cli("loop", "--workers", workers, *in_place(worker="echo new > ../shared/api"))
    assert project.git("show", "HEAD:shared/api") == "new"
    project.write("shared/api", "old")
    web.cli("verify", code=1)


@pytest.fixture
def ignoring(project):
    project.write(".gitignore", "lib/\n*.cfg\ndist/\n")
    project.commit()
    return project


@ANY_WORKERS
@pytest.mark.parametrize("fix", ["git add -f src/lib/util", "echo '!src/lib/' >> .gitignore"])
@pytest.mark.parametrize("then", [":", "waypost task done a"])
def test_ignored_work_goes_back_to_its_worker(ignoring, wp, workers, fix, then):
    add_tasks(wp, "a", check="test -f src/lib/util")
    told = 'grep -q "src/lib/util (git ignores it)" "$HOME/prompt.worker"'
    worker = f"mkdir -p src/lib; touch src/lib/util a.txt; if {told}; then {fix}; fi; {then}"
    ignoring.cli("loop", "--workers", workers, *in_place(worker=worker))
    assert calls() == ["worker a"] * 2
    assert passes_in_a_clone(ignoring, "test -f src/lib/util")


@pytest.mark.parametrize("work", ["echo new > lib/more", "echo new > lib/old"])
def test_so_does_work_among_files_that_were_ignored_before(ignoring, wp, work):
    ignoring.write("lib/old", "old")
    add_tasks(wp, "a", check="grep -rq new lib")
    output = ignoring.cli("loop", *in_place(worker=f"{work}; {HONEST}"), code=5).stdout
    assert "no commit will hold: lib/" in output
    assert (ignoring.root / "lib/old").exists()


@pytest.mark.parametrize("flag", ["--assume-unchanged", "--skip-worktree"])
def test_and_an_edit_that_git_was_told_to_overlook(project, wp, flag):
    project.git("update-index", flag, "README.md")
    add_tasks(wp, "a", check="grep -q new README.md")
    output = project.cli("loop", *in_place(worker="echo new >> README.md"), code=5).stdout
    assert "no commit will hold: README.md" in output


@ANY_WORKERS
def test_ignored_source_that_no_check_needs_is_not_lost(ignoring, wp, workers):
    add_tasks(wp, "a")
    worker = f"mkdir -p lib; echo work > lib/util.py; {HONEST}"
    output = ignoring.cli("loop", "--workers", workers, *in_place(worker=worker), code=5).stdout
    assert "lib/util.py (git ignores it)" in output
    (ref,) = ignoring.json("show", "a")["shelved"]
    assert ignoring.git("show", f"{ref}:lib/util.py") == "work"
    assert not (ignoring.root / "lib").exists()


def test_a_missions_own_check_may_not_need_an_ignored_file_either(ignoring, wp):
    add_tasks(wp, "a")
    agent = in_place(worker=f"touch app.cfg; {HONEST}")
    assert "app.cfg" in ignoring.cli("loop", "--check", "test -f app.cfg", *agent, code=3).stdout
    assert wp.status()["mission"]["status"] == "active"


@ANY_WORKERS
@pytest.mark.parametrize(
    ("check", "work"),
    [
        ("mkdir -p dist && cp a.txt dist/out && test -f dist/out", ":"),
        ("test -f a.txt", "mkdir dist; touch dist/out scratch.cfg"),
        ("test -f dist/m", "mkdir dist; touch dist/m; waypost artifact add --path dist/m"),
    ],
    ids=["built by the check", "not needed", "an artifact"],
)
def test_ignored_output_is_no_obstacle(ignoring, wp, workers, check, work):
    add_tasks(wp, "a", check=check)
    worker = f"{HONEST}; {work}; waypost task done a"
    ignoring.cli("loop", "--workers", workers, *in_place(worker=worker))
    assert calls() == ["worker a"]
    assert files_in(ignoring) == [".gitignore", "README.md", "a.txt"]


@pytest.mark.parametrize("made", ["node_modules/x", "env/pyvenv.cfg"])
def test_nor_are_installed_dependencies(project, wp, made):
    add_tasks(wp, "a", check=f"test -f {made}")
    folder = made.partition("/")[0]
    worker = f"mkdir {folder}; touch {made} {folder}/more; {HONEST}"
    project.cli("loop", *in_place(worker=worker, final=FINAL_PASS))
    assert files_in(project) == ["README.md", "a.txt"]


@ANY_WORKERS
@pytest.mark.parametrize(
    "then",
    [
        ":",
        "git -C app add .; git -C app commit -qm Scaffold",
        "git -C app add .; git -C app commit -qm Scaffold; git add app",
        "git -C app add .; git -C app commit -qm Scaffold; git add app; git commit -qm Mine",
    ],
)
def test_a_generated_repository_is_committed_as_files(project, wp, workers, then):
    add_tasks(wp, "a", check="test -f app/main")
    worker = f"git init -q app; echo work > app/main; {then}"
    project.cli("loop", "--workers", workers, *in_place(worker=worker))
    assert passes_in_a_clone(project, "test -f app/main")


def test_a_persons_repository_and_a_clone_stay_as_they_are(project, wp):
    project.git("init", "-q", "mine")
    project.write("mine/notes", "mine")
    add_tasks(wp, "a")
    output = project.cli("loop", *in_place(worker=f"git clone -q . copy; {HONEST}")).stdout
    assert "copy (it is a git repository of its own)" in output
    assert files_in(project) == ["README.md", "a.txt"]
    assert all((project.root / name / ".git").is_dir() for name in ("mine", "copy"))


@pytest.fixture
def with_submodule(project, wp):
    project.git("clone", "-q", ".", library := Path.home() / "library")
    project.git("config", "--global", "protocol.file.allow", "always")
    project.git("submodule", "add", "-q", library, "lib")
    project.commit()
    add_tasks(wp, "a", check="grep -rq added lib/README.md lib/new")
    return project


@ANY_WORKERS
@pytest.mark.parametrize("name", ["README.md", "new"])
def test_an_edit_in_a_submodule_is_not_accepted(with_submodule, wp, workers, name):
    worker = f"git submodule -q update --init; echo added >> lib/{name}"
    with_submodule.cli("loop", "--workers", workers, *in_place(worker=worker), code=5)
    assert f"lib/{name} (it is inside another repository)" in kept("prompt.worker")
    assert with_submodule.git("status", "--porcelain", ":!.waypost") == ""
    if workers == 1:
        (ref,) = with_submodule.git("-C", "lib", "rev-parse", "--glob=refs/waypost").split()
        assert "added" in with_submodule.git("-C", "lib", "show", f"{ref}:{name}")
    else:
        (copy,) = with_submodule.root.glob(f".git/waypost-loop/kept/*/lib/{name}")
        assert "added" in copy.read_text()


@ANY_WORKERS
def test_and_is_not_held_against_the_next_task(with_submodule, wp, workers):
    worker = (
        f"git submodule -q update --init; test $WAYPOST_TASK = b || echo added >> lib/new; {HONEST}"
    )
    planner = 'waypost task add B --id b --check "test -f b.txt" --replaces a'
    with_submodule.cli("loop", "--workers", workers, *in_place(worker=worker, planner=planner))
    assert calls().count("worker b") == 1


def test_an_agent_may_take_a_submodule_back_to_an_older_commit(with_submodule, wp):
    older = with_submodule.git("rev-parse", "HEAD:lib")
    with_submodule.git("-C", "lib", "commit", "-qm", "Newer", "--allow-empty")
    with_submodule.commit()
    wp.task_edit(id="a", check="test -f a.txt")
    with_submodule.cli("loop", *in_place(worker=f"git -C lib checkout -q {older}; {HONEST}"))
    assert with_submodule.git("rev-parse", "HEAD:lib") == older


@pytest.mark.parametrize(("workers", "code"), [(1, 0), (2, 5)])
def test_a_commit_in_a_submodule_lands_unless_it_would_be_lost(with_submodule, workers, code):
    worker = "git submodule -q update --init; cd lib; echo added >> README.md; git commit -qam Add"
    done = with_submodule.cli("loop", "--workers", workers, *in_place(worker=worker), code=code)
    assert ("push first" if code == 0 else "no remote of that submodule") in done.stdout
    assert with_submodule.git("status", "--porcelain", ":!.waypost") == ""


@ANY_WORKERS
def test_a_task_is_not_accepted_until_it_has_landed(project, wp, workers):
    add_tasks(wp, "a")
    with meanwhile_here(project, HONEST, "--workers", workers, code=3) as output:
        project.write(".git/refs/heads/main.lock")
    assert "Accepted" not in output() and "0 of 1 tasks accepted" in output()
    assert project.json("show", "a")["status"] == "landing"
    assert wp.task_list(status="accepted")["total"] == 0
    assert wp.status()["next"]["command"].startswith("waypost loop --mission m --here")
    project.cli("mission", "complete", code=1)
    (project.root / ".git/refs/heads/main.lock").unlink()
    assert project.json("loop", *in_place())["accepted"] == ["a"]
    assert calls() == ["worker a"]


@ANY_WORKERS
@pytest.mark.parametrize(
    "then", [":", "git add -Af . ':!.waypost'", "git add -A . ':!.waypost'; git commit -qm Mine"]
)
def test_secrets_and_large_files_are_left_out_and_named(project, wp, monkeypatch, workers, then):
    monkeypatch.setenv("DB_PASS", "zqdb4711x")
    (Path.home() / "key").write_text(PEM, encoding="utf-16" if then == ":" else "ascii")
    add_tasks(wp, "a")
    worker = (
        f'echo A=1 > .env; echo A=1 > .env.example; echo {KEY} > settings.py; cp "$HOME/key" id; '
        f'echo "$DB_PASS" > db.yml; {LARGE} data; {HONEST}; {then}'
    )
    reply = project.json("loop", "--workers", workers, *in_place(worker=worker))
    names = [".env", "data", "db.yml", "id", "settings.py"]
    assert sorted(entry["path"] for entry in reply["left_out"]) == names
    ever = project.git("log", "--all", "--format=", "--name-only").split()
    assert set(ever) == {".env.example", "README.md", "a.txt"}
    assert project.git("ls-files", "--others", ":!.waypost").split() == names


@ANY_WORKERS
def test_a_key_in_a_tracked_file_is_refused_and_in_no_ref(project, wp, workers):
    add_tasks(wp, "a")
    worker = f"echo work {KEY} >> README.md; {HONEST}"
    output = project.cli("loop", "--workers", workers, *in_place(worker=worker), code=5).stdout
    assert "README.md (it holds a key)" in output
    history = project.git("log", "--all", "-p")
    assert KEY not in history and "work [masked]" in history


def test_a_check_may_not_need_a_secret_file_unless_it_is_allowed(project, wp):
    add_tasks(wp, "a", check="test -f .env.test")
    agent = in_place(worker="echo A=1 > .env.test")
    project.cli("loop", "--max-runs", 1, *agent, code=4)
    project.cli("loop", "--allow-commit", ".env.test", *agent)
    assert "--allow-commit" in kept("prompt.worker")
    assert ".env.test" in files_in(project)


@pytest.mark.parametrize(
    "exposing", ["rm .gitignore", "git add -f my.cfg dist", "git add -f my.cfg; git commit -qm A"]
)
def test_what_was_ignored_at_the_start_stays_out(ignoring, wp, exposing):
    ignoring.write("my.cfg", "private")
    ignoring.write("dist/out", "private")
    add_tasks(wp, "a", "b")
    agent = in_place(worker=f"test $WAYPOST_TASK = b || {{ {exposing}; }}; {HONEST}")
    assert "my.cfg" in ignoring.cli("loop", "--max-runs", 1, *agent, code=4).stdout
    ignoring.cli("loop", *agent)
    assert "private" not in ignoring.git("log", "--all", "-p")


def test_what_the_project_already_has_trips_nothing(project, wp):
    project.write("tests/keys.py", f"{KEY}\n{PEM}")
    project.write("tests/.env.test", "A=1\n")
    project.write("assets/big", "0" * 11_000_000)
    project.commit()
    add_tasks(wp, "a")
    worker = (
        "cp tests/keys.py tests/more.py; echo more >> tests/keys.py; echo B=2 >> tests/.env.test; "
        "mv assets/big assets/huge; echo \"password = 'hunter22'\" > tests/login.py; "
        f"echo '-----BEGIN PRIVATE KEY----- is its header' > tests/doc; {HONEST}"
    )
    assert project.json("loop", *in_place(worker=worker, final=FINAL_PASS))["left_out"] == []
    assert project.git("status", "--porcelain", ":!.waypost") == ""


def is_alive(name) -> bool:
    try:
        return psutil.Process(int(kept(name))).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


HANGS = 'echo $$ > "$HOME/pid"; exec sleep 600'


@pytest.mark.parametrize(
    ("workers", "name"),
    [(1, "pre-commit"), (2, "commit-msg"), (1, "post-commit"), (2, "post-merge"), (1, "signer")],
)
def test_a_hook_or_signer_that_hangs_is_ended(project, wp, workers, name):
    add_tasks(wp, "a")
    hook(project, HANGS, name)
    if name == "signer":
        project.git("config", "commit.gpgSign", "true")
        project.git("config", "gpg.program", project.root / ".git/hooks/signer")
    options = ("--workers", workers, "--run-timeout", "3s")
    notify = ("--notify", 'echo "$WAYPOST_EVENT" >> "$HOME/events"')
    assert "had not ended" in project.cli("loop", *options, *notify, *in_place(), code=3).stdout
    assert kept("events") == "waiting\n"
    assert not is_alive("pid")


@ANY_WORKERS
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_hook_ends_with_its_loop(project, wp, workers, number):
    add_tasks(wp, "a")
    hook(project, HANGS)
    with started(project, "--workers", str(workers), *in_place()) as loop:
        wait_until(lambda: kept("pid"), "the hook runs")
        loop.send_signal(number)
        loop.wait(60)
    wait_until(lambda: not is_alive("pid"), "the hook has ended")
    (project.root / ".git/hooks/pre-commit").unlink()
    project.cli("loop", *in_place())
    assert "a.txt" in files_in(project)


@pytest.mark.parametrize("name", ["pre-commit", "post-commit", "reference-transaction"])
def test_a_hooks_background_child_holds_nothing_up(project, wp, name):
    add_tasks(wp, "a")
    hook(project, 'sleep 600 & echo $! > "$HOME/pid"', name)
    project.cli("loop", *in_place())
    assert not is_alive("pid")


def test_a_hooks_output_is_bounded(project, wp):
    add_tasks(wp, "a")
    hook(project, "yes")
    assert len(project.cli("loop", "--run-timeout", "2s", *in_place(), code=3).stdout) < 10_000


@ANY_WORKERS
def test_every_commit_on_the_branch_is_signed(folder, workers):
    keygen = shutil.which("ssh-keygen", path=OUTER_ENVIRONMENT["PATH"])
    if not keygen:
        pytest.skip("ssh-keygen is not installed")
    key = Path.home() / "key"
    subprocess.run([keygen, "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    folder.git("init", "-q")
    settings = {"commit.gpgSign": "true", "gpg.format": "ssh", "gpg.ssh.program": keygen}
    for name, value in (settings | {"user.signingKey": key}).items():
        folder.git("config", name, value)
    with folder.api() as wp:
        wp.mission_start(goal="Make files")
        add_tasks(wp, "a")
        add_tasks(wp, "b", check="false")
    folder.cli("share")
    worker = f"{HONEST}; test $WAYPOST_TASK = a || {{ git add b.txt; git commit -qm Mine; }}"
    folder.cli("loop", "--workers", workers, "--max-attempts", 1, *in_place(worker=worker), code=5)
    commits = folder.git("rev-list", "HEAD").split()
    assert len(commits) == (5 if workers == 1 else 3)
    assert all("\ngpgsig " in folder.git("cat-file", "commit", commit) for commit in commits)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_frozen_database_does_not_keep_the_loop_from_ending(project, postgres, database, number):
    with project.api() as wp:
        wp.mission_start(goal="Make files")
        add_tasks(wp, "a")
    with started(project, *in_place(worker=HANGS)) as loop:
        wait_until(lambda: kept("pid"), "the agent runs")
        with postgres.frozen():
            if number == signal.SIGINT:  # the first one waits for the run
                loop.send_signal(number)
                assert any("Ctrl-C again" in line for line in loop.stdout)
            loop.send_signal(number)
            assert loop.wait(60) == 130
            wait_until(lambda: not is_alive("pid"), "the agent has ended")
    project.cli("loop", *in_place())
