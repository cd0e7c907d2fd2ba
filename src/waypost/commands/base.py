"""What a command is, what every command shares, and the checks that each gets on any face."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from waypost.commands import TABLE, views
from waypost.memory import inbox
from waypost.plan import missions
from waypost.plan.leases import renew
from waypost.records.base import WORKSPACE, Record, kind_of
from waypost.records.plan import Mission
from waypost.store.interface import R
from waypost.store.workspace import Workspace
from waypost.util import masking
from waypost.util.errors import NOTHING_RECORDED, Json, WaypostError, check_text, usage
from waypost.util.text import line, plural
from waypost.wiki.mirror import Mirror

if TYPE_CHECKING:
    from waypost.records.memory import Note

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
JUNIT = "A JUnit XML report that the checks write, if Waypost cannot see each test without it."
KNOWN_FAILURE = "A test, or a whole check, that fails already and may go on failing."
NEXT = "Next: waypost next"
"""How a reply ends when no particular command follows from it."""

T = TypeVar("T")

_SUSPECTS_SHOWN = 100


class Reply(Struct):
    data: Json
    text: str
    exit_code: int = 0
    verbatim: bool = False
    """Not to be masked, since a person has to see exactly this."""


class Command(
    Struct, kw_only=True, forbid_unknown_fields=True, rename=lambda name: name.rstrip("_")
):
    """The fields are the arguments, and the docstring is the help."""

    POSITIONAL: ClassVar[tuple[str, ...]] = ()
    ALIASES: ClassVar[dict[str, str]] = {}
    """Other flags for some of the fields, the positional ones too."""
    STATE: ClassVar[Literal["needed", "optional", "unused"]] = "needed"
    """Whether the workspace has to exist already."""
    ROLES: ClassVar[tuple[str, ...]] = ("planner", "worker", "reviewer", "final-reviewer")
    """Which of a loop's agents may use it."""
    IN_ATTEMPT: ClassVar[bool] = True
    """Whether one attempt of a rollout may, which must not decide the task for the others."""
    DELIVERS: ClassVar[bool] = True
    """Whether its reply carries the caller's unread steering."""
    WAKES: ClassVar[bool] = True
    """Whether reminders that are due are put on record as fired before it runs."""

    ON_JOB: ClassVar[bool] = True
    """Whether, for a job with a worktree of its own, it looks at the files there."""

    def run(self, ws: Workspace) -> Reply:
        """Carry it out."""
        raise TypeError("a command defines run()")

    def subject(self, ws: Workspace) -> Mission | None:
        """The mission that it is about."""
        return missions.current_or_none(ws)


def doc(description: str, metavar: str = "", least: float | None = None) -> Meta:
    """Describes an argument. ``least`` makes it a number with sane bounds."""
    most = None if least is None else LARGEST
    return Meta(description=description, title=metavar or None, ge=least, le=most)


TaskId = Annotated[str, doc("The task's id, or a unique prefix of it.", "ID")]

OwnId = Annotated[str, doc("An id of your own.", "ID")]
Limit = Annotated[int, doc("Show at most this many; 0 for all.", "N", least=0)]


class Paged(Command, kw_only=True):
    limit: Limit = 50
    offset: Annotated[int, doc("Skip this many.", "N", least=0)] = 0

    def window(self, found: list[T]) -> list[T]:
        return found[self.offset :][: self.limit or None]

    def page(self, items: list[Json], rows: list[str], total: int, empty: str) -> Reply:
        end = self.offset + len(items)
        more = [f"{total - end:,} more: add --offset {end}"] if end < total else []
        if total and not items:
            empty = f"--offset {self.offset} is past the end: the total is {total:,}."
        return Reply({"items": items, "total": total}, "\n".join(rows + more) or empty)


def build(kind: type[Command], arguments: Json) -> Command:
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


def _see_help(kind: type[Command]) -> str:
    name = next(name for name in TABLE if _class_name(name) == kind.__name__)
    return f"See: waypost {name} --help"


def _texts(value: object) -> Iterator[str]:
    for item in value if isinstance(value, list | tuple) else [value]:
        if isinstance(item, str):
            yield item


