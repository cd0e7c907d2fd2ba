"""Where each job stands, with the one command for its person; and which job a command means."""

import shlex
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from waypost.checks import trust
from waypost.memory import runs
from waypost.plan import feed, leases, missions, needs, progress, steering
from waypost.plan.needs import Stopped
from waypost.records.base import WORKSPACE
from waypost.records.plan import JOB_BRANCHES, Mission, Task
from waypost.records.runs import Run
from waypost.store.paths import Paths, job_place
from waypost.store.workspace import Workspace
from waypost.util import git, processes
from waypost.util.errors import Json, WaypostError, usage
from waypost.util.text import line, listing

State = Literal["running", "waiting", "paused", "ready", "needs_you", "killed", "stopped"]
LABELS = {"ready": "ready to merge", "needs_you": "needs you"}

_ROLES = {
    "planner": "an agent, doing or planning the job",
    "reviewer": "a critic of the plan",
    "final-reviewer": "the final reviewer",
}
PLAN_IS_READY = "The plan is ready for you to read."
_MISSIONS_LOOKED_AT = 200


class Standing(Struct):
    mission: Mission
    state: State
    detail: str
    command: str
    is_alive: bool = False
    """Whether a loop is running."""

    @property
    def label(self) -> str:
        return LABELS.get(self.state, self.state)

    def view(self) -> Json:
        mission = self.mission
        return {"id": mission.id, "goal": mission.goal, "branch": mission.branch or None} | {
            "state": self.state,
            "detail": self.detail,
            "command": self.command,
        }


def loop_process(ws: Workspace, mission: Mission) -> str:
    """The identity of the loop that is at work on it on this machine, if there is one."""
    present = feed.presence(ws.paths, mission)
    if present and not present.ending and processes.is_running(present.owner):
        return present.owner
    return next((run.owner for run in _loops(ws, mission) if runs.is_alive(ws, run)), "")


def is_running(ws: Workspace, mission: Mission) -> bool:
    """Here, or on another machine."""
    return bool(loop_process(ws, mission) or _loops(ws, mission))


def _loops(ws: Workspace, mission: Mission) -> list[Run]:
    return [loop for loop in runs.running_loops(ws) if loop.mission == mission.key]


def last_stop(ws: Workspace, mission: Mission) -> Stopped | None:
    """Why no loop is at work on an unfinished job. One that is killed records nothing."""
    if mission.status != "active" or is_running(ws, mission):
        return None
    present, command = feed.presence(ws.paths, mission), to_continue(ws, mission)
    last = ws.store.last(Run, "run:loop", mission.key)
    if present and not present.ending:
        ending, reason = "killed", "Nothing is lost."
    elif present and present.ending in ("interrupted", "error"):
        ending, reason = present.ending, present.reason
    elif last and last.status == "running" and not last.outside:
        ending, reason = "killed", "Nothing is lost."
    else:
        return needs.recorded_stop(ws, mission, command)
    is_taken_up = not mission.branch and last and needs.is_taken_up(ws, last)
    return None if is_taken_up else Stopped(ending, reason, command)


def to_continue(ws: Workspace, mission: Mission) -> str:
    present = feed.presence(ws.paths, mission)
    return present.command if present else loop_command(mission)


def loop_command(mission: Mission) -> str:
    """For a mission on which no loop has been started here."""
    found = leases.hosts_on_path()
    return f"waypost loop --mission {mission.id}" + ("" if len(found) == 1 else " --agent NAME")


def standings(ws: Workspace) -> list[Standing]:
    """Of the jobs that are not over and done with, the newest first."""
    return [found for mission in _recent(ws) if (found := standing(ws, mission))]


def _recent(ws: Workspace) -> list[Mission]:
    return ws.store.linked(Mission, "mission", WORKSPACE, _MISSIONS_LOOKED_AT, last=True)


def _has_branch(ws: Workspace, mission: Mission) -> bool:
    if not (mission.has_open_branch and ws.paths.top):
        return False
    is_there = job_place(ws.paths, mission.key)[0]
    return bool(is_there or git.ask(ws.paths.top, "rev-parse", "--verify", mission.branch))


def standing(ws: Workspace, mission: Mission) -> Standing | None:
    """Nothing for a mission that is no job, or no longer one."""
    if mission.status != "active" and not mission.has_open_branch:
        return None
    if is_running(ws, mission):
        return replace(_while_running(ws, mission), is_alive=True)
    if _has_branch(ws, mission):
        return _when_stopped(ws, mission) if mission.status == "active" else _when_over(ws, mission)
    present = feed.presence(ws.paths, mission)
    was_left = present and (present.ending == "asleep" or last_stop(ws, mission))
    awaits_person = present and present.ending == "waiting" and _need(ws, mission)
    return _when_stopped(ws, mission) if was_left or awaits_person else None


