"""Mission control's ``.mission/`` folder with its ``.memory/`` wiki, or a part of those."""

import math
import os
import re
from collections.abc import Iterator
from typing import get_args

from waypost.importers.json_input import JsonObject, parse_json
from waypost.importers.model import (
    ON_HOLD,
    STATUSES,
    UNKNOWN_STATUS,
    Item,
    Plan,
    State,
    Warnings,
    fold_key,
    ref,
)
from waypost.importers.source import Folder, ProjectPaths, Reader, Source, is_readable
from waypost.records.memory import Artifact, Content, Note
from waypost.records.plan import Criterion
from waypost.records.steering import Blind, Decision
from waypost.util.errors import WaypostError
from waypost.util.text import digest_of

_WIKI_PARTS = ("methods", "pitfalls", "decisions", "missions", "workers", "_capabilities.md")

# The tool's own words. People who edit the file by hand use others, such as "cancelled".
_STATES: dict[str, State] = {
    "needs_review": "needs_review",
    "accepted": "done",
    "rejected": "rejected",
}
_DECISIONS: dict[str, Decision] = {word: word for word in get_args(Decision)}


def _is_mission_state(source: Source) -> bool:
    if not source.is_folder:
        value = source.json_or_none
        names = set(map(fold_key, value)) if isinstance(value, dict) else set()
        is_typical = {"goals", "success_criteria", "tasks"} <= names and (
            not names.isdisjoint(("termination_policy", "journal", "current_round"))
        )
        return is_typical or (source.name.lower() == "mission.json" and _is_in_state(source, 2))
    folder = Folder(source.path, Warnings(""))
    if source.name.lower() == ".memory":
        return any(map(folder.find, _WIKI_PARTS))
    if source.name.lower() == ".mission":
        return bool(_missions(folder))
    return _is_in_state(source, 1) and bool(folder.find("mission.json"))


def _above(path: str, levels: int) -> str:
    return os.path.abspath(os.path.join(path, *[os.pardir] * levels))


def _is_in_state(source: Source, depth: int) -> bool:
    return os.path.basename(_above(source.path, depth)).lower() == ".mission"


def _missions(folder: Folder) -> list[str]:
    return list(filter(None, (folder.find("mission.json", name) for name in folder.names())))


def _read_mission_state(source: Source) -> list[Plan]:
    if source.is_folder and source.name.lower() == ".memory":
        return [_wiki(source.path)]
    if source.is_folder and source.name.lower() == ".mission":
        return _everything(source.path)
    depth = 1 if source.is_folder else 2
    if _is_in_state(source, depth):
        state = os.path.normpath(os.path.join(source.path, *[os.pardir] * depth))
        folder = Folder(state, Warnings(state))
        name = os.path.basename(_above(source.path, depth - 1))
        file = folder.find("mission.json", name) if source.is_folder else f"{name}/{source.name}"
        plan = _mission(folder, file)
    else:
        warnings = Warnings(source.path)
        plan = Plan("mission_control", project=_above(source.path, 1))
        _read_mission_file(JsonObject(source.json, source.path), plan, "", warnings)
        plan.identity, plan.warnings = plan.id, warnings.lines()
    plan.status = "active"
    return [plan]


def _everything(path: str) -> list[Plan]:
    folder = Folder(path, Warnings(path))
    plans, faults = [], []
    for name in _missions(folder):
        try:
            plans.append(_mission(folder, name))
        except WaypostError as error:
            # The tool rewrites a mission in place, so a crash tears one and leaves the others.
            faults.append(error)
            folder.warnings.add("kept as text, not read", error.message.rstrip("."))
            folder.kept[f"Unread .mission/{name}"] = folder.prose(name)
    if not plans:
        raise faults[0]
    latest = _latest(folder)
    plans.sort(key=lambda plan: latest not in (plan.id, plan.identity))
    if all(plan.status == "parked" for plan in plans):
        plans[0].status = "active"
    project = Folder(os.path.normpath(os.path.join(path, os.pardir)), folder.warnings)
    for name in sorted(os.listdir(project.path)):
        is_wanted = name.lower() in (".memory", "blind_review.md")
        if not is_wanted or not is_readable(project.path, name, folder.warnings):
            continue
        if name.lower() == ".memory":
            plans.append(_wiki(os.path.normpath(project.full(name))))
        else:
            folder.kept["blind_review.md"] = project.prose(name)
    if any(folder.kept.values()):  # these belong to no one mission
        shared = Plan("mission_control", source=path, home="workspace")
        shared.texts = folder.kept
        plans.append(shared)
    plans[0].warnings += folder.warnings.lines()
    return plans


