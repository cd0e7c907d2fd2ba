"""The state of a mission as a Markdown page that can be read with no Waypost at hand."""

from collections.abc import Callable

from waypost.briefing import recent, rows, task_sheet
from waypost.briefing.evidence_rows import EvidenceRows
from waypost.checks.fingerprint import Tree
from waypost.plan import audit, leases, next_action, progress
from waypost.records.base import DISCREDITED, SUSPECT, WORKSPACE, Record
from waypost.records.memory import Artifact, Claim, Note
from waypost.records.plan import Document, Mission, Task
from waypost.records.runs import Checkpoint, Run
from waypost.records.steering import Steering
from waypost.store.interface import R
from waypost.store.workspace import Workspace
from waypost.util.text import block, line, listing

_NOTE_SECTIONS = {
    "Proposals that wait for a person (not in force)": "proposal",
    "Open questions": "question",
    "Answered questions": "answered",
    "Decisions": "decision",
    "Dead ends": "dead-end",
    "Assumptions (unconfirmed)": "assumption",
    "Confirmed assumptions": "confirmed",
    "Findings": "finding",
    "Lessons": "lesson",
}
_MARKS = {"accepted": "x", "active": ">", "needs_review": ">", "dropped": "-", "rejected": "-"}
_LEGEND = (
    "Proof: *verified* means that the check passed on the files as they were then; *stale*, that "
    "they had changed since; *unverified*, that there is only someone's word."
)
_WHOLE = 1 << 20


