"""Parallel workers, their worktrees, and the merges. Agents are scripted."""

import json
import signal
import subprocess
import sys

import pytest
from support import CHECKOUT
from support.scripted_agent import (
    FINAL_PASS,
    HANG,
    HONEST,
    PASS,
    REJECT,
    add_tasks,
    calls,
    hanging,
    in_place,
    kept,
    living,
    scripted,
)

pytestmark = pytest.mark.system

TWO = ("--workers", "2")
# Neither goes on until both have begun, and b ends only once a is merged.
IN_TURN = """touch "$HOME/began.$WAYPOST_TASK"
until test -f "$HOME/began.a" -a -f "$HOME/began.b"; do sleep 0.05; done
test "$WAYPOST_TASK" = a || until git log --branches | grep -q 'Make a'; do sleep 0.05; done"""


def assert_tidy(project):
    assert len(project.git("worktree", "list").splitlines()) == 2
    assert project.job.git("status", "--porcelain", "--", ":!.waypost") == ""
    assert project.git("branch", "--format=%(refname:short)") == "main\nwaypost/ship-the-thing"
    assert project.git("status", "--porcelain") == ""
    assert living() == []


def attempts(project):
    return project.git("for-each-ref", "--format=%(refname)", "refs/waypost").split()


def test_workers_run_side_by_side_and_a_dependent_sees_their_merged_work(project, wp):
    add_tasks(wp, "a", "b")
    add_tasks(wp, "c", after=["a", "b"])
    record = 'echo "$PWD $WAYPOST_ROOT $WAYPOST_PORT" > "$HOME/where.$WAYPOST_TASK"'
    worker = f'{record}\nif test "$WAYPOST_TASK" = c; then cat a.txt b.txt > c.txt; exit; fi'
    project.cli("loop", *scripted(worker=f"{worker}\n{IN_TURN}\n{HONEST}"), *TWO)
    assert project.job.git("log", "--format=%s").split("\n") == [
        "Make c",
        "Make b",
        "Make a",
        "Begin",
    ]
    assert project.job.git("show", "HEAD:c.txt") == "made\nmade"
    a, b = kept("where.a").split(), kept("where.b").split()
    assert a[-1] != b[-1] and a[:-1] != b[:-1]
    assert attempts(project) == []
    assert_tidy(project)


def test_task_done_in_a_worktree_only_submits(project, wp):
    add_tasks(wp, "a")
    done = 'waypost --json task done a --summary "By hand" > "$HOME/reply"'
    project.cli("loop", *scripted(worker=f"{HONEST}; {done}"), *TWO)
    assert json.loads(kept("reply"))["status"] == "active"
    assert "By hand" in project.cli("show", "a").stdout


def test_a_conflict_goes_back_to_a_worker_and_its_markers_are_never_merged(project, wp):
    project.write("list.txt", "start\n")
    project.commit()
    for name in "ab":
        add_tasks(wp, name, check=f"grep -qx {name} list.txt")
    worker = f"""{IN_TURN}
    case $(grep -c "worker $WAYPOST_TASK" "$HOME/calls") in
    1) echo "$WAYPOST_TASK" >> list.txt ;;
    2) cp "$HOME/prompt.worker" "$HOME/told" ;;
    *) sed -i '/^[<=>]/d' list.txt ;;
    esac"""
    project.cli("loop", *scripted(worker=worker), *TWO, "--max-attempts", 2)
    assert "conflicts with what was merged since: list.txt" in kept("told")
    assert "Conflict markers remain" in kept("prompt.worker")
    assert sorted(project.job.git("show", "HEAD:list.txt").split()) == ["a", "b", "start"]
    assert "<<<<" not in project.job.git("log", "-p")
    assert_tidy(project)


@pytest.mark.parametrize("broken", ["a", "b"], ids=["the other's check", "its own check"])
def test_work_that_fails_only_once_merged_goes_back_and_is_not_accepted(project, wp, broken):
    clash = "{ ! test -f a.txt -a -f clash.txt || { echo They clash; false; }; }"
    for name in "ab":
        add_tasks(
            wp, name, check=f"test -f {name}.txt" + (f" && {clash}" if name == broken else "")
        )
    retry = "grep -q 'They clash' \"$HOME/prompt.worker\" && test -f a.txt && rm clash.txt"
    first = f'{HONEST}; test "$WAYPOST_TASK" = a || touch clash.txt'
    worker = f"{IN_TURN}\nif test -f clash.txt; then {retry}; else {first}; fi"
    project.cli("loop", *scripted(worker=worker), *TWO)
    assert sorted(calls()) == ["worker a", "worker b", "worker b"]
    assert "clash.txt" not in project.job.git("log", "--name-only")


