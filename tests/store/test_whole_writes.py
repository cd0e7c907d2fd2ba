"""A command that meets a failing disk leaves nothing half done, and says what it did."""

import errno
import json
import os

import pytest
from support.stores import add, ids, journal_of

from waypost import WaypostError
from waypost.store import journal

pytestmark = pytest.mark.local_only("they read and fail the journal's own writes")


def fill_disk_after(monkeypatch, writes):
    append, room = journal.append, [True] * writes

    def limited(*args):
        if not (room and room.pop()):
            raise OSError(errno.ENOSPC, "No space left on device")
        return append(*args)

    monkeypatch.setattr(journal, "append", limited)


def test_a_pause_is_one_write(project, wp, monkeypatch):
    add(wp, "a")
    wp.task_take(id="a")
    fill_disk_after(monkeypatch, 1)
    assert wp.pause(summary="Resting")["ready"]
    last = json.loads(journal_of(project).read_bytes().splitlines()[-1])
    assert {"checkpoint.added", "task.paused"} <= {event["type"] for event in last["events"]}


def test_tasks_are_listed_when_the_end_of_a_lease_cannot_be_recorded(wp, monkeypatch, skip_minutes):
    add(wp, "a")
    wp.task_take(id="a", lease="1m")
    skip_minutes(5)
    fill_disk_after(monkeypatch, 0)
    assert ids(wp) == ["a"]


def test_a_refusal_after_a_first_write_does_not_say_that_nothing_was_recorded(wp, monkeypatch):
    wp.task_add(title="A", id="a", check="true")
    fill_disk_after(monkeypatch, 1)
    with pytest.raises(WaypostError, match="Its first steps were recorded"):
        wp.task_done(id="a")


def test_a_checks_own_words_are_quoted_as_they_were(wp, project):
    project.write("said.txt", "Nothing was recorded.")
    wp.task_add(title="A", id="a", check="cat said.txt; false")
    with pytest.raises(WaypostError, match=r"\| Nothing was recorded\."):
        wp.task_done(id="a")


def test_a_page_is_never_drafted_where_git_would_see_it(project, wp, monkeypatch):
    drafts = []
    monkeypatch.setattr(os, "fsync", lambda _: drafts.extend(project.root.rglob("*.tmp")))
    wp.wiki_write(title="Access", summary="How to get in", content="Say plum-tree.")
    wp.redact(text="plum-tree")
    assert drafts
    assert [path for path in drafts if "wiki" in path.relative_to(project.root).parts] == []
