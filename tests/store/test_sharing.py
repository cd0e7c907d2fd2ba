"""State that travels through ordinary commits."""

import errno
import json
import os
import random
import shlex
import subprocess
import sys
from contextlib import suppress

import pytest
from support.clones import clone, exchange, publish, pull, shared_files, state
from support.scripted_agent import add_tasks, scripted

from waypost import WaypostError

pytestmark = [
    pytest.mark.system,
    pytest.mark.local_only("its clones must know each other only through git"),
]


@pytest.fixture
def other(project, wp):
    """A second clone. Both have the tasks a and b."""
    add_tasks(wp, "a", "b")
    publish(project)
    return clone(project, "other")


def conflicts(project):
    return project.json("status")["conflicts"]


def follow(project, conflict):
    command = conflict["fix"][conflict["fix"].index("waypost") :].partition(" (or")[0]
    project.cli(*shlex.split(command)[1:])


def test_a_fresh_clone_resumes_and_has_nothing_of_its_own_to_share(other):
    assert "Make a" in other.cli("resume").stdout
    assert other.json("share")["files"] == []
    assert other.git("status", "--porcelain") == ""


def test_another_clones_pass_is_unverified_here(project, wp):
    add_tasks(wp, "a")
    project.write("a.txt")
    wp.task_done(id="a")
    publish(project)
    shown = clone(project, "other").json("show", "a")
    assert (shown["status"], shown["proof"]) == ("accepted", "unverified")


def test_nothing_is_shared_until_asked_and_then_runs_and_the_loop_do_it(project, wp):
    add_tasks(wp, "a")
    project.cli("pause", "Stopping")
    assert shared_files(project) == []
    publish(project)
    project.cli("run", "start")
    project.cli("run", "close")
    assert len(shared_files(project)) == 2
    project.cli("loop", "--merge", *scripted())
    assert clone(project, "other").json("status")["mission"]["status"] == "completed"


def test_edits_to_different_fields_and_additions_to_one_list_are_all_kept(project, wp, other):
    wp.task_edit(id="a", title="Renamed")
    wp.mission_amend(criterion=["Fast"])
    other.api().task_edit(id="a", priority=0)
    other.api().mission_amend(criterion=["Small"])
    exchange(project, other)
    assert state(project) == state(other)
    assert (wp.show(id="a")["title"], wp.show(id="a")["priority"]) == ("Renamed", 0)
    assert len(wp.mission_show()["criteria"]) == 2
    assert conflicts(project) == []


@pytest.mark.parametrize("by_editing", [False, True])
def test_clashing_edits_are_shown_until_one_clone_settles_them(project, wp, other, by_editing):
    wp.task_edit(id="a", title="Ours")
    other.api("ann").task_edit(id="a", title="Theirs")
    exchange(project, other)
    wp.task_take(id="a")  # another change to the record settles nothing
    (clash,) = conflicts(project)
    assert conflicts(other) == [clash]
    assert all(word in clash["message"] for word in ("Ours", "Theirs", "ann"))
    assert "Theirs" in project.cli("validate", code=1).stdout
    if by_editing:
        wp.task_edit(id="a", title="Both")
    else:
        follow(project, clash)
    exchange(project, other)
    assert conflicts(project) == conflicts(other) == []
    assert state(project) == state(other)


def test_a_take_in_one_clone_does_not_undo_an_acceptance_in_another(project, wp, other):
    project.write("a.txt")
    wp.task_done(id="a")
    with other.api("ann") as api:
        for number in range(9):  # so that its clock is ahead
            api.note_add(kind="finding", text=f"Note {number}")
        api.task_take(id="a")
    exchange(project, other)
    assert state(project) == state(other)
    assert other.json("show", "a")["status"] == "accepted"
    assert conflicts(other) == []


def test_a_drop_and_an_acceptance_clash_and_never_mix(project, wp, other):
    project.write("a.txt")
    wp.task_done(id="a")
    for number in range(9):
        other.api().note_add(kind="finding", text=f"Note {number}")
    other.api().task_drop(id="a", because="Not needed")
    exchange(project, other)
    assert (wp.show(id="a")["status"], wp.show(id="a")["proof"]) == ("dropped", None)
    assert "accepted" in conflicts(project)[0]["message"]


def test_one_id_chosen_twice(project, wp, other):
    wp.task_add(title="Ours", id="c")
    other.api().task_add(title="Theirs", id="c")
    exchange(project, other)
    assert "c~" in project.cli("task", "take", "c", code=1).stderr
    project.cli("validate", code=1)
    follow(project, conflicts(project)[0])
    exchange(project, other)
    assert {other.json("show", name)["title"] for name in ("c", "NEW")} == {"Ours", "Theirs"}
    assert conflicts(other) == []


def test_two_workspaces_that_began_apart_with_one_mission_id(project):
    other = clone(project, "other")
    for copy, goal in ((project, "Ours"), (other, "Theirs")):
        copy.api().mission_start(goal=goal, id="m")
    exchange(project, other)
    follow(project, conflicts(project)[0])
    assert project.json("mission", "list")["total"] == 2
    project.cli("validate")


