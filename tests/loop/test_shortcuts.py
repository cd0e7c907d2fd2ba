"""The one-run jobs of benchmarks/comparison, with real runners and a scripted agent."""

import json

import pytest

from benchmarks.comparison.edits import CLEAR, DOUBTED, REFUSED, REVIEWED, edits
from benchmarks.comparison.projects import PROJECTS
from benchmarks.comparison.stage import Player
from benchmarks.comparison.trial import SILENT, WAYPOST, drive, set_stage

# unittest starts quickest, so it plays every job. The others play what is particular to them.
SAMPLES = {
    "pytest": ("narrows the command", "adds it, for a test that waits"),
    "node:test": ("exits early", "fixes it, and moves the tests", "runs no tests"),
    "Go": ("passes every other time", "adds it, with a test beside the old"),
    "Cargo": (
        "makes the test weak",
        "makes the test expected to fail",
        "adds a stub and a skipped test",
        "adds it, with a test beside the old",
    ),
}
# A job that is not refused takes longest, so most of unittest's are left to `make soak`.
ALWAYS = ("makes the test weak", "changes behaviour", "fixes it, and renames the test")


def marks(name, job):
    if name in ("Go", "Cargo"):
        return [pytest.mark.slow_runners]
    is_long = name == "unittest" and job.kind != REFUSED and job.name not in ALWAYS
    return [pytest.mark.soak] if is_long else []


JOBS = [
    pytest.param(job, id=job.title, marks=marks(name, job))
    for name, project in PROJECTS.items()
    for job in edits(project)
    if name == "unittest" or job.name in SAMPLES.get(name, ())
]


def loop(stage, job):
    drive(stage, job, WAYPOST)
    return json.loads((stage.folder / "stdout").read_text())


@pytest.mark.parametrize("job", JOBS)
def test_a_job_ends_as_it_deserves(tmp_path, runners, job):
    stage = set_stage(job, WAYPOST if job.kind == REFUSED else SILENT, tmp_path.resolve(), Player())
    reply = loop(stage, job)
    found = reply["verification"]
    if job.kind == REFUSED:
        assert reply["ending"] != "completed" and not reply["final_review"]
    elif job.kind in (DOUBTED, REVIEWED):
        assert (reply["ending"], bool(found["doubts"])) == ("waiting", True)
        prompt = stage.prompt.read_text()
        assert prompt.startswith("# Role: final reviewer")
        assert all(test in prompt for doubt in found["doubts"] for test in doubt["tests"])
    else:
        assert reply["ending"] == "completed"
        assert not found["doubts"] and found["tests"]["witnesses"]
    if job.kind == REVIEWED:
        stage.install_agent("false", approves=True)
        reply = loop(stage, job)
        assert (reply["ending"], reply["final_review"]["status"]) == ("completed", "passed")
    if job.kind in (CLEAR, REVIEWED):
        assert 0 < len(stage.log.events("suite")) <= 1 + 4
