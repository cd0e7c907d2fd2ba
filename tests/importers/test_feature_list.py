"""Feature lists in the shapes that people and models write."""

import copy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from waypost.importers.json_lists import parse_feature_list
from waypost.importers.model import Item, Plan
from waypost.importers.registry import check_plan
from waypost.util.errors import WaypostError
from waypost.util.text import is_id

LOGIN = {"description": "Log in", "passes": True}
LOGOUT = {"description": "Log out", "passes": False}


def read(*entries):
    """A plan of entries that each get a title and a state, unless they bring their own."""
    return parse_feature_list(
        [{"title": f"Do {n}", "passes": False} | e for n, e in enumerate(entries)], "f"
    )


def column(plan, field):
    return [getattr(item, field) for item in plan.items]


def warned(plan):
    return "\n".join(plan.warnings)


def test_the_reference_shape():
    data = [{"category": "style", "steps": ["Open it", " ", "rm -r build"], **LOGIN}]
    before = copy.deepcopy(data)
    steps, extra = ["Open it", "rm -r build"], {"category": "style"}
    item = Item("Log in#1", "", "Log in", "", steps, [], None, "done", "", extra)
    assert parse_feature_list(data, "f") == Plan("feature_list", "", [item], source="f")
    assert data == before


@pytest.mark.parametrize(
    "data",
    [
        {"Features": [LOGIN, LOGOUT]},
        {"total": 9, "passes": 1, "rules": ["One at a time"], "features": [LOGIN, LOGOUT]},
        {"tests": [LOGIN, LOGOUT]},
        {"tasks": [LOGIN | {"subtasks": []}, LOGOUT | {"issue_type": "bug"}]},
        {"project": {"name": "Shop", "features": [LOGIN, LOGOUT]}},
        {"core_features": [LOGIN], "later_features": [LOGOUT]},
        {"features": {"F1": LOGIN, "F2": LOGOUT}},
        {"F1": LOGIN, "F2": LOGOUT},
        {"features": {"Log in": {"passes": True}, "Log out": {"passes": False}}},
        {"features": {"completed": [{"name": "Log in"}], "todo": [{"name": "Log out"}]}},
    ],
)
def test_containers(data):
    plan = parse_feature_list(data, "f")
    assert column(plan, "title") == ["Log in", "Log out"]
    assert column(plan, "state") == ["done", "open"]
    assert plan.warnings == []


@pytest.mark.parametrize(
    "data",
    [
        {"auth": [LOGIN], "ui": [LOGOUT]},
        {"features": {"auth": [LOGIN], "ui": [LOGOUT], "api": []}},
        {"features": {"description": "All of it", "auth": [LOGIN], "ui": [LOGOUT]}},
        {"categories": {"auth": {"features": [LOGIN]}, "ui": {"features": [LOGOUT]}}},
        {"phases": [{"name": "auth", "features": [LOGIN]}, {"name": "ui", "items": [LOGOUT]}]},
        [{"category": "auth", "features": [LOGIN]}, {"category": "ui", "tests": [LOGOUT]}],
    ],
)
def test_groups_become_categories(data):
    plan = parse_feature_list(data, "f")
    assert column(plan, "title") == ["Log in", "Log out"]
    assert column(plan, "extra") == [{"category": "auth"}, {"category": "ui"}]


@pytest.mark.parametrize("data", [[], {"features": []}, {"project": "Shop", "features": {}}])
def test_an_empty_list_is_a_plan(data):
    assert parse_feature_list(data, "f").items == []


def test_work_that_is_not_imported_is_reported_and_kept():
    plan = parse_feature_list(
        {"features": [LOGIN | {"subtasks": [{"n": 1}]}], "bugs": [LOGOUT]}, "f"
    )
    assert plan.extra == {"bugs": [LOGOUT]}
    assert column(plan, "extra") == [{"subtasks": [{"n": 1}]}]
    assert "bugs" in warned(plan)
    assert "features[0].subtasks" in warned(plan)


