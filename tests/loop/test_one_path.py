"""Every way of working leaves the same task, records and commit. Agents are scripted."""

import itertools
import shutil
import signal
import subprocess
import sys

import pytest
from support.fleet import bare_remote, subjects
from support.project import Project
from support.scripted_agent import HONEST, PASS, add_tasks, calls, in_place, kept

pytestmark = pytest.mark.system

WAYS = {
    "in place": ({}, ()),
    "worktree": ({}, ("--workers", "2")),
    "rollout": ({"rollout": 2}, ()),
    "remote": ({}, ("--remote", "origin")),
    "one-way": ({"one_way": True}, ("--workers", "2", "--remote", "origin")),
}
EVENTS = {
    "in place": "added taken accepted committed",
    "worktree": "added branched taken submitted accepted merged",
    "rollout": "added branched taken rolled out submitted accepted merged",
    "remote": "added branched taken submitted accepted pushing merged",
    "one-way": "added reserved taken accepted committed merged",
}

# A loop that dies just before its Nth write, to the journal or to git, once the task has passed.
DYING = """
import os, signal, sys
from waypost.util.git import Guard
from waypost.cli import main
from waypost.store.local import LocalStore

left, passed = int(sys.argv.pop(1)), False

def count():
    global left
    left -= passed
    if passed and left < 0:
        os.kill(os.getpid(), signal.SIGKILL)

def commit(store, draft, write=LocalStore._commit):
    global passed
    count()
    write(store, draft)
    passed |= any(event.type == "task.accepted" for event in draft.events)

def git(guard, *args, run=Guard.run, **options):
    count()
    return run(guard, *args, **options)

LocalStore._commit, Guard.run = commit, git
main()
"""


@pytest.fixture
def remote(project, wp):
    return bare_remote(project)


def assert_landed_once(project, wp):
    assert project.git("log", "--format=%s").split("\n") == ["Make a", "Begin"]
    trailers = project.git("log", "-1", "--format=%(trailers)")
    assert trailers.split("\n") == ["Waypost-Mission: m", "Waypost-Task: a"]
    assert project.git("show", "--format=", "--name-only") == "a.txt"
    assert project.git("status", "--porcelain", "--", ":!.waypost") == ""
    assert len(project.git("worktree", "list").splitlines()) == 1
    task = wp.show(id="a")
    assert (task["status"], task["proof"], task["attempts"]) == ("accepted", "verified", 0)


@pytest.mark.parametrize("way", WAYS)
def test_the_events_refs_and_commit_of_one_task(project, wp, remote, judge, way):
    fields, flags = WAYS[way]
    add_tasks(wp, "a", **fields)
    project.cli("loop", *in_place(), *flags)
    assert_landed_once(project, wp)
    assert subjects(remote) == (["Make a", "Begin"] if "--remote" in flags else ["Begin"])
    events = reversed(wp.log(kind="task", limit=0)["items"])
    assert " ".join(event["type"].removeprefix("task.") for event in events) == EVENTS[way]
    refs = project.git("for-each-ref", "--format=%(refname)", "refs/waypost").split()
    trunk = ["refs/waypost/trunk"] if "--remote" in flags else []
    attempts = [ref for ref in refs if ref.startswith("refs/waypost/attempts/")]
    assert (refs, len(attempts)) == (attempts + trunk, fields.get("rollout", 0))


@pytest.mark.parametrize("way", WAYS)
def test_a_review_comes_before_the_commit(project, wp, remote, judge, way):
    fields, flags = WAYS[way]
    add_tasks(wp, "a", review_instructions="Look at it", **fields)
    branch = f'git -C "{project.root}" log --format=%s > "$HOME/branch"'
    project.cli("loop", *in_place(reviewer=f"{branch}; test -f a.txt && {PASS}"), *flags)
    assert_landed_once(project, wp)
    assert calls()[-1] == "reviewer a" and kept("branch") == "Begin\n"


@pytest.mark.slow
@pytest.mark.local_only("each try works on a copy of the folder")
@pytest.mark.parametrize(
    "way", ["in place", "worktree", pytest.param("remote", marks=pytest.mark.soak)]
)
def test_a_kill_between_any_two_writes_of_a_landing(project, wp, remote, tmp_path, way):
    add_tasks(wp, "a")
    args = ["loop", *in_place(worker=HONEST), *WAYS[way][1]]
    for writes in itertools.count():
        copy, origin = (Project(tmp_path / f"{name}{writes}") for name in ("copy", "origin"))
        shutil.copytree(project.root, copy.root)
        shutil.copytree(remote.root, origin.root)
        copy.git("remote", "set-url", "origin", origin.root)
        command = [sys.executable, "-c", DYING, str(writes), *args]
        killed = subprocess.run(command, cwd=copy.root, capture_output=True, text=True)
        assert killed.returncode == -signal.SIGKILL, killed.stdout + killed.stderr
        copy.cli(*args)
        with copy.api() as api:
            assert_landed_once(copy, api)
        assert subjects(origin)[0] == ("Make a" if way == "remote" else "Begin")
        assert calls() == ["worker a"] * (writes + 1)
        if "Verifying the work" in killed.stdout:
            break
    assert writes >= 5
