"""Checking that the workspace's own files can be read, before anything waits on one."""

import os
import sys

from waypost.operations.operation import Operation, Reply
from waypost.store.paths import STATE, Paths
from waypost.store.workspace import Workspace
from waypost.util import safe_read
from waypost.util.safe_read import Readiness
from waypost.util.text import plural


class Preflight(Operation, kw_only=True):
    """Check that the workspace's files can be read. Fetches cloud files (untested on macOS)."""

    STATE = "unused"  # opening the store is the very thing that might hang

    def run(self, ws: Workspace) -> Reply:

        found = _check_own_files(ws.paths)
        errors = [error for file in found for error in file.errors]
        remaining = any(file.dataless_after for file in found)
        if errors:
            status = "unreadable"
            rows = ["The workspace cannot be read:", *errors[:20]]
            rows.append("Restore these files, their permissions or their mount, and try again.")
        elif not found:
            status, rows = "not_applicable", ["There is no workspace here. Make one: waypost init"]
        else:
            status = "readable_with_dataless_flags_remaining" if remaining else "ready"
            rows = [f"The workspace can be read ({plural(len(found), 'path')} checked)."]
            rows += ["Some files are still marked as being in the cloud."] * remaining
        data = {
            "ok": not errors,
            "status": status,
            "platform": sys.platform,
            "dataless_before": [file.path for file in found if file.dataless_before],
            "downloads_requested": [file.path for file in found if file.download_requested],
            "read_verified": [file.path for file in found if file.read_verified],
            "dataless_after": [file.path for file in found if file.dataless_after],
            "errors": errors,
        }
        return Reply(data, "\n".join(rows), 1 if errors else 0)


def _check_own_files(paths: Paths) -> list[Readiness]:
    """Go down one level at a time: even listing a folder may hang, so the child does that too."""
    tops = dict.fromkeys(filter(None, (os.path.join(paths.root, STATE), paths.local, paths.mirror)))
    found: list[Readiness] = []
    level = list(tops)
    while level:
        # Not every workspace has all of them, and others' temporary files come and go.
        checked = [file for file in safe_read.check_readable(level) if not file.missing]
        found += checked
        level = [
            path
            for folder in checked
            for name in folder.names
            if (path := os.path.join(folder.path, name)) not in tops
            and (folder.path != paths.local or name.startswith(("journal", "index")))
        ]
    for file in found:
        if file.kind == "directory" and file.path.endswith(".jsonl"):
            file.read_verified = False
            file.fail("a directory, where a file of events belongs")
    return found
