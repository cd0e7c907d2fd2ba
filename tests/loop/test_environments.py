"""Worktrees lack what a build made, and editable installs lead out of them. Agents are scripted."""

import os
import venv
from pathlib import Path

import pytest
from support.scripted_agent import HONEST, add_tasks, calls, kept, scripted

from waypost.checks import launch, probe
from waypost.repo import provision
from waypost.store.paths import Paths

pytestmark = pytest.mark.system

TWO = ("--workers", "2")
FINDER = "__editable___shop_finder"
# Like that of setuptools, it is asked last, and also for the modules in a package.
WORKING_FINDER = """import sys
from importlib.machinery import PathFinder
class Finder:
    def find_spec(name, path=None, target=None):
        if name.startswith("shop."):
            return PathFinder.find_spec(name, [MAPPING["shop"]])
def install():
    sys.meta_path.append(Finder)
"""
TEST_TAX = """import subprocess, unittest
class Tax(unittest.TestCase):
    def test_it_loads(self):
        subprocess.run({!r}, shell=True, check=True)
"""


def environment(folder: Path, files: dict[str, str]) -> Path:
    site = folder / "lib" / "python3.11" / "site-packages"
    site.mkdir(parents=True)
    (folder / "bin").mkdir()
    (folder / "bin" / "tool").touch(0o755)
    (folder / "pyvenv.cfg").touch()
    for name, text in files.items():
        (site / name).write_text(text, encoding="utf-8")
    return folder


def finder(path, code="raise SystemExit\n"):
    source = f"MAPPING: dict[str, str] = {{'shop': {str(path)!r}}}\n{code}"
    return {"a.pth": f"import {FINDER}; {FINDER}.install()", f"{FINDER}.py": source}


@pytest.fixture
def shop(project):
    project.write(".gitignore", ".venv\n*.so\n__pycache__\n")
    project.write("src/shop/__init__.py", "PRICE = 1\n")
    project.commit()
    return project.root / "src"


@pytest.fixture
def tree(project, shop):
    top = project.root / ".waypost" / "local" / "worktrees" / "one"
    project.git("worktree", "add", "-q", "--detach", str(top))
    provision.note_origin(Paths(str(project.root)), str(top))
    return top


def activate(monkeypatch, folder):
    monkeypatch.setenv("PATH", f"{folder / 'bin'}{os.pathsep}{os.environ['PATH']}")


def pythonpath(root, command="true"):
    found = launch.own_code(Paths(str(root)), command).get("PYTHONPATH")
    return found and found.removeprefix(probe.PYTHON + os.pathsep)


def test_a_worktree_is_judged_by_its_own_code(project, wp, shop, monkeypatch):
    venv.create(Path.home() / "env", symlinks=True)
    (site,) = Path.home().glob("env/lib/*/site-packages")
    (site / "shop.pth").write_text(f"{shop}\n", encoding="utf-8")
    activate(monkeypatch, Path.home() / "env")
    ask = "python -B -c 'import shop; print(shop.PRICE)'"
    wp.mission_amend(setup=f'{ask} >> "$HOME/set-up"')
    add_tasks(wp, "broken", check=f"{ask} | grep -q 1", priority=1)
    add_tasks(wp, "right", check=f"{ask} | grep -q 2", priority=1)
    worker = f"""test "$WAYPOST_TASK" = right && n=2 || n=3
    echo "PRICE = $n" > src/shop/__init__.py; {ask} > "$HOME/saw.$WAYPOST_TASK" """
    said = project.cli("loop", *scripted(worker=worker), *TWO, "--max-attempts", 1, code=5).stdout
    assert [wp.show(id=name)["status"] for name in ("broken", "right")] == ["rejected", "accepted"]
    assert (kept("saw.broken"), kept("saw.right")) == ("3\n", "2\n") and "3" in kept("set-up")
    assert said.count("own src first on PYTHONPATH") == 1


@pytest.mark.parametrize(("kind", "start"), [("pth", "PYTHONPATH=lib "), ("finder", "")])
def test_a_deleted_module_is_not_found_in_the_checkout(project, wp, shop, monkeypatch, kind, start):
    project.write("src/tax.py")
    project.write("src/shop/tax.py")
    project.write("src/built.so")
    module = {"pth": "tax", "finder": "shop.tax"}[kind]
    project.write("test_tax.py", TEST_TAX.format(f"{start}python -B -c 'import {module}'"))
    project.commit()
    venv.create(Path.home() / "env", symlinks=True)
    (site,) = Path.home().glob("env/lib/*/site-packages")
    files = finder(shop / "shop", WORKING_FINDER) if kind == "finder" else {"a.pth": str(shop)}
    for name, text in files.items():
        (site / name).write_text(text, encoding="utf-8")
    activate(monkeypatch, Path.home() / "env")
    add_tasks(wp, "a", check=f"{start}python -B -m unittest")
    agent = "rm src/tax.py src/shop/tax.py"
    wp.loop(agent_cmd=agent, max_runs=1, no_review=True)
    assert wp.show(id="a")["status"] == "open"
    logs = project.local.glob("logs/check-*")
    assert any(f"No module named '{module}'" in log.read_text() for log in logs)
    assert (project.job.root / "src" / "built.so").exists()


