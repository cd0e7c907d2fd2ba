"""Bringing plans into the workspace. Doing it again changes only what their source has changed."""

import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import msgspec

from waypost.importers.match import (
    ACTION,
    Keys,
    has_progress,
    identify,
    keys_of,
    merge,
    path_of,
    usual_key,
)
from waypost.importers.model import REFERENCE, Item, Plan, Warnings
from waypost.plan import graph, missions
from waypost.records.base import READY, WORKSPACE, Invalidation, Record
from waypost.records.memory import Artifact, Origin
from waypost.records.plan import DEFAULT_PRIORITY, Acceptance, Mission, Submission, Task
from waypost.store.workspace import Workspace
from waypost.util import files
from waypost.util.errors import WaypostError, enforce_limit
from waypost.util.masking import mask
from waypost.util.text import digest_of, is_id, line, random_hex, short_id, size, slug
from waypost.wiki.pages import PAGE_BYTES, location, read, save, shown, unlinked

R = TypeVar("R", bound=Record)

_BATCH = 500
_VANISHED = "It is no longer in the imported file."


class Report(msgspec.Struct):
    plan: Plan
    origin: Origin
    added: int = 0
    updated: int = 0
    vanished: int = 0
    warnings: list[str] = []
    is_made_for_it: bool = False
    """Its mission was started for this plan, and so takes on the plan's criteria."""


def bring_in(ws: Workspace, plans: list[Plan], into: Mission | None = None) -> list[Report]:
    """All of the plans or none. One of them becomes the current mission, unless one of them is.

    ``into`` is a mission that was made to hold them.
    """
    with ws.transaction():
        was_current = missions.current_or_none(ws)
        plans = sorted(plans, key=lambda plan: plan.home != "mission")
        reports = _place(ws, plans, into)
        keys: dict[str, dict[str, Keys]] = {}
        show_progress = Progress(ws, sum(len(plan.items) + len(plan.records) for plan in plans))
        known = [
            tasks_from(ws, report.origin) if report.plan.home == "mission" else {}
            for report in reports
        ]
        for plan, report, tasks in zip(plans, reports, known, strict=True):
            own = keys_of(ws.store, plan, report.origin, tasks)
            keys.setdefault(plan.source, {})[plan.identity] = own
        for report, tasks in zip(reports, known, strict=True):
            Writer(ws, report, keys[report.plan.source], show_progress).write(tasks)
        if not (ws.mission_name or into):
            _select(
                ws, [report for report in reports if report.plan.home == "mission"], was_current
            )
        return reports


def tasks_from(ws: Workspace, origin: Origin) -> dict[str, Task]:
    tasks = ws.store.linked(Task, "task", origin.mission)
    return {task.key: task for task in tasks if task.origin == origin.key}


def _place(ws: Workspace, plans: list[Plan], into: Mission | None) -> list[Report]:
    """Find each plan's origin, and with that its mission, which may not exist yet."""
    current = missions.current_or_none(ws)
    known = ws.store.linked(Origin, "origin", WORKSPACE)
    named = into.key if into else current.key if current and ws.mission_name else ""
    has_no_plan = current and current.status == "active" and not ws.store.count("task", current.key)
    is_imported = current and any(
        origin.mission == current.key and origin.has_tasks for origin in known
    )
    vacant = [current.key] if current and has_no_plan and not is_imported else []
    reports: list[Report] = []
    paths = [path_of(ws, plan) for plan in plans]
    for plan, path in zip(plans, paths, strict=True):
        # An origin serves one plan, and never another file while its own is being read.
        taken, elsewhere = {report.origin.key for report in reports}, set(paths) - {path}
        free = [
            origin for origin in known if origin.key not in taken and origin.path not in elsewhere
        ]
        others = [*(report.origin for report in reports), *reversed(known)]
        home = named or (_neighbour(path, others) if plan.home == "beside" else "")
        if home and plan.home != "workspace":
            free = [origin for origin in free if origin.mission in (home, WORKSPACE)]
        origin = identify(ws, plan, free)
        if plan.home == "beside":
            origin.mission = origin.mission or home or "".join(vacant)
        elif plan.home == "mission" and not origin.key:
            origin.has_tasks = True
            has_room = vacant and plan.status == "active"
            origin.mission = named or (vacant.pop() if has_room else random_hex())
        (ws.store.save if origin.key else ws.store.add)(origin, ACTION)
        reports.append(Report(plan, origin, is_made_for_it=bool(into)))
    return reports


