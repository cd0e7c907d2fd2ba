"""Importing mission control's .mission/ folder and its wiki."""

import hashlib
import json
import random

import pytest
from support.damage import damaged

from waypost import WaypostError
from waypost.importers.registry import read_plans


def task(name, status="open", **more):
    return {"id": name, "title": f"Do {name}", "status": status, "acceptance": ["Works"], **more}


def mission(*tasks, name="tiles", **more):
    charter = {"goals": [f"Finish {name}"], "successCriteria": ["It is fast"], "journal": []}
    return {"id": name, **charter, "tasks": {task["id"]: task for task in tasks}, **more}


HASH = {"path": "a/out.txt", "sha256": hashlib.sha256(b"then").hexdigest()}
FULL = mission(
    task(
        "a",
        "accepted",
        verificationPlan={"checkCommand": "touch ran", "requiredEvidence": ["out.txt"]},
        attempts=[{"evidence": [{"path": "a/out.txt"}], "receipt": {"evidenceHashes": [HASH]}}],
        review={"reviewer": "checker", "verdict": "pass"},
        colour="ochre",
    ),
    task("b", "rejected", review={"verdict": "reject", "gap": "Too slow"}, supersededBy="d"),
    task("c", dependencies=["b"], leaseBlocked=False),
    task("d", "active", replaces="b", dependencies=["a", "b"], claimedBy="worker-1"),
    task("e", "needs_review", scrutinyLevel="low"),
    task("f", leaseBlocked="true", blockedReason="reclaimed_3_times"),
    task("g", "cancelled"),
    budget={"maxRounds": 9},
    currentRound=2,
    journal=[{"at": 1_700_000_000_000, "event": "replan", "detail": "Try batches"}],
    artifacts=[
        {"id": "out", "taskId": "a", "type": "log", "path": "a/out.txt"},
        {"id": "far", "taskId": "a", "type": "log", "path": "../../../private"},
    ],
    blindReview={"decision": "reject", "avgRating": 3, "topWeaknesses": ["Blurry"]},
)


def save(folder, *missions):
    for mission in missions:
        folder.write(f".mission/{mission['id']}/mission.json", json.dumps(mission, indent=2))
    return str(folder.root)


@pytest.fixture
def api(folder):
    with folder.api() as api:
        yield api


def test_a_mission_comes_in_and_its_verdicts_are_no_proof(folder, api):
    folder.write(".mission/tiles/a/out.txt", "now")
    report = api.import_(path=save(folder, FULL))
    tasks = {task["id"]: task for task in api.task_list(limit=0)["items"]}
    statuses = "accepted rejected open open needs_review open dropped"
    assert [tasks[name]["status"] for name in "abcdefg"] == statuses.split()
    assert (tasks["a"]["proof"], tasks["a"]["check"]) == ("unverified", "touch ran")
    assert (tasks["c"]["after"], tasks["d"]["after"]) == (["d"], ["a", "b"])
    assert "reclaimed_3_times" in tasks["f"]["blocked"]
    assert api.show(id="out")["status"] == "stale" and not api.show(id="far")["path"]
    assert "`waypost trust`: 1 command" in report["warnings"][0]
    assert "../../../private" in report["warnings"][1]
    briefing = folder.cli("resume").stdout
    assert all(words in briefing for words in ("Too slow", "Try batches", "Blurry"))
    assert [api.search(query=word)["items"][0]["id"] for word in ("ochre", "checker")] == ["a"] * 2
    assert not (folder.root / "ran").exists()


@pytest.mark.parametrize(
    ("decision", "gap"), [("accept", "was imported"), ("reject", "rejected it")]
)
def test_a_completed_mission_has_yet_to_pass_the_audit(folder, api, decision, gap):
    done = task("a", "accepted", scrutinyLevel="high")
    source = mission(done, status="completed", blindReview={"decision": decision})
    source["successCriteria"] = []
    assert api.import_(path=save(folder, source))["status"] == "active"
    assert gap in folder.cli("mission", "audit", code=1).stdout


def test_work_that_awaited_review_is_reviewed_on_the_evidence_submitted(folder, api):
    waiting = FULL["tasks"]["a"] | {"status": "needs_review", "review": None}
    waiting["verificationPlan"] = {"requiredEvidence": ["out.txt"]}
    folder.write(".mission/tiles/a/out.txt", "now")
    api.import_(path=save(folder, mission(waiting)))
    assert "changed after" in folder.cli("task", "review", "a", "--pass", code=1).stderr
    folder.write(".mission/tiles/a/out.txt", "then")
    assert folder.json("task", "review", "a", "--pass")["proof"] == "reviewed"


