"""The dashboard over HTTP, and the HTML report."""

import base64
import hashlib
import json
import re
from urllib.parse import parse_qsl, urlencode, urlsplit

import psutil
import pytest
from support.clones import clone, exchange, publish
from support.dashboard import HOSTILE, Document, fill_with_hostile_text, served
from support.plans import refused, settle
from support.scripted_agent import add_tasks, scripted

from waypost.checks.trust import GLANCE
from waypost.memory import runs
from waypost.records.runs import Run
from waypost.reports import charts
from waypost.reports.context import PageContext
from waypost.store.workspace import Workspace
from waypost.web.app import PAGES

SECRET = "only for the owner of this file"


@pytest.fixture
def site(project, wp):
    with served(project) as site:
        yield site


def assert_inert(document: Document, own_files: list[str]) -> None:
    names = {name for _, attrs in document.elements for name in attrs}
    assert not [name for name in names if name.startswith("on") or name == "style"]
    loading = [attrs for tag, attrs in document.elements if tag in ("script", "img", "iframe")]
    assert [attrs.get("src", "").partition("?")[0] for attrs in loading] == own_files
    assert all(re.match(r"/\w*[?.]|#", link) for link in document.values("href"))


def test_only_the_token_from_the_servers_own_origin_gets_anything(wp, site):
    port = int(site.host.partition(":")[2])
    listening = [
        connection for connection in psutil.net_connections("tcp") if connection.status == "LISTEN"
    ]
    assert {connection.laddr.ip for connection in listening if connection.laddr.port == port} == {
        "127.0.0.1"
    }
    form, own = "do=steer&text=Forged", site.target("/")
    wrong = ("", "?token=", f"?token={site.token[:-1]}", f"?token={site.token}0", "?token=%C3%A9")
    paths = (*PAGES, "style.css", "live.js", "absent")
    attempts = [(f"/{path}{query}", {}) for path in paths for query in wrong]
    attempts += [("/", {"Cookie": f"token={site.token}"})]
    hosts = (f"other.invalid:{port}", f"127.0.0.1.other.invalid:{port}", "127.0.0.1", "")
    attempts += [(own, {"Host": host}) for host in hosts]
    origins = ("http://other.invalid", "null", f"http://127.0.0.1:{port + 1}", "")
    attempts += [(own, {"Origin": origin}) for origin in origins]
    for target, headers in attempts:
        for response in (site.send(target, **headers), site.send(target, "POST", form, **headers)):
            assert response.status == 403, (target, headers)
            assert "Ship" not in response.body and site.token not in response.body
    assert site.get("/", do="steer", text="Forged").status == 200
    assert wp.search(query="Forged")["total"] == 0

    local = {"Host": f"localhost:{port}", "Origin": f"http://localhost:{port}"}
    assert site.send(own, "POST", form, **local).status == 303
    assert wp.search(query="Forged")["total"] == 1
    for response in (site.get("/"), site.get("/absent"), site.send("/")):
        policy = response.headers["Content-Security-Policy"]
        rules = dict(rule.split(" ", 1) for rule in policy.split("; "))
        assert rules["default-src"] == rules["frame-ancestors"] == rules["base-uri"] == "'none'"
        assert set(rules.values()) == {"'none'", "'self'"}
        assert "Set-Cookie" not in response.headers


def test_every_page_keeps_hostile_text_as_text_and_records_nothing(project):
    fill_with_hostile_text(project)
    events = project.json("log")["total"]
    with served(project) as site:
        pending, texts = [site.target("/"), site.target("/search", q=HOSTILE)], {}
        while pending:
            path, query = (parts := urlsplit(target := pending.pop())).path, parts.query
            place = (path, *(v for k, v in parse_qsl(query) if k not in ("token", "mission")))
            if place in texts or "." in path or not path:
                continue
            response = site.send(target)
            document = Document(response.body)
            assert response.status == 200, (place, document.text)
            assert_inert(document, ["/live.js", "/icon.svg"])
            texts[place] = document.text
            pending += document.values("href")
        assert {place[0] for place in texts} == {f"/{name}" for name in PAGES} - {"/diff"}
        assert [place for place, text in texts.items() if HOSTILE not in text] == []
        wiki = site.get("/wiki", path="methods/plain").body
        assert "<strong>Bold</strong>" in wiki and "[link](javascript:alert(3))" in wiki
        assert f"new file made.txt @@ -0,0 +1,1 @@ +{HOSTILE}" in texts["/show", "checked"]
        assert any(re.search(f"Transcript.*{re.escape(HOSTILE)}", text) for text in texts.values())
        briefing = project.json("--as", "newcomer", "resume")["briefing"]
        ages = re.compile(r"\d+[hms]\w*|\s+")
        assert ages.sub("", briefing) in ages.sub("", texts["/briefing",])
    assert project.json("log")["total"] == events


