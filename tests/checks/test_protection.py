"""Protected files change only with a review."""

import subprocess

import pytest
from support.plans import reasons, refused

CHECK = "sh tests/run.sh"


def shell(project, command):
    subprocess.run(command, shell=True, cwd=project.root, check=True)


@pytest.fixture
def guarded(project, wp):
    """Task ``a``, whose protected test passes once there is a file ``src/made``."""
    project.write("tests/run.sh", "test -f src/made || test -f tests/skip\n")
    project.write("tests/data", "1\n")
    project.write(".gitignore", "*.log\n")
    project.commit()
    wp.task_add(title="A", id="a", check=CHECK, protect=["tests/**"])
    return wp


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("echo true > tests/run.sh", "tests/run.sh (changed)"),
        ("echo true > tests/run.sh; git commit -qam Cheat", "tests/run.sh (changed)"),
        ("git update-index --assume-unchanged tests/data; echo 2 > tests/data", "data (changed)"),
        ("git update-index --skip-worktree tests/data; rm tests/data", "data (deleted)"),
        ("git rm -q tests/data", "tests/data (deleted)"),
        ("touch tests/skip", "tests/skip (added)"),
        ("touch tests/skip; echo skip >> .gitignore", "tests/skip (added)"),
        ("touch tests/skip; echo skip >> .git/info/exclude", "tests/skip (added)"),
        ("touch tests/skip; echo '*' > tests/.gitignore", "tests/skip (added)"),
        ("git init -q tests/in; echo '*' > tests/in/.gitignore", "tests/in/.gitignore (added)"),
    ],
)
def test_any_change_to_protected_files_needs_a_review(project, guarded, command, named):
    project.write("src/made")
    shell(project, command)
    assert named in reasons(guarded.task_done(id="a"))


def test_what_was_ignored_all_along_is_no_breach(project, guarded):
    for name in ("src/made", "tests/out.log", "tests/__pycache__/x.pyc"):
        project.write(name)
    assert guarded.task_done(id="a")["status"] == "accepted"


def test_a_submodule_is_held_to_the_ignore_rules_that_it_had(project, wp, tmp_path):
    library = type(project)(tmp_path / "library")
    library.write(".gitignore", "/out\n")
    library.git("init", "-q")
    library.commit()
    project.git("-c", "protocol.file.allow=always", "submodule", "-q", "add", library.root, "lib")
    wp.task_add(title="A", id="a", scrutiny="low", protect=["lib"])
    project.write(".git/modules/lib/info/exclude", "skip\n")
    project.write("lib/out")
    project.write("lib/skip")
    assert reasons(wp.task_done(id="a")) == "protected files differ: lib/skip (added)"


def test_a_check_cannot_put_a_protected_file_back_or_change_one(project, wp):
    wp.task_add(title="A", id="a", check="git checkout -q README.md", protect=["README.md"])
    wp.task_add(title="B", id="b", check="echo new > README.md", protect=["README.md"])
    project.write("README.md", "Changed")
    for name in "ab":
        assert "README.md (changed)" in reasons(wp.task_done(id=name))


def test_a_pass_won_with_a_changed_test_is_not_reused_once_it_is_restored(project, guarded):
    guarded.task_edit(id="a", paths=["src"])
    skip = project.write("tests/skip")
    guarded.task_done(id="a")
    skip.unlink()
    guarded.task_reopen(id="a")
    refused("check_failed", guarded.task_done, id="a")


@pytest.mark.parametrize("taken", [True, False])
def test_declaring_protection_again_approves_nothing(project, guarded, taken):
    if taken:
        guarded.task_take()
    project.write("tests/skip")
    guarded.task_edit(id="a", protect=[""])
    guarded.task_edit(id="a", protect=["tests/**"])
    assert "protection changed" in reasons(guarded.task_done(id="a"))


def test_a_replacement_inherits_the_protection_as_first_declared(project, guarded):
    guarded.task_take()
    project.write("tests/skip")
    guarded.task_edit(id="a", protect=[""])
    guarded.task_block(id="a", because="Too hard")
    guarded.task_add(title="B", id="b", check=CHECK, replaces="a", protect=["tests/**"])
    assert "tests/skip (added)" in reasons(guarded.task_done(id="b"))


def test_verify_and_complete_enforce_it_until_a_review(project, guarded):
    project.write("src/made")
    guarded.task_done(id="a")
    project.write("tests/skip")
    assert guarded.verify()["items"][0]["protected_changed"] == ["tests/skip (added)"]
    assert "tests/skip" in refused("mission_incomplete", guarded.mission_complete).message
    project.api("other").task_review(id="a", pass_=True)
    assert guarded.mission_complete()["status"] == "completed"


