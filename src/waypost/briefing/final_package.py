"""All that the final reviewer is given. The workers' own accounts are no part of it."""

from waypost.briefing import changes
from waypost.briefing.proof import test_rows
from waypost.plan import final_review
from waypost.records.base import WORKSPACE
from waypost.records.memory import Note
from waypost.records.plan import Document, Mission, Task
from waypost.records.proof import Verification
from waypost.records.steering import Steering
from waypost.store.workspace import Workspace
from waypost.util.text import block, fenced, line, listing, plural, size

_DIFF_BYTES = 60_000
_SPEC_BYTES = 20_000
_LISTED = 50
_TASKS = 100
_TASK_LENGTH = 400


def render(ws: Workspace, mission: Mission, found: Verification) -> str:
    doubts = [
        doubt.describe()
        + (f"\n  All of them: {listing(doubt.tests, 200)}" if doubt.tests[10:] else "")
        for doubt in found.doubts
    ]
    verdict = final_review.latest(ws, mission)
    lists = {
        "It must meet": [block(criterion.label) for criterion in mission.criteria],
        "The person's plan. Nobody else has seen to it that each is done": _unreviewed(ws, mission),
        "The person also said": list(map(block, _persons_words(ws, mission))),
        "What Waypost saw": test_rows(found, _LISTED),
        "Old tests and test configuration that differ": [
            line(name, 300) for name in found.test_files if not name.endswith(" (added)")
        ],
        "Doubts. Pass only if the goal itself explains each": doubts,
        "Refused, which no review can lift": [refusal.describe() for refusal in found.refusals],
        "An earlier review found these. See that they are dealt with": list(
            map(block, verdict.rejected if verdict else [])
        ),
        "Given up along the way": _given_up(ws, mission),
    }
    rows = [f"Goal: {block(mission.goal)}", *_specification(ws, mission)]
    for title, items in lists.items():
        rows += [f"{title}:", *(f"- {item}" for item in items)] if items else []
    return "\n".join([*rows, _changes(ws, found)])


def _specification(ws: Workspace, mission: Mission) -> list[str]:
    spec = ws.store.lookup(mission.spec) if mission.spec else None
    if not isinstance(spec, Document):
        return []
    if size(spec.text) > _SPEC_BYTES:
        return ["Its specification is too long to be shown here. Read it: waypost mission show"]
    return ["Its specification:", fenced(spec.text)]


def _unreviewed(ws: Workspace, mission: Mission) -> list[str]:
    accepted = ws.store.linked(Task, "accepted:unverified", mission.key)
    rows = [
        line(" ".join([f"{task.id}: {task.title}.", *task.accept, task.details]), _TASK_LENGTH)
        for task in accepted
        if task.rests_on_job and task.workers
    ]
    more = f"and {len(rows) - _TASKS:,} more: waypost task list"
    return [*rows[:_TASKS], more] if rows[_TASKS:] else rows


def _persons_words(ws: Workspace, mission: Mission) -> list[str]:
    store, scopes = ws.store, (WORKSPACE, mission.key)
    notes = (note for key in scopes for note in store.linked(Note, "note:constraint", key, _LISTED))
    given = store.linked(Steering, "steering", mission.key, _LISTED, last=True)[::-1]
    steered = (record.text for record in given if not record.directive and not record.outside)
    return [*(note.text for note in notes if note.by_person), *steered]


def _given_up(ws: Workspace, mission: Mission) -> list[str]:
    dropped = ws.store.linked(Task, "task:abandoned", mission.key, _LISTED)
    return [line(task.title, 200) for task in dropped]


def _changes(ws: Workspace, found: Verification) -> str:
    """Each file's diff is there whole, or is said not to be. Changed tests come first."""
    if not found.base:
        return "Git cannot tell where the work began, so there is no diff. Read the files."
    if not (changed := changes.between(ws.root, found.base, found.commit)):
        return "No file has changed."
    command = f"git diff {found.base[:12]} {found.commit[:12]}"
    listed, text = changes.for_reader(changed, _DIFF_BYTES, command)
    heading = listed or f"The whole change, in {plural(len(changed), 'file')}:"
    return f"{heading}\n{fenced(text)}" if text else heading
