"""The final review of a whole change, and what only a person can waive."""

from waypost.checks import receipts, rules
from waypost.checks.fingerprint import Tree
from waypost.memory import runs
from waypost.plan import leases, missions, progress, tasks, transitions
from waypost.records.base import Objection
from waypost.records.plan import Mission, Task
from waypost.records.proof import NO_WITNESS, Verdict, Verification
from waypost.store.workspace import Workspace
from waypost.util.errors import WaypostError
from waypost.util.text import digest_of, line

ROUNDS = 3
_FINDINGS = (
    "A fresh reader has reviewed the whole change against the goal. Put right what they found. "
    "Where they are wrong, make that plain in the code, its tests or its docs."
)


def latest(ws: Workspace, mission: Mission) -> Verdict | None:
    return ws.store.last(Verdict, "verdict", mission.key)


def latest_verification(ws: Workspace, mission: Mission) -> Verification | None:
    return ws.store.last(Verification, "verification", mission.key)


def _goal(mission: Mission) -> str:
    return digest_of(mission.goal, mission.spec, *(criterion.key for criterion in mission.criteria))


def pass_of(ws: Workspace, mission: Mission, found: Verification | None) -> Verdict | None:
    """The pass that speaks for these files, this goal and all of these doubts."""
    verdict = latest(ws, mission)
    if not (found and verdict and verdict.status == "passed"):
        return None
    is_current = (verdict.fingerprint, verdict.goal) == (found.fingerprint, _goal(mission))
    subjects = (subject for doubt in found.doubts for subject in doubt.subjects)
    return verdict if is_current and set(verdict.doubts).issuperset(subjects) else None


def open_doubts(ws: Workspace, mission: Mission, found: Verification) -> list[Objection]:
    if pass_of(ws, mission, found):
        return []
    doubts = [
        doubt for doubt in found.doubts if doubt.code != NO_WITNESS or _rests_on_checks(ws, mission)
    ]
    if (verdict := latest(ws, mission)) and verdict.status == "rejected":
        text = f"the last final review found: {line('; '.join(verdict.rejected), 1_500)}"
        doubts.append(Objection(code="review_rejected", text=text))
    return doubts


def _rests_on_checks(ws: Workspace, mission: Mission) -> bool:
    """Work that a reviewer has passed, or that is taken on someone's word, needs no witness."""
    accepted = ws.store.linked(Task, "task:accepted", mission.key)
    unread = (task for task in accepted if task.acceptance and not task.acceptance.reviewer)
    by_check = (task for task in unread if task.answers or (task.check and task.submission))
    return not accepted or (any(by_check) and mission.scrutiny != "low")


def is_out_of_rounds(ws: Workspace, mission: Mission, found: Verification) -> bool:
    verdict = latest(ws, mission)
    return bool(verdict and verdict.round >= ROUNDS and verdict.fingerprint == found.fingerprint)


def command_for(mission: Mission) -> str:
    return f'waypost mission review --mission {mission.id} --pass, or --reject "GAP"'


def _require_independent(ws: Workspace, mission: Mission) -> None:
    if ws.role == "final-reviewer" or runs.is_person(ws):
        return
    worked = (ws.actor in task.workers for task in ws.store.each(Task, "task", mission.key))
    if ws.is_person or ws.run_name or any(worked):
        raise WaypostError(
            "own_work",
            f"{ws.actor} worked on mission {mission.id}, and so cannot review it.",
            "Have a person or a fresh agent do it: waypost mission review --agent NAME",
        )


def to_review(ws: Workspace, mission: Mission) -> Verification:
    """A loop's reviewer judges the files as it was given them, whatever it has edited since."""
    from waypost.plan.verification import verify_finally

    if ws.role and (given := latest_verification(ws, mission)):
        return given
    waiting = ws.store.linked(Task, "task:open", mission.key)
    if progress.unfinished(ws, mission) > sum(task.answers == "review" for task in waiting):
        message = f"Mission {mission.id} has unfinished tasks, so there is no whole to review."
        raise WaypostError("mission_incomplete", message, "See what to do first: waypost next")
    return verify_finally(ws, mission)


def approve(ws: Workspace, mission: Mission, summary: str) -> Verdict:
    _require_independent(ws, mission)
    seen, found = latest_verification(ws, mission), to_review(ws, mission)
    is_new = not seen or seen.fingerprint != found.fingerprint
    if is_new and found.doubts and seen and not found.refusals:
        rows = (f"- {doubt.describe()}" for doubt in found.doubts)
        message = "\n".join(["The files have changed, and a pass would now settle these:", *rows])
        hint = "Look at them. To pass it all the same, run this again."
        raise WaypostError("review_needed", message, hint)
    if found.refusals:
        rows = (f"- {refusal.text}" for refusal in found.refusals)
        message = "\n".join(["No review can pass what is refused:", *rows])
        raise WaypostError("mission_incomplete", message, waiver_advice(mission))
    with ws.transaction():
        earlier = latest(ws, mission)
        if ws.role and earlier and earlier.status == "rejected" and earlier.created_by == ws.actor:
            message = "You have rejected this work, and your findings stand."
            raise WaypostError("wrong_status", message, "End this run.")
        for task in ws.store.linked(Task, "task:open", mission.key):
            if task.answers == "review":
                transitions.drop(ws, task, f"{ws.actor} passed the work as it is.")
        verdict = Verdict(mission=mission.key, status="passed", summary=summary)
        verdict.fingerprint, verdict.goal = found.fingerprint, _goal(mission)
        verdict.doubts = [subject for doubt in found.doubts for subject in doubt.subjects]
        return ws.store.add(verdict, "passed")


