"""Turning a plan into the records that it asks for."""

import os
from collections.abc import Iterator
from typing import Any, TypeVar

import msgspec

from waypost.formats.doubts import Doubts
from waypost.formats.plan import REFERENCE, Item, Plan
from waypost.formats.storing.matching import Keys, usual_key
from waypost.records.base import Record
from waypost.records.memory import Origin
from waypost.records.plan import DEFAULT_PRIORITY, Acceptance, Criterion, Mission, Submission, Task

R = TypeVar("R", bound=Record)


class Drafter:
    def __init__(self, plan: Plan, origin: Origin, keys: dict[str, Keys], doubts: Doubts) -> None:
        """``keys`` has those of every plan of the source, by the plan's identity."""
        self._plan, self._origin, self._doubts = plan, origin, doubts
        self._all_keys, self._keys = keys, keys[plan.identity]

    def mission(self) -> Mission:
        plan = self._plan
        name = os.path.basename(self._origin.path)
        mission = Mission(
            key=self._origin.mission,
            id=plan.id,
            goal=plan.goal.strip() or f"Finish the work in {name}",
            criteria=[Criterion(text=text) for text in dict.fromkeys(plan.criteria) if text],
            status=plan.status,
            extra=plan.extra,
        )
        return self._resolved(mission, plan.fields)

    def tasks(self, mission: Mission) -> Iterator[Task]:
        for item in self._plan.items:
            task = Task(
                key=self._keys[item.identity],
                id=item.id,
                mission=mission.key,
                origin=self._origin.key,
                scrutiny=mission.scrutiny,
                title=item.title,
                details=item.details,
                accept=item.accept,
                check=item.check,
                after=[self._keys[identity] for identity in item.after],
                parent=item.parent and self._keys[item.parent],
                priority=DEFAULT_PRIORITY if item.priority is None else item.priority,
                because=item.because,
                extra=item.extra | {"history": item.history} if item.history else item.extra,
            )
            if (usual := usual_key(self._origin, item.identity)) != task.key:
                task.entry = usual
            task = self._resolved(task, item.fields) if item.fields else task
            yield _with_state(task, item, self._origin.created_at)

    def records(self) -> Iterator[Record]:
        for identity, record in self._plan.records.items():
            place = {"key": self._keys[identity], "mission": self._origin.mission}
            yield self._resolved(record, dict(place))

    def _resolved(self, record: R, fields: dict[str, object]) -> R:
        values = msgspec.to_builtins(record) | msgspec.to_builtins(fields)
        return msgspec.convert(self._resolve(values), type(record))

    def _resolve(self, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [new for old in value if (new := self._resolve(old)) or new == old]
        if isinstance(value, dict):
            names = ((self._resolve(name), name) for name in value)
            return {new: self._resolve(value[old]) for new, old in names if new or new == old}
        if not isinstance(value, str) or not value.startswith(REFERENCE):
            return value
        identity, *plan = value[1:].split(REFERENCE)
        keys = self._all_keys.get(plan[0], {}) if plan else self._keys
        if identity not in keys:
            self._doubts.add("references to what was not found were left out", identity)
        return keys.get(identity, "")


def _with_state(task: Task, item: Item, at: str) -> Task:
    if item.state == "done":
        task.status, version = "accepted", task.terms().version()
        task.acceptance = Acceptance(basis="unverified", version=version, order=0, at=at)
        if item.summary:
            task.submission = Submission(by="import", at=at, summary=item.summary)
    elif item.state == "needs_review":
        doubts = ["it awaited review when it was imported"]
        task.status = "needs_review"
        task.submission = Submission(by="import", at=at, summary=item.summary, doubts=doubts)
        task.submission.evidence = item.evidence
    elif item.state in ("dropped", "rejected"):
        task.status = item.state
        task.because = item.because or f"It is {item.state} in the imported file."
    else:
        task.blocked = item.blocked
        if item.state == "active" and not task.next_step:
            task.next_step = "It was in progress when imported. See what is already there."
    return task
