"""The loop: keep house, read the state, choose a step, carry it out.

Each step is chosen from what is on record, so any step may be the last.
"""

import math
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from waypost.briefing import live, live_file
from waypost.checks import sandbox, trust
from waypost.checks.server import SetupFailed
from waypost.loop import finish, imported_plan, peers, planner, preflight, startup
from waypost.loop.baseline import take_baseline
from waypost.loop.job import Job
from waypost.loop.limits import POLL_SECONDS, BackingOff, Stop
from waypost.loop.planned_work import land_plan
from waypost.loop.state import read_state
from waypost.loop.steps import (
    Finalize,
    Finish,
    Plan,
    RunTask,
    State,
    Step,
    TakeBaseline,
    Wait,
    back_off,
    next_step,
)
from waypost.loop.task import run_task
from waypost.loop.workdir import InPlace
from waypost.loop.workers import Workers
from waypost.plan import leases, progress, reminders, steering
from waypost.records.plan import Task
from waypost.store import config
from waypost.store.interface import is_transient, retry
from waypost.util import shell
from waypost.util.errors import WaypostError, usage
from waypost.util.git import GitError
from waypost.util.text import epoch, line, listing

_TASKS_LOOKED_AT = 50
"""At the start. Each of the others is looked at when its turn comes."""
_LONGEST_NAP = 2.0
_NAP_SHARE = 0.1
_INTERRUPTED = "Finishing what is under way, and starting nothing new. Ctrl-C again stops at once."


