"""Marking the start and end of a stretch of work by hand."""

from typing import Annotated

from waypost.briefing import status_page
from waypost.checks.fingerprint import Tree
from waypost.memory import checkpoints, notes, runs
from waypost.operations import views
from waypost.operations.finding import find
from waypost.operations.operation import Operation, OwnId, Reply, doc
from waypost.plan import missions
from waypost.records.memory import Note, Relation
from waypost.records.runs import Receipt, Reported, Run
from waypost.store import sync
from waypost.store.workspace import Workspace
from waypost.util.errors import WaypostError
from waypost.util.text import plural

_RECEIPTS_CONSIDERED = 200


class Start(Operation, kw_only=True):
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


class Close(Operation, kw_only=True):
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
        status_page.refresh(ws, missions.current_or_bare(ws))
        sync.keep_up(ws.store)
        checked = _receipts_during(ws, run)
        lines = [f"Closed run {run.id}. Waypost ran {plural(len(checked), 'check')} in it."]
        lines += ["Your commands and tests are stored as reported."] * bool(
            self.command or self.test
        )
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