def _neighbour(path: str, others: list[Origin]) -> str:
    folder = os.path.dirname(path)
    near = (
        origin
        for origin in others
        if origin.path != path and os.path.dirname(origin.path) == folder
    )
    return next((origin.mission for origin in near if origin.has_tasks), "")


def _select(ws: Workspace, reports: list[Report], current: Mission | None) -> None:
    def rank(report: Report) -> tuple[bool, ...]:
        mission = ws.store.get(Mission, report.origin.mission)
        is_other = current is None or current.key != mission.key
        return mission.status != "active", is_other, not ws.store.count(READY, mission.key)

    if reports:
        mission = ws.store.get(Mission, min(reports, key=rank).origin.mission)
        if mission.status == "active" or not current or current.status != "active":
            if ws.store.last(Mission, "mission", WORKSPACE) != mission:
                mission.selected = missions.next_selection(ws)
            missions.bind(ws, ws.store.save(mission, ACTION))


class Progress:
    def __init__(self, ws: Workspace, total: int) -> None:
        self._tell, self._total, self._done = ws.show_progress, total, 0
        self.advance(0)

    def advance(self, count: int) -> None:
        self._done += count
        self._tell(self._done, self._total)


class Writer:
    def __init__(
        self, ws: Workspace, report: Report, keys: dict[str, Keys], show_progress: Progress
    ) -> None:
        self._progress = show_progress
        self._is_empty = False
        """The mission is new and holds nothing yet, which spares looking up each id."""
        self._ws, self._store, self._report = ws, ws.store, report
        self._plan, self._origin = report.plan, report.origin
        self._keys = keys[report.plan.identity]
        self._warnings = Warnings(report.plan.source)
        self._drafter = Drafter(report.plan, report.origin, keys, self._warnings)

    def write(self, known: dict[str, Task]) -> None:
        if self._plan.home == "mission":
            self._write_tasks(self._write_mission(), known)
        records = list(self._drafter.records())
        found = filter(None, (self._store.lookup(record.key) for record in records))
        self._write(records, {record.key: record for record in found})
        self._retract_gone()
        self._report.warnings = self._plan.warnings + self._warnings.lines()

    def _retract_gone(self) -> None:
        if self._plan.partial or not (self._plan.fleeting or self._origin.fleeting):
            return
        origin = self._ws.reread(self._origin)
        present = dict.fromkeys(self._keys[identity] for identity in self._plan.fleeting)
        for record in (self._store.lookup(key) for key in origin.fleeting if key not in present):
            if record and not record.void and not has_progress(self._store, record):
                self._warnings.add("no longer there, and so retracted", record.headline())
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
            self._adopt_terms(stored, wanted)
            stored.extra = stored.extra | wanted.extra
            if self._plan.goal:
                stored.extra["goal"] = wanted.goal
            mission = self._store.save(stored, ACTION)
        return mission

    def _adopt_terms(self, stored: Mission, wanted: Mission) -> None:
        """A check is added once, so that one which a person has dropped stays dropped."""
        offered = stored.extra.get("checks")
        known = {*stored.checks, *(offered if isinstance(offered, list) else ())}
        new = [term for term in wanted.criteria if term.check and term.check not in known]
        words = [term for term in wanted.criteria if not term.check and term not in stored.criteria]
        if self._report.is_made_for_it:
            new += words
        elif words:
            stored.extra = stored.extra | {"criteria": [term.text for term in words]}
            self._warnings.add("the mission keeps its own criteria; the file's are in its extra")
        if stored.status != "completed":
            stored.criteria, stored.spec = [*stored.criteria, *new], stored.spec or wanted.spec
            if wanted.checks:
                stored.extra = stored.extra | {"checks": wanted.checks}

    def _is_own(self, mission: Mission) -> bool:
        """Whether this plan made the mission, and so may change its goal."""
        made_by_import = self._store.history(mission.key)[0].type == f"mission.{ACTION}"
        others = self._store.linked(Origin, "origin", WORKSPACE)
        first = next(
            origin for origin in others if origin.mission == mission.key and origin.has_tasks
        )
        return made_by_import and first.key == self._origin.key

    def _write_tasks(self, mission: Mission, known: dict[str, Task]) -> None:
        wanted = list(self._drafter.tasks(mission))
        if mission.status == "completed" and known and self._plan.status != "completed":
            if any(task.key not in known for task in wanted):
                self._warnings.add(
                    f"mission {mission.id} is completed, so new entries were left out. To add "
                    f"them, first run: waypost mission reopen --mission {mission.id}"
                )
            return
        if not known and self._store.count("task", mission.key):
            missions.editable(self._ws, mission.key)
        present = {task.key for task in wanted}
        for task in wanted if self._plan.partial else ():  # its ties to what was not read stand
            if old := known.get(task.key):
                task.after += [key for key in old.after if key in known and key not in present]
                task.parent = task.parent or ("" if old.parent in present else old.parent)
        written = self._write(wanted, known)
        if not self._plan.partial:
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
                self._warnings.add("no longer there, but kept as work on them has begun", task.id)
            else:
                self._warnings.add("no longer there, and so dropped", task.id)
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
        self._progress.advance(len(wanted) - len(new))
        for start in range(0, len(new), _BATCH):
            self._progress.advance(len(self._store.add_all(new[start : start + _BATCH], ACTION)))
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
            self._warnings.add(why, f"{stored.id} ({', '.join(kept)})")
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
            self._warnings.add(
                "ids that were taken or not valid were changed", f"{record.id} to {name}"
            )
            record.id = name
            taken.add(name)

    def _is_free(self, record: Record, name: str, taken: set[str]) -> bool:
        if not is_id(name) or name in taken:
            return False
        return self._is_empty or not self._store.named(name, record.mission)


