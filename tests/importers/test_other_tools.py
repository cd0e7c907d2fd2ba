"""The plans of GSD, Backlog.md, ralphex, Kiro and GitHub, and what their readers share."""

import json
from pathlib import Path

import pytest
from support.plan_files import SAVINGS
from support.readers import read_text, saved

from waypost import WaypostError
from waypost.importers.registry import read_plans

PLANS = {path.name: path.read_text() for path in Path(__file__).with_name("plans").iterdir()}


def rows(plan):
    """Each as "id state", then "?" if optional, "in" its parent and "after" what it waits for."""
    names = {item.identity: item.id or item.title for item in plan.items}
    return [
        f"{names[item.identity]} {'blocked' if item.blocked else item.state}"
        + ("?" if item.optional else "")
        + (f" in {names[item.parent]}" if item.parent else "")
        + "".join(f" after {names[other]}" for other in item.after)
        for item in plan.items
    ]


EXPECTED = {
    "gsd-PLAN.md": ["Task-1 open", "Task-2 open after Task-1"],
    "gsd-ROADMAP.md": [
        "Phase-1 open",
        "01-01 open in Phase-1",
        "Phase-2 open after Phase-1",
        "02-01 open in Phase-2",
    ],
    "backlog-task.md": ["TASK-7 done"],
    "ralphex-plan.md": ["Task-1 open", "Task-2 open after Task-1"],
    "gh-issues.json": ["10 dropped", "11 done", "12 open"],
    "kiro-tasks.md": ["1 done", "1.1 done in 1", "1.2 open? in 1", "2 open"],
    "optional-section.md": ["Take orders done", "Send text messages open?", "Colour themes open?"],
    "nested-features.json": ["export open", "rows done in export", "totals open in export"],
    "blocked-in-prose.md": [
        "Warn about orders that are blocked by missing stock open",
        "Show a notice when a payment is blocked by the bank open",
    ],
}


@pytest.mark.parametrize("name", EXPECTED)
def test_each_plan_gives_its_tasks_however_it_is_saved(name):
    for save in SAVINGS.values():
        assert rows(saved({name: save(PLANS[name])}, name)) == EXPECTED[name]
    for change in (str.upper, str.lower):
        changed = rows(read_text(change(PLANS[name]), name))
        assert list(map(str.lower, changed)) == list(map(str.lower, EXPECTED[name]))


@pytest.mark.parametrize(
    ("name", "task", "texts"),
    [
        (
            "gsd-PLAN.md",
            "Task-1",
            ["`port`: `8080`", "The settings load.", "test -f settings.json"],
        ),
        ("gsd-ROADMAP.md", "01-01", ["Basket storage", "items can be collected"]),
        ("ralphex-plan.md", "Task-1", ["config/load.go", "add the field", "ralphex-plan.md"]),
        ("gh-issues.json", "12", ["Use semicolons as separators."]),
        ("nested-features.json", "totals", ["Export orders", "The file opens in a spreadsheet"]),
    ],
)
def test_what_a_worker_needs_reaches_the_briefing(folder, name, task, texts):
    with folder.api() as api:
        api.import_(path=str(folder.write(name, PLANS[name])))
        assert api.task_take()["id"] == task
        briefing = api.resume()["briefing"]
    assert [text for text in texts if text not in briefing] == []


def test_a_section_s_own_words_and_a_feature_s_files_reach_the_briefing(folder):
    folder.write("tasks.md", "## Phase 1\n**Independent Test**: pay twice\n- [ ] T001 Pay")
    folder.write("f.json", json.dumps([{"name": "Pay", "passes": False, "files": ["pay.py"]}]))
    for name, text in (("tasks.md", "pay twice"), ("f.json", "pay.py")):
        with folder.api() as api:
            api.import_(path=str(folder.root / name))
            assert text in api.resume()["briefing"]


def test_only_a_dependency_that_is_set_off_or_has_an_id_is_missed():
    assert read_text(PLANS["blocked-in-prose.md"]).warnings == []
    for text in ("- [ ] Ship (blocked by legal)", "- [ ] T1 Ship, which depends on T9"):
        assert "name no task" in read_text(text).warnings[0]


