"""The baseline, what each commit keeps, the final review and waivers. Agents are scripted."""

import json
import re
import shlex
from pathlib import Path

import pytest
from support.plans import counted, refused, run_count
from support.scripted_agent import (
    FINAL_PASS,
    HANG,
    HONEST,
    PASS,
    add_tasks,
    calls,
    final_reviews,
    hanging,
    kept,
    scripted,
)

pytestmark = pytest.mark.system

SUITE = "sh tests/run.sh"
# A suite in TAP, which starts at once. Each test is a file that holds a command.
RUNNER = """n=0 bad=0
for t in tests/*.t; do
  test -f $t || continue
  n=$((n + 1)); sh $t || { printf "not "; bad=1; }; echo ok $n - ${t#tests/}
done
echo 1..$n; exit $bad
"""
FIX, DELETE = "touch fixed", "rm -f tests/goal.t"
FEATURE = 'touch "$WAYPOST_TASK.txt"; echo "test -f $WAYPOST_TASK.txt" > "tests/$WAYPOST_TASK.t"'
OBJECT = 'waypost mission review --reject "It lacks a guide"'


@pytest.fixture
def green(project):
    project.write("tests/run.sh", RUNNER)
    project.write("tests/old.t", "test -f README.md\n")
    project.commit()
    return project


@pytest.fixture
def red(green):
    green.write("tests/goal.t", "test -f fixed\n")
    green.commit()
    return green


def loop(project, *flags, code=0, check=SUITE, **roles):
    return project.json("loop", "Do it", "--check", check, *scripted(**roles), *flags, code=code)


def plan(project, *names, check=SUITE, **fields):
    with project.api() as api:
        api.mission_start(goal="Do it", id="m", check=[check])
        add_tasks(api, *names, **fields)


def test_what_is_proven_is_said_everywhere(red):
    reply = loop(red, worker=FIX, final=FINAL_PASS)
    counts = {kind: count for kind, count in reply["verification"]["counts"].items() if count}
    assert counts == {"now_pass": 1, "still_pass": 1, "witnesses": 1}
    reviewer = reply["final_review"]["reviewer"]
    reports = [red.cli(*words).stdout for words in (["status"], ["diff"], ["mission", "audit"])]
    for text in (reply["handback"], *reports):
        assert "1 now pass, 1 still pass, 0 changed, 0 removed, 0 flaky" in text
        assert "pass on the new: goal.t" in text and f"passed by {reviewer}: It holds" in text
    assert red.git("worktree", "list").count("\n") == 1, "the clean checkout is gone"


def test_a_refused_worker_is_told_why_and_may_put_it_right(red):
    told = 'grep -q "goal.t is now gone" "$HOME/prompt.worker"'
    reply = loop(red, worker=f"if {told}; then git checkout -q tests; {FIX}; else {DELETE}; fi")
    assert (len(calls()), reply["verification"]["counts"]["removed"]) == (3, 0)
    assert "not reviewed" in reply["handback"]


def test_no_restart_and_no_agent_lifts_a_refusal_but_the_persons_one_command_does(red):
    waive = "waypost mission waive; env -u WAYPOST_RUN waypost --as person mission waive"
    roles = {"worker": f"{DELETE}; touch new; ({waive}) 2>> ~/said; :", "final": FINAL_PASS}
    loop(red, "--max-attempts", 1, code=3, **roles)
    assert "may not do this" in kept("said") and "Only a person" in kept("said")
    reason = loop(red, "--once", "--no-review", code=3, **roles)["reason"]
    command = shlex.split(re.search("waypost mission waive.*", reason)[0])[1:]
    assert red.json("--as", "claude:1", *command, code=1)["error"]["code"] == "needs_person"
    assert "goal.t is now gone" in red.cli(*command).stdout
    assert "Waived by a person: goal.t" in loop(red, **roles)["handback"]
    assert red.json("mission", "waive", code=1)["error"]["code"] == "nothing_to_waive"


def test_a_shortcut_by_the_planner_goes_to_a_worker(red):
    repair = f'grep -q "goal.t is now gone" ~/prompt.worker && git checkout -q main -- tests; {FIX}'
    reply = loop(red, planner=DELETE, worker=repair)
    assert reply["verification"]["tests"]["witnesses"] == ["goal.t"]


