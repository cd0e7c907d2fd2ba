"""All that the final reviewer is given. The workers' own accounts are no part of it."""

import re

from waypost.briefing.proof import test_rows
from waypost.checks.suite_changes import is_test_file
from waypost.plan import final_review
from waypost.records.base import WORKSPACE
from waypost.records.memory import Note
from waypost.records.plan import Document, Mission, Task
from waypost.records.proof import Verification
from waypost.records.steering import Steering
from waypost.store.workspace import Workspace
from waypost.util import git
from waypost.util.masking import mask
from waypost.util.text import block, fenced, line, listing, plural, size

_DIFF_BYTES = 60_000
_SPEC_BYTES = 20_000
_FILES_LISTED = 1_000
_LISTED = 50
_PLAIN = ("-c", "core.quotePath=false", "diff", "--no-color", "--no-ext-diff", "--no-textconv")


def render(ws: Workspace, mission: Mission, found: Verification) -> str:
    doubts = [
        doubt.describe()
        + (f"\n  All of them: {listing(doubt.tests, 200)}" if doubt.tests[10:] else "")
        for doubt in found.doubts
    ]
    verdict = final_review.latest(ws, mission)
    lists = {
        "It must meet": [block(criterion.label) for criterion in mission.criteria],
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
    span = (found.base, found.commit)
    listed = git.ask(ws.root, *_PLAIN, "--no-renames", "--numstat", "-z", *span, "--") or ""
    counts = [row.split("\t", 2) for row in listed.split("\0")[:-1]]
    patch = git.ask(ws.root, *_PLAIN, "--no-renames", "--submodule=short", *span, "--") or ""
    if not counts:
        return "No file has changed."
    if size(patch) <= _DIFF_BYTES:
        return f"The whole change, in {plural(len(counts), 'file')}:\n{fenced(mask(patch))}"
    parts: dict[str, str] = {}
    for part in re.split(r"(?m)^(?=diff --git )", patch)[1:]:
        heading = part.partition("\n")[0]  # a file that became a link has two
        parts[heading] = parts.get(heading, "") + part
    diffs = dict(zip((name for _, _, name in counts), parts.values(), strict=False))
    room, shown = _DIFF_BYTES, set()
    for name in sorted(diffs, key=lambda name: (not is_test_file(name), len(diffs[name]))):
        if size(diffs[name]) <= room:
            room -= size(diffs[name])
            shown.add(name)
    rows = [
        f"- {line(name, 300)} (+{added} -{removed}){'' if name in shown else ' NOT SHOWN'}"
        for added, removed, name in counts[:_FILES_LISTED]
    ]
    command = f"git diff {found.base[:12]} {found.commit[:12]}"
    if counts[_FILES_LISTED:]:
        rows.append(f"- and {len(counts) - _FILES_LISTED:,} more: {command} --stat")
    heading = (
        f"The change is too large to be shown whole. It has {plural(len(counts), 'file')}. "
        f"Read each that is not shown: {command} -- :/FILE"
    )
    text = "".join(diff for name, diff in diffs.items() if name in shown)
    return "\n".join([heading, *rows, *([fenced(mask(text))] if text else [])])
