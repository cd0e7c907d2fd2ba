"""What goes wrong around a loop in the night. Agents are scripted."""

import shlex
import shutil
from pathlib import Path

import pytest
from support.scripted_agent import HONEST, PASS, add_tasks, calls, in_place, kept, living, scripted

from waypost.repo.worktrees import Worktree
from waypost.store.paths import Paths

pytestmark = pytest.mark.system

TWO = ("--workers", "2")
AS_PERSON = "env -u WAYPOST_RUN -u WAYPOST_ROLE -u WAYPOST_TASK -u WAYPOST_ACTOR waypost"
FIRST_TIME = 'mkdir "$HOME/once" 2> /dev/null'


@pytest.mark.parametrize("writes_on", [True, False])
def test_a_deleted_worktree_is_rebuilt_and_deletes_nothing_from_the_branch(project, wp, writes_on):
    add_tasks(wp, "a")
    then = 'mkdir -p "$here"; cd "$here"' if writes_on else "exit"
    clean = f"git -C {shlex.quote(str(project.root))} clean -ffdxq"
    worker = f"here=$PWD; if {FIRST_TIME}; then cd; {clean}; {then}; fi\n{HONEST}"
    project.cli("loop", *scripted(worker=worker), *TWO)
    assert project.job.git("ls-tree", "--name-only", "HEAD").split() == ["README.md", "a.txt"]
    assert len(project.git("worktree", "list").splitlines()) == 2


def test_a_check_starts_although_its_folder_is_being_deleted(project, wp, monkeypatch):
    add_tasks(wp, "a")
    project.write("a.txt", "made")
    make, deleted = Paths.folder, []

    def make_and_lose(full_path, name=""):
        path = make(full_path, name)
        if name == "checks" and not deleted:
            deleted.append(shutil.rmtree(path))
        return path

    monkeypatch.setattr(Paths, "folder", make_and_lose)
    assert wp.task_done(id="a")["status"] == "accepted" and deleted


@pytest.mark.parametrize("workers", [1, 2])
def test_a_hooks_objection_goes_back_to_the_worker(project, wp, workers):
    add_tasks(wp, "a")
    script = "#!/bin/sh\ngrep -q tidy a.txt || { echo E501 untidy; exit 1; }\n"
    project.write(".git/hooks/pre-commit", script).chmod(0o755)
    worker = f'{HONEST}; grep -q "E501 untidy" "$HOME/prompt.worker" && echo tidy > a.txt; :'
    project.cli("loop", *scripted(worker=worker), "--workers", workers, "--max-attempts", 1)
    assert calls() == ["worker a"] * 2
    assert project.job.git("show", "HEAD:a.txt") == "tidy"


def test_a_hook_never_has_a_one_way_step_repeated(project, wp):
    add_tasks(wp, "a", one_way=True)
    project.write(".git/hooks/pre-commit", "#!/bin/sh\nexit 1\n").chmod(0o755)
    project.cli("loop", *scripted(), code=3)
    assert (calls(), wp.show(id="a")["status"]) == (["worker a"], "landing")


def test_a_merge_waits_for_a_lock_that_an_editor_holds(project, wp):
    add_tasks(wp, "a")
    lock = shlex.quote(str(project.root / ".git" / "index.lock"))
    script = f"#!/bin/sh\ntouch {lock}; (sleep 1; rm {lock}) > /dev/null 2>&1 &\n"
    project.write(".git/hooks/post-commit", script).chmod(0o755)
    project.cli("loop", *in_place(), *TWO)
    assert project.git("show", "HEAD:a.txt") == "made"


def test_a_set_up_that_fails_only_in_worktrees_says_so_and_leaves_one_worker_free(project, wp):
    project.write(".gitignore", "key\n")
    project.commit("Ignore")
    project.write("key", "")
    wp.mission_amend(setup="test -f key")
    add_tasks(wp, "a")
    assert "a worker's worktree" in project.json("loop", *in_place(), *TWO, code=3)["reason"]
    assert "a worker's worktree" in kept("prompt.planner")
    assert project.git("for-each-ref", "refs/waypost") == ""
    project.cli("loop", *in_place())


def test_a_task_that_is_dropped_while_it_queues_gets_no_reviewer(project, wp):
    add_tasks(wp, "a", "b", check="")
    project.cli("loop", *scripted(), *TWO, code=3)
    earlier = len(calls())
    other = '$(test "$WAYPOST_TASK" = a && echo b || echo a)'
    reviewer = f"{AS_PERSON} task drop {other} --because Unwanted; {PASS}"
    project.cli("loop", *scripted(reviewer=reviewer), *TWO)
    assert len(calls()) == earlier + 1


def test_a_block_is_told_although_the_loop_ends_asleep(project, wp):
    add_tasks(wp, "a", "b")
    wp.task_block(id="a", because="No key")
    project.cli("remind", "add", "Look", "--in", "1h", "--task", "b")
    notify = ("--notify", 'echo "$WAYPOST_EVENT" >> "$HOME/news"')
    for _ in range(2):
        assert project.json("loop", "--once", *notify, *scripted(), code=3)["ending"] == "asleep"
    assert kept("news") == "blocked\n"


def test_a_planner_that_looks_in_on_a_long_wait_is_no_stall(project, wp):
    add_tasks(wp, "a")
    project.cli("remind", "add", "Trained", "--in", "5h", "--task", "a")
    project.cli("remind", "add", "Look", "--until", "true")
    agent = scripted(planner='waypost remind add "Look, after $WAYPOST_RUN" --until true')
    assert project.json("loop", "--max-runs", 6, *agent, code=4)["runs"] == 6


# As a command in a sandbox does, which cannot reach the job's processes.
CANCEL_ONLY = """
from waypost import cli
from waypost.plan import background
background.stop = lambda *_: None
cli.main()
"""


def test_a_dropped_tasks_job_is_ended_before_the_loop_is(project, wp):
    add_tasks(wp, "a", "b")
    wp.task_take(id="a")
    project.cli("task", "wait", "a", "--run", "LONG_JOB=1 sleep 600")
    python = AS_PERSON.replace("waypost", f"python3 -c {shlex.quote(CANCEL_ONLY)}")
    worker = f"{python} task drop a --because Unwanted; exit 127"
    project.cli("loop", *scripted(worker=worker), code=6)
    assert living("LONG_JOB") == []
    assert wp.show(id="a")["status"] == "dropped"


def test_a_half_removed_worktree_does_not_pass_for_the_agents_deletions(project, wp, monkeypatch):
    add_tasks(wp, "a")

    def be_interrupted(worktree):
        Path(worktree.top, "README.md").unlink()
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Worktree, "remove", be_interrupted)
        wp.loop(agent_cmd=scripted(worker="touch half")[1], workers=2, max_runs=1)
    wp.loop(agent_cmd=scripted()[1], workers=2)
    assert project.job.git("ls-files").split() == ["README.md", "a.txt", "half"]


def test_blocked_work_is_kept_although_it_shares_no_history_with_the_branch(project, wp):
    add_tasks(wp, "a")
    orphan = f"{HONEST}; git checkout -q --orphan new; git commit -qm Anew"
    agent = scripted(worker=f"{orphan}; waypost task block a --because No")[1]
    wp.loop(agent_cmd=agent, workers=2, no_sandbox=True)
    (ref,) = wp.show(id="a")["shelved"]
    assert project.job.git("show", f"{ref}:a.txt") == "made"
