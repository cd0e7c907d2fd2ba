"""How far a mission has come, and how well that is proven."""

from collections import Counter
from collections.abc import Sequence
from typing import Literal, get_args

from waypost.checks import receipts
from waypost.checks.fingerprint import Tree
from waypost.checks.receipts import Proof
from waypost.plan import leases
from waypost.records.plan import LANDING, STATUSES, Mission, Task
from waypost.store.workspace import Workspace
from waypost.util import git
from waypost.util.text import line

_EXAMINED = 2_000
_RECENT = 20

Lapse = Literal["", "failing", "removed"]
_LAPSES = {"failing": "no longer holds", "removed": "its work is not in this checkout"}


def counts(ws: Workspace, mission: Mission) -> dict[str, int]:
    found: dict[str, int] = {name: ws.store.count(f"task:{name}", mission.key) for name in STATUSES}
    lapsed = sum(bool(leases.why_ended(ws, task)) for task in leases.active(ws, mission))
    found["active"] -= lapsed
    found["open"] += lapsed
    if on_their_way := landing(ws, mission):
        found[LANDING] = on_their_way
    if spare := ws.store.count("task:optional", mission.key):
        found["optional"] = spare
    return {**found, "total": sum(found.values())}


def unfinished(ws: Workspace, mission: Mission) -> int:
    states = ("open", "active", "needs_review", "unreplaced")
    return sum(ws.store.count(f"task:{state}", mission.key) for state in states)


def has_begun(ws: Workspace, mission: Mission) -> bool:
    """Whether anyone has worked on a task, or so far only on the plan."""
    stages = ("active", "needs_review", "rejected", LANDING)
    links = ("run:worker", "task:unmerged", "accepted:checked", "accepted:reviewed")
    return any(
        ws.store.count(name, mission.key) for name in (*links, *(f"task:{s}" for s in stages))
    )


def landing(ws: Workspace, mission: Mission) -> int:
    return ws.store.count(f"task:{LANDING}", mission.key)


def passed(ws: Workspace, mission: Mission) -> int:
    """How many tasks are accepted, or only have to land."""
    return sum(ws.store.count(f"task:{stage}", mission.key) for stage in ("accepted", LANDING))


def summary(tally: dict[str, int]) -> str:
    names = (name for name in (*STATUSES, LANDING, "optional") if name != "accepted")
    others = [f"{tally[name]:,} {name}" for name in names if tally.get(name)]
    return ", ".join([f"{tally['accepted']:,} of {tally['total']:,} tasks accepted", *others])


def proof_of(ws: Workspace, tree: Tree, task: Task) -> Proof | None:
    """Why a task counts as done; for one that does not yet, only whether it is failing."""
    if not task.acceptance:
        return "failing" if is_failing(ws, tree, task) else None
    if not _is_as_accepted(task):
        return "unverified"
    if task.check:
        return receipts.proof_of(ws, tree, task.check, task.paths)
    return "reviewed" if task.acceptance.basis == "reviewed" else "unverified"


def is_failing(ws: Workspace, tree: Tree, task: Task) -> bool:
    """Whether its check has failed, and the files have not since returned to ones that passed."""
    if not task.failure or task.settled:
        return False
    return receipts.proof_of(ws, tree, task.check, task.paths) != "verified"


def _is_as_accepted(task: Task) -> bool:
    return task.acceptance is not None and task.acceptance.version == task.terms().version()


def proof_counts(ws: Workspace, tree: Tree, mission: Mission) -> dict[str, int]:
    """Accepted tasks by proof. Only the latest checked ones are compared with the files."""
    checked = ws.store.linked(Task, "accepted:checked", mission.key, _EXAMINED, last=True)
    standing = filter(_is_as_accepted, checked)
    proofs = receipts.proofs_of(ws, tree, [(task.check, task.paths) for task in standing])
    tally: Counter[str] = Counter(proofs)
    tally["unverified"] += len(checked) - len(proofs)
    for basis in ("reviewed", "unverified"):
        tally[basis] += ws.store.count(f"accepted:{basis}", mission.key)
    unexamined = ws.store.count("accepted:checked", mission.key) - len(checked)
    found = {name: tally[name] for name in get_args(Proof)}
    return {**found, "unexamined": unexamined} if unexamined else found


