"""compare, select and track, against a SCRIPTED judge that the test starts."""

import json
import os
import pty
import subprocess
import threading
import time
from email.utils import formatdate
from pathlib import Path

import httpx2
import pytest
from pytest import approx
from support.scripted_judge import KEY, ScriptedJudge, completion, error, token

from waypost import WaypostError
from waypost.judge.apis import fewest_tokens
from waypost.judge.grader import preference
from waypost.judge.prompts import LETTERS, lead_in
from waypost.mcp.tools import ToolCaller, offered_tools
from waypost.util.retry_after import retry_after


def drafts(folder, *qualities):
    return [str(folder.write(f"{n}.txt", f"{n} quality={q}")) for n, q in enumerate(qualities)]


def grades(reply):
    return [item["grade"] for item in reply["items"]]


@pytest.fixture
def compare(folder, judge):
    files = drafts(folder, 0.3, 0.8)
    with folder.api() as api:
        yield lambda **more: api.judge_compare(**{"files": files, "question": "Why?", **more})


def failure(call, **arguments):
    with pytest.raises(WaypostError) as caught:
        call(**arguments)
    return caught.value


@pytest.mark.parametrize(
    "qualities", [(0.3, 0.8, 0.55, 0.75, 0.1), (0.6, 0.5, 0.2, 0.62) + (0.4,) * 4]
)
def test_select_finds_the_best_despite_position_bias_in_the_stated_calls(folder, judge, qualities):
    files = drafts(folder, *qualities)
    with folder.api() as api:
        stated = api.judge_select(files=files, question="Why?", dry_run=True)["calls"]
        assert judge.requests == []
        reply = api.judge_select(files=files, question="Why?")
    assert reply["best"] == files[qualities.index(max(qualities))]
    assert stated == len(judge.requests) == reply["calls"] == {5: 20, 8: 42}[len(files)]
    assert grades(reply) == approx([quality + judge.bias / 2 for quality in qualities])


def test_the_command_needs_no_workspace_and_makes_none(folder, judge):
    drafts(folder, 0.3, 0.8)
    done = folder.cli("judge", "compare", "0.txt", "1.txt", "--question", "Why?")
    assert "2 calls" in done.stdout.split("\n")[0] and "prefers 1.txt" in done.stdout
    assert "2 with log-probabilities), 20,000 tokens in, 20 out" in done.stdout
    assert done.stderr == "" and not (folder.root / ".waypost").exists()


def test_a_terminal_gets_a_progress_bar(folder, judge, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    screen, terminal = pty.openpty()
    command = ["waypost", "judge", "compare", *drafts(folder, 0.3, 0.8), "--question", "Why?"]
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=terminal, check=True)
    assert b"Judging" in os.read(screen, 65_536)
    os.close(screen), os.close(terminal)


def test_the_sampling_vector_leaves_out_and_reports_an_unreadable_grade(compare, judge):
    def reply(*levels):
        tags = (f"<grade_{n}>{LETTERS[20 - v]}</grade_{n}>" for n, v in enumerate(levels, 1))
        return completion("".join(tags), logprobs=False)

    judge.script = [reply(18, 9), reply(12, 15), reply(17), reply(), reply(10, 16)]
    found = compare(repeats=4, concurrency=1)
    assert grades(found) == approx([0.815789, 0.491228], abs=1e-6)
    assert found["items"][0]["score"] == approx(0.580435, abs=1e-6)
    assert preference(*grades(found)) == approx(0.580435, abs=1e-6)
    assert "1 unreadable grade" in found["summary"]


def test_positions_are_always_swapped(compare):
    assert "even number" in failure(compare, repeats=1).message


def test_equal_and_bad_candidates_are_called_so(folder, compare):
    reply = compare(files=drafts(folder, 0.1, 0.1))
    assert (reply["best"], reply["weak"]) == (None, True)
    assert "none is good enough" in reply["summary"]


