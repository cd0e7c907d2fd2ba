"""A mission's baseline: the files before any work, and each check's result on them.

It is stored once, so no restart renews it. A check that is added later is run on the same files.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from waypost.checks import receipts, rules
from waypost.checks.batch import Check, CheckRun, mission_of
from waypost.checks.fingerprint import Manifest, Tree, committed_files, fingerprint_of
from waypost.records.plan import Mission, Start, Task
from waypost.records.runs import Receipt, Run
from waypost.store.workspace import Workspace
from waypost.util import git
from waypost.util.git import GitError
from waypost.util.text import digest_of

if TYPE_CHECKING:
    from waypost.checks.checkout import Checkout
    from waypost.checks.suite_changes import TestChanges

ON_OLD_CODE = "on the old code"


def mark_start(ws: Workspace, mission: Mission) -> Mission:
    """Take the files as they are for those before any work."""
    from waypost.checks.suite_changes import is_test_file

    tree = Tree(ws.paths)
    start = Start(head=tree.commit, commit=tree.commit, fingerprint=tree.fingerprint())
    if ws.paths.top:
        from waypost.repo import exclusions
        from waypost.repo.repository import Repository
        from waypost.repo.shelve import snapshot

        repo = Repository(ws.root)
        start.ignored = [] if ws.paths.origin else exclusions.ignored_inputs(repo)
        with suppress(GitError):  # an agent's sandbox may keep git from writing
            if (commit := snapshot(repo, "Before any work")) != start.head:
                git.set_ref(repo.top, f"refs/waypost/baselines/{mission.key}", commit)
                start.commit = commit
    else:
        start.files = {path: entry for path, entry in tree.files.items() if is_test_file(path)}
    with ws.transaction():
        mission = ws.reread(mission)
        mission.start = start
        return ws.store.save(mission, "baselined")


def has_begun(ws: Workspace, mission: Mission) -> bool:
    tasks = ws.store.each(Task, "task", mission.key)
    return bool(ws.store.count("run:loop", mission.key)) or any(task.workers for task in tasks)


def start_of(ws: Workspace, mission: Mission) -> Start | None:
    """None if nothing tells what the files were. Its commit is one that this clone has, if any."""
    start = mission.start or Start(head=_first_commit(ws, mission))
    if mission.combined and ws.paths.top and git.is_ancestor(ws.root, mission.combined):
        start = Start(head=mission.combined)  # the person's own changes are no part of the job
    known = (name for name in (start.commit, start.head) if name and _exists(ws, name))
    if (commit := next(known, "")) == start.commit:
        return start if commit or start.fingerprint else None
    if not commit:
        return None
    return Start(commit=commit, fingerprint=fingerprint_of(committed_files(ws, commit)))


def _first_commit(ws: Workspace, mission: Mission) -> str:
    """For a mission that was imported, or begun by a release that kept no baseline."""
    runs = ws.store.linked(Run, "run", mission.key, 20)
    launched = (run.start_commit for run in runs if run.is_launched)
    taken = sorted(
        (task.acceptance.order if task.acceptance else float("inf"), task.base_commit)
        for task in ws.store.linked(Task, "task", mission.key)
        if task.base_commit
    )
    found = (mission.base, *launched, *(commit for _, commit in taken))
    return next(filter(None, found), git.head(ws.root) if ws.paths.top else "")


def _exists(ws: Workspace, commit: str) -> bool:
    if not ws.paths.top:
        return False
    return commit == git.head(ws.root) or git.ask(ws.root, "cat-file", "-e", commit) is not None


def test_changes(
    ws: Workspace,
    mission: Mission,
    now: Manifest,
    since: str = "",
    checks: Iterable[str] = (),
    named: Iterable[str] = (),
) -> "TestChanges":
    """From the start, or from the commit ``since``."""
    from waypost.checks.suite_changes import TestChanges

    start = Start(commit=since) if since else start_of(ws, mission) or Start(files=now)
    old = committed_files(ws, start.commit) if start.commit else start.files
    return TestChanges(ws.root, start.commit, old, now, [*mission.checks, *checks], named)


def stored(ws: Workspace, mission: Mission, command: str, start: Start | None) -> CheckRun | None:
    name = digest_of(mission.key, command, start.fingerprint if start else "")
    receipt = ws.store.first(Receipt, "receipt:baseline", name)
    return CheckRun.load(ws, receipt) if receipt else None


def applies(mission: Mission, command: str) -> bool:
    """Once a mission is complete, its tests are free to change."""
    return command in mission.checks and mission.status != "completed"


def for_run(ws: Workspace, mission: Mission, run: CheckRun, tree: Tree) -> CheckRun | None:
    """What to compare a run on these files with. The first on the old files is the baseline."""
    if not applies(mission, run.receipt.command) or not (start := start_of(ws, mission)):
        return None
    before = stored(ws, mission, run.receipt.command, start)
    if not before and tree.fingerprint() == start.fingerprint:
        run.receipt.baseline = start.fingerprint
    return before


def take(ws: Workspace, checks: list[Check], tree: Tree) -> None:
    """Run those of a mission's checks that lack one on its old files, unless those are in view."""
    mission = mission_of(ws, checks[0]) if checks else Mission()
    wanted = [check for check in checks if applies(mission, check.command)]
    start = start_of(ws, mission) if wanted else None
    if not start or not start.commit or tree.fingerprint() == start.fingerprint:
        return
    if lacking := [check for check in wanted if not stored(ws, mission, check.command, start)]:
        from waypost.checks.checkout import UNAVAILABLE, clean_checkout

        with suppress(*UNAVAILABLE), clean_checkout(ws, mission, start.commit) as checkout:
            for check in lacking:
                take_in(ws, checkout, check, start)


def take_in(ws: Workspace, checkout: "Checkout", check: Check, start: Start) -> CheckRun:
    checkout.show(start.commit)
    run = checkout.run(check, ON_OLD_CODE)
    run.receipt.baseline = start.fingerprint
    return save_trial(ws, mission_of(ws, check), run)


def save_trial(ws: Workspace, mission: Mission, run: CheckRun) -> CheckRun:
    """A run on other files than the job's is judged by itself."""
    rules.judge(mission, run, None, lambda: test_changes(ws, mission, {}))
    return run.save(ws)


def on_commit(ws: Workspace, check: Check, commit: str, fresh: bool = False) -> CheckRun | None:
    """The check's result on a commit's files. None if git cannot check that out."""
    from waypost.checks.checkout import UNAVAILABLE, clean_checkout

    mission, content = mission_of(ws, check), fingerprint_of(committed_files(ws, commit))
    if not fresh:
        if known := stored(ws, mission, check.command, Start(fingerprint=content)):
            return known
        if receipt := receipts.on_content(ws, check.command, content):
            return CheckRun.load(ws, receipt)
    with suppress(*UNAVAILABLE), clean_checkout(ws, mission, commit) as checkout:
        return take_in(ws, checkout, check, Start(commit=commit, fingerprint=content))
    return None
