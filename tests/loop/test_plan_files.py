"""`waypost loop PLAN_FILE`, from the file to the merged branch. Agents are scripted."""

import os
import pty
import subprocess
from pathlib import Path

import pytest
from support.scripted_agent import FINAL_PASS, HONEST, calls, final_reviews, kept, scripted

SPEC_KIT = """# Tasks: Order export

## Phase 1: Setup

- [x] T001 Make the folder
- [ ] T002 [P] Read the orders in src/read.py
- [ ] T003 [P] Write the rows in src/write.py
"""
KIRO = """# Implementation Plan

- [ ] 1. Build the basket
  - [ ] 1.1 Add items
    - Keep their order
    - _Requirements: 1.1_
  - [ ]* 1.2 Write property tests
- [ ] 2. Build the checkout
"""
RALPHEX = """# Plan: Order export

## Validation Commands
- `test ! -f broken`

### Task 1: Add the setting
- [ ] add the field
- [ ] write tests

### Task 2: Write the exporter
- [ ] write the rows
"""
TWO = "# Export\n\n- [ ] T1 Read\n- [ ] T2 Write\n"
CHECK = ("--check", "test ! -f broken")


def loop(project, *args, code=0, **roles):
    done = project.cli("loop", *args, *scripted(**{"final": FINAL_PASS, **roles}), code=code)
    return done.stdout + done.stderr


def tracked(project, text, name="docs/plan.md"):
    path = project.write(name, text)
    project.commit("Plan")
    return path


@pytest.mark.parametrize(
    ("name", "goal", "text", "tasks", "flags"),
    [
        ("specs/001-x/tasks.md", "specs/001-x", SPEC_KIT, ["T002", "T003"], ["--workers", 2]),
        (".kiro/specs/shop/tasks.md", None, KIRO, ["1.1", "2"], []),
        ("docs/plans/export.md", None, RALPHEX, ["Task-1", "Task-2"], []),
    ],
    ids=["spec-kit", "kiro", "ralphex"],
)
def test_one_command_takes_a_plan_to_its_merge(project, name, goal, text, tasks, flags):
    project.write(f"{Path(name).parent}/requirements.md", "Clerks want it.")
    path = tracked(project, text, name)
    loop(project, goal or name, "--merge", *CHECK, *flags)

    assert (sorted(calls()), final_reviews()) == ([f"worker {task}" for task in tasks], 1)
    assert all((project.root / f"{task}.txt").exists() for task in tasks)
    assert all(f"\n- {task}: " in kept("prompt.final-reviewer") for task in tasks)
    assert ("Clerks want it." in kept("prompt.final-reviewer")) == name.endswith("tasks.md")
    assert path.read_text() == text.replace("[ ] ", "[x] ")
    assert project.git("status", "--porcelain") == ""


def test_the_same_file_carries_on_and_takes_up_new_work(project):
    path = tracked(project, TWO)
    loop(project, path, *CHECK, "--max-runs", 1, code=4)
    assert "- [x] T1 Read\n- [ ] T2" in project.job.git("show", "HEAD:docs/plan.md")
    assert path.read_text() == TWO

    loop(project, "docs/plan.md", "--merge")
    assert "changed both" not in loop(project, path)
    assert calls() == ["worker T1", "worker T2"]

    tracked(project, path.read_text() + "- [ ] T3 Zip\n")
    loop(project, path, "--merge")
    assert calls()[2:] == ["worker T3"]
    assert path.read_text().count("[x]") == 3
    assert project.json("mission", "list")["total"] == 1


def test_two_plans_with_one_title_are_two_jobs_and_an_untracked_one_is_not_ticked(project):
    for name in "ab":
        path = project.write(f"{name}.md", text := f"# Export\n\n- [ ] T1 Do {name}\n")
        loop(project, path, *CHECK)
        assert path.read_text() == text
        assert project.job.git("diff", "--name-only", "main") == "T1.txt"
    assert calls() == ["worker T1"] * 2


def test_the_first_worker_finds_the_checks_and_no_later_one_may_add_any(project):
    worker = f"""{HONEST}
    waypost mission amend --check "test -f $WAYPOST_TASK.txt" 2>> ~/refused
    waypost mission amend --setup true 2>> ~/refused; cat ~/prompt.worker >> ~/prompts"""
    loop(project, tracked(project, TWO), worker=worker)

    assert kept("prompts").count("The job has no check yet") == 1
    assert kept("refused").count("may not") == 3
    criteria = project.json("mission", "show")["criteria"]
    assert [criterion["check"] for criterion in criteria] == ["test -f T1.txt"]