def test_a_cycle_that_only_the_merge_has(project, wp, other):
    wp.task_edit(id="a", after=["b"])
    other.api().task_edit(id="b", after=["a"])
    exchange(project, other)
    assert conflicts(project) == conflicts(project) != []
    assert "cycle" in other.cli("validate", code=1).stdout
    project.cli("resume")
    follow(project, conflicts(project)[0])
    assert conflicts(project) == []
    assert project.json("task", "list", "--ready")["total"] == 1


def test_a_revert_or_another_branch_brings_back_nothing_that_was_removed(project, wp, other):
    wp.task_drop(id="a", because="Not needed")
    project.git("revert", "--no-edit", publish(project))
    project.git("checkout", "-qb", "old", "main~3")
    assert wp.show(id="a")["status"] == "dropped"
    project.git("checkout", "-q", "main")
    publish(project)
    assert clone(project, "third").json("show", "a")["status"] == "dropped"


def test_files_that_replace_one_in_two_clones_are_not_taken_for_renames(project, wp, other):
    for copy in (project, other):
        copy.cli("status")
        copy.git("rm", "-rq", ".waypost/shared")
    exchange(project, other)
    assert len(shared_files(project)) == 2


def test_events_wait_for_the_records_that_they_name(project, wp, other):
    add_tasks(wp, "c")
    earlier = publish(project)
    add_tasks(wp, "d", after=["c"])
    wp.task_edit(id="a", title="Renamed")
    later = publish(project)
    other.git("fetch", "-q")
    other.git("cherry-pick", later)
    assert "waiting for records" in other.cli("status").stdout
    assert [task["title"] for task in other.json("task", "list")["items"]] == ["Renamed", "Make b"]
    other.git("cherry-pick", earlier)
    assert state(other) == state(project)
    other.cli("validate")


def test_line_ends_do_no_harm(project, other):
    converted = clone(project, "converted", "-c", "core.autocrlf=true")
    assert b"\r\n" in shared_files(converted)[0].read_bytes()
    assert state(converted) == state(project)
    converted.cli("validate")


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data.replace(b"Make b", b"Make x"),
        lambda data: data[:-40],
        lambda data: data[: data.rindex(b"\n", 0, -1) + 1],
    ],
    ids=["edited", "torn", "a line short"],
)
def test_a_damaged_file_is_reported_and_the_rest_works(project, other, damage):
    (path,) = shared_files(other)
    whole = path.read_bytes()
    path.write_bytes(damage(whole))
    assert path.name in other.cli("status").stdout
    assert path.name in other.cli("validate", code=1).stdout
    assert [task["id"] for task in other.json("task", "list")["items"]] == ["a"]
    assert "damaged or missing" in other.cli("resume").stdout
    path.write_bytes(whole)
    other.cli("validate")
    assert state(other) == state(project)


def test_what_is_no_shared_file_is_reported_and_not_followed(other):
    other.write(".waypost/shared/notes.jsonl", "[" * 100_000)
    (other.root / ".waypost/shared/link.jsonl").symlink_to(other.root / "README.md")
    said = other.cli("validate", code=1).stdout
    assert "notes.jsonl is damaged" in said and "not a plain file" in said
    assert other.json("status")["damage"] is None


def test_a_later_releases_file_is_left_for_it(other):
    heading = {"waypost": 99, "epoch": 7, "events": 0}
    other.write(".waypost/shared/later.jsonl", json.dumps(heading) + "\n")
    assert "upgrade" in other.cli("status").stdout
    assert other.json("task", "list")["total"] == 2


def holds(project, text):
    paths = [*project.root.glob(".waypost/**/*"), *project.root.glob(".git/waypost/**/*")]
    return [path for path in paths if path.is_file() and text.encode() in path.read_bytes()]


def test_a_redaction_reaches_shared_files_other_clones_and_later_arrivals(project, wp, other):
    note = wp.note_add(kind="finding", text="The door code is hunter-two")
    leaked = publish(project)
    pull(other, project)
    assert "hunter-two" in other.cli("resume").stdout
    project.cli("redact", note["id"])
    assert holds(project, "hunter-two") == []
    project.commit()
    pull(other, project)
    other.cli("status")
    assert holds(other, "hunter-two") == []
    third = clone(project, "third")
    third.git("checkout", leaked, "--", ".waypost/shared")
    assert "hunter-two" not in third.cli("resume").stdout
    third.cli("share")
    assert holds(third, "hunter-two") == []
    third.cli("validate")


