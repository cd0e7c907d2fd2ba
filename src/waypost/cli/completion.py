"""Tab completion. Each shell's script only asks Waypost, so it never goes out of date."""

from collections.abc import Iterator
from contextlib import suppress

from waypost import commands
from waypost.cli import parser
from waypost.commands.base import load_command
from waypost.records.base import WORKSPACE
from waypost.records.plan import Mission
from waypost.store.workspace import Workspace
from waypost.util.errors import WaypostError
from waypost.util.text import is_id

# `waypost --complete` takes the words so far, of which the last is the one to complete.
SCRIPTS = {
    "bash": """\
_waypost() {
    local IFS=$'\\n'
    COMPREPLY=($(waypost --complete "${COMP_WORDS[@]:1:COMP_CWORD}" 2>/dev/null))
}
complete -o default -F _waypost waypost""",
    "zsh": """\
_waypost() {
    local -a found
    found=(${(f)"$(waypost --complete "${(@)words[2,CURRENT]}" 2>/dev/null)"})
    if (( $#found )); then compadd -- $found; else _files; fi
}
compdef _waypost waypost""",
    "fish": """\
function __waypost
    set -l typed (commandline -ct)
    waypost --complete (commandline -opc)[2..-1] "$typed" 2>/dev/null | string match -- '*'
    or __fish_complete_path "$typed"
end
complete -c waypost -f -a '(__waypost)'""",
}
_AGENTS = ("claude", "codex", "gemini", "opencode", "cursor", "copilot", "goose", "qwen", "acp:")
_MISSIONS = 50


def candidates(words: list[str]) -> list[str]:
    """Nothing leaves it to the shell, which offers files."""
    *before, typed = words or [""]
    with suppress(WaypostError):
        return sorted({word for word in _all(before, typed) if word.startswith(typed)})
    return []


def _all(before: list[str], typed: str) -> Iterator[str]:
    name, rest = parser.split_command(before)
    if name == "help":
        yield from ("all", "agents") if not rest else ()
        yield from _next_words(" ".join(rest))
        return
    own = list(parser.arguments_of(load_command(name))) if name in commands.TABLE else []
    flags = {each.flag: each for each in (*own, *parser.GLOBAL_OPTIONS) if not each.positional}
    awaited = flags.get(rest[-1]) if rest else None
    if awaited and awaited.type is not bool:
        yield from _values(awaited)
    elif typed.startswith("-"):
        yield from (*flags, "--help")
    elif name not in commands.TABLE:
        yield from _next_words(name)
    else:
        yield from (value for each in own if each.positional for value in _values(each))


def _next_words(group: str) -> Iterator[str]:
    lead = f"{group} ".lstrip()
    return (name.removeprefix(lead).split()[0] for name in commands.TABLE if name.startswith(lead))


def _values(argument: parser.Argument) -> Iterator[str]:
    yield from argument.choices
    if argument.name in ("agent", "review_agent"):
        yield from _AGENTS
    if argument.metavar == "MISSION" or argument.name == "mission":
        store = Workspace.open().store
        found = store.linked(Mission, "mission", WORKSPACE, _MISSIONS, last=True)
        yield from filter(is_id, (mission.id for mission in found))
