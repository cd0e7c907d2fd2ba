"""Opening a job: finding its mission, keeping other loops out, and recovering from a kill."""

import json
import math
import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from waypost.briefing import live
from waypost.checks import baseline
from waypost.loop import job_tree, lineup, peers
from waypost.loop.agent_run import end_leftovers
from waypost.loop.job import Job, Options
from waypost.loop.request import Request
from waypost.loop.workdir import InPlace
from waypost.memory import runs
from waypost.plan import mission_terms, missions, reminders
from waypost.plan.background import modified, written_in_background
from waypost.plan.feed import Feed
from waypost.records.plan import Mission
from waypost.records.runs import Run
from waypost.repo import exclusions, nested
from waypost.repo.remote import branch_for
from waypost.repo.repository import resolve
from waypost.repo.safeguard import Safeguard
from waypost.repo.shelve import bring_back
from waypost.store import maintenance
from waypost.store.index import require_sqlite
from waypost.store.interface import retry
from waypost.store.paths import STATE, checkout_id
from waypost.store.workspace import Workspace
from waypost.util import files, git, processes, shell
from waypost.util.errors import WaypostError, usage
from waypost.util.git import GitError
from waypost.util.text import digest_of, epoch, line, listing, plural, short_id

_BEAT_SLACK_SECONDS = 15
_NO_DATABASE = "No other machine can join this loop until the workspace is in a database."

Changes = dict[str, str]
"""Uncommitted names, each with a signature of its content."""


@contextmanager
def prepared(ws: Workspace, request: Request, options: Options, feed: Feed) -> Iterator[Mission]:
    """The mission. ``ws`` is rooted where it is worked on, which is locked against other loops."""
    git.require_recent()
    require_sqlite()
    if request.goal:
        mission_terms.check_goal(request.goal)
    elif not ws.paths.has_state():
        raise usage(f"There is no mission in {ws.root}.", 'Give a goal: waypost loop "GOAL" ...')
    if options.remote and (options.here or not ws.paths.top):
        branch_for(ws.paths)
    if options.commits and not ws.paths.top:
        if set(os.listdir(ws.root)) <= {STATE}:
            git.run(ws.root, "init", "--quiet")
            ws.store.relocate()
        else:
            ws.say("This folder is not in a git repository, so nothing will be committed.")
    maintenance.initialise(ws.store, ws.actor)
    live.read_in(ws)
    known = request.find(ws)
    known = known and request.take_in_plan(ws, known)
    if request.after and not (known and known.branch):
        known = known and request.line_up(ws, known)
        lineup.require_prospect(ws, request.after)
    is_anew = bool(known and known.outcome_of_branch)
    with ExitStack() as held:
        if _wants_own_branch(ws, known, request, options):
            known = known or request.start(ws)
            held.enter_context(job_tree.held(ws, known))
            feed.begin(ws.paths, known)
            is_in_line = known.after and not known.branch
            start = lineup.await_result(ws, known, feed) if is_in_line else ()
            known = job_tree.begin(ws, known, *start)
            root = job_tree.open_tree(ws, known, options.remote, options.allow_dirty)
            held.enter_context(ws.rooted_at(root))
        held.enter_context(locked(ws))
        with ws.transaction():
            known = ws.reread(known) if known else request.find(ws)
            peers.require_no_other_loop(ws, known, branch_for(ws.paths) if options.remote else "")
            mission = request.apply(ws, known or request.start(ws))
            if mission.outcome_of_branch and mission.status == "active":  # it goes on in place
                mission.branch = mission.outcome_of_branch = mission.tip = ""
                ws.store.save(mission, "branched")
        feed.begin(ws.paths, mission)
        if mission.status == "active" and (is_anew or not baseline.has_begun(ws, mission)):
            mission = baseline.mark_start(ws, mission)
        yield mission


def _wants_own_branch(
    ws: Workspace, mission: Mission | None, request: Request, options: Options
) -> bool:
    in_place = options.here or not options.commits
    if mission and job_tree.is_in_this_clone(ws, mission):
        if in_place and missions.job_root(ws, mission) != ws.root:
            raise usage(
                f"Mission {mission.id} is being done on its own branch, {mission.branch}.",
                f"Leave out --here and --no-commit; or first: waypost discard {mission.id}",
            )
        return True
    if in_place or not ws.paths.top or not git.head(ws.paths.top):
        return False
    if mission is None or (mission.after and not mission.branch):
        return True
    if mission.has_open_branch and options.remote:
        return True
    was_begun_here = not mission.branch and ws.store.count("run:loop", mission.key)
    return not was_begun_here and request.has_work(ws, mission)


