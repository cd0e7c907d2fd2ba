"""Markdown plans and checklists."""

import codecs
import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.readers import damage, notes, read_text, saved

from waypost import WaypostError


def rows(plan):
    return [(item.id, item.title, item.state) for item in plan.items]


def order(plan):
    ids = {item.identity: item.id or item.title for item in plan.items}
    return {ids[item.identity]: [ids[earlier] for earlier in item.after] for item in plan.items}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("- [X] T001 [P] [US1] Make it", ("T001", "Make it", "done")),
        ("- [ ] **#7** Load it", ("7", "Load it", "open")),
        ("- [ ] **T2: Load it**", ("T2", "Load it", "open")),
        ("- [ ] [T3] Load it", ("T3", "Load it", "open")),
        ("3) [ x ] Load it", ("3", "Load it", "done")),
        ("[>] Load it", ("", "Load it", "active")),
        ("-[]Load it", ("", "Load it", "open")),
        ("☐ Load it", ("", "Load it", "open")),
        ("## [x] Load it", ("", "Load it", "done")),
        ("\x1b[32m- [x] Load it\x1b[0m", ("", "Load it", "done")),
        ("- [-] Load it", ("", "Load it", "dropped")),
        ("- [ ] ~~Load it~~", ("", "Load it", "dropped")),
        ("- [ ] Load it (cancelled)", ("", "Load it (cancelled)", "dropped")),
        ("- [ ] Load it (done)", ("", "Load it (done)", "open")),
        ("- [ ] Show (removed) files", ("", "Show (removed) files", "open")),
        ("- [ ] Review: the API", ("", "Review: the API", "open")),
        ("- [ ] S3 upload", ("", "S3 upload", "open")),
        ("- [ ] i18n: French", ("", "i18n: French", "open")),
        ("- [ ] HTML5: video", ("", "HTML5: video", "open")),
        ("- [ ] CSS-5: Colours", ("CSS-5", "Colours", "open")),
        ("- [ ] Use it (deprecated)", ("", "Use it (deprecated)", "open")),
        ("### Task 1: Build\nStatus: verified", ("Task-1", "Build", "done")),
        ("### Task 1: Build\nStatus: [ ] COMPLETE", ("Task-1", "Build", "open")),
        ("- [ ] UTF-8 names", ("", "UTF-8 names", "open")),
        ("- [ ] Load all of\n  the files", ("", "Load all of the files", "open")),
        ("### Phase 2: Build\n**Status:** in_progress", ("Phase-2", "Build", "active")),
        ("### 阶段 2\uff1a构建\n- **状态\uff1a** 已完成", ("阶段-2", "构建", "done")),
        ("|ID|Task|Status|\n|-|-|-|\n|A1|Build|✅ Done|", ("A1", "Build", "done")),
        ("# TODO\n## Done\n- Build\n## Notes\n- A remark", ("", "Build", "done")),
        ("# Plan\n1. Build", ("1", "Build", "open")),
    ],
)
def test_each_way_of_writing_a_task(text, expected):
    assert rows(read_text(text)) == [expected]


@pytest.mark.parametrize("said", ["❌ Done", "done?", "Done: no", "complete by May"])
def test_a_status_that_only_mentions_being_done_holds_the_task(said):
    plan = read_text(f"### Phase 1: Build\nStatus: {said}\n### Task 2: Ship\nStatus: done by Kim")
    states = [(item.state, said in item.blocked) for item in plan.items]
    assert states == [("open", True), ("done", False)]


def test_a_dependency_that_is_denied_is_none():
    text = "- [ ] T1 A\n- [ ] T2 B, no longer depends on T1\n- [ ] T3 C (not blocked by T1)"
    plan = read_text(text)
    assert order(plan) == {"T1": [], "T2": [], "T3": []}


def test_a_table_of_tasks_beside_checkboxes_is_reported():
    plan = read_text("- [ ] Build\n\n|Task|Status|\n|-|-|\n|Ship|todo|")
    assert "a table's tasks were kept as text only: line 5" in plan.warnings[0]


def test_a_record_of_decisions_is_no_plan():
    with pytest.raises(WaypostError, match="not a plan"):
        read_text("# Design\n## ADR-001: Use tabs\nStatus: Accepted", "design.md")


def test_a_stray_number_stays_in_the_title():
    plan = read_text("- [ ] 3.11 support\n- [ ] Ship it\n- [ ] Tell them")
    assert plan.items[0].title == "3.11 support"


