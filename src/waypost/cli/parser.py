"""From words to a command and its arguments.

argparse would add a tenth to each command's time, and refuses a value that starts with a dash.
"""

import re
from collections.abc import Iterator
from typing import Any, Literal, get_args, get_origin

import msgspec

from waypost import commands
from waypost.commands.base import Command, load_command
from waypost.util.errors import Json, usage
from waypost.util.text import line

# Documents turn two hyphens into one long dash. A number or a text with spaces is no flag.
_FLAG = r"(?s)(?:--?|[\u2013\u2014]-?)[A-Za-z][^\s=]*(?:=.*)?"
_TAKES_FLAGS = "--agent-arg"


class Argument(msgspec.Struct):
    name: str
    help: str
    metavar: str = ""
    type: Any = str
    choices: tuple[str, ...] = ()
    many: bool = False
    required: bool = False
    positional: bool = False
    aliases: tuple[str, ...] = ()

    @property
    def flag(self) -> str:
        return "--" + self.name.replace("_", "-")

    @property
    def label(self) -> str:
        return self.metavar if self.positional else self.flag


GLOBAL_OPTIONS = (
    Argument("root", "The workspace's folder. Default: WAYPOST_ROOT, else the nearest one.", "DIR"),
    Argument("mission", "The mission. Default: WAYPOST_MISSION, else the current one.", "ID"),
    Argument("as", "Who acts. Default: WAYPOST_ACTOR, the host's session, or your user.", "ACTOR"),
    Argument("json", "Answer with one JSON object.", type=bool),
)


def arguments_of(kind: type[Command]) -> Iterator[Argument]:
    hints = {k: v for base in kind.__mro__[::-1] for k, v in _own_annotations(base).items()}
    names, defaults = kind.__struct_fields__, kind.__struct_defaults__
    padded = (msgspec.NODEFAULT,) * (len(names) - len(defaults)) + defaults
    for field, name, default in zip(names, kind.__struct_encode_fields__, padded, strict=True):
        hint, meta = get_args(hints[field])
        if type(None) in get_args(hint):
            hint = get_args(hint)[0]
        many = get_origin(hint) is list
        hint = get_args(hint)[0] if many else hint
        choices = get_args(hint) if get_origin(hint) is Literal else ()
        text, _, usual = meta.description.partition(" Default: ")
        if type(default) in (str, int, float) and default:
            usual = f"{default}."
        if choices:
            text += f" One of: {', '.join(choices)}."
        if usual:
            text += f" Default: {usual}"
        yield Argument(
            name=name,
            help=text + (" Repeatable." if many else ""),
            metavar=meta.title or name.upper(),
            type=str if choices else hint,
            choices=choices,
            many=many,
            required=default is msgspec.NODEFAULT,
            positional=name in kind.POSITIONAL,
            aliases=tuple(flag for flag, target in kind.ALIASES.items() if target == name),
        )


def _own_annotations(cls: type) -> dict[str, Any]:
    return getattr(cls, "__annotations__", {})


def split_command(argv: list[str]) -> tuple[str, list[str]]:
    """The command's words, which may be only a group's or none, and all the other arguments."""
    name, rest = "", []
    words = iter(argv)
    for word in words:
        if word.startswith("-"):
            rest.append(word)
            if any(word == option.flag and option.metavar for option in GLOBAL_OPTIONS):
                rest += [value] if (value := next(words, None)) is not None else []
            continue
        name = f"{name} {word}".strip()
        if name in commands.TABLE:
            return name, [*rest, *words]
        if not any(known.startswith(f"{name} ") for known in commands.TABLE):
            raise unknown(name)
    return name, rest


def unknown(name: str) -> Exception:
    from difflib import get_close_matches

    verb = name.split()[-1]
    same_verb = [known for known in commands.TABLE if known.endswith(f" {name}") or known == verb]
    close = same_verb or get_close_matches(name, commands.TABLE, 1)
    if name == "report":
        close = ["export --output report.html"]
    guess = f"Did you mean: waypost {close[0]}? " if close else ""
    return usage(f"There is no command {line(name, 60)!r}.", f"{guess}See: waypost --help")


def parse(name: str, argv: list[str]) -> tuple[Json, Json]:
    """The command's arguments by name, and the global options by flag."""
    kind = load_command(name)
    arguments = list(arguments_of(kind))
    flags = {
        argument.flag: argument
        for argument in (*arguments, *GLOBAL_OPTIONS)
        if not argument.positional
    }
    flags |= {alias: argument for argument in arguments for alias in argument.aliases}
    values: Json = {}
    try:
        words = _read_flags(argv, flags, values)
        for argument in (argument for argument in arguments if argument.positional):
            if argument.metavar == "QUERY" and words:
                words = [" ".join(words)]
            taken = len(words) if argument.many else 1
            for word in words[:taken]:
                _store(argument, word, values)
            del words[:taken]
        if missing := [
            argument.label
            for argument in arguments
            if argument.required and argument.name not in values
        ]:
            raise ValueError(f"{' and '.join(missing)} must be given")
        if words:
            raise ValueError(f"{words[0]!r} is one word too many; put a text in quotes")
    except ValueError as error:
        raise usage(f"{line(str(error), 400)}.", f"See: waypost {name} --help") from None
    return values, {
        argument.flag: values.pop(argument.name)
        for argument in GLOBAL_OPTIONS
        if argument.name in values
    }


def _read_flags(argv: list[str], flags: dict[str, Argument], values: Json) -> list[str]:
    """Stores the flags' values, and returns the other words."""
    others: list[str] = []
    words = iter(argv)
    for word in words:
        flag, equals, value = word.partition("=")
        if word == "--":
            others += words
        elif flag not in flags:
            if re.fullmatch(_FLAG, word):
                raise ValueError(_no_such_flag(flag, flags))
            others.append(word)
        elif flags[flag].type is bool:
            if equals:
                raise ValueError(f"{flag} takes no value")
            values[flags[flag].name] = True
        else:
            _store(flags[flag], value if equals else _next_value(flag, words, flags), values)
    return others


def _next_value(flag: str, words: Iterator[str], flags: dict[str, Argument]) -> str:
    value = next(words, flag)
    missing = f"{flag} needs a value: {flag} {flags[flag].metavar}"
    if value in flags:
        raise ValueError(missing)
    # A short one such as -x may well be the text that is meant, but never a command.
    is_short = re.fullmatch(r"-[A-Za-z]\w?", value) and flags[flag].metavar != "CMD"
    if flag != _TAKES_FLAGS and re.fullmatch(_FLAG, value) and not is_short:
        raise ValueError(
            f"{missing}. {value} looks like a flag; if it is not, write {flag}={value}"
        )
    return value


def _no_such_flag(flag: str, flags: dict[str, Argument]) -> str:
    from difflib import get_close_matches

    close = get_close_matches(flag, flags, 1, cutoff=0.8)
    advice = f"the nearest is {close[0]}" if close else "if it is a text, put -- before it"
    return f"There is no flag {flag} ({advice})"


def _store(argument: Argument, word: str, values: Json) -> None:
    if argument.choices and word not in argument.choices:
        raise ValueError(f"{argument.label} is one of {', '.join(argument.choices)}; not {word!r}")
    try:
        value = argument.type(word)
        if value != value:  # float() takes "nan"
            raise ValueError
    except ValueError:
        number = "a whole number" if argument.type is int else "a number"
        raise ValueError(f"{argument.label} takes {number}, not {word!r}") from None
    if argument.many:
        values.setdefault(argument.name, []).append(value)
    elif values.setdefault(argument.name, value) != value:
        raise ValueError(f"{argument.label} can be given only once")