def _while_running(ws: Workspace, mission: Mission) -> Standing:
    watch, state = f"waypost watch {mission.id}", steering.work_state(ws, mission.key)
    present = feed.presence(ws.paths, mission)
    waiting = present.waiting if present and not present.ending else ""
    if state in ("paused", "finalizing"):
        detail = "It waits for your word." if waiting else "It waits once the run under way ends."
        return Standing(mission, "paused", detail, _to_resume(mission))
    if need := _need(ws, mission, ("question", "blocked", "proposal")):
        return Standing(mission, "running", f"Other work goes on, but {need[0]}", need[1])
    if waiting:
        return Standing(mission, "waiting", waiting, watch)
    at_work = [
        f"a {run.role} on {ws.id_of(run.task)}" if run.task else _ROLES.get(run.role, run.role)
        for run in ws.store.linked(Run, "run:open", mission.key)
        if run.is_launched and runs.state_of(ws, run) == "running"
    ]
    detail = f"{_progress(ws, mission)} At work: {listing(at_work, 4) or 'Waypost itself'}."
    ending = " It stops after that." if state == "stopped" else ""
    return Standing(mission, "running", (detail + ending).strip(), watch)


def _when_stopped(ws: Workspace, mission: Mission) -> Standing:
    stop, command = last_stop(ws, mission), to_continue(ws, mission)
    state, done = steering.work_state(ws, mission.key), _progress(ws, mission)
    if stop and stop.ending == "killed":
        return Standing(mission, "killed", f"{stop.text} {done}".strip(), command)
    if trust.awaiting(ws):
        return Standing(
            mission, "needs_you", "Commands from outside wait for you.", "waypost trust"
        )
    if need := _need(ws, mission):
        return Standing(mission, "needs_you", *need)
    if state in ("paused", "finalizing"):
        detail = "No loop is running, and a new one would wait."
        return Standing(mission, "paused", detail, f"{_to_resume(mission)} && {command}")
    if state == "stopped" or (stop and stop.ending == "interrupted"):
        return Standing(mission, "stopped", f"It was told to stop. {done}".strip(), command)
    if awaits_verdict(ws, mission):
        detail = f"It has doubts that need your verdict. To read it: waypost diff {mission.id}"
        verdict = f'waypost mission review --mission {mission.id} --pass, or --reject "GAP"'
        return Standing(mission, "needs_you", detail, verdict)
    if spent := missions.budget_spent(ws, mission):
        more = f"waypost mission amend --mission {mission.id} --max-rounds N --max-hours H"
        return Standing(mission, "needs_you", spent, more)
    if stop and stop.reason == PLAN_IS_READY:
        detail = f"Its plan is ready. To read it: waypost task list --mission {mission.id}"
        return Standing(mission, "needs_you", detail, command)
    rejected = ws.store.first(Task, "task:unreplaced", mission.key)
    if stop and rejected and stop.ending == "stalled":
        command = f"waypost task reopen {rejected.id} --mission {mission.id} && {command}"
    if stop:
        return Standing(mission, "needs_you", line(stop.text.partition("\n")[0], 400), command)
    present = feed.presence(ws.paths, mission)
    if present and present.ending == "asleep":
        return Standing(mission, "waiting", line(present.reason, 400), command)
    return Standing(mission, "stopped", f"No loop is running. {done}".strip(), command)


def has_plan_to_read(ws: Workspace, mission: Mission) -> bool:
    """As after ``--plan-only``."""
    has_tasks = mission.status == "active" and ws.store.count("task:open", mission.key)
    return bool(has_tasks) and not progress.has_begun(ws, mission) and not is_running(ws, mission)


def awaits_verdict(ws: Workspace, mission: Mission) -> bool:
    """All its work is done, and has doubts that no reviewer has settled."""
    if mission.status != "active" or progress.unfinished(ws, mission) or is_running(ws, mission):
        return False
    from waypost.plan import final_review  # slow to load, and seldom needed

    found = final_review.latest_verification(ws, mission)
    return bool(found and not found.refusals and final_review.open_doubts(ws, mission, found))


