"""The command line's contract: flags, JSON, exit codes, limits, and text that stays text."""

import json
import subprocess
import sys

import pytest
from support import CHECKOUT

from waypost import Waypost, WaypostError, commands
from waypost.cli import manual, parser
from waypost.commands.base import load_command

NO_METHOD = ("completion", "demo", "help", "hook", "mcp", "serve")


def test_the_reference_is_the_generated_one():
    page = (CHECKOUT / "docs" / "reference.md").read_text(encoding="utf-8")
    assert page == manual.reference() + "\n", "run: make docs"


@pytest.mark.parametrize("name", commands.TABLE)
def test_every_operation_has_help_and_a_method(name):
    assert f"  {name} " in manual.overview("all")
    text = manual.command_help(name)
    for argument in parser.arguments_of(load_command(name)):
        assert argument.label in text
        assert argument.help.endswith(".")
    method = {"import": "import_"}.get(name, name.replace(" ", "_").replace("-", "_"))
    assert hasattr(Waypost, method) == (name not in NO_METHOD)


def test_help_puts_everyday_commands_first_and_needs_no_workspace(folder):
    text = folder.cli("--help").stdout
    assert text.index("loop") < text.index("merge") < text.index("help all")
    assert "--applied-check CMD" in folder.cli("task", "add", "-h").stdout
    assert folder.cli("--version").stdout.startswith("waypost 0.")
    assert not list(folder.root.iterdir())


def test_global_options_go_anywhere(project, wp, tmp_path):
    wp.mission_start(goal="Another", id="other")
    options = ["--root", project.root, "--mission", "m", "--as=ann", "--json"]
    for words in (
        [*options, "task", "add", "One"],
        ["task", *options, "add", "One"],
        ["task", "add", *options, "One"],
        ["task", "add", "One", *options],
    ):
        task = json.loads(project.cli(*words, cwd=tmp_path).stdout)
        assert (task["title"], task["mission"], task["created_by"]) == ("One", "m", "ann")


@pytest.mark.parametrize(
    ("variables", "actor"),
    [
        ({}, "person"),
        ({"CLAUDE_CODE_SESSION_ID": "abc"}, "claude:abc"),
        ({"CODEX_THREAD_ID": "abc", "WAYPOST_ACTOR": "bob"}, "bob"),
    ],
)
def test_who_acts(project, wp, monkeypatch, variables, actor):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert project.json("note", "add", "finding", "x")["created_by"] == actor


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("tsk add", "no command 'tsk'"),
        ("done x", "Did you mean: waypost task done"),
        ("task", "needs a command"),
        ("task add", "needs a title"),
        ("task add two words", "one word too many"),
        ("task add x --chek y", "no flag --chek (the nearest is --check)"),
        ("task add x --check", "--check needs a value"),
        ("task add x --check --one-way", "--check needs a value"),
        ("task add x --check a --check b", "only once"),
        ("task add x --one-way=no", "takes no value"),
        ("task add x --priority high", "whole number"),
        ("task add x --priority 99999999999999999999", "out of range"),
        ("task add x --timeout soon", "not a length of time"),
        ("task add x --id a/b", "cannot be an id"),
        ("task block x", "--because must be given"),
        ("task list --limit -1", "--limit is out of range: it is at least 0."),
        ("task list --can gpu", "--can goes with --ready"),
        ("task list --ready --blocked", "See: waypost task list --help"),
        ("note add idea x", "one of decision"),
        ("resume --budget 10", "budget"),
        ("loop --agent-cmd true --max-hours nan", "--max-hours takes a number"),
        ("log --kind cats", "no kind"),
    ],
)
def test_a_usage_error_names_its_cause(project, wp, words, cause):
    error = project.json(*words.split(), code=2)["error"]
    assert error["code"] == "usage"
    assert error["hint"]
    assert cause in f"{error['message']} {error['hint']}"
    assert wp.status()["tasks"]["total"] == 0


def test_a_refusal_goes_to_stderr_or_is_one_json_object(project, wp):
    plain = project.cli("show", "nothing", code=1)
    assert (plain.stdout, "'nothing'" in plain.stderr) == ("", True)
    error = project.json("show", "nothing", code=1)["error"]
    assert (set(error), error["code"]) == ({"code", "message", "hint"}, "not_found")


def test_reading_makes_no_workspace(folder):
    assert folder.json("status", code=1)["error"]["code"] == "no_workspace"
    assert not list(folder.root.iterdir())


def test_no_workspace_lists_no_mission_but_lost_state_is_an_error(folder):
    assert folder.json("mission", "list") == {"items": [], "total": 0}
    assert not list(folder.root.iterdir())
    (folder.root / ".waypost").mkdir()
    assert folder.json("mission", "list", code=1)["error"]["code"] == "state_missing"


def test_text_may_start_with_a_dash(project, wp):
    note = project.json("note", "add", "--because", "-x", "finding", "--", "--force")
    assert (note["text"], note["because"]) == ("--force", "-x")
    assert project.json("task", "add", "- a bullet", "--priority", "-1")["priority"] == -1


