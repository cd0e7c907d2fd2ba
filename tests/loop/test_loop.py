"""What the loop gives an agent, what it makes of the run, and how it ends. Agents are scripted."""

import shlex
import signal
from pathlib import Path

import pytest
from support.scripted_agent import (
    FINAL_PASS,
    HANG,
    HONEST,
    PASS,
    add_tasks,
    calls,
    hanging,
    in_place,
    kept,
    living,
    scripted,
    started,
    wait_until,
)

PLAN_A = 'waypost task add "Make a" --id a --check "test -f a.txt"'
PLAN_B = 'waypost task add "Make b" --id b --check "test -f b.txt"'


def continuation(output: str) -> list[str]:
    program, *args = shlex.split(output.rpartition("To continue: ")[2])
    assert program == "waypost"
    return args


def test_an_agent_gets_its_variables_its_card_and_the_briefing(project, wp):
    add_tasks(wp, "a")
    project.cli("note", "add", "constraint", "Never use tabs")
    project.cli("loop", *scripted(worker=f'env > "$HOME/env"; {HONEST}'))
    seen = dict(row.split("=", 1) for row in kept("env").splitlines())
    run = project.json("show", seen["WAYPOST_RUN"])
    assert (run["role"], run["task"], run["actor"]) == ("worker", "a", seen["WAYPOST_ACTOR"])
    named = [seen[f"WAYPOST_{name}"] for name in ("ROOT", "MISSION", "ROLE", "TASK")]
    assert named == [str(project.job.root), "m", "worker", "a"]
    for text in ("# Role: worker", "Ship the thing", "Never use tabs", "waypost task done a"):
        assert text in kept("prompt.worker")


def test_an_agents_path_gains_waypost_and_nothing_else(project, wp, tools):
    add_tasks(wp, "a")
    worker = f'echo "$PATH" > "$HOME/path"; PATH=${{PATH%%:*}} waypost status && {HONEST}'
    project.cli("loop", *scripted(worker=worker))
    added, inherited = kept("path").strip().split(":")
    assert inherited == str(tools)
    assert [path.name for path in Path(added).iterdir()] == ["waypost"]


def test_an_agent_that_never_calls_waypost_meets_a_goal_in_an_empty_folder(folder):
    agent = scripted(worker="echo hello > out.txt")
    done = folder.cli("loop", "Say hello", "--check", "grep hello out.txt", *agent)
    assert "At most 20 runs" in done.stdout
    assert folder.json("status")["mission"]["status"] == "completed"
    assert folder.git("show", "HEAD:out.txt") == "hello"


def test_a_folder_with_files_is_not_made_a_repository(folder):
    folder.write("mine.txt")
    done = folder.cli("loop", "Make a", *scripted(planner=PLAN_A))
    assert "nothing will be committed" in done.stdout
    assert not (folder.root / ".git").exists()


def test_a_completed_mission_launches_nothing(project):
    command = ["loop", "Make a", *scripted(planner=PLAN_A)]
    project.cli(*command)
    assert project.json(*command)["runs"] == 0
    assert calls() == ["planner", "worker a"]


def test_only_blocked_work_waits_for_a_person_and_launches_nothing(project, wp):
    add_tasks(wp, "a")
    add_tasks(wp, "b", after=["a"])
    project.cli("task", "block", "a", "--because", "It needs a licence")
    done = project.cli("loop", *scripted(), code=3)
    assert "It needs a licence" in done.stdout
    assert calls() == []
    project.cli("task", "unblock", "a")
    project.cli(*continuation(done.stdout))
    assert calls() == ["worker a", "worker b"]


def test_the_cap_is_for_one_invocation_and_the_printed_command_works_from_there(project, wp):
    add_tasks(wp, "a", "b")
    elsewhere = Path.home()
    command = ["--root", project.root, "loop", "--max-runs", 1, "--no-review", *scripted()]
    done = project.cli(*command, code=4, cwd=elsewhere)
    assert project.job.git("show", "HEAD:a.txt") == "made"
    project.cli(*continuation(done.stdout), cwd=elsewhere)
    assert calls() == ["worker a", "worker b"]


def test_the_cap_on_hours_ends_a_running_agent_at_no_cost_in_attempts(project, wp):
    add_tasks(wp, "a")
    done = project.json("loop", "--max-hours", 0.0003, *scripted(worker=HANG), code=4)
    assert done["ending"] == "budget_spent"
    assert (living(), wp.show(id="a")["attempts"]) == ([], 0)