class Runner:
    def __init__(self, job: Job) -> None:
        self._job, self._ws = job, job.ws
        self._here = InPlace(job)
        self._workers = Workers(job)
        self._peers = peers.Peers(job.ws)
        self._has_begun = self._has_waited_for_peers = False
        self._setup_failure: SetupFailed | None = None
        self._stamp = ""
        """Of the tasks and loops, when the state was last read."""
        self._heeded = ""
        """The key of the last directive at that moment."""
        self._notices: set[str] = set()
        self._asleep_over = ""
        self._asleep_since = 0.0

    def run(self) -> Stop:
        job, ws = self._job, self._ws
        if job.options.workers > 1 and not job.commits:
            fix = "Run it in a git repository and without --no-commit, or leave out --workers."
            raise usage("Parallel workers need git, to merge their work.", fix)
        try:
            finish.stop_if_over(self._here)
            trust.require_mission(ws, job.mission)
            with _heeding_ctrl_c(job), shell.quick_watchdogs():
                while True:
                    self._serve()
        except Stop as stop:
            return stop
        except (GitError, SetupFailed, trust.Untrusted, sandbox.NoSandbox) as error:
            gap = "\n" if "\n" in error.message else " "  # it may end in a command's output
            return Stop("waiting", f"{error.message}{gap}{error.hint}".strip())
        except KeyboardInterrupt:
            return Stop("interrupted", "Nothing is lost.")
        finally:
            self._here.setup.clear()

    def _serve(self) -> None:
        """Returns if other loops have given this one up. It then joins anew, as after a kill."""
        try:
            with startup.opened(self._here), self._workers.opened():
                if not self._has_begun:
                    self._begin()
                while True:
                    retry(self._advance)
        except WaypostError as error:
            if error.code != "taken_over" and not is_transient(error):
                raise
            self._ws.say(f"{error.message} Starting again from what is on record.")

    def _begin(self) -> None:
        job, ws, mission = self._job, self._ws, self._job.mission
        for task in leases.active(ws, mission):
            if leases.is_mine(ws, task):  # whoever starts the loop hands their work over to it
                leases.release(ws, task)
        config.pin(ws.paths)
        sandbox.remember(ws)
        job.budget.workers = job.options.workers
        job.budget.scale(progress.unfinished(ws, mission))
        ws.say(_banner(job))
        if ws.sandbox and (gap := ws.sandbox.gap(ws.paths)):
            ws.say(gap)
        if job.options.uses_worktrees or ws.paths.is_job_tree:
            preflight.announce(
                job, ws.store.linked(Task, "task:open", mission.key, _TASKS_LOOKED_AT)
            )
        self._lift_stop()
        live_file.ensure(ws)
        job.feed.on_banner()
        if not self._here.has_changes():
            job.sync()
        self._has_begun = True

    def _lift_stop(self) -> None:
        """Not one that came while the loop was starting. Nor is a timer a word from the person."""
        job, ws = self._job, self._ws
        with ws.transaction():
            last = steering.latest_directive(ws, job.mission.key)
            if not last or last.directive != "STOP" or job.options.once:
                return
            if epoch(last.created_at) > ws.store.now() - job.budget.age:
                return
            steering.overrule(ws, last, "RESUME", "the loop was started again")
        ws.say("Starting again lifts the STOP.")

    def _advance(self) -> None:
        """One step. Whatever ends the loop, the workers that are under way finish first."""
        workers = self._workers
        try:
            try:
                workers.collect(0)
                kept_at = self._peers.stamp()
                self._keep_house()
                step = next_step(self._read_state())
                if isinstance(step, Stop | Wait) and self._stamp != kept_at:
                    return  # a loop that has gone meanwhile may have left work to take over
                self._claim_and_carry_out(step)
                self._setup_failure = None
            except BackingOff:
                self._carry_out(back_off(self._read_state()))
        except SetupFailed as failure:
            workers.drain()
            self._ws.say(failure.message)
            self._setup_failure = failure
        except (Stop, GitError, trust.Untrusted) as stop:
            # Their work may have completed the mission, or ended the stall.
            may_pass = isinstance(stop, Stop) and stop.ending in ("budget_spent", "stalled")
            if not workers.drain() or not may_pass:
                workers.shelve_given_up()
                raise

    def _keep_house(self) -> None:
        """Put on record what has happened meanwhile, or what a loop that was killed left."""
        job, ws = self._job, self._ws
        ws.store.refresh()
        self._peers.require_membership()
        self._here.require_on_branch()
        job.mission = mission = ws.reread(job.mission)
        leases.sweep(ws, mission)
        peers.take_over(ws, job.remote, job.options.can)
        self._workers.shelve_given_up()
        if not self._workers.busy:
            self._here.put_away()
            land_plan(self._here)
        reminders.tick(ws, mission)
        if mission.status == "active":
            trust.require_mission(ws, mission)

    def _read_state(self) -> State:
        """Other machines write at any time, and a state must not mix two moments."""
        self._heeded = self._last_directive()
        while True:
            self._stamp = self._peers.stamp()
            state = read_state(self._here, self._workers, self._setup_failure)
            if self._peers.stamp() == self._stamp:
                return state

    def _claim_and_carry_out(self, step: Step) -> None:
        """Some steps are for one loop at a time. Another may have been first, so choose again."""
        if not _is_exclusive(step):
            self._carry_out(step)
            return
        with self._peers.planning_turn() as is_ours:
            if is_ours and (not self._peers.own.loop or next_step(self._read_state()) == step):
                if self._job.remote and not (self._here.unfinished() or self._here.has_changes()):
                    self._job.sync()
                self._carry_out(step)

    def _carry_out(self, step: Step) -> None:
        if not isinstance(step, Wait):
            self._asleep_over = ""
            self._job.feed.wait_for("")
        match step:
            case RunTask():
                self._run_task(step)
            case Plan():
                planner.plan(self._here, step)
            case TakeBaseline():
                take_baseline(self._here)
            case Finish():
                imported_plan.tick_off(self._here)
                finish.finish(self._here, step)
            case Finalize():
                self._finalize(step)
            case Wait():
                self._wait(step)
            case Stop():
                if not self._workers.busy and step.ending != "interrupted":
                    imported_plan.tick_off(self._here)
                raise step

    def _run_task(self, step: RunTask) -> None:
        job, task = self._job, step.task
        is_new_work = task.status == "open"
        if is_new_work:
            if imported_plan.close_heading(self._ws, task):
                return
            self._catch_up_with_peers()
        if step.in_worktree:
            if is_new_work:
                preflight.announce(job, [task])
            self._workers.start(task)
        elif not is_new_work or self._here.reserve(task):
            with job.holding_checkout():
                run_task(task, self._here)

    def _catch_up_with_peers(self) -> None:
        """Another loop's planner may have added files and tasks."""
        job = self._job
        if self._has_waited_for_peers:
            with job.holding_checkout():
                if not self._here.unfinished():
                    job.sync()
            self._has_waited_for_peers = False
        if self._peers.others():
            job.budget.scale(progress.unfinished(self._ws, job.mission))

    def _finalize(self, step: Finalize) -> None:
        """Leave a plain STOP, which starting again lifts, unless a newer word has come."""
        ws = self._ws
        with ws.transaction():
            last = steering.latest_directive(ws, self._job.mission.key)
            if last and last.key == self._heeded:
                steering.overrule(ws, last, "STOP", "the work is finalized")
        raise Stop("waiting", step.reason)

    def _wait(self, step: Wait) -> None:
        job, ws = self._job, self._ws
        match step.on:
            case "a worker":
                self._workers.collect(POLL_SECONDS)
            case "all workers":
                self._workers.drain()
            case "person":
                self._await_person(step.announcement)
            case "backoff":
                self._sit_out_backoff(step.announcement)
            case "reminders":
                keys = (reminder.key for reminder in reminders.pending(ws, job.mission))
                self._fall_asleep(" ".join(keys), step.announcement)
                self._sleep()
            case "lock" | "peers":
                self._has_waited_for_peers = True
                if step.on == "peers":
                    self._peers.note_idle(self._stamp)
                self._fall_asleep("peers", step.announcement)
                self._sleep()

    def _await_person(self, announcement: str) -> None:
        ws, budget = self._ws, self._job.budget
        ws.say(announcement)
        self._job.feed.wait_for(announcement)
        self._job.feed.on_start()
        began = time.monotonic()
        while not self._has_news() and not budget.interrupted:
            if ws.reread(self._job.mission).status != "active":
                break
            self._nap(began)
        budget.leave_out(time.monotonic() - began)

    def _sit_out_backoff(self, announcement: str) -> None:
        """It still heeds the person and the other workers."""
        job = self._job
        if job.backoff.seconds_left >= 1:
            self._fall_asleep(f"backoff {job.budget.runs}", announcement)
        while (left := job.backoff.seconds_left) and not self._has_news():
            if job.budget.interrupted or self._workers.has_ended():
                return
            reminders.tick(self._ws, job.mission)
            self._sleep(left)

    def _fall_asleep(self, over: str, announcement: str) -> None:
        """``over`` names what is awaited, so that each wait is announced once."""
        if self._asleep_over != over:
            self._asleep_over, self._asleep_since = over, time.monotonic()
            self._here.setup.clear()
            lead = "" if self._workers.busy else "Asleep, with no agent running. "
            self._ws.say(lead + announcement)
            if not self._workers.busy:
                self._job.feed.wait_for(f"{announcement} (Said at {time.strftime('%H:%M')}.)")
            if not (over.startswith("backoff") and self._job.backoff.is_after_crash):
                self._job.feed.on_start()

    def _sleep(self, most: float = math.inf) -> None:
        if self._workers.busy:
            time.sleep(min(most, POLL_SECONDS))
        else:
            self._job.budget.note_sleep(self._nap(self._asleep_since, most))

    def _nap(self, since: float, most: float = _LONGEST_NAP) -> float:
        """Sleep until the next look, which comes later the longer the wait. Returns how long."""
        began = time.monotonic()
        end = began + min(most, _LONGEST_NAP, max(POLL_SECONDS, (began - since) * _NAP_SHARE))
        while (left := end - time.monotonic()) > 0 and not self._job.budget.interrupted:
            time.sleep(min(left, POLL_SECONDS))
        return time.monotonic() - began

    def _has_news(self) -> bool:
        return self._last_directive() != self._heeded

    def _last_directive(self) -> str:
        """Its key, once live.md has been read."""
        ws = self._ws
        ws.store.refresh()
        earlier = len(ws.store.notices)
        live.read_in(ws)
        for notice in ws.store.notices[earlier:]:  # or an unreadable file would fill the screen
            if notice in self._notices:
                ws.store.notices.remove(notice)
            self._notices.add(notice)
        last = steering.latest_directive(ws, self._job.mission.key)
        return last.key if last else ""


