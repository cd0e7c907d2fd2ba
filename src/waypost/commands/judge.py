"""Asking a model where no command can decide, and keeping the best of several attempts."""

import re
from contextlib import AbstractContextManager
from typing import Annotated, Literal

import msgspec

from waypost import hosts
from waypost.checks import sandbox
from waypost.commands import views
from waypost.commands.base import AllowWrite, Command, NoSandbox, Reply, TaskId, doc
from waypost.commands.loop import (
    Agent,
    AgentArg,
    AgentCmd,
    AllowCommit,
    AllowDirty,
    LimitPattern,
    MaxCost,
    MaxTokens,
    Model,
    RunTimeout,
    allowed_patterns,
    require_fit,
)
from waypost.importers.json_input import parse_json
from waypost.judge import criteria, prompts
from waypost.judge.grader import (
    CONCURRENCY,
    Verifier,
    grades_of,
    is_stalled,
    is_weak,
    note_progress,
    note_ranking,
)
from waypost.judge.providers import open_judge
from waypost.loop import finish, startup
from waypost.loop.job import Job, Options, latest_rollout
from waypost.loop.limits import EXIT_CODES, Budget
from waypost.loop.runner import Runner
from waypost.plan import leases, missions
from waypost.records.plan import MOST_ROLLOUT, Mission, Task
from waypost.records.runs import Entry, Judgement, Mode, Run
from waypost.store.workspace import Workspace
from waypost.util.errors import Json, WaypostError, enforce_limit, usage
from waypost.util.files import read_user_text
from waypost.util.text import line, parse_duration, plural, size

_MOST_CANDIDATES = 100
_MOST_STEPS = 200
_MOST_AT_ONCE = 64
ADVICE = "This is a model's advice. It proves nothing, and accepts no task."

_Name = Literal["openai", "anthropic", "claude", "codex", "gemini", "opencode"]
CriteriaSource = Annotated[
    str,
    doc("A file, or overall, text, code or terminal. Default: the task's acceptance.", "FILE|SET"),
]

_USUAL_ATTEMPTS = 3


class Judged(Command, kw_only=True):
    judge: Annotated[_Name | None, doc("Who judges. Default: WAYPOST_JUDGE.", "NAME")] = None
    judge_model: Annotated[str, doc("Its model. Default: WAYPOST_JUDGE_MODEL.", "NAME")] = ""
    repeats: Annotated[
        int | None,
        doc("An even number of answers for each score. Default: 4, or 2 for openai.", "N"),
    ] = None
    concurrency: Annotated[int, doc("So many calls at once.", "N", least=1)] = CONCURRENCY
    no_cache: Annotated[bool, doc("Ask again what was asked before.")] = False

    def verifier(self, ws: Workspace) -> AbstractContextManager[Verifier]:
        at_once = min(self.concurrency, _MOST_AT_ONCE)
        name, model = self.judge or "", self.judge_model
        return open_judge(ws, name, model, self.repeats, at_once, self.no_cache)


class _OfFiles(Judged, kw_only=True):
    STATE = "optional"

    question: Annotated[str, doc("What the work was to do. Default: the task.", "TEXT")] = ""
    dry_run: Annotated[bool, doc("Only say how many calls it takes.")] = False

    def question_about(self, task: Task | None) -> str:
        if not (question := self.question.strip() or (prompts.task_question(task) if task else "")):
            raise usage("The judge needs to know what was asked for.", "Give --question TEXT.")
        return question


class _Ranking(_OfFiles, kw_only=True):
    POSITIONAL = ("files",)

    files: Annotated[list[str], doc("A candidate, as a text file.", "FILE")]
    criteria: CriteriaSource = ""
    task: Annotated[str, doc("The task that they are for.", "ID")] = ""

    def rank(self, ws: Workspace, mode: Mode, seed: int = 0) -> Reply:
        if len(set(self.files)) < len(self.files):
            raise usage("A file is named twice.", "Name each candidate once.")
        task = missions.find_task(ws, self.task) if self.task else None
        question, by = self.question_about(task), criteria.choose(self.criteria, task)
        texts = list(map(_candidate, self.files))
        with self.verifier(ws) as judge:
            if self.dry_run:
                return _forecast(judge, judge.calls_to_rank(len(texts), by))
            standings = judge.rank(question, texts, by, seed)
        entries = [Entry(name=path) for path in self.files]
        judgement = Judgement(mode=mode, text=question, entries=entries)
        note_ranking(judgement, entries, standings, judge)
        return _conclude(ws, judgement, task, judge)


class JudgeCompare(_Ranking, kw_only=True):
    """Have a model say which of two files is better. They are sent to the judge."""

    def run(self, ws: Workspace) -> Reply:
        if len(self.files) != 2:
            raise usage("judge compare takes two files.", "For more: waypost judge select")
        return self.rank(ws, "compare")


