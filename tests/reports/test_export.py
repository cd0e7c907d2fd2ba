"""Exports, and what `import` makes of each."""

import json
import os
import re
import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.project import Project

from waypost import WaypostError
from waypost.importers.markdown import MARK
from waypost.importers.registry import read_plans
from waypost.mcp.tools import ToolCaller
from waypost.records.memory import Note
from waypost.records.plan import Criterion, Mission, Task
from waypost.reports import export
from waypost.reports.export import MissionPlan
from waypost.store import journal
from waypost.store.backup import Backup, encode_backup, find_backup, read_backup
from waypost.store.workspace import Workspace

HOSTILE = '登录 "x"] --> y (done) <b>&amp; \\u00e9 \x1b[2J\u202e 😀 depends on a'


@pytest.fixture
def busy(wp, project):
    wp.task_add(id="a", title="Write it", check="test -f made", accept=["It is there"], priority=1)
    wp.task_add(id="b", title=HOSTILE, details="One\n\n- [x] no task", after=["a"])
    wp.task_add(id="end", title="A part", parent="b")
    wp.task_add(id="d", title="Not needed")
    wp.task_add(id="e", title="Ask them")
    wp.task_take(id="a")
    project.write("made")
    wp.task_done(id="a")
    wp.task_drop(id="d", because="Cut")
    wp.task_block(id="e", because="No key")
    wp.note_add(kind="decision", text="Use tabs", because="Habit")
    project.write(".waypost/wiki/methods/页.md", "# Tabs\n\nÉ\n")
    (project.root / ".waypost/wiki/wide.md").write_bytes("# Wide\r\n".encode("utf-16"))
    return wp


@pytest.fixture
def other(tmp_path):
    (tmp_path / "other").mkdir()
    with Project(tmp_path / "other").api() as api:
        yield api


@pytest.fixture
def backup(busy, tmp_path):
    busy.export(output=str(tmp_path / "backup"))
    return tmp_path / "backup"


def tasks(root, *fields):
    ws = Workspace.open(str(root))
    found = ws.store.linked(Task, "task", ws.store.last(Mission, "mission", "").key)
    for task in found:
        task.after, task.parent = list(map(ws.id_of, task.after)), ws.id_of(task.parent)
    ws.store.close()
    return [[getattr(task, name) for name in ("id", *fields)] for task in found]


def refusal(call, **arguments):
    with pytest.raises(WaypostError) as caught:
        call(**arguments)
    return caught.value


def test_a_backup_restores_exactly_and_once(backup, project, other, tmp_path):
    there = tmp_path / "other"
    planned = other.import_(path=str(backup), dry_run=True)["restored"]
    assert not os.listdir(there)
    assert other.import_(path=str(backup))["restored"] == planned
    assert other.export()["content"].encode() == backup.read_bytes()
    fields = ("key", "head", "status", "title", "acceptance", "created_at")
    assert tasks(there, *fields) == tasks(project.root, *fields)
    assert tasks(there, "outside", "strange")[0][1:] == [
        True,
        list(Task(check="test -f made").command_digests()),
    ]
    assert (there / ".waypost/wiki/wide.md").read_bytes() == "# Wide\r\n".encode("utf-16")
    other.task_unblock(id="e")
    (there / ".waypost/wiki/wide.md").write_text("# Newer\n")
    again = other.import_(path=str(backup))
    assert again["restored"] == {"events": 0, "pages": 0}
    assert "wide.md differs" in again["warnings"][0]
    assert tasks(there, "blocked")[-1] == ["e", ""]
    assert other.validate()["ok"]


def lose_wiki(project):
    for folder in [project.root / ".waypost/wiki", *project.root.glob(".git/waypost/wiki-*")]:
        shutil.rmtree(folder)


def test_a_deleted_page_stays_deleted_but_a_new_or_lost_one_comes(
    backup, busy, project, other, tmp_path
):
    other.import_(path=str(backup))
    for api, root in ((busy, project.root), (other, tmp_path / "other")):
        (root / ".waypost/wiki/wide.md").unlink()
        assert "wide.md was deleted here" in api.import_(path=str(backup))["warnings"][0]
        assert not (root / ".waypost/wiki/wide.md").exists()
    project.write(".waypost/wiki/new.md", "# New\n")
    busy.export(output=str(tmp_path / "later"))
    assert other.import_(path=str(tmp_path / "later"))["restored"]["pages"] == 1
    lose_wiki(project)
    assert busy.import_(path=str(backup))["restored"]["pages"] == 2


def test_a_purge_is_undone_by_a_backup(backup, busy, project):
    (project.root / ".waypost/wiki/wide.md").unlink()
    busy.reset(purge=True)
    busy.import_(path=str(backup))
    assert busy.export()["content"].encode() == backup.read_bytes()
    assert busy.validate()["ok"]


@pytest.mark.both_backends
def test_an_archive_brings_the_proof_back_as_unverified(busy):
    assert busy.show(id="a")["proof"] != "unverified"
    before = busy.export()["content"]
    busy.import_(path=busy.reset()["archive"])
    assert busy.export()["content"] == before
    assert busy.show(id="a")["proof"] == "unverified"


