"""What a job costs in runs, commits and bytes of prompt. Agents are scripted."""

import pytest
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
    living,
    scripted,
)

from waypost.hosts.cards import role_card

MADE = "test -f a.txt"
DONE = 'waypost task done "$WAYPOST_TASK"'
AS_PERSON = "env -u WAYPOST_RUN -u WAYPOST_ROLE -u WAYPOST_TASK -u WAYPOST_ACTOR waypost"
SUITE = 'for t in tests/*.sh; do test ! -f "$t" || sh "$t" || exit 1; done'


def planning(*names, check="test -f {}.txt"):
    return "\n".join(
        f'waypost task add "Make {name}" --id {name} --check "{check.format(name)}"'
        for name in names
    )


def loop(project, *flags, code=0, **roles):
    agent = scripted(**{"final": FINAL_PASS, **roles})
    return project.cli("loop", "Add the thing", *agent, *flags, code=code).stdout


def commits(project):
    """The subject of each of the job's commits, the first first, with the files that it changed."""
    job, base = project.job, project.git("rev-parse", "HEAD").strip()
    return [
        (
            job.git("log", "-1", "--format=%s", commit).strip(),
            job.git("show", "--name-only", "--format=", commit).split(),
        )
        for commit in job.git("rev-list", "--reverse", f"{base}..HEAD").split()
    ]


def test_a_small_job_is_two_runs_and_one_commit(project):
    said = loop(project, "--check", MADE, planner="touch a.txt; echo I made it.")

    assert "Mission complete (2 runs" in said
    assert (calls(), final_reviews()) == (["planner"], 1)
    assert commits(project) == [("Add the thing", ["a.txt"])]
    assert "I made it." in project.job.git("log", "-1", "--format=%b")
    assert len(kept("prompt.planner").encode()) < 3_000


def test_the_gates_that_the_first_run_records_are_named_and_held_to(project):
    lint = "! grep -rq TODO --include=*.txt ."
    first = f"waypost mission amend --check '{MADE}' --check '{lint}'; echo TODO > a.txt"
    said = loop(project, planner=first, worker="echo done > a.txt")

    assert f"The work is held to: `{MADE}`, `{lint}`." in said
    assert [call.split()[0] for call in calls()] == ["planner", "worker"]
    assert "grep -rq TODO" in kept("prompt.worker").partition("## Last run")[2]
    assert commits(project) == [("Add the thing", ["a.txt"])]
    assert (project.job.root / "a.txt").read_text() == "done\n"


def test_a_job_without_any_check_rests_on_the_final_review(project):
    assert "It recorded no check" in loop(project, planner="touch a.txt", final=":", code=3)
    assert "Mission complete" in loop(project)
    assert calls() == ["planner"]


def test_a_first_run_that_is_killed_leaves_its_edits_to_the_next(project):
    start = ("Add the thing", "--check", MADE, *scripted(planner=f"echo half > a.txt; {HANG}"))
    with hanging(project, *start):
        pass
    loop(project, "--check", MADE, planner="echo whole >> a.txt")

    assert "its edits are here" in kept("prompt.planner")
    assert commits(project) == [("Add the thing", ["a.txt"])]
    assert (project.job.root / "a.txt").read_text() == "half\nwhole\n"


@pytest.mark.parametrize("workers", ["1", "2"])
def test_a_job_that_proves_larger_keeps_its_work_and_no_commit_is_red(project, workers):
    project.write("whole.txt", "whole\n")
    project.commit()
    check = "grep -q whole whole.txt"
    first = f"echo half > whole.txt; echo begun > begun.txt\n{planning('a')}"
    mend = f"test -f begun.txt && echo whole >> whole.txt; {HONEST}"
    loop(project, "--check", check, "--workers", workers, planner=first, worker=mend)

    assert calls() == ["planner", "worker a"]
    assert commits(project) == [("Make a", ["a.txt", "begun.txt", "whole.txt"])]
    assert (project.job.root / "whole.txt").read_text() == "half\nwhole\n"


@pytest.mark.parametrize("workers", ["1", "2"])
def test_a_planners_tests_land_with_their_tasks(project, workers):
    tests = "mkdir tests; for n in a b; do echo test -f $n.txt > tests/test_$n.sh; done"
    protect = "waypost mission amend --protect 'tests/**'"
    first = f"{tests}; {protect}\n{planning('a', 'b', check='sh tests/test_{}.sh')}"
    loop(project, "--check", SUITE, "--workers", workers, planner=first)

    assert sorted(calls()) == ["planner", "worker a", "worker b"]
    assert sorted(commits(project)) == [
        ("Make a", ["a.txt", "tests/test_a.sh"]),
        ("Make b", ["b.txt", "tests/test_b.sh"]),
    ]


