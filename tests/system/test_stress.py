"""A few seeded trials of each fault in ``make stress``, and proof that its judge can object."""

import random
import subprocess
import sys

import pytest
from support import CHECKOUT

sys.path.insert(0, str(CHECKOUT))

from benchmarks.stress import campaign, syscalls
from benchmarks.stress.cases import CASES
from benchmarks.stress.scratch import TOOLS
from benchmarks.stress.trial import Breach, trial_of
from waypost.store import journal

pytestmark = pytest.mark.local_only("the harness makes workspaces of its own")

_PROBES = {"strace": ["-o", "/dev/null"], "unshare": ["-rm"]}


@pytest.fixture(scope="module")
def trial():
    """Two tasks added in one command."""
    with trial_of(CASES["task add --from"]) as trial:
        yield trial


def require(program):
    probe = [TOOLS.get(program), *_PROBES[program], "true"]
    if not probe[0] or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip(f"{program} is not installed, or may not be used here")


@pytest.mark.parametrize("kind", campaign.KINDS)
def test_nothing_is_lost_or_half_applied(trial, kind):
    if need := campaign.KINDS[kind].needs:
        require(need)
    count = 4 if kind in ("kill", "cut") else 2
    tally = campaign.run(trial, kind, count, seed=1)
    assert tally.violations == []
    assert tally.outcomes.total() == count


def test_a_redaction_from_another_clone_leaves_no_copy_of_a_page():
    with trial_of(CASES["take in a redaction"]) as trial:
        tally = campaign.run(trial, "index", 1, seed=1)
    assert (tally.violations, tally.outcomes.total()) == ([], 1)


@pytest.mark.parametrize(("call", "outcome"), [("write", "absent"), ("fsync", "whole")])
def test_a_kill_lands_on_the_call_that_was_chosen(trial, call, outcome):
    require("strace")
    kills = syscalls.kills(trial, random.Random(1))
    (kill,) = (
        kill for kill in kills if f" {call} " in kill.label and "journal.jsonl" in kill.label
    )
    assert kill.run() == (outcome, "journal")


def lose_the_write(written):
    del written[-1]


def lose_an_earlier_write(written):
    written[-1].seq -= 1
    del written[-2]


def lose_half_of_the_write(written):
    del written[-1].events[-1]
    written[-1].line = b""


@pytest.mark.parametrize(
    ("harm", "verdict"),
    [
        (lose_the_write, "lost: it was acknowledged"),
        (lose_an_earlier_write, "lost: 1 earlier events"),
        (lose_half_of_the_write, "half applied"),
    ],
)
def test_the_judge_sees_harm_that_leaves_a_valid_journal(trial, harm, verdict):
    trial.restore("after")
    written = [journal.decode(line) for line in journal.lines(trial.scratch.journal)]
    harm(written)
    trial.scratch.journal.write_bytes(b"".join(map(journal.encode, written)))
    for path in trial.root.glob(".waypost/local/index*"):
        path.unlink()
    with pytest.raises(Breach, match=verdict):
        trial.judge(subprocess.CompletedProcess([], 0, "{}\n", ""))


@pytest.mark.parametrize(
    ("stdout", "stderr", "verdict"),
    [
        ("", "Traceback (most recent call last):", "it crashed"),
        ('{"error": {"code": "internal"}}\n', "", "does not name the cause"),
    ],
)
def test_the_judge_objects_to_a_crash(trial, stdout, stderr, verdict):
    with pytest.raises(Breach, match=verdict):
        trial.judge(subprocess.CompletedProcess([], 1, stdout, stderr))