class JudgeSelect(_Ranking, kw_only=True):
    """Have a model rank several files, and name the best. They are sent to the judge."""

    seed: Annotated[int, doc("Decides which pairs meet first.", "N", least=0)] = 0

    def run(self, ws: Workspace) -> Reply:
        if not 2 <= len(self.files) <= _MOST_CANDIDATES:
            raise usage(f"judge select takes 2 to {_MOST_CANDIDATES} files.")
        return self.rank(ws, "select", self.seed)


class JudgeTrack(_OfFiles, kw_only=True):
    """Have a model grade the progress after each run on a task, or each step in a file."""

    POSITIONAL = ("id",)

    id: Annotated[str, doc("The task. Default: yours, or the one last worked on.", "ID")] = ""
    steps: Annotated[
        str, doc("Instead: a JSON list, JSON lines, or text with --- between steps.", "FILE")
    ] = ""

    def run(self, ws: Workspace) -> Reply:
        task = missions.find_task(ws, self.id) if self.id else None
        if self.steps:
            steps = {f"step {n}": text for n, text in enumerate(_read_steps(self.steps), 1)}
        elif not (steps := prompts.task_steps(ws, task := task or _last_worked_on(ws))):
            message = f"No run or check of {task.id} is on record."
            raise WaypostError("nothing_to_judge", message, f"Run it: waypost verify {task.id}")
        question = self.question_about(task)
        with self.verifier(ws) as judge:
            if self.dry_run:
                return _forecast(judge, judge.calls_to_track(len(steps)))
            grades = judge.track(question, list(steps.values()))
        judgement = Judgement(mode="track", text=question)
        note_progress(judgement, list(steps), grades, judge)
        return _conclude(ws, judgement, task, judge)


def _last_worked_on(ws: Workspace) -> Task:
    mission = missions.current(ws)
    if task := leases.in_hand(ws, mission):
        return task
    for run in ws.store.linked(Run, "run", mission.key, 50, last=True):
        if run.task:
            return ws.store.get(Task, run.task)
    raise usage("No task is in hand.", "Name one, or give --steps FILE --question TEXT.")


def _candidate(path: str) -> str:
    """Never cut: the judge would grade something else than what the user gets."""
    text = read_user_text(path)
    enforce_limit(path, size(text), prompts.TEXT_BYTES, "Give the judge a part, or a diff.")
    return text


def _read_steps(path: str) -> list[str]:
    text = read_user_text(path).strip()
    found: object
    if path.lower().endswith((".jsonl", ".ndjson")):
        rows = enumerate(text.split("\n"), 1)
        found = [parse_json(row, f"{path}, step on line {n}") for n, row in rows if row.strip()]
    elif path.lower().endswith(".json") or re.match(r'\[\s*["{]', text):
        found = parse_json(text, path)
    else:
        found = [part.strip() for part in re.split(r"(?m)^---[ \t]*$", text) if part.strip()]
    if not isinstance(found, list) or not 0 < len(found) <= _MOST_STEPS:
        message = f"{path} does not hold a list of 1 to {_MOST_STEPS} steps."
        raise WaypostError("bad_file", message, 'Write it like: ["ran the tests: 3 fail", "..."]')
    return [step if isinstance(step, str) else msgspec.json.encode(step).decode() for step in found]


def _forecast(judge: Verifier, calls: int) -> Reply:
    text = f"It would take {calls:,} calls to {judge.name}, less any that are cached."
    return Reply({"dry_run": True, "calls": calls, "model": judge.name}, text)


def _conclude(ws: Workspace, judgement: Judgement, task: Task | None, judge: Verifier) -> Reply:
    if ws.store.has_state():
        try:
            judgement.mission = task.mission if task else missions.scope(ws)
            judgement.task = task.key if task else ""
            with ws.transaction():
                judgement = ws.store.add(judgement, "advised")
        except WaypostError as error:  # the answer has been paid for
            judgement.id = ""
            ws.store.notices.append(f"The score was not recorded. {error}")
    text = [*_rows(judgement), f"Used: {judge.usage.describe()}.", ADVICE]
    if judgement.id:
        text.append(f"See it again: waypost show {judgement.id}")
    return Reply(judgement_view(ws, judgement), "\n".join(text))


def judgement_view(ws: Workspace, judgement: Judgement) -> Json:
    unrecorded = {
        "id": None,
        "kind": judgement.KIND,
        "status": judgement.status,
        "title": judgement.headline(),
    }
    data = views.common(ws, judgement, judgement.status) if judgement.id else unrecorded
    data |= {"task": ws.id_of(judgement.task) or None, "question": judgement.text}
    data |= views.pick(judgement, "mode model summary calls cached") | views.usage(judgement)
    items = [views.pick(entry, "name grade") for entry in judgement.entries]
    if judgement.mode == "track":
        return data | {"items": items, "stalled": is_stalled(grades_of(judgement))}
    for item, entry in zip(items, judgement.entries, strict=True):
        item["score"] = entry.score
        if judgement.mode == "rollout":
            item |= {"run": entry.run or None, "out": entry.reason or None}
            item["kept"] = entry.name == judgement.kept
    return data | {"items": items, "best": judgement.best or None, "weak": is_weak(judgement)}


