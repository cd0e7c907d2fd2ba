"""Records as JSON. These keys are public, so each is named here and none leaks from storage."""

from typing import TYPE_CHECKING

import msgspec

from waypost.memory import runs
from waypost.memory.runs import state_of
from waypost.plan.leases import as_it_stands, expires_at
from waypost.records.base import Record
from waypost.store.workspace import Workspace
from waypost.util.errors import Json
from waypost.util.text import iso, line

if TYPE_CHECKING:
    from waypost.checks.fingerprint import Tree
    from waypost.checks.trust import UntrustedItem
    from waypost.records.memory import Note
    from waypost.records.plan import Mission, Regression, Task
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
        **({"extra": record.extra} if record.extra else {}),
    }


def task(ws: Workspace, one: "Task", tree: "Tree | None" = None) -> Json:
    if one.lease:
        one = as_it_stands(ws, one)
    status, lease = one.stage, one.lease
    submission, links = one.submission, pick(one, "parent replaces replaced_by failure")
    return {
        **common(ws, one, status),
        "proof": _proof(ws, one, tree),
        "blocked": one.blocked or None,
        **pick(one, "details accept check timeout paths scrutiny priority one_way applied_check"),
        **pick(one, "because next_step attempts seen_to_fail shelved extra"),
        **pick(one, "needs expiries waiting rollout"),
        "needs_artifact": one.inputs,
        "require_evidence": one.requires,
        "review_instructions": one.instructions,
        "covers": _numbers(ws, one) if one.covers else [],
        "work_receipt": ws.id_of(one.review)
        if one.acceptance and one.acceptance.reviewer
        else None,
        "protect": list(one.guards),
        "after": [ws.id_of(key) for key in one.after],
        **{name: ws.id_of(key) or None for name, key in links.items()},
        "holder": lease.holder if lease else None,
        "lease_expires_at": iso(expires_at(ws, one)) if lease else None,
        "summary": submission.summary if submission else "",
        "evidence": submission.evidence if submission else {},
        "receipt": ws.id_of(submission.receipt) or None if submission else None,
        "review_reasons": submission.doubts if submission and status == "needs_review" else [],
        "reviewer": one.acceptance.reviewer or None if one.acceptance else None,
        "regression": regression(one.regression),
    }


def _numbers(ws: Workspace, one: "Task") -> list[int]:
    criteria = ws.store.get(Mission, one.mission).criteria
    return [number for number, each in enumerate(criteria, 1) if each.key in one.covers]


def regression(one: "Regression | None") -> Json | None:
    return pick(one, "last_good_commit uncommitted files file_count") if one else None


def _proof(ws: Workspace, one: "Task", tree: "Tree | None") -> str | None:
    if not one.acceptance and not one.failure:
        return None
    from waypost.checks.fingerprint import Tree
    from waypost.plan.progress import proof_of

    return proof_of(ws, tree or Tree(ws.paths), one)


def task_row(view: Json) -> str:
    state = ", ".join(
        filter(
            None,
            (
                view["status"],
                view["proof"],
                view["blocked"] and "blocked",
                view["waiting"] and "waiting",
                view["suspect"] and "suspect",
            ),
        )
    )
    return f"{view['id']}  [{state}]  {line(view['title'], 100)}"


def mission(ws: Workspace, one: "Mission", tree: "Tree | None" = None) -> Json:
    from waypost.checks.fingerprint import Tree
    from waypost.plan import audit, missions, progress

    tree = tree or Tree(ws.paths)
    return {
        **common(ws, one, one.status),
        **pick(one, "goal scrutiny setup serve ready policy outcome shortfalls"),
        "rounds": missions.rounds_used(ws, one),
        "max_rounds": one.max_rounds or None,
        "max_hours": one.max_hours or None,
        "budget_spent": bool(missions.budget_spent(ws, one)),
        "criteria": [
            {"text": each.criterion.label, "check": each.criterion.check}
            | pick(each, "proof met basis")
            for each in audit.coverage_of(ws, one, tree)
        ],
        "protect": list(one.guards),
        "spec": ws.id_of(one.spec) or None,
        "completed_at": one.completed_at or None,
        "lapse": progress.lapse(ws, tree, one) or None,
    }


def criterion_rows(view: Json) -> list[str]:
    return [
        f"  {number}. [{each['proof']}] {line(each['text'], 300)}"
        for number, each in enumerate(view["criteria"], 1)
    ]


def note(ws: Workspace, one: "Note") -> Json:
    unsettled = {"assumption": "unconfirmed", "question": "open"}
    links = pick(one, "task supersedes forked_from")
    return {
        **common(ws, one, one.void or unsettled.get(one.group, one.status)),
        **pick(one, "kind text because rejected answer"),
        **{name: ws.id_of(key) or None for name, key in links.items()},
    }


def run(ws: Workspace, one: "Run") -> Json:
    return {
        **common(ws, one, state_of(ws, one)),
        **pick(one, "role actor goal outcome summary"),
        **usage(one),
        "run_id": one.id,
        "task": ws.id_of(one.task) or None,
        "closed_at": one.closed_at or None,
        "reported": msgspec.structs.asdict(one.reported) if one.reported else None,
        "relations": [ws.id_of(key) for key in one.relations],
    }


def usage(one: "Run | Judgement") -> Json:
    """What its host did not report is null."""
    counted = one.tokens_in or one.tokens_out
    tokens = {name: getattr(one, name) if counted else None for name in ("tokens_in", "tokens_out")}
    return {"cost": one.cost or None, **tokens}


def used(one: "Run") -> str:
    return runs.spent_by([one]).usage()


def untrusted(one: "UntrustedItem") -> Json:
    return pick(one, "kind text sources")


def checkpoint(ws: Workspace, one: "Checkpoint") -> Json:
    return {
        **common(ws, one, "recorded"),
        **pick(one, "reason position commit"),
        "digest": one.summary,
        "task": ws.id_of(one.task) or None,
        "last_verified": ws.id_of(one.verified) or None,
    }


def steering(ws: Workspace, record: "Steering") -> Json:
    said = {"text": record.text, "directive": record.directive or None}
    return common(ws, record, record.status) | said
