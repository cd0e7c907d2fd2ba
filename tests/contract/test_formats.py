"""A workspace written by any format version opens whole."""

import json
import shutil

import pytest
from support import WORKSPACES
from support.postgres_server import sql

from waypost.records import KINDS
from waypost.store.events import FORMAT

VERSIONS = range(1, FORMAT + 1)


def contains(whole, part):
    """Later releases may add keys, at any depth."""
    if isinstance(part, dict):
        return all(key in whole and contains(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(contains, whole, part))
    return whole == part


@pytest.mark.parametrize("version", VERSIONS)
def test_every_record_reads_as_it_did(folder, version):
    saved = WORKSPACES / f"format-{version}"
    shutil.copytree(saved / "files", folder.root, dirs_exist_ok=True)
    folder.local.mkdir(parents=True)
    shutil.copy(saved / "journal.jsonl", folder.local)
    assert_whole(folder, saved)


@pytest.mark.parametrize("version", VERSIONS)
def test_so_it_does_from_postgresql(folder, postgres, database, monkeypatch, version):
    saved = WORKSPACES / f"format-{version}"
    shutil.copytree(saved / "files", folder.root, dirs_exist_ok=True)
    sql(database, (saved / "postgres.sql").read_text("utf-8"))
    monkeypatch.setenv("WAYPOST_WORKSPACE", "saved")
    assert_whole(folder, saved)


def assert_whole(folder, saved):
    api = folder.api("reader")
    report = api.validate()
    assert (report["errors"], report["warnings"]) == ([], [])
    for record in json.loads((saved / "records.json").read_text("utf-8")):
        shown = api.show(id=record["id"])
        assert contains(shown, record), shown
    assert "Compare two exporters" in api.resume()["briefing"]
    assert api.note_add(kind="finding", text="It can still be written to")["status"] == "current"


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("form", ["shared", "backup.jsonl"])
def test_shared_files_and_backups_still_open(folder, version, form):
    saved = WORKSPACES / f"format-{version}"
    shutil.copytree(saved / "files", folder.root, dirs_exist_ok=True)
    if form == "shared":
        shutil.copytree(saved / form, folder.root / ".waypost" / form)
    else:
        folder.cli("import", saved / form)
    api = folder.api("reader")
    assert api.validate()["errors"] == []
    # Proof and leases count only in the clone that made them, so the words are compared.
    for record in json.loads((saved / "records.json").read_text("utf-8")):
        words = {
            key: record[key] for key in ("id", "kind", "goal", "title", "text") if key in record
        }
        if record["kind"] not in ("binding", "mailbox", "workspace"):  # each clone has its own
            assert contains(api.show(id=record["id"]), words)


def test_no_stored_kind_is_forgotten():
    rows = (WORKSPACES / f"format-{FORMAT}" / "journal.jsonl").read_text("utf-8").splitlines()
    kinds = {event["type"].partition(".")[0] for row in rows for event in json.loads(row)["events"]}
    assert {"mission", "task", "claim", "redaction"} <= kinds <= set(KINDS)
