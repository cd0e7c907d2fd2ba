"""What agents are taught: a card for each role, the skill, and the roles as a host's subagents."""

import json
from collections.abc import Mapping
from importlib import resources
from importlib.resources import files
from typing import Literal, get_args

from waypost.util.errors import WaypostError

Preset = Literal["full", "minimal"]
PRESETS: tuple[Preset, ...] = get_args(Preset)
ROLE_CARDS = (
    "starter",
    "planner",
    "critic",
    "worker",
    "reviewer",
    "final-reviewer",
    "blind-reviewer",
    "captain",
    "researcher",
    "engineer",
)

# Codex shows the model a skill's name without its description.
SKILL_NAME = "long-jobs-proven-done"

_DESCRIPTIONS = {
    "researcher": "Answers one research task of a Waypost mission from primary sources.",
    "engineer": "Builds one task of a Waypost mission and has its check run.",
    "reviewer": "Passes or rejects one submitted task of a Waypost mission. It edits nothing.",
}
_GEMINI_READING = ["read_file", "list_directory", "glob", "grep_search", "run_shell_command"]

# Every reviewer keeps its shell: it has to try the work, and its verdict is a command.
_FRONT_MATTER: dict[str, tuple[dict[str, object], dict[str, object]]] = {
    # host: (for every subagent, and for the reviewer besides)
    "claude": ({}, {"tools": "Read, Grep, Glob, Bash"}),
    "gemini": ({"kind": "local"}, {"tools": _GEMINI_READING}),
    "opencode": ({"mode": "subagent"}, {"permission": {"edit": "deny", "task": "deny"}}),
}


def role_card(name: str, preset: str = "full") -> str:
    """The minimal preset is for models that do worse under long instructions."""
    for kind, value, known in (("role", name, ROLE_CARDS), ("preset", preset, PRESETS)):
        if value not in known:
            raise WaypostError(
                f"unknown_{kind}", f"There is no {kind} {value!r}.", f"Use {', '.join(known)}."
            )
    return (
        files(__package__).joinpath("card_text", preset, f"{name}.md").read_text(encoding="utf-8")
    )


def guide(topic: str) -> str:
    """What a card only points to."""
    if topic == "planning":
        return role_card("planner").partition("\n\n")[2]
    return files(__package__).joinpath("card_text", f"{topic}.md").read_text(encoding="utf-8")


def skill_files() -> dict[str, str]:
    """The text of each file, by its path within a folder called ``NAME``."""
    root = resources.files(__package__) / "skill_text"
    names = sorted(page.name for page in (root / "references").iterdir())
    paths = ["SKILL.md", *(f"references/{name}" for name in names if name.endswith(".md"))]
    return {path: root.joinpath(path).read_text(encoding="utf-8") for path in paths}


def subagent_files(host: str) -> dict[str, str]:
    """Text by path within the host's config folder; nothing where its format is not known."""
    if host == "codex":
        return {f"agents/{_name(role)}.toml": _toml(role) for role in _DESCRIPTIONS}
    if host in _FRONT_MATTER:
        return {f"agents/{_name(role)}.md": _markdown(host, role) for role in _DESCRIPTIONS}
    return {}


def _name(role: str) -> str:
    # Prefixed, since many people already have a subagent called "reviewer".
    return f"waypost-{role}"


def _description(role: str) -> str:
    return f"{_DESCRIPTIONS[role]} Give it the task's id."


def _instructions(role: str) -> str:
    # A subagent shares the chat's session, so only --as makes it another actor.
    card = role_card(role).replace("$WAYPOST_TASK", "TASK")
    for lead in ("`", "    "):
        card = card.replace(f"{lead}waypost ", f"{lead}waypost --as {role} ")
    # Only the loop runs the set-up command unasked.
    card = card.replace("The set-up command has been run.", "Run any set-up command first.")
    package = f" Your assignment is in `waypost --as {role} task review TASK --package`."
    return (
        f"{card}\n## As a subagent\n\n"
        f"TASK is the id that the captain gave you.{package if role == 'reviewer' else ''} "
        f"Use Waypost through the shell, with `--as {role}` on every command, or the name that "
        "the captain gave you in its place. Without it you would act as the captain. "
        "Start no subagents.\n"
    )


def _markdown(host: str, role: str) -> str:
    common, reviewer = _FRONT_MATTER[host]
    # OpenCode takes the name from the file.
    named = {} if host == "opencode" else {"name": _name(role)}
    fields = {**named, "description": _description(role), **common}
    if role == "reviewer":
        fields |= reviewer
    return f"---\n{_yaml(fields)}---\n\n{_instructions(role)}"


def _yaml(fields: Mapping[str, object]) -> str:
    # A JSON value is a YAML value too.
    return "".join(f"{key}: {json.dumps(value)}\n" for key, value in fields.items())


def _toml(role: str) -> str:
    import tomlkit  # slow to load

    # No read-only sandbox for the reviewer: its verdict is a write to the journal.
    instructions = tomlkit.string(_instructions(role), multiline=True)
    fields = {"name": _name(role), "description": _description(role)}
    return tomlkit.dumps({**fields, "developer_instructions": instructions})