@contextmanager
def locked(ws: Workspace) -> Iterator[None]:
    """One lock for all workspaces of a checkout, since a loop commits from all of it."""
    path = os.path.join(ws.paths.loop_folder(), "lock")
    if not (lock := files.try_lock(path)):
        holder = files.read_text(path) or "unknown"
        message = f"A loop is already at work in {ws.paths.top or ws.root}, as process {holder}."
        raise WaypostError("loop_running", message, "Follow it with: waypost status")
    with lock:
        lock.truncate(0)
        lock.write(str(os.getpid()).encode())
        lock.flush()
        try:
            yield
        finally:
            shell.end_lingering()  # what git's hooks have left running


@contextmanager
def opened(here: InPlace) -> Iterator[None]:
    """Put right what a loop that was killed has left, and put this one on record.

    The order matters: each step goes by what the one before it has restored.
    """
    job, ws, remote = here.job, here.ws, here.job.remote
    job.halted.clear()
    peers.require_no_other_loop(ws, job.mission, remote.branch if remote else "")
    _close_killed_runs(ws, job.mission)
    bring_back(ws)
    foreign = _inspect_checkout(here, job.safeguard) if job.safeguard else {}
    with _own_run(job, foreign):
        if job.commits and not (remote and remote.fetch()):  # the remote may have the first commit
            job.repo.ensure_head()
        if remote:
            ws.say(f"Accepted work is pushed to {remote.branch} at {remote.name}.")
            if not ws.paths.is_connected():
                ws.say(_NO_DATABASE)
        try:
            yield
        except KeyboardInterrupt:
            remote = None  # at once means at once
            try:
                if job.safeguard:  # the person may never start another loop
                    job.safeguard.end()
            except GitError as error:
                ws.say(error.message)
            raise
        finally:
            if remote:
                with suppress(WaypostError):
                    peers.hand_over(ws, remote)


def _close_killed_runs(ws: Workspace, mission: Mission) -> None:
    """Of a loop that was killed here. In another clone, its beats tell."""
    for run in ws.store.linked(Run, "run:open", mission.key):
        if run.owner and ws.is_here(run) and not processes.is_running(run.owner):
            if count := end_leftovers(run):
                left = plural(count, "leftover")
                ws.say(f"Ended {left} of run {run.id}, whose agent had outlived its loop.")
            with ws.transaction():
                if (run := ws.reread(run)).status == "running":
                    run.failed = True
                    runs.close(ws, run, "The loop was killed.", interrupted=True)


@contextmanager
def _own_run(job: Job, foreign: Changes) -> Iterator[None]:
    """The loop's own run says how it found the checkout, and what it left there."""
    ws, name = job.ws, short_id(Run.PREFIX)
    actor = f"loop:{name}"
    run = Run(
        id=name,
        mission=job.mission.key,
        role="loop",
        actor=actor,
        owner=processes.identify(os.getpid()),
        tree=checkout_id(ws.paths),
        clone=ws.clone,
        loop=actor if ws.clone else "",
        commits=job.commits,
        checked_out=job.repo.guard.branch or "",
        branch=job.remote.branch if job.remote else "",
        foreign=foreign,
    )
    ws.store.beat(actor)
    with ws.transaction():
        peers.require_no_other_loop(ws, job.mission, run.branch)
        runs.start(ws, run)
    ws.loop_key = run.key
    try:
        with peers.kept_up(ws, run):
            yield
    finally:
        ws.loop_key = ""
        made = dict(_changes(job).items() - foreign.items())
        with suppress(WaypostError):  # it counts as interrupted otherwise
            retry(lambda: _close_own_run(ws, run, made))


def _close_own_run(ws: Workspace, loop: Run, made: Changes) -> None:
    with ws.transaction():
        for run in ws.store.linked(Run, "run:open", loop.mission):
            if loop.loop and run.loop == loop.loop and run.key != loop.key:
                run.failed = True
                runs.close(ws, run, "The database could not be reached.", interrupted=True)
        loop = ws.reread(loop)
        loop.made = made
        if loop.status == "running":
            runs.close(ws, loop, "ended")
        else:
            ws.store.save(loop, "ended")


def _inspect_checkout(here: InPlace, safeguard: Safeguard) -> Changes:
    """Returns the person's uncommitted changes, which the loop must leave alone."""
    job = here.job
    job.repo.policy.ignored = json.loads(files.read_text(_ignored_list(job)) or "{}")
    if safeguard.pending_branch():
        safeguard.leave = _foreign_changes(job, quietly=True)
    safeguard.end()
    if job.commits:
        _require_own_branch(job)
    safeguard.leave = foreign = _without_background_output(job, _foreign_changes(job))
    if foreign and job.commits and not job.options.allow_dirty:
        _require_clean(job, foreign)
    _note_ignored(here)
    return foreign


