"""Claims, artifacts, relations and runs: what is checked, and what is only someone's word."""

import os
import shlex

import pytest

from waypost import WaypostError
from waypost.records.memory import Artifact
from waypost.store.workspace import Workspace


@pytest.fixture
def api(project):
    """A workspace with no mission."""
    project.write("parser.py", "sorted")
    project.write("counter.log", "b a")
    with project.api() as api:
        api.init()
        yield api


def refusal(call, **arguments):
    with pytest.raises(WaypostError) as caught:
        call(**arguments)
    return caught.value.code


# Each command, and the keys that it must print.
AUDIT_COMMANDS = """\
init =>
run start --goal Audit --constraint Offline --constraint Offline --run-id run_1 => run_id timestamp
artifact add --path counter.log --kind log --description Unsorted --id log --run-id run_1
    --verification-command true --notes n => id
claim add --claim Sorted --source-path parser.py --source-kind code --status tested --id c --run-id
    run_1 --verification-command true --last-checked-at 2026-01-01T00:00:00Z --confidence high
    --notes n => id revision_id revision appended migrated_from_claims_v1
relation add --source-type artifact --source-id log --relation contradicts --target-type
    claim_revision --target-id c:r1 --id e --run-id run_1 --confidence low --notes n => id appended
    existing
claim disprove --id c --evidence-artifact log --run-id run_1 --verification-command false
    --last-checked-at 2026-01-02T00:00:00Z --confidence verified --notes n => revision relation_ids
claim history --id c => claim_id revision_count latest revisions relations
relation list --endpoint-type claim --endpoint-id c --relation refutes => count relations
friction add --category claim_drift --description Drifted --impact Time --proposed-harness-need
    Checks --id f --source-run-id run_1 --severity high --status open --root-cause-id rc
    --release-disposition release-blocking --verification-command true --notes n => id
friction settle --id f --status fixed --rationale Checked --evidence counter.log --next-action None
    --run-id run_1 => settled status
friction report --output r.md --json-output r.json --fail-on-ambiguous-open
    --fail-on-release-blocking => status_counts release_blocking_count non_fixed_items
artifact materialize --id log --stage-copy staged.log => schema ok artifact_id staged_copy errors
run close --outcome done --run-id run_1 --summary s --command make --test pytest --file-changed a
    --changed-file b --failure f --claim c --artifact log --relation e --decision d --next-action n
    --no-verification-reason r => run_id timestamp status
validate => ok
state summarize => path
state compact-live => archive sections_compacted
state preflight => ok status platform read_verified errors
index rebuild => ok db_path record_count fts_enabled
index search Sorted --kind claim --limit 5 => ok db_path query kind results
index status => ok db_path exists record_count fts_enabled
log --kind runs --limit 10 => items
live read => path sha256 changed content
live watch --once =>
live reveal --skip-if-open =>
init --force =>
"""


@pytest.mark.parametrize("with_mission", [False, True])
def test_every_audit_command_runs_with_every_flag(project, api, tmp_path, with_mission):
    if with_mission:
        api.mission_start(goal="Audit it")
    for row in AUDIT_COMMANDS.replace("\n    ", " ").splitlines():
        command, keys = row.split("=>")
        reply = project.json("--root", project.root, *shlex.split(command), cwd=tmp_path)
        assert set(keys.split()) <= set(reply), command
    assert (project.root / "staged.log").read_text() == "b a"
    assert api.claim_list()["total"] == 0, "init --force starts over"


def test_a_claims_proof_is_apart_from_its_status(project, api):
    claim = api.claim_add(
        id="c", claim="It sorts", status="tested", verification_command="grep -q sorted parser.py"
    )
    assert (claim["status"], claim["proof"]) == ("tested", "unverified")
    assert api.verify()["ok"]
    assert api.show(id="c")["proof"] == "verified"
    project.write("parser.py", "shuffled")
    assert api.show(id="c")["proof"] == "stale"
    project.cli("verify", code=1)
    assert (api.show(id="c")["status"], api.show(id="c")["proof"]) == ("tested", "failing")
    assert "author: tested; proof: failing" in api.resume()["briefing"]


def test_a_claim_goes_stale_with_its_source_and_is_not_tested_on_a_missing_one(project, api):
    assert (
        refusal(api.claim_add, claim="x", status="tested", source_path="no.py")
        == "evidence_missing"
    )
    api.claim_add(id="c", claim="It sorts", status="tested", source_path="parser.py:12")
    project.write("parser.py", "changed")
    assert api.show(id="c")["proof"] == "stale"


