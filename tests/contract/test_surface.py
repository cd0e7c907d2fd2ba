"""What users may rely on is listed in ``surface.txt``, so that none of it changes by accident.

To add something public, run ``make surface`` and commit the lines that it adds to
the listing. It never removes one: what has been released stays. If a line does have to go, delete
it by hand.
"""

import ast
import json
import re
import shutil
import tempfile
from pathlib import Path

from support import CHECKOUT, WORKSPACES

import waypost
from waypost import Waypost, WaypostError
from waypost.cli import parser
from waypost.commands import TABLE
from waypost.commands.base import load_command
from waypost.hosts.cards import ROLE_CARDS
from waypost.mcp import server
from waypost.mcp.tools import offered_tools
from waypost.web.app import PAGES

LISTING = CHECKOUT / "tests" / "surface.txt"
SAVED = WORKSPACES / "format-1"
# Waypost's own bookkeeping, which may change.
OWN_VARIABLES = {"WAYPOST_JOB"}
# The loop deals with these itself.
OWN_CODES = {"breaks_other_task", "conflict_unsettled", "merge_conflict"}
OWN_KINDS = {"binding", "mailbox", "redaction", "snapshot", "workspace"}


def commands():
    yield "every command", [option.flag for option in parser.GLOBAL_OPTIONS]
    for name in TABLE:
        arguments = list(parser.arguments_of(load_command(name)))
        # The name of a positional argument is public too: the API and MCP take it by that.
        words = [
            f"<{argument.name}>" if argument.positional else argument.flag for argument in arguments
        ]
        yield (
            f"command {name}",
            words + [flag for argument in arguments for flag in argument.aliases],
        )


def served():
    yield "mcp tools", [tool.name for tool in offered_tools(False)]
    yield "mcp --tools all", [tool.name for tool in offered_tools(True)]
    yield "mcp resources", [server.BRIEFING]
    yield "mcp prompts", ROLE_CARDS
    yield "dashboard", [f"/{name}" for name in PAGES]


def python_names(api):
    yield "python waypost", waypost.__all__
    yield "python Waypost", [name for name in dir(api) if not name.startswith("_")]
    own = set(dir(WaypostError("code", "message"))) - set(dir(Exception()))
    yield "python WaypostError", [name for name in own if not name.startswith("_")]


def variables():
    sources = (path.read_text("utf-8") for path in Path(waypost.__file__).parent.rglob("*.py"))
    found = {name for text in sources for name in re.findall(r"\bWAYPOST_[A-Z_]*[A-Z]\b", text)}
    yield "environment", found - OWN_VARIABLES


def error_codes():
    """The first argument wherever an error of ours is made, or a code that is set on one."""
    paths = Path(waypost.__file__).parent.rglob("*.py")
    nodes = [node for path in paths for node in ast.walk(ast.parse(path.read_text("utf-8")))]
    classes = [node for node in nodes if isinstance(node, ast.ClassDef)]
    errors = {"WaypostError"}
    while more := {c.name for c in classes if errors & set(map(ast.unparse, c.bases))} - errors:
        errors |= more
    # One with a constructor of its own passes its code on from there.
    constructors = [
        (kind.name, call)
        for kind in classes
        for call in ast.walk(kind)
        if kind.name in errors and isinstance(call, ast.Call)
        if ast.unparse(call.func) == "super().__init__"
    ]
    plain = errors - {name for name, call in constructors if not _hands_on(call)}
    plain |= {"WaypostError"}
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    made = [call for call in calls if ast.unparse(call.func).rpartition(".")[2] in plain]
    values = [call.args[0] for call in [*made, *(call for _, call in constructors)] if call.args]
    values += [
        node.value
        for node in nodes
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]).endswith("error.code")
    ]
    found = {value.value for value in values if isinstance(value, ast.Constant)}
    yield "error codes", found - OWN_CODES


def _hands_on(call):
    return bool(call.args) and ast.unparse(call.args[0]) == "code"


def record_keys(api):
    """What ``show`` gives for each kind of record in the saved workspace, and for a reminder."""
    saved = json.loads((SAVED / "records.json").read_text("utf-8"))
    ids = [record["id"] for record in saved if record["kind"] not in OWN_KINDS]
    ids.append(api.remind_add(text="Look again", in_="1h")["id"])
    for record in (api.show(id=name) for name in ids):
        yield f"json {'note' if 'forked_from' in record else record['kind']}", record
    yield "json status", api.status()
    yield "json resume", api.resume()
    yield "json log item", api.log(limit=1)["items"][0]


def surface(root):
    shutil.copytree(SAVED / "files", root, dirs_exist_ok=True)
    (root / ".waypost" / "local").mkdir(parents=True)
    shutil.copy(SAVED / "journal.jsonl", root / ".waypost" / "local")
    with Waypost(root, actor="person") as api:
        api.next()  # takes the unread steering, which is no part of a record
        groups = [*commands(), *served(), *python_names(api), *variables(), *record_keys(api)]
    return pairs([*groups, *error_codes()])


def pairs(groups):
    return {(group, name) for group, names in groups for name in ("", *names)}


def listed():
    rows = [row.partition(":") for row in LISTING.read_text("utf-8").splitlines()]
    return pairs((group, names.split()) for group, _, names in rows if not group.startswith("#"))


def test_the_public_surface_is_the_listed_one(tmp_path):
    actual = surface(tmp_path)
    assert sorted(listed() - actual) == [], "gone, though users may rely on it"
    assert sorted(actual - listed()) == [], "new: hide it, or run: make surface"


def update():
    with tempfile.TemporaryDirectory() as root:
        everything = sorted(surface(Path(root)) | listed())
    groups = {}
    for group, name in everything:
        groups[group] = f"{groups.get(group, f'{group}:')} {name}".rstrip()
    heading = "# Waypost's public surface. test_surface.py checks it, and says how to add to it."
    LISTING.write_text("\n".join([heading, *groups.values(), ""]), "utf-8")


if __name__ == "__main__":
    update()
