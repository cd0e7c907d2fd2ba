"""News from a loop, by command and by webhook. Agents are scripted, and the server is our own."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from support.scripted_agent import HONEST, add_tasks, kept, scripted

from waypost import WaypostError
from waypost.plan import missions
from waypost.reports import notify
from waypost.reports.notify import Observer, _CommandChannel, _Courier, _wants_plain_text, _Webhook
from waypost.store.workspace import Workspace

SECRET = "T0-very-private-path"
RECORD = ["--notify", 'cat >> "$HOME/news"; echo "$WAYPOST_EVENT $WAYPOST_MESSAGE" > "$HOME/last"']


def news():
    return [json.loads(row) for row in kept("news").splitlines()]


@pytest.fixture
def hook():
    """Answers with each of ``statuses`` in turn, and then with 204."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"])).decode()
            is_json = self.headers["Content-Type"] == "application/json"
            server.posts.append(json.loads(body) if is_json else body)
            server.login = self.headers["Authorization"]
            self.send_response(server.statuses.pop(0) if server.statuses else 204)
            self.send_header("Location", server.url)
            for name, value in server.headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(server.body)

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts, server.statuses, server.headers, server.body = [], [], {}, b""
        server.url = f"http://127.0.0.1:{server.server_port}/{SECRET}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_a_block_and_a_question_are_sent_while_the_loop_goes_on_and_only_once(project, wp):
    add_tasks(wp, "a", "b")
    worker = f"""case $WAYPOST_TASK in
        a) waypost note add question 'Run $(touch pwned)?'
           waypost task block a --because "No key";;
        b) until grep -q '"question"' "$HOME/news"; do sleep 0.05; done; {HONEST} ;;
    esac"""
    command = ["loop", "--run-timeout", "60s", *RECORD, *scripted(worker=worker)]
    project.cli(*command, code=3)
    assert wp.show(id="b")["status"] == "accepted"
    assert sorted(notice["event"] for notice in news()) == ["blocked", "question", "waiting"]
    assert "Run $(touch pwned)?" in kept("last") and kept("last").startswith("waiting Waypost in")
    assert not (project.root / "pwned").exists()
    project.git("clean", "-xfdq")
    project.cli(*command, code=3)
    assert len(news()) == 3
    wp.task_unblock(id="a")
    wp.task_block(id="a", because="No key")
    project.cli(*command, code=3)
    assert [(notice["event"], notice["ids"]) for notice in news()[3:]] == [("blocked", ["a"])]


def test_the_webhook_hears_of_completion_and_its_url_is_kept_nowhere(
    project, wp, hook, monkeypatch
):
    add_tasks(wp, "a", check="env; test -f a.txt")
    agent = scripted(worker=f"env; {HONEST}")
    stopped = project.cli("loop", "--webhook", hook.url, "--max-runs", 0, *agent, code=4)
    monkeypatch.setenv("WAYPOST_WEBHOOK", hook.url)
    done = project.cli("loop", *agent)
    assert [post["event"] for post in hook.posts] == ["budget_spent", "completed"]
    assert all("Mission complete" in hook.posts[1][key] for key in ("message", "text", "content"))
    assert SECRET not in stopped.stdout + stopped.stderr + done.stdout + done.stderr
    stored = (path for path in project.root.rglob("*") if path.is_file())
    assert [path for path in stored if SECRET.encode() in path.read_bytes()] == []


def test_a_failing_notifier_is_reported_and_changes_no_ending(project, wp, hook):
    add_tasks(wp, "a")
    hook.statuses = [500, 302]
    command = ["loop", "--webhook", hook.url, "--notify", "echo no mailer; exit 7", *scripted()]
    said = project.cli(*command).stdout
    assert "Warning: the webhook failed. It answered 302." in said and SECRET not in said
    assert "Warning: the notify command failed. It exited with code 7. no mailer" in said
    hook.statuses = [503]
    assert "webhook failed" not in project.cli(*command).stdout
    assert [post["event"] for post in hook.posts] == ["completed"] * 4


