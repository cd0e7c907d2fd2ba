"""Rules that hold across the whole table of operations."""

import ast
import re
from collections import defaultdict
from pathlib import Path

import waypost
from waypost import commands
from waypost.cli import parser
from waypost.commands.base import Paged, load_command

ARGUMENTS = {name: list(parser.arguments_of(load_command(name))) for name in commands.TABLE}
GROUPS = {name.split()[0] for name in commands.TABLE}


def test_a_flag_takes_the_same_sort_of_value_everywhere():
    metavars = defaultdict(set)
    for known in (argument for arguments in ARGUMENTS.values() for argument in arguments):
        if not known.positional:
            metavars[known.flag].add("" if known.type is bool else known.metavar)
    assert {flag: found for flag, found in metavars.items() if len(found) > 1} == {
        "--after": {"ID", "MISSION"},  # a task's id, and a job's
        "--ready": {"CMD", ""},  # of a mission's server, and of the tasks in a list
        "--relation": {"RELATION", "ID"},  # `run close` reports, and the others choose
        "--decision": {"DECISION", "TEXT"},
    }


def test_help_gives_a_default_in_one_way():
    texts = [argument.help for arguments in ARGUMENTS.values() for argument in arguments]
    assert [text for text in texts if re.search(r"if left out|; else |\(\w+\)\.", text)] == []


def test_every_list_is_paged(wp):
    for name, arguments in ARGUMENTS.items():
        if name.split()[-1] in ("list", "search", "log"):
            assert issubclass(load_command(name), Paged), name
            query = {argument.name: "ship" for argument in arguments if argument.required}
            reply = getattr(wp, name.replace(" ", "_"))(**query, limit=1)
            assert len(reply["items"]) == min(1, reply["total"]), name


def texts_of(path):
    """Each string in the source, with X for what an f-string fills in."""
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.JoinedStr):
            yield "".join(
                part.value if isinstance(part, ast.Constant) else "X" for part in node.values
            )
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value


def fault_in(mention):
    """A mention may be cut short, or go on as prose, so only its command and flags are read."""
    words = re.sub(r"^(--(root|as|mission) \S+ )+", "", mention).split()
    name = next((name for name in (" ".join(words[:2]), *words[:1]) if name in ARGUMENTS), None)
    if name is None:
        plain = [word for word in words[:2] if re.fullmatch(r"[a-z][a-z-]*", word)]
        return len(plain) == 2 and plain[0] in GROUPS
    known = {"--help"}
    for argument in (*ARGUMENTS[name], *parser.GLOBAL_OPTIONS):
        known |= {*argument.aliases, *([argument.flag] if not argument.positional else [])}
    return not known.issuperset(re.findall(r"--[a-z][a-z0-9-]*", mention))


def test_the_commands_that_messages_name_exist():
    mention = re.compile(r"(?<![\w./-])waypost ((?:(?!waypost |\. |&&)[^\n`;,])+)")
    found = {
        match.rstrip(".:")
        for path in Path(waypost.__file__).parent.rglob("*.py")
        for text in texts_of(path)
        for match in mention.findall(text)
    }
    assert len(found) > 100
    assert fault_in("task block ID --reason TEXT") and fault_in("task finish ID")
    assert sorted(filter(fault_in, found)) == []
