"""Moving state in and out: import, export, sharing through git, and a database."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Annotated

from waypost.briefing.ledger import discard_pages
from waypost.briefing.resume import awaiting_trust
from waypost.commands import views
from waypost.commands.base import Command, Reply, doc, find_any, refuse_agents
from waypost.importers.apply import (
    Report,
    bring_in,
    check_pages,
    page_changes,
    undoable_pages,
    write_pages,
)
from waypost.importers.model import Plan
from waypost.importers.registry import anchor, read_plans
from waypost.plan import approvals, leases, missions, progress
from waypost.records.base import WORKSPACE
from waypost.records.memory import Origin
from waypost.records.plan import Mission, Task
from waypost.reports import backup as backups
from waypost.reports import target
from waypost.reports.export import FORMATS, choose_format
from waypost.store import maintenance, sync
from waypost.store.backup import find_backup, read_backup
from waypost.store.paths import DATABASE_URL
from waypost.store.workspace import Workspace
from waypost.util import git
from waypost.util.errors import Json, WaypostError, usage
from waypost.util.text import line, plural

_SHOWN = 20
_COMMAND_FIELDS = ("check", "command", "test", "test_command", "verify", "verification_command")

_FROM_OUTSIDE = (
    "Restored commands and receipts count as from outside: a command runs only after "
    "`waypost trust`, and a task's proof is unverified until its check has run here."
)

_NAMES = ", ".join(known.name for known in FORMATS)


class _Rehearsed(Exception):
    """Ends a dry run's transaction, which undoes it."""


class Import(Command, kw_only=True):
    """Bring in another tool's plan or state. What it calls done counts as unverified.

    It reads Markdown plans (spec-kit, Kiro, ralphex and others), GSD, Backlog.md, GitHub issues,
    feature lists, progress logs, Ralph, Task Master, Beads, task ledgers, .agent, .cca-state and
    .mission. Repeat it to pick up changes in the source.
    That never undoes progress made in Waypost.
    Given a backup from `export`, or a journal that `reset` archived, it restores that.
    """

    POSITIONAL = ("path",)
    STATE = "optional"
    ROLES = ()
    ON_JOB = False

    path: Annotated[str, doc("A file, or a project's folder. It is only read.", "PATH")]
    dry_run: Annotated[bool, doc("Say what would be imported, and write nothing.")] = False

    def run(self, ws: Workspace) -> Reply:
        if backup := find_backup(self.path):
            return _restore(ws, backup, self.dry_run)
        plans, skipped = read_plans(self.path)
        for plan in plans:
            check_pages(plan.pages)
            anchor(plan, ws.root)
        if self.dry_run:
            return self._reply(_rehearse(ws, plans), skipped, {})
        if ws.mission_name:
            missions.current(ws)  # a mistyped name must not leave a new workspace behind
        maintenance.initialise(ws.store, ws.actor)
        with undoable_pages(ws) as before, ws.transaction():
            reports = bring_in(ws, plans)
            for report in reports:
                write_pages(ws, page_changes(ws, report), before)
            found = [_found(ws, report) for report in reports]
        mission, current = missions.current_or_none(ws), {}
        if mission and any(report.origin.mission == mission.key for report in reports):
            current = views.mission(ws, mission) | {"tasks": progress.counts(ws, mission)}
        if waits := awaiting_trust(ws)[0]:
            skipped = [waits, *skipped]
        return self._reply(found, skipped, current)

    def _reply(self, found: list[Json], skipped: list[str], current: Json) -> Reply:
        warnings = skipped + [warning for plan in found for warning in plan.pop("warnings")]
        rows = [row for plan in found[:_SHOWN] for row in _plan_rows(plan, self.dry_run)]
        if len(found) > _SHOWN:
            rows.append(f"{len(found) - _SHOWN:,} more plans: add --json")
        rows += [f"Warning: {line(warning, 400)}" for warning in warnings[:_SHOWN]]
        if len(warnings) > _SHOWN:
            rows.append("More warnings: add --json")
        if len({plan["mission"] for plan in found} - {None}) > 1 and current:
            rows.append(f"The current mission is {current['id']}. See all: waypost mission list")
        if any(plan["optional"] for plan in found):
            rows.append("To have an optional task done: waypost task edit ID --required")
        if self.dry_run:
            rows.append("Nothing was written. To import, run this again without --dry-run.")
        else:
            looping = "; or, with the files committed: waypost loop"
            rows.append(
                "Next: waypost resume" + (looping if any(plan["found"] for plan in found) else "")
            )
        counted = ("found", "done", "optional", "added", "updated", "vanished")
        data = {name: sum(plan[name] for plan in found) for name in counted}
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
            page_changes(ws, report)
        found = [_found(ws, report) for report in reports]
        raise _Rehearsed
    ws.store.writes = writes
    return [plan if plan["mission"] in existing else plan | {"mission": None} for plan in found]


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
        "optional": sum(item.optional and item.state in ("open", "active") for item in plan.items),
        "checks": [term.check for term in plan.terms if term.check],
        "records": dict(kinds),
        **views.pick(report, "added updated vanished"),
        "warnings": warnings,
    }


