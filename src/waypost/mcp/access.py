"""Which operations an agent reaches by MCP, and what each may do. One not listed is unreachable."""

from typing import Literal

from waypost import operations
from waypost.util.errors import Json, WaypostError, usage
from waypost.util.text import line

Effect = Literal["reads", "records", "asks", "replaces", "runs"]

_BY_EFFECT: dict[Effect, str] = {
    "reads": """status, resume, search, show, why, log, mission list, mission show, task list,
        note list, claim history, claim list, relation list, artifact consume, artifact list,
        friction list, wiki search, wiki lint, index search, validate, remind list, export""",
    # These add to the workspace's own state, where the journal keeps what was there before.
    "records": """init, next, mission start, task add, note add, mission replan, mission switch,
        mission reopen, mission park, task block, task unblock, task release, task heartbeat,
        note confirm, note answer, checkpoint, pause, claim add, relation add, artifact add,
        artifact publish, state summarize, state preflight, run start, run close, friction add,
        friction settle, index rebuild, index status, live read, import, share""",
    # These send text to the judge that the user configured, and record what it said.
    "asks": "judge compare, judge select, judge track",
    # These withdraw or overwrite something, or write a file that the caller names.
    "replaces": """mission amend, mission blind-review, task edit, task drop, task reopen,
        note retract, claim disprove, handoff, artifact materialize, friction report, wiki write,
        state compact-live, remind cancel, settle""",
    # A check is a shell command, which can do anything.
    "runs": """task take, task done, task review, verify, mission complete, mission audit,
        task wait, remind add""",
}
_LISTED = {name.strip(): effect for effect, all_ in _BY_EFFECT.items() for name in all_.split(",")}
EFFECTS = {name: _LISTED[name] for name in operations.TABLE if name in _LISTED}

WITHHELD = {
    "init": ("force",),
    "validate": ("repair",),
    "task review": ("agent", "agent_cmd"),
    "export": ("output",),
}
WITHHELD |= {name: ("judge", "judge_model") for name in EFFECTS if name.startswith("judge ")}
"""The arguments that only the command line takes."""

_SEE_ALL = "mission_run with no command lists what there is."


def resolve(command: str) -> str:
    """The table's name for a command, spelled as in the CLI or as a tool."""
    wanted = _words(command).removeprefix("waypost ")
    for spelling in (wanted, wanted.removeprefix("mission ")):
        if name := _SPELLINGS.get(spelling):
            if name not in EFFECTS:
                hint = f"Ask the user to run it in a terminal: waypost {name}"
                raise WaypostError("not_by_mcp", f"{name} is not available by MCP.", hint)
            return name
    hint = f"Give only the command's name, and the rest in arguments. {_SEE_ALL}"
    raise usage(f"There is no command {line(command, 60)!r}.", hint)


def refuse_withheld(name: str, arguments: Json) -> None:
    if "root" in arguments:
        hint = "For another workspace, the user starts another server: waypost mcp --root DIR"
        raise WaypostError("not_by_mcp", "A call cannot choose the root.", hint)
    for argument in WITHHELD.get(name, ()):
        if argument in arguments:
            hint = "Ask the user to run it in a terminal."
            if name == "task review":
                hint = "Have a subagent review it under its own name (as), with pass or reject."
            raise WaypostError("not_by_mcp", f"{name} takes no {argument} by MCP.", hint)


def _words(command: str) -> str:
    return " ".join(command.replace("_", " ").replace("-", " ").split())


_SPELLINGS = {_words(name): name for name in operations.TABLE}
