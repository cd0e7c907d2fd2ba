"""Beginning and ending a stretch of work, and leaving it so that someone else can take it up.

``pause`` holds a record to be written only once a fresh agent would come across it. So it renders
the real briefing, and runs the real commands that it names.
"""

from collections.abc import Callable
from functools import cache
from typing import Annotated

from waypost.briefing.ledger import Ledger, refresh_status, write_status
from waypost.briefing.resume import briefing, describe_checkpoint
from waypost.checks.fingerprint import Tree
from waypost.commands import views
from waypost.commands.base import NEXT, Command, OwnId, Reply, build, doc, find, load_command
from waypost.memory import checkpoints, notes, runs
from waypost.memory.runs import close, current, launched
from waypost.plan import jobs, leases, missions, progress, steering
from waypost.records.base import Record, kind_of
from waypost.records.memory import Note, Relation
from waypost.records.plan import Mission
from waypost.records.runs import Checkpoint as CheckpointRecord
from waypost.records.runs import Receipt, Reported, Run
from waypost.reports import target
from waypost.store import sync
from waypost.store.workspace import Workspace
from waypost.util.errors import Json, WaypostError
from waypost.util.text import block, listing, plural

_RECEIPTS_CONSIDERED = 200

_COMPACT = 12
_RESUMABLE = ("note", "claim", "artifact", "friction", "checkpoint:told")

_PAUSE = "pause"
_PAGE = 500
_TRACED = ("note", "claim", "artifact", "friction", "task")
_OPENING = 40


class RunStart(Command, kw_only=True):
    """Begin a run. If it is never closed, the next briefing says that it was interrupted."""

    ROLES = ()

    goal: Annotated[str, doc("What this run sets out to do.", "GOAL")] = ""
    constraint: Annotated[list[str], doc("A constraint, kept as a note.", "TEXT")] = []
    run_id: OwnId = ""

    def run(self, ws: Workspace) -> Reply:
        tree = Tree(ws.paths)
        run = Run(id=self.run_id, goal=self.goal, start_commit=tree.commit)
        with ws.transaction():
            run.mission = missions.scope(ws)
            runs.start(ws, run)
            for text in self.constraint:
                notes.add_once(ws, Note(mission=run.mission, kind="constraint", text=text))
        checkpoints.account_for_files(ws, tree)
        text = f'Started run {run.id}.\nAt the end: waypost run close --summary "TEXT"'
        return Reply({**views.run(ws, run), "timestamp": run.created_at}, text)


class RunClose(Command, kw_only=True):
    """End a run, and give back its tasks. Your account is stored as reported, not verified."""

    ALIASES = {"--changed-file": "file_changed"}

    outcome: Annotated[str, doc("How it ended, in a word or two.", "TEXT")] = "finished"
    summary: Annotated[str, doc("What the next run should know.", "TEXT")] = ""
    run_id: Annotated[str, doc("The run. Default: your open one.", "ID")] = ""
    command: Annotated[list[str], doc("A command that you ran. It is not run again.", "CMD")] = []
    test: Annotated[list[str], doc("A test that you ran. It is not run again.", "CMD")] = []
    file_changed: Annotated[list[str], doc("A file that you changed.", "PATH")] = []
    failure: Annotated[list[str], doc("Something that failed.", "TEXT")] = []
    claim: Annotated[list[str], doc("A claim that you touched.", "TEXT")] = []
    artifact: Annotated[list[str], doc("An artifact that you made.", "TEXT")] = []
    relation: Annotated[list[str], doc("A relation that you recorded.", "ID")] = []
    decision: Annotated[list[str], doc("A decision, kept as a note.", "TEXT")] = []
    next_action: Annotated[list[str], doc("What you suggest next.", "TEXT")] = []
    no_verification_reason: Annotated[str, doc("Why nothing was checked.", "TEXT")] = ""

    def run(self, ws: Workspace) -> Reply:
        tree = Tree(ws.paths)
        commit = tree.commit
        with ws.transaction():
            run = find(ws, Run, self.run_id) if self.run_id else runs.current(ws)
            if run is None:
                raise WaypostError(
                    "no_run", "You have no open run.", "Begin one: waypost run start"
                )
            run.summary, run.reported = self.summary or run.summary, self._reported()
            run.relations = [find(ws, Relation, name).key for name in self.relation]
            for text in self.decision:
                notes.add_once(ws, Note(mission=run.mission, kind="decision", text=text))
            if run.owner and runs.state_of(ws, run) == "running":
                ws.store.save(run, "summarised")
                return Reply(views.run(ws, run), "Noted. The loop closes the run when it ends.")
            run.end_commit = commit
            runs.close(ws, run, self.outcome)
        if self.summary or self.file_changed:
            checkpoints.account_for_files(ws, tree)
        refresh_status(ws, missions.current_or_bare(ws))
        sync.keep_up(ws.store)
        checked = _receipts_during(ws, run)
        lines = [f"Closed run {run.id}. Waypost ran {plural(len(checked), 'check')} in it."]
        if self.command or self.test:
            lines.append("Your commands and tests are stored as reported.")
        data = {**views.run(ws, run), "timestamp": run.closed_at, "receipts": checked}
        return Reply(data, "\n".join([*lines, "To carry on later: waypost resume"]))

    def _reported(self) -> Reported | None:
        said = Reported(
            commands=self.command,
            tests=self.test,
            files_changed=self.file_changed,
            failures=self.failure,
            claims=self.claim,
            artifacts=self.artifact,
            next_actions=self.next_action,
            no_verification_reason=self.no_verification_reason,
        )
        return None if said == Reported() else said


