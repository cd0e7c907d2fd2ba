"""The two ends of a job's branch: merging it into the person's, or discarding it.

All combining and checking is done in the job's worktree, so the checkout only ever fast-forwards.
"""

import filecmp
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

from waypost.checks.sandbox import ForHooks
from waypost.checks.server import ProjectSetup
from waypost.loop import job_tree, startup
from waypost.loop.workdir import copy_missing
from waypost.plan import jobs, missions, reminders, tasks, transitions
from waypost.plan.verify import mission_checks, verify
from waypost.records.memory import Artifact
from waypost.records.plan import JOB_BRANCHES, Mission, Task
from waypost.repo import exclusions, messages, provision
from waypost.repo.repository import Policy, Repository, joined, resolve, split
from waypost.repo.shelve import snapshot
from waypost.repo.worktrees import WorktreePool
from waypost.store.paths import job_place
from waypost.store.workspace import Workspace
from waypost.util import files, git
from waypost.util.errors import WaypostError
from waypost.util.git import GitError
from waypost.util.text import line, listing

_MOST_OVERTAKEN = 5


class BackToLoop(WaypostError):
    """The two branches do not go together yet. The mission is open again, with that as its work."""

    exit_code = 3


def require_person(ws: Workspace, action: str) -> None:
    if not ws.is_person:
        message = f"Only a person can {action} a job."
        raise WaypostError("needs_person", message, "Tell them that it is ready: waypost diff")
    if ws.paths.is_job_tree or ws.paths.is_workers_tree:
        hint = f"Run it in your own checkout: cd {ws.paths.origin}"
        raise WaypostError("in_job_tree", f"{ws.paths.top} is a job's own worktree.", hint)


def merge(ws: Workspace, mission: Mission, squash: bool = False) -> Mission:
    """Safe to repeat, at whatever point it was cut short."""
    require_person(ws, "merge")
    _require_branch(ws, mission, "merged")
    with job_tree.held(ws, mission):
        if (mission := ws.reread(mission)).has_open_branch:
            _require_proven(mission)
            checkout = _usable_checkout(ws)
            _require_no_discarded_work(ws, mission)
            root = job_tree.open_tree(ws, mission)
            _bring_in(ws, mission, checkout, root, squash)
            _keep_uncommitted(ws, mission, root)
            mission = _close(ws, mission, root, "merged")
        job_tree.remove(ws, mission)
    return mission


def discard(ws: Workspace, mission: Mission) -> Mission:
    require_person(ws, "discard")
    _require_branch(ws, mission, "discarded")
    with job_tree.held(ws, mission):
        if (mission := ws.reread(mission)).has_open_branch:
            if mission.status == "active":
                transitions.park(ws, mission)
                reminders.catch_up(ws)  # which ends its background commands
            top = job_place(ws.paths, mission.key)[1]
            root = ws.paths.counterpart(top) if os.path.exists(f"{top}/.git") and top else ""
            mission = _close(ws, mission, root, "discarded")
        job_tree.remove(ws, mission)
    return mission


def kept_ref(mission: Mission) -> str:
    return f"refs/waypost/jobs/{mission.branch.removeprefix(JOB_BRANCHES)}-{mission.tip[:8]}"


def _require_branch(ws: Workspace, mission: Mission, outcome: str) -> None:
    if mission.outcome_of_branch == outcome or job_tree.is_in_this_clone(ws, mission):
        return
    if mission.outcome_of_branch:
        why, hint = f"was {mission.outcome_of_branch}", "See it: waypost diff"
    elif mission.branch:
        why = f"is on {mission.branch}, which this clone lacks"
        hint = "Run this in the clone that has it, or get it: waypost loop --remote NAME"
    else:
        why, hint = "has no branch of its own", "See the others: waypost mission list"
    raise WaypostError("no_job_branch", f"Mission {mission.id} {why}.", hint)


def _require_proven(mission: Mission) -> None:
    if mission.outcome != "success":
        raise WaypostError(
            "not_proven",
            f"Mission {mission.id} is {mission.status_text}, and only a proven job is merged.",
            f"Finish it: waypost loop --mission {mission.id}. "
            f"Or take it as it is: git merge {mission.branch}",
        )


def _require_no_discarded_work(ws: Workspace, mission: Mission) -> None:
    top, tip = ws.paths.top, job_tree.tip_of(ws, mission)
    for earlier in jobs.before(ws, mission):
        is_in_it = earlier.outcome_of_branch == "discarded" and git.is_ancestor(
            top, earlier.tip, tip
        )
        if is_in_it and not git.is_ancestor(top, earlier.tip):
            raise WaypostError(
                "holds_discarded",
                f"Mission {mission.id} is built on {earlier.id}, which you discarded.",
                f"To take its own commits alone: git cherry-pick {mission.base[:12]}.."
                f"{mission.branch}. To take both: git merge {mission.branch}",
            )


def _usable_checkout(ws: Workspace) -> Repository:
    checkout = Repository(ws.root, git.branch(ws.paths.top), Policy(sandbox=ForHooks(ws)))
    checkout.require_usable()
    if not checkout.guard.branch:
        message = f"HEAD is detached in {checkout.top}, so no branch would hold the work."
        raise WaypostError("detached_head", message, "Switch to the branch that is to get it.")
    return checkout


