"""Protected files: what they were when declared, and how they differ now."""

import os
import posixpath
from collections.abc import Iterable, Mapping

from waypost.checks.fingerprint import (
    Manifest,
    differences,
    folder_manifest,
    folder_rules,
    git_manifest,
)
from waypost.records.plan import Task
from waypost.records.runs import Snapshot
from waypost.store.workspace import Workspace
from waypost.util import git
from waypost.util.files import read_text
from waypost.util.globs import EXISTING, Globs, read_rules
from waypost.util.text import argument


class ProtectedFiles:
    """Looks at each pattern's files once. Make a new one to look again."""

    def __init__(self, ws: Workspace, task: Task | None = None) -> None:
        """``task`` is the one whose work is among the files."""
        self._ws, self._task = ws, task
        self._declared: dict[tuple[str, str], str] = {}
        self._violations: dict[str, list[str]] = {}

    def declare(self, mission: str, patterns: Iterable[str]) -> dict[str, str]:
        """Snapshot each pattern, in a transaction. Returns the guards that a record keeps."""
        return {pattern: self._snapshot(mission, pattern) for pattern in patterns}

    def renew(self, mission: str, pattern: str) -> str:
        """Snapshot a pattern again, for a reviewer who has approved its files."""
        return self._snapshot(mission, pattern, caution=False)

    def violations(self, *guards: Mapping[str, str]) -> list[str]:
        """Each protected file that is no longer as declared, with what happened to it."""
        found = {name for guard in guards for key in guard.values() for name in self._compare(key)}
        return sorted(found)

    def _files_now(self, then: Snapshot) -> Manifest:
        now = self._files(then.pattern, then.ignored)
        if then.pattern.startswith(EXISTING):
            return {path: entry for path, entry in now.items() if path in then.files}
        return now

    def _snapshot(self, mission: str, pattern: str, caution: bool = True) -> str:
        if (mission, pattern) not in self._declared:
            rules = self._ignore_rules(pattern)
            files = self._files(pattern, rules)
            new = Snapshot(mission=mission, pattern=pattern, files=files, ignored=rules)
            store = self._ws.store
            stored = store.first(Snapshot, "snapshot", new.content()) or store.add(new)
            self._declared[mission, pattern] = stored.key
            store.notices += [text] if caution and (text := _caution(pattern, files)) else []
        return self._declared[mission, pattern]

    def _compare(self, key: str) -> list[str]:
        if key not in self._violations:
            then = self._ws.store.get(Snapshot, key)
            now = self._files_now(then)
            self._violations[key] = [
                f"{path} ({_what_happened(path in then.files, path in now)})"
                for path in self._due(then.mission, differences(then.files, now))
            ]
        return self._violations[key]

    def _due(self, mission: str, paths: list[str]) -> list[str]:
        """Without those that a planner wrote, and that still wait for their task."""
        holders = self._ws.store.linked(Task, "task:planned", mission) if paths else []
        own = self._task.key if self._task else ""
        landed = (task for task in holders if task.key == own or task.stage == "accepted")
        waiting = {path for task in holders for path in task.planned}
        waiting -= {path for task in landed for path in task.planned}
        return [path for path in paths if path not in waiting]

    def _files(self, pattern: str, rules: list[str]) -> Manifest:
        read = git_manifest if self._ws.paths.top else folder_manifest
        return read(self._ws.root, rules, Globs([pattern.removeprefix(EXISTING)]).covers)

    def _ignore_rules(self, pattern: str) -> list[str]:
        """Today's ignore rules, or none if they would hide the very thing to be protected."""
        paths = self._ws.paths
        rules = _git_rules(paths.top, paths.common) if paths.top else folder_rules(paths.root)
        inner = paths.root[len(paths.top) :].replace(os.sep, "/") if paths.top else ""
        named = f"{inner}/{pattern.removeprefix(EXISTING).lstrip('/')}".lstrip("/").removesuffix(
            "**"
        )
        ignore = Globs(rules)
        return [] if ignore.covers(named) or ignore.covers(f"{named}/") else rules


def _caution(pattern: str, files: Manifest) -> str:
    """What a person may not expect of a pattern."""
    if pattern.startswith(EXISTING):
        return "" if files else f"{pattern} matches no file, so it protects nothing."
    if not files:
        return f"{pattern} matches no file yet, so writing one will need a review."
    if all(f"/{path}".endswith(f"/{pattern.lstrip('/')}") for path in files):
        return ""  # it names a file
    return (
        f"Adding a file under {pattern} will need a review too, since a new file can switch tests "
        f"off. To protect only today's files, write it as: --protect {argument(EXISTING + pattern)}"
    )


def _what_happened(existed: bool, exists: bool) -> str:
    return "changed" if existed and exists else "deleted" if existed else "added"


def _git_rules(top: str, common: str) -> list[str]:
    """Every ignore rule in force, rewritten to hold from the top of the repository."""
    config = os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")
    personal = (
        git.ask(top, "config", "--get", "--path", "core.excludesFile") or f"{config}/git/ignore"
    )
    rules = read_rules(read_text(personal) + "\n" + read_text(f"{common}/info/exclude"))
    listed = git.run(top, "ls-files", "-zco", "--exclude-standard", ":(glob)**/.gitignore")
    if os.path.exists(f"{top}/.gitmodules"):
        listed += git.run(top, "ls-files", "-z", "--recurse-submodules", "*/.gitignore")
    for path in sorted(set(git.decode(listed).split("\0")[:-1]), key=lambda p: (len(p), p)):
        folder = posixpath.dirname(path)
        rules += [_from_top(folder, rule) for rule in read_rules(read_text(f"{top}/{path}"))]
    return [git.decode(os.fsencode(rule)) for rule in rules]


def _from_top(folder: str, rule: str) -> str:
    if not folder:
        return rule
    body = rule.removeprefix("!")
    anywhere = "" if "/" in body.rstrip("/") else "**/"
    return f"{'!' if body != rule else ''}/{folder}/{anywhere}{body.lstrip('/')}"
