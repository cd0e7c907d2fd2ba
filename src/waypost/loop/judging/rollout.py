"""Several attempts at one task, of which the best goes on as if one worker had made it."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import msgspec

from waypost.checks.server import ProjectSetup
from waypost.hosts import Outcome
from waypost.judge import advice, criteria, material, tournament
from waypost.judge.backend import JudgeFailed
from waypost.loop import prompts
from waypost.loop.agents import assessment
from waypost.loop.agents.dispatch import dispatch
from waypost.loop.agents.roles import TAKEN_MEANWHILE
from waypost.loop.agents.turn import Turn
from waypost.loop.invocation import Invocation
from waypost.loop.judging import attempt
from waypost.loop.judging.advisor import Advisor, latest_rollout
from waypost.loop.repo.repository import resolve
from waypost.loop.repo.worktrees import SAVED, Worktree, WorktreePool
from waypost.plan import acceptance, leases, progress, reminders, steering
from waypost.plan.take import take
from waypost.records.plan import Mission, Task
from waypost.records.runs import Entry, Judgement, Reported, Run
from waypost.store.workspace import Workspace
from waypost.util import git
from waypost.util.errors import WaypostError
from waypost.util.text import line, plural


class Rollout(msgspec.Struct):
    """A run without an agent holds the task throughout. Each attempt is recorded as it ends."""

    ws: Workspace
    """Rooted in the task's own worktree, ``worktree``."""
    mission: Mission
    invocation: Invocation
    advisor: Advisor
    task: Task
    worktrees: WorktreePool
    worktree: Worktree
    copy_inputs_to: Callable[[str], None]

    def carry(self, count: int, setup: ProjectSetup, finish: assessment.Finish) -> None:
        with dispatch(self.ws, self.mission, "worker", self.task) as current:
            turn = Turn(current, self.invocation, self.task)
            try:
                self.task = take(turn.ws, self.mission, self.task)
            except WaypostError as refusal:
                if refusal.code not in TAKEN_MEANWHILE:
                    raise
                return turn.report(refusal.message)
            current.result = "It held the task for a rollout."
            current.outcome = Outcome("finished", "")  # with no agent, it has none that could fail
            record = self._attempt_all(turn.ws, self._on_record(count))
            if all(entry.run for entry in record.entries) and self._is_held(turn.ws):
                self._hand_in(turn, record, setup, finish)
        if self.ws.reread(self.task).acceptance:
            accepted = progress.passed(self.ws, self.mission)
            self.invocation.budget.note_progress(True, True, accepted)
        return None

    def _on_record(self, count: int) -> Judgement:
        """The rollout that was interrupted, or else a new one."""
        ws, task = self.ws, self.task
        with ws.transaction():
            record = latest_rollout(ws, task)
            if not record or record.status != "running":
                record = Judgement(mode="rollout", status="running", task=task.key)
                record.mission, record.text = task.mission, material.question(task)
                record = ws.store.add(record, "begun")
                refs = (f"refs/waypost/attempts/{record.id}-{n + 1}" for n in range(count))
                record.entries = [Entry(name=ref) for ref in refs]
                record = ws.store.save(record, "begun")
        for number, entry in enumerate(record.entries):
            if not resolve(ws.root, entry.name):
                # Not begun yet, or made on another machine.
                record = _note(ws, record, number, Entry(name=entry.name))
                git.set_ref(ws.paths.top, entry.name, git.head(ws.root))
        return record

    def _attempt_all(self, ws: Workspace, record: Judgement) -> Judgement:
        left = [number for number, entry in enumerate(record.entries) if not entry.run]
        if not left:
            return record
        ws.say(f"Rollout {record.id} of {self.task.id}: {plural(len(left), 'attempt')} to make.")
        due = reminders.fired(ws, self.mission, self.task.key)
        told = prompts.for_worker(ws, self.task) + attempt.NOTE + prompts.for_reminders(ws, due)
        told = prompts.steered(ws, lambda: f"{told}\n{prompts.briefed(ws, self.mission)}")
        with ThreadPoolExecutor(self.advisor.at_once) as pool:
            list(pool.map(partial(self._attempt, record, told), left))
        ws.store.refresh()
        record = ws.reread(record)
        if any(record.entries[number].run for number in left):
            reminders.mark_delivered(ws, due)
        return record

    def _attempt(self, record: Judgement, told: str, number: int) -> None:
        if self.ws.heartbeat:
            self.ws.heartbeat("a rollout")
        self.invocation.require_room()
        entry = record.entries[number]
        worktree = self.worktrees.for_task(msgspec.structs.replace(self.task, unmerged=entry.name))
        ws = self.ws.at(worktree.root)
        try:
            directive = steering.latest_directive(ws)
            heeds_person = directive is not None and directive.directive != "RESUME"
            if not heeds_person and ws.reread(self.task).lease:
                self.copy_inputs_to(worktree.root)
                label = f" (attempt {number + 1} of {len(record.entries)})"
                one = attempt.Attempt(ws, self.mission, self.invocation, self.task, worktree)
                resumed = bool(attempt.changes(self.ws, entry))
                if (entry := one.make(entry, told, label, resumed)).run:
                    _note(ws, record, number, entry)
                    self.worktrees.release(entry.name)
        finally:
            self.ws.store.notices += ws.store.notices
            ws.store.close()

    def _is_held(self, ws: Workspace) -> bool:
        """A person may have dropped or blocked it meanwhile."""
        return leases.is_mine(ws, ws.reread(self.task))

    def _hand_in(
        self, turn: Turn, record: Judgement, setup: ProjectSetup, finish: assessment.Finish
    ) -> None:
        """From here on the check decides, and a review where one is needed, as for any work."""
        ws, task = turn.ws, self.task
        if not record.summary:  # on record first, since the merge changes what a diff shows
            self._choose(ws, record)
            with ws.transaction():
                record = ws.store.save(record, "ranked")
        winner = next((entry for entry in record.entries if entry.name == record.kept), None)
        outcome = Outcome("finished", "", cost=record.cost)
        outcome.tokens_in, outcome.tokens_out = record.tokens_in, record.tokens_out
        turn.dispatch.outcome, turn.fair = outcome, True
        others = [one for one in record.entries if one is not winner and attempt.changes(ws, one)]
        if winner:
            self.worktree.save(SAVED)
            self.worktree.merge(git.decode(git.run(ws.root, "rev-parse", winner.name)).strip())
            self.worktree.save(SAVED)
            run = attempt.run_of(ws, task, winner)
            outcome.summary, finish = run.summary, partial(_with_evidence, run, finish)
        with ws.transaction():
            record = ws.reread(record)
            record.status = "advice"
            ws.store.save(record, "advised")
            task = ws.reread(task)
            task.shelved = [*task.shelved, *(one.name for one in others)]
            task = ws.store.save(task, "rolled out")
        turn.report(record.summary)
        ended = outcome if winner else Outcome("crashed", "")
        safeguard = self.worktree.safeguard(ws.say)
        assessment.Assessor(self.ws, self.invocation, setup, safeguard, finish).assess(
            turn, task, ended
        )

    def _choose(self, ws: Workspace, record: Judgement) -> None:
        left = [entry for entry in record.entries if not entry.reason]
        if not left:
            record.summary = f"All {len(record.entries)} attempts are out."
            return
        winner = left[0]
        if len(left) == 1:
            record.summary = "Only one attempt was left, so the judge was not asked."
        else:
            try:
                winner = self._rank(ws, record, left)
            except JudgeFailed as failure:
                self.advisor.do_without_ranking(failure)
                record.summary = f"The attempts were not ranked. {line(failure.message, 400)}"
        record.kept = winner.name
        record.summary += f" Kept: attempt {record.entries.index(winner) + 1}."

    def _rank(self, ws: Workspace, record: Judgement, entries: list[Entry]) -> Entry:
        texts = [attempt.for_judge(ws, self.task, entry) for entry in entries]
        by = criteria.choose(self.advisor.criteria, self.task)
        with self.advisor.open_judge(ws) as judge:
            try:
                standings = judge.rank(material.question(self.task), texts, by)
            finally:
                self.invocation.budget.spend(judge.usage.cost)
        advice.note_ranking(record, entries, standings, judge)
        ws.say(f"  Used: {judge.usage.describe()}.")
        return entries[tournament.best_first(standings)[0]]


def _note(ws: Workspace, record: Judgement, number: int, entry: Entry) -> Judgement:
    with ws.transaction():
        record = ws.reread(record)
        record.entries = [*record.entries[:number], entry, *record.entries[number + 1 :]]
        return ws.store.save(record, "attempted")


def _with_evidence(
    run: Run, finish: assessment.Finish, ws: Workspace, task: Task, summary: str
) -> object:
    """What the winner named in its own `task done` is submitted with its work."""
    named = (os.path.join(ws.root, path) for path in (run.reported or Reported()).artifacts)
    if found := list(filter(os.path.isfile, named)):
        with suppress(WaypostError):  # `finish` meets the same refusal
            task = acceptance.finish(ws, task, summary, found, again=True)
    return finish(ws, task, summary)