def test_the_cache_goes_by_content_and_model(folder, compare, judge):
    assert [compare()["calls"], compare()["calls"], compare(no_cache=True)["calls"]] == [2, 0, 2]
    assert compare(judge_model="another")["calls"] == compare(question="How?")["calls"] == 2
    assert compare(files=drafts(folder, 0.9, 0.2))["best"].endswith("0.txt")
    for path in Path.home().glob(".cache/waypost/judge/*"):
        path.write_bytes(b"[7, \xff")
    assert compare()["calls"] == 2


@pytest.mark.parametrize(
    "reply",
    [
        completion("Both are fine."),
        completion("<grade_1>A</grade_1>", logprobs=False),
        completion("<grade_1>A</grade_1><grade_2>A</grade_2>", False, finish="length"),
        {"choices": []},
        b"<html>Welcome</html>",
    ],
)
def test_an_unreadable_answer_is_an_error_and_is_not_cached(compare, judge, reply):
    judge.override = lambda body: reply
    assert failure(compare).code == "judge_unreadable"
    judge.override = lambda body: None
    assert compare()["cached"] == 0


def test_an_answer_without_tags_is_continued(compare, judge):
    def small_model(body):
        if len(body["messages"]) == 1:
            return completion("I like both.")
        return completion([token("A", {"A": 0.45, "T": 0.45}), token('".')])

    judge.override = small_model
    assert grades(compare()) == [0.5, 0.5]
    begun = judge.requests[2]["body"]["messages"][1]["content"]
    assert begun == f'I like both.{lead_in("grade_1")}A".{lead_in("grade_2")}'


def test_a_dead_or_silent_backend_is_an_error(compare, judge, monkeypatch):
    over = threading.Event()
    judge.override = lambda body: over.wait(60) and None
    monkeypatch.setenv("WAYPOST_JUDGE_TIMEOUT", "0.05s")
    assert failure(compare).code == "judge_unavailable"
    over.set()
    monkeypatch.delenv("WAYPOST_JUDGE_TIMEOUT")
    judge.close()
    assert "could not be reached" in failure(compare).message


@pytest.mark.parametrize(
    ("reply", "tries", "advice"),
    [
        (error(401, f"Incorrect API key: {KEY}"), 1, "WAYPOST_JUDGE_KEY"),
        (error(404), 1, "WAYPOST_JUDGE_MODEL"),
        (error(400, "The prompt is too long"), 1, "context"),
        (error(400, "You have reached your specified API usage limits."), 1, "spending limit"),
        (error(429, type="insufficient_quota"), 1, "credit"),
        (error(429, details={"error_code": "enforced_spend_limit_reached"}), 1, "credit"),
        (error(429, headers={"Retry-After": 3600}), 1, "pause of 1h"),
        (error(500, headers={"x-should-retry": "false"}), 1, "log"),
        (error(529, type="overloaded_error"), 4, "later"),
    ],
)
def test_only_what_may_pass_is_tried_again(compare, judge, reply, tries, advice):
    judge.override = lambda body: reply
    refusal = failure(compare)
    assert len(judge.requests) == tries and advice in refusal.hint and KEY not in str(refusal)


def test_retry_after_is_waited_out(compare, judge):
    judge.script = [error(429, headers={"Retry-After": 0.3})]
    began = time.monotonic()
    assert compare()["calls"] == 2 and time.monotonic() - began >= 0.3
    date = formatdate(time.time() + 1000, usegmt=True)
    assert 900 < retry_after(httpx2.Headers({"Retry-After": date})) <= 1000
    assert [retry_after(httpx2.Headers({"Retry-After": x})) for x in ("nan", "-1")] == [None, None]


@pytest.mark.parametrize(
    ("body", "seconds"),
    [
        ({"details": [{"retryDelay": "17s"}]}, 17),
        ({"message": "Please retry in 57.8s.", "details": [{"retryDelay": "57s"}]}, 57.8),
        ({"message": json.dumps({"retryDelay": "9s"})}, 9),  # as a gateway passes it on
        ({"message": "Limit 7000, Used 0. Please try again in 1m2.5s. Visit us."}, 62.5),
        ({"message": "Please try again in 120ms."}, 0.12),
        ({"message": "Please retry after 45 seconds."}, 45),
        ({"message": "Try again in 1 hour 2 minutes"}, 3_720),
        ({"retry_after": 0.5, "global": False}, 0.5),
        ({"message": "Try again in 3 months, or retry after 2 more steps."}, None),
    ],
)
def test_a_delay_is_read_from_the_body_unless_a_header_has_one(body, seconds):
    assert retry_after({}, json.dumps(body).encode()) == approx(seconds)
    assert retry_after({"retry-after": "3"}, json.dumps(body).encode()) == 3


