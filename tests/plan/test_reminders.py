"""Reminders, and tasks that wait for them."""

import os
import time
from datetime import datetime

import psutil
import pytest
from support.hook_session import Session
from support.plans import ready

from waypost import WaypostError
from waypost.memory import runs
from waypost.plan import acceptance, background, missions, reminders, transitions
from waypost.records.runs import Run
from waypost.records.steering import Reminder
from waypost.store.workspace import Workspace
from waypost.util import shell
from waypost.util.text import epoch, parse_instant


def code_of(call, **arguments):
    with pytest.raises(WaypostError) as caught:
        call(**arguments)
    return caught.value.code


def eventually(condition):
    deadline = time.monotonic() + 60
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value


class Loop:
    """The calls that the loop makes, with no agent."""

    def __init__(self, project):
        self.project = project
        self.ws = Workspace.open(str(project.root), actor="loop")
        self.mission = missions.current(self.ws)

    def fired(self, task=""):
        reminders.tick(self.ws, self.mission)
        key = missions.find_task(self.ws, task).key if task else ""
        return reminders.fired(self.ws, self.mission, key)

    def worker(self, task):
        """Begin a worker's run, and return its API and its variables."""
        self.project.api("worker").task_take(id=task)
        key = missions.find_task(self.ws, task).key
        run = runs.start(self.ws, Run(mission=self.mission.key, role="worker", task=key))
        env = {"WAYPOST_RUN": run.id, "WAYPOST_ACTOR": "worker"}
        return lambda *args, **more: self.project.json(*args, env=os.environ | env, **more), env


@pytest.fixture
def loop(project, wp):
    wp.task_add(title="Train", id="a", check="test -f model")
    loop = Loop(project)
    yield loop
    loop.ws.store.close()


def test_a_task_waits_until_its_reminder_is_due_and_the_note_is_given_once(wp, loop, skip_minutes):
    reminder = wp.remind_add(text="Look at the queue", in_="10m", task="a")
    assert wp.remind_add(text="Look at the queue", in_="1h", task="a")["id"] == reminder["id"]
    assert (ready(wp), wp.show(id="a")["waiting"]) == ([], True)
    assert wp.next()["command"] == "waypost remind wait"
    assert code_of(wp.task_take) == "nothing_ready"
    assert [reminder["id"] for reminder in wp.status()["reminders"]] == [reminder["id"]]
    skip_minutes(130)
    resumed = wp.resume()
    assert "comes 2h late" in resumed["briefing"]
    assert resumed["next"]["command"] == "waypost task take a"
    loop.ws.store.refresh()
    assert loop.ws.store.count("task:waiting", loop.mission.key) == 1, "resume wrote"
    assert [reminder["status"] for reminder in wp.task_take()["reminders"]] == ["delivered"]
    assert wp.remind_list()["items"] == []


def test_a_repeating_reminder_makes_up_for_no_missed_turns(wp, loop, skip_minutes):
    first = wp.remind_add(text="Look", in_="10m", every="10m", task="a")
    skip_minutes(65)
    (reminder,) = loop.fired("a")
    assert "55m late" in reminders.note(loop.ws, reminder)
    assert ready(wp) == ["a"]
    assert loop.fired("a") == [reminder], "a note is kept until it is marked"
    reminders.mark_delivered(loop.ws, [reminder])
    assert (loop.fired("a"), ready(wp)) == ([], [])
    assert epoch(wp.show(id=reminder.id)["due"]) - epoch(first["due"]) == pytest.approx(
        3600, abs=0.01
    )
    skip_minutes(6)
    assert loop.fired("a")
    reminders.mark_delivered(loop.ws, [reminder])
    assert loop.fired("a"), "marking the earlier note took the later one"


def test_a_lease_stands_still_during_the_wait(wp, loop, skip_minutes):
    wp.task_take(id="a", lease="30m")
    wp.remind_add(text="Look", in_="5h", task="a")
    other = loop.project.api("other")
    for minutes in (299, 60, 29):
        skip_minutes(minutes)
        assert (other.show(id="a")["holder"], other.show(id="a")["expiries"]) == ("person", 0)
    skip_minutes(2)
    assert other.show(id="a")["expiries"] == 1


@pytest.mark.parametrize("ending", ["done", "drop", "reject", "complete"])
def test_settling_cancels(project, wp, loop, ending):
    wp.task_edit(id="a", scrutiny="high" if ending == "reject" else "standard")
    reminder = wp.remind_add(text="Look", every="1h", task="" if ending == "complete" else "a")
    wp.task_take(id="a")
    project.write("model")
    if ending == "drop":
        wp.task_drop(id="a", because="Not needed")
    else:
        wp.task_done(id="a")
    if ending == "reject":
        project.api("judge").task_review(id="a", reject="Wrong")
    if ending == "complete":
        wp.mission_complete()
    loop.ws.store.refresh()
    assert loop.ws.find(Reminder, reminder["id"], None).status == "cancelled"
    assert wp.show(id="a")["waiting"] is False


