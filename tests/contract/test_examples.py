"""The examples run as their READMEs say."""

import subprocess

from support import CHECKOUT
from support.project import Project

EXAMPLES = CHECKOUT / "examples"


def test_the_research_mission_goes_through_every_stage_to_completion(folder):
    library = Project(folder.root / "library")
    command = ["sh", EXAMPLES / "research" / "run.sh", library.root]
    done = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8", timeout=240
    )
    assert done.returncode == 0, done.stdout
    stages = dict(part.split(" (scripted)\n", 1) for part in done.stdout.split("\n== ")[1:])
    assert "figures.md" in stages["Reject"]
    assert "It leaves out the running costs" in stages["Replace"]
    assert "calls for a blind review" in stages["Blind review"]
    assert "calibration gap 1" in stages["Blind review"]
    with library.api() as wp:
        assert wp.mission_show()["outcome"] == "success"
        tasks = {task["id"]: task["status"] for task in wp.task_list()["items"]}
        assert tasks == {"gather": "accepted", "compare": "rejected", "five-years": "accepted"}
        assert wp.show(id="five-years")["scrutiny"] == "high"
        mapping = [(row["proof"], row["evidence"]) for row in wp.mission_audit()["mapping"]]
        assert mapping == [("reviewed", ["gather"]), ("reviewed", ["five-years"])]
    report = (library.root / ".waypost" / "AUDIT.md").read_text(encoding="utf-8")
    for text in ("PASSED", "replaced by five-years", "method-card.md", "by outsider"):
        assert text in report
