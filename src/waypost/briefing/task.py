"""Everything that bears on one task, and what earlier work has to say about it."""

import os
import re
import sqlite3
from collections.abc import Iterator

from msgspec import Struct

from waypost.briefing.sections import ESSENTIAL, IMPORTANT, RELEVANT, Item, note_row, warning
from waypost.memory import invalidation
from waypost.plan import graph
from waypost.records.memory import Note, Origin
from waypost.records.plan import Task
from waypost.records.runs import Receipt
from waypost.store.paths import STATE
from waypost.store.search import related_advice
from waypost.store.workspace import Workspace
from waypost.util import files
from waypost.util.errors import Json
from waypost.util.masking import mask
from waypost.util.text import block, line, listing, output_end, plural

_NOTES_FETCHED = 40

RELATED = "Related, from earlier work"
_MOST, _MOST_PAGES = 5, 2

_PARTS_SHOWN, _PARENTS_SHOWN = 12, 3
# Imported fields have no schema, so their names tell which ones speak of the work.
_GUIDANCE = re.compile(
    r"(?i)(?<!pro)file|path|note|comment|context|hint|instruction|implementation|approach"
    r"|requirement|references$|documentation|tasks$|tests$|about"
)


def terms_items(ws: Workspace, task: Task) -> Iterator[Item]:
    yield Item(f"{task.id}: {block(task.title)}", ESSENTIAL)
    if task.one_way:
        how = f"`{line(task.applied_check)}`" if task.applied_check else "a person"
        warning = f"One-way step: do it at most once. If it may have happened already, ask {how}."
        yield Item(warning, ESSENTIAL)
    if task.is_spare:
        ask = f"{graph.take_command(task)}, or waypost task edit {task.id} --required"
        yield Item(f"Optional: it holds nothing up. To have it done: {ask}", ESSENTIAL)
    if task.details:
        yield Item(f"Details: {block(task.details)}", IMPORTANT, 2_500)
    yield from _setting_items(ws, task)
    is_unread = task.scrutiny == "low" or task.answers or (task.rests_on_job and ws.run_name)
    none = "none" if is_unread else "none, so a reviewer decides"
    yield Item(f"Check: {block(task.check) or none}", ESSENTIAL)
    if task.paths:
        yield Item(f"Covers: {listing(task.paths)}", RELEVANT)
    if task.guards:
        yield Item(f"Protected, do not change: {listing(list(task.guards))}", ESSENTIAL)
    if task.requires:
        yield Item(f"Evidence that must come with it: {listing(task.requires, 99)}", ESSENTIAL)
    if task.instructions:
        yield Item(f"Its reviewer is told: {block(task.instructions)}", RELEVANT)
    if task.scrutiny == "high" and not task.settled:
        from waypost.plan.acceptance import CARD_ADVICE

        yield Item(f"High scrutiny. {CARD_ADVICE}", ESSENTIAL)
    if task.accept:
        points = "".join(f"\n- {block(text)}" for text in task.accept)
        yield Item(f"Accept when:{points}", ESSENTIAL, 1_500)


def _setting_items(ws: Workspace, task: Task) -> Iterator[Item]:
    """What the plan says around a task, which its own text takes for granted."""
    if isinstance(section := task.extra.get("section"), str):
        yield Item(f"Section of the plan: {line(section, 300)}", RELEVANT)
    for name, value in task.extra.items():
        if _GUIDANCE.search(name) and (text := _as_text(value)):
            yield Item(f"From the plan, {line(name.replace('_', ' '))}: {block(text)}", RELEVANT)
    parent = task
    for _ in range(_PARENTS_SHOWN):
        if not parent.parent:
            break
        parent = ws.store.get(Task, parent.parent)
        about = "\n".join(filter(None, [parent.title, parent.details, *parent.accept]))
        yield Item(f"Part of {parent.id}: {block(about)}", RELEVANT)
    if parts := ws.store.linked(Task, "parent", task.key, _PARTS_SHOWN):
        rows = [
            f"{part.id} ({'optional' if part.is_spare else part.stage}) {line(part.title, 80)}"
            for part in parts
        ]
        total = ws.store.count("parent", task.key)
        yield Item(f"Its parts: {listing(rows, _PARTS_SHOWN, total)}", RELEVANT)
    if task.origin and isinstance(origin := ws.store.lookup(task.origin), Origin):
        yield Item(f"The whole plan, for context: {line(origin.path, 300)}", RELEVANT)


def _as_text(value: object) -> str:
    if isinstance(value, dict):
        value = [f"{name}: {text}" for name in value if (text := _as_text(value[name]))]
    if isinstance(value, list):
        return "; ".join(filter(None, map(_as_text, value)))
    return value if isinstance(value, str) else ""


def _was_tried(ws: Workspace, task: Task) -> bool:
    return any(worker != ws.actor for worker in task.workers)


