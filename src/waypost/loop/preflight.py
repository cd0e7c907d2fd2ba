"""Whether a check can judge work in a worktree, which lacks most of what git ignores."""

import os
import re
from contextlib import suppress
from os.path import join

from waypost.checks.run import Unstable, run_check
from waypost.checks.server import ProjectSetup, SetupFailed
from waypost.hosts.agent import CANNOT_START
from waypost.loop.job import Job
from waypost.loop.limits import Stop
from waypost.plan import acceptance
from waypost.plan.gate import check_of
from waypost.records.plan import Task
from waypost.records.runs import Receipt
from waypost.repo import editable
from waypost.repo.repository import resolve
from waypost.store.paths import Paths
from waypost.store.workspace import Workspace
from waypost.util import files, git
from waypost.util.files import names_in
from waypost.util.text import line

_COMPLAINT = re.compile(r"not found|no such file|can(not|'t) (open|find)", re.IGNORECASE)
_DEPENDENCIES = ("node_modules", "vendor")


def announce(job: Job, tasks: list[Task]) -> None:
    """Before any agent works on these tasks in a worktree. Each thing is said once."""
    ws, mission = job.ws, job.mission
    commands = [criterion.check for criterion in mission.criteria] + [task.check for task in tasks]
    for command in [*commands, mission.serve]:
        _require_relative(ws.paths, command)
    # An environment among the project's files is copied, and then leads to the copy's own code.
    found = editable.of_repository(ws.paths, *commands)
    installs = [
        install for install in found if not files.is_within(ws.paths.top, install.environment)
    ]
    if not mission.setup and (reason := _why_not_redirected(installs)):
        raise Stop("waiting", reason)
    for install in installs:
        if not install.obstacle:
            folder = line(install.folder, 400) if install.folder != "." else "top folder"
            job.say_once(
                f"{line(install.environment, 400)} leads Python to your checkout, so each worktree "
                f"gets its own {folder} first on PYTHONPATH."
            )


def _require_relative(paths: Paths, command: str) -> None:
    """What git does not track, such as an environment or data, is not the job's code."""
    checkout = paths.origin or paths.top
    for word in filter(os.path.isabs, editable.words_in(command)):
        inner = os.path.relpath(os.path.realpath(word), checkout)
        if files.is_within(checkout, word) and resolve(
            paths.top, f"HEAD:./{inner}".removesuffix(".")
        ):
            raise Stop(
                "waiting",
                f"`{line(command, 200)}` names {line(word, 300)}, so the checks would test your "
                "checkout and not the job's code. Write that path as a relative one, with "
                "`waypost mission amend` or `waypost task edit`.",
            )


class Preflight:
    """``ws`` is rooted in the worktree."""

    def __init__(self, job: Job, ws: Workspace) -> None:
        self._checkout = Paths(job.ws.paths.lasting_root)
        self._ws = ws

    def require(self, task: Task, setup: ProjectSetup) -> None:
        """Before a worker is launched. Only a suspicion makes it run the set-up, or the check."""
        paths = self._ws.paths
        if not task.check:
            return
        installs = editable.elsewhere(paths, task.check)
        reason = _why_not_redirected(installs)
        if not reason and not self._is_suspect(task):
            return
        try:
            setup.prepare()
        except SetupFailed:
            return  # it fails again in a moment, for those who deal with that
        uses_its_own = editable.own_environments(paths) and not editable.leads_to(
            paths, installs, task.check
        )
        if not uses_its_own and (reason := _why_not_redirected(installs)):
            raise Stop("waiting", reason)
        receipt = None
        if self._is_suspect(task):
            with suppress(SetupFailed, Unstable):
                receipt = run_check(self._ws, check_of(task))
            if failure := self.lacking(task, receipt):
                raise failure

    def lacking(self, task: Task, receipt: Receipt | None) -> SetupFailed | None:
        """Such a failure says nothing about the work, so it is the set-up's."""
        if receipt and (path := self._missed_by(receipt)):
            return SetupFailed(
                "worktree",
                f"The check of {task.id} cannot run in a worktree: {line(path, 300)} is not found "
                "there, since git ignores it. Have the set-up make it, or list it in "
                ".worktreeinclude.",
            )
        return None

    def _is_suspect(self, task: Task) -> bool:
        if any(map(self._is_lacking, editable.words_in(task.check))):
            return True
        failure = acceptance.last_failure(self._ws, task)
        return bool(failure and self._missed_by(failure))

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


def _holds_dependencies(folder: str) -> bool:
    return os.path.basename(folder) in _DEPENDENCIES or editable.is_environment(folder)


def _why_not_redirected(installs: list[editable.Install]) -> str:
    for install in installs:
        if install.obstacle:
            return (
                f"{line(install.environment, 400)} has an editable install of your checkout, so a "
                "check in a worktree would test the wrong code. It cannot be redirected: "
                f"{install.obstacle}. Give each worktree an environment of its own, and have the "
                "checks use that: waypost mission amend --setup 'python3 -m venv .venv && "
                ".venv/bin/pip install -e .' Or work in place: waypost discard, and then "
                "waypost loop --here, with one worker."
            )
    return ""
