"""How a check is run, and what its receipt holds."""

import subprocess
from pathlib import Path

import psutil
from support.plans import counted, refused, run_count, state, wait_until


def test_a_receipt_records_the_run(project, wp):
    wp.task_add(title="A", id="a", check="echo out; echo err >&2; exit 3")
    receipt = wp.show(id=refused("check_failed", wp.task_done, id="a").details["receipt"])
    assert (receipt["exit_code"], receipt["output"].split()) == (3, ["out", "err"])
    assert (receipt["branch"], receipt["commit"]) == ("main", project.git("rev-parse", "HEAD"))
    assert all(receipt[name] for name in ("command", "fingerprint", "output_hash"))
    assert Path(receipt["log"]).read_text().split() == ["out", "err"]


def test_a_check_runs_from_the_root_with_no_input(project, wp):
    wp.task_add(title="A", id="a", check='test -f README.md && test -z "$(cat)"')
    inner = project.write("deep/file").parent
    assert project.json("task", "done", "a", cwd=inner, input="typed\n")["status"] == "accepted"


def test_a_check_runs_in_the_current_worktree(project, wp, tmp_path):
    wp.task_add(title="A", id="a", check="test -f made")
    project.git("worktree", "add", "-q", tmp_path / "side")
    side = type(project)(tmp_path / "side")
    side.write("made")
    assert side.api().task_done(id="a")["proof"] == "verified"
    assert state(wp, "a") == ("accepted", "stale")


def test_a_pass_is_reused_on_the_same_content_only(project, wp):
    for name in "abc":
        wp.task_add(title=name, id=name, check=counted())
    assert wp.task_done(id="a")["receipt"] == wp.task_done(id="b")["receipt"]
    assert run_count() == 1
    project.write("new")
    wp.task_done(id="c")
    assert run_count() == 2


def test_a_check_that_changes_files_once_is_run_again(wp):
    wp.task_add(title="A", id="a", check=counted("echo same > generated"))
    assert (wp.task_done(id="a")["proof"], run_count()) == ("verified", 2)


def test_a_check_that_always_changes_files_is_refused(wp):
    wp.task_add(title="A", id="a", check=counted("echo more >> growing.txt"))
    assert ": growing.txt" in refused("unstable_check", wp.task_done, id="a").message
    assert (wp.show(id="a")["status"], run_count()) == ("active", 2)


def test_a_time_out_ends_every_process_of_the_check(wp):
    sleeper = 'sleep 600 & echo $! >> "$HOME/pids"'
    wp.task_add(title="A", id="a", check=f"{sleeper}; setsid {sleeper}; wait", timeout="1s")
    assert "timed out" in refused("check_failed", wp.task_done, id="a").message
    pids = [int(pid) for pid in (Path.home() / "pids").read_text().split()]
    assert len(pids) == 2
    alive = {
        process.pid
        for process in psutil.process_iter(["status"])
        if process.info["status"] != "zombie"
    }
    assert not alive.intersection(pids)


def test_a_check_outlives_its_caller_and_asking_again_joins_it(project, wp):
    check = counted('until test -f "$HOME/go"; do sleep 0.05; done')
    wp.task_add(title="A", id="a", check=check, timeout="1m")
    with subprocess.Popen(["waypost", "task", "done", "a"], cwd=project.root) as caller:
        wait_until(run_count)
        caller.kill()
    wp.note_add(kind="finding", text="The lock is free while a check runs")
    with subprocess.Popen('sleep 0.5; touch "$HOME/go"', shell=True):
        assert wp.task_done(id="a")["status"] == "accepted"
    assert run_count() == 1


def test_a_check_may_clean_the_tree(project, wp):
    wp.task_add(title="A", id="a", check="git clean -fdxq; grep -q new README.md")
    project.write("README.md", "new")
    assert wp.task_done(id="a")["proof"] == "verified"
    assert wp.mission_complete()["status"] == "completed"


def test_secrets_in_output_are_never_stored(project, wp):
    secret = "ghp_" + "a1B2" * 9
    (Path.home() / "token").write_text(f"using {secret}\n")
    wp.task_add(title="A", id="a", check='cat "$HOME/token"; false')
    error = refused("check_failed", wp.task_done, id="a")
    assert "using" in error.message
    assert secret not in error.message
    stored = [path.read_bytes() for path in project.root.rglob("*") if path.is_file()]
    assert not any(secret.encode() in content for content in stored)
