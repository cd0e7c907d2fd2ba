"""The commands on missions, from the start to the audit."""

import os
import tempfile
from typing import Annotated

import msgspec

from waypost.briefing import live_file
from waypost.briefing.ledger import audit_page, keep_audit, refresh_status
from waypost.briefing.proof import Proof
from waypost.checks import baseline
from waypost.checks.fingerprint import Tree
from waypost.commands import views
from waypost.commands.base import (
    JUNIT,
    KNOWN_FAILURE,
    NEXT,
    PROTECT,
    Command,
    OwnId,
    Paged,
    Reply,
    doc,
    not_for,
    proposed,
)
from waypost.memory import notes, runs
from waypost.plan import (
    approvals,
    audit,
    blind_review,
    final_review,
    leases,
    mission_terms,
    missions,
    progress,
    transitions,
)
from waypost.plan.audit import Gap
from waypost.records.base import WORKSPACE
from waypost.records.memory import Note
from waypost.records.plan import Amendment, Document, Mission, Policy, Scrutiny, Task
from waypost.records.steering import Blind, Decision
from waypost.reports import target
from waypost.store import maintenance
from waypost.store.paths import STATE
from waypost.store.workspace import Workspace
from waypost.util.errors import Json, WaypostError, usage
from waypost.util.files import read_user_text
from waypost.util.text import block, fenced, line, listing
from waypost.wiki import edit

_NO_MISSION = 'There is no mission.\nNext: waypost mission start "GOAL"'

MissionId = Annotated[str, doc("The mission's id. Default: the current one.", "ID")]


class _Terms(Command, kw_only=True):
    spec: Annotated[str, doc("A longer specification, which is copied and kept.", "FILE")] = ""
    criterion: Annotated[list[str], doc("What must hold at the end, in words.", "TEXT")] = []
    check: Annotated[list[str], doc("A criterion as a command that must pass.", "CMD")] = []
    protect: Annotated[list[str], doc(PROTECT, "GLOB")] = []
    known_failure: Annotated[list[str], doc(KNOWN_FAILURE, "TEST")] = []
    junit: Annotated[list[str], doc(JUNIT, "GLOB")] = []
    setup: Annotated[str | None, doc("What the loop runs before each worker.", "CMD")] = None
    serve: Annotated[
        str | None, doc("The development server, which Waypost restarts for checks.", "CMD")
    ] = None
    ready: Annotated[
        str | None, doc("Passes once the server is up ($WAYPOST_PORT is open).", "CMD")
    ] = None
    policy: Annotated[
        Policy | None,
        doc("Whether it may be closed as partial once its budget is spent. Default: success."),
    ] = None
    max_rounds: Annotated[
        int | None, doc("Its budget of verdicts and replans; 0 for none.", "N")
    ] = None
    max_hours: Annotated[
        float | None, doc("Its budget of time from its start; 0 for none.", "H")
    ] = None

    def limits(self) -> Amendment:
        if not all(0 <= (limit or 0) < 1e6 for limit in (self.max_rounds, self.max_hours)):
            raise usage("--max-rounds and --max-hours are from 0 to a million.")
        return Amendment(policy=self.policy, max_rounds=self.max_rounds, max_hours=self.max_hours)

    def document(self) -> Document | None:
        if not self.spec:
            return None
        return Document(title=os.path.basename(self.spec), text=read_user_text(self.spec))