def test_no_file_outside_the_records_is_served(project, wp, site, tmp_path):
    secret = tmp_path / "secret.md"
    secret.write_text(f"# {SECRET}\n{SECRET}\n")
    add_tasks(wp, "a", "b")
    project.cli("loop", "--max-runs", 1, *scripted(worker="echo Spoken; touch a.txt"), code=None)
    run = wp.show(id="a")["latest_runs"][0]["id"]
    assert "Transcript Spoken" in site.text("/show", id=run)
    wp.task_take(id="b")
    wp.wiki_write(title="Plain", summary="A page", content="Words")
    for log in (project.local / "logs").iterdir():
        log.unlink()
        log.symlink_to(secret)
    (project.job.root / "link.txt").symlink_to(secret)
    (project.root / ".waypost/wiki/linked.md").symlink_to(secret)
    (project.root / ".waypost/wiki/folder").symlink_to(tmp_path)
    assert "new file link.txt" in site.text("/show", id="b")
    shown = [site.text("/show", id=name) for name in (run, "a", "b")]
    shown += [site.text("/wiki"), site.text("/search", q="owner")]
    assert SECRET not in "".join(shown)
    pages = ("linked", "folder/secret", "../../../secret", str(secret)[:-3], "\0")
    files = ("/../secret.md", "/%2e%2e/secret.md", f"/{secret}", "/README.md", "/static/live.js")
    for response in (*(site.get("/wiki", path=page) for page in pages), *map(site.get, files)):
        assert response.status == 404 and SECRET not in response.body


@pytest.mark.both_backends
def test_each_action_is_its_operation(project, wp, site):
    with project.api("agent") as agent:
        for name in ("good", "bad", "stuck"):
            wp.task_add(title=name, id=name)
        agent.task_done(id="good")
        agent.task_done(id="bad")
        agent.task_block(id="stuck", because="No key")
        question = agent.note_add(kind="question", text="Which port?")["id"]
        rule = wp.note_add(kind="constraint", text="Keep the API")["id"]
        unwanted = agent.note_retract(id=rule)["id"]
        wanted = agent.mission_amend(goal="Ship half", because="It is hard")["id"]
        reminder = agent.remind_add(text="Look again", in_="9h")["id"]
    summary = "1 question, 1 blocked task, 2 proposals, 2 reviews"
    assert summary in site.text("/") and f"Needs you: {summary}." in project.cli("status").stdout
    wp.mission_start(goal="Another, which is now the current one", id="other")

    def act(do, name="", text=""):
        reply = site.act(do, mission="m", id=name, text=text)
        assert reply["ok"], reply
        return wp.show(id=name) if name else project.json("status", "--mission", "m")

    for do, name in (("reject", "bad"), ("answer", question), ("pass", "stuck"), ("reset", "")):
        assert not site.act(do, mission="m", id=name)["ok"]
    assert act("pass", "good", "Read it")["proof"] == "reviewed"
    assert act("reject", "bad", "No example")["status"] == "rejected"
    assert act("unblock", "stuck")["blocked"] is None
    assert act("answer", question, "8080\r\nor 80")["answer"] == "8080\nor 80"
    act("decline", unwanted)
    act("confirm", wanted)
    assert (wp.show(id="m")["goal"], wp.show(id=rule)["status"]) == ("Ship half", "current")
    assert act("cancel", reminder)["status"] == "cancelled"
    assert act("pause")["steering_state"] == "paused"
    assert act("resume")["steering_state"] == "running"
    assert act("drop", "bad", "Not needed")["status"] == "dropped"
    assert "Needs you Nothing" in site.text("/", mission="m")
    assert site.act("steer", text="Use tabs")["ok"]
    assert "Use tabs" in project.cli("--as", "agent", "status").stdout


@pytest.mark.local_only("its clones must know each other only through git")
def test_untrusted_commands_and_merge_conflicts_need_a_person(project, wp):
    wp.task_add(title="First", id="a")
    publish(project)
    other = clone(project, "other")
    wp.task_edit(id="a", title="Ours")
    with other.api("ann") as ann:
        ann.task_edit(id="a", title="Theirs")
        ann.task_add(title="Strange", check="echo '<b>strange</b>'")
    exchange(project, other)
    with served(project) as site:
        summary, page = "1 conflict, 1 untrusted item", site.text("/")
        assert summary in page and f"Needs you: {summary}." in project.cli("status").stdout
        for words in ("echo '<b>strange</b>'", "waypost trust", "two clones at once", "settle a"):
            assert words in page
        wp.trust(yes=True)
        wp.settle(id="a")
        assert "Needs you Nothing" in site.text("/")


@pytest.mark.local_only("its clones must know each other only through git")
def test_a_mention_of_trust_reads_only_so_many_records_but_trust_shows_all(project, wp):
    tasks = [{"title": "Strange", "check": f"echo {number}"} for number in range(GLANCE + 5)]
    other = clone(project, "other")
    wp.task_add(from_=str(project.write("tasks.json", json.dumps(tasks))))
    wp.export(output=str(backup := other.root / "backup.jsonl"))
    other.cli("import", backup)
    assert f"at least {GLANCE} commands" in other.cli("status").stdout
    assert f"echo {GLANCE + 4}" in other.cli("trust", "--yes").stdout
    assert other.json("status")["untrusted"] == []


