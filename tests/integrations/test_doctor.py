"""doctor. Where `codex` runs here it is a stand-in script, never the real client."""

import json
import os
import sys
from pathlib import Path

import pytest

from waypost.hosts.cards import SKILL_NAME
from waypost.integrations import doctor, host_files
from waypost.store.paths import Paths

STAND_IN = """#!{python}
import sys
for row in sys.stdin:
    if "hooks/list" in row:
        print({answer!r}, flush=True)
"""


def codes(project, key="problems", **options):
    return [problem["code"] for problem in project.api().doctor(**options)[key]]


def at_home(name, text):
    (path := Path.home() / name).parent.mkdir(exist_ok=True)
    path.write_text(text, encoding="utf-8")


@pytest.fixture
def claude(project):
    project.api().install(host=["claude"], execute=True)
    return project


def test_it_exits_1_until_its_fix_is_run(project):
    assert codes(project) == ["missing"]
    at_home(".claude/settings.json", "{}")
    fix = project.json("doctor", code=1)["problems"][0]["fix"]
    project.cli(*fix.split()[1:])
    assert "Nothing is wrong" in project.cli("doctor").stdout
    assert not (project.root / ".waypost").exists()


def test_a_host_left_out_is_a_problem_only_if_named(claude):
    at_home(".gemini/settings.json", "{}")
    assert (codes(claude), codes(claude, "notes")) == ([], ["missing"])
    assert codes(claude, host=["gemini"]) == ["missing"]


@pytest.mark.parametrize(
    ("code", "harm"),
    [
        ("partial", lambda hooks: hooks.pop("Stop")),
        ("doubled", lambda hooks: hooks["Stop"].append(hooks["Stop"][0])),
        ("outdated", lambda hooks: hooks["Stop"][0]["hooks"][0].update(timeout=1)),
    ],
)
def test_install_mends_faulty_hooks(claude, code, harm):
    settings = json.loads((claude.root / ".claude/settings.json").read_text())
    harm(settings["hooks"])
    claude.write(".claude/settings.json", json.dumps(settings))
    assert codes(claude) == [code]
    claude.api().install(execute=True)
    assert codes(claude) == []


@pytest.mark.parametrize(
    ("code", "name", "text"),
    [
        ("outdated", f".claude/skills/{SKILL_NAME}/SKILL.md", "Old."),
        ("partial", ".mcp.json", "{}"),
        ("bad_config", ".mcp.json", "{"),
        ("disabled", ".claude/settings.local.json", '{"disableAllHooks": true}'),
    ],
)
def test_faulty_files(claude, code, name, text):
    claude.write(name, text)
    assert codes(claude) == [code]


def test_project_and_user_at_once(claude):
    claude.api().install(host=["claude"], user=True, execute=True)
    assert codes(claude) == ["doubled"]


def test_missing_programs(claude, monkeypatch):
    monkeypatch.setenv("PATH", str(claude.root))
    assert codes(claude) == ["no_git", "no_command"]
    claude.write("waypost", "#!/bin/sh\nexit 1\n").chmod(0o755)
    assert "no_command" in codes(claude)


def test_a_program_that_the_project_names_is_not_run(project, monkeypatch):
    script = project.write("tools/waypost", '#!/bin/sh\ntouch "$HOME/ran"\n')
    script.chmod(0o755)
    with monkeypatch.context() as patch:
        patch.setattr(host_files, "own_command", lambda: [str(script)])
        project.api().install(host=["claude"], execute=True)
    assert codes(project) == [] and not (Path.home() / "ran").exists()


@pytest.mark.local_only("a database mends the damage")
def test_a_damaged_or_unwritable_workspace(claude, wp, monkeypatch):
    assert codes(claude) == []
    wp.task_add(title="One")
    journal = Path(Paths(str(claude.root)).journals()[0])
    journal.write_bytes(journal.read_bytes().replace(b"Ship", b"Shop"))
    assert codes(claude) == ["damaged"]
    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK)  # root can always write
    assert codes(claude) == ["not_writable"]


def test_geminis_nearest_rule_decides(project):
    project.api().install(host=["gemini"], execute=True)
    assert codes(project) == ["untrusted"]
    rules = {str(project.root.parent): "TRUST_FOLDER"}
    at_home(".gemini/trustedFolders.json", json.dumps(rules))
    assert codes(project) == []
    at_home(".gemini/trustedFolders.json", json.dumps({**rules, str(project.root): "DO_NOT_TRUST"}))
    assert codes(project) == ["untrusted"]


@pytest.mark.parametrize(
    ("status", "problems"),
    [("trusted", []), ("untrusted", ["awaiting_review"]), ("modified", ["modified"]), ("", [])],
)
def test_codexs_two_gates(project, monkeypatch, status, problems):
    project.api().install(host=["codex"], execute=True)
    assert codes(project) == ["untrusted"]
    at_home(".codex/config.toml", f"[projects.'{project.root}']\ntrust_level = 'trusted'\n")
    hooks = [
        {"command": "waypost hook --host codex", "trustStatus": status},
        {"command": "lint", "trustStatus": "untrusted"},
    ]
    answer = json.dumps({"id": 2, "result": {"data": [{"hooks": hooks}]}})
    if not status:
        answer = "no answer"
        monkeypatch.setattr(doctor, "CODEX_SECONDS", 0.2)
    stand_in = project.write("bin/codex", STAND_IN.format(python=sys.executable, answer=answer))
    stand_in.chmod(0o755)
    monkeypatch.setenv("PATH", f"{stand_in.parent}{os.pathsep}{os.environ['PATH']}")
    report = project.api().doctor()
    assert [problem["code"] for problem in report["problems"]] == problems
    assert [note["code"] for note in report["notes"]] == (["review_unknown"] if not status else [])