def test_code_comments_links_and_front_matter_hold_no_tasks():
    plan = read_text(
        "---\nowner: kim\n---\n## Format: `- [ ] ID`\n````\n```\n- [ ] a\n```\n````\n"
        "```markdown\n```sh\nls\n```\n- [ ] b\n```\n<!--\n- [ ] c\n-->\n"
        "- [x](https://example.com) a link\n- [ ] Real\n  ~~~\n  - [ ] d\n  ~~~\n"
    )
    assert rows(plan) == [("", "Real", "open")]
    assert plan.extra == {"owner": "kim"}
    assert "- [ ] d" in plan.items[0].details
    assert all(f"- [ ] {name}" in plan.texts["The rest of plan.md"] for name in "abc")
    assert "no checkbox were kept as text, not as tasks: line 19" in plan.warnings[0]


def test_headings_are_the_tasks_when_the_checkboxes_are_their_criteria():
    plan = read_text(
        "# Work\n### TASK-001: Types\n- **Owner:** kim\n- **Acceptance Criteria:**\n  - [ ] a\n"
        "- **Status:** [x] COMPLETE\n### TASK-002: Use them\nDepends on: task-1\nPriority: low\n"
        "#### Acceptance criteria\n- [x] b\n- [ ] c\n## Definition of done\n- [ ] It ships"
    )
    assert rows(plan) == [("TASK-001", "Types", "done"), ("TASK-002", "Use them", "open")]
    assert [item.accept for item in plan.items] == [["a"], ["b", "c"]]
    assert "kim" in plan.items[0].details and plan.items[1].priority == 3
    assert order(plan)["TASK-002"] == ["TASK-001"]
    assert plan.criteria == ["It ships"]


def test_dependencies_come_from_remarks_ranges_and_chains():
    plan = read_text(
        "Path: `T4 → T5`\n\n- [ ] T1 a\n- [ ] T2 b\n- [ ] T3 c (depends on T1-T2)\n"
        "- [ ] T4 d (after T3 and T9)\n- [ ] T5 e (needs 2 people) - blocked on legal"
    )
    assert order(plan) == {"T1": [], "T2": [], "T3": ["T1", "T2"], "T4": ["T3"], "T5": ["T4"]}
    assert plan.items[4].blocked == "blocked on legal"
    assert "line 6 (T9)" in plan.warnings[0]


def test_sections_give_priority_but_a_phase_keeps_its_place():
    plan = read_text(
        "## Phase 1\n- [ ] a\n## Phase 2 (Priority: P1)\n- [ ] b\n## Low Priority\n- [ ] c\n"
        "## Won't do\n- [ ] d\n## Completed\n- [ ] e"
    )
    assert [item.priority for item in plan.items[:3]] == [None, None, 3]
    assert [item.state for item in plan.items[3:]] == ["dropped", "open"]
    assert plan.items[0].extra == {"section": "Phase 1"}
    assert "not ticked, though called done; left open: line 10" in plan.warnings[0]


def test_knowledge_becomes_notes():
    plan = read_text(
        "# Plan\n## Goal\nShip\n## Work\n- [x] a\n- [ ] b\n## Next step\nOpen b.py\n"
        "## Decisions made\n| Decision | Rationale |\n|--|--|\n| Use X | It is small |\n"
        "| ~~Use Y~~ | |\n## Constraints\n- No network\n## Assumptions\n- One user\n"
        "## Key questions\n1. Who pays?\n## Dead ends\n- Z, because it leaks"
    )
    assert (plan.goal, plan.items[1].fields) == ("Ship", {"next_step": "Open b.py"})
    assert notes(plan) == [
        ("decision", "Use X", "It is small", ""),
        ("decision", "Use Y", "", "superseded"),
        ("constraint", "No network", "", ""),
        ("assumption", "One user", "", ""),
        ("question", "Who pays?", "", ""),
        ("dead-end", "Z", "it leaks", ""),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# Tool\n## Goals\nSpeed\n## Steps\n1. Install\n## Features\n- ✅ Fast", "not a plan"),
        ("# Tool\n```\n- [ ] a\n```", "line 3: its only checkboxes are in code"),
        ("- [ ] a\n<<<<<<< HEAD\n- [x] b\n=======\n>>>>>>> x", "line 2: a merge-conflict"),
        ("- [ ] a\n```\n- [ ] b", "line 2: this code fence is never closed"),
        ("- [ ] a\n<!-- x\n- [ ] b", "line 2: this comment is never closed"),
        ("- [ ] T1 a\n- [ ] T1 b\n- [ ] c (after T1)", "line 3: 'T1' names more than one"),
        ("- [ ] T1 a (after T2)\n- [ ] T2 b (after T1)", "cycle"),
        ("".join(" " * depth + "- [ ] a\n" for depth in range(150)), "line 101: nested over"),
    ],
)
def test_a_refusal_names_the_place_and_the_cause(text, message):
    with pytest.raises(WaypostError, match=f"README.md.*{message}"):
        read_text(text, "README.md")


