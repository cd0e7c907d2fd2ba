"""Real files and sample projects, which are kept beside the checkout, give their known counts."""

import json

import pytest
from support.project import Project

from waypost import WaypostError


def load(path):
    return json.loads(path.read_text(encoding="utf-8"))


def imported(root, path):
    """Import into a workspace of its own, twice. The briefing must work, and stay in bounds."""
    root.mkdir(parents=True)
    with Project(root).api() as api:
        reply = api.import_(path=str(path))
        again = api.import_(path=str(path))
        assert (again["added"], again["updated"], again["vanished"]) == (0, 0, 0), path
        assert api.resume()["bytes"] <= 8_000, path
    return Project(root), reply


def tasks_of(project):
    with project.api(mission="all") as api:
        return api.task_list(limit=0)["items"]


def counts_tasks(project, reply, entry):
    tasks = tasks_of(project)
    done = [task["proof"] for task in tasks if task["status"] == "accepted"]
    assert len(tasks) == entry["items"] + entry.get("subtasks", 0)
    assert done == ["unverified"] * (entry["done"] + entry.get("subtasks_done", 0))


def counts_tags(project, reply, entry):
    counts_tasks(project, reply, entry)
    assert [(plan["found"], plan["done"]) for plan in reply["plans"]] == [
        (tag["tasks"] + tag["subtasks"], tag["tasks_done"] + tag["subtasks_done"])
        for tag in entry["tags"].values()
    ]
    assert len({plan["mission"] for plan in reply["plans"]}) == len(entry["tags"])


def keeps_the_log(project, reply, entry):
    assert [plan["records"] for plan in reply["plans"]] == [{"checkpoint": 1, "document": 1}]
    assert "next" in project.api().resume()["briefing"].lower()


def counts_checkboxes(project, reply, entry):
    """Where the headings are the tasks, the checkboxes are their criteria."""
    if "tasks are headings" not in " ".join(entry["quirks"]):
        counts_tasks(project, reply, entry)
        return
    tasks = tasks_of(project)
    assert sum(len(task["accept"]) for task in tasks) == entry["items"]
    assert (len(tasks), reply["done"]) == (15, 9)


def reads_the_whole_task(project, reply, entry):
    assert [(plan["found"], plan["records"]) for plan in reply["plans"]] == [(1, {"note": 4})]
    assert "Generate a handoff" in project.api().resume()["briefing"]


def counts_claims(project, reply, entry):
    claims = project.api().claim_list(limit=0)["items"]
    assert [claim["proof"] for claim in claims] == ["unverified"] * entry["records"]


def counts_runs(project, reply, entry):
    assert [plan["records"] for plan in reply["plans"]] == [{"run": entry["records"]}]
    assert "was interrupted" in project.api().resume()["briefing"]


# What must hold after importing a file of each format of the manifest.
FORMATS = {
    "agent_claims": counts_claims,
    "agent_runs": counts_runs,
    "beads": counts_tasks,
    "cca_state": reads_the_whole_task,
    "claude_progress": keeps_the_log,
    "feature_list": counts_tasks,
    "markdown": counts_checkboxes,
    "ralph_prd": counts_tasks,
    "taskmaster": counts_tags,
}


@pytest.mark.parametrize("name", FORMATS)
def test_every_real_file_gives_its_counts_or_a_refusal(name, corpus, tmp_path):
    entries = [entry for entry in load(corpus / "manifest.json") if entry["format"] == name]
    assert entries
    for number, entry in enumerate(entries):
        root, path = tmp_path / str(number), corpus / entry["path"]
        if entry["expect"] == "reject":
            with pytest.raises(WaypostError, match=path.name):
                imported(root, path)
            assert not (root / ".waypost").exists()
        else:
            FORMATS[name](*imported(root, path), entry)


def feature_list(project, reply, expected):
    tasks = tasks_of(project)
    counts_tasks(project, reply, {"items": expected["features"], "done": expected["passing"]})
    assert sum(len(task["accept"]) for task in tasks) == expected["total_steps"]
    categories = [task["extra"]["category"] for task in tasks]
    assert {name: categories.count(name) for name in categories} == expected["by_category"]
    assert "repair search" in project.api().resume()["briefing"]
    assert project.api().task_take()["id"] == tasks[expected["next_feature_index"]]["id"]


def notes_of(project, kind):
    return project.api().note_list(kind=kind)["items"]