def test_every_mission_and_the_wiki_come_in_once(folder, api):
    old = mission(task("a", "accepted"), name="old", status="completed")
    path = save(folder, old, mission(task("a"), name="other"), FULL)
    folder.write(".mission/latest.json", '{"missionId": "tiles"}')
    folder.write(".mission/torn/mission.json", '{"goals": ["quokka')
    folder.write(".memory/methods/batch.md", "# Batch\n\n- summary: Many at once\n")
    private = folder.root.parent / "private.md"
    private.write_text("# Wombat\n")
    (folder.root / ".memory" / "methods" / "link.md").symlink_to(private)
    report = api.import_(path=path)
    assert report["id"] == "tiles"
    assert {mission["id"]: mission["status"] for mission in api.mission_list()["items"]} == {
        "tiles": "active",
        "other": "active",
        "old": "parked",
    }
    assert any("torn/mission.json, line 1" in warning for warning in report["warnings"])
    assert [api.search(query=word)["total"] for word in ("quokka", "wombat")] == [1, 0]
    assert (folder.root / ".waypost/wiki/methods/batch.md").is_file()
    for part in ("", ".mission", ".memory", ".mission/tiles", ".mission/tiles/mission.json"):
        again = api.import_(path=str(folder.root / part))
        assert (again["added"], again["updated"]) == (0, 0), part


def test_a_second_import_brings_changes_and_keeps_progress(folder, api):
    api.import_(path=save(folder, mission(task("a"), task("b"))))
    api.task_take(id="a")
    api.import_(path=save(folder, mission(task("a", "rejected"), task("b", "accepted"), task("c"))))
    assert [api.show(id=name)["status"] for name in "abc"] == ["active", "accepted", "open"]


def test_a_status_that_was_typed_by_hand_is_understood_or_holds_the_task(folder):
    typed = mission(task("a", "Done."), task("b", "paused"), task("c", "simmering"))
    (plan,), _ = read_plans(save(folder, typed))
    states = [(item.state, bool(item.blocked)) for item in plan.items]
    assert states == [("done", False), ("open", True), ("open", True)]
    assert "c (simmering)" in plan.warnings[0]


def test_a_linked_folder_is_not_followed(folder, tmp_path):
    (tmp_path / "away" / "m").mkdir(parents=True)
    (tmp_path / "away" / "m" / "mission.json").write_text(json.dumps(FULL))
    (folder.root / ".mission").symlink_to(tmp_path / "away")
    with pytest.raises(WaypostError, match="link"):
        read_plans(str(folder.root))


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ({"id": "m", "waypoints": []}, "lacks goals or tasks"),
        (mission(task("a", dependencies={"b": 1})), "task a: dependencies should be text"),
        (mission(task("a", leaseBlocked="maybe")), "should be true or false"),
        (mission(task("a", dependencies=["b"]), task("b", dependencies=["a"])), "cycle"),
        (mission(task("a", "rejected", replaces="a")), "by itself"),
    ],
)
def test_a_broken_or_unrelated_mission_is_refused(folder, source, cause):
    with pytest.raises(WaypostError, match=cause):
        read_plans(save(folder, source))


def test_generated_missions_keep_order_state_and_dependencies(folder):
    states = {"open": "open", "Accepted": "done", "needs-review": "needs_review", "odd": "open"}
    for seed in range(40):
        rng, tasks = random.Random(seed), []
        for number in rng.sample(range(99), 6):
            after = [task["id"] for task in tasks if rng.random() < 0.3]
            tasks.append(task(f"t{number}", rng.choice(list(states)), dependencies=after))
        text = json.dumps(mission(*tasks), indent=1).replace("\n", rng.choice(["\n", "\r\n"]))
        file = folder.write("saved.json")
        file.write_bytes(text.encode(rng.choice(["utf-8-sig", "utf-16"])))
        [plan] = read_plans(str(file))[0]
        ids = {item.identity: item.id for item in plan.items}
        assert [(item.id, item.state, [ids[x] for x in item.after]) for item in plan.items] == [
            (task["id"], states[task["status"]], task["dependencies"]) for task in tasks
        ]
        assert bool(plan.warnings) == any(task["status"] == "odd" for task in tasks)


def test_damage_ends_in_a_refusal_or_in_every_task(folder, api):
    outcomes = set()
    for seed in range(80):
        text = damaged(json.dumps(FULL, indent=2), random.Random(seed))
        path = str(folder.write(".mission/tiles/mission.json", text))
        try:
            assert api.import_(path=path)["found"] == 7, seed
        except WaypostError as error:
            assert ".mission" in error.message and error.hint, seed
            outcomes.add("refused")
        else:
            api.resume()
            outcomes.add("read")
    assert outcomes == {"refused", "read"}
