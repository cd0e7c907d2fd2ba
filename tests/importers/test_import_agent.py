"""Importing the audit harness's .agent/ folder."""

import json
import random

import pytest
from support.damage import damaged

from waypost import WaypostError
from waypost.importers.registry import read_plans
from waypost.memory import evidence

LIVE = """# Live Control

## User Updates
- Leave the old tiles alone
- STOP

## Current Goal
- Render the map tiles

## Constraints
- Add constraints here.
- No GPU

## Agent Status
- Run ID: r2

## Commands Run
- `mission-harness.live-archive.v1`: `.agent/archive/live-2.md`
- render 3

## Next Actions
1. Render zoom level 4
120 tiles need a second look
"""


def claim(name, status="claimed", text="", **more):
    return {"id": name, "claim": text or f"{name} holds", "status": status, **more}


def edge(name, source, verb, target):
    ends = [dict(zip(("type", "id"), end.split(), strict=True)) for end in (source, target)]
    fields = {"id": name, "relation": verb, "source": ends[0], "target": ends[1]}
    return {"schema_version": "evidence_relation.v1", **fields}


def run(name, event, **more):
    return {"schema_version": "agent_run.v1", "event": f"run_{event}", "run_id": name, **more}


def lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def claims_file(rows, version=2):
    return json.dumps({"schema_version": f"claims.v{version}", "claims": rows}, indent=2)


def artifacts_file(**paths):
    rows = [{"id": name, "path": path} for name, path in paths.items()]
    return json.dumps({"schema_version": "artifacts.v1", "artifacts": rows})


STATE = {
    "live.md": LIVE,
    "archive/live-1.md": "## Commands Run\n- render 1\n",
    "archive/live-2.md": "## Commands Run\n"
    "- Compacted history archived at `.agent/archive/live-1.md`.\n- render 2\n",
    "decisions.md": "# Decisions\n\nNo durable decisions recorded yet.\n\n## Run 2030\n"
    "- Run ID: r1\n- Use vector tiles,\n  as they scale\n- ~~Use bitmaps~~\n",
    "runs.jsonl": lines(
        [
            run("r1", "start", goal="Profile", timestamp="2020-01-01T00:00:00Z"),
            run("r1", "close", outcome="done", tests_run=["bench"], mood="wary"),
            run("r2", "start", goal="Render the map tiles"),
        ]
    ),
    "claims.json": claims_file(
        [
            claim("cache", "proposed", "The cache is cold", source_run_id="r1", owner="zebra"),
            claim("fix", "tested", verification_command="touch ran", confidence="verified"),
            claim("cache", "disproved", "The cache is cold", evidence_relation_ids=["e1"]),
        ]
    ),
    "artifacts.json": artifacts_file(log="out/log.txt"),
    "evidence_relations.jsonl": lines(
        [
            edge("e1", "artifact log", "refutes", "claim_revision cache:r1"),
            edge("e2", "claim fix", "derived_from", "claim cache"),
        ]
    ),
    "friction.jsonl": lines(
        [
            {"id": "slow", "description": "Slow disk", "status": "open", "severity": "high"},
            {"id": "slow", "event": "friction_settlement", "status": "fixed"},
        ]
    ),
}


def save(folder, state=STATE, encode=str.encode, rename=str):
    for name, text in state.items():
        folder.write(f".agent/{rename(name)}").write_bytes(encode(text))
    folder.write("out/log.txt", "warm\n")
    return str(folder.root / ".agent")


def read(path):
    return read_plans(path)[0][0]


def by_id(plan):
    return {record.id: record for record in plan.records.values()}


@pytest.fixture
def api(folder):
    with folder.api() as api:
        yield api


def test_the_whole_folder_comes_in_and_nothing_in_it_is_proof_or_steering(folder, api):
    report = api.import_(path=save(folder))
    assert report["goal"] == "Render the map tiles"
    assert [task["title"] for task in api.task_list()["items"]] == [
        "Render zoom level 4",
        "120 tiles need a second look",
    ]
    briefing = folder.cli("resume").stdout
    assert "render 1; render 2; render 3" in briefing
    assert "No GPU (Imported.)" in briefing and "Leave the old tiles alone" in briefing
    assert "Use vector tiles,\n  | as they scale" in briefing and "bitmaps" not in briefing
    assert "DISPROVED: The cache is cold" in briefing
    assert "(author: tested; proof: unverified) SUSPECT, as it rests on cache" in briefing
    assert "STOP" not in briefing and "Slow disk" not in briefing
    assert "`waypost trust`: 1 command" in report["warnings"][0]
    assert "old steering takes no effect" in report["warnings"][1]
    assert api.task_take()["status"] == "active"
    assert api.claim_history(id="cache")["revision_count"] == 2
    assert [api.search(query=word)["items"][0]["id"] for word in ("zebra", "wary")] == [
        "cache",
        "r1",
    ]
    assert not (folder.root / "ran").exists()