def _plan_rows(plan: Json, dry_run: bool) -> list[str]:
    held = [f"{plural(plan['found'], 'task')}, {plan['done']:,} marked done (unverified)"]
    held = held if plan["found"] or not plan["records"] else []
    held += [f"{plan['optional']:,} optional"] if plan["optional"] else []
    held += [plural(len(plan["checks"]), "check")] if plan["checks"] else []
    held += [plural(count, kind) for kind, count in plan["records"].items()]
    what = ", ".join(filter(None, [plan["format"].replace("_", " "), line(plan["part"], 80)]))
    changes = f"{plan['added']:,} added, {plan['updated']:,} updated"
    if plan["vanished"]:
        changes += f", {plan['vanished']:,} dropped"
    where = f"Mission {plan['mission']}" if plan["mission"] else "New" if dry_run else "Workspace"
    return [
        f"Read {line(plan['path'], 200)} ({what}): {'; '.join(held)}.",
        f"  {where}: {changes}.",
    ]


def _restore(ws: Workspace, path: str, dry_run: bool) -> Reply:
    backup = read_backup(path)
    change = (backups.compare if dry_run else backups.restore)(ws, backup)
    if change.leaks and not dry_run:
        sync.keep_up(ws.store)
        discard_pages(ws)
    held = Counter(event.kind for event in backup.events if not event.follows)
    new = {event.record for event in change.events if not event.follows}
    changed = {event.record for event in change.events} - new
    sizes = [plural(held[kind], kind) for kind in ("mission", "task")]
    sizes += [plural(len(backup.events), "event"), plural(len(backup.pages), "page")]
    news = f"{plural(len(change.events), 'event')} and {plural(len(change.pages), 'page')}"
    rows = [f"Read {line(path, 200)} (backup): {', '.join(sizes)}."]
    if change.events or change.pages:
        rows.append(f"{'Would restore' if dry_run else 'Restored'} {news}.")
    else:
        rows.append("The workspace has all of its events already.")
    if change.events:
        rows.append(_FROM_OUTSIDE)
    rows += [f"Warning: {line(warning, 400)}" for warning in change.warnings[:_SHOWN]]
    if len(change.warnings) > _SHOWN:
        rows.append("More warnings: add --json")
    data = {
        "found": held["task"],
        "added": len(new) + len(change.pages),
        "updated": len(changed),
        "vanished": 0,
        "plans": [],
        "restored": {"events": len(change.events), "pages": len(change.pages)},
        "warnings": change.warnings,
        "dry_run": dry_run,
    }
    if dry_run:
        rows.append("Nothing was written. To restore, run this again without --dry-run.")
        return Reply(data, "\n".join(rows))
    rows += map(str, approvals.find_conflicts(ws, 5))
    if not ws.mission_name and (mission := missions.current_or_none(ws)):
        data = views.mission(ws, mission) | {"tasks": progress.counts(ws, mission)} | data
        rows.append(f"The current mission is {mission.id}. Next: waypost resume")
    return Reply(data, "\n".join(rows))


class Export(Command, kw_only=True):
    """Write a backup that `import` restores exactly, an HTML report, or the plan."""

    ROLES = ()
    DELIVERS = False  # steering must not end up in the file
    WAKES = False

    format: Annotated[
        str, doc(f"One of: {_NAMES}. Default: what FILE's name suggests, else journal.", "FORMAT")
    ] = ""
    output: Annotated[str, doc("The file to write. Default: standard output.", "FILE")] = ""

    def run(self, ws: Workspace) -> Reply:
        chosen = choose_format(self.format, self.output)
        path = target.check(ws.paths, self.output) if self.output not in ("", "-") else ""
        if damage := ws.store.damage():
            ws.store.notices.append(damage)
        chunks, size = chosen.render(ws), 0

        def counted() -> Iterable[bytes]:
            nonlocal size
            for chunk in chunks:
                size += len(chunk)
                yield chunk

        content, text = None, ""
        if path:
            target.write(path, counted())
            text = f"Wrote {self.output} ({chosen.name}, {plural(size, 'byte')})."
        elif ws.write_output:
            ws.write_output(counted())
        else:
            content = text = b"".join(counted()).decode()
        data = {"format": chosen.name, "path": path or None, "bytes": size, "content": content}
        return Reply(data, text)


