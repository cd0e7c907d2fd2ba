"""Telling a plan from a specification, importing it for a job, and ticking it off."""

import codecs
import os
from pathlib import Path

import pytest

from waypost import WaypostError
from waypost.importers.runnable import find_plan, tick_off
from waypost.plan import mission_terms
from waypost.records.memory import Origin
from waypost.records.plan import Mission, Task
from waypost.store import maintenance
from waypost.store.workspace import Workspace

PLANS = {path.name: path.read_text() for path in Path(__file__).with_name("plans").iterdir()}
PROSE = "Clerks copy each order into a spreadsheet by hand, which takes them an hour a day.\n\n"
CHECKED = "# Plan: Export\n## Validation Commands\n- `make test`\n### Task 1: Do\n- [ ] it\n"


@pytest.fixture
def ws(folder):
    ws = Workspace.open(str(folder.root), actor="person")
    maintenance.initialise(ws.store, ws.actor)
    return ws


def started(ws, path):
    found = find_plan(str(path))
    with ws.transaction():
        mission = mission_terms.start(ws, Mission(goal=found.title))
        found.import_into(ws, mission)
    return {task.id: task for task in ws.store.linked(Task, "task", mission.key)}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        *PLANS.items(),
        ("TODO", "Pay\nShip"),
        ("x.md", "- [ ] Pay"),
        ("x.md", PROSE + "- [ ] T1 Pay"),
    ],
    ids=lambda value: value[:20],
)
def test_a_plan_is_known(folder, name, text):
    assert find_plan(str(folder.write(name, text))).plan.items


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("export.md", PROSE + "- as CSV\n- with totals"),
        ("export.md", "Add an export.\n\n- [ ] It opens in a spreadsheet\n- [ ] It has totals"),
        ("export.md", "# Export\n## Acceptance criteria\n- [ ] It opens\n- [ ] It has totals"),
        ("export.md", "# Add a pricing plan page\n" + PROSE + "## Tasks\n- [ ] Draw it"),
        ("export.md", "# PRD: Export\n### US-001: Pay\n**Acceptance Criteria:**\n- [ ] It works"),
        ("export.md", "Use this:\n```\n## never closed"),
        ("export.md", "<task>Build an export</task>\n" + PROSE),
        ("plan.md", PROSE * 5 + "## Steps\n1. Ask\n2. Build"),
        ("README.md", "# Shop\n## TODO\n- [ ] Pay\n- [ ] Ship"),
        ("requirements.md", "- [ ] It must pay\n- [ ] It must ship"),
        ("issue.txt", "[Bug] It crashes\n" + PROSE),
        ("openapi.json", '{"openapi": "3.0", "paths": {}}'),
    ],
)
def test_a_specification_is_no_plan(folder, name, text):
    assert find_plan(str(folder.write(name, text))) is None


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.md", PLANS["gsd-PLAN.md"].replace("</task>", "", 1), "never closed"),
        ("a.md", PLANS["backlog-task.md"].replace("title:", "name:"), "Backlog.md"),
        ("a.md", "### Task 1: Do\n```\n- [ ] it", "never closed"),
        ("tasks.md", "- [ ] T1 A (depends on T2)\n- [ ] T2 B (depends on T1)", "cycle"),
        ("prd.json", '{"userStories": [', "not valid JSON"),
        ("features.json", "[]", "no tasks"),
    ],
)
def test_a_plan_that_cannot_be_read_is_an_error(folder, name, text, cause):
    with pytest.raises(WaypostError, match=cause):
        find_plan(str(folder.write(name, text)))


def test_a_folder_gives_its_one_unfinished_plan(folder):
    folder.write("specs/a/spec.md", PROSE)
    folder.write("specs/a/plan.md", "# Implementation Plan: A\n- [ ] It obeys the constitution")
    assert find_plan(str(folder.root / "specs/a")) is None
    folder.write("specs/a/tasks.md", "# Tasks: Pay\n- [ ] T001 Pay")
    folder.write("specs/b/tasks.md", "- [x] T001 Ship")
    for name in ("specs/a", "specs", "."):
        assert find_plan(str(folder.root / name)).title == "Finish the plan: Pay"
    assert not find_plan(str(folder.root / "specs/b")).has_work
    folder.write("specs/c/tasks.md", "- [ ] T001 Refund")
    with pytest.raises(WaypostError, match="several plans"):
        find_plan(str(folder.root))
    folder.write("specs/c/tasks.md", "<<<<<<< HEAD\n- [ ] T001 Refund")
    with pytest.raises(WaypostError, match="merge-conflict"):
        find_plan(str(folder.root))


