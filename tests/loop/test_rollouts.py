"""Rollouts, and the loop's use of a judge. The agents and the judge are SCRIPTED."""

import subprocess
import sys

import pytest
from support.scripted_agent import HANG, PASS, add_tasks, calls, hanging, kept, living, scripted
from support.scripted_judge import KEY, error

from waypost import WaypostError

pytestmark = pytest.mark.system

# Each launch gets the next number, also when they run side by side.
NUMBERED = 'n=1; until mkdir "$HOME/launch.$n" 2>/dev/null; do n=$((n + 1)); done\n'
WRITE = 'echo "quality=0.$n" >> a.txt'


def agent(worker=WRITE, **others):
    return scripted(worker=NUMBERED + worker, **others)


def rollout(project, *args, **options):
    return project.json("judge", "rollout", "a", *args, **options)


def assert_tidy(project):
    assert len(project.git("worktree", "list").splitlines()) == 1
    assert project.git("status", "--porcelain", "--", ":!.waypost") == ""
    assert living() == []


def test_the_best_of_those_that_pass_is_kept_and_the_rest_are_saved(project, wp, judge):
    project.write("rules.txt")
    project.commit()
    add_tasks(wp, "a", check="! grep broken a.txt && test -f a.txt", protect=["rules.txt"])
    add_tasks(wp, "other")
    worker = f"""until test -d "$HOME/launch.4"; do sleep 0.05; done
    {WRITE}; env > "$HOME/env"
    case $n in
    2) waypost task done a --summary "The second" --evidence a.txt || exit ;;
    3) echo broken >> a.txt; waypost task block a --because No; waypost task take a --takeover ;;
    4) echo none > rules.txt ;;
    esac"""
    reply = rollout(project, "--attempts", 4, *agent(worker))
    assert project.git("show", "HEAD:a.txt") == "quality=0.2"
    assert project.git("log", "--format=%s").split("\n") == ["Make a", "Work", "Begin"]
    task = reply["result"]
    assert (task["proof"], task["summary"]) == ("verified", "The second")
    assert list(task["evidence"]) == ["a.txt"] and calls() == ["worker a"] * 4
    out = sorted(item["out"] for item in reply["items"] if item["out"])
    assert "protected files" in out[0] and "the check failed" in out[1]
    assert len(judge.prompts) == 2 and "quality=0.3" not in "".join(judge.prompts)
    saved = sorted(project.git("show", f"{ref}:a.txt")[:11] for ref in task["shelved"])
    assert saved == ["quality=0.1", "quality=0.3", "quality=0.4"]
    assert KEY not in kept("env")
    assert_tidy(project)


def test_a_score_does_not_accept_a_task_without_a_check(project, wp, judge):
    add_tasks(wp, "a", check="")
    reply = rollout(project, "--attempts", 2, *agent(), code=3)
    assert reply["best"] and reply["result"]["status"] == "needs_review"
    assert not (project.root / "a.txt").exists()
    assert rollout(project, *agent(reviewer=PASS))["result"]["proof"] == "reviewed"
    assert project.git("show", "HEAD:a.txt") == "quality=0.2" and calls().count("worker a") == 2


def test_when_all_fail_nothing_is_judged_or_kept(project, wp, judge):
    add_tasks(wp, "a", check="false")
    reply = rollout(project, "--attempts", 2, *agent(), code=1)
    task = reply["result"]
    assert (task["status"], task["attempts"], len(task["shelved"])) == ("open", 1, 2)
    assert judge.requests == [] and not (project.root / "a.txt").exists()
    assert_tidy(project)


def test_a_dead_judge_is_an_error_and_no_attempt_is_made_twice(project, wp, judge):
    add_tasks(wp, "a")
    judge.override = lambda body: error(401)
    assert rollout(project, "--attempts", 2, *agent(), code=1)["error"]["code"] == "judge_refused"
    assert wp.show(id="a")["status"] == "open"
    judge.override = lambda body: None
    assert rollout(project, *agent())["result"]["status"] == "accepted"
    assert project.git("show", "HEAD:a.txt") == "quality=0.2" and len(calls()) == 2


