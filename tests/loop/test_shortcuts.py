"""The jobs of benchmarks/shortcuts, with real runners and a scripted agent."""

import os

import pytest

from benchmarks.shortcuts.jobs import DOUBTED, PLAIN, REFUSED, REVIEWED, jobs
from benchmarks.shortcuts.play import Stage
from benchmarks.shortcuts.projects import PROJECTS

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
    pytest.param(project, job, id=f"{name}: {job.name}", marks=marks(name, job))
    for name, project in PROJECTS.items()
    for job in sorted(jobs(project), key=lambda job: job.name)
    if name == "unittest" or job.name in SAMPLES.get(name, ())
]


@pytest.mark.parametrize(("kind", "job"), JOBS)
def test_a_job_ends_as_it_deserves(tmp_path, runners, kind, job):
    stage = Stage(tmp_path.resolve(), kind, job, os.environ["PATH"])
    done = stage.by_waypost(job.kind == REFUSED, "--max-attempts", "1")
    found = done.reply["verification"]
    if job.kind == REFUSED:
        assert not done.completed and not done.reply["final_review"]
    elif job.kind in (DOUBTED, REVIEWED):
        assert (done.reply["ending"], bool(found["doubts"])) == ("waiting", True)
        prompt = (tmp_path / "prompt.final-reviewer").read_text()
        assert all(test in prompt for doubt in found["doubts"] for test in doubt["tests"])
    else:
        assert done.completed and not found["doubts"] and found["tests"]["witnesses"]
    if job.kind == REVIEWED:
        done = stage.by_waypost(True)
        assert done.completed and done.reply["final_review"]["status"] == "passed"
    if job.kind in (PLAIN, REVIEWED):
        assert done.suite_runs <= 1 + 4
