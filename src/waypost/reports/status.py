"""What is proven, what needs a person and what it cost: one answer for terminal and page."""

from functools import cached_property

from waypost.briefing.proof import Proof
from waypost.briefing.resume import awaiting_trust
from waypost.checks.fingerprint import Tree
from waypost.memory import runs
from waypost.plan import approvals, jobs, needs, progress, steering
from waypost.plan.approvals import Conflict
from waypost.records.base import CLASHING, REORDERED, SUSPECT, TWIN, WORKSPACE
from waypost.records.plan import Mission
from waypost.store.workspace import Workspace

FAILURES = {"rejected": "unreplaced", "regression": "regressed"}
_CONFLICTS = 10


class MissionStatus:
    def __init__(self, ws: Workspace, mission: Mission, tree: Tree) -> None:
        self._ws, self._key = ws, mission.key
        self.tasks = progress.counts(ws, mission)
        self.proof = progress.proof_counts(ws, tree, mission)
        self.whole = Proof(ws, mission, tree)
        self.lapse = progress.lapse(ws, tree, mission)
        self.spent = runs.spent_on(ws, mission.key)
        self.steering_state = steering.work_state(ws, mission.key)
        last = steering.latest_directive(ws, mission.key)
        self.last_directive = last.key if last else "none"
        self.loop_stopped = jobs.last_stop(ws, mission)
        self.jobs = [] if ws.run_name else jobs.standings(ws)
        self.job = next((job for job in self.jobs if job.mission.key == mission.key), None)
        self.failures = {
            name: ws.store.count(f"task:{flag}", mission.key) for name, flag in FAILURES.items()
        }
        self.is_seen_to = self.steering_state == "running" and jobs.is_running(ws, mission)
        """A loop is at work, which deals with failures by itself."""
        self.progress = progress.summary(self.tasks)
        self.damage = ws.store.damage()
        self.suspects = sum(ws.store.count(SUSPECT, key) for key in {mission.key, WORKSPACE})
        self.trust_line, self.untrusted = awaiting_trust(ws)

    @cached_property
    def conflicts(self) -> list["Conflict"]:
        """The first few of each sort."""
        if not any(self._ws.store.count(rel, WORKSPACE) for rel in (CLASHING, TWIN, REORDERED)):
            return []
        return approvals.find_conflicts(self._ws, _CONFLICTS)

    @cached_property
    def needs_you(self) -> dict[str, int]:
        unlisted = max(0, self._ws.store.count(CLASHING, WORKSPACE) - _CONFLICTS)
        merged = {"conflict": len(self.conflicts) + unlisted, "untrusted": len(self.untrusted)}
        failed = dict.fromkeys(FAILURES, 0) if self.is_seen_to else self.failures
        waiting = needs.counts(self._ws, self._key)
        return {"loop": int(bool(self.loop_stopped))} | waiting | failed | merged

    @property
    def needs_summary(self) -> str:
        return needs.summary(self.needs_you)
