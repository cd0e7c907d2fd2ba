"""The claim pool: who may take a task, for how long, and what many processes make of it."""

import json
import multiprocessing
import time
from collections import Counter
from datetime import datetime

import pytest
from support.plans import ready, refused
from support.pool import abandon, clock, ids  # noqa: F401
from support.project import Project
from support.scripted_agent import add_tasks, calls, scripted

from waypost import Waypost, WaypostError


def together(work, count: int, root) -> list:
    """What ``work`` returns in each of so many processes, which share a barrier."""
    context = multiprocessing.get_context("spawn")
    barrier, results = context.Barrier(count, timeout=240), context.Queue()
    arguments = [(work, root, f"agent-{number}", barrier, results) for number in range(count)]
    processes = [context.Process(target=_report, args=argument) for argument in arguments]
    try:
        for process in processes:
            process.start()
        found = [results.get(timeout=600) for _ in processes]
    finally:
        for process in processes:
            if process.pid:
                process.kill()
                process.join()
    assert not [result for result in found if isinstance(result, str)]
    return [row for rows in found for row in rows]


def _report(work, root, actor, barrier, results) -> None:
    try:
        results.put(list(work(Waypost(root, actor=actor), actor, barrier)))
    except Exception as error:
        barrier.abort()
        results.put(f"{actor}: {error!r}")


def _race(api, actor, barrier):
    for number in range(100):
        barrier.wait()
        try:
            # Every other round names no task, so that picking one is raced too.
            taken = api.task_take(id=f"t{number}" * (number % 2))["id"]
        except WaypostError as error:
            if error.code not in ("task_held", "nothing_ready"):
                raise
            taken = None
        barrier.wait()
        if taken:
            api.task_done(id=taken)
            yield number, taken, actor


def _drain(api, actor, barrier):
    barrier.wait()
    while api.task_list(status="accepted", limit=1)["total"] < 200 and not barrier.broken:
        try:
            while task := api.task_take():
                before = [api.show(id=name)["status"] for name in task["after"]]
                yield task["id"], actor, before, api.task_done(id=task["id"])["status"]
        except WaypostError as error:
            if error.code != "nothing_ready":
                raise
            time.sleep(0.05)


def planned(folder, after: list[list[int]]) -> Waypost:
    api = folder.api()
    api.mission_start(goal="Share the work", scrutiny="low")
    tasks = [
        {"title": "Work", "id": f"t{number}", "after": [f"t{other}" for other in earlier]}
        for number, earlier in enumerate(after)
    ]
    api.task_add(from_=str(folder.write("plan.json", json.dumps(tasks))))
    return api


@pytest.mark.soak
def test_twenty_processes_racing_a_hundred_times_have_one_winner_each_time(folder):
    api = planned(folder, [[], *([number] for number in range(99))])
    wins = sorted(together(_race, 20, folder.root))
    assert [win[:2] for win in wins] == [(number, f"t{number}") for number in range(100)]
    assert len({actor for *_, actor in wins}) > 1
    assert api.validate()["ok"]


@pytest.mark.system
def test_eight_processes_drain_a_graph_and_take_nothing_twice_or_early(folder):
    after = [[other for other in (number - 10, number - 13) if other >= 0] for number in range(200)]
    api = planned(folder, after)
    names, actors, before, ends = zip(*together(_drain, 8, folder.root), strict=True)
    assert Counter(names) == {f"t{number}": 1 for number in range(200)}
    assert Counter(other for row in before for other in row) == {"accepted": sum(map(len, after))}
    assert set(ends) == {"accepted"}
    assert len(set(actors)) > 1
    assert api.validate()["ok"]


def test_a_lease_lasts_two_hours_unless_told_otherwise(wp, pass_minutes):
    wp.task_add(title="A", id="a")
    task = wp.task_take()
    ends, began = (datetime.fromisoformat(task[key]) for key in ("lease_expires_at", "updated_at"))
    assert round((ends - began).total_seconds() / 3600) == 2
    pass_minutes(121)
    assert ready(wp) == ["a"]


def test_a_heartbeat_sets_a_new_length_but_revives_nothing(project, wp, pass_minutes):
    other = project.api("other")
    wp.task_add(title="A", id="a")
    wp.task_take(lease="10m")
    refused("task_held", other.task_heartbeat, id="a")
    wp.task_heartbeat(id="a", lease="1h")
    pass_minutes(40)
    assert other.show(id="a")["holder"] == "person"
    pass_minutes(40)
    refused("wrong_status", wp.task_heartbeat, id="a")
    assert other.show(id="a")["holder"] is None


def test_a_release_and_a_takeover_are_on_the_record(project, wp):
    wp.task_add(title="A", id="a")
    wp.task_take()
    assert wp.task_release(id="a")["status"] == "open"
    project.api("first").task_take()
    assert project.api("second").task_take(id="a", takeover=True)["holder"] == "second"
    rows = project.cli("log").stdout.splitlines()
    for actor, action in (("person", "released"), ("second", "taken over")):
        assert any(actor in row and action in row for row in rows), rows


