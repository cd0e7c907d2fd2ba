"""One search over records and pages, the index commands, and what a taken task recalls."""

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from waypost.records.memory import Note
from waypost.store.workspace import Workspace
from waypost.util.errors import WaypostError


def ids(reply):
    return [item["id"] for item in reply["items"]]


def note(wp, text, kind="finding", **more):
    return wp.note_add(kind=kind, text=text, **more)["id"]


def add_notes(project, notes):
    ws = Workspace.open(str(project.root))
    with ws.transaction():
        ws.store.add_all(notes)
    ws.store.close()


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("数据库连接超时", "连接"),
        ("数据库连接超时", "库"),
        ("数据库连接超时", "时"),
        ("サーバーが落ちた", "ｻｰﾊﾞｰ"),
        ("用Redis做缓存", "redis缓存"),
        ("데이터베이스 연결", "연결"),
        ("Le café est fermé", "CAFE"),
        ("Straße", "strasse"),
        ("ошибка сети", "ОШИБКА"),
        ("हिन्दी पाठ", "हिन्दी"),
        ("launch🚀day", "🚀"),
        ("parse_header fails", "header"),
        ("retrying helps", "retries"),
        ("salt AND pepper", 'pepper" AND (NEAR* -text:^'),
        ("needle", "needle " + "hay " * 10_000),
    ],
    ids=lambda value: value[:20],
)
def test_a_query_finds_its_record_and_its_page(wp, text, query):
    note(wp, "Something else")
    found = note(wp, text)
    wp.wiki_write(title="Page", content=text)
    assert sorted(ids(wp.search(query=query))) == ["methods/page", found]


_PIECES = [*"\"'*^:(){}+-_./\\ \n%連ー🚀\u0301", "AND", "OR", "NOT", "NEAR", "labels:", "thing"]


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.text(st.characters(codec="utf-8", exclude_characters="\0"))
    | st.lists(st.sampled_from(_PIECES), max_size=20).map("".join)
)
@example(" ".join(f"word{n}_part{n}_more{n}" for n in range(2_000)))
@example("\ufe0f")
@example("".join(map(chr, range(0x4E00, 0x9000))))
def test_no_query_fails_and_text_finds_itself(wp, query):
    wp.wiki_write(title="Page", content=f"thing\n{query}")
    found = wp.search(query=query, limit=0)
    assert found["total"] == len(set(ids(found)))
    assert "methods/page" in ids(wp.search(query=f"thing {query}", kind="wiki"))


def test_a_hit_says_what_and_where_it_is(project, wp):
    decision = note(wp, "Use tabs", "decision", because="the linter insists")
    wp.mission_start(goal="Another", id="other")
    (hit,) = project.json("search", "linter")["items"]
    assert [hit[key] for key in ("id", "kind", "status", "title", "mission", "preview")] == [
        *(decision, "decision", "current", "Use tabs", "m", "the linter insists")
    ]
    assert ids(wp.search(query=decision.upper())) == [decision]
    assert wp.search(query="?!...")["total"] == 0


def test_an_identifier_outranks_its_parts(wp):
    whole = note(wp, "We know that parse_header drops the last of the fields it is given")
    parts = note(wp, "header: parse")
    assert ids(wp.search(query="parse_header")) == [whole, parts]


def test_kinds(wp):
    lesson, finding = note(wp, "cache", "lesson"), note(wp, "cache")
    wp.task_add(title="cache", id="a")
    wp.wiki_write(title="Cache", summary="x")
    run = wp.run_start(goal="cache")["id"]
    expected = {"lesson": [lesson], "notes": [finding, lesson], "task": ["a"], "run_start": [run]}
    expected |= {"wiki": ["methods/cache"], "markdown": ["methods/cache"], "evidence_relation": []}
    assert {kind: ids(wp.search(query="cache", kind=kind)) for kind in expected} == expected
    with pytest.raises(WaypostError, match="The kinds are"):
        wp.search(query="cache", kind="nonsense")


def test_a_common_word_buries_nothing_and_every_match_can_be_reached(project, wp):
    both, rare = note(wp, "alpha beta"), note(wp, "zebra")
    add_notes(project, [Note(text=word) for word in ("alpha", "beta") for _ in range(1_050)])
    assert ids(wp.search(query="alpha beta"))[0] == both
    assert ids(wp.search(query="alpha zebra"))[0] == rare
    wp.wiki_write(title="Alpha", summary="x")
    everything = ids(wp.search(query="alpha", limit=0))
    assert len(set(everything)) == 1_052
    for offset in (0, 1, 995, 1_045):
        assert ids(wp.search(query="alpha", offset=offset)) == everything[offset:][:20]