def execute(command: Command, ws: Workspace, deliver: bool = True) -> Reply:
    """Without ``deliver``, unread steering stays unread: the reply is for no agent."""
    if not deliver:
        return _carry_out(command, ws)
    try:
        reply = _carry_out(command, ws)
    except WaypostError as refusal:
        data, text = _steering(command, ws)
        refusal.details |= data
        refusal.hint = "\n".join(filter(None, (refusal.hint, text)))
        raise
    reply.text = _for_role(ws, reply.text)
    data, text = _steering(command, ws)
    return Reply(reply.data | data, f"{text}\n\n{reply.text}", reply.exit_code) if text else reply


def _for_role(ws: Workspace, text: str) -> str:
    """A loop's agent has its assignment, and is not pointed to what its role may not do."""
    rest, _, last = text.rpartition("\n")
    if not (ws.run_name and last.startswith("Next: waypost ")):
        return text
    words = last.split()[2:]
    name = next((name for name in (" ".join(words[:2]), words[0]) if name in TABLE), "")
    return rest if last == NEXT or (name and ws.role not in load_command(name).ROLES) else text


def _steering(command: Command, ws: Workspace) -> tuple[Json, str]:
    # With no workspace, or a broken one, the command's own answer is the one that matters.
    with suppress(WaypostError, OSError):
        if command.DELIVERS and command.STATE != "unused" and inbox.has_unread(ws):
            return _collect_steering(ws)
    return {}, ""


def refuse_agents(ws: Workspace) -> None:
    """Also those whose role cannot be looked up: the store is out of reach, or lacks their run."""
    if ws.run_name:
        raise not_for("agent")


def not_for(role: str) -> WaypostError:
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


def _keep_up_with_wiki(ws: Workspace) -> None:
    Mirror(ws.paths).bring_back()
    if ws.store.count("redaction", WORKSPACE):  # a page redacted elsewhere arrives through git
        from waypost.wiki.pages import scan

        scan(ws.paths)  # which takes its old text out of the mirror


def _typed_commands(command: Command) -> set[str]:
    names = (name for name in command.__struct_fields__ if name.rstrip("_") in _STORED_COMMANDS)
    texts = {text for name in names for text in _texts(getattr(command, name))}
    return texts | {text.strip() for text in texts}


def _admit(command: Command, ws: Workspace) -> None:
    """Catch up with what has happened meanwhile, and refuse what the caller may not do."""
    ws.store.refresh()
    if ws.store.count("held-by", ws.actor):
        renew(ws)
    if inbox.file_changed(ws):
        from waypost.briefing.live import read_in

        read_in(ws)
    if (role := ws.role) and role not in command.ROLES:
        raise not_for(role)
    if role and not command.IN_ATTEMPT and ws.paths.is_workers_tree:
        from waypost.plan.acceptance import refuse_in_attempt

        refuse_in_attempt(ws)
    if command.WAKES:
        _keep_up_with_reminders(ws)


def _job_in_view(command: Command, ws: Workspace) -> Mission | None:
    if not command.ON_JOB or ws.run_name:
        return None
    with suppress(WaypostError):  # a mistyped mission is for the command itself to refuse
        return command.subject(ws)
    return None


@contextmanager
def in_job_tree(ws: Workspace, mission: Mission | None) -> Iterator[None]:
    """To judge a job by the person's own files would call all its work broken."""
    root = ""
    if mission and mission.has_open_branch and not ws.paths.is_workers_tree:
        root = missions.job_root(ws, mission) or _restored(ws, mission)
    with ws.rooted_at(root) if root else nullcontext():
        yield


def _restored(ws: Workspace, mission: Mission) -> str:
    from waypost.loop import job_tree

    return job_tree.open_tree(ws, mission) if job_tree.is_missing(ws, mission) else ""


def _carry_out(command: Command, ws: Workspace) -> Reply:
    ws.store.typed = _typed_commands(command)
    commits = None
    try:
        stateful = command.STATE == "needed" or (
            command.STATE == "optional" and ws.store.has_state()
        )
        if stateful:
            _admit(command, ws)
            _keep_up_with_wiki(ws)
        writes, commits = ws.store.writes, ws.store.commits
        with in_job_tree(ws, _job_in_view(command, ws) if stateful else None):
            reply = command.run(ws)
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
            error.hint = _see_help(type(command))
        raise
    except OSError as error:
        where = f" ({error.filename})" if error.filename else ""
        hint = "Check that the path exists and can be used, and that the disk has room."
        raise WaypostError("io_error", f"{error.strerror or error}{where}.", hint) from error


