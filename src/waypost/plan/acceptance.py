"""Finishing a task: Waypost runs the check, and decides whether the pass proves anything."""

import os
import re
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import islice, takewhile

from msgspec import Struct

from waypost.checks import trust
from waypost.checks.fingerprint import Tree, fingerprint_of
from waypost.checks.protected import ProtectedFiles
from waypost.checks.run import run_check
from waypost.memory import evidence, runs
from waypost.memory.evidence import may_read
from waypost.plan import graph, leases, missions
from waypost.plan.gate import Gate, Merged, Refused, check_of, has_only_old_failures
from waypost.plan.take import set_baseline
from waypost.plan.transitions import note_failure
from waypost.plan.verify import reopen_regressed
from waypost.records.memory import Artifact
from waypost.records.plan import Acceptance, Mission, Review, Submission, Task
from waypost.records.runs import Receipt, Reported, Run
from waypost.store.workspace import Workspace
from waypost.util.errors import WaypostError
from waypost.util.files import read_text
from waypost.util.globs import Globs
from waypost.util.text import line, listing

CARD_ADVICE = (
    "Write method-card.md: what existing work you reused or looked for, and any downgrade from "
    "the standard method (or that there is none). Submit it with --evidence."
)
_CARD_NAME = r"(?i)method[-_ ]?card"
_CARD_TOPICS = {
    "reuse": r"re-?us\w*|existing|prior (?:work|art)",
    "downgrade": r"downgrad\w*",
}
_ANY_TOPIC = "|".join(_CARD_TOPICS.values())
_LETTER = r"[^\W\d_]"
_UNFILLED = r"(?s)<!--.*?-->|<[^<>:\n]*>|\[[^][\n]*\](?!\()|\b(?:todo|tbd|fixme)\b[^\n]*"


class Checked(Struct):
    """What came of running a task's check, and all that the task has to keep."""

    receipt: Receipt | None
    violations: list[str]
    """The protected files that differ."""
    gate: Gate
    refusal: WaypostError | None = None


def run_task_check(ws: Workspace, task: Task, merged: Merged | None = None) -> Checked:
    """A parallel worker's files are held to the other checks only once they are ``merged``."""
    guards = task.guards, ws.store.get(Mission, task.mission).guards
    # Before as well as after, or the check itself could put a protected file back.
    violations = ProtectedFiles(ws, task).violations(*guards)
    check, gate, receipt = check_of(task), Gate(ws, task, merged), None
    check.compromised = bool(violations)
    if task.check:
        receipt = _excused_already(ws, task) or gate.retried(run_check(ws, check))
    checked = Checked(receipt, violations, gate)
    is_red = receipt is not None and not receipt.passed
    try:
        if receipt and is_red and not has_only_old_failures(receipt):
            raise failure(task, receipt)
        if merged or not ws.paths.is_workers_tree:
            gate.require(receipt)
        if receipt and is_red and not gate.excuses(receipt):
            raise failure(task, receipt)
        if task.answers == "verification" and all(kept.passed for kept in gate.kept):
            _require_verified(ws, task)
    except Refused as refusal:
        checked.refusal = refusal
    if gate.regressed:
        reopen_regressed(ws, ws.store.get(Mission, task.mission), gate.regressed)
    checked.violations = violations or ProtectedFiles(ws, task).violations(*guards)
    return checked


def _excused_already(ws: Workspace, task: Task) -> Receipt | None:
    """The failure with which it was handed in, if these are the same files."""
    receipt = ws.store.lookup(task.submission.receipt) if task.submission else None
    if not isinstance(receipt, Receipt) or receipt.passed or receipt.command != task.check:
        return None
    is_same = receipt.fingerprint == Tree(ws.paths).fingerprint(task.paths)
    return receipt if is_same and not receipt.outside else None


def _require_verified(ws: Workspace, task: Task) -> None:
    from waypost.plan.verification import verify_finally

    if refusals := verify_finally(ws, ws.store.get(Mission, task.mission)).refusals:
        why = "; and ".join(refusal.text for refusal in refusals)
        raise Refused("check_failed", task, why, refusals=refusals)