@pytest.mark.parametrize(
    ("text", "optional"),
    [
        ("- [ ]\\* 1.2 Test it", True),
        ("- [ ] (Optional) Test it", True),
        ("- [ ] Test it (optional)", True),
        ("- [ ] T1 [optional] Test it", True),
        ("## Phase 5: Polish (Optional)\n### Docs\n- [ ] Test it", True),
        ("## 🔮 Future enhancements\n- [ ] Test it", True),
        ("**Nice to have:**\n- [ ] Test it", True),
        ("**Optional:**\n\n**Needed:**\n- [ ] Test it", False),
        ("- [ ] *Test* it", False),
        ("- [ ] Make the (optional) name unique", False),
        ("## Optional arguments\n- [ ] Test it", False),
        ("## Future-proofing\n- [ ] Test it", False),
        ("## Tests (OPTIONAL - only if tests requested)\n- [ ] Test it", False),
    ],
)
def test_what_marks_work_as_optional(text, optional):
    assert [item.optional for item in read_text(text).items] == [optional]


def test_kiro_s_dash_is_work_in_progress():
    plan = saved({".kiro/specs/shop/tasks.md": "- [-] 1. Pay\n- [ ]* 2. Test\n- [ ] 2.1 Fuzz"})
    assert rows(plan) == ["1 active", "2 open?", "2.1 open? in 2"]


RALPHEX = """# Plan: Export
## Overview
Clerks need it.
## Validation Commands
- `make test`
- Lint: `make lint`
```sh
# slow
make e2e
```
## Success criteria
### Task 1: Read
- [x] a
### Iteration 2.5: Colour (optional)
- [ ] b
### Task 3: Write
- [x] c
#### Tests
- [ ] d
## Post-Completion
- [ ] Deploy
"""


def test_ralphex_s_steps_give_the_state_and_its_commands_wait_for_trust(folder):
    assert rows(read_text(RALPHEX)) == [
        "Task-1 done",
        "Iteration-2.5 open? after Task-1",
        "Task-3 active after Task-1",
        "Deploy open? after Task-3",
    ]
    with folder.api() as api:
        api.mission_start(goal="Mine", check=["true"])
        api.import_(path=str(folder.write("docs/plans/export.md", RALPHEX).parent))
        assert api.import_(path=str(folder.root))["added"] == 0
        mission = api.mission_show()
        checks = [criterion["check"] for criterion in mission["criteria"]]
        assert checks == ["true", "make test", "make lint", "make e2e"]
        assert "Clerks need it." in api.show(id=mission["spec"])["text"]
        with pytest.raises(WaypostError, match="came from outside this clone: make test"):
            api.mission_complete()


def gsd_plan(*tasks, front=""):
    return f"---\nphase: 01-basket\nplan: 01\n{front}---\n<tasks>\n{''.join(tasks)}</tasks>"


def gsd_task(name, more="", kind="auto"):
    return f'<task type="{kind}">\n<name>{name}</name>\n{more}\n</task>\n'


def test_a_gsd_project_is_one_plan_of_phases_plans_and_tasks():
    roadmap = PLANS["gsd-ROADMAP.md"] + "- [ ] 02-02: TBD\n### Phase 999.1: Themes\n"
    files = {
        ".planning/ROADMAP.md": roadmap,
        ".planning/phases/01-basket/01-01-PLAN.md": gsd_plan(gsd_task("Store")),
        ".planning/phases/01-basket/01-01-SUMMARY.md": "Done.",
        ".planning/phases/02-pay/02-01-PLAN.md": gsd_plan(
            gsd_task("Form", "<action>Use List<Card> && more</action>"),
            gsd_task("Look", kind="checkpoint:human-verify"),
            front="depends_on:\n  - '01-01'\n",
        ),
        ".planning/phases/02-pay/02-03-PLAN.md": "Refund by hand.",
    }
    for name in ("", ".planning/ROADMAP.md"):
        plan = saved(files, name)
        assert rows(plan) == [
            "Phase-1 open",
            "01-01 done in Phase-1",
            "01-01.1 done in 01-01",
            "Phase-2 open after Phase-1",
            "02-01 open in Phase-2 after 01-01",
            "02-01.1 open in 02-01",
            "02-01.2 blocked in 02-01 after 02-01.1",
            "02-03 open in Phase-2 after 02-01",
            "Phase-999.1 open? after Phase-2",
        ]
    assert [plan.items[n].details for n in (5, 7)] == ["Use List<Card> && more", "Refund by hand."]
    assert "02-03-PLAN.md" in plan.warnings[0]


