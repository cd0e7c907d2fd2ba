"""Whether a feature is done. In doubt it is not: redoing work costs less than skipping it."""

from waypost.formats.doubts import Doubts
from waypost.formats.features.fields import NOTHING, Entry, prose, scalar
from waypost.formats.plan import State
from waypost.formats.spelling import as_bool, fold_key, fold_word
from waypost.formats.vocabulary import STATUSES, UNKNOWN_STATUS
from waypost.util.text import line


def read_state(entry: Entry, doubts: Doubts) -> tuple[State, str]:
    """The state, and why an open feature is blocked."""
    claims = _claims(entry)
    kinds = {_kind(*claim) for claim in claims}
    if not claims:
        doubts.add("entries with no state were taken as open", entry.place)
    for _, value in raised_flags(entry, "removed"):
        kinds.add("dropped" if as_bool(value) else "blocked")
    contradicts = "done" in kinds and len(kinds - {"unknown"}) > 1
    if contradicts:
        kind = "fields contradict each other, so these were not taken as done"
        doubts.add(kind, f"{entry.place} ({_quote(claims + entry.given('removed'))})")
    if "dropped" in kinds:
        state: tuple[State, str] = "dropped", ""
    elif "unknown" in kinds:
        said = _quote([claim for claim in claims if _kind(*claim) == "unknown"])
        doubts.add(UNKNOWN_STATUS, f"{entry.place} ({said})")
        return "open", f"Unknown status in the imported file ({said})."
    elif kinds == {"done"}:
        state = "done", ""
    elif "active" in kinds and not contradicts:
        state = "active", _blocker(entry, claims)
    else:
        state = "open", _blocker(entry, claims)
    if not contradicts:
        for key, _ in claims:
            entry.rest.pop(key, None)
    return state


def raised_flags(entry: Entry, meaning: str) -> list[tuple[str, object]]:
    """The fields with this meaning that say yes, or give a reason."""
    if meaning not in entry.keys:
        return []
    return [
        (key, value)
        for key, value in entry.given(meaning)
        if as_bool(value) is not False and prose(value).lower() not in NOTHING
    ]


def finished_flags(entry: Entry) -> list[tuple[str, object]]:
    """Beside a state, "completed" may well be a date, and "verified" a later stage."""
    return [
        (key, value)
        for key, value in entry.given("finished")
        if as_bool(value) is not None and fold_key(key) not in ("verified", "implemented")
    ]


def _claims(entry: Entry) -> list[tuple[str, object]]:
    claims = entry.given("passes") + entry.given("status")
    if finished := entry.given("finished"):
        flags = [claim for claim in finished if as_bool(claim[1]) is not None]
        claims = (claims + finished_flags(entry)) or flags or finished
    if not claims and entry.group:
        return entry.group.given("passes") + entry.group.given("status")
    return claims


def _kind(key: str, value: object) -> str:
    if isinstance(value, bool):
        return "done" if value else "open"
    if (flag := as_bool(value)) is not None:
        # As a status, 1 or "on" is some tool's code, and may as well mean "begun".
        is_code = fold_key(key) in ("status", "state") and fold_word(scalar(value)) in ("1", "on")
        return "unknown" if is_code else "done" if flag else "open"
    return STATUSES.get(fold_word(value), "unknown") if isinstance(value, str) else "unknown"


def _blocker(entry: Entry, claims: list[tuple[str, object]]) -> str:
    holds = [claim for claim in claims if _kind(*claim) == "blocked"]
    holds += raised_flags(entry, "blocked") + raised_flags(entry, "removed")
    if not holds:
        return ""
    return entry.take_text("reason") or f"Held in the imported file ({_quote(holds)})."


def _quote(claims: list[tuple[str, object]]) -> str:
    return ", ".join(f"{key}: {line(prose(value))}" for key, value in claims)