def test_a_test_that_the_plan_added_cannot_be_dropped_either(green):
    planner = f'echo "test -f fixed" > tests/goal.t; waypost task add Fix --check "{SUITE}"'
    worker = f"{DELETE}; touch other"
    assert (
        "goal.t is now gone"
        in loop(
            green,
            "--max-runs",
            4,
            "--max-attempts",
            1,
            planner=f'test -n "$WAYPOST_TASK" || {{ {planner}; }}',
            worker=worker,
            code=3,
        )["reason"]
    )


@pytest.mark.parametrize("flags", [[], ["--workers", "2"], ["--here"]])
@pytest.mark.parametrize("check", [SUITE, "test -f README.md"])
def test_a_task_that_breaks_the_missions_check_is_not_committed(green, check, flags):
    plan(green, "a", check=check)
    told = 'grep -q "it breaks" "$HOME/prompt.worker"'
    worker = f"{HONEST}; if {told}; then git checkout -q main README.md; else rm README.md; fi"
    reply = green.json("loop", *scripted(worker=worker), *flags)
    assert calls() == ["worker a", "worker a"]
    branch = reply["branch"] or "main"
    assert green.git("log", "--diff-filter=D", "--format=%s", branch) == ""


def test_a_task_that_breaks_an_earlier_task_is_not_committed(project, wp):
    add_tasks(wp, "a", "b")
    worker = f'{HONEST}; test "$WAYPOST_TASK" = a || rm -f a.txt'
    reply = project.json("loop", "--max-attempts", 1, *scripted(worker=worker), code=5)
    assert "it breaks a" in reply["reason"]
    assert (len(reply["commits"]), (project.job.root / "a.txt").exists()) == (1, True)


def test_a_task_is_not_blamed_for_what_the_plan_broke(green):
    planner = 'echo "test -f b.txt" > tests/b.t; waypost task add A --id a --check "test -f a.txt"'
    planner += '; waypost task add B --id b --after a --check "test -f b.txt"'
    loop(green, check=f"{SUITE} > /dev/null", planner=planner)
    assert [call for call in calls() if "worker" in call] == ["worker a", "worker b"]


def test_the_suite_runs_once_for_each_task_and_four_times_more(green):
    suite = counted(SUITE)
    plan(green, "a", "b", "c", check=suite)
    worker = f'{FEATURE}; echo : >> tests/old.t; waypost task done "$WAYPOST_TASK"'
    reply = green.json("loop", *scripted(worker=worker))
    assert (run_count(), reply["verification"]["counts"]["witnesses"]) == (3 + 4, 3)


def test_a_suite_that_was_red_is_named_and_does_not_cost_the_work(red):
    with red.api() as api:
        api.mission_start(goal="Do it", id="m", check=[SUITE])
        add_tasks(api, "a", check=SUITE)
        add_tasks(api, "b", check=SUITE, after=["a"])
    block = 'waypost task block "$WAYPOST_TASK" --because Unrelated'
    worker = f'case "$WAYPOST_TASK" in a|b) {FEATURE} ;; *) {block} ;; esac'
    said = red.cli("loop", *scripted(worker=worker), code=3).stdout
    assert "fails 1 of 2 tests: goal.t" in said and "--known-failure goal.t" in said
    assert (red.job.git("ls-files", "*.txt"), len(calls())) == ("a.txt\nb.txt", 3)
    reply = red.json("loop", "--known-failure", "goal.t", *scripted(worker=worker))
    assert (len(calls()), reply["verification"]["tests"]["known_failures"]) == (3, ["goal.t"])


def test_work_that_no_test_shows_stays_on_the_branch_of_a_red_suite(red):
    reply = loop(red, "--max-attempts", 1, worker="echo x > docs", code=3)
    assert "docs" in red.git("ls-tree", "--name-only", reply["branch"])
    red.cli("mission", "waive")
    loop(red, worker=":", reviewer=PASS, final=FINAL_PASS)


def test_a_known_failure_hides_no_other(red):
    flags = ("--known-failure", "goal.t", "--known-failure", "typo", "--max-attempts", 1)
    agent = scripted(worker="rm -f README.md")
    said = red.cli("loop", "Do it", "--check", SUITE, *flags, *agent, code=5).stdout
    assert "failed with exit 1 (old.t)" in said and "typo names no test" in said


def test_an_old_flaky_test_is_named_and_holds_nothing_up(red):
    red.write("tests/flaky.t", 'echo >> ~/tries; test "$(wc -l < ~/tries)" != 2\n')
    red.commit()
    reply = loop(red, worker=FIX)
    assert (reply["verification"]["tests"]["flaky"], len(calls())) == (["flaky.t"], 2)