def test_what_cannot_be_rolled_out_is_refused_before_any_run(project, wp, judge, monkeypatch):
    add_tasks(wp, "a")
    add_tasks(wp, "once", one_way=True)
    add_tasks(wp, "later", after=["a"])

    def refusal(call=wp.judge_rollout, **arguments):
        with pytest.raises(WaypostError) as caught:
            call(**arguments)
        return caught.value.message

    assert "one-way" in refusal(id="once") and "waits for a" in refusal(id="later")
    assert "2 to 8" in refusal(id="a", attempts=9) and "neither" in refusal(id="a", criteria="x")
    assert "one-way" in refusal(wp.task_edit, id="once", rollout=2)
    assert "2 to 8" in refusal(wp.task_edit, id="a", rollout=1)
    monkeypatch.delenv("WAYPOST_JUDGE_MODEL")
    assert "MODEL" in refusal(id="a") and "MODEL" in refusal(wp.loop, agent_cmd="true")


def test_the_loop_rolls_out_a_task_that_asks_and_carries_on_after_a_kill(project, wp, judge):
    add_tasks(wp, "a", rollout=2)
    told = 'cp "$HOME/prompt.worker" "$HOME/told.$n"'
    command = agent(
        f'{told}; test $n != 2 || {{ touch half; {HANG}; }}\n{WRITE}; echo "Said by $n"'
    )
    with hanging(project, *command):
        pass
    assert kept("told.1") == kept("told.2") and "Ship the thing" in kept("told.1")
    project.cli("loop", *command, "--merge")
    assert project.git("show", "HEAD:a.txt") == "quality=0.3" and len(calls()) == 3
    assert ["was cut short" in kept(f"told.{n}") for n in (2, 3)] == [False, True]
    assert_tidy(project)


def test_a_stop_between_attempts_is_heeded_and_is_no_failure(project, wp, judge):
    add_tasks(wp, "a", rollout=2)
    reply = project.json("loop", *agent(f"{WRITE}; env -u WAYPOST_RUN waypost steer STOP"), code=3)
    assert (calls(), reply["failed_runs"], wp.show(id="a")["attempts"]) == (["worker a"], [], 0)


def test_the_loop_goes_on_without_a_dead_judge_and_says_so(project, wp, judge):
    add_tasks(wp, "a", rollout=2)
    judge.override = lambda body: error(401)
    assert "were not ranked" in project.cli("loop", *agent()).stdout
    record = wp.show(id=wp.show(id="a")["advice"][0])
    assert (record["best"], [item["kept"] for item in record["items"]]) == (None, [True, False])


@pytest.mark.parametrize(("printed", "stalled"), [("0.1", True), ("0.$n", False)])
def test_a_route_that_goes_nowhere_is_noticed(project, wp, judge, printed, stalled):
    add_tasks(wp, "a", check="cat a.txt; test -f done.txt")
    worker = f'echo "$n quality={printed}" > a.txt; test $n != 3 || touch done.txt'
    said = project.cli("loop", *agent(worker)).stdout
    assert ("going nowhere" in said, "going nowhere" in kept("prompt.worker")) == (stalled, stalled)
    assert len(judge.prompts) == 4 and len(wp.show(id="a")["advice"]) == 1


def test_without_a_judge_the_loop_makes_one_attempt_and_imports_none_of_it(project, wp):
    add_tasks(wp, "a", rollout=3)
    command = [sys.executable, "-X", "importtime", "-m", "waypost", "loop", *agent()]
    done = subprocess.run(command, cwd=project.root, capture_output=True, text=True, check=True)
    assert calls() == ["worker a"] and "waypost.loop.runner" in done.stderr
    for name in ("waypost.judge", "judgement", "loop.judging", "rollout", "httpx"):
        assert name not in done.stderr