def test_limits_are_named(project, wp):
    assert "4,000" in project.cli("mission", "start", "é" * 2001, code=1).stderr
    assert "65,536" in project.cli("note", "add", "finding", "x" * 65_537, code=1).stderr
    assert "UTF-8" in project.cli("note", "add", "finding", "\udcff", code=1).stderr
    assert wp.mission_start(goal="é" * 2000)["goal"] == "é" * 2000
    assert len(wp.note_add(kind="finding", text="x" * 65_536)["text"]) == 65_536


def test_recorded_text_cannot_drive_a_terminal(project, wp, monkeypatch):
    monkeypatch.setenv("LC_ALL", "C")
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    title = "项目 \x1b[2J\x9b\r\u202e'; DROP TABLE records; $(touch x)"
    assert project.json("task", "add", title, "--id", "a")["title"] == title
    wp.mission_amend(goal=title)
    for words in (["show", "a"], ["task", "list"], ["status"], ["resume"], ["log"], ["next"]):
        output = project.cli(*words).stdout
        assert "项目" in output
        assert not set(output) & set("\x1b\x9b\r\u202e")


def test_lists_are_paged_and_can_span_missions(project, wp):
    for number in range(3):
        wp.task_add(title=f"First {number}")
    wp.mission_start(goal="Second")
    for number in range(2):
        wp.task_add(title=f"Second {number}")
    assert wp.task_list()["total"] == 2
    page = project.json("task", "list", "--mission", "all", "--limit", "2", "--offset", "2")
    assert ([task["title"] for task in page["items"]], page["total"]) == (
        ["First 2", "Second 0"],
        5,
    )
    assert "1 more: add --offset 1" in project.cli("task", "list", "--limit", "1").stdout


def test_an_offset_past_the_end_does_not_read_as_an_empty_list(project, wp):
    wp.task_add(title="One")
    assert "the total is 1" in project.cli("task", "list", "--offset", "5").stdout


@pytest.mark.parametrize("method", ["handoff", "mission_audit", "friction_report", "export"])
def test_no_output_replaces_state(project, wp, method):
    for name in (".waypost/local/journal.jsonl", ".waypost/config.toml", ".waypost/live.md"):
        with pytest.raises(WaypostError) as caught:
            getattr(wp, method)(output=str(project.root / name))
        assert caught.value.code == "own_file"
    assert wp.validate()["ok"]


@pytest.mark.parametrize("name", [".waypost/HANDOFF.md", "new/folder/handoff.md"])
def test_a_report_may_lie_beside_the_ledger_or_in_a_new_folder(project, wp, name):
    page = wp.handoff(output=str(project.root / name))["handoff"]
    assert (project.root / name).read_text("utf-8") == page


def test_the_log_is_newest_first_and_can_be_narrowed(wp):
    wp.task_add(title="One", id="a")
    wp.note_add(kind="finding", text="Seen")
    wp.task_take()
    assert [row["type"] for row in wp.log(limit=2)["items"]] == ["task.taken", "note.added"]
    assert [row["type"] for row in wp.log(limit=1, offset=2)["items"]] == ["task.added"]
    assert wp.log(kind="task")["total"] == wp.log(id="a")["total"] == 2
    assert wp.log(id="a", kind="note")["total"] == 0


def test_show_gives_each_kind_of_record(project, wp):
    wp.task_add(title="One", id="a", check="echo proven")
    receipt = wp.task_done(id="a")["receipt"]
    note, run = wp.note_add(kind="lesson", text="Learnt"), wp.run_start(goal="Explore")
    for name, kind, words in [
        ("m", "mission", "Ship the thing"),
        ("a", "task", "verified"),
        (receipt, "receipt", "Output: proven"),
        (note["id"], "lesson", "Learnt"),
        (run["id"], "run", "Explore"),
    ]:
        assert wp.show(id=name)["kind"] == kind
        assert words in project.cli("show", name).stdout


def test_the_api_checks_its_arguments_and_raises_the_same_errors(wp):
    with pytest.raises(WaypostError, match="priority") as caught:
        wp.task_add(title="One", priority="high")
    assert caught.value.code == "usage"
    with pytest.raises(TypeError):
        wp.task_add(name="One")


@pytest.mark.local_only("the driver is heavy")
def test_adding_a_task_loads_nothing_heavy(project, wp):
    def loaded_by(*words):
        command = [sys.executable, "-X", "importtime", *words]
        done = subprocess.run(command, cwd=project.root, capture_output=True, text=True, check=True)
        return {row.rpartition("|")[2].strip() for row in done.stderr.splitlines()}

    loaded = loaded_by("-m", "waypost", "task", "add", "One") - loaded_by("-c", "import msgspec")
    assert "waypost.plan.tasks" in loaded
    assert not loaded & {"subprocess", "hashlib", "psutil", "inspect", "argparse", "waypost.api"}
    assert "textwrap" not in loaded


def test_search_takes_several_words(project, wp):
    wp.note_add(kind="finding", text="The parser drops trailing commas")
    assert "drops trailing commas" in project.cli("search", "parser", "commas").stdout


def test_amend_shows_only_what_is_new(project, wp):
    wp.mission_amend(check=["test -f old"])
    said = project.cli("mission", "amend", "--check", "test -f new").stdout
    assert ("test -f new" in said, "test -f old" in said) == (True, False)
