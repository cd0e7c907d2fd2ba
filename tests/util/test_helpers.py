"""Patterns, masking, times, text and captured output."""

import hashlib
import json
import subprocess

import pytest
from hypothesis import example, given, seed, settings
from hypothesis import strategies as st

from waypost.util.errors import OUTPUT_BYTES, UsageError, WaypostError
from waypost.util.globs import Globs, normalise, read_rules
from waypost.util.masking import MASK, mask, refuse_secrets, secrets_in
from waypost.util.text import (
    ago,
    clip,
    duration,
    epoch,
    fenced,
    inert,
    iso,
    line,
    listing,
    parse_duration,
    plural,
    size,
    tail,
)
from waypost.util.watchdog import Capture

NAMES = ["a", "b", "ab", "a.py", "-", "[a]", "a b"]
FOLDERS = ["", "a/", "ab/", "a/b/", "a/b/a/", "b.d/"]
PIECES = ["a", "b", ".py", "*", "**", "?", "[ab]", "[!a]", "[^b]", "[a-c]", "[a-]", "[]a]", "[+-9]"]
PIECES += ["\\[", "[[:alpha:]]", "[b-a]", "[\\]a]", "-"]
SEGMENTS = st.lists(st.sampled_from(PIECES), min_size=1, max_size=3).map("".join)
# Git's documentation makes "a**/b" the same as "a*/b", but some versions let it span folders.
SEGMENTS = SEGMENTS.filter(lambda segment: not segment.endswith("**") or not segment.strip("*"))
PATTERNS = st.tuples(
    st.sampled_from(["", "/"]),
    st.lists(SEGMENTS | st.sampled_from(["**", "*", "a"]), min_size=1, max_size=3).map("/".join),
    st.sampled_from(["", "/"]),
).map("".join)


@pytest.fixture(scope="module")
def tree(tmp_path_factory):
    """A folder of real files, because git looks at the disk to tell what is a directory."""
    root = tmp_path_factory.mktemp("tree")
    for folder in FOLDERS:
        (root / folder).mkdir(parents=True, exist_ok=True)
    files = [folder + name for folder in FOLDERS for name in NAMES]
    files = [path for path in files if not (root / path).is_dir()]
    for path in files:
        (root / path).touch()
    return root, files + FOLDERS[1:]


def ignored_by_git(root, paths, patterns):
    if not (root / ".git").exists():
        subprocess.run(["git", "init", "-q"], cwd=root, check=True)
    (root / ".gitignore").write_text("\n".join(patterns) + "\n")
    command = ["git", "-c", "core.ignoreCase=false", "check-ignore", "--stdin", "-z"]
    names = "\0".join(path.rstrip("/") for path in paths)
    result = subprocess.run(command, cwd=root, input=names, capture_output=True, text=True)
    assert result.returncode in (0, 1), result.stderr
    return set(result.stdout.split("\0")[:-1])


@seed(1)
@settings(max_examples=300)
@given(st.lists(PATTERNS, min_size=1, max_size=2))
@example(["a[+-9]b"])
@example(["a/***/a"])
@example(["[a"])
@example(["[a]\\"])
@example(["a//b"])
def test_globs_agree_with_git(tree, patterns):
    root, paths = tree
    globs = Globs(patterns)
    covered = {path.rstrip("/") for path in paths if globs.covers(path)}
    assert covered == ignored_by_git(root, paths, patterns)


def test_the_last_matching_pattern_wins():
    globs = Globs(["tests/", "!tests/data/", "*.lock"])
    assert globs.covers("tests/test_a.py")
    assert not globs.covers("tests/data/a.json")
    assert globs.covers("tests/data/a.lock")


def test_many_stars_do_not_make_matching_endless():
    assert not Globs(["*a" * 30 + "*b"]).covers("a" * 200)
    assert not Globs(["**/" * 30 + "b"]).covers("a/" * 100)


@pytest.mark.parametrize(
    ("typed", "pattern"),
    [(".", "**"), ("/repo", "**"), ("./src", "/src"), ("/repo/a/*", "/a/*"), (" *.py ", "*.py")],
)
def test_typed_patterns_become_relative_to_the_root(typed, pattern):
    assert normalise(typed, "/repo", "--paths") == pattern


@pytest.mark.parametrize("typed", ["", "/", "!", "../other", "a/../..", "[a", "a\\"])
def test_patterns_that_name_nothing_are_refused(typed):
    with pytest.raises(UsageError, match="--paths"):
        normalise(typed, "/repo", "--paths")


def test_ignore_files_lose_comments_and_blank_lines():
    rules = read_rules("\ufeff# note\r\n\r\nbuild/  \r\n!keep\n/\nspace\\ \n")
    assert rules == ["build/", "!keep", "space\\ "]


