"""One run: a fresh agent process in one role, on record from before it starts until it ends."""

import os
import shlex
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import cast

from msgspec.structs import replace

from waypost.briefing.ledger import refresh_status
from waypost.checks import sandbox, trust
from waypost.checks.fingerprint import Tree
from waypost.checks.launch import new_log, own_code
from waypost.hosts import Launch, Outcome, confinement
from waypost.hosts.agent import Kind, ShellAgent
from waypost.hosts.meter import Meter, Spent
from waypost.loop import prompts
from waypost.loop.limits import POLL_SECONDS, Draw, Spending
from waypost.loop.workdir import Workdir
from waypost.memory import runs
from waypost.plan import progress, reminders, steering
from waypost.plan.feed import Feed
from waypost.records.plan import Mission, Task
from waypost.records.proof import Verdict
from waypost.records.runs import Role, Run
from waypost.reports import follow
from waypost.store import config
from waypost.store.interface import retry
from waypost.store.paths import DATABASE_URL, Paths, checkout_id, is_writable, signature
from waypost.store.workspace import Workspace
from waypost.util import files, process_trees, processes, shell
from waypost.util.errors import WaypostError
from waypost.util.text import line, short_id
from waypost.wiki import pages

DEFAULT_RUN_SECONDS = 3_600.0

_TRANSCRIPT_TAIL = 1_000_000
_WATCHDOG_GRACE_SECONDS = 10
_LOOK_SECONDS = 1.0
_GLIMPSE_SECONDS = 0.25
_GLIMPSED = 8
_CUT_SHORT = ("crashed", "timed_out", "capped")
# Or one worker could replace the file, which is then not yet executable, as another's agent runs.
_WRITING_LAUNCHER = threading.Lock()


class _Lingers(Exception):
    pass


class _Overspends(Exception):
    pass


class _Watch:
    """Raises at a cap, and when an agent that has done its part neither prints nor writes."""

    def __init__(self, run: "AgentRun", log: str, quiet_seconds: float, spending: Spending) -> None:
        self._run, self._log, self._seconds, self._spending = run, log, quiet_seconds, spending
        self._next_look = self._since = time.monotonic() + _LOOK_SECONDS
        self._seen: object = None

    def look(self, meter: Meter, draw: Draw) -> None:
        ws, now = self._run.ws, time.monotonic()
        if ws.heartbeat:
            ws.heartbeat(self._run.record.role)
        if now < self._next_look:
            return
        self._next_look = now + _LOOK_SECONDS
        if self._spending.is_capped:
            draw.spent = meter.read()
            if stop := self._spending.reached():
                raise _Overspends(stop.reason)
        with suppress(WaypostError):  # the database may be out of reach for a moment
            ws.store.refresh()
            seen = (
                (signature(self._log), Tree(ws.paths).fingerprint())
                if self._has_done_its_part()
                else None
            )
            if not seen or seen != self._seen:
                self._seen, self._since = seen, now
            elif now - self._since >= self._seconds:
                raise _Lingers

    def _has_done_its_part(self) -> bool:
        ws, record = self._run.ws, self._run.record
        if record.role == "final-reviewer":
            verdict = ws.store.last(Verdict, "verdict", record.mission)
            return bool(verdict and verdict.created_by == record.actor)
        task = ws.store.lookup(record.task) if record.task else None
        if not isinstance(task, Task) or record.role == "planner":
            return False
        if record.role == "reviewer":
            review = ws.store.lookup(task.review) if task.review else None
            return bool(review and review.created_by == record.actor)
        is_handed_in = task.submission and task.submission.by == record.actor and not task.failure
        return bool(is_handed_in or task.is_given_up)


