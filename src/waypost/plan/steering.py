"""Recording what a person tells the agents, and keeping track of who has been told."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import get_args

from waypost.base.errors import WaypostError
from waypost.base.times import iso
from waypost.memory import inbox, runs
from waypost.plan import leases, missions
from waypost.records.mission import Mission
from waypost.records.record import WORKSPACE
from waypost.records.run import Run
from waypost.records.steering import Directive, Steering
from waypost.store.workspace import Workspace

FILE_ACTOR = "live.md"
_WORDS: list[Directive] = sorted(get_args(Directive), key=len, reverse=True)
_RECENT_EVENTS = 200


def parse(text: str) -> Steering:
    """A directive is its word alone, in any case, or in upper case with a colon and a remark."""
    text = text.strip()
    first = " ".join(text.partition("\n")[0].split()).lstrip("*_`")
    for word in _WORDS:
        if first.rstrip("*_`.!。\uff01 ").upper() == word:
            return Steering(text=text, directive=word, bare="\n" not in text)
        if re.match(rf"{word}[*_`]* ?[:\uff1a]", first):
            return Steering(text=text, directive=word)
    return Steering(text=text)


def add(ws: Workspace, texts: Sequence[str]) -> list[Steering]:
    with ws.transaction():
        scope, awaited = _scope(ws), _at_work(ws)
        records = [parse(text) for text in texts]
        for record in records:
            record.mission, record.awaited = scope, list(awaited)
        return ws.store.add_all(records, "given")


def repeat(ws: Workspace, originals: Sequence[Steering]) -> None:
    """Put steering from outside into effect, now that a person has read and trusted it."""
    with ws.transaction():
        awaited = _at_work(ws) if originals else []
        for original in originals:
            record = parse(original.wording())
            record.mission, record.repeats = original.mission, original.digest()
            record.shown, record.delivered = True, original.delivered
            record.awaited = [] if original.delivered else list(awaited)
            ws.store.add(record, "given")


def _scope(ws: Workspace) -> str:
    """A running loop's mission, even if another has been started since."""
    if not ws.mission_name and (loop := runs.running_loop(ws)):
        return loop.mission
    with suppress(WaypostError):  # a mistyped --mission is for the command itself to refuse
        if mission := missions.current_or_none(ws):
            return mission.key
    return WORKSPACE


def _at_work(ws: Workspace) -> list[str]:
    """Whoever has an open run, holds a task, or has lately recorded something and not left."""
    store, actors = ws.store, set[str]()
    scopes = store.linked(Mission, "mission", WORKSPACE)
    since = iso(store.now() - leases.DEFAULT_SECONDS)
    for event in reversed(store.log(None, "", _RECENT_EVENTS)[0]):
        if event.type == "run.closed":
            actors.discard(event.actor)
        elif event.at >= since:
            actors.add(event.actor)
    for key in (WORKSPACE, *(mission.key for mission in scopes)):
        found = store.linked(Run, "run:open", key)
        actors |= {run.actor for run in found if runs.state_of(ws, run) == "running"}
    for mission in scopes:
        held = [task for task in leases.active(ws, mission) if not leases.why_ended(ws, task)]
        actors |= {task.lease.holder for task in held if task.lease}
    return sorted(actor for actor in actors - {FILE_ACTOR} if not Workspace(store, actor).is_person)


def unread(ws: Workspace, limit: int = 20) -> list[Steering]:
    """The oldest steering that this actor has yet to be told."""
    found = {
        record.key: record
        for rel, target in inbox.queues(ws)
        for record in ws.store.linked(Steering, rel, target, limit)
    }
    return sorted(found.values(), key=lambda record: record.clock)[:limit]


def is_unread(ws: Workspace, record: Steering) -> bool:
    return not record.shown if ws.is_person else not record.delivered or ws.actor in record.awaited


def count_unread(ws: Workspace) -> int:
    return max(ws.store.count(*queue) for queue in inbox.queues(ws))


def mark_told(ws: Workspace, records: Sequence[Steering]) -> None:
    """What a person is shown still waits for an agent."""
    with ws.transaction():
        for record in map(ws.reread, records):
            if ws.is_person:
                record.shown = True
            else:
                record.delivered = True
                record.awaited = [actor for actor in record.awaited if actor != ws.actor]
            ws.store.save(record, "shown" if ws.is_person else "delivered")