class MissionStart(_Terms, kw_only=True):
    """Start a mission, and make it the current one. Makes the workspace if there is none."""

    POSITIONAL = ("goal",)
    STATE = "optional"
    ROLES = ()
    ON_JOB = False

    goal: Annotated[str, doc("What you want done. It is kept word for word.", "GOAL")]
    id: OwnId = ""
    scrutiny: Annotated[Scrutiny, doc("The default for its tasks.", "LEVEL")] = "standard"

    def run(self, ws: Workspace) -> Reply:
        mission_terms.check_start(ws, self.goal, self.id, self.protect)
        mission = Mission(
            id=self.id, goal=self.goal, scrutiny=self.scrutiny, setup=self.setup or ""
        )
        mission_terms.set_server(mission, self.serve, self.ready)
        mission.criteria, spec = mission_terms.criteria(self.criterion, self.check), self.document()
        limits = self.limits()
        mission.policy = limits.policy or "success"
        mission.max_rounds, mission.max_hours = limits.max_rounds or 0, limits.max_hours or 0.0
        if maintenance.initialise(ws.store, ws.actor):
            ws.say(f"Made a workspace in {ws.root}.")
        live_file.ensure(ws)
        with ws.transaction():
            mission = mission_terms.start(ws, mission, self.protect, spec)
            mission = mission_terms.equip(ws, mission, [], junit=self.junit)
            mission = final_review.excuse(ws, mission, self.known_failure)
        mission = baseline.mark_start(ws, mission)
        view = views.mission(ws, mission)
        rows = [f"Started mission {mission.id}: {mission.headline()}", *views.criterion_rows(view)]
        rows.append('Next: waypost task add "TITLE" --check "CMD", or: waypost loop')
        return Reply(view, "\n".join(rows))


class MissionAmend(_Terms, kw_only=True):
    """Change the mission. An agent may add to it, and only propose to change a person's terms."""

    ROLES = ("planner", "worker")

    goal: Annotated[str, doc("A new goal.", "GOAL")] = ""
    drop_criterion: Annotated[list[int], doc("Remove the criterion with this number.", "N")] = []
    because: Annotated[str, doc("The reason, for the person who decides.", "TEXT")] = ""

    def run(self, ws: Workspace) -> Reply:
        if self == MissionAmend(because=self.because):
            raise usage("Nothing to change was given.")
        if ws.role == "worker" and not (
            self == MissionAmend(check=self.check, because=self.because)
            and progress.is_first_work_on_plan(ws, missions.current(ws))
        ):
            raise not_for(ws.role)
        if self.goal:
            mission_terms.check_goal(self.goal)
        # A new goal with no new criterion would never be audited.
        texts = self.criterion or ([self.goal] if self.goal and not self.check else [])
        spec, change = self.document(), self.limits()
        change.goal, change.add = self.goal, mission_terms.criteria(texts, self.check)
        with ws.transaction():
            mission = missions.current(ws)
            before = {criterion.key for criterion in mission.criteria}
            mission = mission_terms.equip(
                ws,
                mission,
                self.protect,
                self.setup,
                self.serve,
                self.ready,
                self.junit,
            )
            mission = final_review.excuse(ws, mission, self.known_failure)
            change.spec = mission_terms.keep(ws, mission, spec)
            change.drop = missions.criteria_numbered(mission, self.drop_criterion)
            if change != Amendment() and (
                note := approvals.amend(ws, mission, change, self.because)
            ):
                return proposed(ws, note)
        view = views.mission(ws, mission := ws.reread(mission))
        numbered = zip(mission.criteria, views.criterion_rows(view), strict=True)
        # Dropping one gives the others new numbers.
        shown = [row for criterion, row in numbered if criterion.key not in before or change.drop]
        rows = [f"Amended mission {mission.id}.", *shown, NEXT]
        return Reply(view, "\n".join(rows))