class _Glimpse:
    """Shows briefly what the agent does, and notices that it has got going."""

    def __init__(self, feed: Feed, command: shell.Command, label: str, is_command: bool) -> None:
        self._feed, self._label, self._is_command = feed, label, is_command
        self._tail = follow.Tail(command.log, command.cwd)
        self._began = self._last_look = time.monotonic()

    def look(self, has_ended: bool = False) -> None:
        now = time.monotonic()
        if now - self._last_look < _GLIMPSE_SECONDS and not has_ended:
            return
        self._last_look = now
        events = deque((e for e in self._tail.news(has_ended) if e.kind != "result"), _GLIMPSED)
        if has_ended and events and events[-1].kind in ("said", "output"):
            events.pop()  # its last words are said with the run's outcome
        for row in follow.briefly(events, self._label):
            self._feed.say(row)
        # A host's error can pose as the model's words, and a command's output tells nothing.
        has_lasted = self._is_command and now - self._began > _LOOK_SECONDS and not has_ended
        if has_lasted or any(event.kind in ("tool", "edit") for event in events):
            self._feed.on_start()


class AgentRun:
    """An open run. ``ws`` acts as its agent would."""

    def __init__(self, workdir: Workdir, record: Run, watchdog: shell.Watchdog) -> None:
        self._workdir, self._job, self._watchdog = workdir, workdir.job, watchdog
        self.record = record
        self.ws = Workspace(workdir.ws.store, record.actor, self._job.mission.id, record.id)
        self.ws.say, self.ws.heartbeat = workdir.ws.say, workdir.ws.heartbeat
        self.ws.sandbox = workdir.ws.sandbox
        self.outcome: Outcome | None = None
        self.spent = Spent()
        self.result = ""
        """What came of the run, where that is more than how its process ended."""
        self.counts = False
        """Its agent got going and had its time, so the run tells something about the work."""
        self.changed_files = False
        self._label = ""

    @property
    def finished(self) -> bool:
        """Whether its agent ended cleanly, so that saying nothing was its choice."""
        return self.outcome is not None and self.outcome.kind == "finished"

    def launch(
        self,
        assignment: str,
        card: str = "",
        label: str = "",
        folder: str = "",
        briefed: bool = True,
    ) -> Outcome:
        """``card`` replaces the role's own, and ``folder`` the one that the agent starts in."""
        job, ws, role = self._job, self.ws, self.record.role
        if not (draw := self._await_draw()):
            self.report("Its agent was not started, since the loop is stopping.", aloud=False)
            return Outcome("capped", self.result, idle=True)
        try:
            task = ws.store.get(Task, self.record.task) if self.record.task else None
            subject = f" on {task.id}: {line(task.title, 70)}" if task else ""
            name = "doing or planning the job" if card == "starter" else role
            heading = f"Run {job.budget.number_run()}: {name}{subject}{label}"
            if self.record.in_worktree and task:
                self._label = f"[{task.id}{label}] "
            job.feed.open_run(heading, self.record.log, folder or ws.root, self._label)
            needs_note = task or role in ("planner", "final-reviewer")
            if needs_note and (note := self._workdir.setup.note()):
                assignment += f"\n{note}"
            if ws.sandbox and role in ("planner", "worker"):
                assignment += prompts.SANDBOXED
            before, seconds = Tree(ws.paths).fingerprint(), job.budget.run_seconds()
            prompt = prompts.assigned(card or role, job.options.preset, assignment)
            prompt = prompts.briefed(ws, job.mission, prompt, task) if briefed else prompt
            outcome = self._execute(prompt, task, folder, seconds, draw)
        finally:
            job.feed.close_run(self.record.log)
            self.spent = draw.spent
            job.budget.spending.settle(draw, self.outcome)
        self.changed_files = Tree(ws.paths).fingerprint() != before
        if self.finished or self.changed_files or self.spent != Spent():
            job.budget.spending.note_report(self.spent, self.finished)
        cut_by_cap = outcome.kind == "timed_out" and job.budget.is_shortened(seconds)
        self.counts = not cut_by_cap and job.backoff.got_going(outcome, self.changed_files)
        if outcome.kind == "finished":
            job.feed.on_start()
        said = line(outcome.summary, 200)
        if said and not outcome.detail.endswith(f": {said}"):
            ws.say(f"  Agent: {said}")
        if outcome.kind != "finished":
            ws.say(f"  {outcome.detail}")
        return outcome

    def _await_draw(self) -> Draw | None:
        """Near the cap on cost, runs take turns. None if the loop is stopping instead."""
        job, ws, options = self._job, self.ws, self._job.options
        spending, takes_budget = job.budget.spending, job.agent_for(self.record.role).takes_budget
        attempts = min(options.attempts_at_once, options.attempts or 1)
        at_once = options.workers * attempts if self.record.in_worktree else 1
        while not spending.cap():
            if draw := spending.draw(takes_budget, at_once):
                return draw
            job.say_once("The runs under way hold what is left of --max-cost, so others wait.")
            time.sleep(POLL_SECONDS)
            job.stop_if_halted()
            ws.store.refresh()
            is_ending = job.budget.interrupted or job.budget.out_of_time() or job.backoff.ending
            if is_ending or steering.work_state(ws, job.mission.key) != "running":
                break
        return None

    def launch_with_reminders(self, assignment: str, task_key: str = "", card: str = "") -> Outcome:
        """A reminder counts as delivered only after a run that could act on it."""
        ws = self._workdir.ws
        due = reminders.fired(ws, self._job.mission, task_key)
        outcome = self.launch(assignment + prompts.for_reminders(ws, due), card)
        if self.counts:
            reminders.mark_delivered(ws, due)
        return outcome

    def report(self, result: str, more: str = "", aloud: bool = True) -> None:
        """``more`` is kept for the next run on the task, and not printed."""
        self.result = f"{self.result} {result}\n{more}".strip()
        if aloud:
            self.ws.say(f"  {result}")

    def _execute(
        self, prompt: str, task: Task | None, folder: str, seconds: float, draw: Draw
    ) -> Outcome:
        ws, agent, record = self.ws, self._job.agent_for(self.record.role), self.record
        safeguard, role = self._workdir.safeguard, cast(Role, record.role)
        variables = self._variables(task)
        if safeguard:
            variables |= safeguard.begin(record.id, read_only=role.endswith("reviewer"))
        launch, rules = Launch(role, folder or ws.root, ws.paths.local, max_cost=draw.share), None
        if ws.sandbox:
            rules = confinement.prepare(agent, launch, ws.sandbox, ws.paths)
            variables |= sandbox.variables(rules)
        with agent.prompting(launch, prompt) as text:
            command = shell.Command(
                agent.command(launch),
                launch.cwd,
                seconds,
                log=_new_transcript(ws.paths, record.log),
                env=shell.environment(variables | agent.environment(launch)),
                input=text,
                tail_bytes=_TRANSCRIPT_TAIL,
                keep=agent.keep,
                sandbox=rules if launch.is_wrapped else None,
            )
            self.outcome, output = self._follow(command, draw)
        sandbox.tell_blocked(ws, rules, launch.cwd, output)
        try:
            if safeguard:
                safeguard.end(self._has_background_commands)
        finally:
            ws.store.refresh()
        return self.outcome

    def _follow(self, command: shell.Command, draw: Draw) -> tuple[Outcome, str]:
        """Run the agent to its end, and note what it spent. Gives any output that came back."""
        agent, output = self._job.agent_for(self.record.role), ""
        meter = agent.meter(command.log)
        watch = _Watch(self, command.log, agent.quiet_seconds, self._job.budget.spending)
        glimpse = _Glimpse(self._job.feed, command, self._label, isinstance(agent, ShellAgent))

        def look() -> None:
            glimpse.look()
            watch.look(meter, draw)

        self._watchdog.start(command)
        try:
            result = self._watchdog.result(look)
            glimpse.look(has_ended=True)
            outcome, output = agent.outcome(result), result.output
        except _Lingers:
            outcome = self._cut_off(command.log, "finished", "The agent finished.")
            self.ws.say("  The agent had done its part and was idle, so it was ended.")
        except _Overspends as cap:
            outcome = self._cut_off(command.log, "capped", f"{cap} The agent was ended.")
        except shell.ResultLost:
            end_leftovers(self.record)
            outcome = self._cut_off(command.log, "crashed", "The agent was stopped from outside.")
        except BaseException:
            self._watchdog.__exit__()  # a host writes down what it spent as it ends
            draw.spent = meter.read()
            raise
        draw.spent = meter.read().at_least(outcome.spent)
        return outcome, output

    def _cut_off(self, log: str, kind: Kind, detail: str) -> Outcome:
        """The outcome of a run that gave no result, with what its agent had said and spent."""
        self._watchdog.__exit__()
        said = files.read_text(log)[-_TRANSCRIPT_TAIL:]
        told = self._job.agent_for(self.record.role).outcome(shell.Result(0, 0.0, False, said, ""))
        return replace(told, kind=kind, detail=detail, idle=False, silent=False)

    def _variables(self, task: Task | None) -> dict[str, str]:
        ws, mission = self.ws, self._job.mission
        checks = [task.check if task else "", *mission.checks]
        variables = {
            **config.handed_down(ws.paths.local),
            **own_code(ws.paths, *checks),
            **self._workdir.setup.variables(),
            "WAYPOST_ROOT": ws.root,
            "WAYPOST_MISSION": mission.id,
            "WAYPOST_RUN": self.record.id,
            "WAYPOST_ROLE": self.record.role,
            "WAYPOST_TASK": task.id if task else "",
            "WAYPOST_ACTOR": ws.actor,
        }
        if ws.sandbox and ws.sandbox.yields_to_wrapper:  # the agent's checks are confined with it
            variables[config.WRAPPER_VARIABLE] = ""
        search = variables.get("PATH") or os.environ.get("PATH", os.defpath)
        variables["PATH"] = _launcher_folder(ws.paths) + os.pathsep + search
        if url := os.environ.get(DATABASE_URL):
            variables[DATABASE_URL] = url
        return variables

    def _has_background_commands(self) -> bool:
        awaited = reminders.live(self.ws, self._job.mission.key)
        return any(reminder.job and reminder.job.folder == self.ws.root for reminder in awaited)


