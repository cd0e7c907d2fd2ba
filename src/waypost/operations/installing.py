"""Operations that connect Waypost to agent hosts."""

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Literal

import msgspec

from waypost.operations.operation import Operation, Reply, doc
from waypost.store.workspace import Workspace
from waypost.util.errors import WaypostError

if TYPE_CHECKING:
    from waypost.installing.layout import Scope
    from waypost.installing.planning import Plan

Host = Literal["claude", "codex", "gemini", "opencode", "cursor"]


class _Setup(Operation, kw_only=True):
    STATE = "unused"  # a damaged workspace must not stand in the way
    ROLES = ()

    host: Annotated[list[Host], doc("The host. Default: each one that is found.", "HOST")] = []
    user: Annotated[bool, doc("In your own settings, for every project.")] = False
    execute: Annotated[bool, doc("Make the changes. Without it, only show them.")] = False

    def scope(self, ws: Workspace) -> "Scope":
        from waypost.installing.layout import Scope

        _refuse_agents(ws)
        return Scope() if self.user else Scope.around(ws.paths)

    def carry_out(self, plan: "Plan", hosts: list[str], idle: str, steps: list[str]) -> Reply:
        from waypost.installing import applying, record

        applying.check(plan)
        backups = record.folder(plan.scope) if self.execute and applying.apply(plan) else None
        pending, where = plan.pending(), plan.scope.project or "your own settings"
        rows = [f"{'Changed' if self.execute else 'Would change'} in {where}:" if pending else idle]
        for host in hosts:
            own = [change for change in pending if change.host == host]
            rows += [host + " (untried)" * (host == "cursor")] * bool(own)
            for one in own:
                what = f" ({one.what})" if one.what else ""
                rows.append(f"  {one.action:6} {plan.scope.show(one.path)}{what}")
        rows += [f"Backups are in {backups}."] * bool(backups and pending)
        rows += ["Left for you to do:", *(f"- {step}" for step in steps)] * bool(steps)
        if pending:
            done = "Restart the host." + " To check: waypost doctor" * isinstance(self, Install)
            rows.append(done if self.execute else "Nothing was changed. To do it, add --execute")
        changes = [{"host": one.host, "path": one.path, "action": one.action} for one in pending]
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


class Install(_Setup, kw_only=True):
    """Give your agent hosts the MCP server, hooks, skill and subagents."""

    def run(self, ws: Workspace) -> Reply:
        from waypost.installing import advice, layout, planning, program

        scope, words = self.scope(ws), program.command()
        hosts: list[str] = list(dict.fromkeys(self.host)) or layout.detect(scope)
        if not hosts:
            hint = f"Name one: waypost install --host {'|'.join(layout.HOSTS)}"
            raise WaypostError("no_host", "No agent host is on PATH or has a folder here.", hint)
        plan, idle = planning.install(scope, hosts, words), f"Up to date: {', '.join(hosts)}."
        steps = advice.steps(scope, hosts, words) if plan.pending() else []
        return self.carry_out(plan, hosts, idle, steps)


class Uninstall(_Setup, kw_only=True):
    """Take out what `install` added. Missions and their records stay."""

    def run(self, ws: Workspace) -> Reply:
        from waypost.installing import layout, planning

        scope = self.scope(ws)
        hosts: list[str] = list(dict.fromkeys(self.host or layout.HOSTS))
        idle = "Nothing to remove." + " For your own settings, add --user" * bool(scope.project)
        return self.carry_out(planning.uninstall(scope, hosts), hosts, idle, [])


class Doctor(Operation, kw_only=True):
    """Say what is wrong with the install or the workspace, and how to fix it."""

    STATE = "unused"  # it reports a damaged workspace itself

    host: Annotated[list[Host], doc("A host that has to work. Default: all.", "HOST")] = []

    def run(self, ws: Workspace) -> Reply:
        from waypost.installing import doctor

        installed, found = doctor.examine(ws, list(self.host))
        places = {
            host: ["project" if scope.project else "user" for scope in scopes]
            for host, scopes in installed.items()
        }
        problems, notes = ([one for one in found if one.minor == it] for it in (False, True))
        rows = [f"Installed: {host} ({', '.join(where)})" for host, where in places.items()]
        database = doctor.database_of(ws)
        rows += [f"Database: {database}"] * bool(database)
        for one in problems + notes:
            label = ("Note" if one.minor else "Problem") + f" ({one.host})" * bool(one.host)
            rows += [f"{label}: {one.message}", f"  Fix: {one.fix}"]
        rows += ["Nothing is wrong."] * (not problems)
        data = {"ok": not problems, "installed": places, "problems": problems, "notes": notes}
        data |= {"database": database} if database else {}
        return Reply(msgspec.to_builtins(data), "\n".join(rows), exit_code=int(bool(problems)))