BODY = "a1B2c3D4" * 5
KEY = "-----BEGIN RSA " + f"PRIVATE KEY-----\n{BODY}\n{BODY}\n-----END RSA " + "PRIVATE KEY-----"
PREFIXES = ["sk-", "sk-ant-", "sk_live_", "ghp_", "github_pat_", "glpat-", "hf_", "xoxb-", "AIza"]
SECRETS = [prefix + BODY for prefix in PREFIXES]
SECRETS += ["AKIA" + "A1B2" * 4, "eyJ" + BODY + ".eyJ" + BODY + "." + BODY, KEY]
CONTEXTS = [
    "Authorization: Bearer {}",
    "authorization: basic {}",
    "postgres://app:{}@db.invalid/app",
    "DB_PASSWORD={} make",
    "api-key: {}",
    '{{"client_secret": "{}"}}',
]


@pytest.mark.parametrize("secret", SECRETS, ids=range(len(SECRETS)))
def test_secrets_are_masked_by_their_shape(secret):
    assert mask(f"use {secret} here") == f"use {MASK} here"


@pytest.mark.parametrize("context", CONTEXTS)
def test_secrets_are_masked_by_their_context(context):
    masked = context.format(MASK)
    assert mask(context.format(BODY)) == masked
    assert mask(masked) == masked


@pytest.mark.parametrize(
    "command",
    [
        "TOKEN=$TOKEN make test",
        'API_KEY="${API_KEY}" pytest -k token',
        'curl -H "Authorization: Bearer $TOKEN" "$URL"',
        "psql postgres://app:$PASSWORD@db.invalid/app",
        "psql postgres://postgres:postgres@db.invalid/app",
        "pytest tests/test_token.py::test_refresh_v2",
        "pytest tests/auth.py::TestToken::test_sha256",
        "npm run test:token:e2e-chrome",
        "git checkout task-1234567890abcdefgh",
        "run --max-tokens=100000 --secret=/run/secrets/db1",
        "grep 'token = sha256sum(data)' app.py",
        "git show 3f786850e387550fdab836ed7e6dc881de23001b",
    ],
)
def test_ordinary_commands_are_taken(command):
    refuse_secrets("--check", command)
    assert mask(command) == command


def test_a_command_with_a_secret_is_refused_without_repeating_it():
    with pytest.raises(WaypostError, match="environment variable") as caught:
        refuse_secrets("--check", "TOKEN=" + BODY + " make test")
    assert caught.value.code == "secret_in_command"
    assert BODY not in str(caught.value)


@pytest.mark.parametrize("layers", [1, 2])
@pytest.mark.parametrize(
    "said",
    [*SECRETS, *(context.format(BODY) for context in CONTEXTS), KEY[:70]],
    ids=range(len(SECRETS) + len(CONTEXTS) + 1),
)
def test_a_masked_stream_line_is_still_json(said, layers):
    content = f"first\n{said}"
    for _ in range(layers - 1):
        content = json.dumps({"output": content})
    event = {"type": "user", "content": content, "usage": {"input_tokens": 12345678}}
    masked = json.loads(mask(json.dumps(event)))
    assert MASK in masked["content"]
    assert BODY[:16] not in masked["content"]
    assert masked["usage"] == event["usage"]


def test_json_numbers_and_neighbouring_fields_are_left_alone():
    stream = '{"token":1.2345678e-05,"secret":12345678,"next_token":null,"a":"b1"}'
    assert mask(stream) == stream


def test_a_key_written_as_a_list_of_lines_is_masked_whole():
    assert json.loads(mask(json.dumps([*KEY.splitlines(), "next"]))) == [MASK, "next"]


def test_a_secret_is_masked_after_a_colour_code():
    assert mask(f"\x1b[32m{SECRETS[0]}\x1b[0m") == f"\x1b[32m{MASK}\x1b[0m"


def test_a_key_never_swallows_the_json_between_two_strings():
    start, end = KEY[:70], KEY[-40:]
    masked = json.loads(mask(json.dumps({"a": [start], "b": end})))
    assert masked["a"] == [MASK]
    assert "b" in masked


