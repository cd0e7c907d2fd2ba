"""Reading how an agent's run ended.

The payloads are the output of Claude Code 2.1.358, Codex 0.177.3, Gemini CLI 0.72.0 and OpenCode
1.19.5, each run against a scripted model. Events that are written out here are made up.
"""

import json
import os
import time
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from support import PAYLOADS

from waypost import hosts
from waypost.hosts.agent import SUMMARY_BYTES
from waypost.loop.limits import Backoff
from waypost.util import shell
from waypost.util.errors import UsageError
from waypost.util.text import size
from waypost.util.watchdog import Capture

STREAMS = {
    "budget": (1, "capped", "maximum budget"),
    "compaction": (0, "finished", "finished"),
    "denied": (0, "unusable", "denied every tool call"),
    "max-turns": (1, "crashed", "maximum number of turns"),
    "no-credit": (1, "unusable", "Credit balance"),
    "overflow": (1, "crashed", "too long"),
    "overloaded": (1, "unavailable", "529"),
    "rate-limit": (1, "unavailable", "429"),
    "resume": (0, "finished", "finished"),
    "stop-cap": (0, "finished", "finished"),
    "success": (0, "finished", "finished"),
    "unauthorized": (1, "unusable", "Invalid API key"),
    "unknown-session": (1, "crashed", "No conversation found"),
    "usage-limit": (1, "limited", "5-hour limit"),
}
# The exit code, the kind, words of the detail, and the tokens in and out.
OTHER_STREAMS = {
    ("codex", "denied"): (0, "finished", "finished", 300, 30),  # one call of two was allowed
    ("codex", "network-down"): (143, "unavailable", "waiting for network", 0, 0),
    ("codex", "no-credit"): (1, "unusable", "Quota exceeded", 0, 0),
    ("codex", "overflow"): (1, "crashed", "ran out of room", 0, 0),
    ("codex", "rate-limit"): (1, "unavailable", "429", 0, 0),
    ("codex", "resume"): (0, "finished", "finished", 600, 60),
    ("codex", "success"): (0, "finished", "finished", 500, 50),
    ("codex", "unauthorized"): (1, "unusable", "401", 0, 0),
    ("codex", "usage-limit"): (1, "limited", "usage limit", 0, 0),
    ("gemini", "overflow"): (144, "crashed", "token count", 0, 0),
    ("gemini", "resume"): (0, "finished", "finished", 100, 10),
    ("gemini", "success"): (0, "finished", "finished", 600, 60),
    ("gemini", "unauthorized"): (145, "unusable", "API key not valid", 0, 0),
    ("gemini", "usage-limit"): (173, "limited", "daily quota", 0, 0),
    ("opencode", "overflow"): (1, "finished", "finished", 300, 30),  # it compacted and went on
    ("opencode", "success"): (0, "finished", "finished", 400, 40),
    ("opencode", "unauthorized"): (1, "unusable", "invalid x-api-key", 0, 0),
}


@pytest.fixture
def agent(tmp_path, monkeypatch):
    def choose(name):
        (tmp_path / name).touch(0o755)  # only found, never run
        return hosts.choose(name, None)

    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    return choose


@pytest.fixture
def claude(agent):
    return agent("claude")


def stream(name, host="claude"):
    folder = "claude-code" if host == "claude" else host
    return (PAYLOADS / folder / f"stream-{name}.jsonl").read_text(encoding="utf-8")


def ended(output, exit_code=0, timed_out=False):
    return shell.Result(exit_code, 1.0, timed_out, output, "")


def lines(*events):
    return "".join(json.dumps(event, ensure_ascii=False) + "\n" for event in events)


def assistant(**block):
    return {"type": "assistant", "message": {"content": [block]}}


def test_every_payload_is_tested():
    found = {(p.parent.name, p.stem.removeprefix("stream-")) for p in PAYLOADS.glob("*/stream-*")}
    assert found == {*OTHER_STREAMS, *(("claude-code", name) for name in STREAMS)}


