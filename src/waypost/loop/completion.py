"""The end of the loop: the pinned terms, the audit, and what is done about its gaps."""

from collections.abc import Callable

from waypost.checks import receipts
from waypost.checks.fingerprint import Tree
from waypost.checks.protected import ProtectedFiles
from waypost.checks.server import SetupFailed
from waypost.loop.agents.roles import Roles
from waypost.loop.checkout import Checkout
from waypost.loop.committable import Committable, NotCommittable
from waypost.loop.invocation import TRIES, Invocation
from waypost.loop.limits import Stop
from waypost.loop.machines.remote_sync import RemoteMoved, RemoteSync
from waypost.loop.planning import Planning
from waypost.loop.recheck import PinnedTerms, announce_regression
from waypost.plan import audit, blind_review, missions, progress
from waypost.plan.audit import Gap
from waypost.plan.verify import mission_checks, verify
from waypost.records.plan import Mission, Task
from waypost.store.workspace import Workspace
from waypost.wiki import lessons

_IF_INTENDED = "If that change is yours, or you agree with it, run the loop again."
_IF_LOCAL = "Commit what belongs on the branch, and run the loop again."
_MOST_OVERTAKEN = 5
_NEVER_STILL = (
    f"The branch moved during {_MOST_OVERTAKEN} audits. See that no check commits, and that "
    "nobody pushes while the checks run."
)


class Completion:
    def __init__(
        self,
        ws: Workspace,
        mission: Mission,
        invocation: Invocation,
        roles: Roles,
        planning: Planning,
        ask_reviewer: Callable[[Task], bool],
        remote: RemoteSync,
        checkout: Checkout,
    ) -> None:
        self._ws = ws
        self._mission = mission
        self._invocation = invocation
        self._roles = roles
        self._planning = planning
        self._ask_reviewer = ask_reviewer
        self._remote = remote
        self._checkout = checkout
        self.pinned_terms = PinnedTerms(ws, mission)
        self._by_us = False
        self._overtaken = 0

    def stop_if_over(self) -> None:
        ws, mission = self._ws, self._ws.reread(self._mission)
        if mission.outcome == "partial":
            raise Stop("budget_spent", "The mission is closed as PARTIAL.")
        if mission.outcome:
            if not self._by_us:
                self._remote.sync()
                self._require_it_holds(mission)
            raise Stop("completed", "")
        if mission.status == "parked":
            fix = f"To take it up again: waypost mission switch {ws.id_of(mission.key)}"
            raise Stop("waiting", f"The mission is parked. {fix}")

    def attempt(self) -> None:
        self._ws.say("Running every check again, and auditing the mission.")
        try:
            self._complete()
        except audit.Incomplete as refusal:
            self._close_gaps(refusal)

    def close_as_it_stands(self, spent: str, on_tip: bool) -> None:
        """No agent is launched any more. The policy says whether gaps may remain.

        Without ``on_tip`` half-done work is in the checkout, which thus cannot follow the remote.
        """
        try:
            self._complete(on_tip)
        except (audit.Incomplete, SetupFailed) as failure:
            if isinstance(failure, SetupFailed):  # which would otherwise go to a planner
                self._ws.say(failure.message)
            more = "To give it more: waypost mission amend --max-rounds N --max-hours H"
            raise Stop("budget_spent", f"{spent} {more}") from None

    def _complete(self, on_tip: bool = True) -> None:
        ws, mission = self._ws, self._ws.reread(self._mission)
        self._roles.setup.prepare()
        guards = [task.guards for task in ws.store.linked(Task, "task:guarded", mission.key)]
        # A change that no review has passed is the audit's to report, and may yet be undone.
        unreviewed = ProtectedFiles(ws).violations(mission.guards, *guards)
        if not unreviewed and (objection := self.pinned_terms.objection()):
            raise Stop("waiting", f"{objection} {_IF_INTENDED}")

        def confirm() -> None:
            self._checkout.require_on_branch()
            if on_tip:
                self._require_committed(mission)
                self._remote.require_on_tip()

        try:
            lessons.record(ws, audit.complete(ws, mission, confirm))
        except RemoteMoved:
            self._overtaken += 1
            if self._overtaken >= _MOST_OVERTAKEN:
                raise Stop("waiting", _NEVER_STILL) from None
            ws.say("The remote's branch has moved meanwhile.")
        else:
            self._by_us = not unreviewed

    def _require_committed(self, mission: Mission) -> None:
        """Whose files these are is not known, so no agent is asked to commit them."""
        safeguard = self._checkout.safeguard
        if not safeguard or not safeguard.commits:
            return
        try:
            Committable(self._ws, safeguard, self._roles.setup).require_of_mission(mission)
        except NotCommittable as refusal:
            cause = refusal.message.partition("\n")[0]
            raise Stop("waiting", f"Mission {cause} {_IF_LOCAL}") from None

    def _require_it_holds(self, mission: Mission) -> None:
        """Exit 0 says that the mission is proven on these files, whoever completed it and when."""
        ws = self._ws
        wanted, tree = mission_checks(ws, mission), Tree(ws.paths)
        proofs = (
            receipts.proof_of(ws, tree, one.command, one.paths) for one in wanted if one.command
        )
        if any(proof != "verified" for proof in proofs):
            self._roles.setup.prepare()
        if not all(one.holds for one in verify(ws, mission, wanted, fresh=False)):
            fix = "To have that fixed, first run: waypost mission reopen"
            raise Stop("waiting", f"The mission was completed, but no longer holds. {fix}")
        if objection := self.pinned_terms.objection():
            with ws.transaction():
                missions.reopen(ws, ws.reread(mission))
            raise Stop("waiting", f"{objection} {_IF_INTENDED}")

    def _close_gaps(self, refusal: audit.Incomplete) -> None:
        ws, mission, gaps = self._ws, self._mission, refusal.gaps
        if progress.unfinished(ws, mission):
            for task in ws.store.linked(Task, "task:regressed", mission.key):
                announce_regression(ws, task)
            return self._invocation.budget.note_audit(ws.store.count("task:accepted", mission.key))
        only_blind = all(gap.code.startswith("blind_review") for gap in gaps)
        if only_blind and blind_review.current(ws, ws.reread(mission))[1]:
            return self._review_blind(gaps)
        ws.say(refusal.message)
        if violation := next((gap for gap in gaps if gap.code == "protected_changed"), None):
            named = ws.find(Task, violation.id, mission.key) if violation.id != mission.id else None
            guarded = named or ws.store.last(Task, "task:accepted", mission.key)
            if guarded and self._ask_reviewer(guarded):
                return None
        return self._planning.close_gaps(gaps)

    def _review_blind(self, gaps: list[Gap]) -> None:
        question = f"blind {len(blind_review.verdicts(self._ws, self._mission))}"
        if self._invocation.asked[question] >= TRIES:
            raise Stop("waiting", f"No blind reviewer gave a verdict. {gaps[-1].message}")
        self._invocation.asked[question] += self._roles.review_blind()