def _when_over(ws: Workspace, mission: Mission) -> Standing:
    read = f"waypost diff {mission.id}"
    if mission.status == "parked":
        return Standing(mission, "stopped", "It is parked.", f"waypost mission switch {mission.id}")
    if steering.requests(ws, mission):
        detail = "You have asked for a change, which takes a loop."
        return Standing(mission, "needs_you", detail, to_continue(ws, mission))
    if mission.outcome != "success":
        return Standing(mission, "needs_you", "It was closed with gaps, its budget spent.", read)
    if dropped := [job.id for job in before(ws, mission) if job.outcome_of_branch == "discarded"]:
        detail = f"It is built on {listing(dropped)}, which you discarded."
        return Standing(mission, "needs_you", detail, read)
    if mission.pull_request:
        return Standing(mission, "ready", f"Pull request: {line(mission.pull_request, 400)}", read)
    typed_in = Paths(ws.typed_root)
    checkout = typed_in.origin or typed_in.top
    if changed := _in_the_way(checkout, mission):
        detail = f"It is proven. To merge it, first commit or stash your changes to {changed}."
        return Standing(mission, "ready", detail, read)
    steps = [f"cd {shlex.quote(checkout)}"] if typed_in.origin else []
    if mission.target and git.branch(checkout) != mission.target:
        steps.append(f"git switch {shlex.quote(line(mission.target))}")
    command = " && ".join([*steps, f"waypost merge {mission.id}"])
    return Standing(mission, "ready", f"It is proven. To read it: {read}", command)


def _in_the_way(checkout: str, mission: Mission) -> str:
    status = git.ask(checkout, "status", "--porcelain", "-z", "--no-renames", "-uall") or ""
    if not (theirs := {row[3:] for row in status.split("\0") if row}):
        return ""
    span = f"HEAD...{mission.branch}"
    changed = git.ask(checkout, "diff", "--name-only", "-z", "--no-renames", span, "--") or ""
    return listing(sorted(theirs & set(changed.split("\0"))), 3)


def _need(
    ws: Workspace, mission: Mission, kinds: tuple[needs.Kind, ...] = needs.KINDS
) -> tuple[str, str] | None:
    """The first thing that only a person can settle, and the command that does."""
    for need in (need for kind in kinds for need in needs.of_kind(ws, mission.key, kind, 1)):
        is_in_view = need.kind in ("question", "proposal") or _is_current(ws, mission)
        named = "waypost " if is_in_view else f"waypost --mission {mission.id} "
        return need.text, need.command.replace("waypost ", named)
    return None


def _is_current(ws: Workspace, mission: Mission) -> bool:
    return not ws.mission_name and missions.scope(ws) == mission.key


def _progress(ws: Workspace, mission: Mission) -> str:
    counts = progress.counts(ws, mission)
    return f"{progress.summary(counts)}." if any(counts.values()) else ""


def _to_resume(mission: Mission) -> str:
    return f"waypost steer --mission {mission.id} RESUME"


def before(ws: Workspace, mission: Mission) -> list[Mission]:
    """The jobs that it was lined up after, the nearest first."""
    found: dict[str, Mission] = {}
    while mission.after not in found and isinstance(
        earlier := ws.store.lookup(mission.after), Mission
    ):
        mission = found[earlier.key] = earlier
    return list(found.values())


def named(ws: Workspace, name: str) -> Mission:
    """By its id, a prefix of that, or its branch."""
    try:
        return ws.find(Mission, name)
    except WaypostError as error:
        branches = (name, JOB_BRANCHES + name)
        if found := next((job for job in _recent(ws) if job.branch in branches), None):
            return found
        error.hint = "See the jobs: waypost status"
        raise


def meant(ws: Workspace, command: str, running_only: bool = False) -> Mission | None:
    """The job for a command that names none. ``command`` has ``{}`` in the place of the id.

    Which mission is current changes whenever a loop starts, so that does not tell.
    """
    if ws.mission_name:
        return missions.current(ws)
    every = _recent(ws)
    typed_in = Paths(ws.typed_root)
    own = typed_in.git_dir if typed_in.is_job_tree else None
    found = [job for job in every if own and job_place(ws.paths, job.key)[0] == own]
    found = found or [job for job in every if job.status == "active" and is_running(ws, job)]
    if not found and not running_only:
        current = missions.current_or_none(ws)
        if current and current.status == "active" and not current.has_open_branch:
            return None  # a chat is at work on that
        found = [job for job in every if job.has_open_branch and _has_branch(ws, job)]
    if len(found) > 1:
        raise which(command, found)
    return next(iter(found), None)


def which(command: str, found: list[Mission]) -> WaypostError:
    rows = (
        f"  {command.replace('{}', job.id, 1)}  # {line(job.goal, 60)}"
        + (" (ready)" if job.outcome == "success" else "")
        for job in found
    )
    return usage("Which job? There are several.", "\n".join(rows))
