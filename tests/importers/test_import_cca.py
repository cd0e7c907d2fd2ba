"""``.cca-state/``, in English and in Chinese."""

import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.readers import damage, notes, saved

from waypost import WaypostError

ENGLISH = {
    "current-goal.md": "# g\n## Current Task\n- alpha\n## Next Step\n- bravo\n",
    "confirmed-constraints.md": "# c\n## Active Constraints\n- Currently empty.\n- charlie\n",
    "pending-items.md": "# p\n## Items\n- Pending content: delta\n- Impact scope: all\n"
    "- Blocks current progress: yes.\n- Pending content: echo\n- Blocks current progress: no\n",
    "decisions.md": '# d\n## Current Decisions\n- id: D1\n  decision: "foxtrot"\n'
    '## Checkpoint 2030-01-01T00:00:00Z\nhotel\n- id: D2\n  decision: "golf"\n'
    '  change-type: supersede\n  affects: "D1"\n',
}
CHINESE = {
    "current-goal.md": "# g\n## 当前任务主轴\n- alpha\n## 当前下一步\n- bravo\n",
    "confirmed-constraints.md": "# c\n## 当前生效约束\n当前为空。\n- charlie\n",
    "pending-items.md": (
        "# p\n## 条目\n- 待确认内容=delta\n- 是否阻塞当前推进=是\n- 待确认内容=echo\n"
        "  - 是否阻塞当前推进=否\n  - 若不阻塞\uff0c当前暂定如何继续=照常\n"
    ).replace("=", "\uff1a"),
    "decisions.md": "# d\n## 已去除内容\n- foxtrot\n## 最终成果\n- golf\n## 修剪依据\n- hotel\n",
}


def state(files, root=".cca-state/job", version=1):
    bindings = {"version": version, "bindings": {"job": {"formal_state_root": root}}}
    inside = {f".cca-state/job/{name}": text for name, text in files.items()}
    return inside | {".cca-bindings.json": json.dumps(bindings)}


@pytest.mark.parametrize("files", [ENGLISH, CHINESE])
@pytest.mark.parametrize("name", ["", ".cca-bindings.json", ".cca-state/job/decisions.md"])
def test_both_languages_give_the_same_records(files, name):
    plan = saved(state(files), name)
    assert (plan.id, plan.goal) == ("job", "alpha")
    assert [(i.title, i.blocked) for i in plan.items] == [("bravo", "An open question: delta")]
    assert notes(plan) == [
        ("constraint", "charlie", "", ""),
        ("question", "delta", "", ""),
        ("question", "echo", "", ""),
        ("decision", "foxtrot", "", "superseded"),
        ("decision", "golf", "", ""),
    ]
    assert "hotel" in repr(plan.records)


def test_a_supplement_counts_only_while_it_is_active():
    attempts = {"tries.md": "## Branch Attempts\n### H-1\n- status: rejected\n- result: slow"}
    for status, kinds in (("Active.", ["dead-end"]), ("superseded", [])):
        listed = [{"path": "tries.md", "role": "Branch-Attempt-Ledger", "status": status}]
        manifest = json.dumps({"version": "1", "supplemental_documents": listed})
        plan = saved(state(ENGLISH | attempts | {"state-manifest.json": manifest}))
        assert [note[0] for note in notes(plan)[5:]] == kinds
        assert any("not active" in warning for warning in plan.warnings) == (not kinds)


def test_a_folder_that_is_not_bound_is_reported():
    plan = saved(state(ENGLISH) | {".cca-state/old/current-goal.md": "# g"})
    assert "not bound" in plan.warnings[-1] and "old" in plan.warnings[-1]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (state(ENGLISH, root="../elsewhere"), "job is bound to '../elsewhere'"),
        (state(ENGLISH, version=2), "its version is 2"),
        (state(ENGLISH | {"state-manifest.json": "{"}), "manifest.json, line 1.*not valid JSON"),
        (state({"decisions.md": '- id: D1\n  decision: "cut'}), "decisions.md, line 1.*cut off"),
    ],
)
def test_a_refusal_names_the_place_and_the_cause(files, message):
    with pytest.raises(WaypostError, match=message):
        saved(files)


PIECES = st.sampled_from(["a", "数", '"', "\\", "\n", "\n## b", "\n- id: c", "\n```", " ", ": "])


@given(st.lists(st.lists(PIECES, max_size=6).map("".join), min_size=1, max_size=3))
def test_quoted_text_reads_back_whatever_it_holds(texts):
    texts = [f"x{number}{text}y" for number, text in enumerate(texts)]
    quoted = [text.replace("\\", "\\\\").replace('"', '\\"') for text in texts]
    entries = "".join(f'\n- id: D-1\n  decision: "{text}"\n  basis: "z"\n' for text in quoted)
    plan = saved(state({"decisions.md": f"## Current Decisions\n{entries}"}))
    assert notes(plan) == [("decision", text, "z", "") for text in texts]


@given(st.one_of(*(st.tuples(st.just(name), damage(ENGLISH[name])) for name in ENGLISH)))
def test_a_damaged_file_is_refused_or_loses_no_text(change):
    name, text = change
    with contextlib.suppress(WaypostError):
        kept = repr(saved(state(ENGLISH | {name: text})))
        names = ("alpha", "bravo", "charlie", "delta", "echo", "foxtrot", "golf", "hotel")
        assert [name for name in names if name in text and name not in kept] == []