def _receipts_during(ws: Workspace, run: Run) -> list[str]:
    events, _ = ws.store.log([run.mission], Receipt.KIND, _RECEIPTS_CONSIDERED)
    mine = (event for event in events if event.clock > run.clock and event.actor == run.actor)
    return [ws.id_of(event.record) for event in mine]


def _new_checkpoint(
    ws: Workspace, mission: Mission, reason: str, digest: str, position: str
) -> CheckpointRecord:
    task = leases.in_hand(ws, mission)
    if task and not position:
        # Only the id: a copy of its title would escape a later `redact`.
        position = f"{task.id} is in hand"
    elif mission.key and not position:
        position = f"no task was in hand; {progress.summary(progress.counts(ws, mission))}"
    new = CheckpointRecord(mission=mission.key, reason=reason, summary=digest, position=position)
    new.task = task.key if task else ""
    return new


class Checkpoint(Command, kw_only=True):
    """Record where the work stands, before a risky step or a context reset."""

    POSITIONAL = ("digest",)
    ALIASES = {"--digest": "digest", "--summary": "digest"}

    digest: Annotated[str, doc("What has been done and learnt, for a fresh agent.", "TEXT")] = ""
    reason: Annotated[str, doc("Why now, such as hard-ceiling.", "TEXT")] = "phase-boundary"
    position: Annotated[
        str, doc("Where in the plan you are. Default: the task in hand.", "TEXT")
    ] = ""

    def run(self, ws: Workspace) -> Reply:
        mission = missions.current_or_bare(ws)
        made = _new_checkpoint(ws, mission, self.reason, self.digest, self.position)
        checkpoints.add(ws, made)
        text = f"{describe_checkpoint(ws, made)}\n{NEXT}"
        return Reply(views.checkpoint(ws, made), text)


class Handoff(Command, kw_only=True):
    """Write out the state of the work as Markdown that needs no Waypost to read."""

    full: Annotated[bool, doc("Leave nothing out. Otherwise it has the newest of each kind.")] = (
        False
    )
    output: Annotated[str, doc("The file to write. Default: standard output.", "FILE")] = ""

    def run(self, ws: Workspace) -> Reply:
        mission, path = missions.current_or_bare(ws), target.check_report(ws, self.output)
        page = Ledger(ws, mission, 0 if self.full else _COMPACT).render("Handoff")
        if path:
            target.write_report(path, page.encode())
        data = {
            "mission": mission.id or None,
            "full": self.full,
            "handoff": page,
            "path": path or None,
        }
        return Reply(data, f"Wrote {path}." if path else page.rstrip())


class StateSummarize(Command, kw_only=True):
    """Write .waypost/STATUS.md, a ledger to read. Closing a run does so too."""

    def run(self, ws: Workspace) -> Reply:
        path = write_status(ws, missions.current_or_bare(ws))
        return Reply({"path": path}, f"Wrote {path}.")


