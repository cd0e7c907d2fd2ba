"""Nothing acknowledged is lost: to kills, damaged files, or a full or read-only disk."""

import errno
import json
import os
import random
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager

import pytest
from support.stores import add, drop_index, holders, ids, journal_of, start_writer, with_mounts

from waypost import WaypostError
from waypost.util import files

pytestmark = pytest.mark.local_only("a database mends the journal that these tests harm")


def fail_with(code):
    def fail(*_):
        raise OSError(code, os.strerror(code))

    return fail


def overwrite(path, data):
    """Change a file in place, at a time that even a coarse clock tells from the last write."""
    later = path.stat().st_mtime_ns + 10**9
    path.write_bytes(data)
    os.utime(path, ns=(later, later))


def test_eight_writers_with_half_of_them_killed_lose_nothing(project, wp):
    writers = [start_writer(project, f"w{n}", 12 * (n % 2)) for n in range(8)]
    acknowledged = []
    try:
        for number, victim in enumerate(writers[::2]):
            acknowledged += [victim.stdout.readline().strip() for _ in range(number + 2)]
            victim.kill()
        acknowledged += [name for writer in writers for name in writer.stdout.read().split()]
        assert [writer.wait() for writer in writers] == [-9, 0] * 4
    finally:
        for process in writers:
            process.kill()
            process.communicate()
    project.cli("task", "add", "Next", "--id", "next")
    stored = ids(wp)
    assert {*acknowledged, "next"} <= set(stored)
    assert wp.validate()["ok"]
    drop_index(project)
    assert ids(wp) == stored


@pytest.mark.parametrize("point", ["half written", "written", "indexed"])
def test_a_writer_killed_inside_its_write_leaves_all_or_nothing(project, wp, point):
    patch = {
        "half written": "w = os.write; os.write = lambda f, b: (w(f, b[:90]), die())",
        "written": "os.fsync = die",
        "indexed": "from waypost.store.index import Index; Index.commit = die",
    }[point]
    project.write("plan.json", '[{"title": "A", "id": "a"}, {"title": "B", "id": "b"}]')
    script = (
        "import os; from waypost import Waypost; die = lambda *_: os.kill(os.getpid(), 9)\n"
        f"{patch}\nWaypost().task_add(from_='plan.json')"
    )
    assert subprocess.run([sys.executable, "-c", script], cwd=project.root).returncode == -9
    add(wp, "c")
    assert ids(wp) == (["c"] if point == "half written" else ["a", "b", "c"])
    assert wp.validate()["ok"]


def scramble(data):
    middle = len(data) // 8192 * 4096
    return data[:8192] + random.Random(1).randbytes(middle) + data[8192 + middle :]


