"""Ralph, Task Master, Beads and progress logs, generated and damaged."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.plan_files import damaged, read_or_refuse, reshaped, savings, works

from waypost import WaypostError
from waypost.importers.registry import read_plans


def features(entries):
    return [
        {"id": entry.number, "title": entry.title, "passes": entry.done, "depends_on": entry.after}
        for entry in entries
    ]


def ralph(entries):
    return {"branchName": "ralph/shop", "userStories": features(entries)}


def task_master(entries):
    tasks = [
        {"id": entry.number, "title": entry.title, "status": "done" if entry.done else "pending"}
        | {"dependencies": list(map(str, entry.after)), "subtasks": []}
        for entry in entries
    ]
    return {"master": {"tasks": tasks}}


def beads(entries):
    return [
        {"id": entry.number, "title": entry.title, "status": "closed" if entry.done else "open"}
        | {"issue_type": "task"}
        | {"dependencies": [{"depends_on_id": other, "type": "blocks"} for other in entry.after]}
        for entry in entries
    ]


WRITERS = {"feature_list": features, "ralph": ralph, "task_master": task_master, "beads": beads}
each_format = pytest.mark.parametrize("name", WRITERS)


def text_of(name, value):
    if name == "beads" and isinstance(value, list):
        return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in value)
    return json.dumps(value, indent=1, ensure_ascii=False)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("generated") / "any.name"


def read(path, name, value):
    path.write_text(text_of(name, value), encoding="utf-8")
    return read_plans(str(path))[0]


@each_format
@settings(max_examples=30)
@given(entries=works(), save=savings)
def test_a_generated_file_is_read_rightly_however_it_is_saved(name, path, entries, save):
    path.write_bytes(save(text_of(name, WRITERS[name](entries))))
    (plan,) = read_or_refuse(path)
    assert (plan.format, plan.warnings) == (name, [])
    assert [(item.id, item.title, item.state == "done", item.after) for item in plan.items] == [
        (str(entry.number), entry.title, entry.done, list(map(str, entry.after)))
        for entry in entries
    ]


@each_format
@given(entries=works(), data=st.data())
def test_damage_gives_a_refusal_or_what_the_file_still_says(name, path, entries, data):
    value = WRITERS[name](entries)
    as_bytes = reshaped(value).map(lambda other: text_of(name, other).encode())
    path.write_bytes(data.draw(damaged(text_of(name, value).encode()) | as_bytes))
    plans = read_or_refuse(path) or []
    items = [item for plan in plans for item in plan.items]
    # One fault touches one entry, or cuts entries off the end.
    truth = {(entry.title, entry.done) for entry in entries}
    assert sum((item.title, item.state == "done") not in truth for item in items) <= 1
    assert len(items) <= len(entries) + 1


def subtask(number, *after, status="pending"):
    return {"id": number, "title": f"Part {number}", "status": status, "dependencies": after}


def test_task_master_subtasks_name_siblings_unless_they_cannot(path):
    tasks = [
        subtask(1) | {"subtasks": [subtask(1), subtask(2, 1)], "priority": "high"},
        subtask(2),
        subtask("3") | {"subtasks": [subtask(1, 2), subtask(2, 1, "1.2", 9), subtask(4, 3)]},
    ]
    (plan,) = read(path, "", {"tasks": tasks})
    assert {item.id: item.after for item in plan.items if item.parent} == {
        "1.1": [],
        "1.2": ["1.1"],
        "3.1": ["2"],  # sibling 2 waits for it
        "3.2": ["3.1", "1.2"],
        "3.4": [],  # its own parent
    }
    assert (plan.identity, plan.items[1].priority) == ("master", 1)
    assert all(place in "".join(plan.warnings) for place in ("3.1 (2)", "3.2 (9)", "3.4 (3)"))


@pytest.mark.parametrize(
    ("status", "states", "blocked"),
    [
        ("done", ["done", "open"], True),
        ("deferred", ["open", "open"], True),
        ("cancelled", ["dropped", "dropped"], False),
        ("In-Progress", ["active", "open"], False),
        ("review", ["needs_review", "open"], False),
        ("frobbed", ["open", "open"], True),
    ],
)
def test_a_task_master_state_reaches_unfinished_subtasks(path, status, states, blocked):
    (plan,) = read(path, "", {"tasks": [subtask(1, status=status) | {"subtasks": [subtask(1)]}]})
    assert [item.state for item in plan.items] == states
    assert bool(plan.items[1].blocked) == blocked


def issue(name, *links, **fields):
    links = [{"depends_on_id": target, "type": kind} for kind, target in links]
    base = {"id": name, "title": name, "status": "open", "issue_type": "task"}
    return base | {"dependencies": links} | fields


def test_beads_hierarchy_is_not_order_and_the_latest_version_wins(path):
    issues = [
        issue("epic", status="closed", close_reason="Shipped", updated_at="2025-01-01T10:00:00Z"),
        issue("a", ("parent-child", "epic"), ("related", "b"), comments=[{"text": "Hm"}]),
        issue("b", ("blocks", "a"), status="tombstone", priority=0),
        issue("epic", updated_at="2025-01-01T11:00:00+02:00"),
    ]
    (plan,) = read(path, "beads", issues)
    epic, a, b = plan.items
    assert (epic.state, epic.summary, epic.history[0]["state"]) == ("done", "Shipped", "open")
    assert (a.parent, a.after, a.history) == ("epic", [], [{"text": "Hm"}])
    assert (b.state, b.after, b.priority) == ("dropped", ["a"], 0)
    assert "line 4" in plan.warnings[0]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([issue("a"), "", '{"id": "b", "title'], "line 3, column 13: not valid JSON"),
        (["<<<<<<< HEAD", issue("a"), "=======", issue("a")], "line 1: a merge-conflict"),
        ([issue("a"), "# a remark"], "line 2, column 1: not valid JSON"),
        ([{"title": "b", "issue_type": "bug"}, {"title": "c"}], "line 1 has no id"),
        ([issue("a", ("blocks", "b")), issue("b", ("blocks", "a"))], "cycle: a, b"),
        ([issue("a", ("parent-child", "b")), issue("b", ("parent-child", "a"))], "cycle: a, b"),
    ],
)
def test_a_broken_beads_file_is_refused_with_the_place(path, rows, cause):
    path.write_text("\n".join(row if isinstance(row, str) else json.dumps(row) for row in rows))
    with pytest.raises(WaypostError, match=cause):
        read_plans(str(path))


@pytest.mark.parametrize(
    ("log", "hint"),
    [
        ("Session 1\nNext: one\n\nSession 2\nNext: two\nStatus: ok\n", "Next: two"),
        ("Session 2 2025-03-02\nNext: two\n\nSession 1 2025-03-01\nNext: one\n", "Next: two"),
        ("## Session 1\n## Next steps\n\n1. a\n2. b\n\n## Notes\nc", "## Next steps\n\n1. a\n2. b"),
        ("Session 1\nNext.js: set up\n", "Session 1\nNext.js: set up"),
    ],
)
def test_a_log_hints_at_its_latest_next_section(path, log, hint):
    path.write_text(log)
    (plan,) = read_or_refuse(path)
    checkpoint, document = plan.records.values()
    assert (checkpoint.summary.partition("\n")[2], document.text) == (hint, log)


@settings(max_examples=20)
@given(text=st.text("ab \n页#:", min_size=1), repeats=st.sampled_from([1, 9_000]), save=savings)
def test_a_log_of_any_length_is_kept_whole(path, text, repeats, save):
    log = path.with_name("progress.txt")
    log.write_bytes(save("Begun today. " * 9 + text * repeats))
    (plan,) = read_or_refuse(log)
    pieces = [record.text for record in plan.records.values() if record.KIND == "document"]
    assert "".join(pieces).split() == ("Begun today. " * 9 + text * repeats).split()
    assert all(len(piece.encode()) <= 65_536 for piece in pieces)


def test_a_number_that_could_name_two_subtasks_is_reported(path):
    task = {"title": "Do it", "status": "pending"}
    parts = [task | {"id": 1}, task | {"id": 10}]
    tasks = [task | {"id": 1, "subtasks": parts}, task | {"id": 2, "dependencies": [1.10]}]
    (plan,) = read(path, "task_master", {"master": {"tasks": tasks}})
    assert "master.tasks[1] (1.1)" in plan.warnings[0]