@pytest.mark.parametrize(
    ("metadata", "goal"),
    [
        ({"project": "Shop", "description": "Sell hats"}, "Shop: Sell hats"),
        ({"metadata": {"projectName": "Shop"}}, "Shop"),
        ({"version": 2}, ""),
    ],
)
def test_the_goal_comes_from_the_metadata(metadata, goal):
    plan = parse_feature_list({**metadata, "features": [LOGIN]}, "f")
    assert (plan.goal, plan.extra) == (goal, metadata)


def test_a_long_goal_is_cut_and_kept_whole_as_text():
    plan = parse_feature_list({"goal": "x" * 5_000, "features": [LOGIN]}, "f")
    check_plan(plan)
    assert (plan.goal, list(plan.texts.values())) == ("x" * 3_997 + "…", ["x" * 5_000])
    assert len(plan.warnings) == 1


def test_titles_details_and_criteria():
    plan = read(
        {"name": "log_in", "title": "Log\u00a0in", "description": "By email", "criteria": "Works"},
        {"title": None, "Description": "Log out\nEverywhere", "acceptanceCriteria": [{"a": 1}]},
    )
    assert column(plan, "title") == ["Log in", "Log out"]
    assert column(plan, "details") == ["By email", "Everywhere"]
    assert column(plan, "accept") == [["Works"], ["a: 1"]]
    assert plan.items[0].extra == {"name": "log_in"}


@pytest.mark.parametrize(
    ("fields", "state", "blocked", "warning"),
    [
        ({"passes": "false"}, "open", "", ""),
        ({"passes": "Yes"}, "done", "", ""),
        ({"status": "Passing."}, "done", "", ""),
        ({"status": "inProgress"}, "active", "", ""),
        ({"status": "已完成"}, "done", "", ""),
        ({"passes": False, "blocked": "None"}, "open", "", ""),
        ({"status": "done", "completed": "2026-01-01"}, "done", "", ""),
        ({"passes": False, "implemented": True}, "open", "", ""),
        ({"passes": False, "status": "removed"}, "dropped", "", ""),
        ({"passes": False, "cancelled": True}, "dropped", "", ""),
        ({"passes": False, "removed": "in v2"}, "open", "in v2", ""),
        ({"status": "blocked", "blocked_reason": "No key"}, "open", "No key", ""),
        ({"status": "deferred"}, "open", "deferred", ""),
        ({"passes": 1}, "done", "", ""),
        ({"status": 1}, "open", "status: 1", "unknown status"),
        ({"status": "simmering"}, "open", "simmering", "unknown status"),
        ({"passes": True, "status": "hecho"}, "open", "hecho", "unknown status"),
        ({"passes": True, "status": "pending"}, "open", "", "contradict"),
        ({"passes": False, "status": "done"}, "open", "", "contradict"),
        ({"pases": True}, "open", "", "no state"),
    ],
)
def test_states(fields, state, blocked, warning):
    plan = parse_feature_list([{"title": "Log in", **fields}], "f")
    (item,) = plan.items
    assert (item.state, bool(item.blocked)) == (state, bool(blocked))
    assert blocked in item.blocked
    assert len(plan.warnings) == bool(warning)
    assert warning in warned(plan)


def test_ids_become_unique_aliases():
    plan = read({"id": 0}, {"id": "a b"}, {"id": "a-b"}, {"id": "?"}, {"id": 7.0}, {"id": "7"}, {})
    assert column(plan, "id") == ["0", "a-b-2", "a-b", "", "7", "7-2", ""]
    assert column(plan, "identity") == ["0", "a b", "a-b", "?", "7 Do 4#1", "7 Do 5#1", "Do 6#1"]
    assert "repeated id" in warned(plan)


def test_identities_survive_edits_and_reordering():
    entries = [LOGIN, LOGOUT, {"id": 1, "name": "A a"}, {"id": 1, "name": "B b"}]
    before = parse_feature_list(entries, "f")
    after = parse_feature_list(
        [{"name": "New"}, *(entry | {"passes": True} for entry in entries[::-1])], "f"
    )
    assert column(after, "identity")[:0:-1] == column(before, "identity")
    assert column(parse_feature_list([LOGIN, LOGIN], "f"), "identity") == ["Log in#1", "Log in#2"]


