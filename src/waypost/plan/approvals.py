"""A person's decisions: confirming, retracting, agents' proposals, and what a merge left open."""

import json
from collections.abc import Iterable, Iterator
from typing import Literal

from msgspec import Struct

from waypost.memory import artifacts, invalidation, notes, relations, runs
from waypost.plan import graph, mission_terms, missions, transitions
from waypost.records.base import CLASHING, REORDERED, TWIN, WORKSPACE, Record, Rival
from waypost.records.memory import Artifact, Note
from waypost.records.plan import Amendment, Mission, Task
from waypost.store.workspace import Workspace
from waypost.util.errors import WaypostError
from waypost.util.text import check_id, clip, line, listing


class Approval(Struct):
    record: Record
    """The record that was ruled on, or the proposal to do so."""
    suspects: list[Record] = []


def amend(ws: Workspace, mission: Mission, amendment: Amendment, because: str) -> Note | None:
    """Change a mission's goal, criteria or specification; or return the proposal to."""
    # Adding to a mission is what its planner was started for, and can only make it harder.
    limits = {name: getattr(amendment, name) for name in ("policy", "max_rounds", "max_hours")}
    limits = {name: value for name, value in limits.items() if value is not None}
    replaces = amendment.goal or amendment.drop or (amendment.spec and mission.spec)
    only_adds = not (replaces or limits)
    is_loops = ws.role or (ws.is_person and not runs.is_person(ws))
    if only_adds if is_loops else not invalidation.needs_person(ws, mission):
        mission_terms.rewrite(ws, mission, amendment)
        return None
    wishes = [f"make the goal: {amendment.goal}"] if amendment.goal else []
    wishes += [f"add the criterion: {criterion.label}" for criterion in amendment.add]
    wishes += [f"drop the criterion: {criterion.label}" for criterion in amendment.drop]
    if amendment.spec:
        wishes.append(f"use the specification {ws.id_of(amendment.spec)}")
    wishes += [f"set {name.replace('_', '-')} to {value}" for name, value in limits.items()]
    text = clip(f"In mission {mission.id}, {'; '.join(wishes)}", 60_000)
    return _propose(ws, Note(mission=mission.key, text=text, because=because, amendment=amendment))


def _propose(ws: Workspace, note: Note) -> Note:
    note.kind, note.status = "proposal", "proposed"
    notes.add(ws, note)
    return note


def retract(ws: Workspace, record: Record, because: str) -> Approval:
    with ws.transaction():
        record = ws.reread(record)
        invalidation.require_standing(record)
        if isinstance(record, Task):
            hint = f"Use: waypost task drop {record.id} --because TEXT"
            raise WaypostError("wrong_kind", "A task is dropped or reopened, not retracted.", hint)
        if isinstance(record, Note) and record.status == "applied":
            message = f"The proposal {record.id} has been applied, so retracting it undoes nothing."
            raise WaypostError("wrong_status", message, "Make the opposite change instead.")
        if isinstance(record, Note) and invalidation.needs_person(ws, record):
            text = f"Retract the {record.kind} {record.id}"
            proposal = Note(mission=record.mission, text=text, because=because, retracts=record.key)
            return Approval(_propose(ws, proposal))
        return Approval(record, relations.set_aside(ws, record, "retracted", because))


def reopen_invalidated(ws: Workspace, record: Record) -> None:
    """An accepted task whose result has been set aside has to be done again."""
    task = ws.reread(record)
    if isinstance(task, Task) and task.status == "accepted" and task.falls:
        cause = task.falls[-1]
        transitions.reopen(
            ws,
            task,
            f"It was {cause.how} by {ws.id_of(cause.by)}. {cause.because}".strip(),
        )


def confirm(ws: Workspace, record: Record, because: str) -> Approval:
    """Say that a suspect record still holds, that an assumption is true, or yes to a proposal."""
    with ws.transaction():
        record = ws.reread(record)
        invalidation.require_standing(record)
        was_suspect = bool(ws.store.suspect_causes(record))
        invalidation.clear(ws, record)
        if was_suspect:
            record.still_holds = because
        if isinstance(record, Note):
            if record.status == "proposed":
                return _grant(ws, record)
            if record.status == "applied":
                return Approval(record)
            if record.kind == "question" and not was_suspect:
                return Approval(notes.answer(ws, record, because))
            if record.kind != "question":
                record.status, record.answer = "confirmed", because or record.answer
                record.by_person |= ws.is_person
        elif isinstance(record, Artifact):
            artifacts.require_readable(ws, record)
            artifacts.require_sound(ws, record)
            record.sources = {path: artifacts.read(ws, path, "source") for path in record.sources}
        elif not was_suspect:
            message = f"{record.id} is not suspect, so there is nothing to confirm."
            raise WaypostError("not_suspect", message, "See what is: waypost status")
        return Approval(ws.store.save(record, "confirmed"))


