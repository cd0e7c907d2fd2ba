"""What one invocation of the loop did, read back from the events that it left."""

from collections import defaultdict
from collections.abc import Iterator

import msgspec

from waypost.memory import runs
from waypost.plan import needs, reminders
from waypost.records.plan import Mission, Task
from waypost.records.runs import Run
from waypost.records.steering import Steering
from waypost.store.events import Event, Patch
from waypost.store.paths import checkout_id
from waypost.store.workspace import Workspace
from waypost.util.errors import Json
from waypost.util.text import line, listing, plural

_AGENTS = ("worker:", "reviewer:", "planner:")
_LISTED = 5
_COSTLIEST = 3
_NEEDS_IN_JSON = 100


def mark(ws: Workspace) -> int:
    """The clock now. What is recorded after it belongs to this invocation."""
    ws.store.refresh()
    return ws.store.indexer.position.clock


class Summary:
    def __init__(self, ws: Workspace, mission: Mission, since: int, launched: int) -> None:
        """``launched`` counts agents: a run that only judged earlier work has cost nothing."""
        self._ws, self._mission = ws, mission
        begun = (event for event in self._events(Run.KIND, since) if not event.follows)
        launches = [run for event in begun if (run := ws.store.get(Run, event.record)).log]
        tree = checkout_id(ws.paths)
        self._runs = [run for run in launches if run.tree == tree]
        own = {run.actor for run in self._runs}
        self.spent = runs.spent_by(self._runs)
        self.spent.runs = max(launched, self.spent.priced)
        self._failed = [run for run in self._runs if run.failed]
        self._awaited = reminders.pending(ws, mission)
        given = (event for event in self._events(Steering.KIND, since) if not event.follows)
        steering = (ws.store.get(Steering, event.record) for event in given)
        self._steering = [
            record
            for record in steering
            if not record.outside and not record.void
            if record.mission == mission.key or not record.for_one_job
        ]
        self._set_aside: list[tuple[Task, str]] = []
        touched: dict[str, dict[str, Task]] = defaultdict(dict)
        for event in self._events(Task.KIND, since):
            if event.via or (event.actor not in own and event.actor.startswith(_AGENTS)):
                continue  # another clone's doing
            patch = msgspec.json.decode(event.body, type=Patch)
            task = ws.store.get(Task, event.record)
            if patch.set.get("status") == task.status or _landed_in(ws, tree, event, task):
                touched[task.stage][task.key] = task
            if patch.set.get("regression"):
                touched["regressed"][task.key] = task
            refs = patch.add.get("shelved") or patch.set.get("shelved", [])[-1:]
            self._set_aside += [(task, ref) for ref in refs]
        self._accepted, self._rejected, self._regressed = (
            list(touched[name].values()) for name in ("accepted", "rejected", "regressed")
        )

    def _events(self, kind: str, since: int) -> list[Event]:
        """Oldest first. It reads back only about as far as it has to."""
        scopes = None if kind == Steering.KIND else [self._mission.key]  # it reaches every mission
        reach = 64
        while True:
            events, total = self._ws.store.log(scopes, kind, reach)
            if reach >= total or events[-1].clock <= since:
                return [event for event in reversed(events) if event.clock > since]
            reach *= 4

    def view(self) -> Json:
        ws, key = self._ws, self._mission.key
        return {
            **self.spent.view(),
            "accepted": [task.id for task in self._accepted],
            "rejected": [task.id for task in self._rejected],
            "regressed": [task.id for task in self._regressed],
            "set_aside": [{"task": task.id, "ref": ref} for task, ref in self._set_aside],
            "failed_runs": [
                {"id": run.id, "task": ws.id_of(run.task) or None}
                | {"outcome": run.outcome, "log": runs.transcript(ws, run) or None}
                for run in self._failed
            ],
            "waiting_for": [
                {"id": reminder.id, "task": ws.id_of(reminder.task) or None}
                | {"due": reminder.due or None, "text": reminders.describe(ws, reminder)}
                for reminder in self._awaited
            ],
            "steering_given": [
                {"id": steering.id, "text": steering.text, "delivered": steering.delivered}
                for steering in self._steering
            ],
            "costliest": [{"task": name, **spent.view()} for name, spent in self._costliest()],
            "needs_person": [
                {"kind": need.kind, "id": need.id, "text": need.text, "command": need.command}
                for kind in needs.KINDS
                for need in needs.of_kind(ws, key, kind, _NEEDS_IN_JSON)
            ],
        }

    def rows(self, reason: str = "") -> list[str]:
        """What ``reason``, which is printed above these, has explained is not explained again."""
        rejected = [_rejection(self._ws, task, reason) for task in self._rejected]
        regressed = [
            f"{task.id} ({'fixed' if task.stage == 'accepted' else 'not fixed'})"
            for task in self._regressed
        ]
        rows = []
        if self._accepted:
            rows.append(f"Accepted this time: {listing([task.id for task in self._accepted])}.")
        if regressed:
            rows.append(f"Regressions caught: {listing(regressed)}.")
        rows += _section("Rejected", rejected, "waypost task list --status rejected")
        aside = [f"{task.id}: {line(ref)}" for task, ref in self._set_aside]
        rows += _section("Attempts set aside", aside, "git for-each-ref refs/waypost")
        rows += _section(
            "Failed runs", list(map(self._failure, self._failed)), "waypost log --kind run"
        )
        awaited = [reminders.describe(self._ws, reminder) for reminder in self._awaited]
        rows += _section("Waiting for", awaited, "waypost remind list")
        given = list(map(_steering_row, self._steering))
        rows += _section("Steering given meanwhile", given, "waypost log --kind steering")
        if tokens := self.spent.tokens():
            rows.append(f"Used {tokens}.")
        if len(costliest := self._costliest()) > 1:
            shares = (
                f"{name} ({spent.price() if spent.priced else spent.tokens()})"
                for name, spent in costliest
            )
            rows.append(f"Costliest: {', '.join(shares)}.")
        return rows + list(self._needs())

    def _failure(self, run: Run) -> str:
        subject = f" on {self._ws.id_of(run.task)}" if run.task else ""
        path = runs.transcript(self._ws, run)
        row = f"{run.id}, {run.role}{subject}: {line(run.outcome.partition('. ')[0], 160)}"
        return row + (f"\n    Transcript: {line(path, 4_096)}" if path else "")

    def _costliest(self) -> list[tuple[str, runs.Spending]]:
        """By cost, and by tokens where the host reports only those."""
        by_task = defaultdict(list)
        for run in self._runs:
            if run.task:
                by_task[run.task].append(run)
        spent = [(key, runs.spent_by(its)) for key, its in by_task.items()]
        spent.sort(key=lambda pair: (-pair[1].cost, -pair[1].tokens_in - pair[1].tokens_out))
        known = [
            (key, spending)
            for key, spending in spent[:_COSTLIEST]
            if spending.priced or spending.tokens()
        ]
        return [(self._ws.id_of(key), spending) for key, spending in known]

    def _needs(self) -> Iterator[str]:
        ws, key = self._ws, self._mission.key
        counts = needs.counts(ws, key)
        if any(counts.values()):
            yield "Needs you:"
        for kind in needs.KINDS:
            count = counts[kind]
            for need in needs.of_kind(ws, key, kind, _LISTED):
                yield f"  {need.text}\n    {need.command}"
            if count > _LISTED:
                yield f"  And {count - _LISTED:,} more: {needs.LISTS[kind]}"


def _steering_row(steering: Steering) -> str:
    told = "an agent was told" if steering.delivered else "no agent was told yet"
    return f"{steering.id}: {line(steering.text, 300)}" + (
        f" ({told})" if not steering.bare else ""
    )


def _rejection(ws: Workspace, task: Task, said: str) -> str:
    if line(task.because, 300) in said:
        return task.id
    successor = f" (replaced by {ws.id_of(task.replaced_by)})" if task.replaced_by else ""
    return f"{task.id}{successor}: {line(task.because, 160)}"


def _section(heading: str, entries: list[str], see_all: str) -> list[str]:
    """The latest few."""
    hidden = len(entries) - _LISTED
    rows = [f"  {entry}" for entry in entries[-_LISTED:]]
    if hidden > 0:
        rows.append(f"  And {plural(hidden, 'earlier one')}: {see_all}")
    return [f"{heading}:", *rows] if rows else []


def _landed_in(ws: Workspace, tree: str, event: Event, task: Task) -> bool:
    """It may have passed under an earlier loop in this checkout."""
    if event.type not in ("task.committed", "task.merged") or not task.acceptance:
        return False
    last = ws.store.last(Run, "run:on", task.key)
    return last is not None and last.tree == tree