class MissionReplan(Command, kw_only=True):
    """Record why the plan has to change, and see what calls for that."""

    POSITIONAL = ("because",)
    ALIASES = {"--because": "because"}
    ROLES = ("planner",)

    because: Annotated[str, doc("Why the present route will not do.", "TEXT")] = ""

    def run(self, ws: Workspace) -> Reply:
        with ws.transaction():
            mission = missions.editable(ws, missions.current(ws).key)
            leases.sweep(ws, mission)
            missions.open_replan(ws, mission)
            if reason := self.because.strip():
                notes.add(
                    ws, Note(mission=mission.key, kind="decision", text="Replan", because=reason)
                )
        flags = ("task:unreplaced", "task:blocked")
        stuck = [task for flag in flags for task in ws.store.linked(Task, flag, mission.key, 20)]
        rows = ["Replanning. It counts as a round once a task is added or dropped."]
        rows += [f"- {task.id}: {line(task.blocked or task.because, 300)}" for task in stuck]
        rows.append(
            f'Next: waypost task add "TITLE"{f" --replaces {stuck[0].id}" if stuck else ""}'
        )
        data = {**views.mission(ws, mission), "to_replace": [task.id for task in stuck]}
        return Reply(data, "\n".join(rows))


def describe(ws: Workspace, mission: Mission) -> Reply:
    tree = Tree(ws.paths)
    view, tally = views.mission(ws, mission, tree), progress.counts(ws, mission)
    status = progress.mission_status(ws, tree, mission)
    rows = [f"Mission {mission.id} ({status})", f"Goal: {block(mission.goal)}"]
    for number, criterion in enumerate(view["criteria"], 1):
        rows.append(f"Criterion {number} [{criterion['proof']}]: {block(criterion['text'])}")
    if mission.guards:
        rows.append(f"Protected: {listing(list(mission.guards), 100)}")
    if mission.known_failures:
        rows.append(f"Known failures: {listing(mission.known_failures, 100)}")
    if mission.setup:
        rows.append(f"Set up with: {block(mission.setup)}")
    if mission.serve:
        rows.append(f"Served with: {block(mission.serve)}")
    if mission.ready:
        rows.append(f"Ready when: {block(mission.ready)}")
    rows += [f"Not met: {block(text)}" for text in mission.shortfalls]
    if mission.max_rounds or mission.max_hours:
        hours = f", and {mission.max_hours:g} hours" if mission.max_hours else ""
        rounds = f"{view['rounds']} of {mission.max_rounds or 'any number of'} rounds"
        rows.append(f"Budget: {rounds}{hours}; policy {mission.policy}.")
    rows.append(f"{progress.summary(tally)}.")
    if isinstance(spec := ws.store.lookup(mission.spec), Document):
        rows += [f"Specification ({line(spec.title)}):", fenced(spec.text)]
    return Reply({**view, "tasks": tally}, "\n".join(rows))


def _named(ws: Workspace, name: str) -> Mission:
    return ws.find(Mission, name) if name else missions.current(ws)


class MissionShow(Command, kw_only=True):
    """Show a mission's goal, criteria and specification in full."""

    POSITIONAL = ("id",)

    id: MissionId = ""

    def subject(self, ws: Workspace) -> Mission:
        return _named(ws, self.id)

    def run(self, ws: Workspace) -> Reply:
        return describe(ws, _named(ws, self.id))


class MissionList(Paged, kw_only=True):
    """List the missions, the current one first."""

    STATE = "optional"
    ON_JOB = False

    def run(self, ws: Workspace) -> Reply:
        # A project that never had a workspace has no mission. One whose state is gone is an error.
        if not ws.paths.has_state() and not os.path.exists(os.path.join(ws.root, STATE)):
            return self.page([], [], 0, _NO_MISSION)
        found = ws.store.linked(Mission, "mission", WORKSPACE, self.limit, self.offset, last=True)
        tree = Tree(ws.paths)
        items = [views.mission(ws, mission, tree) for mission in found]
        rows = [
            f"{mission.id}  [{_state(mission)}]  {line(mission.goal, 100)}" for mission in found
        ]
        return self.page(items, rows, ws.store.count("mission", WORKSPACE), _NO_MISSION)


def _state(mission: Mission) -> str:
    branch = mission.outcome_of_branch or f"on {mission.branch}"
    return f"{mission.status_text}, {branch}" if mission.branch else mission.status_text


