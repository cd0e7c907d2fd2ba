"""The editors of JSON and TOML text."""

import json
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from waypost.integrations.config_edit import (
    Config,
    load_json,
    put_json,
    put_toml,
    remove_json,
    remove_toml,
)
from waypost.util.errors import WaypostError

WORDS = st.text('ab "\\/*,{}]项\n', max_size=5)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=6,
)
SERVER = ("mcp_servers", "waypost")


@given(
    st.dictionaries(WORDS, VALUES, max_size=3),
    VALUES,
    st.sampled_from([None, 2, 4, "\t"]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_removing_undoes_putting(settings, value, indent, newline):
    text = (json.dumps(settings, indent=indent) + "\n").replace("\n", newline)
    edited = put_json(text, ("hooks", "Stop", 0), value)
    assert json.loads(edited) == {**settings, "hooks": {"Stop": [value]}}
    assert remove_json(edited, ("hooks", "Stop", 0)) == text


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ('{\n\t"a": 1 // why\n}', '{\n\t"a": 1, // why\n\t"b": [\n\t\t2\n\t]\n}'),
        ('{\n "a": 1,\n}', '{\n "a": 1,\n "b": [\n  2\n ],\n}'),
        ('{ "a": "//" /* } */ }', '{ "a": "//", /* } */ "b": [2] }'),
        ("{\n  // none\n}", '{\n  // none\n  "b": [\n    2\n  ]\n}'),
    ],
)
def test_an_addition_follows_the_style_of_the_file(before, after):
    assert put_json(before, ("b",), [2]) == after
    assert remove_json(after, ("b",)) == before


def test_a_removal_moves_nothing_into_a_comment():
    text = '{"a": 1, // why\n"b": 2, "c": 3}'
    assert load_json(remove_json(text, ("b",))) == {"a": 1, "c": 3}


@pytest.mark.parametrize(
    "text",
    [
        "",
        'model = "m" # why',
        '[mcp_servers.a]\r\ncommand = "a"\r\n\r\n# about b\r\n[b]\r\nx = nan\r\n',
        'mcp_servers = { a = { command = "a" } }\n',
        'mcp_servers.a.command = "a"\n',
        "[mcp_servers]\n",
    ],
)
def test_toml_gains_and_loses_a_server(text):
    edited = put_toml(text, SERVER, {"command": "w"})
    assert tomllib.loads(edited)["mcp_servers"]["waypost"] == {"command": "w"}
    assert remove_toml(edited, SERVER).replace(" ", "").strip() == text.replace(" ", "").strip()


def test_toml_keeps_the_comment_of_the_next_table():
    rest = "\n# about b\n[b]\nx = 1\n"
    assert remove_toml(put_toml("", SERVER, {"command": "w"}) + rest, SERVER) == rest


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.json", b'{\n"a": 1\n"b": 2}', "line 3, column 1: not valid JSON (expected a comma"),
        ("a.json", b'{"a": [', "found the end of the file"),
        ("a.json", b'{\n"a": "\xe9"}', "line 2: byte 0xE9"),
        ("a.json", b"[" * 5000, "nested over"),
        ("a.json", b'{"hooks": []}', "hooks must be an object"),
        ("a.toml", b"a = 1\nb = \n", "line 2"),
    ],
)
def test_a_refusal_names_place_and_cause(name, data, cause):
    with pytest.raises(WaypostError) as refusal:
        Config(name, data).get(("hooks",), dict)
    assert cause in refusal.value.message
