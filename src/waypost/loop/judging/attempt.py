"""One attempt of a rollout: a fresh worker in a worktree of its own, and then the check."""

import msgspec

from waypost.checks.protected import ProtectedFiles
from waypost.checks.run import Unstable, run_check
from waypost.checks.server import ProjectSetup, SetupFailed
from waypost.hosts import Outcome
from waypost.judge import material
from waypost.loop.agents.dispatch import RunSpec
from waypost.loop.agents.turn import take_turn
from waypost.loop.invocation import Invocation
from waypost.loop.repo.worktrees import SAVED, Worktree
from waypost.plan import acceptance
from waypost.records.plan import Mission, Task
from waypost.records.runs import Entry, Receipt, Run
from waypost.store.workspace import Workspace
from waypost.util import git
from waypost.util.text import line, listing

NOTE = (
    "\nThis is one of several independent attempts at it, of which the best is kept. This folder "
    "is a git worktree of your own: stay in it. `waypost task done` runs the check and accepts "
    "nothing. You cannot block the task or wait: if you cannot do it, say why and end the run."
)
_RESUMED = (
    "\nAn earlier run on this attempt was cut short. What it had done is in this folder: "
    "look at that first, and carry on from it."
)
_DIFF_OPTIONS = (
    "--no-color",
    "--no-ext-diff",
    "--no-textconv",
)


class Attempt:
    """``ws`` is rooted in the worktree. The task is held by the rollout, and not by this run."""

    def __init__(
        self,
        ws: Workspace,
        mission: Mission,
        invocation: Invocation,
        task: Task,
        worktree: Worktree,
    ):
        self._ws = ws
        self._mission = mission
        self._invocation = invocation
        self._task = task
        self._worktree = worktree
        self._setup = ProjectSetup(ws, mission)

    def make(self, entry: Entry, assignment: str, label: str, resumed: bool) -> Entry:
        """The entry comes back unfinished if the agent had no fair try."""
        assignment += _RESUMED * resumed
        ws, setup = self._ws, self._setup
        try:
            setup.prepare()
            with take_turn(ws, self._mission, self._invocation, "worker", self._task) as turn:
                spec = RunSpec("worker", f"{assignment}\n{setup.note()}", label=label)
                # With a folder it gets no briefing of its own, which would tell of the others.
                spec.folder, spec.variables = ws.root, setup.variables()
                spec.safeguard = self._worktree.safeguard(ws.say)
                outcome = turn.launch(spec)
                setup.clear()
                self._worktree.save(SAVED)
                if turn.fair:
                    receipt, fault = self._examine(turn.ws, outcome)
                    verdict = f"is out: {fault}" if fault else "goes on to the judge"
                    turn.report(f"The attempt {verdict}.")
                    entry = msgspec.structs.replace(entry, run=turn.dispatch.run.id, reason=fault)
                    entry.receipt = receipt.key if receipt else ""
            return entry
        finally:
            setup.clear()

    def _examine(self, ws: Workspace, outcome: Outcome) -> tuple[Receipt | None, str]:
        """Its receipt, and why it is out, if it is."""
        task = self._task
        if violations := ProtectedFiles(ws).violations(
            task.guards, ws.reread(self._mission).guards
        ):
            return None, f"it changed protected files: {listing(violations)}"
        if not task.check:
            return None, "" if outcome.kind == "finished" else "its agent did not finish"
        try:
            self._setup.prepare()
            receipt = run_check(ws, acceptance.check_of(task))
        except (SetupFailed, Unstable) as error:
            return None, f"it could not be checked ({line(error.message, 300)})"
        return receipt, "" if receipt.passed else f"the check {receipt.verdict()}"


def run_of(ws: Workspace, task: Task, entry: Entry) -> Run:
    return ws.find(Run, entry.run, task.mission)


def changes(ws: Workspace, entry: Entry) -> str:
    """What the attempt changed, from where it branched off this worktree's commit."""
    span = f"HEAD...{entry.name}"
    return git.decode(git.run(ws.root, "diff", *_DIFF_OPTIONS, span, "--", ":/", ":!.waypost"))


def for_judge(ws: Workspace, task: Task, entry: Entry) -> str:
    receipt = ws.store.get(Receipt, entry.receipt) if entry.receipt else None
    return material.attempt(run_of(ws, task, entry), receipt, changes(ws, entry))