class MissionSwitch(Command, kw_only=True):
    """Make another mission the current one. A parked one is taken up again."""

    POSITIONAL = ("id",)
    ROLES = ()

    id: Annotated[str, doc("The mission's id.", "ID")]

    def run(self, ws: Workspace) -> Reply:
        mission = missions.switch(ws, ws.find(Mission, self.id))
        text = f"Switched to {mission.id}: {mission.headline()}\nNext: waypost resume"
        return Reply(views.mission(ws, mission), text)


class MissionPark(Command, kw_only=True):
    """Set a mission aside. Its tasks are given back, and the hooks fall silent."""

    POSITIONAL = ("id",)
    ROLES = ()

    id: MissionId = ""

    def run(self, ws: Workspace) -> Reply:
        mission = transitions.park(ws, _named(ws, self.id))
        refresh_status(ws, mission)
        text = f"Parked {mission.id}.\nTo take it up again: waypost mission switch {mission.id}"
        return Reply(views.mission(ws, mission), text)


class MissionReopen(Command, kw_only=True):
    """Open a completed mission to changes again, or take up a parked one."""

    POSITIONAL = ("id",)
    ROLES = ()

    id: MissionId = ""

    def run(self, ws: Workspace) -> Reply:
        mission = missions.reopen(ws, _named(ws, self.id))
        return Reply(views.mission(ws, mission), f"{mission.id} is active.\n{NEXT}")


def account(ws: Workspace, mission: Mission, with_proof: bool = True) -> tuple[Json, list[str]]:
    """What a mission's standing rests on, with nothing made to look better than it is."""
    tree = Tree(ws.paths)
    view = views.mission(ws, mission, tree)
    tally, proof = progress.counts(ws, mission), progress.proof_counts(ws, tree, mission)
    rows = [*views.criterion_rows(view), f"{progress.summary(tally)}."]
    if tally["accepted"]:
        rows.append(f"Proof: {progress.proof_summary(proof, mission)}.")
    whole = Proof(ws, mission, tree)
    rows += whole.rows() if with_proof else []
    rows += [f"- Not met: {line(text, 400)}" for text in mission.shortfalls[:20]]
    return {**view, **whole.view(), "tasks": tally, "proof_counts": proof}, rows


class MissionAudit(Command, kw_only=True):
    """Map every criterion to evidence that holds now, and write a report. It runs stale checks."""

    output: Annotated[str, doc("The file to write. Default: .waypost/AUDIT.md.", "FILE")] = ""

    def run(self, ws: Workspace) -> Reply:
        path = target.check_report(ws, self.output)
        gaps = audit.examine(ws, missions.current(ws))
        mission = missions.current(ws)
        page = audit_page(ws, mission, gaps)
        if path:
            target.write_report(path, page.encode())
        path = path or keep_audit(ws, page)
        passed = not gaps and mission.outcome != "partial"
        mapping = [
            {"criterion": number, "text": coverage.criterion.label, "evidence": coverage.records}
            | views.pick(coverage, "proof met basis")
            for number, coverage in enumerate(audit.coverage_of(ws, mission, Tree(ws.paths)), 1)
        ]
        data = {"passed": passed, "gaps": msgspec.to_builtins(gaps), "mapping": mapping}
        data = account(ws, mission)[0] | data | {"report": path or None}
        return Reply(
            data, page + (f"\nWritten to {path}." if path else ""), exit_code=int(not passed)
        )


class MissionComplete(Command, kw_only=True):
    """Verify the work in a clean checkout and complete the mission, or list every gap."""

    ROLES = ()

    def run(self, ws: Workspace) -> Reply:
        before = missions.current(ws)
        mission = audit.complete(ws, before)
        data, rows = account(ws, mission)
        data["lessons_page"] = page = edit.record_lessons(ws, mission)
        data["report"] = report = (before.status != "completed" and report_on(ws, mission)) or None
        if report:
            rows.append(f"The audit is in {report}.")
        if page:
            rows.append(f"Its lessons are in {page}. Commit that to keep them.")
        partial = f"{missions.budget_spent(ws, mission)} Mission {mission.id} is closed as PARTIAL."
        headline = partial if mission.shortfalls else f"Mission {mission.id} is complete."
        return Reply(data, "\n".join([headline, *rows]))


