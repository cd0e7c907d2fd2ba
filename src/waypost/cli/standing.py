"""The live view's lines: read from the store when that changes, and timed afresh at each tick."""

from waypost.memory import runs
from waypost.plan import needs, reminders
from waypost.records.plan import Mission, Task
from waypost.records.runs import Run
from waypost.store.workspace import Workspace
from waypost.util.text import duration, epoch, line, plural

Row = list[tuple[str, str]]
"""Pieces of text, each with its style."""

_NEEDS = {"question": "question", "blocked": "blocked task", "proposal": "proposal"}
_WIDEST_BAR = 24
_REMINDERS = 2


class Standing:
    def __init__(self, ws: Workspace, loop: Run) -> None:
        store, mission = ws.store, loop.mission
        self._ws = ws
        self._awaited = reminders.pending(ws, store.get(Mission, mission))
        self._began = epoch(loop.created_at)
        self._accepted = store.count("task:accepted", mission)
        wanted = ("open", "active", "needs_review", "unreplaced")
        self._wanted = self._accepted + sum(store.count(f"task:{one}", mission) for one in wanted)
        self._spent = runs.spent_on(ws, mission)
        self._runs = [
            (epoch(run.created_at), run.role, _subject(ws, run))
            for run in store.linked(Run, "run:open", mission)
            if run.is_launched
        ]
        counts = ((needs.count(ws, mission, kind), kind) for kind in needs.KINDS if kind in _NEEDS)
        self._needs = ", ".join(plural(count, _NEEDS[kind]) for count, kind in counts if count)

    def rows(self, now: float, width: int, height: int) -> list[Row]:
        rows: list[Row] = [[], self._progress(now, width)]
        room = max(1, height // 2 - 4)
        for began, role, subject in self._runs[:room]:
            rows.append([(f"{duration(int(now - began)):>6} ", ""), (role, "cyan"), (subject, "")])
        if len(self._runs) > room:
            rows.append([(f"       and {len(self._runs) - room} more", "dim")])
        if not self._runs:
            rows.append([("No agent is running.", "dim")])
        for one in self._awaited[:_REMINDERS]:
            rows.append([("Waiting: ", "cyan"), (reminders.describe(self._ws, one), "")])
        if (hidden := len(self._awaited) - _REMINDERS) > 0:
            rows.append([(f"         and {hidden:,} more: waypost remind list", "dim")])
        if self._needs:
            rows.append([(f"Needs you: {self._needs}.", "yellow"), (" See: waypost status", "")])
        if self._spent.runs:
            rows.append([(f"Mission so far: {self._spent.describe()}", "dim")])
        return rows[: height - 1]

    def _progress(self, now: float, width: int) -> Row:
        elapsed = int(now - self._began)
        # With no agent at work it moves by the minute, so a sleeping loop hardly draws.
        clock = duration(elapsed if self._runs else elapsed // 60 * 60)
        clock = f"  {clock}" * bool(self._runs or elapsed >= 60)
        if not self._wanted:
            return [("No tasks yet", "bold"), (clock, "dim")]
        label = f"{self._accepted:,} of {self._wanted:,} accepted"
        length = max(0, min(_WIDEST_BAR, width - len(label) - 10))
        done = length * self._accepted // self._wanted
        bar = [("█" * done, "green"), ("░" * (length - done) + " " * bool(length), "dim")]
        return [*bar, (label, "bold"), (clock, "dim")]


def _subject(ws: Workspace, run: Run) -> str:
    if not run.task:
        return ""
    task, spent = ws.store.get(Task, run.task), runs.spent_on(ws, run.task)
    earlier = f" (after {plural(spent.runs, 'run')}, {spent.price()})" * bool(spent.runs)
    return f" on {task.id}{earlier}: {line(task.title, 200)}"
