"""`validate` notices a changed byte in the index that SQLite itself passes."""

import sqlite3
from contextlib import closing

import pytest
from support.stores import add, ids

from waypost.store.index import Index

PAGE = 4096


def flip(index, table, marker, offset):
    """Change one bit in a table's page, this far from the start of ``marker``."""
    with closing(sqlite3.connect(index)) as db:
        db.execute("PRAGMA wal_checkpoint (TRUNCATE)")
        (page,) = db.execute(
            "SELECT rootpage FROM sqlite_master WHERE name = ?", [table]
        ).fetchone()
    data = bytearray(index.read_bytes())
    data[data.index(marker, (page - 1) * PAGE, page * PAGE) + offset] ^= 1
    index.write_bytes(data)
    with closing(sqlite3.connect(index)) as db:
        assert db.execute("PRAGMA integrity_check").fetchone() == ("ok",)


def test_a_changed_byte_is_named_and_mended(project, wp, store):
    add(wp, "a", "b")
    wp.task_add(title="Later", id="c", after=["b"])
    waiting = store.named("c", None)[0].key.encode()
    wp.task_edit(id="a", title="Feed the zebra")
    task, index = store.named("a", None)[0], project.local / "index.sqlite"
    mission, key = task.mission.encode(), task.key.encode()

    def answers():
        """Each depends on one part of the index."""
        store.refresh()
        found = {
            "records": store.lookup(task.key).title,
            "links": [linked.id for linked in store.linked(type(task), "task:ready", task.mission)],
            "counts": store.count("task:open", task.mission),
            "search table": store.search("zebra")[1],
            "events": [bytes(event.body) for event in store.history(task.key)],
            "position": store.indexer.position.clock,
        }
        store.close()
        return found

    sound = answers()
    clock = b'"clock":%d' % sound["position"]
    for part, *place in [
        ("records", "records", b"zebra", 0),
        ("links", "links", key, 31),
        ("counts", "lists", b"task:open" + mission, 41),
        ("search table", "search_data", b"zebra", 4),
        ("events", "events", b"zebra", 0),
        ("position", "position", clock, len(clock) - 1),
        ("order of work", "holds", waiting, 31),
    ]:
        wp.close()
        flip(index, *place)
        assert part == "order of work" or answers()[part] != sound[part], part
        report = wp.validate()
        (warning,) = report["warnings"]
        assert f"{index} was damaged in its {part}," in warning
        assert "waypost index rebuild" in warning
        assert report["ok"]
        assert answers() == sound
    assert wp.validate()["warnings"] == []


def test_the_command_says_so_once(project, wp):
    add(wp, "a")
    wp.close()
    flip(project.local / "index.sqlite", "records", b"Task a", 0)
    assert "was damaged in its records" in project.cli("validate").stdout
    assert wp.validate()["warnings"] == []
    assert wp.show(id="a")["title"] == "Task a"


@pytest.mark.parametrize("change", ["", "UPDATE lists SET size = 7 WHERE rel = 'task'"])
def test_it_needs_no_temporary_file(wp, store, monkeypatch, change):
    def without_room(target, create=False):
        if not target:
            raise sqlite3.OperationalError("database or disk is full")
        return Index(target, create)

    add(wp, "a")
    store.ask(lambda index: index.db.execute(change))
    monkeypatch.setattr("waypost.store.indexer.Index", without_room)
    assert len(wp.validate()["warnings"]) == bool(change)
    assert ids(wp) == ["a"]