def _bring_in(
    ws: Workspace, mission: Mission, checkout: Repository, root: str, squash: bool
) -> None:
    for _ in range(_MOST_OVERTAKEN):
        head = git.head(checkout.top)
        if git.is_ancestor(checkout.top, job_tree.tip_of(ws, mission), head):
            return
        with ws.rooted_at(root), startup.locked(ws):
            job = Repository(root, mission.branch, Policy(sandbox=ForHooks(ws)))
            _combine(ws, mission, job, checkout.guard.branch or "", head)
            _require_it_holds(ws, mission, job)
            result = _squashed(ws, mission, job, head) if squash else git.head(job.top)
        if git.head(checkout.top) == head:  # the checks may have taken long
            _fast_forward(checkout, result)
            return
    message = f"Your branch moved during each of {_MOST_OVERTAKEN} checks."
    raise WaypostError("branch_changed", message, "Try again when it is quiet.")


def _combine(ws: Workspace, mission: Mission, job: Repository, branch: str, head: str) -> None:
    if resolve(job.top, "MERGE_HEAD"):  # an earlier try was killed
        job.change("merge", "--abort")
    job.require_usable()
    if not git.is_ancestor(job.top, mission.base, head) and branch != mission.target:
        raise WaypostError(
            "branch_changed",
            f"The job began on {line(mission.target) or mission.base[:12]}, and would bring that "
            f"branch's own commits into {line(branch)}.",
            f"Switch back; or, if that is what you want: git merge {mission.branch}",
        )
    if git.is_ancestor(job.top, head):
        return
    ws.say(f"{line(branch)} has moved, so it is merged into the job, which is checked again.")
    _put_aside_changes(ws, job)
    with ws.transaction():
        mission = ws.reread(mission)
        mission.combined = head
        ws.store.save(mission, "combined")
    title = f"Merge {line(branch)} into {mission.branch}"
    options = ("--quiet", "--no-verify", "--no-autostash", "--ff", "--no-edit", "--message", title)
    try:
        job.attended("-c", "rerere.enabled=false", "merge", *options, head)
    except GitError:
        unmerged = job.read("diff", "--name-only", "-z", "--diff-filter=U", "--")
        if resolve(job.top, "MERGE_HEAD"):
            job.change("merge", "--abort")
        if not (conflicts := listing([job.name(path) for path in split(unmerged)])):
            raise
        _add_merge_task(ws, mission, title, head)
        raise _back(mission, "merge_conflict", f"It conflicts with yours in {conflicts}.") from None


def _put_aside_changes(ws: Workspace, job: Repository) -> None:
    """What is checked has to be what is merged."""
    if (saved := snapshot(job, "Left uncommitted in a job")) != git.head(job.top):
        ref = f"refs/waypost/kept/{saved[:12]}"
        git.set_ref(job.top, ref, saved)
        job.change("read-tree", saved)  # so that the reset takes the new files away too
        job.change("reset", "--quiet", "--hard")
        ws.say(f"What was uncommitted in the job's worktree is kept as {ref}.")


def _add_merge_task(ws: Workspace, mission: Mission, title: str, head: str) -> None:
    details = "Settle the conflicts so that both sides' work holds, and change nothing else."
    with ws.transaction():
        task = tasks.add_for_mission(ws, missions.reopen(ws, mission), "goal", title, details)
        task.merges = head
        ws.store.save(task, "edited")


def _require_it_holds(ws: Workspace, mission: Mission, job: Repository) -> None:
    """Unless it is the very commit that the audit passed."""
    if git.head(job.top) == mission.commit:
        return
    _put_aside_changes(ws, job)
    setup = ProjectSetup(ws, mission)
    wanted = [check for check in mission_checks(ws, mission) if check.command]
    try:
        setup.prepare()
        findings = verify(ws, mission, wanted, fresh=False)
    finally:
        setup.clear()
    if failing := [finding.check.command for finding in findings if not finding.holds]:
        missions.reopen(ws, mission)
        named = listing([f"`{line(command)}`" for command in dict.fromkeys(failing)], 3)
        raise _back(mission, "check_failed", f"Together with your branch it fails {named}.")


def _back(mission: Mission, code: str, why: str) -> BackToLoop:
    message = f"Mission {mission.id} was not merged, and your checkout is as it was. {why}"
    return BackToLoop(code, message, f"To have that settled: waypost loop --mission {mission.id}")


def _squashed(ws: Workspace, mission: Mission, job: Repository, head: str) -> str:
    tree = job.tree_of("HEAD")
    if tree == job.tree_of(head):
        return head
    done = ws.store.linked(Task, "task:accepted", mission.key, 100)
    body = "\n".join(f"- {line(task.title, 200)}" for task in done if not task.merges)
    message = messages.compose(
        job, mission.headline_in_full(), body, f"Waypost-Mission: {mission.id}"
    )
    return job.branch_commit(tree, head, message)


