"""What a person does with a job's branch: read it, merge it, or drop it."""

from typing import Annotated

from waypost.briefing.proof import Proof
from waypost.checks.fingerprint import Tree
from waypost.commands import views
from waypost.commands.base import Command, Reply, doc, in_job_tree
from waypost.loop import job_tree, merge
from waypost.plan import jobs, missions
from waypost.records.base import WORKSPACE
from waypost.records.plan import Mission
from waypost.repo.repository import resolve
from waypost.reports.handback import HandBack
from waypost.store.workspace import Workspace
from waypost.util import git
from waypost.util.errors import WaypostError
from waypost.util.text import line


class _OnJob(Command, kw_only=True):
    POSITIONAL = ("id",)
    ON_JOB = False
    DELIVERS = False

    id: Annotated[str, doc("The job's id or branch, if there are several.", "MISSION")] = ""

    def job(self, ws: Workspace, verb: str = "") -> Mission:
        """``verb`` is for a command that changes it. With several jobs that has to name one,
        since which is current changes whenever a loop starts."""
        if self.id or ws.mission_name:
            return jobs.named(ws, self.id) if self.id else missions.current(ws)
        every = ws.store.linked(Mission, "mission", WORKSPACE)
        found = [mission for mission in every if job_tree.is_in_this_clone(ws, mission)]
        if verb and len(found) > 1:
            raise jobs.which(f"waypost {verb} {{}}", found)
        likely = [mission for mission in found if mission.outcome == "success"] or found
        return likely[0] if len(likely) == 1 else missions.current(ws)


class Diff(_OnJob, kw_only=True):
    """Show what a job has done: its commits, the evidence, what is left, and the changes."""

    stat: Annotated[bool, doc("Only name the changed files.")] = False

    def run(self, ws: Workspace) -> Reply:
        mission = self.job(ws)
        tip = mission.tip or f"refs/heads/{mission.branch}"
        if not mission.branch or not ws.paths.top or not resolve(ws.paths.top, f"{tip}^{{commit}}"):
            message = f"Mission {mission.id} has no branch of its own in this clone."
            raise WaypostError("no_job_branch", message, "See its work: waypost status, or git log")
        with in_job_tree(ws, mission):
            report = HandBack(ws, mission)
            data = views.mission(ws, mission) | report.view()
            data |= Proof(ws, mission, Tree(ws.paths)).view()
        rows = [f"Mission {mission.id} ({mission.status_text}): {line(mission.goal, 300)}"]
        rows += [*report.rows(), *report.next_rows()]
        if not self.stat:
            data["diff"] = report.patch()
            rows += ["", data["diff"]]
        return Reply(data, "\n".join(rows).rstrip())


class Merge(_OnJob, kw_only=True):
    """Bring a proven job into the branch that is checked out, and remove its worktree."""

    ROLES = ()

    squash: Annotated[bool, doc("As one commit.")] = False

    def run(self, ws: Workspace) -> Reply:
        mission = merge.merge(ws, self.job(ws, "merge"), self.squash)
        data = views.mission(ws, mission) | {"commit": git.head(ws.paths.top)}
        return Reply(data, merged_row(ws, mission))


def merged_row(ws: Workspace, mission: Mission) -> str:
    top = ws.paths.top
    text = f"Merged {mission.branch} into {line(git.branch(top))}, now at {git.head(top)[:8]}."
    if resolve(top, ref := merge.kept_ref(mission)):
        text += f" What else the job had is kept as {ref}."
    return text


class Discard(_OnJob, kw_only=True):
    """Drop a job, with its branch and worktree. Its commits are kept under a ref."""

    ROLES = ()

    def run(self, ws: Workspace) -> Reply:
        mission = merge.discard(ws, self.job(ws, "discard"))
        ref = merge.kept_ref(mission)
        is_kept = bool(resolve(ws.paths.top, ref))
        text = f"Discarded {mission.branch}."
        if is_kept:
            text += f" Its work is kept as {ref}.\nTo get it back: git branch NAME {ref}"
        return Reply(views.mission(ws, mission) | {"ref": ref if is_kept else None}, text)