class Share(Command, kw_only=True):
    """Write the records that .waypost/shared lacks to a new file there, for you to commit."""

    ROLES = ()
    ON_JOB = False

    def run(self, ws: Workspace) -> Reply:
        if not ws.paths.top:
            hint = "Run git init first. To move state without git: waypost export"
            raise WaypostError("no_git", f"{ws.root} is not in a git repository.", hint)
        shared = sync.share(ws.store)
        folder = os.path.relpath(ws.paths.shared, ws.root)
        written = [f"{folder}/{name}" for name in shared.written]
        rows = [f"Shared {plural(shared.events, 'event')} in {', '.join(written)}."]
        rows = rows if written else [f"{folder} already has everything."]
        rows += [f"Removed {folder}/{name}: it held redacted text." for name in shared.removed]
        if written and git.ask(ws.root, "check-ignore", "--", written[0]) is not None:
            rows.append(f"Warning: git ignores {folder}, so no commit will carry it. Stop that.")
        rows.append(f'Next: git add {os.path.relpath(ws.paths.shared)} && git commit -m "Share"')
        data = {"events": shared.events, "files": written}
        return Reply(data | {"removed": [f"{folder}/{n}" for n in shared.removed]}, "\n".join(rows))


class Settle(Command, kw_only=True):
    """After a merge: keep a record's clashing fields as they are shown, or give it another id."""

    POSITIONAL = ("id",)
    ROLES = ("planner",)
    ON_JOB = False

    id: Annotated[str, doc("The record, as `status` names it.", "ID")]
    new_id: Annotated[str, doc("Its new id, where two clones chose the same one.", "ID")] = ""

    def run(self, ws: Workspace) -> Reply:
        record = approvals.settle_conflict(ws, find_any(ws, self.id), self.new_id)
        left = approvals.find_conflicts(ws, 10)
        rows = [f"Settled {record.id}.", *map(str, left), "Next: waypost share"]
        data = views.common(ws, record, getattr(record, "status", "current"))
        return Reply(data, "\n".join(rows))


class StoreConnect(Command, kw_only=True):
    """Move the workspace to the database in WAYPOST_DATABASE_URL, for other machines to join."""

    STATE = "unused"  # it may be what repairs a connection
    ROLES = ()
    ON_JOB = False

    name: Annotated[str, doc("Its name there. One that exists is united with it.", "NAME")] = ""

    def run(self, ws: Workspace) -> Reply:
        from waypost.store.postgres import store
        from waypost.store.postgres.store import PostgresStore

        refuse_agents(ws)
        if not isinstance(ws.store, PostgresStore):
            hint = f"export {DATABASE_URL}=postgresql://USER:PASSWORD@HOST/DATABASE"
            raise usage(f"{DATABASE_URL} is not set.", hint)
        ws.store.told_local = True
        with _keeping_leases(ws):
            name = store.connect(ws.store, self.name)
        where = ws.store.database.link.where
        text = (
            f"Connected to the workspace {name} at {where}.\n"
            f"Commit .waypost/config.toml: a clone that has it, and {DATABASE_URL}, joins unasked."
        )
        return Reply({"workspace": name, "database": where}, text)


class StoreDisconnect(Command, kw_only=True):
    """Bring the workspace back into this clone, whole. The database keeps it for the others."""

    STATE = "unused"
    ROLES = ()
    ON_JOB = False

    force: Annotated[bool, doc("Do not ask the database: keep what this clone last saw.")] = False

    def run(self, ws: Workspace) -> Reply:
        from waypost.store.postgres import store

        refuse_agents(ws)
        if not ws.paths.is_connected():
            return Reply({"disconnected": False}, "This clone is not connected to a database.")
        with _keeping_leases(ws, ask=not self.force):
            store.disconnect(ws.store, self.force)
        text = f"The workspace is local again. Unset {DATABASE_URL}, or: waypost store connect"
        return Reply({"disconnected": True}, text)


@contextmanager
def _keeping_leases(ws: Workspace, ask: bool = True) -> Iterator[None]:
    """Beats are not events, so they do not travel with the journal."""
    alive: list[str] = []
    with suppress(WaypostError):  # the move says what is wrong, or repairs it
        if ask and ws.paths.has_journal():
            ws.store.refresh()
            alive = [
                leases.beat_name(task)
                for mission in ws.store.linked(Mission, "mission", WORKSPACE)
                for task in ws.store.linked(Task, "task:active", mission.key)
                if not leases.has_expired(ws, task)
            ]
    yield
    for name in alive:
        ws.store.beat(name)