def _banner(job: Job) -> str:
    ws, mission = job.ws, job.mission
    if ws.sandbox:
        ws.sandbox.establish(ws.paths)
    place = f"Branch {mission.branch}, in {ws.paths.top}"
    if not ws.paths.is_job_tree:
        branch = job.repo.guard.branch
        place = f"Working in {ws.root}" + (f", on {line(branch)}" if branch else "")
    checks = listing([f"`{line(check, 100)}`" for check in mission.checks], 4)
    has_tasks = ws.store.count("task", mission.key)
    looks = not has_tasks or progress.lacks_checks(ws, mission)
    without = "the first run looks for the project's own" if looks else "each task's own"
    reviewer = f"; reviews by {job.reviewer.description}" if job.reviewer is not job.agent else ""
    confined = "in a sandbox" if ws.sandbox else "with NO sandbox"
    return (
        f"Mission {mission.id}: {line(mission.goal)}\n{place}\nChecks: {checks or without}.\n"
        f"Agent: {job.agent.description}{reviewer}, {confined}. {job.budget.describe()}"
    )


def _is_exclusive(step: Step) -> bool:
    if isinstance(
        step, RunTask
    ):  # a worktree and new work in the checkout have claims of their own
        return step.task.status == "needs_review" and not step.in_worktree
    return isinstance(step, Plan) or (isinstance(step, Finish) and step.how != "over")


@contextmanager
def _heeding_ctrl_c(job: Job) -> Iterator[None]:
    """The first lets the runs under way finish. The second stops at once, as SIGTERM does."""
    in_main_thread = threading.current_thread() is threading.main_thread()
    if not in_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield  # the program around us has its own plans for the signal
        return

    def first(*_: object) -> None:
        terminate = signal.getsignal(signal.SIGTERM)
        second = terminate if callable(terminate) else signal.default_int_handler
        signal.signal(signal.SIGINT, second)
        job.budget.interrupted = True
        # Not from here: this thread may be in the middle of printing.
        threading.Thread(target=job.ws.say, args=(_INTERRUPTED,)).start()

    signal.signal(signal.SIGINT, first)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
