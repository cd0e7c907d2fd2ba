"""Events, the index derived from them, search, and keeping secrets out."""

import json
import random
from contextlib import closing, suppress

import msgspec
import pytest
from support.stores import add, drop_index, holders, ids, journal_of

from waypost import WaypostError
from waypost.records.base import READY, SUSPECT, TWIN
from waypost.records.memory import Note
from waypost.records.plan import STATUSES, Task
from waypost.store.events import Event, fold
from waypost.store.index import Index, Position
from waypost.store.index_check import damaged_part
from waypost.store.indexer import apply_events
from waypost.util.text import digest

pytestmark = pytest.mark.both_backends

SECRET = "ghp_" + "a1B2" * 9


def event(record, clock, body, follows="", **changes) -> Event:
    fields = {"v": 1, "epoch": 1, "at": "2026-01-01T00:00:00Z", "actor": "a", "type": "task.edited"}
    raw = msgspec.Raw(json.dumps(body).encode())
    made = Event(record=record, clock=clock, follows=follows, body=raw, **fields | changes)
    made.id = made.expected_id()
    return made


def random_events(chance: random.Random) -> list[Event]:
    """Edits as several clones might make them: clocks tie, and some make no sense here."""
    keys = [f"k{n}" for n in range(7)]
    events = [event(key, 1, {"set": {"id": key, "mission": "m"}}) for key in keys]
    for _ in range(45):
        key = chance.choice(keys)
        body = chance.choice(
            [
                {"set": {"status": chance.choice([*STATUSES, "open", "accepted", "unheard-of"])}},
                {"set": {"priority": chance.randrange(3), "title": chance.choice(["ant", "bee"])}},
                {"set": {"parent": chance.choice(["", *keys[: keys.index(key)]])}},
                {"set": {"blocked": "why"}},
                {"add": {"after": [chance.choice([*keys, "absent"])]}},
                {"add": {"priority": [1]}},
                {"unset": ["after", "blocked"]},
                ["no patch"],
            ]
        )
        events.append(event(key, chance.randrange(2, 20), body, follows="earlier"))
    return events


def ready_by_brute_force(tasks: dict[str, Task]) -> list[str]:
    def held(task):
        waiting = any(key not in tasks or not tasks[key].settled for key in task.after)
        return waiting or (task.parent in tasks and held(tasks[task.parent]))

    ready = [
        task
        for task in tasks.values()
        if task.status == "open" and not task.blocked and not held(task)
        if all(child.settled for child in tasks.values() if child.parent == task.key)
    ]
    return [task.key for task in sorted(ready, key=lambda t: (t.priority, t.clock, t.key))]


@pytest.mark.parametrize("seed", range(40))
def test_records_and_readiness_do_not_depend_on_the_order_of_arrival(seed):
    chance = random.Random(seed)
    events = random_events(chance)
    arrivals = events + chance.sample(events, 10)
    chance.shuffle(arrivals)
    index, seen = Index(":memory:", create=True), {}
    with closing(index.db):
        while arrivals:
            batch = [arrivals.pop() for _ in range(min(len(arrivals), chance.randint(1, 5)))]
            apply_events(index, batch)
            for event in batch:
                seen.setdefault(event.record, {})[event.id] = event
            tasks = {key: found[1] for key in seen if (found := fold(seen[key].values()))}
            assert {key: index.get(key) for key in seen} == {key: tasks.get(key) for key in seen}
            ready = ready_by_brute_force(tasks)
            assert [task.key for task in index.linked(READY, "m", 0, 0, False)] == ready
            assert index.count(READY, "m") == len(ready)
        ants = {key for key, task in tasks.items() if task.title == "ant"}
        assert {task.key for _, task in index.search("ant", (), 0)[0]} == ants


@pytest.mark.parametrize("seed", range(20))
def test_an_index_that_is_filled_at_once_holds_what_one_that_grew_does(seed, monkeypatch):
    monkeypatch.setattr("waypost.store.indexer._BATCH", 9)
    monkeypatch.setattr("waypost.store.index._MOST_PARAMETERS", 12)
    chance = random.Random(seed)
    events = random_events(chance)
    fallen = {"id": "f", "mission": "m", "falls": [{"id": "1", "how": "retracted"}]}
    events.append(event("resting", 1, {"set": {"id": "r", "mission": "m", "rests_on": ["fell"]}}))
    events.append(event("fell", 1, {"set": fallen}))
    events.append(event("twin", 1, {"set": {"id": "k0", "mission": "m"}}, via="shared"))
    events += chance.sample(events, 3)
    grown, filled = Index(":memory:", create=True), Index(":memory:", create=True)
    with closing(grown.db), closing(filled.db):
        for single in events:
            apply_events(grown, [single])
        apply_events(filled, events)
        assert filled.all_events() == grown.all_events()
        for table in ("records", "keys", "holds", "doubts"):
            query = f"SELECT * FROM {table}"
            assert set(filled.db.execute(query)) == set(grown.db.execute(query)) != set()
        links = (
            "SELECT rel, target, size, rank, clock, source FROM lists LEFT JOIN links USING (list)"
        )
        query = f"{links} WHERE size OR source NOTNULL"
        assert set(filled.db.execute(query)) == set(grown.db.execute(query)) != set()
        for index in (grown, filled):
            index.put_in_use(Position())
        assert damaged_part(grown, filled) == ""
        assert filled.search("ant bee", (), 0)[1] == grown.search("ant bee", (), 0)[1]
        assert (filled.count(TWIN, ""), filled.count(SUSPECT, "m")) == (1, 1)