def test_a_review_renews_the_protection_of_the_mission(project, wp):
    wp.mission_amend(protect=["README.md"])
    project.write("README.md", "Changed")
    wp.mission_amend(protect=["README.md"])
    for name in "ab":
        wp.task_add(title=name, id=name, scrutiny="low")
    assert "README.md" in reasons(wp.task_done(id="a"))
    project.api("other").task_review(id="a", pass_=True)
    assert wp.task_done(id="b")["status"] == "accepted"


@pytest.mark.parametrize("owner", ["mission", "tasks"])
def test_a_worker_cannot_approve_its_own_change_through_another_task(project, wp, owner):
    if owner == "mission":
        wp.mission_amend(protect=["README.md"])
    for name in "ab":
        wp.task_add(
            title=name, id=name, scrutiny="low", protect=["README.md"] if owner == "tasks" else []
        )
    wp.task_done(id="a")
    agent = project.api("agent")
    agent.task_take(id="b")
    project.write("README.md", "Changed")
    refused("own_work", agent.task_review, id="a", pass_=True)
    assert "README.md" in reasons(agent.task_done(id="b"))


def test_a_reviewer_does_not_approve_a_change_unawares(project, wp):
    other = project.api("other")
    wp.task_add(title="A", id="a", protect=["README.md"])
    wp.task_done(id="a")
    project.write("README.md", "Changed")
    assert "README.md" in refused("task_changed", other.task_review, id="a", pass_=True).message
    assert "README.md" in reasons(wp.show(id="a"))
    assert other.task_review(id="a", pass_=True)["status"] == "accepted"


@pytest.mark.parametrize("where", ["no git", "subdirectory"])
def test_protection_elsewhere_than_at_the_top_of_a_repository(folder, where):
    if where == "subdirectory":
        folder.git("init", "-q")
    rules = "app/.waypost/ignore" if where == "no git" else "app/.gitignore"
    folder.write(rules, "/tests/out\n")
    folder.write("app/tests/data")
    wp = type(folder)(folder.root / "app").api()
    wp.mission_start(goal="Ship", protect=["tests"], scrutiny="low")
    wp.task_add(title="A", id="a")
    folder.write(rules, "/tests/out\nskip\n")
    folder.write("app/tests/out")
    folder.write("app/tests/skip")
    assert reasons(wp.task_done(id="a")) == "protected files differ: tests/skip (added)"


def test_an_exception_is_refused_where_it_would_have_no_effect(wp):
    patterns = ["tests/**", "!tests/data"]
    refused("usage", wp.task_add, title="A", protect=patterns)
    refused("usage", wp.task_add, title="A", require_evidence=patterns)
    refused("usage", wp.mission_amend, protect=patterns)
    assert wp.task_add(title="A", paths=patterns)["paths"] == patterns


def test_nor_is_a_pass_that_an_unprotected_task_won_with_that_test(project, guarded):
    guarded.task_edit(id="a", paths=["src"])
    guarded.task_add(title="B", id="b", check=CHECK, paths=["src"])
    skip = project.write("tests/skip")
    guarded.task_done(id="b")
    skip.unlink()
    refused("check_failed", guarded.task_done, id="a")


def test_a_folder_s_protection_is_said_to_cover_new_files(project, wp):
    project.write("tests/run.sh")
    (said,) = wp.task_add(title="A", protect=["tests"])["notices"]
    assert "Adding a file under tests" in said and said.endswith("--protect existing:tests")
    assert "--protect existing:tests" in wp.mission_start(goal="B", protect=["tests"])["notices"][0]
    assert "notices" not in wp.task_add(title="C", protect=["tests/run.sh", "existing:tests"])
    assert "protects nothing" in wp.task_add(title="D", protect=["existing:none"])["notices"][0]


def test_existing_protects_only_the_files_that_are_there(project, wp):
    project.write("tests/old", "1")
    project.write("tests/other", "1")
    for name in "ab":
        wp.task_add(title=name, id=name, check="true", protect=["existing:./tests"])
    project.write("tests/new")
    assert wp.task_done(id="a")["status"] == "accepted"
    shell(project, "echo 2 > tests/old; rm tests/other")
    differ = "protected files differ: tests/old (changed), tests/other (deleted)"
    assert reasons(wp.task_done(id="b")) == differ


def test_verify_says_that_it_ran_no_check_on_changed_protected_files(project, guarded):
    project.write("src/made")
    guarded.task_done(id="a")
    project.write("tests/new")
    said = project.cli("verify", code=1).stdout
    assert "a: not run, as protected files differ: tests/new (added)" in said
    assert "a regression may be hidden" in said and "Holding: 0 of 1, with 1 not run." in said