def test_a_backup_unites_with_other_work_and_twin_ids_are_told(backup, other, tmp_path):
    other.mission_start(goal="Something else", id="m")
    text = Project(tmp_path / "other").cli("import", backup).stdout
    assert "from outside" in text
    assert "settle m~" in text
    assert other.mission_list()["total"] == 2


def test_a_redaction_holds_both_ways(busy, project, other, tmp_path):
    old, new = str(tmp_path / "old"), str(tmp_path / "new")
    busy.note_add(kind="finding", text="It is hunter2")
    project.write(".waypost/wiki/leak.md", "It is hunter2\n")
    busy.export(output=old)
    busy.redact(text="hunter2")
    lose_wiki(project)
    busy.export(output=new)
    assert "lacks a redaction" in busy.import_(path=old)["warnings"][0]
    assert "hunter2" not in busy.export()["content"]
    other.import_(path=old)
    other.import_(path=new)
    for file in (tmp_path / "other/.waypost/local").iterdir():
        assert file.is_dir() or b"hunter2" not in file.read_bytes()
    assert other.validate()["ok"]


def test_a_backup_survives_recoding_and_is_refused_with_the_place_of_damage(
    backup, other, tmp_path
):
    whole = backup.read_bytes()
    read, lines = read_backup(str(backup)), whole.splitlines(keepends=True)
    for encoding in ("utf-8-sig", "utf-16", "utf-16-be"):
        backup.write_bytes(whole.decode("cp437").replace("\n", "\r\n\r\n").encode(encoding))
        assert read_backup(find_backup(str(backup))) == read
    damaged = [
        (whole[:-9], len(lines)),
        (whole[:40], 1),
        (json.dumps(list(map(json.loads, lines)), indent=1, sort_keys=True).encode(), 1),
        (b"x" + whole, 1),
        (b"".join(lines[:4]), 4),
        (b"".join(lines[:2] + lines[3:]), 3),
        (b"".join(lines[1:]), 1),
        (whole.replace(b"Ship", b"Shop"), 2),
        (whole + whole, len(lines) + 1),
    ]
    for data, row in damaged:
        backup.write_bytes(data)
        error = refusal(other.import_, path=str(backup))
        assert (error.code, f"line {row}:" in error.message) == ("damaged_backup", True)
    assert not os.listdir(tmp_path / "other")