class Drafter:
    def __init__(
        self, plan: Plan, origin: Origin, keys: dict[str, Keys], warnings: Warnings
    ) -> None:
        """``keys`` has those of every plan of the source, by the plan's identity."""
        self._plan, self._origin, self._warnings = plan, origin, warnings
        self._all_keys, self._keys = keys, keys[plan.identity]

    def mission(self) -> Mission:
        plan = self._plan
        name = os.path.basename(self._origin.path)
        mission = Mission(
            key=self._origin.mission,
            id=plan.id,
            goal=plan.goal.strip() or f"Finish the work in {name}",
            criteria=plan.terms,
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
                optional=item.optional,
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
            self._warnings.add("references to what was not found were left out", identity)
        return keys.get(identity, "")


def _with_state(task: Task, item: Item, at: str) -> Task:
    if item.state == "done":
        task.status, version = "accepted", task.terms().version()
        task.acceptance = Acceptance(basis="unverified", version=version, order=0, at=at)
        if item.summary:
            task.submission = Submission(by="import", at=at, summary=item.summary)
    elif item.state == "needs_review":
        reasons = ["it awaited review when it was imported"]
        task.status = "needs_review"
        task.submission = Submission(by="import", at=at, summary=item.summary, doubts=reasons)
        task.submission.evidence = item.evidence
    elif item.state in ("dropped", "rejected"):
        task.status = item.state
        task.because = item.because or f"It is {item.state} in the imported file."
    else:
        task.blocked = item.blocked
        if item.state == "active" and not task.next_step:
            task.next_step = "It was in progress when imported. See what is already there."
    return task


def check_pages(pages: dict[str, str]) -> None:
    for path, text in pages.items():
        steps = path.replace("\\", "/").split("/")
        if not path.lower().endswith(".md") or any(step[:1] in ("", ".") for step in steps):
            message = f"{line(path)} cannot be the path of a wiki page."
            raise WaypostError("bad_page", message, "Rename the file.")
        enforce_limit(path, size(text) + 1, PAGE_BYTES, "Split the page.")


def page_changes(ws: Workspace, report: Report) -> dict[str, str]:
    """The pages to write. It notes them in the plan's origin, so call it in the transaction."""
    origin, wanted = ws.reread(report.origin), {}
    for path, text in report.plan.pages.items():
        text = mask(text).rstrip()
        new, imported = digest_of(text), origin.pages.get(path)
        if new == imported:
            continue
        exists = os.path.lexists(unlinked(ws.paths, path))
        present = digest_of(read(ws.paths, path).text.rstrip()) if exists else None
        if present not in (imported, new):
            report.warnings.append(f"{shown(path)} differs from its source, and was kept.")
            continue
        origin.pages = origin.pages | {path: new}
        if present != new:
            wanted[path] = text
            report.added += not exists
            report.updated += exists
    ws.store.save(origin, ACTION)
    return wanted


@contextmanager
def undoable_pages(ws: Workspace) -> Iterator[dict[str, str | None]]:
    """Yields where ``write`` notes the old texts, which come back if the block fails."""
    before: dict[str, str | None] = {}
    try:
        yield before
    except BaseException:
        for path, text in before.items():
            if text is None:
                files.remove(location(ws.paths, path))
            else:
                save(ws.paths, path, text)
        raise


def write_pages(ws: Workspace, pages: dict[str, str], before: dict[str, str | None]) -> None:
    for path, text in pages.items():
        exists = os.path.lexists(location(ws.paths, path))
        before.setdefault(path, read(ws.paths, path).text if exists else None)
        save(ws.paths, path, text)