@pytest.mark.parametrize("name", STREAMS)
def test_recorded_stream(claude, name):
    exit_code, kind, words = STREAMS[name]
    outcome = claude.outcome(ended(stream(name), exit_code))
    assert outcome.kind == kind
    assert words in outcome.detail
    assert outcome.cost == json.loads(stream(name).splitlines()[-1])["total_cost_usd"]
    assert outcome.resume_at == (1798183399 if kind == "limited" else 0)
    assert bool(outcome.fix) == (kind not in ("finished", "crashed", "capped"))


@pytest.mark.parametrize(
    ("name", "words"), [("resume", "Done."), ("stop-cap", "Script finished."), ("no-credit", "")]
)
def test_the_summary_is_the_models_last_text(claude, name, words):
    assert claude.outcome(ended(stream(name))).summary == words


@pytest.mark.parametrize("separator", ["\n", "\u2028", "\x85"])
def test_text_cannot_pose_as_an_event(claude, separator):
    quoted = separator + stream("usage-limit").replace("\n", separator)
    read = {"type": "user", "message": {"content": [{"type": "tool_result", "content": quoted}]}}
    call = assistant(type="tool_use", input={"type": "result", "is_error": True})
    output = lines(read, call, assistant(type="text", text=quoted))
    assert claude.outcome(ended(output, 1)).detail == "The agent exited with code 1."
    outcome = claude.outcome(ended(output + lines({"type": "result", "result": quoted})))
    assert outcome.kind == "finished"
    assert 0 < size(outcome.summary) <= SUMMARY_BYTES


def test_stderr_and_a_cut_line_are_passed_over(claude):
    output = stream("usage-limit")[40:] + "Warning: something\n[]\n"
    assert claude.outcome(ended(output, 1)).kind == "limited"


def test_a_limit_that_the_run_got_past_is_no_limit(claude):
    limit = {"type": "rate_limit_event", "rate_limit_info": {"status": "rejected", "resetsAt": 9}}
    assert claude.outcome(ended(lines(limit) + stream("success"))).kind == "finished"


def test_some_denied_calls_leave_the_agent_usable(claude):
    output = lines(assistant(type="tool_use", id="allowed")) + stream("denied")
    assert claude.outcome(ended(output)).kind == "finished"


@pytest.mark.parametrize(
    ("said", "kind"), [("Not logged in", "unusable"), ("Connection error", "unavailable")]
)
def test_an_api_error_without_a_status(claude, said, kind):
    end = {"type": "result", "is_error": True, "terminal_reason": "api_error", "result": said}
    assert claude.outcome(ended(lines(end), 1)).kind == kind


def test_a_stream_without_a_result(claude):
    output = lines(assistant(type="text", text="Halfway."))
    assert claude.outcome(ended(output, 143)).kind == "crashed"
    outcome = claude.outcome(ended(output, 143, timed_out=True))
    assert (outcome.kind, outcome.summary) == ("timed_out", "Halfway.")


def test_a_client_that_fails_at_once_is_quoted(claude):
    assert "unknown option" in claude.outcome(ended("error: unknown option\n", 1)).detail


@pytest.mark.parametrize(
    ("command", "kind", "summary"),
    [
        ("echo first; echo rate limit 429; echo", "finished", "rate limit 429"),
        ("echo Invalid API key; exit 1", "crashed", "Invalid API key"),
        ("kill -9 $$", "crashed", ""),
        ("no-such-agent", "unusable", ""),
        ("touch plain; ./plain", "unusable", ""),
    ],
)
def test_a_command_is_judged_by_its_exit(tmp_path, command, kind, summary):
    agent = hosts.choose(None, command)
    command = agent.command(hosts.Launch("worker", str(tmp_path), ""))
    job = shell.Command(command, str(tmp_path), 60, str(tmp_path / "log"), shell.environment())
    with shell.Watchdog() as watchdog:
        watchdog.start(job)
        outcome = agent.outcome(watchdog.result())
    assert (outcome.kind, outcome.summary) == (kind, summary)