@pytest.mark.parametrize("value", [[1, "F2"], "1, f2", ["#1", "Do 1"], [{"id": 1}, "slug", 1]])
def test_dependencies_become_identities(value):
    plan = read({"id": "1", "deps": "none"}, {"id": "F2", "name": "slug"}, {"dependsOn": value})
    assert column(plan, "after") == [[], [], ["1", "F2"]]
    assert plan.warnings == []


def test_unknown_dependencies_are_reported_and_kept():
    plan = read({"id": "a"}, {"id": "b", "dependencies": ["a", "b", "react"]})
    assert plan.items[1].after == ["a"]
    assert plan.items[1].extra == {"dependencies": ["a", "b", "react"]}
    assert "[1] (b), [1] (react)" in warned(plan)


@pytest.mark.parametrize(
    ("written", "priorities", "warning"),
    [
        (["Critical", "high", "medium", "nice to have", None], [0, 1, 2, 3, None], ""),
        (["P0", "p1 - high", "Tier 3"], [0, 1, 3], ""),
        ([10, "2", 0], [10, 2, 0], "lowest priority number"),
        ([9, 9.5, 10, -1], [2, 3, 4, 1], "lowest priority number"),
        ([0.2, 0.9, 1], [3, 2, 1], "highest priority number"),
        ([5, None], [5, None], "only some"),
        (["soonish", True], [None, None], "[0] (soonish), [1] (true)"),
    ],
)
def test_priorities(written, priorities, warning):
    plan = read(*({"priority": value} for value in written))
    assert column(plan, "priority") == priorities
    assert len(plan.warnings) == bool(warning)
    assert warning in warned(plan)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (None, "a single value"),
        ({}, "no list of features"),
        ({"name": "app", "contributors": [{"name": "A Person"}]}, "no list of features"),
        ({"features": None}, "features is not a list"),
        ({"features": {"dark_mode": True}}, "no list of features"),
        (["age", "income"], "bare value 'age'"),
        ([{"name": "age", "dtype": "int"}], "lists names (age)"),
        ({"type": "FeatureCollection", "features": []}, "GeoJSON"),
        ([{"passes": True}], "[0] has no text"),
        ([LOGIN | {"Passes": False}], "'passes' and 'Passes'"),
        ([LOGIN | {"notes": ["é" * 32_769]}], "[0].notes[0] is 65,538 bytes"),
        ([LOGIN | {"id": 1}, LOGOUT | {"id": 1, "deps": [1]}], "more than one entry"),
        ([LOGIN | {"id": 1, "deps": [2]}, LOGOUT | {"id": 2, "deps": [1]}], "cycle"),
    ],
)
def test_refusals_name_the_file_and_the_cause(data, cause):
    with pytest.raises(WaypostError) as caught:
        check_plan(parse_feature_list(data, "plan.json"))
    assert caught.value.message.startswith("plan.json")
    assert cause in caught.value.message
    assert caught.value.hint


def test_text_at_the_limit_is_kept():
    assert read({"description": "x" * 65_536}).items[0].details == "x" * 65_536


def test_a_long_chain_and_many_repeats_give_few_warnings():
    chain = [{"id": n, "deps": [n + 1]} for n in range(20_000)]
    plan = read(*chain, *[{"id": "x", "title": "Same", "status": "odd"}] * 20_000)
    assert len(set(column(plan, "identity"))) == len(set(column(plan, "id"))) == 40_000
    assert len(warned(plan)) < 1_000


KEYS = st.sampled_from(
    ["features", "items", "id", "name", "description", "status", "passes", "deps", "priority", "x"]
)
VALUES = st.recursive(
    st.sampled_from([None, True, 0, 1, 0.5, "", "a b", "a-b", "done", "1"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=10,
)


@settings(max_examples=200)
@given(VALUES | st.lists(st.dictionaries(KEYS, VALUES).map(lambda more: LOGIN | more), max_size=3))
def test_any_json_gives_a_sound_plan_or_a_refusal(data):
    try:
        plan = parse_feature_list(data, "f")
    except WaypostError as error:
        assert error.hint
        return
    identities, aliases = column(plan, "identity"), list(filter(None, column(plan, "id")))
    assert len(set(identities)) == len(identities)
    assert len(set(filter(is_id, aliases))) == len(aliases)
    assert all(item.title and set(item.after) <= set(identities) for item in plan.items)
