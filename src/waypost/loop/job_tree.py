"""A job's own branch and worktree, outside the person's checkout.

The branch is on the mission's record. Where its worktree is, only this clone's git folder says: a
record may come from a stranger, and must not name a folder that is later deleted.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count

from waypost.checks.checkout import remove_leftover
from waypost.plan import missions
from waypost.records.base import WORKSPACE
from waypost.records.plan import JOB_BRANCHES, Mission
from waypost.repo import provision
from waypost.repo.remote import Remote
from waypost.repo.repository import Repository, resolve
from waypost.store.paths import JOB_MARKER, ORIGIN, Paths, job_place
from waypost.store.workspace import Workspace
from waypost.util import files, git
from waypost.util.errors import WaypostError
from waypost.util.git import Guard
from waypost.util.text import digest_of, listing


@contextmanager
def held(ws: Workspace, mission: Mission) -> Iterator[None]:
    """One process at a time may work on a job, merge it or discard it."""
    if not (lock := files.try_lock(_lock_of(ws, mission))):
        message = f"A loop is already at work on mission {mission.id}."
        raise WaypostError("loop_running", message, f"Wait for it with: waypost watch {mission.id}")
    with lock:
        yield


def _lock_of(ws: Workspace, mission: Mission) -> str:
    return os.path.join(_lock_folder(ws), digest_of(mission.key))


def _lock_folder(ws: Workspace) -> str:
    folder = os.path.join(ws.paths.git_state, "job-locks")
    os.makedirs(folder, exist_ok=True)
    return folder


def begin(ws: Workspace, mission: Mission, base: str = "", target: str = "") -> Mission:
    """Name the branch. A job that was merged or discarded starts again from the last commit."""
    with ws.transaction():
        mission = ws.reread(mission)
        if mission.has_open_branch:
            return mission
        if mission.branch:  # its base stands in, should the loop be killed before it marks one
            mission.start = None
        mission.branch, mission.base = _free_branch(ws, mission), base or git.head(ws.paths.top)
        mission.target = target or git.branch(ws.paths.top)
        mission.outcome_of_branch = mission.combined = mission.tip = mission.pull_request = ""
        return ws.store.save(mission, "branched")


def _free_branch(ws: Workspace, mission: Mission) -> str:
    listed = git.ask(
        ws.paths.top, "for-each-ref", "--format=%(refname)", "refs/heads", "refs/remotes"
    )
    taken = {f"{JOB_BRANCHES}{ref.rpartition('/')[2]}" for ref in (listed or "").split("\n")}
    others = ws.store.linked(Mission, "mission", WORKSPACE)
    taken |= {other.branch for other in others if other.key != mission.key}
    stem = mission.branch or JOB_BRANCHES + (
        provision.plain_name(mission.goal) or provision.plain_name(mission.id) or "job"
    )
    return next(name for name in _numbered(stem) if name not in taken)


def _numbered(stem: str) -> Iterator[str]:
    yield stem
    yield from (f"{stem}-{number}" for number in count(2))


def is_in_this_clone(ws: Workspace, mission: Mission) -> bool:
    return mission.has_open_branch and bool(ws.paths.top and tip_of(ws, mission))


def is_missing(ws: Workspace, mission: Mission) -> bool:
    """Of a job with no worktree: whether it had one here, and its files are nowhere in view."""
    if not is_in_this_clone(ws, mission) or git.branch(ws.paths.top) == mission.branch:
        return False
    return os.path.exists(_lock_of(ws, mission))


def tip_of(ws: Workspace, mission: Mission) -> str:
    return resolve(ws.paths.top, f"refs/heads/{mission.branch}")


def open_tree(ws: Workspace, mission: Mission, remote: str = "", with_changes: bool = False) -> str:
    """The workspace's root in the job's worktree, which is made or made again if need be."""
    with files.locked(_lock_folder(ws)):
        return _open_tree(ws, mission, remote, with_changes)


def _open_tree(ws: Workspace, mission: Mission, remote: str, with_changes: bool) -> str:
    paths, is_new = ws.paths, not tip_of(ws, mission)
    own, top = job_place(paths, mission.key)
    if not own:
        own, top = _register(ws, mission, remote)
    if not files.names_in(top):  # in a sandbox, an agent can only empty it
        files.remove(os.path.join(own, ORIGIN))
        os.makedirs(top, exist_ok=True)
    if Paths(top).git_dir != own:  # it was deleted, or the project has moved
        files.replace(os.path.join(top, ".git"), [b"gitdir: %s\n" % os.fsencode(own)])
    if not os.path.exists(os.path.join(own, ORIGIN)):  # which is written last
        Guard(top).run("reset", "--quiet", "--hard")
        if is_new and (with_changes or not mission.after):
            _deal_with_changes(ws, top, with_changes)
        earlier = ws.store.lookup(mission.after) if mission.after else None
        if isinstance(earlier, Mission) and (theirs := missions.job_root(ws, earlier)):
            provision.provision(Paths(theirs), top, only_installed=True)  # it may have added some
        if copied := provision.provision(paths, top):
            ws.say(f"Copied from your checkout: {listing(copied)}.")
    elif paths.top != top:
        provision.note_origin(paths, top)
    root = paths.counterpart(top)
    os.makedirs(root, exist_ok=True)
    return root


def _register(ws: Workspace, mission: Mission, remote: str) -> tuple[str, str]:
    paths = ws.paths
    stem = os.path.join(provision.folder_of_jobs(paths), mission.branch.removeprefix(JOB_BRANCHES))
    top = next(
        path for path in _numbered(stem) if not files.names_in(path) or _is_bare(paths, path)
    )
    if not _is_bare(paths, top):
        is_new = not tip_of(ws, mission)
        start = ["--no-track", "-b", mission.branch, _start(ws, mission, remote)] if is_new else []
        provision.add_worktree(paths.top, top, *(start or [mission.branch]))
    own = Paths(top).git_dir
    files.replace(os.path.join(own, JOB_MARKER), [mission.key.encode()])
    return own, top


def _is_bare(paths: Paths, top: str) -> bool:
    """Whether it is a worktree that a killed loop had only just added."""
    found = Paths(top)
    is_ours = (found.top, found.common) == (top, paths.common) and not found.is_job_tree
    return is_ours and files.names_in(top) == [".git"]


def _start(ws: Workspace, mission: Mission, remote: str) -> str:
    """Another machine may have begun the job."""
    top = ws.paths.top
    if remote:
        shared = Remote(Repository(top, mission.branch), remote, ws.say, lambda: False)
        if tip := shared.fetch():
            return tip
    elif fetched := git.ask(
        top, "for-each-ref", "--format=%(objectname)", f"refs/remotes/*/{mission.branch}"
    ):
        return fetched.split()[0]
    elif git.is_ancestor(top, mission.base):  # records that came by git came with their work
        return git.head(top)
    if base := resolve(top, f"{mission.base}^{{commit}}"):
        return base
    raise WaypostError(
        "base_missing",
        f"Mission {mission.id} began in another clone, at a commit that this one lacks.",
        f"Get it first: git fetch. Or, if {mission.branch} was pushed: add --remote NAME.",
    )


def _deal_with_changes(ws: Workspace, top: str, copy: bool) -> None:
    checkout = Repository(ws.root)
    changed = sorted(checkout.status())
    if not changed:
        return
    names = listing([checkout.name(path) for path in changed])
    if not copy:
        ws.say(f"The job starts from your last commit, without your changes to: {names}.")
        return
    for path in changed:
        original, target = checkout.on_disk(path), os.path.join(os.fsencode(top), path)
        if not os.path.isdir(target) or os.path.islink(target):
            files.remove(os.fsdecode(target))
            if os.path.isfile(original) or os.path.islink(original):
                os.makedirs(os.path.dirname(target), exist_ok=True)
                shutil.copy2(original, target, follow_symlinks=False)
    ws.say(f"Copied in your uncommitted changes, which stay out of the job's commits: {names}.")


def remove(ws: Workspace, mission: Mission) -> None:
    """The worktree and the branch, once ``mission.tip`` is safe elsewhere."""
    checkout = ws.paths.top
    if top := job_place(ws.paths, mission.key)[1]:
        remove_leftover(ws.paths, ws.paths.counterpart(top))
        provision.remove_worktree(checkout, top)
        with suppress(OSError):  # other jobs may be in it
            os.rmdir(os.path.dirname(top))
    if tip_of(ws, mission) == mission.tip and git.branch(checkout) != mission.branch:
        Guard(checkout).run("update-ref", "-d", f"refs/heads/{mission.branch}", mission.tip)
