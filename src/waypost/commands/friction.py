"""The commands on friction."""

import os
from typing import Annotated

import msgspec

from waypost.commands import views
from waypost.commands.base import Command, OwnId, Paged, Reply, RunId, across, doc, find, scopes
from waypost.memory import friction, runs
from waypost.memory.evidence import collect
from waypost.plan import missions
from waypost.records.memory import Category, Friction, Settlement, Severity
from waypost.reports import target
from waypost.store.workspace import Workspace
from waypost.util.errors import Json, usage
from waypost.util.files import read_user_text
from waypost.util.text import line, listing, plural

RootCause = Annotated[str, doc("A name for the cause, which items can share.", "NAME")]
Disposition = Annotated[
    str, doc("What it means for a release, such as release-blocking or deferred.", "WORD")
]
Verification = Annotated[str, doc("A command that shows it is fixed. It is not run.", "CMD")]


def friction_view(ws: Workspace, record: Friction) -> Json:
    return {
        **views.common(ws, record, record.status),
        **views.pick(record, "category severity description impact proposed_harness_need notes"),
        **views.pick(record, "root_cause_id release_disposition verification_command"),
        "release_blocking": record.blocking,
        "ambiguous_open": record.ambiguous,
        "source_run_id": ws.id_of(record.run) or None,
        "related_friction_ids": [ws.id_of(key) for key in record.related],
        "settlements": [_settlement_view(ws, settlement) for settlement in record.settlements],
    }


def _settlement_view(ws: Workspace, settlement: Settlement) -> Json:
    return {
        **views.pick(settlement, "at by previous_status status rationale next_action evidence"),
        **views.pick(settlement, "root_cause_id release_disposition verification_command"),
        "run_id": ws.id_of(settlement.run) or None,
    }


def _row(item: Friction) -> str:
    state = ", ".join([item.status, item.severity] + (["blocks release"] if item.blocking else []))
    return f"{item.id}  [{state}]  {line(item.description, 100)}"


def _keys(ws: Workspace, names: list[str]) -> list[str]:
    return list(dict.fromkeys(find(ws, Friction, name).key for name in names))


class FrictionAdd(Command, kw_only=True):
    """Record something that got in the way of the work."""

    ALIASES = {"--source-run-id": "run_id"}

    description: Annotated[str, doc("What happened.", "TEXT")]
    category: Annotated[Category, doc("What sort of friction it is.", "CATEGORY")] = "other"
    impact: Annotated[str, doc("What it cost.", "TEXT")] = ""
    proposed_harness_need: Annotated[str, doc("What would have prevented it.", "TEXT")] = ""
    id: OwnId = ""
    run_id: RunId = ""
    severity: Annotated[Severity, doc("How much it matters.", "LEVEL")] = "medium"
    status: Annotated[str, doc("Where it stands.", "STATUS")] = "open"
    root_cause_id: RootCause = ""
    related_friction_id: Annotated[list[str], doc("An earlier item like it.", "ID")] = []
    release_disposition: Disposition = ""
    verification_command: Verification = ""
    notes: Annotated[str, doc("Anything else.", "TEXT")] = ""

    def run(self, ws: Workspace) -> Reply:
        scope = missions.scope(ws)
        item = Friction(
            mission=scope,
            run=runs.key_for(ws, self.run_id, scope),
            related=_keys(ws, self.related_friction_id),
            **views.pick(self, "id description category impact proposed_harness_need severity"),
            **views.pick(self, "status root_cause_id release_disposition verification_command"),
            notes=self.notes,
        )
        friction.add(ws, item)
        settle = f"waypost friction settle --id {item.id} --status fixed --rationale TEXT"
        rows = [f"Recorded {_row(item)}"] + (
            [f"Once it is fixed: {settle}"] if not item.fixed else []
        )
        return Reply(friction_view(ws, item), "\n".join(rows))