INDEX_DAMAGE = {
    "emptied": lambda data: b"",
    "garbage": lambda data: b"not a database" * 500,
    "truncated": lambda data: data[: len(data) // 2 + 7],
    "scrambled": scramble,
}


@pytest.mark.parametrize("held_open", [False, True])
@pytest.mark.parametrize("damage", [*INDEX_DAMAGE, "deleted", "outdated"])
def test_a_damaged_index_is_rebuilt_unasked(project, wp, damage, held_open):
    names = [f"t{n}" for n in range(12)]
    add(wp, *names)
    wp.close()
    if held_open:
        assert ids(wp) == names
    index = project.local / "index.sqlite"
    if damage == "deleted":
        index.unlink()
    elif damage == "outdated":
        with closing(sqlite3.connect(index)) as db, db:
            state = json.loads(db.execute("SELECT state FROM position").fetchone()[0])
            db.execute("UPDATE position SET state = ?", (json.dumps(state | {"version": 0}),))
            db.execute("DELETE FROM links")
    else:
        index.write_bytes(INDEX_DAMAGE[damage](index.read_bytes()))
    add(wp, "new")
    assert ids(wp) == [*names, "new"]
    with project.api() as other:
        assert ids(other) == [*names, "new"]
        assert other.validate()["ok"]


def test_no_single_lost_page_of_the_index_changes_an_answer(project, wp):
    add(wp, "a", "b")
    expected = wp.task_list(), wp.log(), wp.status()
    wp.close()
    index = project.local / "index.sqlite"
    data = index.read_bytes()
    for start in range(0, len(data), 4096):
        index.write_bytes(data[:start] + bytes(4096) + data[start + 4096 :])
        assert (wp.task_list(), wp.log(), wp.status()) == expected
        wp.close()


@pytest.mark.parametrize("ending", ["-wal", "-shm"])
def test_a_side_file_of_the_index_deleted_while_it_is_open(project, wp, ending):
    add(wp, "a")
    (project.local / f"index.sqlite{ending}").unlink()
    project.cli("task", "add", "B", "--id", "b")
    add(wp, "c")
    assert [task["id"] for task in project.json("task", "list")["items"]] == ["a", "b", "c"]
    assert ids(wp) == ["a", "b", "c"]


def test_a_write_cut_at_any_byte_is_set_aside(folder, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)  # only for speed
    with folder.api() as api:
        api.init()
        api.note_add(kind="finding", text="kept")
        api.close()
        path, index = journal_of(folder), folder.local / "index.sqlite"
        before, indexed = path.read_bytes(), index.read_bytes()
        api.note_add(kind="finding", text="项目")
        api.close()
        whole = path.read_bytes()
        index.write_bytes(indexed)
        for cut in range(len(before) + 1, len(whole) - 1):
            path.write_bytes(whole[:cut])
            answer = api.note_list()
            assert [note["text"] for note in answer["items"]] == ["kept"]
            assert "set aside" in answer["notices"][0]
            (aside,) = folder.local.glob("damaged-*")
            assert (path.read_bytes(), aside.read_bytes()) == (before, whole[len(before) : cut])
            aside.unlink()
        path.write_bytes(whole[:-1])  # only the line break is missing
        api.note_add(kind="finding", text="later")
        assert api.note_list()["total"] == 3
        assert api.validate()["ok"]


def test_nothing_is_appended_to_a_torn_tail_that_cannot_be_set_aside(project, wp, monkeypatch):
    with journal_of(project).open("ab") as file:
        file.write(b'{"seq":3,')
    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", fail_with(errno.ENOSPC))
        assert ids(wp) == []
        with pytest.raises(WaypostError, match="Free some space"):
            add(wp, "refused")
    add(wp, "a")
    assert ids(wp) == ["a"]
    assert wp.validate()["ok"]


LINE_DAMAGE = {
    "altered": lambda line: line.replace(b"Task b", b"Task B"),
    "mangled": lambda line: b"\0\xff nonsense\n",
    "missing": lambda line: b"",
}


@pytest.mark.parametrize("index_kept", [False, True])
@pytest.mark.parametrize("damage", LINE_DAMAGE)
def test_damage_in_the_middle_is_reported_and_can_be_repaired(project, wp, damage, index_kept):
    wp.mission_amend(check=["true"])
    add(wp, "a", "b", "c")
    lines = journal_of(project).read_bytes().splitlines(keepends=True)
    lines[-2] = LINE_DAMAGE[damage](lines[-2])
    overwrite(journal_of(project), b"".join(lines))
    if not index_kept:
        drop_index(project)
    assert "journal is damaged" in wp.resume()["briefing"]
    assert "journal is damaged" in project.cli("status").stdout
    assert f"line {len(lines) - 1}" in wp.validate()["errors"][0]
    with pytest.raises(WaypostError, match="journal is damaged"):
        wp.mission_complete()
    assert wp.validate(repair=True)["ok"]
    assert "damaged" not in wp.resume()["briefing"]
    assert ids(wp) == (["a", "b", "c"] if index_kept else ["a", "c"])


def test_damage_that_leaves_no_trace_is_remembered_once_validate_has_found_it(project, wp):
    add(wp, "a", "b")
    path = journal_of(project)
    stamp = path.stat().st_mtime_ns
    path.write_bytes(path.read_bytes().replace(b"Task a", b"Task A"))
    os.utime(path, ns=(stamp, stamp))
    project.cli("validate", code=1)
    assert "journal is damaged" in wp.resume()["briefing"]
    assert ids(wp) == ["a", "b"]


@pytest.mark.parametrize("lines_left", [0, 2])
def test_a_journal_cut_short_is_made_whole_from_the_index(project, wp, lines_left):
    add(wp, "a", "b")
    path = journal_of(project)
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:lines_left]))
    assert "the index gave them back" in wp.status()["notices"][0]
    drop_index(project)
    assert ids(wp) == ["a", "b"]
    assert wp.validate()["ok"]


