"""One record's page. A task shows its changes too, and any ref in it may be a stranger's."""

import re
from functools import lru_cache

from waypost.briefing import changes, review_package
from waypost.commands.base import find_any
from waypost.commands.show import view_of
from waypost.memory import invalidation
from waypost.memory.runs import spent_on
from waypost.plan import missions, review
from waypost.records.base import RESTS_ON, Record
from waypost.records.memory import Note
from waypost.records.plan import Mission, Task
from waypost.records.runs import Receipt, Run
from waypost.reports import activity, charts, diffs, html, job, transcript
from waypost.reports.context import Card, Page, PageContext
from waypost.reports.diffs import Diff
from waypost.util import git
from waypost.util.errors import WaypostError
from waypost.util.text import clip

_LISTED = 20
_RECEIPTS = 8
_FIELD_BYTES = 70_000
_SAID_ELSEWHERE = "id kind status title mission suspect rests_on created_at created_by updated_at"

_MOST = 3
_COMMIT = re.compile(r"[0-9a-f]{40,64}|")
_ATTEMPT = re.compile(r"refs/waypost/attempts/[\w-]+")


def show(context: PageContext) -> Page:
    ws = context.ws
    record = find_any(ws, context.query.get("id", ""))
    if isinstance(record, Mission):
        ws.mission_name = ws.name_of(record)
        context.arrive()
        return html.overview(context)
    if isinstance(record, Task):
        page = _task(context, record)
    else:
        page = _run(context, record) if isinstance(record, Run) else _other(context, record)
    page.values |= {
        "card": context.card(record),
        "doubt": invalidation.why_suspect(ws, record),
        "bases": _cards(context, record.rests_on),
        "dependents": _linked(context, RESTS_ON, record),
        "relations": _linked(context, "relation:of", record),
        "successors": _cards(
            context, [fall.by for fall in record.falls if fall.how == "superseded"]
        ),
        "events": ws.store.history(record.key)[::-1][:_LISTED],
        "most_events": _LISTED,
    }
    return page


def _task(context: PageContext, task: Task) -> Page:
    ws, store = context.ws, context.store
    receipts = store.linked(Receipt, "receipt:of", task.key, _RECEIPTS, last=True)
    reused = store.lookup(task.submission.receipt) if task.submission else None
    if isinstance(reused, Receipt) and reused not in receipts:
        receipts = sorted([reused, *receipts], key=lambda receipt: -receipt.clock)
    attempts = store.linked(Run, "run:on", task.key, _LISTED, last=True)
    with review.with_work_in_view(ws, task):
        package = review_package.without_diff(ws, task) if task.status == "needs_review" else None
    return Page(
        "task",
        task.id,
        receipts=[(context.card(receipt), activity.plain(receipt.output)) for receipt in receipts],
        receipt_count=max(store.count("receipt:of", task.key), len(receipts)),
        attempts=[charts.timeline_row(context, run) for run in attempts],
        attempt_count=store.count("run:on", task.key),
        spent=spent_on(ws, task.key),
        diffs=_task_diffs(context, task),
        package=package,
        related={
            "Comes after": _cards(context, task.after),
            "Comes before": _linked(context, "after", task),
            "Part of": _cards(context, [task.parent]),
            "Parts": _linked(context, "parent", task),
            "Replaces": _cards(context, [task.replaces]),
            "Replaced by": _cards(context, [task.replaced_by]),
            "Reviews": _linked(context, "review:of", task),
            "Notes": _linked(context, "note", task),
            "Artifacts": _linked(context, "artifact:standing", task),
            "Reminders": _linked(context, "reminder:live", task),
        },
    )


def _run(context: PageContext, run: Run) -> Page:
    return Page(
        "run", run.id, run=run, row=charts.timeline_row(context, run), piece=_piece(context, run)
    )


def _piece(context: PageContext, record: Record) -> transcript.Piece | None:
    start = context.number("at") - 1 if context.number("at") else None
    return transcript.read(context.ws.paths, record, start, context.number("end"))