def _note_refusal(ws: Workspace, task: Task, checked: Checked) -> None:
    receipt, refusal = checked.receipt, checked.refusal
    if receipt and not receipt.passed:
        note_failure(task, receipt)
    # No waiver is offered for a task that has merely left a failing test as it was.
    is_idle = receipt and has_only_old_failures(receipt) and receipt.fingerprint == task.baseline
    if not is_idle:
        task.refusals = refusal.refusals if isinstance(refusal, Refused) else []
    ws.store.save(task, "failed")


def finish(
    ws: Workspace,
    task: Task,
    summary: str = "",
    evidence_paths: Sequence[str] = (),
    again: bool = False,
    can: graph.Capabilities = None,
    merged: Merged | None = None,
) -> Task:
    """Accept the task or send it to review. ``again`` judges anew what this actor had accepted.

    In a parallel worker's worktree it is only submitted, unless the files there are ``merged``.
    """
    evidence.collect(ws.root, evidence_paths)  # refuse a wrong path before a long check
    if task.status == "accepted" and _submitted_by_me(ws, task) and not again:
        return task
    if ws.store.count("reminder:pending", task.key):
        from waypost.plan.reminders import refuse_while_job_runs

        refuse_while_job_runs(ws, task)
    trust.require_check(ws, task.check, task.mission)
    leases.sweep(ws, ws.store.get(Mission, task.mission))
    task = _hold(ws, task, again, can)
    checked = run_task_check(ws, task, merged)
    receipt, violations, passed = checked.receipt, checked.violations, not checked.refusal
    files, card_fault = _evidence(ws, task, evidence_paths) if passed else ({}, "")
    if receipt and passed and task.paths and receipt.fingerprint == fingerprint_of({}):
        notice = f"--paths {listing(task.paths)} covers no file, so this proof cannot go stale."
        ws.store.notices.append(notice)
    with ws.transaction():
        judged, task = task, ws.reread(task)
        if task.status in ("accepted", "needs_review") and _submitted_by_me(ws, task):
            return task  # a second call joined the same check, and got here first
        _require_unchanged(ws, task, judged)
        if not checked.refusal:
            task.refusals = []
            earlier = task.submission or Submission(by="", at="")
            task.submission = Submission(
                by=ws.actor,
                at=ws.timestamp(),
                summary=summary or earlier.summary,
                evidence=files,
                receipt=receipt.key if receipt else "",
                doubts=_review_reasons(ws, task, receipt, violations)
                + ([card_fault] if card_fault else []),
                kept=[kept.key for kept in checked.gate.kept],
            )
            if ws.paths.is_workers_tree and not merged:
                task.failure = ""
                return ws.store.save(task, "submitted")
            return _submit(ws, task if merged else task.shelve(), task.submission)
        _note_refusal(ws, task, checked)
    raise checked.refusal


def confirm(ws: Workspace, task: Task, merged: Merged | None = None) -> None:
    """Hold work that was handed in earlier to the files as they are now.

    It raises if the check fails. A change to protected files sends accepted work to review.
    """
    checked = run_task_check(ws, task, merged)
    with ws.transaction():
        task = ws.reread(task)
        if checked.refusal:
            _note_refusal(ws, task, checked)
        elif task.submission:
            task.submission.kept = [kept.key for kept in checked.gate.kept]
            if checked.violations and task.acceptance:
                task.submission.doubts = [violation_reason(checked.violations)]
                task.acceptance = None
                _submit(ws, task, task.submission)
            else:
                ws.store.save(task, "checked")
    if checked.refusal:
        raise checked.refusal