def test_revisions_are_appended_and_keep_what_is_not_given(api):
    api.claim_add(id="c", claim="It sorts", source_path="parser.py", status="implemented")
    built = api.note_add(kind="decision", text="Bisect", rests_on=["c"])["id"]
    assert api.claim_add(id="c", status="tested")["suspects"] == []
    assert api.claim_add(id="c", claim="It sorts numbers only")["suspects"] == [built]
    history = api.claim_history(id="c")["revisions"]
    assert [
        (revision["revision_id"], revision["status"], revision["source_path"])
        for revision in history
    ] == [
        ("c:r1", "implemented", "parser.py"),
        ("c:r2", "tested", "parser.py"),
        ("c:r3", "tested", "parser.py"),
    ]


def test_a_disproval_needs_evidence_that_exists_unchanged(project, api):
    api.claim_add(id="c", claim="It sorts")
    assert refusal(api.claim_add, id="c", status="disproved") == "needs_evidence"
    assert refusal(api.artifact_add, path="no.log") == "evidence_missing"
    assert refusal(api.claim_disprove, id="c", evidence_artifact=["log"]) == "not_found"
    api.artifact_add(id="log", path="counter.log")
    project.write("counter.log", "edited")
    assert refusal(api.claim_disprove, id="c", evidence_artifact=["log"]) == "evidence_changed"
    (project.root / "counter.log").unlink()
    assert refusal(api.claim_disprove, id="c", evidence_artifact=["log"]) == "evidence_missing"
    assert (
        refusal(api.relation_add, source_id="log", relation="refutes", target_id="c")
        == "evidence_missing"
    )
    assert api.claim_history(id="c")["revision_count"] == 1


def test_a_disproved_claim_returns_only_with_new_evidence(project, api):
    api.claim_add(id="c", claim="It sorts", verification_command="true")
    api.verify()
    api.artifact_add(id="log", path="counter.log")
    assert api.claim_disprove(id="c", evidence_artifact=["log"])["proof"] == "unverified"
    again = api.claim_disprove(id="c", evidence_artifact=["log"])
    assert (again["appended"], again["existing"]) == (False, True)
    assert api.claim_history(id="c")["relations"][0]["target"]["id"] == "c:r1"
    api.claim_add(id="c", status="removed")
    assert refusal(api.claim_add, id="c", status="tested") == "needs_evidence"
    assert (
        refusal(api.claim_add, id="c", status="tested", evidence_artifact=["log"])
        == "needs_evidence"
    )
    api.artifact_add(id="derived", path="parser.py", rests_on=["c"])
    api.note_confirm(id="derived")
    assert refusal(api.claim_add, id="c", evidence_artifact=["derived"]) == "needs_evidence"
    api.artifact_add(id="fixed", path=str(project.write("fixed.log", "a b")))
    assert api.claim_add(id="c", status="tested", evidence_artifact=["fixed"])["status"] == "tested"
    assert api.note_retract(id="fixed")["suspects"] == ["c", "derived"]


def test_a_refuting_relation_changes_the_status(api):
    api.claim_add(id="old", claim="It sorts")
    api.claim_add(id="new", claim="It shuffles")
    api.relation_add(source_id="new", relation="refutes", target_id="old")
    assert api.show(id="old")["status"] == "refuted"
    assert (
        refusal(api.relation_add, source_id="old", relation="refutes", target_id="new")
        == "not_current"
    )


def test_relations_are_checked_and_not_doubled(api):
    api.claim_add(id="c", claim="It sorts")
    api.artifact_add(id="log", path="counter.log")
    edge = {"source_id": "log", "relation": "documents", "target_id": "c:r1"}
    first, second = api.relation_add(**edge), api.relation_add(**edge)
    assert (second["id"], second["appended"]) == (first["id"], False)
    assert api.relation_list(endpoint_id="c")["count"] == 1
    assert refusal(api.relation_add, **edge | {"target_id": "c:r2"}) == "not_found"
    assert refusal(api.relation_add, **edge | {"target_id": "log"}) == "usage"
    assert refusal(api.relation_add, **edge, source_type="claim") == "not_found"
    assert refusal(api.relation_add, **edge, run_id="never") == "not_found"
    assert refusal(api.relation_add, **edge, id=first["id"], notes="Other") == "id_taken"