def _other(context: PageContext, record: Record) -> Page:
    view = view_of(context.ws, record)
    piece = _piece(context, record)
    hidden = [*_SAID_ELSEWHERE.split(), "task", *(["output"] if piece else [])]
    fields = {
        name: clip(activity.plain(_text(value)), _FIELD_BYTES)
        for name, value in view.items()
        if name not in hidden and _is_given(value)
    }
    if fields.get("text") == context.card(record).title:
        del fields["text"]
    about = context.card_of(getattr(record, "task", "") or getattr(record, "subject", ""))
    group = record.group if isinstance(record, Note) and not record.void else ""
    return Page("record", record.id, fields=fields, piece=piece, about=about, group=group)


def _is_given(value: object) -> bool:
    return bool(value) or type(value) in (int, float)


def _text(value: object, between: str = "\n") -> str:
    if isinstance(value, dict):
        given = ((name, item) for name, item in value.items() if _is_given(item))
        return between.join(f"{name}: {_text(item, ', ')}" for name, item in given)
    if isinstance(value, list):
        return between.join(_text(item, ", ") for item in value)
    return "yes" if value is True else str(value)


def _cards(context: PageContext, keys: list[str]) -> list[Card]:
    return list(filter(None, map(context.card_of, keys[:_LISTED])))


def _linked(context: PageContext, rel: str, record: Record) -> list[Card]:
    found = context.store.linked(Record, rel, record.key, _LISTED, last=True)
    return list(map(context.card, found[::-1]))


def _task_diffs(context: PageContext, task: Task) -> list[Diff]:
    ws = context.ws
    if not ws.paths.top or not _COMMIT.fullmatch(task.base_commit):
        return []
    found, tip = [], context.tree.commit
    with review.with_work_in_view(ws, task) as is_in_view:
        if _ATTEMPT.fullmatch(task.unmerged):
            base = git.ask(ws.root, "merge-base", tip, task.unmerged) or "HEAD"
            work = (
                changes.since(ws.root, ws.paths.top, base)
                if is_in_view
                else changes.between(ws.root, base, task.unmerged)
            )
            found.append(Diff("Not merged yet", "now", work))
    if not task.unmerged and (task.baseline or task.submission or task.workers):
        commits = _commits(
            ws.root, context.tree.commit, context.mission.id, task.id, task.created_at
        )
        if not (commits and task.status == "accepted") and task.status != "dropped":
            title = "The files now, against where the work began"
            if task.status != "active":
                title += ". This includes all later work"
            found.append(Diff(title, "now", review_package.changed_files(ws, task)))
        found += [
            Diff(f"Commit {commit[:8]}", commit, changes.of_commits(ws.root, f"{commit}^", commit))
            for commit in commits
        ]
    for ref in filter(_ATTEMPT.fullmatch, task.shelved[::-1][:_MOST]):
        found.append(
            Diff(f"Set aside as {ref}", ref, changes.between(ws.root, f"{ref}^", ref), False)
        )
    return [diff for diff in found if diff.changes]


@lru_cache(64)
def _commits(root: str, head: str, mission: str, task: str, since: str) -> list[str]:
    """Those that the loop made for it, newest first."""
    trailers = f"Waypost-Mission: {mission}\nWaypost-Task: {task}"
    pattern = re.sub(r"[^\w-]", ".", task)
    search = ("-n20", "-z", f"--since={since[:10]} 00:00 Z", f"--grep=^Waypost-Task: {pattern}$")
    log = git.ask(root, "log", *search, "--no-show-signature", "--format=%H %B", head, "--") or ""
    ours = [entry for entry in log.split("\0") if f"{trailers}\n" in f"{entry}\n"]
    return [entry.split()[0] for entry in ours[:_MOST]]


def changed_file(context: PageContext) -> Page:
    """One file of a diff, or more of its list. A name is only looked up among those changed."""
    ws, name, query = context.ws, context.query.get("id"), context.query
    task = missions.find_task(ws, name) if name else None
    every = _task_diffs(context, task) if task else [job.diff_of(ws, context.mission)]
    diff = next((diff for diff in every if diff and diff.name == query.get("of")), None)
    change = diff and next((c for c in diff.changes if c.name == query.get("file")), None)
    if not diff or (query.get("file") and not change):
        raise WaypostError("not_found", "That is no longer among the changes.")
    shown = [diffs.part(change, context.number("offset"))] if change else []
    back = context.card(task).href if task else context.url("job")
    return Page("diff", "Changes", diff=diff, shown=shown, back=back, step=diffs.LINES_AT_ONCE)
