"""What only a person can settle, each with its command; and why the last loop stopped short."""

from typing import Literal, get_args

from msgspec import Struct

from waypost.memory import runs
from waypost.plan.leases import step_advice
from waypost.records.base import WORKSPACE, Record
from waypost.records.memory import Note
from waypost.records.plan import Mission, Task
from waypost.records.runs import Role, Run
from waypost.store.paths import checkout_id
from waypost.store.workspace import Workspace
from waypost.util.text import line, plural

Kind = Literal["question", "blocked", "proposal", "review"]
KINDS: tuple[Kind, ...] = ("question", "blocked", "proposal", "review")

LISTS = {
    "question": "waypost note list --kind question",
    "blocked": "waypost task list --blocked",
    "proposal": "waypost note list --kind proposal",
    "review": "waypost task list --status needs_review",
}

_LINKS = {
    "question": "note:question",
    "blocked": "task:blocked",
    "proposal": "note:proposal",
    "review": "task:needs_review",
}
_NOUNS = {"blocked": "blocked task", "untrusted": "untrusted item", "loop": "stopped loop"}
_NOUNS["rejected"] = "rejected task"
_WORDING = {
    "question": ("{id} asks: {text}", 'waypost note answer {id} "TEXT"'),
    "blocked": ("{id} is blocked: {text}", "waypost task unblock {id}"),
    "proposal": (
        "{id} proposes: {text}",
        "waypost note confirm {id}, or waypost note retract {id}",
    ),
    "review": ("{id} needs a review: {text}", 'waypost task review {id} --pass, or --reject "GAP"'),
}

_SAID = {
    "killed": "was killed",
    "interrupted": "was interrupted",
    "error": "met an error",
    "waiting": "is waiting for a person",
    "budget_spent": "spent its budget",
    "stalled": "stalled",
    "agent_unusable": "stopped, as the agent cannot run",
}
_PLANNING = ("task.added", "task.edited")
_RECENT_EVENTS = 50


class Need(Struct):
    kind: Kind
    key: str
    id: str
    text: str
    command: str


def count(ws: Workspace, mission: str, kind: Kind) -> int:
    return sum(ws.store.count(_LINKS[kind], scope) for scope in {mission, WORKSPACE})


def counts(ws: Workspace, mission: str) -> dict[str, int]:
    return {kind: count(ws, mission, kind) for kind in KINDS}


def summary(tally: dict[str, int]) -> str:
    return ", ".join(plural(many, _NOUNS.get(kind, kind)) for kind, many in tally.items() if many)


def of_kind(ws: Workspace, mission: str, kind: Kind, limit: int = 0) -> list[Need]:
    found = [
        _need(kind, record)
        for scope in dict.fromkeys((mission, WORKSPACE))
        for record in ws.store.linked(Record, _LINKS[kind], scope, limit)
    ]
    return found[: limit or None]


def _need(kind: Kind, record: Record) -> Need:
    text = record.text if isinstance(record, Note) else record.headline()
    if kind == "blocked" and isinstance(record, Task):
        text = record.blocked
    said, command = (
        template.format(id=record.id, text=line(text, 300)) for template in _WORDING[kind]
    )
    if kind == "blocked" and isinstance(record, Task) and record.step in ("uncertain", "applied"):
        command = step_advice(record)  # unblocking alone says that the step did not happen
    return Need(kind, record.key, record.id, said, command)


class Stopped(Struct):
    ending: str
    reason: str
    command: str

    @property
    def text(self) -> str:
        return f"The last loop {_SAID[self.ending]}. {self.reason}".strip()


def record_stop(ws: Workspace, mission: Mission, since: int, ending: str, reason: str) -> None:
    """On the run of the loop that began here after the clock ``since``, if one did."""
    if ending not in _SAID or ending == "interrupted":
        return
    with ws.transaction():
        run = ws.store.last(Run, "run:loop", f"{mission.key} {checkout_id(ws.paths)}")
        if run and run.clock > since and run.status == "closed":
            run.outcome, run.summary = ending, reason
            ws.store.save(run, "ended")


def recorded_stop(ws: Workspace, mission: Mission, command: str) -> Stopped | None:
    """``command`` is not in the journal, which is shared: nobody else's is trusted."""
    run = ws.store.last(Run, "run:loop", mission.key) if mission.status == "active" else None
    if not (run and run.outcome in _SAID):
        return None
    others = ws.store.linked(Run, "loop:open", WORKSPACE)
    if any(run.mission == mission.key and runs.state_of(ws, run) == "running" for run in others):
        return None
    if _is_dealt_with(ws, run):
        return None
    return Stopped(run.outcome, run.summary, command)


def is_taken_up(ws: Workspace, loop: Run) -> bool:
    """Whether someone other than its own agents has worked on a task since this loop began."""
    events = ws.store.log([loop.mission], Task.KIND, _RECENT_EVENTS)[0]
    return any(
        event.clock > loop.clock
        and event.type == "task.taken"
        and event.actor.partition(":")[0] not in get_args(Role)
        for event in events
    )


def _is_dealt_with(ws: Workspace, loop: Run) -> bool:
    """Someone has gone on by hand. More planning helps only a loop that had nothing to do."""
    if ws.store.count("task:unreplaced", loop.mission):
        return False
    events = ws.store.log([loop.mission], Task.KIND, _RECENT_EVENTS)[0]
    return any(
        event.clock > loop.head_clock and (loop.outcome == "stalled" or event.type not in _PLANNING)
        for event in events
    )
