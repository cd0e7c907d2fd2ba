"""The paths that imported state names. Waypost reads them later, so none may leave the project."""

import os
import re
from collections.abc import Iterator

from waypost.formats.doubts import Doubts
from waypost.formats.plan import Plan
from waypost.memory import evidence
from waypost.records.memory import Artifact, Claim
from waypost.records.steering import Blind


def anchor(plan: Plan, root: str) -> None:
    """Make a plan's paths start at the workspace's root, and note what its artifacts hold."""
    if not plan.project:
        return
    doubts = Doubts(plan.source)
    paths = Paths(plan.project, root, doubts)
    for item in filter(lambda item: item.evidence, plan.items):
        submitted, item.evidence = item.evidence, {}
        for written, known in submitted.items():
            if (path := paths.local(written)) and os.path.isfile(full := os.path.join(root, path)):
                content = evidence.content_of(full)
                item.evidence[path] = known or (content.hash if content else "")
            elif path:
                doubts.add("evidence that is not a file in this project", path)
    for record in plan.records.values():
        if isinstance(record, Claim):
            for revision in record.revisions:
                revision.source_path = paths.local(revision.source_path)
        elif isinstance(record, Blind):
            record.deliverables = list(filter(None, map(paths.local, record.deliverables)))
        elif isinstance(record, Artifact) and record.path:
            written, record.path = record.path, paths.local(record.path)
            if not record.path:
                record.description = f"{written}: {record.description}"
            elif not os.path.exists(full := os.path.join(root, record.path)):
                doubts.add("artifacts that are not in this project", record.path)
            else:
                record.content = record.content or evidence.content_of(full)
    plan.warnings += doubts.warnings()


class Paths:
    """Translates the paths of one project's state."""

    def __init__(self, project: str, root: str, doubts: Doubts) -> None:
        self._project = os.path.realpath(project)
        self._root = os.path.realpath(root)
        self._doubts = doubts

    def local(self, written: str, base: str = "") -> str:
        """From the workspace's root. Nothing if it leaves the project, or passes a link."""
        if not written or "://" in written:
            return ""
        path = written.replace("\\", "/")
        full = os.path.normpath(os.path.join(self._project, base, path))
        if is_inside(full, self._project) and not re.match(r"~|[A-Za-z]:/", path):
            # State that is imported from elsewhere speaks of this project's files.
            origin = self._root if is_inside(self._project, self._root) else self._project
            local = os.path.relpath(full, origin)
            if not any(map(os.path.islink, _steps(self._root, local))):
                return local.replace(os.sep, "/")
        self._doubts.add("outside the project or behind a link, so kept only as text", written)
        return ""


def is_inside(path: str, folder: str) -> bool:
    return os.path.join(path, "").startswith(os.path.join(folder, ""))


def _steps(root: str, path: str) -> Iterator[str]:
    for step in path.split(os.sep):
        root = os.path.join(root, step)
        yield root
        if not os.path.isdir(root):
            return
