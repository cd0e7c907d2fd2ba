"""Auditing a mission, and completing it if that leaves no gap."""

from collections.abc import Callable

import msgspec

from waypost.base.errors import WaypostError
from waypost.base.text import plural
from waypost.plan import allowance, gaps, leases, verification, waking
from waypost.plan.gaps import Gap
from waypost.plan.verification import Finding
from waypost.proof.tree import Tree
from waypost.records.mission import Mission
from waypost.store.workspace import Workspace

_GAPS_SHOWN = 200


class Incomplete(WaypostError):
    def __init__(self, mission: Mission, found: list[Gap]) -> None:
        heading = f"Mission {mission.id} is not complete: {plural(len(found), 'gap')}."
        details = {"id": mission.id, "kind": mission.KIND, "status": mission.status}
        # `next` knows only of these gaps. For any other it would send the reader back here.
        if any(gap.code in ("task_unfinished", "suspect", "no_proof") for gap in found):
            hint = "See what to do first: waypost next"
        else:
            hint = "Close each gap, then run again: waypost mission complete"
        super().__init__(
            "mission_incomplete",
            "\n".join([heading, *gap_rows(found)]),
            hint,
            {**details, "gaps": msgspec.to_builtins(found)},
        )
        self.gaps = found


def gap_rows(found: list[Gap]) -> list[str]:
    hidden = len(found) - _GAPS_SHOWN
    shown = [f"- {gap.message}" for gap in found[:_GAPS_SHOWN]]
    return shown + [f"- and {hidden:,} more, which --json lists"] * (hidden > 0)


def examine(ws: Workspace, mission: Mission) -> list[Gap]:
    """The gaps as they are now. Only checks that have gone stale are run."""
    findings, tree = _run_checks(ws, mission, fresh=False)
    return gaps.find(ws, ws.reread(mission), findings, tree)


def complete(
    ws: Workspace, mission: Mission, confirm: Callable[[], None] = lambda: None
) -> Mission:
    """Run every check again and complete the mission, or raise ``Incomplete``.

    ``confirm`` is called after the checks, and may raise.
    """
    if mission.status == "completed":
        return mission
    findings, tree = _run_checks(ws, mission, fresh=True)
    confirm()
    with ws.transaction():
        mission = ws.reread(mission)
        found = gaps.find(ws, mission, findings, tree)
        if found and (not allowance.allows_partial(ws, mission) or ws.store.damage()):
            raise Incomplete(mission, found)
        mission.status, mission.completed_at = "completed", ws.timestamp()
        mission.commit = tree.commit
        mission.shortfalls = [gap.message for gap in found[:_GAPS_SHOWN]]
        ws.store.save(mission, "completed")
    waking.catch_up(ws)
    return mission


def _run_checks(ws: Workspace, mission: Mission, fresh: bool) -> tuple[list[Finding], Tree]:
    leases.sweep(ws, mission)
    findings = verification.verify(ws, mission, verification.everything(ws, mission), fresh)
    if all(finding.holds for finding in findings):
        # One check may have changed files that an earlier one had passed on.
        findings = verification.verify(ws, mission, [one.check for one in findings], fresh=False)
    tree = Tree(ws.place)
    if findings:
        _ = tree.files  # ask git now, so that the lock is not held meanwhile
    return findings, tree
