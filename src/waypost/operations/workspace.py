"""Operations on the workspace as a whole."""

from typing import Annotated

from waypost.briefing import live, live_file, status_page
from waypost.operations import views
from waypost.operations.finding import find_any
from waypost.operations.operation import Operation, Reply, doc
from waypost.plan import approvals, graph, missions
from waypost.records.base import WORKSPACE
from waypost.records.plan import Mission, Task
from waypost.records.runs import Receipt
from waypost.store import maintenance, sync
from waypost.store.workspace import Workspace
from waypost.util.errors import usage
from waypost.util.text import listing, plural


class Init(Operation, kw_only=True):
    """Make a workspace in this folder. It changes no file of the project."""

    STATE = "optional"
    ROLES = ()

    force: Annotated[bool, doc("If there is one, archive it and start over, as `reset` does.")] = (
        False
    )

    def run(self, ws: Workspace) -> Reply:
        if self.force and ws.paths.has_state():
            reply = Reset().run(ws)
            return Reply({"root": ws.root, "created": True, **reply.data}, reply.text)
        made = maintenance.initialise(ws.store, ws.actor)
        live_file.ensure(ws)
        text = f"Made a workspace in {ws.root}." if made else f"{ws.root} is already a workspace."
        data = {"root": ws.root, "created": made}
        return Reply(data, f'{text}\nNext: waypost mission start "GOAL"')


class Validate(Operation, kw_only=True):
    """Read the whole journal, and report damage, gaps, cycles and what merges have left."""

    repair: Annotated[bool, doc("Accept a loss: set damaged lines aside, so work can finish.")] = (
        False
    )

    def run(self, ws: Workspace) -> Reply:
        aside = maintenance.repair(ws.store) if self.repair else ""
        found = maintenance.examine(ws.store)
        rows = [f"Damaged lines were set aside in {aside}."] * bool(aside)
        advice = ["Restore the journal from a backup, or: waypost validate --repair"]
        advice *= bool(found.errors)
        found.errors += found.shared_errors
        found.errors += [str(one) for one in approvals.find_conflicts(ws) if one.kind != "cycle"]
        for mission in ws.store.linked(Mission, "mission", WORKSPACE):
            found.errors += _plan_faults(ws, mission)
        rows += [f"Error: {text}" for text in found.errors] + advice
        rows += [f"Warning: {text}" for text in found.warnings]
        rows += [f"Valid: {plural(found.events, 'event')}."] * (not found.errors)
        data = {"ok": not found.errors, **views.pick(found, "events errors warnings")}
        return Reply(data, "\n".join(rows), exit_code=int(bool(found.errors)))


def _plan_faults(ws: Workspace, mission: Mission) -> list[str]:
    tasks = ws.store.linked(Task, "task", mission.key)
    keys = {task.key for task in tasks} | {""}
    faults = [
        f"{task.id} names a task that is missing; mend it: waypost task edit {task.id} "
        '--after "" --parent ""'
        for task in tasks
        if not keys.issuperset([*task.after, task.parent])
    ]
    if cycle := graph.find_cycle(ws, [task for task in tasks if task.after or task.parent]):
        faults.append(str(approvals.cycle_conflict(ws, mission, cycle)))
    return faults


class Redact(Operation, kw_only=True):
    """Erase leaked text from the journal, the index and the logs."""

    POSITIONAL = ("id",)
    ROLES = ()

    id: Annotated[str, doc("The record whose prose and check output are erased.", "ID")] = ""
    text: Annotated[
        str, doc("Instead, erase each value that holds this, commands too.", "TEXT")
    ] = ""

    def run(self, ws: Workspace) -> Reply:
        if bool(self.id) == bool(self.text) or 0 < len(self.text.strip()) < 4:
            raise usage("Give either a record's id, or --text of at least four characters.")
        from waypost.briefing import live_erasing
        from waypost.wiki import erasing

        record = find_any(ws, self.id) if self.id else None
        pages = erasing.erase(ws, self.text, record)
        live_erasing.erase(ws, self.text, record)
        receipts = ws.store.linked(Receipt, "receipt:of", record.key) if record else []
        keys = {one.key for one in (record, *receipts) if one}
        count = maintenance.redact(ws.store, ws.actor, keys, self.text)
        replaced = sync.keep_up(ws.store, self.text).removed
        if status_page.discard(ws):
            status_page.refresh(ws, missions.current_or_bare(ws))
        rows = [f"Erased {plural(count, 'value')} from the journal, the index and the logs."]
        rows += [f"Erased it from {listing(pages)}."] * bool(pages)
        rows += ["Shared files that held it were replaced. Commit that."] * bool(replaced)
        rows += ["Commands, and copies in other records, are erased with: --text TEXT"] * bool(
            record
        )
        rows.append("Git history and stashes keep it. If it is a secret, change it.")
        data = {"id": record.id if record else None, "erased": count, "pages": pages}
        return Reply(data, "\n".join(rows))


class Reset(Operation, kw_only=True):
    """Start over: archive all missions and records, and begin with none."""

    ROLES = ()

    purge: Annotated[bool, doc("Delete the state, and earlier archives, for good.")] = False

    def run(self, ws: Workspace) -> Reply:
        with live.staying_read(ws, self.purge):
            archive = maintenance.reset(ws.store, ws.actor, self.purge)
        status_page.discard(ws)
        if ws.paths.shared_names():
            sync.share(ws.store, drop_older=self.purge)
            ws.store.notices.append("Committing .waypost/shared resets the other clones too.")
        text = f"The old state is archived in {archive}." if archive else "The state is deleted."
        return Reply({"archive": archive or None}, f'{text}\nNext: waypost mission start "GOAL"')