def test_a_second_import_brings_changes_and_keeps_progress(folder, api):
    path = save(folder)
    api.import_(path=path)
    taken = api.task_take()["id"]
    folder.write("out/log.txt", "changed\n")
    for same in (path, f"{path}/claims.json", str(folder.root)):
        again = api.import_(path=same)
        assert (again["added"], again["updated"], again["vanished"]) == (0, 0, 0)
    assert api.show(id="log")["status"] == "stale"
    folder.write(".agent/live.md", "")
    assert api.import_(path=path)["vanished"] == 0
    folder.write(".agent/live.md", LIVE.replace("No GPU", "One GPU").split("1. Render")[0])
    folder.write(".agent/runs.jsonl", STATE["runs.jsonl"] + lines([run("r2", "close")]))
    api.import_(path=path)
    assert [note["text"] for note in api.note_list(kind="constraint")["items"]] == ["One GPU"]
    assert (api.show(id=taken)["status"], api.show(id="r2")["status"]) == ("active", "closed")


@pytest.mark.parametrize(
    ("statuses", "edges", "void"),
    [
        (["disproved", "tested"], [], "disproved"),
        (["tested", "removed"], [], "removed"),
        (["broken", "tested"], [], ""),
        (["tested"], [("claim b", "supersedes", "claim a")], "superseded"),
        (["tested", "tested"], [("claim b", "refutes", "claim_revision a:r1")], "refuted"),
        (
            ["tested"],
            [("claim b", "refutes", "claim a"), ("claim b", "retracts", "relation e0")],
            "",
        ),
        (["tested"] * 2, [("claim_revision a:r2", "supersedes", "claim_revision a:r1")], ""),
    ],
)
def test_what_fell_stays_down(folder, statuses, edges, void):
    state = {
        "claims.json": claims_file([claim("b"), *(claim("a", status) for status in statuses)]),
        "evidence_relations.jsonl": lines(edge(f"e{n}", *ends) for n, ends in enumerate(edges)),
    }
    assert by_id(read(save(folder, state)))["a"].void == void


def test_a_mistyped_settlement_does_not_lift_a_release_block(folder):
    rows = [
        {"id": "f", "description": "Leaks", "release_disposition": "release-blocking"},
        {"id": "f", "event": "friction_settlement", "status": "fxied"},
    ]
    plan = read(save(folder, STATE | {"friction.jsonl": lines(rows)}))
    assert by_id(plan)["f"].blocking
    assert any("friction.jsonl, line 2 (fxied)" in warning for warning in plan.warnings)


def test_a_torn_line_is_kept_and_reported(folder, api):
    torn = STATE["runs.jsonl"] + '{"event": "run_close", "summary": "quokka'
    report = api.import_(path=save(folder, STATE | {"runs.jsonl": torn}))
    assert any("runs.jsonl, line 4, column" in warning for warning in report["warnings"])
    assert report["plans"][0]["records"]["run"] == 2
    assert api.search(query="quokka")["total"] == 1


def test_nothing_outside_the_project_is_read(folder, api, monkeypatch):
    outside = folder.root.parent / "private.md"
    outside.write_text("## Commands Run\n- wombat\n")
    paths = {"up": "../private.md", "full": str(outside), "via": "link/private.md", "in": "out"}
    state = STATE | {
        "artifacts.json": artifacts_file(**paths),
        "claims.json": claims_file([claim("a", source_path=str(outside))]),
        "live.md": LIVE.replace(".agent/archive/live-2.md", ".agent/archive/../../../private.md"),
    }
    path = save(folder, state)
    (folder.root / "link").symlink_to(outside.parent)
    (folder.root / ".agent" / "known_failures.md").symlink_to(outside)
    looked_at, look = set(), evidence.content_of
    monkeypatch.setattr(
        evidence, "content_of", lambda path, *more: looked_at.add(path) or look(path)
    )
    warnings = " ".join(api.import_(path=path)["warnings"])
    api.resume()
    api.claim_add(id="a", status="claimed")
    assert looked_at == {str(folder.root / "out")}
    assert api.search(query="wombat")["total"] == 0
    for words in ("outside the project", "links are not followed", "not in archive/"):
        assert words in warnings
    with pytest.raises(WaypostError, match="outside the project"):
        api.artifact_materialize(id="up", stage_copy="copy")


