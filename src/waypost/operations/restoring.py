"""What ``import`` does with a backup."""

from collections import Counter

from waypost.briefing import status_page
from waypost.exports import backup as backups
from waypost.operations import views
from waypost.operations.operation import Reply
from waypost.plan import approvals, missions, progress
from waypost.store import sync
from waypost.store.backup import read_backup
from waypost.store.workspace import Workspace
from waypost.util.text import line, plural

_SHOWN = 20
_FROM_OUTSIDE = (
    "Restored commands and receipts count as from outside: a command runs only after "
    "`waypost trust`, and a task's proof is unverified until its check has run here."
)


def restore(ws: Workspace, path: str, dry_run: bool) -> Reply:
    backup = read_backup(path)
    change = (backups.compare if dry_run else backups.restore)(ws, backup)
    if change.leaks and not dry_run:
        sync.keep_up(ws.store)
        status_page.discard(ws)
    held = Counter(event.kind for event in backup.events if not event.follows)
    new = {event.record for event in change.events if not event.follows}
    changed = {event.record for event in change.events} - new
    sizes = [plural(held[kind], kind) for kind in ("mission", "task")]
    sizes += [plural(len(backup.events), "event"), plural(len(backup.pages), "page")]
    news = f"{plural(len(change.events), 'event')} and {plural(len(change.pages), 'page')}"
    rows = [f"Read {line(path, 200)} (backup): {', '.join(sizes)}."]
    if change.events or change.pages:
        rows.append(f"{'Would restore' if dry_run else 'Restored'} {news}.")
    else:
        rows.append("The workspace has all of its events already.")
    rows += [_FROM_OUTSIDE] * bool(change.events)
    rows += [f"Warning: {line(warning, 400)}" for warning in change.warnings[:_SHOWN]]
    rows += ["More warnings: add --json"] * (len(change.warnings) > _SHOWN)
    data = {
        "found": held["task"],
        "added": len(new) + len(change.pages),
        "updated": len(changed),
        "vanished": 0,
        "plans": [],
        "restored": {"events": len(change.events), "pages": len(change.pages)},
        "warnings": change.warnings,
        "dry_run": dry_run,
    }
    if dry_run:
        rows.append("Nothing was written. To restore, run this again without --dry-run.")
        return Reply(data, "\n".join(rows))
    rows += map(str, approvals.find_conflicts(ws, 5))
    if not ws.mission_name and (mission := missions.current_or_none(ws)):
        data = views.mission(ws, mission) | {"tasks": progress.counts(ws, mission)} | data
        rows.append(f"The current mission is {mission.id}. Next: waypost resume")
    return Reply(data, "\n".join(rows))