def _evidence(ws: Workspace, task: Task, named: Sequence[str]) -> tuple[dict[str, str], str]:
    """Hashed after the check, which may have written it. Also gives the method card's fault."""
    earlier = task.submission.evidence if task.submission else {}
    own = [path for path in earlier if evidence.may_read(ws.root, path, task)]
    kept = [os.path.join(ws.root, path) for path in [*own, *_evidence_at_hand(ws, task)]]
    files = evidence.collect(ws.root, [*filter(os.path.isfile, kept), *named])
    require_evidence(task, files)
    fault = card_fault(ws, task, files)
    if fault and runs.launched(ws):  # a loop's reviewer could only reject it
        raise card_refusal(task, fault, CARD_ADVICE)
    return files, fault


def _submitted_by_me(ws: Workspace, task: Task) -> bool:
    return task.submission is not None and task.submission.by == ws.actor


def _hold(ws: Workspace, task: Task, again: bool, can: graph.Capabilities) -> Task:
    run = runs.launched(ws)
    with ws.transaction():
        task = ws.reread(task)
        missions.editable(ws, task.mission)
        leases.refuse_if_held_by_another(ws, task)
        leases.require_status(
            task, "open", "active", "needs_review", *(["accepted"] if again else [])
        )
        former_holder = ws.actor in task.workers and not _submitted_by_me(ws, task)
        if former_holder and not again:  # too late, if the next holder has submitted
            leases.require_status(task, "open", "active")
        if ws.actor in task.workers and not again:
            _require_last_holder(ws, task)
        if task.step == "uncertain" and run:
            raise WaypostError("task_blocked", f"{task.id}: {task.blocked}", "Leave it to them.")
        leases.require_unhindered(ws, task, despite_block=task.step in ("uncertain", "applied"))
        if task.status != "active" or not leases.is_mine(ws, task) or leases.why_ended(ws, task):
            if task.last_holder != ws.actor:
                graph.require_capable(task, can)
            leases.grant(ws, task)
            task.blocked, task.acceptance = "", None
            waits = task.step == "waited" and task.waiting
            if task.one_way and not waits and not leases.only_rest_is_left(task):
                task.step = "begun"
            if run:  # a loop's agent cannot skip `take` to pass off a green check as work
                set_baseline(task, Tree(ws.paths))
        return ws.store.save(task, "taken")


def _require_last_holder(ws: Workspace, task: Task) -> None:
    if task.last_holder not in ("", ws.actor):
        message = f"{task.last_holder} has taken {task.id} since you held it."
        raise WaypostError("lease_lost", message, f"Look at it afresh: {graph.take_command(task)}")


def _require_unchanged(ws: Workspace, task: Task, judged: Task) -> None:
    missions.editable(ws, task.mission)
    leases.refuse_if_held_by_another(ws, task)
    leases.require_status(task, "active", "open")
    _require_last_holder(ws, task)
    leases.require_unhindered(ws, task)
    if task.terms() != judged.terms():
        hint = f"Run again: waypost task done {task.id}"
        raise WaypostError("task_changed", f"{task.id} was edited while its check ran.", hint)


def _review_reasons(
    ws: Workspace, task: Task, receipt: Receipt | None, violations: Sequence[str]
) -> list[str]:
    """Every reason why the task cannot be accepted without a review."""
    found = []
    if changed := changed_terms(task):
        how = "; ".join(_change(task, name) for name in changed)
        found.append(f"its {' and '.join(changed.values())} changed after work began: {how}")
    if violations:
        found.append(violation_reason(violations))
    # What answers a refusal, a finding or a remark is for the final review to judge.
    may_idle = task.seen_to_fail or task.answers not in ("", "goal")
    if (receipt or task.answers) and not may_idle and _is_untouched(ws, task, receipt):
        found.append(
            "the pass proves nothing: the check was never seen to fail, "
            "and no covered file changed since the task was taken"
        )
    if _was_rejected_in_review(ws, task):
        found.append("its last submission was rejected, and no check shows that the gap is closed")
    is_left_to_the_end = task.answers or (task.rests_on_job and (ws.run_name or ws.loop_key))
    if not receipt and task.scrutiny != "low" and not is_left_to_the_end:
        found.append("it has no check")
    if task.instructions:
        found.append("its verification plan has instructions for a reviewer")
    if task.scrutiny == "high":
        found.append("it has high scrutiny")
    return found


