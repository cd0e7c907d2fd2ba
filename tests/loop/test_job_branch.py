"""A job works on its own branch, and a person merges, revises or discards it."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support import OUTER_ENVIRONMENT
from support.fleet import hook
from support.scripted_agent import (
    FINAL_PASS,
    HANG,
    HONEST,
    add_tasks,
    calls,
    hanging,
    kept,
    meanwhile,
    scripted,
    wait_until,
)

from waypost import WaypostError

pytestmark = pytest.mark.system

BRANCH = "waypost/ship-the-thing"


def state(project):
    """All that a person sees of their repository."""
    views = (["status", "--porcelain", "--branch"], ["worktree", "list"], ["branch"], ["diff"])
    return [project.git(*view) for view in views]


def subjects(project, ref="HEAD"):
    return project.git("log", "--format=%s", ref, "--").split("\n")


def is_gone(project):
    return len(project.git("worktree", "list").split("\n")) == 1 and not project.git(
        "branch", "--list", "waypost/*"
    )


@pytest.fixture
def done(project, wp):
    """A proven job that wrote a.txt and changed the README."""
    add_tasks(wp, "a")
    worker = f'{HONEST}; echo "By the job." >> README.md; echo "Wrote the file."'
    return project.json("loop", "--check", "test -f a.txt", *scripted(worker=worker))


@pytest.mark.both_backends
def test_the_checkout_stays_as_it_is_until_the_merge(project, wp):
    add_tasks(wp, "a", "b")
    project.write("README.md", "Half an edit.\n")
    before, base = state(project), project.git("rev-parse", "HEAD")
    output = project.cli("loop", *scripted()).stdout
    assert "without your changes to: README.md" in output
    mission = project.json("status")["mission"]
    assert (mission["branch"], mission["base"]) == (BRANCH, base)
    assert project.root not in Path(mission["worktree"]).parents
    assert (project.job.root / "README.md").read_text() == "A project.\n"
    assert state(project)[::3] == before[::3]
    assert subjects(project, BRANCH) == ["Make b", "Make a", "Begin"]
    project.cli("merge")
    assert subjects(project) == ["Make b", "Make a", "Begin"]
    assert state(project)[::3] == before[::3] and is_gone(project)
    assert not Path(mission["worktree"]).exists()


@pytest.mark.parametrize("workers", [1, 2])
def test_a_person_commits_switches_and_deletes_a_branch_meanwhile(project, wp, workers):
    add_tasks(wp, "a")
    project.git("switch", "-qc", "old")
    project.write("old.txt")
    old = project.commit("Old")
    project.git("switch", "-q", "main")
    with meanwhile(project, HONEST, "--workers", workers) as output:
        project.git("switch", "-qc", "mine")
        project.write("mine.txt")
        project.commit("Mine")
        project.git("branch", "-D", "old")
    assert subjects(project, BRANCH) == ["Make a", "Begin"]
    assert subjects(project) == ["Mine", "Begin"]
    assert not project.git("branch", "--list", "old")
    assert project.git("for-each-ref", "--format=%(objectname)", "refs/waypost/kept") == old
    assert "was deleted during this run" in output()


def test_commands_in_the_checkout_look_at_the_jobs_files(project, wp, done):
    assert not (project.root / "a.txt").exists()
    assert project.json("status")["proof"]["verified"] == 1
    assert project.json("show", "a")["proof"] == "verified"
    project.cli("verify", "--all")
    assert project.json("mission", "audit")["passed"]
    wp.mission_start(goal="Another", id="n")
    assert project.json("mission", "show", "m")["lapse"] is None


def test_two_jobs_side_by_side_each_get_their_own_steering(project):
    with hanging(
        project, "One", "--mission", "one", "--check", "test -f 1", *scripted(worker=HANG)
    ):
        project.cli("steer", "Only for the first", "--mission", "one")
        project.cli("loop", "Two", "--check", "test -f 2", *scripted(worker="touch 2"))
        assert "Only for the first" not in kept("prompt.worker") + kept("prompt.planner")
        assert project.json("merge", code=2)["error"]["code"] == "usage"
        assert project.json("discard", "one", code=1)["error"]["code"] == "loop_running"
    project.cli("loop", "One", "--check", "test -f 1", *scripted(worker="touch 1"))
    assert "Only for the first" in kept("prompt.worker")
    assert project.git("ls-tree", "--name-only", "waypost/one").split() == ["1", "README.md"]


def test_the_hand_back(project, wp):
    add_tasks(wp, "a")
    wp.task_add(title="Make it fly", id="b", check="false")
    wp.task_block(id="b", because="No wings")
    notes = "waypost note add decision 'Use tabs'; waypost note add assumption 'It is UTC'"
    worker = f'{HONEST}; {notes}; echo "Wrote the file."'
    ending = project.cli("loop", "--check", "test -f a.txt", *scripted(worker=worker), code=3)
    short = project.git("rev-parse", "--short=8", BRANCH)
    for text in (ending.stdout, project.cli("diff", "--stat").stdout):
        for part in (
            f"Branch {BRANCH}: 1 commit on top of main",
            "a: Make a. Its worker says: Wrote the file.",
            "[verified] `test -f a.txt` passes",
            "Decisions:\n  Use tabs",
            "Assumptions, unconfirmed:\n  It is UTC",
            "b is blocked: Make it fly",
            "No wings",
            f"{short} Make a",
            "a.txt | 1 +",
            "Cost: 1 run",
            "waypost discard m",
        ):
            assert part in text
        assert "waypost merge" not in text and "+made" not in text
    assert "+made" in project.cli("diff").stdout
    assert project.json("merge", code=1)["error"]["code"] == "not_proven"


@pytest.mark.parametrize("squash", [False, True])
def test_a_branch_that_has_moved_is_combined_and_checked_first(project, done, squash):
    project.write("mine.txt")
    project.commit("Mine")
    assert "checked again" in project.cli("merge", *(["--squash"] if squash else [])).stdout
    assert project.git("ls-files").split() == ["README.md", "a.txt", "mine.txt"]
    assert subjects(project)[0] == ("Ship the thing" if squash else f"Merge main into {BRANCH}")
    assert is_gone(project) and not project.git("status", "--porcelain")
    assert [commit["subject"] for commit in project.json("diff")["commits"]] == ["Make a"]
    assert "mine.txt" not in project.json("diff")["diff"]


def test_a_conflict_goes_back_to_the_loop(project, done):
    project.write("README.md", "A project.\nBy me.\n")
    mine, before = project.commit("Mine"), state(project)
    assert project.json("merge", code=3)["error"]["code"] == "merge_conflict"
    assert state(project) == before
    lazy_then_honest = (
        'test -e "$HOME/once" && printf "A project.\\nBy both.\\n" > README.md; touch "$HOME/once"'
    )
    ended = project.cli("loop", "--merge", *scripted(worker=lazy_then_honest))
    assert "Conflict markers remain" in ended.stdout
    assert (project.root / "README.md").read_text() == "A project.\nBy both.\n"
    assert project.git("rev-parse", "HEAD^2") == mine and is_gone(project)


def test_a_check_that_fails_only_together_goes_back_to_the_loop(project, wp):
    add_tasks(wp, "a", check="test -f a.txt && ! test -f poison")
    project.cli("loop", *scripted())
    project.write("poison")
    project.commit("Mine")
    assert project.json("merge", code=3)["error"]["code"] == "check_failed"
    assert subjects(project) == ["Mine", "Begin"]
    project.cli("loop", "--merge", *scripted(worker="rm poison"))
    assert project.git("ls-files").split() == ["README.md", "a.txt"]


@pytest.mark.parametrize("name", ["README.md", "a.txt"])
def test_a_merge_never_overwrites_uncommitted_work(project, done, name):
    project.write(name, "Mine.\n")
    before = state(project)
    assert project.json("merge", code=1)["error"]["code"] == "dirty_tree"
    assert state(project) == before and (project.root / name).read_text() == "Mine.\n"


def test_a_job_does_not_carry_its_base_into_another_branch(project, wp):
    project.git("switch", "-qc", "draft")
    project.commit("Not ready")
    add_tasks(wp, "a")
    project.cli("loop", *scripted())
    project.git("switch", "-q", "main")
    assert project.json("merge", code=1)["error"]["code"] == "branch_changed"
    assert subjects(project) == ["Begin"]


def test_a_discarded_job_is_kept_under_a_ref(project, done):
    project.job.write("unsaved.txt", "Not committed.\n")
    ref = project.json("discard")["ref"]
    assert is_gone(project) and subjects(project) == ["Begin"]
    assert project.git("ls-tree", "--name-only", ref).split() == [
        "README.md",
        "a.txt",
        "unsaved.txt",
    ]
    assert project.json("merge", code=1)["error"]["code"] == "no_job_branch"
    again = project.json(
        "loop", "Ship the thing", "--check", "test -f z", *scripted(worker="touch z")
    )
    assert (again["id"] != "m", again["branch"]) == (True, f"{BRANCH}-2")


def test_no_agent_can_merge_or_discard(project, wp):
    add_tasks(wp, "a")
    tries = 'for c in merge discard; do waypost $c --json >> "$HOME/said"; done'
    project.cli("loop", *scripted(worker=f"{HONEST}; {tries}"))
    assert kept("said").count("not_your_role") == 2
    with project.api("claude:abc") as chat:
        for call in (chat.merge, chat.discard, lambda: chat.loop(merge=True, agent_cmd="true")):
            with pytest.raises(WaypostError) as refusal:
                call()
            assert refusal.value.code == "needs_person"
    assert subjects(project) == ["Begin"] and not is_gone(project)


@pytest.mark.parametrize("merged", [False, True])
def test_steering_a_finished_job_reopens_it(project, done, merged):
    if merged:
        project.cli("merge")
    assert "waypost loop --mission m" in project.cli("steer", "Shout in a.txt").stdout
    ended = project.json("loop", *scripted(worker="echo MADE > a.txt", final=FINAL_PASS))
    assert "Shout in a.txt" in kept("prompt.worker")
    assert ended["branch"] == BRANCH
    assert subjects(project, BRANCH) == ["Shout in a.txt", "Make a", "Begin"]
    project.cli("loop", *scripted())
    assert len(calls()) == 2


@pytest.mark.parametrize("pruned", [False, True])
@pytest.mark.parametrize("command", ["verify --all", "merge", "discard"])
def test_a_deleted_worktree_loses_no_commit(project, done, command, pruned):
    shutil.rmtree(done["worktree"])
    if pruned:
        project.git("worktree", "prune")
    reply = project.json(*command.split())
    where = {"merge": "main", "discard": reply.get("ref")}.get(command, BRANCH)
    assert subjects(project, where) == ["Make a", "Begin"]
    assert is_gone(project) == (command != "verify --all")


def test_an_agent_deletes_the_worktree_that_it_is_in(project, wp):
    add_tasks(wp, "a", "b")
    worker = f'if test $WAYPOST_TASK = b; then rm -rf "$PWD"; else {HONEST}; fi'
    project.cli("loop", *scripted(worker=worker), code=3)
    project.cli("loop", "--merge", *scripted())
    assert subjects(project) == ["Make b", "Make a", "Begin"]


@pytest.mark.parametrize("name", ["pre-merge-commit", "post-merge"])
@pytest.mark.parametrize("squash", [[], ["--squash"]])
def test_a_merge_that_is_killed_can_be_repeated(project, done, name, squash):
    project.write("mine.txt")
    project.commit("Mine")
    # The job's own merge runs prepare-commit-msg, and the checkout's fast-forward post-merge.
    name, here = ("prepare-commit-msg", ":") if name != "post-merge" else (name, "test -d .git")
    script = f'{here} && kill -9 $(cat "$HOME/pid") && touch "$HOME/killed"; true'
    installed = hook(project.root / ".git", name, script)
    killed = f'echo $$ > "$HOME/pid"; exec waypost merge {" ".join(squash)}'
    assert project.shell(killed).returncode == -9
    wait_until(lambda: not list((project.root / ".git").rglob("*.lock")), "git has ended")
    installed.unlink()
    assert not project.git("status", "--porcelain")
    project.cli("merge", *squash)
    assert project.git("ls-files").split() == ["README.md", "a.txt", "mine.txt"]
    assert subjects(project).count("Ship the thing") == len(squash) and is_gone(project)


def test_allow_dirty_copies_changes_in_and_commits_none(project, wp):
    add_tasks(wp, "a")
    project.write("README.md", "Half an edit.\n")
    project.cli("loop", "--allow-dirty", *scripted(worker=f'{HONEST}; cp README.md "$HOME/seen"'))
    assert kept("seen") == "Half an edit.\n"
    project.cli("merge")
    assert project.git("status", "--porcelain") == "M README.md"
    assert project.git("show", "HEAD:README.md") == "A project."


def test_a_mission_stays_where_it_was_begun(project, wp):
    add_tasks(wp, "a", "b")
    project.cli("loop", "--here", "--max-runs", 1, *scripted(), code=4)
    assert project.json("loop", *scripted())["branch"] is None
    assert subjects(project) == ["Make b", "Make a", "Begin"]
    wp.mission_start(goal="Another", id="n")
    add_tasks(wp, "c", "d")
    project.cli("loop", "--max-runs", 1, *scripted(), code=4)
    assert "own branch" in project.cli("loop", "--here", *scripted(), code=2).stderr


PLANNER = "waypost task add First --id a --check 'test -f a.txt'; " + (
    "waypost task add Second --id b --check 'test -f b.txt'; waypost task add Third --id c"
)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_the_plan_can_be_edited_first(project, encoding):
    agent = scripted(planner=PLANNER)
    shown = project.json("loop", "Ship", "--plan-only", *agent, code=3)
    assert "- [ ] `b` Second" in shown["plan"] and "--plan-only" not in shown["continue"]
    assert calls() == ["planner"]
    text = shown["plan"].replace("`b` Second", "`b` Better\n  - After: `z`")
    text = text.replace("- [ ] `c` Third", "- [ ] `z` Mine\n  - Check: `test -f z.txt`")
    Path(shown["plan_file"]).write_text(text, encoding=encoding)
    assert "1 task added, 1 task changed, 1 task removed" in project.cli("loop", *agent).stdout
    assert subjects(project, "waypost/ship") == ["Better", "Mine", "First", "Begin"]


def test_the_plan_can_be_steered_first(project):
    project.cli("loop", "Ship", "--plan-only", *scripted(planner=PLANNER), code=3)
    project.cli("steer", "Leave out the third")
    project.cli("loop", *scripted(planner="waypost task drop c --because Steered"))
    assert "Leave out the third" in kept("prompt.planner")
    assert calls() == ["planner", "planner", "worker a", "worker b"]


def test_a_spec_is_the_goal_and_a_later_job_knows_the_project(project):
    spec = Path.home() / "spec.md"
    spec.write_text("# Greet people\n\nIn French.\n")
    setup = 'echo ran >> "$HOME/setups"'
    terms = ["--spec", spec, "--setup", setup, "--check", "test -f hello"]
    first = project.json("loop", *terms, "--merge", *scripted(worker="touch hello"))
    assert first["goal"] == "Greet people" and subjects(project)[0] == "Greet people"
    assert "In French." in project.cli("show", first["spec"]).stdout
    project.cli("note", "add", "constraint", "No tabs", "--workspace")
    later = project.json("loop", "Wave", *scripted(worker="touch wave", final=FINAL_PASS))
    assert (later["setup"], later["criteria"][0]["check"]) == (setup, "test -f hello")
    assert "No tabs" in kept("prompt.worker")


LONG = (
    "Teach the parser to read dates in every format that our customers send, "
    "so that the nightly import no longer fails"
)


@pytest.mark.parametrize(
    ("history", "title", "subject"),
    [
        ([], LONG, LONG.partition(",")[0]),
        (["fix: a", "feat(x): b"], "Fix the parser", "fix: fix the parser"),
        (["fix: a", "feat(x): b"], "README for all", "feat: README for all"),
        (["do a", "do b", "do c"], "Add dates", "add dates"),
        (None, "Add dates", "feat: add dates"),
    ],
)
def test_a_commit_is_in_the_repositorys_style(project, wp, history, title, subject):
    for earlier in history or []:
        project.commit(earlier)
    if history is None:
        hook(project.root / ".git", "commit-msg", 'grep -qE "^(feat|fix): " "$1"')
    wp.task_add(title=title, id="a", check="test -f a.txt")
    project.cli("loop", *scripted(worker=f'{HONEST}; echo "It was the zone. Fixes #12."'))
    assert subjects(project, BRANCH)[0] == subject
    body = project.git("log", "-1", "--format=%b", BRANCH)
    assert "It was the zone." in body and "#12" not in body
    assert body.endswith("Waypost-Mission: m\nWaypost-Task: a")


@pytest.mark.parametrize("command", ["sh ../agent.sh", "./agent.sh now"])
def test_an_agents_script_that_is_in_no_commit_is_found(project, wp, command):
    for name in ("../agent.sh", "agent.sh"):
        project.write(name, f"#!/bin/sh\n{HONEST}\n").chmod(0o755)
    add_tasks(wp, "a")
    project.cli("loop", "--agent-cmd", command)
    assert not (project.root / "a.txt").exists()


FULL_DISK = """set -e
mount -t tmpfs -o size=2m none disk; git init -q --separate-git-dir "$HOME/git" disk/project
cd disk/project; echo old > a; git add a; git commit -qm Begin
waypost loop Grow --check 'test -f z/big' --agent-cmd "$1"
if waypost merge; then exit 1; fi
test "$(cat a)" = old; test ! -e z; test -z "$(git status --porcelain)"
mount -o remount,size=20m "$HOME/disk"; waypost merge; test -f z/big"""


def test_a_merge_that_fills_the_disk_leaves_the_checkout_as_it_was(tools):
    unshare, mount = (shutil.which(n, path=OUTER_ENVIRONMENT["PATH"]) for n in ("unshare", "mount"))
    isolated = [unshare, "--map-root-user", "--mount", "sh", "-c"]
    if not unshare or subprocess.run([*isolated, "true"]).returncode:
        pytest.skip("this system allows no mount namespace")
    (Path.home() / "disk").mkdir()
    worker = (
        "test $WAYPOST_ROLE != worker || { echo new > a; mkdir z; yes | head -c 5000000 > z/big; }"
    )
    script = FULL_DISK.replace("mount -", f"{mount} -")
    done = subprocess.run([*isolated, script, "sh", worker], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "unable to write" in done.stderr


def test_a_person_may_check_the_jobs_branch_out_themselves(project, done):
    project.git("worktree", "remove", done["worktree"])
    project.git("switch", "-q", BRANCH)
    assert project.json("status")["proof"]["verified"] == 1


def test_an_absolute_pattern_means_the_same_file_in_the_job(project):
    terms = ["Ship", "--check", "test -f a", "--protect", project.root / "README.md"]
    assert project.json("loop", *terms, *scripted(worker="touch a"))["protect"] == ["/README.md"]


def test_what_a_job_made_of_ignored_files_outlasts_its_merge(project, wp):
    project.write(".gitignore", ".env*\nresults/\ndist/\n")
    project.commit()
    for name in (".env", ".env.test"):
        project.write(name, "PORT=1\n")
    add_tasks(wp, "a")
    worker = f"{HONEST}; mkdir results dist; echo 1 > results/r.csv; touch dist/x; echo A=2 >> .env"
    project.cli("loop", *scripted(worker=worker))
    later = project.job.commit("By hand")[:7]
    assert f"Committed since, and not reviewed: {later}" in project.cli("diff").stdout

    assert ".env, results/r.csv, which git ignores" in project.cli("merge").stdout
    (folder,) = (project.root / ".git/waypost/kept").iterdir()
    assert (folder / ".env").read_text() == "PORT=1\nA=2\n"
    assert (folder / "results/r.csv").read_text() == "1\n"
    assert (project.root / ".env").read_text() == "PORT=1\n"


def test_a_discarded_job_is_not_merged_by_way_of_the_next(project):
    for name, after in (("a", []), ("b", ["--after", "a"])):
        flags = ("--mission", name, "--check", f"test -f {name}", *after)
        project.cli("loop", f"Make {name}", *flags, *scripted(planner=f"touch {name}"))
    assert "also brings in:\n  a: Make a" in project.cli("diff", "b").stdout
    project.cli("discard", "a")

    assert "which you discarded" in project.cli("status").stdout
    hint = project.cli("merge", "b", code=1).stderr.partition("alone: ")[2].partition(". To")[0]
    assert project.shell(hint).returncode == 0
    assert subjects(project) == ["Make b", "Begin"]


def test_of_two_jobs_the_ready_one_is_meant_and_neither_has_the_others_evidence(project):
    flags = ("--check", "test -f made", "--max-runs", 1)
    project.cli("loop", "Make it", "--mission", "a", *flags[:2], *scripted(planner="touch made"))
    half = scripted(planner="touch half; exit 1")
    project.cli("loop", "Make more", "--mission", "b", *flags, *half, code=4)
    project.cli("verify", "--all", "--mission", "a")

    said = project.cli("diff", "b").stdout
    assert "in no commit yet:\n  half (in " in said
    cited = re.findall(r"receipt (k-\w+)", said)
    assert all(project.json("show", name)["mission"] != "a" for name in cited)
    assert "Next:" not in project.cli("status").stdout
    assert project.json("diff")["id"] == "a"
    assert "waypost merge a  # Make it (ready)" in project.cli("merge", code=2).stderr
    project.cli("merge", "a")
    project.cli("discard")
    assert "[verified]" not in project.cli("diff", "b").stdout
    assert project.cli("status").stdout.startswith("No job is open.")