def _latest(folder: Folder) -> str:
    name = folder.find("latest.json")
    try:
        text = folder.text(name) or "{}"
        return JsonObject(parse_json(text, name), name).text("mission_id")
    except WaypostError as error:
        folder.warnings.add("not read", error.message.rstrip("."))
        return ""


def _mission(state: Folder, file: str) -> Plan:
    name, path = file.partition("/")[0], state.full(file)
    folder = Folder(state.full(name), Warnings(path))
    plan = Plan("mission_control", identity=name, source=state.path, id=name)
    plan.project = _above(state.path, 1)
    base = os.path.relpath(os.path.abspath(folder.path), plan.project)
    _read_mission_file(JsonObject(Source(path).json, path), plan, base, folder.warnings)
    # Reports, reviews and lessons. Other evidence stays where it is.
    for page in folder.files():
        if page.lower().endswith(".md"):
            plan.texts[f"{name}/{page}"] = folder.prose(page)
    plan.warnings = folder.warnings.lines()
    return plan


def _wiki(path: str) -> Plan:
    folder = Folder(path, Warnings(path))
    plan = Plan("mission_wiki", source=path, home="workspace")
    for name in folder.files():
        if not name.lower().endswith(".md") or re.search(r"[\\\x00-\x1f]", name):
            folder.warnings.add("not a page, and not read", name)
        elif text := folder.prose(name):
            plan.pages[name] = text
    plan.warnings = folder.warnings.lines()
    return plan


MISSION_STATE = Reader((".mission",), _is_mission_state, _read_mission_state)


def _read_mission_file(file: JsonObject, plan: Plan, base: str, warnings: Warnings) -> None:
    """Fill a plan. ``base`` is the folder in the project from which the file's paths start."""
    if file.peek("goals") is None or not isinstance(file.peek("tasks"), dict | list):
        message = f"{file.place} is not a mission of mission control: it lacks goals or tasks."
        raise WaypostError("not_a_plan", message, "It seems to be another tool's file.")
    _Reader(file, plan, base, warnings).read()


