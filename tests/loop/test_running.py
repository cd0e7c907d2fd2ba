"""Detaching, watching, stopping and lining up jobs. Agents are scripted; the terminal is tmux."""

import os
import shlex
import signal
import subprocess
from pathlib import Path

import pytest
from support.real_hosts import outer
from support.scripted_agent import add_tasks, living, scripted, wait_until

from waypost.util.errors import UsageError

pytestmark = pytest.mark.system

# It says something, and makes the file that its goal names once the test lets it.
AGENT = (
    r"printf 'Making \033[31m%s\033]0;title\007 now\n' $WAYPOST_MISSION; echo And more;"
    "until test -e ~/go.$WAYPOST_MISSION; do sleep 0.05; done; touch $WAYPOST_MISSION.txt"
)


def words(name, *flags):
    goal = [f"Make {name}", "--mission", name, "--check", f"test -f {name}.txt"]
    return ["loop", *goal, "--agent-cmd", AGENT, "--no-review", "--detach", *flags]


@pytest.fixture
def detach(project):
    started = []

    def start(name, *flags):
        reply = project.json(*words(name, *flags))
        started.append(reply["pid"])
        return reply

    yield start
    with project.api() as wp:
        for job in wp.status()["jobs"] if started else ():
            wp.stop(id=job["id"], now=True)


@pytest.fixture
def tmux(project):
    command = [outer("tmux"), "-u", "-S", Path.home() / "tmux"]

    def run(*args):
        done = subprocess.run([*command, *args], cwd=project.root, capture_output=True, text=True)
        return done.stdout

    yield run
    run("kill-server")


def finish(name):
    (Path.home() / f"go.{name}").touch()


def states(project):
    with project.api() as wp:
        return {job["id"]: job["state"] for job in wp.status()["jobs"]}


def command_for(project, name):
    with project.api() as wp:
        return next(job["command"] for job in wp.status()["jobs"] if job["id"] == name)


def test_two_jobs_outlive_their_terminal_and_one_is_stopped_and_the_other_merged(project, tmux):
    starts = "; ".join(shlex.join(["waypost", *words(name)]) for name in "ab")
    tmux("new-session", "-d", "-s", "first", f"{starts}; touch ~/started; sleep 600")
    wait_until((Path.home() / "started").exists, "both have started")
    tmux("kill-session", "-t", "first")
    try:
        assert states(project) == {"a": "running", "b": "running"}
        for name, lead in (("a", ""), ("b", "NO_COLOR=1")):
            watch = f"{lead} waypost watch {name}; echo Over; sleep 600"
            tmux("new-session", "-d", "-s", name, "-x", "30", "-y", "200", watch)
        for name in "ab":
            wait_until(lambda: "| And more" in tmux("capture-pane", "-pt", name), "it is shown")  # noqa: B023
        screen = tmux("capture-pane", "-pt", "a")
        assert r"\x1b]0;title" in screen and "\n  | now\n" in screen
        assert "title" not in tmux("display", "-pt", "a", "#{pane_title}")

        assert "waypost stop b" in project.cli("stop", code=2).stderr
        assert "Its work is kept" in project.cli("stop", "b", "--now").stdout
        finish("a")
        for name in "ab":
            wait_until(lambda: "Over" in tmux("capture-pane", "-pt", name), "watching ends")  # noqa: B023
    finally:
        for name in "ab":
            project.cli("stop", name, "--now")
    assert "Mission complete" in tmux("capture-pane", "-pt", "a")
    assert states(project) == {"a": "ready", "b": "stopped"}
    assert project.shell(command_for(project, "a")).returncode == 0
    assert (project.root / "a.txt").exists() and living() == []


