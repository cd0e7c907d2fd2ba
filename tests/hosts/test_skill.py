"""The skill, the role cards and the subagents: every command that they show is a real one."""

import json
import posixpath
import re
import shlex
import subprocess
import tomllib

import pytest

from waypost.cli import parser
from waypost.hosts.cards import (
    PRESETS,
    ROLE_CARDS,
    SKILL_NAME,
    role_card,
    skill_files,
    subagent_files,
)
from waypost.util.errors import WaypostError

pytestmark = pytest.mark.system

PAGES = skill_files()
CARDS = {f"{name}/{preset}": role_card(name, preset) for name in ROLE_CARDS for preset in PRESETS}
HOSTS = ["claude", "codex", "gemini", "opencode"]
BLOCK = re.compile(r"^```sh\n(.*?)^```$", re.M | re.S)


def block_commands(text):
    return [row for block in BLOCK.findall(text) for row in block.replace("\\\n", "").splitlines()]


def inline_commands(text):
    text = BLOCK.sub("", text)
    return re.findall(r"`(waypost [^`]+)`", text) + re.findall(r"^    (waypost .+)$", text, re.M)


def parse(command):
    words = ["1" if word == "N" else word for word in shlex.split(command)[1:]]
    name, rest = parser.split_command(words)
    # Prose may name a command without its arguments.
    return name, parser.parse(name, rest)[1] if rest else {}


def front_matter(text):
    opening, head, body = text.split("---\n", 2)
    assert opening == ""
    return dict(row.split(": ", 1) for row in head.splitlines()), body


def subagent(host, role):
    if host == "codex":
        fields = tomllib.loads(subagent_files(host)[f"agents/waypost-{role}.toml"])
        return fields, fields["developer_instructions"]
    fields, body = front_matter(subagent_files(host)[f"agents/waypost-{role}.md"])
    return {key: json.loads(value) for key, value in fields.items()}, body


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_run_in_order(project, monkeypatch, page):
    monkeypatch.setenv("WAYPOST_ACTOR", "chat")
    commands = block_commands(PAGES[page])
    assert commands
    assert PAGES[page].count("```") == 2 * len(BLOCK.findall(PAGES[page])), "a block is not run"
    for command in commands:
        done = subprocess.run(command, shell=True, cwd=project.root, capture_output=True, text=True)
        expected = re.search(r"# exits (\d)", command)
        said = f"{command}\n{done.stdout}{done.stderr}"
        assert done.returncode == (int(expected[1]) if expected else 0), said
        assert "Traceback" not in done.stderr, said


@pytest.mark.parametrize("name", [*PAGES, *CARDS])
def test_the_commands_in_prose_parse(name):
    text = {**PAGES, **CARDS}[name]
    assert inline_commands(text) or block_commands(text)
    for command in inline_commands(text):
        assert parse(command)[0], command


def test_the_front_matter_follows_the_specification():
    fields, _ = front_matter(PAGES["SKILL.md"])
    assert fields.keys() == {"name", "description"}
    assert fields["name"] == SKILL_NAME
    assert re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", SKILL_NAME) and len(SKILL_NAME) <= 64
    assert 0 < len(fields["description"]) <= 1024
    assert not re.search(r": | #", fields["description"]), "YAML would need quotes"


def test_the_pages_are_short():
    assert {page: len(text) for page, text in PAGES.items() if len(text) > 5_000} == {}


def test_every_link_leads_to_a_page_and_every_reference_is_offered():
    links = {
        page: {
            posixpath.join(posixpath.dirname(page), target)
            for target in re.findall(r"\]\(([^)]+)\)", text)
        }
        for page, text in PAGES.items()
    }
    assert links["SKILL.md"] == PAGES.keys() - {"SKILL.md"}
    assert set().union(*links.values()) <= PAGES.keys()


@pytest.mark.parametrize("name", ROLE_CARDS)
def test_a_minimal_card_is_under_half_of_the_full_one(name):
    full, minimal = role_card(name, "full"), role_card(name, "minimal")
    cards_of_roles = {"starter": "planner, on the first run", "critic": "reviewer, of the plan"}
    heading = f"# Role: {cards_of_roles.get(name, name.replace('-', ' '))}"
    assert full.splitlines()[0] == minimal.splitlines()[0] == heading
    assert len(minimal) < len(full) / 2
    # Scripted agents look for these in the briefing that follows the card.
    assert not re.search("Regression:|Last failure:", full + minimal)


@pytest.mark.parametrize(("name", "preset"), [("cook", "full"), ("worker", "tiny")])
def test_an_unknown_card_is_refused(name, preset):
    with pytest.raises(WaypostError, match="There is no"):
        role_card(name, preset)


@pytest.mark.parametrize("preset", PRESETS)
def test_the_loop_gives_the_chosen_preset(project, tmp_path, preset):
    seen = tmp_path / "prompt"
    agent = f"cat > {shlex.quote(str(seen))}"
    flags = ["--agent-cmd", agent, "--max-runs", 1, "--preset", preset]
    done = project.cli("loop", "Greet", *flags, code=4)
    assert seen.read_text(encoding="utf-8").startswith(role_card("starter", preset))
    assert ("--preset minimal" in done.stdout) == (preset == "minimal")


@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.parametrize("role", ["researcher", "engineer", "reviewer"])
def test_a_subagent_acts_under_its_own_name(host, role):
    fields, body = subagent(host, role)
    assert fields["description"]
    assert fields.get("name") == (None if host == "opencode" else f"waypost-{role}")
    assert "$WAYPOST" not in body
    assert {parse(command)[1].get("--as") for command in inline_commands(body)} == {role}


def test_a_reviewer_has_no_tool_to_edit_or_delegate():
    assert subagent("claude", "reviewer")[0]["tools"] == "Read, Grep, Glob, Bash"
    assert not {"write_file", "replace", "*"} & set(subagent("gemini", "reviewer")[0]["tools"])
    assert subagent("opencode", "reviewer")[0]["permission"] == {"edit": "deny", "task": "deny"}


def test_a_host_with_no_known_format_gets_no_subagents():
    assert subagent_files("cursor") == {}
