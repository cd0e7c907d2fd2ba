"""What ``--help`` prints, and the reference page."""

from collections.abc import Iterable
from inspect import cleandoc
from textwrap import fill

from waypost import commands
from waypost.cli.parser import GLOBAL_OPTIONS, Argument, arguments_of
from waypost.commands.base import load_command

_EXAMPLES = """\
Examples:
  waypost demo
  waypost loop "Add CSV export" --check "make test" --agent claude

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
    return _description(name).partition(". ")[0].rstrip(".")


def _rows(names: list[str]) -> str:
    return "\n".join(f"  {name:<21} {_summary(name)}" for name in names)


def overview(group: str) -> str:
    names = list(commands.TABLE)
    if group:
        members = [name for name in names if name.startswith(f"{group} ")]
        return f"{_rows(members)}\n\nFor one of them: waypost {members[0]} --help"
    return "\n\n".join(
        [
            "Waypost keeps a long agent job on course until it is proven done.",
            f"Everyday commands:\n{_rows(names[: commands.EVERYDAY])}",
            _EXAMPLES,
            f"Further commands:\n{_rows(names[commands.EVERYDAY :])}",
            f"Before or after any command:\n{_argument_rows(GLOBAL_OPTIONS)}",
            "For one command: waypost task add --help\nFor the version: waypost --version",
        ]
    )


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
