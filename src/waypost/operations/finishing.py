"""The end of a mission: the audit and completion."""

from typing import Annotated

import msgspec

from waypost.briefing import audit_report, status_page
from waypost.checks.fingerprint import Tree
from waypost.operations import report_file, views
from waypost.operations.operation import Operation, Reply, doc
from waypost.plan import audit, missions, progress
from waypost.plan.audit import Gap
from waypost.records.plan import Mission
from waypost.store.workspace import Workspace
from waypost.util.errors import Json
from waypost.util.text import line
from waypost.wiki import lessons


def account(ws: Workspace, mission: Mission) -> tuple[Json, list[str]]:
    """What a mission's standing rests on, with nothing made to look better than it is."""
    tree = Tree(ws.paths)
    view = views.mission(ws, mission, tree)
    tally, proof = progress.counts(ws, mission), progress.proof_counts(ws, tree, mission)
    rows = [*views.criterion_rows(view), f"{progress.summary(tally)}."]
    rows += [f"Proof: {progress.proof_summary(proof)}."] * bool(tally["accepted"])
    rows += [f"- Not met: {line(text, 400)}" for text in mission.shortfalls[:20]]
    return {**view, "tasks": tally, "proof_counts": proof}, rows


class Audit(Operation, kw_only=True):
    """Map every criterion to evidence that holds now, and write a report. It runs stale checks."""

    output: Annotated[str, doc("The file to write. Default: .waypost/AUDIT.md.", "FILE")] = ""

    def run(self, ws: Workspace) -> Reply:
        path = report_file.check(ws, self.output)
        gaps = audit.examine(ws, missions.current(ws))
        mission = missions.current(ws)
        page = audit_report.render(ws, mission, gaps)
        if path:
            report_file.write(path, page.encode())
        path = path or status_page.keep_audit(ws, page)
        passed = not gaps and mission.outcome != "partial"
        mapping = [
            {"criterion": number, "text": one.criterion.label, "evidence": one.records}
            | views.pick(one, "proof met basis")
            for number, one in enumerate(audit.coverage_of(ws, mission, Tree(ws.paths)), 1)
        ]
        data = {"passed": passed, "gaps": msgspec.to_builtins(gaps), "mapping": mapping}
        data = account(ws, mission)[0] | data | {"report": path or None}
        return Reply(data, page + f"\nWritten to {path}." * bool(path), exit_code=int(not passed))


class Complete(Operation, kw_only=True):
    """Run every check again and complete the mission, or refuse with every gap listed."""

    ROLES = ()

    def run(self, ws: Workspace) -> Reply:
        before = missions.current(ws)
        mission = audit.complete(ws, before)
        data, rows = account(ws, mission)
        data["lessons_page"] = page = lessons.record(ws, mission)
        data["report"] = report = (before.status != "completed" and report_on(ws, mission)) or None
        rows += [f"The audit is in {report}."] * bool(report)
        rows += [f"Its lessons are in {page}. Commit that to keep them."] * bool(page)
        partial = f"{missions.budget_spent(ws, mission)} Mission {mission.id} is closed as PARTIAL."
        headline = partial if mission.shortfalls else f"Mission {mission.id} is complete."
        return Reply(data, "\n".join([headline, *rows]))


def report_on(ws: Workspace, mission: Mission) -> str:
    """Write the audit of a mission that has just been completed. Returns its path."""
    gaps = [Gap("", mission.id, text) for text in mission.shortfalls]
    return status_page.keep_audit(ws, audit_report.render(ws, mission, gaps))