def test_the_delay_in_geminis_answer_is_obeyed(compare, judge):
    def exhausted(delay):
        details = [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay}]
        return 429, [{"error": {"message": "Quota exceeded.", "details": details}}], {}

    judge.script = [exhausted("3600s")]
    refusal = failure(compare)
    assert refusal.message.endswith("429: Quota exceeded.") and "pause of 1h" in refusal.hint
    judge.script, began = [exhausted("0.1s")], time.monotonic()
    assert compare()["calls"] == 2 and time.monotonic() - began >= 0.1


@pytest.mark.parametrize(
    ("api", "used", "is_cut"),
    [
        ("openai", {"prompt_tokens": 2_050}, True),
        (
            "openai",
            {"prompt_tokens": 2_050, "prompt_tokens_details": {"cached_tokens": 2_000}},
            True,
        ),
        ("openai", {"prompt_tokens": 9, "prompt_tokens_details": {"cached_tokens": 4_400}}, False),
        ("openai", {"prompt_tokens": 4_400}, False),
        ("openai", {"prompt_tokens": 0}, False),
        ("openai", None, False),
        ("anthropic", {"input_tokens": 2_050}, True),
        ("anthropic", {"input_tokens": 9, "cache_creation_input_tokens": 4_400}, False),
    ],
)
def test_a_grade_for_a_prompt_that_was_cut_is_refused(folder, compare, judge, api, used, is_cut):
    files = [str(folder.write(f"{n}.txt", f"{n} " + "word " * 2_000)) for n in "ab"]
    text = "<grade_1>A</grade_1><grade_2>T</grade_2>"
    reply = completion(text, False) | {"content": [{"type": "text", "text": text}], "usage": used}
    judge.override = lambda body: reply
    if not is_cut:
        assert grades(compare(files=files, judge=api)) == [0.5, 0.5]
        return
    refusal = failure(compare, files=files, judge=api)
    assert (refusal.code, len(judge.requests)) == ("judge_refused", 1)
    assert "read 2,050 tokens" in refusal.message and "longer context" in refusal.hint
    assert list(Path.home().glob(".cache/waypost/judge/*")) == []


def test_text_that_packs_into_few_tokens_is_not_taken_for_cut():
    assert fewest_tokens(" " * 9_000 + "-" * 9_000 + "a" * 9_000) <= 3
    assert fewest_tokens("漢字" * 798) == fewest_tokens("word " * 400) == 300
    assert fewest_tokens("परीक्षणों " * 400) == 300  # its vowel signs do not end a word


def test_the_key_follows_no_redirect(compare, judge):
    other = ScriptedJudge()
    judge.script = [error(307, headers={"Location": f"{other.url}/chat/completions"})]
    assert "redirect" in failure(compare).message
    other.close()
    assert other.requests == []


def test_no_more_calls_run_at_once_than_allowed(compare, judge):
    running, seen, together = [], [], threading.Barrier(3, timeout=60)

    def watch(body):
        running.append(1)
        seen.append(len(running))
        if len(seen) > 1:  # the first goes alone
            together.wait()
        running.pop()

    judge.override = watch
    compare(repeats=10, concurrency=3)
    assert max(seen) == 3


def test_an_openai_request_and_its_fallback_to_sampling(compare, judge):
    refusal = error(400, "Unsupported parameter: 'logprobs' is not supported with this model.")
    judge.override = lambda body: "logprobs" in body and refusal
    assert compare()["best"].endswith("1.txt")
    first, *later = judge.requests
    assert first["path"] == "/v1/chat/completions"
    assert first["headers"]["Authorization"] == f"Bearer {KEY}"
    assert (first["body"]["logprobs"], first["body"]["top_logprobs"]) == (True, 20)
    assert [set(request["body"]) for request in later] == [
        {"model", "messages", "max_completion_tokens"}
    ] * 2


