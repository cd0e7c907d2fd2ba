"""Writing one plan's mission, tasks and records over what an earlier import left."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TypeVar

import msgspec

from waypost.formats.doubts import Doubts
from waypost.formats.plan import Plan
from waypost.formats.storing.drafting import Drafter
from waypost.formats.storing.matching import Keys
from waypost.formats.storing.merging import ACTION, has_progress, merge
from waypost.plan import graph, missions
from waypost.records.base import WORKSPACE, Invalidation, Record
from waypost.records.memory import Artifact, Origin
from waypost.records.plan import Mission, Task
from waypost.store.workspace import Workspace
from waypost.util.text import is_id, short_id, slug

R = TypeVar("R", bound=Record)

_BATCH = 2_000
_VANISHED = "It is no longer in the imported file."


class Report(msgspec.Struct):
    plan: Plan
    origin: Origin
    added: int = 0
    updated: int = 0
    vanished: int = 0
    warnings: list[str] = []


class Meter:
    def __init__(self, ws: Workspace, total: int) -> None:
        self._tell, self._total, self._done = ws.show_progress, total, 0
        self.advance(0)

    def advance(self, count: int) -> None:
        self._done += count
        self._tell(self._done, self._total)


class Writer:
    def __init__(
        self, ws: Workspace, report: Report, keys: dict[str, Keys], show_progress: Meter
    ) -> None:
        self._meter = show_progress
        self._is_empty = False
        """The mission is new and holds nothing yet, which spares looking up each id."""
        self._ws, self._store, self._report = ws, ws.store, report
        self._plan, self._origin = report.plan, report.origin
        self._keys = keys[report.plan.identity]
        self._doubts = Doubts(report.plan.source)
        self._drafter = Drafter(report.plan, report.origin, keys, self._doubts)

    def write(self, known: dict[str, Task]) -> None:
        if self._plan.home == "mission":
            self._write_tasks(self._write_mission(), known)
        records = list(self._drafter.records())
        found = filter(None, (self._store.lookup(record.key) for record in records))
        self._write(records, {record.key: record for record in found})
        self._retract_gone()
        self._report.warnings = self._plan.warnings + self._doubts.warnings()

    def _retract_gone(self) -> None:
        if self._plan.partial or not (self._plan.fleeting or self._origin.fleeting):
            return
        origin = self._ws.reread(self._origin)
        present = dict.fromkeys(self._keys[identity] for identity in self._plan.fleeting)
        for record in (self._store.lookup(key) for key in origin.fleeting if key not in present):
            if record and not record.void and not has_progress(self._store, record):
                self._doubts.add("no longer there, and so retracted", record.headline())
                record.falls = [
                    *record.falls,
                    Invalidation(id="gone", how="retracted", because=_VANISHED),
                ]
                record.void = "retracted"
                self._store.save(record, ACTION)
                self._report.vanished += 1
        origin.fleeting = list(present)
        self._store.save(origin, ACTION)

    def _write_mission(self) -> Mission:
        wanted, stored = self._drafter.mission(), self._store.lookup(self._origin.mission)
        if not isinstance(stored, Mission):
            wanted.by_person = self._ws.is_person
            self._name([wanted], {"all"})
            mission, self._is_empty = self._store.add(wanted, ACTION), True
        elif self._is_own(stored):
            mission = self._store.save(self._merged(stored, wanted), ACTION)
        else:
            stored.extra = stored.extra | wanted.extra
            if self._plan.goal:
                stored.extra["goal"] = wanted.goal
            if wanted.criteria:
                stored.extra["criteria"] = self._plan.criteria
                self._doubts.add("the mission keeps its own criteria; the file's are in its extra")
            mission = self._store.save(stored, ACTION)
        return mission

    def _is_own(self, mission: Mission) -> bool:
        """Whether this plan made the mission, and so may change its goal."""
        made_by_import = self._store.history(mission.key)[0].type == f"mission.{ACTION}"
        others = self._store.linked(Origin, "origin", WORKSPACE)
        first = next(one for one in others if one.mission == mission.key and one.has_tasks)
        return made_by_import and first.key == self._origin.key

    def _write_tasks(self, mission: Mission, known: dict[str, Task]) -> None:
        wanted = list(self._drafter.tasks(mission))
        if mission.status == "completed" and known and self._plan.status != "completed":
            if any(task.key not in known for task in wanted):
                self._doubts.add(
                    f"mission {mission.id} is completed, so new entries were left out. To add "
                    f"them, first run: waypost mission reopen --mission {mission.id}"
                )
            return
        if not known and self._store.count("task", mission.key):
            missions.editable(self._ws, mission.key)
        written = self._write(wanted, known)
        if not self._plan.partial:
            present = {task.key for task in wanted}
            self._drop([task for key, task in known.items() if key not in present])
        if known:  # the plan alone has no cycle, but with Waypost's own changes it may
            reordered = [
                task
                for task in written
                if isinstance(task, Task)
                and (old := known.get(task.key, Task()))
                and (task.parent != old.parent or (old.key and task.after != old.after))
            ]
            graph.refuse_cycle(self._ws, reordered)

    def _drop(self, vanished: list[Task]) -> None:
        """Finished work is often archived out of a file, so only open work goes with its entry."""
        for task in vanished:
            if task.settled:
                continue
            if has_progress(self._store, task):
                self._doubts.add("no longer there, but kept as work on them has begun", task.id)
            else:
                self._doubts.add("no longer there, and so dropped", task.id)
                task.status, task.because, task.blocked = "dropped", _VANISHED, ""
                self._store.save(task, ACTION)
                self._report.vanished += 1

    def _write(self, wanted: Sequence[Record], known: Mapping[str, Record]) -> list[Record]:
        new, changed = [], []
        for record in wanted:
            if (stored := known.get(record.key)) is None:
                new.append(record)
            elif (merged := self._merged(stored, record)) != stored:
                changed.append(merged)
        self._name(new, set())
        self._is_empty = False
        self._meter.advance(len(wanted) - len(new))
        for start in range(0, len(new), _BATCH):
            self._meter.advance(len(self._store.add_all(new[start : start + _BATCH], ACTION)))
        for record in changed:
            self._store.save(record, ACTION)
        self._report.added += len(new)
        self._report.updated += len(changed)
        return new + changed

    def _merged(self, stored: R, wanted: R) -> R:
        if isinstance(stored, Artifact) and isinstance(wanted, Artifact):
            # A file that changed since is stale, however often it is imported.
            is_same = stored.content and stored.path == wanted.path
            wanted.content = stored.content if is_same else wanted.content
        if stored.mission != wanted.mission:  # a log that was imported before its plan
            is_free = self._is_free(wanted, stored.id, set())
            name = stored.id if is_free else short_id(stored.PREFIX)
            stored = msgspec.structs.replace(stored, id=name, mission=wanted.mission)
        merged, kept = merge(self._store, stored, wanted)
        if kept:
            why = "changed both there and in Waypost, whose values were kept"
            self._doubts.add(why, f"{stored.id} ({', '.join(kept)})")
        return merged

    def _name(self, records: list[Record], taken: set[str]) -> None:
        """Make each id valid and free. One that already is keeps its name."""
        unnamed = []
        for record in filter(lambda record: record.id, records):
            if self._is_free(record, record.id, taken):
                taken.add(record.id)
            else:
                unnamed.append(record)
        numbers: Counter[str] = Counter()
        for record in unnamed:
            name = stem = slug(record.id) or short_id(record.PREFIX)
            while not self._is_free(record, name, taken):
                numbers[stem] += 1
                name = f"{stem}-{numbers[stem] + 1}"
            self._doubts.add(
                "ids that were taken or not valid were changed", f"{record.id} to {name}"
            )
            record.id = name
            taken.add(name)

    def _is_free(self, record: Record, name: str, taken: set[str]) -> bool:
        if not is_id(name) or name in taken:
            return False
        return self._is_empty or not self._store.named(name, record.mission)
