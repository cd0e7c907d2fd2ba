"""What the loop does next. Nothing here reads or changes anything: it all comes in a ``State``."""

from typing import Literal

from msgspec import Struct

from waypost.checks.server import SetupFailed
from waypost.loop.limits import Stop
from waypost.plan.jobs import PLAN_IS_READY
from waypost.records.plan import Task
from waypost.records.steering import Steering
from waypost.util.text import duration, line

_LONGEST_WAIT_ONCE = 60.0


class RunTask(Struct):
    task: Task
    in_worktree: bool = False


class Plan(Struct):
    kind: Literal[
        "first", "resume", "critique", "objections", "steered", "replace", "reminder", "setup"
    ]
    task: Task | None = None
    failure: SetupFailed | None = None


class TakeBaseline(Struct):
    """Run the mission's checks on the files from before any work, and say what fails there."""


class Finish(Struct):
    """Audit the mission and complete it. One that is ``over`` is only confirmed."""

    how: Literal["audit", "as it stands", "over"] = "audit"


class Finalize(Struct):
    """Carry out a FINALIZE AND STOP."""

    reason: str


class Wait(Struct):
    on: Literal["a worker", "all workers", "person", "backoff", "reminders", "lock", "peers"]
    announcement: str = ""


Step = RunTask | Plan | TakeBaseline | Finish | Finalize | Wait | Stop


class State(Struct, kw_only=True):
    """It has the first candidate of each kind, so a step costs the same in a plan of any size."""

    once: bool = False
    plan_only: bool = False
    parallel: bool = False
    can_merge: bool = True
    """The loop may commit, so it can use worktrees."""

    is_over: bool = False
    """The mission is completed or parked."""
    ending: Stop | None = None
    """Ctrl-C was pressed, or the agent cannot run."""
    mission_budget_spent: bool = False
    cap: Stop | None = None
    """Why the loop's own budget allows no more runs."""
    out_of_time: Stop | None = None
    backoff_seconds: float = 0.0
    backoff_cause: str = ""
    directive: Steering | None = None
    """The person's last word, unless that was RESUME."""
    progress: str = ""

    busy: bool = False
    workers_full: bool = False
    peer_has_lock: bool = False
    """Another machine's loop is planning, auditing, or doing a task that runs alone."""
    peers_at_work: bool = False
    peers_may_go_on: bool = False
    """Work is left, and another loop has yet to find that it can do none of it."""
    peer_is_silent: bool = False

    # A ``Stop`` stands for a planner's run that has been tried too often.
    setup_repair: Plan | Stop | None = None
    baseline_due: bool = False
    plan_due: Plan | Stop | None = None
    replan_due: Plan | None = None

    in_checkout: Task | None = None
    """The task whose half-done work is in the checkout."""
    in_hand: Task | None = None
    """The same, if an agent can go on with it."""
    undecided: Stop | None = None
    """No reviewer gave a verdict on it, and its files are in the way of other work."""
    to_commit: Task | None = None
    """Accepted in the checkout by a loop that got no further."""
    to_land: Task | None = None
    """The same in a worktree."""
    to_review: Task | None = None
    to_resume: Task | None = None
    """The task in hand, else an interrupted one-way step, else a regression."""
    ready: Task | None = None
    rollouts_due: set[str] = set()
    repaired_in_worktree: set[str] = set()

    awaited: str = ""
    """The reminders that are worth sleeping for, in words."""
    blockers: Stop | None = None
    """Why nothing can start, although the mission is unfinished."""


def next_step(s: State) -> Step:
    if s.setup_repair:
        return with_agent(s, s.setup_repair)
    if s.to_commit:
        return when_idle(s, RunTask(s.to_commit))
    if s.is_over:
        return when_idle(s, Finish("over"))
    if s.ending:
        return s.ending
    if s.mission_budget_spent:
        return when_idle(s, when_alone(s, Finish("as it stands")))
    if s.directive:
        return when_idle(s, obey(s, s.directive))
    if s.workers_full:
        return Wait("a worker")
    if s.peer_has_lock:
        return await_peers(s, "lock")
    if s.baseline_due:
        return TakeBaseline()
    if s.plan_due:
        return with_agent(s, s.plan_due)
    if s.plan_only:
        return Stop("waiting", PLAN_IS_READY)
    if s.to_land:
        return where(s, s.to_land)
    if s.undecided and not s.to_review:
        return s.undecided
    if task := s.to_review or s.to_resume:
        return with_agent(s, where(s, task))
    if s.replan_due:
        return with_agent(s, s.replan_due)
    if s.ready:
        return with_agent(s, where(s, s.ready))
    if s.busy:
        return Wait("a worker")
    if s.awaited:
        return await_reminders(s)
    if s.peers_may_go_on:
        return await_peers(s, "peers")
    return s.blockers or when_alone(s, Finish())


def where(s: State, task: Task) -> RunTask | Wait:
    """Where a task runs. New work in the checkout needs that to itself."""
    if task.status != "open":
        return RunTask(task, in_worktree=bool(task.unmerged) and s.can_merge)
    if _suits_a_worktree(s, task):
        return RunTask(task, in_worktree=True)
    return Wait("a worker") if s.busy else RunTask(task)


def _suits_a_worktree(s: State, task: Task) -> bool:
    if not s.can_merge or (s.in_checkout and task.key == s.in_checkout.key):
        return False
    if task.unmerged or task.merges or task.key in s.rollouts_due:
        return True
    # A one-way step cannot go back to a worker after a conflict. And a task that breaks twice
    # may depend on files that git ignores.
    broke_twice = task.regression and task.key in s.repaired_in_worktree
    return s.parallel and not task.one_way and not broke_twice


def with_agent(s: State, step: Step) -> Step:
    """A cap or a back-off holds up only the steps that launch an agent."""
    if isinstance(step, Stop):
        return step
    return s.ending or s.cap or (back_off(s) if s.backoff_seconds else step)


def back_off(s: State) -> Step:
    left = duration(s.backoff_seconds)
    if s.once and s.backoff_seconds > _LONGEST_WAIT_ONCE:
        return when_idle(s, Stop("asleep", f"There are {left} to wait for {s.backoff_cause}."))
    return s.cap or Wait("backoff", f"Waiting {left} for {s.backoff_cause}.")


def obey(s: State, given: Steering) -> Step:
    said = f"A person said: {line(given.text, 300)}"
    if given.directive == "STOP":
        return Stop("waiting", said)
    if given.directive != "PAUSE":
        if s.in_hand:
            return with_agent(s, where(s, s.in_hand))
        said = f"Finalized. {s.progress}. {said}"
    if given.directive == "FINALIZE AND STOP":
        return Finalize(said)
    if s.once:
        return Stop("waiting", f"{said} To go on: waypost steer RESUME")
    return Wait("person", f"{said}\nWaiting for: waypost steer RESUME, or waypost stop")


def when_idle(s: State, step: Step) -> Step:
    return Wait("all workers") if s.busy else step


def when_alone(s: State, step: Step) -> Step:
    return await_peers(s, "lock") if s.peers_at_work else step


def await_reminders(s: State) -> Step:
    awaited = f"Awaited: {s.awaited}"
    return Stop("asleep", awaited) if s.once else s.cap or Wait("reminders", awaited)


def await_peers(s: State, on: Literal["lock", "peers"]) -> Step:
    if s.busy:
        return Wait("a worker")
    if s.once and not s.peer_is_silent:  # a takeover is worth staying for
        return Stop("asleep", "Other machines are at work on all that can be done.")
    return s.out_of_time or Wait(on, "Waiting for the loops of other machines.")