def situation_items(ws: Workspace, task: Task) -> Iterator[Item]:
    if not task.settled and (waiting := graph.waits_for(ws, task)):
        yield Item(f"Waits for: {listing([other.id for other in waiting])}", RELEVANT)
    if not task.settled and (kinds := graph.missing_inputs(ws, task)):
        yield Item(f"Waits for an artifact: {listing(kinds)}", RELEVANT)
    if why := invalidation.why_suspect(ws, task):
        yield Item(f"SUSPECT, as {why}. Take that into account.", ESSENTIAL)
    if task.blocked:
        yield Item(f"Blocked: {block(task.blocked)}", ESSENTIAL)
    if not task.settled and ws.store.count("reminder:on", task.key):
        from waypost.briefing.reminders import reminders_on_task

        yield from (Item(text, IMPORTANT, 2_500) for text in reminders_on_task(ws, task))
    if task.because:
        what = task.status if task.status in ("rejected", "dropped") else "reopened"
        yield Item(f"Why it was {what}: {block(task.because)}", ESSENTIAL)
    if regression := task.regression:
        good = f" at commit {regression.last_good()}" if regression.last_good_commit else ""
        files = listing(regression.files, 12, regression.file_count) or "no covered file"
        yield Item(f"Regression: it last passed{good}. Changed since: {files}", ESSENTIAL)
    if task.status == "needs_review" and task.submission:
        yield Item(f"Needs review: {line('; '.join(task.submission.doubts), 2_000)}", ESSENTIAL)
    receipt = ws.store.lookup(task.failure) if task.failure else None
    # Before anyone has worked on it, its check is meant to fail.
    if isinstance(receipt, Receipt) and (
        task.regression or receipt.created_by in task.workers or _was_tried(ws, task)
    ):
        output = output_end(receipt.output, 1_000)
        text = f"Last failure: {receipt.verdict()} (receipt {receipt.id}){output}"
        yield Item(text, IMPORTANT, 1_500)
    if not task.settled and task.answers != "verification" and not task.failure:
        yield from (
            Item(f"Refused: {found.describe()}", IMPORTANT, 1_500) for found in task.refusals
        )
    if task.attempts and not task.settled:
        yield Item(f"So far: {plural(task.attempts, 'failed attempt')}", RELEVANT)
    if task.shelved:
        yield Item(f"Earlier work is saved in git: {listing(task.shelved[::-1], 3)}", RELEVANT)


def notes_on(ws: Workspace, task: Task) -> tuple[list[Note], int]:
    """The notes on a task and on those it replaces, dead ends first; and how many more exist."""
    keys = [task.key]
    while task.replaces and len(keys) < 10:
        task = ws.store.get(Task, task.replaces)
        keys.append(task.key)
    found: dict[str, Note] = {}
    for key in keys:
        # From both ends: the oldest dead end is the one most likely to be tried again.
        oldest = ws.store.linked(Note, "note:dead-end", key, _NOTES_FETCHED // 2)
        newest = ws.store.linked(Note, "note:dead-end", key, _NOTES_FETCHED // 2, last=True)
        found |= {note.key: note for pair in zip(oldest, newest, strict=True) for note in pair}
    for key in keys:
        latest = ws.store.linked(Note, "note", key, _NOTES_FETCHED, last=True)
        found |= {note.key: note for note in latest}
    return list(found.values()), sum(ws.store.count("note", key) for key in keys) - len(found)


def note_items(ws: Workspace, notes: list[Note]) -> list[Item]:
    """The first of each kind outranks the rest, so that no kind crowds another out."""
    firsts = {note.kind: note.key for note in reversed(notes)}.values()
    return [
        Item(note_row(ws, note), IMPORTANT if note.key in firsts else RELEVANT) for note in notes
    ]


def task_sheet(ws: Workspace, task: Task, commands: bool = True) -> str:
    notes, more = notes_on(ws, task)
    items = [*terms_items(ws, task), *situation_items(ws, task)]
    lines = (
        [item.text for item in items]
        + (["Notes:"] if notes else [])
        + [note_row(ws, note) for note in notes]
    )
    how = f": waypost note list --task {task.id}" if commands else ""
    return "\n".join(lines + ([f"{more:,} more{how}"] if more else []))


class Recalled(Struct):
    view: Json
    text: str
    note: Note | None = None


def recall(ws: Workspace, task: Task, shown: list[Note]) -> list[Recalled]:
    """``shown`` are the notes that the reader already has."""
    more = "\n".join([task.details, *task.accept])
    seen = {note.key for note in shown}
    found = ws.store.advice(task.title, more, _MOST + len(seen))
    notes = [record for record in found if isinstance(record, Note) and record.key not in seen]
    has_wiki = files.names_in(os.path.join(ws.paths.lasting_root, STATE, "wiki"))
    pages = (
        _recalled_pages(ws, task.title, more, max(_MOST_PAGES, _MOST - len(notes)))
        if has_wiki
        else []
    )
    return [_recalled_note(ws, note, task) for note in notes[: _MOST - len(pages)]] + pages


def _recalled_note(ws: Workspace, note: Note, task: Task) -> Recalled:
    mission = ws.id_of(note.mission)
    origin = f", mission {mission}" if mission and note.mission != task.mission else ""
    because = f" Because: {line(note.because, 200)}" if note.because else ""
    view = {"id": note.id, "kind": note.kind, "title": note.text, "because": note.because}
    label = f"({note.kind}{origin}) {warning(ws, note)}"
    text = f"- [{note.id}] {label}{line(note.text, 300)}{because}"
    return Recalled({**view, "mission": mission or None}, text, note)


def _recalled_pages(ws: Workspace, title: str, more: str, limit: int) -> list[Recalled]:
    from waypost.wiki import pages, search
    from waypost.wiki.pages import Page

    def matching(db: sqlite3.Connection) -> list[Page]:
        return [
            search.indexed_page(db, number) for number in related_advice(db, title, more, limit)
        ]

    recalled = []
    for page in search.ask_index(ws, matching):
        path, name, summary = pages.shown(page.path), mask(page.title), mask(page.summary)
        view = {"id": page.id, "kind": "wiki", "title": name, "summary": summary, "path": path}
        about = f"{line(name, 120)}: {line(summary, 200)}".removesuffix(": ")
        recalled.append(
            Recalled({**view, "mission": None}, f"- (wiki) {about} ({line(path, 200)})")
        )
    return recalled