def test_runs_that_change_nothing_stall(project, wp):
    add_tasks(wp, "a")
    done = project.cli("loop", "--max-attempts", 50, *scripted(worker=":"), code=5)
    assert calls() == ["worker a"] * 5
    assert continuation(done.stdout)[0] == "loop"


def test_an_agent_that_does_nothing_completes_nothing(project):
    done = project.cli("loop", "Anything", *scripted(worker=":", final=FINAL_PASS), code=3)
    assert "It neither did nor planned the job" in done.stdout
    assert calls().count("planner") == 1
    assert project.json("status")["mission"]["status"] == "active"


def test_an_agent_that_cannot_start_spends_no_attempt(project, wp):
    add_tasks(wp, "a")
    done = project.json("loop", "--agent-cmd", "no-such-agent", code=6)
    assert "no-such-agent" in done["reason"]
    assert done["continue"] == "waypost loop --mission m --agent-cmd no-such-agent"
    assert project.json("show", "a")["attempts"] == 0
    assert "not on PATH" in project.cli("loop", "--agent", "claude", code=6).stderr


@pytest.mark.system
def test_an_agent_that_always_crashes_cannot_run_and_spends_no_attempt(project, wp):
    add_tasks(wp, "a")
    done = project.json("loop", *scripted(worker="echo No such model; exit 1"), code=6)
    assert "No such model" in done["reason"]
    assert project.json("show", "a")["attempts"] == 0


def test_a_passing_crash_is_retried(project, wp):
    add_tasks(wp, "a")
    worker = f'test -f "$HOME/once" || {{ touch "$HOME/once"; exit 1; }}; {HONEST}'
    assert "exited with code 1" in project.cli("loop", *scripted(worker=worker)).stdout
    assert calls() == ["worker a"] * 2


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["int", "term"])
def test_an_interruption_ends_the_agent_and_keeps_its_work(project, wp, number):
    add_tasks(wp, "a")
    with hanging(project, *scripted(worker=f"echo half > half.txt; {HANG}")) as loop:
        if number == signal.SIGINT:
            loop.send_signal(number)
            assert any("Ctrl-C again" in row for row in loop.stdout)
        loop.send_signal(number)
        output, _ = loop.communicate(timeout=120)
    assert loop.returncode == 130, output
    assert living() == []
    scripted()
    project.cli(*continuation(output))
    assert "interrupted" in kept("prompt.worker")
    assert project.job.git("show", "HEAD:half.txt") == "half"


@pytest.mark.parametrize("workers", [1, 2])
def test_the_first_ctrl_c_lets_the_runs_under_way_finish(project, wp, workers):
    add_tasks(wp, "a", "b", "c")
    worker = f'until test -f "$HOME/go"; do sleep 0.05; done; {HONEST}'
    with started(project, *scripted(worker=worker), "--workers", str(workers)) as loop:
        wait_until(lambda: len(calls()) == workers, "the agents are at work")
        loop.send_signal(signal.SIGINT)
        assert any("Ctrl-C again" in row for row in loop.stdout)
        (Path.home() / "go").touch()
        assert loop.wait(120) == 130
    assert wp.status()["tasks"]["accepted"] == len(calls()) == workers
    assert project.job.git("show", "HEAD:a.txt") == "made"


def test_a_retry_is_told_how_the_last_run_ended(project, wp):
    add_tasks(wp, "a", check="echo The sum is off; test -f a.txt")
    worker = f"if test -f tried; then {HONEST}; else touch tried; exit 7; fi"
    project.cli("loop", *scripted(worker=worker))
    assert "exited with code 7" in kept("prompt.worker")
    assert "The sum is off" in kept("prompt.worker")


PART = 'echo part >> parts.txt; waypost next "Go on from part $(wc -l < parts.txt)"'


def test_a_run_that_stops_midway_with_a_next_step_costs_no_attempt(project, wp):
    add_tasks(wp, "a", check="test $(wc -l < parts.txt) = 2")
    project.cli("loop", "--max-attempts", 1, *scripted(worker=PART))
    assert calls() == ["worker a"] * 2
    assert "Next step: Go on from part 1" in kept("prompt.worker")