class _Reader:
    def __init__(self, file: JsonObject, plan: Plan, base: str, warnings: Warnings) -> None:
        self._file, self._plan, self._base, self._warnings = file, plan, base, warnings
        self._paths = ProjectPaths(plan.project, plan.project, warnings)
        self._items: dict[str, Item] = {}
        self._replaced: dict[str, str] = {}
        self._hashes: dict[tuple[str, str], str] = {}
        self._covers: dict[str, list[str]] = {}

    def read(self) -> None:
        self._terms()
        for name, task in self._tasks():
            self._items[name] = item = self._task(name, task)
            self._plan.items.append(item)
        self._replacements()
        self._blackboard()
        self._blind_review(self._file.part("blind_review"))
        self._journal()
        self._file.put_back("status", "budget", "final_audit", "blind_review")
        self._plan.extra = self._file.rest()

    def _terms(self) -> None:
        file, plan = self._file, self._plan
        plan.id, plan.goal = file.text("id") or plan.id, "\n".join(file.texts("goals"))
        plan.criteria = file.texts("success_criteria")
        if (status := file.word("status")) == "completed":
            # Only Waypost's own audit completes a mission.
            plan.status = "parked"
            self._warnings.add(
                "marked completed, which counts here only after `waypost mission complete`"
            )
        elif status not in ("", "active"):
            self._warnings.add("unknown status, read as active", status)
        if (policy := file.word("termination_policy")) == "budget_or_success":
            plan.fields["policy"] = "budget-or-success"
        elif policy not in ("", "success"):
            self._warnings.add("unknown termination policy, read as success", policy)
            file.put_back("termination_policy")
        budget = file.part("budget")
        plan.fields["max_rounds"] = math.ceil(budget.number("max_rounds") or 0)
        plan.fields["max_hours"] = budget.number("max_hours") or 0.0
        # No imported review is on record as Waypost's, so all spent rounds count as replans.
        plan.fields["replans"] = int(file.number("current_round") or 0)
        criteria = file.peek("success_criteria")
        criteria = criteria if isinstance(criteria, list) else [criteria]
        for row in file.part("final_audit").parts("mapping"):
            index = row.number("criterion_index")
            if index is None or index >= len(criteria):
                self._warnings.add("the audit names a criterion that is not there", row.place)
            else:
                key = Criterion(text=str(criteria[int(index)]).strip()).key
                self._covers.setdefault(row.text("task_id"), []).append(key)

    def _tasks(self) -> Iterator[tuple[str, JsonObject]]:
        if isinstance(self._file.peek("tasks"), list):
            yield from ((task.required("id"), task) for task in self._file.parts("tasks"))
            return
        tasks = self._file.take("tasks")
        for name, value in tasks.items() if isinstance(tasks, dict) else ():
            task = JsonObject(value, f"{self._file.place}, task {name}")
            if task.text("id") not in ("", name.strip()):
                self._warnings.add("a task's id differs from its key, which counts", name)
                task.put_back("id")
            yield name.strip(), task

    def _task(self, name: str, task: JsonObject) -> Item:
        item = Item(_identity(name), name, task.required("title"), task.text("guidance"))
        item.accept = task.texts("acceptance")
        item.after = list(map(_identity, task.texts("dependencies")))
        status = task.word("status")
        if (state := _STATES.get(status) or STATUSES.get(status or "open")) is None:
            self._warnings.add(UNKNOWN_STATUS, f"{name} ({status})")
            item.blocked = f"Unknown status in the imported file ({status})."
            task.put_back("status")
        elif state == "blocked":
            item.blocked = ON_HOLD
        else:
            item.state = state
            if not status:
                self._warnings.add("entries with no state were taken as open", name)
        reason = task.text("blocked_reason")
        if task.flag("lease_blocked"):
            item.blocked = f"Its workers kept losing it ({reason or 'no reason given'})."
        terms = task.part("verification_plan")
        item.check = terms.text("check_command")
        item.fields = {
            "needs": task.texts("capabilities"),
            "inputs": task.texts("required_artifacts"),
            "requires": terms.texts("required_evidence"),
            "instructions": terms.text("reviewer_instruction"),
            "covers": list(dict.fromkeys(self._covers.get(name, []))),
        }
        if (scrutiny := task.word("scrutiny_level")) in ("low", "standard", "high"):
            item.fields["scrutiny"] = scrutiny
        elif scrutiny:
            self._warnings.add("unknown scrutiny, read as standard", f"{name} ({scrutiny})")
            task.put_back("scrutiny_level")
        if earlier := task.text("replaces"):
            self._replaced[earlier] = name
        if later := task.text("superseded_by"):
            self._replaced[name] = later
        self._attempts(task, item)
        item.extra = task.rest() | ({"verificationPlan": terms.rest()} if terms.rest() else {})
        return item

    def _attempts(self, task: JsonObject, item: Item) -> None:
        """The verdict is history: a pass there is someone's word, and no review of Waypost's."""
        said, names = [], []
        for attempt in task.parts("attempts"):
            item.history.append(attempt.written)
            for row in attempt.part("receipt").parts("evidence_hashes"):
                if re.fullmatch("[0-9a-f]{64}", known := row.text("sha256").lower()):
                    self._hashes[item.id, row.text("path")] = f"sha256:{known}"
            evidence = attempt.take("evidence")
            names = [
                JsonObject(file, attempt.place).text("path")
                if isinstance(file, dict)
                else str(file)
                for file in (evidence if isinstance(evidence, list) else filter(None, [evidence]))
            ]
            said = [f"Outcome reported: {attempt.text('outcome') or 'none'}."]
            if names:
                said.append(f"Evidence named: {', '.join(names)}.")
        for name in names if item.state == "needs_review" else ():
            if path := self._paths.local(name, self._base):
                item.evidence[path] = self._hashes.get((item.id, name), "")
        if (review := task.part("review")).written:
            item.history.append({"review": review.written})
            verdict, reviewer = review.text("verdict"), review.text("reviewer")
            said.append(f"Verdict of {reviewer or 'a reviewer'} before the import: {verdict}.")
            item.because = review.text("gap") if item.state == "rejected" else ""
        item.summary = " ".join(said)

    def _replacements(self) -> None:
        successors = {}
        for old, new in self._replaced.items():
            failed, item = self._items.get(old), self._items.get(new)
            if not failed or not item or failed.state not in ("rejected", "dropped"):
                self._warnings.add("not a replacement of a rejected task", f"{new} for {old}")
                if holder := item or failed:
                    holder.extra["replacement"] = f"{new} replaces {old}"
                continue
            successors[failed.identity] = item.identity
            failed.fields["replaced_by"] = ref(item.identity)
            item.fields["replaces"] = ref(failed.identity)
            text = f"Tried as {old}: {failed.title}"
            self._plan.records[f"dead end:{old}"] = Note(
                kind="dead-end", text=text, because=failed.because, task=ref(item.identity)
            )
        # The tool leaves dependents waiting for the rejected task, which here holds up nothing.
        lines = {old: self._line_of(old, successors) for old in successors}
        for item in self._plan.items:
            moved = (lines.get(earlier, [earlier]) for earlier in item.after)
            item.after = [line[0] if item.identity in line else line[-1] for line in moved]

    def _line_of(self, identity: str, successors: dict[str, str]) -> list[str]:
        line = {identity: None}
        while identity in successors:
            if (identity := successors[identity]) in line:
                raise self._file.fault(f"{identity} is replaced, in the end, by itself")
            line[identity] = None
        return list(line)

    def _blackboard(self) -> None:
        for entry in self._file.parts("artifacts"):
            written, name, task = entry.required("path"), entry.text("id"), entry.text("task_id")
            artifact = Artifact(id=name, type=entry.text("type") or "file")
            artifact.path = self._paths.local(written, self._base)
            artifact.description = entry.text("summary")
            if not artifact.path:
                artifact.description = f"{written}: {artifact.description}".removesuffix(": ")
            elif known := self._hashes.get((task, written)):
                artifact.content = Content(hash=known)
            if task in self._items:
                artifact.task = ref(_identity(task))
            elif task:
                self._warnings.add("artifacts of a task that is not there", f"{written} ({task})")
                entry.put_back("task_id")
            artifact.extra = entry.rest()
            self._plan.records[f"artifact:{name}:{task}:{artifact.type}:{written}"] = artifact

    def _blind_review(self, entry: JsonObject) -> None:
        """It names no content, so an objection holds up completion and a pass proves nothing."""
        if not entry.written:
            return
        if (decision := entry.word("decision")) not in _DECISIONS:
            raise entry.fault(f"there is no decision {decision!r}")
        rating = entry.number("avg_rating")
        path = self._paths.local(entry.text("submission_path"), self._base)
        review = Blind(
            status=_DECISIONS[decision],
            reviewer="import",
            deliverables=[path] if path else [],
            self_rating=entry.number("self_rating"),
            ratings=[] if rating is None else [rating],
            weaknesses=entry.texts("top_weaknesses"),
        )
        identity = digest_of(entry.instant("at"), review.headline())
        review.extra = entry.rest()
        self._plan.records[f"blind review:{identity}"] = review
        if review.weaknesses:
            text = f"{review.headline()}. Weaknesses: {'; '.join(review.weaknesses)}"
            self._plan.records[f"weaknesses:{identity}"] = Note(kind="finding", text=text)

    def _journal(self) -> None:
        rows = []
        for entry in self._file.parts("journal"):
            at, event, detail = entry.instant("at"), entry.text("event"), entry.text("detail")
            rows.append(" ".join(filter(None, [at, event, detail, str(entry.rest() or "")])))
            if event.lower() == "replan" and detail:
                note = Note(kind="decision", text=f"Replanned: {detail}", extra={"at": at})
                self._plan.records[f"replan:{digest_of(at, detail)}"] = note
        self._plan.texts[f"Journal of {self._plan.id or 'the mission'}"] = "\n".join(rows)


def _identity(name: str) -> str:
    return f"task {name}"
