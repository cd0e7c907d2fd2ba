"""Loops in several clones that share one mission, through a database and a git remote.

Each loop beats on the store's clock, and gives up those that fall silent. What it has claimed is
kept on its own run, and so ends with it. Work that is in its checkout only is handed over.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from waypost.loop.limits import POLL_SECONDS
from waypost.memory import runs
from waypost.plan import graph, leases, reminders
from waypost.records.base import WORKSPACE
from waypost.records.plan import Mission, Task
from waypost.records.runs import Run
from waypost.repo.remote import Remote
from waypost.repo.repository import resolve
from waypost.store.interface import retry
from waypost.store.paths import checkout_id
from waypost.store.workspace import Workspace
from waypost.util import git, processes
from waypost.util.errors import WaypostError
from waypost.util.git import GitError
from waypost.util.text import digest_of, duration, line, short_id

PLANNING = "desk"  # as it is stored
"""For planning and auditing. Other loops start and merge nothing meanwhile."""
ALONE = "alone"
"""For a task in the checkout. Other loops finish what they have, and start nothing."""

BEAT_SECONDS = 2.0
WITNESS_SECONDS = 20.0
"""After an outage every loop looks silent. So a loop judges only once it has been back so long."""
_TWIN_SECONDS = 6.0

ON_REMOTE = "remote"
"""In place of a checkout, for work whose ref has been pushed."""
_LEFT_BEHIND = "Its work is in another clone, whose loop has stopped. It starts afresh."


def other_loops(ws: Workspace, own: Run) -> list[Run]:
    """Only through a database can a loop know that another is at work now."""
    going = ws.store.linked(Run, "run:open", own.mission) if own.loop else []
    loops = (run for run in going if run.role == "loop" and run.loop and not run.outside)
    return [run for run in loops if run.key != own.key]


class Peers:
    """It holds no state, so each thread makes its own. Without a database every claim is won."""

    def __init__(self, ws: Workspace) -> None:
        self._ws = ws

    @property
    def own(self) -> Run:
        return self._ws.store.get(Run, self._ws.loop_key)

    def others(self) -> list[Run]:
        return other_loops(self._ws, self.own)

    def claimed_by_others(self) -> set[str]:
        return {claim for run in self.others() for claim in run.claims}

    def must_stand_by(self) -> bool:
        return bool(self.claimed_by_others() & {PLANNING, ALONE})

    def is_here(self, task: Task) -> bool:
        """Whether no other checkout has work on it, nor a job or a condition of it."""
        return task.checkout in ("", self.own.tree) and not reminders.tied(self._ws, task)

    def require_membership(self) -> None:
        if self.own.given_up:
            with self._ws.transaction():
                pass  # it is refused, with the reason

    def claim(self, name: str) -> bool:
        return not self.own.loop or retry(lambda: self._claim(name))

    def _claim(self, name: str) -> bool:
        with self._ws.transaction():
            own = self.own
            if name in own.claims:
                return True
            if self.claimed_by_others() & {name, PLANNING, ALONE}:
                return False
            own.claims, own.idle_at = [*own.claims, name], ""
            self._ws.store.save(own, "claimed")
        return True

    def release(self, name: str) -> None:
        def once() -> None:
            with self._ws.transaction():
                own = self.own
                own.claims = [claim for claim in own.claims if claim != name]
                self._ws.store.save(own, "released")

        if name in self.own.claims:
            retry(once)

    @contextmanager
    def planning_turn(self) -> Iterator[bool]:
        had = PLANNING in self.own.claims
        try:
            yield self.claim(PLANNING)
        finally:
            if not had:
                self.release(PLANNING)

    def await_planning(self) -> None:
        """So that a planner's commits meet no conflict."""
        while self.own.loop:
            self._ws.store.refresh()
            if PLANNING not in self.claimed_by_others():
                return
            if self._ws.heartbeat:
                self._ws.heartbeat("")
            time.sleep(POLL_SECONDS)

    def stamp(self) -> str:
        """It changes whenever a task does, or a loop comes or goes, and is the same for all."""
        own = self.own
        if not own.loop:
            return ""
        latest = self._ws.store.log([own.mission], Task.KIND, 1)[0]
        loops = sorted(run.key for run in (own, *self.others()))
        return digest_of(*(event.id for event in latest), *loops)

    def may_yet_go_on(self) -> bool:
        """False once all the others have found nothing to do, with things as they are now."""
        stamp = self.stamp()
        return any(run.claims or run.idle_at != stamp for run in self.others())

    def note_idle(self, stamp: str) -> None:
        if self.own.idle_at != stamp:
            with self._ws.transaction():
                own = self.own
                own.idle_at = stamp
                self._ws.store.save(own, "idle")