def test_an_anthropic_request(compare, judge):
    reply = compare(judge="anthropic")
    assert (reply["best"][-5:], reply["calls"], reply["tokens_in"]) == ("1.txt", 4, 40_000)
    path, headers, body = judge.requests[0].values()
    assert (path, set(body)) == ("/v1/messages", {"model", "max_tokens", "messages"})
    assert headers["anthropic-version"] and headers["Authorization"] == f"Bearer {KEY}"
    judge.override = lambda body: {"content": [], "stop_reason": "refusal"}
    assert "declined" in failure(compare, judge="anthropic", no_cache=True).message


@pytest.mark.parametrize(
    ("name", "value", "said"),
    [
        ("_URL", "", "No judge"),
        ("_MODEL", "", "needs WAYPOST_JUDGE_MODEL"),
        ("_URL", "me:hidden@nowhere", "not an http"),
        ("_KEY", "hidden\nline", "character"),
        ("", "oracle", "no judge named"),
        ("", "claude", "not on PATH"),
    ],
)
def test_bad_settings_are_named(compare, monkeypatch, name, value, said):
    monkeypatch.setenv(f"WAYPOST_JUDGE{name}", value)
    refusal = str(failure(compare))
    assert said in refusal and "hidden" not in refusal


def test_a_repository_cannot_choose_the_judge(project, wp, judge, monkeypatch):
    monkeypatch.delenv("WAYPOST_JUDGE_URL")
    project.write(".env", f"WAYPOST_JUDGE_URL={judge.url}\n")
    project.write(".waypost/config.toml", f'judge_url = "{judge.url}"\n')
    assert failure(wp.judge_compare, files=drafts(project, 0, 1), question="?").code == "no_judge"


def test_track_sees_only_the_steps_so_far_and_grades_the_last(folder, judge):
    steps = folder.write("steps.json", json.dumps([f"quality={q}" for q in (0.1, 0.6, 0.2)]))
    with folder.api() as api:
        reply = api.judge_track(steps=str(steps), question="Why?", concurrency=1)
    assert (grades(reply), reply["stalled"]) == (approx([0.1, 0.6, 0.2]), True)
    assert [prompt.count("quality=") for prompt in judge.prompts] == [1, 1, 2, 2, 3, 3]


def test_a_score_is_advice_on_record_and_the_key_is_nowhere(project, wp, judge):
    wp.task_add(title="Write", id="t", check="env; false", accept=["Is short", "Is kind"])
    wp.task_take()
    failure(wp.task_done, id="t")
    reply = wp.judge_compare(files=drafts(project, 0.1, 1), task="t")
    assert {prompt.split("alone: ")[1][:9] for prompt in judge.prompts} == {
        '"Is short',
        '"Is kind"',
    }
    tracked = wp.judge_track()
    assert "failed with exit 1" in judge.prompts[-1]
    task = wp.show(id="t")
    assert (task["status"], task["advice"]) == ("active", [reply["id"], tracked["id"]])
    assert wp.show(id=reply["id"]) == reply
    assert wp.log(kind="judgement")["items"][1]["title"].startswith("compare: The judge prefers")
    written = [p for top in (project.root, Path.home()) for p in top.rglob("*") if p.is_file()]
    assert [path for path in written if KEY.encode() in path.read_bytes()] == []


def test_by_mcp_it_says_that_it_reaches_out_and_cannot_choose_the_judge(folder, judge):
    tools = {tool.name: tool.annotations for tool in offered_tools(True)}
    hints = tools["mission_judge_compare"]
    assert (hints.read_only_hint, hints.open_world_hint) == (False, True)
    desk, given = ToolCaller(str(folder.root)), {"files": drafts(folder, 0, 1), "question": "Why?"}
    assert "prefers" in desk.answer("mission_judge_compare", given, "", print).text
    assert desk.answer("mission_judge_compare", given | {"judge": "codex"}, "", print).failed
