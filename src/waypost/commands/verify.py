"""Running stored commands again, and allowing those that came from outside this clone."""

import sys
from typing import Annotated

from waypost.briefing.resume import find_untrusted, grant_trust
from waypost.checks.trust import UntrustedItem
from waypost.commands import views
from waypost.commands.base import NEXT, Command, Reply, doc, find_any, refuse_agents, scopes
from waypost.memory.artifacts import Freshness
from waypost.plan import missions
from waypost.plan.verify import Finding, evidence_checks, mission_checks, require_check, verify
from waypost.records.memory import Artifact
from waypost.records.plan import Mission, Task
from waypost.store.workspace import Workspace
from waypost.util.errors import Json, WaypostError
from waypost.util.text import exact, fenced, line, listing, plural, tail

_PASSES_SHOWN = 30


class Verify(Command, kw_only=True):
    """Run the checks that have gone stale. One that no longer passes reopens its task."""

    POSITIONAL = ("id",)

    id: Annotated[
        list[str], doc("Only these tasks, claims or artifacts. It accepts no task.", "ID")
    ] = []
    all: Annotated[bool, doc("Run them even where a pass on these files is on record.")] = False

    def run(self, ws: Workspace) -> Reply:
        mission = missions.current_or_bare(ws)
        wanted = [require_check(find_any(ws, name)) for name in self.id]
        if strangers := [
            one
            for one in wanted
            if one.subject.KIND == "task" and one.subject.mission != mission.key
        ]:
            hint = f"Add: --mission {ws.id_of(strangers[0].subject.mission)}"
            raise WaypostError(
                "not_found", f"{strangers[0].subject.id} is in another mission.", hint
            )
        if not wanted:
            wanted = mission_checks(ws, mission) + evidence_checks(ws, scopes(ws))
        if not wanted:
            missions.current(ws)  # with no mission either, success would say too much
        findings = verify(ws, mission, wanted, fresh=self.all, partly=True)
        freshness = Freshness(ws)
        for finding in findings:
            if isinstance(artifact := finding.check.subject, Artifact):
                finding.stale = freshness.why_stale(artifact)
        failing = [finding for finding in findings if not finding.holds]
        passing = [finding for finding in findings if finding.holds]
        rows = [_row(finding) for finding in passing[:_PASSES_SHOWN] + failing]
        reopened = [finding.reopened for finding in findings if finding.reopened]
        rows += [_regression_row(task) for task in reopened]
        if unrun := sum(bool(one.violations and one.check.command) for one in findings):
            rows.append(f"{plural(unrun, 'check')} did not run, so a regression may be hidden.")
        if any(finding.violations for finding in findings):
            rows.append("Restore those files, or approve them: waypost task review ID --pass")
        not_run = f", with {unrun:,} not run" * bool(unrun)
        rows += [
            f"Holding: {len(passing):,} of {len(findings):,}{not_run}.",
            f"Next: waypost {'trust' if any(one.untrusted for one in findings) else 'next'}",
        ]
        data = {
            "ok": not failing,
            "items": [_finding_view(ws, finding) for finding in findings],
            "total": len(findings),
            "reopened": [task.id for task in reopened],
        }
        return Reply(data, "\n".join(rows), exit_code=int(bool(failing)))


def _row(finding: Finding) -> str:
    subject, receipt = finding.check.subject, finding.receipt
    name = "mission" if isinstance(subject, Mission) else subject.id
    if finding.stale:
        return f"{name}: stale: {finding.stale}"
    if finding.violations:
        skipped = "not run, as " * bool(finding.check.command)
        return f"{name}: {skipped}protected files differ: {listing(finding.violations)}"
    if receipt is None:
        return f"{name}: {finding.trouble or ('holds' if finding.holds else 'no result')}"
    verdict = receipt.verdict() if finding.ran else "passed on these files before"
    failed_aloud = not receipt.passed and receipt.output.strip()
    output = f"\n{fenced(tail(receipt.output, 800))}" if failed_aloud else ""
    return f"{name}: `{line(receipt.command, 100)}` {verdict}{output}"


def _regression_row(task: Task) -> str:
    assert task.regression
    commit, files = task.regression.last_good(), task.regression.files
    changed = listing(files, 12, task.regression.file_count) or "no covered file"
    good = f" Last good commit: {commit}." if commit else ""
    return f"Regression: {task.id} is reopened.{good} Changed since it passed: {changed}"


def _finding_view(ws: Workspace, finding: Finding) -> Json:
    subject, receipt = ws.reread(finding.check.subject), finding.receipt
    passed = "verified" if receipt else "reviewed" if isinstance(subject, Task) else "unverified"
    stale = finding.stale and (not receipt or receipt.passed)
    fault = "unverified" if finding.untrusted else "stale" if stale else "failing"
    regression = subject.regression if isinstance(subject, Task) else None
    return {
        **views.common(
            ws, subject, getattr(subject, "status", "stale" if finding.stale else "current")
        ),
        "check": finding.check.command,
        "proof": passed if finding.holds else fault,
        "untrusted": finding.untrusted,
        "ran": finding.ran,
        "flaky": bool(receipt and receipt.flaky),
        "receipt": receipt.id if receipt else None,
        "protected_changed": finding.violations,
        "regression": views.regression(regression),
    }


class Trust(Command, kw_only=True):
    """Show the commands, settings and steering from outside this clone, and ask to allow them."""

    ROLES = ()
    DELIVERS = False

    yes: Annotated[bool, doc("Allow them without asking.")] = False

    def run(self, ws: Workspace) -> Reply:
        refuse_agents(ws)
        ws.store.quarantine_tracked_state()
        items = find_untrusted(ws, thorough=True)
        data: Json = {"items": [views.untrusted(item) for item in items], "total": len(items)}
        if not items:
            return Reply(data | {"trusted": True}, "Nothing waits for your trust.")
        rows = [row for item in items for row in _item_rows(item)]
        agreed = self.yes
        if not agreed and all(stream and stream.isatty() for stream in (sys.stdin, sys.stderr)):
            agreed, rows = _ask(rows), []
        if not agreed:
            rows.append(
                "Nothing was trusted. If you have read and want all this: waypost trust --yes"
            )
            # Masked, a command could hide a part of itself by making that look like a secret.
            return Reply(data | {"trusted": False}, "\n".join(rows), exit_code=1, verbatim=True)
        grant_trust(ws, items)
        rows += [f"Trusted {plural(len(items), 'item')}, in this clone only.", NEXT]
        return Reply(data | {"trusted": True}, "\n".join(rows))


def _item_rows(item: UntrustedItem) -> list[str]:
    return [f"{item.kind.capitalize()} ({listing(item.sources, 5)}):", f"  | {exact(item.text)}"]


def _ask(rows: list[str]) -> bool:
    question = "Commands run as you, and can run any file of this project. Allow all this? [y/N] "
    print(*rows, question, sep="\n", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
