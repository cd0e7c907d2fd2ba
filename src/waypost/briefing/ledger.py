"""The ledger and the audit: Markdown pages that a person can read with no Waypost at hand."""

import os
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from waypost.briefing import live_file
from waypost.briefing.evidence import EvidenceRows
from waypost.briefing.proof import Proof
from waypost.briefing.resume import describe_checkpoint, describe_run
from waypost.briefing.sections import note_row, record_row, warning
from waypost.briefing.task import task_sheet
from waypost.checks.fingerprint import Tree
from waypost.memory import claims
from waypost.plan import audit, blind_review, leases, missions, next_action, progress
from waypost.plan.audit import Coverage, Gap
from waypost.records.base import DISCREDITED, SUSPECT, WORKSPACE, Record
from waypost.records.memory import Artifact, Claim, Note
from waypost.records.plan import Document, Mission, Task
from waypost.records.runs import Checkpoint, Run
from waypost.records.steering import Blind, Steering
from waypost.store.interface import R
from waypost.store.workspace import Workspace
from waypost.util import files
from waypost.util.errors import WaypostError
from waypost.util.text import block, line, listing, plural

_NOTE_SECTIONS = {
    "Proposals that wait for a person (not in force)": "proposal",
    "Open questions": "question",
    "Answered questions": "answered",
    "Decisions": "decision",
    "Dead ends": "dead-end",
    "Assumptions (unconfirmed)": "assumption",
    "Confirmed assumptions": "confirmed",
    "Findings": "finding",
    "Lessons": "lesson",
}
_MARKS = {"accepted": "x", "active": ">", "needs_review": ">", "dropped": "-", "rejected": "-"}
_LEGEND = (
    "Proof: *verified* means that the check passed on the files as they were then; *stale*, that "
    "they had changed since; *unverified*, that there is only someone's word."
)
_WHOLE = 1 << 20

# What needs a person's eye comes first.
_GROUPS = {
    "unfinished": "Unfinished",
    "failing": "Failing",
    "stale": "Stale: passed on other files",
    "unverified": "Unverified: someone's word",
    "optional": "Optional, and not done",
    "dropped": "Dropped",
    "replaced": "Rejected and replaced",
    "reviewed": "Reviewed: no check, a reviewer passed it",
    "verified": "Verified: the check passes on these files",
}
_EACH_GROUP = 25

_STATUS, _AUDIT = "STATUS.md", "AUDIT.md"
_EACH_SECTION = 40