def test_a_long_or_circular_chain_of_archives_ends(folder):
    marker = "## Commands Run\n- `mission-harness.live-archive.v1`: `.agent/archive/live-{}.md`\n"
    chain = {f"archive/live-{n}.md": marker.format((n + 1) % 70) + f"- c{n}\n" for n in range(70)}
    plan = read(save(folder, STATE | chain))
    assert len(by_id(plan)["r2"].reported.commands) == 71
    assert any("named twice" in warning for warning in plan.warnings)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("claims.json", '{"claims": []}', "it has no schema_version"),
        ("claims.json", claims_file([], 3), "its schema_version is 'claims.v3'"),
        ("claims.json", claims_file([claim("a")])[:-9], r"line \d+, column \d+: not valid JSON"),
        ("claims.json", claims_file([{"id": "a", "claim": []}]), "entry 1 of claims: claim should"),
        ("runs.jsonl", '{"loss": 0.1}\n', "line 1: it has no schema_version"),
        ("runs.jsonl", f"<<<<<<< ours\n{STATE['runs.jsonl']}", "line 1: a merge-conflict"),
    ],
)
def test_a_broken_or_unrelated_file_is_refused(folder, name, text, cause):
    with pytest.raises(WaypostError, match=cause):
        read(str(folder.write(name, text)))


def test_the_later_format_is_named(folder):
    with pytest.raises(WaypostError, match="later, hash-chained"):
        read(save(folder, {"ledger.jsonl": "{}", "policy.json": "{}"}))


@pytest.mark.parametrize(
    ("encode", "rename"),
    [
        (lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"), str),
        (lambda text: text.replace("\n", " \n\n").encode("utf-16"), str.upper),
        (lambda text: text.replace('"status"', '"Status"').replace("\n- ", "\n* ").encode(), str),
    ],
)
def test_files_as_people_save_them_read_the_same(folder, encode, rename):
    state = STATE | {"decisions.md": "# Decisions\n- Use vector tiles\n"}
    clean = read(save(folder, state))
    (folder.root / ".agent").rename(folder.root / "old")
    plan = read(save(folder, state, encode, rename))
    for variant in (clean, plan):
        variant.records = {name: r for name, r in variant.records.items() if r.KIND != "document"}
    assert (plan.goal, plan.items, plan.records) == (clean.goal, clean.items, clean.records)


def test_generated_claims_keep_every_revision_in_order(folder):
    for seed in range(40):
        rng = random.Random(seed)
        words = ["proposed", "tested", "stale", "disproved"]
        rows = [claim(rng.choice("abc"), rng.choice(words), f"text {n}") for n in range(8)]
        plan = read(str(folder.write("any.json", claims_file(rows, rng.choice([1, 2])))))
        assert set(by_id(plan)) == {row["id"] for row in rows}
        for name, record in by_id(plan).items():
            own = [(row["claim"], row["status"]) for row in rows if row["id"] == name]
            assert [(revision.text, revision.status) for revision in record.revisions] == own
            assert (record.void == "disproved") == any(word == "disproved" for _, word in own)


def test_damage_ends_in_a_refusal_or_in_an_import_that_can_be_repeated(folder, api):
    outcomes = set()
    for seed in range(80):
        rng = random.Random(seed)
        name = rng.choice(sorted(STATE))
        path = save(folder, STATE | {name: damaged(STATE[name], rng)})
        try:
            api.import_(path=path)
        except WaypostError as error:
            assert name in error.message and error.hint, seed
            outcomes.add("refused")
        else:
            again = api.import_(path=path)
            assert (again["added"], again["updated"]) == (0, 0), seed
            api.resume()
            outcomes.add("read")
    assert outcomes == {"refused", "read"}