def _change(task: Task, name: str) -> str:
    then, now = getattr(task.pinned, name), getattr(task, name)
    if isinstance(then, str):
        return f"`{line(then, 100)}` became `{line(now, 100)}`"
    if name == "covers":
        return f"it named {len(then)} of them, and now {len(now)}"
    kinds = {
        "dropped": [item for item in then if item not in now],
        "added": [item for item in now if item not in then],
    }
    return (
        ", ".join(
            f"{verb} {listing([f'`{item}`' for item in items], 3)}"
            for verb, items in kinds.items()
            if items
        )
        or "renewed"
    )


def _is_untouched(ws: Workspace, task: Task, receipt: Receipt | None) -> bool:
    now = receipt.fingerprint if receipt else Tree(ws.paths).fingerprint(task.paths)
    return now == task.baseline


def _was_rejected_in_review(ws: Workspace, task: Task) -> bool:
    """Unlike a task that the loop gave up on, whose check never passed."""
    verdict = ws.store.lookup(task.review) if task.review else None
    if not isinstance(verdict, Review) or verdict.status != "rejected":
        return False
    return bool(verdict.receipt) or not task.check


def violation_reason(violations: Sequence[str]) -> str:
    return f"protected files differ: {listing(violations)}"


def changed_terms(task: Task) -> dict[str, str]:
    """Each field that differs from the pinned terms, with its name in words."""
    then, now = task.pinned or task.terms(), task.terms()
    labels = {"guards": "protection", "accept": "acceptance", "covers": "criteria"}
    names = [name for name in now.__struct_fields__ if getattr(then, name) != getattr(now, name)]
    return {name: labels.get(name, name) for name in names}


def _submit(ws: Workspace, task: Task, submission: Submission) -> Task:
    task.lease, task.failure, task.next_step = None, "", ""
    if submission.doubts:
        task.status = "needs_review"
        return ws.store.save(task, "submitted")
    return accept(ws, task)


def accept(ws: Workspace, task: Task, reviewer: str = "", summary: str = "") -> Task:
    earlier = ws.store.linked(Task, "task:landing", task.mission)
    earlier += ws.store.linked(Task, "task:accepted", task.mission, 1, last=True)
    task.acceptance = Acceptance(
        basis="reviewed" if reviewer else "checked" if task.check else "unverified",
        version=task.terms().version(),
        order=max((other.acceptance.order for other in earlier if other.acceptance), default=0) + 1,
        at=ws.timestamp(),
        reviewer=reviewer,
        summary=summary,
    )
    run = runs.launched(ws)
    task.waiting, task.uncommitted = False, bool(run and run.commits)
    task.cleared, task.warned = [*task.cleared, *task.warned], []
    task.status, task.regression, task.because, task.failure = "accepted", None, "", ""
    ws.store.save(task, "accepted")
    if ws.store.count("reminder:live", task.key):
        from waypost.plan.reminders import notice

        notice(ws)  # cancels them now, or a regression would bring them back
    return task


def last_failure(ws: Workspace, task: Task) -> Receipt | None:
    key = ws.reread(task).failure
    return ws.store.get(Receipt, key) if key else None


def failure(task: Task, receipt: Receipt, hint: str = "") -> Refused:
    why = f"`{line(task.check, 300)}` {receipt.verdict()}"
    refusal = Refused("check_failed", task, why, receipt.output, receipt.refusals)
    how = " without repeating the one-way step" if task.one_way else ""
    refusal.hint = hint or f"Fix that{how}, then run again: waypost task done {task.id}"
    refusal.details["receipt"] = receipt.id
    return refusal


def _evidence_at_hand(ws: Workspace, task: Task) -> list[str]:
    """The required files that are where the plan names them, and a card published for the task."""
    named = [(name.lstrip("/"), task) for name in task.requires]
    published = (
        ws.store.linked(Artifact, "artifact:standing", task.key) if task.has_high_scrutiny else []
    )
    cards = [(a.path, a) for a in published if re.search(_CARD_NAME, f"{a.type} {a.path}")]
    paths = (path for path, holder in (*named, *cards) if may_read(ws.root, path, holder))
    return [path for path in paths if os.path.isfile(os.path.join(ws.root, path))]