def lately_stale(ws: Workspace, tree: Tree, mission: str) -> list[Task]:
    """Of the last few accepted tasks, those whose check passed only on other files."""
    checked = ws.store.linked(Task, "accepted:checked", mission, _RECENT, last=True)
    proofs = receipts.proofs_of(ws, tree, [(task.check, task.paths) for task in checked])
    return [task for task, proof in zip(checked, proofs, strict=True) if proof == "stale"]


def lapse(ws: Workspace, tree: Tree, mission: Mission) -> Lapse:
    """How a completed mission falls short on these files. Later work alone is no lapse."""
    if mission.status != "completed":
        return ""
    checked = ws.store.linked(Task, "accepted:checked", mission.key, _EXAMINED, last=True)
    wanted: list[tuple[str, Sequence[str]]] = [(task.check, task.paths) for task in checked]
    wanted += [(criterion.check, ()) for criterion in mission.criteria if criterion.check]
    proofs = receipts.proofs_of(ws, tree, wanted)
    if "failing" in proofs:
        return "failing"
    if proofs and set(proofs) == {"verified"}:
        return ""
    last = receipts.last_for(ws, tree, wanted[0][0], mission.key) if wanted else None
    commit = last.commit if last else mission.commit
    if commit and tree.commit and not git.is_ancestor(ws.root, commit):
        return "removed"
    stale = (task for task, proof in zip(checked, proofs, strict=False) if proof == "stale")
    return "removed" if any(task.baseline == tree.fingerprint(task.paths) for task in stale) else ""


def mission_status(ws: Workspace, tree: Tree, mission: Mission) -> str:
    """Its status for a reader, to whom "completed" says that the work is here and holds."""
    found = lapse(ws, tree, mission) if mission.outcome == "success" else ""
    return _LAPSES[found] if found else mission.status_text


def proof_summary(tally: dict[str, int], mission: Mission | None = None) -> str:
    """A job is proven as a whole, although a task may have no check of its own."""
    is_held = mission and mission.branch and mission.checks and mission.outcome == "success"
    names = {"unverified": "by the job's checks alone"} if is_held else {}
    return ", ".join(f"{n:,} {names.get(name, name)}" for name, n in tally.items() if n)


def describe_status(task: Task) -> str:
    if task.stage == LANDING:
        return f"{task.id} has passed{', but is not pushed yet' if task.landing else ''}."
    if task.acceptance:
        how = {
            "checked": "Waypost ran its check",
            "reviewed": "reviewed",
            "unverified": "no check of its own" if task.rests_on_job else "unverified",
        }
        return f"Accepted {task.id} ({how[task.acceptance.basis]})."
    if task.status == "needs_review" and task.submission:
        return f"{task.id} needs a review: {line('; '.join(task.submission.doubts), 400)}."
    if task.blocked:
        return f"{task.id} is blocked: {line(task.blocked, 400)}"
    if task.waiting:
        return f"{task.id} is waiting, at no cost in attempts."
    return f"{task.id} {task.status_text}. {line(task.because, 400)}".strip()


def lacks_checks(ws: Workspace, mission: Mission) -> bool:
    """A person's plan that names none. It has no planner, so its first worker is to find them."""
    return not mission.checks and is_first_work_on_plan(ws, mission)


def is_first_work_on_plan(ws: Workspace, mission: Mission) -> bool:
    first = ws.store.first(Task, "task", mission.key)
    return bool(first and first.rests_on_job) and not passed(ws, mission)