@pytest.mark.parametrize(
    ("worker", "runs"),
    [
        (PART, 3),
        (f"{PART}; waypost task done a; true", 1),
        (f"{PART}; false", 1),
        ("waypost next 'Think again'", 1),
        ("echo part >> parts.txt; waypost next 'Go on'", 2),
    ],
)
def test_stopping_midway_is_no_way_round_the_attempts(project, wp, monkeypatch, worker, runs):
    monkeypatch.setattr("waypost.loop.task.CONTINUATIONS", 2)
    add_tasks(wp, "a")
    wp.loop(agent_cmd=scripted(worker=worker)[1], max_attempts=1)
    assert calls() == ["worker a"] * runs + ["planner a"]


def test_tasks_that_keep_breaking_each_other_stall(project, wp):
    for name in "ab":
        add_tasks(wp, name, check=f"grep -q {name} only.txt")
    agent = scripted(worker='echo "$WAYPOST_TASK" > only.txt')
    assert "it breaks a" in project.cli("loop", *agent, "--max-runs", 99, code=5).stdout


def test_a_hang_ends_the_whole_process_tree(project, wp):
    add_tasks(wp, "a")
    stubborn = f"setsid sleep 600 & (sleep 600 &); trap '' TERM; {HANG}"
    command = ["loop", "--run-timeout", "1s", "--max-runs", 1, *scripted(worker=stubborn)]
    assert "time limit" in project.cli(*command, code=4).stdout
    assert living() == []


@pytest.mark.parametrize("here", [False, True])
def test_a_second_loop_is_refused(project, wp, here):
    add_tasks(wp, "a", "b")
    agent = (in_place if here else scripted)(worker=HANG)
    with hanging(project, *agent):
        assert project.json("loop", *agent, code=1)["error"]["code"] == "loop_running"
        if here:
            assert (
                project.json("loop", "Another", *agent, code=1)["error"]["code"] == "loop_running"
            )
        assert project.json("status")["mission"]["id"] == "m"
    assert calls() == ["worker a"]


def test_half_a_plan_goes_back_to_a_planner(project):
    with hanging(project, "Make both", *scripted(planner=f"{PLAN_A}; {HANG}")):
        pass
    project.cli("loop", "Make both", *scripted(planner=PLAN_B))
    assert "did not finish" in kept("prompt.planner")
    assert calls() == ["planner", "planner", "worker a", "worker b"]


def test_a_plan_that_no_planner_finishes_is_not_worked_on(project):
    planner = f'{PLAN_A}; touch "$WAYPOST_RUN"; exit 1'
    done = project.cli("loop", "Make both", *scripted(planner=planner), code=5)
    assert "No planner finished" in done.stdout
    assert calls() == ["planner"] * 3


def test_a_regression_that_no_task_caused_is_fixed_before_new_work(project, wp):
    add_tasks(wp, "a", check='test -f a.txt && test -f "$HOME/service"')
    add_tasks(wp, "b", "c")
    service = 'case $WAYPOST_TASK in a) touch "$HOME/service" ;; b) rm "$HOME/service" ;; esac'
    done = project.cli("loop", *scripted(worker=f"{HONEST}; {service}"))
    assert "Regression caught: a" in done.stdout
    assert calls() == [f"worker {name}" for name in "abac"]


def test_an_unblocked_task_without_a_check_can_be_submitted_again(project, wp):
    add_tasks(wp, "a", check="")
    project.cli("task", "done", "a")
    project.cli("task", "block", "a", "--because", "Not yet")
    project.cli("task", "unblock", "a")
    project.cli("loop", *scripted(reviewer=PASS))
    assert calls() == ["worker a", "reviewer a"]


@pytest.mark.parametrize("applied_check", ["", 'test -f "$HOME/sent"'], ids=["person", "check"])
def test_an_interrupted_one_way_step_is_not_repeated(project, wp, applied_check):
    add_tasks(wp, "send", check='test -f "$HOME/sent"', one_way=True, applied_check=applied_check)
    agent = scripted(worker=f'echo mail >> "$HOME/sent"; {HANG}', reviewer=PASS)
    with hanging(project, *agent):
        pass
    done = project.cli("loop", "--run-timeout", "20s", *agent, code=0 if applied_check else 3)
    assert applied_check or "A person decides" in done.stdout
    assert kept("sent") == "mail\n"


def test_the_rest_of_a_one_way_task_goes_to_a_worker_who_knows_that_the_step_happened(project, wp):
    add_tasks(wp, "a", one_way=True, applied_check='test -f "$HOME/sent"')
    worker = (
        f'if grep -q "do only the rest" ~/prompt.worker; then {HONEST}; else echo 1 >> ~/sent; fi'
    )
    project.cli("loop", *scripted(worker=worker))
    assert (calls(), kept("sent")) == (["worker a"] * 2, "1\n")