@contextmanager
def start_run(
    workdir: Workdir,
    role: Role,
    task: Task | None = None,
    restore_point: str = "",
    has_agent: bool = True,
) -> Iterator[AgentRun]:
    """A run without an agent holds a task for a rollout. The budget counts its attempts instead."""
    job, ws = workdir.job, workdir.ws
    if has_agent:
        job.budget.claim()
    began, before = time.monotonic(), _plan_state(ws, job.mission)
    ws.store.refresh()
    trust.require_mission(ws, job.mission)
    record, run = _new_record(ws, job.mission, role, task), None
    record.restore_point = restore_point
    try:
        with shell.Watchdog() as watchdog:
            record.keeper = watchdog.identity
            run = AgentRun(workdir, runs.start(ws, record), watchdog)
            yield run
    finally:
        if run:
            retry(partial(_close, ws, run))
    after, now = _plan_state(ws, job.mission), ws.reread(task) if task else None
    waits = now.waiting if now else role == "planner" and reminders.pending(ws, job.mission)
    changed = run.changed_files or (role == "planner" and after != before)
    accepted = bool(task and now and now.acceptance and now.acceptance != task.acceptance)
    if accepted or (has_agent and run.counts and not waits):
        job.budget.note_progress(changed, accepted, after[0])
    if has_agent and (not run.outcome or run.outcome.kind in ("limited", "unavailable")):
        job.budget.give_back()
    if has_agent and run.outcome:
        job.backoff.note_outcome(run.outcome, changed or accepted, began)