@pytest.mark.parametrize(
    ("then", "code"),
    [
        ("task_heartbeat", "task_held"),
        ("task_release", "lease_lost"),
        ("task_done", "wrong_status"),
    ],
)
def test_a_late_done_is_refused_whatever_the_next_holder_did(project, wp, pass_minutes, then, code):
    other = project.api("other")
    wp.task_add(title="A", id="a")
    abandon(wp, pass_minutes, "a")
    other.task_take()
    status = getattr(other, then)(id="a")["status"]
    refused(code, wp.task_done, id="a", summary="Late")
    assert (wp.show(id="a")["status"], wp.show(id="a")["summary"]) == (status, "")


@pytest.mark.local_only("its check calls waypost, and checks get no database")
def test_a_done_is_late_if_the_task_changed_hands_while_its_check_ran(wp):
    other = "waypost --as other task"
    wp.task_add(title="A", id="a", check=f"{other} take a --takeover && {other} release a")
    wp.task_take()
    refused("lease_lost", wp.task_done, id="a")
    assert wp.show(id="a")["status"] == "open"


@pytest.mark.parametrize("actors", ["xyz", "xxx"])
def test_the_third_expiry_blocks_and_unblock_starts_the_count_anew(
    project, wp, pass_minutes, actors
):
    wp.task_add(title="A", id="a")
    for count, actor in enumerate(actors, 1):
        abandon(project.api(actor), pass_minutes, "a")
        task = wp.show(id="a")
        assert (task["expiries"], bool(task["blocked"])) == (count, count == 3)
    for call in (wp.task_take, project.api(actors[-1]).task_done):
        assert "3 times" in refused("task_blocked", call, id="a").message
    assert wp.task_unblock(id="a")["expiries"] == 0
    abandon(wp, pass_minutes, "a", 2)
    assert ready(wp) == ["a"]


def test_the_third_expiry_counts_before_anything_has_recorded_it(wp, pass_minutes):
    for name in "abc":
        wp.task_add(title=name, id=name)
    abandon(wp, pass_minutes, "a", 3)
    assert wp.next()["command"] == "waypost task take b"
    assert wp.mission_replan()["to_replace"] == ["a"]
    abandon(wp, pass_minutes, "b", 3)
    assert wp.task_unblock(id="b")["blocked"] is None
    abandon(wp, pass_minutes, "c", 3)
    assert wp.task_add(title="Another way", id="d", replaces="c")["replaces"] == "c"
    old = wp.show(id="c")
    assert (old["status"], old["holder"], old["replaced_by"]) == ("dropped", None, "d")


def test_releasing_an_expired_lease_does_not_hide_the_expiry(wp, pass_minutes):
    wp.task_add(title="A", id="a")
    abandon(wp, pass_minutes, "a")
    assert wp.task_release(id="a")["expiries"] == 1


@pytest.mark.parametrize("ending", ["run_close", "pause", "run_start"])
def test_a_session_that_ends_is_no_expiry(project, wp, pass_minutes, ending):
    agent = project.api("agent")
    wp.task_add(title="A", id="a")
    for _ in range(3):
        agent.run_start()
        agent.task_take(id="a", lease="1m")
        getattr(agent, ending)()
        pass_minutes(2)
    assert ready(wp) == ["a"]
    assert wp.show(id="a")["expiries"] == 0


def test_leases_hold_across_worktrees(project, wp, tmp_path, pass_minutes):
    wp.task_add(title="A", id="a", scrutiny="low")
    project.commit()
    second = Project(tmp_path.resolve() / "second")
    project.git("worktree", "add", "-q", "-b", "second", second.root)
    away = second.api("away")
    away.task_take(lease="10m")
    pass_minutes(8)
    away.status()
    pass_minutes(8)
    assert "away" in refused("task_held", wp.task_take, id="a").message
    pass_minutes(8)
    assert wp.task_take()["holder"] == "person"
    assert second.json("--as", "away", "task", "done", "a", code=None)["error"]["code"] == (
        "task_held"
    )


def test_a_task_goes_only_to_a_worker_with_all_that_it_needs(project, wp):
    wp.task_add(title="Train", id="a", needs=["gpu", "web"], priority=0, scrutiny="low")
    wp.task_add(title="Write", id="b")
    assert ids(wp.task_list(ready=True, can=["gpu"])) == ["b"]
    assert wp.next()["command"] == "waypost task take a --can gpu --can web"
    assert "web" in refused("not_capable", wp.task_take, id="a", can=["gpu"]).message
    refused("not_capable", wp.task_done, id="a")
    assert wp.task_take(can=["gpu"])["id"] == "b"
    assert "--can" in refused("nothing_ready", wp.task_take).message
    assert project.json("task", "take", "--can", "web", "--can", "gpu")["id"] == "a"
    refused("not_capable", project.api("other").task_take, id="a", takeover=True)
    assert wp.task_done(id="a")["status"] == "accepted"


def test_a_loop_works_only_on_what_its_agent_can_do(project, wp):
    add_tasks(wp, "a", needs=["gpu"], priority=0)
    add_tasks(wp, "b", needs=["web"])
    ended = project.json("loop", "--can", "web", *scripted(), code=None)
    assert (calls(), ended["ending"]) == (["worker b"], "waiting")
    assert "gpu" in ended["reason"]
    assert "--can web" in ended["continue"]
    project.cli("loop", *scripted())
    assert calls() == ["worker b", "worker a"]
