"""Erasing leaked text for good, and starting over."""

import json
import os
import shutil
from pathlib import Path

import pytest
from support.stores import add, drop_index, holders, ids, journal_of

from waypost import WaypostError

LEAK = "zebrafishcanary"
BOTH_WAYS = pytest.mark.parametrize("how", [{"id": "a"}, {"text": LEAK}], ids=["id", "text"])


@pytest.fixture
def leaked(project, wp):
    """A task with the leak in its prose, its check's output and its log."""
    project.write("data", f"found {LEAK} here\n")
    wp.task_add(title=f"Use {LEAK}", id="a", accept=[f"{LEAK} works"], check="cat data; false")
    with pytest.raises(WaypostError):
        wp.task_done(id="a", summary=f"Tried {LEAK}")
    wp.task_block(id="a", because=f"{LEAK} expired")
    add(wp, "b")
    assert any(path.endswith(".log") for path in holders(project, LEAK))


@BOTH_WAYS
def test_redact_leaves_the_text_in_no_file(project, wp, leaked, how):
    journal = journal_of(project)
    # What a killed rewrite, a recovery and a torn write leave behind.
    shutil.copy(journal, f"{journal}.0a1b2c3d.tmp")
    shutil.copy(journal, project.root / ".git/waypost/journal.jsonl.0a1b2c3d.tmp")
    with journal.open("ab") as file:
        file.write(f'{{"seq":99,"title":"Use {LEAK}'.encode())
    journal.unlink()
    wp.status()
    with project.api() as other:
        assert other.redact(**how)["erased"]
    assert holders(project, LEAK) == []
    assert wp.show(id="a")["title"] == "[redacted]"
    assert wp.show(id="b")["title"] == "Task b"
    assert wp.validate()["ok"]
    assert wp.redact(**how)["erased"] == 0


@BOTH_WAYS
def test_a_redaction_holds_when_an_older_journal_returns(project, wp, leaked, how):
    project.git("stash", "--all")
    wp.redact(**how)
    project.git("stash", "pop")
    assert wp.validate()["ok"]
    assert holders(project, LEAK) == []
    assert ids(wp) == ["a", "b"]


def test_a_redaction_holds_when_git_restores_a_tracked_journal(project, wp, leaked):
    wp.close()
    project.git("add", "-f", journal_of(project), project.local / "index.sqlite")
    project.commit()
    wp.redact(text=LEAK)
    project.git("reset", "-q", "--hard")
    assert wp.validate()["ok"]
    assert holders(project, LEAK) == []


def test_redact_text_reaches_commands_and_archives(project, wp, leaked):
    wp.reset()
    wp.mission_start(goal="Again", check=[f"echo {LEAK}"], setup=f"echo {LEAK}")
    wp.task_add(title="A", id="a", check=f"echo {LEAK}")
    wp.task_take(id="a")
    wp.task_edit(id="a", check=f"echo {LEAK} again")
    assert wp.task_done(id="a")["status"] == "needs_review"
    assert "notices" not in wp.redact(text=LEAK)
    assert holders(project, LEAK) == []
    assert wp.validate()["ok"]


def test_redact_text_finds_it_escaped_in_a_transcript(project, wp):
    text = 'pass "项目" word'
    log = project.write(".waypost/local/logs/run.log", json.dumps({"said": text}))
    wp.redact(text=text)
    assert json.loads(log.read_text()) == {"said": "[redacted]"}


def test_redact_says_when_the_text_is_in_an_id(wp):
    add(wp, LEAK)
    assert "cannot be erased" in wp.redact(text=LEAK)["notices"][0]


def test_redact_keeps_an_acceptance_and_files_named_like_prose(project, wp):
    project.write("output", "golden")
    wp.task_add(title=LEAK, id="a", accept=[LEAK], check="test -f done", protect=["output"])
    wp.task_take(id="a")
    project.write("done")
    wp.task_done(id="a")
    wp.redact(id="a")
    task = wp.show(id="a")
    assert (task["status"], task["proof"]) == ("accepted", "verified")
    assert b'"output":"[redacted]"}' not in journal_of(project).read_bytes()


def test_reset_archives_the_journal_and_the_logs(project, wp, leaked):
    before = journal_of(project).read_bytes()
    with project.api() as other:
        archive = Path(other.reset()["archive"])
    assert wp.status()["mission"] is None
    assert all(Path(path).is_relative_to(archive) for path in holders(project, LEAK))
    project.git("clean", "-fdxq")
    assert (archive / "journal.jsonl").read_bytes() == before
    assert os.listdir(archive / "logs")
    wp.mission_start(goal="Again", id="m")
    assert ids(wp) == []
    assert wp.validate()["ok"]


def test_purge_deletes_the_state_and_every_archive(project, wp, leaked):
    shutil.copy(journal_of(project), project.local / "journal.jsonl.0a1b2c3d.tmp")
    wp.reset()
    wp.mission_start(goal=LEAK)
    project.write(".waypost/local/index-0a1b2c3d.sqlite", LEAK)
    assert wp.reset(purge=True)["archive"] is None
    assert holders(project, LEAK) == []


@pytest.mark.parametrize("way_back", ["stash", "checkout", "index"])
def test_an_older_epoch_never_returns(project, wp, way_back):
    add(wp, "old1", "old2", "old3")
    wp.close()
    old_index = (project.local / "index.sqlite").read_bytes()
    if way_back == "stash":
        project.git("stash", "--all")
    elif way_back == "checkout":
        project.git("add", "-f", ".waypost")
        project.commit()
    wp.reset()
    wp.mission_start(goal="Again")
    add(wp, "new")
    wp.close()
    if way_back == "index":
        drop_index(project)
        (project.local / "index.sqlite").write_bytes(old_index)
    else:
        project.git(*(("stash", "pop") if way_back == "stash" else ("reset", "--hard")))
    assert ids(wp) == ["new"]
    assert wp.mission_list()["total"] == 1
    assert wp.validate()["ok"]
