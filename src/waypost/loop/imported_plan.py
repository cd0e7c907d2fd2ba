"""What the loop does for a plan that a person wrote: closing its headings, and ticking it off."""

from pathlib import PurePosixPath

from waypost.checks import baseline
from waypost.checks.fingerprint import Tree
from waypost.loop.workdir import InPlace
from waypost.plan import acceptance
from waypost.records.base import WORKSPACE
from waypost.records.memory import Origin
from waypost.records.plan import Mission, Submission, Task
from waypost.repo import messages
from waypost.repo.commit import CommitRefused, commit_changes
from waypost.store.workspace import Workspace
from waypost.util import git
from waypost.util.errors import WaypostError
from waypost.util.globs import Globs
from waypost.util.text import line, listing


def close_heading(ws: Workspace, task: Task) -> bool:
    """A task that only groups others is done with them, and takes no run. False for any other."""
    asks_more = task.details or task.accept or task.instructions or task.requires or task.because
    if not task.rests_on_job or asks_more or task.workers or task.has_high_scrutiny:
        return False
    if not any(part.acceptance for part in ws.store.each(Task, "parent", task.key)):
        return False
    with ws.transaction():
        if (now := ws.reread(task)).head == task.head:
            now.submission = Submission(by=ws.actor, at=ws.timestamp())
            acceptance.accept(ws, now)
            ws.say(f"{task.id} is done with its parts: {line(task.title)}")
    return True


def tick_off(here: InPlace) -> None:
    """One commit for all that is done: parallel workers' ticks would conflict with each other."""
    job, ws = here.job, here.ws
    mission = ws.reread(job.mission)
    origins = ws.store.linked(Origin, "origin", WORKSPACE)
    sources = [origin.path for origin in origins if origin.mission == mission.key]
    if not (sources and job.commits) or here.untidied_task() or mission.status != "active":
        return
    start = baseline.start_of(ws, mission)
    if start and start.fingerprint == Tree(ws.paths).fingerprint():
        return  # or the ticks would pass for work
    from waypost.importers import runnable  # slow to load

    def may_edit(path: str) -> bool:
        is_tracked = git.ask(ws.root, "cat-file", "-e", f"HEAD:./{path}") is not None
        return is_tracked and path not in here.foreign and not guarded.covers(path)

    holders: list[Mission | Task] = [mission, *ws.store.linked(Task, "task:guarded", mission.key)]
    guarded = Globs(pattern for holder in holders for pattern in holder.guards)
    try:
        with job.holding_checkout():
            done = ws.store.linked(Task, "task:accepted", mission.key)
            ticked = runnable.tick_off(ws, done, may_edit)
            # A loop that was killed just here has left its ticks.
            ticked += [
                path for path in here.own_changes() if _is_in(sources, path) and may_edit(path)
            ]
            _commit(here, sorted(set(ticked)))
    except WaypostError as error:
        if isinstance(error, git.GitError) and not isinstance(error, CommitRefused):
            raise
        ws.say(f"The finished tasks are not ticked off in the plan. {error.message}")


def _is_in(sources: list[str], path: str) -> bool:
    is_inside = any(PurePosixPath(path).is_relative_to(source) for source in sources)
    return path in sources or (is_inside and path.lower().endswith(".md"))


def _commit(here: InPlace, paths: list[str]) -> None:
    if not paths:
        return
    job, repo = here.job, here.job.repo
    title = f"Tick off the finished tasks in {listing(paths, 1)}"
    message = messages.compose(repo, title, "", f"Waypost-Mission: {job.mission.id}")
    others = {name: content for name, content in repo.changes().items() if name not in paths}
    try:
        commit = commit_changes(repo, message, others)
    except CommitRefused:
        repo.change("checkout", "--quiet", "HEAD", "--", *paths)
        raise
    here.ws.say(f"Committed {commit[:8]}: {message.splitlines()[0]}")
    job.sync()