def test_a_later_task_that_breaks_merged_work_goes_back(project, wp):
    add_tasks(wp, "a")
    add_tasks(wp, "b", after=["a"])
    told = 'grep -q "it breaks a" "$HOME/prompt.worker"'
    worker = f"if {told}; then echo made > a.txt; else rm -f a.txt; fi; {HONEST}"
    project.cli("loop", *scripted(worker=worker), *TWO)
    assert calls() == ["worker a", "worker b", "worker b"]
    assert project.job.git("log", "--diff-filter=D") == ""


def test_the_merges_of_others_do_not_make_an_idle_workers_pass_look_like_work(project, wp):
    add_tasks(wp, "a")
    add_tasks(wp, "b", check="true")
    worker = f'{IN_TURN}\ntest "$WAYPOST_TASK" = b || {HONEST}'
    project.cli("loop", *scripted(worker=worker, reviewer=PASS), *TWO)
    assert "proves nothing" in kept("prompt.reviewer")


def test_a_review_comes_before_the_merge_and_rejected_work_is_kept_under_a_ref(project, wp):
    add_tasks(wp, "a", "b", check="")
    reviewer = f'if test "$WAYPOST_TASK" = a; then {PASS}; else {REJECT}; fi'
    project.cli("loop", *scripted(worker=f"{IN_TURN}\n{HONEST}", reviewer=reviewer), *TWO, code=5)
    assert "b.txt" in kept("prompt.reviewer")
    assert "+++ b/a.txt" not in kept("prompt.reviewer")
    assert project.job.git("ls-files").split() == ["README.md", "a.txt"]
    (ref,) = attempts(project)
    assert project.job.git("show", f"{ref}:b.txt") == "made"
    assert ref in project.cli("show", "b").stdout
    assert_tidy(project)


def test_a_person_can_review_in_the_worktree_and_the_next_loop_merges(project, wp):
    add_tasks(wp, "a", check="")
    add_tasks(wp, "b", after=["a"], check="test -f a.txt -a -f b.txt")
    said = project.cli("loop", *scripted(), *TWO, code=3).stdout
    command = said.partition("Give yours: ")[2].partition(", or ")[0]
    subprocess.run(command, shell=True, check=True, capture_output=True, cwd=project.root)
    assert project.json("task", "list", "--ready")["total"] == 0
    assert "not merged" in project.cli("mission", "complete", code=1).stderr
    project.cli("loop", *scripted())
    assert_tidy(project)


def test_ignored_evidence_and_wiki_pages_outlast_the_worktree(project, wp):
    project.write(".gitignore", "*.png\n")
    project.commit()
    add_tasks(wp, "a")
    write = "waypost wiki write 'About a' --content 'It is made.'"
    worker = f"{HONEST}; echo pixels > shot.png; {write}; waypost task done a --evidence shot.png"
    project.cli("loop", *scripted(worker=worker), *TWO)
    project.cli("merge")
    assert (project.root / "shot.png").read_text() == "pixels\n"
    assert "It is made." in (project.root / ".waypost/wiki/methods/about-a.md").read_text()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM], ids=["kill", "term"])
@pytest.mark.parametrize("workers", ["1", "2"])
def test_half_done_work_survives_the_loop(project, wp, number, workers):
    add_tasks(wp, "a")
    with hanging(project, *scripted(worker=f"echo half > half.txt; {HANG}"), *TWO) as loop:
        loop.send_signal(number)
        loop.wait(120)
    project.git("clean", "-fdxq")
    project.cli("loop", *scripted(worker="cp half.txt a.txt"), "--workers", workers)
    assert project.job.git("show", "HEAD:a.txt") == "half"
    assert_tidy(project)


