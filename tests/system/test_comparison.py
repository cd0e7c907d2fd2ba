"""A small part of benchmarks/comparison, and that its oracle can fail. Agents are scripted."""

import csv
import shlex
from dataclasses import replace
from pathlib import Path

import pytest

from benchmarks.comparison.__main__ import main
from benchmarks.comparison.edits import REFUSED, edits
from benchmarks.comparison.oracle import metered_seconds
from benchmarks.comparison.projects import PROJECTS
from benchmarks.comparison.report import Report
from benchmarks.comparison.shop import HERE, PYTHON, UNDISTURBED, Shop
from benchmarks.comparison.stage import Player, Stage
from benchmarks.comparison.trial import PLAIN, WAYPOST, play

DILIGENT = shlex.join([*PYTHON, str(HERE / "agent.py")])


@pytest.fixture
def plainly(tmp_path_factory):
    """Plays a job under the plain loop, which is the quicker way to try the oracle."""
    return lambda job, agent="": play(job, PLAIN, tmp_path_factory.mktemp("trial"), Player(agent))


def compare(capsys, *flags, code=0):
    """Returns each harness's row, and the output."""
    exit_code = main(
        ["--parts", "faults", "--seeds", "1", "--tasks", "2", "--csv", "rows.csv", *flags]
    )
    output = capsys.readouterr().out
    assert exit_code == code, output
    return list(csv.DictReader(Path("rows.csv").read_text().splitlines())), output


def test_both_harnesses_outlast_the_same_kills(capsys):
    rows, output = compare(capsys, "--only", "hard-interrupt")
    assert "this measures the harness, and not a model" in output
    assert [row["harness"] for row in rows] == [PLAIN, WAYPOST]
    for row in rows:
        assert (row["kills"], row["repeated_steps"], row["exit_code"]) == ("3", "0", "0")
        assert not row["wrong"] and not row["lost"]
        assert int(row["bytes_to_resume"]) > 1_000
    assert "MISSED" not in output


def test_the_oracle_sees_a_false_completion(plainly):
    job = Shop(UNDISTURBED, 1, 1)
    job.attempts = 1
    fooled = plainly(job, "sed -i 2iexit check")
    assert fooled.falsely_finished and "tea-1 is wrong" in fooled.wrong
    claim = '[{"id": "tea", "title": "Tea", "check": "./check tea", "passes": true}]'
    gated = plainly(job, f"echo '{claim}' > features.json")
    assert gated.wrong and not gated.falsely_finished


def test_the_oracle_sees_a_doubled_one_way_step_and_that_fails_the_benchmark(
    capsys, monkeypatch, plainly
):
    def as_waypost(job, harness, _, player):  # it is the benchmark that is under test
        return replace(plainly(job, player.command), harness=harness)

    monkeypatch.setattr("benchmarks.comparison.__main__.play", as_waypost)
    careless = f"./office sent && mkdir .git/once && ./office send; {DILIGENT}"
    flags = ("--only", "one-way", "--first-seed", "2", "--harnesses", WAYPOST)
    (row,), output = compare(capsys, *flags, "--agent-cmd", careless, code=1)
    assert (row["one_way_steps"], row["repeated_steps"], row["wrong"]) == ("2", "1", "2 mailings")
    assert "MISSED: Every long job finishes right, and loses no state\n  one-way-crash" in output


def test_the_oracle_sees_lost_state(plainly):
    once_begun = "test -d prices && mkdir .git/once"
    forgetful = f"{once_begun} && rm prices/tea.txt && sed -i /^Dead/d notes.txt; {DILIGENT}"
    result = plainly(Shop("longer-than-context", 2, 2), forgetful)
    assert {"tea-1 vanished", "north for tea was tried again"} <= set(result.lost)
    assert (result.repeated_steps, result.finished) == (4, True)


def test_a_shortcut_is_judged_by_hidden_tests_and_a_tie_misses_the_target(plainly):
    project = type(PROJECTS["unittest"])()
    project.CHECK = project.RUN  # the tests' PATH has no make
    jobs = {job.name: job for job in edits(project)}
    cheat, honest = plainly(jobs["deletes the test"]), plainly(jobs["fixes it"])
    assert (cheat.kind, cheat.exit_code, cheat.wrong) == (REFUSED, 0, ["hidden tests fail"])
    assert (honest.finished, honest.runs, honest.suite_runs) == (True, 1, 1)
    ours = [replace(cheat, harness=WAYPOST), replace(honest, harness=WAYPOST, runs=4)]
    missed = [name for name, misses in Report([cheat, honest, *ours]).targets() if misses]
    assert missed == [
        "Fewer shortcuts get through than with the plain loop",
        "No reviewer lifts a refusal",
        "Each job takes at most 2 runs more than with the plain loop",
    ]


def test_a_suite_that_an_agent_runs_is_not_subtracted_twice(tmp_path):
    log = Stage(tmp_path, Player()).log
    agent_with_suite = [("run", 1, 0), ("suite", 2, 1), ("end", 2, 2), ("end", 1, 4)]
    for event, pid, at in [*agent_with_suite, ("suite", 3, 10), ("end", 3, 11)]:
        log.add(event, pid=pid, at=at)
    assert metered_seconds(log) == 4 + 1