@pytest.mark.parametrize(("host", "name"), OTHER_STREAMS)
def test_recorded_stream_of_another_host(agent, host, name):
    exit_code, kind, words, *tokens = OTHER_STREAMS[host, name]
    outcome = agent(host).outcome(ended(f"A warning\n{stream(name, host)}Bye\n", exit_code))
    assert (outcome.kind, outcome.tokens_in, outcome.tokens_out) == (kind, *tokens)
    assert words in outcome.detail
    assert outcome.cost == pytest.approx(tokens[0] * 4.5e-6 if host == "opencode" else 0)
    assert bool(outcome.fix) == (kind not in ("finished", "crashed"))
    assert outcome.summary in (("Done.", "Really done.") if kind == "finished" else ("",))


def test_claudes_tokens_include_compactions_and_the_cache(claude):
    output = stream("compaction").replace('"cacheReadInputTokens": 0', '"cacheReadInputTokens": 7')
    outcome = claude.outcome(ended(output))
    assert (outcome.tokens_in, outcome.tokens_out) == (990_507, 60)


def through_capture(agent, output, tmp_path):
    """What is left of the output when only a small tail of it is kept."""
    capture, data = Capture(str(tmp_path / "log"), 5_000, agent.keep), output.encode()
    for start in range(0, len(data), 997):
        capture.feed(data[start : start + 997])
    return capture.finish()[0]


def test_a_long_run_is_counted_whole(agent, tmp_path):
    opencode = agent("opencode")
    output = through_capture(opencode, stream("success", "opencode") * 250, tmp_path)
    outcome = opencode.outcome(ended(output))
    assert (outcome.kind, outcome.tokens_in, outcome.tokens_out) == ("finished", 100_000, 10_000)
    assert outcome.cost == pytest.approx(0.45)


