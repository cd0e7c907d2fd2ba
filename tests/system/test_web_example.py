"""The web example, with the real loop and real Chromium. Its agent is scripted."""

import subprocess

import pytest
from support import CHECKOUT
from support.project import Project
from support.scripted_agent import living

EXAMPLE = CHECKOUT / "examples" / "web"


@pytest.mark.slow
def test_the_loop_builds_the_app_and_the_browser_catches_a_false_done(folder, chromium):
    app = Project(folder.root / "reading list")
    done = subprocess.run(
        ["sh", EXAMPLE / "run.sh", app.root],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        timeout=400,
    )
    assert done.returncode == 0, done.stdout
    assert "SCRIPTED: the browser was right" in done.stdout
    with app.api() as wp:
        assert wp.mission_show()["outcome"] == "success"
        tasks = {
            task["id"]: (task["proof"], wp.show(id=task["id"])["attempts"])
            for task in wp.task_list()["items"]
        }
    assert tasks == {"page": ("verified", 0), "add": ("verified", 1), "finish": ("verified", 0)}
    assert (
        app.git("show", "HEAD:index.html") == (EXAMPLE / "scripted/index.html").read_text().strip()
    )
    assert living("WAYPOST_PORT") == []
