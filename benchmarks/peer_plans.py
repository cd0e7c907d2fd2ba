"""One plan in each peer's own files: 30% done, three in progress, in chains of five."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

SHOWN = 50
"""The task that is shown. It alone has the word that is searched for."""
_DESCRIPTION = " ".join(
    ["A user opens the page, fills in the form and sees the result listed."] * 2
)
_BACKLOG_STATUSES = {"done": "Done", "in-progress": "In Progress", "pending": "To Do"}
_BACKLOG_PAGE = """---
id: TASK-{task.number}
title: {task.title}
status: {status}
assignee: []
created_date: '2026-01-01 09:00'
labels: []
dependencies: [{after}]
ordinal: {task.number}000
---

## Description

<!-- SECTION:DESCRIPTION:BEGIN -->
{description}
<!-- SECTION:DESCRIPTION:END -->
"""


class Planned(NamedTuple):
    number: int
    title: str
    status: str
    after: list[int]


def plan(size: int) -> Iterator[Planned]:
    done = size * 3 // 10
    for number in range(1, size + 1):
        status = "in-progress" if number - done in (1, 6, 11) else "pending"
        title = f"Make feature {number} work" + (" for a zebra" if number == SHOWN else "")
        after = [number - 1] if number % 5 != 1 else []
        yield Planned(number, title, "done" if number <= done else status, after)


def for_task_master(path: Path, size: int) -> None:
    with path.open("w") as file:  # piece by piece: a child's peak memory starts from ours
        for task in plan(size):
            entry = {"id": task.number, "title": task.title, "description": _DESCRIPTION}
            entry |= {"details": "", "testStrategy": "", "status": task.status}
            entry |= {"dependencies": task.after, "priority": "medium", "subtasks": []}
            file.write(('{"master": {"tasks": [' if task.number == 1 else ",") + json.dumps(entry))
        file.write('], "metadata": {}}}')


def for_backlog(folder: Path, size: int) -> None:
    for task in plan(size):
        after, status = ", ".join(f"TASK-{n}" for n in task.after), _BACKLOG_STATUSES[task.status]
        page = _BACKLOG_PAGE.format(task=task, status=status, after=after, description=_DESCRIPTION)
        (folder / f"task-{task.number} - {task.title.replace(' ', '-')}.md").write_text(page)