def require_no_other_loop(ws: Workspace, mission: Mission | None, branch: str = "") -> None:
    """``branch`` is the one that this loop would share through a remote."""
    tree = checkout_id(ws.paths)
    for run in ws.store.linked(Run, "loop:open", WORKSPACE):
        here = run.tree == tree
        if not here and not (mission and run.mission == mission.key):
            continue
        in_sight = runs.is_alive(ws, run)
        if in_sight and (here or not run.loop):
            message = f"A loop is already at work here, as process {processes.pid_of(run.owner)}."
            raise WaypostError("loop_running", message, "Follow it with: waypost status")
        beating = run.loop and not runs.is_silent(
            ws, run, _TWIN_SECONDS if here else runs.SILENCE_SECONDS
        )
        if runs.state_of(ws, run) != "running" or not (in_sight or beating):
            continue
        if here:
            message = "A loop is at work in this clone, or in a copy of it on another machine."
            hint = "If it has just been killed, try again. Give each machine its own `git clone`."
            raise WaypostError("loop_running", message, hint)
        if not (branch and branch == run.branch):
            raise _from_elsewhere(run, branch)


def _from_elsewhere(run: Run, branch: str) -> WaypostError:
    hint = "For several to share it, start each with a git remote: waypost loop --remote origin"
    if branch and run.branch:
        hint = f"To join it, use its branch: git switch {run.branch}"
    message = f"A loop is already at work on this mission from another clone (run {run.id})."
    hint += f"\nIf that loop was killed, try again in {duration(runs.SILENCE_SECONDS)}."
    return WaypostError("loop_running", message, hint)


@contextmanager
def kept_up(ws: Workspace, loop: Run) -> Iterator[None]:
    """Two threads, so that no wait for the store's lock holds up a beat."""
    stopped = threading.Event()

    def beat() -> None:
        while not stopped.wait(BEAT_SECONDS):
            ws.store.beat(loop.actor)

    threads: list[Callable[[], None]] = [beat]
    if loop.loop:
        threads.append(lambda: _watch_others(ws.at(ws.root), loop, stopped))
    for target in threads:
        threading.Thread(target=target, daemon=True).start()
    try:
        yield
    finally:
        stopped.set()


def _watch_others(ws: Workspace, own: Run, stopped: threading.Event) -> None:
    ws.store.retry_seconds = 0  # an outage has to be noticed here, and not sat out
    since = looked = time.monotonic()
    while not stopped.wait(BEAT_SECONDS):
        with suppress(WaypostError, OSError):
            ws.store.refresh()
            if time.monotonic() - looked > BEAT_SECONDS + WITNESS_SECONDS / 2:
                since = time.monotonic()
            looked = time.monotonic()
            for other in other_loops(ws, own):
                if runs.state_of(ws, other) != "running":
                    give_up(ws, other, silent=False)
                elif looked - since >= WITNESS_SECONDS and runs.is_silent(
                    ws, other, runs.SILENCE_SECONDS
                ):
                    give_up(ws, other, silent=True)
    ws.store.close()


def give_up(ws: Workspace, loop: Run, silent: bool) -> None:
    """Close a loop's runs, and with them its leases and claims. A silent one may yet be alive."""
    outcome = "Its machine fell silent." if silent else "The loop was killed."
    with ws.transaction():
        loop = ws.reread(loop)
        if loop.status != "running" or (
            silent and not runs.is_silent(ws, loop, runs.SILENCE_SECONDS)
        ):
            return
        for run in ws.store.linked(Run, "run:open", loop.mission):
            if run.loop == loop.actor:
                run.failed, run.given_up = True, silent
                runs.close(ws, run, outcome, interrupted=True)
                if silent:
                    _mark_step_uncertain(ws, run)
        planner = ws.store.last(Run, "run:planner", loop.mission)
        if PLANNING in loop.claims and planner and planner.loop == loop.actor:
            planner.failed = True  # its files may not have been pushed
            ws.store.save(planner, "interrupted")
    ws.say(f"Taking over from the loop of run {loop.id}. {outcome}")