@pytest.mark.parametrize(
    ("name", "verify", "check"),
    [
        ("Do", "<automated>make &amp;&amp; ./run</automated>", "make && ./run"),
        ("Do", "go build ./... && go test ./... -v", "go build ./... && go test ./... -v"),
        ("Do", "go build ./... succeeds", ""),
        ("Do", "npm test passes", ""),
        ("Do", "Run `make test` and look", ""),
        ("Do", "<automated>cd /srv/shop && make</automated>", ""),
        ("RED: write the test", "<automated>make test</automated>", ""),
    ],
)
def test_gsd_s_verify_is_a_check_only_if_it_can_be_one(name, verify, check):
    (item,) = read_text(gsd_plan(gsd_task(name, f"<verify>{verify}</verify>"))).items
    assert (item.check, len(item.accept)) == (check, 0 if check else 1)


def backlog_task(name, status="To Do", more=""):
    rest = "title: >-\n  Do it:\n  now\nassignee: @kim"
    return f"---\nid: {name}\nstatus: {status}\n{rest}\n{more}---\n"


BACKLOG = {
    "backlog/config.yml": 'statuses: ["Inbox", "Waiting for QA", "Live", "Wontfix"]',
    "backlog/tasks/task-10 - b.md": backlog_task("BACK-10", "Inbox", "dependencies: [task-2]\n"),
    "backlog/tasks/task-10.1 - c.md": backlog_task(
        "BACK-10.1", "Live", "parent_task_id: back-10\n"
    ),
    "backlog/tasks/task-11 - d.md": backlog_task("BACK-11", "Checking"),
    "backlog/tasks/task-12 - e.md": "- [ ] It has lost its top",
    "backlog/completed/task-2 - a.md": backlog_task("BACK-2"),
    "backlog/drafts/draft-20 - f.md": backlog_task("DRAFT-20", "Draft"),
    "backlog/archive/tasks/task-2 - g.md": backlog_task("BACK-2"),
}


def test_a_backlog_is_read_from_its_folders():
    for name in ("", "backlog/tasks"):
        plan = saved(BACKLOG, name)
        assert rows(plan) == [
            "BACK-2 done",
            "BACK-10 open after BACK-2",
            "BACK-10.1 done in BACK-10",
            "BACK-11 blocked",
            "DRAFT-20 open?",
        ]
    assert plan.items[0].title == "Do it: now"
    assert "left out: tasks/task-12 - e.md" in plan.warnings[1]


def test_a_backlog_task_keeps_its_criteria_and_its_dependency():
    (item,) = read_text(PLANS["backlog-task.md"]).items
    assert item.accept == ["The file opens in a spreadsheet", "Totals have two decimals"]
    assert (item.details, item.priority) == ("Let a clerk download the orders.", 1)
    assert item.extra["dependencies_left_out"] == ["TASK-3"]


def test_one_file_of_a_backlog_leaves_the_rest_of_it_as_it_was(folder):
    for name, text in BACKLOG.items():
        folder.write(name, text)
    with folder.api() as api:
        api.import_(path=str(folder.root))
        reply = api.import_(path=str(folder.root / "backlog/tasks/task-10 - b.md"))
        assert (reply["added"], reply["vanished"]) == (0, 0)
        assert api.show(id="BACK-10")["after"] == ["BACK-2"]


