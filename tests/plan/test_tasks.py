"""Planning: the order of tasks, and the ways in which one changes status."""

import json

import pytest
from support.plans import ready, refused, settle

pytestmark = pytest.mark.both_backends


def add_from(project, wp, entries):
    path = project.root.parent / "plan.json"
    path.write_text(json.dumps(entries))
    return wp.task_add(from_=str(path))


def test_a_task_waits_for_its_dependencies(wp):
    wp.task_add(title="A", id="a")
    wp.task_add(title="B", id="b", after=["a"])
    assert ready(wp) == ["a"]
    assert "a (open)" in refused("not_ready", wp.task_take, id="b").message
    refused("not_ready", wp.task_done, id="b")
    assert settle(wp, "a")["unblocked"] == ["b"]
    assert ready(wp) == ["b"]


def test_children_inherit_dependencies_and_the_parent_ends_last(wp):
    wp.task_add(title="First", id="first")
    wp.task_add(title="Parent", id="parent", after=["first"])
    wp.task_add(title="Child", id="child", parent="parent")
    wp.task_add(title="Leaf", id="leaf", parent="child")
    refused("not_ready", wp.task_take, id="leaf")
    for name, freed in [("first", "leaf"), ("leaf", "child"), ("child", "parent")]:
        assert ready(wp) == [name]
        assert settle(wp, name)["unblocked"] == [freed]
    settle(wp, "parent")
    refused("wrong_status", wp.task_add, title="Late", parent="parent")


def test_the_most_urgent_goes_first_and_then_the_oldest(wp):
    for name, priority in {"a": 3, "b": None, "c": -1, "d": 2}.items():
        wp.task_add(title=name, id=name, priority=priority)
    assert ready(wp) == ["c", "b", "d", "a"]
    wp.task_edit(id="a", priority=0)
    assert [wp.task_take()["id"] for _ in range(4)] == ["c", "a", "b", "d"]
    refused("nothing_ready", wp.task_take)


@pytest.mark.parametrize(
    ("name", "change", "members"),
    [
        ("a", {"after": ["a"]}, "a"),
        ("a", {"after": ["b"]}, "ab"),
        ("a", {"parent": "a"}, "a"),
        ("a", {"after": ["c"]}, "abc"),
        ("a", {"parent": "b"}, "ab"),
        ("b", {"parent": "c"}, "bc"),
        ("b", {"after": ["c"]}, "bc"),
        ("c", {"after": ["b"]}, "bc"),
    ],
)
def test_a_cycle_is_refused_and_printed(wp, name, change, members):
    wp.task_add(title="A", id="a")
    wp.task_add(title="B", id="b", after=["a"])
    wp.task_add(title="C", id="c", parent="b")
    before = wp.task_list()
    error = refused("cycle", wp.task_edit, id=name, **change)
    cycle = error.details["cycle"]
    assert (set(cycle), cycle[0]) == (set(members), cycle[-1])
    assert " -> ".join(cycle) in error.message
    assert (wp.task_list(), ready(wp)) == (before, ["a"])


@pytest.mark.parametrize(("link", "first"), [("after", "n2999"), ("parent", "n0")])
def test_a_chain_has_no_depth_limit(project, wp, link, first):
    chain = [{"id": f"n{n}", "title": "Link", link: f"n{n + 1}"} for n in range(2999)]
    assert add_from(project, wp, [*chain, {"id": "n2999", "title": "End"}])["total"] == 3000
    assert wp.task_take()["id"] == first
    error = refused(
        "cycle", wp.task_edit, id="n2999", **{link: ["n0"] if link == "after" else "n0"}
    )
    assert len(error.details["cycle"]) == 3001
    assert len(error.message) < 1000


@pytest.mark.parametrize(
    ("entry", "code"),
    [
        ({"id": "b"}, "bad_file"),
        ("B", "bad_file"),
        ({"title": "B", "chekc": "true"}, "bad_file"),
        ({"title": "B", "priority": "soon"}, "bad_file"),
        ({"title": "B", "priority": "²"}, "bad_file"),
        ({"title": "B", "timeout": "soon"}, "usage"),
        ({"title": "B", "after": ["nowhere"]}, "not_found"),
        ({"title": "B", "id": "b", "after": ["b"]}, "cycle"),
        ({"title": "B", "id": "a"}, "id_taken"),
    ],
)
def test_a_file_of_tasks_is_added_whole_or_not_at_all(project, wp, entry, code):
    events = wp.log()["total"]
    entries = [{"title": "A", "id": "a", "protect": ["README.md"]}, entry]
    refused(code, add_from, project=project, wp=wp, entries=entries)
    assert (wp.task_list()["total"], wp.log()["total"]) == (0, events)


def test_a_file_of_tasks_may_be_written_loosely(project, wp):
    entries = [
        {
            "Title": "B",
            "ID": 2,
            "after": " 1 ",
            "priority": " -1 ",
            "one-way": "yes",
            "check": None,
        },
        {"title": "A", "id": 1.0, "scrutiny": "High", "accept": "It works", "timeout": 90},
    ]
    second, first = add_from(project, wp, entries)["items"]
    assert (second["after"], second["priority"], second["one_way"]) == (["1"], -1, True)
    assert (first["scrutiny"], first["accept"], first["timeout"]) == ("high", ["It works"], 90)