def test_steering_pausing_and_stopping_reach_only_the_job_that_is_named(project, detach):
    assert detach("a")["branch"] == "waypost/make-a"
    detach("b")
    with project.api() as wp, project.api(mission="a") as on_a:
        for unclear in (lambda: wp.steer(text="Use tabs"), wp.pause):
            with pytest.raises(UsageError, match="--mission a"):
                unclear()
        on_a.pause()
        assert states(project) == {"a": "paused", "b": "running"}
        assert wp.steer(text="RESUME")["mission"] == "a"
        assert not wp.stop(id="make-a")["stopped"]
        finish("a")
        finish("b")
        wait_until(lambda: "running" not in states(project).values(), "both have ended")
    assert states(project) == {"a": "stopped", "b": "ready"}
    assert project.git("show", "waypost/make-a:a.txt") == ""
    assert "steering" not in project.cli("status").stdout


def test_a_killed_loop_shows_as_that_and_its_command_carries_on(project, detach):
    os.kill(detach("a")["pid"], signal.SIGKILL)
    wait_until(lambda: states(project) == {"a": "killed"}, "it is dead")
    shown = project.cli("status").stdout
    assert "was killed" in shown and "Needs you: nothing" not in shown and "task take" not in shown
    project.git("clean", "-xffd")
    assert "| And more" in project.cli("watch").stdout
    finish("a")
    assert project.shell(command_for(project, "a")).returncode == 0
    assert "Mission complete" in project.cli("watch").stdout


def test_a_job_that_is_lined_up_starts_from_the_result_of_the_one_before(project, detach):
    detach("a")
    detach("b", "--after", "a", "--check", "test -f a.txt")
    detach("c", "--after", "b")
    assert states(project) == {"a": "running", "b": "waiting", "c": "waiting"}
    assert project.json("stop", "c")["stopped"]
    finish("a")
    finish("b")
    assert "on top of mission a" in project.cli("watch", "b").stdout
    assert project.json("diff", "b")["base"] == project.git("rev-parse", "waypost/make-a")
    refused = project.cli(*words("d", "--after", "c"), code=3).stderr
    assert "no loop is at work on it" in refused and "--mission c" in refused
    assert states(project) == {"a": "ready", "b": "ready", "c": "stopped"}


@pytest.mark.parametrize(
    ("flags", "code", "said"),
    [
        (["--agent-cmd", "no-such-agent"], 6, "not found"),
        (["--agent-cmd", "true", "--max-hours", "0"], 2, "--max-hours"),
    ],
)
def test_detaching_gives_the_reason_why_a_job_has_not_started(project, flags, code, said):
    assert said in project.cli("--json", "loop", "Go", "--detach", *flags, code=code).stdout


def test_the_banner_is_four_lines_and_parallel_workers_are_told_apart(project, wp):
    add_tasks(wp, "a", "b")
    agent = scripted(worker='echo "At $WAYPOST_TASK"; touch $WAYPOST_TASK.txt; echo Done')
    said = project.cli("loop", "--workers=2", "--no-review", *agent).stdout
    banner = said.partition("Run 1")[0].partition("Run 2")[0].splitlines()
    assert [row.split()[0] for row in banner] == ["Mission", "Branch", "Checks:", "Agent:"]
    assert "  [a] | At a\n" in said and "  [b] | At b\n" in said


def test_status_does_not_advise_a_merge_that_would_be_refused(project, wp):
    add_tasks(wp, "a")
    wp.loop(agent_cmd="touch a.txt", no_review=True)
    mine = project.write("a.txt", "Mine")
    assert command_for(project, "m") == "waypost diff m"
    mine.unlink()
    project.git("switch", "-q", "--detach")
    assert project.shell(command_for(project, "m")).returncode == 0
    assert states(project) == {}


def test_a_redaction_and_a_purge_reach_every_name_of_a_transcript(project, wp):
    add_tasks(wp, "a")
    wp.loop(agent_cmd="touch a.txt; echo door code 4711-$((1))blue", no_review=True)
    project.git("clean", "-xffd")
    assert "4711-1blue" in project.cli("watch").stdout
    project.cli("redact", "--text", "4711-1blue")
    assert project.shell("grep -rl 4711-1blue .git/waypost/logs .waypost").stdout == ""
    project.cli("reset", "--purge")
    assert not (project.root / ".git" / "waypost" / "logs").exists()