class Ledger:
    """``most`` bounds each section but goal and constraints, keeping the newest; 0 keeps all."""

    def __init__(self, ws: Workspace, mission: Mission, most: int) -> None:
        self._ws = ws
        self._mission = mission
        self._most = most
        self._tree = Tree(ws.paths)
        self._scopes = list(dict.fromkeys([mission.key, WORKSPACE]))

    def render(self, title: str) -> str:
        ws, mission = self._ws, self._mission
        where = f", on commit {self._tree.commit[:12]}" if self._tree.commit else ""
        status = progress.mission_status(ws, self._tree, mission)
        name = f": mission {mission.id} ({status})" if mission.key else ""
        parts = [f"# {title}{name}", f"Written {ws.timestamp()}{where}. {_LEGEND}"]
        parts += [f"Warning: {damage}"] if (damage := ws.store.damage()) else []
        sections = {
            "Goal": self._goal(),
            "Steering from a person (the last one wins)": self._listed(
                Steering, "steering", self._steering
            ),
            "Constraints": self._notes("constraint", most=0),
            **self._next(),
            "Plan": self._plan(),
            **self._knowledge(),
            "Checkpoints": self._listed(Checkpoint, "checkpoint", self._checkpoint),
            "Runs": self._listed(Run, "run", lambda run: f"- {describe_run(ws, run)}"),
            "Specification": self._specification(),
        }
        parts += [f"## {name}\n\n" + "\n".join(lines) for name, lines in sections.items() if lines]
        return "\n\n".join(parts) + "\n"

    def _goal(self) -> list[str]:
        mission = self._mission
        lines = [f"Goal: {block(mission.goal)}"] if mission.key else []
        for number, coverage in enumerate(audit.coverage_of(self._ws, mission, self._tree), 1):
            lines.append(f"{number}. ({coverage.proof}) {block(coverage.criterion.label)}")
        lines += [f"- Not met: {block(text)}" for text in mission.shortfalls]
        if mission.setup:
            lines.append(f"- Set up with: {block(mission.setup)}")
        if mission.serve:
            lines.append(f"- Served with: {block(mission.serve)}")
        if mission.guards:
            lines.append(f"- Do not change: {listing(list(mission.guards), 99)}")
        return lines

    def _next(self) -> dict[str, list[str]]:
        ws, mission = self._ws, self._mission
        if not mission.key:
            return {}
        action = next_action.choose(ws, mission)
        task = leases.in_hand(ws, mission) or action.task
        held = (
            task for task in leases.active(ws, mission) if task.next_step and task != action.task
        )
        steps = [f"- On {task.id}: {block(task.next_step)}" for task in held]
        return {
            "Next action": [action.text, *steps],
            "Current task": [task_sheet(ws, task, commands=False)] if task else [],
        }

    def _plan(self) -> list[str]:
        ws, mission, most = self._ws, self._mission, self._most
        tally = progress.counts(ws, mission)
        if not most or tally["total"] <= most * 2:
            tasks = ws.store.linked(Task, "task", mission.key)
        else:
            flags = ("accepted", "active", "needs_review", "unreplaced", "blocked", "ready")
            lists = (
                ws.store.linked(Task, f"task:{f}", mission.key, most, 0, f == "accepted")
                for f in flags
            )
            tasks = list({task.key: task for found in lists for task in found}.values())
            tasks.sort(key=lambda task: task.clock)
        lines = [f"{progress.summary(tally)}.", "", *map(self._task, tasks)]
        return lines + self._rest(tally["total"] - len(tasks)) if tasks else []

    def _task(self, task: Task) -> str:
        ws, status = self._ws, leases.status_of(self._ws, task)
        marks = (status, progress.proof_of(ws, self._tree, task), task.optional and "optional")
        state = ", ".join(mark for mark in marks if mark)
        facts = {
            "Check": task.check,
            "After": listing([ws.id_of(key) for key in task.after], 99),
            "Blocked": task.blocked,
            "Because": task.because,
            "One-way": "never repeat it blindly" if task.one_way else "",
        }
        if not self._most:
            summary = task.submission.summary if task.submission else ""
            facts |= {
                "Details": task.details,
                "Accept when": "; ".join(task.accept),
                "Summary": summary,
            }
        title = f"{task.id} ({state}) {warning(ws, task)}{line(task.title, self._width)}"
        details = (
            f"\n  - {name}: {line(text, self._width)}" for name, text in facts.items() if text
        )
        return f"- [{_MARKS.get(status, ' ')}] {title}{''.join(details)}"

    def _knowledge(self) -> dict[str, list[str]]:
        evidence, width = EvidenceRows(self._ws, self._tree), self._width

        def row(record: Record) -> str:
            return record_row(self._ws, record, width)

        return {
            "Disproved: do not rely on these": self._listed(Record, DISCREDITED, row),
            "Suspect: confirm or redo each": self._listed(Record, SUSPECT, row),
            "In conflict": self._listed(Record, "relation:conflict", row),
            **{title: self._notes(group, self._most) for title, group in _NOTE_SECTIONS.items()},
            "Claims": self._listed(
                Claim, "claim:standing", lambda claim: evidence.claim(claim, width)
            ),
            "Artifacts": self._listed(
                Artifact, "artifact:standing", lambda artifact: evidence.artifact(artifact, width)
            ),
            "Open friction": self._listed(Record, "friction:open", row),
        }

    def _steering(self, given: Steering) -> str:
        return f"- {given.created_at[:16]}Z: {block(given.text)}"

    def _checkpoint(self, checkpoint: Checkpoint) -> str:
        return f"- {describe_checkpoint(self._ws, checkpoint)}"

    def _specification(self) -> list[str]:
        spec = self._ws.store.lookup(self._mission.spec)
        if not isinstance(spec, Document):
            return []
        return [f"From {line(spec.title)}" + ("." if self._most else f": {block(spec.text)}")]

    def _notes(self, group: str, most: int) -> list[str]:
        return self._listed(
            Note, f"note:{group}", lambda note: note_row(self._ws, note, False), most
        )

    def _listed(
        self, shape: type[R], rel: str, row: Callable[[R], str], most: int | None = None
    ) -> list[str]:
        store, most = self._ws.store, self._most if most is None else most
        found = [
            record for s in self._scopes for record in store.linked(shape, rel, s, most, last=True)
        ]
        found.sort(key=lambda record: record.clock)
        total = sum(store.count(rel, scope) for scope in self._scopes)
        return [*map(row, found), *self._rest(total - len(found))]

    def _rest(self, count: int) -> list[str]:
        return [f"- … and {count:,} more, which a full handoff has."] if count > 0 else []

    @property
    def _width(self) -> int:
        return 400 if self._most else _WHOLE


