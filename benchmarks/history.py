"""Gives the mission of ``harness.build`` a past, until the workspace has this many events.

    python benchmarks/history.py EVENTS

One task is really worked through. What that wrote is then written again for each next task, with
new keys and ids, line for line, because doing the work 90,000 times would take hours. It is a
program of its own, so that its memory does not count towards what is measured after it.
"""

import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgspec
from harness import FILES

from waypost import Waypost, WaypostError
from waypost.plan import missions
from waypost.records.plan import Task
from waypost.store import journal
from waypost.store.events import Event
from waypost.store.workspace import Workspace
from waypost.util.text import random_hex

FIRST = 10
"""The number of the first task that is still open."""
_SHORT_ID = re.compile(rb'"id":"\w-\w{6}"')


def work_through(number: int) -> None:
    """Ten events: a run, two notes, a check that fails and then passes."""
    task, module = f"t{number}", Path(f"module_{number}.py")
    content = module.read_text()
    with Waypost() as wp:
        wp.run_start(goal=f"Work on feature {number}")
        wp.task_take(id=task)
        wp.note_add(kind="finding", text=f"The form of feature {number} is checked on the server")
        wp.next(text="Add the handler, and then its test")
        module.unlink()
        with suppress(WaypostError):
            wp.task_done(id=task)
        wp.note_add(kind="dead-end", text=f"Caching feature {number}", because="It goes stale")
        module.write_text(content)
        wp.task_done(id=task, summary="Added the handler and its test")
        wp.run_close(summary=f"Finished feature {number}, after one failed check")


class Copier:
    def __init__(self, lines: list[bytes], task: Task) -> None:
        self._lines = [journal.decode(line) for line in lines]
        self._task = task
        self.seq, self.clock = self._lines[-1].seq, self._lines[-1].events[-1].clock
        self._own = {event.record for line in self._lines for event in line.events} - {task.key}

    def lines_for(self, task: Task, number: int) -> Iterator[bytes]:
        changes = {key: random_hex() for key in self._own} | {
            self._task.key: task.key,
            self._task.terms().version(): task.terms().version(),
            f"eature {FIRST}": f"eature {number}",
            f"module_{FIRST}.": f"module_{number % FILES}.",
            f'"order":{FIRST + 1}': f'"order":{number + 1}',
        }
        heads = {task.key: task.head}
        for line in self._lines:
            self.seq += 1
            events = [self._copy(event, changes, heads) for event in line.events]
            yield journal.encode(journal.Transaction(self.seq, random_hex(), events))

    def _copy(self, event: Event, changes: dict[str, str], heads: dict[str, str]) -> Event:
        self.clock += 1
        body, key = bytes(event.body), changes[event.record]
        for old, new in changes.items():
            body = body.replace(old.encode(), new.encode())
        body = _SHORT_ID.sub(lambda found: found[0][:8] + b'%s"' % key[:12].encode(), body)
        fields = {"record": key, "follows": heads.get(key, ""), "body": msgspec.Raw(body)}
        copy = msgspec.structs.replace(event, clock=self.clock, **fields).seal()
        heads[key] = copy.id
        return copy


def grow(events: int) -> None:
    ws = Workspace.open()
    ws.store.refresh()
    mission, path = missions.current(ws).key, Path(ws.store.path)
    first, before = ws.find(Task, f"t{FIRST}", mission), path.stat().st_size
    work_through(FIRST)
    copier = Copier(list(journal.lines(str(path), before)), first)
    number = FIRST
    with path.open("ab") as file:
        while copier.clock < events:
            number += 1
            file.writelines(copier.lines_for(ws.find(Task, f"t{number}", mission), number))
    ws.store.close()


if __name__ == "__main__":
    grow(int(sys.argv[1]))