@pytest.mark.system
def test_a_large_plan_is_critiqued_and_revising_it_causes_no_review(project):
    revise = "waypost verify a; waypost task edit a --check 'grep -q made a.txt' --add-accept Kind"
    first = f"if grep -q objects ~/prompt.planner; then {revise}; else\n{planning(*'abcdefgh')}\nfi"
    objection = "waypost note add finding 'The check of a is feeble'"
    loop(project, planner=first, critic=objection, reviewer=PASS)

    assert calls() == ["planner", "reviewer", "planner", *(f"worker {n}" for n in "abcdefgh")]
    assert "feeble" not in kept("prompt.worker")


def test_a_long_specification_is_planned_in_full(project, tmp_path):
    spec = tmp_path / "spec.md"
    spec.write_text("".join(f"- Feature {number} must work.\n" for number in range(500)))
    loop(project, "--spec", spec, planner=planning("a"))

    assert kept("prompt.planner").startswith("# Role: planner\n")
    assert "leave out no feature" in kept("prompt.planner")


def test_a_plan_in_a_file_is_not_committed(project):
    tasks = '[{"id": "a", "title": "Make a", "check": "test -f a.txt"}]'
    loop(project, planner=f"echo '{tasks}' > tasks.json; waypost task add --from tasks.json")

    assert commits(project) == [("Make a", ["a.txt"])]


def test_a_worker_is_told_each_thing_once_and_nothing_untrue(project):
    long_check = f"{MADE} # {'very ' * 20}long"
    first = f"""waypost task add "Make a" --id a --details "Mind the gap" > ~/said \\
        --check "{long_check}"; waypost verify a >> ~/said || :"""
    loop(project, "--check", long_check, planner=first)

    prompt = kept("prompt.worker")
    assert len(prompt.partition("# Waypost briefing")[0].encode()) < 1_500
    assert (prompt.count("Mind the gap"), prompt.count("very very long")) == (1, 1)
    assert "Last failure" not in prompt
    assert "Added" in kept("said")
    assert "task take" not in kept("said")


@pytest.mark.parametrize("word", ["browser", "artifact", "remind", "one-way"])
def test_the_everyday_cards_leave_out_what_few_jobs_have(word):
    assert word not in (role_card("starter", "full") + role_card("worker", "full")).lower()


def test_a_review_says_how_the_terms_changed(project):
    with project.api() as api:
        api.mission_start(goal="Add the thing")
        add_tasks(api, "a", accept=["It is quick", "It is kind"])
    loop(project, worker=f"{HONEST}; waypost task edit a --drop-accept 1", reviewer=PASS)

    assert "after work began: dropped `It is quick`" in kept("prompt.reviewer")


@pytest.mark.system
def test_an_agent_that_lingers_after_its_task_is_ended(project):
    said = loop(project, planner=planning("a"), worker=f"{HONEST}; {DONE}; sleep 600")

    assert "was idle, so it was ended" in said
    assert commits(project) == [("Make a", ["a.txt"])]
    assert living() == []


@pytest.mark.parametrize("when", ["worker", "final"])
def test_steering_that_comes_too_late_for_a_worker_becomes_a_task(project, when):
    steer = f"test -f ~/steered || {AS_PERSON} steer 'Add b too'; touch ~/steered; waypost status"
    work = f'if test "$WAYPOST_TASK" = a; then {HONEST}; {DONE}; else touch b.txt; fi'
    roles = {"worker": work, "final": FINAL_PASS}
    roles[when] += f"; {steer}"
    loop(project, planner=planning("a"), **roles)

    assert commits(project) == [("Make a", ["a.txt"]), ("Add b too", ["b.txt"])]


def test_a_task_that_rests_on_a_correction_is_done_again_with_no_planner(project, wp):
    note = wp.note_add(kind="assumption", text="Prices are net")["id"]
    add_tasks(wp, "a", rests_on=[note])
    add_tasks(wp, "b", after=["a"])
    correct = f"waypost note add finding 'Prices are gross' --supersedes {note}"
    worker = f'echo x >> "$WAYPOST_TASK.txt"; test "$WAYPOST_TASK" = a || {correct}'
    said = project.cli("loop", *scripted(worker=worker)).stdout

    assert calls() == ["worker a", "worker b", "worker a"]
    assert said.count("Verifying the work") == 1
    assert "Prices are gross" in kept("prompt.worker")