def audit_verdict(mission: Mission, gaps: list[Gap]) -> str:
    if mission.outcome == "partial":
        return f"PARTIAL: its budget ran out, with {plural(len(mission.shortfalls), 'gap')}"
    return f"NOT MET: {plural(len(gaps), 'gap')}" if gaps else "PASSED: no gap"


def audit_page(ws: Workspace, mission: Mission, gaps: list[Gap]) -> str:
    tree = Tree(ws.paths)
    where = f", on commit {tree.commit[:12]}" if tree.commit else ""
    facts = [f"Audited {ws.timestamp()}{where}.", missions.budget_spent(ws, mission)]
    covered = audit.coverage_of(ws, mission, tree)
    sections = {
        "Gaps": audit.gap_rows(gaps),
        "Criteria": [_criterion(number, coverage) for number, coverage in enumerate(covered, 1)],
        "What is proven": [f"- {row}" for row in Proof(ws, mission, tree).rows()],
        "Steering, oldest first": _steering_rows(ws, mission),
        "Also open": _loose_ends(ws, mission, tree),
        "Blind review": _blind_review(ws, mission) + _earlier_objections(ws, mission),
        **_tasks(ws, mission, tree),
    }
    parts = [
        f"# Audit of mission {mission.id}",
        f"**{audit_verdict(mission, gaps)}.** {_tally(covered)}"
        f"{progress.summary(progress.counts(ws, mission))}.",
        f"Goal: {block(mission.goal)}",
        " ".join(facts).strip(),
        *(f"## {name}\n\n" + "\n".join(found) for name, found in sections.items() if found),
    ]
    return "\n\n".join(parts) + "\n"


def _proof_word(coverage: Coverage) -> str:
    return coverage.proof if coverage.met else "not met"


def _tally(covered: list[Coverage]) -> str:
    """Beside the verdict, since a pass may rest on no more than someone's word."""
    counts = Counter(map(_proof_word, covered))
    return f"Criteria: {progress.proof_summary(counts)}. " if counts else ""


def _criterion(number: int, coverage: Coverage) -> str:
    check, records = coverage.criterion.check, coverage.records
    receipt = f" ({listing(records)})" if check and records else ""
    basis = coverage.basis
    if check and not coverage.met:
        basis = f"its own check, which is {coverage.proof}"
    label = block(coverage.criterion.label)
    return f"{number}. **{_proof_word(coverage)}**: {label}\n   Evidence: {basis}{receipt}"


def _steering_rows(ws: Workspace, mission: Mission) -> list[str]:
    """No check shows that it was heeded, so the reader has to."""
    scopes = (mission.key, WORKSPACE)
    found = [
        steering
        for scope in scopes
        for steering in ws.store.linked(Steering, "steering", scope, _EACH_GROUP, last=True)
    ]
    latest = sorted(found, key=lambda steering: steering.clock)[-_EACH_GROUP:]
    hidden = sum(ws.store.count("steering", scope) for scope in scopes) - len(latest)
    rows = [f"- {plural(hidden, 'earlier one')}: waypost log --kind steering"] if hidden else []
    for steering in latest:
        untold = "" if steering.delivered else ", which no agent has been told"
        author, text = line(steering.created_by, 60), line(steering.text, 1_000)
        rows.append(f"- {steering.id}, {steering.created_at}, from {author}{untold}: {text}")
    return rows


def _loose_ends(ws: Workspace, mission: Mission, tree: Tree) -> list[str]:
    """What does not stand in the way of completion, and yet deserves a look."""
    rels = (SUSPECT, "note:question", "note:proposal", "note:assumption")
    notes = {n.key: n for rel in rels for n in ws.store.linked(Note, rel, mission.key, _EACH_GROUP)}
    standing = ws.store.linked(Claim, "claim:standing", mission.key)
    failing = [claim for claim in standing if claims.proof_of(ws, tree, claim) == "failing"]
    found = [record_row(ws, note) for note in notes.values()]
    return found + [
        f"{record_row(ws, claim)}: its command fails" for claim in failing[:_EACH_GROUP]
    ]