def reject(ws: Workspace, mission: Mission, findings: list[str]) -> tuple[Verdict, Task | None]:
    """The findings become a task, unless agents have had their rounds."""
    _require_independent(ws, mission)
    findings = [transitions.require_reason(text, "--reject") for text in findings]
    given = latest_verification(ws, mission) if ws.role else None
    fingerprint = given.fingerprint if given else Tree(ws.paths).fingerprint()
    with ws.transaction():
        mission, earlier = ws.reread(mission), latest(ws, mission)
        mission = missions.reopen(ws, mission) if mission.status == "completed" else mission
        verdict = Verdict(mission=mission.key, fingerprint=fingerprint, goal=_goal(mission))
        waiting = ws.store.linked(Task, "task:open", mission.key)
        task = next(
            (task for task in waiting if task.answers == "review" and not task.workers), None
        )
        # One reviewer may give its findings one at a time.
        goes_on = bool(
            earlier and earlier.rejected and (task or ws.role) and earlier.created_by == ws.actor
        )
        if earlier and not ws.is_person:
            verdict.round = earlier.round + (not goes_on)
        elif not ws.is_person:
            verdict.round = 1
        kept = earlier.rejected if earlier and (goes_on or task) else []
        verdict.rejected = list(dict.fromkeys([*kept, *findings]))
        ws.store.add(verdict, "rejected")
        details = "\n".join([_FINDINGS, *(f"- {text}" for text in verdict.rejected)])
        if task:
            task.details = details
            ws.store.save(task, "edited")
        elif verdict.round < ROUNDS:
            title = "Address the findings of the final review"
            task = tasks.add_for_mission(ws, mission, "review", title, details)
        return verdict, task


def waiver_advice(mission: Mission) -> str:
    command = f"waypost mission waive --mission {mission.id}"
    return f"Only a person can accept that as it is, with: {command}"


def standing_refusals(ws: Workspace, mission: Mission) -> list[Objection]:
    """What a waiver would lift."""
    mission, fingerprint = ws.reread(mission), Tree(ws.paths).fingerprint()
    refused = ws.store.linked(Task, "task:refused", mission.key)
    found = [refusal for task in refused for refusal in task.refusals]
    for command in mission.checks:
        receipt = receipts.on_content(ws, command, fingerprint)
        found += receipt.refusals if receipt and receipt.mission == mission.key else []
    if (last := latest_verification(ws, mission)) and last.fingerprint == fingerprint:
        found += last.refusals
    distinct = {(refusal.check, *refusal.subjects): refusal for refusal in found}
    unwaived = rules.standing(mission, distinct.values())
    return [found for found in unwaived if not _is_known(mission, found)]


def _is_known(mission: Mission, refusal: Objection) -> bool:
    return refusal.code == rules.OLD_FAILURES and not rules.unexcused(mission, set(refusal.tests))


def require_person(ws: Workspace, action: str) -> None:
    if not runs.is_person(ws):
        hint = "Tell the user what is refused and why, and leave it to them."
        raise WaypostError("needs_person", f"Only a person can {action}.", hint)


def waive(ws: Workspace, mission: Mission) -> list[Objection]:
    require_person(ws, "waive a refusal")
    if not (refusals := standing_refusals(ws, mission)):
        hint = "See where it stands: waypost mission audit"
        raise WaypostError("nothing_to_waive", "Nothing is refused that can be waived.", hint)
    with ws.transaction():
        mission = missions.editable(ws, mission.key)
        subjects = (subject for refusal in refusals for subject in refusal.subjects)
        mission.waived = list(dict.fromkeys([*mission.waived, *subjects]))
        _take_up_refused(ws, ws.store.save(mission, "waived"))
    return refusals


def excuse(ws: Workspace, mission: Mission, names: list[str]) -> Mission:
    """Add to the mission's known failures."""
    typed = (transitions.require_reason(name, "--known-failure").strip() for name in names)
    if not (new := [name for name in dict.fromkeys(typed) if name not in mission.known_failures]):
        return mission
    require_person(ws, "name a known failure")
    with ws.transaction():
        mission = missions.editable(ws, mission.key)
        mission.known_failures = [*mission.known_failures, *new]
        _take_up_refused(ws, ws.store.save(mission, "amended"))
    return mission


def _take_up_refused(ws: Workspace, mission: Mission) -> None:
    """A task that only lifted refusals had stopped goes on. One that was made for them is over."""
    for task in ws.store.linked(Task, "task:refused", mission.key):
        left = rules.standing(mission, task.refusals)
        if not all(_is_known(mission, refusal) for refusal in left) or task.lease:
            continue
        task.refusals, task.blocked = [], ""
        ws.store.save(task, "waived")
        if task.answers == "verification":
            transitions.drop(ws, task, "A person has waived what it was for.")
        else:
            because = "A person has waived what was refused, so the same work may be handed in."
            transitions.start_over(task, because)
            ws.store.save(leases.free(task), "reopened")