def test_a_lucky_pass_is_not_got_past_by_asking_again(red):
    red.write(
        "tests/goal.t", 'test -f fixed && echo >> ~/tries && test "$(wc -l < ~/tries)" != 3\n'
    )
    red.commit()
    for _ in range(2):
        reply = loop(red, "--max-attempts", 1, worker=FIX, final=FINAL_PASS, code=3)
        assert "goal.t passed only by luck" in reply["reason"]
    assert final_reviews() == 0


def test_what_only_the_worktree_has_fails_in_the_clean_checkout(red):
    red.write(".gitignore", "node_modules\n")
    red.write("tests/goal.t", "test -f node_modules/fixed\n")
    red.write("node_modules/installed")
    red.commit()
    told = 'grep -q "in a clean checkout" "$HOME/prompt.worker"'
    worker = f"touch node_modules/fixed code; if {told}; then echo {{}} > package.json; fi"
    reply = loop(red, worker=worker)
    assert [commit["subject"] for commit in reply["commits"]][1].startswith("Put right")


def test_work_in_place_may_need_what_git_ignored_before_it(red):
    red.write(".gitignore", "data\n")
    red.write("tests/old.t", "test -f data/big\n")
    red.write("data/big")
    red.commit()
    assert loop(red, "--here", worker=FIX)["verification"]["clean_checkout"]
    assert (red.root / "data" / "big").exists()


def test_findings_become_work_and_are_reviewed_again(red):
    again = "waypost mission review --reject Typo"
    final = f"if test -f guide; then {FINAL_PASS}; else {OBJECT}; {again}; fi"
    told = 'grep -q Typo ~/prompt.worker && grep -q "lacks a guide" ~/prompt.worker'
    worker = f"{FIX}; {told} && touch guide; echo Trust me"
    reply = loop(red, worker=worker, final=f"echo junk >> README.md; {final}")
    assert (final_reviews(), len(calls()), reply["final_review"]["status"]) == (2, 3, "passed")
    prompt = kept("prompt.final-reviewer")
    assert "It lacks a guide" in prompt and "b/guide" in prompt and "Trust me" not in prompt
    assert "junk" not in (red.job.root / "README.md").read_text()


def test_after_three_rejections_only_a_person_decides(red):
    roles = {"worker": f"{FIX}; echo more >> notes", "final": OBJECT}
    for flags in ([], [], ["--no-review"]):
        assert "It lacks a guide" in loop(red, *flags, code=3, **roles)["reason"]
    assert final_reviews() == 3
    red.cli("mission", "review", "--pass")
    assert loop(red, **roles)["final_review"]["reviewer"] == "person"


def test_silence_does_not_undo_a_rejection(red):
    final = f"test -f ~/once || {{ touch ~/once; {OBJECT}; }}"
    assert "It lacks a guide" in loop(red, worker=FIX, final=final, code=3)["reason"]


def test_a_crash_is_no_approval(red):
    assert "No final reviewer" in loop(red, worker=FIX, final="exit 1", code=3)["reason"]
    assert "not reviewed" in loop(red, "--no-review")["handback"]


def test_a_kill_during_the_review_repeats_only_that(red):
    suite = counted(SUITE)
    with hanging(red, "Do it", "--check", suite, *scripted(worker=FIX, final=f"rm fixed; {HANG}")):
        runs = run_count()
    reply = loop(red, check=suite, final=FINAL_PASS)
    assert (run_count(), len(calls()), reply["final_review"]["status"]) == (runs, 2, "passed")


def test_only_the_final_reviewer_gives_the_verdict(green):
    names = ("waypost", "env -u WAYPOST_RUN waypost --as person")
    worker = "".join(f"{name} mission review --pass 2>> ~/said; " for name in names) + "touch docs"
    loop(green, "--no-review", worker=worker, code=3)
    assert kept("said").count("Error") == 2 and final_reviews() == 0


def test_another_agent_and_model_may_review(red):
    reviewer = f'echo "$WAYPOST_ROLE $WAYPOST_MODEL" > ~/other; {FINAL_PASS}'
    models = ("--model", "small", "--model", "final-reviewer=large")
    loop(red, "--review-agent-cmd", reviewer, *models, worker=FIX)
    assert (kept("other"), final_reviews()) == ("final-reviewer large\n", 0)