def _blind_review(ws: Workspace, mission: Mission) -> list[str]:
    review, outdated = blind_review.current(ws, mission)
    if review is None:
        return []
    gap = review.calibration_gap
    facts = {
        f"{review.id}, by {line(review.reviewer)}": _judgement(review),
        "Deliverable": listing(review.deliverables),
        "Calibration gap": "unknown, as no self-rating was given" if gap is None else f"{gap:g}",
        "Weaknesses": "; ".join(review.weaknesses),
        f"Resolved by {line(review.resolved_by)}": review.because,
        "Out of date": outdated,
    }
    return [f"- {name}: {line(text, 600)}" for name, text in facts.items() if text]


def _judgement(review: Blind) -> str:
    return f"{review.status}, rated {review.average or 0:g} of 10"


def _earlier_objections(ws: Workspace, mission: Mission) -> list[str]:
    """A later verdict must not hide that an earlier one objected."""
    found = []
    for review in blind_review.verdicts(ws, mission)[:-1]:
        if blind_review.objects(review):
            answer = f"resolved by {review.resolved_by}: {review.because}" if review.because else ""
            facts = filter(None, [_judgement(review), *review.weaknesses, answer])
            found.append(f"- Earlier objection {review.id}: {line('; '.join(facts), 600)}")
    return found[-_EACH_GROUP:]


def _tasks(ws: Workspace, mission: Mission, tree: Tree) -> dict[str, list[str]]:
    groups: dict[str, list[Task]] = {name: [] for name in _GROUPS}
    for task in ws.store.linked(Task, "task", mission.key):
        settled = "replaced" if task.replaced_by else "dropped" if task.settled else "unfinished"
        settled = "optional" if task.is_spare else settled
        proof = progress.proof_of(ws, tree, task) if task.acceptance else None
        groups[proof or settled].append(task)
    return {
        f"{_GROUPS[name]} ({len(tasks):,})": [_task_row(ws, task) for task in tasks[:_EACH_GROUP]]
        + ([f"- and {len(tasks) - _EACH_GROUP:,} more"] if len(tasks) > _EACH_GROUP else [])
        for name, tasks in groups.items()
    }


def _task_row(ws: Workspace, task: Task) -> str:
    reviewer = task.acceptance.reviewer if task.acceptance else ""
    checked = task.acceptance.summary if task.acceptance else ""
    reason = line(task.blocked or task.because, 300)
    facts = [
        f"`{line(task.check, 120)}`" if task.check and task.acceptance else "",
        f"passed by {line(reviewer, 60)} ({ws.id_of(task.review)})" if reviewer else "",
        f"who noted: {line(checked, 200)}" if checked else "",
        f"evidence: {listing(list(task.submission.evidence), 4)}"
        if task.acceptance and task.submission and task.submission.evidence
        else "",
        f"{'blocked' if task.blocked else task.stage}{f': {reason}' if reason else ''}"
        if not task.acceptance
        else "",
        f"replaced by {ws.id_of(task.replaced_by)}" if task.replaced_by else "",
    ]
    return "; ".join(filter(None, [f"- {task.id}: {line(task.title, 100)}", *facts]))


def write_status(ws: Workspace, mission: Mission) -> str:
    """Returns the page's path."""
    mission = ws.reread(mission) if mission.key else mission
    return _write(ws, _STATUS, Ledger(ws, mission, _EACH_SECTION).render("Status"))


def keep_audit(ws: Workspace, page: str) -> str:
    """Returns its path; nothing if it could not be written, which changes no verdict."""
    with suppress(OSError, WaypostError):
        return _write(ws, _AUDIT, page)
    return ""


def _write(ws: Workspace, name: str, page: str) -> str:
    path = os.path.join(live_file.ignored_folder(ws.paths), name)
    if not os.path.exists(path) and live_file.is_stashed(ws.paths, name):
        message = f"{path} is in git's stash, which could not be popped over a new one."
        raise WaypostError("stashed", message, "Pop the stash, or read: waypost handoff")
    files.replace(path, [page.encode(), b"\nThis page is generated, and edits to it are lost.\n"])
    return path


def refresh_status(ws: Workspace, mission: Mission) -> None:
    """After a run has closed. The page is derived, so failing to write it undoes nothing."""
    with suppress(OSError, WaypostError):
        write_status(ws, mission)


def discard_pages(ws: Workspace) -> bool:
    """Remove both pages. Returns whether there was a ledger."""
    status, audit = (os.path.join(os.path.dirname(ws.paths.local), n) for n in (_STATUS, _AUDIT))
    existed = os.path.exists(status)
    files.remove(status, audit)
    return existed