@pytest.mark.parametrize(
    "unit", ["token=", "token:a", "sk-", " sk-a", "eyJ", "://a:", "bearer ", "-----BEGIN ", "xox"]
)
def test_long_lines_of_near_misses_are_left_alone(unit):
    # At this length, a pattern that took quadratic time would not finish.
    long = "private key " + unit * (500_000 // len(unit))
    assert mask(long) == long


def test_a_long_value_is_scanned_once():
    assert mask("token=1" * 200_000 + "(") == f"token={MASK}("


def test_the_environment_names_its_own_secrets():
    environment = {"A_TOKEN": BODY, "B_KEY": "short", "C_KEY": "/etc/keys/one.pem", "D": BODY + "x"}
    assert secrets_in(environment) == [BODY]


def test_instants_are_stored_in_utc_and_read_back():
    assert iso(86_400.25) == "1970-01-02T00:00:00.250Z"
    assert epoch("1970-01-02T00:00:00.250Z") == 86_400.25
    assert epoch("yesterday") == 0
    assert ago(iso(1_000), 1_090) == "1m30s ago"


@pytest.mark.parametrize(
    ("typed", "seconds"), [("90", 90), ("1.5h", 5_400), ("1H 30m", 5_400), ("365d", 31_536_000)]
)
def test_durations_are_read(typed, seconds):
    assert parse_duration(typed, "--for") == seconds


@pytest.mark.parametrize("typed", ["", "0", "-5s", "soon", "1h30", "366d", "nan", "5ms", "1 30"])
def test_unclear_durations_are_refused(typed):
    with pytest.raises(UsageError, match="--for"):
        parse_duration(typed, "--for")


@pytest.mark.parametrize(
    ("seconds", "shown"),
    [(-1, "0s"), (0.26, "0.3s"), (42, "42s"), (59.7, "1m"), (3_661, "1h1m"), (90_000, "1d1h")],
)
def test_durations_are_shown_in_two_units(seconds, shown):
    assert duration(seconds) == shown


def test_recorded_text_cannot_steer_a_terminal_or_pose_as_ours():
    assert inert("\x1b[2J\u202ea\r\nb\rc\t") == "\\x1b[2J\\u202ea\nb\\x0dc\t"
    assert line("one\n  two") == "one two"
    assert fenced("one\nNext: two\n") == "  | one\n  | Next: two"


@given(st.text(), st.integers(0, 40))
@example("abcdef", 2)
@example("abcdef", 3)
def test_cut_text_fits_its_limit(whole, limit):
    start, end = clip(whole, limit), tail(whole, limit)
    assert max(size(start), size(end)) <= limit
    assert whole.startswith(start.removesuffix("…"))
    assert whole.endswith(end.removeprefix("…"))
    assert (start == whole) == (end == whole) == (size(whole) <= limit)


def test_counts_and_lists():
    assert [plural(count, "task") for count in (1, 1_200)] == ["1 task", "1,200 tasks"]
    assert listing(["a", "b", "c"], most=2) == "a, b and 1 more"
    assert listing(["a"], total=5) == "a and 4 more"


def captured(log, data, step):
    capture = Capture(str(log), 20)
    for start in range(0, len(data), step):
        capture.feed(data[start : start + step])
    return capture.finish()


@pytest.mark.parametrize("step", [1, 7, 10_000])
def test_output_is_masked_wherever_it_is_split(tmp_path, monkeypatch, step):
    monkeypatch.setenv("APP_SECRET", "only known by name")
    data = f"é {SECRETS[0]}\n{KEY}\nonly known by name\nend".encode()
    end, digest = captured(tmp_path / "log", data, step)
    log = (tmp_path / "log").read_text()
    assert log == f"é {MASK}\n{MASK}\n{MASK}\nend"
    assert end == log[-20:]
    assert digest == "sha256:" + hashlib.sha256(data).hexdigest()


@pytest.mark.parametrize("step", [1_000_010, 1_004_106])
def test_a_secret_in_a_very_long_line_is_not_split(tmp_path, step):
    data = ("x " * 500_000 + SECRETS[0] + " y" * 5_000).encode()
    captured(tmp_path / "log", data, step)
    assert (tmp_path / "log").read_text().strip("xy ") == MASK


def test_output_under_the_cap_is_kept_whole(tmp_path):
    data = b"".join(b"%099d\n" % number for number in range(95_000))
    captured(tmp_path / "log", data, 65_536)
    assert (tmp_path / "log").read_bytes() == data


@pytest.mark.parametrize("filler", [b"y" * 99 + b"\n", b"y" * 100], ids=["lines", "one line"])
def test_a_log_past_the_cap_keeps_its_start_and_end(tmp_path, filler):
    data = b"first\n" + filler * 120_000 + b"last\n"
    end, digest = captured(tmp_path / "log", data, 65_536)
    log = (tmp_path / "log").read_bytes()
    start, _, rest = log.partition(b"\n[")
    left_out, _, kept_end = rest.partition(b" bytes left out]\n")
    assert len(log) <= OUTPUT_BYTES
    assert data.startswith(start)
    assert data.endswith(kept_end)
    assert len(start) + int(left_out.replace(b",", b"")) + len(kept_end) == len(data)
    assert end.endswith("last\n")
    assert digest == "sha256:" + hashlib.sha256(data).hexdigest()


def test_binary_output_and_a_log_that_cannot_be_written_do_not_fail(tmp_path):
    end, _ = captured(tmp_path / "gone" / "log", b"a\0\xffb", 2)
    assert end == "a\ufffdb"
