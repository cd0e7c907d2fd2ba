"""Hosts' streams as events. The recorded ones are real hosts', answered by a scripted model."""

import base64
import json
import tracemalloc

import pytest
from support import CHECKOUT

from waypost.reports.activity import Event, events_in
from waypost.reports.follow import Tail, rows_of

PAYLOADS = CHECKOUT / "tests" / "payloads"


def shown(*events):
    rows = [json.dumps(event) for event in events]
    return [text for event in events_in(rows, "/job") for text, _ in rows_of(event)]


def claude(role, **block):
    return {"type": role, "message": {"content": [block]}}


@pytest.mark.parametrize("host", ["claude-code", "codex", "gemini", "opencode"])
def test_every_host_gives_the_same_events(host):
    events = events_in((PAYLOADS / host / "stream-success.jsonl").read_text().split("\n"))
    calls = [(event.tool, event.target) for event in events if event.kind == "tool"]
    assert calls[0] == ("Run", "touch x" if host == "opencode" else "echo hi")
    assert any("note" in tool and target == 'text="x"' for tool, target in calls)
    assert Event("result", "Saved.") in events
    failures = [event.text[-1] for event in events if event.kind == "failure"]
    assert failures == ([] if host == "opencode" else ["3"])
    assert Event("said", "Done.") in events


@pytest.mark.parametrize("path", sorted(PAYLOADS.glob("*/stream-*.jsonl")), ids=lambda p: p.stem)
def test_no_recorded_event_is_shown_as_json(path):
    events = events_in(path.read_text().split("\n"))
    assert not [event for event in events if event.kind == "output"]


def test_an_edit_is_a_short_diff_and_a_failure_keeps_its_end():
    edit = {"file_path": "/job/a.py", "old_string": "a\nb\nc\nd", "new_string": "a\nb\nc\nD"}
    assert shown(claude("assistant", type="tool_use", name="Edit", input=edit)) == [
        "  > Edit a.py",
        *("  |    c", "  |   -d", "  |   +D"),
    ]
    output = "passed\n" * 50_000 + "1 failed"
    rows = shown(claude("user", type="tool_result", content=output, is_error=True))
    assert len(rows) < 10 and rows[-1] == "  !   1 failed"


def test_an_image_is_one_line():
    source = {"media_type": "image/png", "data": base64.b64encode(bytes(300_000)).decode()}
    result = claude("user", type="tool_result", content=[{"type": "image", "source": source}])
    assert shown(result) == ["  |   [image/png, 300 kB]"]


def test_a_call_that_comes_in_parts_is_shown_once_with_its_target():
    call = {"toolCallId": "1", "sessionUpdate": "tool_call_update"}
    parts = [
        call | {"status": "pending", "kind": "execute", "title": "bash", "rawInput": {}},
        *[call | {"status": "in_progress", "rawInput": {"command": "make"}}] * 2,
        call | {"status": "failed", "content": [{"content": {"text": "No rule"}}]},
    ]
    updates = ({"type": "acp.update", "update": part} for part in parts)
    assert shown(*updates) == ["  > Run make", "  !   No rule"]


@pytest.mark.parametrize(
    "row",
    ['{"type": "assistant", "message": {"content": [7]}}', '{"a": 1}', "{", "Run 9: \x1b[2J\a"],
)
def test_anything_else_stays_text_that_cannot_pose_as_the_loops(row):
    ((text, _),) = (shown for event in events_in([row]) for shown in rows_of(event))
    assert text.startswith("  | ") and text.isprintable()


def test_a_vast_transcript_is_followed_in_little_memory(tmp_path):
    with open(path := tmp_path / "log", "wb", buffering=0) as log:
        log.seek(1_000_000_000)
        log.write(b"\nfirst\nsec")
        tail = Tail(str(path))
        tracemalloc.start()
        assert [event.text for event in tail.news()][1:] == ["first"]
        log.write(b"ond\n")
        log.seek(12_000_000, 1)
        log.write(b"\nlast\n")
        texts = [event.text for event in tail.news()]
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert texts == ["second", "[an image or a result of 12.0 MB]", "last"]
    assert peak < 10_000_000