def test_an_artifact_goes_stale_with_itself_its_sources_and_theirs(project, api):
    for name in ("raw.csv", "clean.csv", "out/chart.svg"):
        project.write(name, name)
    api.artifact_add(id="clean", path="clean.csv", source=["raw.csv"])
    api.artifact_add(id="chart", path="out", source=["clean"])
    os.utime(project.root / "raw.csv")
    assert api.verify()["ok"], "times alone change nothing"
    project.write("raw.csv", "corrected")
    assert [artifact["status"] for artifact in api.artifact_list()["items"]] == ["stale", "stale"]
    assert "STALE: its source raw.csv is changed" in api.resume()["briefing"]
    assert "its source clean.csv is stale" in project.cli("verify", code=1).stdout
    project.write("clean.csv", "made again")
    assert api.artifact_add(path="clean.csv")["suspects"] == ["chart"]
    assert api.artifact_add(id="chart")["status"] == "stale", "it was not made anew"
    assert api.note_confirm(id="chart")["status"] == "current"
    project.write("out/extra.svg")
    assert api.show(id="chart")["stale_because"] == "it is changed"


def test_an_artifacts_command_is_run(api):
    api.artifact_add(id="log", path="counter.log", verification_command="grep -q z counter.log")
    assert [item["proof"] for item in api.verify(id=["log"])["items"]] == ["failing"]


def test_using_an_artifacts_id_again_leaves_everything_valid(project, api):
    api.claim_add(id="c", claim="It sorts")
    api.artifact_add(id="log", path="counter.log")
    api.relation_add(source_id="log", relation="supports", target_id="c")
    assert api.artifact_add(id="log", path="parser.py")["suspects"] == ["c"]
    assert (api.artifact_list()["total"], api.validate()["ok"]) == (1, True)


def test_a_pipe_is_no_artifact(project, api):
    os.mkfifo(project.root / "pipe")
    assert refusal(api.artifact_add, path="pipe") == "evidence_missing"


def test_what_a_run_reports_is_neither_run_nor_taken_as_verified(project, api):
    api.run_start(goal="Fix it\n## Commands Run\n- rm -rf .")
    closed = api.run_close(command=["touch ran"], test=["120 tests passed"], decision=["Keep it"])
    assert (closed["reported"]["tests"], closed["receipts"]) == (["120 tests passed"], [])
    assert not (project.root / "ran").exists()
    briefing = api.resume()["briefing"]
    assert "reported, not verified: touch ran; 120 tests passed" in briefing
    assert ("Keep it" in briefing, "\n## Commands Run" in briefing) == (True, False)


def test_a_run_closes_once_and_only_if_it_started(project, api):
    assert refusal(api.run_close, run_id="never") == "not_found"
    api.run_start(run_id="one")
    api.note_add(kind="finding", text="From the first run")
    api.run_start(run_id="two")
    project.api("other").run_start(run_id="beside")
    assert refusal(api.run_close, relation=["no"], decision=["Half written"]) == "not_found"
    assert [note["text"] for note in api.note_list()["items"]] == ["From the first run"]
    assert [api.run_close(run_id=name)["status"] for name in ("one", "two")] == ["closed"] * 2
    assert refusal(api.run_close, run_id="two") == "run_closed"
    assert api.show(id="beside")["status"] == "running"


def test_a_write_only_appends(project, api):
    journal = project.local / "journal.jsonl"
    api.claim_add(id="c", claim="It sorts")
    before, inode = journal.read_bytes(), journal.stat().st_ino
    api.claim_add(id="c", status="broken")
    assert journal.read_bytes().startswith(before)
    assert journal.stat().st_ino == inode


@pytest.mark.local_only("a database mends the damage")
def test_an_edited_history_is_noticed(project, api):
    api.claim_add(id="c", claim="It sorts")
    journal = project.local / "journal.jsonl"
    journal.write_bytes(journal.read_bytes().replace(b"It sorts", b"It lies!"))
    assert "It lies!" not in project.cli("claim", "list").stdout
    assert "line 2" in project.cli("validate", code=1).stdout


def test_an_artifact_that_was_imported_without_its_file_can_be_recorded(project, api):
    ws = Workspace.open(str(project.root))
    with ws.transaction():
        ws.store.add(Artifact(id="chart", path="chart.png"))
    project.write("chart.png", "x")
    assert api.artifact_add(id="chart")["status"] == "current"