def _fast_forward(checkout: Repository, commit: str) -> None:
    """Git runs to its end even if we are killed. A full disk stops it halfway, which is undone."""
    head = git.head(checkout.top)
    changes = checkout.differences(head, commit)
    theirs = changes.keys() & checkout.raw_status().keys()
    if in_the_way := {*map(checkout.name, theirs), *checkout.in_the_way_of(commit)}:
        raise WaypostError(
            "dirty_tree",
            f"The job changes files that you have not committed: {listing(sorted(in_the_way))}.",
            "Commit or stash them, or move them away, and merge again. Nothing was changed.",
        )
    try:
        checkout.fast_forward(commit)
    except GitError:
        if git.head(checkout.top) == head:
            _undo_checkout(checkout, commit, changes.keys() & checkout.raw_status().keys())
        raise


def _undo_checkout(checkout: Repository, commit: str, changed: set[bytes]) -> None:
    """Deleting comes first, since that makes the room for the rest."""
    written = {path for path in changed if _is_begun(checkout, commit, path)}
    for path in written:
        with suppress(OSError):
            os.unlink(checkout.on_disk(path))
            os.removedirs(os.path.dirname(checkout.on_disk(path)))
    if tracked := written & checkout.entries_of("HEAD").keys():
        checkout.change("checkout-index", "--force", "-z", "--stdin", stdin=joined(tracked))


def _is_begun(checkout: Repository, commit: str, path: bytes) -> bool:
    """Whether git was writing this file. Anything else in it, a person has just saved."""
    full_path = checkout.on_disk(path)
    if os.path.islink(full_path) or not os.path.isfile(full_path):
        return True
    with suppress(GitError), open(full_path, "rb") as file:
        wanted = checkout.read("cat-file", "--filters", f"{commit}:{os.fsdecode(path)}")
        return wanted.startswith(file.read())
    return False


def _keep_uncommitted(ws: Workspace, mission: Mission, root: str) -> None:
    """Evidence, and what no commit may hold, would go with the worktree."""
    job = Repository(root)
    status = job.status()
    for path in (path for path in exclusions.withheld(job, status) if status[path].new):
        name = os.fsdecode(path)
        target = os.path.join(ws.paths.top, name)
        if not os.path.lexists(target) and files.is_within(ws.paths.top, name):
            os.makedirs(os.path.dirname(target), exist_ok=True)
            shutil.move(os.path.join(job.top, name), target)
            ws.say(f"Moved {line(name)} into your checkout, uncommitted.")
    artifacts = ws.store.linked(Artifact, "artifact:standing", mission.key)
    made = [artifact.path for artifact in artifacts]
    for task in ws.store.linked(Task, "task:accepted", mission.key):
        made += task.submission.evidence if task.submission else ()
    copy_missing(made, root, ws.root)


def _keep_ignored(ws: Workspace, mission: Mission, job: Repository) -> None:
    """What the job made or edited of the files that git ignores. No ref may hold a secret."""
    names = [
        name
        for listed in exclusions.ignored_inputs(Repository(job.top))
        for name in _files_at(job.top, listed)
        if not _is_same(os.path.join(job.top, name), os.path.join(ws.paths.top, name))
    ]
    if names:
        folder = os.path.join(ws.paths.git_state, "kept", os.path.basename(kept_ref(mission)))
        for name in names:
            os.makedirs(os.path.dirname(target := os.path.join(folder, name)), exist_ok=True)
            shutil.move(os.path.join(job.top, name), target)
        ws.say(f"The job's own {listing(names)}, which git ignores, can be found in {folder}.")


def _files_at(top: str, name: str) -> Iterator[str]:
    path = Path(top, name)
    inside = path.rglob("*") if path.is_dir() and not path.is_symlink() else [path]
    names = (os.path.relpath(file, top) for file in inside if file.is_file())
    return (name for name in names if not exclusions.is_transient(os.fsencode(name)))


def _is_same(path: str, other: str) -> bool:
    return os.path.isfile(other) and filecmp.cmp(path, other, shallow=False)


def _close(
    ws: Workspace, mission: Mission, root: str, outcome: Literal["merged", "discarded"]
) -> Mission:
    """Put every commit and change under a ref, and then the outcome on record."""
    mission = ws.reread(mission)
    mission.tip = saved = job_tree.tip_of(ws, mission)
    if own := job_place(ws.paths, mission.key)[0]:
        provision.keep_submodule_commits(Repository(ws.root), own, kept_ref(mission))
    if root:
        job = Repository(root)
        WorktreePool(job.paths, job).abandon()
        _keep_ignored(ws, mission, job)
        saved = snapshot(job, "Left uncommitted in a job")
        if not git.is_ancestor(job.top, mission.tip, saved):  # its agent had left the branch
            saved = job.private_commit(job.tree_of(saved), [mission.tip, saved], "All of a job")
    if not git.is_ancestor(ws.paths.top, saved):
        git.set_ref(ws.paths.top, kept_ref(mission), saved)
    with ws.transaction():
        tip, mission = mission.tip, ws.reread(mission)
        mission.tip, mission.outcome_of_branch = tip, outcome
        return ws.store.save(mission, outcome)
