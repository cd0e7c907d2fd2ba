"""Letting what came from outside this clone take effect."""

import sys
from typing import Annotated

from waypost.briefing import untrusted
from waypost.checks.trust import Item
from waypost.operations import views
from waypost.operations.operation import NEXT, Operation, Reply, doc, refuse_agents
from waypost.store.workspace import Workspace
from waypost.util.errors import Json
from waypost.util.text import exact, listing, plural


class Trust(Operation, kw_only=True):
    """Show the commands, settings and steering from outside this clone, and ask to allow them."""

    ROLES = ()
    DELIVERS = False

    yes: Annotated[bool, doc("Allow them without asking.")] = False

    def run(self, ws: Workspace) -> Reply:
        refuse_agents(ws)
        ws.store.quarantine_tracked_state()
        items = untrusted.find(ws, thorough=True)
        data: Json = {"items": [views.untrusted(item) for item in items], "total": len(items)}
        if not items:
            return Reply(data | {"trusted": True}, "Nothing waits for your trust.")
        rows = [row for item in items for row in _rows(item)]
        agreed = self.yes
        if not agreed and all(stream and stream.isatty() for stream in (sys.stdin, sys.stderr)):
            agreed, rows = _ask(rows), []
        if not agreed:
            rows.append(
                "Nothing was trusted. If you have read and want all this: waypost trust --yes"
            )
            # Masked, a command could hide a part of itself by making that look like a secret.
            return Reply(data | {"trusted": False}, "\n".join(rows), exit_code=1, verbatim=True)
        untrusted.grant(ws, items)
        rows += [f"Trusted {plural(len(items), 'item')}, in this clone only.", NEXT]
        return Reply(data | {"trusted": True}, "\n".join(rows))


def _rows(item: Item) -> list[str]:
    return [f"{item.kind.capitalize()} ({listing(item.sources, 5)}):", f"  | {exact(item.text)}"]


def _ask(rows: list[str]) -> bool:
    question = "Commands run as you, and can run any file of this project. Allow all this? [y/N] "
    print(*rows, question, sep="\n", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