def ledger(project, reply, expected):
    tasks, records = tasks_of(project), reply["plans"][0]["records"]
    counts_tasks(project, reply, {"items": expected["steps"], "done": expected["steps_done"]})
    assert (reply["goal"], len(reply["criteria"])) == (expected["goal"], expected["done_criteria"])
    assert [int(task["id"]) for task in tasks if task["one_way"]] == expected["one_way_steps"]
    reasons = [note["because"] for note in notes_of(project, "decision")]
    assert len(reasons) == len(list(filter(None, reasons))) == expected["decisions"]
    assert len(notes_of(project, "dead-end")) == expected["distinct_rejected_paths"]
    assert records["checkpoint"] == expected["checkpoints"]
    assert records["artifact"] == expected["artifacts"]
    briefing = project.api().resume()["briefing"]
    assert expected["next_action"] in briefing and expected["latest_checkpoint"] in briefing
    assert "SESSION_READ switch" not in briefing
    assert [int(project.api().task_take()["id"])] == expected["active_steps"]


def continuity(project, reply, expected):
    ((key, expected),) = expected["tasks"].items()
    assert reply["id"] == key
    ids = {
        "decision": expected["decision_ids"][1:],  # the first is the tool's own placeholder
        "constraint": expected["constraint_ids"],
        "question": expected["pending_ids"],
    }
    assert {kind: sorted(note["id"] for note in notes_of(project, kind)) for kind in ids} == ids
    others = [note["id"] for kind in ("dead-end", "finding") for note in notes_of(project, kind)]
    records = reply["plans"][0]["records"]
    assert sum(name.startswith("H-") for name in others) == expected["branch_attempts"]
    assert records["relation"] + others.count("REL-003") == expected["relations"]
    assert records["artifact"] == expected["artifacts"]
    assert records["checkpoint"] == expected["checkpoints"] + expected["goal_records"]
    assert records["document"] == expected["supplemental_documents"]
    briefing = project.api().resume()["briefing"]
    assert expected["next_step"] in briefing and expected["route"] in briefing
    assert "dense.csv" not in briefing and "urrently empty" not in briefing


def audit_harness(project, reply, expected):
    api, [plan] = project.api(), reply["plans"]
    counts = {"claim": "claims", "relation": "relations", "run": "runs", "artifact": "artifact_ids"}
    for kind, name in counts.items():
        assert plan["records"].get(kind, 0) == expected[name]
    for name, status in expected["latest_status"].items():
        assert api.show(id=name)["status"] == status
        assert api.claim_history(id=name)["revision_count"] == expected["revisions_per_claim"][name]
    friction = api.friction_report()
    assert friction["status_counts"] == expected["friction"]["status_counts"]
    assert friction["ambiguous_open_count"] == expected["friction"]["ambiguous_open"]
    assert friction["settlement_record_count"] == expected["friction"]["settlements"]
    assert api.note_list(kind="decision")["total"] == expected["decisions"]
    assert api.note_list(kind="dead-end")["total"] == expected["known_failures"]
    live, briefing = expected["live_entries_through_archives"], api.resume()["briefing"]
    assert [task["title"] for task in tasks_of(project)] == live["Next Actions"]
    for title in ("User Updates", "Current Goal", "Constraints", "Commands Run"):
        assert all(entry in briefing for entry in live[title])


def mission_control(project, reply, expected):
    api, tasks, statuses = project.api(), tasks_of(project), expected["tasksByStatus"]
    counts_tasks(project, reply, {"items": expected["tasks"], "done": statuses["accepted"]})
    assert (reply["id"], reply["tasks"]["rejected"]) == (
        expected["missionId"],
        statuses["rejected"],
    )
    assert len(reply["criteria"]) == expected["successCriteria"]
    assert sum(len(task["after"]) for task in tasks) == expected["dependencyEdges"]
    replaced = {task["replaces"]: task["id"] for task in tasks if task["replaces"]}
    assert replaced == expected["replacements"]
    history = [event for task in tasks for event in task["extra"]["history"]]
    assert len(history) == expected["attempts"] + sum(expected["reviews"].values())
    assert api.artifact_list()["total"] == expected["artifacts"]
    assert len(list(project.root.glob(".waypost/wiki/**/*.md"))) == expected["wiki"]["pages"]


# What must hold after importing each sample project, given its expected.json.
SAMPLES = {
    "continuity": continuity,
    "audit-harness": audit_harness,
    "audit-harness-v1": audit_harness,
    "mission-control": mission_control,
    "feature-list": feature_list,
    "ledger": ledger,
}


@pytest.mark.parametrize("name", SAMPLES)
def test_every_sample_project_gives_its_counts(name, corpus, tmp_path):
    sample = corpus.parent / "samples" / name
    SAMPLES[name](*imported(tmp_path / "project", sample), load(sample / "expected.json"))


def test_no_format_or_sample_is_left_out(corpus):
    assert {entry["format"] for entry in load(corpus / "manifest.json")} == set(FORMATS)
    samples = (corpus.parent / "samples").glob("*/expected.json")
    assert {path.parent.name for path in samples} == set(SAMPLES)
