"""One run: a fresh agent process in one role, on record from before it starts until it ends."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from msgspec import Struct

from waypost.briefing import status_page
from waypost.checks import trust
from waypost.checks.launch import new_log, own_code
from waypost.hosts import Agent, Launch, Outcome
from waypost.loop import prompts
from waypost.loop.agents import launcher
from waypost.loop.repo.safeguard import Safeguard
from waypost.memory import runs
from waypost.plan import reminders
from waypost.records.plan import Mission, Task
from waypost.records.runs import Role, Run
from waypost.store.interface import retry
from waypost.store.paths import DATABASE_URL, checkout_id
from waypost.store.workspace import Workspace
from waypost.util import git, processes, shell
from waypost.util.text import short_id

DEFAULT_RUN_SECONDS = 3_600.0
_TRANSCRIPT_TAIL = 1_000_000
_KEEPER_GRACE_SECONDS = 10


class RunSpec(Struct):
    role: Role
    assignment: str
    card: str = ""
    """The role's own, if left out."""
    label: str = ""
    folder: str = ""
    """Where an agent works that is to see nothing of the project."""
    variables: dict[str, str] = {}
    safeguard: Safeguard | None = None


class Dispatch:
    """An open run. ``ws`` acts as its agent would."""

    def __init__(self, ws: Workspace, mission: Mission, run: Run, watchdog: shell.Watchdog):
        self.ws = Workspace(ws.store, run.actor, mission.id, run.id)
        self.ws.say, self.ws.heartbeat = ws.say, ws.heartbeat
        self.run = run
        self.outcome: Outcome | None = None
        self.result = ""
        """What came of the run, where that is more than how its process ended."""
        self._mission = mission
        self._watchdog = watchdog

    def launch(self, agent: Agent, spec: RunSpec, seconds: float, preset: str) -> Outcome:
        ws, role = self.ws, spec.role
        check = ws.store.get(Task, self.run.task).check if self.run.task else ""
        variables = {
            **own_code(ws.paths, check, *(one.check for one in self._mission.criteria)),
            **spec.variables,
            "WAYPOST_ROOT": ws.root,
            "WAYPOST_MISSION": self._mission.id,
            "WAYPOST_RUN": self.run.id,
            "WAYPOST_ROLE": role,
            "WAYPOST_TASK": ws.id_of(self.run.task),
            "WAYPOST_ACTOR": ws.actor,
            "PATH": launcher.folder(ws.paths) + os.pathsep + os.environ.get("PATH", os.defpath),
        }
        if url := os.environ.get(DATABASE_URL):
            variables[DATABASE_URL] = url
        if spec.safeguard:
            variables |= spec.safeguard.begin(self.run.id, read_only=role.endswith("reviewer"))
        launch = Launch(role, spec.folder or ws.root, ws.paths.local)
        job = shell.Command(
            agent.command(launch),
            launch.cwd,
            seconds,
            log=os.path.join(ws.paths.folder("logs"), self.run.log),
            env=shell.environment(agent.environment(launch) | variables),
            input=self._prompt(spec, preset),
            tail_bytes=_TRANSCRIPT_TAIL,
            keep=agent.keep,
        )
        self._watchdog.start(job)
        try:
            heartbeat = partial(ws.heartbeat, role) if ws.heartbeat else None
            self.outcome = agent.outcome(self._watchdog.result(heartbeat))
        except shell.ResultLost:
            end_leftovers(self.run)
            self.outcome = Outcome("crashed", "The agent was stopped from outside.")
        try:
            if spec.safeguard:
                spec.safeguard.end(partial(self._has_jobs, ws))
        finally:
            ws.store.refresh()
        return self.outcome

    def _has_jobs(self, ws: Workspace) -> bool:
        jobs = (reminder.job for reminder in reminders.live(ws, self._mission.key))
        return any(job and job.folder == ws.root for job in jobs)

    def _prompt(self, spec: RunSpec, preset: str) -> str:
        text = prompts.assigned(spec.card or spec.role, preset, spec.assignment)
        if spec.folder:
            return text
        return prompts.steered(self.ws, lambda: text + prompts.briefed(self.ws, self._mission))


@contextmanager
def dispatch(
    ws: Workspace, mission: Mission, role: Role, task: Task | None, restore_point: str = ""
) -> Iterator[Dispatch]:
    ws.store.refresh()
    trust.require_mission(ws, mission)
    name = short_id(Run.PREFIX)
    run = Run(
        id=name,
        mission=mission.key,
        role=role,
        actor=f"{role}:{name}",
        task=task.key if task else "",
        owner=processes.identify(os.getpid()),
        log=os.path.basename(new_log(ws, name)),
        start_commit=_head(ws),
        restore_point=restore_point,
        in_worktree=ws.paths.is_workers_tree,
        clone=ws.clone,
    )
    loop = ws.store.get(Run, ws.loop_key) if ws.loop_key else None
    run.tree, run.loop = (loop.tree, loop.loop) if loop else (checkout_id(ws.paths), "")
    run.commits = bool(loop and loop.commits and not run.in_worktree)
    current = None
    try:
        with shell.Watchdog() as watchdog:
            run.keeper = watchdog.identity
            current = Dispatch(ws, mission, runs.start(ws, run), watchdog)
            yield current
    finally:
        if current:
            retry(partial(_close, ws, current))


def _close(ws: Workspace, current: Dispatch) -> None:
    commit, outcome = _head(ws), current.outcome
    with ws.transaction():
        run = ws.reread(current.run)
        run.end_commit, run.failed = commit, not outcome or outcome.kind != "finished"
        words = [outcome.detail if outcome and run.failed else "", current.result]
        if outcome:
            run.summary, run.cost = run.summary or outcome.summary, outcome.cost
            run.tokens_in, run.tokens_out = outcome.tokens_in, outcome.tokens_out
        if run.status == "running":
            cut_short = outcome.kind in ("crashed", "timed_out") if outcome else not current.result
            text = " ".join(filter(None, words)) or ("finished" if outcome else "stopped")
            runs.close(ws, run, text, interrupted=cut_short)
    status_page.refresh(ws, ws.store.get(Mission, run.mission))


def end_leftovers(run: Run) -> int:
    """End what a dead loop's run still has at work on the files. Returns how many processes."""
    if not run.keeper or processes.is_running(run.keeper) is None:
        return 0
    deadline = time.monotonic() + _KEEPER_GRACE_SECONDS
    while processes.is_running(run.keeper) and time.monotonic() < deadline:
        time.sleep(0.02)  # it has seen its owner die, and is ending the agent
    from waypost.util import process_trees

    leader = processes.pid_of(run.keeper)
    find = partial(process_trees.orphans, leader, "WAYPOST_RUN", run.id)
    count = len(set(find()))
    process_trees.end(find, grace=2)
    return count


def _head(ws: Workspace) -> str:
    return git.head(ws.root) if ws.paths.top else ""