@pytest.mark.parametrize("seed", range(4))
def test_a_rebuilt_index_answers_as_the_live_one_did(project, wp, store, seed):
    chance = random.Random(seed)
    names = ["t0"]
    add(wp, "t0")

    def pick():
        return chance.choice(names)

    def new(**options):
        names.append(wp.task_add(title="Parse 数据", scrutiny="low", **options)["id"])

    steps = [
        new,
        lambda: new(after=[pick()], priority=chance.randrange(3)),
        lambda: new(parent=pick()),
        lambda: wp.task_edit(id=pick(), after=[pick()], title="Render"),
        lambda: wp.task_take(),
        lambda: wp.task_done(id=pick()),
        lambda: wp.task_block(id=pick(), because="Parse first"),
        lambda: wp.task_unblock(id=pick()),
        lambda: wp.task_drop(id=pick(), because="No"),
        lambda: wp.task_reopen(id=pick(), because="Yes"),
        lambda: wp.note_add(kind="finding", text="Parse it twice", task=pick()),
    ]
    for _ in range(45):
        with suppress(WaypostError):  # a refusal must leave no trace either
            chance.choice(steps)()

    def answers():
        store.refresh()
        with project.api("reader") as api:  # a holder's questions would renew its leases
            lists = api.task_list(limit=0), api.task_list(ready=True), api.note_list()
            overview = api.log(limit=0), api.status()["tasks"], api.next()
        return lists, overview, store.search("parse 数据", limit=0)

    assert wp.validate()["warnings"] == []
    live = answers()
    drop_index(project)
    assert answers() == live
    assert wp.validate()["ok"]


def test_a_transaction_sees_its_own_changes_and_keeps_all_or_none(store):
    with pytest.raises(ZeroDivisionError), store.transaction("a"):
        note = store.add(Note(text="doomed"))
        assert store.lookup(note.key) == note
        raise ZeroDivisionError
    assert store.lookup(note.key) is None
    assert store.search("doomed") == ([], 0)


def test_what_a_later_release_wrote_is_kept_and_reported(project, wp, store):
    add(wp, "a")
    task = store.named("a", None)[0]
    later = [
        event("other", 50, {"set": {"id": "g"}}, type="gadget.added"),
        event(task.key, 51, {"set": {"title": "New", "colour": "red"}}, task.head),
        event(task.key, 52, {"set": {"title": "Newer"}}, task.head, v=2, type="task.morphed"),
    ]
    path = journal_of(project)
    events = [json.loads(msgspec.json.encode(event)) | {"origin": "far"} for event in later]
    seq = len(path.read_bytes().splitlines()) + 1
    content = json.dumps({"seq": seq, "tx": "x", "events": events, "signed": "yes"})[:-1].encode()
    with path.open("ab") as file:
        file.write(content + b',"sum":"%s"}\n' % digest(content, 8).encode())
    wp.task_edit(id="a", priority=1)
    report = wp.validate(repair=True)
    assert report["ok"]
    assert len(report["warnings"]) == 3
    assert (wp.show(id="a")["title"], ids(wp)) == ("New", ["a"])
    assert wp.log(limit=0)["items"]
    kept = json.loads(path.read_bytes().splitlines()[seq - 1])
    assert (kept["events"], kept["signed"]) == (events, "yes")


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("数据", "导出数据库到CSV文件"),
        ("库", "导出数据库到CSV文件"),
        ("件", "导出数据库到CSV文件"),
        ("csv", "导出数据库到CSV文件"),
        ("検索", "全文検索を直す"),
        ("검색", "검색을 고치다"),
        ("exporting", "Export the café"),
        ('cafe" NEAR( -*', "Export the café"),
        ("据数", None),
        ('"*', None),
    ],
)
def test_search(wp, store, query, expected):
    for text in ("导出数据库到CSV文件", "全文検索を直す", "검색을 고치다", "Export the café"):
        wp.note_add(kind="finding", text=text)
    assert [note.text for _, note in store.search(query)[0]] == ([expected] if expected else [])
    assert store.search(query, kinds=["task"]) == ([], 0)


def test_secrets_in_prose_and_output_are_masked_before_they_are_written(project, wp):
    said = f"Use {SECRET} here"
    project.write("data", said)
    replies = [
        wp.mission_start(goal=said, criterion=[said], spec=str(project.root / "data")),
        wp.run_start(goal=said),
        wp.task_add(title=said, id="a", details=said, accept=[said], check="cat data"),
        wp.task_edit(id="a", accept=[said, f"{said} too"]),
        wp.task_block(id="a", because=said),
        wp.task_unblock(id="a"),
        wp.task_take(id="a"),
        wp.next(text=said),
        wp.note_add(kind="decision", text=said, because=said),
        wp.task_done(id="a", summary=said),
        wp.run_close(summary=said),
    ]
    assert replies[2]["title"] == "Use [masked] here"
    assert SECRET not in json.dumps(replies)
    assert holders(project, SECRET) == []


def test_secrets_in_commands_are_refused(project, wp):
    command = f"deploy {SECRET}"
    plan = project.write("plan.json", json.dumps([{"title": "A", "check": command}]))
    for attempt in (
        lambda: wp.task_add(title="A", check=command),
        lambda: wp.task_add(title="A", one_way=True, applied_check=command),
        lambda: wp.task_add(from_=str(plan)),
        lambda: wp.mission_start(goal="G", check=[command]),
        lambda: wp.mission_amend(setup=command),
    ):
        with pytest.raises(WaypostError) as refusal:
            attempt()
        assert refusal.value.code == "secret_in_command"
        assert SECRET not in str(refusal.value)
    assert holders(project, SECRET) == []