class FrictionSettle(Command, kw_only=True):
    """Decide about friction items: all of them, or none. What is not given stays as it was."""

    id: Annotated[list[str], doc("An item.", "ID")] = []
    ids_file: Annotated[str, doc("A file of ids, one a line; # starts a comment.", "FILE")] = ""
    status: Annotated[str, doc("The new status, such as fixed or deferred.", "STATUS")] = ""
    rationale: Annotated[str, doc("Why.", "TEXT")]
    root_cause_id: RootCause = ""
    release_disposition: Disposition = ""
    verification_command: Verification = ""
    next_action: Annotated[str, doc("What is left to do.", "TEXT")] = ""
    evidence: Annotated[list[str], doc("A file that shows it, which is hashed.", "PATH")] = []
    run_id: RunId = ""

    def run(self, ws: Workspace) -> Reply:
        names = self.id + (_ids_in(ws, self.ids_file) if self.ids_file else [])
        if not names:
            raise usage("No item is named.", "Give --id ID, or --ids-file with one id a line.")
        scope = missions.scope(ws)
        given = Settlement(
            run=runs.key_for(ws, self.run_id, scope),
            evidence=collect(ws.root, self.evidence),
            **views.pick(self, "status rationale root_cause_id release_disposition"),
            **views.pick(self, "verification_command next_action"),
        )
        items = friction.settle(ws, _keys(ws, names), given)
        shown = [friction_view(ws, item) for item in items]
        statuses = {item.status for item in items}
        data = {
            **(shown[0] if len(shown) == 1 else {}),
            "settled": [item.id for item in items],
            "status": statuses.pop() if len(statuses) == 1 else None,
            "items": shown,
            "total": len(shown),
        }
        rows = [f"Settled {plural(len(items), 'item')}:", *map(_row, items[:20])]
        if len(items) > 20:
            rows.append(f"and {len(items) - 20:,} more")
        return Reply(data, "\n".join([*rows, "See what remains: waypost friction report"]))


def _ids_in(ws: Workspace, path: str) -> list[str]:
    text = read_user_text(path if os.path.exists(path) else os.path.join(ws.root, path))
    return [name for row in text.splitlines() if (name := row.partition("#")[0].strip())]


class FrictionList(Paged, kw_only=True):
    """List friction, newest first."""

    open: Annotated[bool, doc("Only what is not fixed.")] = False
    blocking: Annotated[bool, doc("Only what blocks a release.")] = False

    def run(self, ws: Workspace) -> Reply:
        rel = "friction:blocking" if self.blocking else "friction:open" if self.open else "friction"
        found, total = across(ws, Friction, rel, scopes(ws)[::-1], self, last=True)
        items = [friction_view(ws, item) for item in found]
        return self.page(items, list(map(_row, found)), total, "There is no such friction.")


class FrictionReport(Command, kw_only=True):
    """Report the friction that remains before a release."""

    output: Annotated[str, doc("Write it as Markdown here, relative to the root.", "FILE")] = ""
    json_output: Annotated[str, doc("Write it as JSON here, relative to the root.", "FILE")] = ""
    fail_on_ambiguous_open: Annotated[
        bool, doc("Exit 1 if an open item has neither a root cause nor a disposition.")
    ] = False
    fail_on_release_blocking: Annotated[bool, doc("Exit 1 if an item blocks the release.")] = False

    def run(self, ws: Workspace) -> Reply:
        page = target.check_report(ws, self.output, ws.root)
        data = target.check_report(ws, self.json_output, ws.root)
        if page and page == data:
            raise usage("--output and --json-output name the same file.", "Give each its own.")
        items = [
            friction
            for key in scopes(ws)
            for friction in ws.store.linked(Friction, "friction", key)
        ]
        report = friction.report(items, ws.timestamp())
        ambiguous, blocking = report["ambiguous_open_ids"], report["release_blocking_ids"]
        report["ok"] = not (
            (self.fail_on_ambiguous_open and ambiguous)
            or (self.fail_on_release_blocking and blocking)
        )
        if page:
            target.write_report(page, friction.report_as_markdown(report).encode())
        if data:
            target.write_report(data, msgspec.json.format(msgspec.json.encode(report)) + b"\n")
        rows = [
            f"Friction: {plural(len(items), 'item')}, {len(report['non_fixed_items'])} not fixed.",
            f"Release-blocking: {listing(blocking, 20) or 'none'}",
            f"Open with no root cause or disposition: {listing(ambiguous, 20) or 'none'}",
            *(f"Wrote {line(path, 500)}" for path in (page, data) if path),
        ]
        if ambiguous or blocking:
            rows.append("Next: waypost friction settle --id ID --status STATUS --rationale TEXT")
        return Reply(report, "\n".join(rows), 0 if report["ok"] else 1)
