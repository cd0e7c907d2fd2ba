"""The workspace as a whole, installing into hosts, and the servers' arguments."""

import os
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Literal

import msgspec

from waypost.briefing import live, live_file
from waypost.briefing.ledger import discard_pages, refresh_status
from waypost.commands import views
from waypost.commands.base import Command, Reply, doc, find_any
from waypost.plan import approvals, graph, missions
from waypost.records.base import WORKSPACE
from waypost.records.plan import Mission, Task
from waypost.records.runs import Receipt
from waypost.store import maintenance, sync
from waypost.store.paths import STATE, Paths
from waypost.store.workspace import Workspace
from waypost.util import safe_read
from waypost.util.errors import WaypostError, usage
from waypost.util.safe_read import Readiness
from waypost.util.text import listing, plural
from waypost.wiki import edit

if TYPE_CHECKING:
    from waypost.integrations.host_files import Scope
    from waypost.integrations.install import Plan

Host = Literal["claude", "codex", "gemini", "opencode", "cursor"]


class Init(Command, kw_only=True):
    """Make a workspace in this folder. It changes no file of the project."""

    STATE = "optional"
    ROLES = ()
    ON_JOB = False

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


class Validate(Command, kw_only=True):
    """Read the whole journal, and report damage, gaps, cycles and what merges have left."""

    ON_JOB = False

    repair: Annotated[bool, doc("Accept a loss: set damaged lines aside, so work can finish.")] = (
        False
    )

    def run(self, ws: Workspace) -> Reply:
        aside = maintenance.repair(ws.store) if self.repair else ""
        found = maintenance.examine(ws.store)
        rows = [f"Damaged lines were set aside in {aside}."] if aside else []
        advice = ["Restore the journal from a backup, or: waypost validate --repair"]
        advice *= bool(found.errors)
        found.errors += found.shared_errors
        found.errors += [
            str(conflict) for conflict in approvals.find_conflicts(ws) if conflict.kind != "cycle"
        ]
        for mission in ws.store.linked(Mission, "mission", WORKSPACE):
            found.errors += _plan_faults(ws, mission)
        rows += [f"Error: {text}" for text in found.errors] + advice
        rows += [f"Warning: {text}" for text in found.warnings]
        if not found.errors:
            rows.append(f"Valid: {plural(found.events, 'event')}.")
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


class Redact(Command, kw_only=True):
    """Erase leaked text from the journal, the index and the logs."""

    POSITIONAL = ("id",)
    ROLES = ()
    ON_JOB = False

    id: Annotated[str, doc("The record whose prose and check output are erased.", "ID")] = ""
    text: Annotated[
        str, doc("Instead, erase each value that holds this, commands too.", "TEXT")
    ] = ""

    def run(self, ws: Workspace) -> Reply:
        if bool(self.id) == bool(self.text) or 0 < len(self.text.strip()) < 4:
            raise usage("Give either a record's id, or --text of at least four characters.")
        record = find_any(ws, self.id) if self.id else None
        pages = edit.erase(ws, self.text, record)
        live.erase(ws, self.text, record)
        receipts = ws.store.linked(Receipt, "receipt:of", record.key) if record else []
        keys = {record.key for record in (record, *receipts) if record}
        count = maintenance.redact(ws.store, ws.actor, keys, self.text)
        replaced = sync.keep_up(ws.store, self.text).removed
        if discard_pages(ws):
            refresh_status(ws, missions.current_or_bare(ws))
        rows = [f"Erased {plural(count, 'value')} from the journal, the index and the logs."]
        if pages:
            rows.append(f"Erased it from {listing(pages)}.")
        if replaced:
            rows.append("Shared files that held it were replaced. Commit that.")
        if record:
            rows.append("Commands, and copies in other records, are erased with: --text TEXT")
        rows.append("Git history and stashes keep it. If it is a secret, change it.")
        data = {"id": record.id if record else None, "erased": count, "pages": pages}
        return Reply(data, "\n".join(rows))


class Reset(Command, kw_only=True):
    """Start over: archive all missions and records, and begin with none."""

    ROLES = ()
    ON_JOB = False

    purge: Annotated[bool, doc("Delete the state, and earlier archives, for good.")] = False

    def run(self, ws: Workspace) -> Reply:
        with live.staying_read(ws, self.purge):
            archive = maintenance.reset(ws.store, ws.actor, self.purge)
        discard_pages(ws)
        if ws.paths.shared_names():
            sync.share(ws.store, drop_older=self.purge)
            ws.store.notices.append("Committing .waypost/shared resets the other clones too.")
        text = f"The old state is archived in {archive}." if archive else "The state is deleted."
        return Reply({"archive": archive or None}, f'{text}\nNext: waypost mission start "GOAL"')


