"""A clean checkout, in which checks run on other files than those in view.

It has a commit's files and the installed dependencies, and nothing else that git ignores.
"""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

from waypost.checks import detours, sandbox, trust
from waypost.checks.batch import Batch, Check, CheckRun
from waypost.checks.fingerprint import Tree
from waypost.checks.results import TestResults
from waypost.checks.server import ProjectSetup, SetupFailed
from waypost.records.plan import Mission
from waypost.records.runs import Receipt
from waypost.repo import nested, provision
from waypost.repo.repository import Repository, resolve
from waypost.store import config
from waypost.store.paths import Paths
from waypost.store.workspace import Workspace
from waypost.util import files, git
from waypost.util.git import GitError, Guard
from waypost.util.text import digest_of

UNAVAILABLE = (GitError, OSError, SetupFailed)
"""What keeps a checkout from being made or used, as in an agent's sandbox."""

_PREFIX = "clean-checkout-"
_SETUP_FAILED = 126
_DECLARES_DEPENDENCIES = re.compile(
    r"package\.json|.*[.-]lock(\.json|\.yaml|b)?|pyproject\.toml|setup\.(py|cfg)|Pipfile|Gemfile"
    r"|.*requirements.*|environment\.ya?ml|go\.mod|composer\.json"
)
# These are slow to make again, and their tools notice what has changed.
_KEPT = ("node_modules", ".venv", ".tox", ".nox", ".gradle", "/target/debug")


class Checkout:
    """It shows one commit at a time."""

    def __init__(self, ws: Workspace, mission: Mission, kept: list[str]) -> None:
        self.ws, self._mission = ws, mission
        self._kept = [*_KEPT, *("/" + re.sub(r"[][*?\\]", r"\\\g<0>", name) for name in kept)]
        self.copied = kept
        self._shown, self._is_redirected = "", False
        self._setup = ProjectSetup(ws, mission)

    def show(self, commit: str, outputs: Sequence[str] = (), source: str = "") -> None:
        """``outputs`` are files that no commit holds, to be taken from the root ``source``."""
        if commit == self._shown and not self._is_redirected:
            return
        self._setup.clear()
        guard = Guard(self.ws.paths.top)
        if self._shown or git.head(guard.top) != commit:
            guard.run("-c", "submodule.recurse=false", "checkout", "-qf", "--detach", commit)
            guard.run("clean", "-qfdx", *(f"--exclude={pattern}" for pattern in self._kept))
        _move_submodules(Repository(self.ws.paths.top))
        os.makedirs(self.ws.root, exist_ok=True)
        provision.lend(source, self.ws.root, outputs)
        self._shown, self._is_redirected = commit, False

    def redirect(self, base: str) -> list[str]:
        """Until the next ``show``, paths to the person's checkout lead here. Gives their files."""
        changed = detours.redirect(self.ws.paths, base, self.copied)
        self._is_redirected = bool(changed)
        self._setup.clear()  # a server may have read one
        return changed

    def run(self, check: Check, trial: str) -> CheckRun:
        """It is neither judged nor saved yet. A set-up that fails is the check's failure."""
        ws = self.ws
        trust.require_check(ws, check.command, check.subject.scope)
        try:
            self._setup.prepare()
            with Batch(ws) as batch:
                run, _ = batch.run(check, Tree(ws.paths), fresh=True)
        except SetupFailed as failure:
            if failure.cause == "port":  # which says nothing of these files
                raise
            run = not_run(check, failure)
        run.receipt.trial, run.receipt.commit = trial, self._shown
        return run

    def close(self) -> None:
        self._setup.clear()


def _move_submodules(repo: Repository) -> None:
    """Each is a clone of the checkout's own, so `git submodule update` is no way to do this."""
    for path in nested.submodules(repo):
        inner, commit = repo.inside(path), resolve(repo.top, f"HEAD:{os.fsdecode(path)}")
        if commit != git.head(inner.top) and resolve(inner.top, f"{commit}^{{commit}}"):
            inner.change("checkout", "-q", "--force", "--detach", commit)
        _move_submodules(inner)


def not_run(check: Check, failure: SetupFailed) -> CheckRun:
    receipt = Receipt(command=check.command, exit_code=_SETUP_FAILED, output=failure.message)
    receipt.mission, receipt.subject = check.subject.scope, check.subject.key
    return CheckRun(receipt, TestResults())


@contextmanager
def clean_checkout(ws: Workspace, mission: Mission, commit: str) -> Iterator[Checkout]:
    """With the dependencies that suit ``commit``. Call ``show`` before running anything."""
    paths = ws.paths
    folder = provision.folder_of_jobs(paths)
    top = os.path.join(folder, _PREFIX + digest_of(ws.root)[:8])
    with ExitStack() as held:
        held.enter_context(files.locked(_lock_folder(paths, top)))
        held.enter_context(config.held(paths))
        _remove(paths, top)  # which a kill may have left
        held.callback(ws.store.refresh)
        held.callback(_remove, paths, top)
        provision.add_worktree(paths.top, top, "--detach", commit)
        Guard(top).run("reset", "--quiet", "--hard")
        kept = _equip(paths, mission, top, commit)
        inner = ws.at(paths.counterpart(top))
        held.callback(inner.store.close)
        if outer := sandbox.of(ws, paths):  # what it borrows is linked from the job's files
            inner.sandbox = outer.allowing(paths.top)
        checkout = Checkout(inner, mission, kept)
        held.callback(checkout.close)
        yield checkout


def remove_leftover(paths: Paths, root: str) -> None:
    """Of the workspace at ``root``, whose worktree is being removed."""
    _remove(paths, os.path.join(provision.folder_of_jobs(paths), _PREFIX + digest_of(root)[:8]))


def _remove(paths: Paths, top: str) -> None:
    if os.path.lexists(top) or os.path.isdir(
        os.path.join(paths.common, "worktrees", os.path.basename(top))
    ):
        provision.remove_worktree(paths.top, top)


def _lock_folder(paths: Paths, top: str) -> str:
    return paths.folder(os.path.join("checkouts", os.path.basename(top)))


def _equip(paths: Paths, mission: Mission, top: str, commit: str) -> list[str]:
    """What an agent has installed counts only if the work declares dependencies of its own."""
    origin, start = Paths(paths.origin or paths.top), mission.start
    since = start.commit if start and start.commit else commit
    changed = git.ask(paths.top, "diff", "--name-only", "-z", since, commit, "--") or ""
    names = map(os.path.basename, changed.split("\0"))
    own_first = paths.origin and any(map(_DECLARES_DEPENDENCIES.fullmatch, names))
    kept = provision.provision(paths, top, only_installed=True) if own_first else []
    kept += provision.provision(origin, top)
    if paths.origin and not own_first:
        kept += provision.provision(paths, top, only_installed=True)
    return kept + provision.lend(origin.top, top, start.ignored if start else [])
