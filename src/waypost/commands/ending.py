"""What the loop hands back when it ends: in the terminal, and as a pull request."""

from waypost.commands.jobs import merged_row
from waypost.commands.missions import account
from waypost.loop import plan_file
from waypost.loop.forge import Forge, PullRequest
from waypost.loop.job import Job
from waypost.loop.limits import Stop
from waypost.records.plan import Mission
from waypost.repo.remote import Remote
from waypost.repo.repository import describe, resolve
from waypost.reports import summary
from waypost.reports.handback import HandBack
from waypost.store.workspace import Workspace
from waypost.util.errors import WaypostError
from waypost.util.text import duration, line, plural, unlinked

HEADLINES = {
    "completed": "Mission complete",
    "waiting": "Waiting for a person",
    "asleep": "Nothing is due yet",
    "budget_spent": "Budget spent",
    "stalled": "Stalled",
    "agent_unusable": "The agent cannot run",
    "interrupted": "Interrupted",
}


class Ending:
    """What there is to tell, gathered while the job's files are in view."""

    def __init__(self, job: Job, since: int, stop: Stop, command: str | None) -> None:
        ws, budget = job.ws, job.budget
        self.mission = mission = ws.reread(job.mission)
        self.stop, self.command = stop, command
        self.data, self.rows = account(ws, mission, with_proof=not ws.paths.is_job_tree)
        self.next_rows: list[str] = []
        story = summary.Summary(ws, mission, since, budget.runs)
        cost = f", {story.spent.price()}" if budget.runs else ""
        self.spent = f"{plural(budget.runs, 'run')}, {duration(budget.elapsed)}{cost}"
        self.rows += story.rows(stop.reason)
        if left_out := job.repo.policy.left_out:
            self.rows.append(f"Not committed: {describe(left_out)}.")
        self.data |= story.view() | {"seconds": round(budget.elapsed, 3), "undelivered": None}
        self.data["left_out"] = [{"path": path, "reason": why} for path, why in left_out.items()]
        if job.options.plan_only and not mission.outcome and ws.store.count("task", mission.key):
            self._show_plan(ws, mission)
        elif ws.paths.is_job_tree:
            report = HandBack(ws, mission, stop.reason)
            # The hand-back has the criteria, with their evidence.
            self.rows = [*self.rows[len(mission.criteria) :], *report.rows()]
            self.data |= report.view()
            self.next_rows = report.next_rows()

    def _show_plan(self, ws: Workspace, mission: Mission) -> None:
        text, path = plan_file.write(ws, mission), plan_file.path_of(ws, mission)
        self.rows += ["", text.partition("\n")[2].strip(), ""]
        self.next_rows = [f'To change it, edit its tasks in {path}, or: waypost steer "TEXT"']
        self.data |= {"plan": text, "plan_file": path}

    def merged(self, ws: Workspace, mission: Mission) -> None:
        self.rows.append(merged_row(ws, mission))
        self.data |= {"worktree": None, "branch_state": "merged", "commands": {}}
        self.next_rows = []

    def fall_short(self, error: WaypostError, command: str) -> None:
        """The work is on its branch, but could not be merged or published."""
        said = self.data["undelivered"] = f"{error.message} {error.hint}".strip()
        if self.stop.ending == "completed":
            self.stop, self.command = Stop("waiting", said), command
        else:
            self.rows.append(said)


def open_pull_request(job: Job, forge: Forge, remote: str, stop: Stop) -> None:
    ws = job.ws
    mission = ws.reread(job.mission)
    if not mission.has_open_branch or not (report := HandBack(ws, mission)).commits:
        ws.say("The job has no commit to show, so there is no pull request.")
        return
    shared = job.remote or Remote(job.repo, remote, ws.say, lambda: job.budget.interrupted)
    tip = shared.fetch()
    if (tip and not shared.holds(job.repo.tip(), tip)) or not shared.push(job.repo.tip(), tip):
        message = f"{mission.branch} at {shared.name} has commits that the job lacks."
        raise WaypostError("remote_conflict", message, f"To take them in, add: --remote {remote}")
    title = line(unlinked(mission.headline_in_full()), 200)
    remark = "" if stop.ending == "completed" else f"{HEADLINES[stop.ending]}."
    # A branch that is only in this clone cannot be the target, so the remote's default one is.
    is_published = mission.target and resolve(ws.root, f"refs/remotes/{remote}/{mission.target}")
    target = mission.target if is_published else ""
    is_draft = stop.ending != "completed"
    url = forge.publish(
        PullRequest(mission.branch, target, title, report.markdown(remark), is_draft)
    )
    with ws.transaction():
        mission = ws.reread(mission)
        mission.pull_request = url
        ws.store.save(mission, "published")