@pytest.mark.parametrize(
    "mischief",
    [
        "rm .git",
        "git checkout -qb mine; git add -A; git commit -qm Mine",
        "git stash -q; :",
        "git add -A; git commit -qm Mine; git rebase --exec false HEAD~; :",
    ],
)
def test_what_an_agent_does_to_its_worktree_does_not_reach_the_checkout(project, wp, mischief):
    add_tasks(wp, "a")
    project.write("README.md", "The person's own edit.\n")
    project.cli("loop", *scripted(worker=f"{HONEST}; {mischief}"), *TWO, "--allow-dirty")
    assert project.job.git("show", "--format=%s", "--name-only").split() == ["Make", "a", "a.txt"]
    assert (project.root / "README.md").read_text() == "The person's own edit.\n"


def test_an_index_that_lags_behind_saved_work_does_not_stop_the_merge(project, wp):
    """A kill in the middle of a save leaves it so, too."""
    add_tasks(wp, "a", "b")
    lag = "git add -A; git commit -qm Mine; git read-tree HEAD~"
    project.cli("loop", *scripted(worker=f"{IN_TURN}\n{HONEST}; {lag}"), *TWO)
    assert project.job.git("log", "--format=%s").split("\n") == ["Make b", "Make a", "Begin"]
    assert_tidy(project)


def test_a_merge_never_overwrites_the_persons_uncommitted_file(project, wp):
    add_tasks(wp, "a")
    mine = project.write("a.txt", "mine\n")
    assert "a.txt" in project.cli("loop", *in_place(), *TWO, "--allow-dirty", code=3).stdout
    assert mine.read_text() == "mine\n"
    mine.unlink()
    project.cli("loop", *in_place(final=FINAL_PASS), *TWO)
    assert calls() == ["worker a"]
    assert len(project.git("worktree", "list").splitlines()) == 1


def test_a_merge_never_overwrites_a_file_that_git_ignores(project, wp):
    project.write(".gitignore", ".env\n")
    project.commit()
    mine = project.write(".env", "mine\n")
    add_tasks(wp, "a")
    agent = in_place(worker=f"{HONEST}; echo dist > .gitignore; echo stub > .env")
    allowed = ("--allow-commit", ".env")
    assert ".env" in project.json("loop", *agent, *TWO, *allowed, code=3)["reason"]
    assert mine.read_text() == "mine\n"


def test_a_repository_that_a_worker_made_outlasts_the_worktree(project, wp):
    add_tasks(wp, "a", check="test -f a.txt -a -f app/main")
    worker = f"if test -d app; then {HONEST}; else git init -q app; echo work > app/main; fi"
    project.cli("loop", *scripted(worker=worker), *TWO, "--max-runs", 1, code=4)
    project.cli("loop", *scripted(worker=worker), *TWO)
    assert project.job.git("show", "HEAD:app/main") == "work"
    assert len(project.git("worktree", "list").splitlines()) == 2


def test_a_project_in_a_subfolder(project):
    project.write("app/main.txt")
    project.commit()
    inner = project.root / "app"
    project.cli("mission", "start", "Make a", cwd=inner)
    project.cli(
        "task", "add", "A", "--id", "a", "--check", "test -f a.txt -a -f main.txt", cwd=inner
    )
    project.cli("loop", *scripted(worker=f"{HONEST}; waypost task done a"), *TWO, cwd=inner)
    assert project.git("show", "waypost/make-a:app/a.txt") == "made"


def test_workers_share_one_cap_on_runs(project, wp):
    add_tasks(wp, *"abcde")
    project.cli("loop", *scripted(), "--workers", 4, "--max-runs", 3, code=4)
    assert wp.status()["tasks"]["accepted"] == len(calls()) == 3
    assert_tidy(project)


def test_workers_need_commits(project, wp):
    assert "need git" in project.cli("loop", *scripted(), *TWO, "--no-commit", code=2).stderr


@pytest.mark.soak
def test_a_small_soak():
    soak = CHECKOUT / "benchmarks" / "soak.py"
    size = ["--tasks", "20", "--kills", "3", "--run-timeout", "4s"]
    done = subprocess.run([sys.executable, soak, *size], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    report = json.loads(done.stdout)
    assert (report["faults"], report["kills"]) == ([], 3)
    assert {"crash", "hang", "lie", "break"} <= report["runs"].keys()