class StatePreflight(Command, kw_only=True):
    """Check that the workspace's files can be read. Fetches cloud files (untested on macOS)."""

    STATE = "unused"  # opening the store is the very thing that might hang
    ON_JOB = False

    def run(self, ws: Workspace) -> Reply:
        found = _check_own_files(ws.paths)
        errors = [error for file in found for error in file.errors]
        remaining = any(file.dataless_after for file in found)
        if errors:
            status = "unreadable"
            rows = ["The workspace cannot be read:", *errors[:20]]
            rows.append("Restore these files, their permissions or their mount, and try again.")
        elif not found:
            status, rows = "not_applicable", ["There is no workspace here. Make one: waypost init"]
        else:
            status = "readable_with_dataless_flags_remaining" if remaining else "ready"
            rows = [f"The workspace can be read ({plural(len(found), 'path')} checked)."]
            if remaining:
                rows.append("Some files are still marked as being in the cloud.")
        data = {
            "ok": not errors,
            "status": status,
            "platform": sys.platform,
            "dataless_before": [file.path for file in found if file.dataless_before],
            "downloads_requested": [file.path for file in found if file.download_requested],
            "read_verified": [file.path for file in found if file.read_verified],
            "dataless_after": [file.path for file in found if file.dataless_after],
            "errors": errors,
        }
        return Reply(data, "\n".join(rows), 1 if errors else 0)


def _check_own_files(paths: Paths) -> list[Readiness]:
    """Go down one level at a time: even listing a folder may hang, so the child does that too."""
    tops = dict.fromkeys(filter(None, (os.path.join(paths.root, STATE), paths.local, paths.mirror)))
    found: list[Readiness] = []
    level = list(tops)
    while level:
        # Not every workspace has all of them, and others' temporary files come and go.
        checked = [file for file in safe_read.check_readable(level) if not file.missing]
        found += checked
        level = [
            path
            for folder in checked
            for name in folder.names
            if (path := os.path.join(folder.path, name)) not in tops
            and (folder.path != paths.local or name.startswith(("journal", "index")))
        ]
    for file in found:
        if file.kind == "directory" and file.path.endswith(".jsonl"):
            file.read_verified = False
            file.fail("a directory, where a file of events belongs")
    return found


class _HostSetup(Command, kw_only=True):
    STATE = "unused"  # a damaged workspace must not stand in the way
    ROLES = ()

    host: Annotated[list[Host], doc("The host. Default: each one that is found.", "HOST")] = []
    user: Annotated[bool, doc("In your own settings, for every project.")] = False
    execute: Annotated[bool, doc("Make the changes. Without it, only show them.")] = False

    def scope(self, ws: Workspace) -> "Scope":
        from waypost.integrations.host_files import Scope

        _refuse_agents(ws)
        return Scope() if self.user else Scope.around(ws.paths)

    def carry_out(self, plan: "Plan", hosts: list[str], idle: str, steps: list[str]) -> Reply:
        from waypost.integrations.install import apply, check, record_folder

        check(plan)
        backups = record_folder(plan.scope) if self.execute and apply(plan) else None
        pending, where = plan.pending(), plan.scope.project or "your own settings"
        rows = [f"{'Changed' if self.execute else 'Would change'} in {where}:" if pending else idle]
        for host in hosts:
            own = [change for change in pending if change.host == host]
            if own:
                rows.append(host + (" (untried)" if host == "cursor" else ""))
            for change in own:
                what = f" ({change.what})" if change.what else ""
                rows.append(f"  {change.action:6} {plan.scope.show(change.path)}{what}")
        if backups and pending:
            rows.append(f"Backups are in {backups}.")
        if steps:
            rows += ["Left for you to do:", *(f"- {step}" for step in steps)]
        if pending:
            done = "Restart the host." + (
                " To check: waypost doctor" if isinstance(self, Install) else ""
            )
            rows.append(done if self.execute else "Nothing was changed. To do it, add --execute")
        changes = [
            {"host": change.host, "path": change.path, "action": change.action}
            for change in pending
        ]
        data = {"executed": self.execute, "hosts": hosts, "changes": changes}
        return Reply({**data, "backups": backups, "steps": steps}, "\n".join(rows))


def _refuse_agents(ws: Workspace) -> None:
    role = ""
    with suppress(WaypostError, OSError):
        if ws.paths.has_state():
            ws.store.refresh()
            role = ws.role
    if role or ws.run_name:
        message = f"A loop's {role or 'agent'} may not change a host's settings."
        raise WaypostError("not_your_role", message, "Ask the user to run it.")