def test_a_long_run_that_was_cut_short_counts_each_message_once(claude, tmp_path):
    usage = {"input_tokens": 3, "cache_read_input_tokens": 4, "output_tokens": 1}
    messages = [{"id": str(n // 2), "usage": usage} for n in range(400)]
    output = lines(*({"type": "assistant", "message": message} for message in messages))
    outcome = claude.outcome(ended(through_capture(claude, output, tmp_path), 143, True))
    assert (outcome.kind, outcome.tokens_in, outcome.tokens_out) == ("timed_out", 1_400, 200)


def denied(host):
    """A run in which the only call was refused."""
    if host == "claude":
        return stream("denied")
    if host == "codex":
        return "".join(
            row for row in stream("denied", host).splitlines(True) if "item_1" not in row
        )
    if host == "gemini":
        call = {"type": "tool_use", "tool_name": "run_shell_command"}
        refusal = {"type": "tool_result", "error": {"type": "tool_not_registered"}}
        return lines({"type": "init"}, call, refusal, {"type": "result"})
    part = {"state": {"error": "The user rejected permission to use this specific tool call."}}
    return lines(*({"type": t, "sessionID": "s", "part": part} for t in ("step_start", "tool_use")))


@pytest.mark.parametrize("host", ["claude", "codex", "gemini", "opencode"])
def test_tools_are_wholly_denied_only_if_the_whole_run_shows_it(agent, host):
    outcome = agent(host).outcome(ended(denied(host)))
    assert outcome.kind == "unusable"
    assert "denied every tool call" in outcome.detail
    rows = denied(host).splitlines(True)
    start = next(n for n, row in enumerate(rows) if '"init"' in row or "start" in row[:30])
    assert agent(host).outcome(ended("".join(rows[start + 1 :]))).kind == "finished"


FAILURES = [key for key, value in OTHER_STREAMS.items() if value[1] not in ("finished", "crashed")]


@pytest.mark.parametrize(("host", "name"), [*FAILURES, ("claude", "usage-limit")])
def test_a_quoted_failure_is_no_failure(agent, host, name):
    quoted = "\n" + stream(name, host)
    first, *middle, last = stream("success", host).splitlines(True)
    texts = json.dumps(quoted)
    said = "".join(middle).replace('"Done."', texts).replace('"Saved."', texts)
    assert texts in said
    assert agent(host).outcome(ended(first + said + last)).kind == "finished"
    assert agent(host).outcome(ended(first + said, 1)).kind == "crashed"
    # A host may also quote the model on stderr, where nothing is escaped.
    assert agent(host).outcome(ended(first + quoted + said + last)).kind == "finished"
    assert agent(host).outcome(ended(first + said + quoted)).kind == "finished"
    if host != "claude":
        assert agent(host).outcome(ended(first + quoted + said, 1)).kind == "crashed"


def codex_failure(agent, message):
    failed = {"type": "turn.failed", "error": {"message": message}}
    return agent("codex").outcome(ended(lines(failed), 1))


@pytest.mark.parametrize(
    ("said", "day", "clock"),
    [
        ("or try again at 7:27 AM.", None, (7, 28)),
        ("Try again at 12:05 AM.", None, (0, 6)),
        ("or try again at 12:59 PM.", None, (13, 0)),
        ("or try again at Jan 2nd, 2031 11:00 PM.", (2031, 1, 2), (23, 1)),
        ("or try again at Feb 30th, 2031 1:00 PM.", None, None),
        ("or try again later.", None, None),
    ],
)
def test_codex_resumes_when_the_named_minute_is_over(agent, said, day, clock):
    outcome = codex_failure(agent, f"You\u2019ve hit your usage limit. Upgrade {said}")
    day = day or date.today().timetuple()[:3]
    expected = datetime(*day, *clock).timestamp() if clock else 0
    assert (outcome.kind, outcome.resume_at) == ("limited", expected)


@pytest.mark.parametrize(
    ("message", "kind"),
    [
        ("Missing environment variable: `KEY`.", "unusable"),
        ("unexpected status 404 Not Found: no such model", "unusable"),
        ("unexpected status 503 Service Unavailable", "unavailable"),
        ("stream disconnected before completion", "unavailable"),
        ("unexpected status 400: bad input 'You've hit your usage limit'", "crashed"),
        ("Invalid prompt: unexpected status 401", "crashed"),
        ("Your workspace is out of credits. Add credits to continue.", "unusable"),
        ("You hit your spend cap set by the owner of your workspace.", "unusable"),
        ("To use Codex with your ChatGPT plan, upgrade to Plus", "unusable"),
        ("Access blocked by Cloudflare. This usually happens", "unusable"),
        ("The requested access program is not enabled.", "unusable"),
        ("Policy-restricted capacity is unavailable. Please try again later.", "unavailable"),
        ("Flex capacity unavailable.", "unavailable"),
        ("Error while reading the server response: reset", "unavailable"),
        ("Error running remote compact task: You've hit your usage limit.", "limited"),
        ("budget reached", "capped"),
        ("stream disconnected before completion: Incomplete, reason: content_filter", "crashed"),
        ("This request has been flagged for possible cybersecurity risk.", "crashed"),
    ],
)
def test_codex_is_judged_by_the_start_of_its_message(agent, message, kind):
    assert codex_failure(agent, message).kind == kind


def test_a_reset_that_is_given_as_a_wait(agent):
    said = "[API Error: You have exhausted your capacity. Your quota will reset after 1h2m3s.]"
    gemini = ended(lines({"type": "result", "error": {"message": said}}), 173)
    data = {"statusCode": 429, "responseHeaders": {"retry-after": "3723"}}
    error = {"type": "error", "sessionID": "s", "error": {"name": "APIError", "data": data}}
    for host, result in {"gemini": gemini, "opencode": ended(lines(error), 1)}.items():
        before = time.time()
        outcome = agent(host).outcome(result)
        assert outcome.kind == "limited"
        assert before <= outcome.resume_at - 3723 <= time.time()


def test_gemini_without_credentials_prints_no_event(agent):
    assert "log in" in agent("gemini").outcome(ended("Specify GEMINI_API_KEY.\n", 41)).fix


@pytest.mark.parametrize(
    ("error", "status", "said", "kind"),
    [
        ("oauth_org_not_allowed", None, "No access", "unusable"),
        ("account_on_hold", 400, "On hold", "unusable"),
        ("verification_required", None, "Verify", "unusable"),
        ("cloud_credential_error", None, "Expired", "unusable"),
        ("model_not_found", 400, "No such model", "unusable"),
        ("unknown", 400, "You have reached your specified API usage limits.", "unusable"),
        ("server_error", None, "Connection error", "unavailable"),
        ("max_output_tokens", None, "Too long an answer", "crashed"),
        ("invalid_request", None, "Refused", "crashed"),
    ],
)
def test_claudes_kinds_of_error(claude, error, status, said, kind):
    end = {"type": "result", "is_error": True, "terminal_reason": "api_error", "result": said}
    output = lines({"type": "assistant", "error": error}, end | {"api_error_status": status})
    assert claude.outcome(ended(output, 1)).kind == kind


@pytest.mark.parametrize(
    ("code", "said", "kind", "fix"),
    [
        (173, "Your project has exceeded its monthly spending cap.", "unusable", "spending cap"),
        (144, "The billing account has hit its spend cap.", "unusable", "spending cap"),
        (173, "Quota exceeded for metric: requests, limit: 0, model: m", "unusable", "--model"),
        (173, "Quota exceeded, limit: 10. Please retry in 400.5s.", "limited", "Wait"),
        (173, "No capacity available for model m", "unavailable", "later"),
        (243, "The operation was cancelled.", "unavailable", "later"),
        (52, "YOLO mode is disabled", "unusable", "auto_edit"),
        (53, "Reached max session turns", "crashed", ""),
    ],
)
def test_geminis_errors(agent, code, said, kind, fix):
    end = {"type": "result", "status": "error", "error": {"message": f"[API Error: {said}]"}}
    outcome = agent("gemini").outcome(ended(lines(end), code))
    assert outcome.kind == kind and said in outcome.detail and fix in outcome.fix


def test_gemini_can_fail_and_exit_0(agent):
    start, call = {"type": "init"}, {"type": "tool_use"}
    error = {"type": "error", "severity": "error", "message": "The response was blocked."}
    end = {"type": "result", "status": "error"}
    outcome = agent("gemini").outcome(ended(lines(start, call, error, end)))
    assert (outcome.kind, outcome.silent) == ("crashed", False) and "blocked" in outcome.detail
    outcome = agent("gemini").outcome(ended(lines(start, end | {"status": "success"})))
    assert (outcome.kind, outcome.idle) == ("crashed", True)


@pytest.mark.parametrize(
    ("name", "data", "kind"),
    [
        ("APIError", {"statusCode": 429, "responseBody": "insufficient_quota"}, "unusable"),
        ("APIError", {"responseBody": "usage_not_included"}, "unusable"),
        ("APIError", {"statusCode": 400, "message": "Your credit balance is too low"}, "unusable"),
        ("APIError", {"statusCode": 429, "responseBody": "FreeUsageLimitError"}, "limited"),
        ("APIError", {"isRetryable": True}, "unavailable"),
        ("UnknownError", {"message": "Model not found: a/b"}, "unusable"),
        ("ContentFilterError", {"message": "spending cap"}, "crashed"),
    ],
)
def test_opencodes_errors(agent, name, data, kind):
    error = {"type": "error", "sessionID": "s", "error": {"name": name, "data": data}}
    assert agent("opencode").outcome(ended(lines(error), 1)).kind == kind


@pytest.mark.parametrize("host", ["claude", "codex", "gemini", "opencode"])
@pytest.mark.parametrize("timed_out", [False, True])
def test_an_unknown_failure_tells_of_the_task_only_if_the_model_worked(agent, host, timed_out):
    backoff = Backoff()
    backoff.note_outcome(hosts.Outcome("finished", ""), True, 0)
    *worked, _ = stream("success", host).splitlines(True)
    start = "" if host == "opencode" else worked[0]
    for output, counts in [("", False), (start, False), ("".join(worked), True)]:
        outcome = agent(host).outcome(ended(f"{output}Something new\n", 1, timed_out))
        assert backoff.got_going(outcome, changed_files=False) == counts
        assert backoff.got_going(outcome, changed_files=True)
        assert not outcome.idle  # which would say that a one-way step is safe to repeat


def command_agent(pattern=None):
    return hosts.choose(None, "agent", hosts.Tuning(limit_pattern=pattern).of_reviewers())


@pytest.mark.parametrize(
    ("output", "code", "pattern", "kind"),
    [
        ("", 75, None, "limited"),
        ("Usage limit reached\n", 1, None, "crashed"),
        ("Usage limit reached\n", 1, "usage limit", "limited"),
        ("\x1b[31mUsage limit reached\x1b[0m\n\nBye\n\n", 0, "^usage limit reached$", "limited"),
        ("Handling the usage limit\n1\n2\nDone\n", 0, "usage limit", "finished"),
        ("Handling the usage limit" + " and more" * 200, 1, "usage limit", "crashed"),
    ],
)
def test_a_command_reports_a_limit(output, code, pattern, kind):
    assert command_agent(pattern).outcome(ended(output, code)).kind == kind


@pytest.mark.parametrize("pattern", ["", "(", "limit|", ".", "x*"])
def test_a_bad_limit_pattern_is_refused(pattern):
    with pytest.raises(UsageError, match="--limit-pattern"):
        command_agent(pattern)


def test_the_reset_of_a_commands_limit_is_read_if_it_is_beyond_doubt():
    def wait(said):
        resume_at = command_agent().outcome(ended(f"Limit reached.\n{said}\n", 75)).resume_at
        return resume_at and resume_at - time.time()

    later = datetime.now(UTC) + timedelta(hours=2)
    in_tokyo = later.astimezone(ZoneInfo("Asia/Tokyo"))
    for said in [
        "Try again in 1 hour and 60 minutes.",
        "Retry-After: 7200s",
        f"It resets at {later.isoformat()}",
        f"Blocked until {later:%Y-%m-%d %H:%M} UTC",
        f"Resets {later:%H:%M} UTC",
        f"Resets at {in_tokyo:%I:%M%p} (Asia/Tokyo)",
    ]:
        assert wait(said) == pytest.approx(7_200, abs=65), said
    for said in [
        "Resets at 5pm",
        "Resets at 17:00 UTC+2",
        "Resets at 5pm (No/Where)",
        "Resets at 25:00 UTC",
        f"Resets at {later:%Y-%m-%dT%H:%M}",
        f"Resets {later - timedelta(minutes=125):%H:%M} UTC",
        "Ran in 30s",
        "Try again in 3 months",
        "Try again in 999 days",
    ]:
        assert wait(said) == 0, said


def test_geminis_prompt_goes_round_its_expansions(agent):
    gemini, launch = agent("gemini"), hosts.Launch("worker", ".", "")
    with gemini.prompting(launch, "/clear it") as text:
        assert text.endswith("/clear it") and not text.startswith("/")
        assert "--session-file" not in gemini.command(launch)
    with gemini.prompting(launch, "Use @property") as text:
        assert "@" not in text and gemini.command(launch)[-1] == launch.prompt_file
        assert "Use @property" in Path(launch.prompt_file).read_text()
    assert not os.path.exists(launch.prompt_file)
