"""Counting what runs spend, and sharing a cap among them.

The hosts' files are made up here, in the shapes that tests/system/test_real_spending.py meets.
"""

import json
import os
import sqlite3
from contextlib import closing
from datetime import date
from pathlib import Path

import pytest

from waypost import hosts
from waypost.hosts import Outcome
from waypost.hosts.meter import Spent
from waypost.loop.limits import Spending

FINISHED, CAPPED = Outcome("finished", ""), Outcome("capped", "Its budget is spent.")


@pytest.fixture
def agent(tmp_path, monkeypatch):
    def choose(name, *arguments):
        (tmp_path / name).touch(0o755)  # only found, never run
        return hosts.choose(name, None, hosts.Tuning([], list(arguments)))

    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    return choose


def append(name, *rows):
    path = Path.home() / name
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        file.writelines(row if isinstance(row, str) else json.dumps(row) + "\n" for row in rows)
    return str(path)


def test_claudes_meter_follows_its_transcripts(agent):
    def answer(name, written):
        usage = {"input_tokens": 1, "cache_read_input_tokens": 9, "output_tokens": written}
        return {"type": "assistant", "message": {"id": name, "usage": usage}}

    meter = agent("claude").meter(append("log"))
    assert meter.read() == Spent()
    append("log", "A warning\n", {"type": "system", "subtype": "init", "session_id": "s"})
    step = {"type": "attachment", "attachment": {"type": "budget_usd", "used": 0.5}}
    append(".claude/projects/p/s.jsonl", answer("1", 1), answer("1", 4), step, '{"type": "cost-')
    append(".claude/projects/p/s/subagents/agent-a.jsonl", answer("2", 2))
    append(".claude/projects/p/other.jsonl", answer("3", 2))
    assert meter.read() == meter.read() == Spent(0.5, 20, 6)
    append(".claude/projects/p/s.jsonl", 'state", "totalCostUSD": 0.75}\n')
    assert meter.read() == Spent(0.75, 20, 6)


def test_codexs_meter_counts_the_threads_of_its_session(agent):
    meter = agent("codex").meter(append("log", {"type": "thread.started", "thread_id": "s"}))
    for thread, session in [("s", "s"), ("subagent", "s"), ("other", "other")]:
        usage = {"input_tokens": 10, "output_tokens": 1}
        request = {"session_id": session, "response_id": thread, "usage": usage}
        name = f".codex/sessions/{date.today():%Y/%m/%d}/rollout-{thread}.jsonl"
        append(name, {"type": "token_usage_record", "payload": request})
    assert meter.read() == Spent(0, 20, 2)


def test_geminis_meter_counts_each_answer_once(agent):
    meter = agent("gemini").meter(append("log", {"type": "init", "session_id": "12345678-9"}))
    for name in ("session-1-12345678", "12345678-9/subagent", "session-1-87654321"):
        answer = {"id": name, "tokens": {"input": 10, "output": 1, "thoughts": 2}}
        append(f".gemini/tmp/p/chats/{name}.jsonl", answer, answer)
    assert meter.read() == Spent(0, 20, 6)


def test_opencodes_meter_adds_subagents_where_its_database_can_be_read(agent):
    step = {"id": "1", "cost": 0.25, "tokens": {"input": 3, "output": 2}}
    log = append("log", {"type": "step_finish", "sessionID": "s", "part": step})
    meter, path = agent("opencode").meter(log), append(".local/share/opencode/opencode.db")
    assert meter.read() == Spent(0.25, 3, 2)
    counts = ", ".join(
        f"tokens_{name} DEFAULT 1"
        for name in ("input", "cache_read", "cache_write", "output", "reasoning")
    )
    family = [("s", None), ("child", "s"), ("grandchild", "child"), ("other", None)]
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(f"CREATE TABLE session (id, parent_id, cost DEFAULT 0.25, {counts})")
        database.executemany("INSERT INTO session (id, parent_id) VALUES (?, ?)", family)
    assert meter.read() == Spent(0.75, 9, 6)


@pytest.mark.parametrize(("given", "passed"), [("1", 1), ("9.5", 2)])
def test_the_lower_of_two_budgets_holds(agent, given, passed):
    claude = agent("claude", f"--max-budget-usd={given}")
    *_, flag, amount = claude.command(hosts.Launch("worker", ".", "", max_cost=2))
    assert (flag, float(amount)) == ("--max-budget-usd", passed)


def end(spending, draw, cost, outcome=FINISHED):
    draw.spent = Spent(cost)
    spending.settle(draw, outcome)


def test_runs_side_by_side_share_what_is_left():
    spending = Spending(12, None)
    first, second, third = (spending.draw(True, 3) for _ in range(3))
    assert [first.share, second.share, third.share] == [4, 4, 4]
    end(spending, first, 1)
    fourth = spending.draw(True, 3)
    assert fourth.share == 3
    end(spending, second, 3.5)
    assert spending.draw(True, 3) is None  # half a dollar would not get a run far
    end(spending, third, 1)
    end(spending, fourth, 3)
    assert spending.draw(True, 3).share == 3.5


def test_a_share_that_is_used_up_grows_until_it_is_all_that_is_left():
    spending, shares = Spending(20, None), []
    while not spending.cap():
        draw = spending.draw(True, 4)
        shares.append(draw.share)
        end(spending, draw, draw.share, CAPPED)
    assert shares == [5, 10, 5]


def test_a_budget_of_the_hosts_own_ends_the_loop():
    spending = Spending(None, None)
    end(spending, spending.draw(True, 4), 1, CAPPED)
    assert (spending.cap().ending, spending.cap().reason) == ("budget_spent", CAPPED.detail)


def test_the_runs_under_way_count_together():
    spending = Spending(None, 100)
    first, second = spending.draw(False, 2), spending.draw(False, 2)
    first.spent = Spent(0, 50, 10)
    assert not spending.reached()
    second.spent = Spent(0, 40, 0)
    assert "100 tokens" in spending.reached().reason


def test_one_killed_run_may_report_nothing():
    spending = Spending(None, 100)
    spending.note_report(Spent(1), finished=False)
    assert not spending.cap()
    spending.note_report(Spent(1), finished=False)
    assert "Use --max-cost" in spending.cap().reason
