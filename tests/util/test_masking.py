"""Secrets reach neither the journal, the terminal nor a notification. Agents are scripted."""

import pytest
from support.clones import clone, publish
from support.scripted_agent import add_tasks, calls, kept, scripted

from waypost.util.masking import mask, secrets_in

VARIABLES = {
    "MY_API_KEY": "zqvalueabcdefghij",
    "SECRET_KEY_BASE": "zqrails0123456789",
    "DB_PASS": "zqdb4711",
    "PGPASSWORD": 'zq"quoted\\value',
}
SAY = 'printf "it said %s\\n" ' + " ".join(f'"${name}"' for name in VARIABLES)
NOTIFY = ("--notify", 'echo "$WAYPOST_MESSAGE" >> "$HOME/notified"')


@pytest.mark.parametrize("source", ["hook", "prose", "check", "agent"])
def test_a_variables_value_is_masked_wherever_it_comes_from(project, wp, monkeypatch, source):
    add_tasks(wp, "a", **({"check": f"{SAY}; false"} if source == "check" else {}))
    project.cli("share")
    project.commit()
    for name, value in VARIABLES.items():
        monkeypatch.setenv(name, value)
    worker = {"prose": f'waypost task block a --because "$({SAY})"', "agent": f"{SAY}; exit 1"}
    if source == "hook":
        project.write(".git/hooks/pre-commit", f"#!/bin/sh\n{SAY}; exit 1\n").chmod(0o755)
    agent = scripted(worker=worker.get(source, "touch a.txt") + "\necho x > x.txt")
    done = project.cli("loop", "--max-runs", 3, *agent, *NOTIFY, code=None)
    stored = b"".join(
        path.read_bytes() for path in (project.root / ".waypost").rglob("*") if path.is_file()
    )
    assert b"it said [masked]" in stored and kept("notified")
    for text in (done.stdout, done.stderr, kept("notified"), stored.decode(errors="replace")):
        assert not any(value[:6] in text for value in VARIABLES.values())


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_the_terminal_masks_what_was_stored_before_it_was_a_secret(
    project, wp, monkeypatch, options
):
    wp.note_add(kind="finding", text="It takes zqvalueabcdefghij")
    monkeypatch.setenv("MY_API_KEY", "zqvalueabcdefghij")
    assert "It takes [masked]" in project.cli(*options, "note", "list").stdout


@pytest.mark.parametrize("line", ["SECRET_KEY_BASE=zqrails0123456789", "DB_PASS: zqdb4711"])
def test_a_setting_that_is_printed_from_a_file_is_masked(line):
    assert "zq" not in mask(line)


def test_a_variable_that_is_only_about_a_secret_holds_none():
    names = "GIT_CONFIG_KEY_0 SECRET_NAME TOKEN_FILE PUBLIC_KEY PWD BYPASS_RULES MAX_TOKENS"
    assert secrets_in(dict.fromkeys(names.split(), "something-ordinary")) == []


@pytest.mark.parametrize(
    "goal",
    [
        "Hash each password: argon2id",
        "Hash each password: bcrypt12",
        "Password: pbkdf2_sha256 from now on",
        "Sign the token: ES256K.",
        "Expire each token: 15-minutes",
        "Rename the secret: staging2",
    ],
)
def test_an_ordinary_goal_is_not_masked(project, goal):
    assert project.json("mission", "start", goal)["goal"] == goal


@pytest.mark.parametrize("text", ["password: hunter22", "Use the password: x7Kq9mZp2w"])
def test_a_password_after_a_colon_still_is(text):
    assert mask(text).endswith("password: [masked]")


def test_goals_that_are_masked_alike_are_two_missions(project):
    agent = scripted(worker="echo more >> log")
    for number in (1, 2, 2):
        check = f'test "$(wc -l < log)" -ge {number}'
        goal = f"Rotate to token=x7Kq9mZp2w{number}"
        assert "x7Kq" not in project.cli("loop", goal, "--check", check, "--merge", *agent).stdout
    assert project.json("mission", "list")["total"] == 2
    assert sum(call.startswith("worker") for call in calls()) == 2


@pytest.mark.local_only("clones that share a database trust each other")
def test_a_command_that_waits_for_trust_cannot_hide_behind_a_mask(project, wp, monkeypatch):
    add_tasks(wp, "a", check="run zqvalue0123456789")
    publish(project)
    other = clone(project, "other")
    monkeypatch.setenv("MY_API_KEY", "zqvalue0123456789")
    assert "run zqvalue0123456789" in other.cli("trust", code=1).stdout
