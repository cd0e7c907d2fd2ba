"""The loop's command line, with SCRIPTED hosts that replay the real ones' captured events."""

import os
import shlex
import time
from pathlib import Path

import pytest
from support import PAYLOADS
from support.scripted_agent import HONEST, add_tasks, kept

from waypost.hosts import Outcome
from waypost.loop.limits import _RETRIES, Backoff

FOLDERS = {"claude": "claude-code", "codex": "codex"}


def replay(name, stream):
    return f"cat {shlex.quote(str(PAYLOADS / FOLDERS[name] / f'stream-{stream}.jsonl'))}"


def limit(seconds):
    """Claude Code's usage limit, which resets after about so long."""
    reset = f"$(python3 -c 'import time; print(time.time() + {seconds})')"
    return f'{replay("claude", "usage-limit")} | sed "s/1798183399/{reset}/"; exit 1'


@pytest.fixture
def host(monkeypatch):
    folder = Path.home() / "bin"
    folder.mkdir()
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")

    def install(name, first=":"):
        """It does ``first``, and then its task."""
        record = 'cat > /dev/null; echo "$WAYPOST_ROLE $*" >> "$HOME/launches"'
        work = f'test "$WAYPOST_ROLE" = worker && {HONEST}'
        (folder / name).write_text(
            f"#!/bin/sh\n{record}\n{first}\n{work}\n{replay(name, 'success')}\n"
        )
        (folder / name).chmod(0o755)

    return install


def launches():
    return kept("launches").splitlines()


@pytest.mark.parametrize("workers", [1, 2])
def test_no_run_starts_once_the_cost_is_reached(project, wp, host, workers):
    add_tasks(wp, *"abcdef")
    host("claude")  # a run costs $0.0042
    done = project.json("loop", "--max-cost", 0.008, "--workers", workers, code=4)
    assert done["ending"] == "budget_spent"
    assert 2 <= len(launches()) == len(done["accepted"]) <= 1 + workers
    assert done["cost"] == pytest.approx(0.0042 * len(launches()))


@pytest.mark.parametrize(("workers", "one_way"), [(2, False), (1, True)])
def test_a_usage_limit_costs_no_attempt_and_no_run(
    project, wp, host, workers, one_way, monkeypatch
):
    # The pause for a reset that has passed by the time it is read, as on a busy machine.
    monkeypatch.setitem(_RETRIES, "limited", (0.01, 100))
    add_tasks(wp, "a", one_way=one_way)
    host("claude", f'if mkdir "$HOME/limited" 2> /dev/null; then {limit(-0.5)}; fi')
    assert (
        wp.loop(max_runs=1, max_attempts=1, workers=workers, no_review=True)["ending"]
        == "completed"
    )
    assert (len(launches()), wp.show(id="a")["attempts"]) == (2, 0)


@pytest.mark.parametrize("name", FOLDERS)
@pytest.mark.parametrize("answered", [False, True])
def test_a_one_way_step_is_in_doubt_only_if_the_model_answered(project, wp, host, name, answered):
    add_tasks(wp, "a", one_way=True)
    earlier = f"{replay(name, 'success')} | sed '$d'; " if answered else ""
    host(name, f"{earlier}{replay(name, 'unauthorized')}; exit 1")
    project.cli("loop", code=6)
    assert bool(wp.show(id="a").get("blocked")) == answered


def test_once_does_not_sit_out_a_long_limit(project, wp, host):
    add_tasks(wp, "a")
    host("claude", limit(3_000))
    assert project.json("loop", "--once", code=3)["ending"] == "asleep"
    assert (len(launches()), wp.show(id="a")["attempts"]) == (1, 0)


def test_each_role_gets_its_model_and_arguments(project, host):
    host("codex", 'test "$WAYPOST_ROLE" = worker && touch made')
    flags = "--model small --model planner=big --agent-arg=-c --agent-arg x=1 --agent-arg worker=-y"
    project.cli("loop", "Make it", "--check", "test -f made", *flags.split())
    planner, worker, reviewer = launches()
    assert reviewer.startswith("final-reviewer") and "--model small" in reviewer
    assert "--model big" in planner and "--model small" in worker
    assert planner.endswith(" -c x=1") and worker.endswith(" -c x=1 -y")


def test_a_missing_browser_is_found_before_any_run(project, host):
    host("claude")
    assert "Install Node.js" in project.cli("loop", "Make it", "--browser", code=6).stderr
    assert launches() == []


def test_an_outage_does_not_use_up_the_retries_for_crashes():
    backoff = Backoff()
    for kind in ["unavailable"] * 10 + ["crashed"] * 5:
        backoff.note_outcome(Outcome(kind, ""), False, time.monotonic() + 1)
    assert backoff.ending is None
    backoff.note_outcome(Outcome("timed_out", ""), False, time.monotonic() + 1)
    assert "6 times" in backoff.ending.reason