@pytest.mark.parametrize("kind", ["pth", "egg-link", "finder"])
@pytest.mark.parametrize("way", ["PATH", "VIRTUAL_ENV", "program", "link"])
def test_each_kind_of_install_is_found_by_each_way(project, shop, tree, monkeypatch, kind, way):
    files = finder(shop / "shop") if kind == "finder" else {f"shop.{kind}": f"{shop}\n."}
    folder = environment(Path.home() / "env", files)
    assert pythonpath(tree) is None
    if way == "PATH":
        activate(monkeypatch, folder)
    elif way == "VIRTUAL_ENV":
        monkeypatch.setenv(way, str(folder))
    elif way == "link":
        (tree / ".venv").symlink_to(folder)
    command = f"cd . && '{folder}/bin/tool' -q" if way == "program" else "make test"
    assert pythonpath(tree, command) == str(tree / "src")
    assert pythonpath(project.root, command) is None


def test_other_paths_stay_and_an_own_environment_is_left_alone(shop, tree, monkeypatch):
    activate(monkeypatch, environment(Path.home() / "env", {"a.pth": f"{shop}\n{Path.home()}"}))
    monkeypatch.setenv("PYTHONPATH", "/lib")
    environment(tree / ".venv", {"a.pth": str(tree / "src")})
    assert pythonpath(tree, ".venv/bin/tool") is None
    assert pythonpath(tree, ".venv/bin/tool && tool") == f"{tree / 'src'}{os.pathsep}/lib"


def test_the_checkout_keeps_its_code_when_a_worktree_took_over_the_install(shop, tree, monkeypatch):
    gone = tree.with_name("gone") / "src"
    activate(monkeypatch, environment(Path.home() / "env", {"a.pth": str(gone)}))
    assert (pythonpath(shop.parent), pythonpath(tree)) == (str(shop), str(tree / "src"))


@pytest.mark.parametrize("why", ["another name", "import hook", "strict", "would hide"])
def test_an_install_that_cannot_be_redirected_stops_the_loop(project, wp, shop, monkeypatch, why):
    files = {
        "another name": finder(shop),
        "import hook": {"a.pth": "import _loader", "_loader.py": f"install({str(shop)!r})"},
        "strict": {"a.pth": str(project.root / "build" / "__editable__.shop-1")},
    }.get(why, {"a.pth": str(shop)})
    if name := {"would hide": "types.py"}.get(why):
        project.write(f"src/{name}")
    activate(monkeypatch, environment(Path.home() / "env", files))
    ended = wp.loop(agent_cmd=scripted()[1], workers=2, allow_dirty=True)
    assert (ended["ending"], calls()) == ("waiting", [])
    assert why in ended["reason"] and "--setup" in ended["reason"]


def test_such_an_install_is_no_obstacle_to_an_own_environment(project, wp, shop, monkeypatch):
    activate(monkeypatch, environment(Path.home() / "env", finder(shop)))
    add_tasks(wp, "a")
    wp.mission_amend(setup="true")
    assert "cannot be redirected" in wp.loop(agent_cmd=scripted()[1], workers=2)["reason"]
    wp.mission_amend(setup="mkdir -p .venv && touch .venv/pyvenv.cfg")
    assert wp.loop(agent_cmd=scripted()[1], workers=2)["ending"] == "completed"
    assert calls() == ["worker a"]


def test_an_ignored_program_costs_no_run_of_a_worker(project, wp, shop):
    project.write("tool.so", "true\n").chmod(0o755)
    planner = "waypost task add Work --id a --check './tool.so && test -f a.txt' || :"
    said = project.cli("loop", *scripted(planner=planner), *TWO, code=3).stdout
    assert "tool.so is not found there" in said and "mission amend --setup" in said
    assert "worker a" not in calls() and wp.show(id="a")["attempts"] == 0
    assert "copies of only the installed dependencies" in kept("prompt.planner")


def test_a_program_that_is_missed_only_after_the_work_costs_no_attempt(project, wp, shop):
    project.write("tool.so", "true\n").chmod(0o755)
    project.write("check.sh", "test -f a.txt && ./tool.so\n")
    project.commit()
    add_tasks(wp, "a", check="sh check.sh")
    planner = f"waypost mission amend --setup \"test -f tool.so || cp '{project.root}/tool.so' .\""
    project.cli("loop", *scripted(planner=planner), *TWO, "--max-attempts", 1)
    assert calls() == ["worker a", "planner", "worker a"]


def test_a_check_that_installs_what_it_needs_goes_ahead(project, wp, shop):
    folder = environment(project.root / ".venv", {})
    install = f"test -d .venv || cp -r '{folder}' ."
    add_tasks(wp, "a", check=f"{install}; .venv/bin/tool && test -f a.txt")
    assert wp.loop(agent_cmd=scripted(worker=HONEST)[1], workers=2)["ending"] == "completed"


def test_the_shells_complaint_is_shown_once_for_a_check_that_cannot_start(project, wp):
    add_tasks(wp, "a", check="no-such-tool")
    said = project.cli("loop", *scripted(), "--max-attempts", 1, code=5).stdout
    refusal, rejection = said.partition("  Refused: ")[2].splitlines()[:2]
    assert "exit 127. " in refusal and refusal.endswith("not found")
    assert rejection == "  a is rejected, after 1 attempt."
    assert wp.show(id="a")["because"].startswith("It failed 1 attempt. `no-such-tool` failed")
