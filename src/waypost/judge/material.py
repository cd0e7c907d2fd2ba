"""What a judge is shown of a task: its terms, and what Waypost saw of each run on it."""

from waypost.judge import prompts
from waypost.records.plan import Task
from waypost.records.runs import Judgement, Receipt, Run
from waypost.store.workspace import Workspace
from waypost.util.text import tail

MOST_RUNS = 20
_OUTPUT_BYTES = 4_000
_DIFF_BYTES = 60_000


def question(task: Task) -> str:
    rows = [task.title, task.details, *(f"It must hold that: {text}" for text in task.accept)]
    rows += [f"Its check, which must exit with 0: {task.check}"] * bool(task.check)
    return "\n".join(filter(None, rows))


def steps(ws: Workspace, task: Task) -> dict[str, str]:
    """The latest workers' runs that have ended, by id. A person's or a session's are its checks."""
    receipts = ws.store.linked(Receipt, "receipt:of", task.key, 5 * MOST_RUNS, last=True)[::-1]
    runs = ws.store.linked(Run, "run:on", task.key, 2 * MOST_RUNS, last=True)[::-1]
    ended = [run for run in runs if run.role == "worker" and run.status != "running"]
    if not ended:
        return {one.id: _checked(one) for one in receipts[-MOST_RUNS:]}
    latest = {one.created_by: one for one in receipts}
    rollouts = ws.store.linked(Judgement, "rollout:of", task.key, MOST_RUNS, last=True)
    rivals = {entry.run for one in rollouts for entry in one.entries}
    # Attempts side by side are no steps, and nor is a run that a usage limit or an outage ended.
    telling = (run for run in ended if run.actor in latest or (run.summary and not run.failed))
    ended = [run for run in telling if run.id not in rivals]
    return {run.id: _account(run, latest.get(run.actor)) for run in ended[-MOST_RUNS:]}


def _account(run: Run, receipt: Receipt | None) -> str:
    rows = [_own_words(run), f"How the run ended: {run.outcome}", _checked(receipt)]
    return "\n".join(filter(None, rows))


def attempt(run: Run, receipt: Receipt | None, diff: str) -> str:
    shown = prompts.shortened(diff, _DIFF_BYTES) or "(nothing)"
    rows = [_own_words(run), _checked(receipt), f"What it changed:\n{shown}"]
    return "\n".join(filter(None, rows))


def _own_words(run: Run) -> str:
    return run.summary and f"The worker's own account, unconfirmed: {run.summary}"


def _checked(receipt: Receipt | None) -> str:
    if receipt is None:
        return ""
    output = tail(receipt.output, _OUTPUT_BYTES).strip() or "(nothing)"
    return f"The check {receipt.verdict()}. It printed:\n{output}"