@pytest.mark.parametrize("torn", [0, 30])
def test_a_full_disk_does_not_cost_what_only_the_index_has(project, wp, monkeypatch, torn):
    add(wp, "a", "b")
    wp.close()
    *kept, last = journal_of(project).read_bytes().splitlines(keepends=True)
    journal_of(project).write_bytes(b"".join(kept) + last[:torn])
    with monkeypatch.context() as patch, project.api() as api:
        patch.setattr(os, "fsync", fail_with(errno.ENOSPC))
        assert "has lost its last writes" in api.status()["notices"][0]
    assert ids(wp) == ["a", "b"]


def test_an_emptied_journal_is_not_a_new_workspace(project, wp):
    journal_of(project).write_bytes(b"")
    drop_index(project)
    assert "damaged" in project.cli("status").stdout
    assert not wp.validate()["ok"]
    with pytest.raises(WaypostError, match="state is missing"):
        wp.mission_start(goal="Again")
    assert wp.validate(repair=True)["ok"]
    assert wp.mission_start(goal="Again")["status"] == "active"


def test_a_missing_journal_is_not_an_empty_mission(folder):
    with folder.api() as api:
        api.mission_start(goal="Ship")
        shutil.rmtree(folder.local)
        for ask in (api.status, api.resume, api.task_list, api.mission_complete):
            with pytest.raises(WaypostError) as refusal:
                ask()
            assert refusal.value.code == "state_missing"


@pytest.fixture
def copying(project, monkeypatch):
    """A workspace on a file system without hard links."""
    monkeypatch.setattr(os, "link", fail_with(errno.EPERM))
    with project.api() as api:
        api.mission_start(goal="Ship")
        add(api, "a", "b")
        assert journal_of(project).stat().st_nlink == 1
        yield api


def test_without_hard_links_a_copy_survives_git_clean(project, copying):
    for name in "cd":
        project.git("clean", "-fdxq")
        add(copying, name)
    assert ids(copying) == list("abcd")
    assert copying.validate()["ok"]


def test_a_copy_that_was_cut_is_completed(project, copying):
    mirror = project.root / ".git/waypost/journal.jsonl"
    mirror.write_bytes(mirror.read_bytes()[:-40])
    add(copying, "c")
    assert mirror.read_bytes() == journal_of(project).read_bytes()


def test_repair_takes_a_damaged_line_from_the_copy(project, copying):
    path = journal_of(project)
    path.write_bytes(path.read_bytes().replace(b"Task a", b"Task A"))
    drop_index(project)
    assert copying.validate(repair=True)["ok"]
    assert ids(copying) == ["a", "b"]


@pytest.mark.parametrize(
    ("code", "expected"), [(errno.ENOSPC, "disk_full"), (errno.EIO, "not_writable")]
)
def test_a_failed_fsync_records_nothing(project, wp, monkeypatch, code, expected):
    add(wp, "a")
    before = journal_of(project).read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail_with(code))
        for write in (lambda: add(wp, "b"), wp.reset, lambda: wp.redact(id="a")):
            with pytest.raises(WaypostError) as refusal:
                write()
            assert refusal.value.code == expected
            assert (ids(wp), journal_of(project).read_bytes()) == (["a"], before)
    add(wp, "b")
    assert ids(wp) == ["a", "b"]


def test_a_failed_write_that_cannot_be_taken_back_is_not_said_to_be_absent(wp, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail_with(errno.EIO))
        patch.setattr(os, "ftruncate", fail_with(errno.EROFS))
        with pytest.raises(WaypostError, match="look before you repeat it") as refusal:
            add(wp, "a")
    assert refusal.value.code == "outcome_unknown"
    assert ids(wp) == ["a"]


