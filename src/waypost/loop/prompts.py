"""What an agent reads on stdin: its role card, its assignment and the briefing."""

from waypost.briefing import live, review_package
from waypost.briefing.evidence import gather_inputs, render_inputs
from waypost.briefing.resume import briefing
from waypost.briefing.sections import STEERING_HEADING, steering_batch, steering_row
from waypost.briefing.task import RELATED, recall
from waypost.hosts.cards import role_card
from waypost.plan import leases, progress, reminders, steering
from waypost.plan.audit import Gap
from waypost.records.memory import Note
from waypost.records.plan import Mission, Task
from waypost.records.runs import Run
from waypost.records.steering import Reminder
from waypost.store.workspace import Workspace
from waypost.util.text import block, line, listing

UNFINISHED_PLAN = (
    "The last planner did not finish. See what it made (waypost task list), and complete that."
)
CRITIQUE = "Critique the new plan, before any work on it begins."
OBJECTED = (
    "A fresh reader objects to the plan: see the findings below. Where they are wrong, record why "
    "as a decision. Where they are right, change the plan, starting with: waypost task edit ID"
)
BLIND_REVIEW = "The package is the folder that you are in. Judge it, and record your verdict."
REMINDED = "A reminder is due. Act on it, by changing the plan if it calls for that."
IN_WORKTREES = (
    "\nThe tasks will be built and checked in git worktrees. Of the files that git ignores, those "
    "get copies of only the installed dependencies and .env. The mission's set-up command runs in "
    "each, and must install nothing outside that folder. Checks must use relative paths."
)
SANDBOXED = (
    "\nA sandbox lets you write only here, in caches and in temporary folders. Git is read-only."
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
_FIND_CHECKS = (
    "\nThe job has no check yet. First see what the project's CI and contributing notes require of "
    "a change, and record each gate that runs here: waypost mission amend --check CMD"
)
_EARLIER_RUNS = 3
_LONG_COMMAND = 60


def assigned(card: str, preset: str, assignment: str) -> str:
    return f"{role_card(card, preset).rstrip()}\n\n## Your assignment\n{assignment}\n"


def briefed(ws: Workspace, mission: Mission, prompt: str, task: Task | None = None) -> str:
    """The prompt with the briefing, and then in full whatever that had to cut."""
    live.read_in(ws)
    mission, task = ws.reread(mission), task and ws.reread(task)
    prompt += f"\n{briefing(ws, mission, with_task=ws.role != 'reviewer')[0]}\n"
    with ws.transaction():  # an agent need not ever call Waypost
        told = steering_batch(ws)
        steered = [steering_row(ws, record) for record in told]
        steering.mark_told(ws, told)
    whole = {f"{STEERING_HEADING}, in full": steered}
    if ws.role == "planner" and mission.critique == "objected":
        whole["More findings"] = [block(note.text) for note in objections(ws, mission)[:30]]
    if task and ws.role != "reviewer":
        whole["The task, in full"] = [block(task.details), block(task.because)]
        whole["How earlier runs on it ended, the latest first"] = _earlier_runs(ws, task)
    for heading, texts in whole.items():
        if cut := [text for text in texts if text not in prompt]:
            prompt += "\n".join(
                [f"\n## {heading}", *(f"- {text.removeprefix('- ')}" for text in cut), ""]
            )
    return _naming_checks_once(prompt, mission, task)


def _naming_checks_once(prompt: str, mission: Mission, task: Task | None) -> str:
    """A long command is spelled out where it is laid down, and elsewhere only referred to."""
    names = {task.check: "this task's check"} if task else {}
    for number, criterion in enumerate(mission.criteria, 1):
        names[criterion.check] = f"the check of criterion {number}"
    for command, name in names.items():
        quoted, as_term = block(f"`{command}`"), f"\nCheck: {block(command)}\n"
        laid_down = f". {quoted} passes\n" if command in mission.checks else as_term
        if len(command) > _LONG_COMMAND and laid_down in prompt:
            cut = (f"`{line(command, most)}`" for most in (100, 160, 200, 300))
            parts = prompt.split(laid_down, 1)
            for mention in (quoted, *cut):
                parts = [part.replace(mention, name) for part in parts]
            prompt = laid_down.join(part.replace(as_term, f"\nCheck: {name}\n") for part in parts)
    return prompt


def for_first_run(mission: Mission, must_plan: bool, goes_on: bool) -> str:
    if not must_plan:
        text = "Do the job below, or plan it."
    elif mission.spec:
        text = "Plan the job below, and leave out no feature of its specification. "
        text += "Each is a task, or an --accept of one."
    else:
        text = "Plan the job below. A person will read the plan before any work on it."
    if goes_on:
        text += " An earlier run was cut short: its edits are here, so go on from them."
    return text


def for_worker(ws: Workspace, task: Task) -> str:
    text = f"Work on task {task.id}, and on no other."
    if task.one_way:
        text += f"\nIt is a one-way step, and {_step_state(task)}."
    if task.answers == "goal" and task.workers[1:]:
        text += (
            f"\nIf it is too much for one run, split it: waypost task add TITLE --parent {task.id}"
        )
    if progress.lacks_checks(ws, ws.store.get(Mission, task.mission)):
        text += _FIND_CHECKS
    if task.planned:
        text += f"\nThe planner wrote these for it: {listing(list(task.planned))}."
    return text + render_inputs(gather_inputs(ws, task))


def _step_state(task: Task) -> str:
    if leases.only_rest_is_left(task):
        return "the step itself has already happened: do not repeat it, and do only the rest"
    if task.step == "waited" or (task.resumed and not task.applied_check):
        return "an earlier run began it and then waited: do not repeat it"
    if task.step:
        return "its applied-check says that it did not happen"
    if task.applied_check:
        return "it has not been carried out yet"
    return "Waypost has no record that it was carried out"


def _earlier_runs(ws: Workspace, task: Task) -> list[str]:
    """With parallel workers, the briefing's last run is seldom this task's."""
    latest = ws.store.linked(Run, "run:on", task.key, _EARLIER_RUNS + 1, last=True)
    ended = [run for run in latest if run.status != "running" and run.is_work]
    return list(dict.fromkeys(block(run.outcome) for run in ended[:_EARLIER_RUNS]))


def for_worktree(conflicts: list[str]) -> str:
    text = (
        "\nOthers work beside you, so stay in this folder, which is your own git worktree. "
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


def objections(ws: Workspace, mission: Mission) -> list[Note]:
    """The findings of the plan's critics."""
    store, key = ws.store, mission.key
    critics = {run.actor for run in store.linked(Run, "run:reviewer", key) if not run.task}
    return [note for note in store.linked(Note, "note:finding", key) if note.created_by in critics]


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