def test_much_news_at_once_is_one_message_that_pings_nobody(wp, hook):
    names = list("abcdefgh")
    add_tasks(wp, *names)
    for name in names:
        wp.task_block(id=name, because="@everyone <!channel> ``` " + "long " * 200)
    wp.loop(agent_cmd="true", webhook=hook.url.replace("//", "//me:pw@"))
    blocked, ending = hook.posts
    assert blocked["ids"] == names and hook.login == "Basic bWU6cHc="
    for post in (blocked, ending):
        assert "@everyone" not in post["text"] + post["content"] and "<" not in post["text"]
        assert post["content"].count("```") == 2 and len(post["content"]) <= 2_000
        assert post["allowed_mentions"] == {"parse": []}


def test_a_loop_that_cannot_start_says_so_once(project, wp, hook):
    add_tasks(wp, "a")
    project.write("mine.txt")
    for agent in [{"agent": "claude"}] * 2 + [{"agent_cmd": "true"}] * 2:
        with pytest.raises(WaypostError):
            wp.loop(webhook=hook.url, here=True, **agent)
    assert [post["event"] for post in hook.posts] == ["agent_unusable", "error"]


def test_a_webhook_that_is_down_is_not_named(hook):
    hook.shutdown()
    hook.server_close()
    failure = _Webhook(hook.url).send({"event": "stalled", "message": ""})
    assert failure == "It could not be reached (ConnectError)."


class Clock:
    """Only sleeping moves it."""

    now = 1_000.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


@pytest.fixture
def look(project, wp, hook, monkeypatch):
    """Has a courier look at a blocked task. Gives the seconds it waited, and until its next try."""
    monkeypatch.setattr(notify, "time", clock := Clock())
    add_tasks(wp, "a")
    wp.task_block(id="a", because="No key")
    ws = Workspace.open(str(project.root))
    courier, observer = _Courier(ws, _Webhook(hook.url)), Observer(ws)
    ws.store.refresh()
    mission = missions.current(ws)

    def look(after=0):
        began = clock.now = clock.now + after
        courier._look(observer, mission)
        return clock.now - began, courier._again_at and courier._again_at - clock.now

    yield look
    observer.close()
    ws.store.close()


@pytest.mark.parametrize(
    ("headers", "body"), [({"Retry-After": "7"}, b""), ({}, b'{"retry_after": 7.0}')]
)
def test_a_short_pause_that_the_webhook_asks_for_is_waited_out(hook, look, headers, body):
    hook.statuses, hook.headers, hook.body = [429], headers, body
    assert look() == (7, 0) and len(hook.posts) == 2


def test_nothing_is_sent_during_a_long_pause_and_the_news_follows_it(hook, look):
    hook.statuses, hook.headers = [429], {"Retry-After": "90"}
    assert [look(), look(after=30)] == [(1, 89), (1, 58)] and len(hook.posts) == 1
    assert look(after=58) == (0, 0) and len(hook.posts) == 2


def test_an_ntfy_topic_gets_text_that_is_too_short_to_become_an_attachment(hook):
    topic = _Webhook(f"ntfy+{hook.url}")
    for message in ("Café: <done>", "é" * 4_000):
        assert topic.send({"event": "completed", "message": message}) == ""
    assert hook.posts[0] == "Café: <done>" and 3_900 < len(hook.posts[1].encode()) < 4_096


@pytest.mark.parametrize(
    ("url", "is_plain"),
    [
        ("https://ntfy.sh/topic", True),
        ("https://NTFY.example.invalid/topic?auth=abc", True),
        ("https://ntfy.sh/topic?tpl=yes&m={{.event}}", False),
        ("https://example.invalid/ntfy.sh", False),
    ],
)
def test_ntfy_is_known_by_its_host(url, is_plain):
    assert _wants_plain_text(urlsplit(url), is_ntfy=False) == is_plain


def test_a_command_that_hangs_is_ended(monkeypatch):
    monkeypatch.setattr(notify, "SEND_SECONDS", 0.1)
    command = _CommandChannel("sleep 600", str(Path.home()))
    assert command.send({"event": "stalled", "message": ""}) == "It took more than 0.1s."


@pytest.mark.parametrize(
    "url", [SECRET, f"file:///{SECRET}", f"http://[{SECRET}", f"http://h/ {SECRET}"]
)
def test_a_bad_url_is_refused_without_being_repeated(url):
    with pytest.raises(WaypostError, match="not an http") as refusal:
        _Webhook(url)
    assert SECRET not in refusal.value.message + refusal.value.hint
