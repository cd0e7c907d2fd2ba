"""Jobs on the dashboard, over HTTP. Their agents are scripted."""

import base64
import json
import re

import pytest
from support import CHECKOUT
from support.dashboard import Document, served
from support.scripted_agent import FINAL_PASS, add_tasks, hanging, scripted, wait_until

from waypost.records.runs import Run
from waypost.store.workspace import Workspace


@pytest.fixture
def site(project):
    with served(project) as site:
        yield site


def form_of(site, do, path, **query) -> dict:
    """The hidden fields that the page would send with this button."""
    fields = {}
    for tag, attrs in Document(site.get(path, **query).body).elements:
        if tag == "form":
            fields = {}
        elif tag == "input":
            fields[attrs["name"]] = attrs.get("value", "")
        elif tag == "button" and attrs.get("value") == do:
            return fields
    pytest.fail(f"There is no button {do}: {site.text(path, **query)}")


def press(site, do, path, text="", **query) -> str:
    reply = site.act(do, text=text, **form_of(site, do, path, **query))
    assert reply["ok"], reply
    return reply["text"]


def test_a_plan_is_approved_and_its_job_read_revised_and_merged(project, site):
    planner = "waypost task add 'Add the sum' --id a --check 'test -f sum.py' --accept 'It adds'"
    worker = "echo 'def add(a, b): return a + b' > sum.py; grep -q comment ~/prompt.worker &&"
    agent = scripted(planner, f"{worker} echo '# Adds' >> sum.py; :", final=FINAL_PASS)
    project.cli("loop", "Sum", "--plan-only", "--check", "test -f sum.py", *agent, code=3)
    assert "Add the sum a Accept when: It adds" in site.text("/job")

    def is_ready():
        return "ready to merge" in site.text("/")

    press(site, "continue", "/job")
    wait_until(is_ready, "it is proven")
    page = site.text("/job")
    for words in ("failed exit code 1 passed exit code 0", "It holds", "sum.py +1", "cost unknown"):
        assert words in page
    assert '<i class="k">def</i>' in site.get("/job").body
    before = form_of(site, "merge", "/job")
    press(site, "revise", "/job", "Add a comment")
    wait_until(is_ready, "it is revised")
    assert "changed since you saw it" in site.act("merge", **before)["text"]
    assert "Merged waypost/sum" in press(site, "merge", "/job")
    assert "# Adds" in (project.root / "sum.py").read_text()
    assert "+# Adds" in Document(project.json("export", "--format=html")["content"]).text


def test_a_running_job_is_stopped_and_a_killed_one_is_shown_and_discarded(project, wp, site):
    add_tasks(wp, "a")
    agent = scripted(worker='touch "$HOME/hanging"; sleep 600')
    with hanging(project, *agent) as loop:
        run = wp.log(kind="run")["items"][0]["id"]
        assert "has printed nothing yet" in site.text("/show", id=run)
        assert "Stopped" in press(site, "stop-now", "/job")
        assert loop.wait() == 130
    with hanging(project, *agent) as loop:
        loop.kill()
        loop.wait()
    page = site.text("/")
    assert "The last loop was killed" in page and "Needs you Nothing" not in page
    assert "Discarded" in press(site, "discard", "/job")


def test_rejections_and_regressions_need_the_person_as_status_says(project, wp, site):
    add_tasks(wp, "kept")
    project.write("kept.txt")
    wp.task_done(id="kept")
    (project.root / "kept.txt").unlink()
    wp.verify()
    with project.api("agent") as agent:
        for name in ("a", "b", "dropped"):
            wp.task_add(title=name, id=name)
            agent.task_done(id=name)
    wp.task_drop(id="dropped", because="Not needed")
    refusal = site.act("reject", **form_of(site, "reject", "/show", id="a"))["text"]
    assert "what is missing" in refusal and "--" not in refusal
    for name in "ab":
        press(site, "reject", "/show", "Too slow", id=name)
    page, status = site.text("/"), project.cli("status").stdout
    for words in ("2 rejected tasks, 1 regression", "0 of 4 tasks accepted, 1 open"):
        assert words in page and words in status
    assert "waypost" not in press(site, "reopen", "/show", id="a")
    assert wp.show(id="a")["status"] == "open"


