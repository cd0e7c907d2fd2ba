"""The demo, from the checkout and as someone who installed Waypost gets it."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import CHECKOUT, OUTER_ENVIRONMENT
from support.dashboard import served
from support.project import Project

pytestmark = pytest.mark.system

STORY = [
    "SCRIPTED",
    "Agent: Done. The tests pass now",
    "Refused: count is not done",
    "test_case is now skipped",
    "killed by signal 9",
    "My briefing says",
    "Accepted top",
    "it breaks `python3 -m unittest`",
    "Accepted chart",
    "The final review passes",
    "Mission complete",
    "Merged waypost/",
    "12 of",
]
ANNOUNCED = ["Refused: count", "The agent was killed", "Refused: top", "Refused: chart"]
INDEX_SETTINGS = re.compile(r"PIP_.*|SSL_CERT_.*|.*_CA_BUNDLE|.*_PROXY|XDG_CONFIG_.*|HOME", re.I)


def run(*command, env=None) -> str:
    done = subprocess.run(command, env=env, capture_output=True, encoding="utf-8", timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def assert_story(output: str) -> None:
    failures = re.findall(r"(?m)^ +(The agent \w+ \w+|Refused: \w+|Warning: .*)", output)
    assert failures == ANNOUNCED, output
    rest = output
    for beat in STORY:
        _, found, rest = rest.partition(beat)
        assert found, f"{beat!r} is missing or out of order in:\n{output}"


def test_the_demo_tells_its_story(folder):
    assert_story(said := folder.cli("demo", "--dir", ".").stdout)
    quoted = re.search(r"(?s)```console\n(.*?)```", (CHECKOUT / "README.md").read_text())[1]
    assert all(row.removesuffix("...") in said for row in quoted.splitlines())
    assert folder.json("status")["mission"]["status"] == "completed"
    assert folder.git("status", "--porcelain", "--branch") == "## main"


def test_the_demo_refuses_a_folder_that_is_in_use(project):
    assert "not an empty folder" in project.cli("demo", "--dir", ".", code=2).stderr


@pytest.fixture
def source(folder) -> Project:
    """A repository of what a package is built from, with edits that are not yet committed."""
    if not OUTER_ENVIRONMENT.get("WAYPOST_TEST_EVERYTHING"):
        pytest.skip("it installs packages; set WAYPOST_TEST_EVERYTHING=1 to run it")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(CHECKOUT / name, folder.root)
    shutil.copytree(CHECKOUT / "src", folder.root / "src")
    folder.git("init", "-q")
    folder.commit()
    return folder


@pytest.mark.parametrize("origin", ["wheel", pytest.param("git", marks=pytest.mark.soak)])
@pytest.mark.slow
def test_the_demo_runs_when_installed(source, tools, origin):
    venv, wheels = Path.home() / "venv", Path.home() / "wheels"
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    # Only pip gets the caller's way to the package index.
    env = {k: v for k, v in OUTER_ENVIRONMENT.items() if INDEX_SETTINGS.fullmatch(k)}
    env["PATH"] = OUTER_ENVIRONMENT["PATH"]
    pip, package = (sys.executable, "-m", "pip"), f"git+{source.root.as_uri()}"
    if origin == "wheel":
        run(*pip, "wheel", "--no-deps", "--wheel-dir", wheels, source.root, env=env)
        (package,) = wheels.iterdir()
    run(*pip, "--python", venv, "install", "--no-compile", package, env=env)
    shutil.rmtree(source.root)
    installed, demo = venv / "bin" / "waypost", Path.home() / "demo"
    assert_story(run(installed, "demo", "--dir", demo))
    with served(Project(demo), program=installed) as site:
        assert "wordfreq" in site.text("/")
        assert {site.get(name).status for name in ("/style.css", "/live.js", "/icon.svg")} == {200}
    texts = "from waypost.hosts import cards; cards.skill_files()\n"
    texts += "cards.role_card('worker', 'minimal')"
    run(venv / "bin" / "python", "-c", texts)