def test_every_worker_is_told_of_a_step_that_was_done_earlier(project, wp):
    add_tasks(wp, "a", one_way=True, applied_check="true")
    told = "grep -c 'has already happened: do not repeat' ~/prompt.worker >> ~/told"
    project.cli("loop", *scripted(worker=f"{told}; test -f half && {HONEST}; touch half"))
    assert (calls(), kept("told").split()) == (["worker a"] * 2, ["1", "1"])


def test_an_interrupted_one_way_step_that_did_not_happen_is_carried_out(project, wp):
    add_tasks(wp, "a", one_way=True, applied_check="test -f a.txt")
    with hanging(project, *scripted(worker=HANG)):
        pass
    project.cli("loop", *scripted())
    assert "it did not happen" in kept("prompt.worker")


def test_a_completed_mission_that_has_broken_is_not_called_complete(project):
    command = ["loop", "Make it", "--check", "test -f made", "--protect", "README.md"]
    command += ["--agent-cmd", "touch made"]  # a scripted agent
    assert project.json(*command)["protect"] == ["README.md"]
    project.job.git("rm", "-q", "made")
    project.job.commit()
    again = project.json(*command, code=3)
    assert (again["runs"], "mission reopen" in again["reason"]) == (0, True)
    assert project.json("next")["command"] == "waypost mission reopen"
    project.cli("mission", "reopen")
    assert project.json(*command)["ending"] == "completed"


def test_status_and_the_report_say_why_the_loop_stalled_until_that_is_dealt_with(project, wp):
    add_tasks(wp, "a")
    ended = project.json("loop", "--max-attempts", 1, *scripted(worker=":"), code=5)
    stopped = wp.status()["loop_stopped"]
    assert stopped == {name: ended[name] for name in ("ending", "reason", "continue")}
    said = project.cli("status").stdout
    assert "m  NEEDS YOU  Ship the thing\n    The last loop stalled." in said
    assert f"To continue: {ended['continue']}" in said
    assert "To replace, reopen or drop:\n  a " in said and "Under way" not in said
    report = wp.export(format="html")["content"]
    assert "The last loop stalled." in report and "waypost loop --mission m" in report
    assert "scripted-agent.sh" in ended["continue"]
    (shared,) = wp.share()["files"]
    assert "waypost loop" not in (project.root / shared).read_text()
    add_tasks(wp, "unrelated")
    assert wp.status()["needs_you"]["loop"] == 1
    wp.task_add(title="Another way", replaces="a")
    assert (wp.status()["loop_stopped"], wp.status()["needs_you"]["loop"]) == (None, 0)


@pytest.mark.system
def test_an_agent_that_cannot_run_needs_a_person_until_a_loop_runs_again(project, wp):
    add_tasks(wp, "a")
    ended = project.json("loop", *scripted(worker="echo No such model; exit 1"), code=6)
    add_tasks(wp, "b")
    assert wp.status()["loop_stopped"]["ending"] == "agent_unusable"
    run = ended["failed_runs"][0]["id"]
    assert project.cli("show", run).stdout.startswith(f"{run} (run, failed)")
    assert wp.show(id=run)["status"] == "interrupted"
    assert ">interrupted<" not in wp.export(format="html")["content"]
    project.cli("loop", *scripted())
    assert "Needs you: nothing.\nNext: waypost merge m" in project.cli("status").stdout


def test_the_loop_says_what_passes_what_it_made_up_and_what_it_was_told(project, wp):
    wp.mission_amend(check=["true"])
    wp.steer(text="Said before")
    planner = f"echo 'Use tabs' >> '{project.root}/.waypost/live.md'"
    said = project.cli(
        "loop", *scripted(planner, "exit 1"), "--max-runs=2", "--no-sandbox", code=4
    ).stdout
    assert "Before any work, `true` passes" in said and "Warning: all" not in said
    assert "It neither did nor planned the job" in said
    assert "exited with code 1. It printed nothing." in said
    assert "Use tabs (an agent was told)" in said.partition("Steering given meanwhile:")[2]
    assert "Said before" not in said


def test_a_crashed_agents_last_line_is_shown_once(project, wp):
    add_tasks(wp, "a")
    said = project.cli("loop", *scripted(worker=f"{HONEST}; echo No key; exit 1")).stdout
    assert "exited with code 1. It last printed: No key" in said and "Agent: No key" not in said