def test_editing_and_reordering_adds_no_duplicates(project):
    path, api = project.root / "TODO.md", project.api()
    path.write_text(
        "## A\n1. [ ] Parse the input\n2. [ ] Write tests\n3. [ ] Recieve the mail\n"
        "4. [ ] Add the login page\n5. [ ] Cache pages\n## Constraints\n- No network\n"
    )
    api.import_(path=str(path))
    before = {task["title"]: task["id"] for task in api.task_list()["items"]}
    path.write_text(
        "## B\n- [ ] Write tests\n## A\n1. [ ] Receive the mail\n2. [ ] Write tests\n"
        "3. [ ] Add the logout page\n4. [ ] Cache pages on disk\n"
        "## Done\n- [x] Parse the input — took a day\n"
    )
    reply = api.import_(path=str(path))
    tasks = {task["id"]: (task["title"], task["status"]) for task in api.task_list()["items"]}
    assert reply["added"] == 2
    assert [tasks[name] for name in before.values()] == [
        ("Parse the input — took a day", "accepted"),
        ("Write tests", "open"),
        ("Receive the mail", "open"),
        ("Add the login page", "dropped"),
        ("Cache pages on disk", "open"),
    ]
    briefing = api.resume()["briefing"]
    assert "No network" not in briefing and "Section of the plan: A" in briefing
    again = api.import_(path=str(path))
    assert (again["added"], again["updated"], again["vanished"]) == (0, 0, 0)


TITLES = st.lists(
    st.sampled_from(["parse", "Émile", "数据", "`a|b`", "x<y"]), min_size=1, max_size=3
)
TREES = st.lists(st.tuples(st.integers(0, 2), st.booleans(), TITLES), min_size=1, max_size=8)
STYLES = st.tuples(
    st.sampled_from(["- ", "* ", "+ ", "1. ", "", "-\t", "-\xa0"]),
    st.sampled_from(["  ", "    ", "\t"]),
    st.sampled_from("xX"),
    st.sampled_from(["\n", "\r\n", "\r", " \n\n"]),
    st.sampled_from(["", "# A title", "A title", "---\na: b\n---"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)


@given(TREES, STYLES)
def test_a_generated_checklist_reads_back_however_it_is_saved(tree, style):
    bullet, indent, tick, newline, title, encoding = style
    lines, expected, path = [title], [], []
    for depth, done, words in tree:
        path = path[:depth]
        box = f"[{tick if done else ' '}]"
        lines.append(f"{indent * len(path)}{bullet}{box} {' '.join(words)}")
        expected.append((" ".join(words), done, path[-1] if path else None))
        path.append(len(expected) - 1)
    items = saved({"plan.md": codecs.encode(newline.join(lines), encoding)}, "plan.md").items
    places = {item.identity: index for index, item in enumerate(items)}
    assert [
        (item.title, item.state == "done", places.get(item.parent)) for item in items
    ] == expected


WHOLE = (
    "# Plan\n## Goal\nShip\n## Phase 1\n- [x] T1 alpha\n  - [ ] T2 bravo (after T3)\n```\n"
    "- [ ] charlie\n```\n### T3: delta\nStatus: done\nAcceptance:\n- [ ] echo\n<!-- foxtrot -->\n"
    "## Decisions\n| What | Why |\n|-|-|\n| golf | hotel |\n"
)


@given(damage(WHOLE))
def test_a_damaged_plan_is_refused_or_loses_no_text(text):
    with contextlib.suppress(WaypostError):
        kept = repr(read_text(text))
        names = ("alpha", "bravo", "charlie", "delta", "echo", "foxtrot", "golf", "hotel")
        assert [name for name in names if name in text and name not in kept] == []
