"""One ``mission.json``: its charter, tasks, reviews, blackboard and blind review."""

import math
import re
from collections.abc import Iterator
from typing import get_args

from waypost.formats.doubts import Doubts
from waypost.formats.entries import Entry
from waypost.formats.paths import Paths
from waypost.formats.plan import Item, Plan, State, ref
from waypost.formats.vocabulary import ON_HOLD, STATUSES, UNKNOWN_STATUS
from waypost.records.memory import Artifact, Content, Note
from waypost.records.plan import Criterion
from waypost.records.steering import Blind, Decision
from waypost.util.errors import WaypostError
from waypost.util.text import digest_of

# The tool's own words. People who edit the file by hand use others, such as "cancelled".
_STATES: dict[str, State] = {
    "needs_review": "needs_review",
    "accepted": "done",
    "rejected": "rejected",
}
_DECISIONS: dict[str, Decision] = {word: word for word in get_args(Decision)}


def read(file: Entry, plan: Plan, base: str, doubts: Doubts) -> None:
    """Fill a plan. ``base`` is the folder in the project from which the file's paths start."""
    if file.peek("goals") is None or not isinstance(file.peek("tasks"), dict | list):
        message = f"{file.place} is not a mission of mission control: it lacks goals or tasks."
        raise WaypostError("not_a_plan", message, "It seems to be another tool's file.")
    _Reader(file, plan, base, doubts).read()


class _Reader:
    def __init__(self, file: Entry, plan: Plan, base: str, doubts: Doubts) -> None:
        self._file, self._plan, self._base, self._doubts = file, plan, base, doubts
        self._paths = Paths(plan.project, plan.project, doubts)
        self._items: dict[str, Item] = {}
        self._replaced: dict[str, str] = {}
        self._hashes: dict[tuple[str, str], str] = {}
        self._covers: dict[str, list[str]] = {}

    def read(self) -> None:
        self._charter()
        for name, task in self._tasks():
            self._items[name] = item = self._task(name, task)
            self._plan.items.append(item)
        self._replacements()
        self._blackboard()
        self._blind_review(self._file.part("blind_review"))
        self._journal()
        self._file.put_back("status", "budget", "final_audit", "blind_review")
        self._plan.extra = self._file.rest()

    def _charter(self) -> None:
        file, plan = self._file, self._plan
        plan.id, plan.goal = file.text("id") or plan.id, "\n".join(file.texts("goals"))
        plan.criteria = file.texts("success_criteria")
        if (status := file.word("status")) == "completed":
            # Only Waypost's own audit completes a mission.
            plan.status = "parked"
            self._doubts.add(
                "marked completed, which counts here only after `waypost mission complete`"
            )
        elif status not in ("", "active"):
            self._doubts.add("unknown status, read as active", status)
        if (policy := file.word("termination_policy")) == "budget_or_success":
            plan.fields["policy"] = "budget-or-success"
        elif policy not in ("", "success"):
            self._doubts.add("unknown termination policy, read as success", policy)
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
                self._doubts.add("the audit names a criterion that is not there", row.place)
            else:
                key = Criterion(text=str(criteria[int(index)]).strip()).key
                self._covers.setdefault(row.text("task_id"), []).append(key)

    def _tasks(self) -> Iterator[tuple[str, Entry]]:
        if isinstance(self._file.peek("tasks"), list):
            yield from ((task.required("id"), task) for task in self._file.parts("tasks"))
            return
        tasks = self._file.take("tasks")
        for name, value in tasks.items() if isinstance(tasks, dict) else ():
            task = Entry(value, f"{self._file.place}, task {name}")
            if task.text("id") not in ("", name.strip()):
                self._doubts.add("a task's id differs from its key, which counts", name)
                task.put_back("id")
            yield name.strip(), task

    def _task(self, name: str, task: Entry) -> Item:
        item = Item(_identity(name), name, task.required("title"), task.text("guidance"))
        item.accept = task.texts("acceptance")
        item.after = list(map(_identity, task.texts("dependencies")))
        status = task.word("status")
        if (state := _STATES.get(status) or STATUSES.get(status or "open")) is None:
            self._doubts.add(UNKNOWN_STATUS, f"{name} ({status})")
            item.blocked = f"Unknown status in the imported file ({status})."
            task.put_back("status")
        elif state == "blocked":
            item.blocked = ON_HOLD
        else:
            item.state = state
            if not status:
                self._doubts.add("entries with no state were taken as open", name)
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
            self._doubts.add("unknown scrutiny, read as standard", f"{name} ({scrutiny})")
            task.put_back("scrutiny_level")
        if earlier := task.text("replaces"):
            self._replaced[earlier] = name
        if later := task.text("superseded_by"):
            self._replaced[name] = later
        self._attempts(task, item)
        item.extra = task.rest() | ({"verificationPlan": terms.rest()} if terms.rest() else {})
        return item

    def _attempts(self, task: Entry, item: Item) -> None:
        """The verdict is history: a pass there is someone's word, and no review of Waypost's."""
        said, names = [], []
        for attempt in task.parts("attempts"):
            item.history.append(attempt.written)
            for row in attempt.part("receipt").parts("evidence_hashes"):
                if re.fullmatch("[0-9a-f]{64}", known := row.text("sha256").lower()):
                    self._hashes[item.id, row.text("path")] = f"sha256:{known}"
            evidence = attempt.take("evidence")
            names = [
                Entry(one, attempt.place).text("path") if isinstance(one, dict) else str(one)
                for one in (evidence if isinstance(evidence, list) else filter(None, [evidence]))
            ]
            said = [f"Outcome reported: {attempt.text('outcome') or 'none'}."]
            said += [f"Evidence named: {', '.join(names)}."] * bool(names)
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
                self._doubts.add("not a replacement of a rejected task", f"{new} for {old}")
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
            moved = (lines.get(one, [one]) for one in item.after)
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
                self._doubts.add("artifacts of a task that is not there", f"{written} ({task})")
                entry.put_back("task_id")
            artifact.extra = entry.rest()
            self._plan.records[f"artifact:{name}:{task}:{artifact.type}:{written}"] = artifact

    def _blind_review(self, entry: Entry) -> None:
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