def report_on(ws: Workspace, mission: Mission) -> str:
    """Write the audit of a mission that has just been completed. Returns its path."""
    gaps = [Gap("", mission.id, text) for text in mission.shortfalls]
    return keep_audit(ws, audit_page(ws, mission, gaps))


def blind_view(ws: Workspace, review: Blind) -> Json:
    return {
        **views.common(ws, review, review.status),
        **views.pick(review, "deliverables ratings self_rating calibration_gap weaknesses"),
        "decision": review.status if review.reviewer else None,
        "avg_rating": review.average,
        "n_reviews": len(review.ratings),
        "reviewer": review.reviewer or None,
        "resolution": review.because or None,
    }


class MissionBlindReview(Command, kw_only=True):
    """Export the deliverable with only the criteria; record the verdict; or answer an objection."""

    ROLES = ("blind-reviewer",)

    deliverable: Annotated[list[str], doc("Export: a file or folder to be judged.", "PATH")] = []
    export: Annotated[str, doc("Export: a new folder. Default: a temporary one.", "DIR")] = ""
    self_rating: Annotated[float | None, doc("Export: the makers' own rating, 1 to 10.", "N")] = (
        None
    )
    rating: Annotated[list[float], doc("Verdict: each reviewer's rating, 1 to 10.", "N")] = []
    decision: Annotated[Decision | None, doc("Verdict: the decision.", "DECISION")] = None
    weakness: Annotated[list[str], doc("Verdict: a main weakness.", "TEXT")] = []
    resolve: Annotated[str | None, doc("Answer a calibration gap or a rejection.", "TEXT")] = None

    def run(self, ws: Workspace) -> Reply:
        exports = bool(self.deliverable or self.export or self.self_rating is not None)
        judges = bool(self.rating or self.decision or self.weakness)
        complete = (
            self.deliverable if exports else self.rating and self.decision if judges else True
        )
        if exports + judges + (self.resolve is not None) != 1 or not complete:
            raise usage(
                "Give one of: --deliverable PATH; --rating N with --decision; --resolve TEXT.",
                "The makers' --self-rating goes with the export, before any verdict is known.",
            )
        if runs.launched(ws) and not judges:
            message = "A loop's blind reviewer only gives a verdict."
            raise WaypostError("not_your_role", message, "Give --rating N with --decision.")
        if not all(1 <= n <= 10 for n in (*self.rating, self.self_rating) if n is not None):
            raise usage("A rating is from 1 to 10.")
        mission = missions.current(ws)
        if exports:
            return self._export(ws, mission)
        if self.decision:
            review = blind_review.record(ws, mission, self.decision, self.rating, self.weakness)
        else:
            review = blind_review.resolve(ws, mission, self.resolve or "")
        open_points = [message for _, message in blind_review.objections(ws, mission)]
        gap = review.calibration_gap
        measured = "" if gap is None else f"; calibration gap {gap:g}"
        rows = [f"{review.headline()}{measured} ({review.id})."]
        rows += open_points or ["Next: waypost mission complete"]
        return Reply({**blind_view(ws, review), "objections": open_points}, "\n".join(rows))

    def _export(self, ws: Workspace, mission: Mission) -> Reply:
        folder = os.path.realpath(self.export or tempfile.mkdtemp(prefix="waypost-blind-"))
        review = blind_review.export(ws, mission, self.deliverable, self.self_rating, folder)
        text = (
            f"Exported {review.id} to {folder}. Give only that folder to someone new to the work.\n"
            "Then: waypost --as NAME mission blind-review --rating N --decision accept"
        )
        return Reply({**blind_view(ws, review), "path": folder, "files": list(review.files)}, text)
