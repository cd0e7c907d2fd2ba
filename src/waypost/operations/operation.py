"""What an operation is, and the checks that every one gets, whichever face it came through."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, ClassVar, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from waypost.memory import inbox
from waypost.plan import missions
from waypost.records.base import WORKSPACE
from waypost.store.workspace import Workspace
from waypost.util import masking
from waypost.util.errors import NOTHING_RECORDED, Json, WaypostError, check_text, usage

_STORED_COMMANDS = (
    "check",
    "applied_check",
    "setup",
    "serve",
    "ready",
    "verification_command",
    "run",
    "until",
)
LARGEST = 10**9
PROTECT = (
    "Files whose change needs a review. So does adding one, unless GLOB is written existing:GLOB."
)
NEXT = "Next: waypost next"
"""How a reply ends when no particular command follows from it."""

T = TypeVar("T")


class Reply(Struct):
    data: Json
    text: str
    exit_code: int = 0
    verbatim: bool = False
    """Not to be masked, since a person has to see exactly this."""


class Operation(
    Struct, kw_only=True, forbid_unknown_fields=True, rename=lambda name: name.rstrip("_")
):
    """The fields are the arguments, and the docstring is the help."""

    POSITIONAL: ClassVar[tuple[str, ...]] = ()
    ALIASES: ClassVar[dict[str, str]] = {}
    """Other flags for some of the fields, the positional ones too."""
    STATE: ClassVar[Literal["needed", "optional", "unused"]] = "needed"
    """Whether the workspace has to exist already."""
    ROLES: ClassVar[tuple[str, ...]] = ("planner", "worker", "reviewer")
    """Which of a loop's agents may use it."""
    IN_ATTEMPT: ClassVar[bool] = True
    """Whether one attempt of a rollout may, which must not decide the task for the others."""
    DELIVERS: ClassVar[bool] = True
    """Whether its reply carries the caller's unread steering."""
    WAKES: ClassVar[bool] = True
    """Whether reminders that are due are put on record as fired before it runs."""

    def run(self, ws: Workspace) -> Reply:
        """Carry it out."""
        raise TypeError("an operation defines run()")


def doc(description: str, metavar: str = "", least: float | None = None) -> Meta:
    """Describes an argument. ``least`` makes it a number with sane bounds."""
    most = None if least is None else LARGEST
    return Meta(description=description, title=metavar or None, ge=least, le=most)


TaskId = Annotated[str, doc("The task's id, or a unique prefix of it.", "ID")]

OwnId = Annotated[str, doc("An id of your own.", "ID")]
Limit = Annotated[int, doc("Show at most this many; 0 for all.", "N", least=0)]


class Paged(Operation, kw_only=True):
    limit: Limit = 50
    offset: Annotated[int, doc("Skip this many.", "N", least=0)] = 0

    def window(self, found: list[T]) -> list[T]:
        return found[self.offset :][: self.limit or None]

    def page(self, items: list[Json], rows: list[str], total: int, empty: str) -> Reply:
        end = self.offset + len(items)
        more = [f"{total - end:,} more: add --offset {end}"] * (end < total)
        if total and not items:
            empty = f"--offset {self.offset} is past the end: the total is {total:,}."
        return Reply({"items": items, "total": total}, "\n".join(rows + more) or empty)


def build(kind: type[Operation], arguments: Json) -> Operation:
    for name, value in arguments.items():
        for text in _texts(value):
            check_text(f"The value of {name}", text)
            if name in _STORED_COMMANDS:
                masking.refuse_secrets(f"--{name.replace('_', '-')}", text)
    try:
        return msgspec.convert(arguments, kind)
    except msgspec.ValidationError as error:
        raise usage(_in_plain_words(error), _see_help(kind)) from None


def _in_plain_words(error: msgspec.ValidationError) -> str:
    problem, _, where = str(error).removesuffix("`").partition(" - at `$.")
    if not where:
        return str(error) + "."
    for sign, words in {" >= ": "at least", " <= ": "at most"}.items():
        if problem.startswith("Expected") and (bound := problem.partition(sign)[2]):
            return (
                f"--{where.replace('_', '-')} is out of range: it is {words} {float(bound):,.0f}."
            )
    return f"{where}: {problem}."


def _see_help(kind: type[Operation]) -> str:
    from waypost.operations import name_of

    return f"See: waypost {name_of(kind)} --help"


def _texts(value: object) -> Iterator[str]:
    for item in value if isinstance(value, list | tuple) else [value]:
        if isinstance(item, str):
            yield item


