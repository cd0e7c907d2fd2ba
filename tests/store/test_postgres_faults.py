"""A database that is away, a connection that breaks, and a client that hangs."""

import json
import runpy
import sys
import threading
import time

import pytest
from support import CHECKOUT
from support.databases import Relay, black_hole, clone, given
from support.postgres_server import PASSWORD, sql
from support.stores import add, holders, ids, with_mounts

from waypost import WaypostError
from waypost.commands.base import Command, execute
from waypost.records.memory import Note
from waypost.store.postgres import connection, database
from waypost.store.workspace import Workspace

pytestmark = pytest.mark.usefixtures("database")


@pytest.fixture
def relay(postgres, database):
    relay = Relay(postgres, database)
    yield relay
    relay.close()


@pytest.fixture
def remote(project, wp, relay):
    """A second clone, on the far side of the relay."""
    with given(relay.url):
        api = clone(project).api()
        add(api, "first")
    api._local.ws.store.retry_seconds = 0.3
    return api


@pytest.mark.parametrize("arrives", [True, False])
def test_a_commit_that_is_cut_off_is_written_once(wp, remote, relay, arrives):
    relay.cut_next_commit(arrives)
    remote.task_add(title="Once")
    assert len(ids(wp)) == 2
    assert ids(remote) == ids(wp)


def test_a_commit_that_arrived_is_found_behind_later_ones(project, wp, remote, relay):
    relay.cut_next_commit(True, then=lambda: add(project.api(), "later"))
    add(remote, "ours")
    assert ids(remote) == ids(wp) == ["first", "ours", "later"]


def test_a_decision_that_others_have_overtaken_is_not_written(project, wp, remote, relay):
    relay.cut_next_commit(False, then=lambda: project.api("ann").task_take(id="first"))
    with pytest.raises(WaypostError, match=r"others wrote.*Nothing was recorded"):
        remote.task_take(id="first")
    assert remote.show(id="first")["holder"] == "ann"


def test_an_outcome_that_cannot_be_learned_is_called_unknown(wp, remote, relay):
    relay.cut_next_commit(True, then=lambda: setattr(relay, "is_down", True))
    with pytest.raises(WaypostError, match="not known whether"):
        add(remote, "ours")
    relay.is_down = False
    time.sleep(0.1)
    assert ids(remote) == ids(wp) == ["first", "ours"]


def test_a_missed_beat_does_not_use_up_the_commands_patience(remote, relay):
    store = remote._local.ws.store
    relay.is_down = True
    store.beat("lease")
    relay.is_down = False
    store.refresh()
    assert store.last_beat("lease") == 0


def test_a_command_that_fails_after_its_write_does_not_deny_it(wp, remote, relay):
    class AddAndLook(Command):
        def run(self, ws):
            with ws.transaction():
                ws.store.add(Note(text="Kept"))
            relay.is_down = True
            ws.store.refresh()

    with pytest.raises(WaypostError, match="first steps were recorded"):
        execute(AddAndLook(), remote._local.ws)


def test_a_fleet_drains_a_mission_while_the_server_is_killed(postgres, tmp_path):
    drain = runpy.run_path(str(CHECKOUT / "benchmarks/fleet.py"))["drain"]
    outcome = drain(postgres, tmp_path, workers=3, tasks=45, kills=2)
    assert (outcome.kills, outcome.faults) == (2, [])


def test_a_client_that_hangs_loses_the_lock_and_one_that_works_keeps_it(project, wp, monkeypatch):
    other = clone(project).api()
    other.status()
    ws = Workspace.open(str(project.root))
    monkeypatch.setattr(database, "SILENCE_SECONDS", 0.3)
    with pytest.raises(WaypostError, match="others wrote"), ws.transaction():
        ws.store.add(Note(text="Hung"))
        with monkeypatch.context() as usual:
            usual.setattr(database, "SILENCE_SECONDS", 15)
            add(other, "meanwhile")
    monkeypatch.setattr(database, "SILENCE_SECONDS", 1.5)
    rival = threading.Thread(target=add, args=[other, "after"])
    with ws.transaction():
        rival.start()
        for _ in range(20):
            ws.store.add(Note(text="Working"))
            time.sleep(0.1)
    rival.join()
    assert ids(wp) == ["meanwhile", "after"]


def test_a_beat_from_another_thread_outlasts_a_transaction_that_is_given_up(project, wp):
    ws = Workspace.open(str(project.root))
    with ws.transaction():
        beating = threading.Thread(target=ws.store.beat, args=["loop"])
        beating.start()
        beating.join()
    other = Workspace.open(str(clone(project).root))
    other.store.refresh()
    assert abs(other.store.last_beat("loop") - other.store.now()) < 60


def test_no_error_shows_the_password(project, wp, postgres, relay, monkeypatch):
    monkeypatch.setattr(connection, "FIRST_SECONDS", 0)
    relay.is_down = True
    right = postgres.url()
    cases = {
        relay.url: "database_unreachable",
        right.replace(PASSWORD, "not-the-horse"): "database_refused",
        right + "-absent": "database_refused",
        right.replace(PASSWORD, "a@horse"): "bad_database_url",
        right.replace(PASSWORD, "horse/a"): "bad_database_url",
        right.replace(PASSWORD, "horse%zz"): "bad_database_url",
        right.replace("postgresql", "mysql"): "bad_database_url",
    }
    for url, code in cases.items():
        with given(url), pytest.raises(WaypostError) as caught:
            project.api().task_add(title="Lost")
        assert caught.value.code == code
        assert "horse" not in str(caught.value)


def test_the_password_is_stored_nowhere(project, wp, database):
    project.write("leak.txt", f"{database}\nand bare: {PASSWORD}\n")
    wp.task_add(title=f"Use {database}", id="a", check="cat leak.txt; false")
    done = project.cli("task", "done", "a", code=1)
    assert "and bare" in done.stdout + done.stderr
    assert PASSWORD not in done.stdout + done.stderr + json.dumps(wp.doctor())
    assert "at 127.0.0.1:" in wp.doctor()["database"]
    assert holders(project, PASSWORD) == []
    assert PASSWORD not in str(sql(database, "SELECT * FROM waypost_workspaces"))


def test_a_clone_that_cannot_be_written_records_nothing_in_the_database(project, wp):
    wp.close()
    (answer,) = with_mounts(project, "read_only .waypost/local; wp task add Lost")
    assert answer["error"]["code"] == "not_writable"
    assert ids(wp) == []


def test_a_missing_driver_is_named(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(WaypostError, match=r"waypost\[postgres\]"):
        project.api().init()
    assert not project.local.exists()


def hook(project, event: str) -> str:
    payload = {"session_id": "s1", "cwd": str(project.root), "hook_event_name": event}
    done = project.cli("hook", "--host", "claude", input=json.dumps(payload))
    assert done.stderr == ""
    return done.stdout


def test_a_hook_joins_and_hears_steering_from_another_clone(project, wp):
    other = clone(project)
    assert "Ship the thing" in hook(other, "SessionStart")
    assert hook(other, "PostToolBatch") == hook(other, "PostToolBatch") == ""
    wp.steer(text="Use tabs")
    until = time.monotonic() + 30  # well before a local workspace's marker would run out
    while "Use tabs" not in hook(other, "PostToolBatch"):
        assert time.monotonic() < until
        time.sleep(0.5)


def test_hooks_are_silent_and_try_a_dead_server_only_once(project, wp):
    with black_hole() as (url, count_callers), given(url):
        assert [hook(project, event) for event in ("SessionStart", "PostToolBatch", "Stop")] == [
            ""
        ] * 3
        assert count_callers() == 1
