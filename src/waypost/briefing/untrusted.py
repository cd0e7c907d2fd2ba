"""Everything from outside this clone that waits for a person's trust, and giving that."""

from contextlib import suppress

from waypost.briefing import live
from waypost.checks import trust
from waypost.checks.trust import UntrustedItem
from waypost.memory import inbox
from waypost.plan import steering
from waypost.records.base import WORKSPACE
from waypost.records.steering import Steering
from waypost.records.workspace import Trust
from waypost.store.workspace import Workspace
from waypost.util.errors import WaypostError
from waypost.util.text import digest_of, plural


def find_untrusted(ws: Workspace, thorough: bool = False) -> list[UntrustedItem]:
    items: list[UntrustedItem] = []
    with suppress(*() if thorough else (WaypostError,)):  # a broken config must not stop a briefing
        items += trust.settings(ws)
    items += trust.commands(ws, trust.awaiting(ws, thorough))
    items += [
        UntrustedItem("steering", steering.wording(), steering.digest(), [steering.id])
        for steering in _outside_steering(ws)
    ]
    if inbox.file_changed(ws):
        rows = live.untrusted_rows(ws)
        items += [
            UntrustedItem("steering", row, digest_of("live", row), ["live.md"]) for row in rows
        ]
    return items


def untrusted_summary(items: list[UntrustedItem]) -> str:
    kinds = [item.kind for item in items]
    nouns = {"command": "command", "setting": "setting", "steering": "steering line"}
    counts = ", ".join(plural(kinds.count(kind), nouns[kind]) for kind in nouns if kind in kinds)
    if sum(len(item.sources) for item in items if item.kind == "command") >= trust.GLANCE:
        counts = f"at least {counts}"
    return (
        f"From outside this clone, and not in effect until a person runs `waypost trust`: {counts}."
    )


def grant_trust(ws: Workspace, items: list[UntrustedItem]) -> None:
    """By content, so whatever arrived or changed since they were shown stays untrusted."""
    digests = {item.digest for item in items}
    with ws.transaction():
        ws.store.add(Trust(digests=sorted(digests)), "given")
        steering.repeat(
            ws, [steering for steering in _outside_steering(ws) if steering.digest() in digests]
        )
    live.read_in(ws)


def _outside_steering(ws: Workspace) -> list[Steering]:
    found = ws.store.linked(Steering, "steering:outside", WORKSPACE)
    return [
        steering for steering in found if not ws.store.count("steering:repeats", steering.digest())
    ]