def test_an_empty_folder_and_bad_input_get_helpful_pages(folder):
    with served(folder) as site:
        assert all("waypost mission start" in site.text(f"/{name}") for name in PAGES)
        assert list(folder.root.iterdir()) == []
        taken = folder.cli("serve", "--port", site.host.partition(":")[2], code=1)
        assert "leave out --port" in taken.stderr
        with folder.api() as wp:
            wp.mission_start(goal="Appear")
            assert "No tasks yet" in site.text("/board")
            add_tasks(wp, *(f"t{number}" for number in range(70)))
        assert "51\N{EN DASH}70 of 70" in site.text("/board", status="all", offset=50)
        assert "of 70 tasks" in site.text("/graph")
        for offset in ("-1", "x", "9" * 11, "9" * 99):
            for path in ("/board", "/runs", "/search", "/wiki", "/missions"):
                assert site.get(path, status="all", q='t1 " *', offset=offset).status == 200
        assert site.get("/board", status="odd").status == 400
        assert site.get("/show", id="absent").status == site.get("/", mission="x").status == 404
        assert not site.act("steer", text="x" * 70_000)["ok"]
        form = urlencode({"do": "answer", "id": "absent", "text": "Hard to write"})
        without_script = site.send(site.target("/"), "POST", form)
        assert without_script.status == 422 and "Hard to write" in without_script.body


def test_the_charts_step_when_work_was_accepted_and_paid_for(project, wp, skip_minutes):
    add_tasks(wp, "a", "b", "c", "d", check="")
    ws = Workspace.open(str(project.root))
    ws.store.refresh()
    (visit := PageContext(ws)).arrive()
    for name, cost in (("a", 1.0), ("b", 3.0)):
        skip_minutes(60)
        settle(wp, name)
        ended = {"status": "closed", "closed_at": ws.timestamp(), "cost": cost}
        with ws.transaction():
            ws.store.add(Run(mission=visit.mission.key, role="worker", **ended))
    progress, cost = charts.mission_charts(visit, 4, runs.spent_on(ws, visit.mission.key))
    ws.store.close()
    for chart, latest, heights in ((progress, "2", [75, 50]), (cost, "$4.00", [75, 0])):
        steps = [float(n) for step in re.findall(r"H([\d.]+)V([\d.]+)", chart.line) for n in step]
        assert (chart.latest, steps[1::2]) == (latest, heights)
        assert steps[::2] == pytest.approx([50, 100], abs=10)


def test_the_count_of_proofs_agrees_with_each_task(project, wp, monkeypatch):
    monkeypatch.setattr("waypost.store.index._MOST_PARAMETERS", 2)
    for name in ("kept", "edited", "removed"):
        add_tasks(wp, name, paths=[f"{name}.txt"])
        project.write(f"{name}.txt")
        wp.task_done(id=name)
    project.write("edited.txt", "Other words")
    (project.root / "removed.txt").unlink()
    add_tasks(wp, "twin", check="test -f removed.txt")
    refused("check_failed", wp.task_done, id="twin")
    proofs = [wp.show(id=name)["proof"] for name in ("kept", "edited", "removed")]
    assert proofs == ["verified", "stale", "failing"]
    assert wp.status()["proof"] == dict.fromkeys(proofs, 1) | {"reviewed": 0, "unverified": 0}


def test_the_overview_and_the_list_of_missions_count_the_same_tasks(project, wp, site):
    wp.task_add(id="a", title="Try it")
    wp.task_done(id="a")
    with project.api(actor="reviewer") as reviewer:
        reviewer.task_review(id="a", reject="Too slow")
    wp.task_add(title="Try again", replaces="a")
    said = "0 of 2 tasks accepted, 1 open, 1 rejected"
    assert said in project.cli("status").stdout
    assert all(said in site.text(page) for page in ("/", "/missions"))


def test_the_report_is_one_inert_file(project, tmp_path):
    fill_with_hostile_text(project)
    file = tmp_path / "report.html"
    with project.api() as wp:
        assert wp.export(output=str(file))["format"] == "html"
    document = Document(html := file.read_text("utf-8"))
    assert_inert(document, [])
    assert document.values("href", "src", "action", "method") == []
    for words in (HOSTILE, "1 of 3 tasks accepted", "1 question, 1 blocked task, 1 review"):
        assert words in document.text
    style = re.search("<style>(.*)</style>", html, re.S)[1]
    digest = base64.b64encode(hashlib.sha256(style.encode()).digest()).decode()
    assert f"default-src 'none'; style-src 'sha256-{digest}'" in html and "url(" not in style
    with project.api(mission="all") as every:
        refused("usage", every.export, format="html")