def show_judgement(ws: Workspace, judgement: Judgement) -> Reply:
    about = f" on {ws.id_of(judgement.task)}" if judgement.task else ""
    if judgement.model:
        about += f" by {line(judgement.model)}"
    head = [
        f"{judgement.id} (judgement, {judgement.status}): {judgement.mode}{about}",
        f"Job: {line(judgement.text, 600)}",
    ]
    return Reply(judgement_view(ws, judgement), "\n".join([*head, *_rows(judgement), ADVICE]))


def _rows(judgement: Judgement) -> list[str]:
    table = []
    for entry in sorted(judgement.entries, key=lambda entry: -(entry.score or 0)):
        numbers = (("grade", entry.grade), ("score", entry.score))
        cells = [f"{label} {number:.3f}" for label, number in numbers if number is not None]
        cells.append(line(entry.name, 300))
        if entry.reason:
            cells.append(f"out: {line(entry.reason)}")
        table.append("  " + "  ".join(cells))
    return [line(judgement.summary, 1_000) or "It is under way.", *table]


class JudgeRollout(Judged, kw_only=True):
    """Have fresh agents each try a task in a worktree, and keep the best that passes its check."""

    POSITIONAL = ("id",)
    ROLES = ()
    DELIVERS = False

    id: TaskId
    attempts: Annotated[
        int | None, doc("From 2 to 8. Default: the task's --rollout, or 3.", "N")
    ] = None
    criteria: CriteriaSource = ""
    agent: Agent = None
    agent_cmd: AgentCmd = None
    model: Model = []
    agent_arg: AgentArg = []
    limit_pattern: LimitPattern = None
    workers: Annotated[int | None, doc("So many attempts at once. Default: all.", "N")] = None
    max_cost: MaxCost = None
    max_tokens: MaxTokens = None
    run_timeout: RunTimeout = "1h"
    allow_dirty: AllowDirty = False
    allow_commit: AllowCommit = []
    allow_write: AllowWrite = []
    no_sandbox: NoSandbox = False

    def run(self, ws: Workspace) -> Reply:
        task = missions.find_task(ws, self.id)
        options = self._options(ws, task)
        seconds = parse_duration(self.run_timeout, "--run-timeout")
        budget = Budget(None, None, seconds, self.max_cost, self.max_tokens)
        tuning = hosts.Tuning(self.model, self.agent_arg, limit_pattern=self.limit_pattern)
        agent = hosts.choose(self.agent, self.agent_cmd, tuning)
        require_fit(budget, tuning, agent)
        mission = ws.store.get(Mission, task.mission)
        with startup.locked(ws), sandbox.enforced(ws, self.allow_write, self.no_sandbox):
            job = Job(ws, mission, agent, budget, options, self.verifier)
            stop = Runner(job).run()
            finish.share_records(job, stop)
        task = ws.reread(task)
        record = latest_rollout(ws, task)
        rows = [*_rows(record), ADVICE] if record else []
        code, reason = EXIT_CODES[stop.ending], stop.reason
        if not record or record.status == "running":
            rows += [reason, "To carry on, run the same command again."]
        elif code and task.status in ("open", "rejected") and not task.blocked:
            rows, code = [*rows, reason, f"See why: waypost show {task.id}"], 1
        else:
            rows.append(reason)
        data = judgement_view(ws, record) if record else {}
        data |= {"result": views.task(ws, task), "reason": reason, "runs": budget.runs}
        return Reply(data, "\n".join(rows), code)

    def _options(self, ws: Workspace, task: Task) -> Options:
        """All that can be refused is, before any agent is paid for."""
        attempts = (task.rollout or _USUAL_ATTEMPTS) if self.attempts is None else self.attempts
        at_once = MOST_ROLLOUT if self.workers is None else self.workers
        if not 2 <= attempts <= MOST_ROLLOUT:
            raise usage(f"--attempts must be from 2 to {MOST_ROLLOUT}.")
        if at_once < 1:
            raise usage("--workers is out of range: it is at least 1.")
        if not ws.paths.top:
            raise usage("A rollout needs git, for its worktrees.", "Run it in a git repository.")
        if task.one_way:
            message = f"{task.id} is a one-way step, so it cannot be tried several times."
            raise usage(message, "Have one worker do it: waypost loop")
        leases.refuse_if_held_by_another(ws, task)
        if not task.unmerged:
            leases.require_status(task, "open", "active")
        leases.require_unhindered(ws, task)
        by = criteria.choose(self.criteria, task)
        with self.verifier(ws) as judge:
            calls = plural(judge.calls_to_rank(attempts, by), "call")
            ws.say(f"Ranking {attempts} attempts takes at most {calls} to {judge.name}.")
        earlier = latest_rollout(ws, task)
        return Options(
            allow_dirty=self.allow_dirty,
            allow_commit=allowed_patterns(ws, self.allow_commit),
            only_task=task.key,
            attempts=attempts,
            attempts_at_once=at_once,
            criteria=self.criteria,
            earlier_rollout=earlier.key if earlier and earlier.status != "running" else "",
        )
