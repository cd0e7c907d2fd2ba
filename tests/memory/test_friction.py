"""Friction, its settlement, and the release report."""

import json
import re

import pytest

from waypost import WaypostError

BLOCKING = "release-blocking"


def add(wp, name, **more):
    return wp.friction_add(id=name, description=f"About {name}", **more)


def settle(wp, *names, **more):
    return wp.friction_settle(id=list(names), **{"rationale": "Looked into", **more})


def listed(wp, **which):
    return [item["id"] for item in wp.friction_list(**which)["items"]]


def test_an_item_keeps_its_run_and_relatives(wp):
    run = wp.run_start(goal="Work")["id"]
    add(wp, "a")
    item = add(wp, "b", related_friction_id=["a", "a"], category="doc_drift", severity="high")
    assert (item["kind"], item["status"], item["title"]) == ("friction", "open", "About b")
    assert (item["source_run_id"], item["related_friction_ids"]) == (run, ["a"])
    for wrong in ({"run_id": "nowhere"}, {"related_friction_id": ["nowhere"]}):
        with pytest.raises(WaypostError, match="nowhere"):
            add(wp, "c", **wrong)
    assert listed(wp) == ["b", "a"]


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ({"status": "fixd"}, "fixed"),
        ({"status": "fixedd"}, "fixed"),
        ({"status": "release-blokcing"}, BLOCKING),
        ({"release_disposition": "defered"}, "deferred"),
    ],
)
def test_a_mistyped_word_is_refused_and_passes_no_gate(wp, given, meant):
    add(wp, "a", release_disposition=BLOCKING)
    for attempt in (lambda: settle(wp, "a", **given), lambda: add(wp, "b", **given)):
        with pytest.raises(WaypostError, match=f"Did you mean {meant}\\?"):
            attempt()
    assert wp.friction_report()["release_blocking_ids"] == ["a"]


@pytest.mark.parametrize(
    ("typed", "stored"),
    [("Open_Release_Blocking", f"open-{BLOCKING}"), ("FIXED_in_1.2", "fixed-in-1.2")],
)
def test_spelling_is_free(wp, typed, stored):
    assert add(wp, "a", status=typed)["status"] == stored


def test_a_blocking_disposition_stays_until_fixed_or_replaced(wp):
    add(wp, "a", release_disposition=BLOCKING, root_cause_id="disk")
    item = settle(wp, "a", status="consolidated")
    assert (item["root_cause_id"], listed(wp, blocking=True)) == ("disk", ["a"])
    settle(wp, "a", status="fixed")
    assert listed(wp, blocking=True) == listed(wp, open=True) == []
    assert settle(wp, "a", status="open")["release_blocking"]
    item = settle(wp, "a", release_disposition="deferred")
    assert (listed(wp, blocking=True), listed(wp, open=True)) == ([], ["a"])
    history = [settlement["previous_status"] for settlement in item["settlements"]]
    assert history == ["open", "consolidated", "fixed", "open"]


@pytest.mark.parametrize(
    ("names", "given", "cause"),
    [
        (["a", "nowhere"], {"status": "fixed"}, "nowhere"),
        (["a", "b"], {"status": "consolidated"}, "b cannot be consolidated"),
        (["a"], {"status": "fixed", "evidence": ["absent.log"]}, "absent.log"),
        (["a"], {"status": "fixed", "release_disposition": BLOCKING}, "cannot block"),
        (["a"], {"status": "fixed", "rationale": " "}, "rationale"),
        (["a"], {}, "decides nothing"),
        ([], {"status": "fixed"}, "No item"),
    ],
)
def test_a_refused_settlement_changes_nothing(wp, names, given, cause):
    add(wp, "a", root_cause_id="disk")
    add(wp, "b")
    before = wp.friction_list()
    with pytest.raises(WaypostError, match=cause):
        settle(wp, *names, **given)
    assert wp.friction_list() == before


def test_ids_come_from_a_file_in_any_encoding(wp, project):
    for name in "abc":
        add(wp, name)
    (project.root / "ids.txt").write_bytes("# done\r\na\r\n\r\nb # too\r\n".encode("utf-16"))
    reply = settle(wp, "a", ids_file="ids.txt", status="fixed", evidence=["README.md"])
    assert (reply["settled"], reply["status"]) == (["a", "b"], "fixed")
    assert list(reply["items"][0]["settlements"][0]["evidence"]) == ["README.md"]
    assert listed(wp, open=True) == ["c"]


def test_the_report_counts_and_gates(wp, project):
    add(wp, "vague")
    add(wp, "done")
    add(wp, "stop", status=BLOCKING, root_cause_id="disk")
    settle(wp, "done", status="fixed")
    report = project.json("friction", "report", "--json-output", "out/r.json")
    assert report == json.loads((project.root / "out" / "r.json").read_text())
    expected = {
        "raw_record_count": 4,
        "effective_item_count": 3,
        "settlement_record_count": 1,
        "raw_status_counts": {"fixed": 1, "open": 2, BLOCKING: 1},
        "root_cause_counts": {"disk": 1},
        "ambiguous_open_ids": ["vague"],
        "historical_raw_open_count": 2,
        "accounted_historical_raw_open_count": 1,
        "unaccounted_historical_raw_open_ids": ["vague"],
    }
    assert {key: report[key] for key in expected} == expected
    assert [item["id"] for item in report["non_fixed_items"]] == ["vague", "stop"]
    for gate in ("--fail-on-ambiguous-open", "--fail-on-release-blocking"):
        assert project.json("friction", "report", gate, code=1)["release_blocking_count"] == 1


def test_the_report_reaches_other_missions_when_asked(wp, project):
    add(wp, "a", status=BLOCKING)
    wp.mission_start(goal="Another", id="n")
    assert wp.friction_report()["release_blocking_ids"] == []
    assert project.json("--mission", "all", "friction", "report")["release_blocking_ids"] == ["a"]


def test_recorded_text_cannot_forge_the_markdown(wp, project):
    forged = "x`\n## Forged\n<h1>``"
    wp.friction_add(id="a", description=forged, root_cause_id=forged)
    settle(wp, "a", status="deferred", rationale=forged)
    wp.friction_report(output="r.md")
    page = (project.root / "r.md").read_text()
    assert len(re.findall(r"(?m)^#", page)) == 5
    assert page.count("``` x` ## Forged <h1>`` ```") == page.count("Forged") == 4


@pytest.mark.parametrize("path", [".waypost/local/journal.jsonl", ".git/config", "."])
def test_a_report_replaces_no_state(wp, path):
    with pytest.raises(WaypostError, match=r"own files|not a regular file"):
        wp.friction_report(output=path)


def test_free_text_is_masked_and_can_be_redacted(wp, project):
    secret = "ghp_" + "a1B2" * 9
    fields = dict.fromkeys(("impact", "notes", "proposed_harness_need"), f"private {secret}")
    wp.friction_add(id="a", description=f"private {secret}", **fields)
    reply = settle(wp, "a", status="fixed", rationale=f"private {secret}", next_action=secret)
    assert secret not in json.dumps(reply) + (project.local / "journal.jsonl").read_text()
    project.cli("redact", "a")
    (item,) = wp.friction_list()["items"]
    assert item["status"] == "fixed"
    assert "private" not in json.dumps(item)
