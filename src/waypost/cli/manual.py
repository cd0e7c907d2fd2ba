"""What ``--help`` prints, and the reference page."""

from collections.abc import Iterable
from inspect import cleandoc
from textwrap import fill

from waypost import commands
from waypost.cli.parser import GLOBAL_OPTIONS, Argument, arguments_of
from waypost.commands.base import load_command

_FIRST_SCREEN = """\
Waypost drives your coding agent through a job while you are away. You come
back to one branch, with the evidence that it works.

Start a job:
  loop "GOAL"      Do it on a branch of its own. Add --detach to walk away.

While it runs:
  status           Every job, and the one command for each
  watch [JOB]      What its agent is doing now
  steer "TEXT"     Change course, or ask for changes to a finished job
  stop [JOB]       End its loop and keep its work. Add --now not to wait.
  serve            The same in a browser

When it is done:
  diff [JOB]       Read the result, with the evidence
  merge [JOB]      Take it into your branch
  discard [JOB]    Drop it

For example:
  waypost loop "Add CSV export" --agent claude --detach
  waypost watch

Getting set up:
  demo             See a scripted agent do a job. It needs no key.
  doctor           Check this machine
  install          Use Waypost from a chat with your agent
  completion       Tab completion for bash, zsh or fish

More:
  waypost help loop      One command, with its flags
  waypost help agents    The commands that agents use
  waypost help all       Every command, by group
  waypost --version"""
_AGENTS = "For agents, and for work by hand"
_BY_HAND = """\
For example:
  waypost mission start "Add CSV export" --check "make test"
  waypost task add "Write the header row" --id header --check "pytest tests/test_csv.py"
  waypost task take
  waypost note add finding "Excel needs a BOM"
  waypost task done header
  waypost resume
  waypost export --output report.html"""


def _description(name: str) -> str:
    return cleandoc(load_command(name).__doc__ or "")


def _summary(name: str) -> str:
    return _description(name).partition("\n")[0].partition(". ")[0].rstrip(".")


def _rows(names: Iterable[str]) -> str:
    return "\n".join(f"  {name:<21} {_summary(name)}" for name in names)


def overview(topic: str) -> str:
    """Nothing if there is no such topic."""
    if not topic:
        return _FIRST_SCREEN
    if topic == "agents":
        return f"{_AGENTS}:\n{_rows(commands.GROUPS[_AGENTS])}\n\n{_BY_HAND}"
    if topic == "all":
        parts = [f"{title}:\n{_rows(names)}" for title, names in commands.GROUPS.items()]
        parts.append(f"Before or after any command:\n{_argument_rows(GLOBAL_OPTIONS)}")
        return "\n\n".join([*parts, "For one command: waypost help task add"])
    if topic in commands.TABLE:
        return command_help(topic)
    members = [name for name in commands.TABLE if name.startswith(f"{topic} ")]
    return f"{_rows(members)}\n\nFor one of them: waypost {members[0]} --help" if members else ""


def command_help(name: str) -> str:
    arguments = _arguments(name)
    needed = [
        _spelled(argument) for argument in arguments if argument.positional or argument.required
    ]
    parts = [
        f"usage: {' '.join(['waypost', name, *needed])} [flags]",
        _description(name),
        _argument_rows(arguments),
        f"Before or after any command:\n{_argument_rows(GLOBAL_OPTIONS)}",
    ]
    return "\n\n".join(filter(None, parts))


def _arguments(name: str) -> list[Argument]:
    """What has to be given comes first, and paging last."""
    return sorted(
        arguments_of(load_command(name)),
        key=lambda argument: (
            not argument.positional,
            not argument.required,
            argument.name in ("limit", "offset"),
        ),
    )


def _argument_rows(arguments: Iterable[Argument]) -> str:
    return "\n".join(
        fill(
            _help(argument),
            100,
            initial_indent=f"  {_spelled(argument):<21} ",
            subsequent_indent=" " * 24,
        )
        for argument in arguments
    )


def _table_row(argument: Argument) -> str:
    spelled = _spelled(argument).replace("|", r"\|")
    return f"| `{spelled}` | {_help(argument)} |"


def reference() -> str:
    """The text of ``docs/reference.md``."""
    lines = [
        "# Command reference",
        "",
        "Generated from the table of commands by `make docs`. Exit codes, JSON and the Python API",
        "are in [scripting.md](scripting.md).",
        "",
        "| Before or after any command | |",
        "|---|---|",
        *map(_table_row, GLOBAL_OPTIONS),
    ]
    for name in commands.TABLE:
        arguments = _arguments(name)
        lines += ["", f"## waypost {name}", "", _description(name)]
        if arguments:
            lines += ["", "| Argument | |", "|---|---|"]
        lines += map(_table_row, arguments)
    return "\n".join(lines)


def _spelled(argument: Argument) -> str:
    if argument.positional:
        return argument.metavar if argument.required else f"[{argument.metavar}]"
    return argument.flag if argument.type is bool else f"{argument.flag} {argument.metavar}"


def _help(argument: Argument) -> str:
    also = f" Also {', '.join(argument.aliases)}." if argument.aliases else ""
    return (
        argument.help
        + also
        + (" Required." if argument.required and not argument.positional else "")
    )


if __name__ == "__main__":
    print(reference())