def execute(operation: Operation, ws: Workspace, deliver: bool = True) -> Reply:
    """Without ``deliver``, unread steering stays unread: the reply is for no agent."""
    if not deliver:
        return _carry_out(operation, ws)
    try:
        reply = _carry_out(operation, ws)
    except WaypostError as refusal:
        data, text = _steering(operation, ws)
        refusal.details |= data
        refusal.hint = "\n".join(filter(None, (refusal.hint, text)))
        raise
    data, text = _steering(operation, ws)
    return Reply(reply.data | data, f"{text}\n\n{reply.text}", reply.exit_code) if text else reply


def _steering(operation: Operation, ws: Workspace) -> tuple[Json, str]:
    # With no workspace, or a broken one, the command's own answer is the one that matters.
    with suppress(WaypostError, OSError):
        if operation.DELIVERS and operation.STATE != "unused" and inbox.has_unread(ws):
            from waypost.operations.delivery import collect

            return collect(ws)
    return {}, ""


def refuse_agents(ws: Workspace) -> None:
    """Also those whose role cannot be looked up: the store is out of reach, or lacks their run."""
    if ws.run_name:
        raise _not_for("agent")


def _not_for(role: str) -> WaypostError:
    hint = "If the task cannot be done, say so: waypost task block ID --because TEXT"
    return WaypostError("not_your_role", f"A loop's {role} may not do this.", hint)


def as_error(problem: BaseException) -> WaypostError:
    """What a face reports for an exception. With WAYPOST_DEBUG, a fault is raised as it is."""
    if isinstance(problem, WaypostError):
        return problem
    if os.environ.get("WAYPOST_DEBUG"):
        raise problem
    hint = "This is a fault in Waypost. WAYPOST_DEBUG=1 shows where."
    return WaypostError("internal", f"{type(problem).__name__}: {problem}", hint)


def _keep_up_with_reminders(ws: Workspace) -> None:
    with suppress(WaypostError, OSError):  # a workspace that cannot be written can still be read
        if ws.store.count("reminder:watched", WORKSPACE):
            from waypost.plan.reminders import catch_up

            catch_up(ws)


def _typed_commands(operation: Operation) -> set[str]:
    names = (name for name in operation.__struct_fields__ if name.rstrip("_") in _STORED_COMMANDS)
    texts = {text for name in names for text in _texts(getattr(operation, name))}
    return texts | {text.strip() for text in texts}


def _admit(operation: Operation, ws: Workspace) -> None:
    """Catch up with what has happened meanwhile, and refuse what the caller may not do."""
    ws.store.refresh()
    if ws.store.count("held-by", ws.actor):
        from waypost.plan.leases import renew

        renew(ws)
    if inbox.file_changed(ws):
        from waypost.briefing.live import absorb

        absorb(ws)
    if (role := ws.role) and role not in operation.ROLES:
        raise _not_for(role)
    if role and not operation.IN_ATTEMPT and ws.paths.is_workers_tree:
        from waypost.plan.acceptance import refuse_in_attempt

        refuse_in_attempt(ws)
    if operation.WAKES:
        _keep_up_with_reminders(ws)


def _carry_out(operation: Operation, ws: Workspace) -> Reply:
    ws.store.typed = _typed_commands(operation)
    commits = None
    try:
        stateful = operation.STATE == "needed" or (
            operation.STATE == "optional" and ws.store.has_state()
        )
        if stateful:
            _admit(operation, ws)
        writes, commits = ws.store.writes, ws.store.commits
        reply = operation.run(ws)
        if ws.store.writes > writes:
            with suppress(WaypostError):  # the command itself has been carried out
                missions.bind_on_first_write(ws)
            if stateful:  # it may have settled a task, which cancels its reminders
                _keep_up_with_reminders(ws)
        return reply
    except WaypostError as error:
        in_part = commits is not None and ws.store.commits > commits  # of several transactions
        outcome = "Its first steps were recorded" if in_part else NOTHING_RECORDED
        if error.code.startswith("database_"):
            error.message += f" {outcome}."
        elif error.code in ("disk_full", "not_writable"):
            error.message = error.message.replace(NOTHING_RECORDED, outcome, 1)
        if error.code == "usage" and not error.hint:
            error.hint = _see_help(type(operation))
        raise
    except OSError as error:
        where = f" ({error.filename})" if error.filename else ""
        hint = "Check that the path exists and can be used, and that the disk has room."
        raise WaypostError("io_error", f"{error.strerror or error}{where}.", hint) from error