def test_a_file_size_limit_refuses_the_write_and_allows_reads(project, wp):
    resource = pytest.importorskip("resource")
    add(wp, "a")
    wp.close()
    before = journal_of(project).read_bytes()

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) + 50,) * 2)

    error = project.json("task", "add", "B", code=1, preexec_fn=limit)["error"]
    assert error["code"] == "disk_full"
    assert project.json("task", "list", preexec_fn=limit)["total"] == 1
    assert journal_of(project).read_bytes() == before
    add(wp, "b")
    assert ids(wp) == ["a", "b"]


def test_a_full_disk(folder):
    *_, refused, listed, added, final, valid = with_mounts(
        folder,
        f"""
        mkdir disk; mount -t tmpfs -o size=1m none disk; cd disk; git init -q
        wp mission start Ship; wp task add A --id a
        head -c 400000 /dev/zero > spare
        rm .waypost/local/index*; cat /dev/zero > filler || true
        wp task add B --id b --details {"x" * 20_000}; wp task list
        rm filler spare
        wp task add C --id c; wp task list; wp validate
        """,
    )
    assert refused["error"]["code"] == "disk_full"
    assert [task["id"] for task in listed["items"]] == ["a"]
    assert "notices" not in added
    assert [task["id"] for task in final["items"]] == ["a", "c"]
    assert valid["ok"]


@pytest.mark.parametrize("index", ["closed", "open", "deleted"])
def test_where_local_is_read_only_reads_work_and_writes_say_what_to_allow(project, wp, index):
    add(wp, "a")
    if index != "open":
        wp.close()
    if index == "deleted":
        drop_index(project)
    briefing, valid, *writes = with_mounts(
        project,
        "read_only .waypost/local; wp resume; wp validate; wp task add B; wp reset; wp redact a",
    )
    assert "Task a" in briefing["briefing"]
    assert valid["ok"]
    for write in writes:
        assert write["error"]["code"] == "not_writable"
        assert str(project.local) in write["error"]["message"]
    assert ids(wp) == ["a"]


def test_a_read_only_git_folder_stops_only_a_reset(project, wp):
    # As long as what replaces it, so that the old copy and the new one end at the same byte.
    wp.task_add(title="twenty characters ab", id="a")
    added, redacted, later, reset = with_mounts(
        project,
        "read_only .git; wp task add B --id b; wp redact a; wp task add C --id c; wp reset",
    )
    assert (added["id"], later["id"]) == ("b", "c")
    assert "still holds the text" in redacted["notices"][0]
    assert reset["error"]["code"] == "not_writable"
    assert ids(wp) == ["a", "b", "c"]
    assert holders(project, "twenty characters") == []
    project.git("clean", "-fdxq")
    assert ids(wp) == ["a", "b", "c"]


@pytest.fixture
def queued(monkeypatch):
    """Every writer has had to wait for the lock. Gives whether it is held now."""
    held, locked = [], files.locked

    @contextmanager
    def after_a_wait(folder):
        with locked(folder):
            held.append(folder)
            try:
                yield True
            finally:
                held.pop()

    monkeypatch.setattr(files, "locked", after_a_wait)
    return lambda: bool(held)


def test_a_writer_that_queued_flushes_after_its_turn_and_before_it_answers(
    project, wp, queued, monkeypatch
):
    flushed = []
    monkeypatch.setattr(os, "fsync", lambda file: flushed.append((queued(), os.fstat(file))))
    add(wp, "a")
    ((under_lock, status),) = flushed
    journal = journal_of(project).stat()
    assert (under_lock, status.st_ino, status.st_size) == (False, journal.st_ino, journal.st_size)


def test_a_failed_flush_after_its_turn_is_not_acknowledged(wp, queued, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(WaypostError) as refusal:
        patch.setattr(os, "fsync", fail_with(errno.EIO))
        add(wp, "a")
    assert refusal.value.code == "outcome_unknown"
    add(wp, "b")
    assert ids(wp) == ["a", "b"] and wp.validate()["ok"]