def test_it_joins_the_caller_s_transaction_and_its_commands_need_trust(folder, ws):
    found = find_plan(str(path := folder.write("export.md", CHECKED)))
    assert (found.title, found.commands) == ("Finish the plan: Export", ["make test"])
    with pytest.raises(KeyError), ws.transaction():
        found.import_into(ws, mission_terms.start(ws, Mission(goal=found.title)))
        raise KeyError
    assert not ws.store.count("mission", "") and not ws.store.count("origin", "")
    first, second = (started(ws, path)["Task-1"] for _ in range(2))
    assert first.mission != second.mission
    assert ws.store.get(Mission, second.mission).checks == ["make test"]
    assert ws.store.distrusts("make test")


PROGRESS = "\n| Phase | Status |\n|-|-|\n| 1. Basket | Not started |\n| 2. Pay | Not started |\n"


@pytest.mark.parametrize(
    ("text", "task", "changes"),
    [
        (PLANS["kiro-tasks.md"], "1.2", {"[ ]* 1.2": "[x]* 1.2"}),
        ("- [ ] T1 Read a[ ]\n- [ ] T2 Read b[ ]", "T2", {"[ ] T2": "[x] T2"}),
        ("☐ T1 Read\n☐ T2 Write", "T1", {"☐ T1": "☑ T1"}),
        (
            PLANS["ralphex-plan.md"],
            "Task-1",
            {
                "[ ] add": "[x] add",
                "[ ] write tests\n- [ ] run tests -": "[x] write tests\n- [x] run tests -",
            },
        ),
        (PLANS["gsd-ROADMAP.md"], "02-01", {"[ ] 02-01": "[x] 02-01"}),
        (
            PLANS["gsd-ROADMAP.md"] + PROGRESS,
            "Phase-1",
            {"[ ] **Phase 1": "[x] **Phase 1", "Basket | Not started": "Basket | Complete"},
        ),
        (
            PLANS["backlog-task.md"].replace("Done", "'To Do'"),
            "TASK-7",
            {"'To Do'": "'Done'", "[ ] #1": "[x] #1", "[ ] #2": "[x] #2"},
        ),
        ("### Phase 1: Do\n- **Status:** pending", "Phase-1", {"pending": "complete"}),
        ("|ID|Task|Status|\n|-|-|-|\n|A1|todo list|todo|", "A1", {"|todo|": "|Done|"}),
    ],
    ids=range(9),
)
def test_a_tick_is_what_the_plan_s_own_tool_reads_as_done(folder, ws, text, task, changes):
    path = folder.write("docs/plan.md", text)
    own = started(ws, path)[task]
    for old, new in changes.items():
        text = text.replace(old, new)
    assert [tick_off(ws, [own]) for _ in range(2)] == [["docs/plan.md"], []]
    assert path.read_text() == text
    assert started(ws, path)[task].status == "accepted"


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [(codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_BE, "utf-16-be"), (b"", "utf-16-le")],
)
def test_no_other_byte_changes_although_the_task_has_moved(folder, ws, tmp_path, mark, encoding):
    task = started(ws, folder.write("TODO.md", "- [ ] 1. Recieve 页\n- [ ] 2. Ship"))["1"]
    text = "# New\r\n\t \r- [ ] 1. Ship\u2028\n\t-  [{}] 2. Receive 页  \r\n"
    (path := tmp_path / "TODO.md").write_bytes(mark + text.format(" ").encode(encoding))
    path.chmod(0o751)
    with ws.rooted_at(str(tmp_path)):
        assert tick_off(ws, [task]) == ["TODO.md"]
    assert path.read_bytes() == mark + text.format("x").encode(encoding)
    assert path.stat().st_mode & 0o777 == 0o751
    assert "[x]" not in (folder.root / "TODO.md").read_text()


def test_a_backlog_s_task_is_ticked_under_its_new_name_for_its_replacement(folder, ws):
    text = PLANS["backlog-task.md"].replace("Done", "To Do")
    old = folder.write("backlog/tasks/task-7 - a.md", text)
    folder.write("backlog/config.yml", "statuses:\n  - To Do\n  - Live\n")
    task = started(ws, folder.root)["TASK-7"]
    new = old.rename(old.with_name("task-7 - b.md"))
    assert tick_off(ws, [Task(replaces=task.key)]) == ["backlog/tasks/task-7 - b.md"]
    assert "status: Live\n" in new.read_text()


@pytest.mark.parametrize("path", ["../out.md", "{outside}", "link.md", ".git/x.md", "gone.md"])
def test_a_record_cannot_name_a_file_outside_the_project(folder, ws, path):
    text = "- [ ] T1 Pay"
    task = started(ws, folder.write("plan.md", text))["T1"]
    outside, inside_git = folder.write("../out.md", text), folder.write(".git/x.md", text)
    os.symlink(outside, folder.root / "link.md")
    with ws.transaction():
        origin = ws.store.get(Origin, task.origin)
        origin.path = path.format(outside=outside)
        ws.store.save(origin, "edited")
    assert tick_off(ws, [task]) == []
    assert outside.read_text() == inside_git.read_text() == text