def test_a_parallel_workers_task_is_shown_and_passed_on_its_own_files(project, wp, site):
    add_tasks(wp, "a", review_instructions="Read the test")
    lock = "python3 -c 'for n in range(20000): print(\"package\", n)' > a.lock"
    worker = f"{lock}; touch a.txt; echo 'assert 1 + 1 == 2' > test_a.py"
    project.cli("loop", "--workers=2", *scripted(worker=worker), code=3)
    page = site.text("/show", id="a")
    for words in ("Read the test", "+assert 1 + 1 == 2", "a.lock +20,000"):
        assert words in page
    assert "+package 19999" in site.text("/diff", id="a", of="now", file="a.lock", offset=20_000)
    assert site.get("/diff", id="a", of="now", file="README.md").status == 404
    package = wp.task_review(id="a", package=True)["package"]["diff"]
    assert "a.lock (+20000 -0) NOT SHOWN" in package and "+assert 1 + 1 == 2" in package
    press(site, "pass", "/show", id="a")
    assert wp.show(id="a")["status"] == "landing"  # accepted, and for the next loop to merge


@pytest.mark.both_backends
def test_an_action_on_a_state_that_is_past_is_refused(project, wp, site):
    question = wp.note_add(kind="question", text="Which port?")["id"]
    answer, pause = form_of(site, "answer", "/"), form_of(site, "pause", "/")
    wp.note_answer(id=question, text="80")
    assert not site.act("answer", text="8080", **answer)["ok"]
    assert wp.show(id=question)["answer"] == "80"
    assert site.act("pause", **pause)["ok"]
    wp.steer(text="RESUME")
    assert not site.act("pause", **pause)["ok"]
    assert wp.status()["steering_state"] == "running"


def test_reasons_are_kept_and_no_record_is_a_dead_end(project, wp, site):
    reason = "Since " + "very " * 200 + "long"
    basis = wp.note_add(kind="assumption", text="It is sorted")["id"]
    resting = [
        wp.task_add(title="Search", rests_on=[basis])["id"],
        wp.claim_add(claim="It is quick", rests_on=[basis])["id"],
        wp.artifact_add(path="README.md", rests_on=[basis])["id"],
    ]
    wrong = wp.note_add(kind="finding", text="No need to sort", rests_on=[basis])["id"]
    later = wp.note_add(kind="decision", text="Sort it", because=reason, supersedes=basis)["id"]
    assert re.search(rf'Superseded by <a href="[^"]*{later}', site.get("/show", id=basis).body)
    for name in resting:
        press(site, "confirm", "/show", "We sort first", id=name)
        assert "Still holds We sort first" in re.sub(
            r"holds(?=\S)", "holds ", site.text("/show", id=name)
        )
    press(site, "decline", "/show", id=wrong)
    assert wp.show(id=wrong)["status"] == "retracted"
    wp.note_answer(id=wp.note_add(kind="question", text="Which?")["id"], text="The second")
    report = Document(wp.export(format="html")["content"]).text
    assert reason in report and "Answer: The second" in report

    wp.task_add(title="Print", id="p", check="echo Zebra$((1))crossing")
    wp.task_done(id="p")
    assert "1 result" in site.text("/search", q="Zebra1crossing")


def test_a_long_recorded_transcript_with_an_image_stays_readable_as_it_grows(project, wp, site):
    recorded = (CHECKOUT / "tests/payloads/claude-code/stream-success.jsonl").read_text()
    source = {"media_type": "image/png", "data": base64.b64encode(bytes(900_000)).decode()}

    def result(content):
        block = {"type": "tool_result", "content": content}
        return json.dumps({"type": "user", "message": {"content": [block]}}) + "\n"

    ending = result("ok\n" * 9_000 + "FAILED test_last") + result(
        [{"type": "image", "source": source}]
    )
    log = project.write(".waypost/local/logs/long.log", recorded * 20 + ending)
    ws = Workspace.open(str(project.root))
    with ws.transaction():
        ws.store.add(Run(id="long", role="worker", log=log.name))
    ws.store.close()
    document = Document(site.get("/show", id="long").body)
    for words in ("echo hi", 'state.notetext="x"', "FAILED test_last", "[image/png, 900 kB]"):
        assert words in document.text
    assert "AAAA" not in document.text and "user" not in document.text
    (pinned,) = (attrs["href"] for _, attrs in document.elements if attrs.get("id") == "pinned")
    events = document.text.partition("Bytes")[2].split(" ", 4)[4].partition(" History")[0]
    with log.open("a") as file:
        file.write(recorded)
    assert events in Document(site.send(pinned).body).text
    earlier = next(link for link in document.values("href") if "end=" in link)
    assert "echo hi" in Document(site.send(earlier).body).text
