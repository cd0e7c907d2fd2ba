"""Handing state to other clones through git, and settling what a merge leaves."""

import os
from typing import Annotated

from waypost.operations import views
from waypost.operations.finding import find_any
from waypost.operations.operation import Operation, Reply, doc
from waypost.plan import approvals
from waypost.store import sync
from waypost.store.workspace import Workspace
from waypost.util import git
from waypost.util.errors import WaypostError
from waypost.util.text import plural


class Share(Operation, kw_only=True):
    """Write the records that .waypost/shared lacks to a new file there, for you to commit."""

    ROLES = ()

    def run(self, ws: Workspace) -> Reply:
        if not ws.paths.top:
            hint = "Run git init first. To move state without git: waypost export"
            raise WaypostError("no_git", f"{ws.root} is not in a git repository.", hint)
        shared = sync.share(ws.store)
        folder = os.path.relpath(ws.paths.shared, ws.root)
        written = [f"{folder}/{name}" for name in shared.written]
        rows = [f"Shared {plural(shared.events, 'event')} in {', '.join(written)}."]
        rows = rows if written else [f"{folder} already has everything."]
        rows += [f"Removed {folder}/{name}: it held redacted text." for name in shared.removed]
        if written and git.ask(ws.root, "check-ignore", "--", written[0]) is not None:
            rows.append(f"Warning: git ignores {folder}, so no commit will carry it. Stop that.")
        rows.append(f'Next: git add {os.path.relpath(ws.paths.shared)} && git commit -m "Share"')
        data = {"events": shared.events, "files": written}
        return Reply(data | {"removed": [f"{folder}/{n}" for n in shared.removed]}, "\n".join(rows))


class Settle(Operation, kw_only=True):
    """After a merge: keep a record's clashing fields as they are shown, or give it another id."""

    POSITIONAL = ("id",)
    ROLES = ("planner",)

    id: Annotated[str, doc("The record, as `status` names it.", "ID")]
    new_id: Annotated[str, doc("Its new id, where two clones chose the same one.", "ID")] = ""

    def run(self, ws: Workspace) -> Reply:
        record = approvals.settle_conflict(ws, find_any(ws, self.id), self.new_id)
        left = approvals.find_conflicts(ws, 10)
        rows = [f"Settled {record.id}.", *map(str, left), "Next: waypost share"]
        data = views.common(ws, record, getattr(record, "status", "current"))
        return Reply(data, "\n".join(rows))