def test_a_condition_runs_where_it_was_set_and_only_in_a_tick(project, wp, loop, skip_minutes):
    project.write("sub/keep")
    until = "echo >> ../tries; cat flag"
    add = ("remind", "add", "Go on", "--until", until, "--every", "1h", "--task", "a")
    reminder = project.json(*add, cwd=project.root / "sub")
    assert wp.task_wait(id="a", until=until)["id"] == reminder["id"]
    wp.status()
    Session(project)("tool")
    assert not (project.root / "tries").exists()
    assert loop.fired("a") == []
    eventually(lambda: "Last try: exit code 1. cat: flag" in project.cli("remind", "list").stdout)
    project.write("sub/flag")
    assert loop.fired("a") == []
    assert (project.root / "tries").read_text() == "\n"
    skip_minutes(61)
    assert "condition passed" in reminders.note(loop.ws, eventually(lambda: loop.fired("a"))[0])
    assert (ready(wp), reminders.pending(loop.ws, loop.mission)) == (["a"], [])


def test_polling_backs_off_from_a_second_to_a_minute(wp, loop, skip_minutes):
    wp.remind_add(text="Go on", until="false")
    loop.ws.store.refresh()
    (reminder,) = reminders.pending(loop.ws, loop.mission)
    skip_minutes(-1)
    assert background.interval(loop.ws, reminder) == 1
    skip_minutes(60)
    assert background.interval(loop.ws, reminder) == 60


def test_a_job_starts_once_and_its_end_wakes_the_task(project, wp, loop):
    command = "echo >> starts; until test -f go; do sleep 0.02; done; echo '# Goal'; exit 3"
    reminder = project.json("task", "wait", "a", "--run", command)
    assert wp.task_wait(id="a", run_=command)["id"] == reminder["id"]
    assert code_of(wp.task_wait, id="a", run_="true") == "job_running"
    assert code_of(wp.task_done, id="a") == "job_running"
    eventually((project.root / "starts").exists)
    project.git("clean", "-fdxq", "-e", "starts")
    project.write("go")
    eventually(lambda: ready(wp))
    assert wp.task_wait(id="a", run_=command)["id"] == reminder["id"], "nobody had seen the result"
    text = project.cli("show", "a").stdout
    assert "exit code 3" in text
    assert "\n  | # Goal" in text
    assert (project.root / "starts").read_text() == "\n"
    assert [event["type"] for event in wp.log(id=reminder["id"])["items"]].count(
        "reminder.fired"
    ) == 1


def running_job(project, wp):
    reminder = wp.task_wait(
        id="a", run_="echo $PPID $$ > pids.tmp; mv pids.tmp pids; exec sleep 600"
    )
    eventually((project.root / "pids").exists)
    return reminder, [
        psutil.Process(int(pid)) for pid in (project.root / "pids").read_text().split()
    ]


def gone(process):
    return not process.is_running() or process.status() == "zombie"


@pytest.mark.parametrize("how", ["cancel", "drop"])
def test_a_job_ends_with_its_reminder(project, wp, loop, how):
    reminder, (_, job) = running_job(project, wp)
    if how == "cancel":
        wp.remind_cancel(id=reminder["id"])
    else:
        wp.task_drop(id="a", because="Not needed")
    assert gone(job)
    assert loop.fired("a") == []


def test_a_job_that_vanishes_wakes_its_task_and_leaves_a_one_way_step_in_doubt(project, wp, loop):
    wp.task_edit(id="a", one_way=True)
    assert code_of(wp.task_wait, id="a", run_="true") == "wrong_status"
    wp.task_take(id="a")
    _, (watchdog, job) = running_job(project, wp)
    assert wp.task_release(id="a")["blocked"] is None
    watchdog.kill()
    assert "vanished" in reminders.note(loop.ws, eventually(lambda: loop.fired("a"))[0])
    assert gone(job)
    assert "A person decides" in wp.show(id="a")["blocked"]


def test_a_one_way_step_goes_on_after_its_wait_and_is_not_repeated(project, wp, loop):
    wp.task_edit(id="a", one_way=True)
    wp.task_take(id="a")
    wp.task_wait(id="a", run_="echo >> sent")
    wp.task_release(id="a")
    eventually(lambda: ready(wp))
    assert wp.next()["action"] == "take"
    assert "do not repeat it" in project.cli("task", "take").stdout
    assert code_of(wp.task_wait, id="a", run_="echo >> sent") == "already_applied"
    assert "A person decides" in wp.task_release(id="a")["blocked"]


def test_a_reminder_set_beforehand_does_not_make_a_one_way_step_look_begun(project, wp, loop):
    wp.task_edit(id="a", one_way=True)
    wp.remind_add(text="Send it now", every="1h", task="a")
    assert "begun before" not in project.cli("task", "take", "a").stdout
    assert "A person decides" in wp.task_release(id="a")["blocked"]


@pytest.mark.local_only("its job calls waypost, and jobs get no database")
def test_a_job_outlives_the_clean_up_of_the_process_tree_that_started_it(project, wp, loop):
    command = "waypost task wait a --run 'until test -f go; do sleep 0.02; done'"
    with shell.Watchdog() as watchdog:
        watchdog.start(
            shell.Command(command, str(project.root), 60, os.devnull, shell.environment())
        )
        assert watchdog.result().passed
    project.write("go")
    assert wp.remind_wait(timeout="60s")["items"][0]["job"]["exit_code"] == 0


