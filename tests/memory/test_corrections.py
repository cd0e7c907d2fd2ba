"""A correction reaches everything that was built on what it corrects, and nothing else."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from support.plans import refused

from waypost import WaypostError
from waypost.memory import notes
from waypost.records.memory import Note
from waypost.store.workspace import Workspace


def note(api, text, kind="finding", **more):
    return api.note_add(kind=kind, text=text, **more)["id"]


def suspects(api):
    return {item["id"] for item in api.why(limit=0)["items"]}


def disprove(project, api, claim):
    project.write("counter.txt", "It is not so.")
    api.artifact_add(path="counter.txt", id="counter")
    return api.claim_disprove(id=claim, evidence_artifact=["counter"])


def test_a_disproval_reaches_claims_notes_artifacts_and_tasks(project, wp):
    project.write("chart.png", "x")
    wp.claim_add(id="root", claim="The export is sorted")
    decision = note(wp, "Search it by halves", "decision", rests_on=["root"])
    wp.claim_add(id="fast", claim="Lookups are quick", rests_on=[decision])
    wp.artifact_add(id="chart", path="chart.png", rests_on=["fast"])
    wp.task_add(id="report", title="Report it", check="test -f chart.png", rests_on=["chart"])
    wp.task_add(id="later", title="Only comes after", after=["report"], check="true")
    note(wp, "Unrelated")
    wp.task_done(id="report")
    wp.task_done(id="later")
    project.write("counter.txt", "b a")
    wp.artifact_add(path="counter.txt", id="counter")

    printed = project.cli("claim", "disprove", "--id", "root", "--evidence-artifact", "counter")
    affected = {decision, "fast", "chart", "report"}
    assert all(f"[{name}]" in printed.stdout for name in affected)
    assert suspects(wp) == affected
    assert all(wp.show(id=name)["suspect"] for name in affected)
    briefing = wp.resume()["briefing"]
    assert "DISPROVED: The export is sorted" in briefing
    assert all("SUSPECT" in row for row in briefing.splitlines() if "by halves" in row)
    assert wp.next()["action"] == "suspect"
    with pytest.raises(WaypostError, match="report is suspect"):
        wp.mission_complete()

    wp.note_confirm(id=decision, because="It sorts first")
    assert suspects(wp) == affected - {decision}, "each has to be looked at by itself"
    wp.claim_add(id="fast", notes="Measured again")
    assert wp.artifact_add(id="chart")["suspect"], "the same bytes were not made anew"
    project.write("chart.png", "redrawn")
    wp.artifact_add(id="chart")
    wp.task_reopen(id="report")
    wp.task_done(id="report")
    assert suspects(wp) == set()
    assert wp.mission_complete()["status"] == "completed"


@pytest.mark.parametrize("way", ["retract", "supersede", "retracts", "supersedes", "invalidates"])
def test_every_kind_of_correction_does_it(wp, way):
    old = note(wp, "The limit is ten", "assumption")
    built = note(wp, "Batch by ten", "decision", rests_on=[old])
    if way == "retract":
        reply = wp.note_retract(id=old)
    elif way == "supersede":
        reply = wp.note_add(kind="finding", text="It is five", supersedes=old)
    else:
        reply = wp.relation_add(source_id=note(wp, "It is five"), relation=way, target_id=old)
    assert reply["suspects"] == [built]
    assert wp.show(id=old)["status"] in ("retracted", "superseded", "invalidated")
    for page in (wp.resume()["briefing"], wp.handoff(full=True)["handoff"]):
        assert all("INVALIDATED" in row for row in page.splitlines() if "limit is ten" in row)
    assert old not in [item["id"] for item in wp.note_list()["items"]]
    assert old in [item["id"] for item in wp.note_list(all=True)["items"]]
    with pytest.raises(WaypostError, match="no longer stands"):
        wp.note_confirm(id=old)


def test_a_chain_5000_deep_is_flagged_whole_and_nothing_else(project, wp):
    wp.claim_add(id="root", claim="The root")
    wp.claim_add(id="other", claim="Another root")
    ws = Workspace.open(str(project.root))
    with ws.transaction():
        mission = ws.store.named("m", None)[0].key
        for name, length in (("root", 5_000), ("other", 50)):
            below = ws.store.named(name, None)[0]
            for number in range(length):
                link = Note(id=f"{name}-{number}", mission=mission, text="Built on the last")
                notes.add(ws, link, [below.key])
                below = link
    chain = [f"root-{number}" for number in range(5_000)]
    assert disprove(project, wp, "root")["suspects"] == chain
    assert suspects(wp) == set(chain)
    assert wp.resume()["bytes"] <= 8_000
    assert wp.why(id="root-4999", limit=0)["rests_on"][-1]["depth"] == 5_000
    for path in project.local.glob("index.sqlite*"):
        path.unlink()
    assert project.json("status")["suspects"] == 5_000


def test_cycles_end(wp):
    ring = [note(wp, f"Link {number}") for number in range(3)]
    for source, target in zip(ring, [*ring[1:], ring[0]], strict=True):
        wp.relation_add(source_id=source, relation="depends_on", target_id=target)
    assert len(wp.why(id=ring[0])["rests_on"]) == 2
    assert set(wp.note_retract(id=ring[0])["suspects"]) == suspects(wp) == set(ring[1:])


def test_new_work_takes_on_only_the_doubts_that_remain(wp):
    first, second = note(wp, "First"), note(wp, "Second")
    middle = note(wp, "Middle", rests_on=[first, second])
    wp.note_retract(id=first)
    assert wp.note_add(kind="finding", text="Too early", rests_on=[middle])["suspect"]
    assert wp.note_add(kind="finding", text="On the fallen", rests_on=[first])["suspect"]
    wp.note_confirm(id=middle)
    top = note(wp, "After the confirmation", rests_on=[middle])
    assert top not in suspects(wp)
    wp.note_retract(id=second)
    assert {middle, top} <= suspects(wp), "a confirmation does not cover later corrections"


def test_a_task_is_not_cleared_by_work_that_began_before_the_correction(project, wp):
    basis = note(wp, "The API is stable", "assumption")
    wp.task_add(id="a", title="Call it", check="true", rests_on=[basis])
    wp.task_take()
    wp.note_retract(id=basis)
    project.write("work")
    assert wp.task_done(id="a")["suspect"]
    with pytest.raises(WaypostError, match="bases stay"):
        wp.task_edit(id="a", rests_on=[])


def test_an_invalidated_task_is_reopened(wp):
    wp.task_add(id="a", title="Measure", check="true")
    wp.task_done(id="a")
    built = note(wp, "It takes 3 ms", rests_on=["a"])
    reply = wp.relation_add(
        source_id=note(wp, "Wrong build"), relation="invalidates", target_id="a"
    )
    assert (reply["suspects"], wp.show(id="a")["status"]) == ([built], "open")


def test_retracting_a_relation_undoes_the_dependence(wp):
    basis, built = note(wp, "Basis"), note(wp, "Built")
    edge = wp.relation_add(source_id=basis, relation="constrains", target_id=built)["id"]
    assert wp.note_retract(id=basis)["suspects"] == [built]
    wp.note_retract(id=edge)
    assert suspects(wp) == set()


def test_retracting_a_mistaken_correction_undoes_it(wp):
    basis = note(wp, "Basis")
    note(wp, "Built", rests_on=[basis])
    edge = wp.relation_add(source_id=note(wp, "Newer"), relation="supersedes", target_id=basis)
    wp.note_retract(id=edge["id"])
    assert (wp.show(id=basis)["status"], suspects(wp)) == ("current", set())


def test_suspicion_shows_wherever_a_record_does(project, wp):
    wp.claim_add(id="gone", claim="Gzip drops rows", status="removed")
    note(wp, "Always disable gzip", "lesson", rests_on=["gone"])
    wp.task_add(title="Remove it", rests_on=["gone"])
    assert "(lesson, SUSPECT" in project.cli("search", "disable").stdout
    assert "SUSPECT" in wp.next()["text"]


def test_retracted_steering_and_accounts_leave_the_briefing(project, wp):
    agent = project.api("agent")
    given = [wp.steer(text=text)["id"] for text in ("Drop the table", "STOP")]
    for attempt in (lambda: agent.note_retract(id=given[0]), lambda: agent.steer(text="RESUME")):
        with pytest.raises(WaypostError, match="only a person"):
            attempt()
    agent.run_start(run_id="r")
    made = agent.checkpoint(digest="Blame the cache")["id"]
    agent.run_close(summary="Blame dedupe")
    for name in (*given, "r", made):
        wp.note_retract(id=name)
    assert wp.status()["steering_state"] == "running"
    for page in (agent.resume()["briefing"], agent.handoff(full=True)["handoff"]):
        assert ("Drop the table" in page, "Blame" in page) == (False, False)


def test_a_conflict_is_shown_and_changes_nothing(wp):
    first, other = note(wp, "Use UTC", "decision"), note(wp, "Use local time", "decision")
    wp.relation_add(source_id=first, relation="conflicts_with", target_id=other)
    assert f"{first} conflicts_with {other}" in wp.resume()["briefing"]
    assert wp.show(id=other)["status"] == "current"


def test_why_tells_the_route(project, wp):
    premise = note(wp, "Rows fit in memory", "assumption")
    first = note(wp, "Sort in place", "dead-end", because="Too slow")
    second = note(wp, "Sort in chunks", "dead-end", because="Ties moved", forked_from=first)
    old = note(wp, "Use a heap", "decision", because="Simple", forked_from=second)
    new = note(wp, "Use SQLite", "decision", supersedes=old, rests_on=[premise], rejected=["Redis"])
    text = project.cli("why", new).stdout
    order = [
        "Rejected: Redis",
        "unconfirmed) Rows fit",
        "Too slow",
        "Ties moved",
        "SUPERSEDED: Use a",
    ]
    assert [text.index(words) for words in order] == sorted(text.index(words) for words in order)
    assert wp.why(id=old)["corrections"][0]["by"] == new


STEPS = st.lists(
    st.tuples(
        st.sampled_from(
            [
                "note",
                "claim",
                "task",
                "artifact",
                "relate",
                "retract",
                "confirm",
                "supersede",
                "disprove",
                "finish",
                "friction",
            ]
        ),
        st.integers(0, 20),
        st.integers(0, 20),
    ),
    min_size=8,
    max_size=30,
)
VERBS = ["depends_on", "supports", "invalidates", "conflicts_with", "supersedes", "retracts"]
KINDS = ["assumption", "decision", "question", "constraint", "dead-end"]


def play(api, ids, step, index, other):
    first, second = ids[index % len(ids)], ids[other % len(ids)]
    return {
        "note": lambda: api.note_add(kind=KINDS[index % 5], text=f"word{other}", rests_on=[first]),
        "claim": lambda: api.claim_add(id=f"c{index % 3}", claim=f"word{other}", rests_on=[second]),
        "task": lambda: api.task_add(
            title=f"word{index}", scrutiny="low", rests_on=[first, second]
        ),
        "artifact": lambda: api.artifact_add(
            id=f"a{index % 2}", path="README.md", rests_on=[second]
        ),
        "relate": lambda: api.relation_add(
            source_id=first, relation=VERBS[(index + other) % 6], target_id=second
        ),
        "retract": lambda: api.note_retract(id=first),
        "confirm": lambda: api.note_confirm(id=first, because="word1"),
        "supersede": lambda: api.note_add(kind="decision", text="word2", supersedes=first),
        "disprove": lambda: api.claim_disprove(id=f"c{index % 3}", evidence_artifact=["a0"]),
        "finish": lambda: api.task_done(id=first),
        "friction": lambda: api.friction_add(description=f"word{index}"),
    }[step]()["id"]


def answers(api, ids):
    lists = (api.task_list, api.note_list, api.claim_list, api.artifact_list, api.relation_list)
    return json.dumps(
        [
            [listing(limit=0) for listing in (*lists, api.friction_list, api.why, api.log)],
            [(api.show(id=name), api.why(id=name)) for name in ids],
            [api.search(query=f"word{number}", limit=0) for number in range(4)],
            api.status(),
            api.resume(),
        ]
    )


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(STEPS)
def test_a_rebuilt_index_answers_as_the_live_one(project, wp, steps):
    wp.reset(purge=True)
    wp.mission_start(goal="Anything")
    ids = [note(wp, "word0"), wp.artifact_add(id="a0", path="README.md")["id"]]
    for step in steps:
        try:
            ids.append(play(wp, ids, *step))
        except WaypostError as refusal:
            assert refusal.code not in ("internal", "record_missing")
    live = answers(wp, ids)
    wp.close()
    for path in project.local.glob("index.sqlite*"):
        path.unlink()
    assert answers(wp, ids) == live
    assert suspects(wp) == {name for name in ids if wp.show(id=name)["suspect"]}


def test_a_correction_holds_until_the_last_relation_that_makes_it_is_retracted(wp):
    target = note(wp, "The cache is safe")
    built = note(wp, "So keep it on", rests_on=[target])
    first, second = (
        wp.relation_add(source_id=note(wp, verb), relation=verb, target_id=target)["id"]
        for verb in ("refutes", "invalidates")
    )
    wp.note_retract(id=first)
    assert (wp.show(id=target)["status"], suspects(wp)) == ("invalidated", {built})
    wp.note_retract(id=second)
    assert (wp.show(id=target)["status"], suspects(wp)) == ("current", set())


def test_a_dependence_holds_until_the_last_relation_that_makes_it_is_retracted(wp):
    basis, built = note(wp, "Basis"), note(wp, "Built")
    first = wp.relation_add(source_id=basis, relation="supports", target_id=built)["id"]
    second = wp.relation_add(source_id=built, relation="depends_on", target_id=basis)["id"]
    wp.note_retract(id=first)
    assert wp.note_retract(id=basis)["suspects"] == [built]
    wp.note_retract(id=second)
    assert suspects(wp) == set()


def test_an_agent_cannot_bring_back_a_constraint_that_a_person_set_aside(project, wp):
    old, new = note(wp, "Use tabs", "constraint"), note(wp, "Use spaces", "constraint")
    relation = wp.relation_add(source_id=new, relation="supersedes", target_id=old)["id"]
    refused("needs_person", project.api("agent").note_retract, id=relation)


def test_what_would_go_on_taking_effect_is_not_retracted(project, wp):
    reminder = wp.remind_add(text="Look again", in_="1h")["id"]
    assert f"remind cancel {reminder}" in refused("wrong_kind", wp.note_retract, id=reminder).hint


def test_an_applied_proposal_stays_applied(project, wp):
    project.api("agent").mission_amend(goal="Ship less")
    proposal = wp.note_list(kind="proposal")["items"][0]["id"]
    for _ in range(2):
        assert wp.note_confirm(id=proposal)["status"] == "applied"
    assert "not in force" not in wp.resume()["briefing"]
    refused("wrong_status", wp.note_retract, id=proposal)


def test_the_next_action_names_a_suspect_claim_that_holds_up_completion(wp):
    wp.task_add(id="a", title="A", scrutiny="low")
    wp.task_done(id="a")
    basis = note(wp, "Basis")
    wp.claim_add(id="fast", claim="It is fast", rests_on=[basis])
    wp.note_retract(id=basis)
    assert (wp.next()["action"], wp.next()["command"]) == ("suspect", "waypost why fast")