def test_github_s_links_labels_and_comments():
    def issue(number, **more):
        url = f"https://example.com/shop/issues/{number}"
        return {"id": "I_x", "number": number, "title": "Do", "body": "", "url": url} | more

    foreign = {"number": 1, "url": "https://example.com/other/issues/1"}
    issues = [
        issue(4, blockedBy={"nodes": [issue(2), foreign, issue(9, state="CLOSED")]}, issueType={}),
        issue(3, parent=issue(1), comments=[{"author": {"login": "kim"}, "body": "Use tabs"}]),
        issue(2, labels=[{"name": "priority: high"}]),
        issue(1, labels=[{"name": "nice-to-have"}]),
    ]
    for text in (json.dumps(issues), "\n".join(map(json.dumps, issues))):
        plan = saved({"issues.json": text})
        assert rows(plan) == ["1 open?", "2 open", "3 open? in 1", "4 open after 2"]
    assert (plan.items[1].priority, plan.items[2].extra["comments"]) == (1, ["kim: Use tabs"])
    assert len(plan.warnings) == 1 and "other/issues/1" in plan.warnings[0]


def test_parts_that_are_numbered_anew_depend_on_their_siblings():
    parts = [{"id": 1, "name": "Read"}, {"id": 2, "name": "Write", "depends_on": [1]}]
    features = [{"id": 1, "name": "Do it", "passes": True, "subtasks": parts}]
    plan = read_text(json.dumps(features), "features.json")
    assert rows(plan) == ["1 done", "1.1 done in 1", "1.2 done in 1 after 1.1"]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.md", gsd_plan("- [ ] One\n- [ ] Two\n"), "GSD plan, but it has no <task>"),
        ("a.md", "<objective>\nA\n</objective>\n<tasks>\n- [ ] B\n</tasks>", "no <task>"),
        ("a.md", gsd_plan('<task type="auto">\n- [ ] A\n', gsd_task("B")), "1 is never closed"),
        (".planning/ROADMAP.md", "# Roadmap\n- [ ] One", "GSD roadmap, but has no phase"),
        ("a.md", PLANS["backlog-task.md"].replace("title:", "name:"), "Backlog.md task, but"),
        ("a.md", PLANS["backlog-task.md"].replace("high\n---", "high"), "Backlog.md task, but"),
    ],
)
def test_a_known_format_that_cannot_be_read_is_not_guessed_at(name, text, cause):
    with pytest.raises(WaypostError, match=cause):
        read_text(text, name)


GOOD = {"id": "a", "number": 1, "title": "Do it"}
BINDINGS = {name: {"formal_state_root": f".cca-state/{name}"} for name in ("gone", "job")}


@pytest.mark.parametrize(
    ("files", "named"),
    [
        ({"features.json": json.dumps([GOOD | {"passes": False}, {"id": 2}])}, "[1] has no text"),
        ({"issues.json": json.dumps([GOOD | {"body": ""}, {"number": 2}])}, "[1] has no title"),
        ({"tasks.json": json.dumps({"master": {"tasks": [GOOD, 7]}})}, "tasks[1] is '7'"),
        ({"issues.jsonl": '{"id":"a","title":"A","issue_type":"bug"}\n{"title":"b"}'}, "line 2"),
        (
            {
                ".cca-bindings.json": json.dumps({"version": 1, "bindings": BINDINGS}),
                ".cca-state/job/current-goal.md": "## Next Step\nGo on",
            },
            "gone is bound to '.cca-state/gone'",
        ),
    ],
)
def test_one_bad_entry_is_named_and_the_rest_is_read(files, named):
    plan = saved(files)
    assert len(plan.items) == 1 and plan.partial
    assert any("left out" in warning and named in warning for warning in plan.warnings)


def test_a_project_s_plans_are_found_where_their_tools_keep_them(folder):
    wanted = [
        "apps/web/specs/001-pay/tasks.md",
        "specs/shop/002/tasks.md",
        "a/.kiro/specs/b/tasks.md",
    ]
    for name in (*wanted, "node_modules/x/specs/1/tasks.md", "specs/archive/1/tasks.md"):
        folder.write(name, "- [ ] T001 Do it")
    folder.write("docs/plans/design.md", "Some thoughts on it.\n\n- [ ] Ask Kim")
    plans, skipped = read_plans(str(folder.root))
    assert {plan.source for plan in plans} == {str(folder.root / name) for name in wanted}
    assert len(skipped) == 1 and "design.md is mostly prose" in skipped[0]