def test_a_fault_in_a_file_of_tasks_is_placed(project, wp):
    entries = [{"title": "A", "priority": 1.0}, {"title": "B", "after": "nowhere"}]
    error = refused("not_found", add_from, project=project, wp=wp, entries=entries)
    assert error.message.startswith("Task 2: ")


def test_a_unique_prefix_names_a_task_and_a_whole_id_wins(wp):
    for name in ("parse", "parser", "print"):
        wp.task_add(title=name, id=name)
    assert [wp.task_take(id=name)["id"] for name in ("pri", "parse")] == ["print", "parse"]
    assert "parser" in refused("ambiguous_id", wp.task_take, id="pa").message
    refused("not_found", wp.task_take, id="x")


def test_ids_belong_to_their_mission(project, wp):
    wp.task_add(title="Old", id="a")
    wp.mission_start(goal="Another", id="n")
    refused("not_found", wp.task_add, title="New", after=["a"])
    wp.task_add(title="New", id="a")
    assert project.api(mission="m").show(id="a")["title"] == "Old"
    assert wp.task_take()["title"] == "New"
    wp.mission_switch(id="m")
    assert wp.task_take()["title"] == "Old"


def test_a_blocked_task_is_open_but_cannot_be_taken_or_finished(wp):
    wp.task_add(title="A", id="a", scrutiny="low")
    wp.task_take()
    refused("usage", wp.task_block, id="a", because=" ")
    task = wp.task_block(id="a", because="No key")
    assert (task["status"], task["blocked"], task["holder"]) == ("open", "No key", None)
    refused("nothing_ready", wp.task_take)
    assert "No key" in refused("task_blocked", wp.task_take, id="a").message
    refused("task_blocked", wp.task_done, id="a")
    wp.task_unblock(id="a")
    assert ready(wp) == ["a"]
    refused("wrong_status", wp.task_unblock, id="a")


def test_dropping_takes_unfinished_children_along_and_frees_dependents(wp):
    wp.task_add(title="A", id="a")
    wp.task_add(title="Done", id="done", parent="a")
    wp.task_add(title="Child", id="child", parent="a")
    wp.task_add(title="B", id="b", after=["a"])
    settle(wp, "done")
    assert wp.task_drop(id="a", because="Not needed")["unblocked"] == ["b"]
    assert [wp.show(id=name)["status"] for name in ("done", "child")] == ["accepted", "dropped"]
    refused("wrong_status", wp.task_done, id="a")
    wp.task_reopen(id="a")
    assert ready(wp) == ["a"]


def test_a_replacement_takes_the_place_of_a_rejected_task(project, wp):
    wp.task_add(title="A", id="a")
    wp.task_add(title="B", id="b", after=["a"])
    refused("wrong_status", wp.task_add, title="Too soon", replaces="a")
    wp.task_done(id="a")
    project.api("other").task_review(id="a", reject="Too slow")
    assert ready(wp) == []
    refused("cycle", wp.task_add, title="Circular", replaces="a", after=["b"])
    wp.task_add(title="Again", id="again", replaces="a")
    assert (ready(wp), wp.show(id="b")["after"]) == (["again"], ["again"])
    assert wp.note_list()["items"][0]["because"] == "Too slow"
    assert wp.task_add(title="C", after=["a"])["after"] == ["again"]
    refused("wrong_status", wp.task_add, title="Twice", replaces="a")
    refused("wrong_status", wp.task_reopen, id="a")


def test_the_order_of_next_actions(project, wp):
    def action():
        chosen = wp.next()
        return chosen["action"], chosen["task"]

    assert action() == ("plan", None)
    for name in ("ready", "rejected", "review", "held"):
        wp.task_add(title=name, id=name)
    wp.task_add(title="Broken", id="broken", check="test -f README.md")
    wp.task_add(title="Step", id="step", one_way=True)
    for name in ("rejected", "review", "broken"):
        wp.task_done(id=name)
    project.api("other").task_review(id="rejected", reject="No")
    (project.root / "README.md").unlink()
    wp.verify()
    wp.task_take(id="held")
    wp.task_take(id="step")
    wp.task_release(id="step")
    order = {"step": "one-way", "broken": "regression", "held": "work", "review": "review"}
    for name, kind in {**order, "rejected": "replace"}.items():
        assert action() == (kind, name)
        wp.task_drop(id=name, because="Enough")
    assert action() == ("take", "ready")
    wp.task_block(id="ready", because="No key")
    assert action() == ("unblock", "ready")
    wp.task_unblock(id="ready")
    settle(wp, "ready")
    assert action() == ("audit", None)
    wp.mission_complete()
    assert action() == ("none", None)


def test_a_next_step_ends_with_its_task(wp):
    wp.task_add(title="A", id="a", scrutiny="low")
    refused("no_task_in_hand", wp.next, text="Fix the lexer")
    wp.task_take()
    assert "Fix the lexer" in wp.next(text="Fix the lexer")["text"]
    assert wp.task_done(id="a")["next_step"] == ""


def test_a_task_that_is_unblocked_in_two_ways_is_named_once(wp):
    wp.task_add(title="A", id="a", scrutiny="low")
    wp.task_add(title="Parent", id="parent", after=["a"])
    wp.task_add(title="Child", id="child", after=["a"], parent="parent")
    assert wp.task_done(id="a")["unblocked"] == ["child"]
