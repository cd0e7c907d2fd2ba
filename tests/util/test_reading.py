"""Users' files, however they were saved."""

import json
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from waypost.importers.json_input import read_json
from waypost.importers.model import as_bool, fold_key
from waypost.util.errors import FILE_BYTES, WaypostError
from waypost.util.files import read_user_text


def saved(data):
    Path("plan.json").write_bytes(data if isinstance(data, bytes) else data.encode())
    return "plan.json"


def refusal(path):
    with pytest.raises(WaypostError) as caught:
        read_json(path)
    assert path in caught.value.message
    assert caught.value.hint
    return caught.value


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("text", ["[]", '{\n"a": "é 🙂"\n}\n', "# 完成了一个登录页面的功能\n"])
def test_encodings_and_line_endings_make_no_difference(encoding, mark, ending, text):
    assert read_user_text(saved((mark + text.replace("\n", ending)).encode(encoding))) == text


@pytest.mark.parametrize(
    ("data", "code", "said"),
    [
        (b"", "empty_file", "is empty"),
        ("\ufeff \r\n", "empty_file", "is empty"),
        ('[\n"café"]'.encode("cp1252"), "bad_encoding", "line 2, column 5: byte 0xE9"),
        ("[1]".encode("utf-16")[:-1], "bad_encoding", "UTF-16"),
        ("完成了一个登录页面\n".encode("utf-16-le"), "bad_encoding", "Save it as UTF-8"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "bad_encoding", "not text"),
        ('["a stray byte\0 in ordinary text"]', "bad_text", "column 15: a NUL"),
        ('[\n"a\\u0000"]', "bad_text", "line 2, column 1: this text holds a NUL"),
        ('["\\ud83d"]', "bad_text", "lone surrogate"),
        ('{"\\uDE00": 1}', "bad_text", "lone surrogate"),
        ('{"a": {"b": 1},\n "b": 2, "\\u0061": 3}', "duplicate_key", "line 2, column 10"),
        ("[1, NaN]", "bad_json", "column 5: NaN"),
        ("[-Infinity]", "bad_json", "not a finite number"),
        ("[1e999]", "bad_json", "not a finite number"),
        pytest.param("9" * 5_000, "bad_json", "not a finite number", id="long number"),
        ('{\n  "a": 1\n  "b": 2}', "bad_json", "line 3, column 3"),
        ("[1,]", "bad_json", "Remove the comma"),
        ("// plan\n[]", "bad_json", "no comments"),
        ("```json\n[]\n```", "bad_json", "code fence"),
        ("{'a': 1}", "bad_json", "double quotes"),
        ('["C:\\work"]', "bad_json", "backslash"),
        ('[{"a": "b', "bad_json", "cut off"),
        ("{}\n{}", "bad_json", "one JSON value"),
        ("[\n<<<<<<< HEAD\n1\n=======\n2\n>>>>>>> b\n]", "merge_conflict", "line 2"),
    ],
)
def test_each_fault_is_named(data, code, said):
    error = refusal(saved(data))
    assert error.code == code
    assert said in str(error)


def test_only_regular_files_are_read():
    os.mkdir("folder")
    os.mkfifo("pipe")
    assert "a directory" in refusal("folder").message
    assert "not a regular file" in refusal("pipe").message
    assert refusal("missing.json").code == "no_file"


def test_a_file_over_the_limit_is_refused_by_its_size():
    os.truncate(saved("["), FILE_BYTES + 1)
    assert "limit is 100,000,000" in refusal("plan.json").message


@pytest.mark.parametrize("depth", [101, 500, 1_000_000])
@pytest.mark.parametrize(("start", "end"), [("[", "]"), ('{"a":', "}")])
def test_deep_nesting_is_refused(depth, start, end):
    error = refusal(saved(start * depth + "1" + end * depth))
    assert (error.code, "100 levels" in error.message) == ("too_deep", True)


def test_nesting_at_the_limit_is_read():
    text = "[" * 100 + json.dumps("[" * 200) + "]" * 100
    assert read_json(saved(text)) == json.loads(text)


@given(st.lists(st.sampled_from(["\\", "u0000", "ud83d", "🙂", '"', "\n======="])).map("".join))
def test_text_that_only_looks_like_a_fault_is_read(text):
    assert read_json(saved(json.dumps({text: text}))) == {text: text}


def test_yes_and_no_in_any_spelling():
    assert {as_bool(value) for value in (True, 1, 1.0, "true", " YES ", "1", "y")} == {True}
    assert {as_bool(value) for value in (False, 0, "false", "No.", "0", "off")} == {False}
    assert {as_bool(value) for value in (None, 2, "-1", "", "maybe", [], {})} == {None}


@pytest.mark.parametrize("key", ["dependsOn", "DependsOn", " Depends  on", "DEPENDS-ON"])
def test_keys_fold_to_snake_case(key):
    assert fold_key(key) == "depends_on"


def test_capitals_in_a_row_stay_one_word():
    folded = [fold_key(key) for key in ("ID", "featureID", "taskIDs", "APIName")]
    assert folded == ["id", "feature_id", "task_ids", "api_name"]