def _require_own_branch(job: Job) -> None:
    repo, branch = job.repo, job.repo.guard.branch
    try:
        repo.guard.confirm_top()
        repo.require_usable()
    except GitError as error:
        raise WaypostError(error.code, error.message, error.hint) from None
    if not branch:
        message = f"HEAD is detached in {repo.top}, so no branch would hold the work."
        hint = "Switch to a branch, or make one: git switch -c NAME"
        raise WaypostError("detached_head", message, hint)
    last = job.last_run("loop")
    earlier = last.checked_out if last else ""
    tip = resolve(repo.top, f"refs/heads/{earlier}") if earlier not in ("", branch) else ""
    # A timer that starts the loop is no word from the person that the work is to move.
    if tip and (job.options.once or not git.is_ancestor(repo.top, tip)):
        raise GitError(
            "branch_changed",
            f"This mission's work is on {line(earlier)}, and {line(branch)} is checked out.",
            f"Go back: git switch {line(earlier)}. To carry on here instead, merge that "
            "branch into this one or delete it, and start the loop by hand.",
        )


def _require_clean(job: Job, foreign: Changes) -> None:
    """What is uncommitted inside a submodule or another repository never was in the way."""
    if dirty := sorted(foreign.keys() & job.repo.changes().keys()):
        where = f" in {job.repo.top}" if job.ws.paths.is_job_tree else ""
        raise WaypostError(
            "dirty_tree",
            f"No run made these uncommitted changes{where}: {listing(dirty)}.",
            "Commit them; or pass --allow-dirty to leave them out of the loop's commits, "
            "or --no-commit to have it commit nothing.",
        )


def _changes(job: Job) -> Changes:
    return job.repo.changes() | nested.signatures(job.repo) if job.ws.paths.top else {}


def _foreign_changes(job: Job, quietly: bool = False) -> Changes:
    changes, last = _changes(job), job.last_run("loop")
    if last is None:
        return changes
    if last.status == "closed":
        return dict(changes.items() - last.made.items())
    # A killed loop left no list. What changed after its last sign of life is not its work.
    ended = _end_of(job.ws, last)
    foreign = {
        name: signature
        for name, signature in changes.items()
        if last.foreign.get(name) == signature or modified(job.ws.root, name) > ended
    }
    if (own := sorted(changes.keys() - foreign.keys())) and not quietly:
        job.ws.say(f"Taking these as the work of the loop that was killed: {listing(own)}.")
    return foreign


def _without_background_output(job: Job, foreign: Changes) -> Changes:
    """A task's background command goes on writing while no loop runs."""
    ws = job.ws
    reminders.notice(ws)
    if made := written_in_background(ws, reminders.live(ws, job.mission.key), foreign):
        ws.say(f"Taking these as the output of a task's job: {listing(sorted(made))}.")
    return {name: foreign[name] for name in foreign.keys() - made}


def _note_ignored(here: InPlace) -> None:
    """What git ignores is the person's, unless the attempt that is still under way made it."""
    job, repo = here.job, here.job.repo
    known, found = repo.policy.ignored or {}, exclusions.survey_ignored(repo)
    if here.untidied_task() and os.path.exists(_ignored_list(job)):
        ended = _end_of(job.ws, job.last_run("loop"))
        found = {
            path: signature
            for path, signature in found.items()
            if exclusions.is_secret_file(path) or modified(repo.top, os.fsdecode(path)) > ended
        }
    else:  # of the earlier ones, keep those that a run has exposed
        exposed = [os.fsdecode(path) for path in repo.status()] if known else []
        known = {name: "" for name in known if any(path.startswith(name) for path in exposed)}
    repo.policy.ignored = known | {os.fsdecode(path): found[path] for path in found}
    files.replace(_ignored_list(job), [json.dumps(repo.policy.ignored).encode()])


def _ignored_list(job: Job) -> str:
    name = f"ignored-{digest_of(job.mission.key)[:12]}.json"
    return os.path.join(job.ws.paths.loop_folder(), name)


def _end_of(ws: Workspace, loop: Run | None) -> float:
    """When it can last have changed a file, by this machine's clock, as files go by that."""
    skew = time.time() - ws.store.now()
    if loop and loop.status == "closed":
        return epoch(loop.closed_at) + skew
    beat = ws.store.last_beat(loop.actor) if loop else 0
    return beat + _BEAT_SLACK_SECONDS + skew if beat else math.inf
