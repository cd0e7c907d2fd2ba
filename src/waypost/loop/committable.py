"""Whether a commit can hold all of a task's work, and so will be what was checked."""

import os
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from waypost.checks.batch import Check
from waypost.checks.run import Unstable, run_check
from waypost.checks.server import SetupFailed
from waypost.loop.workdir import Workdir
from waypost.plan.background import written_in_background
from waypost.plan.gate import check_of
from waypost.records.memory import Artifact
from waypost.records.plan import Mission, Task
from waypost.records.steering import Reminder
from waypost.repo import exclusions, nested
from waypost.repo.repository import describe, resolve
from waypost.repo.safeguard import Safeguard
from waypost.repo.shelve import set_aside
from waypost.util import git
from waypost.util.errors import WaypostError

_IGNORED = "git ignores it"
_INSIDE = "it is inside another repository"
_PUSH_FIRST = "its files are in a commit of the submodule, which you have to push first"
_UNPUBLISHED = "no remote of that submodule has its commit"
_ADVICE = {
    _IGNORED: "If an ignored file is source, change the ignore rule. If "
    "it is generated, have the check generate it, or record it as the task's output: waypost "
    "artifact add --path PATH. If nothing needs it, delete it.",
    _INSIDE: "Make the change in this repository instead, or commit it inside that one.",
    nested.REPOSITORY: "Make that repository a submodule, or copy in the files that are needed.",
    _UNPUBLISHED: "That commit would be lost with this worktree. Make the change in this "
    "repository instead, or block the task.",
}
_WITHHELD = (
    "Secrets and very large files are never committed. Do without them, as by reading a key from "
    "the environment, or block the task so that a person can pass --allow-commit."
)


class NotCommittable(WaypostError):
    """The message's first line says which files, and the rest what a worker can do."""


def require_of_task(workdir: Workdir, task: Task) -> None:
    if workdir.safeguard and workdir.job.commits:
        _Committable(workdir, workdir.safeguard).require_of_task(task)


def require_of_mission(workdir: Workdir, mission: Mission) -> None:
    """Its own checks may need what no task's did."""
    if workdir.safeguard and workdir.job.commits:
        wanted = [Check(command, mission) for command in mission.checks]
        _Committable(workdir, workdir.safeguard).require(mission, wanted)


class _Committable:
    def __init__(self, workdir: Workdir, safeguard: Safeguard) -> None:
        self._ws, self._setup = workdir.ws, workdir.setup
        self._safeguard, self._repo = safeguard, safeguard.repo

    def require_of_task(self, task: Task) -> None:
        missing = self.require(task, [check_of(task)] if task.check else [])
        hidden = {path: why for path, why in missing.items() if why in (_IGNORED, _INSIDE)}
        if source := {path: why for path, why in hidden.items() if exclusions.is_source(path)}:
            raise self._refusal(task, "No commit will hold its source in", source)
        named = {self._repo.name(path): why for path, why in missing.items() if why != _IGNORED}
        self._repo.policy.note_left_out(named)

    def require(self, subject: Task | Mission, wanted: list[Check]) -> dict[bytes, str]:
        """New files that would be left out are put aside, to see whether the checks need them.

        Returns those of them that nothing made anew.
        """
        repo = self._repo
        edits, new = self._left_out(subject)
        if not (edits or new):
            return {}
        self._setup.prepare()
        if not all(run_check(self._ws, check).passed for check in wanted):
            return {}  # the failure is what has to be told
        if edits:
            raise self._refusal(subject, "No commit can hold its changes to", edits)
        self._setup.clear()
        with set_aside(self._ws, [self._from_root(path) for path in new]):
            passed = self._pass_afresh(wanted)
            missing = {p: why for p, why in new.items() if not os.path.lexists(repo.on_disk(p))}
        if not passed:
            lead = "Its check passes only with files that no commit will hold:"
            raise self._refusal(subject, lead, missing or new)
        repo.policy.generated |= new.keys() - missing.keys()
        self._setup.prepare()
        return missing

    def _pass_afresh(self, wanted: list[Check]) -> bool:
        try:
            self._setup.prepare()
            # Marked, so that a pass stands for no other content.
            marked = (replace(check, compromised=True) for check in wanted)
            return all(run_check(self._ws, check, fresh=True).passed for check in marked)
        except (SetupFailed, Unstable):
            return False
        finally:
            self._setup.clear()

    def _left_out(self, subject: Task | Mission) -> tuple[dict[bytes, str], dict[bytes, str]]:
        """The changes to tracked files, and the new files, that a commit would lack, and why."""
        repo, leave = self._repo, self._safeguard.leave
        raw = repo.raw_status()
        status, inside = (
            repo.status(raw),
            nested.changes(repo, nested.earlier_ones(repo, leave, raw)),
        )
        changes = status | inside
        reasons = exclusions.withheld(repo, status) | dict.fromkeys(inside, _INSIDE)
        reasons = {p: reasons[p] for p in reasons.keys() - repo.left_alone(reasons, leave)}
        edits = {path: why for path, why in reasons.items() if not changes[path].new}
        edits |= dict.fromkeys(self._stranded_submodules(), _UNPUBLISHED)
        new = {p: reasons[p] for p in reasons.keys() - edits if not exclusions.was_ignored(repo, p)}
        new |= dict.fromkeys(nested.new_ones(repo, leave, raw), nested.REPOSITORY)
        new |= {path.rstrip(b"/"): _IGNORED for path in exclusions.ignored_made_by_job(repo)}
        repo.policy.generated |= self._outputs(subject, new) if new else set()
        return edits, {path: new[path] for path in new.keys() - repo.policy.generated}

    def _stranded_submodules(self) -> Iterator[bytes]:
        """Those at a new commit that is only in a worktree. In the checkout it would stay."""
        repo, main = self._repo, self._safeguard.main
        for path in nested.submodules(repo):
            recorded = resolve(repo.top, f"{(main or repo).tip()}:{os.fsdecode(path)}")
            if git.head(repo.inside(path).top) == recorded or nested.is_published(repo, path):
                continue
            if main:
                yield path
            else:
                repo.policy.note_left_out({repo.name(path + b"/"): _PUSH_FIRST})

    def _outputs(self, subject: Task | Mission, paths: Iterable[bytes]) -> set[bytes]:
        """Evidence, artifacts and what a long job wrote are results, which need no commit."""
        ws = self._ws
        artifacts = ws.store.linked(Artifact, "artifact:standing", subject.scope)
        declared = [artifact.path for artifact in artifacts]
        if isinstance(subject, Task) and subject.submission:
            declared += subject.submission.evidence
        names = {self._from_root(path): path for path in paths}
        by_jobs = written_in_background(
            ws, ws.store.linked(Reminder, "reminder", subject.scope), names
        )
        return {
            path
            for name, path in names.items()
            if name in by_jobs or any(_overlap(name, other) for other in declared)
        }

    def _from_root(self, path: bytes) -> str:
        return os.path.relpath(os.fsdecode(self._repo.on_disk(path)), self._ws.root)

    def _refusal(
        self, subject: Task | Mission, lead: str, reasons: dict[bytes, str]
    ) -> WaypostError:
        named = describe({self._repo.name(path): why for path, why in reasons.items()})
        advice = dict.fromkeys(_ADVICE.get(why, _WITHHELD) for why in reasons.values())
        return NotCommittable(
            "not_committable", f"{subject.id} is not done. {lead} {named}.\n{' '.join(advice)}"
        )


def _overlap(first: str, second: str) -> bool:
    first, second = os.path.join(first, ""), os.path.join(second, "")
    return first.startswith(second) or second.startswith(first)
