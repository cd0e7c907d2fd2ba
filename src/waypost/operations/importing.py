"""Importing what another tool left."""

from collections import Counter
from contextlib import suppress
from typing import Annotated

from waypost.briefing.resume import awaiting_trust
from waypost.formats import paths, table
from waypost.formats.plan import Plan
from waypost.formats.storing.importing import bring_in
from waypost.formats.storing.writing import Report
from waypost.operations import views
from waypost.operations.operation import Operation, Reply, doc
from waypost.plan import missions, progress
from waypost.records.memory import Origin
from waypost.records.plan import Mission
from waypost.store import maintenance
from waypost.store.backup import find_backup
from waypost.store.workspace import Workspace
from waypost.util.errors import Json
from waypost.util.text import line, plural
from waypost.wiki import importing as pages

_SHOWN = 20
_COMMAND_FIELDS = ("check", "command", "test", "test_command", "verify", "verification_command")


class _Rehearsed(Exception):
    """Ends a dry run's transaction, which undoes it."""


class Import(Operation, kw_only=True):
    """Bring in another tool's plan or state. What it calls done counts as unverified.

    It reads feature lists, progress logs, Ralph, Task Master, Beads, Markdown plans, task ledgers,
    .agent, .cca-state and .mission. Repeat it to pick up changes in the source.
    That never undoes progress made in Waypost.
    Given a backup from `export`, or a journal that `reset` archived, it restores that.
    """

    POSITIONAL = ("path",)
    STATE = "optional"
    ROLES = ()

    path: Annotated[str, doc("A file, or a project's folder. It is only read.", "PATH")]
    dry_run: Annotated[bool, doc("Say what would be imported, and write nothing.")] = False

    def run(self, ws: Workspace) -> Reply:
        if backup := find_backup(self.path):
            from waypost.operations.restoring import restore

            return restore(ws, backup, self.dry_run)
        plans, skipped = table.read(self.path)
        for plan in plans:
            pages.check(plan.pages)
            paths.anchor(plan, ws.root)
        if self.dry_run:
            return self._reply(_rehearse(ws, plans), skipped, {})
        if ws.mission_name:
            missions.current(ws)  # a mistyped name must not leave a new workspace behind
        maintenance.initialise(ws.store, ws.actor)
        with pages.undoable(ws) as before, ws.transaction():
            reports = bring_in(ws, plans)
            for report in reports:
                pages.write(ws, pages.changes(ws, report), before)
            found = [_found(ws, report) for report in reports]
        mission, current = missions.current_or_none(ws), {}
        if mission and any(report.origin.mission == mission.key for report in reports):
            current = views.mission(ws, mission) | {"tasks": progress.counts(ws, mission)}
        if waits := awaiting_trust(ws)[0]:
            skipped = [waits, *skipped]
        return self._reply(found, skipped, current)

    def _reply(self, found: list[Json], skipped: list[str], current: Json) -> Reply:
        warnings = skipped + [warning for one in found for warning in one.pop("warnings")]
        rows = [row for one in found[:_SHOWN] for row in _rows(one, self.dry_run)]
        rows += [f"{len(found) - _SHOWN:,} more plans: add --json"] * (len(found) > _SHOWN)
        rows += [f"Warning: {line(warning, 400)}" for warning in warnings[:_SHOWN]]
        rows += ["More warnings: add --json"] * (len(warnings) > _SHOWN)
        if len({one["mission"] for one in found} - {None}) > 1 and current:
            rows.append(f"The current mission is {current['id']}. See all: waypost mission list")
        if self.dry_run:
            rows.append("Nothing was written. To import, run this again without --dry-run.")
        else:
            looping = "; or, with the files committed: waypost loop"
            rows.append("Next: waypost resume" + looping * any(one["found"] for one in found))
        counted = ("found", "done", "added", "updated", "vanished")
        data = {name: sum(one[name] for one in found) for name in counted}
        data |= {"plans": found, "warnings": warnings, "dry_run": self.dry_run}
        return Reply(current | data, "\n".join(rows))


def _rehearse(ws: Workspace, plans: list[Plan]) -> list[Json]:
    if not ws.paths.has_state() and not ws.mission_name:
        sizes = [len(plan.items) + len(plan.records) + len(plan.pages) for plan in plans]
        return [
            _found(ws, Report(plan, Origin(), added=size, warnings=plan.warnings))
            for plan, size in zip(plans, sizes, strict=True)
        ]
    writes = ws.store.writes
    existing = {mission.id for mission in ws.store.linked(Mission, "mission", "")}
    with suppress(_Rehearsed), ws.transaction():
        reports = bring_in(ws, plans)
        for report in reports:
            pages.changes(ws, report)
        found = [_found(ws, report) for report in reports]
        raise _Rehearsed
    ws.store.writes = writes
    return [one if one["mission"] in existing else one | {"mission": None} for one in found]


def _found(ws: Workspace, report: Report) -> Json:
    plan = report.plan
    kinds = Counter(record.KIND for record in plan.records.values())
    kinds.update(["page"] * len(plan.pages))
    warnings = list(report.warnings)
    if any(name.lower() in _COMMAND_FIELDS for item in plan.items for name in item.extra):
        warnings.append(
            f"{plan.source}: some fields look like commands, and were only kept as data. "
            "To make one a check: waypost task edit ID --check CMD"
        )
    return {
        "format": plan.format,
        "path": plan.source,
        "part": plan.identity,
        "mission": ws.id_of(report.origin.mission) or None,
        "found": len(plan.items),
        "done": sum(item.state == "done" for item in plan.items),
        "records": dict(kinds),
        **views.pick(report, "added updated vanished"),
        "warnings": warnings,
    }


def _rows(one: Json, dry_run: bool) -> list[str]:
    held = [f"{plural(one['found'], 'task')}, {one['done']:,} marked done (unverified)"]
    held = held if one["found"] or not one["records"] else []
    held += [plural(count, kind) for kind, count in one["records"].items()]
    what = ", ".join(filter(None, [one["format"].replace("_", " "), line(one["part"], 80)]))
    changes = f"{one['added']:,} added, {one['updated']:,} updated"
    changes += f", {one['vanished']:,} dropped" * bool(one["vanished"])
    where = f"Mission {one['mission']}" if one["mission"] else "New" if dry_run else "Workspace"
    return [f"Read {line(one['path'], 200)} ({what}): {'; '.join(held)}.", f"  {where}: {changes}."]
