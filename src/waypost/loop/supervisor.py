"""The loop. Each step is chosen from recorded state alone, so any step may be the last."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from waypost import hosts
from waypost.checks import launch, trust
from waypost.checks.server import SetupFailed
from waypost.loop import interrupts, obstacles, preflight
from waypost.loop.agents import assessment
from waypost.loop.agents.roles import Roles
from waypost.loop.agents.turn import NO_COST
from waypost.loop.checkout import Checkout
from waypost.loop.completion import Completion
from waypost.loop.control import Control
from waypost.loop.invocation import TRIES, Invocation
from waypost.loop.limits import POLL_SECONDS, BackingOff, Ending, Stop
from waypost.loop.machines.remote_sync import RemoteSync
from waypost.loop.parallel.workers import Workers
from waypost.loop.peers import Peers, take_over
from waypost.loop.planning import Planning
from waypost.loop.recheck import RegressionWatch
from waypost.loop.repo.commit import CommitRefused
from waypost.plan import graph, leases, missions, progress, reminders
from waypost.records.plan import Mission, Task
from waypost.store import interface
from waypost.store.workspace import Workspace
from waypost.util.errors import WaypostError, usage
from waypost.util.git import GitError
from waypost.util.text import duration, line, listing

_TASKS_LOOKED_AT = 50
"""At the start. Each of the others is looked at when its turn comes."""


class Supervisor:
    def __init__(self, ws: Workspace, mission: Mission, invocation: Invocation) -> None:
        self._ws = ws
        self._mission = mission
        self._invocation = invocation
        self._budget, self._options = invocation.budget, invocation.options
        self._checkout = Checkout(ws, mission, invocation)
        self.repo = self._checkout.repo
        self._roles = roles = Roles(ws, mission, invocation, self._checkout.safeguard)
        self._control = Control(ws, mission, invocation.budget, invocation.options.once)
        self._watch = RegressionWatch(ws, mission, roles.setup)
        self._peers = Peers(ws)
        self._remote = RemoteSync(ws, mission, invocation, self.repo)
        self._workers = self._new_workers()
        self._planning = Planning(ws, mission, invocation, roles, self._in_checkout)
        self._completion = Completion(
            ws,
            mission,
            invocation,
            roles,
            self._planning,
            self._ask_reviewer,
            self._remote,
            self._checkout,
        )
        self._pinned = self._begun = False
        self._asleep = ""
        self._asleep_since = 0.0

    def _new_workers(self) -> Workers:
        remote_branch = self._remote.remote_branch
        return Workers(
            self._ws, self._mission, self._invocation, self.repo, self._watch, remote_branch
        )

    def run(self) -> tuple[Ending, str]:
        if self._options.workers > 1 and not self._workers.usable:
            fix = "Run it in a git repository and without --no-commit, or leave out --workers."
            raise usage("Parallel workers need git, to merge their work.", fix)
        try:
            self._completion.stop_if_over()
            trust.require_mission(self._ws, self._mission)
            with (
                interrupts.heeded(self._budget, self._ws.say),
                launch.spare_watchdog(self._ws.paths.folder("checks")),
            ):
                while True:
                    self._serve()
        except Stop as stop:
            return stop.ending, stop.reason
        except (GitError, SetupFailed, trust.Untrusted) as error:
            quotes_output = "\n" in error.message
            return "waiting", f"{error.message}\n{error.hint}".strip() if quotes_output else str(
                error
            )
        except KeyboardInterrupt:
            return "interrupted", "Nothing is lost."
        finally:
            self._roles.setup.clear()
            self._completion.pinned_terms.close()

    def _serve(self) -> None:
        """Returns if other loops have given this one up. It then joins anew, as after a kill."""
        self._workers = self._new_workers()
        try:
            with (
                self._checkout.held(self._remote.branch_name),
                self._remote.opened(),
                self._workers.opened(),
            ):
                if not self._begun:
                    self._begin()
                while True:
                    interface.retry(self._advance)
        except WaypostError as error:
            if error.code != "taken_over" and not interface.is_transient(error):
                raise
            self._ws.say(f"{error.message} Starting again from what is on record.")

    def _begin(self) -> None:
        ws, agent = self._ws, self._invocation.agent
        for task in leases.active(ws, self._mission):
            if leases.is_mine(ws, task):  # whoever starts the loop hands their work over to it
                leases.release(ws, task)
        ws.say(f"Mission {self._mission.id}: {line(self._mission.goal)}")
        ws.say(f"Agent: {agent.description}")
        ws.say(hosts.boundary(agent, launch.pin_wrapper(ws)))
        if agent.sandboxed and ws.paths.is_connected():
            ws.say(hosts.NEEDS_NETWORK)
        if not agent.reports_cost:
            ws.say(NO_COST)
        if self._options.uses_worktrees:
            first = ws.store.linked(Task, "task:open", self._mission.key, _TASKS_LOOKED_AT)
            preflight.announce(ws, self._mission, self._invocation, first)
        self._control.begin()
        self._budget.workers = self._options.workers
        self._budget.scale(progress.unfinished(ws, self._mission))
        ws.say(self._budget.describe())
        if not self._checkout.has_changes():
            self._remote.sync()
        self._completion.pinned_terms.take()
        if accepted := self._checkout.unconfirmed():
            self._roles.confirm(accepted, self._checkout.restore_point(accepted))
        self._begun = True

    def _advance(self) -> None:
        """Whatever ends the loop, the workers that are under way finish first."""
        try:
            try:
                self._workers.collect(0)
                self._step()
            except SetupFailed as failure:
                self._workers.drain()
                self._exclusively(lambda: True, partial(self._planning.repair_setup, failure))
        except BackingOff:
            self._rest()
        except (Stop, GitError, trust.Untrusted) as stop:
            # Their work may have completed the mission, or ended the stall.
            may_pass = isinstance(stop, Stop) and stop.ending in ("budget_spent", "stalled")
            if not self._workers.drain() or not may_pass:
                self._workers.shelve_given_up()
                raise

    def _step(self) -> None:
        ws, workers = self._ws, self._workers
        ws.store.refresh()
        self._peers.require_membership()
        self._checkout.require_on_branch()
        self._mission = mission = ws.reread(self._mission)
        stamp = self._peers.stamp()  # before all that is looked at, so that no change slips between
        leases.sweep(ws, mission)
        take_over(ws, self._remote.remote_branch, self._options.can)
        workers.shelve_given_up()
        if not workers.busy:
            self._tidy()
        reminders.tick(ws, mission)
        self._completion.stop_if_over()
        self._budget.require_uninterrupted()
        trust.require_mission(ws, mission)
        if spent := missions.budget_spent(ws, mission):
            close = partial(
                self._completion.close_as_it_stands, spent, not self._checkout.unfinished()
            )
            return None if workers.drain() else self._audit(close)
        if self._control.obey(workers.drain, self._finish_task_in_hand):
            return None
        if workers.full:
            return workers.collect(POLL_SECONDS)
        if self._peers.must_stand_by():
            self._pinned = False  # another loop's planner may be adding to the terms
            return self._await_others()
        if any(step() for step in self._steps()):
            self._asleep = ""
        elif workers.busy:
            workers.collect(POLL_SECONDS)
        elif not self._await_reminders():
            self._conclude(stamp)
        return None

    def _conclude(self, stamp: str) -> None:
        """This loop has found nothing to do, with things as they were at ``stamp``."""
        if self._is_work_left() and self._peers.may_yet_go_on(stamp):
            self._await_others()
        elif self._peers.stamp() == stamp:
            obstacles.require_nothing_left(self._ws, self._mission, self._workers.worktrees)
            self._audit(self._completion.attempt, lambda: not self._is_work_left())

    def _is_work_left(self) -> bool:
        ws, mission = self._ws, self._mission
        return bool(progress.unfinished(ws, mission) or ws.store.count("task:landing", mission.key))

    def _steps(self) -> Iterator[Callable[[], bool]]:
        """The most pressing first. Each returns whether there was anything for it to do."""
        planning = self._planning
        yield partial(self._exclusively, planning.plan_is_due, planning.plan)
        yield from (self._land, self._review, self._go_on)
        yield partial(self._exclusively, planning.replacement_is_due, planning.replace)
        yield partial(self._exclusively, planning.reminder_is_due, planning.remind)
        yield self._start_task

    def _exclusively(self, is_due: Callable[[], bool], act: Callable[[], object]) -> bool:
        """What only one loop at a time may do. Another may have just done it, so ask again."""
        if not is_due():
            return False
        with self._peers.planning_turn() as is_ours:
            if is_ours and is_due():
                if not self._checkout.unfinished():
                    self._remote.sync()
                act()
        return True

    def _audit(self, act: Callable[[], object], is_due: Callable[[], bool] = lambda: True) -> None:
        if self._peers.claimed_by_others():
            self._await_others()
        else:
            self._exclusively(lambda: is_due() and not self._ws.reread(self._mission).outcome, act)

    def _await_others(self) -> None:
        if self._workers.busy:
            return self._workers.collect(POLL_SECONDS)
        if self._options.once and not self._remote.awaits_takeover():
            raise Stop("asleep", "Other machines are at work on all that can be done.")
        self._budget.require_time()
        self._fall_asleep("others", "Waiting for the loops of other machines.")
        return self._sleep()

    @contextmanager
    def _in_checkout(self) -> Iterator[None]:
        """For a run in the user's own checkout. Nothing is merged until its files are put away."""
        with self._invocation.holding_checkout():
            self._pinned = False
            yield
            self._tidy()

    def _tidy(self) -> None:
        try:
            self._checkout.tidy()
        except CommitRefused as refusal:
            task = self._checkout.uncommitted()
            if not task or task.one_way or not self._invocation.may_mend_commit(task.key):
                raise
            assessment.send_back(self._ws, task, refusal.message)
        if not self._checkout.unfinished():
            self._remote.publish()

    def _free_tasks(self, flag: str) -> Iterator[Task]:
        tasks = self._ws.store.each(Task, f"task:{flag}", self._mission.key)
        return (task for task in tasks if self._is_free(task))

    def _is_free(self, task: Task) -> bool:
        """Whether neither one of its workers nor another clone has it."""
        return not self._workers.carries(task) and self._peers.is_here(task)

    def _land(self) -> bool:
        """Merge a task that was accepted in a worktree."""
        task = next((task for task in self._free_tasks("unmerged") if task.acceptance), None)
        if task and self._workers.usable:
            self._workers.start(task)
        return task is not None and self._workers.usable

    def _review(self) -> bool:
        return any(map(self._ask_reviewer, self._free_tasks("needs_review")))

    def _ask_reviewer(self, task: Task) -> bool:
        question = f"review {task.key} {task.submission.at if task.submission else ''}"
        if self._invocation.asked[question] >= TRIES:
            return False
        self._invocation.require_room()
        if task.unmerged and self._workers.usable:
            self._workers.start(task, question)
            return True

        def review() -> None:
            with self._in_checkout():
                self._invocation.asked[question] += self._roles.review(task)
            self._watch.enrol(self._ws.reread(task))

        self._exclusively(lambda: self._ws.reread(task).head == task.head, review)
        return True

    def _go_on(self) -> bool:
        """Finish the work that is in the tree before mixing any other into it."""
        ws, can = self._ws, self._options.can
        task = self._checkout.unfinished()
        if task and task.status == "needs_review" and self._checkout.has_changes():
            raise Stop("waiting", obstacles.undecided([task]))
        if task and graph.is_ready(ws, task):
            return self._work(task, here=True)
        urgent = (one for flag in ("begun", "regressed") for one in self._free_tasks(flag))
        task = next(
            (t for t in urgent if graph.is_ready(ws, t) and not graph.lacking(t, can)), None
        )
        return task is not None and self._work(task)

    def _finish_task_in_hand(self) -> bool:
        task = self._checkout.unfinished()
        if task and task.status == "needs_review":
            return self._ask_reviewer(task)
        return task is not None and graph.is_ready(self._ws, task) and self._work(task, here=True)

    def _start_task(self) -> bool:
        ready = graph.ready_tasks(self._ws, self._mission, self._options.can)
        task = next((task for task in ready if self._is_free(task)), None)
        return task is not None and (self._found_regression() or self._work(task))

    def _found_regression(self) -> bool:
        if not self._invocation.checkout_lock.acquire(blocking=False):
            return False
        try:
            self._remote.sync()
            return self._watch.found_regression(self._budget.counted)
        finally:
            self._invocation.checkout_lock.release()

    def _work(self, task: Task, here: bool = False) -> bool:
        """``here``: its half-done work is in the checkout, so it has to go on there."""
        self._invocation.require_room()
        if self._control.has_news():
            return True
        if not self._pinned:
            with self._invocation.holding_checkout():
                if not here:
                    self._remote.sync()
                self._completion.pinned_terms.take()
            if self._peers.others():
                self._budget.scale(progress.unfinished(self._ws, self._mission))
            self._pinned = True
        if not here and self._suits_a_worktree(task):
            preflight.announce(self._ws, self._mission, self._invocation, [task])
            self._workers.start(task)
        elif self._workers.busy:
            self._workers.collect(POLL_SECONDS)  # it needs the checkout to itself
        elif self._remote.reserve(task, fresh=not here):
            self._roles.work(task, self._checkout.restore_point(task))
            self._watch.enrol(after := self._ws.reread(task))
            if after.acceptance:
                del self._invocation.asked["setup"]
        return True

    def _suits_a_worktree(self, task: Task) -> bool:
        """A one-way step cannot go back to a worker after a conflict, so it gets no worktree.

        Nor does a task that broke twice, since it may depend on files that git ignores.
        """
        if task.unmerged or self._invocation.attempts_due(self._ws, task):
            return self._workers.usable
        repairs = f"repair {task.key}"
        if task.one_way or (self._options.workers == 1 and not self._remote.remote_branch):
            return False
        self._invocation.asked[repairs] += bool(task.regression)
        return self._invocation.asked[repairs] < 2

    def _await_reminders(self) -> bool:
        """Returns whether there is anything to sleep for."""
        ws, mission = self._ws, self._mission
        over = ws.store.count("task", mission.key) and not progress.unfinished(ws, mission)
        if over or not (pending := reminders.pending(ws, mission)):
            return False
        awaited = listing([reminders.describe(ws, one) for one in pending], 3)
        if self._options.once:
            raise Stop("asleep", f"Awaited: {awaited}")
        self._budget.require_room()
        self._fall_asleep(" ".join(one.key for one in pending), f"Awaited: {awaited}")
        self._sleep()
        return True

    def _rest(self) -> None:
        """Sit out a usage limit or a back-off, still heeding the person and the other workers."""
        backoff = self._invocation.backoff
        left = backoff.rest_left
        words = f"Waiting {duration(left)} for {backoff.cause}."
        try:
            if self._options.once and left > 60:
                raise Stop("asleep", f"There are {duration(left)} to wait for {backoff.cause}.")
            self._budget.require_room(after_sleeping=left)
        except Stop:
            if self._workers.drain():
                return
            raise
        if left >= 1:
            self._fall_asleep(f"rest {self._budget.runs}", words)
        while (left := backoff.rest_left) and not self._control.has_news():
            if self._budget.interrupted or self._workers.has_ended():
                return
            reminders.tick(self._ws, self._mission)
            self._sleep(left)

    def _fall_asleep(self, over: str, words: str) -> None:
        """``over`` names what is awaited, so that each wait is announced once."""
        if self._asleep != over:
            self._asleep, self._asleep_since = over, time.monotonic()
            self._roles.setup.clear()
            self._ws.say(words if self._workers.busy else f"Asleep, with no agent running. {words}")

    def _sleep(self, most: float = math.inf) -> None:
        if self._workers.busy:
            time.sleep(min(most, POLL_SECONDS))
        else:
            self._budget.note_sleep(self._control.nap(self._asleep_since, most))