class Install(_HostSetup, kw_only=True):
    """Give your agent hosts the MCP server, hooks, skill and subagents."""

    def run(self, ws: Workspace) -> Reply:
        from waypost.integrations.host_files import HOSTS, detect, own_command
        from waypost.integrations.install import next_steps, plan_install

        scope, words = self.scope(ws), own_command()
        hosts: list[str] = list(dict.fromkeys(self.host)) or detect(scope)
        if not hosts:
            hint = f"Name one: waypost install --host {'|'.join(HOSTS)}"
            raise WaypostError("no_host", "No agent host is on PATH or has a folder here.", hint)
        plan, idle = plan_install(scope, hosts, words), f"Up to date: {', '.join(hosts)}."
        steps = next_steps(scope, hosts, words) if plan.pending() else []
        return self.carry_out(plan, hosts, idle, steps)


class Uninstall(_HostSetup, kw_only=True):
    """Take out what `install` added. Missions and their records stay."""

    def run(self, ws: Workspace) -> Reply:
        from waypost.integrations.host_files import HOSTS
        from waypost.integrations.install import plan_uninstall

        scope = self.scope(ws)
        hosts: list[str] = list(dict.fromkeys(self.host or HOSTS))
        idle = "Nothing to remove." + (
            " For your own settings, add --user" if scope.project else ""
        )
        return self.carry_out(plan_uninstall(scope, hosts), hosts, idle, [])


class Doctor(Command, kw_only=True):
    """Say what is wrong with the install or the workspace, and how to fix it."""

    STATE = "unused"  # it reports a damaged workspace itself
    ON_JOB = False

    host: Annotated[list[Host], doc("A host that has to work. Default: all.", "HOST")] = []

    def run(self, ws: Workspace) -> Reply:
        from waypost.integrations import doctor

        installed, found = doctor.examine(ws, list(self.host))
        places = {
            host: ["project" if scope.project else "user" for scope in scopes]
            for host, scopes in installed.items()
        }
        problems, notes = (
            [problem for problem in found if problem.minor == it] for it in (False, True)
        )
        rows = [f"Installed: {host} ({', '.join(where)})" for host, where in places.items()]
        database = doctor.database_of(ws)
        if database:
            rows.append(f"Database: {database}")
        for problem in problems + notes:
            label = ("Note" if problem.minor else "Problem") + (
                f" ({problem.host})" if problem.host else ""
            )
            rows += [f"{label}: {problem.message}", f"  Fix: {problem.fix}"]
        if not problems:
            rows.append("Nothing is wrong.")
        data = {"ok": not problems, "installed": places, "problems": problems, "notes": notes}
        data |= {"database": database} if database else {}
        return Reply(msgspec.to_builtins(data), "\n".join(rows), exit_code=int(bool(problems)))


class Mcp(Command, kw_only=True):
    """Serve the agents' commands as MCP tools on stdin and stdout. An agent's host starts it."""

    STATE = "unused"

    tools: Annotated[
        Literal["everyday", "all"], doc("List ten tools, or one for each command.", "WHICH")
    ] = "everyday"


class Hook(Command, kw_only=True):
    """Answer one event of an agent's host, given as JSON on stdin. It always exits 0."""

    STATE = "unused"

    host: Annotated[Host, doc("The host that calls.", "HOST")]


class Serve(Command, kw_only=True):
    """Serve the dashboard on this machine, to see and steer missions. It prints its URL."""

    STATE = "unused"

    port: Annotated[int, doc("The port to listen on; 0 picks a free one.", "N", least=0)] = 0


class Help(Command, kw_only=True):
    """Explain one command, or with `all` list every one."""

    POSITIONAL = ("topic",)
    STATE = "unused"

    topic: Annotated[list[str], doc("A command, `agents` or `all`.", "TOPIC")] = []


class Completion(Command, kw_only=True):
    """Print the script that makes Tab complete commands, flags and jobs in your shell.

    Add `eval "$(waypost completion bash)"` to ~/.bashrc, the same with zsh to ~/.zshrc after
    compinit, or `waypost completion fish | source` to config.fish.
    """

    POSITIONAL = ("shell",)
    STATE = "unused"

    shell: Annotated[Literal["bash", "zsh", "fish"], doc("Your shell.", "SHELL")]


class Guide(Command, kw_only=True):
    """Print what an agent needs only now and then: how to plan, to wait, or to keep its place."""

    POSITIONAL = ("topic",)
    STATE = "unused"

    topic: Annotated[Literal["planning", "waiting", "records"], doc("What to read.", "TOPIC")]

    def run(self, ws: Workspace) -> Reply:
        from waypost.hosts.cards import guide

        return Reply({"text": (text := guide(self.topic))}, text.rstrip())