def require_evidence(task: Task, paths: Iterable[str]) -> None:
    given = list(paths)
    if missing := [name for name in task.requires if not any(map(Globs([name]).covers, given))]:
        raise WaypostError(
            "evidence_missing",
            f"The verification plan of {task.id} requires evidence: {listing(missing)}.",
            f"Make it, then: waypost task done {task.id} --evidence PATH",
        )


def card_fault(ws: Workspace, task: Task, paths: Iterable[str]) -> str:
    """What is wrong with the method card. Whether it is true is the reviewer's to judge."""
    if not task.has_high_scrutiny:
        return ""
    published = ws.store.linked(Artifact, "artifact:standing", task.key)
    typed = {artifact.path for artifact in published if re.search(_CARD_NAME, artifact.type)}
    cards = [
        path for path in paths if path in typed or re.search(_CARD_NAME, os.path.basename(path))
    ]
    if not cards:
        return "it has no method card"
    texts = (read_text(os.path.join(ws.root, path)) for path in cards)
    text = "\n".join(texts).replace("\0", "").lower()
    silent = [topic for topic, words in _CARD_TOPICS.items() if not _speaks_of(text, words)]
    return f"its method card says nothing of {' or '.join(silent)}" if silent else ""


def card_refusal(task: Task, fault: str, hint: str) -> WaypostError:
    return WaypostError("method_card", f"{task.id} has high scrutiny, and {fault}.", hint)


def _speaks_of(text: str, words: str) -> bool:
    """A heading or label with nothing under it does not count, nor does a blank left unfilled."""
    rows = [row.strip() for row in re.sub(_UNFILLED, "", text).splitlines()]
    rows = [row for row in rows if re.search(_LETTER, row)]
    for number, row in enumerate(rows):
        if re.search(words, row):
            under = takewhile(partial(_is_under, row), islice(rows, number + 1, None))
            if not _is_label(row) or not all(map(_is_label, under)):
                return True
    return False


def _is_under(label: str, row: str) -> bool:
    """Whether a row goes on with the label's topic, as text or as a deeper heading of no topic."""
    is_deeper = 0 < _depth(label) < _depth(row)
    return (is_deeper and not re.search(_ANY_TOPIC, row)) or not _is_label(row)


def _depth(row: str) -> int:
    return len(row) - len(row.lstrip("#"))


def _is_label(row: str) -> bool:
    if row.rstrip("*_ ").endswith(":") or (row.startswith("#") and ":" not in row):
        return True
    return not re.search(_LETTER, re.sub(f"{_CARD_NAME}|{_ANY_TOPIC}|\\b(?:and|or)\\b", "", row))


def attempt_at(ws: Workspace, task: Task) -> Run | None:
    """This process's run, if that is an attempt at the task."""
    if not task.lease or leases.is_mine(ws, task):
        return None
    run = runs.launched(ws)
    is_attempt = run and run.task == task.key and ws.store.count("rollout:running", task.key)
    return run if is_attempt else None


def refuse_in_attempt(ws: Workspace) -> None:
    run = runs.launched(ws)
    if run and run.task and attempt_at(ws, ws.store.get(Task, run.task)):
        message = "This run is one of several attempts, so it cannot do that to the task."
        raise WaypostError(
            "not_your_role", message, "If you cannot do it, say why and end the run."
        )


def finish_attempt(ws: Workspace, run: Run, task: Task, summary: str, named: Sequence[str]) -> None:
    """The summary and the evidence are kept with the run, for the case that it wins."""
    if refusal := run_task_check(ws, task).refusal:
        raise refusal
    paths = list(evidence.collect(ws.root, named))
    with ws.transaction():
        run = ws.reread(run)
        run.summary, run.reported = summary or run.summary, Reported(artifacts=paths)
        ws.store.save(run, "attempted")