AllowWrite = Annotated[list[str], doc("One more folder that the sandbox leaves open.", "DIR")]
NoSandbox = Annotated[bool, doc("Let agents and checks write wherever you may.")]
RestsOn = Annotated[list[str], doc("A record whose correction would make this suspect.", "ID")]
RunId = Annotated[str, doc("The run that it belongs to. Default: your open one.", "ID")]


def scopes(ws: Workspace) -> list[str]:
    """The workspace's own records, and the missions that a list covers."""
    if ws.mission_name == "all":
        return [
            WORKSPACE,
            *(mission.key for mission in ws.store.linked(Mission, "mission", WORKSPACE)),
        ]
    return list(dict.fromkeys([WORKSPACE, missions.scope(ws)]))


def across(
    ws: Workspace, shape: type[R], rel: str, targets: list[str], paged: Paged, last: bool = False
) -> tuple[list[R], int]:
    """One page of several targets' records, taken one target after another; and their number."""
    found: list[R] = []
    total = 0
    for target in reversed(targets) if last else targets:
        if not paged.limit or len(found) < paged.limit:
            room = paged.limit and paged.limit - len(found)
            found += ws.store.linked(shape, rel, target, room, max(0, paged.offset - total), last)
        total += ws.store.count(rel, target)
    return found, total


def find(ws: Workspace, shape: type[R], name: str) -> R:
    """In the current mission, else among the workspace's own records, else in any mission."""
    near = scopes(ws)[::-1] if ws.mission_name != "all" else []
    return ws.find(shape, name, *near, None)


def find_any(ws: Workspace, name: str) -> Record:
    return find(ws, Record, name)


def keys_of(ws: Workspace, names: list[str]) -> list[str]:
    return [find_any(ws, name).key for name in names]


def exactly(ws: Workspace, shape: type[R], name: str) -> R | None:
    """The nearby record with just this id, for an ``--id`` that may as well name a new one."""
    found = (
        record for scope in scopes(ws)[::-1] for record in ws.store.named(name, scope, shape.KIND)
    )
    return next((record for record in found if isinstance(record, shape)), None) if name else None


def _collect_steering(ws: Workspace) -> tuple[Json, str]:
    """What to add to the reply's data and to its text; nothing if another call got there first."""
    from waypost.briefing.sections import STEERING_HEADING, steering_batch, steering_row
    from waypost.plan.steering import mark_told, unread

    records = steering_batch(ws)
    # Where nothing can be written, telling it again is better than not telling it.
    with suppress(WaypostError, OSError), ws.transaction():
        records = steering_batch(ws)
        mark_told(ws, records)
    if not records:
        return {}, ""
    rows = [f"{STEERING_HEADING}:", *(steering_row(ws, record) for record in records)]
    if any(record not in records for record in unread(ws, 1)):
        rows.append("More is waiting: waypost next")
    return {"steering": [views.steering(ws, ws.reread(record)) for record in records]}, "\n".join(
        rows
    )


def corrected(
    ws: Workspace, view: Json, text: str, suspects: list[Record], then: str = NEXT
) -> Reply:
    """A reply that lists all that a change has made suspect, or else ends with ``then``."""
    lines = [text]
    if suspects:
        lines.append(f"Now suspect: {plural(len(suspects), 'record')}.")
        lines += [
            f"- [{record.id}] ({kind_of(record)}) {line(record.headline(), 100)}"
            for record in suspects[:_SUSPECTS_SHOWN]
        ]
        hidden = len(suspects) - _SUSPECTS_SHOWN
        if hidden > 0:
            lines.append(f"- and {hidden:,} more: waypost why --limit 0")
        redo = "The loop has finished tasks done again. Redo the rest" if ws.role else "Redo each"
        lines.append(f"{redo}, or if it still holds: waypost note confirm ID")
    else:
        lines.append(then)
    return Reply({**view, "suspects": [record.id for record in suspects]}, "\n".join(lines))


def proposed(ws: Workspace, proposal: "Note") -> Reply:
    text = (
        f"Proposed as {proposal.id}. A person laid this down, so nothing changes until one runs: "
        f"waypost note confirm {proposal.id}"
    )
    return Reply({**views.note(ws, proposal), "suspects": []}, text)


def load_command(name: str) -> type[Command]:
    title = _class_name(name)
    module = __import__(f"waypost.commands.{TABLE[name]}", fromlist=[title])
    kind: type[Command] = getattr(module, title)
    return kind


def _class_name(name: str) -> str:
    return name.title().replace(" ", "").replace("-", "")