def _grant(ws: Workspace, proposal: Note) -> Approval:
    if not runs.is_person(ws):
        raise WaypostError(
            "needs_person",
            f"{proposal.id} is a proposal, which only a person can confirm.",
            "It shows in `waypost status` until they do. Go on under the present terms.",
        )
    proposal.status = "applied" if proposal.kind == "proposal" else "current"
    proposal.by_person = True
    ws.store.save(proposal, "confirmed")
    if proposal.amendment:
        mission_terms.rewrite(ws, missions.editable(ws, proposal.mission), proposal.amendment)
        return Approval(proposal)
    old = ws.store.get(Note, proposal.retracts or proposal.supersedes)
    if proposal.supersedes:
        invalidation.require_standing(old)
        return Approval(proposal, notes.supersede(ws, old, proposal))
    return Approval(proposal, [] if old.void else retract(ws, old, proposal.because).suspects)


class Conflict(Struct):
    kind: Literal["clash", "same_id", "cycle"]
    id: str
    message: str
    fix: str

    def __str__(self) -> str:
        return f"{self.message} To settle it: {self.fix}"


def find_conflicts(ws: Workspace, limit: int = 0) -> list[Conflict]:
    """It looks only at what merges have touched, and at that only until it is found sound."""
    clashing = ws.store.linked(Record, CLASHING, WORKSPACE, limit)
    found = [_clash(ws, record) for record in clashing]
    for hint, look in ((TWIN, _twins), (REORDERED, _cycles)):
        if ws.store.count(hint, WORKSPACE):
            with ws.store.lock():  # or a hint that comes meanwhile would be dismissed unseen
                more = list(look(ws, ws.store.linked(Record, hint, WORKSPACE)))
                if not more:
                    ws.store.dismiss(hint)
            found += more[: limit or None]
    return found


def settle_conflict(ws: Workspace, record: Record, new_id: str) -> Record:
    """Give it another id; or else keep each clashing field as it is shown."""
    with ws.transaction():
        record = ws.reread(record)
        if not new_id:
            if not record.clashes:
                hint = "See what there is to settle: waypost status"
                raise WaypostError("nothing_to_settle", f"{record.id} has no clashing edits.", hint)
            ws.store.reaffirm(record, list(record.clashes), "settled")
            return ws.reread(record)
        check_id(new_id)
        if ws.store.named(new_id, record.mission):
            raise WaypostError("id_taken", f"The id {new_id} is already in use.", "Choose another.")
        record.id = new_id
        return ws.store.save(record, "renamed")


def _clash(ws: Workspace, record: Record) -> Conflict:
    parts = [
        f"{name} is {_shown(ws, getattr(record, name, None))} "
        f"({'; '.join(_rival(ws, rival) for rival in rivals)})"
        for name, rivals in record.clashes.items()
    ]
    message = f"{record.id} was edited in two clones at once: {line(', and '.join(parts), 700)}."
    fix = f"edit it, or keep it as it is: waypost{_within(ws, record)} settle {ws.name_of(record)}"
    return Conflict("clash", record.id, message, fix)


def _rival(ws: Workspace, rival: Rival) -> str:
    return f"{rival.actor} gave {_shown(ws, rival.value)}"


def _shown(ws: Workspace, value: object) -> str:
    if isinstance(value, list):
        return listing([_shown(ws, item) for item in value]) or "none"
    if isinstance(value, str):
        return ws.id_of(value) or json.dumps(line(value, 120), ensure_ascii=False)
    return "none" if value is None else line(str(getattr(value, "label", value)), 120)


def _twins(ws: Workspace, records: Iterable[Record]) -> Iterator[Conflict]:
    for mission, name in sorted({(record.mission, record.id) for record in records}):
        twins = sorted(ws.store.named(name, mission), key=lambda record: (record.clock, record.key))
        if len(twins) > 1:
            named = [f"{ws.name_of(record)} ({line(record.headline(), 80)})" for record in twins]
            command = f"waypost{_within(ws, twins[-1])} settle {ws.name_of(twins[-1])} --new-id NEW"
            message = f"The id {name} was chosen in two clones: {listing(named)}."
            yield Conflict("same_id", name, message, command)


def _cycles(ws: Workspace, records: Iterable[Record]) -> Iterator[Conflict]:
    tasks = [record for record in records if isinstance(record, Task)]
    for key in sorted({task.mission for task in tasks}):
        starts = [task for task in tasks if task.mission == key]
        if cycle := graph.find_cycle(ws, starts):
            yield cycle_conflict(ws, ws.store.get(Mission, key), cycle)


def cycle_conflict(ws: Workspace, mission: Mission, cycle: list[str]) -> Conflict:
    message = f"Tasks wait for each other in a cycle: {line(' -> '.join(cycle), 600)}."
    edit = f"waypost --mission {ws.name_of(mission)} task edit {cycle[0]}"
    return Conflict("cycle", cycle[0], message, f'{edit} --after "" (or --parent "")')


def _within(ws: Workspace, record: Record) -> str:
    mission = ws.store.lookup(record.mission) if record.mission else None
    return f" --mission {ws.name_of(mission)}" if mission else ""
