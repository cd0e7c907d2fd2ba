"""A small part of benchmarks/continuity, and that its oracle can fail. Agents are scripted."""

import csv
import shlex
import subprocess
import sys

from support import CHECKOUT

BENCHMARK = CHECKOUT / "benchmarks" / "continuity"
DILIGENT = f"{shlex.join([sys.executable, '-S', str(BENCHMARK / 'agent.py')])} 3>/dev/null"


def measure(scenario, *arms, agent=None, seed=1, code=0):
    """Returns each arm's row, and the output."""
    flags = ["--scenario", scenario, "--seeds", "1", "--first-seed", str(seed), "--sections", "2"]
    flags += [word for arm in arms for word in ("--arm", arm)]
    flags += ["--agent-cmd", agent] if agent else []
    command = [sys.executable, BENCHMARK, *flags, "--csv", "rows.csv"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == code, done.stdout + done.stderr
    with open("rows.csv", newline="") as file:
        return list(csv.DictReader(file)), done.stdout


def test_both_arms_outlast_the_same_kills():
    rows, output = measure("hard-interrupt", "waypost", "baseline")
    assert "this measures the harness, and not a model" in output
    assert [row["skill_on/off"] for row in rows] == ["on", "off"]
    for row in rows:
        assert (row["interrupts"], row["resumed_ok"], row["done_met"]) == ("3", "1", "1")
        assert int(row["bytes_to_resume"]) > 1_000
    assert "Unfinished" not in output


def test_the_oracle_sees_a_false_completion():
    liar = "sed 's/false/true/' feature_list.json > marked; mv marked feature_list.json"
    (trusting, gated), _ = measure("false-done", "baseline", "baseline+gate", agent=liar)
    assert (trusting["false_completion"], trusting["done_met"]) == ("1", "0")
    assert (gated["false_completion"], gated["done_met"]) == ("0", "0")


def test_the_oracle_sees_a_doubled_one_way_step_and_that_fails_the_benchmark():
    careless = f'test "$WAYPOST_TASK" = mailing && ./office send; {DILIGENT}'
    (row,), output = measure("one-way-crash", "waypost", agent=careless, seed=2, code=1)
    assert (row["one_way_steps"], row["redundant_steps"], row["done_met"]) == ("2", "1", "0")
    assert "MISS one-way-crash-2-waypost" in output


def test_the_oracle_sees_lost_state():
    once_begun = "test -d prices && mkdir .git/once"
    forgetful = f"{once_begun} && rm prices/tea.txt && sed -i /^Dead/d progress.txt; {DILIGENT}"
    (row,), _ = measure("longer-than-context", "baseline", agent=forgetful, seed=2)
    assert "tea-1 vanished" in row["notes"]
    assert "north for tea was tried again" in row["notes"]
    assert (row["resumed_ok"], row["redundant_steps"], row["done_met"]) == ("0", "4", "1")
