"""All that a reviewer needs to judge one task."""

from waypost.briefing import changes
from waypost.checks.protected import ProtectedFiles
from waypost.memory import evidence
from waypost.plan import acceptance
from waypost.records.plan import Mission, Submission, Task
from waypost.records.runs import Receipt
from waypost.store.workspace import Workspace
from waypost.util import git
from waypost.util.errors import Json
from waypost.util.text import block, fenced, line, listing

_DIFF_BYTES = 24_000
_RECEIPTS = 8


def gather(ws: Workspace, task: Task) -> Json:
    command = f"git diff {task.base_commit[:12] or 'HEAD'}"
    listed, text = changes.for_reader(changed_files(ws, task), _DIFF_BYTES, command)
    return {**without_diff(ws, task), "diff": "\n".join(filter(None, (listed, text)))}


def without_diff(ws: Workspace, task: Task) -> Json:
    mission = ws.store.get(Mission, task.mission)
    submission = task.submission or Submission(by="", at="")
    receipts = ws.store.linked(Receipt, "receipt:of", task.key, _RECEIPTS, last=True)
    if (
        isinstance(reused := ws.store.lookup(submission.receipt), Receipt)
        and reused not in receipts
    ):
        receipts.insert(0, reused)
    then, now = task.pinned or task.terms(), task.terms()
    changed = evidence.altered(ws.root, submission.evidence)
    return {
        "details": task.details,
        "accept": task.accept,
        "criteria": [
            criterion.label for criterion in mission.criteria if criterion.key in task.covers
        ],
        "instructions": task.instructions,
        "required_evidence": task.requires,
        "review_reasons": submission.doubts,
        "check": task.check,
        "seen_to_fail": task.seen_to_fail,
        "changes": [
            {
                "term": label,
                "before": _shown(getattr(then, name)),
                "after": _shown(getattr(now, name)),
            }
            for name, label in acceptance.changed_terms(task).items()
        ],
        "protected_changed": ProtectedFiles(ws, task).violations(task.guards, mission.guards),
        "receipts": [
            {
                "id": receipt.id,
                "result": receipt.verdict()
                if receipt.command == task.check
                else receipt.headline(),
                "output": receipt.output,
            }
            for receipt in receipts
        ],
        "evidence": [
            {"path": path, "hash": content, "changed": path in changed}
            for path, content in submission.evidence.items()
        ],
        "method_card_fault": acceptance.card_fault(ws, task, submission.evidence),
        "summary": submission.summary,
        "base_commit": task.base_commit,
        "diff_from_start": bool(ws.paths.top and task.baseline),
    }


def _shown(term: object) -> str:
    return "; ".join(term) if isinstance(term, list | dict) else str(term)


def changed_files(ws: Workspace, task: Task) -> list[changes.FileChange]:
    """From where the work began to the files as they are."""
    base = task.base_commit or "HEAD"
    if task.baseline and not task.base_commit:  # taken before the first commit, so all is new
        base = git.ask(ws.root, "hash-object", "-t", "tree", "--stdin") or base
    return changes.since(ws.root, ws.paths.top, base) if ws.paths.top else []


def render(task: Task, package: Json) -> str:
    seen = "" if package["seen_to_fail"] else "never "
    lists = {
        "Accept when": package["accept"],
        "It is offered as meeting these criteria": package["criteria"],
        "Your instructions": [package["instructions"]] if package["instructions"] else [],
        "Why it needs a review": package["review_reasons"],
        "Changed after work began": [
            f"its {change['term']}, from `{change['before']}` to `{change['after']}`"
            for change in package["changes"]
        ],
        "A pass approves these changes to protected files": package["protected_changed"][:20],
        "Receipts, newest first": [
            f"{receipt['id']}: {line(receipt['result'], 300)}" for receipt in package["receipts"]
        ],
        "Evidence": [
            file["path"] + (" (CHANGED since it was submitted)" if file["changed"] else "")
            for file in package["evidence"]
        ],
    }
    lines = [f"Task {task.id}: {block(task.title)}"]
    if task.details:
        lines.append(f"Details: {block(task.details)}")
    if task.check:
        lines.append(f"Check: {block(task.check)}\nIt was {seen}seen to fail.")
    if task.requires:
        lines.append(f"Required evidence: {listing(task.requires, 99)}")
    for title, items in lists.items():
        lines += [f"{title}:", *(f"- {block(item)}" for item in items)] if items else []
    if package["summary"]:
        lines.append(f"The worker's own account, unchecked: {block(package['summary'])}")
    if package["diff"]:
        lines.append(f"The work, as a diff:\n{fenced(package['diff'])}")
    if not package["diff_from_start"]:
        lines.append("Git cannot tell where the work began, so no diff has it all. Read the files.")
    elif not package["diff"]:
        lines.append("Git shows no change since work began.")
    return "\n".join(lines)
