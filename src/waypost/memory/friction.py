"""Friction: what got in the way of the work, what was decided about it, and what remains."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from msgspec.structs import replace

from waypost.records.memory import BLOCKING, Friction, Settlement, is_fixed
from waypost.store.workspace import Workspace
from waypost.util.errors import Json, UsageError, usage
from waypost.util.text import line, random_hex

_OUTCOMES = (
    "fixed",
    "resolved",
    "closed",
    "mitigated",
    "accepted",
    "accepted-risk",
    "deferred",
    "wontfix",
    "duplicate",
    "consolidated",
    "superseded",
    "not-reproducible",
    "out-of-scope",
)
STATUSES = (
    "open",
    "observed",
    "in-progress",
    "open-infrastructure-blocker",
    BLOCKING,
    f"open-{BLOCKING}",
    *_OUTCOMES,
)
DISPOSITIONS = (BLOCKING, "non-blocking", "not-release-blocking", "known-issue", *_OUTCOMES)

_OPEN = frozenset({"open", "observed", "open-infrastructure-blocker"})
_COUNTS = {
    "Effective Status Counts": "status_counts",
    "Release Disposition Counts": "release_disposition_counts",
    "Root Cause Counts": "root_cause_counts",
}


def add(ws: Workspace, item: Friction) -> Friction:
    if not item.description.strip():
        raise usage("The description is empty.", "Say what got in the way: --description TEXT")
    item.status = known_status(item.status)
    item.release_disposition = _disposition(item.release_disposition, item.status)
    item.root_cause_id = item.root_cause_id.strip()
    _check_cause(item)
    with ws.transaction():
        return ws.store.add(item)


def settle(ws: Workspace, keys: Sequence[str], given: Settlement) -> list[Friction]:
    """Apply one decision to every item, or to none. What it leaves empty stays as it was."""
    if not given.rationale.strip():
        raise usage("The rationale is empty.", "Say why: --rationale TEXT")
    if not (given.status or given.root_cause_id.strip() or given.release_disposition):
        hint = "Give --status, --root-cause-id or --release-disposition."
        raise usage("This settlement decides nothing.", hint)
    with ws.transaction():
        return [_settle(ws, ws.store.get(Friction, key), given) for key in dict.fromkeys(keys)]


def _settle(ws: Workspace, item: Friction, given: Settlement) -> Friction:
    previous = item.status
    item.status = known_status(given.status) if given.status else previous
    disposition = _disposition(given.release_disposition, item.status)
    item.release_disposition = disposition or item.release_disposition
    item.root_cause_id = given.root_cause_id.strip() or item.root_cause_id
    item.verification_command = given.verification_command or item.verification_command
    _check_cause(item)
    entry = replace(
        given,
        id=random_hex(8),
        at=ws.timestamp(),
        by=ws.actor,
        previous_status=previous,
        status=item.status,
        root_cause_id=item.root_cause_id,
        release_disposition=item.release_disposition,
    )
    item.settlements = [*item.settlements, entry]
    return ws.store.save(item, "settled")


def _check_cause(item: Friction) -> None:
    if item.status == "consolidated" and not item.root_cause_id:
        raise usage(
            f"{item.id or 'An item'} cannot be consolidated without a root cause.",
            "Name the cause that it shares with others: --root-cause-id NAME",
        )


def known_status(word: str) -> str:
    return _known("status", word, STATUSES)


def _disposition(word: str, status: str) -> str:
    disposition = _known("disposition", word, DISPOSITIONS) if word else ""
    if disposition == BLOCKING and is_fixed(status):
        raise usage(
            f"An item that is {status} cannot block a release.",
            "Give --status open, or another disposition.",
        )
    return disposition


def _known(what: str, word: str, vocabulary: Sequence[str]) -> str:
    """The word's stored spelling. The gates compare words, so a typo would slip past them."""
    folded = "-".join(word.lower().replace("_", " ").replace("'", "").split())
    folded = "wontfix" if folded == "wont-fix" else folded
    if folded in vocabulary or re.fullmatch(r"fixed-[a-z0-9][a-z0-9.-]{0,60}", folded):
        return folded
    raise _unknown(what, folded, vocabulary)