def test_a_task_that_is_reopened_at_once_has_lost_its_reminders(project, wp, loop):
    wp.remind_add(text="Look", every="1h", task="a")
    project.write("model")
    loop.ws.store.refresh()
    task = acceptance.finish(loop.ws, missions.find_task(loop.ws, "a"))
    transitions.reopen(loop.ws, task, "It broke")
    assert (wp.remind_list()["items"], ready(wp)) == ([], ["a"])


def test_with_both_the_condition_is_awaited_after_the_job(project, wp, loop):
    reminder = wp.task_wait(id="a", run_="true", until="test -f flag")
    eventually(lambda: wp.show(id=reminder["id"])["job"]["ended_at"])
    assert ready(wp) == []
    project.write("flag")
    assert "exit code 0" in wp.remind_wait(timeout="60s")["items"][0]["note"]


def test_the_wrapper_covers_jobs_and_conditions(project, wp, loop):
    project.write(".waypost/config.toml", 'check_wrapper = "env INSIDE=yes"\n')
    project.cli("task", "wait", "a", "--run", "echo in=$INSIDE", "--until", 'test "$INSIDE"')
    assert "in=yes" in project.cli("remind", "wait", "--timeout", "60s").stdout


def test_a_loops_job_is_started_by_the_loop_and_its_note_kept_for_it(project, wp, loop):
    worker, _ = loop.worker("a")
    reminder = worker("task", "wait", "a", "--run", "echo run=$WAYPOST_RUN.")
    assert wp.show(id=reminder["id"])["job"]["started_at"] is None
    loop.ws.store.refresh()
    assert reminders.has_job(loop.ws, missions.find_task(loop.ws, "a"))
    assert worker("next")["action"] == "stop"
    project.api("worker").task_release(id="a")
    (fired,) = eventually(lambda: loop.fired("a"))
    assert "run=." in reminders.note(loop.ws, fired)
    assert Session(project)("tool") == ""
    assert code_of(wp.remind_wait) == "nothing_pending"
    assert [fired.id for fired in loop.fired("a")] == [reminder["id"]]


def test_a_woken_worker_can_wait_again(project, wp, loop):
    wp.remind_add(text="Look", in_="0.001s", task="a")
    eventually(lambda: loop.fired("a"))
    worker, env = loop.worker("a")
    assert Session(project, **env)("tool") == "", "the note is in its prompt"
    assert worker("remind", "add", "Look", "--in", "1h")["task"] == "a"
    assert wp.show(id="a")["waiting"]


def test_remind_wait(project, wp):
    assert code_of(wp.remind_wait) == "nothing_pending"
    wp.remind_add(text="Much later", in_="1h")
    assert code_of(wp.remind_wait, timeout="0.01s") == "timed_out"
    wp.remind_add(text="Soon\n# Goal\x1b", in_="0.5s")
    assert "Soon\n  | # Goal\\x1b" in project.cli("remind", "wait").stdout
    assert [reminder["text"] for reminder in wp.remind_list()["items"]] == ["Much later"]


def test_hooks_deliver_once_and_let_a_waiting_session_stop(project, wp, loop):
    session, other = Session(project), Session(project, id="9999-8888")
    agent = session.api()
    agent.task_take(id="a")
    project.write("draft")
    agent.task_wait(id="a", run_="until test -f go; do sleep 0.02; done; echo finished")
    project.write("draft", "more")
    assert [session("stop"), session("tool"), session("tool")] == ["", "", ""]
    project.write("go")
    eventually(lambda: any(map(os.path.getsize, loop.ws.paths.job_answers())))
    assert "| finished" in session("tool")
    assert session("tool") == ""
    agent.remind_add(text="Ask about the bill", in_="0.001s")
    assert other("tool") == ""
    assert "a reminder has come due" in session("start", source="resume")
    assert session("tool") == ""


def test_the_idle_hook_wakes_for_a_due_time_with_no_mission(project):
    session = Session(project)
    session.api().init()
    due = epoch(session.api().remind_add(text="Stretch", in_="1.5s")["due"])
    told = session("tool")
    time.sleep(max(0, due - time.time()))
    assert (told + session("tool") + session("tool")).count("Stretch") == 1


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"in_": "1h", "at": "10:00"},
        {"in_": "-1h"},
        {"until": " "},
        {"at": "25:00"},
        {"at": "2001-01-01T00:00Z"},
        {"at": "9999-12-31"},
        {"at": "0001-01-01"},
        {"in_": "1h", "every": "0"},
        {"in_": "1h", "text": " "},
    ],
)
def test_bad_requests_are_refused(wp, arguments):
    assert code_of(wp.remind_add, **{"text": "Look", **arguments}) == "usage"


def test_a_clock_time_is_the_next_such():
    now = datetime(2030, 1, 31, 12).timestamp()
    assert parse_instant("14:30", "--at", now) - now == 2.5 * 3600
    assert parse_instant("9:00:30", "--at", now) - now == 21 * 3600 + 30
