"""Leaving the work so that someone else can take it up: checkpoint, handoff, pause."""

from typing import Annotated

from waypost.briefing import recent, status_page
from waypost.briefing.ledger import Ledger
from waypost.memory import checkpoints
from waypost.memory.runs import close, current, launched, running_loop
from waypost.operations import closure, views
from waypost.operations.operation import NEXT, Operation, Reply, doc
from waypost.plan import leases, missions, progress, steering
from waypost.records import runs
from waypost.records.plan import Mission
from waypost.store import sync
from waypost.store.workspace import Workspace
from waypost.util.text import listing, plural

_COMPACT = 12
_RESUMABLE = ("note", "claim", "artifact", "friction", "checkpoint:told")


def _new_checkpoint(
    ws: Workspace, mission: Mission, reason: str, digest: str, position: str
) -> runs.Checkpoint:
    task = leases.in_hand(ws, mission)
    if task and not position:
        # Only the id: a copy of its title would escape a later `redact`.
        position = f"{task.id} is in hand"
    elif mission.key and not position:
        position = f"no task was in hand; {progress.summary(progress.counts(ws, mission))}"
    new = runs.Checkpoint(mission=mission.key, reason=reason, summary=digest, position=position)
    new.task = task.key if task else ""
    return new


class Checkpoint(Operation, kw_only=True):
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
        text = f"{recent.describe_checkpoint(ws, made)}\n{NEXT}"
        return Reply(views.checkpoint(ws, made), text)


class Handoff(Operation, kw_only=True):
    """Write out the state of the work as Markdown that needs no Waypost to read."""

    full: Annotated[bool, doc("Leave nothing out. Otherwise it has the newest of each kind.")] = (
        False
    )
    output: Annotated[str, doc("The file to write. Default: standard output.", "FILE")] = ""

    def run(self, ws: Workspace) -> Reply:
        from waypost.operations import report_file

        mission, path = missions.current_or_bare(ws), report_file.check(ws, self.output)
        page = Ledger(ws, mission, 0 if self.full else _COMPACT).render("Handoff")
        if path:
            report_file.write(path, page.encode())
        data = {
            "mission": mission.id or None,
            "full": self.full,
            "handoff": page,
            "path": path or None,
        }
        return Reply(data, f"Wrote {path}." if path else page.rstrip())


class Summarize(Operation, kw_only=True):
    """Write .waypost/STATUS.md, a ledger to read. Closing a run does so too."""

    def run(self, ws: Workspace) -> Reply:
        path = status_page.write(ws, missions.current_or_bare(ws))
        return Reply({"path": path}, f"Wrote {path}.")


class Pause(Operation, kw_only=True):
    """End your run, and check that a fresh agent would find its records. Or pause your loop."""

    POSITIONAL = ("summary",)
    ALIASES = {"--summary": "summary"}
    IN_ATTEMPT = False

    summary: Annotated[
        str, doc("What has been done, and what the changed files are about.", "TEXT")
    ] = ""

    def run(self, ws: Workspace) -> Reply:
        if ws.is_person and (loop := running_loop(ws)):
            return self._pause_loop(ws, ws.store.get(Mission, loop.mission))
        mission = missions.current_or_bare(ws)
        written = closure.written_in_run(ws)
        task = leases.in_hand(ws, mission)
        made = _new_checkpoint(ws, mission, closure.PAUSE, self.summary, "")
        checkpoints.add(ws, made, also=lambda: self._let_go(ws, mission, made))
        status_page.refresh(ws, mission)
        sync.keep_up(ws.store)
        traces = closure.trace(ws, mission, written + [made] * bool(self.summary))
        lost = [trace for trace in traces if not trace["where"]]
        unrecorded = checkpoints.unrecorded_files(ws)
        problems = [
            f"{one['id']} ({one['kind']}) cannot be reached from the briefing." for one in lost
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
                for command in dict.fromkeys(one["where"] for one in away)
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
        steering.give_directive(ws, "PAUSE")
        made = _new_checkpoint(ws, mission, closure.PAUSE, self.summary, "")
        checkpoints.add(ws, made)
        data = {"ready": True, "records": [], "unrecorded": [], "problems": []}
        text = (
            f"The loop on mission {mission.id} pauses when the runs under way have ended.\n"
            "To carry on: waypost steer RESUME"
        )
        return Reply({**views.checkpoint(ws, made), **data, "steering_state": "paused"}, text)

    def _let_go(self, ws: Workspace, mission: Mission, made: runs.Checkpoint) -> None:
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