class Pause(Command, kw_only=True):
    """End your run, and check that a fresh agent would find its records. Or pause your loop."""

    POSITIONAL = ("summary",)
    ALIASES = {"--summary": "summary"}
    IN_ATTEMPT = False

    summary: Annotated[
        str, doc("What has been done, and what the changed files are about.", "TEXT")
    ] = ""

    def run(self, ws: Workspace) -> Reply:
        job = ws.is_person and jobs.meant(ws, "waypost pause --mission {}", running_only=True)
        if job and jobs.is_running(ws, job):
            return self._pause_loop(ws, job)
        mission = missions.current_or_bare(ws)
        written = _written_in_run(ws)
        task = leases.in_hand(ws, mission)
        made = _new_checkpoint(ws, mission, _PAUSE, self.summary, "")
        checkpoints.add(ws, made, also=lambda: self._let_go(ws, mission, made))
        refresh_status(ws, mission)
        sync.keep_up(ws.store)
        traces = _trace(ws, mission, written + ([made] if self.summary else []))
        lost = [trace for trace in traces if not trace["where"]]
        unrecorded = checkpoints.unrecorded_files(ws)
        problems = [
            f"{record['id']} ({record['kind']}) cannot be reached from the briefing."
            for record in lost
        ]
        if not mission.key and not any(ws.store.count(kind, "") for kind in _RESUMABLE):
            problems.append("There is nothing to resume from: no mission, and nothing recorded.")
        if unrecorded:
            problems.append(
                f"No record says what the changes to these files are: {listing(unrecorded, 12)}. "
                'Say so: waypost pause --summary "TEXT"'
            )
        elif task and not (task.next_step or self.summary or traces):
            problems.append(
                f'Nothing says how far {task.id} has come: waypost pause --summary "TEXT"'
            )
        away = [trace for trace in traces if trace["where"] not in (None, "briefing")]
        lines = [
            f"Paused at {made.id}. Of {plural(len(traces), 'record')} from this run, "
            f"the briefing has {len(traces) - len(lost) - len(away):,}.",
            *(
                f"The others are one command away, which it names: {command}"
                for command in dict.fromkeys(record["where"] for record in away)
            ),
            *(f"Not ready: {problem}" for problem in problems),
            "To carry on: waypost resume",
        ]
        data = {
            "ready": not problems,
            "records": traces,
            "unrecorded": unrecorded,
            "problems": problems,
        }
        return Reply({**views.checkpoint(ws, made), **data}, "\n".join(lines), int(bool(lost)))

    def _pause_loop(self, ws: Workspace, mission: Mission) -> Reply:
        steering.add(ws, ["PAUSE"], mission)
        made = _new_checkpoint(ws, mission, _PAUSE, self.summary, "")
        checkpoints.add(ws, made)
        data = {"ready": True, "records": [], "unrecorded": [], "problems": []}
        text = (
            f"The loop on mission {mission.id} pauses when the runs under way have ended.\n"
            f"To carry on: waypost steer --mission {mission.id} RESUME"
        )
        return Reply({**views.checkpoint(ws, made), **data, "steering_state": "paused"}, text)

    def _let_go(self, ws: Workspace, mission: Mission, made: CheckpointRecord) -> None:
        """A loop ends its own runs and leases, when their process ends."""
        if launched(ws):
            return
        with ws.transaction():
            for task in leases.active(ws, mission):
                if task.lease and leases.is_mine(ws, task):
                    task.lease.paused = True
                    ws.store.save(task, "paused")
            if run := current(ws):
                run.end_commit = made.commit
                close(ws, run, "paused")


def _written_in_run(ws: Workspace) -> list[Record]:
    """What still stands of what this actor recorded in its run, or else since it last paused."""
    run = runs.current(ws)
    found: dict[str, Record] = {}
    offset = 0
    while events := ws.store.log(None, "", _PAGE, offset)[0]:
        for event in events:
            mine = event.actor == ws.actor
            record = ws.store.lookup(event.record) if mine else None
            paused = event.type == "run.closed" or getattr(record, "reason", "") == _PAUSE
            if event.clock <= run.clock if run else mine and paused:
                return list(found.values())[::-1]
            if record and record.KIND in _TRACED and _is_wanted_later(ws, record, event.type):
                found[record.key] = record
        offset += _PAGE
    return list(found.values())[::-1]


def _is_wanted_later(ws: Workspace, record: Record, event_type: str) -> bool:
    if record.KIND == "task":
        return event_type not in ("task.taken", "task.lapsed")
    if record.KIND == "friction":
        return any(rel == "friction:open" for rel, _, _ in record.links())
    return not record.void and getattr(record, "status", "") != "applied"


def _trace(ws: Workspace, mission: Mission, records: list[Record]) -> list[Json]:
    """Where a fresh agent finds each record: ``briefing``, a command that it names, or nowhere."""
    fresh = Workspace(ws.store, "a fresh agent", mission.id)
    text, _ = briefing(fresh, mission)

    @cache
    def listed_by(command: str) -> set[str]:
        words = command.split()
        flags = {flag[2:]: value for flag, value in zip(words[3::2], words[4::2], strict=True)}
        given = build(load_command(" ".join(words[1:3])), {**flags, "limit": 0})
        return {item["id"] for item in given.run(fresh).data["items"]}

    return [
        {
            "id": record.id,
            "kind": kind_of(record),
            "where": _where(ws, record, mission, text, listed_by),
        }
        for record in records
    ]


def _where(
    ws: Workspace, record: Record, mission: Mission, text: str, listed_by: Callable[[str], set[str]]
) -> str | None:
    if record.mission not in ("", mission.key):
        other = ws.id_of(record.mission)
        return f"waypost resume --mission {other}" if f"resume --mission {other}" in text else None
    opening = block(record.headline()).partition("\n")[0][:_OPENING]
    if any(record.id in row and opening in row for row in text.split("\n")):
        return "briefing"
    commands = [f"waypost {record.KIND} list"]
    if isinstance(record, Note):
        commands = [f"waypost note list --kind {record.group}"]
        if record.task:
            commands.append(f"waypost note list --task {ws.id_of(record.task)}")
    named = (command for command in commands if f"{command}\n" in f"{text}\n")
    return next((command for command in named if record.id in listed_by(command)), None)
