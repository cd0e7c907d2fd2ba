"""Getting a plan that holds: the first one, its critique, and other routes when one fails."""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress

from waypost.checks import receipts
from waypost.checks.server import SetupFailed
from waypost.loop import prompts
from waypost.loop.agents.roles import Roles
from waypost.loop.invocation import TRIES, Invocation
from waypost.loop.limits import Stop
from waypost.plan import progress, reminders, tasks
from waypost.plan.audit import Gap
from waypost.plan.verify import mission_checks, verify
from waypost.records.memory import Note
from waypost.records.plan import Critique, Mission, Task
from waypost.records.runs import Run
from waypost.store.workspace import Workspace
from waypost.util.git import GitError
from waypost.util.text import line, plural

_ROUTES = 3
"""How many rejected routes to one end the planner may try before a person has to look."""
_PASSES_ALREADY = (
    "Warning: all of the mission's checks pass before any work, so they cannot show that the goal "
    "is met. To add one that fails now: waypost mission amend --check CMD"
)


class Planning:
    """Whether a step is due is asked apart from it, as only one loop at a time may take it."""

    def __init__(
        self,
        ws: Workspace,
        mission: Mission,
        invocation: Invocation,
        roles: Roles,
        in_checkout: Callable[[], AbstractContextManager[None]],
    ) -> None:
        self._ws = ws
        self._mission = mission
        self._invocation = invocation
        self._asked = invocation.asked
        self._roles = roles
        self._in_checkout = in_checkout

    def plan_is_due(self) -> bool:
        ws, mission = self._ws, self._ws.reread(self._mission)
        last = ws.store.last(Run, "run:planner", mission.key)
        if not ws.store.count("task", mission.key):  # the planner may wait for something first
            return not (last and reminders.pending(ws, mission)) or self.reminder_is_due()
        return bool(mission.critique or self._cut_short())

    def replacement_is_due(self) -> bool:
        return self._to_replace() is not None

    def reminder_is_due(self) -> bool:
        """A reminder that belongs to no task is for whoever decides what to do."""
        return bool(reminders.fired(self._ws, self._mission, ""))

    def plan(self) -> None:
        ws, mission = self._ws, self._mission
        if not ws.store.count("task", mission.key):
            self._make_first_plan()
        elif last := self._cut_short():  # half a plan must not pass for a whole one
            if self._asked["resume"] >= TRIES:
                fix = "Raise --run-timeout, or have the agent exit with 0 when it is done."
                raise Stop("stalled", f"No planner finished the plan. {last.outcome} {fix}")
            self._asked["resume"] += self._ask(self._objections() or prompts.UNFINISHED_PLAN)
        elif objections := self._objections():
            self._ask(objections)
        else:
            return self._critique()
        if ws.reread(mission).critique == "objected" and not self._cut_short():
            self._set_critique("")  # what the planner makes of them is not critiqued again
        return self._announce()

    def _cut_short(self) -> Run | None:
        last = self._ws.store.last(Run, "run:planner", self._mission.key)
        return last if last and last.failed and not last.task else None

    def replace(self) -> None:
        if task := self._to_replace():
            self._asked[f"replace {task.key}"] += self._ask(prompts.for_replacement(task), task)

    def _to_replace(self) -> Task | None:
        ws = self._ws
        for task in ws.store.each(Task, "task:unreplaced", self._mission.key):
            is_asked = self._asked[f"replace {task.key}"]
            if not is_asked and len(tasks.predecessors(ws, task)) + 1 < _ROUTES:
                return task
        return None

    def remind(self) -> None:
        self._ask(prompts.REMINDED)

    def repair_setup(self, failure: SetupFailed) -> None:
        self._ws.say(failure.message)
        if self._asked["setup"] >= TRIES:
            raise Stop("waiting", str(failure)) from None
        self._asked["setup"] += self._ask(failure.assignment)

    def close_gaps(self, gaps: list[Gap]) -> None:
        question = "audit " + " ".join(f"{gap.code} {gap.id}" for gap in gaps)
        if self._asked[question] >= TRIES:
            raise Stop("stalled", "The planner did not close the audit's gaps.")
        fair = self._ask(prompts.for_gaps(gaps))
        self._asked[question] += fair
        if fair and not progress.unfinished(self._ws, self._mission):
            self._add_tasks_for_checks(failing_only=True)

    def _ask(self, assignment: str, task: Task | None = None) -> bool:
        self._invocation.require_room()
        try:
            with self._in_checkout():
                return self._roles.plan(assignment, task)
        except GitError:
            self._note_unpushed()
            raise

    def _note_unpushed(self) -> None:
        """To other machines, a plan without its files is half a plan."""
        ws = self._ws
        with ws.transaction():
            last = ws.store.last(Run, "run:planner", self._mission.key)
            if last and last.loop and self._invocation.options.remote:
                last.failed = True
                ws.store.save(last, "not pushed")

    def _make_first_plan(self) -> None:
        ws, mission = self._ws, self._ws.reread(self._mission)
        if self._asked["plan"] >= TRIES:
            fix = "Add some, or give the loop a --check."
            raise Stop("stalled", f"The planner added no task. {fix}")
        self._invocation.require_room()
        # A check that fails before anyone has touched a file is one whose pass means something.
        self._roles.setup.prepare()
        with suppress(SetupFailed):  # there may be no app to serve yet
            found = verify(ws, mission, mission_checks(ws, mission), False)
            if any(one.check.command for one in found) and all(one.holds for one in found):
                ws.say(_PASSES_ALREADY)
        self._set_critique("due")
        fair = self._ask(prompts.FIRST_PLAN)
        if ws.store.count("task", mission.key):
            return
        self._set_critique("")
        if fair and not reminders.pending(ws, mission):
            self._asked["plan"] += 1
            self._add_tasks_for_checks(failing_only=False)

    def _critique(self) -> None:
        turn = self._roles.critique()
        count = len(self._findings())
        self._asked["critique"] += turn.fair
        if turn.finished:
            self._ws.say(f"  The critique has {plural(count, 'objection')}.")
        elif self._asked["critique"] >= TRIES:
            self._ws.say("  Warning: no critic finished, so the plan goes on without a critique.")
        else:
            return
        self._set_critique("objected" if count else "")

    def _findings(self) -> list[Note]:
        ws, key = self._ws, self._mission.key
        critics = {run.actor for run in ws.store.linked(Run, "run:reviewer", key) if not run.task}
        found = ws.store.linked(Note, "note:finding", key)
        return [note for note in found if note.created_by in critics]

    def _objections(self) -> str:
        objected = self._ws.reread(self._mission).critique == "objected"
        return prompts.for_objections(self._findings()) if objected else ""

    def _set_critique(self, stage: Critique) -> None:
        with self._ws.transaction():
            mission = self._ws.reread(self._mission)
            mission.critique = stage
            self._ws.store.save(mission, "planning")

    def _announce(self) -> None:
        if count := progress.unfinished(self._ws, self._mission):
            self._ws.say(f"  The plan has {plural(count, 'task')} to do.")
            self._invocation.budget.scale(count)
            self._ws.say(self._invocation.budget.describe())

    def _add_tasks_for_checks(self, failing_only: bool) -> None:
        """For an agent that never calls Waypost, the mission's own checks are the plan."""
        ws, mission = self._ws, self._ws.reread(self._mission)
        for command in (criterion.check for criterion in mission.criteria if criterion.check):
            receipt = receipts.latest(ws, command)
            failing = receipt if receipt and not receipt.passed else None
            if self._asked[f"check {command}"] or (failing_only and not failing):
                continue
            self._asked[f"check {command}"] += 1
            title = f"Meet the goal, so that `{line(command, 100)}` passes"
            with ws.transaction():
                (task,) = tasks.add(ws, mission, [tasks.TaskFields(title=title, check=command)])
                if failing:
                    task.failure, task.seen_to_fail = failing.key, True
                    ws.store.save(task, "checked")
            ws.say(f"  The planner added no task, so Waypost made {task.id} from the goal: {title}")
