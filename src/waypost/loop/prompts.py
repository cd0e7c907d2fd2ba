"""What an agent reads on stdin: its role card, its assignment and the briefing."""

from waypost.briefing import live, review_package
from waypost.briefing.evidence import gather_inputs, render_inputs
from waypost.briefing.resume import briefing
from waypost.briefing.sections import STEERING_HEADING, steering_batch, steering_row
from waypost.briefing.task import RELATED, recall
from waypost.hosts.cards import role_card
from waypost.plan import leases, reminders, steering
from waypost.plan.audit import Gap
from waypost.records.memory import Note
from waypost.records.plan import Mission, Task
from waypost.records.runs import Run
from waypost.records.steering import Reminder
from waypost.store.workspace import Workspace
from waypost.util.text import block, line, listing

FIRST_PLAN = "This mission has no plan yet. Make one."
UNFINISHED_PLAN = (
    "The last planner did not finish. See what it made (waypost task list), and complete that."
)
CRITIQUE = (
    "Critique the new plan, before any work on it begins. There is no task to review. "
    "Record each objection as: waypost note add finding TEXT"
)
BLIND_REVIEW = "The package is the folder that you are in. Judge it, and record your verdict."
REMINDED = "A reminder is due. Act on it, by changing the plan if it calls for that."
IN_WORKTREES = (
    "\nThe tasks will be built and checked in git worktrees. Of the files that git ignores, those "
    "get copies of only the installed dependencies and .env. The mission's set-up command runs in "
    "each, and must install nothing outside that folder. Checks must use relative paths."
)
STEERED = (
    "A person has read the plan, and steered. Change the plan to do as they say, and keep what "
    "they did not object to."
)
ATTEMPT = (
    "\nThis is one of several independent attempts at it, of which the best is kept. This folder "
    "is a git worktree of your own: stay in it. `waypost task done` runs the check and accepts "
    "nothing. You cannot block the task or wait: if you cannot do it, say why and end the run."
)
RESUMED_ATTEMPT = (
    "\nAn earlier run on this attempt was cut short. What it had done is in this folder: "
    "look at that first, and carry on from it."
)
CHANGE_COURSE = (
    "\nA model has graded the runs on it so far, and thinks that they are going nowhere. That is "
    "only advice. Take a different approach; or, if the task cannot be done as it is, block it "
    "and say why."
)
_EARLIER_RUNS = 3


def assigned(card: str, preset: str, assignment: str) -> str:
    return f"{role_card(card, preset).rstrip()}\n\n## Your assignment\n{assignment}\n"


def briefed(ws: Workspace, mission: Mission, prompt: str) -> str:
    """The prompt with the briefing. The steering in it counts as delivered to this run."""
    live.read_in(ws)
    prompt += f"\n{briefing(ws, ws.reread(mission))[0]}\n"
    with ws.transaction():
        told = steering_batch(ws)
        # The briefing may have cut some, and an agent need not ever call Waypost.
        cut = [row for record in told if (row := steering_row(ws, record)) not in prompt]
        steering.mark_told(ws, told)
    if cut:
        prompt += "\n".join([f"\n## {STEERING_HEADING}, in full", *cut, ""])
    return prompt


def for_worker(ws: Workspace, task: Task) -> str:
    text = f"Work on task {task.id}, and on no other. It has been taken for you."
    if task.one_way:
        text += f"\nIt is a one-way step, and {_step_state(task)}."
    # In full, since the briefing may have to cut them.
    if task.because:
        text += f"\nWhy it is open again: {block(task.because)}"
    if task.details:
        text += f"\nGuidance: {block(task.details)}"
    return text + _earlier_runs(ws, task) + render_inputs(gather_inputs(ws, task))


def _step_state(task: Task) -> str:
    if leases.only_rest_is_left(task):
        return "the step itself is done, a person says: do not repeat it, and do only the rest"
    if task.step == "waited" or (task.resumed and not task.applied_check):
        return "an earlier run began it and then waited: do not repeat it"
    if task.step:
        return "its applied-check says that it did not happen"
    if task.applied_check:
        return "it has not been carried out yet"
    return "Waypost has no record that it was carried out"


def _earlier_runs(ws: Workspace, task: Task) -> str:
    """With parallel workers, the briefing's last run is seldom this task's."""
    latest = ws.store.linked(Run, "run:on", task.key, _EARLIER_RUNS + 1, last=True)
    ended = [run for run in latest if run.status != "running" and run.role == "worker"]
    rows = [f"\n- {run.id}: {block(run.outcome)}" for run in ended[:_EARLIER_RUNS]]
    return "\nHow the last runs on it ended, the latest first:" + "".join(rows) if rows else ""


def for_worktree(conflicts: list[str]) -> str:
    text = (
        "\nOthers work beside you, so this folder is a git worktree of your own: stay in it. "
        "`waypost task done` submits the task, and the loop accepts it once it is merged. "
        "Changes inside a submodule cannot be merged."
    )
    if conflicts:
        text += (
            f"\nYour earlier work conflicts with what was merged since: {listing(conflicts, 30)}."
            " Edit those files so that both sides' work holds, and remove the conflict markers. "
            "No git command is needed."
        )
    return text


def for_reminders(ws: Workspace, due: list[Reminder]) -> str:
    return "".join(f"\n{reminders.note(ws, reminder)}" for reminder in due)


def earlier_work(ws: Workspace, mission: Mission, task: Task | None) -> str:
    """The first search is made for the planner, so that it cannot be skipped."""
    mission = ws.reread(mission)
    about = Task(mission=mission.key, title=mission.goal)
    about.accept = [criterion.label for criterion in mission.criteria]
    rows = [f"\n{recalled.text}" for recalled in recall(ws, task or about, [])]
    return f"\n{RELATED}:" + "".join(rows) if rows else ""


def for_titles(subjects: list[str]) -> str:
    rows = "".join(f"\n- {line(subject, 100)}" for subject in subjects[:5])
    return (
        f"\nA task's title is its commit's subject, so write it like these:{rows}" if rows else ""
    )


def for_objections(findings: list[Note]) -> str:
    rows = [f"- {block(note.text)}" for note in findings[:30]]
    heading = (
        "A fresh reader objects to your plan. Change it where they are right, and add nothing "
        "twice. Where they are wrong, record why as a decision."
    )
    return "\n".join([heading, *rows])


def for_replacement(task: Task) -> str:
    return (
        f"Task {task.id} was rejected. Replace it with a different route, or drop it and say why."
    )


def for_gaps(gaps: list[Gap]) -> str:
    rows = [f"- {line(gap.message, 1_000)}" for gap in gaps[:20]]
    return "\n".join(["The audit failed. Add or reopen tasks that close these gaps:", *rows])


def for_reviewer(ws: Workspace, task: Task) -> str:
    package = review_package.render(task, review_package.gather(ws, task))
    return f"Review task {task.id}, and give a verdict.\n{package}"