def test_counting_stops_but_paging_and_ranking_do_not(project, wp, monkeypatch):
    for module in ("store.search", "commands.search"):
        monkeypatch.setattr(f"waypost.{module}.COUNTED", 30)
    best, weaker = note(wp, "alpha zebra zebra"), note(wp, "alpha zebra among many other words")
    add_notes(project, [Note(text="alpha") for _ in range(48)])
    reply, whole = wp.search(query="alpha"), wp.search(query="alpha", limit=0)
    assert (reply["total"], reply["total_is_exact"]) == (30, False)
    assert (whole["total"], whole["total_is_exact"]) == (50, True)
    assert ids(wp.search(query="alpha", offset=40)) == ids(whole)[40:]
    assert wp.search(query="alpha", offset=20)["total"] > 40
    assert ids(wp.search(query="alpha zebra"))[:2] == [best, weaker]
    assert wp.search(query="zebra")["total_is_exact"]


def test_what_no_longer_stands_comes_last_and_says_so(project, wp):
    old = note(wp, "port 80 proxy")
    new = note(wp, "port 443", supersedes=old)
    add_notes(project, [Note(id="gone", text="port", void="retracted")])
    wp.wiki_write(title="[retired] Old", summary="port 80 proxy")
    first, *rest = wp.search(query="port 80 proxy")["items"]
    assert first["id"] == new
    assert sorted(hit["status"] for hit in rest) == ["retired", "retracted", "superseded"]


def test_the_index_is_never_stale_and_a_rebuilt_one_agrees(project, wp):
    wp.task_add(title="Paint the fence", id="a")
    assert ids(wp.search(query="fence")) == ["a"]
    project.cli("task", "edit", "a", "--title", "Paint the gate")
    note(wp, "gate paint", "lesson", supersedes=note(wp, "gate", "lesson"))
    assert ids(wp.search(query="fence")) == []
    before = wp.search(query="paint gate")
    assert project.json("index", "rebuild")["record_count"] == wp.index_status()["record_count"]
    assert wp.search(query="paint gate") == before


def test_index_search_mends_a_damaged_index(project, wp):
    found = note(wp, "needle")
    path = wp.index_status()["db_path"]
    wp.close()
    with open(path, "wb") as file:
        file.write(b"rubbish" * 1_000)
    reply = project.json("index", "search", "needle")
    assert (reply["ok"], reply["rebuilt_after_error"]) == (True, True)
    assert [(r["source_id"], r["body_preview"]) for r in reply["results"]] == [(found, "needle")]
    assert not project.json("index", "search", "needle")["rebuilt_after_error"]


def test_search_without_a_workspace_is_an_error(folder):
    assert "error" in folder.json("search", "x", code=1)


def test_a_taken_task_recalls_what_really_matches(wp):
    lesson = note(wp, "The CSV parser chokes on a BOM", "lesson")
    note(wp, "Always add tests to the code before you fix it", "lesson")
    note(wp, "A finding on the CSV parser")
    note(wp, "Irrelevant now", "lesson", supersedes=note(wp, "CSV parser is slow", "lesson"))
    wp.wiki_write(title="CSV dialects", summary="What a parser must accept")
    wp.wiki_write(title="Deploying", summary="Fix the code and add tests")
    wp.mission_start(goal="Later", id="later")
    wp.task_add(title="Fix the CSV parser and add tests to the code", id="a")
    note(wp, "A regex as CSV parser", "dead-end", task="a")
    near = note(wp, "Profile the parser first", "lesson")
    related = [related["id"] for related in wp.task_take(id="a")["related"]]
    assert related == [lesson, near, "methods/csv-dialects"]
    briefing = wp.resume()["briefing"]
    for text in ("(lesson, mission m) The CSV", "csv-dialects.md", "A regex as", "Profile the"):
        assert briefing.count(text) == 1


def test_recall_is_bounded_and_ignores_a_word_that_all_lessons_share(project, wp):
    add_notes(project, [Note(kind="lesson", text=f"widget number{n}") for n in range(60)])
    add_notes(project, [Note(kind="dead-end", text="连接池 leaks") for _ in range(8)])
    wp.task_add(title="Widget", id="a")
    wp.task_add(title="修复连接池", id="b")
    assert wp.task_take(id="a")["related"] == []
    assert project.cli("task", "take", "b").stdout.count("(dead-end)") == 5
