"""The audit as a page that a person can check in two minutes."""

from collections import Counter

from waypost.briefing import rows
from waypost.checks.fingerprint import Tree
from waypost.memory import claims
from waypost.plan import audit, blind_review, missions, progress
from waypost.plan.audit import Coverage, Gap
from waypost.records.base import SUSPECT, WORKSPACE
from waypost.records.memory import Claim, Note
from waypost.records.plan import Mission, Task
from waypost.records.steering import Blind, Steering
from waypost.store.workspace import Workspace
from waypost.util.text import block, line, listing, plural

# What needs a person's eye comes first.
_GROUPS = {
    "unfinished": "Unfinished",
    "failing": "Failing",
    "stale": "Stale: passed on other files",
    "unverified": "Unverified: someone's word",
    "dropped": "Dropped",
    "replaced": "Rejected and replaced",
    "reviewed": "Reviewed: no check, a reviewer passed it",
    "verified": "Verified: the check passes on these files",
}
_EACH_GROUP = 25


def verdict(mission: Mission, gaps: list[Gap]) -> str:
    if mission.outcome == "partial":
        return f"PARTIAL: its budget ran out, with {plural(len(mission.shortfalls), 'gap')}"
    return f"NOT MET: {plural(len(gaps), 'gap')}" if gaps else "PASSED: no gap"


def render(ws: Workspace, mission: Mission, gaps: list[Gap]) -> str:
    tree = Tree(ws.paths)
    where = f", on commit {tree.commit[:12]}" * bool(tree.commit)
    facts = [f"Audited {ws.timestamp()}{where}.", missions.budget_spent(ws, mission)]
    covered = audit.coverage_of(ws, mission, tree)
    sections = {
        "Gaps": audit.gap_rows(gaps),
        "Criteria": [_criterion(number, one) for number, one in enumerate(covered, 1)],
        "Steering, oldest first": _steering(ws, mission),
        "Also open": _loose_ends(ws, mission, tree),
        "Blind review": _blind_review(ws, mission) + _earlier_objections(ws, mission),
        **_tasks(ws, mission, tree),
    }
    parts = [
        f"# Audit of mission {mission.id}",
        f"**{verdict(mission, gaps)}.** {_tally(covered)}"
        f"{progress.summary(progress.counts(ws, mission))}.",
        f"Goal: {block(mission.goal)}",
        " ".join(facts).strip(),
        *(f"## {name}\n\n" + "\n".join(found) for name, found in sections.items() if found),
    ]
    return "\n\n".join(parts) + "\n"


def _standing(one: Coverage) -> str:
    return one.proof if one.met else "not met"


def _tally(covered: list[Coverage]) -> str:
    """Beside the verdict, since a pass may rest on no more than someone's word."""
    counts = Counter(map(_standing, covered))
    return f"Criteria: {progress.proof_summary(counts)}. " * bool(counts)


def _criterion(number: int, one: Coverage) -> str:
    receipt = f" ({listing(one.records)})" * bool(one.criterion.check and one.records)
    basis = f"its own check, which is {one.proof}" if one.criterion.check and not one.met else ""
    label = block(one.criterion.label)
    return f"{number}. **{_standing(one)}**: {label}\n   Evidence: {basis or one.basis}{receipt}"


def _steering(ws: Workspace, mission: Mission) -> list[str]:
    """No check shows that it was heeded, so the reader has to."""
    scopes = (mission.key, WORKSPACE)
    found = [
        one
        for scope in scopes
        for one in ws.store.linked(Steering, "steering", scope, _EACH_GROUP, last=True)
    ]
    latest = sorted(found, key=lambda one: one.clock)[-_EACH_GROUP:]
    hidden = sum(ws.store.count("steering", scope) for scope in scopes) - len(latest)
    return [f"- {plural(hidden, 'earlier one')}: waypost log --kind steering"] * bool(hidden) + [
        f"- {one.id}, {one.created_at}, from {line(one.created_by, 60)}"
        f"{', which no agent has been told' * (not one.delivered)}: {line(one.text, 1_000)}"
        for one in latest
    ]


def _loose_ends(ws: Workspace, mission: Mission, tree: Tree) -> list[str]:
    """What does not stand in the way of completion, and yet deserves a look."""
    rels = (SUSPECT, "note:question", "note:proposal", "note:assumption")
    notes = {n.key: n for rel in rels for n in ws.store.linked(Note, rel, mission.key, _EACH_GROUP)}
    standing = ws.store.linked(Claim, "claim:standing", mission.key)
    failing = [one for one in standing if claims.proof_of(ws, tree, one) == "failing"]
    found = [rows.of_record(ws, note) for note in notes.values()]
    return found + [
        f"{rows.of_record(ws, one)}: its command fails" for one in failing[:_EACH_GROUP]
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
            answer = f"resolved by {review.resolved_by}: {review.because}" * bool(review.because)
            facts = filter(None, [_judgement(review), *review.weaknesses, answer])
            found.append(f"- Earlier objection {review.id}: {line('; '.join(facts), 600)}")
    return found[-_EACH_GROUP:]


def _tasks(ws: Workspace, mission: Mission, tree: Tree) -> dict[str, list[str]]:
    groups: dict[str, list[Task]] = {name: [] for name in _GROUPS}
    for task in ws.store.linked(Task, "task", mission.key):
        settled = "replaced" if task.replaced_by else "dropped" if task.settled else "unfinished"
        proof = progress.proof_of(ws, tree, task) if task.acceptance else None
        groups[proof or settled].append(task)
    return {
        f"{_GROUPS[name]} ({len(tasks):,})": [_row(ws, task) for task in tasks[:_EACH_GROUP]]
        + [f"- and {len(tasks) - _EACH_GROUP:,} more"] * (len(tasks) > _EACH_GROUP)
        for name, tasks in groups.items()
    }


def _row(ws: Workspace, task: Task) -> str:
    reviewer = task.acceptance.reviewer if task.acceptance else ""
    checked = task.acceptance.summary if task.acceptance else ""
    reason = line(task.blocked or task.because, 300)
    facts = [
        f"`{line(task.check, 120)}`" * bool(task.check and task.acceptance),
        f"passed by {line(reviewer, 60)} ({ws.id_of(task.review)})" * bool(reviewer),
        f"who noted: {line(checked, 200)}" * bool(checked),
        f"evidence: {listing(list(task.submission.evidence), 4)}"
        if task.acceptance and task.submission and task.submission.evidence
        else "",
        f"{'blocked' if task.blocked else task.stage}{f': {reason}' * bool(reason)}"
        * (not task.acceptance),
        f"replaced by {ws.id_of(task.replaced_by)}" * bool(task.replaced_by),
    ]
    return "; ".join(filter(None, [f"- {task.id}: {line(task.title, 100)}", *facts]))