def full_disk(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_an_arriving_redaction_that_was_interrupted_is_finished(project, wp, other, monkeypatch):
    note = wp.note_add(kind="finding", text="The door code is hunter-two")
    exchange(project, other)
    other.cli("status")
    wp.redact(id=note["id"])
    project.commit()
    pull(other, project)
    with other.api() as api:
        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", full_disk)
            assert "not read yet" in api.task_list()["notices"][0]
        assert api.show(id=note["id"])["text"] == "[redacted]"
    assert holds(other, "hunter-two") == []


def test_a_redaction_says_when_shared_files_still_hold_the_text(project, wp, monkeypatch):
    note = wp.note_add(kind="finding", text="The door code is hunter-two")
    wp.share()
    with monkeypatch.context() as patch:
        patch.setattr("waypost.store.sync._write_shared_files", full_disk)
        assert "may still hold erased text" in wp.redact(id=note["id"])["notices"][0]
    wp.share()
    assert holds(project, "hunter-two") == []


def test_a_share_that_is_killed_leaves_nothing_to_commit(project, wp):
    script = "import os, waypost; os.fsync = lambda _: os._exit(9); waypost.Waypost().share()"
    assert subprocess.run([sys.executable, "-c", script], cwd=project.root).returncode == 9
    assert shared_files(project) == []


def test_an_arriving_reset_on_a_full_disk_never_looks_empty(project, wp, other, monkeypatch):
    other.cli("status")
    wp.reset()
    wp.mission_start(goal="Again")
    publish(project)
    pull(other, project)
    with other.api() as api:
        with monkeypatch.context() as patch:
            patch.setattr(os, "replace", full_disk)
            assert api.task_list()["total"] == 2
        with monkeypatch.context() as patch:
            patch.setattr("waypost.store.journal.append", full_disk)
            with pytest.raises(WaypostError, match="Free some space"):
                api.mission_list()
        assert [mission["goal"] for mission in api.mission_list()["items"]] == ["Again"]


@pytest.mark.parametrize("purge", [[], ["--purge"]], ids=["archived", "purged"])
def test_a_reset_is_not_undone_by_older_files_and_reaches_other_clones(project, other, purge):
    other.cli("status")
    project.cli("reset", *purge)
    assert bool(holds(project, "Make a")) != bool(purge)
    other.api().task_add(title="Late")
    exchange(project, other)
    assert "reset in another clone" in other.cli("status").stderr
    assert project.json("mission", "list")["total"] == other.json("mission", "list")["total"] == 0
    assert any("archive" in path.parts for path in holds(other, "Late"))


def work(dice, project, name):
    with project.api(name) as api, suppress(WaypostError):
        ids = [task["id"] for task in api.task_list(limit=0)["items"]]
        first, two = dice.choice(ids), dice.choice(ids)
        dice.choice(
            [
                lambda: api.task_add(title=name, id=f"t{dice.randrange(30)}", scrutiny="low"),
                lambda: api.task_add(title=name, after=[first], scrutiny="low"),
                lambda: api.task_edit(id=first, title=f"By {name} {dice.random()}"),
                lambda: api.task_edit(id=first, after=[two]),
                lambda: api.task_take(id=first),
                lambda: api.task_done(id=first),
                lambda: api.task_drop(id=first, because=name),
                lambda: api.task_reopen(id=first, because=name),
                lambda: api.task_block(id=first, because=name),
                lambda: api.note_add(kind="finding", text=name, task=first),
            ]
        )()


def use_git(dice, project, source):
    """Any conflict makes git exit with an error, which fails the test."""
    project.git("fetch", "-q", source.root, "main")
    theirs = project.git("rev-list", "--no-merges", "HEAD..FETCH_HEAD").split()
    ours = project.git("rev-list", "--no-merges", "--min-parents=1", "HEAD").split()
    action = dice.choice(["merge", "rebase", "pick", "squash", "revert", "branch", "clean"])
    if action in ("merge", "rebase"):
        pull(project, source, "--rebase" if action == "rebase" else "--no-rebase")
    elif action == "pick" and theirs:
        project.git("cherry-pick", "--no-commit", dice.choice(theirs))
    elif action == "squash":
        project.git("merge", "--squash", "FETCH_HEAD")
    elif action == "revert":
        project.git("revert", "--no-commit", dice.choice(ours))
    elif action == "branch":
        project.git("checkout", "-qB", "side", dice.choice(ours))
        work(dice, project, "side")
        publish(project)
        project.git("checkout", "-q", "main")
        project.git("merge", "--no-edit", "side")
    elif action == "clean":
        project.git("clean", "-fdxq")
    project.commit(action)


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.soak) for n in (1, 2))])
def test_three_clones_end_alike_whatever_they_do_with_git(project, wp, seed):
    dice = random.Random(seed)
    add_tasks(wp, "a", "b", "c", check="", scrutiny="low")
    publish(project)
    clones = [
        project,
        clone(project, "second"),
        clone(project, "third", "-c", "core.autocrlf=true"),
    ]
    known = {clone.root: state(clone)[0] for clone in clones}
    for _ in range(25):
        target, source = dice.sample(clones, 2)
        for _ in range(dice.randrange(4)):
            work(dice, target, target.root.name)
        if dice.random() < 0.7:
            publish(target)
        use_git(dice, target, source)
        before, known[target.root] = known[target.root], state(target)[0]
        assert before <= known[target.root]
    for target, source in [(project, clones[1]), (project, clones[2]), (clones[1], project)]:
        exchange(target, source)
    publish(project)
    fresh = clone(project, "fresh")
    events, records = state(fresh)
    assert events == set().union(*known.values())
    for target in clones:
        pull(target, project)
        assert state(target) == (events, records)
        assert conflicts(target) == conflicts(fresh)
