"""The loop's command line, with SCRIPTED hosts that replay the real ones' captured events."""

import os
import re
import shlex
import time
from pathlib import Path

import pytest
from support import PAYLOADS
from support.scripted_agent import HONEST, add_tasks, kept

from waypost import WaypostError
from waypost.hosts import Outcome
from waypost.loop import agent_run
from waypost.loop.job import Job
from waypost.loop.limits import _RETRIES, Backoff

pytestmark = pytest.mark.system

FOLDERS = {"claude": "claude-code", "codex": "codex", "opencode": "opencode"}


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
    assert len(launches()) == len(done["accepted"]) == 2
    assert done["cost"] == pytest.approx(0.0084)
    shares = sorted(float(row.split("--max-budget-usd ")[1]) for row in launches())
    assert shares == [0.0038, 0.008] if workers == 1 else sum(shares) <= 0.008


def test_near_the_cap_workers_take_turns(wp, host, monkeypatch):
    monkeypatch.setattr(Job, "say_once", lambda *_: (Path.home() / "waiting").touch())
    add_tasks(wp, *"abc")
    # The first run goes on until the third has to wait for it.
    host("claude", 'mkdir "$HOME/1" && until test -f "$HOME/waiting"; do sleep 0.05; done')
    assert len(wp.loop(max_cost=0.01, workers=2)["accepted"]) == 3
    assert launches()[2].endswith("--max-budget-usd 0.001600")


def test_the_attempts_of_a_rollout_share_the_cap(project, wp, host, judge):
    add_tasks(wp, "a")
    both = 'until test "$(grep -c . "$HOME/launches")" = 2; do sleep 0.05; done'
    host("claude", f"{both}; {replay('claude', 'budget')}; exit 1")
    project.cli("judge", "rollout", "a", "--attempts", 2, "--max-cost", 0.4, code=4)
    assert [row.split()[-1] for row in launches()] == ["0.200000"] * 2
    assert wp.show(id="a")["attempts"] == 0


def test_a_run_that_its_budget_ends_costs_no_attempt(wp, host):
    add_tasks(wp, "a")
    host("claude", f"{replay('claude', 'budget')}; exit 1")
    done = wp.loop(max_cost=0.2, max_attempts=1)
    assert (done["ending"], len(launches()), wp.show(id="a")["attempts"]) == ("budget_spent", 1, 0)


def test_a_host_that_takes_no_budget_is_ended_at_the_cap(wp, host, monkeypatch):
    monkeypatch.setattr(agent_run, "_LOOK_SECONDS", 0.05)
    add_tasks(wp, "a")
    host("opencode", f"{replay('opencode', 'success')}; sleep 100")
    done = wp.loop(max_tokens=400, max_attempts=1)
    assert (done["ending"], wp.show(id="a")["attempts"]) == ("budget_spent", 0)
    assert "400 tokens" in done["reason"] and done["cost"] == pytest.approx(0.0018)


def test_a_cap_that_cannot_be_kept_is_refused(wp, host):
    add_tasks(wp, "a", "b")
    host("codex")
    host("claude")
    for flags, words in [
        ({"agent": "codex", "max_cost": 1}, "codex reports no cost.*--max-tokens"),
        ({"agent": "claude", "review_agent": "codex", "max_cost": 1}, "reviewing agent"),
        ({"agent_cmd": "true", "max_tokens": 1}, "no tokens.*Leave it out"),
        ({"agent": "claude", "max_tokens": 0}, "above zero"),
        ({"agent": "claude", "limit_pattern": "limit"}, "given as a command"),
    ]:
        with pytest.raises(WaypostError) as caught:
            wp.loop(**flags)
        assert re.search(words, f"{caught.value.message} {caught.value.hint}")
    assert launches() == []


def test_a_cap_stops_the_loop_once_a_run_turns_out_to_report_nothing(wp, host):
    add_tasks(wp, "a", "b")
    host("opencode", f"{HONEST}; {replay('opencode', 'success')} | sed s/0.00045/0/; exit")
    done = wp.loop(max_cost=1)
    assert (done["ending"], len(done["accepted"])) == ("agent_unusable", 1)
    assert "--max-tokens" in done["reason"]


def test_a_command_waits_out_its_limit_at_no_cost(wp, monkeypatch):
    monkeypatch.setitem(_RETRIES, "limited", (0.01, 100))
    add_tasks(wp, "a")
    limits = 'mkdir "$HOME/1" && exit 75; mkdir "$HOME/2" && echo Out of quota && exit'
    flags = {"max_runs": 1, "max_attempts": 1, "no_review": True}
    done = wp.loop(agent_cmd=f"{limits}; {HONEST}", limit_pattern="out of quota", **flags)
    assert (done["ending"], done["runs"], wp.show(id="a")["attempts"]) == ("completed", 3, 0)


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


@pytest.mark.parametrize("name", ["claude", "codex"])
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