def _plan_state(ws: Workspace, mission: Mission) -> list[int]:
    kinds = ("task", "task:dropped", "task:open")
    return [progress.passed(ws, mission), *(ws.store.count(kind, mission.key) for kind in kinds)]


def _new_record(ws: Workspace, mission: Mission, role: Role, task: Task | None) -> Run:
    name = short_id(Run.PREFIX)
    loop = ws.store.get(Run, ws.loop_key) if ws.loop_key else None
    return Run(
        id=name,
        mission=mission.key,
        role=role,
        actor=f"{role}:{name}",
        task=task.key if task else "",
        owner=processes.identify(os.getpid()),
        log=os.path.basename(new_log(ws, name)),
        start_commit=Tree(ws.paths).commit,
        in_worktree=ws.paths.is_workers_tree,
        commits=bool(loop and loop.commits and not ws.paths.is_workers_tree),
        tree=loop.tree if loop else checkout_id(ws.paths),
        loop=loop.loop if loop else "",
        clone=ws.clone,
    )


def _close(ws: Workspace, run: AgentRun) -> None:
    commit, outcome = Tree(ws.paths).commit, run.outcome
    with ws.transaction():
        record = ws.reread(run.record)
        record.end_commit, record.failed = commit, not run.finished
        words = [outcome.detail if outcome and record.failed else "", run.result]
        record.cost = run.spent.cost
        record.tokens_in, record.tokens_out = run.spent.tokens_in, run.spent.tokens_out
        if outcome:
            record.summary = record.summary or outcome.summary
        if record.status == "running":
            cut_short = outcome.kind in _CUT_SHORT if outcome else not run.result
            text = " ".join(filter(None, words)) or ("finished" if outcome else "stopped")
            runs.close(ws, record, text, interrupted=cut_short)
    refresh_status(ws, ws.store.get(Mission, record.mission))
    pages.scan(ws.paths)  # which mirrors the agent's pages, as it could not from its sandbox


