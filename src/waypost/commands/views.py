"""Records as JSON. These keys are public, so each is named here and none leaks from storage."""

from typing import TYPE_CHECKING

import msgspec

from waypost.memory import runs
from waypost.memory.runs import state_of
from waypost.plan.leases import as_it_stands, expires_at
from waypost.records.base import Record
from waypost.records.plan import Mission, Regression, Task
from waypost.store.paths import job_place
from waypost.store.workspace import Workspace
from waypost.util.errors import Json
from waypost.util.text import iso, line

if TYPE_CHECKING:
    from waypost.checks.fingerprint import Tree
    from waypost.checks.trust import UntrustedItem
    from waypost.records.memory import Note
    from waypost.records.runs import Checkpoint, Judgement, Run
    from waypost.records.steering import Steering


def pick(record: object, names: str) -> Json:
    return {name: getattr(record, name) for name in names.split()}


def common(ws: Workspace, record: Record, status: str) -> Json:
    return {
        "id": record.id,
        "kind": record.KIND,
        "status": status,
        "title": record.headline(),
        "mission": ws.id_of(record.mission) or None,
        "suspect": bool(ws.store.suspect_causes(record)),
        "rests_on": [ws.id_of(key) for key in record.rests_on],
        **pick(record, "created_at created_by updated_at"),
        **({"still_holds": record.still_holds} if record.still_holds else {}),
        **({"extra": record.extra} if record.extra else {}),
    }


def task(ws: Workspace, record: Task, tree: "Tree | None" = None) -> Json:
    if record.lease:
        record = as_it_stands(ws, record)
    status, lease = record.stage, record.lease
    submission, links = record.submission, pick(record, "parent replaces replaced_by failure")
    return {
        **common(ws, record, status),
        "proof": _proof(ws, record, tree),
        "blocked": record.blocked or None,
        **pick(
            record, "details accept check timeout paths scrutiny priority one_way applied_check"
        ),
        **pick(record, "because next_step attempts seen_to_fail shelved extra"),
        **pick(record, "needs expiries waiting rollout optional"),
        "needs_artifact": record.inputs,
        "require_evidence": record.requires,
        "review_instructions": record.instructions,
        "covers": _numbers(ws, record) if record.covers else [],
        "work_receipt": ws.id_of(record.review)
        if record.acceptance and record.acceptance.reviewer
        else None,
        "protect": list(record.guards),
        "after": [ws.id_of(key) for key in record.after],
        **{name: ws.id_of(key) or None for name, key in links.items()},
        "holder": lease.holder if lease else None,
        "lease_expires_at": iso(expires_at(ws, record)) if lease else None,
        "summary": submission.summary if submission else "",
        "evidence": submission.evidence if submission else {},
        "receipt": ws.id_of(submission.receipt) or None if submission else None,
        "review_reasons": submission.doubts if submission and status == "needs_review" else [],
        "reviewer": record.acceptance.reviewer or None if record.acceptance else None,
        "regression": regression(record.regression),
    }


def _numbers(ws: Workspace, record: Task) -> list[int]:
    criteria = ws.store.get(Mission, record.mission).criteria
    return [
        number for number, criterion in enumerate(criteria, 1) if criterion.key in record.covers
    ]


def regression(found: Regression | None) -> Json | None:
    return pick(found, "last_good_commit uncommitted files file_count") if found else None


def _proof(ws: Workspace, record: Task, tree: "Tree | None") -> str | None:
    if not record.acceptance and not record.failure:
        return None
    from waypost.checks.fingerprint import Tree
    from waypost.plan.progress import proof_of

    return proof_of(ws, tree or Tree(ws.paths), record)


def task_row(view: Json) -> str:
    state = ", ".join(
        filter(
            None,
            (
                view["status"],
                view["proof"],
                view["optional"] and "optional",
                view["blocked"] and "blocked",
                view["waiting"] and "waiting",
                view["suspect"] and "suspect",
            ),
        )
    )
    return f"{view['id']}  [{state}]  {line(view['title'], 100)}"


def mission(ws: Workspace, record: Mission, tree: "Tree | None" = None) -> Json:
    from waypost.checks.fingerprint import Tree
    from waypost.plan import audit, missions, progress

    if (root := missions.job_root(ws, record)) and root != ws.root and not ws.run_name:
        with ws.rooted_at(root):
            return mission(ws, record)
    tree = tree or Tree(ws.paths)
    return {
        **common(ws, record, record.status),
        **pick(record, "goal scrutiny setup serve ready policy outcome shortfalls"),
        **pick(record, "junit known_failures waived"),
        "rounds": missions.rounds_used(ws, record),
        "max_rounds": record.max_rounds or None,
        "max_hours": record.max_hours or None,
        "budget_spent": bool(missions.budget_spent(ws, record)),
        "criteria": [
            {"text": coverage.criterion.label, "check": coverage.criterion.check}
            | pick(coverage, "proof met basis")
            for coverage in audit.coverage_of(ws, record, tree)
        ],
        "protect": list(record.guards),
        "spec": ws.id_of(record.spec) or None,
        "completed_at": record.completed_at or None,
        "branch": record.branch or None,
        "base": record.base or None,
        "worktree": job_place(ws.paths, record.key)[1] or None if record.branch else None,
        "branch_state": record.outcome_of_branch or "open" if record.branch else None,
        "after": ws.id_of(record.after) or None,
        "pull_request": record.pull_request or None,
        "issue": record.issue or None,
        "lapse": progress.lapse(ws, tree, record) or None,
    }


def criterion_rows(view: Json) -> list[str]:
    return [
        f"  {number}. [{criterion['proof']}] {line(criterion['text'], 300)}"
        for number, criterion in enumerate(view["criteria"], 1)
    ]


def note(ws: Workspace, record: "Note") -> Json:
    unsettled = {"assumption": "unconfirmed", "question": "open"}
    links = pick(record, "task supersedes forked_from")
    return {
        **common(ws, record, record.void or unsettled.get(record.group, record.status)),
        **pick(record, "kind text because rejected answer"),
        **{name: ws.id_of(key) or None for name, key in links.items()},
    }


def run(ws: Workspace, record: "Run") -> Json:
    return {
        **common(ws, record, state_of(ws, record)),
        **pick(record, "role actor goal outcome summary"),
        **usage(record),
        "run_id": record.id,
        "task": ws.id_of(record.task) or None,
        "closed_at": record.closed_at or None,
        "reported": msgspec.structs.asdict(record.reported) if record.reported else None,
        "relations": [ws.id_of(key) for key in record.relations],
    }


def usage(record: "Run | Judgement") -> Json:
    """What its host did not report is null."""
    counted = record.tokens_in or record.tokens_out
    tokens = {
        name: getattr(record, name) if counted else None for name in ("tokens_in", "tokens_out")
    }
    return {"cost": record.cost or None, **tokens}


def used(record: "Run") -> str:
    return runs.spent_by([record]).usage()


def untrusted(item: "UntrustedItem") -> Json:
    return pick(item, "kind text sources")


def checkpoint(ws: Workspace, record: "Checkpoint") -> Json:
    return {
        **common(ws, record, "recorded"),
        **pick(record, "reason position commit"),
        "digest": record.summary,
        "task": ws.id_of(record.task) or None,
        "last_verified": ws.id_of(record.verified) or None,
    }


def steering(ws: Workspace, record: "Steering") -> Json:
    said = {"text": record.text, "directive": record.directive or None}
    return common(ws, record, record.status) | said
