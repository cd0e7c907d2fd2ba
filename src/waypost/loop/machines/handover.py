"""Work that is in one checkout only: leaving it to other loops, and taking over theirs."""

from waypost.loop.git_files.repository import resolve
from waypost.loop.machines.peers import Peers
from waypost.loop.machines.remote_branch import RemoteBranch
from waypost.plan import graph, leases, reminders
from waypost.records.plan import Task
from waypost.records.runs import Run
from waypost.store.workspace import Workspace
from waypost.util import git
from waypost.util.git import GitError
from waypost.util.text import line, short_id

ON_REMOTE = "remote"
"""In place of a checkout, for work whose ref has been pushed."""
_LEFT_BEHIND = "Its work is in another clone, whose loop has stopped. It starts afresh."


def new_ref() -> str:
    return f"refs/waypost/attempts/{short_id('w')}"


def leave(ws: Workspace, remote_branch: RemoteBranch) -> None:
    """As the loop ends. What cannot be pushed stays here, and others start that task afresh."""
    own = Peers(ws).own
    for task in ws.store.linked(Task, "task:in-checkout", own.mission) if own.loop else []:
        commit, earlier = _commit_of(ws, task), task.sent
        if task.checkout != own.tree or not commit or _is_tied_down(ws, task):
            continue
        try:
            remote_branch.send(commit)
        except GitError as error:
            return ws.say(f"Unmerged work stays in this clone. {line(error.message, 400)}")
        with ws.transaction():
            if (task := ws.reread(task)).checkout == own.tree:
                task.checkout, task.sent = ON_REMOTE, commit
                ws.store.save(task, "handed over")
        if earlier and earlier != task.sent:
            remote_branch.withdraw(earlier)
    return None


def take_over(ws: Workspace, remote_branch: RemoteBranch | None, can: graph.Capabilities) -> None:
    """Free the tasks whose work is in a checkout that has no loop any more."""
    peers = Peers(ws)
    own = peers.own

    def is_abandoned(task: Task) -> bool:
        attended = {own.tree, *(run.tree for run in peers.others())}
        return task.checkout not in attended and not task.lease and not _is_tied_down(ws, task)

    for task in ws.store.linked(Task, "task:in-checkout", own.mission):
        if not is_abandoned(task) or (task.status == "open" and graph.lacking(task, can)):
            continue
        landed, ref = _find_work(ws, task, remote_branch)
        with ws.transaction():
            if ws.reread(task).head == task.head and is_abandoned(task):
                _adopt(ws, ws.reread(task), own, landed, ref)
        if remote_branch and landed and task.sent:
            remote_branch.withdraw(task.sent)


def _is_tied_down(ws: Workspace, task: Task) -> bool:
    """A job's output is where it runs, and a one-way step cannot be done again elsewhere."""
    if task.one_way and task.status in ("accepted", "needs_review"):
        return True
    return any(one.clone for one in reminders.live(ws, task.key))


def _commit_of(ws: Workspace, task: Task) -> str:
    return task.unmerged and resolve(ws.root, task.unmerged)


def _find_work(ws: Workspace, task: Task, remote_branch: RemoteBranch | None) -> tuple[bool, str]:
    """Whether the remote's branch has it; and else the ref that has it here, if any can."""
    if remote_branch and task.landing and task.acceptance:
        if task.checkout == ON_REMOTE:
            landed = remote_branch.holds(remote_branch.fetch(), task.landing)
        else:
            landed = not remote_branch.bar(
                task.landing, f"Take over {task.id} from a loop that stopped"
            )
        if landed:
            return True, ""
    known = _commit_of(ws, task)
    if remote_branch and task.checkout == ON_REMOTE and task.sent:
        # Under a new name, so that no worktree that was kept for the old one passes for it.
        commit = remote_branch.receive(task.sent, ref := new_ref())
        if commit and not remote_branch.holds(known, commit):
            return False, ref
        git.delete_ref(ws.paths.top, ref)
    return False, task.unmerged if known else ""


def _adopt(ws: Workspace, task: Task, own: Run, landed: bool, ref: str) -> None:
    if landed or ref:
        task.unmerged, task.checkout = ref, own.tree if ref else ""
    else:
        task.shelve()
        task.checkout, task.base_commit, task.baseline = "", "", ""
        if task.status in ("accepted", "needs_review"):
            task.because, task.acceptance, task.submission = _LEFT_BEHIND, None, None
            leases.free(task)
    task.landing = ""
    ws.store.save(task, "taken over")