def _unknown(what: str, word: str, vocabulary: Sequence[str]) -> UsageError:
    close = get_close_matches(word[:100], vocabulary, 1)
    guess = f"Did you mean {close[0]}? " if close else ""
    return usage(
        f"There is no {what} {line(word, 60)!r}.",
        f"{guess}Use one of: {', '.join(vocabulary)}, or fixed-HOW.",
    )


def report(items: list[Friction], now: str) -> Json:
    """A raw record is an observation or a settlement; an effective item is where they led."""
    settlements = sum(len(item.settlements) for item in items)
    once_open = [item for item in items if _OPEN.intersection(_statuses(item))]
    unaccounted = [item for item in once_open if item.ambiguous]
    return {
        "generated_at": now,
        "raw_record_count": len(items) + settlements,
        "effective_item_count": len(items),
        "settlement_record_count": settlements,
        "duplicate_or_update_record_count": settlements,
        "status_counts": _tally(item.status for item in items),
        "raw_status_counts": _tally(status for item in items for status in _statuses(item)),
        "root_cause_counts": _tally(item.root_cause_id for item in items),
        "release_disposition_counts": _tally(item.release_disposition for item in items),
        **_group("ambiguous_open", [item for item in items if item.ambiguous]),
        **_group("release_blocking", [item for item in items if item.blocking]),
        "historical_raw_open_count": len(once_open),
        "accounted_historical_raw_open_count": len(once_open) - len(unaccounted),
        **_group("unaccounted_historical_raw_open", unaccounted),
        "non_fixed_items": [_remaining(item) for item in items if not item.fixed],
    }


def _statuses(item: Friction) -> list[str]:
    first = item.settlements[0].previous_status if item.settlements else item.status
    return [first, *(settlement.status for settlement in item.settlements)]


def _tally(words: Iterable[str]) -> dict[str, int]:
    return dict(sorted(Counter(filter(None, words)).items()))


def _group(name: str, items: list[Friction]) -> Json:
    return {f"{name}_count": len(items), f"{name}_ids": [item.id for item in items]}


def _remaining(item: Friction) -> Json:
    return {
        "id": item.id,
        "status": item.status,
        "title": item.description,
        "root_cause_id": item.root_cause_id,
        "release_disposition": item.release_disposition,
        "rationale": item.settlements[-1].rationale if item.settlements else "",
    }


def report_as_markdown(report: Json) -> str:
    rows = [
        "# Friction Release Readiness Report",
        "",
        f"- Generated: {report['generated_at']}",
        f"- Items: {report['effective_item_count']}",
        f"- Settlements: {report['settlement_record_count']}",
        f"- Ambiguous open: {_named(report['ambiguous_open_ids'])}",
        f"- Release-blocking: {_named(report['release_blocking_ids'])}",
    ]
    for heading, key in _COUNTS.items():
        rows += _section(heading, [f"- {_code(word)}: {n}" for word, n in report[key].items()])
    rows += _section("Remaining Non-Fixed Items", list(map(_item_row, report["non_fixed_items"])))
    return "\n".join(rows) + "\n"


def _section(heading: str, rows: list[str]) -> list[str]:
    return ["", f"## {heading}", "", *(rows or ["None."])]


def _named(ids: list[str]) -> str:
    return f"{len(ids)} ({', '.join(map(_code, ids))})" if ids else "0"


def _item_row(item: Json) -> str:
    labels = {"root_cause_id": "root cause", "release_disposition": "release", "rationale": "why"}
    more = "".join(f"; {label}: {_code(item[key])}" for key, label in labels.items() if item[key])
    return f"- {_code(item['id'])} ({_code(item['status'])}): {_code(item['title'])}{more}"


def _code(text: str) -> str:
    """One line in a code span that it cannot close, where no markup, link or HTML takes effect."""
    shown = line(text, 1000)
    fence = "`" * (1 + max(map(len, re.findall("`+", shown)), default=0))
    pad = " " if "`" in shown or not shown else ""
    return f"{fence}{pad}{shown}{pad}{fence}"