def _mark_step_uncertain(ws: Workspace, run: Run) -> None:
    """The step may still be under way there, so not even its applied-check can tell."""
    for task in ws.store.linked(Task, "held-by", run.actor):
        if task.step == "begun":
            task.step, task.blocked = "uncertain", leases.UNCERTAIN_STEP
            ws.store.save(leases.free(task), "interrupted")


def new_ref() -> str:
    return f"refs/waypost/attempts/{short_id('w')}"


def hand_over(ws: Workspace, remote_branch: Remote) -> None:
    """As the loop ends. What cannot be pushed stays here, and others start that task afresh."""
    own = Peers(ws).own
    for task in ws.store.linked(Task, "task:in-checkout", own.mission) if own.loop else []:
        commit, earlier = _commit_of(ws, task), task.sent
        if task.checkout != own.tree or not commit or _is_tied_down(ws, task):
            continue
        try:
            remote_branch.send(commit)
        except GitError as error:
            return ws.say(f"Unmerged work stays in this clone. {line(error.message, 400)}")
        with ws.transaction():
            if (task := ws.reread(task)).checkout == own.tree:
                task.checkout, task.sent = ON_REMOTE, commit
                ws.store.save(task, "handed over")
        if earlier and earlier != task.sent:
            remote_branch.withdraw(earlier)
    return None


def take_over(ws: Workspace, remote_branch: Remote | None, can: graph.Capabilities) -> None:
    """Free the tasks whose work is in a checkout that has no loop any more."""
    peers = Peers(ws)
    own = peers.own

    def is_abandoned(task: Task) -> bool:
        attended = {own.tree, *(run.tree for run in peers.others())}
        return task.checkout not in attended and not task.lease and not _is_tied_down(ws, task)

    for task in ws.store.linked(Task, "task:in-checkout", own.mission):
        if not is_abandoned(task) or (task.status == "open" and graph.lacking(task, can)):
            continue
        landed, ref = _find_work(ws, task, remote_branch)
        with ws.transaction():
            if ws.reread(task).head == task.head and is_abandoned(task):
                _adopt(ws, ws.reread(task), own, landed, ref)
        if remote_branch and landed and task.sent:
            remote_branch.withdraw(task.sent)


def _is_tied_down(ws: Workspace, task: Task) -> bool:
    """A job's output is where it runs, and a one-way step cannot be done again elsewhere."""
    if task.one_way and task.status in ("accepted", "needs_review"):
        return True
    return any(reminder.clone for reminder in reminders.live(ws, task.key))


def _commit_of(ws: Workspace, task: Task) -> str:
    return task.unmerged and resolve(ws.root, task.unmerged)


def _find_work(ws: Workspace, task: Task, remote_branch: Remote | None) -> tuple[bool, str]:
    """Whether the remote's branch has it; and else the ref that has it here, if any can."""
    if remote_branch and task.landing and task.acceptance:
        if task.checkout == ON_REMOTE:
            landed = remote_branch.holds(remote_branch.fetch(), task.landing)
        else:
            landed = not remote_branch.bar(
                task.landing, f"Take over {task.id} from a loop that stopped"
            )
        if landed:
            return True, ""
    known = _commit_of(ws, task)
    if remote_branch and task.checkout == ON_REMOTE and task.sent:
        # Under a new name, so that no worktree that was kept for the old one passes for it.
        commit = remote_branch.receive(task.sent, ref := new_ref())
        if commit and not remote_branch.holds(known, commit):
            return False, ref
        git.delete_ref(ws.paths.top, ref)
    return False, task.unmerged if known else ""


def _adopt(ws: Workspace, task: Task, own: Run, landed: bool, ref: str) -> None:
    if landed or ref:
        task.unmerged, task.checkout = ref, own.tree if ref else ""
    else:
        task.shelve()
        task.checkout, task.base_commit, task.baseline = "", "", ""
        if task.status in ("accepted", "needs_review"):
            task.because, task.acceptance, task.submission = _LEFT_BEHIND, None, None
            leases.free(task)
    task.landing = ""
    ws.store.save(task, "taken over")