class Ledger:
    """``most`` bounds each section but goal and constraints, keeping the newest; 0 keeps all."""

    def __init__(self, ws: Workspace, mission: Mission, most: int) -> None:
        self._ws = ws
        self._mission = mission
        self._most = most
        self._tree = Tree(ws.paths)
        self._scopes = list(dict.fromkeys([mission.key, WORKSPACE]))

    def render(self, title: str) -> str:
        ws, mission = self._ws, self._mission
        where = f", on commit {self._tree.commit[:12]}" * bool(self._tree.commit)
        standing = progress.standing(ws, self._tree, mission)
        name = f": mission {mission.id} ({standing})" if mission.key else ""
        parts = [f"# {title}{name}", f"Written {ws.timestamp()}{where}. {_LEGEND}"]
        parts += [f"Warning: {damage}"] if (damage := ws.store.damage()) else []
        sections = {
            "Goal": self._goal(),
            "Steering from a person (the last one wins)": self._listed(
                Steering, "steering", self._steering
            ),
            "Constraints": self._notes("constraint", most=0),
            **self._next(),
            "Plan": self._plan(),
            **self._knowledge(),
            "Checkpoints": self._listed(Checkpoint, "checkpoint", self._checkpoint),
            "Runs": self._listed(Run, "run", lambda run: f"- {recent.describe(ws, run)}"),
            "Specification": self._specification(),
        }
        parts += [f"## {name}\n\n" + "\n".join(lines) for name, lines in sections.items() if lines]
        return "\n\n".join(parts) + "\n"

    def _goal(self) -> list[str]:
        mission = self._mission
        lines = [f"Goal: {block(mission.goal)}"] * bool(mission.key)
        for number, one in enumerate(audit.coverage_of(self._ws, mission, self._tree), 1):
            lines.append(f"{number}. ({one.proof}) {block(one.criterion.label)}")
        lines += [f"- Not met: {block(text)}" for text in mission.shortfalls]
        lines += [f"- Set up with: {block(mission.setup)}"] * bool(mission.setup)
        lines += [f"- Served with: {block(mission.serve)}"] * bool(mission.serve)
        lines += [f"- Do not change: {listing(list(mission.guards), 99)}"] * bool(mission.guards)
        return lines

    def _next(self) -> dict[str, list[str]]:
        ws, mission = self._ws, self._mission
        if not mission.key:
            return {}
        action = next_action.choose(ws, mission)
        task = leases.in_hand(ws, mission) or action.task
        held = (one for one in leases.active(ws, mission) if one.next_step and one != action.task)
        steps = [f"- On {one.id}: {block(one.next_step)}" for one in held]
        return {
            "Next action": [action.text, *steps],
            "Current task": [task_sheet.sheet(ws, task, commands=False)] if task else [],
        }

    def _plan(self) -> list[str]:
        ws, mission, most = self._ws, self._mission, self._most
        tally = progress.counts(ws, mission)
        if not most or tally["total"] <= most * 2:
            tasks = ws.store.linked(Task, "task", mission.key)
        else:
            flags = ("accepted", "active", "needs_review", "unreplaced", "blocked", "ready")
            lists = (
                ws.store.linked(Task, f"task:{f}", mission.key, most, 0, f == "accepted")
                for f in flags
            )
            tasks = list({task.key: task for found in lists for task in found}.values())
            tasks.sort(key=lambda task: task.clock)
        lines = [f"{progress.summary(tally)}.", "", *map(self._task, tasks)]
        return lines + self._rest(tally["total"] - len(tasks)) if tasks else []

    def _task(self, task: Task) -> str:
        ws, status = self._ws, leases.status_of(self._ws, task)
        state = ", ".join(filter(None, (status, progress.proof_of(ws, self._tree, task))))
        facts = {
            "Check": task.check,
            "After": listing([ws.id_of(key) for key in task.after], 99),
            "Blocked": task.blocked,
            "Because": task.because,
            "One-way": "never repeat it blindly" * task.one_way,
        }
        if not self._most:
            summary = task.submission.summary if task.submission else ""
            facts |= {
                "Details": task.details,
                "Accept when": "; ".join(task.accept),
                "Summary": summary,
            }
        title = f"{task.id} ({state}) {rows.warning(ws, task)}{line(task.title, self._width)}"
        details = (
            f"\n  - {name}: {line(text, self._width)}" for name, text in facts.items() if text
        )
        return f"- [{_MARKS.get(status, ' ')}] {title}{''.join(details)}"

    def _knowledge(self) -> dict[str, list[str]]:
        evidence, width = EvidenceRows(self._ws, self._tree), self._width

        def row(record: Record) -> str:
            return rows.of_record(self._ws, record, width)

        return {
            "Disproved: do not rely on these": self._listed(Record, DISCREDITED, row),
            "Suspect: confirm or redo each": self._listed(Record, SUSPECT, row),
            "In conflict": self._listed(Record, "relation:conflict", row),
            **{title: self._notes(group, self._most) for title, group in _NOTE_SECTIONS.items()},
            "Claims": self._listed(Claim, "claim:standing", lambda one: evidence.claim(one, width)),
            "Artifacts": self._listed(
                Artifact, "artifact:standing", lambda one: evidence.artifact(one, width)
            ),
            "Open friction": self._listed(Record, "friction:open", row),
        }

    def _steering(self, given: Steering) -> str:
        return f"- {given.created_at[:16]}Z: {block(given.text)}"

    def _checkpoint(self, checkpoint: Checkpoint) -> str:
        return f"- {recent.describe_checkpoint(self._ws, checkpoint)}"

    def _specification(self) -> list[str]:
        spec = self._ws.store.lookup(self._mission.spec)
        if not isinstance(spec, Document):
            return []
        return [f"From {line(spec.title)}" + ("." if self._most else f": {block(spec.text)}")]

    def _notes(self, group: str, most: int) -> list[str]:
        return self._listed(
            Note, f"note:{group}", lambda note: rows.of_note(self._ws, note, False), most
        )

    def _listed(
        self, shape: type[R], rel: str, row: Callable[[R], str], most: int | None = None
    ) -> list[str]:
        store, most = self._ws.store, self._most if most is None else most
        found = [one for s in self._scopes for one in store.linked(shape, rel, s, most, last=True)]
        found.sort(key=lambda record: record.clock)
        total = sum(store.count(rel, scope) for scope in self._scopes)
        return [*map(row, found), *self._rest(total - len(found))]

    def _rest(self, count: int) -> list[str]:
        return [f"- … and {count:,} more, which a full handoff has."] * (count > 0)

    @property
    def _width(self) -> int:
        return 400 if self._most else _WHOLE