def test_a_task_without_a_check_is_held_to_the_job_s(project):
    worker = f'{HONEST}; test "$WAYPOST_TASK" = T1 || touch broken'
    said = loop(project, tracked(project, TWO), *CHECK, "--max-attempts", 1, worker=worker, code=5)

    assert "T2 is not done: it breaks `test ! -f broken`" in said
    assert "- [x] T1 Read\n- [ ] T2" in project.job.git("show", "HEAD:docs/plan.md")


def test_ticks_do_not_pass_for_work(project):
    said = loop(project, tracked(project, TWO), *CHECK, "--max-runs", 3, worker=":", code=4)

    assert "nothing has changed" in said
    assert project.job.git("diff", "main") == ""


def test_a_hook_that_refuses_the_ticks_does_not_hold_up_the_job(project):
    path = tracked(project, "- [ ] T1 Read\n")
    hook = project.write(".git/hooks/commit-msg", '#!/bin/sh\n! grep -qi tick "$1"\n')
    hook.chmod(0o755)

    assert "not ticked off" in loop(project, path, *CHECK, "--merge")
    assert (project.root / "T1.txt").exists() and "[ ]" in path.read_text()


def test_a_plan_s_commands_wait_for_trust_which_a_terminal_is_asked_for(project):
    path = tracked(project, RALPHEX.replace("test ! -f broken", "touch ~/ran"))
    assert "waypost trust" in loop(project, path, code=3)

    for answer, code in ((b"n\n", 1), (b"y\n", 0)):
        assert not calls() and not (Path.home() / "ran").exists()
        ours, theirs = pty.openpty()
        os.write(ours, answer)
        command = ["waypost", "loop", path, *scripted(final=FINAL_PASS)]
        done = subprocess.run(command, cwd=project.root, stdin=theirs, stderr=theirs)
        assert done.returncode == code and b"| touch ~/ran" in os.read(ours, 9999)
        os.close(ours), os.close(theirs)
    assert (Path.home() / "ran").exists()


@pytest.mark.parametrize("goal", ["wanted/spec.md", "wanted"])
def test_what_is_no_plan_is_the_specification(project, goal):
    project.write("wanted/spec.md", "# Export the orders\n\nClerks need them as CSV.\n")
    project.write("wanted/design.md", "Use semicolons.\n")
    loop(project, goal, "--plan-only", planner="waypost task add Export --check false", code=3)

    shown = project.cli("mission", "show").stdout
    assert "Goal: Export the orders\n" in shown and "Clerks need" in shown
    assert ("semicolons" in shown) == (goal == "wanted")


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["docs/plna.md"], "There is no file docs/plna.md"),
        (["done.md"], "Nothing is left to do in done.md"),
        (["src"], "no plan and no document"),
        (["README.md", "--spec", "done.md"], "both give the specification"),
    ],
)
def test_a_file_that_gives_no_job_starts_none(project, args, cause):
    project.write("done.md", "- [x] T1 Read\n")
    project.write("src/a.py", "pass\n")
    assert cause in loop(project, *args, code=2)
    assert not calls() and project.git("branch", "--list", "waypost/*") == ""


def test_two_specifications_that_begin_alike_are_two_jobs(project):
    for name, text in (("a", "Export"), ("b", "Import"), ("a", "Export, as CSV")):
        project.write(f"{name}/spec.md", f"# Specification\n\n{text}\n")
        loop(project, f"{name}/spec.md", "--plan-only", planner="waypost task add Do", code=3)
    assert project.json("mission", "list")["total"] == 2


def test_a_task_of_the_plan_that_the_planner_drops_needs_a_verdict(project):
    worker = f'test "$WAYPOST_TASK" = T1 && {HONEST} || touch broken'
    roles = {"worker": worker, "planner": "waypost task drop T2 --because Hard", "final": ":"}
    said = loop(project, tracked(project, TWO), *CHECK, "--max-attempts=1", code=3, **roles)

    assert "the planner dropped what a person had planned: T2 (Write)" in said
    assert "T2 (Write)" in kept("prompt.final-reviewer")


def test_what_a_person_writes_beside_the_tasks_of_a_plan_is_steering(project):
    planner = "waypost task add Export --id e --check false || :"
    first = project.json("loop", "Do it", "--plan-only", *scripted(planner=planner), code=3)
    with open(first["plan_file"], "a") as file:
        file.write("- [ ] Zip it\n  - Check: `false`\n\nAdd no dependency.\n")
    loop(project, "--plan-only", planner=planner, code=3)

    assert "I added this to the plan: Add no dependency.\n" in kept("prompt.planner")
    assert project.json("task", "list")["total"] == 2
