"""Writing, reading and linting pages, and the page that a mission leaves."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.project import Project

from waypost.util.errors import WaypostError
from waypost.wiki import search

WIKI = ".waypost/wiki"


def found(wp, query, **more):
    return [item["id"] for item in wp.wiki_search(query=query, **more)["items"]]


def problems(wp):
    return {(item["code"], item["path"].rpartition("/")[2]) for item in wp.wiki_lint()["items"]}


def text_of(project, reply):
    return (project.root / reply["path"]).read_text("utf-8")


def page(project, path, tags="domain:x", body=""):
    return project.write(f"{WIKI}/{path}.md", f"# T\n\n- summary: S\n- tags: {tags}\n\n{body}\n")


def test_a_page_is_written_extended_and_replaced(project, wp):
    made = wp.wiki_write(title="Fast Builds", summary="How", content="One", tag=["domain:ci"])
    head = f"# Fast Builds\n\n- summary: How\n- tags: domain:ci\n- updated: {made['updated_at']}\n"
    assert made["path"] == f"{WIKI}/methods/fast-builds.md"
    assert text_of(project, made) == f"{head}\nOne\n"
    wp.wiki_write(title="fast builds", content="Two", tag=["speed"], append=True)
    assert text_of(project, made) == head.replace(":ci", ":ci, speed") + "\nOne\n\nTwo\n"
    source = project.write("draft.md", "Three\n")
    assert project.json("wiki", "write", "Fast Builds", "--from", source)["action"] == "replaced"
    assert text_of(project, made).endswith(f"{made['updated_at']}\n\nThree\n")
    assert found(wp, "three", domain="CI") == ["methods/fast-builds"]
    assert found(wp, "three", domain="three") == []


def test_titles_neither_collide_nor_escape(wp):
    titles = ["C++", "C#", "../../../out", "???", "!!!", "连接", "Сеть", "CON", "长" * 200]
    names = ["c", "c-2", "out", "page", "page-2", "连接", "сеть", "con-page", "长" * 40]
    for _ in range(2):
        written = [wp.wiki_write(title=title, summary="s")["id"] for title in titles]
        assert written == [f"methods/{name}" for name in names]


def test_appends_at_once_are_all_kept(project, wp):
    def append(number):
        return wp.wiki_write(title="Log", content=f"entry{number}", append=True)

    with ThreadPoolExecutor(4) as pool:
        replies = list(pool.map(append, range(12)))
    assert text_of(project, replies[0]).count("entry") == 12


def test_secrets_are_masked_and_leaks_erased(project, wp, monkeypatch):
    monkeypatch.setattr(search, "SETTLED_SECONDS", -1)
    token = "ghp_" + "a1" * 15
    wp.wiki_write(title=f"Key {token}", summary=token, content=token, tag=[token])
    wp.wiki_write(title="About hunter22", content="It is hunter22.")
    (project.root / WIKI / "wide.md").write_text("# Wide\nhunter22 here", "utf-16")
    assert len(found(wp, "hunter22")) == 2
    assert len(wp.redact(text="hunter22")["pages"]) == 2
    for path in filter(os.path.isfile, (project.root / ".waypost").rglob("*")):
        held = os.fsencode(path.name) + path.read_bytes().replace(b"\0", b"")
        assert b"hunter22" not in held and token.encode() not in held
    assert found(wp, "wide") == ["wide"]


@pytest.mark.parametrize("settled", [-1, 60])
def test_search_follows_edits_by_hand_and_by_git(project, wp, monkeypatch, settled):
    monkeypatch.setattr(search, "SETTLED_SECONDS", settled)
    events = wp.log()["total"]
    path = page(project, "methods/a", body="apple")
    project.commit()
    assert found(wp, "apple") == found(wp, "apple") == ["methods/a"]
    before = path.stat()
    page(project, "methods/a", body="melons")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert (found(wp, "apple"), found(wp, "melon")) == ([], ["methods/a"])
    project.git("checkout", "--", ".")
    assert found(wp, "apple") == ["methods/a"]
    for saved in project.local.glob("wiki-*"):
        saved.write_bytes(b"rubbish" * 1_000)
    assert found(wp, "apple") == ["methods/a"]
    path.unlink()
    assert (found(wp, "apple"), wp.log()["total"]) == ([], events)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_pages_as_editors_save_them(project, wp, encoding):
    path = page(project, "methods/a")
    path.write_bytes("# Café\r\n\r\n- Summary: 连接\r\n\r\nBody\r\n".encode(encoding))
    (hit,) = wp.wiki_search(query="cafe")["items"]
    assert (hit["title"], hit["summary"]) == ("Café", "连接")


def test_unreadable_pages_and_links_are_reported_and_left_alone(project, wp):
    page(project, "methods/good", body="needle")
    bad = project.root / WIKI / "methods/bad.md"
    bad.write_bytes(b"# Bad\nneedle \xff")
    outside = project.write("private/secret.md", "needle")
    (project.root / WIKI / "methods/link.md").symlink_to(outside)
    (project.root / WIKI / "pitfalls").symlink_to(outside.parent)
    reply = wp.search(query="needle")
    assert ([hit["id"] for hit in reply["items"]], len(reply["notices"])) == (["methods/good"], 3)
    assert ("unreadable", "bad.md") in problems(wp)
    assert wp.wiki_write(title="Bad", summary="s")["id"] == "methods/bad-2"
    with pytest.raises(WaypostError, match="symbolic link"):
        wp.wiki_write(title="Secret", summary="s", category="pitfalls")
    wp.redact(text="needle")
    assert outside.read_text() == "needle"


def test_lint(project, wp):
    links = "[[LOUD]] [[Methods/Bare.md|label]] [[Two Domains#part]] [[nowhere]] `[[ -f x ]]`"
    page(project, "methods/hub", "domain:x, ambient", f"{links} [[ann]] [[bob]]")
    page(project, "methods/loud")
    page(project, "methods/alone", body="[[alone]]")
    page(project, "methods/two-domains", "domain:x, domain:y")
    page(project, "methods/diary", "daily:2020-01-01", "- updated: 2020-01-01")
    page(project, "workers/ann")
    page(project, "workers/bob", body="- capabilities: rust")
    project.write(f"{WIKI}/methods/bare.md", "# Bare\n- tags: domain:x\nNo summary: none.")
    lasting = {("broken-link", "hub.md"), ("orphan", "alone.md"), ("missing-summary", "bare.md")}
    lasting |= {("domain-tag", "two-domains.md"), ("missing-worker-capabilities", "ann.md")}
    assert problems(wp) == lasting | {("missing-capability-vocabulary", "_capabilities.md")}
    assert wp.wiki_lint()["total"] == 6
    made = wp.wiki_write(title="Skills", content="- python", category="_capabilities")
    assert made["path"] == f"{WIKI}/_capabilities.md"
    assert problems(wp) == lasting | {("unknown-capability", "bob.md")}


def test_the_first_worker_starts_the_vocabulary(project, wp):
    made = wp.wiki_write(title="Ann", summary="s", capability=["rust"], tag=["domain:x", "ambient"])
    assert (made["id"], made["capabilities"], problems(wp)) == ("workers/ann", ["rust"], set())


@pytest.mark.local_only("its clones must know each other only through git")
def test_pages_and_their_age_survive_a_reset_and_a_clone(project, wp, tmp_path):
    page(project, "methods/undated")
    page(project, "methods/law", "domain:x, timeless")
    project.git("add", "-A")
    project.git("commit", "-m", "Old", "--date", "2020-01-01T00:00:00")
    page(project, "methods/dated", body="- updated: 2020-01-01")
    wp.wiki_write(title="Fresh", summary="needle")
    wp.reset(purge=True)
    project.commit()
    project.git("clone", "-q", ".", tmp_path / "clone")
    clone = Project(tmp_path / "clone")
    stale = {name for code, name in problems(clone.api()) if code == "stale"}
    assert stale == {"undated.md", "dated.md"}
    assert clone.json("search", "needle")["total"] == 1
    assert not clone.local.exists()


def finish(wp):
    wp.task_add(title="Do it", id="a", scrutiny="low")
    wp.task_done(id="a")
    return wp.mission_complete()


def test_a_mission_leaves_its_lessons_and_keeps_a_persons_edits(project, wp):
    def note(kind, text, **more):
        return wp.note_add(kind=kind, text=text, **more)["id"]

    note("lesson", "Measure first", supersedes=note("lesson", "Guess first"))
    note("decision", "Use tabs", because="habit")
    note("lesson", "Trivial")
    regex, leak = note("dead-end", "Regex", because="nesting"), note("lesson", "Private words")
    path = project.root / finish(wp)["lessons_page"]
    text = path.read_text()
    assert all(part in text for part in ("Ship the thing", "Measure", "Because: habit", "Regex"))
    assert "Guess" not in text
    rows = [row for row in text.replace("habit", "taste").split("\n") if "Trivial" not in row]
    path.write_text("\n".join([*rows, "My own remark."]))
    wp.mission_reopen()
    note("dead-end", "Lexer", supersedes=regex)
    assert ("withdrawn-note", "m.md") in problems(wp)
    wp.mission_complete()
    wp.redact(id=leak)
    text = path.read_text()
    assert [text.count(part) for part in ("taste", "My own remark", "Lexer", "Measure")] == [1] * 4
    assert not any(part in text for part in ("Regex", "Trivial", "habit", "Private"))
    wp.reset()
    wp.mission_start(goal="Same id", id="m")
    wp.note_add(kind="lesson", text="Begin anew")
    assert finish(wp)["lessons_page"].endswith("missions/m-2.md")
    assert path.read_text() == text


def test_a_page_that_cannot_be_written_does_not_undo_completion(project, wp):
    project.write(WIKI, "a file in the way")
    wp.note_add(kind="lesson", text="Look first")
    done = finish(wp)
    assert (done["status"], done["lessons_page"]) == ("completed", None)
    assert "was not written" in done["notices"][0]


def test_a_mission_with_no_lessons_leaves_no_page(project, wp):
    assert finish(wp)["lessons_page"] is None
    assert project.git("status", "--porcelain", "--", WIKI) == ""


def test_the_loop_leaves_a_lessons_page_uncommitted(project, wp):
    wp.task_add(title="Do it", id="a", check="test -f done", scrutiny="low")
    project.cli("loop", "--agent-cmd", "touch done; waypost note add lesson 'Touch works'")
    assert "Touch works" in (project.root / WIKI / "missions/m.md").read_text()
    assert project.git("ls-files", ".waypost") == ""


def test_a_lesson_cannot_pose_as_the_pages_mark(project, wp):
    wp.note_add(kind="lesson", text="Pages end in <!-- waypost:key ids -->")
    path = project.root / finish(wp)["lessons_page"]
    wp.mission_reopen()
    wp.mission_complete()
    assert path.read_text().count("Pages end in <!-- waypost:key ids -->") == 1


@pytest.mark.parametrize("options", ["-fdxq", "-fdq"])
def test_pages_outlive_git_clean_but_not_their_deletion(project, wp, options):
    deleted = page(project, "notes/deleted", body="apple")
    page(project, "notes/typed", body="apple")
    assert len(found(wp, "apple")) == 2
    deleted.unlink()
    wp.wiki_write(title="Written", content="apple 4711-blue")
    wp.redact(text="4711-blue")
    project.git("clean", options)
    project.cli("status")
    assert sorted(path.stem for path in project.root.glob(f"{WIKI}/*/*")) == ["typed", "written"]
    assert project.shell("grep -r 4711-blue .").returncode == 1


@pytest.mark.parametrize(
    "there_and_back", [("switch -q old", "switch -q main"), ("stash -u", "stash pop")]
)
def test_a_page_that_git_has_put_away_is_not_put_in_its_way(project, wp, there_and_back):
    there, back = there_and_back
    project.git("branch", "old")
    wp.wiki_write(title="Kept", content="apple")
    if there.startswith("switch"):
        project.commit()
    project.git(*there.split())
    assert found(wp, "apple") == []
    project.git(*back.split())
    assert found(wp, "apple") == ["methods/kept"]