def test_a_restore_is_one_write_or_none_at_any_size(backup, other, tmp_path, monkeypatch):
    monkeypatch.setattr("waypost.store.sync._EVENTS_TO_A_LINE", 2)
    monkeypatch.setattr("waypost.util.files.FILE_BYTES", 100)
    other.init()
    live = tmp_path / "other/.waypost/local/journal.jsonl"
    before = live.read_bytes()

    def full(*_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(journal, "append", full)
        assert refusal(other.import_, path=str(backup)).code == "disk_full"
    assert live.read_bytes() == before
    assert not list((tmp_path / "other").glob(".waypost/wiki/**/*.md"))
    other.import_(path=str(backup))
    assert live.read_bytes().count(b"\n") == before.count(b"\n") + 1


def test_a_backups_pages_stay_in_the_wiki(other, tmp_path):
    pages = dict.fromkeys(["../../out.md", str(tmp_path / "out.md"), "run.sh", "a\0.md"], b"x")
    (tmp_path / "b").write_bytes(b"".join(encode_backup(Backup([], pages))))
    reply = other.import_(path=str(tmp_path / "b"))
    assert (len(reply["warnings"]), reply["restored"]["pages"]) == (4, 0)


def test_standard_output_has_the_files_bytes_and_mcp_only_reads(backup, busy, project):
    busy.steer(text="Not for the file")
    busy.export(output=str(backup))
    done = subprocess.run(["waypost", "export"], cwd=project.root, capture_output=True, check=True)
    assert done.stdout == backup.read_bytes()
    desk = ToolCaller(str(project.root), actor="agent")
    graph = desk.answer("export", {"format": "MMD"}, "", print)
    assert graph.text == busy.export(format="mermaid")["content"]
    assert "not_by_mcp" in desk.answer("export", {"output": "x"}, "", print).text


def test_the_output_is_never_waypost_s_own_or_half_written(wp, project, monkeypatch):
    (project.root / "link").symlink_to(project.local / "journal.jsonl")
    for name in ("link", ".waypost/live.md", ".git/waypost/journal.jsonl", "x/.waypost/y"):
        assert refusal(wp.export, output=str(project.root / name)).code == "own_file"
    assert refusal(wp.export, output=str(project.root)).code == "not_a_file"
    assert refusal(wp.export, format="pdf").code == "usage"
    file = project.write("out/plan.md", "old")
    file.chmod(0o600)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", lambda _: os.close(-1))
        assert refusal(wp.export, output=str(file)).code == "io_error"
    assert (file.read_text(), os.listdir(file.parent)) == ("old", ["plan.md"])
    assert wp.export(output=str(file))["format"] == "markdown"
    assert file.stat().st_mode & 0o777 == 0o600


def test_a_ledger_comes_back_and_follows_edits(busy, project, other, tmp_path):
    file = tmp_path / "plan.md"
    busy.export(output=str(file))
    (warning,) = other.import_(path=str(file))["warnings"]
    assert "`waypost trust`: 1 command" in warning
    fields = ("title", "details", "status", "blocked", "because", "after", "parent", "accept")
    fields += ("priority", "check")
    assert tasks(tmp_path / "other", *fields) == tasks(project.root, *fields)
    assert other.export(format="md")["content"] == file.read_text().replace("checked", "unverified")
    file.write_text(file.read_text().replace("- [ ] `e`", "* [ ] By hand\n- [X] `e`"))
    assert other.import_(path=str(file))["added"] == 1
    assert ["e", "accepted"] in tasks(tmp_path / "other", "status")


def test_a_line_that_is_only_code_is_a_title(tmp_path):
    (tmp_path / "plan.md").write_text(f"{MARK}\n- [ ] `make`\n")
    (plan,), _ = read_plans(str(tmp_path / "plan.md"))
    assert [(item.id, item.title) for item in plan.items] == [("", "`make`")]


def test_every_mission_goes_into_one_ledger_or_graph(wp, project, other, tmp_path):
    wp.task_add(id="t", title="First")
    wp.mission_start(goal="Second", id="two")
    wp.task_add(id="t", title="Other")
    with project.api(mission="all") as every:
        every.export(output=str(tmp_path / "all.md"))
        assert every.export(format="mermaid")["content"].count("subgraph") == 2
        assert refusal(every.export, format="feature_list").code == "usage"
    plans = other.import_(path=str(tmp_path / "all.md"))["plans"]
    assert [(plan["mission"], plan["found"]) for plan in plans] == [("m", 1), ("two", 1)]


PIECES = "- [x] |[ ]|# |> |```|~~~|<!--|-->|&#10;|&lt;|\\|*|_|1. |2、|☐|---|===|Check: |a|é|`"
TEXTS = st.lists(st.sampled_from([*PIECES.split("|"), *"| \t\n\r\xa0\u3000\u200b"]), min_size=1)
TEXTS = TEXTS.map("".join).filter(str.strip)


@settings(max_examples=100)
@given(text=TEXTS)
def test_any_text_comes_back_from_a_ledger(tmp_path_factory, text):
    block = text.strip()
    mission = Mission(id="m", goal=block, criteria=[Criterion(text=text), Criterion(check=text)])
    task = Task(key="k", title=text, details=block, accept=[text], check=text, blocked=text)
    plan = MissionPlan(mission, [task], [Note(text=text, because=text)], {"k": "t"})
    file = tmp_path_factory.getbasetemp() / "any.md"
    file.write_bytes("\n".join(export._markdown_rows([plan])).encode())
    (read,), _ = read_plans(str(file))
    (item,), (note,) = read.items, read.records.values()
    assert (read.goal, item.details, read.fields["criteria"]) == (block, block, mission.criteria)
    assert {item.title, *item.accept, item.check, item.blocked, note.text, note.because} == {text}


def test_a_feature_list_comes_back(busy, project, other, tmp_path):
    file = tmp_path / "feature_list.json"
    busy.export(output=str(file))
    assert [load["passes"] for load in json.loads(file.read_text())] == [True] + [False] * 4
    other.import_(path=str(file))
    fields = ("title", "details", "status", "blocked", "after", "accept", "priority")
    assert tasks(tmp_path / "other", *fields) == tasks(project.root, *fields)


def test_a_feature_list_gives_back_unknown_fields_but_no_outdated_state(other, tmp_path):
    first = {"id": 1, "category": "ui", "description": "Log in", "steps": ["Go"], "passes": True}
    first |= {"owner": {"team": []}, "verified": False}
    second = {"id": 2, "title": "Log out", "name": "out", "status": "odd"}
    file = tmp_path / "in.json"
    file.write_text(json.dumps({"project": "Shop", "features": [first, second]}))
    other.import_(path=str(file))
    other.task_unblock(id="2")
    second = {"id": 2, "title": "Log out", "name": "out", "steps": [], "passes": False}
    assert json.loads(other.export(format="feature-list")["content"]) == {
        "project": "Shop",
        "features": [first, second | {"imported": {"status": "odd"}}],
    }


def test_a_graph_has_the_order_and_keeps_titles_as_text(busy):
    rows = [row.strip() for row in busy.export(format="mermaid")["content"].splitlines()]
    assert {"t1 --> t2", "t3 -. part of .-> t2", 't3["end · A part<br>open"]:::open'} <= set(rows)
    assert re.fullmatch(r't2\["[^"<>\[\]&\x1b]+<br>open"\]:::open', rows[3])
    assert export._mermaid_text("direction LR %% `") == "direction#32;LR #37;#37; #96;"