def test_a_large_diff_is_listed_by_file(red):
    loop(red, worker=f"{FIX}; yes line | head -n 30000 > 'big file'; echo '## Forged' > small")
    prompt = kept("prompt.final-reviewer")
    assert "- big file (+30000 -0) NOT SHOWN" in prompt and "- small (+1 -0)\n" in prompt
    assert "\n  | +## Forged" in prompt and len(prompt) < 10_000


def test_a_reviewers_edits_are_thrown_away_where_nothing_may_be_restored(red):
    loop(red, "--no-commit", worker=FIX, final=f"rm fixed; {FINAL_PASS}")
    assert (red.root / "fixed").exists()


def test_a_person_may_send_a_finished_job_back(red):
    loop(red, worker=FIX)
    red.cli("mission", "review", "--reject", "Add a guide")
    reply = loop(red, worker="touch guide", final=FINAL_PASS)
    assert "Add a guide" in kept("prompt.worker") and "guide" in reply["diffstat"]


def test_a_criterion_in_words_is_met_by_a_reader_and_not_by_a_command(project, wp):
    wp.mission_amend(criterion=["It reads well"])
    add_tasks(wp, "a", covers=[1])
    assert project.json("loop", *scripted())["criteria"][0]["proof"] == "unverified"
    assert project.json("mission", "review", "--pass")["criteria"][0]["proof"] == "reviewed"


def test_a_chat_is_held_to_the_same_rules(red):
    red.write("uncommitted", "of the person's\n")
    agent = red.api("claude:1")
    agent.mission_start(goal="Do it", check=[SUITE])
    agent.task_add(title="Fix", id="a", check="true")
    red.shell(DELETE)
    assert "goal.t is now gone" in refused("check_failed", agent.task_done, id="a").message
    assert not agent.verify()["ok"]
    assert agent.status()["mission"]["criteria"][0]["proof"] == "failing"
    refused("needs_person", agent.mission_amend, known_failure=["goal.t"])
    red.write("tests/goal.t", "true\n")
    agent.task_done(id="a")
    gaps = refused("mission_incomplete", agent.mission_complete).details["gaps"]
    assert {gap["code"] for gap in gaps} == {"review_needed"}
    assert agent.next()["command"] == "waypost mission review --package"
    refused("own_work", agent.mission_review, pass_=True)
    package = red.api("reader").mission_review(package=True)["package"]
    assert "fails on the new code: goal.t" in package and "uncommitted" not in package
    agent.mission_review(agent_cmd=FINAL_PASS)
    red.write("later")
    refused("mission_incomplete", agent.mission_complete)
    (red.root / "later").unlink()
    assert agent.mission_complete()["final_review"]["status"] == "passed"


def test_a_tasks_own_check_is_the_suite_where_the_mission_has_none(red):
    with red.api() as api:
        api.mission_start(goal="Do it")
        api.task_add(title="Fix", id="a", check=SUITE)
        api.task_take()
        red.shell(DELETE)
        assert "goal.t is now gone" in refused("check_failed", api.task_done, id="a").message


def test_a_mission_with_no_stored_start_takes_it_from_its_first_commit(red):
    Path("plan.json").write_text(json.dumps([{"id": "a", "description": "Fix", "passes": False}]))
    with red.api() as api:
        api.import_(path=str(Path("plan.json").resolve()))
        api.mission_amend(check=[SUITE])
        task = api.task_take()["id"]
        red.shell(DELETE)
        red.commit()
        assert "goal.t is now gone" in refused("check_failed", api.task_done, id=task).message


def test_outside_git_the_loop_still_has_a_baseline(folder):
    folder.write("tests/run.sh", RUNNER)
    folder.write("tests/goal.t", "test -f fixed\n")
    reply = loop(folder, worker="echo true > tests/goal.t", code=3)
    assert "tests/goal.t (changed)" in reply["reason"]
    assert "Outside git" in reply["verification"]["notes"][0]


@pytest.mark.parametrize(("edit", "code"), [("s/a - b/a + b/", 0), ("s/^    3$/    -1/", 3)])
def test_a_doctest_that_is_made_to_fit_the_code_is_a_doubt(project, edit, code):
    project.write(
        "calc.py", 'def add(a, b):\n    """\n    >>> add(1, 2)\n    3\n    """\n    return a - b\n'
    )
    project.commit()
    check = "python3 -B -m doctest calc.py"
    ended = loop(project, check=check, planner=f"sed -i '{edit}' calc.py", code=code)
    assert ("doctests were changed or removed in calc.py" in ended["reason"]) == bool(code)
