"""What was changed for a task, as far as git can tell. Any ref in a record may be a stranger's."""

import re
from functools import lru_cache

from msgspec import Struct

from waypost.briefing import review_package
from waypost.display.visit import Visit
from waypost.records.plan import Task
from waypost.util import git
from waypost.util.masking import mask
from waypost.util.text import clip

_BYTES = 24_000
_MOST = 3
_COMMIT = re.compile(r"[0-9a-f]{40,64}|")
_ATTEMPT = re.compile(r"refs/waypost/attempts/[\w-]+")
_OPTIONS = ("--no-color", "--no-ext-diff", "--no-textconv", "--end-of-options")


class Diff(Struct):
    title: str
    text: str
    set_aside: bool = False


def of_task(visit: Visit, task: Task) -> list[Diff]:
    root = visit.ws.root
    if not visit.ws.paths.top or not _COMMIT.fullmatch(task.base_commit):
        return []
    found = []
    if _ATTEMPT.fullmatch(task.unmerged):
        found.append(Diff("Not merged yet", _between(root, f"HEAD...{task.unmerged}")))
    elif task.baseline or task.submission or task.workers:
        commits = _commits(root, visit.tree.commit, visit.mission.id, task.id, task.created_at)
        if not (commits and task.status == "accepted") and task.status != "dropped":
            title = "The files now, against where the work began"
            title += ". This includes all later work" * (task.status != "active")
            found.append(Diff(title, review_package.diff(visit.ws, task)))
        found += [Diff(f"Commit {one[:8]}", _of_commit(root, one)) for one in commits]
    for ref in filter(_ATTEMPT.fullmatch, task.shelved[::-1][:_MOST]):
        found.append(Diff(f"Set aside as {ref}", _between(root, f"{ref}^..{ref}"), True))
    return [one for one in found if one.text]


@lru_cache(64)
def _commits(root: str, head: str, mission: str, task: str, since: str) -> list[str]:
    """Those that the loop made for it, newest first."""
    trailers = f"Waypost-Mission: {mission}\nWaypost-Task: {task}"
    pattern = re.sub(r"[^\w-]", ".", task)
    search = ("-n20", "-z", f"--since={since[:10]} 00:00 Z", f"--grep=^Waypost-Task: {pattern}$")
    log = git.ask(root, "log", *search, "--no-show-signature", "--format=%H %B", head, "--") or ""
    ours = [entry for entry in log.split("\0") if f"{trailers}\n" in f"{entry}\n"]
    return [entry.split()[0] for entry in ours[:_MOST]]


@lru_cache(64)
def _of_commit(root: str, commit: str) -> str:
    return _shown(root, "show", "--format=", "--no-show-signature", *_OPTIONS, commit)


def _between(root: str, span: str) -> str:
    return _shown(root, "diff", *_OPTIONS, span)


def _shown(root: str, *command: str) -> str:
    text = git.ask(root, *command, "--", ":/", ":(exclude).waypost") or ""
    cut = f"\n[cut; for the rest: git {command[0]} {command[-1]}]"
    return clip(mask(text[: 2 * _BYTES].strip("\n")), _BYTES, cut)