def end_leftovers(run: Run) -> int:
    """End what a dead loop's run still has at work on the files. Returns how many processes."""
    if not run.keeper or processes.is_running(run.keeper) is None:
        return 0
    deadline = time.monotonic() + _WATCHDOG_GRACE_SECONDS
    while processes.is_running(run.keeper) and time.monotonic() < deadline:
        time.sleep(0.02)  # it has seen its owner die, and is ending the agent
    find = partial(process_trees.orphans, processes.pid_of(run.keeper), "WAYPOST_RUN", run.id)
    count = len(set(find()))
    process_trees.end(find, grace=2)
    return count


def _new_transcript(paths: Paths, name: str) -> str:
    """With a second name in git's folder, where that can be."""
    path = os.path.join(paths.folder("logs"), name)
    with suppress(OSError):
        open(path, "ab").close()
        os.makedirs(lasting := paths.log_folders()[0], exist_ok=True)
        os.link(path, os.path.join(lasting, name))
    return path


def _launcher_folder(paths: Paths) -> str:
    """It holds only ``waypost``: the installation's own would shadow the project's ``python``."""
    is_usable = is_writable(paths.git_state)
    folder = os.path.join(paths.git_state, "bin") if is_usable else paths.folder("bin")
    # An agent's PYTHONPATH leads to the code that it is changing, which Waypost must not import.
    ours = os.environ.get("PYTHONPATH", "")
    if sys.platform == "win32":
        name, reset = "waypost.cmd", f'@setlocal\r\n@set "PYTHONPATH={ours}"'
        script = f'{reset}\r\n@"{sys.executable}" -P -m waypost %*\r\n'
    else:
        name = "waypost"
        reset = f"export PYTHONPATH={shlex.quote(ours)}" if ours else "unset PYTHONPATH"
        script = f'#!/bin/sh\n{reset}\nexec {shlex.quote(sys.executable)} -P -m waypost "$@"\n'
    path = os.path.join(folder, name)
    with _WRITING_LAUNCHER:
        if files.read_text(path) != script or not os.access(path, os.X_OK):
            os.makedirs(folder, exist_ok=True)
            files.replace(path, [os.fsencode(script)])
            os.chmod(path, 0o755)
    return folder
