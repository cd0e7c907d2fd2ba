"""What reading the hosts' event streams has in common.

An outcome is read from the fields of a host's own events. What the model read or wrote is nested
inside those events, so it cannot pose as one. A host may quote such text on stderr, which arrives
in the same stream, so only the last ending counts, and only where the exit code agrees.
"""

from contextlib import suppress
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from waypost.hosts.agent import Outcome, by_exit, last_line
from waypost.util.shell import Result

E = TypeVar("E")

REASON_BYTES = 300


def read(output: str, shape: type[E]) -> list[E]:
    events = []
    # Not splitlines(): it also splits at characters that JSON leaves unescaped inside a string.
    for text in output.split("\n"):
        with suppress(msgspec.DecodeError, RecursionError):  # stderr, or a line that was cut
            events.append(msgspec.json.decode(text, type=shape))
    return events


def gave_up(result: Result) -> bool:
    """Whether the host itself ended the run with a failure."""
    return result.exit_code > 0 and not result.timed_out


def before_any_event(result: Result) -> Outcome:
    """A host that fails before its first event gives the reason on stderr."""
    outcome = by_exit(result, "")
    if outcome.kind != "crashed":
        return outcome
    return replace(outcome, detail=f"{outcome.detail} {last_line(result.output)}".strip())


def limited(detail: str, resume_at: float) -> Outcome:
    return Outcome("limited", detail, "Wait for the limit to reset.", resume_at=resume_at)


def unavailable(detail: str) -> Outcome:
    return Outcome("unavailable", detail, "Try again later.")


def all_denied(host: str, fix: str) -> Outcome:
    return Outcome("unusable", f"{host} denied every tool call.", fix)


def no_credit(detail: str, host: str) -> Outcome:
    return Outcome("unusable", detail, f"Add credit to the account that {host} uses.")


def by_status(status: int | None, detail: str, host: str, log_in: str) -> Outcome:
    """What the HTTP status of a failed request to the model means for the next run."""
    if status in (401, 403):
        return Outcome("unusable", detail, log_in)
    if status == 402:
        return no_credit(detail, host)
    if status == 404:
        return Outcome("unusable", detail, f"Check --model, and the address that {host} calls.")
    if status and (status in (408, 429) or status >= 500):
        return unavailable(detail)
    return Outcome("crashed", detail)
