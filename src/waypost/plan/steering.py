"""What a person tells the agents, who has been told, and the directives such as STOP and PAUSE."""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal, get_args

from waypost.memory import inbox, runs
from waypost.plan import feed, leases, missions
from waypost.records.base import WORKSPACE
from waypost.records.plan import Mission, Task
from waypost.records.runs import Run
from waypost.records.steering import Directive, Steering
from waypost.store.workspace import Workspace
from waypost.util.errors import WaypostError
from waypost.util.text import iso

FILE_ACTOR = "live.md"
_WORDS: list[Directive] = sorted(get_args(Directive), key=len, reverse=True)
_RECENT_EVENTS = 200
_OTHERS_PASSED = 50

WorkState = Literal["running", "paused", "stopped", "finalizing"]

LIFT = "A person lifts it with: waypost steer RESUME"
_STATES: dict[str, WorkState] = {
    "STOP": "stopped",
    "PAUSE": "paused",
    "FINALIZE": "finalizing",
    "FINALIZE AND STOP": "finalizing",
}
MEANINGS = {
    "STOP": "Start nothing more. Record where you are, and end your run.",
    "PAUSE": "Start nothing more. Record where you are, and wait for RESUME.",
    "RESUME": "Carry on.",
    "FINALIZE": "Finish the task in hand, start no other, say where things stand, and wait.",
    "FINALIZE AND STOP": "Finish the task in hand, start no other, say where things stand, "
    "and end your run.",
}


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


def add(ws: Workspace, texts: Sequence[str], job: Mission | None = None) -> list[Steering]:
    """With no ``job``, a directive holds for every mission."""
    with ws.transaction():
        scope, awaited = job.key if job else _scope(ws), _at_work(ws)
        records = [parse(text) for text in texts]
        for record in records:
            record.mission, record.awaited = scope, list(awaited)
            record.for_one_job = bool(job and record.directive)
            # A loop's agents never act under the person's name, so they need no echo of it.
            record.shown = bool(job and ws.is_person and feed.presence(ws.paths, job))
        return ws.store.add_all(records, "given")


def repeat(ws: Workspace, originals: Sequence[Steering]) -> None:
    """Put steering from outside into effect, now that a person has read and trusted it."""
    with ws.transaction():
        awaited = _at_work(ws) if originals else []
        for original in originals:
            record = parse(original.wording())
            record.mission, record.repeats = original.mission, original.digest()
            record.shown, record.delivered = True, original.delivered
            record.for_one_job = original.for_one_job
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
        for record in ws.store.linked(Steering, rel, target, limit + _OTHERS_PASSED)
        if not _is_for_another_job(ws, record)
    }
    if found and not _can_act(ws):
        found = {key: record for key, record in found.items() if ws.actor in record.awaited}
    return sorted(found.values(), key=lambda record: record.clock)[:limit]


def _can_act(ws: Workspace) -> bool:
    """A reviewer cannot, nor can a worker whose task is handed in. To them it would be lost."""
    run = runs.launched(ws)
    if not run or run.role == "planner":
        return True
    task = ws.store.lookup(run.task) if run.role == "worker" else None
    is_handed_in = isinstance(task, Task) and task.submission and task.submission.by == run.actor
    return (
        isinstance(task, Task)
        and task.status == "active"
        and not (is_handed_in and not task.failure)
    )


def _is_for_another_job(ws: Workspace, record: Steering) -> bool:
    """Jobs run side by side, and one's agent must not carry out what was asked of another."""
    job = ws.store.lookup(record.mission) if record.mission else None
    if ws.is_person or not isinstance(job, Mission):
        return False
    if not (record.for_one_job if record.directive else job.branch):
        return False
    with suppress(WaypostError):
        return missions.scope(ws) != job.key
    return True


def requests(ws: Workspace, mission: Mission) -> list[Steering]:
    """What was asked of a mission that no agent has been told, or since it was completed."""
    latest = ws.store.linked(Steering, "steering", mission.key, _OTHERS_PASSED, last=True)
    since = mission.completed_at or "~"
    asked = (record for record in reversed(latest) if not record.directive)
    return [record for record in asked if not record.delivered or record.created_at > since]


def is_unread(ws: Workspace, record: Steering) -> bool:
    if ws.is_person:
        return not record.shown
    return ws.actor in record.awaited or (not record.delivered and _can_act(ws))


def count_unread(ws: Workspace) -> int:
    count = max(ws.store.count(*queue) for queue in inbox.queues(ws))
    return len(unread(ws, count)) if 0 < count <= _OTHERS_PASSED else count


def mark_told(ws: Workspace, records: Sequence[Steering]) -> None:
    """What a person is shown still waits for an agent."""
    with ws.transaction():
        for record in map(ws.reread, records):
            if ws.is_person:
                record.shown = True
            else:
                record.delivered = record.delivered or bool(record.directive) or _can_act(ws)
                record.awaited = [actor for actor in record.awaited if actor != ws.actor]
            ws.store.save(record, "shown" if ws.is_person else "delivered")


def latest_directive(ws: Workspace, mission: str) -> Steering | None:
    """The later of the mission's own and the workspace's."""
    found = (ws.store.last(Steering, "steering:directive", key) for key in {mission, WORKSPACE})
    return max(filter(None, found), key=lambda given: given.clock, default=None)


def work_state(ws: Workspace, mission: str) -> WorkState:
    last = latest_directive(ws, mission)
    return _STATES.get(last.directive, "running") if last else "running"


def overrule(ws: Workspace, last: Steering, word: Directive, remark: str) -> None:
    """Put another directive in the place of this one, and tell nobody."""
    with ws.transaction():
        # Whoever starts afterwards must not be told of a word that no longer holds.
        for old in ws.store.linked(Steering, "steering:unread", WORKSPACE):
            if old.bare and (old.mission == last.mission or not old.for_one_job):
                old.delivered = old.shown = True
                ws.store.save(old, "overtaken")
        given = Steering(text=f"{word}: {remark}", directive=word, bare=True)
        given.mission, given.for_one_job = last.mission, last.for_one_job
        given.delivered = given.shown = True
        ws.store.add(given, "given")


def meaning(ws: Workspace, given: Steering) -> str:
    """What a directive now asks of this actor."""
    if not given.directive:
        return ""
    if (last := latest_directive(ws, given.mission)) and last.key != given.key:
        return f"A later {last.directive} has replaced it."
    if ws.role and given.directive != "RESUME":
        return "Finish this run's job. The loop then acts on it."
    return MEANINGS[given.directive]


def require_leave_to_take(ws: Workspace, mission: Mission, task: Task | None) -> None:
    now = work_state(ws, mission.key)
    if now == "running":
        return
    mine = leases.in_hand(ws, mission)
    if mine and ws.role and (task is None or task.key == mine.key):
        return  # the loop took it for this run
    if now == "finalizing" and task and task.status == "active":
        return
    raise WaypostError(now, f"Work is {now} at a person's word, so no task can be taken.", LIFT)
