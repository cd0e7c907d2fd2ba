"""The task ledger, with headings and with labels."""

import contextlib

from hypothesis import given
from hypothesis import strategies as st
from support.readers import damage, notes, read_text, saved

from waypost import WaypostError

HEADINGS = """# Task ledger: move: started 2030-01-01
## Goal & done
GOAL: Move the data.
DONE WHEN:
  - alpha holds
  - bravo holds
## Plan  ( [x] done · [>] active · [ ] pending )
{steps}
## Next action
Count the rows
## Decisions  (append-only)
- 2030-01-02 Copy in batches, because memory is short; alternatives rejected: one pass
## Checkpoints
- 2030-01-02 checkpoint-001 -> notes/digest-001.md  (after the copy)
## Artifacts
- design -> https://example.com/design
## Status: active
```
```
"""
LABELS = """GOAL: Move the data.
DONE WHEN: alpha holds; bravo holds
PLAN:
{steps}
NEXT ACTION: Count the rows
DECISIONS:
- Copy in batches because memory is short
"""
STEPS = "  [x] 1. Copy, outcome: equal counts, [reversible]\n  [>] 2. Drop [ONE-WAY]\n  [ ] 3. Tidy"
DIGEST = "# Compaction digest: a\n## Last verified result\n{0} held\n## Rejected paths\n- tried {0}"


@given(
    st.sampled_from([HEADINGS, LABELS, f"```\n{LABELS}```", LABELS.replace("GOAL:", "**Goal:**")]),
    st.lists(st.tuples(st.sampled_from("xX> "), st.booleans()), min_size=1, max_size=6),
    st.sampled_from(["", "  ", "\t", "- "]),
    st.sampled_from(["\n", "\r\n", "\n\n"]),
)
def test_both_forms_give_the_same_plan(form, steps, lead, newline):
    tags = ["[reversible]", "[one-way]"]
    lines = [
        f"{lead}[{mark}] {n}. Do part {n}, outcome: part {n} works, {tags[one_way]}"
        for n, (mark, one_way) in enumerate(steps, 1)
    ]
    plan = read_text(form.format(steps="\n".join(lines)).replace("\n", newline))
    assert (plan.goal, plan.criteria) == ("Move the data.", ["alpha holds", "bravo holds"])
    assert notes(plan) == [("decision", "Copy in batches", "memory is short", "")]
    states = {"x": "done", ">": "active", " ": "open"}
    found = [(i.id, i.title, i.accept, i.state, "one_way" in i.fields) for i in plan.items]
    assert found[: len(steps)] == [
        (str(n), f"Do part {n}", [f"part {n} works"], states[mark.lower()], one_way)
        for n, (mark, one_way) in enumerate(steps, 1)
    ]
    said = [item.fields.get("next_step", item.title) for item in plan.items]
    assert said.count("Count the rows") == 1


def test_dead_ends_of_older_digests_are_kept_and_a_digest_leads_to_its_ledger():
    files = {
        "notes/ledger.md": HEADINGS.format(steps=STEPS),
        "notes/digest-001.md": DIGEST.format("rsync"),
        "notes/digest-002.md": DIGEST.format("scp"),
    }
    for name in ("", "notes/digest-001.md"):
        plan = saved(files, name)
        assert [note[1] for note in notes(plan)[1:]] == ["tried rsync", "tried scp"]
        assert plan.records["checkpoint 2"].summary.endswith("scp held")
        assert plan.items[2].after == [plan.items[1].identity]


def test_an_active_one_way_step_is_not_handed_out_again(project):
    (project.root / "ledger.md").write_text(HEADINGS.format(steps=STEPS), encoding="utf-8")
    reply = project.api().import_(path=str(project.root))
    assert any("not beside it were not read" in warning for warning in reply["warnings"])
    briefing = project.api().resume()["briefing"]
    assert "2 (Drop) was interrupted. Do not repeat it." in briefing
    assert "example.com/design" in briefing and "STALE" not in briefing


def test_an_empty_digest_does_not_stop_its_ledger():
    plan = saved({"ledger.md": HEADINGS.format(steps=STEPS), "digest-001.md": ""})
    assert len(plan.items) == 3
    assert "digests that are empty" in plan.warnings[0]


def test_a_blocked_ledger_blocks_its_step():
    plan = read_text(HEADINGS.format(steps=STEPS).replace("s: active", "s: blocked: no key"))
    assert [item.blocked for item in plan.items] == ["", "no key", ""]


def test_steps_need_no_marks():
    plan = read_text("# Plan: a\n" + LABELS.format(steps="1. Copy, de-risks: size\n2. Drop"))
    assert [(i.title, i.details) for i in plan.items] == [("Copy", "de-risks: size"), ("Drop", "")]


@given(st.one_of(*(damage(form.format(steps=STEPS)) for form in (HEADINGS, LABELS))))
def test_a_damaged_ledger_is_refused_or_loses_no_text(text):
    with contextlib.suppress(WaypostError):
        kept = repr(read_text(text))
        names = ("Move the", "alpha", "bravo", "equal", "Drop", "Tidy", "Count", "memory")
        assert [name for name in names if name in text and name not in kept] == []
