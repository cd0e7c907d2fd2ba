"""Several missions in one workspace, with each session bound to its own."""

import os

from support.plans import ready, refused, settle
from support.pool import clock, ids  # noqa: F401


def test_each_session_stays_with_the_mission_that_it_started(project, wp):
    sessions = {name: {**os.environ, "CLAUDE_CODE_SESSION_ID": name} for name in ("one", "two")}
    for name, env in sessions.items():
        project.cli("mission", "start", f"Goal {name}", "--id", name, env=env)
    for name, env in sessions.items():
        assert project.json("task", "add", "Same id", "--id", "a", env=env)["mission"] == name
        assert project.json("task", "take", env=env)["mission"] == name
    assert (wp.mission_show()["id"], ids(wp.task_list())) == ("m", [])


def test_an_agent_stays_with_the_mission_that_it_first_wrote_to(project, wp):
    agent = project.api("agent")
    wp.task_add(title="A", id="a", scrutiny="low")
    agent.task_take()
    wp.mission_start(goal="Another", id="n")
    assert agent.task_done(id="a")["mission"] == "m"
    assert project.api("newcomer").mission_show()["id"] == "n"


def test_a_switch_moves_no_other_bound_session(project, wp):
    first, two = project.api("one"), project.api("two")
    first.mission_start(goal="Another", id="n")
    two.mission_switch(id="n")
    first.mission_switch(id="m")
    assert [api.mission_show()["id"] for api in (first, two, wp)] == ["m", "n", "m"]


def test_naming_a_mission_holds_for_that_call_alone(project, wp):
    agent = project.api("agent")
    agent.mission_start(goal="Another", id="n")
    assert project.api("agent", mission="m").task_add(title="A", id="a")["mission"] == "m"
    assert "--mission m" in refused("not_found", agent.task_take, id="a").hint


def test_missions_have_their_own_pools_and_blackboards(project, wp):
    agent = project.api("agent")
    agent.mission_start(goal="Another", id="n")
    for api in (wp, agent):
        api.task_add(title="Plot", id="a", needs_artifact=["dataset"])
    wp.artifact_publish(path="README.md", kind="dataset")
    assert (ready(wp), ready(agent), ids(agent.artifact_consume())) == (["a"], [], [])
    agent.artifact_publish(path="README.md", kind="dataset")
    wp.artifact_publish(path="README.md", kind="dataset")
    agent.artifact_publish(path="README.md", kind="dataset")
    assert [len(ids(api.artifact_consume())) for api in (wp, agent)] == [1, 1]


def test_a_command_in_one_mission_renews_a_lease_in_another(project, wp, pass_minutes):
    wp.task_add(title="A", id="a")
    wp.task_take(lease="10m")
    wp.mission_start(goal="Another", id="n")
    for _ in range(2):
        pass_minutes(8)
        wp.status()
    assert project.api("other", mission="m").show(id="a")["holder"] == "person"


def test_an_agent_whose_mission_is_complete_does_not_stray_into_another(project, wp):
    agent = project.api("agent")
    agent.task_add(title="A", id="a")
    settle(agent, "a")
    project.api("other").mission_start(goal="Another", id="n")
    agent.mission_complete()
    refused("mission_completed", agent.task_add, title="More")
    assert wp.mission_show()["id"] == "n"
