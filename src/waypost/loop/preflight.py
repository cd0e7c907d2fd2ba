"""Whether a check can judge work in a worktree, which lacks all that git ignores."""

import os
import re
from contextlib import suppress
from os.path import join

from waypost.checks import editable
from waypost.checks.run import Unstable, run_check
from waypost.checks.server import ProjectSetup, SetupFailed
from waypost.hosts.agent import CANNOT_START
from waypost.loop.job import Job
from waypost.loop.limits import Stop
from waypost.plan import acceptance
from waypost.records.plan import Task
from waypost.records.runs import Receipt
from waypost.store.paths import Paths
from waypost.store.workspace import Workspace
from waypost.util import git
from waypost.util.files import names_in
from waypost.util.text import line, listing

_ONLY_COMMITTED = (
    "Workers get git worktrees, which have only committed files: the mission's --setup must "
    "install the rest there."
)
_COMPLAINT = re.compile(r"not found|no such file|can(not|'t) (open|find)", re.IGNORECASE)
_DEPENDENCIES = ("node_modules", "vendor")


def announce(job: Job, tasks: list[Task]) -> None:
    """Before a worktree is made for these tasks. Each thing is said once."""
    ws, mission = job.ws, job.mission
    commands = [criterion.check for criterion in mission.criteria] + [task.check for task in tasks]
    installs = editable.of_repository(ws.paths, *commands)
    if not mission.setup and (reason := _why_not_redirected(ws.paths, installs)):
        raise Stop("waiting", reason)
    news = [
        f"{line(install.environment, 400)} leads Python to this checkout, so each worktree gets "
        f"its own {line(install.folder, 400) if install.folder != '.' else 'top folder'} "
        "first on PYTHONPATH."
        for install in installs
        if not install.obstacle
    ]
    for text in [_ONLY_COMMITTED, *news]:
        job.say_once(text)


class Preflight:
    """``ws`` is rooted in the worktree."""

    def __init__(self, job: Job, ws: Workspace) -> None:
        self._checkout = job.ws.paths
        self._ws = ws
        self._tried = job.counters.programs_tried

    def require(self, task: Task, setup: ProjectSetup) -> None:
        """Before a worker is launched. Only a suspicion makes it run the set-up, or the check."""
        paths = self._ws.paths
        if not task.check:
            return
        installs = editable.elsewhere(paths, task.check)
        reason = _why_not_redirected(self._checkout, installs, paths)
        if not reason and not self._is_suspect(task):
            return
        try:
            setup.prepare()
        except SetupFailed:
            return  # it fails again in a moment, for those who deal with that
        uses_its_own = editable.own_environments(paths) and not editable.leads_to(
            paths, installs, task.check
        )
        if not uses_its_own and (reason := _why_not_redirected(self._checkout, installs, paths)):
            raise Stop("waiting", reason)
        receipt = None
        if self._is_suspect(task):
            with suppress(SetupFailed, Unstable):
                receipt = run_check(self._ws, acceptance.check_of(task))
            if failure := self.lacking(task, receipt):
                raise failure
            self._tried.add(_program_of(task))

    def lacking(self, task: Task, receipt: Receipt | None) -> SetupFailed | None:
        """Such a failure says nothing about the work, so it is the set-up's."""
        if receipt and (path := self._missed_by(receipt)):
            return SetupFailed(
                "worktree",
                f"The check of {task.id} cannot run in a worker's worktree: {line(path, 300)} is "
                "not found there, since git ignores it and a worktree has only committed files.",
            )
        return None

    def _is_suspect(self, task: Task) -> bool:
        """A check such as `make test` names nothing, so each program is tried once."""
        if any(map(self._is_lacking, editable.words_in(task.check))):
            return True
        if (failure := acceptance.last_failure(self._ws, task)) and self._missed_by(failure):
            return True
        return _program_of(task) not in self._tried and any(
            map(self._is_lacking, self._installed())
        )

    def _missed_by(self, receipt: Receipt) -> str:
        if receipt.passed:
            return ""
        output = receipt.output.replace(self._ws.root + os.sep, "")
        words = editable.words_in("\n".join(filter(_COMPLAINT.search, output.splitlines())))
        if receipt.exit_code in CANNOT_START:
            folders = [
                join(folder, name) for folder in self._installed() for name in ("bin", ".bin")
            ]
            programs = [word for word in words if not os.path.dirname(word)]
            words += [join(folder, program) for folder in folders for program in programs]
        return next(filter(self._is_lacking, words), "")

    def _is_lacking(self, path: str) -> bool:
        """Whether only the checkout has this dependency or program. Other files may be outputs."""
        root, parts = self._checkout.root, os.path.normpath(path).split(os.sep)
        there = join(root, path)
        if os.path.lexists(join(self._ws.root, path)) or not os.path.exists(there):
            return False
        steps = [join(*parts[: count + 1]) for count in range(len(parts))]
        is_program = os.path.isfile(there) and os.access(there, os.X_OK)
        if not is_program and not any(_holds_dependencies(join(root, step)) for step in steps):
            return False
        # A virtual environment may ignore itself from within, and git looks through no link.
        asked = [*steps, join(path, "bin")]
        return any(git.ask(root, "check-ignore", "--", f"./{name}") is not None for name in asked)

    def _installed(self) -> list[str]:
        root = self._checkout.root
        return [name for name in names_in(root) if _holds_dependencies(join(root, name))]


def _program_of(task: Task) -> str:
    return "".join(task.check.split()[:1])


def _holds_dependencies(folder: str) -> bool:
    return os.path.basename(folder) in _DEPENDENCIES or editable.is_environment(folder)


def _why_not_redirected(
    checkout: Paths, installs: list[editable.Install], worktree: Paths | None = None
) -> str:
    for install in installs:
        obstacle = install.obstacle
        if not obstacle and (built := _built_files(checkout, install.folder, worktree)):
            obstacle = f"it needs {listing(built, 3)}, which git ignores"
        if obstacle:
            return (
                f"{line(install.environment, 400)} has an editable install of this checkout, so a "
                "check in a worker's worktree would test the wrong code. It cannot be redirected: "
                f"{obstacle}. Give each worktree an environment of its own, and have the checks "
                "use that: waypost mission amend --setup 'python3 -m venv .venv && "
                ".venv/bin/pip install -e .' Or use one worker, and no rollout or --remote."
            )
    return ""


def _built_files(checkout: Paths, folder: str, worktree: Paths | None) -> list[str]:
    """Extensions and generated modules, without which the worktree's package may not import."""
    options = ("--others", "--ignored", "--exclude-standard", "--directory", "-z")
    listed = git.ask(checkout.top, "--literal-pathspecs", "ls-files", *options, "--", folder) or ""
    return [
        path
        for path in listed.split("\0")
        if path.endswith((".py", ".so", ".pyd"))
        and os.path.exists(join(checkout.top, os.path.dirname(path), "__init__.py"))
        and not (worktree and os.path.exists(join(worktree.top, path)))
    ]
